"""Printing a command's result, writing its files and showing its progress."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import click

import priorsmith as ps

from ..errors import InputError


def get_encoding(stream: TextIO | None) -> str:
    """Return the encoding of a standard stream, which is None if it was closed at start-up."""
    return (stream and stream.encoding) or "utf-8"


def print_text(text: str, *, err: bool = False) -> None:
    """Print `text`, with a backslash escape for each character that the stream cannot encode."""
    encoding = get_encoding(sys.stderr if err else sys.stdout)
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


@contextlib.contextmanager
def show_spinner(description: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner on standard error, if that is a terminal. Yield a function that sets its text."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(description), spinner="line") as status:
        yield lambda text: status.update(Text(text))


@dataclass
class OutputOptions:
    """The values of the output options."""

    json: bool = False
    plot: Path | None = None
    save: Path | None = None
    to: str | None = None
    name: str = "x"
    #: Notes on how the input files were read, which are printed after the result.
    notes: tuple[str, ...] = ()

    def write_prior(
        self,
        prior: ps.Prior,
        extra: Callable[[], Mapping[str, object]] = dict,
        header: str = "",
        footer: str = "",
    ) -> None:
        """Write `prior`, with the `extra` entries in JSON, or between `header` and `footer` in text."""
        from .summary import format_prior, summarize_prior

        self.write_result(
            text=lambda: header + format_prior(prior) + footer,
            data=lambda: {**summarize_prior(prior), **extra()},
            prior=prior,
        )

    def write_result(
        self,
        *,
        text: Callable[[], str],
        data: Callable[[], Mapping[str, object]],
        plot: Callable[..., object] | None = None,
        prior: ps.Prior | None = None,
        code: str | None = None,
        save: Callable[[Path], None] | None = None,
    ) -> None:
        """Print a result and write the files that the options request. If a step fails, do neither.

        Args:
            text: Returns the default output.
            data: Returns the output for `--json`, which may hold arrays and infinities.
            plot: Takes an empty `figure=` and draws on it, for `--plot`. By default `prior.plot`.
            prior: The prior for `--save` and `--to`.
            code: The output for `--to`, if there is no single `prior`.
            save: Writes the file for `--save`. By default `prior.save`.
        """
        from ..formatting import to_json_value

        if prior is not None:
            plot, save = plot or prior.plot, save or prior.save
            code = self.to and prior.code(self.to, self.name)
        elif (self.save and not save) or (self.to and not code) or (self.plot and not plot):
            raise InputError("the result has no single prior to save, export or plot")
        if self.json:
            optional = {"code": code, "input_notes": self.notes}
            entries = {**data(), **{key: value for key, value in optional.items() if value}}
            content = json.dumps(to_json_value(entries), indent=2)
        else:
            content = code or "\n\n".join([text().rstrip("\n"), *self.notes])
        # The image replaces its file only after the prior is saved.
        with contextlib.ExitStack() as stack:
            if self.plot and plot:
                from ..files import replace_atomically
                from ..plots import DPI, new_figure

                image_path, figure = stack.enter_context(replace_atomically(self.plot)), new_figure()
                plot(figure=figure)
                figure.savefig(image_path, dpi=DPI)
            if self.save and save:
                save(self.save)
        print_text(content.rstrip("\n"))
        if code and self.notes and not self.json:
            print_text("\n".join(self.notes), err=True)
