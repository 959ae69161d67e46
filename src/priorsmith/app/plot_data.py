"""The data of the page's plots: curves, and the numbers in beliefs that have drag handles."""

import math
from collections.abc import Mapping, Sequence

from ..beliefs.breakpoints import find_event_intervals
from ..beliefs.constraints import Belief
from ..beliefs.statistics import Probability, Quantile
from ..distributions.base import Distribution
from ..distributions.multivariate import MatrixFamily, VectorFamily
from ..distributions.prior import Prior
from ..formatting import format_number
from ..plots import curves
from ..plots.multivariate import select_marginals
from ..supports import REAL_LINE
from .belief_text import BeliefReader, iter_location_numbers
from .workspace import JsonObject

#: The points on a curve: about one for every three pixels.
POINT_COUNT = 280
#: The handles of more beliefs would overlap, so none is drawn.
MAX_DRAGGABLE_BELIEFS = 40


def serialize_curve(label: str, role: str, curve: curves.PlotCurve) -> JsonObject:
    """Return `curve` with its style, `role`: "selected", "other", "reference" or "likelihood"."""
    points = {"x": curve.x, "y": curve.y, "y_max": curve.top, "stems": curve.stems}
    return {"label": label, "role": role, **points}


def build_plot(
    selected: Prior,
    others: Mapping[str, Prior] | None = None,
    *,
    label: str = "",
    other_role: str = "other",
    beliefs: Sequence[Belief] = (),
    axis: curves.AxisRange | None = None,
) -> JsonObject:
    """Return the axis range and the curves of `others` and `selected`, or of a joint prior's marginals."""
    if isinstance(selected, VectorFamily | MatrixFamily):
        items = [(name, "other", marginal) for name, marginal in select_marginals(selected).items()]
    else:
        assert isinstance(selected, Distribution)
        items = [(name, other_role, p) for name, p in (others or {}).items() if isinstance(p, Distribution)]
        items.append((label, "selected", selected))
    priors = [prior for _, _, prior in items]
    axis = axis or curves.choose_axis_range(priors, beliefs)
    plot: JsonObject = {"range": vars(axis), "discrete": priors[-1].discrete, "support": priors[-1].support()}
    densities = [(name, role, curves.compute_density_curve(p, axis, POINT_COUNT)) for name, role, p in items]
    plot["curves"] = [serialize_curve(*density) for density in densities]
    # Overlapping shaded events would be unreadable, so only a single one is shaded.
    events = [belief for belief in beliefs if isinstance(belief.statistic, Probability)]
    if isinstance(selected, Distribution) and len(events) == 1:
        plot["spans"] = curves.build_markers(events, selected)[0].spans
    return plot


def format_statistics(prior: Prior) -> list[tuple[str, str]]:
    """Return the names and values of the summary statistics under a plot."""
    if not isinstance(prior, Distribution):
        return []
    lower, median, upper = prior.ppf([0.05, 0.5, 0.95]).tolist()
    quantiles = {"5% point": lower, "median": median, "95% point": upper}
    values = quantiles | {"mean": prior.mean(), "sd": prior.std()}
    return [(name, format_number(x, (upper - lower) * (name != "sd"), 3)) for name, x in values.items()]


def find_draggable_beliefs(
    groups: Mapping[int, Sequence[Belief]], texts: Sequence[str], parse: BeliefReader
) -> list[JsonObject]:
    """Return each text whose beliefs state locations, split in `parts`, one of which each handle edits."""
    draggable: list[JsonObject] = []
    for index, beliefs in groups.items():
        text, parts, handles, end = texts[index].strip(), [], [], 0
        if any(belief.statistic.given is not None for belief in beliefs):
            continue
        for number, belief, value in iter_location_numbers(text, beliefs, parse):
            parts += [text[end : number.start()], number[0]]
            level = belief.statistic.level if isinstance(belief.statistic, Quantile) else None
            handle = {"part": len(parts) - 1, "value": value, "label": _label_handle(belief, value)}
            handles.append(handle | {"level": level if belief.is_equality else None})
            on_support = belief.statistic.is_support_point or not belief.statistic.is_location
            end = number.end()
        if handles:
            parts.append(text[end:])
            draggable.append({"index": index, "parts": parts, "handles": handles, "on_support": on_support})
        if len(draggable) > MAX_DRAGGABLE_BELIEFS:
            return []
    return draggable


def _label_handle(belief: Belief, location: float) -> str:
    """Return the words before the number on a handle, such as "median" or "10% above"."""
    statistic = belief.statistic
    if isinstance(statistic, Quantile):
        return "median" if statistic.level == 0.5 else f"{100 * statistic.level:.4g}%"
    if not isinstance(statistic, Probability):
        return statistic.kind
    if len(intervals := find_event_intervals(statistic.of, REAL_LINE)) != 1:
        return "at"
    (lower, upper), percent = intervals[0], f"{100 * belief.lower:.3g}% " if belief.is_equality else ""
    if math.isinf(upper - lower):
        return percent + ("above" if math.isinf(upper) else "below")
    return f"{percent}from" if location - lower < upper - location else "to"
