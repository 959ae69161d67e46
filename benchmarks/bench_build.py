"""Building a sheet of 90% ranges, beside a loop over its rows with SciPy, PreliZ and matplotlib."""

import csv
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy import optimize, stats

import priorsmith as ps
from benchmarks.harness import Case, Peer, run_command

LEVELS = [0.05, 0.95]
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
#: Each family as a function of two unbounded numbers.
SCIPY = {
    "normal": lambda a, b: (stats.norm, (a, np.exp(b))),
    "lognormal": lambda a, b: (stats.lognorm, (np.exp(b), 0, np.exp(a))),
    "gamma": lambda a, b: (stats.gamma, (np.exp(a + 1), 0, np.exp(b - 2))),
    "beta": lambda a, b: (stats.beta, (np.exp(a + 1), np.exp(b + 1))),
}


def make_sheet_factory(size, families=tuple(SCIPY)):
    def make(rng):
        path = Path(tempfile.mkdtemp(dir=TEMPORARY_DIRECTORY.name), "ranges.csv")
        rows = [
            f"v{i},{rng.choice(families)},{rng.uniform(0.05, 0.3)},{rng.uniform(0.5, 0.9)}"
            for i in range(size)
        ]
        path.write_text("\n".join(["variable,distribution,lower,upper", *rows]))
        return path

    return make


def read_ranges(path):
    for row in csv.DictReader(io.StringIO(path.read_text())):
        yield row["variable"], row["distribution"], np.array([float(row["lower"]), float(row["upper"])])


def error(path, priors):
    return max(np.abs(priors[name].cdf(ends) - LEVELS).max() for name, _, ends in read_ranges(path))


def build_with_scipy(path):
    def compute_residuals(point, family, ends):
        distribution, values = SCIPY[family](*point)
        return distribution.ppf(LEVELS, *values) - ends

    priors = {}
    for name, family, ends in read_ranges(path):
        distribution, values = SCIPY[family](*optimize.root(compute_residuals, [0.0, -0.5], (family, ends)).x)
        priors[name] = distribution(*values)
    return priors


def build_with_preliz(path):
    import preliz as pz

    families = {"normal": pz.Normal, "lognormal": pz.LogNormal, "gamma": pz.Gamma, "beta": pz.Beta}
    priors = {}
    for name, family, ends in read_ranges(path):
        priors[name] = families[family]()
        with warnings.catch_warnings(action="ignore"):
            pz.maxent(priors[name], *ends, mass=0.9, plot=False)
    return priors


def plot_with_matplotlib(path):
    from matplotlib.figure import Figure

    page = io.StringIO()
    for prior in build_with_scipy(path).values():
        figure, x = Figure(), np.linspace(*prior.interval(0.998), 200)
        figure.subplots().plot(x, prior.pdf(x))
        figure.savefig(page, format="svg")
    path.with_name("page.html").write_text(page.getvalue())


def run_build_command(path):
    run_command("build", str(path), "--out", str(path.parent / "out"), "--to", "stan")
    return path.parent / "out"


def cases():
    # PreliZ solves a neighbouring problem, with 90% inside the range but unequal tails.
    peers = [
        Peer("SciPy: root for each row", build_with_scipy, 2, error),
        Peer("PreliZ maxent", build_with_preliz, 20),
    ]
    for size, case_peers in (
        (5, peers),
        (500, peers[:1]),
    ):  # PreliZ would take minutes over the longer sheet.
        yield Case(
            f"build: {size} ranges, priors only", make_sheet_factory(size), ps.build, error, case_peers
        )
    plot_peers = [Peer("SciPy and matplotlib", plot_with_matplotlib, target=2)]
    for size, case_peers in ((50, plot_peers), (500, [])):
        yield Case(
            f"build: {size} ranges, with files, code and report",
            make_sheet_factory(size),
            lambda path: ps.build(path, path.parent / "out", to="stan"),
            error,
            case_peers,
        )
    yield Case(
        "build: 500 smooth priors, with files, code and report",
        make_sheet_factory(500, ["smooth"]),
        lambda path: ps.build(path, path.parent / "out", to="stan"),
        error,
    )
    yield Case(
        "priorsmith build, 500 ranges, whole process",
        make_sheet_factory(500),
        run_build_command,
        lambda path, out: error(path, {file.stem: ps.load(file) for file in out.glob("*.json")}),
        warm_up=False,
    )
