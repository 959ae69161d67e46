"""Numerical routines that are independent of beliefs and priors."""
