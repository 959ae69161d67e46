"""The tables and the matcher that recognize a grid's layout."""

import pytest

from priorsmith.sheets.layouts import COLUMN_LABELS, EXPERT_LABELS, FALLBACK_LABELS, match_layout
from priorsmith.tables.files import read_grids


@pytest.mark.parametrize("tables", [(COLUMN_LABELS, FALLBACK_LABELS), (EXPERT_LABELS,)])
def test_labels_are_unique(tables):
    labels = [label for table in tables for text in table.values() for label in text.split()]
    assert len(labels) == len(set(labels))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Title\nParam,Belief_2\na,mean = 1", ("columns", 2, {"parameter": 0, "belief 1": 1})),
        ("name,variable,lower,upper\nA,a,1,2", ("columns", 1, {"parameter": 1, "lower": 2, "upper": 3})),
        ("id,phase,q05,P97.5\n1,a,1,2", ("columns", 1, {"parameter": 1, 0.05: 2, 0.975: 3})),
        (",(0-1],(1-2]\nA,1,2", ("roulette", 1, {})),
        ("probs,bins\n1,0 to 1\n2,1 to 2", ("bins", 1, {"label": 1})),
        ("A,level\n0.2,Q1\n0.4,Q3", ("quantiles", 1, {"label": 1})),
        ("site,rate,count\nnorth,0.2,3\nsouth,0.4,5", None),
    ],
)
def test_match_layout(text, expected):
    (grid,) = read_grids(text.encode(), name="a.csv")
    match = match_layout(grid)
    assert (match and (match[0], *match[2:])) == expected
