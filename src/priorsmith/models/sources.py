"""The definitions that a model's keywords and statements give, and the shape of each."""

import inspect
import reprlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..beliefs.expressions import (
    NumberLiteral,
    Operation,
    Variable,
)
from ..beliefs.scope import Scope, Signature
from ..beliefs.tokens import format_spelling_hint
from ..distributions.joint.base import JointDistribution
from ..distributions.joint.definitions import Definition, PythonCall
from ..distributions.multivariate import MatrixFamily, VectorFamily
from ..distributions.parametric import ParametricPrior
from ..distributions.prior import Prior
from ..distributions.registry import as_prior, get_foreign_library
from ..errors import InputError
from ..numerics.arrays import widen_as_decimal
from .model_parser import Statement, is_prior_text

#: What defines a keyword: a prior, a family, a text form, a formula, a number, draws or a Python function.
type QuantitySource = Prior | type[Prior] | str | ArrayLike | Callable[..., ArrayLike]


def is_multivariate(definition: Definition) -> bool:
    return isinstance(definition.source, VectorFamily | MatrixFamily)


def read_keyword(name: str, source: QuantitySource) -> Definition | Statement:
    if isinstance(source, type) and issubclass(source, ParametricPrior):
        source = source.__name__
    if isinstance(source, str):
        return Statement(Definition(name, NumberLiteral(0.0)), source)
    if isinstance(source, JointDistribution):
        raise InputError(
            "a joint prior has its own names; pass it without a keyword, as in Model(joint, ...)"
        )
    if isinstance(source, Prior) or get_foreign_library(source):
        return Definition(name, as_prior(source))
    if callable(source) and not isinstance(source, type):
        return Definition(name, PythonCall(source, ()))
    try:
        values = np.array(source)
    except ValueError:
        values = np.array(None)
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"expected a prior such as Normal(0, 1), a formula or numbers, not {reprlib.repr(source)}"
        )
    if values.ndim > 1 or not values.size:
        raise InputError(f"an array must hold one value for each draw, but its shape is {values.shape}")
    return Definition(name, values if values.ndim else NumberLiteral(float(widen_as_decimal(values))))


def add_entries(entry: Definition | Statement) -> Iterator[Definition | Statement]:
    """Yield `entry`, and after a prior on vectors or matrices a scalar definition for each of its entries."""
    if isinstance(entry, Statement) and (prior := entry.find_multivariate_prior()):
        entry = replace(entry.head, source=prior)
    if isinstance(entry, Statement) or not isinstance(source := entry.source, VectorFamily | MatrixFamily):
        yield entry
        return
    length, dim = int(np.prod(source.shape)), source.shape[0]
    if entry.covariates or entry.length not in (None, length):
        raise entry.build_error(InputError(f"a {type(source).__name__} has its own shape; omit the brackets"))
    yield replace(entry, length=length)
    if isinstance(source, VectorFamily):
        indices = {str(label): index for index, label in enumerate(source.names or range(dim))}
    else:
        indices = {f"{row}_{column}": row * dim + column for row in range(dim) for column in range(row + 1)}
    for label, index in indices.items():
        element = Operation("element", (Variable(entry.name), NumberLiteral(float(index))))
        yield Definition(f"{entry.name}_{label}", element, is_implicit=True)


def parse_entries(entries: Mapping[str, Definition | Statement], scope: Scope) -> dict[str, Definition]:
    definitions, row_counts = {}, {}
    for name, entry in entries.items():
        if isinstance(entry, Statement):
            if not entry.start:  # A keyword has no ~ or =.
                entry = replace(entry, is_random=is_prior_text(entry.text, scope))
            entry = entry.parse_definition(scope)
        elif isinstance(entry.source, PythonCall):
            entry = replace(entry, source=_bind_function(name, entry.source.function, scope))
        elif isinstance(entry.source, np.ndarray):
            row_counts[len(entry.source)] = name
        definitions[name] = entry
    if len(row_counts) > 1:
        lengths = ", ".join(f"{name} has {count:,}" for count, name in row_counts.items())
        raise InputError(f"arrays are joint draws, so they must be equally long, but {lengths} values")
    return definitions


def _bind_function(name: str, function: Callable[..., ArrayLike], scope: Scope) -> PythonCall:
    """Return the call that passes each argument that names a quantity. Any other needs a default."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    quantities = [key for key, signature in scope.signatures.items() if not signature.covariates]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    for parameter in named:
        if parameter.name not in quantities and parameter.default is parameter.empty:
            hint = format_spelling_hint(parameter.name, quantities)
            raise InputError(
                f"{name}: the argument {parameter.name!r} is not a quantity without covariates{hint}"
            )
    if not (arguments := tuple(p.name for p in named if p.name in quantities)):
        raise InputError(f"{name}: a function's arguments must name quantities, as in lambda a, b: a + b")
    return PythonCall(function, arguments)


def infer_signature(definition: Definition, scope: Scope) -> Signature:
    """Return the signature with the length that the definition declares, or takes from its vectors."""
    length, is_exchangeable = definition.length, not is_multivariate(definition)
    if not isinstance(definition.source, PythonCall) and definition.formulas:
        inner = scope.enter_definition(definition.covariates)
        inferred = inner.infer_signature(Operation("+", tuple(definition.formulas)))
        if length and inferred.length not in (None, length):
            raise InputError(f"{definition.name} has length {length}, but this has length {inferred.length}")
        length, is_exchangeable = length or inferred.length, inferred.is_exchangeable or not inferred.length
    return Signature(definition.covariates, length, is_exchangeable or not length)
