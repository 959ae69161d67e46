// The prior and the candidates for the selected expert or pool, and whether they are for the current input.

import { Query, connection } from "./api.js";
import { getChipRange } from "./chips.js";
import { debounce } from "./dom.js";
import {
  getExpert,
  getParameter,
  readStorage,
  writeStorage,
  serializeJudgment,
  serializeParameter,
  state,
  usesChips,
} from "./store.js";

const PLOT_CACHE_KEY = "priorsmith.plot.1";
/** Throttles the candidates during a drag, so that the selected prior keeps most of the server's time. */
const CANDIDATES_INTERVAL_MS = 500;

export const priorQuery = new Query(handlePrior);
const candidatesQuery = new Query(handleCandidates);
let selectionId, candidatesTimer, isDragging;
let onResults = () => {};
export const subscribeToResults = (listener) => (onResults = listener);

export const results = {
  /** The latest response with a prior. It stays on the plot while a belief is incomplete or in error. */
  lastValid: null,
  candidates: { rows: [] },
  get response() {
    return priorQuery.response;
  },
  /** Responses trail a drag by a frame or two, which counts as current. */
  get isCurrent() {
    return priorQuery.isCurrent || (isDragging && !connection.isOffline);
  },
  /** Whether `lastValid` is for other input than the current one. */
  get stale() {
    return Boolean(this.lastValid) && !(this.isCurrent && this.lastValid === this.response);
  },
  get areCandidatesCurrent() {
    return (
      candidatesQuery.isCurrent && !candidatesQuery.response.error && !this.response.error && !isWaiting()
    );
  },
};

/** Returns the response's error. Only the candidates reveal a conflict that a closest member hides. */
export function getError() {
  const { error } = candidatesQuery.response;
  return results.response.error ?? (candidatesQuery.isCurrent && error?.kind === "conflict" ? error : null);
}

/** Whether the plot keeps its last prior, because the focused belief is empty or has a parse error. */
function isWaiting() {
  const { parse_errors: parseErrors, beliefs } = results.response;
  const { index } = document.activeElement.dataset;
  const isIncomplete = Boolean(parseErrors?.[index]) || beliefs?.[index] === "";
  return isIncomplete && results.lastValid !== null && results.lastValid !== results.response;
}

// Lets a reload during an incomplete belief or a conflict show the last valid plot.
const cachePlot = debounce(
  () => writeStorage(PLOT_CACHE_KEY, JSON.stringify({ selectionId, lastValid: results.lastValid })),
  200,
);

function adoptResponse() {
  const { response } = results;
  if (!priorQuery.responseInput || response.error || response === results.lastValid || isWaiting()) return;
  results.lastValid = response.prior ? response : null;
  cachePlot();
}

function resetResults(next) {
  selectionId = next;
  clearTimeout(candidatesTimer);
  candidatesTimer = null;
  for (const query of [priorQuery, candidatesQuery]) query.reset();
  const cached = readStorage(PLOT_CACHE_KEY);
  results.lastValid = cached?.selectionId === selectionId ? cached.lastValid : null;
  results.candidates = { rows: [] };
}

/** Derives the queries' input from the state. During a drag, the axis range is fixed. */
export function updateQueries(dragging) {
  isDragging = dragging;
  const expert = getExpert();
  const next = expert ? `${expert.id} ${expert.mode}` : getParameter().id;
  if (next !== selectionId) resetResults(next);
  if (expert) {
    priorQuery.setInput("prior", { expert: serializeJudgment(expert) });
    // The beliefs that chips state depend on the family. Otherwise the candidates do not.
    const selection = { family: usesChips(expert) ? expert.family : "", picked: false, closest: false };
    candidatesQuery.setInput("candidates", { expert: serializeJudgment({ ...expert, ...selection }) });
  } else priorQuery.setInput("pool", { parameter: serializeParameter(getParameter()) });
  adoptResponse();
}

export function sendQueries() {
  const expert = getExpert();
  const fixedRange = isDragging ? results.lastValid?.plot.range : undefined;
  const range = expert?.mode === "chips" ? getChipRange(expert.chips) : fixedRange;
  if (!priorQuery.send({ range, edited: state.navigation.edited }) && priorQuery.isCurrent)
    scheduleCandidates();
}

function handlePrior() {
  adoptResponse();
  if (results.isCurrent) scheduleCandidates();
  onResults();
}

/** The candidates are slower than the selected prior, so they are requested after it. */
function scheduleCandidates() {
  const expert = getExpert();
  // With no family selected, an error applies to every candidate.
  if (!expert || isWaiting() || (!expert.family && results.response.error)) return;
  if (isDragging) candidatesTimer ??= setTimeout(requestCandidates, CANDIDATES_INTERVAL_MS);
  else requestCandidates();
}

function requestCandidates() {
  clearTimeout(candidatesTimer);
  const isSent = candidatesQuery.send({
    range: results.lastValid?.plot.range,
    edited: state.navigation.edited,
  });
  // A drag sets no timer until the response arrives, which bounds the load from slow candidates.
  candidatesTimer = isSent ? 0 : null;
}

function handleCandidates(response) {
  candidatesTimer ||= null;
  if (!(response.error && results.lastValid)) results.candidates = { rows: [], ...response };
  if (isDragging && !candidatesQuery.isCurrent) scheduleCandidates();
  onResults();
}
