"""The von Mises distribution of an angle."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ...numerics.arrays import Array, Values
from ...supports import Support
from ..base import solve_continuous_quantile
from ..native import Native, Target
from .bases import add_node_axis, build_unit_rule
from .exponential_family import Feature, NaturalTerms
from .parameters import FINITE, MEAN, NONNEGATIVE_NUMBER, Parameter, declare_moments
from .special import find_positive_root, replace_where, select_where
from .story import Story, format_shifted
from .symmetric import SymmetricFamily

#: After the log density drops by this much, the remaining mass is below rounding.
MAX_LOG_DENSITY_DROP = 45.0
#: The number of panels that resolve such a drop to rounding.
TAIL_PANEL_COUNT = 2
#: A drop this small, relative to that at t, is linear, and the arcsine would round its length to 0.
LINEAR_DROP_THRESHOLD = 1e-6
#: For many points, a Chebyshev series of this degree replaces the integral. It keeps twelve digits within
#: this many standard deviations, and up to this angle, beyond which the tail is too near 0.
SERIES_DEGREE, SERIES_MAX_SCORE, SERIES_MAX_ANGLE = 32, 4.5, 3.13
#: Panels for a fit, in standard deviations.
_FIT_EDGES = np.array([-14.0, -4.0, -1.2, 1.2, 4.0, 14.0])


def _build_tail_rule(t: Values, kappa: Values) -> tuple[Array, Array, Array]:
    """Return nodes beyond `t`, their weights, and the drop in log density from `t` to each."""
    # The length d solves cos(t) - cos(t + d) = MAX_LOG_DENSITY_DROP / kappa, within the support.
    half_sine, max_drop = np.sin(t / 2), np.divide(MAX_LOG_DENSITY_DROP / 2, kappa)
    length = np.fmin(2 * np.arcsin(np.sqrt(half_sine * half_sine + max_drop)), math.pi) - t
    is_linear = max_drop < LINEAR_DROP_THRESHOLD * half_sine * half_sine
    length = select_where(is_linear, np.fmin(2 * max_drop / np.sin(t), math.pi - t), length)
    nodes, weights = build_unit_rule(TAIL_PANEL_COUNT)
    d = add_node_axis(length) * nodes
    drop = 2 * add_node_axis(kappa) * np.sin(add_node_axis(t) + d / 2) * np.sin(d / 2)
    return add_node_axis(t) + d, add_node_axis(np.maximum(length, 0)) * weights, drop


def _mills_ratio(t: Values, kappa: Values) -> Values:
    """Return the tail beyond t, divided by the density at t."""

    def integrate(t: Values) -> Values:
        _, weights, drop = _build_tail_rule(t, kappa)
        return (weights * np.exp(-drop)).sum(-1)

    if t.size < 8 * SERIES_DEGREE or np.ndim(kappa):
        return integrate(t)
    max_angle = min(SERIES_MAX_ANGLE, SERIES_MAX_SCORE / np.sqrt(kappa))
    series = np.polynomial.Chebyshev.interpolate(integrate, SERIES_DEGREE, domain=(0, max_angle))
    return replace_where(series(t), t > max_angle, integrate, t)


def _logpdf_at_zero(kappa: Values) -> Values:
    return -np.log(2 * math.pi * special.i0e(kappa))


def _standard_logpdf(t: Values, kappa: Values) -> Values:
    half = np.sin(0.5 * t)
    return _logpdf_at_zero(kappa) - 2 * kappa * (half * half)


def _from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    build = VonMises.from_unchecked_values
    return mean, find_positive_root(lambda kappa: 1 / build(0.0, kappa)._var(), sd**-2, sd**-2)


class VonMises(SymmetricFamily):
    """f(x) = exp(kappa cos(x - mu)) / (2π I₀(kappa)), on the turn from mu - π to mu + π."""

    declared = (
        Parameter("mu", "the mean direction, in radians", "location", FINITE),
        Parameter("kappa", "the concentration, about 1 / sd² when large", "shape", NONNEGATIVE_NUMBER),
    )
    alternatives = declare_moments(_from_moments, "sd must be below π / √3, that of a flat turn", mean=MEAN)
    aliases = ("circular normal",)
    typical = (0.0, 2.0)
    statistics = (Feature.COS, Feature.SIN)
    story = Story(
        assumes="The quantity is an angle, of which only the mean sine and cosine are known.",
        origin="The direction of a round Normal in the plane, among the points at a given distance from 0.",
        use="For a bearing, a phase or a time of day, in radians.",
        avoid="It has one preferred direction; for two, use Mixture. If nothing wraps round, use Normal.",
        tails="None: the density is lowest, but not 0, opposite the mean.",
        conjugate="To the mean direction of VonMises data with a known kappa.",
        relatives="Uniform when kappa is 0, and close to Normal(mu, 1 / √kappa) when it is large.",
        traits=("symmetric", "bounded", "circular", "maximum-entropy"),
    )
    kappa: float
    scale = 1.0

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        return mean, 1 / sd / sd

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return self.mu - math.pi, self.mu + math.pi

    def _logpdf(self, x: Array) -> Values:
        return _standard_logpdf(x - self.mu, self.kappa)

    def _log_right_tail(self, t: Array) -> Values:
        return _standard_logpdf(t, self.kappa) + np.log(_mills_ratio(t, self.kappa))

    def _right_tail(self, t: Array) -> Values:
        return np.exp(_standard_logpdf(t, self.kappa)) * _mills_ratio(t, self.kappa)

    def _invert_right_tail(self, q: Array) -> Values:
        kappa = self.kappa
        # For a large kappa, 2 √kappa sin(t / 2) is standard Normal.
        start = np.fmin(2 * np.arcsin(-special.ndtri(q) / (2 * np.sqrt(kappa))), math.pi * (1 - 2 * q))
        tails = (lambda t: np.log1p(-self._right_tail(t))), self._log_right_tail
        t = solve_continuous_quantile(
            tails, lambda t: _standard_logpdf(t, kappa), (0.0, math.pi), q, start, upper=True
        )
        return select_where(q == 0.5, 0.0, t)

    def _get_quadrature_edges(self) -> Array:
        return np.asarray(self.mu + np.minimum(1 / np.sqrt(self.kappa), 1.0) * _FIT_EDGES)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self.mu + rng.vonmises(0.0, self.kappa, size)

    def _build_moment_rule(self) -> tuple[Array, Array, Array]:
        """Return distances from mu, their probabilities, and the drop in log density at each."""
        t, weights, drop = _build_tail_rule(0.0 * self.kappa, self.kappa)
        weights = weights * np.exp(-drop)
        return t, weights / add_node_axis(weights.sum(-1)), drop

    def _var(self) -> Values:
        t, weights, _ = self._build_moment_rule()
        return (weights * t * t).sum(-1)

    def _kurtosis(self) -> Values:
        t, weights, _ = self._build_moment_rule()
        return (weights * (t * t / add_node_axis(self._var())) ** 2).sum(-1)

    def _mode(self) -> Values:
        return select_where(self.kappa > 0, self.mu, self.mu - math.pi)

    def _entropy(self) -> Values:
        _, weights, drop = self._build_moment_rule()
        return (weights * drop).sum(-1) - _logpdf_at_zero(self.kappa)

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        center = support.lower / 2 + support.upper / 2
        return center, np.hypot(terms[Feature.COS].weight, terms[Feature.SIN].weight)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {f"E[cos({format_shifted(self.mu)})]": special.i1e(self.kappa) / special.i0e(self.kappa)}

    @classmethod
    def log_likelihood(cls, data: ArrayLike, given: Mapping[str, Values]) -> Values:
        if "mu" in given:  # Angles are equal modulo 2π.
            data = given["mu"] + np.remainder(np.subtract(data, given["mu"]) + math.pi, math.tau) - math.pi
        return super().log_likelihood(data, given)

    def natives(self) -> dict[Target, Native]:
        # SciPy wraps its draws into [-pi, pi] whatever `loc` is.
        line = Native("vonmises_line", kappa=self.kappa, loc=self.mu)
        return {
            "scipy": line.with_truncation() if self.mu != 0 else line,
            "pymc": Native("VonMises", mu=0.0, kappa=self.kappa).with_affine_transform(self.mu),
            "numpyro": Native("VonMises", loc=0.0, concentration=self.kappa).with_affine_transform(self.mu),
            "stan": Native("von_mises", mu=0.0, kappa=self.kappa).with_affine_transform(self.mu),
        }
