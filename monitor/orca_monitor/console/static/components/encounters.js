// Summaries and lists of encounters, and the card that details and reviews a whole encounter.

import { createLatestGetter } from "../api.js";
import { createElement, renderIfChanged } from "../dom.js";
import {
  formatBehaviorBudget,
  formatCount,
  formatDuration,
  formatInterval,
  formatNumber,
  formatTime,
} from "../format.js";
import { writeQueue } from "../writes.js";
import { renderActivityTimeline } from "./timeline.js";
import {
  createUndoButton,
  formatReview,
  getPendingReview,
  getReviewForKey,
  isShortcut,
  renderVerdictButtons,
  saveReview,
} from "./verdicts.js";

const PAGE_SIZE = 10;
const REVIEW_BADGES = {
  confirmed: ["confirmed", "Confirmed"],
  retracted: ["rejected", "Retracted"],
};

export function renderEncounterSummary(encounter, title) {
  const { start, end, segments, end_reason: reason, simulated, review } = encounter;
  const details = [
    formatDuration(end - start),
    formatCount(segments, "segment"),
    encounter.rejected_segments > 0 && `${formatNumber(encounter.rejected_segments)} rejected`,
    reason ? reason === "not_listening" && "end not heard" : "not ended",
    simulated && "simulated",
  ];
  const lines = [
    details.filter(Boolean).join(" · "),
    encounter.activity_text,
    formatBehaviorBudget(encounter),
  ];
  const [badgeKind, badgeText] = REVIEW_BADGES[review] ?? [];
  return [
    createElement(
      "span.row-summary",
      createElement("b", title ?? formatInterval(start, end)),
      encounter.population_text && createElement("span.population", encounter.population_text),
      lines.filter(Boolean).map((line) => createElement("small", line)),
    ),
    badgeKind && createElement(`span.badge.${badgeKind}`, badgeText),
  ];
}

/** Return the element of a period's encounters, newest first, and functions to fill and clear it. */
export function createEncounterList(onSelect, onError) {
  const element = createElement(".encounter-list");
  const getLatest = createLatestGetter();
  let [limit, currentQuery, showMore] = [PAGE_SIZE, null, null];

  async function load(query, hasEffort, selectedId) {
    currentQuery = query;
    showMore = () => {
      limit += PAGE_SIZE;
      load(query, hasEffort, selectedId).catch(onError);
    };
    const page = await getLatest("encounters", { ...query, limit });
    if (query === currentQuery) renderIfChanged(element, [page, hasEffort, selectedId], renderRows);
  }

  function renderRows([{ encounters, has_more: hasMore }, hasEffort, selectedId]) {
    const emptyMessage = hasEffort
      ? "None while the station was listening."
      : "Unknown: the station was not listening.";
    const renderRow = (encounter) =>
      createElement(
        "button.row",
        { "aria-current": encounter.id === selectedId, onclick: () => onSelect(encounter) },
        renderEncounterSummary(encounter),
      );
    return [
      encounters.length ? encounters.map(renderRow) : createElement("p.empty", emptyMessage),
      hasMore && createElement("button.load-more", { onclick: () => showMore() }, "Show earlier"),
    ];
  }

  function clear() {
    [limit, currentQuery] = [PAGE_SIZE, null];
    renderIfChanged(element, null, () => []);
  }

  return { element, load, clear };
}

/** Return the element, and a function that shows an encounter in it, or hides it for null. */
export function createEncounterReview(signal) {
  let encounter = null;
  const summary = createElement(".row");
  const activity = createElement("");
  const progress = createElement("p.muted", { role: "status" });
  const undoButton = createUndoButton(() => {}, signal);
  const element = createElement(
    "section.card.encounter-review",
    { hidden: true },
    createElement("h2", "Encounter"),
    summary,
    activity,
    createElement("h2", "Review the whole encounter"),
    progress,
    createElement(".verdicts", renderVerdictButtons(reviewEncounter, "⇧")),
    createElement(".buttons", undoButton),
  );

  function reviewEncounter(review) {
    const name = `the encounter of ${formatTime(encounter.start)}`;
    saveReview("encounters", encounter, name, { ...review, end: encounter.end });
  }

  function showEncounter(newEncounter) {
    encounter = newEncounter;
    element.hidden = !encounter;
    if (!encounter) return;
    renderIfChanged(summary, encounter, renderEncounterSummary);
    renderIfChanged(
      activity,
      encounter.timeline,
      (timeline) => timeline && renderActivityTimeline(timeline),
    );
    const pending = getPendingReview(encounter.id);
    const { segment_count: segmentCount, reviewed_count: reviewCount } = encounter;
    const replaced = reviewCount ? `, and replaces ${formatCount(reviewCount, "review")}` : "";
    progress.textContent = pending
      ? `Saving: ${formatReview(pending)}`
      : `The verdict applies to ${formatCount(segmentCount, "segment")}${replaced}.`;
  }

  function handleKeydown(event) {
    if (!encounter || !isShortcut(event) || event.repeat) return;
    const review = getReviewForKey(event);
    if (review && event.shiftKey) reviewEncounter(review);
    else if (event.key === "u") undoButton.click();
  }

  addEventListener("keydown", handleKeydown, { signal });
  writeQueue.addEventListener("change", () => showEncounter(encounter), { signal });
  return { element, showEncounter };
}
