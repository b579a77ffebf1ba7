"""ONNX Runtime, which only some versions and commands need."""

from typing import Any


def open_session(model: bytes) -> Any:
    """Return a thread-safe inference session that runs on the calling thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
