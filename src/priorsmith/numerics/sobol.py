"""Fixed, scrambled Sobol points."""

import numpy as np

from ..errors import InputError
from .arrays import Array

#: The binary digits of a coordinate. Adding half of the last digit keeps every point inside (0, 1).
SOBOL_BITS = 30


def generate_sobol_points(count: int, dimension: int, seed: int = 0, offset: int = 0) -> Array:
    """Return `count` points in the open unit cube, one in each row, from index `offset` on.

    `count` is a power of 2.
    """
    from scipy.stats import qmc  # Imported lazily for start-up time.

    if dimension > qmc.Sobol.MAXDIM:
        raise InputError(f"this needs {dimension:,} random numbers a draw; the limit is {qmc.Sobol.MAXDIM:,}")
    engine = qmc.Sobol(dimension, bits=SOBOL_BITS, rng=seed)
    points = (engine.fast_forward(offset) if offset else engine).random(count)
    return np.add(points, 0.5 ** (SOBOL_BITS + 1), order="F")
