// The list of parameters with their summaries, and the errors of an imported sheet.

import { Query } from "./api.js";
import {
  $,
  createButton,
  debounce,
  setChildrenIfChanged,
  html,
  markStale,
  setAttributes,
  setValue,
  syncChildren,
  setText,
} from "./dom.js";
import { showDialog, formatIssues, formatSentence, showToast } from "./messages.js";
import {
  bindInput,
  updateWorkspace,
  makeUniqueName,
  navigate,
  hasBeliefs,
  isBlank,
  mentionsName,
  isWorkspaceEmpty,
  createParameter,
  createWorkspace,
  getParameter,
  serializeParameter,
  state,
} from "./store.js";

/** Summaries are requested in batches, so that the page stays responsive. */
const BATCHES = { maxCount: 50, minSize: 10 };

/** By parameter id: the last summary, and the key of its request. */
const summaries = new Map();
const getRequestKey = (parameter) => JSON.stringify(serializeParameter(parameter));
const isSummaryCurrent = (parameter) => summaries.get(parameter.id)?.key === getRequestKey(parameter);

const query = new Query((response) => {
  query.responseInput.parameters.forEach((parameter, index) =>
    summaries.set(parameter.id, {
      key: getRequestKey(parameter),
      ...(response.summaries?.[index] ?? { error: response.error.message }),
    }),
  );
  drawParameters();
  requestSummaries();
});

function requestSummaries() {
  const { parameters } = state.workspace;
  const size = Math.max(BATCHES.minSize, Math.ceil(parameters.length / BATCHES.maxCount));
  const outdated = parameters.filter((parameter) => !isSummaryCurrent(parameter)).slice(0, size);
  if (!outdated.length) return;
  query.setInput("summaries", { parameters: outdated });
  query.send();
}

export const scheduleSummaries = debounce(requestSummaries, 300);

const selectParameter = ({ id }) => navigate({ parameter: id, expert: null });

function createRow(index) {
  // The list is one tab stop, however long it is, and the arrow keys move within it.
  const onkeydown = (event) => {
    const step = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 }[event.key];
    const next = $("parameters").children[index + step]?.firstChild;
    if (!next) return;
    event.preventDefault();
    next.focus();
    next.click();
  };
  const onclick = () => selectParameter(state.workspace.parameters[index]);
  return html("li", {}, html("button", { onclick, onkeydown }, html("strong"), html("span")));
}

/** Returns why a parameter has no prior of its own yet, or "" if nothing is outstanding. */
function getPendingText(parameter, error) {
  const { experts } = parameter;
  const answeredCount = experts.filter((expert) => !isBlank(expert)).length;
  if (isFittedByModel(parameter) && (!answeredCount || error)) return "fitted in the model";
  if (!answeredCount) return "no beliefs yet";
  return answeredCount < experts.length ? `${answeredCount} of ${experts.length} experts so far` : "";
}

/** Whether a parameter has no beliefs, and a definition uses it other than as a covariate. */
const isFittedByModel = ({ name, experts }) =>
  !experts.some(hasBeliefs) &&
  state.workspace.model.definitions.some(
    (text) => mentionsName(text, name) && !mentionsName(text.split(/[=~]/)[0], name),
  );

let scrolledParameterId;

export function drawParameters() {
  const selected = getParameter();
  setValue($("title"), state.workspace.title);
  setValue($("name"), selected.name);
  setValue($("description"), selected.description);
  const hasSameName = ({ id, name }) =>
    id !== selected.id && name.trim().toLowerCase() === selected.name.trim().toLowerCase();
  setAttributes($("name"), {
    "aria-invalid": !selected.name.trim() || state.workspace.parameters.some(hasSameName),
  });
  $("remove-parameter").hidden = state.workspace.parameters.length < 2;
  syncChildren($("parameters"), state.workspace.parameters, createRow, ({ firstChild: row }, parameter) => {
    const { text = "…", error } = summaries.get(parameter.id) ?? {};
    const pendingText = getPendingText(parameter, error);
    setAttributes(row, {
      "aria-current": parameter === selected,
      tabindex: parameter === selected ? 0 : -1,
      class: error && !pendingText ? "invalid" : null,
      title: error ? formatIssues(error).join("\n") : "Median, and 5% to 95%",
    });
    setText(row.firstChild, parameter.name.trim() || "unnamed");
    setText(row.lastChild, pendingText || (error ? "needs attention" : text));
    markStale(row.lastChild, !pendingText && !isSummaryCurrent(parameter));
  });
  if (scrolledParameterId !== selected.id) scrollToRow($("parameters").querySelector("[aria-current=true]"));
  scrolledParameterId = selected.id;
  drawSheetErrors();
}

/** `scrollIntoView` would also move the starting point of sequential focus navigation. */
function scrollToRow(row) {
  const [inner, outer] = [row, $("parameters")].map((element) => element.getBoundingClientRect());
  const getOverflow = (start, end) =>
    Math.min(inner[start] - outer[start], 0) || Math.max(inner[end] - outer[end], 0);
  $("parameters").scrollBy(getOverflow("left", "right"), getOverflow("top", "bottom"));
}

/** Returns the errors of a parameter that is as its sheet gave it. Work that is not started is no error. */
function listSheetErrors(parameter) {
  const { error } = summaries.get(parameter.id) ?? {};
  const isUnedited = parameter.experts.some(({ locations }) => locations);
  if (!error || !isUnedited || !isSummaryCurrent(parameter) || isFittedByModel(parameter)) return [];
  return formatIssues(error).filter((text) => !text.endsWith("no belief is stated yet."));
}

function drawSheetErrors() {
  const { unread, parameters } = state.workspace;
  const errors = parameters.flatMap((parameter) =>
    listSheetErrors(parameter).map((text) => [parameter.id, text]),
  );
  const count = unread.length + errors.length;
  $("sheet-errors").hidden = !count;
  $("sheet-corrected").hidden = !unread.length;
  setText(
    $("sheet-errors").firstElementChild,
    `The sheet has ${count > 1 ? `${count} problems` : "a problem"}`,
  );
  setChildrenIfChanged($("sheet-issues"), [unread, errors], () => [
    unread.map((text) => html("li", {}, formatSentence(text))),
    errors.map(([id, text]) =>
      html(
        "li",
        {},
        `${text} `,
        createButton("Show", () => selectParameter({ id }), "link"),
      ),
    ),
  ]);
}

/** A parameter with `fields` replaces the initial one in an empty workspace. */
export function addParameter(fields) {
  updateWorkspace(({ parameters }) => {
    if (fields && isWorkspaceEmpty()) parameters.pop();
    parameters.push(createParameter({ name: makeUniqueName("x", parameters), ...fields }));
    return { page: "workbench", parameter: parameters.at(-1).id, expert: null };
  });
  $("name").focus();
  $("name").select();
}

bindInput($("title"), () => state.workspace, "title");
bindInput($("name"), getParameter, "name");
bindInput($("description"), getParameter, "description");
$("sheet-corrected").lastElementChild.addEventListener("click", () =>
  updateWorkspace((workspace) => void (workspace.unread = [])),
);
$("add-parameter").addEventListener("click", () => addParameter());
$("remove-parameter").addEventListener("click", () => {
  showToast(`Removed ${getParameter().name}. Undo brings it back.`);
  updateWorkspace(({ parameters }) => {
    const index = parameters.indexOf(getParameter());
    parameters.splice(index, 1);
    return { parameter: parameters[Math.max(index - 1, 0)].id };
  });
});
$("reset").addEventListener("click", async () => {
  const text =
    "This removes every parameter from this browser. Download the sheet first if you want to keep them.";
  if ((await showDialog("Start afresh?", text, ["Cancel", "Remove everything"])) === "Remove everything")
    updateWorkspace(() => void (state.workspace = createWorkspace()));
});
