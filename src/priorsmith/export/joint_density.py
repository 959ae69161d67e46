"""A joint maximum-entropy prior in the form that samplers take.

The continuous variables are sampled from their marginal density, which is a sum over the cells (the joint
values) of the discrete ones. The cell is then drawn from its conditional distribution.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ..beliefs.expressions import Expression, NumberLiteral, build_operation, has_python_function
from ..distributions.base import Distribution
from ..distributions.joint.tilted import TiltedJoint
from ..errors import InputError
from ..numerics.arrays import Array
from ..numerics.bijectors import Link
from ..supports import FiniteSet
from .formulas import UNEXPORTABLE_FORMULA

#: The limits on cells: if all variables are discrete, and if each gradient has to sum over them.
MAX_CELLS, MAX_SUMMED_CELLS = 5_000_000, 100_000
#: The mass that is left out of each unbounded tail of a discrete variable.
OMITTED_TAIL_MASS = 1e-12
#: The draws that locate and scale the continuous variables.
SCALING_DRAW_COUNT = 256


@dataclass(frozen=True, eq=False)
class ContinuousAxis:
    """A variable `link.from_unconstrained(center + scale * z)`, for a sampler's z of about unit scale."""

    link: Link
    center: float
    scale: float
    base: Distribution | None


@dataclass(frozen=True, eq=False)
class DiscreteAxis:
    values: Array
    log_base: Array


@dataclass(frozen=True, eq=False)
class JointDensity:
    """The log density is `tilt` plus that of each base, inside `joint.region`."""

    joint: TiltedJoint
    tilt: Expression
    continuous: dict[str, ContinuousAxis]
    discrete: dict[str, DiscreteAxis]

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.discrete.values())


def build_joint_density(joint: TiltedJoint) -> JointDensity:
    terms = [build_operation("*", weight, term) for weight, term in joint.terms]
    tilt: Expression = NumberLiteral(-joint.log_normalizer)
    tilt = functools.reduce(functools.partial(build_operation, "+"), terms, tilt)
    if has_python_function(tilt):
        raise InputError(UNEXPORTABLE_FORMULA)
    ranges = {name: _find_range(joint, name) for name, support in joint.supports.items() if support.discrete}
    names = [name for name in joint.names if name not in ranges]
    count, limit = math.prod(map(len, ranges.values())), MAX_SUMMED_CELLS if names else MAX_CELLS
    if count > limit:
        raise InputError(
            f"the discrete variables have {count:,} joint values; an export takes at most {limit:,}"
        )
    discrete = {}
    for name, values in ranges.items():
        x, base = np.array(values, dtype=float), joint.base.get(name)
        log_base = base.logpdf(x) if base else np.zeros(len(x))
        discrete[name] = DiscreteAxis(x[log_base > -np.inf], log_base[log_base > -np.inf])
    return JointDensity(joint, tilt, _build_continuous_axes(joint, names) if names else {}, discrete)


def _find_range(joint: TiltedJoint, name: str) -> range | Array:
    if isinstance(support := joint.supports[name], FiniteSet):
        return support.values
    if math.isfinite(support.upper - support.lower):
        return range(int(support.lower), int(support.upper) + 1)
    marginal = joint.marginal(name)
    return range(int(marginal.ppf(OMITTED_TAIL_MASS)), int(marginal.isf(OMITTED_TAIL_MASS)) + 1)


@np.errstate(all="ignore")
def _build_continuous_axes(joint: TiltedJoint, names: list[str]) -> dict[str, ContinuousAxis]:
    draws = joint.draw(SCALING_DRAW_COUNT, rng=0)
    links = [Link(joint.supports[name].lower, joint.supports[name].upper) for name in names]
    y = np.array([link.to_unconstrained(draws[name]) for link, name in zip(links, names, strict=True)])
    low, median, high = np.quantile(y, [0.16, 0.5, 0.84], axis=1, keepdims=True, method="nearest")
    # The center is the draw nearest to the medians, which themselves may lie outside the region.
    center = y[:, np.abs((y - median) / (high - low)).sum(axis=0).argmin()]
    rows = zip(names, links, center.tolist(), ((high - low).ravel() / 2).tolist(), strict=True)
    return {name: ContinuousAxis(link, c, scale, joint.base.get(name)) for name, link, c, scale in rows}
