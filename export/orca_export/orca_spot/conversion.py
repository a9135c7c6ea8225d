"""Convert an ORCA-SPOT or ANIMAL-SPOT checkpoint to a detector checkpoint."""

import math
from pathlib import Path

from pydantic import ValidationError

from orca_export.calibration import simulate_calibration_features
from orca_export.orca_spot.options import MAX_WINDOW_S, ImportOptions, Scaling
from orca_export.orca_spot.reader import DataOptions, OrcaSpotCheckpoint, read_checkpoint
from orca_models.networks.network import Network, NetworkSpec, SlidingWindow
from orca_models.networks.resnet import ResNetShape
from orca_models.training.checkpoint import Checkpoint
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.inference.model_card import ModelCard, ScoreGrid

ORCA_SPOT_THRESHOLD = 0.5
_BLOCK_COUNTS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
_MIN_MAX_CEILING_DB = 60
"""Min-max scaling is invariant to any ceiling that full-scale audio does not reach."""


def import_checkpoint(path: Path, options: ImportOptions) -> Checkpoint:
    original = read_checkpoint(path)
    front_end = _convert_front_end(path, original.data, options.scaling)
    window = _create_sliding_window(front_end, options)
    card = ModelCard(
        task="detector",
        classes=_convert_class_names(path, original, options.orca_class),
        front_end=front_end,
        grid=ScoreGrid(
            context_frames=window.frames,
            hop_frames=window.hop_frames,
            threshold=ORCA_SPOT_THRESHOLD,
        ),
        recipe=f"imported, with {options.scaling} scaling",
        training_data=f"not recorded in {path.name}",
        licence=f"that of {path.name}",
    )
    network = _convert_network(path, original, window)
    return Checkpoint(network, card, simulate_calibration_features(card))


def _convert_front_end(path: Path, data: DataOptions, scaling: Scaling) -> FrontEnd:
    if data.freq_compression != "linear":
        raise OrcaError(
            f'{path}: unsupported freq_compression "{data.freq_compression}"; '
            "retrain with --freq_compression linear"
        )
    if scaling is Scaling.DECIBEL and data.ref_level_db < 0:
        raise OrcaError(
            f"{path}: unsupported negative ref_level_db {data.ref_level_db:g}; retrain with 20"
        )
    min_db, max_db = data.ref_level_db + data.min_level_db, data.ref_level_db
    if scaling is Scaling.MIN_MAX:
        min_db, max_db = data.min_level_db, _MIN_MAX_CEILING_DB
    try:
        return FrontEnd(
            rate_hz=data.sr,
            fft_size=data.n_fft,
            hop=data.hop_length,
            low_hz=data.fmin,
            high_hz=data.fmax,
            bands=data.n_freq_bins,
            spacing="nearest",
            reference="full_scale",
            min_db=min_db,
            max_db=max_db,
            pre_emphasis=data.preemphases,
        )
    except ValidationError as error:
        first_error = error.errors()[0]
        message = first_error["msg"].removeprefix("Value error, ")
        cause = " ".join([*map(str, first_error["loc"]), message])
        raise OrcaError(
            f"{path}: unsupported dataOpts ({cause}); retrain with values in that range"
        ) from error


def _create_sliding_window(front_end: FrontEnd, options: ImportOptions) -> SlidingWindow:
    """Use only the frames that lie entirely inside the window, as ORCA-SPOT's prediction does."""
    min_window_s = (front_end.fft_size + front_end.hop) / front_end.rate_hz
    if not min_window_s <= options.window_s <= MAX_WINDOW_S:
        raise UsageError(
            f"--window-s {options.window_s:g}: expected seconds, from {min_window_s:.3f} "
            f"to {MAX_WINDOW_S:g}"
        )
    sample_count = math.ceil(options.window_s * front_end.rate_hz)
    frame_count = (sample_count - front_end.fft_size) // front_end.hop + 1
    hop_s = options.window_s / 2 if options.hop_s is None else options.hop_s
    if not 0 < hop_s <= options.window_s:
        raise UsageError(f"--hop-s {hop_s:g}: expected seconds, above 0 and at most --window-s")
    hop_frames = min(max(round(hop_s / front_end.frame_s), 1), frame_count)
    is_min_max = options.scaling is Scaling.MIN_MAX
    return SlidingWindow(frames=frame_count, hop_frames=hop_frames, min_max=is_min_max)


def _convert_class_names(
    path: Path, original: OrcaSpotCheckpoint, orca_class: str | None
) -> tuple[str, ...]:
    """Return the class names in output order, with the positive class renamed to "orca"."""
    class_count = original.classifier.num_classes
    default_names = ("noise", "target") if class_count == 2 else map(str, range(class_count))
    indices = original.classes or {name: index for index, name in enumerate(default_names)}
    if sorted(indices.values()) != list(range(class_count)):
        raise OrcaError(
            f"{path}: classes {indices} do not index the {class_count} outputs; "
            'retrain with two classes named "noise" and "target"'
        )
    names = sorted(indices, key=indices.__getitem__)
    default_positive = "orca" if "orca" in names else "target"
    positive = orca_class or (default_positive if class_count == 2 else None)
    if positive not in names:
        cause = f'no class "{orca_class}"' if orca_class else "the orca class is unspecified"
        raise UsageError(f"{path}: {cause}; pass --orca-class with one of {', '.join(names)}")
    renames = {"orca": "their_orca"} | {positive: "orca"}
    return tuple(renames.get(name, name) for name in names)


def _convert_network(path: Path, original: OrcaSpotCheckpoint, window: SlidingWindow) -> Network:
    state_dict = {
        f"trunk.{name.replace('.shortcut.', '.downsample.')}": tensor
        for name, tensor in original.encoder_weights.items()
    } | {
        name.replace("linear.", "head."): tensor
        for name, tensor in original.classifier_weights.items()
    }
    try:
        network = _create_network(original, window)
        network.load_state_dict(state_dict)
    except (KeyError, TypeError, RuntimeError, ValidationError) as error:
        raise OrcaError(
            f"{path}: the weights do not match the ResNet-{original.encoder.resnet_size} in "
            "encoderOpts; only unmodified ORCA-SPOT and ANIMAL-SPOT architectures can be imported"
        ) from error
    return network.eval()


def _create_network(original: OrcaSpotCheckpoint, window: SlidingWindow) -> Network:
    encoder = original.encoder
    shape = ResNetShape(
        blocks=_BLOCK_COUNTS[encoder.resnet_size],
        width=len(original.encoder_weights["conv1.weight"]),
        bottleneck=encoder.resnet_size >= 50,
        stem_kernel=encoder.conv_kernel_size,
        max_pool=encoder.max_pool == 1,
        first_stage_stride=2 if encoder.max_pool == 0 else 1,
    )
    return Network(
        NetworkSpec(
            trunk=shape,
            classes=original.classifier.num_classes,
            pooling="mean" if original.classifier.pooling == "avg" else "max",
            windows=window,
        )
    )
