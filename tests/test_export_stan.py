"""Exports, run in the real CmdStan. `stanc` checks each of them, and one combined model is compiled."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import priorsmith as ps
from priorsmith.export import model_code
from priorsmith.export.stan_syntax import RESERVED_NAMES, format_literal
from priorsmith.export.tables import choose_reference_distribution
from tests.export_examples import (
    LEVELS,
    MODES,
    MULTIVARIATE,
    POSTERIORS,
    SHAPED,
    UNIVARIATE,
    assert_posterior_matches,
    build_example,
    compute_effective_size,
    compute_posterior_mode,
    fit_jump_coefficients,
)
from tests.test_transformed import assert_draws_match, build_exported

pytestmark = pytest.mark.frameworks

#: These have a density of their own in the generated code; a covariance matrix is made of parts.
MEASURED = [name for name in (*UNIVARIATE, *MULTIVARIATE) if name != "LKJCovariance"]
MEASURED += ["Binomial(3000000000, 0.9)", "Binomial(3000000000, 1e-9)"]


def run_stanc(source, directory):
    import cmdstanpy

    (directory / "model.stan").write_text(source, encoding="utf-8")
    command = [Path(cmdstanpy.cmdstan_path(), "bin", "stanc"), directory / "model.stan"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


@pytest.mark.parametrize("name", [*UNIVARIATE, *MULTIVARIATE])
def test_stanc_accepts_source(name, tmp_path):
    run_stanc(build_example(name).code("stan"), tmp_path)


@pytest.mark.parametrize("shape", [3, (2, 3), (2, 1, 3)])
def test_stanc_accepts_shapes(shape, tmp_path):
    priors = {
        f"x{index}": build_example(name) for index, name in enumerate([*UNIVARIATE, *SHAPED, *MULTIVARIATE])
    }
    priors |= {
        "i": ps.Dirichlet([1, 2], names=["a", "b"]),
        "j": ps.Multinomial(5, [0.5, 0.5], names=["a", "b"]),
    }
    run_stanc(model_code(priors | build_exported(), "stan", shape=shape), tmp_path)


def test_stanc_accepts_converted_names(tmp_path):
    names = [
        *RESERVED_NAMES,
        "durée",
        "a__",
        "1st",
        "x_lupdf",
        "normal",
        "Phi",
        "exp",
        "x",
        "x_z",
        "*/ }\n#include a",
    ]
    priors = dict.fromkeys(names, ps.Normal(0, 1))
    priors |= {"x": build_example("jump"), "k": build_example("power law"), "fixed": ps.DiscreteUniform(3, 3)}
    run_stanc(model_code(priors, "stan"), tmp_path)


def parse_blocks(source):
    return dict(re.findall(r"^([a-z ]+) \{\n(.*?)\n\}$", source, flags=re.MULTILINE | re.DOTALL))


def choose_points(prior):
    return prior.ppf(LEVELS) if isinstance(prior, ps.Distribution) else prior.rvs(len(LEVELS), rng=1)


def format_measurement(prior, row):
    """Return statements that fill a row of `actual` with the log density, or with a table's quantiles."""
    parts, x = parse_blocks(prior.code("stan")), choose_points(prior)
    setup = parts.get("transformed data", "")
    if "transformed parameters" in parts:
        variable, values = "real x_z", map(format_literal, choose_reference_distribution(prior).ppf(LEVELS))
        body = f"{parts['transformed parameters'].partition('jacobian +=')[0]} actual[{row}, i] = x;"
    else:
        declared = (parts.get("parameters") or parts["data"]).strip().removesuffix(";")
        variable = re.sub(r"<.*>", "", declared)
        variable = re.sub(r"\w+_(matrix|corr)\[(\d+)\]", r"matrix[\2, \2]", variable).replace(
            "simplex", "vector"
        )
        if variable == "int x_index":
            x, setup = np.searchsorted(prior.domain.values, x) + 1, ""
        is_integer_array = variable.startswith("array")
        values = [f"{{{', '.join(map(str, v))}}}" if is_integer_array else format_literal(v) for v in x]
        suffix = "lpmf" if prior.discrete else "lpdf"
        statement = re.sub(r"(.*) ~ (\w+)\(", rf"target += \2_{suffix}(\1 | ", parts["model"], count=1)
        body = statement.replace("target +=", f"actual[{row}, i] =")
        values = [f"{value}.0" if variable == "real x" and value.isdigit() else value for value in values]
    return f"{{ {setup} for (i in 1:{len(LEVELS)}) {{ {variable} = {{{', '.join(values)}}}[i]; {body} }} }}"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A model with two exported priors. `direct` samples the jump directly, and `measure` fills `actual`."""
    import cmdstanpy

    parts = parse_blocks(
        model_code({"smooth": build_example("smooth"), "jump": build_example("jump")}, "stan")
    )
    a, b, c = fit_jump_coefficients()
    measurements = "\n".join(
        format_measurement(build_example(name), row) for row, name in enumerate(MEASURED, 1)
    )
    functions = parse_blocks(
        model_code({"a": build_example("smooth"), "b": build_example("power law")}, "stan")
    )["functions"]
    path = tmp_path_factory.mktemp("stan") / "combined.stan"
    path.write_text(f"""
        functions {{ {functions} }}
        data {{ vector[2] y; vector[2] sigma; int direct; int measure; }}
        transformed data {{ {parts["transformed data"]} }}
        parameters {{ {parts["parameters"]} array[direct] real<lower=-5, upper=5> raw; }}
        transformed parameters {{ {parts["transformed parameters"]} }}
        model {{
          {parts["model"]}
          y ~ normal([smooth, direct ? raw[1] : jump], sigma);
          for (x in raw) target += {a} * x + {b} * x^2 + {c} * (x > 0);
        }}
        generated quantities {{
          matrix[measure * {len(MEASURED)}, measure * {len(LEVELS)}] actual;
          if (measure) {{ {measurements} }}
        }}
    """)
    return cmdstanpy.CmdStanModel(stan_file=path)


def run_sampler(model, case="straddling", direct=0, measure=0, **options):
    _, y, sigma = zip(POSTERIORS["smooth"], POSTERIORS[case], strict=True)
    data = {"y": list(y), "sigma": list(sigma), "direct": direct, "measure": measure}
    return model.sample(data, seed=1, parallel_chains=1, show_progress=False, sig_figs=17, **options)


def get_chains(fit, column):
    return fit.draws()[:, :, fit.column_names.index(column)].T


@pytest.fixture(scope="module")
def actual(model):
    fit = run_sampler(model, measure=1, chains=1, iter_sampling=1, iter_warmup=0, adapt_engaged=False)
    return dict(zip(MEASURED, fit.stan_variable("actual")[0], strict=True))


@pytest.mark.parametrize("name", MEASURED)
def test_source_matches_prior(actual, name):
    prior = build_example(name)
    source = prior.code("stan")
    if "transformed parameters" in source:
        np.testing.assert_allclose(prior.cdf(actual[name]), LEVELS, atol=1e-6, rtol=0)
        return
    difference = actual[name] - prior.logpdf(choose_points(prior))
    native = prior.natives().get("stan") if hasattr(prior, "natives") else None
    if isinstance(prior, ps.Truncated) or (native and (native.needs_truncation or native.scale_factor != 1)):
        # Bounds and a change of units leave out a constant, as Stan's `~` does anyway.
        difference -= difference[5]
    # The terms of the largest Binomial are near 1e9, and each is rounded to 1e-7.
    tolerance = 1e-3 if "interpolate" in source else 1e-5 if "lchoose" in source else 1e-7
    np.testing.assert_allclose(difference, 0, atol=tolerance)


@pytest.mark.parametrize("case", ["straddling", "low-density side"])
def test_posteriors_match_update(model, case):
    fit = run_sampler(model, case, iter_sampling=10_000)
    assert fit.divergences.sum() == 0
    assert_posterior_matches(get_chains(fit, "smooth"), "smooth")
    assert_posterior_matches(get_chains(fit, "jump"), case)


def test_jump_sampling_efficiency(model):
    tabulated_rate, direct_rate = (
        compute_effective_size(get_chains(fit, column)) / get_chains(fit, "n_leapfrog__").sum()
        for fit, column in ((run_sampler(model), "jump"), (run_sampler(model, direct=1), "raw[1]"))
    )
    print(f"effective draws per gradient: {tabulated_rate:.3g} against {direct_rate:.3g}")
    assert tabulated_rate > 20 * direct_rate


def test_vectors_of_transformed_priors(tmp_path):
    import cmdstanpy

    (tmp_path / "model.stan").write_text(model_code(build_exported(), "stan", shape=2), encoding="utf-8")
    data = {f"{name}_raw": [1, 2] for name, prior in build_exported().items() if prior.discrete}
    model = cmdstanpy.CmdStanModel(stan_file=tmp_path / "model.stan")
    fit = model.sample(
        data, chains=1, seed=1, iter_warmup=300, iter_sampling=2000, show_progress=False, sig_figs=17
    )
    for name, prior in build_exported().items():
        if not prior.discrete:
            assert_draws_match(prior, fit.stan_variable(name))
        if isinstance(prior, ps.Transformed) and not prior.discrete:
            # The formula is exact: each draw has the same level as the draw of the base.
            levels = (prior.base.cdf if prior.is_increasing else prior.base.sf)(
                fit.stan_variable(f"{name}_raw")
            )
            np.testing.assert_allclose(prior.cdf(fit.stan_variable(name)), levels, atol=1e-9)


def test_optimizer_finds_posterior_modes(tmp_path):
    import cmdstanpy

    priors = {name.replace(" ", "_"): build_example(name) for name in MODES}
    likelihood = "".join(
        f"{y} ~ normal({x}, {sd});" for x, (y, sd) in zip(priors, MODES.values(), strict=True)
    )
    source = model_code(priors, "stan").replace("\nmodel {", "\nmodel {" + likelihood)
    (tmp_path / "model.stan").write_text(source, encoding="utf-8")
    fit = cmdstanpy.CmdStanModel(stan_file=tmp_path / "model.stan").optimize(
        seed=1, inits=0.1, algorithm="lbfgs", tol_rel_grad=1
    )
    for x, name in zip(priors, MODES, strict=True):
        assert fit.stan_variable(x) == pytest.approx(compute_posterior_mode(name), abs=1e-3)
