"""Events on rows and draws: single-precision columns, and undefined comparisons."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import priorsmith as ps
from priorsmith.numerics.arrays import widen_as_decimal

DOSES = np.array([0.1, 0.2, 0.3, 0.7] * 25)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_widening_gives_the_printed_decimal(dtype):
    rng = np.random.default_rng(0)
    digits = np.finfo(dtype).precision
    typed = [
        float(f"{value:.{digits}g}") for value in rng.normal(size=2000) * 10.0 ** rng.integers(-1, 5, 2000)
    ]
    typed += [0.0, np.inf, 1000.0, 0.001]
    assert widen_as_decimal(np.array(typed, dtype)).tolist() == typed


@pytest.mark.parametrize("make_table", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "belief",
    [
        "P(dose > 0.2) = 0.4",
        "P(dose >= 0.7) = 0.1",
        "P(dose in {0.1, 0.3}) = 0.2",
        "P(10 * dose <= 2) = 0.8",
        "median(dose) = 0.1",
        "quantile(dose, 0.1) >= 0.7",
        "P(dose = 0.7 | dose > 0.3) = 1",
    ],
)
def test_float32_column_gives_the_float64_weights(make_table, belief):
    single = ps.reweight(make_table({"dose": DOSES.astype(np.float32)}), belief)
    assert single.weights == pytest.approx(ps.reweight({"dose": DOSES}, belief).weights, abs=1e-12)


def test_float32_draws_compare_as_decimals():
    assert ps.simulate("a > 0.2", a=DOSES.astype(np.float32), size=100).mean() == 0.5


@pytest.mark.parametrize(
    "formula", ["log(a) < 0", "not sqrt(a) > 1", "2 * (log(a) < 0)", "a > 1 or log(a) < 0"]
)
def test_undefined_event_in_draws_raises(formula):
    with pytest.raises(ps.InputError, match="undefined"):
        ps.simulate(formula, a=ps.Normal(0, 1), rng=1)


@pytest.mark.parametrize("statistic", ["P(log(a) < 0)", "E[a | log(a) < 0]", "E[a * (sqrt(a) > 1)]"])
def test_undefined_event_in_rows_raises(statistic):
    table = {"a": [-1, 0.2, 0.5, 2]}
    with pytest.raises(ps.InputError, match="undefined in row 0"):
        ps.reweight(table, f"{statistic} = 0.4")
    with pytest.raises(ps.InputError, match="undefined in row 0"):
        ps.reweight(table, "mean(a) = 0.4").measure(statistic)


def test_guarded_event_is_defined():
    values = np.array([-1, 0.2, 0.5, 2])
    assert ps.simulate("a > 0 and log(a) < 0", a=values, size=4).tolist() == [0, 1, 1, 0]
    assert ps.simulate("a <= 0 or log(a) > 0", a=values, size=4).tolist() == [1, 0, 0, 1]
    weights = ps.reweight({"a": values}, "P(log(a) < 0 | a > 0) = 0.5").weights
    assert weights[1:3].sum() == pytest.approx(weights[3])
