"""Statistics on scrambled Sobol points, with their simulation error."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...beliefs.derived import TailMean
from ...beliefs.expressions import Expression, evaluate_three_valued, get_variable_names
from ...beliefs.printing import format_expression
from ...beliefs.statistics import Moment, Probability, Quantile, Statistic
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...tables.table import as_table
from ..rows import TableEvaluator, WeightedRows

#: Independent scrambles of the points. The spread between them gives the simulation error.
REPLICATE_COUNT = 8
#: The seed of the first scramble. Solvers use smaller seeds, so that other points check them.
FIRST_SEED = 1000
#: The target standard errors: absolute for a statistic without units, and relative to the scale of any other.
ABSOLUTE_ERROR, RELATIVE_ERROR = 1.5e-4, 5e-4
#: The largest standard error relative to a small probability, and at which a moment counts as converged.
MAX_RELATIVE_ERROR = 0.02
LARGE_POINT_COUNT = 2**20


class Estimate(NamedTuple):
    """A statistic's value and the standard error of its simulation, which is 0 if it is exact."""

    value: float
    error: float


def round_estimate(estimate: Estimate) -> float:
    """Return the value without the digits that are far below its standard error."""
    value, error = estimate
    return round(value, -math.ceil(math.log10(error))) + 0.0 if 0 < error < math.inf else value


def require_defined_values(
    text: str, values: Values, formula: Expression, columns: Mapping[str, Values]
) -> None:
    """Raise if the `values` of `formula`, with draws on the last axis, hold a NaN."""
    if (is_undefined := np.isnan(np.atleast_2d(values)).any(axis=0)).any():
        row, names = is_undefined.argmax(), sorted(get_variable_names(formula))
        example = ", ".join(f"{n} = {columns[n][row]:.4g}" for n in names if np.ndim(columns[n]) == 1)
        raise InputError(
            f"{text} is undefined in {is_undefined.sum():,} of {len(is_undefined):,} draws"
            f"{example and f', as at {example}'}; use priors that keep it defined, such as Truncated ones"
        )


@dataclass(frozen=True, eq=False)
class SobolMeasure(WeightedRows):
    """Equally weighted rows in `REPLICATE_COUNT` consecutive blocks, each from one scramble."""

    discrete = False

    @classmethod
    def from_columns(cls, columns: Mapping[str, Array]) -> Self:
        table = as_table(columns)
        return cls(TableEvaluator(table), np.full(table.row_count, 1 / table.row_count))

    @cached_property
    def replicates(self) -> list[SobolMeasure]:
        table = self.sample.table
        blocks = {name: np.split(table.get_cells(name), REPLICATE_COUNT) for name in table.column_names}
        return [
            SobolMeasure.from_columns({name: parts[index] for name, parts in blocks.items()})
            for index in range(REPLICATE_COUNT)
        ]

    @property
    def error_factor(self) -> float:
        """The factor on a target error, which doubles once more points would take seconds."""
        return 2.0 if len(self.weights) >= LARGE_POINT_COUNT else 1.0

    def require_defined(self, statistic: Statistic) -> None:
        """Raise if an argument or the condition of `statistic` is undefined at some of the points."""
        columns = {name: self.sample.table.get_cells(name) for name in self.sample.table.column_names}
        condition = evaluate_three_valued(statistic.given, columns) if statistic.given else 1.0
        for part in filter(None, (statistic.given, *statistic.arguments)):
            is_used = part is statistic.given or condition == 1
            values = np.where(is_used, evaluate_three_valued(part, columns), 0.0)
            require_defined_values(format_expression(part), values, part, columns)

    def compute_quantile(self, quantile: Quantile) -> float:
        """Equal weights need a partition and no sort."""
        (values,), _ = self._select_rows(quantile)
        return float(np.quantile(values, quantile.level, method="inverted_cdf")) if len(values) else math.nan

    @np.errstate(all="ignore")
    def estimate_standard_error(self, statistic: Statistic) -> float:
        values = np.array([statistic.evaluate(replicate) for replicate in self.replicates], dtype=float)
        return math.hypot(*(values - values.mean())) / math.sqrt(REPLICATE_COUNT * (REPLICATE_COUNT - 1))

    @np.errstate(all="ignore")
    def estimate_statistic(self, statistic: Statistic) -> Estimate:
        return Estimate(float(statistic.evaluate(self)), self.estimate_standard_error(statistic))

    def is_precise(self, statistic: Statistic, estimate: Estimate) -> bool:
        """Return whether `estimate` meets the target error. A probability of 0 may be of a rare event."""
        value, error = estimate.value, estimate.error / self.error_factor
        if isinstance(statistic, Probability):
            target = min(ABSOLUTE_ERROR, MAX_RELATIVE_ERROR * min(value, 1 - value))
            return value not in (0, 1) and error <= target
        if math.isfinite(statistic.natural_range[1]):
            return error <= ABSOLUTE_ERROR
        return error == 0 or statistic.is_within_scale(error / RELATIVE_ERROR, value, self)

    def is_divergent(self, statistic: Statistic, estimate: Estimate) -> bool:
        """Return whether `statistic` needs a moment that the points do not determine, as of a heavy tail."""
        has_moment = any(
            isinstance(part, Moment | TailMean) and not isinstance(part, Probability)
            for part in statistic.components
        )
        size = estimate.error / MAX_RELATIVE_ERROR
        return has_moment and size > 0 and not statistic.is_within_scale(size, estimate.value, self)

    def estimate_cdf_error(self, values: Array) -> float:
        """Return the largest standard error of the cdf of `values`, which has one entry for each row."""
        blocks = np.split(values, REPLICATE_COUNT)
        knots = np.quantile(blocks[0], np.linspace(0.1, 0.9, 9), method="inverted_cdf")
        cdfs = np.array([[np.count_nonzero(block <= knot) for knot in knots] for block in blocks])
        return float(cdfs.std(axis=0, ddof=1).max() / len(blocks[0]) / math.sqrt(REPLICATE_COUNT))
