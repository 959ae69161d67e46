// The inputs of "Try it on data": the kind of observation, its known constant, and the observations.

import { $, html, setAttributes, setChildren, setText, setValue } from "./dom.js";
import { results } from "./results.js";
import { bindInput, getParameter, updateWorkspace } from "./store.js";

/** The underscore in a template is a constant for the user to give, and `label` names it. */
const KINDS = {
  "a measurement of it": {
    template: "Normal(mu=x, sigma=_)",
    label: "Its typical error (sd)",
    example: "2.2, 3.4",
  },
  "successes out of n": {
    template: "Binomial(n=_, p=x)",
    label: "n, if the same for all",
    example: "7 of 20",
  },
  "a count at this rate": { template: "Poisson(x)", example: "3, 0, 5" },
  "a wait at this rate": { template: "Exponential(rate=x)", example: "2.2, 3.4" },
  "noise with this sd": { template: "Normal(mu=0, sigma=x)", example: "0.4, -1.2" },
};
const CUSTOM = "something else";

/** On a support that ends at 100, the parameter is a percentage. */
function splitTemplate(kind) {
  const isPercentage = results.lastValid?.plot.support[1] === 100;
  return KINDS[kind].template.replace("p=x", isPercentage ? "p=x/100" : "p=x").split("_");
}

function getDefaultKind() {
  const [lower, upper] = results.lastValid?.plot.support ?? [];
  if (!((lower ?? -1) >= 0)) return "a measurement of it";
  return upper !== null && (upper <= 1 || upper === 100) ? "successes out of n" : "a count at this rate";
}

export const getLikelihood = () => getParameter().likelihood ?? splitTemplate(getDefaultKind()).join("");

function parseLikelihood() {
  const text = getLikelihood();
  for (const kind of Object.keys(KINDS)) {
    const [prefix, suffix = null] = splitTemplate(kind);
    if (suffix === null && text === prefix) return { kind };
    const constant = text.slice(prefix.length, -suffix?.length);
    if (suffix && text === prefix + constant + suffix && !constant.includes("=")) return { kind, constant };
  }
  return { kind: CUSTOM };
}

/** Returns a request for the input that is still missing, or null. */
export function findMissingInput() {
  const { kind, constant } = parseLikelihood();
  if (kind === CUSTOM && !getLikelihood().trim())
    return "Write how an observation depends on x, as in Gamma(shape=2, rate=x).";
  return kind === "a measurement of it" && !constant.trim()
    ? "Give the typical error of one measurement."
    : null;
}

export function drawTrialInputs() {
  const { kind, constant = "" } =
    document.activeElement === $("likelihood") ? { kind: CUSTOM } : parseLikelihood();
  const { label = "", example = "2.2, 3.4" } = KINDS[kind] ?? {};
  setValue($("likelihood-kind"), kind);
  $("constant-field").hidden = !label;
  setText($("constant-field").firstChild, label);
  setValue($("constant"), constant);
  $("likelihood-field").hidden = kind !== CUSTOM;
  setValue($("likelihood"), getLikelihood());
  setValue(setAttributes($("data"), { placeholder: example }), getParameter().data);
}

const setLikelihood = (text, options) =>
  updateWorkspace(() => void (getParameter().likelihood = text), options);

setChildren(
  $("likelihood-kind"),
  [...Object.keys(KINDS), CUSTOM].map((kind) => html("option", {}, kind)),
);
$("likelihood-kind").addEventListener("change", ({ target: { value } }) =>
  setLikelihood(value === CUSTOM ? "" : splitTemplate(value).join("")),
);
$("constant").addEventListener("input", ({ target }) =>
  setLikelihood(splitTemplate($("likelihood-kind").value).join(target.value), {
    source: target,
    cause: "typing",
  }),
);
bindInput($("likelihood"), getParameter, "likelihood");
bindInput($("data"), getParameter, "data");
