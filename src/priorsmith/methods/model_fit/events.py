"""Events about one formula, restated as events about the last random quantity in that formula."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...beliefs.expressions import (
    COMPARISONS,
    Expression,
    NumberLiteral,
    Operation,
    Variable,
    X,
    build_operation,
    evaluate_expression,
    get_variable_names,
)
from ...beliefs.functions import UNARY_FUNCTIONS
from ...beliefs.limits import MAX_DEPTH
from ...distributions.base import Distribution
from ...distributions.families import Family
from ...distributions.joint.definitions import ConditionalPrior, Definition, PythonCall
from ...distributions.joint.graph import Graph
from ...numerics.arrays import Array, Values
from .normal_sums import find_normal_sum
from .simulation import SCORE_PREFIX, Simulation, format_parameter_key, has_atom, has_jump

_ARITHMETIC = ("+", "-", "*", "/")
_ZERO = NumberLiteral(0.0)


@dataclass(frozen=True, slots=True)
class InverseStep:
    """An operation around a subexpression, which is its argument at `index`."""

    operation: str
    index: int = 0
    other: Expression = _ZERO

    def apply(self, target: Values, sign: Values, simulation: Simulation) -> tuple[Values, Values]:
        """Return the argument that gives `target`, and `sign` negated where the operation decreases."""
        if function := UNARY_FUNCTIONS.get(self.operation):
            assert function.inverse is not None
            lower, upper = function.image
            inverse = function.inverse(np.clip(target, lower, upper))
            return np.where(target < lower, -np.inf, inverse), sign
        other = 1.0 * evaluate_expression(self.other, simulation)
        if self.operation in ("*", "/"):
            argument = target / other if self.operation == "*" else target * other
            return argument, sign * np.copysign(1.0, other)
        if self.operation == "+":
            return target - other, sign
        return (other - target, -sign) if self.index or self.operation == "neg" else (target + other, sign)


type Steps = tuple[InverseStep, ...]


@dataclass(frozen=True, slots=True)
class Inversion:
    """A formula as monotone `steps` around `core`.

    Attributes:
        conditional: The distribution of `core` given all that `steps` depend on, if it has a cdf.
        name: The random quantity whose uniform numbers `core` can use.
        is_rough: Whether the conditional cdf at a threshold may be discontinuous in the hyperparameters.
    """

    steps: Steps
    core: Expression
    conditional: Family | ConditionalPrior | None = None
    name: str = ""
    is_rough: bool = False

    def replace_core(self, node: Expression) -> Expression:
        """Return the formula with `node` in place of its core."""
        for step in reversed(self.steps):
            arguments = (step.other, node) if step.index else (node, step.other)
            node = Operation(step.operation, arguments if step.operation in _ARITHMETIC else (node,))
        return node

    def invert_thresholds(self, thresholds: Array, simulation: Simulation) -> tuple[Values, Values]:
        """Return the core's value at each threshold, and 1 where the formula increases with it, else -1."""
        target, sign = thresholds, np.float64(1.0)
        for step in self.steps:
            target, sign = step.apply(target, sign, simulation)
        return target, sign


@dataclass(frozen=True, slots=True)
class ThresholdEvent:
    """An event that compares one formula with constants, as a union of the cells between `thresholds`.

    Attributes:
        is_strict: For each threshold, whether the cell below excludes it. Only atoms make this matter.
        inside, outside: For each cell, 1 if the condition holds there and the event does, or does not.
    """

    formula: Expression
    thresholds: tuple[float, ...]
    is_strict: tuple[bool, ...]
    inside: Array
    outside: Array

    @classmethod
    def stack(cls, events: Sequence[ThresholdEvent]) -> ThresholdEvent:
        """Return events about one formula on common cells, with a row of weights for each."""
        edges = [
            [(x, not s) for x, s in zip(each.thresholds, each.is_strict, strict=True)] for each in events
        ]
        union = sorted(set().union(*edges))
        cells = [np.cumsum([0, *(own.count(edge) for edge in union)]) for own in edges]
        inside = np.array([each.inside[index] for each, index in zip(events, cells, strict=True)])
        outside = np.array([each.outside[index] for each, index in zip(events, cells, strict=True)])
        return cls(
            events[0].formula, tuple(x for x, _ in union), tuple(not s for _, s in union), inside, outside
        )


class GraphAnalysis:
    """Facts about the formulas of a graph that do not depend on the hyperparameters.

    Attributes:
        discrete_names: The quantities that take isolated values only.
        atom_names: Those that may have a point mass.
        rough_names: Those whose draws may be discontinuous in the hyperparameters.
    """

    def __init__(self, graph: Graph, samples: Mapping[str, Array]) -> None:
        """`samples` are draws that show the atoms of Python functions, arrays and joint priors."""
        self.graph = graph
        self.varying_names = set(graph.find_descendants(graph.free_indices))
        self.discrete_names, self.atom_names, self.rough_names = set[str](), set[str](), set[str]()
        self._ancestors: dict[str, set[str]] = {}
        self._inversions: dict[Expression, Inversion] = {}
        self._events: dict[tuple[Expression, Expression | None], ThresholdEvent | None] = {}
        for name, definition in graph.definitions.items():
            source, formulas = definition.source, definition.formulas
            self._ancestors[name] = {name}.union(*(self._ancestors[parent] for parent in definition.parents))
            if isinstance(source, Expression):
                is_discrete, is_atomic = self.is_discrete(source), self.may_have_atom(source)
            elif name in samples:
                is_discrete = bool((np.abs(samples[name]) < 1e9).all() and (samples[name] % 1 == 0).all())
                is_atomic = is_discrete or bool((np.diff(np.sort(samples[name])) == 0).any())
            else:
                is_atomic = is_discrete = (
                    source.family.widest.discrete
                    if isinstance(source, ConditionalPrior)
                    else isinstance(source, Distribution) and source.discrete
                )
            is_rough = is_discrete or isinstance(source, PythonCall) or any(map(self.is_rough, formulas))
            self.discrete_names |= {name} if is_discrete else set()
            self.atom_names |= {name} if is_atomic else set()
            self.rough_names |= {name} if is_rough and name in self.varying_names else set()

    def is_discrete(self, formula: Expression) -> bool:
        if isinstance(formula, Operation) and formula.operation not in COMPARISONS:
            return all(map(self.is_discrete, formula.arguments))
        return not isinstance(formula, Variable) or formula.name in self.discrete_names

    def may_have_atom(self, formula: Expression) -> bool:
        return has_atom(formula) or not self.atom_names.isdisjoint(get_variable_names(formula))

    def is_varying(self, formula: Expression) -> bool:
        return not self.varying_names.isdisjoint(get_variable_names(formula))

    def is_rough(self, formula: Expression) -> bool:
        return has_jump(formula) or not self.rough_names.isdisjoint(get_variable_names(formula))

    def get_event(self, event: Expression, given: Expression | None) -> ThresholdEvent | None:
        """Return `event` under the condition `given`, unless they compare several formulas."""
        if (event, given) not in self._events:
            self._events[event, given] = self._build_event(event, given)
        return self._events[event, given]

    def _build_event(self, event: Expression, given: Expression | None) -> ThresholdEvent | None:
        comparisons: list[tuple[Expression, list[float]]] = []

        def substitute_formula(node: Expression) -> Expression:
            assert isinstance(node, Operation)
            if node.operation in ("and", "or", "not"):
                return Operation(node.operation, tuple(map(substitute_formula, node.arguments)))
            arguments = node.arguments
            if len(formulas := [part for part in arguments if not isinstance(part, NumberLiteral)]) != 1:
                formulas = [build_operation("-", *arguments[:2])]
                arguments = formulas[0], NumberLiteral(0.0)
            comparisons.append((formulas[0], [p.value for p in arguments if isinstance(p, NumberLiteral)]))
            return Operation(
                node.operation, tuple(p if isinstance(p, NumberLiteral) else X for p in arguments)
            )

        if not all(_is_logical(part) for part in (event, given) if part):
            return None
        parts = [substitute_formula(part) for part in (event, given) if part]
        if len(formulas := {formula for formula, _ in comparisons}) != 1:
            return None
        formula, points = formulas.pop(), np.unique([x for _, values in comparisons for x in values])
        # The cells are: below the first point, at it, between it and the next, and so on.
        probes = np.append(np.column_stack([np.nextafter(points, -np.inf), points]), np.inf)
        holds, is_given = (evaluate_expression(part, {"x": probes}) for part in (parts[0], parts[-1]))
        cells = np.array([holds, ~holds]) & (is_given | (given is None))
        edges = np.flatnonzero((cells[:, 1:] != cells[:, :-1]).any(axis=0))
        if not edges.size or not np.isfinite(points).all():
            return None
        is_strict = (edges % 2 == 0) & self.may_have_atom(formula)
        inside, outside = 1.0 * cells[:, np.append(edges, -1)]
        thresholds = tuple(points[edges // 2].tolist())
        return ThresholdEvent(formula, thresholds, tuple(is_strict.tolist()), inside, outside)

    def get_inversion(self, formula: Expression) -> Inversion:
        if formula not in self._inversions:
            self._inversions[formula] = self._isolate_quantity(formula, (), set()) or self._strip_constants(
                formula
            )
        return self._inversions[formula]

    def _expand(self, node: Expression) -> Expression:
        """Return the formula of a derived scalar, or else `node`."""
        while isinstance(node, Variable) and isinstance(self.graph.definitions[node.name].source, Expression):
            node = self.graph.definitions[node.name].formulas[0]
        return node

    def get_range(self, node: Expression) -> tuple[float, float]:
        """Return an interval that holds `node`, from its family or its outermost function alone."""
        node = self._expand(node)
        source = self.graph.definitions[node.name].source if isinstance(node, Variable) else None
        if isinstance(source, ConditionalPrior) and not {"lower", "upper"} & source.arguments.keys():
            return source.family.widest.lower, source.family.widest.upper
        if isinstance(node, Operation) and node.operation in UNARY_FUNCTIONS:
            return UNARY_FUNCTIONS[node.operation].image
        return source.support() if isinstance(source, Distribution) else (-np.inf, np.inf)

    def _list_steps(self, node: Expression) -> list[tuple[InverseStep, Expression]]:
        """Return each argument in which `node` is monotone, with the step that undoes it."""
        if not isinstance(node, Operation):
            return []
        operation, arguments = node.operation, node.arguments
        if operation in _ARITHMETIC:
            indices = (0,) if operation == "/" else (0, 1)
            return [(InverseStep(operation, i, arguments[1 - i]), arguments[i]) for i in indices]
        # The inverse would hide draws outside the domain, for which the formula is undefined.
        function, (lower, upper) = UNARY_FUNCTIONS.get(operation), self.get_range(arguments[0])
        is_defined = function and function.domain[0] <= lower and upper <= function.domain[1]
        is_monotone = operation == "neg" or (function and function.inverse and is_defined)
        return [(InverseStep(operation), arguments[0])] if is_monotone else []

    def _find_ancestors(self, formulas: Iterable[Expression]) -> set[str]:
        names = {name for formula in formulas for name in get_variable_names(formula)}
        return set[str]().union(*(self._ancestors.get(name, ()) for name in names))

    def _build_inversion(
        self, steps: Steps, core: Expression, conditional: Family | ConditionalPrior, name: str
    ) -> Inversion:
        steps, others = _merge_sums(steps), [step.other for step in steps]
        is_rough = any(map(self.is_rough, others))
        if isinstance(conditional, ConditionalPrior):
            is_rough |= any(map(self.is_rough, conditional.arguments.values()))
        # The cdf of a count jumps as its threshold moves.
        is_rough |= name in self.discrete_names and any(map(self.is_varying, others))
        return Inversion(steps, core, conditional, name, is_rough)

    def _build_conditional(self, definition: Definition, held: set[str]) -> ConditionalPrior:
        """Return its distribution, with a sum of Normals in a parameter drawn from one uniform number."""
        source = definition.source
        assert isinstance(source, ConditionalPrior)
        free = {name: Variable(format_parameter_key(definition.origin, name)) for name in source.free}
        arguments = {**source.arguments, **free}
        for key, formula in source.arguments.items():
            others = self._find_ancestors(part for name, part in source.arguments.items() if name != key)
            inner = self._isolate_quantity(formula, (), held | others, is_parameter=True)
            if inner and isinstance(inner.conditional, ConditionalPrior):
                mean, sd = inner.conditional.arguments.values()
                noise = build_operation("*", sd, Variable(SCORE_PREFIX + inner.name))
                arguments[key] = inner.replace_core(build_operation("+", mean, noise))
        return replace(source, arguments=arguments, free=())

    def _isolate_quantity(
        self, node: Expression, steps: Steps, held: set[str], is_parameter: bool = False
    ) -> Inversion | None:
        """Return the inversion around a sum of Normals or, unless `is_parameter`, any random quantity."""
        held = held | self._find_ancestors(step.other for step in steps[-1:])
        if len(steps) > MAX_DEPTH or (isinstance(node, Variable) and node.name in held):
            return None
        is_term = bool(steps) and steps[-1].operation in ("+", "-")  # The whole sum was tried already.
        if not is_term and (normal_sum := find_normal_sum(node, self.graph, self._ancestors, held)):
            return self._build_inversion(steps, node, *normal_sum)
        match node := self._expand(node):
            case Variable(name) | Operation("element", (Variable(name), _)):
                source = (definition := self.graph.definitions[name]).source
                if is_parameter or name in held or not isinstance(source, ConditionalPrior | Family):
                    return None
                has_vector = any(self.graph.definitions[parent].length for parent in definition.parents)
                if definition.length and (has_vector or name in self.discrete_names):
                    return None
                source = source if isinstance(source, Family) else self._build_conditional(definition, held)
                return self._build_inversion(steps, node, source, name)
        for step, argument in self._list_steps(node):
            # A factor that can be exactly 0 has no inverse.
            if step.operation == "*" and (self.may_have_atom(step.other) or step.other == _ZERO):
                continue
            if inversion := self._isolate_quantity(argument, (*steps, step), held, is_parameter):
                return inversion
        return None

    def _strip_constants(self, node: Expression) -> Inversion:
        steps: list[InverseStep] = []
        while True:
            options = self._list_steps(self._expand(node))
            options = [o for o in options if isinstance(o[0].other, NumberLiteral) and o[1] != o[0].other]
            if not options or (options[0][0].operation == "*" and options[0][0].other == _ZERO):
                return Inversion(tuple(steps), node)
            step, node = options[0]
            steps.append(step)


def _is_logical(node: Expression) -> bool:
    """Return whether `node` is a logical combination of comparisons."""
    if not isinstance(node, Operation):
        return False
    is_connective = node.operation in ("and", "or", "not")
    return all(map(_is_logical, node.arguments)) if is_connective else node.operation in {*COMPARISONS, "in"}


def _merge_sums(steps: Steps) -> Steps:
    """Join consecutive additions, so that their terms are added once for all thresholds."""
    merged: list[InverseStep] = []
    for step in steps:
        if merged and merged[-1].operation == step.operation == "+":
            step = InverseStep("+", 0, build_operation("+", merged.pop().other, step.other))
        merged.append(step)
    return tuple(merged)
