import pytest

from tests.support.catalog import STYLES, write_calls


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """A directory with a subdirectory for each type, which holds six single-call clips."""
    directory = tmp_path_factory.mktemp("clips")
    for type_index, name in enumerate(STYLES):
        for index in range(6):
            write_calls(directory / name / f"{name}{index}.wav", [name], [type_index, index])
    return directory
