"""Derived statistics in `fit`, and shifted, zero-inflated and truncated families."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import priorsmith as ps

SCALES = [1e-12, 1.0, 1e15]
NORMAL_IQR = 2 * stats.norm.ppf(0.75)
NORMAL_CVAR = stats.norm.pdf(stats.norm.ppf(0.95)) / 0.05


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("cv", [1e-4, 0.5, 3.0])
@pytest.mark.parametrize("location", ["mean", "median", "P90"])
def test_gamma_cv(location, cv, scale):
    assert ps.fit("Gamma", f"{location} = {6 * scale}", f"cv = {cv}").shape == approx(cv**-2, rel=1e-6)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("gsd", [1.001, 1.5, 10.0])
def test_lognormal_gsd(gsd, scale):
    assert ps.fit("LogNormal", f"mean = {3 * scale}", f"gsd = {gsd}").sigma == approx(math.log(gsd), rel=1e-7)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    ("statistic", "value"),
    [
        ("iqr", 2 * NORMAL_IQR),
        ("cvar(95%)", 3 + 2 * NORMAL_CVAR),
        ("cvar(5%)", 3 - 2 * NORMAL_CVAR),
        ("P90 + sd", 5 + 2 * stats.norm.ppf(0.9)),
        ("E[abs(x - mean)]", 2 * math.sqrt(2 / math.pi)),
    ],
)
def test_normal_sigma_from_statistic(statistic, value, scale):
    prior = ps.fit("Normal", f"median = {3 * scale}", f"{statistic} = {value * scale}")
    assert prior.sigma / scale == approx(2, rel=1e-7)


def test_iqr_of_function():
    assert ps.fit("LogNormal", "median = 3", "iqr(log(x)) = 1").sigma == approx(1 / NORMAL_IQR)


def test_cvar_of_bounded_and_truncated_families():
    beta = ps.fit("Beta", "mean = 0.2", "cvar(90%) = 0.5")
    normal = ps.fit("Normal", "mean = 2", "cvar(90%) = 4", support="positive").base
    truncated = stats.truncnorm(-normal.mu / normal.sigma, np.inf, normal.mu, normal.sigma)
    for oracle, expected in [(stats.beta(beta.alpha, beta.beta), 0.5), (truncated, 4)]:
        assert oracle.expect(lb=oracle.ppf(0.9), conditional=True) == approx(expected)


def test_cvar_of_counts_splits_boundary_atom():
    oracle, k = stats.poisson(ps.fit("Poisson", "cvar(90%) = 8").mean()), np.arange(100)
    assert k @ np.diff(np.maximum(oracle.cdf(k), 0.9), prepend=0.9) / 0.1 == approx(8)


@pytest.mark.parametrize("iqr", [1, 3, 12])
def test_poisson_iqr_has_largest_feasible_mean(iqr):
    means = np.arange(0.01, 120, 0.01)
    expected = means[stats.poisson.ppf(0.75, means) - stats.poisson.ppf(0.25, means) == iqr].max()
    assert ps.fit("Poisson", f"iqr = {iqr}").mean() == approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("family", "beliefs", "expected"),
    [
        ("Exponential", ["mean = 2", "iqr = 5"], 2 * math.log(3)),
        ("Normal", ["mean = 0", "sd = 1", "cvar(95%) = 3"], NORMAL_CVAR),
        ("Poisson", ["mean = 3", "iqr = 9"], 2),
    ],
)
def test_allowed_value_of_derived_statistic(family, beliefs, expected):
    with pytest.raises(ps.InfeasibleError) as error:
        ps.fit(family, *beliefs)
    assert (error.value.allowed.lower, error.value.allowed.upper) == approx((expected, expected), rel=1e-5)


def test_conflict_positions_count_an_interval_once():
    with pytest.raises(ps.InfeasibleError) as error:
        ps.fit("Gamma", "interval(90%) = [2, 50]", "mean = -1")
    assert error.value.conflict == [1]


def test_closest_uses_stated_statistic():
    assert ps.fit("Exponential", "mean = 2", "cv = 0.5", closest=True).mean() == approx(2)


@pytest.mark.parametrize("shift", [-5.0, 1e6])
def test_shifted_lognormal(shift):
    prior = ps.fit("LogNormal", f"median = {4 + shift}", f"P90 = {10 + shift}", shift=shift)
    oracle = stats.lognorm(math.log(2.5) / stats.norm.ppf(0.9), shift, 4)
    assert prior.cdf(5 + shift) == approx(oracle.cdf(5 + shift), rel=1e-7)


def test_shift_follows_fixed_parameters():
    assert ps.fit("Normal(mu=0)", "sd = 2", shift=5) == ps.Normal(5, 2)
    assert ps.fit("Weibull(mean=3)", "sd = 2", shift=-5).mean() == approx(-2)
    assert ps.fit("Beta", "mean = 2.3", "sd = 0.1", shift=2).support() == (2, 3)


@pytest.mark.parametrize("family", [ps.Gamma, ps.Pareto, ps.Binomial])
def test_shifted_data_fit_matches_unshifted(family):
    draws = family.build_example().rvs(500, rng=1)
    expected = ps.fit(family, data=draws).values
    assert ps.fit(family, data=draws - 7, shift=-7).base.values == approx(expected, rel=1e-6)


def test_recommended_calls_keep_shift():
    with pytest.raises(ps.NoOptimumError) as error:
        ps.fit("LogNormal", "median = 1", shift=-5)
    assert error.value.calls
    for call in error.value.calls:
        assert ps.fit(call.family, *call.beliefs).support()[0] == -5


def test_zero_inflated_poisson_from_moments():
    prior = ps.fit("ZeroInflatedPoisson", "mean = 2.8", f"var = {2.8 * (1 + 0.3 * 4)}")
    assert (prior.base.mean(), prior.zero) == approx((4, 0.3))
    assert ps.fit("ZeroInflated(Poisson, zero=0.3)", "mean = 2.8") == ps.ZeroInflated(ps.Poisson(4), 0.3)
    assert ps.fit("ZeroInflatedPoisson", "mean = 2.8", "var = 2.8").zero == 0


def test_zero_inflated_poisson_has_most_entropy():
    def compute_negative_entropy(zero):
        masses = (1 - zero) * stats.poisson.pmf(np.arange(200), 2.8 / (1 - zero))
        masses[0] += zero
        return -stats.entropy(masses)

    expected = optimize.minimize_scalar(compute_negative_entropy, bounds=(0, 0.9)).x
    assert ps.fit("ZeroInflatedPoisson", "mean = 2.8").zero == approx(expected, abs=1e-4)


@pytest.mark.parametrize("statistic", ["skewness", "kurtosis"])
def test_zero_inflated_higher_moments(statistic):
    k = np.arange(100)
    masses = 0.3 * stats.poisson.pmf(k, 6) + 0.7 * (k == 0)
    skewness, excess = stats.rv_discrete(values=(k, masses)).stats(moments="sk")
    value = skewness if statistic == "skewness" else excess + 3
    prior = ps.fit("ZeroInflatedPoisson", f"{statistic} = {value}", "mean = 1.8", "P(x = 0) > 0.5")
    assert prior.zero == approx(0.7, rel=1e-6)


def test_zero_inflated_data_fit_solves_score_equations():
    rng = np.random.default_rng(0)
    draws = rng.poisson(4, 2000) * (rng.random(2000) > 0.3)
    prior = ps.fit("ZeroInflatedPoisson", data=draws)
    assert (prior.mean(), prior.pmf(0)) == approx((draws.mean(), np.mean(draws == 0)), rel=1e-6)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("TruncatedNormal", {"lower": 0}),
        ("truncated normal", {"support": "positive"}),
        ("TruncatedNormal(lower=0)", {}),
        ("Truncated(Normal, 0)", {}),
    ],
)
def test_truncated_name(family, options):
    base = ps.fit(family, "mean = 2", "sd = 1", **options).base
    assert stats.truncnorm(-base.mu / base.sigma, np.inf, base.mu, base.sigma).stats() == approx((2, 1))


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("TruncatedNormal", {}, "needs lower or upper"),
        ("TruncatedNormal", {"lower": 3, "upper": 1}, "lower must be below upper"),
        ("TruncatedNormal(lower=0)", {"lower": 1}, "fixed twice"),
        ("ZeroInflated(Normal)", {}, "family of counts"),
        ("ZeroInflated", {}, "needs a family"),
        ("ZeroInflatedPoisson", {"zero": 1}, "zero must be"),
        ("Poisson", {"shift": 0.5}, "whole number"),
        ("Dirichlet", {"shift": 1}, "cannot be shifted"),
    ],
)
def test_invalid_composite_family(family, options, message):
    with pytest.raises(ps.InputError, match=message):
        ps.fit(family, "mean = 2", **options)


def test_composite_families_in_sheet(tmp_path):
    path = tmp_path / "beliefs.csv"
    path.write_text(
        "parameter,family,belief\n"
        'a,"ZeroInflated(Poisson, zero=0.3)",mean = 2.8\n'
        'b,"TruncatedNormal(mu=0, lower=0)",mean = 1\n'
        "c,Exponential(shift=-5),mean = 0\n"
    )
    priors = ps.build(path)
    assert priors["a"].base.mean() == approx(4)
    assert priors["b"].base.sigma == approx(math.sqrt(math.pi / 2))
    assert priors["c"].cdf(0) == approx(1 - math.exp(-1))


@pytest.mark.parametrize("beliefs", [["mean = 0", "gsd = 2"], ["sd = 3", "E[log(x)] = 0"]])
def test_undefined_formula_is_the_stated_cause(beliefs):
    with pytest.raises(ps.InfeasibleError, match=r"log\(x\) is undefined on part of its support") as caught:
        ps.fit("Normal", *beliefs)
    assert (caught.value.conflict, caught.value.allowed) == ([1], None)
