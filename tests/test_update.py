"""Posteriors against closed forms, and against SciPy's densities integrated on a fine grid."""

import itertools
import math
import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import priorsmith as ps
from priorsmith.distributions.freeform import Freeform
from priorsmith.models.likelihood import parse_observations, read_sample
from priorsmith.plots import new_figure

Y = np.array([0.7, 2.2, 3.4, 1.1])
K = np.array([3, 0, 5, 2])


def integrate_reference(log_joint, *edges):
    """The log evidence, mean and sd, by Simpson's rule between the edges."""
    x = np.array([np.linspace(a, b, 4001) for a, b in itertools.pairwise(edges)])
    x[:, 0], x[:, -1] = np.nextafter(x[:, 0], np.inf), np.nextafter(x[:, -1], -np.inf)
    with np.errstate(all="ignore"):
        logs = np.nan_to_num(log_joint(x.reshape(-1, 1)).reshape(x.shape), nan=-np.inf)
    density = np.exp(logs - logs.max())
    total, first = (integrate.simpson(density * x**k, x=x).sum() for k in (0, 1))
    variance = integrate.simpson(density * (x - first / total) ** 2, x=x).sum() / total
    return logs.max() + math.log(total), first / total, math.sqrt(variance)


def assert_posterior(posterior, prior, log_terms, *edges):
    expected = integrate_reference(lambda x: prior.logpdf(x[:, 0]) + log_terms(x).sum(axis=1), *edges)
    assert posterior.log_evidence == pytest.approx(expected[0], rel=1e-9, abs=1e-7)
    assert posterior.mean() == pytest.approx(expected[1], rel=1e-14, abs=1e-6 * expected[2])
    assert posterior.std() == pytest.approx(expected[2], rel=1e-6)


BETA, GAMMA, INVERSE = ps.Beta(2, 5), ps.Gamma(3, rate=2), ps.InverseGamma(9, 12)
CONJUGATE = [
    (BETA, "Bernoulli(x)", [1, 0, 1], lambda x: stats.bernoulli.logpmf([1, 0, 1], x)),
    (BETA, "Binomial(n=6, p=x)", K, lambda x: stats.binom.logpmf(K, 6, x)),
    (BETA, "binomial([3, 4, 9, 2], 1 - x)", K, lambda x: stats.binom.logpmf(K, [3, 4, 9, 2], 1 - x)),
    (BETA, "Geometric(x)", K + 1, lambda x: stats.geom.logpmf(K + 1, x)),
    (BETA, "NegativeBinomial(n=3, p=x)", K, lambda x: stats.nbinom.logpmf(K, 3, x)),
    (GAMMA, "Poisson(x)", K, lambda x: stats.poisson.logpmf(K, x)),
    (GAMMA, "Poisson(mean=2.5 * x)", K, lambda x: stats.poisson.logpmf(K, 2.5 * x)),
    (GAMMA, "Exponential(rate=x)", Y, lambda x: stats.expon.logpdf(Y, scale=1 / x)),
    (GAMMA, "Exponential(scale=2 / x)", Y, lambda x: stats.expon.logpdf(Y, scale=2 / x)),
    (GAMMA, "Gamma(2, rate=x)", Y, lambda x: stats.gamma.logpdf(Y, 2, scale=1 / x)),
    (GAMMA, "InverseGamma(2, x)", Y, lambda x: stats.invgamma.logpdf(Y, 2, scale=x)),
    (GAMMA, "Normal(1, 1 / sqrt(x))", Y, lambda x: stats.norm.logpdf(Y, 1, x**-0.5)),
    (GAMMA, "Normal(mean=1, sd=x^-0.5)", Y, lambda x: stats.norm.logpdf(Y, 1, x**-0.5)),
    (GAMMA, "Pareto(x, 0.5)", Y, lambda x: stats.pareto.logpdf(Y, x, scale=0.5)),
    (INVERSE, "Normal(1, sqrt(x))", Y, lambda x: stats.norm.logpdf(Y, 1, x**0.5)),
    (INVERSE, "LogNormal(1, sqrt(x))", Y, lambda x: stats.lognorm.logpdf(Y, x**0.5, scale=math.e)),
    (INVERSE, "HalfNormal(sqrt(x))", Y, lambda x: stats.halfnorm.logpdf(Y, scale=x**0.5)),
    (INVERSE, "Exponential(scale=x)", Y, lambda x: stats.expon.logpdf(Y, scale=x)),
    (INVERSE, "Laplace(1, x)", Y, lambda x: stats.laplace.logpdf(Y, 1, x)),
    (INVERSE, "Weibull(2, sqrt(x))", Y, lambda x: stats.weibull_min.logpdf(Y, 2, scale=x**0.5)),
    (ps.Normal(1, 2), "Normal(mu=x, sigma=1)", Y, lambda x: stats.norm.logpdf(Y, x)),
    (
        ps.Normal(1, 2),
        "Normal(3 - x/2, [1,2,3,4])",
        Y,
        lambda x: stats.norm.logpdf(Y, 3 - x / 2, [1, 2, 3, 4]),
    ),
    (ps.Normal(1, 2), "LogNormal(x, 2)", Y, lambda x: stats.lognorm.logpdf(Y, 2, scale=np.exp(x))),
    (ps.LogNormal(0, 0.4), "Normal(log(x), 1)", Y, lambda x: stats.norm.logpdf(Y, np.log(x))),
]


@pytest.mark.parametrize(
    ("prior", "text", "data", "log_terms"), CONJUGATE, ids=[case[1] for case in CONJUGATE]
)
def test_conjugate_pairs_preserve_family(prior, text, data, log_terms):
    posterior = prior.update(text, data=data)
    assert type(posterior) is type(prior)
    assert_posterior(posterior, prior, log_terms, *np.clip(prior.support(), -40, 60))


def test_exact_parameters_and_evidence():
    posterior = ps.Beta(2, 8).update("Binomial(n=20, p=x)", data=7)
    assert posterior == ps.Beta(9, 21)
    assert posterior.evidence == pytest.approx(stats.betabinom.pmf(7, 20, 2, 8), rel=1e-12)
    assert ps.Uniform(0, 1).update("Bernoulli(x)", data=[True, False, True]) == ps.Beta(3, 2)
    assert ps.Exponential(rate=2).update("Poisson(x)", data=[4]) == ps.Gamma(5, rate=3)
    assert ps.Pareto(2, 1).update("Uniform(0, x)", data=Y) == ps.Pareto(6, 3.4)


def test_conjugate_mixtures_and_truncations():
    prior = ps.Mixture([ps.Beta(20, 60), ps.Truncated(ps.Beta(2, 2), upper=0.7)], [0.8, 0.2])
    posterior = prior.update("Binomial(30, x)", data=[17])
    assert posterior.components == (ps.Beta(37, 73), ps.Truncated(ps.Beta(19, 15), upper=0.7))
    assert_posterior(posterior, prior, lambda x: stats.binom.logpmf([17], 30, x), 0, 0.7, 1)


def test_mixture_weights_with_underflowing_evidence():
    data = np.random.default_rng(0).normal(40, 1, 5000)
    posterior = ps.Mixture([ps.Normal(0, 1), ps.Normal(0, 30)]).update("Normal(x, 1)", data=data)
    assert posterior.evidence == 0 and -8000 < posterior.log_evidence < -6000
    assert posterior.mean() == pytest.approx(data.sum() / (5000 + 1 / 900), rel=1e-13)


T3 = ps.StudentT(3, 0, 1)
QUADRATURE = [
    (T3, "Normal(x, 1)", Y, lambda x: stats.norm.logpdf(Y, x), (-6, 9)),
    (T3, "Normal(x, 1e-3)", [0.3], lambda x: stats.norm.logpdf([0.3], x, 1e-3), (0.29, 0.31)),
    (T3, "Normal(x, 1e-6)", [5e3], lambda x: stats.norm.logpdf([5e3], x, 1e-6), (5e3 - 1e-5, 5e3 + 1e-5)),
    (ps.Logistic(0, 1), "Normal(x, 0.1)", [900], lambda x: stats.norm.logpdf([900], x, 0.1), (898, 902)),
    (ps.Normal(0, 1), "Logistic(x, 0.01)", [60], lambda x: stats.logistic.logpdf([60], x, 0.01), (58, 61)),
    (
        ps.Normal(0, 1),
        "Cauchy(x, 1e-3)",
        Y[:2],
        lambda x: stats.cauchy.logpdf(Y[:2], x, 1e-3),
        (-9, 0.6, 0.8, 2.1, 2.3, 9),
    ),
    (
        ps.Normal(0, 1),
        "Normal(x^2, 0.01)",
        [4],
        lambda x: stats.norm.logpdf([4], x**2, 0.01),
        (-2.1, -1.9, 1.9, 2.1),
    ),
    (ps.Normal(0, 3), "Laplace(x, 0.5)", Y, lambda x: stats.laplace.logpdf(Y, x, 0.5), (-9, *sorted(Y), 12)),
    (ps.Normal(0, 3), "Poisson(exp(x))", K, lambda x: stats.poisson.logpmf(K, np.exp(x)), (-6, 4)),
    (ps.Truncated(ps.Normal(2, 3), 0), "Poisson(x)", K, lambda x: stats.poisson.logpmf(K, x), (0, 20)),
    (ps.Uniform(-3, 3), "VonMises(x, 2)", [3, -3], lambda x: stats.vonmises.logpdf([3, -3], 2, x), (-3, 3)),
    (GAMMA, "Normal(0, x)", Y, lambda x: stats.norm.logpdf(Y, 0, x), (0, 30)),
    (GAMMA, "Uniform(0, x)", Y, lambda x: stats.uniform.logpdf(Y, 0, x), (3.4, 30)),
    (GAMMA, "Gamma(shape=x, rate=x)", Y, lambda x: stats.gamma.logpdf(Y, x, scale=1 / x), (0, 30)),
    (T3, "Uniform(x - 1e-3, x + 1e-3)", [7], lambda x: 0 * x + math.log(500), (7 - 1e-3, 7 + 1e-3)),
    (BETA, "Normal(x, 0.01)", [1.5], lambda x: stats.norm.logpdf([1.5], x, 0.01), (0.98, 1)),
    (ps.LogNormal(0, 1), "Poisson(x)", [10**6], lambda x: stats.poisson.logpmf([10**6], x), (0.99e6, 1.01e6)),
    (
        ps.LogNormal(0, 3),
        "Exponential(scale=x)",
        [1e-9] * 30,
        lambda x: 30 * stats.expon.logpdf([1e-9], scale=x),
        (1e-10, 2e-8),
    ),
]


@pytest.mark.parametrize(
    ("prior", "text", "data", "log_terms", "edges"), QUADRATURE, ids=[c[1] for c in QUADRATURE]
)
def test_quadrature(prior, text, data, log_terms, edges):
    posterior = prior.update(text, data=data)
    assert isinstance(posterior, Freeform)
    assert_posterior(posterior, prior, log_terms, *edges)


@pytest.mark.parametrize("seed", range(12))
def test_narrow_and_distant_likelihoods(seed):
    rng = np.random.default_rng(seed)
    mu, sigma = rng.normal(0, 100), 10 ** rng.uniform(-3, 3)
    noise, y = sigma * 10 ** rng.uniform(-5, 2), mu + sigma * rng.normal() * 10 ** rng.uniform(0, 2)
    exact = ps.Normal(mu, sigma).update(f"Normal(x, {noise})", data=[y])
    posterior = ps.Normal(mu, sigma).update(lambda x: stats.norm.logpdf(y, x, noise))
    levels = np.array([1e-9, 0.05, 0.5, 0.99])
    assert posterior.cdf(exact.ppf(levels)) == pytest.approx(levels, rel=1e-5)
    assert posterior.log_evidence == pytest.approx(
        stats.norm.logpdf(y, mu, math.hypot(sigma, noise)), abs=1e-6
    )


@pytest.mark.parametrize(
    ("text", "log_terms"),
    [
        ("Normal(x, x / 2)", lambda y, x: stats.norm.logpdf(y, x, x / 2)),
        ("LogNormal(0.5, x)", lambda y, x: stats.lognorm.logpdf(y, x, scale=math.exp(0.5))),
        ("HalfNormal(x)", lambda y, x: stats.halfnorm.logpdf(y, scale=x)),
        ("Exponential(scale=x)", lambda y, x: stats.expon.logpdf(y, scale=x)),
        ("Gamma(x, rate=2)", lambda y, x: stats.gamma.logpdf(y, x, scale=0.5)),
        ("InverseGamma(x, 2)", lambda y, x: stats.invgamma.logpdf(y, x, scale=2)),
        ("Laplace(2.05, x)", lambda y, x: stats.laplace.logpdf(y, 2.05, x)),
        ("Laplace(x, 1)", lambda y, x: stats.laplace.logpdf(y, x)),
        ("Weibull(x, 2)", lambda y, x: stats.weibull_min.logpdf(y, x, scale=2)),
    ],
)
def test_reduced_data_preserve_likelihood(text, log_terms):
    y, prior = np.random.default_rng(1).gamma(4, 0.5, 40).round(1), ps.Weibull(2, 2)
    assert_posterior(
        prior.update(text, data=y), prior, lambda x: log_terms(y, x), 0.05, *np.unique(y[abs(y - 2) < 1]), 9
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: stats.norm.logpdf(y, x).sum(),
        lambda x, y: -((y - x) ** 2) / 2 - math.log(2 * math.pi) / 2,
        lambda x, y: stats.norm.logpdf(y[None, :], x[:, None]).sum(axis=1),
        lambda x, y: sum(-((v - x) ** 2) / 2 - math.log(2 * math.pi) / 2 for v in y),
        lambda x, y: sum(-math.pow(v - x, 2) / 2 - math.log(2 * math.pi) / 2 for v in y),
    ],
)
@pytest.mark.parametrize("size", [4, 5])
def test_function_calling_conventions(function, size):
    data = [0.7, 2.2, 3.4, 1.1, 0.2][:size]
    posterior, exact = (ps.Normal(0, 2).update(f, data=data) for f in (function, "Normal(x, 1)"))
    assert (posterior.mean(), posterior.log_evidence) == pytest.approx((exact.mean(), exact.log_evidence))
    assert pickle.loads(pickle.dumps(posterior)).cdf(1.5) == posterior.cdf(1.5)


def test_censored_likelihood_with_jump():
    posterior = ps.Normal(0, 1).update(lambda x: 0.0 if x > 0.3 else -math.inf)
    assert posterior.evidence == pytest.approx(stats.norm.sf(0.3), rel=1e-8)


def test_data_far_outside_prior_support():
    posterior = ps.Uniform(0, 1).update(
        "Normal(x, 1e-3)", data=[50]
    )  # nearly an Exponential, from 1 downwards
    assert (1 - posterior.mean(), posterior.std()) == pytest.approx((1 / 49e6, 1 / 49e6), rel=1e-5)


def test_priors_from_beliefs():
    jump = ps.maxent("mean = 0", "var = 1", "P(x > 0) = 0.25", support="[-5, 5]")
    assert_posterior(
        jump.update("Normal(x, 1)", data=Y[:1]), jump, lambda x: stats.norm.logpdf(Y[:1], x), -5, 0, 5
    )
    smooth = ps.smooth("quantile(5%) = 2", "median = 3", "quantile(95%) = 5", support="(0, inf)")
    posterior = smooth.update("Normal(mu=x, sigma=1)", data=Y)
    assert_posterior(posterior, smooth, lambda x: stats.norm.logpdf(Y, x), 0, 2, 3, 5, 12)


@pytest.mark.parametrize("prior", [ps.Poisson(20), ps.DiscreteUniform(1, 5000), ps.Geometric(0.001)])
def test_discrete_priors(prior):
    k = np.arange(0.0, 5001)
    joint = prior.pdf(k) * stats.binom.pmf(41, k, 0.3) * stats.binom.pmf(50, k, 0.3)
    posterior = prior.update("Binomial(n=x, p=0.3)", data=[41, 50])
    assert posterior.evidence == pytest.approx(joint.sum(), rel=1e-8)
    assert posterior.pdf(k[:400]) == pytest.approx(joint[:400] / joint.sum(), abs=1e-10)


def test_sequential_updates_match_batch_update():
    data, posterior, log_evidence = np.random.default_rng(3).normal(2, 1, 25), T3, 0.0
    for y in data:
        posterior = posterior.update("Logistic(x, 1)", data=y)
        log_evidence += posterior.log_evidence
    untruncated = T3.update("Logistic(x, 1)", data=data)
    assert (posterior.mean(), log_evidence) == pytest.approx(
        (untruncated.mean(), untruncated.log_evidence), rel=1e-8
    )
    assert len(posterior.terms) == 2 and not posterior.report.sources["prior"].report.sources


@pytest.mark.parametrize(("outlier", "width"), [(30, 1e-2), (700, 1e-4), (-9e3, 1e-6)])
def test_conflicting_sequential_data(outlier, width):
    first = np.array([0.0] * 10 + [outlier])
    earlier = T3.update(f"Cauchy(x, {width})", data=first)

    def log_terms(x):
        return np.hstack([stats.cauchy.logpdf(first, x, width), stats.norm.logpdf(outlier, x, width)])

    try:
        later = earlier.update(f"Normal(x, {width})", data=outlier)
    except ps.ConvergenceError as error:
        assert "all the data at once" in str(error)
    else:
        edges = outlier - 9 * width, outlier + 9 * width
        expected = integrate_reference(lambda x: T3.logpdf(x[:, 0]) + log_terms(x).sum(axis=1), *edges)
        assert (earlier.log_evidence + later.log_evidence, later.std()) == pytest.approx(
            expected[::2], rel=1e-5
        )


def test_covariate_columns():
    data = {"y": [3, 9], "days": [1, 4], "ward": ["a", "b"]}
    assert GAMMA.update("Poisson(x * days)", data=data) == ps.Gamma(15, rate=7)
    dose = np.array([-1.0, 0.5, 2.0])
    posterior = T3.update("Bernoulli(1 / (1 + exp(-x * dose)))", data={"dose": dose, "y": [0, 0, 1]})
    log_terms = lambda x: stats.bernoulli.logpmf([0, 0, 1], special.expit(x * dose))  # noqa: E731
    assert_posterior(posterior, T3, log_terms, -20, 90)


def test_dirichlet_and_multivariate_normal():
    prior = ps.Dirichlet([1, 2, 3], names=["a", "b", "c"])
    posterior = prior.update("Multinomial(n=10, p=x)", data=[5, 1, 4])
    assert posterior == ps.Dirichlet([6, 3, 7], names=["a", "b", "c"])
    assert posterior.evidence == pytest.approx(stats.dirichlet_multinomial.pmf([5, 1, 4], [1, 2, 3], 10))
    assert prior.update("Categorical(x)", data=["c", "a"]).evidence == pytest.approx(3 / 6 * 1 / 7)
    cov, noise, y = np.array([[2, 0.5], [0.5, 1]]), np.diag([1.0, 3.0]), np.array([1.0, -2.0])
    normal = ps.MultivariateNormal([0, 0], cov).update("MultivariateNormal(x, [[1, 0], [0, 3]])", data=y)
    assert normal.cov() == pytest.approx(np.linalg.inv(np.linalg.inv(cov) + np.linalg.inv(noise)))
    assert normal.mean() == pytest.approx(normal.cov() @ np.linalg.solve(noise, y))
    assert normal.evidence == pytest.approx(stats.multivariate_normal.pdf(y, cov=cov + noise))


def test_empty_data_returns_prior():
    posterior = T3.update("Normal(x, 1)", data=[])
    assert posterior == T3 and posterior.evidence == 1
    assert not hasattr(T3, "evidence")


@pytest.mark.parametrize(
    ("prior", "likelihood", "data", "message"),
    [
        (T3, "Normal(0, 1)", [1], "does not hold the unknown x"),
        (T3, "Normal(x, 1)", None, "needs data"),
        (T3, "Normal(x)", [1], "cannot be built from mu"),
        (T3, "Normal(x, -1)", [1], "sigma must be"),
        (T3, "Normal(x, 1)", [1, math.nan], "value 2 is nan"),
        (T3, "Normal(x, 1)", ["a"], "real number"),
        (T3, "Normal(x, 1)", [[1, 2], [3, 4]], "flat list"),
        (T3, "Normal(x, [1, 2])", [1], "2 values, but there are 1"),
        (T3, "Normal(x, 1)", {"a": [1], "b": [2]}, 'named "y"'),
        (GAMMA, "Poisson(x)", [1, 2.5], "cannot give 2.5, which is value 2"),
        (BETA, "Binomial(5, x)", [7], "cannot give 7"),
        (ps.Uniform(0, 100), "Binomial(5, x)", [2], r"Truncated\(Uniform.*, upper=1\)"),
        (T3, ps.Normal(0, 1), [1], "the likelihood is a text"),
        (T3, lambda x: x, [1], r"must take \(x, data\)"),
        (T3, lambda x: x.missing, None, "raised AttributeError"),
        (T3, lambda x: "a", None, "return real numbers"),
        (T3, "Categorical(x)", [1], "Dirichlet"),
        (ps.LKJ(3, 1), "Normal(x, 1)", [1], "only conjugate pairs"),
        (ps.Dirichlet([1, 1]), "Multinomial(3, x)", [1, 1], "add up to n"),
        (ps.Dirichlet([1, 1]), "Categorical(x)", [2], "categories 0 to 1"),
    ],
)
def test_invalid_input_messages(prior, likelihood, data, message):
    with pytest.raises(ps.InputError, match=message):
        prior.update(likelihood, data=data)


def test_impossible_data_is_infeasible():
    with pytest.raises(ps.InfeasibleError, match="impossible for every x"):
        BETA.update("Uniform(0, x)", data=[2])


def test_plot_has_prior_likelihood_and_posterior():
    ax = ps.Normal(0, 1).update("Normal(x, 1)", data=[12]).plot(figure=new_figure())
    peaks = {line.get_label(): line.get_xdata()[np.nanargmax(line.get_ydata())] for line in ax.lines}
    assert peaks == pytest.approx({"prior": 0, "posterior": 6, "likelihood (rescaled)": 12}, abs=0.05)
    assert len(T3.update("Normal(x, 0.001)", data=[1]).plot(figure=new_figure()).figure.axes) == 2


def test_compare_posteriors():
    posteriors = ps.compare_posteriors({"firm": "Normal(0, 1)", "open": T3}, "Normal(x, 1)", data=[8])
    assert posteriors["firm"].mean() == pytest.approx(4) and posteriors["open"].mean() > 7
    ratio = stats.norm.pdf(8, 0, math.sqrt(2)) / posteriors["open"].evidence
    assert posteriors.bayes_factors == pytest.approx({"firm": ratio, "open": 1})
    assert "Bayes factor" in repr(posteriors)
    assert [len(ax.lines) for ax in posteriors.plot(figure=new_figure()).figure.axes] == [2, 2]


@pytest.mark.parametrize(
    ("prior", "likelihood", "hint"),
    [
        (ps.Normal(1, 1), "Poisson(x)", r"Truncated\(Normal\(mu=1, sigma=1\), lower=0\)"),
        (ps.Normal(4, 1), "Poisson(x)", "lower=0"),
        (ps.Normal(0.5, 0.2), "Binomial(5, x)", "lower=0, upper=1"),
        (ps.Cauchy(100, 1), "Normal(0, sqrt(x))", "Truncated"),
        (ps.Normal(0.3, 1), "Poisson(x^2 - 1e-6)", "Truncated"),
        (ps.Normal(1, 1), "Triangular(0, x, 2)", "Truncated"),
        (ps.DiscreteUniform(-1, 50), "Poisson(x)", "x = -1"),
        (ps.Normal(3, 1), lambda x, y: stats.poisson.logpmf(y, x), "return -inf"),
        (ps.Normal(3, 1), lambda x, y: math.log(x) - x, "return -inf"),
    ],
)
def test_undefined_likelihood_is_rejected(prior, likelihood, hint):
    with pytest.raises(ps.InputError, match=hint):
        prior.update(likelihood, data=[1])


def test_negligible_tail_may_be_undefined():
    untruncated, truncated = (
        p.update("Poisson(x)", K) for p in (ps.Normal(6, 1), ps.Truncated(ps.Normal(6, 1), 0))
    )
    assert untruncated.log_evidence == pytest.approx(truncated.log_evidence, abs=1e-8)


def compute_logistic_log_likelihood(x):
    p = special.expit(x)
    return np.log(p) * [1, 0, 1] + np.log(1 - p) * [0, 1, 0]


@pytest.mark.parametrize(
    "likelihood",
    [
        "Bernoulli(exp(x) / (1 + exp(x)))",
        "Normal(0.5, exp(x))",
        "Poisson(exp(x))",
        "NegativeBinomial(mean=exp(x), dispersion=2)",
        compute_logistic_log_likelihood,
    ],
)
def test_overflow_is_not_undefined(likelihood):
    data = [1, 0, 1] if isinstance(likelihood, str) else None
    wide, truncated = (p.update(likelihood, data) for p in (ps.Cauchy(), ps.Truncated(ps.Cauchy(), -30, 30)))
    assert wide.mean() == pytest.approx(truncated.mean(), rel=1e-8)


@pytest.mark.parametrize(
    ("likelihood", "reference_logpdf"),
    [
        ("Logistic(x, 0.7)", stats.logistic(0, 0.7)),
        ("Cauchy(x, 2)", stats.cauchy(0, 2)),
        ("StudentT(0.5, x, 1)", stats.t(0.5)),
        ("StudentT(200, x, 3)", stats.t(200, 0, 3)),
    ],
)
def test_large_sample_reduction_accuracy(likelihood, reference_logpdf):
    y, x = 40 + reference_logpdf.rvs(5000, random_state=1), np.array([-1e6, 0, 37.3, 40, 40.01, 45])
    sample = read_sample(likelihood, y)
    assert sample.y.size < y.size / 2
    assert sample(x) == pytest.approx(reference_logpdf.logpdf(y - x[:, None]).sum(axis=1), rel=1e-13)


def test_masked_and_infinite_values_are_rejected():
    with pytest.raises(ps.InputError, match="value 2 is nan"):
        BETA.update("Bernoulli(x)", np.ma.array([1, 1, 0], mask=[0, 1, 0]))
    with pytest.raises(ps.InputError, match="days must be finite, but value 1"):
        GAMMA.update("Poisson(x * days)", {"y": [1, 2], "days": [math.inf, 1]})


def test_data_from_path(tmp_path):
    (path := tmp_path / "counts.csv").write_text("y;days\n3;1,5\n4;2\n")
    assert GAMMA.update("Poisson(x * days)", path) == ps.Gamma(10, rate=5.5)


@pytest.mark.parametrize("word", ["1,234", "0,05", "12,000,000", "2,5 3,5"])
def test_ambiguous_comma_is_rejected(word):
    with pytest.raises(ps.InputError, match="ambiguous"):
        parse_observations(word)
    assert parse_observations("120,135,150") == [120, 135, 150]


def test_mode_parameter_stays_within_bounds():
    posterior = ps.Normal(0.5, 0.1).update("Triangular(0, x, 1)", [0.99] * 200)
    assert posterior.sf(1) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("beta", [0.04, 0.2, 0.5])
def test_posterior_with_pole_at_nonzero_bound(beta):
    prior = ps.Beta(2, beta)
    assert prior.update(lambda x: 0.05 * np.log(1 - x)).mean() == pytest.approx(2 / (2.05 + beta), rel=1e-8)
    expected = prior.expect("x * exp(-x^2 / 2)") / prior.expect("exp(-x^2 / 2)")
    assert prior.update("Normal(x, 1)", data=[0]).mean() == pytest.approx(expected, rel=1e-8)
