"""What a graph is compiled for. Every backend computes the same; some have faster ways."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backend:
    cuda: bool = False
    training_ops: bool = False
    """The runtime has onnxruntime-training's gradient kernels."""
    block: int = 0
    """The channels in a block of the CPU's vectorised convolutions, or 0 if it has none."""


PLAIN = Backend()
"""Standard operators only, for any runtime on any machine."""
