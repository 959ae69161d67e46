"""A prior as terminal text or JSON: its report, a bar chart and summary statistics."""

import math
import sys

import numpy as np

from ..distributions.base import Distribution
from ..distributions.prior import Prior
from ..formatting import TextTable, format_number
from ..plots.curves import AxisRange, choose_axis_range, compute_density_curve
from ..supports import IntegerRange
from .output import get_encoding

_LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
_SUMMARY_HEADER = ("mean", "sd", *(f"{level:.0%}" for level in _LEVELS))
_CHART_WIDTH, _CHART_HEIGHT = 64, 6
#: A vector prior of higher dimension is printed without a row for each marginal.
_MAX_MARGINAL_ROWS = 50
#: Characters that fill a cell to increasing heights, from empty to full.
_BLOCKS, _ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " .:#"


def format_prior(prior: Prior) -> str:
    heading = str(prior.report or prior)
    if isinstance(prior, Distribution):
        table = TextTable(_SUMMARY_HEADER, [_format_summary_row(prior)], left_aligned_columns=())
        return f"{heading}\n\n{_format_chart(prior)}\n\n{table.render_text()}"
    from ..distributions.joint.base import JointDistribution
    from ..distributions.multivariate import VectorFamily

    if isinstance(prior, JointDistribution):
        parts = [getattr(prior, "listing", ""), str(prior.report or "")]
        table = prior.tabulate_summary()
        return "\n\n".join(filter(None, [*parts, table.render_text() if table.rows else ""])) or prior.title
    if not isinstance(prior, VectorFamily) or prior.dim > _MAX_MARGINAL_ROWS:
        return heading
    rows = [[label, *_format_summary_row(prior.marginal(i))] for i, label in enumerate(prior.labels)]
    return f"{heading}\n\n{TextTable(['part', *_SUMMARY_HEADER], rows).render_text()}"


def _format_summary_row(prior: Distribution) -> list[str]:
    """Return the mean, sd and quantiles, each with enough digits to distinguish it from the median."""
    quantiles = prior.ppf(_LEVELS).tolist()
    q1, median, q3 = quantiles[2:5]
    cells = [format_number(x, max(q3 - q1, abs(x - median)), digits=4) for x in (prior.mean(), *quantiles)]
    return [cells[0], format_number(prior.std(), digits=4), *cells[1:]]


def summarize_prior(prior: Prior) -> dict[str, object]:
    """Return the entries that `--json` prints."""
    data: dict[str, object] = {"prior": repr(prior)}
    if parameters := getattr(prior, "parameters", None):
        data |= {"family": type(prior).__name__, "parameters": parameters}
    if isinstance(prior, Distribution):
        data |= {
            "support": str(prior.domain),
            "mean": prior.mean(),
            "sd": prior.std(),
            "entropy": prior.entropy(),
            "quantiles": dict(zip(_LEVELS, prior.ppf(_LEVELS), strict=True)),
        }
    elif hasattr(prior, "summary"):
        data |= {"prior": getattr(prior, "listing", None) or prior.title, "quantities": prior.summary}  # type: ignore[attr-defined]
    return {**data, "report": prior.report.to_dict() if prior.report else None}


def _format_chart(prior: Distribution) -> str:
    """Return the density or mass function as a bar chart over a labeled axis."""
    view = choose_axis_range([prior], prior.report.beliefs if prior.report else ())
    curve = compute_density_curve(prior, view) if prior.discrete else None
    if curve and curve.stems and 0 < len(curve.x) <= _CHART_WIDTH:
        # One bar for each support point, evenly spaced whatever the gaps between the points.
        width = min(_CHART_WIDTH // len(curve.x), 8)
        heights = np.outer(curve.y, np.arange(width) < max(width - 1, 1)).ravel()
        ticks = {i * width + (width - 1) // 2: format_number(x, digits=12) for i, x in enumerate(curve.x)}
    else:
        view = view.clip_to_support(prior)
        edges = view.build_grid(_CHART_WIDTH + 1)
        heights = np.diff(prior.cdf(edges))
        if curve and isinstance(prior.domain, IntegerRange):
            # Columns cover unequal numbers of integers, so each shows their maximum mass and not their sum.
            heights = np.interp((edges[1:] + edges[:-1]) / 2, curve.x, curve.y)
            np.maximum.at(heights, np.searchsorted(edges[1:-1], curve.x), curve.y)
        ticks = _choose_ticks(view)

    encoding = get_encoding(sys.stdout)
    blocks = _BLOCKS if _BLOCKS.encode(encoding, "ignore").decode(encoding) == _BLOCKS else _ASCII_BLOCKS
    steps = len(blocks) - 1
    levels = np.rint(heights / (heights.max() or 1) * _CHART_HEIGHT * steps).astype(int)
    rows = ["".join(blocks[n] for n in np.clip(levels - i * steps, 0, steps)) for i in range(_CHART_HEIGHT)]
    labels, axis = "", ["-"] * len(heights)
    for column, label in ticks.items():
        start = max(column - len(label) // 2, 0)
        if start > len(labels) or not labels:
            labels, axis[column] = labels.ljust(start) + label, "+"
    if view.log and not (curve and curve.stems):
        labels += "  (log scale)"
    return "\n".join(f"  {line}".rstrip() for line in (*reversed(rows), "".join(axis), labels))


def _choose_ticks(view: AxisRange) -> dict[int, str]:
    """Return the labels of three to nine round values in `view`, by column."""
    lower, upper = map(math.log10 if view.log else float, (view.lower, view.upper))
    span = upper - lower
    if not 0 < span < math.inf:
        return {0: format_number(view.lower)}
    unit = 10.0 ** math.floor(math.log10(span / 8))
    step = max(next(n * unit for n in (1, 2, 5, 10) if n * unit >= span / 8), view.log)
    ticks = {}
    for value in (n * step for n in range(math.ceil(lower / step), math.floor(upper / step) + 1)):
        column = min(max(int((value - lower) / span * _CHART_WIDTH), 0), _CHART_WIDTH - 1)
        ticks[column] = format_number(10.0**value) if view.log else format_number(value, step, digits=4)
    return ticks
