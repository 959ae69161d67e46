"""The page's state, and the specifications that it states.

The field names are a file format: the browser stores them, and so does a downloaded sheet.
"""

import contextlib
import math
import re
import unicodedata
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from ..beliefs.forms import parse_support
from ..errors import InputError
from ..formatting import format_number
from ..sheets.columns import CLOSEST_PREFIX
from ..sheets.experts import convert_roulette_to_beliefs
from ..sheets.specification import (
    AUTOMATIC,
    MAX_SPECIFICATIONS,
    PriorSpecification,
    Sheet,
    SheetLine,
    SourceLocation,
    fix_bounds,
)
from ..sheets.workbench import ExpertCells, add_expert
from ..supports import REAL_LINE, IntegerRange, Support
from .belief_text import convert_percentages

type JsonObject = dict[str, object]

#: More bins would be too narrow for a touch screen, and more chips in one bin too thin.
MAX_BINS = MAX_CHIPS = 40
#: What the page calls a line in each list of the Model view.
MODEL_LABELS = {"definitions": "Definition", "beliefs": "Outcome belief", "dependence": "Dependence"}


def normalize_text(text: str) -> str:
    """Return `text` on one line, in the form that a cell of a sheet reads back unchanged."""
    return re.sub(r"[\s\0-\x1f]+", " ", unicodedata.normalize("NFC", text)).strip()


class Chips(Struct, omit_defaults=True):
    """Equal bins from `lower` to `upper`, made for `support`. They are `custom` if the user set them."""

    lower: float
    upper: float
    counts: Annotated[list[Annotated[int, Meta(ge=0, le=MAX_CHIPS)]], Meta(min_length=1, max_length=MAX_BINS)]
    support: str | None = None
    custom: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.upper - self.lower < math.inf:
            raise ValueError("expected lower < upper")

    def list_beliefs(self, support: Support, *, smooth: bool) -> tuple[str, ...]:
        """Return the cdf at the edges, which are rounded for display: down, if `support` is of integers."""
        span, bin_count = self.upper - self.lower, len(self.counts)
        edges = [self.lower + span * index / bin_count for index in range(bin_count + 1)]
        beliefs = convert_roulette_to_beliefs(edges, self.counts, smooth=smooth, support=support)

        def round_edge(edge: re.Match[str]) -> str:
            rounded = format_number(float(edge[0]), span)
            return str(math.floor(float(rounded))) if isinstance(support, IntegerRange) else rounded

        return tuple(re.sub(r"(?<=^P\(x <= )[^)]+", round_edge, belief) for belief in beliefs)


class Expert(Struct, omit_defaults=True):
    """One expert's input, as typed.

    Attributes:
        family: Empty for `AUTOMATIC`. It is `picked` if it was selected for this support on the page.
        closest: Whether the residuals for the current beliefs are accepted.
        start: The numbers in the quick-start form.
        locations: The sheet's row of each field and belief, until the judgment is edited.
    """

    name: str = ""
    weight: str = ""
    support: str = ""
    family: str = ""
    closest: bool = False
    picked: bool = False
    beliefs: list[str] = []
    mode: Literal["typed", "chips"] = "typed"
    chips: Chips | None = None
    start: list[str] = []
    description: str = ""
    locations: dict[str, str] = {}

    def __post_init__(self) -> None:
        if self.mode == "chips" and self.chips is None:
            raise ValueError("mode is 'chips', but chips is null")

    def build_draft(self) -> PriorSpecification:
        """Return the judgment. Blank beliefs are kept, so that their indices are those of the page."""
        family, support = normalize_text(self.family) or AUTOMATIC, normalize_text(self.support)
        domain: Support = REAL_LINE
        with contextlib.suppress(InputError):  # An invalid support is reported when the prior is built.
            domain = parse_support(support or None)
        if self.mode == "chips" and self.chips and any(self.chips.counts):
            beliefs = self.chips.list_beliefs(domain, smooth=family.casefold() in (AUTOMATIC, "smooth"))
        else:
            beliefs = tuple(convert_percentages(normalize_text(text), support) for text in self.beliefs)
        if self.picked and (domain.lower < 0 or domain.upper > 1):
            family = fix_bounds(family, support, ("bound",))
        return PriorSpecification("", family, support, beliefs, closest=self.closest)


class WorkspaceParameter(Struct, omit_defaults=True):
    """A parameter. `likelihood` is None until the user edits the default for its support."""

    experts: Annotated[list[Expert], Meta(min_length=1, max_length=MAX_SPECIFICATIONS)]
    name: str = "x"
    description: str = ""
    pooling: Literal["linear", "log"] = "linear"
    likelihood: str | None = None
    data: str = ""

    def format_cells(self, index: int) -> ExpertCells:
        """Return the cells of one expert in a sheet. The first has the description and the pooling."""
        expert, is_pooled = self.experts[index], len(self.experts) > 1
        draft = expert.build_draft()
        texts = {"parameter": self.name, "expert": expert.name, "weight": expert.weight * is_pooled}
        texts["description"] = expert.description if index else self.description
        return {name: normalize_text(text) for name, text in texts.items()} | {
            "support": draft.support,
            "family": CLOSEST_PREFIX * draft.closest + draft.family,
            "belief": "".join(f"{belief}\n" for belief in draft.beliefs if belief),
            "pooling": self.pooling if is_pooled and not index else "",
        }


class ModelState(Struct, omit_defaults=True):
    """The lines of the Model view, and whether the residuals of its current beliefs are accepted."""

    definitions: list[str] = []
    beliefs: list[str] = []
    dependence: list[str] = []
    closest: bool = False

    def fill_sheet(self, sheet: Sheet) -> Sheet:
        """Return `sheet` after setting its definitions and joint beliefs."""
        lines = {
            name: [
                SheetLine(text, SourceLocation(f"{label} {number}"))
                for number, text in enumerate(map(normalize_text, getattr(self, name)), start=1)
                if text
            ]
            for name, label in MODEL_LABELS.items()
        }
        sheet.definitions, sheet.joint_beliefs = lines["definitions"], lines["beliefs"] + lines["dependence"]
        sheet.closest = self.closest and bool(sheet.joint_beliefs)
        return sheet


class Workspace(Struct, omit_defaults=True):
    """All of the user's work. `unread` has the issues of opened sheets that are not corrected yet."""

    parameters: Annotated[list[WorkspaceParameter], Meta(min_length=1, max_length=MAX_SPECIFICATIONS)]
    title: str = ""
    unread: list[str] = []
    model: ModelState = field(default_factory=ModelState)

    def build_sheet(self) -> Sheet:
        """Return the sheet that `priorsmith build` would read from a download of this workspace."""
        sheet = self.model.fill_sheet(Sheet("", normalize_text(self.title)))
        for parameter in self.parameters:
            for index, expert in enumerate(parameter.experts):
                locations = {
                    int(k) if k.isdecimal() else k: SourceLocation(v) for k, v in expert.locations.items()
                }
                add_expert(sheet, parameter.format_cells(index), locations, begins_parameter=not index)
        if len(sheet.specifications) > MAX_SPECIFICATIONS:
            raise InputError(f"a sheet holds up to {MAX_SPECIFICATIONS:,} priors")
        return sheet
