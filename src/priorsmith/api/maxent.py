"""`maxent`: the distribution with the most entropy that meets the beliefs."""

from collections.abc import Mapping, Sequence
from typing import overload

import numpy as np

from ..beliefs.forms import SupportLike, parse_support
from ..beliefs.parser import BeliefsLike, parse_beliefs
from ..distributions.base import Distribution
from ..distributions.prior import Prior
from ..distributions.registry import as_prior
from ..errors import InputError
from ..methods.maxent import solve_maxent
from ..supports import REAL_LINE, FiniteSet, IntegerRange, Interval, Support

type NamedSupports = Mapping[str, SupportLike]
type NamedPriors = Mapping[str, Distribution | str]


@overload
def maxent(*beliefs: BeliefsLike, support: NamedSupports, base: NamedPriors | None = None) -> Prior: ...
@overload
def maxent(*beliefs: BeliefsLike, support: None = None, base: NamedPriors) -> Prior: ...
@overload
def maxent(
    *beliefs: BeliefsLike, support: SupportLike | None = None, base: Distribution | str | None = None
) -> Distribution: ...
def maxent(
    *beliefs: BeliefsLike,
    support: SupportLike | NamedSupports | None = None,
    base: Distribution | str | NamedPriors | None = None,
) -> Prior:
    """Return the distribution with the most entropy that meets every belief.

    Args:
        beliefs: What you know, such as `"mean = 3"` or `"P(x > 10) <= 25%"`.
        support: The values that the quantity can take, such as `"(0, inf)"` or `"1..6"`. By default the
            whole line, or the support of `base`. A dict of supports by name asks for a joint prior.
        base: A prior, or its text form, as the reference. Relative entropy to it is minimized. A dict of
            priors by name asks for a joint prior, whose reference is their product.

    Returns:
        The prior, as a named family if it is one. Its `report` shows each belief beside what is achieved.

    Raises:
        InputError: A belief or the support cannot be parsed, or is not one that `maxent` can take.
        InfeasibleError: No distribution meets the beliefs.
        NoOptimumError: Some do, but none has the most entropy.
        ConvergenceError: The result could not be verified.
    """
    if isinstance(support, Mapping) or isinstance(base, Mapping):
        return _solve_joint(beliefs, {} if support is None else support, {} if base is None else base)
    stated = parse_beliefs(beliefs)
    reference = None if base is None else as_prior(base)
    if not (reference is None or isinstance(reference, Distribution)):
        raise InputError(f"base must be a prior in one variable, not a {type(reference).__name__}")
    domain = _intersect_support(None if support is None else parse_support(support), reference)
    result = solve_maxent(stated, domain, reference)
    if result.value is None:
        from ..diagnostics.maxent import explain_maxent_failure

        raise explain_maxent_failure(result, domain, reference)
    return result.value


def _solve_joint(beliefs: Sequence[BeliefsLike], support: object, base: object) -> Prior:
    from ..distributions.joint.copula import parse_named_priors
    from ..methods.maxent.joint.solver import build_joint_problem, expand_pairs, solve_joint_maxent

    if not (isinstance(support, Mapping) and all(isinstance(name, str) and name.strip() for name in support)):
        raise InputError(
            'with several variables, support is a dict by name, such as {"a": "unit", "b": "1..6"}'
        )
    priors = parse_named_priors(base, "base")
    supports = {
        name: _intersect_support(
            None if support.get(name) is None else parse_support(support[name]), priors.get(name)
        )
        for name in ({**priors, **support} if priors.keys() > support.keys() else {**support, **priors})
    }
    if len(supports) < 2:
        raise InputError(
            "a joint prior needs two or more variables; for one, pass its support or base by itself"
        )
    stated = expand_pairs(parse_beliefs(beliefs, supports), list(supports))
    problem = build_joint_problem(stated, supports, priors)
    result = solve_joint_maxent(stated, problem)
    if result.value is None:
        from ..diagnostics.joint_maxent import explain_joint_failure

        raise explain_joint_failure(result, problem)
    return result.value


def _intersect_support(support: Support | None, base: Distribution | None) -> Support:
    """Return the part of `support` on which `base` has mass."""
    if base is None or support is None:
        return support or (REAL_LINE if base is None else base.domain)
    lower, upper = max(support.lower, base.domain.lower), min(support.upper, base.domain.upper)
    if finite_sets := [each.values for each in (support, base.domain) if isinstance(each, FiniteSet)]:
        values = finite_sets[0][support.contains(finite_sets[0]) & base.domain.contains(finite_sets[0])]
        if len(values):
            return FiniteSet(values)
    elif support.discrete or base.discrete:
        if np.ceil(lower) <= np.floor(upper):
            return IntegerRange(float(np.ceil(lower)), float(np.floor(upper)))
    elif lower < upper:
        return Interval(lower, upper)
    raise InputError(f"the base has no probability on the support {support}; it lies on {base.domain}")
