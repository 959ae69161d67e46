"""Monotone functions of priors, against closed forms, SciPy and mpmath."""

import pickle

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import priorsmith as ps
from priorsmith.beliefs.expressions import evaluate_expression
from priorsmith.beliefs.parser import parse_expression
from priorsmith.distributions.families import FAMILIES
from priorsmith.distributions.registry import as_prior
from priorsmith.export import model_code

LEVELS = np.array([1e-5, 0.03, 0.37, 0.81, 0.9999])
#: Bases and formulas whose image is no named family.
CASES = [
    ("Beta(2, 7)", "logit(x)"),
    ("Beta(2, 7)", "probit(x)"),
    ("Beta(2, 7)", "x / (1 - x)"),
    ("Beta(2, 7)", "log(1 - x) - log(x)"),
    ("Gamma(3, rate=2)", "log10(x)"),
    ("Gamma(3, rate=2)", "x - 5"),
    ("Gamma(3, rate=2)", "log1p(x)"),
    ("Weibull(2, 3)", "10 - x"),
    ("Normal(0.3, 1)", "x^3"),
    ("Normal(0.3, 1)", "tanh(x)"),
    ("Normal(0.3, 1)", "Phi(x)"),
    ("Normal(0.3, 1)", "x + exp(x)"),
    ("Truncated(Normal(1, 1), upper=0)", "x^2"),
    ("Mixture([Uniform(0, 1), Uniform(2, 5)])", "sqrt(x)"),
]


def evaluate_formula(formula, x):
    return evaluate_expression(parse_expression(formula), {"x": x})


def assert_is_image(prior, base, formula):
    x = np.maximum(base.ppf(LEVELS), -1000)  # A lower x underflows in exp.
    y = evaluate_formula(formula, x)
    expected = base.cdf(x) if y[-1] > y[0] else base.sf(x) + (base.pmf(x) if base.discrete else 0)
    np.testing.assert_allclose(prior.cdf(y), expected, rtol=1e-7)


@pytest.mark.parametrize(("text", "formula"), CASES)
def test_interface_matches_change_of_variables(text, formula):
    base = as_prior(text)
    prior, x = base.transform(formula), base.ppf(LEVELS)
    y, step = evaluate_formula(formula, x), 1e-6 * np.abs(x)
    slope = (evaluate_formula(formula, x + step) - evaluate_formula(formula, x - step)) / (2 * step)
    assert_is_image(prior, base, formula)
    np.testing.assert_allclose(prior.pdf(y), base.pdf(x) / np.abs(slope), rtol=1e-5)
    np.testing.assert_allclose(prior.cdf(prior.ppf(LEVELS)), LEVELS, rtol=1e-8)
    np.testing.assert_allclose(prior.sf(prior.isf(LEVELS)), LEVELS, rtol=1e-8)
    assert prior.expect(lambda y: y) == pytest.approx(prior.mean(), rel=1e-8)
    assert stats.kstest(prior.rvs(2000, rng=1), prior.cdf).pvalue > 1e-3
    assert as_prior(repr(prior)) == pickle.loads(pickle.dumps(prior)) == prior


@pytest.mark.parametrize(
    ("text", "formula", "expected"),
    [
        ("Normal(1, 2)", "3 * x - 1", "Normal(2, 6)"),
        ("Normal(1, 2)", "exp(x)", "LogNormal(1, 2)"),
        ("Normal(1, 2)", "1 / (1 + exp(-x))", "LogitNormal(1, 2)"),
        ("Normal(1, 2)", "exp(x) / (1 + exp(x))", "LogitNormal(1, 2)"),
        ("Normal(0, 1)", "Phi(x)", "Uniform(0, 1)"),
        ("LogNormal(1, 2)", "log(x)", "Normal(1, 2)"),
        ("LogNormal(1, 2)", "x^-2", "LogNormal(-2, 4)"),
        ("LogitNormal(1, 2)", "1 - x", "LogitNormal(-1, 2)"),
        ("LogitNormal(1, 2)", "log(x / (1 - x))", "Normal(1, 2)"),
        ("LogitNormal(1, 2)", "x / (1 - x)", "LogNormal(1, 2)"),
        ("Gamma(3, rate=2)", "5 / x", "InverseGamma(3, scale=10)"),
        ("InverseGamma(3, scale=2)", "1 / x", "Gamma(3, rate=2)"),
        ("Exponential(rate=2)", "1 / x", "InverseGamma(1, scale=2)"),
        ("Exponential(rate=4)", "sqrt(x)", "Weibull(2, 0.5)"),
        ("Exponential(rate=3)", "2 * exp(x)", "Pareto(3, 2)"),
        ("ChiSquared(4)", "2 * x", "Gamma(2, rate=0.25)"),
        ("Weibull(2, 2)", "x^2", "Exponential(scale=4)"),
        ("Weibull(2, 3)", "x^4", "Weibull(0.5, 81)"),
        ("Pareto(3, 2)", "x^2", "Pareto(1.5, 4)"),
        ("HalfNormal(2)", "x^2", "Gamma(0.5, rate=0.125)"),
        ("Uniform(0, 1)", "-log(1 - x) / 4", "Exponential(rate=4)"),
        ("Uniform(0, 1)", "2 * logit(x) + 1", "Logistic(1, 2)"),
        ("Uniform(0, 2)", "10^x", "LogUniform(1, 100)"),
        ("Beta(2, 7)", "1 - x", "Beta(7, 2)"),
        ("Beta(2, 7)", "100 * x", "Beta(2, 7, lower=0, upper=100)"),
        ("SkewNormal(1, 2, 3)", "-x", "SkewNormal(-1, 2, -3)"),
        ("Binomial(12, 0.25)", "12 - x", "Binomial(12, 0.75)"),
        ("Truncated(Normal(0, 1), lower=0)", "1 - 2 * x", "Truncated(Normal(1, 2), upper=1)"),
        ("Mixture([Normal(0, 1), Normal(3, 1)])", "exp(x)", "Mixture([LogNormal(0, 1), LogNormal(3, 1)])"),
    ],
)
def test_named_image(text, formula, expected):
    prior = as_prior(text).transform(formula)
    assert prior == as_prior(expected)
    assert_is_image(prior, as_prior(text), formula)


@pytest.mark.parametrize("family", FAMILIES.values())
@pytest.mark.parametrize("formula", ["x + 2", "3 * x", "-x", "7 - x / 4", "exp(x / 9)", "x^3"])
def test_image_of_every_family(family, formula):
    base = family.build_example()
    base = ps.Truncated(base, upper=500) if base.discrete and "exp" in formula else base
    assert_is_image(base.transform(formula), base, formula)


@pytest.mark.parametrize("family", [f for f in FAMILIES.values() if not f.widest.discrete])
@pytest.mark.parametrize("formula", ["log(x)", "-log(x)", "2 / x", "3 * sqrt(x)"])
def test_image_of_every_positive_family(family, formula):
    base = family.build_example()
    base = base if base.support()[0] >= 0 else ps.Truncated(base, lower=0)
    assert_is_image(base.transform(formula), base, formula)


def test_arithmetic():
    normal, gamma = ps.Normal(1, 2), ps.Gamma(2, rate=4)
    assert 2 * normal + 1 == np.float64(1) + normal * np.int64(2) == ps.Normal(3, 4)
    assert (-normal, normal / 4, 10 - normal) == (ps.Normal(-1, 2), ps.Normal(0.25, 0.5), ps.Normal(9, 2))
    assert (gamma - 5) * 2 + 10 == ps.Gamma(2, rate=2)
    assert ((gamma - 5) * 2 + 1).formula == "2 * x - 9"
    assert gamma.transform("log(x)").transform("exp(x)") == gamma
    assert (1 - gamma).skewness() == -gamma.skewness()


@pytest.mark.parametrize("y", [30, 50, 700, 5000])
def test_logit_of_beta_in_both_far_tails(y):
    prior = ps.Beta(2, 7).transform("logit(x)")
    with mpmath.workdps(40):
        tail = 1 / (1 + mpmath.exp(y))
        logcdf, logsf = (float(mpmath.log(mpmath.betainc(a, 9 - a, 0, tail, True))) for a in (2, 7))
    assert (prior.logcdf(-y), prior.logsf(y)) == pytest.approx((logcdf, logsf), rel=1e-11)
    log_density = 2 * special.log_expit([-y, y]) + 7 * special.log_expit([y, -y]) - special.betaln(2, 7)
    assert prior.logpdf([-y, y]) == pytest.approx(log_density, rel=1e-11)
    if y < 100:
        assert (prior.ppf(np.exp(logcdf)), prior.isf(np.exp(logsf))) == pytest.approx((-y, y), rel=1e-11)
        assert prior.logcdf(y) == pytest.approx(-np.exp(logsf), rel=1e-9, abs=0)


def test_logit_normal_in_far_tail():
    prior = ps.LogitNormal(0, 10).transform("log(1 - x)")
    assert prior.logcdf(-100) == pytest.approx(special.log_ndtr(-10), rel=1e-12)
    assert prior.ppf(special.ndtr(-10)) == pytest.approx(-100, rel=1e-12)


@pytest.mark.parametrize("formula", ["x / sqrt(1 + x^2)", "x / (1 + abs(x))"])
def test_saturating_formula(formula):
    prior = ps.Normal(0, 1).transform(formula)
    assert prior.support() == pytest.approx((-1, 1))
    assert_is_image(prior, ps.Normal(0, 1), formula)


def test_mass_below_the_smallest_double():
    prior = ps.Gamma(0.001, rate=1).transform("log(x)")
    assert prior.mean() == pytest.approx(special.digamma(0.001), rel=1e-8)
    assert prior.var() == pytest.approx(special.polygamma(1, 0.001), rel=1e-8)
    assert prior.ppf(0.01) == pytest.approx((np.log(0.01) + special.gammaln(1.001)) / 0.001, rel=1e-9)
    assert stats.kstest(prior.rvs(1000, rng=1), prior.cdf).pvalue > 1e-3


@pytest.mark.parametrize("formula", ["x + 2", "5 - x", "2 * x + 1", "x / 4", "-sqrt(x)"])
def test_discrete_image(formula):
    prior, k = ps.Poisson(3).transform(formula), np.arange(60.0)
    y, mass = evaluate_formula(formula, k), stats.poisson.pmf(k, 3)
    np.testing.assert_allclose(prior.pmf(y), mass)
    np.testing.assert_allclose(prior.sf(y[:9] + 0.01), [mass[y > value].sum() for value in y[:9]])
    assert prior.pmf(y[0] + 0.01) == 0
    assert prior.median() == y[3]
    assert prior.mean() == pytest.approx(y @ mass)
    assert prior.expect("x > 1") == pytest.approx(mass[y > 1].sum())
    assert np.isin(prior.rvs(50, rng=1), y).all()


def test_truncation_pool_and_update():
    prior, twin = ps.Transformed(ps.Normal(0, 0.5), "exp(x)"), ps.LogNormal(0, 0.5)
    for build in (
        lambda p: ps.Truncated(p, 0.5, 2),
        lambda p: ps.Mixture([p, ps.Gamma(2, rate=1)]),
        lambda p: ps.pool([p, ps.Gamma(2, rate=1)], method="log"),
        lambda p: p.update("Poisson(x)", [3, 1]),
        lambda p: ps.maxent("mean = 1", base=p),
    ):
        assert build(prior).ppf(LEVELS) == pytest.approx(build(twin).ppf(LEVELS), rel=1e-7)
    assert (prior.mode(), prior.entropy(), *prior.hdi()) == pytest.approx(
        (twin.mode(), twin.entropy(), *twin.hdi()), rel=1e-6
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        *[
            (lambda p, formula=formula: p.transform(formula), "not strictly monotone.*simulate")
            for formula in ("x^2", "abs(x)", "1 / x", "sin(x)", "max(x, 0)", "x^3 - x", "x > 0", "3", "x - x")
        ],
        (lambda p: (p + 500).transform("x + exp(-(30 * (x - 500))^2)"), "monotone"),
        (lambda p: p.transform("min(x, 1e9)"), "monotone"),
        (lambda p: 0 * p, "monotone"),
        (lambda p: p.transform("log(x)"), "undefined"),
        (lambda p: p / 0, "undefined"),
        (lambda p: p.transform(np.exp), "formula in quotes"),
        (lambda p: p + p, "simulate.*pool"),
        (lambda p: np.ones(2) * p, "finite number"),
        (lambda p: ps.Poisson(3).transform("log(x)"), "undefined"),
        (lambda p: ps.Dirichlet([1, 2]) * 2, "marginals"),
    ],
)
def test_invalid_transform(build, message):
    with pytest.raises(ps.InputError, match=message):
        build(ps.Normal(0, 1))


EXPORTED = [*CASES, ("Poisson(3)", "x + 2"), ("Poisson(3)", "5 - x"), ("Poisson(3)", "x / 4")]


def build_exported():
    priors = {f"y{i}": as_prior(text).transform(formula) for i, (text, formula) in enumerate(EXPORTED)}
    return priors | {"truncated_y": ps.Truncated(10 - ps.Weibull(2, 3), lower=6)}


def assert_draws_match(prior, draws):
    x = prior.ppf([0.1, 0.4, 0.9])
    np.testing.assert_allclose((np.ravel(draws)[:, None] <= x).mean(axis=0), prior.cdf(x), atol=0.05)


@pytest.mark.parametrize("name", build_exported())
def test_scipy_export(name):
    prior, namespace = build_exported()[name], {}
    exec(prior.code("scipy"), namespace)
    x = prior.ppf(LEVELS)
    for frozen in (namespace["x"], prior.to_scipy()):
        np.testing.assert_allclose(frozen.cdf(x), prior.cdf(x), atol=1e-7)
        np.testing.assert_allclose((frozen.pmf if prior.discrete else frozen.pdf)(x), prior.pdf(x), rtol=1e-3)


@pytest.mark.parametrize("target", ["scipy", "pymc", "numpyro", "stan"])
def test_source_has_no_table(target):
    assert "table" not in ps.Beta(2, 7).transform("logit(x)").code(target)


@pytest.mark.frameworks
def test_pymc_export():
    import pymc as pm

    priors, namespace = build_exported(), {}
    exec(model_code(priors, "pymc"), namespace)
    with pm.Model() as live:
        for name, prior in priors.items():
            prior.to_pymc(name)
    for model in (namespace["model"], live):
        draws = pm.draw([model[name] for name in priors], 2000, random_seed=1, mode="FAST_COMPILE")
        for prior, values in zip(priors.values(), draws, strict=True):
            assert_draws_match(prior, values)


@pytest.mark.frameworks
def test_numpyro_export():
    import jax
    import numpyro
    from numpyro.infer import MCMC, NUTS, Predictive

    numpyro.enable_x64()
    priors, namespace, key = build_exported(), {}, jax.random.key(1)
    exec(model_code(priors, "numpyro"), namespace)
    draws = Predictive(namespace["model"], num_samples=2000)(key)
    for name, prior in priors.items():
        assert_draws_match(prior, draws[name])
        if name != "y16":  # NumPyro samples a set of non-integer values only as source.
            x = prior.ppf(LEVELS)
            np.testing.assert_allclose(prior.to_numpyro().log_prob(x), prior.logpdf(x), rtol=1e-6, atol=1e-7)
    live = {name: priors[name].to_numpyro() for name in ("y0", "y7", "y8")}
    sampler = NUTS(lambda: [numpyro.sample(name, distribution) for name, distribution in live.items()])
    mcmc = MCMC(sampler, num_warmup=300, num_samples=3000, progress_bar=False)
    mcmc.run(key)
    for name, values in mcmc.get_samples().items():
        assert_draws_match(priors[name], values)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("log(x + sqrt(1 + x^2))", np.arcsinh),
        ("-log(sqrt(x * x + 1) - x)", np.arcsinh),
        ("x - sqrt(4 + x^2)", lambda x: -2 * np.exp(-np.arcsinh(x / 2))),
    ],
)
def test_cancelling_square_root_in_far_tails(formula, expected):
    base, levels = ps.Cauchy(0, 1), np.array([1e-12, 0.3, 1 - 1e-12])
    prior = base.transform(formula)
    assert prior.ppf(levels) == pytest.approx(expected(base.ppf(levels)), rel=1e-12)
    assert prior.cdf(expected(base.ppf(levels))) == pytest.approx(levels, rel=1e-9)


@pytest.mark.parametrize("formula", ["x - log(1 + x)", "exp(x) - 1 - x", "x - tanh(x)"])
def test_rounding_error_is_no_reversal(formula):
    base = ps.Exponential(rate=1)
    assert base.transform(formula).median() == pytest.approx(
        evaluate_expression(parse_expression(formula), {"x": np.log(2)})
    )
    assert base.transform(formula).support() == (0, np.inf)
