"""The statistics of two priors whose Normal scores have the correlation `rho`, by series and quadrature."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ...beliefs.breakpoints import find_level_crossings
from ...beliefs.expressions import (
    Expression,
    Variable,
    X,
    build_operation,
    evaluate_expression,
    evaluate_three_valued,
    get_variable_names,
    substitute_variables,
)
from ...beliefs.limits import MAX_INTEGER
from ...beliefs.printing import format_expression, format_statistic
from ...beliefs.statistics import (
    Correlation,
    KendallTau,
    Measure,
    Mode,
    Moment,
    Probability,
    Quantile,
    RankStatistic,
    Statistic,
)
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...numerics.bijectors import normal_logpdf
from ...numerics.quadrature import build_gauss_rule, estimate_panel_error
from ...supports import FiniteSet, IntegerRange
from ..base import Distribution
from ..families import Normal
from ..quantile_table import (
    DEFAULT_MAX_SCORE,
    MAX_NORMAL_SCORE,
    MIN_TABLE_DRAWS,
    QuantileTable,
    build_sampling_table,
    compute_scores,
    invert_levels,
)
from .edges import find_crossings, list_edges

#: The lengths of Hermite series that are tried in turn, until the remainder is below the tolerance.
TERM_COUNTS, SERIES_TOLERANCE = (32, 128, 512, 2048), 1e-9
#: A discrete prior with more values than this is integrated like a continuous one.
MAX_ATOMS = 1_000_000
#: The limits on a table of two discrete priors, and on the values of one over which an integral is split.
MAX_TABLE_CELLS, MAX_SPLIT_ATOMS = 250_000, 3000
#: The limit on a discrete prior's values in Kendall's tau, which is a sum over all pairs of values.
MAX_KENDALL_ATOMS = 1000
#: Beyond this Normal score lies less probability than rounding error.
MAX_SCORE = DEFAULT_MAX_SCORE
#: The absolute error allowed in one panel of a probability, and the most panels that refinement adds.
PROBABILITY_TOLERANCE, MAX_ADDED_PANELS = 1e-10, 200
_PANEL_EDGES = np.array([-MAX_SCORE, -4.0, -2.0, 0.0, 2.0, 4.0, MAX_SCORE])


class ScoreTransform:
    """A prior as an increasing function of a standard Normal score.

    `phase` shifts the quadrature panels, so that a check can use other nodes than the solver.
    """

    def __init__(self, prior: Distribution, phase: float = 0.0) -> None:
        self.prior, self.phase = prior, phase
        self._series: dict[tuple[bool, int], tuple[Array, float]] = {}

    @cached_property
    def median(self) -> float:
        return self.prior.median()

    def compute_values(self, z: Array) -> Array:
        values, tails = np.empty(z.shape), special.ndtr(-np.abs(z))
        values[z <= 0], values[z > 0] = self.prior.ppf(tails[z <= 0]), self.prior.isf(tails[z > 0])
        return values

    @cached_property
    def _table(self) -> QuantileTable:
        return build_sampling_table(self.prior)

    def interpolate_values(self, z: Array) -> Values:
        """Return `compute_values(z)` to 1e-10 in probability, which is faster. Counts are integers."""
        if isinstance(self.prior, Normal):
            return self.prior.mu + self.prior.sigma * z
        if len(z) < MIN_TABLE_DRAWS or not self.prior.discrete:
            levels = np.clip(special.ndtr(z), 2.0**-54, 1 - 2.0**-53)
            values = invert_levels(self.prior, levels, lambda _: self._table)
        else:
            values = (
                self.atoms[0][self.atoms[1][1:-1].searchsorted(z)] if self.atoms else self.compute_values(z)
            )
        is_count = isinstance(self.prior.domain, IntegerRange) and np.abs(values).max() < MAX_INTEGER
        return values.astype(np.int64) if is_count else values

    def compute_scores(self, x: Array) -> Array:
        return np.clip(compute_scores(self.prior, x, self.median), -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)

    @cached_property
    def atoms(self) -> tuple[Array, Array] | None:
        """A discrete prior's values, and the scores that bound their cells; None if there are too many."""
        if not self.prior.discrete:
            return None
        low, high = self.compute_values(np.array([-MAX_SCORE, MAX_SCORE]))
        if isinstance(domain := self.prior.domain, FiniteSet):
            values = domain.values[(domain.values >= low) & (domain.values <= high)]
        elif high - low < MAX_ATOMS:
            values = np.arange(low, high + 1)
        else:
            return None
        return values, np.concatenate(
            [[-MAX_NORMAL_SCORE], self.compute_scores(values[:-1]), [MAX_NORMAL_SCORE]]
        )

    @cached_property
    def sd(self) -> float:
        return self.prior.std()

    def standardize_atoms(self, is_rank: bool) -> Array:
        """Return the atoms' standardized values, or with `is_rank` their standardized mid-ranks."""
        assert self.atoms is not None
        values, masses = self.atoms[0], np.diff(special.ndtr(self.atoms[1]))
        values = np.cumsum(masses) - masses / 2 if is_rank else values
        deviations: Array = values - masses @ values
        return deviations / (math.sqrt(masses @ deviations**2) if is_rank else self.sd)

    @np.errstate(all="ignore")
    def expand(self, is_rank: bool, term_count: int) -> tuple[Array, float]:
        """Return the standardized function's Hermite coefficients from degree 1, and the norm of the rest."""
        if (is_rank, term_count) not in self._series:
            degrees = np.sqrt(np.arange(term_count + 1.0))
            if isinstance(self.prior, Normal) and not is_rank:
                series = 1.0 * (degrees[1:] == 1)
            elif self.atoms is not None:  # Integration by parts leaves a sum over the jumps.
                z, jumps = self.atoms[1][1:-1], np.diff(self.standardize_atoms(is_rank))
                series = _sum_hermite(z, jumps * np.exp(normal_logpdf(z)), degrees)[:-1] / degrees[1:]
            else:
                series = _sum_hermite(*self._build_rule(is_rank, term_count), degrees)[1:]
            self._series[is_rank, term_count] = series, math.sqrt(max(1 - series @ series, 0.0))
        return self._series[is_rank, term_count]

    def _build_rule(self, is_rank: bool, term_count: int) -> tuple[Array, Array]:
        """Return nodes, and the standardized function times their Normal weights."""

        def compute_deviations(z: Array) -> Array:
            if is_rank:
                return np.asarray((special.ndtr(z) - 0.5) * math.sqrt(12))
            return (self.compute_values(z) - self.median) / self.sd

        radius = MAX_SCORE
        while (
            radius < MAX_NORMAL_SCORE
        ):  # A heavy tail holds variance far beyond any probability that counts.
            if np.abs(compute_deviations(np.array([-radius, radius]))).max() < 1e-6 * math.exp(radius**2 / 4):
                break
            radius = min(1.4 * radius, MAX_NORMAL_SCORE)
        width = min(3.0, 20 / math.sqrt(term_count))  # A panel resolves three oscillations of the last term.
        breaks = self.compute_scores(np.array(self.prior.breaks()))
        edges = np.concatenate([np.arange(-radius - self.phase * width, radius + width, width), breaks])
        return _compute_node_masses(
            lambda z: compute_deviations(z) * np.exp(normal_logpdf(z)),
            np.clip(edges, -radius, radius),
            SERIES_TOLERANCE,
        )

    def split_line(self, roots: Array) -> tuple[Array, Array]:
        """Return the scores that bound the cells between `roots` on the last axis, and a value in each."""
        roots = np.where(np.isnan(roots), np.inf, roots)
        if self.prior.discrete:  # An atom at a root, to rounding, gets a cell of its own.
            margin = np.minimum(1e-12 * np.abs(roots) + 1e-200, 1e200)
            roots = np.concatenate([roots - margin, roots + margin], axis=-1)
        ends = np.broadcast_to([-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE], (*roots.shape[:-1], 2))
        cuts = np.sort(np.concatenate([ends, self.compute_scores(roots)], axis=-1))
        start, end = cuts[..., :-1], cuts[..., 1:]
        inset = np.minimum((end - start) / 2, 0.5)
        scores = np.clip(0.0, start + inset, end - inset)
        values = np.full(scores.shape, self.median)  # An empty cell may have any value.
        is_needed = (scores != 0) & (inset > 0)
        values[is_needed] = self.compute_values(scores[is_needed])
        return cuts, values


def _compute_node_masses(
    function: Callable[[Array], Array], edges: Array, tolerance: float
) -> tuple[Array, Array]:
    """Return nodes, and `function` times their weights. A panel with a larger error is bisected."""
    edges, parts, added_count = np.unique(edges), [], 0
    ends = np.column_stack([edges[:-1], edges[1:]])
    while len(ends):
        nodes, weights = (each[:, 0] for each in build_gauss_rule(ends))
        masses = function(nodes.ravel()).reshape(nodes.shape) * weights
        is_coarse = (estimate_panel_error(masses) > tolerance) & (added_count < MAX_ADDED_PANELS)
        parts.append(np.array([nodes[~is_coarse].ravel(), masses[~is_coarse].ravel()]))
        ends = (ends[is_coarse] @ [[1, 0.5, 0.5, 0], [0, 0.5, 0.5, 1]]).reshape(-1, 2)
        added_count += len(ends) // 2
    nodes, masses = np.hstack(parts)
    return nodes, masses


def _sum_hermite(z: Array, weights: Array, degrees: Array) -> Array:
    """Return `Σ weights * He_k(z) / √k!` for each k. `degrees` holds the square roots of 0, 1, 2, ..."""
    sums, previous, current = [weights.sum()], np.zeros(len(z)), weights
    for last, degree in zip(degrees.tolist(), degrees[1:].tolist(), strict=False):
        previous, current = current, (z * current - last * previous) / degree
        sums.append(np.add.reduce(current))
    return np.array(sums)


@np.errstate(all="ignore")
def compute_bivariate_cdf(h: Values, k: Values, rho: float) -> Array:
    """Return P(Z1 <= h and Z2 <= k) for standard Normals, by Owen's T function."""
    h, k = np.where(h == 0, 1e-150, h), np.where(k == 0, 1e-150, k)
    scale = max(math.sqrt((1 - rho) * (1 + rho)), 1e-100)
    wedges = special.owens_t(h, (k - rho * h) / (h * scale)) + special.owens_t(k, (h - rho * k) / (k * scale))
    return np.asarray((special.ndtr(h) + special.ndtr(k) - (h * k < 0)) / 2 - wedges)


def _compute_cell_masses(row_cuts: Array, column_cuts: Array, rho: float) -> Array:
    return np.diff(np.diff(compute_bivariate_cdf(row_cuts[:, None], column_cuts, rho), axis=0))


def compute_correlation(first: ScoreTransform, second: ScoreTransform, rho: float, is_rank: bool) -> float:
    """Return Pearson's or Spearman's correlation by Mehler's formula: `Σ first_k * second_k * rho^k`."""
    if is_rank and first.atoms is None and second.atoms is None:
        return 6 / math.pi * math.asin(rho / 2)
    for count in TERM_COUNTS:
        (left, left_rest), (right, right_rest) = first.expand(is_rank, count), second.expand(is_rank, count)
        if left_rest * right_rest * abs(rho) ** count < SERIES_TOLERANCE:
            break
        if first.atoms and second.atoms and len(first.atoms[0]) * len(second.atoms[0]) <= MAX_TABLE_CELLS:
            masses = _compute_cell_masses(first.atoms[1], second.atoms[1], rho)
            return float(first.standardize_atoms(is_rank) @ masses @ second.standardize_atoms(is_rank))
    return float((left * right) @ rho ** np.arange(1, count + 1))


def compute_kendall_tau(first: ScoreTransform, second: ScoreTransform, rho: float) -> float:
    """Return tau-b. Its numerator is `4 E[H] - 1`, where H is the joint cdf that counts ties as halves."""
    if not first.prior.discrete:
        first, second = second, first
    if not first.prior.discrete:
        return 2 / math.pi * math.asin(rho)
    rows = _require_cuts(first, MAX_KENDALL_ATOMS)[:, None]
    untied = 1 - np.square(np.diff(special.ndtr(rows), axis=0)).sum()
    if second.prior.discrete:
        columns = _require_cuts(second, MAX_KENDALL_ATOMS)
        untied *= 1 - np.square(np.diff(special.ndtr(columns))).sum()
        cdf = compute_bivariate_cdf(rows, columns, rho)
        total = np.sum(
            np.diff(cdf[1:] - cdf[:-1]) * (cdf[1:, 1:] + cdf[1:, :-1] + cdf[:-1, 1:] + cdf[:-1, :-1])
        )
    else:

        def compute_integrand(z: Array) -> Values:
            cdf, masses = compute_bivariate_cdf(rows, z, rho), np.diff(_condition_cdf(rows, z, rho), axis=0)
            return 2 * np.exp(normal_logpdf(z)) * (masses * (cdf[1:] + cdf[:-1])).sum(axis=0)

        total = _compute_node_masses(compute_integrand, _PANEL_EDGES + first.phase, PROBABILITY_TOLERANCE)[
            1
        ].sum()
    return float((total - 1) / math.sqrt(untied))


def _condition_cdf(cuts: Array, z: Array, rho: float) -> Values:
    """Return the cdf of one score at `cuts`, given that the other is `z`."""
    return special.ndtr((cuts - rho * z) / max(math.sqrt((1 - rho) * (1 + rho)), 1e-100))


def _require_cuts(transform: ScoreTransform, limit: int) -> Array:
    if transform.atoms is None or len(transform.atoms[0]) > limit:
        raise InputError(
            f"{transform.prior!r} has more than {limit:,} likely values, the limit for this statistic of a "
            "discrete prior; state rank_corr, corr or concordance"
        )
    return transform.atoms[1]


class PairEvent:
    """An event in one or two variables, whose probability is a function of `rho`."""

    def __init__(self, event: Expression, transforms: Mapping[str, ScoreTransform]) -> None:
        # A discrete variable is the outer one, in which the integrand then has its only jumps.
        self.names = sorted(transforms, key=lambda name: not transforms[name].prior.discrete)
        self.event, self.edges, self.transforms = event, list_edges([event]), transforms
        self.outer, self.inner = (transforms[name] for name in self.names)
        (self.rows, x), (self.columns, y) = map(self._split_axis, self.names)
        is_rectangular = all(len(get_variable_names(edge)) == 1 for edge in self.edges)
        self.cells = self._evaluate_event(x[:, None], y) if is_rectangular else None
        self._lines: dict[bytes, tuple[Array, Array]] = {}

    def _split_axis(self, name: str) -> tuple[Array, Array]:
        transform = self.transforms[name]
        own = [substitute_variables(e, {name: X}) for e in self.edges if get_variable_names(e) == {name}]
        roots = [root for edge in own for root in find_level_crossings(edge, 0.0, *transform.prior.support())]
        return transform.split_line(np.array(roots))

    def _evaluate_event(self, x: Array, y: Array) -> Array:
        values = evaluate_three_valued(self.event, dict(zip(self.names, (x, y), strict=True)))
        return np.broadcast_to(values, np.broadcast_shapes(x.shape, y.shape))

    def _sum_cells(self, masses: Array, holds: Array, axis: int | None) -> Values:
        if masses[np.isnan(holds)].sum() > SERIES_TOLERANCE:
            raise InputError(f"{format_expression(self.event)} compares a value that is sometimes undefined")
        return masses.sum(axis=axis, where=holds == 1)

    @cached_property
    def _probes(self) -> Array:
        return self.inner.compute_values(np.linspace(-MAX_SCORE, MAX_SCORE, 257))

    def _split_lines(self, z: Array) -> tuple[Array, Array]:
        """Return the inner scores at which the event changes for each outer score, and its values between."""
        if (key := z.tobytes()) not in self._lines:
            columns = {self.names[0]: (x := self.outer.compute_values(z))}
            roots = [
                root for e in self.edges for root in find_crossings(e, self.names[1], columns, self._probes)
            ]
            cuts, y = self.inner.split_line(np.array(np.broadcast_arrays(x, *roots))[1:].T)
            self._lines[key] = cuts, self._evaluate_event(x[:, None], y)
        return self._lines[key]

    def compute_probability(self, rho: float) -> float:
        if self.cells is not None:
            return float(
                self._sum_cells(_compute_cell_masses(self.rows, self.columns, rho), self.cells, None)
            )

        def compute_integrand(z: Array) -> Values:
            cuts, holds = self._split_lines(z)
            masses = np.diff(_condition_cdf(cuts, z[:, None], rho)) * np.exp(normal_logpdf(z))[:, None]
            return self._sum_cells(masses, holds, 1)

        steps = _require_cuts(self.outer, MAX_SPLIT_ATOMS) if self.outer.prior.discrete else self.rows
        edges = np.clip(np.append(_PANEL_EDGES + self.outer.phase, steps), -MAX_SCORE, MAX_SCORE)
        return float(_compute_node_masses(compute_integrand, edges, PROBABILITY_TOLERANCE)[1].sum())


class PairStatistics:
    """The parts of the statistics of pairs of `priors` that do not depend on `rho`, each computed once."""

    def __init__(self, priors: Mapping[str, Distribution], phase: float = 0.0) -> None:
        shared = {prior: ScoreTransform(prior, phase) for prior in priors.values()}
        self.phase, self.transforms = phase, {name: shared[prior] for name, prior in priors.items()}
        self._arguments: dict[Expression, tuple[ScoreTransform, float]] = {}
        self._events: dict[tuple[Expression, tuple[str, str]], PairEvent] = {}

    def resolve_argument(self, argument: Expression) -> tuple[ScoreTransform, float]:
        """Return the prior of a monotone formula in one variable, and 1 if it increases or else -1."""
        if isinstance(argument, Variable):
            return self.transforms[argument.name], 1.0
        if argument not in self._arguments:
            (name,) = get_variable_names(argument)
            formula, transform = substitute_variables(argument, {name: X}), self.transforms[name]
            low, high = evaluate_expression(formula, {"x": transform.compute_values(np.array([-5.0, 5.0]))})
            image = ScoreTransform(transform.prior.transform(formula), self.phase)
            self._arguments[argument] = image, 1.0 if high > low else -1.0
        return self._arguments[argument]

    def get_event(self, event: Expression, pair: tuple[str, str]) -> PairEvent:
        if (event, pair) not in self._events:
            self._events[event, pair] = PairEvent(event, {name: self.transforms[name] for name in pair})
        return self._events[event, pair]


@dataclass(frozen=True, slots=True)
class PairMeasure(Measure):
    """Evaluates the dependence statistics and probabilities of `pair`. Any other raises `InputError`."""

    statistics: PairStatistics
    pair: tuple[str, str]
    rho: float

    @property
    def discrete(self) -> bool:
        return False

    def compute_moment(self, moment: Moment) -> float:
        if isinstance(moment, Correlation):
            return compute_correlation(*self._resolve_arguments(moment), is_rank=False)
        if not isinstance(moment, Probability):
            raise _build_unsupported_error(moment)
        if moment.given is None:
            return min(max(self._compute_probability(moment.of), 0.0), 1.0)
        total = self._compute_probability(moment.given)
        joint = self._compute_probability(build_operation("and", moment.given, moment.of))
        return min(max(joint / total, 0.0), 1.0) if total > 1e-12 else math.nan

    def compute_rank_statistic(self, statistic: RankStatistic) -> float:
        if isinstance(statistic, KendallTau):
            return compute_kendall_tau(*self._resolve_arguments(statistic))
        return compute_correlation(*self._resolve_arguments(statistic), is_rank=True)

    def compute_quantile(self, quantile: Quantile) -> float:
        if quantile.given is not None or len(get_variable_names(quantile.of)) != 1:
            raise _build_unsupported_error(quantile)
        transform = self.statistics.resolve_argument(quantile.of)[0]
        return transform.median if quantile.level == 0.5 else float(transform.prior.ppf(quantile.level))

    def compute_mode(self, mode: Mode) -> float:
        raise _build_unsupported_error(mode)

    def estimate_error(self, statistic: Statistic, value: float) -> float:
        """The rounding error of a probability is absolute, since it is a difference of cdfs."""
        return 1e-13

    def _compute_probability(self, event: Expression) -> float:
        return self.statistics.get_event(event, self.pair).compute_probability(self.rho)

    def _resolve_arguments(self, statistic: Statistic) -> tuple[ScoreTransform, ScoreTransform, float]:
        if statistic.given is not None or any(len(get_variable_names(a)) != 1 for a in statistic.arguments):
            raise _build_unsupported_error(statistic)
        (first, left), (second, right) = map(self.statistics.resolve_argument, statistic.arguments)
        for argument, each in zip(statistic.arguments, (first, second), strict=True):
            if each.sd == 0 or (isinstance(statistic, Correlation) and not each.sd < math.inf):
                cause = "is constant" if each.sd == 0 else "has no finite sd; state rank_corr or kendall"
                raise InputError(
                    f"{format_statistic(statistic)} is undefined: {format_expression(argument)} {cause}"
                )
        return first, second, left * right * self.rho


def _build_unsupported_error(statistic: Statistic) -> InputError:
    return InputError(
        f"a copula cannot be fitted to {format_statistic(statistic)}. State corr, rank_corr, kendall or "
        "concordance of two variables, or a probability about them, such as P(b > 12 | a > 0.25)"
    )
