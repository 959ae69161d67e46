"""The searches in one variable around a linear program: for a quantile, and over a free moment."""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...beliefs.expressions import Expression, X, build_operation, evaluate_expression
from ...beliefs.statistics import ExpectationConstraint, Quantile
from ...errors import ConvergenceError
from ...numerics.arrays import Array
from ...supports import FiniteSet, Support
from .nodes import compute_span
from .program import MAX_RELATIVE_ERROR, VALUE_TOLERANCE, Extremum, MomentProblem, maximize_expectation

#: A probability within this fraction of a quantile's level counts as equal to it.
LEVEL_TOLERANCE = 1e-12
#: A quantile is infinite if it can pass all these multiples of the span of the landmarks.
QUANTILE_STRIDES = (1.0, 4.0, 16.0, 256.0, 1e4, 1e6, 1e9, 1e12, 1e15)
#: A free moment is scanned at these multiples of the scale from each landmark, then at these beyond the
#: outermost, and at this many equally spaced values.
NEAR_OFFSETS, FAR_OFFSETS = np.array([0.0, 0.5, 1.0, 2.0]), np.array([4.0, 10.0, 1e2, 1e3, 1e5, 1e7])
SCAN_COUNT = 17
#: The number of local maxima of the scan that are refined, and the golden-section steps for each.
REFINED_MAXIMA, GOLDEN_STEPS = 3, 44
#: While no point is feasible the search goes on to rounding, since only a single point may be.
MAX_GOLDEN_STEPS = 76
GOLDEN_FRACTION = (3 - math.sqrt(5)) / 2


def list_landmarks(problem: MomentProblem, quantity: Expression) -> list[float]:
    """Return the sorted values of `quantity` at the anchors, or at every point of a finite set."""
    support = problem.support
    points = support.values if isinstance(support, FiniteSet) else problem.anchors
    values = np.asarray(evaluate_expression(quantity, {"x": points}), dtype=float)
    return np.unique(values[np.isfinite(values)]).tolist() or [0.0]


def maximize_quantile(
    problem: MomentProblem,
    quantile: Quantile,
    sign: float,
    stated_lower: float,
    solve: Callable[[MomentProblem, bool], Extremum],
    is_final: bool,
) -> Extremum:
    """Return the supremum of `sign * quantile`, given that the quantile is at least `stated_lower`.

    It is at least `t` if `P(x >= t) > 1 - level`, and at most `t` if `P(x <= t) >= level`.
    """
    from scipy.optimize import brentq

    required = 1 - quantile.level if sign > 0 else quantile.level

    jumps = (
        problem.jumps
        if problem.steps or problem.mode is not None
        else (problem.support.lower, problem.support.upper)
    )
    tails: dict[float, Extremum] = {}
    finals: dict[float, Extremum] = {}

    def maximize_tail(value: float) -> Extremum:
        event = build_operation(">=" if sign > 0 else "<=", quantile.of, sign * value)
        tail_problem = replace(problem, objective=event, given=quantile.given, threshold=required)
        if value not in tails:
            # A value that follows one so near the root is likely to be the last, so it is solved in full.
            if is_final and any(1e-11 < abs(each.value / required - 1) < 1e-5 for each in tails.values()):
                finals[value] = solve(replace(tail_problem, threshold=None), True)
            tails[value] = finals.get(value) or maximize_expectation(tail_problem, is_final=False)
        return tails[value]

    def compute_surplus(value: float) -> float:
        """Return a number that is positive if `sign * quantile` can reach `value`."""
        if sign < 0 and -value < stated_lower:
            return -1.0
        # The difference of the log odds is closer to linear in `value` than that of the probabilities.
        mass, margin = min(max(maximize_tail(value).value, 0.0), 1.0), 1e-3 * required * (1 - required)
        odds_ratio = (mass + margin) / (required + margin) * (1 - required + margin) / (1 - mass + margin)
        return math.log(odds_ratio) - sign * (LEVEL_TOLERANCE + 1e-15 / (1 - required))

    def compute_residual(value: float) -> float:
        """End the search at a point that is within tolerance of the root, and not on a plateau."""
        surplus = compute_surplus(value)
        if 10 * LEVEL_TOLERANCE < surplus < 2 * VALUE_TOLERANCE:
            return 0.0
        return surplus - VALUE_TOLERANCE if abs(surplus) > VALUE_TOLERANCE else surplus

    def may_jump(value: float) -> bool:
        is_plain = quantile.is_of_x and not problem.support.discrete
        return (
            not is_plain
            or sign * value in (*jumps, stated_lower)
            or abs(compute_surplus(value)) < VALUE_TOLERANCE
        )

    landmarks = sorted(sign * x for x in list_landmarks(replace(problem, objective=quantile.of), quantile.of))
    if not (first := maximize_tail(landmarks[len(landmarks) // 2])).is_feasible:
        return first
    index = bisect.bisect_left(landmarks, True, key=lambda value: compute_surplus(value) <= 0)
    is_integer = problem.support.discrete and quantile.of == X and not isinstance(problem.support, FiniteSet)
    span = compute_span(np.array(landmarks))
    lower, upper = landmarks[max(index - 1, 0)], landmarks[min(index, len(landmarks) - 1)]
    for stride in QUANTILE_STRIDES:
        if compute_surplus(upper) > 0:
            lower, upper = upper, landmarks[-1] + stride * span
        elif compute_surplus(lower) <= 0:
            lower, upper = landmarks[0] - stride * span, lower
    if compute_surplus(upper) > 0 or compute_surplus(lower) <= 0:
        return Extremum(problem, math.copysign(math.inf, compute_surplus(upper)))
    size = min(filter(None, (upper - lower, abs(lower), abs(upper), *np.diff(landmarks).tolist())))
    step = max(VALUE_TOLERANCE * size, 2 * math.ulp(lower), 2 * math.ulp(upper))
    error, is_reached = 0.0, True
    if is_integer:
        integers = range(int(lower), int(upper))
        value = inside = lower + bisect.bisect_left(
            integers, True, key=lambda k: compute_surplus(k + 1.0) <= 0
        )
    elif may_jump(lower) and compute_surplus(lower + step) <= 0:
        value = inside = lower
    elif may_jump(upper) and compute_surplus(upper - step) > 0:
        value, inside, is_reached = upper, upper - step, False
    else:
        value = brentq(compute_residual, lower, upper, xtol=step, maxiter=500)
        error = 4 * step + VALUE_TOLERANCE * (upper - lower)
        inside = max(x for x in [*tails] if x <= value + error and compute_surplus(x) > 0)
        is_reached = sign < 0 or problem.support.discrete
    result = maximize_tail(inside)
    # Barely feasible constraints may be rejected at some values, which misleads the search.
    if rejected := [each for each in tails.values() if not each.is_feasible]:
        return rejected[0]
    if is_final:
        result = finals.get(inside) or solve(replace(result.problem, threshold=None), True)
    if is_final and is_reached and not result.is_attained and quantile.given is None:
        # Any distribution with enough mass in the tail is extremal, so there may be one without limit nodes.
        mass = min(result.value, (result.value + required) / 2 if sign > 0 else required)
        tail = ExpectationConstraint(result.problem.objective, mass, math.inf)
        simpler = solve(replace(problem, constraints=(*problem.constraints, tail)), True)
        result = simpler if simpler.is_attained else result
    return replace(result, value=value, error=error, is_attained=is_reached and result.is_attained)


def maximize_profile(
    maximize_at: Callable[[float, bool], Extremum],
    ends: tuple[float, float],
    landmarks: Sequence[float],
    spreads: Sequence[float],
    *,
    ceiling: float,
    lattice: Support | None,
    is_final: bool,
) -> Extremum:
    """Return the supremum of `maximize_at` between `ends`, by a scan and a search around its best values.

    Args:
        maximize_at: Takes a value of the free moment and `is_final`.
        ends: The range of that moment.
        landmarks: Values at which the profile may have a kink.
        spreads: Distances over which it may vary.
        ceiling: A value that it cannot exceed.
        lattice: The values that the moment can take, if they are discrete.
        is_final: Whether to search to full accuracy, and verify the result.
    """
    results: dict[float, Extremum] = {}

    def compute_score(point: float) -> tuple[float, float]:
        """An infeasible point ranks by its violation, which leads the search to the feasible ones."""
        point = _round_to_lattice(point, lattice)
        if point not in results:
            results[point] = maximize_at(point, False)
        return results[point].value, -results[point].violation

    centers = np.unique(np.clip([*landmarks, *filter(math.isfinite, ends)] or [0.0], *ends))
    scale = max(spreads, default=compute_span(centers))
    near = (centers[:, None] + scale * np.append(NEAR_OFFSETS, -NEAR_OFFSETS)).ravel().clip(*ends)
    far = np.append(centers[0] - scale * FAR_OFFSETS, centers[-1] + scale * FAR_OFFSETS).clip(*ends)
    scan = np.concatenate((centers, np.linspace(near.min(), near.max(), SCAN_COUNT), near, far))
    for point in scan.tolist():
        if compute_score(point)[0] >= ceiling and not is_final:
            return results[_round_to_lattice(point, lattice)]
    points = sorted(results)
    # Points that differ by rounding error would bracket nothing.
    points = [x for x, after in zip(points, [*points[1:], math.inf], strict=True) if after - x > 1e-9 * scale]
    scores = list(map(compute_score, points))
    brackets = [(max(i - 1, 0), i, min(i + 1, len(points) - 1)) for i in range(len(points))]
    brackets = [(a, b, c) for a, b, c in brackets if scores[b] >= max(scores[a], scores[c])]
    outcomes = []
    for indices in sorted(brackets, key=lambda bracket: scores[bracket[1]], reverse=True)[:REFINED_MAXIMA]:
        left, best, right = (points[index] for index in indices)
        if results[best].value >= ceiling:
            history = [ceiling, ceiling]
        elif (math.isinf(ends[0]) and left == best) or (math.isinf(ends[1]) and best == right):
            inner = right if left == best else left
            history = [results[inner].value, results[best].value]
        else:
            best, history = _search_golden_section(compute_score, left, best, right, is_final)
        outcomes.append((compute_score(best), _round_to_lattice(best, lattice), history))
    _, best, (earlier, value) = max(outcomes)
    result = _select_final_result(maximize_at, results, best, scan) if is_final else results[best]
    growth = value - earlier if math.isfinite(earlier) else 0.0
    if math.isinf(ceiling) and earlier > 0 and growth > 0.1 * value:
        return Extremum(result.problem, math.inf)
    is_limit = growth > 0 and best in (far.min(), far.max()) and best not in ends
    return replace(result, error=result.error + growth / 10, is_attained=result.is_attained and not is_limit)


def _select_final_result(
    maximize_at: Callable[[float, bool], Extremum], results: dict[float, Extremum], best: float, scan: Array
) -> Extremum:
    """Verify the `best` point, or one that ties with it and attains the bound."""
    value = results[best].value
    if not math.isfinite(value):
        return results[best]
    # On the boundary of feasibility, rounding can reject the best point but not the next.
    ranked = sorted(results, key=lambda point: (point != best, -results[point].value))
    close = [x for x in ranked if math.isclose(results[x].value, value, rel_tol=MAX_RELATIVE_ERROR)]
    result = next((each for point in close if (each := maximize_at(point, True)).is_feasible), None)
    if result is None:
        raise ConvergenceError("the bound could not be verified: the beliefs are barely compatible")
    ties = [x for x in close if x in scan and math.isclose(results[x].value, value, rel_tol=LEVEL_TOLERANCE)]
    candidates = itertools.chain([result], (maximize_at(point, True) for point in ties))
    attained = (each for each in candidates if each.is_attained and not each.is_next_to_jump)
    return next(attained, replace(result, is_attained=False))


def _search_golden_section(
    compute_score: Callable[[float], tuple[float, float]],
    left: float,
    best: float,
    right: float,
    is_final: bool,
) -> tuple[float, list[float]]:
    """Return the best point, and its value some steps before the end and at the end."""
    values = [compute_score(best)[0]]
    for step in range(MAX_GOLDEN_STEPS):
        worst, _, (value, shortfall) = sorted(map(compute_score, (left, best, right)))
        if shortfall:  # A violation that levels off is positive throughout the bracket.
            is_level = worst[1] > 1.01 * shortfall
        else:
            is_level = math.isclose(worst[0], value, rel_tol=VALUE_TOLERANCE / 10)
        if step > 2 and is_level:
            return best, [value, value]
        if not shortfall and step >= (GOLDEN_STEPS if is_final else GOLDEN_STEPS // 4):
            break
        trial = best + GOLDEN_FRACTION * ((left if best - left > right - best else right) - best)
        if compute_score(trial) > compute_score(best):
            left, best, right = (left, trial, best) if trial < best else (best, trial, right)
        else:
            left, right = (trial, right) if trial < best else (left, trial)
        values.append(compute_score(best)[0])
    return best, [values[-8], values[-1]] if is_final else values[-1:] * 2


def _round_to_lattice(point: float, lattice: Support | None) -> float:
    if isinstance(lattice, FiniteSet):
        return float(lattice.values[np.abs(lattice.values - point).argmin()])
    return point if lattice is None else float(round(point))
