"""`InfeasibleError.allowed`: every value inside the range is feasible, given all the other beliefs."""

import math

import numpy as np
import pytest
from scipy import optimize

import priorsmith as ps
from priorsmith.beliefs.parser import parse_belief
from priorsmith.distributions.verification import evaluate_statistic

#: Each support with a prior on it, from which consistent beliefs are computed.
REFERENCE_PRIORS = {
    "[0, 10]": ps.Truncated(ps.Normal(4, 2.5), 0, 10),
    "positive": ps.Gamma(3, rate=0.7),
    "real": ps.Normal(4, 2),
    "0..12": ps.Binomial(12, 0.35),
    "counts": ps.Poisson(4.3),
}
STATISTIC_GROUPS = [
    ["mean"],
    ["sd"],
    ["var"],
    ["mean", "sd"],
    ["median"],
    ["quantile(0.9)"],
    ["P(x > 6)"],
    ["P(2 < x < 5)"],
    ["E[x^2]"],
    ["E[abs(x - 3)]"],
    ["E[x | x > 5]"],
    ["P(x > 6 | x > 3)"],
    ["median(x | x > 3)"],
    ["mean", "sd", "skewness"],
    ["mean", "sd", "kurtosis"],
    ["E[x | x > 3]", "sd(x | x > 3)"],
]


def generate_beliefs(seed):
    """Return a support and `(statistic, comparison, value)` triples, of which one is perturbed."""
    rng = np.random.default_rng(seed)
    support = list(REFERENCE_PRIORS)[seed % len(REFERENCE_PRIORS)]
    groups = [STATISTIC_GROUPS[index] for index in rng.choice(len(STATISTIC_GROUPS), 3, replace=False)]
    required = {name for group in groups for name in group[:-1]}
    beliefs = []
    for name in dict.fromkeys(name for group in groups for name in group):
        value = evaluate_statistic(parse_belief(f"{name} = 1").statistic, REFERENCE_PRIORS[support])
        comparison = "=" if name in required else str(rng.choice(["=", "=", "=", "<=", ">="]))
        beliefs.append((name, comparison, float(f"{value:.3g}")))
    name, _, value = beliefs.pop(rng.integers(len(beliefs)))
    if name.startswith("P("):
        value = float(rng.choice([0.01, 0.7, 0.95]))
    else:
        value = float(rng.choice([math.ceil(abs(value) / 5), math.ceil(abs(value) * 2.5 + 1)]))
    return support, [*beliefs, (name, "=", value)]


def find_conflict(beliefs, support):
    """Return the `InfeasibleError` of these beliefs, or None if they are feasible."""
    try:
        ps.maxent(*(f"{name} {comparison} {value!r}" for name, comparison, value in beliefs), support=support)
    except ps.InfeasibleError as error:
        return error
    except ps.NoOptimumError:
        pass
    return None


def list_interior_values(allowed, is_integer):
    lower = allowed.lower if allowed.lower > -math.inf else min(allowed.upper, 0) - 10
    upper = allowed.upper if allowed.upper < math.inf else lower + 10
    values = lower + (upper - lower) * np.array([0.05, 0.43, 0.95])
    return sorted(set((values.round() if is_integer else values).tolist()))


@pytest.mark.parametrize("seed", [*range(60), 67, 104])
def test_values_inside_allowed_range_are_feasible(seed):
    support, beliefs = generate_beliefs(seed)
    error = find_conflict(beliefs, support)
    if error is None or error.allowed is None:
        return
    allowed = error.allowed
    name = beliefs[allowed.position][0]
    assert allowed.position in error.conflict
    is_integer = REFERENCE_PRIORS[support].discrete and name.startswith(("median", "quantile"))
    for value in list_interior_values(allowed, is_integer):
        beliefs[allowed.position] = (name, "=", value)
        assert find_conflict(beliefs, support) is None


@pytest.mark.parametrize("seed", range(12))
def test_allowed_range_matches_linear_program(seed):
    rng, x = np.random.default_rng(seed), np.arange(13.0)
    p = rng.dirichlet(np.ones(13))
    features = {"mean": x, "E[x^2]": x**2, "P(x > 6)": 1.0 * (x > 6), "E[abs(x - 3)]": np.abs(x - 3)}
    *names, varied = rng.permutation(list(features)).tolist()
    matrix = np.array([np.ones(13), *(features[name] for name in names)])
    lower, upper = (
        sign * optimize.linprog(sign * features[varied], A_eq=matrix, b_eq=matrix @ p).fun for sign in (1, -1)
    )
    beliefs = [(name, "=", float(features[name] @ p)) for name in names]
    value = 1.0 if varied == "P(x > 6)" else float(3 * features[varied].max())
    allowed = find_conflict([*beliefs, (varied, "=", value)], "0..12").allowed
    assert (allowed.position, allowed.lower, allowed.upper) == pytest.approx((3, lower, upper), abs=1e-5)


@pytest.mark.parametrize(
    ("beliefs", "support", "expected"),
    [
        # Cantelli's bound, where the minimal conflict alone gives Markov's 0.625.
        (["mean = 100", "sd = 20", "P(x > 160) = 0.7"], "positive", (0, 0.1)),
        # The variance on [0, 10] is at most mean (10 - mean).
        (["sd = 3", "mean = 12"], "[0, 10]", (1, 9)),
        # The feasible means are [-3, -2] and [2, 3]; the nearer interval is reported.
        (["sd = 1", "5 <= E[x^2] <= 10", "mean = 7"], "real", (2, 3)),
        (["sd = 1", "5 <= E[x^2] <= 10", "mean = -7"], "real", (-3, -2)),
        # On integers the variance is at least f (1 - f), for the fractional part f of the mean.
        (["sd = 0.3", "mean = -1"], "counts", (0, 0.1)),
        (["P(2 < x < 5) = 0", "median = 12"], "[0, 10]", (5, 10)),
    ],
)
def test_allowed_range_matches_closed_form(beliefs, support, expected):
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.maxent(*beliefs, support=support)
    allowed = caught.value.allowed
    assert allowed.position == len(beliefs) - 1
    assert (allowed.lower, allowed.upper) == pytest.approx(expected, abs=5e-3)


def test_condition_far_from_the_mass_is_infeasible():
    beliefs = [("P(x > 6)", "=", 0.159), ("E[x^2]", "<=", 20), ("E[x | x > 5]", "=", 4.3)]
    assert find_conflict(beliefs, "real").conflict == [2]


@pytest.mark.parametrize(
    ("beliefs", "support"),
    [
        (["skewness = 0.2", "sd = 2", "mean = 12"], "[0, 10]"),
        (["sd(log(x)) = 0.5", "mean(log(x)) = 0", "sd = 1", "mean = -1", "skewness = 3"], "positive"),
    ],
)
def test_no_allowed_range_for_a_required_lower_moment(beliefs, support):
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.maxent(*beliefs, support=support)
    assert caught.value.allowed is None
    assert "second conflict" not in str(caught.value)


def test_disjoint_conflicts_are_both_reported():
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.maxent("P(x > 3) = 0.2", "P(x > 4) = 0.3", "P(x < 1) = 0.4", "P(x < 2) = 0.1", support="[0, 10]")
    first, second = str(caught.value).splitlines()
    assert (caught.value.conflict, caught.value.allowed) == ([0, 1], None)
    assert first == "with P(x > 3) = 0.2 on [0, 10], P(x > 4) can be at most 0.2; you stated 0.3."
    assert "second conflict" in second
    assert second.endswith("P(x < 1) = 0.4 and P(x < 2) = 0.1.")


def test_belief_shared_by_two_conflicts_gets_the_range():
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.maxent("mean = 1", "P(x > 10) = 0.2", "P(x > 20) = 0.1", support="positive")
    allowed = caught.value.allowed
    assert "second conflict" not in str(caught.value)
    assert (allowed.position, allowed.lower, allowed.upper) == pytest.approx((0, 3, math.inf))
