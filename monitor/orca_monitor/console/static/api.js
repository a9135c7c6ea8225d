// HTTP client for the console's API.

import { createElement, createIconButton } from "./dom.js";

export const UNREACHABLE_MESSAGE = "The station cannot be reached.";
const TIMEOUT_MS = 20_000;
const MESSAGE_DURATION_MS = 10_000;

export function buildApiUrl(path, query = {}) {
  const entries = Object.entries(query).filter(([, value]) => value != null);
  return `/api/${path}${entries.length ? `?${new URLSearchParams(entries)}` : ""}`;
}

/** Errors have a user-facing message. `isTransient` means that a retry may succeed. */
function rejectUnreachable(cause) {
  const flags = { isTransient: true, isAborted: cause.name === "AbortError" };
  return Promise.reject(Object.assign(new Error(UNREACHABLE_MESSAGE, { cause }), flags));
}

/** Return a successful response. The timeout also covers reading its body. */
export async function fetchResponse(url, { timeoutMs = TIMEOUT_MS, signal, ...options } = {}) {
  const signals = [AbortSignal.timeout(timeoutMs), signal].filter(Boolean);
  const response = await fetch(url, { ...options, signal: AbortSignal.any(signals) }).catch(
    rejectUnreachable,
  );
  if (response.ok) return response;
  const { status } = response;
  if (status === 401) location.reload();
  // A body that is not JSON has no message, whereas one that was cut off is worth a retry.
  const { error } = await response
    .json()
    .catch((cause) => (cause instanceof SyntaxError ? {} : rejectUnreachable(cause)));
  const message = error ?? `The station returned HTTP status ${status}.`;
  throw Object.assign(new Error(message), { isTransient: status === 401 || status >= 500 });
}

export async function fetchBody(url, options, bodyType = "json") {
  const response = await fetchResponse(url, options);
  return response[bodyType]().catch(rejectUnreachable);
}

export const getJson = (path, query, options) => fetchBody(buildApiUrl(path, query), options);

export function sendJson(method, path, body = {}, timeoutMs) {
  const headers = { "content-type": "application/json" };
  return fetchBody(buildApiUrl(path), { method, headers, body: JSON.stringify(body), timeoutMs });
}

export const getSegmentPath = (id, part) =>
  `segments/${encodeURIComponent(id)}${part ? `/${part}` : ""}`;

/** A message disappears after a while or, if it `isPersistent`, only when it is dismissed. */
export function showError(error, isPersistent = false) {
  const messages = document.querySelector("#messages");
  const isShown = [...messages.children].some((shown) => shown.firstChild.data === error.message);
  if (error.isAborted || isShown) return;
  const dismiss = () => message.remove();
  const message = createElement(
    "p.message",
    { role: "alert" },
    error.message,
    createIconButton("Dismiss", "cross", dismiss),
  );
  messages.append(message);
  if (!isPersistent) setTimeout(dismiss, MESSAGE_DURATION_MS);
}

/** The status indicator already reports a lost connection. */
export const showPollingError = (error) =>
  error.message === UNREACHABLE_MESSAGE || showError(error);

/** Return a `getJson` that aborts its previous request, so a stale response is never used. */
export function createLatestGetter() {
  let controller;
  return (path, query) => {
    controller?.abort();
    controller = new AbortController();
    return getJson(path, query, { signal: controller.signal });
  };
}

/** Return a function that calls `callback`, or calls it once more after a call in progress. */
export function serializeCalls(callback) {
  let [running, isOutdated] = [null, false];
  async function runUntilCurrent() {
    while (isOutdated) {
      isOutdated = false;
      await callback().catch(showPollingError);
    }
    running = null;
  }
  return () => {
    isOutdated = true;
    return (running ??= runUntilCurrent());
  };
}

/** Call `callback` now and `intervalMs` after each completion, until `signal` aborts. */
export async function pollUntilAborted(callback, intervalMs, signal) {
  while (!signal?.aborted) {
    await callback().catch(showPollingError);
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
  }
}
