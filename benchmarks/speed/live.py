"""Time stations that process audio in real time."""

import time

import numpy as np

from benchmarks.speed.inputs import LONG_S, LOOP_S
from benchmarks.speed.measurement import print_header, print_row
from benchmarks.speed.station import Station
from tests.support.programs import run_in_background
from tests.support.sound_server import SoundServer

RING_S, REPLAY_SPEED = 300, 5
LENGTH_S = 120


def time_stations(inputs, baseline, work_directory):
    def report_station(name, station, cpu_ms):
        started, ended = station.compute_delays_s()
        cost = f"{cpu_ms:.1f}", baseline.format_speedup(cpu_ms), f"{station.pss_mb:.0f}"
        delays = format_percentiles(started), format_percentiles(ended)
        print_row(name, *cost, len(ended), *delays, f"{station.lost_s:g}")

    def time_station(name, seconds, sources, **detect):
        directory = work_directory / str(len(list(work_directory.iterdir())))
        with Station(directory, sources, detect) as station:
            report_station(name, station, station.measure_cpu_ms(seconds))

    def make_sources(count, rate_hz=48_000, channels=1):
        """Return `count` file sources whose calls are offset in time."""
        starts_s = np.arange(count) * 1.37
        shape = LENGTH_S, rate_hz, channels
        return [
            {"file": inputs.get_recording("calls", *shape, offset_s=start_s)}
            for start_s in starts_s.round(2)
        ]

    def play_recording(content):
        path = inputs.get_recording(content, LENGTH_S, subtype="PCM_24")
        return run_in_background(
            "paplay", "-d", "hydro", "--latency-msec=2000", path, env=server.env
        )

    background = [{"file": inputs.get_recording("background", LENGTH_S)}]
    high_rate_source, twelve_sources = make_sources(1, 192_000, 4), make_sources(12)
    delays = "`segment_started`, s", "`segment`, s"
    columns = "CPU, ms/s", "Speedup", "MB", "Segments", *delays, "Lost, s"
    print_header(
        f"Stations. Delays are the median and 99th percentile. {baseline}", "Station", *columns
    )
    time_station("A file, background", 20, background)
    with (
        SoundServer("s24le") as server,
        Station(work_directory / "card", [{"device": "hydro"}], environment=server.env) as card,
    ):
        for content, name, seconds in ("background", "background", 20), ("calls", "calling", 30):
            with play_recording(content):
                report_station(f"A 24-bit sound card, {name}", card, card.measure_cpu_ms(seconds))
    time_station("Four channels at 192 kHz, calling", 20, high_rate_source)
    time_station("12 sources, calling", 20, twelve_sources)
    measure_peak_memory(inputs, work_directory / "long")


def measure_peak_memory(inputs, directory):
    """Fill the ring buffer with 24-bit background, then sample memory through a long segment."""
    path = inputs.get_recording("late", RING_S + 2 * LOOP_S, subtype="PCM_24")
    with Station(directory, [{"file": path, "speed": REPLAY_SPEED}]) as station:
        samples_mb = []
        while station.scored_s < RING_S + LOOP_S:
            time.sleep(0.1 if station.scored_s > RING_S else 1)
            samples_mb.append((station.scored_s, station.pss_mb))
    print_header("A 24-bit file, with a full ring buffer.", "Until", "Maximum MB")
    for name, end_s in {
        "The segment starts": RING_S,
        f"It is {LONG_S} s long": RING_S + 7 + LONG_S,
        "It is classified and stored": np.inf,
    }.items():
        print_row(name, f"{max(mb for time_s, mb in samples_mb if time_s <= end_s):.0f}")


def format_percentiles(delays_s):
    return "{:.2f}, {:.2f}".format(*np.percentile(delays_s, [50, 99])) if delays_s else ""
