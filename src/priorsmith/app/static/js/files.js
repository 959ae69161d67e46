// Opening a sheet, and downloading the sheet and the report.

import { postRequest } from "./api.js";
import { $, html } from "./dom.js";
import { showDialog, formatIssues, showToast } from "./messages.js";
import {
  updateWorkspace,
  listModelLines,
  makeUniqueName,
  mentionsName,
  isWorkspaceEmpty,
  createParameter,
  createWorkspace,
  state,
} from "./store.js";

/** The server closes the connection above this size, which a browser reports only as a network error. */
const MAX_FILE_BYTES = 8 * 2 ** 20;

function addModelAndIssues(workspace, { model, unread }) {
  workspace.unread.push(...unread);
  for (const key of ["definitions", "beliefs", "dependence"]) workspace.model[key].push(...model[key]);
}

async function openSheet(file) {
  const showOpenError = (text) => showDialog(`${file.name} cannot be opened`, text);
  if (file.size > MAX_FILE_BYTES) return showOpenError("The workbench opens sheets of up to 8 MiB.");
  const {
    error,
    workspace: opened,
    notes,
  } = await postRequest(`open?${new URLSearchParams({ name: file.name })}`, file);
  if (error) return showOpenError(formatIssues(error.message).join("\n"));

  const { parameters, ...fields } = createWorkspace(opened);
  const choice = !isWorkspaceEmpty()
    ? await showDialog(`Open ${file.name}`, "Should it replace the work that is here, or join it?", [
        "Cancel",
        "Replace",
        "Add",
      ])
    : "Replace";
  if (choice !== "Replace" && choice !== "Add") return;
  updateWorkspace(() => {
    if (choice === "Replace") state.workspace = { ...fields, parameters: [] };
    else addModelAndIssues(state.workspace, fields);
    const { workspace } = state;
    const before = [...workspace.parameters];
    // Renaming a parameter that the opened model uses would redirect its formulas to the existing one.
    const modelText = listModelLines(fields.model).join(" ");
    const getName = (parameter) =>
      choice === "Add" && !mentionsName(modelText, parameter.name)
        ? makeUniqueName(parameter.name, workspace.parameters)
        : parameter.name;
    for (const parameter of parameters.map(createParameter))
      workspace.parameters.push({ ...parameter, name: getName(parameter) });
    return { page: "workbench", parameter: workspace.parameters[before.length].id, expert: null };
  });
  const count = `${parameters.length} parameter${parameters.length > 1 ? "s" : ""}`;
  showToast([`Opened ${count} from ${file.name}.`, ...notes].join(" "));
}

async function downloadFile(kind, name, trigger) {
  if (trigger.ariaBusy === "true") return;
  trigger.ariaBusy = "true";
  const { file, error } = await postRequest(kind, {
    ...state.workspace,
    target: state.navigation.target,
  });
  trigger.ariaBusy = "false";
  if (error) return showDialog(`The ${kind} is not ready`, formatIssues(error.message).join("\n"));
  const link = html("a", { href: URL.createObjectURL(file), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

$("open").addEventListener("click", () => $("file").click());
$("file").addEventListener("change", ({ target }) => {
  const [file] = target.files;
  if (file) openSheet(file).finally(() => (target.value = ""));
});
$("download-sheet").addEventListener("click", ({ currentTarget }) =>
  downloadFile("sheet", "priors.csv", currentTarget),
);
$("download-report").addEventListener("click", ({ currentTarget }) =>
  downloadFile("report", "report.html", currentTarget),
);
