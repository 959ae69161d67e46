"""The interface of a univariate prior: a few abstract members, and generic fallbacks for the rest."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..beliefs.expressions import Expression, PythonFunction, X, build_operation
from ..errors import InputError
from ..numerics.arrays import Array, Seed, Values
from ..numerics.roots import find_roots
from ..supports import FiniteSet, IntegerRange, Support
from .arguments import as_float_values, create_rng, parse_sample_shape, validate_confidence
from .expectation import as_expression, compute_expectation, compute_log_mass
from .kernel import extrapolate_logpdf
from .peaks import find_mode, find_shortest_interval
from .prior import Prior

type ArrayFunction = Callable[[Array], Values]
type Pair[T] = tuple[T, T]

#: Long arrays are evaluated in blocks of this size, so that the temporaries stay in the cache.
BLOCK_SIZE = 16_000
#: From this many points on, a lookup table of the integers among them can be faster than direct evaluation.
MIN_LOOKUP_SIZE = 64
#: A cdf within this relative distance of a level reaches it: 0.1 + 0.7 is below 0.8 by rounding.
CDF_TIE_TOLERANCE = 16 * np.finfo(float).eps
#: The solvers' error in a cdf, relative to the smaller tail. A discrete cdf this close to a level reaches it.
#: It must stay below 2 * QUANTILE_MARGIN, the relative distance by which a stated median clears a step.
CDF_STEP_TOLERANCE = 1e-9
#: The tolerance is at most the mass at the quantile divided by this, so that it skips no step.
MIN_STEP_RATIO = 1000

_MAX_FLOAT, _MAX_EXACT_INTEGER = math.nextafter(math.inf, 0.0), 2.0**53
_LEVEL_RANGE = math.nextafter(0.0, 1.0), math.nextafter(1.0, 0.0)


class Distribution(Prior):
    """A prior in one variable, with SciPy's method names.

    Each method takes a number or an array, and returns the same shape. NaN gives NaN.

    A subclass defines `domain`, `_logpdf`, `_cdf` and `_sf`, and overrides any fallback that it can improve.
    The private methods take a NumPy float or array, run with NumPy's warnings off, and are called only with
    points between the bounds of the support, which on the integers are integers.
    """

    @property
    @abstractmethod
    def domain(self) -> Support:
        """The values that the quantity can take."""

    @property
    def discrete(self) -> bool:
        return self.domain.discrete

    @property
    def _has_integer_support(self) -> bool:
        return isinstance(self.domain, IntegerRange)

    @abstractmethod
    def _logpdf(self, x: Array) -> Values:
        """Return the log density. NaN, as from inf - inf in a far tail, counts as zero density."""

    @abstractmethod
    def _cdf(self, x: Array) -> Values: ...

    @abstractmethod
    def _sf(self, x: Array) -> Values:
        """Return P(X > x), with full relative accuracy in the far tail."""

    def _logcdf(self, x: Array) -> Values:
        cdf = self._cdf(x)
        return np.where(cdf < 0.5, np.log(cdf), np.log1p(-self._sf(x)))

    def _logsf(self, x: Array) -> Values:
        sf = self._sf(x)
        return np.where(sf < 0.5, np.log(sf), np.log1p(-self._cdf(x)))

    def _ppf(self, p: Array) -> Values:
        return self._solve_quantile(p, upper=False)

    def _isf(self, p: Array) -> Values:
        return self._solve_quantile(p, upper=True)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self.ppf(rng.random(size))

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return self.domain.lower, self.domain.upper

    def _get_location_hints(self) -> Values:
        """Return points, besides the quantiles, near which the density may have a peak."""
        return ()

    def _get_components(self) -> Sequence[Distribution]:
        """Return the priors that have a location and scale of their own: itself, unless it is a mixture."""
        return (self,)

    def _logpdf_compensated(self, anchor: Values, offset: Values) -> Values:
        """Return a continuous log density at `anchor + offset`, even if that sum rounds to a bound."""
        return extrapolate_logpdf(self, anchor, offset)

    def _compute_log_mass(self, lower: Values, upper: Values) -> Values:
        """Return log P(lower < X <= upper), for any bounds."""
        return compute_log_mass(self, lower, upper)

    def _compute_expectation(self, expression: Expression) -> float:
        return compute_expectation(self, expression)

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        """Return the starting point of `_solve_quantile`, or NaN if there is no estimate."""
        return np.full(np.shape(p), np.nan)

    def _solve_quantile(self, p: Array, *, upper: bool) -> Values:
        """Return the point with mass `p` below it, or above it if `upper`."""
        bounds = self._get_support_bounds()
        if not self.discrete:
            tails, start = (self._logcdf, self._logsf), self._estimate_quantile(p, upper=upper)
            return solve_continuous_quantile(tails, self._logpdf, bounds, p, start, upper=upper)
        threshold = compute_quantile_threshold(p, upper=upper)
        cumulative: ArrayFunction = (lambda x: -self._sf(x)) if upper else self._cdf
        if (points := self._get_quantile_candidates(p, upper=upper)) is None:
            start = self._estimate_quantile(p, upper=upper)
            return find_first_integer(lambda k: cumulative(k) >= threshold, *bounds, start)
        if points.size == 1:
            return points[0] + 0 * p
        return points[np.searchsorted(cumulative(points[:-1]), threshold)]

    def _get_quantile_candidates(self, p: Array, *, upper: bool) -> Array | None:
        """Return a short array that contains a discrete prior's quantiles at `p`, if there is one."""
        if isinstance(domain := self.domain, FiniteSet):
            return domain.values
        if p.size < MIN_LOOKUP_SIZE:
            return None
        low, high = np.sort(self._solve_quantile(np.array([p.min(), p.max()]), upper=upper))
        return np.arange(low, high + 1) if high - low < 4 * p.size and high + 1 > high else None

    def breaks(self) -> tuple[float, ...]:
        """Return the points inside the support where the density has a jump or a kink."""
        return ()

    def support(self) -> tuple[float, float]:
        """Return the lowest and the highest value."""
        lower, upper = self._get_support_bounds()
        return float(lower), float(upper)

    def _evaluate_log_density(self, x: Array) -> Values:
        if not self.discrete:
            return np.fmax(self._logpdf(x), -math.inf)
        if self._has_integer_support:
            k = np.floor(x)
            return np.where(k == x, np.fmax(_evaluate_integers(self._logpdf, k), -math.inf), -math.inf)
        return np.where(self.domain.contains(x), self._logpdf(x), -math.inf)

    def logpdf(self, x: ArrayLike) -> Values:
        lower, upper = self.support()
        bounds, outside = (max(lower, -_MAX_FLOAT), min(upper, _MAX_FLOAT)), (-math.inf, -math.inf)
        return _evaluate_piecewise(self._evaluate_log_density, as_float_values(x, "x"), bounds, outside)

    def logpmf(self, x: ArrayLike) -> Values:
        if not self.discrete:
            raise InputError("a continuous prior has no mass at a point; use pdf or logpdf")
        return self.logpdf(x)

    def pmf(self, x: ArrayLike) -> Values:
        return np.exp(self.logpmf(x))

    def _evaluate_tail(self, method: ArrayFunction, x: ArrayLike, below: float, above: float) -> Values:
        """Return `method(x)` inside the support, and the constants `below` and `above` outside it."""
        lower, upper = self.support()
        lower = max(lower, -_MAX_FLOAT) if self.discrete else math.nextafter(lower, math.inf)
        inside = (lambda x: _evaluate_integers(method, np.floor(x))) if self._has_integer_support else method
        bounds = lower, math.nextafter(upper, -math.inf)
        return _evaluate_piecewise(inside, as_float_values(x, "x"), bounds, (below, above))

    def cdf(self, x: ArrayLike) -> Values:
        """Return P(X <= x)."""
        return self._evaluate_tail(self._cdf, x, 0.0, 1.0)

    def sf(self, x: ArrayLike) -> Values:
        """Return P(X > x)."""
        return self._evaluate_tail(self._sf, x, 1.0, 0.0)

    def logcdf(self, x: ArrayLike) -> Values:
        return self._evaluate_tail(self._logcdf, x, -math.inf, 0.0)

    def logsf(self, x: ArrayLike) -> Values:
        return self._evaluate_tail(self._logsf, x, 0.0, -math.inf)

    def _evaluate_quantile(self, method: ArrayFunction, p: ArrayLike, at_0: float, at_1: float) -> Values:
        def clip_quantile(p: Array) -> Values:
            return np.minimum(np.maximum(method(p), min(at_0, at_1)), max(at_0, at_1))

        def compute_discrete_quantile(p: Array) -> Values:
            tolerance = CDF_STEP_TOLERANCE * np.minimum(p, 1 - p)
            sign = -1 if at_0 < at_1 else 1
            x = clip_quantile(p + sign * tolerance)
            limit = np.exp(self._evaluate_log_density(x)) / MIN_STEP_RATIO
            return x if (tolerance <= limit).all() else clip_quantile(p + sign * np.fmin(tolerance, limit))

        inside = compute_discrete_quantile if self.discrete else clip_quantile
        return _evaluate_piecewise(inside, as_float_values(p, "p"), _LEVEL_RANGE, (at_0, at_1), is_level=True)

    def ppf(self, p: ArrayLike) -> Values:
        """Return the lowest x with P(X <= x) >= p, or NaN unless 0 <= p <= 1.

        A discrete cdf that is below p by at most 1e-9 * min(p, 1 - p) counts as reaching it.
        """
        return self._evaluate_quantile(self._ppf, p, *self.support())

    def isf(self, p: ArrayLike) -> Values:
        """Return the lowest x with P(X > x) <= p, with the tolerance of `ppf`, or NaN unless 0 <= p <= 1."""
        return self._evaluate_quantile(self._isf, p, *self.support()[::-1])

    def rvs(self, size: int | tuple[int, ...] | None = None, rng: Seed = None) -> Values:
        with np.errstate(all="ignore"):
            draws = self._rvs(1 if size is None else parse_sample_shape(size), create_rng(rng))
        needs_cast = self._has_integer_support and draws.dtype.kind == "f"
        if needs_cast and np.abs(draws).max(initial=0) < _MAX_EXACT_INTEGER:
            draws = draws.astype(np.int64)
        return draws[0] if size is None else draws

    def expect(self, func: ArrayFunction | str | Expression, breaks: Sequence[float] = ()) -> float:
        """Return E[func(X)], for a vectorized function or a formula such as `"log(x)"` or `"x > 3"`.

        `breaks` are points where a function has a jump, a kink or a narrow peak; a dense scan detects most
        of them. A divergent expectation is infinite or NaN.
        """
        return self._compute_expectation(as_expression(func, breaks, self))

    def measure(self, statistic: str) -> float:
        """Return any statistic of the belief language, such as `"E[x | x > 25]"` or `"cvar(95%)"`."""
        from .verification import measure_prior

        return measure_prior(self, statistic)

    def mean(self) -> float:
        return self._compute_expectation(X)

    def var(self) -> float:
        mean = self.mean()
        return self._compute_moment(mean, 2) if math.isfinite(mean) else abs(mean)

    def std(self) -> float:
        return math.sqrt(self.var())

    def skewness(self) -> float:
        return self._compute_standardized_moment(3)

    def kurtosis(self) -> float:
        """Return the fourth standardized moment, which is 3 for a Normal."""
        return self._compute_standardized_moment(4)

    def _compute_standardized_moment(self, order: int) -> float:
        mean, sd = self.mean(), self.std()
        return self._compute_moment(mean, order, sd) if 0 < sd < math.inf else math.nan

    def _compute_moment(self, center: float, power: int, unit: float = 1.0) -> float:
        return self._compute_expectation(build_power(center, power, unit))

    def median(self) -> float:
        return float(self.ppf(0.5))

    def mode(self) -> float:
        """Return the point of highest density; the lowest of them if several tie."""
        return find_mode(self)

    def entropy(self) -> float:
        """Return the entropy in nats."""
        return -self._compute_expectation(PythonFunction(self.logpdf, self.breaks()))

    def interval(self, confidence: float = 0.9) -> tuple[float, float]:
        """Return the equal-tailed interval with probability `confidence`."""
        tail = (1 - validate_confidence(confidence)) / 2
        return float(self.ppf(tail)), float(self.isf(tail))

    def hdi(self, confidence: float = 0.9) -> tuple[float, float]:
        """Return the shortest interval with probability `confidence`."""
        return find_shortest_interval(self, validate_confidence(confidence))


class TailDistribution(Distribution):
    """A prior whose lower and upper tails share one formula."""

    @abstractmethod
    def _tail(self, x: Array, upper: bool) -> Values:
        """Return P(X > x) if `upper`, and otherwise P(X <= x)."""

    @abstractmethod
    def _log_tail(self, x: Array, upper: bool) -> Values: ...

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        return self._solve_quantile(p, upper=upper)

    def _cdf(self, x: Array) -> Values:
        return self._tail(x, False)

    def _sf(self, x: Array) -> Values:
        return self._tail(x, True)

    def _logcdf(self, x: Array) -> Values:
        return self._log_tail(x, False)

    def _logsf(self, x: Array) -> Values:
        return self._log_tail(x, True)

    def _ppf(self, p: Array) -> Values:
        return self._invert_tail(p, False)

    def _isf(self, p: Array) -> Values:
        return self._invert_tail(p, True)


def build_power(center: float, order: int, scale: float = 1.0, of: Expression = X) -> Expression:
    """Return the expression `((of - center) / scale) ^ order`."""
    deviation = build_operation("-", of, center)
    score = deviation if scale == 1 else build_operation("/", deviation, scale)
    return build_operation("^", score, float(order))


@np.errstate(all="ignore")
def _evaluate_piecewise(
    inside: ArrayFunction, x: Values, bounds: Pair[float], outside: Pair[float], is_level: bool = False
) -> Values:
    """Return `inside(x)` within `bounds`, and `outside` below and above. A level outside [0, 1] is NaN."""
    low, high = bounds

    def get_constants(x: Array) -> Array:
        is_below, is_above = (x == 0, x == 1) if is_level else (x < low, x > high)
        return np.where(is_below, outside[0], np.where(is_above, outside[1], np.nan))

    if not x.ndim:
        return np.float64(inside(x) if low <= x <= high else get_constants(x))
    flat, result = x.ravel(), np.empty(x.size)
    for start in range(0, x.size, BLOCK_SIZE):
        block, values = flat[start : start + BLOCK_SIZE], result[start : start + BLOCK_SIZE]
        is_inside = (block >= low) & (block <= high)
        count = np.count_nonzero(is_inside)
        values[:] = inside(block) if count == block.size else get_constants(block)
        if 0 < count < block.size:
            values[is_inside] = inside(block[is_inside])
    return result.reshape(x.shape)


def _evaluate_integers(method: ArrayFunction, k: Array) -> Values:
    """Return `method(k)` for integers, through a lookup table if many of them repeat."""
    if k.size >= MIN_LOOKUP_SIZE and (count := k.max() - (low := k.min()) + 1) < k.size / 2:
        return method(low + np.arange(count)).take((k - low).astype(np.intp))
    return method(k)


def solve_continuous_quantile(
    log_tails: Pair[ArrayFunction],
    logpdf: ArrayFunction,
    bounds: Pair[Values],
    p: Array,
    start: Values,
    *,
    upper: bool,
) -> Array:
    """Return the point whose lower (or `upper`) tail is `p`, by Newton's method on the smaller log tail."""
    logcdf, logsf = log_tails
    p, start = np.broadcast_arrays(p, start)
    uses_sf = np.atleast_1d((p > 0.5) != upper)
    target = np.log(np.minimum(p, 1 - p))
    all_sf, any_sf = uses_sf.all(), uses_sf.any()

    def compute_residual(x: Array) -> tuple[Array, Array]:
        log_tail = logsf(x) if all_sf else np.where(uses_sf, logsf(x), logcdf(x)) if any_sf else logcdf(x)
        residual = np.where(uses_sf, target - log_tail, log_tail - target)
        slope = np.exp(logpdf(x) - log_tail)
        # The quantile is the lowest point of an interval without density, so a root inside one is too high.
        return np.where((residual == 0) & (slope == 0), np.inf, residual), slope

    low, high = bounds
    return find_roots(compute_residual, low, high, np.where((start > low) & (start < high), start, np.nan))


def compute_quantile_threshold(p: Array, *, upper: bool) -> Values:
    """Return the value that a discrete cdf (or minus the sf, if `upper`) must reach at its quantile."""
    return (-p if upper else p) - CDF_TIE_TOLERANCE * np.minimum(p, 1 - p)


def find_first_integer(predicate: ArrayFunction, lower: Values, upper: Values, start: Values) -> Array:
    """Return the lowest integers that satisfy a monotone `predicate`, by exponential search from `start`."""
    k = np.clip(np.floor(np.where(np.isfinite(start), start, 0.0)), lower, upper)
    low, high = np.full(k.shape, lower - 1.0), np.full(k.shape, upper + 0.0)
    step = np.maximum(1.0, np.spacing(np.abs(k)))
    while True:
        holds = predicate(k)
        low, high = np.where(holds, low, np.minimum(k, high)), np.where(holds, k, high)
        middle = np.floor(low / 2 + high / 2)
        k = np.where(holds, np.fmax(high - step, middle), np.fmin(low + step, middle))
        is_active = (k > low) & (k < high)
        if not is_active.any():
            return high
        k, step = np.where(is_active, k, high), step * 4
