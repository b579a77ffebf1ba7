"""Estimates of a training run's peak memory, checked against what is available."""

from pathlib import Path

import psutil
import torch

from mgat.errors import MgatError
from mgat.storage.event_log import StoreSnapshot, read_snapshot
from mgat.storage.store import Store
from mgat_model import cluster
from mgat_model.config import PAPER_SETTINGS
from mgat_model.derive import select_embedding_dim
from mgat_trainer.allocator import get_resident_bytes
from mgat_trainer.options import TrainOptions
from mgat_trainer.sources.mgat_graph import MAX_TEXT_NODES

# Peak training memory, fitted to runs of 0.1 to 42 million events.
BASE_BYTES = 1 << 30
BYTES_PER_EVENT = 65
TOTAL_BYTES_PER_EVENT = 240
"""Including the associated users, items and parameters."""
_MIN_EVENTS = 50_000
_EXAMPLE_BYTES_PER_EVENT, _MAX_EXAMPLE_BYTES = 2000, 1 << 30
BYTES_PER_PARAMETER = 100
BYTES_PER_USER = {"mgat": 150, "whole": 600}
BYTES_PER_ITEM = {"mgat": 2000, "whole": 9000}


def read_within_memory_limit(store: Store) -> StoreSnapshot:
    """Read the whole log, or only its latest events if training would exceed available memory."""
    max_events = (_get_available_bytes() - BASE_BYTES) // TOTAL_BYTES_PER_EVENT
    if max_events < _MIN_EVENTS:
        _require_memory(
            BASE_BYTES + _MIN_EVENTS * TOTAL_BYTES_PER_EVENT, f"{_MIN_EVENTS:,} events", ""
        )
    return read_snapshot(store, max_events=max_events)


def require_training_memory(
    contents: StoreSnapshot, options: TrainOptions, device: torch.device
) -> None:
    """Raise `MgatError` if the estimate from user and item counts exceeds available memory."""
    log = contents.log
    users, items, texts = len(log.users), len(log.items), min(len(contents.items), MAX_TEXT_NODES)
    fitted_users, mode = (
        min(users, options.max_users),
        "mgat" if options.model == "mgat" else "whole",
    )
    dim = options.dim or (
        PAPER_SETTINGS["dim"]
        if options.preset == "paper"
        else select_embedding_dim(fitted_users, items)
    )
    host_parameters = (
        (fitted_users // cluster.get_world_size() + items + min(texts, items)) * dim
        if device.type == "cpu"
        else 0
    )
    required_bytes = BASE_BYTES + len(log) * BYTES_PER_EVENT + host_parameters * BYTES_PER_PARAMETER
    if mode == "whole":
        required_bytes += min(len(log) * _EXAMPLE_BYTES_PER_EVENT, _MAX_EXAMPLE_BYTES)
    _require_memory(
        required_bytes + users * BYTES_PER_USER[mode] + items * BYTES_PER_ITEM[mode],
        f"{len(log):,} events of {users:,} users and {items:,} items",
        " lower the settings max_users or dim,",
    )


def _require_memory(required_bytes: float, workload: str, advice: str) -> None:
    if required_bytes > (available_bytes := _get_available_bytes()):
        raise MgatError(
            f"Training on {workload} needs about {required_bytes / 1e9:.1f} GB of memory, and"
            f" {available_bytes / 1e9:.1f} GB is free."
            f" Use a larger machine,{advice} or set window_days."
        )


def _get_available_bytes() -> int:
    free = psutil.virtual_memory().available + get_resident_bytes()
    limit = Path("/sys/fs/cgroup/memory.max")  # A container's own limit.
    text = limit.read_text("ascii").strip() if limit.exists() else ""
    return int(min(free, int(text)) if text.isdigit() else free)
