"""Priors from draws, compared with the distributions that generated them."""

import numpy as np
import pytest
from scipy import stats

import priorsmith as ps
from priorsmith.api.marginal import fit_draws

SOURCES = {
    "normal": stats.norm(1e6, 1e-2),
    "cauchy": stats.cauchy(),
    "laplace": stats.laplace(),
    "uniform": stats.uniform(2, 3),
    "shifted exponential": stats.expon(-7, 1e9),
    "gamma": stats.gamma(3, scale=1e-9),
    "u-shaped": stats.beta(0.5, 0.5),
    "poisson": stats.poisson(50),
    "geometric": stats.geom(0.001),
}
LEVELS = np.linspace(0.001, 0.999, 999)
TABLE = ps.draw(size=20_000, rng=1, b="Normal(0, 1)", s="Gamma(2, rate=1)", n="Poisson(60)")


def count_modes(prior):
    """Count the local maxima of the density, at points that cover the central 99.8%."""
    density = prior.pdf(np.unique(prior.ppf(LEVELS)))
    slopes = np.sign(np.diff(density, prepend=0, append=0))
    return int((np.diff(slopes[slopes != 0]) < 0).sum())


@pytest.mark.parametrize("name", SOURCES)
def test_cdf_is_within_tolerance(name):
    source = SOURCES[name]
    prior = fit_draws(source.ppf((np.arange(2**14) + 0.5) / 2**14), tolerance=4e-4)
    points = source.ppf(LEVELS)
    assert prior.cdf(points) == pytest.approx(source.cdf(points), abs=1e-3)


@pytest.mark.parametrize("name", ["normal", "cauchy", "laplace", "gamma", "poisson"])
@pytest.mark.parametrize("size", [200, 5000])
def test_random_draws_give_one_mode(name, size):
    source = SOURCES[name]
    prior = fit_draws(source.rvs(size, random_state=size))
    points = source.ppf(LEVELS)
    assert prior.cdf(points) == pytest.approx(source.cdf(points), abs=2.5 / size**0.5)
    assert count_modes(prior) == 1


def test_real_modes_are_kept():
    rng = np.random.default_rng(0)
    prior = fit_draws(rng.normal(size=5000) + 6 * (rng.random(5000) < 0.3))
    assert count_modes(prior) == 2 and prior.sf(3) == pytest.approx(0.3, abs=0.02)


def test_lattice_has_exact_masses():
    source = stats.binom(200, 0.3)
    prior = fit_draws(source.ppf((np.arange(2**14) + 0.5) / 2**14) / 200, tolerance=4e-4)
    assert prior.pmf(0.3) == pytest.approx(source.pmf(60), abs=1e-4)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        ([], {}, "shape"),
        ([1.5], {}, "at the one value 1.5"),
        ([1, np.nan], {}, r"data\[1\] is nan"),
        ([1.5, -2], {"support": "positive"}, "-2, outside"),
        (np.maximum(TABLE["b"], 0), {}, "at the one value 0"),
    ],
)
def test_invalid_draws(values, options, cause):
    with pytest.raises(ps.InputError, match=cause):
        fit_draws(values, **options)


@pytest.mark.parametrize(
    ("beliefs", "column", "expected"),
    [
        (["P(0.5 < exp(b) < 3) = 95%"], "b", {"P(0.5 < exp(x) < 3)": 0.95}),
        (["P(0.5 < exp(b) < 3) = 95%"], "2 * b", {"P(0.5 < exp(x / 2) < 3)": 0.95}),
        (["P(b < 0) = 0"], "b", {"P(x < 0)": 0}),
        (["mean(s) = 2.5"], "s", {"mean": 2.5}),
        (["skewness(b) = 0.4", "mean(s) = 2.2"], "b", {"skewness": 0.4}),
        (["quantile(s, 90%) = 3", "mean(s) = 1.8"], "s", {"P90": 3, "mean": 1.8}),
        (["cvar(b, 5%) = -2.3"], "b", {"cvar(5%)": -2.3}),
        (["iqr(b) = 1"], "b", {"iqr": 1}),
        (["cv(s) = 0.5"], "s", {"cv": 0.5}),
        (["P(n > 65) = 10%", "mean(n) = 58"], "n", {"P(x > 65)": 0.1, "mean": 58}),
        (["P(b + s > 4) = 5%"], "b + s", {"P(x > 4)": 0.05}),
    ],
)
def test_marginal_keeps_beliefs_and_adds_no_mode(beliefs, column, expected, tmp_path):
    result = ps.reweight(TABLE, beliefs)
    prior = result.marginal(column)
    assert {text: prior.measure(text) for text in expected} == pytest.approx(expected, abs=1e-7)
    assert count_modes(prior) == 1
    for point in prior.ppf([0.1, 0.5, 0.9]).tolist():
        assert prior.cdf(point) == pytest.approx(result.measure(f"P({column} <= {point})"), abs=0.015)
    prior.save(tmp_path / "prior.json")
    assert ps.load(tmp_path / "prior.json").ppf(0.3) == prior.ppf(0.3)


def test_noise_of_sobol_points_adds_no_mode():
    uniforms = stats.qmc.Sobol(4, seed=3).random(2**18)  # Their cdf is off by up to 5e-4.
    a, b, s, e = stats.norm.ppf(uniforms.T)
    nodes = stats.halfnorm(scale=3).ppf((np.arange(2000) + 0.5) / 2000)[:, None]
    counts = np.arange(1, 40)[:, None]
    cases = [
        (a + 3 * b + 3 * abs(s) * e, lambda x: stats.norm.cdf(x / np.sqrt(10 + nodes**2)).mean(axis=0)),
        (
            (1 + stats.poisson(11).ppf(uniforms[:, 0])) * np.exp(9 + b / 2),
            lambda x: stats.poisson(11).pmf(counts[:, 0] - 1) @ stats.norm.cdf(2 * (np.log(x / counts) - 9)),
        ),
    ]
    for values, compute_cdf in cases:
        prior = fit_draws(values, tolerance=3e-4)
        assert count_modes(prior) == 1
        assert compute_cdf(prior.ppf(LEVELS[::10])) == pytest.approx(LEVELS[::10], abs=1e-3)


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("a ~ Normal(5, 1); b ~ Normal(2, 1); s ~ HalfNormal(3); y ~ Normal(a + 3 * b, s)", "y"),
        ("n ~ Poisson(12); u ~ LogNormal(9, 0.5); v ~ Normal(0, 1000)", "n * u + v"),
    ],
)
def test_marginal_of_a_model_has_one_mode(text, formula):
    assert count_modes(ps.Model(text).marginal(formula)) == 1
