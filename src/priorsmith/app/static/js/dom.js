// Building and updating elements. Text only ever enters the page as text nodes and attribute values.

export const $ = (id) => document.getElementById(id);

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === null || value === undefined) element.removeAttribute(name);
    else if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
  }
  return element;
}

/** Replaces the children. Arrays are flattened, and falsy items are omitted. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(2).filter(Boolean));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  setChildren(setAttributes(document.createElement(tag), attributes), ...children);

export const svg = (tag, attributes = {}, ...children) =>
  setChildren(
    setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes),
    ...children,
  );

export const createButton = (label, onclick, className = "") =>
  html("button", { type: "button", class: className, onclick }, label);

/** Keeps one child for each item. Children are reused, so focus and pointer capture survive a redraw. */
export function syncChildren(parent, items, create, update) {
  while (parent.children.length > items.length) parent.lastElementChild.remove();
  items.forEach((item, index) =>
    update(parent.children[index] ?? parent.appendChild(create(index)), item, index),
  );
}

/** Sets the text only if it differs, which avoids layout and paint. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
  return element;
}

/** Sets the value without moving the caret. */
export function setValue(field, value) {
  if (field.value !== value) field.value = value;
}

const renderedKeys = new WeakMap();

/** Rebuilds the children only if `data` has changed, so that a screen reader announces a message once. */
export function setChildrenIfChanged(element, data, build) {
  const key = JSON.stringify(data ?? null);
  if (renderedKeys.get(element) !== key) setChildren(element, data ? build() : []);
  renderedKeys.set(element, key);
}

/** Handles clicks and arrow keys in a tab list. */
export function bindTabs(list, onSelect) {
  list.addEventListener("click", ({ target }) => {
    const tab = target.closest("[role=tab]");
    if (tab) onSelect(tab.dataset.value);
  });
  list.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const items = [...list.children];
    const next = items.at((items.indexOf(event.target) + step) % items.length);
    next.focus();
    next.click();
  });
}

export function selectTab(list, value) {
  for (const tab of list.children) {
    const selected = tab.dataset.value === value;
    setAttributes(tab, { "aria-selected": selected, tabindex: selected ? 0 : -1 });
    if (tab.hasAttribute("aria-controls")) $(tab.getAttribute("aria-controls")).hidden = !selected;
  }
}

/** Marks `element` as showing results for earlier input. */
export function markStale(element, isStale) {
  element.classList.toggle("stale", isStale);
  setAttributes(element, { "aria-busy": isStale });
}

export function debounce(action, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}
