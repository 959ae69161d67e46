// A parameter's experts: a tab for each, and the panel of their pool.

import { results } from "./results.js";
import {
  $,
  html,
  markStale,
  selectTab,
  setAttributes,
  setValue,
  syncChildren,
  bindTabs,
  setText,
} from "./dom.js";
import { showError, showToast } from "./messages.js";
import { setColor } from "./plot.js";
import {
  POOL,
  bindInput,
  updateWorkspace,
  getExpert,
  makeUniqueName,
  navigate,
  createExpert,
  getParameter,
} from "./store.js";

const getDisplayName = ({ name }) => name.trim() || "unnamed";

function createWeightRow(index) {
  const input = html("input", { placeholder: "weight" });
  bindInput(input, () => getParameter().experts[index], "weight");
  return html(
    "li",
    {},
    setColor(html("span", { class: "swatch" }), index),
    html("div", {}, html("strong"), html("span")),
    input,
  );
}

export function drawExperts() {
  const { experts } = getParameter();
  const expert = getExpert();
  const hasSeveral = experts.length > 1;
  const items = hasSeveral ? [...experts, { id: POOL, name: "Pool" }] : [];
  $("experts").hidden = !hasSeveral;
  syncChildren(
    $("experts"),
    items,
    () => html("button", { role: "tab" }),
    (tab, item) => {
      tab.dataset.value = item.id;
      tab.title = setText(tab, getDisplayName(item)).textContent;
    },
  );
  selectTab($("experts"), expert?.id ?? POOL);
  $("expert-row").hidden = !hasSeveral && !expert.name && document.activeElement !== $("expert-name");
  $("remove-expert").hidden = !hasSeveral;
  $("beliefs-panel").hidden = !expert;
  $("pool").hidden = Boolean(expert);
  if (expert) setValue($("expert-name"), expert.name);
  else drawPool(experts);
}

function drawPool(experts) {
  $("candidates-panel").hidden = true;
  syncChildren($("weights"), experts, createWeightRow, (row, expert, index) => {
    const [
      ,
      {
        children: [name, prior],
      },
      input,
    ] = row.children;
    setText(name, getDisplayName(expert));
    setText(prior, results.response.experts?.[index] ?? "");
    setValue(setAttributes(input, { "aria-label": `Weight of ${getDisplayName(expert)}` }), expert.weight);
  });
  setValue($("pooling"), getParameter().pooling);
  markStale($("pool"), !results.isCurrent);
  showError($("pool-error"), results.response.error);
}

bindTabs($("experts"), (id) => navigate({ expert: id }));
bindInput($("expert-name"), getExpert, "name");
bindInput($("pooling"), getParameter, "pooling");
$("add-expert").addEventListener("click", () => {
  updateWorkspace(() => {
    const { experts } = getParameter();
    const [first] = experts;
    first.name ||= makeUniqueName("Expert 1", experts, ".");
    // Copy the support, mode and bins, but none of the beliefs.
    const chips = first.chips && { ...first.chips, counts: first.chips.counts.map(() => 0) };
    experts.push(
      createExpert({
        name: makeUniqueName(`Expert ${experts.length + 1}`, experts, "."),
        support: first.support,
        mode: first.mode,
        chips,
      }),
    );
    return { expert: experts.at(-1).id };
  });
  $("expert-name").focus();
  $("expert-name").select();
});
$("remove-expert").addEventListener("click", () => {
  showToast(`Removed ${getDisplayName(getExpert())}. Undo brings them back.`);
  updateWorkspace(() => void getParameter().experts.splice(getParameter().experts.indexOf(getExpert()), 1));
});
