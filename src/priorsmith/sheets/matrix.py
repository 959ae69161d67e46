"""A matrix of correlations in a sheet, as one dependence belief for each filled pair."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..beliefs.expressions import Variable
from ..beliefs.printing import format_expression
from ..errors import InputError
from ..supports import format_exact_number
from ..tables.cells import CellGrid, format_address, is_blank, is_missing, is_number
from .layouts import get_cell, get_key, get_text, is_numeric
from .specification import Sheet, SheetLine, SourceLocation

#: Two names, their value and its location.
type MatrixCell = tuple[str, str, float, SourceLocation]

#: What often fills one half of a matrix.
_EMPTY_MARKS = ("-", "–", "—")
#: The statistic that a label names, in order of priority.
_STATISTIC_PATTERNS = {"kendall": "kendall", "rank_corr": "rank.?corr|spearman", "concordance": "concordance"}
_STATISTIC_PATTERNS["corr"] = "corr|pearson"


def match_statistic(label: str) -> str | None:
    return next(
        (name for name, word in _STATISTIC_PATTERNS.items() if re.search(word, label.casefold())), None
    )


def add_matrix(sheet: Sheet, statistic: str, cells: Iterable[MatrixCell]) -> None:
    """Add a belief for each pair in `cells`."""
    stated: dict[frozenset[str], tuple[float, SourceLocation]] = {}
    for first, second, value, location in cells:
        earlier, source = stated.setdefault(frozenset((first, second)), (value, location))
        if first == second and value != 1:
            sheet.add_issue(location, f"the diagonal of a matrix is 1 or empty, not {value:g}")
        elif earlier != value:
            cause = f"{first} and {second} have {value:g} here, but {earlier:g} in {source.text}"
            sheet.add_issue(location, f"{cause}. Make the matrix symmetric, or leave one half empty")
        elif first != second and source is location:
            names = ", ".join(format_expression(Variable(name)) for name in (first, second))
            sheet.joint_beliefs.append(
                SheetLine(f"{statistic}({names}) = {format_exact_number(value)}", location)
            )


def _match_header(grid: CellGrid, index: int) -> tuple[int, str, bool] | None:
    """If row `index` heads a matrix, return its first column, its statistic and whether it has a title.

    The corner cell, a title above it or the worksheet names the statistic. Row labels repeat the header.
    """
    header, below = grid.rows[index], grid.rows[index + 1]
    column = next((i for i, cell in enumerate(below.cells) if not is_blank(cell)), 0)
    above = grid.rows[index - 1].cells if index else []
    is_title = len(above) > column and sum(not is_blank(cell) for cell in above) == 1
    title = get_text(above[column]) if is_title else ""
    found = {match_statistic(text) for text in (get_text(get_cell(header, column)), title, grid.sheet)}
    if not (statistic := next((name for name in _STATISTIC_PATTERNS if name in found), None)):
        return None
    labels = {get_key(cell) for cell in header.cells[column + 1 :] if not (is_blank(cell) or is_number(cell))}
    if not any(get_key(get_cell(row, column)) in labels for row in grid.rows[index + 1 : index + 3]):
        return None
    return column, statistic, bool(match_statistic(title))


def extract_matrix(grid: CellGrid, sheet: Sheet) -> CellGrid:
    """Read the matrix that ends `grid`, if there is one, and return the rows above it."""
    for index in range(len(grid.rows) - 1):
        if match := _match_header(grid, index):
            column, statistic, has_title = match
            add_matrix(sheet, statistic, list(_iter_cells(grid, sheet, index, column)))
            return replace(grid, rows=grid.rows[: index - has_title])
    return grid


def _iter_cells(grid: CellGrid, sheet: Sheet, start: int, column: int) -> Iterator[MatrixCell]:
    header, *body = grid.rows[start:]
    prefix = grid.sheet and f"worksheet {grid.sheet}, "
    # A name keeps its spelling in the row label, whatever its case or spacing in the header.
    names = {get_key(label): get_text(label) for row in body if not is_blank(label := get_cell(row, column))}
    for row in (header, *body):
        filled = [(index, cell) for index, cell in enumerate(row.cells) if not is_missing(cell)]
        name = get_text(get_cell(row, column))
        if row is not header and len(filled) == 1 and get_key(name) not in map(get_key, header.cells):
            sheet.unused.append(f"{prefix}row {row.row_number}")
            continue
        for index, cell in filled:
            location = SourceLocation(f"{prefix}cell {format_address(row.row_number, index)}", row.row_number)
            label = get_cell(header, index)
            if index == column or (row is header and index > column) or get_key(cell) in _EMPTY_MARKS:
                continue
            if index < column or not (get_key(label) in names or is_numeric(cell)):
                sheet.unused.append(location.text)
            elif not name or is_blank(label):
                sheet.add_issue(location, "this cell of the matrix has no name in its row or in its column")
            else:
                try:
                    yield name, names.get(get_key(label), get_text(label)), grid.parse_number(cell), location
                except InputError as error:
                    sheet.add_issue(location, error)
