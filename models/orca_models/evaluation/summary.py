"""Format evaluation results as table rows and notes, for the terminal and the HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass

from orca_models.evaluation.metrics import (
    TARGET_FALSE_POSITIVE_RATE,
    EvaluationResults,
    OperatingPoint,
    ThresholdSelection,
)
from orca_models.evaluation.species import Count, SpeciesMetrics
from orca_models.evaluation.statistics import MIN_GROUP_COUNT, Estimate, Ratio
from orca_monitor.inference.model_card import SPECIES

METRIC_HEADER = ("Metric", "Value", "95% interval", "Sample")
LABEL_HEADER = ("Label", "Orca", "Detected", "95% interval", "AUROC", "False alarms per hour")

type Row = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ResultTable:
    title: str
    caption: str
    header: Row
    rows: list[Row]


def format_breakdown_tables(
    results: EvaluationResults, species: Sequence[SpeciesMetrics]
) -> list[ResultTable]:
    """Return the tables by label, by species and by encounter."""
    label_caption = (
        "An orca call or recording counts once. Other audio is counted in five-second chunks."
    )
    species_header: Row = "Labeled as", "With an orca segment"
    species_caption = "This detector has no species classifier, so every segment counts as orca."
    if any(metrics.predicted for metrics in species):
        species_header += tuple(f"As {label}" for label in SPECIES)
        species_caption = 'The "As" columns count segments by their predicted species.'
    species_rows = [
        (m.species, _format_count(m.detected), *map(str, (m.predicted or {}).values()))
        for m in species
    ]
    encounter_rows: list[Row] = [
        (m.species, *map(_format_count, (m.recordings_with_encounter, m.groups_with_encounter)))
        for m in species
    ]
    encounter_caption = (
        "Audio that starts an encounter under the default rule. "
        "A group's recordings are joined end to end."
    )
    encounter_header = "Labeled as", "Recordings", "Groups"
    return [
        ResultTable("By label", label_caption, LABEL_HEADER, format_label_rows(results)),
        ResultTable("By species", species_caption, species_header, species_rows),
        ResultTable("By encounter", encounter_caption, encounter_header, encounter_rows),
    ]


def _format_count(count: Count) -> str:
    return f"{count.count} of {count.total}"


def format_metric_rows(results: EvaluationResults) -> list[Row]:
    rows = [
        _format_proportion_row("Recall", results.recall, "calls and recordings"),
        _format_proportion_row("Precision", results.precision, "segments"),
    ]
    if rate := results.false_alarms_per_hour:
        sample = f"{rate.count} in {_format_duration(rate.total)}"
        rows.append(("False alarms per hour", *_format_rate(rate), sample))
    if results.auroc:
        rows.append(("AUROC", *_format_estimate(results.auroc, ".3f"), ""))
    if recall := results.recall_at_2pct:
        rows.append(("Recall at 2% false alarms", *_format_estimate(recall, ".1%"), ""))
    if bins := results.bins:
        sample = f"{bins.orca} s orca, {bins.other} s other"
        rows.append(("AUPRC, one-second bins", *_format_estimate(bins.auprc, ".3f"), sample))
        rows.append(_format_proportion_row("Precision, one-second bins", bins.precision, "bins"))
        rows.append(_format_proportion_row("Recall, one-second bins", bins.recall, "bins"))
    return [row for row in rows if row]


def format_label_rows(results: EvaluationResults) -> list[Row]:
    rows: list[Row] = []
    for metrics in results.kinds:
        detected, rate = metrics.detected, metrics.false_alarms_per_hour
        rows.append(
            (
                metrics.kind,
                "yes" if metrics.is_orca else "no",
                f"{detected.count} of {detected.total:.0f}" if detected else "",
                _format_estimate(detected, ".0%")[1] if detected else "",
                f"{metrics.auroc.value:.3f}" if metrics.auroc else "",
                "{} ({})".format(*_format_rate(rate)) if rate else "",
            )
        )
    return rows


def format_notes(results: EvaluationResults) -> list[str]:
    """Return the threshold for the target false-alarm rate, and why any metric is missing."""
    notes = [_format_threshold_selection(results.budget)] if results.budget else []
    if not results.false_alarms_per_hour:
        notes.append(
            "No audio is labeled as negative, so false alarms are not measured. "
            "If every call is annotated, add --unmarked background."
        )
    elif not results.recall:
        notes.append("No audio is labeled as orca, so only false alarms are measured.")
    else:
        if not results.bins:
            notes.append("One-second bins require call times, and whole seconds without calls.")
        if not results.recall_at_2pct:
            chunk_count = 1 / TARGET_FALSE_POSITIVE_RATE
            notes.append(f"Recall at 2% requires {chunk_count:.0f} chunks of negative audio.")
    if (results.auroc and results.auroc.low is None) or results.groups < MIN_GROUP_COUNT:
        notes.append(
            f"With fewer than {MIN_GROUP_COUNT} groups in a class, confidence intervals are "
            "omitted or do not generalize to other recordings."
        )
    return notes


def _format_threshold_selection(selection: ThresholdSelection) -> str:
    target = f"The target false-alarm rate of {selection.false_alarms_per_hour:g} per hour"
    if selection.supported:
        return f"{target} is met from {_format_operating_point(selection.supported)}."
    if not selection.observed:
        return f"{target} is not met at any threshold."
    return (
        f"{target} cannot be confirmed: it requires at least "
        f"{_format_duration(selection.hours_needed)} of negative audio, and more after any false "
        f"alarm; found {_format_duration(selection.observed.false_alarms_per_hour.total)}. "
        f"The observed rate meets it from {_format_operating_point(selection.observed)}."
    )


def _format_operating_point(point: OperatingPoint) -> str:
    recall = "" if point.recall is None else f", recall {point.recall:.0%}"
    limit = point.false_alarms_per_hour.high or 0
    return (
        f"threshold {point.threshold:g} (up to {limit:{_get_rate_format(limit)}} per hour{recall})"
    )


def _format_proportion_row(name: str, proportion: Ratio | None, unit: str) -> Row:
    if not proportion:
        return ()
    sample = f"{proportion.count} of {proportion.total:.0f} {unit}"
    return name, *_format_estimate(proportion, ".1%"), sample


def _format_estimate(estimate: Estimate | Ratio, spec: str) -> tuple[str, str]:
    """Return the value and its confidence interval, formatted with `spec`."""
    interval = "" if estimate.low is None else f"{estimate.low:{spec}} to {estimate.high:{spec}}"
    return f"{estimate.value:{spec}}", interval


def _format_rate(rate: Ratio) -> tuple[str, str]:
    return _format_estimate(rate, _get_rate_format(rate.value or rate.high or 0))


def _get_rate_format(rate_per_hour: float) -> str:
    """Use three decimals for low rates, since one per day is 0.042 per hour."""
    return ".1f" if rate_per_hour >= 1 else ".3f"


def _format_duration(hours: float) -> str:
    if hours < 1 / 60:
        return f"{hours * 3600:.1f} s"
    return f"{hours:.1f} h" if hours >= 1 else f"{hours * 60:.1f} min"
