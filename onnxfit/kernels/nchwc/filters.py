"""A convolution's weight in the order of the NCHWc kernel, which is [O/B, I/L, taps, L, B].

L, the lanes of the inputs, is B in the kernel's dense form. It is 1 in the forms for depthwise layers and few inputs.
An engine keeps a trained weight in this order if it fills whole blocks. Any other is reordered in the graph.
"""

import math
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.arrangement import Arrangement, Arrangements
from onnxfit.compiler.backend import Backend
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Array, Arrays, Shape
from onnxfit.kernels.nchwc.layout import from_blocks, numbered, pad_to_blocks, pick, round_up, to_blocks
from onnxfit.model.edit import attribute, final_uses, is_standard, name_of


def arrangements(model: ir.Model, tensors: Arrays, trained: Collection[str], backend: Backend) -> Arrangements:
    """Return the order of each trained weight that only the kernel reads."""
    found = {}
    for value in model.graph.initializers.values() if backend.block else ():
        if (name := name_of(value)) in trained and tensors[name].dtype == np.float32:
            shape = tensors[name].shape
            uses = list(final_uses(value))
            if uses and all(index == 1 and _fills_blocks(node, shape, backend.block) for node, index in uses):
                found[name] = _arrangement(shape, backend.block)
    return found


def _fills_blocks(node: ir.Node, weight: Shape, block: int) -> bool:
    if not is_standard(node) or node.op_type not in ("Conv", "ConvTranspose") or len(weight) not in (3, 4):
        return False
    outputs, inputs = weight[:2]
    groups = attribute(node, "group", 1)
    if inputs == 1:
        return groups == outputs and outputs % block == 0
    return inputs % block == 0 and outputs % (groups * block) == 0


def _arrangement(weight: Shape, block: int) -> Arrangement:
    outputs, inputs, *kernel = weight
    lanes = 1 if inputs == 1 else block
    return Arrangement((outputs // block, block, inputs // lanes, lanes, math.prod(kernel)), (0, 2, 4, 3, 1))


def _filter_shape(weight: Tensor, lanes: int) -> Shape:
    outputs, inputs, *kernel = weight.shape
    block = weight.g.backend.block
    return math.ceil(outputs / block), math.ceil(inputs / lanes), math.prod(kernel), lanes, block


def _is_kept_in(weight: Tensor, lanes: int) -> bool:
    return weight.arranged is not None and (lanes == 1) == (weight.shape[1] == 1)


def filters_of(weight: Tensor, lanes: int) -> Tensor:
    shape = *_, taps, _, block = _filter_shape(weight, lanes)
    if weight.arranged and _is_kept_in(weight, lanes):
        return weight.arranged.reshape(shape)
    whole = weight if lanes == 1 else pad_to_blocks(weight, 1)
    by_output = to_blocks(whole.reshape([1, weight.shape[0], -1]))  # [O/B, I, taps, B]
    return pick(by_output.reshape([-1, lanes * taps, block]), numbered(lanes, taps).T, 1).reshape(shape)


def gradient_from_filters(of_filters: Tensor, weight: Tensor, lanes: int) -> Tensor:
    """Return the weight's gradient from that of `filters_of`."""
    *_, taps, _, block = _filter_shape(weight, lanes)
    outputs, inputs, *kernel = weight.shape
    by_output = pick(of_filters.reshape([-1, taps * lanes, block]), numbered(taps, lanes).T, 1)
    twin = by_output.reshape([1, round_up(outputs, block), 1, -1])
    whole = from_blocks(twin, (1, outputs, twin.shape[3])).reshape([outputs, -1, *kernel])
    gradient = whole.narrow(1, 0, inputs)
    if _is_kept_in(weight, lanes):
        gradient.arranged = of_filters.reshape(weight.shape)
    return gradient


class TransposedFilters:
    """The dense form's filters for the way from the response to the image, on which O and I change places."""

    def __init__(self, weight: Tensor, groups: int) -> None:
        block = weight.g.backend.block
        output_blocks, input_blocks, taps, *_ = _filter_shape(weight, block)
        in_group = output_blocks // groups
        if _is_kept_in(weight, block):
            squares = filters_of(weight, block).reshape([-1, block, block])
            self._runs = to_blocks(squares).reshape([-1, block * block])  # each one transposed
            self._order = numbered(groups, in_group, input_blocks, taps, 1).transpose(0, 2, 1, 3, 4)
        else:
            self._runs = to_blocks(pad_to_blocks(weight, 0)).reshape([-1, block])  # [O, I/B, taps, B]
            self._order = numbered(groups, in_group, block, input_blocks, taps).transpose(0, 3, 1, 4, 2)

    def of_taps(self, taps: Array) -> Tensor:
        """The runtime copies runs far more quickly than it transposes."""
        return pick(self._runs, self._order[:, :, :, taps], 0)
