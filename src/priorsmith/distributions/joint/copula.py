"""Priors joined by a Gaussian copula, which keeps each of them exactly."""

import contextlib
import math
import reprlib
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from ...beliefs.derived import build_statistic_node
from ...beliefs.expressions import get_variable_names
from ...beliefs.statistics import Statistic
from ...errors import ConvergenceError, InputError
from ...formatting import join_with_conjunction
from ...numerics.arrays import Array, Values
from ...numerics.sobol import generate_sobol_points
from ..arguments import as_float_values, get_text_labels, series_to_dict
from ..base import Distribution
from ..composite.base import as_univariate
from ..multivariate import matrices
from ..quantile_table import MAX_NORMAL_SCORE
from .base import JointDistribution
from .measure import Estimate
from .pairs import PairMeasure, PairStatistics

#: The limit on priors. Completing the matrix costs the cube of their number.
MAX_PRIORS = 1000
#: The Sobol points for the mass of a cell in four or more discrete variables, and for a mixed entropy.
CELL_POINT_COUNT, ENTROPY_POINT_COUNT = 2**11, 2**14
#: The entropy of discrete priors is an exact sum if they have at most this many joint values.
MAX_SUMMED_CELLS = 20_000
#: The numbers in one block of cell integrals, which take 8 MB.
BLOCK_SIZE = 2**20


def parse_named_priors(priors: object, owner: str) -> dict[str, Distribution]:
    """Return a mapping of names to priors, text forms or SciPy distributions as univariate priors."""
    named = series_to_dict(priors)
    if not (isinstance(named, Mapping) and all(isinstance(name, str) and name.strip() for name in named)):
        raise InputError(
            f'{owner} takes a dict of priors by name, such as {{"a": ps.Normal(0, 1), "b": ps.Poisson(3)}}, '
            f"not {reprlib.repr(priors)}"
        )
    if len(named) > MAX_PRIORS:
        raise InputError(f"{owner} takes at most {MAX_PRIORS:,} priors, and you gave {len(named):,}")
    return {name: as_univariate(f"{owner} for {name!r}", prior) for name, prior in named.items()}


def parse_points(x: Any, names: tuple[str, ...]) -> Array:
    """Return `x` with the variables on its last axis. A dict or a pandas object is matched by name."""
    labels = x if isinstance(x, Mapping) else get_text_labels(x, "columns") or get_text_labels(x)
    if labels and set(labels) >= set(names):
        with contextlib.suppress(ValueError):
            x = np.stack(np.broadcast_arrays(*(x[name] for name in names)), axis=-1)
    points = np.asarray(as_float_values(x, "x"))
    if points.shape[-1:] != (len(names),):
        raise InputError(
            f"x must have the {len(names)} variables {reprlib.repr(names)} on its last axis, but its shape "
            f"is {points.shape}"
        )
    return points


class GaussianCopula(JointDistribution):
    """The joint prior of `priors[name].ppf(Φ(z))`, where the scores z are Normal with this `correlation`.

    Attributes:
        priors: The marginals, by name.
        correlation: The correlation matrix of the Normal scores, in the order of `names`.
        cholesky_factor: Its lower Cholesky factor.
    """

    correlation: Array
    cholesky_factor: Array
    _priors: dict[str, Distribution]

    def __init__(self, priors: Mapping[str, Distribution | str], correlation: ArrayLike) -> None:
        marginals = parse_named_priors(priors, "GaussianCopula")
        if set(get_text_labels(correlation, "columns") or ()) == set(marginals):
            correlation = correlation.reindex(index=[*marginals], columns=[*marginals])  # type: ignore[union-attr]
        matrix, count = np.array(as_float_values(correlation, "correlation")), len(marginals)
        if matrix.shape != (count, count) or not (
            np.isfinite(matrix).all() and np.allclose(matrix.diagonal(), 1)
        ):
            raise InputError(
                f"correlation must be a finite {count} by {count} matrix with ones on its diagonal"
            )
        factor = matrices.compute_cholesky_factor(matrix)
        if problem := matrices.validate_covariance("correlation", matrix, factor):
            raise InputError(problem)
        matrix.flags.writeable = factor.flags.writeable = False
        self._set_attributes(
            names=tuple(marginals), _priors=marginals, correlation=matrix, cholesky_factor=factor
        )

    @property
    def priors(self) -> Mapping[str, Distribution]:
        return MappingProxyType(self._priors)

    @property
    def title(self) -> str:
        subject = join_with_conjunction(self.names) if len(self.names) <= 6 else f"{len(self.names):,} priors"
        return f"Gaussian copula of {subject}"

    def state(self) -> dict[str, Any]:
        return {"names": self.names, "priors": [*self._priors.values()], "correlation": self.correlation}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(dict(zip(state["names"], state["priors"], strict=True)), state["correlation"])

    def get_exact_marginal(self, name: str) -> Distribution:
        return self._priors[name]

    @cached_property
    def _statistics(self) -> PairStatistics:
        return PairStatistics(self._priors, phase=0.37)  # The solver's panels have phase 0.

    def build_pair_measure(self, pair: tuple[str, str]) -> PairMeasure:
        first, second = map(self.names.index, pair)
        return PairMeasure(self._statistics, pair, float(self.correlation[first, second]))

    def estimate_statistic(self, statistic: Statistic) -> Estimate:
        if len(names := sorted(get_variable_names(build_statistic_node(statistic)))) == 2:
            with contextlib.suppress(InputError, ConvergenceError):
                value = float(statistic.evaluate(self.build_pair_measure((names[0], names[1]))))
                if not math.isnan(value):
                    return Estimate(value, 0.0)
        return super().estimate_statistic(statistic)

    def _transform_scores(self, independent: Array) -> dict[str, Values]:
        scores, transforms = self.cholesky_factor @ independent, self._statistics.transforms
        return {
            name: transforms[name].interpolate_values(z) for name, z in zip(self.names, scores, strict=True)
        }

    def transform_uniforms(self, uniforms: Array) -> dict[str, Values]:
        return self._transform_scores(special.ndtri(uniforms.T))

    def _draw(self, size: int, rng: np.random.Generator) -> dict[str, Values]:
        return self._transform_scores(rng.standard_normal((len(self.names), size)))

    @np.errstate(all="ignore")
    def logpdf(self, x: ArrayLike) -> Values:
        """Return the log density. In the discrete variables it is a log mass."""
        points = parse_points(x, self.names)
        columns = points.reshape(-1, len(self.names)).T
        transforms = [*self._statistics.transforms.values()]
        terms = np.array(
            [each.prior.logpdf(values) for each, values in zip(transforms, columns, strict=True)]
        )
        total, is_discrete = terms.sum(axis=0), np.array([each.prior.discrete for each in transforms])
        is_inside, count = total > -np.inf, np.count_nonzero(~is_discrete)
        # With the continuous variables first, the factor also gives the discrete scores' conditional law.
        order = np.argsort(is_discrete, kind="stable")
        factor = matrices.compute_cholesky_factor(self.correlation[np.ix_(order, order)])
        scores = np.array([transforms[i].compute_scores(columns[i, is_inside]) for i in order])
        white = linalg.solve_triangular(factor[:count, :count], scores[:count], lower=True)
        inside = terms[~is_discrete].sum(axis=0)[is_inside] - np.log(factor.diagonal()[:count]).sum()
        inside += (scores[:count] ** 2 - white**2).sum(axis=0) / 2
        if is_discrete.any():
            below = [
                transforms[i].compute_scores(np.nextafter(columns[i, is_inside], -np.inf))
                for i in order[count:]
            ]
            cells = np.hstack([(ends - factor[count:, :count] @ white).T for ends in (below, scores[count:])])
            inside += _integrate_cells(cells, factor[count:, count:])
        total[is_inside] = inside
        return total.reshape(points.shape[:-1])[()]

    def entropy(self) -> float:
        """Return the entropy in nats. With discrete priors it is simulated, unless they have few values."""
        priors, atoms = self._priors, [each.atoms for each in self._statistics.transforms.values()]
        values = [each[0] for each in atoms if each is not None]
        if len(values) == len(atoms) and math.prod(map(len, values)) <= MAX_SUMMED_CELLS:
            return float(special.entr(self.pdf(np.stack(np.meshgrid(*values), axis=-1))).sum())
        total = math.fsum(prior.entropy() for prior in priors.values())
        if not any(prior.discrete for prior in priors.values()):
            return total + float(np.log(self.cholesky_factor.diagonal()).sum())
        count = (
            ENTROPY_POINT_COUNT if sum(prior.discrete for prior in priors.values()) < 3 else CELL_POINT_COUNT
        )
        draws: Any = self.transform_uniforms(generate_sobol_points(count, len(priors)))
        return total - float(np.mean(self.logpdf(draws) - sum(priors[n].logpdf(draws[n]) for n in priors)))


def _integrate_cells(cells: Array, factor: Array) -> Array:
    """Return the log probability that `factor @ z` is in each cell: a row of lower ends, then upper ends.

    Genz's separation of variables makes it an integral over a unit cube with one dimension fewer.
    """
    count = len(factor)
    if count > 3:
        points, weights = generate_sobol_points(CELL_POINT_COUNT, count - 1).T, np.ones(CELL_POINT_COUNT)
    else:  # The tanh-sinh rule, since the integrand is singular on the faces.
        t = np.linspace(-3, 3, 129 if count < 3 else 49)
        nodes, grid = special.expit(np.pi * np.sinh(t)), np.indices([len(t)] * (count - 1))
        grid = grid.reshape(count - 1, len(t) ** (count - 1))
        points, weights = nodes[grid], (np.cosh(t) * nodes * nodes[::-1])[grid].prod(axis=0)
    distinct, inverse = np.unique(cells, axis=0, return_inverse=True)
    log_masses = []
    for block in np.array_split(distinct, len(distinct) * len(weights) * count // BLOCK_SIZE + 1):
        z, log_mass = np.zeros((count, len(block), len(weights))), np.log(weights / weights.sum())
        for k in range(count):
            mean = np.tensordot(factor[k, :k], z[:k], 1)
            low, high = ((block[:, index, None] - mean) / factor[k, k] for index in (k, count + k))
            sign = np.where(low > 0, -1.0, 1.0)  # An upper tail is reflected, which keeps its digits.
            start, end = special.ndtr(sign * low), special.ndtr(sign * high)
            log_mass = log_mass + np.log(np.abs(end - start))
            if k < count - 1:
                levels = np.where(
                    sign > 0, start + points[k] * (end - start), end + (1 - points[k]) * (start - end)
                )
                z[k] = sign * np.clip(special.ndtri(levels), -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)
        log_masses.append(special.logsumexp(log_mass, axis=1))
    return np.asarray(np.concatenate(log_masses)[inverse])
