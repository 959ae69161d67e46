"""The priors that `smooth` returns: a bent Normal, and its rounded form on the integers."""

from .bent import Rounded as Rounded
from .bent import Smooth as Smooth
