"""Model text, its errors and limits, and a model's files, plots and commands."""

import json
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import priorsmith as ps
from priorsmith import storage
from priorsmith.beliefs.parser import parse_beliefs
from priorsmith.cli import main
from priorsmith.plots import new_figure

TRIAL = """
    cases(age) ~ Binomial(200, risk(age))   # any order
    risk(age) = expit(intercept +
        slope * (age - 50) / 10)
    intercept ~ Normal(-3, 0.5); slope ~ Normal(0.2, 0.4)  // two on a line
    tau ~ HalfNormal(0.3)
    site[4] ~ Normal(0, tau)
    oldest = risk(age=90)
    count = cases(70)
"""
NORMAL = "a ~ Normal(0, 1)\n"


def test_draws_follow_the_definitions():
    draws = ps.Model(TRIAL).draw(50, rng=1)
    assert list(draws) == ["intercept", "slope", "tau", "site", "oldest", "count"]
    assert draws["site"].shape == (50, 4)
    assert_allclose(draws["oldest"], special.expit(draws["intercept"] + 4 * draws["slope"]))


def test_each_distinct_call_is_one_draw():
    model = ps.Model('g(k) ~ Normal(0, 1)\nsame = g(2) - g(1 + 1)\nother = g("a") - g("b")')
    assert not model.draw(20, rng=0)["same"].any()
    assert model.measure("var(other)") == pytest.approx(2, rel=2e-3)


def test_covariates_can_be_quantities_categories_and_indices():
    model = ps.Model(
        'b[3] ~ Normal(0, 1)\nf(j, sex) = b[j] + 10 * (sex = "f")\nsquare(v) = v^2\n'
        'y = square(f(2, "f") + 1) + f(0, "m")'
    )
    draws = model.draw(9, rng=0)
    assert_allclose(draws["y"], (draws["b"][:, 2] + 11) ** 2 + draws["b"][:, 0])


def test_names_of_statistics_and_families_are_quantities():
    model = ps.Model("beta ~ Beta(2, 2)\np(t) = beta * t\nmean = p(2)\ne ~ Normal(5, 1)")
    assert model.measure("P(p(2) < 1)") == pytest.approx(0.5)
    assert model.measure("mean(mean + e)") == pytest.approx(6, abs=1e-3)


def test_parts_and_keywords():
    normal = ps.MultivariateNormal([0, 1], [[1, 0.5], [0.5, 4]], names=["u", "v"])
    model = ps.Model(
        normal,
        {"unit cost": stats.gamma(2)},
        ps.Model("b[2] ~ Normal(0, 1)"),
        w=ps.Dirichlet([1, 3], names=["on", "off"]),
        n=3,
        f=lambda u, b, n, offset=1: u + n * b.sum(axis=1) + offset,
        total="u + v + `unit cost` * w_on",
    )
    draws = model.draw(6, rng=0)
    assert_allclose(draws["f"], draws["u"] + 3 * draws["b"].sum(axis=1) + 1)
    assert model.measure("var(u + v)") == pytest.approx(6, rel=2e-3)
    assert model.measure("mean(total)") == pytest.approx(1.5, abs=2e-3)
    assert model.marginal("w_on") == ps.Beta(1, 3)


def test_arrays_are_resampled_by_row():
    model = ps.Model(a=[1, 2, 3, 4], b=[10, 20, 30, 40], gap="b - 10 * a")
    assert not model.draw(50, rng=0)["gap"].any()
    assert model.measure("mean(a * b)") == pytest.approx(75)


def test_constant_matrix_entry_is_measured():
    assert ps.Model(r=ps.LKJ(3, 2)).measure("mean(r_0_0)") == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ Normal", ["y.mu", "y.sigma"]),
        ("y[5] ~ StudentT(nu=4, mu=0)", ["y.sigma"]),
        ("y ~ Gamma(mean=2)", ["y.sd"]),
        ("y ~ Gamma(scale=2)", ["y.shape"]),
        ("y ~ Beta", ["y.alpha", "y.beta"]),
        ("y ~ Truncated(Normal, lower=0)", ["y.mu", "y.sigma"]),
        (NORMAL + "y(t) ~ ZeroInflated(Poisson(exp(a * t)))", ["y.zero"]),
    ],
)
def test_free_hyperparameters(text, expected):
    model = ps.Model(text)
    assert [each.name for each in model.hyperparameters] == expected
    assert storage.loads(storage.dumps(model)).text == model.text
    complete = model.with_hyperparameters([0.5] * len(expected))
    assert not complete.hyperparameters and storage.loads(storage.dumps(complete)).text == complete.text


def test_free_hyperparameters_block_only_their_descendants():
    model = ps.Model(NORMAL + "b ~ Normal(mu=0)\ny = a + b")
    assert model.measure("sd(2 * a)") == pytest.approx(2)
    with pytest.raises(ps.InputError, match="b: Normal needs its parameters, but sigma is free"):
        model.measure("sd(y)")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "slope ~ Normal(0, 1)\ny = 2 * slop",
            r"line 2: .*did you mean slope\?\n    y = 2 \* slop\n {12}\^{4}",
        ),
        ("a <- 3", "expected ~ or ="),
        ("a = Normal(0, 1)", "write ~ before a prior"),
        (NORMAL + "b ~ exp(a)", "write = before a formula"),
        ("a = b\nb = c + 1\nc = 2 * a", "cycle a -> b -> c -> a"),
        ("x(t) ~ Normal(x(t - 1), 1)", "x depends on itself"),
        (NORMAL + "a = 2", "line 2: a is already defined in line 1"),
        ("a ~ Nromal(0, 1)", r"Did you mean Normal\?"),
        ("a ~ Normal(0, 1\nb ~ Normal(0, 1)", "line 1: this bracket is never closed"),
        ("s = -2\na ~ Normal(0, s)", "line 2: Normal: sigma must be"),
        (NORMAL + "logit(p) = a", "built-in function"),
        (NORMAL + "f(t) = a * t\ny = f", r"write f\(t\)"),
        (NORMAL + "f(t) = a * t\ny = f(1, 2)", r"write f\(t\)"),
        (NORMAL + "risk(t) = a * t\ny = rsk(1)", r"did you mean risk\?"),
        (NORMAL + 'f(t) = a * t\ny = f("old")', "mixes a category with numbers"),
        (NORMAL + "y = sum(a)", "sum needs a vector"),
        ("b[3] ~ Normal\ny = b[3]", "from 0 to 2, not 3"),
        ("b[3] ~ Normal\nc[4] ~ Normal\ny = b + c", "line 3: vectors of lengths 3 and 4"),
        ("y ~ Binomial(p=0.5)", "n of Binomial must be given"),
        (NORMAL + "y ~ Mixture([Normal(a, 1), Normal(0, 1)])", "cannot differ from draw to draw"),
        ("# nothing", "needs a definition"),
        ("b[20001] ~ Normal", "from 1 to 20,000"),
        ("b[15000] ~ Normal\nc = b^2", "30,000 quantities; the limit is 20,000"),
        ("\n".join(f"b{i} ~ Normal" for i in range(101)), "202 free hyperparameters; the limit is 200"),
        (NORMAL + "y = " + "exp(" * 70 + "a" + ")" * 70, "nested too deeply"),
        (
            "y = f0(1)\nf30(t)[50] ~ Normal(t, 1)\n"
            + "\n".join(f"f{i}(t) = f{i + 1}(2 * t) + f{i + 1}(2 * t + 1)" for i in range(30)),
            "the calls expand beyond",
        ),
    ],
    ids=range(26),
)
def test_invalid_text_raises(text, message):
    with pytest.raises(ps.InputError, match=message):
        ps.Model(text)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda slop: slop, r"did you mean slope\?"),
        (lambda slope: slope.sum(), "one number for each"),
        (lambda slope: float(slope), "raised TypeError"),
        (lambda slope: np.log(slope), "undefined in"),
    ],
)
def test_invalid_function_raises(function, message):
    with pytest.raises(ps.InputError, match=message):
        ps.Model("slope ~ Normal(0, 1)", y=function).draw(50, rng=0)


def test_long_chain_needs_no_recursion():
    model = ps.Model("x0 ~ Normal(0, 1)\n" + "\n".join(f"x{i} = x{i - 1} + 1" for i in range(1, 1500)))
    draws = pickle.loads(pickle.dumps(model)).draw(3, rng=0)
    assert_allclose(draws["x1499"], draws["x0"] + 1499)


def test_beliefs_name_calls_and_elements():
    model = ps.Model(TRIAL, w=ps.Dirichlet([1, 2]))
    beliefs = parse_beliefs(["interval(risk(25 * 2), 90%) = [2%, 15%]", "sd(site) = 1"], model.scope)
    assert beliefs[0].text == "quantile(risk(50), 5%) = 0.02"
    assert beliefs[2].statistic.of.name == "site[0]"
    with pytest.raises(ps.InputError, match=r"elements differ; name one, as in w\[0\]"):
        model.measure("mean(w)")


def test_save_and_pickle_keep_the_draws(tmp_path):
    copula = ps.GaussianCopula({"u": "Gamma(2, rate=1)", "v": "Poisson(3)"}, [[1, 0.5], [0.5, 1]])
    smooth = ps.smooth("median = 3", "quantile(90%) = 9", support="positive")
    extra = "t ~ Truncated(Normal(u, s), lower=0)\nw ~ Dirichlet([1, 2])"
    model = ps.Model(TRIAL, copula, extra, s=smooth, rows=[1.5, 2.5], y="t * v * w_0 * rows")
    model = ps.Model(model, {"two\nlines": "Normal(y, 1)", "z": "2 * `two\nlines`"})
    model.save(tmp_path / "model.json")
    for copy in (ps.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model)
        assert_array_equal(copy.rvs(5, rng=1), model.rvs(5, rng=1))


def test_python_function_is_not_saved(tmp_path):
    with pytest.raises(ps.InputError, match="total is the Python function"):
        ps.Model(NORMAL, total=lambda a: 2 * a).save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_html_escapes_names():
    assert "<b>" not in ps.Model({"<b>": "Normal(0, 1)"})._repr_html_()


def test_plot_shows_priors_outcomes_and_fans():
    model = ps.Model("a ~ Normal\nb ~ Normal(0, 1)\ny(dose) = a + b * dose")
    fitted = storage.loads(storage.dumps(ps.fit(model, "interval(y(0), 90%) = [1, 3]")))
    fitted.plot(figure=(figure := new_figure()), covariates={"dose": (0, 4)})
    assert [axes.get_xlabel() for axes in figure.axes] == ["a", "b", "y(0)", "dose"]
    assert "quantile(y(0), 5%) = 1" in [text.get_text() for text in figure.axes[2].get_legend().get_texts()]
    band = figure.axes[3].collections[0].get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx(2 + np.hypot(1, 4 * stats.norm.ppf(0.95)), rel=0.01)
    assert figure.axes[3].lines[1].get_ydata().tolist() == [1, 3]


def test_pair_plot():
    copula = ps.GaussianCopula({"u": "Gamma(2, rate=1)", "v": "Poisson(3)"}, [[1, 0.5], [0.5, 1]])
    copula.plot(figure=(figure := new_figure()))
    assert (figure.axes[2].get_xlabel(), figure.axes[2].get_ylabel()) == ("u", "v")


def test_show_and_sample_commands(tmp_path):
    model = ps.Model("b[2] ~ Normal(1, 1)\nk ~ Poisson(3)", {"=a, b": "sum(b)"})
    model.save(path := str(tmp_path / "model.json"))

    def run_command(*arguments):
        return CliRunner().invoke(main, arguments, catch_exceptions=False).stdout

    summary = json.loads(run_command("show", path, "--json"))["quantities"]
    assert summary["=a, b"]["95%"] == pytest.approx(stats.norm.ppf(0.95, 2, 2**0.5), abs=0.02)
    assert "k ~ Poisson(mean=3)" in run_command("show", path)
    header, *rows = run_command("sample", path, "-n", "3", "--seed", "1").splitlines()
    assert header == '''b[0],b[1],k,"'=a, b"'''
    assert_array_equal([list(map(float, row.split(","))) for row in rows], model.rvs(3, rng=1))
    assert rows[0].split(",")[2].isdigit()
