"""An Elman or rate network from bare arrays, which the user names."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.formats.arrays.formulas import Formulas, found
from rnnstab.formats.common.blocks import NAMED_FORM, Block, Layer, left_out
from rnnstab.formats.common.cells import Cell, exact
from rnnstab.formats.common.files import listing
from rnnstab.formats.common.options import Options, contradiction, same_setting
from rnnstab.networks import Dense, Elman, RateRNN, Readout
from rnnstab.program.activations import as_activation
from rnnstab.program.arithmetics import stored_in

HAND_MADE = {"W", "U", "b", "leak", "activation"}
EQUATIONS = {
    Elman: "an Elman network, x' = (1-leak) x + leak φ(W x + U u + b)",
    RateRNN: "a rate network, x' = (1-leak) x + leak (W φ(x) + U u + b)",
}
LEAK_LIKE = re.compile(r"(?i)(.*[._/])?(alpha|tau|dt|leak\w*)")


def block(tensors: Mapping[str, Any], options: Options) -> Block:
    formulas = Formulas(tensors)
    given = _names(tensors, options)
    W = formulas.value(given["W"])
    if W.ndim != 2 or W.shape[0] != W.shape[1]:
        raise InputError(f"{given['W']} must be a square matrix, but has shape {W.shape}.")
    units = W.shape[0]
    kind = RateRNN if options.form == "rate" else Elman
    half = stored_in(*(tensors[name] for name in formulas.used))
    settings = _settings(formulas, options) | {"arithmetics": half}
    U = _input_matrix(formulas.value(given["U"]), given["U"], units, options.transposed)
    biases = tuple(_bias(term, units) for term in formulas.terms(given["b"]))
    if len(biases) > 2:
        raise InputError("--bias takes one bias, or the sum of two.")
    cell = Cell(kind, W.T if options.transposed else W, U, biases, settings=settings)
    cell.start = formulas.value(options.reset_state)
    squash = settings["activation"] if kind is RateRNN else "linear"
    readout = _readout(formulas.terms(options.readout), units, options.transposed, squash)

    taken = [f"{key} = {text}" if text else f"no {key}" for key, text in given.items()]
    leak = f"leak {np.ravel(settings['leak'])[0]}" if np.size(settings["leak"]) == 1 else "leaks"
    turned = ", transposed" if options.transposed else ""
    notes = [f"Taken as {EQUATIONS[kind]}, with {', '.join(taken)}{turned} and {leak}."]
    notes += [NAMED_FORM] * (options.weights is not None)
    if formulas.rounded:
        notes.append("The formulas were worked out in float64; the verdict is for the result.")
    unused = [name for name in tensors if name not in formulas.used]
    notes += left_out(unused)
    if readout is None and any(units in tensors[name].shape for name in unused):
        notes.append("--readout names an output matrix, and --reset-state a starting state.")
    return Block(given["W"] or "W", [Layer.of("", cell)], notes, readout)


def _is_hand_made(tensors: Mapping[str, Any]) -> bool:
    return "W" in tensors and tensors.keys() <= HAND_MADE


def _names(tensors: Mapping[str, Any], options: Options) -> dict[str, str | None]:
    """The formulas for W, U and b. A hand-made file gives those that the user does not."""
    given = {"W": options.weights, "U": options.input_weights, "b": options.bias}
    if _is_hand_made(tensors):
        return {key: text or (key if key in tensors else None) for key, text in given.items()}
    if options.weights is None:
        raise InputError(_what_to_add(tensors))
    return given


def _settings(formulas: Formulas, options: Options) -> dict[str, Any]:
    tensors = formulas.tensors
    leak = options.leak
    if isinstance(leak, str):
        leak = _leak(formulas.value(leak))
    settings = {"activation": options.activation, "leak": leak}
    for key, read in (("activation", _activation), ("leak", _leak)):
        if key in tensors and key not in formulas.used:
            stored = read(formulas.value(key))
            if settings[key] is not None and not same_setting(settings[key], stored):
                raise contradiction(key, stored)
            settings[key] = stored
    if options.gate_activation is not None:
        raise contradiction("gate_activation", None)
    # Everything that is missing goes into one message.
    missing = []
    formless = options.form is None and not _is_hand_made(tensors)
    if formless:
        missing.append(
            f"add --form elman for {EQUATIONS[Elman]}, or --form rate for {EQUATIONS[RateRNN]}."
        )
    if settings["activation"] is None:
        missing.append("add --activation, such as tanh or relu (activation= in Python).")
    if settings["leak"] is None:
        likely = [name for name in tensors if LEAK_LIKE.fullmatch(name)]
        if likely or options.form == "rate":
            hint = f" It may name arrays, such as {listing(likely, 4)}." if likely else ""
            missing.append(f"add --leak, which is dt/tau, or --leak 1 if there is none.{hint}")
        elif formless:
            missing.append("for the rate form, add --leak, which is dt/tau.")
        settings["leak"] = 1.0
    if missing:
        raise InputError(f"bare weights do not record their equations, so {' Also '.join(missing)}")
    return settings


def _leak(stored: Any) -> Any:
    leak = exact(stored, "leak")
    return leak.item() if leak.size == 1 else leak


def _activation(stored: Any) -> Any:
    if stored.size != 1 or stored.dtype.kind not in "SU":
        raise InputError('the array activation must be one name, such as "tanh".')
    return as_activation(stored.astype(str).item())


def _bias(stored: Any, units: int) -> Any:
    """One entry for each unit, as a view if the file has them all."""
    values = exact(stored, "b")
    checked = arrays.vector(values.item() if values.size == 1 else values, "b", units)
    return stored.reshape(units) if stored.size == units else checked


def _input_matrix(U: Any, name: str | None, units: int, transposed: bool) -> Any:
    if U is None:
        return None
    if U.ndim == 2 and U.shape[0] != units == U.shape[1] and not transposed:
        # Turning it unasked would hide that W, whose shape cannot tell, may be turned too.
        raise InputError(
            f"{name:.60} has shape {U.shape}, but needs a row for each of the {units} units. Add "
            "--transposed if the model computes x @ W and u @ U. If only this array is turned, "
            "add .T to its name in --input-weights."
        )
    return _oriented(U, 0, units, transposed)


def _readout(terms: list[Any], units: int, transposed: bool, activation: Any) -> Readout | None:
    if not terms:
        return None
    if len(terms) > 2:
        raise InputError("--readout takes a matrix, or a matrix and a bias as in w_out+b_out.")
    matrix, *bias = (exact(term, "The readout") for term in terms)
    return Readout(Dense(_oriented(matrix, 1, units, transposed), *bias), activation=activation)


def _oriented(matrix: Any, axis: int, units: int, transposed: bool) -> Any:
    """`matrix` with the units along `axis`. Only where its shape cannot tell does the flag."""
    if matrix.ndim < 2:
        return matrix.reshape((-1, 1) if axis == 0 else (1, -1))
    fits, fits_turned = matrix.shape[axis] == units, matrix.shape[1 - axis] == units
    return matrix.T if fits_turned and (transposed or not fits) else matrix


def _what_to_add(tensors: Mapping[str, Any]) -> str:
    if not any(array.ndim == 2 for array in tensors.values()):
        return f"there is no recurrent layer and no matrix in it. {found(tensors)}"
    square = any(a.ndim == 2 and a.shape[0] == a.shape[1] > 1 for a in tensors.values())
    doubt = " None is square, so this may be an architecture that rnnstab does not read." * (
        not square
    )
    # Names and shapes do not tell a recurrent matrix from a projection, so none is suggested.
    return (
        f"no recurrent layer is known by its names. {found(tensors)}{doubt} Only if the "
        "model's code shows an Elman or rate network, name its arrays: --weights NAME --form "
        "elman|rate --activation NAME --leak dt/tau (or 1), with --input-weights and --bias if it "
        "has them, and --transposed if it computes x @ W, as Flax and Keras do. For any other "
        "architecture, the verdict would be about another network."
    )
