"""Random models with known hyperparameters, and their outcomes by plain NumPy simulation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclass
class RandomModel:
    """`simulate(draw, rng)` returns the outcomes by name, where `draw(name)` samples the prior `name`."""

    text: str
    priors: dict
    simulate: object

    def draw_outcomes(self, priors, size, seed):
        rng = np.random.default_rng(seed)

        def draw(name):
            family, *values = priors[name]
            if family == "HalfNormal":
                return np.abs(rng.normal(0, values[0], size))
            if family == "Gamma":
                return rng.gamma(values[0], 1 / values[1], size)
            return {"Normal": rng.normal, "LogNormal": rng.lognormal}[family](*values, size)

        return self.simulate(draw, rng)

    def build_beliefs(self, size):
        """Return `(outcome, threshold, level, text)` for each quantile. A count states its cdf there."""
        beliefs = []
        for name, draws in self.draw_outcomes(self.priors, size, 1).items():
            pairs = dict(zip(np.quantile(draws, LEVELS, method="inverted_cdf").tolist(), LEVELS, strict=True))
            for x, level in pairs.items():
                if draws.dtype.kind == "f":
                    beliefs.append((name, x, level, f"quantile({name}, {level}) = {x!r}"))
                elif (level := float(np.mean(draws <= x))) < 0.99:
                    beliefs.append((name, x, level, f"P({name} <= {x}) = {level!r}"))
        return beliefs

    def compute_error(self, fitted, beliefs, size):
        """Return the largest error in probability of the fitted priors, on other draws."""
        priors = {name: (family, *fitted[name].values) for name, (family, *_) in self.priors.items()}
        outcomes = self.draw_outcomes(priors, size, 2)
        return max(abs(np.mean(outcomes[name] <= x) - level) for name, x, level, _ in beliefs)


def draw_normal_prior(rng, scale, offset=0.0):
    return "Normal", scale * (offset + rng.normal()), scale * rng.uniform(0.3, 1.0)


def build_linear(rng, scale):
    unit = 10.0 ** rng.integers(-3, 4)
    xs = (unit * np.array([0, 1, rng.integers(2, 5)])).tolist()
    priors = {
        "a": draw_normal_prior(rng, scale, rng.choice([0, 5, 100])),
        "b": draw_normal_prior(rng, scale / unit),
    }
    priors["sigma"] = "HalfNormal", scale * rng.uniform(0.3, 3)

    def simulate(draw, rng):
        a, b, sigma = draw("a"), draw("b"), draw("sigma")
        return {f"y({x!r})": rng.normal(a + b * x, sigma) for x in xs}

    return RandomModel(
        "a ~ Normal\nb ~ Normal\nsigma ~ HalfNormal\ny(x) ~ Normal(a + b * x, sigma)", priors, simulate
    )


def build_logistic(rng, scale):
    xs = (scale * np.array([-1.0, 0.5, 2.0])).tolist()
    priors = {"a": draw_normal_prior(rng, 1, -2), "b": draw_normal_prior(rng, 0.7 / scale)}

    def simulate(draw, rng):
        a, b = draw("a"), draw("b")
        return {f"risk({x!r})": expit(a + b * x) for x in xs}

    return RandomModel("a ~ Normal\nb ~ Normal\nrisk(x) = expit(a + b * x)", priors, simulate)


def build_poisson(rng, scale):
    xs, log_rate = [0.0, scale, 2 * scale], float(np.log(max(scale, 3.0)))
    priors = {"a": draw_normal_prior(rng, 0.7, log_rate / 0.7), "b": draw_normal_prior(rng, 0.4 / scale)}

    def simulate(draw, rng):
        a, b = draw("a"), draw("b")
        return {f"y({x!r})": rng.poisson(np.exp(a + b * x)) for x in xs}

    return RandomModel("a ~ Normal\nb ~ Normal\ny(x) ~ Poisson(exp(a + b * x))", priors, simulate)


def build_hierarchical(rng, scale):
    priors = {"mu": draw_normal_prior(rng, scale, 3), "tau": ("HalfNormal", scale * rng.uniform(0.3, 2))}
    shape = rng.uniform(2, 10)
    priors["sigma"] = "Gamma", shape, shape / (scale * rng.uniform(0.5, 2))

    def simulate(draw, rng):
        mu, site = draw("mu"), rng.normal(0, draw("tau"))
        y, other = rng.normal(mu + site, draw("sigma"), (2, len(mu)))
        return {"site": site, "y(1)": y, "y(1) - y(2)": y - other}

    text = (
        "mu ~ Normal\ntau ~ HalfNormal\nsigma ~ Gamma\nsite ~ Normal(0, tau)\ny(i) ~ Normal(mu + site, sigma)"
    )
    return RandomModel(text, priors, simulate)


def build_growth_curve(rng, scale):
    unit = 10.0 ** rng.integers(-2, 3)
    ts = (unit * np.array([2.0, 4.0, 6.0, 12.0])).tolist()
    priors = {
        "limit": ("Normal", 10 * scale, scale * rng.uniform(0.5, 2)),
        "rate": ("LogNormal", np.log(rng.uniform(0.4, 1) / unit), rng.uniform(0.1, 0.4)),
        "onset": ("Normal", unit * rng.uniform(3, 7), unit * rng.uniform(0.3, 1.2)),
    }

    def simulate(draw, rng):
        limit, rate, onset = draw("limit"), draw("rate"), draw("onset")
        return {f"size({t!r})": limit * expit(rate * (t - onset)) for t in ts}

    text = (
        "limit ~ Normal\nrate ~ LogNormal\nonset ~ Normal\nsize(t) = limit / (1 + exp(-rate * (t - onset)))"
    )
    return RandomModel(text, priors, simulate)


def build_saturation_curve(rng, scale):
    unit = 10.0 ** rng.integers(-3, 4)
    xs = (unit * np.array([0.3, 1.0, 10.0])).tolist()
    priors = {
        "maximum": ("LogNormal", np.log(scale), rng.uniform(0.1, 0.6)),
        "half": ("LogNormal", np.log(unit) + rng.normal(), rng.uniform(0.2, 0.8)),
        "noise": ("HalfNormal", scale * rng.uniform(0.03, 0.2)),
    }

    def simulate(draw, rng):
        maximum, half, noise = draw("maximum"), draw("half"), draw("noise")
        return {f"y({x!r})": rng.normal(maximum * x / (half + x), noise) for x in xs}

    text = "maximum ~ LogNormal\nhalf ~ LogNormal\nnoise ~ HalfNormal\n"
    text += "y(x) ~ Normal(maximum * x / (half + x), noise)"
    return RandomModel(text, priors, simulate)


BUILDERS = (
    build_linear,
    build_logistic,
    build_poisson,
    build_hierarchical,
    build_growth_curve,
    build_saturation_curve,
)
