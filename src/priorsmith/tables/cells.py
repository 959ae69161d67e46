"""One cell of a table, read as a number or as a label, in the formats that spreadsheets and people write."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

from ..errors import InputError

#: Text from a CSV file. From a workbook or a data frame also a number, a boolean, a date or None.
type Cell = object

#: What R, pandas, SQL and spreadsheets write where there is no value.
MISSING_MARKERS = frozenset({"", "na", "n/a", "nan", "null", "<na>", "-", "–", "—", "."})
#: A formula error as Excel and LibreOffice export it to CSV: #REF!, #DIV/0!, #BEZUG!, #N/A, Err:502.
ERROR_TEXT = re.compile(r"#[^\sa-z\d][^\sa-z]+[!?]|#N/A|#N/D|#NV|Err:\d{3}")
#: The text of an `ErrorCell` for a formula that has no cached value.
UNCACHED = "#UNCACHED!"
_NAMED_VALUES = {"true": 1.0, "false": 0.0, "inf": math.inf, "infinity": math.inf, "∞": math.inf}
_SIGNED_PATTERN = re.compile(r"([+-]?) ?[$€£¥]? ?(.+?) ?([%$€£¥]?)", re.DOTALL)
#: Digits, perhaps grouped in threes by one mark, then a fraction after the other, and an exponent.
_DIGITS = r"(\d*|[1-9]\d{0,2}(?:[%s '’]\d{3})+)(?:[%s](\d*))?(?:e([+-]?\d{1,4}))?"
_DIGIT_PATTERNS = {mark: re.compile(_DIGITS % (group, mark), re.ASCII) for mark, group in (".,", ",.")}
#: A level, as in P10, "cost_p97.5", q05, 10%, "10th percentile" and 0.1. A second number makes it a range.
_LEVEL = re.compile(
    r"(?:(?<![a-z])p ?|^q(?=\d\d)|^(?:quantile\W*)?(?=[\d.,]+ ?(?:%|(?:st|nd|rd|th) perc)))"
    r"(?P<percent>\d\d?(?:[.,]\d+)?)(?=[^\d(]*(?:\(|$))|^q?(?P<fraction>0[.,]\d+)$"
)


@dataclass(frozen=True, slots=True)
class ErrorCell:
    """A formula error, or a formula with no cached value. Reading it as a number or a label raises."""

    text: str
    address: str

    def __str__(self) -> str:
        return self.text

    def describe(self) -> str:
        """Return the address, the cause and the correction, for a message."""
        cause = f"the formula error {self.text}. Correct the formula or enter a value"
        if self.text == UNCACHED:
            cause = "a formula with no cached value. Recalculate and save it in Excel or LibreOffice"
        return f"cell {self.address} holds {cause}"


def format_address(row_number: int, column_index: int) -> str:
    """Return a cell's address in A1 notation. `column_index` counts from 0."""
    letters = ""
    while column_index >= 0:
        letters = chr(ord("A") + column_index % 26) + letters
        column_index = column_index // 26 - 1
    return f"{letters}{row_number}"


@dataclass(frozen=True, slots=True)
class NumberFormat:
    """The number format of a file, which resolves ambiguous cells such as `1,234`."""

    decimal: str | None = None  # the decimal mark, if the user named it or other cells show it
    period_is_ambiguous: bool = False  # whether `1.234` is ambiguous too, as in a semicolon-separated file

    def infer_from_cells(self, cells: Iterable[Cell]) -> NumberFormat:
        """Return this format with the decimal mark that `cells` determine, if they do."""
        candidates = (_parse_candidates(cell) for cell in cells if isinstance(cell, str))
        marks = {mark for candidate in candidates if len(candidate) == 1 for mark in candidate}
        if not marks:
            return self
        return NumberFormat(marks.pop()) if len(marks) == 1 else NumberFormat(None, period_is_ambiguous=True)


DEFAULT_FORMAT = NumberFormat()


def parse_number(cell: Cell, number_format: NumberFormat = DEFAULT_FORMAT) -> float:
    """Return a cell such as `12,5`, `1 234.5` or `5%` as a number, or NaN if it is missing; else raise."""
    if isinstance(cell, Real | Decimal):
        return float(cell)
    if isinstance(cell, ErrorCell):
        raise InputError(cell.describe())
    if is_missing(cell):
        return math.nan
    candidates = _parse_candidates(cell) if isinstance(cell, str) else {}
    values = set(candidates.values())
    if not values:
        raise InputError(f"{quote_cell(cell)} is not a number")
    if len(values) == 1:
        return values.pop()
    if number_format.decimal or ("." in str(cell) and not number_format.period_is_ambiguous):
        return candidates[number_format.decimal or "."]
    smaller, larger = sorted(values, key=abs)
    advice = "Save the numbers without thousands separators and with a decimal point"
    raise InputError(f"{quote_cell(cell)} is ambiguous: it could be {smaller:g} or {larger:g}. {advice}")


def is_number(cell: Cell) -> bool:
    """Return whether `cell` is a number under at least one decimal mark."""
    return bool(_parse_candidates(cell)) if isinstance(cell, str) else isinstance(cell, Real | Decimal)


def is_missing(cell: Cell) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() in MISSING_MARKERS or bool(ERROR_TEXT.fullmatch(cell.strip()))
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def is_blank(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def parse_label(cell: Cell) -> str:
    """Return `format_label(cell)`, or raise `InputError` for a formula error."""
    if isinstance(cell, ErrorCell):
        raise InputError(cell.describe())
    return format_label(cell)


def format_label(cell: Cell) -> str:
    """Return `cell` as stripped, NFC-normalized text. A workbook's 3.0 is "3"."""
    if isinstance(cell, float):
        return repr(float(cell)).removesuffix(".0")
    return "" if cell is None else unicodedata.normalize("NFC", str(cell).strip(" \t\r\n\xa0\0"))


def parse_level_label(label: str) -> float | None:
    """Return the level of the quantiles under a column's lowercase `label`, or None if it names none."""
    match = _LEVEL.search(label)
    return float((match["fraction"] or f"{match['percent']}e-2").replace(",", ".")) if match else None


def quote_cell(cell: Cell) -> str:
    """Return `cell` quoted and truncated for a message, with control characters escaped."""
    return repr(text if len(text := format_label(cell)) <= 40 else text[:37] + "...")


def _parse_candidates(cell: str) -> dict[str, float]:
    """Return the value of `cell` under each decimal mark that makes it a number."""
    text = cell.strip().casefold()
    if not text.isascii():
        # Fold wide digits and no-break spaces, but leave powers and fractions: 10² is not 102.
        folded = (c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in text)
        text = "".join(folded).replace("−", "-").replace("–", "-")
    if text.startswith("(") and text.endswith(")"):  # accounting notation for a negative number
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if not (signed := _SIGNED_PATTERN.fullmatch(text)):
        return {}
    sign, body, unit = signed.groups()
    if body in _NAMED_VALUES:
        return dict.fromkeys(_DIGIT_PATTERNS, -_NAMED_VALUES[body] if sign == "-" else _NAMED_VALUES[body])
    candidates = {}
    for mark, pattern in _DIGIT_PATTERNS.items():
        if (digits := pattern.fullmatch(body)) and (digits[1] or digits[2]):
            integer, exponent = re.sub(r"\D", "", digits[1]), int(digits[3] or 0) - 2 * (unit == "%")
            candidates[mark] = float(f"{sign}{integer}.{digits[2] or ''}e{exponent}")
    return candidates


#: The separator, the header and the decimal mark are found from this many rows at the top.
SNIFF_ROW_COUNT = 200


class GridRow(NamedTuple):
    """A row, with the number that a spreadsheet shows beside it."""

    row_number: int
    cells: list[Cell]

    @property
    def width(self) -> int:
        """The number of cells up to the last one that is not blank."""
        return next((n for n in range(len(self.cells), 0, -1) if not is_blank(self.cells[n - 1])), 0)


@dataclass(frozen=True)
class CellGrid:
    """The non-blank rows of the file `name`, which may differ in length. An empty cell is an empty string."""

    name: str
    rows: list[GridRow]
    number_format: NumberFormat
    sheet: str = ""  # the title of the worksheet, if the file is a workbook
    notes: tuple[str, ...] = ()  # sentences for a summary, on how the file was read

    def parse_number(self, cell: Cell) -> float:
        return parse_number(cell, self.number_format)

    def parse_numbers(self) -> list[list[float]]:
        """Return the rows as numbers, or raise `InputError` for a cell that is not one."""
        width, rows = max(row.width for row in self.rows), []
        for number, cells in self.rows:
            try:
                rows.append(values := list(map(self.parse_number, cells[:width])))
            except InputError as error:
                raise InputError(f"{self.name}, row {number}: {error}") from None
            if (index := list(map(math.isnan, [*values, math.nan])).index(True)) < width:
                address = format_address(number, index)
                raise InputError(f"{self.name}: cell {address} has no value, but there are {width:,} columns")
        return rows

    def find_header_index(self) -> int:
        """Return the index in `rows` of the header: the fullest text row above the first numeric one."""
        head = self.rows[:SNIFF_ROW_COUNT]
        counts = [sum(not is_blank(cell) for cell in row.cells) for row in head]
        is_numeric = [any(map(is_number, row.cells)) for row in head]
        widest = counts.index(width := max(counts))
        if is_numeric[widest : widest + 2] == [False, True]:
            is_numeric[:widest] = [False] * widest  # A number in a title, as in "Wave, 2", is not data.
        best_index, best_score = None, (0, False)
        for index, row in enumerate(head):
            if 2 * counts[index] > width or (counts[index] == 1 == width - 1 and is_blank(row.cells[0])):
                if is_numeric[index]:
                    return index if best_index is None else best_index
                follows_gap = index > 0 and row.row_number > head[index - 1].row_number + 1
                if (score := (sum(not is_missing(cell) for cell in row.cells), follows_gap)) > best_score:
                    best_index, best_score = index, score
        return next(index for index, count in enumerate(counts) if 2 * count > width)
