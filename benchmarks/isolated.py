"""Peers that need an older interpreter or older libraries, each in an environment and process of its own."""

import functools
import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
#: Follows the peer's source. Each input line is an argument of `run`, and each output line a result.
SERVER_LOOP = """
import contextlib, json, sys
for line in sys.stdin:
    with contextlib.redirect_stdout(sys.stderr):
        result = run(json.loads(line))
    print(json.dumps(result), flush=True)
"""


@functools.cache
def start_isolated_peer(version: str, requirements: tuple[str, ...], source: str) -> Callable:
    """Return a proxy for the function `run` in `source`, whose argument and result are JSON data.

    On first use, `requirements` are installed for Python `version`. If that is not on PATH, this raises
    `ImportError`, which the harness reports as a peer that is not installed.
    """
    home = ROOT / f".venv-benchmarks-{requirements[0]}"
    python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if not (marker := home / "installed").exists():
        if not (interpreter := shutil.which(f"python{version}")):
            raise ImportError(f"{requirements[0]} needs python{version}")
        # A pyenv shim runs only the selected version.
        subprocess.run(
            [interpreter, "-m", "venv", home], check=True, env=environment | {"PYENV_VERSION": version}
        )
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", *requirements], check=True, env=environment
        )
        marker.touch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([python, "-c", source + SERVER_LOOP], text=True, env=environment, **pipes)

    def call_peer(argument: object) -> object:
        print(json.dumps(argument), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return call_peer
