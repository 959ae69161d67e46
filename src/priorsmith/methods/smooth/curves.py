"""The exact spline through given knots, and the grid curves among which the solver searches.

A spline segment of width `h`, whose ends have log slopes `a` and `b` above the log of its mean slope, has the
shape `κ = θ²` given by `sinh(θ) / θ = exp(-(a + b) / 2)`, and the roughness

    4 / h * (θ² - 2 θ coth θ + exp(a) + exp(b)).

That is strictly convex in `(a, b)`, so Newton's method finds the optimal log slopes from any start. A segment
is a few numbers, on which Python floats are ten times as fast as arrays.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import exprel

from ...distributions.smooth.curve import MonotoneCurve, clip_to_knots
from ...numerics.arrays import Array
from ...numerics.bijectors import subdivide_intervals
from ..result import SolverExit, Status

#: Both iterations converge quadratically, so after a step this small the error is below rounding.
FINAL_STEP_TOLERANCE = 1e-8
#: Below this, three terms of a series in κ are exact to rounding and the closed forms lose digits.
SMALL_KAPPA = 1e-4
#: A step up to the first length needs no line search. The second is a limit that keeps exp(g) finite.
FULL_STEP_LENGTH, MAX_STEP_LENGTH = 0.5, 20.0
#: Slopes that differ by a hundred orders of magnitude take about 20 iterations.
MAX_ITERATIONS = 200
#: `g` may vary for |z| up to this. Without a window, a mean would be met ever further out in a tail.
WINDOW = 3.0
#: A much finer grid moves the cdf of typical results by about 1e-4.
MAX_CELL_WIDTH = 0.08
#: The final spline flattens within the outermost cell of the window, so that cell is narrow.
OUTER_CELL_WIDTH = 0.008
#: A cell across which g changes by more than this is subdivided.
MAX_CELL_CHANGE = 0.15


class IterationLimit(SolverExit):
    """An iteration or evaluation limit was reached before convergence."""

    def __init__(self) -> None:
        super().__init__(Status.NOT_CONVERGED)


def _solve_segment_shape(log_sinhc: float) -> tuple[float, float, float]:
    """Return κ, θ coth θ and the derivative of -θ coth θ in a + b, where log(sinh(θ) / θ) is `log_sinhc`."""
    # Newton's method runs in w = log(1 + κ / π²), in which the equation is convex and increasing.
    t, pi_squared, step = log_sinhc, math.pi**2, math.inf
    w = math.log1p((6 * t + 1.2 * t * t) / pi_squared) if t > -0.5 else t + 0.15
    for _ in range(MAX_ITERATIONS):
        exp_w, kappa = math.exp(w), pi_squared * math.expm1(w)
        theta = math.sqrt(abs(kappa))
        if abs(kappa) < SMALL_KAPPA:
            value = kappa * (1 / 6 - kappa * (1 / 180 - kappa / 2835))
            excess = 1 / 3 - kappa * (1 / 45 - 2 * kappa / 945)
        elif kappa > 0:
            value = theta + math.log(-math.expm1(-2 * theta) / (2 * theta))
            excess = (theta / math.tanh(theta) - 1) / kappa
        else:
            # Near θ = π the sine is computed from π - θ, to avoid cancellation.
            sine = math.sin(min(theta, pi_squared * exp_w / (math.pi + theta)))
            value, excess = math.log(sine / theta), (theta * math.cos(theta) / sine - 1) / kappa
        if abs(step) < FINAL_STEP_TOLERANCE:
            break
        step = (value - t) / (excess / 2 * pi_squared * exp_w)
        w -= step
    theta_coth = 1 + excess * kappa
    return kappa, theta_coth, (1 / excess - theta_coth) / 2


class _RoughnessModel:
    """A quarter of the roughness at the log slopes `g`, with its gradient and its tridiagonal Hessian."""

    def __init__(self, g: list[float], widths: list[float], log_means: list[float]) -> None:
        self.g, self.value = g, 0.0
        self.gradient, self.diagonal = [0.0] * len(g), [0.0] * len(g)
        self.off_diagonal, self.kappa = [0.0] * len(widths), [0.0] * len(widths)
        for i, (h, log_mean) in enumerate(zip(widths, log_means, strict=True)):
            self.kappa[i], theta_coth, curvature = _solve_segment_shape(log_mean - (g[i] + g[i + 1]) / 2)
            self.value += (self.kappa[i] - 2 * theta_coth) / h
            self.off_diagonal[i] = curvature / h
            for knot in (i, i + 1):
                slope = math.exp(g[knot] - log_mean)
                self.value += slope / h
                self.gradient[knot] += (slope - theta_coth) / h
                self.diagonal[knot] += (slope + curvature) / h

    def compute_newton_step(self, fixed_knots: tuple[int, ...]) -> list[float]:
        """Solve the tridiagonal system by elimination. An infinite pivot fixes a knot."""
        pivots, step = self.diagonal.copy(), [-slope for slope in self.gradient]
        for knot in fixed_knots:
            pivots[knot] = math.inf
        for i, coupling in enumerate(self.off_diagonal):
            pivots[i + 1] -= coupling * coupling / pivots[i]
            step[i + 1] -= coupling * step[i] / pivots[i]
        step[-1] /= pivots[-1]
        for i in reversed(range(len(self.off_diagonal))):
            step[i] = (step[i] - self.off_diagonal[i] * step[i + 1]) / pivots[i]
        return step


def _optimize_slopes(widths: list[float], means: list[float], fixed: tuple[int, ...]) -> _RoughnessModel:
    """Return the model at its minimum for the log mean slopes `means`, with `g = 0` at the `fixed` knots."""
    # The start is the harmonic mean of the adjacent slopes, which like the optimum is nearer the smaller.
    inner = [
        min(m0, m1) + math.log((h0 + h1) / (h1 * math.exp(min(0, m1 - m0)) + h0 * math.exp(min(0, m0 - m1))))
        for (h0, m0), (h1, m1) in pairwise(zip(widths, means, strict=True))
    ]
    start = [0.0 if 0 in fixed else means[0], *inner, 0.0 if -1 in fixed else means[-1]]
    model = _RoughnessModel(start, widths, means)
    for _ in range(MAX_ITERATIONS):
        step = model.compute_newton_step(fixed)
        length = max(map(abs, step))
        rate = MAX_STEP_LENGTH / max(length, MAX_STEP_LENGTH)
        while True:
            trial = _RoughnessModel([g + rate * s for g, s in zip(model.g, step, strict=True)], widths, means)
            if rate * length <= FULL_STEP_LENGTH or trial.value < model.value:
                break
            rate /= 2
        model = trial
        if length < FINAL_STEP_TOLERANCE:
            return model
    raise IterationLimit


def interpolate_knots(z: Array, y: Array, *, capped: bool = False) -> MonotoneCurve:
    """Return the least rough curve through increasing knots, with `g <= 0` at both ends if `capped`."""
    h = z[1:] - z[:-1]
    widths, log_means = h.tolist(), (np.log(y[1:] - y[:-1]) - np.log(h)).tolist()
    # The problem is convex, so one choice of fixed ends satisfies the optimality conditions.
    for fixed in ((), (0,), (-1,), (0, -1)):
        model = _optimize_slopes(widths, log_means, fixed)
        if not capped or all((model.gradient if end in fixed else model.g)[end] <= 0 for end in (0, -1)):
            break
    return MonotoneCurve(z, y, np.array(model.g), np.array(model.kappa))


def build_grid(scores: Array) -> Array:
    """Return knots that cover the window and include `scores` and zero."""
    first, last = min(-WINDOW, *scores, 0), max(WINDOW, *scores, 0)
    extra = (first, first + OUTER_CELL_WIDTH, 0.0, last - OUTER_CELL_WIDTH, last)
    anchors = np.union1d(scores, [z for z in extra if np.all(abs(scores - z) > OUTER_CELL_WIDTH / 4)])
    # Rounding gives mirror images equal cell counts.
    counts = [math.ceil(round(width / MAX_CELL_WIDTH, 6)) or 1 for width in np.diff(anchors)]
    parts = [np.linspace(*ends, count, False) for ends, count in zip(pairwise(anchors), counts, strict=True)]
    return np.concatenate([*parts, anchors[-1:]])


@dataclass(frozen=True, eq=False)
class GridCurve:
    """A curve with `g` linear between the knots `z`, and the value `center` at the knot nearest to zero.

    A step is `(shift, δg at each knot)`. The shift is in units of the central slope, so it is dimensionless.
    """

    z: Array
    g: Array
    center: float

    @classmethod
    def from_normal(cls, mu: float, log_sigma: float) -> GridCurve:
        return cls(np.zeros(1), np.array([log_sigma]), mu)

    @classmethod
    def from_curve(cls, curve: MonotoneCurve, z: Array | None = None) -> GridCurve:
        z = curve.z if z is None else z
        return cls(z, curve.log_slope(z), float(curve.from_score(z[np.abs(z).argmin()])))

    @cached_property
    def center_index(self) -> int:
        return int(np.abs(self.z).argmin())

    @cached_property
    def curve(self) -> MonotoneCurve:
        change, index = self.g[1:] - self.g[:-1], self.center_index
        rises = (self.z[1:] - self.z[:-1]) * np.exp(self.g[:-1]) * exprel(change)
        offsets = np.concatenate([-np.cumsum(rises[:index][::-1])[::-1], [0.0], np.cumsum(rises[index:])])
        return MonotoneCurve(self.z, self.center + offsets, self.g, change**2 / 4)

    def apply_step(self, step: Array) -> GridCurve:
        """Return the curve after `step`. A shift with a scaling is a scaling about a fixed point."""
        shift = step[0] * np.exp(self.g[self.center_index]) * exprel(step[1 + self.center_index])
        return GridCurve(self.z, self.g + step[1:], float(self.center + shift))

    def refine_knots(self) -> Array:
        """Return the knots, with each cell that exceeds `MAX_CELL_CHANGE` subdivided."""
        counts = np.maximum(np.ceil(np.abs(np.diff(self.g)) / MAX_CELL_CHANGE), 1)
        return np.union1d(self.z, subdivide_intervals(self.z[:-1], self.z[1:], counts))

    def compute_roughness(self) -> tuple[float, Array]:
        """Return the integral of g'², and its gradient in a step."""
        slopes = np.diff(self.g) / np.diff(self.z)
        return float(slopes @ np.diff(self.g)), np.append(0.0, -2 * np.diff(slopes, prepend=0.0, append=0.0))

    def compute_roughness_hessian(self) -> Array:
        differences = np.diff(np.eye(len(self.z) + 1)[1:], axis=0)
        return np.asarray(2 * differences.T @ (differences / np.diff(self.z)[:, None]))


class CurveEvaluation:
    """The values `y`, `g` and `g_prime` of a grid curve at the scores `z`."""

    def __init__(self, grid: GridCurve, z: Array) -> None:
        # A single knot is given one flat cell.
        widths, changes = (np.diff(grid.z), np.diff(grid.g)) if len(grid.z) > 1 else (np.ones(1), np.zeros(1))
        self._grid, self._widths, self._changes = grid, widths, changes
        inner = clip_to_knots(z, grid.z)
        self._cell = cell = np.searchsorted(grid.z[1:-1], inner)
        width, change, start = widths[cell], changes[cell], grid.g[cell]
        self._fraction = (inner - grid.z[cell]) / width
        self.g = start + change * self._fraction
        self.g_prime = np.where(z == inner, change / width, 0.0)
        left, right = _split_integral(start, change, width, self._fraction)
        tail = (z - inner) * np.exp(self.g)
        self._left, self._right = left + np.minimum(tail, 0), right + np.maximum(tail, 0)
        self.y = grid.curve.y[cell] + self._left + self._right

    def compute_gradients(self, y_weights: Array, g_weights: Array) -> Array:
        """Return, for each row of weights, the gradient of `y_weights @ y + g_weights @ g` in a step."""
        grid, row_count, cell_count = self._grid, len(y_weights), len(self._widths)
        index = (self._cell + cell_count * np.arange(row_count)[:, None]).ravel()

        def sum_by_cell(terms: Array) -> Array:
            sums = np.bincount(index, terms.ravel(), row_count * cell_count)
            return np.asarray(sums, float).reshape(row_count, -1)

        # δy is the integral of exp(g) δg from the central knot: whole cells, a partial cell and any tail.
        totals = sum_by_cell(y_weights)
        below, above = np.cumsum(totals, axis=1), np.zeros_like(totals)
        above[:, :-1] = np.cumsum(totals[:, :0:-1], axis=1)[:, ::-1]
        crossing = np.where(np.arange(cell_count) < grid.center_index, -below, above)
        full_left, full_right = _split_integral(grid.g[:cell_count], self._changes, self._widths, 1.0)
        left = crossing * full_left + sum_by_cell(y_weights * self._left + g_weights * (1 - self._fraction))
        right = crossing * full_right + sum_by_cell(y_weights * self._right + g_weights * self._fraction)
        gradients = np.zeros((row_count, len(grid.z) + 1))
        gradients[:, 0] = below[:, -1] * np.exp(grid.g[grid.center_index])
        gradients[:, 1 : cell_count + 1] += left
        gradients[:, -cell_count:] += right
        return gradients


def _split_integral(g: Array, change: Array, width: Array, fraction: Array | float) -> tuple[Array, Array]:
    """Return the integral of exp(g) over the first `fraction` of a cell, split between its two knots."""
    d = change * fraction
    rise = width * fraction * np.exp(g) * exprel(d)
    # The centroid of exp(d t) on [0, 1]. The closed form cancels near d = 0.
    right = rise * fraction * np.where(np.abs(d) < 1e-3, 0.5 + d / 12, -1 / np.expm1(-d) - 1 / d)
    return rise - right, right
