"""Piecewise Chebyshev series on a mesh: for cumulative mass, and for a log density that can be saved."""

from collections.abc import Callable

import numpy as np

from . import quadrature
from .arrays import Array, Mask, Values
from .mesh import MAX_PANELS, MAX_REFINEMENTS, Mesh
from .quadrature import GAUSS_NODES, GAUSS_ORDER, GAUSS_WEIGHTS, estimate_panel_error, is_rounding_noise

#: A term of a series that is below this fraction of the largest is rounding error.
SERIES_TRUNCATION_TOLERANCE = 1e-15
#: The error allowed in a panel's mass, relative to the smaller tail beyond it.
TAIL_TOLERANCE = 1e-10
#: A tail mass is computed by subtraction from a panel's mass, which keeps 12 digits up to this ratio.
MAX_PANEL_TO_TAIL_RATIO = 1e4
#: Masses below this are too close to underflow to resolve.
MIN_RESOLVED_MASS = 1e-295
#: An interpolant stores `asinh(value / ASINH_SCALE)`: linear wherever there is mass, and logarithmic in the
#: far tails, so that a polynomial approximates it over hundreds of decades.
ASINH_SCALE = 1000.0
#: The error allowed in the stored values, which is 1e-10 in a log density.
INTERPOLATION_TOLERANCE = 1e-13
#: Represents a log density of minus infinity.
LOG_ZERO_SENTINEL = -1e300
#: A panel whose error affects less than this mass is bisected at most this many times.
NEGLIGIBLE_MASS_ERROR, MAX_TAIL_REFINEMENTS = 1e-17, 4

_DEGREES = np.arange(GAUSS_ORDER + 1.0)
_NODE_MIDPOINTS = GAUSS_NODES[1:] + GAUSS_NODES[:-1] - 1


class CumulativeMass:
    """The mass below and above any point, given the masses at a mesh's nodes."""

    def __init__(self, mesh: Mesh, masses: Array) -> None:
        self.mesh = mesh
        self.panel_masses, self.mass_below_panel, self.mass_above_panel = _compute_panel_masses(masses)
        gauss_masses = mesh.remove_sum_corrections(masses)
        series = gauss_masses.dot(quadrature.MASSES_TO_INTEGRAL_SERIES)
        if mesh.integer:
            step = np.where(mesh.log_spaced_mask, 0.0, 2 / mesh.widths)[:, None]
            for power, matrix in quadrature.EULER_MACLAURIN_CORRECTIONS.items():
                series += step**power * gauss_masses.dot(matrix)
            self.mass_through_node = masses.cumsum(axis=1)
            self.mass_above_node = np.pad(masses[:, :0:-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))
        self.series = np.ascontiguousarray(series.T)

    def compute_tail_masses(self, x: Values) -> tuple[Values, Values]:
        """Return the mass at or below `x`, and the mass above it."""
        mesh = self.mesh
        panel, offset = mesh.locate_panel(x)
        coordinate = mesh.to_reference_coordinate(panel, offset + 0.5 if mesh.integer else offset)
        total = self.panel_masses[panel]
        below = np.fmin(np.fmax(evaluate_series(self.series, panel, coordinate), 0.0), total)
        above = total - below
        if mesh.integer:
            node = np.clip(offset - mesh.start_offsets[panel], 0, GAUSS_ORDER - 1).astype(np.intp)
            below = np.where(mesh.enumerated_mask[panel], self.mass_through_node[panel, node], below)
            above = np.where(mesh.enumerated_mask[panel], self.mass_above_node[panel, node], above)
        return self.mass_below_panel[panel] + below, self.mass_above_panel[panel] + above


def flag_coarse_tail_panels(mesh: Mesh, masses: Array) -> Mask:
    """Flag the panels to split so that every tail mass, however small, has a small relative error."""
    totals, below, above = _compute_panel_masses(masses)
    tails = np.maximum(np.minimum(below, above), MIN_RESOLVED_MASS)
    coarse = mesh.flag_unresolved_panels(masses[None], TAIL_TOLERANCE * tails)
    coarse |= (totals > MAX_PANEL_TO_TAIL_RATIO * tails) & mesh.flag_splittable_panels()
    return np.asarray(coarse & (mesh.widths > np.spacing(np.abs(mesh.edges[:-1]))))


class Interpolant:
    """A function tabulated at a mesh's nodes. Outside `smooth_panel_mask` it uses the nearest node."""

    def __init__(self, mesh: Mesh, reference_value: float, asinh_values: Array, smooth_panel_mask: Mask):
        self.mesh, self.reference_value = mesh, reference_value
        self.asinh_values, self.smooth_panel_mask = asinh_values, smooth_panel_mask
        series = (asinh_values * GAUSS_WEIGHTS * 2).dot(quadrature.MASSES_TO_SERIES)
        self.series = np.ascontiguousarray(series.T)

    @classmethod
    def from_function(cls, function: Callable[[Mesh], tuple[Array, Array]], mesh: Mesh) -> Interpolant:
        """Tabulate `function`, which returns its values on a mesh and the masses that weight their errors."""
        for refinement in range(1, MAX_REFINEMENTS + 1):
            values, masses = function(mesh)
            reference = float(values.flat[masses.argmax()])
            clipped = np.minimum(np.fmax(values - reference, LOG_ZERO_SENTINEL), -LOG_ZERO_SENTINEL)
            asinh_values = np.arcsinh(clipped / ASINH_SCALE)
            weighted = asinh_values * GAUSS_WEIGHTS
            error = estimate_panel_error(weighted)
            size = np.abs(asinh_values).max(axis=1) + abs(reference) / ASINH_SCALE / 100
            smooth = (error <= INTERPOLATION_TOLERANCE * (1 + 10 * size)) | is_rounding_noise(weighted, error)
            flagged = ~smooth & mesh.flag_splittable_panels()
            if refinement > MAX_TAIL_REFINEMENTS:
                flagged &= masses.sum(axis=1) * error * ASINH_SCALE > NEGLIGIBLE_MASS_ERROR
            is_at_limit = len(mesh) + flagged.sum() > MAX_PANELS / 10 or refinement == MAX_REFINEMENTS
            if is_at_limit or not flagged.any():
                break
            mesh = mesh.split_panels(flagged)
        return cls(mesh, reference, asinh_values, (smooth | (error < 1e-7 * size)) & ~mesh.enumerated_mask)

    def __call__(self, anchor: Values, offset: Values) -> Values:
        mesh = self.mesh
        panel, local = mesh.locate_panel(anchor + offset)
        if mesh.points is None:
            # Near an anchor the sum loses the offset, so search by anchor and then by offset.
            exact = (mesh.anchors + 1j * mesh.offsets)[1:-1].searchsorted(anchor + 1j * offset, side="right")
            panel = np.where(mesh.same_anchor_mask[exact] & (mesh.anchors[exact] == anchor), exact, panel)
            local = (anchor - mesh.anchors[panel]) + offset
        coordinate = mesh.to_reference_coordinate(panel, local)
        integer_node = local - mesh.start_offsets[panel]
        node = np.where(mesh.enumerated_mask[panel], integer_node, _NODE_MIDPOINTS.searchsorted(coordinate))
        nearest = self.asinh_values[panel, np.clip(node, 0, GAUSS_ORDER - 1).astype(np.intp)]
        polynomial = evaluate_series(self.series, panel, coordinate)
        value = ASINH_SCALE * np.sinh(np.where(self.smooth_panel_mask[panel], polynomial, nearest))
        return np.where(value < LOG_ZERO_SENTINEL / 2, -np.inf, value + self.reference_value)


def evaluate_series(series: Array, panel: Values, coordinate: Values) -> Values:
    """Evaluate each point's Chebyshev series; `series` has a column for each panel."""
    if np.size(panel) < 8 * GAUSS_ORDER:
        # For a few points, three array operations are faster than the seventy of the recurrence.
        cosines = np.cos(np.multiply.outer(_DEGREES[: len(series)], np.arccos(coordinate)))
        return np.add.reduce(cosines * series[:, panel])
    # Clenshaw's recurrence, in place, without the terms that are rounding error in every panel.
    sizes = np.abs(series)
    is_significant = (sizes > SERIES_TRUNCATION_TOLERANCE * sizes.max(axis=0)).any(axis=1)
    doubled, previous, current = 2 * coordinate, np.zeros(coordinate.shape), np.zeros(coordinate.shape)
    for coefficients in series[np.flatnonzero(is_significant).max(initial=0) : 0 : -1]:
        term = coefficients.take(panel)
        term -= previous
        term += np.multiply(doubled, current, out=previous)
        previous, current = current, term
    return series[0].take(panel) + coordinate * current - previous


def _compute_panel_masses(masses: Array) -> tuple[Array, Array, Array]:
    """Return the mass in, below and above each panel."""
    totals = np.add.reduce(masses, axis=1)
    below, above = np.zeros(len(totals)), np.zeros(len(totals))
    np.add.accumulate(totals[:-1], out=below[1:])
    np.add.accumulate(totals[:0:-1], out=above[-2::-1])
    return totals, below, above
