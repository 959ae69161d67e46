"""The four errors, with typed advice that Python, the shell and the page render in their own terms."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Literal

type Interface = Literal["python", "shell", "page"]
#: Plain text, or a t-string whose interpolated phrases, calls and errors depend on the interface.
type Message = str | Template


@dataclass(frozen=True)
class InterfacePhrase:
    """A phrase that each interface words differently."""

    python: str
    shell: str
    page: str

    def render(self, interface: Interface) -> str:
        return {"python": self.python, "shell": self.shell, "page": self.page}[interface]


def name_option(name: str, value: str | bool | None = None, *, page: str = "") -> InterfacePhrase:
    """Return an option as `closest=True` in Python, `--closest` in the shell, and `page` on the page."""
    literal = "" if value is None else json.dumps(value) if isinstance(value, str) else str(value)
    flag = "--" + name.replace("_", "-") + (f" {shlex.quote(value)}" if isinstance(value, str) else "")
    return InterfacePhrase(f"{name}={literal}", flag, page or f"the {name.replace('_', ' ')}")


def name_command(verb: str) -> InterfacePhrase:
    """Return a method as `ps.fit` in Python, `priorsmith fit` in the shell, and `fit` on the page."""
    return InterfacePhrase(f"ps.{verb}", f"priorsmith {verb}", verb)


@dataclass(frozen=True)
class RecommendedCall:
    """A recommended call, which can be written for Python or for the shell."""

    verb: str
    beliefs: tuple[str, ...]
    support: str | None = None
    family: str | None = None
    closest: bool = False
    base: str | None = None

    @property
    def arguments(self) -> list[str]:
        return [*filter(None, [self.family]), *self.beliefs]

    @property
    def options(self) -> list[InterfacePhrase]:
        values = {"support": self.support, "base": self.base, "closest": self.closest}
        return [name_option(name, value) for name, value in values.items() if value]

    def python(self) -> str:
        """The call as Python source, after `import priorsmith as ps`."""
        arguments = [json.dumps(text, ensure_ascii=False) for text in self.arguments]
        return f"ps.{self.verb}({', '.join([*arguments, *(option.python for option in self.options)])})"

    def shell(self) -> str:
        """The call as a command line."""
        command = shlex.join(["priorsmith", self.verb, *self.arguments])
        return " ".join([command, *(option.shell for option in self.options)])

    def render(self, interface: Interface) -> str:
        return {"python": self.python(), "shell": self.shell(), "page": self.verb}[interface]


@dataclass(frozen=True)
class Advice:
    """One sentence that says what to change, without its final punctuation.

    Attributes:
        call: A call that makes the change, and was tried.
        page: The wording for the page, which shows no calls. If it is empty, the page omits the advice.
    """

    text: Message
    call: RecommendedCall | None = None
    page: str | None = None

    def render(self, interface: Interface) -> str:
        if interface == "page" and (self.call or self.page is not None):
            return f"{self.page}." if self.page else ""
        ending = f":\n  {self.call.render(interface)}" if self.call else "."
        return render_message(self.text, interface) + ending


def render_message(message: Message, interface: Interface) -> str:
    """Return `message` as text, with each interpolated value in the terms of `interface`."""

    def render_part(part: str | Interpolation[object]) -> str:
        if isinstance(part, str):
            return part
        if isinstance(part.value, InterfacePhrase | RecommendedCall | PriorError):
            return part.value.render(interface)
        if isinstance(part.value, Template):
            return render_message(part.value, interface)
        return format(convert(part.value, part.conversion), part.format_spec)

    return message if isinstance(message, str) else "".join(map(render_part, message))


class PriorError(ValueError):
    """Base of every error that priorsmith raises on purpose.

    Attributes:
        calls: Calls that work for these beliefs. The message holds the Python form of each.
    """

    def __init__(self, message: Message, *, advice: Iterable[Advice] = ()) -> None:
        sentences = tuple(advice)
        self.calls = tuple(sentence.call for sentence in sentences if sentence.call)
        # Rendered at once, since a template holds references to objects that may not pickle.
        self._texts: dict[Interface, str] = {}
        for interface in ("python", "shell", "page"):
            lines = [render_message(message, interface), *(each.render(interface) for each in sentences)]
            self._texts[interface] = "\n".join(filter(None, lines))
        super().__init__(self._texts["python"])

    def render(self, interface: Interface) -> str:
        """Return the message as worded for "python", "shell" or "page"."""
        return self._texts[interface]


class InputError(PriorError):
    """The input is unreadable, meaningless or over a stated limit."""


@dataclass(frozen=True)
class AllowedRange:
    """The values that the belief at `position` can take, given all the other beliefs."""

    position: int
    lower: float
    upper: float


class InfeasibleError(PriorError):
    """Nothing meets the beliefs.

    Attributes:
        conflict: Positions, from 0, of a minimal set of beliefs that cannot hold together.
        allowed: The range that would work for one of them, or None if changing one belief is not enough.
    """

    def __init__(
        self,
        message: Message,
        conflict: Iterable[int] = (),
        allowed: AllowedRange | None = None,
        *,
        advice: Iterable[Advice] = (),
    ) -> None:
        super().__init__(message, advice=advice)
        self.conflict = sorted(map(int, conflict))
        self.allowed = allowed


class NoOptimumError(PriorError):
    """The beliefs can be met, but no best prior exists."""


class ConvergenceError(PriorError):
    """The solver could not tell whether a prior exists. On a sensible input this is a bug worth reporting."""
