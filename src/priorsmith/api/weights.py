"""`reweight`: entropy pooling of the rows of a table, and the result that it shares with `balance`."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..beliefs.before import substitute_before
from ..beliefs.constraints import Belief, get_positions
from ..beliefs.derived import combine_terms
from ..beliefs.expressions import Expression, Variable, get_variable_names
from ..beliefs.forms import SupportLike
from ..beliefs.limits import MAX_BELIEFS
from ..beliefs.pairs import expand_pair_beliefs, iter_unstated_pairs
from ..beliefs.parser import BeliefsLike, parse_beliefs, parse_expression, parse_statistic
from ..beliefs.printing import format_statistic
from ..beliefs.statistic_parser import LinearSide
from ..beliefs.statistics import Mode, Probability, RankStatistic, Statistic
from ..distributions.arguments import create_rng, has_unit_sum
from ..distributions.base import Distribution
from ..distributions.report import Report
from ..distributions.rows import TableEvaluator, WeightedRows
from ..distributions.verification import verify_beliefs
from ..errors import InputError, InterfacePhrase, name_option
from ..methods.reweight.constraints import BaseRows
from ..methods.reweight.solver import VerifiedWeights, solve_reweight
from ..methods.solve import normalize_base_weights
from ..numerics.arrays import Array, Seed
from ..tables.table import Table, TableLike, as_table, format_list
from .solve import Weighting as Weighting
from .solve import solve as solve

#: Below this effective sample size, estimates other than the stated beliefs are mostly sampling error.
MIN_EFFECTIVE_SIZE = 30
MAX_RESAMPLE_SIZE = 100_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Reweighting(Weighting):
    """A `Weighting` of the rows of a table.

    Attributes:
        base: The initial weights, summing to 1.
    """

    base: Array
    _sample: TableEvaluator
    _target: WeightedRows | None = None

    @np.errstate(all="ignore")
    def measure(self, statistic: str) -> float:
        """Return any statistic of the belief language under the weights, such as `"sd(a | b > 0)"`."""
        left, right, offset = parse_statistic(statistic, self._sample.table.column_names)
        return _measure_rows(self._get_rows(), left, right) + offset

    def resample(self, size: int | None = None, rng: Seed = None) -> TableLike:
        """Return rows drawn with replacement by their weights, in the type of table that was given.

        Args:
            size: The number of rows; by default, as many as the table has.
            rng: A seed or a NumPy generator.
        """
        count = len(self.weights) if size is None else size
        if not (isinstance(count, numbers.Integral) and 0 <= count <= MAX_RESAMPLE_SIZE):
            raise InputError(f"size must be an integer from 0 to {MAX_RESAMPLE_SIZE:,}, but it is {size!r}")
        generator = create_rng(rng)
        rows = np.repeat(np.arange(len(self.weights)), generator.multinomial(count, self._get_rows().weights))
        generator.shuffle(rows)
        return self._sample.table.take_rows(rows)

    def marginal(self, column: str, support: SupportLike = None) -> Distribution:
        """Return a prior for a column, or for a formula in the columns, that keeps every belief about it.

        Args:
            column: Such as `"a"` or `"a + 10 * b"`.
            support: By default, the first of the counts, the integers, the unit interval, a half line and
                the real line that contains every value, up to any sharp edge of the values.
        """
        from .marginal import fit_marginal

        return fit_marginal(
            self._get_rows(), self.base, self._parse_column(column), self.report.rows, support
        )

    def plot(self, columns: Iterable[str] | str | None = None, ax: Any = None, **options: Any) -> Any:
        """Plot each column or formula before and after reweighting; by default, those in the beliefs."""
        from ..plots.reweighting import plot_reweighting

        if columns is None:
            table = self._sample.table
            parts = [part for belief in self.report.beliefs for part in belief.expressions]
            used = {table.resolve_column_name(name) for p in parts for name in get_variable_names(p) or ["x"]}
            columns = [name for name in table.column_names if name in used]
        texts = [columns] if isinstance(columns, str) else columns
        panels = {text: self._parse_column(text) for text in texts}
        return plot_reweighting(self, self._sample, self._target, panels, ax, **options)

    def _get_rows(self) -> WeightedRows:
        """Normalize again, since the caller may have rescaled `weights` in place."""
        return WeightedRows(self._sample, self.weights / self.weights.sum())

    def _parse_column(self, text: str) -> Expression:
        table = self._sample.table
        if text in table.column_names or text == "x" or not isinstance(text, str):
            return Variable(table.resolve_column_name(str(text)))
        expression = parse_expression(text, table.column_names)
        self._sample.validate_categories([expression])
        return expression


def reweight(
    table: TableLike,
    *beliefs: BeliefsLike,
    weights: ArrayLike | str | None = None,
    confidence: float = 1.0,
    min_weight_ratio: float | None = None,
    max_weight_ratio: float | None = None,
) -> Reweighting:
    """Return the row weights that meet every belief with minimum relative entropy from the initial weights.

    A moment that no belief states is free to move. `before` is a statistic's value under the initial weights,
    so `"mean(a) = before"` holds one.

    Args:
        table: A pandas, Polars or Arrow table, a dict of arrays, or one array, which is called `x`.
        *beliefs: Such as `"mean(a) = 0.1"`, `'P(race = "black") = 84%'` or `"corr(a, b) >= 0.5"`.
        weights: The initial weights, or the name of their column. They are uniform by default.
        confidence: The result is this fraction of the solved weights, and the rest of the initial ones.
        min_weight_ratio: A lower bound on each weight over its initial weight, from 0 to 1.
        max_weight_ratio: An upper bound on it, 1 or more.

    Raises:
        InputError: A belief cannot be parsed, or a column that it uses has missing values.
        InfeasibleError: No weights meet the beliefs. `.allowed` holds the range that would work for one.

    Examples:
        >>> reweight({"a": [1, 2, 3]}, "mean(a) = 2.5").weights.round(3)
        array([0.116, 0.268, 0.616])
    """
    sample = load_sample(table)
    base = BaseRows(read_weights(sample, weights), read_ratio_bounds(min_weight_ratio, max_weight_ratio))
    stated = _expand_pairs(_parse_row_beliefs(beliefs, base.rows), sample.table)
    sample.validate_beliefs(stated)
    stated, notes = _rescale_shares(stated, sample)
    return reweight_rows(base, stated, confidence, partial(Report, "reweight"), notes)


def load_sample(data: TableLike) -> TableEvaluator:
    table = as_table(data)
    if not table.row_count:
        raise InputError(f"{table.name} has no rows")
    return TableEvaluator(table)


def read_weights(sample: TableEvaluator, weights: ArrayLike | str | None) -> WeightedRows:
    table = sample.table
    if isinstance(weights, str):
        name, weights = weights, table.get_numeric_column(weights)
        if (mask := weights < 0).any():
            raise InputError(f"weights column {name!r} is negative in {table.format_row_numbers(mask)}")
    base = normalize_base_weights(weights, table.row_count, "weights")
    return WeightedRows(sample, np.full(table.row_count, 1 / table.row_count) if base is None else base)


def read_ratio_bounds(minimum: float | None, maximum: float | None) -> tuple[float, float]:
    return (
        0.0 if minimum is None else _read_number("min_weight_ratio", minimum, 0, 1),
        math.inf if maximum is None else _read_number("max_weight_ratio", maximum, 1, math.inf),
    )


def _read_number(name: str, value: object, lower: float, upper: float) -> float:
    if not (isinstance(value, numbers.Real) and lower <= float(value) <= upper):
        expected = f"from {lower} to {upper}" if upper < math.inf else f"of {lower} or more"
        option = InterfacePhrase(name, name_option(name).shell, name)
        raise InputError(t"{option} must be a number {expected}, but it is {value!r:.60}")
    return float(value)


def _measure_rows(rows: WeightedRows, statistic: Statistic, versus: Statistic | None = None) -> float:
    belief = Belief(format_statistic(statistic), statistic, -np.inf, np.inf, versus)
    if any(part.is_of_every_pair for part in belief.components):
        raise InputError(f"{belief} has a value for each pair of columns; name one, as in corr(a, b)")
    rows.sample.validate_beliefs([belief])
    return rows.evaluate_belief(belief)


def _parse_row_beliefs(beliefs: Sequence[BeliefsLike], base: WeightedRows) -> list[Belief]:
    items: list[Any] = []
    for item in beliefs:
        is_single = isinstance(item, str | bytes | Mapping) or not np.iterable(item)
        items += [item] if is_single else itertools.islice(item, MAX_BELIEFS + 1)  # type: ignore[arg-type]

    @np.errstate(all="ignore")
    def evaluate_side(side: LinearSide) -> float:
        value = sum(factor * _measure_rows(base, part) for part, factor in side[0].items()) + side[1]
        if not math.isfinite(value):
            statistic = format_statistic(combine_terms(side[0]))
            raise InputError(f"before is undefined, because {statistic} has no finite value in the data")
        return value

    def parse_items(names: Sequence[str]) -> list[Belief]:
        texts = [
            substitute_before(item, names, evaluate_side) if isinstance(item, str) else item for item in items
        ]
        parsed = list(parse_beliefs(texts, names))
        for index, (position, belief) in enumerate(zip(get_positions(parsed), parsed, strict=True)):
            if texts[position] is not items[position]:  # The report shows `before` as it was typed.
                typed = " ".join(items[position].split())
                text = typed if belief.text.split() == texts[position].split() else belief.text
                parsed[index] = replace(belief, text=text, origin=belief.origin and (position, typed))
        return parsed

    names = base.sample.table.column_names
    try:
        stated = parse_items(names)
    except InputError as error:
        try:
            stated = parse_items(["x"] if len(names) == 1 else names)  # an only column is also x
        except InputError:
            raise error from None
    if not stated:
        raise InputError('state at least one belief about the rows, such as "mean(a) = 0.1"')
    for belief in stated:
        if any(isinstance(statistic, Mode) for statistic in belief.components):
            raise InputError(
                f"{belief.text}: rows have no density, so mode is for fit alone. "
                "State the median, or the probability of a value or an interval."
            )
        if ranked := next((part for part in belief.components if isinstance(part, RankStatistic)), None):
            raise InputError(
                f"{belief.text}: {ranked.kind} is not linear in the weights. State corr or concordance; "
                f"Reweighting.measure evaluates {ranked.kind} under the resulting weights."
            )
    return stated


def _expand_pairs(beliefs: Sequence[Belief], table: Table) -> Sequence[Belief]:
    """Replace a belief such as `corr = 0.3` by one for each pair of numeric columns not stated otherwise."""
    general = [belief for belief in beliefs if any(part.is_of_every_pair for part in belief.components)]
    if not general:
        return beliefs
    pairs = iter_unstated_pairs(beliefs, filter(table.is_numeric, table.column_names))
    unstated = list(itertools.islice(pairs, MAX_BELIEFS + 1))
    for belief in general:
        if belief.versus or not belief.statistic.is_of_every_pair or not 0 < len(unstated) <= MAX_BELIEFS:
            raise InputError(
                f"{belief.text}: with no arguments, a dependence statistic is compared with a number and "
                f"applies to 1 to {MAX_BELIEFS:,} unstated pairs of numeric columns. Name the columns."
            )
    return expand_pair_beliefs(beliefs, unstated)


def _rescale_shares(beliefs: Sequence[Belief], sample: TableEvaluator) -> tuple[list[Belief], list[str]]:
    """Rescale the probabilities of events that partition the rows, if rounding explains their sum."""
    rescaled, notes = list(beliefs), []
    groups: dict[frozenset[str], list[int]] = {}
    for index, belief in enumerate(beliefs):
        statistic = belief.statistic
        if (
            isinstance(statistic, Probability)
            and belief.is_equality
            and not (belief.versus or statistic.given)
        ):
            groups.setdefault(frozenset(get_variable_names(statistic.of)), []).append(index)
    for names, indices in groups.items():
        shares = np.array([beliefs[index].lower for index in indices])
        total = math.fsum(shares)
        events = (sample.evaluate_event(beliefs[index].statistic.of) for index in indices)
        if abs(total - 1) > 1e-14 and has_unit_sum(shares) and np.all(sum(events) == 1):
            for index, share in zip(indices, (shares / total).tolist(), strict=True):
                rescaled[index] = replace(beliefs[index], lower=share, upper=share)
            notes.append(describe_rescaling(sorted(names), total))
    return rescaled, notes


def describe_rescaling(names: Sequence[str], total: float) -> str:
    return f"The shares of {format_list(names)} add up to {total:.12g}, so they were rescaled to add up to 1."


@np.errstate(all="ignore")
def reweight_rows(
    base: BaseRows,
    beliefs: Sequence[Belief],
    confidence: float,
    create_report: Callable[..., Report],
    notes: Sequence[str],
    target: WeightedRows | None = None,
) -> Reweighting:
    """Solve, or raise. `create_report` takes the fields of a `Report` that follow `method`."""
    confidence, initial = _read_number("confidence", confidence, 0, 1), base.rows.weights
    result = solve_reweight(base, beliefs)
    if result.value is None:
        from ..diagnostics.weights import explain_reweight_failure
        from ..methods.reweight.feasibility import ReweightingFeasibility

        assert result.certificate
        raise explain_reweight_failure(result, ReweightingFeasibility(result.certificate))
    solution, rows = result.value
    if confidence < 1:
        weights = confidence * solution.weights + (1 - confidence) * initial
        kl = max(float(weights[weights > 0].dot(np.log(weights / initial)[weights > 0])), 0.0)
        solution = replace(solution, weights=weights, kl=kl, effective_size=float(1 / weights.dot(weights)))
        blended = verify_beliefs(WeightedRows(base.rows.sample, weights), beliefs)
        rows = [replace(new, multiplier=old.multiplier) for new, old in zip(blended, rows, strict=True)]
        notes = [
            f"With a confidence of {confidence:g}, these weights are {confidence:g} times weights that meet "
            f"every belief, plus {1 - confidence:g} times the initial weights.",
            *notes,
        ]
    multipliers = np.array([row.multiplier for row in rows], dtype=float)
    report = partial(_build_report, create_report, base, (solution, rows), notes)
    fields = solution.weights, multipliers, solution.kl, solution.effective_size
    return Reweighting(*fields, initial, base.rows.sample, target, _build_report=report)


@np.errstate(all="ignore")
def _build_report(
    create_report: Callable[..., Report], base: BaseRows, result: VerifiedWeights, extra_notes: Sequence[str]
) -> Report:
    solution, verified_rows = result
    weights, rows, notes = solution.weights, [], []
    for row in verified_rows:
        belief, before = row.belief, base.rows.evaluate_belief(row.belief)
        # A bound that the base already meets, and that has no multiplier, does not bind.
        is_slack = not (belief.is_equality or row.multiplier) and belief.lower <= before <= belief.upper
        rows.append(replace(row, before=before, binds=row.binds and not is_slack))
    if zero_count := np.count_nonzero(base.rows.weights) - np.count_nonzero(weights):
        notes.append(f"The beliefs leave {zero_count:,} of the rows with no weight.")
    for name, bound in zip(("minimum", "maximum"), base.ratio_bounds, strict=True):
        if 0 < bound < math.inf:
            count = np.count_nonzero(np.abs(weights / weights.sum() / base.rows.weights / bound - 1) < 1e-9)
            reached = f"{count:,}" if count else "none"
            notes.append(f"The {name} weight ratio, {bound:g}, is reached by {reached} of the rows.")
    if solution.effective_size < min(MIN_EFFECTIVE_SIZE, len(weights) / 10):
        notes.append("A few rows have nearly all the weight, so estimates from them have a large variance.")
    figures = {"KL": solution.kl, "effective size": solution.effective_size}
    figures |= {"largest weight": float(weights.max() / weights.sum()), "duality gap": solution.duality_gap}
    return create_report(f"Weights on {len(weights):,} rows", tuple(rows), figures, (*notes, *extra_notes))
