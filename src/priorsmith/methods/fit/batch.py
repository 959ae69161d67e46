"""Many members of a family as one `Measure`.

Its values guide the search, so they must be fast and smooth in the parameters. The final check does not use
them. Call with NumPy's warnings off.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import special

from ...beliefs.derived import PluginStatistic, TailMean
from ...beliefs.expressions import Expression, X, evaluate_expression
from ...beliefs.statistics import Mean, Measure, Mode, Moment, Quantile, StandardDeviation, Variance
from ...distributions.families.family import Family
from ...distributions.verification import evaluate_statistic
from ...errors import PriorError
from ...numerics.arrays import Array, Indices, Mask, Values
from ...numerics.quadrature import build_gauss_rule
from ..result import SolverExit
from .request import FitRequest, IntervalList, get_shift

#: Integrals use the trapezoidal rule in the Normal score of the cdf. There every density is Gaussian and no
#: end is singular, so the rule converges faster than any power of the step. The coarse rule scans a grid.
SCORE_STEP, COARSE, COARSE_SCORES = 0.45, -1, 1.1 * np.arange(-5.0, 6.0)
#: The largest score toward an infinite end (a probability of 1e-44), and toward a finite one.
MAX_SCORE, MAX_BOUNDED_SCORE = 14.0, 8.0
#: Halving the step about squares the error, so an integral is accepted if alternate nodes agree this well.
QUADRATURE_TOLERANCE = 3e-5
#: A shape of 0.02 concentrates a mean within a small part of one step, and needs this many halvings.
MAX_HALVINGS = 3
#: An integral with this relative error after one halving diverges or oscillates, and is not refined.
DIVERGENCE_THRESHOLD = 0.02
#: A sum has this many explicit terms at each end. The terms between vary slowly enough to integrate.
END_TERM_COUNT = 64
#: The panel edges of that integral, in the log of the distance from the lower end, down from the upper end.
LOG_PANEL_OFFSETS = np.array([math.inf, 40.0, 14.0, 4.5, 1.7, 0.9, 0.45, 0.0])
#: Its Euler-Maclaurin correction, as weights on the two terms on either side of each of its ends.
END_CORRECTION = np.array([-17.0, 291.0, -291.0, 17.0]) / 5760
#: A difference of two cdf values below this fraction of them has too few significant digits.
MIN_RELATIVE_MASS = 1e-6
#: With more mass than this on both sides of a pole, a moment diverges and its quadrature is only noise.
MAX_POLE_MASS = 1e-14


class DistributionBatch(Measure):
    """`count` members, with each free parameter a column of `members`, truncated as `request` is.

    Integrals use `COARSE_SCORES` if `level` is `COARSE`, and otherwise start from `SCORE_STEP / 2**level`.
    """

    def __init__(self, request: FitRequest, members: Family, count: int, level: int = 0) -> None:
        self.request, self.members, self.count, self._level = request, members, count, level
        self._cdf_range = 0.0, 1.0  # Integrals over quantiles cover this range of the cdf.
        self._rules: dict[tuple[float, float], tuple[Array, Array]] = {}
        self._moments: dict[Moment, Array] = {}

    @property
    def discrete(self) -> bool:
        return self.members.discrete

    def compute_moment(self, moment: Moment) -> Array:
        if isinstance(moment, StandardDeviation):
            return np.sqrt(np.maximum(self.compute_moment(Variance(moment.of, moment.given)), 0.0))
        formula = getattr(self.members, f"_{moment.closed_form}", None)
        if formula and moment.is_of_x and not self.request.truncation:
            return self._broadcast_values(formula())
        if moment not in self._moments:  # Both sides of a range evaluate the same moment.
            intervals = self.request.find_smooth_intervals(moment)
            batch = self._mask_divergent(moment.of, intervals)
            self._moments[moment] = batch._integrate_moment(moment, moment.of, intervals)
        return self._moments[moment]

    def compute_quantile(self, quantile: Quantile) -> Array:
        """Levels 0 and 1 give the ends of the support before truncation, which vary smoothly.

        On the integers the cdf is interpolated, so a quantile of x is continuous and rounds to the true one.
        """
        if quantile.level in (0, 1):
            return self._broadcast_values(self.members._get_support_bounds()[int(quantile.level)])
        x = self._compute_exact_quantile(quantile)
        if not (
            self.discrete and quantile.of == X and len(given := self.request.find_condition(quantile)) == 1
        ):
            return x
        _, inside, above = self.split_mass(*given[0])
        excess = (
            above + inside * (1 - quantile.level) - self._evaluate_tail(x[:, None], self.members._sf, 1.0)
        )
        return np.asarray(x + 0.5 - np.clip(excess / np.exp(self.members._logpdf(x[:, None])), 0, 1)[:, 0])

    def _compute_exact_quantile(self, quantile: Quantile) -> Array:
        """Map a quantile of x through `quantile.of` for each member on which that is monotone."""
        given, level = self.request.find_condition(quantile), quantile.level
        result = np.full(self.count, np.nan)
        is_done = np.isnan(self._broadcast_values(sum(self.members.values))) | (not given)
        if len(given) == 1 and quantile.of == X:
            return self.compute_quantiles(np.array([level]), given[0])[:, 0]
        if len(given) == 1:
            x = self.compute_quantiles(np.array([level, 1 - level, *special.ndtr(COARSE_SCORES)]), given[0])
            values = evaluate_expression(quantile.of, {"x": x}) + 0 * x
            rises, falls = ((sign * np.diff(values[:, 2:]) >= 0).all(axis=1) for sign in (1, -1))
            result = np.where(rises, values[:, 0], values[:, 1])
            is_done |= rises | falls | ~np.isfinite(values).all(axis=1)
        for row in np.flatnonzero(~is_done):
            values = (np.ravel(value)[row if np.ndim(value) else 0] for value in self.members.values)
            try:
                result[row] = evaluate_statistic(quantile, self.request.build_prior(values))
            except PriorError, SolverExit:
                result[row] = np.nan
        return result

    def compute_plugin(self, statistic: PluginStatistic) -> Array:
        """Evaluate one member at a time, since each has its own expectation, with its own breakpoints."""
        has_quantile_rule = not self.discrete and self.members._get_quadrature_edges() is None
        if isinstance(statistic, TailMean) and statistic.is_of_x and has_quantile_rule:
            return self._compute_tail_mean(statistic.level)
        parts, result = statistic.lower_moments, np.full(self.count, np.nan)
        columns = [
            self._compute_exact_quantile(p) if isinstance(p, Quantile) else p.evaluate(self) for p in parts
        ]
        held = np.column_stack(columns)
        for row in np.flatnonzero(np.isfinite(held).all(axis=1)):
            expectation = statistic.build_expectation(
                dict(zip(parts, held[row].tolist(), strict=True)).__getitem__
            )
            if self.request.find_smooth_intervals(expectation):
                batch = DistributionBatch(self.request, self._select_members(np.array([row])), 1, self._level)
                result[row] = batch.compute_moment(expectation)[0]
        return result

    def _compute_tail_mean(self, level: float) -> Array:
        """Average the quantiles beyond `level`, which needs no loop over the members."""
        side, domain = int(level >= 0.5), self.request.domain
        tail = DistributionBatch(self.request, self.members, self.count, self._level)
        tail._cdf_range = (level, 1.0) if side else (0.0, level)
        mean, end = tail._integrate_moment(Mean(), X, domain), domain[0][side]
        is_unbounded = math.isinf(end) & np.isinf(self.members._get_support_bounds()[side])
        is_divergent = self._broadcast_values(is_unbounded & ~np.isfinite(self.members._mean())) > 0
        return np.where(is_divergent & ~np.isnan(mean), end, mean)

    def compute_mode(self, mode: Mode) -> Array:
        """Return the mode before truncation, which varies smoothly."""
        return self._broadcast_values(self.members._mode())

    def compute_quantiles(self, levels: Array, given: tuple[float, float] | None = None) -> Array:
        below, inside, above = self.split_mass(*(given or self.request.domain[0]))
        return self._invert_cdf(below + inside * levels, above + inside * (1 - levels))

    def compute_log_ratio(self, start: float, end: float) -> Array:
        """Return `logpdf(end) - logpdf(start)`, or NaN where cancellation leaves no digits."""
        logs = self.members._logpdf(np.array([start, end]))
        return self._broadcast_values(np.where(logs[..., 0] < -1e9, np.nan, logs[..., 1] - logs[..., 0]))

    def compute_entropy(self) -> Array:
        if not self.request.truncation:
            return self._broadcast_values(self.members._entropy())
        domain = self.request.domain
        mean_log = self._integrate_moment(Mean(), None, domain)
        return np.asarray(np.log(self._get_rule(domain)[1].sum(axis=1)) - mean_log)

    def compute_cdf(self, x: Array) -> Array:
        """Return the cdf before truncation, with a column for each x."""
        return self._evaluate_tail(x, self.members._cdf, 0.0)

    def compute_masses(self, thresholds: Array) -> Array:
        """Return the probabilities below, between and above increasing `thresholds`, before truncation."""
        cdf, sf = self.compute_cdf(thresholds), self._evaluate_tail(thresholds, self.members._sf, 1.0)
        between = np.where(cdf[:, :-1] < 0.5, cdf[:, 1:] - cdf[:, :-1], sf[:, :-1] - sf[:, 1:])
        return np.concatenate([cdf[:, :1], between, sf[:, -1:]], axis=1)

    def split_mass(self, a: float, b: float) -> tuple[Array, Array, Array]:
        """Return the probabilities below, inside and above `a < x <= b`, as columns."""
        thresholds = np.array([end for end in (a, b) if math.isfinite(end)])
        masses = self.compute_masses(thresholds) if thresholds.size else np.ones((self.count, 1))
        padded = np.pad(masses, ((0, 0), (int(a == -math.inf), int(b == math.inf))))
        return padded[:, :1], padded[:, 1:2], padded[:, 2:]

    def compute_kept_mass(self) -> Array:
        """Return the probability that truncation keeps, as a column, or NaN where it is lost to rounding."""
        below, inside, above = self.split_mass(*self.request.domain[0])
        return np.where(inside > MIN_RELATIVE_MASS * np.minimum(below, above) + 1e-280, inside, np.nan)

    def _broadcast_values(self, values: Values) -> Array:
        broadcast: Array = np.zeros(self.count) + np.ravel(values)
        return broadcast

    def _select_members(self, index: Indices | tuple[Indices, int]) -> Family:
        values = (value[index] if np.ndim(value) else value for value in self.members.values)
        return self.members.from_unchecked_values(*values)

    def _mask_divergent(self, expression: Expression, intervals: IntervalList) -> DistributionBatch:
        """Return the batch with NaN for each member that straddles a nonintegrable pole of `expression`."""
        points = np.array([b for (_, b), (a, _) in pairwise(intervals) if a == b and not self.discrete])
        if not points.size:
            return self
        x = points + np.outer([2.0**-40, 2.0**-30], np.where(points, np.abs(points), 2.0**-100))
        near, far = np.abs(evaluate_expression(expression, {"x": x}) * (x - points))
        if not (poles := points[near > 0.9 * far]).size:
            return self
        cdf = self.compute_cdf(poles)
        is_divergent = (np.minimum(cdf, 1 - cdf) > MAX_POLE_MASS).any(axis=1, keepdims=True)
        values = (np.where(is_divergent, np.nan, v) if np.ndim(v) else v for v in self.members.values)
        members = self.members.from_unchecked_values(*values)
        return DistributionBatch(self.request, members, self.count, self._level)

    def _evaluate_tail(self, x: Array, function: Callable[[Array], Array], value_below: float) -> Array:
        lower, upper = self.members._get_support_bounds()
        is_below, is_above = x < lower, x >= upper
        if not np.count_nonzero(is_below | is_above):
            return function(x)
        inside = np.clip(x, lower, upper)
        inside = np.where(np.isfinite(inside), np.floor(inside) if self.discrete else inside, 0.0)
        return np.where(is_below, value_below, np.where(is_above, 1 - value_below, function(inside)))

    def _invert_cdf(self, below: Array, above: Array) -> Array:
        """Return the points with these probabilities below and above them, each from its smaller tail."""
        level, x = np.clip(np.minimum(below, above), 1e-300, 0.5), np.full(below.shape, np.nan)
        in_lower: Mask = (below < above) & (below > 0)  # The nodes of an empty interval stay NaN.
        in_upper: Mask = (below >= above) & (above > 0)
        x[in_lower] = self._select_members((np.nonzero(in_lower)[0], 0))._ppf(level[in_lower])
        x[in_upper] = self._select_members((np.nonzero(in_upper)[0], 0))._isf(level[in_upper])
        return x

    def _build_score_rule(self, left: float, right: float) -> tuple[Array, Array]:
        """Return Normal scores between `-left` and `right`, and their weights."""
        step, is_coarse = SCORE_STEP / 2**self._level, self._level == COARSE
        scores = COARSE_SCORES if is_coarse else step * np.arange(-int(left / step), int(right / step) + 1)
        weights = np.exp(-(scores**2) / 2)
        return scores, weights / weights.sum()

    def _build_quantile_rule(self, a: float, b: float) -> tuple[Array, Array]:
        members = self.members
        if (edges := members._get_quadrature_edges()) is not None:
            return self._build_density_rule(edges, a, b)
        below, inside, above = self.split_mass(a, b)
        ends = zip((a, b), members._get_support_bounds(), strict=True)
        limits = (MAX_SCORE if math.isinf(x) and np.isinf(y).any() else MAX_BOUNDED_SCORE for x, y in ends)
        scores, weights = self._build_score_rule(*limits)
        low, high = self._cdf_range
        below, inside, above = below + inside * low, inside * (high - low), above + inside * (1 - high)
        parts = [(below, inside, above)]
        if (index := members.find_kink_index()) is not None:
            first = np.clip(members._cdf(members.values[index] + 0 * below) - below, 0.0, inside)
            parts = [(below, first, above + inside - first), (below + first, inside - first, above)]
        cdf, sf = special.ndtr(scores), special.ndtr(-scores)
        x = np.hstack([self._invert_cdf(left + mass * cdf, right + mass * sf) for left, mass, right in parts])
        return np.clip(x, np.nextafter(a, b), b), np.hstack([mass * weights for _, mass, _ in parts])

    def _build_density_rule(self, edges: Array, a: float, b: float) -> tuple[Array, Array]:
        """Return nodes that cluster at each panel's `edges`, in log x if x > 0, weighted by the density."""
        lower, upper = self.members._get_support_bounds()
        edges = np.clip(edges + np.zeros((self.count, 1)), np.maximum(a, lower), np.minimum(b, upper))
        in_logs = self.members.widest.lower == (shift := get_shift(type(self.members)))
        edges = (np.log(edges - shift) if in_logs else edges)[..., None]
        scores, weights = self._build_score_rule(MAX_BOUNDED_SCORE, MAX_BOUNDED_SCORE)
        widths = np.diff(edges, axis=1)
        used = (widths[..., 0] > 0).any(axis=0) | (np.arange(widths.shape[1]) == 0)
        x = (edges[:, :-1][:, used] + widths[:, used] * special.ndtr(scores)).reshape(self.count, -1)
        weights = (widths[:, used] * weights).reshape(self.count, -1)
        if in_logs:
            x = np.exp(x)
            x, weights = x + shift, weights * x
        return np.clip(x, np.nextafter(a, b), b), weights * np.exp(self.members._logpdf(x))

    def _build_summation_rule(self, a: float, b: float) -> tuple[Array, Array]:
        members = self.members
        lower, upper = members._get_support_bounds()
        first, last = np.maximum(a + 1, np.ceil(lower)), np.minimum(b, np.floor(upper))
        mean, var = (self._broadcast_values(moment)[:, None] for moment in (members._mean(), members._var()))
        # Nine sd contain a Gaussian to rounding error, and forty decay lengths contain a geometric tail.
        left = 9 * np.sqrt(var) + 20
        right = left + 40 * var / np.maximum(np.abs(mean - get_shift(type(members))), 1e-300)
        low = np.maximum(first, np.floor(np.minimum(mean, last) - left))
        high = np.minimum(last, np.ceil(np.maximum(mean, first) + right))
        head, tail = low + np.arange(END_TERM_COUNT), high - np.arange(END_TERM_COUNT)
        nodes, weights = [head, tail], [1.0 * (head <= high), 1.0 * (tail >= low + END_TERM_COUNT)]
        has_middle, start = high - low >= 2 * END_TERM_COUNT, END_TERM_COUNT - 0.5
        if has_middle.any():
            log_end = np.log(np.maximum(high - low - start, start))
            logs, log_weights = build_gauss_rule(np.maximum(log_end - LOG_PANEL_OFFSETS, math.log(start)))
            distances = np.exp(logs.reshape(self.count, -1))
            offsets, correction = END_TERM_COUNT + np.arange(-2, 2), has_middle * -END_CORRECTION
            nodes += [low + distances, low + offsets, high - offsets]
            weights += [distances * log_weights.reshape(self.count, -1), correction, correction]
        x = np.clip(np.hstack(nodes), low, np.maximum(low, high))
        return x, np.hstack(weights) * np.exp(np.fmax(members._logpdf(x), -np.inf))

    def _get_rule(self, intervals: IntervalList) -> tuple[Array, Array]:
        """Return nodes in `intervals` and their probabilities, with a row for each member."""
        build_rule = self._build_summation_rule if self.discrete else self._build_quantile_rule
        for interval in set(intervals) - self._rules.keys():
            self._rules[interval] = build_rule(*interval)
        nodes, weights = zip(*(self._rules[interval] for interval in intervals), strict=True)
        return np.hstack(nodes), np.hstack(weights)

    def _integrate_moment(
        self, moment: Moment, argument: Expression | None, intervals: IntervalList
    ) -> Array:
        """Return `moment` of `argument`, or else of the log density, halving each member's step as needed."""
        nodes, weights = self._get_rule(intervals)
        values = evaluate_expression(argument, {"x": nodes}) if argument else self.members._logpdf(nodes)
        average = _build_average(weights)
        result = moment.compute_weighted([values], average)
        if self.discrete or self._level in (COARSE, MAX_HALVINGS):
            return result[:, 0]
        if moment.is_location:
            scale = average(np.abs(values - result)) + 1e-9 * np.abs(result)
        else:
            scale = np.abs(result) + (moment.degree == 0)
        alternate = moment.compute_weighted([values[:, ::2]], _build_average(weights[:, ::2]))
        error = (np.abs(alternate - result) / scale)[:, 0]
        is_first = not self._level and self.members._get_quadrature_edges() is None
        rows = np.flatnonzero((error > QUADRATURE_TOLERANCE) & (is_first | (error < DIVERGENCE_THRESHOLD)))
        if rows.size:
            finer = DistributionBatch(self.request, self._select_members(rows), rows.size, self._level + 1)
            finer._cdf_range = self._cdf_range
            result[rows, 0] = finer._integrate_moment(moment, argument, intervals)
        return result[:, 0]


def _build_average(masses: Array) -> Callable[[Array], Array]:
    """Return the weighted mean of each row. It omits a node of negligible weight that is on a pole."""
    weights = masses / masses.sum(axis=1, keepdims=True)

    def compute_average(values: Array) -> Array:
        average: Array = np.vecdot(values, weights)[:, None]
        if np.isfinite(average).all():
            return average
        is_omitted = ~np.isfinite(values) & (np.abs(weights) < 1e-12)
        return np.where(is_omitted, 0.0, values * weights).sum(axis=1, keepdims=True)

    return compute_average
