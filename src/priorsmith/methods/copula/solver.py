"""Turn each belief into bounds on one correlation of Normal scores, and complete the matrix."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, pairwise

import numpy as np
from scipy import optimize

from ...beliefs.constraints import Belief
from ...beliefs.derived import Concordance
from ...beliefs.expressions import Variable, get_variable_names
from ...beliefs.statistics import Correlation, RankStatistic
from ...distributions.base import Distribution
from ...distributions.joint.copula import GaussianCopula
from ...distributions.joint.pairs import PairMeasure, PairStatistics
from ...distributions.report import Report, ReportRow
from ...distributions.verification import verify_beliefs
from ...errors import InputError
from ...numerics.arrays import Array
from ...numerics.completion import MIN_EIGENVALUE, complete_correlation, find_nearest_correlation
from ..result import SolverResult, Status

type NamePair = tuple[str, str]
#: Disjoint, increasing intervals of the correlation of two scores.
type Intervals = list[tuple[float, float]]
type Curve = Callable[[float], float]

#: The tolerance of the final check. The series of two heavy-tailed or discrete priors limit it.
TOLERANCE = 1e-6
#: A statistic within this relative distance of a bound is on it, and the rest is the quadrature's error.
ROUNDING_TOLERANCE = 1e-10
#: The correlations at which a statistic that need not be monotone is scanned.
SCAN_POINTS: list[float] = np.sin(np.linspace(-math.pi / 2, math.pi / 2, 25)).round(14).tolist()
#: A monotone statistic is bracketed outward from 0, since its series is longest near the ends.
BRACKET_POINTS = (0.0, 0.7, 0.95, 1.0)


class CopulaProblem:
    """Beliefs about pairs of `priors`.

    Attributes:
        pairs: For each belief, the pairs that it is about: one, or all that no other belief is about.
    """

    def __init__(self, priors: Mapping[str, Distribution], beliefs: Sequence[Belief]) -> None:
        self.priors, self.beliefs, self.statistics = priors, beliefs, PairStatistics(priors)
        self.indices = {name: index for index, name in enumerate(priors)}
        stated = [self._get_pair(belief) for belief in beliefs]
        excluded = set(stated)
        rest = [pair for pair in combinations(priors, 2) if pair not in excluded] if None in excluded else []
        self.pairs = [[pair] if pair else rest for pair in stated]
        self._intervals: dict[Hashable, Intervals] = {}

    def _get_pair(self, belief: Belief) -> NamePair | None:
        if any(part.is_of_every_pair for part in belief.components):
            if belief.versus or not belief.statistic.is_of_every_pair:
                raise InputError(
                    f"{belief}: a dependence statistic with no arguments is compared with a number"
                )
            return None
        used = {name for part in belief.expressions for name in get_variable_names(part)}
        if len(names := sorted(used, key=self.indices.__getitem__)) != 2:
            hint = "A copula keeps each prior as it is; state this when you build the prior"
            raise InputError(
                f"{belief} is about {', '.join(names) or 'no variable'}, but a belief is about one pair. "
                + (hint if len(names) < 2 else "For more variables, use maxent with the priors as its base")
            )
        return names[0], names[1]

    def build_curve(self, belief: Belief, pair: NamePair) -> Curve:
        """Return the statistic of `belief` as a function of the correlation of the scores of `pair`."""
        belief = bind_pair(belief, pair)

        @cache
        def evaluate(rho: float) -> float:
            measure = PairMeasure(self.statistics, pair, rho)
            return float(
                belief.statistic.evaluate(measure) - (belief.versus.evaluate(measure) if belief.versus else 0)
            )

        return evaluate

    def get_key(self, belief: Belief, pair: NamePair) -> Hashable:
        """Return a key that is equal for beliefs whose solutions are."""
        if not is_monotone(belief):
            return belief, pair
        transforms = [self.statistics.transforms[name] for name in pair]
        has_closed_form = not (
            isinstance(belief.statistic, Correlation) or any(t.prior.discrete for t in transforms)
        )
        return belief.statistic.kind, belief.lower, belief.upper, has_closed_form or frozenset(transforms)

    def find_intervals(self, belief: Belief, pair: NamePair) -> Intervals:
        if (key := self.get_key(belief, pair)) not in self._intervals:
            solve = _solve_monotone if is_monotone(belief) else _solve_by_scan
            self._intervals[key] = solve(self.build_curve(belief, pair), belief.lower, belief.upper)
        return self._intervals[key]

    def select_beliefs(self, indices: Iterable[int]) -> list[tuple[Belief, NamePair]]:
        return [(self.beliefs[index], pair) for index in indices for pair in self.pairs[index]]

    def build_bounds(self, statements: Iterable[tuple[Belief, NamePair]], closest: bool = False) -> Array:
        """Return the matrices of lower and upper bounds. A pair that has no solution gets crossed bounds.

        Of separate intervals, the one nearest to 0 has the most entropy. With `closest`, a pair that has no
        solution gets the correlation at which its beliefs have the least squared residual.
        """
        grouped: dict[NamePair, list[Belief]] = {}
        for belief, pair in statements:
            grouped.setdefault(pair, []).append(belief)
        bounds = np.multiply.outer([-np.inf, np.inf], np.ones((len(self.priors),) * 2))
        for pair, beliefs in grouped.items():
            common = [(-math.inf, math.inf)]
            for belief in beliefs:
                parts = (
                    (max(a, c), min(b, d)) for a, b in common for c, d in self.find_intervals(belief, pair)
                )
                common = [(min(low, high), high) for low, high in parts if low <= high + 1e-9]
            if not common:
                common = [(self._minimize_residuals(beliefs, pair),) * 2 if closest else (1.0, -1.0)]
            row, column = self.indices[pair[0]], self.indices[pair[1]]
            nearest = min(common[::-1], key=lambda ends: round(max(ends[0], -ends[1]), 9))
            bounds[:, row, column] = bounds[:, column, row] = nearest
        if closest:  # A correlation of 1 has no density.
            bounds[:, bounds[0] == 1], bounds[:, bounds[1] == -1] = 1 - MIN_EIGENVALUE, MIN_EIGENVALUE - 1
        bounds[:, *np.diag_indices(len(self.priors))] = 1.0
        return bounds

    def _minimize_residuals(self, beliefs: Sequence[Belief], pair: NamePair) -> float:
        curves = [(self.build_curve(belief, pair), belief) for belief in beliefs]

        def compute_loss(rho: float) -> float:
            loss = sum(max(b.lower - curve(rho), curve(rho) - b.upper, 0.0) ** 2 for curve, b in curves)
            return math.inf if math.isnan(loss) else loss

        return find_minimum(compute_loss, -1.0, 1.0)


def bind_pair(belief: Belief, pair: NamePair) -> Belief:
    """Return a belief about every pair as a belief about `pair`, and any other unchanged."""
    if not belief.statistic.is_of_every_pair:
        return belief
    return replace(belief, statistic=replace(belief.statistic, of=Variable(pair[0]), other=Variable(pair[1])))


def is_monotone(belief: Belief) -> bool:
    """Return whether `belief` is about a dependence statistic of the variables themselves."""
    statistic = belief.statistic
    is_plain = not (belief.versus or statistic.given) and all(
        isinstance(a, Variable) for a in statistic.arguments
    )
    return is_plain and isinstance(statistic, Correlation | RankStatistic | Concordance)


def find_minimum(function: Curve, lower: float, upper: float) -> float:
    """Return the point of `[lower, upper]` at which `function` is least, by a scan and Brent's method."""
    points = [lower, *(x for x in SCAN_POINTS if lower < x < upper), upper]
    best = min(range(len(points)), key=lambda index: (function(points[index]), abs(points[index])))
    ends = points[max(best - 1, 0)], points[min(best + 1, len(points) - 1)]
    refined = optimize.minimize_scalar(function, bounds=ends, method="bounded", options={"xatol": 1e-7}).x
    return min(points[best], float(refined), key=function)


def _compute_excess(value: float, level: float) -> float:
    return 0.0 if abs(value - level) <= ROUNDING_TOLERANCE * abs(level) + 1e-15 < math.inf else value - level


def _find_root(curve: Curve, level: float, start: float, end: float) -> float:
    return float(optimize.brentq(lambda rho: curve(rho) - level, start, end, xtol=1e-14))


def _solve_monotone(curve: Curve, lower: float, upper: float) -> Intervals:
    def invert(level: float) -> float:
        if not (excess := _compute_excess(curve(0.0), level)):
            return 0.0
        sign = -math.copysign(1.0, excess)
        for start, end in pairwise(BRACKET_POINTS if math.isfinite(level) else ()):
            if (excess := sign * _compute_excess(curve(sign * end), level)) >= 0:
                return _find_root(curve, level, sign * start, sign * end) if excess else sign * end
        return sign * math.inf

    low = invert(lower)
    high = low if lower == upper else invert(upper)
    return [(low, high)] if low < math.inf and high > -math.inf else []


def _solve_by_scan(curve: Curve, lower: float, upper: float) -> Intervals:
    points = {x for x in SCAN_POINTS if not math.isnan(curve(x))}
    if not points:
        raise InputError("the condition of a belief has no probability under these priors")
    for sign in (1.0, -1.0):  # An interior extremum may reach a level that no scanned point does.
        if abs(min(points, key=lambda x: (round(sign * curve(x), 9), -abs(x)))) < max(map(abs, points)):
            points.add(find_minimum(lambda x: sign * curve(x), min(points), max(points)))  # noqa: B023
    roots = {
        _find_root(curve, level, start, end)
        for level in filter(math.isfinite, {lower, upper})
        for start, end in pairwise(sorted(points))
        if _compute_excess(curve(start), level) * _compute_excess(curve(end), level) < 0
    }
    intervals: Intervals = []
    was_inside = False
    for x in sorted(points | roots):
        is_inside = x in roots or _compute_excess(curve(x), lower) >= 0 >= _compute_excess(curve(x), upper)
        if is_inside:
            is_joined = was_inside and not (lower == upper and x in roots)
            intervals.append((intervals.pop()[0] if is_joined else x, x))
        was_inside = is_inside
    return intervals


def solve_copula(problem: CopulaProblem, closest: bool = False) -> SolverResult[GaussianCopula, None]:
    """Return the verified copula with the largest determinant, or with `closest` the nearest one."""
    lower, upper = problem.build_bounds(problem.select_beliefs(range(len(problem.beliefs))), closest)
    matrix = complete_correlation(lower, upper)
    if matrix is None and not closest:
        return SolverResult(Status.INFEASIBLE, beliefs=problem.beliefs)
    copula = GaussianCopula(
        problem.priors, find_nearest_correlation(lower, upper) if matrix is None else matrix
    )
    rows = [_verify_belief(problem, copula, index) for index, pairs in enumerate(problem.pairs) if pairs]
    missed_rows = [row for row in rows if not row.met]
    if missed_rows and not closest:
        return SolverResult(Status.NOT_CONVERGED, beliefs=problem.beliefs, missed_rows=missed_rows)
    figures = {"smallest eigenvalue": float(np.linalg.eigvalsh(copula.correlation)[0])}
    notes = []
    if count := math.comb(len(problem.priors), 2) - len({pair for pairs in problem.pairs for pair in pairs}):
        notes.append(f"Each unstated pair ({count:,} in all) is independent given all the other variables.")
    if any(len(pairs) > 1 for pairs in problem.pairs):
        notes.append("A belief about every pair shows the pair that meets it least well.")
    if missed_rows:
        notes.append("No Gaussian copula meets every belief; this one has the nearest correlation matrix.")
    report = Report("copula", copula.title, tuple(rows), figures, tuple(notes))
    status = Status.APPROXIMATE if missed_rows else Status.SOLVED
    return SolverResult(status, copula.with_report(report), beliefs=problem.beliefs)


def _verify_belief(problem: CopulaProblem, copula: GaussianCopula, index: int) -> ReportRow:
    belief, indices, matrix = problem.beliefs[index], problem.indices, copula.correlation
    distinct = {
        (problem.get_key(belief, p), matrix[indices[p[0]], indices[p[1]]]): p for p in problem.pairs[index]
    }
    rows = [
        row
        for pair in distinct.values()
        for row in verify_beliefs(copula.build_pair_measure(pair), [bind_pair(belief, pair)], TOLERANCE)
    ]
    worst = max(
        rows, key=lambda row: (not row.met, max(belief.lower - row.achieved, row.achieved - belief.upper))
    )
    return replace(worst, belief=belief)
