"""The maximum-likelihood member of a univariate family."""

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ...distributions.base import Distribution
from ...distributions.families.family import Family
from ...distributions.report import Report
from ...errors import InputError
from ...formatting import format_number
from ...numerics.arrays import Array, Values
from ...numerics.bijectors import Link
from ...numerics.least_squares import NonlinearConstraints, solve_least_squares
from ...numerics.sqp import LocalMaximum, maximize_locally
from ..result import SolverExit, SolverResult, Status
from .batch import DistributionBatch
from .parameterization import InitialEstimate, LocalParameterization
from .request import FitRequest, FitResult, format_member, format_partial_family, get_shift
from .search import DIVERGENT_GRADIENT, SearchFailure, SearchGrid, is_remote
from .selection import FitOutcome

#: The order statistics that represent the data in the estimate, the grid scan, and the first local search.
ESTIMATE_SAMPLE_SIZE, SCAN_SAMPLE_SIZE, SEARCH_SAMPLE_SIZE = 500, 64, 2000
#: The log densities that are computed at once, so that they stay in the processor's cache.
BLOCK_SIZE = 16_384
#: The starts that are taken from the grid scan.
START_COUNT = 3
#: Reducing a sample rounds it at the magnitude of its mean, which needs an sd above this fraction of that.
MIN_REDUCIBLE_SD = 1e-6
#: For a parameter at a kink of the density: the data values on either side that are scored, and the best of
#: them for which the other parameters are refitted.
KINK_NEIGHBOR_COUNT, KINK_CANDIDATE_COUNT = 60, 4
#: Order statistics, over the whole sample, at which the profile likelihood of such a parameter is evaluated.
PROFILE_SIZE = 300
#: Pattern-search steps of that profile, in the log of the distance from an end of the support to the data.
PROFILE_STEPS = (8.0, 4.0, 2.0, 2.0, 1.0, 1.0, 0.5, 0.25, 0.125, 0.06, 0.03)
#: A likelihood is smooth to rounding error, so a stencil this narrow locates its maximum to nine digits.
STENCIL_WIDTH = 3e-5
#: Above this gradient, the search for a tail index continues with at most so many runs of a simplex method.
MAX_CONVERGED_GRADIENT, SIMPLEX_RUN_COUNT = 1e-6, 6
#: The log density, in units of the data's sd, above which a diverging member has a spike.
MIN_SPIKE_LOG_DENSITY = 2.0
#: The Kolmogorov distance is evaluated at about so many values, and then in ranges split by this factor.
INITIAL_CDF_COUNT, SPLIT_FACTOR = 200, 6


def _has_tail_index(request: FitRequest) -> bool:
    """Return whether a free shape moves an end. The likelihood is then unbounded at both of its extremes."""
    return any(parameter.role == "shape" and parameter.moves_support for parameter in request.space.free)


class _SortedSample:
    """Increasing `values` with `weights` that sum to 1, and are equal by default."""

    def __init__(self, values: Array, weights: Array | None = None) -> None:
        self.values, self.is_uniform = values, weights is None
        self.weights = np.broadcast_to(1 / len(values), len(values)) if weights is None else weights

    @functools.cached_property
    def _cumulative_weights(self) -> Array:
        return np.cumsum(self.weights)

    def compute_cdf_distance(self, prior: Distribution) -> float:
        """Return the Kolmogorov distance, by branch and bound on ranges of the values."""
        last = len(self.values) - 1
        step = SPLIT_FACTOR ** max(round(math.log((last + 1) / INITIAL_CDF_COUNT, SPLIT_FACTOR)), 0)
        indices, distance = np.arange(0, last + step, step)[None], 0.0
        while True:
            indices = np.minimum(indices, last)
            cdf = prior.cdf(self.values[indices])
            after = (indices + 1) / (last + 1) if self.is_uniform else self._cumulative_weights[indices]
            before = after if prior.discrete else after - self.weights[indices]
            distance = np.maximum(after - cdf, cdf - before).max(initial=distance)
            may_exceed = np.maximum(after[:, 1:] - cdf[:, :-1], cdf[:, 1:] - after[:, :-1]) > distance
            if step == 1 or not may_exceed.any():
                return float(distance)
            step //= SPLIT_FACTOR
            indices = indices[:, :-1][may_exceed][:, None] + step * np.arange(SPLIT_FACTOR + 1)

    def thin_values(self, count: int, request: FitRequest) -> _SortedSample:
        """Return `count` evenly spaced order statistics, with the extremes if those bound a free end."""
        if len(self.values) <= count:
            return self
        levels = (np.arange(count) + 0.5) / count
        if self.is_uniform:
            indices = (levels * len(self.values)).astype(int)
        else:
            indices = self._cumulative_weights.searchsorted(levels)
        if request.space.free_ends:
            indices[[0, -1]] = 0, -1
        return _SortedSample(self.values[indices])

    def compute_scores(self, request: FitRequest, members: Family, count: int) -> Array:
        """Return each member's mean log density, or NaN. A value beyond a free end counts as at that end."""
        total, width = np.zeros(count), max(BLOCK_SIZE // count, 1)
        for start in range(0, len(self.values), width):
            x = self.values[start : start + width]
            if request.space.free_ends and not _has_tail_index(request):
                x = np.clip(x, *members._get_support_bounds())
            # BLAS needs the copy, since equal weights are one broadcast number.
            total += members._logpdf(x) @ self.weights[start : start + width].copy()
        if request.truncation:
            total -= np.log(DistributionBatch(request, members, count).compute_kept_mass()[:, 0])
        return np.where(np.isfinite(total), total, np.nan)


@dataclass(frozen=True)
class _LikelihoodSearch:
    request: FitRequest
    sample: _SortedSample
    estimate: InitialEstimate

    @functools.cached_property
    def mapping(self) -> LocalParameterization:
        return LocalParameterization(self.request.space, self.estimate)

    @functools.cached_property
    def free_sides(self) -> list[int]:
        """The free ends that constrain the search. One that a shape can move to infinity does not."""
        if not _has_tail_index(self.request):
            return list(self.request.space.free_ends)
        ends = self.mapping.build_member(np.zeros(len(self.mapping.origin))).support()
        return [side for side in self.request.space.free_ends if math.isfinite(ends[side])]

    def compute_score(self, member: Family, sample: _SortedSample | None = None, **columns: Array) -> Values:
        """Return the mean log density of `member`; an array of them if `columns` replace parameters."""
        values = {name: np.full((1, 1), value, dtype=float) for name, value in member.parameters.items()}
        members = member.from_unchecked_values(*(values | columns).values())
        count = max(map(len, columns.values()), default=1)
        scores = np.fmax((sample or self.sample).compute_scores(self.request, members, count), -np.inf)
        return scores if columns else float(scores[0])

    def _evaluate_constraints(self, points: Array) -> Values:
        """Return the offsets of free ends from the data's extremes, and the residuals of fixed moments."""
        members, columns, shift = self.mapping.build_members(points), [], get_shift(self.request.family)
        for side in self.free_sides:
            end, extreme = members._get_support_bounds()[side], self.sample.values[-side]
            is_scale = members.widest.lower == shift  # Such ends may lie many orders of magnitude apart.
            log_ratio = np.log((end - shift) / (extreme - shift))
            columns.append(
                self.mapping.sd * log_ratio if is_scale and not members.discrete else end - extreme
            )
        for name, value in self.request.space.fixed_moments.items():
            columns.append((members._mean() if name == "mean" else np.sqrt(members._var())) - value)
        offsets = np.hstack([points[:, :0], *(np.zeros((len(points), 1)) + column for column in columns)])
        return np.arcsinh(offsets / self.mapping.sd)

    def _list_starts(self, constraints: NonlinearConstraints, tolerance: float) -> Array:
        request, starts = self.request, np.zeros((1, len(self.mapping.origin)))
        if (starts.size > 2 or request.fixed or request.truncation) and not _has_tail_index(request):
            extents = np.minimum(self.mapping.compute_extents(), 6.0)
            grid = SearchGrid.from_bounds(-extents, extents)
            sample = self.sample.thin_values(SCAN_SAMPLE_SIZE, request)
            scores = sample.compute_scores(request, self.mapping.build_members(grid.points), len(grid.points))
            starts = grid.list_starts(np.fmin(-scores, np.inf), START_COUNT)
        if self.free_sides:  # A density may vanish at its ends, so start strictly inside them.
            lower, upper = constraints.lower, constraints.upper
            margin = 0.1 * (lower < upper)
            interior = replace(constraints, lower=lower + margin, upper=upper - margin, rounding_error=1e-14)
            starts = solve_least_squares(interior, starts)[0]
        if constraints.lower.size:
            starts, costs = solve_least_squares(constraints, starts)
            starts = starts[costs <= tolerance**2]
        return starts

    def _maximize_smooth(self) -> FitResult:
        """Return the best local maximum, with a `trend` if it only approximates a limit."""
        request, mapping = self.request, self.mapping
        bounds = [((-math.inf, 0.0), (0.0, math.inf))[side] for side in self.free_sides]
        lower, upper = np.reshape(bounds + [(0.0, 0.0)] * len(request.space.fixed_moments), (-1, 2)).T
        constraints = NonlinearConstraints(self._evaluate_constraints, lower, upper, mapping.rounding_error)
        tolerance = max(1e-9, 30 * mapping.rounding_error)

        def maximize_from(start: Array, sample: _SortedSample) -> LocalMaximum | None:
            def evaluate_points(points: Array) -> Array:
                scores = sample.compute_scores(request, mapping.build_members(points), len(points))[:, None]
                return np.hstack([scores, constraints.function(points)]) if lower.size else scores

            return maximize_locally(evaluate_points, constraints, start, tolerance, STENCIL_WIDTH)

        is_large = len(self.sample.values) > 5 * SEARCH_SAMPLE_SIZE
        sample = self.sample.thin_values(SEARCH_SAMPLE_SIZE, request) if is_large else self.sample
        maxima = [maximize_from(start, sample) for start in self._list_starts(constraints, tolerance)]
        scored = [(self.compute_score(mapping.build_member(m.point), sample), m) for m in maxima if m]
        score, best = max(scored, key=lambda pair: pair[0], default=(-math.inf, None))
        if best is None or score == -math.inf:
            raise InputError(f"the likelihood of these data is 0 for every {request.name}")
        best = (is_large and maximize_from(best.point, self.sample)) or best
        result = FitResult(mapping.build_member(best.point))
        has_tail_index = any(p.role == "shape" and p.moves_support for p in request.family.declared)
        if has_tail_index and not request.space.fixed_moments and 0 not in self.free_sides:
            return self._finish_tail_index(best)
        # Between two free ends the likelihood is bounded, and the coordinate of a mode is periodic.
        if not is_remote(best.point) or any(p.role == "end" for p in request.family.declared):
            return result
        diverging = replace(result, trend=mapping.compute_trend(best.point))
        if best.gradient_norm > 10 * DIVERGENT_GRADIENT:
            # Only a spike makes a likelihood unbounded. A steep edge beside the data has a finite limit.
            if result.member._logpdf(sample.values).max() + math.log(mapping.sd) < MIN_SPIKE_LOG_DENSITY:
                return diverging
            raise SolverExit(Status.UNBOUNDED, replace(diverging, failure=SearchFailure.UNBOUNDED))
        return diverging if best.min_curvature < 1e-6 else result

    def _finish_tail_index(self, best: LocalMaximum) -> FitResult:
        """Return the regular maximum near `best`. Differences fail beside an end, but a simplex does not."""
        point, is_converged = best.point, 0 < best.gradient_norm < MAX_CONVERGED_GRADIENT  # 0 if it had none.
        largest = self.sample.values[-1]
        if not is_converged or self.free_sides:
            from scipy.optimize import minimize

            def compute_loss(point: Array) -> float:
                member = self.mapping.build_member(point)
                is_covered = member.support()[1] + self.mapping.rounding_error * self.mapping.sd >= largest
                return -float(self.compute_score(member)) if is_covered else math.inf

            for _ in range(SIMPLEX_RUN_COUNT):
                simplex = point + 0.1 * np.eye(len(point) + 1, len(point))
                options: Any = {"initial_simplex": simplex, "xatol": 1e-9, "fatol": 1e-12}
                point, previous = (
                    minimize(compute_loss, point, method="Nelder-Mead", options=options).x,
                    point,
                )
                if is_converged := compute_loss(previous) - compute_loss(point) < 1e-10:
                    break
        member = self.mapping.build_member(point)
        is_spike = member.pdf(member.support()[1]) > 0  # An infinite density nears the largest value.
        if (is_spike or not is_converged) and _has_tail_index(self.request):
            trend = {"shape": -1.0 if is_spike else 1.0}
            raise SolverExit(
                Status.UNBOUNDED, FitResult(member, trend=trend, failure=SearchFailure.UNBOUNDED)
            )
        return FitResult(member)

    def maximize_likelihood(self) -> FitResult:
        """Return the maximum, which may be at a closed bound, an integer or a kink."""
        space, data, shift = self.request.space, self.sample.values, get_shift(self.request.family)
        if not space.free:
            return FitResult(space.build_members([]))
        if _has_tail_index(self.request) and self.free_sides == [0]:
            # The density falls from a threshold, which is therefore the smallest value.
            return self._fix_parameter(self.request.family.declared[0].name, data[0])
        result = self._maximize_smooth()
        member = result.member
        values = {p.name: float(member.parameters.get(p.name, math.nan)) for p in space.free}
        # An end at an extreme of the data must equal it exactly, or rounding could exclude that value.
        for side in space.free_ends:
            extreme, end = data[-side], float(member._get_support_bounds()[side])
            is_active = abs(end - extreme) < 1e-7 * self.mapping.sd + 1e-13 * abs(extreme)
            name = next((name for name, value in values.items() if value + shift == end), None)
            if not member.discrete and math.isfinite(end) and member.logpdf(end) == math.inf:
                trend = {space.free[-1].name: -1.0}
                raise SolverExit(Status.UNBOUNDED, FitResult(member, trend=trend))
            if is_active and name:
                value = extreme - shift
                is_exact = value + shift == extreme
                return self._fix_parameter(
                    name, value if is_exact else np.nextafter(value, (-np.inf, np.inf)[side])
                )
            if is_active and (name := next((p.name for p in space.free if p.role == "scale"), None)):
                # The end is a sum of parameters, so the scale grows until that sum includes `extreme`.
                step = abs(end - extreme) + 2 * math.ulp(max(abs(extreme), values[name]))
                while member.pdf(extreme) == 0 and step < 1e-6 * self.mapping.sd + 1e-12 * abs(extreme):
                    widened, step = member.parameters | {name: values[name] + step}, 2 * step
                    member = member.from_unchecked_values(*widened.values())
                result = replace(result, member=member)
            if (is_active or result.trend) and "circular" in member.story.traits:
                raise InputError(
                    f"the data do not cluster within the support of one {self.request.name}. "
                    "If they are angles, add or subtract whole turns until they do"
                )
        for name, bound in space.list_closed_bounds() if result.trend else ():
            at_bound = self._choose_value(name, [bound]).member
            if self.compute_score(at_bound) >= self.compute_score(member):
                return FitResult(at_bound)
        if space.integer_names and not result.trend:
            name = space.integer_names[0]
            integers = np.maximum([math.floor(values[name]), math.ceil(values[name])], data[-1] - shift)
            return self._choose_value(name, integers)
        for name in [name for name, value in values.items() if value in member.breaks()]:
            result = self._optimize_kink(result, name)
        return result

    def _fix_parameter(self, name: str, value: float) -> FitResult:
        return replace(self, request=self.request.fix_parameters({name: float(value)})).maximize_likelihood()

    def _choose_value(self, name: str, values: Iterable[float]) -> FitResult:
        """Return the first most likely result with parameter `name` at one of `values`."""
        results = [self._fix_parameter(name, value) for value in dict.fromkeys(values)]
        scores = np.array([self.compute_score(result.member) for result in results])
        return results[np.argmax(scores >= scores.max() - 1e-13)]

    def _profile_kink(self, member: Family, name: str) -> list[float]:
        """Return the data values with the highest profile likelihood as parameter `name`.

        Free ends of the support are refitted for each value, and other parameters are those of `member`.
        """
        sample, extremes = self.sample.thin_values(PROFILE_SIZE, self.request), self.sample.values[[0, -1]]
        candidates = np.union1d(sample.values, extremes)[:, None]
        ends = [parameter.name for parameter in member.declared if parameter.role == "end"]
        sides = [side for side, end in enumerate(ends) if end not in self.request.fixed]

        def compute_profile(log_distances: Array) -> Values:
            moved = extremes + np.ptp(extremes) * np.exp(log_distances) * [-1, 1]
            columns = {ends[side]: moved[:, side, None] for side in sides} | {name: candidates}
            return self.compute_score(member, sample, **columns)

        log_distances = np.full((len(candidates), 2), -3.0)
        scores = compute_profile(log_distances)
        for step, side, sign in itertools.product(PROFILE_STEPS, sides, (-1, 1)):
            trial = log_distances + sign * step * np.eye(2)[side]
            trial_scores = compute_profile(trial)
            log_distances = np.where((trial_scores > scores)[:, None], trial, log_distances)
            scores = np.maximum(scores, trial_scores)
        best = np.argsort(-scores, kind="stable")[:KINK_CANDIDATE_COUNT]
        return list(candidates[best[scores[best] > self.compute_score(member, sample) + 1e-12], 0])

    def _optimize_kink(self, result: FitResult, name: str) -> FitResult:
        """Search the data for parameter `name`, since the likelihood has a kink at every data value."""
        if not self.request.space.fixed_moments and (candidates := self._profile_kink(result.member, name)):
            other = self._choose_value(name, candidates)
            if self.compute_score(other.member) > self.compute_score(result.member) + 1e-12:
                result = other
        for _ in range(20):
            member = result.member
            index = int(np.searchsorted(self.sample.values, member.parameters[name]))
            near = self.sample.values[max(index - KINK_NEIGHBOR_COUNT, 0) : index + KINK_NEIGHBOR_COUNT]
            near = np.concatenate([(near[:-1] + near[1:]) / 2, near])  # Midpoints come first, to win ties.
            lower, upper = member._get_support_bounds()
            scores = self.compute_score(member, None, **{name: near[:, None]})
            scores = np.where((near >= lower) & (near <= upper), scores, -np.inf)
            scores = np.minimum(scores, scores.max() - 1e-13 * (1 + abs(scores.max())))
            best = np.argsort(-scores, kind="stable")[:KINK_CANDIDATE_COUNT]
            other = self._choose_value(name, near[best[np.isfinite(scores[best])]])
            gain = self.compute_score(other.member) - self.compute_score(member)
            result = other if gain > -1e-12 else result
            if not gain > 1e-12:
                break
        return result


@np.errstate(all="ignore")
def solve_data_fit(request: FitRequest, data: Array) -> FitOutcome:
    """Return the maximum-likelihood member. Raise `InputError` if `data` are invalid for the family."""
    sample, space = _sort_data(request, data), request.space
    estimate = _estimate_from_sample(request, sample)
    reduced, offset = sample, 0.0
    if space.free and not space.support.discrete:
        ((mean, sd),), bounds = estimate.compute_moments(), (space.support.lower, space.support.upper)
        for end in {*bounds} & {*sample.values[[0, -1]]}:
            member = space.build_members([value + 0.123 for value in space.match_moments(mean, sd)])
            if not np.isfinite(member._logpdf(np.array([end]))).all():  # The offset avoids a round shape.
                raise InputError(
                    f"the data contain {format_number(end)}, an end of the support, where the density of a "
                    f"{request.family.__name__} is 0 or infinite; omit such values, or choose another family"
                )
        weights = None if sample.is_uniform else sample.weights
        is_reducible = not space.free_ends and sd > MIN_REDUCIBLE_SD * abs(mean)
        if is_reducible and (reduction := request.family.reduce_sample(sample.values, weights, bounds)):
            reduced, offset = _SortedSample(reduction[0]), reduction[1]
    try:
        search = _LikelihoodSearch(request, reduced, estimate)
        result = search.maximize_likelihood()
        prior = request.build_prior(result.member.values)
    except SolverExit as error:
        return SolverResult(error.status, certificate=cast(FitResult, error.certificate))
    total = (search.compute_score(result.member) + offset) * len(data)
    if not (math.isfinite(total) and prior.domain.contains(sample.values[[0, -1]]).all()):
        return SolverResult(Status.NOT_CONVERGED, certificate=result)
    distance = sample.compute_cdf_distance(prior)
    figures = {"values": len(data), "log likelihood": total, "largest cdf gap": distance}
    title = f"{format_member(result.member, request)} makes the data most likely"
    report = Report("fit", title, (), figures, result.limit_notes)
    return SolverResult(Status.SOLVED, prior.with_report(report))


def _sort_data(request: FitRequest, data: Array) -> _SortedSample:
    values, support = np.sort(data), request.support
    if not support.contains(values if support.discrete else values[[0, -1]]).all():
        outside, name = np.flatnonzero(~support.contains(data)), format_partial_family(request.family, {})
        raise InputError(
            f"{outside.size:,} of the data lie outside the support of {name}, which is "
            f"{support}; the first is {format_number(data[outside[0]], digits=15)}, at position {outside[0]}"
        )
    if values[0] == values[-1] and len(request.space.free) > 1 and not support.discrete:
        value = format_number(values[0])
        raise InputError(f"every value of the data is {value}, so no spread can be estimated")
    if (is_new := values[1:] != values[:-1]).all():
        return _SortedSample(values)
    starts = np.flatnonzero(np.append(True, is_new))
    return _SortedSample(values[starts], np.diff(starts, append=len(data)) / len(data))


def _estimate_from_sample(request: FitRequest, sample: _SortedSample) -> InitialEstimate:
    """Return the estimate from the central quantiles, which is robust to outliers."""
    link = Link(request.space.support.lower, request.space.support.upper)
    inset = 0.25 * request.support.discrete
    sample = sample.thin_values(ESTIMATE_SAMPLE_SIZE, request)
    y = link.to_unconstrained(np.clip(sample.values, link.lower + inset, link.upper - inset))
    y, weights = y[np.isfinite(y)], sample.weights[np.isfinite(y)]
    if not y.size:
        raise InputError("every value of the data is at an end of the support")
    levels = np.array([0.16, 0.5, 0.84]) * weights.sum()
    low, center, high = np.interp(levels, np.cumsum(weights) - weights / 2, y)
    default = (abs(center) or 1.0) if math.isinf(link.lower) and math.isinf(link.upper) else 0.5
    spread = (high - low) / 2 or y[-1] - y[0] or default
    return InitialEstimate.create(link, center, spread)
