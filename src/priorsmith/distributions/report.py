"""The evidence that comes with a prior: each belief, stated beside achieved."""

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from .. import formatting
from ..beliefs.constraints import Belief
from ..formatting import DISPLAY_DIGITS, TextTable, format_number, strip_control_characters, to_json_value

if TYPE_CHECKING:
    from .prior import Prior

#: The column at which notes are wrapped in a terminal.
_LINE_WIDTH = 100
#: A stated 0 gives no scale, so a belief that meets it this closely is shown as meeting it exactly.
_ZERO_TOLERANCE = 1e-9


@dataclass(frozen=True, slots=True)
class ReportRow:
    """One belief and its value on the prior.

    Attributes:
        belief: The belief; `belief.lower` and `belief.upper` are what was stated.
        achieved: The statistic as measured on the prior, in the user's units.
        met: Whether the prior meets the belief.
        binds: Whether the belief shapes the prior. An inequality with slack does not.
        multiplier: Its Lagrange multiplier, where the method has one.
        before: The statistic before reweighting.
        tail_masses: For a two-sided interval, the probabilities below and above it.
        error: The standard error of `achieved`, if that was simulated.
    """

    belief: Belief
    achieved: float
    met: bool
    binds: bool
    multiplier: float | None = None
    before: float | None = None
    tail_masses: tuple[float, float] | None = field(default=None, compare=False)
    error: float | None = None

    @property
    def miss(self) -> float:
        """The signed residual: the distance of `achieved` above (positive) or below the stated range."""
        return self.achieved - min(max(self.achieved, self.belief.lower), self.belief.upper)

    @property
    def stated_text(self) -> str:
        """The stated value or range, such as `0.25`, `<= 3` or `1 to 2`."""
        lower, upper = self.belief.lower, self.belief.upper
        if self.belief.is_equality:
            return self._format_value(lower)
        bounds = []
        for bound, sign, direction in ((lower, ">", -math.inf), (upper, "<", math.inf)):
            # A strict bound is stored as the float next to the typed number, which has a shorter repr.
            typed = math.nextafter(bound, direction)
            strict = len(repr(typed)) + 2 < len(repr(bound))
            bounds.append((sign if strict else f"{sign}=", self._format_value(typed if strict else bound)))
        if math.isfinite(lower) and math.isfinite(upper):
            return " to ".join(text for _, text in bounds)
        return " ".join(bounds[0 if math.isfinite(lower) else 1])

    @property
    def achieved_text(self) -> str:
        """The achieved value, to as many digits as the stated one."""
        at_zero = self.met and self.binds and 0 in (self.belief.lower, self.belief.upper)
        return self._format_value(0 if at_zero and abs(self.achieved) < _ZERO_TOLERANCE else self.achieved)

    @property
    def tail_masses_text(self) -> str:
        """The tail masses, such as `0.05 below, 0.05 above`. It is empty if there are none."""
        if self.tail_masses is None:
            return ""
        below, above = (format_number(mass, digits=3) for mass in self.tail_masses)
        return f"{below} below, {above} above"

    @property
    def status(self) -> str:
        if not self.met:
            return "missed"
        return "met" if self.belief.is_equality else "met, binds" if self.binds else "met, slack"

    def _format_value(self, value: float) -> str:
        """Format `value`, with extra digits if the belief was typed with them, as in `mean = 1000000.5`."""
        for digits in range(DISPLAY_DIGITS, 2 * DISPLAY_DIGITS + 1):
            if all(float(f"{bound:.{digits}g}") == bound for bound in (self.belief.lower, self.belief.upper)):
                return format_number(value, digits=digits)
        return format_number(value)


class DeferredFigures(Mapping[str, float]):
    """Figures that are computed on first use, since they cost more than the prior. They pickle as a dict."""

    def __init__(self, compute: Callable[[], dict[str, float]]) -> None:
        self._compute = compute

    @cached_property
    def _figures(self) -> dict[str, float]:
        return self._compute()

    def __getitem__(self, name: str) -> float:
        return self._figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    def __repr__(self) -> str:
        return repr(self._figures)

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (self._figures,)


@dataclass(frozen=True, repr=False)
class Report:
    """How a prior was made, and the value of each belief on it.

    Attributes:
        method: The method that made it, such as "maxent".
        title: One line that says what the prior is.
        rows: One for each belief, in the order stated.
        figures: Named numbers for display, such as "entropy", "nu" and "duality gap".
        notes: Remarks, such as other exact solutions.
        sources: The priors that it was made from, by label: a posterior's prior, or a pool's experts.
        log_evidence: A posterior's log marginal likelihood. It is also displayed first among `figures`.
    """

    method: str
    title: str
    rows: tuple[ReportRow, ...] = ()
    figures: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    sources: Mapping[str, Prior] = field(default_factory=dict, compare=False)
    log_evidence: float | None = None

    def __post_init__(self) -> None:
        if self.log_evidence is not None and type(self.figures) is not DeferredFigures:
            object.__setattr__(self, "figures", {"log evidence": self.log_evidence, **self.figures})

    @property
    def beliefs(self) -> tuple[Belief, ...]:
        return tuple(row.belief for row in self.rows)

    @property
    def met(self) -> bool:
        return all(row.met for row in self.rows)

    @property
    def multipliers(self) -> tuple[float | None, ...]:
        return tuple(row.multiplier for row in self.rows)

    def table(self) -> TextTable:
        """Return the rows as text, without empty columns."""
        rows = self.rows
        columns = {
            "belief": [formatting.truncate_middle(row.belief.text, _LINE_WIDTH) for row in rows],
            "before": ["" if row.before is None else format_number(row.before) for row in rows],
            "stated": [row.stated_text for row in rows],
            "achieved": [row.achieved_text for row in rows],
            "simulation error": [
                "" if row.error is None else f"{float(f'{row.error:.1g}'):g}" for row in rows
            ],
            "miss": ["" if row.met else f"{row.miss:+.3g}" for row in rows],
            "tails": [row.tail_masses_text for row in rows],
            "multiplier": ["" if row.multiplier is None else format_number(row.multiplier) for row in rows],
            "status": [row.status for row in rows],
        }
        columns = {name: cells for name, cells in columns.items() if any(cells)}
        return TextTable(list(columns), list(zip(*columns.values(), strict=True)), (0, len(columns) - 1))

    def _format_footnotes(self) -> list[str]:
        figures = ", ".join(f"{name} {_format_figure(value)}" for name, value in self.figures.items())
        return [figures, *self.notes] if figures else list(self.notes)

    def to_dict(self) -> dict[str, object]:
        """Return the report as data for JSON, in which an infinite bound or an undefined value is None."""
        fields = "achieved", "met", "binds", "multiplier", "before", "tail_masses"
        rows = [
            {"belief": row.belief.text, "lower": row.belief.lower, "upper": row.belief.upper}
            | {name: getattr(row, name) for name in fields}
            | ({} if row.error is None else {"simulation_error": row.error})
            for row in self.rows
        ]
        return {
            "method": self.method,
            "title": self.title,
            "met": self.met,
            "beliefs": to_json_value(rows),
            "figures": to_json_value(self.figures),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        wrapper = textwrap.TextWrapper(_LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
        lines = (line for text in self._format_footnotes() for line in text.splitlines())
        footnotes = "\n".join(wrapper.fill(strip_control_characters(line)) for line in lines)
        table = self.table().render_text() if self.rows else ""
        return "\n\n".join(filter(None, [strip_control_characters(self.title), table, footnotes]))

    def _repr_html_(self) -> str:
        table = self.table() if self.rows else None
        return formatting.render_html_block(self.title, table, self._format_footnotes())


def _format_figure(value: float) -> str:
    """Format a count in full, and a value at the level of rounding error to two digits."""
    if float(value).is_integer() and abs(value) < 1e15:
        return f"{value + 0:.0f}"
    return format_number(value, digits=2 if abs(value) < _ZERO_TOLERANCE else DISPLAY_DIGITS + 1)
