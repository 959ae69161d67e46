"""The bracketed root finder."""

import numpy as np
import pytest

from priorsmith.numerics.roots import find_roots


@pytest.mark.parametrize("has_slopes", [True, False])
def test_cube_roots_without_initial_estimate(has_slopes):
    cubes = np.outer([-1, 1], 10.0 ** np.arange(-90, 91, 10)).ravel()

    def function(x):
        return x**3 - cubes, 3 * x**2 if has_slopes else None

    roots = find_roots(function, -np.inf, np.inf, np.full(cubes.shape, np.nan))
    np.testing.assert_allclose(roots, np.cbrt(cubes), rtol=1e-12)


def test_long_secant_does_not_converge_early():
    targets = np.array([1e-8, 0.5, 3.0, 1e40])
    roots = find_roots(lambda x: (np.expm1(x) - targets, None), -5.0, 700.0, np.full(4, 699.0))
    np.testing.assert_allclose(roots, np.log1p(targets), rtol=1e-12)


def test_jump_is_located_exactly():
    root = find_roots(lambda x: (np.where(x >= 7, np.inf, -np.inf), None), -np.inf, np.inf, np.nan)
    assert root == 7
