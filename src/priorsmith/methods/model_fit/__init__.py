"""The hyperparameters of a model that meet beliefs about its quantities, with the most entropy."""
