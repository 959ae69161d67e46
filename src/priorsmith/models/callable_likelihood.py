"""A log likelihood written in Python, and the scan that finds the modes and breaks of any likelihood."""

import contextlib
import inspect
import math
from annotationlib import Format
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ..distributions.base import ArrayFunction, Distribution
from ..distributions.expectation import SCAN_SAMPLE_COUNT, scan_function
from ..distributions.peaks import flag_local_maxima
from ..errors import InputError
from ..numerics.arrays import Array, Mask
from .likelihood import BLOCK_SIZE, MAX_SEED_COUNT

#: The steps in each grid of a scan, for a function that is called once per point or has many data.
MIN_SAMPLE_COUNT = 256
#: Otherwise the steps in each grid times the size of the data are at most this.
MAX_TERMS_PER_GRID = 2**16
#: A sample is a local maximum if it exceeds a neighbor by this relative amount, well above rounding.
MIN_PROMINENCE = 1e-9
#: A feature is not localized where the log posterior is this far below its maximum.
MAX_LOG_RATIO = 100.0
#: Among more features than this, those with a smaller second difference are left to adaptive refinement.
#: A likelihood with a kink at each observation has thousands.
MAX_WEAK_FEATURES, WEAK_CURVATURE = 32, 0.02


class CallableLikelihood:
    """A Python log likelihood, called by the fastest convention that agrees with one call a point.

    Attributes:
        sample_count: The number of steps in each grid of its scan.
    """

    def __init__(
        self, function: Callable[..., ArrayLike], data: object, probes: Array, power: float = 1.0
    ) -> None:
        self._power = power
        if isinstance(data, list | tuple):
            with contextlib.suppress(TypeError, ValueError):
                data = np.asarray(data, dtype=float)
        self.name, self.sample_count = getattr(function, "__name__", "function"), MIN_SAMPLE_COUNT
        self._function, self._arguments = function, () if data is None else (data,)
        self._data_size = max(1, getattr(data, "size", 1))
        self._check_signature()
        self._evaluate: Callable[[Array], Array] = lambda x: np.array([*map(self._call_with_scalar, x)])
        try:
            expected = self(probes)
        except InputError as error:
            self._evaluate = self._call_with_singletons
            try:
                expected = self(probes)
            except InputError:
                raise error from error.__cause__
        fallback = self._evaluate
        for convention in (self._call_with_vectors, self._call_with_columns):
            self._evaluate = convention
            # Two lengths are tried, since one can equal the length of the data and broadcast against it.
            with contextlib.suppress(InputError):
                if all(np.allclose(self(probes[:n]), expected[:n], rtol=1e-9) for n in (None, -1)):
                    self.sample_count = compute_sample_count(self._data_size)
                    return
        self._evaluate = fallback

    def _check_signature(self) -> None:
        try:
            with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
                signature = inspect.signature(self._function, annotation_format=Format.FORWARDREF)
                signature.bind(0.0, *self._arguments)
        except TypeError:
            expected = "(x, data), since data= is given" if self._arguments else "only x, without data="
            raise InputError(f"the log likelihood {self.name} must take {expected}") from None

    def _call_function(self, x: Array) -> Array:
        return _cast_to_float(self._function(x, *self._arguments))

    def _call_with_scalar(self, x: float) -> float:
        try:
            value = self._function(x, *self._arguments)
            return value if isinstance(value, float) else float(_cast_to_float(value).sum())
        except OverflowError, ZeroDivisionError:
            return -math.inf
        except ValueError as error:
            if "expected a" in str(error) or "math domain" in str(error):  # As from math.log(0).
                return math.nan
            raise

    def _call_with_singletons(self, x: Array) -> Array:
        return np.array([self._call_function(value).sum() for value in x[:, None].copy()])

    def _call_with_vectors(self, x: Array) -> Array:
        return np.concatenate([self._call_function(block) for block in self._split_blocks(x)])

    def _call_with_columns(self, x: Array) -> Array:
        blocks = self._split_blocks(x[:, None])
        return np.concatenate([self._call_function(block).sum(axis=1) for block in blocks])

    def _split_blocks(self, x: Array) -> list[Array]:
        size = max(1, min(1024, 32 * BLOCK_SIZE // self._data_size))
        return [x[start : start + size].copy() for start in range(0, max(1, x.size), size)]

    @np.errstate(all="ignore")
    def _compute_values(self, x: Array) -> Array:
        try:
            return self._evaluate(np.ravel(x)).reshape(np.shape(x))
        except Exception as error:
            raise InputError(
                f"your log likelihood {self.name} raised {type(error).__name__}: {error}\n"
                "It must take a value of x, or an array of them, and return real numbers"
            ) from error

    def __call__(self, x: Array) -> Array:
        """Return the log likelihood, with -inf in place of NaN."""
        return self._power * np.fmax(self._compute_values(x), -np.inf)

    def is_undefined(self, x: Array) -> Mask:
        """Flag the points where the function returns a NaN that is not caused by overflow or rounding."""
        undefined: Mask = np.isnan(self._compute_values(x))
        for index in np.flatnonzero(undefined):
            try:
                with np.errstate(all="raise", invalid="ignore"):
                    self._evaluate(x[index : index + 1])
            except FloatingPointError:  # As in 0 * log(1 - p), where p has been rounded to 1.
                undefined[index] = False
        return undefined

    def get_data_seeds(self, lower: float, upper: float) -> list[float]:
        """Return a subsample of the data between the bounds, since data are often on the scale of x."""
        data = self._arguments[0] if self._arguments else None
        if not isinstance(data, np.ndarray) or data.dtype.kind not in "fiu":
            return []
        values = np.unique(data[(data > lower) & (data < upper)]).astype(float)
        return list(values[:: 1 + values.size // MAX_SEED_COUNT])


def _cast_to_float(values: ArrayLike) -> Array:
    return np.asarray(values).astype(float, casting="same_kind")


def compute_sample_count(data_size: int) -> int:
    """Return the number of steps in each grid for a vectorized likelihood of `data_size` terms."""
    return max(MIN_SAMPLE_COUNT, min(SCAN_SAMPLE_COUNT, MAX_TERMS_PER_GRID // data_size))


def detect_features(
    log_likelihood: ArrayFunction, prior: Distribution, edges: Array, breaks: list[float], sample_count: int
) -> tuple[list[float], list[float]]:
    """Scan between `edges`. Return `breaks` with those detected, and seeds at each local maximum."""
    scan = scan_function(log_likelihood, edges, prior.domain, sample_count)
    x, values = scan.x, scan.values
    inner = values[:, 1:-1]
    is_prominent = inner - np.minimum(values[:, :-2], values[:, 2:]) > MIN_PROMINENCE * (1 + np.abs(inner))
    rows, columns = np.nonzero(flag_local_maxima(values)[:, 1:-1] & is_prominent)
    # With its two neighbors, each maximum remains a local maximum among the seeds.
    seeds = x[rows[:, None], columns[:, None] + np.arange(3)]
    threshold = np.max(values[:, ::16] + prior.logpdf(x[:, ::16]), initial=-np.inf) - MAX_LOG_RATIO

    def select_features(x: Array) -> Mask:
        values = log_likelihood(x)
        is_weak = np.abs(np.diff(values, 2)).max(axis=1) < WEAK_CURVATURE
        is_relevant: Mask = (values + prior.logpdf(x)).max(axis=1) > threshold
        return is_relevant & ~is_weak if len(x) > MAX_WEAK_FEATURES else is_relevant

    return [*breaks, *scan.find_breaks(breaks, select_features)], seeds.ravel().tolist()
