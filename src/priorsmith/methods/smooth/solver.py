"""The entry point of the smooth method: generate candidate curves, verify them and build the report."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtr, ndtri

from ...beliefs.constraints import Belief, index_stated_values
from ...beliefs.derived import TailMean, reduce_beliefs
from ...beliefs.expressions import X, build_operation
from ...beliefs.statistics import Moment, Probability, Quantile
from ...distributions.base import Distribution
from ...distributions.families import Family
from ...distributions.report import Report, ReportRow
from ...distributions.smooth.curve import MonotoneCurve
from ...distributions.verification import evaluate_statistic, verify_beliefs
from ...errors import ConvergenceError, InputError, name_command
from ...formatting import format_number
from ...numerics.arrays import Array
from ...numerics.threads import limit_blas_threads
from ...supports import FiniteSet, Support
from ..result import SolverExit, SolverResult, Status, catch_exit, solve_with_breaks
from .constraints import MAX_WORK, ConstraintEvaluation
from .curves import WINDOW, GridCurve, build_grid
from .problem import SmoothSupport, build_problem
from .scan import try_interpolation
from .search import COARSE_TOLERANCE, SEARCH_FAILURES, SECONDARY_WORK, CurveCandidate, CurveSearch
from .shape import Degeneracy, ShapeLimits, reject_collapse

#: Every belief is met to this, relative to a probability or to the prior's spread.
TOLERANCE = 1e-9
#: Weights of the shape penalty relative to the roughness, tried in order until the limits are satisfied.
PENALTY_WEIGHTS = (10.0, 100.0, 1000.0, 10_000.0)
#: If the limits cannot be satisfied, a penalized curve must reduce the violations by this, in log units.
MIN_IMPROVEMENT = math.log(2)
#: More than this mass within this fraction of the width from a bound is a spike: 30 times a Uniform's.
MAX_BOUNDARY_MASS, BOUNDARY_FRACTION = 0.03, 0.001
#: `g <= 0` is imposed at this many scores in each tail, from the outermost quantile or else from this score.
CAP_COUNT, TAIL_SCORE = 6, 1.0
#: With more added roughness than this, a spike at a bound has only been replaced by an interior one.
MAX_ROUGHNESS_INCREASE = 10.0
#: An integer that holds more than half of the mass is limited to this probability.
MAX_CELL_MASS = 0.49

_SHAPE_NOTE = "It is bent more than the minimum, to limit a remote tail or a spike."
_BOUNDARY_NOTE = "It is bent more than the minimum, to limit the mass next to a bound."

#: A failure has a `DegeneracyCertificate`, a `ConvergenceError` from a quadrature, or no certificate.
type SmoothResult = SolverResult[Distribution, object]
#: Returns a prior that meets the beliefs without a spike, or None.
type RestartSource = Callable[[Sequence[Belief], Support], Distribution | None]


def solve_smooth(beliefs: Sequence[Belief], support: Support, find_restart: RestartSource) -> SmoothResult:
    """Return the verified smooth prior with its report, or the evidence that there is none."""
    if isinstance(support, FiniteSet):
        raise InputError(t"smooth needs an interval or an integer range; use {name_command('maxent')}")
    for belief in beliefs:
        if not all(isinstance(part, Moment | Quantile | TailMean) for part in belief.components):
            raise InputError(t"smooth cannot take {belief}; state the median, or use {name_command('fit')}")

    @np.errstate(all="ignore")
    def solve_scanned(scanned: Sequence[Belief]) -> SmoothResult:
        return _SmoothSolver(scanned, support, find_restart).solve()

    return solve_with_breaks(partial(catch_exit, solve_scanned), beliefs, support)


class _SmoothSolver:
    def __init__(self, beliefs: Sequence[Belief], support: SmoothSupport, restart: RestartSource) -> None:
        self.beliefs, self.support, self.find_restart = beliefs, support, restart
        self.problem = problem = build_problem(beliefs, support)
        self.interpolant = problem.interpolate_quantiles(problem.quantiles, problem.scores)

    def solve(self) -> SmoothResult:
        """Return the first candidate that passes the final check."""
        problem = self.problem
        rows: Sequence[ReportRow] = ()
        for candidate in self._iter_candidates():
            curve, tolerance, middle = candidate.curve, TOLERANCE, len(candidate.curve.z) // 2
            # Far from zero, doubles may be too coarse for `TOLERANCE`. Quantiles are exact knots.
            if problem.probabilities or problem.moments:
                tolerance = max(TOLERANCE, problem.estimate_rounding_error(curve.y[middle], curve.g[middle]))
            # A family's parameters can lose digits that the knots retain, so both forms are tried.
            for prior in problem.iter_priors(curve):
                rows = verify_beliefs(prior, self.beliefs, tolerance)
                if all(row.met for row in rows):
                    prior = prior.with_report(self._build_report(prior, candidate, rows))
                    prior = self._limit_cell_mass(prior, curve) or prior
                    return SolverResult(Status.SOLVED, prior, beliefs=self.beliefs)
        if rows and (fixed := self._fix_integer_quantile(prior)):
            return SolverResult(Status.SOLVED, fixed, beliefs=self.beliefs)
        missed_rows = [row for row in rows if not row.met]
        return SolverResult(Status.NOT_CONVERGED, beliefs=self.beliefs, missed_rows=missed_rows)

    def _limit_cell_mass(self, prior: Distribution, curve: MonotoneCurve) -> Distribution | None:
        """If one integer holds most of the mass, and the beliefs do not imply that, solve with a limit."""
        problem, beliefs = self.problem, self.beliefs
        is_stated = len(curve.z) == 1 and not problem.is_spread_unstated
        if not (prior.discrete and problem.moments) or is_stated or prior.pmf(k := prior.median()) <= 0.5:
            return None
        flattest = self.find_restart(beliefs, problem.support)
        if flattest.pmf(k) > 0.5 if flattest else k in prior.support():
            return None
        limit = Belief("", Probability(build_operation("=", X, float(k))), -math.inf, MAX_CELL_MASS)
        return self._solve_with_belief(limit, _SHAPE_NOTE)

    def _fix_integer_quantile(self, prior: Distribution) -> Distribution | None:
        """If rounding makes `prior` miss a formula in quantiles, fix one of those at its value and solve."""
        fixed = index_stated_values(reduce_beliefs(self.beliefs))
        for part in (part for moment in self.problem.moments for part in moment.statistic.components):
            if prior.discrete and part.is_support_point and part not in fixed:
                value = evaluate_statistic(part, prior)
                if math.isfinite(value) and (
                    solved := self._solve_with_belief(Belief("", part, value, value))
                ):
                    return solved
        return None

    def _solve_with_belief(self, belief: Belief, *notes: str) -> Distribution | None:
        """Return the prior that also meets `belief`, if there is one. Its report omits `belief`."""
        with suppress(InputError):  # The formulas may have no solution with `belief`.
            prior = solve_smooth([*self.beliefs, belief], self.support, self.find_restart).value
            if prior and (report := prior.report):
                notes = tuple(dict.fromkeys(report.notes + notes))
                return prior.with_report(replace(report, rows=report.rows[:-1], notes=notes))
        return None

    def _iter_candidates(self) -> Iterator[CurveCandidate]:
        """Yield the closed-form curves, and then the results of the search, in order of preference."""
        exact_curves = [self.interpolant, self._build_equal_tailed_curve()]
        # The Uniform can meet an interval's probability with unequal tails. It is first for inequalities.
        if any(target.lower == target.upper for target in self.problem.probabilities):
            exact_curves.reverse()
        yield from map(CurveCandidate, filter(None, exact_curves))
        search = CurveSearch(self.problem)
        try:
            with limit_blas_threads():
                result = search.minimize_globally(self.interpolant)
        except SEARCH_FAILURES:
            yield from filter(None, [self._restarted])
            raise
        curve = result.curve
        if exact := self._interpolate_active_quantiles(curve):
            yield CurveCandidate(exact)
        if capped := self._limit_boundary_mass(curve):
            yield from filter(None, [self._limit_shape(capped, [capped])])
            yield CurveCandidate(capped, note=_BOUNDARY_NOTE)
        limited = self._limit_shape(curve, search.local_minima) if result.converged else self._restarted
        yield from filter(None, [limited, result])
        reject_collapse(search.constraints, None)

    def _build_equal_tailed_curve(self) -> MonotoneCurve | None:
        """Return the curve with equal tails, if a two-sided interval is the only equality or probability."""
        problem, span = self.problem, self.problem.span
        targets = [target for target in problem.probabilities if target.lower == target.upper]
        targets = targets or list(problem.probabilities)
        if len(problem.quantiles) or len(targets) != 1 or any(m.lower == m.upper for m in problem.moments):
            return None
        target, edges = targets[0], sorted(targets[0].edges - {span.lower, span.upper})
        if len(edges) != 2:
            return None
        center, tails = (tuple(edges),), ((span.lower, edges[0]), (edges[1], span.upper))
        if {target.inside, target.outside} != {center, tails}:
            return None
        # An inequality is active at the widest prior that it allows.
        score = float(ndtri((1 - target.lower if target.inside == center else target.upper) / 2))
        scores = np.array([score, -score])
        return problem.interpolate_quantiles(np.array(edges), scores) if score < 0 else None

    def _interpolate_active_quantiles(self, curve: MonotoneCurve) -> MonotoneCurve | None:
        """If all beliefs are about quantiles, return the spline through those that are active on `curve`."""
        problem = self.problem
        knots = dict(zip(problem.quantiles.tolist(), problem.scores.tolist(), strict=True))
        for target in problem.probabilities:
            if (x := target.find_threshold(problem.span)) is None:
                return None
            score = float(curve.to_score(problem.link.to_unconstrained(np.array(x))))
            for stated in target.compute_scores(problem.span):
                if abs(stated - score) < COARSE_TOLERANCE:
                    knots[x] = stated
        quantiles, scores = np.reshape(sorted(knots.items()), (-1, 2)).T.copy()
        is_valid = not problem.moments and (np.diff(scores) > 0).all()
        return problem.interpolate_quantiles(quantiles, scores) if is_valid else None

    @limit_blas_threads()
    def _limit_boundary_mass(self, curve: MonotoneCurve) -> MonotoneCurve | None:
        """Return a curve with `g <= 0` in the tails, if `curve` adds a spike at a bound."""
        problem, interpolant, signs = self.problem, self.interpolant, np.array([1, -1])

        def compute_masses(curve: MonotoneCurve) -> Array:
            return np.asarray(ndtr(signs * curve.to_score(signs * ndtri(BOUNDARY_FRACTION))))

        if not interpolant or problem.bound_count < 2 or problem.is_boundary_mass_stated:
            return None
        masses = compute_masses(curve)
        is_spike = masses > np.maximum(MAX_BOUNDARY_MASS, 2 * compute_masses(interpolant))
        if not (is_spike & (curve.g[[0, -1]] > 0)).any():
            return None
        scores = np.append(problem.scores, TAIL_SCORE * signs if problem.is_spread_unstated else [])
        window = [min(-WINDOW, curve.z[0]), max(WINDOW, curve.z[-1])]
        caps = np.unique(np.linspace([scores.min(), scores.max()], window, CAP_COUNT))
        search, is_diverging = CurveSearch(problem, caps.tolist()), problem.is_diverging_to_bounds(curve.g)
        search.constraints.remaining_work = SECONDARY_WORK
        reference = max(curve.compute_roughness(), interpolant.compute_roughness())
        with suppress(*SEARCH_FAILURES):
            _, solver, point, roughness = search.minimize_locally(interpolant)
            if roughness < math.inf:
                capped = search.correct_spline(solver, point)
                is_effective = is_diverging or compute_masses(capped).sum() < masses.sum() / 2
                if is_effective and capped.compute_roughness() < reference + MAX_ROUGHNESS_INCREASE:
                    return capped
        if is_diverging:  # Such beliefs need a U shape, which sigma = 2 gives.
            raise Degeneracy.BOUNDARY_MASS.build_exit(MonotoneCurve.from_normal(0.0, math.log(2)))
        return None

    def _limit_shape(self, curve: MonotoneCurve, starts: Sequence[MonotoneCurve]) -> CurveCandidate | None:
        """If `curve` has a remote tail or a spike, return a candidate that removes or reduces it."""
        problem, is_linear = self.problem, len(curve.z) == 1
        # A linear curve is exempt if two quantiles, an sd, or the mean and median state its spread.
        is_spread_implicit = problem.is_spread_unstated and problem.moments and problem.scores.tolist() != [0]
        if (is_linear and not is_spread_implicit) or not curve.is_valid():
            return None
        grid = GridCurve.from_curve(curve)
        limits = ShapeLimits(problem, grid, self.interpolant)
        violation = limits.sum_violations(grid)
        # For a linear curve, only the limit on the sd triggers the search.
        if not violation > 0 or (is_linear and limits.compute_violations(grid)[0] <= 0):
            return None
        max_violation = violation - MIN_IMPROVEMENT
        if limited := self._minimize_penalized(limits, starts or [curve], max_violation):
            return CurveCandidate(limited, note=_SHAPE_NOTE)
        # The search can fail from an extreme spike. A restart counts only if it reduces the violations.
        restart = self._restarted
        if restart and limits.sum_violations(GridCurve.from_curve(restart.curve)) < max_violation:
            return restart._replace(note=_SHAPE_NOTE)
        return None

    @cached_property
    def _restarted(self) -> CurveCandidate | None:
        """The result of the penalized search from the prior that `find_restart` returns."""
        problem, scores = self.problem, self.problem.compute_stated_scores()
        if (prior := self.find_restart(self.beliefs, problem.support)) is None:
            return None
        # Using every second knot smooths the jumps of a piecewise density.
        z = np.union1d(build_grid(scores)[::2], scores)
        x = prior.ppf(ndtr(z))
        if prior.discrete:
            x = x + 0.5 - (prior.cdf(x) - ndtr(z)) / prior.pmf(x)
        if not ((start := try_interpolation(z, problem.link.to_unconstrained(x))) and start.is_valid()):
            return None
        limits = ShapeLimits(problem, GridCurve.from_curve(start, z), self.interpolant)
        curve = self._minimize_penalized(limits, [start], math.inf)
        return CurveCandidate(curve, note=_SHAPE_NOTE if problem.moments else "") if curve else None

    @limit_blas_threads()
    def _minimize_penalized(
        self, limits: ShapeLimits, starts: Sequence[MonotoneCurve], max_violation: float
    ) -> MonotoneCurve | None:
        """Return the least rough curve within `limits`, or else one with violations below `max_violation`."""

        def compute_objective(weight: float, point: ConstraintEvaluation) -> tuple[float, Array]:
            roughness, gradient = point.grid.compute_roughness()
            penalty, penalty_gradient = limits.compute_penalty(point.grid)
            return roughness + weight * penalty, gradient + weight * penalty_gradient

        satisfying, improving, least_roughness = [], [], math.inf
        # Starts whose roughness agrees to two decimals are the same local minimum.
        for _, start in sorted({round(curve.compute_roughness(), 2): curve for curve in starts}.items()):
            # The penalty only adds roughness, so a start that is rougher than a solution cannot beat it.
            if least_roughness <= start.compute_roughness():
                break
            search = CurveSearch(self.problem)
            with suppress(SolverExit, ConvergenceError):
                for weight in PENALTY_WEIGHTS:
                    search.constraints.remaining_work = MAX_WORK
                    minimum = search.minimize_locally(start, partial(compute_objective, weight))
                    if minimum.roughness == math.inf:
                        break
                    if (violation := limits.sum_violations(minimum.point.grid)) == 0:
                        satisfying.append(minimum)
                        least_roughness = min(least_roughness, minimum.roughness)
                        break
                    if weight == PENALTY_WEIGHTS[0] and violation < max_violation:
                        improving.append(minimum)
                    start = minimum.point.grid.curve
        best = min(satisfying or improving, key=lambda minimum: minimum.roughness, default=None)
        return search.correct_spline(best.solver, best.point) if best else None

    def _build_report(self, prior: Distribution, result: CurveCandidate, rows: Sequence[ReportRow]) -> Report:
        problem, is_family = self.problem, isinstance(prior, Family)
        notes = [f"Rounded to whole numbers from a smooth prior on {problem.span}."] if prior.discrete else []
        if problem.support != self.support:
            notes.append(f"The beliefs leave no probability in the rest of {self.support}.")
        notes += filter(None, [result.note])
        for tie in result.ties:
            median = next(problem.iter_priors(tie)).median()
            notes.append(f"A prior with median {format_number(median)} meets the beliefs just as well.")
        title = f"Smooth prior on {problem.support}" + (f": {prior!r}" if is_family else "")
        figures = {"bend": 0.0 if is_family else result.curve.compute_roughness()}
        return Report("smooth", title, tuple(rows), figures, tuple(notes))
