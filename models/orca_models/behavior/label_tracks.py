"""Derive a recording's segments from the user's Audacity label tracks."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from orca_models.labels.annotations import Span
from orca_models.labels.formats.audacity import (
    iter_track_labels,
    read_label_track,
)
from orca_models.labels.recordings import RecordingLocator, list_files
from orca_models.labels.vocabulary import UNLABELED, LabelClass, Vocabulary
from orca_monitor.analysis.segmentation import DetectedInterval, SegmentClosed, Segmenter
from orca_monitor.errors import OrcaError, UsageError

_TIME_BASE_HZ = 1_000_000
_SEQUENCE_NUMBER = re.compile(r"(segment|seg)?[\W_\d]*(?<!\?)", re.IGNORECASE)


class LabelTracks:
    """The .txt files under `track_path`, each named like a recording under `audio_path`."""

    def __init__(self, track_path: Path, audio_path: Path, label_mappings: Sequence[str]) -> None:
        self._track_path = track_path
        self._vocabulary = Vocabulary([f"{UNLABELED}=orca", *label_mappings])
        self._tracks: dict[Path, list[Path]] = {}
        locator = RecordingLocator(audio_path, skip_missing=True)
        for path in list_files(track_path) if track_path.is_dir() else [track_path]:
            if path.suffix.lower() == ".txt" and (
                recording := locator.find_recording_for_label_file(path)
            ):
                self._tracks.setdefault(recording, []).append(path)
        if not self._tracks:
            raise UsageError(
                f"--audacity {track_path}: found no label tracks; "
                "name each .txt file like its recording"
            )

    def read_intervals(self, recording: Path) -> tuple[list[Span], list[Span]]:
        """Return the segments by the gap rule, and every annotation that may be an orca."""
        if recording not in self._tracks:
            raise OrcaError(
                f"{recording}: no label track; add {recording.stem}.txt to {self._track_path}"
            )
        labels = sorted(chain.from_iterable(map(self._iter_orca_labels, self._tracks[recording])))
        segmenter, events, previous_end = Segmenter(_TIME_BASE_HZ), [], 0
        for span, label_class in labels:
            start, end = (round(time_s * _TIME_BASE_HZ) for time_s in span)
            if label_class is not LabelClass.IGNORE and end > previous_end:  # They may overlap.
                events += segmenter.add_detection(DetectedInterval(max(start, previous_end), end))
                previous_end = end
        events += segmenter.close_segment()
        intervals = (event.interval for event in events if isinstance(event, SegmentClosed))
        segments = [(i.start / _TIME_BASE_HZ, i.end / _TIME_BASE_HZ) for i in intervals]
        return segments, [span for span, _ in labels]

    def _iter_orca_labels(self, path: Path) -> Iterator[tuple[Span, LabelClass]]:
        for row, (start_s, end_s), text in iter_track_labels(read_label_track(path)):
            raw_label = "" if _SEQUENCE_NUMBER.fullmatch(text) else text
            label_class = self._vocabulary.require_class(raw_label, row.location)
            if label_class.may_be_orca:
                if end_s <= start_s and label_class is not LabelClass.IGNORE:
                    raise row.create_error(
                        f"the label at {start_s:g} s has no duration; extend it over the whole call"
                    )
                yield (start_s, end_s), label_class
