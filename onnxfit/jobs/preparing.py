"""What training does with a model before it looks at any data."""

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.linear import with_linear_weights
from onnxfit.config.job import Config
from onnxfit.jobs.quantised import before_deciding
from onnxfit.model.ml.obstacles import find_obstacle
from onnxfit.model.network import Network


def adapted_for_training(network: Network, config: Config) -> Adapted:
    """Return the model with its weights as tensors, or refuse a kind of model that no gradient can train."""
    adapted = with_linear_weights(network, for_new_head=bool(config.replace_head))
    if obstacle := find_obstacle(adapted.network):
        raise obstacle
    return before_deciding(adapted, config)
