"""Propose a site filter from a station's reviews, apply it and remove it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from orca_monitor.analysis.site_filter import SiteFilter
from orca_monitor.errors import OrcaError
from orca_monitor.filter_training import reference_calls, state
from orca_monitor.filter_training.examples import MAX_FRAME_COUNT, ExampleLoader, select_clips
from orca_monitor.filter_training.fitting import (
    FRAMES_PER_CALL,
    CallFrames,
    FilterFitter,
    subsample_frames,
)
from orca_monitor.inference.model import Model
from orca_monitor.inference.model_set import load_models
from orca_monitor.output.records import JsonObject
from orca_monitor.storage.clips import NPZ_READ_ERRORS
from orca_monitor.storage.queries import open_snapshot
from orca_monitor.storage.reviews import get_review_totals
from orca_monitor.types import Floats

MIN_REJECTED_COUNT, MIN_CALL_COUNT = 3, 20
SUFFICIENT_CONFIRMED_COUNT = 50
"""This many confirmed segments preserve calls as well as the bundled reference calls do."""
MAX_CONFIRMED_FRAMES, MAX_FRAMES_PER_CONFIRMED = 6_000, 50


@dataclass(frozen=True, slots=True)
class SuppressionSummary:
    """The number of segments evaluated, and those that the filter would suppress."""

    total_count: int
    suppressed_ids: list[str]


@dataclass(frozen=True, slots=True)
class FilterPreview:
    """`others` covers the latest unreviewed segments."""

    id: str
    rejected: SuppressionSummary
    confirmed: SuppressionSummary
    others: SuppressionSummary
    warnings: list[str]


def get_filter_status(data_dir: Path) -> state.FilterStatus:
    detector = state.read_active_detector(data_dir)
    return state.load_applied_filter(data_dir, detector.hash if detector else None)[0]


def propose_filter(data_dir: Path) -> FilterPreview:
    """Fit a filter, save it as the proposal and evaluate it on stored segments."""
    with open_snapshot(data_dir) as connection:
        rejected_clips = select_clips(connection, "rejected")
        confirmed_clips = select_clips(connection, "confirmed")
        unreviewed_clips = select_clips(connection, None)
        totals = get_review_totals(connection)
    _check_rejected_count(len(rejected_clips), "have a clip")
    detector, threshold = _load_active_detector(data_dir)
    loader = ExampleLoader(data_dir, detector, threshold)
    rejected, confirmed = map(loader.sample_embeddings, (rejected_clips, confirmed_clips))
    _check_rejected_count(len(rejected), "have a clip that the active detector detects")
    calls, conservative = _collect_calls(data_dir, detector, threshold, list(confirmed.values()))
    fitter, augmented = FilterFitter(calls), loader.augment_embeddings(rejected_clips, rejected)
    orca_like = fitter.flag_orca_like_rejections(list(rejected.values()), augmented)
    noise = [frames for frames, is_orca in zip(augmented, orca_like, strict=True) if not is_orca]
    _check_rejected_count(len(noise), "are distinguishable from orca calls")
    site_filter = fitter.fit(noise, conservative)
    with _wrap_write_errors(data_dir):
        fitted = state.FittedFilter(site_filter, detector.hash, len(noise))
        state.write_fitted_filter(data_dir / state.PROPOSED_FILTER_PATH, fitted)
    preview = FilterPreview(
        site_filter.id,
        _evaluate_filter(site_filter, loader.iter_embeddings(rejected_clips)),
        _evaluate_filter(site_filter, loader.iter_embeddings(confirmed_clips)),
        _evaluate_filter(site_filter, loader.iter_embeddings(unreviewed_clips, MAX_FRAME_COUNT)),
        list(_describe_unused_reviews(totals, rejected=len(rejected), confirmed=len(confirmed))),
    )
    lost_count = len(preview.confirmed.suppressed_ids)
    preview.warnings.extend(_describe_risks(sum(orca_like), lost_count, conservative))
    return preview


def apply_filter(data_dir: Path, filter_id: str) -> state.FilterStatus:
    """Apply the latest proposal. A running detect process reloads it within a second."""
    fitted, detector = None, state.read_active_detector(data_dir)
    with suppress(*NPZ_READ_ERRORS):
        fitted = state.read_fitted_filter(data_dir / state.PROPOSED_FILTER_PATH)
    if not fitted or fitted.filter.id != filter_id:
        raise OrcaError(f"Filter {filter_id!r} is no longer the latest proposal. Preview it again.")
    if detector and detector.hash != fitted.detector_hash:
        raise OrcaError(
            f"The detector has changed from {fitted.detector_hash} to {detector.hash} since the "
            "preview. Preview the filter again."
        )
    with _wrap_write_errors(data_dir):
        state.write_fitted_filter(data_dir / state.APPLIED_FILTER_PATH, fitted)
    return get_filter_status(data_dir)


def remove_filter(data_dir: Path) -> state.FilterStatus:
    """Delete the applied filter. Segments that it suppressed remain suppressed."""
    with _wrap_write_errors(data_dir):
        (data_dir / state.APPLIED_FILTER_PATH).unlink(missing_ok=True)
    return get_filter_status(data_dir)


def _load_active_detector(data_dir: Path) -> tuple[Model, float]:
    active_detector = state.read_active_detector(data_dir)
    path = Path(active_detector.path) if active_detector and active_detector.path else None
    models = load_models(
        path, active_detector.threshold if active_detector else None, None, False, "cpu"
    )
    if active_detector and active_detector.hash != models.detector.hash:
        raise OrcaError(
            f"The detector file has hash {models.detector.hash}, but the station was started with "
            f"{active_detector.hash}. Restart the station."
        )
    return models.detector, models.threshold


def _collect_calls(
    data_dir: Path, detector: Model, threshold: float, confirmed: list[Floats]
) -> tuple[CallFrames, bool]:
    """Return the calls to preserve, and whether too few are real for the normal threshold."""
    stored_calls = reference_calls.load_reference_calls(
        data_dir / state.SITE_REFERENCE_CALLS_PATH, detector
    ) or reference_calls.load_reference_calls(
        reference_calls.BUNDLED_REFERENCE_CALLS_PATH, detector
    )
    reference = stored_calls or reference_calls.simulate_reference_calls(detector, threshold)
    call_sets = [reference] if reference else []
    if confirmed:
        frames_per_call = min(MAX_CONFIRMED_FRAMES // len(confirmed), MAX_FRAMES_PER_CONFIRMED)
        call_sets.append(CallFrames.from_calls(confirmed, frames_per_call=frames_per_call))
    if (call_count := sum(len(calls.call_starts) for calls in call_sets)) < MIN_CALL_COUNT:
        raise OrcaError(
            f"Fitting needs {MIN_CALL_COUNT} orca calls for this detector, but has {call_count}. "
            f"Confirm {MIN_CALL_COUNT} orca segments first."
        )
    conservative = not stored_calls and len(confirmed) < SUFFICIENT_CONFIRMED_COUNT
    return sum(call_sets[1:], call_sets[0]), conservative


def _check_rejected_count(count: int, condition: str) -> None:
    if count < MIN_REJECTED_COUNT:
        raise OrcaError(
            f"Fitting needs {MIN_REJECTED_COUNT} rejected segments that {condition}, but has "
            f"{count}. Reject about ten segments of the noise."
        )


def _evaluate_filter(
    site_filter: SiteFilter, segments: Iterable[tuple[str, Floats]]
) -> SuppressionSummary:
    # A subsample is tested first, since it is enough to decide nearly every retained segment.
    is_suppressed = {
        segment_id: site_filter.predict_noise(subsample_frames(frames, FRAMES_PER_CALL)).all()
        and site_filter.predict_noise(frames).all()
        for segment_id, frames in segments
    }
    suppressed_ids = [segment_id for segment_id in is_suppressed if is_suppressed[segment_id]]
    return SuppressionSummary(len(is_suppressed), suppressed_ids)


def _describe_unused_reviews(totals: JsonObject, **used_counts: int) -> Iterator[str]:
    for verdict, count in used_counts.items():
        if count < totals[verdict]:
            yield (
                f"Fitting used {count} of the {totals[verdict]} {verdict} segments. The others "
                "exceed the limit, have no clip, are other species, or are not detected by this "
                "detector."
            )


def _describe_risks(orca_like_count: int, lost_count: int, conservative: bool) -> Iterator[str]:
    if lost_count:
        yield (
            f"The filter would suppress {lost_count} of the confirmed segments. "
            "Listen to them before you apply it."
        )
    if orca_like_count:
        yield (
            f"{orca_like_count} of the rejected segments are more similar to orca calls than to "
            "the other rejections, and were excluded. If they are noise, reject more like them."
        )
    if conservative:
        yield (
            "This detector has no real reference calls, so the filter is conservative and passes "
            f"more noise until {SUFFICIENT_CONFIRMED_COUNT} segments are confirmed."
        )


@contextmanager
def _wrap_write_errors(data_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OrcaError(
            f"{data_dir / state.FILTER_DIRECTORY}: cannot be written ({error.strerror}); "
            "free disk space, or run the console as the station's user"
        ) from error
