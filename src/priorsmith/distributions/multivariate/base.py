"""The interface of a prior on vectors or matrices."""

import math
import reprlib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError
from ...numerics.arrays import Array, Seed, Values
from ...numerics.roots import find_roots
from ..arguments import MAX_DRAWS, as_float_values, create_rng, get_text_labels, parse_sample_shape
from ..base import Distribution
from ..parametric import ParametricPrior, format_parameter_value

#: Values are evaluated in blocks of about this many numbers, so that the temporaries stay in the cache.
BLOCK_SIZE = 60_000
#: With fewer values in a block, the work that each block repeats would start to count.
MIN_BLOCK_SIZE = 64
#: How far a value may be from symmetric, or its shares from adding up to 1. Single precision passes.
SUPPORT_TOLERANCE = 1e-6
_AXES = ("index", "columns")


class MultivariateFamily(ParametricPrior):
    """A named prior whose value is a vector or a matrix, held in the last one or two axes of an array.

    Attributes:
        support_description: The values that it takes, in words.
        maxent_description: The statistics whose means determine a maximum-entropy member, if any.
        discrete: Whether the values are integers.
    """

    support_description: ClassVar[str]
    maxent_description: ClassVar[str] = ""
    discrete: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one value, which by default is that of the last parameter."""
        return tuple(self.values[-1].shape)

    @abstractmethod
    def _logpdf(self, x: Array) -> Array:
        """Return the log density of values stacked along the first axis. NaN means outside the support."""

    @abstractmethod
    def _rvs(self, count: int, rng: np.random.Generator) -> Values:
        """Return draws stacked along the first axis."""

    @abstractmethod
    def mean(self) -> Array:
        """Return the mean of each entry."""

    @abstractmethod
    def var(self) -> Array:
        """Return the variance of each entry."""

    def std(self) -> Array:
        """Return the standard deviation of each entry."""
        return np.sqrt(self.var())

    def logpdf(self, x: ArrayLike) -> Values:
        """Return the log density or log mass of one or many values; minus infinity outside the support."""
        values = np.asarray(as_float_values(self._reorder_by_label(x), "x"))
        if values.shape[-len(self.shape) :] != self.shape:
            raise InputError(
                f"a value of this {type(self).__name__} has shape {self.shape}, but x has shape "
                f"{values.shape}; stack several values along the first axis"
            )
        if values.ndim == len(self.shape):
            with np.errstate(all="ignore"):
                if math.isfinite(single := self._logpdf(values[None])[0]):
                    return single
        stacked = values.reshape(-1, *self.shape)
        log_density, step = np.empty(len(stacked)), max(BLOCK_SIZE // math.prod(self.shape), MIN_BLOCK_SIZE)
        with np.errstate(all="ignore"):
            for first in range(0, len(stacked), step):
                log_density[first : first + step] = self._logpdf(stacked[first : first + step])
        if not (finite := np.isfinite(log_density)).all():
            log_density[np.isnan(log_density)] = -np.inf
            missing = np.isnan(stacked[~finite]).any(axis=tuple(range(1, stacked.ndim)))
            log_density[np.flatnonzero(~finite)[missing]] = np.nan
        return log_density.reshape(values.shape[: -len(self.shape)])[()]

    def _reorder_by_label(self, x: ArrayLike) -> ArrayLike:
        """Return labeled values in the order of the prior's own names."""
        return x

    def rvs(self, size: int | tuple[int, ...] | None = None, rng: Seed = None) -> Values:
        """Return random draws, of shape `size` followed by `shape`. `rng` is a seed or a NumPy generator."""
        leading = () if size is None else parse_sample_shape(size)
        if math.prod(leading + self.shape) > MAX_DRAWS:
            raise InputError(f"size {size!r} is over the limit of {MAX_DRAWS:,} numbers in one call")
        with np.errstate(all="ignore"):
            return self._rvs(math.prod(leading), create_rng(rng)).reshape(*leading, *self.shape)

    def _resolve_index(self, key: object) -> int:
        length = self.shape[0]
        if not (isinstance(key, Integral) and -length <= int(key) < length):
            raise InputError(f"{type(self).__name__} has positions 0 to {length - 1}, and not {key!r}")
        return int(key) % length

    def _resolve_indices(self, keys: Iterable[object], min_count: int = 1) -> list[int]:
        indices = [self._resolve_index(key) for key in keys]
        if len(set(indices)) < max(len(indices), min_count):
            raise InputError(f"a marginal needs {min_count} or more parts, each once, but it has {keys!r}")
        return indices

    @abstractmethod
    def entropy(self) -> float:
        """Return the entropy in nats."""


class VectorFamily(MultivariateFamily):
    """A prior on vectors, whose parts may have names.

    Attributes:
        names: A name for each part, or None.
    """

    names: tuple[str, ...] | None = None
    draw_ndim = 1

    def __init__(self, *arguments: object, names: Iterable[str] | None = None, **keywords: object) -> None:
        if any(hasattr(value, "iloc") for value in (*arguments, *keywords.values())):
            keywords, names = self._align_labeled_arguments(self.bind_arguments(arguments, keywords), names)
            arguments = ()
        super().__init__(*arguments, **keywords)
        if names is None:
            return
        labels = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else ()
        is_text = all(isinstance(label, str) and label for label in labels)
        if not (is_text and len(set(labels)) == len(labels) == self.dim):
            raise InputError(
                f"{type(self).__name__}: names must be a list of {self.dim} different texts, "
                f"but it is {reprlib.repr(names)}"
            )
        self._set_attributes(names=tuple(map(str, labels)))

    def _align_labeled_arguments(
        self, given: dict[str, Any], names: Iterable[str] | None
    ) -> tuple[dict[str, Any], Iterable[str] | None]:
        """Return pandas arguments in the label order of the first, and the names, by default its labels."""
        axes = [(key, axis, get_text_labels(given[key], axis)) for key in given for axis in _AXES]
        labeled = [(key, axis, labels) for key, axis, labels in axes if labels]
        if not labeled:
            return given, names
        names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else names
        first = labeled[0][2]
        order = names if isinstance(names, list) and set(map(str, names)) == set(first) else first
        for key, axis, labels in labeled:
            if sorted(labels) != sorted(set(order)):
                raise InputError(
                    f"{type(self).__name__}: {key} must have each of the labels {reprlib.repr(order)} once, "
                    f"but it has {reprlib.repr(labels)}"
                )
            if all(get_text_labels(given[key], a) for a in _AXES[: given[key].ndim]):
                given[key] = given[key].reindex(order, axis=axis)
            elif labels != order:
                raise InputError(f"{type(self).__name__}: {key} has its labels in another order than {order}")
        return given, order if names is None else names

    @property
    def dim(self) -> int:
        """The number of parts."""
        return self.shape[0]

    @property
    def labels(self) -> tuple[str, ...]:
        """The names, or without them `x[0]`, `x[1]` and so on."""
        return self.names or tuple(f"x[{i}]" for i in range(self.dim))

    def _reorder_by_label(self, x: Any) -> Any:
        axis = "columns" if hasattr(x, "columns") else "index"
        if self.names and sorted(get_text_labels(x, axis) or ()) == sorted(self.names):
            return x[list(self.names)]
        return x

    def _format_belief_labels(self) -> list[str]:
        """Return the labels as a belief writes them."""
        return [label if label.isidentifier() else f"`{label}`" for label in self.labels]

    @abstractmethod
    def cov(self) -> Array:
        """Return the covariance matrix."""

    @abstractmethod
    def _get_component_marginal(self, index: int) -> Distribution: ...

    @abstractmethod
    def _get_joint_marginal(self, indices: list[int]) -> Self: ...

    @overload
    def marginal(self, part: int | str) -> Distribution: ...  # type: ignore[overload-overlap]
    @overload
    def marginal(self, part: Sequence[int | str]) -> Self: ...
    def marginal(self, part: int | str | Sequence[int | str]) -> Distribution | Self:
        """Return the prior of one part, by position or name, or the joint prior of a list of parts.

        Where the parts have a fixed total, those left out are added up into a last part, "rest".
        """
        if isinstance(part, str) or not isinstance(part, Iterable):
            return self._get_component_marginal(self._resolve_index(part))
        indices = self._resolve_indices(part)
        joint = self._get_joint_marginal(indices)
        if self.names:
            names = [self.names[i] for i in indices]
            rest = "rest"
            while rest in names:
                rest += "_"
            joint._set_attributes(names=(*names, rest)[: joint.dim])
        return joint

    def _resolve_index(self, key: object) -> int:
        if not isinstance(key, str):
            return super()._resolve_index(key)
        if key not in self.labels:
            raise InputError(f"{type(self).__name__} has no part {key!r}, only {reprlib.repr(self.labels)}")
        return self.labels.index(key)

    def state(self) -> dict[str, Any]:
        return super().state() | ({"names": list(self.names)} if self.names else {})

    def __repr__(self) -> str:
        text = super().__repr__()
        return f"{text[:-1]}, names={format_parameter_value(self.names)})" if self.names else text


class MatrixFamily(MultivariateFamily):
    """A prior on square matrices."""

    draw_ndim = 2

    @abstractmethod
    def _get_entry_marginal(self, row: int, column: int) -> Distribution: ...

    @abstractmethod
    def _get_block_marginal(self, indices: list[int]) -> Self: ...

    @overload
    def marginal(self, row: int | None = None, column: int | None = None) -> Distribution: ...
    @overload
    def marginal(self, row: Sequence[int]) -> Self: ...
    def marginal(
        self, row: int | Sequence[int] | None = None, column: int | None = None
    ) -> Distribution | Self:
        """Return the prior of the entry at a row and column, or of the matrix for a list of the variables.

        One number alone stands for an entry of the diagonal, and none for the first entry below it.
        """
        if row is None and column is None:
            row, column = 1, 0
        if isinstance(row, Iterable) and column is None:
            return self._get_block_marginal(self._resolve_indices(row, min_count=2))
        other = row if column is None else column
        return self._get_entry_marginal(self._resolve_index(row), self._resolve_index(other))


def sum_other_entries(values: Array) -> Array:
    """Return, for each value, the sum of the others, without subtracting it from the total."""
    before, after = np.cumsum(values[:-1]), np.cumsum(values[:0:-1])[::-1]
    sums: Array = np.append(0.0, before) + np.append(after, 0.0)
    return sums


def select_with_remainder(values: Array, indices: list[int]) -> Array:
    """Return the chosen values, and then the sum of the others if there are any."""
    rest = np.delete(values, indices)
    return np.append(values[indices], rest.sum()) if rest.size else values[indices]


def solve_likelihood_equation(score: Callable[[Array], Values]) -> float:
    """Return the positive parameter value at which the increasing function `score` is 0."""
    return float(np.exp(find_roots(lambda log: (np.atleast_1d(score(np.exp(log))), None), -30.0, 40.0, 1.5)))
