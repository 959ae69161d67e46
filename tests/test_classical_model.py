"""Cooke's classical model, against a scalar implementation of its definition on made-up panels."""

import json
import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import optimize, stats

import priorsmith as ps
from priorsmith.cli import main
from priorsmith.plots import new_figure

LEVELS = (0.05, 0.5, 0.95)
MASSES = (0.05, 0.45, 0.45, 0.05)
PANEL_CSV = """\
expert,item,P5,P50,P95,realization,scale
A,depth,2,5,9,6,uniform
B,depth,4,4.5,5.5,6,uniform
A,flow,10,100,1000,80,log
B,flow,50,70,90,80,log
A,width,1,3,8,2.5,uniform
B,width,2,2.5,3,2.5,uniform
A,cost,20,50,200,,log
B,cost,30,40,60,,log
"""


def generate_panel(seed, expert_count=5, seed_count=8):
    """Return {(expert, item): quantiles}, the realizations and the log items. Some answers are missing."""
    rng = np.random.default_rng(seed)
    items = [f"item {index}" for index in range(seed_count + 2)]
    answers, realizations, log_items = {}, {}, set(items[::3])
    for index, item in enumerate(items):
        truth, transform = rng.normal(), np.exp if item in log_items else np.asarray
        if index < seed_count:
            realizations[item] = float(transform(truth))
        for expert in range(expert_count):
            offsets = np.cumsum(rng.uniform(0.2, 2, 3)) * rng.uniform(0.3, 1.5)
            if expert == 0 or rng.random() > 0.1:
                answers[f"E{expert}", item] = transform(truth + rng.normal() + offsets - offsets[1]).tolist()
    return answers, realizations, log_items


def to_table(answers, log_items=()):
    return [
        {"expert": expert, "item": item, "scale": "log" if item in log_items else "uniform"}
        | dict(zip(("P5", "P50", "P95"), quantiles, strict=True))
        for (expert, item), quantiles in answers.items()
    ]


class ReferenceModel:
    """The definition, one expert and item at a time, with the pool's quantiles from a root finder."""

    def __init__(self, answers, realizations, log_items, overshoot=0.1):
        def transform(item, x):
            return math.log(x) if item in log_items else x

        self.answers = {key: [transform(key[1], x) for x in xs] for key, xs in answers.items()}
        self.truths = {item: transform(item, x) for item, x in realizations.items()}
        self.experts = list(dict.fromkeys(expert for expert, _ in answers))
        self.ranges = {}
        for item in {item for _, item in answers}:
            values = [x for (_, other), xs in self.answers.items() if other == item for x in xs]
            values += [self.truths[item]] if item in self.truths else []
            margin = overshoot * (max(values) - min(values))
            self.ranges[item] = min(values) - margin, max(values) + margin
        self.sample_size = min(len(self.get_seed_answers(expert)) for expert in self.experts)
        self.scores = {expert: self.score_answers(self.get_seed_answers(expert)) for expert in self.experts}

    def get_seed_answers(self, expert):
        return {item: self.answers[expert, item] for item in self.truths if (expert, item) in self.answers}

    def compute_information(self, item, quantiles):
        lower, upper = self.ranges[item]
        return stats.entropy(MASSES, np.diff([lower, *quantiles, upper]))

    def score_answers(self, answers):
        bins = [sum(self.truths[item] > x for x in quantiles) for item, quantiles in answers.items()]
        divergence = stats.entropy(np.bincount(bins, minlength=4), MASSES)
        information = np.mean([self.compute_information(*answer) for answer in answers.items()])
        return stats.chi2.sf(2 * self.sample_size * divergence, 3), information

    def build_pooled_cdf(self, item, scheme, cutoff):
        lower, upper = self.ranges[item]
        parts = []
        for expert, (calibration, information) in self.scores.items():
            if (quantiles := self.answers.get((expert, item))) and calibration >= cutoff * (1 - 1e-12):
                information = self.compute_information(item, quantiles) if scheme == "item" else information
                parts.append((1 if scheme == "equal" else calibration * information, quantiles))
        total = sum(weight for weight, _ in parts)
        return parts and (
            lambda x: sum(w / total * np.interp(x, [lower, *xs, upper], [0, *LEVELS, 1]) for w, xs in parts)
        )

    def score_decision_maker(self, scheme, cutoff):
        answers = {}
        for item in self.truths:
            if cdf := self.build_pooled_cdf(item, scheme, cutoff):
                answers[item] = [
                    optimize.brentq(lambda x, p=p, cdf=cdf: cdf(x) - p, *self.ranges[item], xtol=1e-14)
                    for p in LEVELS
                ]
        return self.score_answers(answers)


@pytest.mark.parametrize("scheme", ["global", "item", "equal"])
@pytest.mark.parametrize("seed", range(6))
def test_scores_and_priors_match_the_definition(seed, scheme):
    answers, realizations, log_items = generate_panel(seed)
    reference = ReferenceModel(answers, realizations, log_items, overshoot=0.2)
    cutoff = sorted(calibration for calibration, _ in reference.scores.values())[seed % 3]
    scores = ps.score_experts(
        to_table(answers, log_items), realizations, weights=scheme, cutoff=cutoff, overshoot=0.2
    )
    assert list(scores.calibration) == reference.experts
    for expert, expected in reference.scores.items():
        assert (scores.calibration[expert], scores.information[expert]) == pytest.approx(expected, rel=1e-10)
    assert scores.decision_maker == pytest.approx(reference.score_decision_maker(scheme, cutoff), rel=1e-9)
    assert sum(scores.weights.values()) == pytest.approx(1)
    for item in ("item 8", "item 9"):
        cdf, x = reference.build_pooled_cdf(item, scheme, cutoff), np.linspace(*reference.ranges[item], 9)
        assert scores.priors[item].cdf(np.exp(x) if item in log_items else x) == pytest.approx(cdf(x))


@pytest.mark.parametrize("scheme", ["global", "item"])
@pytest.mark.parametrize("seed", range(6))
def test_optimal_cutoff_maximizes_the_decision_makers_score(seed, scheme):
    answers, realizations, log_items = generate_panel(seed, expert_count=7)
    reference = ReferenceModel(answers, realizations, log_items)
    candidates = {c: reference.score_decision_maker(scheme, c) for c, _ in reference.scores.values()}
    expected = max(c * i * (c >= cutoff * (1 - 1e-12)) for cutoff, (c, i) in candidates.items())
    table = to_table(answers, log_items)
    scores = ps.score_experts(table, realizations, weights=scheme, cutoff="optimal")
    assert math.prod(scores.decision_maker) == pytest.approx(expected, rel=1e-9)
    assert (
        ps.score_experts(table, realizations, weights=scheme, cutoff=scores.cutoff).weights == scores.weights
    )


def test_cutoff_keeps_experts_with_equal_calibration_together():
    # With the masses 0.1, 0.4, 0.4 and 0.1, both count vectors have a relative entropy of log(1.25).
    medians = {"A": [3, 3, 0.5, 0.5, -0.5, -0.5, -3, -3], "B": [3, 3, 0.5, 0.5, -0.5, -0.5, -0.5, -0.5]}
    table = [
        {"expert": expert, "item": index, "P10": m - 1, "P50": m, "P90": m + 1, "realization": 0}
        for expert in medians
        for index, m in enumerate(medians[expert])
    ]
    calibration = ps.score_experts(table).calibration
    assert list(calibration.values()) == pytest.approx([stats.chi2.sf(16 * math.log(1.25), 3)] * 2)
    assert all(ps.score_experts(table, cutoff=max(calibration.values())).weights.values())


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (0.1, 0.3), (1e9, 1), (0, 1e-12)])
def test_realization_on_a_quantile_counts_in_the_lower_bin(offset, unit):
    quantiles = [offset + unit * x for x in (1, 2, 4)]
    table = to_table({("A", item): quantiles for item in "abcd"})
    scores = ps.score_experts(table, dict(zip("abcd", [*quantiles, quantiles[1]], strict=True)))
    expected = stats.chi2.sf(8 * stats.entropy([1, 2, 1, 0], MASSES), 3)
    assert [scores.calibration["A"], scores.decision_maker.calibration] == pytest.approx([expected] * 2)


def test_robustness_equals_scoring_the_reduced_panel():
    answers, realizations, log_items = generate_panel(1)
    scores = ps.score_experts(to_table(answers, log_items), realizations, cutoff="optimal")
    omissions = scores.compute_robustness()
    assert len(omissions) == 5 + 8
    for kind, name, result in omissions:
        remainder = {key: value for key, value in answers.items() if name not in key}
        truths = {item: value for item, value in realizations.items() if (kind, name) != ("seed", item)}
        expected = ps.score_experts(to_table(remainder, log_items), truths, cutoff="optimal")
        assert result.decision_maker == pytest.approx(expected.decision_maker)
        assert result.weights == pytest.approx(expected.weights)


@pytest.fixture
def panel_path(tmp_path):
    (path := tmp_path / "panel.csv").write_text(PANEL_CSV)
    return path


def score_text(tmp_path, text, **options):
    (path := tmp_path / "variant.csv").write_text(text, encoding="utf-8")
    return ps.score_experts(path, **options)


def test_expert_without_seed_answers_has_no_score_and_changes_no_calibration(tmp_path, panel_path):
    scores = score_text(tmp_path, PANEL_CSV + "C,cost,25,45,70,,log\nC,rate,1,2,3,,\nC,depth,1,,3,6,\n")
    assert math.isnan(scores.calibration.pop("C")) and scores.weights["C"] == 0
    assert scores.calibration == ps.score_experts(panel_path).calibration
    assert "rate" not in scores.priors
    assert all(text in " ".join(scores.list_notes()) for text in ("'rate'", "row 12: counted as unanswered"))


@pytest.mark.parametrize(
    "text",
    [
        "Expert panel, 2026\n\n"
        + PANEL_CSV.replace("expert,item", "Expert,Question").replace("uniform", "UNI"),
        PANEL_CSV.replace(",", ";").replace(".", ","),
        PANEL_CSV.replace("P5,P50,P95", "5%,50%,95%").replace("realization", "True value"),
        PANEL_CSV.replace("P5,P50,P95", "0.05,median,0.95"),
        PANEL_CSV.replace("P5,P50,P95", "q5,q50,q95").replace("B,flow", "b, Flow"),
        PANEL_CSV.replace("P5,P50,P95", "5,50,95").replace("90,80,log", "90,,"),
    ],
)
def test_spellings_of_a_file_give_the_same_scores(tmp_path, panel_path, text):
    assert score_text(tmp_path, text).to_dict() == ps.score_experts(panel_path).to_dict()


def test_realizations_may_be_separate(tmp_path, panel_path):
    frame, expected = pd.read_csv(panel_path), ps.score_experts(panel_path).to_dict()
    truths = frame[["item", "realization"]].drop_duplicates()
    truths.to_excel(tmp_path / "truths.xlsx", index=False)
    for source in (truths, truths.set_index("item")["realization"], tmp_path / "truths.xlsx"):
        assert ps.score_experts(frame.drop(columns="realization"), source).to_dict() == expected


@pytest.mark.parametrize(("encoding", "newline"), [("cp1252", "\r\n"), ("utf-8", "\n")])
def test_excalibur_files_give_the_same_scores(tmp_path, panel_path, encoding, newline):
    frame = pd.read_csv(panel_path).replace({"depth": "débit an 2", "uniform": "UNI"}).fillna(-999.5)
    frame = frame.astype({"P5": float})
    frame.loc[len(frame)] = ["B", "rate", -999.6, -999.6, -999.6, -999.5, "UNI"]
    items, description = list(dict.fromkeys(frame["item"])), " Quel était le débit de la rivière à 3 h ?"
    dtt, rls = [b"* CLASS ASCII OUTPUT FILE. NQ=   3   QU=   5  50  95"], {}
    for expert, item, *quantiles, realization, scale in frame.itertuples(index=False):
        name = b"%5d %14b" % (items.index(item) + 1, item.encode(encoding))
        numbers = "".join(f"{x:15.5E}" for x in quantiles)
        ending = f" {scale}{numbers}{description}".encode(encoding)
        dtt.append(b"%5d %8b" % ("AB".index(expert) + 1, f"Exp {expert} 1".encode()) + name + ending)
        rls[item] = name + f" {realization:13.5E} {scale}{description}".encode(encoding)
    (tmp_path / "a.DTT").write_bytes(newline.encode().join([*dtt, b"\x1a"]))
    (tmp_path / "a.RLS").write_bytes(newline.encode().join(rls.values()))
    scores, expected = ps.score_experts(tmp_path / "a.DTT", tmp_path / "a.RLS"), ps.score_experts(panel_path)
    assert list(scores.weights) == ["Exp A 1", "Exp B 1"]
    assert list(scores.priors) == ["débit an 2", "flow", "width", "cost"]
    assert scores.decision_maker == expected.decision_maker
    (tmp_path / "a.DTT").write_bytes(b"\n".join([*dtt[:3], dtt[3][:50]]))
    with pytest.raises(ps.InputError, match=r"a\.DTT, line 4: expected .* 3 numbers"):
        ps.score_experts(tmp_path / "a.DTT", tmp_path / "a.RLS")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2,5,9", "2,9,5", "row 2: the quantiles must increase .*'A', item 'depth'"),
        ("2,5,9", "2,5,5", "row 2: the quantiles must increase"),
        ("2,5,9", "2,5,inf", "row 2: a quantile is infinite"),
        ("2,5,9", "2,five,9", "row 2: 'five' is not a number"),
        ("2,5,9", "2,#REF!,9", "row 2 .the first is '#REF!'"),
        ("5.5,6", "5.5,#DIV/0!", "row 3 .the first is '#DIV/0!'"),
        ("90,80,log", "90,80,#REF!", "row 5: the scale must be"),
        ("B,depth", "A,depth", "rows 2, 3: an expert answers the same item twice"),
        ("5.5,6", "5.5,7", "row 3: the realization differs"),
        ("90,80,log", "90,80,uniform", "row 5: the scale differs"),
        ("90,80,log", "90,80,sqrt", 'row 5: the scale must be "uniform" or "log"'),
        ("10,100,1000", "0,100,1000", "row 4: .* log scale must be positive"),
        ("realization", "outcome", "no answered item .* has a realization"),
        ("expert,", "who,", "no column named expert"),
        ("P5,P50,P95", "low,mid,high", "needs 2 to 20 columns of quantiles"),
        ("P5,", "50%,", "have the same level"),
    ],
)
def test_invalid_panel_names_the_cause(tmp_path, old, new, message):
    with pytest.raises(ps.InputError, match=message):
        score_text(tmp_path, PANEL_CSV.replace(old, new))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "best"}, "weights is"),
        ({"cutoff": 5}, "cutoff is"),
        ({"cutoff": 0.999}, "no expert has a weight at cutoff=0.999: the best calibration is"),
        ({"overshoot": 0}, "overshoot is"),
        ({"realizations": {"dept": 6}}, "not in the assessments: 'dept'"),
    ],
)
def test_invalid_option_names_the_cause(panel_path, options, message):
    with pytest.raises(ps.InputError, match=message):
        ps.score_experts(panel_path, **options)


def test_smooth_pool_has_each_experts_quantiles(panel_path):
    scores = ps.score_experts(panel_path, smooth=True)
    prior = scores.priors["cost"]
    assert prior.support() == (0, math.inf)
    assert prior.report.sources["A"].ppf(LEVELS) == pytest.approx([20, 50, 200])
    assert prior.weights == pytest.approx(list(scores.item_weights["cost"].values()))


def test_result_and_priors_save_pickle_plot_and_export(tmp_path, panel_path):
    scores = ps.score_experts(panel_path, weights="item", cutoff="optimal")
    scores.save(tmp_path / "scores.json")
    (prior := scores.priors["cost"]).save(tmp_path / "cost.json")
    fixture = ps.load(Path(__file__).parent / "saved/v1/expert-scores.json")
    for copy in (ps.load(tmp_path / "scores.json"), pickle.loads(pickle.dumps(scores)), fixture):
        assert repr(copy) == repr(scores) and copy.priors["cost"].cdf(45) == pytest.approx(prior.cdf(45))
    assert ps.load(tmp_path / "cost.json") == prior
    namespace = {}
    exec(prior.code("scipy"), namespace)
    assert namespace["x"].cdf(45) == pytest.approx(prior.cdf(45), abs=1e-6)
    grid = scores.plot(figure=new_figure())
    assert [(axes.get_title(), axes.get_xscale()) for axes in grid][1:3] == [
        ("flow", "log"),
        ("width", "linear"),
    ]


def test_report_keeps_names_as_text(tmp_path):
    page = score_text(tmp_path, PANEL_CSV.replace("A,", "<b>A,").replace("flow", "<i>flow")).html()
    assert page.count("<svg") == 4 and "&lt;b&gt;A" in page and "<b>" not in page and "<i>" not in page


def test_command(tmp_path, panel_path):
    def run_score(*arguments):
        return CliRunner().invoke(main, ["score", str(panel_path), *map(str, arguments)])

    scores = ps.score_experts(panel_path, cutoff="optimal")
    result = run_score("--cutoff", "optimal", "--robustness", "--json", "--out", tmp_path / "out")
    data = json.loads(result.stdout)
    assert data["weights"] == scores.weights and len(data["robustness"]) == 5
    assert ps.load(tmp_path / "out/cost.json") == scores.priors["cost"]
    assert "Robustness" in (tmp_path / "out/report.html").read_text()
    assert run_score("--item", "cost", "--to", "stan").stdout.strip() == (
        ps.score_experts(panel_path).priors["cost"].code("stan").strip()
    )
    assert "did you mean" in run_score("--item", "costs").stderr.lower()
    assert run_score("--save", panel_path).exit_code == 2 and panel_path.read_text() == PANEL_CSV
