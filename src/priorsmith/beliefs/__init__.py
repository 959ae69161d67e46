"""The belief language: text to expression trees. Nothing here knows about solvers."""
