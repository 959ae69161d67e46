"""Base classes that derive what several families share, and the quadrature rules for their moments."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...numerics.quadrature import build_gauss_rule
from ...supports import POSITIVE, Support
from ..base import TailDistribution, compute_quantile_threshold
from .family import Family
from .special import find_positive_root, log1mexp, log_with_complement, select_where

#: For y = E^-power with a standard Exponential E and a power in this range, the raw moments are so alike that
#: their differences lose over three digits, and quadrature resolves the tails.
MIN_NARROW_POWER, MAX_NARROW_POWER = -0.25, 0.05


class TailFamily(Family, TailDistribution):
    def _log_tail(self, x: Array, upper: bool) -> Values:
        return log_with_complement(self._tail(x, upper), self._tail(x, not upper))

    def _correct_quantile(self, k: Values, p: Array, upper: bool) -> Values:
        """Return the discrete quantile, given an integer `k` that equals it or is one below it."""
        tail = self._tail(k, upper)
        return k + ((-tail if upper else tail) < compute_quantile_threshold(p, upper=upper))


class HazardFamily(TailFamily):
    """A family given by its cumulative hazard H, with P(X > x) = exp(-H(x))."""

    widest: ClassVar[Support] = POSITIVE

    @abstractmethod
    def _cumulative_hazard(self, x: Array) -> Values:
        """Return H(x)."""

    @abstractmethod
    def _inverse_cumulative_hazard(self, hazard: Values) -> Values:
        """Return the inverse of H."""

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self._inverse_cumulative_hazard(rng.standard_exponential(size))

    def _tail(self, x: Array, upper: bool) -> Values:
        log_sf = -self._cumulative_hazard(x)
        return np.exp(log_sf) if upper else -np.expm1(log_sf)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return -self._cumulative_hazard(x) if upper else log1mexp(self._cumulative_hazard(x))

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        return self._inverse_cumulative_hazard(-np.log(p) if upper else -np.log1p(-p))


class StandardSummary(NamedTuple):
    """The summaries of the member with location 0 and scale 1."""

    var: float
    kurtosis: float
    entropy: float
    mean: float = 0.0
    skewness: float = 0.0


class LocationScaleFamily(Family):
    """x = location + scale * z, for a fixed z with mode 0. It declares (location, scale) or (scale,)."""

    summary: ClassVar[StandardSummary]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.typical = (0.0, 1.0)[-len(cls.declared) :]
        cls.standard = tuple((p.name, value) for p, value in zip(cls.declared, cls.typical, strict=True))

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        if len(cls.declared) == 1:
            return (mean / cls.summary.mean if cls.summary.mean < math.inf else mean,)
        scale = sd / math.sqrt(cls.summary.var)
        return mean - cls.summary.mean * scale, scale

    @property
    def _scale(self) -> Values:
        return self.values[-1]

    def _mode(self) -> Values:
        return self.values[0] if len(self.values) > 1 else 0.0

    def _mean(self) -> Values:
        return self._mode() + self.summary.mean * self._scale if self.summary.mean else self._mode()

    def _var(self) -> Values:
        return self.summary.var * self._scale**2

    def _skewness(self) -> Values:
        return self.summary.skewness

    def _kurtosis(self) -> Values:
        return self.summary.kurtosis

    def _entropy(self) -> Values:
        return self.summary.entropy + np.log(self._scale)


class Moments(NamedTuple):
    mean: Values
    var: Values
    skewness: Values
    kurtosis: Values


def add_node_axis(value: Values) -> Array:
    """Return the value with a last axis, along which nodes will run."""
    return np.asarray(value, dtype=float)[..., None]


@cache
def build_unit_rule(panels: int) -> tuple[Array, Array]:
    """Return Gauss-Legendre nodes and weights on equal panels of [0, 1]."""
    nodes, weights = build_gauss_rule(np.linspace(0.0, 1.0, panels + 1))
    return nodes.ravel(), weights.ravel()


def build_composite_rule(*edges: Values) -> tuple[Array, Array]:
    """Return nodes and weights on the panels between all these edges, which run along their last axes."""
    batch_shape = np.broadcast_shapes(*(np.shape(part)[:-1] for part in edges))
    parts = [np.broadcast_to(part, (*batch_shape, part.shape[-1])) for part in edges]
    nodes, weights = build_gauss_rule(np.sort(np.concatenate(parts, axis=-1)))
    return nodes.reshape(*batch_shape, -1), weights.reshape(*batch_shape, -1)


def build_log_exponential_rule(edges: Array) -> tuple[Array, Array]:
    """Return nodes and weights for expectations over the log of a standard Exponential, split at `edges`."""
    # Below -48 and above 4.5 there is less than 1e-20 of it.
    u, weights = build_composite_rule(
        np.array([-48, -36, -26, -18, -10, -4, 0, 2, 4.5]), edges.clip(-48, 4.5)
    )
    return u, weights * np.exp(u - np.exp(u))


@cache
def get_log_exponential_rule() -> tuple[Array, Array]:
    return build_log_exponential_rule(np.empty(0))


def compute_weighted_moments(
    values: Array, weights: Array, origin: Values = 0.0, unit: Values = 1.0
) -> Moments:
    """Return the moments of origin + unit * values, under weights that add up to 1 along the last axis."""
    mean = (weights * values).sum(-1)
    deviations = values - add_node_axis(mean)
    var = (weights * deviations * deviations).sum(-1)
    z = deviations / add_node_axis(np.sqrt(var))
    second = weights * z * z
    skewness, kurtosis = np.sign(unit) * (second * z).sum(-1), (second * z * z).sum(-1)
    return Moments(origin + unit * mean, unit * unit * var, skewness, kurtosis)


class MomentsFamily(Family):
    """A family that works out its first four moments together."""

    @abstractmethod
    def _compute_moments(self) -> Moments: ...

    @cached_property
    def _cached_moments(self) -> Moments:
        return self._compute_moments()

    def _mean(self) -> Values:
        return self._cached_moments.mean

    def _var(self) -> Values:
        return self._cached_moments.var

    def _skewness(self) -> Values:
        return self._cached_moments.skewness

    def _kurtosis(self) -> Values:
        return self._cached_moments.kurtosis


def convert_raw_moments(raw: Sequence[Values], unit: Values) -> Moments:
    """Return the moments of unit * y for a positive y, from E[y] to E[y⁴], which may be infinite."""
    m1, m2, m3, m4 = raw
    var = np.where(m2 < np.inf, m2 - m1 * m1, np.inf)
    third = np.where(m3 < np.inf, m3 - m1 * (3 * m2 - 2 * m1 * m1), np.inf)
    fourth = np.where(m4 < np.inf, m4 - m1 * (4 * m3 - m1 * (6 * m2 - 3 * m1 * m1)), np.inf)
    return Moments(unit * m1, unit * unit * var, np.sign(unit) * third / var**1.5, fourth / var / var)


def mask_divergent_moment(shape: Values, order: int, value: Values) -> Values:
    """Return `value` where a moment of this `order` exists under a tail like x^-shape, else inf or NaN."""
    return np.where(shape > order, value, np.where((shape > 2) | (order <= 2), np.inf, np.nan))


def select_moments(is_narrow: Values, integrate: Callable[[], Moments], wide: Moments) -> Moments:
    """Return `wide`, replaced by `integrate()` where `is_narrow`, since there the raw moments cancel."""
    if not np.any(is_narrow):
        return wide
    return Moments(*(select_where(is_narrow, *pair) for pair in zip(integrate(), wide, strict=True)))


def compute_power_moments(power: Values, origin: Values, unit: Values) -> Moments:
    """Return the moments of origin + unit (E^-power - 1) / power, for a standard Exponential E."""

    def integrate() -> Moments:
        u, weights = get_log_exponential_rule()
        offsets = -u * special.exprel(-u * add_node_axis(power))
        return compute_weighted_moments(offsets, weights, origin, unit)

    raw = [select_where(k * power < 1, special.gamma(1 - k * power), np.inf) for k in (1, 2, 3, 4)]
    wide = convert_raw_moments(raw, factor := np.divide(unit, power))
    is_narrow = (power > MIN_NARROW_POWER) & (power < MAX_NARROW_POWER)
    return select_moments(is_narrow, integrate, wide._replace(mean=wide.mean + (origin - factor)))


def solve_shape_and_scale(
    family: type[MomentsFamily], mean: Values, sd: Values, start: Values
) -> tuple[Values, Values]:
    """Return the (shape, scale) with these moments, in a family that narrows as its shape grows."""

    def compute_mean_to_sd(shape: Values) -> Values:
        moments = family.from_unchecked_values(shape, 1.0)._compute_moments()
        return np.nan_to_num(moments.mean / np.sqrt(moments.var))

    shape = find_positive_root(compute_mean_to_sd, mean / sd, start)
    return shape, mean / family.from_unchecked_values(shape, 1.0)._mean()
