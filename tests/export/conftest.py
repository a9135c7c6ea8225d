import sys

import pytest
import torch

from orca_export.cli import main


@pytest.fixture(autouse=True)
def single_thread():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def run_export(monkeypatch, capsys):
    """Run the command; return its exit code and its standard error."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["orca-export", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, capsys.readouterr().err

    return run_command
