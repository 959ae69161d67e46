"""`maxent` in several variables, against closed forms, SciPy's integrals and CVXPY."""

import json
import math

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import integrate, special, stats

import priorsmith as ps
from priorsmith.cli import main
from priorsmith.distributions.freeform import Freeform
from priorsmith.supports import REAL_LINE
from tests.cvxpy_oracle import import_cvxpy

SQUARE, CUBE = dict.fromkeys("ab", "unit"), dict.fromkeys("abc", "unit")
PLANE, QUADRANT, BITS = (dict.fromkeys("ab", support) for support in ("real", "positive", "0..1"))
STANDARD = ["mean(a) = 0", "sd(a) = 1", "mean(b) = 0", "sd(b) = 1"]


@pytest.mark.parametrize(
    ("event", "supports", "volume"),
    [
        ("a > b", SQUARE, 0.5),
        ("a^2 + b^2 < 1", SQUARE, math.pi / 4),
        ("(a - 0.3)^2 + (b - 0.6)^2 < 0.0001", SQUARE, math.pi * 1e-4),
        ("a * b < 0.25", SQUARE, (1 + math.log(4)) / 4),
        ("a / (a + b) > 0.75", SQUARE, 1 / 6),
        ("abs(a - b) < 0.1 * a", SQUARE, 0.05 + 0.05 / 1.1),
        ("a > b * exp(b - 1)", SQUARE, 1 - 1 / math.e),
        ("a < b < c", CUBE, 1 / 6),
        ("a + b + c > 2", CUBE, 1 / 6),
        ("a^2 + b^2 + c^2 < 1", CUBE, math.pi / 6),
    ],
)
def test_probability_of_an_event_gives_a_step(event, supports, volume):
    joint = ps.maxent(f"P({event}) = 0.3", support=supports)
    assert joint.entropy() == pytest.approx(
        0.3 * math.log(volume / 0.3) + 0.7 * math.log((1 - volume) / 0.7), abs=1e-8
    )


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e9])
def test_units_change_only_the_entropy(scale):
    joint = ps.maxent(f"mean(a + b) = {2 * scale}", "P(a > b) = 0.8", support=QUADRANT)
    expected = np.array([1.6, 0.4]) * math.exp(-3) / scale**2
    np.testing.assert_allclose(joint.pdf(np.array([[2, 1], [1, 2]]) * scale), expected, rtol=1e-8)
    assert joint.marginal("a").mean() == pytest.approx(1.3 * scale, rel=1e-8)
    assert joint.measure("median(a + b)") == pytest.approx(stats.gamma(2).median() * scale, rel=1e-7)


def test_beliefs_hold_under_scipy_quadrature():
    beliefs = ["mean(a) = 0.3", "sd(a) = 0.15", "quantile(a + b, 80%) = 1", "corr(a, b) = -0.4"]
    joint = ps.maxent(beliefs, support=SQUARE)

    def integrate_triangle(is_lower):
        def compute_integrand(u):
            a = u[:, 0]
            b = (1 - a) * u[:, 1] if is_lower else 1 - a * u[:, 1]
            density = joint.pdf(np.column_stack([a, b])) * (1 - a if is_lower else a)
            return density[:, None] * np.column_stack([a**0, a, b, a * a, b * b, a * b])

        return integrate.cubature(compute_integrand, [0, 0], [1, 1], rtol=1e-10).estimate

    lower = integrate_triangle(is_lower=True)
    total, a, b, aa, bb, ab = lower + integrate_triangle(is_lower=False)
    correlation = (ab - a * b) / math.sqrt((aa - a * a) * (bb - b * b))
    assert [total, a, math.sqrt(aa - a * a), lower[0], correlation] == pytest.approx(
        [1, 0.3, 0.15, 0.8, -0.4], rel=1e-7
    )


@pytest.mark.parametrize("seed", range(5))
def test_finite_problem_matches_cvxpy(seed):
    cp, rng = import_cvxpy(), np.random.default_rng(seed)
    points = np.stack(np.meshgrid(range(4), range(2), [1, 2.5, 10], indexing="ij"), axis=-1).reshape(-1, 3)
    (a, b, c), feasible, masses = points.T, rng.dirichlet(np.ones(24)), cp.Variable(24)
    beliefs, constraints = [], [cp.sum(masses) == 1]
    for text, feature in {"E[a * c]": a * c, "P(a > c)": a > c, "P(a = b)": a == b, "mean(b)": b}.items():
        sign, mean, value = rng.choice(["=", "<=", ">="]), (1.0 * feature) @ masses, feature @ feasible
        beliefs.append(f"{text} {sign} {value}")
        constraints.append({"=": mean == value, "<=": mean <= value, ">=": mean >= value}[sign])
    cp.Problem(cp.Maximize(cp.sum(cp.entr(masses))), constraints).solve(solver="SCS", eps=1e-10)
    joint = ps.maxent(beliefs, support={"a": "0..3", "b": "0..1", "c": "{1, 2.5, 10}"})
    np.testing.assert_allclose(joint.pdf(points), masses.value, atol=1e-7)
    assert joint.marginal("a * b").pmf(0) == pytest.approx(masses.value[a * b == 0].sum(), abs=1e-5)


@pytest.mark.parametrize("mean", [3, 2000])
def test_counts_with_a_tie_probability(mean):
    """Geometric masses with ratio r, and a multiple of them on the diagonal."""
    joint = ps.maxent(f"mean(a + b) = {2 * mean}", "P(a = b) = 0.3", support=dict.fromkeys("ab", "counts"))
    r = joint.pdf([0, 2]) / joint.pdf([0, 1])
    tied, untied = 1 / (1 - r * r), 1 / (1 - r) ** 2 - 1 / (1 - r * r)
    assert [joint.pdf([0, 0]) * tied, joint.pdf([0, 1]) / r * untied] == pytest.approx([0.3, 0.7], rel=1e-7)
    assert joint.marginal("b").mean() == pytest.approx(mean, rel=1e-7)


def test_singular_density_on_a_region_is_a_dirichlet():
    alpha = np.array([0.7, 2.0, 3.5])
    logs = special.digamma(alpha) - special.digamma(alpha.sum())
    beliefs = [f"E[log({part})] = {value}" for part, value in zip(["a", "b", "1 - a - b"], logs, strict=True)]
    joint = ps.maxent("P(a + b < 1) = 1", beliefs, support=SQUARE)
    assert joint.logpdf([0.2, 0.5]) == pytest.approx(stats.dirichlet(alpha).logpdf([0.2, 0.5, 0.3]), abs=1e-7)
    np.testing.assert_allclose(
        joint.marginal("a").cdf([1e-4, 0.3]), stats.beta(0.7, 5.5).cdf([1e-4, 0.3]), rtol=1e-6
    )
    assert joint.rvs(2000, rng=0).sum(axis=1).max() < 1


def test_beliefs_can_force_a_region_to_zero():
    joint = ps.maxent("P(a = 1) = 0.3", "P(a = 1 and b = 1) = 0.3", support=BITS)
    np.testing.assert_allclose(joint.pdf([[0, 0], [0, 1], [1, 0], [1, 1]]), [0.35, 0.35, 0, 0.3])
    joint = ps.maxent("P(0 < b < 1) = 0.5", "P(1 < b < 3) = 0.5", support={"a": "unit", "b": "real"})
    np.testing.assert_allclose(joint.pdf([[0.5, 0.5], [0.5, 2], [0.5, 4]]), [0.5, 0.25, 0])


def test_base_priors_are_tilted():
    base = {"a": ps.Cauchy(0, 1), "b": stats.cauchy(0, 2)}
    joint = ps.maxent("P(a + b > 3) = 40%", base=base)
    assert joint.pdf([4, 1]) == pytest.approx(base["a"].pdf(4) * base["b"].pdf(1) * 0.4 / 0.25, rel=1e-7)
    assert joint.measure("E[abs(a * b)]") == math.inf
    assert math.isnan(joint.marginal("a").mean())


@pytest.mark.parametrize("is_freeform", [False, True])
@pytest.mark.parametrize("position", [6, 30])
def test_narrow_peak_of_a_base_is_found(position, is_freeform):
    prior = ps.Mixture([ps.Normal(0, 1), ps.Normal(position, 0.001)], [0.9, 0.1])
    prior = Freeform.from_terms([(1.0, prior)], REAL_LINE) if is_freeform else prior
    joint = ps.maxent("P(a > b) = 0.7", base={"a": prior, "b": ps.Normal(0, 1)})
    assert joint.measure("P(a > 5.9)") == pytest.approx(0.1 * 0.7 / 0.55)


@pytest.mark.parametrize(
    ("beliefs", "options", "mean", "covariance"),
    [
        ([*STANDARD, "corr = 0.6"], {"support": PLANE}, [0, 0], [[1, 0.6], [0.6, 1]]),
        ([*STANDARD, "E[a * b] = 0.999"], {"support": PLANE}, [0, 0], [[1, 0.999], [0.999, 1]]),
        (
            ["mean(a) = 0", "sd(a) = 100", "E[(a - b)^2] = 1"],
            {"support": PLANE},
            [0, 0],
            [[1e4, 1e4], [1e4, 10001]],
        ),
        ([*STANDARD, "sd(a - b) = 1"], {"support": PLANE}, [0, 0], [[1, 0.5], [0.5, 1]]),
        (["mean(a + b) = 5"], {"base": {"a": "Normal(0, 1)", "b": "Normal(0, 2)"}}, [1, 4], [[1, 0], [0, 4]]),
        # With the sds free, the least relative entropy is at unit variances.
        (["corr = 0.5"], {"base": dict.fromkeys("ab", "Normal(0, 1)")}, [0, 0], [[1, 0.5], [0.5, 1]]),
    ],
)
def test_quadratic_log_density_is_a_multivariate_normal(beliefs, options, mean, covariance):
    prior = ps.maxent(beliefs, **options)
    assert (type(prior), prior.names, prior.report.met) == (ps.MultivariateNormal, ("a", "b"), True)
    np.testing.assert_allclose(prior.mean(), mean, atol=1e-7)
    np.testing.assert_allclose(prior.cov(), covariance, rtol=1e-7, atol=1e-7)


def test_multivariate_normal_takes_any_number_of_variables():
    expected = ps.MultivariateNormal(np.arange(6.0), np.eye(6) + 0.5, names=list("abcdfg"))
    prior = ps.maxent(expected.maxent_beliefs(), support=dict.fromkeys(expected.names, "real"))
    np.testing.assert_allclose(prior.cov(), expected.cov())


@pytest.mark.parametrize("beliefs", [["sd(x) = 0.1", "P(x > 0.6) = 10%"], ["sd(x) = 0.354"], ["sd(x) = 0.2"]])
def test_free_mean_matches_the_search_in_one_variable(beliefs):
    expected = ps.maxent(beliefs, support="unit")
    joint = ps.maxent(beliefs, support={"x": "unit", "y": "unit"})
    assert joint.entropy() == pytest.approx(expected.entropy(), abs=1e-8)


@pytest.mark.parametrize(
    ("beliefs", "supports", "conflict", "expected"),
    [
        (["mean(b) = 0.5", "P(a = 1) = 0.3", "P(a = 1 and b = 1) = 0.4"], BITS, [1, 2], [0, 0.3]),
        (["P(a > b) = 0.9", "P(b > c) = 0.9", "P(c > a) = 0.9"], CUBE, [0, 1, 2], [0, 0.2]),
        ([*STANDARD, "P(a + b > 10) = 0.2"], PLANE, [0, 1, 2, 3, 4], [0, 4 / 104]),
        (["P(a = b) = 0.3"], SQUARE, [0], [0, 0]),
        (["E[b | a > 0.5] = 2"], SQUARE, [0], [0, 1]),
        (["P(a = 1) = 0.5", "P(b = 1) = 0.2", "P(b = 1 | a = 1) = 0.9"], BITS, [0, 1, 2], [0, 0.4]),
        (["P(a = 1) = 0.1", "mean(b) = 0.5", "corr(a, b) = 0.9"], BITS, [0, 1, 2], [-1 / 3, 1 / 3]),
        (["sd(a) = 0.6"], SQUARE, [0], [0, 0.5]),
        ([*STANDARD, "corr(a, b) = 1"], PLANE, [4], [-1, 1]),
    ],
)
def test_conflict_gives_the_range_that_would_work(beliefs, supports, conflict, expected):
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.maxent(beliefs, support=supports)
    assert caught.value.conflict == conflict
    assert [caught.value.allowed.lower, caught.value.allowed.upper] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("beliefs", "options", "message"),
    [
        (["mean(a) = 1", "mean(b) = 1", "E[a * b] = 1.0001"], {"support": QUADRANT}, "not reached"),
        (["mean(a + b) = 3.3"], {"base": dict.fromkeys("ab", "LogNormal(0, 1)")}, "not reached"),
        (STANDARD[:2], {"support": PLANE}, "no limit.*along b"),
        (["mean(a - b) = 0", "sd(a - b) = 1"], {"support": PLANE}, "no limit"),
        (["E[(a - b^2)^2] = 1"], {"support": PLANE}, "no limit"),
        (STANDARD[1:], {"support": PLANE}, r"mean\(a\) can change"),
    ],
)
def test_missing_optimum_is_explained(beliefs, options, message):
    with pytest.raises(ps.NoOptimumError, match=message):
        ps.maxent(beliefs, **options)


def test_boundary_of_existence_is_attained():
    joint = ps.maxent("mean(a) = 1", "mean(b) = 1", "E[a * b] = 1", support=QUADRANT)
    assert joint.marginal("a") == ps.Exponential(rate=1)


@pytest.mark.parametrize(
    ("belief", "supports", "message"),
    [
        ("mean(a) = 0.5", dict.fromkeys("abcd", "unit"), "at most 3"),
        ("mean(a) = 5", dict.fromkeys("abcd", "1..100"), "5,000,000"),
        ("mean(a) = 0.5", {"a": "unit"}, "two or more"),
        ("rank_corr(a, b) = 0.5", SQUARE, "fit_copula"),
        ("mode(a) = 0.5", SQUARE, "peak anywhere"),
        ("skewness(a) = 0.5", SQUARE, "lower moments"),
        ("E[log(a - b)] = 0", SQUARE, "undefined at"),
    ],
)
def test_invalid_input_names_the_cause(belief, supports, message):
    with pytest.raises(ps.InputError, match=message):
        ps.maxent(belief, support=supports)


@pytest.mark.parametrize(
    "options",
    [
        {"support": SQUARE},
        {"support": CUBE},
        {"support": {"a": "unit", "c": "0..2"}, "base": {"b": ps.Poisson(1)}},
        {"support": {"a": "0..1", "b": "0..1"}},
    ],
)
def test_draws_follow_the_density(options):
    joint = ps.maxent("P(a > b) = 0.3", "mean(a) = 0.6", **options)
    draws = joint.draw(20_000, rng=0)
    assert np.mean(draws["a"] > draws["b"]) == pytest.approx(0.3, abs=0.01)
    assert np.mean(draws["a"] * draws["b"]) == pytest.approx(joint.measure("E[a * b]"), abs=0.02)
    for name, values in draws.items():
        points = joint[name].ppf([0.1, 0.5, 0.9])
        np.testing.assert_allclose(
            (values[:, None] <= points).mean(axis=0), joint[name].cdf(points), atol=0.012
        )


def test_measure_integrates_any_statistic():
    joint = ps.maxent("P(a > b) = 0.8", support=SQUARE)
    expected = {
        "corr(a, b)": 3 / 22,
        "E[a | a > b]": 2 / 3,
        "quantile(a - b, 90%)": 1 - math.sqrt(1 / 8),
        "E[abs(a - b)^-0.5]": 8 / 3,
        "E[1 / a]": math.inf,
        "E[-1 / abs(a - b)]": -math.inf,
    }
    assert {text: joint.measure(text) for text in expected} == pytest.approx(expected, rel=1e-7)
    assert ps.Model(joint, gap="a - b").measure("P(gap > 0.5)") == pytest.approx(0.2, abs=1e-3)


def test_command_takes_named_supports_and_bases():
    arguments = ["maxent", "P(a > b) = 0.8", "--support", "a=unit", "--base", "b=Beta(alpha=2, beta=2)"]
    report = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)["report"]
    assert report["beliefs"][0]["multiplier"] == pytest.approx(-math.log(4))
    assert CliRunner().invoke(main, [*arguments, "--support", "unit"]).exit_code == 2
