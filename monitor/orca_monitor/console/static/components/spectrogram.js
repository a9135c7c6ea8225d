// Draw the server's spectrogram levels with the theme's color map.

import { createElement, toCssPercent } from "../dom.js";

const TICK_STEPS_HZ = [50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000];

export const getThemeValue = (name) =>
  getComputedStyle(document.body).getPropertyValue(name).trim();

export function decodeLevels(spectrogram) {
  const text = atob(spectrogram.levels);
  const levels = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) levels[index] = text.charCodeAt(index);
  return levels;
}

const colorTables = new Map();

/** Return the RGBA value of each level. Level 0 (missing audio) is transparent. */
function getColorTable() {
  const stops = getThemeValue("--spectrum");
  if (!colorTables.has(stops)) {
    const context = createElement("canvas", { width: 256, height: 1 }).getContext("2d");
    const gradient = context.createLinearGradient(0, 0, 256, 0);
    stops
      .split(",")
      .forEach((color, index, colors) => gradient.addColorStop(index / (colors.length - 1), color));
    context.fillStyle = gradient;
    context.fillRect(1, 0, 255, 1);
    colorTables.set(stops, new Uint32Array(context.getImageData(0, 0, 256, 1).data.buffer));
  }
  return colorTables.get(stops);
}

/** `contrast` multiplies each level above the noise floor. */
export function drawSpectrogram(canvas, levels, rowCount, contrast = 1) {
  const columnCount = levels.length / rowCount;
  const image = new ImageData(columnCount, rowCount);
  const pixels = new Uint32Array(image.data.buffer);
  const table = getColorTable().map(
    (_, level, colors) => colors[level && Math.min(Math.round(1 + (level - 1) * contrast), 255)],
  );
  for (let x = 0; x < columnCount; x++) {
    for (let y = 0; y < rowCount; y++)
      pixels[(rowCount - 1 - y) * columnCount + x] = table[levels[x * rowCount + y]];
  }
  Object.assign(canvas, { width: columnCount, height: rowCount });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

export function renderFrequencyAxis(highHz, lowHz = 0) {
  const stepHz = TICK_STEPS_HZ.find((step) => (highHz - lowHz) / step <= 5) ?? TICK_STEPS_HZ.at(-1);
  const ticks = [];
  for (let hz = Math.ceil(lowHz / stepHz) * stepHz; hz < highHz; hz += stepHz) {
    const fraction = (hz - lowHz) / (highHz - lowHz);
    const style = { bottom: toCssPercent(fraction) };
    if (fraction > 0.05 && fraction < 0.95)
      ticks.push(createElement("span", { style }, `${hz / 1000} kHz`));
  }
  return ticks;
}
