"""The workbench's HTTP API, through Flask's test client."""

import json
import re
from importlib import resources

import numpy as np
import pytest
from scipy import stats

import priorsmith as ps
from priorsmith.app.server import create_app
from priorsmith.targets import TARGETS

QUANTILES = ["quantile(10%) = 9", "median = 20", "quantile(90%) = 48"]
CHIPS = {"lower": 0, "upper": 1, "counts": [1, 3, 4, 2, 0, 0, 0, 0, 0, 0]}


@pytest.fixture(scope="module")
def client():
    return create_app().test_client()


def build_expert(beliefs=QUANTILES, **fields):
    mode = "chips" if "chips" in fields else "typed"
    return {"beliefs": beliefs, "support": "positive", "mode": mode, **fields}


def build_parameter(*experts, name="delay"):
    return {"name": name, "experts": list(experts or [build_expert()])}


def request_prior(client, beliefs=QUANTILES, **fields):
    return client.post("/api/prior", json={"expert": build_expert(beliefs, **fields)}).json


def test_interval_is_one_row(client):
    response = request_prior(client, ["", "90% CI = 2 to 50", "median = 10"])
    assert [(row["index"], row["achieved"]) for row in response["prior"]["rows"]] == [
        (1, "2 and 50"),
        (2, "10"),
    ]


def test_interval_conflict_corrects_one_end(client):
    error = request_prior(client, ["Q3 = 60", "", "90% CI = 2 to 50"])["error"]
    assert (error["conflict"], error["allowed"]["index"]) == ([0, 2], 2)
    assert float(error["allowed"]["correction"].removeprefix("90% CI = 2 to ")) > 60


def get_selected_curve(response):
    (curve,) = (curve for curve in response["plot"]["curves"] if curve["role"] == "selected")
    return np.array(curve["x"]), np.array(curve["y"])


def test_two_quantiles_give_lognormal(client):
    response = request_prior(client, ["median = 20", "quantile(90%) = 48"])
    expected = stats.lognorm(np.log(48 / 20) / stats.norm.ppf(0.9), scale=20)
    x, y = get_selected_curve(response)
    assert y == pytest.approx(expected.pdf(x), abs=1e-9)
    top = f"{expected.ppf(0.99):.3g}"
    assert response["prior"]["feedback"][0] == {
        "text": f"1 in 100 above {top}",
        "belief": f"quantile(99%) = {top}",
    }


def test_feedback_omits_stated_quantiles(client):
    lines = request_prior(client, [*QUANTILES, "quantile(99%) = 90"])["prior"]["feedback"]
    assert not any("above" in line["text"] for line in lines)
    response = request_prior(
        client, ["mean = 0", "sd = 1", "P(x > 0) = 0.25"], support="[-5, 5]", family="maxent"
    )
    assert response["prior"]["feedback"][-1]["text"].endswith(" to 0")


def test_incomplete_belief_is_skipped(client):
    response = request_prior(client, ["", "P(x > ", *QUANTILES])
    assert list(response["parse_errors"]) == ["1"]
    assert [row["index"] for row in response["prior"]["rows"]] == [2, 3, 4]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("quantile(0.5) = 0.5", [("quantile(0.5) = ", "0.5", "median")]),
        ("P(2 < x < 5) = 90%", [("P(", "2", "90% from"), (" < x < ", "5", "to")]),
        ("P(x > 0.1) = 0.1", [("P(x > ", "0.1", "10% above")]),
        ("Pr(X ≤ −3e2) = 1/3", [("Pr(X ≤ ", "−3e2", "33.3% below")]),
        ("quantile(5%) = 5%", [("quantile(5%) = ", "5%", "5%")]),
        ("1/3 = median", [("", "1/3", "median")]),
        ("1 <= mean <= 2", [("", "1", "mean"), (" <= mean <= ", "2", "mean")]),
        ("P2.5 = 2.5", [("P2.5 = ", "2.5", "2.5%")]),
        ("90% CI 2-90", [("90% CI ", "2", "5%"), ("-", "90", "95%")]),
        ("interval(80%) = [2%, 15%]", [("interval(80%) = [", "2%", "10%"), (", ", "15%", "90%")]),
        ("cvar(95%) = 4", [("cvar(95%) = ", "4", "cvar")]),
        ("sd = 2", []),
        ("E[x^2] = 2", []),
        ("P(x > 5 | x > 2) = 0.3", []),
    ],
)
def test_handle_matches_number(client, text, expected):
    found = request_prior(client, [text], support="")["draggable"]
    parts = [
        (b["parts"][g["part"] - 1], b["parts"][g["part"]], g["label"]) for b in found for g in b["handles"]
    ]
    assert parts == expected
    assert all("".join(belief["parts"]) == text for belief in found)


@pytest.mark.parametrize(
    ("extra", "conflict", "allowed"),
    [("P(x > 70) = 20%", [3, 4], [0, 0.1]), ("quantile(0.95) = 30", [3, 4], [48, None])],
)
def test_conflict_has_verified_correction(client, extra, conflict, allowed):
    beliefs = ["", *QUANTILES, extra]
    error = request_prior(client, beliefs)["error"]
    assert (error["kind"], error["conflict"]) == ("conflict", conflict)
    assert error["allowed"]["range"] == pytest.approx(allowed)
    assert error["allowed"]["correction"].startswith(extra.rpartition("=")[0])
    assert ps.smooth(*QUANTILES, error["allowed"]["correction"], support="positive").report.met


def assert_no_code(message):
    """Assert that `message` has no Python call, command line, flag, or keyword of either."""
    keywords = "support|closest|base|breaks|method|weights|encoding|family|name|target|to"
    assert message
    assert not re.search(r"(?<!or )\(\S+, inf\)|\.\.inf|\bsupport\b|\bmaxent\b|\^\s*$", message)
    assert not re.search(
        rf"\bps\.|priorsmith \w+ |(?<![\w-])--[a-z]|\b({keywords})=|\w=(?![^()]*\))", message
    )


@pytest.mark.parametrize(
    ("family", "support", "beliefs"),
    [
        ("", "", ["sd = 1"]),
        ("", "", ["P(x > 1) = 0.2", "P(x > 2) = 0.3"]),
        ("", "unit", ["mean = 2"]),
        ("", "[3, 1]", ["mean = 2"]),
        ("", "nonsense", ["mean = 2"]),
        ("", "", ["corr(a, b) = 0.5"]),
        ("maxent", "", QUANTILES),
        ("maxent", "", ["mean = 1"]),
        ("maxent", "", ["mode = 3", "sd = 1"]),
        ("maxent", "", ["sd = 1", "skewness = 1"]),
        ("maxent", "positive", ["mean = 1", "sd = 2"]),
        ("maxent", "counts", ["median = 3"]),
        ("maxent", "1..6", ["mean = 7"]),
        ("smooth", "", ["median = 1"]),
        ("smooth", "", ["mode = 3", "sd = 1"]),
        ("smooth", "", ["mean >= 1"]),
        ("smooth", "positive", ["mean = 1", "P(x > 10) = 0.5"]),
        ("smooth", "{1, 2, 5}", ["mean = 9"]),
        ("Gamma", "", ["median = -2", "sd = 1"]),
        ("Gamma", "counts", ["mean = 2", "sd = 1"]),
        ("Beta", "", ["mean = 20", "sd = 5"]),
        ("Beta", "[0, 100]", ["mean = 20", "sd = 5"]),
        ("Poisson", "[0.2, 0.8]", ["mean = 0.5"]),
        ("Cauchy", "", ["mean = 0", "sd = 1"]),
        ("Normal", "", ["E[x^2] >= 1"]),
        ("Normal(0, -1)", "", []),
        ("Normal(0, 1)", "", ["mean = 2"]),
        ("Gamma(2, 3, 4)", "", []),
        ("Dirichlet", "", ["mean = 0.2"]),
        ("Dirichlet", "", ["E[1/x] = 2"]),
        ("gama", "", ["mean = 2", "sd = 1"]),
    ],
)
def test_belief_errors_have_no_code(client, family, support, beliefs):
    expert = build_expert(beliefs, family=family, support=support)
    body = {"expert": expert, "parameters": [build_parameter(expert)], "target": "stan"}
    prior = client.post("/api/prior", json=body).json
    errors = [prior.get("error"), client.post("/api/code", json=body).json["error"]]
    for message in [*prior.get("parse_errors", {}).values(), *(e["message"] for e in errors if e)]:
        assert_no_code(message)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("posterior", {"likelihood": "Poisson(x)", "data": "2.5"}),
        ("posterior", {"likelihood": "Poisson", "data": "2"}),
        ("posterior", {"likelihood": "Normal(0, 1)", "data": "2"}),
        ("posterior", {"likelihood": "Normal(mu=x)", "data": "2"}),
        ("posterior", {"likelihood": "Binomial(n=10, p=x)", "data": "20"}),
        ("posterior", {"likelihood": "Normal(x, 1)", "data": "two"}),
        ("pool", {"experts": [{"support": "[0, 1]"}, {"support": "[0, 1]", "weight": "2"}]}),
        ("pool", {"experts": [{"weight": "0"}, {"weight": "0"}]}),
        ("pool", {"experts": [{"weight": "-1"}, {"weight": "2"}]}),
        ("pool", {"experts": [{}, {"family": "Poisson(2)"}]}),
        ("pool", {"experts": [{}, {"family": "Uniform(2, 3)"}], "pooling": "log"}),
        ("member", {"form": "Gamma(2)"}),
        ("member", {"form": "Gamma"}),
        ("member", {"form": "Truncated(Beta(2, 2), lower=3)"}),
    ],
)
def test_other_errors_have_no_code(client, path, fields):
    experts = [
        {"name": str(i), "family": "Beta(2, 2)"} | e for i, e in enumerate(fields.get("experts", [{}]))
    ]
    response = client.post(f"/api/{path}", json={"parameter": fields | build_parameter(*experts)} | fields)
    assert_no_code(response.json["error"]["message"])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", b""),
        ("a.csv", b"a,b\n1,2"),
        ("a.csv", bytes(range(256))),
        ("a.xlsx", b"PK\x03\x04"),
        ("a.toml", b"title = '\xe9'"),
        ("a.toml", b"[a]\nsupport = [0, 1]"),
        ("a.csv", b"variable;lower;upper\na;1.234;5000"),
    ],
)
def test_import_errors_have_no_code(client, name, data):
    response = client.post("/api/open", query_string={"name": name}, data=data).json
    assert_no_code(
        response["error"]["message"] if "error" in response else " ".join(response["workspace"]["unread"])
    )


def test_automatic_family_falls_back_to_candidate(client):
    x, y = get_selected_curve(request_prior(client, ["mode = 3", "sd = 2"], support=""))
    assert y == pytest.approx(stats.norm(3, 2).pdf(x))


@pytest.mark.parametrize(
    ("beliefs", "support"),
    [
        (QUANTILES, "positive"),
        (["median = 30", "quantile(90%) = 60"], "[10, 100]"),
        (["mean = 4", "P(x > 9) = 5%"], "counts"),
        (["mean = 0", "sd = 2"], ""),
    ],
)
def test_candidate_selection(client, beliefs, support):
    rows = client.post("/api/candidates", json={"expert": build_expert(beliefs, support=support)}).json[
        "rows"
    ]
    for row, suggestion in zip(rows, ps.suggest(*beliefs, support=support or None), strict=True):
        response = request_prior(
            client, beliefs, support=support, family=row["family"], closest=not row["met"]
        )
        x, y = get_selected_curve(response)
        assert response["prior"]["name"] == suggestion.name and response["prior"]["accepted"]
        assert y == pytest.approx(np.minimum(suggestion.pdf(x), y.max()), rel=1e-4, abs=1e-9)


def test_export_requires_valid_accepted_beliefs(client):
    assert request_prior(client, family="Gamma")["prior"]["accepted"] is False
    for item in (build_expert(family="Gamma"), build_expert([*QUANTILES, "mean ="])):
        for path in ("code", "report"):
            response = client.post(
                f"/api/{path}", json={"parameters": [build_parameter(item)], "target": "stan"}
            )
            assert response.status_code == 422 and response.json["error"]["message"].startswith("delay: ")
    accepted = {"parameters": [build_parameter(build_expert(family="Gamma", closest=True))], "target": "stan"}
    expected = ps.fit("Gamma", *QUANTILES, closest=True).code("stan", "delay")
    assert client.post("/api/code", json=accepted).json["code"] == expected


def test_chips_give_cdf_at_edges(client):
    response = request_prior(client, support="unit", chips=CHIPS)
    assert response["beliefs"] == [
        "P(x <= 0.1) = 10%",
        "P(x <= 0.2) = 40%",
        "P(x <= 0.3) = 80%",
        "P(x <= 0.4) >= 95%",
    ]


def test_chips_bound_outer_mass(client):
    response = request_prior(client, support="", chips={"lower": 0, "upper": 3, "counts": [5, 3, 2]})
    assert response["beliefs"] == [
        "P(x <= 0) <= 5%",
        "P(x <= 1) = 50%",
        "P(x <= 2) = 80%",
        "P(x <= 3) >= 95%",
    ]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("quantile(5%) = 10%", "quantile(5%) = 10"),
        ("90% CI = 10% to 60.5 %", "90% CI = 10 to 60.5"),
        ("P(10% < x < 60%) = 90%", "P(10 < x < 60) = 90%"),
        ("P(x > 60% | x > 30%) = 1%", "P(x > 60 | x > 30) = 1%"),
        ("sd = 5%", "sd = 5"),
        ("cv = 20%", "cv = 20%"),
    ],
)
def test_percentages_on_a_percent_support(client, typed, expected):
    assert request_prior(client, [typed], support="[0, 100]")["beliefs"] == [expected]
    assert request_prior(client, [typed], support="[0, 1]")["beliefs"] == [typed]


def test_linear_pool(client):
    experts = [
        build_expert(["mean = 0", "sd = 1"], support="", name="A", weight="3"),
        build_expert(["mean = 4", "sd = 2"], support="", name="B", weight="1"),
    ]
    x, y = get_selected_curve(client.post("/api/pool", json={"parameter": build_parameter(*experts)}).json)
    assert y == pytest.approx(0.75 * stats.norm.pdf(x) + 0.25 * stats.norm.pdf(x, 4, 2), abs=1e-6)
    experts[1]["weight"] = ""
    assert "needs one too" in client.post("/api/pool", json={"parameter": build_parameter(*experts)}).text


@pytest.mark.parametrize(
    ("likelihood", "data"),
    [
        ("Binomial(n=20, p=x)", "7, 3"),
        ("Binomial(n=, p=x)", "7 of 25, 3/15"),
        ("Binomial(n=9, p=x)", "10 out of 40"),
    ],
)
def test_conjugate_posterior(client, likelihood, data):
    beta = build_parameter(build_expert([], family="Beta(2, 8)", support=""))
    request = {"parameter": beta | {"likelihood": likelihood, "data": data}}
    x, y = get_selected_curve(client.post("/api/posterior", json=request).json)
    assert y == pytest.approx(stats.beta(12, 38).pdf(x))


def test_report_escapes_user_text(client):
    text = "<script>alert(1)</script>"
    item = build_parameter(name=text) | {"description": text}
    page = client.post("/api/report", json={"title": text, "parameters": [item]}).text
    assert "<script" not in page and "&lt;script&gt;" in page


def test_catalog_sliders_round_trip(client):
    families = client.post("/api/families", json={}).json["families"]
    assert [family["name"] for family in families] == list(ps.families())
    for family in families:
        response = client.post("/api/member", json={"form": family["example"]}).json
        form = "".join(part if isinstance(part, str) else str(part["value"]) for part in response["parts"])
        assert client.post("/api/member", json={"form": form}).json == response
        assert response["plot"]["curves"]
        sliders = [part for part in response["parts"] if isinstance(part, dict)]
        for slider, limits in zip(sliders, response["limits"], strict=True):
            assert slider["lower"] <= limits[0] <= slider["value"] <= limits[1] <= slider["upper"]
            for limit in limits:
                texts = (
                    p if isinstance(p, str) else str(limit if p is slider else p["value"])
                    for p in response["parts"]
                )
                assert client.post("/api/member", json={"form": "".join(texts)}).json["plot"]


@pytest.mark.parametrize(
    "path",
    ["prior", "candidates", "pool", "posterior", "code", "summaries", "member", "sheet", "report", "open"],
)
def test_malformed_requests(client, path):
    good = {"expert": build_expert(), "parameter": build_parameter(), "parameters": [build_parameter()]}
    bodies = [[], 3, {}, dict.fromkeys(good, 7), {"form": ["x"]}, good | {"range": {"lower": 1, "upper": 1}}]
    bodies += [
        {"expert": item, "parameter": build_parameter(item), "parameters": [build_parameter(item)]}
        for item in (
            build_expert([1]),
            build_expert(["\ud800"]),
            build_expert(support="[3, 1]"),
            build_expert(family="nothing", weight="heavy"),
            build_expert(chips=CHIPS | {"upper": 0}),
            build_expert(chips=CHIPS | {"upper": 10**400}),
            build_expert(chips=CHIPS | {"counts": [-1, 2]}),
        )
    ]
    for body in [*map(json.dumps, bodies), "{", "[" * 100_000]:
        response = client.post(f"/api/{path}", data=body, content_type="application/json")
        assert response.status_code in (200, 400, 422), body
        assert response.status_code == 200 or response.json["error"]["message"]


def test_page_has_no_external_resources(client):
    static = resources.files("priorsmith.app") / "static"
    for file in (file for directory in ("js", "css") for file in (static / directory).iterdir()):
        text = file.read_text(encoding="utf-8").replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"https?:|@import|innerHTML|insertAdjacentHTML", text), file.name
    with client.get("/") as page:
        assert "http" not in page.text and all(f'data-value="{name}"' in page.text for name in TARGETS)
        assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
