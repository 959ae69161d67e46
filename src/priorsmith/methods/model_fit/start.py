"""Initial hyperparameters in the units of the beliefs: the stated values, traced back to each prior."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from ...beliefs.constraints import Belief
from ...beliefs.derived import InterquartileRange
from ...beliefs.expressions import (
    COMPARISONS,
    Expression,
    NumberLiteral,
    Operation,
    Variable,
    build_operation,
    evaluate_expression,
    is_event,
    iter_nodes,
)
from ...beliefs.functions import UNARY_FUNCTIONS
from ...beliefs.limits import MAX_DEPTH
from ...beliefs.statistics import Dispersion, Probability
from ...distributions.families import Family
from ...distributions.joint.definitions import ConditionalPrior, Definition, PythonCall
from ...errors import InputError
from ...numerics.arrays import Array
from ...numerics.bijectors import Link
from .events import GraphAnalysis
from .simulation import PointSet, Simulation
from .space import HyperparameterSpace

#: The sd on the log or probit scale, or relative to a lone value, if the beliefs suggest none.
DEFAULT_SPREAD = 0.5
#: A factor's magnitude depends on the values that the previous pass gave to its priors.
PASS_COUNT = 3
#: A Python function is bracketed among these points, and each refinement gains two digits.
_PROBE_POINTS, PROBE_REFINEMENTS = np.sort(np.outer([-1, 1], np.logspace(-15, 15, 61)), axis=None), 4


class Hint(NamedTuple):
    """Values of a formula, with the Normal scores of the probabilities below them."""

    values: Array
    scores: Array

    @classmethod
    def create(cls, center: float, spread: float) -> Hint:
        scores = np.array([-1.0, 0.0, 1.0] if spread else [0.0])
        return cls(center + spread * scores, scores)

    def transform(self, values: Array, sign: float = 1.0) -> Hint | None:
        is_valid = np.isfinite(values)
        return (
            Hint(values[is_valid], math.copysign(1, sign) * self.scores[is_valid]) if is_valid.any() else None
        )

    def fit_normal(self) -> tuple[float, float]:
        """Return the center and the spread of a line through the points; 0 if they show no spread."""
        center, deviations = self.values.mean(), self.scores - self.scores.mean()
        slope = deviations @ (self.values - center) / (deviations @ deviations + 1e-9)
        spread = slope if slope > 0 and np.ptp(self.values) else np.ptp(self.values)
        return float(center - spread * self.scores.mean()), float(spread)


def collect_hints(beliefs: Sequence[Belief], analysis: GraphAnalysis) -> dict[Expression, Hint]:
    """Return the values that the beliefs mention for each formula. Loose bounds count only if alone."""
    points: dict[tuple[Expression, bool], list[tuple[float, float]]] = defaultdict(list)
    spreads: dict[Expression, float] = {}
    for belief in beliefs:
        statistic, ends = (
            belief.statistic,
            [end for end in (belief.lower, belief.upper) if math.isfinite(end)],
        )
        value, is_firm = sum(ends) / max(len(ends), 1), len(ends) == 2
        event = analysis.get_event(statistic.of, None) if isinstance(statistic, Probability) else None
        if belief.versus:
            continue
        if event and statistic.given is None and len(event.thresholds) <= 2:
            level = (
                value if event.inside[0] else 1 - value
            )  # The mass of the first cell, or of the outer two.
            levels = [level] if len(event.thresholds) == 1 else [level / 2, 1 - level / 2]
            scores = special.ndtri(np.clip(levels, 1e-9, 1 - 1e-9)) * (
                len({*event.thresholds}) == len(levels)
            )
            points[event.formula, is_firm] += zip(event.thresholds, scores, strict=True)
        elif statistic.is_location:
            points[statistic.of, is_firm].append((value, special.ndtri(statistic.level)))
        elif isinstance(statistic, Dispersion | InterquartileRange):
            spreads[statistic.of] = abs(value) ** (1 / statistic.degree)
        for node in (node for part in belief.expressions for node in iter_nodes(part)):
            match node:
                case Operation(sign, (part, NumberLiteral(x)) | (NumberLiteral(x), part)) if (
                    sign in COMPARISONS
                ):
                    points[part, False].append((x, 0.0))
    hints = {
        formula: Hint(*np.transpose(points[formula, firm]))
        for formula, firm in sorted(points, key=lambda k: k[1])
    }
    for formula, spread in spreads.items():
        hints[formula] = Hint.create(hints[formula].fit_normal()[0] if formula in hints else 0.0, spread)
    return hints


class StartEstimator:
    """Passes hints from formulas to their arguments, and from each quantity to its parents."""

    def __init__(self, analysis: GraphAnalysis, space: HyperparameterSpace, points: PointSet) -> None:
        self.analysis, self.space, self.points = analysis, space, points
        self._hints: dict[str, list[Hint]] = {}
        self._simulation: Simulation | None = None
        self._has_used_draws = False

    def estimate_point(self, hints: dict[Expression, Hint]) -> Array:
        """Return the start. Without `hints`, each prior is a standard member of its family."""
        point, definitions = np.zeros(self.space.size), self.analysis.graph.definitions
        for index in range(PASS_COUNT if hints else 1):
            self._hints = defaultdict(list)
            self._simulation = (
                Simulation(self.points, self.space.compute_values(point[None])) if index else None
            )
            self._has_used_draws = False
            for formula, hint in hints.items():
                self._propagate(formula, hint)
            for name in reversed(definitions):
                if name in self.analysis.varying_names:
                    found = [hint for hint in self._hints[name] if len(hint.values) > 1] or self._hints[name]
                    found.sort(key=Hint.fit_normal)
                    self._visit(definitions[name], found[(len(found) - 1) // 2] if found else None, point)
            if not self._has_used_draws:
                break
        return point

    def _visit(self, definition: Definition, hint: Hint | None, point: Array) -> None:
        source = definition.source
        if isinstance(source, PythonCall):
            self._probe_function(definition.name, source, hint)
        elif isinstance(source, Expression):
            self._propagate(source, hint)
        if not isinstance(source, ConditionalPrior):
            return
        family, arguments = source.family, source.arguments
        constants = {name: node.value for name, node in arguments.items() if isinstance(node, NumberLiteral)}
        mean, sd = _estimate_moments(family, constants, hint)
        member = family.from_unchecked_values(*family.start(mean, sd, family.resolve_synonyms(constants)))
        values = {"mean": mean, "sd": sd, **member.parameters}
        for name in {*arguments, *source.free} - values.keys():
            values[name] = getattr(member, name, 1.0)
        if prior := self.space.priors.get(definition.origin):
            scales = [
                v for name, v in constants.items() if family.get_parameter(name).role in ("scale", "sd")
            ]
            prior.default_spread = constants.get("sigma", 1.0) if prior.is_link_normal else max([sd, *scales])
            prior.set_coordinates(point, values)
        for name, formula in arguments.items():
            role, own = family.get_parameter(name).role, Hint.create(values[name], 0.0)
            if hint and role in ("location", "mean"):
                counts = hint.values + 0.5 * family.widest.discrete
                self._propagate(formula, hint.transform(counts))
            elif hint and role == "log-scale":
                self._propagate(formula, hint.transform(np.log(hint.values)))
            elif hint and role == "probability" and "n" in constants:
                self._propagate(formula, hint.transform((hint.values + 0.5) / (constants["n"] + 1)))
            else:
                self._propagate(formula, own if hint else None)

    def _probe_function(self, name: str, call: PythonCall, hint: Hint | None) -> None:
        """Solve for each argument in turn, with the others at their typical values."""
        graph = self.analysis.graph
        typical = {key: self._compute_typical_value(Variable(key), False) for key in call.arguments}

        def evaluate(key: str, x: Array) -> Array:
            rows = {
                k: np.ones((graph.definitions[k].length or 1, 1)) * (x if k == key else v + 0 * x)
                for k, v in typical.items()
            }
            columns = {k: row if graph.definitions[k].length else row[0] for k, row in rows.items()}
            return np.asarray(graph.compute_values(name, columns, np.empty((len(x), 0))))

        for key in filter(self.analysis.varying_names.__contains__, call.arguments):
            bounds = self.analysis.get_range(Variable(key))
            with contextlib.suppress(InputError):  # The function may reject values that no prior gives.
                x = np.array(
                    [_find_preimage(partial(evaluate, key), y, bounds) for y in hint.values] if hint else []
                )
                if hint and (inner := hint.transform(x, (x[-1] - x[0]) * (hint.values[-1] - hint.values[0]))):
                    self._hints[key].append(inner)
                    typical[key] = float(np.median(inner.values))

    def _has_units(self, node: Expression, depth: int = 0) -> bool:
        """Return whether scaling some free prior scales `node`."""
        if isinstance(node, Variable) and node.name in self.analysis.varying_names:
            source = self.analysis.graph.definitions[node.name].source
            if isinstance(source, ConditionalPrior):
                return source.family.widest.upper > 1
            return (
                not isinstance(source, Expression) or depth > MAX_DEPTH or self._has_units(source, depth + 1)
            )
        if isinstance(node, Operation) and node.operation in ("+", "-", "*", "/", "neg", "sum"):
            return any(self._has_units(argument, depth + 1) for argument in node.arguments)
        return False

    def _compute_typical_value(self, node: Expression, is_factor: bool) -> float:
        """Return the median, or for a factor that takes both signs the median magnitude."""
        if isinstance(node, NumberLiteral):
            return node.value
        self._has_used_draws = True
        if self._simulation is None:
            return float(is_factor)
        low, median, high = np.nanquantile(1.0 * evaluate_expression(node, self._simulation), [0.2, 0.5, 0.8])
        return float((high - low) / 2 or 1.0 if is_factor and low <= 0 <= high else median)

    def _propagate(self, node: Expression, hint: Hint | None) -> None:
        if isinstance(node, Variable) and hint:
            self._hints[node.name].append(hint)
        if not isinstance(node, Operation):
            return
        operation, arguments = node.operation, node.arguments
        if operation in ("+", "-", "*", "/"):
            self._propagate_arithmetic(operation, arguments, hint)
        elif (function := UNARY_FUNCTIONS.get(operation)) and function.inverse:
            inner = hint and hint.transform(function.inverse(hint.values))
            is_unitless = not inner and math.isinf(function.domain[0])
            if inner and math.isfinite(function.image[0]) and not np.ptp(inner.values):
                inner = Hint.create(inner.values[0] - inner.scores[0] * DEFAULT_SPREAD, DEFAULT_SPREAD)
            self._propagate(arguments[0], Hint.create(0.0, 1.0) if is_unitless else inner)
        else:
            if hint and operation == "^":
                power = arguments[1].value if isinstance(arguments[1], NumberLiteral) else math.nan
                hint = hint.transform(np.abs(hint.values) ** np.divide(1, power), power)
            hint = hint and (hint.transform(-hint.values, -1) if operation == "neg" else hint)
            for index, argument in enumerate(arguments):
                self._propagate(argument, None if is_event(node) or (index and operation == "^") else hint)

    def _propagate_arithmetic(
        self, operation: str, arguments: Sequence[Expression], hint: Hint | None
    ) -> None:
        left, right = arguments
        is_sum, is_varying = (
            operation in "+-",
            [self.analysis.is_varying(left), self.analysis.is_varying(right)],
        )
        # The main argument takes the hint. Of two factors, it is one that can absorb the units.
        index = int(
            not is_varying[0] or (not is_sum and not self._has_units(left) and self._has_units(right))
        )
        main, other, is_shared = arguments[index], arguments[1 - index], all(is_varying)
        if not any(is_varying):
            return
        if is_shared:
            self._propagate(other, hint and _center_hint(hint) if is_sum else None)
        value = 0.0 if is_shared and is_sum else self._compute_typical_value(other, not is_sum)
        if hint is None:  # In a sum such as `t - onset`, the terms have the same units.
            hint = Hint.create(abs(value), abs(value) * DEFAULT_SPREAD) if is_sum and value else None
            hint = Hint.create(1.0, 0.0) if not is_sum and not is_shared and value else hint
            if is_sum or hint is None:
                self._propagate(main, hint)
                return
        if is_sum and not is_shared and not np.ptp(hint.values) and not isinstance(other, NumberLiteral):
            spread = abs(self._compute_typical_value(build_operation("-", other, value), is_factor=True))
            hint = Hint.create(hint.values[0] - spread * hint.scores[0], spread)
        x = hint.values
        values, sign = {
            "+": (x - value, 1.0),
            "-": (value - x, -1.0) if index else (x + value, 1.0),
            "*": (x / value, value),
            "/": (value / x, -value) if index else (x * value, value),
        }[operation]
        self._propagate(main, hint.transform(values, sign))


def _find_preimage(function: Callable[[Array], Array], value: float, bounds: tuple[float, float]) -> float:
    """Return the x of least magnitude within `bounds` at which `function` crosses `value`, or NaN."""
    x = _PROBE_POINTS[(bounds[0] < _PROBE_POINTS) & (bounds[1] > _PROBE_POINTS)]
    for _ in range(PROBE_REFINEMENTS):
        signs = np.sign(function(x) - value)
        if not (crossings := np.flatnonzero((signs[:-1] * signs[1:] <= 0) & (signs[:-1] != signs[1:]))).size:
            return math.nan
        index = crossings[np.abs(x[crossings]).argmin()]
        x = np.linspace(x[index], x[index + 1], 101)
    return float(x[50])


def _center_hint(hint: Hint) -> Hint | None:
    """Return the hint for a further term of a sum: centered on 0, and of the same spread."""
    center, spread = hint.fit_normal()
    return Hint.create(0.0, (spread or abs(center)) / 2) if spread or center else None


def _estimate_moments(
    family: type[Family], constants: dict[str, float], hint: Hint | None
) -> tuple[float, float]:
    """Return a mean inside the support and an sd, from a Normal through `hint` on the link scale."""
    widest, padding = family.widest, 0.5 * family.widest.discrete
    lower = constants.get("lower", widest.lower)
    upper = constants.get("upper", constants.get("n", widest.upper))
    link = Link(lower, upper)
    is_bounded = math.isfinite(lower) or math.isfinite(upper)
    if hint and padding:
        hint = Hint(np.clip(hint.values, lower + padding / 2, upper - padding / 2), hint.scores)
    inner = hint and hint.transform(link.to_unconstrained(hint.values))
    center, spread = inner.fit_normal() if inner else (0.0, 0.0)
    if inner and not spread:
        spread = DEFAULT_SPREAD if is_bounded else abs(center) * DEFAULT_SPREAD
        center -= spread * inner.scores.mean()
    spread = min(spread or DEFAULT_SPREAD, 1.0) if is_bounded else spread or 1.0
    low, mean, high = link.from_unconstrained(center + spread * np.array([-0.5, 0.0, 0.5])).tolist()
    # With a stated location, the spread has to reach the hinted values.
    locations = (v for name, v in constants.items() if family.get_parameter(name).role == "location")
    offset = 0.0 if inner is None or is_bounded else mean - next(locations, mean)
    return mean - offset, max(math.hypot(high - low, offset), 1e-12 * abs(mean))
