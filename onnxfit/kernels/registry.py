"""Every kernel, and the backend that has those which run on a device. `onnxfit.compiler.backend` has their kinds."""

from dataclasses import replace

from onnxfit.compiler.backend import AnyKernel, Backend
from onnxfit.kernels import adamw, products
from onnxfit.kernels.cuda import conv as cuda_conv
from onnxfit.kernels.cuda import cudnn, forms, gather
from onnxfit.kernels.cuda import pool as cuda_pool
from onnxfit.kernels.nchwc import conv, elementwise, groups, pool, reduce, shapes, winograd
from onnxfit.kernels.nchwc.layout import channel_block
from onnxfit.runtime.sessions import Device

# Where two kernels match, the earlier one is taken.
KERNELS: list[AnyKernel] = [
    *adamw.KERNELS,
    *forms.KERNELS,
    *cudnn.KERNELS,
    *cuda_conv.KERNELS,
    *cuda_pool.KERNELS,
    *gather.KERNELS,
    *products.KERNELS,
    *groups.KERNELS,
    *winograd.KERNELS,
    *conv.KERNELS,
    *pool.KERNELS,
    *reduce.KERNELS,
    *shapes.KERNELS,
    *elementwise.KERNELS,
]


def backend_for(device: Device, training_ops: bool) -> Backend:
    """Return the backend of a device. `training_ops` allows the operators that only onnxruntime-training has."""
    is_cuda = device.kind == "cuda"
    block = 0 if is_cuda else channel_block()
    return with_kernels(Backend(is_cuda, training_ops, block, native=not is_cuda))


def with_kernels(backend: Backend) -> Backend:
    """Return a copy that has the kernels which run on it."""
    return replace(backend, kernels=tuple(kernel for kernel in KERNELS if kernel.runs_on(backend)))
