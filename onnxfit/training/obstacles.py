"""Says why a loss gives no gradient, with the advice that works. A job and the model's report both ask here."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.lora.adapter import lora_of
from onnxfit.compiler.gradients.blame import flat_origin
from onnxfit.compiler.gradients.walk import Blocked
from onnxfit.compiler.support import Blocker, blockers_of
from onnxfit.compiler.tensor import Tensor
from onnxfit.config.job import Config
from onnxfit.core.errors import Refusal, Remedy
from onnxfit.model.batchnorm.layer import Layer
from onnxfit.model.batchnorm.modes import updating_layers
from onnxfit.model.selection import covering_globs

_NAMED_NODES = 8
_NO_GRADIENT_NEEDED = "The tasks `evaluate` and `predict` need no gradient."


@dataclass(frozen=True)
class Attempted:
    """What was asked to be trained."""

    adapted: Adapted
    config: Config
    variables: Sequence[Tensor]
    updating: Sequence[Layer]

    def blocked(self, blocked: Blocked) -> Refusal:
        cause = f"No gradient passes {_nodes(blockers_of(blocked, self.adapted.network.model))}."
        # What a scaffold adds goes away with the layer that it stands on, so the user need not name it.
        behind = [x for x in blocked.behind if x.name not in self._temporary]
        left = [x for x in blocked.reached if x.name not in self._temporary]
        if not left:
            return self._dead_end(f"{cause} No trained parameter comes after that, so no `freeze` helps.")
        if self.config.replace_head and any(name in self.adapted.added for name in self._as_in_upload(behind)):
            return self._dead_end(f"{cause} The new head lies before that, so no `freeze` helps.")
        if _has_a_layer(behind) and not _has_a_layer(left):
            return self._dead_end(f"{cause} Only biases and scales come after that, too little to train alone.")

        globs = covering_globs(self._as_in_upload(behind), self.adapted.network.parameters)
        detail = f"{cause} To train what comes after, add {json.dumps(globs, ensure_ascii=False)} to `freeze`."
        changes: dict[str, object] = {"freeze": [*self.config.freeze, *globs]}
        batchnorm = self.config.batchnorm
        reached = [x.name for x in blocked.reached]
        if batchnorm.recalibrate_after and not updating_layers(self.adapted.network, batchnorm, reached):
            detail += " That freezes all statistics too, so set `batchnorm.recalibrate_after` to false."
            changes["batchnorm"] = {"recalibrate_after": False}
        return Refusal("no_gradient", detail, remedies=[Remedy("Freeze these", changes)], setting="freeze")

    def without_effect(self, loss: Tensor) -> Refusal:
        """The loss has no gradient for any of the variables."""
        lead = "No parameter can be trained:"
        if not self.variables and not self.adapted.network.parameters:
            return Refusal("nothing_to_train", f"{lead} the model has no float weights.", upload="model")
        if flat := flat_origin(loss, self.variables):
            node = f"node {flat.name!r} ({flat.op})"
            detail = f"{lead} the loss depends on none of them but through {node}, whose gradient is zero."
            return Refusal("nothing_to_train", detail, upload="model")
        if not self.config.freeze and self.config.train_only is None:
            return Refusal("nothing_to_train", f"{lead} the loss depends on none of them.", upload="model")
        cause = "the loss depends on none of those chosen" if self.variables else "every one is frozen"
        return Refusal("nothing_to_train", f"{lead} {cause}. Check `freeze` and `train_only`.", setting="freeze")

    @property
    def _temporary(self) -> set[str]:
        """The tensors that are there only for training."""
        return {name for scaffold in self.adapted.scaffolds for name in scaffold.own_tensors}

    def _as_in_upload(self, tensors: Sequence[Tensor]) -> list[str]:
        """Return the names that `freeze` knows. A low-rank update goes by its layer's weight."""
        lora = lora_of(self.adapted)
        weights = {name: update.weight for update in (lora.updates if lora else ()) for name in (update.a, update.b)}
        return [weights.get(x.name, x.name) for x in tensors]

    def _dead_end(self, detail: str) -> Refusal:
        """Recalibration is offered only for the upload's own statistics. Those of a restored layer go away."""
        restored = {layer.name for scaffold in self.adapted.scaffolds for layer in scaffold.measured_layers}
        if all(layer.name in restored for layer in self.updating):
            return Refusal("no_gradient", f"{detail} {_NO_GRADIENT_NEEDED}", upload="model")
        keep_head = {"replace_head": False} if self.config.replace_head else {}
        remedy = Remedy("Only recalibrate", {"task": "recalibrate", **keep_head})
        return Refusal("no_gradient", f"{detail} `task: recalibrate` still works.", remedies=[remedy], upload="model")


def _nodes(blockers: Sequence[Blocker]) -> str:
    parts = []
    previous = None
    for node in blockers[:_NAMED_NODES]:
        parts.append(f"{node.name!r} ({node.op}: {'likewise' if node.reason == previous else node.reason})")
        previous = node.reason
    named = ", ".join(parts)
    rest = f" and {len(blockers) - _NAMED_NODES} more" if len(blockers) > _NAMED_NODES else ""
    return f"node {named}{rest}"


def _has_a_layer(tensors: Collection[Tensor]) -> bool:
    """Say whether any is a matrix or a kernel. A vector that is shaped to broadcast, as [1, C, 1, 1], is none."""
    return any(x.rank == 2 or sum(size > 1 for size in x.shape) > 1 for x in tensors)
