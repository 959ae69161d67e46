"""Counts from sampling without replacement."""

import math
from collections.abc import Mapping

import numpy as np

from ...errors import InputError
from ...numerics.arrays import Array, Values
from ..native import NativeCalls
from .bases import Moments, MomentsFamily
from .finite import MAX_TABLE_SIZE, MassTable, TabulatedFamily
from .parameters import NONNEGATIVE_INTEGER, Parameter
from .special import select_where
from .story import Story
from .trials import Binomial, binomial_logpmf

#: A fit starts from a population this many times as large as the sample.
INITIAL_POPULATION_RATIO = 4


class Hypergeometric(TabulatedFamily, MomentsFamily):
    """P(X = k) = C(successes, k) C(population - successes, draws - k) / C(population, draws)."""

    declared = (
        Parameter("population", "the number of items", "whole", NONNEGATIVE_INTEGER),
        Parameter("successes", "the number of those that count", "whole", NONNEGATIVE_INTEGER),
        Parameter("draws", "the number that are drawn, without replacement", "whole", NONNEGATIVE_INTEGER),
    )
    aliases = ("hypergeom",)
    typical = (50, 18, 12)
    native_calls = NativeCalls(
        "hypergeom(M=population, n=successes, N=draws)",
        "HyperGeometric(N=population, k=successes, n=draws)",
        stan="hypergeometric(draws, successes, _failures)",
    )
    story = Story(
        assumes="A sample is drawn at random, without replacement, from a population of known composition.",
        origin="The number of marked items in a sample, as in an audit, a card hand or a recapture.",
        use="For so many out of so many, when the sample is a large part of the population.",
        avoid="If the number of successes in the population is uncertain it is too narrow; use BetaBinomial.",
        tails="Bounded, and lighter than a Binomial's.",
        conjugate="BetaBinomial is the conjugate prior for the number of successes.",
        relatives="Binomial in the limit of a large population. Successes and draws are interchangeable.",
        traits=("bounded", "light-tailed"),
    )
    population: int
    successes: int
    draws: int

    def _validate_parameters(self) -> str | None:
        return None if self._get_valid_mask() else "successes and draws must not be above population"

    def _get_valid_mask(self) -> Values:
        return (self.successes <= self.population) & (self.draws <= self.population)

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        # The two counts are interchangeable, so a fixed one takes the part of the Binomial's n.
        count = fixed.get("draws", fixed.get("successes")) or Binomial.start(mean, sd, {})[0]
        population = fixed.get("population", INITIAL_POPULATION_RATIO * count)
        if "draws" in fixed and "successes" in fixed:
            population = max(math.ceil(count * fixed["successes"] / mean), count + 1, fixed["successes"] + 1)
        count = min(count, population)
        other = max(min(round(mean / max(count, 1) * population), population - 1), 1)
        return (population, count, other) if "successes" in fixed else (population, other, count)

    @property
    def _failures(self) -> Values:
        return self.population - self.successes

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return np.maximum(self.draws - self._failures, 0), np.minimum(self.successes, self.draws)

    def _logpdf(self, x: Array) -> Values:
        # It is one Binomial given the sum of two, at any p. At the sampled fraction, no term is large.
        total, n = np.add(self.population, 0.0), self.draws
        p, q = (n + 0.5) / (total + 1), (total - n + 0.5) / (total + 1)
        parts = binomial_logpmf(x, self.successes, p, q) + binomial_logpmf(n - x, self._failures, p, q)
        is_constant = np.equal(*self._get_support_bounds())
        return select_where(is_constant, 0.0 * x, np.minimum(parts - binomial_logpmf(n, total, p, q), 0.0))

    def _build_table(self, last: float) -> MassTable:
        lower, upper = max(self.draws - self._failures, 0), last
        if upper > MAX_TABLE_SIZE:
            raise InputError(
                f"Hypergeometric sums its tails term by term, for values up to {MAX_TABLE_SIZE:,}, "
                f"but its largest is {upper:,.0f}; use a Normal with its mean and sd"
            )
        # A fit relaxes the parameters to real numbers. The mass then vanishes one step beyond each end.
        n, first = self.draws, math.floor(lower)
        k = np.arange(first, math.ceil(upper), dtype=float)
        steps = np.log((self.successes - k) / (k + 1) * ((n - k) / (self._failures - n + 1 + k)))
        return MassTable.from_log_ratios(steps, n * self.successes / max(self.population, 1), first)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self._ppf(1 - rng.random(size))

    def _compute_moments(self) -> Moments:
        total, n = np.maximum(self.population, 1.0), self.draws
        p, f = self.successes / total, n / total
        pq, fg = p * (self._failures / total), f * ((total - n) / total)
        var = pq * fg * total * total / select_where(total > 1, total - 1, 1.0)
        divisor = select_where(var > 0, var, np.nan)
        skewness = (
            (1 - 2 * p) * (1 - 2 * f) * total / select_where(total > 2, total - 2, 1.0) / np.sqrt(divisor)
        )
        excess = (1 + 1 / total - 6 * pq - 6 * fg) / divisor + 6 * (5 * total - 6) / total**2
        # A population of up to 3 leaves two values, whose kurtosis follows from their skewness.
        kurtosis = select_where(total > 3, 3 + excess * total**2 / (total - 2) / (total - 3), 1 + skewness**2)
        return Moments(n * p, var, skewness, kurtosis)
