"""The named families in one variable."""

from .family import FAMILIES as FAMILIES
from .family import Family as Family
from .normal import Normal as Normal
