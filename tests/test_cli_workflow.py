"""The commands show, sample, update, pool and build."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import priorsmith as ps
from priorsmith.cli import main


@pytest.fixture(autouse=True)
def _create_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ps.fit(ps.Gamma, "mean = 2", "sd = 1").save("rate.json")
    Path("visits.csv").write_text("Ward visits\n\nWard;Count;Days\na;3;0,5\nb;9;4\n")
    Path("experts.csv").write_text(",A,B\nQ1,1,5\nQ3,3,7\n")


def run_command(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line))
    assert result.exit_code == status, result.output
    return result


def run_json_command(line):
    return json.loads(run_command(f"{line} --json").stdout)


def test_show():
    assert "sd = 1" in run_command("show rate.json").stdout
    assert run_json_command("show 'Beta(4, 16)' --worth 'Bernoulli(x)'")[
        "effective_sample_size"
    ] == pytest.approx(20)
    assert "Dirichlet" in run_command("show 'Dirichlet([1, 2])'").stdout


def test_sample():
    expected = ps.load("rate.json").rvs(70_000, rng=3)
    assert np.array_equal(
        np.array(run_command("sample rate.json -n 70000 --seed 3").stdout.split(), float), expected
    )
    assert len(run_json_command("sample 'Poisson(3)' -n 4")["draws"]) == 4
    run_command("sample 'Dirichlet([1, 2, 3])' -n 5 --out shares.csv")
    assert np.loadtxt("shares.csv", delimiter=",").sum(axis=1) == pytest.approx(np.ones(5))


@pytest.mark.parametrize(
    "arguments",
    ["--data '-1.5, 3'", "--data -1.5,3", "--data -1.5 3", "-1.5 3", "--data '-1,5; 3'", "--data [-1.5,3]"],
)
def test_update_number_formats(arguments):
    result = run_json_command(f"update 'Normal(0, 1)' 'Normal(x, 1)' {arguments}")
    assert result["mean"] == pytest.approx(0.5) and np.log(result["evidence"]) == pytest.approx(
        result["log_evidence"]
    )


def test_update_from_file():
    run_command(
        "update rate.json 'Poisson(x * days)' --data visits.csv --column count "
        "--save after.json --plot after.png"
    )
    assert (
        ps.load("after.json").values == pytest.approx((16, 6.5)) and Path("after.png").stat().st_size > 5000
    )


def test_update_compares_priors():
    result = run_json_command("update rate.json 'Poisson(x)' --data 3 --compare 'Exponential(rate=1)'")[
        "posteriors"
    ]
    assert [row["mean"] for row in result.values()] == pytest.approx([7 / 3, 2])


def test_pool():
    assert run_json_command("pool experts.csv")["mean"] == pytest.approx(4)
    assert run_json_command("pool experts.csv --weights B=3,A=1")["mean"] == pytest.approx(5)
    assert run_json_command("pool experts.csv --family logistic")["experts"]["B"]["family"] == "Logistic"
    result = run_json_command("pool rate.json 'Gamma(10, rate=5)' --method log --weights '2/3, 1/3'")
    assert result["parameters"] == pytest.approx({"shape": 6, "rate": 3})


def test_build_progress_and_code_output():
    Path("many.csv").write_text("variable,lower,upper\n" + "".join(f"v{i},{i},99\n" for i in range(60)))
    result = run_command("build many.csv --out out --to stan")
    assert result.stdout == Path("out/priors.stan").read_text() and "Making priors: 30/60" in result.stderr
    assert len(list(Path("out").iterdir())) == 62


def test_build_errors_recommend_commands():
    Path("beliefs.csv").write_text("parameter,belief,family\na,mean = 1,maxent\nb,mean = 1,normal\n")
    message = run_command("build beliefs.csv", 3).stderr
    assert "priorsmith maxent" in message and "priorsmith fit" in message
    assert "ps." not in message


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("show absent.json", 2, "cannot read absent.json"),
        ("show visits.csv", 2, "not a saved prior"),
        ("sample rate.json -n 1000000000", 2, "over the limit"),
        ("update rate.json 'Poisson(x)'", 2, "give the observations"),
        ("update rate.json 'Poisson(x)' --data visits.csv", 2, "choose one with --column"),
        ("update rate.json 'Normal(x, 1)' --data '2,2 3,4'", 2, "ambiguous"),
        ("update rate.json 'Normal(x, 1)' --data 1,,2", 2, "value 2 is nan"),
        ("update 'Beta(1, 1)' 'Uniform(0, x)' --data 2", 3, "impossible"),
        ("pool experts.csv rate.json", 2, "not both"),
        ("pool experts.csv --weights 1,2,3", 2, "give 2 weights"),
        ("pool rate.json rate.json --family beta", 2, "priors already"),
        ("build visits.csv --out out", 2, "none of the layouts"),
        ("build experts.csv --out rate.json", 2, "it is a file"),
    ],
)
def test_errors(line, status, message):
    assert message in run_command(line, status).stderr
    assert not Path("out").exists()
