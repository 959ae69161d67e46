"""Equal tails, shape minimums, optima at kinks, and quantiles on integers, against closed forms."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

import priorsmith as ps


@pytest.mark.parametrize(
    "beliefs",
    [
        ["P(0.1 < x < 10) = 90%"],
        ["P(0.1 <= x <= 10) >= 90%"],
        ["90% <= P(0.1 < x < 10) <= 95%"],
        ["P(x < 0.1 or x > 10) = 10%"],
        ["P(x < 0.1 or x > 10) <= 10%"],
        ["P(abs(log(x)) < log(10)) = 90%"],
        ["P(0.1 < x < 10) = 90%", "median < 5"],
    ],
)
def test_lone_interval_has_equal_tails_under_lognormal(beliefs):
    prior = ps.fit("LogNormal", beliefs)
    assert (prior.mu, prior.sigma) == pytest.approx((0, math.log(10) / special.ndtri(0.95)), abs=1e-7)
    assert len(prior.report.rows) == len(beliefs)


def test_equal_tails_under_logitnormal_truncation_and_suggest():
    assert ps.fit("LogitNormal", "P(0.05 < x < 0.3) = 90%").cdf([0.05, 0.3]) == pytest.approx([0.05, 0.95])
    truncated = ps.fit("LogNormal", "P(0.1 < x < 10) = 90%", support="(0, 50)")
    (row,) = ps.suggest("P(0.1 < x < 10) = 90%", support="positive", only="LogNormal")
    for prior in (truncated, row.prior):
        assert prior.cdf([0.1, 10]) == pytest.approx([0.05, 0.95])


def test_equal_tails_yield_to_other_beliefs_and_to_slack():
    assert ps.fit("LogNormal", "P(0.1 < x < 10) = 90%", "median <= 0.5").median() <= 0.5 + 1e-7
    assert ps.fit("LogNormal", "P(0.1 < x < 10) = 90%", sigma=1).sigma == 1
    assert ps.fit("LogitNormal", "P(0.05 < x < 0.95) >= 50%").report.rows[0].status == "met, slack"


@pytest.mark.parametrize("mass", [0.3, 0.5, 0.7, 0.8])
def test_free_shape_stops_at_one(mass):
    cauchy_scale = 2 / math.tan(math.pi * mass / 2)
    for family, belief, expected in [
        ("StudentT", f"P(-2 < x < 2) = {mass}", (1, 0, cauchy_scale)),
        ("HalfStudentT", f"P(x < 2) = {mass}", (1, cauchy_scale)),
        ("GeneralizedNormal", f"P(-2 < x < 2) = {mass}", (0, -2 / math.log1p(-mass), 1)),
    ]:
        prior = ps.fit(family, belief)
        assert prior.values == pytest.approx(expected, abs=1e-6)
        assert "held at 1" in prior.report.notes[0]


def test_shape_minimum_applies_to_closest_and_suggest():
    quantiles = ["quantile(5%) = -2", "median = 1", "quantile(95%) = 9"]
    assert ps.fit("StudentT", quantiles, closest=True).nu == 1
    assert ps.fit("GeneralizedNormal", quantiles, closest=True).power == 1
    assert ps.suggest(quantiles, only="StudentT")[0].prior.nu == 1


def test_shape_is_below_one_only_if_fixed_or_forced():
    assert ps.fit("StudentT", "P(-2 < x < 2) = 0.7", nu=0.3).nu == 0.3
    quantiles = [f"quantile({p}) = {float(stats.t.ppf(p, 0.5))!r}" for p in (0.5, 0.75, 0.95)]
    assert ps.fit("StudentT", quantiles).nu == pytest.approx(0.5)
    expected = optimize.brentq(lambda nu: stats.t.ppf(0.9, nu) / stats.t.ppf(0.75, nu) - 10, 0.2, 1)
    assert ps.fit("StudentT", "P(-1 < x < 1) = 0.5", "P(-10 < x < 10) = 0.8").nu == pytest.approx(expected)


@pytest.mark.parametrize(("lower", "upper", "mass"), [(2, 9, 0.3), (2, 9, 0.7), (2, 9, 0.9), (10, 1000, 0.3)])
def test_pareto_optimum_at_kink(lower, upper, mass):
    prior = ps.fit("Pareto", f"P({lower} <= x <= {upper}) = {mass}")
    assert prior.scale == lower
    assert prior.alpha == pytest.approx(math.log1p(-mass) / math.log(lower / upper), rel=1e-8)


def test_closest_uniform_at_kink():
    def compute_loss(upper):
        width = upper - 2
        return (7 / width - 0.9) ** 2 + (3 / width - 0.4) ** 2 + 12 * ((upper / 2 + 1 - 5.9) / width) ** 2

    prior = ps.fit("Uniform", "P(2 < x < 9) = 0.9", "P(2 < x < 5) = 0.4", "mean = 5.9", closest=True)
    assert prior.lower == 2
    assert prior.upper == pytest.approx(optimize.minimize_scalar(compute_loss, (9.5, 10)).x)


@pytest.mark.parametrize("count", [1, 2, 4, 6])
def test_integer_quantiles_that_conflict_only_at_a_step(count):
    # cdf(count) < 1/2 and cdf(2 count) >= 3/4 have the same boundary, (1 - p)^count = 1/2.
    beliefs = [f"median = {count + 1}", f"quantile(75%) = {2 * count}"]
    assert ps.fit("Geometric", beliefs, closest=True).p == pytest.approx(1 - 0.5 ** (1 / count), abs=1e-5)
    with pytest.raises(ps.InfeasibleError):
        ps.fit("Geometric", beliefs)


@pytest.mark.parametrize("family", ["Geometric", "Poisson", "Binomial(n=20)"])
def test_integer_quantile_excludes_a_cdf_on_the_previous_step(family):
    assert ps.fit(family, "P(x <= 4) = 0.5", "median = 4").median() == 4
    with pytest.raises(ps.InfeasibleError):
        ps.fit(family, "P(x <= 4) = 0.5", "median = 5")


def test_coefficients_are_not_pooled():
    xr = pytest.importorskip("xarray")
    draws = np.random.default_rng(0).normal([-5, 0, 5], 0.1, (2, 400, 3))
    posterior = xr.DataArray(draws, dims=("chain", "draw", "k"))
    for data in (posterior, posterior.isel(chain=0), posterior.stack(sample=("chain", "draw"))):
        with pytest.raises(ps.InputError, match=r"dimension 'k'.*isel\(\{'k': 0\}\)"):
            ps.fit("Normal", data=data)
    for data in (draws, draws[0], draws[0].tolist(), {"b": draws}):
        with pytest.raises(ps.InputError, match="Select one coefficient"):
            ps.fit("Normal", data=data)
    for data in (
        posterior.isel({"k": 0}),
        posterior.isel(k=[0]),
        draws[..., 0],
        draws[..., 0].reshape(-1, 1),
    ):
        assert ps.fit("Normal", data=data).mu == pytest.approx(draws[..., 0].mean())
    for data in (posterior, {name: draws[..., index] for index, name in enumerate("abc")}):
        assert ps.fit("MultivariateNormal", data=data).mean() == pytest.approx(draws.mean(axis=(0, 1)))
