"""The values that a quantity can take: an interval, a range of integers or a finite set."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .numerics.arrays import Array, Mask


def format_exact_number(value: float) -> str:
    """Return the shortest text that parses back to exactly `value`."""
    return repr(float(value)).removesuffix(".0")


@dataclass(frozen=True, slots=True)
class Interval:
    """The real numbers between two ends. A density does not care whether an end is open."""

    lower: float
    upper: float
    discrete: ClassVar[bool] = False

    def contains(self, x: Array) -> Mask:
        return (x >= self.lower) & (x <= self.upper)

    def __str__(self) -> str:
        ends = f"{format_exact_number(self.lower)}, {format_exact_number(self.upper)}"
        return f"[{ends}]" if math.isfinite(self.upper - self.lower) else f"({ends})"


@dataclass(frozen=True, slots=True)
class IntegerRange:
    """The integers from `lower` to `upper`, both included. Either may be infinite."""

    lower: float
    upper: float
    discrete: ClassVar[bool] = True

    def contains(self, x: Array) -> Mask:
        inside: Mask = (x >= self.lower) & (x <= self.upper) & (x == np.floor(x))
        return inside

    def __str__(self) -> str:
        return f"{self.lower:.0f}..{self.upper:.0f}"


@dataclass(frozen=True, eq=False, slots=True)
class FiniteSet:
    """A finite set, held as an increasing array."""

    values: Array
    discrete: ClassVar[bool] = True

    @property
    def lower(self) -> float:
        return float(self.values[0])

    @property
    def upper(self) -> float:
        return float(self.values[-1])

    def contains(self, x: Array) -> Mask:
        return np.isin(x, self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FiniteSet) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash(self.values.tobytes())

    def __str__(self) -> str:
        return "{" + ", ".join(map(format_exact_number, self.values)) + "}"


type Support = Interval | IntegerRange | FiniteSet

REAL_LINE = Interval(-math.inf, math.inf)
POSITIVE = Interval(0.0, math.inf)
UNIT_INTERVAL = Interval(0.0, 1.0)
NONNEGATIVE_INTEGERS = IntegerRange(0.0, math.inf)
