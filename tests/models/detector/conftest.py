import numpy as np
import pytest
import soundfile

from orca_models.data.clips import prepare_clips
from orca_models.labels.reader import read_labels
from orca_monitor.simulator import ambient_noise, confusers, orcas
from tests.support.pipeline import simulate_bouts

RATE_HZ = 24_000


@pytest.fixture(scope="session")
def labeled_directory(tmp_path_factory):
    """One directory of simulated audio for each class."""
    root, rng = tmp_path_factory.mktemp("labeled"), np.random.default_rng(0)
    synthesizers = {
        "orca_call": lambda: np.pad(3 * orcas.synthesize_pulsed_call(rng, RATE_HZ), 4_000),
        "humpback": lambda: np.pad(3 * confusers.synthesize_humpback_moan(rng, RATE_HZ), 4_000),
        "dolphin": lambda: np.pad(3 * confusers.synthesize_dolphin_whistle(rng, RATE_HZ), 4_000),
        "bird": lambda: np.pad(3 * confusers.synthesize_bird_calls(rng, RATE_HZ), 4_000),
        "background": lambda: ambient_noise.synthesize_ship_noise(rng, RATE_HZ, 4 * RATE_HZ),
    }
    for label, synthesize in synthesizers.items():
        (root / label).mkdir()
        for index in range(6):
            samples = synthesize()
            noise = ambient_noise.synthesize_sea_noise(rng, RATE_HZ, len(samples))
            samples = 0.01 * (samples + noise)
            soundfile.write(root / label / f"{label}{index}.wav", samples, RATE_HZ)
    (root / "orca_recording").mkdir()
    soundfile.write(root / "orca_recording/bout.wav", simulate_bouts(1, RATE_HZ)[0], RATE_HZ)
    return root


@pytest.fixture(scope="session")
def clips(labeled_directory, tmp_path_factory):
    excerpts = read_labels([labeled_directory])
    return prepare_clips(excerpts, RATE_HZ, tmp_path_factory.mktemp("decoded"))
