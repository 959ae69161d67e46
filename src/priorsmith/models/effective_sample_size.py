"""The effective sample size of a prior, by the expected local-information ratio (ELIR) or by moments.

ELIR is the prior mean of -(log p)'' w, where 1 / w is the Fisher information of one observation
(Neuenschwander, Weber, Schmidli and O'Hagan, Biometrics, 2020). It is integrated by parts, as
∫ p' w (log pw)' dx - [p' w], which needs only first derivatives and includes the kinks of p.
"""

import math
from dataclasses import replace

import numpy as np

from ..beliefs.expressions import Expression, X
from ..distributions.base import Distribution, build_power
from ..distributions.expectation import extrapolate_tail_integral, find_boundary_panels
from ..distributions.families import Poisson
from ..distributions.families.trials import BinomialBase
from ..distributions.freeform import Freeform
from ..distributions.kernel import estimate_mesh_scales, evaluate_log_kernel, refine_mesh_for_density
from ..distributions.multivariate import Dirichlet
from ..distributions.prior import Prior
from ..errors import InputError, name_option
from ..numerics import quadrature
from ..numerics.arrays import Array, Values
from ..numerics.mesh import MIN_PANEL_WIDTH, Mesh, build_graded_mesh
from ..numerics.quadrature import GAUSS_ORDER, GAUSS_WEIGHTS, VALUES_TO_DERIVATIVE, VALUES_TO_ENDPOINTS
from .likelihood_domain import MAX_UNDEFINED_PRIOR_MASS
from .observation_model import ObservationModel, read_model
from .posterior import memoize_function

#: A larger relative change of the density across a break is a jump.
JUMP_TOLERANCE = 1e-6
#: The share of the integral that one panel may leave unresolved, and that all may when refinement stops.
PANEL_TOLERANCE, TOTAL_TOLERANCE = 1e-9, 1e-5
MAX_ROUNDS, MAX_EXTRA_PANELS = 20, 400
#: The relative rounding error of a log density, and the value below which its density has no effect.
ROUNDING, MIN_LOG_DENSITY = 1e-15, -1000.0
#: Within this fraction of the prior's scale from a finite end, w is extrapolated as a power law.
POWER_LAW_RANGE = 1e-9
_MOMENT_OPTION = name_option("method", "moment")


@np.errstate(all="ignore")
def compute_effective_sample_size(prior: Prior, likelihood: str, method: str = "elir") -> float:
    """Return the prior's effective sample size. `Prior.effective_sample_size` describes the arguments."""
    if method not in ("elir", "moment"):
        raise InputError(f'method must be "elir" or "moment", not {method!r:.60}')
    if not isinstance(likelihood, str):
        raise InputError('effective_sample_size takes the likelihood as a text, such as "Bernoulli(x)"')
    model = read_model(likelihood)
    if model.lists:
        raise InputError(f"{model.text} must describe one observation, so it cannot hold a list")
    if isinstance(prior, Dirichlet) and model.counts_categories and model.given.get("n", 1):
        return float(prior.alpha.sum() / model.given.get("n", 1))
    if not isinstance(prior, Distribution):
        raise InputError("the prior must be in one variable, or a Dirichlet with Categorical data")
    _check_regular(prior, model)
    if method == "moment":
        return _match_moments(prior, model)
    if prior.discrete:
        raise InputError(t"for the ELIR method the prior must be continuous. Use {_MOMENT_OPTION}")
    return _InformationRatio(prior, model).integrate()


def _check_regular(prior: Distribution, model: ObservationModel) -> None:
    if model.moves_support:
        raise InputError(f"{model.text} has no Fisher information, since x moves the ends of its support")
    x = prior.ppf([MAX_UNDEFINED_PRIOR_MASS, 0.5, 1 - MAX_UNDEFINED_PRIOR_MASS])
    if (undefined := model.is_undefined(x, {})).any():
        raise InputError(
            f"{model.text} is undefined at x = {x[undefined.argmax()]:.6g}, which the prior allows. "
            "Truncate the prior to the values that the parameter can take"
        )


def _match_moments(prior: Distribution, model: ObservationModel) -> float:
    """Return w(mean) / variance, the size of a Normal or Gamma prior; that of a Beta is one trial less."""
    is_binomial = issubclass(model.family, BinomialBase)
    parameter: Expression = X
    if (is_binomial or model.family is Poisson) and len(model.unknown) == 1:
        ((name, parameter),) = model.unknown.items()
        model = replace(model, given={**model.given, name: X})
    mean = prior.mean() if parameter == X else prior.expect(parameter)
    variance = prior.var() if parameter == X else prior.expect(build_power(mean, 2, of=parameter))
    if not 0 < variance < math.inf:
        raise InputError(t"{_MOMENT_OPTION} needs a positive, finite variance, but it is {variance:g}")
    information = model.compute_fisher_information(np.array([mean]), abs(mean) or math.sqrt(variance))[0]
    if not information > 0:
        raise InputError(f"{model.text} has no Fisher information at the prior's mean, {mean:.6g}")
    one_trial = 1 / model.given.get("n", 1) if is_binomial else 0.0
    return float(1 / (information * variance) - one_trial)


def _get_adjacent_maximum(values: Array) -> Values:
    """Return, for each panel, the larger of the values at the two nodes just outside it."""
    before, after = np.append(0.0, values[:-1, -1]), np.append(values[1:, 0], 0.0)
    return np.maximum(before, after)


class _InformationRatio:
    """The ELIR integral of a continuous prior."""

    def __init__(self, prior: Distribution, model: ObservationModel) -> None:
        self.prior, self.model = prior, model
        self.terms = prior.terms if isinstance(prior, Freeform) else ((1.0, prior),)
        self.log_normalizer = prior.log_normaliser if isinstance(prior, Freeform) else 0.0
        first, self.median, third = prior.ppf([0.25, 0.5, 0.75])
        self.scale = third - first
        # The ends exclude any part of the support beyond which there is no mass.
        breaks, (lower, upper) = np.array(prior.breaks()), prior.support()
        self.lower = float(breaks[prior.logcdf(breaks) == -np.inf].max(initial=lower))
        self.upper = float(breaks[prior.logsf(breaks) == -np.inf].min(initial=upper))
        self.breaks = breaks[(breaks > self.lower) & (breaks < self.upper)]
        self.ends = [(end, sign) for end, sign in ((self.lower, 1), (self.upper, -1)) if math.isfinite(end)]
        self.cached_log_weight = memoize_function(self._compute_log_weight)

    def evaluate_log_density(self, anchor: Values, offset: Array) -> Values:
        return evaluate_log_kernel(self.terms, anchor, offset) - self.log_normalizer

    def evaluate_log_weight(self, anchor: Values, offset: Array) -> Array:
        """Return log w. Next to an end, where x or 1 - x is rounded, it is extrapolated."""
        x, correction = anchor + offset, np.zeros(offset.shape)
        for end, sign in self.ends:
            length = min(abs(self.median - end), self.scale)
            if len(self.ends) == 2:  # The width of a bounded support is the natural scale of w.
                length = min(self.upper - self.lower, 1e4 * length)
            length = max(length * POWER_LAW_RANGE, 64 * math.ulp(end))
            start = sign * 2.0 ** math.ceil(math.log2(length))
            near, far = self.cached_log_weight(end + start * np.array([1.0, 2.0]))
            ratio = np.abs(((anchor - end) + offset) / start)
            x = np.where(ratio < 1, end + start, x)
            # Elsewhere the same power law corrects for the rounding of x.
            shift = np.nan_to_num(far - near) * np.nan_to_num(np.log2(ratio / np.abs((x - end) / start)))
            correction += np.where(np.abs(x - end) < abs(self.median - end), shift, 0.0)
        return self.cached_log_weight(x) + correction

    def _compute_log_weight(self, x: Array) -> Array:
        scale = np.minimum(np.abs(x - self.median) + self.scale, np.fmin(x - self.lower, self.upper - x))
        return -np.log(self.model.compute_fisher_information(x, scale))

    def build_divergence_error(self, at: float) -> InputError:
        return InputError(
            t"this prior has no ELIR effective sample size under {self.model.text}: the expected ratio "
            t"diverges towards x = {at:.6g}, or is too large to compute there. Use {_MOMENT_OPTION}"
        )

    def check_continuous(self) -> None:
        step = np.maximum(4 * np.spacing(np.abs(self.breaks)), 1e-15 * self.scale)
        below, above = self.prior.pdf([self.breaks - step, self.breaks + step])
        is_jump = ~(np.abs(above - below) <= JUMP_TOLERANCE * np.maximum(below, 1e-3 / self.scale))
        if is_jump.any():
            raise InputError(
                t"the density jumps at x = {self.breaks[is_jump][0]:.6g}, where its curvature and "
                t"so its ELIR effective sample size are undefined. Use {_MOMENT_OPTION}"
            )

    def build_mesh(self) -> Mesh:
        """Return a mesh that resolves the density, and is anchored at each end and break."""
        singular = np.array([self.lower, self.upper, *self.breaks])
        scales: dict[float, float] = {}
        for part in (self.prior, *getattr(self.prior, "components", ())):
            for at, scale in estimate_mesh_scales(part).items():
                # Nodes next to a singular point must be anchored at it, to keep their distance exact.
                nearest = singular[np.abs(singular - at).argmin()]
                scales[nearest if abs(nearest - at) < scale / 100 else at] = scale
        mesh = build_graded_mesh(self.lower, self.upper, self.breaks, scales)
        return refine_mesh_for_density(self.terms, mesh)[0]

    def evaluate_panels(self, mesh: Mesh) -> tuple[Array, Array, Array]:
        """Return each node's term, each panel's relative error, and the part that refinement can remove."""
        log_p = self.evaluate_log_density(mesh.node_anchors, mesh.node_offsets)
        has_mass = (log_p > MIN_LOG_DENSITY).any(axis=1) & (mesh.widths > MIN_PANEL_WIDTH)
        log_w = np.full(log_p.shape, np.nan)
        log_w[has_mass] = self.evaluate_log_weight(mesh.node_anchors[has_mass], mesh.node_offsets[has_mass])
        # Derivatives are in each panel's own coordinate, in which a power law is linear.
        centered = np.array([log_p - log_p[:, :1], log_w - log_w[:, :1]])
        is_valid = np.isfinite(centered).all(axis=(0, 2))
        is_flat = np.abs(centered[0]).max(axis=1) <= 1e3 * ROUNDING * (1 + np.abs(log_p[:, 0]))
        centered[:, is_flat | ~is_valid] = 0.0
        slope_p, slope_w = centered @ VALUES_TO_DERIVATIVE
        product, log_weights = slope_p * (slope_p + slope_w), np.log(mesh.weights)
        parts = np.where(product != 0, np.exp(log_p + log_w - log_weights) * GAUSS_WEIGHTS**2 * product, 0.0)
        # A jump of w between two panels contributes p' times its height.
        log_spaced_width = mesh.end_offsets * np.log(mesh.end_offsets / mesh.start_offsets)
        jacobian = np.where(mesh.log_spaced_mask, log_spaced_width, mesh.widths)
        end_p, end_w, end_slope = np.array([log_p, log_w, slope_p / jacobian[:, None]]) @ VALUES_TO_ENDPOINTS
        jumps = np.exp(end_p + end_w)[:-1, 1] * end_slope[:-1, 1] * np.expm1(end_w[1:, 0] - end_w[:-1, 1])
        parts[:-1, GAUSS_ORDER // 2] += np.where(np.isfinite(jumps), jumps, 0.0)
        # Where the integrand is zero or cannot be evaluated, p w / length² gives its natural magnitude.
        log_magnitude = log_p + log_w + log_weights - 2 * np.log(np.abs(mesh.x - self.median) + self.scale)
        magnitude = np.where(np.isfinite(log_magnitude), np.exp(log_magnitude), 0.0)
        size = magnitude + np.abs(parts)
        side = (mesh.edges[:-1] >= self.median).astype(np.intp)
        side_size = np.bincount(side, size.sum(axis=1))[side]
        roughness = np.minimum(quadrature.estimate_panel_error(centered * GAUSS_WEIGHTS).sum(axis=0), 1.0)
        noise = 10 * np.spacing(np.abs(mesh.node_anchors[:, 0])) / self.scale
        # Where w overflows or is rounded, the integrand must have decayed on that side of the median.
        relative_size = (size.sum(axis=1) + _get_adjacent_maximum(size)) / side_size
        truncated = np.where(has_mass & ~is_valid, relative_size, 0.0)
        reducible = truncated + size.sum(axis=1) / size.sum() * np.maximum(roughness - noise, 0.0)
        # A cusp of p or a pole of w keeps the integrand significant down to floating-point resolution.
        is_rounded = np.abs(mesh.node_offsets / mesh.node_anchors) < 1e3 * ROUNDING
        is_rounded &= np.isin(mesh.node_anchors, self.breaks)
        cusp = _get_adjacent_maximum(np.abs(parts)) * (is_flat & mesh.log_spaced_mask)
        cusp = (cusp + (size * is_rounded).sum(axis=1)) / size.sum()
        pole = (mesh.widths < 1e-9 * self.scale) & (magnitude.sum(axis=1) > magnitude.sum() / 20)
        return parts, reducible + cusp + pole, reducible

    def integrate(self) -> float:
        self.check_continuous()
        mesh = self.build_mesh()
        max_panels = len(mesh) + MAX_EXTRA_PANELS
        for round_index in range(MAX_ROUNDS + 1):
            parts, error, reducible = self.evaluate_panels(mesh)
            should_split = (reducible > PANEL_TOLERANCE) & mesh.flag_splittable_panels()
            is_at_limit = len(mesh) + should_split.sum() > max_panels or round_index == MAX_ROUNDS
            if is_at_limit or not should_split.any():
                break
            mesh = mesh.split_panels(should_split)
        total = float(parts.sum()) + sum(self.compute_boundary_term(*end) for end in self.ends)
        if not error.sum() < TOTAL_TOLERANCE:
            raise self.build_divergence_error(mesh.edges[error.argmax()])
        for panel, node in find_boundary_panels(mesh, np.zeros(len(mesh), dtype=bool)):
            total += extrapolate_tail_integral(mesh, parts, panel, node)
            if not math.isfinite(total):
                offset = mesh.node_offsets[panel, node]
                raise self.build_divergence_error(offset * np.inf if abs(offset) > 1 else mesh.anchors[panel])
        return total

    def compute_boundary_term(self, end: float, sign: int) -> float:
        """Return the limit of p' w at `end`, with p' taken inward, by Aitken extrapolation."""
        distance = 2.0 ** np.arange(math.floor(math.log2(self.scale)) - 2, -900, -1)
        inner, log_p, outer = (self.evaluate_log_density(end, sign * distance * k) for k in (0.75, 1, 1.25))
        factor = np.exp(log_p + self.evaluate_log_weight(end, sign * distance) - np.log(distance / 2))
        terms, noise = factor * (outer - inner), factor * (1 + np.abs(log_p)) * ROUNDING
        changes = np.diff(terms)
        significant = np.flatnonzero(np.abs(terms) > 1e6 * noise)
        last = significant.max(initial=0)
        if last > 8 and abs(changes[last - 1]) > max(abs(changes[last - 2]), 1e-3 * abs(terms[last])):
            raise self.build_divergence_error(end)
        limit = terms[2:] - np.nan_to_num(changes[1:] * (changes[1:] / np.diff(changes)), posinf=0, neginf=0)
        error = np.abs(np.diff(limit))
        error = error[1:] + error[:-1] + noise[4:]
        return float(np.nan_to_num(limit[np.nan_to_num(error, nan=np.inf).argmin() + 1]))
