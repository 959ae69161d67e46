"""Exports, run in the real brms, whose `Rscript` must be on PATH. One combined Stan program is compiled."""

import json
import re
import subprocess

import numpy as np
import pytest
from scipy import stats

import priorsmith as ps
from priorsmith.export import model_code
from priorsmith.export.formulas import as_transformed
from priorsmith.export.stan_syntax import format_literal
from priorsmith.export.tables import choose_reference_distribution
from tests import export_models
from tests.export_examples import SHAPED, UNIVARIATE, build_example
from tests.test_export_stan import run_stanc

pytestmark = pytest.mark.frameworks

LEVELS = [0.003, 0.17, 0.48, 0.83, 0.999]
NAMES = [*UNIVARIATE, 'Transformed(Gamma(2, rate=1), "log(x)")', 'Transformed(Poisson(3), "sqrt(x)")']
HIERARCHY = """
    tau ~ HalfNormal(2)
    half ~ HalfStudentT(3, tau)
    inner ~ Truncated(Normal(0, tau), -1, 2)
    below ~ Truncated(Normal(0, tau), upper=1)
"""
#: Reads the cases, and writes each one's Stan program and data. RStan's older parser checks the smaller ones.
SCRIPT = """
suppressMessages(library(brms))
set.seed(1)
for (case in jsonlite::read_json("cases.json")) {
  env <- new.env()
  eval(parse(text = case$source), env)
  data <- data.frame(y = runif(8), site = rep(1:4, 2))
  for (name in names(case$widths)) {
    width <- case$widths[[name]]
    data[[name]] <- if (width) matrix(rnorm(8 * width), 8) else rnorm(8)
  }
  arguments <- list(eval(parse(text = case$formula)), data, prior = env$priors, stanvars = env$stanvars)
  code <- do.call(stancode, arguments)
  writeLines(code, paste0(case$name, ".stan"))
  if (!grepl("^(all|direct)", case$name)) stopifnot(rstan::stanc(model_code = code)$status)
  if (case$name == "all") {
    jsonlite::write_json(unclass(do.call(standata, arguments)), paste0(case$name, ".json"), auto_unbox = TRUE)
  }
}
"""


def build_case(priors, formula=None, widths=None, shape=None):
    """Return a case for `SCRIPT`. A predictor with a width above 0 is a matrix."""
    widths = dict.fromkeys(priors, shape or 0) if widths is None else widths
    formula = formula or f"y ~ 0 + {' + '.join(widths)}"
    return {
        "source": model_code(priors, "brms", shape=shape),
        "formula": formula,
        "widths": widths,
    }


def build_joint_case(joint):
    linked = re.findall(
        r'(?:1:(\d+), "]\)"\))?, class = "b", coef = (?:paste0\()?"(\w+)"', joint.code("brms")
    )
    widths = {name: int(width or 0) for width, name in linked}
    formula = f"bf(y ~ {' + '.join(name for name in widths if name != 'Intercept')}, center = FALSE)"
    return build_case({"joint": joint}, formula, widths)


def list_direct_names():
    """Return the examples that are one call of `set_prior` on a parameter that takes bounds."""
    return [name for name in UNIVARIATE if "stanvar" not in build_example(name).code("brms", "Intercept")]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    coefficients = {f"v{index}": build_example(name) for index, name in enumerate(NAMES)}
    hierarchy, smooth = ps.Model(HIERARCHY), build_example("smooth")
    classes = {
        "Intercept": build_example("jump"),
        "sigma": smooth,
        "sd_site": ps.HalfNormal(2),
        "nu": ps.Gamma(2, rate=0.1),
    }
    classes |= {"sd_site__age": smooth, "cor_site": ps.LKJ(2, 3), "b_age": ps.DiscreteUniform(3, 3)}
    vectors = {
        "pair": ps.MultivariateNormal([1, 2], np.eye(2), names=["age", "dose"]),
        "w": ps.Dirichlet([1, 2, 3]),
    }
    cases = {
        "all": build_case(
            coefficients | {"joint": hierarchy},
            None,
            dict.fromkeys([*coefficients, *hierarchy.names], 0),
        ),
        "classes": build_case(classes, "bf(y ~ age + (age | site), family = student())", {"age": 0}),
        "shape": build_case(
            {f"v{index}x": build_example(n) for index, n in enumerate(["Normal", *SHAPED])}, shape=3
        ),
        "vectors": build_case(vectors, None, {"age": 0, "dose": 0, "w": 3}),
        "names": build_case(
            dict.fromkeys(["durée", "b", "X", "mu", "target", "ps_b", "lprior", "i"], smooth)
        ),
        "copula": build_joint_case(export_models.build_copula_model()),
        "model": build_joint_case(export_models.build_hierarchical_model()),
        "families": build_joint_case(export_models.build_family_model()),
        **{
            f"maxent_{index}": build_joint_case(export_models.build_maxent(kind))
            for index, kind in enumerate(MAXENT_KINDS)
        },
    }
    for index, name in enumerate(list_direct_names()):
        cases[f"direct_{index}"] = build_case({"Intercept": build_example(name)}, "y ~ 1", {})
    path = tmp_path_factory.mktemp("brms")
    (path / "cases.json").write_text(json.dumps([case | {"name": name} for name, case in cases.items()]))
    (path / "run.R").write_text(SCRIPT)
    result = subprocess.run(["Rscript", "run.R"], cwd=path, capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return path


MAXENT_KINDS = [kind for kind in export_models.MAXENT_FACTORIES if kind != "discrete"]


def test_stanc_accepts_every_program(directory, tmp_path):
    paths = [path for path in directory.glob("*.stan") if not path.stem.startswith("direct")]
    assert len(paths) >= 8
    for path in paths:
        run_stanc(path.read_text(encoding="utf-8"), tmp_path)


def test_classes_reach_their_parameters(directory):
    code = (directory / "classes.stan").read_text()
    expected = ["Intercept = ps_Intercept;", "sigma = ps_sigma;", "sd_1[2] = ps_sd_site__age;", "b[1] = 3;"]
    expected += ["normal_lpdf(sd_1[1] | 0, 2)", "lkj_corr_cholesky_lpdf(L_1 | 3)", "real<lower=0> nu;"]
    assert [line for line in expected if line not in code] == []


def get_sampled_variable(prior, x, parameters):
    """Return the parameter behind the Stan variable `x`, and its distribution."""
    if f"{x}_raw" in parameters or f"{x}_raw_z" in parameters:
        return get_sampled_variable(as_transformed(prior).base, f"{x}_raw", parameters)
    if x in parameters:
        return x, prior
    return f"{x}_z", ps.Normal(0, 1) if prior.discrete else choose_reference_distribution(prior)


@pytest.fixture(scope="module")
def model(directory):
    """brms's program for all the priors, which also evaluates the `lprior` of each direct prior's program."""
    import cmdstanpy

    statements = []
    for index, name in enumerate(list_direct_names()):
        code = (directory / f"direct_{index}.stan").read_text()
        term = re.search(r"lprior \+= (\w+\(Intercept \|.*?);", code, re.DOTALL)[1]
        points = ", ".join(map(format_literal, build_example(name).ppf(LEVELS)))
        statements.append(
            f"{{ int i = 0; for (Intercept in [{points}]) {{ i += 1; direct[{index + 1}, i] = {term}; }} }}"
        )
    block = f"generated quantities {{ matrix[{len(statements)}, {len(LEVELS)}] direct; {' '.join(statements)}"
    path = directory / "combined" / "combined.stan"
    path.parent.mkdir()
    path.write_text((directory / "all.stan").read_text().replace("generated quantities {", block))
    return cmdstanpy.CmdStanModel(stan_file=path)


def evaluate_program(model, directory, values):
    data = json.loads((directory / "all.json").read_text())
    options = {"fixed_param": True, "chains": 1, "iter_sampling": 1, "sig_figs": 17, "show_progress": False}
    return {
        key: value[0] for key, value in model.sample(data, inits=values, **options).stan_variables().items()
    }


@pytest.mark.parametrize("level", LEVELS)
def test_coefficients_and_log_density(model, directory, level):
    """At one quantile of every parameter, each coefficient is its own quantile and `lprior` is normalized."""
    code, parameters = (directory / "all.stan").read_text(), model.src_info()["parameters"]
    values = {"sigma": 1.0, "ps_tau": 1.5, "ps_half": 0.7, "ps_inner": 0.4, "ps_below": -2.0}
    sigma_scale = float(re.search(r"student_t_lpdf\(sigma \| 3, 0, (.*)\)", code)[1])
    expected = np.log(4 * stats.t(3, scale=sigma_scale).pdf(1) * stats.t(3, scale=1.5).pdf(0.7))
    expected += stats.halfnorm(scale=2).logpdf(1.5) + stats.truncnorm(-1 / 1.5, 2 / 1.5, scale=1.5).logpdf(
        0.4
    )
    expected += stats.truncnorm(-np.inf, 1 / 1.5, scale=1.5).logpdf(-2)
    priors = [build_example(name) for name in NAMES]
    for index, prior in enumerate(priors):
        x, distribution = f"par_b_{index + 1}", prior
        if x not in parameters:
            x, distribution = get_sampled_variable(prior, f"ps_v{index}", parameters)
        values[x] = distribution.ppf(level)
        expected += distribution.logpdf(values[x])
    assert values.keys() == parameters.keys()
    actual = evaluate_program(model, directory, values)
    assert actual["lprior"] == pytest.approx(expected, abs=1e-7)
    for name, prior, coefficient in zip(NAMES, priors, actual["b"], strict=False):
        if prior.discrete:
            assert coefficient == pytest.approx(prior.ppf(level), rel=1e-3), name
        else:
            assert prior.cdf(coefficient) == pytest.approx(level, abs=1e-6), name
    for name, log_density in zip(list_direct_names(), actual["direct"], strict=True):
        prior = build_example(name)
        np.testing.assert_allclose(log_density, prior.logpdf(prior.ppf(LEVELS)), atol=1e-7, err_msg=name)
