"""The base class of the priors that are built from other priors."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from ...errors import InputError
from ...supports import Support
from ..base import Distribution
from ..families.story import Story

type PriorLike = Distribution | str


def as_univariate(owner: str, part: object) -> Distribution:
    """Return `part`, a text form or another library's distribution, as a prior. `owner` names the caller."""
    if isinstance(part, Distribution):
        return part
    # Mutual recursion: a composite takes text forms, and a text form can name a composite.
    from ..registry import as_prior, get_foreign_library

    if isinstance(part, str) or get_foreign_library(part):
        part = as_prior(part)
    if not isinstance(part, Distribution):
        actual = f"the family {part.__name__} without parameters" if isinstance(part, type) else repr(part)
        raise InputError(f"{owner} takes priors in one variable, such as Poisson(3), not {actual}")
    return part


class CompositeDistribution(Distribution):
    """A prior built from others. Two are equal if their constructor arguments are.

    Attributes:
        arguments: The meaning of each constructor keyword, which is also an attribute and a key in files.
        example: The text form of a typical member, for the catalogue.
    """

    arguments: ClassVar[dict[str, str]]
    example: ClassVar[str]
    story: ClassVar[Story]
    _domain: Support

    @property
    def domain(self) -> Support:
        return self._domain

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.arguments}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(**state)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.state() == other.state()

    def __hash__(self) -> int:
        return hash((type(self), self.domain))
