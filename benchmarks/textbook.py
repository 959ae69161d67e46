"""The textbook maximum-entropy solver: L-BFGS-B on the dual, with `quad` for each integral."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import integrate, optimize

#: Where a sum over unbounded integers is truncated.
MAX_INTEGERS = 2000


@dataclass
class TextbookSolution:
    logpdf: object
    cdf: object
    success: bool


def solve_textbook(functions, lower, upper, ends, breaks=(), integer=False, points=None):
    """Maximize entropy subject to `lower <= E[functions] <= upper`, each an equality or a one-sided bound."""
    targets = np.where(np.isfinite(lower), lower, upper)
    signs = [
        (0 if a == -math.inf else None, 0 if b == math.inf else None)
        for a, b in zip(lower, upper, strict=True)
    ]
    if integer and points is None:
        points = np.arange(max(ends[0], -MAX_INTEGERS), min(ends[1], max(ends[0], 0) + MAX_INTEGERS) + 1.0)

    def integrate_up_to(f, to=math.inf):
        if points is not None:
            return np.sum(f(points[points <= to]))
        edges = [at for at in (ends[0], *breaks, ends[1]) if at < min(to, ends[1])] + [min(to, ends[1])]
        return sum(integrate.quad(f, a, b)[0] for a, b in pairwise(edges))

    def build_kernel(multipliers):
        pairs, exp = (
            list(zip(multipliers.tolist(), functions, strict=True)),
            math.exp if points is None else np.exp,
        )
        return lambda x: exp(-sum([m * f(x) for m, f in pairs]))

    def evaluate_dual(multipliers):
        q = build_kernel(multipliers)
        try:
            z = integrate_up_to(q)
            means = [integrate_up_to(lambda x, f=f: f(x) * q(x)) / z for f in functions]
            return math.log(z) + multipliers @ targets, targets - means
        except ArithmeticError, ValueError:
            return 1e10, np.zeros(len(targets))

    # On an unbounded support the integrals need a start at which they exist.
    start = np.zeros(len(targets))
    if math.isinf(ends[1] - ends[0]) and len(start):
        far = [at for at in (-30.0, 30.0) if ends[0] < at < ends[1]] or [ends[0] + 30.0]
        start[np.argmax([min(f(at) for at in far) for f in functions])] = 0.5
    result = optimize.minimize(evaluate_dual, start, jac=True, method="L-BFGS-B", bounds=signs)
    q = build_kernel(result.x)
    z = integrate_up_to(q)
    return TextbookSolution(
        lambda x: math.log(q(x) / z), lambda x: integrate_up_to(q, x) / z, bool(result.success)
    )
