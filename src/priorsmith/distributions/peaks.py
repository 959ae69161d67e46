"""Derivative-free maximization: the mode and shortest interval of a prior, and the peaks of a posterior."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from ..numerics.arrays import Array, Indices, Mask, Values
from ..numerics.roots import find_roots
from ..supports import FiniteSet, Support

if TYPE_CHECKING:
    from .base import ArrayFunction, Distribution

_TAIL_LEVELS = 10.0 ** np.arange(-12, -2.5, 0.5)
#: The levels of the quantiles at which a mode is searched: any peak with 0.2% of the mass contains one.
_MODE_LEVELS = np.concatenate([_TAIL_LEVELS, np.arange(1, 512) / 512, 1 - _TAIL_LEVELS[::-1]])
#: The fractions of an interval's excluded mass that are tried as its lower tail.
_LOWER_TAIL_FRACTIONS = np.linspace(0.0, 1.0, 129)
#: The number of highest grid maxima that are refined.
MAX_CANDIDATE_PEAKS = 8
#: Log densities, or relative widths, that differ by less than this are tied.
TIE_TOLERANCE = 1e-10
#: A range of up to this many integers is searched exhaustively. In a longer one, this radius is.
MAX_SEARCHED_INTEGERS, INTEGER_SEARCH_RADIUS = 20_000, 1_000
#: Initial distances from the bulk, in units of its width. Their reciprocals are distances from a bound.
_GRID_DISTANCES = np.append(4.0 ** np.arange(1, 14), 10.0 ** np.array([9, 11, 14, 18, 25, 40, 70, 130, 250]))
#: A peak's width is the distance over which its log density drops by this much: two sd of a Gaussian.
PEAK_LOG_DROP = 2.0
#: A peak whose log mass is this far below the largest is discarded.
NEGLIGIBLE_LOG_RATIO = 60.0


def flag_local_maxima(values: Array, min_rise: Values = 0.0) -> Mask:
    """Flag the local maxima along the last axis. A plateau is flagged at its first point."""
    border = np.full((*values.shape[:-1], 1), -np.inf)
    padded = np.concatenate([border, values, border], axis=-1)
    return np.asarray((values > padded[..., :-2] + min_rise) & (values >= padded[..., 2:]))


def rank_local_maxima(values: Array, min_rise: float = 0.0) -> Indices:
    """Return the indices of the local maxima of a vector, highest first."""
    indices = np.flatnonzero(flag_local_maxima(values, min_rise))
    return indices[np.argsort(-values[indices], kind="stable")]


def _get_bracket_indices(peaks: Indices, size: int) -> Values:
    return np.clip(peaks[:, None] + np.arange(-1, 2), 0, size - 1)


def _shrink_brackets(
    function: ArrayFunction, brackets: Array, factor: int, integer: bool = False
) -> tuple[Array, Array]:
    """Shrink each row (left, best, right) by `factor` around its maximum, and return it with its values."""
    left, best, right = brackets.T[..., None]
    steps = np.arange(factor + 1) / factor
    x = np.hstack([left + (best - left) * steps[:-1], best + (right - best) * steps])
    x = np.round(x) if integer else x
    values = function(x)
    rows, peaks = np.arange(len(x))[:, None], values.argmax(axis=1)
    # Points repeat in a narrow bracket, so the right neighbor is the first point above the maximum.
    after = (x <= x[rows, peaks[:, None]]).sum(axis=1)
    columns = np.clip(np.column_stack([peaks - 1, peaks, after]), 0, 2 * factor)
    return x[rows, columns], values[rows, columns]


def _maximize_from_grid(function: ArrayFunction, grid: Array) -> tuple[Array, Array]:
    """Return the highest local maxima of `function` on `grid`, and the same refined to rounding."""
    peaks = rank_local_maxima(function(grid))[:MAX_CANDIDATE_PEAKS]
    brackets = grid[_get_bracket_indices(peaks, grid.size)]
    for _ in range(13):  # 16 ** -13 is the machine epsilon.
        brackets, _values = _shrink_brackets(function, brackets, 16)
    return grid[peaks], brackets[:, 1]


def _enumerate_support(support: Support, low: float, high: float) -> Array | None:
    """Return a discrete support's values from `low` to `high`, or None if there are too many."""
    if isinstance(support, FiniteSet):
        return support.values
    return np.arange(low, high + 1) if high - low <= MAX_SEARCHED_INTEGERS else None


@np.errstate(all="ignore")
def find_mode(prior: Distribution) -> float:
    """Return the point of highest density; the lowest of them if several tie."""
    breaks = np.array(prior.breaks(), dtype=float)
    below = np.nextafter(breaks, -np.inf)
    exact_points = np.concatenate([prior.support(), below, breaks, np.nextafter(breaks, np.inf)])
    snap: ArrayFunction = np.floor if prior.discrete else np.asarray
    grid = np.concatenate([prior.ppf(_MODE_LEVELS), prior._get_location_hints(), exact_points])
    grid = np.unique(snap(grid[np.isfinite(grid)]))
    x = _enumerate_support(prior.domain, grid[0], grid[-1]) if prior.discrete else None
    if x is None:
        initial, refined = map(snap, _maximize_from_grid(lambda x: prior.logpdf(snap(x)), grid))
        # Rounding can lift a point above an adjacent bound or break, which is then preferred.
        is_tied = prior.logpdf(initial) >= prior.logpdf(refined) - 1e-15
        x = np.sort(np.where(np.isin(initial, exact_points) & is_tied, initial, refined))
    log_density = prior.logpdf(x)
    threshold = log_density.max() - TIE_TOLERANCE
    mode = x[np.argmax(log_density >= threshold)]
    return float(next(iter(breaks[(below == mode) & (prior.logpdf(breaks) >= threshold)]), mode))


@np.errstate(all="ignore")
def find_shortest_interval(prior: Distribution, confidence: float) -> tuple[float, float]:
    """Return the shortest interval with probability `confidence`; the lowest of them if several tie.

    On a discrete support it has at least that probability, and the most among equally short intervals.
    """
    excluded = 1 - confidence
    if not excluded:
        return prior.support()
    if prior.discrete:
        return _find_shortest_discrete_interval(prior, excluded)
    below = _find_stationary_tail_masses(prior, excluded)
    # An interval may also end at a break, which is no quantile if there is a gap beside it.
    breaks = np.array(prior.breaks(), dtype=float)
    tails = np.array([prior.cdf(breaks), prior.sf(breaks)])
    opposite = np.where(tails <= excluded * (1 + TIE_TOLERANCE), np.maximum(excluded - tails, 0), np.nan)
    lows = np.concatenate([breaks, prior.ppf(opposite[1]), prior.ppf(below)])
    highs = np.concatenate([prior.isf(opposite[0]), breaks, prior.isf(excluded - below)])
    widths = np.where(highs == lows, 0.0, highs - lows)
    tolerance = TIE_TOLERANCE * np.nanmin(widths)
    starts = np.where(widths <= np.nanmin(widths) + tolerance, lows, np.nan)
    best = np.argmax(starts <= np.nanmin(starts) + np.nan_to_num(tolerance, posinf=0))
    return float(lows[best]), float(highs[best])


def _find_stationary_tail_masses(prior: Distribution, excluded: float) -> Array:
    """Return the lower tail masses at which shifting the interval would not shorten it."""

    def compute_log_ratio(below: Array) -> tuple[Array, None]:
        """Return the log density ratio of the two ends, positive if an upward shift adds width."""
        return prior.logpdf(prior.ppf(below)) - prior.logpdf(prior.isf(excluded - below)), None

    hints = np.concatenate([prior.breaks(), prior._get_location_hints()])
    grid = np.concatenate([excluded * _LOWER_TAIL_FRACTIONS, prior.cdf(hints), excluded - prior.sf(hints)])
    grid = np.unique(grid[(grid >= 0) & (grid <= excluded)])
    inset = 1e-9 * np.diff(grid)  # Keeps the ends of each cell clear of a jump.
    left, right = cells = np.array([grid[:-1] + inset, grid[1:] - inset])
    at_left, at_right = compute_log_ratio(cells)[0]
    is_decreasing = at_left < -TIE_TOLERANCE
    rows = is_decreasing & (at_right > 0)
    start = left + (right - left) * at_left / (at_left - at_right)
    roots = find_roots(compute_log_ratio, left[rows], right[rows], start[rows]) if rows.any() else ()
    return np.concatenate([roots, grid[:-1][~is_decreasing], [excluded]])


def _find_shortest_discrete_interval(prior: Distribution, excluded: float) -> tuple[float, float]:
    def compute_negative_width(below: Array) -> Values:
        return np.fmax(prior.ppf(below) - prior.isf(np.maximum(excluded - below, 0)), -np.inf)

    first = prior.support()[0]
    lows = _enumerate_support(prior.domain, first, prior.ppf(excluded) + 1)
    if lows is None:
        _, tails = _maximize_from_grid(compute_negative_width, excluded * _LOWER_TAIL_FRACTIONS)
        centers = np.append(prior.ppf(tails), first)
        lows = centers[np.isfinite(centers), None] + np.arange(-INTEGER_SEARCH_RADIUS, INTEGER_SEARCH_RADIUS)
        lows = np.unique(lows[lows >= first])
    below = prior.cdf(np.nextafter(lows, -np.inf))
    # The tolerance admits an interval with exactly the stated probability, despite rounding.
    above = excluded * (1 + TIE_TOLERANCE) - below
    lows, below, above = lows[above >= 0], below[above >= 0], above[above >= 0]
    highs = np.maximum(prior.isf(np.minimum(above, 1)), lows)
    widths = highs - lows
    outside = np.where(widths <= widths.min() * (1 + TIE_TOLERANCE), below + prior.sf(highs), np.inf)
    best = np.argmax(outside <= outside.min() + TIE_TOLERANCE * excluded)
    return float(lows[best]), float(highs[best])


@np.errstate(all="ignore")
def find_local_maxima(
    log_density: ArrayFunction, support: Support, priors: Sequence[Distribution], seeds: Iterable[float] = ()
) -> list[float]:
    """Return each peak of `log_density` and a point one width from it, or [] if it is -inf everywhere.

    The search starts from `seeds` and the quantiles of `priors`, and extends far beyond them.
    """

    def evaluate_density(x: Array) -> Array:
        values = np.where(support.contains(x), log_density(np.clip(x, support.lower, support.upper)), np.nan)
        return np.where(values < np.inf, values, -np.inf)

    if isinstance(support, FiniteSet):
        values = evaluate_density(support.values)
        return [float(support.values[values.argmax()])] if values.max() > -np.inf else []
    snap: Any = np.round if support.discrete else np.asarray
    x = np.unique(snap(_build_search_grid(support, priors, seeds)))
    x = x[support.contains(x) & np.isfinite(x)]
    values = evaluate_density(x)
    indices = _get_bracket_indices(np.flatnonzero(flag_local_maxima(values)), x.size)
    brackets, values = x[indices], values[indices]
    resolved: list[tuple[float, float, float]] = []
    for _ in range(300):  # 8 ** 300 is the ratio of the widest bracket to rounding.
        peak, width = brackets[:, 1], brackets[:, 2] - brackets[:, 0]
        drop = np.where(np.isfinite(values), values[:, 1:2] - values, 0.0).max(axis=1)
        is_isolated = np.isinf(values[:, 0]) & np.isinf(values[:, 2])
        done = (drop < PEAK_LOG_DROP) & ~is_isolated
        done |= width <= (2 if support.discrete else 1e-14 * np.abs(peak))
        resolved += zip(peak[done], values[done, 1], width[done], strict=True)
        if done.all():
            break
        brackets, values = _shrink_brackets(evaluate_density, brackets[~done], 8, support.discrete)
    if not resolved:
        return []
    peak, height, width = np.array(resolved).T
    # A bracket on a jump has shrunk to rounding, so steps relative to the peak's position are also tried.
    ratios = 4.0 ** -np.arange(-2, 26)
    steps = np.hstack([width[:, None] * ratios[:5], np.abs(peak)[:, None] * ratios[2::2]])
    steps = np.hstack([steps, -steps])
    drops = np.abs(height[:, None] - evaluate_density(snap(peak[:, None] + steps)))
    widest = np.arange(len(peak)), np.where(drops < PEAK_LOG_DROP, np.abs(steps), 0.0).argmax(axis=1)
    # The signed sd of the Gaussian that has this drop over this step.
    step, drop = steps[widest], drops[widest]
    sd = np.where(drop < PEAK_LOG_DROP, step / np.sqrt(2 * np.fmax(drop, 0.1)), 0.0)
    log_mass = height + np.log(np.abs(sd) + np.spacing(np.abs(peak)))
    is_kept, neighbor = log_mass > log_mass.max() - NEGLIGIBLE_LOG_RATIO, snap(peak + sd)
    return [*peak[is_kept].tolist(), *neighbor[is_kept & support.contains(neighbor)].tolist()]


def _build_search_grid(support: Support, priors: Sequence[Distribution], seeds: Iterable[float]) -> Array:
    levels = special.ndtr(np.arange(-6.0, 6.1, 0.5))
    quantiles = np.array([part.ppf(levels) for prior in priors for part in prior._get_components()])
    middle = len(levels) // 2
    center = float(np.clip(np.median(quantiles[:, middle]), support.lower, support.upper))
    width = float(np.ptp(quantiles[:, middle - 2 : middle + 3])) or 1.0
    breaks = np.unique([x for prior in priors for x in prior.breaks()])
    points = [quantiles.ravel(), np.fromiter(seeds, float), (breaks[1:] + breaks[:-1]) / 2]
    points += [center + width * _GRID_DISTANCES, center - width * _GRID_DISTANCES]
    for bound, direction in ((support.lower, 1.0), (support.upper, -1.0)):
        if math.isfinite(bound):
            extent = min(max(abs(center - bound), width), support.upper - support.lower)
            points.append(bound + direction * extent / np.append(2.0, _GRID_DISTANCES))
            points.append(np.array([bound] if support.discrete else []))
    return np.concatenate(points)
