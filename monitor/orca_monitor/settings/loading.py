"""Load a settings file, apply command-line overrides, and report an invalid value in one line."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orca_monitor.audio.paths import has_audio_suffix
from orca_monitor.errors import UsageError
from orca_monitor.settings.schema import (
    COMMON_SOURCE_KEYS,
    DEFAULT_DATA_DIR,
    KEYS_BY_SOURCE_TYPE,
    Settings,
    SourceSettings,
)
from orca_monitor.settings.validators import SettingsSection
from orca_monitor.text import redact_urls

Table = dict[str, Any]

MAX_SETTINGS_BYTES = 1 << 20
RECORDINGS_DIRECTORY = "recordings"
_ARRAY_HEADERS = {"sources": "[[sources]]", "notify": "[[notify]]"}


def load_settings(path: Path | None, source: str | None = None, **options: Any) -> Settings:
    """Load `path`. `source` replaces its sources, and `options` other than None override keys."""
    table = _read_toml(path) if path else {}
    if path and source and "sources" not in table:
        table["sources"] = [_replace_input({}, source)]
    if path:
        table = _validate_settings(table, str(path), path.parent).model_dump(exclude_unset=True)
    if source is not None:
        configured_sources = table.get("sources", [{}])
        table["sources"] = [_replace_input(configured_sources[0], source)]
        is_replay_station = "data_dir" in table and all("file" in s for s in configured_sources)
        if "file" in table["sources"][0] and not is_replay_station:
            # A file replay must not alter a live station's history, checkpoints or outbox.
            table["data_dir"] = table.get("data_dir", DEFAULT_DATA_DIR) / RECORDINGS_DIRECTORY
    return _validate_settings(_merge_options(table, options), "command line", Path())


def load_settings_relative_to(path: Path, base_directory: Path) -> Settings:
    """Load `path`, resolving its relative paths against `base_directory`."""
    return _validate_settings(_read_toml(path), str(path), base_directory)


def get_source(settings: Settings, name: str | None) -> SourceSettings:
    """Return the source called `name` or, if `name` is None, the only source."""
    candidates = settings.sources if name else settings.local_sources or settings.sources
    matches = [source for source in candidates if name in (None, source.name)]
    if len(matches) != 1:
        names = ", ".join(source.name for source in settings.sources)
        cause = "there are several sources" if matches else f'there is no source "{name}"'
        raise UsageError(f"--source: {cause}; expected one of {names}")
    return matches[0]


def _read_toml(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SETTINGS_BYTES + 1)
        if len(content) > MAX_SETTINGS_BYTES:
            raise UsageError(f"{path}: larger than 1 MiB; expected a TOML settings file")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}; expected a readable settings file") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 text; save the settings as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}; correct the syntax") from error


def _replace_input(source_table: Table, value: str) -> Table:
    """Return `source_table` with the `--input` value, retaining the keys that still apply."""
    source_type = "device"
    is_path_like = has_audio_suffix(Path(value)) or value.startswith(("/", ".", "~"))
    if "://" in value:
        source_type = "url"
    elif is_path_like or os.path.isfile(value):  # noqa: PTH113 (Path.is_file can raise)
        source_type = "file"
    retained_keys = (KEYS_BY_SOURCE_TYPE[source_type] | COMMON_SOURCE_KEYS) & source_table.keys()
    # A mistyped device name on the command line should fail, not wait for the device.
    defaults = {"wait": False} if source_type == "device" else {}
    return defaults | {key: source_table[key] for key in retained_keys} | {source_type: value}


def _merge_options(table: Table, options: Table) -> Table:
    """Merge recursively. The options under `sources` are one table, applied to every source."""
    merged = dict(table)
    for key, value in options.items():
        if key == "sources" and isinstance(value, dict):
            merged[key] = [_merge_options(source, value) for source in table[key]]
        elif isinstance(value, dict):
            merged[key] = _merge_options(table.get(key, {}), value)
        elif value is not None:
            merged[key] = value
    return merged


def _validate_settings(table: Table, origin: str, base_directory: Path) -> Settings:
    try:
        return Settings.model_validate(table, context=base_directory)
    except ValidationError as error:
        raise UsageError(f"{origin}: {_format_validation_error(error)}") from error


def _format_validation_error(error: ValidationError) -> str:
    # A misspelled key is also reported as missing, and the misspelling is the cause.
    detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in detail["loc"])
    name = key.rpartition(".")[2]
    may_be_secret = re.search("url|notify|console$|token", key)
    actual = "" if may_be_secret else redact_urls(f", not {detail['input']!r:.60}")
    message = {
        "extra_forbidden": f"unknown setting; {_suggest_key(name)}",
        "missing": f"missing; add {'a [[sources]] table' if name == 'sources' else 'it'}",
        "list_type": f"must be a list; write {_ARRAY_HEADERS.get(name, 'it in [ ]')}",
        "model_type": "must be a table of settings",
        "path_type": "must be a path, in quotes",
        "value_error": detail["msg"].removeprefix("Value error, "),
    }.get(detail["type"], f"{detail['msg'].removeprefix('Input ')}{actual}")
    return ": ".join(filter(None, [redact_urls(key[1:]), message]))


def _suggest_key(key: str) -> str:
    sections = SettingsSection.__subclasses__()
    known_keys = [name for section in sections for name in section.model_fields]
    if key in known_keys:
        return "it belongs in another table"
    matches = difflib.get_close_matches(key.lower(), known_keys, n=1)
    return f'did you mean "{matches[0]}"?' if matches else "remove it"
