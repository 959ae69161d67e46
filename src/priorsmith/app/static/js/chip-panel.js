// The Chips tab: the inputs that define the bins, and the beliefs that the chips state.

import { formatNumber, roundOff } from "./axis.js";
import { MAX_CHIPS, countChips, createBins, isIntegerGrid, listChipValues } from "./chips.js";
import { $, bindTabs, html, markStale, setChildren, setText, setValue } from "./dom.js";
import { showDialog, showToast } from "./messages.js";
import { priorQuery, results } from "./results.js";
import { getExpert, omitBlank, updateExpert } from "./store.js";

const MAX_BINS = 40;
const FIELDS = ["chips-lower", "chips-upper", "chips-bins"].map($);

/** The bins that the inputs show. Rejected input stays in them, beside its message, until the bins change. */
let shownKey;
/** The chips' values before the last changes of bins, so that successive changes do not accumulate error. */
let original = {};

/** Bins of whole numbers are entered as their first and last value, half a unit inside their edges. */
const getInset = (chips) => (isIntegerGrid(chips, results.response.support) ? 0.5 : 0);

export function drawChipPanel({ id, chips, beliefs }) {
  const inset = getInset(chips);
  const values = [chips.lower + inset, chips.upper - inset, chips.counts.length];
  const key = JSON.stringify([id, values]);
  if (key !== shownKey) {
    values.forEach((value, index) => setValue(FIELDS[index], String(value)));
    setText($("chips-message"), "");
  }
  shownKey = key;
  const count = countChips(chips);
  const summary = `${count} chip${count > 1 ? "s" : ""}, each worth ${Number((100 / count).toPrecision(2))}%. They say:`;
  const fallback = omitBlank(beliefs).length
    ? "No chips yet, so your statements give the prior."
    : "No chips yet.";
  setText($("chips-count"), count ? summary : `${fallback} About 20 works well.`);
  setChildren($("chip-beliefs"), count && results.response.beliefs?.map((text) => html("li", {}, text)));
  markStale($("chip-beliefs"), !results.isCurrent);
  $("chips-clear").disabled = !count;
  $("chips-convert").disabled = !count || !results.isCurrent || !results.response.beliefs;
}

/** Returns empty bins, with the support that they were computed for. */
const createEmptyChips = () => ({
  ...createBins(results.lastValid?.plot.range, results.response.support),
  support: priorQuery.isCurrent ? getExpert().support : null,
});

/** Empty bins follow the support, unless the user set them and they lie within it. */
export function fitBinsToSupport() {
  const { mode, chips, support } = getExpert() ?? {};
  if (mode !== "chips" || chips.support === support || countChips(chips)) return;
  if (!priorQuery.isCurrent || !results.response.support) return;
  const inset = getInset(chips);
  if (chips.custom && !findRangeError(chips.lower + inset, chips.upper - inset)) return;
  if (chips.custom) showToast("From and To were outside the possible values, so they have been reset.");
  updateExpert({ chips: createEmptyChips() }, { undoable: false });
}

function findRangeError(from, to) {
  const { lower = null, upper = null } = results.response.support ?? {};
  if (!Number.isFinite(to - from)) return "From and To must be numbers.";
  if (from >= to) return "To must be above From.";
  if (lower !== null && from < lower)
    return `From cannot be below ${formatNumber(lower)}, the lowest possible value.`;
  if (upper !== null && to > upper)
    return `To cannot be above ${formatNumber(upper)}, the highest possible value.`;
  return null;
}

/** Returns `{chips}` with the same values in new bins, or `{error}`. */
function rebinChips(chips, from, to, binCount) {
  const inset = results.response.support?.integer ? 0.5 : 0;
  const [lower, upper] = [from - inset, to + inset];
  const rangeError = findRangeError(from, to);
  if (rangeError) return { error: rangeError };
  if (inset && ![from, to].every(Number.isInteger)) return { error: "From and To must be whole numbers." };
  if (!Number.isInteger(binCount) || binCount < 2 || binCount > MAX_BINS)
    return { error: `Columns must be a whole number from 2 to ${MAX_BINS}.` };

  const counts = Array(inset ? Math.min(binCount, upper - lower) : binCount).fill(0);
  const values = original.key === JSON.stringify(chips) ? original.values : listChipValues(chips);
  const outsideCount = values.filter((value) => value < lower || value > upper).length;
  if (outsideCount)
    return { error: `That range would leave out ${outsideCount} of your chips. Remove them first.` };
  for (const value of values)
    counts[
      Math.min(Math.floor(roundOff(((value - lower) / (upper - lower)) * counts.length)), counts.length - 1)
    ]++;
  if (Math.max(...counts) > MAX_CHIPS) return { error: `A column would have more than ${MAX_CHIPS} chips.` };
  const rebinned = { lower, upper, counts, support: getExpert().support, custom: true };
  original = { key: JSON.stringify(rebinned), values };
  return { chips: rebinned };
}

const getBinWidth = ({ lower, upper, counts }) => roundOff((upper - lower) / counts.length);

function applyBinFields() {
  const [from, to, binCount] = FIELDS.map((input) => input.valueAsNumber);
  const previous = getExpert().chips;
  const { chips, error } = rebinChips(previous, from, to, binCount);
  if (error) return setText($("chips-message"), `${error} The columns are unchanged.`);
  shownKey = null;
  updateExpert({ chips });
  if (countChips(chips) && getBinWidth(chips) > getBinWidth(previous))
    setText(
      $("chips-message"),
      "Each chip is in the column that holds its value. Wider columns say less about that value.",
    );
  else if (chips.counts.length < binCount)
    setText(
      $("chips-message"),
      `That range has ${chips.counts.length} whole numbers, so it has as many columns.`,
    );
}

async function convertToStatements() {
  const [typed, stated] = [omitBlank(getExpert().beliefs), results.response.beliefs];
  const text = `You have also typed:\n${typed.join("\n")}`;
  const choice = typed.some((belief) => !stated.includes(belief))
    ? await showDialog("Replace your statements?", text, ["Cancel", "Replace", "Keep both"])
    : "Replace";
  if (choice === "Replace") updateExpert({ mode: "typed", beliefs: [...stated] });
  if (choice === "Keep both") updateExpert({ mode: "typed", beliefs: [...new Set([...typed, ...stated])] });
}

for (const field of FIELDS) field.addEventListener("change", applyBinFields);
$("chips-convert").addEventListener("click", convertToStatements);
$("chips-clear").addEventListener("click", () => {
  const { chips } = getExpert();
  updateExpert({ chips: { ...chips, counts: chips.counts.map(() => 0) } });
});
bindTabs($("modes"), (mode) => {
  const { chips, mode: previous } = getExpert();
  const isReusable = mode === "typed" || (chips && (chips.custom || countChips(chips)));
  if (mode !== previous) updateExpert({ mode, chips: isReusable ? chips : createEmptyChips() });
});
