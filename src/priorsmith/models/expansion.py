"""A model's definitions in dependency order, and their expansion to one for each distinct call."""

import graphlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..beliefs.expressions import (
    Expression,
    NumberLiteral,
    Operation,
    TextLiteral,
    Variable,
    evaluate_expression,
    get_variable_names,
)
from ..beliefs.limits import MAX_BELIEF_LENGTH, MAX_QUANTITIES
from ..beliefs.parser import parse_expression
from ..beliefs.printing import format_expression
from ..beliefs.scope import Scope, validate_index
from ..distributions.joint.definitions import ConditionalPrior, Definition
from ..errors import InputError
from ..formatting import truncate_middle


def sort_definitions(definitions: Mapping[str, Definition]) -> list[str]:
    """Return the names with parents first, or raise an error that names a cycle."""
    try:
        return list(graphlib.TopologicalSorter({n: d.parents for n, d in definitions.items()}).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        path = truncate_middle(" -> ".join(cycle), 200)
        message = (
            f"{cycle[0]} depends on itself, in the cycle {path}; each name has one value, so use a new one"
        )
        raise definitions[cycle[0]].build_error(InputError(message)) from None


def expand_definitions(
    definitions: Mapping[str, Definition], scope: Scope, names: Iterable[str]
) -> dict[str, Definition]:
    """Return `names`, which may be formulas such as `risk(50)`, after all their ancestors."""
    expander = _Expander(definitions, scope)
    ordered: dict[str, Definition] = {}
    # An explicit stack, since a chain of definitions can be longer than Python's recursion limit.
    stack: list[str | Definition] = [*reversed(list(names))]
    while stack:
        item = stack.pop()
        if isinstance(item, Definition):
            ordered[item.name] = item
        elif item not in ordered:
            instance = expander.instantiate(item)
            stack += [instance, *instance.parents[::-1]]
    return ordered


class _Expander:
    """Substitutes covariates, folds constants, and replaces each call by a variable named after it."""

    def __init__(self, definitions: Mapping[str, Definition], scope: Scope) -> None:
        self.definitions, self.scope = definitions, scope
        #: The definition and the covariates' values of each call or computed argument.
        self.pending: dict[str, tuple[Definition, dict[str, Expression]]] = {}
        self.size = 0

    def instantiate(self, name: str) -> Definition:
        definition = self.definitions.get(name)
        if name not in self.pending and (definition is None or definition.covariates):
            formula = self._substitute(parse_expression(name, self.scope.enter_definition()), {})
            if name not in self.pending:
                return Definition(name, formula)
        definition, bindings = self.pending.get(name) or (self.definitions[name], {})
        source = definition.source
        try:
            if isinstance(source, ConditionalPrior):
                arguments = {k: self._substitute_number(v, bindings) for k, v in source.arguments.items()}
                source = replace(source, arguments=arguments)
                source = source.build_constant_prior() or source
            elif isinstance(source, Expression):
                source = self._substitute_number(source, bindings)
        except InputError as error:
            raise definition.build_error(InputError(t"in {name}, {error}") if bindings else error) from None
        return replace(definition, name=name, source=source, covariates=(), origin=definition.name)

    def _substitute_number(self, node: Expression, bindings: Mapping[str, Expression]) -> Expression:
        if isinstance(result := self._substitute(node, bindings), TextLiteral):
            raise InputError(
                f"{format_expression(node)} is the category {format_expression(result)}, not a number"
            )
        return result

    def _substitute(self, node: Expression, bindings: Mapping[str, Expression]) -> Expression:
        if isinstance(node, Variable):
            if node.name in bindings:
                return bindings[node.name]
            definition = self.definitions.get(node.name)
            if definition and isinstance(definition.source, NumberLiteral) and not definition.length:
                return definition.source
        if not isinstance(node, Operation):
            return node
        arguments = tuple(self._substitute(argument, bindings) for argument in node.arguments)
        match result := Operation(node.operation, arguments):
            case Operation("call", (TextLiteral(name), *values)):
                definition, values = self.definitions[name], list(map(self._name_argument, values))
                text = format_expression(Operation("call", (TextLiteral(name), *values)))
                return self._register(text, definition, dict(zip(definition.covariates, values, strict=True)))
            case Operation("element", (Variable(name) as vector, index)):
                validate_index(vector, index, self._get_length(name) or 0)
            case Operation("*", (NumberLiteral(0.0), other) | (other, NumberLiteral(0.0))) if (
                names := get_variable_names(other)
            ) and not any(map(self._get_length, names)):
                return NumberLiteral(0.0)
        is_text = [isinstance(argument, TextLiteral) for argument in arguments]
        if any(is_text) and not (all(is_text) and node.operation in ("=", "!=", "in")):
            raise InputError(f"{format_expression(result)} mixes a category with numbers")
        is_constant = all(isinstance(argument, NumberLiteral | TextLiteral) for argument in arguments)
        return NumberLiteral(float(evaluate_expression(result, {})) + 0.0) if is_constant else result

    def _get_length(self, name: str) -> int | None:
        return (self.pending[name][0] if name in self.pending else self.definitions[name]).length

    def _name_argument(self, value: Expression) -> Expression:
        """Give a formula a definition of its own, so that nested calls do not deepen the trees."""
        if not isinstance(value, Operation):
            return value
        return self._register(f"({format_expression(value)})", Definition("", value), {})

    def _register(self, name: str, definition: Definition, bindings: dict[str, Expression]) -> Variable:
        if name not in self.pending:
            self.pending[name] = definition, bindings
            self.size += definition.length or 1
        if self.size > MAX_QUANTITIES or len(name) > MAX_BELIEF_LENGTH:
            raise InputError(
                f"the calls expand beyond the limits of {MAX_QUANTITIES:,} quantities, and of "
                f"{MAX_BELIEF_LENGTH:,} characters in one call"
            )
        return Variable(name, is_formula=True)
