// Verdict buttons and keys, and the undo stack that all pages of a tab share.

import { showError } from "../api.js";
import { createElement, createIcon, ignoreDoubleTap } from "../dom.js";
import { capitalizeText, formatCount } from "../format.js";
import { writeQueue } from "../writes.js";

export const CAUSES = ["humpback", "dolphin", "bird", "boat", "other"];
const VERDICTS = [
  { key: "C", label: "Orca", icon: "check", review: { verdict: "confirmed" } },
  { key: "S", label: "Unsure", review: { verdict: "unsure" } },
  { key: "R", label: "Not orca", icon: "cross", review: { verdict: "rejected" } },
  ...CAUSES.map((cause, index) => ({
    key: String(index + 1),
    label: capitalizeText(cause),
    review: { verdict: "rejected", cause },
  })),
];
const MAX_UNDO_COUNT = 200;

export function formatReview({ verdict, cause }) {
  const label = VERDICTS.find(({ review }) => review.verdict === verdict)?.label ?? "Cleared";
  return cause ? `${label}: ${cause}` : label;
}

/** Return the review that a key selects. Digits are matched by position, so Shift may be held. */
export function getReviewForKey({ key, code }) {
  const name = code?.match(/^Digit(\d)$/)?.[1] ?? key?.toUpperCase();
  return VERDICTS.find((verdict) => verdict.key === name)?.review;
}

export function renderVerdictButtons(onReview, keyPrefix = "") {
  const buttons = VERDICTS.map(({ key, label, icon, review }) =>
    createElement(
      `button.${review.cause ? "cause" : review.verdict}`,
      { onclick: ignoreDoubleTap(() => onReview(review)) },
      icon && createIcon(icon),
      label,
      createElement("kbd", keyPrefix + key),
    ),
  );
  return [
    createElement(".actions", buttons.slice(0, -CAUSES.length)),
    createElement(
      ".causes",
      { role: "group", "aria-label": "Not orca, with a cause" },
      buttons.slice(-CAUSES.length),
    ),
  ];
}

const readUndoStack = () => JSON.parse(sessionStorage.getItem("undo")) ?? [];

function writeUndoStack(stack) {
  sessionStorage.setItem("undo", JSON.stringify(stack.slice(-MAX_UNDO_COUNT)));
  writeQueue.dispatchEvent(new Event("change"));
}

/** Queue a review in "segments", "encounters" or "search", and return whether it was saved. */
export async function saveReview(collection, { id, source, version }, name, review) {
  const { requestId, result } = writeQueue.enqueue({
    method: "PUT",
    path: `${collection}/${encodeURIComponent(id)}/review`,
    body: { ...review, version },
    subject: `The review of ${name}`,
    recordId: id,
  });
  writeUndoStack([...readUndoStack(), { requestId, collection, id, source, name }]);
  const { error } = await result;
  if (error) writeUndoStack(readUndoStack().filter((change) => change.requestId !== requestId));
  return !error;
}

/** Return a button that reverts this tab's latest review, and passes it to `onUndo`. */
export function createUndoButton(onUndo, signal) {
  const target = createElement("small");
  async function undoReview() {
    const stack = readUndoStack();
    const change = stack.pop();
    writeUndoStack(stack);
    const subject = `The undo of ${change.name}`;
    const { result } = writeQueue.enqueue({
      method: "POST",
      path: `requests/${change.requestId}/undo`,
      subject,
      recordId: change.id,
    });
    onUndo(change);
    const retainedCount = (await result).response?.retained_count;
    if (!retainedCount) return;
    const segments = formatCount(retainedCount, "segment");
    showError(new Error(`${subject} skipped ${segments} that another device has changed.`), true);
  }
  const button = createElement(
    "button.undo",
    { onclick: ignoreDoubleTap(undoReview) },
    "Undo",
    target,
    createElement("kbd", "U"),
  );
  function showTarget() {
    const change = readUndoStack().at(-1);
    button.disabled = !change;
    target.textContent = change ? ` ${change.name}` : "";
  }
  writeQueue.addEventListener("change", showTarget, { signal });
  showTarget();
  return button;
}

/** Return the latest unsaved review of a record, or undefined. */
export const getPendingReview = (id) =>
  writeQueue.entries.findLast(
    ({ recordId, method, body }) =>
      method === "PUT" && (recordId === id || body.calls?.some((call) => call.id === id)),
  )?.body;

/** Return whether a keydown event is free for use as a shortcut. */
export const isShortcut = ({ target, ctrlKey, metaKey, altKey }) =>
  !(ctrlKey || metaKey || altKey || target.matches("input:not([type=checkbox]), select"));
