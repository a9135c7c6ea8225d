"""The Prometheus metrics of the disk and the store. A scrape never accesses the disk."""

import time
from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from orca_monitor.output.storage_events import EvictionReason
from orca_monitor.station.detect.storage import StationStorage
from orca_monitor.timestamps import NS_PER_S

INCIDENT_ALERT_S = 86_400
"""How long `orca_store_replaced` stays 1. A counter would not survive a restart."""


class DiskMetrics(Collector):
    def __init__(self, storage: StationStorage) -> None:
        self._storage = storage

    def collect(self) -> Iterator[Metric]:
        storage, worker = self._storage, self._storage.worker
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        yield gauge("orca_disk_free_bytes", "Free space in the data directory.", worker.free_bytes)
        yield gauge("orca_clips_bytes", "Size of the clips.", worker.clips.total_bytes)
        yield counter("orca_clips_missed", "Clips not written.", storage.counts["clip_missed"])
        yield counter(
            "orca_clips_skipped",
            "Clips of other species not written for lack of space.",
            storage.counts["clip_skipped"],
        )
        evicted = counter("orca_clips_evicted", "Clips deleted by a limit.", labels=["reason"])
        for reason in get_args(EvictionReason):
            evicted.add_metric([reason], storage.counts[reason])
        yield evicted
        yield gauge("orca_store_failing", "1 if writes fail.", bool(storage.failure))
        yield gauge("orca_store_pending_rows", "Rows not yet committed.", storage.pending_count)
        yield counter("orca_store_dropped", "Rows never written.", storage.counts["store_dropped"])
        incident_age_s = time.time() - worker.incident_ns / NS_PER_S
        yield gauge(
            "orca_store_replaced",
            "1 for a day after a corrupt or deleted store was replaced.",
            bool(worker.incident_ns) and incident_age_s < INCIDENT_ALERT_S,
        )
