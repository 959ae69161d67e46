// The quick-start form: three quantiles, or an example.

import { $, createButton, setValue } from "./dom.js";
import { updateWorkspace, updateExpert, getExpert, makeUniqueName, getParameter } from "./store.js";

const EXAMPLES = {
  "a delay": {
    name: "delay",
    description: "Days from order to delivery",
    support: "(0, inf)",
    beliefs: ["quantile(10%) = 9", "median = 20", "quantile(90%) = 48"],
  },
  "a proportion": {
    name: "uptake",
    description: "Share of patients who accept the offer",
    support: "[0, 1]",
    beliefs: ["median = 0.3", "P(0.15 < x < 0.5) = 80%"],
  },
  "a count": {
    name: "outages",
    description: "Outages next year",
    support: "0..inf",
    beliefs: ["mean = 4", "P(x > 9) = 5%"],
  },
};

function showExample({ name, description, support, beliefs }) {
  updateWorkspace(({ parameters }) => {
    const selected = getParameter();
    const hasDefaultName = /^x(_\d+)?$/.test(selected.name) && !selected.description;
    if (hasDefaultName) Object.assign(selected, { name: makeUniqueName(name, parameters), description });
    Object.assign(getExpert(), { support, beliefs: [...beliefs], closest: false });
  });
  $("beliefs").querySelector("input").focus();
}

$("examples").append(
  ...Object.entries(EXAMPLES).map(([name, example]) =>
    createButton(name, () => showExample(example), "borderless"),
  ),
);

const fields = [...$("quick-start").querySelectorAll("input")];

export const drawQuickStart = (expert) =>
  fields.forEach((field, index) => setValue(field, expert.start?.[index] ?? ""));

$("quick-start").addEventListener("input", ({ target }) =>
  updateExpert({ start: fields.map(({ value }) => value) }, { source: target }),
);
$("quick-start").addEventListener("submit", (event) => {
  event.preventDefault();
  updateExpert({ beliefs: fields.map(({ name, value }) => `${name} = ${value.trim()}`), start: undefined });
  $("beliefs").querySelector("input").focus();
});
