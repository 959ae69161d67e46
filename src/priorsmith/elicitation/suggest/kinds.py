"""Which family suits a kind of quantity, and why."""

import re
from dataclasses import dataclass

from ...beliefs.tokens import format_spelling_hint
from ...errors import InputError
from ...supports import NONNEGATIVE_INTEGERS, POSITIVE, REAL_LINE, UNIT_INTERVAL, Support


@dataclass(frozen=True)
class QuantityKind:
    """A kind of quantity.

    Attributes:
        aliases: Other words for it.
        support: Its values; None if it is a vector or a matrix.
        choices: Example priors in their text form, the best first, each with when to prefer it.
        caution: The usual mistake.
    """

    name: str
    aliases: tuple[str, ...]
    support: Support | None
    choices: dict[str, str]
    caution: str


KINDS = (
    QuantityKind(
        "location",
        ("mean", "intercept", "coefficient", "regression coefficient", "slope", "effect", "difference"),
        REAL_LINE,
        {
            "Normal(0, 1)": "The first choice when you know roughly where the value lies and how far off "
            "you could be.",
            "StudentT(4, 0, 1)": "When you could be badly wrong: its tails give way to data that disagree.",
            "Cauchy(0, 1)": "When even the order of magnitude is in doubt. With weak data it samples slowly.",
        },
        "A very wide prior is not a neutral one: it puts nearly all its weight on absurd values.",
    ),
    QuantityKind(
        "scale",
        ("sd", "standard deviation", "sigma", "spread", "noise", "variance"),
        POSITIVE,
        {
            "HalfNormal(1)": "The first choice for an sd that could be near zero and whose rough upper "
            "limit you know.",
            "Exponential(rate=1)": "It also favours zero, and leaves more room for a large value.",
            "HalfStudentT(4, 1)": "When your upper limit could be wrong by a large factor.",
            "LogNormal(0, 0.5)": "When zero is impossible and you know the size to within a factor.",
            "InverseGamma(5, 5)": "For a length scale, or any scale that must be kept well away from zero.",
        },
        "Put the prior on the sd, which has the data's units. An InverseGamma with tiny parameters on a "
        "variance is not vague: it rules out values near zero, and the answer depends on how tiny they are.",
    ),
    QuantityKind(
        "rate",
        ("intensity", "event rate", "hazard", "frequency"),
        POSITIVE,
        {
            "Gamma(2, rate=1)": "The first choice: it is conjugate to Poisson counts and Exponential waits, "
            "and reads as `shape` events seen in `rate` units of exposure.",
            "LogNormal(0, 1)": "When you think in factors, or the rate enters a regression through its log.",
            "Exponential(rate=1)": "When a typical value is all you know.",
        },
        "A rate has units, so the prior must change with the unit of exposure. A rate that cannot exceed 1 "
        "is a proportion.",
    ),
    QuantityKind(
        "proportion",
        ("probability", "fraction", "share", "prevalence", "percentage"),
        UNIT_INTERVAL,
        {
            "Beta(2, 2)": "The first choice: it is conjugate to Binomial data, and reads as alpha successes "
            "and beta failures already seen.",
            "LogitNormal(0, 1.5)": "When you think in odds, or the proportion enters a logistic regression.",
            "Uniform(0, 1)": "When every value really is as likely as any other.",
        },
        "A wide Normal on the log odds is not vague: it piles the proportion up at 0 and 1.",
    ),
    QuantityKind(
        "count",
        ("number of events",),
        NONNEGATIVE_INTEGERS,
        {
            "Poisson(4)": "For independent events at a steady rate that you know.",
            "NegativeBinomial(mean=4, dispersion=3)": "When the rate is itself uncertain, as it mostly is.",
            "Binomial(10, 0.4)": "For successes in a known number of independent trials.",
        },
        "A Poisson's variance equals its mean, which is narrower than most real counts.",
    ),
    QuantityKind(
        "overdispersed count",
        ("overdispersed", "clustered count"),
        NONNEGATIVE_INTEGERS,
        {
            "NegativeBinomial(mean=4, dispersion=2)": "The first choice: a Poisson whose rate varies, so "
            "that the variance is mean + mean^2 / dispersion.",
            "ZeroInflated(NegativeBinomial(mean=4, dispersion=2), 0.3)": "When some cases can only ever "
            "give zero.",
            "BetaBinomial(10, 2, 3)": "For successes in a known number of trials whose chance varies.",
        },
        "Many zeros alone do not call for zero inflation: a NegativeBinomial with a small dispersion has "
        "them too.",
    ),
    QuantityKind(
        "waiting time",
        ("wait", "duration", "delay", "time between events"),
        POSITIVE,
        {
            "Exponential(rate=1)": "For the wait to the next of independent events at a steady rate.",
            "Gamma(3, rate=3)": "For a wait made of several stages, so that very short ones are rare.",
            "LogNormal(0, 0.75)": "For tasks and delays, where overruns multiply.",
        },
        "An Exponential says that the time already waited tells nothing about the time that is left.",
    ),
    QuantityKind(
        "lifetime",
        ("survival time", "time to failure", "lifespan"),
        POSITIVE,
        {
            "Weibull(1.5, 1)": "The first choice: a shape above 1 means wear, and one below 1 early "
            "failures.",
            "Gompertz(0.1, rate=2)": "For adult mortality, whose hazard grows exponentially with age.",
            "LogNormal(0, 0.75)": "When the hazard rises and then falls, as after surgery.",
            "Exponential(rate=1)": "For things that do not age.",
        },
        "Families that agree on the lifetimes you have seen can differ widely beyond them, so compare 99% "
        "points.",
    ),
    QuantityKind(
        "sparse coefficient",
        ("sparse", "sparsity", "shrinkage"),
        REAL_LINE,
        {
            "Mixture([Normal(0, 0.05), Normal(0, 1)], [0.8, 0.2])": "Spike and slab: it says outright what "
            "share of the coefficients is negligible, and how large the rest are.",
            "Cauchy(0, 0.1)": "With a small scale it shrinks small effects hard and leaves large ones "
            "almost alone.",
            "Laplace(0, 0.3)": "The lasso's prior, which is easy to sample but shrinks large effects too.",
        },
        "A Laplace prior makes only the posterior mode sparse, not the draws. With many coefficients, let "
        "them share an unknown scale, as the horseshoe does.",
    ),
    QuantityKind(
        "outlier-prone measurement",
        ("outlier", "outlier-prone", "measurement with outliers", "robust", "measurement error"),
        REAL_LINE,
        {
            "StudentT(4, 0, 1)": "The first choice: like a Normal in the middle, and a wild value barely "
            "moves it.",
            "Mixture([Normal(0, 1), Normal(0, 10)], [0.95, 0.05])": "When outliers have their own cause, "
            "and you know about how often it strikes.",
            "Laplace(0, 1)": "For mild outliers. Its tails are exponential, and it estimates the median.",
            "Cauchy(0, 1)": "For extreme outliers. It has no mean, and averaging does not tame it.",
        },
        "Under a Normal, one wild value can move the estimate without limit.",
    ),
    QuantityKind(
        "set of shares",
        ("shares", "simplex", "composition", "proportions", "probabilities", "weights"),
        None,
        {
            "Dirichlet([6, 3, 2])": "For shares that add up to 1. Each alpha over their sum is an expected "
            "share, and the sum says how sure you are. All ones is flat, and values below 1 favour a few "
            "large shares.",
        },
        "One number sets the spread of every share, and no two shares can rise together.",
    ),
    QuantityKind(
        "correlation matrix",
        ("correlation",),
        None,
        {
            "LKJ(3, 2)": "eta = 1 is flat over all correlation matrices, and a larger eta favours weak "
            "correlations.",
            "LKJCholesky(3, 2)": "The same prior on the Cholesky factor, which samplers handle better.",
        },
        "Each correlation has variance 1 / (2 eta + dim - 1), so in many dimensions even eta = 1 keeps it "
        "small.",
    ),
    QuantityKind(
        "covariance matrix",
        ("covariance",),
        None,
        {
            "LKJCovariance(3, 2, HalfNormal(1))": "The first choice: the sds and the correlations get "
            "separate priors, each of which you can judge.",
            "Wishart(5, [[0.2, 0, 0], [0, 0.2, 0], [0, 0, 0.2]])": "When you need conjugacy, which holds "
            "for the precision matrix of Normal data.",
        },
        "A prior on the whole matrix has the data's units squared, so check the sds that it implies.",
    ),
)


def _normalize_name(name: str) -> str:
    """Return `name` without case, punctuation, an article or the word "parameter"."""
    plain = re.sub(r"^(an?|the) | parameters?$", "", " ".join(name.casefold().split()))
    return re.sub(r"[\W_]+", "", plain)


def find_kind(about: str) -> QuantityKind:
    """Return the kind with this name or alias, in the singular or the plural."""
    names = ", ".join(kind.name for kind in KINDS)
    if not isinstance(about, str):
        raise InputError(f"about is a text, one of: {names}")
    by_name = {name: kind for kind in KINDS for name in (kind.name, *kind.aliases)}
    by_key = {_normalize_name(name): kind for name, kind in by_name.items()}
    key = _normalize_name(about)
    if match := by_key.get(key) or by_key.get(key.replace("matrices", "matrix").removesuffix("s")):
        return match
    hint = format_spelling_hint(about, by_name) or "."
    raise InputError(f"there is no advice about {about!r:.60}{hint}\nThe kinds are: {names}")
