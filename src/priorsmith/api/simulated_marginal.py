"""The prior of a simulated quantity, which may have atoms or spikes."""

import contextlib
import math

import numpy as np

from ..distributions.base import Distribution
from ..distributions.composite import Mixture
from ..distributions.families import DiscreteUniform, Uniform
from ..distributions.report import Report
from ..errors import ConvergenceError, InputError
from ..numerics.arrays import Array
from ..supports import IntegerRange
from .marginal import MAX_DISCRETE_VALUES, fit_draws

#: An atom in a continuous quantity is a Uniform that ends at it, of this width relative to its size.
ATOM_WIDTH = 1e-12
#: A piecewise-linear cdf is also within this fraction of each tail's probability, which keeps its moments.
TAIL_TOLERANCE = 0.02


def fit_simulated_values(values: Array, name: str, tolerance: float, error: float) -> Distribution:
    """Return a prior within 2.5 `tolerance` of the cdf of `values`, which has the standard `error`."""
    if not np.isfinite(values).all():
        raise InputError(f"{name} is infinite in some draws; take the marginal of a bounded formula or a log")
    title = f"Marginal prior of {name} from {len(values):,} Sobol points"
    figures = {"simulation error of the cdf": error}
    lowest, highest, support = float(values.min()), float(values.max()), None
    if (values == values.round()).all():
        # An end that has more mass than the tolerance is a bound, beyond which no mass may be smoothed.
        is_bound = [np.mean(values == end) > tolerance for end in (lowest, highest)]
        lower = lowest if is_bound[0] else 0.0 if lowest >= 0 else -math.inf
        has_many_values = highest - lowest > MAX_DISCRETE_VALUES
        support = IntegerRange(lower, highest if is_bound[1] else math.inf) if has_many_values else None
    with contextlib.suppress(InputError, ConvergenceError):
        prior = fit_draws(values, support=support, tolerance=tolerance, name=name)
        return prior.with_report(Report("marginal", title, figures=figures))
    note = "It has an atom or a spike, so it is piecewise uniform. An atom is a very narrow piece."
    return _fit_histogram(values, tolerance).with_report(Report("marginal", title, (), figures, (note,)))


def _fit_histogram(values: Array, tolerance: float) -> Distribution:
    """Return uniform pieces, each split where its cdf is farthest from that of `values`."""
    distinct, counts = np.unique(values, return_counts=True)
    is_integer = bool((distinct == distinct.round()).all() and np.abs(distinct).max() < 1e15)
    spread = float(np.diff(np.quantile(distinct, [0.25, 0.75]))[0]) or 1.0
    gaps = 1.0 if is_integer else ATOM_WIDTH * np.maximum(np.abs(distinct), min(spread, 1.0))
    needs_left_limit = (counts > 1) | (distinct == distinct[0])
    x = np.union1d(distinct, (distinct - gaps)[needs_left_limit])
    cdf = np.append(0, np.cumsum(counts))[np.searchsorted(distinct, x, "right")] / len(values)
    allowed = np.minimum(tolerance, TAIL_TOLERANCE * np.minimum(cdf, 1 - cdf) + 1 / len(values))
    components: list[Distribution] = []
    weights, pending = [], [(0, len(x) - 1)]
    while pending:
        low, high = pending.pop()
        span, ends = slice(low, high + 1), [low, high]
        excess = np.abs(np.interp(x[span], x[ends], cdf[ends]) - cdf[span]) / allowed[span]
        if excess.max() > 1:
            split = low + int((excess * allowed[span] * (excess > 1)).argmax())
            pending += [(split, high), (low, split)]
        elif cdf[high] > cdf[low]:
            components.append(DiscreteUniform(x[low] + 1, x[high]) if is_integer else Uniform(*x[ends]))
            weights.append(cdf[high] - cdf[low])
    return Mixture(components, weights)
