"""Sample files of each release; see samples/README.md."""

import tarfile
from pathlib import Path

import pytest

SAMPLES_DIRECTORY = Path(__file__).with_name("samples")
RELEASES = ("0.1.0", "0.2.0", "0.3.0")


@pytest.fixture(params=RELEASES)
def release(request):
    """The release under test. A test narrows it by parametrizing `release` itself."""
    return request.param


@pytest.fixture
def sample_directory(release, tmp_path, monkeypatch):
    """Extract the samples of `release`, and make their directory the working directory."""
    with tarfile.open(SAMPLES_DIRECTORY / f"{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path
