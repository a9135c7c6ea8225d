// Review page: give each segment a verdict, and correct its call types.

import { buildAddress, getChoice, updateAddress } from "../address.js";
import { getJson } from "../api.js";
import { createButtonGroup, createCard, createElement } from "../dom.js";
import { renderExportCard } from "../components/downloads.js";
import { ReviewPanel } from "../components/review_panel.js";
import { renderValidationCard } from "../components/validation.js";
import { CAUSES } from "../components/verdicts.js";
import { station } from "../station.js";
import { capitalizeText, formatNumber } from "../format.js";

const VIEWS = {
  unreviewed: "To review",
  species: "Other species",
  suppressed: "Suppressed",
  sample: "Validation",
  confirmed: "Confirmed",
  unsure: "Unsure",
  rejected: "Rejected",
  all: "All",
};
const HINTS = {
  species: "The detector classified these as other species. Choose Orca to rescue a missed orca.",
  suppressed: "The site filter suppressed these. Choose Orca for any orca, and fit it again.",
};
const EMPTY_MESSAGES = {
  unreviewed: "Nothing is waiting for review.",
  sample: "No sample has been drawn.",
};
const CAUSE_FILTERS = Object.fromEntries([
  ["", "Any cause"],
  ...CAUSES.map((cause) => [cause, capitalizeText(cause)]),
]);
const SHORTCUTS = { T: "call type", Space: "play", J: "next", K: "previous" };

export function renderReviewPage(query, signal) {
  const source = station.name;
  const view = getChoice(query, "view", VIEWS, "unreviewed");
  const cause = (view === "rejected" && getChoice(query, "cause", CAUSE_FILTERS, "")) || null;
  const totals = createElement("p");
  const panel = new ReviewPanel(signal, () => {
    if (!signal.aborted) updateAddress({ segment: panel.list.selectedId });
  });
  const listOptions = {
    getQuery: () => ({ source, view, cause }),
    emptyMessage: EMPTY_MESSAGES[view] ?? "There are none.",
  };
  const selectView = (parameters) =>
    (location.hash = buildAddress("review", { source, view, ...parameters }));

  async function loadTotals() {
    const { confirmed, unsure, rejected, call_types: names } = await getJson("reviews");
    totals.textContent = `${formatNumber(confirmed)} confirmed, ${formatNumber(unsure)} unsure and ${formatNumber(rejected)} rejected, from every source.`;
    panel.showCallTypeSuggestions(names);
  }

  panel.list.loadSegments(listOptions, query.get("segment"));
  station.keepUpdated(loadTotals, signal);
  return createElement(
    ".stack",
    createElement(
      ".controls",
      createButtonGroup("Segments to show", VIEWS, view, (name) => selectView({ view: name })),
      createElement("label.switch", panel.autoplayCheckbox, "Play each in turn"),
    ),
    view === "rejected" &&
      createButtonGroup("Cause", CAUSE_FILTERS, cause ?? "", (name) =>
        selectView({ cause: name || null }),
      ),
    HINTS[view] && createElement("p.muted", HINTS[view]),
    createElement(".review", panel.element, createCard(VIEWS[view], panel.list.element)),
    view === "sample" && renderValidationCard(() => panel.list.loadSegments(listOptions), signal),
    createElement(
      "p.shortcuts",
      Object.entries(SHORTCUTS).map(([key, label]) =>
        createElement("span", createElement("kbd", key), label),
      ),
    ),
    renderExportCard({
      title: "Train a detector on these reviews",
      summary: totals,
      command: "orca-train detector manifest.csv --start shipped",
      resource: "reviews",
      tableName: "Manifest",
    }),
  );
}
