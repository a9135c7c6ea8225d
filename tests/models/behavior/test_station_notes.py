from datetime import datetime

import numpy as np
import pytest
from typer.testing import CliRunner

from orca_models.behavior.config import DEFAULT_RECIPE
from orca_models.behavior.station_notes import load_station_data
from orca_models.cli import app
from orca_models.labels.label_sets import format_initials
from orca_monitor.errors import OrcaError
from orca_monitor.timestamps import NS_PER_S, datetime_to_ns
from tests.support.records import RecordWriter

START_TIME, RATE_HZ = "2024-06-01T23:59:00Z", 8_000


def add_note(writer, start_s, end_s, behaviors):
    zero_ns = datetime_to_ns(datetime.fromisoformat(START_TIME))
    times = {"start_ns": zero_ns + round(start_s * NS_PER_S)}
    times["end_ns"] = end_s and zero_ns + round(end_s * NS_PER_S)
    writer.insert_row("notes", source="north", behaviors=behaviors, **times)


def add_segment_with_clip(writer, start_s, species="orca"):
    segment_id = writer.add_segment(start_s, species, pulsed_call_count=2, whistle_count=1)
    samples = np.random.default_rng(0).normal(0, 0.1, 4 * RATE_HZ).astype(np.float32)
    writer.add_clip(segment_id, start_s, samples, RATE_HZ)
    return segment_id


def test_notes_label_the_orca_segments_that_they_cover_after_reviews(tmp_path):
    with RecordWriter(tmp_path, START_TIME) as writer:
        add_note(writer, 0, 71, "traveling")
        add_note(writer, 71, 100.5, "foraging")
        add_note(writer, 9_000, 9_100, "milling")
        add_note(writer, 9_200, None, "socializing")
        for start_s in 0, 70, 100, 9_010, 9_210:
            add_segment_with_clip(writer, start_s)
        writer.add_review(add_segment_with_clip(writer, 10), "rejected")
        add_segment_with_clip(writer, 20, "humpback")
        writer.add_review(add_segment_with_clip(writer, 80, "humpback"), "confirmed")
        writer.add_segment(30)
    data = load_station_data(tmp_path, DEFAULT_RECIPE.front_end)
    assert [(format_initials(e.candidates), e.recording) for e in data.segments] == [
        ("T", "2024-06-01"),
        ("T F", "2024-06-01"),
        ("F", "2024-06-01"),
        ("M", "2024-06-02"),
    ]
    assert len(data.segments[0].spectrogram) == pytest.approx(2 * 21_900 / 512, abs=3)
    assert data.segments[0].activity == (60, 30, 0, 0)
    assert len(data.backgrounds) == 4
    assert data.messages == ["Segments excluded because the clip is missing: 1"]
    assert not data.simulated
    result = CliRunner().invoke(app, ["behavior", "--data-dir", str(tmp_path), "--dry-run"])
    assert "Label sets: {T} 1, {T F} 1, {F} 1, {M} 1" in result.stdout


def test_station_without_notes_is_rejected(tmp_path):
    with RecordWriter(tmp_path, START_TIME) as writer:
        writer.add_segment(0)
    with pytest.raises(OrcaError, match="add notes in the console"):
        load_station_data(tmp_path, DEFAULT_RECIPE.front_end)
