"""Exports, run in the real JAGS, which must be on PATH. Without data its draws are independent."""

import re
import subprocess
from collections import defaultdict

import numpy as np
import pytest

import priorsmith as ps
from priorsmith.distributions.families import FAMILIES
from priorsmith.export import model_code
from priorsmith.export.targets.jags import RESERVED_NAMES
from tests import export_models
from tests.export_examples import (
    MULTIVARIATE,
    POSTERIORS,
    SHAPED,
    UNIVARIATE,
    assert_copies_match,
    assert_draws_match,
    assert_posterior_matches,
    build_example,
)
from tests.test_transformed import build_exported

pytestmark = pytest.mark.frameworks

#: Members that need another construct than their family's example, or whose precision is not a float.
FURTHER = [
    "Mixture([Beta(19, 57), Beta(1, 1)], weights=[0.8, 0.2])",
    "Mixture([HalfNormal(1), HalfNormal(3)], weights=[0.3, 0.7])",
    "Truncated(Beta(2.5, 4, lower=-1, upper=7), 0, 3)",
    "Truncated(Geometric(0.3, start=1), 2, 6)",
    "NegativeBinomial(mean=3, dispersion=1e18)",
    "Weibull(120, 5000)",
    "Normal(0, 1e-170)",
    "Binomial(3000000000, 0.9)",
    "DiscreteUniform(-1000000, 5000000)",
    "AsymmetricLaplace(1, 2, 0.4)",
    "InverseGamma(3, scale=5)",
]


def run_jags(directory, source, names, draw_count=4000, adapt_count=0):
    """Return the draws of the variables `names`, with the iterations on the first axis."""
    (directory / "model.jags").write_text(source, encoding="utf-8")
    (directory / "seed.R").write_text('".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- 1\n')
    commands = [
        "model in model.jags",
        "compile",
        "parameters in seed.R",
        "initialize",
        f"adapt {adapt_count}",
    ]
    commands += [*(f"monitor {name}" for name in names), f"update {draw_count}", "coda *", "exit"]
    (directory / "run.cmd").write_text("\n".join(commands) + "\n")
    result = subprocess.run(["jags", "run.cmd"], cwd=directory, capture_output=True, text=True, timeout=300)
    assert (directory / "CODAindex.txt").exists(), result.stdout + result.stderr
    values = np.loadtxt(directory / "CODAchain1.txt", usecols=1).reshape(-1, draw_count)
    columns = defaultdict(list)
    for line, column in zip((directory / "CODAindex.txt").read_text().splitlines(), values, strict=True):
        name, *index = re.findall(r"\w+", line.split()[0])
        columns[name].append((tuple(map(int, index)), column))
    # JAGS lists an array's elements in column-major order.
    return {
        name: np.array([column for _, column in pairs]).T.reshape(draw_count, *pairs[-1][0], order="F")
        for name, pairs in columns.items()
    }


def draw_priors(directory, priors, shape=None, draw_count=4000):
    names = {f"v{index}": key for index, key in enumerate(priors)}
    source = model_code({name: priors[key] for name, key in names.items()}, "jags", shape=shape)
    return {names[name]: draws for name, draws in run_jags(directory, source, names, draw_count).items()}


def assert_printed_draws_match(draws, prior):
    """JAGS prints six digits, which can move a draw onto a bound or off an atom."""
    if prior.discrete:
        spacing = 1e-5 * np.abs(draws)
        draws = np.where(prior.pmf(draws) > 0, draws, prior.ppf(prior.cdf(draws + spacing)))
    else:
        draws = np.clip(draws, prior.ppf(1e-9), prior.isf(1e-9))
    assert_draws_match(draws, prior)


@pytest.fixture(scope="module")
def example_draws(tmp_path_factory):
    priors = {name: build_example(name) for name in [*UNIVARIATE, *FURTHER, *MULTIVARIATE]}
    return draw_priors(tmp_path_factory.mktemp("jags"), priors)


@pytest.mark.parametrize("name", [name for name in UNIVARIATE + FURTHER if "3000000000" not in name])
def test_draws_match_prior(example_draws, name):
    assert_printed_draws_match(example_draws[name], build_example(name))


def test_binomial_beyond_32_bits(example_draws):
    draws = example_draws["Binomial(3000000000, 0.9)"]
    assert (draws.mean(), draws.std()) == (pytest.approx(2.7e9, abs=1500), pytest.approx(16432, rel=0.06))


@pytest.mark.parametrize("name", MULTIVARIATE)
def test_multivariate_draws_match_prior(example_draws, name):
    prior, draws = build_example(name), example_draws[name]
    assert_copies_match(draws, prior, draws.shape[:1])
    np.testing.assert_allclose(draws.std(axis=0), prior.std(), rtol=0.15, atol=1e-6)


def test_every_family_truncates(tmp_path):
    examples = {name: build_example(name) for name in FAMILIES}
    priors = {name: ps.Truncated(prior, *prior.ppf([0.2, 0.9])) for name, prior in examples.items()}
    for name, draws in draw_priors(tmp_path, priors, draw_count=2000).items():
        assert_printed_draws_match(draws, priors[name])


def test_transformed_draws_match_prior(tmp_path):
    priors = build_exported() | {
        f: ps.Gamma(2, rate=1).transform(f"{f}(x)") for f in ("log1p", "log2", "log10")
    }
    for name, draws in draw_priors(tmp_path, priors, draw_count=2000).items():
        assert_printed_draws_match(draws, priors[name])


def test_shape_gives_independent_copies(tmp_path):
    priors = {name: build_example(name) for name in [*SHAPED, "Gumbel", *MULTIVARIATE]}
    for name, draws in draw_priors(tmp_path, priors, shape=(2, 3), draw_count=400).items():
        prior = priors[name]
        if isinstance(prior, ps.Distribution):
            assert draws.shape == (400, 2, 3)
            assert_printed_draws_match(draws, prior)
            first, last = draws[:, 0, 0] <= prior.median(), draws[:, 1, 2] <= prior.median()
            assert abs(np.mean(first & last) - first.mean() * last.mean()) < 0.05
        else:
            assert_copies_match(draws, prior, (400, 2, 3))


@pytest.mark.parametrize("case", ["smooth", "straddling"])
def test_posterior_matches_update(case, tmp_path):
    name, y, sd = POSTERIORS[case]
    model = build_example(name).code("jags").removesuffix("}\n") + f"y ~ dnorm(x, {sd**-2})\n}}\n"
    draws = run_jags(tmp_path, f"data {{ y <- {y} }}\n{model}", ["x"], 8000, adapt_count=500)["x"]
    assert_posterior_matches(draws.reshape(4, -1), case)


@pytest.mark.parametrize("kind", ["hierarchical_model", "copula", "copula_model"])
def test_joint_draws_match(kind, tmp_path):
    joint = getattr(export_models, f"build_{kind}")()
    draws = run_jags(tmp_path, joint.code("jags"), joint.names)
    export_models.assert_marginals_match(draws, joint, 0.035)
    pairs = export_models.PAIRS if kind == "hierarchical_model" else [joint.names[:2], joint.names[-2:]]
    export_models.assert_rank_correlations_match(draws, joint, pairs, 0.06)


def test_every_family_takes_formulas(tmp_path):
    model = export_models.build_family_model(excluded=("VonMises",))
    export_models.assert_marginals_match(run_jags(tmp_path, model.code("jags"), model.names), model, 0.035)


def test_converted_names_compile(tmp_path):
    names = [*RESERVED_NAMES, "durée", "1st", "c", "sum", "i", "x_z", "x_raw[i]", '*/ }\n"a', "dnorm", "t"]
    priors = dict.fromkeys(names, ps.Gumbel(0, 1)) | {"x": build_example("jump"), "r": ps.LKJ(2, 1)}
    draws = run_jags(tmp_path, model_code(priors, "jags", shape=2), ["x", "duree"], 500)
    assert_printed_draws_match(draws["x"], priors["x"])
    assert_printed_draws_match(draws["duree"], priors["durée"])
