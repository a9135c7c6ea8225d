"""An independent implementation of ORCA-SPOT's features and network, from their description."""

import math

import numpy as np
import torch
from torch.nn import functional

WIDTH = 8
"""ORCA-SPOT has 64 channels in its first stage, which makes a 45 MB checkpoint."""
DATA_OPTIONS = {
    "sr": 44_100,
    "preemphases": 0.98,
    "n_fft": 4_096,
    "hop_length": 441,
    "n_freq_bins": 256,
    "fmin": 500,
    "fmax": 10_000,
    "freq_compression": "linear",
    "min_level_db": -100,
    "ref_level_db": 20,
}


def compute_features(samples, data, min_max):
    """Return (frames, bands) of samples[1:]; the first sample only feeds the pre-emphasis."""
    emphasized = torch.as_tensor(samples[1:] - data["preemphases"] * samples[:-1])
    fft_size = data["n_fft"]
    hann = torch.hann_window(fft_size)
    spectrum = torch.stft(
        emphasized, fft_size, data["hop_length"], window=hann, center=False, return_complex=True
    )
    power = spectrum.abs().T ** 2 / (hann**2).sum()
    low = math.floor(fft_size * data["fmin"] / data["sr"])
    high = math.ceil(fft_size * data["fmax"] / data["sr"])
    bands = functional.interpolate(power[None, :, low:high], data["n_freq_bins"])[0]
    levels_db = (10 * bands.log10()).clamp(min=data["min_level_db"])
    if min_max:
        return (levels_db - levels_db.min()) / (levels_db.max() - levels_db.min())
    return (1 + (levels_db - data["ref_level_db"]) / -data["min_level_db"]).clamp(0, 1)


def compute_embedding(model, spectrograms):
    """Embed (batch, frames, bands). Missing weights are initialized randomly and stored."""
    options, state = model["encoderOpts"], model["encoderState"]

    def apply_layer(x, conv, norm, channels, kernel, stride):
        is_new = f"{conv}.weight" not in state
        if is_new:
            state[f"{conv}.weight"] = torch.randn(channels, x.shape[1], kernel, kernel) / 10
        x = functional.conv2d(x, state[f"{conv}.weight"], None, stride, kernel // 2)
        keys = [f"{norm}.{key}" for key in ("running_mean", "running_var", "weight", "bias")]
        if is_new:
            variance, mean = torch.var_mean(x, (0, 2, 3))
            values = mean, variance, torch.rand(channels) / 2 + 0.2, torch.rand(channels) / 2
            state.update(zip(keys, values, strict=True))
        return functional.batch_norm(x, *(state[key] for key in keys))

    x = apply_layer(
        spectrograms[:, None], "conv1", "bn1", WIDTH, options["conv_kernel_size"], 2
    ).relu()
    if options["max_pool"] == 1:
        x = functional.max_pool2d(x, 3, 2, 1)
    depths = (2, 2, 2, 2) if options["resnet_size"] == 18 else (3, 4, 6, 3)
    for stage, depth in enumerate(depths, 1):
        for block in range(depth):
            name, width = f"layer{stage}.{block}", WIDTH * 2 ** (stage - 1)
            stride = 2 if block == 0 and (stage > 1 or options["max_pool"] == 0) else 1
            layer_shapes = [(width, 3, stride), (width, 3, 1)]
            if options["resnet_size"] == 50:
                layer_shapes = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            residual = x
            for number, shape in enumerate(layer_shapes, 1):
                residual = apply_layer(
                    residual.relu(), f"{name}.conv{number}", f"{name}.bn{number}", *shape
                )
            if stride == 2 or residual.shape != x.shape:
                x = apply_layer(
                    x, f"{name}.shortcut.0", f"{name}.shortcut.1", layer_shapes[-1][0], 1, stride
                )
            x = (x + residual).relu()
    return x.mean((2, 3)) if model["classifierOpts"]["pooling"] == "avg" else x.amax((2, 3))


def compute_probabilities(model, spectrograms):
    head = model["classifierState"]
    logits = compute_embedding(model, spectrograms) @ head["linear.weight"].T + head["linear.bias"]
    return np.asarray(logits.softmax(dim=1))


def create_random_model(
    spectrograms, data, resnet_size=18, max_pool=1, kernel=7, pooling="avg", classes=2
):
    """Return the contents of a `.pk` file whose outputs vary widely over `spectrograms`."""
    torch.manual_seed(0)
    model = {
        "encoderOpts": {
            "input_channels": 1,
            "conv_kernel_size": kernel,
            "max_pool": max_pool,
            "resnet_size": resnet_size,
        },
        "classifierOpts": {"pooling": pooling, "num_classes": classes},
        "dataOpts": dict(data),
        "encoderState": {},
    }
    embedding = compute_embedding(model, spectrograms)
    weight = torch.randn(classes, embedding.shape[1])
    weight /= (embedding @ weight.T).std(dim=0)[:, None]
    model["classifierState"] = {"linear.weight": weight, "linear.bias": -weight @ embedding.mean(0)}
    return model
