"""`solve`: maximum entropy subject to a matrix of constraints."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

from numpy.typing import ArrayLike

from ..distributions.report import Report
from ..methods.solve import build_matrix_problem, build_matrix_report, solve_matrix
from ..numerics.arrays import Array
from ..numerics.weighting.matrix import MatrixBlock


@dataclass(frozen=True, eq=False, repr=False)
class Weighting:
    """Weights that meet every constraint, and the evidence that they do.

    Attributes:
        weights: One for each outcome, summing to 1.
        multipliers: One for each row of the report: the weights are proportional to `base * exp(-λ·a)`,
            except at outcomes that the constraints force to zero.
        kl: The relative entropy from the base, in nats.
        effective_size: Kish's effective sample size, `1 / Σ w²`.
    """

    weights: Array
    multipliers: Array
    kl: float
    effective_size: float
    _build_report: Callable[[], Report] = field(kw_only=True)

    @cached_property
    def report(self) -> Report:
        """Each constraint with its value under the base, its stated bounds and its achieved value."""
        return self._build_report()

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def solve(
    A: MatrixBlock,
    b: ArrayLike | None = None,
    *,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    base: ArrayLike | None = None,
) -> Weighting:
    """Return the probabilities `p` with maximum entropy such that `A @ p = b` or `lower <= A @ p <= upper`.

    Args:
        A: A row for each constraint and a column for each outcome. An array in any order, a memory map, or a
            SciPy sparse matrix; a large one is not copied.
        b: The value of each row's mean.
        lower: Instead of `b`, a lower bound for each row, or `-inf`.
        upper: An upper bound for each row, or `inf`. Where the two are equal, the row is an equality.
        base: Weights, on any scale, from which relative entropy is minimized. They are uniform by default.

    Raises:
        InputError: The shapes do not agree, or an entry is not a finite number.
        InfeasibleError: No weights meet the constraints. `.conflict` holds a minimal set of rows.

    Examples:
        >>> solve([[1, 2, 3, 4, 5, 6]], [4.5]).weights.round(3)
        array([0.054, 0.079, 0.114, 0.165, 0.24 , 0.347])
    """
    problem = build_matrix_problem(A, b, lower, upper, base)
    result = solve_matrix(problem)
    if (solution := result.value) is None:
        from ..diagnostics.weights import explain_solve_failure

        raise explain_solve_failure(result, problem)
    mask, columns = problem.get_active_mask(), (problem.lower, problem.upper, problem.base_means)
    active_count = len(solution.weights) if mask is None else int(mask.sum())
    report = partial(build_matrix_report, solution, columns, active_count, base is None)
    fields = solution.weights, solution.multipliers, solution.kl, solution.effective_size
    return Weighting(*fields, _build_report=report)
