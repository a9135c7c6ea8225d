// Listen to a source live. Chunks are polled, so a slow listener only skips audio.

import { buildApiUrl, fetchResponse, pollUntilAborted } from "../api.js";
import { createElement, createIcon, setChildren } from "../dom.js";

const POLL_INTERVAL_MS = 200;
const TIMEOUT_MS = 4000;
const RATE_HZ = 24_000;
const JITTER_BUFFER_S = 0.5;
const HIGH_PASS_HZ = 100;
const INITIAL_LEVEL_DBFS = -32;
const MAX_GAIN_DB = 80;

export class LiveAudio {
  #button = createElement("button.listen", { onclick: () => this.#toggleListening() });
  #gainLabel = createElement("span");
  #gainSlider = createElement("input", {
    ...{ type: "range", min: 0, max: MAX_GAIN_DB, value: 0, "aria-label": "Gain" },
    oninput: () => this.#applyGain(),
  });
  #gainControl = createElement("label.slider", this.#gainLabel, this.#gainSlider);
  #message = createElement("span.error", { role: "status" });
  element = createElement(".buttons.live-audio", this.#button, this.#gainControl, this.#message);
  #source;
  /** The state of one period of listening, or null. */
  #session = null;
  #isGainSet = false;

  constructor(source, signal) {
    this.#source = source;
    signal.addEventListener("abort", () => this.#session && this.#toggleListening());
    this.#renderControls();
  }

  #toggleListening() {
    if (this.#session) {
      this.#session.controller.abort();
      this.#session.context.close();
      this.#session = null;
    } else {
      // At the chunks' own rate, consecutive buffers join without resampling artifacts.
      const context = new AudioContext({ sampleRate: RATE_HZ });
      const input = new BiquadFilterNode(context, { type: "highpass", frequency: HIGH_PASS_HZ });
      const amplifier = new GainNode(context);
      const limiter = new DynamicsCompressorNode(context, { threshold: -6, knee: 3, ratio: 20 });
      input.connect(amplifier).connect(limiter).connect(context.destination);
      const controller = new AbortController();
      const session = { context, input, amplifier, controller, nodes: new Set(), endS: 0 };
      this.#session = session;
      this.#applyGain();
      pollUntilAborted(() => this.#fetchChunk(session), POLL_INTERVAL_MS, controller.signal);
    }
    this.#renderControls();
  }

  #renderControls() {
    const isListening = Boolean(this.#session);
    setChildren(this.#button, createIcon(isListening ? "pause" : "play"), "Listen live");
    this.#button.setAttribute("aria-pressed", isListening);
    this.#gainControl.hidden = !isListening;
    this.#message.textContent = "";
  }

  #applyGain() {
    this.#gainLabel.textContent = `Gain ${this.#gainSlider.value} dB`;
    this.#session.amplifier.gain.value = 10 ** (this.#gainSlider.value / 20);
  }

  async #fetchChunk(session) {
    const url = buildApiUrl("live/audio", { source: this.#source, cursor: session.cursor });
    try {
      const response = await fetchResponse(url, { timeoutMs: TIMEOUT_MS });
      const getHeader = (name) => Number(response.headers.get(name));
      const integers = new Int16Array(await response.arrayBuffer());
      if (session !== this.#session) return;
      [session.cursor, this.#message.textContent] = [getHeader("x-cursor"), ""];
      if (!integers.length) return;
      const scale = getHeader("x-scale");
      const samples = Float32Array.from(integers, (value) => value * scale);
      if (!this.#isGainSet) this.#setInitialGain(samples);
      scheduleChunk(session, samples, getHeader("x-max-delay-s"));
    } catch (error) {
      if (session === this.#session) this.#message.textContent = error.message;
    }
  }

  /** Hydrophone levels vary by 60 dB between stations, so no fixed gain suits them all. */
  #setInitialGain(samples) {
    const mean = samples.reduce((sum, value) => sum + value, 0) / samples.length;
    const power = samples.reduce((sum, value) => sum + (value - mean) ** 2, 0) / samples.length;
    this.#gainSlider.value = Math.min(INITIAL_LEVEL_DBFS - 10 * Math.log10(power), MAX_GAIN_DB);
    this.#isGainSet = true;
    this.#applyGain();
  }
}

/** Append `samples` to the playback queue, or replace it if that would exceed `maxDelayS`. */
function scheduleChunk(session, samples, maxDelayS) {
  const { context, input, nodes } = session;
  const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE_HZ });
  buffer.copyToChannel(samples, 0);
  const queuedS = session.endS - context.currentTime;
  if (queuedS <= 0 || queuedS + buffer.duration > maxDelayS) {
    for (const node of nodes) node.stop();
    const delayS = Math.min(JITTER_BUFFER_S, Math.max(maxDelayS - buffer.duration, 0));
    session.endS = Math.ceil((context.currentTime + delayS) * RATE_HZ) / RATE_HZ;
  }
  const node = new AudioBufferSourceNode(context, { buffer });
  node.onended = () => nodes.delete(node);
  nodes.add(node);
  node.connect(input);
  node.start(session.endS);
  session.endS += buffer.duration;
}
