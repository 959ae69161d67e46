"""Repeated options of the form NAME=VALUE, for the commands that build a joint prior."""

from collections.abc import Sequence
from typing import Any

from ..errors import InputError
from .options import read_prior
from .output import OutputOptions


def is_named(argument: str) -> bool:
    """Return whether `argument` starts with a name and "=". In `Normal(mu=0)` a bracket comes first."""
    name, sign, _ = argument.partition("=")
    return bool(sign and name.strip()) and "(" not in name


def parse_named_values(arguments: Sequence[str], flag: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for argument in arguments:
        name, _, value = map(str.strip, argument.partition("="))
        if not (is_named(argument) and value):
            raise InputError(
                f"{flag} takes one value, or NAME=VALUE for each variable, but got {argument!r:.60}"
            )
        if name in values:
            raise InputError(f"{flag} was given twice for {name}")
        values[name] = value
    return values


def read_named_priors(arguments: Sequence[str], flag: str, output: OutputOptions) -> dict[str, Any]:
    """Load or parse each prior, and refuse an output file that is one of them."""
    from ..files import refuse_overwrite

    texts = parse_named_values(arguments, flag)
    refuse_overwrite([path for path in (output.save, output.plot) if path], texts.values())
    return {name: read_prior(text) for name, text in texts.items()}
