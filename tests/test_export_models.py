"""Models and joint priors: their declarations and errors, and their draws in the real PyMC and NumPyro."""

import ast
import pickle
import re

import numpy as np
import pytest
from scipy import special

import priorsmith as ps
from priorsmith.beliefs.expressions import Variable, evaluate_expression
from priorsmith.distributions.families import FAMILIES, Family
from priorsmith.export import model_code
from priorsmith.export.symbolic import Symbol, to_expression
from tests import export_models as examples
from tests.export_examples import assert_draws_match, run_source
from tests.export_models import assert_marginals_match, assert_rank_correlations_match

SAMPLERS = ("stan", "pymc", "numpyro")
LIVE_AND_SOURCE = pytest.mark.parametrize("live", [True, False], ids=["live", "source"])


@pytest.mark.parametrize("family", [f for f in FAMILIES.values() if f.construct is not Family.construct])
def test_construction_has_the_distribution_of_its_family(family):
    member, rng = family.build_example(), np.random.default_rng(1)

    def draw(name, *values):
        if name == "Binomial":  # Its probability is an array of draws.
            return rng.binomial(*values)
        return FAMILIES[name].from_unchecked_values(*map(float, values)).rvs(20_000, rng)

    assert_draws_match(member.construct(draw), member)


@pytest.mark.parametrize("family", [f for f in FAMILIES.values() if f.alternatives])
def test_symbolic_conversion_is_exact_or_raises(family):
    member = family.build_example()
    known = member.parameters | {"mean": member.mean(), "sd": member.std(), "p": 0.3}
    for alternative in family.alternatives:
        given = {p.name: float(known.get(p.name, 2.0)) for p in alternative.parameters}
        try:
            symbols = family.to_declared_values({name: Symbol(Variable(name)) for name in given})
        except TypeError:
            assert family not in (
                ps.Gamma,
                ps.Beta,
                ps.LogNormal,
                ps.NegativeBinomial,
                ps.StudentT,
                ps.Uniform,
            )
        else:
            actual = [evaluate_expression(to_expression(symbol), given) for symbol in symbols]
            np.testing.assert_allclose(actual, family.to_declared_values(given), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("target", "line"),
    [
        ("stan", "for (i in 1:8) site[i] = mu + tau * site_z[i];"),
        ("pymc", 'site = pm.Deterministic("site", mu + tau * site_z)'),
        ("numpyro", 'site = numpyro.deterministic("site", mu + tau * site_z)'),
    ],
)
def test_hierarchical_normal_is_non_centered(target, line):
    model = ps.Model("site[8] ~ Normal(mu, tau)\nmu ~ Normal(0, 5)\ntau ~ HalfNormal(1)")
    assert line in map(str.strip, model.code(target).splitlines())


@pytest.mark.parametrize("target", ["pymc", "numpyro"])
def test_model_names_stay_text(target):
    names = ['a"); boom() #', "a\nboom()", "pm", "np", "lambda", "b_z"]
    model = ps.Model(dict.fromkeys(names, ps.Normal(0, 1)), b="Normal(`pm` + `lambda`, exp(b_z))")
    tree = ast.parse(model.code(target))
    assert "boom" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    assigned = [node.targets[0].id for node in ast.walk(tree) if isinstance(node, ast.Assign)]
    assert len(set(assigned)) == len(assigned) == len(names) + 2


def test_auxiliary_names_of_separate_joint_priors_differ():
    first, second = (
        ps.GaussianCopula(dict.fromkeys(names, "Normal(0, 1)"), np.eye(2)) for names in ("ab", "cd")
    )
    assigned = [set(re.findall(r"(\w+) = ", joint.code("pymc"))) for joint in (first, second)]
    assert assigned[0] and assigned[0].isdisjoint(assigned[1])


def compute_profit(a):
    return 2 * a


@pytest.mark.parametrize("target", SAMPLERS)
@pytest.mark.parametrize(
    ("definitions", "message"),
    [
        ({"b": compute_profit}, "b: the Python function compute_profit"),
        ({"b": np.arange(5.0)}, "b: an array of draws"),
        ({"b": "Normal(mu=a)"}, "sigma is free"),
        ({"b": "Weibull(mean=a, sd=1)"}, "b: a Weibull has no closed form in mean, sd.*state shape, scale"),
        ({"b": "Truncated(Pareto(3, a), upper=9)"}, "b: .* cannot truncate a Pareto"),
        ({"r": ps.LKJ(2, 1), "b": "2 * r"}, "b: .* entries of the matrix r"),
    ],
)
def test_model_export_errors(definitions, message, target):
    with pytest.raises(ps.InputError, match=message):
        ps.Model(a="Gamma(3, rate=1)", **definitions).code(target)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.code("scipy"), "export a model or a joint prior to stan"),
        (lambda model: model_code({"a": ps.Normal(0, 1), "m": model}, "stan"), "two of the priors define a"),
        (lambda model: model_code({"m": model}, "stan", shape=2), "takes no shape"),
        (lambda model: ps.Model("f(t) ~ Normal(t, 1)").code("stan"), "nothing to export"),
        (lambda model: ps.Model(model, k="Binomial(3e9, Phi(a))").code("stan"), "k: Stan's integers end"),
    ],
)
def test_joint_export_errors(call, message):
    with pytest.raises(ps.InputError, match=message):
        call(ps.Model("a ~ Normal(0, 1)\nb = exp(a)"))


def build_pymc_model(joint, live):
    import pymc as pm

    if not live:
        return run_source(joint.code("pymc"))["model"]
    with pm.Model() as model:
        variables = joint.to_pymc()
    assert variables == {name: model[name] for name in joint.names}
    return model


def build_numpyro_model(joint, live):
    import numpyro

    numpyro.enable_x64()
    return (
        pickle.loads(pickle.dumps(joint.to_numpyro())) if live else run_source(joint.code("numpyro"))["model"]
    )


def draw_prior_predictive(joint, target, live, size=3000):
    if target == "pymc":
        import pymc as pm

        model = build_pymc_model(joint, live)
        values = pm.draw([model[name] for name in joint.names], size, random_seed=1, mode="FAST_COMPILE")
        return dict(zip(joint.names, values, strict=True))
    import jax
    from numpyro.infer import Predictive

    predictive = Predictive(build_numpyro_model(joint, live), num_samples=size)
    return jax.jit(predictive, compiler_options={"xla_backend_optimization_level": 0})(jax.random.key(1))


def run_nuts(joint, target, live, size=20_000):
    """Return the draws by name, and the number of divergences."""
    if target == "pymc":
        import pymc as pm

        options = {"progressbar": False, "compute_convergence_checks": False, "nuts_sampler": "pymc"}
        with build_pymc_model(joint, live):
            trace = pm.sample(size, tune=600, chains=1, random_seed=1, **options)
        return {name: trace.posterior[name].values[0] for name in joint.names}, trace.sample_stats[
            "diverging"
        ].sum()
    import jax
    from numpyro.infer import MCMC, NUTS

    mcmc = MCMC(NUTS(build_numpyro_model(joint, live)), num_warmup=600, num_samples=size, progress_bar=False)
    mcmc.run(jax.random.key(1))
    return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"].sum()


@pytest.mark.frameworks
@LIVE_AND_SOURCE
@pytest.mark.parametrize("target", ["pymc", "numpyro"])
class TestFrameworks:
    def test_prior_predictive_matches_measure(self, target, live):
        model = examples.build_hierarchical_model()
        draws = draw_prior_predictive(model, target, live)
        assert_marginals_match(draws, model, 0.04)
        assert_rank_correlations_match(draws, model, examples.PAIRS, 0.07)

    def test_every_family_takes_formulas(self, target, live):
        model = examples.build_family_model()
        assert_marginals_match(draw_prior_predictive(model, target, live), model, 0.04)

    def test_nuts_recovers_copula(self, target, live):
        model = examples.build_copula_model()
        draws, divergence_count = run_nuts(model, target, live)
        assert divergence_count == 0
        examples.assert_joint_matches(draws, model)

    def test_copula_maps_scores_to_quantiles(self, target, live):
        copula = examples.build_copula()
        model = (build_pymc_model if target == "pymc" else build_numpyro_model)(copula, live)
        for z in np.random.default_rng(1).normal(0, 1.5, (8, len(copula.names))):
            if target == "pymc":
                values = [
                    model[name].eval({model["cost_copula_z"]: z}, mode="FAST_COMPILE")
                    for name in copula.names
                ]
            else:
                from numpyro.handlers import substitute

                values = substitute(model, {"cost_copula_z": z})().values()
            levels = special.ndtr(np.linalg.cholesky(copula.correlation) @ z)
            for prior, value, level in zip(copula.priors.values(), values, levels, strict=True):
                if prior.discrete:
                    assert value == prior.ppf(level)
                else:
                    assert prior.cdf(value) == pytest.approx(level, abs=1e-9 if live else 1e-6)


@pytest.mark.frameworks
@pytest.mark.parametrize("target", ["pymc", "numpyro"])
class TestLiveMaxent:
    @pytest.mark.parametrize("kind", examples.MAXENT_FACTORIES)
    def test_prior_draws(self, target, kind):
        joint = examples.build_maxent(kind)
        examples.assert_joint_matches(draw_prior_predictive(joint, target, live=True), joint)

    @pytest.mark.parametrize("kind", ["continuous", "base"])
    def test_nuts(self, target, kind):
        joint = examples.build_maxent(kind)
        examples.assert_joint_matches(run_nuts(joint, target, live=True)[0], joint)

    @pytest.mark.parametrize("kind", ["continuous", "base", "mixed"])
    def test_log_density(self, target, kind):
        joint = examples.build_maxent(kind)
        a, b = x = joint.rvs(rng=1)
        point = (
            {"a_maxent": [a], "a_maxent_cell": [1, 2.5, 4, 6].index(b)}
            if kind == "mixed"
            else {"a_maxent": x}
        )
        if target == "pymc":
            from pymc.model.transform.conditioning import remove_value_transforms

            actual = remove_value_transforms(build_pymc_model(joint, live=True)).compile_logp(
                mode="FAST_COMPILE"
            )(point)
        else:
            from numpyro.infer.util import log_density

            actual = log_density(
                build_numpyro_model(joint, live=True), (), {}, {k: np.array(v) for k, v in point.items()}
            )[0]
        assert actual == pytest.approx(joint.logpdf(x), abs=1e-7)


@pytest.mark.parametrize("target", ["pymc", "numpyro", "scipy"])
def test_maxent_source_is_only_for_stan(target):
    with pytest.raises(ps.InputError, match=r"export .*to stan"):
        examples.build_maxent("mixed").code(target)
