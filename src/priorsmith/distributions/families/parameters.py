"""How a family declares its parameters, and the other ways in which they may be given."""

import math
import reprlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Real
from typing import Literal

import numpy as np

from ...errors import InputError
from ...numerics.arrays import Array, Values

#: What a parameter does. Multiplying the quantity by c multiplies a "location", "end", "bound" or "scale"
#: by c, divides a "rate" by c and adds log c to a "log-scale". Adding to the quantity adds to a "location",
#: "end" or "bound". An "end" is an end of the support that may be fitted, and a "bound" one that is not.
#: A "mean" or "sd" is that moment, in a family where it has none of the other roles.
type ParameterRole = Literal[
    "location", "end", "bound", "scale", "rate", "log-scale", "shape", "probability", "whole", "mean", "sd"
]

#: Beyond this, doubles skip integers.
MAX_EXACT_INTEGER = 2.0**53


@dataclass(frozen=True, slots=True)
class RangeCondition:
    """The condition that a finite number lies between two ends, which count only if `closed`."""

    description: str
    lower: float = -math.inf
    upper: float = math.inf
    closed: bool = False
    integer_only: bool = False

    def contains(self, value: Values) -> Values:
        """Return where `value` satisfies the condition."""
        if not self.closed:
            return (value > self.lower) & (value < self.upper)
        inside = (value >= self.lower) & (value <= self.upper) & (abs(value) < math.inf)
        return inside & (value == np.floor(value)) if self.integer_only else inside

    def coerce_value(self, value: object) -> float | None:
        """Return the value as a Python number, or None if it violates the condition."""
        value = float(value) if isinstance(value, float) else value  # Converts a NumPy double.
        if type(value) is not float:
            if isinstance(value, np.ndarray) and value.ndim == 0:
                value = value.item()
            if not isinstance(value, (int, float, Real)) or isinstance(value, bool):
                return None
            try:
                value = float(value)
            except OverflowError:
                return None
        if not (self.lower < value < self.upper or self.contains(value)):
            return None
        if self.integer_only:
            return int(value) if value.is_integer() else None
        return value + 0.0  # The sum turns -0.0 into 0.0.


@dataclass(frozen=True, slots=True)
class ArrayCondition:
    """The condition that a value is a finite, non-empty array with `ndim` axes that passes `predicate`."""

    description: str
    ndim: int
    predicate: Callable[[Array], object]

    def coerce_value(self, value: object) -> Array | None:
        """Return the value as a read-only array of its own, or None if it violates the condition."""
        try:
            array = np.asarray(value).astype(float, casting="same_kind")
        except TypeError, ValueError:
            return None
        has_shape = array.ndim == self.ndim and array.size
        if not (has_shape and np.isfinite(array).all() and self.predicate(array)):
            return None
        array.flags.writeable = False
        return array


FINITE = RangeCondition("a finite number")
POSITIVE_NUMBER = RangeCondition("a finite number above 0", 0.0)
NONNEGATIVE_NUMBER = RangeCondition("a finite number, 0 or more", 0.0, closed=True)
PROBABILITY = RangeCondition("a number from 0 to 1", 0.0, 1.0, closed=True)
OPEN_PROBABILITY = RangeCondition("a number above 0 and below 1", 0.0, 1.0)
IntegerCondition = partial(RangeCondition, closed=True, integer_only=True)
INTEGER = IntegerCondition("a whole number of size at most 2^53", -MAX_EXACT_INTEGER, MAX_EXACT_INTEGER)
NONNEGATIVE_INTEGER = IntegerCondition("a whole number from 0 to 2^53", 0.0, MAX_EXACT_INTEGER)


@dataclass(frozen=True, slots=True)
class Parameter:
    """One parameter of a family.

    Attributes:
        name: Its keyword.
        meaning: What it is, as a phrase.
        role: What it does, for methods that serve every family.
        condition: The values that it can take.
        default: Its value when left out, or None if it has to be given.
        keyword: Whether it has to be given by keyword, because conventions differ.
        attribute: The attribute that holds it, where a method such as `mean` has taken its name.
        is_support_bound: Whether it is an end of the support, although `role` does not say so.
        fit_minimum: For a shape, the value below which the density is a spike. A fit to beliefs stays at or
            above it, unless the beliefs force a lower value.
    """

    name: str
    meaning: str
    role: ParameterRole
    condition: RangeCondition | ArrayCondition = POSITIVE_NUMBER
    _: KW_ONLY
    default: float | None = None
    keyword: bool = False
    attribute: str | None = None
    fit_minimum: float | None = None
    is_support_bound: bool = False

    def validate_value(self, value: object, family: str) -> Values:
        """Return `value` as it is stored, or raise an `InputError` that states it and the condition."""
        stored = self.condition.coerce_value(value)
        if isinstance(stored, np.ndarray) and _has_unsorted_index(value):
            raise InputError(
                f"{family}: the index of {self.name} is out of order, so it is unclear what comes first. "
                "Use .sort_index() to go by the index, or .to_numpy() to keep this order"
            )
        if stored is None:
            text = reprlib.repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
            raise InputError(f"{family}: {self.name} must be {self.condition.description}, but it is {text}")
        return stored

    @property
    def moves_support(self) -> bool:
        """Whether an end of the support depends on the parameter."""
        return self.is_support_bound or self.role in ("end", "bound", "whole")


def _has_unsorted_index(value: object) -> bool:
    """Return whether `value` is a pandas object with an unsorted integer index, as from `value_counts`."""
    index = getattr(value, "index", None)
    is_numeric = getattr(index, "inferred_type", "") in ("integer", "boolean")
    return is_numeric and not getattr(index, "is_monotonic_increasing", True)


@dataclass(frozen=True, slots=True)
class Synonym:
    """A parameter that replaces the declared one named `declared_name`, as a scale replaces a rate."""

    parameter: Parameter
    declared_name: str
    convert: Callable[[Values], Values] = lambda value: value


@dataclass(frozen=True, slots=True)
class Parameterization:
    """Another full set of parameters.

    Attributes:
        parameters: The set.
        convert: Takes their values, which may be arrays, and gives the declared ones.
        requirement: What must hold between them for a member to exist.
    """

    parameters: tuple[Parameter, ...]
    convert: Callable[..., tuple[Values, ...]]
    requirement: str = ""


MEAN = Parameter("mean", "the mean", "mean", FINITE)
POSITIVE_MEAN = Parameter("mean", "the mean", "mean")
UNIT_MEAN = Parameter("mean", "the mean", "mean", OPEN_PROBABILITY)
SD = Parameter("sd", "the standard deviation", "sd")
MEAN_FOR_MU = Synonym(MEAN, "mu")
SCALE_FOR_RATE = Synonym(Parameter("scale", "1 / rate", "scale"), "rate", lambda scale: 1 / scale)


def declare_moments(
    convert: Callable[..., tuple[Values, ...]], requirement: str = "", mean: Parameter = POSITIVE_MEAN
) -> tuple[Parameterization, ...]:
    """Return the `alternatives` of a family that `convert` builds from its mean and sd alone."""
    return (Parameterization((mean, SD), convert, requirement),)
