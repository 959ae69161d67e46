"""An initial estimate of the location and spread, and unit-free coordinates around the member it gives."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ...beliefs.constraints import Belief
from ...beliefs.derived import StatisticFormula, collect_terms
from ...beliefs.expressions import Expression, X, evaluate_expression, evaluate_slope
from ...beliefs.statistics import Mean, Quantile, StandardDeviation
from ...distributions.families.family import Family
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...numerics.bijectors import Link
from .constraints import FitConstraints, LogDensityRatio, ProbabilityConstraint
from .request import MAX_LOG_SHAPE_OFFSET, ParameterSpace, get_shift

#: The sd on the log or probit scale if the beliefs suggest none: a broad but common prior.
DEFAULT_SPREAD = 0.6
#: An sd that is implied by linearizing around x is accurate below this fraction of x.
SMALL_SD = 0.1
#: Each further estimate costs a whole search, and passes through one of the first `MAX_ANCHORS` points.
MAX_ESTIMATES, MAX_ANCHORS = 4, 12
#: The magnitudes of x among which a function is bracketed at its stated mean.
BRACKET_MAGNITUDES = np.logspace(-15, 15, 121)
#: Each refinement of a bracket gains two digits, and a prior may lie a million sd from 0.
BRACKET_REFINEMENTS = 5
#: The finite-difference step of a family's `start`, in spreads and in the log of the spread.
DIFFERENCE_STEP = 0.05
#: Widening a member by a factor e changes its coordinates by 1 or 2. Outside this range, `start` is not
#: following the spread.
MIN_AXIS_LENGTH, MAX_AXIS_LENGTH = 0.25, 2.0

#: A point, and the Normal score of the probability below it.
type ScoredPoint = tuple[float, float]
type Origin = Sequence[float]


@dataclass(frozen=True, slots=True)
class InitialEstimate:
    """A Normal on the scale of `link` that approximates a prior.

    Attributes:
        is_spread_bounded: Whether the beliefs exclude a far wider prior.
    """

    link: Link
    center: float
    spread: float
    is_spread_bounded: bool = True

    @classmethod
    def create(cls, link: Link, y: float, spread: float, score: float = 0.0) -> InitialEstimate:
        """Return the estimate in which `y` has this `score`. A wider spread than 3 would round to an end."""
        spread = min(spread, 3.0) if link.bound_count else spread
        return cls(link, y - spread * score, spread)

    @property
    def is_bounded(self) -> bool:
        return self.link.bound_count > 0

    def standardize_values(self, x: Array) -> Array:
        y = self.link.to_unconstrained(np.minimum(np.maximum(x, self.link.lower), self.link.upper))
        scores: Array = (y - self.center) / self.spread
        return scores

    def is_near(self, other: InitialEstimate) -> bool:
        """Return whether a search around `other` covers the members near this estimate."""
        narrow, wide = sorted((self.spread, other.spread))
        return wide < 6 * narrow and abs(self.center - other.center) < 4 * other.spread

    def compute_moments(self, *others: tuple[float, float]) -> list[tuple[float, float]]:
        """Return an approximate mean and sd of x for this estimate, then for other centers and spreads."""
        link, pairs = self.link, [(self.center, self.spread), *others]
        sides = link.from_unconstrained(np.array([(center - sd, center + sd) for center, sd in pairs]))
        means, end_count = [(low + high) / 2 for low, high in sides.tolist()], link.bound_count
        if end_count == 2:
            slopes = np.exp(link.log_jacobian(link.to_unconstrained(np.array(means)))).tolist()
        else:
            slopes = [min(mean - link.lower, link.upper - mean) if end_count else 1.0 for mean in means]
        rows = zip(means, slopes, pairs, strict=True)
        return [(mean, max(spread * slope, 1e-15 * abs(mean), 1e-300)) for mean, slope, (_, spread) in rows]


class InitializationData:
    """The points of x that the constraints mention, on the scale of `link`, with their Normal scores.

    Attributes:
        stated: The points of equalities and two-sided ranges, and stated ends of the support.
        loose: The points of inequalities, which may have any amount of slack.
        hints: Other points.
        sd_range: The stated range of the sd.
    """

    def __init__(self, constraint_set: FitConstraints) -> None:
        request, space = constraint_set.request, constraint_set.request.space
        beliefs = constraint_set.beliefs
        self.link = link = Link(space.support.lower, space.support.upper)
        stated: list[ScoredPoint] = []
        loose: list[ScoredPoint] = []
        hints: list[float] = []
        min_sd, max_sd, discrete = 0.0, math.inf, request.support.discrete
        for probability in constraint_set.probabilities:
            belief, points = beliefs[probability.index], _score_thresholds(probability, discrete)
            is_quantile = belief.statistic.is_support_point and belief.statistic.of == X
            if discrete and belief.is_equality and is_quantile:  # Both of its sides are at one x.
                points = [(max(belief.lower, link.lower + 0.25), z) for _, z in points]
            (stated if belief.upper - belief.lower < math.inf else loose).extend(points)
        self.has_two_quantiles = len({x for x, _ in stated}) > 1
        for constraint in constraint_set.statistics:
            statistic, bound = constraint.statistic, constraint.bound
            if isinstance(statistic, Quantile):  # An end of the support counts as two sd from the center.
                stated.append((bound, 4.0 * statistic.level - 2))
            elif constraint.is_location:
                score = float(special.ndtri(statistic.level)) if statistic.has_level else 0.0
                (stated if constraint.lower == constraint.upper else loose).append((bound, score))
            elif isinstance(statistic, LogDensityRatio):
                hints.append((statistic.start + statistic.end) / 2)
            elif isinstance(statistic, Mean):
                hints.append(_find_preimage(statistic.of, bound, link))
            elif (
                statistic.degree == 1 and statistic.natural_range[0] == 0 and statistic.of == X
            ):  # Like an sd.
                min_sd, max_sd = max(min_sd, constraint.lower), min(max_sd, constraint.upper)
            elif isinstance(statistic, StatisticFormula) and all(
                p.degree == 1 for p in collect_terms(statistic.formula)[0]
            ):
                hints += [bound] * bool(bound)
            elif statistic.degree and statistic.of == X:
                hints.append(abs(bound) ** (1 / statistic.degree))
        for name, value in space.fixed.items():
            role = request.family.get_parameter(name).role
            if role in ("location", "mean"):
                stated.append((value + get_shift(request.family), 0.0))
            elif role == "end":
                hints.append(value)
            elif role in ("scale", "sd") and not link.bound_count:
                min_sd = max_sd = value
        if stated and constraint_set.statistics and (min_sd, max_sd) == (0.0, math.inf):
            x = sum(x for x, _ in stated) / len(stated)
            implied = filter(None, (_estimate_sd_range(belief, x) for belief in beliefs))
            min_sd, max_sd = next(implied, (min_sd, max_sd))
        self.sd_range = min_sd, max_sd
        self.stated, self.loose = self._apply_link(stated), self._apply_link(loose)
        self.hints = self._apply_link([(x, 0.0) for x in (*hints, *(request.truncation or ()))])

    def _apply_link(self, points: list[ScoredPoint]) -> list[ScoredPoint]:
        inside = [(x, z) for x, z in points if self.link.lower < x < self.link.upper]
        ys = self.link.to_unconstrained(np.array([x for x, _ in inside])).tolist() if inside else []
        return [(y, z) for y, (_, z) in zip(ys, inside, strict=True)]

    def _build_estimate(self, point: ScoredPoint, spread: float) -> InitialEstimate:
        """Return the estimate through `point`, with `spread` clipped to `sd_range`."""
        if self.sd_range != (0.0, math.inf):
            slope = math.exp(-self.link.log_jacobian(np.array([point[0]]))[0])
            spread = min(max(spread, self.sd_range[0] * slope), self.sd_range[1] * slope)
        return InitialEstimate.create(self.link, point[0], spread, point[1])

    def compute_estimate(self) -> InitialEstimate:
        """Return the regression of the points on their scores."""
        link, (min_sd, max_sd) = self.link, self.sd_range
        sd = max_sd if max_sd < math.inf else min_sd
        one_sd_from_end = math.log(sd or 1.0) * (math.isfinite(link.lower) - math.isfinite(link.upper))
        points = self.stated or self.loose or self.hints or [(one_sd_from_end, 0.0)]
        ys = [y for y, _ in points]
        mean_y, mean_z = sum(ys) / len(points), sum(z for _, z in points) / len(points)
        if max(ys) > min(ys):
            scatter = sum((z - mean_z) ** 2 for _, z in points)
            slope = sum((y - mean_y) * (z - mean_z) for y, z in points) / (scatter + 1e-20)
            spread = slope if slope > 0 and scatter > 1e-20 else max(ys) - min(ys)
        elif link.bound_count:
            spread = DEFAULT_SPREAD
        else:
            spread = max((abs(y - mean_y) for y, _ in self.loose + self.hints), default=0.0)
            spread = spread or sd or abs(mean_y) or 1.0
        estimate = self._build_estimate((mean_y, mean_z), spread)
        return replace(estimate, is_spread_bounded=max_sd < math.inf or self.has_two_quantiles)

    def list_other_estimates(self, first: InitialEstimate) -> list[InitialEstimate]:
        """Return estimates at the other scales in the beliefs, since a slack inequality misleads."""
        points = self.stated + self.loose + self.hints
        anchors = (self.stated or points)[:MAX_ANCHORS]
        spreads = sorted((abs(y - point[0]), point) for point in anchors for y, _ in points if y != point[0])
        if self.link.bound_count:
            spreads.insert(0, (DEFAULT_SPREAD, (first.center, 0.0)))
        estimates = [first]
        for spread, anchor in spreads:
            estimate = self._build_estimate(anchor, spread)
            if len(estimates) <= MAX_ESTIMATES and not any(map(estimate.is_near, estimates)):
                estimates.append(estimate)
        return estimates[1:]


def _estimate_sd_range(belief: Belief, x: float) -> tuple[float, float] | None:
    """Return the range of the sd, if `belief`, such as a cv, implies a narrow prior around `x`."""
    if isinstance(formula := belief.statistic, StatisticFormula):
        with contextlib.suppress(InputError):
            belief = formula.reduce_belief(belief, lambda part: float(evaluate_expression(part.of, {"x": x})))
    if not isinstance(belief.statistic, StandardDeviation):
        return None
    slope = np.abs(evaluate_slope(belief.statistic.of, {"x": np.asarray(x)}, "x"))
    lower, upper = np.divide([max(belief.lower, 0.0), belief.upper], slope).tolist()
    return (lower, upper) if 0 < upper < SMALL_SD * abs(x) else None


def _score_thresholds(constraint: ProbabilityConstraint, discrete: bool) -> list[ScoredPoint]:
    """Return the thresholds of the event, with the Normal scores that equal tails would give them."""
    bounds = [bound for bound in (constraint.lower, constraint.upper) if math.isfinite(bound)]
    level, correction = min(max(sum(bounds) / len(bounds), 1e-12), 1 - 1e-12), 0.5 * discrete
    if tail := constraint.tail:
        score = float(special.ndtri(level))
        return [(tail[0] + correction, score if tail[1] else -score)]
    if not (ends := [end + correction for part in constraint.event for end in part if math.isfinite(end)]):
        return []
    if discrete and ends[-1] - ends[0] <= 1:  # The probability of one integer gives no direction.
        return [(ends[0] + correction, 0.0)]
    is_central = constraint.event[0][0] > constraint.given[0][0]
    score = float(special.ndtri((1 + level) / 2 if is_central else 1 - level / 2))
    return [(ends[0], -score), (ends[-1], score)]


def _find_preimage(expression: Expression, value: float, link: Link) -> float:
    """Return the x of magnitude nearest 1 at which `expression` equals `value`, or NaN."""
    x = np.concatenate([-BRACKET_MAGNITUDES[::-1], BRACKET_MAGNITUDES])
    if link.bound_count:
        x = link.from_unconstrained(np.log(BRACKET_MAGNITUDES))
    for _ in range(BRACKET_REFINEMENTS):
        signs = np.sign(evaluate_expression(expression, {"x": x}) - value)
        crossings = np.flatnonzero(signs[:-1] * signs[1:] <= 0)[::-1]
        if not crossings.size:
            return math.nan
        index = crossings[np.abs(np.log10(np.abs(x[crossings]))).round().argmin()]
        x = np.linspace(x[index], x[index + 1], len(BRACKET_MAGNITUDES))
    return float(x[0])


class LocalParameterization:
    """The map `coordinates = origin + sinh(point) @ axes`, in units of the spread of the member at `origin`.

    The first axis shifts the member by its spread, the next widens it by a factor e, and any other changes a
    further shape. The axes are derivatives of the family's `start`, and the sinh brings extreme members near.
    The step in a location grows with the scale, so that very wide members can still be positioned.

    Attributes:
        mean, sd: The moments of `estimate`, whose `start` is the default `origin`.
        is_aligned: Whether each axis is one coordinate, for members too skewed for an sd to describe.
        has_location_axis: Whether the free parameters can shift the member.
        scale_axis: The index of the axis that widens the member without bound, if any.
        rounding_error: The resolution of a member's location, in sd.
    """

    def __init__(
        self, space: ParameterSpace, estimate: InitialEstimate, origin: Origin = (), is_aligned: bool = False
    ) -> None:
        center, spread = estimate.center, estimate.spread
        narrowed = spread * math.exp(-DIFFERENCE_STEP)
        moments = estimate.compute_moments((center + DIFFERENCE_STEP * spread, spread), (center, narrowed))
        start, shifted, narrower = (space.match_moments(*pair) for pair in moments)
        self.space, self.is_aligned, (self.mean, self.sd) = space, is_aligned, moments[0]
        steps, max_offsets = space.compute_step_sizes(self.sd)
        shift = [(a - b) / DIFFERENCE_STEP / step for a, b, step in zip(shifted, start, steps, strict=True)]
        widening = [(a - b) / DIFFERENCE_STEP / s for a, b, s in zip(start, narrower, steps, strict=True)]
        self._is_shape = is_shape = [parameter.role == "shape" for parameter in space.free]
        size, origin = len(start), origin or start
        if not all(is_shape):
            shift = [0.0 if is_shape[i] else shift[i] for i in range(size)]
        if space.location_scale:
            widening[space.location_scale[0]] = 0.0
        log_shapes = [abs(origin[i]) if is_shape[i] else 0.0 for i in range(size)]
        # Only a shape that is already extreme, such as that of a narrow Gompertz, needs a longer axis.
        excess = math.hypot(*widening) / max(MAX_AXIS_LENGTH, max(log_shapes) - MAX_LOG_SHAPE_OFFSET / 2)
        widening = [part / max(excess, 1.0) for part in widening]
        vectors = [[0.0] * size] * 2 if is_aligned else [shift, widening]
        vectors += [[float(i == j) for j in range(size)] for i in range(size)]
        min_shift = 1e-3 * min(spread, 1.0) if estimate.is_bounded else 1e-3
        chosen = _select_independent(vectors, size, min_shift)
        self.has_location_axis = 0 in chosen
        self.scale_axis = chosen.index(1) if 1 in chosen and not space.support.discrete else None
        self.estimate, self.origin, self._steps = estimate, list(origin), np.array(steps)
        self._axes = np.array([vectors[i] for i in chosen]) * self._steps
        self._max_offsets = np.add(max_offsets, log_shapes)
        # A mean far from 0 loses digits, and the log of a scale far from 1 loses a few more.
        max_log = max((abs(origin[i]) for i in range(size) if steps[i] == 1), default=0.0)
        amplification = 1 if space.location_scale else 1 + min(max_log, 50.0)
        self.rounding_error = 2e-16 * (50 + abs(self.mean) / self.sd * amplification)

    def _add_offsets(self, offsets: Array) -> list[Values]:
        coordinates = [start + offset for start, offset in zip(self.origin, offsets, strict=True)]
        if self.space.location_scale:
            location, scale = self.space.location_scale
            stretch = 0.5 + 0.5 * np.exp(offsets[scale])
            coordinates[location] = self.mean + (coordinates[location] - self.mean) * stretch
        return coordinates

    def compute_coordinates(self, point: Array) -> list[float]:
        return [float(value) for value in self._add_offsets(np.sinh(point) @ self._axes)]

    def build_member(self, point: Array) -> Family:
        return self.space.build_members(self.compute_coordinates(point))

    def build_members(self, points: Array) -> Family:
        """Return the members at `points`, with each parameter a column; NaN outside the search region."""
        offsets = np.sinh(points).dot(self._axes)
        is_outside = np.abs(offsets) > self._max_offsets
        if np.count_nonzero(is_outside):
            offsets[is_outside.any(axis=1)] = np.nan
        return self.space.build_members(self._add_offsets(offsets.T[:, :, None]))

    def compute_log_widths(self, points: Array) -> Array:
        """Return the approximate log of each member's width, relative to that of the member at the origin."""
        if self.is_aligned:  # Either extreme of a shape may be the wide one.
            return np.asarray(np.abs(np.sinh(points[:, self._is_shape])).max(axis=1))
        if self.scale_axis is None:
            return np.zeros(len(points))
        # Between two ends that are scales, the axis is linear in the width of log(x).
        if 1 in self.space.free_ends and [p.role for p in self.space.free] == ["scale", "scale"]:
            return points[:, self.scale_axis]
        return np.sinh(points[:, self.scale_axis])

    def compute_extents(self) -> Array:
        """Return the half-length of each axis inside the search region."""
        return np.asarray(np.arcsinh(0.9 * (self._max_offsets / np.abs(self._axes)).min(axis=1)))

    def is_at_boundary(self, point: Array) -> bool:
        """Return whether a scale or a location is near the boundary of the search region."""
        is_near = np.abs(np.sinh(point) @ self._axes) > 0.9 * self._max_offsets
        return bool(np.any(is_near & np.logical_not(self._is_shape)))

    def compute_trend(self, point: Array) -> dict[str, float]:
        """Return the sign of each large change up to `point`. A location counts only if it is alone."""
        changes = np.sinh(point) @ self._axes / self._steps
        sizes = np.abs(changes)
        if location_scale := self.space.location_scale:
            sizes[location_scale[0]] = min(sizes[location_scale[0]], 0.01)
        trend, min_size = {}, min(0.3 * sizes.max(), 2.5)
        for index, value in enumerate(self.compute_coordinates(point)):
            # A shape may have been extreme at the origin already.
            is_extreme = self._is_shape[index] and abs(value) > MAX_LOG_SHAPE_OFFSET / 2
            if is_extreme or sizes[index] >= min_size:
                sign = math.copysign(1.0, value if is_extreme else changes[index])
                trend[self.space.free[index].name] = sign
        return trend


def _select_independent(vectors: list[list[float]], count: int, min_first_length: float) -> list[int]:
    """Return the indices of the first `count` vectors whose Gram-Schmidt residuals are long enough.

    The threshold is `MIN_AXIS_LENGTH`, except for the first vector, which is short for a narrow member.
    """
    basis: dict[int, list[float]] = {}
    for index, vector in enumerate(vectors):
        for unit in basis.values():
            projection = math.fsum(a * b for a, b in zip(vector, unit, strict=True))
            vector = [a - projection * b for a, b in zip(vector, unit, strict=True)]
        if (length := math.hypot(*vector)) > (MIN_AXIS_LENGTH if index else min_first_length):
            basis[index] = [a / length for a in vector]
            if len(basis) == count:
                break
    return list(basis)
