"""Install the peers, time priorsmith beside them, and print a Markdown table.

    python3.14 benchmarks/run.py              every topic
    python3.14 benchmarks/run.py maxent fit   some topics
    python benchmarks/run.py --here maxent    in this environment, with whichever peers it has

The exit status is 1 if an answer was wrong or a target was not met.
"""

import argparse
import compileall
import importlib
import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOPICS = sorted(path.stem.removeprefix("bench_") for path in ROOT.glob("benchmarks/bench_*.py"))


def run_in_own_environment() -> int:
    home = ROOT / ".venv-benchmarks"
    python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
    venv.create(home, with_pip=True)
    install = [python, "-m", "pip", "install", "--quiet"]
    requirements = ["--editable", ROOT, "--requirement", ROOT / "benchmarks/requirements.txt"]
    subprocess.run([*install, *requirements], check=True, stdout=sys.stderr)
    # entropy-pooling declares Python < 3.14, but it is pure Python and needs only NumPy and SciPy.
    peer = ["--ignore-requires-python", "--no-deps", "entropy-pooling"]
    subprocess.run([*install, *peer], check=True, stdout=sys.stderr)
    return subprocess.run([python, __file__, "--here", *sys.argv[1:]], check=False).returncode


def run_here(options: argparse.Namespace) -> int:
    sys.path.insert(0, str(ROOT))
    # An installed package has its bytecode, as the peers do. A checkout may not.
    compileall.compile_dir(ROOT / "src", quiet=1)
    import numpy as np
    import scipy

    from benchmarks.harness import HEADER, Results

    seed = int(np.random.default_rng().integers(2**32)) if options.seed is None else options.seed
    print(
        f"Median times on {platform.system()} {platform.machine()} with {os.cpu_count()} cores, Python "
        f"{platform.python_version()}, NumPy {np.__version__}, SciPy {scipy.__version__}; seed {seed}."
    )
    results = Results(np.random.default_rng(seed), options.seconds)
    for topic in options.topics or TOPICS:
        module = importlib.import_module(f"benchmarks.bench_{topic}")
        print(f"\n### {topic}\n\n{HEADER}")
        cases = (case for case in module.cases() if options.match.lower() in case.name.lower())
        for row in results.rows(cases, brief=options.brief):
            print(row, flush=True)
        for row in module.tables() if hasattr(module, "tables") and not options.match else ():
            print(row, flush=True)
    if results.shortfalls:
        print("\n### Shortfalls\n", *results.shortfalls, sep="\n- ")
    return 1 if results.shortfalls else 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(TOPICS)}")
    parser.add_argument("--here", action="store_true", help="install nothing, and use this environment")
    parser.add_argument("--match", default="", help="run only the cases whose name holds this text")
    parser.add_argument("--brief", action="store_true", help="show only the mean of a group of cases")
    parser.add_argument("--seconds", type=float, default=1.0, help="time to spend on each quick case")
    parser.add_argument("--seed", type=int, help="repeat an earlier run's inputs")
    options = parser.parse_args()
    if unknown := set(options.topics) - set(TOPICS):
        parser.error(f"no topic {', '.join(unknown)}; the topics are {', '.join(TOPICS)}")
    return run_here(options) if options.here else run_in_own_environment()


if __name__ == "__main__":
    sys.exit(main())
