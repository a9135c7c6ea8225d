"""Show the report when only the background noise, or only the calls, predict the labels.

Writes simulated recordings of the nine Wellard encounters and a field log, and runs the command.
Further options, such as `--repeats 1`, go to `orca-train behavior`.
"""

import tempfile
from enum import StrEnum
from pathlib import Path

import numpy as np
import soundfile
import typer
from numpy.random import Generator

from benchmarks.behavior.methods import describe_hardware
from orca_models.behavior.wellard import ENCOUNTERS
from orca_models.cli import app
from orca_models.labels.label_sets import BEHAVIORS, parse_label_set
from orca_monitor.simulator import ambient_noise as noises
from orca_monitor.simulator.scene import BACKGROUND_DBFS, simulate_bout
from orca_monitor.simulator.synthesis import db_to_gain, normalize_rms, synthesize_colored_noise
from orca_monitor.types import Floats

RATE_HZ = 24_000
PAUSE_S = 3


class Signal(StrEnum):
    BACKGROUND = "water"
    CALLS = "calls"


def simulate_recording(rng: Generator, signal: Signal, behaviors: list[str], bouts: int) -> Floats:
    """Make either the calls depend on `behaviors`, or the noise specific to the recording."""
    bout_behaviors = rng.choice(behaviors if signal is Signal.CALLS else BEHAVIORS, bouts)
    calls = (
        simulate_bout(rng, RATE_HZ, str(name), rng.uniform(2, 5)).samples[:, 0]
        for name in bout_behaviors
    )
    foreground = np.concatenate([np.pad(samples, PAUSE_S * RATE_HZ) for samples in calls])
    if signal is Signal.CALLS:
        background = synthesize_colored_noise(rng, len(foreground), -3)
    else:
        noise = synthesize_colored_noise(rng, len(foreground), rng.uniform(-5, -1))
        background = normalize_rms(
            noise + 0.3 * noises.synthesize_mains_hum(rng, RATE_HZ, len(foreground))
        )
    return (background + db_to_gain(4) * foreground) * db_to_gain(BACKGROUND_DBFS)


def main(context: typer.Context, signal: Signal, bouts: int = 25) -> None:
    print(describe_hardware())
    rng, rows = np.random.default_rng(0), ["file,start,end,behaviors,simulated"]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for index, encounter in enumerate(ENCOUNTERS):
            samples = simulate_recording(
                rng, signal, sorted(parse_label_set(encounter.behaviors)), bouts
            )
            soundfile.write(directory / f"simulated_{index}.wav", samples, RATE_HZ)
            rows.append(
                f"simulated_{index}.wav,0,{len(samples) / RATE_HZ},{encounter.behaviors},true"
            )
        (log := directory / "simulated.csv").write_text("\n".join(rows))
        data = "--observations", str(log), "--audio", name, "--output", str(directory / "run")
        app(["behavior", *data, *context.args])


if __name__ == "__main__":
    command = typer.Typer(add_completion=False)
    command.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(
        main
    )
    command()
