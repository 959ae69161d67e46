"""The errors of `fit`, and the calls that they recommend."""

import math

import pytest
from scipy import special

import priorsmith as ps


def catch_error(kind, *arguments, **options):
    with pytest.raises(kind) as caught:
        ps.fit(*arguments, **options)
    return caught.value


def run_call(call):
    return eval(call.python(), {"ps": ps})


def test_conflict_is_minimal_with_allowed_range():
    beliefs = ["P(x > 100) <= 0.5", "mean = 1", "sd >= 0.001", "quantile(0.99) = 50"]
    error = catch_error(ps.InfeasibleError, ps.LogNormal, *beliefs)
    assert error.conflict == [1, 3]
    assert error.allowed.position == 3
    assert error.allowed.upper == pytest.approx(math.exp(special.ndtri(0.99) ** 2 / 2))
    assert all(message in str(error) for message in ("closest=True", "smooth", "missed"))
    assert not run_call(error.calls[0]).report.met


def test_conflict_is_minimal_within_family():
    error = catch_error(ps.InfeasibleError, "normal", "mean = 0", "sd = 1", "median = 2")
    assert error.conflict == [0, 2]
    assert "No other family" in str(error)


def test_allowed_range_of_unique_member():
    error = catch_error(
        ps.InfeasibleError, "normal", "quantile(0.25) = 1", "median = 2", "quantile(0.75) = 5"
    )
    assert (error.allowed.lower, error.allowed.upper) == pytest.approx((3, 3))
    assert [run_call(call).report.met for call in error.calls] == [False, True]


@pytest.mark.parametrize(
    "belief", ["median = -1", "mean = 0", "P(x < 0) = 0.1", "mode = -2", "E[x | x < -1] = 3"]
)
@pytest.mark.parametrize("closest", [False, True])
def test_belief_outside_support(belief, closest):
    error = catch_error(ps.InfeasibleError, ps.Gamma, "sd = 1", belief, closest=closest)
    assert error.conflict == [1]
    assert "outside the support" in str(error)


@pytest.mark.parametrize(
    ("family", "beliefs"),
    [
        ("normal", ["mean = 3", "median = 4"]),
        ("normal", ["P(x < 0) = 0.5", "P(x < 1) = 0.5"]),
        ("lognormal", ["P(x < 1) = 0.5", "P(x < 1000) = 0.5"]),
        ("normal", ["P(x > 0) = 1"]),
        ("gamma", ["P(x < 1) = 0.6", "P(x < 2) = 0.3"]),
        ("cauchy", ["mean = 0"]),
        ("poisson", ["median = 2.5"]),
        ("normal", ["P(x = 1) = 0.5"]),
        ("binomial", ["mean = 5", "var = 2.4"]),
    ],
)
def test_limit_of_members_is_infeasible(family, beliefs):
    assert catch_error(ps.InfeasibleError, family, *beliefs).conflict == list(range(len(beliefs)))


@pytest.mark.parametrize(
    ("family", "beliefs", "options", "reason"),
    [
        ("normal", [], {}, "without limit"),
        ("normal", ["sd = 1"], {}, "nothing fixes mu"),
        ("normal", ["sd <= 1", "0 <= mean <= 1"], {}, "nothing fixes mu"),
        ("uniform", ["P(2 < x < 5) = 0.9"], {}, "same entropy"),
        ("gumbel", ["mean = 2e-8"], {}, "without limit"),
        ("gamma", ["P(x < 10) = 0.3"], {}, "without limit"),
        ("gamma", ["mode >= 3"], {}, "without limit"),
        ("beta", ["mode = 0.3"], {}, "no mode"),
        ("beta", ["mode = 0.746256520534966"], {}, "no mode"),
        ("logit normal", ["mode = 0.2"], {}, "no mode"),
        ("negative binomial", ["P(x <= 20) = 0.999"], {}, "without limit"),
        ("negative binomial", ["mode = 5"], {}, "without limit"),
        ("gompertz", ["mode = 3"], {}, "without limit"),
        ("beta binomial", ["mean = 3", "var = 2.1"], {"n": 10}, "alpha grows"),
        ("student t", ["mean = 0", "sd = 1"], {}, 'ps.fit("Normal"'),
        ("normal", ["mean = 1"], {"support": "positive"}, 'ps.fit("Exponential"'),
    ],
)
def test_no_optimum_recommends_working_calls(family, beliefs, options, reason):
    error = catch_error(ps.NoOptimumError, family, *beliefs, **options)
    assert reason in str(error)
    assert error.calls
    for call in error.calls:
        assert call.python() in str(error)
        assert run_call(call).report.met


def test_closest_rejects_ridge():
    assert "equally close" in str(catch_error(ps.NoOptimumError, "normal", "sd = 1", "sd = 2", closest=True))


def test_closest_rejects_degenerate_scale():
    assert "none is closest" in str(
        catch_error(ps.NoOptimumError, "normal", "mean = 3", "median = 4", closest=True)
    )


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["gama", "mean = 1"], {}, "Did you mean Gamma"),
        ([ps.Normal(0, 1), "mean = 1"], {}, "expected a family"),
        (["gamma", "mean = 1"], {"sigma": 1}, "no parameter 'sigma'"),
        (["gamma", "mean = 1"], {"shape": -1}, "shape must be"),
        (["gamma"], {"rate": 1, "scale": 1}, "not both"),
        (["gamma"], {"shape": 2, "rate": 1, "mean": 3}, "fixed together"),
        (["StudentT(nu=4)", "mean = 1"], {"nu": 5}, "fixed twice"),
        (["uniform", "mean = 1"], {"lower": 3, "upper": 2}, "lower"),
        (["beta", "mean = 1"], {"lower": 3, "upper": 2}, "lower"),
        (["gamma", "mean = 1"], {"support": "1..6"}, "an interval"),
        (["beta", "mean = 50"], {"support": "[10, 100]"}, "fix its bounds"),
        (["beta", "mean = 0.5"], {"support": "[0, 100]"}, "fix its bounds"),
        (["gamma", "mean = 1"], {"data": [1, 2]}, "not both"),
        (["gamma", "mean = 1"], {"closest": "yes"}, "True or False"),
        (["gamma", ["mean >= 1"] * 501], {}, "at most 500"),
        (["normal", "mean = 0", "sd = 1e-200"], {}, "other units"),
        (["wishart", "mean = 1"], {}, "cannot be fitted to beliefs"),
    ],
)
def test_invalid_arguments(arguments, options, message):
    assert message in str(catch_error(ps.InputError, *arguments, **options))
