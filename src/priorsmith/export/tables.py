"""Tables for priors that a target has no distribution for: quantile tables and mass tables.

A gradient sampler cannot detect a jump in a density, and mixes slowly across one. So it samples a variable z
from a smooth reference distribution, usually the standard Normal, and a quantile table maps z to x.

At a large jump, the low-density side then maps to a narrow interval of z, where the likelihood is so steep
that the sampler never enters it, or diverges. In that case the reference has a low density near the jump,
which widens the interval. It is a mixture of Normals, which every target has. The table is built for the
reference, so the choice of reference affects only the efficiency.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from numpy.typing import ArrayLike
from scipy import special

from ..beliefs.statistics import Probability, Quantile
from ..distributions import quantile_table
from ..distributions.base import Distribution
from ..distributions.composite import Mixture
from ..distributions.families import Normal
from ..distributions.quantile_table import MAX_NORMAL_SCORE, QuantileTable, build_quantile_table
from ..numerics.arrays import Array, Values
from ..numerics.bijectors import NUMPY, ArrayBackend, MonotoneSpline, normal_logpdf
from ..supports import FiniteSet

#: The error in probability of a quantile table in a sampler's source, far below any Monte Carlo error.
QUANTILE_TOLERANCE = 1e-6
#: A power-law tail on the real line needs knots at every order of magnitude, so source covers only this
#: many spreads around the median.
MAX_SPREAD_COUNT = 1e12
#: The search for jumps covers Normal scores up to this.
JUMP_SEARCH_MAX_SCORE = 6.0
#: A density that jumps by less than this factor samples well with a Normal reference.
MIN_JUMP_RATIO = 3.0
#: z is dilated by the jump's ratio to this power. A higher power slows transitions across the jump, and at
#: 0.3 or less the low-density side is undersampled.
DILATION_POWER = 0.35
#: More dilation than this would separate the reference's modes, at a higher cost than the jump's.
MAX_DILATION = 10.0
#: The distances in Normal scores over which the dilation decays on each side of a jump.
HIGH_DENSITY_DECAY_LENGTH, LOW_DENSITY_DECAY_LENGTH = 0.15, 2.0
#: Only the largest jumps are dilated, since each adds two components to the reference.
MAX_JUMPS = 4
#: The reference is fitted at these Normal scores. Jumps outside them are ignored.
FIT_SCORES = np.linspace(-4.5, 4.5, 901)
#: Iterations of expectation-maximization. The fit need only be approximate.
EM_ITERATIONS = 200
#: A knot is dropped if the slopes and chords around it agree to this fraction of the table's tolerance.
STRAIGHTNESS_FACTOR = 0.01

#: The degree of each piece of a log density in source, and its error at the median. A mode then has an error
#: of about 1e-5 sd. The error may grow as (1 + z²)² in the Normal score z, up to `MAX_DENSITY_ERROR`.
DENSITY_DEGREE, DENSITY_TOLERANCE, MAX_DENSITY_ERROR = 9, 1e-7, 1e-2
#: The number of bisections after which the refinement of a singular or noisy log density stops.
MAX_DENSITY_BISECTIONS = 60
#: The log density in a gap of the support. It is finite, so that it cancels against the Jacobian.
GAP_LOG_DENSITY = -1000.0
#: A log density ends at this relative distance from a bound, beyond which the rounding of x makes it noisy.
MIN_BOUND_DISTANCE = 1e-9

#: Source enumerates up to this many integers.
MAX_ENUMERATED_INTEGERS = 300
#: The errors of an interpolated mass table in source, in probability and in log mass.
CDF_TOLERANCE, LOG_MASS_TOLERANCE = 1e-5, 1e-3
KNOTS_NOTE = "A table with straight lines between knots, right to 1e-5 in probability and 1e-3 in log mass."
#: Integers up to this are the categories of a Categorical, which samplers can sum over.
MAX_CATEGORY = 300
#: The spacing of knots, relative to their distance from the median or a bound. A log mass that is a power
#: or a parabola is then interpolated to about 1e-8.
RELATIVE_KNOT_SPACING = 2e-4
#: A step of the cdf matches a level if they differ by less than this fraction of the step's height.
STEP_MATCH_FRACTION = 1e-4
#: Beyond this, doubles skip integers.
MAX_EXACT_INTEGER = 2.0**53
#: The smallest tail probability that a mass table covers.
MIN_TAIL_MASS = 1e-290
#: The same for a table that only turns Normal scores into values. No sampler reaches it.
MIN_STEP_MASS = 1e-16


def choose_reference_distribution(prior: Distribution) -> Distribution:
    """Return the distribution of z, the variable that a sampler moves in."""
    spline = build_quantile_table(prior, 1e-3, JUMP_SEARCH_MAX_SCORE).spline
    is_jump = (np.diff(spline.z) == 0) & (np.diff(spline.y) == 0) & (np.abs(spline.z[1:]) < FIT_SCORES[-1])
    scores, slope_ratios = spline.z[1:][is_jump], (spline.slope[1:] / spline.slope[:-1])[is_jump]
    ratios = np.maximum(slope_ratios, 1 / slope_ratios)
    largest = [i for i in np.argsort(-ratios)[:MAX_JUMPS] if ratios[i] >= MIN_JUMP_RATIO]
    if not largest:
        return Normal(0, 1)
    distance = FIT_SCORES[:, None] - scores[largest]
    is_low_side = (distance > 0) == (slope_ratios[largest] > 1)
    decay_length = np.where(is_low_side, LOW_DENSITY_DECAY_LENGTH, HIGH_DENSITY_DECAY_LENGTH)
    peak_dilation = np.minimum(ratios[largest] ** DILATION_POWER, MAX_DILATION)
    dilation = 1 / np.tanh(np.hypot(1 / peak_dilation, distance / decay_length)).min(axis=1)
    z = np.cumsum(dilation) * (FIT_SCORES[1] - FIT_SCORES[0])
    return _fit_normal_mixture(z - np.interp(0, FIT_SCORES, z), 2 + 2 * len(largest))


def _fit_normal_mixture(z: Array, count: int) -> Mixture:
    """Fit `count` Normals, with rounded parameters, to the quantiles `z` at `FIT_SCORES`."""
    mass = special.softmax(normal_logpdf(FIT_SCORES))
    group = np.minimum(np.cumsum(mass) * count, count - 1).astype(int)
    joint = (group == np.arange(count)[:, None]) * mass
    for _ in range(EM_ITERATIONS):
        weight = joint.sum(axis=1, keepdims=True)
        mu = joint @ z[:, None] / weight
        sigma = np.sqrt((joint * (z - mu) ** 2).sum(axis=1, keepdims=True) / weight)
        joint = special.softmax(np.log(weight / sigma) + normal_logpdf((z - mu) / sigma), axis=0) * mass
    thousandths = np.diff(np.round(1000 * np.cumsum(weight)), prepend=0)
    components = [Normal(round(m, 2), round(s, 2)) for m, s in zip(mu.flat, sigma.flat, strict=True)]
    return Mixture(components, thousandths / 1000)


def build_compact_quantile_table(
    prior: Distribution, reference: Distribution, tolerance: float = QUANTILE_TOLERANCE
) -> QuantileTable:
    """Return a table for source, with no more knots or digits than `tolerance` needs."""
    table = build_quantile_table(prior, 0.8 * tolerance, MAX_NORMAL_SCORE, reference, MAX_SPREAD_COUNT)
    z, y, slope = _drop_straight_knots(table.spline, STRAIGHTNESS_FACTOR * tolerance)
    digits = 1 - math.floor(math.log10(tolerance))
    # Knots that coincide must still do so after rounding, so each takes the smallest adjacent slope.
    padded: Array = np.pad(slope, 1, constant_values=np.inf)
    min_slope = np.min([padded[:-2], slope, padded[2:]], axis=0)
    _, first, inverse = np.unique(y, return_index=True, return_inverse=True)
    decimals = digits - np.floor(np.log10(min_slope[first][inverse]))
    spline = MonotoneSpline(
        np.round(z, digits),
        np.maximum.accumulate([round(value, int(d)) for value, d in zip(y.tolist(), decimals, strict=True)]),
        np.array([float(f"{value:.{digits}g}") for value in slope]),
    )
    return replace(table, spline=spline, error=max(tolerance, table.error))


@np.errstate(all="ignore")
def _drop_straight_knots(spline: MonotoneSpline, tolerance: float) -> tuple[Array, Array, Array]:
    """Return the rows of `spline` without the knots between straight segments, to a relative `tolerance`."""
    z, y, slope = spline.z, spline.y, spline.slope
    chord = np.where((np.diff(z) == 0) & (np.diff(y) == 0), slope[1:], np.diff(y) / np.diff(z))
    is_straight = np.maximum(np.abs(slope[:-1] / chord - 1), np.abs(slope[1:] / chord - 1)) < tolerance
    keep = np.concatenate([[True], ~(is_straight[:-1] & is_straight[1:]), [True]])
    return z[keep], y[keep], slope[keep]


@np.errstate(all="ignore")
def build_compact_density_table(prior: Distribution, table: QuantileTable) -> Array:
    """Return the log density of x as polynomials in the value y of the spline, for optimizers.

    Each row holds the two ends of an interval of y, and the coefficients, highest power first, in a variable
    that is -1 and 1 at those ends. The slope of the spline is too inaccurate to locate a mode.
    """
    link, spline, median = table.link, table.spline, prior.median()
    nodes = chebyshev.chebpts1(3 * DENSITY_DEGREE)

    def fit_piece(start: float, end: float) -> tuple[float, float, float, Array]:
        """Return the error relative to its tolerance, the ends and the coefficients."""
        knots = spline.y[(spline.y > start) & (spline.y < end)]
        t = 2 * (knots - start) / (end - start) - 1
        t = np.append(nodes, t[np.abs(t) < nodes[-1]])
        x = link.from_unconstrained(start + (end - start) * (t + 1) / 2)
        values = np.nan_to_num(prior.logpdf(x), nan=GAP_LOG_DENSITY, neginf=GAP_LOG_DENSITY, posinf=0)
        z = quantile_table.compute_scores(prior, x, median)
        tolerance = np.fmin(DENSITY_TOLERANCE * (1 + z * z) ** 2, MAX_DENSITY_ERROR)
        basis = polynomial.polyvander(t, DENSITY_DEGREE)[:, ::-1]
        coefficients = np.linalg.lstsq(basis / tolerance[:, None], values / tolerance)[0].round(8)
        return (np.abs(basis @ coefficients - values) / tolerance).max(), start, end, coefficients

    margins = [max(MIN_BOUND_DISTANCE * abs(x), MIN_TAIL_MASS) for x in (table.lower, table.upper)]
    lowest = np.fmax(prior.ppf(MIN_TAIL_MASS), max(table.lower + margins[0], -1 / MIN_TAIL_MASS))
    highest = np.fmin(prior.isf(MIN_TAIL_MASS), min(table.upper - margins[1], 1 / MIN_TAIL_MASS))
    ends = np.clip(link.to_unconstrained(np.array([lowest, highest])), spline.y[0], spline.y[-1])
    breaks = link.to_unconstrained(np.array(prior.breaks(), dtype=float))
    edges = np.unique([*ends, *breaks[(breaks > ends[0]) & (breaks < ends[1])]])
    pieces = [fit_piece(start, end) for start, end in itertools.pairwise(edges)]
    for _ in range(MAX_DENSITY_BISECTIONS):
        error, start, end, _ = pieces[index := int(np.argmax([piece[0] for piece in pieces]))]
        # The point is off center, so that the mode of a symmetric prior is not at an edge.
        middle = float(spline(spline.inverse(np.array([start, end])) @ [0.45, 0.55]))
        middle = middle if start < middle < end else (start + end) / 2
        if error <= 1 or not start < middle < end:
            break
        pieces[index : index + 1] = fit_piece(start, middle), fit_piece(middle, end)
    edges = np.array([pieces[0][1], *(piece[2] for piece in pieces)])
    widths = np.minimum(np.diff(edges, prepend=-np.inf), np.diff(edges, append=np.inf))
    rounded = [round(y, 9 - int(np.log10(w) // 1)) for y, w in zip(edges.tolist(), widths, strict=True)]
    coefficients = np.array([piece[3] for piece in pieces])
    first_column = coefficients.any(axis=0).argmax() if coefficients.any() else -1
    return np.column_stack([rounded[:-1], rounded[1:], coefficients[:, first_column:]])


def format_accuracy_note(error: float) -> str:
    """Return the comment for a quantile table with this `error` in probability."""
    bound = 10 ** math.ceil(math.log10(error) - 1e-9)
    return f"A table of its quantiles, right to {bound:.0e} in probability.".replace("e-0", "e-")


@dataclass(frozen=True, eq=False)
class DiscreteTable:
    """Increasing values with their log masses and Normal scores, linearly interpolated if `is_integer`."""

    values: Array
    log_mass: Array
    scores: Array
    is_integer: bool

    def logpdf(self, x: Values, backend: ArrayBackend = NUMPY) -> Values:
        xp, index = backend.xp, _find_knot(self.values, x, backend)
        knot, log_mass = (backend.asarray(column)[index] for column in (self.values, self.log_mass))
        interpolated = -np.inf
        if self.is_integer:
            with np.errstate(invalid="ignore"):
                slopes = np.nan_to_num(np.diff(self.log_mass) / np.diff(self.values), posinf=0, neginf=0)
            line = log_mass + (x - knot) * backend.asarray(np.append(slopes[:1], slopes))[index]
            interpolated = xp.where(backend.equal(x, xp.floor(x)), line, -np.inf)
        return xp.where(backend.equal(x, knot), log_mass, interpolated)

    def from_score(self, z: Values, backend: ArrayBackend = NUMPY) -> Values:
        """Return ppf(Φ(z))."""
        xp, index = backend.xp, _find_knot(self.scores, z, backend)
        if not self.is_integer:
            return backend.asarray(self.values)[index]
        gaps = np.diff(self.values, prepend=self.values[0] - 1)
        rates = np.where(gaps > 1, gaps / np.maximum(np.diff(self.scores, prepend=0), 1e-15), 0)
        knot, score, rate = (backend.asarray(column)[index] for column in (self.values, self.scores, rates))
        return knot - xp.floor(xp.maximum(score - z, 0) * rate)

    def compute_cdf_score(self, x: Values, backend: ArrayBackend = NUMPY) -> Values:
        """Return the Normal score of the cdf at `x`."""
        xp, values, scores = backend.xp, backend.asarray(self.values), backend.asarray(self.scores)
        if self.is_integer:
            score = xp.interp(xp.floor(x), values, scores)
        else:
            score = scores[xp.maximum(xp.searchsorted(values, x, side="right") - 1, 0)]
        return xp.where(x < self.values[0], -np.inf, score)

    def to_score(self, x: Values, backend: ArrayBackend = NUMPY) -> Values:
        """Return the midpoint of the scores that map to the knot `x`."""
        edges = np.clip(np.append(-np.inf, self.scores), self.scores[0] - 1, self.scores[-2:][0] + 1)
        return backend.asarray((edges[:-1] + edges[1:]) / 2)[_find_knot(self.values, x, backend)]


def _find_knot(knots: Array, x: Values, backend: ArrayBackend) -> Values:
    """Return the index of the first knot at or above `x`, or else of the last."""
    return backend.xp.clip(backend.xp.searchsorted(backend.asarray(knots), x), 0, len(knots) - 1)


def _find_integer_range(prior: Distribution, tail: float, max_width: float) -> tuple[float, float]:
    """Return the support if it is narrower than `max_width`, and otherwise all but `tail` on each side."""
    lower, upper = prior.support()
    if upper - lower < max_width:
        return lower, upper
    lower, upper = np.clip([prior.ppf(tail), prior.isf(tail)], -MAX_EXACT_INTEGER, MAX_EXACT_INTEGER)
    return float(lower), float(upper)


def _find_stated_steps(prior: Distribution) -> Values:
    """Return the integers around each step of the cdf that is at a stated level or an integer percentage."""
    percentages = np.arange(1, 100) / 100
    x = prior.ppf(percentages)
    distance = np.minimum(np.abs(prior.cdf(x) - percentages), np.abs(prior.cdf(x - 1) - percentages))
    levels = list(percentages[distance < STEP_MATCH_FRACTION * prior.pmf(x)])
    for row in prior.report.rows if prior.report else ():
        if isinstance(row.belief.statistic, Probability):
            levels += [row.achieved, 1 - row.achieved]
        elif isinstance(row.belief.statistic, Quantile):
            levels.append(row.belief.statistic.level)
    return np.add.outer(prior.ppf(levels), [-1.0, 0.0, 1.0]).ravel()


def build_mass_table(prior: Distribution, required_knots: ArrayLike = ()) -> DiscreteTable:
    """Return the table for a live object, whose knots include `required_knots`."""
    median = prior.median()
    if isinstance(prior.domain, FiniteSet):
        values = prior.domain.values
    else:
        lower, upper = _find_integer_range(prior, MIN_TAIL_MASS, 1 / RELATIVE_KNOT_SPACING)
        lower, upper = max(lower - 1, prior.domain.lower), min(upper + 1, prior.domain.upper)
        spacing = RELATIVE_KNOT_SPACING
        steps = np.exp(np.arange(-math.log(spacing), math.log(upper - lower + 1), spacing))
        steps = np.concatenate([np.arange(1 / spacing + 1), np.round(steps)])
        near_breaks = np.add.outer(np.floor(prior.breaks()), [-1, 0, 1]).ravel()
        values = np.concatenate([lower + steps, median - steps, median + steps, upper - steps, near_breaks])
        values = np.append(values, required_knots)
        values = np.unique(values[(values >= lower) & (values <= upper)])
    scores = quantile_table.compute_scores(prior, values, median).clip(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)
    is_integer = not isinstance(prior.domain, FiniteSet) and len(values) > 1
    return DiscreteTable(values, prior.logpdf(values), np.maximum.accumulate(scores), is_integer)


def compute_category_probabilities(prior: Distribution) -> Array | None:
    """Return the exact probabilities of 0, 1, 2, ..., if the support is a subset of 0..`MAX_CATEGORY`."""
    if not prior.discrete or prior.domain.lower < 0 or prior.domain.upper > MAX_CATEGORY:
        return None
    if isinstance(prior.domain, FiniteSet) and (prior.domain.values % 1).any():
        return None
    return np.asarray(prior.pmf(np.arange(prior.domain.upper + 1)))


def enumerate_masses(
    prior: Distribution, tail: float = MIN_TAIL_MASS, digit_count: int = 10
) -> tuple[Values, Array] | None:
    """Return the values and their probabilities, without `tail` on each side, or None if they are too many.

    Stan requires probabilities to sum to 1 within 1e-8, which the default `digit_count` ensures.
    """
    if isinstance(prior.domain, FiniteSet):
        values = prior.domain.values
    else:
        lower, upper = _find_integer_range(prior, tail, MAX_ENUMERATED_INTEGERS)
        if upper - lower >= MAX_ENUMERATED_INTEGERS:
            return None
        values = np.arange(lower, upper + 1)
    mass = prior.pmf(values)
    if not (values % 1).any() and np.abs(values).max() < 2**31:
        values = values.astype(int)
    return values, np.array([float(f"{p:.{digit_count}g}") for p in mass / mass.sum()])


def build_compact_mass_table(prior: Distribution) -> DiscreteTable:
    """Return a table for source, with only the knots that interpolation needs. The first has no mass."""
    stated_steps = _find_stated_steps(prior)
    full = build_mass_table(prior, stated_steps)
    k, z, log_mass = full.values, full.scores, np.maximum(full.log_mass, math.log(MIN_TAIL_MASS))
    weight = np.maximum(np.exp(-z * z / 2), 1e-3) / (2 * CDF_TOLERANCE)
    # Scores at stated steps are exact, so that rounding cannot move a quantile across one.
    is_stated = np.isin(k, stated_steps)
    keep = is_stated | np.isin(k, k[[0, -1]])
    while True:
        excess = np.maximum(
            np.abs(np.interp(k, k[keep], z[keep]) - z) * weight,
            np.abs(np.interp(k, k[keep], log_mass[keep]) - log_mass) / (0.9 * LOG_MASS_TOLERANCE),
        )
        segment = np.cumsum(keep) - 1
        is_worst = (excess > 1) & (excess == np.maximum.reduceat(excess, np.flatnonzero(keep))[segment])
        if not is_worst.any():
            break
        keep |= is_worst
    return DiscreteTable(
        np.append(k[0] - 1, k[keep]),
        np.append(round(log_mass[0], 4), log_mass[keep].round(4)),
        np.append(-MAX_NORMAL_SCORE - 1, np.where(is_stated, z, z.round(6))[keep]),
        is_integer=True,
    )


def build_step_table(prior: Distribution) -> Array | None:
    """Return the Normal scores of the cdf's steps and their values, or None if they are too many."""
    if not (masses := enumerate_masses(prior, tail=MIN_STEP_MASS)):
        return None
    values = masses[0].astype(float)
    scores = quantile_table.compute_scores(prior, values, prior.median())
    return np.array(
        [np.maximum.accumulate(scores.clip(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)).round(9), values]
    )
