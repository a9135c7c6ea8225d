// Timelines of a period, and of the activity within one encounter.

import { createElement } from "../dom.js";
import { BEHAVIORS, MINUTE_MS, formatCount, formatDuration, formatInterval } from "../format.js";
import { renderBearingLane } from "./bearing.js";
import { Lanes, renderLegendItem } from "./lanes.js";
import { renderBandLevelLane, renderNoiseLane } from "./noise.js";

const CALL_TYPE_COLOR_COUNT = 7;
const createColorMap = (colors) => new Map(Object.entries(colors));
const SEGMENT_COLORS = createColorMap({
  counted: "--accent",
  rejected: "--type-7",
  suppressed: "--faint",
});
const SPECIES_COLORS = createColorMap({
  humpback: "--type-5",
  dolphin: "--type-2",
  other: "--faint",
});
const SOUND_COLORS = createColorMap({ "pulsed calls": "--accent", whistles: "--type-3" });
const CLICK_COLORS = createColorMap({ slow: "--type-6", fast: "--type-2", buzz: "--type-4" });

/** The callbacks receive the tapped `{id}` or `{start, end}`. A compact timeline has no counts. */
export function renderTimeline(history, { onSelectEncounter, onSelectInterval, isCompact }) {
  const lanes = new Lanes(history, onSelectInterval);
  return createElement(
    ".timeline",
    renderEffortLane(lanes, history),
    lanes.selectNearestOnTap(renderEncounterLane(lanes, history), history.spans, onSelectEncounter),
    !isCompact && renderCountLanes(lanes, history),
    renderNoiseLane(lanes, history.noise),
    !isCompact && renderBandLevelLane(lanes, history.noise),
    lanes.renderAxis(),
  );
}

/** Sounds are shown per minute whatever the bin width, so that encounters are comparable. */
export function renderActivityTimeline(timeline) {
  const lanes = new Lanes(timeline);
  const formatRate = (count) =>
    `${Number(((count * MINUTE_MS) / timeline.bin_ms).toFixed(1))} per minute`;
  return createElement(
    ".timeline",
    lanes.renderBarLane("Calls and whistles", "sounds", SOUND_COLORS, formatRate, true),
    renderClickLane(lanes),
    renderBearingLane(lanes, timeline.bearings),
    renderNoiseLane(lanes, timeline.noise),
    lanes.renderAxis(),
  );
}

function renderEffortLane(lanes, { start, known: knownUntil }) {
  const legend = [
    renderLegendItem("--success", "listening"),
    createElement("span", createElement("i.outage"), "not listening"),
  ];
  const style = lanes.getIntervalStyle(start, knownUntil);
  const bar = knownUntil > start && createElement(".effort-bar", { style });
  return lanes.renderLane("Listening", "effort", legend, bar);
}

function renderEncounterLane(lanes, { start, end, spans }) {
  const renderMarkers = (isRetracted) =>
    mergeIntervals(
      spans.filter(({ retracted }) => retracted === isRetracted),
      (end - start) / 300,
    ).map(([from, to]) =>
      createElement(`.encounter${isRetracted ? ".retracted" : ""}`, {
        style: lanes.getIntervalStyle(from, to),
        title: formatInterval(from, to),
      }),
    );
  const retractedMarkers = renderMarkers(true);
  const legend = retractedMarkers.length > 0 && renderLegendItem("--faint", "retracted");
  return lanes.renderLane(
    "Encounters",
    "encounters",
    legend,
    retractedMarkers,
    renderMarkers(false),
  );
}

function renderCountLanes(lanes, { bins, behavior_simulated: isSimulated }) {
  const formatSegmentCount = (count) => formatCount(count, "segment");
  const [behaviors, types] = ["behavior", "calls"].map((kind) => rankLabels(bins, kind));
  const behaviorName = `Behavior${isSimulated ? " (simulated model)" : ""}`;
  return [
    lanes.renderBarLane("Segments", "segments", SEGMENT_COLORS, formatSegmentCount, true),
    lanes.renderBarLane("Other species", "species", SPECIES_COLORS, formatSegmentCount),
    lanes.renderBarLane(behaviorName, "behavior", assignBehaviorColors(behaviors), (seconds) =>
      formatDuration(1000 * seconds),
    ),
    lanes.renderBarLane("Call types", "calls", assignCallTypeColors(types), (count) =>
      formatCount(count, "call"),
    ),
    renderClickLane(lanes),
  ];
}

const renderClickLane = (lanes) =>
  lanes.renderBarLane("Click trains", "click_trains", CLICK_COLORS, (count) =>
    formatCount(count, "train"),
  );

/** List each outage with its cause, since a touch screen shows no tooltips. */
export function renderOutageList(outages, open) {
  const renderOutage = ({ start, end, cause }) =>
    createElement("li", `${formatInterval(start, end)}: ${cause}`);
  return (
    outages.length > 0 &&
    createElement(
      "details.outage-list",
      { open },
      createElement("summary", `Not listening: ${formatCount(outages.length, "interval")}`),
      createElement("ul", outages.map(renderOutage)),
    )
  );
}

/** Merge intervals under `minGapMs` apart, which could not be distinguished. */
function mergeIntervals(intervals, minGapMs) {
  const merged = [];
  for (const { start: from, end: to } of intervals.toSorted((a, b) => a.start - b.start)) {
    if (from - merged.at(-1)?.[1] < minGapMs) merged.at(-1)[1] = Math.max(to, merged.at(-1)[1]);
    else merged.push([from, to]);
  }
  return merged;
}

/** Return the labels of `kind` by descending total, with `unknown` last. */
function rankLabels(bins, kind) {
  const totals = new Map();
  for (const [label, amount] of bins.flatMap((bin) => Object.entries(bin[kind] ?? {}))) {
    totals.set(label, label === "unknown" ? 0 : (totals.get(label) ?? 0) + amount);
  }
  return [...totals].sort((a, b) => b[1] - a[1]).map(([label]) => label);
}

const assignBehaviorColors = (labels) =>
  new Map(labels.map((label) => [label, BEHAVIORS.includes(label) ? `--${label}` : "--faint"]));

const assignCallTypeColors = (labels) =>
  new Map(
    labels.map((label, index) => [
      label,
      label === "unknown" ? "--faint" : `--type-${Math.min(index, CALL_TYPE_COLOR_COUNT)}`,
    ]),
  );
