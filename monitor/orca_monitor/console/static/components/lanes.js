// Lanes that share one time axis. Outages are hatched across all of them.

import { createElement, toCssPercent } from "../dom.js";
import {
  DAY_MS,
  HOUR_MS,
  MINUTE_MS,
  formatDate,
  formatInterval,
  formatNumber,
  formatTime,
} from "../format.js";

const [MIN_WIDTH_PX, MIN_HEIGHT_PX] = [5, 2];
const TAP_RADIUS_PX = 22;
const MIN_OPACITY = 0.35;
const TICK_STEPS_MS = [
  ...[1, 2, 5, 10, 30].map((minutes) => minutes * MINUTE_MS),
  ...[HOUR_MS, 4 * HOUR_MS, DAY_MS, 5 * DAY_MS],
];

export class Lanes {
  #timeline;
  #onSelectInterval;
  #outages;

  /** `onSelectInterval` receives the `{start, end}` of a tapped bin. */
  constructor(timeline, onSelectInterval) {
    [this.#timeline, this.#onSelectInterval] = [timeline, onSelectInterval];
    this.#outages = timeline.deaf.map(({ start, end, cause, share: fraction }) =>
      createElement(".outage", {
        style: { ...this.getIntervalStyle(start, end), opacity: Math.max(fraction, MIN_OPACITY) },
        title: `Not listening, ${formatInterval(start, end)}: ${cause}`,
      }),
    );
  }

  getPosition(time) {
    const { start, end } = this.#timeline;
    return toCssPercent((time - start) / (end - start));
  }

  getIntervalStyle(from, to) {
    const { start, end } = this.#timeline;
    return {
      left: `min(${this.getPosition(Math.max(from, start))}, 100% - ${MIN_WIDTH_PX}px)`,
      width: toCssPercent((Math.min(to, end) - Math.max(from, start)) / (end - start)),
    };
  }

  renderLane(name, kind, legend, ...content) {
    const outages = this.#outages.map((outage) => outage.cloneNode());
    return createElement(
      `.lane.${kind}`,
      createElement(".lane-head", createElement("h3", name), createElement(".legend", legend)),
      createElement(".track", outages, content),
    );
  }

  /** `image` is a CSS gradient. `getLines` returns the tooltip, which is only built on demand. */
  renderBar(start, fraction, image, getLines) {
    const end = start + this.#timeline.bin_ms;
    const onpointerenter = ({ target }) =>
      (target.title = [formatInterval(start, end), ...getLines()].join("\n"));
    const style = {
      ...this.getIntervalStyle(start, end),
      "background-image": image,
      "background-size": `100% max(${toCssPercent(fraction)}, ${MIN_HEIGHT_PX}px)`,
    };
    return createElement(".bar", { style, onpointerenter });
  }

  /** Return stacked bars of each bin's amounts of `kind`, or null if there are none. */
  renderBarLane(name, kind, colors, formatAmount, isShownIfEmpty = false) {
    const bins = this.#timeline.bins.filter((bin) => bin[kind]);
    if (!bins.length && !isShownIfEmpty) return null;
    const maxTotal = Math.max(...bins.map((bin) => sumValues(Object.values(bin[kind]))));
    const bars = bins.map((bin) => {
      const amounts = new Map(Object.entries(bin[kind]));
      const labels = [...colors.keys()].filter((label) => amounts.has(label));
      const total = sumValues([...amounts.values()]);
      const image = buildStackedGradient(labels, amounts, total, colors);
      return this.renderBar(bin.start, total / maxTotal, image, () =>
        labels.map((label) => `${label}: ${formatAmount(amounts.get(label))}`),
      );
    });
    const maxLabel = bins.length > 0 && renderScaleLabel(formatAmount(maxTotal), 1);
    const lane = this.renderLane(name, kind, renderLegend(colors), bars, maxLabel);
    return this.selectBinOnTap(lane, bins);
  }

  selectBinOnTap(lane, bins) {
    const intervals = bins.map(({ start }) => ({ start, end: start + this.#timeline.bin_ms }));
    return this.selectNearestOnTap(lane, intervals, this.#onSelectInterval);
  }

  /** A lane's whole track is the target, since its items may be only a few pixels wide. */
  selectNearestOnTap(lane, intervals, onSelect) {
    if (!onSelect) return lane;
    const { start, end } = this.#timeline;
    lane.classList.add("selectable");
    lane.querySelector(".track").onclick = ({ currentTarget, clientX }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      const msPerPx = (end - start) / width;
      const time = start + (clientX - left) * msPerPx;
      const getDistance = (interval) => Math.max(interval.start - time, time - interval.end);
      const [nearest] = intervals.toSorted((a, b) => getDistance(a) - getDistance(b));
      if (nearest && getDistance(nearest) <= TAP_RADIUS_PX * msPerPx) onSelect(nearest);
    };
    return lane;
  }

  renderAxis() {
    const renderTick = ([time, label]) =>
      createElement("span", { style: { "--position": this.getPosition(time) } }, label);
    const ticks = computeTicks(this.#timeline.start, this.#timeline.end);
    return createElement(".axis", ticks.map(renderTick));
  }
}

/** Return a label for the value at `fraction` of a track's height. */
export const renderScaleLabel = (text, fraction) =>
  createElement("span.scale-label", { style: { "--position": toCssPercent(fraction) } }, text);

export const renderLegendItem = (color, label) =>
  createElement("span", createElement("i", { style: { background: `var(${color})` } }), label);

/** Labels that share a color are counted instead of named. */
function renderLegend(colors) {
  return [...Map.groupBy(colors.keys(), (label) => colors.get(label))].map(([color, labels]) =>
    renderLegendItem(color, labels[1] ? `${formatNumber(labels.length)} others` : labels[0]),
  );
}

const sumValues = (amounts) => amounts.reduce((total, amount) => total + amount, 0);

/** Draw a stacked bar as one gradient, because a month would need thousands of elements. */
function buildStackedGradient(labels, amounts, total, colors) {
  const tops = new Map();
  let top = 0;
  for (const label of labels) tops.set(colors.get(label), (top += amounts.get(label)));
  return `linear-gradient(to top, ${[...tops].map(([color, end]) => `var(${color}) 0 ${toCssPercent(end / total)}`)})`;
}

/** Return ticks at round local times, using calendar arithmetic for daylight saving changes. */
function computeTicks(start, end) {
  const stepMs =
    TICK_STEPS_MS.find((length) => (end - start) / length <= 7.5) ?? TICK_STEPS_MS.at(-1);
  const startDate = new Date(start);
  const axisTicks = [];
  for (let time = 0, index = 0; time < end; index++) {
    time = new Date(
      startDate.getFullYear(),
      startDate.getMonth(),
      startDate.getDate(),
      0,
      (index * stepMs) / MINUTE_MS,
    ).getTime();
    const isClearOfEdges = Math.min(time - start, end - time) > (end - start) / 25;
    if (isClearOfEdges)
      axisTicks.push([time, (index * stepMs) % DAY_MS ? formatTime(time) : formatDate(time)]);
  }
  return axisTicks;
}
