// Station state shared by all pages and updated by polling. Requests never overlap, so a slow
// client polls less often.

import { UNREACHABLE_MESSAGE, getJson, pollUntilAborted, serializeCalls } from "./api.js";

const LIVE_INTERVAL_MS = 500;
const SUMMARY_INTERVAL_MS = 5000;
const TIMEOUT_MS = 5000;
const MIN_VALID_TIME_MS = 1e12;
const DISCONNECTED_STATE = {
  state: "deaf",
  headline: "No connection",
  detail: `${UNREACHABLE_MESSAGE} It may not be listening, and orcas may be present.`,
  listening: false,
  status: null,
};

/** Dispatches `live` twice a second, and `summary` whenever stored records may have changed. */
class Station extends EventTarget {
  name = localStorage.getItem("source");
  sources = [];
  summary = null;
  /** The error message while the database is unreadable. */
  databaseError = null;
  clockIsSet = true;
  /** Set by the Now page. The columns after this cursor are returned in `waterfall`. */
  getWaterfallCursor = null;
  refreshSummary = serializeCalls(() => this.#loadSummary());
  #changeCount = null;
  #clockOffsetMs = 0;
  #lastResponseMs = Date.now();

  get source() {
    return this.sources.find((source) => source.name === this.name) ?? DISCONNECTED_STATE;
  }

  /** Return the station's time, which timestamps the audio, or the browser's if that is unset. */
  getTime() {
    return Math.round(Date.now() + this.#clockOffsetMs);
  }

  subscribe(event, listener, signal) {
    this.addEventListener(event, listener, { signal });
    listener();
  }

  /** Call the asynchronous `loadData` now, and again whenever its data may have changed. */
  keepUpdated(loadData, signal) {
    this.subscribe(
      "summary",
      serializeCalls(async () => signal.aborted || loadData()),
      signal,
    );
  }

  selectSource(name) {
    if (name === this.name) return;
    localStorage.setItem("source", (this.name = name));
    this.summary = this.waterfall = null;
    this.refreshSummary();
  }

  startPolling() {
    pollUntilAborted(() => this.#pollLiveState(), LIVE_INTERVAL_MS);
    pollUntilAborted(() => this.refreshSummary(), SUMMARY_INTERVAL_MS);
    // A phone that resumes from sleep must not show stale state.
    document.addEventListener("visibilitychange", () => {
      if (Date.now() - this.#lastResponseMs > TIMEOUT_MS) this.#markDisconnected();
    });
  }

  async #loadSummary() {
    const name = this.name;
    if (!this.sources.some((source) => source.name === name)) return;
    const summary = await getJson("summary", { source: name }).catch(({ message }) => {
      this.databaseError = message === UNREACHABLE_MESSAGE ? null : message;
    });
    if (!summary || name !== this.name) return;
    [this.summary, this.databaseError] = [summary, null];
    this.dispatchEvent(new Event("summary"));
  }

  async #pollLiveState() {
    const query = { source: this.name, ...(document.hidden ? null : this.getWaterfallCursor?.()) };
    const live = await getJson("live", query, { timeoutMs: TIMEOUT_MS }).catch((error) => {
      this.#markDisconnected();
      throw error;
    });
    this.#lastResponseMs = Date.now();
    this.clockIsSet = live.now >= MIN_VALID_TIME_MS;
    this.#clockOffsetMs = this.clockIsSet ? live.now - Date.now() : 0;
    this.sources = live.sources;
    if (live.change_count !== this.#changeCount) this.refreshSummary();
    this.#changeCount = live.change_count;
    this.waterfall = query.source === this.name ? live.waterfall : null;
    this.dispatchEvent(new Event("live"));
  }

  #markDisconnected() {
    this.sources = this.sources.map(({ name }) => ({ name, ...DISCONNECTED_STATE }));
    this.waterfall = this.#changeCount = null;
    this.dispatchEvent(new Event("live"));
  }
}

export const station = new Station();
