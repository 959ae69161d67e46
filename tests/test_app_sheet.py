"""The sheet holds the page's whole state, and `priorsmith build` makes the same priors from it."""

import csv
import io
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import priorsmith as ps
from priorsmith.app.server import create_app
from priorsmith.app.workspace import Workspace
from priorsmith.sheets.read import read_sheet

CLIENT = create_app().test_client()

#: Text that a reader of spreadsheets would change, skip or merge.
AWKWARD_TEXTS = (
    *("", " ", "NA", "n/a", "-", "#REF!", "# note", "sep=;", "Bob", "BOB", "x", "x_2", "=1+1", "'=A1", "@a"),
    *("1/2", "1,500", "2020", "a;b;c", 'a,"b', "a\nb", "e\u0301", "parameter", "belief", "closest gamma"),
    *("(model)", "corr(a, b) = 0.5", "y = 2 * x", "two words"),
)
TEXTS = st.sampled_from(AWKWARD_TEXTS) | st.text(st.characters(codec="utf-8"), max_size=6)
LINES = st.lists(TEXTS, max_size=2)
BELIEFS = ("median = 30%", "median = 0.3", "quantile(90%) = 0.6", "mean = 1,5", "P(x > ", "-1 <= mean <= 1")
CHIPS = st.fixed_dictionaries(
    {
        "lower": st.sampled_from([0, -0.5, 0.1]),
        "upper": st.sampled_from([1, 9.5]),
        "counts": st.lists(st.integers(0, 3), min_size=2, max_size=4),
        "custom": st.booleans(),
    }
)


def generate_records(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def merge_records(*strategies):
    return st.tuples(*strategies).map(lambda records: {k: v for record in records for k, v in record.items()})


def generate_workspaces(experts, parameter_fields, workspace_fields):
    parameters = merge_records(st.fixed_dictionaries({"experts": experts}), parameter_fields)
    required = st.fixed_dictionaries({"parameters": st.lists(parameters, min_size=1, max_size=3)})
    return merge_records(required, workspace_fields)


POOLINGS = st.sampled_from(["linear", "log"])
MODES = st.just({}) | st.fixed_dictionaries({"mode": st.sampled_from(["typed", "chips"]), "chips": CHIPS})
ANY_EXPERT = merge_records(
    MODES,
    generate_records(
        name=TEXTS,
        weight=TEXTS,
        description=TEXTS,
        support=st.sampled_from(["[0, 100]", "0..inf", "[0, 1]"]) | TEXTS,
        family=st.sampled_from(["Beta", "smooth", "automatic", "Normal(0, 1)"]) | TEXTS,
        closest=st.booleans(),
        picked=st.booleans(),
        beliefs=st.lists(st.sampled_from(BELIEFS) | TEXTS, max_size=3),
        start=st.lists(TEXTS, min_size=3, max_size=3),
    ),
)
ANY_WORKSPACE = generate_workspaces(
    st.lists(ANY_EXPERT, min_size=1, max_size=3),
    generate_records(
        name=TEXTS, description=TEXTS, pooling=POOLINGS, likelihood=st.none() | TEXTS, data=TEXTS
    ),
    generate_records(
        title=TEXTS,
        unread=LINES,
        model=generate_records(definitions=LINES, beliefs=LINES, dependence=LINES, closest=st.booleans()),
    ),
)

CHIP_JUDGMENT = {"support": "[0, 1]", "mode": "chips", "chips": {"lower": 0, "upper": 1, "counts": [1, 3, 1]}}
JUDGMENTS = (
    {"family": "Beta(2, 5)"},
    {"support": "[0, 1]", "beliefs": ["median = 0.3", " ", "quantile(90%) = 0.6"]},
    {"support": "[0, 100]", "family": "Beta", "picked": True, "beliefs": ["mean = 30%", "sd = 10%"]},
    {"family": "Normal", "beliefs": ["mean = 0.4", "sd = 0.1", "median = 0.5"], "closest": True},
    {
        "beliefs": ["mode = 0.3", "sd = 0.2"],
        "mode": "chips",
        "chips": {"lower": 0, "upper": 1, "counts": [0, 0]},
    },
    CHIP_JUDGMENT | {"beliefs": ["median = 0.9"]},
    CHIP_JUDGMENT | {"family": "Beta"},
    {"family": "Normal(0, 1)", "beliefs": ["mean = 1"]},
    {},
)
MODELS = (
    {"definitions": ["", "m ~ Normal", "y(x) = m * x"], "beliefs": ["interval(y(2), 90%) = [2, 6]"]},
    {"definitions": ["y = 2 * a"], "beliefs": ["median(y) = 9"], "closest": True},
    {"dependence": ["rank_corr(a, c) = 0.5"]},
)
#: Most of these have priors. The rest have a duplicate name, an invalid weight or an unfinished judgment.
USABLE_WORKSPACE = generate_workspaces(
    st.tuples(
        st.sampled_from([("", ""), ("", ""), ("1/2", "3"), ("0,5", "1"), ("-1", "1"), ("n/a", "1")]),
        st.sampled_from([("NA",), ("NA", "Bob"), ("", "Bob"), ("Bob", "BOB")]),
        st.permutations(JUDGMENTS),
    ).map(
        lambda drawn: [
            judgment | {"weight": weight, "name": name}
            for weight, name, judgment in zip(*drawn, strict=False)
        ]
    ),
    generate_records(name=st.sampled_from(["a", "NA", "=b", "c", "d e", "A", ""]), pooling=POOLINGS),
    generate_records(model=st.sampled_from(MODELS)),
)


def download_sheet(workspace):
    response = CLIENT.post("/api/sheet", json=workspace)
    assert response.status_code == 200, response.text
    return response.data


def open_sheet(data):
    """Return the workspace, without the rows that it was read from."""
    workspace = CLIENT.post("/api/open", query_string={"name": "priors.csv"}, data=data).json["workspace"]
    for expert in (expert for parameter in workspace["parameters"] for expert in parameter["experts"]):
        del expert["locations"]
    return workspace


def request_code(workspace):
    return CLIENT.post("/api/code", json=workspace | {"target": "stan"}).json.get("code")


def build_code(data, directory):
    (directory / "priors.csv").write_bytes(data)
    try:
        return ps.build(directory / "priors.csv").code("stan")
    except ps.PriorError:
        return None


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(ANY_WORKSPACE)
def test_any_state_round_trips(workspace):
    data = download_sheet(workspace)
    assert msgspec.convert(open_sheet(data), Workspace) == msgspec.convert(workspace, Workspace)
    cells = (cell for row in csv.reader(io.StringIO(data.decode("utf-8-sig"))) for cell in row)
    assert not any(re.match(r"\s*[-+=@]", cell) for cell in cells)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(workspace=USABLE_WORKSPACE)
def test_build_agrees_with_page(workspace, tmp_path_factory):
    assert build_code(download_sheet(workspace), tmp_path_factory.getbasetemp()) == request_code(workspace)


def test_log_pool_with_fractional_weights(tmp_path):
    experts = [{"name": "NA", "weight": "3/4", "family": "Normal(0, 1)"}]
    experts += [{"name": "Bob", "weight": "1/4", "family": "Normal(4, 1)"}]
    parameters = [{"experts": [{}]}, {"name": "NA", "pooling": "log", "experts": experts}]
    (tmp_path / "priors.csv").write_bytes(download_sheet({"parameters": parameters}))
    priors = ps.build(tmp_path / "priors.csv")
    assert list(priors) == ["NA"]
    assert (priors["NA"].mean(), priors["NA"].std()) == pytest.approx((1, 1))


@pytest.mark.parametrize("names", [("a", "a"), ("a", "A"), ("a", " ")])
def test_duplicate_parameters_are_saved_but_not_built(names, tmp_path):
    experts = ([{"name": expert, "family": "Normal(0, 1)"}] for expert in ("Ann", "Bo"))
    workspace = {"parameters": [{"name": n, "experts": e} for n, e in zip(names, experts, strict=True)]}
    assert request_code(workspace) is None and build_code(download_sheet(workspace), tmp_path) is None


def test_edited_cells_override_saved_state(tmp_path):
    expert = CHIP_JUDGMENT | {"name": " Ann "}
    data = download_sheet({"title": "Old", "parameters": [{"name": "a ", "data": "7", "experts": [expert]}]})
    edited = data.replace(b"= 20%", b"= 25%").replace(b'Old",', b'New",', 1).replace(b"\na,Ann", b"\nb,Ann")
    workspace = open_sheet(edited + b",,,,mean = 0.49,\r\n")
    (parameter,) = workspace["parameters"]
    (reopened,) = parameter["experts"]
    assert (workspace["title"], parameter["name"], parameter["data"]) == ("New", "b", "7")
    assert (reopened["name"], reopened["chips"]["counts"]) == (" Ann ", [1, 3, 1])
    assert reopened["beliefs"] == ["P(x <= 0.333333) = 25%", "P(x <= 0.666667) = 80%", "mean = 0.49"]
    assert request_code(workspace) == build_code(edited + b",,,,mean = 0.49,\r\n", tmp_path) is not None


@pytest.mark.parametrize(
    "state", ["{", "[1]", '{"beliefs": 3}', '{"mode": "chips"}', '{"parameter": 3, "workspace": [1]}']
)
def test_damaged_state_leaves_visible_cells(state):
    csv.writer(text := io.StringIO()).writerows(
        [["parameter", "family", "belief", "workbench"], ["a", "poisson", "mean = 2", state]]
    )
    (parameter,) = open_sheet(text.getvalue().encode())["parameters"]
    assert parameter == {"name": "a", "experts": [{"family": "poisson", "beliefs": ["mean = 2"]}]}


def test_released_download_opens():
    text = "parameter,expert,support,family,belief,weight,description\r\n"
    text += "NA,A,unit,smooth,mean = 1,100,2020\r\nNA,NA,unit,smooth,,1,\r\nb,,,maxent,,,\r\n"
    workspace = open_sheet(text.encode("utf-8-sig"))
    experts = [
        (p["name"], e.get("name"), e.get("beliefs")) for p in workspace["parameters"] for e in p["experts"]
    ]
    assert experts == [("NA", "A", ["mean = 1"]), ("NA", "NA", None), ("b", None, None)]
    assert "unread" not in workspace and request_code(workspace) is None


SHEETS = {
    "beliefs": "Étude 7\nparameter;expert;support;family;belief;weight;description;pooling\n"
    "größe;Ann;positive;closest gamma;mean = 2,5;2;=SUM(A1);log\n;;;;sd = 1;;;\n"
    'größe;Bo;;gamma;90% CI = 1 to 5;1;;\n"a,""b";;[0, 100];maxent;mean = 30%;;;\n',
    "ranges": "variable,distribution,lower,upper\nyield,lognormal,2.5,9\nk,const,3,3\n",
    "model": "parameter,family,belief,formula,description\na,Normal,,,Intercept\nb,gamma,90% CI = 1 to 2,,\n"
    "c,gamma,90% CI = 1 to 3,,\nrisk(t),,,a + b * t,\nrisk(2),,90% CI = 1 to 9,,\n"
    'model,,"rank_corr(b, c) = 0.5",,\n',
    "three points": "task,min,most likely,max\ndesign,3,5,12\n",
    "quantiles": ",A,B\nL,0,0\n0.25,25,30\n0.5,30,35\n0.75,35,50\nU,100,100\n",
    "roulette": ",(0-1],(1-2],(2-3],(3-4]\nA,1,3,4,2\nB,0,2,0,1\n",
}


@pytest.mark.parametrize("layout", SHEETS)
def test_other_layouts_keep_their_priors(layout, tmp_path):
    data = SHEETS[layout].encode()
    workspace = open_sheet(data)
    downloaded = download_sheet(workspace)
    assert read_sheet(downloaded).title == read_sheet(data).title
    codes = build_code(data, tmp_path), request_code(workspace), build_code(downloaded, tmp_path)
    assert len({re.sub("//.*", "", code) for code in codes}) == 1


def test_only_dropped_rows_are_called_left_out():
    quantiles = open_sheet(b",A,B\nL,0,0\n0.25,25,thirty\n0.5,20,35\nU,100,100\n")["unread"]
    assert [(text.split(":")[0], "left out" in text) for text in quantiles] == [
        ("row 4 (expert A)", False),
        ("row 3 (expert B)", True),
    ]
