// History page: the detections and recording effort of a period.

import { getChoice, getTime, redirectAddress, updateAddress } from "../address.js";
import { buildApiUrl, createLatestGetter, getJson } from "../api.js";
import {
  createCard,
  createDownloadLink,
  createElement,
  createStatistic,
  renderIfChanged,
} from "../dom.js";
import { createEncounterList, createEncounterReview } from "../components/encounters.js";
import { renderNoiseStatistic } from "../components/noise.js";
import {
  PERIOD_LENGTHS_MS,
  createPeriodControls,
  resolvePeriod,
} from "../components/period_controls.js";
import { Player } from "../components/player.js";
import { SegmentList } from "../components/segment_list.js";
import { renderOutageList, renderTimeline } from "../components/timeline.js";
import { station } from "../station.js";
import {
  HOUR_MS,
  formatDuration,
  formatInterval,
  formatNumber,
  formatPercentage,
  formatSpeciesCounts,
} from "../format.js";

const DOWNLOADS = [
  ["CSV", "report.csv", { suppressed: true }],
  ["Raven", "report.txt", { suppressed: true }],
  ["CSV without suppressed", "report.csv"],
  ["CSV without segments", "report.csv", { segments: false }],
];

export function renderHistoryPage(query, signal) {
  const source = station.name;
  const [from, to] = [getTime(query, "from"), getTime(query, "to")];
  let period = {
    length: getChoice(query, "length", PERIOD_LENGTHS_MS, "24 h"),
    until: getTime(query, "until"),
  };
  let isDefaultPeriod = !query.has("length") && !query.has("until");
  /** Null for the whole period. An encounter has `id`, and gets its times once it is loaded. */
  let selection = from != null && to > from ? { start: from, end: to } : null;
  if (query.has("encounter")) selection = { id: query.get("encounter") };
  let linkedSegmentId = query.get("segment");
  let isListLoaded = false;
  const [title, segmentsTitle, downloadsTitle] = [0, 1, 2].map(() => createElement("span"));
  const [chart, outages] = [createElement(""), createElement("")];
  const statistics = createElement(".statistics");
  const onSelectEncounter = ({ id }) => revealRange({ id });
  const encounters = createEncounterList(onSelectEncounter, showLoadError);
  const downloadLinks = DOWNLOADS.map(([label]) => createDownloadLink("", label));
  const downloads = createCard(downloadsTitle, createElement(".buttons", downloadLinks));
  downloads.hidden = true;
  const message = createElement("p.banner.warning", { role: "alert", hidden: true });
  const controls = createPeriodControls(selectPeriod);
  const encounterReview = createEncounterReview(signal);
  const list = new SegmentList((segment) => {
    player.showSegment(segment);
    if (isListLoaded && !signal.aborted) updateAddress({ segment: list.selectedId });
  }, signal);
  const player = new Player(signal, (offset) => {
    const isLast = list.selected === list.segments.at(-1) && !list.hasMorePages;
    if (offset < 0 || !isLast) list.moveSelection(offset);
  });
  const wholePeriodButton = createElement(
    "button",
    { hidden: true, onclick: () => selectRange(null) },
    "List the whole period",
  );
  const listing = createCard(
    segmentsTitle,
    wholePeriodButton,
    createElement(".listing", list.element, player.element),
  );
  const lastEffortButton = createElement("button", { hidden: true }, "Go to when it last listened");
  const getLatest = createLatestGetter();
  const getListedInterval = () =>
    selection ? { start: selection.start, end: selection.end } : resolvePeriod(period);

  /** The previous figures are removed first, so that they never appear under another date. */
  function selectPeriod(newPeriod, newSelection = null) {
    [period, isDefaultPeriod] = [newPeriod, false];
    updateAddress(period);
    for (const element of [statistics, chart, outages]) renderIfChanged(element, null, () => []);
    encounters.clear();
    lastEffortButton.hidden = true;
    selectRange(newSelection);
  }

  function selectRange(newSelection) {
    [selection, isListLoaded, message.hidden] = [newSelection, false, true];
    const { id, start, end } = selection ?? {};
    updateAddress({ encounter: id, from: id ? null : start, to: id ? null : end, segment: null });
    list.clear();
    encounterReview.showEncounter(null);
    [segmentsTitle.textContent, downloads.hidden] = ["", true];
    return loadPage().catch(showLoadError);
  }

  async function revealRange(newSelection) {
    await selectRange(newSelection);
    const target = newSelection.id ? encounterReview.element : listing;
    target.scrollIntoView({ behavior: "smooth", block: "nearest" });
  }

  function showLoadError(error) {
    if (error.isAborted) return;
    const isLoaded = chart.hasChildNodes();
    message.textContent = `${isLoaded ? "This page may be out of date" : "This period is not loaded"}. ${error.message}`;
    message.hidden = false;
  }

  /** Return whether the page should continue loading. */
  async function loadEncounter(requested) {
    const encounter = await getJson(`encounters/${encodeURIComponent(requested.id)}`).catch(
      (error) => {
        if (error.isTransient) throw error;
        requested.error = error.message;
      },
    );
    if (requested !== selection || signal.aborted) return false;
    encounterReview.showEncounter(encounter);
    if (!encounter) return true;
    if (encounter.source !== source) return redirectAddress({ source: encounter.source });
    Object.assign(selection, { start: encounter.start, end: encounter.end + 1 });
    if (isDefaultPeriod) updateAddress((period = findEnclosingPeriod(encounter)));
    isDefaultPeriod = false;
    return true;
  }

  async function loadPage() {
    showPeriod();
    if (selection?.id && !(await loadEncounter(selection))) return;
    const interval = showPeriod();
    if (!isListLoaded && !selection?.error) {
      const getQuery = () => ({ source, ...getListedInterval() });
      const emptyMessage = "No segments are on record for this time.";
      list.loadSegments({ getQuery, emptyMessage }, linkedSegmentId);
      [isListLoaded, linkedSegmentId] = [true, null];
    }
    const timeline = await getLatest("history", { source, ...interval });
    if (signal.aborted) return;
    const betterPeriod = isDefaultPeriod && !selection && findInitialPeriod(timeline);
    if (betterPeriod) return selectPeriod(betterPeriod);
    isDefaultPeriod = false;
    showTimeline(timeline);
    await encounters.load({ source, ...interval }, timeline.listening_s > 0, selection?.id);
  }

  function showPeriod() {
    const interval = resolvePeriod(period);
    controls.showPeriod(period);
    title.textContent = formatInterval(interval.start, interval.end);
    return interval;
  }

  function showTimeline(timeline) {
    const hasNoTimes = timeline.scanned && timeline.scanned_from == null;
    const notice = hasNoTimes
      ? "These recordings have no times. Use the Review page."
      : selection?.error;
    Object.assign(message, { textContent: notice, hidden: !notice });
    if (timeline.simulated) title.append(" · simulated");
    renderIfChanged(statistics, timeline, renderStatistics);
    renderIfChanged(chart, timeline, () =>
      renderTimeline(timeline, { onSelectEncounter, onSelectInterval: revealRange }),
    );
    const wasOpen = outages.firstChild?.open;
    renderIfChanged(outages, timeline.deaf, (rows) => renderOutageList(rows, wasOpen));
    lastEffortButton.hidden = timeline.listening_s > 0 || !timeline.heard_until;
    lastEffortButton.onclick = () => selectPeriod({ ...period, until: timeline.heard_until });
    wholePeriodButton.hidden = !selection;
    if (selection?.error) return;
    const listed = getListedInterval();
    segmentsTitle.textContent = `Segments, ${formatInterval(listed.start, listed.end)}`;
    downloadsTitle.textContent = `Download ${formatInterval(listed.start, listed.end)}`;
    DOWNLOADS.forEach(([, path, parameters], index) => {
      downloadLinks[index].href = buildApiUrl(path, { source, ...listed, ...parameters });
    });
    downloads.hidden = false;
  }

  station.keepUpdated(() => loadPage().catch(showLoadError), signal);
  return createElement(
    ".stack",
    controls.element,
    message,
    statistics,
    createCard(title, chart, outages, lastEffortButton),
    encounterReview.element,
    createElement(".sidebar-layout", createCard("Encounters", encounters.element), listing),
    downloads,
  );
}

/** Return the shortest period that contains `encounter` with a margin. */
function findEnclosingPeriod({ start, end, end_reason: reason }) {
  const lengths = Object.entries(PERIOD_LENGTHS_MS);
  const [length, lengthMs] = lengths.find(([, ms]) => ms > 1.5 * (end - start)) ?? lengths.at(-1);
  const until = Math.round((start + end + lengthMs) / 2);
  return { length, until: !reason && until > station.getTime() ? null : until };
}

/** Return a more informative period than the last 24 hours, for a scan or a new station. */
function findInitialPeriod(timeline) {
  const { start, end, deaf: outages, listening_s: effortS, heard_until: until } = timeline;
  if (timeline.scanned && until) {
    const length = Object.keys(PERIOD_LENGTHS_MS).find(
      (name) => until - PERIOD_LENGTHS_MS[name] <= timeline.scanned_from,
    );
    return { length: length ?? "30 days", until };
  }
  const [outage] = outages;
  const isNew = effortS > 0 && outage?.share === 1 && outage.start === start;
  return isNew && outage.end > end - HOUR_MS ? { length: "1 h", until: null } : null;
}

function renderStatistics(timeline) {
  const { spans, listening_s: effortS, deaf_s: outageS, segments, species } = timeline;
  const formatIfKnown = (amount) => (amount || effortS ? formatNumber(amount) : "Unknown");
  const joinCounts = (noun, counts) =>
    [
      noun,
      ...Object.entries(counts).flatMap(([name, count]) =>
        count ? [`${formatNumber(count)} ${name}`] : [],
      ),
    ].join(" · ");
  const retracted = spans.filter((span) => span.retracted).length;
  const encounterCount = spans.length - retracted;
  const speciesCount = Object.values(species).reduce((sum, count) => sum + count, 0);
  return [
    createStatistic(
      formatIfKnown(encounterCount),
      joinCounts(encounterCount === 1 ? "encounter" : "encounters", { retracted }),
    ),
    createStatistic(
      formatIfKnown(segments),
      joinCounts("orca segments", { rejected: timeline.rejected, suppressed: timeline.suppressed }),
    ),
    speciesCount > 0 &&
      createStatistic(
        formatNumber(speciesCount),
        `of other species: ${formatSpeciesCounts(species)}`,
      ),
    createStatistic(
      effortS ? formatPercentage(effortS, effortS + outageS) : "0%",
      "of the time listening",
    ),
    createStatistic(formatDuration(1000 * outageS), "not listening"),
    renderNoiseStatistic(timeline.noise),
  ];
}
