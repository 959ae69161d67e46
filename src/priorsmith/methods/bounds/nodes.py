"""The extreme points of a set of distributions, one for each node, and the expectations on each.

A node `z` stands for an atom at `z`. Given a mode `m` it stands for the uniform distribution between `m` and
`z`, since by Khinchine's theorem the unimodal distributions are the mixtures of those. On the integers that
range excludes `m`, which is an atom, and two constraints keep its mass above those of its neighbors.
"""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...beliefs.breakpoints import find_nonsmooth_points, invert_expression
from ...beliefs.expressions import Expression, Operation, evaluate_expression, is_event, iter_nodes
from ...beliefs.printing import format_expression
from ...beliefs.statistics import ExpectationConstraint
from ...errors import InputError
from ...numerics.arrays import Array, Indices, Mask, Values
from ...numerics.quadrature import GAUSS_NODES, GAUSS_WEIGHTS
from ...supports import FiniteSet, Support

#: The tiers of nodes, which are admitted in this order. A bound that needs a `LIMIT` node, next to a jump or
#: far out, is not attained. One that still grows among the `FRONTIER` nodes is infinite.
CORE, LIMIT, FRONTIER, EXCLUDED = range(4)
#: The tiers end at these multiples of the span of the anchors, and these fractions of their smallest gap.
CORE_RADIUS, LIMIT_RADIUS, FRONTIER_RADIUS = 1e3, 1e20, 1e30
#: The ratio of successive distances from an anchor, in the core and outside it.
CORE_RATIO, LIMIT_RATIO = 1.4, 30.0
#: A node is excluded if a feature exceeds this there, so that products with multipliers do not overflow.
MAX_FEATURE_VALUE = 1e150
#: The limit on a feature at the anchors, and on the reciprocal of their span, that leaves room for the tiers.
MAX_STATED_VALUE = 1e60
#: The frontier includes the nodes within this many ulps of a singular point.
FRONTIER_ULPS = 1e5
#: A feature grows slowly if the ratio of its slopes in log distance exceeds the first number, and is below
#: the second times that of the next fastest feature.
SLOW_RATIOS = (0.999, 100.0)
#: The tiers of the nodes that stand for the limit of such growth, and their log distances.
EXTRAPOLATIONS = ((LIMIT, 1e12), (FRONTIER, 1e24))
#: An integer range up to this length is enumerated.
MAX_ENUMERATED_INTEGERS = 2000
#: The fractions of a gap at which it is subdivided.
SUBDIVISIONS = np.arange(1, 16) / 16


@functools.lru_cache(maxsize=256)
def _find_feature_anchors(feature: Expression, lower: float, upper: float) -> list[float]:
    """Return the breaks of `feature`, and the zeros of its parts, at which a narrow peak could lie."""
    parts = [node for node in iter_nodes(feature) if isinstance(node, Operation) and not is_event(node)]
    zeros = [x for part in parts for x in invert_expression(part, 0.0) or ()]
    return [*find_nonsmooth_points(feature, lower, upper), *zeros]


def find_anchors(
    constraints: Sequence[ExpectationConstraint], support: Support, mode: float | None = None
) -> Array:
    """Return the sorted points that set the location and scale: ends, breaks and crossings of a bound."""
    lower, upper = support.lower, support.upper
    points = {lower, upper, lower if mode is None else mode}
    for constraint in constraints:
        points.update(_find_feature_anchors(constraint.feature, lower, upper))
        for level in filter(math.isfinite, {constraint.lower, constraint.upper}):
            points.update(invert_expression(constraint.feature, level) or ())
    inside = [x + 0.0 for x in points if lower <= x <= upper and math.isfinite(x)]
    if support.discrete and not isinstance(support, FiniteSet):
        inside = [float(round_end(x)) for x in inside for round_end in (math.floor, math.ceil)]
    return np.unique(inside or [0.0])


def compute_span(anchors: Array) -> float:
    """Return the distance between the outer anchors, or a substitute in the same units if they coincide."""
    span, size = float(anchors[-1] - anchors[0]), abs(float(anchors[0]))
    return span if span > 1e-14 * size else size or 1.0


def _build_summation_rules(counts: Array) -> tuple[Array, Array]:
    """Return Gauss's nodes and weights for the mean over `range(count)`, a row for each of `counts`.

    They come from the Jacobi matrix of the discrete Chebyshev polynomials. A short range is enumerated.
    """
    k = np.arange(len(GAUSS_NODES), dtype=float)
    couplings = k * np.sqrt(np.maximum(1 - (k / counts) ** 2, 0.0) / np.abs(16 * k * k - 4))
    roots, vectors = np.linalg.eigh(couplings[:, :, None] * np.eye(len(k), k=-1))
    is_short = counts <= len(k)
    offsets = np.where(is_short, np.minimum(k, counts - 1), (counts - 1) / 2 + counts * roots)
    return offsets, np.where(is_short, (k < counts) / counts, vectors[:, 0] ** 2)


class NodeTable:
    """Sorted nodes `x`, their `tiers`, and the expectation of each feature on each as the rows of `values`.

    Attributes:
        unit: The smallest gap between anchors.
        is_complete: Whether the nodes are the whole support.
    """

    def __init__(
        self, features: Sequence[Expression], anchors: Array, support: Support, mode: float | None
    ) -> None:
        self.features, self.anchors, self.support, self.mode = features, anchors, support, mode
        self.span, gaps = compute_span(anchors), np.diff(anchors)
        self.unit = max(gaps[gaps > 1e-14 * np.abs(anchors[1:])].min(initial=self.span), 1e-15 * self.span)
        is_short = support.discrete and support.upper - support.lower <= MAX_ENUMERATED_INTEGERS
        self.is_complete = is_short or isinstance(support, FiniteSet)
        self.x = self._build_nodes()
        point_values = self._evaluate_features(self.x)
        self.tiers = self._assign_tiers(point_values)
        self.values = point_values if mode is None else self._average_outward(mode)
        self._exclude_overflows()

    def subdivide_gaps(self, gaps: Indices, fractions: Array) -> bool:
        """Add nodes at `fractions` of the gap after each node in `gaps`; return whether any is new."""
        start, end = self.x[gaps, None], self.x[gaps + 1, None]
        x = start + (end - start) * fractions
        x = np.round(x) if self.support.discrete else x
        x = np.unique(x[(start < x) & (x < end)])
        after = np.searchsorted(self.x, x)
        if self.mode is None:
            values = self._evaluate_features(x)
        else:
            inner = after - (x > self.mode)
            integrals = self.values[:, inner] * (self.x[inner] - self.mode)
            values = (integrals + self._integrate_features(self.x[inner], x, self.mode)) / (x - self.mode)
        tiers = np.maximum(self.tiers[after - 1], self.tiers[after])
        order = np.argsort(merged := np.concatenate((self.x, x)), kind="stable")
        self.x, self.tiers = merged[order], np.concatenate((self.tiers, tiers))[order]
        self.values = np.hstack((self.values, values)).take(order, axis=1)
        self._exclude_overflows()
        return bool(len(x))

    def extrapolate_tails(self) -> list[tuple[int, Array]]:
        """Return a tier and the values of nodes beyond the doubles, at each end where growth is slow.

        A mass of 1 / L at `x = exp(-L)` changes `E[log(x)]`, and in the limit nothing else. No double is near
        that limit, so the features that grow fastest are extended along their last step.
        """
        frontier = np.flatnonzero(self.tiers == FRONTIER)
        distances = self.compute_distances(self.x[frontier], self.anchors)
        columns = []
        for run in np.split(np.arange(len(frontier)), np.flatnonzero(np.diff(frontier) > 1) + 1):
            if len(run) < 3:
                continue
            run = run[np.argsort(np.abs(np.log(distances[run] / self.span)))][[0, len(run) // 2, -1]]
            values = self.values[:, frontier[run]]
            first, second = (np.diff(values) / np.abs(np.diff(np.log(distances[run])))).T
            ratios = np.where(np.abs(second) > 1e-12 * np.abs(values[:, -1]), np.abs(second / first), 0.0)
            is_fastest = ratios > (1 - 1e-6) * ratios.max()
            is_distinct = (is_fastest | (ratios < 0.95 * ratios.max())).all()
            last, end = values[:, -1], self.x[frontier[run[-1]]]
            if distances[run[-1]] > self.span:  # A feature such as 1 / log(x) is still far from its limit.
                limits = self._evaluate_features(np.array([math.copysign(math.inf, end)]))[:, 0]
                last = np.where(np.isfinite(limits), limits, last)
                if np.isfinite(limits).all() and not np.allclose(last, values[:, -1], 1e-12, 1e-12):
                    columns.append((LIMIT, last))
            runner_up = max(ratios[~is_fastest].max(initial=0.0), 1.0)
            if SLOW_RATIOS[0] < ratios.max() < SLOW_RATIOS[1] * runner_up and is_distinct:
                columns += [(t, last + steps * second * is_fastest) for t, steps in EXTRAPOLATIONS]
        return columns

    def compute_distances(self, x: Array, points: Array) -> Array:
        """Return the distance from each `x` to the nearest of the sorted `points`."""
        padded = np.concatenate(([-math.inf], points, [math.inf]))
        after = np.searchsorted(padded, x)
        distances: Array = np.minimum(padded[after] - x, x - padded[after - 1])
        return distances

    def _build_nodes(self) -> Values:
        support, anchors = self.support, self.anchors
        if isinstance(support, FiniteSet):
            return support.values
        if self.is_complete:
            return np.arange(support.lower, support.upper + 1)
        edges = np.log([self.unit / FRONTIER_RADIUS, self.unit / CORE_RADIUS, self.span * CORE_RADIUS])
        sections = pairwise([*edges, math.log(self.span * FRONTIER_RADIUS)])
        steps = np.log([LIMIT_RATIO, CORE_RATIO, LIMIT_RATIO])
        offsets = np.exp(
            np.concatenate([np.arange(*ends, s) for ends, s in zip(sections, steps, strict=True)])
        )
        # A uniform distribution needs doubles strictly between its ends.
        ulps = np.spacing(np.abs(anchors)) * (1 if self.mode is None else 4)
        offsets = np.maximum(np.append(0.0, offsets), np.maximum(ulps, offsets[0])[:, None])
        half_gaps = np.diff(anchors, prepend=-math.inf, append=math.inf)[:, None] / 2
        below, above = anchors[:, None] - offsets, anchors[:, None] + offsets
        between = anchors[:-1, None] + 2 * half_gaps[1:-1] * SUBDIVISIONS
        x = np.concatenate(
            (anchors, below[offsets < half_gaps[:-1]], above[offsets < half_gaps[1:]], *between)
        )
        x = np.concatenate((np.round(x), anchors - 1, anchors + 1)) if support.discrete else x
        return np.unique(x[support.contains(x)]) + 0.0

    def _assign_tiers(self, point_values: Array) -> Indices:
        x, distances = self.x, self.compute_distances(self.x, self.anchors)
        tiers = np.full(len(x), CORE)
        if not self.is_complete:
            radius = np.maximum(self.unit / CORE_RADIUS, 8 * np.spacing(np.abs(x)))
            is_near = (distances > 0) & (distances < radius) & (not self.support.discrete)
            tiers[is_near | (distances > self.span * CORE_RADIUS)] = LIMIT
        self._validate_features(point_values, (tiers == CORE) & ((distances > 0) | self.support.discrete))
        if self.is_complete:
            return tiers
        sizes = np.abs(point_values).max(axis=0)
        is_overflow = ~(sizes < MAX_FEATURE_VALUE)
        singular_distances = self.compute_distances(x, x[is_overflow & (distances == 0)])
        radius = np.maximum(self.unit / LIMIT_RADIUS, FRONTIER_ULPS * np.spacing(np.abs(x)))
        tiers[(singular_distances < radius) | (distances > self.span * LIMIT_RADIUS)] = FRONTIER
        if (is_overflow & (distances > 0)).any() or self.span < 1 / MAX_STATED_VALUE:
            stated_sizes = sizes[(distances == 0) & np.isfinite(sizes)]
            if max(1 / self.span, stated_sizes.max(initial=0.0)) > MAX_STATED_VALUE:
                raise InputError(
                    f"bounds take scales and expectations from {1 / MAX_STATED_VALUE:g} to "
                    f"{MAX_STATED_VALUE:g}. Change the units."
                )
            tiers[sizes > math.sqrt(MAX_FEATURE_VALUE)] = FRONTIER
        tiers[((x == self.mode) & (not self.support.discrete)) | (singular_distances == 0)] = EXCLUDED
        return tiers

    def _validate_features(self, point_values: Array, checked: Mask) -> None:
        """Raise if a feature is undefined at a `checked` node, unless an intermediate value overflows."""
        for row in np.flatnonzero(np.isnan(point_values[:, checked]).any(axis=1)).tolist():
            undefined = self.x[checked & np.isnan(point_values[row])]
            point = undefined[self.compute_distances(undefined, self.anchors).argmin()]
            parts = [evaluate_expression(part, {"x": point}) for part in iter_nodes(self.features[row])]
            if not np.isinf(parts).any():
                raise InputError(
                    f"{format_expression(self.features[row])} is undefined at x = {point:.6g}, which is in "
                    f"the support {self.support}. Give a support on which it has a value everywhere."
                )

    def _exclude_overflows(self) -> None:
        is_overflow = ~(np.abs(self.values).max(axis=0) < MAX_FEATURE_VALUE)
        self.tiers[is_overflow], self.values[:, is_overflow] = EXCLUDED, 0.0

    def _evaluate_features(self, x: Array) -> Array:
        values = np.empty((len(self.features), *x.shape))
        for row, feature in enumerate(self.features):
            values[row] = evaluate_expression(feature, {"x": x})
        return values

    def _integrate_features(self, start: Array, end: Array, mode: float) -> Array:
        """Return the integrals from `start` to `end`, without evaluating a feature at either."""
        lower, upper = np.minimum(start, end)[:, None], np.maximum(start, end)[:, None]
        if self.support.discrete:  # The sum runs over the integers that are farther from the mode.
            offsets, weights = _build_summation_rules(upper - lower)
            x = lower + (upper > mode) + offsets
        else:
            x, weights = lower + (upper - lower) * GAUSS_NODES, GAUSS_WEIGHTS
            x = np.clip(x, np.nextafter(lower, upper), np.nextafter(upper, lower))
        integrals: Array = np.vecdot(self._evaluate_features(x), weights) * (end - start)
        return integrals

    def _average_outward(self, mode: float) -> Array:
        panels, center = (
            self._integrate_features(self.x[:-1], self.x[1:], mode),
            np.searchsorted(self.x, mode),
        )
        below, above = -panels[:, :center][:, ::-1].cumsum(axis=1)[:, ::-1], panels[:, center:].cumsum(axis=1)
        averages: Array = np.hstack((below, np.zeros((len(panels), 1)), above)) / (self.x - mode)
        averages[:, self.x == mode] = self._evaluate_features(np.array([mode]))
        return averages
