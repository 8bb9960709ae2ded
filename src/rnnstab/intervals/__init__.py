"""Arithmetic that encloses its own rounding.

It assumes IEEE 754 doubles rounded to nearest, and matrix products that sum their terms in any
order (no Strassen-like algorithm), as every common BLAS does.
"""

from rnnstab.intervals.ball import Ball
from rnnstab.intervals.interval import Interval
from rnnstab.intervals.rounding import Array, Matrix

__all__ = ["Array", "Ball", "Interval", "Matrix"]
