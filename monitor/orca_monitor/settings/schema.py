"""The station's settings, with their defaults and limits."""

from datetime import UTC, datetime, tzinfo
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AwareDatetime,
    Field,
    IPvAnyAddress,
    Strict,
    ValidationInfo,
    field_validator,
    model_validator,
)

from orca_monitor.audio.filename_times import parse_time_zone
from orca_monitor.settings.validators import (
    MAX_PORT,
    Endpoint,
    Name,
    Port,
    PublicUrl,
    ResolvedPath,
    ResolvedPathOrFalse,
    SettingsSection,
    StreamUrl,
    TimeZoneName,
    Token,
)
from orca_monitor.types import (
    MAX_CHANNELS,
    MAX_HYDROPHONE_SPACING_M,
    MAX_SENSITIVITY_DB,
    MIN_HYDROPHONE_SPACING_M,
    MIN_SENSITIVITY_DB,
    Device,
)

MAX_SOURCES = 100
DEFAULT_DATA_DIR = Path("~/.local/state/orca-monitor")
MIN_UNPACED_RING_S = 30.0
UNPACED_REPLAY_S = 70.0
"""What a detect restart needs: the pipeline's context, a commit interval and the read-ahead."""
_DAY_S = 86_400
_PLAYBACK_KEYS = {"speed", "unpaced", "start_time"}
_CAPTURE_KEYS = {"duration_s", "ring_s", "metrics_port", "listen", "allowed_keys"}
KEYS_BY_SOURCE_TYPE = {
    "device": _CAPTURE_KEYS | {"rate_hz", "channels", "wait"},
    "file": _CAPTURE_KEYS | _PLAYBACK_KEYS,
    "simulator_seed": _CAPTURE_KEYS | _PLAYBACK_KEYS | {"rate_hz", "channels"},
    "url": _CAPTURE_KEYS | {"timeout_s", "wait", "speed"},
    "remote": {"remote_key"},
}
COMMON_SOURCE_KEYS = {
    *("name", "gpsd", "flat_dbfs", "sensitivity_db"),
    *("hydrophone_spacing_m", "array_angle_deg"),
}
_START_TIME_RANGE = datetime(1970, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)


class SourceSettings(SettingsSection):
    """One sound card, stream, file, simulator, or capture on another host."""

    name: Name = "hydrophone"
    device: str | None = Field(default=None, min_length=1, max_length=200)
    file: ResolvedPath | None = None
    simulator_seed: int | None = Field(default=None, ge=0)
    url: StreamUrl | None = Field(default=None, repr=False)
    remote: Endpoint | None = None

    rate_hz: int = Field(default=48_000, ge=16_000, le=384_000)
    channels: int = Field(default=1, ge=1, le=MAX_CHANNELS)
    wait: bool = True
    timeout_s: float = Field(default=10.0, ge=1, le=120)
    speed: float = Field(default=1.0, ge=0.1, le=1000)
    unpaced: bool = False
    start_time: Annotated[AwareDatetime, Strict(False)] | None = None
    duration_s: float | None = Field(default=None, gt=0, le=1e9)
    ring_s: float = Field(default=300.0, ge=1, le=86_400)
    metrics_port: Port | None = None

    listen: Endpoint | None = None
    allowed_keys: list[ResolvedPath] = Field(default=[], max_length=100)
    remote_key: ResolvedPath | None = None

    gpsd: Endpoint | None = None
    flat_dbfs: float = Field(default=-70.0, ge=-190, le=-20)
    sensitivity_db: float | None = Field(default=None, ge=MIN_SENSITIVITY_DB, le=MAX_SENSITIVITY_DB)
    hydrophone_spacing_m: float | None = Field(
        default=None, ge=MIN_HYDROPHONE_SPACING_M, le=MAX_HYDROPHONE_SPACING_M
    )
    array_angle_deg: float = Field(default=0.0, ge=-180, le=360)

    @property
    def stall_timeout_s(self) -> float:
        """The time without audio that counts as a stall; longer for sources that are bursty."""
        return 30.0 if self.url or self.remote or self.unpaced else 5.0

    @field_validator("ring_s")
    @classmethod
    def _extend_unpaced_ring(cls, ring_s: float, info: ValidationInfo) -> float:
        """Extend a short buffer, so that valid settings stay valid when the context grows."""
        if not info.data.get("unpaced"):
            return ring_s
        if ring_s < MIN_UNPACED_RING_S:
            raise ValueError(f"unpaced requires at least {MIN_UNPACED_RING_S:g}, not {ring_s:g}")
        return max(ring_s, UNPACED_REPLAY_S)

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        source_types = [key for key in KEYS_BY_SOURCE_TYPE if getattr(self, key) is not None]
        if len(source_types) != 1:
            raise ValueError(f"expected exactly one of {', '.join(KEYS_BY_SOURCE_TYPE)}")
        (source_type,) = source_types
        valid_keys = KEYS_BY_SOURCE_TYPE[source_type] | COMMON_SOURCE_KEYS | {source_type}
        if invalid_keys := sorted(self.model_fields_set - valid_keys):
            raise ValueError(f"remove {' and '.join(invalid_keys)}: not valid with {source_type}")
        if self.hydrophone_spacing_m and self.device and self.channels < 2:
            raise ValueError("hydrophone_spacing_m requires channels of at least 2")
        if self.array_angle_deg and not (self.hydrophone_spacing_m and self.gpsd):
            raise ValueError("array_angle_deg requires hydrophone_spacing_m and gpsd")
        if self.unpaced and "speed" in self.model_fields_set:
            raise ValueError("unpaced requires speed to be unset")
        if self.start_time and not _START_TIME_RANGE[0] <= self.start_time < _START_TIME_RANGE[1]:
            raise ValueError(f"start_time must be in 1970 to 2099, not {self.start_time.year}")
        if bool(self.listen) != bool(self.allowed_keys):
            raise ValueError('listen and allowed_keys require each other; see "orca-monitor keys"')
        if self.remote and not self.remote_key:
            raise ValueError('remote requires remote_key; see "orca-monitor keys"')
        return self


class DetectSettings(SettingsSection):
    model: ResolvedPath | None = None
    behavior_model: ResolvedPath | None = None
    call_type_model: ResolvedPathOrFalse | None = None
    threshold: float | None = Field(default=None, gt=0, le=1)
    device: Device = "auto"


class MetricsSettings(SettingsSection):
    host: IPvAnyAddress = IPv4Address("127.0.0.1")
    port: Port = 9470


class ConsoleSettings(SettingsSection):
    host: IPvAnyAddress = IPv4Address("127.0.0.1")
    port: Port = 8470
    token: Token | None = Field(default=None, repr=False, validate_default=True)
    public_url: PublicUrl | None = None

    @field_validator("token")
    @classmethod
    def _require_token_off_loopback(cls, token: str | None, info: ValidationInfo) -> str | None:
        if not token and "host" in info.data and not info.data["host"].is_loopback:
            raise ValueError(
                "missing, and console.host is not loopback; "
                'add a long secret, such as the output of "openssl rand -hex 16"'
            )
        return token


class RecordsSettings(SettingsSection):
    clips_gb: float = Field(default=10.0, ge=0, le=1e6)
    clips_days: float | None = Field(default=None, gt=0, le=36_500)
    keep_days: float | None = Field(default=None, gt=0, le=36_500)


class EncounterSettings(SettingsSection):
    min_sound_s: float = Field(default=6.0, gt=0, le=3_600)
    within_s: float = Field(default=120.0, ge=1, le=3_600)
    quiet_s: float = Field(default=900.0, ge=10, le=_DAY_S)
    update_s: float = Field(default=1_800.0, ge=60, le=7 * _DAY_S)

    @model_validator(mode="after")
    def _validate_durations(self) -> Self:
        if self.min_sound_s > self.within_s:
            raise ValueError(
                f"min_sound_s ({self.min_sound_s:g}) must be at most within_s ({self.within_s:g})"
            )
        if self.quiet_s < self.within_s:
            raise ValueError(
                f"quiet_s ({self.quiet_s:g}) must be at least within_s ({self.within_s:g})"
            )
        return self


class NotifySettings(SettingsSection):
    """A notification channel. Logs and metrics use its `name`, because `url` is a secret."""

    name: Name = "notices"
    url: str = Field(min_length=1, max_length=4_000, repr=False)
    confirmed_only: bool = False
    max_attachment_kb: float = Field(default=100.0, ge=0, le=10_000)
    structured: bool = True
    previous_names: list[Name] = Field(default=[], max_length=20)


class Settings(SettingsSection):
    data_dir: ResolvedPath = Field(default=DEFAULT_DATA_DIR, validate_default=True)
    secret_key: ResolvedPath | None = None
    time_zone: TimeZoneName | None = None
    watchdog_s: float = Field(default=60.0, ge=2, le=3_600)
    sources: list[SourceSettings] = Field(min_length=1, max_length=MAX_SOURCES)
    detect: DetectSettings = Field(default_factory=DetectSettings)
    metrics: MetricsSettings = Field(default_factory=MetricsSettings)
    console: ConsoleSettings = Field(default_factory=ConsoleSettings)
    records: RecordsSettings = Field(default_factory=RecordsSettings)
    encounters: EncounterSettings = Field(default_factory=EncounterSettings)
    notify: list[NotifySettings] = Field(default=[], max_length=20)
    removed_channels: list[Name] = Field(default=[], max_length=20)

    @property
    def zone(self) -> tzinfo | None:
        """The station's time zone, or None for that of the operating system."""
        return parse_time_zone("time_zone", self.time_zone)

    @property
    def local_sources(self) -> list[SourceSettings]:
        """The sources whose capture runs on this host."""
        return [source for source in self.sources if not source.remote]

    def get_capture_port(self, source: SourceSettings) -> int:
        """Return the capture's metrics port. Defaults follow `metrics.port`; 0 is any free port."""
        if source.metrics_port is not None:
            return source.metrics_port
        return self.metrics.port and self.metrics.port + 1 + self.local_sources.index(source)

    @model_validator(mode="after")
    def _validate_cross_section_rules(self) -> Self:
        for table in ("sources", "notify"):
            names = [entry.name for entry in getattr(self, table)]
            for index, name in enumerate(names):
                if name.lower() in map(str.lower, names[:index]):
                    raise ValueError(f'{table}[{index}].name: "{name}" is a duplicate; rename it')
        channel_names = [
            name for channel in self.notify for name in (channel.name, *channel.previous_names)
        ]
        channel_names += self.removed_channels
        if duplicates := [name for name in channel_names if channel_names.count(name) > 1]:
            raise ValueError(
                f'notify: "{duplicates[0]}" occurs more than once in name, previous_names and '
                "removed_channels; remove the duplicate"
            )
        ports = {self.metrics.port}
        for index, source in enumerate(self.sources):
            port = 0 if source.remote else self.get_capture_port(source)
            if port > MAX_PORT or (port and port in ports):
                raise ValueError(
                    f"sources[{index}].metrics_port: {port} is a duplicate or above {MAX_PORT}; "
                    "choose another port"
                )
            ports.add(port)
            if (source.listen or source.remote) and not self.secret_key:
                raise ValueError('secret_key: missing; create one with "orca-monitor keys"')
        return self
