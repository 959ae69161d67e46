"""Properties of a prior that determine which construct a target uses for it."""

import numpy as np

from ..distributions.base import Distribution
from ..distributions.composite import Mixture, Truncated
from ..distributions.multivariate import VectorFamily
from ..distributions.native import Native, Target
from ..distributions.parametric import ParametricPrior
from ..distributions.prior import Prior
from ..errors import InputError, InterfacePhrase
from .jags_natives import convert_to_jags

#: A target's own truncation uses rejection sampling or cdf differences, so it needs at least this mass.
MIN_TRUNCATED_MASS = 0.01
#: A sampler seldom moves between modes if the density between them is lower by this factor.
MODE_SEPARATION_RATIO = 10
#: Stan's integers have 32 bits.
MAX_STAN_INT = 2**31 - 1


def get_family_native(member: ParametricPrior, target: Target) -> Native | None:
    """Return the call that a family states for `target`. For JAGS it is by default derived from PyMC's."""
    natives = member.natives()
    return natives.get(target) or (convert_to_jags(natives.get("pymc")) if target == "jags" else None)


def get_native(prior: Prior, target: Target) -> Native | None:
    """Return the built-in distribution of `target` for `prior`, if it has one."""
    native = get_family_native(prior, target) if isinstance(prior, ParametricPrior) else None
    if target == "stan" and native:
        return (
            None
            if any(type(v) is int and abs(v) > MAX_STAN_INT for v in native.arguments.values())
            else native
        )
    return native


def get_truncated_native(prior: Prior, target: Target) -> tuple[Native | None, tuple[float, float] | None]:
    """Return a built-in distribution, if any, and the bounds that truncate it to `prior`, if any."""
    if isinstance(prior, Truncated) and can_truncate_natively(prior):
        return get_native(prior.base, target), prior.support()
    return get_native(prior, target), None


def get_part_names(prior: Prior) -> tuple[str, ...]:
    """Return the names of the parts of a vector prior, if it has them."""
    return prior.names or () if isinstance(prior, VectorFamily) else ()


def is_discrete(prior: Prior) -> bool:
    return isinstance(prior, Distribution | VectorFamily) and prior.discrete


def get_constant_value(prior: Prior) -> float | None:
    """Return the value of a point mass, or None for any other prior."""
    if isinstance(prior, Distribution) and prior.domain.lower == prior.domain.upper:
        return prior.domain.lower
    return None


def can_truncate_natively(prior: Truncated) -> bool:
    return bool(np.exp(prior.log_mass) >= MIN_TRUNCATED_MASS)


def get_same_support_components(prior: Mixture) -> tuple[list[float], list[Distribution]] | None:
    """Return the positive weights and their components, or None if the supports of those differ."""
    pairs = [(w, part) for w, part in zip(prior.weights, prior.components, strict=True) if w > 0]
    if any(part.domain != prior.domain for _, part in pairs):
        return None
    return [w for w, _ in pairs], [part for _, part in pairs]


def has_separated_modes(prior: Prior) -> bool:
    """Return whether `prior` is a mixture whose modes a sampler would not move between."""
    if not isinstance(prior, Mixture) or prior.discrete:
        return False
    medians = np.sort([part.median() for part in prior.components])
    density = prior.pdf(np.linspace(medians[:-1], medians[1:], 50, axis=-1).ravel())
    envelope = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    return bool((MODE_SEPARATION_RATIO * density < envelope).any())


def require_univariate(prior: Prior, target: str) -> Distribution:
    """Return `prior` for tabulation, or raise `InputError` if it is multivariate."""
    if isinstance(prior, Distribution):
        return prior
    family = type(prior).__name__
    if isinstance(prior, ParametricPrior) and not prior.natives() and type(prior).build_example().natives():
        sampler = InterfacePhrase(".rvs()", "`priorsmith sample`", "the Python library")
        raise InputError(t"this {family} has no density, so {target} cannot express it; {sampler} samples it")
    raise InputError(f"{target} has no {family} distribution; export it to stan, pymc or numpyro")
