"""The classical model with the optimal cutoff, from Excalibur files to the scores, beside anduryl."""

import math
import tempfile
from pathlib import Path

import numpy as np
from scipy import special

import priorsmith as ps
from benchmarks.harness import Case, Peer
from benchmarks.isolated import start_isolated_peer

ANDURYL_SOURCE = """
import anduryl

def run(arguments):
    *paths, cutoff = arguments
    project = anduryl.Project()
    project.io.load_excalibur(*paths)
    project.calculate_decision_maker(weight_type="global", overshoot=0.1, exp_id="DM", alpha=cutoff)
    return float(project.experts.comb_score[-1])
"""
LEVELS = np.array([0.05, 0.5, 0.95])


def run_anduryl(paths, cutoff=None):
    return start_isolated_peer("3.11", ("anduryl", "numpy<2", "pydantic<2"), ANDURYL_SOURCE)([*paths, cutoff])


def compute_error(paths, scores):
    """Compare at our cutoff. In its own search, anduryl can separate equal calibrations by rounding."""
    return abs(math.prod(scores.decision_maker) - run_anduryl(paths, scores.cutoff * (1 - 1e-9)))


def write_study(rng, directory, expert_count, seed_count, item_count):
    """Write a made-up panel whose experts differ in bias and confidence, and return the two paths."""
    truths = rng.normal(50, 10, item_count)
    dtt, rls = ["* CLASS ASCII OUTPUT FILE. NQ=   3   QU=   5  50  95"], []
    for expert in range(1, expert_count + 1):
        bias, confidence = rng.normal(0, 0.5), rng.uniform(0.3, 1.5)
        for item, truth in enumerate(truths, start=1):
            quantiles = truth + rng.normal(bias) + confidence * special.ndtri(LEVELS)
            numbers = "".join(f"{x:15.5E}" for x in quantiles)
            dtt.append(f"{expert:5d}{f'E{expert}':>9}{item:5d}{f'Q{item}':>15} UNI{numbers} ")
    for item, truth in enumerate(truths, start=1):
        rls.append(f"{item:5d}{f'Q{item}':>15}{truth if item <= seed_count else -999.5:15.5E} UNI ")
    paths = [Path(tempfile.mkdtemp(dir=directory), f"study.{suffix}") for suffix in ("dtt", "rls")]
    for path, lines in zip(paths, (dtt, rls), strict=True):
        path.write_text("\n".join(lines) + "\n")
    return list(map(str, paths))


def cases():
    with tempfile.TemporaryDirectory() as directory:
        for sizes in ((5, 10, 15), (12, 15, 40), (45, 30, 80)):
            yield Case(
                "{} experts, {} seeds, {} items; optimal cutoff".format(*sizes),
                make=lambda rng, sizes=sizes: write_study(rng, directory, *sizes),
                ours=lambda paths: ps.score_experts(*paths, cutoff="optimal"),
                error=compute_error,
                peers=[Peer("anduryl", run_anduryl, target=2)],
                tolerance=1e-4,
            )
