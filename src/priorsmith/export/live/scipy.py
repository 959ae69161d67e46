"""Frozen `scipy.stats` distributions. One that SciPy lacks calls the prior's own methods, so it is exact."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ...distributions.base import Distribution
from ...distributions.prior import Prior
from ...numerics.arrays import Array, Values
from ...supports import FiniteSet
from ..constructs import require_univariate
from ..syntax import evaluate_node
from ..targets.scipy import build_native_call

#: SciPy does not export the class of a frozen discrete distribution.
_FROZEN_DISCRETE: Any = type(stats.bernoulli(0.5))


def build_frozen_distribution(prior: Prior) -> Any:
    if call := build_native_call(prior):
        frozen = evaluate_node(call, {"stats": stats})
    elif isinstance((prior := require_univariate(prior, "SciPy")).domain, FiniteSet):
        frozen = stats.rv_discrete(values=(prior.domain.values, prior.pmf(prior.domain.values)))()
    else:
        frozen = (DiscreteAdapter if prior.discrete else ContinuousAdapter)(prior)()
    return FrozenDiscrete(frozen, prior) if isinstance(prior, Distribution) and prior.discrete else frozen


class FrozenDiscrete(_FROZEN_DISCRETE):
    """A frozen distribution with the prior's quantiles, which tolerate solver error at a step of the cdf.

    As in SciPy, `ppf(0)` and `isf(1)` are one less than the lowest value.
    """

    def __init__(self, distribution: Any, prior: Distribution) -> None:
        super().__init__(distribution.dist, *distribution.args, **distribution.kwds)
        self.prior = prior

    def ppf(self, q: ArrayLike) -> Values:
        return self.prior.ppf(q) - (np.asarray(q) == 0)

    def isf(self, q: ArrayLike) -> Values:
        return self.prior.isf(q) - (np.asarray(q) == 1)

    def median(self) -> Values:
        return self.ppf(0.5)

    def interval(self, confidence: ArrayLike) -> tuple[Values, Values]:
        tail = (1 - np.asarray(confidence, dtype=float)) / 2
        return self.ppf(tail), self.isf(tail)


class _ScipyAdapter:
    """The hooks that `rv_continuous` and `rv_discrete` share, delegated to a prior."""

    def __init__(self, prior: Distribution, seed: object = None) -> None:
        self.prior = prior
        lower, upper = prior.support()
        options: dict[str, Any] = {"a": lower, "b": upper, "name": type(prior).__name__, "seed": seed}
        super().__init__(**options)

    def _updated_ctor_param(self) -> dict[str, object]:
        """Return the arguments from which freezing constructs a second instance."""
        return {"prior": self.prior}

    def _cdf(self, x: Array) -> Values:
        return self.prior.cdf(x)

    def _sf(self, x: Array) -> Values:
        return self.prior.sf(x)

    def _logcdf(self, x: Array) -> Values:
        return self.prior.logcdf(x)

    def _logsf(self, x: Array) -> Values:
        return self.prior.logsf(x)

    def _ppf(self, p: Array) -> Values:
        return self.prior.ppf(p)

    def _isf(self, p: Array) -> Values:
        return self.prior.isf(p)

    def _rvs(self, size: tuple[int, ...], random_state: Any) -> Values:
        return self.prior.rvs(size, int.from_bytes(random_state.bytes(16)))

    def _stats(self, moments: str = "mv") -> tuple[float | None, ...]:
        prior = self.prior
        skewness = prior.skewness() if "s" in moments else None
        return prior.mean(), prior.var(), skewness, prior.kurtosis() - 3 if "k" in moments else None

    def _entropy(self) -> float:
        return self.prior.entropy()


class ContinuousAdapter(_ScipyAdapter, stats.rv_continuous):
    def _pdf(self, x: Array) -> Values:
        return self.prior.pdf(x)

    def _logpdf(self, x: Array) -> Values:
        return self.prior.logpdf(x)


class DiscreteAdapter(_ScipyAdapter, stats.rv_discrete):
    def __new__(cls, *arguments: object, **keywords: object) -> DiscreteAdapter:
        return object.__new__(cls)

    def _pmf(self, k: Array) -> Values:
        return self.prior.pmf(k)

    def _logpmf(self, k: Array) -> Values:
        return self.prior.logpmf(k)
