"""JAGS's built-in distributions, derived from the PyMC call that each family states."""

import sys
from collections.abc import Callable

import numpy as np

from ..distributions.native import Native
from ..numerics.arrays import Array, Values

#: JAGS has no `T(lower, upper)` for these.
UNTRUNCATABLE = frozenset({"dbern", "dcat", "dhyper", "dunif"})
#: Below this value of 1 - p, the rounding of p changes the mean of `dnegbin` by more than 1e-7.
MIN_FAILURE_PROBABILITY = 1e-9


def _invert_scale(scale: Values, power: Values = 2) -> Values:
    """Return the precision or rate 1 / scale^power. Raise `ArithmeticError` if it is not a normal float."""
    result = 1 / scale**power
    if isinstance(result, float) and not sys.float_info.min < result < sys.float_info.max:
        raise OverflowError
    return result


def invert_covariance(matrix: Array) -> Array:
    """Return the inverse of `matrix` with exact symmetry, which JAGS checks."""
    inverse = np.linalg.inv(matrix)
    return (inverse + inverse.T) / 2


def _build_normal(sigma: Values, mu: Values = 0.0, name: str = "dnorm") -> Native:
    return Native(name, mu=mu, tau=_invert_scale(sigma))


def _build_student_t(nu: Values, sigma: Values, mu: Values = 0.0) -> Native:
    return Native("dt", mu=mu, tau=_invert_scale(sigma), k=nu)


def _build_negative_binomial(mu: Values, alpha: Values) -> Native:
    if isinstance(p := alpha / (alpha + mu), float) and 1 - p < MIN_FAILURE_PROBABILITY:
        raise FloatingPointError
    return Native("dnegbin", p=p, r=alpha)


#: Each takes the keywords of the PyMC distribution. JAGS takes the arguments by position.
_CONVERSIONS: dict[str, Callable[..., Native]] = {
    "Normal": _build_normal,
    "HalfNormal": lambda sigma: _build_normal(sigma).with_truncation(),
    "LogNormal": lambda mu, sigma: _build_normal(sigma, mu, "dlnorm"),
    "StudentT": _build_student_t,
    "HalfStudentT": lambda nu, sigma: _build_student_t(nu, sigma).with_truncation(),
    "Cauchy": lambda alpha, beta: _build_student_t(1.0, beta, alpha),
    "HalfCauchy": lambda beta: _build_student_t(1.0, beta).with_truncation(),
    "Laplace": lambda mu, b: Native("ddexp", mu=mu, tau=_invert_scale(b, 1)),
    "Logistic": lambda mu, s: Native("dlogis", mu=mu, tau=_invert_scale(s, 1)),
    "Uniform": lambda lower, upper: Native("dunif", a=lower, b=upper),
    "Beta": lambda alpha, beta: Native("dbeta", a=alpha, b=beta),
    "Gamma": lambda alpha, beta: Native("dgamma", r=alpha, rate=beta),
    "ChiSquared": lambda nu: Native("dchisqr", k=nu),
    "Exponential": lambda lam: Native("dexp", rate=lam),
    "Weibull": lambda alpha, beta: Native("dweib", v=alpha, rate=_invert_scale(beta, alpha)),
    "Pareto": lambda alpha, m: Native("dpar", alpha=alpha, c=m),
    "Bernoulli": lambda p: Native("dbern", p=p),
    "Binomial": lambda n, p: Native("dbin", p=p, n=n),
    "Poisson": lambda mu: Native("dpois", rate=mu),
    "NegativeBinomial": _build_negative_binomial,
    "Geometric": lambda p: Native("dnegbin", p=p, r=1.0).with_affine_transform(1),
    "HyperGeometric": lambda N, k, n: Native("dhyper", n1=k, n2=N - k, m1=n, psi=1.0),
    "Categorical": lambda p: Native("dcat", pi=p).with_affine_transform(-1),
    "Dirichlet": lambda a: Native("ddirch", alpha=a),
    "Multinomial": lambda n, p: Native("dmulti", pi=p, n=n),
    "MvNormal": lambda mu, cov: Native("dmnorm", mu=mu, omega=invert_covariance(cov)),
}


def convert_to_jags(pymc: Native | None) -> Native | None:
    """Return the JAGS distribution that equals PyMC's, if any. The arguments may be symbols."""
    if pymc is None or pymc.name not in _CONVERSIONS:
        return None
    try:
        jags = _CONVERSIONS[pymc.name](**pymc.arguments)
    except ArithmeticError:
        return None
    return jags.with_affine_transform(pymc.shift + jags.shift, pymc.scale_factor)
