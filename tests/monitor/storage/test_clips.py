import shutil
from contextlib import closing

import numpy as np
import pytest

from orca_monitor.settings.schema import RecordsSettings
from orca_monitor.storage.clips import (
    OTHER_SPECIES,
    RESERVE_BYTES,
    RETAINED_SUPPRESSED_COUNT,
    Clip,
    ClipStore,
    NoClipSpaceError,
    apply_retention,
)
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.storage.writer import StoreWriter
from tests.support.stations import NOON_NS

MINUTE_NS, YEAR_NS = 60 * 10**9, 365 * 86_400 * 10**9


class PopulatedStore:
    """A store with one segment and clip per minute, whose ids are their indexes."""

    def __init__(self, directory, store):
        self.directory, self.store, self.clips = (
            directory,
            store,
            ClipStore(directory, store, 10**9),
        )

    def add_segments(self, count, suppressed=()):
        for index in range(count):
            start_ns = NOON_NS + index * MINUTE_NS
            row = {"id": str(index), "source": "a", "stream": 1, "start_ns": start_ns}
            row["end_ns"] = start_ns + 10**9
            zeros = ("start_s", "end_s", "channel", "score", "continues", "simulated", "model")
            self.store.upsert_row("segments", row | dict.fromkeys(zeros, 0))
            clip = Clip([np.zeros(80, np.float32)], 8_000, 0)
            self.clips.write_clip(
                row | {"offset_s": 0, "suppressed": index in suppressed}, clip, b"frames"
            )
        self.store.commit()

    def add_reviews(self, *indexes):
        for index in indexes:
            self.store.upsert_row(
                "reviews", {"id": str(index), "verdict": "rejected", "reviewed_ns": 0}
            )
        self.store.commit()

    def get_clip_ids(self):
        self.store.commit()
        listed = sorted(int(row[0]) for row in self.store.select_rows("SELECT id FROM clips"))
        for pattern in ("clips/*/*", "frames/*/*"):
            assert sorted(int(path.stem) for path in self.directory.glob(pattern)) == listed
        return listed


@pytest.fixture
def populated(tmp_path):
    with closing(StoreWriter(tmp_path / STORE_NAME)) as store:
        yield PopulatedStore(tmp_path, store)


def test_reviewed_clips_are_exempt_from_size_limit(populated):
    populated.add_segments(130)
    populated.add_reviews(*range(120))
    populated.clips.evict_clips(populated.clips.total_bytes // 130 * 3)
    assert populated.get_clip_ids() == [*range(120), 127, 128, 129]


def test_reviewed_and_noted_clips_and_their_segments_do_not_expire(populated):
    populated.add_segments(8)
    for note_id, (start, end) in enumerate([(3, 4.5), (6, None)]):
        times = {
            "start_ns": NOON_NS + start * MINUTE_NS,
            "end_ns": end and NOON_NS + int(end * MINUTE_NS),
        }
        populated.store.upsert_row(
            "notes", {"id": note_id, "source": "a", "behaviors": "[]", **times}
        )
    populated.add_reviews(1)
    apply_retention(
        populated.store, populated.clips, RecordsSettings(keep_days=1), NOON_NS + YEAR_NS
    )
    assert populated.get_clip_ids() == [1, 3, 4]
    assert sorted(row[0] for row in populated.store.select_rows("SELECT id FROM segments")) == [
        "1",
        "3",
        "4",
    ]


def test_suppressed_clips_are_evicted_first_except_the_latest(populated):
    count = RETAINED_SUPPRESSED_COUNT + 4
    populated.add_segments(count, suppressed=range(2, count))
    populated.clips.evict_clips(populated.clips.total_bytes // count * (count - 3))
    assert populated.get_clip_ids() == [1, *range(4, count)]


def write_clip(clips, index, suppressed=0):
    times = {"start_ns": NOON_NS, "end_ns": NOON_NS, "offset_s": 0}
    row = {"id": str(index), "source": "a", "stream": 1, "suppressed": suppressed, **times}
    clips.write_clip(row, Clip([np.zeros(80, np.float32)], 8_000, 0), b"frames")


def test_other_species_use_free_quota_and_never_evict_orca_clips(populated):
    populated.add_segments(2)
    clips = ClipStore(populated.directory, populated.store, populated.clips.total_bytes * 2)
    for index in range(2, 8):
        write_clip(clips, index, OTHER_SPECIES)
    assert populated.get_clip_ids() == [0, 1, 6, 7]
    write_clip(clips, 8)
    write_clip(clips, 9)
    with pytest.raises(NoClipSpaceError):
        write_clip(clips, 10, OTHER_SPECIES)
    assert populated.get_clip_ids() == [0, 1, 8, 9]


@pytest.mark.parametrize(
    ("missing_clip_count", "evicted_ids"), [(1, ["0", "1"]), (3, list("0123")), (4, [])]
)
def test_clips_are_evicted_only_if_that_restores_the_reserve(
    populated, monkeypatch, missing_clip_count, evicted_ids
):
    populated.add_segments(4)
    free_bytes = RESERVE_BYTES - missing_clip_count * populated.clips.total_bytes // 4
    usage = shutil.disk_usage(populated.directory)._replace(free=free_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    evictions = []
    clips = ClipStore(
        populated.directory, populated.store, 10**9, lambda row, _: evictions.append(row["id"])
    )
    with pytest.raises(NoClipSpaceError):
        write_clip(clips, 4, OTHER_SPECIES)
    write_clip(clips, 5)
    assert evictions == evicted_ids
    assert populated.get_clip_ids() == [*range(len(evicted_ids), 4), 5]
