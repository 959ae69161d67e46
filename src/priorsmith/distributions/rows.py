"""Expressions evaluated on the rows of a table, and weighted rows as a `Measure`."""

import bisect
import difflib
import math
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..beliefs.breakpoints import find_event_intervals, find_interval_bounds
from ..beliefs.constraints import Belief
from ..beliefs.expressions import (
    Expression,
    NumberLiteral,
    Operation,
    PythonFunction,
    TextLiteral,
    Variable,
    X,
    build_operation,
    evaluate_expression,
    evaluate_three_valued,
    get_variable_names,
    has_partial_event,
    has_python_function,
    is_event,
    iter_nodes,
)
from ..beliefs.printing import format_expression
from ..beliefs.statistics import Measure, Mode, Moment, Probability, Quantile, RankStatistic, Statistic
from ..errors import InputError
from ..formatting import format_number
from ..numerics.arrays import Array, Indices, Mask, widen_as_decimal
from ..numerics.weighting.problem import NEGLIGIBLE_RANGE_FRACTION, SUMMATION_ROUNDING_ERROR
from ..supports import REAL_LINE
from ..tables.cells import is_number, parse_label, parse_number, quote_cell
from ..tables.table import MISSING_CATEGORY_CODE, Table, format_list

#: A cdf within this relative distance of a level equals it, so any value up to the next row is that quantile.
LEVEL_TOLERANCE = 5e-10
#: The rows in one block of a sum: 256 KB for each intermediate array.
BLOCK_ROWS = 2**15
#: The rows from which a column's range is estimated. An underestimate only makes the final check stricter.
RANGE_SAMPLE_SIZE = 64


@dataclass(eq=False)
class TableEvaluator:
    """Evaluates expressions on a table, and converts each column once, when it is first needed."""

    table: Table
    _columns: dict[str, Array | Indices] = field(default_factory=dict)
    _categories: dict[str, tuple[Indices, list[str]]] = field(default_factory=dict)

    def evaluate_rows(self, expression: Expression, *, as_decimal: bool = False) -> Array:
        """Return the value in each row; booleans for an event. See `_bind_columns` for `as_decimal`."""
        bound = self._bind_columns(expression, as_decimal)
        if isinstance(bound, Variable):
            return np.asarray(self._columns[bound.name])
        values: Array = evaluate_expression(bound, self._columns)
        return values if np.ndim(values) else np.full(self.table.row_count, values)

    def evaluate_event(self, event: Expression) -> Mask:
        return self.evaluate_rows(event).astype(bool, copy=False)

    def build_block_reader(self, expression: Expression) -> Callable[[slice], Array]:
        """Return a function that evaluates a slice of rows, so that intermediate arrays stay in cache."""
        if has_python_function(expression):
            return self.evaluate_rows(expression).__getitem__
        bound = self._bind_columns(expression)
        names = get_variable_names(bound)
        return lambda rows: evaluate_expression(bound, {name: self._columns[name][rows] for name in names})

    def find_empty_event(self, events: Iterable[Expression], weights: Array) -> Expression | None:
        return next((e for e in dict.fromkeys(events) if not weights[self.evaluate_event(e)].any()), None)

    def get_categorical_column(self, name: str, known: Collection[str] = ()) -> tuple[Indices, list[str]]:
        if name not in self._categories:
            self._categories[name] = self.table.get_categorical_column(name, known)
        return self._categories[name]

    def find_label(self, event: Expression) -> tuple[str, int] | None:
        """Return the column and the category code of an event such as `g = "a"`, if some row has it."""
        test = self._match_category_test(event)
        if not (test and isinstance(event, Operation) and event.operation == "="):
            return None
        name, (label,) = test
        levels = self.get_categorical_column(name)[1]
        code = bisect.bisect_left(levels, label)
        return (name, code) if levels[code : code + 1] == [label] else None

    def require_finite(self, statistic: Statistic) -> None:
        """Raise unless the arguments of `statistic` are finite in every row that meets its condition."""
        for part in statistic.arguments:
            self._require_defined(part, statistic.given, allow_infinite=statistic.is_support_point)

    def validate_beliefs(self, beliefs: Collection[Belief]) -> None:
        """Raise for an unknown category, or for an event that compares an undefined value."""
        self.validate_categories(part for belief in beliefs for part in belief.expressions)
        for statistic in (statistic for belief in beliefs for statistic in belief.components):
            given = statistic.given
            for part, condition in ((given, None), (statistic.of, given), (statistic.other, given)):
                if part is not None and has_partial_event(part):
                    self._require_defined(part, condition, allow_infinite=True)

    def validate_categories(self, expressions: Iterable[Expression]) -> None:
        """Raise for a label that no row has, or that some rows of a file spell differently."""
        column_labels: dict[str, set[str]] = {}
        for node in (node for expression in expressions for node in iter_nodes(expression)):
            if test := self._match_category_test(node):
                column_labels.setdefault(test[0], set()).update(test[1])
        for name, labels in column_labels.items():
            codes, levels = self.get_categorical_column(name, labels)
            for label in sorted(labels - set(levels)):
                folded = {_fold_label(level): level for level in levels}
                hint = f"It has {format_list(levels)}."
                if matches := difflib.get_close_matches(_fold_label(label), folded, n=1):
                    hint = f"Did you mean {quote_cell(folded[matches[0]])}?"
                raise InputError(f"no row has {quote_cell(label)} in column {quote_cell(name)}. {hint}")
            folded = {_fold_label(label): label for label in labels}
            for code, level in enumerate(() if self.table.has_typed_columns else levels):
                if level not in labels and (variant := folded.get(_fold_label(level))) is not None:
                    raise InputError(
                        f"column {quote_cell(name)} has {quote_cell(variant)}, but {quote_cell(level)} in "
                        f"{self.table.format_row_numbers(codes == code)}. Use one spelling, or name both."
                    )

    def _require_defined(self, part: Expression, given: Expression | None, *, allow_infinite: bool) -> None:
        values = evaluate_three_valued(self._bind_columns(part), self._columns)
        values = np.broadcast_to(values, self.table.row_count)
        invalid = np.isnan(values) if allow_infinite else ~np.isfinite(values)
        if given is not None:
            invalid &= self.evaluate_event(given)
        if invalid.any():
            raise InputError(
                f"{format_expression(part)} is {format_number(values[invalid][0])} in "
                f"{self.table.format_row_numbers(invalid)} of {self.table.name}. "
                "Drop those rows, or add a condition, as in E[log(a) | a > 0]."
            )

    def _bind_columns(self, node: Expression, as_decimal: bool = False) -> Expression:
        """Load the columns of `node`, and return it with each label replaced by its category code.

        Inside an event, or with `as_decimal`, a float32 column is read as decimals, like a typed threshold.
        """
        table = self.table
        if isinstance(node, Operation):
            if not (test := self._match_category_test(node)):
                parts = (self._bind_columns(part, as_decimal or is_event(node)) for part in node.arguments)
                return Operation(node.operation, tuple(parts))
            key = f"\0{test[0]}"
            self._columns[key], levels = self.get_categorical_column(test[0])
            codes = [levels.index(label) if label in levels else MISSING_CATEGORY_CODE for label in test[1]]
            membership = build_operation("=" if len(codes) == 1 else "in", Variable(key), *codes)
            return build_operation("not", membership) if node.operation == "!=" else membership
        if isinstance(node, NumberLiteral):
            return node
        if isinstance(node, TextLiteral):
            raise InputError(f'a category is tested against a column, as in group = "{node.value}"')
        if isinstance(node, PythonFunction) and len(table.column_names) > 1 and "x" not in table.column_names:
            raise InputError("a Python function needs a table with one column, or with a column called x")
        name = node.name if isinstance(node, Variable) else "x"
        if name not in self._columns:
            self._columns[name] = table.get_numeric_column(name)
        if not (as_decimal and isinstance(node, Variable)):
            return node
        if (key := f"\1{name}") not in self._columns:
            cells = table.get_cells(table.resolve_column_name(name))
            self._columns[key] = widen_as_decimal(cells) if cells.dtype.kind == "f" else self._columns[name]
        return Variable(key)

    def _match_category_test(self, node: Expression) -> tuple[str, list[str]] | None:
        """Return the column and labels of a test such as `g in {"a", "b"}`, or `g = 1` on a text column."""
        match node:
            case Operation("=" | "!=" | "in", (Variable(name), *operands)):
                members = [part.value for part in operands if isinstance(part, TextLiteral | NumberLiteral)]
                has_text = any(isinstance(member, str) for member in members)
                if len(members) == len(operands) and (has_text or not self.table.is_numeric(name)):
                    is_typed = self.table.has_typed_columns and self.table.is_numeric(name)
                    return name, [_format_numeric_label(m) if is_typed else parse_label(m) for m in members]
        return None


@dataclass(frozen=True, eq=False)
class WeightedRows(Measure):
    """The rows of a table under weights that sum to 1.

    Attributes:
        anchors: Where the cdf is flat at a quantile's level, the quantile is the point nearest to its anchor,
            or else the lowest point.
    """

    sample: TableEvaluator
    weights: Array
    anchors: Mapping[Statistic, float] = field(default_factory=dict)
    _shares: dict[str, Array] = field(default_factory=dict, init=False)
    discrete = True

    def evaluate_belief(self, belief: Belief) -> float:
        """Return the statistic of `belief`, minus the one with which it is compared."""
        return float(belief.statistic.evaluate(self) - (belief.versus.evaluate(self) if belief.versus else 0))

    def get_support_values(self, statistic: Statistic) -> Array:
        """Return `statistic.of` in the rows that have weight and meet its condition."""
        values, weights = self._select_rows(statistic)
        return values[0][weights > 0]

    def compute_shares(self, name: str) -> Array:
        """Return the weight of each label of a column. One pass serves every belief about its labels."""
        if name not in self._shares:
            codes, levels = self.sample.get_categorical_column(name)
            self._shares[name] = np.bincount(codes, self.weights, len(levels)).astype(float)
        return self._shares[name]

    def compute_moment(self, moment: Moment) -> float:
        if (
            isinstance(moment, Probability)
            and not moment.given
            and (label := self.sample.find_label(moment.of))
        ):
            return float(self.compute_shares(label[0])[label[1]])
        if moment.power != 1 and moment.given is None and len(self.weights) > BLOCK_ROWS:
            # A sum of the feature by blocks stays in cache.
            feature = moment.build_feature(lambda lower: float(lower.evaluate(self)))
            read_block = self.sample.build_block_reader(feature)
            blocks = (slice(start, start + BLOCK_ROWS) for start in range(0, len(self.weights), BLOCK_ROWS))
            value = sum(float((self.weights[block] * read_block(block)).sum()) for block in blocks)
            return math.copysign(abs(value) ** (1 / moment.power), value)
        values, weights = self._select_rows(moment)
        return float(moment.compute_weighted(values, weights.dot)) if len(weights) else math.nan

    def compute_quantile(self, quantile: Quantile) -> float:
        (values,), weights = self._select_rows(quantile)
        if not len(weights):
            return math.nan
        ends = compute_weighted_quantiles(values, weights, quantile.level)
        return float(np.clip(self.anchors.get(quantile, -math.inf), *ends))

    def compute_rank_statistic(self, statistic: RankStatistic) -> float:
        values, weights = self._select_rows(statistic)
        if not len(weights) or any(np.isnan(part).any() for part in values):
            return math.nan
        ranks = [np.unique(part, return_inverse=True)[1] for part in values]
        return statistic.compute_from_ranks(ranks, weights)

    def compute_mode(self, mode: Mode) -> float:
        raise InputError("rows have no density, and so no mode; use marginal(...).mode()")

    def match_quantile(self, quantile: Quantile, stated: float, tolerance: float) -> float | None:
        """Two sums over the smaller tail show whether the cdf crosses the level at `stated`, with no sort."""
        (values,), weights = self._select_rows(quantile)
        tail = min(quantile.level, 1 - quantile.level)
        is_beyond = values < stated if quantile.level <= 0.5 else values > stated
        exclusive, atom = weights[is_beyond].sum(), weights[values == stated].sum()
        slack = tail * LEVEL_TOLERANCE
        return stated if exclusive - slack <= tail <= exclusive + atom + slack else None

    def estimate_error(self, statistic: Statistic, value: float) -> float:
        """Return the rounding error of a weighted sum plus the solver's resolution on the column's range."""
        if statistic.is_support_point:
            return Measure.estimate_error(self, statistic, value)
        if not (statistic.degree and len(values := self._select_rows(statistic.components[0])[0][0])):
            return SUMMATION_ROUNDING_ERROR * abs(value)
        subsample = values[:: len(values) // RANGE_SAMPLE_SIZE + 1].tolist()
        lower, upper = float(min(subsample)), float(max(subsample))
        error = SUMMATION_ROUNDING_ERROR * max(-lower, upper) + NEGLIGIBLE_RANGE_FRACTION * (upper - lower)
        degree = statistic.degree
        return degree * error * math.pow(math.pow(abs(value), 1 / degree) + error, degree - 1)

    def find_interval(self, probability: Probability) -> tuple[Expression, float, float] | None:
        """The interval is in the one expression that the event compares, or else in its one column."""
        nodes = list(iter_nodes(probability.of))
        operations = [node for node in nodes if isinstance(node, Operation)]
        if has_python_function(probability.of) or {"=", "!=", "in"} & {node.operation for node in operations}:
            return None
        compared = [part for node in operations if node.operation[0] in "<>" for part in node.arguments]
        for parts in (filter(get_variable_names, compared), (n for n in nodes if isinstance(n, Variable))):
            if len(candidates := set(parts)) == 1:
                event = substitute_x(probability.of, variable := candidates.pop())
                if bounds := find_interval_bounds(find_event_intervals(event, REAL_LINE)):
                    # Rows can lie exactly on a bound, so each must be assigned to its own side.
                    lower, upper = bounds
                    probes = np.array([lower, lower / 2 + upper / 2, upper])
                    at_lower, inside, at_upper = np.asarray(evaluate_expression(event, {"x": probes}))
                    lower = math.nextafter(lower, -math.inf) if at_lower == inside else lower
                    return variable, lower, upper if at_upper == inside else math.nextafter(upper, -math.inf)
        return None

    def _select_rows(self, statistic: Statistic) -> tuple[list[Array], Array]:
        """Return the arguments and normalized weights under the condition; empty if that has no weight."""
        as_decimal = statistic.is_support_point
        values = [self.sample.evaluate_rows(part, as_decimal=as_decimal) for part in statistic.arguments]
        if statistic.given is None:
            return values, self.weights
        mask = self.sample.evaluate_event(statistic.given) & (self.weights > 0)
        weights = self.weights[mask]
        return [part[mask] for part in values], weights / weights.sum()


def compute_weighted_quantiles(values: Array, weights: Array, levels: float | Array) -> tuple[Array, Array]:
    """Return the lowest and the highest quantile at each level. They differ where the cdf is flat."""
    order = np.argsort(values)
    order = order[weights[order] > 0]
    # In double precision the cumulative sum could not resolve a level of 1 - 1e-9.
    cdf = np.cumsum(weights[order], dtype=np.longdouble)
    slack = LEVEL_TOLERANCE * np.minimum(levels, 1 - levels)
    lowest, highest = (np.searchsorted(cdf[:-1], (levels + side) * cdf[-1]) for side in (-slack, slack))
    return values[order[lowest]], values[order[highest]]


def substitute_x(node: Expression, target: Expression) -> Expression:
    if node != target and isinstance(node, Operation):
        return Operation(node.operation, tuple(substitute_x(part, target) for part in node.arguments))
    return X if node == target else node


def _format_numeric_label(member: object) -> str:
    """Return `member` as a numeric column spells it: "3.0" is "3", and "true" is "1"."""
    text = parse_label(member)
    return parse_label(parse_number(text)) if is_number(text) and not text.isdigit() else text


def _fold_label(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")
