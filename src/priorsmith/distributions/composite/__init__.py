"""Priors built from other priors: truncations, mixtures, zero inflation and monotone functions."""

from .base import CompositeDistribution
from .mixture import Mixture
from .transformed import Transformed
from .truncated import Truncated
from .zero_inflated import ZeroInflated

#: Every composite, by class name.
COMPOSITES: dict[str, type[CompositeDistribution]] = {
    composite.__name__: composite for composite in (Truncated, Mixture, ZeroInflated, Transformed)
}

__all__ = ["COMPOSITES", "CompositeDistribution", "Mixture", "Transformed", "Truncated", "ZeroInflated"]
