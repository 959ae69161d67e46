"""What every command shares: output, files, errors and start-up, through `priorsmith maxent`."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

import priorsmith as ps
from priorsmith.cli import main
from priorsmith.errors import Advice, RecommendedCall, name_command, name_option

DIE = ("maxent", "mean = 4.5", "--support", "1..6")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    return CliRunner().invoke(main, arguments, prog_name="priorsmith")


def parse_json(result):
    return json.loads(result.stdout, parse_constant=pytest.fail)


def run_subprocess(*arguments, **environment):
    command = [sys.executable, "-X", "importtime", "-m", "priorsmith", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | environment)


def test_text_output_has_report_and_chart():
    output = run_command(*DIE).stdout
    assert "achieved" in output
    assert "█" in output


def test_json_plot_save_and_code_together(tmp_path):
    result = parse_json(
        run_command(
            *DIE, "--json", "--plot", "die.PNG", "--save", "die.json", "--to", "scipy", "--name", "roll"
        )
    )
    assert result["mean"] == pytest.approx(4.5) == ps.load("die.json").mean()
    assert result["report"]["beliefs"][0]["multiplier"] == pytest.approx(-0.37105, abs=1e-5)
    assert result["code"] == ps.load("die.json").code("scipy", "roll")
    assert (tmp_path / "die.PNG").read_bytes().startswith(b"\x89PNG")


def test_base():
    result = parse_json(run_command("maxent", "mean = 1", "--base", "Normal(0, 2)", "--json"))
    assert (result["mean"], result["sd"]) == pytest.approx((1, 2))


@pytest.mark.parametrize(
    "belief", ["-1 = mean", "-2<=mean<=-1", "-pi <= mean <= -1", "-sqrt(1)>=mean", "-.1e1=mean"]
)
@pytest.mark.parametrize("support", [("--support", "-3..3"), ("--support=-3..3",)])
def test_leading_minus_is_not_an_option(belief, support):
    assert parse_json(run_command("maxent", belief, *support, "--json"))["mean"] == pytest.approx(-1)


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (("maxent", "mean = 1", "--suport", "1..6"), 2, "--support"),
        (("maxent", "mean = 1", "-q"), 2, "-q"),
        (("maxnet",), 2, "did you mean maxent"),
        (("maxent", "meen = 1"), 2, "did you mean mean"),
        (("maxent", "mean", "=", "1"), 2, "quotes"),
        ((*DIE, "--plot", "die.txt"), 2, ".png"),
        (("maxent", "mean = 7", "--support", "1..6"), 3, "between 1 and 6"),
    ],
)
def test_errors(arguments, status, expected):
    plain, as_json = run_command(*arguments), run_command(*arguments, "--json")
    assert (plain.exit_code, as_json.exit_code, plain.stdout) == (status, status, "")
    assert expected in plain.stderr
    assert expected in parse_json(as_json)["error"]["message"]


def test_recommended_commands_succeed():
    arguments = ("maxent", "mean = 1", "sd = 1.5", "--support", "positive")
    calls = parse_json(run_command(*arguments, "--json"))["error"]["calls"]
    assert calls
    for call in calls:
        assert call in run_command(*arguments).stderr
        assert run_command(*shlex.split(call)[1:]).exit_code == 0


def test_errors_are_rendered_for_the_shell(monkeypatch):
    call = RecommendedCall("fit", ("mean = 1",), family="Gamma", closest=True)
    advice = [Advice(t"Pass {name_option('support', '[0, 1]')}"), Advice(t"Use {name_command('fit')}", call)]

    def raise_error(*beliefs, **options):
        raise ps.NoOptimumError(f"The text {call.python()} is quoted.", advice=advice)

    monkeypatch.setattr(ps, "maxent", raise_error)
    command = "priorsmith fit Gamma 'mean = 1' --closest"
    message = (
        f"The text {call.python()} is quoted.\nPass --support '[0, 1]'.\nUse priorsmith fit:\n  {command}"
    )
    assert run_command(*DIE).stderr == f"Error: {message}\n"
    assert parse_json(run_command(*DIE, "--json")) == {
        "error": {"type": "NoOptimumError", "message": message, "calls": [command]}
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("maxent 'mean = 1'", "--support"),
        ("maxent 'mean = 1' 'sd = 1.5' --support positive", "priorsmith "),
        ("smooth 'mode = 1' 'sd = 1'", "priorsmith fit"),
        ("fit normal 'mean = 1' 'median = 3' 'sd = 1'", "--closest"),
        ("fit beta 'mean = 30' 'sd = 10' --support '[0, 100]'", "--support"),
        ("suggest", "--about"),
        ("explain nonesuch", "priorsmith families"),
        ("show 'Poisson(3)' --worth 'Poisson(x)'", "--method moment"),
        ("pool 'Uniform(0, 1)' 'Uniform(2, 3)' --method log", "--method linear"),
        ("export 'Wishart(1, [[1, 0], [0, 1]])' --to stan", "priorsmith sample"),
    ],
)
def test_errors_use_no_python_syntax(line, expected):
    message = run_command(*shlex.split(line)).stderr
    assert expected in message
    assert not re.search(r"\bps\.|\b(support|closest|base|data|method)=", message)


def test_infeasible_error_json():
    error = parse_json(run_command("maxent", "mean = -1", "--support", "positive", "--json"))["error"]
    assert (error["type"], error["conflict"]) == ("InfeasibleError", [0])
    assert error["allowed"] == {"position": 0, "lower": pytest.approx(0, abs=1e-6), "upper": None}


@pytest.mark.parametrize("name", main.list_commands(None))
def test_command_help(name):
    assert f"  {name} " in run_command("--help").stdout
    assert run_command(name, "--help").stdout.startswith(f"Usage: priorsmith {name} ")


def test_unexpected_exception_has_no_traceback(monkeypatch):
    monkeypatch.setattr(ps, "maxent", lambda *beliefs, **options: 1 / 0)
    result = run_command(*DIE)
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: ZeroDivisionError")


@pytest.mark.parametrize(("plot", "save"), [("die.png", "missing/die.json"), ("missing/die.png", "die.json")])
def test_failed_write_leaves_no_files(tmp_path, plot, save):
    result = run_command(*DIE, "--plot", plot, "--save", save)
    assert (result.exit_code, result.stdout, list(tmp_path.iterdir())) == (2, "", [])


def test_help_skips_heavy_imports():
    result = run_subprocess("--help")
    assert "maxent" in result.stdout
    assert not any(name in result.stderr for name in ("numpy", "scipy", "matplotlib"))


def test_ascii_output_without_unicode():
    result = run_subprocess("maxent", "mean ≥ 4.5", "--support", "1..6", PYTHONIOENCODING="latin-1")
    assert result.stdout.isascii()
    assert "###" in result.stdout
    assert not any(name in result.stderr for name in ("scipy.stats", "scipy.optimize", "matplotlib"))


def test_fit_shift():
    result = parse_json(run_command("fit", "lognormal", "median = 1", "P90 = 10", "--shift", "-5", "--json"))
    assert result["mean"] == pytest.approx(ps.fit("lognormal", "median = 6", "P90 = 15").mean() - 5)


def test_show_transform():
    result = parse_json(run_command("show", "Normal(0, 1)", "--transform", "exp(x)", "--json"))
    assert result["family"] == "LogNormal"
