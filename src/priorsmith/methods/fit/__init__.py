"""Named families from beliefs. `joint` and `likelihood` hold the entry points for joint priors and data."""

from .selection import solve_fit

__all__ = ["solve_fit"]
