"""Edits to the numbers in a belief's text, which keep the rest of the user's spelling."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

from ..beliefs.constraints import Belief
from ..beliefs.derived import InterquartileRange
from ..beliefs.forms import parse_support
from ..beliefs.parser import parse_beliefs, parse_statistic
from ..beliefs.printing import format_statistic
from ..beliefs.statistics import StandardDeviation
from ..errors import InputError
from ..plots.curves import get_stated_locations
from ..supports import format_exact_number

#: Returns the beliefs about x that a text states.
type BeliefReader = Callable[[str], Sequence[Belief]]

#: A longer belief is a formula, and its numbers are not searched.
MAX_EDITABLE_LENGTH = 120
#: The relative change to each number in turn, which shows the stated location that it spells.
PERTURBATION = 1e-7
#: A dash after a number, as in "95% CI 2-50", is not a sign.
_NUMBER = re.compile(r"(?<![\w.])(?:(?<!%)[-−])?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?:\s*/\s*\d+|\s*%)?")


def iter_location_numbers(
    text: str, beliefs: Sequence[Belief], parse: BeliefReader = parse_beliefs
) -> Iterator[tuple[re.Match[str], Belief, float]]:
    """Yield each number in `text` that spells a location, with the one of its `beliefs` and that location."""
    locations = get_stated_locations(beliefs)
    candidates = [(belief, location) for belief in beliefs for location in get_stated_locations([belief])]
    for number in _NUMBER.finditer(text) if len(text) <= MAX_EDITABLE_LENGTH else ():
        for belief, location in candidates:
            perturbed = location + PERTURBATION * (abs(location) or 1.0)
            with contextlib.suppress(InputError):
                edited = get_stated_locations(parse(replace_number(number, perturbed)))
                if sorted([*edited, location]) == sorted([*locations, perturbed]):
                    yield number, belief, location
                    break


def replace_number(number: re.Match[str], value: float) -> str:
    """Return the text of the match with `value` for `number`, as a percentage if that is one."""
    spelled = (
        f"{Decimal(repr(value)).scaleb(2):f}%" if number[0].endswith("%") else format_exact_number(value)
    )
    return number.string[: number.start()] + spelled + number.string[number.end() :]


def restate_belief(text: str, belief: Belief, value: float) -> str:
    """Return `text` with `value` in `belief`: one end of an interval, or else an equality with `value`.

    The equality has the user's spelling if `text` is the statistic itself and `= number`.
    """
    if len(beliefs := parse_beliefs(text)) > 1:
        numbers = (number for number, owner, _ in iter_location_numbers(text, beliefs) if owner == belief)
        return next((replace_number(number, value) for number in numbers), text)
    match = belief.is_equality and re.fullmatch(r"(.*[^=<>\s])\s*==?\s*[-−+\d.e/\s]+(%?)", belief.text)
    if match and parse_statistic(match[1]) != (belief.statistic, None, 0.0):
        match = None  # The left side has a factor or an offset.
    if match and match[2]:
        return f"{match[1]} = {100 * value:.12g}%"
    return f"{match[1] if match else format_statistic(belief.statistic)} = {format_exact_number(value)}"


def convert_percentages(text: str, support: str, exponent: int = 0) -> str:
    """Return `text` with `p * 10**exponent` for each `p%` that is a value of x, if `support` ends at 100.

    Probabilities and levels are unchanged, and so is a belief that cannot be parsed.
    """
    with contextlib.suppress(InputError):
        if "%" in text and "100" in support and parse_support(support).upper == 100:
            beliefs = parse_beliefs(text)
            is_spread = isinstance(beliefs[0].statistic, StandardDeviation | InterquartileRange)
            starts = {number.start() for number, _, _ in iter_location_numbers(text, beliefs)}

            def convert(number: re.Match[str]) -> str:
                is_condition = re.search(r"\|[^)]*$", text[: number.start()])
                if not (number[0].endswith("%") and (is_spread or is_condition or number.start() in starts)):
                    return number[0]
                return format_exact_number(float(Decimal(number[0][:-1].replace("−", "-")).scaleb(exponent)))

            return _NUMBER.sub(convert, text)
    return text
