"""Locate the jumps, kinks and narrow peaks of a black-box function from dense, equally spaced samples.

A high-order difference is near zero where a function is smooth on the scale of the step. Each isolated
maximum of it is resampled with a smaller step, until the function is smooth there or rounding is reached.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from ..errors import ConvergenceError
from .arrays import Array, Mask, Values

#: The order of the difference. A higher one would spread each feature over more samples.
DIFFERENCE_ORDER = 8
#: A maximum is isolated if it is this many times the smallest differences within 32 samples.
MIN_CONTRAST = 100.0
#: Differences below this fraction of the function's magnitude are rounding error.
RELATIVE_NOISE = 1e-12
#: The samples are also read at these strides, to detect peaks that are many steps wide.
STRIDES = (1, 4, 16, 32)
#: Each resampling divides the step by this, and covers 16 of the previous steps on each side.
ZOOM_FACTOR = 8
_ZOOM_OFFSETS = np.arange(-16.0 * ZOOM_FACTOR, 16 * ZOOM_FACTOR + 1)
#: A feature that persists for this many resamplings is a single point. The maximum reaches rounding.
POINT_DEPTH, MAX_DEPTH = 6, 16
#: The breaks that enclose a smooth peak, in units of the last step at which it was detected.
PEAK_OFFSETS = np.array([-32.0, -8.0, 0.0, 8.0, 32.0])
MAX_FEATURES = 2000
#: Non-finite values are replaced by this magnitude, so that the boundary of their region is a jump.
MAX_MAGNITUDE = 1e300


class FunctionScan:
    """A vectorized `function`, sampled in `sample_count` steps on each row `(start, end)` of `intervals`.

    It is called only within `bounds`, and only at integers if `integer`.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        function: Callable[[Array], Array],
        intervals: Array,
        bounds: tuple[float, float],
        sample_count: int,
        integer: bool = False,
    ) -> None:
        self._function, self._bounds, self._integer = function, bounds, integer
        start, end = np.clip(intervals, *bounds).T
        step = (end - start) / sample_count
        usable = np.isfinite(step) & (step > 64 * np.spacing(np.maximum(np.abs(start), np.abs(end))))
        self.x = self._build_grids(start[usable], step[usable], np.arange(sample_count + 1.0))
        self.values = self._evaluate(self.x)

    def _build_grids(self, origin: Array, step: Array, offsets: Array) -> Values:
        """Return rows `origin + step * offsets`, shifted where necessary to lie within the bounds."""
        lower, upper = self._bounds
        if self._integer:
            origin, step = np.floor(origin), np.maximum(np.floor(step), 1.0)
        origin = np.clip(origin, lower - step * offsets[0], upper - step * offsets[-1])
        return np.clip(origin[:, None] + step[:, None] * offsets, lower, upper)

    def _evaluate(self, x: Array) -> Array:
        values = self._function(x.ravel()).reshape(x.shape) if x.size else x
        return np.minimum(np.fmax(values, -MAX_MAGNITUDE), MAX_MAGNITUDE)

    @np.errstate(all="ignore")
    def find_breaks(
        self, known: Iterable[float] = (), select: Callable[[Array], Mask] | None = None
    ) -> list[float]:
        """Return points at each jump or kink and around each narrow peak, except those already `known`.

        `select` takes a row of nine samples around each detected feature, and flags those to localize.
        """
        declared = breaks = np.unique(np.fromiter(known, float))
        magnitudes = np.abs(self.values[:, ::16])
        magnitudes = magnitudes[magnitudes < MAX_MAGNITUDE]
        noise_floor = RELATIVE_NOISE * float(np.median(magnitudes)) if magnitudes.size else 0.0
        for stride in STRIDES:
            if not self.x.size or self.x.shape[1] < 64 * stride:
                break
            x = self.x[:, ::stride]
            center, step, _, _ = _detect_features(x, self.values[:, ::stride], noise_floor)
            unexplained = (stride == 1) | ~_is_near(center, 8 * step, breaks)
            if select and center.size:
                unexplained &= select(self._build_grids(center, step, np.arange(-4.0, 5.0)))
            breaks = self._localize_features(center[unexplained], step[unexplained], breaks, noise_floor)
        new = np.setdiff1d(breaks, declared)
        return [float(point) for point in new if self._bounds[0] < point < self._bounds[1]]

    def _localize_features(self, center: Array, step: Array, breaks: Array, noise_floor: float) -> Array:
        """Return `breaks` and those of the features detected at `center` on grids with this `step`."""
        for depth in range(MAX_DEPTH + 1):
            if not center.size:
                break
            order = center.argsort()
            center, step = center[order], step[order]
            distinct = np.append(True, np.diff(center) > 4 * np.minimum(step[1:], step[:-1]))
            center, step = center[distinct], step[distinct]
            if center.size > MAX_FEATURES:
                raise ConvergenceError(
                    f"a function has more than {MAX_FEATURES} jumps, kinks or peaks, which is the limit "
                    "for breaks; use a narrower support or a smoother function"
                )
            x = self._build_grids(center, step / ZOOM_FACTOR, _ZOOM_OFFSETS)
            children, child_step, is_parent, is_aliased = _detect_features(x, self._evaluate(x), noise_floor)
            is_last = (depth == MAX_DEPTH) | (self._integer & (step <= 1))
            is_final = is_last | ~(is_parent | is_aliased)
            for point, width in zip(center[is_final], step[is_final], strict=True):
                if not self._integer and (depth >= POINT_DEPTH or width < 1e4 * math.ulp(point)):
                    points = np.array([self._locate_jump(point - 8 * width, point + 8 * width)])
                else:
                    points = point + width * PEAK_OFFSETS
                if not (np.abs(breaks - point) <= 8 * width).any():
                    breaks = np.union1d(breaks, points)
            pending = ~_is_near(children, 16 * step.min(), center[is_last])
            center, step = children[pending], child_step[pending]
        return breaks

    def _locate_jump(self, lower: float, upper: float) -> float:
        """Return the point of steepest change in a bracket, preferring the double with fewer digits."""
        if lower <= 0 <= upper:
            return 0.0
        for _ in range(4):
            x = np.clip(np.linspace(lower, upper, 33), *self._bounds)
            index = int(np.abs(np.diff(self._evaluate(x))).argmax())
            lower, upper = float(x[index]), float(x[index + 1])
        return min(lower, upper, key=lambda point: len(repr(point)))


def _detect_features(x: Array, values: Array, noise_floor: float) -> tuple[Array, Array, Mask, Mask]:
    """Find the isolated maxima of the high-order difference along each row.

    Returns:
        Their positions; their rows' steps; for each row, whether it has any; and for each row, whether its
        differences are uniformly above rounding error, as for an oscillation.
    """
    from scipy.ndimage import maximum_filter1d, minimum_filter1d

    step = (x[:, -1:] - x[:, :1]) / (x.shape[1] - 1)
    interior = slice(DIFFERENCE_ORDER // 2, -DIFFERENCE_ORDER // 2)
    difference = np.abs(np.diff(values, DIFFERENCE_ORDER)) / 2**DIFFERENCE_ORDER
    # Rounding of x contributes the slope times one unit in the last place.
    rounding = np.abs(np.gradient(values, axis=1)) * (8 * np.spacing(np.abs(x).max(axis=1))[:, None] / step)
    noise = maximum_filter1d(RELATIVE_NOISE * np.abs(values) + rounding, DIFFERENCE_ORDER + 1)[:, interior]
    significant = difference > noise + max(noise_floor, 1 / MAX_MAGNITUDE)
    if not significant.any():
        return np.empty(0), np.empty(0), significant[:, 0], significant[:, 0]
    background = minimum_filter1d(maximum_filter1d(difference, DIFFERENCE_ORDER + 1), 65)
    is_feature = significant & (difference > MIN_CONTRAST * background)
    is_feature &= difference == maximum_filter1d(difference, 2 * DIFFERENCE_ORDER + 1)
    # A maximum at the end of a row belongs to a feature outside it.
    is_feature[:, :2] = is_feature[:, -2:] = False
    rows, columns = np.nonzero(is_feature)
    is_uniform = significant.any(axis=1) & (difference.max(axis=1) < MIN_CONTRAST * background.min(axis=1))
    return x[:, interior][rows, columns], step[rows, 0], is_feature.any(axis=1), is_uniform


def _is_near(points: Array, distance: Array | float, others: Array) -> Mask:
    """Return whether each point is within `distance` of any of `others`, which are sorted."""
    return others.searchsorted(points - distance) < others.searchsorted(points + distance, side="right")
