"""A bent Normal, for which `link(x) = T(z)` with a standard Normal `z`, and its rounding to integers."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtr, ndtri

from ...beliefs.breakpoints import find_breakpoints
from ...beliefs.expressions import Expression, evaluate_expression, is_event
from ...errors import InputError
from ...formatting import format_number
from ...numerics.arrays import Array, Values
from ...numerics.bijectors import Link, normal_logpdf
from ...numerics.mesh import integrate_adaptively
from ...supports import IntegerRange, Interval
from ..base import Distribution, TailDistribution, compute_quantile_threshold
from ..quantile_table import MAX_NORMAL_SCORE, sample_by_inversion
from .curve import MonotoneCurve


class FiniteMomentDistribution(TailDistribution):
    """A prior all of whose moments exist. A subclass overrides `_compute_moment`."""

    @cached_property
    def _mean(self) -> float:
        median = self.median()
        return median + self._compute_moment(median, 1)

    def mean(self) -> float:
        return self._mean

    def var(self) -> float:
        return self._std * self._std

    @cached_property
    def _std(self) -> float:
        # Scaled by the interquartile range, since the square of 1e200 or 1e-200 is not representable.
        unit = float(self.ppf(0.75) - self.ppf(0.25)) or 1.0
        variance = self._compute_moment(self._mean, 2, unit) if math.isfinite(self._mean) else math.inf
        return unit * math.sqrt(variance)

    def std(self) -> float:
        return self._std


#: A Normal has less than 1e-18 of its mass this far beyond a point.
TAIL_SCORE_MARGIN = 9.0
#: With this much mass within one double of a bound, quadrature in x would lose more than its tolerance.
MAX_UNREPRESENTABLE_MASS = 1e-10


class Smooth(FiniteMomentDistribution):
    """The prior that `smooth` returns on a continuous support. Its cdf and quantiles are closed forms.

    Args:
        support: The interval of possible values.
        z: Increasing standard Normal scores.
        y: The quantiles at those scores, with the support mapped to the line.
        g: The log of dy/dz there.
        kappa: The shape of each segment between two scores.
    """

    link: Link
    curve: MonotoneCurve

    def __init__(self, support: Interval, z: ArrayLike, y: ArrayLike, g: ArrayLike, kappa: ArrayLike) -> None:
        parts = [np.array(part, dtype=float, ndmin=1) for part in (z, y, g, kappa)]
        curve = MonotoneCurve(*parts)
        if not (isinstance(support, Interval) and curve.is_valid()):
            raise InputError("a Smooth prior needs an interval and finite, increasing knots; use ps.smooth")
        for part in parts:
            part.flags.writeable = False
        self._set_attributes(link=Link(support.lower, support.upper), curve=curve)

    def __repr__(self) -> str:
        points = self.ppf([0.05, 0.5, 0.95]).tolist()
        low, median, high = (format_number(x, points[1] - points[0]) for x in points)
        return f"<Smooth on {self.domain}: median {median}, 90% from {low} to {high}>"

    @property
    def domain(self) -> Interval:
        return Interval(self.link.lower, self.link.upper)

    def breaks(self) -> tuple[float, ...]:
        """Return the knots, where the curvature of the log density jumps."""
        x = self.link.from_unconstrained(self.curve.y)
        return tuple(np.unique(x[(x > self.domain.lower) & (x < self.domain.upper)]).tolist())

    def _to_score(self, x: Array) -> Array:
        return self.curve.to_score(self.link.to_unconstrained(x))

    def _from_score(self, z: Array) -> Array:
        return np.asarray(self.link.from_unconstrained(self.curve.from_score(z)))

    def _logpdf(self, x: Array) -> Values:
        y = self.link.to_unconstrained(x)
        z = self.curve.to_score(y)
        inside = normal_logpdf(z) - self.curve.log_slope(z) - self.link.log_jacobian(y)
        limits = np.where(y < 0, self._compute_boundary_logpdf(0), self._compute_boundary_logpdf(-1))
        return np.where(np.isinf(y), limits, inside)

    def _compute_boundary_logpdf(self, end: int) -> float:
        """Return the limit of the log density at one end of the support."""
        width = self.link.upper - self.link.lower
        if width == math.inf:
            return -math.inf
        # In the tail y = mu + sigma z, and the log density is (y² - z²) / 2 plus a constant.
        g, mu = self.curve.g[end], self.curve.y[end] - self.curve.z[end]
        growth = g or (-mu if end == 0 else mu)
        return math.copysign(math.inf, growth) if growth else -math.log(width)

    def _tail(self, x: Array, upper: bool) -> Values:
        return ndtr(-self._to_score(x) if upper else self._to_score(x))

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return log_ndtr(-self._to_score(x) if upper else self._to_score(x))

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        return self._from_score(-ndtri(p) if upper else ndtri(p))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return sample_by_inversion(self, size, rng)

    def _integrate_over_scores(
        self, function: Callable[[Array], Array], power: int = 0, breaks: ArrayLike = ()
    ) -> float:
        """Return the mean of `function(z)`, which grows no faster than `x ** power`."""
        is_half_line = math.isfinite(self.link.lower) != math.isfinite(self.link.upper)
        tail = math.exp(self.curve.g[[0, -1]].max()) if is_half_line else 0.0
        radius = np.abs(self.curve.z).max() + TAIL_SCORE_MARGIN + power * tail
        edges = np.concatenate([self.curve.z, np.linspace(-radius, radius, 9), breaks]).clip(-radius, radius)
        return float(integrate_adaptively(lambda z: function(z) * np.exp(normal_logpdf(z)), edges))

    @np.errstate(all="ignore")
    def _compute_moment(self, center: float, power: int, unit: float = 1.0) -> float:
        value = self._integrate_over_scores(lambda z: ((self._from_score(z) - center) / unit) ** power, power)
        # Where x overflows far out, the general quadrature can allow for it.
        return value if math.isfinite(value) else super()._compute_moment(center, power, unit)

    def entropy(self) -> float:
        curve, jacobian = self.curve, self.link.log_jacobian
        log_slope = self._integrate_over_scores(lambda z: curve.log_slope(z) + jacobian(curve.from_score(z)))
        return 0.5 * math.log(2 * math.pi * math.e) + log_slope

    @np.errstate(all="ignore")
    def _compute_expectation(self, expression: Expression) -> float:
        lower, upper = self.support()
        inside = math.nextafter(lower, upper), math.nextafter(upper, lower)
        if is_event(expression) or self.cdf(inside[0]) + self.sf(inside[1]) < MAX_UNREPRESENTABLE_MASS:
            return super()._compute_expectation(expression)
        # Some mass lies nearer to a bound than doubles can resolve, but in z it is spread out.
        return self._integrate_over_scores(
            lambda z: evaluate_expression(expression, {"x": np.clip(self._from_score(z), *inside)}),
            breaks=self._to_score(np.array(find_breakpoints(expression, lower, upper))),
        )


#: A cell with less than this fraction of its tail loses digits as a difference of the cdf, but the density
#: hardly changes across it, so Simpson's rule is exact to rounding.
SIMPSON_CELL_FRACTION = 1e-4
#: A tail that still has mass this far past the last knot is so wide that one correction term is exact.
SUMMATION_MARGIN = 1000
#: The most terms in a direct sum for a moment, which take some tens of milliseconds.
MAX_SUMMED_TERMS = 100_000


class Rounded(FiniteMomentDistribution):
    """The prior that `smooth` returns on integers: `P(x = k)` is `P(k - 1/2 < y <= k + 1/2)`.

    Args:
        continuous: The prior of `y`. The ends of its support lie halfway between integers.
    """

    continuous: Distribution

    def __init__(self, continuous: Distribution) -> None:
        if not isinstance(continuous, Distribution) or continuous.discrete:
            raise InputError("only a continuous prior in one variable can be rounded")
        self._set_attributes(continuous=continuous)

    def __repr__(self) -> str:
        low, median, high = self.ppf([0.05, 0.5, 0.95])
        return f"<Rounded on {self.domain}: median {median:.15g}, 90% from {low:.15g} to {high:.15g}>"

    @property
    def domain(self) -> IntegerRange:
        lower, upper = self.continuous.support()
        return IntegerRange(float(np.floor(lower + 0.5)), float(np.ceil(upper - 0.5)) + 0.0)

    def _logpdf(self, x: Array) -> Values:
        y, k = self.continuous, np.ravel(x)
        edges = np.stack([k - 0.5, k + 0.5])
        # Differences are taken in the nearer tail, and in logs.
        below, above = y.logcdf(edges), y.logsf(edges)
        rest, tail = np.where(below[1] < math.log(0.5), below, above[::-1])
        fraction = -np.expm1(rest - tail)
        log_mass = np.where(tail == -np.inf, -np.inf, tail + np.log(fraction))
        if (is_narrow := fraction < SIMPSON_CELL_FRACTION).any():
            start, middle, end = y.logpdf(k[is_narrow] + np.array([[-0.5], [0.0], [0.5]]))
            log_mass[is_narrow] = middle + np.log((np.exp(start - middle) + 4 + np.exp(end - middle)) / 6)
        return log_mass.reshape(np.shape(x))

    def _tail(self, x: Array, upper: bool) -> Values:
        return (self.continuous.sf if upper else self.continuous.cdf)(x + 0.5)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return (self.continuous.logsf if upper else self.continuous.logcdf)(x + 0.5)

    def _round_to_support(self, y: Array) -> Array:
        return np.asarray(np.clip(np.ceil(y - 0.5), *self.support()) + 0.0)

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        """Correct the rounded continuous quantile, which is within one cell of the result."""
        y = self.continuous.isf(p) if upper else self.continuous.ppf(p)
        k, level = self._round_to_support(y), compute_quantile_threshold(p, upper=upper)
        before, at = (-self.sf(k - 1), -self.sf(k)) if upper else (self.cdf(k - 1), self.cdf(k))
        # Where doubles cannot resolve the two cdf values, `y` is the better estimate.
        is_resolved = at - before > 4 * np.spacing(np.abs(at))
        return self._round_to_support(k - (is_resolved & (before >= level)) + (is_resolved & (at < level)))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self._round_to_support(self.continuous.rvs(size, rng))

    def breaks(self) -> tuple[float, ...]:
        return tuple(np.unique(self._round_to_support(np.array(self.continuous.breaks()))).tolist())

    @cached_property
    def _bulk_masses(self) -> tuple[Array, Array] | None:
        """The integers around the median and every knot, and their masses; None if they are too many."""
        points, (lower, upper) = [self.median(), *self.breaks()], self.support()
        first, last = max(min(points) - SUMMATION_MARGIN, lower), min(max(points) + SUMMATION_MARGIN, upper)
        if not last - first < MAX_SUMMED_TERMS:
            return None
        k = np.arange(first, last + 1)
        return k, self.pmf(k)

    @np.errstate(all="ignore")
    def _compute_moment(self, center: float, power: int, unit: float = 1.0) -> float:
        """Sum over the bulk, and integrate beyond it with Sheppard's correction for the rounding."""
        if self._bulk_masses is None:
            return super()._compute_moment(center, power, unit)
        (k, masses), y = self._bulk_masses, self.continuous

        def differentiate(x: Array, order: int) -> Array:
            return math.perm(power, order) * ((x - center) / unit) ** max(power - order, 0) / unit**order

        def integrate_tail(edge: float, mass: float, quantile: Callable[[Array], Values], sign: int) -> float:
            def compute_integrand(z: Array) -> Array:
                x = quantile(ndtr(-z))
                return np.asarray((differentiate(x, 0) + differentiate(x, 2) / 24) * np.exp(normal_logpdf(z)))

            if not (start := -ndtri(mass)) < MAX_NORMAL_SCORE:
                return 0.0
            edge_term = sign * differentiate(np.array(edge), 1) * y.pdf(edge) / 12
            edges = np.linspace(start, MAX_NORMAL_SCORE, 6)
            return float(integrate_adaptively(compute_integrand, edges) + edge_term)

        low, high = k[0] - 0.5, k[-1] + 0.5
        moment = masses @ differentiate(k, 0) + integrate_tail(low, y.cdf(low), y.ppf, -1)
        moment += integrate_tail(high, y.sf(high), y.isf, 1)
        return float(moment) if math.isfinite(moment) else super()._compute_moment(center, power, unit)
