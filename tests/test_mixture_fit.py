"""`fit_mixture`, `robustify`, and how mixtures print and update."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import priorsmith as ps
from priorsmith.distributions.registry import as_prior
from tests.meta_analysis_oracle import build_rule


@pytest.mark.parametrize(
    ("prior", "family"),
    [
        ("LogitNormal(-1, 1)", "Beta"),
        ("LogNormal(0, 1)", "Gamma"),
        ("StudentT(3, 1e9, 1)", "Normal"),
        ("Triangular(0, 30, 100)", "Beta(lower=0, upper=100)"),
        ("NegativeBinomial(mean=5, dispersion=8)", "Poisson"),
    ],
)
def test_default_is_fewest_components_within_tolerance(prior, family):
    x = (target := as_prior(prior)).ppf(np.linspace(0.0005, 0.9995, 2000))
    mixture = ps.fit_mixture(prior, family)
    fewer = ps.fit_mixture(prior, family, components=len(mixture.weights) - 1)
    gap, larger_gap = (np.abs(each.cdf(x) - target.cdf(x)).max() for each in (mixture, fewer))
    assert gap <= 0.002 < larger_gap
    assert mixture.report.figures["largest cdf gap"] == pytest.approx(gap, rel=0.01)


def test_relative_entropy_is_minimal():
    x = np.linspace(-40, 40, 4001)

    def compute_cross_entropy(point):
        weight, sds = special.expit(point[0]), np.exp(point[1:])
        log_terms = stats.norm.logpdf(x[:, None], 0, sds) + np.log([weight, 1 - weight])
        return -special.logsumexp(log_terms, axis=1) @ stats.logistic.pdf(x)

    best = optimize.minimize(compute_cross_entropy, [0, 0, 1], method="BFGS").x
    mixture = ps.fit_mixture(stats.logistic(), ps.Normal, components=2)
    assert sorted(part.sigma for part in mixture.components) == pytest.approx(np.exp(best[1:]), rel=1e-3)


def test_separated_components_are_recovered():
    truth = ps.Mixture([ps.Normal(9, 2), ps.Normal(-50, 1), ps.Normal(0, 0.01)], [0.65, 0.3, 0.05])
    assert ps.fit_mixture(truth, "Normal").weights == pytest.approx(truth.weights, abs=1e-3)


def test_draws_match_expectation_maximization():
    x = ps.Mixture([ps.Normal(0, 1), ps.Normal(4, 2)], [0.7, 0.3]).rvs(5000, rng=1)[:, None]
    weights, means, sds = np.array([[0.7, 0.3], [0, 4], [1, 2]])
    for _ in range(200):
        shares = special.softmax(np.log(weights / sds) - ((x - means) / sds) ** 2 / 2, axis=1)
        weights, means = shares.mean(axis=0), (shares * x).sum(axis=0) / shares.sum(axis=0)
        sds = np.sqrt((shares * (x - means) ** 2).sum(axis=0) / shares.sum(axis=0))
    mixture = ps.fit_mixture(x.ravel(), "Normal")
    assert mixture.weights == pytest.approx(weights, abs=1e-4)
    assert (
        pytest.approx(np.array([means, sds]), abs=1e-3)
        == np.array([part.values for part in mixture.components]).T
    )


@pytest.mark.parametrize(("size", "digits"), [(40, 15), (5000, 15), (5000, 1)])
def test_normal_draws_get_one_component(size, digits):
    draws = np.random.default_rng(0).normal(size=size).round(digits)
    (component,) = ps.fit_mixture(draws, "Normal").components
    assert component.values == pytest.approx((draws.mean(), draws.std()), abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("Uniform(0, 1)", "Normal"), ps.InfeasibleError, "components=6"),
        (([1, 2, 3], "Normal", 2), ps.ConvergenceError, "the most that fit is 1"),
        (("Normal(0, 1)", "Gamma"), ps.InputError, "lies on"),
        (("Poisson(3)", "Gamma"), ps.InputError, "lies on"),
        (("Beta(2, 3)", "Uniform"), ps.InputError, "determines the support"),
        (("Beta(2, 3)", "Dirichlet"), ps.InputError, "in one variable"),
        (("Beta(2, 3)", "Beta", 0), ps.InputError, "from 1 to 12"),
        (([0, 0.5], "Beta"), ps.InputError, "hold 0"),
        (([2, 2], "Normal"), ps.InputError, "2 distinct"),
    ],
)
def test_fit_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        ps.fit_mixture(*arguments)


def test_robustify_is_flat_with_vague_part_last():
    nested = ps.Mixture([ps.Mixture([ps.Beta(11, 32), ps.Beta(3, 8)]), ps.Beta(2, 2)], [0.6, 0.4])
    robust = nested.robustify(0.2)
    assert robust.weights == pytest.approx([0.24, 0.24, 0.32, 0.2])
    assert robust.components[-1] == ps.Beta(1, 1)
    assert ps.Triangular(2, 3, 7).robustify(0.1).components[-1] == ps.Uniform(2, 7)
    assert ps.Binomial(4, 0.5).robustify(0.5).pmf(0) == pytest.approx(1 / 32 + 0.1)
    assert ps.maxent("mean = 2", support="{1, 2.5, 10}").robustify(1).pmf(10) == pytest.approx(1 / 3)
    assert ps.Normal(0, 1).robustify(0.1, "Normal(0, 10)").components[-1] == ps.Normal(0, 10)
    with pytest.raises(ps.InputError, match="vague="):
        ps.Normal(0, 1).robustify(0.1)
    with pytest.raises(ps.InputError, match=r"0\.2 for 20%"):
        nested.robustify(20)


def test_mixture_prints_flat_and_rounded():
    inner = ps.Mixture([ps.Beta(1 / 3, 200 / 3), ps.Normal(1e6 + 1 / 3, 1)])
    mixture = ps.Mixture([inner, ps.Beta(1, 1)], [2 / 3, 1 / 3])
    assert str(mixture) == (
        "Mixture([Beta(alpha=0.3333, beta=66.67), Normal(mu=1000000.33, sigma=1), Beta(alpha=1, beta=1)], "
        "weights=[0.3333, 0.3333, 0.3333])"
    )
    assert as_prior(repr(mixture)) == mixture


@pytest.mark.parametrize("likelihood", ["StudentT(4, x, 1)", lambda x, y: stats.t.logpdf(y[0], 4, x)])
def test_nonconjugate_update_keeps_weights(likelihood):
    prior = ps.Mixture([ps.Normal(0, 1), ps.Laplace(0, 10), ps.Normal(5, 1)], [0.8, 0.2, 0])
    x, node_weights = build_rule(np.arange(-400.0, 401), 12)
    densities = np.array([stats.norm.pdf(x), stats.laplace.pdf(x, 0, 10), stats.norm.pdf(x, 5)])
    evidences = prior.weights * (densities @ (node_weights * stats.t.pdf(6, 4, x)))
    posterior = prior.update(likelihood, data=[6])
    assert posterior.weights == pytest.approx(np.divide(evidences, sum(evidences)), abs=1e-8)
    assert posterior.evidence == pytest.approx(sum(evidences), rel=1e-7)
    assert "weights from 0.8, 0.2, 0 to" in str(posterior.report).replace("\n", " ")


def test_impossible_component_keeps_zero_weight():
    prior = ps.Mixture([ps.Uniform(0.5, 1), ps.Uniform(0.5, 4)])
    assert prior.update("Uniform(0, x)", data=2).weights == (0, 1)
    with pytest.raises(ps.InfeasibleError):
        prior.update("Uniform(0, x)", data=5)
