"""A model's quantities on fixed Sobol points, at a batch of hyperparameter values.

A scalar broadcasts to the shape (batch, points), and a vector to (length, batch, points). A quantity is
computed when it is first read, so one that is integrated through its cdf is never drawn. Call with NumPy's
warnings off.
"""

import functools
import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from ...beliefs.expressions import Expression, Operation, is_event, iter_nodes
from ...distributions.composite.partial import TruncatedFamily
from ...distributions.families import Family
from ...distributions.families.bases import LocationScaleFamily, add_node_axis
from ...distributions.families.normal import NORMAL_ENTROPY, TransformedNormalFamily
from ...distributions.joint.definitions import ConditionalPrior, PythonCall
from ...distributions.joint.graph import Graph, build_member, invert_member
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...numerics.sobol import generate_sobol_points

#: The most numbers in a large sample or a batch, which bounds the memory at about 600 MB.
MAX_SAMPLE_SIZE = 2**26
#: Point sets up to this many numbers are kept between fits, since scrambling takes as long as using them.
MAX_CACHED_SIZE = 2**14
_generate_cached_points = functools.lru_cache(maxsize=64)(generate_sobol_points)

#: Before the name of a random quantity, it names the Normal scores of that quantity's uniform numbers.
SCORE_PREFIX = "\1"
#: A conditional entropy is averaged over this many points, since that of a count is a long sum.
ENTROPY_POINT_COUNT = 32
#: The nodes of the trapezoid rule in the Normal score of the cdf.
_SCORES = np.arange(-6.0, 6.1, 0.5)


def compute_summary(member: Family, name: str) -> Values:
    """Return the mode or the entropy of a member with array parameters, even if it is truncated."""
    if not isinstance(member, TruncatedFamily):
        return getattr(member, f"_{name}")()
    if name == "entropy" and not member.discrete:
        member = member.from_unchecked_values(*map(add_node_axis, member.values))
        return -member._logpdf(member._ppf(special.ndtr(_SCORES))) @ special.softmax(-(_SCORES**2) / 2)

    def compute_scalar(*values: float) -> float:
        try:
            return float(getattr(member.from_unchecked_values(*values), f"_{name}")())
        except InputError:
            return np.nan

    return np.vectorize(compute_scalar)(*member.values)


def limit_point_count(graph: Graph, count: float, copy_count: int) -> int:
    """Return `count` as a power of 2, reduced until `copy_count` simulations on it fit in memory."""
    column_count = graph.dimension + sum(each.length or 1 for each in graph.definitions.values())
    return 1 << max(6, int(math.log2(min(count, MAX_SAMPLE_SIZE / copy_count / max(column_count, 1)))))


def format_parameter_key(quantity: str, parameter: str) -> str:
    """Return the name under which a `Simulation` holds a free parameter. No quantity can have it."""
    return f"\0{quantity}.{parameter}"


def has_jump(expression: Expression) -> bool:
    return any(map(is_event, iter_nodes(expression)))


def has_atom(expression: Expression) -> bool:
    """Return whether a formula can turn a continuous quantity into one with a point mass."""
    operations = {node.operation for node in iter_nodes(expression) if isinstance(node, Operation)}
    return has_jump(expression) or not operations.isdisjoint({"min", "max", "where"})


def _list_missing_ancestors(graph: Graph, name: str, known: Container[str]) -> list[str]:
    """Return `name` and its ancestors that are not `known`, parents first, without recursion."""
    found, pending = set[str](), [name]
    while pending:
        if (key := pending.pop()) not in known and key not in found:
            found.add(key)
            pending += graph.definitions[key].parents
    return [key for key in graph.definitions if key in found] if len(found) > 1 else list(found)


@dataclass
class PointSet:
    """One scramble of Sobol points, and the values on them that no hyperparameter changes."""

    graph: Graph
    count: int
    seed: int
    fixed_values: dict[str, Values] = field(default_factory=dict)
    standard_quantiles: dict[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        dimension = max(self.graph.dimension, 1)
        generate = (
            generate_sobol_points if self.count * dimension > MAX_CACHED_SIZE else _generate_cached_points
        )
        self.uniforms = generate(self.count, dimension, self.seed)
        self.varying_names = set(self.graph.find_descendants(self.graph.free_indices))

    def get_levels(self, name: str) -> Array:
        levels = self.graph.get_levels(name, self.uniforms)
        return levels[:, None] if levels.ndim > 1 else levels

    def get_fixed_values(self, name: str) -> Values:
        for key in _list_missing_ancestors(self.graph, name, self.fixed_values):
            self.fixed_values[key] = self.graph.compute_values(key, self.fixed_values, self.uniforms)
        return self.fixed_values[name]


class Simulation(dict[str, Values]):
    """The values of the quantities by name.

    Attributes:
        free: The free parameters of each definition, as columns.
    """

    def __init__(
        self, points: PointSet, free: Mapping[str, Mapping[str, Values]], batch_size: int = 1
    ) -> None:
        self.points, self.graph, self.free, self.batch_size = points, points.graph, free, batch_size
        self.update(
            {format_parameter_key(name, k): v for name, each in free.items() for k, v in each.items()}
        )
        self._members: dict[str, tuple[Family, Values]] = {}

    def select_row(self, index: int) -> Simulation:
        if self.batch_size == 1:
            return self
        free = {name: {k: v[index : index + 1] for k, v in each.items()} for name, each in self.free.items()}
        return Simulation(self.points, free)

    def get_member(self, name: str) -> tuple[Family, Values]:
        """Return the distribution of `name` given its parents, and where its parameters are valid."""
        if name not in self._members:
            definition = self.graph.definitions[name]
            assert isinstance(definition.source, ConditionalPrior)
            arguments = {**self.graph.evaluate_arguments(name, self), **self.free.get(definition.origin, {})}
            self._members[name] = build_member(definition.source.family, arguments)
        return self._members[name]

    def compute_entropy(self, name: str) -> Values:
        """Return the mean conditional entropy of one draw of `name`, on the link scale if it has one."""
        member, is_valid = self.get_member(name)
        *values, is_valid = (
            value[..., :ENTROPY_POINT_COUNT] if np.ndim(value) else value
            for value in (*member.values, is_valid)
        )
        if isinstance(member, TransformedNormalFamily):
            entropy = NORMAL_ENTROPY + np.log(values[1])
        else:
            entropy = compute_summary(member.from_unchecked_values(*values), "entropy")
        entropy = np.where(is_valid, entropy, np.nan)
        return entropy.mean(axis=(0, 2) if entropy.ndim > 2 else -1)

    def __missing__(self, name: str) -> Values:
        if name.startswith(SCORE_PREFIX):
            return self.setdefault(
                name, special.ndtri(self.points.get_levels(name.removeprefix(SCORE_PREFIX)))
            )
        for key in _list_missing_ancestors(self.graph, name, self):
            self[key] = self._compute_values(key)
        return self[name]

    def _compute_values(self, name: str) -> Values:
        definition, points = self.graph.definitions[name], self.points
        source = definition.source
        if name not in points.varying_names:
            values = points.get_fixed_values(name)
            return values[:, None] if definition.length else values
        if isinstance(source, ConditionalPrior):
            return self._draw(name)
        if isinstance(source, PythonCall):
            shape = self.batch_size, points.count
            arguments = {key: self[key] + np.zeros(shape) for key in source.arguments}
            arguments = {key: value.reshape(*value.shape[:-2], -1) for key, value in arguments.items()}
            return self.graph.compute_values(name, arguments, np.empty((math.prod(shape), 0))).reshape(shape)
        return self.graph.compute_values(name, self, points.uniforms)

    def _draw(self, name: str) -> Array:
        (member, is_valid), points = self.get_member(name), self.points
        levels = points.get_levels(name)
        if isinstance(member, LocationScaleFamily):
            if name not in points.standard_quantiles:
                points.standard_quantiles[name] = member.from_unchecked_values(*member.typical)._ppf(levels)
            scale = member._scale if is_valid.all() else np.where(is_valid, member._scale, np.nan)
            return np.asarray(member._mode() + scale * points.standard_quantiles[name])
        if any(np.shape(value) not in ((), (1, 1), (self.batch_size, 1)) for value in member.values):
            shape = np.broadcast_shapes((1, 1), levels.shape, *map(np.shape, member.values))
            return np.asarray(invert_member(member, is_valid, np.broadcast_to(levels, shape)))
        # Most rows of a batch leave this prior unchanged, and a member with scalar parameters is faster.
        columns = np.broadcast_arrays(np.empty((self.batch_size, 1)), is_valid, *member.values)[1:]
        rows, levels = list(map(tuple, np.hstack(columns))), self.graph.get_levels(name, points.uniforms)
        draws = {
            row: invert_member(member.from_unchecked_values(*row[1:]), row[0] > 0, levels)
            for row in set(rows)
        }
        return np.stack([draws[row] for row in rows], axis=-2)
