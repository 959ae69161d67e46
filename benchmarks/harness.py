"""Times priorsmith beside its peers, on fresh inputs, and checks each answer that it times.

A module `bench_TOPIC.py` exposes `cases()`, which yields `Case`s:

    def cases():
        yield Case(
            "Gamma from two quantiles",
            make=lambda rng: rng.uniform(1, 2),
            ours=lambda low: ps.fit(ps.Gamma, f"quantile(0.1) = {low}", "quantile(0.9) = 9"),
            error=lambda low, prior: abs(prior.cdf(low) - 0.1),
            peers=[Peer("SciPy", fit_by_hand, target=2)],
        )

It may also expose `tables()`, which yields further lines of Markdown, such as counts of right answers.
A peer imports its library inside its function, so that a missing one is reported and the rest still run.
"""

import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

HEADER = (
    "| Work | priorsmith | Error | Peer | Peer's time | Peer's error | Times as fast | Target |\n"
    "| --- | ---: | ---: | --- | ---: | ---: | ---: | --- |"
)


@dataclass(frozen=True)
class Peer:
    """Another way to do the same work.

    Attributes:
        run: Takes the case's input.
        target: How many times as fast as this peer priorsmith should be.
        error: Takes the input and the peer's answer. It is reported, and never fails the case.
        prepare: Turns the case's input into the peer's, outside the timing.
    """

    name: str
    run: Callable
    target: float | None = None
    error: Callable | None = None
    prepare: Callable | None = None


@dataclass(frozen=True)
class Case:
    """One piece of work.

    Attributes:
        make: Takes a NumPy generator and returns a fresh input, outside the timing.
        ours: Takes that input, and does the work with priorsmith.
        error: Takes the input and our answer, and says how far off it is.
        tolerance: The largest error that passes.
        group: Cases of one group meet their targets together, as a geometric mean.
        rounds: The least number of timed inputs. Quick cases get more.
        warm_up: Whether to do one untimed round first.
        clock: Takes our answer and gives its seconds, for work that is timed where it happens.
        budget: The most seconds that the median may take, for work that has no peer.
    """

    name: str
    make: Callable
    ours: Callable
    error: Callable
    peers: Sequence[Peer] = ()
    tolerance: float = 1e-6
    group: str | None = None
    rounds: int = 3
    warm_up: bool = True
    clock: Callable | None = None
    budget: float | None = None


@dataclass
class Timing:
    """What one contender did over the rounds of a case."""

    seconds: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    failure: str | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def worst(self) -> float:
        return float(np.max(self.errors))

    def add(self, run: Callable, given: object, error: Callable | None, original: object) -> object:
        start = time.perf_counter()
        answer = run(given)
        self.seconds.append(time.perf_counter() - start)
        if error:
            self.errors.append(float(error(original, answer)))
        return answer

    def cells(self) -> str:
        if not self.seconds:
            return f"{self.failure} | "
        value, unit = next(
            (self.median * f, u)
            for f, u in ((1e6, "µs"), (1e3, "ms"), (1, "s"))
            if self.median * f < 999.5 or f == 1
        )
        failed = f" (some runs: {self.failure})" if self.failure else ""
        return f"{value:.3g} {unit}{failed} | {f'{self.worst:.0e}' if self.errors else ''}"


def run_python(*arguments: str) -> str:
    """What a fresh Python process prints, for timing whole processes."""
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def run_command(*arguments: str) -> str:
    """What `priorsmith` prints for these arguments, in a fresh process."""
    return run_python("-m", "priorsmith", *arguments)


def measure(case: Case, rng: np.random.Generator, seconds: float) -> tuple[Timing, list[Timing]]:
    """Time everyone in turn on the same inputs, for the case's rounds or this long, whichever is more."""

    def rounds(least: int, seconds: float) -> tuple[Timing, list[Timing]]:
        ours, theirs = Timing(), [Timing() for _ in case.peers]
        deadline = time.perf_counter() + seconds
        while len(ours.seconds) < least or time.perf_counter() < deadline:
            # Quick work is timed several inputs in a row, so that it is not always on a cold cache.
            inputs = [case.make(rng) for _ in range(5 if ours.seconds and ours.median < 0.005 else 1)]
            for given in inputs:
                answer = ours.add(case.ours, given, case.error, given)
                if case.clock:
                    ours.seconds[-1] = case.clock(answer)
            for peer, timing in zip(case.peers, theirs, strict=True):
                for given in inputs[: 1 if timing.seconds and timing.median > 0.1 else None]:
                    try:
                        timing.add(
                            peer.run, peer.prepare(given) if peer.prepare else given, peer.error, given
                        )
                    except Exception as error:
                        timing.failure = (
                            "not installed" if isinstance(error, ImportError) else type(error).__name__
                        )
        return ours, theirs

    rounds(int(case.warm_up), 0)
    return rounds(case.rounds, seconds)


class Results:
    """The rows of the Markdown table, and what fell short."""

    def __init__(self, rng: np.random.Generator, seconds: float) -> None:
        self.rng, self.seconds = rng, seconds
        self.shortfalls: list[str] = []

    def rows(self, cases: Iterable[Case], brief: bool = False) -> Iterator[str]:
        groups = defaultdict(list)
        for case in cases:
            try:
                ours, theirs = measure(case, self.rng, self.seconds)
            except Exception as error:
                self.shortfalls.append(f"{case.name}: {type(error).__name__}: {error}")
                yield f"| {case.name} | failed | | | | | | |"
                continue
            if not ours.worst <= case.tolerance:
                self.shortfalls.append(f"{case.name}: error {ours.worst:.1e} is over {case.tolerance:.0e}")
            if not case.peers:
                yield f"| {case.name} | {ours.cells()} | | | | | {self._within_budget(case, ours)} |"
            for peer, timing in zip(case.peers, theirs, strict=True):
                ratio = timing.median / ours.median if timing.seconds else None
                if case.group:
                    groups[case.group, peer.name, peer.target].append(ratio)
                verdict = self._verdict(case.name, peer.name, ratio, None if case.group else peer.target)
                if not (brief and case.group):
                    yield f"| {case.name} | {ours.cells()} | {peer.name} | {timing.cells()} | {verdict} |"
        for (group, name, target), ratios in groups.items():
            timed = [ratio for ratio in ratios if ratio]
            verdict = self._verdict(group, name, statistics.geometric_mean(timed) if timed else None, target)
            yield f"| **{group}**, geometric mean of {len(timed)} | | | {name} | | | {verdict} |"

    def _within_budget(self, case: Case, ours: Timing) -> str:
        if case.budget is None:
            return ""
        if ours.median > case.budget:
            self.shortfalls.append(f"{case.name}: the budget of {1e3 * case.budget:g} ms was missed")
        return f"{1e3 * case.budget:g} ms: {'met' if ours.median <= case.budget else 'missed'}"

    def _verdict(self, work: str, peer: str, ratio: float | None, target: float | None) -> str:
        shown = "" if ratio is None else f"{ratio:.3g}" if ratio < 100 else f"{ratio:,.0f}"
        if target is None:
            return f"{shown} | "
        outcome = "not measured" if ratio is None else "met" if ratio >= target else "missed"
        if outcome != "met":
            self.shortfalls.append(f"{work}: the target of {target:g} times {peer} was {outcome}")
        return f"{shown} | {target:g}: {outcome}"
