"""`score_experts`, and its result: the scores, the pooled priors and their robustness."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from ...api.result import TabularResult
from ...beliefs.tokens import format_spelling_hint
from ...distributions.base import Distribution
from ...errors import InputError
from ...formatting import TextTable, format_number, join_with_conjunction
from ...supports import format_exact_number
from ...tables.table import TableLike, format_list
from .panel import Panel, read_panel
from .scoring import Score, ScoringResult, WeightScheme, score_panel

WEIGHT_SCHEMES = ("global", "item", "equal")
#: The significant digits of a score in a table.
SCORE_DIGITS = 4


class Omission(NamedTuple):
    """The result with one expert or seed item left out. It has no `scores` if nobody has a weight then."""

    kind: Literal["expert", "seed"]
    name: str
    scores: ExpertScores | None


class ExpertScores(TabularResult):
    """The classical model's scores and weights, by expert in the order of the input.

    Attributes:
        calibration: The p-value of the hypothesis that the realizations follow the expert's quantiles.
        information: The mean relative entropy of the expert's answers to the seed items, in nats.
        weights: The experts' shares in the pool. With item weights, their mean shares over the items.
        decision_maker: The pool's own `calibration` and `information`.
        cutoff: The lowest calibration that has a weight: the one given, or the optimal one.
        priors: Each item's pooled prior, which is built on first use.
    """

    panel: Panel
    calibration: dict[str, float]
    information: dict[str, float]
    weights: dict[str, float]
    decision_maker: Score
    cutoff: float
    _result: ScoringResult

    def __init__(
        self,
        panel: Panel,
        weights: WeightScheme,
        cutoff: float | Literal["optimal"],
        overshoot: float,
        smooth: bool,
    ) -> None:
        if weights not in WEIGHT_SCHEMES:
            raise InputError(f'weights is "global", "item" or "equal", not {weights!r:.60}')
        if not (0 <= cutoff <= 1 if isinstance(cutoff, Real) else cutoff == "optimal"):
            raise InputError(f'cutoff is a calibration from 0 to 1 or "optimal", not {cutoff!r:.60}')
        if not (isinstance(overshoot, Real) and 0 < overshoot < math.inf):
            raise InputError(f"overshoot is a positive fraction of an item's range, not {overshoot!r:.60}")
        self.panel = panel
        self._options: dict[str, Any] = {
            "weights": weights,
            "cutoff": cutoff,
            "overshoot": overshoot,
            "smooth": smooth,
        }
        self._result = result = score_panel(panel, weights, cutoff, overshoot)
        arrays = result.calibration, result.information, result.weights
        self.calibration, self.information, self.weights = (self._label_by_expert(a) for a in arrays)
        self.decision_maker = result.decision_maker
        self.cutoff = result.cutoff

    def _label_by_expert(self, values: Any) -> dict[str, float]:
        return dict(zip(self.panel.experts, values.tolist(), strict=True))

    @property
    def item_weights(self) -> dict[str, dict[str, float]]:
        """For each item, the shares of the experts in its pool. One who did not answer it has none."""
        return dict(
            zip(self.panel.items, map(self._label_by_expert, self._result.item_weights.T), strict=True)
        )

    def get_item_index(self, item: object) -> int:
        """Return the index of `item` in `panel.items`, or raise `InputError`."""
        if (name := str(item)) not in (items := self.panel.items):
            hint = format_spelling_hint(name, items) or f"; the items are {format_list(items)}"
            raise InputError(f"there is no item {name!r}{hint}")
        return items.index(name)

    @cached_property
    def priors(self) -> Mapping[str, Distribution]:
        is_pooled = self._result.item_weights.any(axis=0)
        indices = {item: index for index, item in enumerate(self.panel.items) if is_pooled[index]}
        return _LazyPriors(indices, self._build_pool)

    def _build_pool(self, item_index: int) -> Any:
        from ..pooling import pool

        weights = self._result.item_weights[:, item_index]
        indices = np.flatnonzero(weights).tolist()
        priors = {self.panel.experts[index]: self._build_expert_prior(index, item_index) for index in indices}
        return pool(priors, weights[indices])

    def _build_expert_prior(self, expert_index: int, item_index: int) -> Distribution:
        from ...api.smooth import smooth
        from ...distributions.composite import Mixture
        from ...distributions.families import LogUniform, Uniform

        panel, is_log = self.panel, self.panel.is_log[item_index]
        quantiles = panel.quantiles[expert_index, item_index].tolist()
        if self._options["smooth"]:
            texts = zip(
                map(format_exact_number, panel.levels), map(format_exact_number, quantiles), strict=True
            )
            beliefs = [f"quantile({level}) = {value}" for level, value in texts]
            return smooth(*beliefs, support="positive" if is_log else "real")
        ends = self._result.ranges[item_index]
        lower, upper = (np.exp(ends) if is_log else ends).tolist()
        bins = itertools.pairwise([lower, *quantiles, upper])
        parts = [(LogUniform if is_log else Uniform)(*edges) for edges in bins]
        return Mixture(parts, np.diff(panel.levels, prepend=0.0, append=1.0))

    def compute_robustness(self) -> list[Omission]:
        """Return the scores with each expert left out in turn, and then with each seed item left out."""
        panel = self.panel

        def score_without(kind: Literal["expert", "seed"], name: str, remainder: Panel) -> Omission:
            try:
                return Omission(
                    kind, name, ExpertScores(remainder, **self._options) if remainder.is_seed.any() else None
                )
            except InputError:
                return Omission(kind, name, None)

        omissions = [
            score_without("expert", name, panel.omit_expert(i)) for i, name in enumerate(panel.experts)
        ]
        seeds = np.flatnonzero(panel.is_seed).tolist()
        return omissions + [score_without("seed", panel.items[i], panel.omit_seed(i)) for i in seeds]

    def tabulate_robustness(self) -> TextTable:
        """Return the decision maker's scores, and the weight that changes most, after each omission."""
        rows = [("nothing", *_format_scores(*self.decision_maker), "")]
        for kind, name, scores in self.compute_robustness():
            if scores is None:
                rows.append((f"{kind} {name}", "", "", "no expert has a weight"))
                continue
            before, after = self.weights, scores.weights
            expert = max(after, key=lambda expert: abs(after[expert] - before[expert]))
            old, new = f"{before[expert]:.3f}", f"{after[expert]:.3f}"
            change = "none" if old == new else f"{expert}: {old} to {new}"
            rows.append((f"{kind} {name}", *_format_scores(*scores.decision_maker), change))
        return TextTable(
            ("left out", "calibration", "information", "largest change of a weight"), rows, (0, 3)
        )

    @property
    def title(self) -> str:
        counts = {"expert": len(self.panel.experts), "seed item": int(self.panel.is_seed.sum())}
        experts, seeds = (f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
        return f"Classical model: {experts} scored on {seeds}, with {self._options['weights']} weights"

    def table(self) -> TextTable:
        counts = self.panel.is_answered[:, self.panel.is_seed].sum(axis=1).tolist()
        rows = [
            (
                name,
                str(count),
                *_format_scores(self.calibration[name], self.information[name]),
                f"{weight:.4f}",
            )
            for (name, weight), count in zip(self.weights.items(), counts, strict=True)
        ]
        rows.append(("decision maker", "", *_format_scores(*self.decision_maker), ""))
        return TextTable(("expert", "seeds", "calibration", "information", "weight"), rows)

    def list_notes(self) -> list[str]:
        levels = join_with_conjunction(f"{100 * level:.12g}%" for level in self.panel.levels)
        cutoff = "The optimal cutoff" if self._options["cutoff"] == "optimal" else "The cutoff"
        notes = [
            f"The quantiles are at {levels}. Calibration uses N = {self._result.sample_size}. "
            f"{cutoff} is {format_number(self.cutoff, digits=SCORE_DIGITS)}."
        ]
        if unscored := [name for name, score in self.calibration.items() if math.isnan(score)]:
            notes.append(f"Experts who answered no seed item have no scores: {format_list(unscored)}.")
        if unpooled := [item for item in self.panel.items if item not in self.priors]:
            notes.append(
                f"Items that no expert with a weight answered have no prior: {format_list(unpooled)}."
            )
        return [*notes, *self.panel.notes]

    def to_dict(self) -> dict[str, object]:
        """Return the scores as numbers and text."""
        return {
            "calibration": self.calibration,
            "information": self.information,
            "weights": self.weights,
            "decision_maker": self.decision_maker._asdict(),
            "cutoff": self.cutoff,
        }

    def plot(self, items: object = None, *, ax: Any = None, figure: Any = None) -> Any:
        """Plot each expert's range and the pool's, with the realization, for some `items` or for all."""
        from ...plots.experts import plot_ranges

        return plot_ranges(self, items, ax, figure)

    def html(self) -> str:
        """Return a self-contained report with the scores, their robustness and a range plot for each item."""
        from ...sheets.scores_report import render_scores_report

        return render_scores_report(self)

    def state(self) -> dict[str, Any]:
        panel = self.panel
        names = {"experts": panel.experts, "items": panel.items, "levels": panel.levels}
        values = {"quantiles": panel.quantiles, "realizations": panel.realizations, "log": panel.is_log}
        return names | values | {"notes": panel.notes, "options": self._options}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> ExpertScores:
        keys = "experts", "items", "levels", "quantiles", "realizations", "log", "notes"
        return cls(Panel(*(state[key] for key in keys)), **state["options"])


class _LazyPriors(Mapping[str, Distribution]):
    """Priors by item, each built from the item's index on first use."""

    def __init__(self, indices: Mapping[str, int], build_prior: Callable[[int], Distribution]) -> None:
        self._indices, self._build_prior = indices, build_prior
        self._priors: dict[str, Distribution] = {}

    def __getitem__(self, item: str) -> Distribution:
        if item not in self._priors:
            self._priors[item] = self._build_prior(self._indices[item])
        return self._priors[item]

    def __contains__(self, item: object) -> bool:
        return item in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def __repr__(self) -> str:
        return f"<Pooled priors of {format_list(list(self))}>"


def _format_scores(*scores: float) -> list[str]:
    return [format_number(score, digits=SCORE_DIGITS) for score in scores]


def score_experts(
    assessments: TableLike,
    realizations: TableLike = None,
    *,
    weights: WeightScheme = "global",
    cutoff: float | Literal["optimal"] = 0,
    overshoot: float = 0.1,
    smooth: bool = False,
    **reader_options: str | None,
) -> ExpertScores:
    """Score experts on seed items by Cooke's classical model, and pool their answers with those weights.

    Args:
        assessments: A table or file with the columns expert, item, one for each level (such as P5, P50 and
            P95) and optionally realization and scale ("uniform" or "log"). Or an Excalibur `.dtt` file.
        realizations: The seed items' values, if `assessments` lacks them: a dict by item, a table or file
            with the columns item and realization, or an Excalibur `.rls` file.
        weights: "global" is calibration times mean information, "item" is calibration times the information
            on each item, and "equal" ignores the scores.
        cutoff: Experts with a lower calibration have no weight. "optimal" takes the cutoff at which the
            pool's own calibration times information is highest.
        overshoot: The fraction of its width by which each item's range is extended at each end.
        smooth: Whether `priors` pools smooth priors, instead of ones that are uniform between quantiles.
        reader_options: `sheet`, `encoding` and `decimal`, as for `read_table`.

    Raises:
        InputError: The input is invalid or has no seed item, or no expert reaches `cutoff`.
    """
    return ExpertScores(
        read_panel(assessments, realizations, **reader_options), weights, cutoff, overshoot, smooth
    )
