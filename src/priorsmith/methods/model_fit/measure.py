"""A `Simulation` as a `Measure`, and the tolerance within which a simulated statistic meets a belief."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from ...beliefs.derived import PluginStatistic, StatisticFormula
from ...beliefs.expressions import Expression, evaluate_three_valued
from ...beliefs.printing import format_expression
from ...beliefs.statistics import (
    Dispersion,
    Mean,
    Measure,
    Mode,
    Moment,
    Probability,
    Quantile,
    RankStatistic,
    StandardDeviation,
    Statistic,
)
from ...distributions.composite.partial import TruncatedFamily
from ...distributions.families import Family
from ...distributions.joint.definitions import ConditionalPrior
from ...distributions.joint.graph import build_member
from ...errors import InputError
from ...numerics.arrays import Array, Indices, Values
from ...numerics.bijectors import normal_logpdf
from .events import GraphAnalysis, Inversion, ThresholdEvent
from .simulation import SCORE_PREFIX, Simulation, compute_summary

#: A probability is met within the smaller of these: an absolute error, and a fraction of its smaller tail.
PROBABILITY_TOLERANCE, TAIL_TOLERANCE = 0.002, 0.05
#: A moment is met within this fraction of the sd.
MOMENT_TOLERANCE = 0.005
#: A conditional cdf that leaves less than this share of an event's variance is almost an indicator.
MIN_CONDITIONAL_VARIANCE = 0.03
#: Below this probability a cdf is too flat to guide the search.
MIN_GUIDING_PROBABILITY = 1e-9
#: A smoothed cdf interpolates the means of bins of draws, whose width in Normal scores is this over n^(1/5).
BIN_WIDTH = 1.8
#: The Normal score beyond which a smoothed cdf has logarithmic scores, which keeps it from underflowing.
LINEAR_SCORE_LIMIT = 4.0

#: The identity of a formula's `Inversion`, a threshold, and whether the lower tail excludes the threshold.
type ThresholdKey = tuple[int, float, bool]


def compute_probability_tolerance(probability: Values) -> Values:
    return np.minimum(PROBABILITY_TOLERANCE, TAIL_TOLERANCE * np.minimum(probability, 1 - probability))


@dataclass
class Smoothing:
    """What makes a batch differentiable in the hyperparameters.

    Attributes:
        is_linear: Whether the rows differ so little that a cdf may be linearized around the first.
        is_rough: Whether a value was computed from draws that may be discontinuous.
        has_bins: Whether a value came from a smoothed cdf.
        needs_bins: For each threshold of a formula, whether it takes the smoothed cdf of the draws.
    """

    is_linear: bool = False
    is_rough: bool = False
    has_bins: bool = False
    needs_bins: dict[ThresholdKey, bool] = field(default_factory=dict)


class BatchMeasure(Measure):
    """Returns one value for each row of hyperparameters. Call with NumPy's warnings off.

    With `smoothing` the values are approximate, and change with the hyperparameters even far from the draws.
    """

    discrete = False

    def __init__(
        self, analysis: GraphAnalysis, simulation: Simulation, smoothing: Smoothing | None = None
    ) -> None:
        self.analysis, self.simulation, self.smoothing = analysis, simulation, smoothing
        self.shape = simulation.batch_size, simulation.points.count
        self._tails: dict[ThresholdKey, Array] = {}
        self._members: dict[int, tuple[Family, Values]] = {}
        self._moments: dict[Moment, Array] = {}

    def evaluate_draws(self, formula: Expression) -> Array:
        if self.smoothing and not self.smoothing.is_linear:
            self.smoothing.is_rough |= self.analysis.is_rough(formula)
        return np.broadcast_to(1.0 * evaluate_three_valued(formula, self.simulation), self.shape)

    def _get_core_member(self, inversion: Inversion) -> tuple[Family, Values] | None:
        """Return the distribution of the core given the other quantities, and where it is valid."""
        if self.smoothing:
            self.smoothing.is_rough |= inversion.is_rough
        if not isinstance(conditional := inversion.conditional, ConditionalPrior):
            return None if conditional is None else (conditional, np.True_)
        if (key := id(inversion)) not in self._members:
            arguments = conditional.arguments.items()
            values = {name: 1.0 * evaluate_three_valued(part, self.simulation) for name, part in arguments}
            self._members[key] = build_member(conditional.family, values)
        return self._members[key]

    def _get_member(self, formula: Expression) -> tuple[Family, Values] | None:
        inversion = self.analysis.get_inversion(formula)
        return None if inversion.steps else self._get_core_member(inversion)

    def _average(self, values: Values) -> Array:
        return np.asarray(np.zeros(self.shape[0]) + np.mean(np.atleast_1d(values), axis=-1))

    def _build_average(self, given: Expression | None) -> Callable[[Array], Array]:
        if given is None:
            return lambda values: values.mean(axis=-1, keepdims=True)
        weights = self.evaluate_draws(given)
        weights = weights / weights.sum(axis=-1, keepdims=True)
        return lambda values: np.vecdot(np.where(weights > 0, values, 0.0), weights)[:, None]

    def compute_moment(self, moment: Moment) -> Array:
        if moment not in self._moments:
            self._moments[moment] = self._compute_moment(moment)
        return self._moments[moment]

    def _compute_moment(self, moment: Moment) -> Array:
        if isinstance(moment, Probability):
            return self.compute_odds(moment, self.analysis.get_event(moment.of, moment.given))[0]
        conditional = self._get_member(moment.of) if moment.given is None and moment.closed_form else None
        if conditional and not isinstance(conditional[0], TruncatedFamily):
            member, is_valid = conditional
            mean = np.where(is_valid, member._mean(), np.nan)
            if isinstance(moment, Mean):
                return self._average(mean)
            if isinstance(moment, Dispersion):  # The law of total variance.
                variance = self._average(member._var() + (mean - self._average(mean)[:, None]) ** 2)
                return np.asarray(variance ** (1 / moment.power))
            if all(np.shape(value)[-1:] in ((), (1,)) for value in member.values):
                return self._average(getattr(member, f"_{moment.closed_form}")() + 0 * mean)
        values = list(map(self.evaluate_draws, moment.arguments))
        return moment.compute_weighted(values, self._build_average(moment.given))[:, 0]

    def compute_odds(self, probability: Statistic, event: ThresholdEvent | None) -> tuple[Array, Array]:
        """Return the probabilities of an event and of its complement, each to full relative precision."""
        if event is None:
            inside = self._build_average(probability.given)(self.evaluate_draws(probability.of))[:, 0]
            return inside, 1 - inside
        inversion = self.analysis.get_inversion(event.formula)
        keys = [(id(inversion), *pair) for pair in zip(event.thresholds, event.is_strict, strict=True)]
        if missing := [key for key in keys if key not in self._tails]:
            self._tails.update(
                zip(missing, self._compute_tails(event.formula, inversion, missing), strict=True)
            )
        below, above = np.swapaxes([self._tails[key] for key in keys], 0, 1)
        between = np.where(below[:-1] < 0.5, below[1:] - below[:-1], above[:-1] - above[1:])
        masses = np.concatenate([below[:1], between, above[-1:]])
        inside, outside = event.inside @ masses, event.outside @ masses
        return inside / (inside + outside), outside / (inside + outside)

    def _compute_tails(
        self, formula: Expression, inversion: Inversion, keys: Sequence[ThresholdKey]
    ) -> Array:
        """Return the probabilities below and above each threshold, by threshold, side and row."""
        thresholds, is_strict = (np.array([key[index] for key in keys])[:, None, None] for index in (1, 2))
        target, sign = inversion.invert_thresholds(thresholds, self.simulation)
        conditional = self._get_core_member(inversion)
        decisions = self.smoothing.needs_bins if self.smoothing else dict.fromkeys(keys, False)
        tails, is_count = np.empty((len(keys), 2, self.shape[0])), conditional and conditional[0].discrete
        if conditional and not all(decisions.get(key) for key in keys):
            tails[:], is_sharp = self._integrate_tails(*conditional, target, sign, is_strict)
            is_sharp &= not (is_count and isinstance(conditional[0], TruncatedFamily))
            for key, value in zip(keys, is_sharp.tolist(), strict=True):
                decisions.setdefault(key, value)
        if rows := [index for index, key in enumerate(keys) if not conditional or decisions[key]]:
            if conditional and is_count:
                # The count's own noise is small here, so a Normal with its moments can replace it.
                scores = self.simulation[SCORE_PREFIX + inversion.name]
                draws = conditional[0]._mean() + np.sqrt(conditional[0]._var()) * scores
                target = target + sign * np.where(is_strict, -0.5, 0.5)
            else:
                draws = self.evaluate_draws(inversion.core)
            if self.smoothing and (conditional or not self.analysis.may_have_atom(inversion.core)):
                self.smoothing.has_bins = True
                margins = np.broadcast_to((draws - target[rows]) * sign, (len(rows), *self.shape))
                tails[rows] = special.ndtr(_find_zero_scores(margins)[:, None] * [[1.0], [-1.0]])
            else:
                draws = self.evaluate_draws(formula)
                below = np.where(is_strict, draws < thresholds, draws <= thresholds).mean(axis=-1)
                below[:, np.isnan(draws).any(axis=-1)] = np.nan
                tails = np.stack([below, 1 - below], axis=1)
                if self.smoothing:
                    self.smoothing.is_rough = True
        return tails

    def _integrate_tails(
        self, member: Family, is_valid: Values, target: Values, sign: Values, is_strict: Values
    ) -> tuple[Array, Values]:
        """Return the mean conditional tails, by threshold, side and row, and where they are too sharp."""
        if member.discrete:
            slack = 1e-9 * (1 + np.minimum(np.abs(target), 1e6))
            target = np.where(is_strict == (sign > 0), np.ceil(target - slack) - 1, np.floor(target + slack))

        def compute_cdf(x: Values, sign: Values, *values: Values) -> Array:
            cdf = _evaluate_cdf(member.from_unchecked_values(*values), x)
            return np.asarray(cdf if np.min(sign) > 0 else np.where(sign > 0, cdf, 1 - cdf))

        arguments = [target, sign, *member.values]
        if self.smoothing and self.smoothing.is_linear and max(np.shape(a)[-1:] for a in arguments) > (1,):
            first = [a[..., :1, :] if np.ndim(a) > 1 else a for a in arguments]
            cdf = compute_cdf(*first)
            below = cdf.mean(axis=-1) + np.zeros(self.shape[0])
            for index, argument in enumerate(arguments):
                if index != 1 and np.ndim(argument) > 1 and argument.shape[-2] > 1:
                    changes = np.nan_to_num(argument - first[index], copy=False, posinf=0.0, neginf=0.0)
                    step = np.abs(changes).max(axis=-2, keepdims=True) + 1e-300
                    shifted = compute_cdf(*first[:index], first[index] + step, *first[index + 1 :])
                    slopes, changes = np.broadcast_arrays(np.nan_to_num((shifted - cdf) / step), changes)
                    below += np.vecdot(slopes, changes) / slopes.shape[-1]
        else:
            cdf = compute_cdf(*arguments)
            below = cdf.mean(axis=-1) + np.zeros(self.shape[0])
        below += self._average(np.where(is_valid, 0.0, np.nan)) if not is_valid.all() else 0.0
        variance = below[:, 0] * (1 - below[:, 0])
        remaining = (cdf[:, 0] * (1 - cdf[:, 0])).mean(axis=-1)
        is_sharp = (variance < MIN_GUIDING_PROBABILITY) | (remaining < MIN_CONDITIONAL_VARIANCE * variance)
        return np.stack([below, 1 - below], axis=1), is_sharp

    def compute_quantile(self, quantile: Quantile) -> Array:
        """With smoothing, it is a weighted mean of the order statistics near the level."""
        draws, level = self.evaluate_draws(quantile.of), quantile.level
        is_given = quantile.given is None or self.evaluate_draws(quantile.given) > 0
        result = np.full(self.shape[0], np.nan)
        for index, row in enumerate(draws):
            if len(row := row if is_given is True else row[is_given[index]]) and not np.isnan(row).any():
                if self.smoothing:
                    start, weights = _build_quantile_weights(len(row), level)
                    result[index] = np.sort(row)[start : start + len(weights)] @ weights
                    self.smoothing.has_bins = True
                else:
                    has_atom = self.analysis.may_have_atom(quantile.of)
                    result[index] = np.quantile(row, level, method="inverted_cdf" if has_atom else "hazen")
        return result

    def compute_mode(self, mode: Mode) -> Array:
        conditional = None if mode.given else self._get_member(mode.of)
        if not conditional or any(np.shape(value)[-1:] > (1,) for value in conditional[0].values):
            raise InputError(
                f"a simulation does not determine the mode of {format_expression(mode.of)}, only that of a "
                "prior with no random parameter; state its median or its mean"
            )
        return self._average(compute_summary(conditional[0], "mode"))

    def compute_plugin(self, statistic: PluginStatistic) -> Array:
        """Evaluate one row at a time, since each has its own expectation."""
        smoothing = self.smoothing and replace(self.smoothing, is_linear=False)
        values = []
        for index in range(self.shape[0]):
            row = BatchMeasure(self.analysis, self.simulation.select_row(index), smoothing)
            held = {part: float(part.evaluate(row)[0]) for part in statistic.lower_moments}
            expectation = statistic.build_expectation(held.__getitem__)
            draws = row.evaluate_draws(expectation.of)
            values.append(row._build_average(expectation.given)(draws)[0, 0])
        if self.smoothing and smoothing:
            self.smoothing.is_rough = smoothing.is_rough
        return np.array(values)

    def compute_rank_statistic(self, statistic: RankStatistic) -> Array:
        if self.smoothing:
            self.smoothing.is_rough = True
        given = np.ones(self.shape) if statistic.given is None else self.evaluate_draws(statistic.given)
        values = []
        for weights, *rows in zip(given, *map(self.evaluate_draws, statistic.arguments), strict=True):
            ranks = [np.unique(row, return_inverse=True)[1] for row in rows]
            is_defined = not np.isnan(rows).any()
            values.append(
                statistic.compute_from_ranks(ranks, weights / weights.sum()) if is_defined else math.nan
            )
        return np.array(values)


def compute_tolerance(statistic: Statistic, value: Values, measure: Measure) -> Values:
    """Return the residual within which `statistic` counts as equal to `value`."""
    if isinstance(statistic, StatisticFormula):
        values = [part.evaluate(measure) for part in statistic.parts]
        terms = zip(statistic.parts, values, statistic.compute_gradient(values), strict=True)
        return np.max(
            [np.abs(slope) * compute_tolerance(part, v, measure) for part, v, slope in terms], axis=0
        )
    if statistic.natural_range == (0.0, 1.0):
        return compute_probability_tolerance(value)
    if isinstance(statistic, Quantile):
        half_tail = min(statistic.level, 1 - statistic.level) / 2
        low, high = (
            replace(statistic, level=statistic.level + s).evaluate(measure) for s in (-half_tail, half_tail)
        )
        return compute_probability_tolerance(statistic.level) * (high - low) / (2 * half_tail)
    if isinstance(statistic, Dispersion):
        return MOMENT_TOLERANCE * statistic.degree * np.abs(value)
    if not statistic.degree:
        return MOMENT_TOLERANCE * np.maximum(1.0, np.abs(value))
    if isinstance(statistic, PluginStatistic) and not statistic.is_location:
        return MOMENT_TOLERANCE * np.maximum(
            np.abs(value), StandardDeviation(statistic.arguments[0]).evaluate(measure)
        )
    # A heavy tail makes the sd far larger than any typical value.
    spread = StandardDeviation(statistic.of, statistic.given).evaluate(measure)
    lower, upper = (Quantile(statistic.of, statistic.given, level) for level in (0.01, 0.99))
    return (
        MOMENT_TOLERANCE * spread
        if np.isfinite(spread).all()
        else (MOMENT_TOLERANCE * (upper.evaluate(measure) - lower.evaluate(measure)) / 5)
    )


def _evaluate_cdf(member: Family, x: Values) -> Values:
    """Return the cdf of a member with array parameters, at points that may lie outside its support."""
    lower, upper = member._get_support_bounds()
    is_below, is_above = (x < lower) | (x == -np.inf) if member.discrete else x <= lower, x >= upper
    if not (is_outside := is_below | is_above).any():
        return member._cdf(x)
    inside = np.where(is_outside, np.minimum(np.maximum(1.0, lower), upper), x)
    return np.where(is_outside, 1.0 * is_above, member._cdf(inside))


@functools.lru_cache(maxsize=64)
def _build_quantile_weights(count: int, level: float) -> tuple[int, Array]:
    """Return the first rank and the weights of a raised cosine kernel in the Normal scores of the ranks."""
    offsets = special.ndtri(np.linspace(0, 1, count + 1)) - special.ndtri(level)
    weights = np.diff(np.sin(np.pi / 2 * np.clip(offsets / (BIN_WIDTH * count**-0.2), -1, 1))) / 2
    return int((weights > 0).argmax()), np.trim_zeros(weights)


@functools.cache
def _build_bins(count: int) -> tuple[Indices, Array]:
    """Return the ranks that split `count` sorted draws into bins, and each bin's mean Normal score."""
    width = BIN_WIDTH * count**-0.2
    upper = np.unique(np.rint(count * special.ndtr(np.arange(width, -special.ndtri(3 / count), width))))
    edges = np.concatenate([[0], count - upper[::-1], [count // 2], upper, [count]]).astype(np.intp)
    return edges, -np.diff(np.exp(normal_logpdf(special.ndtri(edges / count)))) * count / np.diff(edges)


def _find_zero_scores(margins: Array) -> Array:
    """Return the Normal score of the smoothed probability that the draws on the last axis are below 0."""
    edges, scores = _build_bins(margins.shape[-1])
    knots = np.add.reduceat(np.sort(margins), edges[:-1], axis=-1) / np.diff(edges)
    index = np.clip((knots < 0).sum(axis=-1, keepdims=True), 1, len(scores) - 1)
    left, right = (np.take_along_axis(knots, index + offset, axis=-1) for offset in (-1, 0))
    fraction = np.where(
        np.isinf(left) | np.isinf(right), -np.sign(left) - np.sign(right), left / (left - right)
    )
    z = (scores[index - 1] + fraction * (scores[index] - scores[index - 1]))[..., 0] + 0 * knots[
        ..., -1
    ].clip(0, 1)
    excess = np.log1p(np.clip(np.abs(z) - LINEAR_SCORE_LIMIT, 0.0, 1e14))
    return np.asarray(np.clip(z, -LINEAR_SCORE_LIMIT, LINEAR_SCORE_LIMIT) + np.sign(z) * excess)
