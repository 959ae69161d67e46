// The tabs under the plot: the assumptions, a posterior, and the code.

import { Query } from "./api.js";
import { CodePanel } from "./code-panel.js";
import { $, bindTabs, debounce, html, markStale, selectTab, setChildrenIfChanged, setText } from "./dom.js";
import { showError } from "./messages.js";
import { Plot } from "./plot.js";
import { results } from "./results.js";
import { createStatisticsTable } from "./statistics.js";
import { getExpert, getParameter, navigate, serializeParameter, serializeWorkspace, state } from "./store.js";
import { drawTrialInputs, findMissingInput, getLikelihood } from "./trial.js";

const REQUEST_DELAY_MS = 200;

const codePanel = new CodePanel($("export"));
const posteriorPlot = new Plot($("posterior-plot"));
const posteriorQuery = new Query(drawPosterior);
const schedulePosterior = debounce(() => posteriorQuery.send(), REQUEST_DELAY_MS);

/** Returns the parameter with only the selected expert, or with all of them for the pool. */
const serializeSelection = () =>
  serializeParameter({ ...getParameter(), experts: getExpert() ? [getExpert()] : getParameter().experts });

export function drawDetails() {
  const prior = results.lastValid?.prior;
  const { detail, wholeModel } = state.navigation;
  $("details").hidden = !prior;
  if (!prior) return;
  selectTab($("detail-tabs"), detail);
  markStale($("assumptions"), results.stale);
  setChildrenIfChanged($("assumptions"), prior, () => [
    prior.assumptions.map((text) => html("p", {}, text)),
    createStatisticsTable({ "": prior.statistics }),
  ]);
  $("all-parameters").checked = wholeModel;
  if (detail === "export")
    codePanel.update(
      wholeModel ? serializeWorkspace() : { parameters: [serializeSelection()] },
      results.stale,
    );
  if (detail === "trial") updateTrial();
}

function updateTrial() {
  const { data } = getParameter();
  drawTrialInputs();
  posteriorQuery.setInput("posterior", {
    parameter: { ...serializeSelection(), likelihood: getLikelihood(), data },
  });
  if (data.trim() && !findMissingInput()) schedulePosterior();
  drawPosterior();
}

function drawPosterior() {
  const hasData = Boolean(getParameter().data.trim());
  const missing = hasData && findMissingInput();
  const { error, plot, statistics, summary = "" } = hasData && !missing ? posteriorQuery.response : {};
  const isStale = results.stale || !posteriorQuery.isCurrent;
  showError($("posterior-error"), missing ? { message: missing } : error);
  markStale($("posterior-error"), isStale && !missing);
  markStale($("posterior-result"), isStale);
  $("posterior-result").hidden = !plot;
  setText($("posterior-summary"), summary);
  posteriorPlot.draw(plot, { legend: true });
  setChildrenIfChanged($("posterior-statistics"), statistics, () => createStatisticsTable(statistics));
}

bindTabs($("detail-tabs"), (detail) => navigate({ detail }));
$("all-parameters").addEventListener("change", ({ target }) => navigate({ wholeModel: target.checked }));
