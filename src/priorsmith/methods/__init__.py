"""From beliefs to a prior: maxent, fit, smooth and solve."""
