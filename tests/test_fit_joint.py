"""Dirichlet, LKJ and Categorical from beliefs."""

import numpy as np
import pytest
from scipy import optimize, stats

import priorsmith as ps

QUARTILES = {"a": (0.5, 0.55, 0.6), "b": (0.22, 0.3, 0.35), "c": (0.11, 0.15, 0.2)}
BELIEFS = [
    f"quantile({name}, {level}) = {value}"
    for name, values in QUARTILES.items()
    for level, value in zip((0.25, 0.5, 0.75), values, strict=True)
]


def test_closest_dirichlet():
    prior = ps.fit(ps.Dirichlet, *BELIEFS, closest=True)
    np.testing.assert_allclose(prior.alpha, [16.04, 8.61, 4.62], atol=0.005)
    assert prior.names == ("a", "b", "c")
    assert [row.belief.text for row in prior.report.rows] == BELIEFS


def test_dirichlet_conflict():
    with pytest.raises(ps.InfeasibleError, match="closest=True") as caught:
        ps.fit(ps.Dirichlet, *BELIEFS)
    assert caught.value.conflict == [0, 1, 2]


@pytest.mark.parametrize("size", [2, 3, 12])
def test_recovers_random_dirichlet(size):
    alpha = np.exp(np.random.default_rng(size).uniform(-1, 5, size))
    marginals = [stats.beta(a, alpha.sum() - a) for a in alpha]
    beliefs = [
        f"quantile(s{i}, {p}) = {float(m.ppf(p))!r}" for i, m in enumerate(marginals) for p in (0.1, 0.9)
    ]
    np.testing.assert_allclose(ps.fit("dirichlet", beliefs).alpha, alpha, rtol=1e-7)


def test_concentration_maximizes_entropy():
    means = np.array([0.2, 0.3, 0.5])
    best = optimize.minimize_scalar(lambda total: -stats.dirichlet(total * means).entropy(), (1, 3, 20))
    prior = ps.fit(ps.Dirichlet, "mean(a) = 0.2", "mean(b) = 0.3", names=["a", "b", "rest"])
    np.testing.assert_allclose(prior.alpha, best.x * means, rtol=1e-5)


def test_belief_about_sum_of_shares():
    prior = ps.fit(
        'Dirichlet(names=["a", "b", "c"])', "mean(a) = 0.2", "mean(b) = 0.3", "P(b + a > 0.7) = 5%"
    )
    assert stats.beta(prior.alpha[:2].sum(), prior.alpha[2]).sf(0.7) == pytest.approx(0.05)


def test_slack_beliefs_give_uniform_dirichlet():
    assert ps.fit(ps.Dirichlet, "mean(a) <= 0.5", names=["a", "b", "c"]).alpha.tolist() == [1, 1, 1]


def test_inconsistent_means_recommend_names():
    with pytest.raises(ps.InfeasibleError, match="names=") as caught:
        ps.fit(ps.Dirichlet, "mean(a) = 0.2", "mean(b) = 0.3")
    assert caught.value.allowed.lower == pytest.approx(0.8)


@pytest.mark.parametrize("family", [ps.LKJ, ps.LKJCholesky])
@pytest.mark.parametrize(
    "belief", ["P(-0.3 < x < 0.3) = 0.8", "P(abs(rho) > 0.3) = 0.2", "quantile(0.9) = 0.3"]
)
def test_lkj_from_one_correlation(family, belief):
    prior = ps.fit(family, belief, dim=4)
    assert type(prior) is family
    assert stats.beta(prior.eta + 1, prior.eta + 1, -1, 2).ppf(0.9) == pytest.approx(0.3)


def test_slack_belief_gives_uniform_lkj():
    assert ps.fit("LKJ(dim=3)", "sd <= 0.9") == ps.LKJ(3, 1)


def test_lkj_sd_is_bounded_by_dimension():
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.fit(ps.LKJ, "sd = 0.5", dim=10)
    assert caught.value.allowed.upper == pytest.approx(1 / 3)


def test_categorical_maximizes_entropy():
    prior = ps.fit(ps.Categorical, "mean = 4.5", support="1..6")
    np.testing.assert_allclose(prior.p, [0, 0.05435, 0.07877, 0.11416, 0.16545, 0.23977, 0.34749], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["dirichlet", "mean(a) = 0.2"], {}, "names="),
        (["dirichlet", "P(a > b) = 0.2"], {}, "one share"),
        (["dirichlet", "mean(a + b) = 1"], {}, "always 1"),
        (["dirichlet", "mean(c) = 0.2"], {"names": ["a", "b"]}, "unknown"),
        (["dirichlet", "mean(a) = 0.2"], {"names": ["a", "a"]}, "different"),
        (["lkj", "sd = 0.2"], {}, "dim="),
        (["lkj", "sd(a) = 0.2", "sd(b) = 0.2"], {"dim": 3}, "about one"),
    ],
)
def test_invalid_arguments(arguments, options, message):
    with pytest.raises(ps.InputError, match=message):
        ps.fit(*arguments, **options)
