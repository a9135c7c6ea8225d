import pytest

from orca_monitor.filesystem import replace_atomically, write_atomically


def test_write_creates_parent_directory_and_leaves_no_temporary_file(tmp_path):
    path = tmp_path / "new/result.bin"
    write_atomically(path, b"first")
    write_atomically(path, b"second")
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"second")


def test_failed_write_preserves_previous_content(tmp_path):
    path = tmp_path / "result.bin"
    path.write_bytes(b"previous")
    with pytest.raises(RuntimeError), replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(b"incomplete")
        raise RuntimeError
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"previous")
