"""The declarations of an exported program, in order of dependency, and the interface that renders them.

A declaration names its variable as the user did. Formulas refer to earlier declarations by those names.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Self

from ..beliefs.expressions import Expression
from ..distributions.base import Distribution
from ..distributions.families import Family
from ..distributions.native import Native
from ..distributions.prior import Prior
from ..errors import InputError
from ..numerics.arrays import Array
from .syntax import describe_prior

if TYPE_CHECKING:
    from .joint_density import JointDensity

type Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Declaration:
    """A variable.

    Attributes:
        shape: The shape of its independent copies, or of its formula's value.
        notes: The paragraphs of its comment.
        is_auxiliary: Whether it exists only to define another variable.
        is_in_joint: Whether it comes from a model or a joint prior, and not from a prior on its own.
    """

    name: str
    _: KW_ONLY
    shape: Shape = ()
    notes: tuple[str, ...] = ()
    is_auxiliary: bool = False
    is_in_joint: bool = False

    @property
    def output_names(self) -> tuple[str, ...]:
        """The users' variables that it defines."""
        return () if self.is_auxiliary else (self.name,)


@dataclass(frozen=True, eq=False)
class FixedVariable(Declaration):
    """A draw from a prior with constant parameters."""

    prior: Prior

    @classmethod
    def from_prior(cls, name: str, prior: Prior, shape: Shape) -> Self:
        """Return the declaration of a prior on its own, with its title and beliefs as the comment."""
        return cls(name, prior, shape=shape, notes=tuple(describe_prior(name, prior)))


@dataclass(frozen=True, eq=False)
class ConditionalVariable(Declaration):
    """A draw from a target's built-in distribution. It is not shifted or scaled.

    Attributes:
        native: The built-in distribution. Each argument is a number or an `Expression`, in which the
            operation "integer" converts to an int.
        family: The family that it represents.
        bounds: The constant bounds of its support, or of the union of its supports if it is discrete.
        is_truncated: Whether `bounds` truncate the built-in distribution.
    """

    native: Native
    family: type[Family]
    bounds: tuple[float, float]
    is_truncated: bool = False


@dataclass(frozen=True, eq=False)
class DerivedVariable(Declaration):
    """The value of a formula, in which the operand of each "sum" and "element" is a `Variable`.

    Attributes:
        needs_broadcast: Whether the value is a plain number, or a scalar that fills a vector.
    """

    expression: Expression
    needs_broadcast: bool = False


@dataclass(frozen=True, eq=False)
class CorrelatedScores(Declaration):
    """The product of the matrix `factor` and the vector named `source`."""

    factor: Array
    source: str


@dataclass(frozen=True, eq=False)
class QuantileVariable(Declaration):
    """The quantile of `prior` at a standard Normal `score`."""

    prior: Distribution
    score: Expression


@dataclass(frozen=True, eq=False)
class DensityVariables(Declaration):
    """All the variables of `density`. Its own name is that of the vector of the continuous ones."""

    density: JointDensity
    cell_name: str

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.density.joint.names


def list_names(declarations: Iterable[Declaration]) -> list[str]:
    """Return every name that `declarations` define."""
    names = []
    for each in declarations:
        names += (
            [each.name, each.cell_name, *each.output_names]
            if isinstance(each, DensityVariables)
            else [each.name]
        )
    return names


class Renderer(ABC):
    """Turns declarations into one target's source or live objects."""

    def add_declarations(self, declarations: Iterable[Declaration]) -> None:
        for declaration in declarations:
            self.add_notes(declaration)
            match declaration:
                case FixedVariable():
                    self.add_fixed(declaration)
                case ConditionalVariable():
                    self.add_conditional(declaration)
                case DerivedVariable():
                    self.add_derived(declaration)
                case CorrelatedScores():
                    self.add_scores(declaration)
                case QuantileVariable():
                    self.add_quantile(declaration)
                case DensityVariables():
                    self.add_density(declaration)

    def add_notes(self, declaration: Declaration) -> None:  # noqa: B027
        """Write the comment that precedes `declaration`, if the result is source."""

    @abstractmethod
    def add_fixed(self, variable: FixedVariable) -> None: ...

    @abstractmethod
    def add_conditional(self, variable: ConditionalVariable) -> None: ...

    @abstractmethod
    def add_derived(self, variable: DerivedVariable) -> None: ...

    @abstractmethod
    def add_scores(self, scores: CorrelatedScores) -> None: ...

    @abstractmethod
    def add_quantile(self, variable: QuantileVariable) -> None: ...

    def add_density(self, variables: DensityVariables) -> None:
        raise InputError(
            "a joint maximum-entropy prior has no source for this target; export it to stan, "
            "or use its .to_pymc() or .to_numpyro() in Python"
        )
