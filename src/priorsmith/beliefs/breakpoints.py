"""The discontinuities, kinks and singularities of an expression, and the intervals of an event."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..errors import InputError
from ..numerics.arrays import Array
from ..numerics.roots import find_roots
from ..supports import FiniteSet, Support
from .expressions import (
    COMPARISONS,
    Expression,
    NumberLiteral,
    Operation,
    PythonFunction,
    Variable,
    build_operation,
    evaluate_expression,
    evaluate_three_valued,
    is_event,
)
from .functions import UNARY_FUNCTIONS

#: Far more than real beliefs have. `P(sin(x) > 0)` on the real line has infinitely many.
MAX_BREAKS = 2000
#: A singular point costs twenty panels. Among more breaks than this, refinement finds the singular ones.
MAX_SINGULAR_BREAKS = 32
#: Where algebra cannot solve an equation, it is sampled at these distances from each anchor, and uniformly.
_SAMPLE_OFFSETS = np.concatenate(
    [np.logspace(-300, -16, 72), np.logspace(-15, 15, 2401), np.logspace(16, 300, 72)]
)
_UNIFORM_SAMPLE_COUNT = 4001


def find_breakpoints(expression: Expression, lower: float, upper: float) -> list[float]:
    """Return the sorted points in `(lower, upper)` at which `expression` is not smooth."""
    return sorted(point for point in find_nonsmooth_points(expression, lower, upper) if lower < point < upper)


def find_nonsmooth_points(expression: Expression, lower: float, upper: float) -> dict[float, bool]:
    """Map each point in `[lower, upper]` at which `expression` is not smooth to whether it is singular.

    At a singular point the value or its slope may be infinite, as for `log(x)` or `sqrt(x)` at 0.
    """
    points: dict[float, bool] = {}
    _collect_breakpoints(expression, lower, upper, points)
    if len(points) > MAX_BREAKS:
        raise _build_limit_error()
    return points


def _build_limit_error() -> InputError:
    return InputError(f"a belief has more than {MAX_BREAKS} jumps or kinks; use a narrower support")


def _collect_breakpoints(node: Expression, lower: float, upper: float, points: dict[float, bool]) -> None:
    if isinstance(node, PythonFunction):
        # Nothing is known of a user's function, so it may be singular wherever it is not smooth.
        singular = len(node.breaks) <= MAX_SINGULAR_BREAKS
        points.update((x, singular or points.get(x, False)) for x in node.breaks if lower < x < upper)
        points.update((point, True) for point in (lower, upper) if math.isfinite(point))
    if not isinstance(node, Operation):
        return
    operation, arguments = node.operation, node.arguments
    for argument in arguments:
        if not isinstance(argument, NumberLiteral | Variable):
            _collect_breakpoints(argument, lower, upper, points)
    first, last = arguments[0], arguments[-1]
    if len(arguments) == 1 and is_event(first):
        return  # A function of an event changes only where the event does.
    if operation in COMPARISONS or operation in ("min", "max", "in"):
        singular, pairs = False, [(first, other) for other in arguments[1:]]
    elif operation in ("abs", "/"):
        singular, pairs = operation != "abs", [(last, NumberLiteral(0.0))]
    elif function := UNARY_FUNCTIONS.get(operation):
        singular, pairs = True, [(last, NumberLiteral(end)) for end in function.domain if math.isfinite(end)]
    elif operation == "^" and not (isinstance(last, NumberLiteral) and last.value % 1 == 0 <= last.value):
        singular, pairs = True, [(first, NumberLiteral(0.0))]
    else:
        return
    for left, right in pairs:
        if isinstance(right, NumberLiteral):
            roots = find_level_crossings(left, right.value, lower, upper)
        elif isinstance(left, NumberLiteral):
            roots = find_level_crossings(right, left.value, lower, upper)
        else:
            roots = find_level_crossings(build_operation("-", left, right), 0.0, lower, upper)
        for root in roots:
            points[root] = singular or points.get(root, False)


def find_level_crossings(expression: Expression, level: float, lower: float, upper: float) -> list[float]:
    """Return the finite points in `[lower, upper]` at which `expression` equals `level`."""
    roots = invert_expression(expression, level)
    if roots is None:
        roots = _scan_crossings(expression, level, lower, upper)
    return [root + 0.0 for root in roots if lower <= root <= upper and math.isfinite(root)]


def invert_expression(node: Expression, level: float) -> list[float] | None:
    """Solve `node = level` by inverting one operation at a time; return None if that is not possible."""
    if isinstance(node, Variable):
        return [level]
    if not isinstance(node, Operation):
        return [] if isinstance(node, NumberLiteral) else None
    first, last = node.arguments[0], node.arguments[-1]
    if node.operation == "where":
        return invert_expression(last, level)
    levels: list[float] | None = None
    try:
        if len(node.arguments) == 1:
            inner, levels = first, _invert_unary(node.operation, level)
        elif isinstance(last, NumberLiteral):
            inner, levels = first, _solve_left_operand(node.operation, last.value, level)
        elif isinstance(first, NumberLiteral):
            inner, levels = last, _solve_right_operand(node.operation, first.value, level)
        elif level == 0 and node.operation in ("*", "/"):
            factors = (first, last) if node.operation == "*" else (first,)
            return _merge_roots([invert_expression(factor, 0.0) for factor in factors])
    except OverflowError, ZeroDivisionError:
        return []
    return None if levels is None else _merge_roots([invert_expression(inner, value) for value in levels])


def _merge_roots(parts: list[list[float] | None]) -> list[float] | None:
    return None if None in parts else list({root for part in parts for root in part or ()})


def _invert_unary(operation: str, level: float) -> list[float] | None:
    match operation:
        case "neg":
            return [-level]
        case "abs":
            return [-level, level] if level >= 0 else []
    if (function := UNARY_FUNCTIONS.get(operation)) and function.inverse:
        with np.errstate(all="ignore"):
            root = float(function.inverse(level))
        return [root] if function.image[0] <= level <= function.image[1] and math.isfinite(root) else []
    return None


def _solve_left_operand(operation: str, constant: float, level: float) -> list[float] | None:
    """Return the values u with `u operation constant = level`."""
    match operation:
        case "-":
            return [level + constant]
        case "/":
            return [level * constant]
        case "^":
            root = math.pow(abs(level), 1 / constant) if level or constant > 0 else math.inf
            if constant % 2 == 1:
                return [math.copysign(root, level)]
            return [] if level < 0 else [-root, root] if constant % 2 == 0 else [root]
    return _solve_right_operand(operation, constant, level)


def _solve_right_operand(operation: str, constant: float, level: float) -> list[float] | None:
    """Return the values u with `constant operation u = level`."""
    match operation:
        case "+":
            return [level - constant]
        case "-":
            return [constant - level]
        case "*":
            return [level / constant]
        case "/":
            return [constant / level]
        case "^" if constant > 0:
            return [math.log(level) / math.log(constant)] if level > 0 else []
        case "min" | "max":
            return [level]
    return None


def _scan_crossings(expression: Expression, level: float, lower: float, upper: float) -> list[float]:
    """Find crossings by sampling. A local minimum of the distance is refined, since it may hide two roots."""

    def compute_excess(x: Array) -> Array:
        values: Array = np.broadcast_to(evaluate_expression(expression, {"x": x}), x.shape) - level
        return values

    breaks = find_breakpoints(expression, lower, upper)[:20]
    anchors = list(filter(math.isfinite, (0.0, *breaks, lower, upper)))
    parts = [point + side * _SAMPLE_OFFSETS for point in anchors for side in (-1, 1)]
    if math.isfinite(upper - lower):
        parts.append(np.linspace(lower, upper, _UNIFORM_SAMPLE_COUNT))
    x = np.unique(np.concatenate([anchors, *parts]))
    x = x[(x >= lower) & (x <= upper)]
    with np.errstate(all="ignore"):
        values = compute_excess(x)
        for _ in range(12):
            size = np.abs(values)
            minima = (size[1:-1] < size[:-2]) & (size[1:-1] <= size[2:]) & (values[:-2] * values[2:] > 0)
            minima &= (values[1:-1] * values[2:] > 0) & (2 * size[1:-1] < np.maximum(size[:-2], size[2:]))
            if not minima.any() or minima.sum() > MAX_BREAKS:
                break
            x = np.union1d(x, np.linspace(x[:-2][minima], x[2:][minima], 33))
            values = compute_excess(x)
        signs = np.sign(values)
        changes = np.flatnonzero(np.abs(np.diff(signs)) > 0)
        if len(changes) > 2 * MAX_BREAKS:
            raise _build_limit_error()
        # Rounding can make an interval around a root exactly zero; its anchor represents it.
        exact = {a for a in anchors if lower <= a <= upper and compute_excess(np.array([a]))[0] == 0}
        changes = changes[signs[changes] != 0]
        if not len(changes):
            return sorted(exact)
        rising = -signs[changes]

        def compute_side(point: Array) -> tuple[Array, None]:
            return np.where(rising * compute_excess(point) >= 0, np.inf, -np.inf), None

        roots, limit = (
            find_roots(compute_side, x[changes], x[changes + 1], x[changes]).tolist(),
            20 * len(exact),
        )
        distinct = [
            r for r in roots[:limit] if all(compute_excess(np.linspace(r, a, 5)).any() for a in exact)
        ]
    return sorted(exact.union(distinct, roots[limit:]))


def find_event_intervals(
    event: Expression, support: Support, *, undefined: bool = False
) -> list[tuple[float, float]]:
    """Return `event` as disjoint intervals `a < x <= b`, whose end is infinite where the support ends.

    With `undefined`, return the intervals on which `event` compares an undefined value.
    """
    lower, upper = support.lower, support.upper
    if isinstance(support, FiniteSet):
        boundaries, probes = support.values[:-1].tolist(), support.values.tolist()
    elif support.discrete:
        sides = {round(x) - step for x in find_nonsmooth_points(event, lower, upper) for step in (1.0, 0.0)}
        boundaries = sorted(point for point in sides if lower <= point < upper)
        probes = [*boundaries, boundaries[-1] + 1] if boundaries else [min(max(0.0, lower), upper)]
    else:
        boundaries = find_breakpoints(event, lower, upper)
        probes = [_get_interior_point(a, b) for a, b in pairwise([lower, *boundaries, upper])]
    values = (evaluate_three_valued if undefined else evaluate_expression)(event, {"x": np.array(probes)})
    holds = np.broadcast_to(np.isnan(values) if undefined else values, len(probes)).tolist()
    intervals: list[tuple[float, float]] = []
    for (a, b), inside in zip(pairwise([-math.inf, *boundaries, math.inf]), holds, strict=True):
        if inside:
            intervals.append((intervals.pop()[0] if intervals and intervals[-1][1] == a else a, b))
    return intervals


def find_interval_bounds(intervals: Sequence[tuple[float, float]]) -> tuple[float, float] | None:
    """Return the bounds, if `intervals` is one bounded interval or the complement of one."""
    bounds = [bound for piece in intervals for bound in piece if math.isfinite(bound)]
    is_complement = len(intervals) == 2 and intervals[0][0] == -intervals[1][1] == -math.inf
    return (bounds[0], bounds[1]) if len(bounds) == 2 and (len(intervals) == 1 or is_complement) else None


def _get_interior_point(a: float, b: float) -> float:
    if math.isinf(a):
        return 0.0 if math.isinf(b) else b - 1 - abs(b)
    return a + 1 + abs(a) if math.isinf(b) else a / 2 + b / 2
