"""Each family's density and tails in mpmath, written from the textbook formulas and not from ours."""

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 45
exp, log, sqrt, pi, lgamma = mp.exp, mp.log, mp.sqrt, mp.pi, mp.loggamma
_RULE = [
    (mp.mpf(x + 1) / 2, mp.mpf(w) / 2) for x, w in zip(*np.polynomial.legendre.leggauss(14), strict=True)
]


def integrate_tail(log_density, x, direction, end=mp.inf):
    """Return the integral from x away from the median, on panels where the density varies slowly."""
    top, total, width, reached = log_density(x), 0, min(abs(end - x), abs(x) + 1) / 8, 0
    here, room = top, abs(end - x)
    while here > top - 45 and reached < room:
        width = min(2 * width, room - reached)
        while True:
            middle, there = (log_density(x + direction * (reached + width / k)) for k in (2, 1))
            if abs(there - here) < 9 and abs(here + there - 2 * middle) < 0.5:
                break
            width /= 2
        total += width * sum(w * exp(log_density(x + direction * (reached + width * u))) for u, w in _RULE)
        reached, here = reached + width, there
    return total


def from_cdf(p):
    return p, 1 - p


def from_sf(q):
    return 1 - q, q


def integrate_tails(log_density, x, center):
    return (
        from_cdf(integrate_tail(log_density, x, -1))
        if x < center
        else from_sf(integrate_tail(log_density, x, 1))
    )


def reflect_tail(z, tail):
    return from_cdf(tail) if z < 0 else from_sf(tail)


def hazard_tails(h):
    return -mp.expm1(-h), exp(-h) if h < 1e30 else mp.zero


def normal_tails(z):
    return mp.ncdf(z), mp.ncdf(-z)


def normal_logpdf(y, mu, sigma):
    return -(((y - mu) / sigma) ** 2) / 2 - log(sigma * sqrt(2 * pi))


def gamma_tails(x, a):
    if a < 100:
        return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, mp.inf, regularized=True)
    constant = lgamma(a)
    return integrate_tails(lambda y: a * y - exp(y) - constant, log(x), log(a))


def log_beta(a, b):
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def beta_tails(x, y, a, b):
    if a + b < 200:
        return (
            from_cdf(mp.betainc(a, b, 0, x, True)) if x * b < y * a else from_sf(mp.betainc(b, a, 0, y, True))
        )
    constant = log_beta(a, b)
    return integrate_tails(lambda t: a * t - (a + b) * mp.log1p(exp(t)) - constant, log(x / y), log(a / b))


def t_logpdf(z, nu):
    return -(nu + 1) / 2 * mp.log1p(z * z / nu) - log_beta(nu / 2, 0.5) - log(nu) / 2


def half_t_tails(z, nu):
    return beta_tails(z * z / (nu + z * z), nu / (nu + z * z), mp.mpf(0.5), nu / 2) if z else (0, 1)


def skew_logpdf(z, alpha):
    return log(2 * mp.npdf(z) * mp.ncdf(alpha * z))


def skew_tails(z, alpha):
    if alpha < 0:
        return skew_tails(-z, -alpha)[::-1]
    short = integrate_tail(lambda t: skew_logpdf(t, alpha), -abs(z), -1)
    return from_cdf(short) if z < 0 else (mp.erf(z / sqrt(2)) + short, 2 * mp.ncdf(-z) - short)


def wald_tails(x, mean, shape):
    with mp.workdps(90):
        root = sqrt(shape / x)
        extra = exp(2 * shape / mean) * mp.ncdf(-root * (x / mean + 1))
        return mp.ncdf(root * (x / mean - 1)) + extra, mp.ncdf(-root * (x / mean - 1)) - extra


def von_mises(t, kappa):
    constant = log(2 * pi * mp.besseli(0, kappa))
    tail = integrate_tail(lambda s: kappa * mp.cos(s) - constant, abs(t), 1, pi)
    return kappa * mp.cos(t) - constant, reflect_tail(t, tail)


@mp.workdps(700)
def triangle(x, a, c, b):
    if x < c:
        return log(2 * (x - a) / (b - a) / (c - a)), from_cdf((x - a) ** 2 / (b - a) / (c - a))
    return log(2 * (b - x) / (b - a) / (b - c)), from_sf((b - x) ** 2 / (b - a) / (b - c))


def log_choose(n, k):
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def sum_masses(k, masses):
    return log(masses[int(k)]), (mp.fsum(masses[: int(k) + 1]), mp.fsum(masses[int(k) + 1 :]))


def beta_binomial(k, n, a, b):
    masses = [exp(log_beta(a, n + b) - log_beta(a, b))]
    for j in range(int(n)):
        masses.append(masses[-1] * (n - j) / (j + 1) * (j + a) / (n - j - 1 + b))
    return sum_masses(k, masses)


def hypergeometric(k, total, successes, draws):
    def compute_mass(j):
        count = mp.binomial(successes, j) * mp.binomial(total - successes, draws - j)
        return count / mp.binomial(total, draws)

    return sum_masses(k, [compute_mass(j) for j in range(int(min(successes, draws)) + 1)])


def extreme_value(z, shape):
    y = mp.log1p(shape * z) / shape if shape else z
    return -(1 + shape) * y - exp(-y), hazard_tails(exp(-y))[::-1]


def excess(z, shape):
    y = mp.log1p(shape * z) / shape if shape else z
    return -(1 + shape) * y, hazard_tails(y)


@mp.workdps(400)
def ex_gaussian(x, mu, sigma, tau):
    z, k = (x - mu) / sigma, sigma / tau
    moved = exp(k * k / 2 - k * z) * mp.ncdf(z - k)
    return log(moved / tau), (mp.ncdf(z) - moved, mp.ncdf(-z) + moved)


def asymmetric_laplace(z, kappa):
    exponent = z / kappa if z < 0 else -z * kappa
    tail = exp(exponent) * (kappa**2 if z < 0 else 1) / (1 + kappa**2)
    return exponent - log(kappa + 1 / kappa), reflect_tail(z, tail)


def gamma(x, a, rate):
    return a * log(rate) + (a - 1) * log(x) - rate * x - lgamma(a), gamma_tails(rate * x, a)


def beta(x, a, b, low, high):
    u, v = (x - low) / (high - low), (high - x) / (high - low)
    return (a - 1) * log(u) + (b - 1) * log(v) - log_beta(a, b) - log(high - low), beta_tails(u, v, a, b)


def binomial(k, n, p):
    return log_choose(n, k) + k * log(p) + (n - k) * log(1 - p), beta_tails(1 - p, p, n - k, k + 1)


def negative_binomial(k, mean, n):
    p, q = n / (n + mean), mean / (n + mean)
    return log_choose(k + n - 1, k) + n * log(p) + k * log(q), beta_tails(p, q, n, k + 1)


def with_location_scale(standard):
    """Return the oracle of a family with a location and a scale first, from its standard member."""

    def oracle(x, mu, scale, *shapes):
        log_density, tails = standard((x - mu) / scale, *shapes)
        return log_density - log(scale), tails

    return oracle


student = with_location_scale(lambda z, nu: (t_logpdf(z, nu), reflect_tail(z, half_t_tails(z, nu)[1] / 2)))


def half_student(x, nu, sigma):
    return t_logpdf(x / sigma, nu) + log(2 / sigma), half_t_tails(x / sigma, nu)


#: For each family, (x, *declared values) -> (log density, (cdf, sf)).
ORACLES = {
    "Uniform": lambda x, a, b: (-log(b - a), ((x - a) / (b - a), (b - x) / (b - a))),
    "Normal": with_location_scale(lambda z: (normal_logpdf(z, 0, 1), normal_tails(z))),
    "HalfNormal": lambda x, s: (
        log(2) + normal_logpdf(x, 0, s),
        (mp.erf(x / s / sqrt(2)), mp.erfc(x / s / sqrt(2))),
    ),
    "LogNormal": lambda x, mu, s: (normal_logpdf(log(x), mu, s) - log(x), normal_tails((log(x) - mu) / s)),
    "LogitNormal": lambda x, mu, s: (
        normal_logpdf(log(x / (1 - x)), mu, s) - log(x * (1 - x)),
        normal_tails((log(x / (1 - x)) - mu) / s),
    ),
    "SkewNormal": with_location_scale(lambda z, alpha: (skew_logpdf(z, alpha), skew_tails(z, alpha))),
    "GeneralizedNormal": with_location_scale(
        lambda z, k: (
            -(abs(z) ** k) - log(2) - lgamma(1 + 1 / k),
            reflect_tail(z, gamma_tails(abs(z) ** k, 1 / k)[1] / 2),
        )
    ),
    "Laplace": with_location_scale(lambda z: (-abs(z) - log(2), reflect_tail(z, exp(-abs(z)) / 2))),
    "Logistic": with_location_scale(
        lambda z: (-z - 2 * log(1 + exp(-z)), (1 / (1 + exp(-z)), 1 / (1 + exp(z))))
    ),
    "StudentT": lambda x, nu, mu, sigma: student(x, mu, sigma, nu),
    "HalfStudentT": half_student,
    "Cauchy": lambda x, mu, scale: student(x, mu, scale, mp.one),
    "HalfCauchy": lambda x, scale: half_student(x, mp.one, scale),
    "Gamma": gamma,
    "ChiSquared": lambda x, nu: gamma(x, nu / 2, mp.mpf(0.5)),
    "InverseGamma": lambda x, a, s: (
        a * log(s) - (a + 1) * log(x) - s / x - lgamma(a),
        gamma_tails(s / x, a)[::-1],
    ),
    "Exponential": lambda x, rate: (log(rate) - rate * x, hazard_tails(rate * x)),
    "Weibull": lambda x, k, s: (log(k / s) + (k - 1) * log(x / s) - (x / s) ** k, hazard_tails((x / s) ** k)),
    "Gompertz": lambda x, a, b: (log(a * b) + b * x - a * mp.expm1(b * x), hazard_tails(a * mp.expm1(b * x))),
    "Gumbel": with_location_scale(lambda z: (-z - exp(-z), hazard_tails(exp(-z))[::-1])),
    "Pareto": lambda x, a, m: (log(a / m) - (a + 1) * log(x / m), hazard_tails(a * log(x / m))),
    "InverseGaussian": lambda x, m, k: (
        log(k / (2 * pi * x**3)) / 2 - k * (x - m) ** 2 / (2 * m * m * x),
        wald_tails(x, m, k),
    ),
    "LogLogistic": lambda x, k, s: (
        log(k / x) + k * log(x / s) - 2 * mp.log1p((x / s) ** k),
        (1 / (1 + (s / x) ** k), 1 / (1 + (x / s) ** k)),
    ),
    "Frechet": lambda x, k, s: (log(k / x) + k * log(s / x) - (s / x) ** k, hazard_tails((s / x) ** k)[::-1]),
    "LogUniform": lambda x, a, b: (-log(x * log(b / a)), (log(x / a) / log(b / a), log(b / x) / log(b / a))),
    "Kumaraswamy": lambda x, a, b: (
        log(a * b) + (a - 1) * log(x) + (b - 1) * mp.log1p(-(x**a)),
        hazard_tails(-b * mp.log1p(-(x**a))),
    ),
    "GeneralizedExtremeValue": mp.workdps(400)(with_location_scale(extreme_value)),
    "GeneralizedPareto": mp.workdps(400)(with_location_scale(excess)),
    "ExGaussian": ex_gaussian,
    "AsymmetricLaplace": with_location_scale(asymmetric_laplace),
    "Hypergeometric": hypergeometric,
    "Beta": beta,
    "Triangular": triangle,
    "PERT": lambda x, a, c, b, w: beta(x, 1 + w * (c - a) / (b - a), 1 + w * (b - c) / (b - a), a, b),
    "VonMises": lambda x, mu, kappa: von_mises(x - mu, kappa),
    "Bernoulli": lambda k, p: sum_masses(k, [1 - p, p]),
    "Binomial": binomial,
    "BetaBinomial": beta_binomial,
    "NegativeBinomial": negative_binomial,
    "Geometric": lambda k, p, first: (
        log(p) + (k - first) * log(1 - p),
        hazard_tails(-(k - first + 1) * log(1 - p)),
    ),
    "Poisson": lambda k, mean: (k * log(mean) - mean - lgamma(k + 1), gamma_tails(mean, k + 1)[::-1]),
    "DiscreteUniform": lambda k, a, b: (-log(b - a + 1), ((k - a + 1) / (b - a + 1), (b - k) / (b - a + 1))),
    "Categorical": sum_masses,
}


def compute_exact_values(member, x):
    """Return logpdf, cdf, sf, logcdf and logsf at a point inside the support, as floats."""
    values = [[mp.mpf(v) for v in value] if np.ndim(value) else mp.mpf(value) for value in member.values]
    log_density, (cdf, sf) = ORACLES[type(member).__name__](mp.mpf(float(x)), *values)
    logcdf, logsf = (log(cdf), mp.log1p(-cdf)) if cdf < sf else (mp.log1p(-sf), log(sf))
    results = {"logpdf": log_density, "cdf": cdf, "sf": sf, "logcdf": logcdf, "logsf": logsf}
    return {name: float(value) for name, value in results.items()}
