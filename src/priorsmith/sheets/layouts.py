"""Recognition of a grid's layout, from tables of labels and header signatures."""

import contextlib
import difflib
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ..beliefs.parser import parse_beliefs
from ..errors import InputError
from ..tables.cells import (
    SNIFF_ROW_COUNT,
    Cell,
    CellGrid,
    ErrorCell,
    GridRow,
    format_address,
    is_blank,
    is_missing,
    is_number,
    parse_label,
    parse_level_label,
    quote_cell,
)
from .specification import Sheet, SourceLocation

#: The content of a column or row: a key of a table of labels, "belief N", or the level of a quantile.
type Field = str | float
type Layout = Literal["columns", "roulette", "bins", "quantiles"]
#: The layout, the header, the index in `grid.rows` of the first data row, and each field's column index.
type LayoutMatch = tuple[Layout, GridRow, int, dict[Field, int]]

#: The labels of each field in a header of named columns.
COLUMN_LABELS: dict[Field, str] = {
    "parameter": "parameter parameters parametername param variable variables variablename",
    "belief": "belief",
    "support": "support",
    "family": "family distribution dist distributiontype priordistribution priorfamily",
    "expert": "expert experts expertname expertid",
    "weight": "weight weights expertweight",
    "pooling": "pooling",
    "workbench": "workbench",
    "lower": "lower",
    "upper": "upper",
    "min": "min minimum optimistic bestcase",
    "max": "max maximum pessimistic worstcase",
    "mode": "mode mostlikely mostlikelyvalue likely likeliest ml",
    "mean": "mean",
    "sd": "sd std stdev stddev standarddeviation",
    "cv": "cv coefficientofvariation",
    "gsd": "gsd geometricsd",
    "iqr": "iqr interquartilerange",
    0.25: "q1 lowerquartile",
    0.5: "median q2",
    0.75: "q3 upperquartile",
}
#: Generic labels, in order of priority. They apply only if no other column has the field.
FALLBACK_LABELS = {
    "parameter": "name item task activity",
    "description": "description label",
    "family": "method prior",
    "expert": "assessor",
}
#: The labels of a column that holds a model's formulas, unless its cells are notes.
FORMULA_LABELS = ("formula", "formulas", "definition", "definitions", "equation")
#: The labels in a sheet of experts. SHELF labels the upper tertile T3.
EXPERT_LABELS: dict[Field, str] = {
    "L": "l lower lowerlimit",
    "U": "u upper upperlimit",
    "weight": "weight weights expertweight wt",
    0.25: "q1 lowerquartile",
    1 / 3: "t1 1/3",
    0.5: "m q2 median",
    2 / 3: "t2 t3 2/3",
    0.75: "q3 upperquartile",
}
#: A header has a field for each term of a signature. "|" separates alternatives, and "levels" is two or more.
SIGNATURES = (
    "belief parameter|family|support|expert|weight|description",
    "lower upper parameter|family",
    "parameter formula",
    "parameter family min max",
    "parameter family mean|0.5 sd|cv|gsd|iqr",
)
#: Under these, the first text column holds the names if no column is labeled as the parameter.
ESTIMATE_SIGNATURES = ("levels", "min mode max")
TOTAL_LABELS = ("total", "subtotal", "sum")
#: The percentages, as in "lower (5%)" and "upper (90% CI)", that agree with a field.
PERCENTAGES: dict[Field, str] = {"lower": "5 90", "upper": "95 90", "min": "0", "max": "100"}
#: The separators between the ends of a bin, in order of priority: a comma may be a decimal mark.
BIN_SEPARATORS = ("to|;", "[-–—]", ",")
MAX_BIN_LENGTH = 100
#: The similarity from which an unknown label is a misspelling: "suport", but not "report".
MIN_SIMILARITY = 0.82

#: An interval, or one end of it, as in "95% CI lower".
_INTERVAL_END = re.compile(r"(\d\d?(?:\.\d+)?) ?% ?(?:cr?i\b|conf|cred|interval)(?:.*(low|upp|high))?")
#: Two words in a row, neither of which is an operator.
_PROSE = re.compile(r"(?i)\b(?!(?:and|or|not|in)\b)[^\W\d]+ +(?!(?:and|or|not|in)\b)[^\W\d]")
#: A word that marks a column of free text.
NOTE_WORDS = re.compile(r"(?i)note|comment|remark|source|reference|rationale|descr|label|\bunits?\b")
#: A word that marks a column of numbers as part of the judgment.
_JUDGMENT_WORDS = re.compile(
    r"\b(weight\w*|wt|belief\w*|support|range|domain|bounds?|limits?|trunc\w*|low(er|est)?|high(est)?|upper|"
    r"m(in|ax)(imum)?|mode|likely|best|worst|base|mean|average|median|sd|sigma|variance|cv|quantile|percentile|"
    r"cvar|ci|cri|gsd|iqr|[pq]\d+|[lmu])\b"
)


@dataclass(frozen=True)
class SheetTable:
    """A grid with a recognized layout, which is read into `sheet`. `worksheet` is "" if there is only one."""

    grid: CellGrid
    header: GridRow
    rows: Sequence[GridRow]
    columns: Mapping[Field, int]
    sheet: Sheet
    worksheet: str

    @property
    def parameter(self) -> str:
        """The parameter of a sheet of experts, which does not name it."""
        return self.worksheet or "x"

    def locate(self, row_number: int, text: str = "") -> SourceLocation:
        prefix = self.worksheet and f"worksheet {self.worksheet}, "
        return SourceLocation(prefix + (text or f"row {row_number}"), 0 if prefix else row_number)

    def build_error(self, cause: str, row: GridRow | None = None) -> InputError:
        """Return an error that prevents reading the table, in `row` or by default in the header."""
        return InputError(f"{self.grid.name}, row {(row or self.header).row_number}: {cause}")

    def record_title(self) -> None:
        """Use the first cell above the header as the title, and record the rows of the others as unused."""
        rows = [row for row in self.grid.rows[:SNIFF_ROW_COUNT] if row.row_number < self.header.row_number]
        cells = [(row.row_number, cell) for row in rows for cell in row.cells if not is_missing(cell)]
        self.sheet.title = self.sheet.title or (get_text(cells[0][1]) if cells else "")
        self.sheet.unused += [self.locate(number).text for number in dict(cells[1:])]

    def record_unused_columns(self, used: Collection[int], rows: Sequence[GridRow]) -> dict[int, list[Cell]]:
        """Record the filled columns outside `used`, and return their filled cells by column index."""
        unused: dict[int, list[Cell]] = {}
        for row in rows:
            for index, cell in enumerate(row.cells):
                if index not in used and not is_missing(cell):
                    unused.setdefault(index, []).append(cell)
        self.sheet.unused += [self.locate(0, name_column(self.header, i)).text for i in sorted(unused)]
        return unused


def get_cell(row: GridRow, index: int) -> Cell:
    return row.cells[index] if 0 <= index < len(row.cells) else ""


def read_text_cell(cell: Cell) -> str:
    """Return the text without the apostrophe that escapes a formula. A formula error raises `InputError`."""
    return re.sub(r"^'(?='*\s*[-+=@])", "", parse_label(cell))


def get_text(cell: Cell) -> str:
    """Return the text of a cell that no prior depends on, in which a formula error is also text."""
    return str(cell) if isinstance(cell, ErrorCell) else read_text_cell(cell)


def get_key(cell: Cell) -> str:
    """Return the text without case or whitespace."""
    return "".join(get_text(cell).casefold().split())


def name_column(header: GridRow, index: int) -> str:
    letter, cell = format_address(0, index).removesuffix("0"), get_cell(header, index)
    return f"column {letter}" if is_blank(cell) else f"column {letter} ({quote_cell(cell)})"


def match_label(key: str, labels: Mapping[Field, str]) -> Field | None:
    return next((field for field, keys in labels.items() if key in keys.split()), None)


def match_signature(fields: Collection[Field | None], signatures: Sequence[str]) -> bool:
    levels = {field for field in fields if isinstance(field, float)}
    terms = {str(field).split()[0] for field in fields}
    if len(levels) > 1 and max(levels) >= 0.5:  # P1, P2 and P3 are the names of participants.
        terms.add("levels")
    return any(all(terms & {*term.split("|")} for term in signature.split()) for signature in signatures)


def match_layout(grid: CellGrid) -> LayoutMatch | None:
    """Return the first layout that one of the top rows of `grid` is the header of."""
    indices = range(min(len(grid.rows), SNIFF_ROW_COUNT))
    matches = (match(grid, index) for match in (_match_columns, _match_bins) for index in indices)
    return next(filter(None, matches), None) or _match_quantiles(grid)


def _normalize_header(cell: Cell) -> str:
    """Return the label without case, punctuation, a remark in brackets, or the number of a belief."""
    return re.sub(r"^beliefs?\d*$", "belief", re.sub(r"[(\[].*|[\W_]", "", get_text(cell).casefold()))


def get_belief_prefix(label: Cell) -> str:
    """Return the start of the belief that each cell completes under a label such as "95% CI"."""
    match = _INTERVAL_END.match(get_text(label).casefold())
    return f"{match[1]}% CI = " if match else ""


def _match_column(cell: Cell, index: int) -> Field | None:
    text, field = get_text(cell).casefold(), match_label(_normalize_header(cell), COLUMN_LABELS)
    if field == "belief":
        return f"belief {index}"
    if (end := _INTERVAL_END.match(text)) and not NOTE_WORDS.search(text):
        end_level = round(0.5 + (-1 if end[2] == "low" else 1) * float(end[1]) / 200, 12)
        return end_level if end[2] else f"belief {index}"
    level = parse_level_label(text) if field or not NOTE_WORDS.search(text) else None
    return field if level is None else level or None


def _match_columns(grid: CellGrid, row_index: int) -> LayoutMatch | None:
    header, first_row = grid.rows[row_index], grid.rows[min(row_index + 1, len(grid.rows) - 1)]
    fields = [_match_column(cell, index) for index, cell in enumerate(header.cells)]
    keys = [_normalize_header(cell) for cell in header.cells]
    for fallback, labels in FALLBACK_LABELS.items():
        if fallback not in fields and (key := next(filter(keys.__contains__, labels.split()), None)):
            fields[keys.index(key)] = fallback
    is_estimate = match_signature(fields, ESTIMATE_SIGNATURES)
    if is_estimate and "parameter" not in fields and not any(map(is_number, header.cells)):
        unlabeled = [index for index, field in enumerate(fields) if field in (None, "description")]
        for index in [index for index in unlabeled if not is_number(get_cell(first_row, index))][:1]:
            fields[index] = "parameter"
    if "parameter" in fields:
        rows, name_index = grid.rows[row_index + 1 :], fields.index("parameter")
        for index, key in enumerate(keys):
            if key in FORMULA_LABELS and _has_formulas(rows, index, name_index):
                fields[index] = "formula"
    if not ((is_estimate and "parameter" in fields) or match_signature(fields, SIGNATURES)):
        return None
    columns: dict[Field, int] = {}
    for index, field in enumerate(fields):
        if field and (first := columns.setdefault(field, index)) != index:
            names = f"{name_column(header, first)} and {name_column(header, index)}"
            raise InputError(f"{grid.name}, row {header.row_number}: {names} state the same thing")
    return "columns", header, row_index + 1, columns


def _has_formulas(rows: Sequence[GridRow], index: int, name_index: int) -> bool:
    """Return whether column `index` is not mostly prose, and uses a parameter or a family somewhere."""
    texts = [get_text(cell) for row in rows if not is_missing(cell := get_cell(row, index))]
    names = {get_text(get_cell(row, name_index)).casefold() for row in rows}
    names |= {name.partition("[")[0] for name in names}
    code = [text for text in texts if not _PROSE.search(re.sub(r"`[^`]*`|#.*", "", text))]
    words = {word.strip("`").casefold() for text in code for word in re.findall(r"`[^`]+`|[\w.]+", text)}
    has_call = any(re.search(r"~|\w\(", text) for text in code)
    return 2 * len(code) > len(texts) and (has_call or not names.isdisjoint(words))


def validate_columns(table: SheetTable, unused: Mapping[int, Sequence[Cell]]) -> None:
    """Raise `InputError` for a label that contradicts its field, or an intended `unused` column."""
    causes = {index: _describe_intended_column(table, index, cells) for index, cells in unused.items()}
    for field, index in table.columns.items():
        percent = re.search(r"(\d+(?:[.,]\d+)?) ?%", get_text(table.header.cells[index]))
        if percent and field in PERCENTAGES and percent[1] not in PERCENTAGES[field].split():
            causes[index] = f"has a level that contradicts {field}. Name it by its level, such as P10"
    for index, cause in causes.items():
        if cause:
            hint = ". If it is not part of the judgment, put 'note' in its header" * (index in unused)
            raise table.build_error(f"{name_column(table.header, index)} {cause}{hint}")
    if "parameter" not in table.columns:
        raise table.build_error("no column is named 'parameter' or 'variable'")


def _describe_intended_column(table: SheetTable, index: int, cells: Sequence[Cell]) -> str | None:
    label, texts = get_text(get_cell(table.header, index)).casefold(), list(map(get_text, cells))
    if NOTE_WORDS.search(label):
        return None
    key = _normalize_header(label)
    absent = " ".join(keys for field, keys in COLUMN_LABELS.items() if field not in table.columns).split()
    similar = [name for name in absent if len(name) > 4 and name[0] == key[:1]]
    if matches := difflib.get_close_matches(key, similar, 1, MIN_SIMILARITY):
        return f"is unknown (did you mean {matches[0]!r}?)"
    has_numbers = any(is_number(text) or re.match(r"[(\[]\s*[-\d]|[-\d.%]+ to [-\d]", text) for text in texts)
    if has_numbers and _JUDGMENT_WORDS.search(re.sub(r"\(.*|_", " ", label)):
        return "holds unused numbers. Name it support, weight, min, mode, max, mean, sd, cv, or a level"
    for text in filter(re.compile(r"[=<>]|% ?[cC]|IQR").search, texts):
        with contextlib.suppress(InputError):
            parse_beliefs(text)
            return f"holds the belief {quote_cell(text)}. Name it 'belief 2'"
    return None


def parse_bin(grid: CellGrid, cell: Cell) -> tuple[float, float] | None:
    """Return the ends of a bin written as "(0-0.1]", "(-10--5]", "(0,10]" or "10 to 20"."""
    text = unicodedata.normalize("NFKC", get_text(cell))
    if not isinstance(cell, str) or len(text) > MAX_BIN_LENGTH or (is_number(text) and text[-1] != ")"):
        return None
    text = text.strip("([]) ")
    for split in (match for pattern in BIN_SEPARATORS for match in re.finditer(pattern, text, re.IGNORECASE)):
        lower, upper = text[: split.start()], text[split.end() :]
        if is_number(lower) and is_number(upper) and not lower.rstrip().endswith(("-", ",")):
            unit = "%" if upper.endswith("%") and "%" not in lower else ""
            return grid.parse_number(lower + unit), grid.parse_number(upper)
    return None


def _align_header(header: GridRow, first_row: GridRow) -> GridRow:
    """Return `header` with the corner cell restored, which R's write.table omits."""
    is_short = len(header.cells) == len(first_row.cells) - 1 and not is_blank(first_row.cells[-1])
    return header._replace(cells=["", *header.cells]) if is_short and get_key(header.cells[0]) else header


def _match_bins(grid: CellGrid, row_index: int) -> LayoutMatch | None:
    first_row = grid.rows[min(row_index + 1, len(grid.rows) - 1)]
    header = _align_header(grid.rows[row_index], first_row)
    if sum(parse_bin(grid, cell) is not None for cell in header.cells) > 1:
        return "roulette", header, row_index + 1, {}
    for index, cell in enumerate(header.cells):
        if get_key(cell) in ("bin", "bins") and parse_bin(grid, get_cell(first_row, index)):
            return "bins", header, row_index + 1, {"label": index}
    return None


def match_row_label(grid: CellGrid, cell: Cell) -> Field | None:
    """Return "L", "U", "weight" or the level of the quantiles in the row that `cell` labels."""
    with contextlib.suppress(InputError):
        level = grid.parse_number(cell)
        return level if 0 < level < 1 else None
    return match_label(get_key(cell), EXPERT_LABELS)


def _match_quantiles(grid: CellGrid) -> LayoutMatch | None:
    """Match the column with the most labels such as L and Q1, or else the first column of probabilities."""
    labels: dict[int, dict[int, bool]] = {}
    for row_index, row in enumerate(grid.rows[:SNIFF_ROW_COUNT]):
        cells, is_leftmost = row.cells[:SNIFF_ROW_COUNT], True
        for index, cell in enumerate(cells if any(map(is_numeric, cells)) else ()):
            # A bare probability is a level only if there is at most a row number to its left.
            if (is_leftmost or not is_number(cell)) and match_row_label(grid, cell) not in (None, "weight"):
                labels.setdefault(index, {})[row_index] = not is_number(cell)
            is_leftmost &= is_blank(cell) or get_key(cell).isdigit()
    column = max(labels, key=lambda index: (sum(labels[index].values()), -index), default=0)
    if len(labels.get(column, ())) < 2:
        return None
    start = min(labels[column])
    # An invalid level, such as 25 for 25%, may precede the first match.
    while start > 1 and is_number(get_cell(grid.rows[start - 1], column)):
        start -= 1
    above = [row for row in grid.rows[:start] if not all(map(is_missing, row.cells))]
    header = _align_header(above[-1], grid.rows[start]) if above else GridRow(0, [])
    return "quantiles", header, start, {"label": column}


def is_numeric(cell: Cell) -> bool:
    """Return whether `cell` is a number, or a formula error that replaces one."""
    return is_number(cell) or isinstance(cell, ErrorCell)
