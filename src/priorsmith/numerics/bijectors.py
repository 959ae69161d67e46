"""Increasing, invertible maps: links from an interval to the real line, and monotone splines.

The formulas take their array functions from an `ArrayBackend`, so they run in NumPy, PyTensor and JAX.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from scipy import special

from .arrays import Array, Values

#: Added to a divisor that is zero where a spline is flat or jumps, to keep the ratio finite.
MIN_DIVISOR = 1e-30


@dataclass(frozen=True)
class ArrayBackend:
    """An array library: a module with NumPy's names, and the functions whose names differ."""

    xp: ModuleType
    asarray: Callable[[Array], Values]
    equal: Callable[[Values, Values], Values]
    ndtr: Callable[[Values], Values]
    ndtri: Callable[[Values], Values]


NUMPY = ArrayBackend(np, np.asarray, np.equal, special.ndtr, special.ndtri)


@dataclass(frozen=True)
class Link:
    """An increasing map of an interval onto the line: the identity, a logarithm or a probit."""

    lower: float
    upper: float

    @property
    def bound_count(self) -> int:
        return math.isfinite(self.lower) + math.isfinite(self.upper)

    def to_unconstrained(self, x: Values, backend: ArrayBackend = NUMPY) -> Values:
        if math.isfinite(width := self.upper - self.lower):
            below, above = (x - self.lower) / width, (self.upper - x) / width
            return backend.xp.where(below < above, backend.ndtri(below), -backend.ndtri(above))
        if math.isfinite(self.lower):
            return backend.xp.log(x - self.lower)
        return -backend.xp.log(self.upper - x) if math.isfinite(self.upper) else x

    def from_unconstrained(self, y: Values, backend: ArrayBackend = NUMPY) -> Values:
        if math.isfinite(width := self.upper - self.lower):
            inset = width * backend.ndtr(backend.xp.where(y < 0, y, -y))
            return backend.xp.where(y < 0, self.lower + inset, self.upper - inset)
        if math.isfinite(self.lower):
            return self.lower + backend.xp.exp(y)
        return self.upper - backend.xp.exp(-y) if math.isfinite(self.upper) else y

    def log_jacobian(self, y: Array) -> Array:
        """Return log dx/dy."""
        if math.isfinite(width := self.upper - self.lower):
            return np.asarray(math.log(width) + normal_logpdf(y))
        if math.isfinite(self.lower):
            return y
        return -y if math.isfinite(self.upper) else np.zeros_like(y)

    def log_jacobian_derivative(self, y: Array) -> Array:
        if math.isfinite(self.upper - self.lower):
            return -y
        return np.full_like(y, math.isfinite(self.lower) - math.isfinite(self.upper))


def normal_logpdf(z: Values) -> Values:
    return -0.5 * z * z - 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True, eq=False)
class MonotoneSpline:
    """The increasing rational quadratic curve through knots (z, y) with given slopes.

    It is as accurate as a cubic, increases whatever the slopes are, and has a closed inverse. Between two
    knots, with t the fraction of the way and s the slope of the chord,

        y = y0 + (y1 - y0) a / (a + b),   a = t (s t + d0 (1 - t)),   b = (1 - t) (s (1 - t) + d1 t).

    A repeated z gives a kink or a jump. The first and last segments extrapolate beyond the knots.
    """

    z: Array
    y: Array
    slope: Array

    def _get_segment(self, knots: Array, x: Values, backend: ArrayBackend) -> list[Values]:
        right = backend.xp.clip(backend.xp.searchsorted(backend.asarray(knots), x), 1, len(knots) - 1)
        columns = map(backend.asarray, (self.z, self.y, self.slope))
        return [column[i] for column in columns for i in (right - 1, right)]

    def __call__(self, z: Values, backend: ArrayBackend = NUMPY) -> Values:
        z0, z1, y0, y1, d0, d1 = self._get_segment(self.z, z, backend)
        t, s = (z - z0) / (z1 - z0), (y1 - y0) / (z1 - z0)
        a, b = t * (s * t + d0 * (1 - t)), (1 - t) * (s * (1 - t) + d1 * t)
        return y0 + (y1 - y0) * (a / (a + b))

    def derivative(self, z: Array) -> Array:
        z0, z1, y0, y1, d0, d1 = self._get_segment(self.z, z, NUMPY)
        t, s = (z - z0) / (z1 - z0), (y1 - y0) / (z1 - z0)
        u = t * (1 - t)
        return np.asarray((d1 * t**2 + 2 * s * u + d0 * (1 - t) ** 2) / (1 + ((d0 + d1) / s - 2) * u) ** 2)

    def inverse(self, y: Values, backend: ArrayBackend = NUMPY) -> Values:
        z0, z1, y0, y1, d0, d1 = self._get_segment(self.y, y, backend)
        v, inverse_slope = (y - y0) / (y1 - y0), (z1 - z0) / (y1 - y0)
        # The odds t / (1 - t) solve (1 - v) odds^2 + 2 m odds - v = 0.
        m = ((1 - v) * d0 - v * d1) * inverse_slope / 2
        clipped = backend.xp.clip(v, 0, 1)
        root = backend.xp.sqrt(m * m + clipped * (1 - clipped)) + abs(m) + MIN_DIVISOR
        t = backend.xp.where(m > 0, clipped / (clipped + root), root / (root + 1 - clipped))
        return z0 + (z1 - z0) * backend.xp.where((v > 0) & (v < 1), t, v)


def subdivide_intervals(lower: Array, upper: Array, counts: Array) -> Array:
    """Return the interior points that divide each interval into `counts` equal parts."""
    point_counts = counts.astype(np.intp) - 1
    interval = np.repeat(np.arange(len(point_counts)), point_counts)
    rank = np.arange(len(interval)) - (np.cumsum(point_counts) - point_counts)[interval] + 1
    return np.asarray(lower[interval] + (upper - lower)[interval] * (rank / counts[interval]))
