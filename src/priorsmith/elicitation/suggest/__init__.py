"""Candidate priors side by side, and advice on which to choose."""

from .candidates import suggest as suggest
from .table import Suggestion as Suggestion
from .table import Suggestions as Suggestions
