"""Write a file's table back, with a column of numbers added, as CSV, xlsx or Parquet."""

import contextlib
import csv
import datetime
import io
import math
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl

from ..errors import InputError
from ..files import replace_atomically
from ..numerics.arrays import Array
from .cells import ERROR_TEXT, Cell, ErrorCell, format_label, is_blank, is_missing, is_number
from .files import FileTable

#: Excel's limits on the rows below the header, and on the characters in a cell.
MAX_SHEET_ROWS, MAX_CELL_LENGTH = 1_048_575, 32_767
#: Integers beyond this lose digits in a spreadsheet.
MAX_EXACT_INTEGER = 10**15

#: A spreadsheet that opens a CSV file evaluates a cell that matches this as a formula.
_FORMULA_PATTERN = r"^\s*(=|[-+@].)"
#: Digits that are a code and not a quantity: a leading zero or plus, a unit, or too many to keep.
_CODE_PATTERN = r"^\s*(\+|-?0\d|-?\d{16,}\s*$)|[%$€£¥a-df-zA-DF-Z]"
_DATE_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def validate_output_path(table: FileTable, path: str | os.PathLike[str], name: str) -> None:
    """Raise if `table` with a new column `name` could not be written to `path`."""
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(f"cannot tell what kind of file {path} is: end its name in {', '.join(_WRITERS)}")
    if suffix == ".xlsx" and table.row_count > MAX_SHEET_ROWS:
        raise InputError(f"a worksheet holds {MAX_SHEET_ROWS:,} rows, not {table.row_count:,}. Write CSV.")
    if name.casefold() in map(str.casefold, table.header):
        raise InputError(f"{table.name} already has a column {name!r}. Give the new column another name.")


def write_table(table: FileTable, path: str | os.PathLike[str], name: str, values: Array) -> None:
    """Atomically write the columns of `table` unchanged, and then `values` as column `name`."""
    validate_output_path(table, path, name)
    with replace_atomically(path) as temporary:
        _WRITERS[temporary.suffix.lower()](table, temporary, name, values)


def _write_csv(table: FileTable, path: Path, name: str, values: Array) -> None:
    separator = "\t" if path.suffix.lower() == ".tsv" else table.separator or ","
    frame = table.frame
    if frame is None:
        frame = pl.DataFrame({c: list(map(_format_cell, table.get_cells(c))) for c in table.column_names})
    if nested := [column for column, kind in frame.schema.items() if kind.is_nested() or kind == pl.Binary]:
        raise InputError(f"CSV cannot hold the lists, records or bytes of column {nested[0]!r}. Use Parquet.")
    body = pl.DataFrame([*map(_escape_formulas, frame.get_columns()), pl.Series(name, values)])
    header = io.StringIO()
    titles = _escape_formulas(pl.Series([*table.header, name]))
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(titles)
    with path.open("wb") as file:
        file.write(header.getvalue().encode("utf-8-sig" if table.has_bom else "utf-8"))
        file.flush()
        has_comma = table.number_format.decimal == ","
        body.write_csv(file, include_header=False, separator=separator, decimal_comma=has_comma)


def _format_cell(cell: Cell) -> str:
    return cell if isinstance(cell, str) else format_label(cell)


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Return `column` with an apostrophe before any text that a spreadsheet would evaluate."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column.dt.to_string() if column.dtype == pl.Duration else column
    column = column.cast(pl.String)
    texts = column.filter(column.cast(pl.Float64, strict=False).is_null())
    formulas = texts.filter(texts.str.contains(_FORMULA_PATTERN)).unique()
    changes = {text: f"'{text}" for text in formulas if not is_number(text)}
    # Polars would write an empty text as a pair of quotation marks.
    return column.replace({**changes, "": None}) if len(texts) else column


def _convert_column(table: FileTable, name: str) -> list[Cell]:
    """Return the cells of a column. A CSV column is converted to numbers only if that is lossless."""
    cells: list[Cell] = table.get_cells(name).tolist() if table.frame is None else table.frame[name].to_list()
    text = pl.Series(cells if table.separator else [], dtype=pl.String)
    codes = text.filter(text.str.contains(_CODE_PATTERN)).unique()
    if table.separator and all(is_missing(code) and not ERROR_TEXT.search(code) for code in codes):
        with contextlib.suppress(InputError):
            if not np.isnan(numbers := table.get_numeric_column(name, missing=True)).all():
                return [None if math.isnan(number) else number for number in numbers.tolist()]
    return cells


def _write_xlsx(table: FileTable, path: Path, name: str, values: Array) -> None:
    import xlsxwriter  # type: ignore[import-untyped]

    columns = [_convert_column(table, column) for column in table.column_names]
    options = {"constant_memory": True, "remove_timezone": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as book:
        sheet = book.add_worksheet()
        formats = {kind: book.add_format({"num_format": text}) for kind, text in _DATE_FORMATS.items()}
        for row, cells in enumerate([(*table.header, name), *zip(*columns, values.tolist(), strict=True)]):
            for column, cell in enumerate(cells):
                if isinstance(cell, bool):
                    sheet.write_boolean(row, column, cell)
                elif _is_exact_number(cell):
                    sheet.write_number(row, column, cell)
                elif type(cell) in formats:
                    sheet.write_datetime(row, column, cell, formats[type(cell)])
                elif cell is not None and cell != "" and sheet.write_string(row, column, str(cell)):
                    cause = f"a cell of row {row + 1} is over Excel's {MAX_CELL_LENGTH:,} characters"
                    raise InputError(f"{cause}. Write CSV.")


def _is_exact_number(cell: Cell) -> bool:
    if isinstance(cell, float):
        return math.isfinite(cell)
    return isinstance(cell, int | Decimal) and -MAX_EXACT_INTEGER < cell < MAX_EXACT_INTEGER


def _write_parquet(table: FileTable, path: Path, name: str, values: Array) -> None:
    if table.frame is not None and not table.separator:
        columns = table.frame.get_columns()
    else:
        columns = [_build_series(column, _convert_column(table, column)) for column in table.column_names]
    with path.open("wb") as file:
        pl.DataFrame([*columns, pl.Series(name, values)]).write_parquet(file)


def _build_series(name: str, cells: list[Cell]) -> pl.Series:
    """A Parquet column has one type, so a column of several becomes text."""
    cells = [None if is_blank(cell) else cell for cell in cells]
    types = {type(cell) for cell in cells if cell is not None}
    if len(types) > 1 or ErrorCell in types:
        return pl.Series(name, [None if cell is None else _format_cell(cell) for cell in cells])
    series = pl.Series(name, cells)
    if series.dtype == pl.Float64 and ((series == series.round()) & (series.abs() < MAX_EXACT_INTEGER)).all():
        return series.cast(pl.Int64)
    return series


_WRITERS = {".csv": _write_csv, ".tsv": _write_csv, ".xlsx": _write_xlsx, ".parquet": _write_parquet}
