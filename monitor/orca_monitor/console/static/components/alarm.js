// An optional alarm that sounds on every page, from the start of an encounter until it is silenced.

import { createElement, createIcon } from "../dom.js";
import { station } from "../station.js";

const RATE_HZ = 24_000;
const BEEP_S = 0.2;
/** One frequency for each `BEEP_S` of the repeating pattern. Zero is a pause. */
const PATTERN_HZ = [880, 1175, 880, 1175, 0, 0, 0, 0];

class Alarm {
  #context = null;
  #node = null;
  #knownEncounterIds = null;
  #text = createElement("span");
  /** Shown while the alarm sounds, or while the browser would keep it silent. */
  element = createElement(
    "button.banner.alarm",
    { hidden: true, onclick: () => this.#stopRinging() },
    createIcon("bell"),
    this.#text,
  );

  constructor() {
    station.addEventListener("live", () => this.#checkEncounters());
    // A browser allows sound only after an interaction with the page.
    addEventListener("click", () => this.#prepareAudio());
  }

  get #isEnabled() {
    return localStorage.getItem("alarm") === "on";
  }

  createSwitch() {
    const onchange = ({ target }) => {
      localStorage.setItem("alarm", target.checked ? "on" : "off");
      this.#prepareAudio();
      this.#stopRinging();
      if (target.checked) this.#playPattern(false); // A sample, for setting the volume.
    };
    return createElement(
      "label.switch",
      createElement("input", { type: "checkbox", checked: this.#isEnabled, onchange }),
      "Alarm when an encounter starts",
    );
  }

  #prepareAudio() {
    if (this.#isEnabled) (this.#context ??= new AudioContext()).resume();
  }

  #checkEncounters() {
    const present = station.sources.filter(({ status }) => status?.encounter);
    // Encounters that were under way when the page loaded are not announced.
    this.#knownEncounterIds ??= new Set(present.map(({ status }) => status.encounter));
    const started = present.filter(({ status }) => !this.#knownEncounterIds.has(status.encounter));
    for (const { status } of started) this.#knownEncounterIds.add(status.encounter);
    // A retracted encounter is announced again if it is reinstated.
    if (station.sources.every(({ status }) => status && !status.encounter))
      this.#knownEncounterIds.clear();
    if (this.#isEnabled) this.#context ??= new AudioContext();
    if (started.length && this.#isEnabled) {
      this.#node ??= this.#playPattern(true);
      this.#text.textContent = `Orcas at ${started.map(({ name }) => name).join(", ")}. Tap to silence the alarm.`;
    }
    if (!this.#node) this.#text.textContent = "Tap to allow the alarm to sound.";
    this.element.hidden = !this.#node && !(this.#isEnabled && this.#context.state !== "running");
  }

  #playPattern(loop) {
    const beepLength = BEEP_S * RATE_HZ;
    const buffer = new AudioBuffer({ length: PATTERN_HZ.length * beepLength, sampleRate: RATE_HZ });
    const samples = buffer.getChannelData(0);
    for (let index = 0; index < samples.length; index++) {
      const phase = (2 * Math.PI * PATTERN_HZ[Math.floor(index / beepLength)] * index) / RATE_HZ;
      samples[index] = 0.7 * Math.sin(phase) * Math.sin((Math.PI * index) / beepLength);
    }
    const node = new AudioBufferSourceNode(this.#context, { buffer, loop });
    node.connect(this.#context.destination);
    node.start();
    return node;
  }

  #stopRinging() {
    this.#node?.stop();
    this.#node = null;
    this.element.hidden = true;
  }
}

export const alarm = new Alarm();
