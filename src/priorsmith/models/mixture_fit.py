"""`fit_mixture`: the mixture of one family that is nearest in relative entropy to a prior or to draws.

Both are reduced to weighted nodes, on which the mean log density is maximized by damped Newton steps. The
starts for k components are the splits of each component of the best mixture of k - 1.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, islice
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..distributions.base import Distribution
from ..distributions.composite import Mixture
from ..distributions.composite.base import PriorLike, as_univariate
from ..distributions.families import FAMILIES, Family
from ..distributions.families.parameters import RangeCondition
from ..distributions.prior import Prior
from ..distributions.registry import get_foreign_library, parse_partial_family, strip_report_sources
from ..distributions.report import Report
from ..errors import ConvergenceError, InfeasibleError, InputError, InterfacePhrase
from ..numerics.arrays import Array, Values
from ..numerics.bijectors import Link
from ..tables.table import as_table
from .observation_model import MIN_ARITHMETIC_LIMIT

#: The most components that are chosen automatically, and that can be asked for.
MAX_AUTOMATIC_COMPONENTS, MAX_COMPONENTS = 6, 12
CDF_TOLERANCE = 0.002
#: The Normal scores of a prior's quantiles that represent it, and of those at which the result is checked.
SAMPLE_SCORES, CHECK_SCORES = np.linspace(-6, 6, 4801), np.linspace(-4.001, 4.001, 1001)
#: Larger samples are reduced to two nodes in each cell. Cells end at these scores, and at equal distances.
MAX_UNREDUCED_SIZE, CELL_SCORES, CELL_COUNT = 300, np.linspace(-6, 6, 101), 30
#: The likelihood is unbounded at a spike, so a component must rest on this many nodes, and distinct draws.
MIN_NODE_COUNT, MIN_DRAW_COUNT = 1.5, 4.0
#: The Newton steps from every start, and then from the best few.
INITIAL_STEPS, MAX_STEPS, CONTINUED_STARTS = 6, 200, 2
#: The step of finite differences, in units of Fisher information, and the gain at which a search ends.
DIFFERENCE_STEP, MIN_GAIN = 1e-3, 1e-10


@dataclass(frozen=True)
class _TrialMixture:
    """A mixture, with a row of unconstrained parameters for each component, and its fit to the nodes."""

    log_weights: Array
    points: Array
    responsibilities: Array
    score: float


class _MixtureSearch:
    """The search on the nodes `x`, which have `masses` and stand for `counts` distinct values each."""

    def __init__(self, family: type[Family], fixed: dict[str, float], x: Array, masses: Array, counts: Array):
        self.family, self.fixed, self.x, self.masses, self.counts = family, fixed, x, masses, counts
        self.free = [p for p in family.declared if p.name not in fixed]
        conditions = [p.condition for p in self.free if isinstance(p.condition, RangeCondition)]
        self.links = [
            Link(c.lower, c.upper if c.upper < MIN_ARITHMETIC_LIMIT else math.inf) for c in conditions
        ]
        axes = np.eye(len(self.free))
        self.pairs = list(combinations(range(len(axes)), 2))
        self.directions = np.array([*axes, *(axes[i] + axes[j] for i, j in self.pairs)])

    def get_parameters(self, points: Array) -> dict[str, Array]:
        pairs = zip(self.free, self.links, np.moveaxis(points, -1, 0), strict=True)
        return {p.name: link.from_unconstrained(values) for p, link, values in pairs}

    def compute_log_densities(self, points: Array) -> Values:
        return self.family.log_likelihood(self.x, self.fixed | self.get_parameters(points[..., None, :]))

    def evaluate(self, log_weights: Array, points: Array) -> _TrialMixture:
        log_weights = log_weights - np.logaddexp.reduce(log_weights)
        terms = log_weights[:, None] + self.compute_log_densities(points)
        total = np.logaddexp.reduce(terms)
        return _TrialMixture(
            log_weights, points, np.exp(terms - total), float(np.fmax(total @ self.masses, -np.inf))
        )

    def _compute_moments(self, shares: Array) -> tuple[Array, Array, Array]:
        """Return the mass, the mean and the sd of each row of shares of the nodes."""
        totals = shares @ self.masses
        means = shares @ (self.masses * self.x) / totals
        return totals, means, np.sqrt(shares * (self.x - means[:, None]) ** 2 @ self.masses / totals)

    def _estimate_point(self, mean: float, sd: float) -> list[float]:
        values = dict(
            zip((p.name for p in self.family.declared), self.family.start(mean, sd, self.fixed), strict=True)
        )
        return [link.to_unconstrained(values[p.name]) for p, link in zip(self.free, self.links, strict=True)]

    def iter_starts(self, previous: _TrialMixture | None) -> Iterator[_TrialMixture]:
        """Yield mixtures of one more component: each one split by location and by scale, and equal slices."""
        rows = np.empty((0, self.x.size)) if previous is None else previous.responsibilities
        levels, count = np.cumsum(self.masses) - self.masses / 2, len(rows) + 1
        partitions = [(np.arange(count)[:, None] == np.floor(levels * count), np.empty(0, dtype=int))]
        for index, row in enumerate(rows):
            ranks = (np.cumsum(row * self.masses) - row * self.masses / 2) / (row @ self.masses)
            centrality = 4 * ranks * (1 - ranks)
            for share in (special.expit(12 * (ranks - 0.5)), 0.9 * centrality**2):
                partitions.append(
                    (np.array([row * share, row * (1 - share)]), np.delete(np.arange(len(rows)), index))
                )
        for shares, kept in partitions:
            totals, means, sds = self._compute_moments(shares.astype(float))
            with contextlib.suppress(ArithmeticError, ValueError):  # A slice may be empty, or one value.
                log_weights, points = (
                    np.log(totals),
                    np.array([*map(self._estimate_point, means, sds, strict=True)]),
                )
                if previous is not None:
                    log_weights = np.append(log_weights, previous.log_weights[kept])
                    points = np.vstack([points, previous.points[kept]])
                if (start := self.evaluate(log_weights, points)).score > -np.inf:
                    yield start

    def _differentiate(self, current: _TrialMixture, bases: Array) -> tuple[Array, Array, Array]:
        """Return the gradient and Hessian in each component's log weight and basis, and its information."""
        count, size = current.points.shape
        steps = DIFFERENCE_STEP * np.vstack([np.zeros(size), self.directions, -self.directions]) @ bases
        values = self.compute_log_densities(current.points[:, None] + steps)
        above, below = np.split(np.nan_to_num(values[:, 1:] - values[:, :1], neginf=0, posinf=0), 2, axis=1)
        shares, weights = current.responsibilities * self.masses, np.exp(current.log_weights)
        slopes = np.concatenate(
            [np.ones((count, 1, self.x.size)), (above - below)[:, :size] / (2 * DIFFERENCE_STEP)], axis=1
        )
        curvatures = np.einsum("kdn,kn->kd", above + below, shares) / DIFFERENCE_STEP**2
        information = (slopes * shares[:, None]) @ slopes.mT
        blocks = information.copy()
        blocks[:, 1:, 1:] += curvatures[:, :size, None] * np.eye(size)
        for mixed, (i, j) in zip(curvatures.T[size:], self.pairs, strict=True):
            blocks[:, [i + 1, j + 1], [j + 1, i + 1]] += (mixed - curvatures[:, i] - curvatures[:, j])[
                :, None
            ] / 2
        blocks[:, 0, 0] -= weights  # Subtracting the sum of the weights makes their normalization stationary.
        scores = (slopes * current.responsibilities[:, None]).reshape(-1, self.x.size)
        hessian = np.einsum("kl,kij->kilj", np.eye(count), blocks).reshape(len(scores), -1)
        gradient = scores @ self.masses - np.outer(weights, np.eye(size + 1)[0]).ravel()
        return (
            gradient,
            hessian - (scores * self.masses) @ scores.T,
            information[:, 1:, 1:] / information[:, :1, :1],
        )

    def maximize(self, current: _TrialMixture, step_count: int) -> _TrialMixture | None:
        """Return the mixture after at most `step_count` steps, or None if a component collapses."""
        count, size = current.points.shape
        is_location = np.array([p.role == "location" for p in self.free])
        sds = self._compute_moments(current.responsibilities)[2]
        bases, damping = np.where(is_location, sds[:, None], 0.1)[:, :, None] * np.eye(size), 0.1
        for step_index in range(step_count + 1):
            gradient, hessian, information = self._differentiate(current, bases)
            if not np.isfinite(hessian.sum() + information.sum()) or self._has_spike(current):
                return None
            if step_index:  # The first round only scales the bases.
                scales = np.exp(current.log_weights / 2).repeat(size + 1) + 1e-6
                curvatures, axes = np.linalg.eigh(-hessian / np.outer(scales, scales))
                while True:
                    step = axes @ (gradient / scales @ axes / (np.abs(curvatures) + damping)) / scales
                    step = step.reshape(count, -1) / max(1, np.abs(step).max() / 2)
                    if not gradient @ step.ravel() > MIN_GAIN:
                        return current
                    trial = self.evaluate(
                        current.log_weights + step[:, 0], current.points + np.vecmat(step[:, 1:], bases)
                    )
                    damping *= 0.2 if trial.score > current.score else 5
                    if trial.score > current.score:
                        break
                current = trial
            variances, axes = np.linalg.eigh(information)
            bases = (axes / np.sqrt(np.clip(variances, 1e-4, None))[:, None]).mT @ bases
            bases /= np.maximum(1, np.abs(bases * ~is_location).max(axis=2, keepdims=True) / 10)
        return current

    def _has_spike(self, candidate: _TrialMixture) -> bool:
        shares = candidate.responsibilities * self.masses
        squares = (shares / shares.sum(axis=1, keepdims=True)) ** 2
        concentration = max(
            squares.sum(axis=1).max() * MIN_NODE_COUNT, (squares @ (1 / self.counts)).max() * MIN_DRAW_COUNT
        )
        return len(shares) > 1 and not self.family.widest.discrete and not concentration < 1

    def iter_mixtures(self, max_count: int) -> Iterator[Mixture]:
        """Yield the best mixture of 1, 2, ... components, until none is found."""
        best = None
        for _ in range(max_count):
            starts = filter(None, (self.maximize(start, INITIAL_STEPS) for start in self.iter_starts(best)))
            ranked = sorted(starts, key=lambda start: -start.score)
            results = list(
                islice(filter(None, (self.maximize(start, MAX_STEPS) for start in ranked)), CONTINUED_STARTS)
            )
            if not results:
                return
            best = max(results, key=lambda result: result.score)
            order = np.argsort(-best.log_weights)
            components = [
                self.family(**self.fixed, **self.get_parameters(point)) for point in best.points[order]
            ]
            yield Mixture(components, special.softmax(best.log_weights[order]))


@np.errstate(all="ignore")
def fit_mixture(
    prior_or_draws: PriorLike | ArrayLike, family: str | type[Family], components: int | None = None
) -> Mixture:
    """Return the mixture of `family` that is nearest in relative entropy to a prior, or likeliest for draws.

    Args:
        prior_or_draws: A prior in one variable or its text form, or draws of one quantity.
        family: Such as `"Beta"`, `ps.Gamma` or `"StudentT(nu=4)"`. Its support must not depend on a free
            parameter.
        components: Their number. By default it is the fewest, up to six, whose cdf is within 0.002 of a
            prior's; for draws, it is chosen by BIC.

    Returns:
        The mixture, heaviest component first. Its report gives the largest distance between the cdfs.

    Raises:
        InfeasibleError: If `components` is left out, and six do not come within 0.002 of the prior.
    """
    if components is not None and not (isinstance(components, Integral) and 0 < components <= MAX_COMPONENTS):
        raise InputError(
            f"components must be a whole number from 1 to {MAX_COMPONENTS}, not {components!r:.60}"
        )
    member, fixed = _read_family(family)
    is_prior = isinstance(prior_or_draws, str | Prior) or get_foreign_library(prior_or_draws)
    prior = as_univariate("fit_mixture", prior_or_draws) if is_prior else None
    x, masses = _tabulate_prior(prior, member) if prior else _tabulate_draws(prior_or_draws, member)
    size, masses = masses.sum(), masses / masses.sum()
    search = _MixtureSearch(type(member), fixed, *_reduce_sample(x, masses, member))
    check = prior.ppf(special.ndtr(CHECK_SCORES)) if prior else x
    # The cdf of draws is compared on both sides of each step.
    cdfs = (
        [prior.cdf(check)]
        if prior
        else [np.cumsum(masses), np.cumsum(masses) - masses * (not member.discrete)]
    )

    def compute_gap(mixture: Mixture) -> float:
        return float(np.abs(mixture.cdf(check) - np.array(cdfs)).max())

    results: dict[Mixture, float] = {}
    for count, mixture in enumerate(search.iter_mixtures(components or MAX_AUTOMATIC_COMPONENTS), 1):
        if prior:
            results[mixture] = compute_gap(mixture)
        else:
            penalty = (count * (len(search.free) + 1) - 1) * math.log(size)
            results[mixture] = penalty - 2 * size * float(mixture.logpdf(x) @ masses)
        best = mixture if components else min(results, key=results.__getitem__)
        if not components and (results[best] <= CDF_TOLERANCE if prior else count > len(best.weights) + 1):
            break
    name = type(member).__name__
    if len(results) < (components or 1):
        raise ConvergenceError(
            f"no mixture of {components or 1} {name} components was found in which each rests on several "
            f"distinct values{f'; the most that fit is {len(results)}' if results else ''}"
        )
    if prior and not components and results[best] > CDF_TOLERANCE:
        option = InterfacePhrase(f"components={len(best.weights)}", f"--components {len(best.weights)}", "")
        raise InfeasibleError(
            t"no mixture of up to {MAX_AUTOMATIC_COMPONENTS} {name} components has a cdf within "
            t"{CDF_TOLERANCE} of the prior's. The nearest is {results[best]:.2g} away, and {option} returns "
            t"it. Otherwise try more components, or a family whose tails are like the prior's"
        )
    if prior:
        figures = {
            "relative entropy": max(float(np.nan_to_num(prior.logpdf(x) - best.logpdf(x)) @ masses), 0.0)
        }
    else:
        figures = {
            "draws": size,
            "log likelihood": size * float(best.logpdf(x) @ masses),
            "BIC": results[best],
        }
    sources = {"target": strip_report_sources(prior)} if prior else {}
    title = f"Mixture of {len(best.weights)} {name} component{'s' * (len(best.weights) > 1)}"
    figures["largest cdf gap"] = compute_gap(best)
    return best.with_report(Report("mixture", title, (), figures, (str(best),), sources))


def _read_family(family: str | type[Family]) -> tuple[Family, dict[str, float]]:
    """Return a typical member, which has the components' support, and the parameters that are fixed."""
    cls, given = parse_partial_family(family)
    if not (issubclass(cls, Family) and cls in FAMILIES.values() and given.keys() <= cls._declared_names):
        raise InputError(
            f'fit_mixture takes a named family in one variable, such as "Beta", not {family!r:.60}'
        )
    fixed = {p.name: p.default for p in cls.declared if p.default is not None} | given
    free = [p for p in cls.declared if p.name not in fixed]
    if not free:
        raise InputError(f"{family} has no free parameter to fit")
    for p in free:
        if p.moves_support or p.role == "whole" or not isinstance(p.condition, RangeCondition):
            raise InputError(
                f"fit_mixture cannot fit {p.name} of {cls.__name__}, which determines the support. "
                f'Fix it, as in "{cls.__name__}({p.name}=...)", or use another family'
            )
    values = (fixed.get(p.name, value) for p, value in zip(cls.declared, cls.typical, strict=True))
    return cls.from_unchecked_values(*values), fixed


def _tabulate_prior(prior: Distribution, member: Family) -> tuple[Array, Array]:
    """Return increasing values inside the support of `member`, and their masses."""
    lower, upper = member.support()
    x, inverse = np.unique(prior.ppf(special.ndtr(SAMPLE_SCORES)), return_inverse=True)
    is_inside = member.domain.contains(x) & np.isfinite(x)
    if prior.discrete != member.discrete or not is_inside.all():
        raise InputError(
            f"the prior lies on {prior.domain!s:.60}, but {type(member).__name__} on {member.domain}"
        )
    if prior.discrete:
        return x, np.diff(prior.cdf(x), prepend=0)
    # A quantile can round to a bound, where the log density is infinite.
    inner = np.nextafter([lower, upper], [upper, lower]) + np.array([1e-300, -1e-300])
    return np.clip(x, *inner), np.bincount(inverse, np.exp(-(SAMPLE_SCORES**2) / 2))


def _tabulate_draws(draws: object, member: Family) -> tuple[Array, Array]:
    """Return the distinct draws, and the number of each."""
    table = as_table(draws)
    if len(table.column_names) != 1:
        raise InputError(
            f"fit_mixture takes draws of one quantity, but there are {len(table.column_names)} columns"
        )
    x, counts = np.unique(table.get_numeric_column("x"), return_counts=True)
    is_inside = member.domain.contains(x) & np.isfinite(x) & (member.discrete | ~np.isin(x, member.support()))
    if not is_inside.all():
        name = type(member).__name__
        raise InputError(
            f"the draws hold {x[~is_inside][0]:g}, which is not inside {member.domain}, the support of {name}"
        )
    if x.size < 2:
        raise InputError(f"fit_mixture needs at least 2 distinct draws, but there are {x.size}")
    return x, counts.astype(float)


def _reduce_sample(x: Array, masses: Array, member: Family) -> tuple[Array, Array, Array]:
    """Replace the values in each cell by its two-point Gauss rule, which has the same first three moments."""
    if x.size <= MAX_UNREDUCED_SIZE or member.discrete:
        return x, masses, np.ones(x.size)
    link, levels = Link(*member.support()), np.cumsum(masses) - masses / 2
    u = link.to_unconstrained(x)
    distances = np.linspace(np.interp(1e-3, levels, u), np.interp(1 - 1e-3, levels, u), CELL_COUNT)
    keys = special.ndtr(CELL_SCORES).searchsorted(levels) + distances.searchsorted(u)
    _, cells, counts = np.unique(keys, return_inverse=True, return_counts=True)
    totals = np.bincount(cells, masses)
    means = np.bincount(cells, masses * u) / totals
    deviations = (u - means[cells]) / (unit := np.ptp(distances) or 1.0)
    variances, thirds = (np.bincount(cells, masses * deviations**order) / totals for order in (2, 3))
    shifts = np.where(counts > 1, np.nan_to_num(thirds / variances / 2), 0.0)
    radii = np.sqrt(shifts**2 + variances)
    shares = (1 - np.nan_to_num(shifts / radii)[:, None] * [-1, 1]) / 2
    nodes = link.from_unconstrained(means[:, None] + unit * (shifts[:, None] + radii[:, None] * [-1, 1]))
    return (
        np.clip(nodes, x[0], x[-1]).ravel(),
        (totals[:, None] * shares).ravel(),
        (counts[:, None] * shares + 1e-9).ravel(),
    )
