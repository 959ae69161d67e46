"""The base of the named families in one variable, and their registry."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...supports import IntegerRange, Interval, Support, format_exact_number
from ..base import Distribution, solve_continuous_quantile
from ..native import Draw
from ..parametric import ParametricPrior
from .exponential_family import (
    BetaKernel,
    Feature,
    GammaKernel,
    GaussianKernel,
    Kernel,
    NaturalTerms,
    SampleMean,
)
from .parameters import RangeCondition
from .special import replace_where

#: Every named family in one variable, by class name. A class joins by declaring its parameters.
FAMILIES: dict[str, type[Family]] = {}
#: A reduced value closer to an end of the support than this, relative to that end, has lost too many digits.
MIN_RELATIVE_END_DISTANCE = 1e-4
#: The relative step of a central difference, at which rounding and curvature both cost 1e-10.
DIFFERENCE_STEP = 1e-5
#: The largest number of integers over which a score's variance is summed term by term.
MAX_SUMMED_COUNTS = 20_000
#: Nodes of the trapezoid rule in an observation's Normal score, which converges geometrically.
_NORMAL_SCORES = np.arange(-7.0, 7.1, 0.125)


class Family(ParametricPrior, Distribution):
    """A named family in one variable. Besides the attributes of `ParametricPrior`, a subclass defines:

    - `widest`, and `_get_support_bounds` if a member's support is narrower.
    - `start`, the initial value of a fit.
    - `_logpdf`, `_cdf`, `_sf`, the summaries `_mean` to `_entropy`, and any other closed forms. A divergent
      moment is infinite, and an undefined one is NaN.

    Its exponential-family structure is optional, and each part enables one feature:

    - `statistics`, `convert_natural_terms` and `_get_maxent_expectations`: recognition by `maxent`.
    - `_combine_members`: log pools, and conjugate updates as a prior.
    - `get_likelihood_kernel`: conjugate updates and the Fisher information as a likelihood.
    - `_match_statistics`: the reduction of large samples.

    The private methods broadcast over array parameters from `from_unchecked_values`, so that a fit can
    evaluate many members at once and a family can serve as a likelihood.

    Attributes:
        widest: The union of the members' supports. Parameters with the role "bound" move it.
        statistics: The terms of which the log density is a weighted sum.
        preimages: Priors of which the family is a monotone image, each with the formula, for `transform`. An
            argument uses one parameter. One that no argument uses is a location or scale, applied last.
        prefers_construction: Whether an export whose parameters are formulas uses `construct` even where
            `natives` has the target: to be non-centered, or since the parameters move the support.
        has_equal_tails: Whether a fit to a lone interval has equal tails. On a link scale, the most entropy
            would put nearly all the excluded mass in one.
    """

    widest: ClassVar[Support]
    preimages: ClassVar[dict[str, str]] = {}
    prefers_construction: ClassVar[bool] = False
    has_equal_tails: ClassVar[bool] = False
    statistics: ClassVar[tuple[Feature, ...] | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "declared" in vars(cls):
            FAMILIES[cls.__name__] = cls

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        """Return the declared values of a member near this mean and sd, given the `fixed` parameters.

        The mean lies inside the support. Where the family has no moments they are read as a center and a
        spread. The values are valid even if no member has these moments. The caller substitutes the
        fixed values. By default a single parameter is the mean or its rate, and several follow from both.
        """
        if len(cls.declared) > 1:
            return cls.to_declared_values({"mean": mean, "sd": sd})
        return (1 / mean if cls.declared[0].role == "rate" else mean,)

    def construct(self, draw: Draw) -> Values:
        """Return a draw as a formula of draws from simpler families, or None if the family states none.

        Exports call it with parameters that are formulas, so it may use only arithmetic and NumPy's ufuncs.
        """
        return None

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return self.widest.lower, self.widest.upper

    @property
    def discrete(self) -> bool:
        return self.widest.discrete

    @property
    def domain(self) -> Support:
        return (IntegerRange if self.discrete else Interval)(*self.support())

    @property
    def _has_integer_support(self) -> bool:
        return self.widest.discrete

    def _get_quantile_candidates(self, p: Array, *, upper: bool) -> Array | None:
        is_batch = any(isinstance(value, np.ndarray) for value in self.values)
        return None if is_batch else super()._get_quantile_candidates(p, upper=upper)

    @classmethod
    @np.errstate(all="ignore")
    def log_likelihood(cls, data: ArrayLike, given: Mapping[str, Values]) -> Values:
        """Return the log density of `data`, broadcast against the parameters `given`; -inf if invalid."""
        x = np.asarray(data, dtype=float)[()]  # NumPy scalars are faster than arrays without axes.
        values = cls.to_declared_values({name: np.asarray(v, dtype=float)[()] for name, v in given.items()})
        member, is_valid = cls.from_unchecked_values(*values), cls.check_conditions(values)
        (lower, upper), log_density = member._get_support_bounds(), member._logpdf(x)
        is_inside = (x >= lower) & (x <= upper) & ((x == np.floor(x)) | (not member.discrete))
        is_valid = is_inside & (is_valid & member._get_valid_mask())
        return np.where(is_valid & ~np.isnan(log_density), log_density, -math.inf)

    def _get_quadrature_edges(self) -> Array | None:
        """Return edges, in the last axis, of panels that hold all the mass, if quantiles are expensive.

        A fit then integrates against the density, and not over the quantiles.
        """
        return None

    def _get_valid_mask(self) -> Values:
        """Return where array parameters, each within its range, are also jointly valid."""
        return np.True_

    def _refine_quantiles(self, x: Values, p: Array, is_inexact: Values, *, upper: bool) -> Values:
        """Return the quantiles `x`, solved again where they are NaN or `is_inexact`."""

        def solve(start: Array, p: Array, *values: Values) -> Values:
            member = self.from_unchecked_values(*values)
            tails, bounds = (member._logcdf, member._logsf), member._get_support_bounds()
            return solve_continuous_quantile(tails, member._logpdf, bounds, p, start, upper=upper)

        return replace_where(x, is_inexact | np.isnan(x), solve, x, p, *self.values)

    @abstractmethod
    def _mean(self) -> Values: ...

    @abstractmethod
    def _var(self) -> Values: ...

    @abstractmethod
    def _skewness(self) -> Values: ...

    @abstractmethod
    def _kurtosis(self) -> Values: ...

    @abstractmethod
    def _mode(self) -> Values: ...

    @abstractmethod
    def _entropy(self) -> Values: ...

    @np.errstate(all="ignore")
    def _evaluate_statistic[T](self, formula: Callable[[Self], T]) -> T:
        """Return `formula` in NumPy floats, which overflow to infinity where Python's would raise."""
        return formula(self.from_unchecked_values(*map(np.float64, self.values)))

    def mean(self) -> float:
        return float(self._evaluate_statistic(type(self)._mean))

    def var(self) -> float:
        return float(self._evaluate_statistic(type(self)._var))

    def skewness(self) -> float:
        return float(self._evaluate_statistic(type(self)._skewness))

    def kurtosis(self) -> float:
        return float(self._evaluate_statistic(type(self)._kurtosis))

    def mode(self) -> float:
        return float(self._evaluate_statistic(type(self)._mode))

    def entropy(self) -> float:
        return float(self._evaluate_statistic(type(self)._entropy))

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        """Return the declared values that `terms` imply, assuming that they belong to this family.

        The caller checks the values, the support and the density, so side conditions need no test here. The
        default is for a uniform family, which has no statistics.
        """
        return support.lower, support.upper

    def maxent_beliefs(self) -> list[str]:
        """Return the beliefs for which this is the maximum-entropy prior on its support, as text.

        Raises:
            InputError: If no simple beliefs have this family as their answer.
        """
        means = self._evaluate_statistic(type(self)._get_maxent_expectations)
        if means is None:
            raise InputError(f"{type(self).__name__} is not the maximum-entropy answer to simple beliefs")
        return [f"{statistic} = {format_exact_number(value)}" for statistic, value in means.items()]

    def _get_maxent_expectations(self) -> dict[str, Values] | None:
        """Return the statistics that `maxent_beliefs` states, and their values."""
        if self.statistics == (Feature.LINEAR,):
            return {"mean": self._mean()}
        return {} if self.statistics == () else None

    @classmethod
    @np.errstate(all="ignore")
    def reduce_sample(
        cls, values: Array, weights: Array | None = None, bounds: tuple[float, float] | None = None
    ) -> tuple[Array, float] | None:
        """Return one or two equally weighted values with the same sufficient statistics, and an offset.

        Under every member on `bounds` (by default `widest`), the mean log density of `values` is that of the
        result plus the offset. The result is None if there is no such reduction, or it would lose digits.
        """
        lower, upper = bounds or (cls.widest.lower, cls.widest.upper)
        total_weight = values.size if weights is None else weights.sum()

        def average(terms: Array) -> Values:
            return (terms.sum() if weights is None else (terms * weights).sum()) / total_weight

        reduced = cls._match_statistics(values, average, (lower, upper))
        if reduced is None:
            return None
        base = cls._log_base_measure(values)
        offset = 0.0 if base is None else average(base) - np.mean(cls._log_base_measure(reduced))
        below, above = (MIN_RELATIVE_END_DISTANCE * abs(e) if math.isfinite(e) else 0 for e in (lower, upper))
        is_interior = all(lower + below < x < upper - above for x in reduced.tolist())
        return (reduced, float(offset)) if is_interior and math.isfinite(offset) else None

    @classmethod
    def _match_statistics(cls, x: Array, average: SampleMean, bounds: tuple[float, float]) -> Array | None:
        """Return one or two increasing values whose sufficient statistics have the same means as on `x`."""
        return None

    @staticmethod
    def _log_base_measure(x: Array) -> Values:
        """Return the parameter-free term of the log density, if `_match_statistics` does not preserve it."""
        return None

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        """Return the density of each of `y` as a function of parameter `name`, if it is a kernel."""
        return None

    def _get_fisher_entry(self, first: str, second: str) -> Values | None:
        """Return the entry of the Fisher information for two declared parameters, if it has a closed form."""
        t = self.parameters[first]
        # A kernel's counts are linear in the observation, so evaluating at the mean gives their expectations.
        match self.get_likelihood_kernel(first, self._mean()) if first == second else None:
            case BetaKernel(successes, _):
                return successes / t / t / (1 - t)
            case GammaKernel(events, _, power):
                return events / t * power**2 / t
            case GaussianKernel(_, sd):
                return sd**-2
        return None

    def get_analytic_radius(self) -> float | None:
        """Return a distance from the real line within which a location family has an analytic `_logpdf`."""
        return None

    @classmethod
    @cache
    def find_kink_index(cls) -> int | None:
        """Return the index of the location parameter at whose value the density has a kink, if any."""
        # An integer shape, such as a power of 4, may be the exception that has no kink.
        pairs = zip(cls.declared, cls.typical, strict=True)
        member = cls.from_unchecked_values(*(v * 1.01 if p.role == "shape" else v for p, v in pairs))
        locations = (index for index, p in enumerate(cls.declared) if p.role == "location")
        return next((index for index in locations if member.values[index] in member.breaks()), None)

    @classmethod
    def sum_sorted_log_likelihood(cls, y: Array, weights: Array, given: Mapping[str, Values]) -> Array | None:
        """Return the weighted sum of `log_likelihood` over sorted `y`, if there is a faster algorithm."""
        return None

    @classmethod
    def check_conditions(cls, values: Iterable[Values]) -> Values:
        """Return where arrays of the declared `values` each satisfy their parameter's condition."""
        valid: Values = True
        for parameter, value in zip(cls.declared, values, strict=True):
            if not isinstance(parameter.condition, RangeCondition):
                raise InputError(f"{cls.__name__} takes a list, so it cannot serve as a likelihood")
            valid = valid & parameter.condition.contains(value)
        return valid

    def compute_fisher_information(self, slopes: Array) -> Values:
        """Return each member's information about t, where `slopes[i]` is d(parameter i) / dt."""
        varying = [(p.name, row) for p, row in zip(self.declared, slopes, strict=True) if row.any()]
        terms = [(self._get_fisher_entry(a, b), u * v) for a, u in varying for b, v in varying]
        if all(entry is not None for entry, _ in terms):
            return sum(entry * factor for entry, factor in terms)
        rows = zip(slopes.T, *self.values, strict=True)
        return [self.from_unchecked_values(*v)._integrate_score(s) if s.any() else 0.0 for s, *v in rows]

    def _integrate_score(self, slopes: Array) -> float:
        """Return the mean square of the derivative of the log density along `slopes`."""
        y, mass = self.ppf(special.ndtr(_NORMAL_SCORES)), special.softmax(-(_NORMAL_SCORES**2) / 2)
        if self.discrete and y[-1] - y[0] < MAX_SUMMED_COUNTS:
            y = np.arange(max(y[0] - 2, self.domain.lower), min(y[-1] + 2, self.domain.upper) + 1)
            mass = self.pdf(y)
        step = math.inf
        for index in np.flatnonzero(slopes).tolist():
            condition, value = self.declared[index].condition, self.values[index]
            assert isinstance(condition, RangeCondition)
            scale = min(value - condition.lower, condition.upper - value, 1 + abs(value))
            if self.declared[index].role == "location":
                scale = np.diff(self.interval(0.5))[0]
            step = min(step, DIFFERENCE_STEP * scale / abs(slopes[index]))
        above, below = (self.from_unchecked_values(*self.values + h * slopes) for h in (step, -step))
        return float(np.nansum(mass * ((above._logpdf(y) - below._logpdf(y)) / (2 * step)) ** 2))
