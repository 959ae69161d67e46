"""The LKJ priors on correlation matrices, their Cholesky factors, and covariance matrices."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import special

from ...beliefs.expressions import PythonFunction, X, build_operation
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...supports import UNIT_INTERVAL, Interval
from ..base import Distribution
from ..composite.base import as_univariate
from ..families import Beta
from ..families.exponential_family import get_common_value
from ..families.parameters import IntegerCondition, Parameter
from ..families.special import LOG_2, log_minus_digamma
from ..families.story import Story
from ..native import NativeCalls
from ..parametric import format_parameter_value
from . import matrices
from .base import SUPPORT_TOLERANCE, MatrixFamily, solve_likelihood_equation

#: One matrix of this size takes 200 MB.
MAX_DIM = 5000

_DIM_RANGE = IntegerCondition(f"a whole number from 2 to {MAX_DIM}", 2, MAX_DIM)
DIM = Parameter("dim", "the number of variables", "whole", _DIM_RANGE)
ETA = Parameter(
    "eta", "1 is flat over correlation matrices, and more pulls the correlations towards 0", "shape"
)


def _compute_beta_mean_log(a: Array, b: Array | float) -> Array:
    """Return E[log(x)] under Beta(a, b): ψ(a) - ψ(a + b), written so that nothing large cancels."""
    mean: Array = log_minus_digamma(a + b) - log_minus_digamma(a) - np.log1p(b / a)
    return mean


class LKJBase(MatrixFamily):
    """A prior on matrices whose correlation matrix is `LKJ(dim, eta)`."""

    dim: int
    eta: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dim, self.dim

    @property
    def correlation(self) -> LKJ:
        """The prior of the correlation matrix."""
        return LKJ.from_unchecked_values(self.dim, self.eta)

    def _get_block_marginal(self, indices: list[int]) -> Self:
        eta = self.eta + (self.dim - len(indices)) / 2
        return type(self)(len(indices), eta, *([each[i] for i in indices] for each in self.values[2:]))

    def _combine_members(self, weights: Values) -> tuple[Values, ...] | None:
        return (get_common_value(self.dim), weights @ self.eta) if len(self.values) == 2 else None


class LKJ(LKJBase):
    """f(R) ∝ det(R)^(eta - 1), over the entries below the diagonal of a correlation matrix R.

    Write `LKJ(dim, eta)`. Each correlation has mean 0 and variance 1 / (2 eta + dim - 1).
    """

    declared = (DIM, ETA)
    aliases = ("lkjcorr", "lkjcorrelation")
    typical = (4, 2.0)
    support_description = "correlation matrices"
    maxent_description = "E[log det]"
    standard = (("eta", 1.0),)
    native_calls = NativeCalls(numpyro="(dimension=dim, concentration=eta)", stan="lkj_corr(eta)")
    story = Story(
        assumes="No pair of variables is special, and a correlation is as likely to be negative as positive.",
        origin="Give each variable a random direction in 2 eta + dim - 1 dimensions: the cosines of the "
        "angles between them are the correlations.",
        use="For the correlations in a multilevel or multivariate model, with separate priors on the scales.",
        avoid="If you expect a sign or a pattern, use a Wishart around it, or a factor model. Do not read "
        "eta = 1 as flat for each correlation: their variance is 1 / (2 eta + dim - 1).",
        tails="Bounded. Strong correlations grow rarer with eta and with the dimension.",
        relatives="Each correlation is a Beta on [-1, 1] with both shapes eta - 1 + dim / 2. LKJCholesky is "
        "its Cholesky factor, and LKJCovariance adds scales.",
        traits=("symmetric", "bounded", "maximum-entropy"),
    )

    def _get_partial_correlation_shapes(self) -> tuple[Array, Array]:
        """Return the counts and shapes of the partial correlations r, each a symmetric Beta on [-1, 1].

        They are independent, and det(R) = ∏ (1 - r²).
        """
        counts = np.arange(1.0, self.dim)
        return counts, self.eta + (counts - 1) / 2

    def _log_normalizer(self) -> float:
        counts, shapes = self._get_partial_correlation_shapes()
        return float(counts @ (special.gammaln(0.5) - np.log(special.poch(shapes, 0.5))))

    def _logpdf(self, x: Array) -> Array:
        unit = (np.abs(matrices.get_diagonals(x) - 1) <= SUPPORT_TOLERANCE).all(axis=1)
        log_det = matrices.compute_log_determinants(matrices.compute_cholesky_factors(x))
        return np.where(unit, (self.eta - 1) * log_det - self._log_normalizer(), -np.inf)

    def _sample_cholesky_factors(self, count: int, rng: np.random.Generator) -> Array:
        """Return Cholesky factors. LKJ is the correlation matrix of a Wishart with nu = 2 eta + dim - 1."""
        factors = matrices.sample_bartlett_factors(self.dim, 2 * self.eta, count, rng)
        factors /= np.sqrt(np.einsum("nij,nij->ni", factors, factors))[:, :, None]
        return factors

    def _rvs(self, count: int, rng: np.random.Generator) -> Values:
        draws = matrices.compute_gram_matrices(self._sample_cholesky_factors(count, rng))
        draws.reshape(count, self.dim**2)[:, :: self.dim + 1] = 1.0
        return np.clip(draws, -1.0, 1.0, out=draws)

    def mean(self) -> Array:
        return np.eye(self.dim)

    def var(self) -> Array:
        return (1 - np.eye(self.dim)) / (2 * self.eta + self.dim - 1)

    def mode(self) -> Array:
        """Return the matrix of highest density."""
        if self.eta <= 1:
            raise InputError(f"{self!r} has no single mode: that needs eta > 1")
        return np.eye(self.dim)

    def entropy(self) -> float:
        return self._log_normalizer() - (self.eta - 1) * self._mean_log_det()

    def _get_entry_marginal(self, row: int, column: int) -> Distribution:
        if row == column:
            raise InputError("the diagonal of a correlation matrix is always 1; ask for marginal(0, 1)")
        shape = self.eta + (self.dim - 2) / 2
        return Beta(shape, shape, lower=-1, upper=1)

    @classmethod
    def estimate_from_draws(cls, draws: Array) -> Self:
        dim, mean = draws.shape[-1], matrices.compute_mean_log_determinant(draws)
        build = partial(cls.from_unchecked_values, dim)
        return cls(dim, solve_likelihood_equation(lambda eta: build(eta)._mean_log_det() - mean))

    def _mean_log_det(self) -> float:
        counts, shapes = self._get_partial_correlation_shapes()
        return float(counts @ _compute_beta_mean_log(shapes, 0.5))


class LKJCholesky(LKJBase):
    """The lower-triangular L for which L Lᵀ is `LKJ(dim, eta)`.

    Write `LKJCholesky(dim, eta)`. Over the entries below the diagonal, with rows counted from 0,
    f(L) ∝ ∏ L[i, i]^(dim - i + 2 eta - 3).
    """

    declared = (DIM, ETA)
    aliases = ("lkjcorrcholesky",)
    typical = (4, 2.0)
    support_description = "Cholesky factors of correlation matrices"
    standard = (("eta", 1.0),)
    native_calls = NativeCalls(numpyro="(dimension=dim, concentration=eta)", stan="lkj_corr_cholesky(eta)")
    story = Story(
        assumes="The same as LKJ, said of the factor L of the correlation matrix L L'.",
        origin="Each row of L is a random vector of length 1, with zeros to the right of the diagonal.",
        use="Inside a sampler: L turns independent Normals into correlated ones, with nothing to factorise.",
        avoid="Beyond the first column, its entries are not the correlations. To state those, use LKJ.",
        tails="Bounded: every entry lies from -1 to 1, and the diagonal is positive.",
        relatives="L L' is LKJ. Scaling the rows of Bartlett's factor of a Wishart to length 1 gives L.",
        traits=("bounded",),
    )

    def _get_degrees_of_freedom(self) -> Array:
        """Return the degrees for which L[i, i]² is Beta(degrees[i] / 2, i / 2)."""
        return 2 * self.eta + np.arange(self.dim, dtype=float)[::-1]

    def _logpdf(self, x: Array) -> Values:
        pivots = matrices.get_diagonals(x)
        unit = np.abs(np.einsum("nij,nij->ni", x, x) - 1) <= SUPPORT_TOLERANCE
        rows, columns = np.triu_indices(self.dim, 1)
        inside = (unit & (pivots > 0)).all(axis=1) & ~x[:, rows, columns].any(axis=1)
        log_kernel = np.log(pivots[:, 1:]) @ (self._get_degrees_of_freedom()[1:] - 2)
        return np.where(inside, log_kernel - self.correlation._log_normalizer(), -np.inf)

    def _rvs(self, count: int, rng: np.random.Generator) -> Array:
        return self.correlation._sample_cholesky_factors(count, rng)

    def mean(self) -> Array:
        halves = special.poch(self._get_degrees_of_freedom() / 2, 0.5)
        return np.diag(halves / halves[0])

    def var(self) -> Array:
        degrees = self._get_degrees_of_freedom()
        squares = (np.tri(self.dim, k=-1) + np.diag(degrees)) / degrees[0]
        variances: Array = np.maximum(squares - self.mean() ** 2, 0.0)
        return variances

    def entropy(self) -> float:
        degrees = self._get_degrees_of_freedom()
        mean_logs = _compute_beta_mean_log(degrees / 2, np.arange(self.dim) / 2) / 2
        return float(self.correlation._log_normalizer() - (degrees - 2) @ mean_logs)

    def _get_entry_marginal(self, row: int, column: int) -> Distribution:
        if column < row:
            return self.correlation.marginal(row, column)
        if column > row or row == 0:
            value = int(row == column)
            raise InputError(
                f"entry [{row}, {column}] of the factor is always {value}; ask for marginal(1, 0)"
            )
        from ..freeform import Freeform

        # f(x) ∝ x^(degrees[row] - 1) (1 - x²)^(row / 2 - 1)
        terms = [(float(self._get_degrees_of_freedom()[row]) - 1, build_operation("log", X))]
        terms += [(row / 2 - 1, build_operation("log", build_operation(sign, 1.0, X))) for sign in "+-"]
        hints = (self.mean()[row, row],)
        return Freeform.from_terms([term for term in terms if term[0]], UNIT_INTERVAL, hints=hints)

    @classmethod
    def estimate_from_draws(cls, draws: Array) -> Self:
        return cls(*LKJ.estimate_from_draws(draws @ draws.mT).values)


class LKJCovariance(LKJBase):
    """The covariance matrix with entries s[i] R[i, j] s[j], for R from `LKJ(dim, eta)` and independent sds s.

    Write `LKJCovariance(dim, eta, scales)`, where `scales` is one prior for every sd or a list of `dim`
    priors. Over the entries on and below the diagonal, `f = LKJ(R) ∏ scales[i](s[i]) / (2 s[i]^dim)`.
    """

    declared = (
        DIM,
        ETA,
        Parameter("scales", "a prior for every standard deviation, or a list of them", "scale"),
    )
    aliases = ("lkjcov",)
    typical = (3, 2.0, "HalfNormal(1)")
    support_description = "covariance matrices"
    story = Story(
        assumes="The standard deviations say nothing about each other or about the correlations.",
        origin="Draw a correlation matrix from LKJ and an sd for each variable, and multiply them out.",
        use="As the usual prior for a covariance matrix, such as that of varying intercepts and slopes.",
        avoid="If you need conjugate updates, use a Wishart on the precision matrix.",
        tails="Those of the scale priors, squared.",
        relatives="With equal scales whose squares are ChiSquared(2 eta + dim - 1), it is a Wishart.",
        traits=("scale-prior",),
    )
    scales: tuple[Distribution, ...]

    def __init__(self, *arguments: object, **keywords: object) -> None:
        dim, eta, scales = self.to_declared_values(self.bind_arguments(arguments, keywords))
        dim, eta = DIM.validate_value(dim, "LKJCovariance"), ETA.validate_value(eta, "LKJCovariance")
        if isinstance(scales, Iterable) and not isinstance(scales, str):
            priors = tuple(map(_validate_scale_prior, scales))
        else:
            priors = (_validate_scale_prior(scales),) * dim
        if len(priors) != dim:
            raise InputError(
                f"LKJCovariance: scales must be one prior or a list of {dim}, but it has {len(priors)}"
            )
        self._store_values((dim, eta, priors))

    def state(self) -> dict[str, Any]:
        shared = all(scale == self.scales[0] for scale in self.scales)
        return {"dim": self.dim, "eta": self.eta, "scales": self.scales[0] if shared else self.scales}

    def __repr__(self) -> str:
        scales = self.state()["scales"]
        shown = list(scales) if isinstance(scales, tuple) else scales
        return f"LKJCovariance(dim={self.dim}, eta={format_parameter_value(self.eta)}, scales={shown!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LKJCovariance) and other.values == self.values

    def __hash__(self) -> int:
        return hash(self.values)

    def _logpdf(self, x: Array) -> Array:
        sd = np.sqrt(matrices.get_diagonals(x))
        log_jacobian: Array = self.dim * (LOG_2 + np.log(sd).sum(axis=1))
        log_scales: Array = np.sum([p.logpdf(s) for p, s in zip(self.scales, sd.T, strict=True)], axis=0)
        return self.correlation._logpdf(x / matrices.compute_outer_products(sd)) + log_scales - log_jacobian

    def _rvs(self, count: int, rng: np.random.Generator) -> Values:
        sd = np.column_stack([scale.rvs(count, rng) for scale in self.scales])
        return self.correlation._rvs(count, rng) * matrices.compute_outer_products(sd)

    def _compute_scale_moments(self, power: float) -> Array:
        moments = {scale: scale.expect(build_operation("^", X, power)) for scale in set(self.scales)}
        return np.array([moments[scale] for scale in self.scales])

    def mean(self) -> Array:
        # A covariance is symmetric about 0, which is its mean only if it has one.
        products = matrices.compute_outer_products(self._compute_scale_moments(1))
        means = np.where(np.isfinite(products), 0.0, np.nan)
        np.fill_diagonal(means, self._compute_scale_moments(2))
        return means

    def var(self) -> Array:
        squares, fourths = self._compute_scale_moments(2), self._compute_scale_moments(4)
        variances = matrices.compute_outer_products(squares) / (2 * self.eta + self.dim - 1)
        np.fill_diagonal(variances, fourths - np.where(np.isfinite(squares), squares**2, 0.0))
        return variances

    def entropy(self) -> float:
        log_x = build_operation("log", X)
        scales = sum(scale.entropy() + LOG_2 + self.dim * scale.expect(log_x) for scale in self.scales)
        return self.correlation.entropy() + scales

    def _get_entry_marginal(self, row: int, column: int) -> Distribution:
        if row != column:
            raise InputError(
                f"a covariance has no closed form here. Its factors are .scales[{row}], .scales[{column}] "
                f"and .correlation.marginal({row}, {column}), and .rvs(size)[:, {row}, {column}] gives draws"
            )
        from ..freeform import Freeform

        scale = self.scales[row]
        term = PythonFunction(partial(_compute_variance_logpdf, scale), tuple(x * x for x in scale.breaks()))
        support = Interval(*(end * end for end in scale.support()))
        return Freeform.from_terms([(1.0, term)], support, hints=scale.ppf([0.01, 0.5, 0.99]) ** 2)


def _validate_scale_prior(given: object) -> Distribution:
    prior = as_univariate("LKJCovariance", given)
    if prior.discrete or prior.domain.lower < 0:
        raise InputError(
            f"LKJCovariance: a scale must be continuous and positive, but {prior!r} is on {prior.domain}"
        )
    return prior


def _compute_variance_logpdf(scale: Distribution, x: Array) -> Array:
    log_density: Array = scale.logpdf(np.sqrt(x)) - np.log(x) / 2
    return log_density
