"""The report's sections on a meta-analysis and on a trial design."""

import os
from collections.abc import Iterable, Sequence
from itertools import cycle

import numpy as np

from ..errors import InputError
from ..formatting import format_number
from ..models.design.result import Design
from ..models.meta_analysis.result import MetaAnalysis
from ..numerics.arrays import Array
from ..plots.canvas import COLORS
from ..plots.curves import AxisRange
from ..plots.evidence import describe_null_axis
from ..storage import load
from .report import ReportSection, render_page
from .svg import DASH_PATTERNS, HEIGHT, build_density_plot, build_range_plot, list_ticks, scale_x


def read_evidence(items: object) -> tuple[list[MetaAnalysis | Design], list[str | os.PathLike[str]]]:
    """Return the results that `items` are or name, and the paths among them."""
    given = list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]
    results = []
    for item in given:
        result = load(item) if isinstance(item, str | os.PathLike) else item
        if not isinstance(result, MetaAnalysis | Design):
            actual = f"{item!s:.60} is a {type(result).__name__}"
            raise InputError(f"evidence takes meta-analyses and designs, but {actual}")
        results.append(result)
    return results, [item for item in given if isinstance(item, str | os.PathLike)]


def build_evidence_section(result: MetaAnalysis | Design) -> ReportSection:
    context: dict[str, object] = {"result": result, "forest": None, "charts": []}
    if isinstance(result, MetaAnalysis):
        rows = [
            *zip(result.data.labels, result.shrunken_intervals, strict=True),
            *result.summary_intervals.items(),
        ]
        ranges = [(label, np.minimum(np.sort(row), 1e300)) for label, row in rows]
        context["forest"] = build_range_plot(
            "Medians and 95% intervals", ranges, [rows[-2][1][0]], is_log=False
        )
        context["density"] = build_density_plot({"": result.predictive}, ())
        return ReportSection("evidence.html", context)
    curves, (first, *others), charts = result.compute_curves(), result.arms, []
    errors, labels = curves["type_one_error"], [""]
    if others:
        labels = [f"{others[0]} = {format_number(x)}" for x in curves["references"]]
    if others and errors.size > 1:
        caption = describe_null_axis(result, curves)
        charts.append(_build_chart("Type I error", caption, curves["null_references"], errors[None], [""]))
    title = "Power" if others or not errors.size else f"Power; the type I error is {errors[0]:.3g}"
    charts.append(_build_chart(title, f"true {first}", curves["values"], curves["power"], labels))
    return ReportSection("evidence.html", context | {"charts": charts})


def _build_chart(title: str, caption: str, x: Array, rows: Array, labels: Sequence[str]) -> dict[str, object]:
    """Return the curves of probabilities `rows` against `x`, in SVG coordinates."""
    axis, top = AxisRange(x[0], x[-1], False), min(1.05 * rows.max(), 1.0) or 1.0
    paths = [
        " ".join(map("{} {:.0f}".format, scale_x(axis, x), HEIGHT * (1 - row / top), strict=True))
        for row in rows
    ]
    return {
        "title": title,
        "caption": caption,
        "curves": list(zip(labels, paths, cycle(COLORS), cycle(DASH_PATTERNS), strict=False)),
        "ticks": [(int(scale_x(axis, at)), label) for at, label in list_ticks(axis, False)],
        "levels": [
            (round(HEIGHT * (1 - at / top)), label)
            for at, label in list_ticks(AxisRange(0, top, False), False)
        ],
    }


def render_evidence_report(result: MetaAnalysis | Design) -> str:
    """Return a page that holds only the section on `result`."""
    title = "Trial design" if isinstance(result, Design) else "Prior from earlier studies"
    return render_page(
        "evidence_page.html", section=build_evidence_section(result).context, title=title, notes=()
    )
