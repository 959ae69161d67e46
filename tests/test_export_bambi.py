"""Exports, as source and as live objects, in the real Bambi."""

import numpy as np
import pandas as pd
import pytest

import priorsmith as ps
from priorsmith.export import model_code
from tests import export_models
from tests.export_examples import (
    POSTERIORS,
    SHAPED,
    UNIVARIATE,
    assert_copies_match,
    assert_draws_match,
    assert_posterior_matches,
    build_example,
    run_source,
)

pytestmark = [pytest.mark.frameworks, pytest.mark.parametrize("form", ["source", "live"])]


def export_priors(priors, form):
    if form == "source":
        return run_source(model_code(priors, "bambi"))["priors"]
    converted = {}
    for name, prior in priors.items():
        value = prior.to_bambi()
        converted |= value if isinstance(value, dict) else {name: value}
    return converted


def build_model(priors, numeric=(), categorical=(), extra_terms=(), **options):
    """Return a regression on these predictors. A categorical one has three columns."""
    import bambi as bmb

    rng = np.random.default_rng(1)
    data = {name: rng.normal(size=8) for name in ["y", *numeric]}
    data |= {name: list("abcdabcd") for name in [*categorical, "group"]}
    formula = f"y ~ {' + '.join([*numeric, *categorical, *extra_terms])}"
    model = bmb.Model(formula, pd.DataFrame(data), priors=priors, **options)
    model.build()
    return model


def draw_terms(model, names, draw_count=2000):
    """Return prior draws by name. Python mode avoids compiling a function that runs once."""
    import pymc as pm

    variables = [model.backend.model[name] for name in names]
    return dict(zip(names, pm.draw(variables, draw_count, random_seed=1, mode="FAST_COMPILE"), strict=True))


def test_every_prior_draws_correctly(form):
    priors = {f"v{index}": build_example(name) for index, name in enumerate(UNIVARIATE)}
    model = build_model(export_priors(priors, form), categorical=priors)
    for name, draws in draw_terms(model, list(priors), 300).items():
        assert_copies_match(draws, priors[name], (300, 3))
        assert (draws[:, 0] != draws[:, 1]).any()


def test_scalar_terms_draw_correctly(form):
    priors = {f"v{index}": build_example(name) for index, name in enumerate(SHAPED)}
    model = build_model(export_priors(priors, form), numeric=priors)
    for name, draws in draw_terms(model, list(priors), 500).items():
        assert_copies_match(draws, priors[name], (500,))


def test_intercept_response_parameter_and_hyperprior(form):
    import bambi as bmb

    priors = {
        "Intercept": build_example("jump"),
        "sigma": build_example("smooth"),
        "tau": build_example("pooled"),
    }
    converted = export_priors(priors, form)
    converted["1|group"] = bmb.Prior("Normal", mu=0, sigma=converted.pop("tau"))
    model = build_model(converted, extra_terms=["(1|group)"])
    draws = model.prior_predictive(500, random_seed=1)["prior"]
    for name, prior in zip(["Intercept", "sigma", "1|group_sigma"], priors.values(), strict=True):
        assert_draws_match(draws[name].values, prior)


def test_vectors(form):
    named = ps.MultivariateNormal([1, -2], [[1, 0.8], [0.8, 4]], names=["age", "dose"])
    priors = {"pair": named, "level": ps.Dirichlet([2, 3, 5]), "count": ps.Multinomial(7, [0.2, 0.3, 0.5])}
    model = build_model(export_priors(priors, form), named.names, ["level", "count"])
    draws = draw_terms(model, ["age", "dose", "level", "count"])
    for name in ("level", "count"):
        assert_copies_match(draws[name], priors[name], (2000,))
    assert_copies_match(np.column_stack([draws["age"], draws["dose"]]), named, (2000,))
    assert np.corrcoef(draws["age"], draws["dose"])[0, 1] == pytest.approx(0.4, abs=0.07)


def test_copula(form):
    copula = export_models.build_copula()
    model = build_model(export_priors({"joint": copula}, form), copula.names)
    draws = draw_terms(model, copula.names)
    export_models.assert_marginals_match(draws, copula, 0.045)
    export_models.assert_rank_correlations_match(
        draws, copula, [("cost", "delay"), ("effect", "share")], 0.07
    )


def test_hierarchical_model(form):
    joint = ps.Model(
        "tau ~ HalfNormal(2)\nsite[3] ~ Normal(0, tau)\nintercept ~ Normal(tau, 1)\nsigma = 1 + tau"
    )
    priors = export_priors({"joint": joint}, form)
    del priors["tau"]
    model = build_model(priors, categorical=["site"], center_predictors=False)
    draws = draw_terms(model, ["site", "Intercept", "sigma"])
    draws |= {"intercept": draws["Intercept"], "tau": draws["sigma"] - 1}
    export_models.assert_marginals_match(draws, joint, 0.045)
    export_models.assert_rank_correlations_match(draws, joint, [("intercept", "sigma")], 0.07)


def test_posterior_matches_update(form):
    import bambi as bmb

    name, y, sd = POSTERIORS["straddling"]
    priors = export_priors({"x": build_example(name)}, form) | {"sigma": sd * 2**0.5}
    model = bmb.Model("y ~ 0 + x", pd.DataFrame({"x": [1.0, -1.0], "y": [y, -y]}), priors=priors)
    fit = model.fit(1500, tune=500, chains=2, cores=1, random_seed=1, progressbar=False)
    assert_posterior_matches(fit["posterior"]["x"].values, "straddling")


def test_joint_prior_is_sampled_with_data(form):
    """With two observations of sd 1 for each of two correlated Normals, the posterior is Normal."""
    import bambi as bmb

    covariance = np.array([[1, 0.8], [0.8, 4]])
    priors = export_priors({"pair": ps.MultivariateNormal([0, 0], covariance, names=["a", "b"])}, form)
    data = pd.DataFrame({"a": [1.0, -1, 0, 0], "b": [0.0, 0, 1, -1], "y": [2.0, -2, 1, -1]})
    model = bmb.Model("y ~ 0 + a + b", data, priors=priors | {"sigma": 1.0})
    posterior = model.fit(1000, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)["posterior"]
    expected = np.linalg.solve(np.linalg.inv(covariance) + 2 * np.eye(2), [4, 2])
    assert [float(posterior[name].mean()) for name in "ab"] == pytest.approx(expected, abs=0.07)
