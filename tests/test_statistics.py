"""The `Statistic` classes against NumPy and SciPy, and a new statistic in every method."""

import math

import numpy as np
import pytest
from scipy import stats

import priorsmith as ps
from priorsmith.beliefs import parser
from priorsmith.beliefs.expressions import build_operation
from priorsmith.beliefs.statistics import (
    Correlation,
    Kurtosis,
    Mean,
    Moment,
    Skewness,
    StandardDeviation,
    Variance,
)

VALUES = np.random.default_rng(0).gamma(2, size=(2, 50))
REFERENCES = {
    Mean: np.mean,
    Variance: np.var,
    StandardDeviation: np.std,
    Skewness: stats.skew,
    Kurtosis: lambda values: stats.kurtosis(values, fisher=False),
    Correlation: lambda first, second: np.corrcoef(first, second)[0, 1],
}


def compute_weighted(kind, weights):
    return kind().compute_weighted(VALUES[: kind.argument_count], (weights / weights.sum()).dot)


@pytest.mark.parametrize("kind", REFERENCES)
def test_weighted_value_matches_repeated_rows(kind):
    counts = np.arange(50) % 4
    expected = REFERENCES[kind](*np.repeat(VALUES[: kind.argument_count], counts, axis=1))
    assert compute_weighted(kind, counts) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("kind", REFERENCES)
def test_influence_matches_finite_differences(kind):
    weights, step = np.full(50, 0.02), 1e-6
    influence = kind().compute_influence(
        VALUES[: kind.argument_count], weights.dot, compute_weighted(kind, weights)
    )
    differences = [
        compute_weighted(kind, weights + shift) - compute_weighted(kind, weights - shift)
        for shift in step * np.eye(50)
    ]
    assert influence == pytest.approx(np.array(differences) / (2 * step), rel=1e-5, abs=1e-7)


class RootMeanSquare(Moment):
    kind = "rms"
    power = 2
    natural_range = (0.0, math.inf)

    def build_feature(self, held):
        return build_operation("^", self.of, 2.0)

    def compute_weighted(self, values, average):
        return np.sqrt(average(values[0] ** 2))

    def compute_influence(self, values, average, statistic):
        return (values[0] ** 2 - statistic**2) / (2 * statistic)


@pytest.fixture
def register_rms(monkeypatch):
    monkeypatch.setitem(parser.STATISTIC_NAMES, "rms", RootMeanSquare)


@pytest.mark.usefixtures("register_rms")
class TestNewStatistic:
    @pytest.mark.parametrize(
        "build_prior",
        [
            lambda *beliefs: ps.maxent(*beliefs, support="positive"),
            lambda *beliefs: ps.smooth(*beliefs, support="positive"),
            lambda *beliefs: ps.fit("Gamma", *beliefs),
            lambda *beliefs: ps.suggest(*beliefs, support="positive")[0].prior,
        ],
        ids=["maxent", "smooth", "fit", "suggest"],
    )
    def test_prior_meets_it_and_saves(self, build_prior, tmp_path):
        prior = build_prior("mean = 4", "rms = 5")
        assert (prior.mean(), prior.std()) == pytest.approx((4, 3), rel=1e-6)
        prior.save(tmp_path / "prior.json")
        assert ps.load(tmp_path / "prior.json").report.beliefs == prior.report.beliefs

    def test_weights_meet_it(self):
        weights = ps.reweight({"a": VALUES[0]}, "rms(a) = 2").weights
        assert weights @ VALUES[0] ** 2 == pytest.approx(4)

    def test_conflict_gives_its_range(self):
        with pytest.raises(ps.InfeasibleError) as raised:
            ps.maxent("mean = 4", "rms = 3", support="[0, 9]")
        assert (raised.value.allowed.lower, raised.value.allowed.upper) == pytest.approx((4, 6), rel=1e-5)
