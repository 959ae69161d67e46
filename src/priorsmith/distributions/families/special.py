"""Elementary functions that stay accurate for extreme arguments, and fast for scalars."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...numerics.roots import find_roots

LOG_2 = math.log(2)
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
#: From here on, five terms of Stirling's series are exact to rounding.
STIRLING_THRESHOLD = 15.0
#: A probability below this is too near underflow to take the log of.
UNDERFLOW_THRESHOLD = 1e-200
#: A library's inverse is not trusted with a tail below this.
MIN_INVERTIBLE_TAIL = 1e-15
#: Logs of shape parameters are sought within this, where their squares are still finite.
MAX_LOG_SHAPE = 300.0
#: The step of a forward difference that gives a slope to six digits.
FINITE_DIFFERENCE_STEP = 1e-6
#: The relative residual that accumulated rounding can explain.
ROUNDING_TOLERANCE = 1e-9


def select_where(condition: Values, if_true: Values, if_false: Values) -> Values:
    """Return `np.where`, but without its overhead or broadcasting for a scalar `condition`."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def replace_where(
    values: Values, where: Values, function: Callable[..., Values], *arguments: Values
) -> Values:
    """Return `values`, replaced by `function(*arguments)` where marked. It is evaluated only there."""
    if not isinstance(where, np.ndarray):
        return function(*arguments) if where else values
    if not where.any():
        return values
    values, where, *broadcast = np.broadcast_arrays(values, where, *arguments)
    result = values.copy()
    result[where] = function(*(argument[where] for argument in broadcast))
    return result


def xlogy(factor: Values, x: Values) -> Values:
    """Return factor * log(x), with 0 * log(0) = 0."""
    return replace_where(factor * np.log(x), factor == 0, np.zeros_like, x)


def log_with_complement(p: Values, q: Values) -> Values:
    """Return log(p), where p + q = 1 and each is known to full relative precision."""
    return select_where(p < 0.5, np.log(p), np.log1p(-q))


def log1mexp(x: Values) -> Values:
    """Return log(1 - exp(-x))."""
    return select_where(x < LOG_2, np.log(-np.expm1(-x)), np.log1p(-np.exp(-x)))


def log1mexp_from_log(t: Values) -> Values:
    """Return log(1 - exp(-exp(t))), also where exp(t) underflows."""
    return select_where((x := np.exp(t)) < UNDERFLOW_THRESHOLD, t, log1mexp(x))


def scale_log(factor: Values, log: Values) -> Values:
    """Return factor * log, with 0 * inf = 0."""
    return select_where(factor == 0, 0.0, factor * log)


def log_ratio(x: Values, y: Values) -> Values:
    """Return log(x / y), also where the ratio is near 1, overflows or underflows."""
    excess = (x - y) / y
    is_far = (excess == math.inf) | (excess < -0.5)
    return replace_where(np.log1p(excess), is_far, lambda x, y: np.log(x) - np.log(y), x, y)


def log1p_square(z: Values, unit: Values = 1.0) -> Values:
    """Return log(1 + z² / unit), also where that overflows."""
    square = z * z / unit
    return replace_where(
        np.log1p(square), square == math.inf, lambda z, u: 2 * np.log(abs(z)) - np.log(u), z, unit
    )


def _stirling_series(a: Values) -> Values:
    w = 1 / a / a
    return (1 / 12 - w * (1 / 360 - w * (1 / 1260 - w * (1 / 1680 - w / 1188)))) / a


def stirling_error(a: Values) -> Values:
    """Return log Γ(a) minus Stirling's (a - 1/2) log a - a + log(2π) / 2."""
    direct = special.gammaln(a) - (a - 0.5) * np.log(a) + a - HALF_LOG_2PI
    return replace_where(direct, a >= STIRLING_THRESHOLD, _stirling_series, a)


def log_minus_digamma(a: Values) -> Values:

    def series(a: Values) -> Values:
        w = 1 / a / a
        return 0.5 / a + w * (1 / 12 - w * (1 / 120 - w * (1 / 252 - w * (1 / 240 - w / 132))))

    return replace_where(np.log(a) - special.digamma(a), a >= STIRLING_THRESHOLD, series, a)


def snap_to_integer(value: Values) -> Values:
    """Return the nearest integer if `value` is within `ROUNDING_TOLERANCE` of it, and otherwise `value`."""
    nearest = np.rint(value)
    is_close = abs(value - nearest) <= ROUNDING_TOLERANCE * np.maximum(1, abs(nearest))
    return select_where(is_close, nearest, value)


def find_positive_root(function: Callable[[Values], Values], target: Values, start: Values) -> Values:
    """Return the positive x at which an increasing, positive `function` equals `target`, or NaN."""
    target, start = np.broadcast_arrays(np.log(target), np.log(start))

    def evaluate_residual(u: Values) -> tuple[Values, Values]:
        value = np.log(function(np.exp(u)))
        shifted = np.log(function(np.exp(u + FINITE_DIFFERENCE_STEP)))
        return value - target, (shifted - value) / FINITE_DIFFERENCE_STEP

    root = np.exp(find_roots(evaluate_residual, -MAX_LOG_SHAPE, MAX_LOG_SHAPE, start))
    return select_where(abs(np.log(function(root)) - target) < ROUNDING_TOLERANCE, root, np.nan)


def normalize_probabilities(p: Array, tolerance: float) -> Array:
    """Return `p` scaled to sum to 1, or unchanged if it does within `tolerance`, so that saving is exact."""
    if np.ndim(p) == 1 and abs((total := np.sum(p)) - 1) > tolerance:
        p = p / total
        p.flags.writeable = False
    return p


# Gamma and Beta densities and tails that stay accurate for large shapes, and where a tail underflows.
#
# The densities are written about their means, so that nothing large cancels (Loader's saddle-point form).
# The tails are SciPy's, with continued fractions where those fail.


#: Above this shape, SciPy's series for the Gamma's tails can end too early, and a Beta loses digits in 1 - x.
LARGE_SHAPE = 1e4
#: From this many sd from the mean, continued fractions of this depth reach full precision.
CONTINUED_FRACTION_MIN_SCORE, CONTINUED_FRACTION_DEPTH = 4.0, 40
#: Above this probability, its log is more accurate from the opposite tail.
COMPLEMENT_THRESHOLD = 0.99
#: Below this, 1 - x keeps fewer than eleven digits of x.
CANCELLATION_THRESHOLD = 1e-5
EPSILON = math.ulp(1.0)


def _evaluate_continued_fraction(first: Values, term: Callable[[int], tuple[Values, Values]]) -> Values:
    """Return first + a₁ / (b₁ + a₂ / (b₂ + ...)), where term(m) is (aₘ, bₘ)."""
    remainder = 0.0
    for m in range(CONTINUED_FRACTION_DEPTH, 0, -1):
        numerator, denominator = term(m)
        remainder = numerator / (denominator + remainder)
    return first + remainder


def gamma_logpdf(x: Values, a: Values) -> Values:
    """Return the log density of Gamma(a, rate=1)."""
    r = x / a
    return xlogy(a - 1, r) - a * (r - 1) - (0.5 * np.log(a) + HALF_LOG_2PI + stirling_error(a))


def gamma_entropy(a: Values) -> Values:
    """Return the entropy of Gamma(a, rate=1)."""
    return 0.5 * np.log(a) + HALF_LOG_2PI + stirling_error(a) + (a - 1) * log_minus_digamma(a)


def _upper_gamma_continued_fraction(x: Values, a: Values) -> Values:
    """Return xᵃ exp(-x) / Γ(a, x), for x well above a."""
    return _evaluate_continued_fraction(x - a + 1, lambda m: (m * (a - m), x - a + (2 * m + 1)))


def scaled_exp1(x: Values) -> Values:
    """Return exp(x) E₁(x)."""
    direct, is_large = np.exp(x) * special.exp1(x), x > CONTINUED_FRACTION_DEPTH
    return replace_where(direct, is_large, lambda x: 1 / _upper_gamma_continued_fraction(x, 0.0), x)


def _gamma_log_far_tail(x: Values, a: Values) -> Values:
    """Return the log of the tail of Gamma(a, rate=1) that lies beyond x, far from the mean."""
    lower_fraction = _evaluate_continued_fraction(a - x, lambda m: (m * x, a - x + m))
    fraction = select_where(x > a, _upper_gamma_continued_fraction(x, a), lower_fraction)
    return np.fmax(gamma_logpdf(x, a) + np.log(x) - np.log(fraction), -np.inf)


def gamma_tail(x: Values, a: Values, *, upper: bool) -> Values:
    """Return the probability that Gamma(a, rate=1) is below x, or above it if `upper`."""

    def evaluate_far(x: Values, a: Values) -> Values:
        log_tail = _gamma_log_far_tail(x, a)
        return select_where((x > a) == upper, np.exp(log_tail), -np.expm1(log_tail))

    tail = special.gammaincc(a, x) if upper else special.gammainc(a, x)
    if isinstance(a, float) and a <= LARGE_SHAPE:
        return tail
    max_distance = select_where(a > LARGE_SHAPE, CONTINUED_FRACTION_MIN_SCORE * a**0.5, np.inf)
    return replace_where(tail, abs(x - a) > max_distance, evaluate_far, x, a)


def gamma_log_tail(x: Values, a: Values, *, upper: bool) -> Values:
    tail = gamma_tail(x, a, upper=upper)
    return compute_log_tail(tail, partial(gamma_tail, upper=not upper), _gamma_log_far_tail, x, a)


def compute_log_tail(
    tail: Values, opposite: Callable[..., Values], far: Callable[..., Values], *arguments: Values
) -> Values:
    """Return log(tail), from the `opposite` tail near 1, and from `far` where it underflows."""
    is_high = tail > COMPLEMENT_THRESHOLD
    values = replace_where(np.log(tail), is_high, lambda *given: np.log1p(-opposite(*given)), *arguments)
    return replace_where(values, tail < UNDERFLOW_THRESHOLD, far, *arguments)


def beta_logpdf_at_mean(a: Values, b: Values) -> Values:
    """Return the log density of Beta(a, b) at its mean."""
    n = a + b
    errors = stirling_error(n) - stirling_error(a) - stirling_error(b)
    return 1.5 * np.log(n) - 0.5 * (np.log(a) + np.log(b)) - HALF_LOG_2PI + errors


def log_beta(a: Values, b: Values) -> Values:
    """Return log B(a, b), without the cancellation between large log Γ terms."""
    return -(a - 1) * np.log1p(b / a) - (b - 1) * np.log1p(a / b) - beta_logpdf_at_mean(a, b)


def beta_logpdf(x: Values, y: Values, a: Values, b: Values) -> Values:
    """Return the log density of Beta(a, b) at x, with y = 1 - x."""
    return beta_log_ratio(x, y, a, b) + beta_logpdf_at_mean(a, b)


def beta_log_ratio(x: Values, y: Values, a: Values, b: Values) -> Values:
    """Return `beta_logpdf` minus `beta_logpdf_at_mean`."""
    r, s = x * ((a + b) / a), y * ((a + b) / b)
    # The linear terms sum to 0 exactly, and cancel the rounding errors of r and s.
    return (xlogy(a - 1, r) - a * (r - 1)) + (xlogy(b - 1, s) - b * (s - 1))


def beta_entropy(a: Values, b: Values) -> Values:
    """Return the entropy of Beta(a, b)."""
    marginal_terms = (a - 1) * log_minus_digamma(a) + (b - 1) * log_minus_digamma(b)
    return marginal_terms - (a + b - 2) * log_minus_digamma(a + b) - beta_logpdf_at_mean(a, b)


def beta_tail(x: Values, y: Values, a: Values, b: Values, upper: bool = False) -> Values:
    """Return P(Beta(a, b) < x), or its complement if `upper`, given y = 1 - x."""
    if upper:
        x, y, a, b = y, x, b, a
    # For integer shapes SciPy raises 1 - x to the power b, which loses digits. The next double avoids that.
    a = select_where(b > LARGE_SHAPE, select_where(a < LARGE_SHAPE, a * (1 + EPSILON), a), a)
    # The complementary function is ten times slower, so it is used only where x has lost digits of y.
    is_rounded = y < select_where(a > LARGE_SHAPE, 0.5, CANCELLATION_THRESHOLD)
    return replace_where(special.betainc(a, b, x), is_rounded, special.betaincc, b, a, y)


def beta_continued_fraction(x: Values, y: Values, a: Values, b: Values) -> Values:
    """Return xᵃ yᵇ / (B(a, b) cdf(x)), for x well below the mean (DiDonato and Morris)."""
    gap = a * y - b * x + 1

    def term(m: int) -> tuple[Values, Values]:
        odd = a + (2 * m - 1)
        increment = m * (b - m) * x / odd
        numerator = (a + (m - 1)) / odd * (a + b + (m - 1)) * x * increment
        return numerator, m + increment + (a + m) / (odd + 2) * (gap + m * (1 + y))

    return _evaluate_continued_fraction(a / (a + 1) * gap, term)


def beta_log_tail(x: Values, y: Values, a: Values, b: Values, upper: bool) -> Values:
    """Return the log of `beta_tail`."""

    def evaluate_far(x: Values, y: Values, a: Values, b: Values) -> Values:
        log_prefactor = beta_logpdf(x, y, a, b) + np.log(x) + np.log(y)
        return np.fmax(log_prefactor - np.log(beta_continued_fraction(x, y, a, b)), -np.inf)

    arguments = (y, x, b, a) if upper else (x, y, a, b)
    return compute_log_tail(beta_tail(*arguments), partial(beta_tail, upper=True), evaluate_far, *arguments)


#: Across a relative gap below this, two Gauss nodes integrate the slope of erfcx to rounding. Across a
#: wider one, the plain difference loses at most three digits.
NARROW_RELATIVE_GAP = 1e-3
#: From here on, four terms of the slope's asymptotic series are good to 1e-12, and better than its formula.
SERIES_THRESHOLD = 50.0


def _erfcx_slope(t: Values) -> Values:
    """Return minus the slope of erfcx."""
    w = 1 / (t * t)
    series = w * (1 - w * (1.5 - w * (3.75 - 13.125 * w))) / math.sqrt(math.pi)
    return select_where(t > SERIES_THRESHOLD, series, 2 / math.sqrt(math.pi) - 2 * t * special.erfcx(t))


def compute_erfcx_difference(a: Values, gap: Values) -> Values:
    """Return erfcx(a) - erfcx(a + gap), for a narrow gap."""
    midpoint, node_offset = a + gap / 2, gap / math.sqrt(12)
    return gap / 2 * (_erfcx_slope(midpoint - node_offset) + _erfcx_slope(midpoint + node_offset))
