"""Text forms of priors, likelihoods and supports, such as `Gamma(2, rate=1)` or `(0, inf)`."""

import math
from collections.abc import Collection, Set
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..numerics.arrays import Array
from ..supports import (
    NONNEGATIVE_INTEGERS,
    POSITIVE,
    REAL_LINE,
    UNIT_INTERVAL,
    FiniteSet,
    IntegerRange,
    Interval,
    Support,
    format_exact_number,
)
from .expressions import Expression, NumberLiteral
from .formulas import FUNCTIONS, FormulaParser
from .limits import MAX_INTEGER, MAX_LIST_LENGTH, MAX_POINTS
from .tokens import CLOSERS, DIGITS, END, QUOTES, format_spelling_hint, is_name, strip_quotes

type CallArgument = float | str | list[CallArgument] | CallForm | Expression


@dataclass(frozen=True)
class CallForm:
    """A name as it was typed, with its arguments. A bare name has none."""

    name: str
    arguments: tuple[CallArgument, ...] = ()
    keywords: dict[str, CallArgument] = field(default_factory=dict)


def parse_call_form(text: str, variables: Collection[str] = ()) -> CallForm:
    """Parse a text form. An argument that uses one of the `variables` is left as an expression."""
    if not isinstance(text, str):
        raise InputError(f'expected a text such as "Gamma(2, rate=1)", not {text!r:.60}')
    parser = CallFormParser(text, MAX_LIST_LENGTH, variables)
    form = parser.parse_form()
    parser.expect_end()
    return form


class CallFormParser(FormulaParser):
    """Parses a name with arguments, which are numbers, texts, lists, formulas or forms."""

    def parse_form(self) -> CallForm:
        first = self.index
        if not is_name(self.tokens[first]):
            self.fail_unexpected("a name such as Normal")
        while is_name(token := self.tokens[self.index]) or token in ("-", "'", "’") or token[:1] in DIGITS:
            self.index += 1
        name = self.tokens[first] if self.index == first + 1 else self.get_source(first, self.index)
        name = name.removeprefix("ps.")
        if self.tokens[self.index] != "(":
            return CallForm(name)
        arguments: list[CallArgument] = []
        keywords: dict[str, CallArgument] = {}
        opener_index = self._open_bracket()
        while self.tokens[self.index] not in (")", END):
            keyword = self.tokens[self.index]
            if is_name(keyword) and self.tokens[self.index + 1] == "=":
                if keyword in keywords:
                    self.fail(f"{keyword} is given twice")
                self.index += 2
                keywords[keyword] = self._parse_value()
            elif keywords:
                self.fail_on_comma(self.index - 1)
                self.fail("a value without a name cannot follow a named one")
            else:
                arguments.append(self._parse_value())
            if not self.accept(","):
                break
        self._close_bracket(opener_index)
        return CallForm(name, tuple(arguments), keywords)

    def _open_bracket(self) -> int:
        self.enter_level()
        self.index += 1
        return self.index - 1

    def _close_bracket(self, opener_index: int) -> None:
        self.expect_closer(opener_index)
        self.nesting -= 1

    def _parse_value(self) -> CallArgument:
        token = self.tokens[self.index]
        if token[:1] in QUOTES and len(token) > 1:
            self.index += 1
            return strip_quotes(token)
        if token == "[" or (token == "(" and self._is_tuple()):
            return self._parse_items()
        if self.is_form():
            return self.parse_form()
        node = self.parse_formula()
        return node.value if isinstance(node, NumberLiteral) else node

    def _parse_items(self) -> list[CallArgument]:
        opener_index = self._open_bracket()
        items = []
        while self.tokens[self.index] not in (CLOSERS[self.tokens[opener_index]], END):
            items.append(self._parse_value())
            if not self.accept(","):
                break
        self._close_bracket(opener_index)
        return items

    def is_form(self) -> bool:
        """Return whether one or more words and a bracket come next, other than a function's."""
        stop = self.index
        while is_name(self.tokens[stop]) and self.tokens[stop].lower() not in FUNCTIONS:
            stop += 1
        has_bracket = stop > self.index and self.tokens[stop] == "("
        return has_bracket and not self._find_variable(self.tokens[self.index])

    def _is_tuple(self) -> bool:
        """Return whether the round bracket that comes next holds a list, as in Python."""
        depth = 0
        for position in range(self.index, len(self.tokens)):
            token = self.tokens[position]
            depth += (token in ("(", "[")) - (token in (")", "]"))
            if depth == 0 or (depth == 1 and token == ","):
                break
        return depth == 1 and token == ","


#: What a public call takes as `support=`.
type SupportLike = Support | str | tuple[float | None, float | None] | Set[float] | ArrayLike | None

_NAMED_SUPPORTS: dict[str, Support] = {
    "real": REAL_LINE,
    "positive": POSITIVE,
    "unit": UNIT_INTERVAL,
    "counts": NONNEGATIVE_INTEGERS,
    "integers": IntegerRange(-math.inf, math.inf),
}
_SUPPORT_SYNTAX = (
    "an interval such as [0, 1] or (0, inf), integers such as 1..6, a set such as {1, 2.5, 10}, "
    f"or one of the words {', '.join(_NAMED_SUPPORTS)}"
)


def parse_support(value: SupportLike) -> Support:
    """Return the support that a text or a Python value describes. None is the real line."""
    if isinstance(value, str):
        named = _NAMED_SUPPORTS.get(value.strip().lower())
        return named or _SupportParser(value, MAX_LIST_LENGTH, ()).parse_support()
    if value is None:
        return REAL_LINE
    if isinstance(value, Interval | IntegerRange | FiniteSet):
        return value
    if isinstance(value, tuple):
        if len(value) != 2:
            raise InputError("a tuple as a support is an interval, (lower, upper); give values as a list")
        ends = -math.inf if value[0] is None else value[0], math.inf if value[1] is None else value[1]
        return _build_interval(*_to_float_array(list(ends)).tolist())
    if isinstance(value, range) and value:
        if abs(value.step) == 1:
            return _build_integer_range(min(value[0], value[-1]), max(value[0], value[-1]))
        _check_size((value[-1] - value[0]) // value.step + 1)
    values = _to_float_array(list(value) if isinstance(value, Set) else value)
    if len(values) == 2 and not isinstance(value, Set | range):
        ends_text = ", ".join(map(format_exact_number, values))
        raise InputError(
            f'a list of two is ambiguous as a support: write "[{ends_text}]" in quotes for the interval, '
            f'or "{{{ends_text}}}" for just those two values'
        )
    return _build_finite_set(values)


def _to_float_array(values: object) -> Array:
    try:
        array = np.asarray(values)
        if array.ndim == 1 and array.dtype.kind in "biufO":
            return array.astype(float, copy=False)
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(
        f"{values!r:.60} is not a support; give a flat list of numbers, or in quotes {_SUPPORT_SYNTAX}"
    )


def _check_size(size: int) -> None:
    if size > MAX_POINTS:
        raise InputError(f"the support lists {size:,} values; the limit is {MAX_POINTS:,}. Use an interval")


def _build_interval(lower: float, upper: float) -> Interval:
    if lower > upper:
        raise InputError(f"the ends of the support are reversed; did you mean {Interval(upper, lower)}?")
    if not lower < upper:
        raise InputError("the ends of an interval must be two different numbers")
    if math.isfinite(lower) and math.isfinite(upper) and upper - lower == math.inf:
        raise InputError("the support is wider than 1e308; write inf for an end that has no bound")
    return Interval(lower + 0.0, upper + 0.0)


def _build_integer_range(lower: float, upper: float) -> IntegerRange:
    if any(MAX_INTEGER <= abs(end) < math.inf for end in (lower, upper)):
        raise InputError(
            "an end of an integer range must be below 2^53 (about 9e15), where floats stop being exact; "
            "write inf for an end that has no bound, as in 0..inf, or use an interval"
        )
    if lower > upper:
        raise InputError(f"the ends of the support are reversed; did you mean {IntegerRange(upper, lower)}?")
    if any(math.isfinite(end) and end % 1 for end in (lower, upper)):
        raise InputError(f"a..b is a range of integers; did you mean the interval {Interval(lower, upper)}?")
    if lower == upper and math.isinf(lower):
        raise InputError("the support holds no values")
    return IntegerRange(float(lower), float(upper))


def _build_finite_set(values: Array) -> FiniteSet:
    _check_size(len(values))
    if not len(values):
        raise InputError("the support holds no values")
    if not np.isfinite(values).all():
        raise InputError("the values of a support must be finite numbers")
    distinct = np.unique(values) + 0.0
    distinct.flags.writeable = False
    return FiniteSet(distinct)


class _SupportParser(FormulaParser):
    def parse_support(self) -> Support:
        opener = self.tokens[0]
        if opener == END or (is_name(opener) and ".." not in self.tokens):
            hint = format_spelling_hint(self.text.strip(), _NAMED_SUPPORTS) or f"; write {_SUPPORT_SYNTAX}"
            self.fail(f"unknown support{hint}")
        if opener == "{" and ".." in self.tokens:
            self.fail("write a range of integers without braces, as in 1..6", self.tokens.index(".."))
        if opener == "{":
            self.index = 1
            values = self.parse_separated(self.parse_constant)
            self.expect_closer(0)
            self.expect_end()
            return _build_finite_set(np.array(values))
        if opener in ("(", "[") and "," in self.tokens and ".." not in self.tokens:
            self.index = 1
            ends = self.parse_separated(self.parse_constant)
            if len(ends) > 2:
                hint = "write a set of values in braces, as in {1, 2, 3}"
                self.fail(f"an interval has two ends; {hint}", 0, self.index)
            if len(ends) < 2 or not (self.accept("]") or self.accept(")")):
                self.fail_unexpected("] or )")
            self.expect_end()
            return _build_interval(*ends)
        if ".." not in self.tokens:
            self.fail(f"a support is {_SUPPORT_SYNTAX}", 0, len(self.tokens))
        lower = self.parse_constant()
        if not self.accept(".."):
            self.fail_unexpected("..")
        upper = self.parse_constant()
        self.expect_end()
        return _build_integer_range(lower, upper)
