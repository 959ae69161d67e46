// Page-wide input rules: one gesture makes one change, and Ctrl+Z undoes it.

import { $ } from "./dom.js";
import { redo, undo } from "./store.js";

/** Repeated activation is the purpose of Undo and Redo. */
const isSingleUse = (target) => target.closest?.("button:not(#undo, #redo), .candidate, .bin");

function cancelEvent(event) {
  event.preventDefault();
  event.stopPropagation();
}

// The first click may move another control under the pointer, which the second would then activate.
for (const type of ["mousedown", "click"])
  addEventListener(
    type,
    (event) => event.detail > 1 && isSingleUse(event.target) && cancelEvent(event),
    true,
  );

addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && isSingleUse(event.target)) return cancelEvent(event);
  const inText = event.target.matches("input:not([type=radio], [type=checkbox], [type=range]), textarea");
  if (inText || $("dialog").open || !(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z")
    return;
  event.preventDefault();
  (event.shiftKey ? redo : undo)();
});
