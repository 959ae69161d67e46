"""`maxent` on beliefs that have no solution, and on invalid input."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest

import priorsmith as ps
from priorsmith.beliefs.parser import parse_beliefs
from priorsmith.diagnostics.maxent import explain_maxent_failure
from priorsmith.distributions.freeform import Freeform
from priorsmith.methods.maxent import solver
from priorsmith.methods.maxent.grid import DiscretizedProblem
from priorsmith.methods.maxent.problem import NewtonStall
from priorsmith.methods.result import SolverResult, Status
from priorsmith.supports import REAL_LINE


def catch_error(error_type, *beliefs, **options):
    with pytest.raises(error_type) as caught:
        ps.maxent(*beliefs, **options)
    return caught.value


@pytest.mark.parametrize(
    ("beliefs", "support", "conflict", "allowed"),
    [
        (["mean = 1", "P(x < 9) >= 0.1", "P(x > 10) = 0.2"], "positive", [0, 2], (2, 0, 0.1)),
        (["mean = 1e-9", "P(x > 1e-8) = 0.1000001"], "positive", [0, 1], (1, 0, 0.1)),
        (["median = 10", "mean = 4"], "positive", [0, 1], (1, 5, math.inf)),
        (["mean = 0.2", "sd = 0.45"], "unit", [0, 1], (1, 0, 0.4)),
        (["mean = 0.5", "sd = 0.6"], "unit", [1], (1, 0, 0.5)),
        (["mean = 7"], "1..6", [0], (0, 1, 6)),
        (["mean = 2.5", "var = 0.2"], "counts", [0, 1], (1, 0.25, math.inf)),
        (["quantile(0.25) = 3", "quantile(0.75) = 1"], "real", [0, 1], (1, 3, math.inf)),
        (["median = 2", "median = 5"], "[0, 10]", [0, 1], (1, 2, 2)),
        (["median >= 5", "median <= 2"], "[0, 10]", [0, 1], (1, 5, 10)),
        (["E[x | x > 2] = 1"], "[0, 10]", [0], (0, 2, 10)),
        (["mean = 0", "sd = 1", "skewness = 2", "kurtosis = 4"], "real", [0, 1, 2, 3], (3, 5, math.inf)),
        (["mean = 1", "E[log(x)] = 0.2"], "positive", [0, 1], (1, -math.inf, 0)),
        (["P(x = 3) = 0.1"], "[0, 10]", [0], (0, 0, 0)),
    ],
)
def test_minimal_conflict_and_allowed_range(beliefs, support, conflict, allowed):
    error = catch_error(ps.InfeasibleError, *beliefs, support=support)
    assert error.conflict == conflict
    assert (error.allowed.position, error.allowed.lower, error.allowed.upper) == pytest.approx(
        allowed, rel=1e-6
    )


def test_conflict_error_pickles():
    error = pickle.loads(
        pickle.dumps(catch_error(ps.InfeasibleError, "mean = 1", "P(x > 10) = 0.2", support="positive"))
    )
    assert str(error) == "with mean = 1 on (0, inf), P(x > 10) can be at most 0.1; you stated 0.2"
    assert error.conflict == [0, 1]


@pytest.mark.parametrize(
    ("beliefs", "support"),
    [
        (["mean = 1"], "unit"),
        (["mean = 0.2", "var = 0.16"], "unit"),
        (["mean = 3", "sd = 0"], "real"),
        (["mean = 1", "E[x^2] = 1"], "real"),
        (["E[abs(x - 2)] = 3", "E[x^2] <= 1"], "real"),
    ],
)
def test_point_mass_solution_is_infeasible(beliefs, support):
    assert "very limit" in str(catch_error(ps.InfeasibleError, *beliefs, support=support))


@pytest.mark.parametrize(
    ("beliefs", "conflict"),
    [(["E[x | x > 20] <= 30"], [0]), (["P(x > 5 | x > 2) = 0.5", "P(x > 2) = 0"], [0, 1])],
)
def test_condition_requires_positive_probability(beliefs, conflict):
    assert catch_error(ps.InfeasibleError, *beliefs, support="[0, 10]").conflict == conflict


def test_conflict_excludes_unrelated_beliefs():
    beliefs = [f"P(x > {k}) <= {1 - k / 100}" for k in range(1, 60)]
    assert catch_error(ps.InfeasibleError, *beliefs, "P(x > 59.5) >= 0.415", support="[0, 100]").conflict == [
        58,
        59,
    ]


@pytest.mark.parametrize(
    ("beliefs", "options", "reason", "verbs"),
    [
        (
            ["median = 4", "quantile(0.9) = 10"],
            {"support": "positive"},
            "has no limit",
            {"smooth", "fit", "maxent"},
        ),
        (["median = 4", "quantile(0.9) = 10"], {"support": "counts"}, "has no limit", {"smooth", "maxent"}),
        (["mean = 3"], {}, "has no limit", {"maxent"}),
        (["mean = 0", "E[2 * x] = 0"], {}, "has no limit", {"maxent"}),
        (["E[log(x)] = 0.2"], {"support": "positive"}, "has no limit", {"maxent"}),
        (["mean = 1", "sd = 1.5"], {"support": "positive"}, "not reached", {"smooth", "fit", "maxent"}),
        (["mean = 1e-9", "sd >= 2e-9"], {"support": "positive"}, "not reached", {"maxent"}),
        (["mean = 2", "var = 10"], {"support": "counts"}, "not reached", {"fit", "maxent"}),
        (["mean = 0", "sd = 1", "skewness = 0.5", "kurtosis >= 3.5"], {}, "not reached", {"maxent"}),
        (
            ["mean = 1", "sd = 1", "E[max(x - 5, 0)^2] = 0.5"],
            {"support": "positive"},
            "not reached",
            {"maxent"},
        ),
        (["E[1 / sqrt(x)] = 5"], {"support": "unit"}, "not reached", {"maxent"}),
        (["mean = 3"], {"base": "LogNormal(0, 1)"}, "not reached", {"maxent"}),
        (["sd = 1"], {}, "mean is missing", {"maxent"}),
        (["sd = 1", "1 <= mean <= 2"], {}, "mean is missing", {"maxent"}),
        (["sd = 1.35", "E[x | x > 5] >= 8"], {}, "mean is missing", {"maxent"}),
        (["sd = 3"], {"support": "counts"}, "mean is missing", {"maxent"}),
    ],
)
def test_no_optimum_cause_and_recommended_calls(beliefs, options, reason, verbs):
    error = catch_error(ps.NoOptimumError, *beliefs, **options)
    assert reason in str(error)
    assert {call.verb for call in error.calls} >= verbs
    call_lines = [line.strip() for line in str(error).splitlines() if line.startswith("  ")]
    assert len(call_lines) == len(error.calls)
    for line in call_lines:
        report = eval(line, {"ps": ps}).report
        assert report.met
        assert [belief.text for belief in report.beliefs][: len(beliefs)] == beliefs


def test_advice_for_python_function_has_no_call():
    error = catch_error(
        ps.NoOptimumError, ps.expectation(np.square, equals=3.25), "mean = 1", support="positive"
    )
    assert 'use ps.maxent with the same arguments, support="[0, ' in str(error)


@pytest.mark.parametrize(
    ("function", "expected_text"),
    [
        (np.log, "returned nan"),
        (lambda x: np.where(x > 500, np.nan, x * x), "returned nan"),
        (lambda x: 1.0, "shape"),
        (lambda x: x[:-1], "shape"),
        (math.sin, "raised TypeError"),
        (lambda x: x + 1j, "real numbers"),
        (lambda x: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_invalid_python_function_error(function, expected_text):
    assert expected_text in str(catch_error(ps.InputError, ps.expectation(function, equals=1), "mean = 0"))


@pytest.mark.parametrize(
    ("beliefs", "options", "expected_text"),
    [
        (["mode = 2"], {}, "ps.fit"),
        (["skewness = 1", "mean = 0"], {}, 'add "sd = ..."'),
        (["sd(x) = 1", "sd(log(x)) = 1"], {"support": "positive"}, "only one mean free"),
        (["E[log(x)] = 1"], {"support": "counts"}, "undefined at x = 0"),
        (["E[sqrt(100 - x)] = 9", "mean = 1"], {"support": "positive"}, "undefined at x = 100"),
        (["mean = 9^9^9^9"], {}, "large"),
        (["mean = " + "(" * 10_000 + "1"], {}, "nest"),
        (["mean = 5"], {"support": "0..10^18"}, "0..inf"),
        (["mean = 1e200", "sd = 1"], {}, "Change the units"),
        (["mean = 0.5"] * 501, {"support": "unit"}, "at most 500"),
        (["P(sin(x) > 0) = 0.3"], {}, "narrower support"),
        (["mean = -1"], {"support": "[-2, -1]", "base": "Exponential(rate=1)"}, "no probability"),
        (["mean = 1"], {"base": ps.Dirichlet([1, 1])}, "one variable"),
    ],
)
def test_invalid_input_error(beliefs, options, expected_text):
    assert expected_text in str(catch_error(ps.InputError, *beliefs, **options))


@pytest.mark.parametrize("mean_log", [-100, -1000])
def test_precision_limit_raises_convergence_error(mean_log):
    error = catch_error(ps.ConvergenceError, "mean = 1", f"E[log(x)] = {mean_log}", support="positive")
    assert "floating-point" in str(error)


@pytest.mark.parametrize(
    ("beliefs", "support"),
    [
        (["mean = 3", "sd = 2"], "real"),
        (["mean = 4.5"], "1..6"),
        (["mean = 3", "P(x > 10) <= 1%"], "positive"),
        (["quantile(0.3) = 2"], "[0, 10]"),
    ],
)
def test_final_check_rejects_inaccurate_multipliers(monkeypatch, beliefs, support):
    maximize_entropy = solver.maximize_entropy

    def perturb_optimum(problem):
        optimum = maximize_entropy(problem).value
        multipliers = optimum.multipliers * (1 + 1e-4)
        terms = [(-multiplier, problem.center_feature(row)) for row, multiplier in enumerate(multipliers)]
        prior = Freeform.from_mesh(
            terms, problem.support, DiscretizedProblem(problem).mesh.bisect_all_panels()
        )
        return SolverResult(Status.SOLVED, replace(optimum, multipliers=multipliers, prior=prior))

    monkeypatch.setattr(solver, "maximize_entropy", perturb_optimum)
    assert "was not returned" in str(catch_error(ps.ConvergenceError, *beliefs, support=support))


def test_newton_stall_advice_matches_interface():
    beliefs = parse_beliefs(["mean = 0", "sd = 1"])
    error = explain_maxent_failure(
        SolverResult(Status.NOT_CONVERGED, None, NewtonStall(3e-5), beliefs), REAL_LINE
    )
    assert "3e-05" in str(error)
    assert "ps.smooth" in error.render("python")
    assert "priorsmith smooth" in error.render("shell")
