"""The command line. NumPy and the solvers are imported only inside the commands, for start-up time."""

from .group import main

__all__ = ["main"]
