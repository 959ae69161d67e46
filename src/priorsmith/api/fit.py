"""`fit`: the member of a named family that meets the beliefs, or that maximizes the likelihood of draws."""

import contextlib
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from ..beliefs.constraints import Belief
from ..beliefs.expressions import Variable, iter_nodes
from ..beliefs.forms import SupportLike, parse_support
from ..beliefs.parser import BeliefsLike, parse_beliefs
from ..distributions.base import Distribution
from ..distributions.families import Categorical, Family
from ..distributions.parametric import ParametricPrior
from ..distributions.prior import Prior
from ..distributions.registry import COMPOSITE_PATTERN, parse_partial_family
from ..distributions.report import Report
from ..errors import Advice, InputError, name_option
from ..methods.fit import solve_fit
from ..methods.fit.request import FitRequest
from ..numerics.arrays import Array
from ..supports import REAL_LINE, IntegerRange, Interval, Support

if TYPE_CHECKING:
    from ..models.model import Model

#: An array of draws or, for a joint prior, a column of draws for each named component.
type DrawsLike = ArrayLike | Mapping[str, ArrayLike]
type FixedValues = Mapping[str, object]
type FamilyType = type[ParametricPrior]

#: The time of a fit grows with the square of the number of beliefs, and the cube of the number of shares.
MAX_BELIEFS, MAX_SHARES = 500, 100
#: The xarray dimensions that index draws of one quantity. ArviZ stacks the first two as "sample".
SAMPLE_DIMENSIONS = ("chain", "draw", "sample")


@overload
def fit(family: Model, *beliefs: BeliefsLike, closest: bool = False) -> Model: ...
@overload
def fit(
    family: type[Family],
    *beliefs: BeliefsLike,
    support: SupportLike = None,
    shift: float | None = None,
    closest: bool = False,
    data: DrawsLike | None = None,
    **fixed: object,
) -> Distribution: ...
@overload
def fit(
    family: type[ParametricPrior] | str,
    *beliefs: BeliefsLike,
    support: SupportLike = None,
    shift: float | None = None,
    closest: bool = False,
    data: DrawsLike | None = None,
    **fixed: object,
) -> Any: ...
def fit(
    family: "type[ParametricPrior] | str | Model",  # noqa: UP037 - `inspect.signature` evaluates it.
    *beliefs: BeliefsLike,
    support: SupportLike = None,
    shift: float | None = None,
    closest: bool = False,
    data: DrawsLike | None = None,
    **fixed: object,
) -> Prior:
    """Return the member of a named family that meets the beliefs. It needs no starting values.

    Where several members do, it is the one with the most entropy, found globally. A lone two-sided
    interval has equal tails under a LogNormal or LogitNormal. A free `nu` or `power` stays at 1 or above,
    unless the beliefs force it lower.

    Given a `Model`, it returns the model whose free hyperparameters meet beliefs about its quantities, with
    the most total entropy. That takes no option but `closest`.

    Args:
        family: A class such as `ps.Gamma`, a name such as `"inverse gamma"`, or a text form with some
            parameters fixed, such as `"StudentT(nu=4)"`. A name may have the prefix `Truncated`, which takes
            `lower` and `upper`, or `ZeroInflated`, which has the parameter `zero`.
        *beliefs: Texts such as `"P(2 < x < 9) = 0.9"` or `"mode = 3"`. For a Dirichlet they name the
            shares, as in `"mean(a) = 0.2"`. For an LKJ they are about any one correlation.
        support: Truncates the family to these values. The beliefs are about the truncated prior.
        shift: Fits the family plus this constant. The beliefs, data and support are about the sum.
        closest: If no member meets the beliefs, return the one with the least sum of squared residuals in
            probability. The residual of a moment is relative to the member's sd.
        data: Draws, in place of beliefs. The result is the maximum-likelihood member.
        **fixed: Parameters to fix, by any name that the family takes. A Dirichlet takes `names`.

    Returns:
        The member, or the composite of it that was asked for, with its `report`.

    Raises:
        InputError: If an argument is invalid.
        InfeasibleError: If no member meets the beliefs.
        NoOptimumError: If many do, and none has the most entropy.
        ConvergenceError: If the search reached no verdict.

    Examples:
        >>> prior = fit("inverse gamma", "P(x < 2) = 1%", "P(x > 10) = 1%")
        >>> round(prior.shape, 4), round(prior.scale, 4)
        (8.9192, 34.5805)
    """
    fixed = {name: value for name, value in (fixed | {"shift": shift}).items() if value is not None}
    if not isinstance(closest, bool | np.bool_):
        raise InputError(f"closest must be True or False, not {closest!r:.60}")
    if isinstance(family, Prior) and hasattr(family, "hyperparameters"):  # `Model` is in a later layer.
        from .model_fit import fit_model

        options = {"support": support, "data": data, **fixed}
        if names := [name for name, value in options.items() if value is not None]:
            raise InputError(
                t"the fit of a model does not take {name_option(names[0])}; state it in the model"
            )
        return fit_model(family, beliefs, closest)
    family = cast("FamilyType | str", family)
    domain = None if support is None else parse_support(support)
    if "shift" in fixed or (isinstance(family, str) and re.search(COMPOSITE_PATTERN, family)):
        from ..distributions.composite.partial import parse_composite_family

        text = family if isinstance(family, str) else parse_partial_family(family)[0].__name__
        kind, stated, truncation = parse_composite_family(text, fixed)
        fixed, domain = {}, _apply_truncation(truncation, domain, text) if truncation else domain
    else:
        kind, stated = parse_partial_family(family)
    if fixed and issubclass(kind, Family):
        fixed = kind.bind_arguments((), fixed)
    if repeated := stated.keys() & fixed.keys():
        raise InputError(f"{', '.join(sorted(repeated))} is fixed twice: in {family!r} and as a keyword")
    if data is not None and (beliefs or closest):
        raise InputError("give beliefs or data, not both; to combine them, fit the beliefs and call update")
    if kind is Categorical and data is None:
        return _fit_categorical(beliefs, domain, stated | fixed)
    if kind is Categorical or not issubclass(kind, Family):
        if domain is not None:
            raise InputError(f"a {kind.__name__} cannot be truncated to a support")
        if data is None:
            return _fit_joint(kind, beliefs, stated | fixed, closest)
        return _fit_array_family(kind, data, stated | fixed)

    stated |= {name: kind.get_parameter(name).validate_value(fixed[name], kind.__name__) for name in fixed}
    parsed = parse_beliefs(beliefs)
    if len(parsed) > MAX_BELIEFS:
        option = name_option("data")
        raise InputError(t"fit takes at most {MAX_BELIEFS} beliefs; to match draws, pass {option}")
    if data is None:
        result = solve_fit(kind, stated, parsed, domain, closest=closest)
    else:
        from ..methods.fit.likelihood import solve_data_fit

        result = solve_data_fit(FitRequest.create(kind, stated, (), domain), _read_draws(data, 0))
    if result.value is None:
        from ..diagnostics.fit import explain_fit_failure

        request = FitRequest.create(kind, stated, result.beliefs, domain)
        raise explain_fit_failure(result, request, closest, has_data=data is not None)
    return result.value


def _apply_truncation(truncation: Interval, support: Support | None, family: str) -> Support:
    """Return the part of `support` between the `lower` and `upper` of a family named as truncated."""
    if support is None and truncation == REAL_LINE:
        option = name_option("support", "positive")
        raise InputError(t"{family} needs lower or upper, as in TruncatedNormal(lower=0), or {option}")
    if not isinstance(support, Interval | IntegerRange):
        return support or truncation
    lower, upper = max(support.lower, truncation.lower), min(support.upper, truncation.upper)
    if lower >= upper:
        raise InputError(
            f"{family} is truncated to {truncation}, which does not overlap the support {support}"
        )
    return IntegerRange(np.ceil(lower), np.floor(upper)) if support.discrete else Interval(lower, upper)


def _fit_categorical(beliefs: Sequence[BeliefsLike], support: Support | None, fixed: FixedValues) -> Prior:
    """Return the result of `maxent`, since every distribution on the support is a Categorical."""
    from .maxent import maxent

    if fixed or not (isinstance(support, IntegerRange) and support.lower >= 0 and support.upper < np.inf):
        example = name_option("support", "0..5")
        raise InputError(t"a Categorical takes no parameters, only its values: {example}")
    best = maxent(*beliefs, support=support)
    assert best.report is not None
    report = replace(best.report, method="fit", title="The Categorical with the most entropy")
    return Categorical(best.pmf(np.arange(support.upper + 1))).with_report(report)


class _WildcardNames(list[str]):
    """The variable names for the parser if none are listed: any word that is not reserved."""

    def __contains__(self, name: object) -> bool:
        return name not in ("pi", "inf", "nan")


def _fit_joint(family: FamilyType, stated: Sequence[BeliefsLike], fixed: FixedValues, closest: bool) -> Prior:
    from ..distributions.multivariate import LKJ, Dirichlet, LKJCholesky
    from ..methods.fit.joint import JointRequest, solve_joint_fit

    name, listed, dim, names = family.__name__, fixed.get("names"), 0, []
    if not issubclass(family, Dirichlet | LKJ | LKJCholesky):
        raise InputError(
            t"{name} cannot be fitted to beliefs. Among joint priors, Dirichlet and LKJ can; "
            t"or fit each component separately, or pass draws as {name_option('data')}"
        )
    if family is not Dirichlet:
        if fixed.keys() != {"dim"}:
            raise InputError(f'fitting {name} takes dim and no other parameter, as in "{name}(dim=4)"')
        dim = family.get_parameter("dim").validate_value(fixed["dim"], name)
        beliefs = _parse_correlation_beliefs(stated)
    elif fixed.keys() - {"names"}:
        raise InputError('fitting a Dirichlet takes no parameter but names, as in names=["a", "b", "c"]')
    elif listed is None:
        beliefs = parse_beliefs(stated, _WildcardNames(["a", "b"]))
    else:
        names = list(listed) if isinstance(listed, Iterable) and not isinstance(listed, str) else []
        Dirichlet([1.0] * max(len(names), 2), names=names)  # Validates the names.
        beliefs = parse_beliefs(stated, names)
    nodes = (node for belief in beliefs for part in belief.expressions for node in iter_nodes(part))
    names = names or list(dict.fromkeys(node.name for node in nodes if isinstance(node, Variable)))
    if family is Dirichlet and not 2 <= len(names) <= MAX_SHARES:
        advice = Advice('Name each, as in "mean(a) = 0.2", or list all in names=["a", "b", "rest"]', page="")
        message = f"a Dirichlet is fitted to 2 to {MAX_SHARES} shares, and these beliefs name {len(names)}."
        raise InputError(message, advice=[advice])
    request = JointRequest(family, beliefs, names, dim)
    result = solve_joint_fit(request, closest)
    if result.value is None:
        from ..diagnostics.fit import explain_joint_failure

        options: dict[str, object] = {"dim": dim} if dim else {"names": names} if listed is not None else {}
        raise explain_joint_failure(result, request, options)
    return result.value


def _parse_correlation_beliefs(stated: Sequence[BeliefsLike]) -> Sequence[Belief]:
    """Parse beliefs about x or, failing that, about any other name."""
    try:
        return parse_beliefs(stated)
    except InputError:
        with contextlib.suppress(InputError):
            return parse_beliefs(stated, _WildcardNames(["a", "b"]))
        raise


def _fit_array_family(family: FamilyType, data: DrawsLike, fixed: FixedValues) -> Prior:
    """Return the maximum-likelihood member of a family whose parameters are lists or matrices."""
    from ..distributions.multivariate import Dirichlet, Multinomial

    name, ndim = family.__name__, family.draw_ndim
    draws = _read_draws(data, ndim)
    if ndim and not np.ptp(draws, axis=0).any() and family is not Multinomial:
        raise InputError("all the draws are the same, so no spread can be estimated")
    if ndim == 2 and draws.shape[1] != draws.shape[2]:
        raise InputError(f"each draw must be a square matrix, but its shape is {draws.shape[1:]}")
    with np.errstate(all="ignore"):
        prior, fixed = family.estimate_from_draws(draws), dict(fixed)
    columns = [str(key) for key in (data if isinstance(data, Mapping) else getattr(data, "columns", ()))]
    if ndim == 1 and (names := fixed.pop("names", columns or None)) is not None:
        prior = family.from_state(prior.state() | {"names": names})
    for key, value in fixed.items():
        if not np.array_equal(prior.parameters.get(key, ()), np.asarray(value)):
            raise InputError(f"every parameter of a {name} is estimated from data, so {key} cannot be fixed")
    draws = draws / draws.sum(axis=1, keepdims=True) if family is Dirichlet else draws
    total = float(np.sum(prior.logpdf(draws)))
    if not np.isfinite(total):
        raise InputError(f"some of the draws lie outside the support of a {name}")
    figures = {"values": len(draws), "log likelihood": total}
    return prior.with_report(Report("fit", f"The {name} that makes the data most likely", (), figures))


def _read_draws(data: DrawsLike, ndim: int) -> Array:
    """Return the draws along the first axis, each with `ndim` axes. Chains are concatenated."""
    try:
        draws = np.stack(list(data.values()), axis=-1) if isinstance(data, Mapping) else np.asarray(data)
        draws = draws.astype(float, casting="unsafe" if draws.dtype == object else "same_kind", copy=False)
    except TypeError, ValueError:
        raise InputError(f"data must be an array of numbers, but it is {reprlib.repr(data)}") from None
    if np.ma.is_masked(data):
        raise InputError("some of the data are masked; omit those first")
    if draws.ndim <= ndim or not draws.size:
        each = ("a number", "a row of numbers", "a matrix")[ndim]
        raise InputError(f"data must hold one or more draws, each {each}, but its shape is {draws.shape}")
    if not ndim and len(data if isinstance(data, Mapping) else getattr(data, "columns", ())) > 1:
        raise InputError("data must be one column of draws, not a table of several; choose one")
    _require_one_quantity(data, draws.shape, draws.ndim - ndim)
    draws = draws.reshape(-1, *draws.shape[draws.ndim - ndim :])
    if not np.isfinite(draws).all():
        invalid = np.flatnonzero(~np.isfinite(draws).reshape(len(draws), -1).all(axis=1))
        raise InputError(
            f"{invalid.size:,} of the data are missing or infinite, the first at position {invalid[0]}; "
            "omit them first"
        )
    return draws


def _require_one_quantity(data: DrawsLike, shape: tuple[int, ...], leading_count: int) -> None:
    """Raise an `InputError` if flattening the leading axes of `data` would pool different quantities."""
    dimensions, sizes = tuple(getattr(data, "dims", ())), [size for size in shape[:leading_count] if size > 1]
    if "draw" in dimensions or "sample" in dimensions:
        named_sizes = zip(dimensions, shape[:leading_count], strict=False)
        if pooled := [name for name, size in named_sizes if name not in SAMPLE_DIMENSIONS and size > 1]:
            raise InputError(
                f"data has the dimension {' and '.join(map(repr, pooled))} besides its chains and draws, "
                "so it holds several coefficients. Select one by index, as in "
                f"data.isel({dict.fromkeys(pooled, 0)}), or by label with data.sel"
            )
    elif len(sizes) > 2 or (len(sizes) == 2 and sizes[0] > sizes[1]):
        raise InputError(
            f"data has shape {shape}, but its leading axes must be (draws,) or (chains, draws), with no more "
            "chains than draws. Select one coefficient, as in data[..., 0]; or if all are draws of one "
            f"quantity, pass data.reshape({', '.join(map(str, (-1, *shape[leading_count:])))})"
        )
