"""Check each source's audio and GPS, and test notification delivery end to end."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, closing

import numpy as np

from orca_monitor.doctor.system import CheckResult
from orca_monitor.dsp.signal_health import measure_channels, power_to_db
from orca_monitor.errors import OrcaError
from orca_monitor.lifecycle import StopFlag
from orca_monitor.settings.loading import load_settings
from orca_monitor.settings.schema import Settings, SourceSettings
from orca_monitor.settings.validators import parse_endpoint
from orca_monitor.sources.factory import open_source
from orca_monitor.sources.gpsd import GpsdClient
from orca_monitor.sources.source import AudioBlock
from orca_monitor.station.data_directory import is_locked
from orca_monitor.station.detect.loop import subscribe_to_source
from orca_monitor.station.supervisor import run_station
from orca_monitor.transport.frame import Frame
from orca_monitor.types import Floats

SAMPLE_DURATION_S = 3
AUDIO_TIMEOUT_S = 30.0
GPS_TIMEOUT_S = 10.0
SELF_TEST_DURATION_S = 60
_FAULT_HINTS = {
    "flat": "a flat line; check the hydrophone, its power and the gain",
    "clipping": "clipping; lower the gain",
    "hum": "mostly mains hum; check the cable and the grounding",
    "inverted": "the inverse of another channel; check the wiring",
    "not_finite": "NaN or infinity; check the device or the stream",
}


def check_source(settings: Settings, source: SourceSettings) -> Iterator[CheckResult]:
    is_running = is_locked(settings.data_dir, f"capture-{source.name}")
    if is_running or source.remote:
        samples, rate_hz = _collect_samples(_read_capture_frames(settings, source))
    else:
        immediate_source = source.model_copy(update={"wait": False, "speed": 1000})
        samples, rate_hz = _collect_samples(open_source(immediate_source).blocks)
    channels, suffix = samples.shape[1], ", through its running capture" if is_running else ""
    yield CheckResult("ok", source.name, f"{channels} channel(s) at {rate_hz} Hz{suffix}")
    windows = samples[: len(samples) // rate_hz * rate_hz].reshape(-1, rate_hz, channels)
    measurements = [measure_channels(window, source.flat_dbfs) for window in windows]
    faults = [
        [measurement.fault for measurement in channel]
        for channel in zip(*measurements, strict=True)
    ]
    for index, channel_faults in enumerate(faults):
        level_dbfs = power_to_db(float(np.var(np.nan_to_num(samples[:, index]), dtype=np.float64)))
        detail = f"channel {index + 1} at {level_dbfs:.0f} dBFS"
        if all(channel_faults):
            detail += f": {_FAULT_HINTS[str(channel_faults[0])]}"
            yield CheckResult("FAIL" if all(map(all, faults)) else "warn", source.name, detail)
        else:
            yield CheckResult("ok", source.name, detail)


def check_gps(source_name: str, endpoint: str) -> Iterator[CheckResult]:
    client = GpsdClient(source_name, *parse_endpoint(endpoint))
    deadline_s = time.monotonic() + GPS_TIMEOUT_S
    while not (fixes := client.drain_fixes()) and time.monotonic() < deadline_s:
        time.sleep(0.1)
    if fixes:
        position = f"{fixes[0].latitude:.5f}, {fixes[0].longitude:.5f}"
        yield CheckResult("ok", source_name, f"at {position}")
    else:
        detail = f"no fix from gpsd at {endpoint}; check it with cgps"
        yield CheckResult("warn", source_name, detail)


def check_notifications(settings: Settings, stop: StopFlag) -> Iterator[CheckResult]:
    """Send simulated calls through a temporary station, to the real notification channels."""
    channels = [channel for channel in settings.notify if not channel.confirmed_only]
    for channel in settings.notify:
        if channel.confirmed_only:  # Its recipients may be the public.
            detail = f'channel "{channel.name}" is not tested; unset confirmed_only to test it'
            yield CheckResult("warn", "test", detail)
    simulator = {"name": "doctor", "simulator_seed": 0, "unpaced": True}
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as log_file:
        test_settings = load_settings(
            None,
            data_dir=directory,
            sources=[simulator | {"duration_s": SELF_TEST_DURATION_S}],
            detect=settings.detect.model_dump(),
            notify=[channel.model_dump() for channel in channels],
            time_zone=settings.time_zone,
            metrics={"port": 0},
        )
        run_station(test_settings, stop, log_file.fileno())
        log_file.seek(0)
        events = [json.loads(line) for line in log_file]
    if not any(event["event"] == "encounter_started" for event in events):
        yield CheckResult("FAIL", "test", "simulated calls started no encounter; check [detect]")
        return
    delivered = {event["channel"] for event in events if event["event"] == "notice_sent"}
    for name in (channel.name for channel in channels):
        if name in delivered:
            yield CheckResult("ok", "test", f'channel "{name}" accepted the test notification')
        else:
            detail = f'channel "{name}": delivery failed; check its url and server'
            yield CheckResult("FAIL", "test", detail)


def _read_capture_frames(settings: Settings, source: SourceSettings) -> Iterator[Frame | None]:
    """Yield a running capture's newest frames, skipping the older ones in its ring buffer."""
    with (
        chdir("." if source.remote else settings.data_dir),
        closing(subscribe_to_source(settings, source, None)) as subscriber,
    ):
        newest_frames: list[Frame] = []
        while True:
            subscriber.sockets[1].poll(50)
            frames = [frame for frame in subscriber.receive_frames() if len(frame.samples)]
            newest_frames = [*newest_frames, *frames][-10 * SAMPLE_DURATION_S :]
            if not frames:
                yield from [*newest_frames, None]
                newest_frames = []


def _collect_samples(blocks: Iterator[AudioBlock | Frame | None]) -> tuple[Floats, int]:
    """Return about `SAMPLE_DURATION_S` of audio, and its sample rate."""
    arrays: list[Floats] = []
    rate_hz, deadline_s = 1, time.monotonic() + AUDIO_TIMEOUT_S
    for block in blocks:
        if block and (not arrays or block.samples.shape[1] == arrays[0].shape[1]):
            arrays.append(block.samples)
            rate_hz = block.rate_hz
        if sum(map(len, arrays)) >= SAMPLE_DURATION_S * rate_hz or time.monotonic() > deadline_s:
            break
    if sum(map(len, arrays)) < rate_hz:
        raise OrcaError("received less than 1 s of audio; check the source, its address and keys")
    return np.concatenate(arrays), rate_hz
