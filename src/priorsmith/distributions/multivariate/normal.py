"""The multivariate Normal, and the Wishart that its outer products sum to."""

import math
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy import special

from ...beliefs.expressions import PythonFunction
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...supports import REAL_LINE
from ..base import Distribution
from ..families import Gamma, Normal
from ..families.parameters import ArrayCondition, Parameter
from ..families.special import HALF_LOG_2PI, LOG_2, gamma_entropy, gamma_logpdf
from ..families.story import Story
from ..native import Native, NativeCalls, Target
from . import matrices
from .base import MatrixFamily, VectorFamily, solve_likelihood_equation

#: From here on, the plain formula loses more than three digits between its terms.
LARGE_NU = 250.0
_VECTOR = ArrayCondition("a list of finite numbers", 1, lambda _: True)


class MultivariateNormal(VectorFamily):
    """f(x) = exp(-(x - mean)ᵀ cov⁻¹ (x - mean) / 2) / √det(2π cov).

    Write `MultivariateNormal(mean, cov)`, and add `names=[...]` to name the parts. The parameters are the
    attributes `mu` and `covariance`.
    """

    declared = (
        Parameter("mean", "the mean of each part", "location", _VECTOR, attribute="mu"),
        Parameter(
            "cov",
            "the covariance matrix, with variances on its diagonal",
            "scale",
            matrices.SQUARE_MATRIX,
            attribute="covariance",
        ),
    )
    aliases = ("mvnormal", "mvn", "multinormal", "multivariategaussian")
    typical = ([0.0, 0.0], [[1.0, 0.7], [0.7, 2.0]])
    support_description = "vectors of real numbers"
    maxent_description = "means and covariances"
    native_calls = NativeCalls(
        "multivariate_normal(mean=mu, cov=covariance)",
        "MvNormal(mu, cov=covariance)",
        "(loc=mu, covariance_matrix=covariance)",
        "multi_normal(mu, covariance)",
    )
    story = Story(
        assumes="Only means and covariances are known, and every dependence is linear.",
        origin="Sums of many small independent random vectors, or weighted sums of shared Normals.",
        use="For coefficients that you expect to move together, such as an intercept and a slope.",
        avoid="If extremes come together, as losses do in a crash: divide it by the square root of a "
        "ChiSquared over its nu for a multivariate Student t. For shares, use Dirichlet.",
        tails="Very light in every direction. Short of perfect correlation, far extremes come one at a time.",
        conjugate="To the mean of multivariate Normal data with a known covariance, and to the coefficients "
        "of a linear regression with a known noise sd.",
        relatives="Every part, and every weighted sum, is Normal. Outer products of centred draws add up to "
        "a Wishart.",
        traits=("symmetric", "light-tailed", "conjugate", "maximum-entropy"),
    )
    mu: Array
    covariance: Array

    def _validate_parameters(self) -> str | None:
        if len(self.covariance) != self.dim:
            return f"cov must be {self.dim} by {self.dim} like mean, but it has {len(self.covariance)} rows"
        return matrices.validate_covariance("cov", self.covariance, self._cholesky_factor)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mu.shape

    @cached_property
    def _cholesky_factor(self) -> Array:
        return matrices.compute_cholesky_factor(self.covariance)

    @cached_property
    def _whitening_matrix(self) -> Array:
        return matrices.invert_cholesky_factor(self._cholesky_factor)

    def _log_normalizer(self) -> float:
        return float(self.dim * HALF_LOG_2PI + np.log(self._cholesky_factor.diagonal()).sum())

    def _logpdf(self, x: Array) -> Array:
        z = self._whitening_matrix @ np.subtract(x.T, self.mu[:, None], order="C")
        log_density: Array = -0.5 * np.einsum("ij,ij->j", z, z) - self._log_normalizer()
        return log_density

    def _rvs(self, count: int, rng: np.random.Generator) -> Values:
        draws = self._cholesky_factor @ rng.standard_normal((self.dim, count))
        draws += self.mu[:, None]
        return draws.T

    def mean(self) -> Array:
        return self.mu.copy()

    def var(self) -> Array:
        return self.covariance.diagonal().copy()

    def cov(self) -> Array:
        return self.covariance.copy()

    def mode(self) -> Array:
        """Return the point of highest density."""
        return self.mean()

    def entropy(self) -> float:
        return self.dim / 2 + self._log_normalizer()

    def maxent_beliefs(self) -> list[str]:
        """Return the beliefs for which this is the maximum-entropy prior on vectors, as text."""
        names, sd = self._format_belief_labels(), self.std()
        beliefs = [f"mean({name}) = {float(mean)!r}" for name, mean in zip(names, self.mu, strict=True)]
        for i, j in combinations_with_replacement(range(self.dim), 2):
            name, value = ("sd", sd[i]) if i == j else ("corr", self.covariance[i, j] / sd[i] / sd[j])
            beliefs.append(f"{name}({', '.join(names[k] for k in sorted({i, j}))}) = {float(value)!r}")
        return beliefs

    def _get_component_marginal(self, index: int) -> Distribution:
        return Normal(self.mu[index], math.sqrt(self.covariance[index, index]))

    def _get_joint_marginal(self, indices: list[int]) -> Self:
        return type(self)(self.mu[indices], self.covariance[np.ix_(indices, indices)])

    def _combine_members(self, weights: Values) -> tuple[Values, ...] | None:
        covariance = matrices.combine_precisions(weights, self.covariance)
        shifts = np.linalg.solve(self.covariance, self.mu[..., None])[..., 0]
        return covariance @ (weights @ shifts), covariance

    @classmethod
    def estimate_from_draws(cls, draws: Array) -> Self:
        return cls(draws.mean(axis=0), np.atleast_2d(np.cov(draws.T, bias=True)))


class Wishart(MatrixFamily):
    """f(X) ∝ det(X)^((nu - dim - 1) / 2) exp(-trace(scale⁻¹ X) / 2), on positive-definite X.

    Write `Wishart(nu, scale)`. There is a density only for nu > dim - 1. A smaller whole nu gives draws of
    rank nu.
    """

    declared = (
        Parameter("nu", "the degrees of freedom: above dim - 1, or a whole number", "shape"),
        Parameter(
            "scale",
            "the covariance of each Normal vector, so that the mean is nu * scale",
            "scale",
            matrices.SQUARE_MATRIX,
        ),
    )
    typical = (5.0, [[1.0, 0.5, 0.0], [0.5, 1.0, -0.3], [0.0, -0.3, 1.0]])
    support_description = "positive-definite matrices"
    maxent_description = "mean and E[log det]"
    story = Story(
        assumes="One number, nu, sets how sure you are of every scale and every correlation.",
        origin="The sum of the outer products of nu multivariate Normal draws with mean 0. A density exists "
        "only for nu > dim - 1; a smaller whole nu gives draws of rank nu.",
        use="For a precision matrix when you want conjugate updates, or to simulate sample covariances.",
        avoid="To state scales apart from correlations, or with a gradient sampler, use LKJCovariance.",
        tails="Exponential, like the Gamma's.",
        conjugate="To the precision matrix (the inverse covariance) of multivariate Normal data with a "
        "known mean.",
        relatives="Each diagonal entry is a Gamma. With a diagonal scale, its correlation matrix is LKJ with "
        "eta = (nu - dim + 1) / 2.",
        traits=("skewed", "light-tailed", "conjugate", "maximum-entropy", "scale-prior"),
    )
    nu: float
    scale: Array

    def _validate_parameters(self) -> str | None:
        if self.nu <= self.dim - 1 and self.nu % 1:
            return f"nu must be above dim - 1 = {self.dim - 1} or a whole number, but it is {self.nu}"
        return matrices.validate_covariance("scale", self.scale, self._cholesky_factor)

    @property
    def dim(self) -> int:
        """The number of rows."""
        return len(self.scale)

    @cached_property
    def _cholesky_factor(self) -> Array:
        return matrices.compute_cholesky_factor(self.scale)

    def _get_half_degrees_of_freedom(self) -> Array:
        """Return half the degrees of freedom of each ChiSquared in Bartlett's factor."""
        if self.nu <= self.dim - 1:
            raise InputError(
                f"a Wishart has a density only for nu > dim - 1 = {self.dim - 1}, but nu = {self.nu:g}: "
                f"its draws are singular, of rank {self.nu:g}"
            )
        return (self.nu - np.arange(self.dim)) / 2

    def _logpdf(self, x: Array) -> Array:
        halves = self._get_half_degrees_of_freedom()
        whitener = matrices.invert_cholesky_factor(self._cholesky_factor)
        factors = matrices.compute_cholesky_factors(x)
        if self.nu < LARGE_NU:
            log_gamma = special.gammaln(halves).sum() + self.dim * (self.dim - 1) / 4 * math.log(math.pi)
            log_det = matrices.compute_log_determinants(self._cholesky_factor)
            constant = float(self.nu / 2 * (self.dim * LOG_2 + log_det) + log_gamma)
            trace: Array = x.reshape(-1, self.dim**2) @ (whitener.T @ whitener).ravel()
            power = (self.nu - self.dim - 1) / 2
            return power * matrices.compute_log_determinants(factors) - trace / 2 - constant
        # The density of the independent entries of Bartlett's factor, in which nothing large cancels.
        bartlett = whitener @ factors
        squares = matrices.get_diagonals(bartlett) ** 2
        gammas = gamma_logpdf(squares / 2, halves).sum(axis=1)
        normals = -0.5 * (np.tril(bartlett, -1) ** 2).sum(axis=(1, 2)) - math.comb(self.dim, 2) * HALF_LOG_2PI
        log_density: Array = gammas + normals - self._log_jacobian(np.log(squares))
        return log_density

    def _log_jacobian(self, log_squares: Array) -> Values:
        """Return the log Jacobian from Bartlett's factor A to the matrix, given each log A[i, i]²."""
        log_det = matrices.compute_log_determinants(self._cholesky_factor)
        scaling = self.dim * LOG_2 + (self.dim + 1) / 2 * log_det
        return log_squares @ np.arange(self.dim)[::-1] / 2 + scaling

    def _rvs(self, count: int, rng: np.random.Generator) -> Values:
        factors = matrices.sample_bartlett_factors(self.dim, self.nu - (self.dim - 1), count, rng)
        return matrices.compute_gram_matrices(self._cholesky_factor @ factors)

    def mean(self) -> Array:
        return self.nu * self.scale

    def var(self) -> Array:
        return self.nu * (self.scale**2 + matrices.compute_outer_products(self.scale.diagonal()))

    def mode(self) -> Array:
        """Return the matrix of highest density."""
        if self.nu < self.dim + 1:
            raise InputError(
                f"a Wishart has a mode only for nu >= dim + 1 = {self.dim + 1}, but nu = {self.nu:g}"
            )
        return (self.nu - self.dim - 1) * self.scale

    def entropy(self) -> float:
        halves = self._get_half_degrees_of_freedom()
        entries = gamma_entropy(halves).sum() + math.comb(self.dim, 2) * (0.5 + HALF_LOG_2PI)
        return float(entries + self._log_jacobian(special.digamma(halves) + LOG_2))

    def _get_entry_marginal(self, row: int, column: int) -> Distribution:
        if row == column:
            return Gamma(self.nu / 2, scale=2 * self.scale[row, row])
        from ..freeform import Freeform

        spread = math.sqrt(self.scale[row, row]) * math.sqrt(self.scale[column, column])
        log_density = partial(_variance_gamma_logpdf, self.nu, spread, self.scale[row, column] / spread)
        mean, sd = self.mean()[row, column], self.std()[row, column]
        term = PythonFunction(log_density, (0.0,))
        return Freeform.from_terms([(1.0, term)], REAL_LINE, hints=(mean - sd, mean, mean + sd))

    def _get_block_marginal(self, indices: list[int]) -> Self:
        return type(self)(self.nu, self.scale[np.ix_(indices, indices)])

    def _combine_members(self, weights: Values) -> tuple[Values, ...] | None:
        return weights @ self.nu, matrices.combine_precisions(weights, self.scale)

    @classmethod
    def estimate_from_draws(cls, draws: Array) -> Self:
        dim, mean = draws.shape[-1], draws.mean(axis=0)
        gap = matrices.compute_mean_log_determinant(draws) - matrices.compute_mean_log_determinant(mean)

        def compute_score(excess_nu: Array) -> Values:
            halves = (excess_nu + np.arange(dim)) / 2
            return (special.digamma(halves) - np.log(halves[-1])).sum() - gap

        nu = dim - 1 + solve_likelihood_equation(compute_score)
        return cls(nu, mean / nu)

    def natives(self) -> dict[Target, Native]:
        if self.nu <= self.dim - 1:
            return {}
        return {
            "scipy": Native("wishart", df=self.nu, scale=self.scale),
            "numpyro": Native("Wishart", concentration=self.nu, scale_matrix=self.scale),
            "stan": Native("wishart", nu=self.nu, Sigma=self.scale),
        }


def _variance_gamma_logpdf(nu: float, spread: float, rho: float, x: Array) -> Values:
    """Return the unnormalized log density of a sum of nu products of Normals with correlation rho.

    f ∝ z^v K_v(z) exp(rho z sign(x)), with v = (nu - 1) / 2 and z = |x| / (spread (1 - rho²)).
    """
    v, z = (nu - 1) / 2, np.abs(x) / (spread * (1 - rho**2))
    with np.errstate(all="ignore"):
        log_bessel = special.xlogy(v, z) + np.log(special.kve(v, z))
        asymptote = (v - 0.5) * np.log(z) + math.log(math.pi / 2) / 2
        fallback = np.where(z > v * v + 1, asymptote, _compute_debye_log_bessel(v, z) + z)
        return np.where(np.isfinite(log_bessel), log_bessel, fallback) + rho * np.sign(x) * z - z


def _compute_debye_log_bessel(v: float, z: Array) -> Array:
    """Return log(z^v K_v(z)) by Debye's series for a large order, scaled to be exact at z = 0."""
    if v <= 0:
        return np.full(z.shape, np.inf)

    def series(t: Array | float) -> Array | float:
        u1, u2 = t * (3 - 5 * t**2) / 24, t**2 * (81 - 462 * t**2 + 385 * t**4) / 1152
        return 1 - u1 / v + u2 / v**2

    root = np.hypot(1, z / v)
    excess = (z / v) ** 2 / (1 + root)
    shape = v * (np.log1p(excess / 2) - excess) - np.log(root) / 2 + np.log(series(1 / root) / series(1.0))
    log_bessel: Array = (v - 1) * LOG_2 + special.gammaln(v) + shape
    return log_bessel
