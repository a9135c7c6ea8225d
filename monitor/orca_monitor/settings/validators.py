"""The base model and validated field types of the settings."""

import ipaddress
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    Strict,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from orca_monitor.audio.filename_times import parse_time_zone
from orca_monitor.errors import UsageError
from orca_monitor.text import is_disabled_value

MAX_PORT = 65_535


class SettingsSection(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True
    )


def parse_endpoint(endpoint: str) -> tuple[str, int]:
    """Return the host and port of "host:port" or "[IPv6 address]:port"."""
    match = re.fullmatch(r"(?:\[([\da-fA-F:.]+)\]|([A-Za-z\d][\w.-]*)):(\d{1,5})", endpoint, re.A)
    if not match or not 0 < int(match[3]) < MAX_PORT or not _is_valid_host(match[1] or match[2]):
        raise ValueError('expected a host and a port, such as "192.168.1.20:5560"')
    return match[1] or match[2], int(match[3])


def _is_valid_host(host: str) -> bool:
    try:
        return bool(ipaddress.IPv6Address(host) if ":" in host else host.encode("idna"))
    except ValueError:
        return False


def _validate_endpoint(endpoint: str) -> str:
    parse_endpoint(endpoint)
    return endpoint


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve `path` against the validation context, which is the settings file's directory."""
    if "\0" in str(path):
        raise ValueError("a path cannot contain a null character")
    # Unlike Path.expanduser, this leaves a name such as "~copy.wav" unchanged.
    return Path(info.context or "", os.path.expanduser(path)).absolute()  # noqa: PTH111


def _validate_path_or_false(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    return False if is_disabled_value(value) else validate(value)


def _validate_token(token: str) -> str:
    if not re.fullmatch(r"[!-~]{16,200}", token):
        raise ValueError("expected 16 to 200 printable ASCII characters, without spaces")
    return token


def _validate_name(name: str) -> str:
    """Restrict the characters, because a name is used in filenames, ids and metric labels."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError('expected up to 64 of A-Z, a-z, 0-9, "_", "." and "-", such as "north-1"')
    return name


def _is_valid_url(url: str, schemes: tuple[str, ...]) -> bool:
    try:
        parts = urlsplit(url)
        is_valid = parts.port != 0 and parts.scheme in schemes
        return is_valid and url.isprintable() and _is_valid_host(parts.hostname or "")
    except ValueError:  # Its message would quote the URL, which may contain a password.
        return False


def _validate_stream_url(url: str) -> str:
    if not _is_valid_url(url, ("http", "https", "rtsp")):
        raise ValueError("expected a complete URL that starts with http://, https:// or rtsp://")
    return url


def _validate_public_url(url: str) -> str:
    """Reject credentials and queries, because every notification includes this URL."""
    if not _is_valid_url(url, ("http", "https")) or re.search(r"[@?# ]", url):
        raise ValueError(
            'expected an address such as "https://orca.example.org", '
            "without a password, query or fragment"
        )
    return url.rstrip("/")


def _validate_time_zone(name: str) -> str:
    try:
        parse_time_zone("", name)
    except UsageError as error:
        raise ValueError(str(error).strip()) from error
    return name


ResolvedPath = Annotated[Path, Strict(False), AfterValidator(_resolve_path)]
if TYPE_CHECKING:
    ResolvedPathOrFalse = Path | Literal[False]
else:  # A union would report an error for each member, and add the member's name to the key.
    ResolvedPathOrFalse = Annotated[
        ResolvedPath, WrapValidator(_validate_path_or_false), PlainSerializer(lambda path: path)
    ]
Token = Annotated[str, AfterValidator(_validate_token)]
Port = Annotated[int, Field(ge=0, le=MAX_PORT)]
Name = Annotated[str, AfterValidator(_validate_name)]
Endpoint = Annotated[str, AfterValidator(_validate_endpoint)]
StreamUrl = Annotated[str, Field(max_length=4_000), AfterValidator(_validate_stream_url)]
PublicUrl = Annotated[str, Field(max_length=200), AfterValidator(_validate_public_url)]
TimeZoneName = Annotated[
    str, Field(min_length=1, max_length=100), AfterValidator(_validate_time_zone)
]
