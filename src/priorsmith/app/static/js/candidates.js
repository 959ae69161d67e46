// The list of candidate priors, and the question that best distinguishes them.

import { results } from "./results.js";
import { beliefList, resetFamily } from "./beliefs.js";
import {
  $,
  createButton,
  setChildrenIfChanged,
  html,
  markStale,
  setAttributes,
  syncChildren,
  setText,
} from "./dom.js";
import { createNotice } from "./messages.js";
import { setColor } from "./plot.js";
import { updateExpert } from "./store.js";

const TITLES = { smooth: "Smooth curve", maxent: "Maximum entropy" };
export const formatTitle = (name) => TITLES[name] ?? name.replace(/^t/, "T");

let rows = [];
const colorIndices = new Map();

/** A candidate keeps its color while it is listed, even if its rank changes. */
function assignColors(names) {
  for (const name of colorIndices.keys()) if (!names.includes(name)) colorIndices.delete(name);
  for (const name of names.filter((name) => !colorIndices.has(name))) {
    colorIndices.set(
      name,
      [...names.keys()].find((index) => ![...colorIndices.values()].includes(index)),
    );
  }
}

/** Returns the candidates with a `selected` flag. A selected prior that `suggest` omits is appended. */
export function listCandidateRows(expert) {
  const prior = results.lastValid?.prior;
  assignColors(results.candidates.rows.map(({ name }) => name));
  const listed = results.candidates.rows.map((row) => ({
    ...row,
    color: colorIndices.get(row.name),
    selected: row.name === prior?.name || row.same_as.includes(prior?.name),
  }));
  if (!prior || listed.some(({ selected }) => selected)) return listed;
  const met = prior.rows.every((row) => row.met);
  return [
    ...listed,
    {
      name: prior.name,
      family: expert.family || prior.family,
      same_as: [],
      met,
      assumption: prior.assumptions[0],
      selected: true,
    },
  ];
}

function selectCandidate(index) {
  const { family, met } = rows[index];
  // Only residuals that are displayed for the current beliefs can be accepted.
  updateExpert({ family, closest: !met && results.areCandidatesCurrent, picked: true });
}

function highlightCurve(name) {
  for (const curve of $("plot").querySelectorAll(".other"))
    curve.classList.toggle("highlighted", curve.dataset.name === name);
}

const createRow = (index) =>
  html(
    "label",
    {
      class: "candidate",
      onpointerenter: () => highlightCurve(rows[index].name),
      onpointerleave: () => highlightCurve(null),
    },
    html("input", { type: "radio", name: "candidate", onclick: () => selectCandidate(index) }),
    html("span"),
    html("span", { class: "title" }),
    html("span"),
    html("span", { class: "hint" }),
  );

export function drawCandidates(expert) {
  rows = listCandidateRows(expert);
  $("candidates-panel").hidden = !rows.length || results.lastValid?.prior.rows.length === 0;
  const isStale = !results.areCandidatesCurrent;
  markStale($("candidates"), isStale);
  $("automatic").hidden = !expert.family || expert.family === "smooth";
  syncChildren($("candidates"), rows, createRow, (element, row) => {
    const [radio, key, name, badge, residual] = element.children;
    // Until the response arrives, the radio button shows the user's newer selection.
    if (results.isCurrent) radio.checked = row.selected;
    setAttributes(element, { title: row.assumption });
    setColor(key, row.selected ? null : row.color).className = row.selected ? "swatch selected" : "swatch";
    setText(name, formatTitle(row.name));
    const [className, text] = isStale
      ? ["", "…"]
      : row.met
        ? ["success", "meets all"]
        : ["warning", "misses"];
    setText(badge, text).className = `badge ${className}`;
    setText(residual, row.residual ?? "");
  });
  const request = expert.mode === "typed" && !isStale && results.candidates.question;
  setChildrenIfChanged($("question"), request, () =>
    createNotice(
      "info",
      "The candidates disagree",
      request.text,
      createButton("Answer", () => beliefList.append(`${request.belief}_`)),
    ),
  );
}

$("automatic").addEventListener("click", resetFamily);
