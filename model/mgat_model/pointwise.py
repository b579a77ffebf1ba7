"""The operations of the network that need no edges. Their backward passes are explicit, because
passes over the node matrix take much of a step, and autograd would make more."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mgat_model.config import NEGATIVE_SLOPE
from mgat_model.shard import Shard


class Tanh(torch.autograd.Function):
    """In place, as 2 sigmoid(2x) - 1. On AMD CPUs, `torch.tanh` takes three times as long."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.mark_dirty(values.mul_(2).sigmoid_().mul_(2).sub_(1))
        ctx.save_for_backward(values)
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(grad, *ctx.saved_tensors)


class Centre(torch.autograd.Function):
    """Centring is a symmetric projection, so it is its own gradient."""

    @staticmethod
    def forward(ctx: Any, nodes: Tensor, shard: Shard) -> Tensor:
        ctx.shard, n_users = shard, shard.n_users
        users, items, out = nodes[:n_users], nodes[n_users:], torch.empty_like(nodes)
        torch.sub(users, shard.all_reduce(users.sum(0)) / shard.n_global_users, out=out[:n_users])
        torch.sub(items, items.mean(0), out=out[n_users:])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return Centre.apply(grad, ctx.shard), None


class _LayerAttention(torch.autograd.Function):
    """d out / d e_l = beta_l (1 + LeakyReLU'(e_l) (e_l - out))."""

    @staticmethod
    def forward(ctx: Any, *layers: Tensor) -> Tensor:
        betas = [F.leaky_relu(layer, NEGATIVE_SLOPE).clamp_(-60, 60).exp_() for layer in layers]
        total = sum(betas[1:], betas[0])
        out = torch.zeros_like(total)
        for beta, layer in zip(betas, layers, strict=True):
            out.addcmul_(beta.div_(total), layer)
        ctx.save_for_backward(out, *layers, *betas)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        out, *saved = ctx.saved_tensors
        layers, betas = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        return tuple(
            torch.ops.aten.leaky_relu_backward(layer - out, layer, NEGATIVE_SLOPE, False)
            .add_(1)
            .mul_(beta)
            .mul_(grad)
            for layer, beta in zip(layers, betas, strict=True)
        )


class _TwoLayerAttention(torch.autograd.Function):
    """The default case, in half the passes: a softmax over two values is a sigmoid of their
    difference."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        beta = (
            F.leaky_relu(second, NEGATIVE_SLOPE)
            .sub_(F.leaky_relu(first, NEGATIVE_SLOPE))
            .sigmoid_()
        )
        out = torch.lerp(first, second, beta)
        ctx.save_for_backward(first, second, beta, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        first, second, beta, out = ctx.saved_tensors
        direct_grad = grad * beta
        logit_grad = (second - out).mul_(direct_grad)
        grad_first, grad_second = (
            torch.ops.aten.leaky_relu_backward(logit_grad, layer, NEGATIVE_SLOPE, False).add_(
                direct_grad
            )
            for layer in (first, second)
        )
        return torch.sub(grad, grad_first, out=grad_first), grad_second


def merge_layers_by_attention(layers: list[Tensor]) -> Tensor:
    """Eq. 11-12: beta is a softmax of LeakyReLU(e_l) over the layers, per coordinate."""
    if len(layers) == 1:
        return layers[0]
    implementation = _TwoLayerAttention if len(layers) == 2 else _LayerAttention
    out: Tensor = implementation.apply(*layers)
    return out


def merge_layers_by_mean(layers: list[Tensor]) -> Tensor:
    return sum(layers[1:], layers[0]) / len(layers)
