"""The streaming detector's front end, score grid and classes."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from orca_models.data.clips import TRAINING_RATE_HZ
from orca_models.networks.resnet import STREAMING_CONTEXT_FRAMES, STREAMING_HOP_FRAMES
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.inference.model_card import ScoreGrid

FRONT_END = FrontEnd(
    rate_hz=TRAINING_RATE_HZ,
    fft_size=1_024,
    hop=240,
    low_hz=500,
    high_hz=10_000,
    bands=128,
    spacing="mel",
    reference="floor",
    min_db=-12,
    max_db=48,
)
GRID = ScoreGrid(
    context_frames=STREAMING_CONTEXT_FRAMES,
    hop_frames=STREAMING_HOP_FRAMES,
    threshold=0.75,
    frame_threshold=0.5,
)
SCORE_FRAME_SAMPLES = FRONT_END.hop * GRID.hop_frames
"""Samples per score frame."""


class Target(IntEnum):
    """The training target of a score frame. Non-negative values index the network's outputs."""

    IGNORE = -1
    NOISE = 0
    ORCA = 1
    HUMPBACK = 2
    OTHER = 3
    DOLPHIN = 4


CLASSES = tuple(target.name.lower() for target in Target if target >= 0)
Targets = NDArray[np.int64]


def count_score_frames(sample_count: int) -> int:
    return -(-sample_count // SCORE_FRAME_SAMPLES)
