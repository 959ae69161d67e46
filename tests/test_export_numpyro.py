"""Exports, run in the real NumPyro."""

import pickle

import numpy as np
import pytest

import priorsmith as ps
from priorsmith.export import model_code
from priorsmith.export.tables import choose_reference_distribution
from tests.export_examples import (
    LEVELS,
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
    fit_jump_coefficients,
    run_source,
)

pytestmark = pytest.mark.frameworks


@pytest.fixture(autouse=True)
def numpyro():
    import numpyro

    numpyro.enable_x64()
    return numpyro


def create_key(seed=0):
    import jax

    return jax.random.PRNGKey(seed)


def compile_function(function):
    """Compile `function` without optimization, which is far faster than compiling each operation."""
    import jax

    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def run_nuts(model, draws=4000, chains=4):
    """Return the draws of x, the number of gradients and the number of divergences."""
    from numpyro.infer import MCMC, NUTS

    mcmc = MCMC(
        NUTS(model),
        num_warmup=1000,
        num_samples=draws,
        num_chains=chains,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(create_key(), extra_fields=["num_steps"])
    extra = mcmc.get_extra_fields()
    return (
        np.asarray(mcmc.get_samples(True)["x"]),
        int(extra["num_steps"].sum()),
        int(extra["diverging"].sum()),
    )


@pytest.mark.parametrize("name", UNIVARIATE)
def test_live_density_and_draws(name):
    prior = build_example(name)
    live, x = prior.to_numpyro(), prior.ppf(LEVELS)
    x = x.astype(int) if prior.discrete and not (x % 1).any() else x
    log_density, draws = compile_function(lambda x, key: (live.log_prob(x), live.sample(key, (4000,))))(
        x, create_key()
    )
    # JAX's own betaln, which these two call, is accurate to about 1e-6.
    tolerance = 1e-5 if isinstance(prior, ps.NegativeBinomial | ps.BetaBinomial) else 1e-8
    np.testing.assert_allclose(log_density, prior.logpdf(x), rtol=1e-8, atol=tolerance)
    assert live.is_discrete == prior.discrete
    assert_draws_match(draws, prior)
    if live.has_enumerate_support:
        # NumPyro sums over 0, 1, 2, ... whatever the support says.
        categories = np.ravel(live.enumerate_support())
        np.testing.assert_array_equal(categories, np.arange(len(categories)))


@pytest.mark.parametrize("name", UNIVARIATE)
def test_source_draws_match_prior(numpyro, name):
    prior = build_example(name)
    model = run_source(prior.code("numpyro"))["model"]

    def draw(key):
        with numpyro.handlers.seed(rng_seed=key), numpyro.plate("draws", 4000):
            return model()

    assert_draws_match(compile_function(draw)(create_key()), prior)


@pytest.mark.parametrize("name", ["jump", "smooth", "smooth below", "staircase", "kink", "gap"])
def test_source_meets_stated_accuracy(numpyro, name):
    prior, p = build_example(name), np.linspace(0, 1, 5001)[1:-1]
    source = prior.code("numpyro")
    assert "right to 1e-6 in probability" in source
    x = numpyro.handlers.substitute(
        run_source(source)["model"], {"x_z": choose_reference_distribution(prior).ppf(p)}
    )()
    assert np.abs(prior.cdf(x) - p).max() < 1e-6


@pytest.mark.parametrize("name", MULTIVARIATE)
def test_multivariate(numpyro, name):
    prior = build_example(name)
    live, x = prior.to_numpyro(), prior.rvs(5, rng=1)
    np.testing.assert_allclose(compile_function(live.log_prob)(x), prior.logpdf(x), rtol=1e-8)
    predictive = numpyro.infer.Predictive(run_source(prior.code("numpyro"))["model"], num_samples=4000)
    for draws in compile_function(lambda key: (live.sample(key, (4000,)), predictive(key)["x"]))(
        create_key()
    ):
        assert (np.abs(draws.mean(axis=0) - prior.mean()) <= 4.5 * prior.std() / 4000**0.5 + 1e-9).all()


@pytest.mark.parametrize("live", [True, False], ids=["live", "source"])
@pytest.mark.parametrize("case", POSTERIORS)
def test_posterior_matches_update(numpyro, case, live):
    name, y, sd = POSTERIORS[case]
    exported, source_model = (
        build_example(name).to_numpyro(),
        run_source(build_example(name).code("numpyro"))["model"],
    )

    def model():
        x = numpyro.sample("x", exported) if live else source_model()
        numpyro.sample("y", numpyro.distributions.Normal(x, sd), obs=y)

    chains, _, divergences = run_nuts(model, draws=10_000)
    assert divergences == 0
    assert_posterior_matches(chains, case)


def test_jump_sampling_efficiency(numpyro):
    (_, y, sd), (a, b, c), dist = POSTERIORS["straddling"], fit_jump_coefficients(), numpyro.distributions
    exported = build_example("jump").to_numpyro()

    def tabulated():
        numpyro.sample("y", dist.Normal(numpyro.sample("x", exported), sd), obs=y)

    def direct():
        x = numpyro.sample("x", dist.Uniform(-5, 5))
        numpyro.factor("prior", a * x + b * x**2 + c * (x > 0))
        numpyro.sample("y", dist.Normal(x, sd), obs=y)

    # Sampled directly, one chain takes 7 steps a draw and the next 800, so it takes many to find the cost.
    tabulated_rate, direct_rate = (
        compute_effective_size(x) / gradients
        for x, gradients, _ in (run_nuts(tabulated), run_nuts(direct, 1000, chains=32))
    )
    print(f"effective draws per gradient: {tabulated_rate:.3g} against {direct_rate:.3g}")
    assert tabulated_rate > 20 * direct_rate


@pytest.mark.parametrize(
    "name",
    [
        "staircase",
        "gap",
        "Mixture([Normal(-6, 1), Normal(6, 1)])",
        "Beta(2.5, 4, lower=-1, upper=7)",
        "VonMises(4, 1.5)",
    ],
)
def test_nuts_samples_prior_in_plate(numpyro, name):
    exported = build_example(name).to_numpyro()

    def model():
        with numpyro.plate("pair", 2):
            numpyro.sample("x", exported)

    chains, _, divergences = run_nuts(model, draws=2000)
    assert divergences == 0
    assert_chains_match(chains[..., 1], build_example(name))


def test_single_precision(numpyro):
    numpyro.enable_x64(False)
    prior = build_example("jump")
    exported, x = prior.to_numpyro(), np.linspace(-5, 5, 21)
    np.testing.assert_allclose(exported.log_prob(x), prior.logpdf(x), atol=1e-4)
    chains, _, divergences = run_nuts(lambda: numpyro.sample("x", exported), draws=2000)
    assert divergences == 0
    assert_chains_match(chains, prior)


def test_live_object_supports_jit_pickle_and_transform(numpyro):
    import jax

    prior = build_example("jump")
    exported, x = pickle.loads(pickle.dumps(prior.to_numpyro())), prior.ppf(LEVELS)
    np.testing.assert_allclose(jax.jit(lambda d, x: d.log_prob(x))(exported, x), prior.logpdf(x), atol=1e-9)
    transform = numpyro.distributions.biject_to(exported.support)
    z = transform.inv(x)
    np.testing.assert_allclose(transform(z), x, atol=1e-9)
    slope = jax.vmap(jax.grad(transform))(z)
    np.testing.assert_allclose(transform.log_abs_det_jacobian(z, x), np.log(slope), atol=1e-4)
    assert exported.log_prob(5.5) == -np.inf


def test_converted_names_keep_labels(numpyro):
    priors = {"yield": build_example("smooth"), "np": ps.Dirichlet([1, 2]), "durée": build_example("points")}
    model = numpyro.handlers.seed(run_source(model_code(priors, "numpyro"))["model"], 0)
    assert set(priors) <= set(numpyro.handlers.trace(model).get_trace())


@pytest.mark.parametrize("name", ["smooth", "jump", "gap", "power law", "points", "counts"])
def test_live_table_has_cdf_and_icdf(name):
    prior = build_example(name)
    live, x = prior.to_numpyro(), np.append(prior.ppf(LEVELS), [-7, 1.5, 1e30])
    cdf, quantiles = compile_function(lambda x, p: (live.cdf(x), live.icdf(p)))(x, LEVELS[:-1])
    np.testing.assert_allclose(cdf, prior.cdf(x), atol=1e-9)
    np.testing.assert_allclose(quantiles, prior.ppf(LEVELS[:-1]), rtol=1e-7)


def test_live_table_can_be_censored(numpyro):
    live = build_example("smooth").to_numpyro()
    censored = numpyro.distributions.RightCensoredDistribution(live, censored=np.array([True, False]))
    expected = [np.log(0.05), build_example("smooth").logpdf(3.3)]
    np.testing.assert_allclose(compile_function(censored.log_prob)(np.array([5, 3.3])), expected, atol=1e-7)


@pytest.mark.parametrize("name", [*SHAPED, *MULTIVARIATE])
def test_source_with_shape(numpyro, name):
    prior = build_example(name)
    model = run_source(prior.code("numpyro", shape=(300, 2)))["model"]
    draws = compile_function(lambda key: numpyro.handlers.seed(model, key)())(create_key())
    assert_copies_match(np.asarray(draws), prior, (300, 2))
