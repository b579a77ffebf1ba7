"""Compiled kernels are cached, and recompiled when their source changes."""

import importlib
import sys

import pytest

CALLEE = """
from mgat.kernels.compilation import kernel
OFFSET = {offset}
@kernel
def scale(x):
    return {factor} * x
"""
CALLER = """
from callee import OFFSET, scale
from mgat.kernels.compilation import kernel
@kernel
def work(x):
    return scale(x) + OFFSET
"""


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    (tmp_path / "caller.py").write_text(CALLER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def compile_and_run(**values):
        (tmp_path / "callee.py").write_text(CALLEE.format(**values))
        importlib.invalidate_caches()
        work = importlib.import_module("caller").work
        result = work(1)
        del sys.modules["caller"], sys.modules["callee"]
        return result, sum(work.stats.cache_hits.values())

    return compile_and_run


def test_an_upgrade_of_a_callee_or_a_constant_recompiles_the_caller(run_kernel):
    assert run_kernel(factor=2, offset=0) == (2, 0)
    assert run_kernel(factor=2, offset=0) == (2, 1)
    assert run_kernel(factor=30, offset=0) == (30, 0)
    assert run_kernel(factor=30, offset=100) == (130, 0)
