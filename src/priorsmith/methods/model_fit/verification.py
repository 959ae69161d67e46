"""The final check of a model's fit, on points that the search did not use."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...beliefs.constraints import Belief
from ...beliefs.expressions import Expression, build_operation
from ...beliefs.statistics import Measure, Mode, Moment, Probability, Quantile, RankStatistic, Statistic
from ...distributions.report import ReportRow
from ...distributions.verification import verify_beliefs
from ...numerics.arrays import Array
from .measure import BatchMeasure, compute_probability_tolerance, compute_tolerance
from .problem import ConstraintSet
from .simulation import PointSet, Simulation
from .space import HyperparameterSpace


class ReplicatedMeasure(Measure):
    """The mean over independent scrambles, whose spread gives the simulation error.

    Attributes:
        residuals, errors: Each constraint's residual and its standard error, in tolerances.
    """

    discrete = False

    def __init__(
        self,
        constraints: ConstraintSet,
        space: HyperparameterSpace,
        point: Array,
        point_sets: Sequence[PointSet],
    ) -> None:
        self.constraints, self.analysis, free = (
            constraints,
            constraints.analysis,
            space.compute_values(point[None]),
        )
        self.replicates = [BatchMeasure(self.analysis, Simulation(points, free)) for points in point_sets]
        self.point_count = sum(points.count for points in point_sets)
        table = np.hstack([constraints.compute_residuals(each, in_scores=False) for each in self.replicates])
        self.residuals, self.errors = (
            table.mean(axis=1),
            table.std(axis=1, ddof=1) / math.sqrt(len(point_sets)),
        )

    def _compute_mean(self, statistic: Statistic) -> float:
        return float(np.mean([statistic.evaluate(each) for each in self.replicates]))

    def compute_moment(self, moment: Moment) -> float:
        return self._compute_mean(moment)

    def compute_mode(self, mode: Mode) -> float:
        return self._compute_mean(mode)

    def compute_rank_statistic(self, statistic: RankStatistic) -> float:
        return self._compute_mean(statistic)

    def compute_quantile(self, quantile: Quantile) -> float:
        values = np.sort([quantile.evaluate(each)[0] for each in self.replicates])
        return float(values[len(values) // 2] if self.analysis.may_have_atom(quantile.of) else values.mean())

    def estimate_error(self, statistic: Statistic, value: float) -> float:
        """Return the tolerance. A quantile has none, since `match_quantile` checks its probability."""
        return 0.0 if isinstance(statistic, Quantile) else self.compute_tolerance(statistic, value)

    def compute_tolerance(self, statistic: Statistic, value: float) -> float:
        return float(np.max(compute_tolerance(statistic, value, self.replicates[0])))

    def match_quantile(self, quantile: Quantile, stated: float, tolerance: float) -> float | None:
        has_atom = self.analysis.may_have_atom(quantile.of)
        cdfs = [
            self._compute_mean(Probability(build_operation(sign, quantile.of, stated), quantile.given))
            for sign in ("<", "<=")[not has_atom :]
        ]
        shortfall = quantile.level - min(max(quantile.level, cdfs[0]), cdfs[-1])
        if not abs(shortfall := shortfall / compute_probability_tolerance(quantile.level)) <= 1:
            return None
        if shortfall and self.analysis.is_discrete(quantile.of):
            return self.compute_quantile(quantile)
        return float(stated + (shortfall and shortfall * self.compute_tolerance(quantile, stated)))

    def find_interval(self, probability: Probability) -> tuple[Expression, float, float] | None:
        event = self.analysis.get_event(probability.of, None)
        if not event or len({*event.thresholds}) != 2 or len(event.thresholds) != 2:
            return None
        ends = zip(event.thresholds, event.is_strict, strict=True)
        lower, upper = (x - 1e-6 * (1 + abs(x)) * is_strict for x, is_strict in ends)
        return event.formula, lower, upper

    def verify(self, beliefs: Sequence[Belief]) -> tuple[ReportRow, ...]:
        """Return the rows of the report, with each error in the units of its statistic."""
        rows = enumerate(verify_beliefs(self, beliefs))
        return tuple(replace(row, error=self._estimate_standard_error(index, row)) for index, row in rows)

    def _estimate_standard_error(self, index: int, row: ReportRow) -> float:
        statistic, versus = row.belief.statistic, row.belief.versus
        errors = self.errors[self.constraints.belief_indices == index]
        if isinstance(statistic, Quantile) and versus is None and errors.size:
            return float(errors.max() and errors.max() * self.compute_tolerance(statistic, row.achieved))
        values = np.ravel(
            [statistic.evaluate(m) - (versus.evaluate(m) if versus else 0) for m in self.replicates]
        )
        return float(np.std(values - values[0], ddof=1) / math.sqrt(len(values)))
