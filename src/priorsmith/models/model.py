"""`Model`: named quantities with priors, formulas and functions of covariates."""

import contextlib
import copy
import html
import math
import reprlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..beliefs.expressions import (
    Expression,
    NumberLiteral,
    Operation,
    Variable,
    get_variable_names,
    iter_nodes,
    substitute_variables,
)
from ..beliefs.limits import MAX_DEPTH, MAX_HYPERPARAMETERS, MAX_QUANTITIES
from ..beliefs.printing import format_expression
from ..beliefs.scope import Scope, Signature
from ..distributions.base import Distribution
from ..distributions.joint.base import JointDistribution, UniformTransform, quote_name
from ..distributions.joint.copula import GaussianCopula
from ..distributions.joint.definitions import ConditionalPrior, Definition, Hyperparameter, PythonCall
from ..distributions.joint.graph import Graph, Quantities
from ..distributions.multivariate import MatrixFamily, MultivariateNormal, VectorFamily
from ..distributions.prior import Prior
from ..errors import InputError, name_command
from ..formatting import strip_control_characters, truncate_middle
from ..numerics.arrays import Array, Values
from .expansion import expand_definitions, sort_definitions
from .model_parser import Statement, iter_statement_texts, read_statement
from .sensitivity import MAX_DRIVER_POINTS, MAX_DRIVER_VALUES, Driver, list_inputs, rank_drivers
from .sources import (
    QuantitySource,
    add_entries,
    infer_signature,
    is_multivariate,
    parse_entries,
    read_keyword,
)

type ModelPart = str | Mapping[str, QuantitySource] | JointDistribution | MultivariateNormal | Statement


class Model(JointDistribution):
    """Quantities with priors, and formulas in them. Parameters that are left out are free, for `fit`.

    Args:
        *parts: Model text, a dict of priors, a joint prior or another model. In text, `~` defines a random
            quantity and `=` a derived one; `risk(age)` is a function and `beta[20]` a vector.
        **definitions: Anything that `draw` takes, or a vectorised function whose arguments name quantities.

    Attributes:
        definitions: Each quantity's definition, in the order written.
        hyperparameters: The free parameters.

    Examples:
        >>> model = Model("total = a + b", a="Gamma(2, scale=2)", b="Gamma(3, scale=2)")
        >>> round(model.measure("P(total > 20)"), 2)
        0.03
    """

    definitions: dict[str, Definition]
    hyperparameters: tuple[Hyperparameter, ...]
    _scope: Scope

    def __init__(self, /, *parts: ModelPart, **definitions: QuantitySource) -> None:
        entries: dict[str, Definition | Statement] = {}
        for entry in (entry for part in (*parts, definitions) for entry in _read_part(part)):
            head = _get_head(entry)
            if head.name in entries:
                earlier = _get_head(entries[head.name])
                message = f"{head.name} is already defined in {earlier.location or 'an earlier part'}"
                if earlier.is_implicit:
                    message = f"an earlier prior already gives the column {head.name}"
                raise head.build_error(InputError(message))
            entries[head.name] = entry
            if len(entries) > MAX_QUANTITIES and not head.is_implicit:
                raise InputError(f"the model has more than {MAX_QUANTITIES:,} quantities, which is the limit")
        if not entries:
            raise InputError('a model needs a definition, as in Model("a ~ Normal(0, 1)")')
        heads = {name: _get_head(entry) for name, entry in entries.items()}
        signatures = {name: Signature(head.covariates, head.length) for name, head in heads.items()}
        scope = Scope(signatures)
        parsed = parse_entries(entries, scope)
        for name in sort_definitions(parsed):
            try:
                signatures[name] = infer_signature(parsed[name], scope)
            except InputError as error:
                if isinstance(entry := entries[name], Statement):
                    entry.fail(t"{error}")
                raise heads[name].build_error(error) from None
            parsed[name] = replace(parsed[name], length=signatures[name].length)
        self._set_definitions(parsed, scope)
        size = sum(d.length or 1 for d in parsed.values() if not (d.is_implicit or is_multivariate(d)))
        limits = {"quantities": (size, MAX_QUANTITIES)}
        limits["free hyperparameters"] = len(self.hyperparameters), MAX_HYPERPARAMETERS
        for noun, (count, limit) in limits.items():
            if count > limit:
                raise InputError(f"the model has {count:,} {noun}; the limit is {limit:,}")
        self._graph  # noqa: B018 - Building it reports invalid constants and indices at once.

    def _set_definitions(self, definitions: dict[str, Definition], scope: Scope) -> None:
        hyperparameters = tuple(
            Hyperparameter(name, source.family.get_parameter(parameter))
            for name, definition in definitions.items()
            if isinstance(source := definition.source, ConditionalPrior)
            for parameter in source.free
        )
        names = tuple(name for name, definition in definitions.items() if not definition.covariates)
        self._set_attributes(
            definitions=definitions, hyperparameters=hyperparameters, names=names, _scope=scope
        )

    @property
    def scope(self) -> Scope:
        return self._scope

    @cached_property
    def _graph(self) -> Graph:
        return self.build_graph()

    @property
    def dimension(self) -> int:
        return self._graph.dimension

    def build_graph(self, names: Iterable[str] | None = None) -> Graph:
        """Return the graph of `names`, such as `"risk(50)"`; by default of all with no covariate."""
        definitions = expand_definitions(
            self.definitions, self._scope, self.names if names is None else names
        )
        return Graph(definitions, self.hyperparameters)

    def with_hyperparameters(self, values: Sequence[float]) -> Self:
        """Return the model in which `hyperparameters` have these values."""
        definitions = dict(self.definitions)
        for hyperparameter, value in zip(self.hyperparameters, values, strict=True):
            definition, name = definitions[hyperparameter.quantity], hyperparameter.parameter.name
            source = definition.source
            assert isinstance(source, ConditionalPrior)
            arguments = {**source.arguments, name: NumberLiteral(float(value))}
            source = replace(source, arguments=arguments, free=source.free[1:])
            definitions[definition.name] = replace(definition, source=source.build_constant_prior() or source)
        result = copy.copy(self)
        result.__dict__.clear()
        result._set_definitions(definitions, self._scope)
        return result

    def require_complete(self, graph: Graph | None = None) -> None:
        """Raise `InputError` if the model, or only `graph`, has a free hyperparameter."""
        definitions = (self if graph is None else graph).definitions.values()
        for definition in definitions:
            if isinstance(source := definition.source, ConditionalPrior) and source.free:
                name = definition.origin or definition.name
                raise InputError(
                    t"{name}: {source.base.__name__} needs its parameters, but {', '.join(source.free)} "
                    t"{'is' if len(source.free) == 1 else 'are'} free; write {source.base.format_usage()}, "
                    t"or give the model and beliefs to {name_command('fit')}"
                )

    def _reshape_draws(self, values: Quantities, names: Collection[str]) -> dict[str, Values]:
        """Return the quantities `names` with the draws on the first axis."""
        draws = {name: values[name].T for name in names}
        for name in self.definitions.keys() & draws.keys():
            if isinstance(source := self.definitions[name].source, MatrixFamily):
                draws[name] = draws[name].reshape(-1, *source.shape)
        return draws

    def _select_transform(self, names: Collection[str]) -> tuple[int, int, UniformTransform]:
        graph = self.build_graph(names)
        self.require_complete(graph)
        width = graph.dimension + sum(definition.length or 1 for definition in graph.definitions.values())
        return graph.dimension, width, lambda u: self._reshape_draws(graph.transform_uniforms(u), names)

    def transform_uniforms(self, uniforms: Array) -> dict[str, Values]:
        self.require_complete(self._graph)
        return self._reshape_draws(self._graph.transform_uniforms(uniforms), self.names)

    def _draw(self, size: int, rng: np.random.Generator) -> dict[str, Values]:
        self.require_complete(self._graph)
        return self._reshape_draws(self._graph.sample(size, rng), self.names)

    def get_exact_marginal(self, name: str) -> Distribution | None:
        """A declared prior is exact, and so is a monotone function of one."""
        definitions = self.build_graph([name]).definitions
        formulas: dict[str, Expression] = {}
        for key, definition in definitions.items():
            if isinstance(source := definition.source, Expression):
                formulas[key] = substitute_variables(source, formulas)
                nodes = zip(iter_nodes(formulas[key]), range(MAX_DEPTH), strict=False)
                if len(list(nodes)) == MAX_DEPTH:
                    return None
        match formulas.get(name, Variable(name)):
            case Variable(key) | Operation("element", (Variable(key), _)) as formula:
                prior = definitions[key].source
                if isinstance(prior, JointDistribution):
                    return prior.get_exact_marginal(key)
                if isinstance(formula, Operation) and isinstance(prior, VectorFamily | MatrixFamily):
                    indices: Any = np.unravel_index(int(format_expression(formula.arguments[1])), prior.shape)
                    with contextlib.suppress(InputError):  # An entry may be constant, or have no named prior.
                        return prior.marginal(*map(int, indices))
                return prior if isinstance(prior, Distribution) else None
            case formula if not any(definition.length for definition in definitions.values()):
                return self.transform_marginal(formula)
        return None

    def __getitem__(self, name: str) -> Prior:
        """Return the declared prior of a quantity, or of one element of a vector; else its marginal."""
        definition = self.definitions.get(name) if isinstance(name, str) else None
        if definition and isinstance(source := definition.source, Prior):
            return source.marginal(name) if isinstance(source, JointDistribution) else source
        return self.marginal(name)

    def find_drivers(self, formula: str) -> list[Driver]:
        """Return the random quantities on which `formula` depends, with the most influential first."""
        outcome = self.parse_formula(formula)
        names = get_variable_names(outcome)
        inputs = [name for name in list_inputs(self.build_graph(names)) if Variable(name) != outcome]
        point_count = min(MAX_DRIVER_POINTS, 2 ** int(math.log2(MAX_DRIVER_VALUES / (len(inputs) + 1))))
        return rank_drivers(self.build_measure([*names, *inputs], point_count), outcome, inputs)

    def list_scalar_names(self) -> list[str]:
        """A vector is shown by its first element, or by its entries if its prior is multivariate."""
        undetermined = set(self._graph.find_descendants(self._graph.free_indices))
        shown = (self._graph.definitions[name] for name in self.names if name not in undetermined)
        return [
            f"{quote_name(each.name)}[0]" if each.length else each.name
            for each in shown
            if not (is_multivariate(each) or isinstance(each.source, NumberLiteral))
        ]

    def state(self) -> dict[str, Any]:
        """Return the parts that rebuild the model: text, dicts of one prior or array, and joint priors."""
        parts: dict[object, object] = {}
        for name, definition in self.definitions.items():
            source = definition.source
            if isinstance(source, PythonCall):
                raise InputError(
                    f"{name} is the Python function {source}, which cannot be saved; write it as a formula"
                )
            if isinstance(source, JointDistribution):
                parts[id(source)] = source
            elif isinstance(source, Prior | np.ndarray):
                has_brackets = isinstance(source, Distribution) and definition.head != quote_name(name)
                # Only text defines a vector or a function, so its prior has a text form.
                parts[name] = _format_definition(definition) if has_brackets else {name: source}
            elif not definition.is_implicit:
                text = _format_definition(definition)
                # A line break in a name would end a line of model text, and does not end a keyword's.
                is_single_line = len(text.splitlines()) == 1
                parts[name] = text if is_single_line else {name: text[len(definition.head) + 3 :]}
        return {"parts": list(parts.values())}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(*state["parts"])

    @property
    def text(self) -> str:
        """The definitions, one on each line."""
        lines = (_format_definition(each) for each in self.definitions.values() if not each.is_implicit)
        return "\n".join(map(strip_control_characters, lines))

    @property
    def listing(self) -> str:
        """The definitions, and a comment that lists the free hyperparameters."""
        free = truncate_middle(", ".join(each.name for each in self.hyperparameters), 1000)
        return self.text + (free and f"\n# free: {strip_control_characters(free)}")

    def __repr__(self) -> str:
        return self.listing + (f"\n\n{self.report}" if self.report else "")

    def _repr_html_(self) -> str:
        report = self.report._repr_html_() if self.report else ""
        return f'<pre class="tex2jax_ignore">{html.escape(self.listing)}</pre>{report}'


def _format_definition(definition: Definition) -> str:
    source = definition.source
    head = quote_name(definition.name) if is_multivariate(definition) else definition.head
    if isinstance(source, Expression):
        return f"{head} = {format_expression(source)}"
    if isinstance(source, JointDistribution):
        marginal = source.get_exact_marginal(definition.name)
        return f"{head} ~ {'...' if marginal is None else marginal!r}  # in a {type(source).__name__}"
    text = f"{len(source):,} draws" if isinstance(source, np.ndarray) else str(source)
    return f"{head} {'~' if definition.is_random else '='} {text}"


def _get_head(entry: Definition | Statement) -> Definition:
    return entry.head if isinstance(entry, Statement) else entry


def _read_part(part: ModelPart) -> Iterator[Definition | Statement]:
    if isinstance(part, MultivariateNormal) and part.names:
        sds = part.std()
        marginals = {name: part.marginal(name) for name in part.names}
        part = GaussianCopula(marginals, part.cov() / np.outer(sds, sds))
    if isinstance(part, Model):
        yield from (replace(definition, location="") for definition in part.definitions.values())
    elif isinstance(part, JointDistribution):
        yield from (Definition(name, part) for name in part.names)
    elif isinstance(part, Statement):
        yield from add_entries(part)
    elif isinstance(part, str):
        for number, text in iter_statement_texts(part):
            yield from add_entries(read_statement(text, f"line {number}"))
    elif hasattr(part, "list_model_parts"):  # The priors of a sheet, which may be dependent.
        yield from (entry for each in part.list_model_parts() for entry in _read_part(each))
    elif isinstance(part, Mapping):
        for name, source in part.items():
            if not isinstance(name, str) or not name.strip():
                raise InputError(f"the name of a quantity must be text, not {reprlib.repr(name)}")
            try:
                yield from add_entries(read_keyword(name, source))
            except InputError as error:
                raise InputError(t"{name}: {error}") from None
    else:
        raise InputError(
            f"a part of a model is text, a dict of priors or a joint prior, not {reprlib.repr(part)}; "
            "give one prior by keyword, as in Model(a=prior)"
        )
