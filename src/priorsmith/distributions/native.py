"""The built-in distributions of the export targets."""

import re
from collections.abc import Callable
from typing import Literal, Self

from numpy.typing import ArrayLike

from ..numerics.arrays import Values

type Target = Literal["scipy", "pymc", "numpyro", "stan", "jags"]
#: Takes a family's name and its declared values, and returns a new independent variable from that member.
type Draw = Callable[..., Values]


class Native:
    """A distribution that a target has built in, as in `Native("Gamma", alpha=2.0, beta=0.5)`.

    Attributes:
        name: Its name in `scipy.stats`, `pymc`, `numpyro.distributions` or Stan.
        arguments: Its arguments under the target's keywords. Stan takes them by position, in this order.
            A Python `int` is written as an integer.
        shift: The quantity is `shift + scale_factor * y`, where `y` has the built-in distribution.
        needs_truncation: Whether the built-in distribution must be truncated to the family's support.
        is_logit_scale: Whether it is the distribution of the quantity's logit.
    """

    def __init__(self, name: str, /, **arguments: ArrayLike) -> None:
        self.name, self.arguments = name, arguments
        self.shift, self.scale_factor, self.needs_truncation = 0.0, 1.0, False
        self.is_logit_scale = False

    def with_affine_transform(self, shift: float, scale_factor: float = 1.0) -> Self:
        self.shift, self.scale_factor = shift, scale_factor
        return self

    def with_truncation(self) -> Self:
        self.needs_truncation = True
        return self

    def with_logit_scale(self) -> Self:
        self.is_logit_scale = True
        return self


class NativeCalls:
    """Each target's call for a family, such as "norm(loc=mu, scale=sigma)"; empty if it has none.

    An argument is `keyword=attribute`, `keyword=integer`, or an attribute that is also the keyword. The name
    defaults to that of the family. As in Stan, a final "T[0,]" truncates the distribution.
    """

    def __init__(self, scipy: str = "", pymc: str = "", numpyro: str = "", stan: str = "") -> None:
        self.calls: dict[Target, str] = {"scipy": scipy, "pymc": pymc, "numpyro": numpyro, "stan": stan}

    def __set_name__(self, family: type, attribute: str) -> None:
        self.default_name = family.__name__

    def bind_attributes(self, member: object) -> dict[Target, Native]:
        """Return the calls with their arguments read from `member`."""
        return {target: self._bind_call(call, member) for target, call in self.calls.items() if call}

    def _bind_call(self, call: str, member: object) -> Native:
        name, arguments, truncation = re.split(r"[()]", call)
        pairs = (argument.split("=") for argument in arguments.split(", "))
        values = {pair[0]: _read_argument(pair[-1], member) for pair in pairs}
        native = Native(name or self.default_name, **values)
        return native.with_truncation() if truncation else native


def _read_argument(text: str, member: object) -> ArrayLike:
    return float(text) if text.isdigit() else getattr(member, text)
