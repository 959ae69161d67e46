"""Options and arguments that several commands share, and the checks on their paths."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import priorsmith as ps

from ..errors import InputError
from ..targets import TARGETS
from .output import OutputOptions

if TYPE_CHECKING:
    from ..tables.table import Table

type _Callback = Callable[..., None]

FILE_PATH = click.Path(dir_okay=False, path_type=Path)
_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
_OUTPUT_PARAMETERS = {"out", "plot", "save"}
#: Parameters that take either a path or literal text, and so are not of type `click.Path`.
_PATH_OR_TEXT_PARAMETERS = {"base", "compare", "data", "prior", "priors", "values"}
_PATH_OR_TEXT_PARAMETERS |= {"arm", "mean_prior", "tau_prior", "true_values", "vague"}


def _validate_image_path(context: click.Context, parameter: object, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in _IMAGE_SUFFIXES:
        raise click.BadParameter(f"the suffix selects the format: use {', '.join(_IMAGE_SUFFIXES)}")
    return path


def _validate_beliefs(context: click.Context, parameter: object, texts: Sequence[str]) -> Sequence[str]:
    """Reject a fragment of an unquoted belief, which the shell has split at spaces or redirected at `>`."""
    if word := next(filter(str.isalpha, texts), None):
        raise click.UsageError(f'{word!r} is not a complete belief; put each in quotes, as in "mean >= 3"')
    return texts


beliefs_argument = click.argument("beliefs", nargs=-1, metavar="BELIEF...", callback=_validate_beliefs)
support_option = click.option(
    "--support",
    metavar="SUPPORT",
    help='The possible values: "[0, 1]", "(0, inf)", 1..6, "{1, 2.5, 10}", real, positive, unit or counts.',
)
draws_option = click.option(
    "--data",
    multiple=True,
    metavar="FILE",
    help="Use the draws in a CSV, xlsx or Parquet file. Repeat it to concatenate files.",
)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="The encoding of a text file, such as cp1252.  [default: detected]"
)
_sheet_option = click.option(
    "--sheet", metavar="NAME", help="The worksheet.  [default: the first with numbers]"
)
_decimal_option = click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if the numbers are ambiguous."
)
_OUTPUT_OPTIONS = {
    "json": click.option("--json", is_flag=True, help="Print the result or the error as JSON."),
    "plot": click.option(
        "--plot", type=FILE_PATH, callback=_validate_image_path, help="Plot to a .png, .svg or .pdf file."
    ),
    "save": click.option("--save", type=FILE_PATH, help="Save the prior as JSON, which other commands read."),
    "to": click.option(
        "--to", type=click.Choice(list(TARGETS), case_sensitive=False), help="Print only this target's code."
    ),
    "name": click.option("--name", default="x", show_default=True, help="The variable's name in that code."),
}


def add_reader_options(callback: _Callback) -> _Callback:
    """Add `--sheet`, `--encoding` and `--decimal`, which are the keywords of `read_table`."""
    return _sheet_option(encoding_option(_decimal_option(callback)))


def add_output_options(*names: str) -> Callable[[_Callback], _Callback]:
    """Return a decorator that adds these output options, by default all, and passes them as `output`."""
    names = names or tuple(_OUTPUT_OPTIONS)

    def decorate(callback: _Callback) -> _Callback:
        @functools.wraps(callback)
        def wrapper(**values: Any) -> None:
            _reject_overwrites(click.get_current_context())
            callback(output=OutputOptions(**{name: values.pop(name) for name in names}), **values)

        for name in reversed(names):
            _OUTPUT_OPTIONS[name](wrapper)
        return wrapper

    return decorate


def _accepts_path(parameter: click.Parameter) -> bool:
    return isinstance(parameter.type, click.Path) or parameter.name in _PATH_OR_TEXT_PARAMETERS


def reject_repeated_paths(command: click.Command, arguments: Sequence[str]) -> None:
    """Reject a repeated single-valued option that selects a file or sheet. Click would keep only the last."""
    flags = [argument.partition("=")[0] for argument in arguments]
    for option in command.params:
        selects_data = _accepts_path(option) or option.name in ("sheet", "to_sheet")
        count = sum(map(flags.count, option.opts))
        if isinstance(option, click.Option) and selects_data and not option.multiple and count > 1:
            raise InputError(f"{' / '.join(option.opts)} takes one value, but was given {count} times")


def _reject_overwrites(context: click.Context) -> None:
    """Reject an output that is the same file as an input or as another output."""
    outputs: list[str] = []
    inputs: list[str] = []
    for parameter in filter(_accepts_path, context.command.params):
        if value := context.params.get(parameter.name):
            paths = outputs if parameter.name in _OUTPUT_PARAMETERS else inputs
            for item in value if isinstance(value, tuple) else [value]:
                paths.extend(item if isinstance(item, tuple) else [item])
    if outputs:
        from ..files import refuse_overwrite

        refuse_overwrite(outputs, inputs)


def is_prior_path(argument: str) -> bool:
    """Return whether a PRIOR argument names a file, which need not exist, and is not a text form."""
    has_path_syntax = argument.lower().endswith(".json") or (os.sep in argument and "(" not in argument)
    return has_path_syntax or os.path.isfile(argument)


def read_tables(paths: Sequence[str], output: OutputOptions, **reader_options: Any) -> Table:
    """Return the concatenated rows of the files at `paths`, and add the readers' notes to `output`."""
    from ..tables.files import read_table
    from ..tables.table import concatenate_tables

    tables = [read_table(path, name=path, **reader_options) for path in paths]
    table = tables[0] if len(tables) == 1 else concatenate_tables(tables)
    output.notes += table.notes
    return table


def build_column_error(table: Table) -> InputError:
    from ..tables.table import format_list

    names = format_list(table.column_names)
    return InputError(f"{table.name} has the columns {names}; choose one with --column")


def read_draws(paths: Sequence[str], column: str | None, output: OutputOptions, **reader_options: Any) -> Any:
    """Return the only column of the files of `--data`, or their `--column`; None if there is no file."""
    if not paths:
        if column or any(reader_options.values()):
            raise InputError("each of --column, --sheet, --encoding and --decimal is for --data")
        return None
    table = read_tables(paths, output, **reader_options)
    if column is None and len(table.column_names) > 1:
        raise build_column_error(table)
    return table.get_numeric_column(column or "x")


def read_result(argument: str) -> Any:
    """Load a saved file, or parse a text form such as "Beta(2, 5)". A meta-analysis gives its predictive."""
    if is_prior_path(argument):
        return getattr(loaded := ps.load(argument), "predictive", loaded)
    from ..distributions.registry import as_prior

    return as_prior(argument)


def read_prior(argument: str) -> ps.Prior:
    if not isinstance(prior := read_result(argument), ps.Prior):
        raise InputError(f"{argument} holds a result of type {type(prior).__name__}, not a prior")
    return prior
