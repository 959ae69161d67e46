"""Excalibur's fixed-width files of experts' quantiles (.dtt) and of realizations (.rls), as tables."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError
from .cells import quote_cell
from .files import read_text_with_notes
from .table import Table, as_table

#: Excalibur writes a value in this range where there is none.
MISSING_RANGE = (-1000.0, -990.0)

# The widths are in bytes. A field is matched at its full width first, and is shorter in multibyte text.
_ITEM = r"(?P<item_id>[ \d]{4}\d) (?P<item>.{1,14}) "
_SCALE = r"(?P<scale>(?i:uni|log))"
_NUMBER = r"\s*[-+]?(?:\d++(?:[.,]\d*+)?|[.,]\d++)(?:[Ee][-+]?\d+)?(?!\S)"
_HEADER = re.compile(r"\*.*NQ=\s*(\d+)\s+QU=((?:\s+\d+(?:\.\d+)?)+)\s*")


def read_excalibur_table(path: Path, encoding: str | None) -> Table:
    """Return the columns item and scale, with realization (.rls) or expert and one for each level (.dtt)."""
    text, notes = read_text_with_notes(path, encoding=encoding)
    # DOS programs end a file with the character 0x1A.
    lines = {number: line for number, line in enumerate(text.split("\n"), start=1) if line.strip("\x1a \t")}
    if not lines:
        raise InputError(f"{path.name} is empty")
    if path.suffix.lower() == ".rls":
        labels, pattern = ["realization"], rf"{_ITEM}(?P<values>{_NUMBER}) +{_SCALE}"
    else:
        header = _HEADER.fullmatch(lines.pop(number := min(lines)))
        if not header or int(header[1]) != len(header[2].split()):
            raise InputError(f"{path.name}, line {number}: expected a header that ends as NQ= 3 QU= 5 50 95")
        labels = [f"{percent}%" for percent in header[2].split()]
        values = rf"(?P<values>(?:{_NUMBER}){{{len(labels)}}})"
        pattern = rf"(?P<expert_id>[ \d]{{4}}\d) (?P<expert>.{{1,8}}){_ITEM}{_SCALE}{values}"
    records, match_record = [], re.compile(pattern).match
    for number, line in lines.items():
        if not (record := match_record(line)):
            expected = f"fixed-width names, UNI or LOG, and {len(labels)} number{'s' * (len(labels) > 1)}"
            raise InputError(f"{path.name}, line {number}: expected {expected}, not {quote_cell(line)}")
        records.append(record)
    numbers = np.array([record["values"].replace(",", ".").split() for record in records], dtype=float)
    numbers[(numbers >= MISSING_RANGE[0]) & (numbers <= MISSING_RANGE[1])] = math.nan
    fields = ("item",) if labels == ["realization"] else ("expert", "item")
    columns = {field: _list_names(records, field) for field in fields}
    columns |= {"scale": [record["scale"] for record in records]}
    table = as_table(columns | dict(zip(labels, numbers.reshape(-1, len(labels)).T, strict=True)))
    return replace(table, name=path.name, row_numbers=np.array(list(lines)), notes=notes)


def _list_names(records: Sequence[re.Match[str]], field: str) -> list[str]:
    """Return each record's name in `field`. One that is blank, or truncated to another, gets its number."""
    pairs = [(record[field].strip(), int(record[f"{field}_id"])) for record in records]
    counts = Counter(name.casefold() for name, _ in set(pairs))
    return [name if name and counts[name.casefold()] == 1 else f"{name} ({n})".strip() for name, n in pairs]
