"""The experts' quantiles and the realizations, read from tables and validated."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...distributions.arguments import series_to_dict
from ...errors import InputError
from ...numerics.arrays import Array, Indices, Mask
from ...tables.cells import MISSING_MARKERS, format_label, parse_level_label, quote_cell
from ...tables.table import Table, TableLike, as_table, format_list

MAX_EXPERTS, MAX_ITEMS, MAX_LEVELS = 200, 2000, 20
#: The labels of each column other than the levels, without case or punctuation, in order of priority.
COLUMN_LABELS = {
    "expert": "expert experts expertname expertid assessor name",
    "item": "item items itemname itemid question variable parameter",
    "realization": "realization realisation realizations realisations truevalue truth actual observed",
    "scale": "scale",
}
#: Whether each name of a scale is logarithmic.
SCALES = {"uni": False, "uniform": False, "linear": False, "lin": False, "log": True, "logarithmic": True}
_QUARTILE_LEVELS = {"q1": 0.25, "q2": 0.5, "q3": 0.75}


@dataclass(frozen=True, eq=False)
class Panel:
    """What the experts said about the items, and what happened.

    Attributes:
        levels: The increasing levels of the quantiles.
        quantiles: By expert, item and level; NaN where the expert did not answer the item.
        realizations: By item; NaN except for the seed items.
        is_log: By item, whether its scale is logarithmic.
        notes: Sentences on how the input was read.
    """

    experts: tuple[str, ...]
    items: tuple[str, ...]
    levels: Array
    quantiles: Array
    realizations: Array
    is_log: Mask
    notes: tuple[str, ...] = ()

    @property
    def is_answered(self) -> Mask:
        return ~np.isnan(self.quantiles[..., 0])

    @property
    def is_seed(self) -> Mask:
        """By item, whether it has a realization and an answer."""
        return np.logical_and(~np.isnan(self.realizations), self.is_answered.any(axis=0))

    def omit_expert(self, index: int) -> Panel:
        experts = self.experts[:index] + self.experts[index + 1 :]
        return replace(self, experts=experts, quantiles=np.delete(self.quantiles, index, axis=0))

    def omit_seed(self, index: int) -> Panel:
        """Return the panel in which the item at `index` has no realization."""
        is_omitted = np.arange(len(self.items)) == index
        return replace(self, realizations=np.where(is_omitted, math.nan, self.realizations))


def read_panel(assessments: TableLike, realizations: TableLike, **reader_options: str | None) -> Panel:
    """Return the panel in a table or file with one row for each expert and item."""
    table = _open_table(assessments, **reader_options)
    columns = _match_columns(table, required=("expert", "item"))
    level_columns = _match_levels(table)
    notes = [*table.notes, *_describe_unused_columns(table, {*columns.values(), *level_columns.values()})]
    expert_codes, experts = _encode_names(table, columns["expert"], {})
    item_indices: dict[str, int] = {}
    item_codes, items = _encode_names(table, columns["item"], item_indices)
    if len(experts) > MAX_EXPERTS or len(items) > MAX_ITEMS:
        raise InputError(f"{table.name} is over the limit of {MAX_EXPERTS} experts and {MAX_ITEMS:,} items")

    def reject_rows(is_invalid: Mask, cause: str) -> None:
        if is_invalid.any():
            expert, item = experts[expert_codes[is_invalid][0]], items[item_codes[is_invalid][0]]
            names = f"expert {quote_cell(expert)}, item {quote_cell(item)}"
            raise InputError(f"{_locate_rows(table, is_invalid)}: {cause} ({names})")

    pairs = expert_codes * len(items) + item_codes
    reject_rows(np.bincount(pairs)[pairs] > 1, "an expert answers the same item twice")
    values = np.column_stack([table.get_numeric_column(c, missing=True) for c in level_columns.values()])
    reject_rows(np.isinf(values).any(axis=1), "a quantile is infinite")
    is_complete = ~np.isnan(values).any(axis=1)
    if (is_partial := ~is_complete & ~np.isnan(values).all(axis=1)).any():
        notes.append(
            f"{_locate_rows(table, is_partial)}: counted as unanswered, since a quantile is missing."
        )
    values[~is_complete] = math.nan
    reject_rows((np.diff(values) <= 0).any(axis=1), "the quantiles must increase with their level")
    settings = {field: np.full(len(items), math.nan) for field in ("realization", "scale")}
    _merge_item_settings(table, columns, item_codes, settings)
    if realizations is not None:
        notes += _merge_realizations(realizations, item_indices, settings, reader_options)
    is_log, truths = settings["scale"] == 1, settings["realization"]
    is_nonpositive = (values[:, 0] <= 0) | (truths[item_codes] <= 0)
    reject_rows(
        is_log[item_codes] & is_nonpositive, "quantiles and realizations on a log scale must be positive"
    )
    quantiles = np.full((len(experts), len(items), len(level_columns)), math.nan)
    quantiles[expert_codes, item_codes] = values
    panel = Panel(experts, items, np.array(list(level_columns)), quantiles, truths, is_log, tuple(notes))
    if not panel.is_seed.any():
        raise InputError(
            f"no answered item of {table.name} has a realization, so the experts cannot be scored. Add a "
            "column named realization, or give the realizations separately (for a .dtt file, its .rls file)"
        )
    return panel


def _locate_rows(table: Table, rows: Mask) -> str:
    return f"{table.name}, {table.format_row_numbers(rows)}"


def _open_table(source: TableLike, **reader_options: str | None) -> Table:
    if not isinstance(source, str | os.PathLike):
        return as_table(source)
    from ...tables.excalibur import read_excalibur_table
    from ...tables.files import read_table

    if (path := Path(source).expanduser()).suffix.lower() in (".dtt", ".rls"):
        return read_excalibur_table(path, reader_options.get("encoding"))
    return read_table(path, **reader_options)


def _match_columns(table: Table, required: tuple[str, ...]) -> dict[str, str]:
    """Return the column of each field in `COLUMN_LABELS` that `table` has."""
    names = {re.sub(r"[\W_]", "", name.casefold()): name for name in reversed(table.column_names)}
    columns = {}
    for field, labels in COLUMN_LABELS.items():
        if label := next(filter(names.__contains__, labels.split()), None):
            columns[field] = names[label]
        elif field in required:
            listing = format_list(table.column_names)
            raise InputError(f"{table.name} has no column named {field}. Its columns are {listing}.")
    return columns


def _match_levels(table: Table) -> dict[float, str]:
    """Return the column of each level, in increasing order of level."""
    labels = {name: name.strip().casefold() for name in table.column_names}
    # Beside a label such as q50, q1 is a percentile.
    has_percentiles = any(re.fullmatch(r"q\d\d", label) for label in labels.values())
    named_levels = {"median": 0.5} | ({} if has_percentiles else _QUARTILE_LEVELS)
    columns: dict[float, str] = {}
    for name, label in labels.items():
        level = named_levels.get(label) or parse_level_label(re.sub(r"^q?(?=[1-9])([\d.]+)$", r"p\1", label))
        if level and columns.setdefault(level, name) != name:
            raise InputError(
                f"{table.name}: columns {format_list([columns[level], name])} have the same level"
            )
    if not 2 <= len(columns) <= MAX_LEVELS:
        raise InputError(
            f"{table.name} needs 2 to {MAX_LEVELS} columns of quantiles, with names such as P5 or 50%. "
            f"Its columns are {format_list(table.column_names)}."
        )
    return dict(sorted(columns.items()))


def _describe_unused_columns(table: Table, used: set[str]) -> list[str]:
    unused = [name for name in table.column_names if name not in used]
    return [f"Columns of {table.name} not used: {format_list(unused)}."] if unused else []


def _encode_names(table: Table, column: str, indices: dict[str, int]) -> tuple[Indices, tuple[str, ...]]:
    """Return each row's index, and the names that this adds to `indices`. Letter case is ignored."""
    codes, labels = table.get_categorical_column(column, known=("NA", "Na"))
    names = []
    for code in dict.fromkeys(codes.tolist()):
        if (key := labels[code].casefold()) not in indices:
            indices[key] = len(indices)
            names.append(labels[code])
    return np.array([indices[label.casefold()] for label in labels], dtype=np.intp)[codes], tuple(names)


def _merge_item_settings(
    table: Table, columns: Mapping[str, str], item_codes: Indices, settings: Mapping[str, Array]
) -> None:
    """Add each row's realization and scale (1 for log) to `settings`, in which an item has one of each."""
    for field in (field for field in settings if field in columns):
        if field == "scale":
            labels = [format_label(cell).casefold() for cell in table.get_cells(columns[field]).tolist()]
            scales = [
                math.nan if label in MISSING_MARKERS else SCALES.get(label, math.inf) for label in labels
            ]
            values, expected = np.array(scales, dtype=float), '"uniform" or "log"'
        else:
            values, expected = table.get_numeric_column(columns[field], missing=True), "a finite number"
        if (is_invalid := np.isinf(values)).any():
            raise InputError(f"{_locate_rows(table, is_invalid)}: the {field} must be {expected}")
        is_stated, known = ~np.isnan(values), settings[field]
        is_new = is_stated & np.isnan(known[item_codes])
        known[item_codes[is_new][::-1]] = values[is_new][
            ::-1
        ]  # The last assignment, of the first row, holds.
        if (is_different := is_stated & (values != known[item_codes])).any():
            cause = f"the {field} differs from the one given earlier for the same item"
            raise InputError(f"{_locate_rows(table, is_different)}: {cause}")


def _merge_realizations(
    source: TableLike,
    item_indices: dict[str, int],
    settings: Mapping[str, Array],
    reader_options: Mapping[str, str | None],
) -> list[str]:
    """Add the realizations in a dict by item, a table or a file to `settings`, and return the notes."""
    source = series_to_dict(source)
    if isinstance(source, Mapping) and not any(map(np.ndim, source.values())):
        columns = {"item": list(map(format_label, source)), "realization": list(source.values())}
        source = replace(as_table(columns), name="realizations")
    table = _open_table(source, **{**reader_options, "sheet": None})
    fields = _match_columns(table, required=("item", "realization"))
    codes, unknown = _encode_names(table, fields["item"], item_indices)
    if unknown:
        raise InputError(f"{table.name} has items that are not in the assessments: {format_list(unknown)}")
    _merge_item_settings(table, fields, codes, settings)
    return [*table.notes, *_describe_unused_columns(table, {*fields.values()})]
