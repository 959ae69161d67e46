"""Reference cases: problems with independently computed answers, kept as JSON in cases/."""

import json
from pathlib import Path

import numpy as np
import pytest

import priorsmith as ps

REFUSALS = {"infeasible": ps.InfeasibleError, "no_optimum": ps.NoOptimumError, "input_error": ps.InputError}


def cases(name):
    """The cases of one file, as pytest parameters."""
    text = (Path(__file__).parent / "cases" / f"{name}.json").read_text(encoding="utf-8")
    return [pytest.param(case, id=case["id"]) for case in json.loads(text)]


def run(case):
    arguments = [getattr(ps, case["family"])] if "family" in case else []
    return getattr(ps, case["call"])(*arguments, *case["beliefs"], **case["options"])


def assert_right(case):
    if case["expect"] in REFUSALS:
        with pytest.raises(REFUSALS[case["expect"]]) as refusal:
            run(case)
        if "conflict" in case:
            assert refusal.value.conflict == case["conflict"]
        return
    prior = run(case)
    close = {"rtol": 0, "atol": case["tolerance"]}
    for method in {"logpdf", "cdf"} & case.keys():
        np.testing.assert_allclose(getattr(prior, method)(case["points"]), case[method], **close)
    if "entropy" in case:
        np.testing.assert_allclose(prior.entropy(), case["entropy"], **close)
    for level, value in case.get("ppf", []):
        np.testing.assert_allclose(prior.ppf(level), value, **close)
