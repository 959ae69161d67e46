"""`fit_copula`, against closed forms, SciPy's integrals and CVXPY."""

import itertools
import json
import math
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import integrate, stats

import priorsmith as ps
from priorsmith.cli import main
from tests.cvxpy_oracle import import_cvxpy

LOGNORMALS = {"a": ps.LogNormal(0, 0.8), "b": ps.LogNormal(1, 0.5)}
COUNTS = {"a": ps.Poisson(3), "b": ps.Binomial(4, 0.3)}


def build_normals(count):
    return {f"v{index}": ps.Normal(0, 1) for index in range(count)}


def compute_lognormal_correlation(rho):
    return math.expm1(0.4 * rho) / math.sqrt(math.expm1(0.64) * math.expm1(0.25))


def compute_cell_masses(rho, row_cdf, column_cdf):
    """Return the masses of a table of two discrete variables, from SciPy's bivariate Normal."""
    rows, columns = (np.clip(stats.norm.ppf(np.append(0, cdf)), -9, 9) for cdf in (row_cdf, column_cdf))
    corners = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1)
    return np.diff(np.diff(stats.multivariate_normal(cov=[[1, rho], [rho, 1]]).cdf(corners), axis=0))


@pytest.mark.parametrize(
    ("belief", "expected"),
    [
        (f"corr(a, b) = {compute_lognormal_correlation(-0.7)}", -0.7),
        ("corr(log(a), -log(b)) = 0.5", -0.5),
        ("rank_corr(b, a) = 0.6", 2 * math.sin(math.pi * 0.1)),
        ("kendall = -0.3", -math.sin(math.pi * 0.15)),
        ("concordance = 80%", math.sin(math.pi * 0.3)),
        ("P(b > e | a > 1) = 0.8", math.sin(math.pi * 0.3)),
        ("P(b > e | a > 1) = 4 * P(b > e | a < 1)", math.sin(math.pi * 0.3)),
        (f"P(a > b) = {stats.norm.cdf(-1 / math.sqrt(0.89 - 0.8 * 0.35))}", 0.35),
        ("rank_corr(a, b) >= 0.6", 2 * math.sin(math.pi * 0.1)),
        ("rank_corr(a, b) <= 0.6", 0.0),
        ("P(a > b) >= 1%", 0.0),
    ],
)
def test_pair_beliefs_match_closed_forms(belief, expected):
    copula = ps.fit_copula(LOGNORMALS, belief)
    assert copula.correlation[0, 1] == pytest.approx(expected, abs=1e-8)
    assert copula.report.met
    assert copula.marginal("a") is LOGNORMALS["a"]


@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_units_do_not_change_the_correlation(scale):
    def fit(unit):
        priors = {
            "a": ps.Gamma(2, scale=unit),
            "b": ps.Triangular(0, unit, 5 * unit),
            "c": ps.Normal(unit, unit),
        }
        return ps.fit_copula(priors, "corr(a, b) = 0.5", f"P(b + c > {4 * unit}) = 30%").correlation

    np.testing.assert_allclose(fit(scale), fit(1.0), atol=1e-8)


@pytest.mark.parametrize(
    "belief", ["corr = 0.85", "rank_corr = -0.5", "kendall = 0.4", "P(a > 2 * b) = 0.52"]
)
def test_discrete_statistics_match_the_table(belief):
    copula = ps.fit_copula(COUNTS, belief)
    a, b = np.arange(30), np.arange(5)
    masses = compute_cell_masses(
        copula.correlation[0, 1], stats.poisson(3).cdf(a), stats.binom(4, 0.3).cdf(b)
    )
    rows, columns = masses.sum(axis=1), masses.sum(axis=0)

    def correlate(x, y):
        x, y = x - rows @ x, y - columns @ y
        return x @ masses @ y / math.sqrt(rows @ x**2 * (columns @ y**2))

    concordant = np.einsum("ij,kl,ik,jl", masses, masses, np.sign(a[:, None] - a), np.sign(b[:, None] - b))
    achieved = {
        "corr": correlate(a, b),
        "rank_corr": correlate(rows.cumsum() - rows / 2, columns.cumsum() - columns / 2),
        "kendall": concordant / math.sqrt((1 - rows @ rows) * (1 - columns @ columns)),
        "P(a > 2 * b)": masses[a[:, None] > 2 * b].sum(),
    }
    name, value = belief.split(" = ")
    assert achieved[name] == pytest.approx(float(value), abs=1e-7)
    np.testing.assert_allclose(
        copula.pdf(np.stack(np.meshgrid(a, b, indexing="ij"), axis=-1)), masses, atol=1e-8
    )
    assert copula.entropy() == pytest.approx(stats.entropy(masses.clip(0).ravel()), abs=1e-7)


def test_draws_keep_mixed_marginals_and_meet_beliefs():
    priors = {
        "free": ps.maxent("mean = 0", "sd = 1", "P(x > 0) = 25%", support="[-5, 5]"),
        "foreign": stats.gamma(2),
        "count": "Poisson(3)",
    }
    copula = ps.fit_copula(priors, "corr(free, foreign) = 0.5", "kendall(foreign, count) = -0.4")
    draws = copula.draw(100_000, rng=0)
    assert stats.kstest(draws["free"], priors["free"].cdf).pvalue > 0.01
    assert stats.kstest(draws["foreign"], priors["foreign"].cdf).pvalue > 0.01
    assert draws["count"].dtype.kind == "i"
    assert np.corrcoef(draws["free"], draws["foreign"])[0, 1] == pytest.approx(0.5, abs=0.01)
    assert stats.kendalltau(draws["foreign"], draws["count"]).statistic == pytest.approx(-0.4, abs=0.005)


def test_density_and_entropy_match_the_multivariate_normal():
    copula = ps.fit_copula({"a": ps.Normal(1, 2), "b": ps.Normal(0, 1)}, "corr = 0.6")
    expected = stats.multivariate_normal([1, 0], [[4, 1.2], [1.2, 1]])
    points = copula.rvs((3, 2), rng=0) * 5
    np.testing.assert_allclose(copula.logpdf(points), expected.logpdf(points))
    assert copula.logpdf({"b": 1, "a": 0.5}) == pytest.approx(expected.logpdf([0.5, 1]))
    assert copula.entropy() == pytest.approx(expected.entropy())


def test_mixed_density_integrates_to_the_marginal():
    copula = ps.fit_copula({**COUNTS, "c": ps.Gamma(2, rate=1)}, "rank_corr = 0.6")
    total, _ = integrate.quad(lambda c: copula.pdf([[2, b, c] for b in range(5)]).sum(), 0, 50)
    assert total == pytest.approx(stats.poisson(3).pmf(2), abs=1e-8)
    assert copula.logpdf([[2.5, 1, 1], [2, 1, -1]]).tolist() == [-math.inf] * 2


def test_chain_is_completed_by_products():
    copula = ps.fit_copula(build_normals(4), "corr(v0, v1) = 0.8", "corr(v1, v2) = 0.6")
    np.testing.assert_allclose(copula.correlation[0], [1, 0.8, 0.48, 0], atol=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_completion_matches_cvxpy(seed):
    cp, rng = import_cvxpy(), np.random.default_rng(seed)
    feasible, matrix = np.corrcoef(rng.normal(size=(6, 9))), cp.Variable((6, 6), symmetric=True)
    beliefs, constraints = [], [cp.diag(matrix) == 1]
    for i, j in rng.permutation(list(itertools.combinations(range(6), 2)))[:10]:
        sign, entry, value = rng.choice(["=", "=", "<=", ">="]), matrix[i, j], feasible[i, j]
        beliefs.append(f"corr(v{i}, v{j}) {sign} {value}")
        constraints.append({"=": entry == value, "<=": entry <= value, ">=": entry >= value}[sign])
    cp.Problem(cp.Maximize(cp.log_det(matrix)), constraints).solve(solver="CLARABEL")
    np.testing.assert_allclose(ps.fit_copula(build_normals(6), beliefs).correlation, matrix.value, atol=1e-4)


def test_conflict_is_minimal_and_gives_a_working_range():
    beliefs = ["corr(v0, v3) = 0.1", "corr(v0, v1) = 0.9", "corr(v1, v2) = 0.9", "corr(v0, v2) = 0"]
    with pytest.raises(ps.InfeasibleError, match=r"must be at least 0\.62;") as caught:
        ps.fit_copula(build_normals(4), beliefs)
    assert caught.value.conflict == [1, 2, 3]
    assert ps.fit_copula(build_normals(4), beliefs[:3], "corr(v0, v2) = 0.6201").report.met


@pytest.mark.parametrize(
    ("priors", "beliefs", "expected"),
    [
        (LOGNORMALS, ["corr(a, b) = -0.8"], [compute_lognormal_correlation(rho) for rho in (-1, 1)]),
        (LOGNORMALS, ["rank_corr(a, b) = 1"], [-1, 1]),
        (LOGNORMALS, ["P(a > 1 and b > e) = 0.6"], [0, 0.5]),
        (build_normals(5), ["corr = -0.3"], [-0.25, 1]),
        (
            build_normals(4),
            [f"corr(v{i}, v{i + 1}) = 0.9" for i in range(3)] + ["corr(v0, v3) = 0"],
            [math.cos(3 * math.acos(0.9)), 1],
        ),
    ],
)
def test_unreachable_value_gives_its_range(priors, beliefs, expected):
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.fit_copula(priors, beliefs)
    assert [caught.value.allowed.lower, caught.value.allowed.upper] == pytest.approx(expected, abs=1e-5)


def test_closest_matches_the_nearest_correlation_matrix():
    cp = import_cvxpy()
    stated, matrix = np.array([[1, 0.9, -0.3], [0.9, 1, 0.7], [-0.3, 0.7, 1]]), cp.Variable((3, 3), PSD=True)
    cp.Problem(cp.Minimize(cp.sum_squares(matrix - stated)), [cp.diag(matrix) == 1]).solve(solver="CLARABEL")
    beliefs = [f"corr(v{i}, v{j}) = {stated[i, j]}" for i, j in itertools.combinations(range(3), 2)]
    copula = ps.fit_copula(build_normals(3), beliefs, closest=True)
    np.testing.assert_allclose(copula.correlation, matrix.value, atol=1e-4)
    assert not copula.report.met
    assert ps.fit_copula(LOGNORMALS, "corr = -0.8", closest=True).correlation[0, 1] == pytest.approx(
        -1, abs=1e-5
    )


def test_statistic_without_arguments_is_of_every_other_pair():
    copula = ps.fit_copula(build_normals(3), "corr = 0.3", "corr(v2, v0) = 0.5")
    np.testing.assert_allclose(copula.correlation[np.triu_indices(3, 1)], [0.3, 0.5, 0.3])


@pytest.mark.parametrize(
    ("priors", "belief", "message"),
    [
        (LOGNORMALS, "mean(a) = 2", "keeps each prior"),
        (LOGNORMALS, "E[a * b] = 2", "cannot be fitted"),
        (LOGNORMALS, "P(a > 1 | b < 0) = 0.5", "no probability"),
        (LOGNORMALS, "P(log(a - 1) > b) = 0.5", "undefined"),
        (LOGNORMALS, 'P(a = "high" and b > 1) = 0.5', "are numbers"),
        (build_normals(3), "P(v0 + v1 > v2) = 0.4", "one pair"),
        ({"a": ps.Cauchy(0, 1), "b": ps.Normal(0, 1)}, "corr = 0.5", "no finite sd"),
        ({"a": ps.Normal(0, 1)}, "corr = 0.5", "at least two"),
        ([ps.Normal(0, 1)] * 2, "corr = 0.5", "dict of priors"),
    ],
)
def test_invalid_input_names_the_cause(priors, belief, message):
    with pytest.raises(ps.InputError, match=message):
        ps.fit_copula(priors, belief)


def test_copula_pickles_and_is_part_of_a_model():
    copula = pickle.loads(pickle.dumps(ps.fit_copula(build_normals(3), "corr = 0.5")))
    model = ps.Model(copula, total="v0 + v1 + v2")
    assert model.measure("P(total > 2)") == pytest.approx(stats.norm.sf(2 / math.sqrt(6)), abs=1e-3)


def test_command_prints_json_and_keeps_its_inputs(tmp_path):
    ps.Normal(0, 1).save(path := tmp_path / "a.json")
    arguments = ["copula", "corr = 0.6", "--prior", f"a={path}", "--prior", "b=Normal(mu=1, sigma=2)"]
    result = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert result["correlation"][0] == pytest.approx([1, 0.6])
    assert CliRunner().invoke(main, [*arguments, "--save", str(path)]).exit_code == 2
    assert ps.load(path) == ps.Normal(0, 1)
