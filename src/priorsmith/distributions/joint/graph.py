"""The evaluation of a model's quantities, parents first: on uniform numbers, or with a random generator."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from ...beliefs.expressions import (
    Expression,
    NumberLiteral,
    evaluate_expression,
    evaluate_three_valued,
    has_partial_event,
)
from ...beliefs.printing import format_expression
from ...errors import InputError
from ...numerics.arrays import Array, Values, widen_as_decimal
from ..base import Distribution
from ..composite.partial import DerivedFamily
from ..families import Family, Gamma
from ..multivariate import Dirichlet, MultivariateNormal
from ..prior import Prior
from .base import JointDistribution, compute_quantiles
from .definitions import ConditionalPrior, Definition, Hyperparameter, PythonCall
from .measure import require_defined_values

#: The values of quantities: a float, an array of shape `(n,)`, or for a vector `(length, n)`.
type Quantities = dict[str, Values]


class Graph:
    """Definitions without covariates, each after its parents.

    Attributes:
        hyperparameters: Those of the whole model, in the order in which their values are given.
        dimension: The number of uniform numbers that one draw takes.
        offsets: The index of the first uniform number of each random quantity.
    """

    def __init__(self, definitions: dict[str, Definition], hyperparameters: Sequence[Hyperparameter]) -> None:
        self.definitions, self.hyperparameters = definitions, hyperparameters
        self.dimension, self.offsets = 0, dict[str, int]()
        shared_offsets: dict[object, int] = {}
        for name, definition in definitions.items():
            source, key, width = definition.source, name, definition.length or 1
            if isinstance(source, JointDistribution):
                key, width = f"\0{id(source)}", source.dimension
            elif isinstance(source, np.ndarray):  # All arrays are indexed by one row number.
                key = "\0"
            if definition.is_random:
                self.dimension += width * (key not in shared_offsets)
                self.offsets[name] = shared_offsets.setdefault(key, self.dimension - width)
        self._three_valued_names = {
            name for name, each in definitions.items() if any(map(has_partial_event, each.formulas))
        }

    @cached_property
    def free_indices(self) -> dict[str, dict[str, int]]:
        """For each quantity with free parameters, the index of each among the hyperparameters."""
        indices: dict[str, dict[str, int]] = {}
        for index, each in enumerate(self.hyperparameters):
            indices.setdefault(each.quantity, {})[each.parameter.name] = index
        return {name: indices[d.origin] for name, d in self.definitions.items() if d.origin in indices}

    def find_descendants(self, names: Collection[str]) -> list[str]:
        """Return `names` and the quantities that depend on them, parents first."""
        found: dict[str, None] = {}
        for name, definition in self.definitions.items():
            if name in names or not found.keys().isdisjoint(definition.parents):
                found[name] = None
        return list(found)

    def evaluate_arguments(self, name: str, values: Quantities) -> Quantities:
        """Return the stated parameters of the `ConditionalPrior` of `name`."""
        source = self.definitions[name].source
        assert isinstance(source, ConditionalPrior)
        return {key: self._evaluate_formula(name, node, values) for key, node in source.arguments.items()}

    def _evaluate_formula(self, name: str, formula: Expression, values: Quantities) -> Values:
        evaluate = evaluate_three_valued if name in self._three_valued_names else evaluate_expression
        return np.asarray(evaluate(formula, values), dtype=float)[()]

    def get_levels(self, name: str, uniforms: Array) -> Array:
        """Return the uniform numbers of `name`, in the shape of its values."""
        offset, length = self.offsets[name], self.definitions[name].length
        return uniforms[:, offset : offset + length].T if length else uniforms[:, offset]

    @np.errstate(all="ignore")
    def compute_values(
        self, name: str, values: Quantities, uniforms: Array, free: Mapping[str, float] | None = None
    ) -> Values:
        """Return one quantity from its parents' `values`; NaN where its parameters are invalid.

        A joint prior adds all its members to `values`.
        """
        definition, count = self.definitions[name], len(uniforms)
        match source := definition.source:
            case ConditionalPrior():
                member, is_valid = build_member(source.family, self.evaluate_arguments(name, values), free)
                return invert_member(member, is_valid, self.get_levels(name, uniforms))
            case Distribution():
                return compute_quantiles(source, self.get_levels(name, uniforms))
            case JointDistribution():
                if name not in values:
                    offset = self.offsets[name]
                    members = source.transform_uniforms(uniforms[:, offset : offset + source.dimension])
                    values.update({key: np.asarray(member, dtype=float) for key, member in members.items()})
                return values[name]
            case Prior():
                return _invert_multivariate(source, self.get_levels(name, uniforms))
            case np.ndarray():
                return widen_as_decimal(source[(self.get_levels(name, uniforms) * len(source)).astype(int)])
            case PythonCall():
                return _call_function(source, values, count)
        result = self._evaluate_formula(name, source, values)
        if not definition.length or np.shape(result)[:-1][:1] == (definition.length,):
            return result
        return np.broadcast_to(result, (definition.length, *(np.shape(result) or (count,))))

    def transform_uniforms(self, uniforms: Array) -> Quantities:
        """Return every quantity, or raise `InputError` where one is undefined."""
        return self._evaluate_checked(len(uniforms), lambda d, v: self.compute_values(d.name, v, uniforms))

    def sample(self, size: int, rng: np.random.Generator) -> Quantities:
        """Return random draws of every quantity, with each prior's own sampler."""
        shared: dict[object, Values] = {}

        def sample_quantity(definition: Definition, values: Quantities) -> Values:
            shape = (definition.length, size) if definition.length else (size,)
            match source := definition.source:
                case ConditionalPrior():
                    member = build_member(source.family, self.evaluate_arguments(definition.name, values))[0]
                    if isinstance(member, DerivedFamily):
                        draws = invert_member(member, np.True_, np.maximum(rng.random(shape), 2.0**-54))
                        return draws.astype(np.int64) if member.discrete else draws
                    arrays = (
                        np.broadcast_to(value, shape).astype(np.int64 if p.role == "whole" else float).ravel()
                        for p, value in zip(member.declared, member.values, strict=True)
                    )
                    draws = member.from_unchecked_values(*arrays)._rvs(int(np.prod(shape)), rng)
                    return draws.reshape(shape)
                case Distribution():
                    return source.rvs(shape if definition.length else size, rng)
                case JointDistribution():
                    if id(source) not in shared:
                        shared[id(source)] = source.draw(size, rng)
                    return shared[id(source)][definition.name]
                case Prior():
                    return source.rvs(size, rng).reshape(size, -1).T.copy()
                case np.ndarray():
                    if "rows" not in shared:
                        shared["rows"] = slice(None) if len(source) == size else rng.choice(len(source), size)
                    return source[shared["rows"]].copy()
            return self.compute_values(definition.name, values, np.empty((size, 0)))

        return self._evaluate_checked(size, sample_quantity)

    @np.errstate(all="ignore")
    def _evaluate_checked(self, size: int, compute: Callable[[Definition, Quantities], Values]) -> Quantities:
        values: Quantities = {}
        results: Quantities = {}
        for name, definition in self.definitions.items():
            source = definition.source
            try:
                if isinstance(source, ConditionalPrior):
                    self._require_valid_parameters(name, source, values, size)
                result = compute(definition, values)
                result = results[name] = result if np.ndim(result) else np.full(size, result)
                if not definition.is_random and np.isnan(result.min()):
                    formula = source if isinstance(source, Expression) else NumberLiteral(0.0)
                    text = format_expression(source) if isinstance(source, Expression) else str(source)
                    require_defined_values(text, result, formula, values)
            except InputError as error:
                raise definition.build_error(error) from None
            values[name] = widen_as_decimal(result)
        return results

    def _require_valid_parameters(
        self, name: str, source: ConditionalPrior, values: Quantities, size: int
    ) -> None:
        arguments, family = self.evaluate_arguments(name, values), source.family
        is_valid = build_member(family, arguments)[1]
        if is_valid.all():
            return
        for key, formula in source.arguments.items():
            require_defined_values(key, arguments[key], formula, values)
        is_invalid, *arrays = np.broadcast_arrays(~is_valid, np.empty((1, size)), *arguments.values())
        index, count = is_invalid.argmax(), is_invalid.any(axis=0).sum()
        try:
            family(**{key: array.flat[index] for key, array in zip(arguments, arrays[1:], strict=True)})
        except InputError as error:
            raise InputError(t"in {count:,} of {size:,} draws, {error}") from None
        raise InputError(f"in {count:,} of {size:,} draws, {source} has invalid parameters")


@np.errstate(all="ignore")
def build_member(
    family: type[Family], arguments: Quantities, free: Mapping[str, float] | None = None
) -> tuple[Family, Values]:
    """Return the member with these parameters, which may be arrays, and where they are valid."""
    given = arguments | {name: np.float64(value) for name, value in (free or {}).items()}
    member = family.from_unchecked_values(*map(np.float64, family.to_declared_values(given)))
    is_valid = np.True_ & family.check_conditions(member.values) & member._get_valid_mask()
    if any(parameter.moves_support for parameter in family.declared):
        lower, upper = member._get_support_bounds()
        is_valid = is_valid & ((lower <= upper) if member.discrete else (lower < upper))
    for name in given.keys() - family._declared_names:
        is_valid = is_valid & family.get_parameter(name).condition.contains(given[name])  # type: ignore[union-attr]
    return member, is_valid


def invert_member(member: Family, is_valid: Values, levels: Array) -> Values:
    """Return the quantiles at `levels`, and NaN without evaluation where the parameters are invalid."""
    if is_valid.all() and not any(map(np.ndim, member.values)):
        return member._ppf(levels.ravel()).reshape(levels.shape)
    mask, result = np.broadcast_to(is_valid, levels.shape), np.full(levels.shape, np.nan)
    if mask.any():
        selected = (np.broadcast_to(value, levels.shape)[mask] for value in member.values)
        result[mask] = member.from_unchecked_values(*selected)._ppf(levels[mask])
    return result


def _invert_multivariate(prior: Prior, levels: Array) -> Values:
    """Return draws of shape `(length, n)`. A family with no transform uses draws seeded by `levels`."""
    if isinstance(prior, MultivariateNormal):
        return prior.mu[:, None] + prior._cholesky_factor @ special.ndtri(levels)
    if isinstance(prior, Dirichlet) and prior.alpha.min() >= 0.1:  # A smaller shape can underflow to 0.
        pairs = zip(prior.alpha, levels, strict=True)
        gammas = np.array([compute_quantiles(Gamma(shape, rate=1), row) for shape, row in pairs])
        return gammas / gammas.sum(axis=0)
    seed, count = hashlib.sha256(levels[:, 0].tobytes()).digest(), levels.shape[1]
    return prior.rvs(count, int.from_bytes(seed)).reshape(count, -1).T.astype(float)


def _call_function(call: PythonCall, values: Quantities, count: int) -> Array:
    """Call a user's function on copies of its arguments, with the draws on the first axis."""
    arguments = {name: np.array((values[name] + np.zeros(count)).T) for name in call.arguments}
    try:
        result = np.asarray(call.function(**arguments)).astype(float, casting="same_kind")
    except Exception as error:
        raise InputError(
            f"your function {call} raised {type(error).__name__}: {error}\n"
            "It must take arrays of draws and return an array of real numbers. Use NumPy's functions "
            "(np.log, np.where)."
        ) from error
    if result.shape != (count,):
        raise InputError(
            f"your function {call} returned shape {result.shape} for {count:,} draws; it must return one "
            "number for each. A vector has shape (draws, length), so reduce it with axis=1"
        )
    return result
