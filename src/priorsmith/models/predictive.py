"""The prior predictive distribution of one observation: p(y) = ∫ p(y | x) prior(x) dx."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import special

from ..beliefs.expressions import PythonFunction, X, build_operation
from ..distributions import families
from ..distributions.base import Distribution, TailDistribution
from ..distributions.composite.mixture import Mixture, format_rounded, list_parts
from ..distributions.families import Family
from ..distributions.families.family import DIFFERENCE_STEP
from ..distributions.families.parameters import MAX_EXACT_INTEGER
from ..distributions.families.special import replace_where
from ..distributions.prior import Prior
from ..distributions.report import Report
from ..errors import InputError
from ..numerics.arrays import Array, Indices, Values
from ..numerics.bijectors import Link
from ..numerics.quadrature import GAUSS_NODES, GAUSS_ORDER
from ..supports import FiniteSet, IntegerRange, Interval, Support
from .conjugate import match_affine
from .likelihood import DataLikelihood
from .likelihood_domain import check_defined
from .observation_model import ObservationModel, read_model
from .prior_quadrature import PANEL_TOLERANCE, PriorQuadrature

#: The observations that are integrated at once, and the terms that are summed at once for a discrete prior.
BLOCK_ROW_COUNT, BLOCK_TERM_COUNT = 128, 2**20
#: A prior on integers is summed between its quantiles at this tail mass, over at most this many values.
UNSUMMED_TAIL_MASS, MAX_SUMMED_VALUES = 1e-20, 10**6
#: From this many points on, a log probability is interpolated, to this error unless it is below this value.
MIN_INTERPOLATED_SIZE, INTERPOLATION_DEGREE, INTERPOLATION_TOLERANCE, MIN_EXACT_LOG = 200, 15, 1e-10, -100.0
#: The Normal scores, of the prior and of the observation, on the grid that gives initial quantiles.
_GRID_SCORES = np.linspace(-6, 6, 25)


class Predictive(TailDistribution):
    """The distribution of an observation from `likelihood`, whose x has the distribution `prior`.

    `Prior.predict` returns it where the result is no named family. Each probability is one quadrature.
    """

    prior: Distribution
    model: ObservationModel

    def __init__(self, prior: Distribution, model: ObservationModel) -> None:
        self._set_attributes(prior=prior.with_report(None), model=model)

    def __repr__(self) -> str:
        return f"{self.prior!r}.predict({json.dumps(self.model.text)})"

    def state(self) -> dict[str, object]:
        return {"prior": self.prior, "likelihood": self.model.text}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(state["prior"], read_model(state["likelihood"]))

    @cached_property
    def domain(self) -> Support:
        x = np.append(self._grid_points, np.nan_to_num(self.prior.support()))
        lower, upper = self.model.build_members(x)._get_support_bounds()
        # A bound at the limit of the doubles is the image of an infinite end of the prior.
        limit = MAX_EXACT_INTEGER if self.model.univariate.widest.discrete else 1e150
        bounds = (
            math.copysign(math.inf, b) if abs(b) >= limit else b for b in (np.min(lower), np.max(upper))
        )
        return (IntegerRange if self.model.univariate.widest.discrete else Interval)(*map(float, bounds))

    @cached_property
    def _grid_points(self) -> Array:
        return np.asarray(self.prior.ppf(special.ndtr(_GRID_SCORES)))

    @cached_property
    def _quadrature(self) -> PriorQuadrature:
        return PriorQuadrature(self.prior)

    @cached_property
    def _atoms(self) -> tuple[Array, Array]:
        """The values of a discrete prior, and their log masses."""
        if isinstance(domain := self.prior.domain, FiniteSet):
            return domain.values, self.prior.logpdf(domain.values)
        lower, upper = self.prior.ppf(UNSUMMED_TAIL_MASS), self.prior.isf(UNSUMMED_TAIL_MASS)
        if not upper - lower < MAX_SUMMED_VALUES:
            raise InputError(f"predict sums over at most {MAX_SUMMED_VALUES:,} values of a discrete prior")
        return (x := np.arange(lower, upper + 1)), self.prior.logpdf(x)

    def _find_breaks(self, y: Array) -> list[float]:
        return DataLikelihood(self.model, 1, y, np.ones(1), {}).find_breaks(*self.prior.support())

    def _integrate(
        self, evaluate: Callable[[Family, Array], Values], y: Array, detects_peaks: bool = False
    ) -> Values:
        """Return log E[exp(evaluate(member, y))] for each `y`. With `detects_peaks`, NaN if unresolved."""

        def integrate_block(block: Array) -> Values:
            def evaluate_rows(rows: Indices | slice, x: Array) -> Array:
                return np.asarray(evaluate(self.model.build_members(x), block[rows, None]))

            if not self.prior.discrete:
                # Where x moves the support, the integrand may be positive only between two nodes.
                breaks = [*map(self._find_breaks, block[:, None])] if self.model.moves_support else ()
                panels = self._quadrature.integrate(
                    evaluate_rows, self._quadrature.build_panels(len(block), breaks)
                )
                return np.where(detects_peaks & panels.flag_unresolved_rows(), np.nan, panels.log_totals)
            terms = np.fmax(evaluate_rows(slice(None), self._atoms[0]), -np.inf) + self._atoms[1]
            return special.logsumexp(terms, axis=1)

        size = BLOCK_TERM_COUNT // len(self._atoms[0]) + 1 if self.prior.discrete else BLOCK_ROW_COUNT
        blocks = np.array_split(y, math.ceil(y.size / size))
        return np.concatenate([*map(integrate_block, blocks)])

    def _logpdf(self, x: Array) -> Values:
        def evaluate_density(members: Family, y: Array) -> Values:
            lower, upper = members._get_support_bounds()
            return np.where((y >= lower) & (y <= upper), members._logpdf(y), -np.inf)

        def compute_density(y: Array) -> Values:
            values = self._integrate(evaluate_density, y, detects_peaks=True)
            return replace_where(values, np.isnan(values), self._differentiate_tail, y)

        return _evaluate_smooth(compute_density, x)

    def _differentiate_tail(self, y: Array) -> Values:
        """Return the log density from the smaller tail, whose integrand is a step and not a narrow peak."""
        first, median, third = np.interp([-0.5, 0.0, 0.5], *self._score_table)
        step = DIFFERENCE_STEP * (np.abs(y - median) + third - first)
        if self.discrete:  # At any moderate count, quadrature finds no mass only if there is none.
            step = np.where(step > 1, step, 0.0)
        points, tails = np.array([y - step, y + step]), np.empty((2, *np.shape(y)))
        for is_selected, log_tail in ((y < median, self.logcdf), (y >= median, self.logsf)):
            tails[:, is_selected] = log_tail(points[:, is_selected])
        change = np.abs(tails[1] - tails[0])
        is_valid = (change > 10 * PANEL_TOLERANCE) & (change < np.inf)
        return np.where(is_valid, tails.mean(axis=0) + np.log(change / (2 * step)), -np.inf)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        def evaluate_tail(members: Family, y: Array) -> Values:
            low, high = members._get_support_bounds()
            below, above = (0.0, -np.inf) if upper else (-np.inf, 0.0)
            inside = (members._logsf if upper else members._logcdf)(np.clip(y, low, high))
            return np.where(y < low, below, np.where(y >= high, above, inside))

        return np.minimum(_evaluate_smooth(partial(self._integrate, evaluate_tail), x), 0.0)

    def _tail(self, x: Array, upper: bool) -> Values:
        return np.exp(self._log_tail(x, upper))

    @cached_property
    def _score_table(self) -> tuple[Array, Array]:
        """Approximate Normal scores of a grid of observations, and that grid."""
        y = self.model.build_members(self._grid_points[:, None])._ppf(special.ndtr(_GRID_SCORES))
        order, weights = np.argsort(y, axis=None), special.softmax(-(_GRID_SCORES**2) / 2)
        masses = np.outer(weights, weights).ravel()[order]
        return special.ndtri(np.clip(np.cumsum(masses) - masses / 2, 0, 1 - 1e-16)), y.ravel()[order]

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        return np.interp(-special.ndtri(p) if upper else special.ndtri(p), *self._score_table)

    def _solve_quantile(self, p: Array, *, upper: bool) -> Values:
        solve = partial(super()._solve_quantile, upper=upper)
        if self.discrete or np.size(p) < MIN_INTERPOLATED_SIZE:
            return solve(p)
        link, scale = Link(*self.support()), 1.0
        if math.isinf(link.lower) and math.isinf(link.upper):
            scale = np.ptp(np.interp([-0.5, 0.5], *self._score_table))
        center = link.to_unconstrained(solve(np.array([0.5])))

        def compute_coordinate(log_odds: Array) -> Values:
            return np.arcsinh((link.to_unconstrained(solve(special.expit(log_odds))) - center) / scale)

        return link.from_unconstrained(
            center + scale * np.sinh(_evaluate_smooth(compute_coordinate, special.logit(p)))
        )

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        x = np.asarray(self.prior.rvs(size, rng), dtype=float)
        return self.model.build_members(x)._ppf(rng.random(size))

    def _average_members(self, function: Callable[[Family], Values]) -> float:
        expression = PythonFunction(lambda x: function(self.model.build_members(x)) + 0 * x, ())
        return self.prior._compute_expectation(expression)

    def mean(self) -> float:
        return self._average_members(lambda members: members._mean())

    def var(self) -> float:
        if not math.isfinite(mean := self.mean()):
            return abs(mean)
        return self._average_members(lambda members: members._var() + (members._mean() - mean) ** 2)


def _evaluate_smooth(function: Callable[[Array], Array], y: Array) -> Values:
    """Return a logarithmic `function` at `y`. Many points are interpolated from a sample."""

    def evaluate_range(points: Array) -> Array:
        if points.size < MIN_INTERPOLATED_SIZE:
            return function(points)
        spaced = points.searchsorted(points[0] + np.ptp(points) * GAUSS_NODES).clip(max=points.size - 1)
        sample = points[
            np.union1d(
                [spaced, np.maximum(spaced - 1, 0)], np.linspace(0, points.size - 1, GAUSS_ORDER, dtype=int)
            )
        ]
        if np.isfinite(values := function(sample)).all():
            series = np.polynomial.Chebyshev.fit(sample, values, INTERPOLATION_DEGREE, full=True)[0]
            tolerance = INTERPOLATION_TOLERANCE if values.max() > MIN_EXACT_LOG else 1e-6 * np.abs(values)
            if (np.abs(series(sample) - values) < tolerance).all():
                return np.asarray(series(points))
        return np.concatenate([*map(evaluate_range, np.array_split(points, 2))])

    distinct, inverse = np.unique(y, return_inverse=True)
    return evaluate_range(distinct)[inverse].reshape(np.shape(y))


def compute_predictive(prior: Prior, likelihood: str) -> Distribution:
    """Return the prior predictive distribution. `Prior.predict` describes the arguments."""
    if not isinstance(prior, Distribution):
        raise InputError(f"a {type(prior).__name__} has several variables; predict from one of its marginals")
    model = read_observation_model(likelihood, prior)
    predictive = build_predictive(prior, model)
    title = f"Predictive of {model.text}" + (
        "" if type(predictive) is Predictive else f": {format_rounded(predictive)}"
    )
    return predictive.with_report(
        Report("predict", title, notes=(f"x has the prior {format_rounded(prior):.300}.",))
    )


def read_observation_model(likelihood: object, prior: Distribution) -> ObservationModel:
    """Parse the distribution of one observation, which must be defined wherever `prior` has mass."""
    if not isinstance(likelihood, str):
        raise InputError(f'the likelihood must be a text such as "Binomial(24, x)", not {likelihood!r:.60}')
    model = read_model(likelihood)
    if model.lists:
        raise InputError(f"{model.text} must describe one observation, so it cannot hold a list")
    sample = DataLikelihood(model, 0, np.empty(0), np.empty(0), {})
    check_defined(prior, sample, sample.find_parameter_breaks(*prior.support()))
    return model


def build_predictive(prior: Distribution, model: ObservationModel) -> Distribution:
    """Return a named family, or a mixture of them, for a conjugate pair, and otherwise a `Predictive`."""
    weights, parts = zip(*list_parts(prior), strict=True)
    try:
        named = [result for part in parts if (result := _predict_conjugate(part, model))]
    except InputError:  # A parameter of the result is out of range.
        named = []
    if len(named) < len(parts):
        return Predictive(prior, model)
    return Mixture(named, weights) if isinstance(prior, Mixture) else named[0]


def _predict_conjugate(prior: Distribution, model: ObservationModel) -> Distribution | None:
    name, formula = next(iter(model.unknown.items()))
    line = match_affine(formula, X, {})
    if not (model.has_unknown_mean and line and isinstance(prior, Family)):
        return None
    (intercept, slope), member = line, model.build_members(np.float64(0.5))
    match prior._generalize(), member:
        case families.Normal(mu=mu, sigma=sigma), families.Normal():
            return families.Normal(intercept + slope * mu, math.hypot(slope * sigma, member.sigma))
        case families.Gamma(shape=shape, rate=rate), families.Poisson() if intercept == 0:
            return families.NegativeBinomial(mean=slope * shape / rate, dispersion=shape)
        case families.Beta(values=(alpha, beta, 0, 1)), _ if name == "p" and line in ((0, 1), (1, -1)):
            return families.BetaBinomial(member.support()[1], *(alpha, beta)[:: int(slope)])
    return None


@np.errstate(all="ignore")
def compute_tail_probability(prior: Distribution, sample: DataLikelihood) -> float | None:
    """Return the smaller of P(T <= t) and P(T >= t) under the prior predictive distribution.

    T is the one observation, or else a sufficient total. The result is None if there is neither.
    """
    if not (summary := _summarize_sample(sample)):
        return None
    model, total = summary
    predictive = build_predictive(prior, model)
    return float(min(predictive.cdf(total), predictive.sf(total - 0.5 if predictive.discrete else total)))


def _summarize_sample(sample: DataLikelihood) -> tuple[ObservationModel, float] | None:
    """Return the model of a sufficient statistic, and its value."""
    model, weights = sample.model, sample.weights
    if sample.size == 1:
        return model.select_row(sample.columns, 0), float(sample.y[0])
    family, first = model.univariate, model.select_row(sample.columns, 0)
    # Each declared parameter at two values of x, with a column for each observation.
    probes = np.array([[0.3], [0.6]])
    values = family.to_declared_values(model.evaluate_parameters(probes, sample.columns))
    table = dict(zip(family._attribute_names, np.broadcast_arrays(*values, probes, weights), strict=False))
    is_shared = {name: bool((rows == rows[:, :1]).all()) for name, rows in table.items()}
    (name, formula), *others = first.unknown.items()
    if others:
        return None
    total, given = float(weights @ sample.y), dict(first.given)
    if issubclass(family, families.Bernoulli | families.Binomial) and name == "p" and is_shared["p"]:
        trial_count = round(weights @ table["n"][0]) if "n" in table else sample.size
        return replace(first, family=families.Binomial, given={"n": trial_count, "p": formula}), total
    if family is families.Poisson:
        (means,) = table.values()
        ratios = means / means[:, :1]
        if np.allclose(ratios[0], ratios[1], rtol=1e-12, atol=0):
            return replace(
                first, given={name: build_operation("*", float(weights @ ratios[0]), formula)}
            ), total
    elif family is families.Normal and first.has_unknown_mean and is_shared["mu"]:
        sigmas = table["sigma"][0]
        precisions = weights * (sigmas.min() / sigmas) ** 2
        given = {"mu": formula, "sigma": sigmas.min() / math.sqrt(precisions.sum())}
        return replace(first, given=given), float(precisions @ sample.y / precisions.sum())
    elif family in (families.Exponential, families.Gamma) and name in ("rate", "scale") and is_shared["rate"]:
        shape = weights @ table["shape"][0] if "shape" in table else sample.size
        return replace(first, family=families.Gamma, given={"shape": shape, name: formula}), total
    return None
