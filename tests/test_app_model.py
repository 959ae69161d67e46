"""The endpoint of the workbench's Model view."""

import numpy as np
import pytest
from scipy import stats

from priorsmith.app.server import create_app
from tests.test_app import assert_no_code, get_selected_curve

CLIENT = create_app().test_client()
Z = stats.norm.ppf(0.95)
LINE = ["a ~ Normal", "y(x) = a + b * x"]
PARAMETERS = [{"experts": [{}]}, {"name": "b", "experts": [{}]}, {"name": "unfinished", "experts": [{}]}]
BELIEFS = ["interval(y(0), 90%) = [-3, 3]", "", "interval(y(2), 90%) = [5, 15]"]


def request_model(definitions=LINE, beliefs=BELIEFS, parameters=PARAMETERS, outcome="", pair=(), **model):
    model |= {"definitions": definitions, "beliefs": beliefs}
    body = {"parameters": parameters, "model": model, "outcome": outcome, "pair": pair}
    return CLIENT.post("/api/model", json=body).json


def test_fitted_line_matches_closed_form():
    response = request_model(outcome="y(2)")
    expected = {"a": stats.norm(0, 3 / Z), "b": stats.norm(5, 2 / Z)}
    assert {prior["name"] for prior in response["priors"] if prior["fitted"]} == expected.keys()
    for plotted, prior in [
        (response, stats.norm(10, 5 / Z)),
        *((p, expected[p["name"]]) for p in response["priors"]),
    ]:
        x, y = get_selected_curve(plotted)
        assert y == pytest.approx(prior.pdf(x), abs=0.02 * y.max())
    assert [(row["index"], row["met"]) for row in response["rows"]["Outcome belief"]] == [
        (0, True),
        (2, True),
    ]
    (draggable,) = response["draggable"]
    assert (draggable["index"], draggable["parts"]) == (2, ["interval(y(2), 90%) = [", "5", ", ", "15", "]"])


def test_errors_are_located_on_their_lines():
    error = request_model(["a ~ Normal", "", "y(x) = a + "])["error"]
    assert list(error["lines"]["Definition"]) == ["2"] and not error["message"]
    error = request_model(beliefs=[*BELIEFS, "median(z) = 1"])["error"]
    assert list(error["lines"]["Outcome belief"]) == ["3"]
    response = request_model(outcome="y(")
    assert response["outcome_error"] and response["priors"] and "plot" not in response


def test_conflict_and_closest_fit():
    beliefs = [*BELIEFS, "median(y(2)) = 14"]
    error = request_model(beliefs=beliefs)["error"]
    assert error["kind"] == "conflict" and ["Outcome belief", 3] in error["conflict"]
    assert_no_code(error["message"])
    assert "achieved" not in error["message"]
    assert not all(
        row["met"] for row in request_model(beliefs=beliefs, closest=True)["rows"]["Outcome belief"]
    )


def test_scatter_has_the_stated_dependence():
    parameters = [{"name": n, "experts": [{"family": "Gamma(shape=3, rate=1)"}]} for n in ("a", "b c", "d")]
    for pair, expected in ((["a", "b c"], 0.6), (["d", "a"], 0)):
        response = request_model([], [], parameters, pair=pair, dependence=["rank_corr(a, `b c`) = 0.6"])
        assert response["rows"]["Dependence"][0]["met"]
        assert stats.spearmanr(response["scatter"]["points"]).statistic == pytest.approx(expected, abs=0.02)
        concordance = 0.5 + np.arcsin(2 * np.sin(np.pi * expected / 6)) / np.pi
        assert response["scatter"]["shares"] == pytest.approx([concordance, 1 - concordance], abs=0.005)


def test_parameters_are_found_by_any_name():
    parameters = [{"name": "w", "experts": [{"family": "Dirichlet([1, 1, 2])"}]}]
    assert dict(request_model(["y = 2 * w_2"], [], parameters)["statistics"])["mean"] == "1"
    assert "did you mean unfinished" in request_model(["y = unfinishd"], [])["error"]["lines"]["Definition"][
        "0"
    ].replace("'", "")


def test_empty_model_has_no_results():
    assert request_model([], []) == {"rows": {}}
