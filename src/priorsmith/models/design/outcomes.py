"""The probability of success: a sum or an integral over the second arm's outcome, of one over the first's."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ...distributions.base import Distribution
from ...errors import InputError
from ...numerics.arrays import Array, Indices, Values
from ..prior_quadrature import integrate_rows
from .rule import Arm

#: True values, one for each row, or a predictive distribution that all the rows share.
type Scenario = Array | Distribution
#: Takes rows and outcomes of the second arm. Returns the first arm's cdf at each end of its successful range.
type ConditionalCdfs = Callable[[Indices, Array], Array]

#: A range of counts is divided into this many while the error of treating it as one may exceed the tolerance.
CELL_SPLIT_COUNT, CELL_TOLERANCE, MAX_CELLS = 8, 1e-12, 50_000
#: A Normal outcome is integrated on a lattice of panels this many sd wide, so that true values share them.
PANEL_WIDTH = 8.0
#: The error allowed in one of those panels, which is well above that of the boundary in it.
PANEL_TOLERANCE = 1e-7
_PANEL_LEVELS = special.ndtr([-5.6, -5.0, -4.2, -2.5, 0.0, 2.5, 4.2, 5.0, 5.6])


class OutcomeDistribution:
    """The distribution of an arm's outcome in each row of a scenario."""

    def __init__(self, arm: Arm, scenario: Scenario) -> None:
        self.arm, self.scenario = arm, scenario

    def _select_rows(self, rows: Indices) -> Distribution:
        if isinstance(self.scenario, Distribution):
            return self.scenario
        return self.arm.model.build_members(self.scenario[rows, None])

    def compute_cdf(self, rows: Indices, y: Array) -> Array:
        """Return the cdf at `y`, which is broadcast against a column of `rows`."""
        lower, upper = self.arm.bounds
        if isinstance(self.scenario, Distribution):
            return np.asarray(self.scenario.cdf(y) + np.zeros((len(rows), 1)))
        is_inside = (y >= lower) & (y < upper) & np.isfinite(y)
        return np.where(is_inside, self._select_rows(rows)._cdf(np.where(is_inside, y, 0.0)), y >= upper)

    def sum_successes(self, rows: Indices, first: float, last: float, conditional: ConditionalCdfs) -> Values:
        """Return the probability of success with a count from `first` to `last`.

        Each conditional cdf is monotone in the count, so its change over a range of counts bounds the error.
        """
        edges = np.unique(np.clip(np.append(0, 2.0 ** np.arange(50)), first, last + 1))
        starts, stops, total = edges[:-1], edges[1:], np.zeros(len(rows))
        while starts.size:
            masses = self.compute_cdf(rows, stops - 1) - self.compute_cdf(rows, starts - 1)
            has_mass = masses.max(axis=0) > CELL_TOLERANCE
            if not has_mass.any():
                break
            starts, stops, masses = starts[has_mass], stops[has_mass], masses[:, has_mass]
            cdfs = np.array(np.split(conditional(rows, np.append(starts, stops - 1)), 2, axis=-1))
            split = (masses * np.abs(cdfs[1] - cdfs[0]).sum(axis=0)).max(axis=0) > CELL_TOLERANCE
            total += (masses * np.maximum(cdfs[:, 1] - cdfs[:, 0], 0).mean(axis=0)) @ ~split
            edges = np.floor(np.linspace(starts[split], stops[split], CELL_SPLIT_COUNT + 1))
            starts, stops = (ends[edges[1:] > edges[:-1]] for ends in (edges[:-1], edges[1:]))
            if starts.size > MAX_CELLS:
                raise InputError(
                    f"success depends on more than {MAX_CELLS:,} counts of arm {self.arm.name}, which is the "
                    "limit. Use a Normal summary for counts this large"
                )
        return total

    def integrate_successes(
        self, rows: Indices, first: float, last: float, conditional: ConditionalCdfs
    ) -> Values:
        """Return the probability of success with a Normal outcome from `first` to `last`."""
        if isinstance(self.scenario, Distribution):
            quantiles = np.unique([part.ppf(_PANEL_LEVELS) for part in self.scenario._get_components()])
            edges = np.tile(quantiles, (len(rows), 1))
        else:
            members = self.arm.model.build_members(self.scenario[rows, None])
            width = PANEL_WIDTH * np.sqrt(members._var())
            edges = width * (np.floor(members._mean() / width) + np.arange(-1, 3))
        edges = np.clip(edges, first, last)
        if not (panels := np.nonzero(edges[:, 1:] > edges[:, :-1]))[0].size:
            return 0.0

        # With 1 added, the relative tolerance of the quadrature is an absolute one for the probability.
        def evaluate_integrand(rows: Indices, y: Array) -> Array:
            below, through = conditional(rows, y)
            return np.asarray(self._select_rows(rows)._logpdf(y) + np.log1p(np.maximum(through - below, 0)))

        result = integrate_rows(
            evaluate_integrand, panels[0], edges[panels], edges[:, 1:][panels], PANEL_TOLERANCE
        )
        totals = np.pad(np.exp(result.log_totals), (0, len(rows) - len(result.log_totals)))
        return totals - np.diff(self.compute_cdf(rows, edges[:, [0, -1]]))[:, 0]
