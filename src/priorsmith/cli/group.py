"""The `priorsmith` command group, which converts exceptions to messages and exit statuses."""

import json
import math
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from ..errors import InfeasibleError, InputError, NoOptimumError, PriorError
from . import (
    copula_command,
    evidence_commands,
    inspect_commands,
    prior_commands,
    score_command,
    sheet_commands,
    weight_commands,
)
from .options import reject_repeated_paths
from .output import print_text

EXIT_FAILURE, EXIT_BAD_INPUT, EXIT_NO_PRIOR = 1, 2, 3
_COMMAND_MODULES = (
    prior_commands,
    copula_command,
    inspect_commands,
    evidence_commands,
    sheet_commands,
    weight_commands,
    score_command,
)

#: An argument that starts with a minus sign: a negative number, or a belief such as `-pi <= mean <= 0`.
_NEGATIVE_ARGUMENT = re.compile(r"-(?:[0-9.(\s]|[^-].*[<>≤≥]|[^-].*\s=|pi\b)")


class _MainGroup(click.CommandCollection):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, *arguments = args
        if command := self.get_command(ctx, name):
            reject_repeated_paths(command, arguments)
            return name, command, _escape_negative_arguments(command, arguments)
        if not ctx.resilient_parsing:
            from ..beliefs.tokens import format_spelling_hint

            ctx.fail(f"no such command {name!r}{format_spelling_hint(name, self.list_commands(ctx))}")
        return None, None, arguments

    def invoke(self, ctx: click.Context) -> object:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.exceptions.Exit, click.Abort, BrokenPipeError:
            raise
        except Exception as error:
            is_printed_by_click = isinstance(error, click.ClickException) and not as_json
            if is_printed_by_click or os.environ.get("PRIORSMITH_DEBUG"):
                raise
            _exit_with_error(error, as_json)


def _escape_negative_arguments(command: click.Command, arguments: Sequence[str]) -> list[str]:
    """Prefix a space to each positional argument that click would otherwise parse as an option."""
    options = [option for option in command.params if isinstance(option, click.Option) and not option.is_flag]
    value_flags = {flag for option in options for flag in option.opts}
    escaped = list(arguments)
    for index, argument in enumerate(arguments):
        if argument == "--":
            break
        if _NEGATIVE_ARGUMENT.match(argument) and not (index and arguments[index - 1] in value_flags):
            escaped[index] = f" {argument}"
    return escaped


def _describe_error(error: Exception) -> tuple[str, int]:
    """Return the message and the exit status for `error`."""
    match error:
        case click.ClickException():
            return error.format_message(), error.exit_code
        case InputError():
            return error.render("shell"), EXIT_BAD_INPUT
        case InfeasibleError() | NoOptimumError():
            return error.render("shell"), EXIT_NO_PRIOR
        case PriorError():
            return error.render("shell"), EXIT_FAILURE
        case MemoryError():
            return "out of memory", EXIT_FAILURE
        case OSError() | ImportError():
            return str(error), EXIT_FAILURE
    hint = "This is a bug in priorsmith. Set PRIORSMITH_DEBUG=1 to get a traceback for a report."
    return f"{type(error).__name__}: {error}\n{hint}", EXIT_FAILURE


def _exit_with_error(error: Exception, as_json: bool) -> NoReturn:
    message, status = _describe_error(error)
    if not as_json:
        print_text(f"Error: {message}", err=True)
        sys.exit(status)
    error_type = "InputError" if status == EXIT_BAD_INPUT else type(error).__name__
    fields: dict[str, object] = {"type": error_type, "message": message}
    if isinstance(error, InfeasibleError):
        fields["conflict"] = error.conflict
        if allowed := error.allowed:
            lower, upper = (end if math.isfinite(end) else None for end in (allowed.lower, allowed.upper))
            fields["allowed"] = {"position": allowed.position, "lower": lower, "upper": upper}
    if isinstance(error, PriorError) and error.calls:
        fields["calls"] = [call.shell() for call in error.calls]
    print_text(json.dumps({"error": fields}, indent=2, default=float))
    sys.exit(status)


@click.group(
    cls=_MainGroup,
    sources=[module.group for module in _COMMAND_MODULES],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="priorsmith", message="priorsmith %(version)s")
def main() -> None:
    """Say what you know about a quantity, and get a prior that says exactly that and little else.

    \b
    Examples:
      priorsmith maxent "mean = 4.5" --support 1..6
      priorsmith fit gamma "P(0.1 < x < 0.4) = 0.95" --to pymc
      priorsmith explain weibull

    Exit status: 0 success, 2 bad input, 3 no such prior, 1 any other error.
    """
