import numpy as np
import pytest
import soundfile

from orca_models.labels.reader import read_labels


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_recordings(tmp_path):
    """Return a function that writes silent recordings of `duration_s` seconds."""

    def write_files(*names, duration_s=30):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(
                tmp_path / name, np.zeros(round(duration_s * 1_000)), 1_000, format="WAV"
            )

    return write_files


@pytest.fixture
def read_excerpts(tmp_path):
    """Return a function that writes a label file and reads it as sorted (file name, *fields)."""

    def write_and_read(text, name="rec.txt", fields=("label", "start_s", "end_s"), **options):
        if text is not None:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        excerpts = sorted(
            read_labels([tmp_path / name], **options), key=lambda e: (e.path, e.start_s)
        )
        return [(e.path.name, *(getattr(e, field) for field in fields)) for e in excerpts]

    return write_and_read
