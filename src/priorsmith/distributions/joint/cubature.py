"""Iterated adaptive quadrature, in which every line is split where it crosses an edge.

An inner integral is a smooth function of the outer variables, except where two of its cuts meet or one
reaches a bound. Those surfaces are the edges of the next level, as in a cylindrical decomposition.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ...beliefs.expressions import (
    Expression,
    NumberLiteral,
    evaluate_expression,
    get_variable_names,
    substitute_variables,
)
from ...errors import ConvergenceError
from ...numerics.arrays import Array, Indices, Mask, Values
from .edges import Edges, add_edge, build_node, find_crossings, list_edges, solve_edge
from .panels import MASSES_TO_SERIES, ORDER, IntegrationAxis, Panels

#: The values of the variables, in arrays that broadcast against each other.
type Columns = Mapping[str, Values]

#: The limits on the evaluations for one integral, which take some seconds, and on the nodes of one rule.
MAX_EVALUATIONS, MAX_NODES = 150_000_000, 10_000_000
#: The most splits of one panel, and the most lines in one batch, whose arrays then stay in the cache.
MAX_DEPTH, BATCH_LINE_COUNT = 60, 1024
#: With more cuts, or more values of a discrete variable, refinement finds the outer integral's kinks.
MAX_PAIRED_CUTS, MAX_PROJECTED_VALUES = 40, 200
#: The last terms of a series overstate a Gauss rule's error, but not at a singular end or on integers.
STRICT_TOLERANCE_FACTOR = 1e-3
#: A peak may hide between nodes if their log masses differ by the first, and matters above the second.
MAX_LOG_STEP, NEGLIGIBLE_LOG_MASS = 6.0, -30.0
_LAST_TERMS = np.ascontiguousarray(MASSES_TO_SERIES[:, -2:])


@dataclass(frozen=True)
class Rule:
    """Nodes and their flat `log_weights`. The `columns` broadcast to `shape`."""

    columns: Columns
    log_weights: Array
    shape: tuple[int, ...]

    def flatten(self, values: Values) -> Values:
        return np.broadcast_to(values, self.shape).ravel()

    def evaluate(self, expression: Expression) -> Values:
        return self.flatten(evaluate_expression(expression, self.columns))


def build_product_rule(axes: Sequence[IntegrationAxis]) -> Rule:
    """Return the rule whose nodes are all combinations of the values of enumerated `axes`."""
    shape = tuple(len(axis.values) for axis in axes)
    columns = dict(zip([axis.name for axis in axes], np.ix_(*(axis.values for axis in axes)), strict=True))
    return Rule(columns, np.zeros(math.prod(shape)), shape)


def project_edges(axis: IntegrationAxis, edges: Edges) -> tuple[Edges, Edges]:
    """Return the edges that cut the lines along `axis`, and the edges of the integral over it."""
    own = {edge: flag for edge, flag in edges.items() if axis.name in get_variable_names(edge)}
    outer = {edge: flag for edge, flag in edges.items() if edge not in own}
    bounds = list(filter(math.isfinite, (axis.support.lower, axis.support.upper)))
    if axis.support.discrete and (axis.is_enumerated or np.ptp(axis.window) < MAX_PROJECTED_VALUES):
        bounds = axis.values.tolist() if len(axis.values) <= MAX_PROJECTED_VALUES else bounds
    cuts: Edges = {}
    for edge, flag in own.items():
        roots = None if axis.support.discrete else solve_edge(edge, axis.name)
        cuts |= {root: flag or cuts.get(root, False) for root in roots or ()}
        for bound in bounds if roots is None else ():
            add_edge(outer, substitute_variables(edge, {axis.name: NumberLiteral(bound)}), flag)
    for edge, flag in list_edges(cuts).items():
        add_edge(outer, edge, flag)
    ends = [(NumberLiteral(bound), cuts.get(NumberLiteral(bound), False)) for bound in bounds]
    pairs: list[tuple[tuple[Expression, bool], ...]] = [(cut, end) for cut in cuts.items() for end in ends]
    pairs += combinations(cuts.items(), 2) if len(cuts) <= MAX_PAIRED_CUTS else ()
    for (left, left_flag), (right, right_flag) in pairs:
        add_edge(outer, build_node("-", left, right), left_flag or right_flag)
    return own, outer


class Cubature:
    """Integrates `exp(log_density)` over the windows of `axes`, of which the first is the outermost.

    Args:
        edges: Where the density or an integrand is not smooth.
        log_density: Normalized approximately, since errors are relative to a total mass of 1.
        integrands: Returns the functions whose expectations must be accurate too, each of magnitude near 1.
        tolerance: The limit on the last terms of a panel's series. The error is near its square.
        min_depth: The number of times that the panels of all but the innermost axis are split in any case.
    """

    def __init__(
        self,
        axes: Sequence[IntegrationAxis],
        edges: Edges,
        log_density: Callable[[Columns], Values],
        integrands: Callable[[Columns], Sequence[Values]] = lambda columns: (),
        tolerance: float = math.inf,
        min_depth: int = 0,
    ) -> None:
        self.axes, self.log_density, self.integrands = axes, log_density, integrands
        self.tolerance, self.min_depth, self.evaluation_count = tolerance, min_depth, 0
        #: The error in the panels that are too narrow to split, which is large if an integral diverges.
        self.unresolved_error = 0.0
        self.cutting_edges: list[Edges] = []
        for axis in reversed(axes):
            own, edges = project_edges(axis, edges)
            self.cutting_edges.insert(0, own)
            if len(own) > MAX_PAIRED_CUTS / 2 or any(solve_edge(edge, axis.name) is None for edge in own):
                self.tolerance = tolerance * STRICT_TOLERANCE_FACTOR  # Refinement must find some kinks.
        #: The edges of the whole integral, in any variables that are not among `axes`.
        self.outer_edges = edges

    def build_panels(self, level: int, columns: Columns, line_count: int) -> Panels:
        axis, roots, flags = self.axes[level], [], list[bool]()
        needs_probes = any(solve_edge(edge, axis.name) is None for edge in self.cutting_edges[level])
        probes = np.unique(np.linspace(axis.grid[:-1], axis.grid[1:], 33)) if needs_probes else axis.grid
        for edge, flag in self.cutting_edges[level].items():
            roots += find_crossings(edge, axis.name, columns, probes)
            flags += [flag] * (len(roots) - len(flags))
        table = np.array([np.broadcast_to(root, line_count) for root in roots]).reshape(-1, line_count)
        return Panels.from_cuts(axis, table.T, np.array(flags, dtype=bool))

    @np.errstate(all="ignore")
    def build_rule(self, axis_count: int | None = None) -> Rule:
        """Return the nodes. With `axis_count` they are of the first axes, and weights are masses."""
        names = [axis.name for axis in self.axes[:axis_count]]
        nodes = self.integrate({}, np.zeros(1), len(names))[1]
        return Rule(dict(zip(names, nodes[2:], strict=True)), nodes[1], nodes[1].shape)

    def integrate(
        self, columns: Columns, log_shares: Array, kept: int = 0, level: int = 0
    ) -> tuple[Array, Array]:
        """Integrate over the axes from `level` on, at each row of the outer variables' `columns`.

        `log_shares` are the rows' log weights; +inf asks for a row's integral to full relative accuracy.

        Returns:
            The log mass and then the conditional mean of each integrand, with a column for each row; and the
            nodes of the first `kept` axes, as rows of their outer row's index, log weight and coordinates.
        """
        totals, nodes = [], [np.empty((2 + max(kept - level, 0), 0))]
        value_count = len(self.axes[level].values) if self.axes[level].is_enumerated else 0
        step = BATCH_LINE_COUNT // (1 + value_count // 100) + 1
        for first in range(0, len(log_shares), step):
            rows = slice(first, first + step)
            batch = {name: values[rows] for name, values in columns.items()}
            parts = list(self._iter_accepted(level, batch, log_shares[rows], kept))
            lines: Indices = np.concatenate([part[0] for part in parts])
            log_masses, means = (np.hstack([part[i] for part in parts]) for i in (1, 2))
            log_totals = _sum_by_line(lines, log_masses, len(log_shares[rows]))
            masses = np.nan_to_num(np.exp(log_masses - log_totals[lines]))
            totals.append(
                [log_totals, *(np.bincount(lines, masses * mean, len(log_totals)) for mean in means)]
            )
            for part in parts * (level < kept):
                part[3][0] += first
                nodes.append(part[3])
            if sum(part.shape[1] for part in nodes) > MAX_NODES:
                raise _build_limit_error()
        return np.hstack(totals), np.hstack(nodes)

    def _evaluate_nodes(
        self,
        level: int,
        columns: Columns,
        log_shares: Array,
        lines: Indices,
        x: Array,
        weights: Array,
        kept: int,
    ) -> tuple[Array, Array, Array]:
        """Return the log masses and conditional means at `x`, and the inner nodes by flat index into `x`."""
        name, log_weights = self.axes[level].name, np.log(weights)
        used, inner = np.flatnonzero(weights), np.empty((2, 0))
        if level == len(self.axes) - 1:
            self.evaluation_count += x.size
            if self.evaluation_count > MAX_EVALUATIONS:
                raise _build_limit_error()
            points = {key: values[lines, None] for key, values in columns.items()} | {name: x}
            log_masses = self.log_density(points) + log_weights
            means = np.array([np.broadcast_to(f, x.shape) for f in self.integrands(points)]).reshape(
                -1, *x.shape
            )
        else:
            rows = lines[used // x.shape[1]]
            points = {key: values[rows] for key, values in columns.items()} | {name: x.ravel()[used]}
            shares = log_shares[rows] + log_weights.ravel()[used] + math.log(2 * ORDER)
            totals, inner = self.integrate(points, shares, kept, level + 1)
            padded = np.zeros((len(totals), x.size))
            padded[:, used] = totals
            log_masses, means = padded[0].reshape(x.shape) + log_weights, padded[1:].reshape(-1, *x.shape)
        # A node that rounds onto a singular point has no finite value, and is left out.
        is_void = ~np.isfinite(log_masses + means.sum(axis=0))
        if (
            np.isinf(means[:, is_void]) & (weights < 1e-100)[is_void] & (log_masses > -np.inf)[is_void]
        ).any():
            self.unresolved_error = math.inf  # An integrand overflows toward a singular point.
        log_masses[is_void], means[:, is_void] = -np.inf, 0.0
        if level == kept - 1:
            own = log_weights if kept == len(self.axes) else log_masses
            inner = np.array([used, own.ravel()[used], x.ravel()[used]])
        elif level < kept:
            parents = used[inner[0].astype(np.intp)]
            inner = np.vstack(
                [parents, inner[1] + log_weights.ravel()[parents], x.ravel()[parents], inner[2:]]
            )
        return log_masses, means, inner

    def _iter_accepted(
        self, level: int, columns: Columns, log_shares: Array, kept: int
    ) -> Iterator[tuple[Values, ...]]:
        """Yield the line, log mass and conditional means of accepted panels, and their nodes."""
        if (axis := self.axes[level]).is_enumerated:
            lines = np.arange(len(log_shares)).repeat(len(axis.values))
            x = np.tile(axis.values, len(log_shares))
            log_masses, means, nodes = self._evaluate_nodes(
                level, columns, log_shares, lines, x[:, None], np.ones((len(x), 1)), kept
            )
            nodes[0] = lines[nodes[0].astype(np.intp)]
            yield lines, log_masses[:, 0], means[..., 0], nodes
            return
        for panels, is_accepted, masses, log_peaks, means, nodes in self._refine(
            level, columns, log_shares, kept
        ):
            sums, owners = masses.sum(axis=1), nodes[0].astype(np.intp) // ORDER
            nodes[0] = panels.lines[owners]
            averages = np.einsum("kpi,pi->kp", means, masses) / np.maximum(sums, 1e-300)
            accepted = panels.lines, np.log(sums) + log_peaks, averages
            yield *(each[..., is_accepted] for each in accepted), nodes.compress(is_accepted[owners], axis=1)

    def _refine(
        self, level: int, columns: Columns, log_shares: Array, kept: int
    ) -> Iterator[tuple[Panels, Mask, Array, Array, Array, Array]]:
        """Yield each generation of panels, which of them are accepted, and masses relative to `log_peaks`."""
        panels = self.build_panels(level, columns, len(log_shares))
        log_sizes = np.full(len(log_shares), -np.inf)
        for depth in range(self.min_depth * (level < len(self.axes) - 1)):
            is_wide = panels.flag_splittable() & ~(panels.is_singular & (depth > 0))
            panels = Panels(
                np.hstack([panels[~is_wide].table, panels[is_wide].split().table]), panels.is_integer
            )
        for depth in range(MAX_DEPTH + 1):
            lines, (x, weights) = panels.lines, panels.build_nodes()
            log_masses, means, nodes = self._evaluate_nodes(
                level, columns, log_shares, lines, x, weights, kept
            )
            log_peaks, overshoots = _bound_peaks(log_masses)
            masses = np.exp(log_masses - log_peaks[:, None])
            is_coarse = np.zeros(len(panels), dtype=bool)
            if self.tolerance < math.inf:
                integrands = np.concatenate([masses[None], masses * means])
                sizes = np.log(np.abs(integrands).sum(axis=2).max(axis=0)) + log_peaks
                totals = np.logaddexp(log_sizes, _sum_by_line(lines, sizes, len(log_shares)))[lines]
                shares = np.minimum(log_shares[lines] + totals, 0.0)
                errors = np.abs(panels.to_gauss_masses(integrands) @ _LAST_TERMS).max(axis=(0, 2))
                errors *= np.exp(log_peaks - totals)
                # A line with less of the total mass is allowed a larger relative error.
                factors = np.where(panels.is_singular | panels.is_integer, STRICT_TOLERANCE_FACTOR, 1.0)
                is_coarse = errors * np.exp(shares / 2) > self.tolerance * factors
                is_coarse |= (overshoots > 0) & (
                    log_peaks - totals + shares + overshoots > NEGLIGIBLE_LOG_MASS
                )
                is_final = is_coarse & ~(panels.flag_splittable() & (depth < MAX_DEPTH))
                self.unresolved_error += float(np.nansum(errors[is_final] * np.exp(shares[is_final])))
                is_coarse &= ~is_final
                accepted = _sum_by_line(lines[~is_coarse], sizes[~is_coarse], len(log_shares))
                log_sizes = np.logaddexp(log_sizes, accepted)
            yield panels, ~is_coarse, masses, log_peaks, means, nodes
            if not is_coarse.any():
                return
            panels = panels[is_coarse].split()

    @np.errstate(all="ignore")
    def invert_lines(self, columns: Columns, lines: Indices, levels: Array) -> Array:
        """Return quantiles along the only axis: at each of `levels`, on that row of `columns` in `lines`."""
        line_count = int(lines.max()) + 1
        parts = list(self._refine(0, columns, np.full(line_count, np.inf), 0))
        panels = Panels(np.hstack([part[0].table[:, part[1]] for part in parts]), parts[0][0].is_integer)
        masses = np.concatenate([part[2][part[1]] for part in parts])
        log_peaks = np.concatenate([part[3][part[1]] for part in parts])
        log_masses = np.log(masses.sum(axis=1)) + log_peaks
        shares = np.exp(log_masses - _sum_by_line(panels.lines, log_masses, line_count)[panels.lines])
        order = np.lexsort((panels.starts + panels.ends, panels.lines))
        order = order[shares[order] > 1e-13]  # The cumulative sum resolves nothing smaller.
        cumulative = np.append(0.0, np.cumsum(shares[order]))
        first, last = (panels.lines[order].searchsorted(lines, side) for side in ("left", "right"))
        targets = cumulative[first] + levels * (cumulative[last] - cumulative[first])
        ranks = np.clip(cumulative.searchsorted(targets) - 1, first, last - 1)
        chosen = order[ranks]
        fractions = np.clip((targets - cumulative[ranks]) / shares[chosen], 1e-12, 1 - 1e-12)
        return panels[chosen].invert_masses(masses[chosen], fractions)


def _bound_peaks(log_masses: Array) -> tuple[Array, Array]:
    """Return each panel's highest log mass, and by how much a peak between steep nodes could exceed it."""
    top, rows = log_masses.argmax(axis=1), np.arange(len(log_masses))
    log_peaks = np.maximum(log_masses[rows, top], -1e300)
    middle = np.clip(top, 1, ORDER - 2)
    before, after = log_masses[rows, middle - 1], log_masses[rows, middle + 1]
    drops = log_peaks - np.minimum(before, after)
    # Around an outermost node, a concave function rises by under an eighth of its drop over two nodes.
    overshoots = drops / np.where(top == middle, 1, 8)
    return log_peaks, np.where((drops > MAX_LOG_STEP) & (drops < np.inf), overshoots, 0.0)


def _sum_by_line(lines: Indices, log_values: Array, line_count: int) -> Array:
    """Return the log of the sum of `exp(log_values)` on each line."""
    maxima = np.full(line_count, -1e300)
    np.maximum.at(maxima, lines, log_values)
    return np.asarray(np.log(np.bincount(lines, np.exp(log_values - maxima[lines]), line_count)) + maxima)


def _build_limit_error() -> ConvergenceError:
    return ConvergenceError(
        f"the density needs more than {MAX_NODES:,} quadrature nodes. State fewer events, narrow the "
        "supports, or use fit_copula"
    )
