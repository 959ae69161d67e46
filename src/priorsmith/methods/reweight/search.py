"""The search over the statistics in which beliefs are not smooth, such as the quantile inside a `cvar`.

With their values fixed by equalities, the beliefs are linear or smooth. The relative entropy is minimized
over those values by a pattern search on a grid, which for a quantile holds the value of every row.
"""

import math

import numpy as np
from scipy.special import ndtr

from ...beliefs.constraints import Belief
from ...beliefs.derived import StatisticFormula, TailMean
from ...beliefs.statistics import Statistic
from ...distributions.rows import WeightedRows
from ...errors import InputError
from ...numerics.arrays import Array
from ...numerics.weighting.solver import WeightingSolution
from .constraints import BaseRows, RowConstraints, build_equality

#: The points in the grid of a moment. The error in the relative entropy is about 1e-8.
GRID_SIZE = 2**17
#: The grid of a standardized moment extends this far on each side of its value in the data.
STANDARDIZED_RANGE = 10.0
#: A grid of up to this size is searched exhaustively. A larger one is scanned at half as many points.
MAX_EXHAUSTIVE_SIZE = 64
#: The most neighbors of a quantile that are tried, and the most rows in all their problems together.
MAX_NEIGHBORS, MAX_NEIGHBOR_ROWS = 128, 500_000
#: The search ends once a step changes the relative entropy by less than this.
MIN_COST_CHANGE = 1e-10
#: A step is divided by this after a parabola has predicted a better point, and otherwise by 2.
PARABOLIC_REDUCTION = 8

type _Point = dict[Statistic, int]
type WeightingCandidate = tuple[WeightingSolution, RowConstraints]


class UnknownSearch:
    """Finds the weights for beliefs whose `RowConstraints` have `unknowns`."""

    def __init__(self, base: BaseRows, *, is_global: bool) -> None:
        self.base, self.is_global = base, is_global
        self._grids: dict[Statistic, Array] = {}
        self._beliefs: list[Belief] = []
        self._costs: dict[tuple[int, ...], float] = {}
        self._best: tuple[_Point, WeightingCandidate] | None = None

    def find_optimum(self, constraints: RowConstraints) -> WeightingCandidate | None:
        """Return the best solution, or the first if not `is_global`, with its constraints."""
        beliefs = constraints.beliefs
        pending = [index for index, unknowns in enumerate(constraints.unknowns) if unknowns]
        # A formula determines one of its quantiles, which another belief would otherwise fix.
        pending.sort(key=lambda index: not isinstance(constraints.reduced[index].statistic, StatisticFormula))
        point: _Point = {}
        # The beliefs are added one at a time, so that each scan is in one dimension.
        for count in range(len(pending) + 1):
            previous, self._best, self._costs = self._best, None, {}
            self._beliefs = [belief for index, belief in enumerate(beliefs) if index not in pending[count:]]
            rows = WeightedRows(self.base.rows.sample, previous[1][0].weights) if previous else self.base.rows
            point = self._extend_point(point, rows)
            self._compute_cost(point)
            self._compute_cost({each: self._find_index(each, self.base.rows) for each in point})
            for statistic in reversed(point):
                if not self._best or (self.is_global and len(self._grids[statistic]) <= MAX_EXHAUSTIVE_SIZE):
                    self._scan_grid(
                        self._best[0] if self._best else point, statistic, beliefs[pending[count - 1]]
                    )
            if not self._best:
                return None
            point = self._best[0]
        if self.is_global:
            self._refine_point(point)
            if not all(isinstance(beliefs[index].statistic, TailMean) for index in pending):
                self._scan_neighbors()
        assert self._best
        solution, best = self._best[1]
        if self.is_global and not best.is_linear:  # The search used one start at each point.
            solution = best.optimize_weights()[0] or solution
        return solution, best

    def _extend_point(self, point: _Point, rows: WeightedRows) -> _Point:
        """Return `point` with each further unknown at its value under `rows`."""
        while needed := next(filter(None, self._build_constraints(point).unknowns), None):
            point = point | {needed[0]: self._find_index(needed[0], rows)}
        return point

    def _find_index(self, statistic: Statistic, rows: WeightedRows) -> int:
        return int(np.searchsorted(self._get_grid(statistic)[:-1], statistic.evaluate(rows)))

    def _get_grid(self, statistic: Statistic) -> Array:
        if statistic not in self._grids:
            rows = self.base.rows
            rows.sample.require_finite(statistic.components[0])
            grid = np.unique(rows.get_support_values(statistic.components[0]) * 1.0)
            if not statistic.is_support_point:
                value = float(statistic.evaluate(rows))
                radius = np.ptp(grid) ** statistic.degree if statistic.degree else STANDARDIZED_RANGE
                ends = grid[[0, -1]] if statistic.is_location else (value - radius, value + radius)
                is_vertex = any(b.statistic.natural_range[0] == b.upper == 0 for b in self._beliefs)
                if not (is_vertex and statistic.is_location):
                    lower, upper = np.clip(ends, *statistic.natural_range).tolist()
                    grid = np.union1d(np.linspace(lower, upper, GRID_SIZE), [value])
            self._grids[statistic] = grid
        return self._grids[statistic]

    def _build_constraints(self, point: _Point) -> RowConstraints:
        fixed = [
            build_equality(statistic, float(self._grids[statistic][i])) for statistic, i in point.items()
        ]
        return RowConstraints(self.base, [*self._beliefs, *fixed])

    def _compute_cost(self, point: _Point) -> float:
        """Return the relative entropy at `point`, or infinity if it is infeasible, and record the best."""
        if (key := tuple(point.values())) not in self._costs:
            self._costs[key] = math.inf
            try:
                constraints = self._build_constraints(point)
            except InputError:  # A formula has no solution at these values.
                return math.inf
            if solution := constraints.optimize_weights(is_global=False, is_quick=bool(point))[0]:
                self._costs[key] = solution.kl
                if not self._best or solution.kl < self._best[1][0].kl:
                    self._best = point, (solution, constraints)
        return self._costs[key]

    def _scan_grid(self, point: _Point, statistic: Statistic, belief: Belief) -> None:
        """Try a small grid whole. In a large one, stop at the first feasible value, from the nearest."""
        grid = self._grids[statistic]
        indices = np.arange(len(grid))
        if is_large := len(grid) > MAX_EXHAUSTIVE_SIZE:
            fractions = ndtr(np.linspace(-4, 4, MAX_EXHAUSTIVE_SIZE // 2))
            # A tail mean can nearly equal its quantile.
            stated = np.searchsorted(grid, [belief.lower, belief.upper])[:, None] + [-1, 0]
            indices = np.union1d(stated, (fractions * len(grid)).astype(int)).clip(0, len(grid) - 1)
        for index in indices[np.argsort(np.abs(indices - point[statistic]))].tolist():
            if self._compute_cost(point | {statistic: index}) < math.inf and is_large:
                return

    def _scan_neighbors(self) -> None:
        """Try the rows around each quantile, where the random gaps between rows make many local minima."""
        assert self._best
        for statistic in self._best[0] if self._best[1][1].is_linear else ():
            point, size = self._best[0], len(self._grids[statistic])
            # At this distance the smooth trend exceeds the noise, which is a random walk.
            radius = size ** (2 / 3) * statistic.is_support_point
            count = min(MAX_NEIGHBORS, MAX_NEIGHBOR_ROWS // len(self.base.rows.weights)) // len(point)
            for index in np.linspace(-radius, radius, count).round() + point[statistic]:
                self._compute_cost(point | {statistic: int(min(max(index, 0), size - 1))})

    def _refine_point(self, point: _Point) -> None:
        sizes = {statistic: len(self._grids[statistic]) for statistic in point}
        steps = {each: max(min(index, sizes[each] - index) // 2, 1) for each, index in point.items()}
        is_finished = False
        while not is_finished:
            is_finished = True
            for statistic, step in steps.items():
                cost, index = self._compute_cost(point), point[statistic]
                trials = [
                    point | {statistic: min(max(index + move, 0), sizes[statistic] - 1)}
                    for move in (-step, step)
                ]
                below, above = (self._compute_cost(trial) - cost for trial in trials)
                if min(below, above) < 0:
                    point, is_finished = trials[above < below], False
                elif step > 1 and below + above > MIN_COST_CHANGE:
                    # The vertex of the parabola through the three points.
                    move = (
                        round(step * (below - above) / (below + above) / 2) if below + above < math.inf else 0
                    )
                    vertex = point | {statistic: min(max(index + move, 0), sizes[statistic] - 1)}
                    is_better = self._compute_cost(vertex) < cost
                    point, is_finished = vertex if is_better else point, False
                    steps[statistic] = max(step // (PARABOLIC_REDUCTION if is_better else 2), 1)
