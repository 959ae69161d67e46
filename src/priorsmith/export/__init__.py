"""Priors as source for each of the `TARGETS`, and as the Python libraries' own objects."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, cast

from ..distributions.base import Distribution
from ..distributions.native import Target
from ..distributions.prior import Prior
from ..distributions.registry import as_prior, get_foreign_library
from ..errors import InputError
from ..targets import TARGETS
from .constructs import MAX_STAN_INT
from .declarations import Declaration, FixedVariable, Shape


def model_code(priors: Mapping[str, Prior], target: str, *, shape: int | Sequence[int] | None = None) -> str:
    """Return one program that declares several independent priors, and runs without priorsmith.

    Args:
        priors: The priors by name. A name that is not a valid identifier in the target is converted to one.
            A model or a joint prior declares its own quantities under their own names.
        target: "stan", "pymc", "numpyro", "scipy", "brms", "bambi" or "jags".
        shape: The shape of an array of independent copies of each prior.
    """
    key = target.strip().casefold() if isinstance(target, str) else None
    if key not in TARGETS:
        raise InputError(f"cannot export to {target!r}; the targets are {', '.join(TARGETS)}")
    if not priors:
        raise InputError("there is no prior to export")
    priors = {name: as_prior(p) if get_foreign_library(p) else p for name, p in priors.items()}
    for name, prior in priors.items():
        if not isinstance(name, str) or not name.strip():
            raise InputError(f'a variable\'s name must be text, such as "theta", not {name!r}')
        if not isinstance(prior, Prior):
            raise InputError(f"{name!r} must be a prior, not {prior!r}")
    declarations = build_declarations(priors, cast(Target, TARGETS[key].backend or key), _parse_shape(shape))
    return str(importlib.import_module(f".targets.{key}", __name__).source(declarations))


def build_declarations(
    priors: Mapping[str, Prior], target: Target, shape: Shape = ()
) -> Sequence[Declaration]:
    if all(isinstance(prior, Distribution) for prior in priors.values()):
        return [FixedVariable.from_prior(name, prior, shape) for name, prior in priors.items()]
    from . import walk  # Importing the joint priors takes far longer than exporting one prior.

    return walk.build_declarations(priors, target, shape)


def _parse_shape(shape: object) -> tuple[int, ...]:
    lengths = () if shape is None else shape if isinstance(shape, tuple | list) else (shape,)
    if not all(
        isinstance(n, Integral) and not isinstance(n, bool) and 0 < int(n) <= MAX_STAN_INT for n in lengths
    ):
        raise InputError(
            f"shape must be an integer from 1 to {MAX_STAN_INT}, or a tuple of them, not {shape!r}"
        )
    return tuple(map(int, lengths))


def to_scipy(prior: Prior) -> Any:
    from .live.scipy import build_frozen_distribution

    return build_frozen_distribution(prior)


def to_pymc(prior: Prior, name: str | None, **kwargs: Any) -> Any:
    _require_package("pymc")
    from .live.pymc import create_variable

    return create_variable(prior, name, **kwargs)


def to_numpyro(prior: Prior) -> Any:
    _require_package("numpyro")
    from .live.numpyro import build_distribution

    return build_distribution(prior)


def to_bambi(prior: Prior) -> Any:
    _require_package("bambi")
    from .live.bambi import build_priors

    return build_priors(prior)


def joint_code(joint: Prior, target: str) -> str:
    return model_code({"joint": joint}, target)


def joint_to_pymc(joint: Prior) -> dict[str, Any]:
    _require_package("pymc")
    from .live.pymc_model import PymcModel

    return PymcModel(build_declarations({"joint": joint}, "pymc"))()


def joint_to_numpyro(joint: Prior) -> Callable[[], dict[str, Any]]:
    _require_package("numpyro")
    from .live.numpyro_model import NumpyroModel

    return NumpyroModel(build_declarations({"joint": joint}, "numpyro"))


def _require_package(package: str) -> None:
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"to_{package} needs {TARGETS[package].title}. Install it with `pip install {package}`, or with "
            f'`pip install ".[{package}]"` in the source directory. .code("{package}") works without it.',
            name=error.name,
        ) from error
