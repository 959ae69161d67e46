// Inline notices, toasts and modal dialogs.

import { $, debounce, setChildren, setChildrenIfChanged, html } from "./dom.js";

const TOAST_DURATION_MS = 3500;

/** Returns a library message as sentences on one line. A leading name or formula keeps its case. */
export function formatSentence(message) {
  const line = message
    .trim()
    .replace(/([^.?!:\s])\n/g, "$1. ")
    .replace(/\s+/g, " ");
  const terminated = /[.?!]$/.test(line) ? line : `${line.replace(/:$/, "")}.`;
  return terminated.replace(/^[a-z](?=[a-z]* [^=<>])/, (letter) => letter.toUpperCase());
}

export const createNotice = (className, title, text, ...buttons) =>
  html(
    "div",
    { class: `notice ${className}` },
    title && html("strong", {}, title),
    html("p", {}, text),
    buttons.some(Boolean) && html("div", { class: "buttons" }, buttons),
  );

/** Returns a sentence for each issue in `message`. An indented line continues the previous issue. */
export const formatIssues = (message) => message.split(/\n(?! )/).map(formatSentence);

export function showError(element, error) {
  setChildrenIfChanged(element, error, () =>
    createNotice("warning", "", formatIssues(error.message).join(" ")),
  );
}

const clearToast = debounce(() => setChildren($("toast")), TOAST_DURATION_MS);

export function showToast(text) {
  setChildren($("toast"), text);
  clearToast();
}

/** Resolves to the label of the pressed button, or to "" for Escape. The last label is the default. */
export function showDialog(title, text, labels = ["Close"]) {
  const dialog = $("dialog");
  setChildren($("dialog-title"), title);
  setChildren($("dialog-text"), text);
  const buttons = labels.map((label) => html("button", { value: label }, label));
  buttons.at(-1).className = "primary";
  setChildren($("dialog-buttons"), buttons);
  dialog.returnValue = "";
  dialog.showModal();
  buttons.at(-1).focus();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }),
  );
}
