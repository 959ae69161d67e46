"""The word `before`, which in `reweight` is the value of a belief's statistic under the initial weights."""

from collections.abc import Callable, Collection

from ..supports import format_exact_number
from .expressions import COMPARISONS, Expression, NumberLiteral
from .limits import MAX_BELIEF_LENGTH
from .statistic_parser import LinearSide, StatisticParser


class _BeforeParser(StatisticParser):
    """Parses `before` as a constant outside a statistic, where it cannot be a column."""

    positions: set[int]

    def parse_name(self, name: str, position: int) -> Expression:
        if name.lower() == "before" and not self.statistic_depth:
            self.positions.add(position)
            return NumberLiteral(1.0)
        return super().parse_name(name, position)


def substitute_before(text: str, columns: Collection[str], evaluate: Callable[[LinearSide], float]) -> str:
    """Replace each `before` by the value of the nearest side that has a statistic, preferably on its left."""
    parser = _BeforeParser(text, MAX_BELIEF_LENGTH, columns) if "before" in text.lower() else None
    if not (parser and "before" in map(str.lower, parser.tokens)):
        return text
    parser.positions = set()
    subjects: list[tuple[range, LinearSide]] = []
    while not parser.index or parser.tokens[parser.index - 1] in COMPARISONS:
        start, side = parser.index, parser.parse_side()
        subjects += [(range(start, parser.index), side)] * bool(side[0])
        parser.index += 1
    for position in sorted(parser.positions, reverse=True):
        others = [(span, side) for span, side in subjects if position not in span]
        if not others:
            parser.fail("before is the value of the other side, as in sd(a) = 1.2 * before", position)
        side = next((side for span, side in reversed(others) if span.start < position), others[0][1])
        start, end = parser.get_span(position)
        text = f"{text[:start]}({format_exact_number(evaluate(side))}){text[end:]}"
    return text
