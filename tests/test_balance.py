"""`balance` to margins, with many labels, and its report and plot."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import priorsmith as ps
from priorsmith.cli import main
from priorsmith.plots import new_figure

SAMPLE = {"sex": list("fffmmm"), "age": [20, 30, 60, 35, 50, 45], "band": [1, 2, 3, 1, 2, 3]}
AGES = np.array(SAMPLE["age"])


@pytest.mark.parametrize(
    "target",
    [
        {"sex": {"f": 700, "m": 300}, "age": 41},
        {"Sex": {"f": 0.7}, "age": np.float64(41)},
        {"sex": {"f": 70, "m": 30, "other": 0}, "age": 41},
        {"sex": pd.Series(list("fffffffmmm")).value_counts(), "age": 41},
        pd.DataFrame({"variable": ["sex", "sex", "age"], "level": ["f", "m", None], "target": [7, 3, 41]}),
        b"variable,level,target\nsex,f,700\nsex,m,300\nage,,41\n",
        b"target,level,variable\n700,f,sex\n300,m,sex\n41,,age\n",
        b"variable,value,share\nsex,f,70%\n,m,30%\nage,mean,41\n",
        b"Variable;Category;N;Mean\nage;;1000;41,0\nsex;f;700;\nsex;m;300;\n",
    ],
)
def test_margin_forms(target):
    weights = ps.balance(SAMPLE, to=ps.read_table(target) if isinstance(target, bytes) else target).weights
    expected = ps.solve([AGES, [1, 1, 1, 0, 0, 0]], [41, 0.7]).weights
    assert weights == pytest.approx(expected)


def test_rows_whose_labels_name_columns_are_not_margins():
    assert ps.balance(SAMPLE, to={"kind": ["sex", "age"], "age": [40, 42]}).weights @ AGES == pytest.approx(
        41
    )


def test_published_means_and_sds():
    weights = ps.balance(SAMPLE, to=ps.read_table(b"variable,mean,sd\nage,42,10\nband,2.2,\n")).weights
    assert (weights @ AGES, weights @ (AGES - 42) ** 2, weights @ SAMPLE["band"]) == pytest.approx(
        (42, 100, 2.2)
    )


def test_rounded_shares_are_rescaled():
    thirds = [f"P({event}) = 33.3%" for event in ("age < 33", "33 <= age < 48", "age >= 48")]
    for result in (ps.balance(SAMPLE, to={"band": {1: 0.33, 2: 0.33, 3: 0.33}}), ps.reweight(SAMPLE, thirds)):
        assert result.weights == pytest.approx(np.full(6, 1 / 6)) and "rescaled" in repr(result)
    overlapping = ps.reweight(SAMPLE, "P(age < 33) = 33.3%", "P(age < 55) = 66.6%")
    assert overlapping.measure("P(age < 33)") == pytest.approx(0.333)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ({"sex": {"f": 0.55, "m": 0.25}}, "add up to 0.8"),
        ({"sex": {"f": 700}}, "omits 'm'"),
        ({"sex": {"F": 7, "m": 3}}, "Did you mean 'f'"),
        ({"sex": {"f": -1, "m": 3}}, "0 or more"),
        ({"sex": 0.5}, "not a number"),
        ({"agee": 41}, "Did you mean 'age'"),
        ({"age": 41, "sex": ["f"]}, "must be a finite mean"),
        (b"variable,level,count,share\nsex,f,7,\nsex,m,,0.3\n", "row 3.*needs a label, and a count"),
        (b"variable,level,target\nsex,f,7\nsex,f,3\n", "row 3.*twice"),
        (b"variable,level,target\nsex,f,7\nsex,m,\n", "row 3.*needs a label, and a count"),
        (b"variable,level,target\nsex,f,7\nsex,m,3\nagee,,41\n", "row 4.*Did you mean 'age'"),
    ],
)
def test_invalid_margins(target, cause):
    with pytest.raises(ps.InputError, match=cause):
        ps.balance(SAMPLE, to=ps.read_table(target) if isinstance(target, bytes) else target)


@pytest.mark.parametrize("bounds", [{}, {"min_weight_ratio": 0.5, "max_weight_ratio": 1.7}])
def test_many_labels_meet_the_optimality_conditions(bounds):
    rng = np.random.default_rng(0)

    def draw_table(size, mean):
        labels = {name: rng.integers(count, size=size).astype(str) for name, count in (("g", 60), ("h", 30))}
        return labels | {"x": rng.normal(mean, size=size)}

    table, target = draw_table(6000, 0.0), draw_table(30_000, 0.2)
    result = ps.balance(table, to=target, **bounds)
    features = [table[name] == label for name in "gh" for label in np.unique(table[name])] + [table["x"]]
    expected = [np.mean(target[name] == label) for name in "gh" for label in np.unique(table[name])]
    assert features @ result.weights == pytest.approx([*expected, target["x"].mean()], abs=1e-10)
    ratios, tilt = 6000 * result.weights, np.exp(-result.multipliers @ features)
    tilt *= np.median(ratios / tilt)
    assert ratios == pytest.approx(tilt.clip(*bounds.values()) if bounds else tilt, rel=1e-8)


def test_zero_share_conflicts_with_a_minimum_ratio():
    table = {"g": (np.arange(300) % 30).astype(str)}
    with pytest.raises(ps.InfeasibleError, match=r"min_weight_ratio=0\.1"):
        ps.balance(table, to={"g": {label: int(label > 0) for label in range(30)}}, min_weight_ratio=0.1)


def test_conflict_among_many_labels_has_a_short_message():
    labels = np.arange(3000) % 300
    table = {"g": labels.astype(str), "x": labels}
    with pytest.raises(ps.InfeasibleError) as caught:
        ps.balance(table, to={"g": dict.fromkeys(range(300), 1), "x": 200})
    assert len(str(caught.value)) < 9 * 100 and str(caught.value).count("\n") < 9


def test_report_and_plot_show_the_target():
    target = {"sex": list("fffm"), "age": [30, 34, 38, 42]}
    result = pickle.loads(pickle.dumps(ps.balance(SAMPLE, to=target)))
    expected = [
        (-0.25 / (0.75 * 0.25) ** 0.5, 0),
        (0.25 / (0.75 * 0.25) ** 0.5, 0),
        (4 / np.std(target["age"]), 0),
    ]
    assert np.array(result.report.standardized_differences) == pytest.approx(np.array(expected), abs=1e-9)
    assert "std diff before" in repr(result) and "0.894" in repr(result)
    bars, _ = result.plot(figure=new_figure())
    assert [segment[0, 1] for segment in bars.collections[0].get_segments()] == [0.75, 0.25]


def test_command_takes_margins_and_bounds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(SAMPLE).to_csv("in.csv", index=False)
    Path("margins.csv").write_text("variable,level,target\nsex,f,700\nsex,m,300\n")

    def run(*options):
        return CliRunner().invoke(main, ["balance", "in.csv", "--to", "margins.csv", *options])

    output = json.loads(run("--confidence", "50%", "--min-weight-ratio", "0.5", "--json").stdout)
    assert output["weights"] == pytest.approx([0.2] * 3 + [0.4 / 3] * 3)
    assert output["report"]["standardized_differences"][0]["after"] == pytest.approx(-0.1 / 0.21**0.5)
    failed = run("--max-weight-ratio", "1.2")
    assert failed.exit_code == 3 and "--max-weight-ratio 1.41" in failed.stderr
