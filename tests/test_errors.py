"""Errors render their advice for each interface, and conflicts are analyzed from typed data."""

import math
import pickle
from dataclasses import dataclass

import pytest

import priorsmith as ps
from priorsmith.beliefs.parser import parse_beliefs
from priorsmith.diagnostics.conflicts import build_conflict_error, find_conflict
from priorsmith.errors import Advice, RecommendedCall, name_command, name_option

CALL = RecommendedCall("fit", ("mean = 1",), "[0, 5]", "Gamma", closest=True)


@pytest.mark.parametrize(
    ("interface", "expected"),
    [
        (
            "python",
            'b: set support= in ps.fit.\nTry:\n  ps.fit("Gamma", "mean = 1", support="[0, 5]", closest=True)',
        ),
        (
            "shell",
            "b: set --support in priorsmith fit.\nTry:\n"
            "  priorsmith fit Gamma 'mean = 1' --support '[0, 5]' --closest",
        ),
        ("page", "b: set the range in fit."),
    ],
)
def test_nested_error_renders_for_each_interface(interface, expected):
    message = t"set {name_option('support', page='the range')} in {name_command('fit')}."
    inner = ps.NoOptimumError(message, advice=[Advice("Try", CALL)])
    outer = pickle.loads(pickle.dumps(ps.InputError(t"b: {inner}")))
    assert outer.render(interface) == expected
    assert str(outer) == outer.render("python")
    assert inner.calls == (CALL,)


@dataclass
class IntervalFeasibility:
    """Beliefs about one statistic hold together exactly when their intervals intersect."""

    beliefs: tuple

    def compute_range(self, index, other_indices):
        others = [self.beliefs[i] for i in other_indices]
        others = [belief for belief in others if belief.statistic == self.beliefs[index].statistic]
        lower = max((belief.lower for belief in others), default=-math.inf)
        return lower, min((belief.upper for belief in others), default=math.inf)

    def is_infeasible(self, indices):
        ranges = (self.compute_range(index, indices) for index in indices)
        return any(lower > upper for lower, upper in ranges)


def explain(*texts):
    beliefs = parse_beliefs(texts)
    return build_conflict_error(beliefs, find_conflict(IntervalFeasibility(beliefs)), "Normal")


def test_range_counts_beliefs_outside_the_conflict():
    error = explain("mean <= 5", "mean <= 3", "sd = 1", "mean = 7")
    assert (error.conflict, error.allowed.position, error.allowed.upper) == ([0, 3], 3, 3)
    assert "mean can be at most 3; you stated 7" in str(error)


def test_range_is_for_the_belief_in_every_conflict():
    error = explain("mean = 7", "mean <= 5", "mean <= 3")
    assert (error.conflict, error.allowed.position, error.allowed.upper) == ([0, 1], 0, 3)


def test_second_conflict_is_reported():
    error = explain("mean <= 5", "mean = 7", "sd <= 1", "sd = 2")
    assert (error.conflict, error.allowed) == ([0, 1], None)
    assert "second conflict" in str(error) and "sd <= 1 and sd = 2" in str(error)


def test_message_keeps_a_partial_range_when_the_full_range_is_unknown():
    with pytest.raises(ps.InfeasibleError, match="mean must lie between 0 and 10") as raised:
        ps.maxent("sd = 2.16", "skewness = 0.222", "mean = 12", support="[0, 10]")
    assert raised.value.allowed is None
