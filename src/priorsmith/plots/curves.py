"""The axis range of a plot, and the points of its curves. This module does not import matplotlib."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..beliefs.constraints import Belief
from ..beliefs.derived import InterquartileRange, NestedProbability, SpreadFormula
from ..beliefs.expressions import NumberLiteral, Operation, X, iter_nodes
from ..beliefs.statistics import Dispersion, Mean, Probability, Quantile, StandardDeviation
from ..distributions.base import Distribution
from ..distributions.verification import PriorMeasure, evaluate_statistic
from ..numerics.arrays import Array, Values
from ..supports import FiniteSet


@dataclass(frozen=True)
class BeliefMarker:
    """The geometry of one belief. A belief such as `E[log(x)] = 0` has none, and is only in the legend.

    Attributes:
        label: The belief as it was typed.
        spans: The intervals `a < x <= b` of its event.
        lines: The stated values of a location statistic.
        spread: The interval of one stated sd on each side of the mean, or the equivalent for another spread.
        cdf_points: Stated points `(x, P(X <= x))`.
    """

    label: str
    spans: tuple[tuple[float, float], ...] = ()
    lines: tuple[float, ...] = ()
    spread: tuple[float, float] | None = None
    cdf_points: tuple[tuple[float, float], ...] = ()


def get_stated_locations(beliefs: Sequence[Belief]) -> list[float]:
    """Return the values of x in `beliefs`: those of location statistics, then the thresholds of events."""
    locations: list[float] = []
    thresholds: list[float] = []
    for belief in beliefs:
        if belief.statistic.is_location and belief.statistic.of == X:
            locations += belief.finite_bounds
        elif isinstance(belief.statistic, Probability):
            for node in iter_nodes(belief.statistic.of):
                match node:
                    case Operation("<" | "<=" | ">" | ">=" | "=" | "in", (left, *operands)) if left == X:
                        thresholds += [each.value for each in operands if isinstance(each, NumberLiteral)]
    return locations + thresholds


def build_markers(beliefs: Sequence[Belief], prior: Distribution) -> list[BeliefMarker]:
    return [_build_marker(belief, prior) for belief in beliefs]


def _build_marker(belief: Belief, prior: Distribution) -> BeliefMarker:
    statistic, bounds = belief.statistic, belief.finite_bounds
    cdf_points: tuple[tuple[float, float], ...] = ()
    if isinstance(statistic, NestedProbability):
        statistic = statistic.bind_measure(PriorMeasure(prior))
    if isinstance(statistic, Probability):
        from ..beliefs.breakpoints import find_event_intervals  # Imported on demand, for start-up time.

        event = statistic.of if statistic.given is None else Operation("and", (statistic.of, statistic.given))
        spans = tuple(find_event_intervals(event, prior.domain))
        if statistic.given is None and len(spans) == 1:
            start, stop = spans[0]
            if prior.cdf(start) == 0:
                cdf_points = tuple((stop, p) for p in bounds)
            elif prior.sf(stop) == 0:
                cdf_points = tuple((start, 1 - p) for p in bounds)
        return BeliefMarker(belief.text, spans=spans, cdf_points=cdf_points)
    if statistic.is_location and statistic.of == X:
        if isinstance(statistic, Quantile) and statistic.given is None:
            cdf_points = tuple((x, statistic.level) for x in bounds)
        return BeliefMarker(belief.text, lines=bounds, cdf_points=cdf_points)
    if isinstance(statistic, Dispersion) and statistic.is_of_x and math.isfinite(mean := prior.mean()):
        stated_sds = [statistic.get_canonical_form(bound)[1] for bound in bounds]
        sd = min(stated_sds, key=lambda value: abs(value - prior.std()))
        return BeliefMarker(belief.text, spread=(mean - sd, mean + sd))
    if isinstance(statistic, SpreadFormula) and statistic.is_of_x:
        return BeliefMarker(belief.text, spread=_find_spread_range(statistic, prior))
    return BeliefMarker(belief.text)


def _find_spread_range(statistic: SpreadFormula, prior: Distribution) -> tuple[float, float]:
    """Return the quartiles for an iqr, and one sd around the mean otherwise: in logs for a gsd."""
    if isinstance(statistic, InterquartileRange):
        return float(prior.ppf(0.25)), float(prior.ppf(0.75))
    of = statistic.parts[0].of
    mean, sd = (evaluate_statistic(moment(of), prior) for moment in (Mean, StandardDeviation))
    return (mean - sd, mean + sd) if of == X else (float(np.exp(mean - sd)), float(np.exp(mean + sd)))


_LEVELS = np.array([0.001, 0.05, 0.1, 0.5, 0.9, 0.95, 0.999])
#: How far the range extends into a heavy tail beyond the central 90% interval, in widths of that interval.
_TAIL_MARGIN = 0.7
#: The range extends to a support bound or a stated value within this many of its widths. A larger extension
#: would compress the density to a spike.
_MAX_BOUND_DISTANCE, _MAX_BELIEF_DISTANCE = 0.75, 3.0
#: The axis is logarithmic if the 90% quantile exceeds these multiples of the 10% quantile and the median.
_LOG_AXIS_RANGE_RATIO, _LOG_AXIS_MEDIAN_RATIO = 150.0, 8.0
#: A support of at most this many points is shown in full.
_MAX_FULL_SUPPORT_SIZE = 30
#: More support points than this are drawn as a curve, since stems would overlap.
_MAX_STEMS = 120
#: A peak is clipped if it exceeds this multiple of the highest mean density over a fiftieth of the range.
_PEAK_CLIP_RATIO = 20.0


@dataclass(frozen=True)
class AxisRange:
    """A range of x, on a linear or a log axis."""

    lower: float
    upper: float
    log: bool = False

    def build_grid(self, size: int) -> Values:
        """Return `size` points that are evenly spaced on the axis."""
        ends = self.lower, self.upper
        return np.geomspace(*ends, size) if self.log else np.linspace(*ends, size)

    def with_padding(self, fraction: float) -> AxisRange:
        """Return the range with `fraction` of its width added on each side."""
        if self.log:
            factor = math.exp(fraction * (math.log(self.upper) - math.log(self.lower)))
            return AxisRange(max(self.lower / factor, 1e-307), min(self.upper * factor, 1e307), log=True)
        margin = fraction * (self.upper - self.lower)
        return AxisRange(self.lower - margin, self.upper + margin)

    def clip_to_support(self, prior: Distribution) -> AxisRange:
        return AxisRange(max(self.lower, prior.domain.lower), min(self.upper, prior.domain.upper), self.log)

    def contains(self, x: float) -> bool:
        return self.lower <= x <= self.upper


@dataclass(frozen=True)
class PlotCurve:
    """The points of a curve.

    Attributes:
        top: The upper limit for the y axis. Near a pole, `y` exceeds it and stays finite.
        stems: Whether these are all the support points of a discrete prior, and are not to be joined.
    """

    x: Array
    y: Array
    top: float
    stems: bool = False


def choose_axis_range(
    priors: Sequence[Distribution], beliefs: Sequence[Belief] = (), log: bool | None = None
) -> AxisRange:
    """Return a range that covers the bulk of every prior, and any nearby stated values and support bounds."""
    quantiles = np.clip([prior.ppf(_LEVELS) for prior in priors], -1e300, 1e300)
    if log is None:
        _, _, q10, median, q90, _, _ = quantiles.T
        is_skewed = (q90 > _LOG_AXIS_RANGE_RATIO * q10) & (q90 > _LOG_AXIS_MEDIAN_RATIO * median)
        is_positive = all(p.domain.lower > 0 if p.discrete else p.domain.lower >= 0 for p in priors)
        log = is_positive and bool(is_skewed.any())

    def to_axis_scale(x: Array | Sequence[float]) -> Array:
        return np.log(np.clip(x, 1e-300, 1e300)) if log else np.asarray(x, dtype=float)

    lowest, q05, *_, q95, highest = to_axis_scale(quantiles).T
    tail = np.where(q95 > q05, _TAIL_MARGIN * (q95 - q05), np.inf)
    lower, upper = np.maximum(lowest, q05 - tail).min(), np.minimum(highest, q95 + tail).max()
    small = [prior for prior in priors if _count_support_points(prior) <= _MAX_FULL_SUPPORT_SIZE]
    for locations, max_distance in (
        ([bound for prior in small for bound in prior.support()], math.inf),
        (get_stated_locations(beliefs), _MAX_BELIEF_DISTANCE),
        ([x for prior in priors for x in prior.support() if math.isfinite(x)], _MAX_BOUND_DISTANCE),
    ):
        margin = max_distance * float(upper - lower) if upper > lower else math.inf
        positions = to_axis_scale([x for x in locations if x > 0 or not log])
        nearby = [x for x in positions if lower - margin <= x <= upper + margin]
        lower, upper = min([lower, *nearby]), max([upper, *nearby])
    if lower == upper:
        margin = max(1.0, abs(lower) * 1e-9)
        lower, upper = lower - margin, upper + margin
    view = AxisRange(math.exp(lower), math.exp(upper), True) if log else AxisRange(float(lower), float(upper))
    return view.with_padding(0.08 if small else 0.03)


def _count_support_points(prior: Distribution, lower: float = -math.inf, upper: float = math.inf) -> float:
    domain = prior.domain
    if isinstance(domain, FiniteSet):
        return float(np.count_nonzero((domain.values >= lower) & (domain.values <= upper)))
    return min(upper, domain.upper) - max(lower, domain.lower) + 1 if domain.discrete else math.inf


def _choose_curve_points(prior: Distribution, view: AxisRange, size: int) -> tuple[Array, bool]:
    """Return the points at which to evaluate `prior`, and whether they are all its support in `view`."""
    domain = prior.domain
    if stems := _count_support_points(prior, view.lower, view.upper) <= _MAX_STEMS:
        view = view.clip_to_support(prior)
        x = domain.values if isinstance(domain, FiniteSet) else np.arange(np.ceil(view.lower), view.upper + 1)
        return x[(x >= view.lower) & (x <= view.upper)], stems
    # Quantiles resolve a narrow peak that an even grid would skip.
    levels = np.concatenate([np.linspace(0, 1, size // 4)[1:-1], [1e-4, 1e-3, 3e-3, 0.997, 0.999, 0.9999]])
    x = np.concatenate([view.build_grid(size), prior.ppf(levels)])
    if isinstance(domain, FiniteSet):
        x = domain.values[np.minimum(np.searchsorted(domain.values, x), len(domain.values) - 1)]
    elif domain.discrete:
        x = np.clip(np.round(x), domain.lower, domain.upper)
    else:
        jumps = np.array([*prior.breaks(), *prior.support()])
        x = np.concatenate([x, np.nextafter(jumps, -np.inf), np.nextafter(jumps, np.inf)])
    return np.unique(x[(x >= view.lower) & (x <= view.upper)]), stems


def compute_density_curve(prior: Distribution, view: AxisRange, size: int = 400) -> PlotCurve:
    """Return the density or mass. On a log axis a density is per decade, so that area is probability."""
    x, stems = _choose_curve_points(prior, view, size)
    with np.errstate(over="ignore"):
        y = np.exp(prior.logpdf(x) + (np.log(x * math.log(10)) if view.log and not stems else 0.0))
    y = np.where(np.isnan(y), 0.0, y)
    top = float(y.max(initial=0.0))
    if not prior.discrete:
        edges = view.build_grid(51)
        step = np.log10(edges[1] / edges[0]) if view.log else edges[1] - edges[0]
        average = float(np.diff(prior.cdf(edges)).max() / step)
        if top > _PEAK_CLIP_RATIO * average > 0:
            top = 1.2 * average
    return PlotCurve(x, np.minimum(y, _PEAK_CLIP_RATIO * top), top, stems)


def compute_cdf_curve(prior: Distribution, view: AxisRange, size: int = 400) -> PlotCurve:
    """Return the cdf across all of `view`. If `stems` is set, it is a step function."""
    x, stems = _choose_curve_points(prior, view, size)
    x = np.concatenate([[view.lower], x, [view.upper]])
    return PlotCurve(x, prior.cdf(x), 1.0, stems)
