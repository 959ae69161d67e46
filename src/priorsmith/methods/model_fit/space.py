"""Unconstrained coordinates for a model's hyperparameters, and unit-free steps in them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from ...beliefs.expressions import NumberLiteral
from ...distributions.families.normal import TransformedNormalFamily
from ...distributions.families.parameters import MAX_EXACT_INTEGER, Parameter, RangeCondition
from ...distributions.joint.definitions import ConditionalPrior
from ...distributions.joint.graph import Graph
from ...numerics.arrays import Array, Mask, Values

#: The largest magnitude of the coordinate of a shape or a probability. Beyond it a family equals its limit.
MAX_SHAPE_COORDINATE = 30.0
#: Beyond this magnitude, such a coordinate may have almost no effect.
NEAR_LIMIT_COORDINATE = 2.5
#: A location moves with the spread by at most this many spreads. A longer step follows no quantile.
MAX_SCORE = 6.0


@dataclass
class FreePrior:
    """A definition that has free parameters.

    Attributes:
        length: The number of independent draws that share the parameters.
        indices: The index of each free parameter among the hyperparameters, by name.
        default_spread: The unit of a step in a location, if no free parameter sets the spread.
    """

    name: str
    source: ConditionalPrior
    length: int
    indices: Mapping[str, int]
    has_minimums: bool
    default_spread: float = 1.0
    constants: dict[str, float] = field(init=False)
    parameters: list[Parameter] = field(init=False)

    def __post_init__(self) -> None:
        arguments, family = self.source.arguments.items(), self.source.family
        self.constants = {name: node.value for name, node in arguments if isinstance(node, NumberLiteral)}
        self.parameters = sorted(map(family.get_parameter, self.indices), key=lambda p: p.role != "end")
        names = [p.name for p in family.declared]
        # A lower end, a mode and an upper end must be in this order.
        is_ordered = {"lower", "upper"} <= set(names) and family.get_parameter("lower").role != "bound"
        self._ordered = [name for name in ("lower", "mode", "upper") if is_ordered and name in names]

    @property
    def is_link_normal(self) -> bool:
        return issubclass(self.source.base, TransformedNormalFamily)

    def get_bounds(self, parameter: Parameter, known: Mapping[str, Values]) -> tuple[Values, Values]:
        """Return the bounds of `parameter` given the `known` values, with None where it is unbounded."""
        condition = parameter.condition
        assert isinstance(condition, RangeCondition)
        lower, upper = (e if abs(e) < MAX_EXACT_INTEGER else None for e in (condition.lower, condition.upper))
        if parameter.name in self._ordered:
            index = self._ordered.index(parameter.name)
            lower = next((known[name] for name in self._ordered[:index][::-1] if name in known), lower)
            upper = next((known[name] for name in self._ordered[index + 1 :] if name in known), upper)
        has_minimum = self.has_minimums and parameter.fit_minimum is not None
        return parameter.fit_minimum if has_minimum else lower, upper

    def compute_values(self, coordinates: Array) -> dict[str, Values]:
        """Return the free parameters. The first axis of `coordinates` indexes all hyperparameters."""
        known: dict[str, Values] = dict(self.constants)
        for parameter in self.parameters:
            (lower, upper), t = self.get_bounds(parameter, known), coordinates[self.indices[parameter.name]]
            if upper is None:
                known[parameter.name] = t if lower is None else lower + np.exp(t)
            else:
                known[parameter.name] = (
                    upper - np.exp(t) if lower is None else lower + (upper - lower) * special.expit(t)
                )
        return {name: known[name] for name in self.indices}

    def set_coordinates(self, point: Array, values: Mapping[str, float]) -> None:
        """Write the coordinates of `values` into `point`. A value out of bounds gets the coordinate 0."""
        known = dict(self.constants)
        for parameter in self.parameters:
            (lower, upper), value = self.get_bounds(parameter, known), np.float64(values[parameter.name])
            below, above = (
                (1.0 if lower is None else value - lower),
                (1.0 if upper is None else upper - value),
            )
            t = (
                value
                if lower is None and upper is None
                else np.log(below / above if lower is not None else above)
            )
            point[self.indices[parameter.name]] = t if np.isfinite(t) else 0.0
            known[parameter.name] = self.compute_values(point)[parameter.name]

    def list_locations(self) -> list[int]:
        """Return the indices of the coordinates whose unit is the spread of the prior."""
        known, indices = dict(self.constants), []
        for parameter in self.parameters:
            if self.get_bounds(parameter, known) == (None, None) and (
                parameter.role != "shape" or self.is_link_normal
            ):
                indices.append(self.indices[parameter.name])
            known[parameter.name] = 0.0
        return indices

    def compute_spread(self, points: Array) -> Values:
        values = self.compute_values(points)
        if "lower" in values and "upper" in values:
            return (values["upper"] - values["lower"]) / 4
        scales = [values[p.name] for p in self.parameters if p.role in ("scale", "sd") or p.name == "sigma"]
        return sum(scales) if scales else self.default_spread


class HyperparameterSpace:
    """The coordinates of all hyperparameters: logarithms of positive ones, and logits of bounded ones.

    Attributes:
        is_location: Which coordinates have units. A step in one is measured in the spread of its prior.
        stretches: The factor of that unit, which exceeds 1 for a prior far narrower than the outcomes.
    """

    def __init__(self, graph: Graph, has_minimums: bool) -> None:
        self.priors: dict[str, FreePrior] = {}
        for name, indices in graph.free_indices.items():
            each = graph.definitions[name]
            assert isinstance(each.source, ConditionalPrior)
            self.priors[each.origin] = FreePrior(
                each.origin, each.source, each.length or 1, indices, has_minimums
            )
        priors = self.priors.values()
        self._locations = [(prior, found) for prior in priors if (found := prior.list_locations())]
        self.size = sum(len(prior.indices) for prior in priors)
        self.is_location, self._limits = np.zeros(self.size, dtype=bool), np.full(self.size, math.inf)
        self._is_shape, self.stretches = self.is_location.copy(), np.ones(self.size)
        for prior in priors:
            self.is_location[prior.list_locations()] = True
            for parameter in prior.parameters:
                is_shape = parameter.role in ("shape", "probability") and not prior.is_link_normal
                self._is_shape[prior.indices[parameter.name]] = is_shape or parameter.name == "mode"
                if parameter.role == "probability" or parameter.fit_minimum is not None:
                    self._limits[prior.indices[parameter.name]] = MAX_SHAPE_COORDINATE

    def compute_values(self, points: Array) -> dict[str, dict[str, Values]]:
        """Return the free parameters of each prior, with a row for each row of `points`."""
        return {name: prior.compute_values(points.T[:, :, None]) for name, prior in self.priors.items()}

    def list_values(self, point: Array) -> list[float]:
        """Return the hyperparameters at `point`, in the model's order."""
        values = np.empty(self.size)
        for prior in self.priors.values():
            values[list(prior.indices.values())] = list(prior.compute_values(point).values())
        return list(map(float, values))

    def is_near_limit(self, point: Array) -> Mask:
        """Return which coordinates are of shapes or probabilities that are far out toward a limit."""
        return np.asarray(self._is_shape & (np.abs(point) > NEAR_LIMIT_COORDINATE))

    def move(self, point: Array, steps: Array) -> Array:
        """Return the point after each step, which may be the rows of a matrix.

        A location moves by the logarithmic mean of the old and new spreads. A line of steps then keeps a
        quantile of the prior constant, if it does so to first order.
        """
        moved = np.clip(point + np.where(self.is_location, 0.0, steps), -self._limits, self._limits)
        for prior, indices in self._locations:
            before, after = prior.compute_spread(point), prior.compute_spread(moved.T)
            shifts = steps[..., indices] * self.stretches[indices]
            growth = np.asarray(special.exprel(np.log(after / before)) - 1)[..., None]
            moved[..., indices] += before * (shifts + growth * np.clip(shifts, -MAX_SCORE, MAX_SCORE))
        return moved
