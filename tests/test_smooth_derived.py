"""`smooth` with statistics that are defined through others: cv, iqr, gsd, cvar and formulas."""

import math

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import logit

import priorsmith as ps
from priorsmith.beliefs.forms import parse_support
from priorsmith.beliefs.parser import parse_beliefs
from priorsmith.methods.smooth.constraints import ConstraintFunctions
from priorsmith.methods.smooth.curves import GridCurve, build_grid
from priorsmith.methods.smooth.problem import build_problem

QUARTILE_SCORE, DECILE_SCORE = stats.norm.ppf([0.75, 0.9])
NORMAL_TAIL_MEAN = stats.norm.pdf(stats.norm.ppf(0.05)) / 0.05
CV_SIGMA = math.sqrt(math.log(1.25))


def integrate_quantiles(prior, function=float, start=0.0, end=1.0):
    """Return the mean of `function(x)` between two levels, by SciPy's quadrature over Normal scores."""

    def compute_integrand(z):
        x = prior.ppf(stats.norm.cdf(z)) if z < 0 else prior.isf(stats.norm.sf(z))
        return function(x) * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)

    scores = np.clip(stats.norm.ppf([start, end]), -12, 12)
    return integrate.quad(compute_integrand, *scores, epsabs=1e-7, epsrel=1e-7, limit=200)[0] / (end - start)


@pytest.mark.parametrize(
    ("beliefs", "family", "mu", "sigma"),
    [
        (["median = 3", "iqr = 2"], ps.Normal, 3, 1 / QUARTILE_SCORE),
        (["median = 3", "iqr <= 2"], ps.Normal, 3, 1 / QUARTILE_SCORE),
        (["mean = 1e9", "iqr = 2e6"], ps.Normal, 1e9, 1e6 / QUARTILE_SCORE),
        (["mean = 0", "cvar(5%) = -2"], ps.Normal, 0, 2 / NORMAL_TAIL_MEAN),
        (["cvar(5%) = 1", "cvar(95%) = 5"], ps.Normal, 3, 2 / NORMAL_TAIL_MEAN),
        (["median = 3", "cv = 0.5"], ps.Normal, 3, 1.5),
        (["mean = 3", "E[abs(x - median)] = 1"], ps.Normal, 3, math.sqrt(math.pi / 2)),
        (["median = 3", "gsd = 1.5"], ps.LogNormal, math.log(3), math.log(1.5)),
        (["mean = 6", "cv = 0.5"], ps.LogNormal, math.log(6) - CV_SIGMA**2 / 2, CV_SIGMA),
        (["median = 3", "mean / sd >= 2"], ps.LogNormal, math.log(3), CV_SIGMA),
        (["median = 3", "iqr = 2"], ps.LogNormal, math.log(3), math.asinh(1 / 3) / QUARTILE_SCORE),
        (["median = 1", "iqr(log(x)) = 2"], ps.LogNormal, 0, 1 / QUARTILE_SCORE),
        (["median = 1", "P90 / P10 = 4"], ps.LogNormal, 0, math.log(2) / DECILE_SCORE),
        (["median = 1", "cvar(log(x), 5%) = -2"], ps.LogNormal, 0, 2 / NORMAL_TAIL_MEAN),
        (["interval(80%) = [0.5, 2]"], ps.LogNormal, 0, math.log(2) / DECILE_SCORE),
    ],
)
def test_smooth_returns_family_for_linear_curve(beliefs, family, mu, sigma):
    prior = ps.smooth(*beliefs, support="positive" if family is ps.LogNormal else None)
    assert type(prior) is family
    assert (prior.mu, prior.sigma) == pytest.approx((mu, sigma), rel=1e-8, abs=1e-8)
    assert len(prior.report.rows) == 2


@pytest.mark.parametrize("support", ["(-inf, inf)", "(0, inf)", "(-inf, 100)", "[0, 100]"])
def test_smooth_bends_for_tail_mean_and_iqr(support):
    prior = ps.smooth("median = 30", "iqr = 20", "cvar(90%) = 70", support=support)
    assert prior.report.figures["bend"] > 0
    assert (prior.median(), np.ptp(prior.ppf([0.25, 0.75]))) == pytest.approx((30, 20))
    assert integrate_quantiles(prior, start=0.9) == pytest.approx(70, rel=1e-6)


def test_smooth_meets_formula_at_its_bound():
    prior = ps.smooth("P10 = 2", "P90 = 10", "mean / sd >= 2", support="positive")
    mean = integrate_quantiles(prior)
    assert integrate_quantiles(prior, lambda x: (x - mean) ** 2) == pytest.approx(mean**2 / 4, rel=1e-6)


def test_smooth_meets_moments_of_link_functions():
    prior = ps.smooth("E[logit(x)] = -1", "interval(probit(x), 90%) = [-1.2, 0]", support="unit")
    assert integrate_quantiles(prior, logit) == pytest.approx(-1, rel=1e-6)
    assert prior.cdf(stats.norm.cdf([-1.2, 0])) == pytest.approx([0.05, 0.95])


def test_smooth_tail_mean_splits_boundary_integer():
    prior, k = ps.smooth("mean = 10", "cvar(95%) = 25", support="counts"), np.arange(3000)
    tail_masses = np.diff(np.maximum(np.cumsum(prior.pmf(k)), 0.95), prepend=0.95)
    assert tail_masses @ k / 0.05 == pytest.approx(25)


@pytest.mark.parametrize("support", ["counts", "-inf..inf", "0..30"])
@pytest.mark.parametrize("width", [0, 1, 3, 4])
def test_smooth_iqr_holds_after_rounding(support, width):
    low, median, high = ps.smooth("median = 10", f"iqr = {width}", support=support).ppf([0.25, 0.5, 0.75])
    assert (median, high - low) == (10, width)


def test_smooth_centers_integer_median_beside_inactive_inequality():
    prior = ps.smooth("median = 10", "sd = 5", "mean / sd >= 1", support="-inf..inf")
    assert prior.mean() == pytest.approx(10)


def test_smooth_quantile_ratio_holds_after_rounding():
    prior = ps.smooth("mean = 5", "P90 / P10 = 4", support="counts")
    assert prior.ppf(0.9) == 4 * prior.ppf(0.1)
    assert len(prior.report.rows) == 2


@pytest.mark.parametrize("support", ["(-inf, inf)", "(0, inf)", "[0, 9]"])
@np.errstate(all="ignore")
def test_derived_gradients_match_finite_differences(support):
    texts = ["iqr = 2", "cvar(5%) = 1", "(mean - median) / sd = 0.1", "P(x > mean + sd) = 0.1"]
    texts += ["iqr((x - 1)^2) = 1", "iqr(x | x > 1) = 1", "E[x | x > P80] = 5"]
    constraints = ConstraintFunctions(build_problem(parse_beliefs(texts), parse_support(support)))
    z = build_grid(np.empty(0))
    curve = GridCurve(z, -0.5 + 0.2 * np.sin(z), 0.3)
    step = 1e-5 * np.random.default_rng(0).normal(size=len(z) + 1)
    forward, backward = (constraints.evaluate(curve.apply_step(sign * step)).values for sign in (1, -1))
    actual = constraints.evaluate(curve).jacobian @ step
    np.testing.assert_allclose(actual, (forward - backward) / 2, rtol=1e-3, atol=1e-10)


@pytest.mark.parametrize("mean", [5, 10])
def test_shape_limits_apply_with_derived_statistics(mean):
    prior = ps.smooth("median = 3", "iqr = 2", f"mean = {mean}", support="positive")
    assert prior.std() < 2 * np.ptp(prior.ppf([0.025, 0.975]))


@pytest.mark.parametrize(
    ("beliefs", "support", "cause"),
    [
        (["iqr = 2"], None, "the location"),
        (["iqr = 2"], "positive", "the location"),
        (["mean = median", "sd = 1"], "positive", "the location"),
        (["cv = 0.5"], "positive", "a wider prior"),
        (["cvar(5%) = -2"], None, "a wider prior"),
        (["median = 3", "iqr >= 2"], None, "a wider prior"),
        (["P90 = 10", "mean = median"], "positive", "a narrower prior"),
    ],
)
def test_smooth_rejects_undetermined_prior(beliefs, support, cause):
    with pytest.raises(ps.NoOptimumError, match=cause) as error:
        ps.smooth(*beliefs, support=support)
    (call,) = error.value.calls
    assert ps.smooth(*call.beliefs, support=call.support).report.met


@pytest.mark.parametrize(
    ("beliefs", "expected_range"),
    [
        (["mean = 0", "sd = 1", "cvar(5%) = -10"], (-math.sqrt(19), 0)),
        (["interval(80%) = [2, 10]", "iqr = 9"], (0, 8)),
    ],
)
def test_smooth_reports_range_of_derived_statistic(beliefs, expected_range):
    with pytest.raises(ps.InfeasibleError) as error:
        ps.smooth(*beliefs)
    allowed = error.value.allowed
    assert allowed.position == len(beliefs) - 1
    assert (allowed.lower, allowed.upper) == pytest.approx(expected_range, abs=1e-4)


@pytest.mark.parametrize(
    ("belief", "message"), [("gsd = 1.5", r"such as \(0, inf\)"), ("mean - mode = 1", "use ps.fit")]
)
def test_smooth_rejects_unusable_statistic(belief, message):
    with pytest.raises(ps.InputError, match=message):
        ps.smooth("median = 3", belief)


@pytest.mark.parametrize("spread", ["iqr = 2", "cvar(5%) = -2"])
def test_suggest_lists_smooth_prior(spread):
    rows = ps.suggest("mean = 0", spread)
    assert any(row.met and "smooth" in (row.name, *row.same_as) for row in rows)


@pytest.mark.parametrize(
    ("beliefs", "expected"),
    [(["sd = 1", "iqr = 5"], (0, 8**0.5)), (["mean = 5", "cvar(95%) = 5"], (5, np.inf))],
)
def test_derived_statistic_outside_or_at_its_limit(beliefs, expected):
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.smooth(*beliefs)
    assert (caught.value.allowed.lower, caught.value.allowed.upper) == pytest.approx(expected)
