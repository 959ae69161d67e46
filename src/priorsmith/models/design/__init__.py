"""Trial designs: the outcomes that succeed under a Bayesian decision rule, and their probability."""
