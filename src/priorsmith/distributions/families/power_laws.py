"""Families on an interval whose distribution functions are powers or logs of x."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...supports import POSITIVE, UNIT_INTERVAL, format_exact_number
from ..native import Draw, NativeCalls
from . import bases
from .bases import HazardFamily, Moments, MomentsFamily, add_node_axis
from .bounded import BoundedFamily
from .exponential_family import Feature
from .parameters import UNIT_MEAN, Parameter, declare_moments
from .special import (
    UNDERFLOW_THRESHOLD,
    find_positive_root,
    log1mexp,
    log1mexp_from_log,
    log_beta,
    log_ratio,
    scale_log,
    select_where,
    xlogy,
)
from .story import Story

#: Below this variance / mean², differences of raw moments lose over three digits.
MAX_NARROW_VARIANCE = 0.05
#: The largest log of an initial value, which leaves a fit room before overflow.
MAX_INITIAL_LOG = 300.0
LOG_UNDERFLOW = math.log(UNDERFLOW_THRESHOLD)


def _log_uniform_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    def compute_sd_to_mean(log_width: Values) -> Values:
        moments = _compute_log_uniform_moments(log_width, 1.0)
        return np.sqrt(moments.var) / moments.mean

    log_width = find_positive_root(compute_sd_to_mean, sd / mean, math.sqrt(12) * sd / mean)
    return mean / special.exprel(log_width), mean / special.exprel(-log_width)


def _compute_log_uniform_moments(log_width: Values, upper: Values) -> Moments:
    def integrate() -> Moments:
        u, weights = bases.build_unit_rule(1)
        return bases.compute_weighted_moments(np.expm1(-u * add_node_axis(log_width)), weights, upper, upper)

    wide = bases.convert_raw_moments([special.exprel(-k * log_width) for k in (1, 2, 3, 4)], upper)
    return bases.select_moments(log_width**2 < 12 * MAX_NARROW_VARIANCE, integrate, wide)


class LogUniform(BoundedFamily, MomentsFamily):
    """f(x) = 1 / (x log(upper / lower))."""

    # As scales, the ends are fitted in logs, since they may lie many orders of magnitude apart.
    declared = (
        Parameter("lower", "the smallest possible value", "scale", is_support_bound=True),
        Parameter("upper", "the largest possible value", "scale", is_support_bound=True),
    )
    alternatives = declare_moments(_log_uniform_from_moments)
    aliases = ("reciprocal", "lunif")
    widest = POSITIVE
    typical = (1.0, 20.0)
    statistics = (Feature.LOG,)
    native_calls = NativeCalls("loguniform(a=lower, b=upper)", numpyro="(low=lower, high=upper)")
    preimages: ClassVar = {"Uniform(log(lower), log(upper))": "exp(x)"}
    prefers_construction = True
    story = Story(
        assumes="Only two hard limits are known, and each factor of ten between them is equally likely.",
        origin="The exponential of a Uniform draw. Over whole decades, its digits follow Benford's law.",
        use="For a scale, a rate or a tuning constant that is known only to within several factors of ten.",
        avoid="Its mean depends almost only on the upper limit. If the limits are guesses, use LogNormal.",
        tails="None: the density falls like 1 / x between the limits.",
        relatives="Its log is Uniform, and its reciprocal is LogUniform.",
        traits=("skewed", "bounded", "scale-prior", "maximum-entropy"),
    )

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        center = mean / math.hypot(1, sd / mean)
        factor = math.exp(math.sqrt(3) * math.asinh(sd / mean))
        lower = fixed.get("lower", min(center, fixed.get("upper", math.inf)) / factor)
        return lower, fixed.get("upper", max(center, lower) * factor)

    def _get_valid_mask(self) -> Values:
        return self.lower < self.upper

    @property
    def _log_width(self) -> Values:
        return select_where(self._get_valid_mask(), log_ratio(self.upper, self.lower), np.nan)

    def _logpdf(self, x: Array) -> Values:
        return -np.log(x) - np.log(self._log_width)

    def _tail(self, x: Array, upper: bool) -> Values:
        return (log_ratio(self.upper, x) if upper else log_ratio(x, self.lower)) / self._log_width

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        below, above = (1 - p, p) if upper else (p, 1 - p)
        left, right = np.exp(below * self._log_width), np.exp(-above * self._log_width)
        return select_where(below < above, self.lower * left, self.upper * right)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self._ppf(rng.random(size))

    def _compute_moments(self) -> Moments:
        return _compute_log_uniform_moments(self._log_width, self.upper)

    def _mode(self) -> Values:
        return self.lower

    def _mean_log(self) -> Values:
        return (np.log(self.lower) + np.log(self.upper)) / 2

    def _entropy(self) -> Values:
        return self._mean_log() + np.log(self._log_width)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {"E[log(x)]": self._mean_log()}

    def construct(self, draw: Draw) -> Values:
        return self.lower * (self.upper / self.lower) ** draw("Uniform", 0, 1)


#: Panels in the log of the cumulative hazard over b, across which x rises to 1.
_TRANSITION_EDGES = np.array([-8, -4, -2, 0, 1, 2, 3, 4.0])


def _compute_harmonic_number(b: Values) -> Values:
    return special.digamma(b + 1) + np.euler_gamma


def _kumaraswamy_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    build = Kumaraswamy.from_unchecked_values

    def solve_a(b: Values) -> Values:
        return find_positive_root(lambda a: build(a, b)._mean(), mean, np.log1p(b) / -np.log(mean))

    if not np.any(is_feasible := sd * sd < mean * (1 - mean)):
        return np.nan * mean * sd, np.nan * mean * sd
    target_var = select_where(is_feasible, sd * sd, mean * (1 - mean) / 2)
    b = find_positive_root(lambda b: 1 / build(solve_a(b), b)._var(), 1 / target_var, 2.0)
    return solve_a(b), select_where(is_feasible, b, np.nan)


class Kumaraswamy(HazardFamily, MomentsFamily):
    """P(X > x) = (1 - x^a)^b."""

    declared = (
        Parameter("a", "the power of the cdf near 0", "shape"),
        Parameter("b", "the power of the survival function near 1", "shape"),
    )
    parameter_aliases = (("shape1", "a"), ("shape2", "b"))
    alternatives = declare_moments(
        _kumaraswamy_from_moments,
        "sd² must be below mean (1 - mean), and not so small that b passes 1e130",
        UNIT_MEAN,
    )
    widest = UNIT_INTERVAL
    typical = (2.0, 5.0)
    native_calls = NativeCalls(pymc="(a, b)", numpyro="(concentration1=a, concentration0=b)")
    story = Story(
        assumes="The quantity is a proportion whose density goes like a power near each end.",
        origin="The smallest of b values, each of which is the largest of a Uniform(0, 1) draws.",
        use="In place of a Beta when you need its cdf and quantiles as simple formulas.",
        avoid="It is not conjugate, and a narrow one is skewed left with a huge b. There, use Beta.",
        tails="Bounded. Near the ends the density goes like a power: a - 1 below, b - 1 above.",
        relatives="x to the a is Beta(1, b). It is Beta(a, b) when a or b is 1.",
        traits=("bounded", "maximum-entropy"),
    )
    a: float
    b: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        # -log(x) has mean H(b) / a, and its mean / sd depends only on b. The rule for b is exact near b = 1.
        log_variance = math.log1p(np.square(sd / mean))
        mean_log = log_variance / 2 - math.log(mean)
        ratio = mean_log / math.sqrt(log_variance)
        exponent = 0.7 * fixed["a"] * mean_log if "a" in fixed else 1.28 * ratio**2 / (ratio + 0.85)
        b = fixed.get("b", math.expm1(min(exponent, MAX_INITIAL_LOG)))
        return _compute_harmonic_number(b) / mean_log, b

    def _cumulative_hazard(self, x: Array) -> Values:
        log_power = self.a * np.log(x)
        small = np.exp(np.log(self.b) + log_power)
        return select_where(log_power < LOG_UNDERFLOW, small, -self.b * log1mexp(-log_power))

    def _inverse_cumulative_hazard(self, hazard: Values) -> Values:
        return np.exp(log1mexp_from_log(np.log(hazard) - np.log(self.b)) / self.a)

    def _logcdf(self, x: Array) -> Values:
        log_hazard = np.log(self.b) + self.a * np.log(x)
        return select_where(log_hazard < LOG_UNDERFLOW, log_hazard, super()._logcdf(x))

    def _logpdf(self, x: Array) -> Values:
        log_kernel = xlogy(self.a - 1, x) + scale_log(self.b - 1, log1mexp(0.0 - self.a * np.log(x)))
        return log_kernel + (np.log(self.a) + np.log(self.b))

    def _compute_raw_moment(self, order: int) -> Values:
        return np.exp(np.log(self.b) + log_beta(1 + order / self.a, self.b))

    def _mean(self) -> Values:
        return self._compute_raw_moment(1)

    def _compute_moments(self) -> Moments:
        def integrate() -> Moments:
            a, b = add_node_axis(self.a), add_node_axis(self.b)
            u, weights = bases.build_log_exponential_rule(np.log(b) + _TRANSITION_EDGES)
            log_center = log1mexp(1 / b) / a
            offsets, center = np.expm1(log1mexp(np.exp(u) / b) / a - log_center), np.exp(log_center[..., 0])
            return bases.compute_weighted_moments(offsets, weights, center, center)

        wide = bases.convert_raw_moments([self._compute_raw_moment(k) for k in (1, 2, 3, 4)], 1.0)
        return bases.select_moments(wide.var < MAX_NARROW_VARIANCE * wide.mean**2, integrate, wide)

    def _mode(self) -> Values:
        a, b = self.a, self.b
        inside = np.divide(a - 1, a * b - 1) ** (1 / a)
        return select_where((a > 1) & (b > 1), inside, select_where(a <= b, 0.0, 1.0))

    def _entropy(self) -> Values:
        return 1 - 1 / self.b + (1 - 1 / self.a) * _compute_harmonic_number(self.b) - np.log(self.a * self.b)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        complement = f"E[log(1 - x^{format_exact_number(self.a)})]"
        return {"E[log(x)]": -_compute_harmonic_number(self.b) / self.a, complement: -1 / self.b}

    def construct(self, draw: Draw) -> Values:
        return draw("Beta", 1, self.b, 0, 1) ** (1 / self.a)
