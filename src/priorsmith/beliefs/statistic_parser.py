"""The parser of statistics, and of formulas in them."""

import math
import re
from typing import NoReturn

from ..supports import format_exact_number
from .derived import (
    CoefficientOfVariation,
    Concordance,
    DerivedStatistic,
    GeometricStandardDeviation,
    InterquartileRange,
    NestedMean,
    NestedProbability,
    TailMean,
    Terms,
    build_statistic_node,
    collect_terms,
    combine_terms,
)
from .expressions import (
    COMPARISONS,
    Expression,
    NumberLiteral,
    Operation,
    Variable,
    X,
    is_event,
)
from .formulas import CONSTANTS, FUNCTIONS, PRECEDENCE, SUM, FormulaParser, NameResolver
from .limits import MAX_STATISTIC_DEPTH
from .printing import format_expression
from .statistics import (
    Correlation,
    Expectation,
    KendallTau,
    Kurtosis,
    Mean,
    Mode,
    Probability,
    Quantile,
    RankCorrelation,
    Skewness,
    StandardDeviation,
    Statistic,
    Variance,
)
from .tokens import CLOSERS, format_spelling_hint

#: One side of a comparison: a linear combination of statistics, and a constant.
type LinearSide = tuple[Terms, float]

#: Every statistic of the language, with its names.
_SPELLINGS: dict[type[Statistic], str] = {
    Mean: "mean e expectation average avg",
    Probability: "p pr prob probability",
    Quantile: "quantile median q",
    Variance: "var variance",
    StandardDeviation: "sd std stdev stddev",
    Skewness: "skewness skew",
    Kurtosis: "kurtosis kurt",
    Mode: "mode",
    CoefficientOfVariation: "cv",
    InterquartileRange: "iqr",
    GeometricStandardDeviation: "gsd",
    TailMean: "cvar",
    Correlation: "corr cor correlation pearson",
    RankCorrelation: "rank_corr spearman",
    KendallTau: "kendall",
    Concordance: "concordance",
}
STATISTIC_NAMES = {name: kind for kind, names in _SPELLINGS.items() for name in names.split()}
#: A percentile such as `p2.5`, or a quartile such as `q1`.
_NUMBERED_QUANTILE = re.compile(r"[pq][0-9]+(\.[0-9]+)?")
#: The first word of an equal-tailed interval's name, as in "95% CrI" or "90% credible interval".
INTERVAL_NAMES = frozenset({"interval", "ci", "cri", "eti", "ui", "credible", "confidence", "uncertainty"})

#: The commonest statistics, which need no brackets and no checks.
_BARE_STATISTICS = {name: STATISTIC_NAMES[name]() for name in ("mean", "sd", "var", "median")}

#: Words for a statistic that the language writes in another way.
_SYNONYM_HINTS = {
    "mu": "mean",
    "μ": "mean",
    "sigma": "sd",
    "σ": "sd",
    "standard": "sd",
    "percentile": "quantile(90%)",
    "cdf": "P(x <= 3)",
    "cov": "corr(a, b), or E[a * b]",
    **dict.fromkeys(("es", "tvar", "cte", "shortfall"), "cvar(95%) or cvar(5%)"),
    **dict.fromkeys(("gm", "geomean"), "exp(E[log(x)])"),
    "range": "interval(90%) = [2, 50], or the support",
}


class StatisticParser(FormulaParser):
    """Parses one side of a belief. Outside a statistic's brackets, a variable is an error."""

    #: The number of statistics whose brackets are open.
    statistic_depth = 0
    #: The token index of the last statistic that was inside another.
    nested_index = -1

    def split_terms(self, terms: Terms) -> tuple[Statistic, Statistic | None]:
        """Return a difference between statistics of columns as both, and any other combination as one."""
        is_plain = not any(isinstance(part, DerivedStatistic) for part in terms)
        if self.columns is not None and list(terms.values()) == [1, -1] and is_plain:
            statistic, versus = terms
            return statistic, versus
        return combine_terms(terms), None

    def _starts_statistic(self, position: int) -> bool:
        """Without brackets, a column has priority inside a statistic, and over a name such as `p1`."""
        token = self.tokens[position]
        name, has_bracket = token.lower(), self.tokens[position + 1] in CLOSERS
        columns = self.columns
        if self.statistic_depth and isinstance(columns, NameResolver) and columns.takes_brackets(token):
            return False
        if name not in STATISTIC_NAMES:
            is_numbered = name[:1] in "pq" and _NUMBERED_QUANTILE.fullmatch(name)
            return bool(is_numbered) and (has_bracket or not self._find_variable(token))
        if has_bracket or not self.statistic_depth:
            return has_bracket or name != "e"
        return len(name) > 1 and self.columns is None

    def parse_side(self) -> LinearSide:
        first, token = self.index, self.tokens[self.index]
        # Most sides are one number or one statistic, which need no tree.
        if token in _BARE_STATISTICS and self.columns is None and self.tokens[first + 1] in COMPARISONS:
            self.index += 1
            return {_BARE_STATISTICS[token]: 1.0}, 0.0
        if (value := self.accept_number()) is not None:
            return {}, value
        if self._starts_statistic(first):
            statistic = self._parse_statistic()
            if PRECEDENCE.get(self.tokens[self.index], 0) < SUM:
                return {statistic: 1.0}, 0.0
            self.index, self.nested_index = first, -1
        elif token.lower() in ("min", "max") and self.tokens[first + 1] in COMPARISONS:
            self.fail("state the lowest and highest values as the support, such as [0, 10]")
        node = self.parse_formula(SUM)
        terms, offset = collect_terms(node)
        if terms and not all(map(math.isfinite, (offset, *terms.values()))):
            self.fail("this is too large to hold (the limit is 1e308)", first, self.index)
        return terms, offset

    def parse_name(self, name: str, position: int) -> Expression:
        is_call = self.tokens[self.index] == "("
        if name == "x" and self.statistic_depth and self.columns is None and not is_call:
            return X
        if self._starts_statistic(position):
            self.index = position
            self.nested_index = position if self.statistic_depth else self.nested_index
            return build_statistic_node(self._parse_statistic())
        is_value = name.lower() in FUNCTIONS or name.lower() in CONSTANTS
        if not self.statistic_depth and not (is_value and (is_call or not self._find_variable(name))):
            self.index = position
            self._fail_on_word(name)
        return super().parse_name(name, position)

    def parse_quoted_name(self, name: str, position: int) -> Expression:
        if not self.statistic_depth:
            self.index = position
            self._fail_on_word(self.tokens[position])
        return super().parse_quoted_name(name, position)

    def _fail_on_word(self, word: str) -> NoReturn:
        """Raise an error for a name where a statistic or a number is expected."""
        if word.lower() == "nan":
            self.fail_unknown_name(word, self.index)
        if self._find_variable(word.strip("`")):
            word += "(...)" if self.tokens[self.index + 1] == "(" else ""
            self.fail(
                f"a belief is about a statistic; did you mean mean({word}) = ... or P({word} > ...) = ...?"
            )
        if word.lower() in INTERVAL_NAMES:
            self.fail("an interval is a belief of its own, as in interval(90%) = [2, 50]")
        if word.lower() in _SYNONYM_HINTS:
            hint = f"; did you mean {_SYNONYM_HINTS[word.lower()]}?"
        else:
            names = ", ".join(kind.kind for kind in _SPELLINGS if not issubclass(kind, Expectation))
            hint = format_spelling_hint(word, [*STATISTIC_NAMES, "interval", *FUNCTIONS])
            hint = hint or f"; the statistics are mean, median, {names}, interval, E[...] and P(...)"
        self.fail(f"{word[:40]!r} is not a statistic or a number{hint}")

    def _parse_statistic(self) -> Statistic:
        first = self.index
        name = self.tokens[first].lower()
        kind = STATISTIC_NAMES.get(name, Quantile)
        self.index += 1
        arguments, given = self._parse_arguments() if self.tokens[self.index] in CLOSERS else ([], None)
        level, other = 0.5, None
        if name not in STATISTIC_NAMES:
            level = self._get_numbered_level(name, first)
        elif kind.has_level and name != "median":
            level = self._pop_level(arguments, first, kind.kind)
        if kind is TailMean and level == 0.5:
            self.fail("cvar at 50% could be either tail; write E[x | x > median]", first)
        if kind.argument_count == 2:
            if self.columns is None:
                self.fail(f"{kind.kind} relates two named columns, which are for reweight", first, self.index)
            if not arguments and given is None:
                return kind()
            if len(arguments) != 2 or isinstance(other := arguments.pop(), NumberLiteral):
                self.fail(f"{kind.kind} takes two columns, as in {kind.kind}(a, b)", first, self.index)
        of = self._get_argument(kind, arguments, first)
        if self.nested_index <= first:
            return kind(of, given, level, other)
        if not issubclass(kind, Expectation):
            self._fail_on_nesting(first)
        match of:
            case Operation("^", (Operation("-", (left, right)), NumberLiteral(2))):
                for value, center in ((left, right), (right, left)):
                    if center == build_statistic_node(Mean(value, given)):
                        return Variance(value, given)
        return (NestedProbability if kind is Probability else NestedMean)(of, given)

    def _fail_on_nesting(self, first: int) -> NoReturn:
        self.fail("only E[...] and P(...) can contain a statistic; put its value there", first, self.index)

    def _parse_arguments(self) -> tuple[list[Expression], Expression | None]:
        """Parse a statistic's brackets, and return its arguments and its condition."""
        opener_index = self.index
        arguments, given = [], None
        self.index += 1
        self.statistic_depth += 1
        if self.statistic_depth > MAX_STATISTIC_DEPTH:
            self.fail(f"statistics are nested too deeply; the limit is {MAX_STATISTIC_DEPTH}", opener_index)
        if self.tokens[self.index] not in CLOSERS.values():
            arguments.append(self.parse_formula())
            while self.accept(","):
                arguments.append(self.parse_formula())
            if self.accept("|"):
                given = self._parse_condition()
        self.expect_closer(opener_index)
        self.statistic_depth -= 1
        return arguments, given

    def _get_argument(self, kind: type[Statistic], arguments: list[Expression], first: int) -> Expression:
        """Return the expression that the statistic at token `first` summarizes."""
        if len(arguments) > 1:
            self.fail_on_comma(self.tokens.index(",", first))
            hint = "join events with 'and' or 'or'" if kind is Probability else "a condition follows a |"
            if kind is Variance and isinstance(arguments[1], NumberLiteral):
                hint = "a value at risk is a quantile, as in quantile(a, 95%)"
            self.fail(f"{self.tokens[first]} takes one argument; {hint}", first, self.index)
        of = arguments[0] if arguments else self._get_sole_variable(first)
        if kind is Probability and not is_event(of):
            x = format_expression(of) if isinstance(of, Variable) else "x"
            self.fail(f"a probability needs an event, as in P({x} > 3) or P({x} = 1)", first, self.index)
        if isinstance(of, NumberLiteral):
            hint = "mention x" if self.columns is None else "name a column"
            hint += ". A value at risk is a quantile, as in quantile(95%)" if kind is Variance else ""
            self.fail(f"this is a statistic of a constant; it should {hint}", first, self.index)
        return of

    def _get_numbered_level(self, name: str, position: int) -> float:
        """Return the level of a percentile such as `p10` or a quartile such as `q1`."""
        if name[0] == "q":
            if name not in ("q1", "q2", "q3"):
                self.fail("the quartiles are Q1, Q2 and Q3; write a percentile as P90 or P2.5", position)
            return int(name[1]) / 4
        if not 0 < (level := float(f"{name[1:]}e-2")) < 1:
            hint = "state the lowest and highest values as the support" if level <= 1 else "write P97.5"
            self.fail(f"a percentile lies strictly between P0 and P100; {hint}", position)
        return level

    def _parse_condition(self) -> Expression:
        first = self.index
        given = self.parse_formula()
        if not is_event(given):
            self.fail("a condition is an event, as in E[x | x > 2]", first, self.index)
        return given

    def _pop_level(self, arguments: list[Expression], first: int, name: str) -> float:
        """Remove the level from `arguments` and return it."""
        levels = [argument for argument in arguments if isinstance(argument, NumberLiteral)]
        if len(levels) != 1:
            if levels:
                self.fail_on_comma(self.tokens.index(",", first))
            self.fail(f"{name} needs one level, as in {name}(0.9) or {name}(a, 0.9)", first, self.index)
        arguments.remove(levels[0])
        level = levels[0].value
        if not 0 < level < 1:
            hint = f"; did you mean {format_exact_number(level)}%?" if 1 < level < 100 else ""
            if level in (0, 1):
                hint = "; state the lowest and highest values as the support"
            self.fail(f"the level of {name} lies strictly between 0 and 1{hint}", first + 2, self.index - 1)
        return level

    def _get_sole_variable(self, first: int) -> Variable:
        if self.columns is None:
            return X
        if len(self.columns) != 1:
            self.fail("say which column, as in mean(a) or quantile(a, 0.9)", first, self.index)
        return Variable(next(iter(self.columns)))
