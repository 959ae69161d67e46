"""The part of a live model that PyMC and NumPyro share."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from ...beliefs.expressions import Expression
from ...distributions.native import Target
from ...numerics.arrays import Values
from ...numerics.bijectors import ArrayBackend
from ..declarations import (
    ConditionalVariable,
    CorrelatedScores,
    Declaration,
    DensityVariables,
    DerivedVariable,
    QuantileVariable,
    Renderer,
    list_names,
)
from ..formulas import evaluate_formula
from ..syntax import IdentifierAllocator, Modules
from .density import LiveDensity
from .tabulated import NormalTable, build_normal_table


class LiveModel(Renderer):
    """Declarations as a framework's own variables. Tables are built once, however often it is evaluated."""

    target: ClassVar[Target]
    backend: ClassVar[ArrayBackend]
    modules: ClassVar[Modules]

    def __init__(self, declarations: Sequence[Declaration]) -> None:
        self.declarations = declarations
        self.names = IdentifierAllocator((), list_names(declarations))
        self.values: dict[str, Values] = {}
        self._tables: dict[str, NormalTable] = {
            each.name: build_normal_table(each.prior)
            for each in declarations
            if isinstance(each, QuantileVariable)
        }
        self._densities = {
            each.name: LiveDensity(each.density)
            for each in declarations
            if isinstance(each, DensityVariables)
        }

    def __call__(self) -> dict[str, Values]:
        """Add every variable to the current model, and return the users' ones by name."""
        model = copy.copy(self)
        model.values = {}
        model.add_declarations(self.declarations)
        return {name: model.values[name] for each in self.declarations for name in each.output_names}

    @abstractmethod
    def create_deterministic(self, label: str, value: Values) -> Values: ...

    @abstractmethod
    def create_density_variable(self, label: str, density: LiveDensity) -> Values:
        """Return the vector of the continuous variables."""

    @abstractmethod
    def create_categorical(self, label: str, probabilities: Values) -> Values: ...

    def evaluate_expression(self, expression: Expression) -> Values:
        return evaluate_formula(expression, self.values, self.target, self.modules)

    def evaluate_arguments(self, variable: ConditionalVariable) -> dict[str, object]:
        arguments = variable.native.arguments.items()
        return {key: self.evaluate_expression(v) if isinstance(v, Expression) else v for key, v in arguments}

    def set_deterministic(self, name: str, value: Values) -> None:
        self.values[name] = self.create_deterministic(self.names.get_label(name), value)

    def add_derived(self, variable: DerivedVariable) -> None:
        value, xp = self.evaluate_expression(variable.expression), self.backend.xp
        self.set_deterministic(
            variable.name, xp.full(variable.shape, value) if variable.needs_broadcast else value
        )

    def add_scores(self, scores: CorrelatedScores) -> None:
        self.values[scores.name] = self.backend.asarray(scores.factor) @ self.values[scores.source]

    def add_quantile(self, variable: QuantileVariable) -> None:
        score = self.evaluate_expression(variable.score)
        self.set_deterministic(variable.name, self._tables[variable.name].from_score(score, self.backend))

    def add_density(self, variables: DensityVariables) -> None:
        live, xp = self._densities[variables.name], self.backend.xp
        if live.axes:
            x = self.create_density_variable(variables.name, live)
            for index, name in enumerate(variables.density.continuous):
                self.set_deterministic(name, x[..., index])
        if not live.cells:
            return
        if live.axes:
            log_weights = live.compute_log_weights(x, self.target, self.backend, self.modules)
            weights = xp.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
            probabilities = weights / weights.sum(axis=-1, keepdims=True)
        else:
            probabilities = self.backend.asarray(live.cell_probabilities)
        cell = self.create_categorical(variables.cell_name, probabilities)
        for name, values in live.cells.items():
            self.set_deterministic(name, self.backend.asarray(values)[cell])
