"""The log likelihood of data under a model in text form, as a function of x."""

import math
import os
import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ..beliefs.breakpoints import find_breakpoints, find_level_crossings
from ..beliefs.expressions import Expression, get_variable_names
from ..distributions.arguments import as_float_values
from ..distributions.families.parameters import RangeCondition
from ..errors import InputError
from ..numerics.arrays import Array, Values
from ..numerics.quadrature import GAUSS_NODES, GAUSS_ORDER, GAUSS_WEIGHTS
from ..supports import Support, format_exact_number
from ..tables.cells import NumberFormat, parse_number
from ..tables.files import read_table
from ..tables.table import Table, as_table
from .observation_model import CovariateColumns, ObservationModel, read_model, substitute_row

#: What `update` takes as a likelihood.
type LikelihoodLike = str | Callable[..., ArrayLike]

#: The number of densities evaluated at once, so that their temporaries stay in the processor's cache.
BLOCK_SIZE = 2**15
#: Up to this many observations, reducing the data costs more than it saves.
MAX_UNREDUCED_SIZE = 16
#: The most observations that each seed a search for a posterior mode.
MAX_SEED_COUNT = 200
#: Beyond ten times as many, a significant mode holds a large share of them, and this many seeds find it.
LARGE_SAMPLE_SEED_COUNT = 25
#: Under a periodic model each observation gives many seeds, and a scan supplies the other modes.
PERIODIC_SEED_COUNT = 5
#: The most kinks that are located individually, around the median. With more, each is negligible.
MAX_KINKS = 1000
#: How far from zero a cell may lie, in cell widths, for its nodes to be exact to 1e-12 of its width.
MAX_CELL_DISTANCE = 1e4


@dataclass(frozen=True)
class DataLikelihood:
    """Data under a model, reduced to weighted observations that have the same likelihood.

    Attributes:
        size: The number of observations before reduction.
        columns: Covariates of each weighted observation.
        log_offset: The log likelihood of the data minus that of the weighted observations.
    """

    model: ObservationModel
    size: int
    y: Array
    weights: Array
    columns: CovariateColumns
    log_offset: float = 0.0

    @np.errstate(all="ignore")
    def __call__(self, x: Array) -> Array:
        """Return the log likelihood at each `x`, which is minus infinity where the model is undefined."""
        family, flat = self.model.univariate, np.reshape(x, (-1, 1))
        if self.size > MAX_UNREDUCED_SIZE and not self.columns:  # Reduced data are sorted.
            given = self.model.evaluate_parameters(np.asarray(x), {})
            if (total := family.sum_sorted_log_likelihood(self.y, self.weights, given)) is not None:
                return total
        total = np.full(len(flat), self.log_offset)
        row_count = max(1, BLOCK_SIZE // max(1, self.y.size))
        for first in range(0, self.y.size, BLOCK_SIZE):
            block = slice(first, first + BLOCK_SIZE)
            y, columns = self.y[block], {name: values[block] for name, values in self.columns.items()}
            for start in range(0, len(flat), row_count):
                given = self.model.evaluate_parameters(flat[start : start + row_count], columns)
                total[start : start + row_count] += family.log_likelihood(y, given) @ self.weights[block]
        # Where the model is undefined, negative weights give infinity minus infinity.
        return np.where(np.isnan(total), -np.inf, total).reshape(np.shape(x))

    def evaluate_scalar(self, x: float) -> float:
        """Return the log likelihood at one point. A single observation takes the faster scalar path."""
        given = self.model.evaluate_parameters(np.float64(x), self.columns)
        terms = self.model.univariate.log_likelihood(self.y.squeeze(), given)
        return float(np.add.reduce(terms * self.weights)) + self.log_offset

    def is_undefined(self, x: Array) -> Values:
        thinned = {name: values[:: 1 + values.size // BLOCK_SIZE] for name, values in self.columns.items()}
        return self.model.is_undefined(x, thinned)

    @property
    def is_periodic(self) -> bool:
        """Whether a parameter calls `sin` or `cos`, so that there may be infinitely many breaks and modes."""
        return bool(self.model.operations & {"sin", "cos"})

    def find_parameter_breaks(self, lower: float, upper: float) -> list[float]:
        """Return the points at which a parameter is not smooth, or crosses a limit of its range."""
        points = []
        for name, formula in self.model.unknown.items():
            condition = self.model.univariate.get_parameter(name).condition
            points += find_breakpoints(first_row := substitute_row(formula, self.columns, 0), lower, upper)
            assert isinstance(condition, RangeCondition)
            for limit in filter(math.isfinite, (condition.lower, condition.upper)):
                points += find_level_crossings(first_row, limit, lower, upper)
        return sorted(points)

    def find_breaks(self, lower: float, upper: float) -> list[float]:
        """Return the jumps and kinks of the likelihood: where a parameter crosses a limit or the data."""
        family, points = self.model.univariate, self.find_parameter_breaks(lower, upper)
        kink_index = family.find_kink_index()
        for name, formula in self.model.unknown.items():
            parameter = family.get_parameter(name)
            if kink_index is not None and parameter is family.declared[kink_index]:
                rows = self.y.argsort()[max(0, (self.y.size - MAX_KINKS) // 2) :][:MAX_KINKS]
                points += self._find_crossings(formula, rows, lower, upper)
            elif parameter.moves_support:
                points += self._find_crossings(formula, [self.y.argmin(), self.y.argmax()], lower, upper)
        return sorted({x for x in points if lower < x < upper})

    def find_seeds(self, lower: float, upper: float) -> list[float]:
        """Return values of x at which a location equals an observation, where a narrow mode may lie."""
        count = MAX_SEED_COUNT if self.y.size <= 10 * MAX_SEED_COUNT else LARGE_SAMPLE_SEED_COUNT
        count = min(self.y.size, PERIODIC_SEED_COUNT if self.is_periodic else count)
        rows = np.argsort(self.y)[np.linspace(0, self.y.size - 1, count, dtype=int)]
        family, formulas = self.model.univariate, self.model.unknown.items()
        locations = [f for name, f in formulas if family.get_parameter(name).role in ("location", "mean")]
        return [x for formula in locations for x in self._find_crossings(formula, rows, lower, upper)]

    def _find_crossings(self, formula: Expression, rows: Values, lower: float, upper: float) -> list[float]:
        """Return the values of x at which `formula` equals the observation of each of `rows`."""
        pairs = ((substitute_row(formula, self.columns, row), float(self.y[row])) for row in rows)
        return [x for pair in pairs for x in find_level_crossings(*pair, lower, upper)]


@np.errstate(all="ignore")
def _reduce_observations(model: ObservationModel, y: Array) -> DataLikelihood:
    """Return the likelihood of observations that share their parameters, on as few values as possible."""
    family = model.univariate
    has_bounds = any(family.get_parameter(name).moves_support for name in model.given)
    if not has_bounds and (reduced := family.reduce_sample(y)):
        values, offset = reduced
        weights = np.full(values.size, y.size / values.size)
        return DataLikelihood(model, y.size, values, weights, {}, y.size * offset)
    values, counts = np.unique(y, return_counts=True)
    weights = counts.astype(float)
    if [family.get_parameter(name).role for name in model.unknown] == ["location"]:
        parameters = family.to_declared_values(model.evaluate_parameters(np.float64(0.0), {}))
        if radius := family.from_unchecked_values(*parameters).get_analytic_radius():
            values, weights = _reduce_to_gauss_nodes(values, weights, radius)
    return DataLikelihood(model, y.size, values, weights, {})


def _reduce_to_gauss_nodes(y: Array, weights: Array, width: float) -> tuple[Array, Array]:
    """Replace the sorted values in each dense cell by Gauss nodes that give the same sums of polynomials.

    A log density with no singularity within `width` of the real line is a polynomial to rounding on a cell
    of that width, wherever its center lies: the error falls by a factor of 2 + √5 with each degree.
    """
    median = y[y.size // 2]
    cells, counts = np.unique(np.floor((y - median) / width), return_counts=True)
    is_dense = counts > 2 * GAUSS_ORDER
    replaced = np.repeat(is_dense, counts)
    if not is_dense.any() or np.abs(y[replaced]).max() > MAX_CELL_DISTANCE * width:
        return y, weights
    starts, sizes = median + width * cells[is_dense], counts[is_dense]
    t = 2 * (y[replaced] - np.repeat(starts, sizes)) / width - 1
    # The weighted sum of each Legendre polynomial over each cell, by Bonnet's recurrence.
    sums, previous, term = [], np.zeros(t.size), weights[replaced]
    for k in range(GAUSS_ORDER):
        sums.append((2 * k + 1) * np.add.reduceat(term, np.cumsum(sizes) - sizes))
        previous, term = term, ((2 * k + 1) * t * term - k * previous) / (k + 1)
    node_weights = np.polynomial.legendre.legval(2 * GAUSS_NODES - 1, sums) * GAUSS_WEIGHTS
    nodes = starts[:, None] + width * GAUSS_NODES
    return np.append(y[~replaced], nodes), np.append(weights[~replaced], node_weights)


def read_observations(text: str, data: object) -> tuple[ObservationModel, Array, CovariateColumns]:
    """Return the model, the observations and their covariates."""
    if data is None:
        raise InputError(f"{text} needs data: pass the observations, as in data=[2.2, 3.4]")
    if isinstance(data, os.PathLike):
        data = read_table(data)
    if isinstance(data, Table | Mapping) or hasattr(data, "columns"):
        table = as_table(data)
        if len(table.column_names) > 1 and "y" not in map(str.casefold, table.column_names):
            raise InputError('among several columns of data, the observations must be the one named "y"')
        model = read_model(text, [name for name in table.column_names if name.casefold() != "x"])
        used = {name for formula in model.formulas.values() for name in get_variable_names(formula)} - {"x"}
        columns = {name: table.get_numeric_column(name) for name in used - set(model.lists)}
        y = table.get_numeric_column("y" if len(table.column_names) > 1 else table.column_names[0])
    else:
        model, columns = read_model(text), {}
        y = np.atleast_1d(as_float_values(cast(ArrayLike, data), "data"))
    for name, values in [("data", y), *columns.items()]:
        if not np.isfinite(values).all():
            index = int(np.argmin(np.isfinite(values)))
            raise InputError(f"{name} must be finite, but value {index + 1} is {values.flat[index]}")
    for name, values in model.lists.items():
        if values.size != y.size:
            raise InputError(f"{name} has {values.size} values, but there are {y.size} observations")
    return model, y, {**columns, **model.lists}


def read_sample(text: str, data: object) -> DataLikelihood:
    """Return the likelihood of `data` under the model `text`, which has one scalar unknown."""
    model, y, columns = read_observations(text, data)
    family = model.univariate
    if y.size != max(y.shape):
        raise InputError(f"data must be a flat list of observations, but its shape is {y.shape}")
    y, size = y.ravel(), y.size
    _check_support(family.widest, model, y, columns)
    if size <= MAX_UNREDUCED_SIZE or columns:
        # Copies, since a posterior's report reads them later.
        return DataLikelihood(model, size, y.copy(), np.ones(size), {k: v.copy() for k, v in columns.items()})
    return _reduce_observations(model, y)


def _check_support(support: Support, model: ObservationModel, y: Array, columns: CovariateColumns) -> None:
    """Raise `InputError` if an observation is impossible for every x."""
    possible, reason = support.contains(y), ""
    roles = {model.family.get_parameter(name).role: name for name in model.given}
    if "bound" in roles:
        return
    if possible.all() and "whole" in roles and roles["whole"] not in model.unknown:
        trial_count = model.evaluate_parameters(np.nan, columns)[roles["whole"]]
        possible, reason = y <= trial_count, "it is more than n"
    if not possible.all():
        first = int(possible.argmin())
        raise InputError(
            f"{model.text} cannot give {format_exact_number(y[first])}, which is value {first + 1} of the "
            f"data: {reason or f'its values lie in {support}'}"
        )


def check_likelihood(likelihood: object) -> None:
    """Raise `InputError` unless `likelihood` is a text or a function."""
    if not isinstance(likelihood, str) and (isinstance(likelihood, type) or not callable(likelihood)):
        raise InputError(
            'the likelihood is a text such as "Normal(mu=x, sigma=1)", or a function that gives the log '
            f"likelihood of x, not {reprlib.repr(likelihood)}"
        )


#: A comma that looks like part of a number, as in "0,05", "12,000" or a lone "1,234".
_NUMERIC_COMMA = re.compile(r"\d,0\d|^[-+]?[1-9]\d{0,2},\d{3}(\.\d+)?$")


def parse_observations(line: str) -> list[float]:
    """Parse "2.2, 3.4", "[1,0,1]" or "2,2; 3,4". Among semicolons, a comma is a decimal mark."""
    text = line.strip().strip("[]").strip()
    if ";" in text:
        cells = text.split(";")
    elif _NUMERIC_COMMA.search(text) or (re.search(r"\d,\d", text) and re.search(r"\d,?\s+[-+]?\d", text)):
        raise InputError(
            f"the commas in {line!r:.60} are ambiguous: they may be in numbers or between them. "
            'Write decimal points, and a space after each comma, as in "2.2, 3400"'
        )
    else:
        cells = re.split(r"\s*,\s*|\s+", text)
    number_format = NumberFormat(period_is_ambiguous=";" in text).infer_from_cells(cells)
    return [parse_number(cell, number_format) for cell in (cells if cells[-1].strip() else cells[:-1])]
