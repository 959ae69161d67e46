"""`balance`: entropy balancing to the rows of another table, and calibration to published margins."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..beliefs.constraints import Belief
from ..beliefs.expressions import Operation, TextLiteral, Variable
from ..beliefs.limits import MAX_BELIEFS
from ..beliefs.statistics import Mean, Probability, StandardDeviation
from ..distributions.arguments import has_unit_sum
from ..distributions.report import Report
from ..distributions.rows import TableEvaluator, WeightedRows
from ..errors import InputError, name_option
from ..formatting import TextTable, to_json_value
from ..methods.reweight.constraints import BaseRows, build_equality
from ..tables.cells import quote_cell
from ..tables.margins import COUNT_NAME, Margins, read_margins
from ..tables.table import Table, TableLike, format_list
from .weights import (
    Reweighting,
    describe_rescaling,
    load_sample,
    read_ratio_bounds,
    read_weights,
    reweight_rows,
)


@dataclass(frozen=True, repr=False)
class BalanceReport(Report):
    """A `Report` with standardized differences. `scales` holds the sd that divides each row's difference."""

    scales: Sequence[float] = field(default=(), kw_only=True)

    @property
    def standardized_differences(self) -> list[tuple[float, float]]:
        """For each row, the sample's value minus the target in sds, before and after weighting."""
        return [
            ((float(row.before or 0) - row.belief.lower) / scale, (row.achieved - row.belief.lower) / scale)
            for row, scale in zip(self.rows, self.scales, strict=True)
        ]

    def table(self) -> TextTable:
        table = super().table()
        cells = [[f"{value:z.3f}" for value in pair] for pair in self.standardized_differences]
        rows = zip((table.header, *table.rows), (["std diff before", "std diff after"], *cells), strict=True)
        header, *body = ([*row[:-1], *extra, row[-1]] for row, extra in rows)
        return TextTable(header, body, (0, len(header) - 1))

    def to_dict(self) -> dict[str, object]:
        differences = [{"before": before, "after": after} for before, after in self.standardized_differences]
        return super().to_dict() | {"standardized_differences": to_json_value(differences)}


def balance(
    table: TableLike,
    to: TableLike,
    columns: Iterable[str] | str | None = None,
    *,
    weights: ArrayLike | str | None = None,
    to_weights: ArrayLike | str | None = None,
    confidence: float = 1.0,
    min_weight_ratio: float | None = None,
    max_weight_ratio: float | None = None,
) -> Reweighting:
    """Return weights for the rows of `table` that match `to`: entropy balancing.

    A numeric column is matched in its mean, and a categorical one in the proportion of every label.

    Args:
        table: The rows to weight, such as a control group.
        to: The target rows, such as the treated group. Or margins: a dict such as
            `{"sex": {"f": 700, "m": 300}, "age": 54}`, or a table of variable, level and target.
        columns: The columns to match. By default, all that `table` and `to` share.
        weights: The initial weights of the rows of `table`, or the name of their column.
        to_weights: The same for the rows of `to`.
        confidence: The result is this fraction of the solved weights, and the rest of the initial ones.
        min_weight_ratio: A lower bound on each weight over its initial weight, from 0 to 1.
        max_weight_ratio: An upper bound on it, 1 or more.

    Raises:
        InputError: `to` has a column of counts, such as `Freq`, and `to_weights` is not given.
        InfeasibleError: No weights match the target. The message names the conflicting columns.
    """
    sample = load_sample(table)
    base = BaseRows(read_weights(sample, weights), read_ratio_bounds(min_weight_ratio, max_weight_ratio))
    source, target = read_margins(to, sample.table), None
    columns = [columns] if isinstance(columns, str) else columns
    if isinstance(source, Table):
        names, notes = _select_columns(sample, rows := load_sample(source), columns, weights, to_weights)
        target = read_weights(rows, to_weights)
        beliefs = [belief for name in names for belief in _build_targets(sample, target, name)]
    elif to_weights is not None:
        raise InputError(
            t"the target holds margins, which have no row weights. Omit {name_option('to_weights')}"
        )
    else:
        names = list(map(sample.table.resolve_column_name, source.targets if columns is None else columns))
        notes = _describe_unused({"table": _list_unused_columns(sample.table, [*names, weights])})
        beliefs = [
            b for name in dict.fromkeys(names) for b in _build_margin_targets(sample, source, name, notes)
        ]
    if not 0 < len(beliefs) <= MAX_BELIEFS:
        raise InputError(
            f"there are {len(beliefs):,} means and shares to match; the limits are 1 and {MAX_BELIEFS:,}"
        )
    scales = [_compute_scale(belief, base.rows, target) for belief in beliefs]
    return reweight_rows(
        base, beliefs, confidence, partial(BalanceReport, "balance", scales=scales), notes, target
    )


@np.errstate(all="ignore")
def _compute_scale(belief: Belief, base: WeightedRows, target: WeightedRows | None) -> float:
    """Return the target's sd of what `belief` averages, or the sample's if that is unknown or zero."""
    statistic = belief.statistic
    if isinstance(statistic, Probability):
        share = belief.lower if 0 < belief.lower < 1 else float(statistic.evaluate(base))
        return math.sqrt(abs(share * (1 - share))) or 1.0
    sds = (float(StandardDeviation(statistic.of).evaluate(rows)) for rows in (target, base) if rows)
    return next((sd for sd in sds if sd > 1e-12 * abs(belief.lower)), 1.0)


def _select_columns(
    sample: TableEvaluator,
    target: TableEvaluator,
    columns: Iterable[str] | None,
    weights: object,
    to_weights: object,
) -> tuple[list[str], list[str]]:
    """Return the columns to match, and notes that list the others."""
    own_names, target_names = sample.table.column_names, target.table.column_names
    # An unnamed column, such as a saved index, is neither matched by default nor taken for counts.
    titled = [name for name in target_names if not name.startswith("(column ")]
    default_counts = [name for name in titled if columns is None and name.casefold() == "freq"]
    if columns is None:
        excluded = {name.casefold() for name in (weights, to_weights) if isinstance(name, str)}
        shared = set(map(str.casefold, titled)) - excluded
        columns = [name for name in own_names if name.casefold() in shared]
    names = list(dict.fromkeys(sample.table.resolve_column_name(str(name)) for name in columns))
    if not names:
        raise InputError(
            f"there is no column to match: {sample.table.name} has {format_list(own_names)}, "
            f"and its target has {format_list(target_names)}"
        )
    unused = _list_unused_columns(sample.table, [*names, weights])
    target_unused = _list_unused_columns(target.table, [*names, to_weights])
    if to_weights is None:
        covariates = {name.casefold() for name in (*names, *unused)} - {"freq"}
        candidates = [name for name in target_unused if name in titled and name.casefold() not in covariates]
        _reject_count_column(target, names, default_counts + candidates)
    return names, _describe_unused({"table": unused, "target": target_unused})


def _describe_unused(roles: dict[str, list[str]]) -> list[str]:
    return [f"Unused columns of the {role}: {format_list(names)}." for role, names in roles.items() if names]


def _list_unused_columns(table: Table, used: Iterable[object]) -> list[str]:
    used_names = {table.resolve_column_name(name) for name in used if isinstance(name, str)}
    return [name for name in table.column_names if name not in used_names]


def _reject_count_column(target: TableEvaluator, matched: list[str], candidates: list[str]) -> None:
    """Raise if a numeric column among `candidates` appears to hold the number of units in each row.

    It does if it is named like a count, or if `target` has one row for each combination of `matched` labels.
    """
    table = target.table
    candidates = list(filter(table.is_numeric, candidates))
    counts = list(filter(COUNT_NAME.fullmatch, candidates))
    if candidates and not counts and not any(map(table.is_numeric, matched)):
        combinations = np.column_stack([target.get_categorical_column(name)[0] for name in matched])
        counts = candidates if len(np.unique(combinations, axis=0)) == table.row_count else []
    if counts:
        raise InputError(
            t"column {quote_cell(counts[0])} of the target appears to hold counts or weights, but every row "
            t"would count once. Set {name_option('to_weights', counts[0])}, or remove the column."
        )


def _build_targets(sample: TableEvaluator, target: WeightedRows, name: str) -> Iterator[Belief]:
    """Yield a belief for the mean of column `name` in `target`, or for each label in either table."""
    if sample.table.is_numeric(name) or target.sample.table.is_numeric(name):
        mean = Mean(Variable(name))
        target.sample.require_finite(mean)
        yield build_equality(mean, target.compute_moment(mean))
        return
    totals, levels = target.compute_shares(name), target.sample.get_categorical_column(name)[1]
    shares = dict(zip(levels, (totals / totals.sum()).tolist(), strict=True))
    labels = sorted({*levels, *sample.get_categorical_column(name)[1]})
    if len(labels) > MAX_BELIEFS:
        raise InputError(f"column {quote_cell(name)} has {len(labels):,} labels. Omit it from the columns.")
    yield from (_build_share(name, label, shares.get(label, 0.0)) for label in labels)


def _build_margin_targets(
    sample: TableEvaluator, margins: Margins, name: str, notes: list[str]
) -> list[Belief]:
    """Return the beliefs of one margin. If its shares are rescaled, append a sentence to `notes`."""
    if (margin := margins.targets.get(name)) is None:
        raise InputError(
            f"the target has no margin of {quote_cell(name)}, only of {format_list(list(margins.targets))}"
        )
    if not isinstance(margin, dict):
        sds = (
            [build_equality(StandardDeviation(Variable(name)), margins.sds[name])]
            if name in margins.sds
            else []
        )
        return [build_equality(Mean(Variable(name)), margin), *sds]
    levels, total = sample.get_categorical_column(name, margin)[1], math.fsum(margin.values())
    events = {label: _build_share(name, label, 0.0).statistic.of for label in margin}
    sample.validate_categories(event for label, event in events.items() if margin[label])
    codes = {label: found[1] for label, event in events.items() if (found := sample.find_label(event))}
    unstated = [levels[code] for code in sorted(set(range(len(levels))) - set(codes.values()))]
    are_shares = max(margin.values()) <= 1 and not all(map(float.is_integer, margin.values()))
    if unstated and are_shares and total < 1 - 1e-12:
        total = 1.0  # The other labels share the rest.
    elif unstated:
        raise InputError(
            f"the margin of {quote_cell(name)} omits {format_list(unstated)}. Give every label a count or a "
            "share, which may be 0, or give shares that leave some for the others."
        )
    elif not total or (are_shares and not has_unit_sum(np.array(list(margin.values())))):
        raise InputError(
            f"the shares of {quote_cell(name)} must add up to 1, but they add up to {total:.12g}"
        )
    elif are_shares and abs(total - 1) > 1e-12:
        notes.append(describe_rescaling([name], total))
    return [_build_share(name, label, margin[label] / total) for label in codes]


def _build_share(name: str, label: str, share: float) -> Belief:
    return build_equality(Probability(Operation("=", (Variable(name), TextLiteral(label)))), share)
