"""Priors on several named quantities."""
