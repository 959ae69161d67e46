"""The statuses of `solve_fit`, allowed ranges within a family, and the final check."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import priorsmith as ps
from priorsmith.beliefs.parser import parse_beliefs
from priorsmith.methods.fit import joint, selection, solve_fit
from priorsmith.methods.fit.constraints import InfeasibleBelief, Violation
from priorsmith.methods.result import Status

MEMBER_FACTORIES = {
    "Normal": lambda rng: ps.Normal(rng.normal(0, 10), rng.uniform(0.5, 5)),
    "Gamma": lambda rng: ps.Gamma(rng.uniform(2, 20), rate=10 ** rng.uniform(-3, 3)),
    "Weibull": lambda rng: ps.Weibull(rng.uniform(1.2, 5), rng.uniform(1, 100)),
    "Beta": lambda rng: ps.Beta(rng.uniform(2, 20), rng.uniform(2, 20)),
}


def catch_conflict(*arguments, **options):
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.fit(*arguments, **options)
    return caught.value


@pytest.mark.parametrize(
    ("family", "beliefs", "closest", "expected"),
    [
        (ps.Normal, ["mean = 0", "sd = 1"], False, Status.SOLVED),
        (ps.Normal, ["mean = 0", "sd = 1", "median = 0.1"], True, Status.APPROXIMATE),
        (ps.Normal, ["mean = 0", "sd = 1", "median = 0.1"], False, Status.INFEASIBLE),
        (ps.Normal, ["mean = 0"], False, Status.UNBOUNDED),
        (ps.Normal, ["sd = 1"], False, Status.NOT_UNIQUE),
        (ps.StudentT, ["mean = 0", "sd = 1"], False, Status.NOT_ATTAINED),
        (ps.Beta, ["mode = 0.3"], False, Status.NOT_ATTAINED),
        (ps.Weibull, ["median = 1", "quantile(0.5001) = 1e9"], False, Status.NOT_CONVERGED),
    ],
)
def test_solve_fit_status(family, beliefs, closest, expected):
    result = solve_fit(family, {}, parse_beliefs(beliefs), closest=closest)
    assert result.status is expected
    assert (result.value is not None) == (expected in (Status.SOLVED, Status.APPROXIMATE))


@pytest.mark.parametrize("family", [ps.Gamma, ps.HalfStudentT])
def test_solve_fit_certifies_belief_outside_support(family):
    result = solve_fit(family, {}, parse_beliefs(["sd = 1", "median = -1"]))
    assert (result.status, result.certificate) == (Status.INFEASIBLE, InfeasibleBelief(1, Violation.OUTSIDE))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", MEMBER_FACTORIES)
def test_values_inside_allowed_range_are_feasible(name, seed):
    rng = np.random.default_rng([seed, len(name)])
    member = MEMBER_FACTORIES[name](rng)
    median, sd, threshold = float(member.median()), member.std(), float(member.ppf(rng.uniform(0.7, 0.9)))
    others = [f"median = {median!r}", f"{0.8 * sd!r} <= sd <= {1.2 * sd!r}"]
    # The last belief conflicts with the median alone, and the sd narrows its range.
    allowed = catch_conflict(name, *others, f"P(x > {threshold!r}) = 0.7").allowed
    assert allowed.position == 2
    assert allowed.lower < member.sf(threshold) < allowed.upper < 0.45
    for fraction in (0.01, rng.uniform(), 0.99):
        value = allowed.lower + fraction * (allowed.upper - allowed.lower)
        assert ps.fit(name, *others, f"P(x > {threshold!r}) = {value!r}").report.met
    sds = [
        ps.fit(name, others[0], f"P(x > {threshold!r}) = {end!r}").std()
        for end in (allowed.lower, allowed.upper)
    ]
    assert sds == pytest.approx([0.8 * sd, 1.2 * sd], rel=1e-4)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", MEMBER_FACTORIES)
def test_second_conflict_has_no_allowed_range(name, seed):
    rng = np.random.default_rng([seed, len(name)])
    a, b, c, d = MEMBER_FACTORIES[name](rng).ppf(np.sort(rng.uniform(0.1, 0.9, 4))).tolist()
    beliefs = [f"P(x < {b}) = 0.1", f"P(x < {a}) = 0.2", f"P(x < {d}) = 0.8", f"P(x < {c}) = 0.9"]
    error = catch_conflict(name, beliefs)
    assert (error.conflict, error.allowed) == ([0, 1], None)
    assert "second conflict" in str(error)


def test_allowed_range_of_unbounded_statistic():
    allowed = catch_conflict("Normal", "mean = 0", "sd >= 2", "quantile(0.9) = 1").allowed
    assert (allowed.lower, allowed.upper) == pytest.approx((2 * special.ndtri(0.9), math.inf))


def test_allowed_range_with_redundant_equalities():
    allowed = catch_conflict("Normal", "mean = 0", "median = 0", "sd <= 2", "P(x > 1) = 0.4").allowed
    assert (allowed.lower, allowed.upper) == pytest.approx((0, special.ndtr(-0.5)))


def test_allowed_range_excludes_gap_between_solutions():
    z = special.ndtri(0.99)
    medians = [math.exp(-((z + sign * math.sqrt(z * z - 2 * math.log(5))) ** 2) / 2) for sign in (-1, 1)]
    error = catch_conflict("LogNormal", "mean = 1", "quantile(0.99) = 5", "median = 0.5")
    assert (error.allowed.lower, error.allowed.upper) == pytest.approx((medians[0], medians[0]))
    assert f"separate solution gives {medians[1]:.6g}" in str(error)


def test_dirichlet_allowed_range_counts_all_beliefs():
    beliefs = ["mean(a) = 0.2", "mean(b) = 0.3", "mean(c) >= 0.1"]
    options = {"names": ["a", "b", "c", "rest"]}
    allowed = catch_conflict("Dirichlet", *beliefs, "mean(rest) = 0.9", **options).allowed
    assert (allowed.position, allowed.upper) == pytest.approx((3, 0.4))
    assert ps.fit("Dirichlet", *beliefs, "mean(rest) = 0.39", **options).report.met


def test_lkj_allowed_range_counts_all_beliefs():
    allowed = catch_conflict("LKJ(dim=10)", "P(x > 0.2) <= 0.1", "sd = 0.5").allowed
    shape = (1 / allowed.upper**2 - 1) / 2
    assert stats.beta(shape, shape, -1, 2).sf(0.2) == pytest.approx(0.1)


@pytest.mark.parametrize("closest", [False, True])
def test_final_check_rejects_inexact_member(monkeypatch, closest):
    select_member = selection.select_member

    def select_inexact_member(*arguments):
        result = select_member(*arguments)
        return replace(result, member=ps.Normal(result.member.mu, result.member.sigma * (1 + 1e-5)))

    monkeypatch.setattr(selection, "select_member", select_inexact_member)
    with pytest.raises(ps.ConvergenceError, match="sd = 2"):
        ps.fit("Normal", "mean = 1", "sd = 2", closest=closest)


@pytest.mark.parametrize(
    "arguments", [("LKJ(dim=3)", "sd = 0.2"), ("Dirichlet", "mean(a) = 0.2", "sd(b) = 0.1")]
)
def test_final_check_rejects_inexact_joint_member(monkeypatch, arguments):
    maximize_globally = joint.maximize_globally

    def maximize_inexactly(problem):
        found = maximize_globally(problem)
        return replace(found, point=found.point + 1e-4)

    monkeypatch.setattr(joint, "maximize_globally", maximize_inexactly)
    with pytest.raises(ps.ConvergenceError, match="sd"):
        ps.fit(*arguments)
