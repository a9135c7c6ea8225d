// A paginated list of segments with a single selection, which follows changes in the store.

import { buildAddress, redirectAddress } from "../address.js";
import { getJson, getSegmentPath, serializeCalls } from "../api.js";
import { createElement, renderIfChanged } from "../dom.js";
import { capitalizeText, formatSegmentDate, formatSegmentTime } from "../format.js";
import { station } from "../station.js";
import { writeQueue } from "../writes.js";
import { formatReview, getPendingReview } from "./verdicts.js";

const PREFETCH_ROW_COUNT = 10;

/** Return each call's reviewed type, or its predicted type if it has no correction. */
export const getCallTypes = ({ calls, review }) =>
  (calls.length ? calls : [{}]).map((call, index) => review?.types[index] ?? call.label);

/** After a crash, the row remains unfinished until detect starts again. */
export const isInterrupted = ({ interrupted, unfinished }) =>
  interrupted || (unfinished && !station.source.status);

export const buildReviewUrl = ({ id, source }) =>
  buildAddress("review", { source, view: "all", segment: id });

export function renderBadges({ id, review, suppressed, species, simulated }) {
  const pending = getPendingReview(id);
  const badges = [
    suppressed === "species" && ["species", capitalizeText(species?.label ?? "other")],
    suppressed && suppressed !== "species" && ["suppressed", "Site filter"],
    pending && ["pending", `Saving: ${formatReview(pending)}`],
    review && !pending && [review.verdict, formatReview(review)],
    simulated && ["simulated", "Simulated"],
  ];
  return badges.filter(Boolean).map(([kind, text]) => createElement(`span.badge.${kind}`, text));
}

export class SegmentList {
  #rows = createElement(".rows");
  #newestButton = createElement(
    "button.load-more",
    { hidden: true, onclick: () => this.loadSegments(this.#state.options) },
    "Go to the start of the list",
  );
  #loadMoreButton = createElement(
    "button.load-more",
    { hidden: true, onclick: () => this.#loadNextPage() },
    "Show more",
  );
  #message = createElement("p.empty", { hidden: true });
  element = createElement(
    ".segment-list",
    this.#message,
    this.#newestButton,
    this.#rows,
    this.#loadMoreButton,
  );
  segments = [];
  selectedId = null;
  /** True after the selection has moved past the last segment. */
  isAtEnd = false;
  #rowsById = new Map();
  /** Replaced by each load, so that responses to an earlier query can be recognized. */
  #state = null;
  #onSelect;

  /** `onSelect(segment)` is called whenever the selection or its data may have changed. */
  constructor(onSelect, signal) {
    this.#onSelect = onSelect;
    const mergeResponse = ({ detail }) => this.#updateSegments(detail?.segments ?? []);
    writeQueue.addEventListener("saved", mergeResponse, { signal });
    writeQueue.addEventListener("change", () => this.#render(), { signal });
    station.addEventListener("summary", () => this.#state?.refresh(), { signal });
    signal.addEventListener("abort", () => (this.#state = null));
  }

  get selected() {
    return this.segments.find(({ id }) => id === this.selectedId) ?? null;
  }

  /**
   * Replace the list. `options` has `emptyMessage`, and either `getQuery()` or fixed `segments`.
   * If segment `selectedId` is not on the first page, the list starts at that segment.
   */
  loadSegments(options, selectedId = null) {
    const state = (this.#state = { options, version: options.segments ? 0 : null, next: null });
    state.refresh = serializeCalls(() => this.#fetchChanges(state));
    [this.segments, this.selectedId, this.isAtEnd] = [options.segments ?? [], selectedId, false];
    this.#render();
    return state.refresh();
  }

  clear() {
    [this.#state, this.segments, this.selectedId] = [null, [], null];
    this.#render();
  }

  /** Select a segment that may not be listed. */
  revealSegment(id) {
    if (this.segments.some((segment) => segment.id === id)) this.selectSegment(id);
    else if (this.#state?.options.getQuery) this.loadSegments(this.#state.options, id);
  }

  selectSegment(id) {
    [this.selectedId, this.isAtEnd] = [id, false];
    this.#render();
    // scrollIntoView() would also scroll the page, moving the buttons between taps.
    const { offsetTop, offsetHeight } = this.#rowsById.get(id) ?? {};
    const { scrollTop, clientHeight } = this.element;
    if (offsetTop < scrollTop || offsetTop + offsetHeight > scrollTop + clientHeight)
      this.element.scrollTop = offsetTop - clientHeight / 2;
  }

  /** Move the selection by `offset` rows. Moving past the last segment selects nothing. */
  async moveSelection(offset) {
    const currentIndex = this.isAtEnd ? this.segments.length : this.segments.indexOf(this.selected);
    const index = Math.max(currentIndex + offset, 0);
    if (index > this.segments.length - PREFETCH_ROW_COUNT) this.#loadNextPage();
    if (this.segments[index]) return this.selectSegment(this.segments[index].id);
    const [state, lastId] = [this.#state, this.segments.at(-1)?.id];
    [this.selectedId, this.isAtEnd] = [null, Boolean(lastId)];
    this.#render();
    await state?.pageRequest;
    const following = this.segments[this.segments.findIndex(({ id }) => id === lastId) + 1];
    if (state === this.#state && this.isAtEnd && following) this.selectSegment(following.id);
  }

  get hasMorePages() {
    return Boolean(this.#state?.next);
  }

  async #fetchChanges(state) {
    const query = state.options.getQuery?.() ?? { source: station.name };
    try {
      let page = await getJson("segments", { ...query, since: state.version });
      if (state.version === null) page = await this.#findFirstPage(state, query, page);
      if (state !== this.#state) return;
      if (state.version === null) [this.segments, state.next] = [page.segments, page.next];
      else if (state.options.getQuery) this.#mergeFirstPage(state, query, page);
      [state.version, state.error] = [page.version, null];
      this.#updateSegments([...page.segments, ...page.changed]);
    } catch (error) {
      state.error = error.message;
      this.#render();
    }
  }

  async #findFirstPage(state, query, page) {
    const id = this.selectedId;
    if (!id || page.segments.some((segment) => segment.id === id)) return page;
    const segment = await getJson(getSegmentPath(id)).catch((error) => {
      if (error.isTransient) throw error;
      state.missingMessage = error.message;
    });
    if (!segment || state !== this.#state) return page;
    if (segment.source !== query.source) redirectAddress({ source: segment.source });
    const following = await getJson("segments", { ...query, before: id });
    state.isAnchored = true;
    return { ...following, segments: [segment, ...following.segments] };
  }

  /** Add new segments. Rows that no longer match the view remain, so that nothing shifts. */
  #mergeFirstPage(state, query, { segments, next }) {
    const [newest] = this.segments;
    if (query.view === "sample" || state.isAnchored) return;
    // With more than a page of new segments, merging would leave a gap in the list.
    if (next && newest && segments.at(-1).start > newest.start) return (state.isAnchored = true);
    if (!newest) state.next = next;
    const isInPeriod = ({ id, start }) => id === this.selectedId || !(start < query.start);
    this.segments = [...this.segments.filter(isInPeriod), ...this.#excludeListed(segments)];
    this.segments.sort((a, b) => b.start - a.start);
  }

  #excludeListed(segments) {
    const listedIds = new Set(this.segments.map(({ id }) => id));
    return segments.filter(({ id }) => !listedIds.has(id));
  }

  #updateSegments(updates) {
    const updatesById = new Map(updates.map((segment) => [segment.id, segment]));
    for (const segment of this.segments) {
      const update = updatesById.get(segment.id);
      if (update?.version >= segment.version) Object.assign(segment, update);
    }
    this.#render();
  }

  #loadNextPage() {
    const state = this.#state;
    if (!state?.next) return;
    state.pageRequest ??= getJson("segments", { ...state.options.getQuery(), before: state.next })
      .then((page) => {
        if (state !== this.#state) return;
        state.next = page.next;
        this.segments = [...this.segments, ...this.#excludeListed(page.segments)];
        this.#render();
      })
      .finally(() => (state.pageRequest = null));
  }

  #render() {
    const { segments } = this;
    if (!this.selectedId && !this.isAtEnd)
      this.selectedId = (segments.find(({ clip }) => clip) ?? segments[0])?.id ?? null;
    const rowsById = new Map(segments.map((segment) => [segment.id, this.#renderRow(segment)]));
    for (const [id, row] of this.#rowsById) if (!rowsById.has(id)) row.remove();
    this.#rowsById = rowsById;
    // Rows are moved only if necessary, which preserves the focus and a tap in progress.
    [...rowsById.values()].forEach((row, index) => {
      const current = this.#rows.children[index] ?? null;
      if (current !== row) this.#rows.insertBefore(row, current);
    });
    this.#newestButton.hidden = !this.#state?.isAnchored;
    this.#loadMoreButton.hidden = !this.hasMorePages;
    this.#message.textContent = this.#getMessage();
    this.#message.hidden = !this.#message.textContent;
    this.#onSelect(this.selected);
  }

  #getMessage() {
    const { error, missingMessage, version, options } = this.#state ?? {};
    if (missingMessage && !this.selected) return missingMessage;
    if (this.segments.length || !options) return "";
    return error ?? (version === null ? "Loading…" : options.emptyMessage);
  }

  #renderRow(segment) {
    const row =
      this.#rowsById.get(segment.id) ??
      createElement("button.row", { onclick: () => this.selectSegment(segment.id) });
    row.setAttribute("aria-current", segment.id === this.selectedId);
    renderIfChanged(row, [segment, getPendingReview(segment.id), isInterrupted(segment)], () =>
      renderSegmentSummary(segment),
    );
    return row;
  }
}

export function renderSegmentSummary(segment) {
  const labels = [segment.behavior?.label, ...getCallTypes(segment)].filter(
    (label) => label && label !== "unknown",
  );
  const details = [
    isInterrupted(segment)
      ? "interrupted"
      : segment.unfinished
        ? "not ended"
        : `${segment.seconds.toFixed(1)} s`,
    ...new Set(labels),
  ].join(" · ");
  return [
    createElement(
      "span.row-summary",
      createElement("b", formatSegmentTime(segment)),
      " ",
      createElement("span.muted", formatSegmentDate(segment)),
      createElement("small.chips", details, renderBadges({ ...segment, simulated: false })),
    ),
    createElement("span.score", segment.score.toFixed(2)),
  ];
}
