"""Global maximization under constraints, independent of families.

A grid over the whole search region shows which cells the feasible set crosses. A point in each is projected
onto the constraints, and those with the locally highest objective start a local maximization.
"""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from ...numerics.arrays import Array, Indices, Mask
from ...numerics.least_squares import COARSE_MIN_DECREASE, NonlinearConstraints, solve_least_squares
from ...numerics.sqp import INTERMEDIATE_FEASIBILITY_TOLERANCE, LocalMaximum, maximize_locally
from ..result import Status

#: Grid lines on either side of the origin, by dimension. They are dense where solutions usually lie.
GRID_LINES = {
    1: np.concatenate([np.arange(0.1, 3, 0.1), np.geomspace(3, 24, 20)]),
    2: np.array([0.35, 0.75, 1.2, 1.7, 2.3, 3.0, 3.8, 4.7, 5.8, 7.5, 10.0, 14.0, 19.0]),
    3: np.array([0.45, 1.0, 1.7, 2.6, 3.7, 5.2, 8.0, 13.0]),
}
#: A residual that changes by more than this across a cell may have a jump in it.
JUMP_THRESHOLD = 6.0
#: Besides the cells that the feasible set crosses, this many local minima of the cost are starts.
EXTRA_START_COUNT = 4
#: A feasible surface or region crosses more cells than this, and a sample of them is enough.
MAX_STARTS = 150
#: Each refinement splits a cell in 16: enough for a member of any width, and for two close roots.
MAX_REFINEMENTS, MAX_REFINEMENTS_AT_MINIMA = 10, 2
#: The relative decrease below which a start has shown the cost that it can reach.
SCREENING_MIN_DECREASE = 0.02
#: Points beyond this radius are members unlike the initial estimate.
LOCAL_RADIUS = 2.5
#: Between adjacent grid lines near the origin, the entropy changes by less than this.
MAX_CELL_GAIN = 0.5
#: A maximum with less curvature than the first may have a twin. With less than the second it may be a ridge.
LOW_CURVATURE, FLAT_CURVATURE = 0.02, 1e-3
#: Only a ridge, which offers a start in every cell, has more starts than this.
MAX_LOCAL_SEARCHES = 12
#: A gradient above this at the boundary means an unbounded objective. A smaller one means a finite limit.
DIVERGENT_GRADIENT = 0.01
#: Distributions whose cdfs differ by this much differ in entropy by over 1e-7, unless they lie on a ridge.
MIN_CDF_DISTANCE = 3e-4

type PointFunction = Callable[[Array], Array]
#: Points in rows, and the indices of their grid cells.
type FeasiblePoints = tuple[Array, Array]


class SearchFailure(Enum):
    """Why a search found no optimum."""

    #: The objective increases without bound.
    UNBOUNDED = auto()
    #: The objective approaches a limit outside the family.
    LIMIT = auto()
    #: The objective is constant along a ridge.
    RIDGE = auto()
    #: The entropy is greatest for a flat density, which lacks the stated mode.
    FLAT_DENSITY = auto()
    #: The residuals vanish only as the scale grows without bound.
    DEGENERATE_SCALE = auto()
    #: The residuals vanish only as a probability approaches the stated 0 or 1.
    CERTAIN_EVENT = auto()
    #: A local search stopped where the gradient is nonzero.
    STALLED = auto()
    #: The residuals were still decreasing at the boundary of the search region.
    SEARCH_BOUNDARY = auto()

    @property
    def status(self) -> Status:
        if self in (SearchFailure.STALLED, SearchFailure.SEARCH_BOUNDARY):
            return Status.NOT_CONVERGED
        statuses = {SearchFailure.UNBOUNDED: Status.UNBOUNDED, SearchFailure.RIDGE: Status.NOT_UNIQUE}
        return statuses.get(self, Status.NOT_ATTAINED)


class SearchGrid:
    """The Cartesian product of `axes`, as points in rows."""

    def __init__(self, axes: Sequence[Array]) -> None:
        self.axes, self.shape = axes, tuple(map(len, axes))
        self.points = np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1).reshape(-1, len(axes))

    @classmethod
    def from_bounds(cls, lower: Array, upper: Array, fine: bool = False) -> SearchGrid:
        """Return the grid in a box. A `fine` one is for constraints with plateaus, on which starts stall."""
        lines = GRID_LINES[1][:-6] if fine else GRID_LINES[min(len(lower), 3)]
        lines = np.concatenate([-lines[::-1], [0.0], lines])
        is_inside = (lines == 0) | ((lower[:, None] + 0.2 < lines) & (lines < upper[:, None] - 0.2))
        sides = zip(lower, is_inside, upper, strict=True)
        return cls([np.concatenate([[low], lines[mask], [high]]) for low, mask, high in sides])

    def refine_cells(self, is_equality: Mask, residuals: Array, at_minima: bool) -> SearchGrid | None:
        """Return a one-dimensional grid refined wherever a root may be missed, or None if none may be.

        A narrow member can pass a threshold within one cell, a root beside a turning point can be mistaken
        for the one beyond it, and two roots in one cell show only as a local minimum of the cost.
        """
        (line,), crossed = self.axes, residuals[:-1] * residuals[1:] <= 0
        changes = residuals[1:] - residuals[:-1]
        turns = np.pad(changes[:-1] * changes[1:] < 0, ((1, 1), (0, 0))) & is_equality
        split = (crossed & ((np.abs(changes) > JUMP_THRESHOLD) | turns[:-1] | turns[1:])).any(axis=1)
        if at_minima:
            costs, uncrossed = (residuals * residuals).sum(axis=1), ~crossed.all(axis=1)
            is_minimum = costs[1:-1] < np.minimum(costs[:-2], costs[2:]) * (1 - 1e-6)
            is_minimum &= uncrossed[:-1] & uncrossed[1:]
            split[:-1] |= is_minimum
            split[1:] |= is_minimum
        if not split.any():
            return None
        return SearchGrid([np.union1d(line, np.linspace(line[:-1][split], line[1:][split], 17))])

    def locate_cells(self, points: Array) -> Array:
        """Return the fractional cell indices of `points` along each axis."""
        pairs = zip(points.T, self.axes, strict=True)
        return np.column_stack([np.interp(values, axis, range(len(axis))) for values, axis in pairs])

    def find_crossings(self, residuals: Array, costs: Array, rounding_error: float) -> tuple[Array, Array]:
        """Return a point in each cell where every residual reaches 0, and the indices of that cell."""
        corners = _index_corners(self.shape)
        crossed = (residuals <= 0)[corners].any(axis=0) & (residuals >= 0)[corners].any(axis=0)
        corners = corners[:, crossed.all(axis=1)]
        corners = corners[:, (costs[corners] < np.inf).any(axis=0)]
        weights = 1 / (np.sqrt(costs[corners]) + rounding_error)
        points: Array = (weights[..., None] * self.points[corners]).sum(axis=0) / weights.sum(axis=0)[:, None]
        return points, np.column_stack(np.unravel_index(corners[0], self.shape)).astype(float)

    def find_minima(self, costs: Array, count: int) -> Indices:
        """Return the indices of the `count` lowest local minima of `costs`."""
        minima = np.flatnonzero((costs <= costs[_index_neighbors(self.shape)].min(axis=0)) & (costs < np.inf))
        return minima[np.argsort(costs[minima], kind="stable")[:count]]

    def list_starts(self, costs: Array, count: int) -> Array:
        """Return the origin and the `count` lowest local minima of `costs`."""
        return np.vstack([np.zeros(len(self.shape)), self.points[self.find_minima(costs, count)]])

    def interpolate_neighbors(self, indices: Indices) -> Array:
        """Return points between the grid points at `indices` and each of their neighbors."""
        points = 0.6 * self.points[indices] + 0.4 * self.points[_index_neighbors(self.shape)[:, indices]]
        return points.reshape(-1, len(self.shape))


@functools.lru_cache(maxsize=64)
def _index_corners(shape: tuple[int, ...]) -> Indices:
    """Return the indices of the corners, with a column for each cell."""
    indices = np.arange(np.prod(shape)).reshape(shape)
    sides = itertools.product([slice(None, -1), slice(1, None)], repeat=len(shape))
    return np.array([indices[side].ravel() for side in sides])


@functools.lru_cache(maxsize=64)
def _index_neighbors(shape: tuple[int, ...]) -> Indices:
    """Return the indices of the neighbors, with a column for each point. A boundary point is its own."""
    indices = np.arange(np.prod(shape)).reshape(shape)
    moves = itertools.product(enumerate(shape), (-1, 1))
    return np.array([indices.take(np.arange(n) + step, i, mode="clip").ravel() for (i, n), step in moves])


class ConstrainedProblem(ABC):
    """An objective to maximize under `constraints`. Points are rows."""

    constraints: NonlinearConstraints
    #: Whether the objective has an upper bound, so that reaching the boundary does not show it unbounded.
    is_bounded = False

    @abstractmethod
    def compute_objective(self, points: Array) -> Array: ...

    @abstractmethod
    def compute_cdf_distances(self, points: Array, reference: Array) -> Array:
        """Return the largest difference in cdf between the member at each point and that at `reference`."""

    @abstractmethod
    def find_feasible_points(self, approximate: bool = False) -> FeasiblePoints:
        """Return points that cover the feasible set, and their cells. `approximate` ones are only near it."""

    def may_diverge(self, point: Array) -> bool:
        """Return whether a local search from `point` could be unbounded, however low its objective."""
        return is_remote(point)

    def evaluate_points(self, points: Array) -> Array:
        """Return the objective in the first column, and the constraint values in the others."""
        return np.column_stack([self.compute_objective(points), self.constraints.function(points)])

    @property
    def tolerance(self) -> float:
        """The residual norm below which the constraints count as met."""
        return max(1e-8, 30 * self.constraints.rounding_error)

    def project_points(self, starts: Array, min_decrease: float = COARSE_MIN_DECREASE) -> Array:
        """Return the projection onto the constraints of each start that has one."""
        points, costs = solve_least_squares(self.constraints, starts, min_decrease=min_decrease)
        return points[costs <= self.tolerance**2]

    def maximize_from(self, start: Array) -> LocalMaximum | None:
        return maximize_locally(self.evaluate_points, self.constraints, start, self.tolerance)

    def scan_grid(self, grid: SearchGrid, function: PointFunction, approximate: bool) -> FeasiblePoints:
        """Implement `find_feasible_points`, given a `function` that approximates the constraint values."""
        constraints, size = self.constraints, len(grid.shape)
        residuals = constraints.compute_residuals(function(grid.points))
        is_equality = constraints.lower == constraints.upper
        project = functools.partial(solve_least_squares, constraints, min_decrease=COARSE_MIN_DECREASE)
        for level in range(MAX_REFINEMENTS if size == 1 else 0):
            if not (finer := grid.refine_cells(is_equality, residuals, level < MAX_REFINEMENTS_AT_MINIMA)):
                break
            grid, residuals = finer, constraints.compute_residuals(function(finer.points))
        costs = np.fmin((residuals * residuals).sum(axis=1), np.inf)
        starts, cells = grid.find_crossings(residuals, costs, constraints.rounding_error)
        if len(starts) > MAX_STARTS:
            sample = np.linspace(0, len(starts) - 1, MAX_STARTS).astype(int)
            starts, cells = starts[sample], cells[sample] / math.sqrt(len(starts) / MAX_STARTS) / 1.4
        if len(starts) and constraints.equality_count < size:
            target = INTERMEDIATE_FEASIBILITY_TOLERANCE if approximate and is_equality.all() else 0.0
            points, final_costs = project(starts, residual_tolerance=target)
            if (met := final_costs <= max(target, self.tolerance) ** 2).any():
                return points[met], cells[met]
        # Two roots, or a small loop of them, inside one cell show only as a local minimum of the cost.
        minima = grid.find_minima(costs, EXTRA_START_COUNT)
        starts = np.vstack([starts, np.zeros(size), grid.points[minima], grid.interpolate_neighbors(minima)])
        points, costs = project(starts)
        met, nearest = costs <= self.tolerance**2, points[np.argsort(costs)[:EXTRA_START_COUNT]]
        points = points[met] if met.any() else self.project_points(nearest, SCREENING_MIN_DECREASE)
        return points, grid.locate_cells(points)


class ObjectiveOverride(ConstrainedProblem):
    """The constraints of `base` and the result of its `find_feasible_points`, with another objective."""

    def __init__(self, base: ConstrainedProblem, feasible: FeasiblePoints, objective: PointFunction) -> None:
        self.constraints, self._base = base.constraints, base
        self._feasible, self._objective = feasible, objective

    def compute_objective(self, points: Array) -> Array:
        return self._objective(points)

    def compute_cdf_distances(self, points: Array, reference: Array) -> Array:
        return self._base.compute_cdf_distances(points, reference)

    def find_feasible_points(self, approximate: bool = False) -> FeasiblePoints:
        return self._feasible


@dataclass(frozen=True, slots=True)
class GlobalSearchResult:
    """The global maximum or, after a `failure`, the best point that was reached.

    Attributes:
        ties: Other points with the same objective.
        alternatives: Other isolated feasible points.
        ridge_direction: The direction in which the objective is constant, on a ridge.
    """

    point: Array
    failure: SearchFailure | None = None
    ridge_direction: Array | None = None
    ties: list[Array] = field(default_factory=list)
    alternatives: list[Array] = field(default_factory=list)


def is_remote(point: Array, margin: float = 0.0) -> bool:
    return bool(np.abs(point).max(initial=0.0) > LOCAL_RADIUS + margin)


def maximize_globally(problem: ConstrainedProblem, approximate: bool = True) -> GlobalSearchResult | None:
    """Return the global maximum of `problem`, or None if it is infeasible."""
    points, cells = problem.find_feasible_points(approximate)
    if not len(points):
        return None
    if (roots := _find_isolated_roots(problem.constraints, points)) is not None:
        return _rank_maxima(problem, [LocalMaximum(root) for root in roots])
    values = problem.compute_objective(points) if len(points) > 1 else np.zeros(1)
    maxima: list[LocalMaximum] = []
    best = -np.inf
    for index in _select_starts(values, points, cells)[:MAX_LOCAL_SEARCHES]:
        is_dominated = values[index] < best - MAX_CELL_GAIN
        if is_dominated and not problem.may_diverge(points[index]):
            continue
        if (maximum := problem.maximize_from(points[index])) is None:
            if approximate:  # The start was not feasible after all.
                return maximize_globally(problem, approximate=False)
            if is_dominated:  # An isolated point far below a maximum, at which quadrature fails.
                continue
            return GlobalSearchResult(points[index], SearchFailure.STALLED)
        is_steep = not problem.is_bounded and maximum.gradient_norm > DIVERGENT_GRADIENT
        if is_steep and is_remote(maximum.point, 1) and _has_invalid_neighbor(problem, maximum.point):
            return GlobalSearchResult(maximum.point, SearchFailure.UNBOUNDED)
        maxima.append(maximum)
        best = max(best, values[index])
    if not maxima:
        return None
    point, direction = maxima[0].point, maxima[0].min_curvature_direction
    if direction is not None and maxima[0].min_curvature < LOW_CURVATURE and not is_remote(point):
        # Along so flat a direction, the differences between cells would hide another maximum.
        starts = problem.project_points(point + np.outer([-2.0, -1.0, 1.0, 2.0], direction))
        maxima += filter(None, map(problem.maximize_from, starts))
    return _rank_maxima(problem, maxima)


def _find_isolated_roots(constraints: NonlinearConstraints, points: Array) -> Array | None:
    """Return the few points to which all starts have converged, if equalities determine them."""
    if not points.shape[1] <= len(constraints.lower) == constraints.equality_count:
        return None
    is_same = np.abs(points[:, None] - points).max(axis=2) < 1e-4
    roots: Array = points[is_same.argmax(axis=1) == np.arange(len(points))]
    return roots if 2 * len(roots) <= len(points) and len(roots) <= 4 else None


def _select_starts(values: Array, points: Array, cells: Array) -> list[int]:
    """Return the indices of the points with no higher value in an adjacent cell, highest first."""
    order = np.argsort(-values, kind="stable")
    order = order[np.isfinite(values[order])]
    is_near = np.abs(cells[order, None] - cells[order]).max(axis=2) < 1.5
    is_near |= np.abs(points[order, None] - points[order]).max(axis=2) < 0.1
    return list(order[is_near.argmax(axis=1) == np.arange(len(order))]) if len(order) else []


def _rank_maxima(problem: ConstrainedProblem, maxima: list[LocalMaximum]) -> GlobalSearchResult:
    """Return the highest of `maxima`, with those that tie with it or are isolated."""
    points = np.array([maximum.point for maximum in maxima])
    values = np.fmax(problem.compute_objective(points), -np.inf) if len(maxima) > 1 else np.zeros(1)
    first, *rest = np.argsort(-values, kind="stable").tolist()
    result = _classify_maximum(problem, maxima[first])
    for index in () if result.failure else rest:
        point, known = points[index], np.array([result.point, *result.ties, *result.alternatives])
        if not (np.abs(known - point).max(axis=1) > 1e-3).all():
            continue
        if values[index] >= values[first] - 10 * problem.tolerance:
            if (problem.compute_cdf_distances(known, point) > MIN_CDF_DISTANCE).all():
                result.ties.append(point)
        elif maxima[index].min_curvature == np.inf:
            result.alternatives.append(point)
    return result


def _has_invalid_neighbor(problem: ConstrainedProblem, point: Array) -> bool:
    neighbors = point + 0.02 * np.vstack([np.eye(len(point)), -np.eye(len(point))])
    return not np.isfinite(problem.evaluate_points(neighbors)).all()


def _classify_maximum(problem: ConstrainedProblem, maximum: LocalMaximum) -> GlobalSearchResult:
    """Probe around a maximum with little curvature, to tell a strict one from a ridge or a limit."""
    for _ in range(4):
        point, direction = maximum.point, maximum.min_curvature_direction
        is_steep = maximum.gradient_norm > DIVERGENT_GRADIENT
        if direction is None or (maximum.min_curvature > FLAT_CURVATURE and not is_steep):
            break
        if maximum.gradient_norm > 1e-6 and _has_invalid_neighbor(problem, point):
            return GlobalSearchResult(point, SearchFailure.LIMIT)
        if is_steep:
            return GlobalSearchResult(point, SearchFailure.STALLED)
        outward = direction * np.copysign(1.0, direction @ point)
        probes = problem.project_points(point + np.outer([0.4, 0.04, 0.004, -0.004, -0.04, -0.4], outward))
        values = problem.compute_objective(np.vstack([point, probes]))
        gains = (values[1:] - values[0]) / problem.tolerance
        if (gains > 10).any():
            start = probes[np.nanargmax(gains)]
            maximum = problem.maximize_from(start) or LocalMaximum(start)
            continue
        level = probes[gains > -2]
        if len(level) and (problem.compute_cdf_distances(level, point) > MIN_CDF_DISTANCE).any():
            return GlobalSearchResult(point, SearchFailure.RIDGE, outward)
        if is_remote(point) and not (((probes - point) @ outward > 0.1) & (gains <= -2)).any():
            return GlobalSearchResult(point, SearchFailure.LIMIT)
        break
    return GlobalSearchResult(maximum.point)
