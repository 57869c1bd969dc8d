"""Finds the weights that training does not move. Their values cannot tell: weight decay shrinks them all the same."""

from collections.abc import Sequence

from onnxfit.adapters.lora.adapter import lora_of
from onnxfit.config.job import Config
from onnxfit.core.errors import Notice, Remedy, listing
from onnxfit.engines.engine import Engine
from onnxfit.engines.program import gradient_name
from onnxfit.model.doubtful import doubtful_constants
from onnxfit.model.names import matches
from onnxfit.model.network import Network
from onnxfit.training.setup import Setup

CODE = "weights_not_trained"
FIRST_STEPS = 10
"""A layer behind one that starts at zero gets its first gradient only in a later step."""
_STEPS_BETWEEN_LOOKS = 20
_NAMED_WEIGHTS = 100


def is_watched(step: int) -> bool:
    return step <= FIRST_STEPS or step % _STEPS_BETWEEN_LOOKS == 0


def still_without_gradient(names: Sequence[str], engine: Engine) -> list[str]:
    """Return those whose gradient was zero in the last step too."""
    buffers = engine.arranged_buffers()
    gradients = {name: buffers.get(gradient_name(name)) for name in names}
    return [name for name, buffer in gradients.items() if buffer is None or not buffer.read().any()]


def unmoved_notices(setup: Setup, without_gradient: Sequence[str], unchanged: Sequence[str] = ()) -> list[Notice]:
    """`unchanged` are the trained tensors that the returned model holds exactly as they were."""
    temporary = {name for scaffold in setup.adapted.scaffolds for name in scaffold.own_tensors}
    lora = lora_of(setup.adapted)
    waiting = {update.a for update in lora.updates} if lora else set()  # A has no gradient while B is zero
    idle = [name for name in without_gradient if name not in temporary | waiting]
    too_slow = [name for name in unchanged if name not in without_gradient]
    sentences = []
    if idle:
        sentences.append(
            f"Training does not move {listing(idle, _NAMED_WEIGHTS)}: the gradient is zero. The loss does not depend "
            "on them, or only through a rounding, a comparison or a unit that is never active."
        )
    if too_slow:
        sentences.append(
            f"model.onnx has {listing(too_slow, _NAMED_WEIGHTS)} as they were: the steps were too small for their "
            "number type. Raise `optimizer.lr`."
        )
    return [Notice(CODE, " ".join(sentences), about="result")] if sentences else []


def doubtful_notices(network: Network, config: Config) -> list[Notice]:
    """Name what may be weights and is not trained, unless the user chose what is."""
    doubtful = [
        name for name in doubtful_constants(network) if not any(matches(glob, [name]) for glob in config.freeze)
    ]
    if config.train_only is not None or not doubtful:
        return []
    detail = f"{listing(doubtful, _NAMED_WEIGHTS)} are taken for constants and stay as they are, but may be weights."
    everything = ["*"] if network.parameters else []
    return [Notice(CODE, detail, (Remedy.setting("Train them too", "train_only", [*everything, *doubtful]),))]
