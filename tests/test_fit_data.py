"""`fit(family, data=)`, and the command line."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import priorsmith as ps
from priorsmith.cli import main
from tests.test_fit import FAMILIES, SCALAR_FAMILIES, build_random_member


@pytest.mark.parametrize("name", SCALAR_FAMILIES)
def test_likelihood_is_locally_maximal(name):
    family, rng = FAMILIES[name], np.random.default_rng(SCALAR_FAMILIES.index(name))
    member, fixed = build_random_member(family, rng, 10 ** rng.uniform(-9, 9))
    draws = member.rvs(300, rng)
    prior = ps.fit(family, data=draws, **fixed)
    best = prior.logpdf(draws).sum()
    assert best == pytest.approx(prior.report.figures["log likelihood"])
    assert best >= member.logpdf(draws).sum()
    for parameter in family.declared:
        if parameter.name not in fixed and not parameter.condition.integer_only:
            for factor in (1 - 1e-4, 1 + 1e-4):
                other = family(
                    **prior.parameters | {parameter.name: prior.parameters[parameter.name] * factor}
                )
                assert other.logpdf(draws).sum() <= best + 1e-9


def test_closed_form_estimates():
    x = np.random.default_rng(1).gamma(3, 2, 30_000)
    logs, median = np.log(x), np.median(x)
    shape, _, scale = stats.gamma.fit(x, floc=0)
    for family, expected in {
        "normal": (x.mean(), x.std()),
        "lognormal": (logs.mean(), logs.std()),
        "gamma": (shape, 1 / scale),
        "laplace": (median, np.abs(x - median).mean()),
        "uniform": (x.min(), x.max()),
        "pareto": (1 / np.log(x / x.min()).mean(), x.min()),
    }.items():
        np.testing.assert_allclose(ps.fit(family, data=x.reshape(4, -1)).values, expected, rtol=1e-7)
    assert ps.fit("bernoulli", data=[True, True]).p == 1


def test_truncated_fit_matches_sample_moments():
    x = np.random.default_rng(2).gamma(3, 2, 500)
    prior = ps.fit(ps.Normal, data=x, support="positive")
    assert (prior.mean(), prior.std()) == pytest.approx((x.mean(), x.std()))


def test_limit_is_noted():
    prior = ps.fit(ps.StudentT, data=np.linspace(0, 1, 200))
    assert "nu grows" in prior.report.notes[0]


def test_ties_make_likelihood_unbounded():
    with pytest.raises(ps.NoOptimumError, match="without limit"):
        ps.fit(ps.StudentT, data=[1, 1, 1, 1, 2, 5])


@pytest.mark.parametrize(
    "member",
    [
        ps.Dirichlet([5, 2, 0.3]),
        ps.LKJ(4, 3),
        ps.LKJCholesky(3, 2),
        ps.Wishart(6, [[1, 0.5], [0.5, 2]]),
        ps.MultivariateNormal([3, 1], [[1, 0.5], [0.5, 2]]),
        ps.Multinomial(5, [0.2, 0.8]),
        ps.Categorical([0.2, 0.5, 0.3]),
    ],
    ids=lambda member: type(member).__name__,
)
def test_families_with_array_parameters(member):
    draws = member.rvs(5000, 3)
    prior = ps.fit(type(member), data=draws)
    assert 0 <= prior.logpdf(draws).sum() - member.logpdf(draws).sum() < 10


@pytest.mark.parametrize(
    ("family", "data", "message"),
    [
        ("normal", [], "one or more draws"),
        ("normal", ["a", "b"], "array of numbers"),
        ("normal", [1, np.nan], "missing"),
        ("normal", [2, 2, 2], "spread"),
        ("normal", {"a": [1, 2], "b": [3, 4]}, "one column"),
        ("gamma", [1, -1, 2], "outside the support"),
        ("gamma", [1, 0, 2], "end of the support"),
        ("poisson", [1.5], "outside the support"),
        ("von mises", stats.vonmises.rvs(2, 2.5, size=300, random_state=0), "whole turns"),
        ("dirichlet", [[0.5, 0.2], [0.3, 0.3]], "add up to 1"),
    ],
)
def test_invalid_data(family, data, message):
    with pytest.raises(ps.InputError, match=message):
        ps.fit(family, data=data)


def run_command(*arguments):
    return CliRunner().invoke(main, ["fit", *map(str, arguments)])


def test_command_accepts_text_form():
    result = run_command("StudentT(nu=4)", "median = 0", "P(x > 2) = 5%", "--json")
    assert json.loads(result.stdout)["parameters"]["sigma"] == pytest.approx(2 / stats.t(4).isf(0.05))


def test_command_recommends_closest():
    beliefs = ["quantile(0.25) = 25", "median = 30", "quantile(0.75) = 40"]
    failed = run_command("gamma", *beliefs)
    assert failed.exit_code == 3
    assert "--closest" in failed.stderr
    assert "missed" in run_command("gamma", *beliefs, "--closest").stdout


def test_command_reads_draws_from_file(tmp_path):
    path = tmp_path / "draws.csv"
    path.write_text("a;b\n0,2;0,8\n0,3;0,7\n0,55;0,45\n")
    answer = json.loads(run_command("normal", "--data", path, "--column", "A", "--json").stdout)
    assert answer["parameters"]["mu"] == pytest.approx(0.35)
    assert "Dirichlet" in run_command("dirichlet", "--data", path).stdout
    failed = run_command("normal", "--data", path)
    assert (failed.exit_code, "--column" in failed.stderr) == (2, True)


@pytest.mark.parametrize("size", [12, 5000])
@pytest.mark.parametrize("shape", [0.05, 3.0, 1e4])
def test_reduced_sample_matches_full_sample(shape, size):
    draws = stats.gamma(shape, scale=1e-7).rvs(size, random_state=3)
    prior = ps.fit(ps.Gamma, data=draws)
    expected, _, scale = stats.gamma.fit(draws, floc=0)
    assert (prior.shape, prior.scale) == pytest.approx((expected, scale), rel=1e-6, abs=0)
    figures = prior.report.figures
    assert figures["log likelihood"] == pytest.approx(prior.logpdf(draws).sum(), rel=1e-10)
    assert figures["largest cdf gap"] == pytest.approx(stats.kstest(draws, prior.cdf).statistic)


def test_cdf_distance_counts_ties():
    draws = np.random.default_rng(1).normal(size=30_000).round(3)
    prior = ps.fit(ps.Logistic, data=draws)
    assert prior.report.figures["largest cdf gap"] == pytest.approx(stats.kstest(draws, prior.cdf).statistic)


@pytest.mark.parametrize("seed", range(4))
def test_triangular_likelihood_is_globally_maximal(seed):
    draws = np.random.default_rng(seed).random(300)
    lower, width = draws.min(), np.ptp(draws)
    modes, padding = (np.sort(draws)[::13, None, None, None] - lower) / width, np.geomspace(1e-9, 0.3, 12)
    below, above = padding[:, None, None], padding[:, None]
    total = 1 + below + above
    grid = stats.triang.logpdf(draws, (modes + below) / total, lower - width * below, width * total)
    assert ps.fit("Triangular", data=draws).logpdf(draws).sum() >= grid.sum(axis=-1).max() - 1e-9


def test_triangular_fit_to_large_sample():
    draws = np.random.default_rng(1).triangular(0, 0.3, 1, 30_000)
    assert ps.fit("Triangular", data=draws).values == pytest.approx((0, 0.3, 1), abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_fixed_tail_index_with_positive_density_at_end(seed):
    """At shape -1 the families are a mirrored Exponential and a Uniform, whose maxima are closed forms."""
    data = np.random.default_rng(seed).normal(10, 3, 50)
    for name, expected in (
        ("GEV", -50 * (1 + np.log(data.max() - data.mean()))),
        ("GPD", -50 * np.log(np.ptp(data))),
    ):
        assert ps.fit(name, shape=-1, data=data).logpdf(data).sum() == pytest.approx(expected, abs=1e-8)
        with pytest.raises(ps.NoOptimumError, match="grows without limit"):
            ps.fit(name, shape=-1.5, data=data)


@pytest.mark.parametrize("seed", range(6))
def test_limit_at_kink_is_noted(seed):
    prior = ps.fit("AsymmetricLaplace", data=np.random.RandomState(seed).normal(size=6))
    assert ("approximates a limit" in " ".join(prior.report.notes)) == (abs(np.log10(prior.kappa)) > 4)
