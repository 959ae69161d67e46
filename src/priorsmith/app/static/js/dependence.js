// The dependence of a pair of parameters: a slider that writes their rank correlation, and their scatter plot.

import { $, html, markStale, setChildrenIfChanged, setText, setValue } from "./dom.js";
import { ScatterPlot } from "./scatter.js";
import { hasBeliefs, mentionsName, navigate, state, updateWorkspace } from "./store.js";

const scatter = new ScatterPlot($("scatter"));
const selects = ["pair-first", "pair-second"].map($);

/** Returns `name` as a formula writes it. */
export const quoteName = (name) =>
  /^[\p{L}_][\p{L}\d_]*$/u.test(name) ? name : `\`${name.replaceAll("`", "``")}\``;

/** A family with all of its parameters is a prior too, but only the server can tell that it has them. */
const hasOwnPrior = ({ experts }) =>
  experts.every((expert) => hasBeliefs(expert) || expert.family.includes("("));

const listNames = () => [
  ...new Set(
    state.workspace.parameters
      .filter(hasOwnPrior)
      .map(({ name }) => name.trim())
      .filter(Boolean),
  ),
];

/** Returns the two selected names: by default those of the first stated dependence, or the first two. */
export function getPair() {
  const names = listNames();
  const stated = names.filter((name) => mentionsName(state.workspace.model.dependence[0] ?? "", name));
  const selected = state.navigation.pair.filter((name) => names.includes(name));
  return names.length < 2 ? [] : [...new Set([...selected, ...stated, ...names])].slice(0, 2);
}

/** Returns the line about `pair`, and its `value` unless it states something other than a rank correlation. */
function findStatement(pair) {
  const lines = state.workspace.model.dependence;
  const index = lines.findIndex((text) => pair.every((name) => mentionsName(text, name)));
  if (index < 0) return { index: lines.findLastIndex((text) => text.trim()) + 1, value: "0" };
  return { index, value: lines[index].match(/^\s*rank_corr\(.*\)\s*=\s*(-?[\d.]+)\s*$/)?.[1] };
}

export function drawDependence(scatterData, isStale) {
  const pair = getPair();
  const names = listNames();
  $("pair-hint").hidden = pair.length > 0;
  $("pair-fields").hidden = !pair.length;
  selects.forEach((select, index) => {
    setChildrenIfChanged(select, names, () => names.map((name) => html("option", { value: name }, name)));
    setValue(select, pair[index] ?? "");
  });
  const { value } = findStatement(pair);
  setValue($("pair-slider"), value ?? "0");
  $("pair-slider").disabled = value === undefined;

  $("scatter-panel").hidden = !scatterData || !pair.length;
  markStale($("scatter-panel"), isStale);
  if (scatterData !== scatter.data) scatter.draw(scatterData);
  const [first, second] = scatterData?.axes.map(({ name }) => name) ?? [];
  const [above, below] = scatterData?.shares.map((share) => `${Math.round(100 * share)}%`) ?? [];
  const summary = `If ${first} is above its median, the chance that ${second} is above its own is ${above}. Otherwise it is ${below}.`;
  setText($("scatter-summary"), summary).hidden = !above;
}

selects.forEach((select, index) =>
  select.addEventListener("change", () => {
    const pair = getPair();
    navigate({ pair: pair.includes(select.value) ? pair.toReversed() : pair.with(index, select.value) });
  }),
);
$("pair-slider").addEventListener("input", ({ target }) => {
  const pair = getPair();
  const text = `rank_corr(${pair.map(quoteName).join(", ")}) = ${target.value}`;
  updateWorkspace(
    ({ model }) => {
      model.dependence[findStatement(pair).index] = text;
      return { pair };
    },
    { source: target },
  );
});
