"""Quadrature panels that cover a support: their construction, adaptive refinement and integration.

A point is an anchor plus an offset, so a distance of 1e-60 from the end 1 is representable. A panel whose
ends differ widely in distance from their anchor spaces its nodes logarithmically, so a dozen panels span 1 to
1e300. On integers a short panel enumerates its integers, and a long one uses the Euler-Maclaurin formula.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ConvergenceError
from . import quadrature
from .arrays import Array, Indices, Mask, Values
from .quadrature import GAUSS_NODES, GAUSS_ORDER, GAUSS_WEIGHTS, estimate_panel_error, is_rounding_noise

#: The least and greatest distance from an anchor, slightly inside the range of doubles.
MIN_ANCHOR_DISTANCE, MAX_ANCHOR_DISTANCE = 1e-300, 1e300
#: A panel no wider than this adjoins its anchor, and is not split.
MIN_PANEL_WIDTH = 4 * MIN_ANCHOR_DISTANCE
#: Edges toward a possibly singular anchor, in units of its scale.
INWARD_EDGE_OFFSETS = (1e-256, 1e-128, 1e-64, 1e-32, 1e-16, 1e-8, 1e-4, 1e-2, 0.125, 0.5)
#: Edges away from an anchor, in units of its scale: for a Normal, an exponential tail, and then power laws.
OUTWARD_EDGE_OFFSETS = (2.0, 4.5, 9.0, 18.0, 40.0, 160.0, 2.5e3, 1e5, 1e9, 1e17, 1e33, 1e65, 1e129)
#: A panel is logarithmic if one end is this many times as far from the anchor as the other.
LOG_PANEL_RATIO = 4.0
#: On integers: the shortest panel on which three Euler-Maclaurin terms are exact to rounding, and the
#: distance from which a smooth function's sum and integral agree without them.
MIN_EULER_MACLAURIN_WIDTH, CONTINUUM_LIMIT_DISTANCE = 128, 2.0**20
#: Rounding merges the nodes of a panel narrower than this fraction of its distance from the anchor.
MIN_RELATIVE_PANEL_WIDTH = 1e-12
#: The error allowed in one panel, relative to the whole integral.
PANEL_TOLERANCE = 1e-11
MAX_PANELS, MAX_REFINEMENTS = 40_000, 120

_INTEGER_NODE_OFFSETS = np.arange(GAUSS_ORDER) + 0.5
_SUM_WEIGHTS = {power: matrix.sum(axis=1) for power, matrix in quadrature.EULER_MACLAURIN_CORRECTIONS.items()}


class Mesh:
    """Panels between the increasing edges `anchors + offsets`, which are half-integers if `integer`.

    Attributes:
        breaks: The anchors across which a function may jump.
        points: For a finite set, its values; the mesh then covers their indices.
        node_anchors: The anchor of each panel's nodes, as a column.
        node_offsets: The nodes' offsets, with a row for each panel.
        weights: The nodes' weights. An enumerated panel is padded with zero weights.
    """

    def __init__(
        self,
        anchors: Array,
        offsets: Array,
        breaks: Array,
        integer: bool = False,
        points: Array | None = None,
    ) -> None:
        self.anchors, self.offsets, self.breaks = anchors, offsets, breaks
        self.integer, self.points = integer, points
        anchor = anchors[:-1]
        self.start_offsets = start = offsets[:-1]
        self.same_anchor_mask: Mask = anchor == anchors[1:]
        self.end_offsets = end = (anchors[1:] - anchor) + offsets[1:]
        self.widths = width = end - start
        distance = np.maximum(start, -end)  # From the anchor, where both edges share it.
        min_distance = CONTINUUM_LIMIT_DISTANCE if integer else MIN_ANCHOR_DISTANCE / 2
        is_far = self.same_anchor_mask & (distance >= min_distance)
        self.log_spaced_mask: Mask = is_far & (width > (LOG_PANEL_RATIO - 1) * distance)
        self.node_anchors = anchor[:, None]
        self.node_offsets = start[:, None] + width[:, None] * GAUSS_NODES
        self.gauss_weights = self.weights = width[:, None] * GAUSS_WEIGHTS
        self.has_log_spaced_panels = bool(np.count_nonzero(self.log_spaced_mask))
        if self.has_log_spaced_panels:
            first = start[self.log_spaced_mask, None]
            span = np.log(end[self.log_spaced_mask, None] / first)
            self.node_offsets[self.log_spaced_mask] = offset = first * np.exp(span * GAUSS_NODES)
            self.weights[self.log_spaced_mask] = offset * span * GAUSS_WEIGHTS
        self.enumerated_mask: Mask = width <= (GAUSS_ORDER if integer else -1.0)
        if integer:
            self._apply_integer_weights()

    def _apply_integer_weights(self) -> None:
        enumerated = self.enumerated_mask
        step = np.where(self.log_spaced_mask | enumerated, 0.0, 2 / self.widths)[:, None]
        self.weights = self.weights * (1 + sum(step**power * row for power, row in _SUM_WEIGHTS.items()))
        start, count = self.start_offsets[enumerated, None], self.widths[enumerated, None]
        self.node_offsets[enumerated] = start + np.minimum(_INTEGER_NODE_OFFSETS, count - 0.5)
        self.weights[enumerated] = count > _INTEGER_NODE_OFFSETS
        if self.points is not None:
            self.node_anchors = self.points[(self.node_anchors + self.node_offsets).astype(np.intp)]
            self.node_offsets = np.zeros(self.node_anchors.shape)

    @classmethod
    def from_points(cls, points: Array) -> Mesh:
        """Return the mesh of a finite set, given in increasing order."""
        offsets = np.append(np.arange(0.0, len(points), GAUSS_ORDER), len(points)) - 0.5
        return cls(np.zeros(len(offsets)), offsets, np.empty(0), True, points)

    @classmethod
    def from_edges(cls, anchors: Array, offsets: Array, breaks: Array, integer: bool) -> Mesh:
        """Return the mesh with these edges, enumerating integer panels too short for Euler-Maclaurin."""
        if integer:
            widths = np.diff(anchors) + np.diff(offsets)
            counts = np.where(widths < MIN_EULER_MACLAURIN_WIDTH, np.ceil(widths / GAUSS_ORDER), 1)
            counts = np.append(counts, 1).astype(np.intp)
            ranks = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
            anchors, offsets = np.repeat(anchors, counts), np.repeat(offsets, counts) + GAUSS_ORDER * ranks
        return cls(anchors, offsets, breaks, integer)

    def __len__(self) -> int:
        return len(self.widths)

    @property
    def x(self) -> Array:
        """The nodes, rounded to doubles."""
        return self.node_anchors + self.node_offsets

    @cached_property
    def edges(self) -> Array:
        """The lowest double at or above each edge."""
        edges = self.anchors + self.offsets
        return np.nextafter(edges, np.inf, out=edges, where=edges - self.anchors < self.offsets)

    def locate_panel(self, x: Values) -> tuple[Values, Values]:
        """Return the panel that contains each point, and the point's offset from that panel's anchor."""
        if self.points is not None:
            x = np.searchsorted(self.points, x, side="right") - 1.0
        panel = self.edges[1:-1].searchsorted(x, side="right")
        return panel, x - self.anchors[panel]

    def to_reference_coordinate(self, panel: Values, offset: Values) -> Values:
        """Map `offset` to [-1, 1], linearly or logarithmically as the nodes of `panel` are spaced."""
        start = self.start_offsets[panel]
        fraction = (offset - start) / self.widths[panel]
        if self.has_log_spaced_panels:
            log_fraction = np.log(offset / start) / np.log(self.end_offsets[panel] / start)
            fraction = np.where(self.log_spaced_mask[panel], log_fraction, fraction)
        return np.fmax(np.fmin(2 * fraction - 1, 1.0), -1.0)

    def get_segment_indices(self) -> Indices:
        """Return the number of breaks below each panel."""
        below, through = (self.breaks.searchsorted(self.anchors[:-1], side) for side in ("left", "right"))
        return np.where(self.start_offsets < 0, below, through)

    def flag_splittable_panels(self) -> Mask:
        min_widths = np.maximum(MIN_RELATIVE_PANEL_WIDTH * np.abs(self.start_offsets), MIN_PANEL_WIDTH)
        return np.asarray((self.widths > min_widths) & ~self.enumerated_mask)

    def _compute_midpoints(self) -> Array:
        midpoints = self.start_offsets + self.widths / 2
        if self.has_log_spaced_panels:
            start = self.start_offsets[self.log_spaced_mask]
            midpoints[self.log_spaced_mask] = start * np.sqrt(self.end_offsets[self.log_spaced_mask] / start)
        return midpoints

    def split_panels(self, panel_mask: Mask) -> Mesh:
        """Bisect the panels in `panel_mask`.

        A panel that adjoins its anchor gets a further edge close to it. If it is the result of such a split,
        the function is assumed to be singular there, and it gets all of `INWARD_EDGE_OFFSETS`.
        """
        if self.integer and self.enumerated_mask.all():
            return self
        index = np.flatnonzero(panel_mask & self.flag_splittable_panels())
        # The new edge takes the nearer of the panel's two anchors.
        from_left, same_anchor = self._compute_midpoints()[index], self.same_anchor_mask[index]
        from_right = self.offsets[index + 1] - self.widths[index] / 2
        is_right = (np.abs(from_right) < np.abs(from_left)) & ~same_anchor
        if self.integer:  # An edge at the continuum limit makes the rest of a very wide panel logarithmic.
            is_near = np.maximum(self.start_offsets, -self.end_offsets)[index] < CONTINUUM_LIMIT_DISTANCE
            is_wide = same_anchor & is_near & (self.widths[index] > CONTINUUM_LIMIT_DISTANCE**2)
            from_left[is_wide] = np.copysign(CONTINUUM_LIMIT_DISTANCE, from_left[is_wide])
        anchors = [self.anchors, self.anchors[index + is_right]]
        offsets = [self.offsets, np.where(is_right, from_right, from_left)]
        if not self.integer:
            index = index[same_anchor & ((self.start_offsets[index] == 0) | (self.end_offsets[index] == 0))]
            outward, widths = np.where(self.start_offsets[index] == 0, 1, -1), self.widths[index, None]
            is_singular = self.widths.take(index + outward, mode="clip")[:, None] > LOG_PANEL_RATIO * widths
            steps = np.where(is_singular, widths * np.array([0.0, *INWARD_EDGE_OFFSETS[:-1]]), widths / 16)
            anchors.append(self.anchors[index].repeat(steps.shape[1]))
            offsets.append((outward[:, None] * np.maximum(steps, MIN_ANCHOR_DISTANCE)).ravel())
        return self._from_unsorted_edges(np.concatenate(anchors), np.concatenate(offsets), self.breaks)

    def bisect_all_panels(self) -> Mesh:
        if self.integer:
            return self.split_panels(~self.enumerated_mask)
        anchors, offsets = self.anchors.repeat(2)[:-1], self.offsets.repeat(2)[:-1]
        offsets[1::2], splittable = self._compute_midpoints(), self.flag_splittable_panels()
        if np.count_nonzero(splittable) < len(self):
            unused = 2 * np.flatnonzero(~splittable) + 1
            anchors, offsets = np.delete(anchors, unused), np.delete(offsets, unused)
        return Mesh(anchors, offsets, self.breaks)

    def with_breakpoints(self, points: Iterable[float]) -> Mesh:
        """Return this mesh with further breaks, each of which becomes the anchor of its nearest edges."""
        breaks = np.union1d(self.breaks, [x for x in points if self.edges[0] < x < self.edges[-1]])
        merged = np.union1d(self.anchors, breaks)
        added = np.setdiff1d(merged, self.anchors)
        nearest = merged[((merged[1:] + merged[:-1]) / 2).searchsorted(self.edges)]
        # An edge also changes its anchor if a new break separates the two, so that the edges stay sorted.
        moved = np.isin(nearest, added) | (added.searchsorted(self.anchors) != added.searchsorted(self.edges))
        anchors = np.append(np.where(moved, nearest, self.anchors), added)
        offsets = np.where(moved, (self.anchors - nearest) + self.offsets, self.offsets)
        return self._from_unsorted_edges(anchors, np.append(offsets, np.zeros(len(added))), breaks)

    def _from_unsorted_edges(self, anchors: Array, offsets: Array, breaks: Array) -> Mesh:
        # Complex numbers sort lexicographically: by anchor, then by offset.
        edges = np.unique(anchors + 1j * (np.trunc(offsets) if self.integer else offsets))
        return self.from_edges(edges.real.copy(), edges.imag.copy(), breaks, self.integer)

    def remove_sum_corrections(self, masses: Array) -> Array:
        """Return `masses` under the plain Gauss weights, as series require; zero on enumerated panels."""
        if not self.integer:
            return masses
        return masses * (self.gauss_weights / np.where(self.enumerated_mask[:, None], np.inf, self.weights))

    def flag_unresolved_panels(self, masses: Array, tolerance: Array | float) -> Mask:
        """Flag splittable panels whose error exceeds `tolerance`. `masses` is (integrands, panels, nodes)."""
        masses = self.remove_sum_corrections(masses)
        error = estimate_panel_error(masses.reshape(-1, GAUSS_ORDER)).reshape(masses.shape[:-1])
        failing = error > tolerance
        if not np.count_nonzero(failing):
            return np.zeros(len(self), dtype=bool)
        failing[failing] = np.logical_not(is_rounding_noise(masses[failing], error[failing]))
        return np.asarray(failing.any(axis=0) & self.flag_splittable_panels())

    def bound_peak_overshoot(self, values: Array) -> Array:
        """Bound how far a smooth function exceeds `values` near each node; zero except at local maxima.

        It is concave near a maximum, so it stays below the secants through the neighboring nodes.
        """
        flat, weights = values.ravel(), self.gauss_weights.ravel()
        slopes, gaps = np.zeros(flat.size + 1), weights[1:] + weights[:-1]
        slopes[1:-1] = (flat[1:] - flat[:-1]) / gaps
        if self.breaks.size:
            segments = self.get_segment_indices()
            slopes[GAUSS_ORDER:-1:GAUSS_ORDER][segments[1:] != segments[:-1]] = 0.0
        peaks = np.flatnonzero((slopes[:-1] >= 0) & (slopes[1:] <= 0))
        widths = np.maximum(gaps.take(peaks - 1, mode="clip"), gaps.take(peaks, mode="clip"))
        bounds, overshoot = (slopes[peaks] - slopes[peaks + 1]) * widths, np.zeros(values.shape)
        overshoot.ravel()[peaks] = np.where(np.isfinite(bounds), bounds, 0.0)
        overshoot[self.enumerated_mask] = 0.0
        return overshoot


def get_half_integer_edges(x: float) -> tuple[float, float]:
    """Return the edges for a break at `x` on integers. They differ only if `x` is an integer."""
    return math.ceil(x) - 0.5, math.floor(x) + 0.5


def build_graded_mesh(
    lower: float,
    upper: float,
    breaks: Iterable[float],
    scales: dict[float, float],
    singular: Iterable[float] = (),
    integer: bool = False,
) -> Mesh:
    """Return an initial mesh from `lower` to `upper` that is fine near each anchor and coarse away from it.

    `scales` maps locations of mass to their length scales. Breaks and ends take the least of these scales,
    or more if they are far from all those locations. Those in `singular` get `INWARD_EDGE_OFFSETS`.
    """
    if integer:
        lower, upper, singular = lower - 0.5, upper + 0.5, ()
        breaks = [edge for x in breaks for edge in get_half_integer_edges(x)]
        scales = {math.floor(x) + 0.5: max(scale, GAUSS_ORDER / 2) for x, scale in scales.items()}
    interior, singular = sorted({x for x in breaks if lower < x < upper}), set(singular)

    def list_offsets(anchor: float, limit: float) -> list[float]:
        if not math.isfinite(anchor):
            return []
        scale = scales.get(anchor) or min(max(s, abs(anchor - x) / 8) for x, s in scales.items())
        if integer:  # A multiple of 12 makes every offset an integer.
            scale = 12.0 * math.ceil(scale / 12)
        steps = [0.0]
        if anchor in singular and limit > MIN_PANEL_WIDTH:
            inward = (step * min(scale, limit) for step in INWARD_EDGE_OFFSETS)
            steps += [MIN_ANCHOR_DISTANCE, *(step for step in inward if step > 2 * MIN_ANCHOR_DISTANCE)]
        return steps + [step * scale for step in OUTWARD_EDGE_OFFSETS if step * scale < limit]

    anchors: list[float] = []
    offsets: list[float] = []
    centers = (x for x in scales if lower < x < upper)
    for left, right in pairwise([lower, *sorted({*interior, *centers}), upper]):
        limit = min(right / 2 - left / 2, MAX_ANCHOR_DISTANCE)
        limit = max(limit // 1, 0.5) if integer else limit
        from_left, from_right = list_offsets(left, limit), list_offsets(right, limit)
        if not from_left:
            from_right.append(limit)
        elif not from_right or limit > LOG_PANEL_RATIO * max(from_left[-1], from_right[-1]) > 0:
            from_left.append(limit)
        from_right = from_right[::-1] if right == upper else from_right[:0:-1]
        anchors += [left] * len(from_left) + [right] * len(from_right)
        offsets += from_left + [-step for step in from_right]
    return Mesh.from_edges(np.array(anchors), np.array(offsets), np.array(interior), integer)


def refine_mesh[T](mesh: Mesh, flag_panels: Callable[[Mesh], tuple[Mask, T]]) -> tuple[Mesh, T]:
    """Split flagged panels until there are none. Return that mesh, and the other result of `flag_panels`."""
    for _ in range(MAX_REFINEMENTS):
        flagged, result = flag_panels(mesh)
        if not np.count_nonzero(flagged):
            return mesh, result
        if len(mesh) + flagged.sum() > MAX_PANELS:
            break
        mesh = mesh.split_panels(flagged)
    raise build_refinement_error(mesh, flagged.argmax())


def build_refinement_error(mesh: Mesh, panel: int | np.intp) -> ConvergenceError:
    return ConvergenceError(
        f"a function is too rough near x = {mesh.edges[panel]:.6g}: {len(mesh):,} panels did not resolve it. "
        "If a Python function has jumps or kinks, pass their positions as breaks=."
    )


def integrate_adaptively(function: Callable[[Array], ArrayLike], edges: Sequence[float] | Array) -> Array:
    """Integrate between finite `edges`. `function` maps a flat array to one integrand, or to rows of them."""
    anchors = np.unique(edges)

    def flag_panels(mesh: Mesh) -> tuple[Mask, Array]:
        values = np.asarray(function(mesh.x.ravel()), dtype=float)
        masses = values.reshape(-1, len(mesh), GAUSS_ORDER) * mesh.weights
        total = masses.sum(axis=(1, 2)).reshape(values.shape[:-1])
        tolerance = PANEL_TOLERANCE * np.abs(masses).sum(axis=(1, 2))[:, None]
        return mesh.flag_unresolved_panels(masses, tolerance), total

    return refine_mesh(Mesh(anchors, np.zeros(len(anchors)), anchors[1:-1]), flag_panels)[1]
