"""The commands for priors from earlier studies, and their sections of the report."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import priorsmith as ps
from priorsmith.cli import main

DESIGN = "design --arm rate 'Beta(1, 1)' 'Binomial(20, x)' --success 'P(rate > 0.3) > 0.95'"


@pytest.fixture(autouse=True)
def _write_trials(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("trials.csv").write_text("study,events,total\n<b>A,23,107\nB,12,44\n")


def run_command(line):
    return CliRunner().invoke(main, shlex.split(line), prog_name="priorsmith")


def run_json(line):
    result = run_command(f"{line} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout, parse_constant=pytest.fail)


def test_workflow_matches_library():
    analysis = ps.fit_meta_analysis("trials.csv", "binomial", tau_prior=0.3)
    assert (
        run_json("meta-analysis trials.csv binomial --tau-prior 0.3 --save a.json --plot a.png")
        == analysis.to_dict()
    )
    mixture = ps.fit_mixture(analysis.predictive, "Beta", 2)
    assert run_json("mixture beta a.json --components 2 --save b.json")["prior"] == repr(mixture)
    assert run_json("robustify b.json 20% --save c.json")["prior"] == repr(mixture.robustify(0.2))
    assert run_json("predict c.json 'Binomial(24, x)'")["mean"] == pytest.approx(
        24 * (0.8 * mixture.mean() + 0.1)
    )


def test_design_scenarios():
    result = run_json(
        f"{DESIGN} --true rate 0.3 --true rate 'Beta(6, 4)' --save design.json --plot design.svg"
    )
    assert result["outcomes"] == {"lowest": [10], "highest": [20], "can_succeed": [True]}
    expected = stats.binom.sf(9, 20, 0.3), stats.betabinom.sf(9, 20, 6, 4)
    assert [row["success_probability"] for row in result["scenarios"]] == pytest.approx(expected)
    assert f"{expected[0]:.6g}" in run_command("design design.json --true rate 0.3").stdout


def test_draws_and_power():
    draws = np.random.default_rng(0).gamma(3, size=500)
    Path("draws.csv").write_text("chain,rate\n" + "".join(f"1,{x}\n" for x in draws))
    assert run_json("mixture gamma --data draws.csv --column rate")["prior"] == repr(
        ps.fit_mixture(draws, "Gamma")
    )
    assert run_json("smooth --data draws.csv --column rate")["mean"] == pytest.approx(
        ps.smooth(data=draws).mean()
    )
    assert stats.kstest(draws, ps.smooth(data=draws).cdf).pvalue > 0.05
    assert run_json("update 'Beta(1, 1)' 'Binomial(40, x)' --data 10 --power 0.5")["prior"] == repr(
        ps.Beta(6, 16)
    )


def test_reports_hold_sections_and_escape_labels():
    run_json("meta-analysis trials.csv binomial --save a.json --report a.html")
    run_json(f"{DESIGN} --save design.json --report design.html")
    Path("sheet.csv").write_text("parameter,belief,family\nrate,mean = 2,exponential\n")
    run_json("build sheet.csv --out priors --evidence a.json --evidence design.json")
    analysis, design, sheet = (
        Path(name).read_text() for name in ("a.html", "design.html", "priors/report.html")
    )
    assert all("&lt;b&gt;A" in page and "<b>" not in page for page in (analysis, sheet))
    assert all("10 to 20" in page and "type I error is 0.048" in page for page in (design, sheet))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("meta-analysis trials.csv poisson --mean-prior 'Normal(0, 4)'", "columns events and exposure"),
        ("meta-analysis trials.csv binomial --report trials.csv", "trials.csv"),
        ("mixture beta", "either PRIOR or --data"),
        ("mixture beta --data trials.csv", "--column"),
        ("robustify 'Normal(0, 1)' 0.2", "--vague"),
        ("robustify 'Beta(2, 3)' half", "weight must be a probability"),
        ("design", "--arm and --success"),
        (f"{DESIGN} --true other 0.3 --report design.html", "needed for rate"),
    ],
)
def test_invalid_command_writes_nothing(line, message):
    result = run_command(line)
    assert result.exit_code == 2 and message in result.output
    assert [path.name for path in Path().iterdir()] == ["trials.csv"]
    assert Path("trials.csv").read_text().startswith("study")
