"""Read a sheet from a path or from bytes: a grid in any layout, or TOML."""

import tomllib
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from ..beliefs.forms import parse_support
from ..beliefs.tokens import format_spelling_hint
from ..errors import InputError
from ..tables.cells import quote_cell
from ..tables.files import FileSource, read_grids, read_text_with_notes
from .columns import read_columns
from .experts import read_bins, read_quantiles, read_roulette
from .layouts import SheetTable, match_layout
from .matrix import add_matrix, extract_matrix, match_statistic
from .model_rows import separate_model
from .specification import (
    MAX_SPECIFICATIONS,
    PriorSpecification,
    Sheet,
    SheetLine,
    SourceLocation,
    parse_pooling,
)
from .workbench import read_workbench

type TomlTable = dict[str, Any]

#: The limit on rows times columns in a sheet of experts, where empty cells are visited too.
MAX_CELLS = 1_000_000
LAYOUT_HELP = """\
  beliefs    a header with parameter, support, family and belief; one belief a row
  ranges     a header with variable, distribution, lower and upper; one parameter a row
  estimates  a header with item and P10, P50, P90, or with item and min, most likely, max
  quantiles  one expert a column; rows L, 0.25, 0.5, 0.75 and U
  roulette   one expert a row; a header of bins such as (0-10] and (10-20]. Or a column named bins"""

#: The types that each TOML key accepts, and their description.
_TOML_KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    "family": ((str,), "a string in quotation marks"),
    "support": ((str, list), 'a string such as "(0, inf)"'),
    "beliefs": ((str, list), 'a list of strings, such as ["mean = 3", "sd = 1"]'),
    "closest": ((bool,), "true or false"),
    "description": ((str,), "a string in quotation marks"),
    "formula": ((str,), 'a string such as "a + b"'),
    "definitions": ((str, list), 'model text, or a list of its lines such as ["a ~ Normal", "y = 2 * a"]'),
    "weight": ((int, float), "a number"),
    "pooling": ((str,), '"linear" or "log"'),
    "experts": ((dict,), "a table for each expert, such as [rate.experts.A]"),
}
_TOML_ALIASES = {"belief": "beliefs", "distribution": "family", "expert": "experts"}
_TOML_ALIASES |= {"definition": "definitions", "text": "definitions"}
#: Tables that only contain the parameters, as in [parameters.rate] or [[parameter]].
_TOML_CONTAINERS = ("parameter", "parameters", "prior", "priors")


def read_sheet(
    source: FileSource, name: str | None = None, *, family: str | None = None, encoding: str | None = None
) -> Sheet:
    """Return the specifications in a CSV, xlsx or TOML file, and the issues of the rows that cannot be read.

    The suffix of `name` identifies TOML. A file that is unreadable or has no layout raises `InputError`.
    """
    sheet = Sheet(name or ("the sheet" if isinstance(source, bytes) else PurePath(source).name))
    if is_toml := sheet.name.lower().endswith(".toml"):
        _read_toml(source, sheet, encoding or "utf-8")  # The TOML specification requires UTF-8.
    else:
        _read_grids(source, sheet, encoding, smooth=(family or "smooth").casefold() == "smooth")
    if not (sheet.specifications or sheet.issues or sheet.definitions or sheet.joint_beliefs):
        raise InputError(f"{sheet.name} states nothing" + ("" if is_toml else " below its header"))
    if len(sheet.specifications) > MAX_SPECIFICATIONS:
        raise InputError(f"{sheet.name} is over the limit of {MAX_SPECIFICATIONS:,} priors in one sheet")
    if family:
        sheet = separate_model(sheet)
        sheet.override_family(family)
    return sheet


def _read_grids(source: FileSource, sheet: Sheet, encoding: str | None, *, smooth: bool) -> None:
    grids = (extract_matrix(grid, sheet) for grid in read_grids(source, name=sheet.name, encoding=encoding))
    matches = [(grid, match_layout(grid)) for grid in grids if grid.rows]
    if not (table_count := sum(match is not None for _, match in matches)):
        raise InputError(f"{sheet.name} has none of the layouts that can be read:\n{LAYOUT_HELP}")
    for grid, match in matches:
        sheet.file_notes = grid.notes
        if match is None:
            sheet.unused.append(f"worksheet {quote_cell(grid.sheet)}")
            continue
        layout, header, start, columns = match
        if layout != "columns" and len(grid.rows) * max(len(row.cells) for row in grid.rows) > MAX_CELLS:
            raise InputError(f"{grid.name} is over the limit of {MAX_CELLS:,} cells for a sheet of experts")
        table = SheetTable(grid, header, grid.rows[start:], columns, sheet, grid.sheet * (table_count > 1))
        table.record_title()
        if layout in ("roulette", "bins"):
            (read_roulette if layout == "roulette" else read_bins)(table, smooth=smooth)
        elif "workbench" in columns and any(str(field).startswith("belief") for field in columns):
            read_workbench(table)
        else:
            (read_columns if layout == "columns" else read_quantiles)(table)


def _read_toml(source: FileSource, sheet: Sheet, encoding: str) -> None:
    text, sheet.file_notes = read_text_with_notes(source, name=sheet.name, encoding=encoding)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{sheet.name} is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{sheet.name} is nested too deeply to read") from None
    sheet.title = document.pop("title") if isinstance(document.get("title"), str) else ""
    if isinstance(document.get("model"), str | list):
        document["model"] = {"definitions": document["model"]}
    if isinstance(document.get("beliefs"), str | list):
        document["beliefs"] = {"beliefs": document["beliefs"]}
    for name, table in _iter_toml_tables(document):
        try:
            if isinstance(table, dict) and "matrix" in table:
                _read_toml_matrix(sheet, name, table)
                if not table:
                    continue
            shared = _parse_toml_settings(table)
            if not name.strip():
                raise InputError("the table names no parameter")
        except InputError as error:
            sheet.add_issue(SourceLocation(f"[{name}]"), error)
            continue
        for expert, own in shared.pop("experts", {"": {}}).items():
            try:
                sheet.specifications.append(_merge_settings(name, expert, shared, _parse_toml_settings(own)))
            except InputError as error:
                sheet.add_issue(SourceLocation("table"), error, name, expert)


def _iter_toml_tables(document: TomlTable) -> Iterator[tuple[str, object]]:
    for key, value in document.items():
        is_container = key.casefold() in _TOML_CONTAINERS
        if is_container and isinstance(value, list) and all(isinstance(item, dict) for item in value):
            yield from ((str(item.pop("name", "")), item) for item in value)
        elif is_container and isinstance(value, dict) and all(isinstance(v, dict) for v in value.values()):
            yield from value.items()
        else:
            yield key, value


def _read_toml_matrix(sheet: Sheet, label: str, table: TomlTable) -> None:
    """Remove `statistic`, `names` and `matrix` from `table`, and add their beliefs to `sheet`."""
    statistic, names, matrix = (table.pop(key, None) for key in ("statistic", "names", "matrix"))
    if not (statistic := match_statistic(str(statistic or label))):
        raise InputError('a matrix needs statistic = "corr", "rank_corr", "kendall" or "concordance"')
    if not (isinstance(names, list) and {*map(type, names)} == {str} and len({*names}) == len(names)):
        raise InputError('a matrix needs the different names of its rows, as in names = ["a", "b"]')
    rows = [row if isinstance(row, list) else [] for row in matrix] if isinstance(matrix, list) else []
    is_numeric = all(type(value) in (int, float) for row in rows for value in row)
    if not is_numeric or [*map(len, rows)] not in ([len(names)] * len(names), [*range(1, len(names) + 1)]):
        raise InputError(f"matrix must be {len(names)} lists of numbers: whole rows, or up to the diagonal")
    cells = (
        (names[i], names[j], value, SourceLocation(f"[{label}] matrix row {i + 1}, column {j + 1}"))
        for i, row in enumerate(rows)
        for j, value in enumerate(row)
    )
    add_matrix(sheet, statistic, cells)


def _parse_toml_settings(table: object) -> TomlTable:
    if not isinstance(table, dict):
        raise InputError('expected a table with keys such as family = "gamma" and beliefs = ["mean = 3"]')
    settings = {_TOML_ALIASES.get(key.casefold(), key.casefold()): value for key, value in table.items()}
    if len(settings) < len(table):
        raise InputError("a key is given twice, in two spellings")
    if isinstance(settings.setdefault("beliefs", []), str):
        settings["beliefs"] = [settings["beliefs"]]
    for key, value in settings.items():
        if key not in _TOML_KEYS:
            hint = format_spelling_hint(key, _TOML_KEYS) or f"; the keys are {', '.join(_TOML_KEYS)}"
            raise InputError(f"unknown key {key!r}{hint}")
        types, expected = _TOML_KEYS[key]
        is_valid = type(value) in types and value != {}
        if not is_valid or (key in ("beliefs", "definitions") and {*map(type, value)} - {str}):
            raise InputError(f"{key} must be {expected}")
    return settings


def _merge_settings(name: str, expert: str, shared: TomlTable, own: TomlTable) -> PriorSpecification:
    """Return the specification in which `own` settings override `shared` ones, and their beliefs add up."""
    if expert and not own["beliefs"] and "family" not in own:
        raise InputError("no belief is stated for this expert")
    if "experts" in own:
        raise InputError("an expert cannot have experts")
    settings: TomlTable = shared | own | {"beliefs": (*shared["beliefs"], *own["beliefs"])}
    if isinstance(settings.get("support"), list):
        settings["support"] = str(parse_support(settings["support"]))
    settings["pooling"] = parse_pooling(settings.get("pooling", ""))
    texts = {key: settings.pop(key, "") for key in ("formula", "definitions")}
    settings["formulas"] = tuple(
        SheetLine(text if isinstance(text, str) else "\n".join(text), SourceLocation(f"[{name}] {key}"))
        for key, text in texts.items()
        if "".join(text).strip()
    )
    sources: dict[str | int, str] = {"parameter": "table", "family": "family", "support": "support"}
    sources |= {index: f"belief {index + 1}" for index in range(len(settings["beliefs"]))}
    locations = {key: SourceLocation(text) for key, text in sources.items()}
    return PriorSpecification(name, expert=expert, locations=locations, **settings)
