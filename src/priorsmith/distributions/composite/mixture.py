"""A weighted average of priors: p(x) = sum of weights[k] * components[k](x)."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cached_property, partial, reduce
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from ...beliefs.expressions import Expression
from ...errors import InputError, name_option
from ...formatting import format_number
from ...numerics.arrays import Array, Values
from ...numerics.roots import find_roots
from ...supports import FiniteSet, IntegerRange, Interval, Support, format_exact_number
from ..arguments import has_unit_sum
from ..base import BLOCK_SIZE, CDF_TIE_TOLERANCE, Distribution, TailDistribution
from ..expectation import compute_expectation
from ..families import Beta, DiscreteUniform, Family, Uniform
from ..families.special import compute_log_tail
from ..families.story import Story
from ..freeform import Freeform
from .base import CompositeDistribution, PriorLike, as_univariate

type WeightedComponents = Sequence[tuple[float, Distribution]]

#: The longest integer range that is enumerated in order to be mixed with non-integer values.
MAX_MERGED_INTEGERS = 10**6
#: The levels of each component's quantiles that are location hints, so that quadrature skips no component.
HINT_LEVELS = np.array([1e-12, 1e-6, 1e-2, 0.5, 1 - 1e-2, 1 - 1e-6, 1 - 1e-12])
#: Up to this many points, components of one family are evaluated in one vectorized call.
MAX_STACKED_POINTS = 1000
#: In a smaller tail, the cdf is too curved for linear interpolation.
TAIL_LEVEL = 1e-3
#: The significant digits of a printed mixture.
PRINTED_DIGITS = 4


class Mixture(CompositeDistribution, TailDistribution):
    """A draw from one of `components`, chosen with the probabilities `weights`.

    Args:
        components: Priors in one variable, or their text forms; all continuous or all discrete.
        weights: Probabilities that add up to 1; equal by default. Rounded ones are rescaled.
    """

    story = Story(
        assumes="Exactly one of several accounts is right, and you know only how likely each is.",
        origin="Pick a component at random by its weight, and draw from that one alone.",
        use="For distinct scenarios or experts, or to add a wide component so that data can overrule.",
        avoid="For a sum or average of quantities, which is another distribution; simulate that.",
        tails="Those of the component with the heaviest, however small its weight.",
        conjugate="To whatever all its components are conjugate to. The data also update the weights.",
        relatives="StudentT, NegativeBinomial and BetaBinomial are mixtures of a continuum of components.",
    )
    arguments: ClassVar = {
        "components": "a list of priors",
        "weights": "their probabilities; equal if left out",
    }
    example = "Mixture([Normal(0, 1), Normal(4, 0.6)], weights=[0.7, 0.3])"
    components: tuple[Distribution, ...]
    weights: tuple[float, ...]
    _parts: WeightedComponents

    def __init__(self, components: Iterable[Distribution | str], weights: ArrayLike | None = None) -> None:
        if isinstance(components, str) or not isinstance(components, Iterable):
            raise InputError(f"Mixture needs a list of priors, as in Mixture([a, b]), not {components!r}")
        if isinstance(components, Mapping) or (isinstance(components, Set) and weights is not None):
            raise InputError(
                f"Mixture needs its priors in a list and their weights in another, not a "
                f"{type(components).__name__}; ps.pool takes priors by name"
            )
        priors = tuple(as_univariate("Mixture", component) for component in components)
        if not priors:
            raise InputError("Mixture needs at least one component, but components = []")
        if len({prior.discrete for prior in priors}) > 1:
            raise InputError(
                "Mixture needs components that are all continuous or all discrete, since a density and a "
                "mass cannot be added. For a spike beside a slab, make the spike a narrow Normal."
            )
        probabilities = _validate_weights(weights, len(priors))
        parts = tuple((p, prior) for p, prior in zip(probabilities, priors, strict=True) if p > 0)
        domain = _merge_supports([prior.domain for _, prior in parts])
        self._set_attributes(components=priors, weights=probabilities, _parts=parts, _domain=domain)

    def __repr__(self) -> str:
        weights = ", ".join(map(format_exact_number, self.weights))
        return f"Mixture({list(self.components)!r}, weights=[{weights}])"

    def __str__(self) -> str:
        """Return the text form, with nested mixtures expanded and numbers rounded. `repr` is exact."""
        parts = self.flatten()
        weights = ", ".join(format_number(weight, digits=PRINTED_DIGITS) for weight, _ in parts)
        return f"Mixture([{', '.join(format_rounded(part) for _, part in parts)}], weights=[{weights}])"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def flatten(self) -> list[tuple[float, Distribution]]:
        """Return each weight and component, with those of nested mixtures in their place."""
        pairs = zip(self.weights, self.components, strict=True)
        return [
            (weight * share, part) for weight, component in pairs for share, part in list_parts(component)
        ]

    def breaks(self) -> tuple[float, ...]:
        points = {x for _, part in self._parts for x in (*part.breaks(), *part.support())}
        return tuple(sorted(x for x in points if self._domain.lower < x < self._domain.upper))

    def _get_components(self) -> Sequence[Distribution]:
        return self.components

    def _average_parts(self, function: Callable[[Distribution], Values]) -> Values:
        return sum(weight * function(part) for weight, part in self._parts)

    @cached_property
    def _stack(self) -> tuple[Family, Array] | None:
        """Continuous components of one family and support as one member with arrays, and the weights."""
        weights, parts = zip(*self._parts, strict=True)
        family = type(parts[0])
        if not issubclass(family, Family) or self.discrete:
            return None
        if any(type(part) is not family or part.support() != parts[0].support() for part in parts):
            return None
        values = np.array([part.values for part in parts], dtype=float)
        return family.from_unchecked_values(*values.T), np.array(weights)

    def _get_stack(self, x: Array) -> tuple[Family, Array] | None:
        """Return `_stack` if `x` is so small that the overhead of one call a component would dominate."""
        return self._stack if x.size <= min(MAX_STACKED_POINTS, 64 * BLOCK_SIZE / len(self._parts)) else None

    def _logpdf(self, x: Array) -> Values:
        if stack := self._get_stack(x):
            log_terms = np.fmax(stack[0]._logpdf(x[..., None]), -np.inf) + np.log(stack[1])
            return np.logaddexp.reduce(log_terms, axis=-1)
        return _average_logs(self._parts, "logpdf", x)

    def _logpdf_compensated(self, anchor: Values, offset: Values) -> Values:
        return _average_logs(self._parts, "_logpdf_compensated", anchor, offset)

    def _compute_log_mass(self, lower: Values, upper: Values) -> Values:
        # An interval between two components is in a tail of each, but not of the mixture.
        return _average_logs(self._parts, "_compute_log_mass", lower, upper)

    def _tail(self, x: Array, upper: bool) -> Values:
        if stack := self._get_stack(x):
            return np.minimum((stack[0]._sf if upper else stack[0]._cdf)(x[..., None]) @ stack[1], 1.0)
        return np.minimum(self._average_parts(lambda part: part.sf(x) if upper else part.cdf(x)), 1.0)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        evaluate_far = partial(_average_logs, self._parts, "logsf" if upper else "logcdf")
        return compute_log_tail(self._tail(x, upper), self._cdf if upper else self._sf, evaluate_far, x)

    @np.errstate(all="ignore")
    def _compute_component_quantiles(self, levels: Array) -> Values:
        """Return one row of quantiles for each component."""
        if stack := self._stack:
            return np.clip(stack[0]._ppf(levels[:, None]), *self.support()).T
        return np.array([part.ppf(levels) for _, part in self._parts])

    def _get_location_hints(self) -> Values:
        hints = [part._get_location_hints() for _, part in self._parts]
        points = np.unique(np.concatenate([*self._compute_component_quantiles(HINT_LEVELS), *hints]))
        return points[np.isfinite(points)]

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        """Interpolate the cdf between the components' quantiles, or its log odds between location hints."""
        if p.size < len(HINT_LEVELS) and not self.discrete and (np.minimum(p, 1 - p) > TAIL_LEVEL).all():
            levels = 1 - p if upper else p
            points = np.unique(self._compute_component_quantiles(np.ravel(levels)))
            if self._stack and 1 < points.size < MAX_STACKED_POINTS / 4:
                points = _subdivide_gaps(points, 4)
            return np.interp(levels, self.cdf(points), points)
        points = self._get_location_hints()
        if not len(points):
            return super()._estimate_quantile(p, upper=upper)
        if p.size > len(points):  # For many levels, a finer table saves Newton steps.
            points = _subdivide_gaps(points, 16)
        return np.interp(-logit(p) if upper else logit(p), self.logcdf(points) - self.logsf(points), points)

    def _solve_quantile(self, p: Array, *, upper: bool) -> Values:
        x = np.asarray(super()._solve_quantile(p, upper=upper))
        if self.discrete:
            return x
        # At a level equal to the total weight of the components on one side, the cdf can be constant to
        # rounding. The quantile is then the point where the tails of the two sides are equal.
        medians = self._compute_component_quantiles(np.array([0.5]))[:, 0]
        parts = [self._parts[i] for i in np.argsort(-medians if upper else medians, kind="stable")]
        for split, level in enumerate(np.cumsum([weight for weight, _ in parts[:-1]]), 1):
            if (ties := np.abs(p - level) <= CDF_TIE_TOLERANCE * min(level, 1 - level)).any():
                left, right = (parts[split:], parts[:split]) if upper else (parts[:split], parts[split:])
                x[ties] = find_roots(partial(_compute_tail_ratio, left, right), *self.support(), x[ties])
        return x

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        weights, parts = zip(*self._parts, strict=True)
        counts = rng.multinomial(np.prod(size, dtype=int), weights).tolist()
        draws = np.concatenate([part.rvs(count, rng) for part, count in zip(parts, counts, strict=True)])
        rng.shuffle(draws)
        return draws.reshape(size)

    def _compute_expectation(self, expression: Expression) -> float:
        return float(self._average_parts(lambda part: part._compute_expectation(expression)))

    def mean(self) -> float:
        return float(self._average_parts(lambda part: float(part.mean())))

    def var(self) -> float:
        if not math.isfinite(mean := self.mean()):
            return abs(mean)
        return float(self._average_parts(lambda part: part.var() + (part.mean() - mean) ** 2))

    def entropy(self) -> float:
        # One quadrature over the mixture, since one for each component would be quadratic in their number.
        return -compute_expectation(self, self)


def list_parts(prior: Distribution) -> list[tuple[float, Distribution]]:
    """Return the weighted components of a mixture, or any other prior as the only one."""
    return prior.flatten() if isinstance(prior, Mixture) else [(1.0, prior)]


@np.errstate(all="ignore")
def format_rounded(prior: Distribution) -> str:
    """Return the text form of `prior`, with enough digits to resolve its spread."""
    text, long_decimal = repr(prior), r"\d+\.\d{4,}(e[-+]\d+)?"
    if isinstance(prior, Mixture) or not re.search(long_decimal, text):
        return str(prior)
    ratio = abs(prior.mean()) / np.float64(prior.std()) if isinstance(prior, Family) else np.nan
    if not np.isfinite(ratio):
        first, median, third = prior.ppf([0.25, 0.5, 0.75])
        ratio = np.nan_to_num(abs(median) / (third - first), posinf=0.0)
    digits = min(PRINTED_DIGITS + int(math.log10(max(ratio / 10, 1))), 15)
    return re.sub(long_decimal, lambda number: format_number(float(number[0]), digits=digits), text)


def robustify_prior(prior: object, weight: object, vague: PriorLike | None) -> Mixture:
    """Return the mixture of `prior` and `vague`. `Prior.robustify` describes the arguments."""
    prior = as_univariate("robustify", prior)
    if not isinstance(weight, Real) or not 0 <= (share := float(weight)) <= 1:
        raise InputError(f"weight must be a probability from 0 to 1 (0.2 for 20%), but it is {weight!r:.60}")
    other = _build_uniform(prior.domain) if vague is None else as_univariate("robustify", vague)
    parts = [
        (scale * w, part)
        for scale, each in ((1 - share, prior), (share, other))
        for w, part in list_parts(each)
    ]
    return Mixture([part.with_report(None) for _, part in parts], [w for w, _ in parts])


def _build_uniform(support: Support) -> Distribution:
    if not math.isfinite(support.upper - support.lower):
        example = "Gamma(1, rate=0.1)" if support.lower == 0 else "Normal(0, 10)"
        raise InputError(
            t"no prior is uniform on {support}, so robustify needs a vague component in the units of x, "
            t"as in {name_option('vague', example)}"
        )
    if isinstance(support, FiniteSet):
        return Freeform.from_terms([], support)
    if support.discrete:
        return DiscreteUniform(support.lower, support.upper)
    return Beta(1, 1) if support == Interval(0, 1) else Uniform(support.lower, support.upper)


def _subdivide_gaps(points: Array, count: int) -> Array:
    """Return `points` with each gap divided into `count` equal steps."""
    return np.append(points[:-1, None] + np.diff(points)[:, None] * (np.arange(count) / count), points[-1])


def _average_logs(parts: WeightedComponents, method: str, *points: Values) -> Values:
    """Return log Σ weight * exp(part.method(*points))."""
    return reduce(np.logaddexp, (math.log(weight) + getattr(part, method)(*points) for weight, part in parts))


def _compute_tail_ratio(left: WeightedComponents, right: WeightedComponents, x: Array) -> tuple[Array, None]:
    """Return the log ratio of the mass of `right` below `x` to that of `left` above it; inf if both are 0."""
    log_ratio = _average_logs(right, "logcdf", x) - _average_logs(left, "logsf", x)
    return np.where(np.isnan(log_ratio), np.inf, log_ratio), None


def _validate_weights(weights: ArrayLike | None, count: int) -> tuple[float, ...]:
    if weights is None:
        return (1 / count,) * count
    try:
        values = np.array(weights, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"Mixture needs weights to be numbers, but weights = {weights!r}") from None
    if values.shape != (count,):
        raise InputError(f"Mixture needs one weight for each of {count} components, but weights = {weights}")
    if not (values >= 0).all():
        raise InputError(f"Mixture needs weights >= 0, but weights = {values.tolist()}")
    total = math.fsum(values)
    if not has_unit_sum(values):
        raise InputError(f"Mixture needs weights that add up to 1; {values.tolist()} add up to {total:.10g}")
    # Weights whose sum is 1 to rounding are not rescaled, so that the text form round-trips exactly.
    return tuple((values if abs(total - 1) <= 2 * math.ulp(1) else values / total).tolist())


def _merge_supports(domains: Sequence[Support]) -> Support:
    lower, upper = min(domain.lower for domain in domains), max(domain.upper for domain in domains)
    if not domains[0].discrete:
        return Interval(lower, upper)
    point_sets = [domain.values for domain in domains if isinstance(domain, FiniteSet)]
    ranges = [domain for domain in domains if isinstance(domain, IntegerRange)]
    if ranges and all((values % 1 == 0).all() for values in point_sets):
        return IntegerRange(lower, upper)
    for span in ranges:
        if span.upper - span.lower > MAX_MERGED_INTEGERS:
            raise InputError(
                f"Mixture cannot combine non-integer values with a prior on {span}; "
                f"truncate that prior to at most {MAX_MERGED_INTEGERS:,} values"
            )
        point_sets.append(np.arange(span.lower, span.upper + 1))
    return FiniteSet(np.unique(np.concatenate(point_sets)))
