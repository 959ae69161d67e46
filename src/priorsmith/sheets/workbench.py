"""The layout that the workbench downloads: one belief a row, with a `workbench` column for the page's state.

Its cells are read literally, so that unfinished work is preserved. No name is a missing value, and no expert
inherits a setting.
"""

import contextlib
import json
import math
from collections.abc import Mapping
from dataclasses import replace

from ..errors import InputError
from ..tables.cells import is_blank, parse_number, quote_cell
from . import layouts
from .columns import CLOSEST_PREFIX, build_specification
from .layouts import SheetTable, get_cell, get_text
from .model_rows import MODEL_LABEL
from .specification import Sheet, SheetLine, SourceLocation, parse_pooling

#: The cells of one expert by column name. "belief" has one belief a line.
type ExpertCells = dict[str, str]
type Locations = dict[str | int, SourceLocation]

COLUMNS = (
    *("parameter", "expert", "support", "family", "belief", "formula"),
    *("weight", "pooling", "description", "workbench"),
)


def read_workbench(table: SheetTable) -> None:
    """Read the experts. A row with a `workbench` cell starts one, even if the names repeat."""
    indices = {name: i for field, i in table.columns.items() if (name := str(field).split()[0]) in COLUMNS}
    # Other layouts take a column of unfinished formulas for notes.
    if "formula" in (labels := list(map(get_text, table.header.cells))):
        indices["formula"] = labels.index("formula")
    if others := {*table.columns.values()} - {*indices.values()}:
        column = layouts.name_column(table.header, min(others))
        raise table.build_error(f"{column} is not read beside a workbench column. State one belief a row")
    layouts.validate_columns(table, table.record_unused_columns({*indices.values()}, table.rows))
    experts: list[tuple[ExpertCells, Locations]] = []
    latest, names = dict[tuple[str, str], tuple[ExpertCells, Locations]](), ("", "")
    for row in table.rows:
        record = {name: get_text(get_cell(row, indices.get(name, -1))) for name in COLUMNS}
        location = table.locate(row.row_number)
        if not all(map(is_blank, row.cells[len(table.header.cells) :])):
            table.sheet.add_issue(location, "there are more cells than the header names")
            continue
        if formula := record.pop("formula"):
            table.sheet.definitions.append(SheetLine(formula, location))
        is_inherited = not record["parameter"] and names == (MODEL_LABEL, "") and names not in latest
        if not record["workbench"] and (record["parameter"] == MODEL_LABEL or formula or is_inherited):
            table.sheet.joint_beliefs += [SheetLine(text, location) for text in record["belief"].splitlines()]
            table.sheet.closest |= record["family"].casefold().startswith(CLOSEST_PREFIX)
            names = MODEL_LABEL, ""
            continue
        if record["workbench"] or record["parameter"]:
            names = record["parameter"], record["expert"]
        elif record["expert"]:
            names = names[0], record["expert"]
        if record["workbench"] or names not in latest:
            latest[names] = dict.fromkeys(COLUMNS, "") | {"parameter": names[0]}, {"parameter": location}
            experts.append(latest[names])
        cells, locations = latest[names]
        for belief in filter(None, map(str.strip, record.pop("belief").splitlines())):
            locations[cells["belief"].count("\n")] = location
            cells["belief"] += f"{belief}\n"
        for name, text in record.items():
            if text and not cells[name]:
                cells[name], locations[name] = text, location
            elif text and text != cells[name]:
                cause = f"the {name} is {quote_cell(text)} here, but {quote_cell(cells[name])}"
                table.sheet.add_issue(location, f"{cause} in {locations[name].text}", *names, is_kept=True)
    for cells, locations in experts:
        add_expert(table.sheet, cells, locations, begins_parameter="parameter" in parse_state(cells))


def parse_state(cells: Mapping[str, str]) -> dict[str, object]:
    """Return the JSON object in the `workbench` cell. No prior depends on it, so a damaged one is empty."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(state := json.loads(cells.get("workbench", "")), dict):
            return state
    return {}


def add_expert(sheet: Sheet, cells: ExpertCells, locations: Locations, *, begins_parameter: bool) -> None:
    """Add the specification in `cells`. An invalid weight is None, and is reported when it is built."""
    spec = build_specification(cells["parameter"], cells["expert"], cells | {"weight": "", "pooling": ""})
    spec = replace(spec, beliefs=tuple(cells["belief"].splitlines()), locations=locations, cells=cells)
    try:
        spec = replace(spec, pooling=parse_pooling(cells["pooling"]))
    except InputError as error:
        sheet.issues.append(spec.build_issue(error, "pooling"))
    sheet.specifications.append(
        replace(spec, weight=_parse_weight(cells["weight"]), begins_parameter=begins_parameter)
    )


def _parse_weight(text: str) -> float | None:
    numerator, slash, denominator = text.partition("/")
    with contextlib.suppress(InputError, ZeroDivisionError):
        if 0 <= (weight := parse_number(numerator) / parse_number(denominator if slash else 1)) < math.inf:
            return weight
    return None
