"""`fit` for a model, against closed forms and plain simulation."""

import json
import math
import pickle
import re

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import optimize, special, stats

import priorsmith as ps
from priorsmith.api.model_fit import fit_model
from priorsmith.cli import main
from priorsmith.distributions.families import FAMILIES
from tests.random_models import BUILDERS

CENTERED = "a ~ Normal(mu=0); b ~ Normal(mu=0); "
NOISY = "a ~ Normal; y ~ Normal(a, 1)"
LOGISTIC = "a ~ Normal\nb ~ Normal\nrisk(age) = expit(a + b * (age - 40))"
LOGISTIC_BELIEFS = "interval(risk(40), 90%) = [1%, 5%]", "interval(risk(70), 90%) = [2%, 40%]"
Z95 = special.ndtri(0.95)


def fit_text(text, *beliefs, **options):
    return ps.fit(ps.Model(text), *beliefs, **options)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("build", BUILDERS)
def test_recovers_the_predictions_of_random_models(build, scale):
    model = build(np.random.default_rng([BUILDERS.index(build), int(math.log10(scale)) + 6]), scale)
    beliefs = model.build_beliefs(2**19)
    fitted = fit_text(model.text, *(belief[-1] for belief in beliefs))
    # The tolerance of 0.002, plus three standard errors of the plain simulation.
    assert model.compute_error(fitted, beliefs, 2**18) < 0.002 + 3 * 0.5 / 2**9


def test_logistic_model_matches_its_closed_form():
    fitted = fit_text(LOGISTIC, *LOGISTIC_BELIEFS)
    (low, high), (old_low, old_high) = special.logit([[0.01, 0.05], [0.02, 0.4]])
    sd, old_sd = (high - low) / 2 / Z95, (old_high - old_low) / 2 / Z95
    assert fitted["a"].values == pytest.approx([(low + high) / 2, sd], rel=1e-3)
    expected = (old_low + old_high - low - high) / 60, math.sqrt(old_sd**2 - sd**2) / 30
    assert fitted["b"].values == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "beliefs",
    [
        ["sd(y) = 1"],
        ["var(y) <= 1", "sd(a) <= 5"],
        ["iqr(y) = 1.34898"],
        ["cvar(y, 95%) = 2.062713"],
        ["P(abs(y) > 1.959964) <= 5%"],
        ["E[abs(y - E[y])] = 0.797885"],
        ["E[y | y > 0] = 0.797885"],
        ["P(y > 1 | y > 0) = 0.317311"],
        ["interval(y, 90%) = [-1.645, 1.645]", "median(y) = 0", "quantile(y, 75%) = 0.6745"],
        ["median(a^2 + 9 * b^2) = 0.693147"],
    ],
    ids=lambda beliefs: beliefs[0],
)
def test_entropy_shares_variance_equally(beliefs):
    fitted = fit_text(CENTERED + "y = a + 3 * b", *beliefs)
    assert [fitted["a"].sigma, 3 * fitted["b"].sigma] == pytest.approx([0.5**0.5] * 2, rel=0.01)


def test_each_element_of_a_vector_counts_in_the_entropy():
    fitted = fit_text("a ~ Normal(mu=0); b[3] ~ Normal(mu=0); y = a + sum(b)", "sd(y) = 2")
    assert [fitted["a"].sigma, fitted["b"].sigma] == pytest.approx([1, 1], rel=0.01)


@pytest.mark.parametrize(
    "belief",
    [
        "corr(y, a) = 0.6",
        f"rank_corr(y, a) = {6 / math.pi * math.asin(0.3)}",
        f"kendall(y, a) = {2 / math.pi * math.asin(0.6)}",
        f"concordance(y, a) = {0.5 + math.asin(0.6) / math.pi}",
        f"P(y > 0 | a > 0) = {0.5 + math.asin(0.6) / math.pi}",
        f"P(y > 0 and a > 0) = {0.25 + math.asin(0.6) / 2 / math.pi}",
        "sd(a) = 0.75 * sd(b)",
        "var(a) / var(y) <= 0.36",
    ],
    ids=lambda belief: belief[:12],
)
def test_dependence_and_formulas_of_statistics(belief):
    fitted = fit_text(CENTERED + "y = a + b", belief, "sd(y) = 1")
    assert [fitted["a"].sigma, fitted["b"].sigma] == pytest.approx([0.6, 0.8], abs=0.005)


@pytest.mark.parametrize(
    ("text", "beliefs", "expected"),
    [
        (
            "a ~ Gamma; y ~ Poisson(a)",
            ["P(y = 0) = 0.111111", f"P(y > 10) = {stats.nbinom(2, 1 / 3).sf(10)}"],
            (2, 0.5),
        ),
        ("a ~ Gamma; y ~ Poisson(a)", ["mean(y) = 4", "var(y) = 12"], (2, 0.5)),
        ("a ~ Gamma; y(i) ~ Poisson(a)", ["P(y(1) + y(2) = 0) = 0.04", "mean(y(1)) = 4"], (2, 0.5)),
        ("a ~ Gamma; y ~ Normal(a, 1)", ["mode(a) = 2", "sd(y) = 3"], (2, 0.5)),
        (
            "a ~ LogNormal; b ~ LogNormal(0, 0.3); y = a * b",
            ["gsd(y) = 1.648721", "median(y) = 1e-6"],
            (math.log(1e-6), 0.4),
        ),
        (
            "a ~ LogNormal; z ~ Bernoulli(0.7); y = z * a",
            ["P(y > 1000) = 0.35", "P(y > 2718.28) = 0.11106"],
            (math.log(1000), 1),
        ),
        (
            "a ~ Normal; y = max(a, 0)",
            ["P(y = 0) = 0.158655", f"quantile(y, 95%) = {1e4 * (1 + Z95)}"],
            (1e4, 1e4),
        ),
        ("a ~ Normal(sigma=1); b ~ Normal(0, 1)", ["P(a > b) = 95%"], (Z95 * 2**0.5, 1)),
        ("a ~ Normal(sigma=0.001); y ~ Normal(a, 100)", ["P(y > 0) = 95%"], (100 * Z95, 0.001)),
        ("a ~ Normal; y ~ Normal(a, 100)", ["P(y > 0) = 95%", "sd(a) = 0.001"], (100 * Z95, 0.001)),
        ("a ~ Normal", ["P(a < 0) = 49%", "P(a < 1) = 51%"], (0.5, 0.5 / special.ndtri(0.51))),
        ("a ~ Normal(mu=0); y ~ Normal(a, 1)", [f"P(y > 10) = {special.ndtr(-5)}"], (0, 3**0.5)),
        ("a ~ HalfNormal; y[8] ~ Normal(0, a)", ["E[y^2] = 4"], (2,)),
        (
            "a ~ StudentT(mu=0)",
            [f"quantile(a, {p}) = {stats.t(0.5).ppf(p)}" for p in (0.75, 0.95)],
            (0.5, 0, 1),
        ),
        ("a ~ Beta; b ~ Normal(mu=0)", ["sd(b) = 1"], (1, 1, 0, 1)),
    ],
)
def test_known_hyperparameters(text, beliefs, expected):
    assert fit_text(text, *beliefs)["a"].values == pytest.approx(expected, rel=0.015)


def test_quantiles_of_a_count_hold_exactly():
    fitted = fit_text("p ~ Beta; y ~ Binomial(200, p)", "interval(y / 200, 90%) = [2%, 15%]")
    assert stats.betabinom(200, *fitted["p"].values[:2]).ppf([0.05, 0.95]).tolist() == [4, 30]


def test_free_parameter_beside_a_random_one():
    fitted = fit_text("a ~ Normal(sigma=1); y(x) ~ Normal(mu=a * x)", "mean(y(1)) = 2", "sd(y(4)) = 5")
    assert [fitted.measure("mean(y(2))"), fitted.measure("sd(y(0))")] == pytest.approx([4, 3], rel=0.005)


def test_uncentered_covariate():
    text = "a ~ Normal; b ~ Normal; s ~ HalfNormal; y(year) ~ Normal(a + b * year, s)"
    fitted = fit_text(text, "interval(y(2000), 90%) = [10, 12]", "median(y(2020)) = 40")
    assert [fitted["a"].mu, fitted["b"].mu] == pytest.approx([11 - 2900, 1.45], rel=1e-3)


def test_exact_statistics_are_met_to_the_digits_shown():
    fitted = fit_text("a ~ Normal(mu=0); p = expit(a)", "P(p > 0.9) <= 5%")
    assert fitted["a"].sigma == pytest.approx(special.logit(0.9) / Z95, rel=1e-6)


def test_python_function_with_an_atom():
    fitted = ps.fit(ps.Model("a ~ Normal", y=lambda a: np.maximum(a, 0)), "P(y = 0) = 5%", "median(y) = 3")
    assert fitted["a"].values == pytest.approx([3, 3 / Z95], rel=0.01)


def test_truncated_prior():
    fitted = fit_text("a ~ Truncated(Normal, lower=0); y ~ Normal(a, 1)", "mean(y) = 2", "var(y) = 2.5")
    assert [fitted["a"].mean(), fitted["a"].var()] == pytest.approx([2, 1.5], rel=0.005)


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - {"Categorical", "SkewNormal", "VonMises"}))
def test_every_family_as_a_prior(name):
    member = FAMILIES[name].build_example()
    pairs = zip(member.declared, member.values, strict=True)
    stated = ", ".join(f"{p.name}={value}" for p, value in pairs if p.condition.integer_only)
    noise, nodes = max(np.ptp(member.interval(0.7)), 1) / 4, (np.arange(4000) + 0.5) / 4000
    points = member.ppf([0.15, 0.5, 0.85]) + noise * np.array([-0.5, 0.1, 0.5])

    def compute_cdf(prior):
        return special.ndtr((points[:, None] - prior.ppf(nodes)) / noise).mean(axis=1)

    beliefs = [f"P(y < {x}) = {p}" for x, p in zip(points, compute_cdf(member), strict=True)]
    fitted = fit_text(f"a ~ {name}({stated}); y ~ Normal(a, {noise})", *beliefs)
    assert compute_cdf(fitted["a"]) == pytest.approx(compute_cdf(member), abs=0.002)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_python_function(scale):
    model = ps.Model("a ~ Normal; b ~ Normal(mu=0)", y=lambda a, b: scale * np.exp(a + 2 * b))
    fitted = ps.fit(model, f"interval(y, 90%) = [{scale * math.exp(3 - Z95)}, {scale * math.exp(3 + Z95)}]")
    assert [*fitted["a"].values, 2 * fitted["b"].sigma] == pytest.approx([3, 0.5**0.5, 0.5**0.5], rel=0.02)


def test_joint_prior_as_a_part():
    copula = ps.fit_copula({"u": ps.Normal(0, 1), "v": ps.Normal(0, 1)}, "corr = 0.5")
    fitted = ps.fit(ps.Model(copula, "a ~ Normal; y = u + v + a"), f"interval(y, 90%) = [0, {4 * Z95}]")
    assert fitted["a"].values == pytest.approx([2 * Z95, 1], rel=0.01)


def test_change_of_units_changes_only_the_units():
    def fit_scaled(scale):
        text = "a ~ Normal; b ~ Laplace(mu=0); s ~ HalfNormal; y(x) ~ Normal(a + b * x, s)"
        beliefs = f"interval(y(0), 80%) = [{scale}, {4 * scale}]", f"P(y(2) > {7 * scale}) = 5%"
        fitted = fit_text(text, *beliefs)
        return np.array([*fitted["a"].values, fitted["b"].scale, fitted["s"].sigma]) / scale

    assert fit_scaled(1e-6) == pytest.approx(fit_scaled(1e6), rel=1e-4)


def test_report_is_reproducible_and_saved(tmp_path):
    arguments = "tau ~ HalfNormal; y ~ Normal(0, tau)", "P(1/2 < exp(y) < 2) = 95%"
    fitted, stages = fit_text(*arguments), []
    (row,) = fitted.report.rows
    assert row.met and 0 < row.error < 0.0004 and row.tail_masses == pytest.approx([0.025, 0.025], abs=1e-3)
    assert "simulation error" in repr(fitted)
    assert fit_model(ps.Model(arguments[0]), arguments[1:], progress=stages.append).report == fitted.report
    assert stages[0] == "start 1" and stages[-1].startswith("checking")
    fitted.save(tmp_path / "model.json")
    for copy in (ps.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fitted))):
        assert copy.report.rows[0].error == row.error and copy["tau"] == fitted["tau"]


def test_closest_minimizes_the_stated_objective():
    points, levels = np.array([0, 4, 7, 10]), np.array([0.05, 0.5, 0.75, 0.95])
    beliefs = [f"quantile(y, {p}) = {x}" for p, x in zip(levels, points, strict=True)]

    def compute_cost(t):
        residuals = special.ndtr((points - t[0]) / math.hypot(1, t[1])) - levels
        return ((residuals / 0.01) ** 2).sum() / 2 - math.log(t[1])

    fitted = fit_text(NOISY, *beliefs, closest=True)
    assert not fitted.report.met
    assert fitted["a"].values == pytest.approx(optimize.minimize(compute_cost, [5, 3]).x, rel=1e-3)
    assert fit_text(NOISY, *beliefs[:2], closest=True).report.met


@pytest.mark.parametrize(
    ("text", "beliefs", "message"),
    [
        (NOISY + "; spare ~ Normal", ["interval(y, 90%) = [0, 9]"], "no belief bounds spare.sigma"),
        (NOISY, ["P(y > 3) = 0.3"], '"interval(a, 90%) = '),
        ("a ~ Normal; y = exp(a)", ["mean(y) = 2"], "bounds a.sigma"),
        ("a ~ Normal; y = expit(a)", ["mean(y) = 0.2"], "bounds a.sigma"),
        ("a ~ Normal; y ~ Poisson(exp(a))", ["P(y = 0) = 0.3"], "bounds a.sigma"),
        ("a ~ Normal(1, 0.3); b ~ Normal; y ~ Poisson(exp(a + b))", ["P(y <= 4) = 97%"], "bounds b.sigma"),
        (CENTERED + "y = a + b", ["sd(y) >= 2"], "no belief bounds"),
        (NOISY, ["sd(y) = 2", "1 <= mean(y) <= 2"], '"median(a) = '),
        ("a ~ Normal; b ~ Normal; y = a + b", ["interval(y, 90%) = [0, 1]"], "identify a.mu and b.mu"),
        (CENTERED + "y = a * b", ["sd(y) = 2"], "identify a.sigma and b.sigma"),
        ("a ~ Normal(sigma=1); b ~ Normal(sigma=1)", ["mean(a * b) = 6"], "do not identify"),
    ],
)
def test_no_optimum(text, beliefs, message):
    with pytest.raises(ps.NoOptimumError, match=re.escape(message)):
        fit_text(text, *beliefs)


@pytest.mark.parametrize(
    ("text", "beliefs", "conflict"),
    [
        (NOISY, ["mean(y) = 0", "sd(y) = 0.5"], [1]),
        (NOISY, ["P(y < 0) = 0.6", "P(y < 1) = 0.4"], [0, 1]),
        (NOISY, ["mean(y) = 4", "sd(y) = 2", "mean(a) = 5", "sd(a) <= 1.8"], [0, 1, 2]),
        ("a ~ Normal; y = expit(a)", ["interval(y, 90%) = [0.5, 2]"], [0]),
        ("a ~ Gamma; y ~ Poisson(a)", ["mean(y) = 4", "var(y) = 2"], [0, 1]),
        ("a ~ Normal(0, 1)", ["mean(a) = 0", "sd(a) = 2"], [1]),
    ],
)
def test_infeasible_shows_the_nearest_fit(text, beliefs, conflict):
    with pytest.raises(ps.InfeasibleError, match=r"(?s)achieved.*missed.*Revise") as caught:
        fit_text(text, *beliefs)
    assert caught.value.conflict == conflict


@pytest.mark.parametrize(
    ("text", "beliefs", "error", "message"),
    [
        ("a ~ Normal; y = log(a)", ["interval(y, 90%) = [-3, 3]"], ps.InputError, r"log\(a\) is undefined"),
        ("a ~ Gamma; y ~ Normal(a, 1)", ["mode(y) = 3", "sd(y) = 2"], ps.InputError, "mode of y"),
        (NOISY, ["P(y < 0) = 0"], ps.InputError, "exactly at its limit"),
        (NOISY, ["corr = 0.5"], ps.InputError, "name the two quantities"),
        (NOISY, [f"P(y < {k}) <= 0.5" for k in range(501)], ps.InputError, "at most 500 beliefs"),
        (CENTERED + "y = a^2 + b^2", ["P(y > 10) = 1e-6"], ps.ConvergenceError, "simulation error"),
    ],
)
def test_other_refusals(text, beliefs, error, message):
    with pytest.raises(error, match=message):
        fit_text(text, *beliefs)


def test_options_of_a_family_are_refused():
    with pytest.raises(ps.InputError, match="does not take support="):
        fit_text(NOISY, "sd(y) = 2", support="positive")


def test_command_takes_a_model_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "risk.txt").write_text(LOGISTIC)
    (tmp_path / "gamma").write_text(LOGISTIC)

    def run_fit(*arguments):
        return CliRunner().invoke(main, ["fit", *arguments])

    result = run_fit("risk.txt", *LOGISTIC_BELIEFS, "--json", "--save", "risk.json", "--to", "stan")
    output = json.loads(result.stdout)
    assert output["report"]["met"] and "b ~ normal(0.054" in output["code"]
    assert ps.load("risk.json")["a"] == fit_text(LOGISTIC, *LOGISTIC_BELIEFS)["a"]
    assert "Gamma(" in run_fit("gamma", "mean = 2", "sd = 1").stdout
    assert "--closest" in run_fit(NOISY, "mean(y) = 0", "sd(y) = 0.5").stderr
    assert "would overwrite" in run_fit("risk.txt", *LOGISTIC_BELIEFS, "--save", "risk.txt").stderr
    assert (tmp_path / "risk.txt").read_text() == LOGISTIC
