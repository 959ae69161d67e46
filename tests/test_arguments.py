"""Priors called as their users would guess: standard members, other tools' names, and labelled arrays."""

import numpy as np
import pytest
from scipy import stats

import priorsmith as ps
from priorsmith.distributions.registry import as_prior


def test_standard_members():
    assert ps.Normal() == ps.Normal(0, 1)
    assert ps.Normal(sigma=3) == ps.Normal(0, 3)
    assert ps.StudentT(nu=4) == ps.StudentT(4, 0, 1)
    assert ps.StudentT(4, sigma=2) == ps.StudentT(4, 0, 2)
    assert ps.HalfCauchy() == ps.HalfCauchy(1)
    assert ps.Uniform() == ps.Uniform(0, 1)
    assert ps.LKJ(3) == ps.LKJ(3, 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ps.Normal(170),
        lambda: ps.Normal(mean=170),
        lambda: ps.StudentT(),
        lambda: ps.Uniform(upper=5),
        lambda: ps.LogNormal(0, scale=2),
        lambda: ps.Normal(mu=0, loc=1, sigma=1),
        lambda: as_prior("normal"),
        lambda: as_prior("LKJ(3)"),
        lambda: ps.Normal.from_state({"sigma": 2}),
        lambda: as_prior("StudentT(nu=4)"),
    ],
)
def test_parameters_with_units_have_no_default(call):
    with pytest.raises(ps.InputError):
        call()


def test_scipy_method_names():
    given = {"df": 4, "loc": 1, "scale": 2}
    assert ps.StudentT(**given).cdf(0.3) == pytest.approx(stats.t(**given).cdf(0.3), rel=1e-13)
    assert ps.Normal(loc=1, scale=2) == ps.Normal(mean=1, std=2) == ps.Normal(1, 2)
    assert ps.Normal().update("Normal(loc=x, scale=1)", [2]).mean() == pytest.approx(1)


def test_integer_draws_have_integer_dtype():
    for prior in (ps.maxent("mean = 4.5", support="1..6"), ps.Truncated(ps.Poisson(3), 1)):
        assert prior.rvs(5, rng=1).dtype.kind == "i"


def test_weights_align_by_label():
    pd = pytest.importorskip("pandas")
    experts = {"a": ps.Normal(0, 1), "b": ps.Normal(4, 1)}
    for priors in (experts, pd.Series(experts)):
        assert ps.pool(priors, pd.Series({"b": 1, "a": 3})).mean() == 1
    assert ps.pool(experts, pd.Series([1, 3])).mean() == 3
    with pytest.raises(ps.InputError, match="weights are named"):
        ps.pool(experts, pd.Series({"b": 1, "c": 3}))


def test_parameters_and_values_align_by_label():
    pd = pytest.importorskip("pandas")
    mean = pd.Series({"a": 0.0, "b": 1.0})
    cov = pd.DataFrame([[4, 0.5], [0.5, 1]], index=["b", "a"], columns=["b", "a"])
    prior = ps.MultivariateNormal(mean, cov)
    assert prior == ps.MultivariateNormal([0, 1], [[1, 0.5], [0.5, 4]], names=["a", "b"])
    assert ps.MultivariateNormal(mean, cov, names=["b", "a"]).marginal("b") == ps.Normal(1, 2)
    assert prior.logpdf(pd.Series({"b": 3.0, "a": 1.0})) == prior.logpdf([1, 3])
    assert np.array_equal(prior.logpdf(pd.DataFrame({"b": [3.0], "a": [1.0]})), prior.logpdf([[1, 3]]))
    with pytest.raises(ps.InputError, match="each of the labels"):
        ps.MultivariateNormal(mean.rename({"b": "c"}), cov)
    shares = ps.Dirichlet(pd.Series({"yes": 1, "no": 2}))
    for counts in (
        pd.Series({"no": 7, "yes": 3}),
        {"no": 7, "yes": 3},
        pd.DataFrame({"no": [7], "yes": [3]}),
    ):
        assert shares.update("Multinomial(10, x)", counts).marginal("yes") == ps.Beta(4, 9)


def test_unordered_input_is_rejected():
    pd = pytest.importorskip("pandas")
    shares = pd.Series([0, 1, 1, 1]).value_counts(normalize=True)
    with pytest.raises(ps.InputError, match="out of order"):
        ps.Categorical(shares)
    assert ps.Categorical(shares.sort_index()).pmf(1) == 0.75
    a, b = ps.Normal(0, 1), ps.Normal(3, 1)
    for call in (ps.Mixture, ps.pool):
        with pytest.raises(ps.InputError, match="set"):
            call({a, b}, [0.2, 0.8])
    with pytest.raises(ps.InputError, match="dict"):
        ps.Mixture({a: 0.2, b: 0.8})


@pytest.mark.parametrize("path", [None, "a\0b", "x" * 300, "~no such user/prior.json"])
def test_unwritable_path_is_rejected(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ps.InputError):
        ps.Normal().save(path)
    assert not list(tmp_path.iterdir())
