"""Validation and conversion of the arguments of a prior's constructor and methods."""

import math
import operator
import reprlib
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..numerics.arrays import Array, Seed, Values

#: The most draws in one call: 8 GB of them.
MAX_DRAWS = 10**9
#: A sum this close to 1 is accepted whatever the digits of the probabilities. It covers single precision.
SUM_TOLERANCE = 1e-6
#: A sum this far from 1 is rejected whatever the digits of the probabilities.
MAX_ROUNDING_ERROR = Decimal("0.015")
#: Decimal places beyond this are floating-point error, as in 41.72 / 100 or a single-precision 0.33.
MAX_DECIMAL_PLACES = 7


def as_float_values(value: ArrayLike, name: str) -> Values:
    """Return `value` as a NumPy float or an array of them. `name` names it in errors."""
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 64):
        return np.float64(value)
    try:
        array = np.asarray(value)
        # A masked entry is missing, whatever number lies under the mask.
        if array is not value and isinstance(value, np.ndarray) and hasattr(value, "mask"):
            array = np.where(value.mask, np.nan, array)
        if value is not None and array.dtype.kind in "fiubO":
            return array.astype(float, copy=False)[()]
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(f"{name} must be a real number or an array of them, but it is {reprlib.repr(value)}")


def get_text_labels(value: object, axis: str = "index") -> list[str] | None:
    """Return the labels along `axis` of a pandas Series or DataFrame, if they are all strings."""
    labels = getattr(value, axis, None)
    if labels is not None and not callable(labels) and all(isinstance(label, str) for label in labels):
        return list(labels)
    return None


def series_to_dict(value: object) -> object:
    """Return a pandas Series with unique string labels as a dict, and any other value unchanged."""
    labels = None if hasattr(value, "columns") else get_text_labels(value)
    if labels and len(set(labels)) == len(labels) and isinstance(value, Iterable):
        return dict(zip(labels, value, strict=True))
    return value


def validate_confidence(confidence: object) -> float:
    if not isinstance(confidence, Real) or not 0 < float(confidence) <= 1:
        actual = reprlib.repr(confidence)
        raise InputError(f"confidence must be above 0 and at most 1 (0.9 for 90%), but it is {actual}")
    return float(confidence)


def parse_sample_shape(size: int | tuple[int, ...]) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, size if isinstance(size, tuple | list) else (size,)))
    except TypeError:
        shape = (-1,)
    if min(shape, default=0) < 0:
        raise InputError(f"size must be a whole number, 0 or more, or a tuple of them, but it is {size!r}")
    if math.prod(shape) > MAX_DRAWS:
        raise InputError(f"size {size!r} is over the limit of {MAX_DRAWS:,} draws in one call")
    return shape


def create_rng(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except TypeError, ValueError:
        actual = reprlib.repr(rng)
        raise InputError(f"rng must be a non-negative integer or a NumPy generator, not {actual}") from None


def has_unit_sum(probabilities: Array) -> bool:
    """Return whether the non-negative `probabilities` sum to 1, up to the rounding of their decimal digits.

    Each may be off by half a unit in its last digit, and the sum by less than `MAX_ROUNDING_ERROR`.
    The caller divides accepted probabilities by their sum.
    """
    if not ((probabilities >= 0) & (probabilities < 2)).all():
        return False
    if abs(math.fsum(probabilities) - 1) <= SUM_TOLERANCE:
        return True
    decimals = [Decimal(repr(round(p, MAX_DECIMAL_PLACES))) for p in probabilities.tolist()]
    error = abs(sum(decimals, Decimal(-1)))
    allowed_error = sum(Decimal("0.5").scaleb(int(p.as_tuple().exponent)) for p in decimals if p)
    return error <= allowed_error and error < MAX_ROUNDING_ERROR
