"""The float tensors that are not trained although they may be weights. A job names them, so none stays in silence."""

import re

from onnxfit.core.errors import Notice, listing
from onnxfit.model import names
from onnxfit.model.edit import is_fill, name_of, root, stored
from onnxfit.model.evidence import follows_a_formula, is_noise, is_sine_table
from onnxfit.model.network import Network
from onnxfit.model.parameters import Operand, is_float, stored_operands
from onnxfit.model.slots import has_known_slots

_SCALING = re.compile("mean|avg|std|var|scale|scaler|offset|shift|min|max|norm|(^|[._/])(mu|sigma)$", re.IGNORECASE)
_STATISTIC = re.compile("(running|moving)_(mean|var)")
_LEARNED_SCALAR = re.compile(r"weight|bias|gamma|beta|alpha|gain|gate|temperature|logit_scale|\w\.[a-z]\w*$")


def doubtful_constants(network: Network) -> list[str]:
    """Return the tensors that were taken for constants although neither their values nor their use shows it.

    `train_only` trains them.
    """
    settled = {*network.parameters, *network.statistics}
    operands = (operand for operand in stored_operands(network.model) if operand.value.name not in settled)
    from_pytorch = network.model.producer_name == "pytorch"
    return list(dict.fromkeys(name_of(operand.value) for operand in operands if _is_doubtful(operand, from_pytorch)))


def _is_doubtful(operand: Operand, from_pytorch: bool) -> bool:
    name = name_of(operand.value)
    array = operand.array
    if names.is_declared_parameter(operand.value):
        return True
    if names.is_declared_buffer(operand.value) or _STATISTIC.search(name):
        return False
    if names.is_anonymous(name):
        return not operand.is_at_an_end and is_noise(array)
    if is_sine_table(array):
        return name.endswith("weight")  # An embedding that starts as sines may be meant to move on.
    if array.size == 1:
        # PyTorch gives a name only to parameters and buffers.
        sounds_learned = from_pytorch or _LEARNED_SCALAR.search(name) is not None
        return sounds_learned and not _is_scaling(operand) and not name.endswith(("eps", "epsilon"))
    if _is_scaling(operand):
        return False
    if is_fill(array):
        return names.sounds_learned(name)
    return not follows_a_formula(array)


def _is_scaling(operand: Operand) -> bool:
    """Return whether it standardises the features, or undoes that of the targets."""
    name = name_of(operand.value)
    return operand.is_at_an_end and _SCALING.search(name) is not None and "logit" not in name


def weights_in_custom_operators(network: Network) -> list[Notice]:
    """Name the stored float tensors that only operators of unknown meaning read. No setting trains them."""
    holders: dict[str, str] = {}
    for node in network.model.graph.all_nodes():
        if has_known_slots(node):
            continue
        for value in (root(value) for value in node.inputs if value is not None):
            array = stored(value)
            if array is not None and is_float(array) and array.size > 1 and value.name not in network.parameters:
                holders.setdefault(name_of(value), f"{node.domain}.{node.op_type}".lstrip("."))
    if not holders:
        return []
    detail = (
        f"{listing(holders)} may be weights, and stay as they are: onnxfit has no gradient for "
        f"{listing(dict.fromkeys(holders.values()), 3)}. To train them, export the model in standard operators."
    )
    return [Notice("weights_in_custom_operator", detail)]
