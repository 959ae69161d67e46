"""The basis of the revised simplex method, in exact integer arithmetic.

A moment problem mixes masses of 1 and 1e-60, and must distinguish the latter from 0, so no pivot tolerance
suits it. The inverse of the basis is held as an integer matrix over one denominator, and Bareiss's update
keeps the integers as small as the determinant. Only the pricing of columns is left to floating point.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..errors import ConvergenceError
from .arrays import Array

type Rational = float | Fraction


@dataclass(frozen=True, slots=True)
class SimplexColumn:
    """A column of the constraint matrix, as integers over `denominator`.

    Attributes:
        costs: Its cost in each phase, as a numerator and a denominator. The latter is kept out of `entries`,
            where it would enlarge the determinant. A column with a cost in the first phase is artificial.
        point: The node that it belongs to, if any.
    """

    entries: Sequence[int]
    costs: tuple[tuple[int, int], tuple[int, int]]
    denominator: int
    point: float | None

    @classmethod
    def from_values(
        cls, entries: Iterable[Rational], cost: float = 0.0, penalty: float = 0.0, point: float | None = None
    ) -> SimplexColumn:
        ratios = [value.as_integer_ratio() for value in entries]
        common = math.lcm(*[denominator for _, denominator in ratios])
        integers = [numerator * (common // denominator) for numerator, denominator in ratios]
        (a, b), (c, d) = penalty.as_integer_ratio(), cost.as_integer_ratio()
        return cls(integers, ((-a * common, b), (c * common, d)), common, point)


class SimplexBasis:
    """A basis for `A w = (1, 0, ..., 0)` with `w >= 0`, which starts as artificial columns with `penalties`.

    The objective is to minimize the total penalty until `is_feasible`, and then to maximize the total cost.
    """

    def __init__(self, penalties: Sequence[float]) -> None:
        identity = np.eye(len(penalties))
        pairs = zip(identity.tolist(), penalties, strict=True)
        self.columns = [SimplexColumn.from_values(row, penalty=penalty) for row, penalty in pairs]
        self.determinant, self.adjugate = 1, identity.astype(int).astype(object)
        self.is_feasible = False

    def compute_duals(self) -> Array:
        """Return the multiplier of each row. The first is the value of the objective."""
        ratios = [column.costs[self.is_feasible] for column in self.columns]
        common = max(denominator for _, denominator in ratios)  # Those of doubles are powers of 2.
        costs = np.array([numerator * (common // denominator) for numerator, denominator in ratios], object)
        return np.array(costs.dot(self.adjugate) / (self.determinant * common), dtype=float)

    def compute_masses(self) -> dict[float, float]:
        """Return the positive weights of the basic columns that belong to nodes, by node."""
        return {
            column.point: weight * column.denominator / self.determinant
            for column, weight in zip(self.columns, self.adjugate[:, 0], strict=True)
            if weight and column.point is not None
        }

    def pivot(self, entering: SimplexColumn) -> None:
        direction = self.adjugate.dot(np.array(entering.entries, dtype=object))
        leaving = self._select_leaving_row(direction.tolist())
        pivot_row, pivot = self.adjugate[leaving], direction[leaving]
        pivot_row, pivot = (pivot_row.copy(), pivot) if pivot > 0 else (-pivot_row, -pivot)
        # With step functions as features the determinant seldom changes, and then neither do most rows.
        rows = direction.nonzero()[0] if pivot == self.determinant else slice(None)
        change = np.multiply.outer(direction[rows], pivot_row)
        self.adjugate[rows] = (self.adjugate[rows] * pivot - change) // self.determinant
        self.adjugate[leaving], self.determinant, self.columns[leaving] = pivot_row, pivot, entering
        weights = zip(self.columns, self.adjugate[:, 0], strict=True)
        self.is_feasible = self.is_feasible or not any(column.costs[0][0] and w for column, w in weights)

    def _select_leaving_row(self, direction: list[int]) -> int:
        """Apply the lexicographic ratio test, which prevents cycling."""
        best = None
        for row, step in enumerate(direction):
            if step and self.is_feasible and self.columns[row].costs[0][0]:
                return row  # An artificial column must keep a weight of zero.
            if step <= 0:
                continue
            if best is not None:
                pairs = zip(self.adjugate[row], self.adjugate[best], strict=True)
                if next(filter(None, (a * direction[best] - b * step for a, b in pairs))) > 0:
                    continue
            best = row
        if best is None:
            raise ConvergenceError("the linear program is unbounded on a finite set of nodes")
        return best
