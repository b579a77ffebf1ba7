"""A sequence network as ONNX, so that it is served without torch."""

import logging
import warnings
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from mgat_model.sequence.atrank import AtRank
from mgat_model.sequence.embedding import SequenceConfig
from mgat_model.sequence.gru import Gru
from mgat_model.sequence.model import SequenceModel


@torch.no_grad()
def export_onnx(model: SequenceModel) -> tuple[NDArray[np.float32], bytes]:
    """Return the item vectors, with a last row for unknown items, and the serialized network."""
    vectors = model.table(torch.arange(len(model.sampling), device=model.sampling.device)).cpu()
    unknown = F.pad(vectors[:, -1].min().view(1, 1), (model.config.dim, 0))
    program = _trace_network(isinstance(model.network, AtRank), model.config)
    program.apply_weights(
        {name: tensor.cpu() for name, tensor in model.network.state_dict().items()}
    )
    return torch.cat([vectors, unknown]).numpy(), program.model_proto.SerializeToString()


@cache
def _trace_network(is_atrank: bool, config: SequenceConfig) -> Any:
    """Tracing takes seconds, so the stages of a run share one graph and swap its weights."""
    users, length, candidates = 2, 3, 4
    inputs = {
        "history": torch.zeros(users, length, config.dim + 1),
        "behaviors": torch.ones(users, length, dtype=torch.int64),
        "ages": torch.ones(users, length, dtype=torch.int64),
    }
    dynamic = torch.export.Dim.DYNAMIC
    shapes = {name: {0: dynamic, 1: dynamic} for name in inputs}
    if is_atrank:
        inputs["candidates"] = torch.zeros(users, candidates, config.dim + 1)
        inputs["same"] = torch.zeros(users, candidates, length)
        shapes["candidates"] = {0: dynamic, 1: dynamic}
        shapes["same"] = {0: dynamic, 1: dynamic, 2: dynamic}
    else:
        inputs["gaps"], shapes["gaps"] = inputs["ages"].clone(), shapes["ages"]
    # The exporter warns of its own internals, and that torchvision is missing.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            (AtRank(config) if is_atrank else Gru(config)).eval(),
            kwargs=inputs,
            dynamic_shapes=shapes,
            optimize=False,  # It would fold the weights into the graph.
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    return program
