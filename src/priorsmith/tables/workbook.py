"""The worksheets of a workbook as rows of cells, with formula errors kept distinct from empty cells."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from ..errors import InputError
from .cells import UNCACHED, Cell, ErrorCell, GridRow, format_address, is_blank, quote_cell
from .table import format_list

#: A workbook is a zip file, and a small one can unpack to more than memory holds.
MAX_UNPACKED_BYTES = 2**30
#: A sheet is held as a full rectangle, so one cell at a remote address would exhaust memory.
MAX_SHEET_CELLS = 50_000_000

#: A SpreadsheetML cell that has a formula element, with its cached value if it has one.
_FORMULA_CELL = re.compile(
    rb"<(?P<prefix>(?:\w+:)?)c(?P<attributes>(?:\s[^<>]*+)?)>\s*+"
    rb"<(?P=prefix)f\b(?:[^<>]*/>|[^<>]*+>[^<]*+</(?P=prefix)f>)\s*+"
    rb"(?P<element><(?P=prefix)v\b[^<>]*+>(?:(?P<value>[^<]*+)</(?P=prefix)v>)?)?\s*+</(?P=prefix)c>"
)
_TYPE_ATTRIBUTE = re.compile(rb"""\st=["'](\w+)["']""")


def read_worksheets(data: bytes, name: str, sheet: str | None) -> Iterator[tuple[str, list[GridRow]]]:
    """Yield the title and rows of the named sheet, or else of each visible sheet that has any."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

    try:
        if data.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            _check_unpacked_size(archive, name)
            data = _mark_uncached_formulas(archive) or data
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if sheet is None:
            titles = [meta.name for meta in book.sheets_metadata if meta.visible == SheetVisibleEnum.Visible]
        elif not (titles := [title for title in book.sheet_names if title.casefold() == sheet.casefold()]):
            listing = format_list(book.sheet_names)
            raise InputError(f"{name} has no sheet {quote_cell(sheet)}. It has {listing}.")
        for title in titles:
            worksheet, rows = book.get_sheet_by_name(title, load_merged_cells=False), []
            values: list[Any] = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
            for number, row in enumerate(values, start=1):
                cells: list[Cell] = [
                    ErrorCell(cell.value, format_address(number, index)) if type(cell) is CellError else cell
                    for index, cell in enumerate(row)
                ]
                if not all(map(is_blank, cells)):
                    rows.append(GridRow(number, cells))
            if rows:
                yield title, rows
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{name} cannot be read as a workbook: {error}") from None


def _mark_uncached_formulas(archive: zipfile.ZipFile) -> bytes | None:
    """Return a copy of the xlsx file with each uncached formula as an error cell, or None if there is none.

    Calamine reads such a formula as an empty cell, but passes an unknown error's text through.
    """
    members = {member: archive.read(member) for member in archive.namelist()}
    # XlsxWriter stores 0 for a formula that it cannot evaluate, and requests a recalculation on load.
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', members.get("xl/workbook.xml", b""))

    def mark_cell(cell: re.Match[bytes]) -> bytes:
        is_empty_string = cell["element"] and _TYPE_ATTRIBUTE.findall(cell["attributes"]) == [b"str"]
        if is_empty_string or (cell["value"] and not (is_stale and cell["value"] == b"0")):
            return cell[0]
        prefix, attributes = cell["prefix"], _TYPE_ATTRIBUTE.sub(b"", cell["attributes"])
        value = b"<%bv>%b</%bv>" % (prefix, UNCACHED.encode(), prefix)
        return b'<%bc%b t="e">%b</%bc>' % (prefix, attributes, value, prefix)

    marked = {
        member: _FORMULA_CELL.sub(mark_cell, content)
        for member, content in members.items()
        if b"sheetData" in content and any(tag in content for tag in (b"<f>", b"<f ", b":f>", b":f "))
    }
    if marked.items() <= members.items():
        return None
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as copy:
        for member, content in (members | marked).items():
            copy.writestr(member, content)
    return buffer.getvalue()


def _check_unpacked_size(archive: zipfile.ZipFile, name: str) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB. Save it as CSV or Parquet.")
    for member in archive.namelist():
        with archive.open(member) as part:
            last_cell = re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', part.read(4096))
        letters, row = (last_cell[1].decode(), int(last_cell[2])) if last_cell else ("", 0)
        width = sum((ord(letter) - ord("@")) * 26**power for power, letter in enumerate(letters[::-1]))
        if width * row > MAX_SHEET_CELLS:
            cause = f"extends to cell {letters}{row}, which is over {MAX_SHEET_CELLS:,} cells"
            raise InputError(f"a sheet of {name} {cause}. Delete the rows and columns beyond the table.")
