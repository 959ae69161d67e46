"""Beliefs whose lower moments are free, as smooth functions of the means of some features."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np

from ...beliefs.constraints import Belief
from ...beliefs.derived import PluginStatistic, StatisticFormula, substitute_statistics
from ...beliefs.expressions import (
    Expression,
    NumberLiteral,
    Operation,
    Variable,
    build_operation,
    evaluate_expression,
    get_variable_names,
)
from ...beliefs.functions import UNARY_FUNCTIONS
from ...beliefs.printing import format_statistic
from ...beliefs.statistics import (
    Dispersion,
    Expectation,
    Mean,
    Moment,
    Probability,
    StandardDeviation,
    StandardizedMoment,
    Statistic,
)
from ...distributions.rows import WeightedRows
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...numerics.weighting.solver import MAX_MAGNITUDE

#: The statistics that are smooth functions of expectations.
SMOOTH_MOMENTS = (Expectation, Dispersion, StandardizedMoment)
#: The relative step of the central difference that gives the second derivative of a named function.
DIFFERENCE_STEP = 1e-6

#: A value with its gradient and its Hessian.
type _Derivatives = tuple[Values, Array, Array]


class MomentFunctions:
    """The `SmoothFunctions` of `beliefs`, in which the `known` statistics are constants.

    Attributes:
        features: The expressions of whose means they are functions, each with its index.
    """

    def __init__(
        self, rows: WeightedRows, beliefs: Sequence[Belief], known: Mapping[Statistic, float]
    ) -> None:
        self._rows, self._known = rows, known
        self.features: dict[Expression, int] = {}
        self._scores: dict[tuple[Expression, Expression | None], tuple[Expression, float, float]] = {}
        self._locations: set[Expression] = set()
        self._formulas, bounds = [], []
        for belief in beliefs:
            statistic = belief.statistic
            # As in a linear constraint, an sd is stated as a variance.
            power = statistic.power if isinstance(statistic, Moment) else 1
            self._formulas.append(self._expand_power(statistic))
            bounds.append([end * abs(end) ** (power - 1) for end in (belief.lower, belief.upper)])
        self.lower, self.upper = np.array(bounds, dtype=float).reshape(-1, 2).T
        # The solver squares the values, so extreme ones are rescaled.
        sizes = np.abs(np.nan_to_num([self.lower, self.upper], posinf=0, neginf=0)).max(axis=0)
        self.units = np.where(
            (sizes > MAX_MAGNITUDE) | ((sizes > 0) & (sizes < 1 / MAX_MAGNITUDE)), sizes, 1.0
        )
        self.lower, self.upper = self.lower / self.units, self.upper / self.units
        for index in np.flatnonzero(self.units != 1):
            self._formulas[index] = build_operation("*", self._formulas[index], 1 / self.units[index])
        self.is_location = np.array(
            [Variable(str(i)) in self._locations for i in self.features.values()], bool
        )
        self._names = [sorted(get_variable_names(formula)) for formula in self._formulas]

    def evaluate(self, means: Array) -> Array:
        columns = {str(index): mean for index, mean in enumerate(means)}
        return np.array([evaluate_expression(formula, columns) for formula in self._formulas], dtype=float)

    def differentiate(self, means: Array, weights: Array) -> tuple[Array, Array]:
        jacobian, hessian = np.zeros((len(weights), len(means))), np.zeros((len(means), len(means)))
        for row, (formula, names) in enumerate(zip(self._formulas, self._names, strict=True)):
            indices, identity = np.array(names, dtype=int), np.eye(len(names))
            zeros = 0 * identity
            leaves = {name: (means[int(name)], identity[i], zeros) for i, name in enumerate(names)}
            _, jacobian[row, indices], curvature = _differentiate_node(formula, leaves, zeros)
            hessian[indices[:, None], indices] += weights[row] * curvature
        return jacobian, hessian

    def _expand_statistic(self, statistic: Statistic) -> Expression:
        if statistic in self._known:
            return NumberLiteral(self._known[statistic])
        node = self._expand_power(statistic)
        is_root = isinstance(statistic, StandardDeviation) and not isinstance(node, NumberLiteral)
        return build_operation("^", node, 0.5) if is_root else node

    def _expand_power(self, statistic: Statistic) -> Expression:
        """Return `statistic`, or the variance for an sd, as a formula in the means of `features`."""
        given = statistic.given
        if isinstance(statistic, StatisticFormula):
            return substitute_statistics(statistic.formula, self._expand_statistic)
        if isinstance(statistic, PluginStatistic):
            return self._expand_power(statistic.build_expectation(self._known.__getitem__))
        if isinstance(statistic, Probability):
            return self._expand_mean([statistic.of], given)
        scores, centers, scales = zip(
            *(self._get_score(part, given) for part in statistic.arguments), strict=True
        )
        if isinstance(statistic, Mean):
            return build_operation(
                "+", build_operation("*", self._expand_mean(scores, given), scales[0]), centers[0]
            )
        if not all(scales):
            if isinstance(statistic, Dispersion):
                return NumberLiteral(0.0)
            sd = format_statistic(StandardDeviation(statistic.arguments[scales.index(0)], given))
            raise InputError(f"{format_statistic(statistic)} is undefined, because {sd} is 0")
        variances = [self._expand_central_moment([score] * 2, given) for score in scores]
        if not isinstance(statistic, StandardizedMoment):
            return build_operation("*", variances[0], scales[0] ** 2)
        repeats = statistic.order // len(scores)
        divisor = build_operation("^", _multiply_nodes(variances), -repeats / 2)
        return build_operation("*", self._expand_central_moment(scores * repeats, given), divisor)

    def _get_score(self, of: Expression, given: Expression | None) -> tuple[Expression, float, float]:
        """Return `of` standardized, so that its powers do not cancel, with its mean and sd on the rows."""
        if (of, given) not in self._scores:
            center, scale = (
                float(moment(of, given).evaluate(self._rows)) for moment in (Mean, StandardDeviation)
            )
            scale = 0.0 if scale <= 1e-14 * abs(center) else scale
            score = build_operation("*", build_operation("-", of, center), 1 / (scale or 1.0))
            self._scores[of, given] = score, center, scale
        return self._scores[of, given]

    def _expand_mean(self, factors: Sequence[Expression], given: Expression | None) -> Expression:
        """Return the mean of the product of `factors` under the condition `given`."""

        def get_variable(feature: Expression) -> Variable:
            variable = Variable(str(self.features.setdefault(feature, len(self.features))))
            self._locations.update([variable] * (len(factors) == 1))
            return variable

        if given is None:
            return get_variable(_multiply_nodes(factors))
        joint = get_variable(build_operation("where", given, _multiply_nodes(factors)))
        return build_operation("/", joint, get_variable(given))

    def _expand_central_moment(self, factors: Sequence[Expression], given: Expression | None) -> Expression:
        """Return `E[Π (z - E[z])]` by the binomial theorem, for one repeated factor or two distinct ones."""
        order, means = len(factors), [self._expand_mean([factor], given) for factor in factors]
        total = self._expand_mean(factors, given)
        for count in (*range(2, order), 0):
            coefficient = (-1) ** (order - count) * (math.comb(order, count) if count else 1 - order)
            raw = [self._expand_mean(factors[:count], given)] if count else []
            total = build_operation(
                "+", total, _multiply_nodes([*raw, *means[count:], NumberLiteral(coefficient)])
            )
        return total


def _multiply_nodes(nodes: Sequence[Expression]) -> Expression:
    return reduce(partial(build_operation, "*"), nodes)


def _differentiate_node(node: Expression, leaves: Mapping[str, _Derivatives], zeros: Array) -> _Derivatives:
    """Return the derivatives of a formula, given those of its variables and a Hessian of `zeros`."""
    if isinstance(node, Variable):
        return leaves[node.name]
    if not isinstance(node, Operation):
        return np.float64(evaluate_expression(node, {})), zeros.diagonal(), zeros
    a, *rest = (_differentiate_node(argument, leaves, zeros) for argument in node.arguments)
    match node.operation, rest:
        case "+" | "-" as sign, [b]:
            combine = np.add if sign == "+" else np.subtract
            return combine(a[0], b[0]), combine(a[1], b[1]), combine(a[2], b[2])
        case "neg", []:
            return -a[0], -a[1], -a[2]
        case "*", [b]:
            return _multiply_derivatives(a, b)
        case "/", [b]:
            return _multiply_derivatives(a, _apply_power(b, -1.0))
        case "^", [b] if isinstance(node.arguments[1], NumberLiteral):
            return _apply_power(a, float(b[0]))
        case "^", [b]:
            return _apply_function("exp", _multiply_derivatives(b, _apply_function("log", a)))
        case "min" | "max" as name, [b]:
            return a if (a[0] < b[0]) == (name == "min") else b
        case name, [] if name in UNARY_FUNCTIONS:
            return _apply_function(name, a)
    values = {name: leaf[0] for name, leaf in leaves.items()}
    return np.float64(evaluate_expression(node, values)), zeros.diagonal(), zeros  # an event


def _multiply_derivatives(a: _Derivatives, b: _Derivatives) -> _Derivatives:
    cross = a[1][:, None] * b[1]
    return a[0] * b[0], a[0] * b[1] + b[0] * a[1], a[0] * b[2] + b[0] * a[2] + cross + cross.T


def _apply_power(a: _Derivatives, power: float) -> _Derivatives:
    slope, curvature = power * a[0] ** (power - 1), power * (power - 1) * a[0] ** (power - 2)
    return a[0] ** power, slope * a[1], slope * a[2] + curvature * a[1][:, None] * a[1]


def _apply_function(name: str, a: _Derivatives) -> _Derivatives:
    function, step = UNARY_FUNCTIONS[name], DIFFERENCE_STEP * (abs(a[0]) or 1.0)
    slope, below, above = (function.derivative(a[0] + side * step) for side in (0, -1, 1))
    return (
        function.evaluate(a[0]),
        slope * a[1],
        slope * a[2] + (above - below) / step / 2 * a[1][:, None] * a[1],
    )
