// A clip's spectrogram, with zoom in time and frequency, contrast and a selection.

import { createLatestGetter, getSegmentPath } from "../api.js";
import { createElement, createIconButton, setChildren, toCssPercent } from "../dom.js";
import { getCallTypes } from "./segment_list.js";
import { decodeLevels, drawSpectrogram, renderFrequencyAxis } from "./spectrogram.js";

const MIN_DURATION_S = 0.25;
const MIN_DRAG_PX = 8;
const CALL_CONTEXT_S = 8;
const DEFAULT_HIGH_HZ = 10_000;
const BAND_LIMITS_HZ = [1500, 3000, 5000, DEFAULT_HIGH_HZ, 24_000, 48_000, 96_000, 192_000];

const clampValue = (value, min, max) => Math.min(Math.max(value, min), max);

export class ClipView {
  #canvas = createElement("canvas.spectrogram", {
    role: "img",
    "aria-label": "Spectrogram of the segment",
  });
  #annotations = createElement(".annotations");
  #frequencyAxis = createElement(".frequency-axis");
  #selectionBox = createElement(".selection", { hidden: true });
  #playhead = createElement(".playhead", { hidden: true });
  #overlay = createElement(".overlay");
  #timeAxis = createElement(".time-axis");
  #viewport = createElement(
    ".viewport",
    this.#canvas,
    this.#annotations,
    this.#frequencyAxis,
    this.#selectionBox,
    this.#playhead,
    this.#overlay,
  );
  #bandSelect = createElement("select", {
    "aria-label": "Frequency range",
    onchange: () => this.#loadRegion({ low_hz: 0, high_hz: Number(this.#bandSelect.value) }),
  });
  #contrast = createElement("input", {
    ...{ type: "range", min: 1, max: 5, step: 0.1, value: 2 },
    oninput: () => this.#drawLevels(),
  });
  #controls = createElement(
    "fieldset.zoom-controls",
    createIconButton("Zoom in", "plus", () => this.#zoomIn()),
    createIconButton("Zoom out", "minus", () => this.#moveView(0, 2)),
    createIconButton("Pan left", "left", () => this.#moveView(-0.5, 1)),
    createIconButton("Pan right", "right", () => this.#moveView(0.5, 1)),
    createIconButton("Whole clip", "expand", () => this.#loadRegion(null)),
    this.#bandSelect,
    createElement("label.slider", "Contrast", this.#contrast),
  );
  element = createElement(".clip-view", this.#viewport, this.#timeAxis, this.#controls);
  #getLatest = createLatestGetter();
  #segment = null;
  #spectrogram = null;
  /** The requested `start_s`, `end_s`, `low_hz` and `high_hz`. Absent ones take their defaults. */
  #region = {};
  #selection = null;

  /** `onSeek(seconds)` is called for a click that selects nothing. */
  constructor(onSeek, signal) {
    this.#viewport.onpointerdown = (event) => this.#trackDrag(event, onSeek);
    addEventListener("themechange", () => this.#drawLevels(), { signal });
  }

  /** The selection, or else the visible region, as `[startS, endS]`. */
  get playbackInterval() {
    const { start_s: startS = 0, end_s: endS = Infinity } = this.#selection ?? this.#region;
    return [startS, endS];
  }

  /** Show another segment, or `message` if it has no clip. */
  loadSegment(segment, message) {
    [this.#segment, this.#spectrogram, this.#selection] = [segment, null, null];
    this.#render(message);
    if (segment?.clip) this.#loadRegion(null);
  }

  updateSegment(segment) {
    this.#segment = segment;
    if (this.#spectrogram) setChildren(this.#annotations, this.#renderAnnotations());
  }

  /** Zoom to the surroundings of a call, unless the whole clip is short. */
  revealCall({ start_s: startS, end_s: endS }) {
    if (!(this.#spectrogram?.seconds > 2 * CALL_CONTEXT_S)) return;
    this.#loadInterval(this.#segment.offset_s + (startS + endS) / 2, CALL_CONTEXT_S);
  }

  /** A null `seconds` hides the playhead. */
  showPlayhead(seconds) {
    this.#playhead.hidden = seconds == null || !this.#spectrogram;
    if (!this.#playhead.hidden) this.#playhead.style.left = this.#getIntervalStyle(seconds).left;
  }

  /** Merge `changes` into the region, or reset it if that is null. */
  async #loadRegion(changes) {
    const { id } = this.#segment;
    this.#region = changes ? { ...this.#region, ...changes } : {};
    this.#selection = null;
    try {
      const spectrogram = await this.#getLatest(getSegmentPath(id, "spectrogram"), this.#region);
      if (id !== this.#segment?.id) return;
      this.#spectrogram = spectrogram;
      this.#render();
    } catch (error) {
      if (id === this.#segment?.id && !error.isAborted) this.#render(error.message);
    }
  }

  #loadInterval(centerS, durationS, band = {}) {
    const clipS = this.#spectrogram.seconds;
    const clampedS = clampValue(durationS, MIN_DURATION_S, clipS);
    const startS = clampValue(centerS - clampedS / 2, 0, clipS - clampedS);
    this.#loadRegion({ start_s: startS, end_s: startS + clampedS, ...band });
  }

  /** Shift the view by `shift` times its width, and multiply its width by `scale`. */
  #moveView(shift, scale) {
    const { start_s: startS = 0, end_s: endS = this.#spectrogram.seconds } = this.#region;
    this.#loadInterval((startS + endS) / 2 + shift * (endS - startS), scale * (endS - startS));
  }

  #zoomIn() {
    if (!this.#selection) return this.#moveView(0, 0.5);
    const { start_s: startS, end_s: endS, ...band } = this.#selection;
    this.#loadInterval((startS + endS) / 2, endS - startS, band);
  }

  /** A drag selects an interval, and also a band if it is clearly diagonal. */
  #trackDrag(startEvent, onSeek) {
    if (!this.#spectrogram || startEvent.button) return;
    const { start_s: startS, end_s: endS, low_hz: lowHz, high_hz: highHz } = this.#spectrogram;
    const viewport = this.#viewport;
    const { left, bottom, width, height } = viewport.getBoundingClientRect();
    const getSeconds = ({ clientX }) =>
      startS + (endS - startS) * clampValue((clientX - left) / width, 0, 1);
    const getHz = ({ clientY }) =>
      lowHz + (highHz - lowHz) * clampValue((bottom - clientY) / height, 0, 1);
    viewport.setPointerCapture(startEvent.pointerId);
    this.#showSelection(null);
    viewport.onpointermove = (event) => {
      if (Math.abs(event.clientX - startEvent.clientX) < MIN_DRAG_PX) return;
      const [times, frequencies] = [getSeconds, getHz].map((getValue) =>
        [startEvent, event].map(getValue).sort((a, b) => a - b),
      );
      const hasBand = Math.abs(event.clientY - startEvent.clientY) > 3 * MIN_DRAG_PX;
      const band = hasBand && { low_hz: frequencies[0], high_hz: frequencies[1] };
      this.#showSelection({ start_s: times[0], end_s: times[1], ...band });
    };
    viewport.onpointerup = viewport.onpointercancel = (event) => {
      viewport.onpointermove = viewport.onpointerup = viewport.onpointercancel = null;
      if (!this.#selection && event.type === "pointerup") onSeek(getSeconds(event));
    };
  }

  #showSelection(selection) {
    this.#selection = selection;
    this.#selectionBox.hidden = !selection;
    if (!selection) return;
    const { low_hz: lowHz, high_hz: highHz } = this.#spectrogram;
    Object.assign(this.#selectionBox.style, {
      ...this.#getIntervalStyle(selection.start_s, selection.end_s),
      bottom: toCssPercent(((selection.low_hz ?? lowHz) - lowHz) / (highHz - lowHz)),
      top: toCssPercent((highHz - (selection.high_hz ?? highHz)) / (highHz - lowHz)),
    });
  }

  #getIntervalStyle(fromS, toS = fromS) {
    const { start_s: startS, end_s: endS } = this.#spectrogram;
    return {
      left: toCssPercent((fromS - startS) / (endS - startS)),
      width: toCssPercent((toS - fromS) / (endS - startS)),
    };
  }

  #render(message = "") {
    const spectrogram = this.#spectrogram;
    Object.assign(this.#overlay, { textContent: message, hidden: !message });
    this.#canvas.hidden = this.#controls.disabled = !spectrogram;
    this.#showSelection(null);
    this.showPlayhead(null);
    if (!spectrogram)
      return [this.#annotations, this.#frequencyAxis, this.#timeAxis].forEach((element) =>
        setChildren(element),
      );
    const { start_s: startS, end_s: endS, low_hz: lowHz, high_hz: highHz } = spectrogram;
    const renderTick = (fraction) =>
      createElement(
        "span",
        `${(startS + fraction * (endS - startS)).toFixed(endS - startS < 2 ? 2 : 1)} s`,
      );
    setChildren(this.#timeAxis, [0, 0.25, 0.5, 0.75, 1].map(renderTick));
    setChildren(this.#frequencyAxis, renderFrequencyAxis(highHz, lowHz));
    setChildren(this.#annotations, this.#renderAnnotations());
    setChildren(this.#bandSelect, this.#renderBandOptions());
    this.#drawLevels();
  }

  #drawLevels() {
    if (!this.#spectrogram) return;
    const levels = decodeLevels(this.#spectrogram);
    drawSpectrogram(this.#canvas, levels, this.#spectrogram.rows, Number(this.#contrast.value));
  }

  #renderBandOptions() {
    const maxHz = this.#spectrogram.max_hz;
    const { low_hz: lowHz = 0, high_hz: highHz = Math.min(DEFAULT_HIGH_HZ, maxHz) } = this.#region;
    const limitsHz = [...BAND_LIMITS_HZ.filter((limitHz) => limitHz < maxHz), maxHz];
    const formatKHz = (valueHz) => Number((valueHz / 1000).toFixed(1));
    const renderOption = (fromHz, toHz) =>
      createElement(
        "option",
        { value: toHz, selected: fromHz === lowHz && toHz === highHz },
        `${formatKHz(fromHz)}–${formatKHz(toHz)} kHz`,
      );
    const isPreset = !lowHz && limitsHz.includes(highHz);
    return [
      !isPreset && renderOption(lowHz, highHz),
      limitsHz.map((toHz) => renderOption(0, toHz)),
    ];
  }

  #renderAnnotations() {
    const { calls, suppressed, seconds, offset_s: offsetS } = this.#segment;
    const getStyle = (startS, endS) => this.#getIntervalStyle(offsetS + startS, offsetS + endS);
    const types = getCallTypes(this.#segment).map((type) => (type === "unknown" ? "?" : type));
    return [
      createElement(`.segment-marker${suppressed ? ".suppressed" : ""}`, {
        style: getStyle(0, seconds),
      }),
      calls.map((call, index) =>
        createElement(".call", { style: getStyle(call.start_s, call.end_s) }, types[index]),
      ),
    ];
  }
}
