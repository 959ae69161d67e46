"""The catalogue: every family by name, with what choosing it assumes."""

import math
import re
import textwrap
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import get_args

from ..beliefs.forms import SupportLike, parse_support
from ..beliefs.parser import parse_belief
from ..beliefs.printing import format_statistic
from ..beliefs.tokens import format_spelling_hint
from ..errors import InputError
from ..formatting import TextTable, format_number, join_with_conjunction, render_html_block
from ..supports import POSITIVE, UNIT_INTERVAL, Support
from .base import Distribution
from .composite import COMPOSITES, CompositeDistribution, ZeroInflated
from .families import FAMILIES, Family, VonMises
from .families.story import Story, Trait
from .multivariate import MULTIVARIATE_FAMILIES, Dirichlet, MultivariateFamily, VectorFamily
from .prior import Prior
from .registry import as_prior, find_prior_class, get_foreign_library

#: The words by which `families` filters on support, in the order of the listing.
SUPPORT_KEYWORDS = (
    *("real", "positive", "unit", "interval", "circle", "counts", "finite", "continuous", "discrete"),
    *("simplex", "vector", "matrix", "multivariate"),
)
TRAITS: tuple[str, ...] = get_args(Trait)
#: Fits a narrow terminal, and a notebook cell without scrolling.
LINE_WIDTH, HEADING_WIDTH = 88, 13


@dataclass(frozen=True)
class FamilyEntry:
    """The catalogue's data on one family.

    Attributes:
        usage: The ways to call it.
        support_description: The values that it takes, in words.
        supports: The words of `SUPPORT_KEYWORDS` that select it.
        parameters: The meaning of each parameter.
    """

    family: type[Prior]
    usage: str
    support_description: str
    supports: tuple[str, ...]
    parameters: Mapping[str, str]
    story: Story
    example: Prior

    @property
    def name(self) -> str:
        return self.family.__name__

    @property
    def maxent_description(self) -> str:
        return _describe_maxent_beliefs(self.example, f"For example, {self.example!r}")

    def get_sections(self) -> dict[str, str]:
        """Return the story under its headings, in reading order."""
        sections = {
            "Story": self.story.origin,
            "Parameters": "\n".join(f"{name}: {meaning}" for name, meaning in self.parameters.items()),
            "Use": self.story.use,
            "Avoid": self.story.avoid,
            "Tails": self.story.tails,
            "Conjugate": self.story.conjugate or "No standard conjugate pair.",
            "Max entropy": self.maxent_description,
            "Relatives": self.story.relatives,
        }
        return {heading: text for heading, text in sections.items() if text}

    def to_dict(self) -> dict[str, object]:
        return {
            "name": self.name,
            "usage": self.usage,
            "values": self.support_description,
            "supports": list(self.supports),
            "parameters": dict(self.parameters),
            **asdict(self.story),
            "maximum_entropy": self.maxent_description,
            "example": repr(self.example),
        }


class FamilyExplanation(str):
    """The text that `explain` gives. It shows without quotes at a prompt, and as a table in a notebook.

    Attributes:
        entry: The same content as structured data.
        member: The prior that was explained, or None if it was a whole family.
    """

    entry: FamilyEntry
    member: Prior | None

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        rows = _build_explanation_rows(self.entry, self.member)
        table = TextTable([self.entry.name, self.entry.story.assumes], rows, left_aligned_columns=(0, 1))
        return render_html_block(self.entry.name, table)

    def to_dict(self) -> dict[str, object]:
        if self.member is None:
            return self.entry.to_dict()
        member = {"prior": repr(self.member), "maxent_beliefs": _get_maxent_beliefs(self.member)}
        return self.entry.to_dict() | member


class FamilyListing(dict[str, type[Prior]]):
    """Families by name. It prints as a list by support, with their traits."""

    def get_entries(self) -> list[FamilyEntry]:
        return [get_family_entry(family) for family in self.values()]

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        lines = []
        for description, group in groupby(self.get_entries(), lambda entry: entry.support_description):
            lines.append(f"{description[0].upper()}{description[1:]}")
            lines += [f"  {e.name:{width}}  {', '.join(e.story.traits)}".rstrip() for e in group]
        return "\n".join(lines) or "No family has all of these."

    def _repr_html_(self) -> str:
        rows = [(e.name, e.support_description, ", ".join(e.story.traits)) for e in self.get_entries()]
        table = TextTable(("family", "values", "traits"), rows, left_aligned_columns=(0, 1, 2))
        return render_html_block(f"Families: {len(self)}", table)


def explain(family: str | type[Prior] | Prior) -> FamilyExplanation:
    """Return what a family assumes: where its values come from, when to use it, and when not.

    Args:
        family: A name in any spelling, such as `"inverse gamma"`; a class; or one prior or its text form,
            to see what that member says as well.

    Examples:
        >>> "E[log(x)]" in explain("gamma")
        True
    """
    subject = (as_prior if "(" in family else find_prior_class)(family) if isinstance(family, str) else family
    subject = as_prior(subject) if get_foreign_library(subject) else subject
    entry = get_family_entry(subject if isinstance(subject, type) else type(subject))
    member = subject if isinstance(subject, Prior) else None
    lines = [textwrap.fill(f"{entry.name}: {entry.story.assumes}", LINE_WIDTH), ""]
    wrapper = textwrap.TextWrapper(LINE_WIDTH, subsequent_indent=" " * HEADING_WIDTH, break_on_hyphens=False)
    for heading, text in _build_explanation_rows(entry, member):
        wrapper.initial_indent = heading.ljust(HEADING_WIDTH)
        lines += wrapper.wrap(text)
    explanation = FamilyExplanation("\n".join(lines))
    explanation.entry, explanation.member = entry, member
    return explanation


def families(support: SupportLike = None, trait: str | Iterable[str] = ()) -> FamilyListing:
    """Return the families that fit, as a dict from name to class that prints with their traits.

    Args:
        support: A support such as `"(0, inf)"` or `"1..6"`, which selects the families on that kind of
            support, or one of the words real, positive, unit, interval, circle, counts, finite,
            continuous, discrete, simplex, vector, matrix and multivariate.
        trait: One or more that must all hold, of symmetric, skewed, bounded, light-tailed, heavy-tailed,
            conjugate, maximum-entropy, memoryless, overdispersed, circular, waiting-time and scale-prior.

    Examples:
        >>> "HalfCauchy" in families(support="positive", trait="heavy-tailed")
        True
    """
    word = None if support is None else _parse_support_keyword(support)
    texts = trait.split(",") if isinstance(trait, str) else trait if isinstance(trait, Iterable) else [trait]
    traits = {_parse_trait(text) for text in texts if text is not None}
    return FamilyListing(
        (entry.name, entry.family)
        for entry in _list_entries()
        if (word is None or word in entry.supports) and traits <= set(entry.story.traits)
    )


def _list_entries() -> list[FamilyEntry]:
    """Return every entry, with those on one kind of support together."""
    univariate = sorted(
        map(get_family_entry, FAMILIES.values()),
        key=lambda e: (SUPPORT_KEYWORDS.index(e.supports[0]), e.support_description, e.name),
    )
    return [*univariate, *map(get_family_entry, (*MULTIVARIATE_FAMILIES.values(), *COMPOSITES.values()))]


def get_family_entry(family: type) -> FamilyEntry:
    if issubclass(family, CompositeDistribution):
        base, *keywords = family.arguments
        usage = f"{family.__name__}({base}, {', '.join(f'{name}=' for name in keywords)})"
        counts: tuple[str, tuple[str, ...]] = "counts, from another prior", ("counts", "discrete")
        values, supports = counts if family is ZeroInflated else ("those of other priors", ())
        member = as_prior(family.example)
        return FamilyEntry(family, usage, values, supports, family.arguments, family.story, member)
    if not (issubclass(family, Family | MultivariateFamily) and hasattr(family, "story")):
        hint = "print its .report instead" if issubclass(family, Prior) else 'try explain("gamma")'
        raise InputError(f"this {family.__name__} is not a named family; {hint}")
    example = family.build_example()
    meanings = {p.name: p.meaning for p in family.declared}
    others = [s.parameter for s in family.synonyms] + [p for a in family.alternatives for p in a.parameters]
    meanings |= {p.name: p.meaning for p in others if p.name not in {*meanings, "mean", "sd"}}
    values, supports = _describe_support(example)
    return FamilyEntry(family, family.format_usage(), values, supports, meanings, family.story, example)


def _describe_support(example: Family | MultivariateFamily) -> tuple[str, tuple[str, ...]]:
    """Return the values that a family takes, in words, and the words of `SUPPORT_KEYWORDS` that select it."""
    if isinstance(example, MultivariateFamily):
        shape = "vector" if isinstance(example, VectorFamily) else "matrix"
        extra = ["simplex"] if isinstance(example, Dirichlet) else ["discrete"] if example.discrete else []
        return example.support_description, (shape, "multivariate", *extra)
    if isinstance(example, VonMises):
        return "angles, in radians", ("circle", "continuous")
    kind = _classify_support(example.domain)
    if kind == "counts":
        return "counts", ("counts", "discrete")
    if kind == "finite":
        return "a finite run of integers", ("finite", "counts", "discrete")
    if any(p.role == "shape" and p.moves_support for p in example.declared):
        return "real numbers, with ends that depend on the shape", ("real", "continuous")
    if kind == "interval" and example.widest == POSITIVE:
        return "an interval above 0", ("interval", "continuous")
    if kind in ("unit", "interval"):
        if any(p.role in ("end", "bound") for p in example.declared):
            return "an interval", ("unit", "interval", "continuous")
        return "0 to 1", ("unit", "continuous")
    positive = "positive numbers" if example.domain.lower == 0 else "positive numbers above a minimum"
    return ("real numbers" if kind == "real" else positive), (kind, "continuous")


def _classify_support(support: Support) -> str:
    ends = math.isfinite(support.lower) + math.isfinite(support.upper)
    if support.discrete:
        return "finite" if ends == 2 else "counts"
    return "unit" if support == UNIT_INTERVAL else ("real", "positive", "interval")[ends]


def _parse_support_keyword(support: SupportLike) -> str:
    if isinstance(support, str) and (word := support.strip().lower()).isalpha():
        word = {"bounded": "interval", "integers": "discrete", "circular": "circle"}.get(word, word)
        return _require_keyword(word, SUPPORT_KEYWORDS, "support")
    return _classify_support(parse_support(support))


def _parse_trait(text: object) -> str:
    word = re.sub(r"[\s_]+", "-", str(text).strip().lower())
    word = re.sub("-tails?$", "-tailed", {"maxent": "maximum-entropy"}.get(word, word))
    return _require_keyword(word, TRAITS, "trait")


def _require_keyword(word: str, keywords: Collection[str], name: str) -> str:
    if word not in keywords:
        hint = format_spelling_hint(word, keywords) or f"; the {name}s are {', '.join(keywords)}"
        raise InputError(f"unknown {name} {word!r:.40}{hint}")
    return word


def _build_explanation_rows(entry: FamilyEntry, member: Prior | None) -> list[tuple[str, str]]:
    """Return (heading, line) pairs. Only the first line of a section has its heading."""
    sections = {"Write": entry.usage, "Values": entry.support_description, **entry.get_sections()}
    if member is not None:
        sections["This one"] = "\n".join(_describe_member(member))
    return [
        ("" if index else heading, line)
        for heading, text in sections.items()
        for index, line in enumerate(text.splitlines())
    ]


def _describe_member(member: Prior) -> Iterable[str]:
    yield repr(member)
    if isinstance(member, Distribution):
        low, high = member.interval(0.9)
        figures = {"mean": member.mean(), "sd": member.std(), "median": member.median()}
        summary = [f"{name} {format_number(value, high - low, 4)}" for name, value in figures.items()]
        ends = " to ".join(format_number(end, high - low, 4) for end in (low, high))
        yield f"{', '.join(summary)}, 90% from {ends}"
        yield from filter(None, [_describe_maxent_beliefs(member, "It")])


def _get_maxent_beliefs(prior: Prior) -> list[str] | None:
    try:
        return prior.maxent_beliefs() if hasattr(prior, "maxent_beliefs") else None
    except InputError:
        return None


def _describe_maxent_beliefs(prior: Prior, subject: str) -> str:
    """Return a sentence on the beliefs for which `prior` has the most entropy, or "" if there are none."""
    if isinstance(prior, MultivariateFamily):
        statistics = prior.maxent_description
        return statistics and f"It has the most entropy of all priors with its {statistics}."
    beliefs = _get_maxent_beliefs(prior)
    if beliefs is None or not isinstance(prior, Distribution):
        return ""
    parsed = map(parse_belief, beliefs)
    texts = (f"{format_statistic(b.statistic)} = {format_number(b.lower)}" for b in parsed)
    given = join_with_conjunction(texts)
    return f"{subject} has the most entropy of all priors on {prior.domain}{given and f' with {given}'}."
