"""Minimum relative entropy over the columns of a constraint matrix, for `solve` and `reweight`."""
