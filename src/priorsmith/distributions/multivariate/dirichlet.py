"""The Dirichlet on shares of a whole, and the Multinomial to which it is conjugate."""

import math
from functools import partial
from typing import Self

import numpy as np
from scipy import special

from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...numerics.roots import find_roots
from ..arguments import SUM_TOLERANCE, has_unit_sum
from ..base import Distribution
from ..families import Beta, Binomial, Poisson
from ..families.exponential_family import get_common_value
from ..families.parameters import NONNEGATIVE_INTEGER, ArrayCondition, Parameter
from ..families.special import gamma_logpdf, normalize_probabilities
from ..families.story import Story
from ..native import NativeCalls
from .base import (
    SUPPORT_TOLERANCE,
    VectorFamily,
    select_with_remainder,
    solve_likelihood_equation,
    sum_other_entries,
)

#: From this total on, the plain formula loses more than three digits between its log Γ terms.
LARGE_TOTAL = 1e3
#: Shares saved with six decimals sum to 1 within this.
DRAW_SUM_TOLERANCE = 1e-4
_WEIGHTS = ArrayCondition(
    "a list of two or more finite numbers above 0", 1, lambda a: a.size > 1 and a.min() > 0
)
_PROBABILITIES = ArrayCondition(
    "a list of two or more probabilities that add up to 1", 1, lambda p: p.size > 1 and has_unit_sum(p)
)


class Dirichlet(VectorFamily):
    """f(x) = Γ(Σ alpha) ∏ x[i]^(alpha[i] - 1) / Γ(alpha[i]), for shares x that add up to 1.

    Write `Dirichlet(alpha)`, or `Dirichlet(alpha, names=[...])` to name the shares.
    """

    declared = (
        Parameter(
            "alpha",
            "a weight for each share: alpha / sum(alpha) is the mean, and a larger sum is more certain",
            "shape",
            _WEIGHTS,
        ),
    )
    typical = ([6.0, 3.0, 2.0],)
    support_description = "shares that add up to 1"
    maxent_description = "mean of the log of each share"
    native_calls = NativeCalls("dirichlet(alpha)", "(a=alpha)", "(concentration=alpha)", "dirichlet(alpha)")
    story = Story(
        assumes="The shares are tied only by adding up to 1, and one number sets how sure you are of all.",
        origin="Independent Gamma draws with a common rate, each divided by their sum.",
        use="For the probabilities of categories, mixture weights or the parts of a budget.",
        avoid="If two shares rise together, or you know one far better than the rest, put a "
        "MultivariateNormal on their log ratios.",
        tails="Bounded. An alpha below 1 piles its share up near 0; all equal to 1 is flat.",
        conjugate="To the probabilities of Categorical or Multinomial data: add the counts to alpha.",
        relatives="Each share is a Beta, and merging shares adds their alphas.",
        traits=("bounded", "conjugate", "maximum-entropy"),
    )
    alpha: Array

    def _log_beta(self) -> float:
        return float(special.gammaln(self.alpha).sum() - special.gammaln(self.alpha.sum()))

    def _logpdf(self, x: Array) -> Values:
        total = float(self.alpha.sum())
        inside = np.abs(x @ np.ones(self.dim) - 1) <= SUPPORT_TOLERANCE
        if total >= LARGE_TOTAL:  # The density of independent Gammas, given their sum.
            log_density = gamma_logpdf(total * x, self.alpha).sum(axis=1) - gamma_logpdf(total, total)
            log_density += (self.dim - 1) * math.log(total)
        elif x.min() > 0:
            return np.where(inside, np.log(x) @ (self.alpha - 1) - self._log_beta(), -np.inf)
        else:
            log_density = special.xlogy(self.alpha - 1, x).sum(axis=1) - self._log_beta()
        return np.where(inside & (x >= 0).all(axis=1), log_density, -np.inf)

    def _rvs(self, count: int, rng: np.random.Generator) -> Array:
        if self.alpha.max() >= 0.1:
            return rng.dirichlet(self.alpha, count)
        # If every alpha is below 0.1, NumPy subtracts shares from 1, which rounds those below 1e-16 to 0.
        # Gamma(alpha) is Gamma(alpha + 1) * Uniform^(1 / alpha), whose logarithm does not underflow.
        shape = (count, self.dim)
        log_gammas = np.log(rng.standard_gamma(self.alpha + 1, shape))
        return special.softmax(log_gammas - rng.standard_exponential(shape) / self.alpha, axis=-1)

    def mean(self) -> Array:
        return self.alpha / float(self.alpha.sum())

    def var(self) -> Array:
        total = float(self.alpha.sum())
        return self.mean() * (sum_other_entries(self.alpha) / total) / (total + 1)

    def cov(self) -> Array:
        products = np.outer(self.mean(), self.mean())
        return np.where(np.eye(self.dim), self.var(), -products / (self.alpha.sum() + 1))

    def mode(self) -> Array:
        """Return the shares of highest density."""
        excess = self.alpha - 1
        if excess.min() < 0 or not excess.any():
            raise InputError(f"{self!r} has no single mode: that needs every alpha >= 1, and one above 1")
        return excess / float(excess.sum())

    def entropy(self) -> float:
        # Each share in turn takes a Beta fraction of what is left, and these fractions are independent.
        left = np.cumsum(self.alpha[::-1])[::-1]
        fractions = sum(Beta(a, b).entropy() for a, b in zip(self.alpha, left[1:], strict=False))
        return float(fractions + (special.digamma(left[:-1]) - special.digamma(left[0])).sum())

    def maxent_beliefs(self) -> list[str]:
        """Return the beliefs for which this is the maximum-entropy prior on shares, as text."""
        means = special.digamma(self.alpha) - special.digamma(self.alpha.sum())
        labels = self._format_belief_labels()
        return [f"E[log({label})] = {float(mean)!r}" for label, mean in zip(labels, means, strict=True)]

    def _get_component_marginal(self, index: int) -> Distribution:
        return Beta(*select_with_remainder(self.alpha, [index]))

    def _get_joint_marginal(self, indices: list[int]) -> Self:
        return type(self)(select_with_remainder(self.alpha, indices))

    def _combine_members(self, weights: Array) -> tuple[Values, ...] | None:
        return tuple(weights @ value for value in self.values)

    @classmethod
    def estimate_from_draws(cls, draws: Array) -> Self:
        totals = draws.sum(axis=1, keepdims=True)
        if draws.min() <= 0 or np.abs(totals - 1).max() > DRAW_SUM_TOLERANCE:
            raise InputError("each row of a Dirichlet's data holds shares above 0 that add up to 1")
        mean_logs = np.log(draws / totals).mean(axis=0)

        def solve_alpha(total: Values) -> Array:
            """Return the solution of the likelihood equations ψ(alpha) - ψ(total) = mean log share."""
            psi = mean_logs + special.digamma(total)
            start = np.exp(psi) + 0.5
            return find_roots(lambda a: (special.digamma(a) - psi, special.polygamma(1, a)), 0, np.inf, start)

        return cls(solve_alpha(solve_likelihood_equation(lambda total: 1 - solve_alpha(total).sum() / total)))


#: Up to this n, log factorials come from a table and lose no more than three digits between them.
MAX_TABULATED_N = 1000


class Multinomial(VectorFamily):
    """P(x) = n! ∏ p[i]^x[i] / x[i]!, for counts x that add up to n.

    Write `Multinomial(n, p)`, or `Multinomial(n, p, names=[...])` to name the categories.
    """

    declared = (
        Parameter("n", "the number of trials", "whole", NONNEGATIVE_INTEGER),
        Parameter("p", "the probability of each category", "probability", _PROBABILITIES),
    )
    typical = (20, [0.5, 0.3, 0.2])
    support_description = "counts that add up to n"
    discrete = True
    native_calls = NativeCalls(
        "multinomial(n, p=_p)", "(n, p=_p)", "(total_count=n, probs=_p)", "multinomial(_p)"
    )
    story = Story(
        assumes="A fixed number of independent trials, all with the same probabilities.",
        origin="The tally of n Categorical draws, which is the sum of their one-hot vectors.",
        use="For how a known total splits into categories, such as votes in a sample.",
        avoid="If the total is not fixed, use a Poisson for each count. If p is uncertain or the trials "
        "cluster, draw p from a Dirichlet first.",
        tails="Bounded, and light: the sd of a count grows only as the square root of n.",
        conjugate="Its conjugate prior for p is the Dirichlet.",
        relatives="Each count is a Binomial. Independent Poisson counts, given their sum, are Multinomial.",
        traits=("bounded", "light-tailed"),
    )
    n: int
    p: Array

    def _store_values(self, values: tuple[Values, ...]) -> None:
        super()._store_values((values[0], normalize_probabilities(values[1], SUM_TOLERANCE)))

    @property
    def _p(self) -> Array:
        """`p`, scaled to sum to 1 exactly."""
        return self.p / float(self.p.sum())

    def _logpdf(self, x: Array) -> Values:
        ones, p = np.ones(self.dim), self._p
        counts = np.abs(x).astype(np.int64)
        inside = ((counts != x) @ ones == 0) & (x @ ones == self.n)
        if self.n <= MAX_TABULATED_N and p.all():
            log_factorials = special.gammaln(np.arange(1.0, self.n + 2))
            log_mass = log_factorials[-1] + x @ np.log(p) - log_factorials.take(counts, mode="clip") @ ones
        else:  # Independent Poisson counts, given their sum.
            log_mass = _poisson_logpmf(self.n * p, x) @ ones - _poisson_logpmf(float(self.n), float(self.n))
        return np.where(inside, log_mass, -np.inf)

    logpmf, pmf = VectorFamily.logpdf, VectorFamily.pdf

    def _rvs(self, count: int, rng: np.random.Generator) -> Values:
        return rng.multinomial(self.n, self._p, count)

    def mean(self) -> Array:
        return self.n * self._p

    def var(self) -> Array:
        return self.mean() * sum_other_entries(self._p)

    def cov(self) -> Array:
        return np.where(np.eye(self.dim), self.var(), -np.outer(self.mean(), self._p))

    @np.errstate(all="ignore")
    def entropy(self) -> float:
        # As for the mass: E[log Poisson(x[i]; n p[i])] over each Binomial count, less that of their sum.
        parts = (self.marginal(i).expect(partial(_poisson_logpmf, mu)) for i, mu in enumerate(self.mean()))
        return float(_poisson_logpmf(float(self.n), float(self.n))) - math.fsum(parts)

    def _get_component_marginal(self, index: int) -> Distribution:
        return Binomial(self.n, self._p[index])

    def _get_joint_marginal(self, indices: list[int]) -> Self:
        return type(self)(self.n, select_with_remainder(self.p, indices))

    def _combine_members(self, weights: Array) -> tuple[Values, ...] | None:
        return get_common_value(self.n), special.softmax(weights @ np.log(self.p))

    @classmethod
    def estimate_from_draws(cls, draws: Array) -> Self:
        totals = draws.sum(axis=1)
        if np.ptp(totals) or not totals[0] > 0:
            raise InputError("every row of a Multinomial's data adds up to the same number of trials")
        return cls(totals[0], draws.mean(axis=0) / totals[0])


def _poisson_logpmf(mean: Values, count: Values) -> Values:
    return Poisson.from_unchecked_values(mean)._logpdf(count)
