"""What every method returns: a status and typed evidence. `diagnostics` turns a failure into a message."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ..beliefs.constraints import Belief
from ..distributions.base import Distribution
from ..distributions.expectation import MAX_SOLVES, rescan_beliefs
from ..distributions.report import ReportRow
from ..errors import ConvergenceError
from ..supports import Support


class Status(Enum):
    #: `value` meets every belief and has passed the final check.
    SOLVED = auto()
    #: `value` is the nearest to the beliefs, and misses some.
    APPROXIMATE = auto()
    #: Nothing that the method can return meets the beliefs.
    INFEASIBLE = auto()
    #: The objective improves without limit.
    UNBOUNDED = auto()
    #: The objective approaches a limit that no feasible point attains.
    NOT_ATTAINED = auto()
    #: A continuum of points is equally good.
    NOT_UNIQUE = auto()
    #: The search stopped without a verdict, or its result failed the final check.
    NOT_CONVERGED = auto()


@dataclass(frozen=True, slots=True)
class SolverResult[Value, Certificate]:
    """The outcome of a solver.

    Attributes:
        value: The solution, if `status` is `SOLVED` or `APPROXIMATE`.
        certificate: The evidence for any other status, where the solver has some.
        beliefs: The beliefs that were solved, with any breaks that were detected in their Python functions.
        missed_rows: The beliefs that failed the final check, if that is why `status` is `NOT_CONVERGED`.
    """

    status: Status
    value: Value | None = None
    certificate: Certificate | None = None
    beliefs: Sequence[Belief] = ()
    missed_rows: Sequence[ReportRow] = ()


class SolverExit(Exception):
    """Ends a nested search with a failure. The entry point of a method turns it into a `SolverResult`."""

    def __init__(self, status: Status, certificate: object = None) -> None:
        self.status, self.certificate = status, certificate


def catch_exit[Value](
    solve: Callable[[Sequence[Belief]], SolverResult[Value, Any]], beliefs: Sequence[Belief]
) -> SolverResult[Value, Any]:
    """Return `solve(beliefs)`, or the failure that ended it. A `ConvergenceError` becomes the certificate."""
    try:
        return solve(beliefs)
    except SolverExit as error:
        return SolverResult(error.status, None, error.certificate, beliefs)
    except ConvergenceError as error:
        return SolverResult(Status.NOT_CONVERGED, None, error, beliefs)


def accept_if_met[Certificate](
    prior: Distribution, beliefs: Sequence[Belief]
) -> SolverResult[Distribution, Certificate]:
    """Return `prior` as the solution if its report shows every belief met, and otherwise a failure."""
    assert prior.report is not None
    if missed_rows := [row for row in prior.report.rows if not row.met]:
        return SolverResult(Status.NOT_CONVERGED, beliefs=beliefs, missed_rows=missed_rows)
    return SolverResult(Status.SOLVED, prior, beliefs=beliefs)


def solve_with_breaks[Certificate](
    solve: Callable[[Sequence[Belief]], SolverResult[Distribution, Certificate]],
    beliefs: Sequence[Belief],
    support: Support,
) -> SolverResult[Distribution, Certificate]:
    """Call `solve(beliefs)`, and repeat it while a scan of their Python functions detects new breaks."""
    for _ in range(MAX_SOLVES):
        result = solve(beliefs)
        domain = support if result.value is None else result.value.domain
        rescanned = rescan_beliefs(beliefs, result.value, domain)
        if rescanned is None:
            return result
        beliefs = rescanned
    return SolverResult(Status.NOT_CONVERGED, beliefs=beliefs)
