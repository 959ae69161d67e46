"""Trial designs against enumeration of all outcomes, and closed forms."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special, stats

import priorsmith as ps

CONTROL = ps.Mixture([ps.Beta(11, 32), ps.Beta(3, 8)], [0.6, 0.4]).robustify(0.2)
GRID = (np.arange(4000) + 0.5) / 4000


def build_binary_design(success, control=CONTROL, control_count=6):
    arms = {
        "treated": (ps.Beta(1, 1), "Binomial(24, x)"),
        "control": (control, f"Binomial({control_count}, x)"),
    }
    return ps.Design(arms, success)


def tabulate_probabilities(threshold, control=CONTROL, control_count=6):
    """Return P(treated > threshold(control)), with a row for each treated count, by the midpoint rule."""
    counts = np.arange(25)[:, None]
    masses = control.pdf(GRID) * stats.binom.pmf(np.arange(control_count + 1)[:, None], control_count, GRID)
    return stats.beta.sf(threshold(GRID), 1 + counts, 25 - counts) @ (masses / masses.sum(axis=1)[:, None]).T


@pytest.mark.parametrize(
    ("success", "build_table"),
    [
        ("P(treated > control) > 0.95", lambda: tabulate_probabilities(lambda c: c) > 0.95),
        ("P(control >= treated) < 5%", lambda: tabulate_probabilities(lambda c: c) > 0.95),
        ("P(treated / control < 0.8) > 0.6", lambda: tabulate_probabilities(lambda c: 0.8 * c) < 0.4),
        (
            "P(treated / (1 - treated) > 2 * control / (1 - control)) > 0.7",
            lambda: tabulate_probabilities(lambda c: 2 * c / (1 + c)) > 0.7,
        ),
        (
            ["P(treated - control > -0.2) > 0.8", "P(treated - control < 0.2) > 0.8"],
            lambda: (
                (tabulate_probabilities(lambda c: c - 0.2) > 0.8)
                & (tabulate_probabilities(lambda c: c + 0.2) < 0.2)
            ),
        ),
        (
            ["P(treated > 0.4) > 0.9", "P(control < 0.3) > 0.5"],
            lambda: (
                (tabulate_probabilities(lambda c: 0 * c + 0.4) > 0.9)
                & [CONTROL.update("Binomial(6, x)", k).cdf(0.3) > 0.5 for k in range(7)]
            ),
        ),
        ("P(treated > control + 2) > 0.5", lambda: np.zeros((25, 7), dtype=bool)),
    ],
)
def test_binary_design_matches_enumeration(success, build_table):
    design, table, counts = build_binary_design(success), build_table(), np.arange(25)[:, None]
    outcomes = design.find_successful_outcomes()
    np.testing.assert_array_equal((counts >= outcomes["lowest"]) & (counts <= outcomes["highest"]), table)
    treated, control = np.array([0, 0.25, 0.6, 1]), np.array([0.1, 0.25, 1])
    expected = stats.binom.pmf(counts, 24, treated).T @ table @ stats.binom.pmf(counts[:7], 6, control)
    actual = design.compute_success_probability(treated=treated[:, None], control=control)
    assert actual == pytest.approx(expected, abs=1e-10)
    expected = stats.betabinom.pmf(counts[:, 0], 24, 12, 8) @ table @ stats.betabinom.pmf(range(7), 6, 3, 8)
    assert design.compute_success_probability(
        treated="Beta(12, 8)", control=stats.beta(3, 8)
    ) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("control_count", [0, 40])
def test_nonconjugate_prior_and_true_values(control_count):
    prior = ps.LogitNormal(-1, 0.5)
    design = build_binary_design("P(treated > control) > 0.9", prior, control_count)
    table = tabulate_probabilities(lambda c: c, prior, control_count) > 0.9
    predictive = (
        stats.binom.pmf(np.arange(control_count + 1)[:, None], control_count, GRID) @ prior.pdf(GRID) / 4000
    )
    expected = stats.binom.pmf(range(25), 24, 0.5) @ table @ predictive
    assert design.compute_success_probability(treated=0.5, control=prior) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("operator", "sign"), [(">", -1), (">=", 1)])
def test_tie_meets_only_inclusive_criterion(operator, sign):
    design = build_binary_design(f"P(treated > control) {operator} 0.5", ps.Beta(1, 1), 24)
    expected = (1 + sign * (stats.binom.pmf(range(25), 24, 0.3) ** 2).sum()) / 2
    assert design.compute_success_probability(treated=0.3, control=0.3) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("shape", [0.001, 2])
def test_poisson_design_matches_beta_formula(shape):
    prior, counts = ps.Gamma(shape, rate=0.5), np.arange(1500)
    design = ps.Design(
        {"a": (prior, "Poisson(60 * x)"), "b": (prior, "Poisson(30 * x)")}, "P(a / b < 1) > 0.975"
    )
    table = special.betainc(shape + counts[:80, None], shape + counts, 60.5 / 91) > 0.975
    given_b = stats.poisson.pmf(counts[:80], 12) @ table
    expected = given_b @ stats.poisson.pmf(counts, 15)
    assert design.compute_success_probability(a=0.2, b=0.5) == pytest.approx(expected, abs=1e-10)
    # Beyond the enumerated counts, success is certain.
    heavy = ps.LogNormal(-1, 1.5)
    expected = 1 - (1 - given_b[:200]) @ heavy.predict("Poisson(30 * x)").pmf(counts[:200])
    assert design.compute_success_probability(a=0.2, b=heavy) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_normal_design_matches_closed_form(unit):
    arms = {
        "a": (ps.Normal(0, 10 * unit), f"Normal(x, {2 * unit})"),
        "b": (ps.Normal(unit, unit), f"Normal(x, {3 * unit})"),
    }
    design, shares = ps.Design(arms, "P(a > b) > 0.975"), np.array([100 / 104, 1 / 10])
    critical = special.ndtri(0.975) * np.sqrt(shares @ [4, 9]) + 0.9
    expected = stats.norm.sf(
        critical, shares[0] * np.array([0, 5]) - shares[1] * 2, np.sqrt(shares**2 @ [4, 9])
    )
    assert design.compute_success_probability(a=[0, 5 * unit], b=2 * unit) == pytest.approx(
        expected, abs=1e-7
    )
    expected = stats.norm.sf(critical, shares[0] * 5, np.sqrt(shares**2 @ [13, 10]))
    actual = design.compute_success_probability(a=ps.Normal(5 * unit, 3 * unit), b=ps.Normal(0, unit))
    assert actual == pytest.approx(expected, abs=1e-7)


def test_one_arm_with_heavy_tailed_prior():
    design = ps.Design({"effect": ("Cauchy(0, 0.5)", "Normal(-x, 1)")}, "P(effect > 1) > 0.9")
    boundary = design.find_successful_outcomes()["highest"][0]
    below, above = (
        integrate.quad(lambda x: stats.cauchy.pdf(x, 0, 0.5) * stats.norm.pdf(boundary, -x), *ends)[0]
        for ends in ((-12, 1), (1, 15))
    )
    assert above / (below + above) == pytest.approx(0.9, abs=1e-8)
    assert design.compute_success_probability(effect=3) == pytest.approx(stats.norm.cdf(boundary, -3))


def test_table_curves_and_plot():
    design = build_binary_design("P(treated > control) > 0.95")
    lowest = (tabulate_probabilities(lambda c: c)[:, 0] > 0.95).argmax()
    assert design.table().rows[0] == ["0", f"{lowest} to 24"]
    curves = design.compute_curves([0.1, 0.4])
    np.testing.assert_allclose(curves["null_values"], np.linspace(0.1, 0.4, 101))
    assert curves["type_one_error"][50] == pytest.approx(
        design.compute_success_probability(treated=0.25, control=0.25)
    )
    assert curves["power"][:, 0].max() < 0.01 and curves["power"][:, -1].min() > 0.99
    assert [axes.get_title() for axes in design.plot().figure.axes] == ["Type I error", "Power"]


@pytest.mark.parametrize(
    ("arm", "reference"),
    [(("Normal(0, 100)", "Normal(x, 2)"), 0), (("Gamma(0.001, rate=0.002)", "Poisson(40 * x)"), 0.5)],
)
def test_vague_prior_gets_one_power_curve(arm, reference):
    curves = ps.Design({"a": arm, "b": arm}, "P(a > b) > 0.975").compute_curves()
    assert curves["references"].tolist() == [reference]
    assert ((curves["power"] > 0.05) & (curves["power"] < 0.95)).mean() > 0.2


def test_save_and_pickle(tmp_path):
    design = build_binary_design("P(treated > control) > 0.95", ps.Beta(11, 32))
    design.save(tmp_path / "design.json")
    stored = ps.load(Path(__file__).parent / "saved" / "v1" / "design.json")
    assert (
        repr(design)
        == repr(pickle.loads(pickle.dumps(design)))
        == repr(ps.load(tmp_path / "design.json"))
        == repr(stored)
    )


ARM = ("Beta(1, 1)", "Binomial(20, x)")


@pytest.mark.parametrize(
    ("arms", "success", "message"),
    [
        (dict.fromkeys("abc", ARM), "P(a > b) > 0.9", "one or two arms"),
        ({"a b": ARM}, "P(a > 0.5) > 0.9", "one word"),
        ({"a": "Beta(1, 1)"}, "P(a > 0.5) > 0.9", "a prior and a likelihood"),
        ({"a": ("Normal(0, 1)", ARM[1])}, "P(a > 0.5) > 0.9", "in arm a: .* is undefined"),
        ({"a": ("Gamma(2, rate=1)", "Normal(0, x)")}, "P(a > 0.5) > 0.9", "whose mean depends on x"),
        ({"a": ("Normal(0, 1)", "Normal(x^2, 1)")}, "P(a > 0.5) > 0.9", "increase or decrease"),
        ({"a": ("Poisson(3)", "Normal(x, 1)")}, "P(a > 0.5) > 0.9", "continuous"),
        ({"a": ARM}, "mean(a) > 0.5", "one comparison"),
        ({"a": ARM}, "P(a > 0.5) = 0.9", "one comparison"),
        ({"a": ARM}, "P(abs(a - 0.5) < 0.1) > 0.9", "monotone in a"),
        ({"a": ARM}, "P(b > 0.5) > 0.9", "b"),
        ({"a": ARM}, [], "at least one"),
    ],
)
def test_invalid_design(arms, success, message):
    with pytest.raises(ps.InputError, match=message):
        ps.Design(arms, success)


@pytest.mark.parametrize(
    ("true_values", "message"),
    [
        ({"treated": 0.3}, "needed for treated and control"),
        ({"treated": 30, "control": 0.3}, "undefined at treated = 30"),
        ({"treated": np.nan, "control": 0.3}, "undefined"),
        ({"treated": [0.1, 0.2], "control": [0.1] * 3}, "broadcast"),
        ({"treated": "Normal(0.5, 1)", "control": 0.3}, "Truncated"),
    ],
)
def test_invalid_true_values(true_values, message):
    with pytest.raises(ps.InputError, match=message):
        build_binary_design("P(treated > control) > 0.95").compute_success_probability(**true_values)
