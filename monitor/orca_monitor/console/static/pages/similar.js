// "Find similar" page: the calls nearest to an example, reviewed and labeled in bulk.

import { buildAddress, updateAddress } from "../address.js";
import { createLatestGetter, getJson, getSegmentPath, sendJson } from "../api.js";
import { createCard, createElement, ignoreDoubleTap, renderIfChanged, setChildren } from "../dom.js";
import { CallCard, ExcerptPlayer } from "../components/call_card.js";
import { renderExportCard } from "../components/downloads.js";
import { MAX_TYPE_LENGTH, readCallType } from "../components/review_panel.js";
import {
  createUndoButton,
  getReviewForKey,
  isShortcut,
  renderVerdictButtons,
  saveReview,
} from "../components/verdicts.js";
import { formatCount } from "../format.js";
import { station } from "../station.js";
import { writeQueue } from "../writes.js";

const PAGE_SIZE = 24;
const MAX_RESULT_COUNT = 480;

export function renderSimilarPage(query, signal) {
  if (query.get("segment")) return new SimilarPage(query, signal).element;
  const link = createElement("a", { href: buildAddress("review") }, "Review");
  return createElement("p.empty", createElement("span", "Choose an example under ", link, "."));
}

class SimilarPage {
  #queryCards = createElement("ol.call-grid.example");
  #resultCards = createElement("ol.call-grid.results");
  #indexStatus = createElement("p.muted", { role: "status", hidden: true });
  #message = createElement("p.empty", "Searching…");
  #moreButton = createElement(
    "button",
    { hidden: true, onclick: () => this.#showMore() },
    "Show more",
  );
  #suppressedCheckbox = createElement("input", {
    type: "checkbox",
    onchange: () => this.#search(),
  });
  #selectAllButton = createElement("button", { onclick: ignoreDoubleTap(() => this.#toggleAll()) });
  #selectionText = createElement("span.muted", { role: "status" });
  #typeSuggestions = createElement("datalist", { id: "call-types" });
  #typeInput = createElement("input", {
    ...{ list: "call-types", maxlength: MAX_TYPE_LENGTH, autocomplete: "off", required: true },
    ...{ placeholder: "Call type", "aria-label": "Call type", pattern: ".*\\S.*" },
    onfocus: ({ target }) => target.select(), // Typing replaces the previous label.
  });
  #actions = createElement(
    "fieldset.verdicts",
    createElement(
      "form",
      { onsubmit: (event) => this.#labelSelected(event) },
      this.#typeInput,
      createElement("button.primary", "Label"),
    ),
    renderVerdictButtons((review) => this.#reviewSelected(review)),
  );
  #getLatest = createLatestGetter();
  /** The displayed cards in order, by segment ID and call index. */
  #cards = new Map();
  #segments = new Map();
  #modelTypes = [];
  #version = null;
  #searchCount = 0;
  #lastToggledCard = null;
  #query;
  #limit;
  #signal;
  #player;
  #undoButton;

  constructor(query, signal) {
    [this.#query, this.#signal, this.#player] = [query, signal, new ExcerptPlayer(signal)];
    const limit = Math.round(query.get("limit"));
    this.#limit = limit > 0 ? Math.min(limit, MAX_RESULT_COUNT) : PAGE_SIZE;
    this.#suppressedCheckbox.checked = query.get("suppressed") === "true";
    this.#undoButton = createUndoButton(() => {}, signal);
    this.element = createElement(
      ".stack.similar",
      createElement(
        ".comparison",
        createCard("Example", this.#queryCards),
        createCard(
          "Most similar calls",
          createElement(
            "label.switch",
            this.#suppressedCheckbox,
            "Include suppressed and rejected",
          ),
          ...[this.#indexStatus, this.#message, this.#resultCards, this.#moreButton],
        ),
      ),
      createElement(
        "section.card.bulk-review",
        { "aria-label": "Review the selected calls" },
        // The actions open above the last row, so a double tap there cannot reach a verdict.
        this.#actions,
        createElement(
          ".selection-summary",
          this.#selectAllButton,
          this.#selectionText,
          this.#undoButton,
        ),
      ),
      renderExportCard({
        title: "Train call types on these labels",
        command: "orca-train call-types manifest.csv --start shipped",
        resource: "reviews",
        tableName: "Manifest",
      }),
      ...[this.#typeSuggestions, this.#player.element],
    );
    const mergeResponse = ({ detail }) => this.#updateSegments(detail?.segments ?? []);
    writeQueue.addEventListener("saved", mergeResponse, { signal });
    writeQueue.addEventListener("change", () => this.#render(), { signal });
    addEventListener("keydown", (event) => this.#handleKeydown(event), { signal });
    station.keepUpdated(() => this.#fetchChanges(), signal);
    this.#render();
    this.#search();
  }

  get #selectedCards() {
    return [...this.#cards.values()].filter(({ checkbox }) => checkbox.checked);
  }

  /** Results are shown after the first step of indexing, and again after the last. */
  async #search() {
    const searchNumber = ++this.#searchCount;
    const isCurrent = () => searchNumber === this.#searchCount && !this.#signal.aborted;
    const suppressed = this.#suppressedCheckbox.checked || null;
    updateAddress({ suppressed });
    let hasRemaining = await this.#indexClips(suppressed);
    if (isCurrent()) await this.#loadResults();
    if (!hasRemaining) return;
    while (hasRemaining && isCurrent()) hasRemaining = await this.#indexClips(suppressed);
    if (isCurrent()) await this.#loadResults();
  }

  /** Index some clips, and return whether any remain. */
  async #indexClips(suppressed) {
    const body = { suppressed: Boolean(suppressed) };
    const status = await sendJson("POST", "search/index", body).catch((error) => ({ error }));
    const { error, remaining_count: remainingCount, unsearched_count: unsearchedCount } = status;
    const text = [
      error && `Results may be incomplete, because indexing failed. ${error.message}`,
      remainingCount &&
        `Indexing clips: ${formatCount(remainingCount, "segment")} not searched yet.`,
      unsearchedCount &&
        `Not searched for lack of a clip: ${formatCount(unsearchedCount, "segment")}.`,
    ].find(Boolean);
    Object.assign(this.#indexStatus, { textContent: text ?? "", hidden: !text });
    return remainingCount > 0;
  }

  async #loadResults() {
    const path = getSegmentPath(this.#query.get("segment"), "similar");
    const [call, suppressed] = [this.#query.get("call"), this.#suppressedCheckbox.checked];
    const page = await this.#getLatest(path, { call, suppressed, limit: this.#limit }).catch(
      ({ isAborted, message }) => {
        if (!isAborted) Object.assign(this.#message, { textContent: message, hidden: false });
      },
    );
    if (!page) return;
    const previousCards = this.#cards;
    [this.#cards, this.#modelTypes, this.#version] = [new Map(), page.call_types, page.version];
    for (const segment of page.segments)
      if (!(this.#segments.get(segment.id)?.version > segment.version))
        this.#segments.set(segment.id, segment);
    const renderCard = (call) => {
      const key = `${call.id}/${call.call_index}`;
      const card = previousCards.get(key) ?? this.#createCard(call);
      this.#cards.set(key, card);
      return card.element;
    };
    setChildren(this.#queryCards, page.query.map(renderCard));
    setChildren(this.#resultCards, page.results.map(renderCard));
    this.#message.textContent = "There are no other stored calls.";
    this.#message.hidden = page.results.length > 0;
    this.#moreButton.hidden = page.results.length < this.#limit || this.#limit === MAX_RESULT_COUNT;
    this.#render();
    await this.#fetchChanges();
  }

  #showMore() {
    this.#limit = Math.min(2 * this.#limit, MAX_RESULT_COUNT);
    updateAddress({ limit: this.#limit });
    this.#loadResults();
  }

  #createCard(call) {
    const onToggle = ({ shiftKey }) => this.#handleToggle(card, shiftKey);
    const card = new CallCard(
      call,
      this.#segments.get(call.id),
      this.#player,
      onToggle,
      this.#signal,
    );
    return card;
  }

  /** Follow the reviews and call types that other devices add. */
  async #fetchChanges() {
    if (this.#version === null) return;
    const [{ changed, version }, { call_types: reviewedTypes }] = await Promise.all([
      getJson("segments", { source: station.name, since: this.#version }),
      getJson("reviews"),
    ]);
    this.#version = version;
    const names = new Set([...reviewedTypes, ...this.#modelTypes]).difference(new Set(["unknown"]));
    renderIfChanged(this.#typeSuggestions, [...names], (values) =>
      values.map((value) => createElement("option", { value })),
    );
    this.#updateSegments(changed);
  }

  #updateSegments(updates) {
    for (const update of updates)
      if (update.version >= this.#segments.get(update.id)?.version)
        this.#segments.set(update.id, update);
    this.#render();
  }

  #render() {
    for (const card of this.#cards.values()) card.showSegment(this.#segments.get(card.call.id));
    const cards = this.#selectedCards;
    const segmentCount = new Set(cards.map(({ call }) => call.id)).size;
    this.#actions.disabled = !cards.length;
    this.#selectAllButton.textContent = cards.length ? "Select none" : "Select all";
    this.#selectionText.textContent = cards.length
      ? `${formatCount(cards.length, "call")}, ${formatCount(segmentCount, "segment")}`
      : "";
  }

  /** With Shift, the change extends to every card since the previous one. */
  #handleToggle(card, isRange) {
    const cards = [...this.#cards.values()];
    const indices = [card, this.#lastToggledCard].map((end) => cards.indexOf(end));
    if (isRange && !indices.includes(-1))
      for (const { checkbox } of cards.slice(Math.min(...indices), Math.max(...indices) + 1))
        checkbox.checked = card.checkbox.checked;
    this.#lastToggledCard = card;
    this.#render();
  }

  #toggleAll() {
    const isChecked = !this.#selectedCards.length;
    for (const { checkbox } of this.#cards.values()) checkbox.checked = isChecked;
    this.#render();
  }

  #labelSelected(event) {
    event.preventDefault();
    this.#reviewSelected({ verdict: "confirmed", call_type: readCallType(this.#typeInput) });
    this.#typeInput.blur();
  }

  /** The selection is cleared, unless the station refuses the review. */
  async #reviewSelected(review) {
    const cards = this.#selectedCards;
    if (!cards.length) return;
    const calls = cards.map(({ call: { id, call_index } }) => {
      return { id, call_index, version: this.#segments.get(id).version };
    });
    for (const { checkbox } of cards) checkbox.checked = false;
    const name = formatCount(calls.length, "call");
    const isSaved = await saveReview("search", { id: "results" }, name, { ...review, calls });
    if (isSaved || this.#selectedCards.length) return;
    for (const { checkbox } of cards) checkbox.checked = true;
    this.#render();
  }

  #handleKeydown(event) {
    if (!isShortcut(event) || event.repeat) return;
    const review = getReviewForKey(event);
    const command = {
      u: () => this.#undoButton.click(),
      t: () => this.#typeInput.focus(),
    }[event.key?.toLowerCase()];
    if (review || command) event.preventDefault();
    if (review) this.#reviewSelected(review);
    else command?.();
  }
}
