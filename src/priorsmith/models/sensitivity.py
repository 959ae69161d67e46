"""Which of a model's random quantities drive an outcome."""

import math
from typing import NamedTuple

import numpy as np

from ..beliefs.expressions import Expression, NumberLiteral, Operation, Variable
from ..beliefs.printing import format_expression
from ..beliefs.statistics import Mean, RankCorrelation
from ..distributions.joint.graph import Graph
from ..distributions.joint.measure import SobolMeasure

#: The most Sobol points, and the most values of all inputs together.
MAX_DRIVER_POINTS, MAX_DRIVER_VALUES = 2**15, 2**24
#: The probability of each tail of an input.
TAIL_PROBABILITY = 0.1


class Driver(NamedTuple):
    """An input's rank correlation with an outcome, and the outcome's median in the input's two 10% tails."""

    name: str
    rank_correlation: float
    median_if_low: float
    median_if_high: float


def list_inputs(graph: Graph) -> list[str]:
    """Return the names of the random scalars in `graph`, with one for each element of a vector."""
    names: list[str] = []
    for name, definition in graph.definitions.items():
        vector = Variable(name, is_formula=name != definition.origin)
        elements = (
            Operation("element", (vector, NumberLiteral(float(i)))) for i in range(definition.length or 0)
        )
        if definition.is_random:
            names += map(format_expression, elements) if definition.length else [name]
    return names


@np.errstate(all="ignore")
def rank_drivers(measure: SobolMeasure, outcome: Expression, inputs: list[str]) -> list[Driver]:
    """Return the `inputs` that vary, by decreasing difference between their two medians of `outcome`."""
    measure.require_defined(Mean(outcome))
    values, drivers = measure.sample.evaluate_rows(outcome) * 1.0, []
    ranks = np.unique(values, return_inverse=True)[1]
    for name in inputs:
        column = measure.sample.evaluate_rows(Variable(name))
        input_ranks = np.unique(column, return_inverse=True)[1]
        correlation = RankCorrelation().compute_from_ranks([input_ranks, ranks], measure.weights)
        if math.isfinite(correlation) and input_ranks.any():
            # The tails of a discrete input hold whole values, and never the same one.
            levels = [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]
            low, high = np.quantile(input_ranks, levels, method="inverted_cdf").tolist()
            low, high = (low, high) if low < high else (low - 1, high) if low else (0, 1)
            medians = (float(np.median(values[mask])) for mask in (input_ranks <= low, input_ranks >= high))
            drivers.append(Driver(name, correlation, *medians))
    return sorted(drivers, key=lambda d: (-abs(d.median_if_high - d.median_if_low), -abs(d.rank_correlation)))
