"""The joint posterior of the mean and tau on a tensor grid, and the distributions that follow from it."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial.chebyshev import chebval, chebvander

from ...distributions import kernel
from ...distributions.base import Distribution
from ...distributions.freeform import Freeform
from ...numerics.arrays import Array, Mask, Values
from ...numerics.mesh import Mesh, build_graded_mesh
from ...numerics.quadrature import GAUSS_NODES, GAUSS_ORDER, GAUSS_WEIGHTS, MASSES_TO_SERIES
from ...supports import REAL_LINE
from ..posterior import memoize_function
from .axis import NEGLIGIBLE_MASS, Axis, build_convergence_error, sum_logs
from .studies import Studies

#: The limits on the rounds of refinement, and on the nodes of the grid.
MAX_ROUNDS, MAX_NODES = 80, 8_000_000
#: One Gauss panel integrates a Normal over this many sd on each side, to 1e-7.
WINDOW_RADIUS = 6.5
#: The trailing terms of a log density's series that are smaller than this are omitted.
SERIES_TOLERANCE = 1e-8
#: A smaller tau, relative to the standard error of the mean, is evaluated as this one.
MIN_RELATIVE_TAU = 1e-7
#: Exponents are limited, since underflow in single precision is slow. A smaller density is 0.
MIN_EXPONENT, MIN_DENSITY = -85.0, 1e-28
#: Below this, single precision suffices for the terms of an exponent, and for the decades that tau spans.
MAX_SINGLE_LOG = 10.0
#: The limit on the last terms of a block's interpolant of the log likelihood, times the root of its mass.
SAMPLING_TOLERANCE = 1e-4
_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
#: Every third Gauss node is close to a Chebyshev node, so interpolation from them is well conditioned.
_IS_SAMPLED = np.arange(GAUSS_ORDER) % 3 == 1
_BASIS = chebvander(2 * GAUSS_NODES - 1, GAUSS_ORDER // 3 - 1)
_TO_SERIES = np.linalg.inv(_BASIS[_IS_SAMPLED])
_UPSAMPLING, _LAST_TERMS = _BASIS @ _TO_SERIES, _TO_SERIES[-2:] * np.array([[0.1], [1.0]])


class PosteriorGrid:
    """The posterior of (mean, tau).

    Attributes:
        log_masses: The normalized log mass of each node, with a row for each mean and a column for each tau.
        taus: The nodes in tau, which are positive.
    """

    @np.errstate(all="ignore")
    def __init__(self, studies: Studies, mean_prior: Distribution, tau_prior: Distribution) -> None:
        self.studies, self.mean_prior, self.tau_prior = studies, mean_prior, tau_prior
        estimates, errors = studies.estimates
        # Rough estimates place the initial meshes, in units of the median standard error.
        unit, count = np.median(errors), len(errors)
        excess = np.median(np.abs(estimates - np.median(estimates))) * 1.5
        tau = np.clip(max(excess, unit), *tau_prior.ppf([0.001, 0.999]))
        precisions = np.hypot(errors / unit, tau / unit) ** -2
        center = np.clip(precisions @ estimates / precisions.sum(), *mean_prior.support())
        self.mean_axis = _build_axis(mean_prior, center, 3 * unit / math.sqrt(precisions.sum()))
        self.tau_axis = _build_axis(tau_prior, tau_prior.support()[0], 1.2 * tau or unit)
        prior_width = np.ptp(mean_prior.ppf([0.45, 0.55]))
        self._min_tau = MIN_RELATIVE_TAU * min(errors.min() / math.sqrt(count), prior_width or math.inf)
        self._known = np.empty(0), np.empty(0), np.empty((0, 0))
        self._select_panels()
        for _ in range(MAX_ROUNDS):
            if not self._refine_axes():
                return
            if self.mean_axis.nodes.size * self.tau_axis.nodes.size > MAX_NODES:
                break
        raise build_convergence_error()

    def _evaluate_priors(self) -> list[Array]:
        """Return the log prior mass of each node of the mean's mesh, and of tau's."""
        pairs = (self.mean_prior, self.mean_axis.mesh), (self.tau_prior, self.tau_axis.mesh)
        return [
            kernel.evaluate_log_kernel_on_mesh(mesh, [(1.0, prior)]) + np.log(mesh.weights)
            for prior, mesh in pairs
        ]

    def _select_panels(self) -> None:
        """Restrict each axis to the panels where a search on one node of each finds mass."""
        rows, columns = self._evaluate_priors()
        means, taus = self.mean_axis.mesh.x[:, :1], np.maximum(self.tau_axis.mesh.x[:, 0], self._min_tau)
        if self.tau_axis.mesh.integer:
            taus, columns = np.maximum(self.tau_axis.nodes, self._min_tau), columns.reshape(-1, 1)
        log_masses = rows[:, :1] + columns[:, 0] + self.studies.sum_log_marginals(means, taus)
        self.mean_axis.select_panels(log_masses.max(axis=1))
        self.tau_axis.select_panels(log_masses.max(axis=0))

    def _evaluate_likelihood(self, log_others: Array, exact: Array, index: int | None = None) -> Array:
        """Return the log likelihood on the grid, interpolated from every third node where that is accurate.

        Args:
            log_others: The log of the other factors of each node's mass, which sets the accuracy.
            exact: The values that are known, and NaN elsewhere. Those that are computed are added to it.
            index: One study that is a factor of `log_others` already. By default, all the studies.
        """
        means = self.mean_axis.nodes
        blocks = exact.reshape(-1, GAUSS_ORDER, self.taus.size // GAUSS_ORDER, GAUSS_ORDER)

        def interpolate_blocks(all_means: Mask, all_taus: Mask) -> Array:
            is_required = (all_means | _IS_SAMPLED[:, None, None]) & (all_taus | _IS_SAMPLED)
            rows, columns = np.nonzero((is_required & np.isnan(blocks)).reshape(exact.shape))
            exact[rows, columns] = self.studies.sum_log_marginals(means[rows], self.taus[columns], index)
            values = np.where(all_taus, blocks, blocks[..., _IS_SAMPLED] @ _UPSAMPLING.T)
            upsampled = _UPSAMPLING @ values[:, _IS_SAMPLED].reshape(len(blocks), -1, self.taus.size)
            return np.where(all_means, values, upsampled.reshape(blocks.shape)).reshape(exact.shape)

        is_discrete = np.asarray(self.tau_axis.mesh.integer)
        values = interpolate_blocks(np.asarray(False), is_discrete)
        log_masses = log_others + values * (index is None)
        log_sizes = log_masses.reshape(blocks.shape).max(axis=(1, 3)) - np.nanmax(
            log_masses[~np.isnan(exact)]
        )
        samples, flags = blocks[:, _IS_SAMPLED][..., _IS_SAMPLED], []
        for axis, other_axis in ((1, 3), (3, 2)):
            error = np.abs(np.tensordot(_LAST_TERMS, samples, (1, axis))).max(axis=(0, other_axis))
            is_accurate = np.log(error) + np.minimum(log_sizes + 3 * error, 0) / 2 < math.log(
                SAMPLING_TOLERANCE
            )
            flags.append(~is_accurate[:, None, :, None])
        return interpolate_blocks(flags[0], flags[1] | is_discrete)

    def _refine_axes(self) -> bool:
        """Evaluate the grid, and refine it. Return whether it changed."""
        means, self.taus = self.mean_axis.nodes, np.maximum(self.tau_axis.nodes, self._min_tau)
        old_means, old_taus, old_values = self._known
        exact = np.full((means.size, self.taus.size), np.nan)
        has_mean, has_tau = np.isin(means, old_means), np.isin(self.taus, old_taus)
        indices = np.ix_(old_means.searchsorted(means[has_mean]), old_taus.searchsorted(self.taus[has_tau]))
        exact[np.ix_(has_mean, has_tau)] = old_values[indices]
        self._known = means, self.taus, exact
        rows, columns = self._evaluate_priors()
        log_prior = rows[self.mean_axis.active].reshape(-1, 1) + columns[self.tau_axis.active].ravel()
        log_masses = log_prior + self._evaluate_likelihood(log_prior, exact)
        if not np.isfinite(peak := log_masses.max()):
            raise build_convergence_error()
        self.log_masses = (log_masses - peak) - sum_logs(log_masses - peak)
        masses = np.exp(self.log_masses)
        first, self.mean_center, third = _find_quartiles(self.mean_axis.nodes, masses.sum(axis=1))
        self.mean_sd, self.tau_center = (
            (third - first) / 1.35,
            _find_quartiles(self.taus, masses.sum(axis=0))[1],
        )
        # The peak of the predictive density, as a function of tau, must be resolved too.
        peak_heights = 1 / np.hypot(1, self.taus / max(self.mean_sd, self._min_tau))
        return self.mean_axis.refine(self.log_masses) | self.tau_axis.refine(self.log_masses.T, peak_heights)

    @np.errstate(all="ignore")
    def build_marginal(self, axis: Axis) -> Freeform:
        """Return the posterior of the mean or of tau."""
        return axis.build_distribution(sum_logs(self.log_masses, axis=int(axis is self.mean_axis)))

    @np.errstate(all="ignore")
    def build_effect(self, index: int | None = None) -> Freeform:
        """Return the posterior of the effect in the study at `index`, or by default in a new study."""
        center, sd = self.mean_center, math.hypot(self.mean_sd, self.tau_center)
        if index is not None:
            estimate, error = (column[index] for column in self.studies.estimates)
            share = 1 / (1 + (error / self.tau_center) ** 2)
            center += share * (estimate - center)
            sd = math.hypot(math.sqrt(share) * error, (1 - share) * self.mean_sd)
        means = self.mean_axis.nodes
        breaks = [
            x
            for x in (*self.mean_prior.support(), *self.mean_prior.breaks())
            if means[0] - sd < x < means[-1] + sd
        ]
        axis = Axis(build_graded_mesh(-math.inf, math.inf, breaks, {center: 1.5 * sd}), REAL_LINE)
        evaluate = memoize_function(self._build_convolution(index, center, sd))
        axis.select_panels(evaluate(axis.mesh.x[:, 0]) + np.log(axis.mesh.weights[:, 0]))
        for _ in range(MAX_ROUNDS):
            log_masses = evaluate(axis.nodes) + axis.log_weights
            if (
                not np.isfinite(log_total := sum_logs(log_masses))
                or axis.nodes.size > math.sqrt(MAX_NODES) * 4
            ):
                break
            if not axis.refine(log_masses[:, None] - log_total):
                return axis.build_distribution(log_masses)
        raise build_convergence_error()

    def _build_convolution(self, index: int | None, center: float, sd: float) -> Callable[[Array], Array]:
        """Return an effect's log density: L(θ) ∫∫ Normal(θ; mean, tau) p(mean, tau | other studies)."""
        mesh, active, log_masses = self.mean_axis.mesh, self.mean_axis.active, self.log_masses
        shape = active.stop - active.start, GAUSS_ORDER, self.taus.size
        has_mass = np.exp(log_masses).reshape(shape).sum(axis=1) > NEGLIGIBLE_MASS / 1000
        if index is not None:
            log_masses = log_masses - self._evaluate_likelihood(
                log_masses, np.full(log_masses.shape, np.nan), index
            )
        log_masses = np.fmax(log_masses - np.log(self.taus) - _LOG_SQRT_TWO_PI, -np.inf).reshape(shape)
        is_narrow = mesh.widths[active, None] <= 2 * WINDOW_RADIUS * self.taus
        # Where the Normal is narrower than a panel resolves, it gets nodes of its own on an interpolant.
        panels, columns = np.nonzero(has_mass & ~is_narrow)
        log_density = log_masses[panels, :, columns] - np.log(mesh.weights[active][panels])
        windows = _WindowRule(mesh, active.start + panels, self.taus[columns], log_density)

        def evaluate_density(theta: Array) -> Values:
            log_factor = (
                np.zeros(theta.size) if index is None else self.studies.compute_log_likelihood(index, theta)
            )
            # The density times this length is about a probability, whatever the units.
            log_length = np.log(np.hypot(theta - center, sd))
            log_factor += log_length
            total = windows.integrate(theta, log_factor)
            for nodes, table, is_used in zip(mesh.x[active], log_masses, has_mass & is_narrow, strict=True):
                if is_used.any():
                    total += _sum_normals(theta, log_factor, nodes, self.taus[is_used], table[:, is_used])
            return np.log(np.where(total > MIN_DENSITY, total, 0.0)) - log_length

        return evaluate_density


def _sum_normals(theta: Array, log_factor: Array, means: Array, taus: Array, log_masses: Array) -> Array:
    """Return Σ exp(log_factor + log_masses - ((θ - mean) / tau)² / 2) over the means and the taus."""
    total, unit = np.zeros(theta.size), taus[-1]
    # The exponents are one matrix product for each mean, in single precision unless large terms may cancel.
    is_moderate = max(log_masses.max(), log_factor.max(), math.log10(unit / taus[0])) < MAX_SINGLE_LOG
    dtype = np.float32 if is_moderate else np.float64
    coefficients, features = (
        np.ones((means.size, 3, taus.size), dtype),
        np.ones((means.size, theta.size, 3), dtype),
    )
    coefficients[:, 0], coefficients[:, 2] = -((unit / taus) ** 2) / 2, np.fmax(log_masses, -1e30)
    features[..., 0], features[..., 1] = (
        np.minimum(((theta - means[:, None]) / unit) ** 2, 1e20),
        np.fmax(log_factor, -1e30),
    )
    for start in range(0, theta.size, size := 2048 // taus.size + 1):
        exponents = (features[:, start : start + size] @ coefficients).astype(np.float32, copy=False)
        np.exp(np.maximum(exponents, MIN_EXPONENT, out=exponents), out=exponents)
        total[start : start + size] = exponents.sum(axis=0).sum(axis=1, dtype=float)
    return total


class _WindowRule:
    """Integrals of Normals against log densities on single panels, each over a window around its peak."""

    def __init__(self, mesh: Mesh, panels: Values, taus: Array, log_density: Array) -> None:
        self.mesh, self.panels, self.taus, self.peaks = mesh, panels, taus, log_density.max(axis=1)
        centered = np.fmax(log_density - self.peaks[:, None], -1e4)
        series = ((centered * GAUSS_WEIGHTS * 2) @ MASSES_TO_SERIES).T
        self.series = series[
            : np.flatnonzero((np.abs(series) > SERIES_TOLERANCE).any(axis=1)).max(initial=0) + 1
        ]
        # A parabola through each three adjacent nodes, in units of tau, locates the peak of the product.
        x = mesh.node_offsets[panels] / taus[:, None]
        slopes = np.diff(centered) / np.diff(x)
        curvatures = 2 * np.diff(slopes) / (x[:, 2:] - x[:, :-2])
        curvatures = np.fmin(curvatures, 0.0)
        self.parabolas = np.array([slopes[:, :-1], curvatures, (x[:, :-2] + x[:, 1:-1]) / 2])

    def integrate(self, theta: Array, log_factor: Array) -> Values:
        """Return Σ ∫ exp(log_factor + log_density - ((θ - mean) / tau)² / 2) dmean, for each θ."""
        mesh, offsets = self.mesh, theta[:, None] - self.mesh.anchors[self.panels]
        nearest = GAUSS_NODES[2:-1].searchsorted((mesh.to_reference_coordinate(self.panels, offsets) + 1) / 2)
        slopes, curvatures, origins = self.parabolas[:, np.arange(self.panels.size), nearest]
        shifts = (slopes + curvatures * (offsets / self.taus - origins)) / (1 - curvatures)
        lower = np.maximum((mesh.start_offsets[self.panels] - offsets) / self.taus, shifts - WINDOW_RADIUS)
        upper = np.minimum((mesh.end_offsets[self.panels] - offsets) / self.taus, shifts + WINDOW_RADIUS)
        pairs = points, blocks = np.nonzero(lower < upper)
        if not points.size:
            return np.zeros(theta.size)
        widths, taus = (upper - lower)[pairs], self.taus[blocks]
        z = lower[pairs] + widths * GAUSS_NODES[:, None]
        coordinate = mesh.to_reference_coordinate(self.panels[blocks], offsets[pairs] + taus * z)
        # An unresolved panel has negligible mass, provided that its polynomial does not overshoot.
        exponents = np.minimum(chebval(coordinate, self.series[:, blocks], tensor=False), 1.0) - z**2 / 2
        sums = GAUSS_WEIGHTS @ np.exp(exponents + (self.peaks[blocks] + log_factor[points]))
        return np.bincount(points, sums * widths * taus, theta.size)


def _build_axis(prior: Distribution, center: float, scale: float) -> Axis:
    """Return an axis graded around `center`, and around any peak of the prior that it would not resolve."""
    scales = {float(center): float(scale)}
    for part in prior._get_components():
        peaks = kernel.estimate_mesh_scales(part).items()
        scales |= {x: 2 * width for x, width in peaks if width < (scale + abs(x - center)) / 6}
    return Axis(kernel.build_initial_mesh([prior], prior.domain, scales), prior.domain)


def _find_quartiles(nodes: Array, masses: Array) -> Array:
    return np.asarray(np.interp([0.25, 0.5, 0.75], np.cumsum(masses) - masses / 2, nodes))
