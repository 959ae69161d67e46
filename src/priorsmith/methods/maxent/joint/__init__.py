"""Maximum entropy in several variables: the same dual, on the nodes of an iterated quadrature."""
