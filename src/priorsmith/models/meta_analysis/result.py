"""`fit_meta_analysis`, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from ...api.result import TabularResult
from ...distributions.base import Distribution
from ...distributions.composite import Transformed
from ...distributions.composite.base import PriorLike, as_univariate
from ...distributions.composite.mixture import format_rounded
from ...distributions.families import HalfNormal, Normal
from ...distributions.freeform import Freeform
from ...distributions.report import Report
from ...errors import InputError, name_option
from ...formatting import TextTable, format_number
from ...numerics.arrays import Array
from ...supports import FiniteSet
from ...tables.table import TableLike
from .grid import PosteriorGrid
from .studies import OUTCOMES, Studies, read_studies

#: The levels of the quantiles in tables and plots: the median and a 95% interval.
LEVELS = (0.5, 0.025, 0.975)
MAX_TAU_VALUES = 1000


@dataclass(frozen=True, repr=False, eq=False)
class MetaAnalysis(TabularResult):
    """The posterior of a model in which each study's effect is Normal(mean, tau) on the link scale.

    `data` holds the studies' labels and summaries. Each distribution is computed on first use.
    """

    data: Studies
    mean_prior: Distribution
    tau_prior: Distribution

    @cached_property
    def _grid(self) -> PosteriorGrid:
        return PosteriorGrid(self.data, self.mean_prior, self.tau_prior)

    def _add_report(self, prior: Distribution, title: str) -> Distribution:
        return prior.with_report(Report("meta-analysis", title, notes=(self._priors_note,)))

    def _to_natural_scale(self, effect: Distribution, title: str) -> Distribution:
        if (outcome := OUTCOMES[self.data.outcome]).inverse_link != "x":
            effect = Transformed(
                self._add_report(effect, f"{title}, as {outcome.link_scale}"), outcome.inverse_link
            )
        return self._add_report(effect, title)

    @cached_property
    def _priors_note(self) -> str:
        mean, tau = (format_rounded(prior).strip("<>") for prior in (self.mean_prior, self.tau_prior))
        return f"The prior of the mean is {mean}, and that of tau is {tau}."

    @cached_property
    def predictive(self) -> Distribution:
        """The prior for a new study, on the natural scale: a probability, a rate or an effect."""
        title = f"Meta-analytic predictive prior from {_describe_studies(self.data)}"
        return self._to_natural_scale(self._grid.build_effect(), title)

    @cached_property
    def mean(self) -> Distribution:
        """The posterior of the mean, on the link scale."""
        title = f"Posterior of the mean {OUTCOMES[self.data.outcome].link_scale}"
        return self._add_report(self._grid.build_marginal(self._grid.mean_axis), title)

    @cached_property
    def tau(self) -> Distribution:
        """The posterior of the sd between studies, on the link scale."""
        return self._add_report(self._grid.build_marginal(self._grid.tau_axis), "Posterior of tau")

    @cached_property
    def studies(self) -> dict[str, Distribution]:
        """Each study's shrunken estimate by label: the posterior of its effect, on the natural scale."""
        return {
            label: self._to_natural_scale(self._grid.build_effect(index), f"Posterior of {label}")
            for index, label in enumerate(self.data.labels)
        }

    @cached_property
    def shrunken_intervals(self) -> Array:
        """A row for each study: its posterior median and 95% interval."""
        return np.array([prior.ppf(LEVELS) for prior in self.studies.values()])

    @property
    def observed_intervals(self) -> Array:
        """A row for each study: its own estimate and 95% confidence interval, which is exact for counts."""
        values, sizes, tail = self.data.values, self.data.sizes, LEVELS[1]
        if self.data.outcome == "normal":
            return np.asarray(values[:, None] + sizes[:, None] * special.ndtri(LEVELS))
        if self.data.outcome == "poisson":
            lower, upper = special.gammaincinv([values, values + 1], [[tail], [1 - tail]]) / sizes
        else:
            lower = special.betaincinv(values, sizes - values + 1, tail)
            upper = np.where(values < sizes, special.betaincinv(values + 1, sizes - values, 1 - tail), 1.0)
        return np.column_stack([values / sizes, np.where(values > 0, lower, 0.0), upper])

    @property
    def summary_intervals(self) -> dict[str, Array]:
        """The median and 95% interval of the mean and of a new study, both on the natural scale."""
        mean = self._to_natural_scale(self.mean, "")
        return {"mean": mean.ppf(LEVELS), "new study": self.predictive.ppf(LEVELS)}

    @property
    def title(self) -> str:
        return f"Meta-analysis of {_describe_studies(self.data)}"

    def table(self) -> TextTable:
        """Return each study's data and shrunken estimate, followed by the mean and a new study."""
        data, spread = self.data, np.ptp(self.predictive.interval(0.5))
        inputs = [
            [label, f"{a:.12g}", f"{b:.12g}"]
            for label, a, b in zip(data.labels, data.values, data.sizes, strict=True)
        ]
        rows = [*zip(inputs, self.shrunken_intervals, strict=True)]
        rows += [([label, "", ""], row) for label, row in self.summary_intervals.items()]
        scale = spread if data.outcome == "normal" else 0.0
        cells = [[*first, *(format_number(x, scale, 4) for x in row)] for first, row in rows]
        return TextTable(["study", *OUTCOMES[data.outcome].columns, "median", "2.5%", "97.5%"], cells)

    def list_notes(self) -> list[str]:
        outcome = OUTCOMES[self.data.outcome]
        median, lower, upper = (format_number(x, digits=4) for x in self.tau.ppf(LEVELS))
        return [
            f"Quantiles are of the posterior {outcome.quantity}. A new study's is the predictive prior.",
            f"tau, the sd of the studies' {outcome.link_scale}, is {median} (95%: {lower} to {upper}).",
            self._priors_note,
        ]

    def to_dict(self) -> dict[str, object]:
        """Return the data and the quantiles. `mean` and `tau` are on the link scale."""
        data, keys = self.data, ("median", "2.5%", "97.5%")
        columns = ("study", *OUTCOMES[data.outcome].columns, *keys)
        rows = zip(
            data.labels,
            data.values.tolist(),
            data.sizes.tolist(),
            *self.shrunken_intervals.T.tolist(),
            strict=True,
        )
        priors = {"predictive": self.predictive, "mean": self.mean, "tau": self.tau}
        return {
            "outcome": data.outcome,
            "mean_prior": repr(self.mean_prior),
            "tau_prior": repr(self.tau_prior),
            **{
                name: dict(zip(keys, prior.ppf(LEVELS).tolist(), strict=True))
                for name, prior in priors.items()
            },
            "studies": [dict(zip(columns, row, strict=True)) for row in rows],
        }

    def plot(self, ax: Any = None, *, figure: Any = None) -> Any:
        """Draw a forest plot: each study's own and shrunken intervals, the mean, and a new study."""
        from ...plots.evidence import plot_forest

        return plot_forest(self, ax, figure)

    def html(self) -> str:
        """Return a report with the table and the plots, as one self-contained page."""
        from ...sheets.evidence_report import render_evidence_report

        return render_evidence_report(self)

    def state(self) -> dict[str, Any]:
        data = self.data
        inputs = {"outcome": data.outcome, "labels": data.labels, "values": data.values, "sizes": data.sizes}
        priors = {"mean_prior": self.mean_prior, "tau_prior": self.tau_prior}
        return inputs | priors | {"predictive": self.predictive, "mean": self.mean, "tau": self.tau}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> MetaAnalysis:
        first, second = OUTCOMES[state["outcome"]].columns
        columns = {"study": state["labels"], first: state["values"], second: state["sizes"]}
        keys = "mean_prior", "tau_prior", "predictive", "mean", "tau"
        priors = {key: as_univariate("a meta-analysis", state[key]) for key in keys}
        result = cls(read_studies(columns, state["outcome"]), priors["mean_prior"], priors["tau_prior"])
        vars(result).update(priors)  # The saved distributions keep their numbers.
        return result


def fit_meta_analysis(
    data: TableLike,
    outcome: str,
    *,
    mean_prior: PriorLike | None = None,
    tau_prior: PriorLike | float | None = None,
) -> MetaAnalysis:
    """Return the prior for a new study, given earlier ones whose effects are Normal(mean, tau).

    The effects are log odds, log rates or estimates. The posterior is computed by quadrature with the exact
    likelihood, so the result is the same on every run. Each cdf is accurate to 1e-5.

    Args:
        data: A table or the path of a file, with a row for each study. A column `study` holds their labels.
        outcome: "binomial" for the columns `events` and `total`, "poisson" for `events` and `exposure`, or
            "normal" for `estimate` and `se`.
        mean_prior: A continuous prior on the link scale. For "binomial" it is Normal(0, 2) by default.
        tau_prior: A prior, or a number that fixes tau. For counts it is HalfNormal(1) by default.

    Returns:
        The result, with `predictive`, `mean`, `tau`, `studies` and `plot()`.

    Examples:
        >>> result = fit_meta_analysis({"events": [23, 12, 19], "total": [107, 44, 51]}, "binomial")
        >>> round(result.predictive.median(), 3)
        0.277
    """
    studies = read_studies(data, outcome)
    result = MetaAnalysis(
        studies, _read_mean_prior(mean_prior, studies.outcome), _read_tau_prior(tau_prior, studies.outcome)
    )
    _ = result.predictive  # A failure of the quadrature is raised here.
    return result


def _read_mean_prior(prior: PriorLike | None, outcome: str) -> Distribution:
    if prior is None and outcome != "binomial":
        option = name_option("mean_prior", "Normal(0, 4)" if outcome == "poisson" else "Normal(0, 100)")
        raise InputError(
            t"{outcome} summaries need a prior for the mean {OUTCOMES[outcome].link_scale}, which depends on "
            t"their units, as in {option}"
        )
    result = Normal(0, 2) if prior is None else as_univariate("mean_prior", prior)
    if result.discrete:
        raise InputError(f"mean_prior must be continuous, but {result!r:.80} is discrete")
    return result


def _read_tau_prior(prior: PriorLike | float | None, outcome: str) -> Distribution:
    if prior is None and outcome == "normal":
        option = name_option("tau_prior", "HalfNormal(10)")
        raise InputError(
            t"normal summaries need a prior for tau in the units of the estimates, as in {option}"
        )
    if isinstance(prior, Real):
        if not 0 <= (value := float(prior)) < np.inf:
            raise InputError(f"a fixed tau must be 0 or more and finite, but tau_prior is {value:g}")
        return Freeform.from_terms([], FiniteSet(np.array([value]))).with_report(
            Report("meta-analysis", f"fixed at {value:g}")
        )
    result = HalfNormal(1) if prior is None else as_univariate("tau_prior", prior)
    lower, upper = result.support()
    if lower < 0:
        raise InputError(
            f"tau is an sd, but tau_prior allows negative values; use Truncated({result!r:.80}, lower=0)"
        )
    count = len(result.domain.values) if isinstance(result.domain, FiniteSet) else upper - lower
    if result.discrete and count > MAX_TAU_VALUES:
        raise InputError(f"a discrete tau_prior can have at most {MAX_TAU_VALUES:,} values")
    return result


def _describe_studies(studies: Studies) -> str:
    count = len(studies.labels)
    return f"{count} {studies.outcome} {'study' if count == 1 else 'studies'}"
