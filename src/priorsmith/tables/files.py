"""Read CSV, xlsx and Parquet, from a path or from bytes, as a table or as a raw grid of cells."""

import functools
import io
import itertools
import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..numerics.arrays import Array
from . import delimited
from .cells import SNIFF_ROW_COUNT, CellGrid, GridRow, NumberFormat, format_label, is_number, quote_cell
from .table import Table, as_table, format_list
from .workbook import read_worksheets

if TYPE_CHECKING:
    import polars as pl

type FileSource = str | os.PathLike[str] | bytes

#: A table is held in memory. This is some twenty million rows of ten full-precision numbers.
MAX_TABLE_BYTES = 4 * 2**30
#: Parquet is compressed, so its size on disk does not bound its size in memory.
MAX_PARQUET_CELLS = 1_000_000_000
#: A grid holds typed judgments, with a Python object for each cell.
MAX_GRID_BYTES = 32 * 2**20
#: Excel's limit.
MAX_COLUMNS = 16_384
#: Short rows are padded to the header's width, by at most this factor in all.
MAX_PADDING_RATIO = 50
#: From this size Polars parses the rows of a CSV file: it is ten times as fast, but slow to import.
LARGE_CSV_BYTES = 2**20

_BLOCK_BYTES = 2**20
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TOTAL_PATTERN = re.compile(r"(grand |sub)?totals?:?|sum|summe|gesamt", re.IGNORECASE)


@dataclass(eq=False)
class FileTable(Table):
    """A table from a file, with the details needed to write its columns back unchanged."""

    header: tuple[str, ...] = ()  # the column names as written, blank or repeated ones included
    separator: str | None = None  # None unless the file is CSV
    has_bom: bool = False  # whether a CSV copy needs the byte-order mark by which Excel detects UTF-8
    frame: pl.DataFrame | None = None  # the columns, if Polars read them

    def _read_numbers(self, name: str) -> Array:
        if self.frame is not None and self.separator:
            text = self.frame[name].str.strip_chars()
            if self.number_format.decimal == ",":
                text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
            values = text.cast(float, strict=False)
            if not values.null_count() and not self.number_format.period_is_ambiguous:
                return values.to_numpy()
        return super()._read_numbers(name)


def read_grid(source: FileSource, *, name: str | None = None, encoding: str | None = None) -> CellGrid:
    """Return the cells of a file row by row, for layouts that are not plain tables."""
    data, name = _load_bytes(source, name, MAX_GRID_BYTES)
    if data.startswith(b"PAR1"):
        frame = _read_parquet(data, name)
        cells = [frame.columns, *(["" if cell is None else cell for cell in row] for row in frame.rows())]
        return _build_grid(name, [GridRow(number, row) for number, row in enumerate(cells, start=1)])
    if data.startswith(_WORKBOOK_SIGNATURES):
        return _select_worksheet(data, name, None)
    text, encoding = delimited.decode_text(data, name, encoding)
    separator = delimited.find_separator(text)
    rows = list(map(delimited.mark_error_cells, delimited.parse_rows(text, separator, name)))
    return replace(_build_grid(name, rows, separator), notes=delimited.describe_encoding(name, encoding))


def read_grids(source: FileSource, *, name: str | None = None, encoding: str | None = None) -> list[CellGrid]:
    """Return a grid for each visible, non-empty worksheet, or the one grid of any other file."""
    data, name = _load_bytes(source, name, MAX_GRID_BYTES)
    sheets = read_worksheets(data, name, None) if data.startswith(_WORKBOOK_SIGNATURES) else ()
    grids = [_build_grid(name, rows, sheet=title) for title, rows in sheets]
    return grids or [read_grid(data, name=name, encoding=encoding)]


def read_text_with_notes(
    source: FileSource, *, name: str | None = None, encoding: str | None = None
) -> tuple[str, tuple[str, ...]]:
    """Return the text of a file, and a note that names its encoding unless that is UTF-8."""
    data, name = _load_bytes(source, name, MAX_GRID_BYTES)
    text, encoding = delimited.decode_text(data, name, encoding)
    return text, delimited.describe_encoding(name, encoding)


def read_array(path: str | os.PathLike[str], encoding: str | None = None) -> tuple[Array, tuple[str, ...]]:
    """Return a memory-mapped `.npy` file or a sheet of numbers as an array, and the reader's notes."""
    if Path(path).suffix.lower() == ".npy":
        try:
            return np.asarray(np.lib.format.open_memmap(path, mode="r")), ()
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {os.fspath(path)} as an array: {error}") from None
    grid = read_grid(path, encoding=encoding)
    return np.array(grid.parse_numbers()), grid.notes


def read_table(
    source: FileSource,
    *,
    name: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> FileTable:
    """Read a CSV, xlsx or Parquet file. Its format, separator and header row are detected.

    Args:
        source: A path, or the file's bytes.
        name: What messages call the file.
        sheet: The sheet of a workbook. By default it is the first that holds numbers.
        encoding: The encoding of a CSV file. By default it is detected.
        decimal: "." or ",", for a file in which no number shows which is the decimal mark.

    Raises:
        InputError: The file cannot be read, is over a limit, or is not one table.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f'the decimal mark is "." or ",", not {decimal!r}')
    data, name = _load_bytes(source, name, MAX_TABLE_BYTES)
    if data.startswith(b"PAR1"):
        frame = _read_parquet(data, name)
        table = _wrap_table(frame, name, np.arange(1, len(frame) + 1), frame.columns)
        table.frame, table.has_typed_columns = frame, True
    elif data.startswith(_WORKBOOK_SIGNATURES):
        grid = _select_worksheet(data, name, sheet)
        table = _convert_grid(grid)
        table.notes += () if sheet else (f"{name}: read the worksheet {quote_cell(grid.sheet)}.",)
    else:
        text, encoding = delimited.decode_text(data, name, encoding)
        text, warmup_notes = delimited.remove_stan_warmup(text, name)
        table = _read_csv(delimited.remove_comments(text), name)
        table.notes = delimited.describe_encoding(name, encoding) + warmup_notes + table.notes
        table.has_bom = data.startswith(b"\xef\xbb\xbf") or encoding not in ("ascii", "utf-8")
    if decimal:
        table.number_format = NumberFormat(decimal)
    if not table.row_count:
        raise InputError(f"{name} has column names but no rows. {' '.join(table.notes)}".strip())
    # In a single column, a missing value cannot be distinguished from an empty row.
    empty_count = int(np.ptp(np.asarray(table.row_numbers))) + 1 - table.row_count
    if len(table.column_names) == 1 and empty_count:
        table.notes += (f"{name}: skipped empty rows between values: {empty_count:,}.",)
    return table


def _load_bytes(source: FileSource, name: str | None, limit: int) -> tuple[bytes, str]:
    name = name or ("the file" if isinstance(source, bytes) else Path(source).name)
    data, size = source if isinstance(source, bytes) else b"", 0
    if not isinstance(source, bytes):
        try:
            with open(source, "rb") as file:
                size = os.fstat(file.fileno()).st_size  # 0 for a pipe
                # `read(n)` allocates n bytes before it reads, so a stream is read in blocks.
                blocks = iter(functools.partial(file.read, -1 if size else _BLOCK_BYTES), b"")
                data = b"" if size > limit else b"".join(itertools.islice(blocks, limit // _BLOCK_BYTES + 1))
        except OSError as error:
            raise InputError(f"cannot read {os.fspath(source)}: {error.strerror}") from None
    if max(size, len(data)) > limit:
        raise InputError(f"{name} is over the limit of {limit >> 20:,} MiB")
    return data, name


def _select_worksheet(data: bytes, name: str, sheet: str | None) -> CellGrid:
    """Return the first worksheet with numbers in two rows, which skips a cover note; or else the first."""
    first = None
    for title, rows in read_worksheets(data, name, sheet):
        if sum(any(map(is_number, row.cells)) for row in rows[:SNIFF_ROW_COUNT]) > 1:
            return _build_grid(name, rows, sheet=title)
        first = first or _build_grid(name, rows, sheet=title)
    return first or _build_grid(name, [])


def _build_grid(name: str, rows: list[GridRow], separator: str = "", sheet: str = "") -> CellGrid:
    if not rows:
        raise InputError(f"{name} is empty")
    if max(len(row.cells) for row in rows) > MAX_COLUMNS:
        raise InputError(f"{name} is over the limit of {MAX_COLUMNS:,} columns")
    head = (cell for row in rows[:SNIFF_ROW_COUNT] for cell in row.cells[:SNIFF_ROW_COUNT])
    number_format = NumberFormat(period_is_ambiguous=separator == ";").infer_from_cells(head)
    return CellGrid(name, rows, number_format, sheet)


def _read_header(grid: CellGrid) -> tuple[list[str], int]:
    """Return the column names as written, and the index in `grid.rows` of the first row of data."""
    index = grid.find_header_index()
    number, cells = row = grid.rows[index]
    filled = [cell for cell in cells if str(cell).strip()]
    if len(filled) == 1 and is_number(filled[0]):  # one column of numbers with no header
        return [""] * (row.width - 1) + ["x"], index
    if all(map(is_number, filled)):
        raise InputError(f"{grid.name} has no column names: row {number} holds only numbers. Add a header.")
    width = max(GridRow(0, row.cells[: len(cells)]).width for row in grid.rows[index:SNIFF_ROW_COUNT])
    return list(map(format_label, cells[:width])), index + 1


def _read_csv(text: str, name: str) -> FileTable:
    separator = delimited.find_separator(text)
    rows = delimited.parse_rows(text, separator, name)
    head, table = list(itertools.islice(rows, SNIFF_ROW_COUNT)), None
    if len(text) >= LARGE_CSV_BYTES and delimited.has_standard_dialect(text, separator):
        table = _read_large_csv(text, separator, _build_grid(name, head, separator))
    table = table or _convert_grid(_build_grid(name, [*head, *rows], separator))
    table.separator = separator
    return table


def _convert_grid(grid: CellGrid) -> FileTable:
    header, start = _read_header(grid)
    rows, width = grid.rows[start:], len(header)
    if len(rows) * width > MAX_PADDING_RATIO * sum(len(row.cells) for row in grid.rows):
        raise InputError(f"{grid.name} has {width:,} column names, but most rows have far fewer cells")
    cells = np.full((len(rows), width), "", dtype=object)
    for index, row in enumerate(rows):
        if len(row.cells) > width and row.width > width:
            cause = f"row {row.row_number}: there are more cells than the {width} that the header names"
            hint = "A cell that holds the separator needs quotation marks around it"
            raise InputError(f"{grid.name}, {cause}. {hint}.")
        cells[index, : len(row.cells)] = row.cells[:width]
    columns = dict(zip(_make_unique(header), cells.T, strict=True))
    return _finish_table(_wrap_table(columns, grid.name, [row.row_number for row in rows], header), grid)


def _read_large_csv(text: str, separator: str, head: CellGrid) -> FileTable | None:
    """Return the table that `_convert_grid` would, or None if a row has more cells than the header."""
    import polars as pl

    header, start = _read_header(head)
    offset = head.rows[start - 1].row_number if start else 0
    schema = dict.fromkeys(map(str, range(max(len(row.cells) for row in head.rows))), pl.String)
    read_csv = functools.partial(pl.read_csv, has_header=False, missing_columns="insert")
    try:
        frame = read_csv(text.encode(), separator=separator, skip_rows=offset, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    frame = frame.select(pl.all().fill_null("").str.strip_chars_start(" "))
    is_filled = frame.select(pl.all().str.strip_chars() != "")
    if any(column.any() for column in is_filled.get_columns()[len(header) :]):
        return None
    mask = is_filled.select(pl.any_horizontal(pl.all())).to_series()
    frame, numbers = frame[:, : len(header)].filter(mask), np.flatnonzero(mask.to_numpy()) + offset + 1
    frame.columns = _make_unique(header)
    return _finish_table(replace(_wrap_table(frame, head.name, numbers, header), frame=frame), head)


def _read_parquet(data: bytes, name: str) -> pl.DataFrame:
    import polars as pl

    try:
        scan = pl.scan_parquet(io.BytesIO(data))
        if scan.select(pl.len()).collect().item() * len(scan.collect_schema()) > MAX_PARQUET_CELLS:
            raise InputError(f"{name} is over the limit of {MAX_PARQUET_CELLS:,} cells")
        return scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from None


def _make_unique(header: list[str]) -> list[str]:
    """Number each blank or repeated name. No duplicate keeps its name, so none is used by mistake."""
    counts = Counter(header)
    return [n if n and counts[n] == 1 else f"{n} (column {i})".lstrip() for i, n in enumerate(header, 1)]


def _wrap_table(data: object, name: str, row_numbers: ArrayLike, header: list[str]) -> FileTable:
    table, numbers = as_table(data), np.asarray(row_numbers, dtype=np.intp)
    columns = table.column_names, table.row_count, table.get_cells, table.take_rows
    return FileTable(*columns, name, numbers, header=tuple(header), has_typed_columns=False)


def _finish_table(table: FileTable, grid: CellGrid) -> FileTable:
    """Reject a last row of totals, which would count as an observation, and note the skipped title rows."""
    rows = np.arange(table.row_count)
    tail = as_table(table.take_rows(rows[-SNIFF_ROW_COUNT - 1 :]))
    for name in tail.column_names if table.row_count else ():
        *above, cell = tail.get_cells(name).tolist()
        if isinstance(cell, str) and _TOTAL_PATTERN.fullmatch(cell.strip()) and cell not in above:
            location = f"{table.name}, {table.format_row_numbers(rows == rows[-1])}"
            raise InputError(f"{location}: {quote_cell(cell)} marks a row of totals. Delete that row.")
    table.number_format = grid.number_format
    if title := [row.row_number for row in grid.rows[: grid.find_header_index()]]:
        skipped = f"row{'s' * (len(title) > 1)} {format_list(title)}"
        table.notes = (f"{table.name}: skipped {skipped} as a title above the table.",)
    return table
