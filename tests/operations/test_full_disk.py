"""A service whose files cannot grow. The kernel enforces the limit, as on a full disk."""

import os
from contextlib import contextmanager

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from mgat_service.lists import list_recorder
from tests.support.processes import Service, wait_until
from tests.support.serving import start_service

pytestmark = pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="Needs prlimit.")
EVENTS = [{"user_id": "1", "item_id": "2", "behavior": "view"}]


@contextmanager
def forbid_file_writes(process):
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limits)


def get_health(api):
    readiness = api.get("/health/ready")  # It asserts status 200.
    metrics = text_string_to_metric_families(
        api.http.get("/metrics", headers=api.admin_headers).text
    )
    [writable] = [
        metric.samples[0].value for metric in metrics if metric.name == "mgat_database_writable"
    ]
    return readiness["status"], readiness["database"], writable


def get_list_counts(api, **parameters):
    stats = api.get("/stats", **parameters)
    return stats["caught_up"], stats["lists"], stats["pending_lists"], stats["dropped_lists"]


def request_lists(api, count):
    for user in range(count):
        assert len(api.get("/lists/for-you", user=user)["items"]) == 10


def test_readiness_and_stats_report_failing_writes_and_recover(shop_store):
    with Service(shop_store.settings.home) as api:
        request_lists(api, 5)
        assert get_list_counts(api) == (True, 5, 0, 0)

        with forbid_file_writes(api.process):
            assert (
                api.http.post("/events", json=EVENTS, headers=api.admin_headers).status_code == 503
            )
            assert get_health(api) == ("degraded", "read-only", 0)
            assert get_list_counts(api) == (False, 5, 0, 0)
            assert "accepts no writes" in api.get("/dashboard/status")["faults"][0]
        # No request writes here, so only the probe can end the failure.
        wait_until(lambda: get_health(api) == ("ready", "up", 1))

        with forbid_file_writes(api.process):
            request_lists(api, 100)
            assert get_list_counts(api) == (False, 5, 100, 0)
            assert get_list_counts(api, placement="similar") == (False, 0, 0, 0)
            assert get_health(api) == ("degraded", "read-only", 0)
        wait_until(lambda: get_health(api) == ("ready", "up", 1))
        assert get_list_counts(api) == (True, 105, 0, 0)
        assert api.send("POST", "/events", EVENTS)["accepted"] == 1


def test_dropped_lists_are_counted_and_the_count_survives_a_restart(shop_store, monkeypatch):
    monkeypatch.setattr(list_recorder, "MAX_PENDING_BYTES", 1)
    with start_service(shop_store) as api:
        request_lists(api, 1)
        assert get_list_counts(api) == (True, 1, 0, 0)
        with forbid_file_writes(psutil.Process(os.getpid())):
            request_lists(api, 7)
            counts_while_full = get_list_counts(api)
        assert counts_while_full == (False, 1, 1, 6)
    with start_service(shop_store) as api:
        assert get_list_counts(api) == (True, 2, 0, 6)
        assert [row["position"] for row in api.get("/stats")["positions"]] == list(range(1, 11))
