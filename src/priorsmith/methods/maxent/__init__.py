"""The maximum-entropy prior that meets stated beliefs."""

from .solver import solve_maxent

__all__ = ["solve_maxent"]
