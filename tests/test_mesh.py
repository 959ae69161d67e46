"""Meshes and the series on them, against closed forms and SciPy's `quad`."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from priorsmith.errors import ConvergenceError
from priorsmith.numerics.interpolation import CumulativeMass, Interpolant, flag_coarse_tail_panels
from priorsmith.numerics.mesh import Mesh, build_graded_mesh, integrate_adaptively, refine_mesh
from priorsmith.numerics.quadrature import GAUSS_ORDER, build_gauss_rule

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def integrate_on_mesh(mesh, evaluate):
    """Refine `mesh` for `evaluate(mesh)`, and return the integral."""
    mesh, _ = refine_mesh(
        mesh, lambda m: (m.flag_unresolved_panels((evaluate(m) * m.weights)[None], 1e-12), None)
    )
    return (evaluate(mesh) * mesh.weights).sum()


def test_gauss_rule_is_exact_for_polynomials():
    nodes, weights = build_gauss_rule([0, 0.3, 1])
    degrees = np.arange(2 * GAUSS_ORDER)
    assert [(nodes**k * weights).sum() for k in degrees] == pytest.approx(1 / (degrees + 1), rel=1e-13)


@pytest.mark.parametrize(
    ("function", "edges"),
    [
        (lambda x: np.cos(40 * x) * np.exp(-x), [0, 5]),
        (lambda x: 1 / (1e-4 + (x - 0.3) ** 2), [-1, 1]),
        (lambda x: np.abs(x - 0.37), [0, 1]),
        (lambda x: np.log(x) / np.sqrt(x), [0, 1]),
        (lambda x: np.where(x > 2, 1.0, x), [0, 2, 3]),
    ],
)
def test_adaptive_integral_matches_quad(function, edges):
    expected, _ = integrate.quad(function, edges[0], edges[-1], points=[0.3, 0.37, *edges[1:-1]], limit=500)
    assert integrate_adaptively(function, edges) == pytest.approx(expected, rel=1e-9)


def test_adaptive_integral_of_several_integrands():
    assert integrate_adaptively(lambda x: [np.sin(x), x], [0, np.pi]) == pytest.approx([2, np.pi**2 / 2])


def test_unresolvable_integrand_raises():
    with pytest.raises(ConvergenceError, match="too rough"):
        integrate_adaptively(lambda x: np.sin(1e9 * x), [0, 1])


@pytest.mark.parametrize(
    "distribution", [stats.norm(1e6, 0.01), stats.cauchy(0, 1e-20), stats.pareto(0.05), stats.gamma(0.1)]
)
def test_density_integrates_to_one(distribution):
    lower, upper = distribution.support()
    center, width = distribution.median(), np.ptp(distribution.ppf([0.4, 0.6]))
    mesh = build_graded_mesh(lower, upper, [], {center: width}, singular=[lower])
    assert integrate_on_mesh(mesh, lambda m: distribution.pdf(m.x)) == pytest.approx(1, rel=1e-7)


def test_offsets_resolve_a_singularity_below_double_precision():
    mesh = build_graded_mesh(0, 1, [], {0.5: 0.25}, singular=[1.0])
    # A share of 0.16 of this integral lies within 1e-16 of 1.
    integral = integrate_on_mesh(mesh, lambda m: ((1 - m.node_anchors) - m.node_offsets) ** -0.95)
    assert integral == pytest.approx(20, rel=1e-10)


@pytest.mark.parametrize(
    ("function", "upper", "expected"),
    [
        (lambda k: k**-2.0, math.inf, math.pi**2 / 6),
        (lambda k: k**-1.1, math.inf, special.zeta(1.1)),
        (lambda k: 0.999**k, math.inf, 999),
        (lambda k: 1 / k, 1e12, special.digamma(1e12 + 1) + np.euler_gamma),
        (lambda k: k**3, 100, 5050**2),
    ],
)
def test_integer_sum_matches_closed_form(function, upper, expected):
    mesh = build_graded_mesh(1, upper, [], {1.0: 1.0}, integer=True)
    assert integrate_on_mesh(mesh, lambda m: function(m.x)) == pytest.approx(expected, rel=1e-11)


def test_very_wide_integer_panel_becomes_logarithmic():
    mesh = build_graded_mesh(0, math.inf, [], {0.0: 1.0}, integer=True).with_breakpoints([1e154])
    assert mesh.split_panels(np.arange(len(mesh)) == len(mesh) - 1).log_spaced_mask[-1]


@pytest.mark.parametrize("count", [1, GAUSS_ORDER, GAUSS_ORDER + 1, 100])
def test_finite_set_has_unit_weights(count):
    points = np.sort(np.random.default_rng(count).normal(size=count))
    mesh = Mesh.from_points(points)
    assert mesh.x[mesh.weights > 0].tolist() == points.tolist()
    assert mesh.weights.sum() == count


@pytest.mark.parametrize("seed", range(8))
def test_refinement_preserves_coverage_and_breaks(seed):
    rng = np.random.default_rng(seed)
    breaks, added = rng.uniform(-5, 5, 3), rng.uniform(-5, 5, 2)
    mesh = build_graded_mesh(-5, 5, breaks, {0.0: 10 ** rng.uniform(-6, 0)})
    mesh = mesh.split_panels(rng.random(len(mesh)) < 0.5).with_breakpoints(added).bisect_all_panels()
    assert (mesh.widths > 0).all()
    assert (mesh.get_segment_indices()[:, None] == np.sort([*breaks, *added]).searchsorted(mesh.x)).all()
    for point in [-5, *breaks, *added]:
        assert mesh.weights[mesh.x > point].sum() == pytest.approx(5 - point, rel=1e-12)


def test_nodes_map_to_gauss_coordinates():
    mesh = build_graded_mesh(0, math.inf, [3.0], {1.0: 1.0}, singular=[0.0])
    mesh_rows = np.flatnonzero(mesh.x.min(axis=1) > 0)
    panel, offset = mesh.locate_panel(mesh.x[mesh_rows])
    assert (panel == mesh_rows[:, None]).all()
    expected = np.tile(np.polynomial.legendre.leggauss(GAUSS_ORDER)[0], (len(mesh_rows), 1))
    assert mesh.to_reference_coordinate(panel, offset) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("peak", np.linspace(0.11, 0.93, 7))
def test_overshoot_bounds_a_peak_between_nodes(peak):
    mesh = Mesh(np.array([0.0, 1.0]), np.zeros(2), np.empty(0))
    values = -1e6 * (mesh.x - peak) ** 2
    overshoot = mesh.bound_peak_overshoot(values)
    assert np.count_nonzero(overshoot) == 1
    assert (values + overshoot).max() >= 0


@pytest.mark.parametrize("point_count", [9, 1000])
@pytest.mark.parametrize("distribution", [stats.norm(3, 2), stats.nbinom(5, 0.001)])
def test_tail_masses_have_small_relative_error(distribution, point_count):
    integer = hasattr(distribution, "pmf")
    density = distribution.pmf if integer else distribution.pdf

    def compute_masses(mesh):
        if not integer:
            return density(mesh.x) * mesh.weights
        log_coefficient = special.gammaln(mesh.x + 5) - special.gammaln(mesh.x + 1) - special.gammaln(5)
        return np.exp(log_coefficient + 5 * np.log(0.001) + mesh.x * np.log1p(-0.001)) * mesh.weights

    ends = (0, 1e5) if integer else (-60, 60)
    mesh = build_graded_mesh(*ends, [], {distribution.mean(): distribution.std()}, integer=integer)
    mesh, _ = refine_mesh(mesh, lambda m: (flag_coarse_tail_panels(m, compute_masses(m)), None))
    x = distribution.ppf(special.ndtr(np.linspace(-7, 7, point_count)))
    below, above = CumulativeMass(mesh, compute_masses(mesh)).compute_tail_masses(x)
    np.testing.assert_allclose([below, above], [distribution.cdf(x), distribution.sf(x)], rtol=1e-8)


def test_interpolant_matches_log_density_across_decades():
    def evaluate(mesh):
        values = stats.gamma.logpdf(mesh.x, 0.5)
        return values, np.exp(values) * mesh.weights

    interpolant = Interpolant.from_function(evaluate, build_graded_mesh(0, math.inf, [], {1.0: 1.0}, [0.0]))
    x = np.geomspace(1e-200, 1e4, 50)
    assert interpolant(0.0, x) == pytest.approx(stats.gamma.logpdf(x, 0.5), rel=1e-9)
