"""The workbench: from a move of the pointer to the frame that shows the new prior, timed in the real page.

It needs Chromium on PATH. Each move goes to a new position, while the candidates redraw as usual.
"""

import contextlib
import functools
from types import SimpleNamespace

import numpy as np
from scipy import stats

import priorsmith as ps
from benchmarks.harness import Case
from tests.browser import (
    compute_curve_error,
    enter_beliefs,
    enter_model,
    get_belief_input,
    get_center,
    launch_chromium,
    select_candidate,
    serve_app,
)

BUDGET, MODEL_BUDGET = 0.050, 0.5
#: Pixels to each side within which a handle is moved.
DRAG_RADIUS = 60

QUANTILES = ["quantile(10%) = 9", "median = 20", "quantile(90%) = 48"]
SEVEN_QUANTILES = [
    f"quantile({p}%) = {x}" for p, x in ((5, 7), (10, 9), (25, 13), (50, 20), (75, 30), (90, 44), (98, 85))
]

#: The beliefs, the support in the page's words, the candidate to select, and the call for the same prior.
DRAGS = {
    "smooth, 3 quantiles": (QUANTILES, "Above zero", None, lambda b: ps.smooth(*b, support="positive")),
    "smooth, 7 quantiles": (SEVEN_QUANTILES, "Above zero", None, lambda b: ps.smooth(*b, support="positive")),
    "smooth, a mean and a tail": (
        ["mean = 20", "P(x > 48) = 5%"],
        "Above zero",
        None,
        lambda b: ps.smooth(*b, support="positive"),
    ),
    "Gamma, 2 quantiles": (QUANTILES[1:], "Above zero", "Gamma", lambda b: ps.fit("Gamma", *b)),
    "closest LogNormal, 3 quantiles": (
        QUANTILES,
        "Above zero",
        "LogNormal",
        lambda b: ps.fit("LogNormal", *b, closest=True),
    ),
    "maxent, a mean and a quantile": (
        ["mean = 30", "quantile(90%) = 60"],
        "From 0 to 100",
        "Maximum entropy",
        lambda b: ps.maxent(*b, support="[0, 100]"),
    ),
}

#: A regression with three parameters and five hyperparameters. The first belief's upper end is dragged.
REGRESSION = ["a ~ Normal", "b ~ Normal", "sigma ~ HalfNormal", "y(t) ~ Normal(a + b * t, sigma)"]
REGRESSION_BELIEFS = [
    "interval(y(10), 90%) = [20, 40]",
    "interval(a, 90%) = [8, 12]",
    "quantile(y(0), 95%) = 15",
]

#: From the pointer event's own time, to a task queued in the frame, which runs after its paint.
TIMER_SCRIPT = """(plot) => {
    addEventListener("pointerrawupdate", ({ timeStamp }) => {
        window.redrawn = new Promise((resolve, reject) => {
            const before = plot.dataset.drawn;
            const observer = new MutationObserver(() => {
                if (plot.dataset.drawn === before) return;
                observer.disconnect();
                const stop = () => resolve((performance.now() - timeStamp) / 1000);
                requestAnimationFrame(() => setTimeout(stop));
            });
            observer.observe(plot, { attributeFilter: ["data-drawn"] });
            setTimeout(() => reject(new Error("the plot was not redrawn")), 10000);
        });
    }, { capture: true });
}"""


def build_drag_case(name, new_page, set_up, compute_error, plot="#plot", tolerance=5e-3, budget=BUDGET):
    side = 1

    @functools.cache
    def press_handle():
        """Return a page with the pointer down on the last handle, and its position."""
        page = new_page()
        set_up(page)
        x, y = get_center(page.locator(f"{plot} .handle circle").last)
        page.mouse.move(x, y)
        page.mouse.down()
        page.locator(plot).evaluate(TIMER_SCRIPT)
        return page, x, y

    def make(rng):
        nonlocal side
        page, x, y = press_handle()
        side = -side
        return page, x + side * rng.uniform(3, DRAG_RADIUS), y

    def move(state):
        page, x, y = state
        page.mouse.move(x, y)
        return page.evaluate("window.redrawn")

    options = {"tolerance": tolerance, "rounds": 40, "clock": float, "budget": budget}
    return Case(f"Drag to redraw: {name}", make, move, lambda state, _: compute_error(state[0]), **options)


def build_prior_case(name, new_page):
    beliefs, support, candidate, reference = DRAGS[name]

    def set_up(page):
        enter_beliefs(page, beliefs, support)
        if candidate:
            select_candidate(page, candidate)

    def compute_error(page):
        dragged = get_belief_input(page, len(beliefs)).input_value()
        return compute_curve_error(page, reference([*beliefs[:-1], dragged]))

    return build_drag_case(name, new_page, set_up, compute_error)


def build_regression_case(new_page):
    def compute_error(page):
        dragged = page.get_by_label("Outcome belief 1", exact=True).input_value()
        fitted = ps.fit(ps.Model("\n".join(REGRESSION)), dragged, *REGRESSION_BELIEFS[1:])
        a, b, noise = fitted["a"], fitted["b"], fitted["sigma"].ppf((np.arange(400) + 0.5) / 400)
        given_noise = stats.norm(a.mean() + 10 * b.mean(), np.sqrt(a.var() + 100 * b.var() + noise**2))
        exact = SimpleNamespace(pdf=lambda x: given_noise.pdf(x[:, None]).mean(axis=1))
        return compute_curve_error(page, exact, "#prediction")

    set_up = functools.partial(enter_model, definitions=REGRESSION, beliefs=REGRESSION_BELIEFS)
    # The plotted density is smoothed from simulated points, so it is less accurate than a declared prior's.
    options = {"plot": "#prediction", "tolerance": 0.05, "budget": MODEL_BUDGET}
    return build_drag_case("a three-parameter regression", new_page, set_up, compute_error, **options)


def cases():
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start_browser():
            return stack.enter_context(serve_app()), stack.enter_context(launch_chromium())

        def new_page():
            address, browser = start_browser()
            for earlier in browser.contexts:
                earlier.close()
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.goto(address)
            return page

        for name in DRAGS:
            yield build_prior_case(name, new_page)
        yield build_regression_case(new_page)
