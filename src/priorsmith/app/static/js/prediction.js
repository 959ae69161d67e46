// The plots of the Model view: one outcome's prediction with its handles, and the parameters' priors.

import {
  $,
  bindTabs,
  html,
  markStale,
  selectTab,
  setChildrenIfChanged,
  setText,
  syncChildren,
} from "./dom.js";
import { HandleLayer } from "./handles.js";
import { Plot } from "./plot.js";
import { createStatisticsTable } from "./statistics.js";
import { listModelLines, navigate, refreshPage, state } from "./store.js";

const priorPlots = new WeakMap();

export class PredictionPanel {
  /** `beliefList` holds the beliefs that the handles edit. */
  constructor(beliefList) {
    this.plot = new Plot($("prediction"), { topPadding: 58, afterDraw: () => this.handles.draw() });
    const onMove = (index, text, source) => beliefList.set(index, text, { source, cause: "drag" });
    this.handles = new HandleLayer(this.plot, onMove, refreshPage);
    bindTabs($("outcomes"), (outcome) => navigate({ outcome }));
  }

  /** `result` is the last response without an error. */
  draw(query, result, isStale) {
    const { model } = state.workspace;
    const { outcome, plot, statistics } = result;
    const outcomes = [...new Set([...(result.outcomes ?? []), outcome].filter(Boolean))];
    for (const id of ["prediction-panel", "priors-panel"]) markStale($(id), isStale);
    setText($("prediction-title"), outcome ? `Prediction of ${outcome}` : "Prediction");
    $("outcomes").hidden = outcomes.length < 2;
    syncChildren(
      $("outcomes"),
      outcomes,
      () => html("button", { role: "tab" }),
      (tab, text) => (setText(tab, text).dataset.value = text),
    );
    selectTab($("outcomes"), outcome);

    this.handles.setBeliefs(query, plot ? model.beliefs : []);
    this.plot.draw(plot);
    setChildrenIfChanged($("prediction-statistics"), statistics, () =>
      createStatisticsTable({ "": statistics }),
    );
    $("prediction-placeholder").hidden = Boolean(plot);
    $("model-example").hidden = listModelLines(model).length > 0;
    setText(
      $("prediction-placeholder").firstElementChild,
      result.priors
        ? "Write an outcome under “About”, with a value for each input, to see its prediction."
        : "The prediction appears here once an outcome is defined, and the beliefs say enough.",
    );
    drawPriors(result.priors ?? []);
  }
}

function createPriorItem() {
  const element = html("div", { class: "plot" });
  priorPlots.set(element, new Plot(element));
  return html(
    "li",
    {},
    html("strong"),
    html("span", { class: "badge" }),
    html("p", { class: "hint" }),
    element,
  );
}

function drawPriors(priors) {
  $("priors-panel").hidden = !priors.length;
  syncChildren($("model-priors"), priors, createPriorItem, (item, { name, title, fitted, plot }) => {
    const [heading, badge, subtitle, element] = item.children;
    setText(heading, name);
    setText(badge, fitted ? "fitted" : "");
    setText(subtitle, title);
    if (priorPlots.get(element).data !== plot) priorPlots.get(element).draw(plot);
  });
}
