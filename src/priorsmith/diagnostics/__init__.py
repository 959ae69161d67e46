"""Explanations of a failed `SolverResult`: conflicts, allowed ranges, and calls that work instead."""
