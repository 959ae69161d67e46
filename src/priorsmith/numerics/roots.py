"""Roots of increasing functions, vectorized."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array

#: Sixty-four bisections separate any two doubles, and at least every third step is one.
MAX_STEPS = 200
#: A Newton step this small, relative to the point, leaves an error below rounding.
STEP_TOLERANCE = 1e-13
#: A secant over a longer span than this, relative to the point, may be far steeper than the function.
MAX_SECANT_SPAN = 1e-6

_SIGN_BIT = np.int64(-(2**63))


def bisect_floats(lower: Array, upper: Array) -> Array:
    """Return the median of the doubles in each bracket, whose ends may be infinite."""
    ends = lower.view(np.int64), upper.view(np.int64)
    a, b = (np.where(bits < 0, _SIGN_BIT - bits, bits) for bits in ends)
    midpoint = (a >> 1) + (b >> 1) + (a & b & 1)
    return np.asarray(np.where(midpoint < 0, _SIGN_BIT - midpoint, midpoint).view(np.float64))


def find_roots(
    function: Callable[[Array], tuple[Array, Array | None]],
    lower: ArrayLike,
    upper: ArrayLike,
    start: ArrayLike,
) -> Array:
    """Return the elementwise roots of an increasing `function`, by safeguarded Newton steps from `start`.

    `function` returns values and slopes, or None for the slopes to use secants. It must not be positive at
    `lower` or negative at `upper`, either of which may be infinite.
    """
    x = np.array(start, dtype=float, ndmin=1)
    low, high = np.full(x.shape, lower, dtype=float), np.full(x.shape, upper, dtype=float)
    done = np.zeros(x.shape, dtype=bool)
    last_x = last_value = np.full(x.shape, np.nan)
    last_step = earlier_step = np.full(x.shape, np.inf)
    with np.errstate(all="ignore"):
        x = np.where((x >= low) & (x <= high) & np.isfinite(x), x, bisect_floats(low, high))
        for _ in range(MAX_STEPS):
            value, slope = function(x)
            is_secant = slope is None
            if slope is None:
                slope = (value - last_value) / (x - last_x)
            low, high = np.where(value < 0, x, low), np.where(value < 0, high, x)
            step = np.where(value == 0, 0.0, np.where(np.isfinite(slope), value / slope, np.nan))
            size = np.abs(step)
            converged = size <= STEP_TOLERANCE * np.abs(x)
            if is_secant:  # A small step from a long secant does not show convergence, so shorten the secant.
                is_long = converged & (value != 0) & (np.abs(x - last_x) > MAX_SECANT_SPAN * np.abs(x))
                step = np.where(is_long, np.sign(value) * np.abs(x) * STEP_TOLERANCE, step)
                converged &= ~is_long
            proposal = x - step
            accepted = converged | ((proposal > low) & (proposal < high) & (size < 0.5 * earlier_step))
            if not accepted.all():
                midpoint = bisect_floats(low, high)
                exhausted = ~accepted & (midpoint == low)
                proposal = np.where(accepted, proposal, np.where(exhausted, high, midpoint))
                converged |= exhausted
            last_x, last_value = x, value
            earlier_step, last_step = last_step, np.abs(proposal - x)
            x = np.where(done, x, proposal)
            done |= converged
            if done.all():
                break
    return x.reshape(np.shape(start))
