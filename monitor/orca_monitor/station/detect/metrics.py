"""The Prometheus metrics of the detect process."""

import math
import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from orca_monitor.analysis.clicks import CLICK_KINDS
from orca_monitor.analysis.events import SUPPRESSED_BY_SPECIES, UNKNOWN, AbstentionReason
from orca_monitor.filter_training.state import FilterState
from orca_monitor.inference.model_card import SPECIES
from orca_monitor.inference.model_set import ModelSet
from orca_monitor.notifications.outbox import Outbox
from orca_monitor.output.events import LoggedEvent
from orca_monitor.output.records import SegmentRecord
from orca_monitor.station.detect.storage import StationStorage

_INFERENCE_BUCKETS_S = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)


class DetectMetrics:
    """Series are created at startup, so that `increase()` includes the first segment."""

    def __init__(self, sources: list[str], models: ModelSet) -> None:
        self.registry = registry = CollectorRegistry()

        def add_family[T: (Counter, Gauge)](
            metric_type: type[T], name: str, description: str, *labels: str
        ) -> T:
            family = metric_type(
                f"orca_{name}", description, ["source", *labels], registry=registry
            )
            for source in () if labels else sources:
                family.labels(source)
            return family

        counter, gauge = partial(add_family, Counter), partial(add_family, Gauge)
        self.audio = counter("audio_seconds", "Audio analyzed.")
        self.bad_frames = counter("bad_frames", "Malformed or oversized frames dropped.")
        self.score = gauge("score", "Highest orca score in the latest audio.")
        self.simulated = gauge("source_simulated", "1 if the source is the simulator.")
        self.listening = gauge("listening", "1 while usable audio is analyzed.")
        self.receiving = gauge("receiving", "1 while frames arrive.")
        self.gap = gauge("gap_seconds", "Time without analyzed audio, or 0 while there is any.")
        self.provisional = gauge("clock_provisional", "1 until the clock is synchronized.")
        self.signal_fault = gauge("signal_fault", "1 if every channel has a fault.")
        self.channel_fault = gauge("channel_fault", "1 during the fault.", "channel", "fault")
        self.level = gauge("level_dbfs", "RMS level of the latest audio.", "channel")
        self.band_dbfs = gauge("band_level_dbfs", "RMS level in a band.", "channel", "band_hz")
        self.band_spl = gauge("band_level_db_re_1upa", "SPL in a band.", "channel", "band_hz")
        self.lost = counter("lost_seconds", "Audio in gaps.")
        self._segments = counter("segments", "Segments started.")
        self._segment_s = counter("segment_seconds", "Duration of finished segments.")
        self._interrupted = counter("interrupted_segments", "Segments open when detect died.")
        self._species = counter("species_segments", "Finished segments by species.", "species")
        self._species_s = counter("species_seconds", "Their duration by species.", "species")
        self._encounters = counter("encounters", "Encounters started.")
        self._active = gauge("encounter_active", "1 during an encounter.", "simulated")
        self._behavior = counter("behavior", "Segments by behavior.", "label", "simulated")
        self._behavior_s = counter("behavior_seconds", "Time by behavior.", "label", "simulated")
        self._abstentions = counter("behavior_unknown", "Abstentions.", "doubt", "simulated")
        self._behavior_missed = counter("behavior_missed", "Behavior timeouts and failures.")
        self._calls = counter("calls", "Calls by type.", "label")
        self._encounter_calls = gauge("encounter_calls", "Calls of the open encounter.", "label")
        self._call_labels = (*models.call_types.card.classes, UNKNOWN) if models.call_types else ()
        self._pulsed_calls = counter("pulsed_calls", "Pulsed calls in orca segments.")
        self._whistles = counter("whistles", "Whistles in orca segments.")
        self._click_trains = counter("click_trains", "Click trains of any species.", "kind")
        self._calls_missed = counter("calls_missed", "Call-type timeouts and failures.")
        self._suppressed = counter("suppressed_segments", "Segments that the site filter removed.")
        self._suppressed_s = counter("suppressed_seconds", "Duration of suppressed segments.")
        self._filter = Gauge("orca_site_filter", "1 for its state.", ["state"], registry=registry)
        self.set_filter_state("none")
        self._lag = gauge("lag_seconds", "Age of the newest audio analyzed.")
        self.inference = Histogram(
            "orca_inference_seconds",
            "Time to analyze one batch of audio, or to classify one segment.",
            ["task"],
            buckets=_INFERENCE_BUCKETS_S,
            registry=registry,
        )
        self._add_model_series(models)
        self.newest_ns = dict.fromkeys(sources, time.time_ns())
        for source in sources:
            self._add_source_series(source, models)

    def count_event(self, event: LoggedEvent) -> None:
        source = event["source"]
        if event["event"] == "segment_started":
            self._segments.labels(source).inc()
        elif event["event"] == "encounter_started":
            self._encounters.labels(source).inc()
        elif event["event"] == "click_train":
            self._click_trains.labels(source, event["kind"]).inc()
        elif event["event"] == "segment_interrupted":
            self._interrupted.labels(source).inc()
        elif event["event"] == "segment":
            self._count_segment(source, event)
        elif event["event"] == "segment_suppressed":
            if event["suppressed"] == SUPPRESSED_BY_SPECIES:
                self._count_species(source, event)
            else:
                self._suppressed.labels(source).inc()
                self._suppressed_s.labels(source).inc(event["end_s"] - event["start_s"])

    def set_filter_state(self, state: FilterState) -> None:
        for label in get_args(FilterState):
            self._filter.labels(label).set(label == state)

    def set_encounter_active(self, source: str, active: bool, simulated: bool) -> None:
        for label in (False, True):
            self._active.labels(source, _format_bool(label)).set(active and label == simulated)

    def set_encounter_calls(self, source: str, call_types: Mapping[str, int]) -> None:
        for label in self._call_labels:
            self._encounter_calls.labels(source, label).set(call_types.get(label, 0))

    def remove_channel_series(self, source: str) -> None:
        for family in (self.channel_fault, self.level, self.band_dbfs, self.band_spl):
            family.remove_by_labels({"source": source})

    def _count_species(self, source: str, segment: SegmentRecord) -> None:
        """Every segment of a detector without a species classifier counts as orca."""
        label = species["label"] if (species := segment["species"]) else "orca"
        self._species.labels(source, label).inc()
        self._species_s.labels(source, label).inc(segment["end_s"] - segment["start_s"])

    def _count_segment(self, source: str, segment: SegmentRecord) -> None:
        self._count_species(source, segment)
        duration_s = segment["end_s"] - segment["start_s"]
        self._segment_s.labels(source).inc(duration_s)
        self._pulsed_calls.labels(source).inc(segment.get("pulsed_call_count", 0))
        self._whistles.labels(source).inc(segment.get("whistle_count", 0))
        if behavior := segment["behavior"]:
            simulated = _format_bool(behavior["simulated"])
            self._behavior.labels(source, behavior["label"], simulated).inc()
            self._behavior_s.labels(source, behavior["label"], simulated).inc(duration_s)
            if behavior["doubt"]:
                self._abstentions.labels(source, behavior["doubt"], simulated).inc()
        elif segment["behavior_reason"] != "no_model":
            self._behavior_missed.labels(source).inc()
        for call in segment["calls"] or ():
            self._calls.labels(source, call["label"]).inc()
        if segment["calls"] is None and segment["calls_reason"] != "no_model":
            self._calls_missed.labels(source).inc()

    def _add_model_series(self, models: ModelSet) -> None:
        labels = ["task", "hash", "provider", "simulated"]
        info = Gauge("orca_model_info", "The models in use.", labels, registry=self.registry)
        for model in filter(None, (models.detector, models.behavior, models.call_types)):
            card = model.card
            info.labels(card.task, model.hash, model.provider, _format_bool(card.simulated)).set(1)
            self.inference.labels(card.task)
        Gauge("orca_threshold", "Detection threshold.", registry=self.registry).set(
            models.threshold
        )

    def _add_source_series(self, source: str, models: ModelSet) -> None:
        self._lag.labels(source).set_function(
            lambda: max(time.time() - self.newest_ns[source] / 1e9, 0)
        )
        for kind in CLICK_KINDS:
            self._click_trains.labels(source, kind)
        for species in SPECIES if models.detector.card.species else ("orca",):
            self._species.labels(source, species)
            self._species_s.labels(source, species)
        for label in self._call_labels:
            self._calls.labels(source, label)
        if models.behavior:
            simulated = _format_bool(models.behavior.card.simulated)
            for label in (*models.behavior.card.classes, UNKNOWN):
                self._behavior.labels(source, label, simulated)
                self._behavior_s.labels(source, label, simulated)
            for reason in get_args(AbstentionReason):
                self._abstentions.labels(source, reason, simulated)


class StorageMetrics(Collector):
    """Outbox and GPS metrics, which are computed at each scrape."""

    def __init__(self, storage: StationStorage, outbox: Outbox) -> None:
        self._storage, self._outbox = storage, outbox

    def collect(self) -> Iterator[Metric]:
        storage, gauge = self._storage, GaugeMetricFamily
        yield from self._outbox.collect_metrics()
        fix_age = gauge("orca_gps_fix_age_seconds", "Age of the last GPS fix.", labels=["source"])
        for source, track in storage.tracks.items():
            age_s = abs(time.time() - track.fixes[-1].time_ns / 1e9) if track.fixes else math.inf
            fix_age.add_metric([source], age_s)
        yield fix_age


def _format_bool(value: bool) -> str:
    return str(value).lower()
