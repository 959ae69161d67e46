"""A prior from weighted draws, and `Reweighting.marginal`, which also keeps the beliefs about it."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..beliefs.breakpoints import find_breakpoints
from ..beliefs.constraints import Belief
from ..beliefs.derived import StatisticFormula, TailMean
from ..beliefs.expressions import Expression, Variable, X, build_operation, get_variable_names
from ..beliefs.forms import SupportLike, parse_support
from ..beliefs.limits import MAX_BELIEFS
from ..beliefs.printing import format_expression
from ..beliefs.statistics import Mean, Probability, Quantile, Statistic
from ..diagnostics.recommendations import run_smooth
from ..distributions.base import Distribution
from ..distributions.report import Report, ReportRow
from ..distributions.rows import WeightedRows, substitute_x
from ..distributions.smooth.curve import MonotoneCurve
from ..distributions.verification import PriorMeasure, verify_beliefs
from ..errors import ConvergenceError, InputError, PriorError
from ..formatting import format_number
from ..methods.maxent import solve_maxent
from ..methods.reweight.constraints import build_equality
from ..methods.smooth.draws import EmpiricalCdf, count_modes, fit_curve
from ..methods.smooth.problem import build_problem
from ..methods.solve import normalize_base_weights, read_vector
from ..numerics.arrays import Array, Indices
from ..numerics.bijectors import Link
from ..numerics.feasibility import find_shortest_decimal
from ..supports import FiniteSet, IntegerRange, Interval, Support
from .maxent import maxent

#: With at most this many distinct values, each drawn twice on average, the prior has the mass of each.
MAX_DISCRETE_VALUES = 30
#: In random draws, a repeated value is an atom if it has this mass, and is not an effect of rounding.
MIN_ATOM_MASS = 0.05
#: An edge is sharp if the outermost mass p spans less than this fraction of the next 3 p. The fraction is
#: 1/3 for a Uniform, 1 for a Triangular and about 2 for a Normal. p is at least this many draws, and 0.5%.
MAX_EDGE_RATIO, EDGE_DRAWS = 0.6, 50
#: An outermost integer that is drawn this often is a bound, since a tail would have shown the next one.
MIN_EDGE_COUNT = 10
#: A tail mean is stationary in its quantile, so the iteration on that converges quadratically.
MAX_QUANTILE_ITERATIONS = 10
#: A smaller weight, relative to the total, is lost in the cumulative sum.
MIN_MASS = 1e-15


def fit_draws(
    values: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    support: SupportLike = None,
    tolerance: float | None = None,
    name: str = "data",
) -> Distribution:
    """Return a smooth prior for draws, with no mode that they do not show.

    Args:
        values: The draws.
        weights: Their weights, on any scale. They are uniform by default.
        support: By default the integers, the unit interval, a half line or the line, up to any sharp edge.
        tolerance: The largest distance from the cdf of the draws; by default, its sampling error. Up to
            2.5 times that is allowed, so as not to follow noise or add a mode.
        name: What messages call `values`.
    """
    draws = read_vector(values, name)
    if draws.ndim != 1 or not draws.size:
        raise InputError(f"{name} must be a list of draws of one quantity, but its shape is {draws.shape}")
    if not (is_finite := np.isfinite(draws)).all():
        raise InputError(f"{name}[{is_finite.argmin()}] is {draws[~is_finite][0]}; each draw must be finite")
    masses = normalize_base_weights(weights, len(draws), "weights")
    masses = np.full(len(draws), 1 / len(draws)) if masses is None else masses
    size, draws, masses = 1 / masses.dot(masses), draws[masses > MIN_MASS], masses[masses > MIN_MASS]
    distinct, codes, counts = np.unique(draws + 0.0, return_inverse=True, return_counts=True)
    masses, domain = np.bincount(codes, masses), None if support is None else parse_support(support)
    if domain and not (is_inside := domain.contains(distinct)).all():
        raise InputError(f"{name} has the value {format_number(distinct[~is_inside][0])}, outside {domain}")
    is_integer = bool(domain.discrete if domain else (distinct == distinct.round()).all())
    is_integer &= bool(np.abs(distinct).max() < 1e15)
    is_atom = (counts > 1) & (masses > (2 * tolerance if tolerance else MIN_ATOM_MASS))
    if is_integer:  # An atom next to a missing integer would need a knot on each side.
        is_atom &= bool(tolerance) & np.append(np.diff(distinct) > 1, False)
    elif not tolerance:
        below, above = np.append(0, masses[:-1]), np.append(masses[1:], 0)
        is_atom &= masses > 3 * np.maximum(below, above)
    max_count = min(MAX_DISCRETE_VALUES, 1.5 * math.sqrt(len(draws)))
    max_count = MAX_BELIEFS if is_atom.any() and tolerance else max_count
    if isinstance(domain, FiniteSet) or (
        len(distinct) <= min(max_count, len(draws) / 2) and (not domain or (is_integer and is_atom.any()))
    ):
        pairs = list(zip(distinct.tolist(), masses.tolist(), strict=True))
        del pairs[masses.argmax()]
        stated = [build_equality(Probability(build_operation("=", X, value)), mass) for value, mass in pairs]
        return maxent(*stated, support=FiniteSet(distinct))
    if len(distinct) == 1 or (is_atom.any() and not is_integer):
        atom = (masses * is_atom).argmax()
        raise InputError(
            f"{name} has {masses[atom]:.2%} of its weight at the one value {format_number(distinct[atom])}, "
            "which no smooth prior can give. Use the draws themselves."
        )

    points = distinct[:-1] / 2 + distinct[1:] / 2
    cdf = EmpiricalCdf(np.floor(points) + 0.5 if is_integer else points, np.cumsum(masses)[:-1], size)
    problem = build_problem([], domain or _infer_support(distinct, counts, cdf, is_integer))
    link = Link(problem.span.lower, problem.span.upper)
    with np.errstate(all="ignore"):
        exact, inner = link.to_unconstrained(distinct), link.to_unconstrained(np.append(points, points[-1]))
    y = np.where(np.isfinite(exact), np.asarray(exact), np.asarray(inner))  # A value may lie on a bound.
    mean, unit = float(np.average(y, weights=masses)), np.ptp(y) or 1.0
    sd = unit * math.sqrt(np.average(((y - mean) / unit) ** 2, weights=masses)) or 1.0
    curve = fit_curve(cdf, link, MonotoneCurve.from_normal(mean, math.log(sd)), tolerance)
    prior = next(problem.iter_priors(curve))
    outside = prior.cdf(distinct[0] - is_integer), prior.sf(distinct[-1])
    distance = float(max(np.abs(prior.cdf(cdf.points) - cdf.levels).max(), *outside))
    if tolerance and distance > 2.5 * tolerance:
        raise ConvergenceError(f"no smooth prior was found within {tolerance:g} of the cdf of {name}")
    title = f"Smooth prior on {problem.support} from {len(draws):,} draws"
    figures = {"effective size": round(size), "largest cdf difference": distance}
    return prior.with_report(Report("smooth", title, figures=figures))


def _infer_support(
    values: Array, counts: Indices, cdf: EmpiricalCdf, is_integer: bool
) -> Interval | IntegerRange:
    minimum, maximum = float(values[0]), float(values[-1])
    ends = [0.0 if minimum >= 0 else -math.inf, math.inf]
    if not is_integer:
        ends[1] = 0.0 if maximum <= 0 else 1.0 if minimum >= 0 and maximum <= 1 else math.inf
    level = max(EDGE_DRAWS / cdf.size, 0.005)
    for side, extreme in enumerate((minimum, maximum)):
        tail_levels = np.abs(side - np.array([level, 4 * level]))
        near, far = np.interp(tail_levels, cdf.levels, cdf.points).tolist()
        # A bound is within 8 mean spacings of the outermost draw with probability 0.9997.
        limit = extreme - 8 * (near - extreme) / (level * cdf.size)
        is_sharp = level <= 0.05 and abs(near - extreme) < MAX_EDGE_RATIO * abs(far - near)
        if is_integer and counts[-side] >= MIN_EDGE_COUNT:
            ends[side] = extreme
        elif is_sharp and ends[0] < limit < ends[1]:
            ends[side] = find_shortest_decimal(*sorted((limit, extreme)))
    return IntegerRange(*np.round(ends).tolist()) if is_integer else Interval(*ends)


def fit_marginal(
    rows: WeightedRows, base: Array, of: Expression, report_rows: Sequence[ReportRow], support: SupportLike
) -> Distribution:
    """Return a prior for `of` on the weighted `rows` that keeps the beliefs about it in `report_rows`."""
    rows.sample.require_finite(Mean(of))
    beliefs, names = [row.belief for row in report_rows], list(get_variable_names(of))
    statistics = _collect_statistics(beliefs, of)
    column = Variable(names[0]) if len(names) == 1 and support is None else of
    if _collect_statistics(beliefs, column).keys() > statistics.keys():
        with suppress(InputError):  # The formula may not be monotone.
            return fit_marginal(rows, base, column, report_rows, None).transform(substitute_x(of, column))
    is_active = base > 0
    values = rows.sample.evaluate_rows(of, as_decimal=True)[is_active] * 1.0
    weights, name = rows.weights[is_active], format_expression(of)
    prior = fit_draws(values, weights, support=support, name=name)
    if isinstance(prior.domain, FiniteSet) or not statistics:
        return prior

    anchors = {b.statistic: row.achieved for b, row in zip(beliefs, report_rows, strict=True) if not b.versus}
    measure = replace(rows, anchors=anchors)
    achieved = {statistic: float(statistic.evaluate(measure)) for statistic in statistics}
    for formula, value in anchors.items():
        # Where the cdf of the rows is flat, a formula such as iqr determines its last quantile.
        if (
            isinstance(formula, StatisticFormula)
            and formula in statistics
            and formula.subject.is_support_point
        ):
            solved = formula.reduce_belief(build_equality(formula, value), achieved.__getitem__)
            achieved[formula.subject] = solved.lower

    def match_beliefs(selected: Iterable[Belief]) -> Distribution:
        kept = {statistics[each]: achieved[each] for each in _collect_statistics(selected, of)}
        return (
            _match_statistics(prior, kept, values, weights, base[is_active], support, name) if kept else prior
        )

    # A slack belief is imposed only if the prior would miss it otherwise.
    result = match_beliefs(row.belief for row in report_rows if row.binds)
    kept = [
        replace(b, statistic=statistics[b.statistic], versus=b.versus and statistics[b.versus])
        for b, row in zip(beliefs, report_rows, strict=True)
        if row.met and statistics.keys() >= set(b.statistics)
    ]
    if not all(row.met for row in verify_beliefs(result, kept)):
        result = match_beliefs(beliefs)
    assert prior.report
    figures = {"effective size": prior.report.figures["effective size"]}
    title = f"Marginal prior of {name} on {result.domain}"
    return result.with_report(Report("marginal", title, verify_beliefs(result, kept), figures))


def _collect_statistics(beliefs: Iterable[Belief], of: Expression) -> dict[Statistic, Statistic]:
    """Map each statistic of `of` alone in `beliefs`, and its lower moments, to the same statistic of x."""
    found: dict[Statistic, Statistic] = {}
    pending = [statistic for belief in beliefs for statistic in belief.statistics]
    while pending:
        statistic = pending.pop()
        parts = {key: part for key in ("of", "given", "other") if (part := getattr(statistic, key))}
        mapped: dict[str, Any] = {key: substitute_x(part, of) for key, part in parts.items()}
        names = {name for part in mapped.values() for name in get_variable_names(part)}
        has_other_x = of != X and any("x" in get_variable_names(part) for part in parts.values())
        if names <= {"x"} and not (has_other_x and "x" not in get_variable_names(of)):
            found[statistic] = replace(statistic, **mapped)
            # The quantile inside a cvar is no belief, and the weights do not jump there.
            pending += [] if isinstance(statistic, TailMean) else statistic.lower_moments
            pending += statistic.parts if isinstance(statistic, StatisticFormula) else []
            pending = [each for each in pending if each not in found]
    return found


def _match_statistics(
    prior: Distribution,
    achieved: dict[Statistic, float],
    values: Array,
    weights: Array,
    base: Array,
    support: SupportLike,
    name: str,
) -> Distribution:
    """Return a prior near `prior` on which each statistic has its `achieved` value."""
    jumps, stated = set(), []
    for statistic, value in achieved.items():
        is_probability = isinstance(statistic, Probability)
        for event in filter(None, [statistic.given, statistic.of if is_probability else None]):
            jumps.update(find_breakpoints(event, values.min() - 1, values.max() + 1))
        if is_quantile := isinstance(statistic, Quantile) and statistic.is_of_x:
            jumps.add(value)
        is_implied = (is_probability and not statistic.given) or (is_quantile and prior.discrete)
        if not is_implied and (not isinstance(statistic, StatisticFormula)):
            stated.append(build_equality(statistic, value))
    if prior.discrete:
        jumps = {edge for jump in jumps for edge in (math.ceil(jump) - 1.0, float(math.floor(jump)))}
    for jump in sorted(jumps - {b.lower for b in stated if isinstance(b.statistic, Quantile)}):
        level = min(float(weights[values <= jump].sum()), 1.0) if weights[values > jump].any() else 1.0
        stated.append(build_equality(Probability(build_operation("<=", X, jump)), level))
    if jumps:
        continuous_weights = _remove_jumps(values, weights, base, sorted(jumps))
        prior = fit_draws(values, continuous_weights, support=support, name=name)
    else:
        # A tilt by a moment may not be integrable, so the curve is bent instead if that adds no mode.
        knots = prior.breaks() or np.array(prior.ppf([0.25, 0.75])).tolist()
        events = (Probability(build_operation("<=", X, knot)) for knot in knots)
        fixed = [build_equality(e, float(prior.cdf(knot))) for e, knot in zip(events, knots, strict=True)]
        with suppress(PriorError):
            if bent := run_smooth([*(fixed if prior.breaks() else []), *stated], prior.domain).value:
                grid = np.unique(prior.ppf(np.linspace(1e-4, 1 - 1e-4, 2001)))
                is_near = np.abs(bent.cdf(grid) - prior.cdf(grid)).max() ** 2 < weights.dot(weights)
                if is_near and count_modes(bent.logpdf(grid)) <= count_modes(prior.logpdf(grid)):
                    return bent
    extremes = zip(prior.support(), (float(values.min()), float(values.max())), strict=True)
    ends = [end if math.isfinite(end) else extreme for end, extreme in extremes]
    for candidate in (prior.domain, (IntegerRange if prior.discrete else Interval)(*ends)):
        with suppress(ConvergenceError):
            if result := _tilt_prior(prior, stated, candidate):
                return result
    raise ConvergenceError(
        f"no prior was found that keeps the beliefs about {name}. Use resample() for draws."
    )


def _tilt_prior(base: Distribution, beliefs: Sequence[Belief], support: Support) -> Distribution | None:
    """Return the prior nearest to `base`. The quantile of a cvar is iterated, since fixing it adds a jump."""
    prior: Distribution | None = base
    for _ in range(MAX_QUANTILE_ITERATIONS):
        assert prior
        measure = PriorMeasure(prior)
        linear = [
            replace(b, statistic=b.statistic.bind_measure(measure))
            if isinstance(b.statistic, TailMean)
            else b
            for b in beliefs
        ]
        prior = solve_maxent(linear, support, base).value
        if not prior or linear == beliefs or all(row.met for row in verify_beliefs(prior, beliefs, 1e-9)):
            return prior
    return None


def _remove_jumps(values: Array, weights: Array, base: Array, jumps: Sequence[float]) -> Array:
    """Rescale `weights` between `jumps`, so that their ratio to `base` is continuous in `values`."""
    order = np.argsort(values)
    ratios = (weights / base)[order]
    cells = [cell for cell in np.split(ratios, np.searchsorted(values[order], jumps, "right")) if len(cell)]
    window, level = math.isqrt(len(values)), 1.0
    for cell in cells:
        cell[:] = cell * (level / start) if (start := cell[:window].mean()) > 0 else level
        level = cell[-window:].mean() or level
    result = np.empty(len(values))
    result[order] = ratios * base[order]
    return result
