"""A variance stated without its mean. The problem is not convex, so the mean is found by branch and bound.

The solution at one mean `m` bounds the entropy at every other: with multipliers `λ1` on the mean and `λ2` on
the squared deviation, `H(m + d) <= H(m) + λ1 d + λ2 d²`. An infeasibility certificate at `m` excludes its
neighborhood in the same way. The next trial is the mean with the highest upper bound.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...beliefs.constraints import Belief, index_stated_values
from ...beliefs.expressions import X
from ...beliefs.statistics import Dispersion, Statistic
from ...distributions.base import Distribution
from ...distributions.kernel import evaluate_on_mesh
from ...numerics.arrays import Array
from ...numerics.quadrature import GAUSS_ORDER
from ...numerics.roots import find_roots
from ...supports import Support
from ..result import SolverExit, Status
from .grid import INITIAL_RADIUS, DiscretizedProblem
from .problem import (
    MaxentOptimum,
    MaxentProblem,
    MaxentResult,
    SeparatingHyperplane,
    build_problem,
    catch_solver_exit,
    get_limiting_optimum,
)
from .region import reduce_support

#: The number of equally spaced initial trials, and the limits on further trials and on refined maxima.
INITIAL_TRIAL_COUNT, MAX_TRIALS, MAX_LOCAL_MAXIMA = 9, 60, 12
#: Branch and bound stops when no upper bound exceeds the best entropy by this many nats.
OPTIMALITY_GAP = 2e-3
#: Entropies within this of each other are equal.
TIE_TOLERANCE = 1e-10
#: A feasible interval of means shorter than this many sds is a single point.
MIN_INTERVAL_WIDTH = 1e-7
#: A certificate's rounding error: a constant, and a multiple of the squared distance in sds.
MARGIN_ROUNDING_ERROR, QUADRATIC_ROUNDING_ERROR = 1e-9, 1e-14


def allows_free_mean(statistic: Statistic) -> bool:
    """Return whether the feature is quadratic in the mean, as the bounds of the search require."""
    return isinstance(statistic, Dispersion) and statistic.given is None


def find_free_means(beliefs: Sequence[Belief]) -> list[Statistic]:
    """Return the means that a stated variance or sd depends on and that no equality fixes."""
    spreads = [belief.statistic for belief in beliefs if allows_free_mean(belief.statistic)]
    stated = index_stated_values(beliefs) if spreads else {}
    return list({mean: None for spread in spreads for mean in spread.lower_moments if mean not in stated})


@dataclass(frozen=True)
class MeanTrial:
    """The `result` of the problem at one `mean`.

    Attributes:
        entropy: The supremum of the entropy there; minus infinity unless the problem is feasible.
        bound: The coefficients of 1, d and d² in a polynomial in the distance d from `mean`. For a feasible
            mean it bounds the entropy. For an infeasible one, all means where it is negative are infeasible.
    """

    mean: float
    result: MaxentResult[Any]
    entropy: float = -math.inf
    bound: tuple[float, float, float] | None = None


class MeanSearch:
    """Applies `solve` to the problems in which `statistic`, a free mean, is fixed at trial values."""

    def __init__(
        self,
        beliefs: Sequence[Belief],
        statistic: Statistic,
        support: Support,
        base: Distribution | None,
        solve: Callable[[MaxentProblem], MaxentResult[Any]],
    ) -> None:
        self.beliefs, self.statistic, self.support, self.base = beliefs, statistic, support, base
        self.solve = solve
        self.spreads = {i: b for i, b in enumerate(beliefs) if statistic in b.statistic.lower_moments}
        self.mean_bounds = {i: b for i, b in enumerate(beliefs) if b.statistic == statistic}
        self.others = {i: b for i, b in enumerate(beliefs) if i not in self.spreads}
        spreads = self.spreads.values()
        self.max_sd = min(b.statistic.get_canonical_form(b.upper)[1] for b in spreads)
        min_sd = max(b.statistic.get_canonical_form(max(b.lower, 0.0))[1] for b in spreads)
        self.sd = self.max_sd if self.max_sd < math.inf else min_sd
        self.trials: dict[float, MeanTrial] = {}

    @property
    def best_entropy(self) -> float:
        return max(trial.entropy for trial in self.trials.values())

    def _get_trial(self, mean: float) -> MeanTrial:
        if mean not in self.trials:
            self.trials[mean] = self._run_trial(mean)
        return self.trials[mean]

    def _run_trial(self, mean: float) -> MeanTrial:
        fixed_mean = Belief("", self.statistic, mean, mean)
        problem = build_problem([*self.beliefs, fixed_mean], self.support, self.base)
        rows = [row for row, index in enumerate(problem.belief_indices) if index in self.mean_bounds]
        problem = problem.drop_constraints(rows)
        result, is_spread = self.solve(problem), [index in self.spreads for index in problem.belief_indices]
        if optimum := get_limiting_optimum(result):
            bound = optimum.objective, optimum.multipliers[-1], optimum.multipliers[is_spread].sum()
            return MeanTrial(mean, result, optimum.objective, None if optimum.problem.is_reduced else bound)
        if isinstance(result.certificate, SeparatingHyperplane):
            margin, multipliers = result.certificate.margin, result.certificate.multipliers
            return MeanTrial(mean, result, bound=(-margin, multipliers[-1], multipliers[is_spread].sum()))
        if result.status in (Status.UNBOUNDED, Status.NOT_ATTAINED):
            raise SolverExit(result.status, result.certificate)
        # A feasibility check has no objective, so no other mean can improve on one that passes it.
        return MeanTrial(mean, result, math.inf if result.status is Status.SOLVED else -math.inf)

    @cached_property
    def _limits(self) -> tuple[float, float, float, float]:
        """The range of the mean's argument near the stated values, and the range that the mean can have."""
        problem = build_problem([*self.others.values()], self.support, self.base)
        grid = reduce_support(DiscretizedProblem(problem))
        mesh, distances, support = grid.mesh, grid.panel_distances, grid.problem.support
        values = np.broadcast_to(evaluate_on_mesh(mesh, self.statistic.of), mesh.weights.shape).ravel()
        allowed = grid.allowed_mask & np.isfinite(values)
        near = values[allowed & (distances <= max(INITIAL_RADIUS / 4, distances.min())).repeat(GAUSS_ORDER)]
        ends = [support.lower, support.upper] if self.statistic.of == X else values[allowed]
        lowest = max([np.min(ends), *(belief.lower for belief in self.mean_bounds.values())])
        highest = min([np.max(ends), *(belief.upper for belief in self.mean_bounds.values())])
        low, high = np.clip([near.min(), near.max()], lowest, highest).tolist()
        return low, high, float(lowest), float(highest)

    def _bound_entropy(self, means: Array | float) -> Array:
        """Return the upper bound that the trials put on the entropy at `means`."""
        # No density with a bounded sd has more entropy than the Normal.
        is_density = self.base is None and self.statistic.of == X and not self.support.discrete
        normal_entropy = math.log(self.max_sd * math.sqrt(math.tau * math.e)) if is_density else 1e300
        upper = np.full(np.shape(means), normal_entropy)
        for trial in self.trials.values():
            if trial.bound is not None:
                distance = np.subtract(means, trial.mean)
                bound = trial.bound[0] + distance * (trial.bound[1] + distance * trial.bound[2])
                if trial.entropy == -math.inf:
                    error = QUADRATIC_ROUNDING_ERROR * (distance / (self.sd or math.inf)) ** 2
                    bound = np.where(bound < -MARGIN_ROUNDING_ERROR - error, -np.inf, np.inf)
                upper = np.minimum(upper, bound)
        return upper

    def _branch_and_bound(self, low: float, high: float) -> bool:
        """Add trials in `[low, high]`, and return whether the optimality gap closed within `MAX_TRIALS`."""
        initial_means = np.linspace(low, high, INITIAL_TRIAL_COUNT).tolist()
        for mean in sorted(initial_means, key=lambda mean: abs(mean - low / 2 - high / 2)):
            if self._bound_entropy(mean) > -math.inf and self._get_trial(mean).entropy == math.inf:
                return True
        for _ in range(MAX_TRIALS):
            if self.best_entropy == math.inf:
                return True
            points = [low, high, *self.trials]
            for trial in self.trials.values():
                if trial.bound is not None and trial.entropy == -math.inf:
                    roots = np.roots(trial.bound[::-1])
                    points += (trial.mean + roots[np.isreal(roots)].real).tolist()
            edges = np.unique(np.clip(points, low, high))
            means = np.unique(np.linspace(edges[:-1], edges[1:], 9)) if len(edges) > 1 else edges
            gaps = np.abs(means[:, None] - np.array(list(self.trials))).min(axis=1)
            upper = self._bound_entropy(means)
            upper[gaps <= 2 * np.spacing(np.abs(means) + self.sd)] = -np.inf
            if not upper.max() > self.best_entropy + OPTIMALITY_GAP:
                return True
            self._get_trial(float(means[np.where(upper >= upper.max() - TIE_TOLERANCE, gaps, -1.0).argmax()]))
        return False

    def _search_means(self) -> tuple[float, float]:
        """Return the interval that was searched, once it holds a feasible trial."""
        if self.max_sd == 0 and self.statistic.of == X and not self.support.discrete:
            raise SolverExit(Status.INFEASIBLE)
        near_low, near_high, lowest, highest = self._limits
        if lowest > highest:
            raise SolverExit(Status.INFEASIBLE)
        for sd_count in (12.0, 1e4):
            padding = sd_count * max(self.sd, (near_high - near_low) / 20)
            low, high = max(lowest, near_low - padding), min(highest, near_high + padding)
            is_complete, best = self._branch_and_bound(low, high), self.best_entropy
            for mean, trial in self.trials.items():
                is_undecided = trial.result.status is Status.NOT_CONVERGED
                if is_undecided and (best == -math.inf or self._bound_entropy(mean) > best + OPTIMALITY_GAP):
                    raise SolverExit(Status.NOT_CONVERGED, trial.result.certificate)
            if best > -math.inf:
                return low, high
            if (low, high) == (lowest, highest):
                break
        # Beliefs that only a point mass meets have no certificate, so the search cannot complete.
        margins = [-trial.bound[0] for trial in self.trials.values() if trial.bound is not None]
        is_proved = len(margins) < len(self.trials) or (is_complete and min(margins) > MARGIN_ROUNDING_ERROR)
        raise SolverExit(Status.INFEASIBLE if is_proved else Status.NOT_CONVERGED)

    def _refine_maximum(self, start: MeanTrial, neighbor: MeanTrial) -> MeanTrial:
        """Return the local maximum between two trials, at which the multiplier of the mean is zero."""
        span, floor = neighbor.mean - start.mean, start.entropy - TIE_TOLERANCE

        def compute_descent(position: Array) -> tuple[Array, None]:
            mean = start.mean + (float(position[0]) - 1) * span
            if neighbor.entropy == -math.inf and abs(mean - start.mean) < MIN_INTERVAL_WIDTH * self.sd:
                return np.zeros(1), None
            trial = None if self._bound_entropy(mean) < floor else self._get_trial(mean)
            if trial is None or trial.bound is None or trial.entropy < floor:
                return np.array([math.inf]), None
            slope = trial.bound[1] * math.copysign(self.sd, span)
            return np.array([0.0 if abs(slope) < TIE_TOLERANCE else -slope]), None

        # The position runs from 1 to 2, where doubles are equally spaced.
        root = start.mean + (float(find_roots(compute_descent, 1.0, 2.0, 1.5)) - 1) * span
        between = [trial for trial in self.trials.values() if 0 <= (trial.mean - start.mean) / span <= 1]
        return min(_select_best(between), key=lambda trial: abs(trial.mean - root))

    def _find_global_maxima(self) -> list[MeanTrial]:
        """Return the trials that tie for the highest entropy, in increasing order of the mean."""
        trials = sorted(self.trials.values(), key=lambda trial: trial.mean)
        floor = self.best_entropy - 50 * OPTIMALITY_GAP
        maxima: list[MeanTrial] = []
        for index, trial in sorted(enumerate(trials), key=lambda pair: -pair[1].entropy):
            if trial.entropy < floor or len(maxima) == MAX_LOCAL_MAXIMA:
                break
            slope = trial.bound[1] * self.sd if trial.bound else 0.0
            neighbor = index + (1 if slope > 0 else -1)
            if abs(slope) < TIE_TOLERANCE or not 0 <= neighbor < len(trials):
                maxima.append(trial)
            elif trials[neighbor].entropy <= trial.entropy + TIE_TOLERANCE:
                maxima.append(self._refine_maximum(trial, trials[neighbor]))
        maxima = sorted(_select_best(maxima), key=lambda trial: trial.mean)
        return [t for i, t in enumerate(maxima) if not i or t.mean - maxima[i - 1].mean > 1e-4 * self.sd]

    @catch_solver_exit
    def check_feasibility(self) -> None:
        """Give `SOLVED` if `solve`, which must be a feasibility check, passes at some mean."""
        self._search_means()

    @catch_solver_exit
    def maximize_entropy(self) -> tuple[MaxentOptimum, list[float]]:
        """Find the optimum at the lowest of the best means, and list the other means that tie with it."""
        (low, high), (_, _, lowest, highest) = self._search_means(), self._limits
        best, *ties = maxima = self._find_global_maxima()
        nearby = [mean for step in (-0.3, 0.3) if lowest <= (mean := best.mean + step * self.sd) <= highest]
        is_flat = self.sd and any(self._get_trial(m).entropy > best.entropy - TIE_TOLERANCE for m in nearby)
        is_at_edge = (lowest < low > best.mean - self.sd) or (highest > high < maxima[-1].mean + self.sd)
        is_symmetric = not self.others and self.base is None and self.statistic.of == X
        if is_flat and is_symmetric and highest - lowest < math.inf:
            # The effect of the bounds is below rounding error, but by symmetry the midpoint is optimal.
            best, ties = self._get_trial(lowest / 2 + highest / 2), []
        elif is_flat or is_at_edge:
            raise SolverExit(Status.NOT_UNIQUE)
        if best.result.value is None:
            raise SolverExit(best.result.status, best.result.certificate)
        return best.result.value, [trial.mean for trial in ties]


def _select_best(trials: Sequence[MeanTrial]) -> list[MeanTrial]:
    best = max(trial.entropy for trial in trials)
    return [trial for trial in trials if trial.entropy >= best - TIE_TOLERANCE]
