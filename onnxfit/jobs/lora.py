"""What `lora` adds to a job's plan, and its adapter.safetensors."""

import json
from pathlib import Path

from safetensors.numpy import save_file

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.lora.adapter import lora_of
from onnxfit.adapters.lora.targets import choose_targets
from onnxfit.config.job import Config
from onnxfit.config.lora import LoraConfig
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.engines.state import State
from onnxfit.training.setup import Setup
from onnxfit.training.unmoved import CODE

ADAPTER = "adapter.safetensors"
_PEFT_PREFIX = "base_model.model."


def with_frozen_statistics(config: Config) -> Config:
    """The running statistics belong to the base, unless the config asks for them."""
    if config.lora is None:
        return config
    settings = config.batchnorm
    if settings.restore_folded is True:
        detail = "`batchnorm.restore_folded` trains the convolutions themselves, which `lora` keeps frozen."
        remedy = Remedy.setting("Restore no layer", "batchnorm.restore_folded", False)
        raise Refusal("invalid_config", detail, remedies=[remedy], setting="batchnorm.restore_folded")
    changes = {"mode": "frozen" if settings.mode == "auto" else settings.mode, "restore_folded": False}
    return config.model_copy(update={"batchnorm": settings.model_copy(update=changes)})


def with_lora(
    adapted: Adapted, outputs: list[str], config: Config, settings: LoraConfig
) -> tuple[Adapted, list[str], list[Notice]]:
    """Return the model with its updates, the tensors to train, and what the user should know of both."""
    targets = choose_targets(adapted, outputs, config, settings)
    notices = []
    if targets.unfit:
        detail = (
            f"{listing(targets.unfit)} get no LoRA update and stay as they are: only the stored weight of a dense "
            "layer or of a convolution can take one. `train_only` trains what it matches in full."
        )
        remedy = Remedy.setting("Train them in full", "train_only", [*targets.in_full, *targets.unfit])
        notices.append(Notice(CODE, detail, (remedy,)))
    return adapted.then(targets.lora), [*targets.in_full, *targets.lora.tensors], notices


def write_adapter(setup: Setup, state: State, folder: Path) -> dict[str, Path]:
    """Write all that a LoRA job changed. Any other job has no such file."""
    lora = lora_of(setup.adapted)
    if lora is None:
        return {}
    statistics = [name for layer in setup.updating for name in (layer.mean, layer.variance)]
    tensors = state.trained | {name: state.untrained[name] for name in statistics if name in state.untrained}
    metadata = {
        "format": "pt",
        "rank": str(lora.rank),
        "alpha": f"{lora.alpha:.15g}",
        "weights": json.dumps({update.module: update.weight for update in lora.updates}, ensure_ascii=False),
    }
    path = folder / ADAPTER
    save_file({_PEFT_PREFIX + name: array for name, array in tensors.items()}, path, metadata)
    return {ADAPTER: path}
