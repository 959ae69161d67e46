// The entry point: a change updates the queries, and a change or a response renders the page.

import { TYPING_DELAY_MS, connection } from "./api.js";
import { drawBeliefs } from "./beliefs.js";
import { drawCandidates } from "./candidates.js";
import { drawCatalog } from "./catalog.js";
import { drawChipPanel, fitBinsToSupport } from "./chip-panel.js";
import { drawDetails } from "./details.js";
import { $, debounce, selectTab, bindTabs } from "./dom.js";
import { drawExperts } from "./experts.js";
import "./files.js";
import "./gestures.js";
import { updateModelView } from "./model-view.js";
import { drawParameters, scheduleSummaries } from "./parameters.js";
import { drawPlotPanel, isDragging } from "./plot-panel.js";
import { drawQuickStart } from "./quick-start.js";
import { sendQueries, subscribeToResults, updateQueries } from "./results.js";
import { getExpert, navigate, history, redo, refreshPage, state, subscribe, undo } from "./store.js";

function drawResults() {
  const expert = getExpert();
  drawExperts();
  if (expert) {
    selectTab($("modes"), expert.mode);
    $("statements").hidden = expert.mode !== "typed";
    $("chips").hidden = expert.mode !== "chips";
    if (expert.mode === "chips") drawChipPanel(expert);
    drawQuickStart(expert);
    drawBeliefs(expert);
    drawCandidates(expert);
  }
  drawPlotPanel();
  drawDetails();
  if (!isDragging()) scheduleSummaries();
}

const scheduleQueries = debounce(sendQueries, TYPING_DELAY_MS);

function updatePage(cause) {
  $("undo").disabled = !history.past.length;
  $("redo").disabled = !history.future.length;
  selectTab($("pages"), state.navigation.page);
  updateQueries(isDragging());
  if (state.navigation.page === "catalogue") return drawCatalog();
  if (state.navigation.page === "model") return updateModelView(cause);
  if (cause === "typing") scheduleQueries();
  else sendQueries();
  if (cause === "drag") return drawBeliefs(getExpert());
  drawParameters();
  drawResults();
}

bindTabs($("pages"), (page) => navigate({ page }));
// When an incomplete belief loses focus, the plot is updated without it. The delay lets a click land first.
$("beliefs").addEventListener("focusout", debounce(refreshPage, TYPING_DELAY_MS));
connection.addEventListener("offline", refreshPage);
$("undo").addEventListener("click", undo);
$("redo").addEventListener("click", redo);

subscribe(updatePage);
subscribeToResults(() => {
  drawResults();
  fitBinsToSupport();
});
updatePage();
