// Player for one segment: its spectrogram, audio, predictions and review.

import { buildApiUrl, fetchBody, getSegmentPath } from "../api.js";
import {
  createElement,
  createIcon,
  createIconButton,
  renderIfChanged,
  setChildren,
} from "../dom.js";
import {
  formatBehavior,
  formatCount,
  formatDateWithYear,
  formatFileOffset,
  formatSegmentDate,
  formatSegmentTime,
  formatSpecies,
} from "../format.js";
import { renderBearing } from "./bearing.js";
import { ClipView } from "./clip_view.js";
import { buildReviewUrl, isInterrupted, renderBadges } from "./segment_list.js";
import { getPendingReview } from "./verdicts.js";

const END_TOLERANCE_S = 0.02;

export class Player {
  /** A page may move this below its buttons, since only some segments have a bearing. */
  bearingElement = createElement(".segment-bearing");
  #audio = createElement("audio");
  #playButton = createElement(
    "button.play",
    { "aria-label": "Play", onclick: () => this.togglePlayback() },
    createIcon("play"),
  );
  #details = createElement(".details");
  #clipView;
  #segment = null;
  #audioUrl = null;
  #stopS = Infinity;

  /** `onStep(offset)` is called by the Previous and Next buttons. */
  constructor(signal, onStep) {
    this.#clipView = new ClipView((seconds) => this.play(seconds), signal);
    const transport = createElement(
      ".transport",
      createIconButton("Previous", "previous", () => onStep(-1)),
      this.#playButton,
      createIconButton("Next", "next", () => onStep(1)),
    );
    this.element = createElement(
      ".player",
      { hidden: true },
      createElement(".player-header", this.#details, transport),
      this.#clipView.element,
      this.bearingElement,
      this.#audio,
    );
    for (const type of ["play", "pause", "emptied"])
      this.#audio.addEventListener(type, () => this.#syncPlaybackState());
    signal.addEventListener("abort", () => this.#unloadAudio());
  }

  /** Showing the same segment again does not interrupt playback. */
  showSegment(segment) {
    const isSameClip = segment?.id === this.#segment?.id && segment?.clip === this.#segment?.clip;
    this.#segment = segment && { ...segment };
    this.element.hidden = !segment;
    if (!isSameClip) this.#unloadAudio();
    if (isSameClip && segment?.clip) this.#clipView.updateSegment(segment);
    else
      this.#clipView.loadSegment(
        segment,
        segment && !segment.clip ? describeMissingClip(segment) : "",
      );
    renderIfChanged(
      this.bearingElement,
      segment?.bearing ?? null,
      (bearing) => bearing && renderBearing(bearing),
    );
    if (!segment) return;
    renderIfChanged(this.#details, [segment, getPendingReview(segment.id)], () =>
      renderDetails(segment),
    );
    this.#playButton.disabled = !segment.clip;
  }

  revealCall(call) {
    this.#clipView.revealCall(call);
  }

  togglePlayback() {
    return this.#audio.paused ? this.play() : this.#audio.pause();
  }

  /** Play to the end of the selection or view: from `fromS`, the paused position or its start. */
  async play(fromS) {
    const { id, clip } = this.#segment ?? {};
    if (!clip) return;
    const audio = this.#audio;
    if (!this.#audioUrl) {
      // A blob is seekable without range requests.
      const blob = await fetchBody(buildApiUrl(getSegmentPath(id, "sound")), {}, "blob");
      if (id !== this.#segment?.id) return;
      audio.src = this.#audioUrl ??= URL.createObjectURL(blob);
    }
    const [startS, stopS] = this.#clipView.playbackInterval;
    const canResume =
      stopS === this.#stopS &&
      !audio.ended &&
      audio.currentTime >= startS &&
      audio.currentTime < stopS - END_TOLERANCE_S;
    this.#stopS = stopS;
    if (fromS != null || !canResume) audio.currentTime = fromS ?? startS;
    // Loading another segment aborts playback.
    await audio.play().catch(() => this.#syncPlaybackState());
  }

  #unloadAudio() {
    URL.revokeObjectURL(this.#audioUrl);
    this.#audioUrl = null;
    this.#audio.removeAttribute("src");
    this.#audio.load();
  }

  #syncPlaybackState() {
    const audio = this.#audio;
    setChildren(this.#playButton, createIcon(audio.paused ? "play" : "pause"));
    this.#playButton.setAttribute("aria-label", audio.paused ? "Play" : "Pause");
    const movePlayhead = () => {
      if (audio.currentTime >= this.#stopS) audio.pause();
      this.#clipView.showPlayhead(this.#audioUrl && !audio.ended ? audio.currentTime : null);
      if (!audio.paused) requestAnimationFrame(movePlayhead);
    };
    movePlayhead();
  }
}

function describeMissingClip(segment) {
  if (isInterrupted(segment)) return "The station stopped during this segment, so it has no clip.";
  return segment.unfinished
    ? "This segment has not ended, so it has no clip yet."
    : "The clip of this segment was not retained.";
}

function renderDetails(segment) {
  const details = [
    `${segment.seconds.toFixed(1)} s`,
    `score ${segment.score.toFixed(2)}`,
    formatSpecies(segment),
    segment.pulsed_call_count > 0 && formatCount(segment.pulsed_call_count, "pulsed call"),
    segment.whistle_count > 0 && formatCount(segment.whistle_count, "whistle"),
    `channel ${segment.channel}`,
    formatBehavior(segment),
    segment.file?.has_time && `${segment.file.name} at ${formatFileOffset(segment.file.offset_s)}`,
  ];
  const clipLink = { href: buildApiUrl(getSegmentPath(segment.id, "clip")), download: true };
  const title = `${formatSegmentDate(segment, formatDateWithYear)}, ${formatSegmentTime(segment)}`;
  return [
    createElement("h3", title, renderBadges(segment)),
    createElement(
      "p.muted",
      details.filter(Boolean).join(" · "),
      segment.clip && [" · ", createElement("a", clipLink, "FLAC")],
    ),
    createElement("a.button.to-review", { href: buildReviewUrl(segment) }, "Review it"),
  ];
}
