"""Families on a finite range of integers."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from ...errors import InputError
from ...numerics.arrays import Array, Seed, Values
from ...supports import NONNEGATIVE_INTEGERS, IntegerRange
from ..arguments import has_unit_sum
from ..base import compute_quantile_threshold
from ..native import Draw, Native, NativeCalls, Target
from .bases import Moments, MomentsFamily, TailFamily, compute_weighted_moments
from .bounded import ALPHA, BETA, BoundedFamily, estimate_bounds
from .parameters import INTEGER, MEAN, POSITIVE_MEAN, SD, ArrayCondition, Parameter, Parameterization
from .special import beta_logpdf, normalize_probabilities, select_where, snap_to_integer
from .story import Story
from .trials import TRIAL_COUNT, binomial_logpmf

#: The largest table of masses, which takes 80 MB.
MAX_TABLE_SIZE = 10**7
#: Masses that differ by less than this fraction are tied.
TIE_TOLERANCE = 1e-12
#: A fitted Categorical has a probability for every integer up to the largest draw.
MAX_CATEGORIES = 1_000_000
_PROBABILITIES = ArrayCondition("a list of probabilities that add up to 1", 1, has_unit_sum)


def _uniform_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    half_width = (np.sqrt(12 * sd * sd + 1) - 1) / 2
    return snap_to_integer(mean - half_width), snap_to_integer(mean + half_width)


class DiscreteUniform(BoundedFamily, MomentsFamily):
    """Each whole number from `lower` to `upper`, both included, is equally likely."""

    declared = (
        Parameter("lower", "the smallest value", "end", INTEGER),
        Parameter("upper", "the largest value, which is included", "end", INTEGER),
    )
    alternatives = (Parameterization((MEAN, SD), _uniform_from_moments),)
    aliases = ("uniform discrete", "integer uniform")
    widest = IntegerRange(-math.inf, math.inf)
    typical = (1, 6)
    statistics = ()
    story = Story(
        assumes="Only the first and last possible whole numbers are known.",
        origin="A fair die, or a ticket drawn from a numbered run.",
        use="For a position in a list, such as the day of a change, when none is favoured.",
        avoid="No data can move the posterior past an end. With no sure limit, use NegativeBinomial.",
        tails="None.",
        relatives="Categorical with equal chances. From 0 it is BetaBinomial with alpha and beta 1.",
        traits=("symmetric", "bounded", "maximum-entropy"),
    )
    lower: int
    upper: int

    def _validate_parameters(self) -> str | None:
        return None if self.lower <= self.upper else "lower must not be above upper"

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        lower, upper = estimate_bounds(mean, (math.hypot(math.sqrt(12) * sd, 1) - 1) / 2, fixed)
        return round(lower), round(upper)

    @property
    def _count(self) -> Values:
        return self.upper - self.lower + 1.0

    def _logpdf(self, x: Array) -> Values:
        return 0.0 * x - np.log(self._count)

    def _tail(self, x: Array, upper: bool) -> Values:
        return (self.upper - x if upper else x - self.lower + 1) / self._count

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        steps = np.rint(p * self._count)
        return self._correct_quantile(self.upper - steps if upper else self.lower + steps - 1, p, upper)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.integers(self.lower, self.upper, size, endpoint=True)

    def _compute_moments(self) -> Moments:
        var = (np.square(self._count) - 1) / 12
        divisor = select_where(var > 0, var, np.nan)
        return Moments((self.lower + self.upper) / 2, var, 0 * divisor, 1.8 - 0.2 / divisor)

    def _mode(self) -> Values:
        return self.lower

    def _entropy(self) -> Values:
        return np.log(self._count)

    def natives(self) -> dict[Target, Native]:
        # NumPyro sums over 0, 1, 2, ... whatever `low` is, so it has to be 0.
        from_zero = Native("DiscreteUniform", low=0, high=self.upper - self.lower)
        return {
            "scipy": Native("randint", low=self.lower, high=self.upper + 1),
            "pymc": Native("DiscreteUniform", lower=self.lower, upper=self.upper),
            "numpyro": from_zero.with_affine_transform(self.lower),
            "stan": Native("discrete_range", l=self.lower, u=self.upper),
        }

    def construct(self, draw: Draw) -> Values:
        return self.lower + np.trunc((self.upper - self.lower + 1) * draw("Uniform", 0, 1))


class MassTable:
    """The masses on 0, 1, 2, ..., with lazy cumulative sums from either end."""

    def __init__(self, masses: Array, log_masses: Array) -> None:
        self.masses, self.log_masses = masses, log_masses

    @classmethod
    def from_log_ratios(cls, steps: Array, mean: float, first: int = 0) -> Self:
        """Return the table that starts at `first`, given the log ratio of each later mass to the previous."""
        # Summing outwards from the mean keeps the rounding small where the mass is.
        anchor = max(round(mean) - first, 0)
        below, above = -steps[:anchor][::-1].cumsum()[::-1], steps[anchor:].cumsum()
        log_weights = np.concatenate([np.full(first, -np.inf), below, [0.0], above])
        log_weights -= log_weights.max()
        weights = np.exp(log_weights)
        total = weights.sum()
        return cls(weights / total, log_weights - math.log(total))

    @cached_property
    def cdf(self) -> Array:
        return self.masses.cumsum().clip(max=1.0)

    @cached_property
    def sf(self) -> Array:
        return np.append(np.minimum(self.masses[:0:-1].cumsum()[::-1], 1.0), 0.0)

    @cached_property
    def logcdf(self) -> Array:
        return np.where(self.sf < 0.5, np.log1p(-self.sf), np.logaddexp.accumulate(self.log_masses))

    @cached_property
    def logsf(self) -> Array:
        log_sf = np.append(np.logaddexp.accumulate(self.log_masses[:0:-1])[::-1], -np.inf)
        return np.where(self.cdf < 0.5, np.log1p(-self.cdf), log_sf)

    def find_quantile(self, p: Array, upper: bool) -> Values:
        increasing = -self.sf[:-1] if upper else self.cdf[:-1]
        return 1.0 * np.searchsorted(increasing, compute_quantile_threshold(p, upper=upper))


class TabulatedFamily(TailFamily):
    """A family on 0, 1, 2, ... whose tails are summed term by term."""

    widest = NONNEGATIVE_INTEGERS

    @abstractmethod
    def _build_table(self, last: float) -> MassTable:
        """Return the masses up to `last`, beyond which they are negligible."""

    @cached_property
    def _table(self) -> MassTable:
        return self._build_table(self._get_support_bounds()[1])

    def _query_table(self, read: Callable[[MassTable, Values], Values], x: Values = 0.0) -> Values:
        """Return `read(table, x)`. With array parameters it is NaN for members that have no table."""
        if not any(isinstance(value, np.ndarray) for value in self.values):
            return read(self._table, x)
        shape, mean, var = np.broadcast(*self.values).shape, self._mean(), self._var()
        # Twelve sd contain a Gaussian, and forty decay lengths contain a geometric tail.
        last = np.fmin(mean + 12 * np.sqrt(var) + 40 * (1 + var / mean), self._get_support_bounds()[1])
        is_valid = self._get_valid_mask() & (last <= MAX_TABLE_SIZE) & np.isfinite(mean + sum(self.values))
        *values, last, is_valid = map(np.ravel, np.broadcast_arrays(*self.values, last, is_valid))
        indices, x = np.broadcast_arrays(np.arange(last.size).reshape(shape), x)
        groups = np.argsort(indices, axis=None).reshape(last.size, -1)
        result, points, members = np.full(x.size, np.nan), np.nan_to_num(x).ravel(), np.column_stack(values)
        for index in np.flatnonzero(is_valid & (members >= 0).all(axis=1)).tolist():
            table = self.from_unchecked_values(*members[index].tolist())._build_table(last[index])
            result[groups[index]] = read(table, points[groups[index]])
        return np.where(np.isnan(x), np.nan, result.reshape(x.shape))

    def _tail(self, x: Array, upper: bool) -> Values:
        return self._query_table(lambda t, k: (t.sf if upper else t.cdf).take(np.intp(k), mode="clip"), x)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return self._query_table(
            lambda t, k: (t.logsf if upper else t.logcdf).take(np.intp(k), mode="clip"), x
        )

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        return self._query_table(lambda table, p: table.find_quantile(p, upper), p)

    def _mode(self) -> Values:
        return self._query_table(lambda t, _: np.argmax(t.masses >= t.masses.max() * (1 - TIE_TOLERANCE)))

    def _entropy(self) -> Values:
        return self._query_table(lambda table, _: -np.nansum(table.masses * table.log_masses))


class Categorical(TabulatedFamily, MomentsFamily):
    """P(X = k) = p[k], for k from 0."""

    declared = (
        Parameter("p", "the chance of each category, numbered from 0", "probability", _PROBABILITIES),
    )
    aliases = ("multinoulli", "cat")
    typical = ([0.2, 0.5, 0.3],)
    story = Story(
        assumes="There is a fixed list of outcomes, and the chance of each is known.",
        origin="One roll of a loaded die.",
        use="For a label, such as a mixture's component or one of several models.",
        avoid="The numbers are only labels, so its mean may mean nothing. For the totals of several draws "
        "use Multinomial, and for uncertain chances Dirichlet.",
        tails="None.",
        conjugate="Dirichlet is the conjugate prior for p.",
        relatives="Bernoulli with two outcomes. As one-hot vectors, its draws are Multinomial with n = 1.",
        traits=("bounded", "maximum-entropy"),
    )
    p: Array

    def _store_values(self, values: tuple[Values, ...]) -> None:
        super()._store_values((normalize_probabilities(values[0], TIE_TOLERANCE),))

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        raise InputError("Categorical has a chance for each category; use maxent with a support such as 0..3")

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return 0.0, len(self.p) - 1

    def _build_table(self, last: float) -> MassTable:
        return MassTable(self.p, np.log(self.p))

    def _query_table(self, read: Callable[[MassTable, Values], Values], x: Values = 0.0) -> Values:
        return read(self._table, x)

    def _logpdf(self, x: Array) -> Values:
        return self._table.log_masses[x.astype(np.intp)]

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.choice(len(self.p), size, p=self.p)

    def rvs(
        self, size: int | tuple[int, ...] | None = None, rng: Seed = None, *, one_hot: bool = False
    ) -> Values:
        """Return random categories, or their indicator vectors if `one_hot`."""
        draws = super().rvs(size, rng)
        return np.equal.outer(draws, np.arange(len(self.p))).astype(np.int64) if one_hot else draws

    def _compute_moments(self) -> Moments:
        return compute_weighted_moments(np.arange(len(self.p), dtype=float), self.p)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {f"P(x = {k})": chance for k, chance in enumerate(self.p) if k != self.p.argmax()}

    def _combine_members(self, weights: Array) -> tuple[Values, ...] | None:
        return (special.softmax(weights @ np.log(self.p)),)

    @classmethod
    def estimate_from_draws(cls, draws: Array) -> Self:
        if (draws != np.floor(draws)).any() or draws.min() < 0 or draws.max() >= MAX_CATEGORIES:
            raise InputError(f"the data of a Categorical are whole numbers from 0 to {MAX_CATEGORIES - 1:,}")
        return cls(np.bincount(draws.astype(int)) / len(draws))

    def natives(self) -> dict[Target, Native]:
        return {
            "pymc": Native("Categorical", p=self.p),
            "numpyro": Native("Categorical", probs=self.p),
            "stan": Native("categorical", theta=self.p).with_affine_transform(-1),
        }


def _compute_beta_concentration(n: Values, mean: Values, sd: Values) -> Values:
    """Return the alpha + beta that gives these moments."""
    inflation = sd * sd / (mean * (1 - mean / n))
    return (n - inflation) / (inflation - 1)


def _beta_binomial_from_moments(n: Values, mean: Values, sd: Values) -> tuple[Values, ...]:
    weight = _compute_beta_concentration(n, mean, sd)
    return n, weight * mean / n, weight * (1 - mean / n)


class BetaBinomial(TabulatedFamily, MomentsFamily):
    """Binomial(n, p), where p is Beta(alpha, beta)."""

    declared = (TRIAL_COUNT, ALPHA, BETA)
    alternatives = (
        Parameterization(
            (TRIAL_COUNT, POSITIVE_MEAN, SD),
            _beta_binomial_from_moments,
            "the mean must be below n, and sd² between 1 and n times mean (1 - mean / n)",
        ),
    )
    aliases = ("betabinom",)
    typical = (12, 2.0, 4.0)
    native_calls = NativeCalls(
        "betabinom(n, a=alpha, b=beta)",
        "(n, alpha, beta)",
        "(concentration1=alpha, concentration0=beta, total_count=n)",
        "beta_binomial(n, alpha, beta)",
    )
    story = Story(
        assumes="A fixed number of trials share one chance of success, which is itself uncertain.",
        origin="A Binomial count with a Beta chance, or draws from an urn that gains a ball like each drawn.",
        use="For so many out of so many when groups differ, or to predict a sample from a Beta posterior.",
        avoid="It cannot vary less than a Binomial. Without a fixed number of trials, use NegativeBinomial.",
        tails="Bounded by 0 and n, with more at both ends than a Binomial has.",
        conjugate="It is what a Beta prior predicts for Binomial data.",
        relatives="DiscreteUniform when alpha and beta are 1, and Binomial in the limit of large ones.",
        traits=("bounded", "overdispersed"),
    )
    n: int
    alpha: float
    beta: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        n = fixed.get("n", math.ceil(mean + 4 * sd))
        share = min(mean / max(n, 1), 1 - 0.5 / (n + 1))
        inflation = max(sd * sd / (mean * (1 - share)), 1.1)
        weight = max((n - inflation) / (inflation - 1), 0.5)
        return n, weight * share, weight * (1 - share)

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return 0.0, self.n

    def _logpdf(self, x: Array) -> Values:
        # Bayes' rule holds at any p. At the posterior mean, no term is large.
        a, b = self.alpha + x, self.beta + (self.n - x)
        p, q = a / (a + b), b / (a + b)
        prior, posterior = beta_logpdf(p, q, self.alpha, self.beta), beta_logpdf(p, q, a, b)
        return np.minimum(binomial_logpmf(x, self.n, p, q) + prior - posterior, 0.0)

    def _build_table(self, last: float) -> MassTable:
        n = self.n  # A fit relaxes it to a real number, and the last mass then grows from 0.
        if last > MAX_TABLE_SIZE:
            raise InputError(
                f"BetaBinomial sums its tails term by term, for n up to {MAX_TABLE_SIZE:,}, "
                f"but n is {n:,}; use Beta(alpha, beta, lower=0, upper=n)"
            )
        k = np.arange(last, dtype=float)
        steps = np.log((n - k) / (k + 1) * ((k + self.alpha) / (np.maximum(n - 1 - k, 0.0) + self.beta)))
        return MassTable.from_log_ratios(steps, n * self.alpha / (self.alpha + self.beta))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.binomial(np.asarray(self.n, dtype=np.int64), rng.beta(self.alpha, self.beta, size))

    def _compute_moments(self) -> Moments:
        n, total = self.n, self.alpha + self.beta
        p, q = self.alpha / total, self.beta / total
        var = n * p * q * (total + n) / (total + 1)
        divisor = select_where(var > 0, var, np.nan)
        skewness = (self.beta - self.alpha) / total * (total + 2 * n) / (total + 2) / np.sqrt(divisor)
        fourth = total * (total - 1 + 6 * n) + 6 * n * n
        fourth = fourth + 3 * p * q * (total * total * (n - 2) - total * n * (6 - n) - 6 * n * n)
        kurtosis = fourth / (total + 2) / (total + 3) / divisor
        return Moments(n * self.alpha / total, var, skewness, kurtosis)

    def construct(self, draw: Draw) -> Values:
        return draw("Binomial", self.n, draw("Beta", self.alpha, self.beta, 0, 1))
