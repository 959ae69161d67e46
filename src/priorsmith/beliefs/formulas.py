"""A precedence parser for formulas and events, on which beliefs, supports and text forms are built."""

import math
from abc import abstractmethod
from collections.abc import Collection
from functools import reduce
from typing import NoReturn

from ..errors import InterfacePhrase
from .expressions import (
    COMPARISONS,
    Expression,
    NumberLiteral,
    Operation,
    TextLiteral,
    Variable,
    X,
    evaluate_expression,
    is_event,
)
from .functions import UNARY_FUNCTIONS
from .limits import MAX_DEPTH, MAX_NESTING
from .tokens import CLOSERS, DIGITS, END, QUOTES, TokenStream, format_spelling_hint, is_name, strip_quotes

OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(1, 10)

#: How tightly each operator binds to what stands before it.
PRECEDENCE = {
    "or": OR,
    "and": AND,
    **dict.fromkeys([*COMPARISONS, "in", "not"], COMPARISON),
    **dict.fromkeys("+-", SUM),
    **dict.fromkeys("*/", PRODUCT),
    **dict.fromkeys("^²³", POWER),
}
#: The operation for each lower-case name of a function.
FUNCTIONS = {name.lower(): name for name in (*UNARY_FUNCTIONS, "min", "max", "sum")}
FUNCTIONS |= {"ln": "log", "inv_logit": "expit", "sigmoid": "expit"}
CONSTANTS = {
    "pi": math.pi,
    "π": math.pi,
    "e": math.e,
    "inf": math.inf,
    "infinity": math.inf,
    "true": 1.0,
    "false": 0.0,
}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "!=": "!="}

#: A longer chain of one operator becomes a balanced tree, whose depth grows as the log of its length.
_MAX_CHAIN_LENGTH = 24

_VALUE_TERMINATORS = frozenset({END, ",", "..", *CLOSERS.values(), *COMPARISONS})
_LITERAL_TYPES = (NumberLiteral, TextLiteral)
_QUOTED_TEXT_MESSAGE = (
    'quoted text is a category, as in race = "black"; put the name of a column in backticks'
)
_DEPTH_MESSAGE = f"this is nested too deeply; the limit is {MAX_DEPTH} levels"


class NameResolver(Collection[str]):
    """Names that are more than columns, and that parse their own brackets; see `scope.Scope`."""

    @abstractmethod
    def find_name(self, name: str) -> str | None:
        """Return the name that equals `name`, or else the only one that does apart from letter case."""

    @abstractmethod
    def takes_brackets(self, name: str) -> bool:
        """Return whether `name` is a function or a vector."""

    @abstractmethod
    def parse_reference(self, parser: FormulaParser, name: str, position: int) -> Expression | None:
        """Parse what follows the token `name` at `position`, or return None for any other name."""


class FormulaParser(TokenStream):
    """Parses formulas over the named columns, or over `x` if there are none. Constants are folded."""

    def __init__(self, text: str, limit: int, columns: Collection[str] | None = None) -> None:
        super().__init__(text, limit)
        self.columns = columns
        self.nesting = 0
        if "," in text:
            self.check_commas()

    def parse_formula(self, min_precedence: int = OR) -> Expression:
        first = self.index
        if self.tokens[first][:1] in DIGITS and (value := self.accept_number()) is not None:
            if self.tokens[self.index] not in COMPARISONS:  # A level, as in `quantile(5%)`.
                return NumberLiteral(value)
            self.index = first
        node = self.parse_binary(min_precedence)
        if self.index - first > MAX_DEPTH and _compute_depth(node) > MAX_DEPTH:
            self.fail(_DEPTH_MESSAGE, first)
        if isinstance(node, TextLiteral):
            self.fail(_QUOTED_TEXT_MESSAGE, first)
        return node

    def accept_number(self) -> float | None:
        """Consume a value that is one number, as most are, without building a tree."""
        tokens, first = self.tokens, self.index
        digit_index = first + (tokens[first] == "-")
        if tokens[digit_index][:1] not in DIGITS:
            return None
        if tokens[digit_index + 1 + (tokens[digit_index + 1] == "%")] not in _VALUE_TERMINATORS:
            return None
        self.index = digit_index + 1
        value = self._parse_number(digit_index)
        return value if digit_index == first else 0.0 - value

    def parse_constant(self) -> float:
        """Parse a number, or arithmetic on numbers."""
        first = self.index
        if (value := self.accept_number()) is not None:
            return value
        node = self.parse_binary(SUM)
        if not isinstance(node, NumberLiteral):
            self.fail("expected a number here", first, self.index)
        return node.value

    def parse_binary(self, min_precedence: int) -> Expression:
        """Parse up to the first operator whose precedence is below `min_precedence`."""
        self.enter_level()
        first = self.index
        node = self._parse_operand()
        while (precedence := PRECEDENCE.get(self.tokens[self.index], 0)) >= min_precedence:
            if precedence == COMPARISON:
                node = self._parse_comparison(node, first)
            elif precedence == POWER:
                sign = self.tokens[self.index]
                self.index += 1
                exponent = self.parse_binary(SIGN) if sign == "^" else NumberLiteral("²³".index(sign) + 2.0)
                node = self._build_node("^", (node, exponent), first)
            else:
                node = self._parse_chain(node, precedence, first)
        self.nesting -= 1
        return node

    def enter_level(self) -> None:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            self.fail(_DEPTH_MESSAGE)

    def _parse_operand(self) -> Expression:
        first = self.index
        token = self.tokens[first]
        self.index += 1
        initial = token[:1]
        if initial in DIGITS or (initial == "." and token[1:2] in DIGITS):
            return NumberLiteral(self._parse_number(first))
        if token == "not":
            return self._build_node("not", (self.parse_binary(NOT),), first)
        if is_name(token) and token not in PRECEDENCE:
            return self.parse_name(token, first)
        if token == "-" or token == "+":
            node = self.parse_binary(SIGN)
            if token == "+":
                return node
            if isinstance(node, NumberLiteral):
                return NumberLiteral(0.0 - node.value)
            return self._build_node("neg", (node,), first)
        if token == "(" or token == "[":
            node = self.parse_binary(OR)
            self.expect_closer(first)
            return node
        if initial == "`" and len(token) > 1:
            return self.parse_quoted_name(strip_quotes(token), first)
        if initial not in QUOTES or len(token) == 1:
            self.index = first
            if token == "|":
                self.fail("| starts a condition, after a formula; write an absolute value as abs(x)")
            self.fail_unexpected("a number or a name")
        return TextLiteral(strip_quotes(token))

    def parse_name(self, name: str, position: int) -> Expression:
        if node := self._parse_reference(name, position):
            return node
        is_call = self.tokens[self.index] == "("
        return self.parse_function_call(name, position) if is_call else self._resolve_name(name, position)

    def _parse_reference(self, name: str, position: int) -> Expression | None:
        columns = self.columns
        if columns is None or not isinstance(columns, NameResolver):
            return None
        return columns.parse_reference(self, name, position)

    def parse_quoted_name(self, name: str, position: int) -> Expression:
        node = self._parse_reference(name, position) or self._find_variable(name)
        return node or self.fail_unknown_name(name, position)

    def _parse_number(self, position: int) -> float:
        token = self.tokens[position].replace("−", "-")
        value = float(token)
        if self.tokens[self.index] == "%":
            self.index += 1
            # Moving the point, unlike dividing by 100, gives exactly the float that the decimal would.
            value = value / 100 if "e" in token.lower() else float(f"{token}e-2")
        if value == math.inf or (value == 0 and token.lstrip("0._")[:1] in DIGITS):
            self.fail("this number is out of range; sizes from 1e-308 to 1e308 can be held", position)
        return value

    def _find_variable(self, name: str) -> Variable | None:
        if self.columns is None:
            return X if name == "x" or name == "X" else None
        if name in self.columns:
            return Variable(name)
        if isinstance(self.columns, NameResolver):
            found = self.columns.find_name(name)
            return None if found is None else Variable(found)
        if name in CONSTANTS:
            return None
        matches = [column for column in self.columns if column.strip().casefold() == name.casefold()]
        return Variable(matches[0]) if len(matches) == 1 else None

    def _resolve_name(self, name: str, position: int) -> Expression:
        if variable := self._find_variable(name):
            return variable
        if name.lower() in FUNCTIONS:
            self.fail(f"{name} needs round brackets, as in {name.lower()}(x)", position)
        if name.lower() not in CONSTANTS:
            self.fail_unknown_name(name, position)
        return NumberLiteral(CONSTANTS[name.lower()])

    def fail_unknown_name(self, name: str, position: int) -> NoReturn:
        if name.lower() == "nan":
            self.fail("nan is not a number; state a value", position)
        if self.columns is None:
            default = "; the quantity is called x, and named columns are for reweight"
            hint = format_spelling_hint(name, [*FUNCTIONS, "pi", "inf"]) or default
            self.fail(f"unknown name {name[:40]!r}{hint}", position)
        if not self.columns:
            hint = format_spelling_hint(name, CONSTANTS)
            self.fail(f"expected a number, not {name[:40]!r}{hint}", position)
        written = [column if column.isidentifier() else f"`{column}`" for column in self.columns]
        listed = ", ".join(written[:20]) + (", ..." if len(written) > 20 else "")
        hint = format_spelling_hint(name, written) or f"; the names are {listed}"
        if self.tokens[position - 1] in ("=", "!=", "{") and not isinstance(self.columns, NameResolver):
            hint = f'{hint.removesuffix("?")}. A category needs quotes: "{name[:40]}"'
        self.fail(f"unknown name {name[:40]!r}{hint}", position)

    def parse_function_call(self, name: str, first: int) -> Expression:
        function = FUNCTIONS.get(name.lower())
        if function is None:
            if self._find_variable(name):
                self.fail(f"an operator is missing; did you mean {name} * (?")
            self.fail_unknown_function(name, first)
        arguments = self._parse_list()
        if function in ("min", "max"):
            if len(arguments) < 2:
                self.fail(f"{function} takes two or more values, as in {function}(x, 0)", first, self.index)
            return reduce(lambda a, b: self._build_node(function, (a, b), first), arguments)
        if function == "sum" and len(arguments) > 1:
            return self._fold_chain([("+", argument) for argument in arguments], first, _MAX_CHAIN_LENGTH)
        if function == "sum" and self.columns is None:
            self.fail("sum adds the elements of a vector, and x is one number; omit sum", first, self.index)
        if len(arguments) > 1:
            self.fail_on_comma(self.tokens.index(",", first))
            self.fail(f"{function} takes one value", first, self.index)
        return self._build_node(function, (arguments[0],), first)

    def fail_unknown_function(self, name: str, position: int) -> NoReturn:
        known = ", ".join(dict.fromkeys(FUNCTIONS.values()))
        hint = format_spelling_hint(name, [*FUNCTIONS, *FUNCTIONS.values()])
        taker = "a keyword of Model" if isinstance(self.columns, NameResolver) else "ps.expectation"
        other = InterfacePhrase(f"; {taker} takes any other", "", "")
        self.fail(t"unknown function {name[:40]!r}{hint or '.'} The functions are {known}{other}", position)

    def _parse_list(self) -> list[Expression]:
        opener_index = self.index
        self.index += 1
        items = self.parse_separated(lambda: self.parse_binary(OR))
        self.expect_closer(opener_index)
        return items

    def _parse_chain(self, node: Expression, precedence: int, first: int) -> Expression:
        """Parse operands joined by operators of one precedence, such as `a - b + c`."""
        run = [("+", node)]
        while PRECEDENCE.get(operator := self.tokens[self.index]) == precedence:
            self.index += 1
            run.append((operator, self.parse_binary(precedence + 1)))
        return self._fold_chain(run, first, _MAX_CHAIN_LENGTH)

    def _fold_chain(self, run: list[tuple[str, Expression]], first: int, max_length: int) -> Expression:
        if len(run) <= max_length:
            node = run[0][1]
            for operator, operand in run[1:]:
                node = self._build_node(operator, (node, operand), first)
            return node
        left, right = run[: len(run) // 2], run[len(run) // 2 :]
        operator = right[0][0]
        if operator in ("-", "/"):  # a - b + c is a - (b - c)
            opposite = {"+": "-", "-": "+", "*": "/", "/": "*"}
            right = [(opposite[sign], operand) for sign, operand in right]
        # Short leaves keep the printed tree's own chains under the limit, so that it reads back the same.
        halves = tuple(self._fold_chain(half, first, _MAX_CHAIN_LENGTH // 2) for half in (left, right))
        return self._build_node(operator, halves, first)

    def _build_node(self, operation: str, arguments: tuple[Expression, ...], first: int) -> Expression:
        """Return a validated node, or its value if it is constant."""
        logical = operation in ("and", "or", "not")
        constant = True
        for argument in arguments:
            if logical and not is_event(argument):
                self.fail(f"'{operation}' takes comparisons, as in x < 1 or x > 3", first, self.index)
            if isinstance(argument, TextLiteral):
                self.fail(_QUOTED_TEXT_MESSAGE, first, self.index)
            if not isinstance(argument, NumberLiteral):
                constant = False
            elif math.isinf(argument.value):
                self.fail("inf can only be an end of a range", first, self.index)
        node = Operation(operation, arguments)
        if not constant:
            return node
        value = float(evaluate_expression(node, {}))
        if not math.isfinite(value):
            self.fail("this is undefined, or too large to hold (the limit is 1e308)", first, self.index)
        return NumberLiteral(value + 0.0)

    def _parse_comparison(self, left: Expression, first: int) -> Expression:
        if self.tokens[self.index] == "not":
            self.index += 1
            if self.tokens[self.index] != "in":
                self.fail_unexpected("in")
            return Operation("not", (self._parse_comparison(left, first),))
        if self.accept("in"):
            return self._parse_membership(left, first)
        operands, signs = [left], []
        while (sign := self.tokens[self.index]) in COMPARISONS:
            self.index += 1
            signs.append(sign)
            value = self.accept_number()
            operands.append(self.parse_binary(SUM) if value is None else NumberLiteral(value))
        return self._build_range(operands, signs, first)

    def _build_range(self, operands: list[Expression], signs: list[str], first: int) -> Expression:
        """Return `a < b <= c` as the conjunction of its comparisons."""
        if len(signs) == 1 and (link := self._build_comparison(signs[0], *operands, first=first)):
            return link
        if len(signs) > 1:
            self.check_direction(signs, first)
            start, end = operands[0], operands[-1]
            if isinstance(start, NumberLiteral) and isinstance(end, NumberLiteral):
                self.check_order(start.value, end.value, signs, first)
        comparisons = (
            self._build_comparison(s, *operands[i : i + 2], first=first) for i, s in enumerate(signs)
        )
        links = [("and", link) for link in comparisons if link]
        if not links:
            self.fail("this always holds, so it says nothing", first, self.index)
        return self._fold_chain(links, first, _MAX_CHAIN_LENGTH)

    def check_direction(self, signs: list[str], first: int) -> None:
        if not ({*signs} <= {"<", "<="} or {*signs} <= {">", ">="}):
            self.fail("the signs of a range must point the same way, as in 2 < x <= 5", first, self.index)

    def check_order(self, start: float, end: float, signs: list[str], first: int) -> None:
        lower, upper = (start, end) if signs[0][0] == "<" else (end, start)
        if lower > upper:
            self.fail("the ends of this range are reversed; did you mean to swap them?", first, self.index)
        if lower == upper and ("<" in signs or ">" in signs):
            self.fail("this range is empty, as its ends are equal", first, self.index)

    def _build_comparison(
        self, sign: str, left: Expression, right: Expression, *, first: int
    ) -> Expression | None:
        """Return one comparison with its constant on the right, or None if it always holds."""
        if isinstance(left, _LITERAL_TYPES):
            sign, left, right = MIRRORED[sign], right, left
        self._check_comparable(left, right, sign, first)
        if isinstance(right, NumberLiteral) and math.isinf(right.value):
            if sign[0] != ("<" if right.value > 0 else ">"):
                self.fail("inf can only be an end of a range", first, self.index)
            return None
        return Operation(sign, (left, right))

    def _check_comparable(self, left: Expression, right: Expression, sign: str, first: int) -> None:
        if isinstance(left, _LITERAL_TYPES):
            hint = "mention x" if self.columns is None else "name a column (in backticks if it has spaces)"
            self.fail(f"this compares two constants; it should {hint}", first, self.index)
        if isinstance(right, TextLiteral):
            if self.columns is None:
                self.fail("x is a number; categories are for reweight", first, self.index)
            if not isinstance(left, Variable) or sign not in ("=", "!="):
                self.fail("a category can only be compared with a column, by =, != or in", first, self.index)

    def _parse_membership(self, left: Expression, first: int) -> Expression:
        opener = self.tokens[self.index]
        if opener not in CLOSERS:
            self.fail_unexpected("a set such as {1, 3}")
        if opener != "{" and self.tokens[self.index + 1][:1] not in QUOTES:
            # `x in [1, 3]` is an interval in mathematics and two values in Python.
            self.fail("write a set in braces, as in x in {1, 3}, and an interval as 1 <= x <= 3")
        members = self._parse_list()
        for member in members:
            is_finite = isinstance(member, NumberLiteral) and math.isfinite(member.value)
            if not (is_finite or isinstance(member, TextLiteral)):
                self.fail("a set holds finite numbers or quoted categories", first, self.index)
            if type(member) is not type(members[0]):
                self.fail("a set cannot mix numbers and categories", first, self.index)
        self._check_comparable(left, members[0], "=", first)
        return Operation("in", (left, *members))


def _compute_depth(node: Expression) -> int:
    """Count the levels without recursion."""
    depth, level = 0, [node]
    while level:
        depth += 1
        level = [child for parent in level if isinstance(parent, Operation) for child in parent.arguments]
    return depth
