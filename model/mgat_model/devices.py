"""Choosing the device to fit on."""

import os

import torch

CPU = torch.device("cpu")


def count_cuda_devices() -> int:
    """Return the number of usable GPUs. `device_count` also counts GPUs whose driver is too old."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(name: str) -> torch.device:
    gpu_count = count_cuda_devices()
    if name == "auto":
        name = "cuda" if gpu_count else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ValueError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.") from None
    if device.type == "cpu":
        return device
    if device.type != "cuda" or (device.index or 0) >= gpu_count:
        raise ValueError(
            f"Device {name!r} is not available to this torch, which has {gpu_count} GPUs."
            " Check the driver's version, or use --device cpu."
        )
    if (process_count := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > gpu_count:
        raise ValueError(
            f"torchrun started {process_count} processes on this host,"
            " and NCCL needs a GPU for each."
            f" Start it with --nproc-per-node={gpu_count}, or use --device cpu."
        )
    return device
