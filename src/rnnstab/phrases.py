"""Proved numbers, counts and users' text, as every message words them."""

import math
from collections.abc import Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal


def at_most(value: float, digits: int = 4) -> str:
    """An upper bound, rounded up, so that what is printed is still proved."""
    return _directed(value, digits, ROUND_CEILING)


def at_least(value: float, digits: int = 2) -> str:
    """A lower bound, rounded down."""
    return _directed(value, digits, ROUND_FLOOR)


def _directed(value: float, digits: int, rounding: str) -> str:
    if 0 < abs(1 - value) < 0.1:  # a rate near 1 gets the digits that tell it from 1
        digits = max(digits, 1 + (value > 1) - math.floor(math.log10(abs(1 - value))))
    rounded = Context(digits, rounding).plus(Decimal(repr(float(value))))
    return repr(float(rounded)).removesuffix(".0")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: object) -> str:
    """One line that cannot steer a terminal: control characters are spelt out, as in `\\x1b`."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def listing(names: Iterable[object], most: int = 12) -> str:
    shown = [f"{name!s:.120}" for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
