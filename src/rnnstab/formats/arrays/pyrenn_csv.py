"""pyrenn's CSV: rows of labels, each followed by its values."""

import numpy as np

from rnnstab import arrays
from rnnstab.box import Box
from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Block, Layer, Model
from rnnstab.formats.tables import tables
from rnnstab.intervals import Array
from rnnstab.networks import NARX, Dense, Link, Readout

LABELS = {label.lower(): label for label in ("nn", "dIn", "dIntern", "dOut", "normP", "normY", "w")}
MAX_LAYERS, MAX_DELAYS = 64, 1000


def read(table: tables.Table) -> Model:
    values = _sections(table)
    sizes, input_delays, inner_delays, output_delays = (
        _counts(values[label], label) for label in ("nn", "dIn", "dIntern", "dOut")
    )
    last = len(sizes) - 1
    if not 1 <= last <= MAX_LAYERS or not all(sizes) or not input_delays:
        raise InputError(f"nn must give the inputs and 1 to {MAX_LAYERS} layers, and dIn a delay.")
    input_scale = arrays.vector(values["normP"], "normP", sizes[0])
    output_scale = arrays.vector(values["normY"], "normY", sizes[-1])

    def sources(target: int) -> list[tuple[int, int]]:
        """The source and delay of each matrix into a layer, in the file's order."""
        forward = [(0, delay) for delay in input_delays] if target == 1 else [(target - 1, 0)]
        return forward + [
            (source, delay)
            for source in range(target, last + 1)
            for delay in (output_delays if (target, source) == (1, last) else inner_delays)
        ]

    targets = range(1, last + 1)
    needed = sum(sizes[t] * (1 + sum(sizes[source] for source, _ in sources(t))) for t in targets)
    if len(values["w"]) != needed:
        raise InputError(
            f"it has {len(values['w']):,} weights, but its sizes and delays need {needed:,}. "
            "It may be cut off; save it again with pyrenn.saveNN."
        )
    take = files.Cutter(arrays.numbers(values["w"], "w")).take
    links, biases = [], []
    for target in targets:
        for source, delay in sources(target):
            W = take(sizes[source], sizes[target]).T
            links.append(Link(target, source, delay, W if source else W / input_scale))
        biases.append(take(sizes[target]))
    if all(link.source < link.target for link in links):
        raise InputError("this pyrenn network has no feedback (dIntern, dOut), so it is stable.")
    notes = [
        "Inputs and outputs are in the data's own units; the input weights were divided by normP "
        "in float64."
    ]
    layer = Layer.of("", NARX(links, biases))
    block = Block("narx", [layer], notes, Readout(Dense(np.diag(output_scale))))
    block.input_range = Box(-np.abs(input_scale), np.abs(input_scale))
    block.range_origin = "the size of the training inputs, normP"
    return Model("a pyrenn CSV", [block])


def _sections(table: tables.Table) -> dict[str, Array]:
    sections: dict[str, list[tuple[int, str]]] = {}
    current = None
    for line, row in zip(table.lines, table.rows, strict=True):
        label = LABELS.get(row[0].strip().lower()) if len(row) == 1 else None
        if label in sections:
            raise InputError(f"line {line}: {label} appears twice. Keep one network in a file.")
        if label is not None:
            current = sections[label] = []
        elif current is not None:
            if len(row) > 1 and current is sections.get("w") and table.separator == ",":
                raise InputError(f"line {line}: w takes one weight a line, with a decimal point.")
            current += [(line, cell) for cell in row]
    if missing := [label for label in LABELS.values() if label not in sections]:
        raise InputError(f"this pyrenn file lacks the row {files.listing(missing)}. Is it cut off?")
    cells = {label: [cell for _, cell in entries] for label, entries in sections.items()}
    decimal = tables.decimal_mark(list(cells.values()))
    return {
        label: tables.numbers(cells[label], [line for line, _ in entries], decimal)
        for label, entries in sections.items()
    }


def _counts(values: Array, label: str) -> list[int]:
    if not all(value.is_integer() and 0 <= value <= arrays.MAX_STATES for value in values):
        raise InputError(f"{label} must be whole numbers from 0 to {arrays.MAX_STATES:,}.")
    if label != "nn" and not len(set(values)) == len(values) <= MAX_DELAYS:
        raise InputError(f"{label} must be at most {MAX_DELAYS:,} delays, each given once.")
    return [int(value) for value in values]
