"""CVXPY, the independent solver that the tests compare with."""

import importlib
import importlib.util
import sys

import pytest


def import_cvxpy():
    """Return the cvxpy module. Skip the calling test only where the `test` extra does not install it."""
    if sys.version_info >= (3, 15) and importlib.util.find_spec("cvxpy") is None:
        pytest.skip("CVXPY requires osqp, which has no wheel for Python 3.15")
    return importlib.import_module("cvxpy")
