"""The skew-normal distribution."""

import math
from collections.abc import Mapping
from functools import cache

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...numerics.roots import find_roots
from ...supports import REAL_LINE
from ..native import Draw, NativeCalls
from .bases import Moments, MomentsFamily, TailFamily, add_node_axis, build_composite_rule, build_unit_rule
from .normal import HALF_NORMAL_MEAN, NORMAL_ENTROPY, SQRT_2
from .parameters import FINITE, MEAN, SD, Parameter, Parameterization
from .special import HALF_LOG_2PI, LOG_2, log_with_complement, replace_where, select_where
from .story import Story

#: Beyond this many of its own sd, the short tail is a Laguerre integral that this many nodes resolve.
#: Below it, the difference that gives it loses at most three digits.
LAGUERRE_MIN_SCORE, LAGUERRE_NODE_COUNT = 3.0, 20
#: Panels for a standard Normal, which has less than 1e-18 outside them.
_NORMAL_EDGES = np.linspace(-9, 9, 7)
#: Panels for a fit, with an edge at mu, and a margin for an integrand that grows.
_FIT_EDGES = np.array([-14.0, -4.0, -1.2, 0.0, 1.2, 4.0, 14.0])


@cache
def _get_laguerre_rule() -> tuple[Array, Array]:
    return np.polynomial.laguerre.laggauss(LAGUERRE_NODE_COUNT)


def _scaled_owens_t(h: Values, a: Values) -> Values:
    """Return 2 T(h, a) exp(h² / 2) for Owen's T, with a <= 1 and a h below `LAGUERRE_MIN_SCORE`."""
    nodes, weights = build_unit_rule(1)
    t = add_node_axis(a) * nodes
    return a / math.pi * ((np.exp(-0.5 * (add_node_axis(h) * t) ** 2) / (1 + t * t)) @ weights)


def _log_short_tail(h: Values, a: Values) -> Values:
    """Return log P(z < -h) = log ∫ₐ^∞ exp(-h² (1 + t²) / 2) / (π (1 + t²)) dt, for h, a >= 0."""

    def evaluate_far(h: Values, a: Values) -> Values:
        u, weights = _get_laguerre_rule()
        square = add_node_axis(a * a) + 2 * u / add_node_axis(h * h)
        integral = (1 / (np.sqrt(square) * (1 + square))) @ weights
        return np.log(integral / (math.pi * h * h)) - 0.5 * h * h * (1 + a * a)

    def evaluate_small_alpha(h: Values, a: Values) -> Values:
        return np.log(0.5 * special.erfcx(h / SQRT_2) - _scaled_owens_t(h, a)) - 0.5 * h * h

    def evaluate_large_alpha(h: Values, a: Values) -> Values:
        g = a * h
        remainder = 0.5 * special.erf(h / SQRT_2) * special.erfcx(g / SQRT_2)
        return np.log(_scaled_owens_t(g, 1 / a) - remainder) - 0.5 * g * g

    is_near = a * h < LAGUERRE_MIN_SCORE
    values = replace_where(np.nan * is_near, ~is_near, evaluate_far, h, a)
    values = replace_where(values, is_near & (a <= 1), evaluate_small_alpha, h, a)
    return replace_where(values, is_near & (a > 1), evaluate_large_alpha, h, a)


def _standard_logcdf(z: Values, alpha: Values) -> Values:
    h = abs(z)
    log_short, log_both = _log_short_tail(h, abs(alpha)), LOG_2 + special.log_ndtr(-h)
    # The two tails beyond h add up to those of a Normal.
    log_long = np.fmax(log_both + np.log1p(-np.exp(np.minimum(log_short - log_both, -LOG_2))), -np.inf)
    log_left = select_where(alpha > 0, log_short, log_long)
    log_right = select_where(alpha > 0, log_long, log_short)
    below = special.erf(h / SQRT_2) + np.exp(log_left)
    return select_where(z <= 0, log_left, log_with_complement(below, np.exp(log_right)))


def _standard_mean(alpha: Values) -> Values:
    return HALF_NORMAL_MEAN * alpha / np.hypot(1, alpha)


def _from_moments(mean: Values, sd: Values, alpha: Values) -> tuple[Values, Values, Values]:
    shift = _standard_mean(alpha)
    sigma = sd / np.sqrt(1 - shift**2)
    return mean - sigma * shift, sigma, alpha


_ALPHA = Parameter("alpha", "the slant: above 0 the long tail is on the right", "shape", FINITE)


class SkewNormal(TailFamily, MomentsFamily):
    """f(x) = 2 φ(z) Φ(alpha z) / sigma, with z = (x - mu) / sigma."""

    declared = (
        Parameter("mu", "the location, which is the mean only when alpha is 0", "location", FINITE),
        Parameter("sigma", "the scale, which is the sd only when alpha is 0", "scale"),
        _ALPHA,
    )
    alternatives = (Parameterization((MEAN, SD, _ALPHA), _from_moments),)
    aliases = ("skewnorm", "skewed normal")
    widest = REAL_LINE
    typical = (0.0, 1.0, 4.0)
    standard = (("mu", 0.0), ("sigma", 1.0))
    native_calls = NativeCalls(
        "skewnorm(a=alpha, loc=mu, scale=sigma)", "(mu, sigma, alpha)", stan="skew_normal(mu, sigma, alpha)"
    )
    story = Story(
        assumes="The quantity is roughly Normal, with misses on one side larger than on the other.",
        origin="A Normal quantity that is seen only when a second, correlated one is above its mean.",
        use="For an unbounded quantity with three quantiles that are a little lopsided.",
        avoid="Its skewness cannot pass 0.995. For more, use LogNormal or Gumbel, or `smooth`.",
        tails="The long tail is a Normal's, and the short one is lighter still.",
        relatives="Normal when alpha is 0, and HalfNormal in the limit of large alpha.",
        traits=("skewed", "light-tailed"),
    )
    mu: float
    sigma: float
    alpha: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        # At alpha = 0 a change in alpha looks like one in mu, which would stall a fit.
        return _from_moments(mean, sd, fixed.get("alpha", 1.0))

    def _logpdf(self, x: Array) -> Values:
        z = (x - self.mu) / self.sigma
        return special.log_ndtr(self.alpha * z) - 0.5 * z * z + (LOG_2 - HALF_LOG_2PI - np.log(self.sigma))

    def _log_tail(self, x: Array, upper: bool) -> Values:
        sign = -1.0 if upper else 1.0
        return _standard_logcdf((x - self.mu) / (sign * self.sigma), sign * self.alpha)

    def _tail(self, x: Array, upper: bool) -> Values:
        return np.exp(self._log_tail(x, upper))

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        # z is a Normal plus a HalfNormal. Adding their quantiles is exact at either extreme of alpha.
        norm, side = np.hypot(1, self.alpha), -1.0 if upper else 1.0
        slant = side * self.alpha / norm
        half = select_where(slant > 0, SQRT_2 * special.erfinv(p), -special.ndtri(p / 2))
        normal, center = special.ndtri(p) / norm, slant * HALF_NORMAL_MEAN
        z = center + np.sign(p - 0.5) * np.hypot(normal, slant * half - center)
        return self.mu + side * self.sigma * z

    def _get_quadrature_edges(self) -> Array:
        return np.asarray(self.mu + self.sigma * _FIT_EDGES)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        z = self.alpha * abs(rng.standard_normal(size)) + rng.standard_normal(size)
        return self.mu + self.sigma / np.hypot(1, self.alpha) * z

    def _compute_moments(self) -> Moments:
        shift = _standard_mean(self.alpha)
        mean, var = self.mu + self.sigma * shift, np.square(self.sigma) * (1 - shift**2)
        ratio = shift / np.sqrt(1 - shift**2)
        return Moments(mean, var, (4 - math.pi) / 2 * ratio**3, 3 + 2 * (math.pi - 3) * ratio**4)

    def _mode(self) -> Values:
        a = abs(self.alpha)

        def evaluate_gradient(z: Array) -> tuple[Array, Array]:
            hazard = HALF_NORMAL_MEAN / special.erfcx(-a * z / SQRT_2)
            return z - a * hazard, 1 + a * a * hazard * (a * z + hazard)

        z = find_roots(evaluate_gradient, 0.0, 1.0, a / (1 + a * a))
        return self.mu + self.sigma * np.sign(self.alpha) * z

    def _entropy(self) -> Values:
        a = abs(add_node_axis(self.alpha))
        z, weights = build_composite_rule(_NORMAL_EDGES, _NORMAL_EDGES / np.maximum(a, 1))
        log_ratio = LOG_2 + special.log_ndtr(a * z)
        masses = weights * np.exp(log_ratio - 0.5 * z * z - HALF_LOG_2PI)
        return NORMAL_ENTROPY + np.log(self.sigma) - (masses * np.nan_to_num(log_ratio)).sum(-1)

    def construct(self, draw: Draw) -> Values:
        skewed = self.alpha * draw("HalfNormal", 1) + draw("Normal", 0, 1)
        return self.mu + self.sigma * skewed / np.sqrt(1 + self.alpha**2)
