"""The arms of a trial, its criteria, and the boundary of the outcomes that meet a criterion.

A Binomial, Poisson or Normal summary has a monotone likelihood ratio. So the posterior probability of a
monotone event is monotone in each arm's outcome, whatever the priors are, and a boundary is one root.
"""

import math
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial

import numpy as np
from scipy import special

from ...beliefs.expressions import (
    Operation,
    build_operation,
    evaluate_expression,
    evaluate_slope,
    get_variable_names,
)
from ...beliefs.parser import parse_belief
from ...beliefs.statistics import Probability
from ...distributions.base import Distribution
from ...errors import InputError
from ...numerics.arrays import Array, Indices, Values
from ...numerics.roots import find_roots
from ..observation_model import ObservationModel
from ..posterior import memoize_function
from ..prior_quadrature import PriorQuadrature, RowPanels

#: A posterior probability this close to a criterion's level equals it, relative to the smaller tail.
TIE_TOLERANCE = 1e-9
#: The posteriors of all counts up to this one are computed together, once.
MAX_CACHED_COUNT = 1024
#: A boundary is searched for within this many sd of its estimate, and a Normal one located to this many.
MAX_SEARCH_DISTANCE, BOUNDARY_TOLERANCE = 1e7, 1e-9
#: The outcomes whose boundaries are searched for at once.
BLOCK_SIZE = 512
_PROBE_LEVELS = special.ndtr(np.linspace(-4.5, 4.5, 37))


class Arm:
    """A parameter's prior, and the likelihood of the one summary that the trial gives of it.

    Attributes:
        probes: Increasing values of the parameter, across the prior's mass.
        direction: 1 if the outcome increases with the parameter, and otherwise -1.
    """

    def __init__(self, name: str, prior: Distribution, model: ObservationModel) -> None:
        self.name, self.prior, self.model = name, prior, model
        if not model.has_unknown_mean:
            raise InputError(
                f'the likelihood must be one summary whose mean depends on x: "Binomial(24, x)", '
                f'"Poisson(40 * x)" or "Normal(x, 1.5)", not {model.text}'
            )
        if prior.discrete:
            raise InputError(f"the prior must be continuous, but {prior!r:.80} is discrete")
        self.quadrature = PriorQuadrature(prior)
        self.probes = self.quadrature.from_coordinate(self.quadrature.to_coordinate(prior.ppf(_PROBE_LEVELS)))
        members = model.build_members(self.probes)
        self.discrete, self.bounds = members.discrete, members.support()
        # An arm without patients has only its prior.
        self.direction = _find_direction(np.diff(members._mean())) or int(self.bounds == (0, 0))
        if not self.direction:
            raise InputError(f"the mean of {model.text} must increase or decrease with x over the prior")
        self._count_posteriors: RowPanels | None = None

    def build_log_likelihood(self, outcomes: Array) -> Callable[[Indices, Array], Array]:
        return lambda rows, x: self.model.build_members(x)._logpdf(outcomes[rows, None])

    def _integrate(self, outcomes: Array) -> RowPanels:
        return self.quadrature.integrate(
            self.build_log_likelihood(outcomes), self.quadrature.build_panels(len(outcomes))
        )

    def compute_posteriors(self, outcomes: Array) -> tuple[RowPanels, Indices]:
        """Return a table of posteriors, and the row of each of `outcomes` in it."""
        if not self.discrete or outcomes.max() > MAX_CACHED_COUNT:
            distinct, rows = np.unique(outcomes, return_inverse=True)
            return self._integrate(distinct), rows
        if not self._count_posteriors or len(self._count_posteriors.log_totals) <= outcomes.max():
            self._count_posteriors = self._integrate(
                np.arange(min(2 * outcomes.max() + 16, self.bounds[1]) + 1)
            )
        return self._count_posteriors, outcomes.astype(np.intp)


class Criterion:
    """A lower bound on the posterior probability that a monotone formula in the arms is positive.

    Attributes:
        arms: The one or two arms that it names. The boundary is an outcome of the first.
        direction: 1 if higher outcomes of the first arm meet it, and otherwise -1.
    """

    @np.errstate(all="ignore")
    def __init__(self, text: str, arms: Mapping[str, Arm]) -> None:
        belief = parse_belief(text, list(arms))
        statistic, event, is_lower = belief.statistic, belief.statistic.of, math.isfinite(belief.lower)
        is_comparison = isinstance(event, Operation) and event.operation in ("<", "<=", ">", ">=")
        is_plain = isinstance(statistic, Probability) and not (statistic.given or belief.versus)
        self.text, self.arms = (
            belief.text,
            [arm for name, arm in arms.items() if name in get_variable_names(event)],
        )
        if not (is_plain and is_comparison and self.arms and is_lower != math.isfinite(belief.upper)):
            raise InputError(
                f"success takes a bound on the posterior probability of one comparison, such as "
                f'"P({" > ".join([*arms, "0"][:2])}) > 0.95", or a list of those, not {belief.text}'
            )
        assert isinstance(event, Operation)
        # An upper bound on a probability is a lower bound on that of the opposite event.
        self.margin = build_operation(
            "-", *event.arguments[:: 1 if (">" in event.operation) == is_lower else -1]
        )
        self.level = belief.lower if is_lower else 1 - belief.upper
        if not 1e-6 <= self.level <= 1 - 1e-6:
            raise InputError(f"the probability in {belief.text} must lie between 1e-6 and 1 - 1e-6")
        is_inclusive = re.search("[=≤≥]", re.sub(r"[(\[].*[)\]]", "", belief.text))
        self._threshold = self.level + (-1 if is_inclusive else 1) * TIE_TOLERANCE * min(
            self.level, 1 - self.level
        )
        grids = np.meshgrid(*(arm.probes for arm in self.arms), indexing="ij")
        values = evaluate_expression(
            self.margin, {arm.name: x for arm, x in zip(self.arms, grids, strict=True)}
        )
        signs = [_find_direction(np.diff(values, axis=axis)) for axis in range(values.ndim)]
        if not all(signs):
            name = self.arms[signs.index(0)].name
            raise InputError(
                f"in {belief.text}, the comparison must be defined and monotone in {name} over its prior. "
                "For a range, give a list with a criterion for each end"
            )
        self._sign, self.direction = signs[0], signs[0] * self.arms[0].direction

    @np.errstate(all="ignore")
    def find_null_values(self, others: Array) -> Array:
        """Return the first arm's value at which the comparison is an equality, for each of the second's."""
        first, name = self.arms[0], self.arms[-1].name
        ends = first.quadrature.from_coordinate(np.array([-np.inf, np.inf]))

        def evaluate_margin(others: Array, x: Values) -> tuple[Array, Array]:
            columns = {name: others} | {first.name: x + 0 * others}
            value, slope = (
                evaluate_expression(self.margin, columns),
                evaluate_slope(self.margin, columns, first.name),
            )
            # A formula can be undefined only in a far tail of the prior.
            return np.where(
                np.isnan(value), x - first.quadrature.center, self._sign * value
            ), self._sign * slope

        is_below, is_above = evaluate_margin(others, ends[0])[0] > 0, evaluate_margin(others, ends[1])[0] < 0
        values, is_inside = np.where(is_below, -np.inf, np.inf), ~(is_below | is_above)
        start = others[is_inside]
        values[is_inside] = find_roots(partial(evaluate_margin, start), ends[0], ends[1], start)
        return values

    def _build_probability(self, others: Array) -> tuple[Callable[[Array, Indices], Array], Array]:
        """Return the posterior probability as a function of the first outcomes and of indices in `others`.

        The second result is the null value of the first arm at the center of each posterior of the second.
        """
        first, second = self.arms[0], self.arms[-1]
        find_coordinates = memoize_function(
            lambda x: first.quadrature.to_coordinate(self.find_null_values(x))
        )

        def orient_cdf(cdf: Array) -> Array:
            return 1 - cdf if self._sign > 0 else cdf

        if first is second:
            null = find_coordinates(np.full(others.shape, first.quadrature.center))

            def compute_single(outcomes: Array, indices: Indices) -> Array:
                table, rows = first.compute_posteriors(outcomes)
                return orient_cdf(table.compute_cdf(rows, null[indices]))

            return compute_single, first.quadrature.from_coordinate(null)
        other_table, other_rows = second.compute_posteriors(others)

        def compute_paired(outcomes: Array, indices: Indices) -> Array:
            table, rows = first.compute_posteriors(outcomes)
            log_likelihood = second.build_log_likelihood(others[indices])

            # With 1 added, the relative tolerance of the quadrature is an absolute one for the probability.
            def evaluate_integrand(pairs: Indices, x: Array) -> Array:
                return log_likelihood(pairs, x) + np.log1p(
                    table.compute_cdf(rows[pairs, None], find_coordinates(x))
                )

            log_totals = second.quadrature.integrate(
                evaluate_integrand, other_table.select_rows(other_rows[indices])
            ).log_totals
            return orient_cdf(
                np.clip(np.expm1(log_totals - other_table.log_totals[other_rows[indices]]), 0, 1)
            )

        middles = (other_table.starts + other_table.ends) / 2
        centers = np.bincount(
            other_table.rows, other_table.masses.sum(axis=1) * middles, len(other_table.log_totals)
        )
        null = find_coordinates(second.quadrature.from_coordinate(centers[other_rows]))
        return compute_paired, first.quadrature.from_coordinate(null)

    @cached_property
    def find_boundaries(self) -> Callable[[Array], Array]:
        """Maps outcomes of the second arm to the least extreme ones of the first that meet the criterion.

        A boundary is infinite where every outcome meets it, or none.
        """

        def search_blocks(others: Array) -> Array:
            return np.concatenate([*map(self._search, np.array_split(others, others.size // BLOCK_SIZE + 1))])

        return memoize_function(search_blocks)

    @np.errstate(all="ignore")
    def _search(self, others: Array) -> Array:
        """Bracket each boundary and narrow it, by secants in the Normal score of the probability."""
        arm, direction = self.arms[0], self.direction
        compute_probability, null = self._build_probability(others)
        members = arm.model.build_members(
            np.clip(null, *arm.quadrature.from_coordinate(np.array([-30.0, 30.0])))
        )
        step = np.maximum(np.sqrt(members._var()), float(arm.discrete)) + 0 * null
        target = special.ndtri(self._threshold if arm.discrete else self.level)
        # Outcomes are multiplied by `direction`, so that the probability increases with them.
        y = direction * members._mean() + target * step
        lowest, highest = sorted(direction * np.array(arm.bounds))
        if not (arm.discrete and math.isfinite(highest - lowest)):
            radius = MAX_SEARCH_DISTANCE * step
            lowest, highest = (
                np.maximum(lowest, np.floor(y - radius)),
                np.minimum(highest, np.ceil(y + radius)),
            )
        width = 1.0 if arm.discrete else np.maximum(BOUNDARY_TOLERANCE * step, 4 * np.spacing(np.abs(y)))
        low, high = np.full(y.shape, -np.inf), np.full(y.shape, np.inf)
        last_y, last_score, score = np.full((3, y.size), np.nan)
        for round_index in range(200):
            if not (active := np.flatnonzero((high - low > width) & (low < highest) & (high > lowest))).size:
                break
            y = np.clip(
                np.ceil(y) if arm.discrete else y,
                np.maximum(low + width / (2 - arm.discrete), lowest),
                np.minimum(high - width / (2 - arm.discrete), highest),
            )
            score = score.copy()
            score[active] = special.ndtri(compute_probability(direction * y[active] + 0.0, active)) - target
            low[active], high[active] = np.where(score > 0, [low, y], [y, high])[:, active]
            slope = np.where(round_index, (score - last_score) / (y - last_y), 1 / step)
            secant, reach = y - score / slope, step * 4.0 ** (round_index + 1)
            fallback = np.where(np.isfinite(high - low), low / 2 + high / 2, y - np.sign(score) * reach)
            is_usable = (
                (secant >= low) & (secant <= high) & (np.abs(secant - y) < reach) & (np.abs(score) < 6)
            )
            last_y, last_score, y = (
                y,
                score,
                np.where(is_usable & (round_index < 8 or round_index % 2), secant, fallback),
            )
        return np.asarray(direction * np.where(high <= lowest, -np.inf, high) + 0.0)


def _find_direction(changes: Array) -> int:
    """Return the sign that the nonzero changes share, or 0 if there is none or a change is undefined."""
    return 0 if np.isnan(changes).any() else int((changes > 0).any()) - int((changes < 0).any())
