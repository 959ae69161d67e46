"""Meta-analysis against dense grids and closed forms.

The spondylitis trials are those of Baeten et al. (2013), and the eight schools those of Rubin (1981).
"""

import functools
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special, stats

import priorsmith as ps
from priorsmith.models.meta_analysis.studies import OUTCOMES, read_studies
from tests.meta_analysis_oracle import DenseMetaAnalysis, build_rule, compute_likelihoods

SPONDYLITIS = {"events": [23, 12, 19, 9, 39, 6, 9, 10], "total": [107, 44, 51, 39, 139, 20, 78, 35]}
ESTIMATES, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
LEVELS = np.array([0.001, 0.025, 0.5, 0.975, 0.999])


@functools.cache
def fit_spondylitis():
    return ps.fit_meta_analysis(SPONDYLITIS, "binomial")


def fit_normal(estimates, errors, mean_prior, tau_prior):
    data = {"estimate": estimates, "se": errors}
    return ps.fit_meta_analysis(data, "normal", mean_prior=mean_prior, tau_prior=tau_prior)


def test_spondylitis_quantiles():
    result = fit_spondylitis()
    assert result.predictive.ppf(LEVELS[1:4]) == pytest.approx([0.110851, 0.248611, 0.471436], abs=5e-7)
    assert result.predictive.support() == (0, 1)


@pytest.mark.parametrize(
    ("outcome", "values", "sizes", "mean_prior", "tau_prior"),
    [
        ("binomial", [3], [20], "Normal(0, 2)", "HalfNormal(1)"),
        ("binomial", [0, 0], [20, 100], "StudentT(5, 0, 2)", "HalfNormal(2)"),
        ("binomial", [20, 50], [20, 50], "Normal(0, 3)", "Gamma(2, rate=2)"),
        ("binomial", [23, 12, 9], [107, 44, 78], "Uniform(-1, 1)", "Uniform(0.1, 2)"),
        ("poisson", [0, 30, 9], [4, 61, 38], "Laplace(0, 2)", "HalfNormal(0.5)"),
        ("poisson", [0, 0], [44, 65], "Uniform(-10, 10)", "HalfNormal(1)"),
        ("normal", ESTIMATES, ERRORS, "Cauchy(0, 5)", "HalfCauchy(5)"),
    ],
)
def test_posterior_matches_dense_grid(outcome, values, sizes, mean_prior, tau_prior):
    data = dict(zip(OUTCOMES[outcome].columns, (values, sizes), strict=True))
    result = ps.fit_meta_analysis(data, outcome, mean_prior=mean_prior, tau_prior=tau_prior)
    link = {"binomial": special.logit, "poisson": np.log, "normal": np.asarray}[outcome]
    points = link(result.predictive.ppf(levels := LEVELS[1:4]))
    # Only panel edges come from the result. At small tau the integrand has a step at each point.
    quantiles = result.mean.ppf(special.ndtr(np.linspace(-5, 5, 13)))
    near_median = points[1] + (quantiles[7] - quantiles[6]) * np.array([-0.15, -0.02, 0.02, 0.15])
    mean_edges = np.unique(np.clip([*quantiles, *points, *near_median, 0.0], *quantiles[[0, -1]]))
    tau_edges = result.tau.ppf(special.ndtr([-5.5, -2, 0, 1.5, 2.5, 3.3, 4.1, 5]))
    priors, theta = (result.mean_prior, result.tau_prior), np.arange(-22, 22, 0.2)
    dense = DenseMetaAnalysis(outcome, values, sizes, *priors, mean_edges, tau_edges, theta)
    assert dense.compute_predictive_cdf(points) == pytest.approx(levels, abs=1e-5)
    assert dense.masses[dense.taus < tau_edges[2]].sum() == pytest.approx(0.5, abs=1e-5)
    assert dense.masses[:, dense.means < quantiles[6]].sum() == pytest.approx(0.5, abs=1e-5)


@pytest.mark.parametrize("outcome", ["binomial", "poisson"])
@pytest.mark.parametrize(("events", "size"), [(0, 1), (0, 50), (1, 50), (49, 50), (50, 50), (3000, 10**4)])
def test_marginal_likelihood_matches_quad(outcome, events, size):
    studies = read_studies(dict(zip(OUTCOMES[outcome].columns, ([events], [size]), strict=True)), outcome)
    estimate, error = (float(column[0]) for column in studies.estimates)

    def compute_likelihood(theta):
        return compute_likelihoods(outcome, np.float64(events), np.float64(size), np.asarray(theta))[..., 0]

    for tau in (1e-3, 0.3, 3.9, 4.1, 300):
        for mean in (estimate - 2 * tau, estimate + tau + error):
            edges = np.append(mean + tau * np.linspace(-9, 9, 37), estimate + error * np.arange(-40, 40))
            theta, weights = build_rule(np.unique(edges), 12)
            expected = (compute_likelihood(theta) * stats.norm.pdf(theta, mean, tau)) @ weights
            with np.errstate(all="ignore"):
                actual = np.exp(studies.sum_log_marginals(np.array([mean]), np.array([tau]))[0])
            assert actual * compute_likelihood(estimate) == pytest.approx(expected, rel=2e-7)


def compute_normal_cdfs(estimates, errors, prior_sd, taus, tau_masses, points):
    """Return the cdfs of a new study and of the first one. Given tau, the model is conjugate."""
    variances = errors**2 + taus[:, None] ** 2
    variance = 1 / ((1 / variances).sum(axis=1) + prior_sd**-2)
    mean = variance * (estimates / variances).sum(axis=1)
    log_evidence = stats.norm.logpdf(estimates, mean[:, None], np.sqrt(variances)).sum(axis=1)
    masses = special.softmax(log_evidence + np.log(tau_masses * variance**0.5) - (mean / prior_sd) ** 2 / 2)
    share = taus**2 / variances[:, 0]
    first = (
        mean + share * (estimates[0] - mean),
        np.sqrt(share * errors[0] ** 2 + (1 - share) ** 2 * variance),
    )
    pairs = zip(points, [(mean, np.sqrt(variance + taus**2)), first], strict=True)
    return [stats.norm.cdf(x[:, None], *parameters) @ masses for x, parameters in pairs]


@pytest.mark.parametrize(
    ("estimates", "errors", "tau_prior"),
    [
        (ESTIMATES, ERRORS, ps.HalfNormal(1e-6)),
        (ESTIMATES, ERRORS, ps.Gamma(0.5, rate=0.1)),
        ([1.0, 1.0, 1.0], [1e-4] * 3, ps.HalfNormal(1)),
        ([30.0, 0, 0], [0.1, 1, 1], ps.Uniform(0, 0.05)),
        (np.random.default_rng(0).normal(size=200), [0.9] * 200, ps.HalfCauchy(1)),
    ],
    ids=["tiny tau", "singular prior", "huge studies", "outlier", "200 studies"],
)
def test_normal_summaries_match_conjugate_formulas(estimates, errors, tau_prior):
    result = fit_normal(estimates, errors, ps.Normal(0, 50), tau_prior)
    edges = tau_prior.ppf(np.unique([*np.geomspace(1e-12, 0.1, 40), *np.linspace(0.1, 1 - 1e-12, 200)]))
    taus, weights = build_rule(edges, 8)
    points = result.predictive.ppf(LEVELS), result._grid.build_effect(0).ppf(LEVELS)
    cdfs = compute_normal_cdfs(
        np.array(estimates), np.array(errors), 50, taus, weights * tau_prior.pdf(taus), points
    )
    assert np.abs(np.subtract(cdfs, LEVELS)).max() < 1e-5


@pytest.mark.parametrize(
    ("tau_prior", "taus", "masses"),
    [(0, [0.0], [1]), (7.5, [7.5], [1]), ("Categorical([0.4, 0.6])", [0.0, 1], [0.4, 0.6])],
)
def test_fixed_and_discrete_tau(tau_prior, taus, masses):
    result = fit_normal(ESTIMATES, ERRORS, "Normal(0, 50)", tau_prior)
    points = result.predictive.ppf(LEVELS), result.studies["study 1"].ppf(LEVELS)
    cdfs = compute_normal_cdfs(ESTIMATES, ERRORS, 50, np.array(taus), np.array(masses), points)
    assert np.abs(np.subtract(cdfs, LEVELS)).max() < 1e-6
    assert result.tau.support() == (taus[0], taus[-1])


def test_common_effect_keeps_bounds_of_mean_prior():
    expected = ps.Uniform(0, 10).update(f"Normal(x, {ERRORS.tolist()})", data=ESTIMATES)
    predictive = fit_normal(ESTIMATES, ERRORS, "Uniform(0, 10)", 0).predictive
    assert predictive.ppf(LEVELS) == pytest.approx(expected.ppf(LEVELS), abs=1e-5)


def test_shrunken_count_is_predictive_of_others_updated():
    others = ps.fit_meta_analysis({name: column[1:] for name, column in SPONDYLITIS.items()}, "binomial")
    expected = others.predictive.update("Binomial(107, x)", data=23)
    assert expected.cdf(fit_spondylitis().studies["study 1"].ppf(LEVELS)) == pytest.approx(LEVELS, abs=1e-6)


def test_huge_counts_match_normal_summaries():
    events, totals = np.array([2e10, 2.5e10, 1e10]), np.full(3, 1e11)
    counts = ps.fit_meta_analysis({"events": events, "total": totals}, "binomial")
    errors = np.sqrt(1 / events + 1 / (totals - events))
    normal = fit_normal(special.logit(events / totals), errors, "Normal(0, 2)", "HalfNormal(1)")
    assert counts.predictive.cdf(special.expit(normal.predictive.ppf(LEVELS))) == pytest.approx(
        LEVELS, abs=1e-6
    )


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e15, 0), (1, 1e9)])
def test_units_change_nothing_else(scale, shift):
    expected = fit_normal(ESTIMATES, ERRORS, "Normal(0, 50)", "HalfNormal(10)").predictive.ppf(LEVELS)
    result = fit_normal(
        ESTIMATES * scale + shift, ERRORS * scale, ps.Normal(shift, 50 * scale), ps.HalfNormal(10 * scale)
    )
    assert result.predictive.cdf(expected * scale + shift) == pytest.approx(LEVELS, abs=1e-6)


def test_heavy_tail_of_tau_is_kept():
    result = fit_normal([1.0], [1.0], "Normal(0, 1)", "HalfCauchy(1)")

    def compute_moment(order):
        def integrand(tau):
            return tau**order * stats.norm.pdf(1, 0, np.sqrt(2 + tau**2)) / (1 + tau**2)

        return integrate.quad(integrand, 0, np.inf)[0]

    assert result.tau.mean() == pytest.approx(compute_moment(1) / compute_moment(0), rel=1e-6)
    assert result.tau.var() == np.inf


def test_file_labels_table_and_plot(tmp_path):
    (tmp_path / "trials.csv").write_text("Trial;Events;Total\n$a$;3;20\n$a$;9;40\n;0;12\n")
    result = ps.fit_meta_analysis(tmp_path / "trials.csv", "Binomial")
    assert list(result.studies) == ["$a$", "$a$ (2)", "study 3"]
    assert result.table().rows[2][:3] == ["study 3", "0", "12"]
    assert result.observed_intervals[0, 1:] == pytest.approx(stats.binomtest(3, 20).proportion_ci())
    labels = [label.get_text() for label in result.plot().get_yticklabels()]
    assert labels == [r"\$a\$", r"\$a\$ (2)", "study 3", "mean", "new study"]


def test_save_and_pickle(tmp_path):
    result = ps.fit_meta_analysis({"study": ["A", "B"], "events": [3, 9], "total": [20, 40]}, "binomial")
    result.save(tmp_path / "analysis.json")
    stored = ps.load(Path(__file__).parent / "saved" / "v1" / "meta-analysis.json")
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result) == repr(stored)
    assert ps.load(tmp_path / "analysis.json").to_dict() == result.to_dict()


@pytest.mark.parametrize(
    ("data", "outcome", "priors", "message"),
    [
        ({"events": [3, 50], "total": [20, 40]}, "binomial", {}, "at most total, but it is 50 in row 1"),
        ({"events": [2.5], "total": [20]}, "binomial", {}, "whole number"),
        ({"events": [0], "total": [0]}, "binomial", {}, "total must be positive"),
        ({"events": [1, None], "total": [5, 5]}, "binomial", {}, "missing"),
        ({"events": [], "total": []}, "binomial", {}, "0 studies"),
        ({"r": [1], "n": [5]}, "binomial", {}, "need the columns events and total"),
        (SPONDYLITIS, "beta", {}, "outcome must be"),
        (SPONDYLITIS, "binomial", {"tau_prior": "Normal(0, 1)"}, "Truncated"),
        (SPONDYLITIS, "binomial", {"tau_prior": -1}, "0 or more"),
        (SPONDYLITIS, "binomial", {"tau_prior": "Poisson(1)"}, "at most 1,000 values"),
        (SPONDYLITIS, "binomial", {"mean_prior": "Poisson(1)"}, "continuous"),
        ({"events": [1], "exposure": [5]}, "poisson", {}, "mean_prior="),
        ({"estimate": [1], "se": [5]}, "normal", {"mean_prior": "Normal(0, 1)"}, "tau_prior="),
    ],
)
def test_invalid_input(data, outcome, priors, message):
    with pytest.raises(ps.InputError, match=message):
        ps.fit_meta_analysis(data, outcome, **priors)
