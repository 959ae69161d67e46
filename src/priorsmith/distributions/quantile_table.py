"""The quantile function of any continuous prior as a table: x = ppf(Φ(z)), for a standard Normal z."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Protocol

import numpy as np
from scipy import special

from ..errors import ConvergenceError
from ..numerics.arrays import Array, Mask, Values
from ..numerics.bijectors import NUMPY, ArrayBackend, Link, MonotoneSpline, normal_logpdf, subdivide_intervals
from .base import Distribution

#: The default error of a table, in probability.
TABLE_TOLERANCE = 1e-10
#: The largest Normal score of a uniform double, and the score soon after which Φ(-z) underflows.
DEFAULT_MAX_SCORE, MAX_NORMAL_SCORE = 8.3, 37.0
#: In the tails any table is accurate in probability, so there the error in z is held to this many tolerances.
TAIL_TOLERANCE_FACTOR = 1000
#: That bound does not apply to a narrower piece, whose remaining error is the rounding of the cdf.
MIN_TAIL_WIDTH = 0.02
#: A slope is clipped to within this factor of its chord, since the density may be zero or infinite.
MAX_SLOPE_RATIO = 20
#: The length in z of the linear piece at each end, which is beyond the range of any sampler.
TAIL_LENGTH = 100
#: Knots stay this far from overflow and underflow, so that their slopes are finite too.
MAX_KNOT_MAGNITUDE = 1e290
#: A bound at more than this many times the range of the knots is left out of the link, to avoid cancellation.
REMOTE_BOUND_RATIO = 10
#: One round splits a piece into at most this many, since the new knots come from an inaccurate spline.
MAX_PIECES = 16
#: Enough rounds to approach a singular point to rounding, and several times the knots that hundreds of jumps
#: need. Without these limits, refinement of a noisy cdf would not terminate.
MAX_ROUNDS, MAX_KNOTS = 60, 50_000
#: The sample sizes from which a table is faster than `ppf`, and cells of equal probability are faster still.
MIN_TABLE_DRAWS, MIN_CELL_DRAWS = 4000, 30_000
#: The cells' coefficients, and a block of draws with its temporaries, fit in a core's cache together.
CELL_COUNT, BLOCK_SIZE = 8192, 32768
#: The edges and midpoints of the cells, without the levels 0 and 1.
CELL_LEVELS = np.arange(1, 2 * CELL_COUNT) / (2 * CELL_COUNT)


class Reference(Protocol):
    """The distribution of z, on the whole line."""

    def ppf(self, p: Array, /) -> Values: ...
    def isf(self, p: Array, /) -> Values: ...
    def logpdf(self, z: Array, /) -> Values: ...


STANDARD_NORMAL: Reference = SimpleNamespace(
    ppf=special.ndtri, isf=lambda p: -special.ndtri(p), logpdf=normal_logpdf
)


@dataclass(frozen=True, eq=False)
class QuantileTable:
    """The map x = link.from_unconstrained(spline(z)), which turns a draw of z into a draw from the prior.

    The spline has a kink where the density jumps and a step where it is zero. Beyond the outermost
    quantiles it is linear, so x stays inside the support.

    Attributes:
        lower: The lowest value that has any density.
        upper: The highest.
        error: The largest error in probability that was measured between the knots.
    """

    link: Link
    spline: MonotoneSpline
    lower: float
    upper: float
    error: float

    def from_score(self, z: Values, on: ArrayBackend = NUMPY) -> Values:
        return on.xp.clip(self.link.from_unconstrained(self.spline(z, on), on), self.lower, self.upper)

    def to_score(self, x: Values, on: ArrayBackend = NUMPY) -> Values:
        return self.spline.inverse(self.link.to_unconstrained(x, on), on)


def compute_scores(
    prior: Distribution, x: Array, median: float, reference: Reference = STANDARD_NORMAL
) -> Array:
    """Return `reference.ppf(prior.cdf(x))`, computed from the smaller tail."""
    z, low = np.empty_like(x), x <= median
    if low.any():
        z[low] = reference.ppf(prior.cdf(x[low]))
    if not low.all():
        z[~low] = reference.isf(prior.sf(x[~low]))
    return z


def _compute_quantiles(prior: Distribution, z: Array) -> Array:
    """Return ppf(Φ(z)) for increasing z, computed from the smaller tail."""
    tail = special.ndtr(-np.abs(z))
    return np.concatenate([prior.ppf(tail[z <= 0]), prior.isf(tail[z > 0])])


@np.errstate(all="ignore")
def build_quantile_table(
    prior: Distribution,
    tolerance: float = TABLE_TOLERANCE,
    max_score: float = DEFAULT_MAX_SCORE,
    reference: Reference = STANDARD_NORMAL,
    max_spread_count: float = math.inf,
) -> QuantileTable:
    """Tabulate a continuous prior.

    Args:
        prior: Its `breaks()` become knots.
        tolerance: The error in probability to aim for.
        max_score: The Normal score of the outermost knots, unless a break lies beyond it.
        reference: The distribution of z.
        max_spread_count: On the whole line, knots beyond a Normal score of 6 lie within this many
            interquantile spreads of the median.
    """
    # A fine table starts from more knots, which saves rounds; a coarse one from few, which keeps it short.
    step = 1.0 if tolerance > 1e-8 else 0.25
    return _TableBuilder(prior, max_score, reference, step, max_spread_count).refine_table(tolerance)


class _TableBuilder:
    """Knots are values of x, at which the prior gives z and the slope exactly; only the first need `ppf`."""

    def __init__(
        self, prior: Distribution, max_score: float, reference: Reference, step: float, max_spreads: float
    ) -> None:
        self.prior, self.reference = prior, reference
        central = np.arange(step, 6.0, step)
        outer = np.geomspace(6, max_score, 6) if max_score > 6 else [max_score]
        levels = np.concatenate([central[central < max_score], outer])
        scores = np.concatenate([-levels[::-1], [0.0], levels])
        x = _compute_quantiles(prior, scores)
        self.median = float(x[len(levels)])
        self.spread = float(x[len(levels) + 1] - x[len(levels) - 1]) / step
        self.lower, self.upper = prior.support()
        if (self.lower, self.upper) == (-math.inf, math.inf):
            limit = max_spreads * self.spread
            lowest, highest = np.nanmin(x[np.abs(scores) <= 6]), np.nanmax(x[np.abs(scores) <= 6])
            x = np.clip(x, np.fmin(self.median - limit, lowest), np.fmax(self.median + limit, highest))
        self.breaks = np.unique(np.array(prior.breaks(), dtype=float))
        if self.breaks.size:
            x = np.concatenate([x, self._get_breakpoint_knots(max_score)])
        first = max(np.nextafter(self.lower + 1 / MAX_KNOT_MAGNITUDE, np.inf), -MAX_KNOT_MAGNITUDE)
        last = min(np.nextafter(self.upper - 1 / MAX_KNOT_MAGNITUDE, -np.inf), MAX_KNOT_MAGNITUDE)
        x = np.unique(np.clip(x[~np.isnan(x)], first, last))
        extent = REMOTE_BOUND_RATIO * (x[-1] - x[0])
        link_lower = self.lower if x[0] - self.lower <= extent else -math.inf
        self.link = Link(link_lower, self.upper if self.upper - x[-1] <= extent else math.inf)
        self.knots = self._evaluate_knots(x)
        self.knots = self.knots[:, np.isfinite(self.knots[:3]).all(axis=0)]
        if self.knots.shape[1] < 2 or self.knots[1, 0] == self.knots[1, -1]:
            raise ConvergenceError("this prior is too narrow to tabulate in double precision; rescale it")

    def _get_breakpoint_knots(self, max_score: float) -> Array:
        """Return the breaks with mass on both sides, and a knot beyond any that lie past `max_score`."""
        z = compute_scores(self.prior, self.breaks, self.median)
        self.lower = float(np.max(self.breaks[z == -np.inf], initial=self.lower))
        self.upper = float(np.min(self.breaks[z == np.inf], initial=self.upper))
        is_finite = np.abs(z) < MAX_NORMAL_SCORE - 1
        self.breaks, z = self.breaks[is_finite], z[is_finite]
        beyond = np.array([np.min(z, initial=0) - 1, np.max(z, initial=0) + 1])
        beyond = beyond[np.abs(beyond) > max_score]
        return np.append(self.breaks, _compute_quantiles(self.prior, beyond))

    def _evaluate_knots(self, x: Array) -> Array:
        """Return the rows x, z, y, and the left and right slopes dy/dz."""
        z, y = compute_scores(self.prior, x, self.median, self.reference), self.link.to_unconstrained(x)
        log_density = np.tile(self.prior.logpdf(x), (2, 1))
        if self.breaks.size and (at := np.isin(x, self.breaks)).any():
            # A break is itself a computed root, so the margin must exceed its rounding error.
            size = np.abs(x[at])
            margin = np.maximum(16 * np.spacing(size), 1e-13 * np.minimum(self.spread, size))
            margin = np.where(size == 0, 1e-13 * self.spread, margin)
            log_density[:, at] = self.prior.logpdf(np.stack([x[at] - margin, x[at] + margin]))
        slopes = np.exp(self.reference.logpdf(z) - self.link.log_jacobian(y) - log_density)
        return np.vstack([x, z, y, slopes])

    def _build_spline(self) -> MonotoneSpline:
        _, z, y, below, above = self.knots
        z, y = np.maximum.accumulate(z), np.maximum.accumulate(y)
        chord = np.diff(y) / np.diff(z)
        usable = (chord > 0) & (chord < np.inf)
        # A piece with no width or no height takes any slope, so it takes its neighbours' and adds no kink.
        slopes = np.clip([above[:-1], below[1:]], chord / MAX_SLOPE_RATIO, chord * MAX_SLOPE_RATIO)
        start, end = np.where(usable, np.where(np.isnan(slopes), chord, slopes), np.nan)
        below, above = np.append(np.nan, end), np.append(start, np.nan)
        below, above = np.where(np.isnan(below), above, below), np.where(np.isnan(above), below, above)
        below, above = np.nan_to_num(below, nan=1.0), np.nan_to_num(above, nan=1.0)
        keep = np.column_stack([np.ones(len(z), dtype=bool), below != above]).ravel()
        z, y = np.repeat([z, y], 2, axis=1)[:, keep]
        slope = np.column_stack([below, above]).ravel()[keep]
        return MonotoneSpline(
            np.concatenate([[z[0] - TAIL_LENGTH], z, [z[-1] + TAIL_LENGTH]]),
            np.concatenate([[y[0] - TAIL_LENGTH * slope[0]], y, [y[-1] + TAIL_LENGTH * slope[-1]]]),
            np.concatenate([slope[:1], slope, slope[-1:]]),
        )

    def _estimate_errors(self, spline: MonotoneSpline, z0: Array, z1: Array) -> Values:
        """Return the error in z on each piece, less the part due to the rounding of x and y."""
        middle, width = (z0 + z1) / 2, z1 - z0
        x, z, y, slope, _ = self._evaluate_knots(self.link.from_unconstrained(spline(middle)))
        spline_slope = spline.derivative(middle)
        # An error that is odd about the middle vanishes there, but shows in the slope.
        error = np.abs(z - middle) + width * np.abs(np.log(spline_slope / slope)) / 6
        rounding = np.spacing(np.abs(x)) * np.exp(-self.link.log_jacobian(y)) + np.spacing(np.abs(y))
        error = np.fmin(error, width) - 4 * rounding / spline_slope
        return np.where(error > 0, error, 0.0)

    def refine_table(self, tolerance: float) -> QuantileTable:
        is_unchecked = np.ones(self.knots.shape[1] - 1, dtype=bool)
        errors = np.zeros(len(is_unchecked))
        for rounds_left in reversed(range(MAX_ROUNDS)):
            spline, z = self._build_spline(), np.maximum.accumulate(self.knots[1])
            z0, z1 = z[:-1][is_unchecked], z[1:][is_unchecked]
            density = np.exp(self.reference.logpdf(np.stack([z0, z1])).max(axis=0))
            error = self._estimate_errors(spline, z0, z1)
            errors[is_unchecked] = error * density
            weight = np.maximum(density, (z1 - z0 > MIN_TAIL_WIDTH) / TAIL_TOLERANCE_FACTOR)
            # The error is measured at one point, so aim a little under the tolerance.
            excess = error * weight / (0.8 * tolerance)
            is_coarse = excess > 1
            # The error falls as the fourth power of the width.
            pieces = np.minimum(np.ceil(1.1 * excess[is_coarse] ** 0.25), MAX_PIECES)
            if not is_coarse.any() or not rounds_left or len(z) + pieces.sum() > MAX_KNOTS:
                break
            scores = subdivide_intervals(z0[is_coarse], z1[is_coarse], pieces)
            is_new = self._insert_knots(self.link.from_unconstrained(spline(scores)))
            is_unchecked, errors = is_new[:-1] | is_new[1:], errors[np.cumsum(~is_new)[:-1] - 1]
        return QuantileTable(self.link, spline, self.lower, self.upper, float(errors.max()))

    def _insert_knots(self, x: Array) -> Mask:
        """Insert knots at `x`, and return the mask of the new ones among all knots."""
        old = self.knots[0]
        new = self._evaluate_knots(np.setdiff1d(x[(x > old[0]) & (x < old[-1])], old))
        knots = np.hstack([self.knots, new[:, np.isfinite(new[1])]])
        order = np.argsort(knots[0], kind="stable")
        self.knots = knots[:, order]
        return order >= len(old)


def build_sampling_table(prior: Distribution) -> QuantileTable:
    return build_quantile_table(prior, TABLE_TOLERANCE / 2)


def sample_by_inversion(
    prior: Distribution,
    size: int | tuple[int, ...],
    rng: np.random.Generator,
    get_table: Callable[[Distribution], QuantileTable] = build_sampling_table,
) -> Array:
    return invert_levels(prior, rng.random(size), get_table)


def invert_levels(
    prior: Distribution, u: Array, get_table: Callable[[Distribution], QuantileTable] = build_sampling_table
) -> Array:
    """Return the quantiles at `u`, which may be overwritten. Many are interpolated in `get_table(prior)`."""
    if u.size < MIN_TABLE_DRAWS or prior.discrete or not (table := get_table(prior)).error <= TABLE_TOLERANCE:
        return np.asarray(prior.ppf(u), dtype=float)
    with np.errstate(all="ignore"):
        if u.size < MIN_CELL_DRAWS:
            return _look_up_quantiles(table, u)
        z = special.ndtri(CELL_LEVELS)
        y = table.spline(z)
        slopes = table.spline.derivative(z) * np.exp(table.link.log_jacobian(y) - normal_logpdf(z))
        kinks = special.ndtr(table.spline.z[1:][np.diff(table.spline.z) == 0])
        cubics = fit_cell_cubics(table.link.from_unconstrained(y), slopes, kinks, TABLE_TOLERANCE)
        return evaluate_cell_cubics(cubics, u, partial(_look_up_quantiles, table))


def _look_up_quantiles(table: QuantileTable, u: Array) -> Array:
    return np.asarray(table.from_score(np.maximum(special.ndtri(u), -DEFAULT_MAX_SCORE)))


def fit_cell_cubics(x: Array, slopes: Array, kink_levels: Array, tolerance: float) -> Array:
    """Return a cubic for each cell of equal probability, from the quantiles and slopes at `CELL_LEVELS`.

    It is NaN in a cell that has one of `kink_levels`, or whose error in probability may exceed `tolerance`.
    """
    slope = slopes / CELL_COUNT
    x0, rise, d0, d1 = x[1:-2:2], np.diff(x[1::2]), slope[1:-2:2], slope[3::2]
    cubics = np.full((CELL_COUNT, 4), np.nan)
    cubics[1:-1] = np.column_stack([x0, d0, 3 * rise - 2 * d0 - d1, d0 + d1 - 2 * rise])
    error = np.abs(x0 + rise / 2 + (d0 - d1) / 8 - x[2:-1:2]) - 2 * np.spacing(np.abs(x0))
    cubics[1:-1][~(error <= tolerance / 2 * CELL_COUNT * np.abs(slope[2:-1:2]))] = np.nan
    cubics[np.minimum(kink_levels * CELL_COUNT, CELL_COUNT - 1).astype(np.intp)] = np.nan
    return cubics


def evaluate_cell_cubics(cubics: Array, u: Array, fallback: Callable[[Array], Values]) -> Array:
    """Overwrite the levels `u` with their quantiles, which `fallback` gives where a cubic is NaN."""
    flat = u.reshape(-1)
    indices, levels = [], []
    for start in range(0, flat.size, BLOCK_SIZE):
        block = flat[start : start + BLOCK_SIZE]
        t = block * CELL_COUNT
        cell = np.floor(t)
        t -= cell
        c0, c1, c2, c3 = cubics.take(cell.astype(np.intp), axis=0, mode="clip").T
        x = c3 * t
        for coefficient in (c2, c1):
            x += coefficient
            x *= t
        unresolved = np.isnan(x).nonzero()[0]
        indices.append(unresolved + start)
        levels.append(block[unresolved])
        np.add(x, c0, out=block)
    flat[np.concatenate(indices)] = fallback(np.concatenate(levels))
    return u
