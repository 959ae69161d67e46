"""The result of `suggest`: its rows, and their form as a table and a plot."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, overload

import numpy as np
from scipy.special import ndtri

from ...beliefs.constraints import Belief
from ...beliefs.expressions import has_python_function
from ...beliefs.statistics import Quantile, StandardDeviation
from ...beliefs.tokens import format_spelling_hint
from ...distributions.base import Distribution
from ...distributions.prior import Prior
from ...distributions.report import Report, ReportRow
from ...distributions.verification import evaluate_statistic
from ...errors import ConvergenceError, InputError, RecommendedCall
from ...formatting import (
    TextTable,
    format_number,
    join_with_conjunction,
    render_html_block,
    round_decimals,
    strip_control_characters,
    to_json_value,
    truncate_middle,
)
from ...supports import IntegerRange

#: The 1% to 99% range of a Normal, in interquartile ranges.
NORMAL_RANGE_RATIO = float(ndtri(0.99) / ndtri(0.75))
#: The levels of the quantiles that `question` can ask for.
QUESTION_LEVELS = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])
#: Candidates disagree if one of those quantiles varies by this fraction of their 10% to 90% range.
DISAGREEMENT_FRACTION = 0.25
#: Columns at which sentences are wrapped in a terminal.
LINE_WIDTH = 100


@dataclass(frozen=True)
class ImpliedStatistics:
    """A prior's 1%, 50% and 99% points, and its mean, which is NaN if it is undefined.

    Attributes:
        tail_weight: The 1% to 99% range over the interquartile range, as a multiple of a Normal's.
    """

    low: float
    median: float
    high: float
    mean: float
    tail_weight: float


@dataclass(frozen=True, repr=False)
class Suggestion:
    """A prior with advice. The prior's own methods, such as `cdf` and `code`, work on the row too.

    Attributes:
        name: A family, "smooth" or "maxent".
        prior: The prior. With `about=` and no beliefs it is an example, to be rescaled.
        assumes: Its assumptions beyond the beliefs.
        call: The call that gives this prior alone; None for an example.
        why: When to prefer it for the kind of quantity that was named.
        same_as: Other candidates that gave the same prior.
    """

    name: str
    prior: Prior
    assumes: str
    call: RecommendedCall | None = None
    why: str = ""
    same_as: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "prior":
            raise AttributeError(name)
        return getattr(self.prior, name)

    def __repr__(self) -> str:
        return f"<Suggestion {self.name}: {self.prior!r}>"

    @property
    def met(self) -> bool:
        """Whether it meets every belief."""
        return self.prior.report is None or self.prior.report.met

    @cached_property
    def _largest_residual(self) -> tuple[ReportRow, float] | None:
        """The unmet belief with the largest scaled residual, and that residual."""
        prior = self.prior
        if not (isinstance(prior, Distribution) and prior.report):
            return None
        residuals = [(row, _scale_residual(row, prior)) for row in prior.report.rows if not row.met]
        return max(residuals, key=lambda pair: pair[1], default=None)

    @property
    def miss(self) -> float:
        """Its largest residual, or 0: in probability, or for a moment as a fraction of the spread."""
        return self._largest_residual[1] if self._largest_residual else 0.0

    @cached_property
    def implies(self) -> ImpliedStatistics | None:
        """Its 1% and 99% points, mean and tail weight; None for a prior in several variables."""
        if not isinstance(self.prior, Distribution):
            return None
        levels = np.array([0.01, 0.25, 0.5, 0.75, 0.99])
        points = interpolated = self.prior.ppf(levels)
        if isinstance(self.prior.domain, IntegerRange):
            # Each integer's mass is spread over its cell, so that the ratio is continuous.
            interpolated = points - (self.prior.cdf(points) - levels) / self.prior.pdf(points)
        first, lower, _, upper, last = interpolated.tolist()
        weight = (last - first) / (upper - lower) / NORMAL_RANGE_RATIO if upper > lower else math.nan
        try:
            mean = self.prior.mean()
        except ConvergenceError:
            mean = math.nan
        return ImpliedStatistics(float(points[0]), float(points[2]), float(points[4]), mean, weight)

    def to_dict(self) -> dict[str, object]:
        """Return the row as plain data for JSON."""
        return {
            "name": self.name,
            "same_as": list(self.same_as),
            "prior": repr(self.prior),
            "met": self.met,
            "miss": to_json_value(self.miss),
            "missed": self._largest_residual[0].belief.text if self._largest_residual else None,
            "assumes": self.assumes,
            "why": self.why,
            "implies": to_json_value(asdict(self.implies)) if self.implies else None,
            "python": self.call.python() if self.call else None,
            "shell": self.call.shell() if self.call else None,
        }


def _scale_residual(row: ReportRow, prior: Distribution) -> float:
    """Return the dimensionless size of a residual. That of a quantile of x is measured in probability."""
    if not math.isfinite(row.achieved):
        return math.inf
    canonicalize = row.belief.statistic.get_canonical_form
    (statistic, stated), (_, achieved) = canonicalize(row.achieved - row.miss), canonicalize(row.achieved)
    if isinstance(statistic, Quantile) and statistic.is_of_x:
        below, through = prior.cdf([math.nextafter(stated, -math.inf), stated])
        return float(max(below - statistic.level, statistic.level - through, 0.0))
    # A report does not retain a Python function, so its sd cannot be computed.
    spread = max(abs(stated), abs(achieved))
    if statistic.degree and not has_python_function(statistic.of):
        spread = evaluate_statistic(StandardDeviation(statistic.of, statistic.given), prior)
        spread = spread if math.isfinite(spread) else float(prior.ppf(0.84) - prior.ppf(0.16)) / 2
    scale = float(statistic.get_residual_scale(stated, spread))
    return abs(achieved - stated) / scale if scale else math.inf


@dataclass(frozen=True)
class QuantileDisagreement:
    """The exact candidates have quantiles at `level` from `low` to `high`."""

    level: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Suggestions(Sequence[Suggestion]):
    """Candidate priors, the best first. Index it by position or by name. `notes` list other candidates."""

    title: str
    rows: tuple[Suggestion, ...]
    beliefs: tuple[Belief, ...] = ()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, key: int | str) -> Suggestion: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[Suggestion]: ...
    def __getitem__(self, key: int | str | slice) -> Suggestion | Sequence[Suggestion]:
        if not isinstance(key, str):
            return self.rows[key]
        by_name = {name: row for row in self.rows for name in (row.name, *row.same_as)}
        for name, row in by_name.items():
            if name.casefold() == key.casefold():
                return row
        raise InputError(
            f"there is no row {key!r} among {', '.join(by_name)}{format_spelling_hint(key, by_name)}"
        )

    @cached_property
    def disagreement(self) -> QuantileDisagreement | None:
        """The unstated quantile on which the exact candidates differ most, if they differ widely."""
        exact = [row.prior for row in self.rows if row.met and isinstance(row.prior, Distribution)]
        if len(exact) < 2 or not self.beliefs:
            return None
        points = np.array([prior.ppf(QUESTION_LEVELS) for prior in exact])
        low, high = points.min(axis=0), points.max(axis=0)
        stated = {belief.statistic for belief in self.beliefs if belief.is_equality}
        ranges = np.where([Quantile(level=level) in stated for level in QUESTION_LEVELS], 0.0, high - low)
        # A symmetric disagreement differs only by rounding; people find the upper tail easier to judge.
        widest = np.flatnonzero(ranges >= ranges.max() * (1 - 1e-6))[-1]
        width = np.median(points[:, QUESTION_LEVELS == 0.9] - points[:, QUESTION_LEVELS == 0.1])
        if ranges[widest] <= max(DISAGREEMENT_FRACTION * width, exact[0].discrete):
            return None
        return QuantileDisagreement(float(QUESTION_LEVELS[widest]), float(low[widest]), float(high[widest]))

    @property
    def question(self) -> str | None:
        """The one further question that would best separate the exact candidates; None if they agree."""
        if self.disagreement is None:
            return None
        low, high = _format_numbers([self.disagreement.low, self.disagreement.high])
        point = "median" if self.disagreement.level == 0.5 else f"{self.disagreement.level:.0%} point"
        return f"What is your {point}? They range from {low} to {high}."

    def plot(self, *args: Any, **options: Any) -> Any:
        """Overlay the candidates, with the beliefs marked. The options are those of `plot`."""
        first = self.rows[0].prior
        if not isinstance(first, Distribution):
            return first.plot(*args, **options)
        labels = [row.name if row.met else f"{row.name} (misses)" for row in self.rows]
        report = replace(first.report, title=labels[0]) if first.report else Report("suggest", labels[0])
        others = {label: row.prior for label, row in zip(labels[1:], self.rows[1:], strict=True)}
        return first.with_report(report).plot(*args, compare=others, **options)

    def to_dict(self) -> dict[str, object]:
        """Return everything that is printed, as plain data for JSON."""
        return {
            "title": self.title,
            "beliefs": [belief.text for belief in self.beliefs],
            "candidates": [row.to_dict() for row in self.rows],
            "question": self.question,
            "question_level": self.disagreement.level if self.disagreement else None,
            "notes": list(self.notes),
        }

    def _build_table(self) -> TextTable:
        if not self.beliefs:
            rows = [[str(rank), row.name, _format_prior(row)] for rank, row in enumerate(self, 1)]
            return TextTable(["", "family", "example"], rows, left_aligned_columns=(1, 2))
        rows = []
        for rank, row in enumerate(self, 1):
            assert row.implies is not None
            implied = row.implies
            numbers = _format_numbers([implied.low, implied.mean, implied.high])
            fit = "all met" if row.met else f"off by {format_percent(row.miss)}"
            tail_weight = format_number(implied.tail_weight, digits=2)
            rows.append([str(rank), _format_prior(row), fit, *numbers, tail_weight])
        header = ["", "prior", "beliefs", "1%", "mean", "99%", "tail weight"]
        return TextTable(header, rows, left_aligned_columns=(1, 2))

    def _describe_rows(self) -> list[str]:
        sentences = []
        for rank, row in enumerate(self, 1):
            parts = [row.why, f"Assumes: {row.assumes}" if row.why else row.assumes]
            if row.same_as:
                verb = "give" if len(row.same_as) > 1 else "gives"
                parts.append(f"{join_with_conjunction(row.same_as)} {verb} the same prior.")
            if row._largest_residual:
                missed = row._largest_residual[0]
                achieved = format_number(missed.achieved, abs(missed.miss), 3)
                parts.append(f"It has {achieved} where you said {truncate_middle(missed.belief.text, 60)}.")
            sentences.append(f"{rank}. {row.name}: {' '.join(filter(None, parts))}")
        return sentences

    def _list_footnotes(self) -> list[str]:
        questions = [f"The priors that meet your beliefs disagree. {self.question}"] if self.question else []
        legend = ["Tail weight is 1 for a Normal, and more for heavier tails."] if self.beliefs else []
        return [*legend, *self.notes, *questions]

    def __repr__(self) -> str:
        blocks = [self.title, self._build_table().render_text()]
        for sentences, indent in ((self._describe_rows(), "   "), (self._list_footnotes(), "")):
            wrapper = textwrap.TextWrapper(LINE_WIDTH, subsequent_indent=indent)
            blocks.append("\n".join(wrapper.fill(strip_control_characters(text)) for text in sentences))
        return "\n\n".join(filter(None, blocks))

    def _repr_html_(self) -> str:
        sentences = [*self._describe_rows(), *self._list_footnotes()]
        return render_html_block(self.title, self._build_table(), sentences)


def _format_numbers(values: Sequence[float]) -> list[str]:
    """Return three digits each, or enough to distinguish the first from the last, without large exponents."""
    width, spans_zero = values[-1] - values[0], values[0] < 0 < values[-1]
    # A tiny value is a rounded zero only if the range spans zero.
    texts = [format_number(x, width if spans_zero or abs(x) > width else 0.0, 3) for x in values]
    return [f"{float(text):.0f}" if "e+" in text and abs(float(text)) < 1e15 else text for text in texts]


def format_percent(ratio: float) -> str:
    return "over 999%" if ratio > 9.99 else f"{ratio:.0%}" if ratio >= 0.1 else f"{100 * ratio:.2g}%"


def _format_prior(row: Suggestion) -> str:
    """Return a family with its parameters to four digits, or else the row's name."""
    return row.name if row.call and row.call.verb != "fit" else round_decimals(repr(row.prior))
