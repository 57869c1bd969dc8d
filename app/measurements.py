"""The figures that Prometheus collects."""

from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from app.schemas import Status
from onnxfit.core.errors import Unavailable
from onnxfit.store.outbox import count_pending
from onnxfit.store.records import now
from onnxfit.store.results import count_jobs, longest_queued_since
from onnxfit.store.store import Store
from onnxfit.store.workers import live_workers

_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)


class Measurements(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store
        self.registry = CollectorRegistry()
        labels = ["method", "route"]
        self._requests = Counter("onnxfit_requests", "Requests answered.", [*labels, "status"], registry=self.registry)
        self._seconds = Histogram(
            "onnxfit_request_seconds", "Time to answer.", labels, buckets=_BUCKETS, registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily("onnxfit_disk_free_bytes", "In the API's data folder.", self._store.files.free_bytes())
        from_database = []
        with suppress(Unavailable):
            from_database = self._from_database()
        yield GaugeMetricFamily("onnxfit_database_up", "Whether the database answers.", bool(from_database))
        yield from from_database

    def _from_database(self) -> list[GaugeMetricFamily]:
        counts = count_jobs(self._store)
        oldest = longest_queued_since(self._store)
        live = live_workers(self._store)
        jobs = GaugeMetricFamily("onnxfit_jobs", "Jobs that are stored.", labels=["status"])
        for status in get_args(Status):
            jobs.add_metric([status], counts.get(status, 0))
        workers = GaugeMetricFamily("onnxfit_workers", "Live workers.", labels=["device"])
        for device in ("cpu", "cuda"):
            workers.add_metric([device], sum(worker.device.startswith(device) for worker in live))
        age = (now() - oldest).total_seconds() if oldest else 0
        queue_age = GaugeMetricFamily("onnxfit_queue_age_seconds", "Of the oldest queued job.", age)
        pending = GaugeMetricFamily(
            "onnxfit_webhooks_pending", "Sent, and not accepted yet.", count_pending(self._store)
        )
        return [jobs, workers, queue_age, pending]
