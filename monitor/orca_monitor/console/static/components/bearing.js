// Bearings from a pair of hydrophones, which cannot distinguish left from right.

import { createElement, toCssPercent } from "../dom.js";
import { MINUTE_MS, formatAge, formatTime } from "../format.js";
import { station } from "../station.js";
import { renderLegendItem, renderScaleLabel } from "./lanes.js";

const MAX_CURRENT_AGE_MS = 2 * MINUTE_MS;
const TRUE_LABELS = ["N", "E", "S", "W"];
const RELATIVE_LABELS = ["0°", "90°", "180°", "90°"];

const formatAngle = ({ angle_deg: angle, error_deg: error }) =>
  `${Math.round(angle)}° ± ${Number(error.toPrecision(2))}°`;
const formatTrueBearings = (bearing) =>
  `${bearing.true_deg.map((angle) => `${Math.round(angle) % 360}°`).join(" or ")} true`;

/** The dial is north up if the bearing has true directions. Otherwise hydrophone 1 is up. */
export function renderBearing(bearing, note) {
  const { angle_deg: angle, error_deg: error, true_deg: trueAngles } = bearing;
  const axisAngle = trueAngles ? trueAngles[0] + angle : 0;
  const renderPart = (selector, direction, text) =>
    createElement(selector, { style: { "--direction": `${direction}deg` } }, text);
  const dial = createElement(
    ".dial",
    { "aria-hidden": true, style: { "--error-angle": `${error}deg` } },
    (trueAngles ?? [-angle, angle]).map((direction) => renderPart(".beam", direction)),
    renderPart(".array-axis", axisAngle),
    (trueAngles ? TRUE_LABELS : RELATIVE_LABELS).map((label, index) =>
      renderPart("span", 90 * index, label),
    ),
  );
  const side = "left or right of the array's axis";
  const [headline, detail] = trueAngles
    ? [formatTrueBearings(bearing), `${formatAngle(bearing)} ${side}`]
    : [formatAngle(bearing), side];
  return createElement(
    ".bearing",
    dial,
    createElement(
      "",
      createElement("p.readout", headline),
      createElement("p.muted", detail),
      note && createElement("p.bearing-age", note),
    ),
  );
}

/** Return the argument of `renderLatestBearing`, which changes as the bearing ages. */
export function getLatestBearingState(bearing) {
  if (!bearing) return null;
  const ageMs = station.getTime() - bearing.time;
  return [bearing, formatAge(ageMs), Math.abs(ageMs) > MAX_CURRENT_AGE_MS];
}

export function renderLatestBearing([bearing, age, isStale]) {
  const element = renderBearing(bearing, `${isStale ? "Old bearing:" : "Heard"} ${age}`);
  element.classList.toggle("stale", isStale);
  return element;
}

/** Return a plot of bearing against time, with error bars. */
export function renderBearingLane(lanes, bearings) {
  if (!bearings.length) return null;
  const isTrue = bearings.every((bearing) => bearing.true_deg);
  const rangeDeg = isTrue ? 360 : 180;
  const renderPoints = (bearing) =>
    (isTrue ? bearing.true_deg : [bearing.angle_deg]).map((angle, side) =>
      createElement(`.point${side ? ".right" : ""}`, {
        style: {
          left: lanes.getPosition(bearing.time),
          bottom: toCssPercent(angle / rangeDeg),
          height: toCssPercent((2 * bearing.error_deg) / rangeDeg),
        },
        title: `${formatTime(bearing.time)}: ${isTrue ? formatTrueBearings(bearing) : formatAngle(bearing)}`,
      }),
    );
  const legend = isTrue
    ? [
        renderLegendItem("--accent", "if left of the axis"),
        renderLegendItem("--type-1", "if right"),
      ]
    : "left or right of the array's axis";
  return lanes.renderLane(
    isTrue ? "True bearing" : "Bearing",
    "bearings",
    legend,
    [0, 0.5, 1].map((fraction) => renderScaleLabel(`${fraction * rangeDeg}°`, fraction)),
    bearings.map(renderPoints),
  );
}
