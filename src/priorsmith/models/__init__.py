"""Priors with data and with each other: likelihoods, posteriors, effective sample size and simulation."""
