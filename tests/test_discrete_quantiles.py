"""Quantiles at a step of a discrete cdf agree with the belief in the prior and in both SciPy exports."""

import numpy as np
import pytest
from scipy import stats

import priorsmith as ps
from tests.export_examples import run_source

SOLVERS = {
    "fit": lambda *beliefs: ps.fit(ps.NegativeBinomial, *beliefs),
    "maxent": lambda *beliefs: ps.maxent(*beliefs, support="counts"),
    "smooth": lambda *beliefs: ps.smooth(*beliefs, support="counts"),
}


def build_representations(prior):
    return prior, prior.to_scipy(), run_source(prior.code("scipy"))["x"]


def assert_quantile(prior, tail, expected):
    for distribution in build_representations(prior):
        assert distribution.ppf(1 - tail) == expected
        assert distribution.isf(tail) == expected
        if tail == 0.5:
            assert distribution.median() == expected
        else:
            assert distribution.interval(1 - 2 * tail)[1] == expected


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("mean", "threshold", "tail"),
    [(10, 25, 0.05), (2, 5, 0.1), (4, 20, 0.001), (20, 50, 0.025), (300, 700, 0.05), (8000, 20000, 0.0123)],
)
def test_stated_tail_probability_gives_threshold(solver, mean, threshold, tail):
    assert_quantile(SOLVERS[solver](f"mean = {mean}", f"P(x > {threshold}) = {tail}"), tail, threshold)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("mean", "median"), [(10, 9), (5, 3), (200, 180)])
def test_stated_median_is_preserved(solver, mean, median):
    assert_quantile(SOLVERS[solver](f"mean = {mean}", f"median = {median}"), 0.5, median)


@pytest.mark.parametrize(("shortfall", "offset"), [(1e-11, 0), (1e-8, 1)])
def test_tolerance_in_families_and_composites(shortfall, offset):
    below = 0.5 - shortfall
    categorical = ps.Categorical([0.25, below - 0.25, 1 - below])
    for prior, step in [
        (ps.Bernoulli(1 - below), 0),
        (ps.Geometric(below), 1),
        (categorical, 1),
        (ps.Truncated(categorical, upper=5), 1),
        (ps.ZeroInflated(ps.Truncated(ps.Poisson(3), lower=1), below), 0),
        (ps.Mixture([ps.DiscreteUniform(0, 4), ps.DiscreteUniform(5, 9)], [below, 1 - below]), 4),
    ]:
        assert_quantile(prior, 0.5, step + offset)


def test_stated_step_with_negligible_mass():
    assert_quantile(SOLVERS["maxent"]("mean = 1000", "P(x > 10000) = 5%"), 0.05, 10000)


def test_tolerance_is_relative_to_smaller_tail():
    values = np.array([20.0, 50.0, 150.0])
    for distribution in build_representations(ps.NegativeBinomial(mean=1, dispersion=1)):
        assert (distribution.isf(0.5**values) == values - 1).all()
        assert (distribution.isf(0.999999 * 0.5**values) == values).all()
    assert ps.Poisson(300).ppf(1e-30) == stats.poisson(300).ppf(1e-30)


def test_tolerance_skips_no_step():
    prior = ps.DiscreteUniform(1, 10**12)
    assert prior.median() == 5 * 10**11
    assert prior.ppf(0.3 + 3e-13) == 3 * 10**11 + 1


@pytest.mark.parametrize("solver", ["maxent", "smooth"])
@pytest.mark.parametrize("mean", [2, 20, 5000])
def test_scipy_source_moments_of_wide_count(solver, mean):
    prior = SOLVERS[solver](f"mean = {mean}", f"P(x > {2.5 * mean}) = 5%")
    frozen, values = run_source(prior.code("scipy"))["x"], np.arange(300.0 * mean)
    masses = prior.pmf(values)
    assert frozen.mean() == pytest.approx(mean, rel=1e-7)
    assert frozen.var() == pytest.approx(masses @ (values - mean) ** 2, rel=1e-4)
    assert frozen.moment(2) == pytest.approx(masses @ values**2, rel=1e-4)
    assert frozen.entropy() == pytest.approx(stats.entropy(masses), rel=1e-5)


def test_scipy_source_preserves_infinite_mean():
    assert run_source(ps.maxent("E[log(x)] = 1", support="1..inf").code("scipy"))["x"].mean() == np.inf
