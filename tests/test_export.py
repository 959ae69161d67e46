"""Export tests that need no PyMC, NumPyro or Stan: SciPy, the tables, names and errors."""

import ast
import json
import pickle
import re
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import special, stats

import priorsmith as ps
from priorsmith.cli import main
from priorsmith.distributions.families import FAMILIES
from priorsmith.export import model_code
from priorsmith.export.live.tabulated import TabulatedPrior
from priorsmith.export.tables import (
    KNOTS_NOTE,
    build_compact_density_table,
    build_compact_mass_table,
    build_compact_quantile_table,
    choose_reference_distribution,
)
from priorsmith.numerics.bijectors import NUMPY
from priorsmith.targets import TARGETS
from tests.export_examples import LEVELS, UNIVARIATE, assert_draws_match, build_example, run_source

PYTHON_TARGETS = ("pymc", "numpyro", "scipy")
FREEFORM = ["jump", "smooth", "smooth below", "staircase", "kink", "gap", "pooled", "posterior"]


def compute_log_density(frozen, prior, x):
    return frozen.logpmf(x) if prior.discrete else frozen.logpdf(x)


@pytest.mark.parametrize("name", UNIVARIATE)
def test_scipy_object_matches_prior(name):
    prior = build_example(name)
    frozen, x = pickle.loads(pickle.dumps(prior.to_scipy())), prior.ppf(LEVELS)
    np.testing.assert_allclose(compute_log_density(frozen, prior, x), prior.logpdf(x), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(frozen.cdf(x), prior.cdf(x), atol=1e-9)
    assert_draws_match(frozen.rvs(size=500, random_state=1), prior)


def test_scipy_object_moments_and_generator():
    frozen = build_example("jump").to_scipy()
    assert isinstance(frozen.dist, stats.rv_continuous)
    assert (frozen.mean(), frozen.var(), frozen.sf(0)) == pytest.approx((0, 1, 0.25), abs=1e-8)
    assert frozen.rvs(random_state=np.random.default_rng(1)) == frozen.rvs(
        random_state=np.random.default_rng(1)
    )


@pytest.mark.parametrize("name", UNIVARIATE)
def test_scipy_source_meets_stated_accuracy(name):
    prior = build_example(name)
    source = prior.code("scipy")
    stated = re.search(r"right to (\S+) in probability", source)
    frozen, x = run_source(source)["x"], prior.ppf(np.linspace(0.001, 0.998, 77))
    np.testing.assert_allclose(frozen.cdf(x), prior.cdf(x), rtol=0, atol=float(stated[1]) if stated else 3e-9)
    np.testing.assert_allclose(
        compute_log_density(frozen, prior, x), prior.logpdf(x), atol=1e-3 if stated else 1e-8
    )
    assert_draws_match(frozen.rvs(size=200, random_state=1), prior)


@pytest.mark.parametrize("name", ["Dirichlet", "Multinomial", "MultivariateNormal", "Wishart"])
def test_scipy_multivariate(name):
    prior = build_example(name)
    x = prior.rvs(rng=1)
    for frozen in (prior.to_scipy(), run_source(prior.code("scipy"))["x"]):
        assert compute_log_density(frozen, prior, x) == pytest.approx(prior.logpdf(x), rel=1e-10)


@pytest.mark.parametrize("name", [*FREEFORM, "Beta(0.6, 0.8)", "Mixture([Normal(-30, 1), Cauchy(5, 1e-3)])"])
def test_live_log_density_at_tails_breaks_and_bounds(name):
    prior = build_example(name)
    low, high = prior.interval(0.99)
    x = np.concatenate(
        [np.linspace(low - 30, high + 30, 3001), prior.ppf(LEVELS), prior.breaks(), prior.support()]
    )
    x = x[np.isfinite(x)]
    np.testing.assert_allclose(
        TabulatedPrior.from_prior(prior).logpdf(x, NUMPY), prior.logpdf(x), rtol=1e-9, atol=1e-9
    )


@pytest.mark.parametrize(
    "name", ["power law", "counts", "points", "NegativeBinomial(mean=1e7, dispersion=30)"]
)
def test_live_mass_table(name):
    prior, z = build_example(name), np.linspace(-5, 5, 1000)
    table = TabulatedPrior.from_prior(prior)
    x = table.from_score(z, NUMPY)
    assert (prior.cdf(x) >= special.ndtr(z) - 1e-7).all()
    assert (prior.cdf(x) - prior.pmf(x) <= special.ndtr(z) + 1e-7).all()
    np.testing.assert_allclose(table.logpdf(x, NUMPY), prior.logpdf(x), atol=1e-6)
    assert (table.logpdf(x + 0.25, NUMPY) == -np.inf).all()


def test_compact_mass_table_knot_count():
    assert len(build_compact_mass_table(build_example("power law")).values) < 1000


@pytest.mark.parametrize("name", FREEFORM)
def test_compact_quantile_table_size_and_accuracy(name):
    prior, p = build_example(name), np.linspace(0, 1, 2001)[1:-1]
    reference = choose_reference_distribution(prior)
    table = build_compact_quantile_table(prior, reference)
    assert len(table.spline.z) < 200
    assert np.abs(prior.cdf(table.from_score(reference.ppf(p))) - p).max() < table.error == 1e-6


def test_reference_is_normal_except_at_large_jumps():
    assert (
        choose_reference_distribution(build_example("smooth"))
        == choose_reference_distribution(build_example("kink"))
        == ps.Normal(0, 1)
    )
    assert isinstance(choose_reference_distribution(build_example("jump")), ps.Mixture)


@pytest.mark.parametrize(
    ("target", "line"),
    [
        ("stan", "theta ~ gamma(2, 4);"),
        ("pymc", 'theta = pm.Gamma("theta", alpha=2.0, beta=4.0)'),
        ("numpyro", 'theta = numpyro.sample("theta", dist.Gamma(concentration=2.0, rate=4.0))'),
        ("scipy", "theta = stats.gamma(a=2.0, scale=0.25)"),
    ],
)
def test_native_family_source(target, line):
    assert line in map(str.strip, ps.Gamma(2, scale=0.25).code(target, "theta").splitlines())


@pytest.mark.parametrize("target", TARGETS)
def test_source_comments_list_beliefs(target):
    assert re.search(r"(#|//) +P\(x > 0\) = 0.25\n", build_example("jump").code(target))


@pytest.mark.parametrize("target", PYTHON_TARGETS)
def test_model_code_declares_every_family(target):
    tree = ast.parse(model_code({name: build_example(name) for name in FAMILIES}, target))
    assigned = {
        node.targets[0].id
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    }
    assert set(FAMILIES) <= assigned


@pytest.mark.parametrize(
    "name",
    ['a"); boom() #', "a\nboom()", "a\rboom()", "a\u2028boom()", "a\\", "coding: utf-7 +AAo-boom()", "\0"],
)
def test_names_are_escaped(name):
    prior = ps.Normal(0, 1)
    for target in PYTHON_TARGETS:
        tree = ast.parse(prior.code(target, name).encode())
        assert "boom" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    program = [line for line in prior.code("stan", name).splitlines() if not line.startswith("//")]
    assert re.fullmatch(r"parameters \{ +real (\w+);\}model \{ +\1 ~ normal\(0, 1\);\}", "".join(program))


def test_names_become_distinct_identifiers():
    names = ["a b", "a_b", "yield", "durée", "θ", "stats", "len", "2nd", "a_b_table"]
    namespace = run_source(model_code({name: ps.Normal(i, 1) for i, name in enumerate(names)}, "scipy"))
    expected = ["a_b_1", "a_b", "yield_1", "duree", "theta", "stats_1", "len_1", "x_2nd", "a_b_table"]
    assert [namespace[name].mean() for name in expected] == list(range(len(names)))


def test_point_mass_exports_as_constant():
    prior = ps.DiscreteUniform(3, 3)
    assert "transformed data {\n  real x = 3;" in prior.code("stan")
    assert all("x = 3.0\n" in prior.code(target) for target in PYTHON_TARGETS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.Normal(0, 1).code("winbugs"), "the targets are stan, pymc, numpyro, scipy"),
        (lambda: ps.Normal(0, 1).code("stan", name=" "), "name must be text"),
        (lambda: ps.LKJ(3, 2).code("scipy"), "SciPy has no LKJ"),
        (lambda: ps.LKJ(3, 2).to_scipy(), "SciPy has no LKJ"),
        (lambda: ps.Wishart(1, np.eye(3)).code("stan"), "has no density"),
        (lambda: ps.DiscreteUniform(10**10, 10**10 + 5).code("stan"), "Stan's integers end"),
    ],
)
def test_export_errors(call, message):
    with pytest.raises(ps.InputError, match=message):
        call()


@pytest.mark.parametrize(("package", "arguments"), [("pymc", ["x"]), ("numpyro", [])])
def test_missing_framework_error_has_install_command(monkeypatch, package, arguments):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        getattr(ps.Normal(0, 1), f"to_{package}")(*arguments)


def run_export(*arguments):
    return CliRunner().invoke(main, ["export", *arguments])


def test_export_command(tmp_path):
    build_example("smooth").save(tmp_path / "prior.json")
    result = run_export(str(tmp_path / "prior.json"), "--to", "stan", "--name", "wait")
    assert result.stdout == build_example("smooth").code("stan", "wait")
    assert json.loads(run_export("Beta(2, 5)", "--to", "pymc", "--json").stdout)["code"] == ps.Beta(
        2, 5
    ).code("pymc")
    without_target = run_export("Beta(2, 5)")
    assert without_target.exit_code == 2
    assert "--to stan" in without_target.stderr


@pytest.mark.parametrize("name", ["gap", "pooled", "posterior"])
def test_compact_quantile_table_tail_accuracy(name):
    prior, z = build_example(name), np.array([8.0, 15.0, 30.0])
    x = build_compact_quantile_table(prior, ps.Normal(0, 1)).from_score(z)
    np.testing.assert_allclose(-special.ndtri(prior.sf(x)), z, atol=2e-3)


def test_compact_mass_table_tail_accuracy():
    prior, values = build_example("counts"), np.array([200.0, 1000.0, 4000.0])
    np.testing.assert_allclose(
        build_compact_mass_table(prior).logpdf(values), prior.logpdf(values), atol=1e-3
    )
    assert all(KNOTS_NOTE[:40] in prior.code(target) for target in ("pymc", "numpyro", "stan"))


@pytest.mark.parametrize("target", ["pymc", "numpyro", "stan"])
def test_mixture_is_tabulated_only_with_separated_modes(target):
    assert "spline(" in build_example("Mixture([Normal(-6, 1), Normal(6, 1)])").code(target)
    assert "spline(" not in build_example("Mixture([Normal(0, 1), Normal(2, 3)])").code(target)


def test_compact_quantile_table_drops_straight_knots():
    table = build_compact_quantile_table(ps.LogNormal(1, 0.5), ps.Normal(0, 1))
    assert len(table.spline.z) == 2
    z = np.array([-30, -1, 0.3, 30])
    np.testing.assert_allclose(table.from_score(z), np.exp(1 + 0.5 * z), rtol=1e-7)


@pytest.mark.parametrize(
    "name", [*FREEFORM, "Cauchy(1e6, 0.001)", "Beta(0.6, 0.8)", "Mixture([Normal(0, 5), Normal(3, 0.01)])"]
)
def test_compact_density_table_accuracy(name):
    prior = build_example(name)
    table = build_compact_quantile_table(prior, choose_reference_distribution(prior))
    pieces, x = build_compact_density_table(prior, table), prior.ppf(np.linspace(0.0013, 0.9991, 400))
    y = table.link.to_unconstrained(x)
    rows = pieces[np.searchsorted(pieces[:-1, 1], y)]
    actual = np.polyval(rows[:, 2:].T, 2 * (y - rows[:, 0]) / (rows[:, 1] - rows[:, 0]) - 1)
    np.testing.assert_allclose(actual, prior.logpdf(x), atol=2e-5, rtol=0)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["HalfStudentT", "LogitNormal"])
def test_exact_source_has_no_table(name, target):
    assert "table" not in build_example(name).code(target)


def test_scipy_half_student_t_has_infinite_variance():
    frozen = run_source(ps.HalfStudentT(2, 1).code("scipy"))["x"]
    assert (frozen.mean(), frozen.var()) == pytest.approx((2**0.5, np.inf))
    assert frozen.sf(1e9) == pytest.approx(1e-18, rel=1e-9, abs=0)


@pytest.mark.parametrize("target", TARGETS)
def test_source_keeps_part_names(target):
    source = ps.MultivariateNormal([1, 2], np.eye(2), names=["alpha", "gamma"]).code(target)
    assert "gamma" in re.sub(r"(#|//).*", "", source)


@pytest.mark.parametrize(
    "name", ["Gamma", "Geometric(0.3, start=0)", "smooth", "points", "power law", "HalfStudentT"]
)
def test_scipy_source_with_shape(name):
    prior = build_example(name)
    frozen = run_source(prior.code("scipy", shape=(50, 4)))["x"]
    draws = frozen.rvs(random_state=1)
    assert draws.shape == np.shape(frozen.median()) == (50, 4)
    assert_draws_match(draws, prior)


@pytest.mark.parametrize("shape", [0, -1, 2.5, "3", (2, None), True, 2**31])
def test_invalid_shape(shape):
    with pytest.raises(ps.InputError, match="shape must be an integer from 1"):
        ps.Normal(0, 1).code("stan", shape=shape)
