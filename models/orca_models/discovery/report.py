"""Render discovery's self-contained HTML report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from colorsys import hls_to_rgb
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from orca_models.data.clips import TRAINING_RATE_HZ
from orca_models.data.extraction import open_thread_pool
from orca_models.discovery.analysis import ClusteringResult
from orca_models.discovery.clustering import Integers
from orca_models.discovery.extraction import Call
from orca_models.embeddings.extractors import AutoencoderEmbedder, CallTypeEmbedder, Embedder
from orca_models.reports.html import encode_audio_url, encode_image_url, load_template
from orca_monitor.output.spectrogram_image import render_spectrogram
from orca_monitor.text import escape_unprintable
from orca_monitor.timestamps import format_iso_time

MAX_CLUSTER_EXAMPLES, MAX_SUBTYPE_EXAMPLES, MAX_LABEL_ERRORS = 600, 160, 24
"""The image and audio of each example add about 25 kB to the report."""
TYPICAL_EXAMPLE_COUNT, MAX_RECONSTRUCTIONS, MAX_FAILURES = 6, 12, 50
MAX_MATRIX_CELLS = 10_000
"""A larger confusion matrix is unreadable, and slow to render."""
MAX_IMAGE_S, MAX_AUDIO_S = 3, 6
COORDINATE_SCALE = 2_000


def render_report(
    result: ClusteringResult,
    embedders: Mapping[str, Embedder],
    is_count_fixed: bool,
    failures: Sequence[str],
) -> str:
    calls, comparison = result.calls, result.comparison
    clusters = [
        {
            "name": result.get_cluster_name(cluster),
            "examples": _select_cluster_examples(result, indices),
            "color": _get_color(cluster),
            **_summarize_calls(calls, indices),
        }
        for cluster, indices in enumerate(result.members)
    ]
    label_errors = comparison.label_errors[:MAX_LABEL_ERRORS] if comparison else []
    subtypes = _summarize_subtypes(calls, comparison.subtypes if comparison else {})
    sections = [*clusters, *(subtype for group in subtypes.values() for subtype in group)]
    example_indices = sorted(
        {index for section in sections for index in section["examples"]}
        | {index for error in label_errors for index in (error.call_index, error.neighbor_index)}
    )
    with open_thread_pool() as pool:
        media = list(pool.map(_encode_media, (calls[index] for index in example_indices)))
    names = [cluster["name"] for cluster in clusters]
    types = [call.excerpt.call_type for call in calls]
    groups = [call.excerpt.group for call in calls]
    data = {
        "coordinates": np.round(result.coordinates * COORDINATE_SCALE).astype(int).tolist(),
        "locations": [_format_location(call) for call in calls],
        "legends": {
            "cluster": _create_legend(names, [names[cluster] for cluster in result.clusters]),
            "type": _create_legend(sorted(set(types) - {""}), types),
            "recording": _create_legend(list(dict.fromkeys(groups)), groups),
        },
        "media": dict(zip(example_indices, media, strict=True)),
    }
    autoencoders = [e for e in embedders.values() if isinstance(e, AutoencoderEmbedder)]
    return load_template("orca_models.discovery").render(
        calls=calls,
        comparison=comparison,
        clusters=clusters,
        label_errors=label_errors,
        subtypes=subtypes,
        recording_count=len(set(groups)),
        model_names=" and ".join(embedders),
        has_call_type_model=any(isinstance(e, CallTypeEmbedder) for e in embedders.values()),
        is_count_fixed=is_count_fixed,
        failures=failures[:MAX_FAILURES],
        omitted_failure_count=len(failures[MAX_FAILURES:]),
        reconstructions=_render_reconstructions(result, autoencoders[0]) if autoencoders else {},
        escape_unprintable=escape_unprintable,
        typical_count=TYPICAL_EXAMPLE_COUNT,
        max_matrix_cells=MAX_MATRIX_CELLS,
        data=data,
    )


def _select_cluster_examples(result: ClusteringResult, indices: Integers) -> list[int]:
    """Return the most typical of `indices`, then others evenly spaced to the least typical."""
    count, typical_count = MAX_CLUSTER_EXAMPLES, TYPICAL_EXAMPLE_COUNT
    if len(result.calls) > count:
        count = max(count // len(result.members), 1)
    if len(indices) <= count or count <= typical_count:
        return list(indices[:count].tolist())
    ranks = np.linspace(typical_count, len(indices) - 1, count - typical_count).round().astype(int)
    return [*indices[:typical_count].tolist(), *indices[ranks].tolist()]


def _summarize_subtypes(
    calls: Sequence[Call], subtypes: Mapping[str, list[Integers]]
) -> dict[str, list[dict[str, Any]]]:
    subtype_count = sum(map(len, subtypes.values()))
    example_count = 2 if 2 * subtype_count <= MAX_SUBTYPE_EXAMPLES else 1
    return {
        name: [
            {"examples": indices[:example_count].tolist(), **_summarize_calls(calls, indices)}
            for indices in members
        ]
        for name, members in subtypes.items()
    }


def _summarize_calls(calls: Sequence[Call], indices: Integers) -> dict[str, Any]:
    members = [calls[index] for index in indices]
    group_counts = Counter(call.excerpt.group for call in members)
    type_counts = Counter(call.excerpt.call_type for call in members if call.excerpt.call_type)
    return {
        "size": len(members),
        "recording_count": len(group_counts),
        "top_recording_fraction": max(group_counts.values()) / len(members),
        "median_duration_s": float(np.median([call.end_s - call.start_s for call in members])),
        "type_counts": type_counts.most_common(4),
    }


def _encode_media(call: Call) -> tuple[str, str]:
    """Return data URLs of the call's spectrogram, at 100 pixels per second, and of its audio."""
    samples, rate_hz = call.clip.read_samples(), TRAINING_RATE_HZ
    image_samples = samples[: MAX_IMAGE_S * rate_hz]
    levels = render_spectrogram(image_samples, rate_hz, hop_s=0.01, auto_contrast=True)
    audio_url = encode_audio_url(samples[: MAX_AUDIO_S * rate_hz], rate_hz)
    return encode_image_url(levels, 1, 255), audio_url


def _format_location(call: Call) -> str:
    if call.start_ns:
        return format_iso_time(call.start_ns)[:19].replace("T", " ") + " UTC"
    name = escape_unprintable(f"{call.path.parent.name}/{call.path.name}")
    return f"{name}, {call.start_s:.1f} s" if call.start_s else name


def _create_legend(names: Sequence[str], call_values: Sequence[str]) -> dict[str, object]:
    indices_by_name = {name: index for index, name in enumerate(names)}
    return {
        "names": list(map(escape_unprintable, names)),
        "colors": list(map(_get_color, range(len(names)))),
        "indices": [indices_by_name.get(value, -1) for value in call_values],
    }


def _get_color(index: int) -> str:
    """Hues advance by the golden angle, which keeps any number of them distinct."""
    return to_hex(hls_to_rgb((0.58 + 0.382 * index) % 1, (0.42, 0.55, 0.32)[index % 3], 0.72))


def _render_reconstructions(
    result: ClusteringResult, autoencoder: AutoencoderEmbedder
) -> dict[str, list[str]]:
    """Return image URLs of the input and output for each large cluster's most typical call."""
    urls = {}
    for cluster, indices in enumerate(result.members[:MAX_RECONSTRUCTIONS]):
        images = autoencoder.reconstruct_spectrogram(result.calls[indices[0]].clip.read_samples())
        low, high = np.quantile(images[0][images[0] > 0] if images[0].any() else 0, (0.05, 0.999))
        urls[result.get_cluster_name(cluster)] = [encode_image_url(i, low, high) for i in images]
    return urls
