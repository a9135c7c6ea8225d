// A list of segments with a player and the controls that review the selected one.

import { createLatestGetter, getSegmentPath, showError } from "../api.js";
import { createElement, ignoreDoubleTap, renderIfChanged, setChildren } from "../dom.js";
import { formatCount, formatDateTime, formatSegmentTime } from "../format.js";
import { station } from "../station.js";
import { buildSimilarUrl } from "./call_card.js";
import { Player } from "./player.js";
import { SegmentList } from "./segment_list.js";
import {
  CAUSES,
  createUndoButton,
  formatReview,
  getPendingReview,
  getReviewForKey,
  isShortcut,
  renderVerdictButtons,
  saveReview,
} from "./verdicts.js";

export const MAX_TYPE_LENGTH = 64;

/** Return the input's text, spelled as the suggestion that differs from it only in case, if any. */
export function readCallType(input) {
  const text = input.value.trim();
  const names = [...input.list.options]
    .map(({ value }) => value)
    .filter((name) => name.toLowerCase() === text.toLowerCase());
  return names.length === 1 && input.value !== input.defaultValue ? names[0] : text;
}

export class ReviewPanel {
  autoplayCheckbox = createElement("input", { type: "checkbox" });
  #typeForm = createElement("form.types", { onsubmit: (event) => event.preventDefault() });
  /** Enter in a field also clicks this button. */
  #saveTypesButton = createElement(
    "button",
    { onclick: ignoreDoubleTap(() => this.#reviewSelected({ verdict: "confirmed" })) },
    "Save as orca",
  );
  #typeSuggestions = createElement("datalist", { id: "call-types" });
  #historyRows = createElement("ol.review-history");
  #history = createElement(
    "details",
    { ontoggle: () => this.#loadHistory() },
    createElement("summary", "Review history"),
    this.#historyRows,
  );
  #clearButton = createElement(
    "button",
    { onclick: () => this.#reviewSelected({ verdict: null }) },
    "Clear the review",
    createElement("kbd", "X"),
  );
  #similarLink = createElement("a.button", "Find similar", createElement("kbd", "F"));
  #endState = createElement(".end-state", { role: "status" });
  #verdictButtons = createElement(
    ".verdicts",
    renderVerdictButtons((review) => this.#reviewSelected(review)),
  );
  #getLatest = createLatestGetter();
  #player;
  #undoButton;
  #onSelect;
  #shownVersion;

  /** `onSelect(segment)` is as for `SegmentList`. Place `element` and `list.element` on the page. */
  constructor(signal, onSelect = () => {}) {
    this.#onSelect = onSelect;
    this.list = new SegmentList((segment) => this.#showSegment(segment), signal);
    this.#player = new Player(signal, (offset) => this.#moveSelection(offset));
    this.#undoButton = createUndoButton(({ collection, id, source }) => {
      if (collection === "segments" && source === station.name) this.list.revealSegment(id);
    }, signal);
    this.element = createElement(
      "section.card.review-panel",
      { hidden: true },
      this.#player.element,
      this.#endState,
      this.#verdictButtons,
      createElement(".buttons", this.#undoButton, this.#clearButton, this.#similarLink),
      this.#typeForm,
      this.#player.bearingElement,
      this.#typeSuggestions,
      this.#history,
    );
    addEventListener("keydown", (event) => this.#handleKeydown(event), { signal });
  }

  showCallTypeSuggestions(reviewedTypes) {
    const names = new Set([...(station.source.status?.call_types ?? []), ...reviewedTypes]);
    renderIfChanged(this.#typeSuggestions, [...names], (values) =>
      values.map((value) => createElement("option", { value })),
    );
  }

  #showSegment(segment) {
    const { isAtEnd, hasMorePages, segments } = this.list;
    this.element.hidden = !segment && !isAtEnd && this.#undoButton.disabled;
    for (const element of [this.#verdictButtons, this.#typeForm, this.#history, this.#clearButton])
      element.hidden = !segment;
    this.#clearButton.disabled = !segment?.review;
    this.#similarLink.hidden = !segment || segment.unfinished;
    if (segment) this.#similarLink.href = buildSimilarUrl(segment);
    this.#endState.hidden = !isAtEnd;
    const unreviewed = segments.filter(({ id, review }) => !review && !getPendingReview(id));
    renderIfChanged(this.#endState, [hasMorePages, unreviewed.length, unreviewed[0]?.id], (state) =>
      this.#renderEndState(...state),
    );
    this.#player.showSegment(segment);
    renderIfChanged(this.#typeForm, [segment?.id, segment?.calls, segment?.review?.types], () =>
      segment ? this.#renderTypeFields(segment) : [],
    );
    const version = `${segment?.id}/${segment?.version}`;
    if (version !== this.#shownVersion) this.#loadHistory();
    this.#shownVersion = version;
    this.#onSelect(segment);
  }

  #renderEndState(hasMorePages, unreviewedCount, firstUnreviewedId) {
    const onclick = () => this.list.selectSegment(firstUnreviewedId);
    return [
      createElement("h3", hasMorePages ? "Loading more segments…" : "End of the list"),
      createElement(
        "p.muted",
        unreviewedCount
          ? `Without a review: ${formatCount(unreviewedCount, "listed segment")}.`
          : "Every listed segment has a review.",
      ),
      createElement(
        ".buttons",
        createElement("button", { onclick: () => this.#moveSelection(-1) }, "Previous"),
        unreviewedCount > 0 && createElement("button", { onclick }, "Go to the first of them"),
      ),
    ];
  }

  /** Return one input per detected call, or a single input for the whole segment. */
  #renderTypeFields(segment) {
    const { calls, review } = segment;
    const renderSimilarLink = (index) =>
      createElement(
        "a.find-similar",
        {
          href: buildSimilarUrl(segment, index),
          "aria-label": `Find similar to call ${index + 1}`,
          tabindex: -1, // Tab moves from one call's field to the next.
        },
        "Find similar",
      );
    const renderField = (call, index) =>
      createElement(
        "label",
        createElement("span", call ? `Call ${index + 1}: ${call.label}` : "Call type"),
        createElement("input", {
          list: "call-types",
          maxlength: MAX_TYPE_LENGTH,
          autocomplete: "off",
          value: review?.types[index],
          placeholder: "Correct type",
          onfocus: () => call && this.#player.revealCall(call),
        }),
        calls.length > 1 && call.score != null && renderSimilarLink(index),
      );
    return [calls.length ? calls.map(renderField) : renderField(null, 0), this.#saveTypesButton];
  }

  async #loadHistory() {
    const segment = this.list.selected;
    setChildren(this.#historyRows);
    if (!segment || !this.#history.open) return;
    const changes = await this.#getLatest(getSegmentPath(segment.id, "review-history"));
    const renderChange = (change) => {
      const parts = [formatDateTime(change.time), formatReview(change), ...change.types];
      return createElement("li", parts.join(" · "), change.is_undo ? " (undo)" : "");
    };
    setChildren(this.#historyRows, changes.length ? changes.map(renderChange) : "No changes.");
  }

  #reviewSelected(review) {
    const segment = this.list.selected;
    if (!segment) return;
    if (segment.unfinished) return showError(new Error("Wait until this segment has ended."));
    const inputs = [...this.#typeForm.querySelectorAll("input")];
    const types = inputs.map((input) => readCallType(input) || null);
    const typedCause = CAUSES.find((cause) =>
      types.some((type) => type?.toLowerCase().replace(/s$/, "") === cause),
    );
    const hasNewType = inputs.some(
      (input, index) => types[index] && input.value !== input.defaultValue,
    );
    if (review.verdict && typedCause)
      review = { verdict: "rejected", cause: review.cause ?? typedCause };
    else if (review.verdict === "confirmed") review = { ...review, types };
    else if (hasNewType)
      return showError(new Error("Only an orca has a call type. Choose Orca, or delete the text."));
    this.#typeForm.reset();
    saveReview("segments", segment, formatSegmentTime(segment), review);
    if (review.verdict) this.#moveSelection(1);
  }

  async #moveSelection(offset) {
    await this.list.moveSelection(offset);
    if (this.autoplayCheckbox.checked) this.#player.play();
  }

  #handleKeydown(event) {
    const key = event.key?.toLowerCase();
    if (key === "enter" && event.repeat) return event.preventDefault();
    if (key === "escape" && this.#typeForm.contains(event.target)) {
      this.#typeForm.reset();
      return event.target.blur();
    }
    if (!isShortcut(event) || !this.element.checkVisibility()) return;
    const review = getReviewForKey(event);
    const firstInput = this.#typeForm.querySelector("input");
    const step = { j: 1, arrowdown: 1, k: -1, arrowup: -1 }[key];
    const command = {
      u: () => this.#undoButton.click(),
      x: () => this.#clearButton.click(),
      f: () => this.#similarLink.hidden || this.#similarLink.click(),
      t: () => firstInput?.select(),
      " ": () => {
        document.activeElement.blur(); // Space would also click a focused button.
        this.#player.togglePlayback();
      },
    }[key];
    if (review || step || command) event.preventDefault();
    // The other letters of a word such as "humpback" must not act as shortcuts.
    else if (CAUSES.some((cause) => cause[0] === key)) firstInput?.select();
    if (step) this.#moveSelection(step);
    // Key auto-repeat must not review segments that the operator has not seen.
    else if (event.repeat) return;
    else if (review) this.#reviewSelected(review);
    else command?.();
  }
}
