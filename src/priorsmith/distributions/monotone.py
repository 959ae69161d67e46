"""A strictly monotone formula as a chain of invertible steps.

In a far tail the inverse image of a point is closer to a bound than a double can resolve: expit(50) is 1. So
a point passes through the steps as an anchor, an offset from it, and the log of that offset.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ..beliefs.expressions import (
    Expression,
    NumberLiteral,
    Operation,
    X,
    build_operation,
    evaluate_expression,
    evaluate_slope,
)
from ..beliefs.parser import parse_expression
from ..numerics.arrays import Array, Values
from ..numerics.bijectors import normal_logpdf
from ..numerics.roots import find_roots

type Step = AffineStep | PowerStep | LinkStep | FormulaStep
type Chain = tuple[Step, ...]
type Ends = tuple[float, float]
#: The inverse of each link, and its derivative.
LINKS = {
    "exp": ("log", "exp(x)"),
    "log": ("exp", "1 / x"),
    "expit": ("logit", "expit(x) * expit(-x)"),
    "logit": ("expit", "1 / (x * (1 - x))"),
    "Phi": ("probit", "exp(-x^2 / 2) / sqrt(2 * pi)"),
    "probit": ("Phi", "sqrt(2 * pi) * exp(probit(x)^2 / 2)"),
}


class SplitPoint(NamedTuple):
    """The number `anchor + offset`. `log_offset` is log|offset|, even if that underflows or overflows."""

    anchor: Values
    offset: Values
    log_offset: Values

    @classmethod
    def from_sum(cls, anchor: Values, offset: Values) -> SplitPoint:
        return cls(anchor, offset, np.log(np.abs(offset)))

    @property
    def value(self) -> Values:
        return self.anchor + self.offset

    def compute_log_distance(self, origin: float = 0.0) -> Values:
        gap = self.anchor - origin
        is_offset = (gap == 0) | np.isinf(self.offset)
        return np.where(is_offset, self.log_offset, np.log(np.abs(gap + self.offset)))


@dataclass(frozen=True)
class AffineStep:
    """t -> shift + scale * t."""

    shift: float = 0.0
    scale: float = 1.0

    def invert(self) -> AffineStep:
        return AffineStep(-self.shift / self.scale, 1 / self.scale)

    def apply(self, t: SplitPoint) -> SplitPoint:
        anchor = self.shift + self.scale * t.anchor
        # An anchor that cancels to within rounding is 0, as in the inverse of 0.3 + 0.1 * t at 0.3.
        anchor = np.where(np.abs(anchor) < 2 * math.ulp(self.shift), 0.0, anchor)
        return SplitPoint(anchor, self.scale * t.offset, t.log_offset + math.log(abs(self.scale)))

    def compute_log_slope(self, t: SplitPoint, image: SplitPoint) -> Values:
        return math.log(abs(self.scale))

    def build_formula(self, t: Expression) -> Expression:
        if self.scale < 0 and self.shift:
            return build_operation("-", self.shift, AffineStep(0.0, -self.scale).build_formula(t))
        if self.scale != 1:
            t = build_operation("neg", t) if self.scale == -1 else build_operation("*", self.scale, t)
        return build_operation("+" if self.shift > 0 else "-", t, abs(self.shift)) if self.shift else t

    def build_slope(self, t: Expression) -> Expression:
        return NumberLiteral(self.scale)


@dataclass(frozen=True)
class PowerStep:
    """t -> sign(t) |t|^exponent."""

    exponent: float

    def invert(self) -> PowerStep:
        return PowerStep(1 / self.exponent)

    def apply(self, t: SplitPoint) -> SplitPoint:
        k, value, is_near = self.exponent, t.value, np.abs(t.offset) < np.abs(t.anchor) / 2
        log_power = k * t.compute_log_distance()
        power = np.where(np.isinf(value) | (value == 0), np.exp(log_power), np.abs(value) ** k)
        anchor = np.where(is_near, np.copysign(np.abs(t.anchor) ** k, t.anchor), 0.0)
        change = anchor * np.expm1(k * np.log1p(t.offset / t.anchor))
        offset = np.where(is_near, change, np.copysign(power, np.where(t.anchor == 0, t.offset, value)))
        linear = t.log_offset + np.log(np.abs(k * anchor / t.anchor))
        return SplitPoint(anchor, offset, np.where(is_near, _log_or(change, linear), log_power))

    def compute_log_slope(self, t: SplitPoint, image: SplitPoint) -> Values:
        return math.log(abs(self.exponent)) + (self.exponent - 1) * t.compute_log_distance()

    def build_formula(self, t: Expression) -> Expression:
        if self.exponent % 1 and math.isclose(1 / self.exponent % 2, 1):
            magnitude = build_operation("^", build_operation("abs", t), self.exponent)
            return build_operation("*", build_operation("sign", t), magnitude)
        return build_operation("^", t, self.exponent)

    def build_slope(self, t: Expression) -> Expression:
        power = build_operation("^", build_operation("abs", t), self.exponent - 1)
        return build_operation("*", self.exponent, power)


@dataclass(frozen=True)
class LinkStep:
    """One of the increasing functions in `LINKS`."""

    name: str

    def invert(self) -> LinkStep:
        return LinkStep(LINKS[self.name][0])

    def apply(self, t: SplitPoint) -> SplitPoint:
        value = t.value
        if self.name == "exp":
            is_near = np.abs(value) < 0.5
            offset = np.where(is_near, np.expm1(value), np.exp(value))
            log_offset = np.where(is_near, _log_or(offset, t.compute_log_distance()), value)
            return SplitPoint(1.0 * is_near, offset, log_offset)
        if self.name == "log":
            excess = (t.anchor - 1) + t.offset
            offset = np.where(np.abs(excess) < 0.5, np.log1p(excess), t.compute_log_distance())
            return SplitPoint(0.0, offset, _log_or(offset, t.compute_log_distance(1.0)))
        is_logistic = self.name in ("expit", "logit")
        if self.name in ("expit", "Phi"):
            log_tail = (special.log_expit if is_logistic else special.log_ndtr)(-np.abs(value))
            central = (np.tanh(value / 2) if is_logistic else special.erf(value / math.sqrt(2))) / 2
            is_central = np.abs(value) < 1
            offset = np.where(is_central, central, np.copysign(np.exp(log_tail), -value))
            anchor = np.where(is_central, 0.5, 1.0 * (value > 0))
            return SplitPoint(anchor, offset, np.where(is_central, np.log(np.abs(central)), log_tail))
        below, above, excess = (
            t.compute_log_distance(),
            t.compute_log_distance(1.0),
            (t.anchor - 0.5) + t.offset,
        )
        tail = below - above if is_logistic else np.copysign(special.ndtri_exp(np.fmin(below, above)), excess)
        central = 2 * np.arctanh(2 * excess) if is_logistic else math.sqrt(2) * special.erfinv(2 * excess)
        return SplitPoint.from_sum(0.0, np.where(np.abs(excess) < 0.25, central, tail))

    def compute_log_slope(self, t: SplitPoint, image: SplitPoint) -> Values:
        match self.name:
            case "exp":
                return t.value
            case "expit":
                return special.log_expit(t.value) + special.log_expit(-t.value)
            case "Phi":
                return normal_logpdf(t.value)
        return -self.invert().compute_log_slope(image, t)

    def build_formula(self, t: Expression) -> Expression:
        return build_operation(self.name, t)

    def build_slope(self, t: Expression) -> Expression:
        return substitute_x(parse_expression(LINKS[self.name][1]), t)


@dataclass(frozen=True)
class FormulaStep:
    """A formula without a closed-form inverse, or if `is_inverse` its inverse by root finding.

    Attributes:
        x: Increasing points that cover the formula's domain.
        y: Its values at them.
    """

    formula: Expression
    x: tuple[float, ...]
    y: tuple[float, ...]
    is_inverse: bool = False

    def invert(self) -> FormulaStep:
        return FormulaStep(self.formula, self.x, self.y, not self.is_inverse)

    def apply(self, t: SplitPoint) -> SplitPoint:
        value, direction = t.value, 1 if self.y[-1] > self.y[0] else -1
        if not self.is_inverse:
            y = evaluate_expression(self.formula, {"x": value})
            limit = np.where(value <= self.x[1], self.y[0], self.y[-1])
            return SplitPoint.from_sum(0.0, np.where(np.isnan(y), limit, y))

        def compute_residual(x: Array) -> tuple[Array, Array]:
            residual = evaluate_expression(self.formula, {"x": x}) - value
            return direction * residual, direction * evaluate_slope(self.formula, {"x": x}, "x")

        knots = np.array(self.x)
        right = np.clip(np.searchsorted(direction * np.array(self.y), direction * value), 1, len(knots) - 1)
        lower, upper = knots[right - 1], knots[right]
        return SplitPoint.from_sum(0.0, find_roots(compute_residual, lower, upper, lower / 2 + upper / 2))

    def compute_log_slope(self, t: SplitPoint, image: SplitPoint) -> Values:
        slope = evaluate_slope(self.formula, {"x": (image if self.is_inverse else t).value}, "x")
        return np.log(np.abs(slope)) * (-1 if self.is_inverse else 1)


def _log_or(value: Values, fallback: Values) -> Values:
    """Return log|value|, or `fallback` where `value` has underflowed."""
    return np.where(np.abs(value) < 1e-300, fallback, np.log(np.abs(value)))


def substitute_x(node: Expression, replacement: Expression, target: Expression = X) -> Expression:
    """Return `node` with `replacement` for x, or for another `target`."""
    if node == target or not isinstance(node, Operation):
        return replacement if node == target else node
    return Operation(node.operation, tuple(substitute_x(p, replacement, target) for p in node.arguments))


def invert_chain(chain: Chain) -> Chain:
    return tuple(step.invert() for step in reversed(chain))


@np.errstate(all="ignore")
def evaluate_chain(chain: Chain, x: Values) -> Values:
    point = SplitPoint.from_sum(0.0, np.asarray(x, dtype=float))
    for step in chain:
        point = step.apply(point)
    return point.value + 0.0


def map_ends(chain: Chain, ends: Ends) -> Ends:
    """Return the images of the ends of an interval, in the same order. Each is approached from inside."""
    anchors = np.nan_to_num(ends, posinf=0.0, neginf=0.0)
    inward = np.array([0.0, -0.0] if ends[0] < ends[1] else [-0.0, 0.0])
    with np.errstate(all="ignore"):
        point = SplitPoint.from_sum(anchors, np.where(np.isinf(ends), ends, inward))
        for step in chain:
            point = step.apply(point)
    first, last = (point.value + 0.0).tolist()
    return first, last


def split_affine(chain: Chain) -> tuple[Chain, AffineStep]:
    """Return a simplified chain without its last step if that is affine, and that step or the identity."""
    return (chain[:-1], chain[-1]) if chain and isinstance(chain[-1], AffineStep) else (chain, AffineStep())


def simplify_chain(steps: Iterable[Step]) -> Chain:
    """Return an equivalent chain in which inverse steps have cancelled and adjacent ones have merged."""
    chain: Chain = ()
    for step in steps:
        if step not in (AffineStep(), PowerStep(1.0)):
            merged = _merge_last_steps(chain := (*chain, step))
            chain = chain if merged is None else simplify_chain(merged)
    return chain


def _merge_last_steps(chain: Chain) -> Chain | None:
    """Return `chain` after an identity is applied to its last steps, or None if none applies."""
    log, exp, expit, negate = LinkStep("log"), LinkStep("exp"), LinkStep("expit"), AffineStep(0.0, -1.0)
    match chain:
        case *head, AffineStep(a, b), AffineStep(c, d):
            return *head, AffineStep(c + d * a, d * b)
        case *head, PowerStep(k), PowerStep(m):
            return *head, PowerStep(k * m)
        case *head, LinkStep() as first, second if second == first.invert():
            return tuple(head)
        case *head, LinkStep("exp"), PowerStep(k):
            return *head, AffineStep(0.0, k), exp
        case *head, PowerStep(k), LinkStep("log"):
            return *head, log, AffineStep(0.0, k)
        case *head, AffineStep(0.0, b), LinkStep("log") if b > 0:
            return *head, log, AffineStep(math.log(b))
        case *head, AffineStep(0.0, b), PowerStep(k) if b > 0 and abs(k * math.log10(b)) < 100:
            return *head, PowerStep(k), AffineStep(0.0, b**k)
        # expit(t) = 1 / (1 + exp(-t)) = 1 - expit(-t)
        case *head, LinkStep("exp"), AffineStep(a, b), PowerStep(-1.0) if a > 0 and b > 0:
            return *head, AffineStep(math.log(a) - math.log(b), -1.0), expit, AffineStep(0.0, 1 / a)
        case *head, LinkStep("expit"), PowerStep(-1.0):
            return *head, negate, exp, AffineStep(1.0)
        case *head, LinkStep("expit"), AffineStep(a, b) if b < 0:
            return *head, negate, expit, AffineStep(a + b, -b)
    return None
