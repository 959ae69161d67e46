"""Recognize a named family in a log density, by expanding it in the families' sufficient statistics.

The expansion is permissive: it takes log(a b) as log|a| + log|b|, and x³ as |x|³. Its result is therefore a
candidate, which `recognize_family` verifies against the formula itself.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..beliefs.constraints import index_stated_values
from ..beliefs.expressions import (
    Expression,
    NumberLiteral,
    Operation,
    Variable,
    evaluate_expression,
    is_event,
)
from ..beliefs.parser import parse_beliefs
from ..errors import InputError
from ..supports import FiniteSet, IntegerRange, Support
from .base import Distribution
from .families import FAMILIES, Family
from .families.exponential_family import Feature, NaturalTerm, NaturalTerms


class BasisFunction(NamedTuple):
    """A statistic with its c and k. No statistic means the constant 1."""

    statistic: Feature | None
    center: float = 0.0
    constant: float = 0.0


LinearCombination = dict[BasisFunction, float]

CONSTANT_BASIS, LINEAR_BASIS = BasisFunction(None), BasisFunction(Feature.LINEAR)
_LOG_PRODUCTS = {
    (Feature.LOG, Feature.LOG): Feature.LOG_SQUARED,
    (Feature.LOG, Feature.LOG_TO_END): Feature.LOG_PRODUCT,
    (Feature.LOG_TO_END, Feature.LOG): Feature.LOG_PRODUCT,
    (Feature.LOG_TO_END, Feature.LOG_TO_END): Feature.LOG_TO_END_SQUARED,
}


class UnknownFormError(ArithmeticError):
    """The formula is not a sum of the families' statistics."""


def expand_expression(node: Expression) -> LinearCombination:
    """Return `node` as a linear combination. Raise `ArithmeticError` if it is not one."""
    if isinstance(node, Variable):
        return {LINEAR_BASIS: 1.0}
    if isinstance(node, NumberLiteral):
        return {CONSTANT_BASIS: node.value}
    if not isinstance(node, Operation):
        raise UnknownFormError
    if node.operation == "log":
        return _expand_log(node.arguments[0])
    if node.operation not in _EXPANSION_RULES:
        raise UnknownFormError
    return _EXPANSION_RULES[node.operation](*map(expand_expression, node.arguments))


def add_scaled(total: LinearCombination, part: LinearCombination, factor: float = 1.0) -> LinearCombination:
    """Return total + factor * part."""
    result = dict(total)
    for basis, weight in part.items():
        result[basis] = result.get(basis, 0.0) + factor * weight
    return result


def _is_constant(part: LinearCombination) -> bool:
    return len(part) == 1 and CONSTANT_BASIS in part


def _match_shifted_power(part: LinearCombination) -> tuple[float, float, float]:
    """Return the w, c and k of a sum that is w (x - c)^k."""
    if LINEAR_BASIS in part and len(part) == 1 + (CONSTANT_BASIS in part):
        return part[LINEAR_BASIS], 0.0 - part.get(CONSTANT_BASIS, 0.0) / part[LINEAR_BASIS], 1.0
    if len(part) == 1:
        ((basis, weight),) = part.items()
        if basis.statistic in (Feature.SQUARE, Feature.POWER):
            return weight, basis.center, basis.constant
    raise UnknownFormError


def _match_linear(part: LinearCombination) -> tuple[float, float]:
    """Return the slope and root of a sum that is a straight line."""
    if LINEAR_BASIS not in part:
        raise UnknownFormError
    return _match_shifted_power(part)[:2]


def _build_power_basis(center: float, power: float) -> BasisFunction:
    return BasisFunction(Feature.SQUARE if power == 2 else Feature.POWER, center, power)


def _expand_product(left: LinearCombination, right: LinearCombination) -> LinearCombination:
    if _is_constant(left) or _is_constant(right):
        number, other = (left, right) if _is_constant(left) else (right, left)
        return add_scaled({}, other, number[CONSTANT_BASIS])
    if LINEAR_BASIS in left and LINEAR_BASIS in right:
        (u, a), (v, b) = _match_linear(left), _match_linear(right)
        square = {_build_power_basis((a + b) / 2, 2.0): u * v}
        return square if a == b else square | {CONSTANT_BASIS: -u * v * ((a - b) / 2) ** 2}
    product: LinearCombination = {}
    for first, u in left.items():
        for second, v in right.items():
            product = add_scaled(product, {_multiply_basis_functions(first, second): u * v})
    return product


def _multiply_basis_functions(first: BasisFunction, second: BasisFunction) -> BasisFunction:
    if first.statistic is None or second.statistic is None:
        return second if first.statistic is None else first
    if (first.statistic, second.statistic) not in _LOG_PRODUCTS:
        raise UnknownFormError
    return BasisFunction(_LOG_PRODUCTS[first.statistic, second.statistic], first.center + second.center)


def _expand_power(base: LinearCombination, exponent: LinearCombination) -> LinearCombination:
    if _is_constant(base) and base[CONSTANT_BASIS] > 0:
        return _expand_exp(add_scaled({}, exponent, math.log(base[CONSTANT_BASIS])))
    if not _is_constant(exponent):
        raise UnknownFormError
    power = exponent[CONSTANT_BASIS]
    if power == 1:
        return base
    if power == 2 and not any(basis.statistic in (Feature.POWER, Feature.SQUARE) for basis in base):
        return _expand_product(base, base)
    weight, center, inner = _match_shifted_power(base)
    return {_build_power_basis(center, inner * power): abs(weight) ** power}


def _expand_quotient(numerator: LinearCombination, denominator: LinearCombination) -> LinearCombination:
    if _is_constant(denominator):
        return add_scaled({}, numerator, 1 / denominator[CONSTANT_BASIS])
    return _expand_product(numerator, _expand_power(denominator, {CONSTANT_BASIS: -1.0}))


def _expand_abs(part: LinearCombination) -> LinearCombination:
    weight, center, power = _match_shifted_power(part)
    return {_build_power_basis(center, power): abs(weight)}


def _expand_exp(part: LinearCombination) -> LinearCombination:
    if _is_constant(part):
        return {CONSTANT_BASIS: math.exp(part[CONSTANT_BASIS])}
    slope, root = _match_linear(part)
    return {BasisFunction(Feature.EXP, root, slope): 1.0}


def _expand_cosine(part: LinearCombination, phase: float) -> LinearCombination:
    """Return cos(part - phase)."""
    slope, root = _match_linear(part)
    if abs(slope) != 1 or not math.isfinite(root):
        raise UnknownFormError
    angle = root + slope * phase
    return {BasisFunction(Feature.COS): math.cos(angle), BasisFunction(Feature.SIN): math.sin(angle)}


def _expand_log(node: Expression) -> LinearCombination:
    if isinstance(node, Operation) and node.operation in ("*", "/"):
        first, second = map(_expand_log, node.arguments)
        return add_scaled(first, second, 1.0 if node.operation == "*" else -1.0)
    part = expand_expression(node)
    constant = part.get(CONSTANT_BASIS, 0.0)
    varying = [basis for basis in part if basis != CONSTANT_BASIS]
    if not varying and constant:
        return {CONSTANT_BASIS: math.log(abs(constant))}
    if len(varying) != 1 or not part[varying[0]]:
        raise UnknownFormError
    basis, weight = varying[0], part[varying[0]]
    if basis == LINEAR_BASIS or not constant:
        weight, center, power = _match_shifted_power(part)
        statistic = Feature.LOG if weight > 0 else Feature.LOG_TO_END
        return {BasisFunction(statistic, center): power, CONSTANT_BASIS: math.log(abs(weight))}
    if not (constant > 0 and weight > 0):
        raise UnknownFormError
    if basis.statistic is Feature.SQUARE:
        log_quadratic = BasisFunction(Feature.LOG_QUADRATIC, basis.center, constant / weight)
        return {log_quadratic: 1.0, CONSTANT_BASIS: math.log(weight)}
    if basis.statistic is Feature.EXP:
        center = basis.center + (math.log(constant) - math.log(weight)) / basis.constant
        softplus = BasisFunction(Feature.SOFTPLUS, center, basis.constant)
        return {softplus: 1.0, CONSTANT_BASIS: math.log(constant)}
    raise UnknownFormError


_EXPANSION_RULES: dict[str, Callable[..., LinearCombination]] = {
    "+": add_scaled,
    "-": lambda left, right: add_scaled(left, right, -1.0),
    "neg": lambda part: add_scaled({}, part, -1.0),
    "*": _expand_product,
    "/": _expand_quotient,
    "^": _expand_power,
    "sqrt": lambda part: _expand_power(part, {CONSTANT_BASIS: 0.5}),
    "abs": _expand_abs,
    "exp": _expand_exp,
    "cos": lambda part: _expand_cosine(part, 0.0),
    "sin": lambda part: _expand_cosine(part, math.pi / 2),
}


#: The levels at which a candidate's log density is compared with the given one.
_LEVELS = np.array([1e-9, 1e-4, 0.02, 0.15, 0.35, 0.5, 0.65, 0.85, 0.98, 1 - 1e-4, 1 - 1e-9])
#: Log densities this close, relative to their drop from the median, are equal within a solver's accuracy.
MATCH_TOLERANCE = 1e-8
#: The rounding in a sum of terms, relative to their sizes.
RELATIVE_ROUNDING_ERROR = 16 * np.finfo(float).eps
#: Beyond this and its inverse, a square leaves the range of doubles, so nothing is compared there.
MAX_COMPARED_MAGNITUDE = 1e150
#: The error that rounding leaves in a well-determined parameter.
PARAMETER_ROUNDING_TOLERANCE = 1e-13
#: The most statistics that any family has.
_MAX_STATISTIC_COUNT = max(len(family.statistics or ()) for family in FAMILIES.values())


def recognize_family(terms: Sequence[tuple[float, Expression]], support: Support) -> Family | None:
    """Return the member whose log density is the sum of coefficient * expression, plus a constant.

    Where two families have it, the one with fewer parameters is given.
    """
    if isinstance(support, FiniteSet):
        values = support.values
        if values[-1] - values[0] != values.size - 1 or (values % 1).any():
            return None
        support = IntegerRange(support.lower, support.upper)
    finite = math.isfinite(support.lower), math.isfinite(support.upper)
    families = _find_candidate_families(support.discrete, *finite)
    terms = [(weight, expression) for weight, expression in terms if weight]
    if not families or any(is_event(expression) for _, expression in terms):
        return None
    total: LinearCombination = {}
    try:
        for weight, expression in terms:
            total = add_scaled(total, expand_expression(expression), float(weight))
    except ArithmeticError:
        return None
    natural_terms = _collect_natural_terms(total, support)
    if natural_terms is None:
        return None
    present = set(natural_terms)
    members = (_build_member(family, natural_terms, support) for family, used in families if present <= used)
    return next((member for member in members if member and _matches_log_density(member, terms)), None)


def get_natural_terms(prior: Distribution) -> list[tuple[float, Expression]] | None:
    """Return a family's log density, up to a constant, as terms in its statistics; otherwise None."""
    if not isinstance(prior, Family) or prior.statistics is None:
        return None
    try:
        stated = parse_beliefs(prior.maxent_beliefs())
    except InputError:
        return None
    values = index_stated_values(stated)
    features = [belief.statistic.build_feature(lambda moment: values[moment][0]) for belief in stated]
    x = prior.ppf(_LEVELS[2:-2])
    columns = np.array([1 + 0 * x, *(evaluate_expression(feature, {"x": x}) for feature in features)]).T
    log_density, scales = prior.logpdf(x), abs(columns).max(axis=0)
    if not (np.isfinite(columns).all() and np.isfinite(log_density).all() and scales.all()):
        return None
    weights, _, rank, _ = np.linalg.lstsq(columns / scales, log_density)
    residual = abs(columns / scales @ weights - log_density).max()
    exact = rank == len(scales) and residual < MATCH_TOLERANCE / 100
    return list(zip((weights / scales)[1:].tolist(), features, strict=True)) if exact else None


def round_parameters(member: Family) -> Family:
    """Return `member` with each parameter rounded, if it is within a solver's error of a short decimal."""
    spread = member.std()
    values = []
    for parameter, value in zip(member.declared, member.values, strict=True):
        size = spread if parameter.role == "location" and spread < math.inf else abs(value)
        rounded = 0.0 if abs(value) < PARAMETER_ROUNDING_TOLERANCE * size else float(f"{value:.10g}")
        is_round = abs(rounded - value) <= PARAMETER_ROUNDING_TOLERANCE * size
        values.append(type(value)(rounded) if is_round else value)
    return member.from_unchecked_values(*values)


@cache
def _find_candidate_families(discrete: bool, *finite: bool) -> list[tuple[type[Family], frozenset[Feature]]]:
    """Return the families whose supports have these `finite` ends, fewest parameters first."""
    matches = []
    for family in sorted(FAMILIES.values(), key=lambda family: len(family.declared)):
        if family.statistics is not None and family.widest.discrete == discrete:
            ends = family.from_unchecked_values(*family.typical).support()
            if tuple(map(math.isfinite, ends)) == finite:
                matches.append((family, frozenset(family.statistics)))
    return matches


def _collect_natural_terms(total: LinearCombination, support: Support) -> NaturalTerms | None:
    """Return one term for each statistic, or None if no family has their centers and constants."""
    if len(total) > _MAX_STATISTIC_COUNT + 1:
        return None
    natural_terms: NaturalTerms = defaultdict(lambda: NaturalTerm(np.float64(0)))
    singularities = {Feature.LOG: (0.0, support.lower), Feature.LOG_TO_END: (support.upper,)}
    slope = total.pop(LINEAR_BASIS, 0.0)
    for basis, weight in total.items():
        statistic, center, constant = basis
        if statistic is None or not weight:
            continue
        if statistic in singularities and not any(
            math.isclose(center, c, rel_tol=RELATIVE_ROUNDING_ERROR) for c in singularities[statistic]
        ):
            return None
        if statistic is Feature.POWER and constant == 1 and center <= support.lower:
            slope += weight
        elif statistic not in natural_terms:
            natural_terms[statistic] = NaturalTerm(np.float64(weight), center, constant)
        elif statistic is Feature.SQUARE:
            # Squares stay about the first one's center: expanding them about 0 would lose a far center.
            first = natural_terms[statistic]
            slope += 2 * weight * (first.center - center)
            natural_terms[statistic] = first._replace(weight=first.weight + weight)
        else:
            return None
    if slope:
        natural_terms[Feature.LINEAR] = NaturalTerm(np.float64(slope))
    return natural_terms


@np.errstate(all="ignore")
def _build_member(family: type[Family], natural_terms: NaturalTerms, support: Support) -> Family | None:
    """Return the member that the terms imply, if there is one and it has this support."""
    try:
        implied = family.convert_natural_terms(natural_terms, support)
    except ZeroDivisionError:
        return None
    values = [
        p.condition.coerce_value(float(value)) for p, value in zip(family.declared, implied, strict=True)
    ]
    if None in values:
        return None
    member = family.from_unchecked_values(*values)
    ends = zip(member.support(), (support.lower, support.upper), strict=True)
    is_same_support = all(math.isclose(*pair, rel_tol=RELATIVE_ROUNDING_ERROR) for pair in ends)
    return member if is_same_support and not member._validate_parameters() else None


@np.errstate(all="ignore")
def _matches_log_density(member: Family, terms: Sequence[tuple[float, Expression]]) -> bool:
    """Return whether `terms` and the member's log density differ by a constant, from tail to tail."""
    lower, upper = member.support()
    x = member.ppf(_LEVELS)
    x = np.append(x, min(x[0] + 1, upper)) if member.discrete else x[(x > lower) & (x < upper)]
    x = x[(x == 0) | ((abs(x) > 1 / MAX_COMPARED_MAGNITUDE) & (abs(x) < MAX_COMPARED_MAGNITUDE))]
    if x.size < _LEVELS.size // 3:
        return False
    parts = np.array([0.0 * x, *(w * evaluate_expression(node, {"x": x}) + 0.0 * x for w, node in terms)])
    log_density, median_index = member.logpdf(x), x.size // 2
    difference, size = parts.sum(0) - log_density, abs(parts).sum(0)
    drop = abs(log_density - log_density[median_index])
    allowed = MATCH_TOLERANCE * (1 + drop) + RELATIVE_ROUNDING_ERROR * (size + size[median_index])
    is_close = abs(difference - difference[median_index]) <= allowed
    return bool(np.isfinite(difference).all() and is_close.all())
