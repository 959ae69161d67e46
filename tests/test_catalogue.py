"""`explain`, `families`, their commands, the gallery and the pictures."""

import json
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import priorsmith as ps
from docs import make_gallery
from priorsmith import plots
from priorsmith.cli import main
from priorsmith.distributions.catalogue import SUPPORT_KEYWORDS, TRAITS


def run_command(*arguments):
    return CliRunner().invoke(main, arguments)


@pytest.mark.parametrize("name", ps.families())
def test_explain_every_family(name):
    text = ps.explain(name.lower())
    assert text == ps.explain(getattr(ps, name)) and text.startswith(f"{name}: ")
    for heading in ("Story", "Parameters", "Use", "Avoid", "Tails", "Conjugate", "Relatives"):
        assert f"\n{heading}  " in text
    assert max(map(len, text.splitlines())) <= 88
    assert ("Max entropy" in text) == (name in ps.families(trait="maximum-entropy"))
    assert repr(text.entry.example) in " ".join(ps.explain(text.entry.example).split())


def test_explain_member_shows_beliefs():
    text = ps.explain("Gamma(2, rate=0.5)")
    assert text.to_dict()["maxent_beliefs"] == ps.Gamma(2, rate=0.5).maxent_beliefs()
    assert "mean 4, sd 2.828" in text and repr(text) == str(text) == pickle.loads(pickle.dumps(text))


def test_html_escapes_names():
    assert "<b>" not in ps.explain(ps.Dirichlet([1, 2], names=["<b>", "c"]))._repr_html_()


def test_filters():
    assert set(ps.families("[0, 1]")) == {
        "Uniform",
        "Beta",
        "PERT",
        "Triangular",
        "LogitNormal",
        "Kumaraswamy",
    }
    assert set(ps.families((2, 5))) == {"Uniform", "Beta", "PERT", "Triangular", "LogUniform"}
    assert ps.families("(0, inf)") == ps.families("Positive")
    assert "Binomial" in ps.families("1..6") and "Poisson" not in ps.families("1..6")
    assert {"Poisson", "Binomial"} < set(ps.families("counts"))
    assert set(ps.families(trait="memoryless")) == {"Exponential", "Geometric"}
    assert set(ps.families("real", ["heavy tails", "symmetric"])) >= {"Cauchy", "StudentT"}
    assert not ps.families("matrix", "circular")


def test_filter_keywords_match_and_are_documented():
    help_text = "".join(run_command("families", "--help").output.split())
    manual = make_gallery.PAGE.with_name("catalogue.md").read_text(encoding="utf-8")
    assert all(ps.families(word) for word in SUPPORT_KEYWORDS) and all(
        ps.families(trait=word) for word in TRAITS
    )
    for word in (*SUPPORT_KEYWORDS, *TRAITS):
        assert word in help_text and word in ps.families.__doc__ and f"`{word}`" in manual


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "gama"], "Did you mean Gamma"),
        (["explain", "Gamma(-1, rate=1)"], "shape must be"),
        (["families", "--trait", "heavy-taled"], "heavy-tailed"),
        (["families", "--support", "postive"], "positive"),
    ],
)
def test_invalid_arguments_exit_with_2(arguments, message):
    result = run_command(*arguments)
    assert result.exit_code == 2 and message in result.output


def test_commands(tmp_path):
    assert json.loads(run_command("explain", "inverse", "gamma", "--json").output)["name"] == "InverseGamma"
    listed = json.loads(
        run_command("families", "--trait", "memoryless", "--support", "counts", "--json").output
    )
    assert [family["name"] for family in listed["families"]] == ["Geometric"]
    for arguments in (["explain", "lkj"], ["families", "--support", "vector"]):
        image = tmp_path / f"{arguments[0]}.png"
        assert run_command(*arguments, "--plot", str(image)).exit_code == 0
        assert image.read_bytes().startswith(b"\x89PNG")


def test_gallery_is_current():
    assert make_gallery.PAGE.read_text(encoding="utf-8") == make_gallery.page(), "run docs/make_gallery.py"
    assert {image.stem for image in make_gallery.PICTURES.iterdir()} == set(ps.families())


@pytest.fixture
def ax():
    return plots.new_figure().subplots()


@pytest.mark.parametrize("prior", [ps.Cauchy(0, 1), ps.LogNormal(0, 4), ps.Poisson(1e4)], ids=repr)
def test_histogram_matches_density(prior, ax):
    prior.plot(ax, kind="draws", size=200_000, rng=0)
    heights, edges, _ = ax.patches[0].get_data()
    widths = np.diff(np.log10(edges) if ax.get_xscale() == "log" else edges)
    assert_allclose(heights * widths, np.diff(prior.cdf(edges)), atol=0.004)


def test_bar_heights_match_draws(ax):
    ps.Bernoulli(0.5).plot(ax, kind="draws", draws=[0, 1, 1, 1])
    assert [bar.get_height() for bar in ax.patches] == [0.25, 0.75]


def test_tail_plot_uses_log_scale(ax):
    ps.Normal(0, 1).plot(ax, kind="tails", compare="Cauchy(0, 1)")
    x, y = ax.lines[1].get_data()
    assert ax.get_yscale() == "log"
    assert_allclose(y, np.arctan2(1, x) / np.pi, rtol=1e-9)


def test_simplex_plot_orientation(ax):
    ps.Dirichlet([1, 500, 1, 1], names=["a", "$b$", "c", "d"]).plot(ax, parts=["$b$", "a"])
    assert [text.get_text() for text in ax.texts] == [r"\$b\$", "a", "rest"]
    assert_allclose(ax.collections[0].get_offsets().mean(axis=0), 0, atol=0.01)


def test_heat_map_matches_draw(ax):
    ps.LKJ(10, 1).plot(ax, rng=3)
    assert_allclose(ax.images[0].get_array(), ps.LKJ(10, 1).rvs(rng=3))


def test_pair_plot_axis_order(ax):
    plots.plot_pair([0, 0, 0, 2], [1, 1, 1, 0], ax)
    counts = ax.collections[0].get_array()
    assert (counts[1, 0], counts[0, 2], counts.sum()) == (3, 1, 4)


@pytest.mark.parametrize("family", ps.families("multivariate").values())
def test_multivariate_plots_and_marginals(family):
    figure = family.build_example().plot(figure=plots.new_figure()).figure
    assert len(figure.axes) == 2 and all(entry.has_data() for entry in figure.axes)
    with pytest.raises(ps.InputError, match="kind is one of"):
        family.build_example().plot(kind="cdf", figure=plots.new_figure())
