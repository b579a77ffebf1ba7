"""Prometheus metrics. With several workers, they are summed through a shared directory."""

import os
from functools import cache

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_LATENCY = Histogram(
    "mgat_request_seconds", "Time to answer.", ["route", "status"], buckets=_BUCKETS
)
_RESPONSES = Counter("mgat_answers", "Lists returned.")
_CACHE_HITS = Counter("mgat_cache_hits", "Lists that came from the cache.")
_FALLBACKS = Counter("mgat_fallback_answers", "Lists that held nothing but best sellers.")
_get_latency_histogram = cache(_LATENCY.labels)


def observe_request(route: str, status: int, seconds: float) -> None:
    _get_latency_histogram(route, status).observe(seconds)


def count_responses(response_count: int, hit_count: int, fallback_count: int) -> None:
    for counter, count in (
        (_RESPONSES, response_count),
        (_CACHE_HITS, hit_count),
        (_FALLBACKS, fallback_count),
    ):
        if count:
            counter.inc(count)


def render_metrics(gauges: dict[str, tuple[str, float]]) -> bytes:
    """Return all metrics in Prometheus text format. `gauges` maps the name of each additional gauge
    to its help text and current value."""
    registry = CollectorRegistry()
    for name, (description, value) in gauges.items():
        registry.register(_ConstantGaugeCollector(name, description, value))
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY) + generate_latest(registry)
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


class _ConstantGaugeCollector(Collector):
    def __init__(self, name: str, description: str, value: float) -> None:
        self._family = GaugeMetricFamily(name, description, value)

    def collect(self) -> list[GaugeMetricFamily]:
        return [self._family]
