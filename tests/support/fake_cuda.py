"""A fake GPU that computes on the CPU and rejects the operations that CUDA rejects."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils._pytree import tree_leaves, tree_map

CUDA_DEVICE, CPU_DEVICE = torch.device("cuda"), torch.device("cpu")
_AUTOGRAD_FUNCTIONS = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_CROSS_DEVICE_FUNCTIONS = (
    Tensor.copy_,
    Tensor.data.__set__,
    torch._has_compatible_shallow_copy_type,
)


class FakeCudaDevice(TorchFunctionMode):
    """Assigns each storage to `CUDA_DEVICE` or `CPU_DEVICE`. Autograd's tensors are on CUDA."""

    def __init__(self):
        super().__init__()
        self._devices = WeakKeyDictionary()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.device, torch._C._nn._parse_to):
            return func(*args, **kwargs)
        if func in _AUTOGRAD_FUNCTIONS:  # Stay active for backward passes written in Python.
            with self:
                return redispatch_function(func, types, args, kwargs)
        if func == Tensor.device.__get__:
            return self._get_tensor_device(args[0])
        if (
            func in (Tensor.numpy, Tensor.__array__)
            and self._get_tensor_device(args[0]) == CUDA_DEVICE
        ):
            raise RuntimeError("Cannot convert a CUDA tensor to a NumPy array.")

        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        device = self._resolve_common_device(func, tensors)
        requested_devices = [torch.device(leaf) for leaf in leaves if _is_device(leaf)]
        if func is Tensor.cpu:
            requested_devices = [CPU_DEVICE]
        args, kwargs = tree_map(
            lambda leaf: CPU_DEVICE if _is_device(leaf) else leaf, (args, kwargs)
        )
        result = func(*args, **kwargs)
        if requested_devices and requested_devices[0] != device and isinstance(result, Tensor):
            result, device = result.clone(), requested_devices[0]
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor) and func != Tensor.grad.__get__:
                self._devices.setdefault(_get_storage(leaf), device)
        return result

    def _get_tensor_device(self, tensor):
        return self._devices.get(_get_storage(tensor), CUDA_DEVICE)

    def _resolve_common_device(self, func, tensors):
        devices = [self._get_tensor_device(tensor) for tensor in tensors]
        if CUDA_DEVICE not in devices:
            return CPU_DEVICE
        # CUDA operations accept CPU scalars and CPU index tensors.
        cpu_tensors = [
            tensor
            for tensor in tensors
            if self._get_tensor_device(tensor) == CPU_DEVICE and tensor.dim()
        ]
        if func in (Tensor.__getitem__, Tensor.__setitem__) and devices[0] == CUDA_DEVICE:
            cpu_tensors = [tensor for tensor in cpu_tensors if tensor.is_floating_point()]
        if cpu_tensors and func not in _CROSS_DEVICE_FUNCTIONS:
            raise RuntimeError(f"{func} received tensors on different devices.")
        return CUDA_DEVICE


def _is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


def _get_storage(tensor):
    dense = tensor if tensor.layout == torch.strided else tensor.detach().values()
    return dense.untyped_storage()
