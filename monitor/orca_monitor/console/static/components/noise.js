// Noise levels, compared with the source's usual level: its median over 30 days.

import { createElement, createStatistic, toCssPercent } from "../dom.js";
import { capitalizeText } from "../format.js";
import { renderLegendItem, renderScaleLabel } from "./lanes.js";
import { decodeLevels, drawSpectrogram } from "./spectrogram.js";

const MASKING_EXCESS_DB = 10;
/** The scale is fixed about the usual level, so that a day that is noisy throughout looks noisy. */
const [MIN_EXCESS_DB, MAX_EXCESS_DB] = [-15, 30];
const LABELED_BANDS = { 100: "100 Hz", 1000: "1 kHz", 10_000: "10 kHz" };

const formatLevel = (levelDb, { unit }) => `${Math.round(levelDb)} ${unit}`;
const getExcessDb = (levelDb, noise) => Math.round(levelDb) - Math.round(noise.usual_db);
const isMasking = (levelDb, noise) => getExcessDb(levelDb, noise) >= MASKING_EXCESS_DB;

function describeExcess(levelDb, noise) {
  const excessDb = getExcessDb(levelDb, noise);
  if (!excessDb) return "at the usual level";
  const text = `${Math.abs(excessDb)} dB ${excessDb > 0 ? "above" : "below"} the usual level`;
  return isMasking(levelDb, noise) ? `${text}, so calls may be masked` : text;
}

export function renderLatestNoise(noise) {
  const { level_db: levelDb } = noise;
  return createElement(
    `p.latest-noise.${isMasking(levelDb, noise) ? "masking" : "muted"}`,
    createElement("b", `Noise ${formatLevel(levelDb, noise)}`),
    capitalizeText(describeExcess(levelDb, noise)),
  );
}

/** The reference pressure goes in the label, since the whole unit would wrap. */
export function renderNoiseStatistic(noise) {
  if (!noise) return null;
  const [unit, reference] = noise.unit.split(/ (?=re )/);
  const labels = [reference, "median noise", describeExcess(noise.median_db, noise)];
  return createStatistic(formatLevel(noise.median_db, { unit }), labels.filter(Boolean).join(", "));
}

export function renderNoiseLane(lanes, noise) {
  if (!noise) return null;
  const getFraction = (levelDb) =>
    (levelDb - noise.usual_db - MIN_EXCESS_DB) / (MAX_EXCESS_DB - MIN_EXCESS_DB);
  const renderBar = ({ start, level_db: levelDb }) =>
    lanes.renderBar(
      start,
      Math.min(Math.max(getFraction(levelDb), 0), 1),
      `linear-gradient(var(${isMasking(levelDb, noise) ? "--masking" : "--faint"}) 0 0)`,
      () => [formatLevel(levelDb, noise), describeExcess(levelDb, noise)],
    );
  const legend = [
    createElement(
      "span",
      createElement("i.reference"),
      `usual: ${formatLevel(noise.usual_db, noise)}`,
    ),
    renderLegendItem("--masking", `${MASKING_EXCESS_DB} dB or more above it`),
  ];
  const lane = lanes.renderLane(
    "Noise, 0.5–10 kHz",
    "noise",
    legend,
    noise.bins.map(renderBar),
    createElement(".reference", { style: { bottom: toCssPercent(getFraction(noise.usual_db)) } }),
    renderScaleLabel(formatLevel(noise.usual_db + MAX_EXCESS_DB, noise), 1),
  );
  return lanes.selectBinOnTap(lane, noise.bins);
}

/** Return the decidecade band levels as a long-term spectrogram. */
export function renderBandLevelLane(lanes, noise) {
  if (!noise) return null;
  const { bands } = noise;
  const [left, right] = [bands.start, bands.end].map((time) => lanes.getPosition(time));
  const canvas = createElement("canvas.band-levels", {
    ...{ role: "img", "aria-label": "Decidecade band levels over time" },
    style: { left, width: `calc(${right} - ${left})` },
  });
  canvas.draw = () => drawSpectrogram(canvas, decodeLevels(bands), bands.rows);
  canvas.draw();
  const labels = bands.centers_hz.map(
    (hz, index) =>
      LABELED_BANDS[hz] && renderScaleLabel(LABELED_BANDS[hz], (index + 0.5) / bands.rows),
  );
  const legend = createElement(
    "span",
    `${bands.low_db} `,
    createElement("i.color-scale"),
    formatLevel(bands.high_db, noise),
  );
  return lanes.renderLane("Band levels", "bands", legend, canvas, labels);
}

addEventListener("themechange", () => {
  for (const canvas of document.querySelectorAll("canvas.band-levels")) canvas.draw();
});
