"""Expression trees as text that parses back to the same tree."""

import json
import math
import re
from collections.abc import Callable

from ..supports import format_exact_number
from .derived import NestedMean, StatisticFormula, get_node_statistic
from .expressions import Expression, NumberLiteral, Operation, PythonFunction, TextLiteral, Variable
from .formulas import AND, ATOM, COMPARISON, CONSTANTS, MIRRORED, NOT, POWER, PRECEDENCE, PRODUCT, SIGN
from .statistics import Mean, Probability, Quantile, Statistic
from .tokens import NAME

_KEYWORDS = frozenset({"and", "or", "not", "in", *CONSTANTS})


def format_expression(expression: Expression) -> str:
    """Format a formula or an event, with only the brackets that it needs."""
    return _format_node(expression)[0]


def format_statistic(statistic: Statistic) -> str:
    """Format a statistic as it is written in a belief, such as `sd`, `P(x > 3)` or `quantile(a, 0.9)`."""
    if type(statistic) is StatisticFormula:
        return format_expression(statistic.of)
    if isinstance(statistic, NestedMean):
        statistic = statistic.outer(statistic.of, statistic.given)
    is_median = isinstance(statistic, Quantile) and statistic.level == 0.5
    name = "median" if is_median else "P" if isinstance(statistic, Probability) else statistic.kind
    is_bare = statistic.is_of_x and statistic.other is None
    arguments = [] if is_bare else [format_expression(p) for p in (statistic.of, statistic.other) if p]
    if statistic.has_level and not is_median:
        arguments.append(format_exact_number(statistic.level))
    inside = ", ".join(arguments)
    if statistic.given is not None:
        inside += f" | {format_expression(statistic.given)}"
    is_plain = statistic.given is None and isinstance(statistic.of, Variable)
    if isinstance(statistic, Mean) and not is_plain:
        return f"E[{inside}]"
    return f"{name}({inside})" if inside else name


def format_range(
    subject: str, lower: float, upper: float, number: Callable[[float], str] = format_exact_number
) -> str:
    """Format the statement that `subject` lies in a range, such as `mean = 3` or `1 <= sd <= 2`."""
    if lower == upper:
        return f"{subject} = {number(lower)}"
    if lower == -math.inf:
        return f"{subject} <= {number(upper)}"
    if upper == math.inf:
        return f"{subject} >= {number(lower)}"
    return f"{number(lower)} <= {subject} <= {number(upper)}"


def _format_operand(node: Expression, min_precedence: int) -> str:
    text, precedence = _format_node(node)
    return text if precedence >= min_precedence else f"({text})"


def _format_node(node: Expression) -> tuple[str, int]:
    """Return the text, and the precedence of its outermost operator."""
    if statistic := get_node_statistic(node):
        return format_statistic(statistic), ATOM
    match node:
        case NumberLiteral(value):
            return format_exact_number(value), SIGN if value < 0 else ATOM
        case TextLiteral(category):
            return json.dumps(category, ensure_ascii=False), ATOM
        case Variable(name, True):
            return name, ATOM
        case Operation("call", (TextLiteral(name), *values)):
            return f"{format_expression(Variable(name))}({', '.join(map(format_expression, values))})", ATOM
        case Operation("element", (vector, index)):
            return f"{format_expression(vector)}[{format_expression(index)}]", ATOM
        case Variable(name):
            is_identifier = re.fullmatch(NAME, name) and name[0].isalpha() and name.lower() not in _KEYWORDS
            return name if is_identifier else f"`{name.replace('`', '``')}`", ATOM
        case PythonFunction(function):
            label = getattr(function, "__name__", "f")
            return f"{label if label.isidentifier() else 'f'}(x)", ATOM
        case Operation("neg", (value,)):
            return f"-{_format_operand(value, POWER)}", SIGN
        case Operation("not", (event,)):
            return f"not {_format_operand(event, NOT)}", NOT
        case Operation("^", (base, exponent)):
            return f"{_format_operand(base, ATOM)}^{_format_operand(exponent, SIGN)}", POWER
        case Operation("in", (value, *members)):
            listed = ", ".join(map(format_expression, members))
            return f"{_format_operand(value, COMPARISON + 1)} in {{{listed}}}", COMPARISON
        case Operation("where", (event, value)):
            return f"{_format_operand(event, ATOM)} * {_format_operand(value, PRODUCT + 1)}", PRODUCT
        case Operation(
            "and",
            (
                Operation(">" | ">=" as above, (value, NumberLiteral(lower))),
                Operation("<" | "<=" as below, (same, NumberLiteral(upper))),
            ),
        ) if value == same and lower < upper:
            middle = _format_operand(value, COMPARISON + 1)
            start, end = format_exact_number(lower), format_exact_number(upper)
            return f"{start} {MIRRORED[above]} {middle} {below} {end}", AND + 1
        case Operation(operator, (left, right)) if operator in PRECEDENCE:
            precedence = PRECEDENCE[operator]
            left_text = _format_operand(left, precedence + (precedence == COMPARISON))
            return f"{left_text} {operator} {_format_operand(right, precedence + 1)}", precedence
    return f"{node.operation}({', '.join(map(format_expression, node.arguments))})", ATOM
