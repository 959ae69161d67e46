"""The points at which the band of possible cdfs is drawn."""

import math
from dataclasses import replace

import numpy as np

from ...beliefs.statistics import Expectation, Statistic
from ...numerics.arrays import Array
from ...supports import FiniteSet
from .nodes import compute_span
from .search import BoundsSearch

#: The number of equally spaced points, and the smaller number if each needs a search over a free moment.
POINT_COUNT, PROFILED_POINT_COUNT = 81, 21
#: Toward an infinite end, the band extends this many spans beyond the outermost anchor.
MARGIN = 1.0


def select_band_points(search: BoundsSearch, statistic: Statistic, ends: tuple[float, float]) -> Array:
    """Return sorted points that cover the stated values and `ends`, and both sides of each possible jump."""
    problem, support = search.maximize_statistic(None, 1.0, is_final=False).problem, search.support
    if isinstance(statistic, Expectation):
        problem = replace(problem, objective=statistic.of, given=statistic.given)
    marks = filter(math.isfinite, ends) if statistic.is_location and statistic.is_of_x else ()
    anchors = np.union1d(problem.anchors, [*marks])
    span = compute_span(anchors)
    lower = support.lower if math.isfinite(support.lower) else anchors[0] - MARGIN * span
    upper = support.upper if math.isfinite(support.upper) else anchors[-1] + MARGIN * span
    count = PROFILED_POINT_COUNT if search.list_free_moments(None) else POINT_COUNT
    points = np.append(np.linspace(lower, upper, count), anchors)
    if isinstance(support, FiniteSet):
        return support.values if len(support.values) <= count else np.unique(points)
    if support.discrete:
        return np.unique(np.round(points))
    return np.unique(np.concatenate((points, anchors - 1e-6 * span, anchors + 1e-6 * span)))
