"""The bent Normal with few knots whose cdf follows that of weighted draws, and that adds no mode to them."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ...distributions.smooth.curve import MonotoneCurve
from ...numerics.arrays import Array
from ...numerics.bijectors import Link, subdivide_intervals
from .curves import interpolate_knots

#: The cdf's sampling error: this many standard errors, and at most Lilliefors' 5% point over the root of n.
STANDARD_ERRORS, MAX_SCALED_DISTANCE = 2.5, 0.9
#: A knot needs this many effective draws in its tail, unless the tolerance requires one further out.
MIN_TAIL_DRAWS = 5
#: The cdf is compared at this many equally spaced levels. With a tolerance, at 4 levels in each such step.
LEVEL_COUNT = 1000
#: Knots are added one at a time up to the first count, then one in each inaccurate segment up to the second.
MAX_SINGLE_KNOTS, MAX_KNOTS = 30, 500
#: A regression splits a segment at least this fraction of its width from each end, and takes this many steps.
MIN_SEGMENT_FRACTION, REGRESSION_STEPS = 1 / 3, 2
#: The noise of the points can fill a stated tolerance, so this multiple of its band is close enough.
NOISE_ALLOWANCE = 1.5
#: Further knots that reduce the error by less than this factor only follow noise.
NOISE_FACTOR = 1.3
#: A local maximum of the log density with less prominence than this is not counted as a mode.
MIN_PROMINENCE = 1e-5
#: To avoid a mode, the cdf may be missed by these multiples of the sampling error or the tolerance band.
MAX_SAMPLING_ERRORS, MAX_TOLERANCE_ERRORS = 2.0, 3.0


@dataclass(frozen=True, eq=False)
class EmpiricalCdf:
    """The cdf `levels` at the increasing `points` between distinct values, and the effective sample size."""

    points: Array
    levels: Array
    size: float

    def count_significant_modes(self) -> int:
        """Return the most modes that any histogram with equal masses shows beyond its sampling error."""
        count, bin_count = 1, 8
        while bin_count <= min(self.size / MIN_TAIL_DRAWS, 4 * LEVEL_COUNT):
            edges = np.unique(np.searchsorted(self.levels[:-1], np.linspace(0, 1, bin_count + 1)))
            masses = np.diff(self.levels[edges])
            log_density = np.log(masses) - np.log(np.diff(self.points[edges]))
            # The largest of n standard Normal errors is near the root of 2 log n.
            errors = (math.sqrt(2 * math.log(bin_count)) + 0.5) / np.sqrt(masses * self.size)
            count, bin_count = max(count, count_modes(log_density, errors)), 2 * bin_count
        return count


def count_modes(log_density: Array, errors: Array | float = MIN_PROMINENCE / 2) -> int:
    """Return the fewest local maxima of any sequence within `errors` of `log_density`."""
    count, is_rising, extreme = 1, True, -math.inf
    for lower, upper in zip((log_density - errors).tolist(), (log_density + errors).tolist(), strict=True):
        if upper < extreme if is_rising else lower > extreme:
            count, is_rising, extreme = count + (not is_rising), not is_rising, upper if is_rising else lower
        extreme = max(extreme, lower) if is_rising else min(extreme, upper)
    return count


@np.errstate(all="ignore")
def fit_curve(cdf: EmpiricalCdf, link: Link, line: MonotoneCurve, tolerance: float | None) -> MonotoneCurve:
    """Return the first curve within the error band that has no spurious mode, starting from `line`.

    Each step adds a knot where the cdf is furthest outside the band. The knots are fitted by least squares,
    or if that fails, as at a gap, by interpolation. If no curve qualifies, the result has the fewest modes
    among those that are accurate enough, or else the least error.
    """
    spacing = 1 / LEVEL_COUNT if tolerance is None else tolerance / 4
    targets = np.append(np.arange(spacing, 1, spacing), ndtr(np.linspace(-5, 5, 201)))
    indices = np.unique(np.searchsorted(cdf.levels[:-1], targets))
    y, unique = np.unique(link.to_unconstrained(cdf.points[indices]), return_index=True)
    levels = cdf.levels[indices[unique]]
    tails = np.minimum(levels, 1 - levels)
    band = np.minimum(STANDARD_ERRORS * np.sqrt(levels * (1 - levels)), MAX_SCALED_DISTANCE) / cdf.size**0.5
    min_tail = min(MIN_TAIL_DRAWS / cdf.size, 0.2 if tolerance is None else spacing)
    band = band if tolerance is None else np.minimum(band, tolerance - spacing)
    is_kept = np.isfinite(y) & (tails > 0) & ((tails >= min_tail) | (len(y) < LEVEL_COUNT / 10))
    y, levels, band, z = y[is_kept], levels[is_kept], band[is_kept], ndtri(levels[is_kept])
    if len(y) < 2:
        return line

    initial = set(np.searchsorted(levels[:-1], [0.2, 0.8]).tolist())
    initial = initial if len(initial) > 1 else {0, len(y) - 1}

    def iter_regressions() -> Iterator[tuple[MonotoneCurve, float]]:
        curve, knots = line, sorted(initial)
        for step in range(MAX_SINGLE_KNOTS):
            errors = np.abs(ndtr(curve.to_score(y)) - levels) / band
            yield curve, float(errors.max())
            if step:
                # Two knots close together would follow the noise between them.
                errors[knots] = 0.0
                index = int(errors.argmax())
                if 0 < (segment := bisect.bisect(knots, index)) < len(knots):
                    low, high = knots[segment - 1], knots[segment]
                    margin = MIN_SEGMENT_FRACTION * (z[high] - z[low])
                    score = np.clip(z[index], z[low] + margin, z[high] - margin)
                    index = min(int(np.searchsorted(z, score)), high - 1)
                if index in knots:
                    return
                bisect.insort(knots, index)
            curve = _regress_knots(z, y, knots, np.exp(-z * z / 2) / band)

    def iter_interpolants() -> Iterator[tuple[MonotoneCurve, float]]:
        curve, knots = line, set(initial)
        for step in range(MAX_KNOTS):
            errors = np.abs(ndtr(curve.to_score(y)) - levels) / band
            yield curve, float(errors.max())
            is_batch = len(knots) >= MAX_SINGLE_KNOTS
            if step and (errors.max() < (1.0 if is_batch else 0.4) or len(knots) > MAX_KNOTS):
                return
            starts = [0, *sorted(knots)] if is_batch else [0] * bool(step)
            for start, stop in zip(starts, [*starts[1:], len(y)], strict=False):
                if start < stop and errors[start:stop].max() >= min(errors.max(), 1.0):
                    knots.add(start + int(errors[start:stop].argmax()))
            curve = interpolate_knots(z[sorted(knots)], y[sorted(knots)])

    def count_curve_modes(curve: MonotoneCurve) -> int:
        edges = np.union1d(curve.z, np.linspace(z[0] - 0.5, z[-1] + 0.5, 30))
        scores = np.union1d(edges, subdivide_intervals(edges[:-1], edges[1:], np.full(len(edges) - 1, 8)))
        jacobian = link.log_jacobian(curve.from_score(scores))
        return count_modes(-scores * scores / 2 - curve.log_slope(scores) - jacobian)

    max_error = MAX_SAMPLING_ERRORS if tolerance is None else MAX_TOLERANCE_ERRORS
    mode_count, candidates = cdf.count_significant_modes(), []
    for curves in (iter_regressions(), iter_interpolants()):
        for curve, error in curves:
            excess = max(count_curve_modes(curve) - mode_count, 0) if error <= max_error else math.inf
            if error <= (1.0 if tolerance is None else NOISE_ALLOWANCE) and not excess:
                return curve
            candidates.append((excess, error, curve))
        least_excess, least_error = min(candidate[:2] for candidate in candidates)
        if not least_excess:
            break
    limit = least_error if least_error > max_error else min(NOISE_FACTOR * least_error, max_error)
    return next(curve for excess, error, curve in candidates if excess == least_excess and error <= limit)


def _regress_knots(z: Array, y: Array, knots: list[int], weights: Array) -> MonotoneCurve:
    """Return the curve with knots at `y[knots]` whose scores fit all of `z` by weighted least squares."""
    scores = z[knots]
    curve = interpolate_knots(scores, y[knots])
    basis = np.array([np.interp(z, scores, unit) for unit in np.eye(len(knots))]) * weights
    gram = basis @ basis.T
    for _ in range(REGRESSION_STEPS):
        # The response of the spline to a knot is approximated by a hat function.
        moved = scores + np.linalg.lstsq(gram, basis @ ((z - curve.to_score(y)) * weights))[0]
        if not (np.diff(moved) > np.diff(z[knots]) / 4).all():
            break
        scores, curve = moved, interpolate_knots(moved, y[knots])
    return curve
