"""Validate settings for the systemd units, and print the unit names, for `systemd/install`."""

import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import typer
from pydantic import BaseModel

from orca_monitor.cli.entry import run_app
from orca_monitor.errors import UsageError
from orca_monitor.settings.loading import load_settings_relative_to
from orca_monitor.settings.schema import Settings

SERVICE_HOME = "/var/lib/orca-monitor"
SERVICE_USER = "orca-monitor"
_HIDDEN_DIRECTORIES = "/home", "/root", "/run/user", "/tmp", "/var/tmp"
"""Hidden from the services by ProtectHome and PrivateTmp."""

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def print_unit_names(config: Path, station: str, settings_directory: Path) -> None:
    """Print the units to enable. If every source has `listen`, detect runs on another host."""
    os.environ["HOME"] = SERVICE_HOME
    settings = load_settings_relative_to(config, settings_directory)
    if message := find_settings_error(settings, settings_directory):
        raise UsageError(f"{config}: {message}")
    for source in settings.local_sources:
        print(f"orca-capture@{station}:{source.name}.service")
    if not all(source.listen for source in settings.sources):
        print(f"orca-detect@{station}.service", f"orca-console@{station}.service", sep="\n")


def find_settings_error(settings: Settings, settings_directory: Path) -> str | None:
    if not settings.data_dir.resolve().is_relative_to(Path(SERVICE_HOME).resolve()):
        return f'data_dir: a service writes only under {SERVICE_HOME}; use "~/NAME"'
    for index, source in enumerate(settings.sources):
        if source.file or source.duration_s:
            return (
                f"sources[{index}]: a service would repeat a source with file or duration_s; "
                'use "orca-monitor run"'
            )
    for key, path in _find_paths(settings):
        if key != "data_dir" and not _is_readable_by_service(path, settings_directory):
            return f"{key}: a service cannot read {path}; put it in {settings_directory}"
    return None


def _find_paths(value: object, key: str = "") -> Iterator[tuple[str, Path]]:
    """Yield every path in the settings, with its key."""
    if isinstance(value, Path):
        yield key.lstrip("."), value
    elif isinstance(value, BaseModel):
        for name, child_value in value:
            yield from _find_paths(child_value, f"{key}.{name}")
    elif isinstance(value, list):
        for index, child_value in enumerate(value):
            yield from _find_paths(child_value, f"{key}[{index}]")


def _is_readable_by_service(path: Path, settings_directory: Path) -> bool:
    """Check `path` and its target. The installer makes all of `settings_directory` readable."""
    if not path.is_file():
        return False
    for candidate in (path, path.resolve()):
        if candidate.is_relative_to(settings_directory):
            continue
        if any(map(candidate.is_relative_to, _HIDDEN_DIRECTORIES)):
            return False
        is_reachable = all(_has_permission(parent, stat.S_IXOTH) for parent in candidate.parents)
        if not (is_reachable and _has_permission(candidate, stat.S_IROTH)):
            return False
    return True


def _has_permission(path: Path, others_bit: int) -> bool:
    status, shift = path.stat(), 0
    with suppress(KeyError):  # The user does not exist before the first installation.
        user = pwd.getpwnam(SERVICE_USER)
        group_ids = os.getgrouplist(SERVICE_USER, user.pw_gid)
        shift = 6 if status.st_uid == user.pw_uid else 3 if status.st_gid in group_ids else 0
    return bool(status.st_mode & others_bit << shift)


if __name__ == "__main__":
    run_app(app)
