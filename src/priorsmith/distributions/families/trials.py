"""Counts from independent trials with one chance of success."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...supports import IntegerRange, Support
from ..base import compute_quantile_threshold
from ..native import Native, NativeCalls, Target
from .bases import HazardFamily, Moments, MomentsFamily
from .counts import MAX_POISSON_MEAN, CountFamily
from .exponential_family import BetaKernel, Feature, Kernel, NaturalTerms, get_common_value
from .parameters import INTEGER, NONNEGATIVE_INTEGER, PROBABILITY, Parameter, declare_moments
from .special import beta_log_tail, beta_logpdf, beta_tail, select_where, snap_to_integer
from .story import Story

SUCCESS_PROBABILITY = Parameter("p", "the chance of success in one trial", "probability", PROBABILITY)
TRIAL_COUNT = Parameter("n", "the number of trials", "whole", NONNEGATIVE_INTEGER)
_START = Parameter(
    "start", "the lowest value: 1 counts trials, 0 failures", "bound", INTEGER, default=1, attribute="first"
)


def _bernoulli_entropy(p: Values) -> Values:
    return special.entr(p) - special.xlog1py(1 - p, -p)


def binomial_logpmf(k: Values, n: Values, p: Values, q: Values) -> Values:
    """Return the log mass of Binomial(n, p), with q = 1 - p."""
    return beta_logpdf(p, q, k + 1, n - k + 1) - np.log1p(n)


class BinomialBase(CountFamily, MomentsFamily):
    """P(X = k) = C(n, k) p^k (1 - p)^(n - k), however the two are declared."""

    n: int
    p: float

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return 0.0, self.n

    def _compute_moments(self) -> Moments:
        var = np.multiply(self.n * self.p, 1 - self.p)
        divisor = select_where(var > 0, var, np.nan)
        kurtosis = 3 + (1 - 6 * self.p * (1 - self.p)) / divisor
        return Moments(self.n * self.p, var, (1 - 2 * self.p) / np.sqrt(divisor), kurtosis)

    def _mode(self) -> Values:
        return np.maximum(np.ceil(snap_to_integer((self.n + 1) * self.p)) - 1, 0)

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return BetaKernel(y, self.n - y) if name == "p" else None

    def _combine_members(self, weights: Array) -> tuple[Values, ...] | None:
        return *map(get_common_value, self.values[:-1]), special.expit(weights @ special.logit(self.p))


class Bernoulli(BinomialBase):
    """P(X = 1) = p, and P(X = 0) = 1 - p."""

    declared = (SUCCESS_PROBABILITY,)
    aliases = ("bern",)
    widest = IntegerRange(0.0, 1.0)
    typical = (0.3,)
    statistics = (Feature.LINEAR,)
    native_calls = NativeCalls("bernoulli(p)", "(p)", "(probs=p)", "bernoulli(p)")
    story = Story(
        assumes="There are two outcomes, and the chance of each is known.",
        origin="One trial: whether a Uniform(0, 1) draw falls below p.",
        use="For a yes or a no, such as whether an effect is there at all.",
        avoid="For the total of several trials use Binomial, and for more outcomes Categorical.",
        tails="None.",
        conjugate="Beta is the conjugate prior for p.",
        relatives="Binomial with one trial.",
        traits=("bounded", "maximum-entropy"),
    )
    n = 1

    def _logpdf(self, x: Array) -> Values:
        return select_where(x == 1, np.log(self.p), np.log1p(-self.p))

    def _tail(self, x: Array, upper: bool) -> Values:
        return select_where(x < 1, self.p, 0.0) if upper else select_where(x < 1, 1 - self.p, 1.0)

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        return 1.0 * ((-self.p if upper else 1 - self.p) < compute_quantile_threshold(p, upper=upper))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return (rng.random(size) < self.p).astype(np.int64)

    def _entropy(self) -> Values:
        return _bernoulli_entropy(self.p)

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        return (special.expit(terms[Feature.LINEAR].weight),)


def _binomial_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    n = snap_to_integer(mean / (1 - sd * sd / mean))
    return n, mean / n


class Binomial(BinomialBase):
    """P(X = k) = C(n, k) p^k (1 - p)^(n - k)."""

    declared = (TRIAL_COUNT, SUCCESS_PROBABILITY)
    alternatives = declare_moments(
        _binomial_from_moments, "n = mean² / (mean - sd²) must be a positive whole number"
    )
    aliases = ("binom", "bin")
    typical = (12, 0.3)
    native_calls = NativeCalls("binom(n, p)", "(n, p)", "(total_count=n, probs=p)", "binomial(n, p)")
    story = Story(
        assumes="A fixed number of trials are independent, and share one known chance of success.",
        origin="The number of successes in n Bernoulli trials.",
        use="For so many out of so many: responders among patients, defects in a batch.",
        avoid="If the chance is uncertain or differs between groups it is too narrow; use BetaBinomial.",
        tails="Bounded by 0 and n, and light well before either.",
        conjugate="Beta is the conjugate prior for p.",
        relatives="A sum of Bernoullis. Close to Poisson for a small p, and to Normal for a large variance.",
        traits=("bounded", "light-tailed"),
    )

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        p = fixed.get("p") or min(max(1 - sd / mean * sd, 0.05), 0.95)
        n = fixed.get("n", math.ceil(mean / p))
        return n, min(mean / max(n, 1), 1 - 0.5 / (n + 1))

    def _logpdf(self, x: Array) -> Values:
        n, p = self.n, self.p
        inside = select_where(x == n, special.xlogy(n, p), binomial_logpmf(x, n, p, 1 - p))
        return select_where(x == 0, special.xlog1py(n, -p), inside)

    def _tail(self, x: Array, upper: bool) -> Values:
        tail = beta_tail(1 - self.p, self.p, self.n - x, x + 1, upper)
        return select_where(x < self.n, tail, 0.0 if upper else 1.0)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        log_tail = beta_log_tail(1 - self.p, self.p, self.n - x, x + 1, upper)
        return select_where(x < self.n, log_tail, -np.inf if upper else 0.0)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.binomial(np.asarray(self.n, dtype=np.int64), self.p, size)

    def _entropy(self) -> Values:
        # Counting the rarer outcome keeps the mass away from the upper end.
        return CountFamily._entropy(self.from_unchecked_values(self.n, np.minimum(self.p, 1 - self.p)))


class Geometric(HazardFamily, MomentsFamily):
    """P(X = k) = p (1 - p)^(k - start): the trial of the first success, or with `start=0` the failures."""

    declared = (SUCCESS_PROBABILITY, _START)
    aliases = ("geom",)
    widest = IntegerRange(1.0, math.inf)
    typical = (0.3, 1)
    statistics = (Feature.LINEAR,)
    story = Story(
        assumes="The quantity is a count of which only the mean is known.",
        origin="The number of trials up to and including the first success.",
        use="For a wait in whole steps, when having waited makes success no more likely.",
        avoid="Its most likely value is its lowest. For a hump, use NegativeBinomial. "
        "Tools differ on whether it starts at 0 or 1.",
        tails="Each further step is 1 - p times as likely.",
        conjugate="Beta is the conjugate prior for p.",
        relatives="An Exponential rounded up. From 0, it is NegativeBinomial with n = 1.",
        traits=("skewed", "light-tailed", "memoryless", "waiting-time", "maximum-entropy"),
    )
    p: float
    first: int

    def _validate_parameters(self) -> str | None:
        return None if self.p > 0 else "p must be above 0, or the wait never ends"

    def _get_valid_mask(self) -> Values:
        return self.p > 0

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        first = fixed.get("start", 1)
        return 1 / (1 + mean - first), first

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return self.first, math.inf

    def _logpdf(self, x: Array) -> Values:
        return select_where(x == self.first, 0.0, (x - self.first) * np.log1p(-self.p)) + np.log(self.p)

    def _cumulative_hazard(self, x: Array) -> Values:
        return (x - self.first + 1) * -np.log1p(-self.p)

    def _inverse_cumulative_hazard(self, hazard: Values) -> Values:
        return self.first + np.floor(hazard / -np.log1p(-self.p))

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        trials = np.rint((np.log(p) if upper else np.log1p(-p)) / np.log1p(-self.p))
        return self._correct_quantile(self.first + np.maximum(trials - 1, 0), p, upper)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        draws = super()._rvs(size, rng)
        return draws if (draws > MAX_POISSON_MEAN).any() else draws.astype(np.int64)

    def _compute_moments(self) -> Moments:
        p, q = self.p, np.subtract(1, self.p)
        divisor = select_where(q > 0, q, np.nan)
        return Moments(self.first + q / p, q / p / p, (2 - p) / np.sqrt(divisor), 9 + p**2 / divisor)

    def _mode(self) -> Values:
        return self.first

    def _entropy(self) -> Values:
        return _bernoulli_entropy(self.p) / self.p

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        return -np.expm1(terms[Feature.LINEAR].weight), support.lower

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return BetaKernel(1.0, y - self.first) if name == "p" else None

    def _combine_members(self, weights: Array) -> tuple[Values, ...] | None:
        return -np.expm1(weights @ np.log1p(-self.p)), get_common_value(self.first)

    def natives(self) -> dict[Target, Native]:
        location = {} if self.first == 1 else {"loc": self.first - 1}
        natives: dict[Target, Native] = {
            "scipy": Native("geom", p=self.p, **location),
            "pymc": Native("Geometric", p=self.p).with_affine_transform(self.first - 1),
            "numpyro": Native("Geometric", probs=self.p).with_affine_transform(self.first),
        }
        if self.p != 1:
            odds = self.p / (1 - self.p)
            natives["stan"] = Native("neg_binomial", alpha=1.0, beta=odds).with_affine_transform(self.first)
        return natives
