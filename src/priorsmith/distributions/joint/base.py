"""The interface of a prior on several named quantities. Like `Prior`, it imports later layers lazily."""

import contextlib
import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...beliefs.derived import StatisticFormula, build_statistic_node
from ...beliefs.expressions import (
    Expression,
    Variable,
    X,
    build_operation,
    get_variable_names,
    substitute_variables,
)
from ...beliefs.parser import parse_expression, parse_statistic
from ...beliefs.printing import format_expression, format_statistic
from ...beliefs.statistics import Mean, Quantile, StandardDeviation, Statistic
from ...errors import ConvergenceError, InputError
from ...formatting import TextTable, format_number, render_html_block
from ...numerics.arrays import Array, Seed, Values
from ...numerics.sobol import generate_sobol_points
from ..arguments import MAX_DRAWS, create_rng, parse_sample_shape
from ..base import Distribution
from ..prior import Prior
from ..quantile_table import build_sampling_table, invert_levels
from ..verification import evaluate_statistic
from .measure import FIRST_SEED, REPLICATE_COUNT, Estimate, SobolMeasure, round_estimate

#: Maps points of the unit cube, one in each row, to the values of quantities.
type UniformTransform = Callable[[Array], dict[str, Values]]

#: Enough draws to estimate a probability to about one percentage point.
DEFAULT_SIZE = 10_000
#: A simulation starts with the first number of points, and grows until it is precise or has the second.
MIN_POINT_COUNT, MAX_POINT_COUNT = 2**16, 2**22
#: The most values in one simulation, which take some seconds, and in one block, which take 32 MB.
MAX_VALUE_COUNT, BLOCK_VALUE_COUNT = 2**28, 2**22
#: A marginal's cdf is within the first of its points', and the second is their target standard error.
SMOOTHING_TOLERANCE, CDF_ERROR = 3e-4, 1.2e-4
#: The tolerance is at least this many standard errors, so that the prior does not follow the noise.
MIN_TOLERANCE_ERRORS = 2.5
SUMMARY_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
#: The most quantities in a printed summary.
MAX_SUMMARY_ROWS = 50

_get_sampling_table = lru_cache(maxsize=1024)(build_sampling_table)


def compute_quantiles(prior: Distribution, levels: Array) -> Values:
    """Return `prior.ppf(levels)`. A large array is interpolated in a table, to 1e-10 in probability."""
    return invert_levels(prior, np.array(levels, order="C"), _get_sampling_table)


class JointDistribution(Prior):
    """A prior on several named quantities: a model, a copula or a joint maximum-entropy prior.

    A subclass sets `names` and defines `transform_uniforms`, and overrides any fallback that it can improve.

    Attributes:
        names: The quantities that `draw` returns, in order.
    """

    names: tuple[str, ...]

    @property
    def dimension(self) -> int:
        """The number of uniform numbers that one draw takes."""
        return len(self.names)

    @property
    def scope(self) -> Collection[str]:
        """The names that beliefs and formulas about it can use."""
        return self.names

    @property
    def title(self) -> str:
        return self.report.title if self.report else f"{type(self).__name__} of {len(self.names)} quantities"

    @abstractmethod
    def transform_uniforms(self, uniforms: Array) -> dict[str, Values]:
        """Return the draws for `uniforms`, which have shape `(n, dimension)` and lie inside (0, 1)."""

    def get_exact_marginal(self, name: str) -> Distribution | None:
        """Return the prior of one quantity if it is known without simulation."""
        return None

    def _select_transform(self, names: Collection[str]) -> tuple[int, int, UniformTransform]:
        """Return the uniform numbers and the values in one draw, and a transform that gives `names`."""
        return self.dimension, max(self.dimension, len(self.names)), self.transform_uniforms

    def _draw(self, size: int, rng: np.random.Generator) -> dict[str, Values]:
        return self.transform_uniforms(np.maximum(rng.random((self.dimension, size)).T, 2.0**-54))

    def draw(self, size: int = DEFAULT_SIZE, rng: Seed = None) -> dict[str, Values]:
        """Return `size` joint draws as a dict of arrays. `rng` is a seed or a NumPy generator."""
        if parse_sample_shape(size) != (size,) or not size:
            raise InputError(f"size must be a whole number, 1 or more, but it is {size!r}")
        if size * max(self.dimension, len(self.names)) > MAX_DRAWS:
            raise InputError(f"size {size:,} is over the limit of {MAX_DRAWS:,} numbers in one call")
        return self._draw(size, create_rng(rng))

    def rvs(self, size: int | tuple[int, ...] | None = None, rng: Seed = None) -> Values:
        """Return draws of shape `size`, with the quantities on a last axis in the order of `names`."""
        shape = () if size is None else parse_sample_shape(size)
        count = math.prod(shape)
        draws = self.draw(max(count, 1), rng)
        stacked = np.hstack([draws[name].reshape(max(count, 1), -1) for name in self.names])
        return stacked[:count].reshape(*shape, stacked.shape[1])

    def logpdf(self, x: ArrayLike) -> Values:
        raise InputError(f"a {type(self).__name__} has no joint density; use marginal(formula).logpdf")

    def build_measure(self, names: Iterable[str], point_count: int = MIN_POINT_COUNT) -> SobolMeasure:
        """Return the quantities `names` on `point_count` fixed Sobol points, a power of 2."""
        columns = {name: np.empty(point_count) for name in sorted(set(names))}
        dimension, width, transform = self._select_transform(columns)
        count = point_count // REPLICATE_COUNT
        block_size = min(count, 2 ** int(math.log2(BLOCK_VALUE_COUNT / width)))
        for start in range(0, point_count, block_size):
            seed, offset = divmod(start, count)
            values = transform(generate_sobol_points(block_size, dimension, FIRST_SEED + seed, offset))
            for name, column in columns.items():
                column[start : start + block_size] = values[name]
        return SobolMeasure.from_columns(columns)

    def _iter_measures(
        self, names: Collection[str], max_value_count: int = MAX_VALUE_COUNT
    ) -> Iterator[SobolMeasure]:
        """Yield measures with more and more points, up to the limits."""
        limit = min(MAX_POINT_COUNT, max_value_count / self._select_transform(names)[1])
        count = min(MIN_POINT_COUNT, 2 ** int(math.log2(limit)))
        while count <= limit:
            yield self.build_measure(names, count)
            count *= 4 if 4 * count <= limit else 2

    def estimate_statistic(self, statistic: Statistic) -> Estimate:
        """Return the value of `statistic`: exact if it is about one exact marginal, and else simulated."""
        node = build_statistic_node(statistic)
        names = get_variable_names(node)
        if len(names) == 1 and statistic.other is None and (prior := self.get_exact_marginal(*names)):
            renamed = StatisticFormula(substitute_variables(node, dict.fromkeys(names, X)))
            with contextlib.suppress(InputError):
                value = evaluate_statistic(renamed, prior)
                if not math.isnan(value) or statistic.components[0].of == Variable(min(names)):
                    return Estimate(value, 0.0)
        for measure in self._iter_measures(names):
            for part in statistic.components:
                measure.require_defined(part)
            estimate = measure.estimate_statistic(statistic)
            if measure.is_precise(statistic, estimate):
                return estimate
        if measure.is_divergent(statistic, estimate):
            raise ConvergenceError(
                f"{format_statistic(statistic)} does not converge: {len(measure.weights):,} points give "
                f"{estimate.value:.3g} with a standard error of {estimate.error:.2g}. The tails may be too "
                "heavy for it to exist; measure a quantile or a probability"
            )
        return estimate

    def estimate(self, statistic: str) -> Estimate:
        """Return the value of a statistic such as `"P(a > b)"`, and the standard error of its simulation."""
        first, versus, offset = parse_statistic(statistic, self.scope)
        if first.is_of_every_pair:
            raise InputError(f"{first.kind} needs two quantities here, as in {first.kind}(a, b)")
        if versus is not None:
            first = StatisticFormula(build_operation("-", *map(build_statistic_node, (first, versus))))
        value, error = self.estimate_statistic(first)
        return Estimate(value + offset, error)

    def measure(self, statistic: str) -> float:
        """Return any statistic of the belief language, such as `"quantile(a + b, 90%)"`."""
        return self.estimate(statistic).value

    def parse_formula(self, formula: str) -> Expression:
        """Parse a formula in the quantities. A name alone needs no backticks."""
        if not isinstance(formula, str):
            raise InputError(f'expected a name or a formula such as "a + b", not {formula!r:.60}')
        expression = parse_expression(quote_name(formula) if formula in self.scope else formula, self.scope)
        if not get_variable_names(expression):
            raise InputError(f"{formula} is a constant; give a formula in the quantities")
        return expression

    def marginal(self, formula: str) -> Distribution:
        """Return the prior of a quantity or a formula: exact where it is known, else within 1e-3 in cdf."""
        from ...api.simulated_marginal import fit_simulated_values

        expression = self.parse_formula(formula)
        if prior := self.transform_marginal(expression):
            return prior
        for measure in self._iter_measures(get_variable_names(expression), 4 * MAX_VALUE_COUNT):
            measure.require_defined(Mean(expression))
            values = measure.sample.evaluate_rows(expression) * 1.0
            if (error := measure.estimate_cdf_error(values)) <= CDF_ERROR * measure.error_factor:
                break
        tolerance = max(SMOOTHING_TOLERANCE, MIN_TOLERANCE_ERRORS * error)
        return fit_simulated_values(values, format_expression(expression), tolerance, error)

    def __getitem__(self, name: str) -> Prior:
        return self.marginal(name)

    def __contains__(self, name: object) -> bool:
        return name in self.scope

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def transform_marginal(self, expression: Expression) -> Distribution | None:
        """Return the exact prior of `expression` if it is a monotone function of one exact marginal."""
        names = get_variable_names(expression)
        if len(names) == 1 and (prior := self.get_exact_marginal(*names)):
            formula = substitute_variables(expression, dict.fromkeys(names, X))
            with contextlib.suppress(InputError):
                return prior if formula == X else prior.transform(formula)
        return None

    def list_scalar_names(self) -> list[str]:
        """Return the names of the scalar quantities that a summary or a plot shows."""
        return list(self.names)

    @np.errstate(all="ignore")
    def summarize_formulas(
        self, formulas: Sequence[Expression], levels: Sequence[float] = SUMMARY_LEVELS
    ) -> list[dict[str, float]]:
        """Return the mean, sd and quantiles of each formula. A moment that does not converge is NaN."""
        exact = [self.transform_marginal(formula) for formula in formulas]
        simulated = [formula for formula, prior in zip(formulas, exact, strict=True) if prior is None]
        names = {name for formula in simulated for name in get_variable_names(formula)}
        measure = next(self._iter_measures(names)) if names else None

        def evaluate(statistic: Statistic, prior: Distribution | None) -> float:
            if prior is not None:
                return evaluate_statistic(replace(statistic, of=X), prior)
            assert measure is not None
            estimate = measure.estimate_statistic(statistic)
            return math.nan if measure.is_divergent(statistic, estimate) else round_estimate(estimate)

        return [
            {"mean": evaluate(Mean(of), prior), "sd": evaluate(StandardDeviation(of), prior)}
            | {f"{level:.0%}": evaluate(Quantile(of, level=level), prior) for level in levels}
            for of, prior in zip(formulas, exact, strict=True)
        ]

    @cached_property
    def summary(self) -> dict[str, dict[str, float]]:
        """The mean, sd and quantiles of the first scalar quantities, rounded at their simulation error."""
        names = self.list_scalar_names()[:MAX_SUMMARY_ROWS]
        return dict(zip(names, self.summarize_formulas(list(map(self.parse_formula, names))), strict=True))

    def tabulate_summary(self) -> TextTable:
        rows = [
            [name, *(format_number(value, row["95%"] - row["5%"], digits=4) for value in row.values())]
            for name, row in self.summary.items()
        ]
        return TextTable(["quantity", "mean", "sd", *(f"{level:.0%}" for level in SUMMARY_LEVELS)], rows)

    def __repr__(self) -> str:
        return f"{self.title}\n\n{self.tabulate_summary().render_text()}"

    def _repr_html_(self) -> str:
        return render_html_block(self.title, self.tabulate_summary())

    def code(self, target: str, name: str = "x", shape: object = None) -> str:
        """Return source for any target but "scipy". The quantities keep their own names."""
        from ...export import joint_code

        return joint_code(self, target)

    def to_pymc(self) -> Any:  # type: ignore[override]
        """Add the quantities to the current PyMC model, and return its variables by name."""
        from ...export import joint_to_pymc

        return joint_to_pymc(self)

    def to_numpyro(self) -> Any:
        """Return a NumPyro model function, which returns the values by name."""
        from ...export import joint_to_numpyro

        return joint_to_numpyro(self)


def quote_name(name: str) -> str:
    """Return `name` as a formula writes it: in backticks unless it is an identifier."""
    return format_expression(Variable(name))
