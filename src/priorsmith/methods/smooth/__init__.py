"""The transformed Normal of least roughness that meets every belief."""

from .solver import solve_smooth as solve_smooth
