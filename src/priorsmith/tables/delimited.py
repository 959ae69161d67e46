"""Delimited text: its encoding, its separator, its comment lines and its rows."""

import codecs
import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from ..errors import InputError, name_option
from .cells import ERROR_TEXT, SNIFF_ROW_COUNT, ErrorCell, GridRow, format_address, is_missing, is_number

#: In order of preference where two split the rows equally well, since a comma may be a decimal mark.
SEPARATORS = "\t;,|"
#: The largest value that `csv.field_size_limit` accepts on every platform. Its default is 131,072.
_MAX_FIELD_LENGTH = 2**31 - 1


def decode_text(data: bytes, name: str, encoding: str | None) -> tuple[str, str]:
    """Return the text, with universal newlines, and the name of its codec."""
    import chardet

    # MODERN_WEB is Unicode and the Windows code pages. DOS and Mac code pages win by chance on short files.
    detect = partial(chardet.detect, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=False)
    encoding, option = encoding or detect(data, max_bytes=len(data) + 1)["encoding"], name_option("encoding")
    if encoding is None:
        raise InputError(t"{name} is not text, a workbook or Parquet. If it is text, set {option}.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except LookupError:
        raise InputError(f"there is no encoding called {encoding!r}") from None
    except UnicodeError as error:
        raise InputError(t"{name} is not valid {encoding}: {error}. Set {option} to its encoding.") from None
    return text.removeprefix("\ufeff"), codecs.lookup(encoding).name


def describe_encoding(name: str, encoding: str | None) -> tuple[str, ...]:
    """Return the note that a summary shows for text that is not UTF-8."""
    if encoding in (None, "ascii", "utf-8", "utf-8-sig"):
        return ()
    return (f"{name} was decoded as {encoding}. If that is wrong, set --encoding.",)


def remove_comments(text: str) -> str:
    """Return `text` with its comment lines blanked, if some precede its header, as in Stan's output."""
    if not text.startswith("# "):
        return text
    uncommented = re.sub(r"(?m)^#(?: .*)?$", "", text)
    header = re.search(r"\S.*", uncommented)
    return uncommented if header and not any(map(is_number, re.split(f"[{SEPARATORS}]", header[0]))) else text


def remove_stan_warmup(text: str, name: str) -> tuple[str, tuple[str, ...]]:
    """Blank the rows of Stan's output that are not draws, which keeps row numbers; also return a note."""
    preamble = re.match(r"((?:#.*\n)++\n*+)lp__,.*\n", text)
    if not preamble:
        return text, ()
    settings = dict(re.findall(r"(?m)^# *(\w+) ?= ?(\w+)", preamble[1]))
    body, row_count, reason = text[preamble.end() :], 0, "warm-up iterations"
    if (end := body.find("# Adaptation terminated")) >= 0:
        row_count = len(re.findall(r"(?m)^[^#\n]", body[:end]))
    elif settings.get("method") == "variational":
        row_count, reason = 1, "the mean of the variational approximation"
    elif settings.get("save_warmup") in ("1", "true") and settings.get("algorithm") != "fixed_param":
        warmup, thin = (settings.get(key, "") for key in ("num_warmup", "thin"))
        if not (warmup.isdecimal() and thin.isdecimal() and int(thin)):
            raise InputError(f"{name} has save_warmup set, but no valid num_warmup and thin to locate it")
        row_count = math.ceil(int(warmup) / int(thin))
    if not row_count:
        return text, ()
    body, row_count = re.subn(r"(?m)^[^#\n].*", "", body, count=row_count)
    note = f"{name}: skipped {row_count:,} leading row{'s' * (row_count != 1)} ({reason})."
    return preamble[0] + body, (note,)


def find_separator(text: str) -> str:
    """Return the separator that splits most of the first rows into the same number of fields."""
    if declared := re.match(r'(?i)"?sep=(.)"?\n', text):
        return declared[1]
    lines = [line[0] for line in itertools.islice(re.finditer(r"(?m)^[^\S\n]*+\S.*", text), SNIFF_ROW_COUNT)]
    if lines[1:] and "," not in lines[0] and all(is_number(line) or is_missing(line) for line in lines[1:]):
        return ";" if any("," in line for line in lines) else ","  # one column, perhaps with decimal commas
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    votes = Counter((mark, line.count(mark)) for mark in SEPARATORS for line in unquoted if mark in line)
    return max(votes, key=votes.__getitem__, default=",")[0]


def parse_rows(text: str, separator: str, name: str) -> Iterator[GridRow]:
    """Yield the rows that are not blank. This parser defines the dialect."""
    csv.field_size_limit(_MAX_FIELD_LENGTH)
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            is_declaration = number == 1 and cells and re.fullmatch("sep=.?", cells[0], re.IGNORECASE)
            if any(map(str.strip, cells)) and not is_declaration:
                yield GridRow(number, [*cells])
    except csv.Error as error:
        cause = f"a quotation mark is not closed, or text follows its close ({error})"
        raise InputError(f"{name}, row {number + 1}: {cause}") from None


def mark_error_cells(row: GridRow) -> GridRow:
    """Return `row` after replacing the text of each formula error by an `ErrorCell`."""
    for index, cell in enumerate(row.cells):
        if ERROR_TEXT.fullmatch(text := str(cell).strip()):
            row.cells[index] = ErrorCell(text, format_address(row.row_number, index))
    return row


def has_standard_dialect(text: str, separator: str) -> bool:
    """Return whether Polars parses `text` as `parse_rows` does: RFC 4180 quoting, with no leading space."""
    boundary = f"[^{re.escape(separator)}\n]"
    field = f'(?<!{boundary})"(?! )[^"]*+(?:""[^"]*+)*+"(?!{boundary})'
    is_standard = '"' not in text or re.fullmatch(f'[^"]*+(?:{field}[^"]*+)*+', text)
    return separator in SEPARATORS and bool(is_standard)
