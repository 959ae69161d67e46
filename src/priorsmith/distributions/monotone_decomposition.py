"""The decomposition of a formula into a chain of invertible steps, or an error if it is not monotone."""

import itertools
import math

import numpy as np

from ..beliefs.breakpoints import find_breakpoints
from ..beliefs.expressions import (
    Expression,
    Operation,
    Variable,
    X,
    build_operation,
    evaluate_expression,
    evaluate_slope,
    get_variable_names,
    is_event,
    iter_nodes,
)
from ..beliefs.functions import UNARY_FUNCTIONS
from .monotone import (
    LINKS,
    AffineStep,
    Chain,
    Ends,
    FormulaStep,
    LinkStep,
    PowerStep,
    map_ends,
    simplify_chain,
    split_affine,
    substitute_x,
)

#: A formula without a closed-form inverse is sampled at these distances from 0, each end and each break.
_SAMPLE_DISTANCES = np.concatenate(
    [np.logspace(-300, -8, 74), np.logspace(-7, 7, 2801), np.logspace(8, 300, 74)]
)
#: A reversal between two of those samples is rounding error below this fraction of the terms that cancel.
MONOTONE_TOLERANCE = 1e-14


class MonotonicityError(Exception):
    """A formula is not strictly monotone on an interval or, if `is_undefined`, not defined on all of it."""

    def __init__(self, is_undefined: bool = False) -> None:
        self.is_undefined = is_undefined


def build_chain(formula: Expression, ends: Ends) -> Chain:
    """Return the steps of `formula` on the interval `ends`, or raise `MonotonicityError`."""
    with np.errstate(all="ignore"):
        try:
            return _decompose_formula(formula, ends)
        except MonotonicityError as error:
            if error.is_undefined:
                raise
        # A part is not monotone, but the whole may be, as in x * abs(x).
        return (_build_formula_step(formula, ends),)


def _decompose_formula(node: Expression, ends: Ends) -> Chain:
    if node == X:
        return ()
    if not isinstance(node, Operation):
        raise MonotonicityError
    varying = [part for part in node.arguments if get_variable_names(part)]
    if len(varying) == 1:
        inner = _decompose_formula(varying[0], ends)
        lower, upper = sorted(map_ends(inner, ends))
        steps = _decompose_operation(node, lower, upper)
    elif len(varying) == 2:
        inner, steps = _decompose_pair(node, ends)
    else:
        raise MonotonicityError
    if steps is None:
        return (_build_formula_step(node, ends),)
    for step in steps:
        if isinstance(step, AffineStep) and not (step.scale and math.isfinite(step.shift + step.scale)):
            raise MonotonicityError(is_undefined=step.scale != 0)
    return simplify_chain((*inner, *steps))


def _decompose_operation(node: Operation, lower: float, upper: float) -> Chain | None:
    """Return the steps of an operation whose only varying argument lies from `lower` to `upper`."""
    name, is_first = node.operation, bool(get_variable_names(node.arguments[0]))
    if name in UNARY_FUNCTIONS:
        start, end = UNARY_FUNCTIONS[name].domain
        if lower < start or upper > end:
            raise MonotonicityError(is_undefined=True)
    c = np.float64(evaluate_expression(node.arguments[is_first], {}) if len(node.arguments) == 2 else 0.0)
    log, exp = LinkStep("log"), LinkStep("exp")
    match name, is_first:
        case "+", _:
            return (AffineStep(float(c)),)
        case "-", True:
            return (AffineStep(float(-c)),)
        case "-" | "neg", _:
            return (AffineStep(float(c), -1.0),)
        case ("*", _) | ("/", True):
            return (AffineStep(0.0, float(c if name == "*" else 1 / c)),)
        case "/", False:
            return *_decompose_power(-1.0, lower, upper), AffineStep(0.0, float(c))
        case "^" | "sqrt", True:
            return _decompose_power(float(c) if name == "^" else 0.5, lower, upper)
        case "^", False:
            return AffineStep(0.0, float(np.log(c))), exp
        case "abs", _ if not lower < 0 < upper:
            return (AffineStep(0.0, 1.0 if lower >= 0 else -1.0),)
        case "log10" | "log2", _:
            return log, AffineStep(0.0, 1 / math.log(10 if name == "log10" else 2))
        case "log1p", _:
            return AffineStep(1.0), log
        case "tanh", _:
            return AffineStep(0.0, 2.0), LinkStep("expit"), AffineStep(-1.0, 2.0)
    return (LinkStep(name),) if name in LINKS else None


def _decompose_power(exponent: float, lower: float, upper: float) -> Chain:
    if lower < 0 and exponent % 1:
        raise MonotonicityError(is_undefined=True)
    if not exponent or (lower < 0 < upper and (exponent < 0 or exponent % 2 == 0)):
        raise MonotonicityError
    is_negative = upper <= 0
    signs = (-1.0, (-1.0) ** exponent) if is_negative else (1.0, 1.0)
    return AffineStep(0.0, signs[0]), PowerStep(exponent), AffineStep(0.0, signs[1])


def _decompose_pair(node: Operation, ends: Ends) -> tuple[Chain, Chain | None]:
    """Return a chain for t and the steps from t, if both arguments are affine in t, as in x / (1 - x)."""
    match node:
        case Operation("-", (Operation("log", (top,)), Operation("log", (bottom,)))):
            if evaluate_expression(top, {"x": np.clip(sum(np.clip(ends, -1e9, 1e9)) / 2, *ends)}) > 0:
                return _decompose_formula(build_operation("log", build_operation("/", top, bottom)), ends), ()
    (inner, left), (other, right) = (
        split_affine(_decompose_formula(part, ends)) for part in node.arguments[:2]
    )
    (a, b), (c, d) = (left.shift, left.scale), (right.shift, right.scale)
    if inner == other and node.operation in ("+", "-"):
        return inner, (AffineStep(a + c, b + d) if node.operation == "+" else AffineStep(a - c, b - d),)
    if inner == other and node.operation == "/":
        reciprocal = _decompose_power(-1.0, *sorted(map_ends((*inner, right), ends)))
        return inner, (right, *reciprocal, AffineStep(b / d, a - b * c / d))
    return (), None


def _rationalize_roots(node: Expression) -> Expression:
    """Return `node` with each s + u, for s = sqrt(c + u^2), as c / (s - u) where u < 0 makes it cancel."""
    if not isinstance(node, Operation):
        return node
    for parts in itertools.permutations(node.arguments) if node.operation in ("+", "-") else ():
        match parts:
            case u, Operation("sqrt", (Operation("+", terms),)) as s:
                squares = build_operation("^", u, 2.0), build_operation("*", u, u)
                for square, c in itertools.permutations(terms):
                    if square in squares:
                        u = u if node.operation == "+" else build_operation("neg", u)
                        is_negative = build_operation("<", u, 0.0)
                        magnitude = _select(is_negative, build_operation("neg", u), u)
                        total = build_operation("+", s, magnitude)
                        stable = _select(is_negative, build_operation("/", c, total), total)
                        is_reversed = node.operation == "-" and node.arguments[1] == s
                        return build_operation("neg", stable) if is_reversed else stable
    return Operation(node.operation, tuple(map(_rationalize_roots, node.arguments)))


def _select(event: Expression, first: Expression, second: Expression) -> Expression:
    otherwise = build_operation("where", build_operation("not", event), second)
    return build_operation("+", build_operation("where", event, first), otherwise)


def _build_formula_step(formula: Expression, ends: Ends) -> FormulaStep:
    """Return `formula` as one step, if on a dense grid it is defined and its slope keeps one sign."""
    (lower, upper), breaks, formula = ends, find_breakpoints(formula, *ends), _rationalize_roots(formula)
    anchors = np.array([x for x in (0.0, *ends, *breaks[:20]) if math.isfinite(x)])
    uniform = np.linspace(lower, upper, 2001) if math.isfinite(upper - lower) else anchors
    x = np.unique([*uniform, *np.add.outer(anchors, [0.0, *_SAMPLE_DISTANCES, *-_SAMPLE_DISTANCES]).ravel()])
    x = np.concatenate([[lower], x[(x > lower) & (x < upper)], [upper]])
    y = np.broadcast_to(1.0 * evaluate_expression(formula, {"x": x}), x.shape).copy()
    # Near an end, NaN comes from overflow or from a limit such as 0 * log(0), so the nearest value is used.
    distance = np.minimum(x - lower, upper - x)
    if (np.isnan(y) & (np.abs(x) < 100) & (distance > 1e-100)).any() or np.isnan(y).all():
        raise MonotonicityError(is_undefined=True)
    noise = np.zeros(len(x))
    for node in iter_nodes(formula):
        values = evaluate_expression(node, {"x": x})
        # An overflow inside makes a finite value wrong, as in x / sqrt(1 + x^2).
        y[np.isinf(values) & np.isfinite(y) & (distance > 0)] = np.nan
        if get_variable_names(node) and not is_event(node):  # Cancellation amplifies its rounding error.
            outer = substitute_x(formula, Variable("t"), node)
            noise += np.fmax(np.abs(values * evaluate_slope(outer, {"x": x, "t": values}, "t")), 0.0)
    defined = np.flatnonzero(~np.isnan(y))
    for end, nearest in ((0, defined[0]), (-1, defined[-1])):
        y[end] = y[nearest] * (math.inf if abs(y[nearest]) > 1e100 else 1)
    x, y, noise = (each[~np.isnan(y)] for each in (x, y, noise))
    direction, slope = np.sign(y[-1] - y[0]), np.broadcast_to(evaluate_slope(formula, {"x": x}, "x"), x.shape)
    # A zero slope is underflow, unless it is next to a kink, as in max(x, 0).
    is_flat = any(
        np.count_nonzero((slope == 0) & (abs(x - at) < 1) & (abs(x - at) > 1e-3)) > 1 for at in breaks
    )
    noise = MONOTONE_TOLERANCE * np.fmin(noise[1:] + noise[:-1], 1e3 * (np.abs(y[:-1]) + 1))
    if not abs(direction) > 0 or is_flat or (direction * np.diff(y) < -noise).any():
        raise MonotonicityError
    y = direction * np.maximum.accumulate(direction * y)
    kept = np.unique([*range(0, len(x), 16), len(x) - 1])
    return FormulaStep(formula, tuple(x[kept].tolist()), tuple(y[kept].tolist()))
