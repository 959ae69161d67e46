"""Exports, run in the real PyMC."""

import numpy as np
import pytest

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES
from priorsmith.export import model_code
from tests.export_examples import (
    LEVELS,
    MODES,
    MULTIVARIATE,
    POSTERIORS,
    SHAPED,
    UNIVARIATE,
    assert_chains_match,
    assert_copies_match,
    assert_draws_match,
    assert_posterior_matches,
    build_example,
    compute_effective_size,
    compute_posterior_mode,
    fit_jump_coefficients,
    run_source,
)

pytestmark = pytest.mark.frameworks

#: Compiling each of a hundred small graphs would take far longer than interpreting it.
INTERPRETED = "FAST_COMPILE"


@pytest.fixture
def pm():
    import pymc

    return pymc


def run_sampler(pm, draws=2500, chains=4, **options):
    return pm.sample(
        draws,
        chains=chains,
        cores=1,
        random_seed=1,
        progressbar=False,
        compute_convergence_checks=False,
        **options,
    )


def run_nuts(pm, **options):
    """Return the draws of x, the number of gradients and the number of divergences."""
    trace = run_sampler(pm, nuts_sampler="pymc", **options)
    stats = trace.sample_stats
    return trace.posterior["x"].values, int(stats["n_steps"].sum()), int(stats["diverging"].sum())


def compute_log_density(pm, variable, x):
    return pm.logp(variable, x).eval(mode=INTERPRETED)


@pytest.mark.parametrize("name", UNIVARIATE)
def test_live_density_and_draws(pm, name):
    prior = build_example(name)
    x = prior.ppf(LEVELS)
    with pm.Model() as model:
        scalar, batch = prior.to_pymc("scalar"), prior.to_pymc("batch", shape=(2000, 2))
    assert model.free_RVs == [scalar, batch]
    np.testing.assert_allclose(compute_log_density(pm, scalar, x), prior.logpdf(x), rtol=1e-7, atol=1e-7)
    assert_draws_match(pm.draw(batch, random_seed=1, mode=INTERPRETED), prior)


@pytest.mark.parametrize("name", UNIVARIATE)
def test_source_draws_match_prior(pm, name):
    prior = build_example(name)
    model = run_source(prior.code("pymc"))["model"]
    assert_draws_match(pm.draw(model["x"], 600, random_seed=1, mode=INTERPRETED), prior)
    if model["x"] in model.free_RVs and not prior.discrete:
        x = prior.ppf(LEVELS)
        # PyTensor computes in single precision with literals that fit it, which shows in the constant.
        np.testing.assert_allclose(compute_log_density(pm, model["x"], x), prior.logpdf(x), atol=1e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_truncated_families(pm, name):
    base = build_example(name)
    prior = ps.Truncated(base, *base.interval(0.6))
    x = prior.ppf(LEVELS)
    with pm.Model():
        scalar, batch = prior.to_pymc("scalar"), prior.to_pymc("batch", shape=1000)
    np.testing.assert_allclose(compute_log_density(pm, scalar, x), prior.logpdf(x), atol=1e-7)
    assert_draws_match(pm.draw(batch, random_seed=1, mode=INTERPRETED), prior)


@pytest.mark.parametrize("name", MULTIVARIATE)
def test_multivariate(pm, name):
    prior = build_example(name)
    with pm.Model():
        live = prior.to_pymc("x")
    if not isinstance(prior, ps.LKJCovariance):
        x = prior.rvs(5, rng=1)
        np.testing.assert_allclose(compute_log_density(pm, live, x), prior.logpdf(x), rtol=1e-7)
    for variable in (live, run_source(prior.code("pymc"))["x"]):
        draws = pm.draw(variable, 1000, random_seed=1, mode=INTERPRETED)
        assert (np.abs(draws.mean(axis=0) - prior.mean()) <= 4.5 * prior.std() / 1000**0.5 + 1e-9).all()


def test_nuts_samples_matrices(pm):
    priors = {"w": ps.Wishart(3.5, [[2, 0.3], [0.3, 1]]), "r": ps.LKJ(3, 1.5), "l": ps.LKJCholesky(3, 2)}
    with pm.Model():
        for name, prior in priors.items():
            prior.to_pymc(name)
        trace = run_sampler(pm, draws=1000, tune=500, nuts_sampler="pymc")
    for name, prior in priors.items():
        last = prior.dim - 1
        for row, column in [(last, 0), (last, last - 1), *([(last, last)] if name != "r" else [])]:
            assert_chains_match(trace.posterior[name].values[..., row, column], prior.marginal(row, column))


def test_nuts_samples_priors_with_dims(pm):
    names = [
        "staircase",
        "gap",
        "Mixture([Normal(-6, 1), Normal(6, 1)])",
        "Mixture([Beta(19, 57), Uniform(0, 1)], weights=[0.8, 0.2])",
        "Truncated(Gamma(3, rate=2), upper=2)",
        "Beta(2.5, 4, lower=-1, upper=7)",
    ]
    with pm.Model(coords={"site": ["a", "b"]}):
        for i, name in enumerate(names):
            build_example(name).to_pymc(f"x{i}", dims="site")
        trace = run_sampler(pm, draws=1000, tune=500, nuts_sampler="pymc")
    for i, name in enumerate(names):
        assert_chains_match(trace.posterior[f"x{i}"].sel(site="b").values, build_example(name))


@pytest.mark.parametrize(
    ("name", "live"), [("points", True), ("die", True), ("counts", True), ("power law", False)]
)
def test_discrete_posterior(pm, name, live):
    prior = build_example(name)
    with pm.Model() if live else run_source(prior.code("pymc"))["model"] as model:
        pm.Normal("y", prior.to_pymc("x") if live else model["x"], 3, observed=4)
        chains = run_sampler(pm).posterior["x"].values
    assert_chains_match(chains, prior.update("Normal(mu=x, sigma=3)", data=[4]))


@pytest.mark.parametrize("live", [True, False], ids=["live", "source"])
@pytest.mark.parametrize("case", POSTERIORS)
def test_posterior_matches_update(pm, case, live):
    name, y, sd = POSTERIORS[case]
    with pm.Model() if live else run_source(build_example(name).code("pymc"))["model"] as model:
        pm.Normal("y", build_example(name).to_pymc("x") if live else model["x"], sd, observed=y)
        chains, _, divergences = run_nuts(pm)
    assert divergences == 0
    assert_posterior_matches(chains, case)


def test_jump_sampling_efficiency(pm):
    (_, y, sd), (a, b, c) = POSTERIORS["straddling"], fit_jump_coefficients()
    with pm.Model():
        pm.Normal("y", build_example("jump").to_pymc("x"), sd, observed=y)
        tabulated = run_nuts(pm, draws=1000)
    with pm.Model():
        x = pm.Uniform("x", -5, 5)
        pm.Potential("prior", a * x + b * x**2 + c * (x > 0))
        pm.Normal("y", x, sd, observed=y)
        # The step size, and so the cost, differs a hundredfold from chain to chain.
        direct = run_nuts(pm, draws=300, chains=12)
    tabulated_rate, direct_rate = (
        compute_effective_size(x) / gradients for x, gradients, _ in (tabulated, direct)
    )
    print(f"effective draws per gradient: {tabulated_rate:.3g} against {direct_rate:.3g}")
    assert tabulated_rate > 20 * direct_rate


def test_prior_predictive_draws_match_prior(pm):
    with pm.Model():
        build_example("jump").to_pymc("x", shape=2)
        draws = pm.sample_prior_predictive(2000, random_seed=1).prior["x"].values
    assert_draws_match(draws, build_example("jump"))


def test_converted_names_keep_labels(pm):
    priors = {
        "yield": build_example("smooth"),
        "pm": ps.LKJ(2, 1),
        "durée": build_example("points"),
        "t/ha": ps.Normal(0, 1),
    }
    assert {"yield", "pm", "durée", "t_ha"} <= set(run_source(model_code(priors, "pymc"))["model"].named_vars)


def test_to_pymc_requires_model_context(pm):
    with pytest.raises(ps.InputError, match=r"inside `with pm\.Model"):
        ps.Normal(0, 1).to_pymc("x")


@pytest.mark.parametrize("live", [True, False], ids=["live", "source"])
def test_optimizer_finds_posterior_modes(pm, live):
    priors = {name: build_example(name) for name in MODES}
    with pm.Model() if live else run_source(model_code(priors, "pymc"))["model"] as model:
        for name, (y, sd) in MODES.items():
            pm.Normal(f"y {name}", priors[name].to_pymc(name) if live else model[name], sd, observed=y)
        options = {"jitter": False, "progressbar": False, "compile_kwargs": {"mode": INTERPRETED}}
        result = pm.find_MAP(return_inferencedata=True, **options).posterior
    for name in MODES:
        assert result[name].item() == pytest.approx(compute_posterior_mode(name), abs=1e-3)


@pytest.mark.parametrize("name", ["smooth", "jump", "power law", "points", "Beta(2.5, 4, lower=-1, upper=7)"])
@pytest.mark.parametrize("shape", [(3, 1), 1])
def test_axes_of_length_one_broadcast(pm, name, shape):
    prior = build_example(name)
    with pm.Model() as live:
        prior.to_pymc("x", shape=shape)
    for model in (live, run_source(prior.code("pymc", shape=shape))["model"]):
        with model:
            y = pm.Normal("y", model["x"] + np.zeros((3, 4)), 1, observed=np.zeros((3, 4)))
        assert pm.draw(y, random_seed=1, mode=INTERPRETED).shape == (3, 4)
        point = model.initial_point()
        assert np.isfinite(model.compile_logp(mode=INTERPRETED)(point))


@pytest.mark.parametrize("name", ["smooth", "jump", "gap", "power law", "points", "counts"])
def test_live_table_has_logcdf(pm, name):
    prior = build_example(name)
    x = np.append(prior.ppf(LEVELS[:-1]), [-7, 1.5])
    np.testing.assert_allclose(
        pm.logcdf(prior.to_pymc(), x).eval(mode=INTERPRETED), prior.logcdf(x), atol=1e-7
    )


def test_live_table_can_be_censored(pm):
    prior = build_example("smooth")
    with pm.Model():
        censored = pm.Censored("x", prior.to_pymc(), lower=2, upper=5, shape=3)
    expected = [np.log(0.05), prior.logpdf(3.3), np.log(0.05)]
    np.testing.assert_allclose(compute_log_density(pm, censored, np.array([2, 3.3, 5])), expected, atol=1e-7)


@pytest.mark.parametrize("keywords", [{"dims": ("site", "row", "column")}, {"shape": (3, 2, 2)}, {"size": 3}])
def test_covariance_batch_has_independent_scales(pm, keywords):
    with pm.Model(coords={"site": range(3), "row": range(2), "column": range(2)}):
        x = ps.LKJCovariance(2, 2, ps.LogNormal(0, 1)).to_pymc("x", **keywords)
    log_variances = np.log(pm.draw(x, 300, random_seed=1, mode=INTERPRETED)[:, :, 0, 0])
    np.testing.assert_allclose(np.corrcoef(log_variances.T), np.eye(3), atol=0.25)


@pytest.mark.parametrize("name", [*SHAPED, *MULTIVARIATE])
def test_source_with_shape(pm, name):
    prior = build_example(name)
    x = run_source(prior.code("pymc", shape=(300, 2)))["x"]
    assert_copies_match(pm.draw(x, random_seed=1, mode=INTERPRETED), prior, (300, 2))


def test_part_names_become_coordinates(pm):
    prior = ps.MultivariateNormal([1, 2], np.eye(2), names=["low", "high"])
    with pm.Model() as live:
        prior.to_pymc("x")
    for model in (live, run_source(prior.code("pymc", shape=3))["model"]):
        assert model.coords[model.named_vars_to_dims["x"][-1]] == ("low", "high")
