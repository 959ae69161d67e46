"""The scores and weights of the classical model.

Each item's range is mapped to [0, 1], in logs for a log item. An expert is uniform between quantiles, so
that the bins between them have the probabilities p = diff([0, *levels, 1]).
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from ...errors import InputError
from ...formatting import format_number
from ...numerics.arrays import Array
from .panel import Panel

type WeightScheme = Literal["global", "item", "equal"]

#: A realization this close to a quantile in [0, 1] equals it, since a pool's quantiles have rounding errors.
TIE_TOLERANCE = 1e-12
#: A calibration this close to a cutoff, relatively, reaches it. Different counts can give equal calibrations,
#: which rounding would otherwise separate.
CUTOFF_TOLERANCE = 1e-10


class Score(NamedTuple):
    """The calibration, which is a p-value, and the mean information in nats, over the seed items."""

    calibration: float
    information: float


@dataclass(frozen=True, eq=False)
class ScoringResult:
    """Arrays by expert, or by expert and item. An expert who answered no seed item has NaN scores.

    Attributes:
        item_weights: They add up to 1 for each item, or to 0 if no expert with a weight answered it.
        ranges: The two ends of each item's range, in logs for a log item.
        sample_size: N, the fewest seed items that a scored expert answered.
    """

    calibration: Array
    information: Array
    weights: Array
    item_weights: Array
    decision_maker: Score
    cutoff: float
    ranges: Array
    sample_size: int


@np.errstate(all="ignore")
def score_panel(
    panel: Panel, scheme: WeightScheme, cutoff: float | Literal["optimal"], overshoot: float
) -> ScoringResult:
    """Score the experts, and the decision maker that pools those whose calibration reaches `cutoff`."""
    quantiles, realizations, ranges = _normalize_items(panel, overshoot)
    seeds, masses = np.flatnonzero(panel.is_seed), np.diff(panel.levels, prepend=0.0, append=1.0)
    answer_counts = panel.is_answered[:, seeds].sum(axis=1)
    sample_size = int(answer_counts[answer_counts > 0].min())
    calibration, information = _compute_scores(quantiles[:, seeds], realizations[seeds], masses, sample_size)
    expert_weights = (
        np.ones(len(calibration)) if scheme == "equal" else np.nan_to_num(calibration * information)
    )
    item_weights = expert_weights[:, None] * panel.is_answered
    if scheme == "item":
        item_weights = np.nan_to_num(calibration[:, None] * _compute_information(quantiles, masses))
    comparable = np.nan_to_num(calibration)
    cutoffs = np.unique(comparable[answer_counts > 0]) if cutoff == "optimal" else np.array([cutoff])
    thresholds = cutoffs * (1 - CUTOFF_TOLERANCE)
    is_included = comparable >= thresholds[:, None]
    if not is_included[0] @ expert_weights > 0:
        best = format_number(comparable.max())
        raise InputError(f"no expert has a weight at cutoff={cutoffs[0]:g}: the best calibration is {best}")
    pooled = _pool_quantiles(
        quantiles[:, seeds], is_included[..., None] * item_weights[:, seeds], panel.levels
    )
    scores = _compute_scores(pooled, realizations[seeds], masses, sample_size)
    # The decision maker is subject to the cutoff too. The first of tied cutoffs keeps the most experts.
    best_index = np.nan_to_num(scores[0] * scores[1] * (scores[0] >= thresholds)).argmax()
    item_weights = item_weights * is_included[best_index, :, None]
    item_weights = np.nan_to_num(item_weights / item_weights.sum(axis=0))
    weights = item_weights.sum(axis=1) if scheme == "item" else expert_weights * is_included[best_index]
    return ScoringResult(
        calibration,
        information,
        weights / weights.sum(),
        item_weights,
        Score(*(float(score[best_index]) for score in scores)),
        float(cutoffs[best_index]),
        ranges,
        sample_size,
    )


def _normalize_items(panel: Panel, overshoot: float) -> tuple[Array, Array, Array]:
    """Return the quantiles and realizations in [0, 1], and the ranges that are mapped to it."""
    quantiles = np.where(panel.is_log[:, None], np.log(panel.quantiles), panel.quantiles)
    realizations = np.where(panel.is_log, np.log(panel.realizations), panel.realizations)
    lowest = np.fmin(np.fmin.reduce(quantiles[..., 0]), realizations)
    highest = np.fmax(np.fmax.reduce(quantiles[..., -1]), realizations)
    margin = overshoot * (highest - lowest)
    lower, upper = lowest - margin, highest + margin
    width = upper - lower
    normalized = (quantiles - lower[:, None]) / width[:, None]
    return normalized, (realizations - lower) / width, np.column_stack([lower, upper])


def _compute_information(quantiles: Array, masses: Array) -> Array:
    """Return the relative entropy of each answer from the uniform distribution on [0, 1]."""
    widths = np.diff(quantiles, prepend=0.0, append=1.0)
    return np.maximum(special.rel_entr(masses, widths).sum(axis=-1), 0.0)


def _compute_scores(
    quantiles: Array, realizations: Array, masses: Array, sample_size: int
) -> tuple[Array, Array]:
    """Return each expert's calibration and mean information, for `quantiles` by expert, seed and level."""
    is_answered = ~np.isnan(quantiles[..., 0])
    answer_counts = is_answered.sum(axis=1)
    bins = (realizations[:, None] > quantiles + TIE_TOLERANCE).sum(axis=-1)
    counts = ((bins[..., None] == np.arange(len(masses))) & is_answered[..., None]).sum(axis=1)
    divergence = special.rel_entr(counts / answer_counts[:, None], masses).sum(axis=1)
    calibration = special.chdtrc(len(masses) - 1, 2 * sample_size * np.maximum(divergence, 0.0))
    return calibration, np.nansum(_compute_information(quantiles, masses), axis=1) / answer_counts


def _pool_quantiles(quantiles: Array, weights: Array, levels: Array) -> Array:
    """Return the pools' quantiles by pool, seed and level, for `weights` by pool, expert and seed.

    A pool in which no expert with a weight answered a seed has NaN for it.
    """
    cumulative = np.array([0.0, *levels, 1.0])
    # An unanswered item has no weight, so any valid quantiles can stand for it.
    edges = np.tile(cumulative, (*quantiles.shape[:2], 1))
    edges[..., 1:-1] = np.where(np.isnan(quantiles), levels, quantiles)
    shares, pooled = weights / weights.sum(axis=1, keepdims=True), []
    for index in range(quantiles.shape[1]):
        knots = np.sort(edges[:, index], axis=None)
        cdfs = shares[..., index] @ [np.interp(knots, row, cumulative) for row in edges[:, index]]
        pooled.append([np.interp(levels, cdf, knots) for cdf in cdfs])
    return np.where(np.isnan(shares[:, 0, :, None]), np.nan, np.swapaxes(pooled, 0, 1))
