"""The endpoint of the Model view: the fitted priors, one outcome's prediction, and one pair's draws."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from ..beliefs.constraints import Belief
from ..beliefs.expressions import Expression, X, get_variable_names
from ..beliefs.parser import parse_beliefs
from ..beliefs.printing import format_expression
from ..distributions.base import Distribution
from ..distributions.joint.copula import GaussianCopula
from ..distributions.rows import substitute_x
from ..errors import InfeasibleError, InputError, PriorError
from ..models.model import Model
from ..plots.curves import choose_axis_range
from ..plots.joint import estimate_marginal
from ..sheets.build import SheetPriors, build_sheet
from ..sheets.matrix import match_statistic
from ..sheets.model_builder import list_syntax_issues
from ..sheets.model_report import list_outcomes
from ..sheets.model_rows import is_multivariate, separate_model
from ..sheets.summary import format_short_name
from .plot_data import build_plot, find_draggable_beliefs, format_statistics
from .requests import ModelRequest
from .wording import format_achieved, reword_message, serialize_error
from .workspace import MODEL_LABELS, JsonObject, WorkspaceParameter, normalize_text

#: The most priors that are drawn beside the prediction.
MAX_PRIORS = 12
#: The points behind a pair's statistic, and those among them in its scatter plot.
PAIR_POINT_COUNT, SCATTER_POINT_COUNT = 2**12, 2**9
_LINE = re.compile(rf"({'|'.join(MODEL_LABELS.values())}) (\d+)")


def get_model(request: ModelRequest) -> JsonObject:
    """Return the results for the view, or its error."""
    try:
        sheet = separate_model(request.build_sheet())
        if (sheet.definitions or sheet.joint_beliefs) and (issues := list_syntax_issues(sheet)):
            raise sheet.combine_issues(issues)
        priors = build_sheet(structs.replace(request, parameters=_select_parameters(request)).build_sheet())
    except PriorError as error:
        return {"error": _locate_error(error)}
    scalars = {name: prior for name, prior in priors.items() if isinstance(prior, Distribution)}
    response: JsonObject = {"rows": _list_rows(request, priors)}
    if model := priors.model:
        response |= _predict_outcome(request, model)
        words = _find_words(" ".join([*request.model.definitions, *request.model.beliefs]))
        named = [priors.parameters[name] for name in scalars if _find_words(name) <= words]
        response["priors"] = [
            {"name": each.name, "title": reword_message(format_short_name(each.prior, each.pooling))}
            | {"fitted": each.is_fitted, "plot": build_plot(each.prior, axis=request.ranges.get(each.name))}
            for each in sorted(named, key=lambda each: not each.is_fitted)[:MAX_PRIORS]
        ]
    pair = {name: scalars[name] for name in map(normalize_text, request.pair) if name in scalars}
    return response | {"scatter": _sample_pair(pair, priors.copula)} if len(pair) == 2 else response


def _select_parameters(request: ModelRequest) -> list[WorkspaceParameter]:
    """Return the parameters that the view may name, so that the others neither block nor slow it."""
    beliefs = [*request.model.beliefs, *request.model.dependence]
    if any(match_statistic(text) and "(" not in text for text in beliefs):  # It is about every pair.
        return request.parameters
    words = _find_words(" ".join([*request.model.definitions, *beliefs, *request.pair]))
    return [
        parameter
        for parameter in request.parameters
        if (parameter.name.strip() and _find_words(parameter.name) <= words)
        or is_multivariate(parameter.experts[0].family)
    ]


def _find_words(text: str) -> set[str]:
    return set(re.findall(r"[\w.]+", normalize_text(text)))


def _sample_pair(pair: Mapping[str, Distribution], copula: GaussianCopula | None) -> JsonObject:
    """Return draws of `pair`, and the chance that the second is above its median if the first is, or not."""
    joint = copula if copula and pair.keys() <= {*copula.names} else Model(pair)
    x, y = map(np.asarray, map(joint.build_measure(pair, PAIR_POINT_COUNT).sample.table.get_cells, pair))
    is_high = x > np.median(x)
    return {
        "axes": [{"name": name, "range": vars(choose_axis_range([prior]))} for name, prior in pair.items()],
        "points": np.column_stack([x, y])[:SCATTER_POINT_COUNT],
        "shares": [np.mean(y[rows] > np.median(y)) for rows in (is_high, ~is_high)] if is_high.any() else [],
    }


def _locate_error(error: PriorError) -> JsonObject:
    """Return `error` with the page's lines in it. A message about one unreadable line moves to that line."""
    data, messages = serialize_error(error), []
    lines: dict[str, dict[int, str]] = {label: {} for label in MODEL_LABELS.values()}
    for issue in re.split(r"\n(?! )", str(data["message"])):
        location, _, cause = issue.partition(": ")
        if isinstance(error, InputError) and (line := _LINE.fullmatch(location)):
            lines[line[1]][int(line[2]) - 1] = cause
        elif not _LINE.match(location):
            messages.append(issue)
        else:
            messages.append(cause)
            if isinstance(error, InfeasibleError):
                data |= {
                    "kind": "conflict",
                    "conflict": [(k, int(n) - 1) for k, n in _LINE.findall(location)],
                }
    return data | {"message": "\n".join(messages), "lines": lines}


def _list_rows(request: ModelRequest, priors: SheetPriors) -> dict[str, list[JsonObject]]:
    """Return the status of each belief, by the label of its list."""
    joints = [joint for joint in (priors.model, priors.copula) if joint and joint.report]
    rows = [row for joint in joints if joint.report for row in joint.report.rows]
    statuses: dict[str, list[JsonObject]] = {}
    for field in ("beliefs", "dependence"):
        for index, text in enumerate(map(normalize_text, getattr(request.model, field))):
            own = [row for row in rows if text == (row.belief.origin or (0, row.belief.text))[1]]
            achieved, is_met = " and ".join(map(format_achieved, own)), all(row.met for row in own)
            status = [{"index": index, "achieved": achieved, "met": is_met}] if own else []
            statuses.setdefault(MODEL_LABELS[field], []).extend(status)
    return statuses


def _predict_outcome(request: ModelRequest, model: Model) -> JsonObject:
    """Return the plot of the requested outcome, or of the first if that is invalid, with its handles."""
    outcomes = list_outcomes(model)
    response: JsonObject = {"outcomes": list(map(format_expression, outcomes))}
    try:
        if not (request.outcome or outcomes):
            return response
        outcome = model.parse_formula(request.outcome) if request.outcome else outcomes[0]
        prior = estimate_marginal(model, outcome)
    except PriorError as error:
        return response | {"outcome_error": serialize_error(error)}

    def parse_about_outcome(text: str) -> Sequence[Belief]:
        return [each for belief in parse_beliefs(text, model.scope) if (each := _restate(belief, outcome))]

    texts = list(map(normalize_text, request.model.beliefs))
    groups = {
        index: group for index, text in enumerate(texts) if text and (group := parse_about_outcome(text))
    }
    beliefs = [belief for group in groups.values() for belief in group]
    return response | {
        "outcome": format_expression(outcome),
        "plot": build_plot(prior, beliefs=beliefs, axis=request.range),
        "statistics": format_statistics(prior),
        "draggable": find_draggable_beliefs(groups, texts, parse_about_outcome),
    }


def _restate(belief: Belief, outcome: Expression) -> Belief | None:
    """Return `belief` with x in place of `outcome`, or None if it is about anything else."""
    statistic, names = belief.statistic, get_variable_names(outcome)
    if belief.versus or statistic.other or statistic.given or get_variable_names(statistic.of) != names:
        return None
    of = substitute_x(statistic.of, outcome)
    return (
        replace(belief, statistic=replace(statistic, of=of))
        if {*get_variable_names(of)} == {X.name}
        else None
    )
