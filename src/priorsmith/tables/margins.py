"""Published margins: the mean of each numeric column, and the counts or shares of each other's labels."""

import math
import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..errors import InputError
from .cells import is_blank, parse_label, quote_cell
from .table import Table, TableLike, as_table, format_list

#: The name of a column of counts, such as `Freq`, `n_obs` or `survey weight`.
COUNT_NAME = re.compile(
    r"(.*[\W_])?(freq|frequency|frequencies|counts?|weights?|wts?|wgt|pop|population|shares?|proportions?)"
    r"|n([\W_]obs)?|w|total|prop|percent(age)?|pct|%",
    re.IGNORECASE,
)
_MEAN_NAME = re.compile(r"means?|average|avg", re.IGNORECASE)
_TARGET_NAME = re.compile(r"targets?|values?|estimates?", re.IGNORECASE)
_LABEL_NAME = re.compile(r"levels?|labels?|category|categories|class|group|code|value", re.IGNORECASE)
_SD_NAME = re.compile(r"sd|std|stdev|standard deviation", re.IGNORECASE)


@dataclass
class Margins:
    """The target of each column by name, and the sds that a table of means also gives."""

    targets: dict[str, float | dict[str, float]] = field(default_factory=dict)
    sds: dict[str, float] = field(default_factory=dict)


def read_margins(data: TableLike, sample: Table) -> Margins | Table:
    """Return `data` as margins of the columns of `sample`, or as a table if it holds rows like `sample`'s."""
    if isinstance(data, Mapping) and any(_is_margin(sample, *item) for item in data.items()):
        return Margins({_resolve_name(sample, name): _read_margin(name, data[name]) for name in data})
    table, names = as_table(data), {name.casefold() for name in sample.column_names}
    shared = [name for name in table.column_names if name.casefold() in names]
    if all(_is_number_name(name) or _LABEL_NAME.fullmatch(name) for name in shared):
        for name in table.column_names if len(table.column_names) > 1 else ():
            if name not in shared and table.row_count and not table.is_numeric(name):
                cells = {parse_label(cell).casefold() for cell in table.get_cells(name)[:1000]} - {"", "nan"}
                if 2 * len(cells & names) >= len(cells) > 0:
                    return _read_margin_table(table, name, sample)
    return table


def _is_number_name(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (COUNT_NAME, _MEAN_NAME, _TARGET_NAME, _SD_NAME))


def _is_margin(sample: Table, name: object, value: object) -> bool:
    """A pandas Series is a margin if it has numbers for a column of labels, as `value_counts` returns."""
    if hasattr(type(value), "iloc") and name in sample.column_names and not sample.is_numeric(str(name)):
        return as_table({"x": value}).is_numeric("x")
    return isinstance(value, Mapping | numbers.Real)


def _resolve_name(sample: Table, name: object) -> str:
    return sample.resolve_column_name(parse_label(str(name)))


def _read_margin(name: object, value: object) -> float | dict[str, float]:
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    items = list(value.items()) if hasattr(value, "items") else []
    if not (
        items and all(isinstance(count, numbers.Real) and 0 <= float(count) < math.inf for _, count in items)
    ):
        raise InputError(
            f"the margin of {quote_cell(name)} must be a finite mean, or a dict with a count or a share of 0 "
            f"or more for each label, not {value!r:.60}"
        )
    if len(counts := {parse_label(label): float(count) for label, count in items}) < len(items):
        raise InputError(f"the margin of {quote_cell(name)} has a label twice")
    return counts


def _read_margin_table(table: Table, name_column: str, sample: Table) -> Margins:
    """Read a row for each margin: a column's name, a label unless it is a mean, and a number."""
    rest = [name for name in table.column_names if name != name_column]
    # A column called value holds the labels only if no other can.
    label_columns = sorted(filter(_LABEL_NAME.fullmatch, rest), key=_is_number_name)
    label_columns = [name for name in rest if not table.is_numeric(name)] + label_columns
    labels = [None] * table.row_count
    if label_columns and len(rest) > 1:
        labels = table.get_cells(rest.pop(rest.index(label_columns[0]))).tolist()

    def read_columns(*patterns: re.Pattern[str]) -> list[list[float]]:
        names = [name for pattern in patterns for name in rest if pattern.fullmatch(name)]
        names = rest if len(rest) == 1 and patterns != (_SD_NAME,) else names
        return [table.get_numeric_column(name, missing=True).tolist() for name in names]

    means, counts = read_columns(_MEAN_NAME, _TARGET_NAME), read_columns(COUNT_NAME, _TARGET_NAME, _MEAN_NAME)
    margins, sds, name = Margins(), read_columns(_SD_NAME), ""
    sources: dict[str, list[float]] = {}  # Counts and shares are not mixed within a margin.
    for row, (cell, label) in enumerate(zip(table.get_cells(name_column).tolist(), labels, strict=True)):
        location = f"{table.name}, row {row if table.row_numbers is None else table.row_numbers[row]}"
        is_absent = is_blank(label) or label != label
        try:
            # A blank name repeats the one above, as a merged cell does.
            name = name if name and (is_blank(cell) or cell != cell) else _resolve_name(sample, cell)
            text = "" if is_absent else parse_label(label)
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        is_mean = sample.is_numeric(name) and (text in ("", "NA", "-") or bool(_MEAN_NAME.fullmatch(text)))
        filled = [column for column in (means if is_mean else counts) if not math.isnan(column[row])]
        value = sources.setdefault(name, filled[0])[row] if filled else math.nan
        if not (math.isfinite(value) and (is_mean or (text and value >= 0))):
            expected = "a mean" if is_mean else "a label, and a count or a share of 0 or more"
            raise InputError(
                f"{location}: {quote_cell(name)} needs {expected}. The numbers are read from a column called "
                f"target, count, share or mean, and the columns are {format_list(table.column_names)}."
            )
        is_new, margin = (
            name not in margins.targets,
            margins.targets.setdefault(name, value if is_mean else {}),
        )
        if not is_new and (is_mean or not isinstance(margin, dict) or text in margin):
            raise InputError(
                f"{location}: {quote_cell(name)} has this target twice, or both a mean and labels"
            )
        if isinstance(margin, dict):
            margin[text] = value
        elif sds and not math.isnan(sds[0][row]):
            margins.sds[name] = sds[0][row]
    return margins
