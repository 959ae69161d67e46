"""Formulas as source for a target, or evaluated with its arrays."""

import functools
import math
import operator
import sys
from collections.abc import Callable, Mapping

from ..beliefs.expressions import Expression, NumberLiteral, Operation, Variable, X, build_operation
from ..beliefs.formulas import ATOM, POWER, PRECEDENCE, SIGN
from ..distributions.composite import Transformed, Truncated
from ..distributions.monotone import FormulaStep, evaluate_chain, invert_chain
from ..distributions.native import Target
from ..distributions.prior import Prior
from ..errors import InputError
from ..numerics.arrays import Values
from ..supports import IntegerRange
from .syntax import Modules, NameNode, evaluate_node, format_float_literal

UNEXPORTABLE_FORMULA = "a formula that holds a Python function or a text value cannot be exported"

_OPERATORS: dict[str, Callable[..., Values]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "neg": operator.neg,
}
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "=": "eq", "!=": "ne"}
_RENAMED = "min", "max", "logit", "expit", "probit", "Phi"
#: Each target's prefix for a function that keeps its name, and its names for those in `_RENAMED`.
_FUNCTION_NAMES: dict[Target, tuple[str, str]] = {
    "scipy": ("np.", "np.minimum np.maximum special.logit special.expit special.ndtri special.ndtr"),
    "numpyro": ("jnp.", "jnp.minimum jnp.maximum jsp.logit jsp.expit jsp.ndtri jsp.ndtr"),
    "pymc": ("pt.", "pt.minimum pt.maximum pm.math.logit pm.math.invlogit pm.math.probit pm.math.invprobit"),
    "stan": ("", "fmin fmax logit inv_logit inv_Phi Phi"),
    "jags": ("", "min max logit ilogit probit phi"),
}
#: The functions that JAGS lacks. The form of expm1 is accurate near 0.
_JAGS_TEMPLATES = {
    "log1p": "log(1 + {0})",
    "expm1": "(2 * exp({0} / 2) * sinh({0} / 2))",
    "log10": "(log({0}) / log(10))",
    "log2": "(log({0}) / log(2))",
    "integer": "round({0})",
    "where": "ifelse({0} > 0, {1}, 0)",
}


def as_transformed(prior: Prior) -> Transformed | None:
    """Return `prior` as a base and a formula, if it is one. A truncation is moved onto the base."""
    if isinstance(prior, Truncated) and isinstance(inner := prior.base, Transformed) and inner.chain:
        ends = [end if end not in inner.support() else math.nan for end in prior.support()]
        bounds = [
            None if math.isnan(x) else x for x in evaluate_chain(invert_chain(inner.chain), ends).tolist()
        ]
        return Transformed(
            Truncated(inner.base, *bounds[:: 1 if inner.is_increasing else -1]), inner.expression
        )
    return prior if isinstance(prior, Transformed) else None


def build_inverse(prior: Transformed) -> tuple[Expression, Expression] | None:
    """Return the inverse of a continuous prior's formula and its slope, if they have a closed form."""
    if prior.discrete:
        return None
    inverse: Expression = X
    slope: Expression = NumberLiteral(1.0)
    for index, step in enumerate(invert_chain(prior.chain or ())):
        if isinstance(step, FormulaStep):
            return None
        factor = step.build_slope(inverse)
        inverse, slope = step.build_formula(inverse), build_operation("*", slope, factor) if index else factor
    return inverse, slope


def _get_function_name(operation: str, target: Target) -> str:
    prefix, names = _FUNCTION_NAMES[target]
    return dict(zip(_RENAMED, names.split(), strict=True)).get(operation, prefix + operation)


def format_formula(prior: Transformed, x: str, target: Target) -> str:
    """Return the source of the formula of `prior` in the variable `x`. An integer stays an integer."""
    if not isinstance(prior.domain, IntegerRange):
        return format_node(prior.expression, {"x": x}, target)
    shift = int(evaluate_chain(prior.chain or (), 0.0))
    return f"{x} {'-' if shift < 0 else '+'} {abs(shift)}" if prior.is_increasing else f"{shift} - {x}"


def _lower_logic(node: Expression) -> Expression:
    """Return a logical operation as arithmetic on comparisons, which are 1 or 0. Others are unchanged."""
    match node:
        case Operation("and" | "or" as operation, operands):
            return Operation("min" if operation == "and" else "max", operands)
        case Operation("not", (operand,)):
            return build_operation("-", 1, operand)
        case Operation("in", (value, *members)):
            tests = [build_operation("=", value, member) for member in members]
            return functools.reduce(functools.partial(build_operation, "max"), tests)
    return node


def format_node(node: Expression, names: Mapping[str, str], target: Target, min_precedence: int = 0) -> str:
    """Return `node` as source, given the source of each variable. Every number and event is a float.

    In Stan and JAGS the formula is scalar, so the source of a vector ends in a loop index, as in `beta[i]`.
    """

    def format_part(part: Expression, precedence: int = 0) -> str:
        return format_node(part, names, target, precedence)

    def format_vector(part: Expression) -> str:
        return format_part(part).partition("[")[0]

    match _lower_logic(node):
        case Variable(name):
            return names[name]
        case NumberLiteral(value):
            text, precedence = format_float_literal(value), SIGN if value < 0 else ATOM
            if target == "stan" and math.isinf(value):
                text = f"{'negative' if value < 0 else 'positive'}_infinity()"
            elif target == "jags" and math.isinf(value):
                text = repr(math.copysign(sys.float_info.max, value))
        case Operation(function, arguments) if target == "jags" and function in _JAGS_TEMPLATES:
            return _JAGS_TEMPLATES[function].format(*(format_part(part, ATOM) for part in arguments))
        case Operation("neg", (operand,)):
            text, precedence = f"-{format_part(operand, ATOM)}", SIGN
        case Operation("^", (base, exponent)):
            symbol = "^" if target in ("stan", "jags") else "**"
            text, precedence = f"{format_part(base, ATOM)} {symbol} {format_part(exponent, ATOM)}", POWER
        case Operation(symbol, (left, right)) if symbol in _OPERATORS:
            precedence = PRECEDENCE[symbol]
            text = f"{format_part(left, precedence)} {symbol} {format_part(right, precedence + 1)}"
        case Operation(symbol, (left, right)) if symbol in _COMPARISONS:
            a, b, precedence = format_part(left), format_part(right), PRECEDENCE["*"]
            text = f"1.0 * ({a} {'==' if symbol == '=' else symbol} {b})"
            if target == "pymc" and symbol in ("=", "!="):
                text = f"1.0 * pt.{'eq' if symbol == '=' else 'neq'}({a}, {b})"
        case Operation("where", (event, value)):
            if target == "stan":
                return f"({format_part(event)} > 0 ? {format_part(value)} : 0.0)"
            return f"{_get_function_name('where', target)}({format_part(event)}, {format_part(value)}, 0.0)"
        case Operation("element", (vector, *indices)):
            positions = (str(index + (target in ("stan", "jags"))) for index in _get_indices(indices))
            return f"{format_vector(vector)}[{', '.join(positions)}]"
        case Operation("integer", (operand,)):
            rounded = f"{_get_function_name('round', target)}({format_part(operand)})"
            return f"to_int({rounded})" if target == "stan" else f"{rounded}.astype(int)"
        case Operation("sum", (vector,)):
            return f"{_get_function_name('sum', target)}({format_vector(vector)})"
        case Operation(function, arguments):
            return f"{_get_function_name(function, target)}({', '.join(map(format_part, arguments))})"
        case _:
            raise InputError(UNEXPORTABLE_FORMULA)
    return text if precedence >= min_precedence else f"({text})"


def _get_indices(nodes: list[Expression]) -> tuple[int, ...]:
    return tuple(int(node.value) for node in nodes if isinstance(node, NumberLiteral))


def evaluate_formula(
    node: Expression, values: Mapping[str, Values], target: Target, modules: Modules
) -> Values:
    """Return the value of `format_node`, given that of each variable."""
    node = _lower_logic(node)
    if isinstance(node, Variable | NumberLiteral):
        return values[node.name] if isinstance(node, Variable) else node.value
    if not isinstance(node, Operation):
        raise InputError(UNEXPORTABLE_FORMULA)
    operation, operands = (
        node.operation,
        [evaluate_formula(a, values, target, modules) for a in node.arguments],
    )
    if operation == "element":
        return operands[0][_get_indices(list(node.arguments[1:]))]
    if operation == "integer":
        return evaluate_node(NameNode(_get_function_name("round", target)), modules)(*operands).astype(int)
    if operation in _COMPARISONS:
        if target == "pymc" and operation in ("=", "!="):
            return 1.0 * getattr(modules["pt"], "eq" if operation == "=" else "neq")(*operands)
        return 1.0 * getattr(operator, _COMPARISONS[operation])(*operands)
    name = NameNode(_get_function_name(operation, target))
    function = _OPERATORS.get(operation) or evaluate_node(name, modules)
    return function(*operands, 0.0) if operation == "where" else function(*operands)
