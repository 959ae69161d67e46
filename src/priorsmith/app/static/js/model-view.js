// The Model view: definitions of outcomes, beliefs about them and about dependence, and their one query.

import { Query, TYPING_DELAY_MS } from "./api.js";
import { BeliefList } from "./belief-list.js";
import { CodePanel } from "./code-panel.js";
import { drawDependence, getPair, quoteName } from "./dependence.js";
import {
  $,
  createButton,
  debounce,
  markStale,
  setChildren,
  setChildrenIfChanged,
  setText,
  setValue,
} from "./dom.js";
import { createNotice, formatIssues } from "./messages.js";
import { PredictionPanel } from "./prediction.js";
import { listModelLines, navigate, omitBlank, serializeWorkspace, state, updateWorkspace } from "./store.js";

/** A fit may take seconds, and the server finishes even one whose request was aborted. */
const SUPERSEDE_TIMEOUT_MS = 5000;
/** The caret goes where the underscore is. */
const DEFINITION_TEMPLATES = {
  Formula: "outcome = _",
  "Formula of an input": "trend(dose) = _",
  "Parameter to fit": "_ ~ Normal",
  "Noisy measurement": "observed ~ Normal(_, noise)",
};
/** The outcome replaces the at sign. */
const BELIEF_TEMPLATES = {
  "90% range": "interval(@, 90%) = [_, ]",
  Median: "median(@) = _",
  "Low end": "quantile(@, 5%) = _",
  "High end": "quantile(@, 95%) = _",
  "Chance above": "P(@ > _) = 10%",
};
const EXAMPLE = {
  definitions: [
    "baseline ~ Normal",
    "slope ~ Normal",
    "noise ~ HalfNormal",
    "trend(dose) = baseline + slope * dose",
    "response(dose) ~ Normal(trend(dose), noise)",
  ],
  beliefs: [
    "interval(response(10), 90%) = [20, 40]",
    "interval(trend(0), 90%) = [8, 12]",
    "quantile(response(0), 95%) = 15",
  ],
};

const updateModel = (fields, { navigation, ...options } = {}) =>
  updateWorkspace(({ model }) => {
    Object.assign(model, fields);
    return navigation;
  }, options);

/** The server identifies a list by its label. */
const createList = (id, key, label, placeholder) =>
  new BeliefList($(id), {
    label,
    placeholder,
    getTexts: () => state.workspace.model[key],
    setTexts: (texts, options) => updateModel({ [key]: texts }, options),
  });

const definitionList = createList(
  "definitions",
  "definitions",
  "Definition",
  "Such as total = price * volume",
);
const beliefList = createList("outcome-beliefs", "beliefs", "Outcome belief", "Such as median(total) = 20");
const dependenceList = createList(
  "dependence",
  "dependence",
  "Dependence",
  "Such as P(b > 12 | a > 3) = 80%",
);
const lists = [definitionList, beliefList, dependenceList];
const prediction = new PredictionPanel(beliefList);
const codePanel = new CodePanel($("model-code"));
const query = new Query(drawModelView, { supersedeTimeout: SUPERSEDE_TIMEOUT_MS });
/** The last response without an error, which stays on the plots. */
let lastValid = {};

function sendQuery() {
  const { plot, priors = [] } = lastValid;
  const ranges = Object.fromEntries(priors.map(({ name, plot }) => [name, plot.range]));
  query.send(prediction.handles.active ? { range: plot?.range, ranges } : {});
}

const scheduleQuery = debounce(sendQuery, TYPING_DELAY_MS);

export function updateModelView(cause) {
  const outcome = state.navigation.outcome.trim();
  const isDefined = omitBlank(state.workspace.model.definitions).length > 0;
  query.setInput("model", { ...serializeWorkspace(), outcome: isDefined ? outcome : "", pair: getPair() });
  if (cause === "typing") scheduleQuery();
  else sendQuery();
  drawModelView();
}

function drawModelView() {
  const { response, isCurrent } = query;
  const { model, parameters } = state.workspace;
  if (!response.error && response !== lastValid) {
    lastValid = response;
    // The beliefs of the plotted prediction, on which tests and benchmarks wait.
    $("prediction").dataset.drawn = omitBlank(query.responseInput?.model.beliefs ?? []).join("; ");
  }
  const isStale = !isCurrent || Boolean(response.error);
  const names = parameters.map(({ name }) => name.trim()).filter(Boolean);
  setText($("model-parameters"), `Parameters in the workbench: ${names.map(quoteName).join(", ")}`);
  setValue($("outcome"), state.navigation.outcome);
  $("outcome").placeholder = getSubject();
  for (const list of lists)
    list.draw({
      isCurrent,
      parseErrors: response.error?.lines?.[list.label],
      conflict: listConflictIndices(list),
      rows: response.rows?.[list.label],
    });
  const isDependenceConflict = listConflictIndices(dependenceList).length > 0;
  drawError($("model-error"), isDependenceConflict ? null : (response.error ?? response.outcome_error));
  drawError($("dependence-error"), isDependenceConflict ? response.error : null);
  drawStatus(isCurrent);
  prediction.draw(query, lastValid, isStale);
  drawDependence(lastValid.scatter, isStale);
  $("model-code").hidden = !listModelLines(model).length || !lastValid.rows;
  if (!$("model-code").hidden) codePanel.update(serializeWorkspace(), isStale || prediction.handles.active);
}

const listConflictIndices = (list) =>
  (query.response.error?.conflict ?? []).filter(([label]) => label === list.label).map(([, index]) => index);

function drawError(element, error) {
  const acceptButton = () => createButton("Accept the closest", () => updateModel({ closest: true }));
  const [className, title] = {
    conflict: ["danger", "The model cannot meet these beliefs"],
    underdetermined: ["info", "Say a little more"],
  }[error?.kind] ?? ["warning", ""];
  setChildrenIfChanged(element, error?.message && error, () =>
    createNotice(
      className,
      title,
      formatIssues(error.message).join(" "),
      error.kind === "conflict" && !state.workspace.model.closest && acceptButton(),
    ),
  );
  markStale(element, !query.isCurrent);
  element.inert = !query.isCurrent;
}

function drawStatus(isCurrent) {
  const rows = Object.values(lastValid.rows ?? {}).flat();
  const missedCount = rows.filter(({ met }) => !met).length;
  let status = ["success", rows.length ? "meets every belief" : ""];
  if (missedCount) status = ["warning", `closest fit, misses ${missedCount} of ${rows.length}`];
  if (query.response.error) status = ["", lastValid.plot ? "as it was before this edit" : ""];
  if (!isCurrent) status = ["", "not yet updated"];
  setText($("model-status"), status[1]).className = `badge ${status[0]}`;
}

/** Returns the outcome that a new belief is about: by default the last definition, with each input at 0. */
function getSubject() {
  const head = omitBlank(state.workspace.model.definitions).at(-1)?.split(/[=~]/)[0].trim();
  const example = head?.replace(/(?<=[(,]\s*)[^(),\s]+/g, "0");
  return state.navigation.outcome.trim() || lastValid.outcome || example || "outcome";
}

const createTemplateButtons = (templates, append) =>
  Object.entries(templates).map(([name, template]) => createButton(`+ ${name}`, () => append(template)));

setChildren(
  $("definition-templates"),
  createTemplateButtons(DEFINITION_TEMPLATES, (template) => definitionList.append(template)),
);
setChildren(
  $("outcome-templates"),
  createTemplateButtons(BELIEF_TEMPLATES, (template) =>
    beliefList.append(template.split("@").join(getSubject())),
  ),
);
$("outcome").addEventListener("input", ({ target }) => navigate({ outcome: target.value }, "typing"));
$("model-example").addEventListener("click", () =>
  updateModel(structuredClone(EXAMPLE), { navigation: { outcome: "" } }),
);
