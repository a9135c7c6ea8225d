"""Archives in the layout of the Dryad download, whose inner zip uses Deflate64."""

import io
import zipfile
import zlib

import inflate64
import numpy as np
import pytest

from orca_models.behavior.archives import DEFLATE64
from orca_models.behavior.wellard import INNER_ARCHIVE_NAME, open_download
from orca_monitor.errors import OrcaError

CONTENT = np.random.default_rng(0).bytes(50_000) * 3 + np.random.default_rng(1).bytes(99_000)
"""It repeats at a distance beyond the 32 KiB window of plain Deflate."""


def write_download(path, names, checksum_error=0):
    deflater, inner = inflate64.Deflater(), io.BytesIO()
    compressed = deflater.deflate(CONTENT) + deflater.flush()
    with zipfile.ZipFile(inner, "w") as archive:
        for name in names:
            archive.writestr(member := zipfile.ZipInfo(name), compressed)
            member.compress_type, member.file_size = DEFLATE64, len(CONTENT)
            member.CRC = zlib.crc32(CONTENT) ^ checksum_error
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(INNER_ARCHIVE_NAME, inner.getvalue())
    return path


@pytest.mark.parametrize("name", ["dryad.zip", "."])
def test_download_is_unpacked_temporarily_without_other_files(tmp_path, name):
    names = "day/a.wav", "notes.txt", "../b.wav", "__MACOSX/._a.wav"
    write_download(tmp_path / "dryad.zip", names)
    with open_download(tmp_path / name) as directory:
        files = {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    assert files == {"a.wav": CONTENT}
    assert not directory.exists()


def test_corrupt_and_truncated_downloads_are_rejected(tmp_path):
    path = write_download(tmp_path / "dryad.zip", ["a.wav"], checksum_error=1)
    with pytest.raises(OrcaError, match="wrong CRC-32"), open_download(path):
        pass
    path.write_bytes(path.read_bytes()[:1_000])
    with pytest.raises(OrcaError, match="download it again"), open_download(path):
        pass
