// Now page: orca presence, bearing, signal health and the live spectrogram.

import { buildAddress } from "../address.js";
import { createCard, createElement, createIcon, renderIfChanged, toCssPercent } from "../dom.js";
import { alarm } from "../components/alarm.js";
import { getLatestBearingState, renderLatestBearing } from "../components/bearing.js";
import { renderEncounterSummary } from "../components/encounters.js";
import { LiveAudio } from "../components/live_audio.js";
import { renderLatestNoise } from "../components/noise.js";
import { buildReviewUrl, renderSegmentSummary } from "../components/segment_list.js";
import { Waterfall } from "../components/waterfall.js";
import { station } from "../station.js";
import { formatAge, formatCoordinate, formatCount, formatDuration, formatTime } from "../format.js";

const STATE_ICONS = {
  present: "fin",
  possible: "fin",
  quiet: "sea",
  deaf: "warning",
  scanned: "history",
};
const FAULT_LABELS = {
  flat: "Flat line",
  hum: "Mains hum",
  clipping: "Clipping",
  not_finite: "Invalid samples",
};
const MIN_LEVEL_DBFS = -90;
const MAX_FIX_AGE_S = 60;

export function renderNowPage(_, signal) {
  const presence = createElement("section.presence", { role: "status" });
  const effort = createElement("section.card.effort-card");
  const channels = createElement(".channels");
  const position = createElement(".position");
  const [noise, bearing] = [createElement(""), createElement("")];
  const bearingCard = createCard("Bearing", bearing);
  const encounter = createElement(".latest");
  const latestSegments = createElement(".latest");
  const waterfall = new Waterfall();
  const controls = createElement(
    ".controls",
    new LiveAudio(station.name, signal).element,
    alarm.createSwitch(),
  );
  const [channelsCard, positionCard] = [
    createCard("Channels", channels, noise),
    createCard("Position", position),
  ];
  const liveElements = [effort, waterfall.element, controls, channelsCard, positionCard];
  station.getWaterfallCursor = waterfall.getWaterfallCursor;
  station.waterfall = null;
  signal.addEventListener("abort", () => (station.getWaterfallCursor = null));

  function showLiveState() {
    const { state, headline, detail, status, channel, listening } = station.source;
    presence.dataset.state = state;
    renderIfChanged(presence, [state, headline, detail], () => [
      createIcon(STATE_ICONS[state]),
      createElement("", createElement("h1", headline), createElement("p", detail)),
    ]);
    for (const element of liveElements) element.hidden = state === "scanned";
    renderIfChanged(effort, getEffortState(), renderEffort);
    waterfall.showUpdate(station.waterfall, station.source);
    renderIfChanged(
      channels,
      [status?.listening || status?.fault ? status.channels : [], channel],
      renderChannels,
    );
    renderIfChanged(position, [Boolean(status), status?.position], renderPosition);
    renderIfChanged(
      noise,
      listening && station.summary?.noise,
      (level) => level && renderLatestNoise(level),
    );
    const bearingState = state !== "scanned" && getLatestBearingState(station.summary?.bearing);
    bearingCard.hidden = !bearingState;
    if (bearingState) renderIfChanged(bearing, bearingState, renderLatestBearing);
  }

  function showSummary() {
    const { summary } = station;
    if (!summary) return;
    renderIfChanged(
      encounter,
      [summary.encounter, station.source.status?.encounter],
      renderEncounter,
    );
    renderIfChanged(latestSegments, summary.segments, renderLatestSegments);
  }

  station.subscribe("live", showLiveState, signal);
  station.subscribe("summary", showSummary, signal);
  return createElement(
    ".now",
    presence,
    effort,
    waterfall.element,
    controls,
    createElement(
      ".cards",
      bearingCard,
      channelsCard,
      positionCard,
      createCard("Latest encounter", encounter),
      createCard("Latest segments", latestSegments),
    ),
  );
}

function getEffortState() {
  const { listening, status } = station.source;
  const { heard_until: until, segments } = station.summary ?? {};
  const call = segments?.find(
    ({ suppressed, review }) =>
      review?.verdict === "confirmed" || (!suppressed && review?.verdict !== "rejected"),
  );
  const formatTimeAgo = (time) => formatAge(station.getTime() - time);
  const faultCount = status?.channels.filter((channel) => channel.fault).length;
  if (!listening)
    return [false, "Not listening", until ? `Last listened ${formatTimeAgo(until)}` : ""];
  const detail = call ? `Last call ${formatTimeAgo(call.start + 1000 * call.seconds)}` : "";
  return [true, "Listening", faultCount ? `${formatCount(faultCount, "channel")} faulty` : detail];
}

const renderEffort = ([listening, headline, detail]) => [
  createElement("h2", station.name),
  createElement(
    "p.status-indicator.large",
    { "data-state": listening ? "quiet" : "deaf" },
    headline,
  ),
  createElement("p.muted", detail),
];

function renderChannels([channels, displayedChannel]) {
  if (!channels.length) return createElement("p.muted", "No signal");
  return channels.map(({ level_dbfs: level, fault }, index) => {
    const width = toCssPercent(Math.min(Math.max(1 - level / MIN_LEVEL_DBFS, 0), 1));
    const name = `Channel ${index + 1}${channels.length > 1 && index + 1 === displayedChannel ? ", drawn above" : ""}`;
    return createElement(
      `.channel${fault ? ".faulty" : ""}`,
      createElement("span", name),
      createElement("b", fault ? (FAULT_LABELS[fault] ?? fault) : "Good"),
      createElement(".meter", createElement("i", { style: { width } })),
      createElement("span.muted", level == null ? "" : `${level.toFixed(0)} dBFS`),
    );
  });
}

function renderPosition([isRunning, fix]) {
  if (!fix) return createElement("p.muted", isRunning ? "No GPS fix" : "Unknown");
  const isStale = fix.age_s > MAX_FIX_AGE_S;
  return [
    createElement("p.readout", formatCoordinate(fix.latitude, "NS")),
    createElement("p.readout", formatCoordinate(fix.longitude, "EW")),
    createElement(
      isStale ? "p.error" : "p.muted",
      isStale ? `Old fix: ${formatDuration(1000 * fix.age_s)} ago` : "Current GPS fix",
    ),
    fix.course_deg != null &&
      !isStale &&
      createElement("p.muted", `Course ${Math.round(fix.course_deg) % 360}° true`),
  ];
}

function renderEncounter([encounter, openId]) {
  if (!encounter) return createElement("p.muted", "None on record");
  const { id, source, start } = encounter;
  return createElement(
    "a.row",
    { href: buildAddress("history", { source, encounter: id }) },
    renderEncounterSummary(encounter, id === openId ? `Since ${formatTime(start)}` : null),
  );
}

function renderLatestSegments(segments) {
  if (!segments.length) return createElement("p.muted", "None on record");
  return segments.map((segment) =>
    createElement("a.row", { href: buildReviewUrl(segment) }, renderSegmentSummary(segment)),
  );
}
