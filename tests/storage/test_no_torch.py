"""The tests of storage and ingestion run without torch, which takes seconds to load."""

import subprocess
import sys

import pytest

from tests.support.homes import ROOT

pytestmark = pytest.mark.slow

# A separate process, because other tests may have loaded torch into this one.
COLLECT_TESTS = """
import sys
import pytest

class Check:
    def pytest_collection_finish(self, session):
        assert "torch" not in sys.modules, "A test module or a conftest.py imports torch."
        node_ids = [item.nodeid for item in session.items if "trained_store" in item.fixturenames]
        assert not node_ids, f"The fixture `trained_store` loads torch for {node_ids}."

sys.exit(pytest.main(["--collect-only", "-qq", "tests/storage", "tests/ingestion"], [Check()]))
"""


def test_storage_and_ingestion_tests_do_not_load_torch():
    result = subprocess.run(
        [sys.executable, "-c", COLLECT_TESTS], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
