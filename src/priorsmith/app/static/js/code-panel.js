// A panel of generated code, with a tab for each language and a button that copies it.

import { Query } from "./api.js";
import { bindTabs, debounce, markStale, selectTab, setText } from "./dom.js";
import { showError, showToast } from "./messages.js";
import { navigate, state } from "./store.js";

const REQUEST_DELAY_MS = 120;

export class CodePanel {
  /** `element` contains the tab list, the button, a status element and a `pre`. */
  constructor(element) {
    const selectors = ["[role=tablist]", "button.primary", "[role=status]", "pre"];
    [this.tabs, this.button, this.status, this.code] = selectors.map((selector) =>
      element.querySelector(selector),
    );
    this.query = new Query(() => this.#draw());
    this.scheduleRequest = debounce(() => this.query.send(), REQUEST_DELAY_MS);
    bindTabs(this.tabs, (target) => navigate({ target }));
    this.button.addEventListener("click", () => this.#copy());
  }

  /** Requests the code for `workspace`, unless `isStale` says that the plot beside it shows something else. */
  update(workspace, isStale) {
    this.isStale = isStale;
    this.query.setInput("code", { ...workspace, target: state.navigation.target });
    if (!isStale) this.scheduleRequest();
    this.#draw();
  }

  #draw() {
    const { error, code = "" } = this.query.response;
    const isStale = this.isStale || !this.query.isCurrent;
    selectTab(this.tabs, state.navigation.target);
    showError(this.status, error);
    setText(this.code, code).hidden = !code;
    for (const element of [this.status, this.code]) markStale(element, isStale);
    this.button.disabled = isStale || !code;
  }

  async #copy() {
    try {
      await navigator.clipboard.writeText(this.code.textContent);
      showToast("The code is on the clipboard.");
    } catch {
      getSelection().selectAllChildren(this.code);
      showToast("The browser would not copy it. It is selected: press Ctrl+C.");
    }
  }
}
