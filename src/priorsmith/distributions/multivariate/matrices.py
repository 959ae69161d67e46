"""Positive-definite matrices: checks, determinants and Bartlett's random factor."""

import numpy as np
from scipy.linalg import lapack

from ...errors import InputError
from ...numerics.arrays import Array, Mask, Values
from ..families.parameters import ArrayCondition
from .base import SUPPORT_TOLERANCE

SQUARE_MATRIX = ArrayCondition("a square matrix of finite numbers", 2, lambda a: a.shape[0] == a.shape[1])


def get_diagonals(x: Array) -> Array:
    return x.diagonal(0, -2, -1)


def compute_outer_products(a: Array) -> Array:
    """Return a aᵀ for each vector along the last axis."""
    return a[..., :, None] * a[..., None, :]


def compute_cholesky_factor(matrix: Array) -> Array:
    """Return the lower factor of a matrix, which is NaN unless the matrix is positive definite."""
    factor, failed = lapack.dpotrf(matrix, lower=True)
    return np.full(matrix.shape, np.nan) if failed else factor


def invert_cholesky_factor(factor: Array) -> Array:
    inverse: Array = lapack.dtrtri(factor, lower=True)[0]
    return inverse


def is_symmetric(x: Array) -> Mask:
    """Return whether each matrix is symmetric to rounding, in the units of its diagonal."""
    if (x == x.mT).all():
        return np.ones(x.shape[:-2], dtype=bool)
    sd = np.sqrt(np.abs(get_diagonals(x)))
    return np.asarray((np.abs(x - x.mT) <= SUPPORT_TOLERANCE * compute_outer_products(sd)).all(axis=(-2, -1)))


def validate_covariance(name: str, matrix: Array, factor: Array) -> str | None:
    """Return why `matrix`, with Cholesky factor `factor`, is not symmetric positive definite, or None."""
    if not is_symmetric(matrix):
        i, j = np.unravel_index(np.abs(matrix - matrix.T).argmax(), matrix.shape)
        entries = f"[{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is {matrix[j, i]:g}"
        return f"{name} must be symmetric, but {entries}"
    if np.isnan(factor[0, 0]):
        smallest = np.linalg.eigvalsh(matrix)[0]
        return f"{name} must be positive definite, but its smallest eigenvalue is {smallest:.3g}"
    return None


def compute_cholesky_factors(x: Array) -> Array:
    """Return the lower factor of each stacked matrix; NaN unless it is symmetric positive definite."""
    try:
        factors = np.asarray(np.linalg.cholesky(x), dtype=float)
    except np.linalg.LinAlgError:  # It does not say which matrix failed.
        factors = np.array([compute_cholesky_factor(matrix) for matrix in x])
    factors[~is_symmetric(x)] = np.nan
    return factors


def compute_log_determinants(factors: Array) -> Array:
    """Return log det(A Aᵀ) for each triangular A."""
    log_det: Array = 2 * np.log(get_diagonals(factors)).sum(axis=-1)
    return log_det


def sample_bartlett_factors(dim: int, last: float, count: int, rng: np.random.Generator) -> Array:
    """Return lower-triangular A for which A Aᵀ is Wishart with identity scale and nu = last + dim - 1.

    Below the diagonal A is standard Normal, and A[i, i]² is ChiSquared(nu - i). A whole nu below `dim`
    leaves nu columns.
    """
    degrees = last + np.arange(dim)[::-1]
    degrees = degrees[degrees > 0]
    rank = len(degrees)
    factors = np.zeros((count, dim, rank))
    for row in range(dim):
        below = min(row, rank)
        factors[:, row, :below] = rng.standard_normal((count, below))
        if row < rank:
            factors[:, row, row] = np.sqrt(rng.chisquare(degrees[row], count))
    return factors


def compute_gram_matrices(factors: Array) -> Values:
    """Return a Aᵀ for each matrix of a stack. NumPy sees the transpose and makes it exactly symmetric."""
    return factors @ factors.mT


def combine_precisions(weights: Array, covariances: Array) -> Array:
    """Return the symmetric inverse of the weighted sum of the inverses of the stacked `covariances`."""
    inverse = np.linalg.inv(np.tensordot(weights, np.linalg.inv(covariances), 1))
    return np.asarray((inverse + inverse.T) / 2)


def compute_mean_log_determinant(draws: Array) -> float:
    """Return the mean of log det over `draws`, which must be positive-definite matrices."""
    try:
        return float(compute_log_determinants(np.linalg.cholesky(draws).astype(float)).mean())
    except np.linalg.LinAlgError:
        raise InputError("each draw must be a square, positive-definite matrix") from None
