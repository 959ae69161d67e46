"""The definitions of a model's quantities, as typed data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from numpy.typing import ArrayLike

from ...beliefs.expressions import Expression, NumberLiteral, Operation, TextLiteral, Variable, iter_nodes
from ...beliefs.printing import format_expression
from ...errors import InputError
from ...numerics.arrays import Array
from ...supports import Interval, format_exact_number
from ..base import Distribution
from ..composite.partial import DerivedFamily, derive_family
from ..families import Family
from ..families.parameters import Parameter
from ..prior import Prior
from .base import quote_name


@dataclass(frozen=True)
class ConditionalPrior:
    """A family whose parameters are formulas, or free.

    Attributes:
        base: The named family, before it is zero-inflated and truncated.
        arguments: The formula of each stated parameter, which may be a synonym or part of an alternative.
        free: The names of the parameters that were left out.
    """

    base: type[Family]
    arguments: Mapping[str, Expression]
    free: tuple[str, ...] = ()
    is_inflated: bool = False
    truncation: Interval | None = None

    @property
    def family(self) -> type[Family]:
        return derive_family(self.base, self.is_inflated, self.truncation)

    def build_constant_prior(self) -> Distribution | None:
        """Return the prior if every parameter is a number, or raise `InputError` if those are invalid."""
        values = {
            name: node.value for name, node in self.arguments.items() if isinstance(node, NumberLiteral)
        }
        if self.free or len(values) < len(self.arguments):
            return None
        member = self.family(**values)
        return member.build_composite() if isinstance(member, DerivedFamily) else member

    def __str__(self) -> str:
        arguments = {name: f"{name}={format_expression(node)}" for name, node in self.arguments.items()}
        zero = [arguments.pop("zero")] if self.is_inflated and "zero" in arguments else []
        text = self.base.__name__ + (f"({', '.join(arguments.values())})" if arguments else "")
        text = f"ZeroInflated({', '.join([text, *zero])})" if self.is_inflated else text
        if self.truncation is None:
            return text
        ends = {"lower": self.truncation.lower, "upper": self.truncation.upper}
        bounds = (f"{name}={format_exact_number(end)}" for name, end in ends.items() if math.isfinite(end))
        return f"Truncated({', '.join([text, *bounds])})"


@dataclass(frozen=True)
class PythonCall:
    """A user's vectorised function, and the quantities that it takes by keyword."""

    function: Callable[..., ArrayLike]
    arguments: tuple[str, ...]

    def __str__(self) -> str:
        return f"{getattr(self.function, '__name__', 'function')}({', '.join(self.arguments)})"


#: A formula; a prior, of which a joint one gives its member of the same name; or draws made elsewhere.
type Source = Expression | Prior | ConditionalPrior | PythonCall | Array


@dataclass(frozen=True, eq=False)
class Definition:
    """One quantity of a model.

    Attributes:
        length: The number of elements of a vector, or None for a scalar. A matrix is flattened by rows.
        origin: In a graph, the name of the definition that it instantiates, if any.
        is_implicit: Whether it is an entry, such as `w_0`, that comes with a prior on vectors or matrices.
        location: Its line and name, as an error states them.
    """

    name: str
    source: Source
    covariates: tuple[str, ...] = ()
    length: int | None = None
    origin: str = ""
    is_implicit: bool = field(default=False, kw_only=True)
    location: str = field(default="", kw_only=True, repr=False)

    @property
    def formulas(self) -> list[Expression]:
        source = self.source
        if isinstance(source, PythonCall):
            return list(map(Variable, source.arguments))
        if isinstance(source, ConditionalPrior):
            return list(source.arguments.values())
        return [source] if isinstance(source, Expression) else []

    @cached_property
    def parents(self) -> tuple[str, ...]:
        """The names of the quantities that it uses."""
        names = []
        for node in (node for formula in self.formulas for node in iter_nodes(formula)):
            match node:
                case Variable(name) if name not in self.covariates:
                    names.append(name)
                case Operation("call", (TextLiteral(name), *_)):
                    names.append(name)
        return tuple(dict.fromkeys(names))

    @property
    def is_random(self) -> bool:
        return not isinstance(self.source, Expression | PythonCall)

    @property
    def head(self) -> str:
        """Its left side, such as `risk(age)` or `beta[20]`."""
        length = f"[{self.length}]" if self.length else ""
        covariates = f"({', '.join(map(quote_name, self.covariates))})" if self.covariates else ""
        return quote_name(self.name) + covariates + length

    def build_error(self, error: InputError) -> InputError:
        return InputError(t"{self.location or self.name}: {error}")


@dataclass(frozen=True)
class Hyperparameter:
    """A parameter that the definition of `quantity` leaves out."""

    quantity: str
    parameter: Parameter

    @property
    def name(self) -> str:
        return f"{self.quantity}.{self.parameter.name}"
