import numpy as np
import pytest

import orca_monitor
from tests.support.tone_detector import write_tone_audio


@pytest.fixture
def compute_tables(tmp_path, tone_detector_settings):
    def compute(intervals):
        directory = tmp_path / str(len(intervals))
        directory.mkdir()
        path = write_tone_audio(directory / "site_20240601_030000.wav", 30, intervals)
        orca_monitor.store_recordings(path, directory, **tone_detector_settings)
        return {
            "segments": orca_monitor.tabulate_segments(
                orca_monitor.scan(path, **tone_detector_settings)
            ),
            "scores": orca_monitor.compute_frame_scores(path, **tone_detector_settings),
            "embeddings": orca_monitor.compute_embeddings(path, **tone_detector_settings),
            "encounters": orca_monitor.read_encounters(directory),
            "presence": orca_monitor.read_presence(directory, time_zone="America/Vancouver"),
        }

    return compute


def test_tables_describe_the_same_calls(compute_tables):
    tables = compute_tables([(2, 6), (10, 14)])
    scores = tables["scores"]
    assert tables["segments"]["start_s"] == tables["embeddings"]["start_s"] == [2, 10]
    assert np.stack(tables["embeddings"]["embedding"]).shape == (2, 2)
    assert (scores["end_s"] - scores["start_s"])[scores["score"] >= 0.5].sum() == pytest.approx(8)
    assert len(scores["file"]) == len(scores["score"])
    assert tables["encounters"]["end_time"] == ["2024-06-01T03:00:14.000Z"]
    presence = tables["presence"]
    assert presence["start_time"] == ["2024-05-31T00:00:00-07:00"]
    assert (presence["effort_s"], presence["orca_present"]) == ([30], [True])


def test_tables_without_rows_have_the_same_columns(compute_tables):
    empty_tables, tables = compute_tables([]), compute_tables([(2, 10)])
    for name in ("segments", "embeddings", "encounters"):
        assert empty_tables[name] == {column: [] for column in tables[name]}
