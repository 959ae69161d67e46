"""The entry point of maximum entropy in several variables: validate, solve, verify and build the report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ....beliefs.constraints import Belief
from ....beliefs.derived import combine_terms, reduce_beliefs
from ....beliefs.expressions import has_python_function
from ....beliefs.pairs import expand_pair_beliefs, iter_unstated_pairs
from ....beliefs.printing import format_statistic
from ....beliefs.statistics import RankStatistic
from ....distributions.base import Distribution
from ....distributions.joint.quadrature_measure import QuadratureMeasure
from ....distributions.prior import Prior
from ....distributions.report import Report
from ....distributions.verification import verify_beliefs
from ....errors import InputError
from ....numerics.threads import limit_blas_threads
from ....supports import Support
from ...result import SolverResult, Status
from ..solver import validate_beliefs
from .normal import recognize_normal, solve_normal
from .problem import JointProblem
from .search import maximize_joint_entropy


def expand_pairs(beliefs: Sequence[Belief], names: Sequence[str]) -> Sequence[Belief]:
    """Replace a belief such as `corr = 0.3` by one for each pair that no other belief states."""
    if not any(belief.statistic.is_of_every_pair for belief in beliefs):
        return beliefs
    return expand_pair_beliefs(beliefs, list(iter_unstated_pairs(beliefs, names)))


def build_joint_problem(
    beliefs: Sequence[Belief], supports: Mapping[str, Support], base: Mapping[str, Distribution]
) -> JointProblem:
    """Return the problem with the beliefs in their reduced form, or raise if it is not linear."""
    for belief in beliefs:
        if ranked := next((part for part in belief.components if isinstance(part, RankStatistic)), None):
            raise InputError(
                f"{belief}: {ranked.kind} is not linear in the density. State corr, or use fit_copula"
            )
        if any(part.is_of_every_pair for part in belief.components):
            raise InputError(f"{belief}: a dependence statistic with no arguments is compared with a number")
        if any(map(has_python_function, belief.expressions)):
            raise InputError(
                f"{belief}: with several variables, state an expectation as a formula in their names"
            )
    merged = [
        replace(b, statistic=combine_terms({b.statistic: 1.0, b.versus: -1.0}), versus=None)
        if b.versus
        else b
        for b in beliefs
    ]
    problem = JointProblem(reduce_beliefs(merged), supports, base)
    validate_beliefs(problem.beliefs, is_joint=True)
    return problem


@limit_blas_threads()
@np.errstate(all="ignore")
def solve_joint_maxent(beliefs: Sequence[Belief], problem: JointProblem) -> SolverResult[Prior, object]:
    """Return the verified prior with its report. `beliefs` are those of `problem` as they were stated."""
    if (result := solve_normal(beliefs, problem)) is not None:
        return result
    outcome = maximize_joint_entropy(problem)
    if (optimum := outcome.value) is None:
        return SolverResult(outcome.status, None, outcome.certificate, beliefs)
    joint, constraints = optimum.prior, optimum.constraints
    measure = QuadratureMeasure(joint, [*constraints.features, *problem.conditions])
    if measure.shared_nodes is None:
        return SolverResult(Status.NOT_CONVERGED, beliefs=beliefs)
    totals = np.bincount(
        np.array(constraints.belief_indices, dtype=int), optimum.multipliers, len(beliefs)
    ).tolist()
    rows = tuple(
        replace(
            row,
            multiplier=total,
            binds=row.belief.is_equality or bool(total) or (row.binds and bool(joint.region)),
        )
        for row, total in zip(verify_beliefs(measure, beliefs), totals, strict=True)
    )
    if missed_rows := [row for row in rows if not row.met]:
        return SolverResult(Status.NOT_CONVERGED, beliefs=beliefs, missed_rows=missed_rows)
    rule, masses = measure.shared_nodes
    log_density, log_base = (
        float(masses[masses > 0] @ rule.flatten(compute(rule.columns))[masses > 0])
        for compute in (joint.compute_log_density, joint.compute_log_base)
    )
    figures = {"entropy": -log_density} | (
        {"relative entropy": log_density - log_base} if problem.base else {}
    )
    figures["duality gap"] = abs(optimum.objective + log_density - log_base)
    notes = ["The beliefs force part of the support to zero; the multipliers describe the rest."] * bool(
        joint.region
    )
    if names := ", ".join(map(format_statistic, problem.free_moments)):
        notes.append(f"The entropy is at a local maximum in the unstated {names}.")
    normal = recognize_normal(joint)
    title = f"{joint.title}: MultivariateNormal" if normal else joint.title
    return SolverResult(
        Status.SOLVED, (normal or joint).with_report(Report("maxent", title, rows, figures, tuple(notes)))
    )
