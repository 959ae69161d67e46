// The catalog: a family's description and plot, with a slider for each parameter.

import { Query } from "./api.js";
import { formatNumber, roundStep, roundOff } from "./axis.js";
import { $, setChildren, html, markStale, setValue, setText } from "./dom.js";
import { createStatisticsTable } from "./statistics.js";
import { showDialog, showError } from "./messages.js";
import { addParameter } from "./parameters.js";
import { Plot } from "./plot.js";
import { updateExpert, getExpert, navigate, getParameter, state } from "./store.js";

/** The number of steps on a slider. */
const SLIDER_STEP_COUNT = 200;

const familiesQuery = new Query(showFamilies);
const memberQuery = new Query(drawMember);
const plot = new Plot($("member-plot"));
let families = [];
let family = null;
/** The parts of the text form that the sliders edit, or null if they are to be rebuilt. */
let sliderParts = null;

/** Loads the catalog when it is first shown. */
export function drawCatalog() {
  familiesQuery.setInput("families", {});
  familiesQuery.send();
  drawActions();
}

function showFamilies(response) {
  families = response.families;
  drawList();
  const name = state.navigation.form.split("(")[0];
  drawFamilyDetails(findFamily(name) ?? findFamily("Normal"));
  setForm(name === family.name ? state.navigation.form : family.example);
}

const findFamily = (name) => families.find((entry) => entry.name === name);
const splitWords = (text) => text.toLowerCase().match(/[\p{L}\d]+/gu) ?? [];

/** A search matches part of a name or alias in any spacing, or else the start of a word for each of its own. */
function matchesSearch({ name, aliases, support, traits, assumption, keywords }, words) {
  if ([name, ...aliases].some((text) => splitWords(text).join("").includes(words.join("")))) return true;
  const own = splitWords([name, support, ...traits, assumption, keywords].join(" "));
  // The stem of "probability" also matches "probabilities".
  return words.every((word) => own.some((text) => text.startsWith(word.replace(/(?<=...)(ies|y|s)$/, ""))));
}

function drawList() {
  const matches = families.filter((entry) => matchesSearch(entry, splitWords($("search").value)));
  const groups = [...new Set(matches.map(({ support }) => support))].map((support) =>
    html(
      "optgroup",
      { label: support },
      matches.filter((entry) => entry.support === support).map(({ name }) => html("option", {}, name)),
    ),
  );
  setChildren($("families"), groups.length ? groups : html("option", { disabled: "" }, "No family matches"));
  $("families").value = family?.name;
}

function drawFamilyDetails(next) {
  family = next;
  $("families").value = family.name;
  setChildren($("family-name"), family.name);
  setChildren($("family-assumption"), family.assumption);
  setChildren(
    $("family-details").firstChild,
    family.sections.map(([heading, text]) => [html("dt", {}, heading), html("dd", {}, text)]),
  );
}

function drawActions() {
  const current = getExpert();
  $("fit-family").hidden = !family?.can_fit || !current;
  setText($("fit-family"), `Fit to my beliefs about ${getParameter().name}`);
  const isValid = memberQuery.isCurrent && !memberQuery.response.error;
  markStale($("member"), !isValid);
  markStale($("use-member"), !isValid);
}

/** Shows the prior with this text form. `parts` are those of the slider that caused the change, if one did. */
function setForm(form, parts = null) {
  sliderParts = parts;
  setValue($("form"), form);
  const spans = listSliderParts(parts ?? []).map(({ lower, upper }) => [lower, upper]);
  memberQuery.setInput("member", { form, spans });
  memberQuery.send();
  navigate({ form });
  if (memberQuery.isCurrent) drawMember(memberQuery.response);
}

const listSliderParts = (parts) => parts.filter((part) => part.name);

function drawMember(response) {
  showError($("member-error"), response.error);
  if (response.error) return drawActions();
  if (memberQuery.isCurrent) {
    if (response.name !== family.name) drawFamilyDetails(findFamily(response.name));
    const parts = sliderParts ?? structuredClone(response.parts);
    listSliderParts(parts).forEach((part, index) => (part.limits = response.limits[index]));
    if (!sliderParts)
      setChildren(
        $("sliders"),
        listSliderParts(parts).map((part) => createSlider(part, parts)),
      );
  }
  drawActions();
  plot.draw(response.plot, { legend: true });
  setChildren($("member-statistics"), createStatisticsTable({ "": response.statistics }));
}

function createSlider(part, parts) {
  const { name, hint, lower, upper, log, integer } = part;
  const range = log
    ? {
        min: Math.log10(lower),
        max: Math.log10(upper),
        step: Math.log10(upper / lower) / SLIDER_STEP_COUNT,
        value: Math.log10(part.value),
      }
    : {
        min: lower,
        max: upper,
        step: integer ? 1 : roundStep((upper - lower) / SLIDER_STEP_COUNT || 1),
        value: part.value,
      };
  const output = html("span", { class: "value" }, formatNumber(part.value));
  const oninput = ({ target }) => {
    const value = log ? Number((10 ** target.valueAsNumber).toPrecision(3)) : roundOff(target.valueAsNumber);
    // The limits depend on the other parameters, as a lower end does on the upper one.
    part.value = Math.min(Math.max(value, part.limits[0]), part.limits[1]);
    if (part.value !== value) target.value = log ? Math.log10(part.value) : part.value;
    setChildren(output, (target.ariaValueText = formatNumber(part.value)));
    setForm(parts.map((item) => item.value ?? item).join(""), parts);
  };
  const input = html("input", {
    type: "range",
    ...range,
    "aria-label": name,
    "aria-valuetext": formatNumber(part.value),
    oninput,
  });
  return html(
    "div",
    { class: "slider" },
    html("strong", {}, name),
    output,
    input,
    html("span", { class: "hint" }, hint),
  );
}

// The families are a list box in a sidebar, and a dropdown on a narrow screen.
const narrowScreen = matchMedia("(max-width: 1240px)");
const resizeList = () => ($("families").size = narrowScreen.matches ? 1 : 20);
narrowScreen.addEventListener("change", resizeList);
resizeList();
$("search").addEventListener("input", drawList);
$("families").addEventListener("change", ({ target }) => {
  drawFamilyDetails(findFamily(target.value));
  setChildren($("sliders"));
  setForm(family.example);
});
$("form").addEventListener("input", ({ target }) => setForm(target.value));
$("use-member").addEventListener("click", () => {
  if (memberQuery.isCurrent && !memberQuery.response.error)
    addParameter({ experts: [{ family: state.navigation.form }] });
});
$("fit-family").addEventListener("click", async () => {
  const { family: current, picked } = getExpert();
  if (current.includes("(") && !picked) {
    const text = `${getParameter().name} has the prior ${current}. Fitting a ${family.name} discards those numbers.`;
    if ((await showDialog("Replace this prior?", text, ["Replace", "Cancel"])) !== "Replace") return;
  }
  updateExpert({ family: family.name, closest: false, picked: true }, { navigation: { page: "workbench" } });
});
