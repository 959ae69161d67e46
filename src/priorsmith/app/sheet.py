"""The endpoints that turn the workspace into a CSV file and back, in memory.

The visible cells state the priors. A `workbench` cell has, as JSON, each field that they do not determine.
"""

import contextlib
import csv
import io
import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct, structs

from ..errors import InputError
from ..models.model_parser import iter_statement_texts
from ..sheets.columns import CLOSEST_PREFIX
from ..sheets.matrix import match_statistic
from ..sheets.model_builder import parse_model, restate_beliefs
from ..sheets.model_rows import MODEL_LABEL, separate_model
from ..sheets.read import read_sheet
from ..sheets.specification import AUTOMATIC, PriorSpecification, Sheet, ValidationIssue
from ..sheets.workbench import COLUMNS, parse_state
from ..supports import format_exact_number
from .belief_text import convert_percentages
from .wording import reword_message
from .workspace import Expert, JsonObject, ModelState, Workspace, WorkspaceParameter, normalize_text

#: The fields that each column determines. An edit to its cell overrides their saved values.
type _ColumnFields = Mapping[str, tuple[str, ...]]

_REQUIRED_COLUMNS = ("parameter", "support", "family", "belief", "workbench")
_EXPERT_FIELDS: _ColumnFields = {
    "expert": ("name",),
    "weight": ("weight",),
    "description": ("description",),
    "support": ("support",),
    "family": ("family", "closest", "picked"),
    "belief": ("beliefs", "mode"),
}
_PARAMETER_FIELDS: _ColumnFields = {
    "parameter": ("name",),
    "description": ("description",),
    "pooling": ("pooling",),
}


def export_sheet(request: Workspace) -> bytes:
    """Return a CSV file with one belief a row, and the byte-order mark by which Excel detects UTF-8."""
    records: list[Mapping[str, str]] = []
    specifications = iter((sheet := request.build_sheet()).specifications)
    for parameter in request.parameters:
        for index, (expert, spec) in enumerate(zip(parameter.experts, specifications, strict=False)):
            state = _subtract_fields(expert, _read_expert(spec, index), "locations")
            if not index:
                state["parameter"] = _subtract_fields(parameter, _read_parameter([spec]), "experts")
            if not records:
                state["workspace"] = _subtract_fields(
                    request, Workspace([], model=_read_model(sheet)), "parameters"
                )
            first, *others = spec.beliefs or ("",)
            records.append({**spec.cells, "belief": first, "workbench": json.dumps(state)})
            # A row with the model's label and no state would be read as part of the model.
            names = {
                "parameter": "" if spec.parameter == MODEL_LABEL else spec.parameter,
                "expert": spec.expert,
            }
            records += [names | {"belief": text} for text in others]
    records += [{"parameter": MODEL_LABEL, "formula": line.text} for line in sheet.definitions]
    label = {"parameter": MODEL_LABEL, "family": (CLOSEST_PREFIX + AUTOMATIC) * sheet.closest}
    records += [label | {"belief": line.text} for line in sheet.joint_beliefs]
    columns = [name for name in COLUMNS if name in _REQUIRED_COLUMNS or any(r.get(name) for r in records)]
    rows = [columns, *([record.get(name, "") for name in columns] for record in records)]
    output = io.StringIO()
    if title := normalize_text(request.title):
        # Unquoted, a title could be read as a comment.
        csv.writer(output, quoting=csv.QUOTE_NOTNULL).writerows([[_escape_cell(title), None], []])
    csv.writer(output).writerows(map(_escape_cell, row) for row in rows)
    return output.getvalue().encode("utf-8-sig")


def _escape_cell(text: str) -> str:
    """Return `text` with an apostrophe if a spreadsheet would evaluate it. The reader removes that."""
    return re.sub(r"^(?='*\s*[-+=@])", "'", text)


def _subtract_fields(actual: Struct, implied: Struct, excluded: str) -> dict[str, Any]:
    names = (
        n for n in actual.__struct_fields__ if n != excluded and getattr(actual, n) != getattr(implied, n)
    )
    return {name: msgspec.to_builtins(getattr(actual, name)) for name in names}


def _merge_fields[T: Struct](implied: T, saved: object) -> T:
    """Return `implied` with the `saved` fields, or unchanged if those are invalid."""
    with contextlib.suppress(msgspec.ValidationError, UnicodeError):
        if isinstance(saved, dict) and saved:
            return msgspec.convert(msgspec.to_builtins(implied) | saved, type(implied))
    return implied


def _read_expert(spec: PriorSpecification, index: int) -> Expert:
    """Return the expert that the visible cells state. In a sheet, 30% is 0.3 on every support."""
    return Expert(
        name=spec.expert,
        weight=spec.cells.get("weight", "" if spec.weight is None else format_exact_number(spec.weight)),
        support=spec.support,
        family="" if spec.family.casefold() == AUTOMATIC else spec.family,
        closest=spec.closest,
        beliefs=[convert_percentages(text, spec.support, -2) for text in spec.beliefs],
        description=spec.description if index else "",
    )


def _read_parameter(group: list[PriorSpecification]) -> WorkspaceParameter:
    experts = [_read_expert(spec, index) for index, spec in enumerate(group)]
    is_log = any((spec.pooling or spec.cells.get("pooling")) == "log" for spec in group)
    # In other layouts, any expert's row may describe the parameter.
    description = next((spec.description for spec in group if spec.description or spec.cells), "")
    return WorkspaceParameter(experts, group[0].parameter, description, "log" if is_log else "linear")


def _restore_parameter(group: list[PriorSpecification]) -> WorkspaceParameter:
    """Return the parameter with its saved fields, except where a cell was edited since the download."""
    implied = _read_parameter(group)
    parameter = _merge_fields(implied, parse_state(group[0].cells).get("parameter"))
    parameter = structs.replace(parameter, experts=list(implied.experts))
    for index, spec in enumerate(group):
        expert = parameter.experts[index] = _merge_fields(
            implied.experts[index], state := parse_state(spec.cells)
        )
        owners: list[tuple[Struct, Struct, _ColumnFields]] = [
            (expert, implied.experts[index], _EXPERT_FIELDS)
        ]
        owners += [] if index else [(parameter, implied, _PARAMETER_FIELDS)]
        for restored, source, fields in owners if state else ():
            for column, names in fields.items():
                if parameter.format_cells(index)[column] != spec.cells[column]:
                    for name in names:
                        setattr(restored, name, getattr(source, name))
        expert.locations = {str(key): location.text for key, location in spec.locations.items()}
    return parameter


def _read_model(sheet: Sheet) -> ModelState:
    """Return the lines that the visible cells state, each as one whole definition or belief."""
    state = ModelState(closest=sheet.closest)
    for line in sheet.definitions:
        texts = [text for _, text in iter_statement_texts(line.text)] if "\n" in line.text else [line.text]
        state.definitions += [f"{text}  # {line.description}" if line.description else text for text in texts]
    model = parse_model(sheet).model if any(line.subject for line in sheet.joint_beliefs) else None
    for line in sheet.joint_beliefs:
        texts = [f"{line.subject}: {line.text}" if line.subject else line.text]
        with contextlib.suppress(InputError):
            texts = restate_beliefs(line, model) if model else texts
        (state.dependence if match_statistic(line.text.partition("(")[0]) else state.beliefs).extend(texts)
    return state


def import_sheet(data: bytes, name: str) -> JsonObject:
    """Return the workspace in a sheet of any layout, and notes on how it was read. `name` is only a label."""
    sheet = read_sheet(data, name)
    if not any(spec.cells for spec in sheet.specifications):
        sheet = separate_model(sheet)
    groups: list[list[PriorSpecification]] = []
    latest: dict[str, list[PriorSpecification]] = {}
    for spec in sheet.specifications:
        if spec.begins_parameter or spec.parameter not in latest:
            groups.append([])
            latest[spec.parameter] = groups[-1]
        latest[spec.parameter].append(spec)
    if not (groups or sheet.definitions or sheet.joint_beliefs):
        raise sheet.combine_issues(sheet.issues)
    parameters = list(map(_restore_parameter, groups)) or [WorkspaceParameter([Expert()])]
    saved = next(
        filter(None, (parse_state(spec.cells).get("workspace") for spec in sheet.specifications)), None
    )
    workspace = _merge_fields(Workspace(parameters[:1], model=(model := _read_model(sheet))), saved)
    restored = workspace.model.fill_sheet(Sheet(""))
    if any(
        getattr(restored, key) != getattr(sheet, key) for key in ("definitions", "joint_beliefs", "closest")
    ):
        workspace.model = model
    workspace.parameters = parameters
    if sheet.title and sheet.title != normalize_text(workspace.title):
        workspace.title = sheet.title
    workspace.unread += [_describe_issue(issue) for issue in sheet.issues]
    return {"workspace": msgspec.to_builtins(workspace), "notes": list(map(reword_message, sheet.notes))}


def _describe_issue(issue: ValidationIssue) -> str:
    text = reword_message(issue.render("page"))
    return (
        text if issue.is_kept else f"{text.rstrip('.')}{'' if text.endswith('?') else '.'} This was left out."
    )
