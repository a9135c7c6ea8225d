"""A self-contained HTML report of the metrics, plots and worst errors, with their audio."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import soundfile
import soxr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orca_models.evaluation import summary
from orca_models.evaluation.matching import EvaluationExample
from orca_models.evaluation.metrics import Evaluation, EvaluationResults
from orca_models.reports.html import encode_data_url, load_template
from orca_monitor.audio.decoding import AudioFile
from orca_monitor.output.spectrogram_image import render_spectrogram
from orca_monitor.text import escape_unprintable
from orca_monitor.types import Floats

MAX_ERROR_COUNT = 8
MAX_ERRORS_PER_FILE = 2
"""Prevents one recording from filling `MAX_ERROR_COUNT`."""
CLIP_S = 5.0
RATE_HZ = 24_000
_ORCA_COLOR, _OTHER_COLOR, _GUIDE_COLOR = "#0072b2", "#d55e00", "#444444"
_UNIT_AXIS_LIMITS = (-0.02, 1.02)


def render_report(
    title: str,
    evaluation: Evaluation,
    results: EvaluationResults,
    tables: Sequence[summary.ResultTable],
    failures: Sequence[str],
) -> str:
    errors = {}
    if results.false_alarms_per_hour:
        errors["Worst false alarms"] = _select_worst_errors(evaluation.examples, is_orca=False)
    if results.recall:
        errors["Worst misses"] = _select_worst_errors(evaluation.examples, is_orca=True)
    return load_template("orca_models.evaluation").render(
        title=escape_unprintable(title),
        metric_table=(summary.METRIC_HEADER, summary.format_metric_rows(results)),
        tables=tables,
        notes=summary.format_notes(results),
        failures=list(map(escape_unprintable, failures)),
        plots=[(caption, _encode_figure(axes, "png")) for caption, axes in _iter_plots(evaluation)],
        errors={heading: list(map(_render_example, worst)) for heading, worst in errors.items()},
    )


def _select_worst_errors(
    examples: Sequence[EvaluationExample], is_orca: bool
) -> list[EvaluationExample]:
    """Return the lowest-scoring misses, or the highest-scoring false alarms."""
    errors = (e for e in examples if e.label.is_orca == is_orca and e.detected != is_orca)
    counts: Counter[Path] = Counter()
    selected_errors = []
    for example in sorted(errors, key=lambda example: example.score, reverse=not is_orca):
        counts[example.path] += 1
        if counts[example.path] <= MAX_ERRORS_PER_FILE:
            selected_errors.append(example)
    return selected_errors[:MAX_ERROR_COUNT]


def _render_example(example: EvaluationExample) -> dict[str, object]:
    start_s = max(example.peak_s - CLIP_S / 2, 0)
    samples, wav = _read_clip(example.path, example.channel, start_s), io.BytesIO()
    soundfile.write(wav, samples, RATE_HZ, "PCM_16", format="WAV")
    return {
        "example": example,
        "name": escape_unprintable(f"{example.path.parent.name}/{example.path.name}"),
        "image_url": _encode_figure(_plot_spectrogram(samples, start_s, example.peak_s), "jpeg"),
        "audio_url": encode_data_url("audio/wav", wav.getvalue()),
    }


def _read_clip(path: Path, channel: int, start_s: float) -> Floats:
    """Return up to `CLIP_S` seconds of `channel` at `RATE_HZ`, peak-normalized."""
    with AudioFile(path) as file:
        start, stop = round(start_s * file.rate_hz), round((start_s + CLIP_S) * file.rate_hz)
        blocks, position = [], 0
        for block in file.read_blocks():
            if position + len(block) > start:
                blocks.append(block[max(start - position, 0) : stop - position, channel - 1])
            if (position := position + len(block)) >= stop:
                break
        finite = np.nan_to_num(np.concatenate(blocks), posinf=0, neginf=0)
        samples: Floats = soxr.resample(finite - finite.mean(), file.rate_hz, RATE_HZ)
    return samples * (0.7 / max(float(np.abs(samples).max(initial=0)), 1e-9))


def _plot_spectrogram(samples: Floats, start_s: float, peak_s: float) -> Axes:
    image = render_spectrogram(samples, RATE_HZ, max_frequency_hz=RATE_HZ // 2, auto_contrast=True)
    axes = _create_axes("Time in the file (s)", "Frequency (kHz)", height_in=2.6)
    extent = start_s, start_s + len(samples) / RATE_HZ, 0, RATE_HZ / 2_000
    axes.imshow(image.T, "magma", aspect="auto", origin="lower", extent=extent, vmin=1, vmax=255)
    axes.plot(peak_s, extent[3], "v", color=_ORCA_COLOR, markersize=9, clip_on=False)
    axes.ticklabel_format(useOffset=False)
    return axes


def _iter_plots(evaluation: Evaluation) -> Iterator[tuple[str, Axes]]:
    """Yield the caption and axes of each plot that the labels support."""
    if evaluation.bin_ranking.has_both_classes:
        yield "Precision and recall on one-second bins", _plot_precision_recall(evaluation)
    if evaluation.example_ranking.has_both_classes:
        yield "ROC curve: orca examples against negative chunks", _plot_roc(evaluation)
    if evaluation.operating_points:
        yield "False alarms by threshold, with their 95% interval", _plot_false_alarms(evaluation)
    yield "Maximum score of each example", _plot_score_histogram(evaluation)


def _plot_precision_recall(evaluation: Evaluation) -> Axes:
    ranking, weights = evaluation.bin_ranking, evaluation.bootstrap.unit_weights
    positives, negatives = (counts[:-1] for counts in ranking.count_examples_at_or_above(weights))
    axes = _create_axes("Recall", "Precision")
    recall, precision = positives / positives[0], positives / (positives + negatives)
    axes.step([*recall, 0], [*precision, precision[-1]], where="post", color=_ORCA_COLOR)
    axes.axhline(precision[0], color=_GUIDE_COLOR, linestyle=":", label="random baseline")
    index = ranking.scores.searchsorted(evaluation.threshold)
    point = slice(index, index + 1)  # Empty if the threshold is above every score.
    axes.plot(recall[point], precision[point], "o", color=_GUIDE_COLOR, label="threshold")
    axes.set(xlim=_UNIT_AXIS_LIMITS, ylim=_UNIT_AXIS_LIMITS)
    axes.legend()
    return axes


def _plot_roc(evaluation: Evaluation) -> Axes:
    weights = evaluation.bootstrap.unit_weights
    positives, negatives = evaluation.example_ranking.count_examples_at_or_above(weights)
    axes = _create_axes("False positive rate", "True positive rate")
    axes.plot(negatives / negatives[0], positives / positives[0], color=_ORCA_COLOR)
    axes.set_xscale("symlog", linthresh=0.01)
    axes.set_xticks([0, 0.01, 0.02, 0.1, 1], ["0", "1%", "2%", "10%", "100%"])
    axes.set(xlim=(-0.001, 1), ylim=_UNIT_AXIS_LIMITS)
    return axes


def _plot_false_alarms(evaluation: Evaluation) -> Axes:
    thresholds = [point.threshold for point in evaluation.operating_points]
    rates = [point.false_alarms_per_hour for point in evaluation.operating_points]
    values, lows, highs = np.array([(rate.value, rate.low, rate.high) for rate in rates]).T
    axes = _create_axes("Threshold", "False alarms per hour")
    axes.fill_between(thresholds, lows, highs, color=_OTHER_COLOR, alpha=0.2, linewidth=0)
    axes.plot(thresholds, values, color=_OTHER_COLOR)
    axes.set_ylim(bottom=0)
    _draw_threshold(axes, evaluation.threshold)
    return axes


def _plot_score_histogram(evaluation: Evaluation) -> Axes:
    axes = _create_axes("Score", "Examples")
    for is_orca, name, color in ((True, "orca", _ORCA_COLOR), (False, "other", _OTHER_COLOR)):
        if scores := [e.score for e in evaluation.examples if e.label.is_orca == is_orca]:
            axes.hist(scores, 20, range=(0, 1), color=color, alpha=0.6, label=name)
    _draw_threshold(axes, evaluation.threshold)
    return axes


def _draw_threshold(axes: Axes, threshold: float) -> None:
    axes.axvline(threshold, color=_GUIDE_COLOR, linestyle="--", label="threshold")
    axes.legend()


def _create_axes(x_label: str, y_label: str, height_in: float = 3.4) -> Axes:
    axes = Figure((5, height_in), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _encode_figure(axes: Axes, image_format: str) -> str:
    """Return the figure of `axes` as a data URL."""
    buffer, figure = io.BytesIO(), axes.get_figure()
    assert isinstance(figure, Figure)
    figure.savefig(buffer, format=image_format, dpi=130)
    return encode_data_url(f"image/{image_format}", buffer.getvalue())
