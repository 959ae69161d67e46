"""An increasing curve `y = T(z)` with `T' = exp(g)`, in segments that have closed forms.

A curve that minimizes the roughness, the integral of `g'²`, between two knots has `g'' = c exp(g)`. Then
`u = exp(-g / 2)` obeys the linear equation `u'' = κ u`, in the relative position `t` within the segment.
With `θ = √κ`, `A = sinh(θ t)` and `B = exp((g₁ - g₀) / 2) sinh(θ (1 - t))`,

    T = (B y₀ + A y₁) / (A + B),

with sines instead of sinh where κ is negative. Beyond the outermost knots `g` is flat.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...numerics.arrays import Array, Indices, Mask

#: Below this, sinh θ equals θ to rounding, so the formulas need no separate case for κ = 0.
MIN_ANGLE = 1e-9


def _compute_sine(angle: Array, circular: Mask) -> Array:
    return np.where(circular, np.sin(angle), np.sinh(angle))


@dataclass(frozen=True, eq=False)
class MonotoneCurve:
    """The curve through the knots `(z, y)`.

    Attributes:
        z: Increasing standard Normal scores; one is enough.
        y: The increasing values of the curve there.
        g: The log of its slope there.
        kappa: κ for each segment between two knots, above -π².
    """

    z: Array
    y: Array
    g: Array
    kappa: Array

    @classmethod
    def from_normal(cls, mu: float, log_sigma: float) -> MonotoneCurve:
        """Return the curve that gives a Normal."""
        return cls(np.zeros(1), np.array([mu]), np.array([log_sigma]), np.empty(0))

    def is_valid(self) -> bool:
        """Return whether the arrays are what the attributes describe."""
        parts, knots = (self.z, self.y, self.g, self.kappa), len(self.z)
        return bool(
            [part.shape for part in parts] == [(knots,), (knots,), (knots,), (knots - 1,)]
            and np.isfinite(np.concatenate(parts)).all()
            and ((self.z[1:] > self.z[:-1]) & (self.y[1:] > self.y[:-1]) & (self.kappa > -(np.pi**2))).all()
        )

    @cached_property
    def _segment_shapes(self) -> tuple[Array, Mask, Array]:
        """For each segment: |θ|, whether θ is imaginary, and exp((g₁ - g₀) / 2)."""
        theta = np.maximum(np.sqrt(np.abs(self.kappa)), MIN_ANGLE)
        return theta, self.kappa < 0, np.exp((self.g[1:] - self.g[:-1]) / 2)

    def _get_segment_shapes(self, segment: Indices) -> tuple[Array, Mask, Array]:
        theta, circular, ratio = self._segment_shapes
        return theta[segment], circular[segment], ratio[segment]

    def _compute_segment_weights(self, z: Array) -> tuple[Indices, Array, Array]:
        """Return the segment in which each score lies, and A and B there."""
        segment = np.searchsorted(self.z[1:-1], z)
        theta, circular, ratio = self._get_segment_shapes(segment)
        start, end = self.z[segment], self.z[segment + 1]
        frequency = theta / (end - start)
        a, b = (_compute_sine(frequency * distance, circular) for distance in (z - start, end - z))
        return segment, a, ratio * b

    def from_score(self, z: Array) -> Array:
        """Return T(z)."""
        inner = clip_to_knots(z, self.z)
        tail: Array = (z - inner) * np.where(z < inner, np.exp(self.g[0]), np.exp(self.g[-1]))
        if len(self.z) == 1:
            return tail + float(self.y[0])
        segment, a, b = self._compute_segment_weights(inner)
        start, end = self.y[segment], self.y[segment + 1]
        step = (end - start) * (np.minimum(a, b) / (a + b))
        return np.where(a < b, start + step, end - step) + tail

    def log_slope(self, z: Array) -> Array:
        """Return g(z)."""
        if len(self.z) == 1:
            return np.full(np.shape(z), self.g[0])
        segment, a, b = self._compute_segment_weights(clip_to_knots(z, self.z))
        theta, circular, _ = self._segment_shapes
        g: Array = self.g[segment + 1] - 2 * np.log((a + b) / _compute_sine(theta, circular)[segment])
        return g

    def to_score(self, y: Array) -> Array:
        """Return the z at which T(z) = y."""
        inner = clip_to_knots(y, self.y)
        tail: Array = (y - inner) * np.where(y < inner, np.exp(-self.g[0]), np.exp(-self.g[-1]))
        if len(self.z) == 1:
            return tail + float(self.z[0])
        segment = np.searchsorted(self.y[1:-1], inner)
        theta, circular, ratio = self._get_segment_shapes(segment)
        # sinh(θ t) : sinh(θ (1 - t)) = a : b
        a, b = ratio * (inner - self.y[segment]), self.y[segment + 1] - inner
        angle = np.where(
            circular,
            np.arctan2(a * np.sin(theta), b + a * np.cos(theta)),
            np.log1p(2 * a * np.sinh(theta) / (b + a * np.exp(-theta))) / 2,
        )
        z: Array = self.z[segment] + (self.z[segment + 1] - self.z[segment]) * (angle / theta) + tail
        return z

    def compute_roughness(self) -> float:
        """Return the integral of g'², which is zero for a Normal."""
        theta, circular, ratio = self._segment_shapes
        cosine = np.where(circular, np.cos(theta), np.cosh(theta))
        terms = self.kappa + (ratio + 1 / ratio - 2 * cosine) * theta / _compute_sine(theta, circular)
        return max(0.0, float(np.sum(4 * terms / np.diff(self.z))))


def clip_to_knots(x: Array, knots: Array) -> Array:
    """Return `x` limited to the range of the increasing `knots`. It has less overhead than `np.clip`."""
    raised: Array = np.maximum(x, float(knots[0]))
    return np.minimum(raised, float(knots[-1]))
