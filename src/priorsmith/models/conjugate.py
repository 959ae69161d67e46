"""Conjugate pairs, whose posterior is in the prior's family.

The observation family states its likelihood kernel in the unknown parameter. If the parameter's formula
preserves that kernel's form in x, the data add a fixed increment to the prior's natural parameters. The
evidence follows from Bayes' rule at any one point: likelihood(x) prior(x) / posterior(x).
"""

import math
from collections.abc import Callable, Mapping
from operator import methodcaller
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..beliefs import expressions
from ..beliefs.expressions import Expression, Operation, X, build_operation, get_variable_names
from ..distributions.arguments import get_text_labels, series_to_dict
from ..distributions.base import Distribution, Pair
from ..distributions.families import Beta, Family, Gamma, InverseGamma, LogNormal, Normal, Pareto
from ..distributions.families.exponential_family import BetaKernel, GammaKernel, GaussianKernel, ParetoKernel
from ..distributions.multivariate import Dirichlet, Multinomial, MultivariateNormal
from ..distributions.parametric import combine_natural_parameters
from ..distributions.prior import Prior
from ..errors import InputError
from ..numerics.arrays import Array, Values
from ..supports import format_exact_number
from ..tables.table import Table, as_table
from .likelihood import DataLikelihood, LikelihoodLike, read_observations
from .observation_model import CovariateColumns, ObservationModel

_LOG_X = build_operation("log", X)


class ConjugateKernel(NamedTuple):
    """A likelihood as a function of x.

    Attributes:
        increment: An unchecked, possibly improper member that holds the change in the natural parameters.
        get_interior_point: Returns a point at which a posterior's density is neither 0 nor infinite.
    """

    increment: Family
    get_interior_point: Callable[[Distribution], float] = Distribution.median

    def update(self, prior: Distribution) -> tuple[Distribution, float] | None:
        """Return the posterior and an interior point of it, or None if `prior` is not conjugate."""
        posterior = combine_natural_parameters([prior, self.increment], [1.0, 1.0])
        return (posterior, self.get_interior_point(posterior)) if isinstance(posterior, Family) else None


def find_conjugate_kernel(sample: DataLikelihood) -> ConjugateKernel | None:
    """Return the kernel of the likelihood of `sample`, or None if no family is conjugate to it."""
    model, columns, family = sample.model, sample.columns, sample.model.univariate
    if len(model.unknown) != 1:
        return None
    ((written_name, formula),) = model.unknown.items()
    # The value at 2 shows whether a synonym is the declared parameter, its reciprocal, or neither.
    ((name, value_at_two),) = family.resolve_synonyms({written_name: 2.0}).items()
    known = family.resolve_synonyms(model.evaluate_parameters(np.float64(1.0), columns))
    if value_at_two not in (2.0, 0.5) or not known.keys() <= {name, *(p.name for p in family.declared)}:
        return None
    formula = formula if value_at_two == 2.0 else build_operation("/", 1.0, formula)

    def sum_rows(values: Values) -> float:
        return float(np.add.reduce(sample.weights * values))

    member = family.from_unchecked_values(*family.to_declared_values(known))
    match member.get_likelihood_kernel(name, sample.y):
        case BetaKernel() as counts if line := match_affine(formula, X, columns):
            for intercept, slope in ((0, 1), (1, -1)):
                if np.logical_and(line[0] == intercept, line[1] == slope).all():
                    increment = Beta.from_unchecked_values(*map(sum_rows, counts[::slope]), 0.0, 1.0)
                    return ConjugateKernel(increment, lambda beta: min(beta.mean(), math.nextafter(1, 0)))
        case GammaKernel(events, exposure, power) if monomial := _match_monomial(formula, columns):
            degree = monomial[1] * power
            if np.ndim(degree) == 0 and math.isclose(abs(degree), 1, rel_tol=1e-15):
                totals = sum_rows(events), sum_rows(exposure * monomial[0] ** power)
                if degree < 0:
                    return ConjugateKernel(InverseGamma.from_unchecked_values(*totals), methodcaller("mode"))
                return ConjugateKernel(Gamma.from_unchecked_values(*totals), methodcaller("mean"))
        case GaussianKernel(center, sd):
            for term, conjugate in ((X, Normal), (_LOG_X, LogNormal)):
                if (line := match_affine(formula, term, columns)) and np.count_nonzero(line[1]):
                    unit = float(np.abs(line[1] / sd).max())  # In this unit no square overflows.
                    slopes = line[1] / sd / unit
                    precision = sum_rows(slopes**2)
                    mu = sum_rows(slopes * (center - line[0]) / sd) / precision / unit
                    return ConjugateKernel(conjugate.from_unchecked_values(mu, 1 / (unit * precision**0.5)))
        case ParetoKernel(minimum) if formula == X:
            return ConjugateKernel(Pareto.from_unchecked_values(sum_rows(1.0), minimum.max()))
    return None


def match_affine(node: Expression, term: Expression, columns: CovariateColumns) -> Pair[Values] | None:
    """Return `(a, b)` if `node` is a + b * term."""
    if node == term:
        return 0.0, 1.0
    if "x" not in get_variable_names(node):
        return expressions.evaluate_expression(node, columns), 0.0
    if not isinstance(node, Operation):
        return None
    match node.operation, *(match_affine(argument, term, columns) for argument in node.arguments):
        case "+", (a, b), (c, d):
            return a + c, b + d
        case "-", (a, b), (c, d):
            return a - c, b - d
        case "neg", (a, b):
            return -a, -b
        case "*", (a, b), (c, d) if not np.any(b * d):
            return a * c, a * d + b * c
        case "/", (a, b), (c, d) if not np.any(d):
            return a / c, b / c
    return None


def _match_monomial(node: Expression, columns: CovariateColumns) -> tuple[Values, float] | None:
    """Return `(c, k)` if `node` is c * x^k."""
    if "x" not in get_variable_names(node):
        return expressions.evaluate_expression(node, columns), 0.0
    if not isinstance(node, Operation):
        return 1.0, 1.0
    match node.operation, *(_match_monomial(argument, columns) for argument in node.arguments):
        case "*", (c, k), (d, m):
            return c * d, k + m
        case "/", (c, k), (d, m):
            return np.divide(c, d), k - m
        case "sqrt", (c, k):
            return np.sqrt(c), k / 2
        case "^", (c, k), (d, 0) if np.ndim(d) == 0:
            return np.power(c, d), k * float(d)
    return None


def update_vector_prior(
    prior: Prior, likelihood: LikelihoodLike, data: object, power: float
) -> tuple[Prior, float, int]:
    """Return the posterior, the log evidence and the number of observations."""
    if isinstance(likelihood, str) and isinstance(prior, Dirichlet | MultivariateNormal):
        if isinstance(prior, Dirichlet) and prior.names and isinstance(data, list | tuple):
            indices = {name: i for i, name in enumerate(prior.names)}
            data = [indices.get(item, item) if isinstance(item, str) else item for item in data]
        data = _reorder_by_label(data, prior.names or ())
        model, y, _ = read_observations(likelihood, data)
        if isinstance(prior, Dirichlet) and model.counts_categories:
            return _update_dirichlet(prior, model, y, power)
        is_normal_mean = model.family is MultivariateNormal and model.unknown == {"mean": X}
        if isinstance(prior, MultivariateNormal) and is_normal_mean:
            return _update_normal(prior, model, y, power)
    raise InputError(
        'in several variables only conjugate pairs can be updated: a Dirichlet with "Categorical(x)" or '
        '"Multinomial(n, x)", and a MultivariateNormal with "MultivariateNormal(x, cov)". Update a marginal, '
        "or export the prior to a sampler"
    )


def _reorder_by_label(data: object, names: tuple[str, ...]) -> object:
    """Return values or columns that are labeled with `names` as rows in that order."""
    named = series_to_dict(data)
    if isinstance(named, Mapping) and names and named.keys() == set(names):
        return np.transpose([named[name] for name in names])
    if isinstance(named, Table) or hasattr(named, "columns"):
        table = as_table(named)
        if set(table.column_names) == set(names):
            return np.transpose([table.get_numeric_column(name) for name in names])
    if named is not data and set(names) & set(get_text_labels(data) or ()):
        raise InputError(f"the labels of the data must be all the prior's names: {', '.join(names)}")
    return data


def _reshape_observations(y: Array, dim: int, model: ObservationModel) -> Array:
    if y.size and (y.ndim > 2 or y.shape[-1] != dim):
        raise InputError(f"each observation from {model.text} has {dim} values, but data has shape {y.shape}")
    return y.reshape(-1, dim)


def _update_dirichlet(
    prior: Dirichlet, model: ObservationModel, y: Array, power: float
) -> tuple[Prior, float, int]:
    if model.family is Multinomial:
        rows = _reshape_observations(y, prior.dim, model)
        totals = rows.sum(axis=1)
        stated = model.evaluate_parameters(np.nan, model.lists).get("n", totals)
        is_invalid = (rows < 0).any(axis=1) | (rows % 1).any(axis=1) | (totals != stated)
        if is_invalid.any():
            raise InputError(
                f"{model.text} cannot give {rows[is_invalid.argmax()].tolist()}: counts are whole numbers "
                "from 0 that add up to n"
            )
        counts, size = rows.sum(axis=0), len(rows)
    else:
        if not (is_category := np.isin(y, np.arange(prior.dim))).all():
            raise InputError(
                f"{model.text} gives the categories 0 to {prior.dim - 1}, not "
                f"{format_exact_number(y[~is_category][0])}. "
                'For a count in each category, use "Multinomial(n, x)"'
            )
        counts, size = np.bincount(y.ravel().astype(int), minlength=prior.dim).astype(float), y.size
    posterior = Dirichlet(prior.alpha + power * counts, names=prior.names)
    point = posterior.mean()
    if model.family is Multinomial:
        log_likelihood = sum(Multinomial(n, point).logpdf(rows[totals == n]).sum() for n in np.unique(totals))
    else:
        log_likelihood = counts @ np.log(point)
    return posterior, float(power * log_likelihood + prior.logpdf(point) - posterior.logpdf(point)), size


def _update_normal(
    prior: MultivariateNormal, model: ObservationModel, y: Array, power: float
) -> tuple[Prior, float, int]:
    rows = _reshape_observations(y, prior.dim, model)
    noise = MultivariateNormal(**{**model.given, "mean": prior.mu}).covariance
    if not power * len(rows):
        return prior, 0.0, len(rows)
    mean_noise = noise / (power * len(rows))
    gain = linalg.solve(prior.covariance + mean_noise, prior.covariance, assume_a="pos").T
    point, covariance = prior.mu + gain @ (rows.mean(axis=0) - prior.mu), gain @ mean_noise
    posterior = MultivariateNormal(point, (covariance + covariance.T) / 2, names=prior.names)
    log_likelihood = MultivariateNormal(point, noise).logpdf(rows).sum()
    return posterior, float(power * log_likelihood + prior.logpdf(point) - posterior.logpdf(point)), len(rows)
