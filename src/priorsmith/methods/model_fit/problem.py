"""Beliefs about a model as residuals, and those with the entropy as a function of the hyperparameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ...beliefs.constraints import Belief
from ...beliefs.expressions import Expression, build_operation
from ...beliefs.statistics import Dispersion, Mean, Probability, Quantile, Statistic
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...numerics.penalty import MAX_STRETCH, Iterate, Penalty
from .events import GraphAnalysis, ThresholdEvent
from .measure import (
    MOMENT_TOLERANCE,
    BatchMeasure,
    Smoothing,
    compute_probability_tolerance,
    compute_tolerance,
)
from .simulation import PointSet, Simulation
from .space import HyperparameterSpace

#: The step of a forward difference, and of a central one over draws that jump.
SMOOTH_STEP, ROUGH_STEP = 1e-5, 0.1
#: A quantile of a count keeps the cdf this many tolerances from its level, so that it survives the check.
COUNT_MARGIN = 0.4
#: A log scale that the entropy has moved this far from its start is unbounded.
MAX_DRIFT = 30.0
#: So is one that has moved this far, and then meets overflow or rounding error.
STALLED_DRIFT = 3.0


@dataclass(frozen=True, slots=True)
class Constraint:
    """`statistic - versus` is at most `bound` if `side` is 1, at least if it is -1, and equal if it is 0."""

    belief_index: int
    statistic: Statistic
    bound: float
    side: int
    versus: Statistic | None = None
    margin: float = 0.0

    @property
    def is_probability(self) -> bool:
        return isinstance(self.statistic, Probability) and self.versus is None


def _build_constraints(index: int, belief: Belief, analysis: GraphAnalysis) -> list[Constraint]:
    statistic = belief.statistic
    minimum, maximum = (-math.inf, math.inf) if belief.versus else statistic.natural_range
    sides = [(belief.lower, -1)] * (belief.lower > minimum) + [(belief.upper, 1)] * (belief.upper < maximum)
    if belief.upper <= minimum or belief.lower >= maximum:
        raise InputError(
            f"{belief}: a simulation cannot show that a {statistic.kind} is exactly at its limit. State a "
            "value inside the range, or put a hard limit in the model, as with Truncated"
        )
    is_quantile = isinstance(statistic, Quantile) and belief.versus is None
    if belief.is_equality and not (is_quantile and analysis.may_have_atom(statistic.of)):
        sides = [(belief.lower, 0)]
    if not is_quantile:
        return [Constraint(index, statistic, bound, side, belief.versus) for bound, side in sides]
    margin = COUNT_MARGIN * analysis.is_discrete(statistic.of)
    events = ((build_operation("<" if side < 0 else "<=", statistic.of, x), side) for x, side in sides)
    return [
        Constraint(index, Probability(e, statistic.given), statistic.level, -s, None, margin)
        for e, s in events
    ]


class ConstraintSet:
    """The residuals of the beliefs, in tolerances.

    Attributes:
        lower, upper: The bounds on each residual.
        margins: The amounts by which the search shifts those bounds.
        tolerances: The probability that one tolerance of each residual is, or stands for.
    """

    def __init__(self, beliefs: Sequence[Belief], analysis: GraphAnalysis) -> None:
        self.analysis = analysis
        self.rows = rows = [
            c for i, belief in enumerate(beliefs) for c in _build_constraints(i, belief, analysis)
        ]
        sides = np.array([row.side for row in rows])
        self.lower, self.upper = np.where(sides > 0, -np.inf, 0.0), np.where(sides < 0, np.inf, 0.0)
        self.margins = sides * np.array([row.margin for row in rows])
        self.belief_indices = np.array([row.belief_index for row in rows], dtype=int)
        self._is_probability = np.array([row.is_probability for row in rows], dtype=bool)
        self._levels = np.array([row.bound for row in rows if row.is_probability])[:, None]
        self._level_tolerances = compute_probability_tolerance(self._levels)
        self.tolerances = np.full(len(rows), MOMENT_TOLERANCE)
        self.tolerances[self._is_probability] = self._level_tolerances[:, 0]
        self._scores = special.ndtri(self._levels)
        self._score_tolerances = self._level_tolerances * math.sqrt(2 * math.pi) * np.exp(self._scores**2 / 2)
        self._has_one_sign_cache: dict[Expression, bool] = {}
        groups: dict[Expression | int, list[tuple[int, ThresholdEvent | None]]] = {}
        for index, row in enumerate(rows):
            if row.is_probability:
                event = analysis.get_event(row.statistic.of, row.statistic.given)
                groups.setdefault(event.formula if event else index, []).append((index, event))
        self._groups = [
            ([index for index, _ in group], group[0][1] and ThresholdEvent.stack([e for _, e in group if e]))
            for group in groups.values()
        ]

    def build_penalty(self, weight: float | Array, objective_weight: float = 1.0) -> Penalty:
        bounds = self.lower - self.margins, self.upper - self.margins
        return Penalty(*bounds, weight + np.zeros(len(self.rows)), objective_weight)

    def compute_violations(self, residuals: Array) -> Values:
        return residuals - np.clip(residuals, self.lower, self.upper)

    def compute_residuals(self, measure: BatchMeasure, in_scores: bool) -> Array:
        """Return a row for each constraint. Normal scores, unlike probabilities, are nowhere flat."""
        residuals, complements = np.empty((2, len(self.rows), measure.shape[0]))
        for indices, event in self._groups:
            statistic = self.rows[indices[0]].statistic
            residuals[indices], complements[indices] = measure.compute_odds(statistic, event)
        inside, outside = residuals[self._is_probability], complements[self._is_probability]
        residuals[self._is_probability] = (
            self._convert_to_scores(inside, outside)
            if in_scores
            else (inside - self._levels) / self._level_tolerances
        )
        for index in np.flatnonzero(~self._is_probability).tolist():
            residuals[index] = self._compute_moment_residual(index, measure)
        return residuals

    def _convert_to_scores(self, inside: Array, outside: Array) -> Array:
        scores = special.ndtri(np.maximum(np.minimum(inside, outside), 1e-300)) * np.sign(outside - inside)
        return np.asarray((scores - self._scores) / self._score_tolerances)

    def convert_residuals(self, residuals: Array) -> Array:
        """Return residuals in probabilities as residuals in scores."""
        converted = residuals.copy()
        inside = np.clip(
            self._levels + residuals[self._is_probability, None] * self._level_tolerances, 1e-12, 1 - 1e-12
        )
        converted[self._is_probability] = self._convert_to_scores(inside, 1 - inside)[:, 0]
        return converted

    def _has_one_sign(self, formula: Expression, measure: BatchMeasure) -> bool:
        """Return whether `formula` has one sign, on the first points that are tried."""
        if formula not in self._has_one_sign_cache:
            first = BatchMeasure(self.analysis, measure.simulation.select_row(0))
            values = np.array(self.analysis.get_range(formula))
            values = values if values[0] >= 0 else first.evaluate_draws(formula)
            self._has_one_sign_cache[formula] = bool(values.min() >= 0 or values.max() <= 0)
        return self._has_one_sign_cache[formula]

    def _compute_moment_residual(self, index: int, measure: BatchMeasure) -> Array:
        row = self.rows[index]
        statistic, value = row.statistic, row.statistic.evaluate(measure)
        if isinstance(statistic, Dispersion) and row.versus is None:
            return np.asarray(np.log(value / row.bound) / (MOMENT_TOLERANCE * statistic.degree))
        offset = row.versus.evaluate(measure) if row.versus else 0.0
        tolerance = compute_tolerance(statistic, row.bound + offset, measure)
        if row.versus:
            tolerance = (
                compute_tolerance(statistic, value, measure) + compute_tolerance(row.versus, offset, measure)
            ) / 2
        elif isinstance(statistic, Mean) and row.bound and self._has_one_sign(statistic.of, measure):
            # Otherwise a growing sd could shrink the residual without limit.
            tolerance = np.minimum(tolerance, MOMENT_TOLERANCE * abs(row.bound))
        scaled = MOMENT_TOLERANCE * (value - offset - row.bound) / np.maximum(tolerance, 1e-300)
        return np.asarray(np.arcsinh(scaled) / MOMENT_TOLERANCE)


class SurrogateProblem:
    """The entropy and the residuals on few points, as a `PenaltyProblem`.

    Attributes:
        is_adaptive: Whether each linearization chooses again between conditional and smoothed cdfs.
    """

    def __init__(
        self,
        constraints: ConstraintSet,
        space: HyperparameterSpace,
        points: PointSet,
        origin: Array,
        *,
        is_adaptive: bool = False,
        in_scores: bool = True,
    ) -> None:
        self.constraints, self.space, self.points, self.origin = constraints, space, points, origin
        self.is_adaptive, self.in_scores, self.smoothing = is_adaptive, in_scores, Smoothing()
        self._instances = [
            (
                prior.length,
                [name for name, each in points.graph.definitions.items() if each.origin == prior.name],
            )
            for prior in space.priors.values()
        ]
        self.is_linear, self._has_probed = space.is_location, False

    def _evaluate_batch(self, points: Array, smoothing: Smoothing) -> Array:
        simulation = Simulation(self.points, self.space.compute_values(points), len(points))
        measure = BatchMeasure(self.constraints.analysis, simulation, smoothing)
        entropy = np.zeros(len(points))
        for length, names in self._instances:
            for name in names:
                entropy += length / len(names) * simulation.compute_entropy(name)
        return np.vstack([entropy, self.constraints.compute_residuals(measure, self.in_scores)])

    def evaluate(self, point: Array) -> Array:
        self._has_probed = True
        return self._evaluate_batch(point[None], self.smoothing)[:, 0]

    def linearize(self, point: Array) -> tuple[Array, Array]:
        if not self._has_probed:  # One evaluation shows whether the draws are rough.
            self.evaluate(point)
        if self.is_adaptive:
            self.smoothing.needs_bins.clear()
        size, is_rough = self.space.size, self.smoothing.is_rough
        steps = np.eye(size + 1, size, -1) * (ROUGH_STEP if is_rough else SMOOTH_STEP)
        steps = np.vstack([steps, -steps[1:]]) if is_rough else steps
        values = self._evaluate_batch(
            self.move(point, steps), replace(self.smoothing, is_linear=not is_rough)
        )
        forward, backward = values[:, 1 : size + 1], values[:, size + 1 :] if is_rough else values[:, :1]
        jacobian = (forward - backward) / (2 * ROUGH_STEP if is_rough else SMOOTH_STEP)
        return values[:, 0], np.where(np.isfinite(jacobian), jacobian, 0.0)

    def move(self, point: Array, step: Array) -> Array:
        return self.space.move(point, step)

    def compute_metric(self, jacobian: Array) -> Array:
        """The location of a narrow prior may move by many times its spread, if that changes little."""
        effects = np.abs(jacobian[1:]).max(axis=0, initial=0.0) * 2 * MOMENT_TOLERANCE
        return np.where(self.space.is_location, np.clip(effects, 1 / MAX_STRETCH, 1.0), 1.0)

    def compute_drift(self, iterate: Iterate) -> Values:
        """Return how far each log scale has moved from the origin, where that raises the entropy."""
        slopes = iterate.jacobian[0]
        is_widening = ~self.space.is_location & (np.abs(slopes) > 0.1)
        return np.where(is_widening, (iterate.point - self.origin) * np.sign(slopes), 0.0)

    def is_divergent(self, iterate: Iterate) -> bool:
        return bool(self.compute_drift(iterate).max(initial=0.0) > MAX_DRIFT)
