"""Draws from several priors at once, and of formulas in them."""

import reprlib

import numpy as np
from numpy.typing import ArrayLike

from ..distributions.joint.base import DEFAULT_SIZE
from ..distributions.prior import Prior
from ..errors import InputError
from ..numerics.arrays import Seed, Values
from .model import Model

#: The source of a column: a prior, a text form, a formula, a number, or draws made elsewhere.
type DrawSource = Prior | str | ArrayLike


def draw(*, size: int = DEFAULT_SIZE, rng: Seed = None, **sources: DrawSource) -> dict[str, Values]:
    """Return a table of joint draws, as a dict of equally long arrays that `reweight` and pandas take.

    Args:
        size: The number of rows.
        rng: A seed or a NumPy generator.
        **sources: One for each column, in order. A prior or its text form is drawn independently. A text
            may use other columns, in a formula (`"a + 10 * b"`) or as parameters (`"Poisson(rate)"`). A
            number or an array is taken as it is. A vector prior `w` gives the columns `w_0`, `w_1` and so
            on, or `w_NAME` if its parts have names; a matrix prior gives `w_1_0` for row 1 and column 0.

    Examples:
        >>> table = draw(size=5, rng=1, rate="Gamma(3, scale=2)", count="Poisson(rate)")
        >>> list(table)
        ['rate', 'count']
    """
    if not sources:
        raise InputError("name at least one prior, as in draw(a=Normal(0, 1), b=HalfNormal(2))")
    return {name: column for name, column in _draw_sources(sources, size, rng).items() if column.ndim == 1}


def simulate(formula: str, /, *, size: int = DEFAULT_SIZE, rng: Seed = None, **sources: DrawSource) -> Values:
    """Return draws of a formula in random quantities, to see what their priors imply.

    Args:
        formula: A formula such as `"a / (a + b)"`; an event such as `"a > b"`, which gives 1 or 0; or a
            family whose parameters are formulas, such as `"Poisson(exp(a))"`.
        size: The number of draws.
        rng: A seed or a NumPy generator.
        **sources: A prior for each name, or anything else that `draw` takes. A name stands for the same
            draw wherever it appears, so `"a - a"` is 0.

    Raises:
        InputError: The formula is unreadable, or is undefined for some of the draws.

    Examples:
        >>> share = simulate("a / (a + b)", a="Gamma(2, rate=1)", b="Gamma(6, rate=1)", rng=1)
        >>> round(float(share.mean()), 2)
        0.25
    """
    if not isinstance(formula, str):
        raise InputError(f'simulate starts with a formula such as "a / (a + b)", not {reprlib.repr(formula)}')
    if not sources:
        raise InputError('give a prior for each name, as in simulate("exp(a)", a=Normal(0, 1))')
    name = "formula"
    while name in sources:
        name += "_"
    return _draw_sources({**sources, name: formula}, size, rng)[name]


def _draw_sources(sources: dict[str, DrawSource], size: int, rng: Seed) -> dict[str, Values]:
    """Return the draws of the model of `sources`, in which a number or an array is kept as it is."""
    for name, source in sources.items():
        if isinstance(source, type):
            raise InputError(f"{name}: expected a prior such as Normal(0, 1), not {source.__name__} alone")
    model = Model(sources)
    for name, definition in model.definitions.items():
        if isinstance(array := definition.source, np.ndarray) and array.shape != (size,):
            raise InputError(
                f"{name}: an array must hold size = {size} values, but its shape is {array.shape}"
            )
    draws = model.draw(size, rng)
    return draws | {name: np.full(size, n) for name, n in sources.items() if isinstance(n, int | np.number)}
