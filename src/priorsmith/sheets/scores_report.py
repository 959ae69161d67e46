"""The report on experts' scores under the classical model."""

import math

from ..elicitation.classical.result import ExpertScores
from ..plots.experts import list_ranges
from .report import render_page
from .svg import build_range_plot


def render_scores_report(scores: ExpertScores) -> str:
    panel, plots = scores.panel, []
    for index, item in enumerate(panel.items):
        if panel.is_answered[:, index].any():
            lines = [] if math.isnan(realization := panel.realizations[index]) else [realization]
            plots.append(build_range_plot(item, list_ranges(scores, index), lines, panel.is_log[index]))
    heading = {"title": scores.title, "notes": scores.list_notes()}
    return render_page("scores.html", scores=scores, plots=plots, **heading)
