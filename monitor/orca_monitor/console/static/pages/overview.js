// Overview page: the state and the last day of every source.

import { buildAddress } from "../address.js";
import { getJson } from "../api.js";
import { createElement, renderIfChanged } from "../dom.js";
import { getLatestBearingState, renderLatestBearing } from "../components/bearing.js";
import { renderEncounterSummary } from "../components/encounters.js";
import { renderTimeline } from "../components/timeline.js";
import { station } from "../station.js";
import { DAY_MS, formatCount, formatInterval, formatSpeciesCounts } from "../format.js";

export function renderOverviewPage(_, signal) {
  const element = createElement(".overview");
  const shownNames = new Set();

  function addNewSources() {
    for (const { name } of station.sources) {
      if (!shownNames.has(name)) element.append(renderSourceCard(name, signal));
      shownNames.add(name);
    }
  }

  station.subscribe("live", addNewSources, signal);
  return element;
}

function renderSourceCard(source, signal) {
  const presence = createElement("");
  const records = createElement(".stack");

  function showPresence() {
    const { state, headline, detail } = station.sources.find(({ name }) => name === source) ?? {};
    renderIfChanged(presence, [state, headline, detail], () => [
      createElement("p.status-indicator.large", { "data-state": state }, headline),
      createElement("p.muted", detail),
    ]);
  }

  /** A scanned source shows its last recorded day. */
  async function loadRecords() {
    const summary = await getJson("summary", { source });
    const end = (summary.scanned && summary.heard_until) || station.getTime();
    const history = await getJson("history", { source, start: end - DAY_MS, end });
    const bearing = !summary.scanned && getLatestBearingState(summary.bearing);
    renderIfChanged(records, [summary, history, bearing], () => [
      bearing && renderLatestBearing(bearing),
      renderRecords(source, summary, history),
    ]);
  }

  station.subscribe("live", showPresence, signal);
  station.keepUpdated(loadRecords, signal);
  const renderLink = (page, text) =>
    createElement("a.button", { href: buildAddress(page, { source }) }, text);
  return createElement(
    "section.card.source-card",
    { "aria-label": source },
    createElement("h3", source),
    presence,
    records,
    createElement(
      ".buttons",
      renderLink("now", "Now"),
      renderLink("history", "History"),
      renderLink("review", "Review"),
    ),
  );
}

function renderRecords(source, { encounter, simulated }, history) {
  const counts = [
    history.listening_s || history.segments
      ? formatCount(history.segments, "orca segment")
      : "not listening",
    formatSpeciesCounts(history.species),
    simulated && "simulated",
  ];
  const openEncounter = ({ id }) =>
    (location.hash = buildAddress("history", { source, encounter: id }));
  return [
    createElement(
      "p",
      `${formatInterval(history.start, history.end)}: ${counts.filter(Boolean).join(" · ")}`,
    ),
    renderTimeline(history, { onSelectEncounter: openEncounter, isCompact: true }),
    encounter && [
      createElement("h2", "Latest encounter"),
      createElement(
        "a.row",
        { href: buildAddress("history", { source, encounter: encounter.id }) },
        renderEncounterSummary(encounter),
      ),
    ],
  ];
}
