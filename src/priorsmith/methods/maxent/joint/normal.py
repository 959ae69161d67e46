"""The joint maximum-entropy priors that are a MultivariateNormal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....beliefs.constraints import Belief
from ....beliefs.expressions import Variable, get_variable_names
from ....beliefs.statistics import (
    Correlation,
    Dispersion,
    Mean,
    Measure,
    Mode,
    Moment,
    Quantile,
    StandardDeviation,
)
from ....distributions.families import Normal
from ....distributions.joint.panels import IntegrationAxis
from ....distributions.joint.tilted import TiltedJoint
from ....distributions.multivariate import MultivariateNormal
from ....distributions.prior import Prior
from ....distributions.report import Report
from ....distributions.verification import verify_beliefs
from ....numerics.arrays import Array
from ....numerics.completion import complete_correlation
from ....numerics.feasibility import find_shortest_decimal
from ....supports import REAL_LINE
from ...result import SolverResult, Status
from .problem import JointProblem, get_degree

#: The error of the solver in a parameter, in sds.
ROUNDING_TOLERANCE = 2e-11


def recognize_normal(joint: TiltedJoint) -> MultivariateNormal | None:
    """Return the MultivariateNormal that has the density of `joint`, if its log density is quadratic."""
    is_quadratic = all(get_degree(term) <= 2 for _, term in joint.terms) and joint.region is None
    if not is_quadratic or {*joint.supports.values()} != {REAL_LINE}:
        return None
    if not all(isinstance(prior, Normal) for prior in joint.base.values()):
        return None
    center, scale = np.transpose([(axis.center, axis.scale) for axis in joint.axes])
    steps = np.diag(scale)
    # Differences of a quadratic are exact.
    gradient = (joint.logpdf(center + steps) - joint.logpdf(center - steps)) / 2
    sums, differences = steps[:, None] + steps, steps[:, None] - steps
    precision = (
        sum(joint.logpdf(center + s * differences) - joint.logpdf(center + s * sums) for s in (1, -1)) / 4
    )
    inverse = np.linalg.inv(precision)
    covariance = (inverse + inverse.T) / 2 * np.outer(scale, scale)
    mean, sds = center + scale * (inverse @ gradient), np.sqrt(covariance.diagonal())
    return MultivariateNormal(
        _round_values(mean, sds), _round_values(covariance, np.outer(sds, sds)), names=joint.names
    )


def _round_values(values: Array, units: Array) -> Array:
    """Return `values` as short decimals, where those are within the solver's error of `units`."""
    errors = ROUNDING_TOLERANCE * units
    return np.asarray(np.vectorize(find_shortest_decimal)(values - errors, values + errors))


@dataclass(frozen=True)
class _NormalMeasure(Measure):
    """Evaluates the means, spreads and correlations of the parts of `prior`."""

    prior: MultivariateNormal
    discrete = False

    def compute_moment(self, moment: Moment) -> float:
        indices = [self.prior.labels.index(min(get_variable_names(part))) for part in moment.arguments]
        sds = np.sqrt(self.prior.covariance[indices, indices])
        if isinstance(moment, Correlation):
            return float(self.prior.covariance[*indices] / sds.prod())
        return float(sds[0] ** moment.degree if isinstance(moment, Dispersion) else self.prior.mu[indices[0]])

    def compute_quantile(self, quantile: Quantile) -> float:
        raise NotImplementedError

    def compute_mode(self, mode: Mode) -> float:
        raise NotImplementedError


def solve_normal(beliefs: Sequence[Belief], problem: JointProblem) -> SolverResult[Prior, object] | None:
    """Solve a problem on the whole space that has only every mean and sd, and correlations; else return None.

    That needs no quadrature, so it takes any number of variables.
    """
    variables = [Variable(name) for name in problem.supports]
    means, sds = (
        [problem.stated.get(kind(v), math.nan) for v in variables] for kind in (Mean, StandardDeviation)
    )
    is_plain = all(
        isinstance(part, Mean | Dispersion | Correlation)
        and not part.given
        and {*part.arguments} <= {*variables}
        for belief in beliefs
        for part in belief.components
    )
    if not (is_plain and np.isfinite(means).all() and np.min(sds) > 0) or problem.base:
        return None
    if {*problem.supports.values()} != {REAL_LINE}:
        return None
    if (matrix := complete_correlation(*problem.bound_correlations())) is None:
        return SolverResult(Status.INFEASIBLE, beliefs=beliefs)
    prior = MultivariateNormal(means, matrix * np.outer(sds, sds), names=problem.supports)
    rows = verify_beliefs(_NormalMeasure(prior), beliefs)
    if not all(row.met for row in rows):
        return None
    title = TiltedJoint([IntegrationAxis(name, REAL_LINE) for name in problem.supports], {}).title
    report = Report("maxent", f"{title}: MultivariateNormal", rows, {"entropy": prior.entropy()})
    return SolverResult(Status.SOLVED, prior.with_report(report))
