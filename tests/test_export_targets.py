"""The source for brms, Bambi and JAGS, and their errors. The real programs are tested under `frameworks`."""

import ast
import re

import numpy as np
import pytest
from click.testing import CliRunner

import priorsmith as ps
from priorsmith.cli import main
from priorsmith.distributions.families import FAMILIES
from priorsmith.export import model_code
from priorsmith.targets import TARGETS
from tests.export_examples import build_example

NAMED_PAIR = ps.MultivariateNormal([1, 2], np.eye(2), names=["age", "dose"])


@pytest.mark.parametrize(
    ("text", "call"),
    [
        ("Normal(1, 2)", "dnorm(1, 0.25)"),
        ("LogNormal(1, 0.5)", "dlnorm(1, 4)"),
        ("StudentT(3, 1, 2)", "dt(1, 0.25, 3)"),
        ("HalfCauchy(5)", "dt(0, 0.04, 1) T(0, )"),
        ("Laplace(1, 4)", "ddexp(1, 0.25)"),
        ("Logistic(1, 4)", "dlogis(1, 0.25)"),
        ("Weibull(3, 2)", "dweib(3, 0.125)"),
        ("Binomial(10, 0.3)", "dbin(0.3, 10)"),
        ("NegativeBinomial(mean=6, dispersion=2)", "dnegbin(0.25, 2)"),
        ("Truncated(Gamma(3, rate=2), upper=2)", "dgamma(3, 2) T(0, 2)"),
    ],
)
def test_jags_parameterization(text, call):
    assert build_example(text).code("jags").splitlines()[2:] == [f"  x ~ {call}", "}"]


def test_jags_tabulates_only_one_family():
    assert [name for name in FAMILIES if "table" in build_example(name).code("jags")] == ["VonMises"]


@pytest.mark.parametrize(
    ("name", "text", "arguments"),
    [
        ("age", "Normal(1, 2)", '"normal(1, 2)", class = "b", coef = "age"'),
        ("b_sigma", "Cauchy(0, 2)", '"cauchy(0, 2)", class = "b", coef = "sigma"'),
        ("intercept", "Normal(1, 2)", '"normal(1, 2)", class = "b", coef = "Intercept"'),
        (
            "Intercept",
            "Truncated(Normal(1, 2), -1, 4)",
            '"normal(1, 2)", class = "Intercept", lb = -1, ub = 4',
        ),
        ("sigma", "Normal(10, 1)", '"normal(10, 1)", class = "sigma", lb = 0'),
        ("zi", "Beta(2, 5)", '"beta(2, 5)", class = "zi", lb = 0, ub = 1'),
        ("sd_site", "HalfNormal(2)", '"normal(0, 2)", class = "sd", group = "site", coef = "Intercept"'),
        (
            "sd_site__age",
            "Exponential(rate=2)",
            '"exponential(2)", class = "sd", group = "site", coef = "age"',
        ),
        ("cor_site", "LKJ(3, 2)", '"lkj(2)", class = "cor", group = "site"'),
    ],
)
def test_brms_name_selects_parameter(name, text, arguments):
    source = build_example(text).code("brms", name)
    assert f"set_prior({arguments})" in source
    assert "stanvar" not in source


@pytest.mark.parametrize(("name", "bound"), [("age", 0), ("sd_site", 1)])
def test_brms_declares_bounds_that_set_prior_cannot(name, bound):
    source = ps.Truncated(ps.Normal(0, 1), lower=bound).code("brms", name)
    assert f"real<lower={bound}> ps_{name};" in source


def test_bambi_named_family_is_one_call():
    assert (
        'priors = {\n    # x: Gamma(shape=2, rate=4)\n    "x": bmb.Prior("Gamma", alpha=2.0, beta=4.0)\n}'
        in (ps.Gamma(2, rate=4).code("bambi"))
    )


@pytest.mark.parametrize(
    ("target", "priors", "shape", "message"),
    [
        ("brms", {"sigma": ps.Normal(0, 1)}, None, "probability 0.5 outside.*b_sigma"),
        ("brms", {"sigma": ps.HalfNormal(1)}, 3, "only for a vector of coefficients.*stan"),
        ("brms", {"x": ps.Normal(0, 1)}, (2, 3), "only for a vector of coefficients.*stan"),
        ("brms", {"x": ps.Wishart(3, np.eye(2))}, None, "no parameter for Wishart.*stan"),
        ("brms", {"x": ps.Multinomial(3, [0.5, 0.5])}, None, "no parameter for Multinomial.*pymc"),
        ("brms", {"x": ps.Model("k ~ Poisson(3)")}, None, "none is a parameter in brms.*jags"),
        ("brms", {"a\nb": ps.Normal(0, 1)}, None, "control character"),
        ("brms", {"pair": NAMED_PAIR, "age": ps.Normal(0, 1)}, None, "two of the priors define age"),
        ("bambi", {"pair": NAMED_PAIR}, 2, "takes no shape.*pymc"),
        ("bambi", {"x": ps.Dirichlet([1, 2])}, 2, "no term in Bambi.*pymc"),
        ("bambi", {"x": ps.LKJ(3, 2)}, None, "no term in Bambi is a matrix.*pymc"),
        ("jags", {"x": ps.Wishart(1.5, np.eye(2))}, None, "nu >= 2.*stan"),
        ("jags", {"x": ps.Wishart(1, np.eye(2))}, None, "has no density"),
        (
            "jags",
            {"x": ps.Model("k ~ Gamma(2, rate=1)\na ~ VonMises(mu=0, kappa=k)")},
            None,
            "no VonMises.*pymc",
        ),
    ],
)
def test_inexpressible_prior_raises(target, priors, shape, message):
    with pytest.raises(ps.InputError, match=message):
        model_code(priors, target, shape=shape)


def test_names_stay_text():
    name = "a\"); stop('x') # \\ {b} */ }"
    priors = {name: build_example("smooth"), f"2{name}": ps.Normal(0, 1)}
    *_, assignment = ast.parse(model_code(priors, "bambi")).body
    assert [key.value for key in assignment.value.keys] == list(priors)
    for target in ("brms", "jags"):
        code = re.sub(r'"(?:\\.|[^"\\])*"|#.*', "", model_code(priors, target))
        assert "stop(" not in code
        assert code.count("{") == code.count("}")


@pytest.mark.parametrize("target", ["brms", "bambi", "jags"])
def test_build_writes_code(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        "parameter,family,belief",
        "age,Normal,mean = 1",
        "age,,sd = 2",
        "dose,Gamma,mean = 3",
        "dose,,sd = 1",
    ]
    (tmp_path / "sheet.csv").write_text("\n".join([*rows, 'dose,,"rank_corr(age, dose) = 0.5"']))
    result = CliRunner().invoke(main, ["build", "sheet.csv", "--to", target, "--out", "out"])
    assert result.exit_code == 0, result.output
    assert "copula_score" in (tmp_path / "out" / TARGETS[target].filename).read_text()
