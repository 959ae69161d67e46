"""Minimum relative entropy subject to bounds on the row means of a matrix: arguments, solver and report."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..beliefs.constraints import Belief
from ..beliefs.expressions import Variable
from ..beliefs.statistics import Mean
from ..distributions.report import Report, ReportRow
from ..errors import InputError
from ..numerics.arrays import Array
from ..numerics.weighting.matrix import ConstraintMatrix, MatrixBlock
from ..numerics.weighting.problem import WeightingProblem
from ..numerics.weighting.solver import WeightingSolution, optimize_weights
from .result import SolverResult, Status

#: A Newton step needs memory quadratic, and time cubic, in the number of rows.
MAX_CONSTRAINTS = 5000


def solve_matrix(problem: WeightingProblem) -> SolverResult[WeightingSolution, None]:
    solution, is_infeasible = optimize_weights(problem)
    failure = Status.INFEASIBLE if is_infeasible else Status.NOT_CONVERGED
    return SolverResult(Status.SOLVED if solution else failure, solution)


def build_matrix_report(
    solution: WeightingSolution, columns: tuple[Array, Array, Array], active_count: int, is_uniform: bool
) -> Report:
    """Return the report. `columns` holds the lower bounds, the upper bounds and the means under the base."""
    rows, weights = [], solution.weights
    for index, values in enumerate(np.transpose([*columns, solution.means, solution.multipliers]).tolist()):
        lower, upper, before, achieved, multiplier = values
        belief = Belief(f"row {index}", Mean(Variable(f"row {index}")), lower, upper)
        binds = lower == upper or multiplier != 0 or (achieved in (lower, upper) and achieved != before)
        rows.append(ReportRow(belief, achieved, True, binds, multiplier, before))
    # Without a base the weights are exp(-λ·a - ν - 1), so each outcome has a base weight of 1.
    log_total = math.log(len(weights)) if is_uniform else 0.0
    figures = {"KL": solution.kl, "effective size": solution.effective_size}
    figures |= {"entropy": log_total - solution.kl} if is_uniform else {}
    figures |= {"nu": solution.log_z + log_total - 1, "duality gap": solution.duality_gap}
    zero_count = active_count - np.count_nonzero(weights)
    notes = (f"The constraints leave {zero_count:,} of the outcomes with no weight.",) if zero_count else ()
    return Report("solve", f"Weights on {len(weights):,} outcomes", tuple(rows), figures, notes)


@np.errstate(all="ignore")
def build_matrix_problem(
    data: MatrixBlock, b: object, lower: object, upper: object, base: ArrayLike | None
) -> WeightingProblem:
    """Validate the arguments of `solve`, and return the problem that they state."""
    matrix = _read_matrix(data)
    if (b is None) == (lower is None and upper is None):
        raise InputError(
            "give either b, for A p = b, or one or both of lower= and upper=. "
            "To mix them, give an equality the same lower and upper bound."
        )
    if b is not None:
        minima = maxima = _read_bound(b, "b", matrix.shape, None)
    else:
        minima = _read_bound(lower, "lower", matrix.shape, -np.inf)
        maxima = _read_bound(upper, "upper", matrix.shape, np.inf)
        if (is_swapped := minima > maxima).any():
            row = int(is_swapped.argmax())
            raise InputError(f"the bounds of row {row} are swapped: {minima[row]} is above {maxima[row]}")
    weights = normalize_base_weights(base, matrix.shape[1], "base")
    # A mean is finite only if its whole row is, so valid input needs no separate pass.
    if not np.isfinite(means := matrix @ weights).all():
        row = int(np.isfinite(means).argmin())
        values = matrix.data.tocsr()[[row]].toarray()[0] if matrix.is_sparse else matrix.data[row]
        column = int(np.isfinite(values).argmin())
        raise InputError(f"A[{row}, {column}] is {values[column]}; every entry must be a finite number")
    log_base = None if weights is None else np.log(weights, out=weights)
    return WeightingProblem(matrix, minima, maxima, means, log_base)


def normalize_base_weights(base: ArrayLike | None, size: int, name: str) -> Array | None:
    """Return a copy of `base` that sums to 1, or None for uniform weights. Messages call it `name`."""
    if base is None:
        return None
    weights = read_vector(base, name)
    if weights.shape != (size,):
        raise InputError(
            f"{name} must hold {size:,} numbers, one for each outcome, but its shape is {weights.shape}"
        )
    maximum = weights.max()
    if not (weights.min() >= 0 and maximum < np.inf):
        index = int(((weights >= 0) & (weights < np.inf)).argmin())
        raise InputError(f"{name}[{index}] is {weights[index]}; each must be a finite number, 0 or more")
    if not maximum:
        raise InputError(f"{name} is zero everywhere; some outcome must have weight")
    normalized: Array = weights / maximum
    normalized /= normalized.sum()
    return normalized


def _read_matrix(data: MatrixBlock) -> ConstraintMatrix:
    """Wrap `data` without copying it. A vector is one row."""
    if hasattr(data, "tocsr"):
        from scipy import sparse

        data = data.reshape(1, -1) if data.ndim == 1 else data
        data = {"csc": sparse.csc_array, "coo": sparse.coo_array}.get(data.format, sparse.csr_array)(data)
    else:
        data = np.atleast_2d(_read_array(data, "A"))
    if data.dtype.kind not in "biuf":
        raise InputError(f"A must hold real numbers, not {data.dtype}")
    if data.ndim != 2 or not data.shape[1]:
        raise InputError(
            f"A needs a row for each constraint and a column for each outcome, but its shape is {data.shape}"
        )
    if (row_count := data.shape[0]) > MAX_CONSTRAINTS:
        hint = " Is it transposed? Each column is an outcome." if row_count > data.shape[1] else ""
        raise InputError(f"A has {row_count:,} rows, and the limit is {MAX_CONSTRAINTS:,} constraints.{hint}")
    return ConstraintMatrix(data)


def _read_bound(values: object, name: str, shape: tuple[int, int], default: float | None) -> Array:
    """Return one bound for each row. `default` is the infinity that means no bound, if that is allowed."""
    if default is not None and isinstance(values, list | tuple):
        values = [default if value is None else value for value in values]
    bound = read_vector(default if values is None else values, name)
    bound = bound.copy() if bound.ndim else np.full(shape[0], bound)
    if bound.shape != shape[:1]:
        hint = " Is A transposed? Each row is a constraint." if bound.shape == shape[1:] else ""
        raise InputError(f"A has {shape[0]:,} rows, but {name} has shape {bound.shape}.{hint}")
    if not (is_valid := np.isfinite(bound) | (default is not None and bound == default)).all():
        index, hint = is_valid.argmin(), "" if default is None else f", or {default} for no bound"
        raise InputError(f"{name}[{index}] is {bound[index]}; it must be a finite number{hint}")
    return bound


def read_vector(values: object, name: str) -> Array:
    """Return `values` as floats, with a single row or column flattened."""
    array = _read_array(values, name).astype(float, copy=False)
    return array.ravel() if array.ndim == 2 and 1 in array.shape else array


def _read_array(values: object, name: str) -> Array:
    if isinstance(values, np.ndarray) and np.any(getattr(values, "mask", False)):
        raise InputError(f"{name} has masked values; fill them in or leave them out")
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biufO":
            return array.astype(float) if array.dtype.kind == "O" else array
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(
        f"{name} must be an array of real numbers, with rows of equal length, not {values!r:.60}"
    )
