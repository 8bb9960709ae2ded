"""The formulas by which users name a file's arrays, such as `J + m@n/512` or `w_in.T*scale`."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.formats.common.cells import exact
from rnnstab.formats.common.files import check_shape, listing, read_only
from rnnstab.formats.common.products import product

MAX_FACTORS = 16
ELEMENTWISE = {"+": np.add, "*": np.multiply, "/": np.divide}


class Formulas:
    """Evaluates sums of products, each from left to right. Nothing else is understood or run."""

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
        first, *rest = self.terms(text)
        return self._combined([("", first), *(("+", term) for term in rest)], text)

    def terms(self, text: str | None) -> list[Any]:
        """The value of each product in the sum."""
        products: list[list[tuple[str, Any]]] = []
        for operator, factor in self._factors(text) if text is not None else ():
            if operator == "+" or not products:
                products.append([])
            products[-1].append((operator, factor))
        return [self._combined(factors, str(text)) for factors in products]

    def _combined(self, operands: list[tuple[str, Any]], text: str) -> Any:
        (_, first), *rest = operands
        if not rest:
            return first
        result = arrays.dense(exact(first, text))
        for operator, factor in rest:
            result = _apply(operator, result, arrays.dense(exact(factor, text)), text)
        self.rounded = True
        return read_only(result)

    def _factors(self, text: str) -> list[tuple[str, Any]]:
        pieces = re.split(r"([@*/+])", text)
        if len(pieces) > 2 * MAX_FACTORS:
            raise InputError(f"a formula may have at most {MAX_FACTORS} names and numbers.")
        factors: list[tuple[str, Any]] = []
        start = 0
        while start < len(pieces):
            # A name may itself hold a slash, so the longest that exists is taken.
            for stop in range(len(pieces), start, -2):
                if (factor := self._factor("".join(pieces[start:stop]))) is not None:
                    break
            else:
                raise InputError(
                    f"there is no array {pieces[start].strip()!r:.60}. {found(self.tensors)}"
                )
            factors.append((pieces[start - 1] if start else "", factor))
            start = stop + 1
        return factors


def _apply(operator: str, left: Any, right: Any, text: str) -> Any:
    try:
        if operator == "@":
            return product(left, right)
        if operator == "+" and left.shape != right.shape and left.size > 1 < right.size:
            raise ValueError  # a column plus a row would pass for a matrix
        check_shape(np.broadcast_shapes(left.shape, right.shape))
        return np.asarray(ELEMENTWISE[operator](left, right))
    except InputError:
        raise
    except ValueError:
        raise InputError(
            f"in {text!r:.80}, shapes {left.shape} {operator} {right.shape} do not fit. "
            "Add .T to a name to transpose it."
        ) from None


def found(tensors: Mapping[str, Any]) -> str:
    # Matrices first, and of those the square ones: a long list is cut short.
    names = sorted(tensors, key=lambda n: (not _is_square(tensors[n]), tensors[n].ndim != 2))
    return f"Arrays found: {listing((f'{n} {tensors[n].shape}' for n in names), 30) or 'none'}."


def _is_square(array: Any) -> bool:
    return bool(array.ndim == 2 and array.shape[0] == array.shape[1] > 1)
