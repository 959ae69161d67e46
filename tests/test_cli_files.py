"""The command line drops no input file and overwrites none."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import priorsmith as ps
from priorsmith.cli import main


@pytest.fixture(autouse=True)
def _create_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("a.csv").write_text("mu,days\n1,1\n2,1\n3,2\n")
    Path("b.csv").write_text("days;MU\n2,0;5\n3;6\n1;7\n")
    Path("matrix.csv").write_text("1,2,3\n")
    Path("experts.csv").write_text(",A\nL,0\n0.25,12\n0.5,20\n0.75,27\nU,100\n")
    ps.Normal(0, 1).save("prior.json")
    Path("symlink.png").symlink_to("a.csv")
    Path("dangling.json").symlink_to("new.png")
    os.link("a.csv", "hardlink.csv")


def run_command(line):
    return CliRunner().invoke(main, shlex.split(line), prog_name="priorsmith")


def read_directory():
    return {path: path.exists() and path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "fit normal --data a.csv --column mu --save a.csv",
        "fit normal --data b.csv --data a.csv --column mu --save ./hardlink.csv",
        "fit normal --data a.csv --column mu --save ~/a.csv",
        "fit normal --data a.csv --column mu --save new.json --plot symlink.png",
        "update prior.json 'Normal(x, 1)' --data 1 --save prior.json",
        "update prior.json 'Normal(x, 1)' a.csv --column mu --save a.csv",
        "maxent 'mean = 1' --base prior.json --save prior.json",
        "maxent 'mean = 2' --support 1..6 --save dangling.json --plot new.png",
        "show prior.json --save prior.json",
        "sample prior.json --out prior.json",
        "pool experts.csv --save experts.csv",
        "build experts.csv --out experts.csv",
        "solve matrix.csv 2 --out matrix.csv",
        "reweight a.csv 'mean(mu) = 2' --out hardlink.csv",
        "reweight a.csv 'mean(mu) = 2' --out new.csv --plot symlink.png",
        "balance b.csv days --to a.csv --out a.csv",
    ],
)
def test_output_never_overwrites_an_input_or_another_output(line):
    expected = read_directory()
    result = run_command(line)
    assert (result.exit_code, read_directory()) == (2, expected)
    assert "would overwrite" in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        "balance a.csv --to b.csv --to=a.csv",
        "maxent 'mean = 1' --base prior.json --base 'Normal(0, 2)'",
        "sample prior.json --out one.csv --save two.csv",
        "show prior.json --plot one.png --plot two.svg",
        "reweight a.csv 'mean(mu) = 2' --sheet one --sheet two",
    ],
)
def test_repeated_single_file_option_is_rejected(line):
    result = run_command(line)
    assert result.exit_code == 2
    assert "takes one value" in result.stderr


def test_repeated_data_is_concatenated():
    fitted = json.loads(run_command("fit normal --data a.csv --data b.csv --column mu --json").stdout)
    assert fitted["mean"] == pytest.approx(4)
    assert fitted["input_notes"] == ["Concatenated 6 rows from 2 files."]
    line = "update 'Gamma(2, rate=1)' 'Poisson(x * days)' --data a.csv --data b.csv --column mu --json"
    assert json.loads(run_command(line).stdout)["mean"] == pytest.approx((2 + 24) / (1 + 10))
    Path("c.csv").write_text("tau\n1\n2\n")
    result = run_command("fit normal --data a.csv --data c.csv --column mu")
    assert result.exit_code == 2
    assert "c.csv has no column 'mu'" in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        "fit normal --data in.csv --column größe",
        "fit normal --data in.csv --column größe --to stan",
        "update prior.json 'Normal(x, 1)' --data in.csv --column größe",
        "reweight in.csv 'mean(größe) = 2.5'",
        "balance a.csv mu --to in.csv",
        "solve row.csv 2",
    ],
)
def test_summary_names_the_encoding(line):
    Path("in.csv").write_text("größe,mu\n1,2\n2,2\n4,3\n", encoding="utf-16")
    Path("row.csv").write_text("1,2,3\n", encoding="utf-16")
    result = run_command(line)
    assert result.exit_code == 0
    assert "was decoded as utf-16" in result.output
    assert "is not valid utf-8" in run_command(f"{line} --encoding utf-8").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v is enforced only on Linux")
@pytest.mark.parametrize("path", ["empty.csv", "/dev/stdin"])
def test_empty_file_under_a_memory_limit(path):
    Path("empty.csv").touch()
    command = [sys.executable, "-m", "priorsmith", "fit", "normal", "--data", path]
    result = subprocess.run(
        ["sh", "-c", 'ulimit -v 4000000 && exec "$@"', "sh", *command],
        input="",
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert (result.returncode, result.stderr) == (2, f"Error: {path} is empty\n")


@pytest.mark.parametrize("command", [["smooth"], ["mixture", "normal"]])
def test_draws_from_several_files_are_concatenated(command, tmp_path):
    arguments, draws = [], np.random.default_rng(0).normal([[0], [8]], size=(2, 500))
    for index, chain in enumerate(draws):
        np.savetxt(path := tmp_path / f"chain{index}.csv", chain, header="b", comments="")
        arguments += ["--data", str(path)]
    result = CliRunner().invoke(main, [*command, *arguments, "--save", str(tmp_path / "prior.json")])
    assert result.exit_code == 0, result.output
    assert ps.load(tmp_path / "prior.json").cdf(4) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("name", ["bounds", "design", "expert-scores"])
def test_show_prints_a_saved_result_that_is_not_a_prior(name):
    path = Path(__file__).parent / "saved" / "v1" / f"{name}.json"
    assert CliRunner().invoke(main, ["show", str(path)]).stdout.strip() == repr(ps.load(path))
    data = json.loads(CliRunner().invoke(main, ["show", str(path), "--json"]).stdout)
    assert data.keys() == ps.load(path).to_dict().keys()
