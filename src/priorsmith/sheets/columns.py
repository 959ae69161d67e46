"""Readers for the layouts with named columns: one belief a row, and one estimate a row."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..beliefs.functions import UNARY_FUNCTIONS
from ..errors import InputError
from ..supports import Interval, format_exact_number
from ..tables.cells import Cell, GridRow, NumberFormat, is_missing, is_number, parse_number, quote_cell
from . import layouts
from .layouts import Field, SheetTable, get_cell, get_key, get_text, read_text_cell
from .model_rows import MODEL_LABEL, is_joint_text
from .specification import PriorSpecification, SheetLine, SourceLocation, fix_bounds, parse_pooling

#: The filled cells of a row, by field.
type RowRecord = dict[Field, Cell]

CLOSEST_PREFIX = "closest "
#: The (family, support) of each decisionSupport name that is not an alias of a family.
DECISION_SUPPORT_NAMES = {
    "norm": ("Normal", ""),
    "lnorm": ("LogNormal", ""),
    "posnorm": ("Normal", "(0, inf)"),
    "tnorm_0_1": ("Normal", "[0, 1]"),
    "unif": ("Uniform", ""),
    "logis": ("Logistic", ""),
    "triang": ("Triangular", ""),
}
_NAME_FIELDS = ("parameter", "expert")
#: The level of each field that is a point of the cdf.
_LEVELS: dict[Field, float] = {"min": 0.0, "lower": 0.05, "upper": 0.95, "max": 1.0}
_THREE_POINTS = frozenset({"min", "mode", "max"})
_DEFINING_FIELDS = frozenset({"family", "lower", "formula"})
_SPREADS = frozenset({"sd", "cv", "gsd", "iqr"})
#: A number with one decimal mark or thousands separator, inside a belief or a support.
_MARKED_NUMBER = re.compile(r"(?<![\d.,])\d+[.,]\d+(?![\d.]|,\d)")
#: Text in which a comma between digits may separate two values.
_VALUE_LIST = re.compile(r"[{]|min|max|^[(\[][^,]*,[^,]*$|[=: ][(\[][-\d.%]+,[-\d.%]+[)\]]$", re.IGNORECASE)
_UNKNOWN_FORMAT = NumberFormat(period_is_ambiguous=True)


def read_columns(table: SheetTable) -> None:
    reader = _ColumnReader(table)
    (reader.read_beliefs if reader.has_beliefs else reader.read_estimates)()


class _ColumnReader:
    """A table's records, and the number format in its beliefs: None without decimal commas."""

    def __init__(self, table: SheetTable) -> None:
        self.table, self.sheet, self.columns = table, table.sheet, table.columns
        self.has_beliefs = any(map(_is_belief_field, self.columns))
        rows = [row for row in table.rows if row.cells != table.header.cells]
        aligned = [row for row in rows if not self._is_too_long(row)]
        layouts.validate_columns(table, table.record_unused_columns({*self.columns.values()}, aligned))
        has_commas = table.grid.number_format.period_is_ambiguous or table.grid.number_format.decimal == ","
        splits = {} if has_commas or table.grid.sheet else dict(self._find_split_numbers(rows))
        self.records = list(self._read_records(rows, splits))
        fields = self.columns.keys() - {*_NAME_FIELDS, "description"}
        cells = (record.get(field) for _, record in self.records for field in fields)
        numbers = (number[0] for cell in cells if isinstance(cell, str) for number in _find_numbers(cell))
        self.number_format = _UNKNOWN_FORMAT.infer_from_cells(numbers) if has_commas else None

    def _is_too_long(self, row: GridRow) -> bool:
        """Return whether `row` is longer than the header, with a filled cell after the last named column."""
        return len(row.cells) > len(self.table.header.cells) and row.width > self.table.header.width

    def _find_split_numbers(self, rows: list[GridRow]) -> Iterator[tuple[int, str]]:
        """Yield (row number, cause) where an unquoted comma, as in `mean = 1,500`, may split a number."""
        for field, index in self.columns.items():
            is_text = layouts.NOTE_WORDS.search(label := get_text(get_cell(self.table.header, index + 1)))
            if _is_belief_field(field):
                # In a numeric column, such as weight, only a thousands group is evidence of a split.
                is_single = sum(is_number(get_cell(row, index + 1)) for row in rows) == 1
                pattern = r"\d+%?" if is_text or not label else r"\d{3}" if is_single else r"0\d\d"
            elif is_text and _is_numeric_field(field):
                pattern = r"\d{3}"
            else:
                continue
            for row in rows:
                left, right = get_text(get_cell(row, index)), get_text(get_cell(row, index + 1))
                if re.fullmatch(rf"{pattern}(\.\d+)?", right) and re.search(r"(?<![\d.])\d+$", left):
                    column = layouts.name_column(self.table.header, index + 1)
                    cause = f"{quote_cell(f'{left},{right}')} may be one number, split in two by its comma"
                    yield row.row_number, f"{cause}. Remove the comma, or change {right!r} in {column}"

    def _read_records(
        self, rows: list[GridRow], splits: Mapping[int, str]
    ) -> Iterator[tuple[SourceLocation, RowRecord]]:
        for row in rows:
            cells = {field: get_cell(row, index) for field, index in self.columns.items()}
            record = {field: cell for field, cell in cells.items() if not is_missing(cell)}
            # R writes NA for an empty cell. It is a name unless the family and another field are missing.
            is_from_r = "family" not in record and any(cells[f] == "NA" for f in cells.keys() - _NAME_FIELDS)
            for field in _NAME_FIELDS:
                if get_key(cell := cells.get(field)) and not (cell == "NA" and is_from_r):
                    record[field] = cell
            location, names = self.table.locate(row.row_number), _get_names(record)
            if self._is_too_long(row):
                cause = "there are more cells than the header names. A cell that holds the separator, such as"
                self.sheet.add_issue(location, f'{cause} "(0, inf)", needs quotation marks', *names)
                # Only the first cell is certainly in its column. Later rows of beliefs may inherit it.
                record = {f: cell for f, cell in record.items() if self.has_beliefs and not self.columns[f]}
            elif row.row_number in splits:
                self.sheet.add_issue(location, splits[row.row_number], *names, is_kept=True)
            if record:
                yield location, record

    def _normalize_numbers(self, text: str) -> str:
        """Return `text` with decimal points and comma separators. An ambiguous number raises `InputError`."""
        if self.number_format is None:
            return text
        for number in reversed(_find_numbers(text)):
            if "," in number[0]:
                value = format_exact_number(parse_number(number[0], self.number_format))
                text = text[: number.start()] + value + text[number.end() :]
            elif self.number_format.decimal != ".":
                parse_number(number[0], _UNKNOWN_FORMAT)
        return text.replace(";", ",")

    def _read_value(self, field: Field, cell: Cell) -> float:
        try:
            value = self.table.grid.parse_number(cell)
        except InputError as error:
            raise InputError(t"{_name_field(field)}: {error}") from None
        if not math.isfinite(value):
            raise InputError(f"{_name_field(field)} must be a finite number, not {quote_cell(cell)}")
        return value

    def _read_settings(self, record: RowRecord) -> dict[str, str]:
        """Return those of the family, support, weight, description and pooling that `record` states."""
        family = read_text_cell(record.get("family"))
        self._normalize_numbers(family)  # Only a check: the commas of a family separate its arguments.
        weight = repr(self._read_value("weight", record["weight"])) if "weight" in record else ""
        support = self._normalize_numbers(read_text_cell(record.get("support")))
        description = get_text(record.get("description"))
        settings = {"family": family, "support": support, "weight": weight, "description": description}
        settings["pooling"] = parse_pooling(get_text(record.get("pooling")))
        return {field: text for field, text in settings.items() if text}

    def _read_formulas(self, record: RowRecord, location: SourceLocation) -> tuple[SheetLine, ...]:
        text = read_text_cell(record.get("formula"))
        if self.number_format and ";" not in text and (number := _find_ambiguous_comma(text)):
            cause = f"{quote_cell(number)} may be one number or two values"
            self.sheet.add_issue(location, f"{cause}. Separate a function's values with ;", is_kept=True)
        return (SheetLine(self._normalize_numbers(text), location),) if text else ()

    def format_belief_list(self, record: RowRecord) -> Iterator[str]:
        for field, cell in record.items():
            if _is_belief_field(field):
                lines = filter(None, map(str.strip, read_text_cell(cell).splitlines()))
                prefix = layouts.get_belief_prefix(self.table.header.cells[self.columns[field]])
                yield from (prefix + self._normalize_numbers(line) for line in lines)
            elif field in _LEVELS:
                raise InputError(f"{field} cannot be used beside beliefs. State it as a support or a belief")
            elif _is_numeric_field(field):
                yield _format_belief(field, self._read_value(field, cell))

    def read_beliefs(self) -> None:
        """Add one specification for each (parameter, expert), from all of its rows."""
        drafts: dict[tuple[str, str], tuple[dict[str, str], list[str], dict[str | int, SourceLocation]]] = {}
        spellings: dict[tuple[str, str], str] = {}
        declared: set[str] = set()

        def read_name(field: str, record: RowRecord) -> str:
            """Return the first spelling of a name, ignoring case, unless a row gives this one a family."""
            name = read_text_cell(record.get(field))
            first = spellings.setdefault((field, unicodedata.normalize("NFKC", name).casefold()), name)
            if field == "parameter" and "family" in record:
                declared.add(name)
            return name if name in declared else first

        parameter = expert = ""
        formulas: dict[tuple[str, str], list[SheetLine]] = {}
        for location, record in self.records:
            try:
                # A merged or empty cell repeats the cell above.
                previous, parameter = parameter, read_name("parameter", record) or parameter
                if parameter != previous or "expert" in record or {"parameter", "family"} <= record.keys():
                    expert = read_name("expert", record)
                if not parameter and all(is_joint_text(get_text(cell)) for cell in record.values()):
                    parameter = MODEL_LABEL
                if not parameter:
                    raise InputError("the row names no parameter")
                settings, beliefs, locations = drafts.setdefault((parameter, expert), ({}, [], {}))
                locations.setdefault("parameter", location)
                for field, text in self._read_settings(record).items():
                    earlier, source = settings.setdefault(field, text), locations.setdefault(field, location)
                    if get_key(earlier) == get_key(text):
                        continue
                    if field != "description":
                        cause = f"the {field} is {quote_cell(text)} here, but {quote_cell(earlier)}"
                        raise InputError(f"{cause} in {source.text}")
                    settings[field] += f" {text}"
                formulas.setdefault((parameter, expert), []).extend(self._read_formulas(record, location))
                for belief in self.format_belief_list(record):
                    locations[len(beliefs)] = location
                    beliefs.append(belief)
            except InputError as error:
                self.sheet.add_issue(location, error, parameter, expert)
        first_settings: dict[str, dict[str, str]] = {}
        for names, (settings, beliefs, locations) in drafts.items():
            first = first_settings.setdefault(names[0], settings)
            if first is not settings and not beliefs and "family" not in settings:
                self.sheet.add_issue(locations["parameter"], "no belief is stated", *names, is_kept=True)
            # An expert inherits the first expert's family and support.
            defaults = {"family": first.get("family", "" if "family" in self.columns else "smooth")}
            spec = build_specification(*names, defaults | {"support": first.get("support", "")} | settings)
            spec = replace(spec, beliefs=tuple(beliefs), formulas=tuple(formulas.get(names, ())))
            self.sheet.specifications.append(replace(spec, locations=locations))

    def read_estimates(self) -> None:
        """Add one specification for each row: a 90% range, quantiles, or a three-point estimate."""
        for location, record in self.records:
            if record.keys() <= {"description"}:
                self.sheet.unused.append(location.text)  # A heading between groups of variables.
                continue
            try:
                parameter, expert = (read_text_cell(record.get(field)) for field in _NAME_FIELDS)
                if not parameter:
                    raise InputError("the row names no variable")
                if get_key(parameter) in layouts.TOTAL_LABELS and not record.keys() & _DEFINING_FIELDS:
                    raise InputError(
                        "this is a row of totals. Delete it, or give it a distribution or a formula"
                    )
                spec = build_specification(parameter, expert, self._read_settings(record))
                spec = replace(spec, locations={"parameter": location}, alias=spec.family)
                spec = replace(spec, formulas=self._read_formulas(record, location))
                is_definition = "formula" in self.columns and not any(map(_is_numeric_field, record))
                self.sheet.specifications.append(spec if is_definition else self._add_estimate(spec, record))
            except InputError as error:
                self.sheet.add_issue(location, error, *_get_names(record))

    def _add_estimate(self, spec: PriorSpecification, record: RowRecord) -> PriorSpecification:
        """Return `spec` with the beliefs in the numeric fields, and with its family and support resolved."""
        cells = {field: cell for field, cell in record.items() if _is_numeric_field(field)}
        # In decisionSupport, a median of "mean" is the midpoint of the range.
        if get_key(cells.get(0.5)) == "mean" and {"lower", "upper"} <= cells.keys():
            cells[0.5] = sum(self._read_value(field, cells[field]) for field in ("lower", "upper")) / 2
        values = {field: self._read_value(field, cell) for field, cell in cells.items()}
        is_range = "lower" in self.columns and values.keys() <= {"lower", "upper", 0.5}
        distinct = set(values.values())
        is_degenerate = len(values) > 1 and len(distinct) == 1 and not (is_range or values.keys() & _SPREADS)
        if spec.family.casefold() in ("const", "constant") or (is_degenerate and not spec.family):
            if len(distinct) != 1:
                raise InputError("a constant has one value, so its numbers must be equal and not empty")
            value = format_exact_number(distinct.pop())
            return replace(spec, family="maxent", support=f"{{{value}}}", beliefs=(f"mean = {value}",))
        is_three_point = not spec.family and values.keys() <= _THREE_POINTS <= self.columns.keys()
        required = ("lower", "upper") if is_range else sorted(_THREE_POINTS) if is_three_point else ()
        if missing := [field for field in required if field not in values]:
            raise InputError(f"{missing[0]} is empty")
        _validate_order(values)
        default = "PERT" if is_three_point else "" if is_range and "family" in self.columns else "smooth"
        family, support = DECISION_SUPPORT_NAMES.get(spec.family.casefold(), (spec.family or default, ""))
        support = spec.support or support
        if has_limits := bool(values.keys() & {"min", "max"}):
            if support:
                raise InputError(f"min and max give the support, but so does {support!r}. Keep one")
            support = str(Interval(values.pop("min", -math.inf), values.pop("max", math.inf)))
            family = fix_bounds(family, support, ("bound", "end"), values.get("mode"))
        beliefs = tuple(_format_belief(field, values[field]) for field in sorted(values, key=_get_level))
        return replace(spec, family=family, support=support, beliefs=beliefs, has_limits=has_limits)


def build_specification(parameter: str, expert: str, settings: Mapping[str, str]) -> PriorSpecification:
    family, support, text = (settings.get(field, "") for field in ("family", "support", "weight"))
    if closest := family.casefold().startswith(CLOSEST_PREFIX):
        family = family[len(CLOSEST_PREFIX) :].strip()
    weight, description = float(text) if text else None, settings.get("description", "")
    pooling = settings.get("pooling", "")
    return PriorSpecification(parameter, family, support, (), expert, weight, closest, description, pooling)


def _get_names(record: RowRecord) -> list[str]:
    return [get_text(record.get(field)) for field in _NAME_FIELDS]


def _find_numbers(text: str) -> list[re.Match[str]]:
    """Return the numbers in a belief or a support that have a period or a comma."""
    is_list = ";" not in text and _VALUE_LIST.search(text)
    return [number for number in _MARKED_NUMBER.finditer(text) if not (is_list and "," in number[0])]


def _find_ambiguous_comma(formula: str) -> str | None:
    """Return the first digits around a comma in the brackets of a call that may take several values."""
    callers = [""]
    for match in re.finditer(r"(\w*) *\(|\)|\d+,\d+", formula):
        if match[1] is not None:
            callers.append(match[1])
        elif match[0] == ")":
            callers = callers[:-1] or [""]
        elif callers[-1] and callers[-1] not in UNARY_FUNCTIONS:
            return match[0]
    return None


def _is_belief_field(field: Field) -> bool:
    return str(field).startswith("belief")


def _is_numeric_field(field: Field) -> bool:
    return isinstance(field, float) or field in _LEVELS or field in ("mode", "mean", *_SPREADS)


def _get_level(field: Field) -> float:
    """Return the cdf at `field`, or infinity if it is not a point of the cdf."""
    return field if isinstance(field, float) else _LEVELS.get(field, math.inf)


def _name_field(field: Field) -> str:
    return field if isinstance(field, str) else "median" if field == 0.5 else f"P{100 * field:.12g}"


def _format_belief(field: Field, value: float) -> str:
    level = _get_level(field)
    statistic = _name_field(field) if level in (0.5, math.inf) else f"quantile({100 * level:.12g}%)"
    return f"{statistic} = {format_exact_number(value)}"


def _validate_order(values: Mapping[Field, float]) -> None:
    if "mode" in values and values.keys() & {"lower", "upper"}:
        cause = "beside a mode, lower and upper may be limits or quantiles"
        raise InputError(f"{cause}. Name them min and max, or P5 and P95")
    for pair in itertools.pairwise(sorted((f for f in values if _get_level(f) <= 1), key=_get_level)):
        if not values[pair[0]] < values[pair[1]]:
            hint = "are they swapped?" if len({*values.values()}) > 1 else "write const as the distribution"
            lower, upper = (f"{_name_field(field)} ({values[field]:g})" for field in pair)
            raise InputError(f"{lower} must be below {upper}; {hint}")
    if "mode" in values and not values.get("min", -math.inf) <= values["mode"] <= values.get("max", math.inf):
        raise InputError(f"the most likely value ({values['mode']:g}) must lie from min to max")
