// An editable list of statements, one an input, with the status of each.

import { createButton, html, markStale, setAttributes, setText, setValue, syncChildren } from "./dom.js";
import { formatSentence } from "./messages.js";
import { state } from "./store.js";

export class BeliefList {
  /** `label` names one item. `getTexts()` and `setTexts(texts, options)` access the workspace. */
  constructor(element, { label, placeholder, getTexts, setTexts }) {
    Object.assign(this, { element, label, placeholder, getTexts, setTexts });
  }

  get focusedIndex() {
    return this.element.contains(document.activeElement) ? document.activeElement.dataset.index : undefined;
  }

  #getInput(index) {
    return this.element.children[index]?.firstChild;
  }

  set(index, text, options) {
    this.setTexts(this.getTexts().toSpliced(index, 1, text), { ...options, navigation: { edited: index } });
  }

  /** Appends a statement and focuses it: at the first lone underscore, or with its last number selected. */
  append(template) {
    const index = this.getTexts().findLastIndex((text) => text.trim()) + 1;
    const caret = template.search(/\b_\b/);
    this.#getInput(index).focus();
    this.set(index, template.replace(/\b_\b/, ""));
    this.#getInput(index).setSelectionRange(
      ...(caret >= 0 ? [caret, caret] : [template.lastIndexOf(" ") + 1, template.length]),
    );
  }

  remove(index) {
    this.setTexts(this.getTexts().toSpliced(index, 1), { navigation: { edited: null } });
    this.#getInput(index)?.focus();
  }

  /** Returns buttons that resolve a conflict. They apply to the last edited belief if it is part of it. */
  createConflictButtons({ conflict, allowed }) {
    const texts = this.getTexts();
    const index = conflict.includes(state.navigation.edited) ? state.navigation.edited : allowed?.index;
    const correct = () => this.set(allowed.index, allowed.correction);
    return [
      allowed?.correction &&
        createButton(`Change “${texts[allowed.index]}” to “${allowed.correction}”`, correct),
      index in texts && createButton(`Remove “${texts[index]}”`, () => this.remove(index), "borderless"),
    ];
  }

  /** The statuses are by index, so they are omitted unless they are for the current texts. */
  draw({ isCurrent, parseErrors = {}, conflict = [], rows = [] }) {
    const getStatus = (index) => {
      if (parseErrors[index]) return ["invalid", formatSentence(parseErrors[index])];
      if (conflict.includes(index)) return ["conflict"];
      const row = rows.find((row) => row.index === index);
      return !row ? [] : row.met ? ["met"] : ["unmet", `The prior gives ${row.achieved} instead.`];
    };
    const texts = this.getTexts().at(-1) === "" ? this.getTexts() : [...this.getTexts(), ""];
    markStale(this.element, !isCurrent);
    syncChildren(
      this.element,
      texts,
      (index) => this.#createRow(index),
      (row, text, index) => {
        const [input, , remove, note] = row.children;
        const [className = "", noteText = ""] = text.trim() ? getStatus(index) : [];
        const last = index === texts.length - 1;
        row.className = isCurrent ? className : "";
        setValue(input, text);
        setAttributes(input, {
          "aria-invalid": row.className === "invalid" || row.className === "conflict",
          placeholder: !last ? null : index ? "Add another…" : this.placeholder,
        });
        remove.disabled = last;
        setText(note, noteText);
      },
    );
  }

  #createRow(index) {
    const noteId = `${this.element.id}-note-${index}`;
    const input = html("input", {
      class: "code",
      "data-index": index,
      "aria-label": `${this.label} ${index + 1}`,
      "aria-describedby": noteId,
      spellcheck: false,
      autocapitalize: "off",
      autocomplete: "off",
      oninput: () => this.set(index, input.value, { source: input, cause: "typing" }),
      onkeydown: (event) => {
        const step = { Enter: 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
        if (!step || event.isComposing) return;
        event.preventDefault();
        this.#getInput(index + step)?.focus();
      },
      onpaste: (event) => {
        const lines = event.clipboardData
          .getData("text")
          .split(/[\r\n]+/)
          .filter((line) => line.trim());
        if (lines.length < 2) return;
        event.preventDefault();
        this.setTexts(this.getTexts().toSpliced(index, input.value.trim() ? 0 : 1, ...lines));
      },
    });
    const remove = setAttributes(
      createButton("×", () => this.remove(index), "borderless muted"),
      { "aria-label": `Remove ${this.label.toLowerCase()} ${index + 1}` },
    );
    return html(
      "li",
      {},
      input,
      html("span", { class: "status-icon", "aria-hidden": true }),
      remove,
      html("p", { id: noteId }),
    );
  }
}
