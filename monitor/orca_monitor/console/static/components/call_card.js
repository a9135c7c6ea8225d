// One call of a search: its spectrogram, audio, type and review, and a checkbox.

import { buildAddress } from "../address.js";
import { buildApiUrl, fetchBody, getJson, getSegmentPath } from "../api.js";
import {
  createElement,
  createIcon,
  createIconButton,
  renderIfChanged,
  setChildren,
  toCssPercent,
} from "../dom.js";
import { formatDateWithYear, formatSegmentDate, formatSegmentTime } from "../format.js";
import { station } from "../station.js";
import { buildReviewUrl, renderBadges } from "./segment_list.js";
import { decodeLevels, drawSpectrogram } from "./spectrogram.js";
import { getPendingReview } from "./verdicts.js";

/** Calls up to this long share one time scale, so that their shapes can be compared. */
const MIN_VIEW_S = 3;
const MARGIN_S = 0.3;
const CONTRAST = 2;

/** `callIndex` selects one call of the segment as the example. */
export const buildSimilarUrl = ({ id, source }, callIndex = null) =>
  buildAddress("similar", { source, segment: id, call: callIndex === null ? null : callIndex + 1 });

/** Plays one excerpt at a time. */
export class ExcerptPlayer {
  element = createElement("audio");
  #activeButton = null;

  constructor(signal) {
    this.element.onended = () => this.#stop();
    signal.addEventListener("abort", () => this.#stop());
  }

  /** Play `url`, or stop if `button` started the current playback. */
  async togglePlayback(button, url) {
    const wasActive = button === this.#activeButton;
    this.#stop();
    if (wasActive) return;
    showPlaybackState((this.#activeButton = button), true);
    const blob = await fetchBody(url, {}, "blob").catch((error) => {
      if (button === this.#activeButton) this.#stop();
      throw error;
    });
    if (button !== this.#activeButton) return;
    this.element.src = URL.createObjectURL(blob);
    // Playing another excerpt aborts this one.
    await this.element.play().catch(() => button === this.#activeButton && this.#stop());
  }

  #stop() {
    if (this.#activeButton) showPlaybackState(this.#activeButton, false);
    this.#activeButton = null;
    this.element.pause();
    URL.revokeObjectURL(this.element.src);
  }
}

function showPlaybackState(button, isPlaying) {
  setChildren(button, createIcon(isPlaying ? "pause" : "play"));
  button.ariaLabel = button.title = isPlaying ? "Stop" : "Play";
}

export class CallCard {
  #canvas = createElement("canvas", { role: "img", "aria-label": "Spectrogram of the call" });
  #marker = createElement(".call-marker", { hidden: true });
  #message = createElement(".overlay", { hidden: true });
  #details = createElement(".call-details");
  #spectrogram = null;

  /** `call` is as the API returns it. `onToggle(event)` is called for a click on the checkbox. */
  constructor(call, segment, player, onToggle, signal) {
    this.call = call;
    const title = `${formatSegmentTime(segment)}, ${formatSegmentDate(segment, formatDateWithYear)}`;
    const [startS, endS] = [call.start_s, call.end_s].map((timeS) => segment.offset_s + timeS);
    const soundUrl = buildApiUrl(getSegmentPath(call.id, "sound"), {
      start_s: Math.max(startS - MARGIN_S, 0),
      end_s: endS + MARGIN_S,
    });
    const playButton = createIconButton("Play", "play", () =>
      player.togglePlayback(playButton, soundUrl),
    );
    playButton.disabled = !segment.clip;
    this.checkbox = createElement("input", {
      type: "checkbox",
      "aria-label": `Select call ${call.call_index + 1} of ${title}`,
      onclick: onToggle,
    });
    const similarLink = { href: buildSimilarUrl(segment, call.call_index) };
    this.element = createElement(
      "li.call-card",
      createElement("label", this.#canvas, this.#marker, this.#message, this.checkbox),
      createElement(".call-summary", playButton, this.#details),
      createElement(
        "small.call-links",
        createElement("a", { href: buildReviewUrl(segment), title }, title),
        station.sources.length > 1 && createElement("span.muted", segment.source),
        createElement("a", similarLink, "Find similar"),
      ),
    );
    addEventListener("themechange", () => this.#drawLevels(), { signal });
    if (!segment.clip) this.#showMessage("The clip was not retained.");
    else this.#loadWhenVisible(startS, endS, signal);
  }

  showSegment(segment) {
    const { similarity, start_s: startS, end_s: endS } = this.call;
    const centerS = (startS + endS) / 2;
    const index = segment.calls.length
      ? segment.calls.findIndex((call) => call.start_s <= centerS && centerS <= call.end_s)
      : 0;
    const [reviewedType, predictedType] = [
      segment.review?.types[index],
      segment.calls[index]?.label,
    ];
    const hasPrediction = predictedType && predictedType !== "unknown";
    renderIfChanged(this.#details, [segment, similarity, getPendingReview(segment.id)], () => [
      reviewedType
        ? createElement("b.call-type", reviewedType)
        : createElement("span.call-type.muted", hasPrediction ? `${predictedType}?` : "No type"),
      similarity != null &&
        createElement("span.similarity", { title: "Similarity" }, similarity.toFixed(2)),
      createElement(".chips", renderBadges({ ...segment, simulated: false })),
    ]);
  }

  #loadWhenVisible(startS, endS, signal) {
    const observer = new IntersectionObserver((entries) => {
      if (!entries.some(({ isIntersecting }) => isIntersecting)) return;
      observer.disconnect();
      this.#loadSpectrogram(startS, endS, signal).catch(({ message }) =>
        this.#showMessage(message),
      );
    });
    observer.observe(this.element);
  }

  async #loadSpectrogram(startS, endS, signal) {
    const viewS = Math.max(endS - startS + 2 * MARGIN_S, MIN_VIEW_S);
    const viewStartS = Math.max((startS + endS - viewS) / 2, 0);
    const path = getSegmentPath(this.call.id, "spectrogram");
    const region = { start_s: viewStartS, end_s: viewStartS + viewS };
    this.#spectrogram = await getJson(path, region, { signal });
    this.#canvas.style.width = toCssPercent((this.#spectrogram.end_s - viewStartS) / viewS);
    this.#marker.style.left = toCssPercent((startS - viewStartS) / viewS);
    this.#marker.style.width = toCssPercent((endS - startS) / viewS);
    this.#marker.hidden = false;
    this.#drawLevels();
  }

  #drawLevels() {
    const spectrogram = this.#spectrogram;
    if (spectrogram)
      drawSpectrogram(this.#canvas, decodeLevels(spectrogram), spectrogram.rows, CONTRAST);
  }

  #showMessage(textContent) {
    Object.assign(this.#message, { textContent, hidden: false });
  }
}
