"""Array type aliases, and conversion to double precision."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type Indices = NDArray[np.intp]
#: The result of a vectorized method: a float for a number, an array for an array.
type Values = Any
#: A seed, a generator, or None for an unseeded generator.
type Seed = int | np.random.Generator | None


@np.errstate(all="ignore")
def widen_as_decimal(values: NDArray[Any]) -> Array:
    """Convert to float64, taking a float32 or float16 value as the short decimal that rounds to it.

    A plain cast turns float32 0.2 into 0.20000000298, which would exceed a threshold typed as 0.2.
    """
    exact = values.astype(float, copy=False)
    if values.dtype.kind != "f" or values.dtype.itemsize >= 8:
        return exact
    result, exponent = exact, np.floor(np.log10(np.abs(exact)))
    for digits in np.finfo(values.dtype).precision + np.array([2, 1, 0]):
        shift = digits - 1 - exponent
        # Positive powers of ten are exact in float64, so the decimal is correctly rounded.
        up, down = 10.0 ** np.maximum(shift, 0), 10.0 ** np.maximum(-shift, 0)
        decimal = np.rint(exact * up / down) * down / up
        result = np.where(decimal.astype(values.dtype) == values, decimal, result)
    return result
