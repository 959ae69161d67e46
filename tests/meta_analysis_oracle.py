"""A meta-analysis on dense fixed grids, with SciPy's likelihoods and none of the product's quadrature."""

import numpy as np
from scipy import special, stats


def compute_likelihoods(outcome, values, sizes, theta):
    """Return each study's likelihood at `theta`, with the studies on a new last axis."""
    theta = theta[..., None]
    if outcome == "normal":
        return stats.norm.pdf(values, theta, sizes)
    if outcome == "poisson":
        means = sizes * np.exp(np.minimum(theta, 500))
        return np.exp(special.xlogy(values, means) - means - special.gammaln(values + 1))
    log_p, log_q = special.log_expit(theta), special.log_expit(-theta)
    return np.exp(values * log_p + (sizes - values) * log_q - special.betaln(values + 1, sizes - values + 1))


def build_rule(edges, order):
    nodes, weights = np.polynomial.legendre.leggauss(order)
    widths = np.diff(edges)[:, None]
    return (np.array(edges)[:-1, None] + widths * (nodes + 1) / 2).ravel(), (widths * weights / 2).ravel()


class DenseMetaAnalysis:
    """The posterior on Gauss panels between `mean_edges` and `tau_edges`, for effects within `theta`."""

    def __init__(self, outcome, values, sizes, mean_prior, tau_prior, mean_edges, tau_edges, theta):
        values, sizes = np.array(values, dtype=float), np.array(sizes, dtype=float)
        self.means, mean_weights = build_rule(mean_edges, 8)
        self.taus, tau_weights = build_rule(tau_edges, 8)
        self.theta, step = theta, theta[1] - theta[0]
        self.likelihoods = compute_likelihoods(outcome, values, sizes, theta)
        z = np.linspace(-6, 6, 31)
        marginals = []
        for tau in self.taus:
            if outcome == "normal":
                marginals.append(stats.norm.pdf(values, self.means[:, None], np.hypot(sizes, tau)))
            elif tau < 1.5 * step:
                nearby = compute_likelihoods(outcome, values, sizes, self.means[:, None] + tau * z)
                marginals.append(np.einsum("mzs,z->ms", nearby, special.softmax(-(z**2) / 2)))
            else:  # Beyond the ends of theta, a likelihood is constant.
                scores = (theta - self.means[:, None]) / tau
                masses = np.exp(-(scores**2) / 2) * step / tau / np.sqrt(2 * np.pi)
                masses[:, [0, -1]] = masses[:, [0, -1]] / 2 + special.ndtr(scores[:, [0, -1]] * [1, -1])
                marginals.append(masses @ self.likelihoods / masses.sum(axis=1, keepdims=True))
        self.marginals = np.maximum(np.array(marginals), 1e-300)
        log_prior = np.add.outer(
            tau_prior.logpdf(self.taus) + np.log(tau_weights),
            mean_prior.logpdf(self.means) + np.log(mean_weights),
        )
        self.masses = special.softmax(log_prior + np.log(self.marginals).sum(axis=2))

    def compute_predictive_cdf(self, theta):
        scores = (np.asarray(theta)[:, None, None] - self.means) / self.taus[:, None]
        return (special.ndtr(scores) * self.masses).sum(axis=(1, 2))
