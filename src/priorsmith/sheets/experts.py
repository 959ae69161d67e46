"""Readers for SHELF's layouts of several experts' judgments: quantiles, and roulette chips."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..supports import Interval, Support, format_exact_number
from ..tables.cells import GridRow, is_blank, is_missing, is_number, parse_label, quote_cell
from . import layouts
from .layouts import Field, SheetTable, get_cell, get_key, get_text, parse_bin
from .specification import PriorSpecification

#: The labels of a column of row numbers, as R and pandas write it.
ROW_NUMBER_LABELS = ("", "x", "#", "id", "row", "index", "unnamed:0")
#: The levels at which the histogram is read if the bin edges alone do not determine a spread.
OUTER_LEVELS = (0.05, 0.95)
#: Cells that hold probabilities count as at least this many chips.
NOMINAL_CHIP_COUNT = 20


def convert_roulette_to_beliefs(
    edges: Sequence[float], chips: Sequence[float], *, smooth: bool = True, support: Support | None = None
) -> tuple[str, ...]:
    """Return the beliefs that `chips` state: the cdf at each of `edges` that has chips on both sides.

    That is SHELF's rule. One or two bins do not determine a spread, so `OUTER_LEVELS` are added to them.
    A `smooth` prior has mass everywhere in `support` (by default the bins' span), so its cdf is held within
    half a chip of the histogram's at the edges of empty bins, and equal to it in the middle of a gap.
    """
    ends, counts = np.asarray(edges, dtype=float), np.asarray(chips, dtype=float)
    if not (np.isfinite(ends).all() and (np.diff(ends) > 0).all()):
        raise InputError("the edges of the bins must be finite and increasing")
    if not ((counts >= 0) & np.isfinite(counts)).all():
        raise InputError("a number of chips must be finite, and 0 or more")
    if not counts.any():
        raise InputError("no chips have been placed")
    cumulative = np.concatenate([[0.0], np.cumsum(counts)])
    total = cumulative[-1]
    edges_by_count: dict[float, list[float]] = {}
    for count, edge in zip(cumulative, ends, strict=True):
        if 0 < count < total:
            edges_by_count.setdefault(count, []).append(edge)
    for level in OUTER_LEVELS if len(edges_by_count) < 2 else ():
        edges_by_count.setdefault(level * total, [_round_off(np.interp(level * total, cumulative, ends))])
    beliefs = [(edge, "=", count) for count, run in edges_by_count.items() for edge in run]
    if smooth:
        beliefs = [(_round_off((run[0] + run[-1]) / 2), "=", count) for count, run in edges_by_count.items()]
        is_integral = (counts == counts.round()).all()
        half_chip = 0.5 if is_integral else min(counts[counts > 0].min(), total / NOMINAL_CHIP_COUNT) / 2
        lower, upper = (support.lower, support.upper) if support else (ends[0], ends[-1])
        # The cdf increases, so one bound at each side of a run of filled bins covers every empty bin's edges.
        steps = np.diff(np.sign(counts), prepend=0, append=0)
        for edge, step, count in zip(ends, steps, cumulative, strict=True):
            if step and lower < edge < upper:
                beliefs.append((edge, "<=" if step > 0 else ">=", count + step * half_chip))
    return tuple(
        f"P(x <= {format_exact_number(edge)}) {relation} {_format_fraction(count, total)}"
        for edge, relation, count in sorted(beliefs)
    )


def _round_off(value: float) -> float:
    """Return `value` without the rounding error of one arithmetic operation."""
    return float(f"{value:.15g}")


def _format_fraction(count: float, total: float) -> str:
    """Return `count / total` as a short percentage if there is one, else as an exact fraction."""
    percent, *terms = (format_exact_number(_round_off(x)) for x in (100 * count / total, count, total))
    return f"{percent}%" if len(percent) <= 6 else "/".join(terms)


def _select_expert_columns(table: SheetTable) -> list[int]:
    """Return the indices of the experts' columns. Remarks and row numbers are recorded as unused."""
    rows, label_index = table.rows, table.columns["label"]

    def is_expert(index: int) -> bool:
        label = get_text(get_cell(table.header, index))
        cells = [cell for row in rows if not is_missing(cell := get_cell(row, index))]
        if index == label_index or (index < label_index and get_key(label) in ROW_NUMBER_LABELS):
            return False
        if any(map(layouts.is_numeric, cells)):
            return True
        is_named = bool(label) and not layouts.NOTE_WORDS.search(label)
        return is_named and (not cells or any(re.search(r"\d", str(cell)) for cell in cells))

    indices = list(filter(is_expert, range(max(len(row.cells) for row in (table.header, *rows)))))
    table.record_unused_columns({label_index, *indices}, rows)
    return indices


def read_bins(table: SheetTable, *, smooth: bool) -> None:
    """Read SHELF's download, which has one bin a row and chips under "probs", by transposing it."""
    label_index, rows = table.columns["label"], (table.header, *table.rows)
    for row in table.rows:
        if not parse_bin(table.grid, cell := get_cell(row, label_index)):
            raise table.build_error(f"{quote_cell(cell)} is not a bin such as (0, 10]", row)
    if experts := [i for i, cell in enumerate(table.header.cells) if get_key(cell) in ("probs", "chips")][:1]:
        table.record_unused_columns({label_index, *experts}, table.rows)
    indices = (label_index, *(experts or _select_expert_columns(table)))
    bins, *chips = (GridRow(index + 1, [get_cell(row, index) for row in rows]) for index in indices)
    header = table.header._replace(cells=bins.cells)
    read_roulette(replace(table, header=header, rows=chips), smooth=smooth, axis="column")


def read_roulette(table: SheetTable, *, smooth: bool, axis: str = "row") -> None:
    """Read one expert a row, under a header of bins. Messages call a row by `axis`."""
    grid, header, keys = table.grid, table.header, list(map(get_key, table.header.cells))
    parsed = [(ends, index) for index, cell in enumerate(header.cells) if (ends := parse_bin(grid, cell))]
    bins = {index: ends for ends, index in sorted(parsed)}
    first, edges = min(bins), [min(bins.values())[0]]
    for index, (lower, upper) in bins.items():
        if not edges[-1] == lower < upper:
            cause = "each bin must start where the previous one ends, and increase, but"
            raise table.build_error(f"{cause} {quote_cell(header.cells[index])} follows {edges[-1]:g}")
        edges.append(upper)
    support = str(Interval(edges[0], edges[-1]))
    weights = [i for i, key in enumerate(keys) if layouts.match_label(key, layouts.EXPERT_LABELS) == "weight"]
    others = [index for index in range(len(keys)) if index not in bins and index not in weights]
    if invalid := [header.cells[i] for i in others if i > first and re.search(r"\d", keys[i])]:
        raise table.build_error(f"{quote_cell(invalid[0])} is not a bin with two ends, such as (0-10]")
    labeled = [index for index in others if keys[index] in ("", "expert", "name")]
    names = [index for index in others if index < first][-1:] or labeled[:1]
    table.record_unused_columns({*bins, *names, *weights[:1]}, table.rows)
    for number, row in enumerate((row for row in table.rows if not all(map(is_missing, row.cells))), start=1):
        location, expert = table.locate(row.row_number, f"{axis} {row.row_number}"), ""
        try:
            expert = (names and parse_label(get_cell(row, names[0]))) or str(number)
            if get_key(expert) in layouts.TOTAL_LABELS:
                raise InputError(f"this is a {axis} of totals, not an expert. Delete it")
            unlabeled = (i for i in range(first, len(row.cells)) if is_blank(get_cell(header, i)))
            if any(is_number(row.cells[index]) for index in unlabeled if index not in names):
                raise InputError("there are chips in a column that has no bin")
            chips = [0.0 if is_missing(get_cell(row, i)) else grid.parse_number(row.cells[i]) for i in bins]
            beliefs = convert_roulette_to_beliefs(edges, chips, smooth=smooth)
            cell = get_cell(row, weights[0]) if weights else ""
            weight = None if is_missing(cell) else grid.parse_number(cell)
            spec = PriorSpecification(table.parameter, "smooth", support, beliefs, expert, weight)
            table.sheet.specifications.append(replace(spec, locations={"parameter": location}))
        except InputError as error:
            table.sheet.add_issue(location, error, expert=expert)


def read_quantiles(table: SheetTable) -> None:
    """Read one expert a column, beside a column of levels."""
    rows: dict[Field, GridRow] = {}
    for row in table.rows:
        try:
            label = quote_cell(parse_label(cell := get_cell(row, table.columns["label"])))
            if (field := layouts.match_row_label(table.grid, cell)) is None:
                examples = "L, U, a probability such as 0.25 or 25%, or one of Q1, M, Q3, T1 and T2"
                raise InputError(f"{label} is not a level. Write {examples}")
            if rows.setdefault(field, row) is not row:
                raise InputError(f"{label} repeats row {rows[field].row_number}")
        except InputError as error:
            table.sheet.add_issue(table.locate(row.row_number), error)
    for number, index in enumerate(_select_expert_columns(table), start=1):
        _read_quantile_column(table, rows, index, parse_label(get_cell(table.header, index)) or str(number))


def _read_quantile_column(table: SheetTable, rows: dict[Field, GridRow], index: int, expert: str) -> None:
    cells = {field: cell for field, row in rows.items() if not is_missing(cell := get_cell(row, index))}
    locations = {field: table.locate(rows[field].row_number) for field in cells}
    values: dict[Field, float] = {}
    for field, cell in cells.items():
        try:
            values[field] = table.grid.parse_number(cell)
        except InputError as error:
            table.sheet.add_issue(locations[field], error, expert=expert)
    levels = sorted(field for field in values if isinstance(field, float))
    for previous, field in itertools.pairwise(field for field in ("L", *levels, "U") if field in values):
        if not values[previous] < values[field]:
            cause = f"{values[field]:g} must be above the {values[previous]:g} in {locations[previous].text}"
            table.sheet.add_issue(locations[field], cause, expert=expert, is_kept=True)
    column = table.locate(table.rows[0].row_number, f"column {index + 1}")
    if not any(isinstance(field, float) for field in cells):
        table.sheet.add_issue(column, "no quantile is given", expert=expert, is_kept=True)
    names = {level: f"quantile({format_exact_number(level)})" for level in levels}
    names |= {0.5: "median", 1 / 3: "quantile(1/3)", 2 / 3: "quantile(2/3)"}
    beliefs = tuple(f"{names[level]} = {format_exact_number(values[level])}" for level in levels)
    support = str(Interval(values.get("L", -math.inf), values.get("U", math.inf)))
    spec = PriorSpecification(table.parameter, "smooth", support, beliefs, expert, values.get("weight"))
    sources = {"parameter": column} | {i: locations[level] for i, level in enumerate(levels)}
    table.sheet.specifications.append(replace(spec, locations=sources))
