"""Write discovery's manifest, summary and report."""

import csv
import hashlib
import io
import json
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from orca_models.discovery.analysis import ClusteringResult
from orca_models.labels.annotations import Label
from orca_monitor.errors import UsageError
from orca_monitor.filesystem import replace_atomically
from orca_monitor.text import escape_text_cell
from orca_monitor.timestamps import format_iso_time

MANIFEST_NAME, REPORT_NAME, SUMMARY_NAME = "calls.csv", "report.html", "summary.json"


def check_outputs_replaceable(directory: Path) -> None:
    """Raise `UsageError` if a write would overwrite an edited manifest or an unrelated file."""
    expected_digest, manifest_path = None, directory / MANIFEST_NAME
    with suppress(OSError, ValueError, KeyError, TypeError):
        expected_digest = json.loads((directory / SUMMARY_NAME).read_bytes())["manifest_sha256"]
    for path in (manifest_path, directory / REPORT_NAME, directory / SUMMARY_NAME):
        if path.exists() and not expected_digest:
            raise UsageError(f"{path}: not written by discover; move it, or change --output")
    if manifest_path.exists() and _compute_digest(manifest_path.read_bytes()) != expected_digest:
        raise UsageError(
            f"{manifest_path}: modified since discover wrote it, and would be overwritten; "
            "rename it, or change --output"
        )


def write_outputs(
    directory: Path, result: ClusteringResult, summary: dict[str, Any], report_html: str
) -> None:
    """Write all three files completely before replacing any from a previous run."""
    check_outputs_replaceable(directory)
    manifest = _format_manifest(result)
    summary_json = json.dumps(summary | {"manifest_sha256": _compute_digest(manifest)}, indent=2)
    with ExitStack() as stack:
        for name, content in (
            (REPORT_NAME, report_html.encode()),
            (MANIFEST_NAME, manifest),
            (SUMMARY_NAME, summary_json.encode()),
        ):
            stack.enter_context(replace_atomically(directory / name)).write_bytes(content)


def compute_summary(result: ClusteringResult) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "calls": len(result.calls),
        "simulated_calls": sum(call.excerpt.simulated for call in result.calls),
        "recordings": len({call.excerpt.group for call in result.calls}),
        "clusters": len(result.members),
        "sizes": [len(indices) for indices in result.members],
    }
    if comparison := result.comparison:
        summary |= {
            "typed_calls": int(comparison.clustered.counts.sum()),
            "accuracy": comparison.clustered.accuracy,
            "purity": comparison.clustered.purity,
            "accuracy_by_recording": comparison.by_recording.accuracy,
            "accuracy_supervised": comparison.supervised and comparison.supervised.accuracy,
            "likely_mislabelled": len(comparison.label_errors),
            "sub_types": {name: len(subtypes) for name, subtypes in comparison.subtypes.items()},
        }
    return summary


def _format_manifest(result: ClusteringResult) -> bytes:
    """Return CSV in the order of `result.members`, with a byte order mark for Excel."""
    suggested_types, subtype_numbers = {}, {}
    if comparison := result.comparison:
        for error in comparison.label_errors:
            suggested_types[error.call_index] = result.calls[error.neighbor_index].excerpt.call_type
        for subtypes in comparison.subtypes.values():
            for number, indices in enumerate(subtypes, 1):
                subtype_numbers.update(dict.fromkeys(indices.tolist(), number))
    rows = []
    for cluster, indices in enumerate(result.members):
        for index in indices.tolist():
            call = result.calls[index]
            row = {
                "file": call.path,
                "start_s": f"{call.start_s:.3f}",
                "end_s": f"{call.end_s:.3f}",
                "channel": call.channel,
                "label": Label.ORCA_CALL,
                "call_type": result.get_cluster_name(cluster),
                "group": escape_text_cell(call.excerpt.group),
                "same_call": escape_text_cell(call.excerpt.sound_id),
                "cluster": cluster + 1,
                "typicality": round(float(result.typicality[index]), 3),
                "given_type": escape_text_cell(call.excerpt.call_type),
                "seems_to_be": escape_text_cell(suggested_types.get(index, "")),
                "sub_type": subtype_numbers.get(index),
                "utc": format_iso_time(call.start_ns) if call.start_ns else "",
                # A spreadsheet would localize "True".
                "simulated": "yes" if call.excerpt.simulated else "",
            }
            rows.append(row)
    buffer = io.StringIO()
    csv.writer(buffer).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return buffer.getvalue().encode("utf-8-sig", "surrogateescape")


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
