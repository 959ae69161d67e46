// The workspace and the navigation state, saved to localStorage after every change, with undo.
// The stored field names and values are a file format: changing one loses users' saved work.

import { $ } from "./dom.js";

const WORKSPACE_KEY = "priorsmith.work.1";
const NAVIGATION_KEY = "priorsmith.place.1";
/** In sessionStorage, so that the history neither takes the workspace's quota nor outlives its tab. */
const HISTORY_KEY = "priorsmith.history.1";
const MAX_UNDO_STEPS = 100;
export const POOL = "pool";

export function readStorage(key, storageName = "localStorage") {
  try {
    return JSON.parse(window[storageName].getItem(key));
  } catch {
    return null;
  }
}

/** Returns false if the storage quota is exceeded. */
export function writeStorage(key, text, storageName = "localStorage") {
  try {
    window[storageName].setItem(key, text);
    return true;
  } catch {
    return false;
  }
}

// The server's workspace.py documents the fields.
export const createExpert = (fields = {}) => ({
  name: "",
  weight: "",
  support: "",
  family: "",
  closest: false,
  picked: false,
  beliefs: [],
  mode: "typed",
  chips: null,
  ...fields,
  id: crypto.randomUUID(),
});

export const createParameter = ({ experts = [{}], ...fields } = {}) => ({
  name: "x",
  description: "",
  pooling: "linear",
  likelihood: null,
  data: "",
  ...fields,
  experts: experts.map(createExpert),
  id: crypto.randomUUID(),
});

export const createWorkspace = (fields = {}) => ({
  title: "",
  unread: [],
  parameters: [createParameter()],
  ...fields,
  model: { definitions: [], beliefs: [], dependence: [], closest: false, ...fields?.model },
});

/** The first version of the format has one pooling for all parameters, and a fixed default likelihood. */
function loadWorkspace(stored) {
  const { pooling, ...workspace } = createWorkspace(stored);
  for (const parameter of pooling ? workspace.parameters : []) {
    parameter.pooling = pooling;
    if (!parameter.data && parameter.likelihood === "Normal(mu=x, sigma=1)") parameter.likelihood = null;
  }
  return workspace;
}

export const state = {
  workspace: loadWorkspace(readStorage(WORKSPACE_KEY)),
  navigation: {
    page: "workbench",
    detail: "assumes",
    target: "pymc",
    wholeModel: false,
    form: "",
    outcome: "",
    pair: [],
    ...readStorage(NAVIGATION_KEY),
  },
};

export const getParameter = () =>
  state.workspace.parameters.find(({ id }) => id === state.navigation.parameter) ??
  state.workspace.parameters[0];

/** Returns the selected expert, or null if the pool is selected. */
export function getExpert() {
  const { experts } = getParameter();
  if (state.navigation.expert === POOL && experts.length > 1) return null;
  return experts.find(({ id }) => id === state.navigation.expert) ?? experts[0];
}

export const omitBlank = (texts) => texts.map((text) => text.trim()).filter(Boolean);

/** Whether chips stand in for an expert's typed beliefs. */
export const usesChips = ({ mode, chips }) => mode === "chips" && chips.counts.some(Boolean);

export const hasBeliefs = (expert) => usesChips(expert) || omitBlank(expert.beliefs).length > 0;

/** Whether an expert has stated nothing. A family with parameters needs no beliefs. */
export const isBlank = (expert) => !hasBeliefs(expert) && !expert.family.includes("(");

const stringifyWithoutIds = (value) =>
  JSON.stringify(value, (key, item) => (key === "id" ? undefined : item));

/** Whether the workspace is as on a first visit, so that replacing it loses nothing. */
export const isWorkspaceEmpty = () =>
  stringifyWithoutIds(state.workspace) === stringifyWithoutIds(createWorkspace());

/** Returns `base`, with the lowest numeric suffix that makes it differ from the names of `others`. */
export function makeUniqueName(base, others, separator = "_") {
  const taken = new Set(others.map(({ name }) => name.trim().toLowerCase()));
  let name = base;
  for (let count = 2; taken.has(name.toLowerCase()); count++) name = `${base}${separator}${count}`;
  return name;
}

/** Returns the fields that determine an expert's prior. */
export const serializeJudgment = ({ support, family, picked, closest, beliefs, mode, chips }) => ({
  support,
  family,
  picked,
  closest,
  ...(usesChips({ mode, chips }) ? { mode, chips } : { beliefs }),
});

/** Returns the fields that determine a parameter's prior and its errors. */
export const serializeParameter = ({ name, pooling, experts }) => ({
  name,
  pooling,
  experts: experts.map(({ name, weight, locations, ...expert }) => ({
    name,
    weight,
    locations,
    ...serializeJudgment(expert),
  })),
});

/** Returns the fields that determine the priors of the whole workspace. */
export const serializeWorkspace = () => ({
  model: state.workspace.model,
  parameters: state.workspace.parameters.map(serializeParameter),
});

export const listModelLines = ({ definitions, beliefs, dependence }) =>
  omitBlank([...definitions, ...beliefs, ...dependence]);

const joinWords = (text) => ` ${text.match(/[\p{L}\d_.]+/gu)?.join(" ") ?? ""} `;

/** Whether `text` has `name` as whole words. */
export const mentionsName = (text, name) => joinWords(text).includes(joinWords(name));

/** Returns what the model's residuals depend on: its lines, and the parameters that they name. */
function getModelKey() {
  const lines = listModelLines(state.workspace.model);
  const named = state.workspace.parameters.filter(({ name }) => mentionsName(lines.join(" "), name));
  return JSON.stringify([lines, named.map(serializeParameter)]);
}

const listeners = [];
export const subscribe = (listener) => listeners.push(listener);
const notifyListeners = (cause) => listeners.forEach((listener) => listener(cause));

/** Renders the page again, after a change to something that is not stored, such as the focus. */
export const refreshPage = () => notifyListeners("edit");

export const history = readStorage(HISTORY_KEY, "sessionStorage") ?? { past: [], future: [] };
let savedJson = JSON.stringify(state.workspace);
let lastSource = null;

function saveWorkspace(text) {
  savedJson = text;
  $("unsaved").hidden = writeStorage(WORKSPACE_KEY, text);
}

function updateNavigation(navigation) {
  Object.assign(state.navigation, navigation);
  writeStorage(NAVIGATION_KEY, JSON.stringify(state.navigation));
}

/**
 * Applies `edit` to the workspace. It may return navigation fields to update.
 * Consecutive changes with the same `source` (an input or a drag) form one undo step.
 */
export function updateWorkspace(edit, { source = null, cause = "edit", undoable = true } = {}) {
  const before = {
    workspace: savedJson,
    navigation: { parameter: getParameter().id, expert: state.navigation.expert },
  };
  const parameter = getParameter();
  const parameterJson = JSON.stringify(serializeParameter(parameter));
  const { model } = state.workspace;
  const acceptedKey = model.closest && getModelKey();
  updateNavigation(edit(state.workspace));
  if (acceptedKey && acceptedKey !== getModelKey()) model.closest = false;
  // After an edit, an error is not attributable to the rows of the sheet that the parameter came from.
  if (JSON.stringify(serializeParameter(parameter)) !== parameterJson)
    for (const expert of parameter.experts) delete expert.locations;
  const text = JSON.stringify(state.workspace);
  if (text !== savedJson && undoable) {
    if (!source || source !== lastSource) history.past = [...history.past.slice(1 - MAX_UNDO_STEPS), before];
    history.future = [];
    lastSource = source;
  }
  if (text !== savedJson) saveWorkspace(text);
  notifyListeners(cause);
}

function getJudgmentKey(expert) {
  const { beliefs = [], ...fields } = serializeJudgment(expert);
  return JSON.stringify([fields, omitBlank(beliefs)]);
}

/** Updates the selected expert. Accepted residuals are specific to one judgment, so a change revokes them. */
export function updateExpert(fields, { navigation, ...options } = {}) {
  updateWorkspace(() => {
    const expert = getExpert();
    if (getJudgmentKey(expert) !== getJudgmentKey({ ...expert, ...fields })) expert.closest = false;
    Object.assign(expert, fields);
    return navigation;
  }, options);
}

/** Updates `getOwner()[key]` on every input event of `field`. */
export function bindInput(field, getOwner, key) {
  field.addEventListener("input", () =>
    updateWorkspace(() => void (getOwner()[key] = field.value), { source: field, cause: "typing" }),
  );
}

export function navigate(navigation, cause = "edit") {
  lastSource = null;
  updateNavigation(navigation);
  notifyListeners(cause);
}

function restoreSnapshot(from, to) {
  const step = from.pop();
  if (!step) return;
  to.push({
    workspace: savedJson,
    navigation: { parameter: getParameter().id, expert: state.navigation.expert },
  });
  state.workspace = JSON.parse(step.workspace);
  saveWorkspace(step.workspace);
  navigate(step.navigation);
}

export const undo = () => restoreSnapshot(history.past, history.future);
export const redo = () => restoreSnapshot(history.future, history.past);

// Adopt changes from another tab, which the next change here would otherwise overwrite.
addEventListener("storage", ({ key, newValue }) => {
  if (key !== WORKSPACE_KEY || !newValue) return;
  savedJson = newValue;
  state.workspace = loadWorkspace(JSON.parse(newValue));
  history.past = [];
  history.future = [];
  notifyListeners("typing");
});
// If the history exceeds the quota, the steps farthest from the present are dropped.
addEventListener("pagehide", () => {
  for (let count = MAX_UNDO_STEPS; count >= 0; count = count ? count >> 1 : -1) {
    const [past, future] = [history.past, history.future].map((steps) => (count ? steps.slice(-count) : []));
    if (writeStorage(HISTORY_KEY, JSON.stringify({ past, future }), "sessionStorage")) return;
  }
});
addEventListener("focusout", () => (lastSource = null));
