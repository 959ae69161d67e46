"""Fits of the families whose ends move with a shape, lie orders of magnitude apart, or are integers."""

import numpy as np
import pytest
from scipy import stats

import priorsmith as ps

GEV, GPD = ps.GeneralizedExtremeValue, ps.GeneralizedPareto


@pytest.mark.parametrize("shape", [-0.8, -0.3, 0.0, 0.3, 2.0])
@pytest.mark.parametrize("family", [GEV, GPD])
def test_tail_index_likelihood_reaches_scipy(family, shape):
    data = family(1000, 30, shape).rvs(1500, 1)
    reference, c, start = (
        (stats.genextreme, -shape, {"loc": 1000})
        if family is GEV
        else (stats.genpareto, shape, {"floc": data.min()})
    )
    expected = reference.logpdf(data, *reference.fit(data, c, scale=30, **start)).sum()
    assert ps.fit(family, data=data).logpdf(data).sum() >= expected - 1e-6


@pytest.mark.parametrize("family", [GEV, GPD])
def test_unbounded_tail_index_likelihood(family):
    with pytest.raises(ps.NoOptimumError, match="grows without limit as shape falls"):
        ps.fit(family, data=family(0, 1, -1.5).rvs(100, 0))


@pytest.mark.parametrize("points", [(10, 20, 40), (10, 20, 30), (1, 10, 100), (10, 20, 25)])
@pytest.mark.parametrize("family", [GEV, GPD])
def test_round_quantiles(family, points):
    prior = ps.fit(family, [f"quantile({p}) = {x}" for p, x in zip((0.1, 0.5, 0.9), points, strict=True)])
    np.testing.assert_allclose(prior.to_scipy().cdf(points), [0.1, 0.5, 0.9], rtol=1e-7)


@pytest.mark.parametrize("exponent", [1, 6, 30])
def test_log_uniform_spans_many_decades(exponent):
    prior = ps.fit("LogUniform", f"quantile(0.25) = 1e-{exponent}", f"quantile(0.75) = 1e{exponent}")
    np.testing.assert_allclose(np.log10(prior.values), [-2 * exponent, 2 * exponent], rtol=1e-7)


def test_log_uniform_likelihood():
    data = ps.LogUniform(1e-4, 1e4).rvs(200, 0)
    assert ps.fit("LogUniform", data=data).values == (data.min(), data.max())


def test_bounded_likelihood_limit():
    data = ps.ExGaussian(400, 40, 4000).rvs(30, 1)
    prior = ps.fit("ExGaussian", data=data)
    assert (prior.mu, prior.tau) == pytest.approx((data.min(), data.mean() - data.min()), rel=0.01)
    assert "approximates a limit" in prior.report.notes[0]


def test_hypergeometric_integers():
    assert ps.fit("Hypergeometric", "mean = 3", population=100, draws=10).successes == 30
    # The capture-recapture estimate is floor(marked * drawn / recaptured).
    assert ps.fit("Hypergeometric", data=[7], successes=100, draws=60).population == 857


def test_free_hypergeometric_is_recovered_from_its_moments():
    expected = ps.Hypergeometric(population=50, successes=12, draws=20)
    prior = ps.fit("Hypergeometric", f"mean = {expected.mean()}", f"var = {expected.var()}")
    assert prior.pmf(range(13)) == pytest.approx(expected.pmf(range(13)))


@pytest.mark.parametrize(
    ("name", "beliefs"), [("BetaBinomial", ["mean = 5"]), ("Hypergeometric", ["P10 = 2", "P90 = 8"])]
)
def test_free_size_that_approaches_a_limit(name, beliefs):
    """The limits are a Geometric and a Poisson, which have more entropy than any member."""
    with pytest.raises(ps.NoOptimumError, match="toward a limit outside the family"):
        ps.fit(name, *beliefs)
