// The main plot with its handles or chips, the fit status above it and the feedback below.

import { results, getError, priorQuery } from "./results.js";
import { beliefList } from "./beliefs.js";
import { listCandidateRows, formatTitle } from "./candidates.js";
import { ChipLayer, getChipAxes, getChipRange } from "./chips.js";
import { $, createButton, html, markStale, syncChildren, setText } from "./dom.js";
import { HandleLayer } from "./handles.js";
import { Plot } from "./plot.js";
import { getExpert, isBlank, refreshPage } from "./store.js";

const plot = new Plot($("plot"), {
  topPadding: 58,
  afterDraw: () => [handles, chips].forEach((layer) => layer.draw()),
});
const chips = new ChipLayer(plot);
const handles = new HandleLayer(
  plot,
  (index, text, source) => beliefList.set(index, text, { source, cause: "drag" }),
  refreshPage,
);

/** Whether a handle is being moved, during which the axis range is fixed. */
export const isDragging = () => handles.active;

export function drawPlotPanel() {
  const expert = getExpert();
  const { lastValid, stale, response } = results;
  const withChips = expert?.mode === "chips";
  const isQuickStart = Boolean(expert) && !withChips && !lastValid && isBlank(expert);
  $("quick-start").hidden = !isQuickStart;
  $("plot").hidden = isQuickStart;
  markStale($("plot-panel"), stale);
  $("plot-panel").classList.toggle("stale-candidates", Boolean(expert) && !results.areCandidatesCurrent);
  $("plot-panel").classList.toggle("with-chips", withChips);
  $("plot-placeholder").hidden = Boolean(lastValid) || withChips || isQuickStart || !results.isCurrent;
  drawHeading(expert, isQuickStart);
  drawFeedback(expert);

  handles.setBeliefs(priorQuery, expert?.mode === "typed" ? expert.beliefs : []);
  const error = results.isCurrent ? getError() : null;
  handles.conflictIndices = error?.conflict ?? [];
  const allowed = error?.allowed;
  const options = {
    legend: !expert || lastValid?.plot.curves.length > 1,
    band: allowed?.on_axis && allowed.range,
  };
  const plotData =
    lastValid && expert
      ? { ...lastValid.plot, curves: [...getOtherCurves(expert), ...lastValid.plot.curves] }
      : lastValid?.plot;
  if (withChips)
    plot.draw(
      { curves: [], discrete: response.support?.discrete, ...plotData, range: getChipRange(expert.chips) },
      getChipAxes(expert.chips, response.support),
    );
  else plot.draw(plotData, options);
  // The beliefs of the selected curve, on which tests and benchmarks wait.
  $("plot").dataset.drawn = lastValid?.beliefs?.filter(Boolean).join("; ") ?? "";
}

function getOtherCurves(expert) {
  if (results.candidates.log !== results.lastValid.plot.range.log) return [];
  return listCandidateRows(expert)
    .filter((row) => !row.selected)
    .map((row) => ({ ...row.curve, color: row.color }));
}

function drawHeading(expert, isQuickStart) {
  const prior = results.lastValid?.prior;
  const placeholder = expert?.mode === "chips" ? "Place your chips" : "No prior yet";
  const name = prior?.nonparametric && expert ? formatTitle(prior.name) : prior?.title;
  $("prior-title").parentElement.hidden = isQuickStart;
  setText($("prior-title"), name ?? placeholder);
  const [className, text] = getFitStatus(prior);
  setText($("fit-status"), text).className = `badge ${className}`;
}

function getFitStatus(prior) {
  if (prior && !results.isCurrent) return ["", "not yet updated"];
  if (results.stale)
    return [
      "",
      getError()?.kind === "conflict" ? "as it was before the conflict" : "as it was before this edit",
    ];
  if (!prior?.rows?.length) return ["", ""];
  const statedCount = results.lastValid.beliefs.filter(Boolean).length;
  const met = prior.rows.filter((row) => row.met).length;
  if (met < prior.rows.length)
    return ["warning", `closest fit, misses ${statedCount - met} of ${statedCount}`];
  if (met < statedCount) return ["warning", `uses ${met} of ${statedCount} beliefs`];
  return [
    "success",
    `meets ${["your belief", "both beliefs"][statedCount - 1] ?? `all ${statedCount} beliefs`}`,
  ];
}

function drawFeedback(expert) {
  const getLines = () => results.lastValid?.prior.feedback ?? [];
  const create = (index) =>
    html(
      "li",
      {},
      html(
        "span",
        {},
        index ? "It also says " : "This says ",
        html("strong"),
        index ? "." : ". Do you believe that?",
      ),
      createButton(
        index ? "Change" : "No, change it",
        () => beliefList.append(getLines()[index].belief),
        index ? "borderless" : "",
      ),
    );
  syncChildren($("feedback"), getLines(), create, (line, { text }) => {
    setText(line.querySelector("strong"), text);
    line.lastChild.hidden = expert?.mode !== "typed" || !results.lastValid.prior.rows?.length;
    line.lastChild.disabled = results.stale;
    line.lastChild.setAttribute("aria-description", text);
  });
}
