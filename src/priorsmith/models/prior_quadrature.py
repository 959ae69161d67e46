"""Integrals of many positive functions against one continuous prior, each on adaptive panels of its own.

The variable of integration u is a logit, a log or an asinh of x. In it a power law at a bound or in a tail is
an exponential, so a few panels cover the range of doubles.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ..distributions.base import Distribution
from ..errors import ConvergenceError
from ..numerics import quadrature
from ..numerics.arrays import Array, Indices, Mask, Values
from ..numerics.interpolation import evaluate_series
from ..numerics.quadrature import GAUSS_NODES, GAUSS_WEIGHTS

#: Takes the row of each panel and a row of points for each panel, and returns the log of the integrand.
type RowFunction = Callable[[Indices, Array], Array]
#: The row, the start and the end of each panel.
type PanelList = tuple[Indices, Array, Array]

#: The error allowed in one panel, relative to the integral of its row.
PANEL_TOLERANCE = 1e-10
#: The limit on |u|, at which x is 1e260 or 1e-260. One further panel holds all the mass beyond it.
MAX_COORDINATE = 600.0
#: The limits on the number of bisections, and on the mean number of unresolved panels in a row.
MAX_DEPTH, MAX_ROW_PANELS = 100, 4000
MIN_NOISY_PANELS = 32
#: A local maximum that exceeds an adjacent node by this much, in logs, may conceal a higher peak.
MAX_RESOLVED_LOG_STEP = 3.0
#: A bound on the relative rounding error of u and of a log integrand.
ROUNDING = 1e-14
#: On a panel this narrow, relative to u, that error is a millionth of the width.
MIN_RESOLVED_WIDTH = 1e-8
#: The Gauss nodes, and a point just inside each end that detects a feature beyond the outermost node.
_FRACTIONS = np.array([1e-12, *GAUSS_NODES, 1 - 1e-12])
_TAIL_LEVELS, _OUTWARD_STEPS = special.ndtr([-7.0, -2.5]), np.array([2.0, 10.0, 60.0])


@dataclass(frozen=True)
class RowPanels:
    """Panels sorted by row and then by position, with node masses that sum to 1 in each row."""

    rows: Indices
    starts: Array
    ends: Array
    masses: Array
    log_totals: Array

    @cached_property
    def _cumulative(self) -> tuple[Values, Array, Array]:
        totals = self.masses.sum(axis=1)
        below = np.cumsum(totals) - totals
        series = np.ascontiguousarray((self.masses @ quadrature.MASSES_TO_INTEGRAL_SERIES).T)
        return self.rows + 1j * self.starts, below - below[self.rows.searchsorted(self.rows)], series

    def flag_unresolved_rows(self) -> Mask:
        """Flag the rows whose mass was not found, or lies in a peak that rounding of u distorts."""
        is_wide = self.ends - self.starts > MIN_RESOLVED_WIDTH * np.abs(self.starts)
        return np.bincount(self.rows, self.masses.sum(axis=1) * is_wide, len(self.log_totals)) < 0.5

    def compute_cdf(self, rows: Values, u: Array) -> Array:
        """Return the share of the integral of each of `rows` that lies below the finite `u`."""
        keys, below, series = self._cumulative
        panel = np.maximum(keys.searchsorted(rows + 1j * u) - 1, self.rows.searchsorted(rows))
        fraction = np.clip((u - self.starts[panel]) / (self.ends - self.starts)[panel], 0, 1)
        within = evaluate_series(series, panel.ravel(), 2 * fraction.ravel() - 1).reshape(panel.shape)
        return np.asarray(np.clip(below[panel] + within, 0, 1))

    def select_rows(self, rows: Indices) -> PanelList:
        """Return the panels of `rows`, which may repeat, renumbered by their position in `rows`."""
        first = self.rows.searchsorted(rows)
        counts = self.rows.searchsorted(rows, side="right") - first
        panels = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        return np.repeat(np.arange(len(rows)), counts), self.starts[panels], self.ends[panels]


@np.errstate(all="ignore")
def integrate_rows(
    function: RowFunction, rows: Indices, starts: Array, ends: Array, tolerance: float = PANEL_TOLERANCE
) -> RowPanels:
    """Integrate `exp(function)` for each row, by bisecting the given panels. Negligible ones are dropped."""
    log_totals, accepted = np.full(rows.max() + 1, -np.inf), []
    for _ in range(MAX_DEPTH):
        widths = ends - starts
        values = np.fmax(function(rows, starts[:, None] + widths[:, None] * _FRACTIONS), -np.inf)
        peaks = np.maximum(values.max(axis=1), -1e300)
        scaled, log_scales = np.exp(values - peaks[:, None]), peaks + np.log(widths)
        masses = scaled[:, 1:-1] * GAUSS_WEIGHTS
        totals, error = masses.sum(axis=1), quadrature.estimate_panel_error(masses)
        end_values, estimates = scaled[:, [0, -1]], log_totals.copy()
        np.logaddexp.at(
            estimates, rows, log_scales + np.log(totals + GAUSS_NODES[0] * end_values.sum(axis=1))
        )
        log_tolerance = estimates[rows] - log_scales + math.log(tolerance)
        # A kink resembles noise on one panel, but only noise leaves many panels of a row unresolved.
        is_noisy: Values = quadrature.is_rounding_noise(masses, error)
        is_noisy &= np.bincount(rows)[rows] > MIN_NOISY_PANELS
        error += GAUSS_NODES[0] * np.abs(scaled[:, 1:-1] @ quadrature.VALUES_TO_ENDPOINTS - end_values).sum(
            axis=1
        )
        is_noisy &= error < quadrature.NOISE_PLATEAU_THRESHOLD * totals
        # Rounding of the log integrand and of u is an error that bisection does not reduce.
        resolution = ROUNDING * np.abs(starts) / widths
        noise = np.minimum(ROUNDING * np.abs(peaks), 1.0) + resolution
        split = (np.log(error - noise * totals) > log_tolerance) & ~is_noisy
        split = (split | _flag_hidden_peaks(values, log_tolerance)) & (resolution < 1)
        np.logaddexp.at(log_totals, rows[~split], (log_scales + np.log(totals))[~split])
        accepted.append([column[~split] for column in (rows, starts, ends, log_scales, masses)])
        if not split.any() or split.sum() > MAX_ROW_PANELS * len(log_totals):
            break
        middles = starts[split] + widths[split] / 2
        rows = np.tile(rows[split], 2)
        starts, ends = np.append(starts[split], middles), np.append(middles, ends[split])
    if split.any():
        raise ConvergenceError("the likelihood has too many peaks or jumps to be integrated over the prior")
    rows, starts, ends, log_scales, masses = map(np.concatenate, zip(*accepted, strict=True))
    masses = masses * np.exp(log_scales - log_totals[rows])[:, None]
    kept = np.flatnonzero(masses.sum(axis=1) > PANEL_TOLERANCE**1.5)
    kept = kept[np.lexsort((starts[kept], rows[kept]))]
    return RowPanels(rows[kept], starts[kept], ends[kept], masses[kept], log_totals)


def _flag_hidden_peaks(values: Array, min_overshoot: Array) -> Mask:
    """Flag the panels where a concave function could exceed its highest node by `min_overshoot`."""
    index, panels = values.argmax(axis=1), np.arange(len(values))
    inner = np.clip(index, 1, values.shape[1] - 2)
    before, peak, after = (values[panels, inner + shift] for shift in (-1, 0, 1))
    step = peak - np.minimum(before, after)
    is_steep = step > MAX_RESOLVED_LOG_STEP + ROUNDING * np.abs(peak)
    return np.asarray((index == inner) & is_steep & (2 * step > min_overshoot))


class PriorQuadrature:
    """The coordinate u of a continuous prior, and initial panels that resolve its density."""

    @np.errstate(all="ignore")
    def __init__(self, prior: Distribution) -> None:
        self.prior, (self.lower, self.upper) = prior, prior.support()
        first, self.center, third = prior.ppf([0.25, 0.5, 0.75])
        self.scale = third - first
        parts = prior._get_components()
        points = [x for part in parts for x in (*part.ppf([*_TAIL_LEVELS, 0.5]), *part.isf(_TAIL_LEVELS))]
        hints = prior._get_location_hints() if len(parts) == 1 else ()
        edges = self.to_coordinate(np.array([*points, *prior.breaks(), *np.ravel(hints)]))
        outer = np.append(edges.min() - _OUTWARD_STEPS, edges.max() + _OUTWARD_STEPS)
        limits = MAX_COORDINATE + np.array([0.0, 1.0])
        self.edges = np.unique([*np.clip([*edges, *outer], -limits[0], limits[0]), *limits, *-limits])
        # The density decays exponentially in u beyond each limit, so its integral there is density / rate.
        near, far = (self._evaluate_density(np.array([-at, at])) for at in (limits[0] - 1, limits[0]))
        self.log_tail_masses = np.where(near > far, far - np.log(near - far), -np.inf)

    @np.errstate(all="ignore")
    def to_coordinate(self, x: Array) -> Array:
        """Return u. A point outside the support is beyond all panels."""
        if math.isinf(self.lower) and math.isinf(self.upper):
            u = np.arcsinh((x - self.center) / self.scale)
        else:
            below = np.log(np.maximum(x - self.lower, 0)) if math.isfinite(self.lower) else 0.0
            u = below - (np.log(np.maximum(self.upper - x, 0)) if math.isfinite(self.upper) else 0.0)
        return np.asarray(np.clip(u, -MAX_COORDINATE - 1, MAX_COORDINATE + 1))

    def _split_point(self, u: Array) -> tuple[Values, Array, Array]:
        """Return x as an anchor and an offset, and log dx/du."""
        u = np.clip(u, -MAX_COORDINATE, MAX_COORDINATE)
        if math.isfinite(width := self.upper - self.lower):
            offset = -np.copysign(width * special.expit(-np.abs(u)), u)
            log_slope = math.log(width) - np.abs(u) - 2 * np.log1p(np.exp(-np.abs(u)))
            return np.where(np.signbit(u), self.lower, self.upper), offset, log_slope
        if math.isfinite(self.lower):
            return self.lower, np.exp(u), u
        if math.isfinite(self.upper):
            return self.upper, -np.exp(-u), -u
        return self.center, self.scale * np.sinh(u), np.log(self.scale * np.cosh(u))

    def from_coordinate(self, u: Array) -> Array:
        """Return x, strictly inside the support."""
        anchor, offset, _ = self._split_point(u)
        bounds = math.nextafter(self.lower, math.inf), math.nextafter(self.upper, -math.inf)
        return np.asarray(np.clip(anchor + offset, *bounds))

    def _evaluate_density(self, u: Array) -> Array:
        anchor, offset, log_slope = self._split_point(u)
        return np.asarray(self.prior._logpdf_compensated(anchor, offset) + log_slope)

    def build_panels(self, row_count: int, breaks: Sequence[Sequence[float]] = ()) -> PanelList:
        """Return the initial panels, which are split at each row's `breaks` if there are any."""
        split = [np.union1d(self.edges, self.to_coordinate(np.array(points))) for points in breaks]
        edges = split or [self.edges] * row_count
        rows = np.repeat(np.arange(row_count), [len(row) - 1 for row in edges])
        return rows, np.concatenate([row[:-1] for row in edges]), np.concatenate([row[1:] for row in edges])

    def integrate(self, function: RowFunction, panels: PanelList) -> RowPanels:
        """Integrate `exp(function(rows, x))` against the prior, starting from `panels`."""

        def evaluate_integrand(rows: Indices, u: Array) -> Array:
            # The rows share most of their panels, and the prior is evaluated once on each.
            _, first, inverse = np.unique(u[:, 1] + 1j * u[:, -2], return_index=True, return_inverse=True)
            u = u[first]
            is_beyond, tail = np.abs(u[:, 1:2]) > MAX_COORDINATE, self.log_tail_masses[1 * (u[:, 1:2] > 0)]
            log_density = np.where(is_beyond, tail, self._evaluate_density(u))
            return np.asarray(log_density[inverse] + function(rows, self.from_coordinate(u)[inverse]))

        return integrate_rows(evaluate_integrand, *panels)
