"""AdamW's update of one tensor as one node, which onnxruntime-training has."""

from onnx import helper

from onnxfit.compiler.backend import AnyKernel, Backend, Rewrite
from onnxfit.compiler.optimizers import ADAMW
from onnxfit.compiler.tape import Call
from onnxfit.compiler.tensor import INT64, Tensor

_DOMAIN = "com.microsoft"


def _has_kernel(backend: Backend) -> bool:
    """CUDA's reads the step from the host, which would wait for the device once for each tensor."""
    return backend.training_ops and not backend.cuda


def _update(call: Call) -> list[Tensor]:
    parameter, gradient, m, v, lr, step = call.given
    count = step.cast(INT64)  # the kernel raises it in place, so each node needs its own
    attributes = {
        "alpha": call.attrs["beta1"],
        "beta": call.attrs["beta2"],
        "epsilon": call.attrs["eps"],
        "lambda": call.attrs["weight_decay"],
        "do_bias_correction": 1,
        "weight_decay_mode": 0,  # PyTorch's formula
    }
    call.g.domains.setdefault(_DOMAIN, 1)
    node = helper.make_node("AdamOptimizer", [], [], domain=_DOMAIN, **attributes)
    types = [count.type, m.type, v.type, parameter.type]
    _, m, v, parameter = call.g.append(node, [lr, count, parameter, gradient, m, v], types)
    return [parameter, m, v]


KERNELS: list[AnyKernel] = [Rewrite(ops=[ADAMW], runs_on=_has_kernel, matches=lambda call: True, build=_update)]
