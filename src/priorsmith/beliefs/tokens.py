"""Text as a sequence of tokens, with errors that point at one of them."""

import contextlib
import difflib
import json
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NoReturn

from ..errors import InputError, Message
from ..formatting import get_display_width, strip_control_characters

NAME = r"[^\W\d²³][^\W²³]*(?:\.[^\W²³]+)*"

_TOKEN = re.compile(
    rf"""
    \s*+ (
      [()\[\],]
    | {NAME}
    | (?: [0-9]+ (?:_[0-9]+)* (?:\.(?!\.)[0-9]*)? | \.[0-9]+ ) (?:[eE][-+−]?[0-9]+)?
    | [<>=!]= | =[<>] | <> | \+/[-−] | \*\* | \.\.\.? | && | \|\|
    | `(?:[^`]|``)*` | (?<!\\)"(?:[^"\\]|\\.)*" | '(?:[^']|'')*' | “[^“”]*” | ‘[^‘’]*’
    | \S )
    """,
    re.VERBOSE,
)

#: Alternative spellings of a token.
_SPELLINGS = {
    spelling: token
    for token, spellings in {
        "=": "==",
        "<=": "≤ ⩽ ≦ =<",
        ">=": "≥ ⩾ ≧ =>",
        "!=": "≠ <>",
        "-": "− –",
        "±": "+/- +/−",
        "*": "× · ⋅",
        "/": "÷",
        "^": "**",
        "..": "... …",
        "|": "∣",
        "and": "And AND & && ∧",
        "or": "Or OR || ∨",
        "not": "Not NOT ! ¬",
        "in": "In IN ∈",
        "inf": "∞",
    }.items()
    for spelling in spellings.split()
}

#: The token after the last one.
END = ""
CLOSERS = {"(": ")", "[": "]", "{": "}"}
QUOTES = frozenset("\"'“‘")
DIGITS = frozenset("0123456789")

#: Characters of a long text that an error shows on each side of its caret.
_CONTEXT_WIDTH = 50

TOLERANCE_MESSAGE = "does not say how close; state an sd, or a range such as 2 <= mean <= 4"

_UNSPACED_COMMA = re.compile(r"[0-9],[0-9]")
_SPACED_COMMA = re.compile(r"[0-9],\s+[-−.0-9]")
_COMMA_BEFORE_ZEROS = re.compile(r"[0-9],0[0-9]")
_COMMA_MESSAGE = (
    "a comma in a number is ambiguous: 1,500 could be 1.5 or 1500. Write decimals with a point and "
    "thousands with no separator; in a list, put a space after every comma"
)


def format_spelling_hint(word: str, choices: Iterable[str]) -> str:
    """Return a clause that suggests the choice of which `word` is a plausible misspelling, or "" if none.

    That is one with the same first letter within an edit for every four letters, or one that starts with
    `word`. A word of five letters or more may also have its first letter wrong.
    """
    typed, costs = word[:_CONTEXT_WIDTH].lower(), {}
    by_lower_case = {choice.lower(): choice for choice in choices}
    for name in difflib.get_close_matches(typed, by_lower_case, n=10, cutoff=0.5):
        bare, length = name.strip("`"), max(len(name), len(typed))
        limit = (length + 1) // 4 if bare[:1] == typed[:1] else int(length >= 5)
        cost = _count_edits(typed, bare)
        is_transposed = cost == 1 and sorted(typed) == sorted(bare)
        if cost <= limit or is_transposed or (len(typed) >= 3 and bare.startswith(typed)):
            costs[name] = cost
    return f"; did you mean {by_lower_case[min(costs, key=costs.__getitem__)]}?" if costs else ""


def _count_edits(a: str, b: str) -> int:
    """Return the least number of insertions, deletions, substitutions and adjacent transpositions."""
    rows = [list(range(len(b) + 1))]
    for i, letter in enumerate(a):
        row = [i + 1]
        for j, other in enumerate(b):
            cost = min(rows[i][j + 1] + 1, row[j] + 1, rows[i][j] + (letter != other))
            is_transposed = i and j and letter == b[j - 1] and a[i - 1] == other
            row.append(min(cost, rows[i - 1][j - 1] + 1) if is_transposed else cost)
        rows.append(row)
    return rows[-1][-1]


def is_name(token: str) -> bool:
    return token[:1].isalpha() or token[:1] == "_"


def strip_quotes(token: str) -> str:
    """Return the text between the quotes or backticks. A doubled quote stands for one.

    Double quotes take JSON's escapes instead, so that any text can be written in them.
    """
    if token[0] == '"':
        with contextlib.suppress(ValueError):
            return str(json.loads(token, strict=False))
    return token[1:-1].replace(token[0] * 2, token[0])


class TokenStream:
    """A cursor over the tokens of a text. Their offsets in the text are computed only for an error."""

    def __init__(self, text: str, limit: int) -> None:
        if len(text) > limit:
            raise InputError(f"the text is {len(text):,} characters long; the limit is {limit:,}")
        self.text = text = text.rstrip()
        self.tokens: list[str] = _TOKEN.findall(text)
        if not _SPELLINGS.keys().isdisjoint(self.tokens):
            self.tokens = [_SPELLINGS.get(token, token) for token in self.tokens]
        self.tokens += (END, END)
        self.index = 0

    def accept(self, token: str) -> bool:
        """Consume the next token if it is `token`."""
        if self.tokens[self.index] == token:
            self.index += 1
            return True
        return False

    def parse_separated[T](self, parse_item: Callable[[], T]) -> list[T]:
        """Parse one or more items with commas between them."""
        items = [parse_item()]
        while self.accept(","):
            items.append(parse_item())
        return items

    def expect_closer(self, opener_index: int) -> None:
        """Consume the bracket that closes the one at `opener_index`."""
        closer = CLOSERS[self.tokens[opener_index]]
        if self.tokens[self.index] == END:
            self.fail(f"this bracket is never closed; a {closer} is missing", opener_index)
        if not self.accept(closer):
            self.fail_unexpected(closer)

    def expect_end(self) -> None:
        if self.tokens[self.index] != END:
            self.fail_unexpected("the end")

    def get_span(self, position: int) -> tuple[int, int]:
        """Return the start and end offsets of the token at `position`."""
        return self._spans[position] if position < len(self._spans) else (len(self.text), len(self.text))

    @cached_property
    def _spans(self) -> list[tuple[int, int]]:
        return [match.span(1) for match in _TOKEN.finditer(self.text)]

    def get_source(self, first: int, stop: int) -> str:
        """Return the original text from token `first` up to token `stop`."""
        return self.text[self.get_span(first)[0] : self.get_span(stop)[0]].strip()

    def check_commas(self) -> None:
        """Refuse a list such as `{1,500, 2,500}`, in which some commas may lie inside numbers."""
        if _UNSPACED_COMMA.search(self.text):
            masked = _TOKEN.sub(lambda m: "_" * len(m[0]) if m[1][0] in "`\"'“‘" else m[0], self.text)
            for items in re.finditer(r"[^()\[\]{}]+", masked):
                pattern = _UNSPACED_COMMA if _SPACED_COMMA.search(items[0]) else _COMMA_BEFORE_ZEROS
                if comma := pattern.search(masked, *items.span()):
                    start = comma.start() + 1
                    raise InputError(_add_caret(_COMMA_MESSAGE, self.text, start, comma.end() - 1))

    def fail_on_comma(self, position: int) -> None:
        """Raise if the token at `position` is a comma between digits."""
        if self.tokens[position] == "," and _UNSPACED_COMMA.match(self.text, self.get_span(position)[0] - 1):
            self.fail(_COMMA_MESSAGE, position)

    def fail_unexpected(self, expected: str) -> NoReturn:
        """Raise an error for the next token, with a hint for the common mistakes."""
        self.fail_on_comma(self.index)
        token, previous = self.tokens[self.index], self.tokens[self.index - 1]
        if token == END:
            self.fail(f"the text ends where {expected} should follow")
        if token in QUOTES or token == "`":
            self.fail("this quote is never closed")
        if previous[:1] in DIGITS and token[0] in DIGITS:
            self.fail("two numbers stand side by side; write thousands with no separator")
        if previous[:1] in DIGITS and (token == "(" or token.lower() in ("x", "pi", "π")):
            self.fail(f"an operator is missing; did you mean {previous[:_CONTEXT_WIDTH]} * {token}?")
        if token in ("±", "~", "≈"):
            self.fail(f"{token} {TOLERANCE_MESSAGE}")
        self.fail(f"expected {expected}, not {token[:_CONTEXT_WIDTH]!r}")

    def fail(self, message: Message, first: int | None = None, stop: int | None = None) -> NoReturn:
        """Raise an `InputError` with a caret under the tokens from `first` (default: next) to `stop`."""
        first = self.index if first is None else first
        last = first if stop is None else stop - 1
        raise InputError(_add_caret(message, self.text, self.get_span(first)[0], self.get_span(last)[1]))


def _add_caret(message: Message, text: str, start: int, end: int) -> Message:
    end = min(end, start + _CONTEXT_WIDTH)
    before = ("..." if start > _CONTEXT_WIDTH else "") + text[max(start - _CONTEXT_WIDTH, 0) : start]
    after = text[end : end + _CONTEXT_WIDTH] + ("..." if end + _CONTEXT_WIDTH < len(text) else "")
    line = strip_control_characters(before + text[start:end] + after)
    caret = " " * get_display_width(before) + "^" * max(get_display_width(text[start:end]), 1)
    return t"{message}\n    {line.rstrip()}\n    {caret}"
