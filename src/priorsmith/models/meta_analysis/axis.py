"""One axis of a posterior's quadrature: a mesh over the whole support, evaluated only where it has mass."""

import math

import numpy as np

from ...distributions import kernel
from ...distributions.freeform import Freeform
from ...errors import ConvergenceError
from ...numerics.arrays import Array, Mask, Values
from ...numerics.interpolation import ASINH_SCALE, LOG_ZERO_SENTINEL, Interpolant
from ...numerics.mesh import Mesh
from ...numerics.quadrature import GAUSS_ORDER, GAUSS_WEIGHTS, estimate_panel_error
from ...supports import Support

#: The error allowed in the mass of any part of a panel. That of the whole panel is far smaller.
PANEL_TOLERANCE = 1e-6
#: The final check: a density, integrated on nodes of its own, must have a total this close to 1.
MASS_TOLERANCE = 1e-5
#: Outer panels with less mass than this are not evaluated, and the density is extrapolated over them.
NEGLIGIBLE_MASS = 1e-12


class Axis:
    """A mesh, and the range of its panels that is evaluated."""

    def __init__(self, mesh: Mesh, support: Support) -> None:
        self.mesh, self.support, self.active = mesh, support, slice(0, len(mesh))

    @property
    def nodes(self) -> Array:
        return self.mesh.x[self.active].ravel()

    @property
    def log_weights(self) -> Array:
        return np.log(self.mesh.weights[self.active]).ravel()

    def select_panels(self, log_masses: Array) -> None:
        """Activate the panels with mass, given the log mass of each panel's first node."""
        if not self.mesh.integer:
            kept = np.flatnonzero(log_masses >= log_masses.max() + math.log(NEGLIGIBLE_MASS))
            self.active = slice(max(int(kept[0]) - 1, 0), int(kept[-1]) + 1)

    def refine(self, log_masses: Array, *factors: Array) -> bool:
        """Extend the active range, or split its unresolved panels. Return whether anything changed.

        Args:
            log_masses: The normalized log mass of each active node, with a column for each other node.
            *factors: Functions of at most 1 at the active nodes, whose integrals must be resolved too.
        """
        mesh, (first, stop) = self.mesh, (self.active.start, self.active.stop)
        if mesh.integer:
            return False
        masses = np.exp(log_masses).T.reshape(-1, stop - first, GAUSS_ORDER)
        marginal = masses.sum(axis=0)
        totals = marginal.sum(axis=1)
        error = estimate_panel_error(masses.reshape(-1, GAUSS_ORDER)).reshape(len(masses), -1).sum(axis=0)
        error += sum(estimate_panel_error(marginal * factor.reshape(marginal.shape)) for factor in factors)
        # The result interpolates the log density, so that must be resolved as well as the density.
        log_marginal = sum_logs(log_masses, axis=1).reshape(marginal.shape)
        log_density = np.full(mesh.weights.shape, LOG_ZERO_SENTINEL)
        log_density[self.active] = np.fmax(
            log_marginal - np.log(mesh.weights[self.active]), LOG_ZERO_SENTINEL
        )
        error += np.where(
            totals > NEGLIGIBLE_MASS, totals * np.expm1(_estimate_log_error(log_density[self.active])), 0
        )
        flagged: Mask = np.zeros(len(mesh), dtype=bool)
        flagged[self.active] = error > PANEL_TOLERANCE
        interior = slice(first + (first > 0), stop - (stop < len(mesh)))
        flagged[interior] |= kernel.flag_unresolved_peaks(
            mesh, log_density, log_density + np.log(mesh.weights)
        )[interior]
        flagged &= mesh.flag_splittable_panels()
        # The density at an outer end, times the panel's width, estimates the mass beyond it.
        ends = (marginal[[0, -1], [0, -1]] / GAUSS_WEIGHTS[0]) > 10 * NEGLIGIBLE_MASS
        first, stop = max(first - int(ends[0]), 0), min(stop + int(ends[1]), len(mesh))
        if not flagged.any() and slice(first, stop) == self.active:
            return False
        limits = (mesh.anchors + 1j * mesh.offsets)[[first, stop]]
        self.mesh = mesh = mesh.split_panels(flagged) if flagged.any() else mesh
        self.active = slice(*(mesh.anchors + 1j * mesh.offsets).searchsorted(limits).tolist())
        return True

    @np.errstate(all="ignore")
    def build_distribution(self, log_masses: Array) -> Freeform:
        """Return the distribution with these log masses at the active nodes, which must add up to 1."""
        mesh, values = self.mesh, np.full(self.mesh.weights.shape, -np.inf)
        values[self.active] = np.fmax(log_masses - self.log_weights, -np.inf).reshape(-1, GAUSS_ORDER)
        masses = np.exp(values) * mesh.weights
        if not mesh.integer:
            is_rough = ~(_estimate_log_error(np.fmax(values, LOG_ZERO_SENTINEL)) < 0.1)
            is_unused = is_rough & (masses.sum(axis=1) <= NEGLIGIBLE_MASS)
            values[is_unused] = values[is_unused].min(axis=1, keepdims=True)
            used = np.flatnonzero(~is_unused & (masses.sum(axis=1) > 0)).tolist()
            center = mesh.x.flat[masses.argmax()]
            _extrapolate_tail(mesh.x - center, values, used[-1], self.support.upper)
            _extrapolate_tail(
                (center - mesh.x)[::-1, ::-1], values[::-1, ::-1], len(mesh) - 1 - used[0], self.support.lower
            )
        reference = float(values.flat[masses.argmax()])
        table = np.arcsinh(np.fmax(values - reference, LOG_ZERO_SENTINEL) / ASINH_SCALE)
        terms = [(1.0, Interpolant(mesh, reference, table, ~mesh.enumerated_mask))]
        result = Freeform.from_mesh(terms, self.support, *kernel.refine_mesh_for_density(terms, mesh))
        if not abs(result.log_normaliser) < MASS_TOLERANCE:
            raise build_convergence_error()
        return result


def build_convergence_error() -> ConvergenceError:
    return ConvergenceError(
        "quadrature did not resolve the posterior. Check that mean_prior and tau_prior are on the link "
        "scale, and in the units of the data"
    )


def sum_logs(values: Array, axis: int | None = None) -> Values:
    """Return `scipy.special.logsumexp`, in a fifth of its time."""
    peak = np.maximum(values.max(axis=axis, keepdims=True), LOG_ZERO_SENTINEL)
    return np.log(np.exp(values - peak).sum(axis=axis)) + peak.squeeze(axis)


def _estimate_log_error(log_density: Array) -> Array:
    """Return the interpolation error of each panel's log density."""
    return 2 * estimate_panel_error((log_density - log_density.max(axis=1, keepdims=True)) * GAUSS_WEIGHTS)


def _extrapolate_tail(distances: Array, values: Array, last: int, bound: float) -> None:
    """Continue the log density `values` beyond panel `last`, as a power law or as an exponential."""
    nodes = [GAUSS_ORDER // 2, GAUSS_ORDER * 3 // 4, GAUSS_ORDER - 1]
    x, y, beyond = distances[last, nodes], values[last, nodes], distances[last + 1 :]
    if y[-1] + np.log(abs(x[-1])) > math.log(PANEL_TOLERANCE):
        return  # The density jumps to 0 there.
    # On the log scale a power law's two slopes are equal, and on the linear scale an exponential's are.
    slopes, log_slopes = np.diff(y) / np.diff(x), np.diff(y) / np.diff(np.log(x))
    if math.isinf(bound) and log_slopes[1] < -1 and slopes[1] * log_slopes[1] < slopes[0] * log_slopes[0]:
        values[last + 1 :] = y[-1] + log_slopes[1] * np.log(beyond / x[-1])
    else:
        values[last + 1 :] = y[-1] + np.fmin(slopes[1], -1 / abs(x[-1])) * (beyond - x[-1])
