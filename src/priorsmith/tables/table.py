"""One interface to data frames (through Narwhals), xarray draws, dicts of arrays and single arrays."""

import difflib
import itertools
import math
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..numerics.arrays import Array, Indices, Mask
from .cells import (
    ERROR_TEXT,
    NumberFormat,
    is_blank,
    is_missing,
    is_number,
    parse_label,
    parse_number,
    quote_cell,
)

#: A pandas, Polars or Arrow table, a dict of arrays, one array, or xarray draws. They share no type.
type TableLike = Any
type Column = NDArray[Any]

#: How many rows or names a message lists before it only counts the rest.
MAX_LISTED = 8
#: The code of a missing value among categories.
MISSING_CATEGORY_CODE = -1
#: The dimensions that index draws in ArviZ, outermost first. `arviz.extract` stacks them as `sample`.
_SAMPLE_DIMENSIONS = ("chain", "draw", "sample")


@dataclass(eq=False)
class Table:
    """Named columns of equal length. A column is converted only when it is asked for."""

    column_names: tuple[str, ...]
    row_count: int
    get_cells: Callable[[str], Column]  # a column as it is stored: a numeric array, or an array of cells
    take_rows: Callable[[Indices], TableLike]  # the rows at some indices, in the original type of table
    name: str = "the table"
    row_numbers: Indices | None = None  # each row's number in its file; rows in memory count from 0
    number_format: NumberFormat = field(default_factory=NumberFormat)
    #: Whether digits stored as text are labels. It is False for CSV, which has only text.
    has_typed_columns: bool = field(default=True, kw_only=True)
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # sentences on how the file was read
    _numbers: dict[str, Array] = field(default_factory=dict, init=False, repr=False)
    _is_numeric: dict[str, bool] = field(default_factory=dict, init=False, repr=False)

    def resolve_column_name(self, name: str) -> str:
        """Return the column called `name`, ignoring case. A table's only column is also called `x`."""
        if name in self.column_names:
            return name
        if name == "x" and len(self.column_names) == 1:
            return self.column_names[0]
        folded = parse_label(name).casefold()
        if len(matches := [n for n in self.column_names if parse_label(n).casefold() == folded]) == 1:
            return matches[0]
        hint = f"Its columns are {format_list(self.column_names)}."
        if matches := difflib.get_close_matches(str(name), self.column_names, n=1):
            hint = f"Did you mean {quote_cell(matches[0])}?"
        raise InputError(f"{self.name} has no column {quote_cell(name)}. {hint}")

    def get_numeric_column(self, name: str, *, missing: bool = False) -> Array:
        """Return a column as floats, without a copy if possible. If `missing`, missing values are NaN."""
        name = self.resolve_column_name(name)
        if name not in self._numbers:
            self._numbers[name] = self._read_numbers(name)
        values = self._numbers[name]
        if np.isnan(values.min(initial=0.0)):
            is_rejected = np.isnan(values)
            if missing:  # A formula error, as CSV holds it, is a lost value and not an absent one.
                cells = self.get_cells(name)[is_rejected].tolist()
                is_rejected[is_rejected] = [bool(ERROR_TEXT.fullmatch(str(cell).strip())) for cell in cells]
            self._reject_missing(name, is_rejected)
        return values

    def get_categorical_column(self, name: str, known: Collection[str] = ()) -> tuple[Indices, list[str]]:
        """Return a column as codes, and the label of each code. Missing values are an error.

        In a file, text such as NA is missing unless it is `known` to be a label. Elsewhere it is a label.
        """
        name = self.resolve_column_name(name)
        codes, distinct = _factorize_column(self.get_cells(name))
        try:
            texts = list(map(parse_label, distinct))
        except InputError as error:
            raise InputError(f"{self.name}, column {quote_cell(name)}: {error}") from None
        labels: list[str | None] = []
        for cell, text in zip(distinct, texts, strict=True):
            is_label = isinstance(cell, str) and (self.has_typed_columns or text in known)
            labels.append(None if (is_blank(cell) if is_label else is_missing(cell)) else text)
        levels = {label: code for code, label in enumerate(sorted({*labels} - {None}, key=str))}
        codes = np.array([levels.get(label, MISSING_CATEGORY_CODE) for label in labels], dtype=np.intp)[codes]
        self._reject_missing(name, codes == MISSING_CATEGORY_CODE)
        return codes, [str(label) for label in levels]

    def is_numeric(self, name: str) -> bool:
        """Return whether most of a sample of a column is numbers, and none is a code such as 007."""
        name = self.resolve_column_name(name)
        if name not in self._is_numeric:
            cells = self.get_cells(name)[:: max(1, self.row_count // 1000)]
            sample = [] if cells.dtype.kind in "biuf" else [c for c in cells.tolist() if not is_missing(c)]
            values = [cell for cell in sample if not (self.has_typed_columns and isinstance(cell, str))]
            numbers = list(filter(is_number, values))
            has_codes = any(re.fullmatch(r"0\d+", cell) for cell in numbers if isinstance(cell, str))
            self._is_numeric[name] = not sample or (2 * len(numbers) > len(sample) and not has_codes)
        return self._is_numeric[name]

    def format_row_numbers(self, rows: Mask) -> str:
        """Return the rows in the mask as text for a message, such as "rows 2, 5"."""
        indices = np.flatnonzero(rows)
        numbers = (indices if self.row_numbers is None else self.row_numbers[indices])[:MAX_LISTED].tolist()
        suffix = " (counting from 0)" if self.row_numbers is None else ""
        return f"row{'s' * (len(indices) > 1)} {format_list(numbers, len(indices))}{suffix}"

    def _read_numbers(self, name: str) -> Array:
        cells = self.get_cells(name)
        if cells.dtype.kind in "biuf":
            return cells.astype(float, copy=False)
        codes, distinct = _factorize_column(cells)
        number_format = self.number_format.infer_from_cells(distinct)
        values = np.empty(len(distinct))
        for code, cell in enumerate(distinct):
            try:
                values[code] = parse_number(cell, number_format)
            except InputError as error:
                location = f"{self.name}, column {quote_cell(name)}, {self.format_row_numbers(codes == code)}"
                raise InputError(f"{location}: {error}") from None
        return values[codes]

    def _reject_missing(self, name: str, missing: Mask) -> None:
        if missing.any():
            first = self.get_cells(name)[missing.argmax()]
            hint = f" (the first is {quote_cell(first)})" if isinstance(first, str) and first.strip() else ""
            cause = f"has missing values, in {self.format_row_numbers(missing)}{hint}"
            advice = "Fill them in, or drop those rows"
            raise InputError(f"column {quote_cell(name)} of {self.name} {cause}. {advice}.")


def format_list(items: Sequence[object], count: int | None = None) -> str:
    """Return the first `MAX_LISTED` items and the number of the rest, out of `count` if that is given."""
    more = (len(items) if count is None else count) - MAX_LISTED
    text = ", ".join(quote_cell(item) if isinstance(item, str) else str(item) for item in items[:MAX_LISTED])
    return f"{text} and {more:,} more" if more > 0 else text


def as_table(data: TableLike) -> Table:
    """Adapt a data frame, a dict of arrays, xarray draws, or one array, whose column is called `x`."""
    if isinstance(data, Table):
        return data
    if (draws := _extract_draws(data)) is not None:
        return _adapt_columns(draws)
    if hasattr(type(data), "nlevels"):  # a pandas Index, which Narwhals does not adapt
        data = data.to_series() if data.nlevels == 1 else data.to_frame(index=False)
    if isinstance(data, Mapping):
        return _adapt_columns(data)
    if isinstance(data, list) and data and all(isinstance(record, Mapping) for record in data):
        names = dict.fromkeys(name for record in data for name in record)
        return _adapt_columns({name: [record.get(name) for record in data] for name in names})
    if isinstance(data, np.ndarray | list | tuple | range):
        return _adapt_array(data)
    import narwhals as nw

    try:
        adapted = nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"two columns of the table have the same name. {error}") from None
    if isinstance(adapted, nw.Series):
        name = adapted.name if isinstance(adapted.name, str) and adapted.name else "x"
        return replace(_adapt_frame(adapted.alias(name).to_frame()), take_rows=partial(_take_rows, data))
    if isinstance(adapted, nw.DataFrame | nw.LazyFrame):
        return _adapt_frame(adapted.collect() if isinstance(adapted, nw.LazyFrame) else adapted)
    if hasattr(data, "__arrow_c_stream__"):
        return _adapt_frame(nw.from_arrow(data, backend="polars"))
    if hasattr(data, "__array__"):
        return _adapt_array(data)
    hint = ". Read a file with ps.read_table(path)." if isinstance(data, str | os.PathLike) else ""
    expected = "a pandas, Polars or Arrow table, a dict of arrays, or one array"
    raise InputError(f"a table is {expected}, not a {type(data).__name__}{hint}")


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Return the rows of several tables as numbers. Reading a column that one of them lacks raises."""
    folded_names = {name.casefold(): name for table in tables for name in table.column_names}
    names = tuple(folded_names.values())
    if all(table.column_names == tables[0].column_names for table in tables):
        names = tables[0].column_names  # keeps names that differ only in letter case

    def read_column(name: str) -> Column:
        return np.concatenate([table.get_numeric_column(name) for table in tables])

    def take_rows(rows: Indices) -> TableLike:
        return {name: read_column(name)[rows] for name in names}

    row_count, title = sum(table.row_count for table in tables), " + ".join(table.name for table in tables)
    notes = [note for table in tables for note in table.notes]
    notes.append(f"Concatenated {row_count:,} rows from {len(tables)} files.")
    return Table(names, row_count, read_column, take_rows, title, notes=tuple(notes))


def _adapt_frame(frame: Any) -> Table:
    """Adapt a Narwhals frame. The table holds the native one, which unlike the wrapper can be pickled."""
    names, native = tuple(map(str, frame.columns)), frame.to_native()  # pandas allows names that are not text
    return Table(names, len(frame), partial(_get_frame_cells, native, names), partial(_take_rows, native))


def _take_rows(data: TableLike, rows: Indices) -> TableLike:
    if isinstance(data, dict):
        return {name: column[rows] for name, column in data.items()}
    import narwhals as nw

    return nw.maybe_reset_index(nw.from_native(data, allow_series=True)[rows]).to_native()


def _get_frame_cells(native: TableLike, names: tuple[str, ...], name: str) -> Column:
    import narwhals as nw

    frame = nw.from_native(native, eager_only=True)
    series = frame.get_column(frame.columns[names.index(name)])
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        is_exact = series.dtype.is_integer() and not series.null_count()
        series = series if is_exact or series.dtype.is_float() else series.cast(nw.Float64)
        return np.asarray(series.to_numpy())
    labels = map(str, series.to_list()) if series.dtype == nw.Categorical else series.to_list()
    cells = np.fromiter(labels, dtype=object, count=len(series))
    cells[series.is_null().to_numpy()] = None
    return cells


def _extract_draws(data: Any) -> dict[str, Column] | None:
    """Return a column for each scalar of an xarray object, with chains joined. xarray is never imported.

    The elements of an array variable are named by their coordinates, as `b[0]` or `b[north, 1]`.
    The result is None for any other object, and for one that has no sample dimension.
    """
    if not hasattr(type(data), "dims"):
        return None
    if hasattr(type(data), "children"):
        if "posterior" in data.children:
            data = data["posterior"]
        elif not data.data_vars:
            raise InputError(f"the DataTree has no posterior group. Pass one of: {', '.join(data.children)}")
    if not (sample_dimensions := [name for name in _SAMPLE_DIMENSIONS if name in data.dims]):
        return None
    variables = data.data_vars if hasattr(type(data), "data_vars") else {data.name or "x": data}
    columns = {}
    for name, variable in variables.items():
        if not set(sample_dimensions) <= set(variable.dims):
            continue  # a constant, which has no draws
        ordered = variable.transpose(*sample_dimensions, ...)
        coordinates = [ordered[other].values.tolist() for other in ordered.dims[len(sample_dimensions) :]]
        labels = [", ".join(map(str, element)) for element in itertools.product(*coordinates)]
        if len(set(labels)) < len(labels):
            raise InputError(f"variable {name!r} has duplicate coordinates, so its columns cannot be named")
        row_count = math.prod(ordered.shape[: len(sample_dimensions)])
        for label, column in zip(labels, ordered.values.reshape(row_count, len(labels)).T, strict=True):
            columns[f"{name}[{label}]" if coordinates else str(name)] = column
    return columns


def _adapt_array(data: TableLike) -> Table:
    array = _convert_to_column(data, "the table")
    if array.ndim == 2 and array.shape[1] > 1 and not array.dtype.names:
        hint = 'Name them, as in {"a": array[:, 0], "b": array[:, 1]}, or use ps.solve for a bare matrix.'
        raise InputError(f"an array of shape {array.shape} has no column names. {hint}")
    columns = {name: array[name] for name in array.dtype.names or ()} or {"x": array}
    return replace(_adapt_columns(columns), take_rows=array.__getitem__)


def _adapt_columns(data: Mapping[Any, Any]) -> Table:
    # Columns are paired by position, which is wrong for pandas Series whose indexes differ in order.
    indexes = {name: values.index for name, values in data.items() if hasattr(type(values), "iloc")}
    for (name, index), (other_name, other) in itertools.pairwise(indexes.items()):
        if not index.equals(other) and set(index) == set(other):
            names = f"columns {quote_cell(name)} and {quote_cell(other_name)}"
            hint = "Pass pd.DataFrame(columns) to align them, or arrays to pair them by position"
            raise InputError(f"{names} have the same index in a different order. {hint}.")
    columns = {}
    for name, values in data.items():
        column = _convert_to_column(values, label := f"column {quote_cell(name)}")
        if column.shape[1:] not in ((), (1,)) or not column.ndim:
            raise InputError(f"{label} has shape {column.shape}; it must hold one value for each row")
        columns[str(name)] = column.reshape(-1)
    sizes = {len(column): name for name, column in columns.items()}
    if len(sizes) > 1:
        lengths = ", ".join(f"{quote_cell(name)} has {size:,}" for size, name in sizes.items())
        raise InputError(f"the columns differ in length: {lengths}")
    return Table(tuple(columns), next(iter(sizes), 0), columns.__getitem__, partial(_take_rows, columns))


def _convert_to_column(values: TableLike, label: str) -> Column:
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        return np.where(np.ma.getmaskarray(values), np.array(None), np.ma.getdata(values))
    if not isinstance(values, np.ndarray) and hasattr(values, "to_frame"):
        table = as_table(values)  # keeps that library's markers for missing values
        if len(table.column_names) > 1:
            raise InputError(f"{label} has {len(table.column_names)} levels, not one value for each row")
        return table.get_cells(table.column_names[0])
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{label} is ragged; it must hold one value for each row") from None
    # Among labels, NumPy would turn a missing value into the label "nan".
    return np.array(values, dtype=object) if array.dtype.kind == "U" and array is not values else array


def _factorize_column(column: Column) -> tuple[Indices, list[object]]:
    """Return each row's index among the distinct cells, and those cells."""
    cells = column.astype(str).tolist() if column.dtype.kind in "SMm" else column.tolist()
    try:
        codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    except TypeError:
        raise InputError("a column must hold numbers or labels, not lists or records") from None
    return np.fromiter(map(codes.__getitem__, cells), dtype=np.intp, count=len(cells)), list(codes)
