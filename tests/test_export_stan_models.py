"""Models and joint priors, sampled in the real CmdStan. Independent ones share one compiled program."""

import re

import pytest

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES
from priorsmith.export import model_code
from priorsmith.export.targets.stan import BLOCK_NAMES
from tests import export_models as examples
from tests.export_models import assert_marginals_match, assert_rank_correlations_match
from tests.test_export_stan import parse_blocks, run_stanc

pytestmark = pytest.mark.frameworks


def sample_program(source, directory, thin=1):
    """Return the draws by name, and the number of divergences."""
    import cmdstanpy

    (directory / "model.stan").write_text(source, encoding="utf-8")
    model = cmdstanpy.CmdStanModel(stan_file=directory / "model.stan")
    fit = model.sample(
        chains=1, seed=1, iter_warmup=600, iter_sampling=5000 * thin, show_progress=False, thin=thin
    )
    return fit.stan_variables(), fit.divergences.sum()


def test_models_match_measure(tmp_path):
    hierarchical, families = examples.build_hierarchical_model(), examples.build_family_model()
    counts = ps.Model(
        "n ~ Poisson(2)\nsample ~ Hypergeometric(20 + n, 8, 5)\nseen ~ Truncated(Poisson(n + 0.5), 1, 4)\n"
        "fixed ~ Hypergeometric(20, 8, 5)"
    )
    # With a discrete parent, each family is drawn by its `_rng` function.
    text = re.sub(
        r"\b(u\b|k\b|x_)", r"g_\1", families.text.replace("Uniform(lower=0, upper=1)", "Bernoulli(0.5)")
    )
    generated = ps.Model(text)
    source = model_code({"a": hierarchical, "b": families, "c": counts, "d": generated}, "stan")
    draws, _ = sample_program(source, tmp_path)
    draws["target"] = draws["target_1"]
    assert_marginals_match(draws, hierarchical, 0.035)
    assert_rank_correlations_match(draws, hierarchical, examples.PAIRS, 0.06)
    assert_marginals_match(draws, families, 0.035)
    assert_marginals_match(draws, generated, 0.035)
    assert_marginals_match(draws, counts, 0.035)


def test_nuts_recovers_copula(tmp_path):
    model = examples.build_copula_model()
    # These share the program. Stan's `student_t_lcdf` has no gradient at the location.
    truncated = ps.Model(
        scale="LogNormal(0, 0.2)",
        half="Truncated(StudentT(5, 0, scale), lower=0)",
        capped="Truncated(HalfStudentT(3 + scale, scale), upper=2)",
        shifted="Truncated(StudentT(3, 2, scale), -1, 2)",
    )
    draws, divergence_count = sample_program(
        model_code({"a": model, "b": truncated}, "stan"), tmp_path, thin=4
    )
    assert_marginals_match(draws, truncated, 0.035)
    assert divergence_count == 0
    examples.assert_joint_matches(draws, model)


def test_maxent_priors(tmp_path):
    """Each program's variables get a prefix, and the blocks are merged."""
    blocks = dict.fromkeys(BLOCK_NAMES, "")
    for kind in examples.MAXENT_FACTORIES:
        source = ps.Model(examples.build_maxent(kind), "total = a + b").code("stan")
        for name, body in parse_blocks(re.sub(r"\b(a|b|total)(?=\b|_)", rf"{kind}_\1", source)).items():
            blocks[name] += body + "\n"
    draws, _ = sample_program(
        "".join(f"{name} {{\n{body}}}\n" for name, body in blocks.items()), tmp_path, thin=4
    )
    for kind in examples.MAXENT_FACTORIES:
        examples.assert_joint_matches(
            {name: draws[f"{kind}_{name}"] for name in "ab"}, examples.build_maxent(kind)
        )


def test_stanc_accepts_every_family_truncated_and_generated(tmp_path):
    truncated = {}
    for name, definition in examples.build_family_model().definitions.items():
        if name.startswith("x_"):
            lower, upper = FAMILIES[name[2:]].build_example().interval(0.8)
            truncated[name] = f"Truncated({definition.source}, {lower}, {upper + 1})"
    for parent in ("Uniform(0, 1)", "Bernoulli(0.5)"):
        parents = {"u": parent, "k": "Bernoulli(0.5)", "pi": "e + 1", "e": "Normal(0, 1)", "sum": "pi"}
        definitions = {}
        for name, text in truncated.items():
            try:
                ps.Model(parents, {name: text}).code("stan")
            except ps.InputError as error:
                assert re.search("cannot (truncate|differ)", str(error))
            else:
                definitions[f"{name}_truncated"] = text
            definitions[name] = str(examples.build_family_model().definitions[name].source)
        assert {"x_Gamma_truncated", "x_StudentT_truncated", "x_Poisson_truncated"} <= definitions.keys()
        run_stanc(ps.Model(parents, definitions).code("stan"), tmp_path)
