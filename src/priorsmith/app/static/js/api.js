// Requests to the server, which does all the mathematics.

import { $ } from "./dom.js";

/** How long an in-flight request may delay a newer one. */
const SUPERSEDE_TIMEOUT_MS = 1000;
/** The debounce delay for typed text, so that "6" is not sent while "60" is being typed. */
export const TYPING_DELAY_MS = 180;
/** The delay between retries while the server is unreachable. */
const RETRY_DELAY_MS = 2000;

/** Dispatches "offline" whenever a query finds the server unreachable. */
export const connection = Object.assign(new EventTarget(), { isOffline: false });

function setOffline(isOffline) {
  connection.isOffline = isOffline;
  $("offline").hidden = !isOffline;
  if (isOffline) connection.dispatchEvent(new Event("offline"));
}

/** Resolves to the response's JSON or to `{file}`. A failure resolves to `{error}`; nothing is thrown. */
export async function postRequest(path, body, signal) {
  const request =
    body instanceof Blob
      ? { body }
      : { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  try {
    const response = await fetch(`/api/${path}`, { method: "POST", signal, ...request });
    setOffline(false);
    return response.headers.has("Content-Disposition")
      ? { file: await response.blob() }
      : await response.json();
  } catch {
    return {
      offline: true,
      error: { kind: "invalid", message: "the workbench does not answer", conflict: [] },
    };
  }
}

/** Requests of which only the latest matters. One is in flight at a time, so responses arrive in order. */
class RequestQueue {
  #controller = null;
  #pending = null;
  #timer;

  constructor(timeout) {
    this.timeout = timeout;
  }

  enqueue(path, body, onResponse) {
    const isWaiting = this.#pending;
    this.#pending = { path, body: structuredClone(body), onResponse };
    if (!this.#controller) this.#sendPending();
    else if (!isWaiting) this.#timer = setTimeout(() => this.#sendPending(), this.timeout);
  }

  /** Drops the in-flight and pending requests, so that no handler is called. */
  cancel() {
    clearTimeout(this.#timer);
    this.#controller?.abort();
    this.#controller = this.#pending = null;
  }

  async #sendPending() {
    const request = this.#pending;
    this.cancel();
    const controller = (this.#controller = new AbortController());
    const response = await postRequest(request.path, request.body, controller.signal);
    if (controller !== this.#controller) return;
    this.#controller = null;
    if (this.#pending) this.#sendPending();
    else if (response.offline) {
      this.#pending = request;
      this.#timer = setTimeout(() => this.#sendPending(), RETRY_DELAY_MS);
    }
    if (response.offline) setOffline(true);
    else request.onResponse(response);
  }
}

/** A result that the server derives from the page's state, and whether it is for the current state. */
export class Query {
  response = {};
  /** The input that `response` is for. */
  responseInput = null;
  #queue;
  #path;
  #key;
  #responseKey;
  #sentKey;

  constructor(onResponse, { supersedeTimeout = SUPERSEDE_TIMEOUT_MS } = {}) {
    this.#queue = new RequestQueue(supersedeTimeout);
    this.onResponse = onResponse;
  }

  get isCurrent() {
    return this.#responseKey !== undefined && this.#responseKey === this.#key;
  }

  /** Call this on every change of state, even if the request is sent later. */
  setInput(path, input) {
    this.#path = path;
    this.#key = JSON.stringify([path, input]);
  }

  /** Returns false if the same request was already sent. `hints` affect only the presentation. */
  send(hints = {}) {
    const key = this.#key;
    const sentKey = key + JSON.stringify(hints);
    if (sentKey === this.#sentKey) return false;
    this.#sentKey = sentKey;
    const [, input] = JSON.parse(key);
    this.#queue.enqueue(this.#path, { ...input, ...hints }, (response) => {
      Object.assign(this, { response, responseInput: input });
      this.#responseKey = key;
      this.onResponse(response);
    });
    return true;
  }

  /** Discards the response, and any request in flight. */
  reset() {
    this.#queue.cancel();
    Object.assign(this, { response: {}, responseInput: null });
    this.#responseKey = this.#sentKey = undefined;
  }
}
