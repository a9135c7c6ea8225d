// The card that draws a source's validation sample, and shows the precision estimated from it.

import { getJson, sendJson } from "../api.js";
import { createCard, createElement, renderIfChanged } from "../dom.js";
import { formatNumber } from "../format.js";
import { station } from "../station.js";

const DEFAULT_SIZE = 200;
const MAX_SIZE = 2000;
const DRAW_TIMEOUT_MS = 60_000;

/** `onDraw()` is called after a new sample has replaced the previous one. */
export function renderValidationCard(onDraw, signal) {
  const source = station.name;
  const results = createElement(".stack");
  const sizeInput = createElement("input", {
    ...{ type: "number", min: 1, max: MAX_SIZE, value: DEFAULT_SIZE, required: true },
  });
  const drawButton = createElement("button.primary", "Draw the sample");

  function showSample(sample) {
    if (sample.size) sizeInput.defaultValue = sample.size;
    renderIfChanged(results, sample, renderResults);
  }

  async function onsubmit(event) {
    event.preventDefault();
    drawButton.disabled = true;
    const body = { source, size: sizeInput.valueAsNumber };
    const request = sendJson("PUT", "sample", body, DRAW_TIMEOUT_MS);
    showSample(await request.finally(() => (drawButton.disabled = false)));
    onDraw();
  }

  station.keepUpdated(() => getJson("sample", { source }).then(showSample), signal);
  return createCard(
    "Validation sample",
    createElement(
      "p.muted",
      "A random sample of the orca segments that have a clip, stratified by score. Review it in order. The same records give the same sample, and a larger one extends a smaller one.",
    ),
    createElement(
      "form.buttons",
      { onsubmit },
      createElement("label.switch", "Segments", sizeInput),
      drawButton,
    ),
    results,
  );
}

function renderResults({ size, reviewed_count: reviewedCount, estimates }) {
  if (!size) return [];
  const formatFraction = (fraction) => `${Math.round(100 * fraction)}%`;
  const renderRow = (tag, cells) =>
    createElement(
      "tr",
      cells.map((cell) => createElement(tag, cell)),
    );
  const rows = estimates
    .filter(({ precision }) => precision != null)
    .map(({ threshold, precision, lower, upper }) =>
      renderRow("td", [
        threshold.toFixed(2),
        formatFraction(precision),
        `${formatFraction(lower)} to ${formatFraction(upper)}`,
      ]),
    );
  return [
    createElement("p.readout", `${formatNumber(reviewedCount)} of ${formatNumber(size)} reviewed`),
    rows.length > 0 &&
      createElement("table", renderRow("th", ["Score from", "Precision", "95% interval"]), rows),
  ];
}
