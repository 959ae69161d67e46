"""`compute_bounds`: the range of a statistic over all distributions that meet the beliefs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..beliefs.constraints import Belief
from ..beliefs.expressions import X, build_operation, has_python_function
from ..beliefs.forms import SupportLike, parse_support
from ..beliefs.parser import BeliefsLike, parse_beliefs, parse_statistic
from ..beliefs.statistics import Probability
from ..distributions.base import Distribution
from ..errors import ConvergenceError, InputError
from ..formatting import TextTable, format_number, strip_control_characters
from ..numerics.arrays import Array
from ..supports import Support
from .result import TabularResult


@dataclass(frozen=True, repr=False, eq=False)
class Bounds(TabularResult):
    """What some beliefs settle about a statistic, whatever prior is chosen.

    Attributes:
        statistic: The statistic, as it was typed.
        beliefs: The beliefs, as they were typed.
        support: The values that the quantity can take.
        lower: The infimum, which may be minus infinity.
        upper: The supremum, which may be infinity.
        lower_prior: A distribution that attains `lower` or approaches it; None if that is infinite.
        upper_prior: The same for `upper`.
        is_lower_attained: Whether some distribution has the value `lower`, which is otherwise only a limit.
        is_upper_attained: The same for `upper`.
        stored_band: The result of `compute_cdf_band()`, if a belief is a Python function, which is not kept.
    """

    statistic: str
    beliefs: tuple[str, ...]
    support: Support
    lower: float
    upper: float
    lower_prior: Distribution | None
    upper_prior: Distribution | None
    is_lower_attained: bool
    is_upper_attained: bool
    stored_band: tuple[Array, Array, Array] | None = None

    def compute_cdf_band(self, x: ArrayLike | None = None) -> tuple[Array, Array, Array]:
        """Return the points `x`, and the infimum and supremum of the cdf at each. By default, for a plot."""
        if self.stored_band is None:
            return _compute_band(parse_beliefs(self.beliefs), self, x)
        if x is not None:
            raise InputError(
                "bounds do not keep a belief's Python function; ask compute_bounds for P(x <= t)"
            )
        return self.stored_band

    def plot(self, ax: Any = None, *, figure: Any = None, compare: object = None) -> Any:
        """Plot the band of possible cdfs, the extremal ones, and that of a prior to `compare`."""
        from ..plots.bounds import plot_bounds

        return plot_bounds(self, ax, figure, compare)

    def state(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Bounds:
        return cls(**state)

    def to_dict(self) -> dict[str, object]:
        """Return the result as numbers and text. An extremal distribution is a list of its components."""
        entries = self.state() | {"support": str(self.support), "beliefs": list(self.beliefs)}
        del entries["stored_band"]
        priors = {"lower_prior": self.lower_prior, "upper_prior": self.upper_prior}
        return entries | {name: prior and _list_components(prior) for name, prior in priors.items()}

    @property
    def title(self) -> str:
        lower, upper = (format_number(end, self.upper - self.lower) for end in (self.lower, self.upper))
        verdict = f"is {lower}" if self.lower == self.upper else f"lies between {lower} and {upper}"
        return f"{strip_control_characters(self.statistic)} {verdict}"

    def list_notes(self) -> list[str]:
        beliefs = f" with {'; '.join(self.beliefs)}" if self.beliefs else ""
        return [strip_control_characters(f"Over all distributions on {self.support}{beliefs}.")]

    def table(self) -> TextTable:
        rows = []
        for name, value, prior, is_attained in (
            ("lower", self.lower, self.lower_prior, self.is_lower_attained),
            ("upper", self.upper, self.upper_prior, self.is_upper_attained),
        ):
            status = "attained" if is_attained else "approached, not attained"
            status = status if math.isfinite(value) else "unbounded"
            description = prior.report.title if prior and prior.report else ""
            rows.append((name, format_number(value, self.upper - self.lower), status, description))
        return TextTable(("bound", "value", "status", "extremal distribution"), rows, (0, 2, 3))


@np.errstate(all="ignore")
def compute_bounds(statistic: str, *beliefs: BeliefsLike, support: SupportLike | None = None) -> Bounds:
    """Return the infimum and supremum of `statistic` over all distributions that meet every belief.

    Args:
        statistic: Such as `"P(x > 160)"`, `"E[x | x > 25]"`, `"P90"` or `"sd"`.
        beliefs: What you know. `"mode = 2"` means a density that rises up to 2 and falls after it.
        support: The values that the quantity can take, with the finite ends included. By default all reals.

    Raises:
        InputError: A text cannot be parsed, or the bounds depend on several moments that are not stated.
        InfeasibleError: No distribution meets the beliefs.
        ConvergenceError: A bound could not be verified.
    """
    # Imported on demand, since loading any saved file imports this module.
    from ..methods.bounds.extremal import build_extremal_prior, round_bound
    from ..methods.bounds.search import BoundsSearch

    if not isinstance(statistic, str):
        raise InputError(f'the statistic is a text such as "P(x > 3)", not {statistic!r:.60}')
    try:
        target, _, offset = parse_statistic(statistic)
    except InputError as error:
        raise InputError(
            t'{error}\nThe first argument is the statistic to bound, such as "P(x > 3)".'
        ) from None
    stated, domain = parse_beliefs(beliefs), parse_support(support)
    search = BoundsSearch(stated, domain)
    if not search.is_feasible():
        from ..diagnostics.bounds import explain_bounds_conflict

        raise explain_bounds_conflict(stated, domain)
    extrema = [search.maximize_statistic(target, sign) for sign in (-1.0, 1.0)]
    if not all(extremum.is_feasible for extremum in extrema):
        if not (target.given or target.lower_moments):
            raise ConvergenceError("the bounds could not be verified: the beliefs are barely compatible")
        cause = ": its condition has no probability" if target.given else ""
        raise InputError(
            f"{statistic.strip()} is undefined on every distribution that meets the beliefs{cause}"
        )
    ends = np.clip([-round_bound(extrema[0]), round_bound(extrema[1])], *target.natural_range) + offset
    lower, upper = sorted(ends.tolist())
    priors = [
        build_extremal_prior(each) if math.isfinite(each.value) and each.masses else None for each in extrema
    ]
    attained = [bool(prior and each.is_attained) for prior, each in zip(priors, extrema, strict=True)]
    arguments = dict(belief.origin or (index, belief.text) for index, belief in enumerate(stated))
    texts = tuple(text.strip() for text in arguments.values())
    bounds = Bounds(
        statistic.strip(), texts, domain, lower, upper, priors[0], priors[1], attained[0], attained[1]
    )
    if any(has_python_function(part) for belief in stated for part in belief.expressions):
        return replace(bounds, stored_band=_compute_band(stated, bounds, None))
    return bounds


@np.errstate(all="ignore")
def _compute_band(
    beliefs: Sequence[Belief], bounds: Bounds, x: ArrayLike | None
) -> tuple[Array, Array, Array]:
    from ..methods.bounds.band import select_band_points
    from ..methods.bounds.search import BoundsSearch

    search, (statistic, _, offset) = BoundsSearch(beliefs, bounds.support), parse_statistic(bounds.statistic)
    ends = bounds.lower - offset, bounds.upper - offset
    points = select_band_points(search, statistic, ends) if x is None else _as_points(x)
    levels = [Probability(build_operation("<=", X, point)) for point in points.tolist()]
    lower, upper = (
        np.clip(
            [sign * search.maximize_statistic(each, sign, is_final=x is not None).value for each in levels],
            0,
            1,
        )
        for sign in (-1.0, 1.0)
    )
    return points, lower + 0.0, upper


def _as_points(x: ArrayLike) -> Array:
    points = np.ravel(x)
    if points.dtype.kind not in "iuf" or not np.isfinite(points).all():
        raise InputError(f"x must be finite numbers, not {x!r:.60}")
    return points.astype(float)


def _list_components(prior: Any) -> list[dict[str, float]]:
    if not hasattr(prior, "components"):
        parts = [(x, x, prior.pmf(x)) for x in prior.domain.values.tolist()]
    else:
        parts = [(*part.support(), mass) for part, mass in zip(prior.components, prior.weights, strict=True)]
    return [dict(zip(("lower", "upper", "mass"), map(float, part), strict=True)) for part in parts]
