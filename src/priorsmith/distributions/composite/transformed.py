"""The prior of a monotone function y = f(x): p(y) = base(x) |dx/dy|, at x = f⁻¹(y)."""

import contextlib
import json
import math
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import numpy as np

from ...beliefs.breakpoints import find_breakpoints
from ...beliefs.expressions import (
    Expression,
    X,
    evaluate_expression,
    evaluate_slope,
    has_python_function,
    is_event,
    iter_nodes,
)
from ...beliefs.limits import MAX_POINTS
from ...beliefs.parser import parse_expression
from ...beliefs.printing import format_expression
from ...errors import InputError
from ...numerics.arrays import Array, Mask, Values
from ...supports import REAL_LINE, FiniteSet, IntegerRange, Interval
from .. import monotone
from ..base import Distribution, TailDistribution
from ..expectation import compute_expectation
from ..families import Family
from ..families.special import log1mexp
from ..families.story import Story
from ..monotone import AffineStep, Chain, SplitPoint, evaluate_chain
from ..monotone_decomposition import MONOTONE_TOLERANCE, MonotonicityError, build_chain
from ..quantile_table import sample_by_inversion
from .base import CompositeDistribution, PriorLike, as_univariate
from .images import find_family_image, iter_preimages
from .mixture import Mixture
from .truncated import Truncated

#: Nearer than this to a bound, or beyond its reciprocal, the base is extrapolated as a power law.
MIN_DISTANCE = 1e-290
#: Within this fraction of a nonzero bound, rounding changes the distance from it by over 1e-12.
ROUNDED_FRACTION = 1e-4
#: A steeper power law at overflow is an exponential tail, whose log overflows too.
MAX_TAIL_EXPONENT = 1e100
#: With more mass than this where doubles cannot resolve x, draws and moments do not go through the base.
MAX_UNRESOLVED_MASS = 1e-12
#: The number of points across the base's mass at which a formula without a closed-form inverse is checked.
BULK_SAMPLE_COUNT = 10_001
#: The values of a discrete prior are listed up to the tails with this mass.
MIN_LISTED_TAIL = 1e-300


class Transformed(CompositeDistribution, TailDistribution):
    """The prior of `formula`, where x has the prior `base`. `base.transform` gives a named family if it can.

    Args:
        base: Any prior in one variable, or its text form.
        formula: A formula in x that is strictly increasing or decreasing on the support of `base`.

    Attributes:
        expression: The parsed formula.
        chain: Its steps. It is None for a discrete prior whose values are listed.
        is_increasing: Whether the formula is increasing.
    """

    story = Story(
        assumes="The quantity is a known increasing or decreasing function of one whose prior you have.",
        origin="Draw from the base, and apply the formula.",
        use="For a change of units or of scale, such as from a probability to its log odds.",
        avoid="For a function that is not monotone, or that has several uncertain inputs; simulate that.",
        tails="Those of the base, stretched by the formula: exp makes them heavier, and log lighter.",
        relatives="LogNormal and LogitNormal are a Normal under exp and expit.",
    )
    arguments: ClassVar = {
        "base": "any prior in one variable",
        "formula": "a monotone formula in x, in quotes",
    }
    example = 'Transformed(Beta(2, 7), "logit(x)")'
    base: Distribution
    formula: str
    expression: Expression
    chain: Chain | None
    is_increasing: bool
    _bounds: tuple[float, float]
    _points: Array

    def __init__(self, base: PriorLike, formula: str | Expression) -> None:
        base = as_univariate("Transformed", base)
        if not isinstance(formula, str | Expression):
            raise InputError(f'a transform takes a formula in quotes, such as "exp(x)", not {formula!r:.60}')
        expression = parse_expression(formula) if isinstance(formula, str) else formula
        if isinstance(base, Transformed):
            expression = monotone.substitute_x(expression, base.expression)
            base = base.base
        self._set_attributes(base=base, expression=expression, formula=format_expression(expression))
        try:
            self._map_support()
        except MonotonicityError as error:
            issue = (
                "is undefined or infinite on part of" if error.is_undefined else "is not strictly monotone on"
            )
            raise InputError(
                f"{self.formula} {issue} {base.domain!s:.60}, the support of {base!r:.80}. Restrict x with "
                "Truncated(prior, lower=..., upper=...), or take draws with "
                f'ps.simulate("{self.formula}", x=prior)'
            ) from None

    def _map_support(self) -> None:
        """Set the chain, the direction and the support."""
        base, ends = self.base, self.base.support()
        try:
            if any(map(is_event, iter_nodes(self.expression))) or has_python_function(self.expression):
                raise MonotonicityError
            chain = build_chain(self.expression, ends)
            if any(isinstance(step, monotone.FormulaStep) for step in chain):
                self._check_bulk()
        except MonotonicityError:
            if not (base.discrete and math.isfinite(ends[1] - ends[0])):
                raise
            self._list_values(None)  # It need only be monotone on the values themselves.
            return
        first, last = monotone.map_ends(chain, ends)
        inner, affine = monotone.split_affine(chain)
        is_shift = not inner and abs(affine.scale) == 1 and affine.shift % 1 == 0
        if base.discrete and not (is_shift and isinstance(base.domain, IntegerRange)):
            self._list_values((first, last))
            return
        if not (abs(last - first) > 0 or base.discrete):
            raise InputError(f"{self.formula} rounds every value of {base!r:.80} to {first:g}; rescale it")
        bounds = min(first, last), max(first, last)
        domain = (IntegerRange if base.discrete else Interval)(*bounds)
        self._set_attributes(chain=chain, is_increasing=first <= last, _bounds=bounds, _domain=domain)

    def _check_bulk(self) -> None:
        """Check the formula's slope across the base's mass, which a grid on its support may step over."""
        x = np.linspace(*self.base.interval(1 - 1e-9), BULK_SAMPLE_COUNT)
        with np.errstate(all="ignore"):
            slope = np.asarray(evaluate_slope(self.expression, {"x": x}, "x"))
        tolerance = MONOTONE_TOLERANCE * np.nanmedian(np.abs(slope))
        if (slope > tolerance).any() and (slope < -tolerance).any():
            raise MonotonicityError

    def _list_values(self, limits: tuple[float, float] | None) -> None:
        """Set the support of a discrete prior to the images of its values. `limits` are those of its ends."""
        base, (lower, upper) = self.base, self.base.support()
        if isinstance(base.domain, FiniteSet):
            points = base.domain.values
        else:
            lower = lower if upper - lower < MAX_POINTS else base.ppf(MIN_LISTED_TAIL)
            upper = upper if upper - lower < MAX_POINTS else base.isf(MIN_LISTED_TAIL)
            if not upper - lower < MAX_POINTS:
                raise InputError(
                    f"{self.formula} of {base!r:.80} has more than {MAX_POINTS:,} values, the limit for a "
                    "discrete prior that is not shifted by an integer; use Truncated, or a continuous prior"
                )
            points = np.arange(lower, upper + 1)
        values = np.broadcast_to(evaluate_expression(self.expression, {"x": points}) + 0.0, points.shape)
        direction = 1 if values[-1] >= values[0] else -1
        if not np.isfinite(values).all() or not (direction * np.diff(values) > 0).all():
            raise MonotonicityError(is_undefined=not np.isfinite(values).all())
        is_listed = np.isin(base.support(), points) | (limits is None)
        bounds = tuple(sorted(np.where(is_listed, values[[0, -1]], limits or 0.0).tolist()))
        domain = FiniteSet(values[::direction].copy())
        self._set_attributes(chain=None, is_increasing=direction > 0, _bounds=bounds, _domain=domain)
        self._set_attributes(_points=points[::direction])

    def __repr__(self) -> str:
        return f"Transformed({self.base!r}, {json.dumps(self.formula)})"

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return self._bounds

    @cached_property
    def _affine(self) -> AffineStep | None:
        """The formula, if it is affine."""
        inner, affine = monotone.split_affine(self.chain or ())
        return None if inner or self.chain is None else affine

    @cached_property
    def _on_real_line(self) -> Transformed | None:
        """The same prior from the base's preimage on the real line, if it has one.

        Such a base, as a LogitNormal, is no power law near its bounds, which a nonlinear formula magnifies.
        """
        for source, link in iter_preimages(self.base) if isinstance(self.base, Family) else ():
            if source.domain == REAL_LINE and not self._affine:
                inner: Expression = X
                for step in link:
                    assert not isinstance(step, monotone.FormulaStep)
                    inner = step.build_formula(inner)
                with contextlib.suppress(InputError):
                    return Transformed(source, monotone.substitute_x(self.expression, inner))
        return None

    def _map_forward(self, x: Values) -> Values:
        if self.chain is None or self._affine:
            return evaluate_expression(self.expression, {"x": np.asarray(x, dtype=float)}) + 0.0
        return evaluate_chain(self.chain, x)

    def _map_backward(self, anchor: Values, offset: Values) -> tuple[SplitPoint, Values]:
        """Return the x that maps to `anchor + offset`, and log|dx/dy|. If discrete, y is rounded down."""
        point, log_slope = SplitPoint.from_sum(anchor, offset), 0.0
        if isinstance(self._domain, FiniteSet):
            index = np.maximum(self._domain.values.searchsorted(point.value, side="right") - 1, 0)
            return SplitPoint.from_sum(0.0, self._points[index]), log_slope
        for step in monotone.invert_chain(self.chain or ()):
            image = step.apply(point)
            point, log_slope = image, log_slope + step.compute_log_slope(point, image)
        return point, log_slope

    def _evaluate_near_ends(self, method: Callable[[Array], Values], x: SplitPoint) -> tuple[Array, Array]:
        """Return a log density or log tail of the base at `x`, and the side (-1, 0 or 1) of a nearby end.

        Near an end it is evaluated at the nearest doubles, and continued as a power law in the distance.
        """
        ends = self.base.support()
        anchors, offsets, log_offsets = np.broadcast_arrays(*x)
        values, sides = np.array(method(np.clip(x.value, *ends))), np.zeros(offsets.shape)
        for end, side in zip(ends, (-1, 1), strict=True):
            is_near = self._flag_unresolved(x.value, end)
            if not is_near.any():
                continue
            origin, direction = (end, -side) if math.isfinite(end) else (0.0, side)
            anchor = np.where(np.abs(anchors - origin) <= 2 * math.ulp(origin), origin, anchors)
            near = SplitPoint(anchor[is_near], offsets[is_near], log_offsets[is_near])
            log_distance = near.compute_log_distance(origin)
            distance = np.clip(np.exp(log_distance), max(math.ulp(origin), MIN_DISTANCE), 1 / MIN_DISTANCE)
            nodes = origin + direction * np.array([distance, 2 * distance])
            (first, second), log_nodes = method(nodes), np.log(np.abs(nodes - origin))
            exponent = (second - first) / (log_nodes[1] - log_nodes[0])
            change = np.nan_to_num(
                np.round(exponent, 12) * (log_distance - log_nodes[0]), posinf=np.inf, neginf=-np.inf
            )
            is_power_law = np.abs(exponent) < MAX_TAIL_EXPONENT
            values[is_near], sides[is_near] = np.where(is_power_law, first + change, -np.inf), side
        return values, sides

    def _flag_unresolved(self, x: Values, end: float, fraction: float = ROUNDED_FRACTION) -> Mask:
        """Flag the x whose distance from an `end` of the base is rounded, or underflows or overflows."""
        if math.isinf(end):
            return np.asarray(np.sign(end) * x > 1 / MIN_DISTANCE)
        lower, upper = self.base.support()
        return np.asarray(np.abs(x - end) <= max(MIN_DISTANCE, fraction * min(abs(end), upper - lower)))

    def _logpdf(self, x: Array) -> Values:
        if self.discrete:
            return self.base.logpdf(self._map_backward(0.0, x)[0].value)
        return self._logpdf_compensated(0.0, x)

    def _logpdf_compensated(self, anchor: Values, offset: Values) -> Values:
        if self._on_real_line:
            return self._on_real_line._logpdf_compensated(anchor, offset)
        x, log_slope = self._map_backward(anchor, offset)
        log_density = self._evaluate_near_ends(self.base.logpdf, x)[0] + log_slope
        lower, upper = self._bounds
        is_inside = ((anchor - lower) + offset >= 0) & ((anchor - upper) + offset <= 0)
        return np.where(is_inside, np.fmax(log_density, -np.inf), -np.inf)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        if self._on_real_line:
            return self._on_real_line._log_tail(x, upper)
        point, side = self._map_backward(0.0, x)[0], 1 if upper == self.is_increasing else -1
        tail, opposite = (self.base.logsf, self.base.logcdf)[::side]
        if self.discrete:  # Under a decreasing formula, the lower tail includes the base's point itself.
            return tail(point.value if self.is_increasing else np.nextafter(point.value, -np.inf))
        values, sides = self._evaluate_near_ends(tail, point)
        if (is_complement := sides == -side).any():
            values[is_complement] = log1mexp(-self._evaluate_near_ends(opposite, point)[0][is_complement])
        return values

    def _tail(self, x: Array, upper: bool) -> Values:
        return np.exp(self._log_tail(x, upper))

    def _find_base_quantile(self, p: Array, upper: bool) -> Values:
        return self.base.isf(p) if upper == self.is_increasing else self.base.ppf(p)

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        return self._map_forward(self._find_base_quantile(p, upper))

    def _solve_quantile(self, p: Array, *, upper: bool) -> Values:
        if self.discrete:
            return super()._solve_quantile(p, upper=upper)
        x = self._find_base_quantile(p, upper)
        y = np.array(self._map_forward(x))
        is_inexact = np.logical_or(*(self._flag_unresolved(x, end) for end in self.base.support()))
        if is_inexact.any():
            y[is_inexact] = super()._solve_quantile(np.asarray(p)[is_inexact], upper=upper)
        return y

    @cached_property
    def _has_unresolved_mass(self) -> bool:
        """Whether rounding, underflow or overflow of x would change a noticeable part of the prior."""
        x = np.array([self.base.ppf(MAX_UNRESOLVED_MASS), self.base.isf(MAX_UNRESOLVED_MASS)])
        flags = (self._flag_unresolved(x, end, 1e-13) for end in self.base.support())
        return not (self.discrete or self._affine) and bool(np.any([*flags]))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        if self._has_unresolved_mass:
            return sample_by_inversion(self, size, rng)
        return np.clip(self._map_forward(self.base.rvs(size, rng)), *self._bounds)

    def _map_interior(self, x: Values) -> list[float]:
        y = np.unique(self._map_forward(np.ravel(x)))
        return [float(value) for value in y if self._bounds[0] < value < self._bounds[1]]

    def breaks(self) -> tuple[float, ...]:
        if self.discrete:
            return ()
        # An odd power has a zero or infinite slope where its argument is 0.
        points, chain = (
            [*self.base.breaks(), *find_breakpoints(self.expression, *self.base.support())],
            self.chain or (),
        )
        zeros = [
            evaluate_chain(chain[i:], 0.0)
            for i, step in enumerate(chain)
            if isinstance(step, monotone.PowerStep)
        ]
        inside = [float(y) for y in zeros if self._bounds[0] < y < self._bounds[1]]
        return tuple(sorted({*self._map_interior(points), *inside}))

    def _get_location_hints(self) -> Values:
        return self._map_interior(self.base._get_location_hints())

    def _compute_expectation(self, expression: Expression) -> float:
        if has_python_function(expression) or is_event(expression) or self._has_unresolved_mass:
            return compute_expectation(self, expression)
        return self.base._compute_expectation(monotone.substitute_x(expression, self.expression))

    def mean(self) -> float:
        return float(self._map_forward(self.base.mean())) if self._affine else super().mean()

    def var(self) -> float:
        return self._affine.scale * self.base.var() * self._affine.scale if self._affine else super().var()

    def skewness(self) -> float:
        return (
            math.copysign(1, self._affine.scale) * self.base.skewness()
            if self._affine
            else super().skewness()
        )

    def kurtosis(self) -> float:
        return self.base.kurtosis() if self._affine else super().kurtosis()

    def mode(self) -> float:
        # Among tied modes the lowest is returned, which a decreasing formula does not preserve.
        if (self._affine or self.discrete) and self.is_increasing:
            return float(self._map_forward(self.base.mode()))
        return super().mode()

    def entropy(self) -> float:
        if self.discrete or self._affine:
            return self.base.entropy() + (math.log(abs(self._affine.scale)) if self._affine else 0.0)
        return -compute_expectation(self, self)


def transform_prior(prior: object, formula: str | Expression) -> Distribution:
    """Return the prior of `formula`. `Prior.transform` describes it."""
    if not isinstance(prior, Distribution):
        raise InputError(f"a {type(prior).__name__} has several variables; transform one of its marginals")
    result = Transformed(prior, formula)
    if result.chain is None:
        return result
    if named := _find_image(result.base, result.chain):
        return named
    inner, affine = monotone.split_affine(result.chain)
    # Repeated arithmetic gives one shift and one scale, instead of a growing formula.
    is_composed = isinstance(prior, Transformed) and not inner
    return Transformed(result.base, affine.build_formula(X)) if is_composed else result


def _find_image(prior: Distribution, chain: Chain) -> Distribution | None:
    """Return the image as a named family, or a truncation or mixture of them, if it is one."""
    if not chain:
        return prior.with_report(None)
    if isinstance(prior, Truncated) and (base := _find_image(prior.base, chain)):
        ends = zip(sorted(monotone.map_ends(chain, prior.support())), base.support(), strict=True)
        return Truncated(base, *(None if end == bound else end for end, bound in ends))
    if isinstance(prior, Mixture):
        images = [image for part in prior.components if (image := _find_image(part, chain))]
        return Mixture(images, prior.weights) if len(images) == len(prior.components) else None
    return find_family_image(prior, chain) if isinstance(prior, Family) else None
