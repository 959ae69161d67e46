"""`Design`: a trial's arms and decision rule, with its exact operating characteristics."""

import math
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...api.result import TabularResult
from ...distributions.arguments import as_float_values
from ...distributions.base import Distribution
from ...distributions.composite.base import PriorLike, as_univariate
from ...distributions.composite.mixture import format_rounded
from ...distributions.prior import Prior
from ...distributions.registry import get_foreign_library
from ...errors import InputError
from ...formatting import TextTable, format_number, join_with_conjunction
from ...numerics.arrays import Array, Indices, Values
from ...numerics.roots import find_roots
from ..predictive import build_predictive, read_observation_model
from .outcomes import OutcomeDistribution, Scenario
from .rule import Arm, Criterion

MAX_SCENARIOS, MAX_PRINTED_ROWS = 10**6, 40
#: The points of each curve of the operating characteristics, and the prior's tail mass beyond them.
CURVE_POINT_COUNT, CURVE_TAIL = 101, 0.005
#: Power curves further apart than this many sd of the second arm's outcome would each look like a step.
MAX_REFERENCE_DISTANCE = 15.0


class Design(TabularResult):
    """A trial of one or two independent arms, which succeeds if its posterior meets every criterion.

    Args:
        arms: By name, each arm's continuous prior and the likelihood of its one summary, such as
            `"Binomial(24, x)"`, `"Poisson(40 * x)"` or `"Normal(x, 1.5)"`.
        success: A criterion such as `"P(treated > control) > 0.95"`, or a list that must all hold. Its
            comparison may be any formula that is monotone in each arm.

    Examples:
        >>> design = Design({"rate": ("Beta(1, 1)", "Binomial(20, x)")}, success="P(rate > 0.3) > 0.95")
        >>> design.compute_success_probability(rate=[0.3, 0.6]).round(3).tolist()
        [0.048, 0.872]
    """

    def __init__(self, arms: Mapping[str, tuple[PriorLike, str]], success: str | Iterable[str]) -> None:
        if not isinstance(arms, Mapping) or len(arms) not in (1, 2):
            raise InputError(
                'arms must be a dict of one or two arms, such as {"rate": (prior, "Binomial(24, x)")}'
            )
        self._arms = {name: _read_arm(name, pair) for name, pair in arms.items()}
        texts = [success] if isinstance(success, str) or not isinstance(success, Iterable) else list(success)
        if not texts:
            raise InputError("success needs at least one criterion")
        self._criteria = [Criterion(text, self._arms) for text in texts]
        self._first, *others = self._arms.values()
        self._second = others[0] if others else None

    @property
    def arms(self) -> dict[str, tuple[Distribution, str]]:
        return {name: (arm.prior, arm.model.text) for name, arm in self._arms.items()}

    @property
    def success(self) -> tuple[str, ...]:
        return tuple(criterion.text for criterion in self._criteria)

    def _find_range(self, arm: Arm, others: Array) -> tuple[Array, Array]:
        """Return the lowest and highest outcome of `arm` that meet the criteria whose first arm it is."""
        lowest, highest = (np.full(others.shape, bound) for bound in arm.bounds)
        for criterion in (each for each in self._criteria if each.arms[0] is arm):
            boundaries = criterion.find_boundaries(others if len(criterion.arms) > 1 else np.zeros(1))
            if criterion.direction > 0:
                lowest = np.maximum(lowest, boundaries)
            else:
                highest = np.minimum(highest, boundaries)
        return lowest, highest

    def find_successful_outcomes(self, others: ArrayLike | None = None) -> dict[str, Array]:
        """Return the `lowest` and `highest` outcome of the first arm that succeed, or NaN if none does.

        Args:
            others: With two arms, outcomes of the second, which the result holds as `others`. By default
                they are all its counts, or if those are unbounded or many, a grid of likely outcomes.
        """
        second, y = self._second, np.zeros(1)
        if second:
            y = (
                self._list_outcomes(second)
                if others is None
                else np.atleast_1d(as_float_values(others, "others"))
            )
            is_possible = (y >= second.bounds[0]) & (y <= second.bounds[1]) & np.isfinite(y)
            if not (is_possible := is_possible & ~(second.discrete & (y != np.floor(y)))).all():
                raise InputError(f"{second.model.text} cannot give {y[~is_possible][0]:g}")
        elif others is not None:
            raise InputError("a design of one arm has no other outcomes")
        lowest, highest = self._find_range(self._first, y)
        is_met = (lowest <= highest) & (lowest < np.inf) & (highest > -np.inf)
        if second:
            start, end = self._find_range(second, y)
            is_met &= (y >= start) & (y <= end)
        limits = {"lowest": np.where(is_met, lowest, np.nan), "highest": np.where(is_met, highest, np.nan)}
        return ({"others": y} if second else {}) | limits

    def _list_outcomes(self, arm: Arm) -> Values:
        if arm.bounds[1] <= 1000:
            return np.arange(arm.bounds[1] + 1)
        lower, upper = build_predictive(arm.prior, arm.model).interval(1 - 2 * CURVE_TAIL)
        decade = 10.0 ** math.floor(math.log10(spacing := max((upper - lower) / 30, float(arm.discrete))))
        step = next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= spacing)
        return np.minimum(
            step * np.arange(math.floor(lower / step), math.floor(upper / step) + 1), arm.bounds[1]
        )

    @np.errstate(all="ignore")
    def compute_success_probability(self, /, **true_values: ArrayLike | PriorLike) -> Values:
        """Return the probability that the trial succeeds, given the true parameter of each arm by name.

        Numbers, or arrays that broadcast together, give the type I error or the power. Priors give the
        assurance: the power averaged over independent true values from them.
        """
        if true_values.keys() != self._arms.keys():
            given = join_with_conjunction(true_values) or "none"
            raise InputError(
                f"a true value is needed for {join_with_conjunction(self._arms)}, but was given for {given}"
            )
        scenarios = [_read_scenario(arm, true_values[name]) for name, arm in self._arms.items()]
        shapes = [() if isinstance(each, Distribution) else each.shape for each in scenarios]
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            raise InputError(
                f"the true values have the shapes {shapes[0]} and {shapes[1]}, which do not broadcast"
            ) from None
        if (count := math.prod(shape)) > MAX_SCENARIOS:
            raise InputError(
                f"there are {count:,} combinations of true values; the limit is {MAX_SCENARIOS:,}"
            )
        flat = [
            each if isinstance(each, Distribution) else np.broadcast_to(each, shape).ravel()
            for each in scenarios
        ]
        result = np.empty(count)
        for start in range(0, count, 256):
            block = slice(start, start + 256)
            selected = (each if isinstance(each, Distribution) else each[block] for each in flat)
            outcomes = map(OutcomeDistribution, self._arms.values(), selected, strict=True)
            result[block] = self._sum_successes(np.arange(len(result[block])), *outcomes)
        return np.clip(result, 0, 1).reshape(shape)[()]

    def _sum_successes(
        self, rows: Indices, first: OutcomeDistribution, second: OutcomeDistribution | None = None
    ) -> Values:
        def compute_cdfs(rows: Indices, others: Array) -> Array:
            lowest, highest = self._find_range(self._first, others)
            return np.array([first.compute_cdf(rows, y) for y in (lowest - first.arm.discrete, highest)])

        if second is None:
            return np.diff(compute_cdfs(rows, np.zeros(1)), axis=0).ravel()
        start, end = (float(bound[0]) for bound in self._find_range(second.arm, np.zeros(1)))
        method = second.sum_successes if second.arm.discrete else second.integrate_successes
        return method(rows, start, end, compute_cdfs) if start <= end else 0.0

    def compute_curves(self, references: ArrayLike | None = None) -> dict[str, Array]:
        """Return the operating characteristics, as plotted.

        Args:
            references: True values of the second arm. By default, up to three that are typical of its prior.

        Returns:
            `power`, with a row for each of `references` and a column for each of `values`, which are true
            values of the first arm; and `type_one_error` at each of `null_references`, with the first arm at
            `null_values`, where the comparison of the strictest criterion is an equality.
        """
        first, second = self._first, self._second
        candidates = [each for each in self._criteria if each.arms[0] is first]
        strictest = max(candidates or self._criteria, key=lambda each: (len(each.arms), each.level))
        if second:
            span = second.prior.interval(1 - 2 * CURVE_TAIL)
            if references is None:
                references = _choose_references(second)
            elif np.ptp(given := as_float_values(references, "references")) > 0:
                span = given.min(), given.max()
            references = np.unique(np.asarray(_read_scenario(second, references)))
            null_references = np.linspace(*span, CURVE_POINT_COUNT)
        else:
            references = null_references = np.zeros(1)
        null_values = strictest.find_null_values(null_references) if candidates else null_references + np.inf
        is_finite = np.isfinite(null_values)
        null_values, null_references = null_values[is_finite], null_references[is_finite]
        values = np.linspace(*self._find_transition(references), CURVE_POINT_COUNT)

        def compute_curve(values: Array, references: Array) -> Values:
            return self.compute_success_probability(
                **dict(zip(self._arms, (values, references), strict=False))
            )

        return {
            "values": values,
            "power": np.atleast_2d(compute_curve(values, references[:, None])),
            "null_values": null_values,
            "type_one_error": compute_curve(null_values, null_references),
        } | ({"references": references, "null_references": null_references} if second else {})

    @np.errstate(all="ignore")
    def _find_transition(self, references: Array) -> tuple[float, float]:
        """Return true values of the first arm between which the power changes, and that include the null."""
        first, others = self._first, references
        if second := self._second:
            members = second.model.build_members(references[:, None])
            others = np.unique(members._ppf(np.array([0.02, 0.98])))
        limits = np.concatenate(self._find_range(first, others))
        limits = limits[(limits > first.bounds[0]) & (limits < first.bounds[1])]
        if not limits.size:
            return first.prior.interval(1 - 2 * CURVE_TAIL)
        spread = (
            np.sqrt(np.abs(limits) + 1)
            if first.discrete
            else np.sqrt(first.model.build_members(first.probes[0])._var())
        )
        targets = np.array([(limits - 3 * spread).min(), (limits + 3 * spread).max()])

        def evaluate_mean(u: Array) -> tuple[Array, None]:
            return first.direction * (
                first.model.build_members(first.quadrature.from_coordinate(u))._mean() - targets
            ), None

        bounds = first.quadrature.to_coordinate(first.probes[[0, -1]]) + np.array([-10, 10])
        lower, upper = np.sort(
            first.quadrature.from_coordinate(
                find_roots(evaluate_mean, bounds[0], bounds[1], np.full(2, bounds.mean()))
            )
        )
        return float(lower), float(upper)

    def plot(self, ax: Any = None, *, figure: Any = None, references: ArrayLike | None = None) -> Any:
        """Plot the type I error and the power, as in `compute_curves`. `ax` takes one axes for each arm."""
        from ...plots.evidence import plot_design

        return plot_design(self, self.compute_curves(references), ax, figure)

    @property
    def title(self) -> str:
        return f"Design that succeeds if {join_with_conjunction(self.success)}"

    def table(self, max_rows: int | None = MAX_PRINTED_ROWS) -> TextTable:
        """Return the outcomes of the first arm that succeed, for each outcome of the second."""
        outcomes, first, second = self.find_successful_outcomes(), self._first, self._second
        ranges = [
            _format_range(first, *ends) for ends in zip(outcomes["lowest"], outcomes["highest"], strict=True)
        ]
        if not second:
            return TextTable([f"{first.name} outcomes that succeed"], [ranges])
        rows, others = [], outcomes["others"]
        for text, group in groupby(range(len(ranges)), ranges.__getitem__):
            indices = list(group)
            rows.append([_format_range(second, others[indices[0]], others[indices[-1]]), text])
        stride = math.ceil(len(rows) / (max_rows or len(rows)))
        header = f"{second.name} outcome" + (f" (1 row in {stride})" if stride > 1 else "")
        return TextTable([header, f"{first.name} outcomes that succeed"], rows[::stride], (0, 1))

    def list_notes(self) -> list[str]:
        return [
            f"{name}: {text}, with the prior {format_rounded(prior)}."
            for name, (prior, text) in self.arms.items()
        ]

    def to_dict(self) -> dict[str, object]:
        """Return the arms, the criteria and the outcomes that succeed. An unbounded end is infinite."""
        arms = {name: {"prior": repr(prior), "likelihood": text} for name, (prior, text) in self.arms.items()}
        outcomes = self.find_successful_outcomes()
        columns = {name: values.tolist() for name, values in outcomes.items()}
        return {
            "arms": arms,
            "success": list(self.success),
            "outcomes": columns | {"can_succeed": (~np.isnan(outcomes["lowest"])).tolist()},
        }

    def html(self) -> str:
        """Return a report with the table and the plots, as one self-contained page."""
        from ...sheets.evidence_report import render_evidence_report

        return render_evidence_report(self)

    def state(self) -> dict[str, Any]:
        return {"arms": [(name, *pair) for name, pair in self.arms.items()], "success": self.success}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Design:
        return cls({name: (prior, text) for name, prior, text in state["arms"]}, state["success"])

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.arms, self.success)


def _choose_references(arm: Arm) -> Array:
    """Return rounded true values that are typical of the prior. A vague prior gets only its center."""
    values = np.clip(arm.prior.ppf([0.1, 0.5, 0.9]), *arm.probes[[0, -1]])
    members = arm.model.build_members(values)
    means, sds = np.broadcast_arrays(members._mean(), np.sqrt(members._var()))
    # A prior such as Gamma(0.001, 0.001) has nearly all its mass where no event occurs.
    if arm.discrete and 0 < means.max() < 1e-3 and math.isfinite(mean := arm.prior.mean()):
        return np.array([float(format_number(mean, digits=2))])
    rounded = np.array([float(format_number(x, np.ptp(values) / 3, 2)) for x in values])
    return np.asarray(
        np.clip(rounded, *arm.probes[[0, -1]])[np.abs(means - means[1]) <= MAX_REFERENCE_DISTANCE * sds[1]]
    )


def _read_arm(name: object, pair: object) -> Arm:
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"an arm's name must be one word, since the criteria use it, not {name!r:.60}")
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(
            f'arm {name} must be a prior and a likelihood, such as ("Beta(1, 1)", "Binomial(24, x)")'
        )
    try:
        prior = as_univariate("Design", pair[0])
        return Arm(name, prior, read_observation_model(pair[1], prior))
    except InputError as error:
        raise InputError(t"in arm {name}: {error}") from None


def _read_scenario(arm: Arm, value: Any) -> Scenario:
    if isinstance(value, str | Prior) or get_foreign_library(value):
        prior = as_univariate("compute_success_probability", value)
        return build_predictive(prior, read_observation_model(arm.model.text, prior))
    values = np.asarray(as_float_values(value, arm.name))
    if (is_invalid := ~np.isfinite(values.ravel()) | arm.model.is_undefined(values.ravel(), {})).any():
        raise InputError(f"{arm.model.text} is undefined at {arm.name} = {values.ravel()[is_invalid][0]:g}")
    return values


def _format_range(arm: Arm, lowest: float, highest: float) -> str:
    if math.isnan(lowest):
        return "none"
    scale = 0.0 if arm.discrete else math.sqrt(arm.model.build_members(arm.probes[0])._var())
    low, high = (format_number(end, scale, 15 if arm.discrete else 4) for end in (lowest, highest))
    if math.isinf(lowest):
        return "all" if math.isinf(highest) else f"{high} or less"
    return f"{low} or more" if math.isinf(highest) else low if lowest == highest else f"{low} to {high}"
