"""Starting points: a global search for the Normals on the link scale that meet or approach the beliefs."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from ...beliefs.expressions import X
from ...beliefs.statistics import Moment
from ...distributions.smooth.curve import MonotoneCurve
from ...numerics.arrays import Array, Mask
from ...numerics.bijectors import normal_logpdf
from ...numerics.least_squares import COARSE_MIN_DECREASE, NonlinearConstraints, solve_least_squares
from ...numerics.quadrature import build_gauss_rule
from .constraints import ConstraintFunctions, MomentFunction
from .curves import GridCurve, interpolate_knots
from .measure import CurveMeasure
from .problem import IntervalTuple, SmoothProblem

#: How many of the stated values center an initial guess, and how many guesses are optimized.
CENTER_COUNT, START_COUNT = 7, 12
#: How many of the resulting Normals are optimized further.
MAX_STARTS = 3
#: A sigma below this multiple of the range of the stated values is on the scale of a formula's breaks.
LOCAL_WIDTHS = 1e3
#: The scan's moments are approximate, so a Normal with a cost up to this may meet the beliefs.
MAX_FEASIBLE_COST = 0.02
#: Normals are distinct if their log sds, or means in sds, differ by this: if isolated, and on a continuum.
ISOLATED_DISTANCE, CONTINUUM_DISTANCE = 0.01, 1.0
#: On a continuum of Normals, one with this much less entropy than another is discarded.
MAX_ENTROPY_DEFICIT = 0.2
#: A Normal whose cost is within this factor of the least may still lead to the least roughness.
COMPETITIVE_COST_RATIO = 10.0
#: The iterations of proportional fitting, and the least initial mass of a cell.
FITTING_ITERATIONS, MIN_CELL_MASS = 30, 1e-6
#: The scan's moments cover scores up to this.
MAX_SCORE = 10.0
#: The quadrature is split at a formula's breaks, unless there are more than this, which would be slow.
MAX_BREAKS = 32
#: On a half line, x overflows at about this distance on the log scale.
MAX_LOG_RANGE = 700.0
#: A LogNormal with a larger sigma spans 25 orders of magnitude.
MAX_INITIAL_SIGMA = 10.0


class NormalScan:
    """Minimizes the squared residuals from many initial Normals at once.

    Attributes:
        feasible: Groups of distinct Normals that appear to meet the beliefs, in order of priority.
        nearest: Distinct Normals from which to minimize the roughness, by increasing cost.
        competitive_count: How many of `nearest` have about the least cost, up to 2.
    """

    def __init__(self, constraints: ConstraintFunctions) -> None:
        self._constraints, problem, link = constraints, constraints.problem, constraints.problem.link
        moments = [moment for moment in problem.moments if moment.statistic.of == X]
        stated = constraints.stated_values
        self._width = float(np.ptp(stated)) if len(stated) else 0.0
        # The point about which the beliefs are symmetric, if they are.
        midpoint = float(stated[0] / 2 + stated[-1] / 2) if len(stated) and problem.bound_count < 2 else 0.0
        sds = [sd for m in moments if m.is_scale for sd in m.finite_bounds if sd > 0]
        mu, sigma = self._build_guesses(midpoint, sds, len(moments) < len(problem.moments))
        # Among guesses whose costs differ only by rounding, the most central come first.
        costs = self._compute_costs(mu, sigma).round(14)
        order = np.lexsort((np.abs(mu - midpoint), np.abs(np.log(sigma)), costs))[:START_COUNT]
        # A very wide Normal ignores a formula's narrow terms and nearly meets any location. So each sigma
        # on the scale of the breaks also has a start, and solutions on that scale take priority.
        local_limit = LOCAL_WIDTHS * self._width * any(len(moment.breaks) for moment in constraints.moments)
        by_cost = np.argsort(np.where(sigma < local_limit, costs, np.inf))[: np.sum(sigma < local_limit)]
        order = np.append(order, by_cost[np.unique(sigma[by_cost], return_index=True)[1][-START_COUNT:]])
        if len(stated) == 1 and not problem.bound_count:  # The cheapest guesses may all be collapsing.
            order = np.append(order, np.abs(np.log(sigma / abs(midpoint))).argmin())
        origin, max_sigma = mu[order[0]], sigma.max()

        def decode(points: Array) -> tuple[Array, Array]:
            sigma = np.exp(points[:, 1])
            return origin + points[:, 0] * sigma, sigma

        zeros = np.zeros(len(constraints.lower))
        noise = max(1e-13, float(np.spacing(abs(origin)) / sigma[order[0]]))
        system = NonlinearConstraints(lambda p: self._compute_residuals(*decode(p)), zeros, zeros, noise)
        starts = np.column_stack([(mu - origin) / sigma, np.log(sigma)])[order]
        points, costs = solve_least_squares(
            system, starts, residual_tolerance=1e-5, min_decrease=COARSE_MIN_DECREASE
        )
        mu, sigma = decode(points)

        entropy = np.log(sigma) + (link.log_jacobian(mu - sigma) + link.log_jacobian(mu + sigma)) / 2
        indices = [i for i in np.argsort(-entropy) if costs[i] < MAX_FEASIBLE_COST]
        # Two equalities leave isolated solutions, and fewer leave a continuum.
        if constraints.is_equality.sum() >= 2:
            indices = _select_distinct(points, indices, ISOLATED_DISTANCE)
        else:
            indices = _select_distinct(points, indices, CONTINUUM_DISTANCE)
            indices = [i for i in indices if entropy[i] > entropy[indices[0]] - MAX_ENTROPY_DEFICIT]
        groups = [i for i in indices if sigma[i] < local_limit], indices[:MAX_STARTS]
        self.feasible = [[GridCurve.from_normal(mu[i], points[i, 1]) for i in group] for group in groups]

        indices = _select_distinct(points, np.argsort(costs).tolist(), CONTINUUM_DISTANCE)
        self.competitive_count = min(2, sum(costs[indices] <= COMPETITIVE_COST_RATIO * costs[indices[0]]))
        # The cost may decrease as sigma grows without limit, which would give a poor start.
        mu, sigma = mu[indices], np.minimum(sigma[indices], max_sigma)
        if problem.bound_count:
            mu[np.abs(mu) > MAX_LOG_RANGE] = midpoint
        # Symmetric beliefs give a Normal and its mirror image equal costs, so the start is centered.
        left, right = self._compute_costs(midpoint + sigma[0] * np.array([-0.7, 0.7]), sigma[[0, 0]])
        if math.isclose(left, right, rel_tol=1e-7) and left > 0:
            mu[0], self.competitive_count = midpoint, 1
        self.nearest = [MonotoneCurve.from_normal(m, math.log(s)) for m, s in zip(mu, sigma, strict=True)]

    def _build_guesses(self, midpoint: float, sds: list[float], has_formulas: bool) -> tuple[Array, Array]:
        """Return values of mu and sigma around the stated values and `sds`."""
        problem, stated = self._constraints.problem, self._constraints.stated_values
        width, centers = self._width, np.zeros(1)
        if len(stated):
            selected = np.quantile(stated, np.linspace(0, 1, CENTER_COUNT))
            centers = np.unique([*selected, selected[0] - width / 2, midpoint, selected[-1] + width / 2])
        elif problem.bound_count == 1 and sds:
            centers = np.log(sds) * (1 if math.isfinite(problem.span.lower) else -1)
        if problem.bound_count == 1 and has_formulas:
            centers = np.append(centers, np.arange(-60.0, 61.0, 4.0))
        elif problem.bound_count == 2:
            centers = np.append(centers, np.arange(-6.0, 7.0, 2.0) if has_formulas else 0.0)
        sigmas = [width * factor for factor in (1 / 8, 1 / 2, 2) if width]
        if problem.bound_count:
            sigmas += [0.03, 0.3, 1.0, 2.0]
        elif has_formulas:
            sigmas += np.logspace(-15, 15, 31).tolist()
        elif not (sigmas or sds):
            sigmas = [abs(midpoint) / 2 or 1.0]
        slopes = np.exp(problem.link.log_jacobian(centers))
        sigma = np.array([*(np.full(len(centers), s) for s in sigmas), *(sd / slopes for sd in sds)])
        sigma = np.minimum(sigma, MAX_INITIAL_SIGMA) if problem.bound_count else sigma
        mu = centers + np.array([0.0, -1.0, 1.0])[:, None, None] * sigma
        return mu.ravel(), np.tile(sigma.ravel(), 3)

    def _compute_residuals(self, mu: Array, sigma: Array) -> Array:
        constraints, mu, sigma = self._constraints, mu[:, None], sigma[:, None]
        values = [constraints.compute_probits((constraints.edges - mu) / sigma)[0]]
        scales = [np.ones_like(values[0])]
        for moment in constraints.moments:
            target, (value, scale) = moment.target, self._evaluate_statistic(moment, mu, sigma)
            # Relative to its own spread, a sufficiently wide Normal would meet any mean.
            if target.statistic.is_location and not moment.sign:
                limit = self._width if target.statistic.of == X else max(map(abs, target.finite_bounds))
                scale = np.minimum(scale, limit or math.inf)
            values.append(value[:, None])
            scales.append(scale[:, None])
        return np.asarray(np.arcsinh(constraints.compute_violations(np.hstack(values)) / np.hstack(scales)))

    def _evaluate_statistic(self, moment: MomentFunction, mu: Array, sigma: Array) -> tuple[Array, Array]:
        """Return the value and the scale for each Normal in the columns `mu` and `sigma`."""
        problem, rounding = self._constraints.problem, self._constraints.rounding
        if not isinstance(moment.statistic, Moment):
            grids = map(GridCurve.from_normal, mu[:, 0], np.log(sigma[:, 0]), strict=True)
            rows = [moment.evaluate_derived(CurveMeasure(rounding, grid, is_coarse=True)) for grid in grids]
            return np.array([row[0] for row in rows]), np.array([row[1] for row in rows])
        ends = (problem.link.to_unconstrained(np.ravel(moment.target.condition)) - mu) / sigma
        a, b = (np.clip(ends[:, side::2], -MAX_SCORE, MAX_SCORE) for side in (0, 1))
        edges = np.stack([a, (a + b) / 2, b], axis=-1)
        if 0 < len(moment.breaks) <= MAX_BREAKS:
            breaks = np.clip(((moment.breaks - mu) / sigma)[:, None], a[..., None], b[..., None])
            edges = np.sort(np.concatenate([edges, breaks], axis=-1))
        z, widths = (part.reshape(len(mu), -1) for part in build_gauss_rule(edges))
        x, _ = rounding.compute_nodes(mu + sigma * z)
        rounded = np.where(np.isin(np.round(x), moment.cells), np.round(x), x) if moment.cells else x
        return moment.evaluate(x, rounded, widths * np.exp(normal_logpdf(z)))[:2]

    def _compute_costs(self, mu: Array, sigma: Array) -> Array:
        return np.asarray(np.fmin(np.square(self._compute_residuals(mu, sigma)).sum(axis=1), np.inf))


def _select_distinct(points: Array, indices: list[int], min_distance: float) -> list[int]:
    selected: list[int] = []
    for index in indices:
        if all(np.abs(points[index] - points[other]).max() > min_distance for other in selected):
            selected.append(index)
    return selected


def fit_cell_masses(problem: SmoothProblem, normal: MonotoneCurve) -> MonotoneCurve | None:
    """Return a start for probabilities far from any Normal's, by proportional fitting from `normal`."""
    bulk = problem.link.from_unconstrained(normal.from_score(np.array([-1.5, -0.75, 0.75, 1.5])))
    edges = np.unique([*bulk, *problem.quantiles, *(x for p in problem.probabilities for x in p.edges)])
    edges = edges[(edges > problem.span.lower) & (edges < problem.span.upper)]
    if len(edges) < 2 or not problem.probabilities:
        return None
    y, ends = problem.link.to_unconstrained(edges), np.append(edges, problem.span.upper)

    def mask_cells(intervals: IntervalTuple) -> Mask:
        return np.asarray(np.any([(ends > a) & (ends <= b) for a, b in intervals], axis=0))

    targets = [(mask_cells(p.inside), mask_cells(p.outside), p.lower, p.upper) for p in problem.probabilities]
    levels = ndtr(problem.scores)
    targets += [(ends <= x, ends > x, p, p) for x, p in zip(problem.quantiles, levels, strict=True)]
    masses = np.maximum(np.diff(ndtr(normal.to_score(y)), prepend=0.0, append=1.0), MIN_CELL_MASS)
    for inside, outside, lower, upper in targets * FITTING_ITERATIONS:
        current = masses[inside].sum() / masses[inside | outside].sum()
        target = min(max(current, lower), upper)
        masses[inside] *= target / current
        masses[outside] *= (1 - target) / (1 - current)
    return try_interpolation(ndtri(np.cumsum(masses)[:-1] / masses.sum()), y)


def try_interpolation(z: Array, y: Array) -> MonotoneCurve | None:
    """Return the spline through the knots, or None unless they are finite and increasing."""
    knots = np.array([z, y])
    return interpolate_knots(z, y) if np.isfinite(knots).all() and (np.diff(knots) > 0).all() else None
