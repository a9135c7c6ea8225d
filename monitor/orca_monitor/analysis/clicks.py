"""Link transients into echolocation click trains, and classify them by inter-click interval.

Each link scores the log-likelihood ratio of "the interval repeats" against "transients of this
level arrive at random", so snapping shrimp need no threshold of their own: the denser they are,
the lower a coincidence scores. The classes follow Holt et al. 2019 (doi:10.1121/1.5133388).
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from orca_monitor.dsp.transients import Transients, measure_bandwidth_hz, measure_onset_db
from orca_monitor.types import Floats

ClickKind = Literal["slow", "fast", "buzz"]
CLICK_KINDS: tuple[ClickKind, ...] = "slow", "fast", "buzz"
MAX_BUZZ_INTERVAL_S, MAX_FAST_INTERVAL_S, MAX_INTERVAL_S = 0.01, 0.1, 1.5
MAX_PULSE_INTERVAL_S = 0.0041
"""A pulsed call is a click series at 250 Hz or more."""
MIN_CLICK_COUNT, MIN_DURATION_S = 6, 0.25
"""Many calls begin with a shorter burst of pulses at the rate of a buzz."""
MIN_SCORE, MIN_RAPID_SCORE = 7.5, 11.0
"""Coincidences are more probable at short intervals, so rapid trains need a higher score."""
SEARCH_COUNT, SUCCESSOR_COUNT = 24, 4
"""A click's successor is one of the first 4 of a similar level among the next 24 transients."""
MAX_LEVEL_RATIO = 2.5
JITTER = 0.07
"""The scale of the Laplace distribution of the log ratio of consecutive intervals."""
MISSED_CLICK_PENALTY, MIN_LINK_SCORE = 3.0, -3.0
MAX_PAUSE_INTERVALS = 4
MIN_BANDWIDTH_HZ, MIN_BUZZ_BANDWIDTH_HZ, MIN_REGULAR_BANDWIDTH_HZ = 1_800, 3_400, 4_000
CALL_LIKE_INTERVAL_S, CALL_LIKE_DURATION_S, MIN_CALL_LIKE_BANDWIDTH_HZ = 0.0044, 0.4, 5_000
"""A more rapid or shorter train may be part of a pulsed call, whose pulses are narrower in band."""
MAINS_PERIODS_S = np.array([1 / 120, 1 / 100, 1 / 60, 1 / 50])
MAINS_TOLERANCE, MAX_MAINS_FRACTION = 0.005, 0.35
MAX_MAINS_COHERENCE, MIN_COHERENCE_COUNT = 0.6, 30
"""The mean resultant length of the clicks' phases in the mains cycle, and the clicks it needs."""
MAX_MISSED_FRACTION, MAX_LEVEL_STEP = 0.12, 0.25
"""The fraction of links that skip a click, and the median change in log level between clicks."""
MIN_ONSET_DB = 7.0
MAX_CLOCK_IQR, MAX_SHAFT_IQR, MIN_SHAFT_DURATION_S = 0.003, 0.03, 9.5
"""Interquartile range over median of the interval, for a clocked source and a propeller shaft."""


@dataclass(frozen=True, slots=True)
class ClickTrain:
    """A train from its first click to its last, in `channel` (1-based)."""

    start_s: float
    end_s: float
    click_count: int
    median_interval_s: float
    kind: ClickKind
    channel: int

    @classmethod
    def from_times(cls, times_s: NDArray[np.float64], channel: int) -> Self:
        interval_s = round(float(np.median(np.diff(times_s))), 6)
        kind = CLICK_KINDS[
            (interval_s <= MAX_FAST_INTERVAL_S) + (interval_s <= MAX_BUZZ_INTERVAL_S)
        ]
        start_s, end_s = round(float(times_s[0]), 6), round(float(times_s[-1]), 6)
        return cls(start_s, end_s, len(times_s), interval_s, kind, channel)


@dataclass(frozen=True, slots=True, eq=False)
class ClickSequence:
    """The click times of a train. A higher `score` is less likely to be a coincidence."""

    times_s: NDArray[np.float64]
    score: float
    channel: int


def find_click_sequences(channels: list[Transients], rate_hz: int) -> list[ClickSequence]:
    """Return the trains in time order. Of trains that overlap, only the top score is retained.

    This removes echoes and the copies in other channels, and merges simultaneous animals.
    """
    candidates = [
        ClickSequence(transients.times_s[indices], score, channel)
        for channel, transients in enumerate(channels, 1)
        for score, indices in _find_chains(transients)
        if _is_echolocation(transients, indices, score, rate_hz)
    ]
    retained: list[ClickSequence] = []
    for candidate in sorted(candidates, key=lambda sequence: -sequence.score):
        if not any(_are_simultaneous(candidate.times_s, other.times_s) for other in retained):
            retained.append(candidate)
    return _join_fragments(sorted(retained, key=lambda sequence: sequence.times_s[0]))


def _are_simultaneous(first_s: NDArray[np.float64], second_s: NDArray[np.float64]) -> bool:
    overlap_s = min(first_s[-1], second_s[-1]) - max(first_s[0], second_s[0])
    return bool(overlap_s > 0.3 * (first_s[-1] - first_s[0]))


def _join_fragments(sequences: list[ClickSequence]) -> list[ClickSequence]:
    """Join consecutive sequences of similar intervals that a few masked clicks separate."""
    joined = sequences[:1]
    for sequence in sequences[1:]:
        previous = joined[-1]
        low_s, high_s = sorted(
            float(np.median(np.diff(times_s))) for times_s in (previous.times_s, sequence.times_s)
        )
        pause_s = sequence.times_s[0] - previous.times_s[-1]
        if high_s < 1.5 * low_s and pause_s < min(MAX_PAUSE_INTERVALS * high_s, MAX_INTERVAL_S):
            later_s = sequence.times_s[sequence.times_s > previous.times_s[-1]]
            joined[-1] = ClickSequence(
                np.append(previous.times_s, later_s), previous.score, previous.channel
            )
        else:
            joined.append(sequence)
    return joined


def _find_chains(transients: Transients) -> list[tuple[float, list[int]]]:
    """Return the (score, transient indices) of the best chains that share no transient."""
    if len(transients.times_s) < MIN_CLICK_COUNT:
        return []
    successors, intervals_s = _find_successors(transients)
    # An edge is a flat index into `successors`. Dynamic programming runs backward.
    totals, next_edges = [0.0] * successors.size, [-1] * successors.size
    for edge, next_edge, score in zip(*_score_links(successors, intervals_s), strict=True):
        if (total := score + totals[next_edge]) > totals[edge]:
            totals[edge], next_edges[edge] = total, next_edge
    scores, targets = np.array(totals), successors.ravel()
    edges = np.flatnonzero(scores >= MIN_SCORE)
    chains, is_used = [], np.zeros(len(successors), np.bool_)
    for first_edge in edges[np.argsort(-scores[edges], kind="stable")].tolist():
        edge, indices, score = first_edge, [first_edge // SUCCESSOR_COUNT], 0.0
        if is_used[indices[0]]:
            continue
        while edge >= 0 and not is_used[targets[edge]]:
            indices.append(int(targets[edge]))
            score, edge = totals[first_edge] - totals[edge], next_edges[edge]
        if score >= MIN_SCORE:
            is_used[indices] = True
            chains.append((score, indices))
    return chains


def _find_successors(transients: Transients) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return each transient's candidate successors and the intervals to them, NaN if none.

    Column k has k transients of a similar or higher level in between.
    """
    times_s, peaks = transients.times_s, transients.peaks
    padded = np.concatenate([peaks[1:], np.zeros(SEARCH_COUNT, np.float32)])
    following = np.lib.stride_tricks.sliding_window_view(padded, SEARCH_COUNT)
    is_similar = following > (peaks / np.float32(MAX_LEVEL_RATIO))[:, None]
    rows = np.arange(len(peaks))
    successors = np.empty((len(peaks), SUCCESSOR_COUNT), np.int64)
    for column in successors.T:
        offsets = is_similar.argmax(axis=1)
        column[:] = np.where(is_similar[rows, offsets], rows + 1 + offsets, rows)
        is_similar[rows, offsets] = False
    intervals_s = times_s[successors] - times_s[:, None]
    is_valid = (intervals_s > 0) & (intervals_s <= MAX_INTERVAL_S)
    is_valid &= peaks[successors] < MAX_LEVEL_RATIO * peaks[:, None]
    return successors, np.where(is_valid, intervals_s, np.nan)


def _score_links(
    successors: NDArray[np.int64], intervals_s: NDArray[np.float64]
) -> tuple[list[int], list[int], list[float]]:
    """Return the (edge, next edge, score) columns of the plausible links, last edge first."""
    log_intervals = np.log(intervals_s).astype(np.float32)
    edges = np.flatnonzero(~np.isnan(log_intervals))[::-1]
    targets = successors.ravel()[edges]
    deviations = np.abs(log_intervals[targets] - log_intervals.ravel()[edges, None]) / JITTER
    missed_click_costs = np.abs(deviations - np.float32(np.log(2) / JITTER)) + MISSED_CLICK_PENALTY
    # With k transients in between, there are k + 1 candidates for one near the predicted time.
    priors = -np.log(2 * JITTER * np.arange(1, SUCCESSOR_COUNT + 1, dtype=np.float32))
    scores = priors - np.minimum(deviations, missed_click_costs)
    links = np.flatnonzero(scores > MIN_LINK_SCORE)
    rows, columns = np.divmod(links, SUCCESSOR_COUNT)
    next_edges = targets[rows] * SUCCESSOR_COUNT + columns
    return edges[rows].tolist(), next_edges.tolist(), scores.ravel()[links].tolist()


def _is_echolocation(
    transients: Transients, indices: list[int], score: float, rate_hz: int
) -> bool:
    """Reject coincidences, pulsed calls, echosounders, propellers and electrical interference."""
    intervals_s = np.diff(transients.times_s[indices])
    duration_s = intervals_s.sum()
    if len(indices) < MIN_CLICK_COUNT or duration_s < MIN_DURATION_S:
        return False
    low_s, median_s, high_s = np.quantile(intervals_s, [0.25, 0.5, 0.75]).tolist()
    relative_iqr = (high_s - low_s) / median_s
    if (
        (median_s <= MAX_FAST_INTERVAL_S and score < MIN_RAPID_SCORE)
        or high_s <= MAX_PULSE_INTERVAL_S
        or (relative_iqr < MAX_SHAFT_IQR and duration_s >= MIN_SHAFT_DURATION_S)
        or _is_mains_locked(intervals_s, rate_hz)
        or _is_mechanical_rattle(intervals_s, transients.peaks[indices], relative_iqr)
    ):
        return False
    waveforms = np.array([transients.waveforms[i] for i in indices[:: len(indices) // 32 + 1]])
    min_bandwidth_hz = (
        MIN_BUZZ_BANDWIDTH_HZ if median_s <= MAX_BUZZ_INTERVAL_S else MIN_BANDWIDTH_HZ
    )
    if relative_iqr < MAX_CLOCK_IQR:
        min_bandwidth_hz = MIN_REGULAR_BANDWIDTH_HZ
    if low_s <= CALL_LIKE_INTERVAL_S or duration_s < CALL_LIKE_DURATION_S:
        min_bandwidth_hz = MIN_CALL_LIKE_BANDWIDTH_HZ
    return (
        measure_bandwidth_hz(waveforms, rate_hz) >= min_bandwidth_hz
        and measure_onset_db(waveforms) >= MIN_ONSET_DB
    )


def _is_mains_locked(intervals_s: NDArray[np.float64], rate_hz: int) -> bool:
    """Return whether `intervals_s` match a mains period, or the clicks keep their phase in one."""
    phasors = np.exp(2j * np.pi * np.cumsum(intervals_s)[:, None] / MAINS_PERIODS_S)
    coherence = np.abs(phasors.mean(axis=0)).max()
    if len(intervals_s) >= MIN_COHERENCE_COUNT and coherence > MAX_MAINS_COHERENCE:
        return True
    tolerances_s = np.maximum(MAINS_TOLERANCE * MAINS_PERIODS_S, 1.01 / rate_hz)
    is_locked = np.abs(intervals_s[:, None] - MAINS_PERIODS_S) <= tolerances_s
    return bool(is_locked.any(axis=1).mean() > MAX_MAINS_FRACTION)


def _is_mechanical_rattle(
    intervals_s: NDArray[np.float64], peaks: Floats, relative_iqr: float
) -> bool:
    """Return whether `peaks` vary widely, and `intervals_s` omit pulses or are nearly constant."""
    is_missed = np.abs(np.diff(np.log2(intervals_s))) > 0.5
    level_step = np.median(np.abs(np.diff(np.log(peaks))))
    is_mechanical = is_missed.mean() > MAX_MISSED_FRACTION or relative_iqr < MAX_SHAFT_IQR
    return bool(is_mechanical and level_step > MAX_LEVEL_STEP)
