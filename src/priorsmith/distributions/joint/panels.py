"""The axes of a joint prior, and quadrature panels on many parallel lines at once."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike
from scipy import special

from ...beliefs.limits import MAX_INTEGER
from ...numerics.arrays import Array, Indices, Mask, Values
from ...numerics.roots import find_roots
from ...supports import FiniteSet, Support

#: Nodes in a panel. Fewer than in one variable, since the cost is their cube.
ORDER = 16
#: The distances from the center, in scales, at which panels end and a window can end. The second holds the
#: mass of a Normal, the fourth that of an Exponential, and the others are for power laws.
RADII = np.array([3.5, 8.5, 20, 54, 200, 2e3, 1e5, 1e8, *10.0 ** np.arange(14, 105, 10)])
#: Nodes are evenly spaced within this many scales of the center, and logarithmically beyond.
LINEAR_RADIUS = 6.0
#: The cuts toward a singular end, as fractions of the half panel that adjoins it.
GRADING = np.array([0.0, 1e-11, 1e-3, 1.0])
#: A sum over at least this many integers is interpolated from `ORDER` of them, with positive weights.
MIN_INTERPOLATED_COUNT = 64
#: Cuts within this relative distance are one point.
CUT_TOLERANCE = 1e-14

_POINTS, _WEIGHTS = legendre.leggauss(ORDER)
NODES, WEIGHTS = (_POINTS + 1) / 2, _WEIGHTS / 2
_VANDERMONDE = legendre.legvander(_POINTS, ORDER - 1)
#: Masses at the nodes, times this, give the Legendre series of the mass per unit of [-1, 1].
MASSES_TO_SERIES: Array = _VANDERMONDE * (np.arange(ORDER) + 0.5)


@dataclass(frozen=True)
class IntegrationAxis:
    """One variable, and the window of its support that is integrated.

    Attributes:
        center, scale: Estimates of where its mass is.
        reach: The indices in `RADII` of the window's lower and upper end.
        is_enumerated: Whether every value of the support is a node.
    """

    name: str
    support: Support
    center: float = 0.0
    scale: float = 1.0
    reach: tuple[int, int] = (1, 1)
    is_enumerated: bool = False

    @cached_property
    def values(self) -> Array:
        """The values of a discrete variable that lie in the window."""
        if isinstance(self.support, FiniteSet):
            return self.support.values
        return np.arange(self.window[0], self.window[1] + 1)

    @cached_property
    def window(self) -> tuple[float, float]:
        if self.is_enumerated:
            return self.support.lower, self.support.upper
        ends = self.clip_values(self.center + self.scale * RADII[list(self.reach)] * [-1, 1])
        return float(ends[0]), float(ends[1])

    @property
    def open_sides(self) -> list[int]:
        """The sides, 0 below and 1 above, on which the support extends beyond the window."""
        return [
            side for side in (0, 1) if self.window[side] != (self.support.lower, self.support.upper)[side]
        ]

    @cached_property
    def grid(self) -> Array:
        """The increasing cuts that every line has, from one end of the window to the other."""
        return np.unique(
            np.clip(self.center + self.scale * np.concatenate([-RADII, [0], RADII]), *self.window)
        )

    def clip_values(self, x: Array) -> Array:
        """Return a nearby point of the support for each of `x`."""
        if isinstance(self.support, FiniteSet):
            return self.values.take(self.values.searchsorted(x), mode="clip")
        x = np.clip(np.rint(x), -MAX_INTEGER / 4, MAX_INTEGER / 4) if self.support.discrete else x
        return np.asarray(np.clip(x, self.support.lower, self.support.upper))

    def recenter(self, center: float, scale: float) -> Self:
        """Return the axis with these estimates. A nearby bound is the center, which saves a panel."""
        center = next(
            (x for x in (self.support.lower, self.support.upper) if abs(x - center) < 2 * scale), center
        )
        return replace(self, center=center, scale=max(scale, 2.0 * self.support.discrete), reach=(1, 1))

    def cover(self, points: ArrayLike) -> Self:
        """Return the axis with a window that also holds `points`."""
        scores = (np.append(points, self.window) - self.center) / self.scale
        lower, upper = RADII[:-1].searchsorted([-0.999 * scores.min(), 0.999 * scores.max()]).tolist()
        return replace(self, reach=(max(lower, self.reach[0]), max(upper, self.reach[1])))

    def widen(self, side: int, index: int = 0) -> Self:
        """Return the axis with the reach on `side` increased by one, or up to `index`."""
        reach = min(max(self.reach[side] + 1, index), len(RADII) - 1)
        return replace(self, reach=(self.reach[0], reach) if side else (reach, self.reach[1]))


def _build_integer_rules(counts: Array) -> tuple[Values, Values, Values]:
    """Return the offsets and weights of sums over `counts` integers, and their maps to Gauss masses."""
    counts, is_wide = counts[:, None], counts > ORDER
    offsets = np.where(counts > ORDER, np.floor(NODES * counts), np.minimum(np.arange(ORDER), counts - 1))
    weights = 1.0 * (np.arange(ORDER) < counts)
    maps = np.zeros((len(counts), ORDER, ORDER))
    wide = counts[is_wide]
    inverse = np.linalg.inv(legendre.legvander((2 * offsets[is_wide] + 1) / wide - 1, ORDER - 1))
    weights[is_wide] = wide * np.vecmat(
        wide ** -np.arange(0.0, ORDER, 2) @ _build_summation_matrix(), inverse
    )
    maps[is_wide] = (_VANDERMONDE @ inverse).mT * WEIGHTS * (wide / weights[is_wide])[..., None]
    return offsets, weights, maps


@lru_cache
def _build_summation_matrix() -> Array:
    """Return the mean of each Legendre polynomial over n midpoints, as a polynomial in 1 / n².

    That is the Euler-Maclaurin formula, which is exact for a polynomial.
    """
    rows, bernoulli = [np.eye(ORDER)[0]], special.bernoulli(ORDER)
    for k in range(2, ORDER, 2):
        change = np.diff(legendre.legval([-1, 1], legendre.legder(np.eye(ORDER), k - 1)))[:, 0]
        rows.append((1 - 2 ** (k - 1)) * bernoulli[k] / math.factorial(k) * change)
    return np.array(rows)


class Panels:
    """Panels on numbered lines. `table` has a column for each, and these rows:

    Attributes:
        lines: The line that it lies on.
        starts, ends: Its ends, in either order. On integers they are increasing half-integers.
        scales: If it is longer than this, its nodes are `start ± scale * sinh(t)`, with a Gauss rule in t.
        singular_starts, singular_ends: 1 if the integrand may be singular at that end.
    """

    def __init__(self, table: Array, is_integer: bool) -> None:
        self.table, self.is_integer = table, is_integer
        self.lines: Indices = table[0].astype(np.intp)
        self.starts, self.ends, self.scales, self.singular_starts, self.singular_ends = table[1:]
        self.widths: Array = self.ends - self.starts
        self.is_singular: Mask = self.singular_starts + self.singular_ends > 0

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, selection: Mask | Indices) -> Panels:
        return Panels(self.table[:, selection], self.is_integer)

    @classmethod
    def from_cuts(cls, axis: IntegrationAxis, roots: Array, is_singular: Mask) -> Panels:
        """Return the panels between the grid of `axis` and `roots`, which has a row for each line."""
        (low, high), grid = axis.window, axis.grid
        singular = roots[:, None, is_singular]
        if axis.support.discrete:
            low, high, grid = low - 0.5, high + 0.5, np.append(np.ceil(grid[:-1]) - 0.5, high + 0.5)
            roots = np.hstack([np.ceil(roots - 1e-9) - 0.5, np.floor(roots + 1e-9) + 0.5])
        cuts = np.hstack([np.broadcast_to(grid, (len(roots), len(grid))), np.fmin(np.fmax(roots, low), high)])
        cuts.sort(axis=1)
        tolerances = CUT_TOLERANCE * np.abs(cuts) * (not axis.support.discrete)
        flags = (np.abs(cuts[..., None] - singular) <= tolerances[..., None]).any(axis=2)
        lines, left = np.nonzero(np.diff(cuts) > tolerances[:, 1:])
        is_reversed = (cuts[lines, left] < axis.center) & (not axis.support.discrete)
        first, last = (lines, left + is_reversed), (lines, left + ~is_reversed)
        scales = np.hypot(LINEAR_RADIUS * axis.scale, cuts[first] - axis.center)
        table = np.array([lines, cuts[first], cuts[last], scales, flags[first], flags[last]])
        return cls(table, axis.support.discrete)._shorten_sums()

    def _shorten_sums(self) -> Panels:
        """Split the integer panels that are too long to enumerate and too short to interpolate."""
        if not self.is_integer:
            return self
        counts = np.where(self.widths < MIN_INTERPOLATED_COUNT, np.ceil(self.widths / ORDER), 1).astype(
            np.intp
        )
        table = self.table.repeat(counts, axis=1)
        table[1] += ORDER * (np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts))
        table[2] = np.where(counts.repeat(counts) > 1, np.minimum(table[1] + ORDER, table[2]), table[2])
        return Panels(table, True)

    def map_fractions(self, fractions: Array) -> tuple[Array, Array]:
        """Return the points at these fractions of each panel, with a row for each, and the map's slope."""
        if self.is_integer:
            return np.floor(self.starts[:, None] + 0.5 + self.widths[:, None] * fractions), self.widths[
                :, None
            ]
        points = self.starts[:, None] + self.widths[:, None] * fractions
        slopes = np.abs(self.widths)[:, None].repeat(points.shape[1], axis=1)
        if (is_long := np.abs(self.widths) > 1.2 * self.scales).any():
            scales = self.scales[is_long, None]
            spans = np.arcsinh(self.widths[is_long, None] / scales)
            steps = np.sinh(spans * np.broadcast_to(fractions, points.shape)[is_long])
            points[is_long] = self.starts[is_long, None] + scales * steps
            slopes[is_long] = np.abs(spans * scales) * np.sqrt(1 + steps * steps)
        return points, slopes

    @cached_property
    def _integer_rules(self) -> tuple[Indices, Array, Array, Array]:
        counts, indices = np.unique(self.widths, return_inverse=True)
        return indices, *_build_integer_rules(counts)

    def build_nodes(self) -> tuple[Array, Array]:
        """Return nodes and weights, with a row for each panel. A short sum is padded with zero weights."""
        if self.is_integer:
            indices, offsets, weights, _ = self._integer_rules
            return self.starts[:, None] + 0.5 + offsets[indices], weights[indices]
        nodes, slopes = self.map_fractions(NODES)
        return nodes, slopes * WEIGHTS

    def to_gauss_masses(self, masses: Array) -> Array:
        """Return `masses` at the Gauss nodes, as series require. They are zero on an enumerated panel."""
        if not self.is_integer:
            return masses
        converted, is_wide = np.zeros(masses.shape), self.widths > ORDER
        indices, _, _, maps = self._integer_rules
        converted[..., is_wide, :] = np.vecmat(masses[..., is_wide, :], maps[indices[is_wide]])
        return converted

    def flag_splittable(self) -> Mask:
        floor = ORDER if self.is_integer else 4 * CUT_TOLERANCE * np.abs(self.starts) + 1e-280
        return np.asarray(np.abs(self.widths) > floor)

    def split(self) -> Panels:
        """Bisect each panel, and grade the half that adjoins a singular end toward that end."""
        middles = self.map_fractions(np.array([0.5]))[0][:, 0] - 0.5 * self.is_integer
        first, second = self.table.copy(), self.table.copy()
        first[2], second[1], second[3] = middles, middles, np.hypot(self.scales, middles - self.starts)
        first[5] = second[4] = 0.0
        table = np.hstack([first, second])
        if self.is_integer:
            return Panels(table, True)._shorten_sums()
        is_graded = (table[4] + table[5]) > 0
        lines, starts, ends, _, is_at_start, _ = table[:, is_graded, None]
        anchors, widths = np.where(is_at_start, starts, ends), np.where(is_at_start, 1, -1) * (ends - starts)
        cuts, scales = anchors + widths * GRADING, np.abs(widths) * [1, *GRADING[1:-1]] / 2
        graded = np.array(np.broadcast_arrays(lines, cuts[:, :-1], cuts[:, 1:], scales, GRADING[:-1] == 0, 0))
        return Panels(np.hstack([table[:, ~is_graded], graded[:, graded[1] != graded[2]]]), False)

    def invert_masses(self, masses: Array, levels: Array) -> Array:
        """Return the point of each panel below which lies the fraction `levels` of its `masses`."""
        masses = masses / masses.sum(axis=1, keepdims=True)
        series = (self.to_gauss_masses(masses) @ MASSES_TO_SERIES).T.copy()
        is_enumerated = self.is_integer & (self.widths <= ORDER)
        series[0, is_enumerated] = 0.5
        integral, targets = legendre.legint(series, lbnd=-1), np.where(self.widths > 0, levels, 1 - levels)

        def compute_excess(shifted: Array) -> tuple[Array, Array]:
            basis = legendre.legvander(shifted - 2, ORDER).T
            excess = np.einsum("ij,ij->j", basis, integral) - targets
            return np.where(np.abs(excess) < 1e-7 * targets * (1 - targets), 0.0, excess), np.einsum(
                "ij,ij->j", basis[:-1], series
            )

        nodes = np.minimum((masses.cumsum(axis=1) < targets[:, None]).sum(axis=1), ORDER - 1)
        # The reference coordinate runs from 1 to 3, so that the root finder's relative tolerance is absolute.
        fractions = np.clip(
            (find_roots(compute_excess, 1.0, 3.0, _POINTS[nodes] + 2) - 1) / 2, 1e-12, 1 - 1e-12
        )
        points = self.map_fractions(fractions[:, None])[0][:, 0]
        return np.where(is_enumerated, np.minimum(self.starts + 0.5 + nodes, self.ends - 0.5), points)
