"""A joint prior defined by a formula for its log density: the result of maxent in several variables."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...beliefs.breakpoints import find_level_crossings
from ...beliefs.expressions import (
    Expression,
    PythonFunction,
    Variable,
    X,
    evaluate_expression,
    get_variable_names,
    substitute_variables,
)
from ...beliefs.statistics import Statistic
from ...errors import ConvergenceError
from ...formatting import join_with_conjunction
from ...numerics.arrays import Array, Values
from ...supports import FiniteSet, Support
from ..base import Distribution
from ..freeform import Freeform
from ..recognition import get_natural_terms, recognize_family, round_parameters
from .base import JointDistribution, compute_quantiles
from .copula import parse_points
from .cubature import Columns, Cubature, Rule, build_product_rule
from .edges import Edges, add_edge, build_node, list_edges
from .measure import Estimate
from .panels import IntegrationAxis

#: The `Cubature` tolerance by the number of axes that are not enumerated. Each gives an error near 1e-10.
TOLERANCES = (math.inf, 1e-7, 1e-6, 3e-5)
#: The tolerance of the lines from which draws are made, and the draws in one block.
DRAW_TOLERANCE, DRAW_BLOCK_SIZE = 1e-4, 4096
#: The levels at which the panels of a mixture's component end, so that a narrow one is not missed.
COMPONENT_LEVELS = (1e-10, 0.02, 0.98, 1 - 1e-10)
#: The most peaks of any other base that get panels of their own.
MAX_PEAKS = 10
#: A window that reaches this index in `RADII` holds a heavy tail.
HEAVY_TAIL_REACH = 6
#: A longer support is printed as its number of values.
MAX_PRINTED_VALUES = 12
#: The keys of an axis in saved files, in the order of its constructor's arguments.
AXIS_KEYS = ("name", "support", "center", "scale", "reach", "is_enumerated")


class TiltedJoint(JointDistribution):
    """The prior with log density `Σ base.logpdf + Σ weight * term - log_normalizer` inside `region`.

    Attributes:
        axes: Each variable's support, and the window of it that holds the mass.
        base: The base priors, by name. A variable without one has the uniform measure.
        terms: The weights and formulas of the tilt.
        region: The event to which the beliefs confine the mass, if any.
    """

    axes: tuple[IntegrationAxis, ...]
    base: Mapping[str, Distribution]
    terms: tuple[tuple[float, Expression], ...]
    region: Expression | None
    log_normalizer: float

    def __init__(
        self,
        axes: Iterable[IntegrationAxis],
        base: Mapping[str, Distribution],
        terms: Iterable[tuple[float, Expression]] = (),
        region: Expression | None = None,
        log_normalizer: float = 0.0,
    ) -> None:
        self._set_attributes(axes=tuple(axes), base=dict(base), terms=tuple(terms), region=region)
        self._set_attributes(names=tuple(axis.name for axis in self.axes), log_normalizer=log_normalizer)

    def state(self) -> dict[str, Any]:
        rows = [(a.name, a.support, a.center, a.scale, a.reach, a.is_enumerated) for a in self.axes]
        variables = [dict(zip(AXIS_KEYS, row, strict=True), base=self.base.get(row[0])) for row in rows]
        tilt = {"terms": self.terms, "region": self.region, "log_normalizer": self.log_normalizer}
        return {"variables": variables, **tilt}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        axes = [IntegrationAxis(*(entry[key] for key in AXIS_KEYS)) for entry in state["variables"]]
        base = {entry["name"]: entry["base"] for entry in state["variables"] if entry["base"] is not None}
        return cls(axes, base, state["terms"], state["region"], state["log_normalizer"])

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the cached nodes, which may take hundreds of megabytes."""
        arguments = self.axes, self.base, self.terms, self.region, self.log_normalizer
        return type(self), arguments, {"report": self.report}

    @property
    def supports(self) -> dict[str, Support]:
        return {axis.name: axis.support for axis in self.axes}

    @property
    def title(self) -> str:
        kind = "Least relative entropy" if self.base else "Maximum-entropy"
        return f"{kind} prior of {describe_supports(self.supports)}"

    @property
    def free_axes(self) -> list[IntegrationAxis]:
        """The axes that are integrated in panels, and not enumerated."""
        return [axis for axis in sort_axes(self.axes) if not axis.is_enumerated]

    @property
    def tolerance(self) -> float:
        return TOLERANCES[len(self.free_axes)]

    @cached_property
    def edges(self) -> Edges:
        edges = list_edges([*(term for _, term in self.terms), *filter(None, [self.region])])
        for axis in self.free_axes:
            if (prior := self.base.get(axis.name)) and not axis.support.discrete:
                ends = [
                    end for part in prior._get_components() for end in part.support() if math.isfinite(end)
                ]
                for point in [*list_base_cuts(prior), *ends]:
                    add_edge(edges, build_node("-", Variable(axis.name), float(point)), point in ends)
        return edges

    def compute_log_base(self, columns: Columns) -> Values:
        """Return the log density of the base measure, which is -inf outside `region`."""
        total = sum((prior.logpdf(columns[name]) for name, prior in self.base.items()), np.float64(0))
        return np.where(evaluate_expression(self.region, columns), total, -np.inf) if self.region else total

    def compute_log_density(self, columns: Columns) -> Values:
        """Return the log density at points of the supports. It is NaN where a term is undefined."""
        total = self.compute_log_base(columns) - self.log_normalizer
        for weight, term in self.terms:
            total = total + weight * evaluate_expression(term, columns)
        return total

    @np.errstate(all="ignore")
    def logpdf(self, x: ArrayLike) -> Values:
        """Return the log density. In the discrete variables it is a log mass."""
        points = parse_points(x, self.names)
        columns = dict(zip(self.names, np.moveaxis(points, -1, 0), strict=True))
        is_inside = np.all([a.support.contains(columns[a.name]) for a in self.axes], axis=0)
        values = np.where(
            is_inside & np.isfinite(points).all(axis=-1), self.compute_log_density(columns), -np.inf
        )
        return np.where(np.isnan(points).any(axis=-1), np.nan, np.fmax(values, -np.inf))[()]

    @np.errstate(all="ignore")
    def compute_masses(self, rule: Rule) -> Array:
        masses: Array = np.nan_to_num(
            np.exp(rule.log_weights + rule.flatten(self.compute_log_density(rule.columns))), posinf=0.0
        )
        return masses / masses.sum()

    @cached_property
    def nodes(self) -> tuple[Rule, Array]:
        """A rule that resolves the density, and the mass at each node."""
        if self.free_axes:
            rule = Cubature(
                sort_axes(self.axes), self.edges, self.compute_log_density, tolerance=self.tolerance
            ).build_rule()
        else:
            rule = build_product_rule(self.axes)
        return rule, self.compute_masses(rule)

    @np.errstate(all="ignore")
    def entropy(self) -> float:
        """Return the entropy in nats."""
        rule, masses = self.nodes
        return -float(masses[masses > 0] @ rule.flatten(self.compute_log_density(rule.columns))[masses > 0])

    def estimate_statistic(self, statistic: Statistic) -> Estimate:
        from .quadrature_measure import QuadratureMeasure  # It needs this class.

        with contextlib.suppress(NotImplementedError, ConvergenceError):
            return Estimate(float(statistic.evaluate(QuadratureMeasure(self))), 0.0)
        return super().estimate_statistic(statistic)

    @cached_property
    def _marginals(self) -> dict[str, Distribution | None]:
        return {}

    def get_exact_marginal(self, name: str) -> Distribution | None:
        """Return the marginal by quadrature, or None if that needs too many nodes."""
        if name not in self._marginals:
            try:
                self._marginals[name] = self._build_marginal(self.axes[self.names.index(name)])
            except ConvergenceError:
                self._marginals[name] = None
        return self._marginals[name]

    def transform_marginal(self, expression: Expression) -> Distribution | None:
        if self.free_axes or isinstance(expression, Variable):
            return super().transform_marginal(expression)
        rule, masses = self.nodes
        values, inverse = np.unique(rule.evaluate(expression)[masses > 0] * 1.0, return_inverse=True)
        totals = np.bincount(inverse, masses[masses > 0])
        return _build_finite_prior(FiniteSet(values), values, totals) if np.isfinite(values).all() else None

    @np.errstate(all="ignore")
    def _build_marginal(self, axis: IntegrationAxis) -> Distribution:
        name, support, base = axis.name, axis.support, self.base.get(axis.name)
        own = [(weight, term) for weight, term in self.terms if name in get_variable_names(term)]
        if self.region is None and all(get_variable_names(term) == {name} for _, term in own):
            terms = [(weight, substitute_variables(term, {name: X})) for weight, term in own]
            if base and not terms and base.domain == support:
                return base
            natural = get_natural_terms(base) if base else []
            if natural is not None and (member := recognize_family([*natural, *terms], support)):
                return round_parameters(member)
            hints = axis.clip_values(axis.center + axis.scale * np.array([-1.0, 0.0, 1.0]))
            return Freeform.from_terms([*terms, *([(1.0, base)] if base else [])], support, hints)
        if axis.is_enumerated:
            rule, masses = self.nodes
            indices = rule.flatten(axis.values.searchsorted(rule.columns[name]))
            return _build_finite_prior(support, axis.values, np.bincount(indices, masses, len(axis.values)))
        inner = sort_axes(each for each in self.axes if each != axis)
        cubature = Cubature(inner, self.edges, self.compute_log_density, tolerance=self.tolerance / 10)
        known, ends = dict[float, float](), (support.lower, support.upper)
        # Beyond the window the mass is negligible, but a heavy tail still determines the moments.
        low, high = (
            (ends if reach >= HEAVY_TAIL_REACH else axis.window)[i] for i, reach in enumerate(axis.reach)
        )

        def compute_log_marginal(x: Array) -> Array:
            new = np.array([point for point in set(x.tolist()) - known.keys() if low <= point <= high])
            if len(new):
                log_masses = cubature.integrate(
                    {name: new}, np.where(np.clip(new, *axis.window) == new, np.inf, 0.0)
                )[0][0]
                known.update(zip(new.tolist(), log_masses.tolist(), strict=True))
            return np.array([known.get(point, -math.inf) for point in x.tolist()])

        edges = (substitute_variables(edge, {name: X}) for edge in cubature.outer_edges)
        breaks = {low, high, *(x for edge in edges for x in find_level_crossings(edge, 0.0, low, high))}
        term = PythonFunction(compute_log_marginal, tuple(sorted(filter(math.isfinite, breaks))))
        return Freeform.from_terms([(1.0, term)], support, axis.grid)

    @property
    def dimension(self) -> int:
        return 1 + min(len(self.free_axes), len(self.axes) - (len(self.axes) <= 2))

    @cached_property
    def _starting_points(self) -> tuple[Rule, Array]:
        """Nodes of all variables but the innermost free one, and their cumulative masses."""
        if not self.free_axes:
            return self.nodes[0], np.cumsum(self.nodes[1])
        axes = sort_axes(self.axes)
        cubature = Cubature(axes, self.edges, self.compute_log_density, tolerance=DRAW_TOLERANCE, min_depth=2)
        rule = cubature.build_rule(len(axes) - 1)
        order = np.lexsort([*rule.columns.values()][::-1])
        rule = Rule({name: x[order] for name, x in rule.columns.items()}, rule.log_weights[order], rule.shape)
        return rule, np.cumsum(np.exp(rule.log_weights))

    def transform_uniforms(self, uniforms: Array) -> dict[str, Values]:
        """Draw a node, and then each free variable given all the others.

        That conditional draw leaves the prior invariant, and smooths the nodes into the density. Of two
        variables, the first comes from its marginal instead, which makes the map monotone.
        """
        axes, redrawn = sort_axes(self.axes), self.free_axes[::-1][: self.dimension - 1]
        if len(axes) == 2 and redrawn:
            if (marginal := self.get_exact_marginal(axes[0].name)) is None:
                raise ConvergenceError(f"the marginal of {axes[0].name}, which draws need, did not converge")
            columns = {axes[0].name: compute_quantiles(marginal, uniforms[:, 0])}
        else:
            rule, cumulative = self._starting_points
            nodes = np.unravel_index(
                cumulative[:-1].searchsorted(uniforms[:, 0] * cumulative[-1], "right"), rule.shape
            )
            columns = {name: np.broadcast_to(x, rule.shape)[nodes] for name, x in rule.columns.items()}
        for axis, levels in zip(redrawn, uniforms.T[1:], strict=True):
            others = [name for name in columns if name != axis.name]
            line = Cubature([axis], self.edges, self.compute_log_density, tolerance=DRAW_TOLERANCE)
            order, values = np.lexsort([columns[name] for name in others]), np.empty(len(levels))
            for rows in np.array_split(order, len(order) // DRAW_BLOCK_SIZE + 1):
                points = np.array([columns[name][rows] for name in others])
                is_new = np.append(True, np.diff(points).any(axis=0))  # Equal rows share one line.
                line.evaluation_count = 0
                distinct = dict(zip(others, points[:, is_new], strict=True))
                values[rows] = line.invert_lines(distinct, np.cumsum(is_new) - 1, levels[rows])
            columns[axis.name] = values
        is_count = [axis.support.discrete and not isinstance(axis.support, FiniteSet) for axis in self.axes]
        return {
            n: columns[n].astype(np.int64 if flag else float)
            for n, flag in zip(self.names, is_count, strict=True)
        }


@np.errstate(all="ignore")
def list_base_cuts(prior: Distribution) -> list[float]:
    """Return the breaks of a prior, and points around each of several peaks, which nodes could miss."""
    if len(parts := prior._get_components()) > 1:
        return [x for part in parts for x in (*part.ppf(COMPONENT_LEVELS).tolist(), *list_base_cuts(part))]
    peaks = np.ravel(prior._get_location_hints())[:MAX_PEAKS, None]
    if len(peaks) < 2 or prior.discrete:
        return [*prior.breaks(), *(peaks.ravel().tolist() if prior.discrete else ())]
    distances = np.ptp(peaks) * np.logspace(-9, 0, 37)
    has_fallen = (
        np.maximum(prior.logpdf(peaks - distances), prior.logpdf(peaks + distances))
        < prior.logpdf(peaks) - 0.5
    )
    widths = 7 * distances[has_fallen.argmax(axis=1), None] * has_fallen.any(axis=1, keepdims=True)
    return [*prior.breaks(), *(peaks + widths * [-1, 1]).ravel().tolist()]


def sort_axes(axes: Iterable[IntegrationAxis]) -> list[IntegrationAxis]:
    """Return the order of integration: enumerated axes outermost, and continuous ones innermost."""
    return sorted(axes, key=lambda axis: (not axis.is_enumerated, not axis.support.discrete))


def describe_supports(supports: Mapping[str, Support]) -> str:
    """Return a phrase such as "a on [0, 1] and b on 1..6"."""
    if len(supports) > MAX_PRINTED_VALUES:
        return f"{len(supports)} variables"
    groups: dict[str, list[str]] = {}
    for name, support in supports.items():
        size = len(support.values) if isinstance(support, FiniteSet) else 0
        groups.setdefault(f"{size:,} values" if size > MAX_PRINTED_VALUES else str(support), []).append(name)
    return join_with_conjunction(
        f"{join_with_conjunction(names)} on {text}" for text, names in groups.items()
    )


@np.errstate(divide="ignore")
def _build_finite_prior(support: Support, values: Array, masses: Values) -> Distribution:
    term = PythonFunction(lambda x: np.log(masses.take(values.searchsorted(x), mode="clip")))
    return Freeform.from_terms([(1.0, term)], support)
