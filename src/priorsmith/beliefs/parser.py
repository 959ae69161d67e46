"""Text to beliefs. The text is parsed, and never passed to `eval`."""

import math
import numbers
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from itertools import chain, islice
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..numerics.arrays import Array
from ..supports import format_exact_number
from .constraints import Belief
from .derived import (
    add_terms,
    list_statistics,
)
from .expressions import (
    COMPARISONS,
    Expression,
    PythonFunction,
    X,
    get_variable_names,
)
from .formulas import CONSTANTS, MIRRORED, PRECEDENCE, FormulaParser
from .limits import MAX_BELIEF_LENGTH, MAX_BELIEFS
from .printing import format_expression, format_range, format_statistic
from .statistic_parser import INTERVAL_NAMES, STATISTIC_NAMES, LinearSide, StatisticParser
from .statistics import STATISTIC_TYPES as STATISTIC_TYPES
from .statistics import (
    Mean,
    Quantile,
    Statistic,
)
from .tokens import CLOSERS, DIGITS, END, TOLERANCE_MESSAGE, is_name

#: What a public call takes as a belief: a text, a `Belief`, or a list of them.
type BeliefsLike = str | Belief | Iterable[str | Belief]

_EXAMPLES = '"mean = 3" or "P(x > 5) <= 10%"'


def parse_beliefs(
    items: Iterable[BeliefsLike] | str, columns: Collection[str] | None = None
) -> tuple[Belief, ...]:
    """Parse texts, `Belief`s or lists of them, about the names in `columns` or by default about `x`.

    An interval or a chain of comparisons gives several beliefs; see `Belief.origin`.
    """
    flat: list[object] = []
    for item in [items] if isinstance(items, (str, Belief)) else items:
        if isinstance(item, (str, Belief, bytes, Mapping)) or not np.iterable(item):
            flat.append(item)
        else:
            flat.extend(islice(item, MAX_BELIEFS + 1))
        if len(flat) > MAX_BELIEFS:
            raise InputError(f"there are too many beliefs; the limit is {MAX_BELIEFS:,}")
    groups = [_parse_item(item, columns) for item in flat]
    beliefs = tuple(chain.from_iterable(groups))
    if len(beliefs) == len(groups):
        return beliefs
    if len(beliefs) > MAX_BELIEFS:
        raise InputError(f"there are too many beliefs; the limit is {MAX_BELIEFS:,}")
    return tuple(
        replace(belief, origin=(position, " ".join(str(item).split())))
        for position, (item, group) in enumerate(zip(flat, groups, strict=True))
        for belief in group
    )


def parse_belief(text: object, columns: Collection[str] | None = None) -> Belief:
    """Parse a text that states exactly one belief. A `Belief` is passed through."""
    belief, *rest = _parse_item(text, columns)
    if rest:
        raise InputError(f"{text} states {len(rest) + 1} beliefs; give each by itself, as in {belief}")
    return belief


def _parse_item(text: object, columns: Collection[str] | None) -> list[Belief]:
    if isinstance(text, str):
        return _BeliefParser(text, MAX_BELIEF_LENGTH, columns).parse_beliefs()
    if not isinstance(text, Belief):
        raise InputError(
            f"a belief is a text such as {_EXAMPLES}, not the {type(text).__name__} {text!r:.60}"
        )
    names = {name for part in text.expressions for name in get_variable_names(part)}
    if columns is None and (text.versus or text.statistic.other or names - {"x"}):
        raise InputError(f"{text} is about the columns of a table, which are for reweight")
    return [replace(text, origin=None) if text.origin else text]


def parse_statistic(
    text: str, columns: Collection[str] | None = None
) -> tuple[Statistic, Statistic | None, float]:
    """Parse `statistic - versus + offset`, where the last two terms are optional."""
    if not isinstance(text, str):
        raise InputError(f'a statistic is a text such as "P(x > 5)", not {text!r:.60}')
    parser = _BeliefParser(text, MAX_BELIEF_LENGTH, columns)
    terms, offset = parser.parse_side()
    if not terms:
        parser.fail('expected a statistic, such as "mean(a)" or "P(a > 5)"', 0, parser.index)
    parser.expect_end()
    return *parser.split_terms(terms), offset


def parse_expression(text: str, columns: Collection[str] | None = None) -> Expression:
    """Parse a formula such as `log(1 - x)`, or an event such as `2 < x < 5`."""
    parser = FormulaParser(text, MAX_BELIEF_LENGTH, columns)
    expression = parser.parse_formula()
    parser.expect_end()
    return expression


def expectation(
    f: Callable[[Array], ArrayLike],
    *,
    equals: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    breaks: ArrayLike = (),
) -> Belief:
    """A belief about the expectation of any Python function, to be passed beside beliefs in text.

    Args:
        f: Takes an array of values of `x`, and returns one number for each.
        equals: The value of `E[f(x)]`.
        at_least: A lower bound on it, in place of `equals`.
        at_most: An upper bound on it, in place of `equals`.
        breaks: The points where `f` has a jump or a kink.

    Examples:
        >>> print(expectation(np.tanh, at_most=0.3))
        E[tanh(x)] <= 0.3
    """
    if not callable(f):
        raise InputError(f'expectation takes a function, not {f!r:.60}; state a formula as "E[log(x)] = 0"')
    if (equals is None) == (at_least is None and at_most is None):
        raise InputError("expectation needs either equals=, or one or both of at_least= and at_most=")
    for keyword, value in (("equals", equals), ("at_least", at_least), ("at_most", at_most)):
        if value is not None and not (isinstance(value, numbers.Real) and math.isfinite(value)):
            raise InputError(f"{keyword} must be a finite number, not {value!r:.60}")
    if equals is not None:
        at_least = at_most = equals
    lower = -math.inf if at_least is None else float(at_least)
    upper = math.inf if at_most is None else float(at_most)
    if lower > upper:
        raise InputError(f"at_least={at_least} is above at_most={at_most}; did you mean to swap them?")
    try:
        points = np.unique(np.asarray_chkfinite(breaks, dtype=float))
    except TypeError, ValueError:
        raise InputError(f"breaks must be finite numbers, not {breaks!r:.60}") from None
    statistic = Mean(PythonFunction(f, tuple(points.tolist())))
    return Belief(format_range(format_statistic(statistic), lower, upper), statistic, lower, upper)


_DECIMAL = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
#: A value that is surely meant as a range, as in "mean = 2-4".
_DASH_RANGE = re.compile(rf"(?<![<>!])=\s*{_DECIMAL}%?(?:-|\s*–\s*){_DECIMAL}(%?)$")
_DASH_ENDS = re.compile(rf"{_DECIMAL}%?\s*[-–−]\s*{_DECIMAL}%?[)\]]?$")
_INTERVAL_STARTS = INTERVAL_NAMES | {"iqr"}
#: A value with a margin, as in "mean = 3 +- 1". Inside a formula, "x+-1" is a sum.
_PLUS_MINUS = re.compile(rf"[0-9%]\s*\+[-−]\s*{_DECIMAL}%?$")


class _BeliefParser(StatisticParser):
    def parse_beliefs(self) -> list[Belief]:
        may_be_interval = self.tokens[1] == "%" or self.tokens[0].lower() in _INTERVAL_STARTS
        if may_be_interval and (interval := self._parse_interval()):
            return interval
        sides, signs, starts = self._parse_sides()
        if "+" in self.text and _PLUS_MINUS.search(self.text):
            self.fail(f"+- {TOLERANCE_MESSAGE}", starts[-1], self.index)
        dash = _DASH_RANGE.search(self.text) if "-" in self.tokens else None
        if dash and float(dash[1]) < float(dash[2]):
            low, high = (end + dash[3] for end in dash.group(1, 2))
            hint = f"{low} <= {self.get_source(0, starts[-1] - 1)} <= {high}"
            self.fail(f"this would be a subtraction; write a range as {hint}", starts[-1], self.index)
        text = " ".join(self.text.splitlines()).strip()
        if len(signs) == 1:
            return [Belief(text, *self._compare_sides(sides[0], signs[0], sides[1], starts))]
        if signs[0] != "=" or len(set(signs)) > 1 or not all(terms for terms, _ in sides[:-1]):
            self.check_direction(signs, 0)
        if len(signs) == 2 and not (sides[0][0] or sides[2][0]):
            return [self._build_range_belief(text, sides, signs, starts)]
        ends = [*starts[2:], self.index + 1]
        return [
            Belief(
                " ".join(self.get_source(starts[i], ends[i] - 1).split()),
                *self._compare_sides(sides[i], sign, sides[i + 1], starts[i:]),
            )
            for i, sign in enumerate(signs)
        ]

    def _build_range_belief(
        self, text: str, sides: list[LinearSide], signs: list[str], starts: list[int]
    ) -> Belief:
        self.check_order(sides[0][1], sides[2][1], signs, 0)
        statistic, lower, upper, versus = self._compare_sides(sides[0], signs[0], sides[1], starts, True)
        is_open = lower == -math.inf and upper == math.inf
        _, low, high, _ = self._compare_sides(sides[1], signs[1], sides[2], starts[1:], not is_open)
        return Belief(text, statistic, max(lower, low), min(upper, high), versus)

    def _compare_sides(
        self,
        left: LinearSide,
        sign: str,
        right: LinearSide,
        starts: list[int],
        allow_open: bool = False,
    ) -> tuple[Statistic, float, float, Statistic | None]:
        """Return the statistic, the bounds and the compared statistic of `left sign right`."""
        position = starts[1]
        if not left[0]:
            left, sign, right, position = right, MIRRORED[sign], left, starts[0]
        terms, value = add_terms(left, right, -1.0)[0] if right[0] else left[0], right[1] - left[1]
        if not terms:
            self.fail(f"a belief is about a statistic, as in {_EXAMPLES}", 0, self.index)
        if len(terms) == 1:
            ((statistic, factor),), versus = terms.items(), None
            value, sign = value / factor + 0.0, sign if factor > 0 else MIRRORED[sign]
        else:
            statistic, versus = self.split_terms(terms)
        if math.isinf(value):
            if sign[0] != ("<" if value > 0 else ">"):
                self.fail("a stated value must be finite", position, self.index)
            if not allow_open:
                self.fail("this always holds, so it says nothing", 0, self.index)
            return statistic, -math.inf, math.inf, versus
        if versus is None and (reason := statistic.describe_invalid_value(value)):
            self.fail(reason, position)
        if sign in ("<", ">") and statistic.is_support_point:
            value = math.nextafter(value, math.inf if sign == ">" else -math.inf)
        lower, upper = -math.inf if sign[0] == "<" else value, math.inf if sign[0] == ">" else value
        return statistic, lower, upper, versus

    def _parse_interval(self) -> list[Belief] | None:
        """Parse an equal-tailed interval as two quantiles, if the text is one."""
        tokens, name = self.tokens, self.tokens[0].lower()
        coverage = None
        if tokens[1] == "%" and name[:1] in DIGITS and is_name(tokens[2]) and tokens[2] not in PRECEDENCE:
            self.index = 1
            coverage, name = self._parse_number(0), tokens[2].lower()
            if name not in INTERVAL_NAMES:
                self.fail(
                    "after a percentage comes CI, for equal tails, as in 95% CI = 2 to 50; "
                    "state any other interval as P(2 < x < 50) = 95%"
                )
        elif name == "iqr":
            coverage = 0.5
        elif name not in INTERVAL_NAMES:
            return None
        first = self.index
        self.index += 1 + (tokens[first + 1].lower() == "interval")
        has_arguments = tokens[self.index] in CLOSERS and (coverage is None or self._is_argument_list())
        arguments, given = self._parse_arguments() if has_arguments else ([], None)
        if coverage is None and not arguments:
            self.fail("an interval needs a level, as in 95% CI = 2 to 50 or interval(90%) = [2, 50]", first)
        if coverage is None:
            coverage = self._pop_level(arguments, first, "interval")
        elif not 0 < coverage < 1:
            self.fail("the level of an interval lies strictly between 0% and 100%", 0, 2)
        has_sign = self.accept("=") or self.accept(":")
        start = self.index
        if name == "iqr" and not self._is_range(has_sign):
            self.index = 0
            return None
        ends = self._parse_ends()
        if ends[0] >= ends[1] or not all(map(math.isfinite, ends)):
            self.fail("an interval has two finite ends, and the lower comes first", start, self.index)
        of = self._get_argument(Quantile, arguments, first)
        if list_statistics(of) or list_statistics(given):
            self._fail_on_nesting(first)
        subject = "" if of == X and self.columns is None else f"{format_expression(of)}, "
        condition = f" | {format_expression(given)}" if given else ""
        # Decimal arithmetic gives the levels that the user would have typed.
        levels = [(1 + side * Decimal(repr(coverage))) / 2 for side in (-1, 1)]
        if float(levels[1]) == 1:
            self.fail("the level of this interval is too close to 100%", 0, start)
        return [
            Belief(
                f"quantile({subject}{(100 * level).normalize():f}%{condition}) = {format_exact_number(end)}",
                Quantile(of, given, float(level)),
                end,
                end,
            )
            for level, end in zip(levels, ends, strict=True)
        ]

    def _is_argument_list(self) -> bool:
        """Return whether the bracket that comes next holds arguments, rather than an interval's ends."""
        rest = self.tokens[self.index :]
        return any(token in ("=", ":") or token[:1] == "`" for token in rest) or any(
            is_name(token) and token.lower() != "to" and self._find_variable(token) for token in rest
        )

    def _is_range(self, has_sign: bool) -> bool:
        """Return whether two ends follow `iqr`, rather than a width."""
        rest, dash = [token.lower() for token in self.tokens[self.index :]], _DASH_ENDS.search(self.text)
        if not has_sign and COMPARISONS.intersection(rest):
            return False
        is_pair = rest[0] in CLOSERS and rest[1][:1] in "-.0123456789" and "," in rest
        return is_pair or "to" in rest or ".." in rest or bool(dash and float(dash[1]) < float(dash[2]))

    def _parse_ends(self) -> tuple[float, float]:
        """Parse `2 to 50`, `2..50`, `2-50` or `2, 50`, with or without brackets."""
        opener_index, tokens = self.index, self.tokens
        is_bracketed = self.accept("(") or self.accept("[")
        first = self.index
        lower = self.parse_constant()
        if is_name(tokens[self.index]) and tokens[self.index].lower() != "to":
            self.fail("an interval's ends are plain numbers with no units, as in 2 to 50 or [2, 50]")
        if tokens[self.index].lower() in ("to", "..", ",", ";"):
            if not is_bracketed:
                self.fail_on_comma(self.index)
            self.index += 1
            upper = self.parse_constant()
        elif _DASH_ENDS.fullmatch("".join(tokens[first : self.index]).lstrip("-")):
            dash_index = tokens.index("-", first + 1)
            self.index = first + 1 + (tokens[first] == "-")
            lower = self._parse_number(self.index - 1) * (-1 if tokens[first] == "-" else 1)
            self.index = dash_index + 1
            upper = self.parse_constant()
        elif is_bracketed and tokens[self.index] == END:
            self.fail("this bracket is never closed; in a CSV file, quote a cell with a comma", opener_index)
        else:
            self.fail("an interval has two ends, as in 2 to 50 or [2, 50]", opener_index, self.index)
        if tokens[self.index - 1] == "%" and tokens[first : self.index].count("%") == 1 and lower:
            self.fail("write % after both ends, as in 2% to 15%", first, self.index)
        if is_bracketed:
            self.expect_closer(opener_index)
        if tokens[self.index] != END:
            self._fail_on_trailing()
        return lower, upper

    def _parse_sides(self) -> tuple[list[LinearSide], list[str], list[int]]:
        """Return the sides, the signs between them, and the first token index of each side."""
        if self.tokens[0] == END:
            raise InputError(f"a belief is empty; state one such as {_EXAMPLES}")
        sides, starts = [self.parse_side()], [0]
        signs: list[str] = []
        while (sign := self.tokens[self.index]) in COMPARISONS:
            if sign == "!=":
                self.fail("a belief states a value or a bound, with =, <= or >=")
            self.index += 1
            signs.append(sign)
            starts.append(self.index)
            sides.append(self.parse_side())
        if not signs:
            self.fail_unexpected("=, <= or >= (as in quantile(5%) = 2, or 1 <= mean <= 2)")
        if self.tokens[self.index] != END:
            self._fail_on_trailing()
        return sides, signs, starts

    def _fail_on_trailing(self) -> NoReturn:
        self.fail_on_comma(self.index)
        token = self.tokens[self.index]
        if token in ("(", "[") and INTERVAL_NAMES.intersection(map(str.lower, self.tokens[self.index :])):
            self.fail('state each belief as a text of its own, as in "median = 3", "95% CI = 2 to 5"')
        if token.lower() in ("to", ".."):
            self.fail("write a range as 2 <= mean <= 4, or an interval of x as 90% CI = 2 to 4")
        if token in (",", ";", "and") or token.lower() in STATISTIC_NAMES:
            self.fail('state each belief as a text of its own, as in "mean = 0", "sd = 1"')
        if is_name(token) and token.lower() not in ("x", *CONSTANTS):
            self.fail("a value is a plain number, with no units or words after it")
        self.fail_unexpected("the end of the belief")
