// The scrolling live spectrogram, with the score trace and segment markers.
//
// Each update draws a strip slightly wider than the viewport, which scrolls until the next one.

import { createElement, renderIfChanged, setChildren, toCssPercent } from "../dom.js";
import { formatBehavior } from "../format.js";
import {
  decodeLevels,
  drawSpectrogram,
  getThemeValue,
  renderFrequencyAxis,
} from "./spectrogram.js";

const OVERSCAN_S = 2;
const SCROLL_DURATION_MS = 1000;
/** Stepped easing limits the frame rate, which saves CPU time on a computer without a GPU. */
const SCROLL_TIMING = { duration: SCROLL_DURATION_MS, easing: "steps(10, jump-start)" };
const MAX_SCORE_GAP_S = 1.5;
const narrowScreenQuery = matchMedia("(max-width: 760px)");
const reducedMotionQuery = matchMedia("(prefers-reduced-motion: reduce)");

export class Waterfall {
  #spectrogram = createElement("canvas.spectrogram", {
    role: "img",
    "aria-label": "Live spectrogram",
  });
  #scoreTrace = createElement("canvas.trace", { role: "img", "aria-label": "Orca score" });
  #annotations = createElement(".annotations");
  #strip = createElement(".strip", this.#spectrogram, this.#scoreTrace, this.#annotations);
  #frequencyAxis = createElement(".frequency-axis");
  #threshold = createElement(".threshold");
  #timeAxis = createElement(".time-axis");
  #overlay = createElement(".overlay");
  #viewport = createElement(
    ".viewport",
    this.#strip,
    this.#frequencyAxis,
    createElement(".scale", createElement("span", "Score"), this.#threshold),
    this.#overlay,
  );
  element = createElement(".waterfall", this.#viewport, this.#timeAxis);
  #levels = new Uint8Array();
  #lastUpdate = null;
  #scrollAnimation = null;
  #scrollLagS = 0;

  /** Return the stream and the first column that the next update must contain. */
  getWaterfallCursor = () => ({
    stream: this.#lastUpdate?.stream,
    column: this.#lastUpdate?.end ?? 0,
  });

  showUpdate(update, { status }) {
    // A faulty signal is still displayed; only a stalled spectrogram gets the overlay.
    const stopped = !(status?.listening || status?.fault);
    this.#overlay.hidden = !stopped && Boolean(update ?? this.#lastUpdate);
    this.#overlay.textContent = stopped ? "No live audio" : "Waiting for audio";
    const visibleS = narrowScreenQuery.matches ? 15 : 30;
    renderIfChanged(this.#timeAxis, visibleS, renderTimeAxis);
    if (status) {
      this.#threshold.style.bottom = toCssPercent(0.06 + 0.88 * status.threshold);
      renderIfChanged(this.#threshold, status.threshold, (value) =>
        createElement("span", `threshold ${value.toFixed(2)}`),
      );
    }
    if (!update || stopped) return;
    const addedS = this.#appendColumns(update);
    const columnCount = (visibleS + OVERSCAN_S) * update.columns_hz;
    drawSpectrogram(
      this.#spectrogram,
      this.#levels.subarray(-columnCount * update.rows),
      update.rows,
    );
    renderIfChanged(this.#frequencyAxis, update.high_hz, renderFrequencyAxis);
    this.#strip.style.width = toCssPercent((visibleS + OVERSCAN_S) / visibleS);
    const endS = update.end / update.columns_hz;
    const getXFraction = (seconds) => 1 + (seconds - endS) / (visibleS + OVERSCAN_S);
    this.#drawScores(update.scores, getXFraction);
    setChildren(
      this.#annotations,
      update.segments.map((segment) => renderSegmentMarker(segment, getXFraction, endS)),
    );
    this.#animateScroll(addedS, visibleS + OVERSCAN_S);
  }

  /** Return the appended duration in seconds. */
  #appendColumns(update) {
    const newLevels = decodeLevels(update);
    const size = (30 + OVERSCAN_S) * update.columns_hz * update.rows;
    const continues = update.stream === this.#lastUpdate?.stream;
    const addedColumnCount = continues ? Math.max(update.end - this.#lastUpdate.end, 0) : Infinity;
    const levels = new Uint8Array(size);
    levels.set(this.#levels.subarray(Math.min(addedColumnCount * update.rows, size)));
    levels.set(newLevels.subarray(-size), Math.max(size - newLevels.length, 0));
    [this.#levels, this.#lastUpdate] = [levels, update];
    return continues ? addedColumnCount / update.columns_hz : 0;
  }

  #drawScores(scores, getXFraction) {
    const canvas = this.#scoreTrace;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { lineWidth: 2, lineJoin: "round" });
    const colors = [getThemeValue("--accent"), getThemeValue("--text-muted")];
    for (const run of splitScoreRuns(scores)) {
      const points = run.map(([seconds, score]) => [
        width * getXFraction(seconds),
        height * (0.94 - 0.88 * score),
      ]);
      context.strokeStyle = context.fillStyle = colors[Number(run.at(-1)[2])];
      context.beginPath();
      for (const point of points) context.lineTo(...point);
      context.stroke();
      context.lineTo(points.at(-1)[0], height);
      context.lineTo(points[0][0], height);
      context.globalAlpha = 0.2;
      context.fill();
      context.globalAlpha = 1;
    }
  }

  #animateScroll(addedS, stripS) {
    if (reducedMotionQuery.matches) return;
    const remainingFraction =
      1 -
      Math.min((this.#scrollAnimation?.currentTime ?? SCROLL_DURATION_MS) / SCROLL_DURATION_MS, 1);
    this.#scrollLagS = Math.min(this.#scrollLagS * remainingFraction + addedS, OVERSCAN_S);
    this.#scrollAnimation?.cancel();
    const transform = [`translateX(${toCssPercent(this.#scrollLagS / stripS)})`, "translateX(0)"];
    this.#scrollAnimation = this.#strip.animate({ transform }, SCROLL_TIMING);
  }
}

/** Split `scores` at gaps and wherever the site filter's decision changes. */
function splitScoreRuns(scores) {
  const runs = [];
  scores.forEach((score, index) => {
    const previous = scores[index - 1];
    if (!previous || score[0] - previous[0] > MAX_SCORE_GAP_S) runs.push([]);
    else if (score[2] !== previous[2]) runs.push([previous]);
    runs.at(-1).push(score);
  });
  return runs;
}

function renderSegmentMarker(segment, getXFraction, endS) {
  const [left, right] = [getXFraction(segment.start_s), getXFraction(segment.end_s ?? endS)];
  const style = { left: toCssPercent(left), width: toCssPercent(right - left) };
  const suppressedLabel = segment.suppressed === "species" ? segment.species.label : "suppressed";
  const label = segment.suppressed ? suppressedLabel : (formatBehavior(segment) ?? "orca");
  return createElement(
    `.segment-marker${segment.suppressed ? ".suppressed" : ""}`,
    { style },
    createElement("span", label),
  );
}

function renderTimeAxis(visibleS) {
  const tickLabels = Array.from(
    { length: visibleS / 5 },
    (_, index) => `−${visibleS - 5 * index} s`,
  );
  return [...tickLabels, "now"].map((label) => createElement("span", label));
}
