// The queue of changes to reviews and notes. It survives a reload, and sends each change in order
// until the station answers. A change has a request ID, so a retry is never applied twice.

import { sendJson, showError } from "./api.js";

const RETRY_INTERVAL_MS = 2000;
const TIMEOUT_MS = 6000;

/** `crypto.randomUUID` is unavailable over plain HTTP. */
const createRequestId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Dispatches `change` when the queue changes, and `saved` with each response as its detail. */
class WriteQueue extends EventTarget {
  entries = JSON.parse(sessionStorage.getItem("writes")) ?? [];
  /** The error message while the first entry cannot be delivered. */
  failure = null;
  #isSending = false;
  #callbacks = new Map();
  /** The versions that this tab wrote. They must not be mistaken for another device's changes. */
  #ownVersions = new Map();

  /**
   * Queue `{method, path, body, subject, recordId}`. `subject` names the change in messages, and
   * `recordId` is the segment or encounter that it reviews. Return the request ID and a promise of
   * `{response}` or `{error}`. A refusal is also shown, unless `isErrorHandled()` is true.
   */
  enqueue(write, isErrorHandled) {
    const requestId = createRequestId();
    const { promise, resolve } = Promise.withResolvers();
    this.#callbacks.set(requestId, { resolve, isErrorHandled });
    this.entries.push({ ...write, body: { ...write.body, request_id: requestId } });
    this.#storeEntries();
    this.sendEntries();
    return { requestId, result: promise };
  }

  async sendEntries() {
    if (this.#isSending) return;
    this.#isSending = true;
    while (this.entries.length) {
      const [entry] = this.entries;
      const result = await sendJson(entry.method, entry.path, entry.body, TIMEOUT_MS).then(
        (response) => ({ response }),
        (error) => ({ error }),
      );
      if (entry !== this.entries[0]) continue; // It was discarded during the request.
      this.failure = result.error?.isTransient ? result.error.message : null;
      if (!this.failure) this.#completeEntry(this.entries.shift(), result);
      this.#storeEntries();
      if (this.failure) await new Promise((resolve) => setTimeout(resolve, RETRY_INTERVAL_MS));
    }
    this.#isSending = false;
  }

  discardEntries() {
    const error = new Error("It was discarded.");
    for (const entry of this.entries.splice(0)) this.#completeEntry(entry, { error });
    this.failure = null;
    this.#storeEntries();
  }

  #completeEntry({ body, subject, recordId }, { response, error }) {
    const { resolve, isErrorHandled } = this.#callbacks.get(body.request_id) ?? {};
    this.#callbacks.delete(body.request_id);
    for (const [id, version] of Object.entries(response?.versions ?? {})) {
      this.#ownVersions.set(id, version);
      this.#ownVersions.set(recordId, Math.max(version, this.#ownVersions.get(recordId) ?? 0));
    }
    if (error && !isErrorHandled?.())
      showError(new Error(`${subject} was not saved. ${error.message}`), true);
    this.dispatchEvent(new CustomEvent("saved", { detail: response }));
    resolve?.({ response, error });
  }

  #storeEntries() {
    for (const { body, recordId } of this.entries) {
      if (this.#ownVersions.get(recordId) > body.version)
        body.version = this.#ownVersions.get(recordId);
      for (const call of body.calls ?? [])
        call.version = Math.max(call.version, this.#ownVersions.get(call.id) ?? 0);
    }
    sessionStorage.setItem("writes", JSON.stringify(this.entries));
    this.dispatchEvent(new Event("change"));
  }
}

export const writeQueue = new WriteQueue();

addEventListener("beforeunload", (event) => {
  if (writeQueue.entries.length) event.preventDefault();
});
