"""A prior defined by a formula for its log density: the result of maxent, updating and log pooling."""

import math
from collections.abc import Iterable
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..beliefs.breakpoints import find_nonsmooth_points
from ..beliefs.expressions import Expression, is_step_function
from ..errors import ConvergenceError, InputError
from ..numerics import mesh as meshes
from ..numerics.arrays import Array, Mask, Values
from ..numerics.interpolation import MIN_RESOLVED_MASS, CumulativeMass, Interpolant, flag_coarse_tail_panels
from ..numerics.mesh import MAX_ANCHOR_DISTANCE, MAX_PANELS, MIN_PANEL_WIDTH, PANEL_TOLERANCE, Mesh
from ..numerics.quadrature import GAUSS_ORDER, build_gauss_rule
from ..supports import Support
from . import expectation, kernel, quantile_table
from .arguments import as_float_values
from .base import ArrayFunction, Distribution, TailDistribution
from .kernel import LogDensityTerms, evaluate_log_kernel, evaluate_log_kernel_on_mesh, normalize_log_masses
from .peaks import rank_local_maxima

#: A smaller tail mass is read from a finer mesh, which is built on first use.
FINE_MESH_THRESHOLD = 1e-3
#: From this many levels on, quantiles start from a table. Building the table evaluates fewer.
MIN_TABLE_LEVELS = 10_000
#: From this many levels on, quantiles are interpolated wherever the error in probability is below this.
MIN_CELL_LEVELS, CELL_TOLERANCE = 100_000, 1e-12
#: One Newton step from a relative residual this small leaves only rounding error.
SINGLE_STEP_TOLERANCE = 1e-7
#: A smaller tail mass is integrated in logs, separately for each point.
LOG_TAIL_THRESHOLD = MIN_RESOLVED_MASS * 1e10
#: The panel edges of that integral, in units of the distance over which the density falls by e.
LOG_TAIL_EDGES = np.array([0.0, 4.0, 12.0, 40.0, 200.0, 1e3, 1e4])
#: On integers, the number of terms of that tail that are summed before the remainder is integrated.
LOG_TAIL_TERM_COUNT = 200


class Freeform(TailDistribution):
    """The prior whose log density is `Σ weight * term - log_normaliser` on a support.

    A term is an expression in x, an interpolant, or another prior, which stands for its log density.
    """

    terms: tuple[tuple[float, kernel.LogDensityTerm], ...]
    log_normaliser: float
    _support: Support
    _mesh: Mesh

    def __init__(self, terms: LogDensityTerms, support: Support, mesh: Mesh, log_normaliser: float) -> None:
        self._set_attributes(terms=tuple(terms), _support=support, _mesh=mesh, log_normaliser=log_normaliser)

    @classmethod
    @np.errstate(all="ignore")
    def from_terms(cls, terms: LogDensityTerms, support: Support, hints: Iterable[float] = ()) -> Freeform:
        """Normalize a log density. `hints` are points near which its mass may lie."""
        scales: dict[float, float] = {}
        for _, term in terms:
            if isinstance(term, Distribution):
                scales |= kernel.estimate_mesh_scales(term)
        points = sorted({float(x) for x in hints if math.isfinite(x)})
        scales = scales or {points[0] if points else 0.0: 1.0}
        gaps = [min(scales.values()), *(b - a for a, b in pairwise(points)), min(scales.values())]
        scales |= {x: min(adjacent) for x, adjacent in zip(points, pairwise(gaps), strict=False)}
        mesh = kernel.build_initial_mesh([term for _, term in terms], support, scales)
        return cls.from_mesh(terms, support, *kernel.refine_mesh_for_density(terms, mesh))

    @classmethod
    def from_mesh(
        cls, terms: LogDensityTerms, support: Support, mesh: Mesh, values: Array | None = None
    ) -> Freeform:
        """Normalize a log density on a mesh that resolves it. `values` are its node values, if known."""
        if any(kernel.is_python_term(term) for _, term in terms):
            terms = _tabulate_python_terms(terms, mesh)
            mesh, values = kernel.refine_mesh_for_density(terms, mesh)
        elif values is None:
            values = evaluate_log_kernel_on_mesh(mesh, terms)
        log_total = normalize_log_masses(mesh, values)[1]
        if log_total == -math.inf:
            raise InputError(f"the density is zero everywhere on {support}")
        prior = cls(terms, support, mesh, log_total)
        prior._set_attributes(_node_log_density=values - log_total)
        masses, extreme = prior._masses, _flag_extreme_nodes(mesh)
        if extreme is not None and masses[extreme].sum() > PANEL_TOLERANCE**2:
            for panel, side in expectation.find_boundary_panels(mesh, np.zeros(len(mesh), dtype=bool)):
                tail = expectation.extrapolate_tail_integral(mesh, masses, panel, side)
                if tail > expectation.MASS_DEFICIT_TOLERANCE:
                    raise ConvergenceError(
                        f"the density has mass beyond x = {mesh.x[panel, side]:.3g}, the limit of "
                        "floating-point numbers; it may have no finite total"
                    )
        return prior

    def __repr__(self) -> str:
        return f"<{self.report.title if self.report else f'Free-form prior on {self._support}'}>"

    @property
    def domain(self) -> Support:
        return self._support

    def breaks(self) -> tuple[float, ...]:
        return () if self.discrete else tuple(self._mesh.breaks.tolist())

    def _get_location_hints(self) -> Values:
        log_density = np.where(self._masses > 0, self._node_log_density, -np.inf).ravel()
        return self._mesh.x.ravel()[rank_local_maxima(log_density, min_rise=1e-9)[:50]]

    @cached_property
    def _merged_terms(self) -> LogDensityTerms:
        if len(self.terms) < kernel.MIN_STEP_COUNT or self.discrete:
            return self.terms
        steps = [term for term in self.terms if is_step_function(term[1])]
        table = kernel.StepTable(steps, (*self.support(), *self.breaks()))
        return [*(term for term in self.terms if not is_step_function(term[1])), (1.0, table)]

    @cached_property
    @np.errstate(all="ignore")
    def _node_log_density(self) -> Array:
        return evaluate_log_kernel_on_mesh(self._mesh, self.terms) - self.log_normaliser

    @cached_property
    @np.errstate(all="ignore")
    def _masses(self) -> Values:
        masses = np.exp(self._node_log_density + np.log(self._mesh.weights))
        return masses / np.add.reduce(masses, axis=None)  # A large `log_normaliser` has rounding error.

    @cached_property
    def _bulk_cumulative(self) -> CumulativeMass:
        return CumulativeMass(self._mesh, self._masses)

    @cached_property
    def _tail_cumulative(self) -> tuple[CumulativeMass, Array]:
        """Cumulative masses with a small relative error in the tails, and the node masses behind them."""

        def flag_panels(mesh: Mesh) -> tuple[Mask, Array]:
            log_density = evaluate_log_kernel_on_mesh(mesh, self._merged_terms)
            log_masses, _ = normalize_log_masses(mesh, log_density)
            masses = np.exp(log_masses)
            peaks = kernel.flag_unresolved_peaks(mesh, log_density, log_masses, math.log(MIN_RESOLVED_MASS))
            # Refinement of an oscillating heavy tail never converges, so it stops at the accuracy reached.
            return (flag_coarse_tail_panels(mesh, masses) | peaks) & (len(mesh) < MAX_PANELS / 2), masses

        mesh, masses = meshes.refine_mesh(self._mesh, flag_panels)
        return CumulativeMass(mesh, masses), masses

    def _logpdf(self, x: Array) -> Values:
        values = evaluate_log_kernel(self._merged_terms, 0.0, x) - self.log_normaliser
        # Terms overflow only where the density has underflowed.
        return np.where(np.isinf(values) & (np.abs(x) > 1e15), -np.inf, values)

    def _compute_tail_masses(self, x: Array) -> tuple[Values, Values]:
        below, above = self._bulk_cumulative.compute_tail_masses(x)
        small: Mask = np.minimum(below, above) < FINE_MESH_THRESHOLD
        if np.count_nonzero(small):
            below, above = np.array(below), np.array(above)
            below[small], above[small] = self._tail_cumulative[0].compute_tail_masses(np.asarray(x)[small])
        return below, above

    def _tail(self, x: Array, upper: bool) -> Values:
        below, above = self._compute_tail_masses(x)
        return (above if upper else below) / (below + above)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        direction = 1 if upper else -1
        opposite, tail = self._compute_tail_masses(x)[::direction]
        total = tail + opposite
        log_tail = np.where(tail < opposite, np.log(tail / total), np.log1p(-opposite / total))
        if np.count_nonzero(underflows := tail < LOG_TAIL_THRESHOLD):
            log_tail[underflows] = self._integrate_log_tail(np.asarray(x)[underflows], direction)
        return log_tail

    def _integrate_log_tail(self, x: Array, direction: int) -> Values:
        """Return the log of a tail that underflows. The density is monotone, so a fixed rule suffices."""
        if (points := self._mesh.points) is not None:
            totals = np.logaddexp.accumulate(self.logpdf(points)[::-direction])[::-direction]
            return totals[points.searchsorted(x, side="right") - (direction < 0)]
        bound, log_terms = self._support.upper if direction > 0 else self._support.lower, []
        if self.discrete:
            x = x + (direction > 0)
            log_terms.append(self.logpdf(x[:, None] + direction * np.arange(LOG_TAIL_TERM_COUNT)))
            x, bound = x + direction * (LOG_TAIL_TERM_COUNT - 0.5), bound + direction / 2
        extent = np.maximum(direction * (bound - x), 0.0)
        step = np.minimum(extent, np.abs(x) + self._mesh.widths[self._masses.sum(axis=1).argmax()]) * 1e-6
        first, second = (evaluate_log_kernel(self.terms, x, direction * d) for d in (0 * step, step))
        decay_length = np.fmin(np.abs(step / (first - second)), np.minimum(extent, MAX_ANCHOR_DISTANCE))
        nodes, weights = build_gauss_rule(np.minimum(decay_length[:, None] * LOG_TAIL_EDGES, extent[:, None]))
        log_masses = evaluate_log_kernel(self.terms, x[:, None, None], direction * nodes) + np.log(weights)
        log_terms.append(np.fmax(log_masses, -np.inf).reshape(len(x), -1) - self.log_normaliser)
        return special.logsumexp(np.hstack(log_terms), axis=1)

    @cached_property
    def _bulk_scores(self) -> tuple[Array, Array]:
        return _compute_node_scores(self._bulk_cumulative, self._masses)

    @cached_property
    def _tail_scores(self) -> tuple[Array, Array]:
        return _compute_node_scores(*self._tail_cumulative)

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        z = -special.ndtri(p) if upper else special.ndtri(p)
        x, in_tail = np.interp(z, *self._bulk_scores), np.minimum(p, 1 - p) < FINE_MESH_THRESHOLD
        return np.where(in_tail, np.interp(z, *self._tail_scores), x) if np.count_nonzero(in_tail) else x

    @cached_property
    def _table(self) -> quantile_table.QuantileTable:
        return quantile_table.build_sampling_table(self)

    def _evaluate_quantile(self, method: ArrayFunction, p: ArrayLike, at_0: float, at_1: float) -> Values:
        levels = as_float_values(p, "p")
        if levels.size >= MIN_TABLE_LEVELS and not self.discrete:
            method = partial(self._correct_table_quantile, upper=at_0 > at_1)
        solve = partial(super()._evaluate_quantile, method, at_0=at_0, at_1=at_1)
        if levels.size < MIN_CELL_LEVELS or self.discrete:
            return solve(levels)
        x, (sign, tail) = solve(quantile_table.CELL_LEVELS), (1, self.cdf) if at_0 < at_1 else (-1, self.sf)
        with np.errstate(all="ignore"):
            cubics = quantile_table.fit_cell_cubics(
                x, sign / self.pdf(x), tail(self.breaks()), CELL_TOLERANCE
            )
            return quantile_table.evaluate_cell_cubics(cubics, np.array(levels, order="C"), solve)

    def _correct_table_quantile(self, p: Array, *, upper: bool) -> Values:
        """Take one Newton step from the table's quantile, which squares the table's error."""
        z, breaks = special.ndtri(p), self._mesh.breaks
        start = self._table.from_score(-z if upper else z)
        below, above = self._compute_tail_masses(start)
        residual = above - p if upper else p - below
        x = start + residual / np.exp(self._logpdf(start))
        converged = np.abs(residual) < SINGLE_STEP_TOLERANCE * np.minimum(p, 1 - p)
        converged &= np.isfinite(x) & (breaks.searchsorted(x) == breaks.searchsorted(start, "right"))
        if not converged.all():
            x[~converged] = self._solve_quantile(p[~converged], upper=upper)
        return x

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return quantile_table.sample_by_inversion(self, size, rng, lambda _: self._table)

    @np.errstate(all="ignore")
    def _compute_expectation(self, expression: Expression) -> float:
        mesh, negligible = self._mesh, self._negligible_node_mask
        if new_breaks := self._find_new_breaks(expression):
            mesh = mesh.with_breakpoints(new_breaks)
        else:
            values, errors = kernel.evaluate_with_errors(mesh, expression)
            # The existing mesh suffices if the integrand is finite, resolved, and decays with the density.
            parts = self._masses * values
            if negligible is not None:
                parts[self._masses == 0] = 0.0
            sizes = np.abs(parts)
            size = np.add.reduce(sizes, axis=None)
            remainder = 0.0 if negligible is None else sizes[negligible].sum()
            if size < math.inf and remainder <= PANEL_TOLERANCE**2 * size:
                unresolved = mesh.flag_unresolved_panels(parts[None], 100 * PANEL_TOLERANCE * size)
                if not np.count_nonzero(unresolved) and not np.count_nonzero(errors):
                    return float(np.add.reduce(parts, axis=None))
        return expectation.integrate_expression(self.terms, self.log_normaliser, expression, mesh)[0]

    def _find_new_breaks(self, expression: Expression) -> set[float]:
        """Return the points where `expression` is not smooth and the mesh has no break."""
        if self._mesh.points is not None:
            return set()
        lower, upper = self._support.lower, self._support.upper
        points = set(find_nonsmooth_points(expression, lower, upper))
        if self.discrete:
            points = {edge for x in points for edge in meshes.get_half_integer_edges(x)}
        return {x for x in points.difference(self._mesh.breaks.tolist()) if lower < x < upper}

    @cached_property
    def _negligible_node_mask(self) -> Mask | None:
        """The nodes at which a convergent integrand must be negligible, or None if there are none."""
        mask: Mask = self._masses < 1e-100
        if (extreme := _flag_extreme_nodes(self._mesh)) is not None:
            return mask | extreme
        return mask if np.count_nonzero(mask) else None

    @cached_property
    def _mean(self) -> float:
        """Computed about the heaviest node's anchor, so that a narrow peak far from zero keeps its digits."""
        mesh, node = self._mesh, self._masses.argmax()
        anchor = float(mesh.node_anchors.flat[node if mesh.points is not None else node // GAUSS_ORDER])
        return anchor + self._sum_powers(anchor, 1)

    @cached_property
    def _variance(self) -> float:
        return self._sum_powers(self._mean, 2) if math.isfinite(self._mean) else abs(self._mean)

    @np.errstate(all="ignore")
    def _sum_powers(self, center: float, order: int) -> float:
        mesh = self._mesh
        if mesh.has_log_spaced_panels:
            return self._compute_moment(center, order)
        # Linear panels that resolve the density also integrate its product with a low power.
        return float(np.vdot(self._masses, ((mesh.node_anchors - center) + mesh.node_offsets) ** order))

    def mean(self) -> float:
        return self._mean

    def var(self) -> float:
        return self._variance

    def entropy(self) -> float:
        return -self._average_log_values(self._node_log_density)

    @np.errstate(all="ignore")
    def compute_mean_log_density(self, other: Distribution) -> float:
        """Return E[other.logpdf(X)]. `other` must be among `terms`, so that the mesh resolves it."""
        return self._average_log_values(evaluate_log_kernel_on_mesh(self._mesh, [(1.0, other)]))

    def _average_log_values(self, log_values: Array) -> float:
        return float(np.vdot(self._masses, np.maximum(log_values, -MAX_ANCHOR_DISTANCE)))


def _compute_node_scores(cumulative: CumulativeMass, masses: Array) -> tuple[Array, Array]:
    """Return the Normal scores of the nodes that have mass, and those nodes."""
    mesh = cumulative.mesh
    x = np.unique(mesh.x[masses > 0])
    below, above = cumulative.compute_tail_masses(np.floor(x) if mesh.integer and mesh.points is None else x)
    z = np.where(below < above, special.ndtri(below), -special.ndtri(above))
    return np.maximum.accumulate(np.clip(z, -40, 40)), x


def _flag_extreme_nodes(mesh: Mesh) -> Mask | None:
    """Flag the nodes near the limits of doubles, or return None if `mesh` does not reach those limits."""
    is_bounded = max(-mesh.offsets[0], mesh.offsets[-1]) < MAX_ANCHOR_DISTANCE
    if is_bounded and mesh.widths[mesh.widths.argmin()] > MIN_PANEL_WIDTH:
        return None
    distance: Array = np.abs(mesh.node_offsets)
    return (distance > 1e100) | ((distance < 1e-100) & (distance > 0))


def _tabulate_python_terms(terms: LogDensityTerms, mesh: Mesh) -> LogDensityTerms:
    """Return `terms`, with those that call Python functions replaced by one interpolant of their sum."""
    functions = [term for term in terms if kernel.is_python_term(term[1])]
    others = [term for term in terms if not kernel.is_python_term(term[1])]

    def evaluate_functions(mesh: Mesh) -> tuple[Array, Array]:
        values = evaluate_log_kernel_on_mesh(mesh, functions)
        log_masses, _ = normalize_log_masses(mesh, values + evaluate_log_kernel_on_mesh(mesh, others))
        return values, np.exp(log_masses)

    return [*others, (1.0, Interpolant.from_function(evaluate_functions, mesh))]
