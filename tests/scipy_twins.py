"""The families in `scipy.stats`, for tests and benchmarks."""

import math

from scipy import stats

#: For each family that SciPy has, its declared values -> the frozen distribution.
SCIPY = {
    "Uniform": lambda a, b: stats.uniform(a, b - a),
    "Normal": stats.norm,
    "HalfNormal": lambda sigma: stats.halfnorm(0, sigma),
    "LogNormal": lambda mu, sigma: stats.lognorm(sigma, 0, math.exp(mu)),
    "LogitNormal": lambda mu, sigma: stats.johnsonsb(-mu / sigma, 1 / sigma),
    "SkewNormal": lambda mu, sigma, alpha: stats.skewnorm(alpha, mu, sigma),
    "GeneralizedNormal": lambda mu, scale, power: stats.gennorm(power, mu, scale),
    "Laplace": stats.laplace,
    "Logistic": stats.logistic,
    "StudentT": stats.t,
    "Cauchy": stats.cauchy,
    "HalfCauchy": lambda scale: stats.halfcauchy(0, scale),
    "Gamma": lambda shape, rate: stats.gamma(shape, 0, 1 / rate),
    "InverseGamma": lambda shape, scale: stats.invgamma(shape, 0, scale),
    "ChiSquared": stats.chi2,
    "Exponential": lambda rate: stats.expon(0, 1 / rate),
    "Weibull": lambda shape, scale: stats.weibull_min(shape, 0, scale),
    "Gompertz": lambda shape, rate: stats.gompertz(shape, 0, 1 / rate),
    "Gumbel": stats.gumbel_r,
    "Pareto": lambda alpha, scale: stats.pareto(alpha, 0, scale),
    "InverseGaussian": lambda mean, shape: stats.invgauss(mean / shape, 0, shape),
    "Beta": lambda a, b, lower, upper: stats.beta(a, b, lower, upper - lower),
    "Triangular": lambda a, c, b: stats.triang((c - a) / (b - a), a, b - a),
    "PERT": lambda a, c, b, w: stats.beta(1 + w * (c - a) / (b - a), 1 + w * (b - c) / (b - a), a, b - a),
    "VonMises": lambda mu, kappa: stats.vonmises_line(kappa, mu),
    "LogLogistic": lambda shape, scale: stats.fisk(shape, 0, scale),
    "Frechet": lambda shape, scale: stats.invweibull(shape, 0, scale),
    "LogUniform": stats.loguniform,
    "GeneralizedExtremeValue": lambda mu, scale, shape: stats.genextreme(-shape, mu, scale),
    "GeneralizedPareto": lambda mu, scale, shape: stats.genpareto(shape, mu, scale),
    "ExGaussian": lambda mu, sigma, tau: stats.exponnorm(tau / sigma, mu, sigma),
    "AsymmetricLaplace": lambda mu, scale, kappa: stats.laplace_asymmetric(kappa, mu, scale),
    "Hypergeometric": stats.hypergeom,
    "Bernoulli": stats.bernoulli,
    "Binomial": stats.binom,
    "BetaBinomial": stats.betabinom,
    "NegativeBinomial": lambda mean, n: stats.nbinom(n, n / (n + mean)),
    "Geometric": lambda p, start: stats.geom(p, start - 1),
    "Poisson": stats.poisson,
    "DiscreteUniform": lambda a, b: stats.randint(a, b + 1),
}
