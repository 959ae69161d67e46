"""A formula that is linear in several Normal quantities, as one Normal given all other quantities."""

from collections.abc import Mapping

from ...beliefs.expressions import (
    Expression,
    NumberLiteral,
    Operation,
    Variable,
    build_operation,
    evaluate_expression,
    get_variable_names,
)
from ...distributions.families import Normal
from ...distributions.joint.definitions import ConditionalPrior, Definition
from ...distributions.joint.graph import Graph
from .simulation import format_parameter_key

#: The most nodes that are visited, since a quantity that is used twice is expanded twice.
MAX_VISITS = 2000


def _get_normal_parameters(definition: Definition) -> tuple[Expression, Expression] | None:
    """Return the formulas of the mean and the sd, if `definition` is a Normal scalar."""
    source = definition.source
    if type(source) is Normal:
        return NumberLiteral(source.mu), NumberLiteral(source.sigma)
    if not isinstance(source, ConditionalPrior) or source.family is not Normal:
        return None
    given = {name: Variable(format_parameter_key(definition.origin, name)) for name in source.free}
    mean, sd = Normal.to_declared_values({**given, **source.arguments})
    return mean, sd


def _multiply(left: Expression, operation: str, right: Expression) -> Expression:
    product = Operation(operation, (left, right))
    if isinstance(left, NumberLiteral) and isinstance(right, NumberLiteral):
        return NumberLiteral(float(evaluate_expression(product, {})))
    return right if operation == "*" and left == NumberLiteral(1.0) else product


def _add_terms(terms: list[Expression]) -> Expression:
    """Return the sum as a balanced tree, which limits its depth."""
    half = len(terms) // 2
    return build_operation("+", _add_terms(terms[:half]), _add_terms(terms[half:])) if half else terms[0]


def find_normal_sum(
    formula: Expression, graph: Graph, ancestors: Mapping[str, set[str]], held: set[str]
) -> tuple[ConditionalPrior, str] | None:
    """Return the distribution of `formula` given `held` and every quantity in which it is not linear.

    The second result names one of the Normals. It is None if there are fewer than two.
    """
    held = set(held)
    while True:
        terms: list[Expression] = []
        loadings: dict[str, list[Expression]] = {}
        conditions: list[Expression] = []
        pending: list[tuple[Expression, Expression]] = [(formula, NumberLiteral(1.0))]
        for node, factor in pending:  # The list grows.
            if len(pending) > MAX_VISITS:
                return None
            match node:
                case Variable(name) if name in graph.definitions and name not in held:
                    definition = graph.definitions[name]
                    if isinstance(definition.source, Expression):
                        pending.append((definition.source, factor))
                        continue
                    if parameters := _get_normal_parameters(definition):
                        pending.append((parameters[0], factor))
                        loadings.setdefault(name, []).append(factor)
                        conditions.append(parameters[1])
                        continue
                case Operation("+" | "-" | "neg" as operation, (*first, last)):
                    sign = NumberLiteral(1.0 if operation == "+" else -1.0)
                    pending += [*((part, factor) for part in first), (last, _multiply(sign, "*", factor))]
                    continue
                case Operation("*" | "/" as operation, (left, right)):
                    if operation == "*" and not _is_normal(left, graph):
                        left, right = right, left
                    pending.append((left, _multiply(factor, operation, right)))
                    conditions.append(right)
                    continue
            terms.append(_multiply(factor, "*", node))
            conditions.append(node)
        used = {name for part in conditions for name in get_variable_names(part) if name in ancestors}
        required = set[str]().union(*(ancestors[name] for name in used))
        if required.isdisjoint(loadings):
            break
        held |= required
    if len(loadings) < 2:
        return None
    variances: list[Expression] = []
    for name, factors in loadings.items():
        _, sd = _get_normal_parameters(graph.definitions[name]) or (formula, formula)
        if get_variable_names(sd) & ancestors.keys():  # The square root makes a negative sd undefined.
            sd = build_operation("^", build_operation("sqrt", sd), 2.0)
        variances.append(build_operation("^", _multiply(_add_terms(factors), "*", sd), 2.0))
    arguments = {"mu": _add_terms(terms), "sigma": build_operation("sqrt", _add_terms(variances))}
    return ConditionalPrior(Normal, arguments), next(iter(loadings))


def _is_normal(node: Expression, graph: Graph) -> bool:
    """Return whether `node` names a Normal or a derived quantity, which makes it the linear factor."""
    definitions = filter(None, map(graph.definitions.get, get_variable_names(node)))
    return any(isinstance(each.source, Expression) or _get_normal_parameters(each) for each in definitions)
