"""Counts correct results from `maxent`: on random problems, and beside a textbook solver on known cases.

    python benchmarks/accuracy_maxent.py [PROBLEMS [FIRST_SEED]]

The default is 5,000 problems from a fresh seed. The exit status is 1 if any result is wrong, or if more than
0.5% end in a ConvergenceError.
"""

import json
import math
import sys
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

from benchmarks.textbook import solve_textbook  # noqa: E402
from priorsmith.beliefs.breakpoints import find_breakpoints  # noqa: E402
from priorsmith.beliefs.expressions import evaluate_expression  # noqa: E402
from priorsmith.beliefs.forms import parse_support  # noqa: E402
from priorsmith.beliefs.parser import parse_beliefs  # noqa: E402
from priorsmith.methods.maxent.free_mean import find_free_means  # noqa: E402
from priorsmith.methods.maxent.problem import build_problem  # noqa: E402
from tests.problems import classify_result, generate_problem  # noqa: E402
from tests.reference import assert_right  # noqa: E402

#: The textbook solver stops early, so a log density within this counts as correct for it.
PEER_TOLERANCE = 0.01
#: It is stopped after this long on one case, which counts as a refusal.
PEER_TIMEOUT_SECONDS = 5


def tabulate_random_problems(count, first):
    """Return a Markdown table of the results by kind of problem, and whether the run passes."""
    counts, slowest = defaultdict(Counter), defaultdict(float)
    for seed in range(first, first + count):
        problem, start = generate_problem(seed), time.perf_counter()
        found = classify_result(problem)
        slowest[problem.kind] = max(slowest[problem.kind], time.perf_counter() - start)
        if found != "correct":
            print(f"seed {seed}: {found.splitlines()[0]}", file=sys.stderr)
        counts[problem.kind][found if found in ("correct", "undecided") else "wrong"] += 1
    counts["all"], slowest["all"] = sum(counts.values(), Counter()), max(slowest.values())
    rows = [
        "| Problems | Count | Right | Wrong | ConvergenceError | Slowest |",
        "| --- " + "| ---: " * 5 + "|",
    ]
    for kind, n in counts.items():
        rows.append(
            f"| {kind} | {n.total()} | {n['correct']} | {n['wrong']} | {n['undecided']} "
            f"| {slowest[kind]:.2f} s |"
        )
    return rows, not counts["all"]["wrong"] and counts["all"]["undecided"] < 0.005 * count


def check_priorsmith(case):
    try:
        assert_right(case)
    except BaseException:
        return "wrong"
    return "correct"


def check_textbook(case):
    """The textbook solver receives our reduction of the beliefs to expectations, and our break points."""
    support = parse_support(case["options"]["support"])
    constraints = build_problem(parse_beliefs(case["beliefs"]), support, None).constraints
    deadline, ends = time.perf_counter() + PEER_TIMEOUT_SECONDS, (support.lower, support.upper)

    def function(feature):
        def values(x):
            if time.perf_counter() > deadline:
                raise TimeoutError
            return 1.0 * evaluate_expression(feature, {"x": x})

        return values

    sides = [
        (function(c.feature), *bounds)
        for c in constraints
        for bounds in (
            [(c.lower, c.upper)] if c.lower == c.upper else [(c.lower, math.inf), (-math.inf, c.upper)]
        )
        if any(map(math.isfinite, bounds))
    ]
    breaks = sorted({at for c in constraints for at in find_breakpoints(c.feature, *ends)})
    try:
        functions, lower, upper = ([side[i] for side in sides] for i in range(3))
        solution = solve_textbook(
            functions, lower, upper, ends, breaks, support.discrete, getattr(support, "values", None)
        )
        if solution.success and case["expect"] == "solved":
            method = "logpdf" if "logpdf" in case else "cdf"
            errors = np.abs([getattr(solution, method)(x) for x in case["points"]] - np.array(case[method]))
            return "correct" if errors.max() < PEER_TOLERANCE else "wrong"
    except ArithmeticError, ValueError, TimeoutError:
        solution = None
    if solution and solution.success:
        return "wrong"
    return "failed" if case["expect"] == "solved" else "correct"


def tabulate_reference_cases():
    all_cases = [
        case
        for name in ("maxent", "maxent_edges")
        for case in json.loads((ROOT / "tests" / "cases" / f"{name}.json").read_text(encoding="utf-8"))
        if case["expect"] != "input_error"
    ]
    # The textbook solver has no form for a spread without its mean.
    shared = [case for case in all_cases if not find_free_means(parse_beliefs(case["beliefs"]))]
    yield "| Solver | Reference cases | Count | Right | Wrong, as if right | Gave up |"
    yield "| --- | --- " + "| ---: " * 4 + "|"
    for name, check, cases in (
        ("priorsmith", check_priorsmith, all_cases),
        ("L-BFGS-B with `quad`", check_textbook, shared),
    ):
        for kind, solvable in (("solvable", True), ("with no answer", False)):
            with warnings.catch_warnings(action="ignore"):
                n = Counter(check(case) for case in cases if (case["expect"] == "solved") == solvable)
            yield f"| {name} | {kind} | {n.total()} | {n['correct']} | {n['wrong']} | {n['failed']} |"


def build_tables(count=5000, first=None):
    first = int(np.random.default_rng().integers(10**9)) if first is None else first
    table, passed = tabulate_random_problems(count, first)
    return [*tabulate_reference_cases(), "", f"Random problems from seed {first}:", "", *table], passed


if __name__ == "__main__":
    lines, passed = build_tables(*map(int, sys.argv[1:]))
    print(*lines, sep="\n")
    sys.exit(not passed)
