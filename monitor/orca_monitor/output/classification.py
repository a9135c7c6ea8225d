"""Add the classifiers' results to a segment record, or null and the reason."""

from collections.abc import Callable
from functools import partial
from typing import Literal, cast

from orca_monitor.analysis.behavior import classify_behavior
from orca_monitor.analysis.call_types import classify_calls
from orca_monitor.analysis.events import Segment
from orca_monitor.analysis.segmentation import find_call_intervals
from orca_monitor.analysis.similarity import encode_embeddings
from orca_monitor.inference.model import Model
from orca_monitor.inference.model_set import ModelSet
from orca_monitor.output.records import (
    BehaviorRecord,
    CallRecord,
    ClassifierFields,
    MissingReason,
    Origin,
    SegmentRecord,
    create_detection_record,
)

ClassifierField = Literal["behavior", "calls"]
CLASSIFIER_FIELDS: tuple[ClassifierField, ...] = "behavior", "calls"
Classifier = Callable[[Segment], ClassifierFields]


class _CallFields(ClassifierFields, total=False):
    """`pop_call_embeddings` removes the additional key before a record is published."""

    call_embeddings: bytes


def create_classifiers(models: ModelSet) -> dict[ClassifierField, Classifier]:
    """Return a classifier for each of `CLASSIFIER_FIELDS` that has a model."""
    classifiers: dict[ClassifierField, Classifier] = {}
    if models.behavior:
        classifiers["behavior"] = partial(_compute_behavior_fields, models.behavior)
    if models.call_types:
        classifiers["calls"] = partial(_compute_call_fields, models.call_types)
    return classifiers


def pop_call_embeddings(record: SegmentRecord) -> bytes:
    """Remove and return the embeddings that the call classifier added, which are only stored."""
    return cast(_CallFields, record).pop("call_embeddings", b"")


def create_segment_record(origin: Origin, segment: Segment, models: ModelSet) -> SegmentRecord:
    """Return the complete record of `segment`, running each classifier without a timeout."""
    return classify_segment(origin, segment, models)[0]


def classify_segment(
    origin: Origin, segment: Segment, models: ModelSet
) -> tuple[SegmentRecord, bytes]:
    """Return the complete record of `segment`, and the encoded embeddings of its calls."""
    record = create_detection_record(origin, segment, models.detector.hash)
    if segment.suppressed:
        return mark_unclassified(record, "suppressed"), b""
    classifiers = create_classifiers(models)
    for field in CLASSIFIER_FIELDS:
        classifier = classifiers.get(field)
        fields = classifier(segment) if classifier else create_missing_fields(field, "no_model")
        record = {**record, **fields}
    return record, pop_call_embeddings(record)


def create_missing_fields(field: ClassifierField, reason: MissingReason) -> ClassifierFields:
    if field == "behavior":
        return {"behavior": None, "behavior_reason": reason}
    return {"calls": None, "calls_reason": reason}


def mark_unclassified(record: SegmentRecord, reason: MissingReason) -> SegmentRecord:
    """Return a copy of `record` in which every classifier result is null."""
    for field in CLASSIFIER_FIELDS:
        record = {**record, **create_missing_fields(field, reason)}
    return record


def _compute_behavior_fields(model: Model, segment: Segment) -> ClassifierFields:
    behavior = classify_behavior(model, segment.audio, segment.audio_rate_hz)
    record = BehaviorRecord(
        label=behavior.label,
        probabilities=behavior.probabilities,
        simulated=behavior.simulated,
        doubt=behavior.doubt,
        model=model.hash,
    )
    return {"behavior": record}


def _compute_call_fields(model: Model, segment: Segment) -> _CallFields:
    intervals = find_call_intervals(segment)
    context_intervals = [
        (segment.pre_roll_s + start, segment.pre_roll_s + end) for start, end in intervals
    ]
    predictions = classify_calls(
        model, segment.context_audio, segment.audio_rate_hz, context_intervals
    )
    calls = [
        CallRecord(
            start_s=_convert_to_stream_time(segment, start_s),
            end_s=_convert_to_stream_time(segment, end_s),
            label=label,
            score=score,
        )
        for (start_s, end_s), (label, score, _) in zip(intervals, predictions, strict=True)
    ]
    embeddings = encode_embeddings([prediction.embedding for prediction in predictions])
    return {"calls": calls, "calls_model": model.hash, "call_embeddings": embeddings}


def _convert_to_stream_time(segment: Segment, offset_s: float) -> float:
    """Round and clamp, because floating-point error could put a call outside its segment."""
    return min(max(round(segment.start_s + offset_s, 9), segment.start_s), segment.end_s)
