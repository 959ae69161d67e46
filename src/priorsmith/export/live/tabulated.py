"""A prior as quantile and log density tables, which PyMC and NumPyro can evaluate and differentiate."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from ...distributions import quantile_table
from ...distributions.base import Distribution
from ...distributions.families import Normal
from ...distributions.quantile_table import MAX_KNOT_MAGNITUDE, MAX_NORMAL_SCORE, QuantileTable
from ...numerics.arrays import Array, Values
from ...numerics.bijectors import ArrayBackend
from ...numerics.roots import bisect_floats
from ..tables import DiscreteTable, build_mass_table, choose_reference_distribution

#: The map from a standard Normal score to a prior.
type NormalTable = QuantileTable | DiscreteTable

#: Candidate levels for a sampler's initial value. Some are not round, since breaks tend to be at round ones.
INITIAL_VALUE_LEVELS = (0.5, 0.4637, 0.5471, 0.3929)
#: Low enough for a small graph; high enough that a logarithm takes three pieces for each doubling of x.
DEGREE = 9
#: The error in the log density, relative to its magnitude where that exceeds 1.
TOLERANCE = 1e-10
#: The pieces extend this many times the prior's range beyond it. Further out, the value is constant.
RANGE_EXTENSION_FACTOR = 1e6
#: Sixty-four bisections separate any two doubles.
MAX_DEPTH = 64
#: Enough for a logarithm over all the doubles of both signs. It stops the bisection of a noisy density.
MAX_PIECES = 30_000
#: The initial pieces span this many knots of the quantile table, so that no peak is skipped.
KNOTS_PER_PIECE = 16

_CHEBYSHEV_POINTS = chebyshev.chebpts1(2 * DEGREE + 1)
#: The even points determine the polynomial, and the odd points validate it.
_FIT_MATRIX = np.linalg.inv(polynomial.polyvander(_CHEBYSHEV_POINTS[::2], DEGREE)).T
_VALIDATION_MATRIX = polynomial.polyvander(_CHEBYSHEV_POINTS[1::2], DEGREE).T


@dataclass(frozen=True, eq=False)
class DensityTable:
    """A polynomial in t from -1 to 1 between adjacent edges, and the log density at the edges themselves."""

    edges: Array
    edge_values: Array
    coefficients: Array

    def logpdf(self, x: Values, backend: ArrayBackend) -> Values:
        edges, xp = backend.asarray(self.edges), backend.xp
        right = xp.clip(xp.searchsorted(edges, x), 1, len(self.edges) - 1)
        start, end = edges[right - 1], edges[right]
        t = 2 * (xp.clip(x, start, end) - start) / (end - start) - 1
        # The constant term may be infinite, so it is added last.
        value = 0.0
        for column in self.coefficients.T[:0:-1]:
            value = (value + backend.asarray(column)[right - 1]) * t
        value = value + backend.asarray(self.coefficients[:, 0])[right - 1]
        for edge, index in ((start, right - 1), (end, right)):
            value = xp.where(backend.equal(x, edge), backend.asarray(self.edge_values)[index], value)
        return value


def _build_density_table(prior: Distribution, quantiles: QuantileTable) -> DensityTable:
    """Tabulate the log density by bisecting pieces until each is a polynomial to `TOLERANCE`."""
    with np.errstate(all="ignore"):
        knots = quantiles.from_score(quantiles.spline.z[1:-1])
        margin = min(RANGE_EXTENSION_FACTOR * (knots[-1] - knots[0]), MAX_KNOT_MAGNITUDE)
        ends = np.clip(prior.support(), knots[0] - margin, knots[-1] + margin)
        edges = np.unique(np.clip([*ends, *knots[::KNOTS_PER_PIECE], knots[-1], *prior.breaks(), 0.0], *ends))
        start, end = edges[:-1], edges[1:]
        starts: list[Array] = []
        pieces: list[Array] = []
        for depth in range(1, MAX_DEPTH + 1):
            coefficients, done = _fit_polynomials(prior, start, end)
            middle = bisect_floats(start, end)
            done |= (middle == start) | (end - start < 1 / MAX_KNOT_MAGNITUDE)
            if depth == MAX_DEPTH or sum(map(len, starts)) + 2 * len(start) > MAX_PIECES:
                done[:] = True
            starts.append(start[done])
            pieces.append(coefficients[done])
            if done.all():
                break
            start, end = np.append(start[~done], middle[~done]), np.append(middle[~done], end[~done])
    order = np.argsort(np.concatenate(starts))
    edges = np.append(np.concatenate(starts)[order], ends[1])
    return DensityTable(edges, prior.logpdf(edges), np.concatenate(pieces)[order])


def _fit_polynomials(prior: Distribution, start: Array, end: Array) -> tuple[Array, Values]:
    """Return the coefficients on each piece, and whether they are accurate."""
    width = end - start
    values = prior.logpdf(start[:, None] + width[:, None] * (_CHEBYSHEV_POINTS + 1) / 2)
    finite = np.isfinite(values)
    peak = np.where(finite, values, -np.inf).max(axis=1)
    deviation = np.where(finite.all(axis=1, keepdims=True), values - peak[:, None], 0.0)
    coefficients: Array = deviation[:, ::2] @ _FIT_MATRIX
    error = np.abs(coefficients @ _VALIDATION_MATRIX - deviation[:, 1::2]).max(axis=1)
    coefficients[:, 0] += peak
    # The points are rounded to doubles, which changes the values by their slope times the spacing.
    rounding = 8 * np.ptp(deviation, axis=1) * np.spacing(np.maximum(np.abs(start), np.abs(end))) / width
    accurate = error <= TOLERANCE * np.maximum(1, np.abs(values).min(axis=1)) + rounding
    return coefficients, (accurate & finite.all(axis=1)) | ~finite.any(axis=1)


def build_normal_table(prior: Distribution) -> NormalTable:
    if prior.discrete:
        return build_mass_table(prior)
    return quantile_table.build_quantile_table(prior, max_score=MAX_NORMAL_SCORE)


@dataclass(frozen=True, eq=False)
class TabulatedPrior:
    """A prior as tables: x is `from_score(z)` for z from `reference`, and has the log density `logpdf(x)`."""

    prior: Distribution
    reference: Distribution
    quantiles: QuantileTable | DiscreteTable
    density: DensityTable | DiscreteTable

    @classmethod
    def from_prior(cls, prior: Distribution) -> TabulatedPrior:
        if prior.discrete:
            masses = build_mass_table(prior)
            return cls(prior, Normal(0, 1), masses, masses)
        reference = choose_reference_distribution(prior)
        quantiles = quantile_table.build_quantile_table(
            prior, max_score=MAX_NORMAL_SCORE, reference=reference
        )
        return cls(prior, reference, quantiles, _build_density_table(prior, quantiles))

    @cached_property
    def normal_quantiles(self) -> NormalTable:
        """The table for a standard Normal z, whatever `reference` is."""
        return self.quantiles if isinstance(self.reference, Normal) else build_normal_table(self.prior)

    def compute_cdf_score(self, x: Values, backend: ArrayBackend) -> Values:
        """Return the Normal score of the cdf at `x`."""
        table, xp = self.normal_quantiles, backend.xp
        if isinstance(table, DiscreteTable):
            return table.compute_cdf_score(x, backend)
        # The value outside the support is replaced first, so that its gradient is not NaN.
        score = table.to_score(
            xp.where((x > table.lower) & (x < table.upper), x, self.prior.median()), backend
        )
        return xp.where(x <= table.lower, -np.inf, xp.where(x >= table.upper, np.inf, score))

    def find_initial_value(self) -> float:
        """Return a central value that is not on a jump or the edge of a gap."""
        candidates = self.prior.ppf(INITIAL_VALUE_LEVELS)
        if self.prior.discrete:
            return float(candidates[0])
        distance = np.abs(np.subtract.outer(candidates, self.prior.breaks())).min(axis=1, initial=np.inf)
        return float(candidates[np.argmax(distance >= distance.max() / 2)])

    def from_score(self, z: Values, backend: ArrayBackend) -> Values:
        """Return x, strictly inside a continuous support, at whose bounds the density may be 0 or inf."""
        x = self.quantiles.from_score(z, backend)
        if isinstance(self.quantiles, DiscreteTable):
            return x
        limits = np.finfo(x.dtype)
        tiny, eps, largest = float(limits.tiny) ** 0.9, float(limits.eps), float(limits.max)
        lower, upper = (
            bound + sign * max(tiny, 2 * eps * abs(bound)) if math.isfinite(bound) else -sign * largest
            for bound, sign in ((self.quantiles.lower, 1), (self.quantiles.upper, -1))
        )
        return backend.xp.clip(x, backend.asarray(np.array(lower)), backend.asarray(np.array(upper)))

    def logpdf(self, x: Values, backend: ArrayBackend) -> Values:
        lower, upper = self.prior.support()
        return backend.xp.where((x < lower) | (x > upper), -np.inf, self.density.logpdf(x, backend))
