"""Every filled cell of a sheet is used, reported or refused, and a build replaces only its own files."""

import json
import pickle
import re

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import priorsmith as ps
from priorsmith.cli import main
from priorsmith.sheets.read import read_sheet
from tests.test_sheets import (
    BELIEFS,
    QUANTILES,
    ROULETTE,
    build_priors,
    build_workbook,
    read_directory,
    read_specifications,
)


@pytest.mark.parametrize(
    "header",
    [
        "item,P10,P50,P90",
        "Work package,p10 (k€),p50 (k€),p90 (k€)",
        "name,10%,median,90%",
        "task,0.1,0.5,0.9",
        ",cost_p10,cost_p50,cost_p90",
        "risk,Low (P10),Base (P50),High (P90)",
        "variable,q10,q50,q90",
        "item,10th percentile,50th percentile,90th percentile",
    ],
)
def test_percentile_columns(header):
    prior = build_priors(f"{header}\nT1,40,45,70\nT2,1,2,4")["T1"]
    assert prior.cdf([40, 45, 70]) == pytest.approx([0.1, 0.5, 0.9])


def test_percentiles_with_limits_and_families():
    priors = build_priors("item,distribution,P97.5,P2.5,min\na,,9,2,0\nb,lnorm,9,2,\nc,,4,4,")
    assert priors["a"].ppf([0, 0.025, 0.975]) == pytest.approx([0, 2, 9])
    assert priors["b"].median() == pytest.approx(18**0.5) and priors["c"].rvs() == 4


@pytest.mark.parametrize("header", ["name,min,most_likely,max", "Phase,Optimistic,Most likely,Pessimistic"])
def test_three_point_estimate_is_pert(header):
    priors = build_priors(f"{header}\na,2,5,14\nb,0,0,1\nc,3,3,3")
    assert priors["a"].cdf(6) == pytest.approx(stats.beta(2, 4, 2, 12).cdf(6), rel=1e-12)
    assert priors["b"] == ps.PERT(0, 0, 1) and priors["c"].rvs() == 3
    assert pickle.loads(pickle.dumps(priors))["a"] == ps.PERT(2, 5, 14)


def test_min_and_max_fix_family_bounds():
    text = "name,distribution,min,mode,max\na,triang,2,5,14\nb,PERT(weight=2),2,5,14\nc,uniform,2,,14"
    assert list(build_priors(text).values()) == [
        ps.Triangular(2, 5, 14),
        ps.PERT(2, 5, 14, 2),
        ps.Uniform(2, 14),
    ]
    prior = build_priors("name,min,mode,max\na,2,5,14", family="triangular")["a"]
    assert prior.values == pytest.approx((2, 5, 14))


def test_extra_belief_and_weight_columns():
    assert build_priors("parameter,family,belief,belief 2\na,normal,mean = 2,sd = 1")["a"] == ps.Normal(2, 1)
    assert build_priors("parameter,family,belief,sd\na,normal,mean = 2,1")["a"] == ps.Normal(2, 1)
    assert build_priors("parameter,family,mean,sd\na,normal,2,2")["a"] == ps.Normal(2, 2)
    text = "parameter,family,belief,expert,weights\na,poisson,mean = 1,A,9\na,poisson,mean = 11,B,1"
    assert build_priors(text)["a"].mean() == pytest.approx(2)


def test_na_as_name():
    assert list(build_priors("parameter,family,belief\nk,poisson,mean = 2\nNA,poisson,mean = 3")) == [
        "k",
        "NA",
    ]
    assert [spec.parameter for spec in read_specifications("parameter,belief\nk,mean = 2\nNA,sd = 3")] == [
        "k",
        "NA",
    ]
    assert dict(build_priors("parameter,family,belief\nk,normal,mean = 2\nNA,NA,sd = 3")) == {
        "k": ps.Normal(2, 3)
    }


def test_decimal_point_inference():
    priors = build_priors("parameter;family;belief\na;poisson;mean = 1.500\nb;poisson;mean = 2.5")
    assert priors["a"].mean() == 1.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parameter;family;belief\na;poisson;mean = 1.500\nb;poisson;mean = 2,5", "row 2.*ambiguous"),
        ('parameter;support;belief\na;"[0; 1.500]";mean = 2,5', "row 2.*ambiguous"),
        ("parameter,family,belief,description\na,poisson,mean = 1,500", "row 2.*'mean = 1,500'"),
        ("parameter,family,belief,,\na,poisson,mean = 2,5,", "row 2.*'mean = 2,5'"),
        ("parameter,family,belief,weight\na,poisson,mean = 1,500", "row 2.*'mean = 1,500'"),
        ("variable,distribution,lower,upper,unit\na,norm,1,2,500", "row 2.*'2,500'"),
        ("variable,distribution,lower,upper,,\na,norm,1,500,2,000,", "row 2.*more cells"),
        ("variable,distribution,lower,mode,upper\na,triang,0,2,10", "beside a mode"),
        ("variable,distribution,lower (10%),upper (90%)\na,norm,0,2", r"column C.*P10"),
        ("variable,distribution,lower,upper,upper limit\na,norm,0,2,5", r"column E \('upper limit'\)"),
        ("variable,distribution,lower,median,upper\na,const,2,3,2", "must be equal"),
        ("parameter,family,belief,extra\na,normal,mean = 1,sd = 2", "column D.*'sd = 2'"),
        ("parameter,belief,expert,weigth\na,mean = 1,A,2", "did you mean 'weight'"),
        ("parameter,family,belief,max\na,maxent,mean = 1,2", "max cannot be used"),
        ("item,P10,P90\na,9,2", r"P10 \(9\) must be below P90"),
        ("item,P10,P90\na,1,2\nb,,", r"row 3 \(b\): no belief"),
        ("item,P10,P90\na,1,2\nTotal,1,2", "totals"),
        ("item,min,mode,max\na,1,7,3", "from min to max"),
        ("item,min,mode,max\na,1,,3", "mode is empty"),
        ("parameter,support,family,belief\na,unit,maxent,", "no belief"),
        ('parameter,support,family,belief\na,unit,"Beta(lower=0, upper=1)",', "no belief"),
        ("parameter,expert,support,belief\na,A,unit,mean = 0.3\na,B,,", r"expert B\): no belief"),
        ('parameter,expert,family,belief\na,A,"Normal(0, 1)",\na,B,,', r"expert B\): no belief"),
        ("parameter,family,belief\na,poisson,mean = 1\n#REF!,,sd = 1", "row 3.*formula error"),
        ('bins,probs\n"(0, 1]",1\n"(1, 2]",2\n2+,3', "row 4.*not a bin"),
    ],
)
def test_invalid_cells(text, message):
    with pytest.raises(ps.InputError, match=message):
        build_priors(text)


@pytest.mark.parametrize("table", ["", 'experts.A = {beliefs = "mean = 0.2"}\nexperts.B = {}'])
def test_toml_without_beliefs(table):
    with pytest.raises(ps.InputError, match="no belief"):
        build_priors(f'[a]\nsupport = "unit"\n{table}', "a.toml")


@pytest.mark.parametrize(
    ("text", "unused"),
    [
        ("variable,distribution,lower,upper,,\na,norm,1,2,,confirmed", ["column F"]),
        ("variable,distribution,lower,upper,Unit,empty\na,norm,1,2,kg,", ["column E ('Unit')"]),
        ("Title\nDraft 2\nvariable,lower,upper,label\n,,,Costs\na,1,2,", ["row 2", "row 4"]),
        ("parameter,family,belief,notes\na,poisson,mean = 1,sd = 1", ["column D ('notes')"]),
        (",A,Remarks,\nQ1,1,see page 3,\nQ3,2,,asked 2 times", ["column C ('Remarks')", "column D"]),
        (",(0-1],(1-2],Total\nA,1,2,3", ["column D ('Total')"]),
    ],
)
def test_unused_cells_are_listed(text, unused):
    sheet = read_sheet(text.encode())
    assert (sheet.unused, sheet.issues) == (unused, [])


def test_unused_worksheet_is_listed():
    content = build_workbook(Cover=[["About"]], Costs=[["item", 0.1, 0.9], ["a", 1, 2]])
    assert read_sheet(content, "a.xlsx").unused == ["worksheet 'Cover'"]


def test_summary_names_unused_columns_and_encoding(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("variable,distribution,lower,upper,<unit>\nFläche,lnorm,2,7,m²", encoding="utf-16")
    for arguments in (["build"], ["build", "--json"], ["build", "--to", "stan"], ["pool"]):
        output = CliRunner().invoke(main, [*arguments, str(path)]).output
        assert output.count("column E ('<unit>')") == 1 and "utf-16" in output.casefold()
    assert "&lt;unit&gt;" in ps.build(path).html() and "<unit>" in repr(ps.build(path))


def test_shelf_downloads():
    text = '"","bins","probs"\n"1","(-1, 0]",1\n"2","(0, 1]",2\n"3","(1, 2]",1\n'
    assert build_priors(text)["x"].cdf([-1, 0, 1, 2]) == pytest.approx([0, 0.25, 0.75, 1])
    assert read_specifications(
        'probs,bins,\n1,"(-1, 0]",1\n2,"(0, 1]",2\n1,"(1, 2]",3'
    ) == read_specifications(text)
    assert build_priors(",A\nL,0\nT1,2\nM,3\nT3,5\nU,9")["x"].cdf(5) == pytest.approx(2 / 3)


def test_expert_names_and_bins_are_not_levels():
    assert [spec.expert for spec in read_specifications(QUANTILES.replace("Ana,Ben", "P1,P2"))] == [
        "P1",
        "P2",
    ]
    text = "name,0%-25%,25%-50%,50%-75%,75%-100%" + ROULETTE[ROULETTE.index("\n") :]
    assert build_priors(text)["x"].components[0].cdf(0.5) == pytest.approx(0.6)


@pytest.mark.parametrize(
    "chips",
    [
        [0, 0, 10, 6, 3, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 2, 17],
        [5, 5, 0, 0, 0, 0, 5, 5],
        [0, 9, 0, 1, 0, 0, 10, 0],
        [0, 0, 20, 0, 0],
        [0, 30, 30, 0],
    ],
)
def test_roulette_cdf_within_half_chip(chips):
    header = "".join(f",({10 * i}-{10 * i + 10}]" for i in range(len(chips)))
    prior = build_priors(f"{header}\nA,{','.join(map(str, chips))}")["x"]
    error = abs(prior.cdf(10.0 * np.arange(1, len(chips))) * sum(chips) - np.cumsum(chips)[:-1])
    is_between_filled = np.multiply(chips[:-1], chips[1:]) > 0
    assert (error <= np.where(is_between_filled, 0, 0.5) + 1e-6).all()


@pytest.mark.parametrize(
    "row",
    [
        "posnorm,30,,60000",
        "posnorm,0,,100",
        "posnorm,1,2,30",
        "posnorm,-5,,10",
        "tnorm_0_1,0.01,,0.99",
        "tnorm_0_1,0,,1",
    ],
)
def test_truncated_normal_edits_are_feasible(row):
    header = "variable,distribution,lower,median,upper\na,"
    with pytest.raises(ps.InfeasibleError) as caught:
        build_priors(header + row)
    for edit in str(caught.value).split("For this row, ")[1].split(", or "):
        cells = row.split(",")
        if found := re.match(r"write '?(.+?)'? as", edit):
            cells[0] = found[1]
        elif found := re.match(r"set lower to (\d+(\.\d+)?)", edit):
            cells[1] = found[1]
        else:
            assert edit.startswith("empty its median")
            cells[2] = ""
        assert build_priors(header + ",".join(cells))["a"].report.met or "closest" in edit


@pytest.mark.parametrize("has_earlier_output", [False, True])
@pytest.mark.parametrize("name", ["report.html", "wait.json", "priors.stan"])
def test_foreign_file_is_not_replaced(tmp_path, name, has_earlier_output):
    if has_earlier_output:
        build_priors(BELIEFS).write(tmp_path, "stan")
    ps.Normal(0, 1).save(tmp_path / name)
    before = read_directory(tmp_path)
    with pytest.raises(ps.InputError, match=name):
        build_priors(BELIEFS).write(tmp_path, "stan")
    assert read_directory(tmp_path) == before


@pytest.mark.parametrize("has_digests", [True, False])
def test_build_replaces_own_output(tmp_path, has_digests):
    first = build_priors(BELIEFS.replace("shift", "shift (cm)"))
    first.write(tmp_path, "stan")
    if not has_digests:
        (tmp_path / "report.html").write_text(first.html(), encoding="utf-8")
    build_priors("parameter,family,belief\nother,poisson,mean = 1").write(tmp_path)
    build_priors(BELIEFS.replace("2.5", "4")).write(tmp_path, "stan")
    assert json.loads((tmp_path / "wait.json").read_text())["prior"]["state"] == {"rate": 0.25}
    assert "exponential(0.25)" in (tmp_path / "priors.stan").read_text()


def test_input_sheet_is_not_replaced(tmp_path):
    (tmp_path / "wait.json").write_text(BELIEFS)
    with pytest.raises(ps.InputError, match="the input"):
        ps.build(tmp_path / "wait.json", tmp_path)
