"""A Gaussian copula from beliefs about pairs: each bounds one correlation of Normal scores."""
