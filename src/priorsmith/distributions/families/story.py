"""A family's story, and the text of the statistics in its maximum-entropy beliefs."""

from dataclasses import dataclass
from typing import Literal

from ...supports import format_exact_number

Trait = Literal[
    "symmetric",
    "skewed",
    "bounded",
    "light-tailed",
    "heavy-tailed",
    "conjugate",
    "maximum-entropy",
    "memoryless",
    "overdispersed",
    "circular",
    "waiting-time",
    "scale-prior",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Story:
    """A few plain sentences on a family.

    Attributes:
        assumes: What choosing it commits you to, in one line.
        origin: Where such values come from.
        use: When to use it.
        avoid: When not to, and what to use instead.
        tails: How quickly extreme values become rare.
        conjugate: What it is conjugate to, or its own conjugate prior. Empty if there is neither.
        relatives: How it is tied to other families.
        traits: Words to filter by.
    """

    assumes: str
    origin: str
    use: str
    avoid: str
    tails: str
    conjugate: str = ""
    relatives: str
    traits: tuple[Trait, ...] = ()


def format_shifted(center: float) -> str:
    """Return the text of x - center."""
    return f"x {'-' if center > 0 else '+'} {format_exact_number(abs(center))}" if center else "x"


def format_standardized(center: float, scale: float) -> str:
    """Return the text of (x - center) / scale."""
    offset = f"({format_shifted(center)})" if center else "x"
    return offset if scale == 1 else f"({offset} / {format_exact_number(scale)})"
