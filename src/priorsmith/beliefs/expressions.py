"""Expression trees: the one form in which a formula or an event is held.

An event is an expression whose value is true or false, so arithmetic on it treats it as 1 or 0.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..numerics.arrays import Array, Values
from .functions import UNARY_FUNCTIONS, CompensatedValue


@dataclass(frozen=True, slots=True)
class NumberLiteral:
    value: float


@dataclass(frozen=True, slots=True)
class TextLiteral:
    """A category, as in `race = "black"`."""

    value: str


@dataclass(frozen=True, slots=True)
class Variable:
    """The quantity `x`, a column of a table or a quantity of a model.

    Attributes:
        is_formula: Whether `name` is a model's formula such as `risk(50)`, which prints without backticks.
    """

    name: str
    is_formula: bool = field(default=False, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Operation:
    """One of the `OPERATIONS`, applied to its arguments."""

    operation: str
    arguments: tuple[Expression, ...]


@dataclass(frozen=True, slots=True)
class PythonFunction:
    """A user's function of `x`, with the points where it has a jump or a kink."""

    function: Callable[[Array], ArrayLike]
    breaks: tuple[float, ...] = ()


Expression = NumberLiteral | TextLiteral | Variable | Operation | PythonFunction

X = Variable("x")


def _raise_not_stored(x: Array) -> Array:
    raise InputError("a prior keeps the text of a belief, but not its Python function")


#: Replaces a user's function in a prior's report, so that the prior can be pickled and saved.
FUNCTION_PLACEHOLDER = PythonFunction(_raise_not_stored)


def _sum_vector(values: Array) -> Values:
    """Sum over the first axis. The last axis indexes draws or rows."""
    if np.ndim(values) < 2:
        raise InputError("sum of one argument needs a vector quantity; add columns as sum(a, b) or a + b")
    return np.sum(values, axis=0)


def _raise_unbound(*fields: object) -> Values:
    raise InputError("this call cannot take a statistic inside a formula; put its value there")


OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "neg": np.negative,
    **{name: function.evaluate for name, function in UNARY_FUNCTIONS.items()},
    "sum": _sum_vector,
    "element": lambda vector, index: vector[int(index)],
    "min": np.minimum,
    "max": np.maximum,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "=": np.equal,
    "!=": np.not_equal,
    "in": lambda value, *members: np.isin(value, members),
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    # The value where the event holds and 0 elsewhere, even where the value is undefined.
    "where": lambda event, value: np.where(event, value, 0.0),
    # The value of a statistic; see `derived.build_statistic_node`.
    "statistic": _raise_unbound,
}
COMPARISONS = frozenset({"<", "<=", ">", ">=", "=", "!="})
EVENT_OPERATIONS = COMPARISONS | {"in", "and", "or", "not"}


def build_operation(operation: str, *arguments: Expression | float) -> Operation:
    nodes = [NumberLiteral(a) if isinstance(a, (float, int)) else a for a in arguments]
    return Operation(operation, tuple(nodes))


def is_event(expression: Expression) -> bool:
    return isinstance(expression, Operation) and expression.operation in EVENT_OPERATIONS


def iter_nodes(expression: Expression) -> Iterator[Expression]:
    """Yield every node of the tree, parents first."""
    yield expression
    if isinstance(expression, Operation):
        for argument in expression.arguments:
            yield from iter_nodes(argument)


def has_python_function(node: Expression) -> bool:
    if isinstance(node, Operation):
        return any(map(has_python_function, node.arguments))
    return isinstance(node, PythonFunction)


def is_step_function(node: object) -> bool:
    """Return whether `node` is an expression whose variable occurs only in comparisons with numbers."""
    if not isinstance(node, Operation):
        return isinstance(node, NumberLiteral)
    is_step = node.operation in COMPARISONS and {*map(type, node.arguments)} == {Variable, NumberLiteral}
    return is_step or all(map(is_step_function, node.arguments))


def get_variable_names(expression: Expression) -> set[str]:
    return {node.name for node in iter_nodes(expression) if isinstance(node, Variable)}


def substitute_variables(node: Expression, replacements: Mapping[str, Expression]) -> Expression:
    if isinstance(node, Operation):
        return Operation(node.operation, tuple(substitute_variables(a, replacements) for a in node.arguments))
    return replacements.get(node.name, node) if isinstance(node, Variable) else node


def evaluate_expression(expression: Expression, columns: Mapping[str, Any]) -> Values:
    """Return the value for `columns`: floats, or booleans for an event. A constant gives one number.

    Where the expression is undefined the value is NaN, without a warning.
    """
    with np.errstate(all="ignore"):
        return _evaluate_node(expression, columns)


def _evaluate_node(node: Expression, columns: Mapping[str, Any]) -> Values:
    if isinstance(node, Variable):
        return columns[node.name]
    if isinstance(node, Operation):
        values = [_evaluate_node(argument, columns) for argument in node.arguments]
        if node.operation not in EVENT_OPERATIONS:
            values = [v * 1.0 if is_event(a) else v for a, v in zip(node.arguments, values, strict=True)]
        return OPERATIONS[node.operation](*values)
    if isinstance(node, PythonFunction):
        return call_user_function(node.function, columns["x"])
    return node.value


@np.errstate(all="ignore")
def evaluate_slope(node: Expression, columns: Mapping[str, Any], name: str) -> Values:
    """Return the derivative of a formula in the variable `name`, by the chain rule."""
    if not isinstance(node, Operation) or is_event(node) or name not in get_variable_names(node):
        return float(node == Variable(name))
    values = [1.0 * np.asarray(_evaluate_node(argument, columns)) for argument in node.arguments]
    a, b = values[0], values[-1]
    partials: tuple[Values, ...]
    match node.operation:
        case "+" | "-":
            partials = 1.0, 1.0 if node.operation == "+" else -1.0
        case "neg":
            partials = (-1.0,)
        case "*" | "where":
            partials = b, a
        case "/":
            partials = 1 / b, -a / b / b
        case "^":
            partials = b * a ** (b - 1), a**b * np.log(a)
        case "min" | "max":
            is_first = 1.0 * (OPERATIONS[node.operation](a, b) == a)
            partials = is_first, 1 - is_first
        case function:
            partials = (UNARY_FUNCTIONS[function].derivative(a),)
    pairs = zip(partials, node.arguments, strict=True)
    return sum(
        d * evaluate_slope(part, columns, name) for d, part in pairs if name in get_variable_names(part)
    )


def has_partial_event(expression: Expression) -> bool:
    """Return whether `expression` compares a formula, which unlike a variable may be undefined."""
    return any(
        isinstance(operand, Operation | PythonFunction)
        for node in iter_nodes(expression)
        if isinstance(node, Operation) and (node.operation in COMPARISONS or node.operation == "in")
        for operand in node.arguments
    )


@np.errstate(all="ignore")
def evaluate_three_valued(node: Expression, columns: Mapping[str, Any]) -> Values:
    """Like `evaluate_expression`, but an event is 1, 0, or NaN where it compares an undefined value.

    One decisive operand settles `and` and `or`, so `a > 0 and log(a) < 1` is defined everywhere.
    """
    if not isinstance(node, Operation):
        return _evaluate_node(node, columns)
    operands = [evaluate_three_valued(argument, columns) for argument in node.arguments]
    result = OPERATIONS[node.operation](*operands)
    if not is_event(node):
        return result
    undefined = functools.reduce(np.logical_or, map(np.isnan, operands))
    if node.operation in ("and", "or"):
        decisive = float(node.operation == "or")
        undefined &= (operands[0] != decisive) & (operands[1] != decisive)
    return np.where(undefined, np.nan, result)


def call_user_function(function: Callable[[Array], ArrayLike], x: Array) -> Array:
    """Call a user's vectorised function, and convert any exception to an `InputError`."""
    name = getattr(function, "__name__", "function")
    flat = np.array(x, dtype=float).ravel()
    try:
        values = np.asarray(function(flat)).astype(float, casting="same_kind")
    except Exception as error:
        raise InputError(
            f"your function {name} raised {type(error).__name__}: {error}\n"
            "It must take an array of values of x and return an array of real numbers. "
            "Use NumPy's functions (np.log, np.where), or wrap it in np.vectorize."
        ) from error
    if values.shape != flat.shape:
        raise InputError(
            f"your function {name} returned shape {values.shape} for an input of shape {flat.shape}; "
            "it must return one number for each value of x"
        )
    return values.reshape(np.shape(x))


_ILL_CONDITIONED = frozenset(
    {"/", "^", *(name for name, function in UNARY_FUNCTIONS.items() if np.isfinite(function.domain).any())}
)


def evaluate_compensated(expression: Expression, anchor: Values, offset: Array, less: float = 0.0) -> Values:
    """Return `expression - less` at `anchor + offset`, without rounding that sum. Turn NumPy's warnings off.

    At 1e-60 from 1 a double cannot tell x from 1, yet `log(1 - x)` must be -138. So a value is carried as a
    large and a small part for as long as the arithmetic allows, and the parts are added only after the
    constants have cancelled.
    """
    large, small = _evaluate_parts(expression, anchor, offset)
    if less:
        large = large - less
    return large if small is None else large + small


def _sum_parts(parts: CompensatedValue) -> Values:
    return parts[0] if parts[1] is None else parts[0] + parts[1]


def _evaluate_parts(
    node: Expression, anchor: Values, offset: Array, is_sensitive: bool = False
) -> CompensatedValue:
    """`is_sensitive` means that the value enters a log, root or divisor, which amplifies its error."""
    if not isinstance(node, Operation):
        if isinstance(node, PythonFunction):
            return call_user_function(node.function, anchor + offset), None
        return (anchor, offset) if isinstance(node, Variable) else (node.value, None)
    operation, arguments = node.operation, node.arguments
    is_integer_power = operation == "^" and _is_small_integer(arguments[1])
    inner = is_sensitive or (operation in _ILL_CONDITIONED and not is_integer_power)
    parts = [_evaluate_parts(argument, anchor, offset, inner) for argument in arguments]
    (a, da), (b, db) = parts[0], parts[-1]
    if is_integer_power and not is_sensitive:
        return _raise_to_power(a if da is None else a + da, int(b)), None
    if da is not None or db is not None:
        if operation == "+":
            return a + b, db if da is None else da if db is None else da + db
        if operation == "-" or operation in COMPARISONS:
            difference = a - b, da if db is None else -db if da is None else da - db
            if operation == "-":
                return difference
            return 1.0 * OPERATIONS[operation](_sum_parts(difference), 0), None
        if operation == "neg" and da is not None:
            return -a, -da
        if operation in ("*", "/") and da is not None and isinstance(arguments[1], NumberLiteral):
            return OPERATIONS[operation](a, b), OPERATIONS[operation](da, b)
        if operation == "*" and db is not None and isinstance(arguments[0], NumberLiteral):
            return a * b, a * db
    values = [_sum_parts(part) for part in parts]
    if (function := UNARY_FUNCTIONS.get(operation)) and function.compensated and da is not None:
        return function.compensated(a, da)
    result = OPERATIONS[operation](*values)
    if is_sensitive and da is not None and (operation == "*" or (operation == "^" and db is None)):
        # While the small parts are small they cannot cancel the large ones, so they can be kept separate.
        rest = 0.0 if db is None else db
        separable = (np.abs(da) < 1e-3 * np.abs(a)) & (np.abs(rest) < 1e-3 * np.abs(b))
        large = OPERATIONS[operation](a, b)
        small = da * b + values[0] * rest if operation == "*" else large * np.expm1(b * np.log1p(da / a))
        return np.where(separable, large, 0.0), np.where(separable, small, result)
    return (1.0 * result if operation in EVENT_OPERATIONS else result), None


def _is_small_integer(power: Expression) -> bool:
    return isinstance(power, NumberLiteral) and power.value % 1 == 0 and 1 <= power.value <= 32


def _raise_to_power(base: Values, power: int) -> Values:
    """Use repeated squaring, which is many times faster than `pow`."""
    if power == 1:
        return base
    half = _raise_to_power(base * base, power // 2)
    return half * base if power % 2 else half
