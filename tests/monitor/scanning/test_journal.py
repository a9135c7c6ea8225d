from contextlib import closing

from orca_monitor.audio.filename_times import FilenameTimeParser
from orca_monitor.inference.model_set import ModelConfig, ModelSetHandle
from orca_monitor.lifecycle import StopFlag
from orca_monitor.scanning.chunks import ChunkOptions, get_remaining_chunks
from orca_monitor.scanning.events import FileError, ProgressUpdate
from orca_monitor.scanning.journal import Journal, ScanTotals
from orca_monitor.scanning.recordings import parse_file_names, probe_recordings
from orca_monitor.scanning.runner import scan_chunks
from orca_monitor.scanning.sequences import build_sequences
from tests.support.tone_detector import write_tone_audio


def test_temporarily_unavailable_file_is_rescanned_on_resume(tmp_path, tone_detector_settings):
    paths = [tmp_path / f"{name}.wav" for name in ("good", "empty", "unavailable", "last")]
    for path in paths:
        write_tone_audio(path, 2, [])
    paths[1].write_bytes(b"")
    files = probe_recordings(parse_file_names(list(map(str, paths)), FilenameTimeParser(), False))
    sequences = build_sequences(files, FilenameTimeParser(), print)
    models = ModelSetHandle.from_config(
        ModelConfig.from_options(tone_detector_settings["model"], None, None, False, "cpu")
    )
    paths[2].unlink()
    with closing(Journal(tmp_path / "output", None, sequences)) as journal:
        file_errors = []
        for event in scan_chunks(
            get_remaining_chunks(sequences), models, ChunkOptions(), None, StopFlag()
        ):
            if isinstance(event, FileError):
                file_errors.append(event)
            elif isinstance(event, ProgressUpdate) and event.time_s > 2:
                journal.track_progress(event)
                journal.append_entry(event, [], ScanTotals(), file_errors)
                file_errors = []
    with closing(Journal(tmp_path / "output", None, sequences)) as journal:
        assert [entry.sequence_index for entry in journal.load_entries([], False)] == [0, 1]
