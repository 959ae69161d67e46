"""The fit of a model's hyperparameters: a regression beside NumPy and elicito, and 30 hyperparameters."""

import functools

import numpy as np
from scipy import optimize, special

import priorsmith as ps
from benchmarks.harness import Case, Peer, run_python
from benchmarks.isolated import ROOT, start_isolated_peer

DOSES, LEVELS = np.array([0.0, 1.0, 3.0]), np.array([0.05, 0.25, 0.5, 0.75, 0.95])
REGRESSION = "a ~ Normal\nb ~ Normal\nsigma ~ HalfNormal\ny(dose) ~ Normal(a + b * dose, sigma)"
#: The trapezoid rule in the noise sd, over its prior's scale.
NOISE_NODES = np.arange(0.005, 8, 0.01)
NOISE_WEIGHTS = special.softmax(-(NOISE_NODES**2) / 2)
COEFFICIENT_COUNT, ROW_COUNT = 15, 20
#: TensorFlow does not import under the latest NumPy.
#: TensorFlow Probability imports distutils, which setuptools provides on Python 3.12.
ELICITO_REQUIREMENTS = ("elicito", "scipy", "numpy<2.3", "setuptools")
#: The settings are those of the examples in elicito's reference.
ELICITO_SOURCE = f"""
import elicito as el, tensorflow as tf, tensorflow_probability as tfp

class Regression:
    def __call__(self, prior_samples):
        a, b, sigma = tf.unstack(prior_samples, axis=-1)
        outcomes = (tfp.distributions.Normal(a + b * dose, sigma).sample() for dose in {DOSES.tolist()})
        return {{f"y{{index}}": outcome for index, outcome in enumerate(outcomes)}}

def declare_normal(name):
    hyperparameters = dict(loc=el.hyper(name + "_mu"), scale=el.hyper(name + "_sigma", lower=0))
    return el.parameter(name, tfp.distributions.Normal, hyperparameters)

def run(quantiles):
    noise = el.parameter("sigma", tfp.distributions.HalfNormal, dict(scale=el.hyper("noise", lower=0)))
    loss, query = el.losses.MMD2(kernel="energy"), el.queries.quantiles({tuple(LEVELS.tolist())})
    problem = el.Elicit(
        model=el.model(Regression),
        parameters=[declare_normal("a"), declare_normal("b"), noise],
        targets=[el.target(f"y{{index}}", loss, query) for index in range(len(quantiles))],
        expert=el.expert.data({{f"quantiles_y{{index}}": row for index, row in enumerate(quantiles)}}),
        optimizer=el.optimizer(tf.keras.optimizers.Adam, learning_rate=0.1, clipnorm=1.0),
        trainer=el.trainer("parametric_prior", seed=0, epochs=400, progress=0),
        initializer=el.initializer("sobol", el.initialization.uniform(radius=1, mean=0), iterations=32),
    )
    problem.fit()
    history = problem.results.history_stats.hyperparameter
    names = "a_mu", "a_sigma", "b_mu", "b_sigma", "noise"
    return [float(history[name].values.ravel()[-1]) for name in names]
"""


def compute_cdf(values, dose, x):
    a_mu, a_sigma, b_mu, b_sigma, noise = values
    sds = np.sqrt(a_sigma**2 + (b_sigma * dose) ** 2 + (noise * NOISE_NODES) ** 2)
    return special.ndtr((x - a_mu - b_mu * dose) / sds) @ NOISE_WEIGHTS


def make_regression(rng):
    """Return true hyperparameters, and the quantiles of the outcome at each dose."""
    values = np.array([5, 1, 2, 1, 3]) * rng.uniform(0.8, 1.25, 5)

    def find_quantile(dose, level):
        return optimize.brentq(lambda x: compute_cdf(values, dose, x) - level, -100, 100)

    return values, [[find_quantile(dose, level) for level in LEVELS] for dose in DOSES]


def fit_regression(given):
    rows = zip(DOSES, given[1], strict=True)
    beliefs = [f"quantile(y({d}), {p}) = {x}" for d, row in rows for p, x in zip(LEVELS, row, strict=True)]
    fitted = ps.fit(ps.Model(REGRESSION), *beliefs)
    return [*fitted["a"].values, *fitted["b"].values, *fitted["sigma"].values]


def fit_regression_in_numpy(given):
    """Least squares on 4,096 Sobol points, through the outcome's cdf: one start and no check."""
    from scipy.stats import qmc

    u = qmc.Sobol(3, rng=0).random(4096).T
    a, b, noise, quantiles = (
        special.ndtri(u[0]),
        special.ndtri(u[1]),
        special.ndtri((1 + u[2]) / 2),
        np.array(given[1]),
    )

    def compute_residuals(t):
        means = t[0] + np.exp(t[1]) * a + DOSES[:, None] * (t[2] + np.exp(t[3]) * b)
        cdf = special.ndtr((quantiles[:, :, None] - means[:, None]) / (np.exp(t[4]) * noise))
        return (cdf.mean(axis=-1) - LEVELS).ravel()

    log_spread = np.log(np.ptp(quantiles[0]) / 6)
    start = [quantiles[0, 2], log_spread, quantiles[1, 2] - quantiles[0, 2], log_spread, log_spread]
    t = optimize.least_squares(compute_residuals, start).x
    return [t[0], np.exp(t[1]), t[2], np.exp(t[3]), np.exp(t[4])]


def compute_relative_error(given, values):
    return np.abs(np.divide(values, given[0]) - 1).max()


def make_wide_model(rng, link):
    """Return a dense regression with a free mean and sd for each coefficient, and 3 quantiles of each row."""
    design = np.column_stack([np.ones(ROW_COUNT), rng.normal(size=(ROW_COUNT, COEFFICIENT_COUNT - 1))]).round(
        2
    )
    means, sds = rng.normal(0, 0.3, COEFFICIENT_COUNT), rng.uniform(0.1, 0.4, COEFFICIENT_COUNT)
    covariates = [f"x{index}" for index in range(1, COEFFICIENT_COUNT)]
    predictor = "b0" + "".join(f" + b{name[1:]} * {name}" for name in covariates)
    outcome = f"= expit({predictor})" if link == "logit" else f"~ Normal({predictor}, 0.5)"
    lines = [
        *(f"b{index} ~ Normal" for index in range(COEFFICIENT_COUNT)),
        f"y({', '.join(covariates)}) {outcome}",
    ]
    noise, levels = 0.0 if link == "logit" else 0.5, (0.1, 0.5, 0.9)
    points = (design @ means)[:, None] + np.sqrt(design**2 @ sds**2 + noise**2)[:, None] * special.ndtri(
        levels
    )
    beliefs = [
        f"quantile(y({', '.join(map(str, row[1:]))}), {level}) = {x}"
        for row, quantiles in zip(design, special.expit(points) if link == "logit" else points, strict=True)
        for level, x in zip(levels, quantiles, strict=True)
    ]
    return "\n".join(lines), beliefs, design, points, noise


def fit_wide_model(given):
    return ps.fit(ps.Model(given[0]), *given[1])


def compute_wide_error(given, fitted):
    """Return the largest error in probability, from the closed form."""
    _, _, design, points, noise = given
    means, sds = np.transpose([fitted[f"b{index}"].values for index in range(COEFFICIENT_COUNT)])
    scores = (points - (design @ means)[:, None]) / np.sqrt(design**2 @ sds**2 + noise**2)[:, None]
    return np.abs(special.ndtr(scores) - [0.1, 0.5, 0.9]).max()


def cases():
    regression = functools.partial(
        Case, make=make_regression, ours=fit_regression, error=compute_relative_error, tolerance=0.01
    )
    numpy_peer = Peer("NumPy and `least_squares`", fit_regression_in_numpy, 0.25, compute_relative_error)
    yield regression("fit a regression's 5 hyperparameters to 15 quantiles", peers=[numpy_peer], rounds=9)
    for link in ("identity", "logit"):
        yield Case(
            f"fit 30 hyperparameters to 60 quantiles, {link} link",
            make=functools.partial(make_wide_model, link=link),
            ours=fit_wide_model,
            error=compute_wide_error,
            peers=[
                Peer(
                    "the regression above",
                    fit_regression,
                    1 / 20,
                    prepare=lambda _: make_regression(np.random.default_rng()),
                )
            ],
            tolerance=0.002,
        )
    start_elicito = functools.partial(start_isolated_peer, "3.12", ELICITO_REQUIREMENTS, ELICITO_SOURCE)
    elicito = Peer(
        "elicito",
        lambda pair: pair[0](pair[1]),
        50,
        compute_relative_error,
        lambda given: (start_elicito(), given[1]),
    )
    yield regression("fit the regression, once", peers=[elicito], rounds=1, warm_up=False)


def tables():
    source = (
        "import resource, numpy as np, benchmarks.bench_model as bench\n"
        "bench.fit_wide_model(bench.make_wide_model(np.random.default_rng(0), 'identity'))\n"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    kilobytes = int(run_python("-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{source}"))
    yield f"Peak memory of a process that fits 30 hyperparameters: {kilobytes / 1024:.0f} MB."
