"""The verified weights that meet beliefs about columns with minimum relative entropy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...beliefs.constraints import Belief
from ...distributions.report import ReportRow
from ...distributions.rows import WeightedRows
from ...distributions.verification import verify_beliefs
from ...numerics.weighting.solver import WeightingSolution
from ..result import SolverResult, Status
from .constraints import BaseRows, RowConstraints
from .search import UnknownSearch

type VerifiedWeights = tuple[WeightingSolution, list[ReportRow]]


@np.errstate(all="ignore")
def solve_reweight(
    base: BaseRows, beliefs: Sequence[Belief], *, is_global: bool = True
) -> SolverResult[VerifiedWeights, RowConstraints]:
    """Return the solution with a verified row for each belief, or the failed constraints.

    A belief that is neither linear nor a smooth equality is imposed only once a solution misses it. If not
    `is_global`, a search stops at the first weights that meet the beliefs.
    """
    stated = RowConstraints(base, beliefs)
    is_smooth = [b.is_equality and not unknowns for b, unknowns in zip(beliefs, stated.unknowns, strict=True)]
    active = [index for index, parts in enumerate(stated.parts) if parts is not None or is_smooth[index]]
    while not stated.empty_condition:
        subset = [beliefs[index] for index in active]
        constraints = stated if len(subset) == len(beliefs) else RowConstraints(base, subset)
        if any(constraints.unknowns):
            found = UnknownSearch(base, is_global=is_global).find_optimum(constraints)
            (solution, constraints), is_infeasible = found or (None, constraints), True
        else:
            solution, is_infeasible = constraints.optimize_weights(is_global=is_global)
        if not solution:
            status = Status.INFEASIBLE if is_infeasible else Status.NOT_CONVERGED
            return SolverResult(status, None, stated, beliefs)
        multipliers = dict(zip(active, solution.multipliers.tolist(), strict=False))
        rows = list(
            verify_beliefs(WeightedRows(base.rows.sample, solution.weights, constraints.known), beliefs)
        )
        for index, (row, belief) in enumerate(zip(rows, beliefs, strict=True)):
            multiplier = multipliers.get(index, 0.0)
            rows[index] = replace(
                row, belief=belief, binds=row.binds or bool(multiplier), multiplier=multiplier
            )
        missed = {index: row for index, row in enumerate(rows) if not row.met}
        if not missed:
            return SolverResult(Status.SOLVED, (solution, rows), beliefs=beliefs)
        if missed.keys() <= set(active):
            return SolverResult(Status.NOT_CONVERGED, None, stated, beliefs, list(missed.values()))
        active = sorted({*active, *missed})
    return SolverResult(Status.INFEASIBLE, None, stated, beliefs)
