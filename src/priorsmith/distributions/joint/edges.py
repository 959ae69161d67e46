"""The surfaces on which a formula in several variables is not smooth, and where they cross a line.

An edge is an expression that is zero on such a surface, as `a - b` is for the event `a > b`. Solving it for
one variable gives the points at which an integral over that variable must be split.
"""

import functools
import math
from collections.abc import Iterable, Mapping
from itertools import zip_longest

import numpy as np

from ...beliefs.expressions import (
    COMPARISONS,
    Expression,
    NumberLiteral,
    Operation,
    TextLiteral,
    Variable,
    evaluate_expression,
    get_variable_names,
    is_event,
    iter_nodes,
)
from ...beliefs.functions import UNARY_FUNCTIONS
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...numerics.roots import find_roots

#: Maps each edge to whether it is singular: whether a value or a slope may be infinite there.
type Edges = dict[Expression, bool]
#: The coefficients of a polynomial in one variable, from the constant term up.
type Polynomial = list[Expression]

ZERO, ONE = NumberLiteral(0.0), NumberLiteral(1.0)
_INVERSE_PAIRS = [("log", "exp"), ("logit", "expit"), ("probit", "Phi"), ("neg", "neg")]
_INVERSES = {name: inverse for pair in _INVERSE_PAIRS for name, inverse in (pair, pair[::-1])}


def build_node(operation: str, *operands: Expression | float) -> Expression:
    """Return the operation, with constants folded and neutral operands dropped."""
    nodes = tuple(NumberLiteral(float(x)) if isinstance(x, float | int) else x for x in operands)
    node = Operation(operation, nodes)
    if all(isinstance(each, NumberLiteral) for each in nodes):
        return NumberLiteral(float(evaluate_expression(node, {})))
    if operation == "*" and ZERO in nodes:
        return ZERO
    neutral = {"+": ZERO, "-": ZERO, "*": ONE, "/": ONE}.get(operation)
    if nodes[-1] == neutral:
        return nodes[0]
    return nodes[-1] if nodes[0] == neutral and operation in "+*" else node


def list_smooth_variables(node: Expression) -> set[str]:
    """Return the variables that occur outside every event. In the others, `node` is piecewise constant."""
    if not isinstance(node, Operation):
        return get_variable_names(node)
    return set() if is_event(node) else set().union(*map(list_smooth_variables, node.arguments))


def add_edge(edges: Edges, edge: Expression, is_singular: bool) -> None:
    if list_smooth_variables(edge):
        edges[edge] = is_singular or edges.get(edge, False)


def list_edges(expressions: Iterable[Expression]) -> Edges:
    edges: Edges = {}
    for node in (node for expression in expressions for node in iter_nodes(expression)):
        match node:
            case Operation(_, (*_, TextLiteral(text))):
                raise InputError(
                    f"the variables of a joint prior are numbers, so none can equal {text!r:.60}"
                )
            case Operation(name, (first, *rest)) if name in COMPARISONS or name in ("min", "max", "in"):
                for other in rest:
                    add_edge(edges, build_node("-", first, other), False)
            case Operation("abs" | "/" as name, (*_, last)):
                add_edge(edges, last, name == "/")
            case Operation("^", (_, NumberLiteral(power))) if power >= 0 and power % 1 == 0:
                pass
            case Operation("^", (base, _)):
                add_edge(edges, base, True)
            case Operation(name, (argument,)) if name in UNARY_FUNCTIONS:
                for end in filter(math.isfinite, UNARY_FUNCTIONS[name].domain):
                    add_edge(edges, build_node("-", argument, end), True)
    return edges


@functools.lru_cache(maxsize=4096)
def solve_edge(node: Expression, name: str, level: Expression = ZERO) -> tuple[Expression, ...] | None:
    """Return formulas in the other variables that include every solution of `node = level` for `name`.

    A formula is NaN where its solution does not exist. Returns None if there is no closed form.
    """
    if name not in get_variable_names(node):
        return ()
    if not isinstance(node, Operation):
        return (level,)
    operation, first, last = node.operation, node.arguments[0], node.arguments[-1]
    is_left, is_right = name in get_variable_names(first), name in get_variable_names(last)
    equations: list[tuple[Expression, Expression]] | None = None
    if is_event(node):
        equations = []
    elif operation in ("min", "max") or (operation == "*" and level == ZERO):
        equations = [(first, level), (last, level)]
    elif operation == "where":
        equations = [(last, level)]
    elif len(node.arguments) == 1 or is_left != is_right:
        if levels := _invert_operation(operation, last if is_left else first, level, is_left):
            equations = [(first if is_left else last, each) for each in levels]
    elif operation == "-" and level == ZERO and (unwrapped := _remove_absolute_value(first, last)):
        equations = unwrapped
    elif ratio := _expand_ratio(build_node("-", node, level), name):
        return _solve_polynomial(ratio[0])
    parts = [solve_edge(inner, name, value) for inner, value in equations or ()]
    if equations is None or None in parts:
        return None
    return tuple(dict.fromkeys(root for part in parts for root in part or ()))


def _remove_absolute_value(left: Expression, right: Expression) -> list[tuple[Expression, Expression]]:
    for side, other in ((left, right), (right, left)):
        if isinstance(side, Operation) and side.operation == "abs":
            return [(build_node(sign, side.arguments[0], other), ZERO) for sign in "-+"]
    return []


def _invert_operation(
    operation: str, other: Expression, level: Expression, is_left: bool
) -> list[Expression]:
    """Return the values of the unknown operand at which the operation equals `level`."""
    match operation:
        case "+" | "*":
            return [build_node("-" if operation == "+" else "/", level, other)]
        case "-" | "/" if not is_left:
            return [build_node(operation, other, level)]
        case "-" | "/":
            return [build_node("+" if operation == "-" else "*", level, other)]
        case "^" if not is_left:
            return [build_node("/", build_node("log", level), build_node("log", other))]
        case "^":
            is_odd = isinstance(other, NumberLiteral) and other.value % 2 == 1
            root = build_node("^", build_node("abs", level) if is_odd else level, build_node("/", 1, other))
            return [root, build_node("neg", root)]
        case "abs":
            return [level, build_node("neg", level)]
        case "sqrt":
            return [build_node("^", level, 2)]
        case "log10" | "log2":
            return [build_node("^", float(operation[3:]), level)]
    return [build_node(_INVERSES[operation], level)] if operation in _INVERSES else []


def _multiply_polynomials(left: Polynomial, right: Polynomial) -> Polynomial:
    product: Polynomial = [ZERO] * (len(left) + len(right) - 1)
    for i, j in np.ndindex(len(left), len(right)):
        product[i + j] = build_node("+", product[i + j], build_node("*", left[i], right[j]))
    return product


def _expand_ratio(node: Expression, name: str) -> tuple[Polynomial, Polynomial] | None:
    """Return `node` as a ratio of polynomials in `name` of degree 2 or less, if it is one."""
    if name not in get_variable_names(node):
        return [node], [ONE]
    match node:
        case Variable():
            return [ZERO, ONE], [ONE]
        case Operation("neg", (part,)):
            return _expand_ratio(build_node("*", -1, part), name)
        case Operation("^", (part, NumberLiteral(2))):
            return _expand_ratio(build_node("*", part, part), name)
        case Operation("+" | "-" | "*" | "/" as operation, (first, last)):
            if not ((left := _expand_ratio(first, name)) and (right := _expand_ratio(last, name))):
                return None
            right = right[::-1] if operation == "/" else right
            top, bottom = _multiply_polynomials(left[0], right[0]), _multiply_polynomials(left[1], right[1])
            if operation in "+-":
                sides = _multiply_polynomials(left[0], right[1]), _multiply_polynomials(left[1], right[0])
                top = [build_node(operation, *terms) for terms in zip_longest(*sides, fillvalue=ZERO)]
            return (top, bottom) if max(len(top), len(bottom)) <= 3 else None
    return None


def _solve_polynomial(coefficients: Polynomial) -> tuple[Expression, ...]:
    c, b, a = [*coefficients, ZERO, ZERO][:3]
    if a == ZERO:
        return (build_node("/", build_node("neg", c), b),)
    root = build_node(
        "sqrt", build_node("-", build_node("^", b, 2), build_node("*", build_node("*", 4, a), c))
    )
    return tuple(build_node("/", build_node(sign, b, root), build_node("*", -2, a)) for sign in "+-")


def find_crossings(edge: Expression, name: str, columns: Mapping[str, Array], probes: Array) -> list[Values]:
    """Return the values of `name` at which `edge` is zero, for each row of the other variables' `columns`.

    A row that has fewer crossings than another is padded with NaN. If there is no closed form, the
    crossings are the changes of sign between the increasing `probes`.
    """
    if (roots := solve_edge(edge, name)) is not None:
        return [evaluate_expression(root, columns) for root in roots]
    grid = {key: values[:, None] for key, values in columns.items()} | {name: probes}
    signs = np.atleast_2d(np.sign(evaluate_expression(edge, grid)))
    rows, starts = np.nonzero((signs[:, :-1] * signs[:, 1:] <= 0) & (signs[:, :-1] != 0))
    subset, directions = {key: values[rows] for key, values in columns.items()}, -signs[rows, starts]
    left, right = probes[starts], probes[starts + 1]
    points = find_roots(
        lambda x: (directions * evaluate_expression(edge, subset | {name: x}), None), left, right, left
    )
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    table = np.full((ranks.max(initial=-1) + 1, len(signs)), np.nan)
    table[ranks, rows] = points
    return list(table)
