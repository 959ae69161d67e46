"""The curves, axis ranges and belief markers of plots."""

import io
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from scipy import stats

import priorsmith as ps
from priorsmith.beliefs.parser import parse_beliefs
from priorsmith.plots import new_figure, overlay
from priorsmith.plots.curves import (
    build_markers,
    choose_axis_range,
    compute_density_curve,
    get_stated_locations,
)
from priorsmith.plots.univariate import as_distribution

DISTRIBUTIONS = {
    "normal": stats.norm(3, 2),
    "narrow and far": stats.norm(1e9, 1e-3),
    "tiny": stats.expon(scale=1e-12),
    "heavy": stats.cauchy(),
    "poles": stats.beta(0.3, 0.5),
    "decades down": stats.gamma(0.05),
    "decades up": stats.pareto(1 / 8),
    "counts": stats.poisson(3),
    "many counts": stats.poisson(1e9),
    "one value": stats.randint(4, 5),
    "scattered": stats.rv_discrete(values=([0.001, 1, 1000], [0.2, 0.5, 0.3])),
}


def get_prior_lines(ax):
    return [line for line in ax.lines if line.get_gid() == "prior"]


@pytest.mark.parametrize("frozen", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_axis_range_and_curves(frozen):
    figure = new_figure()
    overlay({"prior": frozen}, figure=figure)
    density, cumulative = figure.axes
    low, high = density.get_xlim()
    assert frozen.cdf(high) - frozen.cdf(low) > 0.9
    x, p = get_prior_lines(cumulative)[0].get_data()
    np.testing.assert_allclose(p, frozen.cdf(x), atol=1e-12)
    heights = get_prior_lines(density)[0].get_ydata()
    assert np.isfinite(heights).all()
    assert np.mean(heights > 0.02 * density.get_ylim()[1]) > 0.25


@pytest.mark.parametrize("name", ["normal", "heavy", "decades down", "decades up"])
def test_area_equals_probability_on_linear_and_log_axes(name):
    prior = as_distribution(DISTRIBUTIONS[name])
    view = choose_axis_range([prior])
    assert view.log == name.startswith("decades")
    curve = compute_density_curve(prior, view)
    area = np.trapezoid(curve.y, np.log10(curve.x) if view.log else curve.x)
    assert area == pytest.approx(prior.cdf(view.upper) - prior.cdf(view.lower), abs=2e-3)


def test_vertical_jump_and_belief_markers():
    prior = ps.maxent("mean = 0", "sd = 1", "P(x > 0) = 0.25", support="[-5, 5]")
    figure = prior.plot(figure=new_figure()).figure
    x, y = get_prior_lines(figure.axes[0])[0].get_data()
    assert np.diff(x)[np.argmin(np.diff(y))] < 1e-12
    assert [text.get_text() for text in figure.legends[0].texts] == ["mean = 0", "sd = 1", "P(x > 0) = 0.25"]
    assert [[0, 0.75]] in [line.get_xydata().tolist() for line in figure.axes[1].lines]


@pytest.mark.parametrize(
    ("belief", "expected", "locations"),
    [
        ("mean = 1", {"lines": (1,)}, [1]),
        ("0 <= mode <= 2", {"lines": (0, 2)}, [0, 2]),
        ("quantile(25%) = -1", {"lines": (-1,), "cdf_points": ((-1, 0.25),)}, [-1]),
        ("E[x | x > 0] = 2", {"lines": (2,)}, [2]),
        ("sd = 3", {"spread": (-2, 4)}, []),
        ("1 <= var <= 9", {"spread": (-2, 4)}, []),
        ("P(x > 2) = 0.25", {"spans": ((2, np.inf),), "cdf_points": ((2, 0.75),)}, [2]),
        ("skewness = 0", {}, []),
        ("E[x^2] = 10", {}, []),
    ],
)
def test_belief_marker_geometry(belief, expected, locations):
    beliefs = parse_beliefs([belief])
    (marker,) = build_markers(beliefs, ps.Normal(1, 3))
    assert {name: value for name, value in vars(marker).items() if value} == {"label": belief, **expected}
    assert get_stated_locations(beliefs) == locations


def test_existing_axes_are_reused_and_widened():
    ax = new_figure().subplots()
    ax.set_xlabel("effect")
    assert ps.Normal(0, 0.1).plot(ax) is ax
    ps.Normal(10, 1).plot(ax, compare=["Normal(9, 1)", stats.norm(8, 1)])
    assert ax.figure.axes == [ax]
    assert len({line.get_color() for line in get_prior_lines(ax)}) == 4
    assert ax.get_xlim()[0] < -0.3 < 12 < ax.get_xlim()[1]
    assert ax.get_ylim()[1] > 3.9
    assert ax.get_xlabel() == "effect"


def test_labels_are_escaped_and_rcparams_unchanged():
    before = repr(matplotlib.rcParams)
    figure = new_figure()
    overlay({r"$\nosuch{$": stats.norm(), "_hidden": stats.norm(1)}, figure=figure)
    figure.savefig(io.BytesIO())
    assert len(figure.legends[0].texts) == 2
    assert repr(matplotlib.rcParams) == before


@pytest.mark.parametrize("options", [{"compare": 3}, {"kind": "pie"}, {"log": True}, {"ax": "left"}])
def test_invalid_options_raise_input_error(options):
    with pytest.raises(ps.InputError):
        ps.Normal(0, 1).plot(figure=new_figure(), **options)


def test_curves_do_not_import_matplotlib():
    code = "import sys, priorsmith.plots.curves; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_custom_label_and_color():
    ax = new_figure().subplots()
    posterior = ps.Beta(2, 8).update("Bernoulli(x)", [1])
    posterior.plot(ax, label="after", color="red", compare={"before": ps.Beta(2, 8)})
    assert [line.get_label() for line in ax.lines] == ["after", "before"]
    assert [line.get_color() == "red" for line in ax.lines] == [True, False]
