"""The studies of a meta-analysis, and the likelihood of each given the mean and tau.

A study's effect θ is on the link scale, where its likelihood L(θ) is log-concave. Its marginal likelihood is
∫ L(θ) Normal(θ; mean, tau) dθ. Every log likelihood here is relative to that at the study's estimate.
"""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from ...errors import InputError
from ...numerics.arrays import Array, Mask, Values
from ...tables.cells import is_blank, parse_label
from ...tables.files import read_table
from ...tables.table import Table, TableLike, as_table


class Outcome(NamedTuple):
    """A kind of summary: its two columns, and its names and formula on the two scales."""

    columns: tuple[str, str]
    quantity: str
    link_scale: str
    inverse_link: str


OUTCOMES = {
    "binomial": Outcome(("events", "total"), "probability", "log odds", "expit(x)"),
    "poisson": Outcome(("events", "exposure"), "rate", "log rate", "exp(x)"),
    "normal": Outcome(("estimate", "se"), "effect", "effect", "x"),
}
#: The names that a column of labels may have.
LABEL_COLUMNS = ("study", "trial", "label", "name")
MAX_STUDIES, MAX_COUNT = 5000, 1e12
#: The step of the trapezoid rule in units of the integrand's sd, and its limit in θ, which follows from the
#: singularities at ±iπ/2. Each leaves a relative error below 1e-8.
STEP_IN_SDS, MAX_STEP = 0.95, 0.55
#: The rule starts with this many nodes on each side of the mode, and adds as many until a term is negligible.
SIDE_NODE_COUNT, MAX_EXTENSIONS, NEGLIGIBLE_TERM = 8, 70, 5e-8
#: Beyond this tau, a study without events is integrated by parts, on these offsets from its estimate.
MIN_TAU_BY_PARTS, _OFFSETS_BY_PARTS = 4.0, np.arange(-22.0, 22.1, 0.5)
#: Up to this count, `exp` and `log` lose under 1e-10 against `expm1` and `log1p`, which take twice as long.
MAX_ROUNDED_COUNT = 1e5
#: The marginal likelihoods that are computed at once, so that the temporaries stay in the cache.
BLOCK_SIZE = 4096


@dataclass(frozen=True, eq=False)
class Studies:
    """The summaries of the studies. `values` and `sizes` are the two columns of the outcome."""

    outcome: str
    labels: tuple[str, ...]
    values: Array
    sizes: Array

    @cached_property
    def estimates(self) -> tuple[Array, Array]:
        """Each effect's estimate and standard error. A count is increased by a half, so both are finite."""
        if self.outcome == "normal":
            return self.values, self.sizes
        events = self.values + 0.5
        if self.outcome == "poisson":
            return np.log(events / self.sizes), events**-0.5
        others = self.sizes - self.values + 0.5
        return np.log(events / others), np.sqrt(1 / events + 1 / others)

    def compute_log_likelihood(self, index: Values, theta: Values) -> Values:
        """Return log L(θ) for the studies at `index`."""
        values, sizes, estimate = self.values[index], self.sizes[index], self.estimates[0][index]
        change = theta - estimate
        if self.outcome == "normal":
            return -((change / sizes) ** 2) / 2
        if self.outcome == "poisson":
            return values * change - (values + 0.5) * np.expm1(change)
        # In terms of the rarer result, so that no two large terms cancel.
        events, change = np.minimum(values, sizes - values), np.where(estimate > 0, -change, change)
        limited = np.minimum(change, 100.0)
        log_ratio = np.log1p((events + 0.5) / (sizes + 1) * np.expm1(limited)) + (change - limited)
        return events * change - sizes * log_ratio

    def sum_log_marginals(self, mean: Array, tau: Array, index: int | None = None) -> Array:
        """Return the log marginal likelihood of one study, or of all. `mean` and `tau` broadcast."""
        indices = np.arange(len(self.labels)) if index is None else np.array([index])
        means, taus = map(np.ravel, pair := np.broadcast_arrays(mean, tau))
        total = np.empty(means.size)
        for start in range(0, total.size, size := BLOCK_SIZE // indices.size + 1):
            block = slice(start, start + size)
            total[block] = self._compute_log_marginals(indices[:, None], means[block], taus[block]).sum(
                axis=0
            )
        return np.fmax(total, -np.inf).reshape(pair[0].shape)

    def _compute_log_marginals(self, index: Values, mean: Array, tau: Array) -> Values:
        events, sizes = self.values[index], self.sizes[index]
        if self.outcome == "normal":
            sd = np.hypot(sizes, tau)
            return np.log(sizes / sd) - ((events - mean) / sd) ** 2 / 2
        is_binomial, sign = self.outcome == "binomial", np.ones((1, 1))
        is_flat = (events == 0) | (is_binomial & (events == sizes))
        by_parts: Mask = is_flat & (tau > MIN_TAU_BY_PARTS)
        limited_tau = np.where(by_parts, 1.0, tau) if by_parts.any() else tau
        if is_binomial:  # Exchange events and non-events where the mode is positive.
            sign = np.where((events - sizes / 2) * limited_tau**2 + mean > 0, -1.0, 1.0)
            events = np.where(sign < 0, sizes - events, events)
        theta, log_integral = _integrate_counts(events, sizes, sign * mean, limited_tau, is_binomial)
        result = self.compute_log_likelihood(index, sign * theta) + log_integral
        for row in np.flatnonzero(by_parts.any(axis=1)):
            columns = by_parts[row]
            result[row, columns] = self._integrate_by_parts(index[row, 0], mean[columns], tau[columns])
        return result

    def _integrate_by_parts(self, index: int, mean: Array, tau: Array) -> Values:
        """Return log ∫ |L'| Φ dθ for a monotone L, whose slope is a narrow peak however large tau is."""
        sign = 1.0 if self.values[index] == 0 else -1.0
        theta = self.estimates[0][index] + _OFFSETS_BY_PARTS
        log_rate = theta if self.outcome == "poisson" else special.log_expit(sign * theta)
        log_slope = self.compute_log_likelihood(index, theta) + log_rate + math.log(self.sizes[index])
        terms = log_slope + special.log_ndtr(sign * (theta - mean[:, None]) / tau[:, None])
        peaks = terms.max(axis=1)
        return peaks + np.log(np.exp(terms - peaks[:, None]).sum(axis=1) * (theta[1] - theta[0]))


def _integrate_counts(
    events: Array, sizes: Array, mean: Array, tau: Array, is_binomial: bool
) -> tuple[Array, Array]:
    """Return a point θ near the integrand's mode, and the log of the marginal likelihood over L(θ)."""
    # The Poisson mode is mean + tau² events - W, where W is Lambert's function, here approximated to 2%.
    log_factor = np.log(sizes * tau**2)
    softplus = np.logaddexp(0, log_factor + mean + tau**2 * events)
    w = softplus * (1 - np.log1p(softplus) / (2 + softplus))
    theta = np.where(w > 1, np.log(w) - log_factor, mean + tau**2 * events - w)
    z = np.where(w > 1, (theta - mean) / tau, tau * events - w / tau)
    for _ in range(20):  # Newton's method, until θ is within a third of an sd of the mode.
        rate = 1 / (1 + np.exp(-theta)) if is_binomial else np.exp(theta)
        precision = 1 + tau**2 * sizes * (rate * (1 - rate) if is_binomial else rate)
        step = (tau * (events - sizes * rate) - z) / precision
        if not (step**2 * precision > 0.1).any():
            break
        theta, z = theta + tau * step, z + step
    else:
        rate = 1 / (1 + np.exp(-theta)) if is_binomial else np.exp(theta)
    # The limit on the step is needless where the likelihood is log-linear over the whole Normal.
    is_curved = theta + np.log(sizes) + 8 * tau > -20
    step = (precision / STEP_IN_SDS**2 + is_curved * (tau / MAX_STEP) ** 2) ** -0.5
    parts = tau * step, (events * tau - z) * step, step**2 / 2, rate, sizes
    needs_precision = (sizes if is_binomial else events).max() > MAX_ROUNDED_COUNT
    table = np.array(np.broadcast_arrays(*parts)).reshape(len(parts), -1)

    def sum_terms(k: Array, columns: Values) -> tuple[Array, Array]:
        """Return the sum over the nodes `k` steps from θ, and its last term."""
        theta_step, linear, quadratic, rate, size = table[:, columns]
        terms = np.minimum(k * theta_step, 700.0)
        terms = np.expm1(terms) if needs_precision else np.exp(terms) - 1
        terms *= rate
        if is_binomial:
            terms = np.log1p(terms) if needs_precision else np.log(terms + 1)
        terms *= -size
        terms += np.hstack([k, -k * k]) @ np.array([linear, quadratic])
        return np.exp(terms, out=terms).sum(axis=0), terms[-1]

    total = np.ones(z.size)
    for direction in (-1.0, 1.0):
        k, active = direction * np.arange(1.0, SIDE_NODE_COUNT + 1)[:, None], np.arange(z.size)
        for extension in range(MAX_EXTENSIONS):
            columns = active if extension else slice(None)
            subtotal, last = sum_terms(k + direction * SIDE_NODE_COUNT * extension, columns)
            total[columns] += subtotal
            if not (active := active[(last > NEGLIGIBLE_TERM) & (last < 1e3)]).size:
                break
    log_integral = np.log(total.reshape(z.shape) * step / math.sqrt(2 * math.pi)) - z**2 / 2
    # The sum overflows only where rounding has lost the mode, which is far beyond all the mass.
    return theta, np.where(log_integral < np.inf, log_integral, -np.inf)


def read_studies(data: TableLike, outcome: str) -> Studies:
    """Return the studies in a table or a file, one in each row."""
    if not isinstance(outcome, str) or (outcome := outcome.casefold()) not in OUTCOMES:
        raise InputError(f'outcome must be "binomial", "poisson" or "normal", not {outcome!r:.60}')
    table = read_table(data) if isinstance(data, str | os.PathLike) else as_table(data)
    if not 0 < table.row_count <= MAX_STUDIES:
        raise InputError(f"{table.name} has {table.row_count:,} studies, but must have 1 to {MAX_STUDIES:,}")
    first, second = OUTCOMES[outcome].columns
    try:
        names = [table.resolve_column_name(name) for name in (first, second)]
    except InputError as error:
        raise InputError(t"{outcome} summaries need the columns {first} and {second}, but {error}") from None
    values, sizes = (table.get_numeric_column(name).copy() for name in names)

    def require_rows(is_valid: Mask, name: str, column: Array, condition: str) -> None:
        if not is_valid.all():
            location = f"{table.format_row_numbers(~is_valid)} of {table.name}"
            raise InputError(
                f"{name} must be {condition}, but it is {column[~is_valid][0]:.15g} in {location}"
            )

    if outcome == "normal":
        require_rows(np.isfinite(values), first, values, "finite")
    else:
        is_count = (values >= 0) & (values <= MAX_COUNT) & (values == np.floor(values))
        require_rows(is_count, first, values, f"a whole number from 0 to {MAX_COUNT:g}")
    require_rows((sizes > 0) & (sizes < np.inf), second, sizes, "positive and finite")
    if outcome == "binomial":
        require_rows(
            (sizes <= MAX_COUNT) & (sizes % 1 == 0), second, sizes, f"a whole number up to {MAX_COUNT:g}"
        )
        require_rows(values <= sizes, first, values, "at most total")
    return Studies(outcome, _read_labels(table, names), values, sizes)


def _read_labels(table: Table, used: list[str]) -> tuple[str, ...]:
    """Return distinct labels from the column `study`, or from the first column of text, or else numbers."""
    others = [name for name in table.column_names if name not in used]
    named = [name for name in others if name.strip().casefold() in LABEL_COLUMNS]
    column = next(iter(named or (name for name in others if not table.is_numeric(name))), None)
    cells = [None] * table.row_count if column is None else table.get_cells(column).tolist()
    labels: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        label = f"study {number}" if is_blank(cell) else parse_label(cell)
        while label in labels:
            label = f"{label} ({number})"
        labels[label] = None
    return tuple(labels)
