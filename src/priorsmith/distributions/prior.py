"""The base class of all priors. Its convenience methods are the facade that imports later layers, lazily."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from ..beliefs.expressions import Expression, X, build_operation
from ..errors import InputError
from ..numerics.arrays import Seed, Values
from .report import Report

if TYPE_CHECKING:
    from .base import Distribution
    from .composite import Mixture


class Prior(ABC):
    """An immutable, picklable probability distribution.

    Attributes:
        report: How it was made and how it meets its beliefs, or None if it was built from parameters.
    """

    report: Report | None = None

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a prior is immutable; build a new one to change {name}")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("a prior is immutable")

    def _set_attributes(self, **attributes: object) -> None:
        self.__dict__.update(attributes)

    def with_report(self, report: Report | None) -> Self:
        """Return a copy with another report."""
        result = copy.copy(self)
        result._set_attributes(report=report)
        return result

    @abstractmethod
    def logpdf(self, x: ArrayLike) -> Values:
        """Return the log density, or on a discrete support the log mass."""

    def pdf(self, x: ArrayLike) -> Values:
        """Return the density, or on a discrete support the mass."""
        with np.errstate(over="ignore"):
            return np.exp(self.logpdf(x))

    @abstractmethod
    def rvs(self, size: int | tuple[int, ...] | None = None, rng: Seed = None) -> Values:
        """Return one random draw, or an array of them with shape `size`. `rng` is a seed or a generator."""

    def transform(self, formula: str | Expression) -> Distribution:
        """Return the exact prior of a strictly monotone `formula` in x, such as `"exp(x)"`.

        The result is a named family where it is one, and otherwise a `Transformed`.
        """
        from .composite.transformed import transform_prior

        return transform_prior(self, formula)

    def _apply_operator(self, operator: str, other: object, is_reflected: bool = False) -> Distribution:
        if not isinstance(other, Real) or not math.isfinite(other):
            raise InputError(
                f"arithmetic on a prior takes a finite number, not {other!r:.60}. For a formula in several "
                f'priors use draws, as in ps.simulate("a {operator} b", a=..., b=...); to average their '
                "densities use ps.pool"
            )
        return self.transform(build_operation(operator, *(float(other), X)[:: 1 if is_reflected else -1]))

    def __add__(self, other: float) -> Distribution:
        return self._apply_operator("+", other)

    def __sub__(self, other: float) -> Distribution:
        return self._apply_operator("-", other)

    def __rsub__(self, other: float) -> Distribution:
        return self._apply_operator("-", other, is_reflected=True)

    def __mul__(self, other: float) -> Distribution:
        return self._apply_operator("*", other, is_reflected=True)

    def __truediv__(self, other: float) -> Distribution:
        return self._apply_operator("/", other)

    def __rtruediv__(self, other: float) -> Distribution:
        return self._apply_operator("/", other, is_reflected=True)

    def __pow__(self, other: float) -> Distribution:
        return self._apply_operator("^", other)

    def __neg__(self) -> Distribution:
        return self.transform("-x")

    __radd__, __rmul__ = __add__, __mul__
    #: Makes a NumPy scalar on the left defer to the reflected operators.
    __array_ufunc__ = None

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the prior with matplotlib; see `priorsmith.plots.plot` for the options."""
        from ..plots import plot

        return plot(self, *args, **options)

    def code(self, target: str, name: str = "x", shape: int | tuple[int, ...] | None = None) -> str:
        """Return source for "stan", "pymc", "numpyro", "scipy", "brms", "bambi" or "jags".

        It runs without priorsmith. With `shape`, the variable is an array of independent copies.
        """
        from ..export import model_code

        return model_code({name: self}, target, shape=shape)

    def to_scipy(self) -> Any:
        """Return the prior as a frozen `scipy.stats` distribution."""
        from ..export import to_scipy

        return to_scipy(self)

    def to_pymc(self, name: str | None = None, **kwargs: Any) -> Any:
        """Add the prior to the current PyMC model. Keywords such as `shape` and `dims` go to PyMC.

        Without `name` it returns an unregistered distribution, as `pm.Censored` and `pm.Mixture` take.
        """
        from ..export import to_pymc

        return to_pymc(self, name, **kwargs)

    def to_numpyro(self) -> Any:
        """Return the prior as a NumPyro distribution."""
        from ..export import to_numpyro

        return to_numpyro(self)

    def to_bambi(self) -> Any:
        """Return a `bambi.Prior`. A joint prior, or a vector with named parts, gives a dict of them."""
        from ..export import to_bambi

        return to_bambi(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the prior and its report as JSON, for `priorsmith.load`."""
        from ..files import write_atomically
        from ..storage import dumps

        write_atomically(path, dumps(self))

    def update(
        self,
        likelihood: str | Callable[..., ArrayLike],
        data: object = None,
        *,
        power: float = 1.0,
        breaks: ArrayLike = (),
    ) -> Prior:
        """Return the posterior, which has `.evidence` and `.log_evidence`.

        Args:
            likelihood: One observation's distribution with x as the unknown, such as
                `"Normal(mu=x, sigma=1)"`; or a log likelihood `f(x)`, or `f(x, data)` if there are data.
            data: The observations; or columns, of which `y` holds them and the likelihood may use the rest.
            power: The exponent of the likelihood, from 0 to 1. With 0.5 each observation counts as a half.
            breaks: Values of x at which the likelihood has a jump, a kink or a narrow peak.
        """
        from ..models.posterior import compute_posterior

        return compute_posterior(self, likelihood, data, breaks, power)

    def predict(self, likelihood: str) -> Distribution:
        """Return the prior predictive distribution of one observation, such as `"Binomial(24, x)"`.

        It is a named family, or a mixture of them, for a Beta with Binomial data, a Gamma with Poisson data
        and a Normal with Normal data. Otherwise its probabilities are computed by quadrature.
        """
        from ..models.predictive import compute_predictive

        return compute_predictive(self, likelihood)

    def robustify(self, weight: float, vague: Distribution | str | None = None) -> Mixture:
        """Return one flat mixture of this prior and, last, a vague one that lets data overrule it.

        Args:
            weight: The probability of the vague component.
            vague: That component. On a bounded support it is uniform by default.
        """
        from .composite.mixture import robustify_prior

        return robustify_prior(self, weight, vague)

    @property
    def log_evidence(self) -> float:
        """For a posterior, the log of the probability (or density) that its prior gave to the data."""
        if self.report is None or self.report.log_evidence is None:
            raise AttributeError("only a posterior has evidence; get one with prior.update(likelihood, data)")
        return self.report.log_evidence

    @property
    def evidence(self) -> float:
        """The marginal likelihood. With many data it underflows, and `log_evidence` does not."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_evidence))

    def effective_sample_size(self, likelihood: str, method: Literal["elir", "moment"] = "elir") -> float:
        """Return the number of observations from `likelihood` that the prior is worth.

        Args:
            likelihood: One observation's distribution, such as `"Bernoulli(x)"` or `"Normal(x, 2)"`.
            method: `"elir"` for the expected local-information ratio, or `"moment"` for the size of the
                conjugate prior with the same mean and variance.
        """
        from ..models.effective_sample_size import compute_effective_sample_size

        return compute_effective_sample_size(self, likelihood, method)
