"""Check the settings, runtime installation, models, inference speed, disk and clock."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import packages_distributions
from typing import Literal, NamedTuple

import numpy as np

from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.errors import OrcaError
from orca_monitor.filesystem import is_path_missing
from orca_monitor.inference.model import Model
from orca_monitor.inference.model_set import load_models
from orca_monitor.inference.sessions import is_cuda_installed
from orca_monitor.notifications.channels import open_channels
from orca_monitor.settings.schema import Settings
from orca_monitor.station.system_clock import is_clock_synchronized
from orca_monitor.storage.clips import RESERVE_BYTES
from orca_monitor.storage.queries import is_store_intact, open_snapshot
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.timestamps import MIN_VALID_TIME_NS, format_iso_time
from orca_monitor.transport.curve import CurveKeys
from orca_monitor.types import CPU_PROVIDER

_BENCHMARK_S, _BENCHMARK_RATE_HZ = 10, 48_000


class CheckResult(NamedTuple):
    status: Literal["ok", "warn", "FAIL"]
    subject: str
    detail: str


def check_settings(settings: Settings) -> Iterator[CheckResult]:
    channels = open_channels(settings.notify)
    if settings.secret_key:
        peer_paths = [path for source in settings.sources for path in source.allowed_keys]
        CurveKeys.from_files(settings.secret_key, peer_paths)
    detail = f"{len(settings.sources)} source(s), {len(channels)} notification channel(s)"
    yield CheckResult("ok", "settings", detail)


def check_installation() -> Iterator[CheckResult]:
    if len(distributions := set(packages_distributions()["onnxruntime"])) > 1:
        names = " and ".join(sorted(distributions))
        hint = 'run "make gpu", or remove both and install one'
        yield CheckResult("FAIL", "provider", f"{names} overwrite each other; {hint}")


def check_models(settings: Settings) -> Iterator[CheckResult]:
    detect = settings.detect
    models = load_models(
        detect.model, detect.threshold, detect.behavior_model, detect.call_type_model, detect.device
    )
    detector, behavior = models.detector, models.behavior
    yield CheckResult("ok", "models", f"detector {detector.hash}, threshold {models.threshold:g}")
    if models.call_types:
        yield CheckResult("ok", "models", f"call types {models.call_types.hash}")
    if behavior and behavior.card.simulated:
        detail = "the behavior model is simulated; train one on real labels"
        yield CheckResult("warn", "models", detail)
    elif behavior:
        yield CheckResult("ok", "models", f"behavior {behavior.hash}")
    if detect.device == "auto" and detector.provider == CPU_PROVIDER and is_cuda_installed():
        detail = 'onnxruntime-gpu is installed, but CUDA fails; set detect.device to "cuda"'
        yield CheckResult("warn", "provider", f"{detail} to see why")
    speed = _measure_speed(detector)
    detail = f"{detector.provider}, {speed:.0f} times real time for one channel"
    if speed > sum(source.channels for source in settings.sources):
        yield CheckResult("ok", "provider", detail)
    else:
        yield CheckResult("FAIL", "provider", f"{detail}; use fewer channels or a faster computer")


def check_disk(settings: Settings) -> Iterator[CheckResult]:
    data_directory = settings.data_dir
    candidates = data_directory, *data_directory.parents
    directory = next(path for path in candidates if not is_path_missing(path))
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise OrcaError(f"{directory}: {error.strerror}; choose another data_dir") from error
    free_bytes = shutil.disk_usage(directory).free
    clip_paths = data_directory.glob("clips/*/*.flac")
    clip_bytes = sum(path.stat().st_size for path in clip_paths if path.is_file())
    detail = f"{free_bytes / 1e9:.1f} GB free for {data_directory}"
    if free_bytes < RESERVE_BYTES:
        yield CheckResult("FAIL", "disk", f"{detail}; free some disk space")
    elif free_bytes + clip_bytes < settings.records.clips_gb * 1e9 + RESERVE_BYTES:
        yield CheckResult("warn", "disk", f"{detail}, too little for records.clips_gb; lower it")
    else:
        yield CheckResult("ok", "disk", detail)
    if not is_path_missing(store_path := data_directory / STORE_NAME):
        with open_snapshot(data_directory) as connection:
            is_intact = is_store_intact(connection)
        if not is_intact:
            raise OrcaError(f"{store_path}: corrupt database; rename it, or restore a backup")
        yield CheckResult("ok", "disk", "the database is intact")


def check_clock() -> Iterator[CheckResult]:
    now_ns = time.time_ns()
    now = format_iso_time(now_ns)
    if now_ns < MIN_VALID_TIME_NS:
        yield CheckResult("FAIL", "clock", f"{now}; set the clock, as with chrony and a GPS")
    elif not is_clock_synchronized():
        yield CheckResult("warn", "clock", f"{now}, not synchronized; run NTP or chrony")
    else:
        yield CheckResult("ok", "clock", f"{now}, synchronized")


def _measure_speed(detector: Model) -> float:
    """Return the seconds of one-channel audio analyzed per second of CPU time."""
    shape = _BENCHMARK_S * _BENCHMARK_RATE_HZ, 1
    noise = np.random.default_rng(0).normal(0, 0.01, shape).astype(np.float32)
    Pipeline(detector, _BENCHMARK_RATE_HZ, 1).feed(0, noise)  # Warm-up: CUDA selects kernels.
    start_s = time.process_time()
    Pipeline(detector, _BENCHMARK_RATE_HZ, 1).feed(0, noise)
    return _BENCHMARK_S / (time.process_time() - start_s)
