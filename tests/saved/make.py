"""Adds a saved file for each example that has none yet: `python tests/saved/make.py`.

The files stand for what users have saved, so one that exists is never written again.
"""

import json
from pathlib import Path

import numpy as np

import priorsmith as ps
from priorsmith import storage
from priorsmith.storage import encoding

QUANTILES = ("quantile(5%) = 2", "median = 3", "quantile(95%) = 5")


def get_example_builders():
    """Return a function that builds each example, by the name of its file."""
    families = {
        name: kind.build_example for name, kind in encoding.KINDS.items() if hasattr(kind, "build_example")
    }
    return families | {
        "named-parts": lambda: ps.Dirichlet([1, 2], names=["wheat", "maïs"]),
        "truncated": lambda: ps.Truncated(ps.Normal(0, 1), lower=0.5),
        "mixture": lambda: ps.Mixture([ps.Beta(2, 9), ps.Beta(1, 1)], [0.7, 0.3]),
        "zero-inflated": lambda: ps.ZeroInflated(ps.Poisson(3), 0.2),
        "transformed": lambda: ps.Beta(2, 7).transform("logit(x)"),
        "transformed-counts": lambda: ps.Poisson(3) / 4,
        "fit": lambda: ps.fit(ps.InverseGamma, "P(x < 2) = 1%", "P(x > 10) = 1%"),
        "maxent": lambda: ps.maxent("mean = 0", "var = 1", "P(x > 0) = 0.25", support="[-5, 5]"),
        "maxent-with-a-base": lambda: ps.maxent("P(x > 1) >= 0.3", base=ps.Normal(0, 1)),
        "maxent-on-counts": lambda: ps.maxent("mean = 3", "P(x = 0) = 0.1", support="counts"),
        "maxent-on-points": lambda: ps.maxent("mean = 3", support="{1, 2.5, 10}"),
        "model": lambda: ps.Model(
            "c[2] ~ Normal(0, a)\ny(t) ~ Poisson(exp(t * c[0]))\nb = y(0.5) + sum(c)", a=ps.Beta(2, 3)
        ),
        "fitted-model": lambda: ps.fit(
            ps.Model("a ~ Normal\nf(t) = t * a\nb = f(2)"), "interval(f(3), 90%) = [3, 9]"
        ),
        "copula": lambda: ps.fit_copula({"a": ps.LogNormal(0, 1), "b": ps.Poisson(3)}, "corr(a, b) = 0.4"),
        "joint-maxent": lambda: ps.maxent("P(a > b) = 0.4", support={"a": "unit"}, base={"b": ps.Poisson(2)}),
        "smooth": lambda: ps.smooth(*QUANTILES, support="(0, inf)"),
        "smooth-on-counts": lambda: ps.smooth(*QUANTILES, support="counts"),
        "conjugate-posterior": lambda: ps.Beta(2, 8).update("Binomial(20, x)", data=7),
        "posterior-from-a-function": lambda: ps.Beta(2, 2).update(lambda x: -10 * (x - 0.3) ** 2),
        "predictive": lambda: ps.LogNormal(1, 0.5).predict("Poisson(3 * x)"),
        "linear-pool": lambda: ps.pool({"A": ps.Beta(2, 9), "B": ps.Beta(5, 5)}, [2, 1]),
        "log-pool": lambda: ps.pool([ps.Logistic(0, 1), ps.Normal(2, 1)], method="log"),
    }


def compute_summary(prior):
    """Return the numbers that a loaded prior must reproduce."""
    if isinstance(prior, ps.JointDistribution) and hasattr(prior, "entropy"):
        return [*prior.logpdf([[0.5, 1], [0.9, 3]]).tolist(), prior.measure("P(a > b)")]
    if isinstance(prior, ps.Model):
        uniforms = np.outer([0.1, 0.5, 0.8], np.linspace(1, 0.5, prior.dimension))
        return np.concatenate([each.ravel() for each in prior.transform_uniforms(uniforms).values()]).tolist()
    if not isinstance(prior, ps.Distribution):
        return np.ravel(prior.mean()).tolist() + np.ravel(prior.var()).tolist()
    x = prior.ppf([0.001, 0.33, 0.96])
    return np.concatenate([x, prior.logpdf(x), prior.cdf(x), [prior.entropy()]]).tolist()


if __name__ == "__main__":
    output_directory = Path(__file__).parent / f"v{storage.VERSION}"
    output_directory.mkdir(exist_ok=True)
    summary_path = output_directory.with_name(f"{output_directory.name}-numbers.json")
    summaries = json.loads(summary_path.read_text()) if summary_path.exists() else {}
    for name, build in get_example_builders().items():
        if name not in summaries:
            prior = build()
            prior.save(output_directory / f"{name}.json")
            summaries[name] = compute_summary(prior)
    lines = (f" {json.dumps(name)}: {json.dumps(values)}" for name, values in summaries.items())
    summary_path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
