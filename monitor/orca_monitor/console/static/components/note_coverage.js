// The card that counts the noted segments, and says whether they suffice for a held-out test.

import { getJson } from "../api.js";
import { createCard, createElement, renderIfChanged } from "../dom.js";
import { BEHAVIORS, capitalizeText, formatNumber } from "../format.js";

const MAX_DAY_COUNT = 14;

/** Return the card and its loader. Counting is slow, so it runs only when the notes change. */
export function createCoverageCard() {
  const content = createElement(".stack.note-coverage");
  let loadedKey = null;
  async function loadCoverage(notes) {
    const key = JSON.stringify(notes);
    if (key === loadedKey) return;
    renderIfChanged(content, await getJson("notes/coverage"), renderCoverage);
    loadedKey = key;
  }
  return [createCard("Noted segments", content), loadCoverage];
}

function renderCoverage(coverage) {
  const days = Object.entries(coverage.by_day).reverse();
  const rows = [[`All days (${days.length})`, coverage.by_behavior], ...days];
  const headers = BEHAVIORS.map((name) =>
    createElement("th", createElement("abbr", { title: name }, name[0].toUpperCase())),
  );
  const renderRow = ([label, counts]) =>
    createElement(
      "tr",
      createElement("td", label),
      BEHAVIORS.map((name) => createElement("td", formatNumber(counts[name] ?? 0))),
    );
  return [
    createElement("p", describeCoverage(coverage)),
    days.length > 0 && [
      createElement(
        "table",
        createElement("tr", createElement("th", "Day (UTC)"), headers),
        rows.slice(0, 1 + MAX_DAY_COUNT).map(renderRow),
      ),
      createElement(
        "p.muted",
        `${capitalizeText(BEHAVIORS.join(", "))}: orca segments with a clip, from all sources. A useful model needs hundreds.`,
      ),
    ],
  ];
}

function describeCoverage({ is_sufficient: isSufficient, testable, min_segment_count: minCount }) {
  if (isSufficient) return `Enough for a held-out test of ${testable.join(", ")}.`;
  const progress = testable.length ? ` Only ${testable[0]} has that so far.` : "";
  return `Not yet enough for a held-out test. With any one day left out, two behaviors must each keep ${minCount} segments, and not always occur with the same other behavior.${progress}`;
}
