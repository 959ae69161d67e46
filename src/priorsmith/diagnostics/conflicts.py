"""A minimal set of conflicting beliefs, the range that would work, and the error that reports both."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ..beliefs.constraints import Belief, get_positions
from ..beliefs.expressions import has_python_function
from ..beliefs.printing import format_statistic
from ..errors import Advice, AllowedRange, InfeasibleError
from ..formatting import count_distinguishing_digits, format_number, join_with_conjunction
from ..numerics.feasibility import find_minimal_conflict
from ..supports import Support
from .messages import BREAKS_ADVICE

#: A message lists at most this many beliefs, and counts the rest.
MAX_LISTED_BELIEFS = 6
#: It expands at most this many intervals or chains into their beliefs, which keeps it under ten lines.
MAX_EXPANDED_BELIEFS = 3


class FeasibilityTest(Protocol):
    """What a method can establish about subsets of `beliefs`, which are given by index."""

    @property
    def beliefs(self) -> Sequence[Belief]: ...

    def is_infeasible(self, indices: Sequence[int]) -> bool:
        """Return whether these beliefs are shown to conflict."""

    def compute_range(self, index: int, other_indices: Sequence[int]) -> tuple[float, float] | None:
        """Return the values that one belief's statistic can take while the others hold; None if unknown."""


@dataclass(frozen=True)
class Conflict:
    """Beliefs that cannot hold together, by index.

    Attributes:
        indices: A minimal conflicting set.
        value_range: The range of one of those beliefs, given those at `given_indices`.
        given_indices: The rest of `indices`, or all other beliefs if they narrow the range further.
        second_indices: Another conflict, if no change to a single belief resolves both.
        is_sufficient: Whether `value_range` holds given all other beliefs, so that a value inside it works.
    """

    indices: Sequence[int]
    value_range: AllowedRange | None = None
    given_indices: Sequence[int] = ()
    second_indices: Sequence[int] = ()
    is_sufficient: bool = True


def find_conflict(test: FeasibilityTest, search_order: Sequence[int] | None = None) -> Conflict:
    """Analyze beliefs that are known to conflict. Beliefs early in `search_order` are preferred."""
    beliefs = test.beliefs
    indices = sorted(find_minimal_conflict(search_order or range(len(beliefs)), test.is_infeasible))

    def build_conflict(index: int, others: Sequence[int]) -> Conflict:
        given = [other for other in others if other != index]
        ends = test.compute_range(index, given)
        return Conflict(indices, AllowedRange(index, *ends) if ends else None, given)

    dependencies = {moment for index in indices for moment in beliefs[index].statistic.lower_moments}
    # The range is reported for the last belief on which no other depends.
    candidates = sorted(indices, key=lambda index: (beliefs[index].statistic in dependencies, -index))
    second_indices: list[int] = []
    remaining, is_resolvable = set(indices), False
    for index in filter(remaining.__contains__, candidates):
        others = [other for other in range(len(beliefs)) if other != index]
        if len(indices) < len(beliefs) and test.is_infeasible(others):
            another = sorted(find_minimal_conflict(others, test.is_infeasible))
            # Only a belief that is in every conflict can resolve them all.
            remaining.intersection_update(another)
            second_indices = second_indices or another
            continue
        conflict, is_resolvable = build_conflict(index, others), True
        if conflict.value_range:
            minimal = build_conflict(index, indices) if len(indices) < len(beliefs) else conflict
            return minimal if minimal.value_range == conflict.value_range else conflict
    conflict = build_conflict(candidates[0], indices) if len(indices) < len(beliefs) else Conflict(indices)
    return replace(conflict, second_indices=() if is_resolvable else second_indices, is_sufficient=False)


def build_conflict_error(
    beliefs: Sequence[Belief],
    conflict: Conflict,
    subject: str | Support,
    *,
    details: Iterable[str] = (),
    advice: Iterable[Advice] = (),
) -> InfeasibleError:
    """Return the error that states `conflict`, followed by the lines of `details`.

    `subject` names what fails to meet the beliefs, such as "Gamma". A support means any distribution on it.
    """
    noun = subject if isinstance(subject, str) else f"distribution on {subject}"
    cause = f"no {noun} meets {format_belief_list(beliefs, conflict.indices)}"
    if value_range := conflict.value_range:
        given = (
            f"with {format_belief_list(beliefs, conflict.given_indices)}" if conflict.given_indices else ""
        )
        belief = beliefs[value_range.position]
        sentence = describe_range(belief, value_range)
        if belief.lower < value_range.upper and value_range.lower < belief.upper:
            value_range = None  # The range has a gap at the stated value, so not every value inside it works.
        if isinstance(subject, str):
            cause = f"no {noun} meets these beliefs: {given}{', ' * bool(given)}{sentence}"
        else:
            cause = f"{given} on {subject}, {sentence}".lstrip()
    lines, advice = list(details), list(advice)
    origins = {beliefs[index].origin: None for index in (*conflict.indices, *conflict.given_indices)}
    groups = [(o[1], [i for i, belief in enumerate(beliefs) if belief.origin == o]) for o in origins if o]
    expansions = [f"{text} stands for {format_belief_list(beliefs, g)}." for text, g in groups if len(g) > 1]
    lines += expansions[:MAX_EXPANDED_BELIEFS]
    if conflict.second_indices:
        listed = format_belief_list(beliefs, conflict.second_indices)
        lines.insert(0, f"There is a second conflict, so changing one belief is not enough: {listed}.")
    if any(has_python_function(beliefs[index].statistic.of) for index in conflict.indices):
        advice.append(BREAKS_ADVICE)
    message = "\n".join([f"{cause}." if lines or advice else cause, *lines])
    positions = get_positions(beliefs)
    allowed = None
    if value_range and conflict.is_sufficient:
        allowed = replace(value_range, position=positions[value_range.position])
    return InfeasibleError(message, {positions[index] for index in conflict.indices}, allowed, advice=advice)


def describe_range(belief: Belief, allowed: AllowedRange) -> str:
    """Return a sentence such as "P(x > 1) can be at most 0.1; you stated 0.2"."""
    subject = " - ".join(map(format_statistic, belief.statistics))
    minimum, maximum = (-math.inf, math.inf) if belief.versus else belief.statistic.natural_range
    is_too_high = math.isinf(belief.upper) or belief.lower >= allowed.upper
    stated = belief.lower if is_too_high else belief.upper
    digits = count_distinguishing_digits(stated, allowed.lower, allowed.upper)
    lower, upper = (format_number(end, digits=digits) for end in (allowed.lower, allowed.upper))
    side = "" if belief.is_equality else "at least " if is_too_high else "at most "
    stated_text = side + format_number(stated, digits=max(digits, 12))
    if allowed.lower < stated < allowed.upper:
        return f"{subject} cannot be {stated_text}, though values on both sides of it are possible"
    if lower == upper:
        possible = f"can only be {lower}"
    elif allowed.lower <= minimum and allowed.upper < maximum:
        possible = f"can be at most {upper}"
    elif allowed.upper >= maximum and allowed.lower > minimum:
        possible = f"must be at least {lower}"
    else:
        possible = f"must lie between {lower} and {upper}"
    sentence = f"{subject} {possible}; you stated {stated_text}"
    if stated in (allowed.lower, allowed.upper):
        return f"{sentence}. That is the very limit, which is not attained: move it a little inside"
    return sentence


def format_belief_list(beliefs: Sequence[Belief], indices: Sequence[int]) -> str:
    texts = [beliefs[index].text.strip() for index in indices[:MAX_LISTED_BELIEFS]]
    omitted_count = len(indices) - len(texts)
    return join_with_conjunction([*texts, f"{omitted_count:,} more beliefs"] if omitted_count else texts)
