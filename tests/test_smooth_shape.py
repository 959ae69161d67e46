"""`smooth` returns no spike or remote tail, and gives a lone interval equal tails."""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linprog

import priorsmith as ps
from priorsmith.beliefs.forms import parse_support
from priorsmith.beliefs.parser import parse_beliefs
from priorsmith.methods.smooth.curves import GridCurve, build_grid
from priorsmith.methods.smooth.problem import build_problem
from priorsmith.methods.smooth.shape import ShapeLimits

ROUND_VALUES = {
    "(-inf, inf)": [-10, -5, 0, 2, 5, 10, 20],
    "(0, inf)": [1, 2, 3, 5, 10, 20, 30],
    "(18, inf)": [20, 25, 30, 35, 40, 50],
    "(-inf, 0)": [-30, -20, -10, -5, -3, -2],
    "[0, 100]": [10, 20, 30, 40, 60, 80, 90],
    "0..inf": [3, 5, 10, 20, 30, 50],
    "0..100": [10, 20, 30, 50, 70, 80],
}


def assert_within_shape_limits(prior):
    """Check the documented limits through the public quantile function."""
    assert prior.report.met
    central_width = np.ptp(prior.ppf([0.025, 0.975]))
    assert prior.std() < 2 * central_width
    continuous = prior.continuous if prior.discrete else prior
    levels = np.linspace(0.001, 0.499, 100)
    assert (continuous.ppf(levels + 0.5) - continuous.ppf(levels)).min() > 0.009 * central_width
    lower, upper = continuous.support()
    assert continuous.cdf(lower + 0.001 * central_width) < 0.055
    assert continuous.sf(upper - 0.001 * central_width) < 0.055


def generate_beliefs(rng, values):
    start = rng.integers(len(values) - 2)
    low, middle, high = sorted(rng.choice(values[start : start + 4], 3, replace=False))
    mean, tail = rng.choice([low, middle, high], p=[0.2, 0.6, 0.2]), rng.choice([5, 10, 25])
    templates = [
        [f"mean = {mean}", f"P(x > {middle}) = {rng.choice([10, 25, 40, 60])}%"],
        [f"mean = {middle}", f"P(x > {high}) = {tail}%"],
        [f"mean = {mean}", f"median = {middle}", f"quantile(90%) = {high}"],
        [f"mean = {middle}", f"quantile({tail}%) = {low}", f"quantile({100 - tail}%) = {high}"],
        [f"mean = {mean}", f"P({low} < x < {high}) = {100 - 2 * tail}%"],
    ]
    return templates[rng.integers(len(templates))]


@pytest.mark.parametrize("support", ROUND_VALUES)
def test_smooth_random_beliefs_satisfy_shape_limits(support):
    rng, solved_count = np.random.default_rng(list(ROUND_VALUES).index(support)), 0
    for _ in range(10):
        try:
            prior = ps.smooth(*generate_beliefs(rng, ROUND_VALUES[support]), support=support)
        except ps.InfeasibleError, ps.NoOptimumError:
            continue
        solved_count += 1
        assert np.ptp(prior.ppf([0.025, 0.975])) > 0.1
        assert prior.std() < 2 * np.ptp(prior.ppf([0.025, 0.975]))
        if prior.report.figures["bend"] > 0:
            assert_within_shape_limits(prior)
    assert solved_count >= 5


def compute_least_peak_mass(mean, threshold, tail_mass, upper):
    """Return the least possible maximum of a pmf on 0..upper, by linear programming."""
    k = np.arange(upper + 1)
    equalities = np.column_stack([np.array([k**0, k, k > threshold]), np.zeros(3)])
    limits = np.column_stack([np.eye(len(k)), -np.ones(len(k))])
    return linprog(np.append(0 * k, 1), limits, 0 * k, equalities, [1, mean, tail_mass]).fun


@pytest.mark.parametrize(("support", "upper"), [("counts", 300), ("0..100", 100)])
def test_smooth_puts_no_avoidable_spike_on_one_integer(support, upper):
    rng = np.random.default_rng(upper)
    cases = zip(rng.choice([5, 10, 20, 50], 6), rng.choice([0.1, 0.25, 0.6, 0.7], 6), strict=True)
    for mean, tail_mass in [(5, 0.7), *cases]:
        prior = ps.smooth(f"mean = {mean}", f"P(x > {mean}) = {tail_mass}", support=support)
        assert compute_least_peak_mass(mean, mean, tail_mass, upper) < 0.45
        assert prior.pmf(np.arange(upper + 1)).max() <= 0.5
        assert (prior.mean(), prior.sf(mean)) == pytest.approx((mean, tail_mass))
        assert len(prior.report.rows) == 2


def test_smooth_keeps_integer_spike_that_beliefs_imply():
    assert ps.smooth("mean = 5", "P(x = 3) = 70%", support="counts").pmf(3) == pytest.approx(0.7)
    assert ps.smooth("mean = 0.6", support="counts").report.figures["bend"] < 1e-9


def test_smooth_prefers_normal_to_point_limit():
    prior, z = ps.smooth("E[x^2] = 100", "P(x > 10) = 45%"), stats.norm.isf(0.45)
    assert prior.sigma == pytest.approx(20 * z / (1 + z**2))


@pytest.mark.parametrize(
    ("beliefs", "support"),
    [
        (["mean = 2", "quantile(2.5%) = 0.2", "median = 1", "quantile(97.5%) = 6"], "positive"),
        (["mean = -50", "median = -30", "quantile(10%) = -50"], "(-inf, 0)"),
        (["mean = 5", "P(2 < x < 5) = 90%"], "counts"),
        (["mean = 20", "P(x > 30) = 0.1"], "(18, inf)"),
        (["mean = 20", "P(x > 30) = 0.1"], "(18, 100)"),
        (["mean = 20", "P(x > 120) = 0.1"], "counts"),
        (["mean = 5", "P(x > 40) = 10%"], "[0, 100]"),
        (["mean = 2", "P(x > 15) = 10%"], "positive"),
        (["mean = 3", "P(x > 3) = 5%"], "positive"),
        (["mean = 60", "quantile(25%) = 60", "median = 70", "quantile(75%) = 90"], "[0, 100]"),
    ],
)
def test_smooth_meets_mean_within_shape_limits(beliefs, support):
    prior = ps.smooth(*beliefs, support=support)
    assert_within_shape_limits(prior)
    assert "remote tail or a spike" in prior.report.notes[-1]


@pytest.mark.parametrize("factor", [-1, 1e-100, 1e6])
def test_shape_limits_are_affine_invariant(factor):
    def solve_scaled(scale):
        return ps.smooth(
            f"mean = {20 * scale}",
            f"P(x {'>' if scale > 0 else '<'} {30 * scale}) = 0.1",
            support=tuple(sorted([18 * scale, math.inf * scale])),
        )

    x, scaled = np.array([18.01, 18.2, 19, 25, 35]), solve_scaled(factor)
    actual = (scaled.cdf if factor > 0 else scaled.sf)(factor * x)
    np.testing.assert_allclose(actual, solve_scaled(1).cdf(x), atol=2e-3)


@pytest.mark.parametrize("spread", ["median = 1", "sd = 100000"])
def test_shape_limits_exempt_stated_lognormal(spread):
    assert isinstance(ps.smooth("mean = 100", spread, support="positive"), ps.LogNormal)


def test_shape_limits_exempt_stated_spike():
    prior = ps.smooth("mean = 1", "sd = 2", "P(0.5 < x < 0.501) = 0.6")
    assert prior.cdf(0.501) - prior.cdf(0.5) == pytest.approx(0.6)
    assert not prior.report.notes


@pytest.mark.parametrize("support", ["(-inf, inf)", "(0, inf)", "(-inf, 9)", "[0, 9]", "0..inf"])
@np.errstate(all="ignore")
def test_penalty_gradient_matches_finite_differences(support):
    z = build_grid(np.empty(0))
    curve = GridCurve(z, 1 + 0.05 * z - 7 * np.exp(-((z / 1.3) ** 4)), -1.0)
    limits = ShapeLimits(build_problem(parse_beliefs(["mean = 2"]), parse_support(support)), curve, None)
    penalty, gradient = limits.compute_penalty(curve)
    step = 1e-6 * np.random.default_rng(0).normal(size=len(gradient))
    forward, backward = (limits.compute_penalty(curve.apply_step(sign * step))[0] for sign in (1, -1))
    assert penalty > 0
    assert gradient @ step == pytest.approx((forward - backward) / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("beliefs", "support"),
    [
        (["mean = 10", "P(x > 10) = 60%"], "positive"),
        (["mean = 1e-8", "quantile(40%) = 1e-8"], "positive"),
        (["mean = -10", "P(x < -10) >= 60%"], "(-inf, 0)"),
        (["mean = 80", "P(x > 80) = 25%"], "[0, 100]"),
        (["mean = 40", "P(40 < x < 60) = 50%"], "[0, 100]"),
        (["mean = 10", "skewness = 0"], "positive"),
        (["mean = 10", "skewness = 0"], "counts"),
        (["mean = 10", "skewness = 0"], "0..100"),
        (["E[abs(x)] = 10", "P(x > 10) = 60%"], None),
        (["E[x^2] = 100", "P(x > 10) = 60%"], None),
        (["median = 10", "kurtosis = 2.5"], "positive"),
        (["mean = 10", "P(x > 10) = 60%", "skewness = -1"], "positive"),
        (["E[sqrt(x)] = 2", "P(x > 4) = 60%"], "positive"),
        (["E[x^2] = 100", "P(x > 10) = 60%"], "positive"),
        (["E[x - 10] = 0", "P(x > 10) = 60%"], "[0, 100]"),
        (["mean = 0.3", "P(x > 0.1 + 0.2) = 60%"], "positive"),
        (["mean = 10", "P(x > 10) = 60%", "E[x^2] <= 200"], "positive"),
        (["mean = 10", "P(x > 10) = 60%", "E[x | x > 10] <= 12"], "positive"),
    ],
)
def test_smooth_rejects_collapse(beliefs, support):
    with pytest.raises(ps.NoOptimumError, match="a narrower prior") as error:
        ps.smooth(*beliefs, support=support)
    (call,) = error.value.calls
    assert ps.smooth(*call.beliefs, support=call.support).report.met


def test_smooth_returns_narrow_prior_that_beliefs_determine():
    assert ps.smooth("mean = 10", "P(x > 10) = 60%", "sd = 0.001", support="positive").report.met
    prior = ps.smooth("mean = 10", "P(x > 10) = 49.9%", support="positive")
    assert prior.sigma == pytest.approx(2 * stats.norm.isf(0.499))


def test_smooth_keeps_narrow_width_stated_by_formula():
    prior = ps.smooth("mean = 10", "P(x > 10) = 60%", "E[abs(x - 10)] = 0.001", support="positive")
    assert prior.expect("abs(x - 10)") == pytest.approx(0.001)


@pytest.mark.parametrize(
    ("beliefs", "support"),
    [
        (["E[log(x)] = 0", "median = 2"], "positive"),
        (["E[log(x)] = 0", "median = 1"], "positive"),
        (["E[log(x)] = 0", "P(x > 2) = 60%"], "positive"),
        (["E[log(x)] = 0", "P(x > 1) = 30%"], "positive"),
        (["mean = 10", "P(x > 10) = 60%"], "-inf..inf"),
        (["mean = 0", "P(x < 0) = 70%"], "-inf..inf"),
        (["median = 3", "E[x + 100 * (3.3 < x < 3.33)] = 2"], None),
        (["mean = 0", "P(x > 1) = 46.5%", "skewness = 0.5"], None),
    ],
)
def test_smooth_rejects_widening_stopped_by_precision(beliefs, support):
    with pytest.raises(ps.NoOptimumError, match="a wider prior") as error:
        ps.smooth(*beliefs, support=support)
    (call,) = error.value.calls
    assert ps.smooth(*call.beliefs, support=call.support).report.met


def test_smooth_returns_wide_prior_that_beliefs_determine():
    for mean in (0, 100):
        prior = ps.smooth(f"mean = {mean}", f"P(x > {mean + 1}) = 49.9%")
        assert prior.std() == pytest.approx(1 / stats.norm.isf(0.499))
    assert ps.smooth("mean = 0", "median = 1", "sd <= 500").std() == pytest.approx(500)
    assert ps.smooth("mean = 0", "P(x > 1) = 46%", "skewness = 0.5").std() > 100
    prior = ps.smooth("E[log(x)] = 0", "E[log(x)^2] = 3600", support="positive")
    assert prior.sigma == pytest.approx(60)


def test_suggest_lists_no_point_mass():
    rows = ps.suggest("mean = 10", "P(x > 10) = 60%", support="positive")
    assert rows[0].met
    assert all(row.prior.std() > 0.1 for row in rows)


@pytest.mark.parametrize(
    ("beliefs", "support", "values", "tail_mass"),
    [
        (["P(0.1 < x < 10) = 90%"], "positive", [0.1, 10], 0.05),
        (["P(0.1 < x < 10) >= 90%"], "positive", [0.1, 10], 0.05),
        (["P(x < 0.1 or x > 10) = 10%", "median <= 50"], "positive", [0.1, 10], 0.05),
        (["P(20 < x < 60) = 80%"], "(18, inf)", [20, 60], 0.1),
        (["P(-9 < x < 4) = 80%"], "(-inf, 5)", [-9, 4], 0.1),
        (["P(0.01 < x < 0.2) = 95%"], "unit", [0.01, 0.2], 0.025),
        (["P(10 < x < 60) = 50%"], "[0, 100]", [10, 60], 0.25),
        (["P(2 <= x <= 30) = 90%"], "counts", [1, 30], 0.05),
        (["P(2 <= x <= 6) = 80%"], "0..20", [1, 6], 0.1),
    ],
)
def test_smooth_single_interval_has_equal_tails(beliefs, support, values, tail_mass):
    prior = ps.smooth(*beliefs, support=support)
    np.testing.assert_allclose(prior.cdf(values), [tail_mass, 1 - tail_mass], rtol=1e-9)


def test_smooth_returns_uniform_for_inactive_interval():
    assert isinstance(ps.smooth("P(10 < x < 80) >= 50%", support="[0, 100]"), ps.Uniform)


def test_smooth_restarts_from_maxent():
    beliefs = ["P(x <= 10) <= 5%", "P(x <= 20) >= 25%", "P(x <= 80) = 30%", "P(x <= 140) <= 35%"]
    beliefs += ["P(x <= 150) = 50%", "P(x <= 160) = 60%", "P(x <= 170) >= 75%", "P(x <= 175) = 80%"]
    prior = ps.smooth(*beliefs, "P(x <= 180) <= 85%", "P(x <= 190) = 90%", support="[0, 200]")
    np.testing.assert_allclose(prior.cdf([10, 20, 80, 140, 150]), [0.05, 0.25, 0.3, 0.35, 0.5], atol=1e-6)
