// The beliefs panel: the support, an input for each belief, and their errors.

import { results, getError } from "./results.js";
import { BeliefList } from "./belief-list.js";
import { $, createButton, markStale, setChildren, setChildrenIfChanged, setValue } from "./dom.js";
import { createNotice, formatSentence } from "./messages.js";
import { updateExpert, getExpert } from "./store.js";

/** The caret goes where the underscore is. */
const BELIEF_TEMPLATES = {
  Median: "median = _",
  "Low end": "quantile(5%) = _",
  "High end": "quantile(95%) = _",
  "Chance above": "P(x > _) = 10%",
  Mean: "mean = _",
  Spread: "sd = _",
};
const SUPPORT_ALIASES = {
  real: "",
  "(-inf, inf)": "",
  positive: "(0, inf)",
  unit: "[0, 1]",
  counts: "0..inf",
};

export const beliefList = new BeliefList($("beliefs"), {
  label: "Belief",
  placeholder: "Such as median = 20",
  getTexts: () => getExpert().beliefs,
  setTexts: (beliefs, options) => updateExpert({ beliefs }, options),
});

/** An error in the other beliefs is hidden while the focused one is incomplete. */
function getVisibleError() {
  return results.response.parse_errors?.[beliefList.focusedIndex] ? null : getError();
}

export function drawBeliefs(expert) {
  drawSupport(expert);
  const { response, isCurrent, stale } = results;
  const error = getVisibleError();
  const rows = response === results.lastValid ? response.prior.rows : [];
  beliefList.draw({ isCurrent, parseErrors: response.parse_errors, conflict: error?.conflict, rows });
  const unaccepted = !error && response === results.lastValid && !response.prior.accepted && response.prior;
  // Only the candidates reveal a conflict, which must not be accepted as a residual.
  const canAccept = !stale && results.areCandidatesCurrent;
  // A notice quotes the beliefs by index, so an outdated one is not rebuilt.
  if (isCurrent || !(error || unaccepted))
    setChildrenIfChanged(
      $("belief-error"),
      error
        ? [error, expert.mode, expert.family, response.beliefs]
        : unaccepted && [unaccepted.title, canAccept],
      () => (error ? createErrorNotice(error, expert) : createResidualNotice(unaccepted, expert, canAccept)),
    );
  markStale($("belief-error"), !isCurrent);
  $("belief-error").inert = !isCurrent;
}

const AUTOMATIC = { family: "", closest: false, picked: false };
export const resetFamily = () => updateExpert(AUTOMATIC);

function createErrorNotice(error, expert) {
  const { kind, message, conflict, allowed } = error;
  const resetButton = expert.family && createButton("Choose a prior for me", resetFamily);
  if (kind === "underdetermined")
    return createNotice("info", "Say a little more", formatSentence(message), resetButton);
  if (kind === "invalid") return createNotice("warning", "", formatSentence(message), resetButton);
  return createNotice(
    "danger",
    conflict.length > 1 ? "These beliefs cannot all hold" : "This belief cannot hold",
    formatSentence(message),
    ...(expert.mode === "typed" ? beliefList.createConflictButtons(error) : []),
    !allowed && resetButton,
  );
}

function createResidualNotice({ name, title, family, fixed }, expert, canAccept) {
  const accept = () => updateExpert({ family, closest: true, picked: !expert.family || expert.picked });
  const acceptButton = createButton(fixed ? "Keep it as it is" : "Accept the closest", accept);
  acceptButton.disabled = !canAccept;
  const fit = () => updateExpert({ family: family.split("(")[0], picked: true });
  return createNotice(
    "warning",
    fixed
      ? `This prior is fixed at ${title}`
      : `No ${family.includes("(") ? family : name} meets every belief`,
    `${fixed ? "It does not follow the beliefs, and misses some" : "The plot shows the closest one"}. ` +
      "It goes into code and the report only if you accept it.",
    fixed && createButton(`Fit a ${name} to my beliefs`, fit),
    acceptButton,
    expert.family && createButton("Choose for me", resetFamily, "borderless"),
  );
}

/** The id of the expert whose support is edited as free text. */
let customSupportExpertId = null;

function drawSupport({ id, support }) {
  const text = Object.hasOwn(SUPPORT_ALIASES, support) ? SUPPORT_ALIASES[support] : support;
  const listed =
    customSupportExpertId !== id &&
    text !== "other" &&
    [...$("support-kind").options].some(({ value }) => value === text);
  setValue($("support-kind"), listed ? text : "other");
  setValue($("support"), support);
  $("support").hidden = listed;
}

/** A candidate is specific to its support, so a new support resets the selection. */
function setSupport(support, options) {
  updateExpert({ support, ...(getExpert().picked && AUTOMATIC) }, options);
}

$("support-kind").addEventListener("change", ({ target: { value } }) => {
  customSupportExpertId = value === "other" ? getExpert().id : null;
  if (customSupportExpertId) drawSupport(getExpert());
  else setSupport(value);
});
$("support").addEventListener("input", ({ target }) => {
  customSupportExpertId = getExpert().id;
  setSupport(target.value, { source: target, cause: "typing" });
});
setChildren(
  $("belief-templates"),
  Object.entries(BELIEF_TEMPLATES).map(([name, template]) =>
    createButton(`+ ${name}`, () => beliefList.append(template)),
  ),
);
