"""Beliefs such as `corr = 0.3`, which are about every pair of variables that no other belief states."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from .constraints import Belief, get_positions
from .expressions import Variable
from .printing import format_range, format_statistic

type VariablePair = tuple[Variable, Variable]


def iter_unstated_pairs(beliefs: Sequence[Belief], names: Iterable[str]) -> Iterator[VariablePair]:
    parts = (part for belief in beliefs for part in belief.components)
    stated = {frozenset(part.arguments) for part in parts if part.given is None}
    return (pair for pair in combinations(map(Variable, names), 2) if frozenset(pair) not in stated)


def expand_pair_beliefs(beliefs: Sequence[Belief], pairs: Sequence[VariablePair]) -> list[Belief]:
    """Replace each belief about every pair by one belief for each of `pairs`."""
    expanded = []
    for position, belief in zip(get_positions(beliefs), beliefs, strict=True):
        belief = replace(belief, origin=belief.origin or (position, belief.text))
        if not belief.statistic.is_of_every_pair:
            expanded.append(belief)
            continue
        for of, other in pairs:
            statistic = replace(belief.statistic, of=of, other=other)
            text = format_range(format_statistic(statistic), belief.lower, belief.upper)
            expanded.append(replace(belief, text=text, statistic=statistic))
    return expanded
