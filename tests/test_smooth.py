"""`smooth` against reference cases, its own optimality conditions, and an independent minimizer."""

import math
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from threadpoolctl import ThreadpoolController

import priorsmith as ps
from priorsmith.beliefs.parser import parse_beliefs
from priorsmith.methods.result import Status
from priorsmith.methods.smooth import solve_smooth
from priorsmith.methods.smooth.search import CurveSearch
from priorsmith.methods.smooth.shape import Degeneracy
from priorsmith.supports import POSITIVE, REAL_LINE
from tests.reference import assert_right, cases

INF = math.inf
SUPPORTS = [(-INF, INF), (0, INF), (18, INF), (-INF, 5), (0, 1), (-40, 250)]


def format_quantiles(levels, values):
    return [f"quantile({level}) = {value}" for level, value in zip(levels, values, strict=True)]


def integrate_expectation(prior, function):
    """Return E[function], by SciPy's quadrature on the density."""
    edges = np.union1d(
        prior.breaks(), [*prior.ppf([1e-30, 1e-9, 0.01, 0.5]), *prior.isf([0.01, 1e-9, 1e-30])]
    )
    rule = [
        integrate.fixed_quad(lambda x: function(x) * prior.pdf(x), a, b, n=80) for a, b in pairwise(edges)
    ]
    return sum(value for value, _ in rule)


@pytest.mark.parametrize("case", cases("smooth"))
def test_smooth_reference_case(case):
    assert_right(case)


@pytest.mark.parametrize("support", SUPPORTS, ids=str)
def test_smooth_meets_random_quantiles(support):
    rng = np.random.default_rng(SUPPORTS.index(support))
    lower, upper = support
    for count in [*range(2, 21)] * 2:
        levels = np.sort(rng.uniform(0.001, 0.999, count))
        steps = np.cumsum(10 ** rng.uniform(-2, 2, count + 1))
        if math.isfinite(upper - lower):
            values = lower + (upper - lower) * steps[:-1] / steps[-1]
        elif math.isfinite(upper):
            values = upper - steps[:-1][::-1]
        else:
            values = max(lower, -50) + steps[:-1]
        prior = ps.smooth(*format_quantiles(levels, values), support=support)
        np.testing.assert_allclose(prior.cdf(values), levels, rtol=1e-9)
        np.testing.assert_allclose(prior.ppf(levels), values, rtol=1e-9, atol=1e-9)
        assert (np.diff(prior.ppf(np.linspace(0.001, 0.999, 300))) >= 0).all()


@pytest.mark.parametrize("support", ["0..inf", "-inf..inf", "0..400"])
def test_smooth_meets_tied_integer_quantiles(support):
    rng = np.random.default_rng(7)
    for count in range(2, 21):
        levels, values = np.sort(rng.uniform(0.01, 0.99, count)), np.cumsum(rng.poisson(1.5, count) ** 2)
        prior = ps.smooth(*format_quantiles(levels, values), support=support)
        assert (prior.cdf(values - 1) <= levels - 1e-9).all()
        assert (prior.cdf(values) >= levels + 1e-9).all()
        np.testing.assert_array_equal(prior.ppf(levels), values)


def test_smooth_meets_extreme_levels():
    prior = ps.smooth("P(x < -5) = 1e-30", "median = 0", "P(x > 1e6) = 1e-20")
    assert prior.cdf(-5) == pytest.approx(1e-30, rel=1e-9, abs=0)
    assert prior.sf(1e6) == pytest.approx(1e-20, rel=1e-9, abs=0)


def test_smooth_recovers_gamma_from_quantiles():
    gamma, levels = stats.gamma(3), np.linspace(0.0005, 0.9995, 1000)
    prior, x = (
        ps.smooth(*format_quantiles(levels, gamma.ppf(levels)), support="positive"),
        np.linspace(0.5, 8, 50),
    )
    np.testing.assert_allclose(prior.logpdf(x), gamma.logpdf(x), atol=1e-6)


def test_smooth_log_density_is_differentiable():
    for extra in ([], ["mean = 4"]):
        prior, step = ps.smooth("quantile(0.1) = 1", "median = 3", "quantile(0.9) = 9", *extra), 1e-7
        x = np.array(prior.breaks())
        before, after = (prior.logpdf(x + side * step) - prior.logpdf(x) for side in (-1, 1))
        np.testing.assert_allclose(-before / step, after / step, atol=1e-4)


@pytest.mark.parametrize(
    ("beliefs", "support", "family", "values"),
    [
        (["quantile(0.05) = -1", "quantile(0.95) = 1"], None, ps.Normal, [0, 1 / stats.norm.ppf(0.95)]),
        (format_quantiles([0.25, 0.5, 0.75], [1, 2, 3]), None, ps.Normal, [2, 1 / stats.norm.ppf(0.75)]),
        (["mean = 3", "var = 4"], None, ps.Normal, [3, 2]),
        (["mean = 3", "sd <= 2"], None, ps.Normal, [3, 2]),
        (["P(2 < x < 5) = 90%"], None, ps.Normal, [3.5, 1.5 / stats.norm.ppf(0.95)]),
        (["P(x > 1) = P(x < 0)", "sd = 1"], None, ps.Normal, [0.5, 1]),
        (["E[x^2] = 1e6"], None, ps.Normal, [0, 1000]),
        (["E[abs(x - 1)] = 2"], None, ps.Normal, [1, math.sqrt(2 * math.pi)]),
        (
            ["median = 1", "P(x > 10) = 10%"],
            "positive",
            ps.LogNormal,
            [0, math.log(10) / stats.norm.ppf(0.9)],
        ),
        (["mean = 1", "sd = 1.5"], "positive", ps.LogNormal, [-math.log(3.25) / 2, math.log(3.25) ** 0.5]),
        (["mean = 1"], "positive", ps.LogNormal, [-0.5, 1]),
        (["E[log(x)] = 20", "E[log(x)^2] = 404"], "positive", ps.LogNormal, [20, 2]),
        (format_quantiles([0.25, 0.5, 0.75], [25, 50, 75]), "[0, 100]", ps.Uniform, [0, 100]),
        (["mean = 0.5"], "unit", ps.Uniform, [0, 1]),
        ([], "[2, 3]", ps.Uniform, [2, 3]),
    ],
)
def test_smooth_recognizes_family(beliefs, support, family, values):
    prior = ps.smooth(*beliefs, support=support)
    assert type(prior) is family
    np.testing.assert_allclose(prior.values, values, rtol=1e-7, atol=1e-6 * values[1])
    assert prior.report.method == "smooth"
    assert prior.report.figures["bend"] == 0


def test_smooth_limits_boundary_mass():
    stated = format_quantiles([0.5, 0.6, 0.8], [25, 50, 75])
    assert ps.smooth(*stated, support="[0, 100]").cdf(1) < 0.1
    with_mean = ps.smooth(*stated, "mean = 37", support="[0, 100]")
    assert with_mean.cdf(1) < 0.1
    assert with_mean.mean() == pytest.approx(37, rel=1e-9)


@pytest.mark.parametrize("mean", [45, 49, 50])
def test_smooth_limits_boundary_mass_with_one_quantile(mean):
    prior = ps.smooth(f"mean = {mean}", "median = 40", support="[0, 100]")
    assert prior.cdf(1) + prior.sf(99) < 0.03
    assert integrate_expectation(prior, lambda x: x) == pytest.approx(mean, rel=1e-6)


def test_smooth_allows_boundary_mass_with_stated_sd():
    assert ps.smooth("mean = 0.5", "sd = 0.45", support="unit").report.figures["bend"] == 0


def test_smooth_maximizes_entropy_with_one_quantile():
    def compute_negentropy(sigma):
        mu = stats.norm.ppf(0.3) - sigma * stats.norm.ppf(0.8)
        return (mu**2 + sigma**2) / 2 - math.log(sigma) - 0.5

    best = optimize.minimize_scalar(compute_negentropy, bounds=(0.01, 1))
    assert ps.smooth("quantile(0.8) = 0.3", support="unit").entropy() == pytest.approx(-best.fun, abs=1e-8)


def test_smooth_equivalent_beliefs_give_same_prior():
    x = np.linspace(0.1, 12, 30)
    plain = ps.smooth(*format_quantiles([0.05, 0.5, 0.95], [2, 3, 5]), support="positive")
    for beliefs in (
        ["P(2 < x < 5) = 90%", "P(x > 5) = 5%", "P(x <= 3) = 0.5"],
        ["P(x > 5 | x > 3) = 10%", "median = 3", "P(x < 2) = 5%", "mean <= 100"],
        ["quantile(0.05) >= 2", "median = 3", "quantile(0.95) = 5", "P(x < 2) >= 5%"],
    ):
        np.testing.assert_allclose(
            ps.smooth(*beliefs, support="positive").logpdf(x), plain.logpdf(x), atol=1e-8
        )


def test_smooth_infers_support_from_bins():
    prior = ps.smooth("P(0 < x < 1) = 0.1", "P(1 < x < 2) = 0.2", "P(2 < x < 3) = 0.7")
    assert prior.support() == (0, 3)
    np.testing.assert_allclose(prior.cdf([1, 2]), [0.1, 0.3], rtol=1e-12)
    assert ps.smooth("P(x < 2) = 0", "median = 3", "quantile(0.9) = 7").support() == (2, INF)


def test_smooth_moments_match_quadrature():
    prior = ps.smooth("mean = 0", "sd = 1", "skewness = 1", "kurtosis = 5", "P(-0.5 < x < 0.5) = 0.42")
    moments = [integrate_expectation(prior, lambda x, k=k: x**k) for k in range(5)]
    np.testing.assert_allclose(moments, [1, 0, 1, 1, 5], atol=1e-8)
    assert prior.cdf(0.5) - prior.cdf(-0.5) == pytest.approx(0.42, abs=1e-9)


@pytest.mark.parametrize(
    ("beliefs", "support", "statement", "value"),
    [
        (["mean = 0.14", "sd = 0.88", "P(0.5 < x < 0.501) = 0.28"], None, "0.5 < x < 0.501", 0.28),
        (["mean = 10", "P(2 < x < 5) = 0.9"], None, "x", 10),
        (["P(x <= 2) = 1/3", "P(x in {1, 3}) = 1/4"], "1..4", "x in {1, 3}", 0.25),
        (["mean = 12345.678", "sd = 0.5"], "[-1e9, 1e9]", "x", 12345.678),
        (["E[abs(x - 1e6)] = 0.01"], None, "abs(x - 1e6)", 0.01),
    ],
)
def test_smooth_converges_from_distant_start(beliefs, support, statement, value):
    assert ps.smooth(*beliefs, support=support).expect(statement) == pytest.approx(value, rel=1e-7)


def test_smooth_meets_conditionals_and_functions():
    prior = ps.smooth("mean = 0", "E[x | x > 1] = 2", ps.expectation(np.cos, equals=0.65))
    above = integrate.quad(lambda x: x * prior.pdf(x), 1, 60, points=prior.breaks(), limit=500)[0]
    assert above / prior.sf(1) == pytest.approx(2, rel=1e-8)
    assert integrate_expectation(prior, np.cos) == pytest.approx(0.65, rel=1e-8)


def test_smooth_reports_active_inequalities():
    stated = ["median = 3", "quantile(0.9) = 10"]
    assert ps.smooth(*stated, "mean <= 4.5").report.rows[2].binds is False
    bound = ps.smooth(*stated, "mean >= 4")
    assert bound.report.rows[2].binds
    np.testing.assert_allclose(
        bound.ppf([0.01, 0.99]), ps.smooth(*stated, "mean = 4").ppf([0.01, 0.99]), rtol=1e-3
    )


def test_smooth_roughness_matches_slsqp():
    knots, z = np.linspace(-3, 3, 31), np.linspace(-8, 8, 3201)
    weights = stats.norm.pdf(z) / stats.norm.pdf(z).sum()

    def evaluate_curve(point):
        y = integrate.cumulative_trapezoid(np.exp(np.interp(z, knots, point[1:])), z, initial=0)
        return point[0] + y - y[len(z) // 2]

    def compute_residuals(point):
        y = evaluate_curve(point)
        return [weights @ y, weights @ y**2 - 1, np.interp(0.3, y, z) - stats.norm.ppf(0.7)]

    best = optimize.minimize(
        lambda point: np.sum(np.diff(point[1:]) ** 2) / 0.2,
        np.zeros(32),
        constraints={"type": "eq", "fun": compute_residuals},
        options={"ftol": 1e-10},
    )
    prior = ps.smooth("mean = 0", "sd = 1", "P(x > 0.3) = 0.3")
    assert 0.99 * best.fun < prior.report.figures["bend"] < 1.0001 * best.fun
    np.testing.assert_allclose(prior.cdf(evaluate_curve(best.x)), stats.norm.cdf(z), atol=1e-3)


def test_smooth_restarts_with_opposite_skew():
    # Direct minimisation finds 1.82 for a left-skewed body, and 1.12 for a right tail beyond the sd limit.
    prior = ps.smooth("quantile(0.05) = 1", "quantile(0.95) = 10", "mean = 6", support="positive")
    assert prior.report.figures["bend"] == pytest.approx(1.82, abs=0.01)


def test_smooth_raises_at_work_limit(monkeypatch):
    monkeypatch.setattr("priorsmith.methods.smooth.constraints.MAX_WORK", 500)
    with pytest.raises(ps.ConvergenceError, match="did not converge"):
        ps.smooth("median = 3", "quantile(0.9) = 10", "mean = 4")


def test_smooth_final_check_rejects_inexact_curve(monkeypatch):
    correct_spline = CurveSearch.correct_spline

    def shift_spline(*arguments):
        curve = correct_spline(*arguments)
        return replace(curve, y=curve.y + 1e-6)

    monkeypatch.setattr(CurveSearch, "correct_spline", shift_spline)
    with pytest.raises(ps.ConvergenceError, match=r"misses median = 3 \(reached 3.000001\)"):
        ps.smooth("median = 3", "quantile(0.9) = 10", "mean = 4")


@pytest.mark.parametrize(
    ("beliefs", "support", "status", "cause"),
    [
        (["median = 3"], REAL_LINE, Status.UNBOUNDED, Degeneracy.WIDENING),
        (["sd = 1"], REAL_LINE, Status.NOT_UNIQUE, Degeneracy.FREE_LOCATION),
        (["mean = 3", "median = 3"], POSITIVE, Status.NOT_ATTAINED, Degeneracy.COLLAPSE),
        (["median = 3", "quantile(0.9) = 2"], REAL_LINE, Status.INFEASIBLE, None),
    ],
)
def test_solve_smooth_returns_status_and_certificate(beliefs, support, status, cause):
    result = solve_smooth(parse_beliefs(beliefs), support, lambda *_: None)
    assert (result.status, result.value) == (status, None)
    assert (result.certificate and result.certificate.cause) is cause


def test_smooth_gap_advice_names_each_interface():
    with pytest.raises(ps.InfeasibleError, match=r"no smooth prior on .* meets P\(2 < x < 3\) = 0") as error:
        ps.smooth("median = 1", "P(2 < x < 3) = 0", "quantile(0.9) = 5")
    assert "use ps.maxent" in str(error.value)
    assert "use priorsmith maxent" in error.value.render("shell")


def test_smooth_limits_blas_threads(monkeypatch):
    threads, solve = set(), np.linalg.solve
    blas = ThreadpoolController().select(user_api="blas")

    def record_threads(*arguments):
        threads.add(min(library["num_threads"] for library in blas.info()))
        return solve(*arguments)

    monkeypatch.setattr(np.linalg, "solve", record_threads)
    with blas.limit(limits=2):
        ps.smooth("median = 3", "quantile(0.9) = 10", "mean = 4")
    assert threads == {1}


@pytest.mark.parametrize(("shift", "factor"), [(1e9, 1), (0, 1e-200), (0, 1e200), (-3e7, 1e6)])
def test_smooth_is_affine_equivariant(shift, factor):
    def solve_problem(a, b):
        return ps.smooth(
            f"median = {a + 3 * b}", f"P({a + b} < x < {a + 9 * b}) = 0.7", f"mean = {a + 4 * b}"
        )

    x = np.array([0.0, 2.0, 6.0, 15.0])
    np.testing.assert_allclose(
        solve_problem(shift, factor).cdf(shift + factor * x), solve_problem(0, 1).cdf(x), atol=1e-4
    )


def test_smooth_is_reflection_equivariant():
    right = ps.smooth("mean = 3", "sd = 1", "median = 3", support=(0, INF))
    left = ps.smooth("mean = -3", "sd = 1", "median = -3", support=(-INF, 0))
    np.testing.assert_allclose(left.sf([-1, -4, -6]), right.cdf([1, 4, 6]), atol=1e-5)


@pytest.mark.parametrize("third", ["kurtosis = 5", "P(-1 < x < 1) = 0.8", "P(-1 < x < 1) = 0.4"])
@pytest.mark.parametrize("support", [None, "[-5, 5]"])
def test_smooth_preserves_symmetry(third, support):
    prior = ps.smooth("mean = 0", "sd = 1", third, support=support)
    np.testing.assert_allclose(prior.cdf([-2, -0.5]), prior.sf([2, 0.5]), rtol=1e-6)


def test_smooth_reports_tied_optimum():
    prior = ps.smooth("sd = 1", "P(-1 < x < 1) = 0.5")
    assert prior.median() == pytest.approx(-0.933271, abs=1e-6)
    assert "0.933271" in prior.report.notes[0]
    assert ps.smooth("var = 0.1", support="1..6").median() == 3


def test_smooth_maximizes_entropy_over_free_scale():
    assert ps.smooth("mean = 0", "skewness = 1", "sd <= 2").std() == pytest.approx(2, rel=1e-8)


@pytest.mark.parametrize(
    "source",
    [stats.gumbel_r(-40, 7), stats.t(7, 5, 0.01), stats.gamma(2.5, scale=300), stats.beta(2, 6, 10, 40)],
    ids=lambda source: source.dist.name,
)
def test_smooth_meets_true_statements(source):
    rng = np.random.default_rng(3)
    for _ in range(5):
        a, b, level = *source.ppf([rng.uniform(0.03, 0.4), rng.uniform(0.6, 0.97)]), rng.uniform(0.1, 0.9)
        inside = source.cdf(b) - source.cdf(a)
        third = rng.choice([f"sd = {source.std()}", f"quantile({level}) = {source.ppf(level)}"])
        stated = [f"mean = {source.mean()}", f"P({a} < x < {b}) = {inside}", str(third)]
        prior = ps.smooth(*stated, support=source.support())
        assert integrate_expectation(prior, lambda x: x) == pytest.approx(
            source.mean(), abs=1e-7 * source.std()
        )
        assert prior.cdf(b) - prior.cdf(a) == pytest.approx(inside, abs=1e-9)


@pytest.mark.parametrize(
    ("beliefs", "support", "mean", "var"),
    [
        (["mean = 2", "var = 10"], "0..inf", 2, 10),
        (["mean = 0.1", "sd = 0.4"], "0..inf", 0.1, 0.16),
        (["mean = 1000", "sd = 300", "P(x > 2000) = 2%"], "0..inf", 1000, 90_000),
        (["mean = 4.5", "var = 2", "median = 5"], "1..6", 4.5, 2),
        (["mean = 0", "sd = 2", "P(x = 0) = 0.5"], "-inf..inf", 0, 4),
    ],
)
def test_smooth_meets_moments_after_rounding(beliefs, support, mean, var):
    k = np.arange(-500.0, 300_000)
    masses = ps.smooth(*beliefs, support=support).pmf(k)
    np.testing.assert_allclose(
        [masses.sum(), masses @ k, masses @ (k - mean) ** 2], [1, mean, var], 1e-8, 1e-9
    )


def test_smooth_integer_mean_includes_lower_bound():
    prior, k = ps.smooth("mean = 3", "quantile(0.9) = 20", support="counts"), np.arange(5000)
    assert prior.pmf(k) @ k == pytest.approx(3, rel=1e-8)
    assert prior.ppf(0.9) == 20


def test_smooth_integer_conditional_mean_with_active_quantile():
    prior = ps.smooth("median = 61", "quantile(0.8) = 93", "E[x | x > 93] = 120.4", support="counts")
    k = np.arange(94, 20_000)
    assert prior.pmf(k) @ k / prior.sf(93) == pytest.approx(120.4, abs=3e-8)


def test_smooth_meets_mean_with_large_sd():
    prior = ps.smooth("quantile(5%) = 1e-9", "quantile(95%) = 1e9", "mean = 1e10", support="positive")
    assert prior.mean() == pytest.approx(1e10, rel=1e-8)


def test_smooth_centers_integer_median():
    prior = ps.smooth("sd = 6", "median = 4", support="-inf..inf")
    assert (prior.mean(), prior.std()) == pytest.approx((4, 6))


def test_smooth_distinguishes_strict_integer_inequalities():
    prior = ps.smooth("P(x = 0) = 0.3", "P(x < 3) = 0.6", "P(x >= 10) = 0.1", "median = 2", support="counts")
    np.testing.assert_allclose(prior.cdf([0, 2, 9]), [0.3, 0.6, 0.9], rtol=1e-12)
    assert prior.median() == 2


@pytest.mark.parametrize(
    ("beliefs", "support", "missing"),
    [
        ([], None, "spread"),
        (["median = 3"], None, "spread"),
        (["median = 3"], "positive", "spread"),
        (["median = 3"], "counts", "spread"),
        (["quantile(0.9) = 3"], None, "spread"),
        (["median = 3", "mean = 3.0001"], None, "spread"),
        (["mean = 0", "P(x > 0) = 0.25"], None, "spread"),
        (["mean = 0", "skewness = 1"], None, "spread"),
        (["E[x | x > 2] = 4"], None, "spread"),
        (["mean >= 1"], "positive", "spread"),
        (["mean = 3", "median = 3"], "positive", "spread: a narrower"),
        (["mean = 30", "median = 30"], "[0, 100]", "spread: a narrower"),
        (["sd = 1"], None, "location"),
        (["sd = 1"], "positive", "location"),
        (["sd = 1", "1 <= mean <= 2"], None, "location"),
        (["sd = 1", "skewness = 1"], None, "location"),
    ],
)
def test_smooth_recommends_missing_belief(beliefs, support, missing):
    with pytest.raises(ps.NoOptimumError, match=f"nothing fixes the {missing}") as error:
        ps.smooth(*beliefs, support=support)
    (call,) = error.value.calls
    assert call.python() in str(error.value)
    assert ps.smooth(*call.beliefs, support=call.support).report.met


def test_smooth_rejects_divergence_to_bounds():
    with pytest.raises(ps.NoOptimumError, match="against the bounds"):
        ps.smooth("mean = 5", "median = 3", support="0..10")


@pytest.mark.parametrize(
    ("beliefs", "support", "conflict"),
    [
        (["quantile(0.1) = 3", "quantile(0.9) = 9", "median = 2"], None, [0, 2]),
        (["median = 3", "quantile(0.9) = 200"], "[0, 100]", [1]),
        (["mean = -1", "sd = 1"], "positive", [0]),
        (["mean = 0.5", "sd = 0.6"], "unit", [1]),
        (["mean = 1", "E[exp(x)] = 5"], "positive", [1]),
        (["median = 10", "mean = 4"], "positive", [0, 1]),
        (["median = 1", "P(2 < x < 3) = 0", "quantile(0.9) = 5"], None, [1]),
    ],
)
def test_smooth_reports_conflict_indices(beliefs, support, conflict):
    with pytest.raises(ps.InfeasibleError) as error:
        ps.smooth(*beliefs, support=support)
    assert error.value.conflict == conflict


@pytest.mark.parametrize(
    ("beliefs", "support", "pattern"),
    [
        (["mode = 2", "sd = 1"], None, "use ps.fit"),
        (["E[log(x)] = 1", "sd = 1"], None, "undefined"),
        (["mean = 2"], "{1, 2.5, 10}", "use ps.maxent"),
        (["quantile(0.1) = 1e15", "quantile(0.9) = 1000000000000000.125"], "positive", "double precision"),
        ([*format_quantiles(np.arange(1, 301) / 301, range(300)), "mean = 160"], None, "up to 250"),
    ],
)
def test_smooth_rejects_invalid_input(beliefs, support, pattern):
    with pytest.raises(ps.InputError, match=pattern):
        ps.smooth(*beliefs, support=support)


def test_smooth_avoids_heavy_scipy_imports():
    script = (
        "import sys, priorsmith as ps; ps.smooth('median = 3', 'quantile(0.9) = 10', 'mean = 4');"
        "print(sorted({'scipy.optimize', 'scipy.stats', 'scipy.integrate'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("factor", [1, -1, 1000])
@pytest.mark.parametrize("excess", [0.1, 1, 2])
def test_smooth_finds_widest_normal_for_narrow_formula_term(factor, excess):
    lower, upper = sorted([3.3 * factor, 3.33 * factor])
    formula = f"E[x + {100 * factor} * ({lower} < x < {upper})] = {(3 + excess) * factor}"
    prior = ps.smooth(f"median = {3 * factor}", formula)
    expected_sd = optimize.brentq(
        lambda sd: 100 * np.ptp(stats.norm.cdf([0.3, 0.33], 0, sd)) - excess, 0.32, 99
    )
    assert isinstance(prior, ps.Normal)
    assert prior.std() == pytest.approx(expected_sd * abs(factor), rel=1e-7)


def test_smooth_finds_rounded_normal_for_single_integer_term():
    prior = ps.smooth("median = 30", "E[x + 100 * (x = 33)] = 34", support="-inf..inf")
    assert prior.report.figures["bend"] == 0
    assert prior.mean() + 100 * prior.pmf(33) == pytest.approx(34)
    assert prior.std() < 20
