"""Create the audio source that the settings describe, and pace files and the simulator.

Each source type imports its libraries on use, to keep a capture process small.
"""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from orca_monitor.errors import UsageError
from orca_monitor.settings.schema import SourceSettings
from orca_monitor.sources.sound_card import SoundCard
from orca_monitor.sources.source import BLOCK_DURATION_S, AudioBlock, AudioSource, BlockGenerator
from orca_monitor.timestamps import (
    MIN_CLOCK_STEP_NS,
    datetime_to_ns,
    get_boot_time_ns,
    samples_to_ns,
)
from orca_monitor.types import Floats

UNPACED_BLOCK_DURATION_S = 1.0


def open_source(settings: SourceSettings) -> AudioSource:
    if settings.remote:
        raise UsageError(f'source "{settings.name}" is remote; run its capture on that host')
    if settings.device:
        sound_card = SoundCard(settings.device, settings.rate_hz, settings.channels, settings.wait)
        return AudioSource(sound_card.read_blocks())
    if settings.url:
        from orca_monitor.sources.streams.stream import read_stream_blocks

        return AudioSource(read_stream_blocks(settings.url, settings))
    return _open_file(settings.file, settings) if settings.file else _open_simulator(settings)


def _open_file(path: Path, settings: SourceSettings) -> AudioSource:
    from orca_monitor.audio.decoding import AudioFile

    file = AudioFile(path)

    def read_samples() -> Iterator[Floats]:
        with file:
            yield from file.read_blocks(1.0)

    return AudioSource(_play_audio(read_samples(), file.rate_hz, settings))


def _open_simulator(settings: SourceSettings) -> AudioSource:
    from orca_monitor.simulator.scene import simulate_scenes

    scenes = simulate_scenes(settings.simulator_seed or 0, settings.rate_hz, settings.channels)
    audio = (scene.samples for scene in scenes)
    return AudioSource(_play_audio(audio, settings.rate_hz, settings), simulated=True)


def _play_audio(audio: Iterable[Floats], rate_hz: int, settings: SourceSettings) -> BlockGenerator:
    """Yield blocks at `settings.speed` times real time. Timestamps do not depend on the speed."""
    duration_s = UNPACED_BLOCK_DURATION_S if settings.unpaced else BLOCK_DURATION_S
    block_size = round(duration_s * rate_hz)
    start_s = time.monotonic()
    start_ns = datetime_to_ns(settings.start_time) if settings.start_time else time.time_ns()
    first_sample, boot_ns = 0, get_boot_time_ns()
    for chunk in audio:
        for offset in range(0, len(chunk), block_size):
            samples = chunk[offset : offset + block_size]
            if not settings.unpaced:
                due_s = start_s + (first_sample + len(samples)) / rate_hz / settings.speed
                time.sleep(max(due_s - time.monotonic(), 0))
            step_ns = get_boot_time_ns() - boot_ns
            if not settings.start_time and abs(step_ns) >= MIN_CLOCK_STEP_NS:
                start_ns, boot_ns = start_ns + step_ns, boot_ns + step_ns  # Follow the clock.
            time_ns = start_ns + samples_to_ns(first_sample, rate_hz)
            yield AudioBlock(first_sample, time_ns, rate_hz, samples, bool(settings.file))
            first_sample += len(samples)
