"""An unnormalized log density as a weighted sum of terms, and the mesh that integrates it."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy import special

from ..beliefs.breakpoints import find_nonsmooth_points
from ..beliefs.expressions import Expression, evaluate_compensated, has_python_function, is_step_function
from ..numerics.arrays import Array, Mask, Values
from ..numerics.interpolation import Interpolant
from ..numerics.mesh import PANEL_TOLERANCE, Mesh, build_graded_mesh, refine_mesh
from ..supports import FiniteSet, Support

if TYPE_CHECKING:
    from .base import ArrayFunction, Distribution

#: A distribution stands for its log density.
type LogDensityTerm = Distribution | Expression | Interpolant | StepTable
type LogDensityTerms = Sequence[tuple[float, LogDensityTerm]]

#: A panel is refined if the log density could exceed its values at the nodes by this much.
MAX_PEAK_OVERSHOOT = 3.0
#: No peak is unresolved if the log density changes by less than this between all adjacent nodes.
MAX_RESOLVED_LOG_STEP = 1.5
NEGLIGIBLE_LOG_MASS = math.log(PANEL_TOLERANCE)
#: A Python function is evaluated at every integer of a range up to this length.
MAX_ENUMERATED_INTEGERS = 200_000
#: Within this many units in the last place of an anchor, rounding changes a node's distance by over 1e-9.
MAX_ROUNDED_ULPS = 1e9
#: A point of interest within this many units in the last place of a bound is moved onto the bound.
MIN_ANCHOR_ULPS = 1e4
#: A model of a singularity is used only if its extrapolation is stable to this relative error.
MAX_MODEL_ERROR = 1e-7
#: A smaller estimated exponent at a bound is rounding error: the density is finite and positive there.
MIN_ENDPOINT_EXPONENT = 1e-7
#: From this many panels or terms on, detecting step functions costs less than evaluating each at every node.
MIN_STEP_COUNT = 32


class StepTable:
    """A weighted sum of step functions, tabulated at and just above each point where it may jump."""

    def __init__(self, terms: LogDensityTerms, jumps: Iterable[float]) -> None:
        self.edges = np.unique([-math.inf, *jumps])
        x = np.column_stack([self.edges, np.nextafter(self.edges, np.inf)]).ravel()
        self.values = evaluate_log_kernel(terms, 0.0, x)

    def __call__(self, anchor: Values, offset: Values) -> Values:
        x = anchor + offset
        x = np.where((x == anchor) & (offset != 0), np.nextafter(x, np.copysign(np.inf, offset)), x)
        return self.values[self.edges.searchsorted(x) + self.edges.searchsorted(x, "right") - 1]


def is_python_term(term: LogDensityTerm) -> bool:
    return isinstance(term, Expression) and has_python_function(term)


def is_enumerable(support: Support) -> bool:
    """Return whether a Python function is evaluated at every point of `support`."""
    is_short = support.upper - support.lower < MAX_ENUMERATED_INTEGERS
    return isinstance(support, FiniteSet) or (support.discrete and is_short)


def evaluate_log_kernel(terms: LogDensityTerms, anchor: Values, offset: Values) -> Values:
    """Return the weighted sum of `terms` at `anchor + offset`."""
    total = np.zeros(np.shape(offset))
    for weight, term in terms:
        if isinstance(term, Interpolant | StepTable):
            total += weight * term(anchor, offset)
        elif isinstance(term, Expression):
            total += weight * evaluate_compensated(term, anchor, offset)
        elif not term.discrete:
            total += weight * term._logpdf_compensated(anchor, offset)
        elif isinstance(term.domain, FiniteSet):
            total += weight * term.logpdf(anchor + offset)
        else:
            total += weight * _interpolate_integers(term.logpdf, anchor + offset)
    return total


def extrapolate_logpdf(prior: Distribution, anchor: Values, offset: Values) -> Values:
    """Return the log density at `anchor + offset`. Next to a bound it is a power law in the distance."""
    x = anchor + offset
    values = prior.logpdf(x)
    for bound, direction in zip(prior.support(), (1.0, -1.0), strict=True):
        if not 0 < abs(bound) < math.inf:
            continue
        ulp = direction * math.ulp(bound)
        if np.any(is_near := (anchor == bound) & (offset / ulp < MAX_ROUNDED_ULPS) & (offset != 0)):
            first, second = prior.logpdf([bound + ulp, bound + 2 * ulp])
            exponent = (second - first) / math.log(2) if math.isfinite(first + second) else 0.0
            rounded = np.where(x == bound, bound + ulp, x)
            correction = exponent * np.log(offset / (rounded - bound))
            if abs(exponent) < MIN_ENDPOINT_EXPONENT and math.isfinite(first):
                slope = np.nan_to_num(prior.logpdf(bound + 2**20 * ulp) - first, neginf=0.0) / (2**20 * ulp)
                correction = slope * (offset - (rounded - bound))
            values = np.where(is_near, prior.logpdf(rounded) + correction, values)
    return values


def _interpolate_integers(function: ArrayFunction, x: Values) -> Values:
    """Evaluate a function of integers at real `x`, by the polynomial through the six nearest integers."""
    k = np.asarray(np.floor(x))
    values, is_between = np.array(function(k), dtype=float), x != k
    if np.any(is_between):
        steps = np.arange(-2.0, 4.0)
        fraction, base = np.asarray(x - k)[is_between], values[is_between]
        change = np.zeros(base.shape)
        for step in steps[steps != 0]:
            others = steps[steps != step]
            basis = ((fraction[:, None] - others) / (step - others)).prod(axis=1)
            change += basis * (function(k[is_between] + step) - base)
        values[is_between] = np.where(np.isfinite(change), base + change, base)
    return values


def evaluate_on_mesh(mesh: Mesh, term: LogDensityTerm, shift: float = 0.0) -> Values:
    """Return `term - shift` at the nodes. A Python function is called only inside the support."""
    return evaluate_with_errors(mesh, term, shift)[0]


def evaluate_by_panel(mesh: Mesh, term: LogDensityTerm, shift: float = 0.0) -> Values:
    """Return `evaluate_on_mesh`, as one column for a step function, whose jumps must be edges of `mesh`."""
    if len(mesh) >= MIN_STEP_COUNT and not mesh.integer and is_step_function(term):
        return evaluate_compensated(
            cast("Expression", term), mesh.node_anchors, mesh.node_offsets[:, :1], shift
        )
    return evaluate_on_mesh(mesh, term, shift)


def evaluate_with_errors(mesh: Mesh, term: LogDensityTerm, shift: float = 0.0) -> tuple[Values, Values]:
    """Return `evaluate_on_mesh` and an error estimate, which is 0 except at a singularity without a model.

    A Python function receives `anchor + offset` as one double, which loses a small offset. So on each side
    of an anchor it is sampled at exact distances, and a model in the distance corrects for the rounding.
    """
    anchors, offsets = mesh.node_anchors, mesh.node_offsets
    if not isinstance(term, Expression):
        return evaluate_log_kernel([(1.0, term)], anchors, offsets) - shift, 0.0
    if mesh.points is not None or not has_python_function(term):
        return evaluate_compensated(term, anchors, offsets, shift), 0.0

    def evaluate_function(x: Array) -> Values:
        return evaluate_compensated(term, 0.0, x, shift)

    if mesh.integer:
        return _interpolate_integers(evaluate_function, mesh.x), 0.0
    ulp = np.copysign(np.spacing(anchors), offsets)
    x = np.where(np.abs(offsets) < np.abs(ulp), anchors + ulp, mesh.x)
    values, errors, distance = evaluate_function(x), np.zeros(x.shape), offsets / ulp
    rows = np.flatnonzero(distance.min(axis=1) < MAX_ROUNDED_ULPS / 1000)
    for anchor, unit in set(zip(anchors[rows, 0], ulp[rows, 0], strict=True)):
        is_side = (anchors == anchor) & (ulp == unit)
        is_near = is_side & (distance < MAX_ROUNDED_ULPS)
        exact, rounded = distance[is_near], (x[is_near] - anchor) / unit
        if not (fit := _fit_singularity(evaluate_function, anchor, unit, distance[is_side].max())):
            continue
        error, start, model = fit
        modeled = model(exact)
        if error < MAX_MODEL_ERROR:
            values[is_near] = np.where(exact < start, modeled, values[is_near] + (modeled - model(rounded)))
        else:
            errors[is_near] = np.where(exact < 1, np.abs(modeled - values[is_near]), 0.0)
    return values, errors


def _fit_singularity(
    function: ArrayFunction, anchor: float, unit: float, max_distance: float
) -> tuple[float, float, ArrayFunction] | None:
    """Model `function(anchor + unit * distance)` from samples at the distances `start * 4 ** k`.

    Returns:
        The relative change in the best model's extrapolation if its samples move one step out; `start`; and
        that model. None if the function is smooth at `anchor` or infinite near it.
    """
    near = 4.0 ** np.arange(6)
    if max_distance < near[-1]:
        return None
    at_anchor, near_samples = np.split(function(anchor + unit * np.append(0.0, near)), [1])
    variation, size = np.ptp(near_samples), abs(near_samples[0])
    if not variation > 1e-9 * size or abs(near_samples[0] - at_anchor[0]) < variation / 100:
        return None
    fits = []
    # The second start avoids the function's own rounding error, as in log(1 - x / 3).
    for start in (1.0, 2.0**20) if max_distance > 2.0**30 else (1.0,):
        samples = function(anchor + unit * start * near)
        for degree in (None, 1, 2, 3, 4):
            model = partial(_extrapolate_samples, samples, start, degree)
            first, second = model(1e-6), _extrapolate_samples(samples[1:], 4 * start, degree, 1e-6)
            error = abs(first - second) / (abs(first) + abs(second) + size)
            # A model may differ from the function only as much as a rounding error in x would explain.
            is_consistent = np.abs(model(near) - near_samples) <= np.abs(model(near + 4) - model(near))
            if error < math.inf and (start == 1 or is_consistent[2:].all()):
                fits.append((error, start, model))
    return min(fits, key=lambda fit: fit[0], default=None)


def _extrapolate_samples(samples: Array, start: float, degree: int | None, distance: Values) -> Values:
    """Continue samples at `start * 4 ** k` as a polynomial in k, or else as `a + b * ratio ** k`."""
    k = np.log2(distance / start) / 2
    if degree is None:
        first, second = np.diff(samples[:3])
        return samples[0] + first * first / (second - first) * np.expm1(k * np.log(second / first))
    return sum(special.binom(k, order) * np.diff(samples, order)[0] for order in range(degree + 1))


def evaluate_log_kernel_on_mesh(mesh: Mesh, terms: LogDensityTerms) -> Array:
    """Return the weighted sum of `terms` at the nodes, or -inf where it overflows or is undefined."""
    total = np.zeros(mesh.node_offsets.shape)
    for weight, term in terms:
        total += weight * evaluate_by_panel(mesh, term)
    return np.where(total < np.inf, total, -np.inf)


def estimate_local_scales(prior: Distribution, levels: Iterable[float] = (0.5,)) -> dict[float, float]:
    """Return the quantiles at `levels`, each with the distance over which the density changes there."""
    p = np.array(list(levels))
    step = np.minimum(p, 1 - p) / 2 if len(p) == 1 else 0.25 / len(p)
    below, points, above = prior.ppf(np.array([p - step, p, p + step]))
    scales = np.minimum(points - below, above - points) if len(p) > 1 else (above - below) / 1.5
    scales[np.abs(points[:, None] - np.array(prior.support())).min(axis=1) < 1e-20 * scales] = 0.0
    valid = {float(x): float(s) for x, s in zip(points, scales, strict=True) if 1e-200 < s < math.inf}
    return valid or {min(max(0.0, prior.domain.lower), prior.domain.upper): 1.0}


def estimate_mesh_scales(prior: Distribution, levels: Iterable[float] = (0.5,)) -> dict[float, float]:
    """Return `estimate_local_scales`, and the prior's location hints with the smallest of those scales."""
    scales = estimate_local_scales(prior, levels)
    return dict.fromkeys(map(float, np.ravel(prior._get_location_hints())), min(scales.values())) | scales


def build_initial_mesh(terms: Iterable[LogDensityTerm], support: Support, scales: dict[float, float]) -> Mesh:
    """Return a mesh with an edge wherever a term is not smooth, graded around the points of `scales`."""
    lower, upper, terms = support.lower, support.upper, list(terms)
    if isinstance(support, FiniteSet):
        return Mesh.from_points(support.values)
    if is_enumerable(support) and any(map(is_python_term, terms)):
        return Mesh.from_points(np.arange(lower, upper + 1))
    breaks: set[float] = set()
    singular: set[float] = set()
    for term in terms:
        if isinstance(term, Interpolant):
            breaks.update(term.mesh.breaks)
        elif isinstance(term, Expression):
            breaks.update(points := find_nonsmooth_points(term, lower, upper))
            singular.update(x for x in points if points[x])
        elif not isinstance(term, StepTable):
            breaks.update(term.breaks(), filter(math.isfinite, term.support()))
            breaks.update(term.domain.values if isinstance(term.domain, FiniteSet) else ())
    # Nodes next to a bound must be anchored at it, since their distance from it is otherwise rounded.
    low, high = lower + MIN_ANCHOR_ULPS * math.ulp(lower), upper - MIN_ANCHOR_ULPS * math.ulp(upper)
    scales = {lower if x < low else upper if x > high else x: scale for x, scale in scales.items()}
    return build_graded_mesh(lower, upper, breaks, scales, singular, support.discrete)


def flag_unresolved_peaks(
    mesh: Mesh, log_density: Array, log_masses: Array, min_log_mass: float = NEGLIGIBLE_LOG_MASS
) -> Mask:
    """Flag the panels where a peak with a log mass above `min_log_mass` could lie between the nodes."""
    steps = np.abs(log_density[:, 1:] - log_density[:, :-1])
    if steps.flat[steps.argmax()] < MAX_RESOLVED_LOG_STEP:
        return np.zeros(len(mesh), dtype=bool)
    overshoot = mesh.bound_peak_overshoot(log_density)
    is_peak = (overshoot > MAX_PEAK_OVERSHOOT) & (log_masses + overshoot > min_log_mass)
    flagged: Mask = np.logical_or.reduce(is_peak, axis=1)
    return flagged & mesh.flag_splittable_panels() if np.count_nonzero(flagged) else flagged


def normalize_log_masses(mesh: Mesh, log_density: Array) -> tuple[Array, float]:
    """Return the normalized log mass of each node, and the log normalizer."""
    log_masses = log_density + np.log(mesh.weights)
    maximum = log_masses.flat[log_masses.argmax()]
    if maximum == -math.inf:
        return log_masses, maximum
    log_masses -= maximum
    log_sum = math.log(np.add.reduce(np.exp(log_masses), axis=None))
    return log_masses - log_sum, float(maximum + log_sum)


def refine_mesh_for_density(terms: LogDensityTerms, mesh: Mesh) -> tuple[Mesh, Array]:
    """Refine `mesh` until it resolves the density, and return it with the sum of `terms` at its nodes."""

    def flag_panels(mesh: Mesh) -> tuple[Mask, Array]:
        log_density = evaluate_log_kernel_on_mesh(mesh, terms)
        log_masses, _ = normalize_log_masses(mesh, log_density)
        unresolved = mesh.flag_unresolved_panels(np.exp(log_masses)[None], PANEL_TOLERANCE)
        return unresolved | flag_unresolved_peaks(mesh, log_density, log_masses), log_density

    return refine_mesh(mesh, flag_panels)
