"""Families on an interval whose ends are parameters."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...supports import REAL_LINE, UNIT_INTERVAL, Support, format_exact_number
from ..native import Draw, Native, NativeCalls, Target
from ..parametric import ParametricPrior
from .bases import LocationScaleFamily, Moments, MomentsFamily, StandardSummary, TailFamily
from .exponential_family import Feature, Kernel, NaturalTerms, ParetoKernel, SampleMean, get_common_value
from .parameters import FINITE, MEAN, SD, Parameter, Parameterization, declare_moments
from .special import (
    COMPLEMENT_THRESHOLD,
    LARGE_SHAPE,
    MIN_INVERTIBLE_TAIL,
    UNDERFLOW_THRESHOLD,
    beta_entropy,
    beta_log_ratio,
    beta_log_tail,
    beta_logpdf_at_mean,
    beta_tail,
    log_minus_digamma,
    replace_where,
    select_where,
)
from .story import Story, format_shifted

LOWER = Parameter("lower", "the smallest possible value", "end", FINITE)
MODE = Parameter("mode", "the most likely value", "location", FINITE, attribute="peak")
UPPER = Parameter("upper", "the largest possible value", "end", FINITE)


class BoundedFamily(TailFamily):
    """A family whose support runs from the parameter `lower` to the parameter `upper`."""

    lower: float
    upper: float

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return self.lower, self.upper

    @property
    def _width(self) -> Values:
        return self.upper - self.lower

    def _validate_parameters(self) -> str | None:
        if self._width == math.inf:
            return "upper - lower must be a finite number"
        return None if self.lower < self.upper else "lower must be below upper"


def estimate_bounds(center: float, half_width: float, fixed: Mapping[str, float]) -> tuple[float, float]:
    """Return ends at `center ± half_width`, moved if necessary to be consistent with the `fixed` ones."""
    ceiling = min(center, fixed.get("upper", math.inf), fixed.get("mode", math.inf))
    lower = fixed.get("lower", ceiling - half_width)
    return lower, fixed.get("upper", max(center, lower, fixed.get("mode", -math.inf)) + half_width)


class Uniform(LocationScaleFamily, BoundedFamily):
    """f(x) = 1 / (upper - lower)."""

    declared = (LOWER, UPPER)
    alternatives = declare_moments(lambda mean, sd: (mean - 3**0.5 * sd, mean + 3**0.5 * sd), mean=MEAN)
    aliases = ("unif", "u", "rectangular", "continuous uniform")
    widest = REAL_LINE
    statistics = ()
    summary = StandardSummary(var=1 / 12, kurtosis=1.8, entropy=0.0, mean=0.5)
    _scale = BoundedFamily._width
    native_calls = NativeCalls(
        "uniform(loc=lower, scale=_width)",
        "(lower, upper)",
        "(low=lower, high=upper)",
        "uniform(lower, upper)",
    )
    prefers_construction = True
    story = Story(
        assumes="Only two hard limits are known, and just inside them is as likely as the middle.",
        origin="A position or a phase picked blindly, or the error left by rounding.",
        use="When the limits are physical or logical, and nothing favours a value between them.",
        avoid="No data can move the posterior past a limit, and flat in x is not flat in log(x). "
        "If the limits are guesses, use Normal, or `smooth` with quantiles.",
        tails="None.",
        conjugate="On [0, 1] it is Beta(1, 1), and so conjugate to a Binomial probability.",
        relatives="Beta(1, 1). Any prior's ppf turns Uniform(0, 1) draws into its own.",
        traits=("symmetric", "bounded", "maximum-entropy"),
    )

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        return estimate_bounds(mean, math.sqrt(3) * sd, fixed)

    def _logpdf(self, x: Array) -> Values:
        return 0.0 * x - np.log(self._width)

    def _tail(self, x: Array, upper: bool) -> Values:
        return (self.upper - x if upper else x - self.lower) / self._width

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        near, far = (self.upper, self.lower) if upper else (self.lower, self.upper)
        return (1 - p) * near + p * far

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self.lower + self._width * rng.random(size)

    def _mean(self) -> Values:
        return self.lower / 2 + self.upper / 2

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return ParetoKernel(y) if name == "upper" and np.all(self.lower == 0) else None

    def _combine_members(self, weights: Values) -> tuple[Values, ...] | None:
        return np.max(self.lower), np.min(self.upper)

    def _generalize(self) -> ParametricPrior:
        return Beta.from_unchecked_values(1.0, 1.0, self.lower, self.upper)

    def construct(self, draw: Draw) -> Values:
        return self.lower + self._width * draw("Uniform", 0, 1)


class ThreePointFamily(BoundedFamily):
    """A family given by its lower end, its mode and its upper end."""

    peak: float

    def _validate_parameters(self) -> str | None:
        issue = None if self._get_valid_mask() else "mode must lie from lower to upper"
        return super()._validate_parameters() or issue

    def _get_valid_mask(self) -> Values:
        return (self.lower <= self.peak) & (self.peak <= self.upper)

    def _mode(self) -> Values:
        return self.peak


def _triangle_cdf(x: Values, lower: Values, peak: Values, upper: Values) -> Values:
    rising = (x - lower) / (peak - lower) * (x - lower)
    falling = (peak - lower) + (x - peak) * (1 + (upper - x) / (upper - peak))
    return select_where((x < peak) | (peak == upper), rising, falling) / (upper - lower)


def _triangle_quantile(p: Values, rise: Values, fall: Values) -> Values:
    """Return the distance from the lower end at which the cdf equals `p`."""
    below = p * (rise + fall)
    falling = rise + (below - rise) / (1 + np.sqrt((1 - p) * (1 + np.divide(rise, fall))))
    return select_where(below <= rise, np.sqrt(below) * np.sqrt(rise), falling)


class Triangular(ThreePointFamily, MomentsFamily):
    """A density that rises in a straight line from `lower` to `mode`, and falls in one to `upper`."""

    declared = (LOWER, MODE, UPPER)
    aliases = ("triangle", "triang")
    widest = REAL_LINE
    typical = (0.0, 1.0, 4.0)
    native_calls = NativeCalls(
        "triang(c=_mass_below_mode, loc=lower, scale=_width)", "(lower, c=peak, upper)"
    )
    prefers_construction = True
    story = Story(
        assumes="The least, the most likely and the greatest value are all known exactly.",
        origin="Three-point estimates of cost and time. The symmetric one is the sum of two Uniforms.",
        use="For a quick, transparent summary of a minimum, a best guess and a maximum.",
        avoid="People's extremes are seldom true limits. State them as 5% and 95% quantiles to `smooth`, "
        "or use Beta for a curve without corners.",
        tails="None: the density falls in a straight line to 0 at each end.",
        relatives="With the mode at an end it is Beta(1, 2) or Beta(2, 1).",
        traits=("bounded",),
    )

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        lower, upper = estimate_bounds(mean, math.sqrt(6) * sd, fixed)
        return lower, (lower + upper) / 2, upper

    def breaks(self) -> tuple[float, ...]:
        return (self.peak,) if self.lower < self.peak < self.upper else ()

    def _logpdf(self, x: Array) -> Values:
        rise, fall = self.peak - self.lower, self.upper - self.peak
        return np.log(np.fmin((x - self.lower) / rise, (self.upper - x) / fall)) + np.log(2 / self._width)

    def _tail(self, x: Array, upper: bool) -> Values:
        if upper:
            return _triangle_cdf(-x, -self.upper, -self.peak, -self.lower)
        return _triangle_cdf(x, self.lower, self.peak, self.upper)

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        below, above = (1 - p, p) if upper else (p, 1 - p)
        rise, fall = self.peak - self.lower, self.upper - self.peak
        left, right = _triangle_quantile(below, rise, fall), _triangle_quantile(above, fall, rise)
        return select_where(below < above, self.lower + left, self.upper - right)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.triangular(self.lower, self.peak, self.upper, size)

    @property
    def _mass_below_mode(self) -> Values:
        return (self.peak - self.lower) / self._width

    def _compute_moments(self) -> Moments:
        c = self._mass_below_mode
        mean, factor = (self.lower + self.peak + self.upper) / 3, 1 - c * (1 - c)
        skewness = math.sqrt(2) * (1 - 2 * c) * (1 + c) * (2 - c) / (5 * factor**1.5)
        return Moments(mean, np.square(self._width) * factor / 18, skewness, 2.4)

    def _entropy(self) -> Values:
        return 0.5 + np.log(self._width / 2)

    def construct(self, draw: Draw) -> Values:
        u, c = draw("Uniform", 0, 1), self._mass_below_mode
        rise, fall = np.sqrt(c * np.minimum(u, c)), np.sqrt((1 - c) * (1 - np.maximum(u, c)))
        return self.lower + self._width * (rise + 1 - c - fall)


ALPHA = Parameter("alpha", "the weight towards the upper end, like a count of successes", "shape")
BETA = Parameter("beta", "the weight towards the lower end, like a count of failures", "shape")
_LOWER = Parameter("lower", "the lower end", "bound", FINITE, default=0.0)
_UPPER = Parameter("upper", "the upper end", "bound", FINITE, default=1.0)


def _beta_from_moments(mean: Values, sd: Values, lower: Values, upper: Values) -> tuple[Values, ...]:
    below, above = mean - lower, upper - mean
    weight = (below / sd * above / sd - 1) / abs(upper - lower)
    return weight * below, weight * above, lower, upper


class Beta(BoundedFamily):
    """f(x) is proportional to (x - lower)^(alpha - 1) (upper - x)^(beta - 1)."""

    declared = (ALPHA, BETA, _LOWER, _UPPER)
    alternatives: ClassVar[tuple[Parameterization, ...]] = (
        Parameterization(
            (MEAN, SD, _LOWER, _UPPER),
            _beta_from_moments,
            "the mean must lie between lower and upper, and sd² be below (mean - lower) (upper - mean)",
        ),
    )
    widest = UNIT_INTERVAL
    typical = (2.0, 5.0, 0.0, 1.0)
    statistics: ClassVar[tuple[Feature, ...] | None] = (Feature.LOG, Feature.LOG_TO_END)
    story = Story(
        assumes="What you know of a proportion is worth alpha successes and beta failures.",
        origin="One Gamma's share of the sum of two with the same rate, or the k-th smallest of n Uniforms.",
        use="For a probability or a proportion, or any quantity between two hard limits.",
        avoid="With alpha or beta below 1 the density is infinite at an end. It cannot have two humps "
        "inside; use Mixture. For several shares use Dirichlet.",
        tails="Bounded. Near the ends the density goes like a power: alpha - 1 below, beta - 1 above.",
        conjugate="To the probability of Bernoulli, Binomial, Geometric and NegativeBinomial data.",
        relatives="Uniform when alpha and beta are 1, and Dirichlet with two shares.",
        traits=("bounded", "conjugate", "maximum-entropy"),
    )
    alpha: float
    beta: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        lower, upper = fixed.get("lower", 0.0), fixed.get("upper", 1.0)
        below, above = mean - lower, upper - mean
        weight = max(below / sd * above / sd - 1, 0.5) / (upper - lower)
        if "alpha" in fixed or "beta" in fixed:
            weight = fixed["alpha"] / below if "alpha" in fixed else fixed["beta"] / above
        return weight * below, weight * above, lower, upper

    def _to_unit_interval(self, x: Array) -> tuple[Values, Values]:
        return (x - self.lower) / self._width, (self.upper - x) / self._width

    @cached_property
    def _logpdf_at_mean(self) -> Values:
        return beta_logpdf_at_mean(self.alpha, self.beta) - np.log(self._width)

    def _logpdf(self, x: Array) -> Values:
        return beta_log_ratio(*self._to_unit_interval(x), self.alpha, self.beta) + self._logpdf_at_mean

    def _tail(self, x: Array, upper: bool) -> Values:
        return beta_tail(*self._to_unit_interval(x), self.alpha, self.beta, upper)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return beta_log_tail(*self._to_unit_interval(x), self.alpha, self.beta, upper)

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        a, b = self.alpha, self.beta
        invert, invert_mirrored = (special.betaincinv, special.betainccinv)[:: -1 if upper else 1]
        # SciPy's inverse can fail in the far tail, so there it only gives an initial value.
        level = np.maximum(p, MIN_INVERTIBLE_TAIL)
        fraction = invert(a, b, level)
        is_high = fraction > COMPLEMENT_THRESHOLD
        complement = replace_where(1 - fraction, is_high, invert_mirrored, b, a, level)
        x = select_where(is_high, self.upper - self._width * complement, self.lower + self._width * fraction)
        is_inexact = (p < MIN_INVERTIBLE_TAIL) | (fraction < UNDERFLOW_THRESHOLD) | (a + b > LARGE_SHAPE)
        return self._refine_quantiles(x, p, is_inexact, upper=upper)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return np.minimum(self.lower + self._width * rng.beta(self.alpha, self.beta, size), self.upper)

    def _get_mean_and_concentration(self) -> tuple[Values, Values, Values]:
        total = self.alpha + self.beta
        return self.alpha / total, self.beta / total, total

    def _mean(self) -> Values:
        p, q, _ = self._get_mean_and_concentration()
        return q * self.lower + p * self.upper

    def _var(self) -> Values:
        p, q, total = self._get_mean_and_concentration()
        return self._width**2 * p * q / (total + 1)

    def _skewness(self) -> Values:
        p, q, total = self._get_mean_and_concentration()
        return 2 * (q - p) * np.sqrt((total + 1) / (p * q)) / (total + 2)

    def _kurtosis(self) -> Values:
        p, q, total = self._get_mean_and_concentration()
        return 3 + 6 * ((p - q) ** 2 / (p * q) * (total + 1) / (total + 2) - 1) / (total + 3)

    def _mode(self) -> Values:
        a, b = self.alpha - 1, self.beta - 1
        # Where both ends are infinite, the density grows faster at the one with the smaller weight.
        at_end = select_where(a <= b, self.lower, self.upper)
        return select_where((a > 0) & (b > 0), (b * self.lower + a * self.upper) / (a + b), at_end)

    def _entropy(self) -> Values:
        return beta_entropy(self.alpha, self.beta) + np.log(self._width)

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        below, above = terms[Feature.LOG], terms[Feature.LOG_TO_END]
        # log(x) is a term of a Beta only if the support starts at 0.
        is_at_end = not below.weight or math.isclose(below.center, support.lower)
        return below.weight + 1 if is_at_end else math.nan, above.weight + 1, support.lower, support.upper

    def _get_maxent_expectations(self) -> dict[str, Values]:
        a, b = self.alpha, self.beta
        common = np.log(self._width) + log_minus_digamma(a + b)
        return {
            f"E[log({format_shifted(self.lower)})]": common - np.log1p(b / a) - log_minus_digamma(a),
            f"E[log({format_exact_number(self.upper)} - x)]": common - np.log1p(a / b) - log_minus_digamma(b),
        }

    def _get_fisher_entry(self, first: str, second: str) -> Values | None:
        if not {first, second} <= {"alpha", "beta"}:
            return None
        diagonal = special.polygamma(1, self.parameters[first]) if first == second else 0.0
        return diagonal - special.polygamma(1, self.alpha + self.beta)

    @classmethod
    def _match_statistics(cls, x: Array, average: SampleMean, bounds: tuple[float, float]) -> Array | None:
        # The two geometric means are linear in the sum and product of the values' offsets from the mean.
        mean, (lower, upper) = average(x), bounds
        p, q = mean - lower, upper - mean
        log_below, log_above = average(np.log((x - lower) / p)), average(np.log((upper - x) / q))
        a, b = p * p * np.expm1(2 * log_below) / (p + q), q * q * np.expm1(2 * log_above) / (p + q)
        larger = p + (a - b) / 2 + np.sqrt(np.maximum(((a - b) / 2) ** 2 - q * a - p * b, 0.0))
        return np.array([lower + p / larger * p * np.exp(2 * log_below), lower + larger])

    def _combine_members(self, weights: Values) -> tuple[Values, ...] | None:
        return weights @ self.alpha, weights @ self.beta, *map(get_common_value, (self.lower, self.upper))

    def natives(self) -> dict[Target, Native]:
        a, b, affine = self.alpha, self.beta, (self.lower, self._width)
        interval = {} if affine == (0, 1) else {"loc": self.lower, "scale": self._width}
        return {
            "scipy": Native("beta", a=a, b=b, **interval),
            "pymc": Native("Beta", alpha=a, beta=b).with_affine_transform(*affine),
            "numpyro": Native("Beta", concentration1=a, concentration0=b).with_affine_transform(*affine),
            "stan": Native("beta", alpha=a, beta=b).with_affine_transform(*affine),
        }


class PERT(ThreePointFamily, Beta):
    """Beta(1 + weight s, 1 + weight (1 - s), lower, upper), with s = (mode - lower) / (upper - lower)."""

    declared = (
        *Triangular.declared,
        Parameter(
            "weight", "the weight of the mode in the mean, against 1 for each end", "shape", default=4.0
        ),
    )
    alternatives = ()
    aliases = ("beta pert", "modified pert")
    widest = REAL_LINE
    typical = (0.0, 1.0, 4.0, 4.0)
    statistics = None
    story = Story(
        assumes="The minimum, the mode and the maximum are known exactly, and the mean is "
        "(lower + weight mode + upper) / (weight + 2).",
        origin="Three-point estimates of task durations in the Program Evaluation and Review Technique.",
        use="For a three-point estimate of cost or time, with less mass near the limits than Triangular.",
        avoid="The default weight of 4 is a convention, and it sets the spread. If the extremes are not "
        "hard limits, state them as quantiles to `smooth`.",
        tails="Bounded. The density falls to 0 like a power at each end, unless the mode is at that end.",
        relatives="A Beta with alpha + beta = weight + 2. It tends to Uniform as weight tends to 0.",
        traits=("bounded", "maximum-entropy"),
    )
    weight: float

    def _store_values(self, values: tuple[Values, ...]) -> None:
        super()._store_values(values)
        with np.errstate(all="ignore"):
            slope = np.divide(self.weight, self._width)
            alpha, beta = 1 + slope * (self.peak - self.lower), 1 + slope * (self.upper - self.peak)
        self._set_attributes(alpha=alpha, beta=beta)

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        return *Triangular.start(mean, sd, fixed), 4.0

    def _combine_members(self, weights: Values) -> tuple[Values, ...] | None:
        return None

    def _generalize(self) -> ParametricPrior:
        return Beta.from_unchecked_values(self.alpha, self.beta, self.lower, self.upper)
