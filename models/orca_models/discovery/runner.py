"""Embed and cluster extracted calls, and write the results."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from orca_models.discovery import outputs
from orca_models.discovery.analysis import cluster_calls
from orca_models.discovery.extraction import Call, ExtractionResult
from orca_models.discovery.report import render_report
from orca_models.embeddings.extractors import Embedder, embed_clips
from orca_models.labels.vocabulary import normalize_call_type
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.text import escape_unprintable, print_error

MAX_CALL_COUNT = 100_000


def filter_calls_by_type(calls: Sequence[Call], requested_types: Sequence[str]) -> list[Call]:
    """Return the calls of `requested_types`, or all calls if that is empty."""
    types = [call.excerpt.call_type for call in calls]
    types_by_key = {normalize_call_type(name): name for name in types if name}
    for name in requested_types:
        if normalize_call_type(name) not in types_by_key:
            available = ", ".join(sorted(types_by_key.values())) or "none; add call-type labels"
            raise UsageError(f'--types: no call is labeled "{name}"; available types: {available}')
    keys = set(map(normalize_call_type, requested_types))
    return [c for c in calls if not keys or normalize_call_type(c.excerpt.call_type) in keys]


def run_discovery(
    extraction: ExtractionResult,
    embedders: Mapping[str, Embedder],
    cluster_count: int | None,
    seed: int,
    output_directory: Path,
) -> None:
    calls, failures = extraction.calls, extraction.failures
    if len(calls) < 2:
        raise OrcaError(
            f"clustering requires at least 2 calls, found {len(calls)}; "
            "add recordings, or lower --threshold"
        )
    if cluster_count and cluster_count > len(calls):
        raise UsageError(f"--clusters {cluster_count}: exceeds the call count of {len(calls)}")
    if len(calls) > MAX_CALL_COUNT:
        raise UsageError(
            f"{len(calls)} calls exceed the limit of {MAX_CALL_COUNT}; use fewer files"
        )
    vectors = embed_clips([call.clip for call in calls], list(embedders.values()))
    print_error("Clustering")
    result = cluster_calls(calls, vectors, cluster_count, seed)
    print_error("Writing the report")
    summary = outputs.compute_summary(result) | {"features": list(embedders), "failures": failures}
    report_html = render_report(result, embedders, bool(cluster_count), failures)
    outputs.write_outputs(output_directory, result, summary, report_html)

    print(f"{len(calls)} calls in {len(result.members)} clusters:", *summary["sizes"])
    if result.comparison:
        print(
            f"Accuracy with one cluster per type: {summary['accuracy']:.1%} "
            f"(by recording: {summary['accuracy_by_recording']:.1%}); "
            f"purity: {summary['purity']:.1%}"
        )
    manifest = escape_unprintable(str(output_directory / outputs.MANIFEST_NAME))
    print(escape_unprintable(f"Report: {output_directory / outputs.REPORT_NAME}"))
    print(f"Next: name the clusters in {manifest}; orca-train call-types {manifest}")
