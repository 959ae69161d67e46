"""Cooke's classical model: experts are weighted by their answers to seed items, whose values are known."""
