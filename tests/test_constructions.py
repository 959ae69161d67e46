"""Each construction in the manual gives its family, and `simulate` and `draw` do what they say."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import priorsmith as ps

PAGE = (Path(__file__).parents[1] / "docs" / "constructions.md").read_text(encoding="utf-8")
SETUP, *SECTIONS = PAGE.partition("## The constructions")[2].split("### ")
#: With some thirty seeded checks, a right construction passes by far and a wrong one fails by far.
SIGNIFICANCE = 1e-4


def get_code(section):
    return re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]


def compute_p_value(draws, prior):
    if not prior.discrete:
        return stats.kstest(draws, prior.cdf).pvalue
    # A count spread evenly over its own step of the cdf is uniform.
    spread = prior.cdf(draws) - np.random.default_rng(99).random(len(draws)) * prior.pmf(draws)
    return stats.kstest(spread, "uniform").pvalue


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.partition("\n")[0])
def test_construction_matches_family(section):
    names = {"np": np, "ps": ps}
    exec(get_code(SETUP) + get_code(section), names)
    draws, family = names["draws"], names["family"]
    if draws.ndim == 1:
        assert compute_p_value(draws, family) > SIGNIFICANCE
        return
    for index in np.ndindex(family.shape):
        assert compute_p_value(draws[:, *index], family.marginal(*index)) > SIGNIFICANCE
    assert (
        stats.ks_2samp(family.logpdf(draws), family.logpdf(family.rvs(len(draws), 0))).pvalue > SIGNIFICANCE
    )


def test_goodness_of_fit_rejects_wrong_family():
    assert (
        compute_p_value(ps.Poisson(6).rvs(20_000, 0), ps.NegativeBinomial(mean=6, dispersion=30))
        < SIGNIFICANCE
    )
    assert compute_p_value(ps.StudentT(10, 0, 1).rvs(20_000, 0), ps.Normal(0, 1)) < SIGNIFICANCE


def test_names_are_independent_variables():
    z = ps.Normal(0, 1)
    assert not ps.simulate("a - a", a=z).any()
    assert ps.simulate("a - b", a=z, b=z, rng=0).var() == pytest.approx(2, rel=0.05)
    assert_array_equal(ps.simulate("a", a=z, size=9, rng=3), ps.draw(a=z, size=9, rng=3)["a"])


def test_integer_draws_do_not_overflow():
    assert_allclose(ps.simulate("k * k * k", k=ps.Poisson(1e9), size=5, rng=0), 1e27, rtol=1e-3)


def test_source_types():
    table = ps.draw(
        size=4,
        rng=0,
        n=10,
        t=[1, 2, 3, 4],
        w=ps.Dirichlet([1, 2], names=["on", "off"]),
        r="LKJ(2, 1)",
        total="w_on + w_off + exp(0)",
        k="Binomial(n * t, w_on)",
        y="normal(mean=k, sd=1e-9)",
    )
    assert list(table) == ["n", "t", "w_on", "w_off", "r_0_0", "r_1_0", "r_1_1", "total", "k", "y"]
    assert {column.shape for column in table.values()} == {(4,)}
    assert_allclose(table["total"], 2)
    assert_allclose(table["y"], table["k"], atol=1e-7)


@pytest.mark.parametrize("family", [*ps.families("continuous").values(), *ps.families("counts").values()])
def test_parameters_from_columns(family):
    if family in (ps.Categorical, ps.ZeroInflated):
        with pytest.raises(ps.InputError, match="cannot differ from draw to draw"):
            ps.simulate(f"{family.__name__}([a, 1 - a])", a=0.5)
        return
    member = family.build_example()
    columns = {f"the_{name}": value for name, value in member.parameters.items()}
    text = f"{family.__name__}({', '.join(f'{name}=the_{name}' for name in member.parameters)})"
    assert compute_p_value(ps.simulate(text, size=2000, rng=0, **columns), member) > SIGNIFICANCE


@pytest.mark.parametrize(
    ("formula", "sources", "message"),
    [
        ("log(a)", {"a": "Normal(0, 1)"}, r"undefined in [\d,]+ of 10,000 draws, as at a = -"),
        ("a + c", {"a": "Normal(0, 1)"}, "unknown name 'c'"),
        ("Poisson(a)", {"a": "Normal(0, 1)"}, "draws, Poisson: mean must be"),
        ("Uniform(a, 1)", {"a": "Normal(0, 1)"}, "draws, Uniform"),
        ("besselj(a)", {"a": "Normal(0, 1)"}, "unknown function 'besselj'"),
        ("a", {"a": ps.Normal}, "a: expected a prior"),
        ("a", {"a": "gamma"}, "a: Gamma needs its parameters"),
        ("a", {"a": [1, 2]}, "must hold size = 10000 values"),
        ("a", {"a": "Normal(0, 1)", "size": 0}, "1 or more"),
        ("a", {"a": "Normal(0, 1)", "size": 10**12}, "over the limit"),
        ("a", {}, "give a prior"),
        ("w_0", {"w": "Dirichlet([1, 1])", "w_0": 1}, "already gives the column w_0"),
    ],
)
def test_invalid_input_messages(formula, sources, message):
    with pytest.raises(ps.InputError, match=message):
        ps.simulate(formula, **{"rng": 0, **sources})
