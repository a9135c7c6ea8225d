"""Run a Typer application, and print a user-correctable error as one line, not a traceback."""

import os
import sys
from pathlib import Path

import typer

from orca_monitor.errors import OrcaError
from orca_monitor.text import print_error, redact_urls


def run_app(app: typer.Typer) -> None:
    """Run `app`, and exit with its exit code."""
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], standalone_mode=False) or 0)
    except OrcaError as error:
        print_error(f"error: {error}")
        sys.exit(error.exit_code)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else Path(sys.argv[0]).name
        message = redact_urls(" ".join(error.format_message().split())).rstrip(".")
        print_error(f'error: {message}; see "{command} --help"')
        sys.exit(error.exit_code)
