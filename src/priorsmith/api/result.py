"""The base class of results that are not priors: how they print and save."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from os import PathLike
from typing import Any, ClassVar

from ..files import write_atomically
from ..formatting import TextTable, render_html_block, strip_control_characters


class TabularResult(ABC):
    """A result that prints as a title, a table and notes, and is saved as its `state`."""

    report: ClassVar[None] = None

    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def table(self) -> TextTable:
        """Return the main figures as text."""

    @abstractmethod
    def list_notes(self) -> Sequence[str]:
        """Return the sentences that follow the table."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return what `from_state` takes. The keys are part of the file format."""

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result as JSON, for `priorsmith.load`."""
        from ..storage import dumps

        write_atomically(path, dumps(self))

    def __repr__(self) -> str:
        title, *notes = map(strip_control_characters, [self.title, *self.list_notes()])
        return "\n\n".join(filter(None, [title, self.table().render_text(), "\n".join(notes)]))

    def _repr_html_(self) -> str:
        return render_html_block(self.title, self.table(), self.list_notes())
