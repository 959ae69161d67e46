"""Several experts' priors as one: the weighted average of their densities, or of their log densities."""

import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence, Set

import numpy as np
from numpy.typing import ArrayLike

from ..distributions import families
from ..distributions.arguments import series_to_dict
from ..distributions.base import Distribution
from ..distributions.composite import Mixture, Truncated
from ..distributions.composite.truncated import intersect_supports
from ..distributions.freeform import Freeform
from ..distributions.parametric import ParametricPrior, combine_natural_parameters
from ..distributions.peaks import find_local_maxima
from ..distributions.prior import Prior
from ..distributions.registry import label_priors, strip_report_sources
from ..distributions.report import Report
from ..errors import InfeasibleError, InputError, Message, name_option
from ..formatting import format_number
from ..numerics.arrays import Array, Values

METHODS = {"linear": "linear", "log": "logarithmic", "logarithmic": "logarithmic"}
#: The most priors in one pool. Each evaluation of the pool evaluates all of them.
MAX_PRIORS = 10_000

type _WeightedPriors = Sequence[tuple[float, Prior]]


def pool(
    priors: Mapping[str, Prior | str] | Iterable[Prior | str],
    weights: Mapping[str, float] | ArrayLike | None = None,
    method: str = "linear",
) -> Prior:
    """Combine several priors on the same quantity into one, exactly.

    Args:
        priors: Priors or their text forms, in a list or by the expert's name.
        weights: One for each prior, in order or by name; equal by default. They are scaled to add up to 1.
        method: "linear" averages the densities, and allows whatever any expert allows. "log" averages
            the log densities, and allows only what all of them allow.

    Returns:
        A named family where the answer is one, and otherwise a `Mixture` or a free-form prior.

    Raises:
        InfeasibleError: In a log pool, no value is possible under every prior.
    """
    if not isinstance(method, str) or method.casefold() not in METHODS:
        raise InputError(f'method is "linear" or "log", not {reprlib.repr(method)}')
    method = METHODS[method.casefold()]
    if isinstance(priors, Set) and weights is not None:
        raise InputError("a set has no order for the weights to follow; give the priors in a list or a dict")
    experts = label_priors(priors, "pool")
    if len(experts) > MAX_PRIORS:
        raise InputError(f"a pool is limited to {MAX_PRIORS:,} priors")
    # Where the priors have no names, the labels of a Series of weights have nothing to match.
    has_names = isinstance(series_to_dict(priors), Mapping)
    shares = _normalize_weights(series_to_dict(weights) if has_names else weights, list(experts))
    parts = [(w, prior.with_report(None)) for w, prior in zip(shares, experts.values(), strict=True) if w]
    if len({getattr(prior, "discrete", False) for _, prior in parts}) > 1:
        raise InputError("the priors in a pool must be all continuous or all discrete")
    if all(prior == parts[0][1] for _, prior in parts[1:]):
        pooled = parts[0][1]
    elif method == "linear":
        pooled = _pool_linearly(parts)
    else:
        pooled = _pool_logarithmically(parts)
    title = f"{method.capitalize()} pool of {len(experts)} prior{'s' * (len(experts) > 1)}"
    if isinstance(pooled, ParametricPrior | Truncated):
        title += f": {pooled!r}"
    entries = (f"{label}: {format_number(w, digits=4)}" for label, w in zip(experts, shares, strict=True))
    note = f"The weights are {', '.join(entries) if len(set(shares)) > 1 else 'equal'}."
    sources = {label: strip_report_sources(prior) for label, prior in experts.items()}
    return pooled.with_report(Report("pool", title, notes=(note,), sources=sources))


def _normalize_weights(weights: object, labels: Sequence[str]) -> list[float]:
    if weights is None:
        return [1 / len(labels)] * len(labels)
    if isinstance(weights, Mapping):
        by_label = {str(label): weight for label, weight in weights.items()}
        if by_label.keys() != set(labels):
            raise InputError(f"weights are named {list(by_label)}, but the priors are named {list(labels)}")
        weights = [by_label[label] for label in labels]
    try:
        values = np.array(weights, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"weights must be numbers, not {reprlib.repr(weights)}") from None
    if values.shape != (len(labels),):
        raise InputError(f"there are {len(labels)} priors, so give {len(labels)} weights, not {values.size}")
    if not ((values >= 0) & np.isfinite(values)).all() or not values.any():
        raise InputError(f"weights must be finite, 0 or more and not all 0, but they are {values.tolist()}")
    values = np.ldexp(values, -math.frexp(values.max())[1])
    return [float(share) for share in values / math.fsum(values)]


def _require_univariate(parts: _WeightedPriors, hint: Message) -> list[tuple[float, Distribution]]:
    univariate = [(weight, prior) for weight, prior in parts if isinstance(prior, Distribution)]
    if len(univariate) < len(parts):
        raise InputError(t"priors in several variables have no such pool; {hint}")
    return univariate


def _pool_linearly(parts: _WeightedPriors) -> Prior:
    components: list[tuple[float, Distribution]] = []
    hint = t"use {name_option('method', 'log')}, or pool their marginals"
    for weight, prior in _require_univariate(parts, hint):
        inner = zip(prior.weights, prior.components, strict=True) if type(prior) is Mixture else [(1, prior)]
        components += [(weight * share, component) for share, component in inner]
    weights, priors = zip(*components, strict=True)
    mixture = Mixture(priors, weights)
    if all(isinstance(prior, families.Bernoulli) for prior in priors):
        return families.Bernoulli(min(mixture.mean(), 1.0))
    if all(isinstance(prior, families.Categorical) for prior in priors):
        return families.Categorical(mixture.pdf(np.arange(mixture.support()[1] + 1)))
    return mixture


def _pool_logarithmically(parts: _WeightedPriors) -> Prior:
    """Return a member of a family or a truncation of one if possible, and otherwise a free-form prior."""
    bases = [prior.base if isinstance(prior, Truncated) else prior for _, prior in parts]
    pooled = combine_natural_parameters(bases, [weight for weight, _ in parts])
    if pooled and not any(isinstance(prior, Truncated) for _, prior in parts):
        return pooled
    terms = _require_univariate(parts, "they must be of one family and size")
    support = intersect_supports([prior.domain for _, prior in terms])
    if support and isinstance(pooled, Distribution):
        return Truncated(pooled, support.lower, support.upper)

    def evaluate_log_density(x: Array) -> Values:
        return sum(weight * prior.logpdf(x) for weight, prior in terms)

    if support and (hints := find_local_maxima(evaluate_log_density, support, [prior for _, prior in terms])):
        return Freeform.from_terms(terms, support, hints)
    raise InfeasibleError(
        t"no value is possible under every one of these priors, so they have no log pool. "
        t"Use {name_option('method', 'linear', page='a linear pool')}"
    )
