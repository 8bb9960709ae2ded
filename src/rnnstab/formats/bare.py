"""An Elman or rate network from bare arrays, which the user names."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.blocks import Block, Layer, left_out
from rnnstab.formats.cells import Cell, exact
from rnnstab.formats.files import check_shape, listing
from rnnstab.formats.options import Options
from rnnstab.networks import Dense, Elman, RateRNN, Readout, arrays

HAND_MADE = {"W", "U", "b", "leak", "activation"}
EQUATIONS = {
    Elman: "an Elman network, x' = (1-leak) x + leak φ(W x + U u + b)",
    RateRNN: "a rate network, x' = (1-leak) x + leak (W φ(x) + U u + b)",
}
MAX_FACTORS = 16


class Names:
    """Evaluates products of a file's arrays, such as `m@n/512` or `w_in.T*scale`, left to right."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self.tensors = tensors
        self.used: set[str] = set()
        self.rounded = False

    def _factor(self, text: str) -> Any:
        """The array or number so named, as a view if it is the file's; None if there is none."""
        text = text.strip()
        for name in (text, text.removesuffix(".T")):
            if name in self.tensors:
                self.used.add(name)
                return self.tensors[name] if name == text else self.tensors[name].T
        try:
            return np.array(float(text))
        except ValueError:
            return None

    def value(self, text: str | None) -> Any:
        if text is None:
            return None
        (_, first), *rest = self._factors(text)
        if not rest:
            return first
        result = arrays.dense(exact(first, text))
        for operator, factor in rest:
            result = _apply(operator, result, arrays.dense(exact(factor, text)), text)
        self.rounded = True
        result.flags.writeable = False
        return result

    def _factors(self, text: str) -> list[tuple[str, Any]]:
        pieces = re.split(r"([@*/])", text)
        if len(pieces) > 2 * MAX_FACTORS:
            raise InputError(f"a product may have at most {MAX_FACTORS} factors.")
        factors: list[tuple[str, Any]] = []
        start = 0
        while start < len(pieces):
            # A name may itself hold a slash, so the longest that exists is taken.
            for stop in range(len(pieces), start, -2):
                if (factor := self._factor("".join(pieces[start:stop]))) is not None:
                    break
            else:
                raise InputError(
                    f"there is no array {pieces[start].strip()!r:.60}. {_found(self.tensors)}"
                )
            factors.append((pieces[start - 1], factor))
            start = stop + 1
        return factors


def _apply(operator: str, left: Any, right: Any, text: str) -> Any:
    try:
        if operator == "@":
            check_shape((*left.shape[:-1], *right.shape[:-2], *right.shape[1:][-1:]))
            return np.asarray(left @ right)
        check_shape(np.broadcast_shapes(left.shape, right.shape))
        return np.asarray(left * right if operator == "*" else left / right)
    except InputError:
        raise
    except ValueError:
        raise InputError(
            f"in {text!r:.80}, shapes {left.shape} {operator} {right.shape} do not fit. "
            "Add .T to a name to transpose it."
        ) from None


def _found(tensors: Mapping[str, Any]) -> str:
    # Matrices first, and of those the square ones: a long list is cut short.
    names = sorted(tensors, key=lambda n: (not _is_square(tensors[n]), tensors[n].ndim != 2))
    return f"Arrays found: {listing((f'{n} {tensors[n].shape}' for n in names), 30) or 'none'}."


def _is_square(array: Any) -> bool:
    return bool(array.ndim == 2 and array.shape[0] == array.shape[1] > 1)


def _oriented(matrix: Any, axis: int, units: int, transposed: bool) -> Any:
    """`matrix` with the units along `axis`. Only where its shape cannot tell does the flag."""
    if matrix is None:
        return None
    if matrix.ndim < 2:
        return matrix.reshape((-1, 1) if axis == 0 else (1, -1))
    fits, fits_turned = matrix.shape[axis] == units, matrix.shape[1 - axis] == units
    return matrix.T if fits_turned and (transposed or not fits) else matrix


def block(tensors: Mapping[str, Any], options: Options) -> Block:
    names = Names(tensors)
    given = {"W": options.weights, "U": options.input_weights, "b": options.bias}
    settings = {"activation": options.activation, "leak": options.leak}
    if options.weights is None:
        if "W" not in tensors or not tensors.keys() <= HAND_MADE:
            raise InputError(_what_to_add(tensors))
        given = {key: text or (key if key in tensors else None) for key, text in given.items()}
        settings |= _stored_settings(tensors)
        names.used |= settings.keys()
    elif options.form is None:
        raise InputError(
            f"add --form elman for {EQUATIONS[Elman]}, or --form rate for {EQUATIONS[RateRNN]}."
        )
    if settings["activation"] is None:
        options.required_activation("bare weights do not record the activation")
    settings["leak"] = 1.0 if settings["leak"] is None else settings["leak"]
    kind = RateRNN if options.form == "rate" else Elman

    W, U, b = (names.value(text) for text in given.values())
    if W.ndim != 2 or W.shape[0] != W.shape[1]:
        raise InputError(f"{given['W']} must be a square matrix, but has shape {W.shape}.")
    units = W.shape[0]
    if b is not None:
        checked = arrays.vector(exact(b, "b") if b.size > 1 else exact(b, "b").item(), "b", units)
        b = b.reshape(units) if b.size == units else checked
    if (start := names.value(options.reset_state)) is not None:
        settings["reset_state"] = exact(start, "The reset state")
    W = W.T if options.transposed else W
    U = _oriented(U, 0, units, options.transposed)
    cell = Cell(kind, W, U, () if b is None else (b,), settings=settings)
    readout = None
    if (out := _oriented(names.value(options.readout), 1, units, options.transposed)) is not None:
        squash = settings["activation"] if kind is RateRNN else "linear"
        readout = Readout(Dense(exact(out, "The readout")), activation=squash)

    taken = [f"{key} = {text}" if text else f"no {key}" for key, text in given.items()]
    leak = f"leak {np.ravel(settings['leak'])[0]}" if np.size(settings["leak"]) == 1 else "leaks"
    turned = ", transposed" if options.transposed else ""
    notes = [f"Taken as {EQUATIONS[kind]}, with {', '.join(taken)}{turned} and {leak}."]
    if names.rounded:
        notes.append("The products were multiplied out in float64; the verdict is for the result.")
    notes += left_out(name for name in tensors if name not in names.used)
    return Block(given["W"] or "W", [Layer.of("", cell)], notes, readout)


def _stored_settings(tensors: Mapping[str, Any]) -> dict[str, Any]:
    settings = {}
    if "leak" in tensors:
        leak = exact(tensors["leak"], "leak")
        settings["leak"] = leak.item() if leak.size == 1 else leak
    if "activation" in tensors:
        name = tensors["activation"]
        if name.size != 1 or name.dtype.kind not in "SU":
            raise InputError('the array activation must be one name, such as "tanh".')
        settings["activation"] = name.astype(str).item()
    return settings


def _what_to_add(tensors: Mapping[str, Any]) -> str:
    if not any(array.ndim == 2 for array in tensors.values()):
        return f"there is no recurrent layer and no matrix in it. {_found(tensors)}"
    square = [name for name, array in tensors.items() if _is_square(array)]
    likely = [name for name in square if re.search(r"(?i)rec|hh|h2h|res|^[wj]$", name)]
    example = (likely or square or ["'LEFT@RIGHT/N'"])[0]
    return (
        f"no recurrent layer is known by its names. {_found(tensors)} If they make an Elman or "
        f"rate network, name them, as in --weights {example:.80} --form elman|rate --activation "
        "tanh, with --input-weights, --bias, --leak and --transposed as needed."
    )
