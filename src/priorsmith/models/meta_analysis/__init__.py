"""Random-effects meta-analysis by quadrature: the studies, their joint posterior, and the result."""
