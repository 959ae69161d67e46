"""The image of a family's member under a monotone map, where that is in a named family too.

An affine map acts on a family's parameters through their roles. Any other map is matched against the
`preimages` that the families declare.
"""

import contextlib
import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ...beliefs.breakpoints import invert_expression
from ...beliefs.expressions import Expression, NumberLiteral, evaluate_expression, get_variable_names
from ...beliefs.forms import parse_call_form
from ...beliefs.parser import parse_expression
from ...errors import InputError
from ..families import FAMILIES, Family
from ..monotone import AffineStep, Chain, invert_chain, simplify_chain, split_affine
from ..monotone_decomposition import build_chain

#: The value that each role has in a standard member.
STANDARD_VALUES = {"location": 0.0, "log-scale": 0.0, "scale": 1.0, "rate": 1.0}
#: The levels of the quantiles at which two distributions are compared, and the relative tolerance there.
COMPARED_LEVELS, CDF_TOLERANCE = np.array([1e-4, 0.13, 0.41, 0.77, 0.999]), 1e-10
_POSITION_ROLES = ("location", "end", "bound")


class Preimage(NamedTuple):
    """`family` as `chain` applied to a `parent`, whose `arguments` are formulas in its parameters."""

    family: type[Family]
    parent: type[Family]
    arguments: dict[str, Expression]
    chain: Chain


def find_family_image(member: Family, chain: Chain) -> Family | None:
    """Return the image of `member` under `chain` in a named family, if it is in one."""
    for source, steps in _iter_sources(member, chain):
        inner, affine = split_affine(steps)
        if image := _match_preimages(source, steps) if inner else _apply_affine(source, affine):
            return image
    return None


@cache
def _parse_preimages(family: type[Family]) -> list[Preimage]:
    preimages = []
    for text, formula in vars(family).get("preimages", {}).items():
        form = parse_call_form(text, [parameter.name for parameter in family.declared])
        parent = FAMILIES[form.name]
        given = parent.bind_arguments(form.arguments, form.keywords).items()
        arguments = {name: NumberLiteral(v) if isinstance(v, float) else v for name, v in given}
        chain = build_chain(parse_expression(formula), parent.build_example().support())
        preimages.append(Preimage(family, parent, arguments, chain))
    return preimages


def _iter_sources(member: Family, chain: Chain) -> Iterator[tuple[Family, Chain]]:
    """Yield the members and chains that have the same image as `member` under `chain`."""
    yield member, chain
    if isinstance(general := member._generalize(), Family) and general is not member:
        yield general, chain
    for source, link in iter_preimages(member):
        yield source, simplify_chain((*link, *chain))


def iter_preimages(member: Family) -> Iterator[tuple[Family, Chain]]:
    """Yield each declared preimage of `member`, and the chain that maps it to `member`."""
    for _, parent, arguments, link in _parse_preimages(type(member)):
        used = set().union(*map(get_variable_names, arguments.values()))
        rest = {p.role: v for p, v in zip(member.declared, member.values, strict=True) if p.name not in used}
        affine = AffineStep(rest.get("location", 0.0), rest.get("scale", 1.0) / rest.get("rate", 1.0))
        with contextlib.suppress(InputError):
            source = parent(**{k: evaluate_expression(v, member.parameters) for k, v in arguments.items()})
            yield source, simplify_chain((*link, affine))


def _match_preimages(source: Family, chain: Chain) -> Family | None:
    """Return the image of `source` in a family that declares a preimage of its type, if there is one."""
    inner, outer = split_affine(chain)
    for family in sorted(FAMILIES.values(), key=lambda family: len(family.declared)):
        for preimage in _parse_preimages(family):
            if preimage.parent is not type(source):
                continue
            link, link_outer = split_affine(preimage.chain)
            rest, before = split_affine(simplify_chain((*inner, *invert_chain(link))))
            parent = None if rest else _apply_affine(source, before)
            member = parent and _solve_parameters(preimage, parent)
            after = split_affine(simplify_chain((link_outer.invert(), outer)))[1]
            if member and (image := _apply_affine(member, after)):
                return image
    return None


def _solve_parameters(preimage: Preimage, parent: Family) -> Family | None:
    """Return the member whose preimage is `parent`. Parameters that it omits have their standard values."""
    values = {p.name: STANDARD_VALUES.get(p.role) for p in preimage.family.declared}
    for name, formula in preimage.arguments.items():
        if not (roots := invert_expression(formula, parent.parameters[name])):
            if formula == NumberLiteral(parent.parameters[name]):
                continue
            return None
        values[get_variable_names(formula).pop()] = max(roots)
    return _build_member(preimage.family, list(values.values()))


def _build_member(family: type[Family], values: list[float | None]) -> Family | None:
    """Return the member with the declared `values`, freed of rounding noise, or None if they are invalid."""

    def round_noise(value: float | None) -> float | None:
        rounded = float(f"{value:.12g}") if isinstance(value, float) else value
        return rounded if rounded and value and abs(rounded - value) <= 4 * math.ulp(value) else value

    with contextlib.suppress(InputError):
        return family(**{p.name: round_noise(v) for p, v in zip(family.declared, values, strict=True)})
    return None


def _apply_affine(member: Family, affine: AffineStep) -> Family | None:
    """Return `shift + scale * member` in the same family, or None if the family is not closed under it."""
    shift, scale, roles = affine.shift, affine.scale, [parameter.role for parameter in member.declared]
    if scale < 0:
        pivot = sum(member.support()) if member.discrete else 0.0
        mirrored = _reflect_member(member, pivot)
        return mirrored and _apply_affine(mirrored, AffineStep(shift + scale * pivot, -scale))
    position_count = sum(role in _POSITION_ROLES for role in roles)
    can_scale = position_count > 1 or not {"scale", "rate", "log-scale"}.isdisjoint(roles)
    if (shift and not position_count) or (scale != 1 and not can_scale):
        return None

    def map_value(role: str, value: float) -> float:
        if role in _POSITION_ROLES:
            return shift + scale * value
        if role == "log-scale":
            return value + math.log(scale)
        return value * scale if role == "scale" else value / scale if role == "rate" else value

    image = _build_member(type(member), list(map(map_value, roles, member.values, strict=True)))
    # Ends can move without the shape following, as when a LogUniform is shifted.
    is_proven = not shift or "location" in roles or image is None
    return image if is_proven or _is_affine_image(image, member, affine) else None


def _reflect_member(member: Family, pivot: float) -> Family | None:
    """Return `pivot - member` in the same family: its shapes are kept, swapped, negated or complemented."""
    roles, values = [parameter.role for parameter in member.declared], list(member.values)
    if math.isinf(pivot) or any(np.ndim(value) for value in values):
        return None
    positions = [i for i, role in enumerate(roles) if role in _POSITION_ROLES]
    for index, position in zip(positions, [pivot - values[i] for i in reversed(positions)], strict=True):
        values[index] = position
    shapes = [value for role, value in zip(roles, values, strict=True) if role in ("shape", "probability")]
    variants = (
        shapes[::-1],
        shapes,
        [-s for s in shapes],
        [1 - s for s in shapes],
        [s and 1 / s for s in shapes],
    )
    for variant in map(iter, variants):
        pairs = zip(roles, values, strict=True)
        image = _build_member(
            type(member), [next(variant) if r in ("shape", "probability") else v for r, v in pairs]
        )
        if _is_affine_image(image, member, AffineStep(pivot, -1.0)):
            return image
    return None


@np.errstate(all="ignore")
def _is_affine_image(image: Family | None, member: Family, affine: AffineStep) -> bool:
    if image is None:
        return False
    x = member.ppf(COMPARED_LEVELS)
    y = affine.shift + affine.scale * x
    expected = member.cdf(x) if affine.scale > 0 else member.sf(x - member.discrete)
    rounding = np.abs(image.cdf(y + 8 * np.spacing(np.abs(y) + abs(affine.shift))) - image.cdf(y))
    return bool((np.abs(image.cdf(y) - expected) <= CDF_TOLERANCE * expected + rounding).all())
