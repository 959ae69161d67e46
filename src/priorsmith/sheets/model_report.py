"""The sections of the report on a sheet's model, its outcomes and its dependence."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from ..beliefs.constraints import Belief
from ..beliefs.expressions import Expression, Variable
from ..beliefs.printing import format_expression
from ..distributions.joint.copula import GaussianCopula
from ..errors import PriorError
from ..formatting import TextTable, format_number
from ..models.model import Model
from ..plots.joint import estimate_marginal, group_beliefs
from .model_builder import SheetModel
from .report import ReportSection
from .summary import format_status, is_constant
from .svg import build_density_plot, build_range_plot

LEVELS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.8, 0.9, 0.95, 0.99)
#: The most outcomes in a report, drivers of one outcome, and quantities in a printed matrix.
MAX_OUTCOMES, MAX_DRIVERS, MAX_MATRIX_SIZE = 30, 12, 15


def list_outcomes(model: Model) -> list[Expression]:
    """Return the formulas that beliefs are about, and the other quantities that depend on any, last first."""
    names = [name for name, each in model.definitions.items() if each.parents and not each.is_implicit]
    graph = model.build_graph(name for name in names if name in model.names)
    shown = [name for name in names if name in graph.definitions and graph.definitions[name].parents]
    scalars = [model.parse_formula(name) for name in shown if not graph.definitions[name].length]
    return list(dict.fromkeys([*scalars[::-1], *group_beliefs(model)]))[:MAX_OUTCOMES]


def list_summary_rows(parts: SheetModel) -> list[list[str]]:
    """Return a row of the summary for each outcome, and for the beliefs of the model and of the copula."""
    rows = []
    if model := parts.model:
        outcomes = list_outcomes(model)
        for outcome, summary in zip(outcomes, model.summarize_formulas(outcomes), strict=True):
            spread = summary["95%"] - summary["5%"]
            quantiles = (format_number(summary[key], spread, digits=4) for key in ("5%", "50%", "95%"))
            rows.append([_get_label(outcome), "outcome of the model", *quantiles, ""])
    for name, joint in (("(model)", parts.model), ("(copula)", parts.copula)):
        if joint and joint.report and (met := [row.met for row in joint.report.rows]):
            rows.append([name, f"{len(joint.names)} quantities", "", "", "", format_status(met)])
    return rows


def _get_label(outcome: Expression) -> str:
    return outcome.name if isinstance(outcome, Variable) else format_expression(outcome)


def build_model_sections(
    parts: SheetModel, target: str, generate_code: Callable[[str], str]
) -> list[ReportSection]:
    sections = []
    for joint in (parts.model, parts.copula):
        if joint is None:
            continue
        context: dict[str, object] = {"joint": joint, "code": "", "code_error": ""}
        try:
            if joint is (parts.model or parts.copula):
                context["code"] = generate_code(target).rstrip()
        except PriorError as error:
            context["code_error"] = error.render("page")
        if isinstance(joint, Model):
            beliefs = group_beliefs(joint)
            outcomes = [
                _describe_outcome(joint, each, beliefs.get(each, [])) for each in list_outcomes(joint)
            ]
            context |= {
                "text": re.sub(r"(?<![\w.])(\d+)\.\d{10,}", _round_number, joint.text),
                "outcomes": outcomes,
                "descriptions": parts.descriptions,
            }
        else:
            context["matrix"] = _tabulate_matrix(joint)
        template = "model.html" if isinstance(joint, Model) else "dependence.html"
        sections.append(ReportSection(template, context, joint.report.rows if joint.report else ()))
    return sections


def _round_number(number: re.Match[str]) -> str:
    """Return a fitted value with six digits, or two decimals if that is more. The code has it in full."""
    return format_number(float(number[0]), digits=max(6, len(number[1]) + 2))


def _describe_outcome(model: Model, outcome: Expression, beliefs: Sequence[Belief]) -> dict[str, object]:
    summary = model.summarize_formulas([outcome], LEVELS)[0]
    spread, drivers = summary["95%"] - summary["5%"], model.find_drivers(format_expression(outcome))
    cells = [format_number(value, spread, digits=4) for value in summary.values()]
    rows = [
        [each.name, f"{each.rank_correlation:.2f}", *(format_number(x, spread, 4) for x in each[2:])]
        for each in drivers[:MAX_DRIVERS]
    ]
    ranges = [(each.name, np.sort(each[2:])) for each in drivers[:MAX_DRIVERS]]
    ranges.append(("90% interval", np.array([summary["5%"], summary["95%"]])))
    has_drivers = len(drivers) > 1 and 0 < spread < np.inf
    marginal = estimate_marginal(model, outcome)
    return {
        "name": _get_label(outcome),
        "plot": None if is_constant(marginal) else build_density_plot({"": marginal}, beliefs),
        "statistics": TextTable(list(summary), [cells], ()),
        "drivers": has_drivers and TextTable(["input", "rank correlation", "if low", "if high"], rows),
        "tornado": has_drivers and build_range_plot("Which inputs drive it", ranges, [summary["50%"]], False),
        "omitted_count": max(len(drivers) - MAX_DRIVERS, 0),
    }


def _tabulate_matrix(copula: GaussianCopula) -> TextTable | None:
    matrix = copula.correlation
    rows = [
        [name, *(f"{x + 0:.2f}" for x in row.round(2))]
        for name, row in zip(copula.names, matrix, strict=True)
    ]
    return TextTable(["", *copula.names], rows) if len(rows) <= MAX_MATRIX_SIZE else None
