"""Probabilities and expectations under any prior, and the scan for breaks in users' Python functions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from ..beliefs import expressions
from ..beliefs.breakpoints import find_event_intervals
from ..beliefs.constraints import Belief
from ..beliefs.expressions import Expression, PythonFunction, X, has_partial_event, is_event
from ..beliefs.parser import parse_expression
from ..beliefs.printing import format_expression
from ..errors import ConvergenceError, InputError
from ..numerics.arrays import Array, Mask, Values
from ..numerics.mesh import MAX_ANCHOR_DISTANCE, MIN_PANEL_WIDTH, PANEL_TOLERANCE, Mesh, refine_mesh
from ..numerics.quadrature import build_gauss_rule
from ..numerics.scan import FunctionScan
from ..supports import FiniteSet, Support
from . import kernel

if TYPE_CHECKING:
    from .base import Distribution

#: Quadrature has found all of a prior's mass if the total is within this distance of 1.
MASS_DEFICIT_TOLERANCE = 1e-7
#: A tail integral diverges unless it decays at least as this power of the distance.
MIN_DECAY_EXPONENT = 1e-6
#: An integrand that is NaN or infinite on more mass than this makes the expectation so.
MAX_UNDEFINED_MASS = 1e-15
#: The limit on the relative error of an expectation due to the rounding of a Python function's argument.
MAX_ROUNDING_ERROR = 1e-7

#: An interval with a smaller fraction of the tail that contains it loses three digits to cancellation.
NARROW_INTERVAL_FRACTION = 1e-3
#: That fraction is added again each time the log of the tail falls by this much.
LOG_TAIL_SCALE = 10.0
#: The relative error of a family's tail. A direct sum must agree with the difference of tails to this.
TAIL_RELATIVE_ERROR = 1e-12
#: The most values of a discrete prior that are summed in a narrow interval.
MAX_SUMMED_TERMS = 64

#: The number of steps in each grid of a scan.
SCAN_SAMPLE_COUNT = 4096
#: Each grid extends into its neighbors by this fraction. It is irrational so that no sample is round.
GRID_OVERLAP = math.sqrt(2) / 11
#: The number of mixture components, or of stated locations, that get grids of their own.
MAX_SCAN_CENTERS = 8
#: A solve can move the mass to where a function was not sampled densely, so it may be repeated.
MAX_SOLVES = 6


def compute_expectation(prior: Distribution, expression: kernel.LogDensityTerm) -> float:
    """Return E[expression]: from the cdf for an event, and otherwise by quadrature of the density."""
    if isinstance(expression, Expression) and is_event(expression):
        intervals = find_event_intervals(expression, prior.domain)
        return float(sum(_compute_mass(prior, *bounds) for bounds in intervals))
    for levels in ([0.5], np.linspace(0, 1, 41)[1:-1], np.linspace(0, 1, 1001)[1:-1]):
        scales = kernel.estimate_mesh_scales(prior, levels)
        mesh = kernel.build_initial_mesh([prior, expression], prior.domain, scales)
        value, mass = integrate_expression([(1.0, prior)], 0.0, expression, mesh)
        if abs(mass - 1) < MASS_DEFICIT_TOLERANCE:
            return value / mass
    raise ConvergenceError(f"no expectation: quadrature found a total mass of {mass:.9g} for {prior!r}")


@np.errstate(all="ignore")
def _compute_mass(prior: Distribution, lower: float, upper: float) -> Values:
    if lower == -math.inf:
        return prior.cdf(upper)
    return prior.sf(lower) if upper == math.inf else np.exp(prior._compute_log_mass(lower, upper))


def compute_log_mass(prior: Distribution, lower: Values, upper: Values) -> Values:
    """Return log P(lower < X <= upper) as a difference of the smaller tails, or a sum where that cancels."""
    log_cdf, log_sf = prior.logcdf(upper), prior.logsf(lower)
    if not (uses_cdf := log_cdf <= log_sf).ndim:  # A fast path for one interval that is not narrow.
        log_tail, log_excluded = (log_cdf, prior.logcdf(lower)) if uses_cdf else (log_sf, prior.logsf(upper))
        if log_excluded - log_tail < NARROW_INTERVAL_FRACTION * (log_tail - 2):
            return log_tail + math.log(-math.expm1(log_excluded - log_tail))
    log_tail = np.minimum(log_cdf, log_sf)
    log_below = prior.logcdf(lower) if uses_cdf.any() else 0
    log_excluded = np.where(uses_cdf, log_below, 0 if uses_cdf.all() else prior.logsf(upper))
    # fmin discards the NaN of an empty tail, whose result is -inf for any fraction.
    fraction = -np.expm1(np.fmin(log_excluded - log_tail, 0.0))
    result = np.asarray(log_tail + np.log(fraction))
    threshold = np.minimum(NARROW_INTERVAL_FRACTION * (1 - log_tail / LOG_TAIL_SCALE), 0.5)
    if np.count_nonzero(is_narrow := (fraction < threshold) & (log_tail > -np.inf)):
        columns = np.broadcast_arrays(lower, upper, log_tail, fraction)
        lower, upper, log_tail, fraction = (column[is_narrow] for column in columns)
        log_sum = (_sum_masses if prior.discrete else _integrate_density)(prior, lower, upper)
        agrees = np.abs(np.exp(log_sum - log_tail) - fraction) <= TAIL_RELATIVE_ERROR * (1 - log_tail)
        result[is_narrow] = np.where(agrees, log_sum, result[is_narrow])
    return result[()]


def _integrate_density(prior: Distribution, lower: Array, upper: Array) -> Values:
    """Return the log mass of each interval, from one Gauss panel for each of its smooth segments."""
    nodes, weights = build_gauss_rule(np.array([0.0, 1.0]))
    first, last = lower.min(), upper.max()
    total = np.full(lower.shape, -np.inf)
    for left, right in pairwise([-np.inf, *(x for x in sorted(prior.breaks()) if first < x < last), np.inf]):
        start = np.maximum(lower, left)
        width = np.minimum(upper, right) - start
        rows = width > 0
        log_terms = prior.logpdf(start[rows, None] + width[rows, None] * nodes) + np.log(weights)
        total[rows] = np.logaddexp(total[rows], special.logsumexp(log_terms, axis=1) + np.log(width[rows]))
    return total


def _sum_masses(prior: Distribution, lower: Array, upper: Array) -> Values:
    """Return the log mass of each interval, or NaN if it has more than `MAX_SUMMED_TERMS` values."""
    steps = np.arange(MAX_SUMMED_TERMS + 1)
    values = np.floor(lower)[:, None] + 1 + steps
    if isinstance(prior.domain, FiniteSet):
        points = np.append(prior.domain.values, np.inf)
        values = points.take(points.searchsorted(lower, side="right")[:, None] + steps, mode="clip")
    is_inside = values <= upper[:, None]
    total = special.logsumexp(np.where(is_inside, prior.logpdf(values), -np.inf), axis=1)
    return np.where(is_inside[:, -1], np.nan, total)


@np.errstate(all="ignore")
def integrate_expression(
    terms: kernel.LogDensityTerms, log_normalizer: float, expression: kernel.LogDensityTerm, mesh: Mesh
) -> tuple[float, float]:
    """Return the integrals of `density * expression` and of the density, `exp(terms - log_normalizer)`."""

    def flag_panels(mesh: Mesh) -> tuple[Mask, tuple[float, float]]:
        log_density = kernel.evaluate_log_kernel_on_mesh(mesh, terms) - log_normalizer
        log_masses = log_density + np.log(mesh.weights)
        masses, no_panels = np.exp(log_masses), np.zeros(len(mesh), dtype=bool)
        values, errors = kernel.evaluate_with_errors(mesh, expression)
        values = np.where(log_masses > -np.inf, values, 0.0)
        is_finite, log_sizes = np.isfinite(values), np.log(np.abs(values))
        # In logs, since a far tail's mass can underflow while its contribution to a moment does not.
        parts = np.sign(values) * np.exp(log_masses + log_sizes)
        if masses[~is_finite].sum() > MAX_UNDEFINED_MASS or np.isinf(parts[is_finite]).any():
            return no_panels, (float(parts[(masses > 0) | is_finite].sum()), 1.0)
        overflows = ~np.logical_and.reduce(is_finite, axis=1)
        parts[overflows] = 0.0
        size = np.abs(parts).sum()
        if np.any(errors) and np.nansum(errors := masses * errors) > MAX_ROUNDING_ERROR * size:
            raise ConvergenceError(
                f"the function is singular at x = {mesh.x.flat[np.nanargmax(errors)]:.6g}, and too much mass "
                'lies within rounding of it. Write it as a formula, such as "log(1 - x)", which is exact'
            )
        integral, flagged = _sum_with_tails(mesh, parts, overflows, PANEL_TOLERANCE * size)
        total_mass = _sum_with_tails(mesh, masses, no_panels, PANEL_TOLERANCE)[0]
        tolerances = PANEL_TOLERANCE * np.array([[size], [1.0]])
        flagged |= mesh.flag_unresolved_panels(np.array([parts, masses]), tolerances)
        log_weight = np.fmax(log_sizes - np.log(size), 0.0) if size else 0.0
        flagged |= kernel.flag_unresolved_peaks(mesh, log_density, log_masses + log_weight)
        return flagged, (integral, total_mass)

    return refine_mesh(mesh, flag_panels)[1]


def find_boundary_panels(mesh: Mesh, excluded: Mask) -> list[tuple[int, int]]:
    """Return each panel that borders an unsampled region, with the side (0 or -1) of that region.

    The region is beyond the range of doubles, nearer to an anchor than they reach, or on `excluded` panels.
    """
    distance = np.abs(mesh.offsets)
    is_limit = (distance >= MAX_ANCHOR_DISTANCE) | ((distance <= MIN_PANEL_WIDTH) & (distance != 0))
    is_sampled = ~excluded & (mesh.widths > MIN_PANEL_WIDTH)
    below = is_limit[:-1] | np.append(False, excluded[:-1])
    above = is_limit[1:] | np.append(excluded[1:], False)
    sides = ((0, below & is_sampled), (-1, above & is_sampled))
    return [(int(panel), side) for side, mask in sides for panel in np.flatnonzero(mask)]


def extrapolate_tail_integral(mesh: Mesh, parts: Array, panel: int, side: int) -> float:
    """Return the integral beyond a boundary panel of a power law through its two outermost nodes."""
    nodes = [0, 1] if side == 0 else [-1, -2]
    distance = np.abs(mesh.node_offsets[panel, nodes])
    last, previous = parts[panel, nodes] / mesh.gauss_weights[panel, nodes] * distance
    if not abs(last) > 0 or mesh.enumerated_mask[panel]:
        return 0.0
    decay = np.log(np.abs(previous / last)) / abs(math.log(distance[1] / distance[0]))
    edge = abs(mesh.start_offsets[panel] if side == 0 else mesh.end_offsets[panel])
    if not decay > MIN_DECAY_EXPONENT:
        return math.copysign(math.inf, last) if abs(last) > PANEL_TOLERANCE * np.abs(parts).sum() else 0.0
    return float(last * np.exp(-decay * np.abs(np.log(edge / distance[0]))) / decay)


def _sum_with_tails(mesh: Mesh, parts: Array, overflows: Mask, tolerance: float) -> tuple[float, Mask]:
    """Return the integral, and the panels where overflow begins while the tail exceeds `tolerance`."""
    total = float(parts[mesh.widths > MIN_PANEL_WIDTH].sum())
    flagged = np.zeros(len(mesh), dtype=bool)
    for panel, side in find_boundary_panels(mesh, overflows):
        total += (tail := extrapolate_tail_integral(mesh, parts, panel, side))
        neighbor = min(max(panel + (1 if side else -1), 0), len(mesh) - 1)
        if abs(tail) > tolerance and overflows[neighbor]:
            flagged[neighbor] = mesh.widths[neighbor] > np.abs(mesh.node_offsets[neighbor]).min() / 4
    return total, flagged & mesh.flag_splittable_panels()


def as_expression(func: object, breaks: Sequence[float], prior: Distribution) -> Expression:
    """Return `func` as an expression: a formula is checked on `prior`, and a function scanned for breaks."""
    if isinstance(func, str | Expression):
        expression = parse_expression(func) if isinstance(func, str) else func
        if has_partial_event(expression):
            _check_event_defined(expression, prior)
        return expression
    if not callable(func):
        raise InputError(f'expect takes a function or a formula such as "log(x)", not {type(func).__name__}')
    node = PythonFunction(func, tuple(map(float, breaks)))
    return _add_detected_breaks(node, compute_scan_edges(prior), prior.domain)


def _check_event_defined(expression: Expression, prior: Distribution) -> None:
    """Reject a comparison of an undefined value where `prior` has mass, since it would count as false."""
    intervals = find_event_intervals(expression, prior.domain, undefined=True)
    masses = [_compute_mass(prior, *bounds) for bounds in intervals]
    if sum(masses) > MAX_UNDEFINED_MASS:
        lower, upper = intervals[np.argmax(masses)]
        raise InputError(
            f"{format_expression(expression)} is undefined for {lower:g} < x <= {upper:g}, which has "
            f"probability {max(masses):.3g}. Restrict the support, or add a guard, as in x > 0 and log(x) < 1"
        )


def compute_scan_edges(prior: Distribution) -> Array:
    """Return the quantiles at Normal scores -8, -7, ..., 8, in one row for each component of `prior`."""
    levels, components = special.ndtr(np.arange(-8.0, 0.0)), prior._get_components()
    components = components if len(components) <= MAX_SCAN_CENTERS else [prior]
    return np.array([[*part.ppf([*levels, 0.5]), *part.isf(levels[::-1])] for part in components])


@np.errstate(all="ignore")
def scan_function(
    function: Callable[[Array], Array], edges: Array, support: Support, sample_count: int = SCAN_SAMPLE_COUNT
) -> FunctionScan:
    """Sample `function` between consecutive `edges` of each row. A support that is enumerated is skipped."""
    lower, upper = support.lower, support.upper
    if kernel.is_enumerable(support):
        edges = np.empty((0, 2))
    elif not support.discrete:
        lower, upper = math.nextafter(lower, upper), math.nextafter(upper, lower)
    start, end = edges[:, :-1].ravel(), edges[:, 1:].ravel()
    intervals = np.column_stack([start - GRID_OVERLAP * (end - start), end + GRID_OVERLAP * (end - start)])
    return FunctionScan(function, intervals, (lower, upper), sample_count, support.discrete)


def _add_detected_breaks(node: Expression, edges: Array, support: Support) -> Expression:
    """Return `node` with the breaks that a scan between `edges` detects."""
    if not isinstance(node, PythonFunction):
        return node
    scan = scan_function(partial(expressions.call_user_function, node.function), edges, support)
    detected = scan.find_breaks(node.breaks)
    return replace(node, breaks=tuple(sorted([*node.breaks, *detected]))) if detected else node


def rescan_beliefs(
    beliefs: Sequence[Belief], prior: Distribution | None, support: Support
) -> list[Belief] | None:
    """Return the beliefs with newly detected breaks in their Python functions, or None if there are none.

    The scan covers the mass of `prior`. Without one, it divides a bounded `support` equally, and an
    unbounded one geometrically around 0, its finite bound and each stated location.
    """
    statistics = [belief.statistic for belief in beliefs]
    if not any(isinstance(statistic.of, PythonFunction) for statistic in statistics):
        return None
    if prior is not None:
        edges = compute_scan_edges(prior)
    elif math.isfinite(support.upper - support.lower):
        edges = np.linspace(support.lower, support.upper, 33)[None]
    else:
        locations = [b.lower for b in beliefs if b.statistic.of == X and b.statistic.is_location]
        centers = dict.fromkeys(filter(math.isfinite, (0.0, support.lower, support.upper, *locations)))
        distances = 10.0 ** np.arange(-9, 10)
        edges = np.add.outer(list(centers)[:MAX_SCAN_CENTERS], np.append(-distances[::-1], distances))
    scanned = [replace(old, of=_add_detected_breaks(old.of, edges, support)) for old in statistics]
    updated = [replace(belief, statistic=new) for belief, new in zip(beliefs, scanned, strict=True)]
    return None if scanned == statistics else updated
