"""Counts right answers on the reference cases of `fit`, for priorsmith and for PreliZ.

    python benchmarks/accuracy_fit.py

The comparison covers the cases that PreliZ has a call for: one interval, or three quartiles.
"""

import json
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import priorsmith as ps

CASES = Path(__file__).parent.parent / "tests" / "cases" / "fit.json"
EXPECTED_ERRORS = {"infeasible": ps.InfeasibleError, "no_optimum": ps.NoOptimumError}
OUTCOMES = ("right", "wrong, silently", "wrong, with a warning", "refused wrongly")
#: PreliZ stops its searches early, so a cdf within this counts as right for it.
PEER_TOLERANCE = 0.01


def build_preliz_call(case):
    """Return PreliZ's function and its arguments, or None if it has no way to state the case."""
    beliefs = "; ".join(case["beliefs"])
    if case["options"].keys() - {"nu"}:
        return None
    if match := re.fullmatch(r"P\((\S+) <=? x <=? (\S+)\) = (\S+)", beliefs):
        return "maxent", [float(part) for part in match.groups()]
    if match := re.fullmatch(
        r"quantile\(0.25\) = (\S+); quantile\(0.5\) = (\S+); quantile\(0.75\) = (\S+)", beliefs
    ):
        return "quartile", [float(part) for part in match.groups()]
    return None


def run_priorsmith(case):
    return ps.fit(case["family"], *case["beliefs"], **case["options"])


def run_preliz(case):
    import preliz

    function, arguments = build_preliz_call(case)
    prior = getattr(preliz, case["family"])(**case["options"])
    getattr(preliz, function)(prior, *arguments, plot=False)
    return prior


def classify_outcome(solve, case, tolerance):
    """Return one of the `OUTCOMES`. Where no prior exists, any refusal by a peer is right."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            prior = solve(case)
        except ImportError:
            raise
        except Exception as error:
            expected = EXPECTED_ERRORS.get(case["expect"], ()) if solve is run_priorsmith else Exception
            return OUTCOMES[0 if case["expect"] != "solved" and isinstance(error, expected) else 3]
        right = case["expect"] == "solved" and (
            np.abs(prior.cdf(np.array(case["points"])) - case["cdf"]).max() <= tolerance
            if "cdf" in case
            else all(prior.ppf(level) == value for level, value in case["ppf"])
        )
    warned = any(issubclass(warning.category, UserWarning) for warning in caught)
    return OUTCOMES[0 if right else 2 if warned else 1]


def format_rows():
    """Yield a Markdown table of the counts."""
    all_cases = json.loads(CASES.read_text(encoding="utf-8"))
    shared = [case for case in all_cases if build_preliz_call(case)]
    yield f"| Solver | Cases | {' | '.join(OUTCOMES)} |"
    yield "| --- " + "| ---: " * (len(OUTCOMES) + 1) + "|"
    for name, solve, cases, tolerance in (
        ("priorsmith, every case", run_priorsmith, all_cases, None),
        ("priorsmith, those that PreliZ can state", run_priorsmith, shared, None),
        (f"PreliZ, cdf within {PEER_TOLERANCE}", run_preliz, shared, PEER_TOLERANCE),
    ):
        try:
            counts = Counter(
                classify_outcome(solve, case, tolerance or case.get("tolerance")) for case in cases
            )
        except ImportError:
            yield f"| {name} | not installed |" + " |" * len(OUTCOMES)
        else:
            yield f"| {name} | {len(cases)} | {' | '.join(str(counts[key]) for key in OUTCOMES)} |"


if __name__ == "__main__":
    print(*format_rows(), sep="\n")
