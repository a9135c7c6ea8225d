"""Run `orca-train evaluate`: score the labeled recordings, then write and print the results."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from orca_models.evaluation import summary
from orca_models.evaluation.matching import FileStatistics, ScoreFrames, compute_file_statistics
from orca_models.evaluation.metrics import Evaluation, EvaluationResults
from orca_models.evaluation.replay import SegmentReplay
from orca_models.evaluation.species import LabeledRecording, compute_species_metrics, label_segments
from orca_models.labels.annotations import Excerpt
from orca_monitor.analysis.events import Scores
from orca_monitor.errors import OrcaError
from orca_monitor.inference.model_set import ModelSet
from orca_monitor.lifecycle import StopFlag
from orca_monitor.output.files import translate_write_errors
from orca_monitor.scanning.scanner import scan_file
from orca_monitor.text import escape_unprintable, print_error

LOG_INTERVAL_S = 15


def run_evaluation(
    excerpts: Sequence[Excerpt],
    models: ModelSet,
    description: dict[str, str],
    target_rate_per_hour: float,
    json_file: Path | None,
    html_file: Path | None,
) -> int:
    """Return the exit code. `description` goes into the JSON, and needs "model" and "labels"."""
    statistics, recordings, failures = _evaluate_files(excerpts, models)
    if not statistics:
        raise OrcaError(f"{description['labels']}: no recording could be evaluated")
    evaluation = Evaluation(statistics, models.threshold)
    results = evaluation.compute_results(target_rate_per_hour)
    title = (
        f"{description['model']} ({models.detector.hash}) at threshold {models.threshold:g}, on "
        f"{description['labels']}; files: {results.files}, groups: {results.groups}"
    ) + (f", failed files: {len(failures)}" if failures else "")
    has_classifier = models.detector.card.species is not None
    species = compute_species_metrics(recordings, evaluation.examples, has_classifier)
    tables = summary.format_breakdown_tables(results, species)
    if json_file:
        header = description | {"model_hash": models.detector.hash, "failed_files": len(failures)}
        content = header | asdict(results) | {"species": list(map(asdict, species))}
        _write_output(json_file, json.dumps(content, indent=2) + "\n")
    if html_file:
        from orca_models.evaluation.report import render_report

        _write_output(html_file, render_report(title, evaluation, results, tables, failures))
    _print_results(title, results, tables)  # Last, because a closed pipe ends the process.
    return int(bool(failures))


def _evaluate_files(
    excerpts: Sequence[Excerpt], models: ModelSet
) -> tuple[list[FileStatistics], list[LabeledRecording], list[str]]:
    """Return the results of each readable file, and an error message for each other file."""
    excerpts_by_file = defaultdict(list)
    for excerpt in excerpts:
        excerpts_by_file[excerpt.path].append(excerpt)
    statistics: list[FileStatistics] = []
    recordings: list[LabeledRecording] = []
    failures: list[str] = []
    analyzed_s, logged_at = 0.0, time.monotonic()
    console, file_count = Console(stderr=True), len(excerpts_by_file)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = progress.add_task("", total=file_count)

    def report_progress(duration_s: float) -> None:
        nonlocal analyzed_s, logged_at
        analyzed_s += duration_s
        status = f"{analyzed_s / 60:.0f} min analyzed"
        progress.update(task, description=status)
        if not console.is_terminal and time.monotonic() - logged_at > LOG_INTERVAL_S:
            logged_at = time.monotonic()
            print_error(f"file {len(statistics) + len(failures) + 1} of {file_count}; {status}")

    with progress:
        for path, file_excerpts in excerpts_by_file.items():
            try:
                blocks = _score_file(path, models, report_progress)
                file_statistics, recording = _match_labels(blocks, file_excerpts, models)
                statistics.append(file_statistics)
                recordings.append(recording)
            except OrcaError as error:
                failures.append(str(error))
                print_error(f"error: {error}")
            progress.advance(task)
    return statistics, recordings, failures


def _score_file(path: Path, models: ModelSet, on_progress: Callable[[float], None]) -> list[Scores]:
    """Run the pipeline on `path`, calling `on_progress` with each block's duration in seconds."""
    blocks = []
    for event in scan_file(str(path), models, StopFlag()):
        if isinstance(event, Scores):
            on_progress(float(event.end_s[-1] - event.start_s[0]))
            blocks.append(event)
    if not blocks:
        raise OrcaError(f"{path}: every sample is NaN or infinite; remove the file from the labels")
    return blocks


def _match_labels(
    blocks: Sequence[Scores], excerpts: Sequence[Excerpt], models: ModelSet
) -> tuple[FileStatistics, LabeledRecording]:
    card, threshold = models.detector.card, models.threshold
    frames = ScoreFrames.from_scores(blocks, card)
    replay = SegmentReplay(card, blocks)
    return (
        compute_file_statistics(frames, excerpts, threshold, replay.find_suppressed_segments),
        label_segments(replay.track_segments(threshold), excerpts, float(frames.end_s[-1])),
    )


def _print_results(
    title: str, results: EvaluationResults, tables: Sequence[summary.ResultTable]
) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # Keep each row on one line in logs.
    console.print(escape_unprintable(title), soft_wrap=True)
    console.print("", _create_table(summary.METRIC_HEADER, summary.format_metric_rows(results)))
    for table in tables:
        console.print(f"\n{table.title}. {table.caption}", soft_wrap=True)
        console.print(_create_table(table.header, table.rows))
    for note in summary.format_notes(results):
        console.print(f"\n{note}", soft_wrap=True)


def _create_table(header: summary.Row, rows: Sequence[summary.Row]) -> Table:
    table = Table(*header, box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*row)
    return table


def _write_output(path: Path, text: str) -> None:
    with translate_write_errors(path, OrcaError):
        path.write_text(text, encoding="utf-8")
