"""PyTorch: plain, tuned with channels-last and fused AdamW, or tuned and compiled."""

from pathlib import Path
from typing import SupportsFloat

import torch

from benchmarks.speed.cases import LEARNING_RATE, WEIGHT_DECAY, Batch
from benchmarks.speed.networks import build
from benchmarks.speed.trial import TrainStep, Trial


def configure(threads: int) -> None:
    """As ONNX Runtime runs in our engines: no denormals, no TF32, and cuDNN's algorithms found by trial."""
    torch.set_flush_denormal(True)  # before the pool's threads exist, which inherit it
    torch.set_num_threads(threads)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True


def make_step(trial: Trial, folder: Path) -> TrainStep:
    configure(trial.threads)
    tuned = trial.contender != "pytorch"
    layout = torch.channels_last if tuned and len(trial.case.row_shape) == 3 else torch.preserve_format
    network = build(trial.model).to(trial.device, memory_format=layout)
    # `fused=False` would also turn off the default, batched form on CUDA.
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=tuned or None)
    if trial.contender == "pytorch-compiled":
        network.compile()

    def step(batch: Batch) -> SupportsFloat:
        x, y = map(torch.from_numpy, batch)
        optimizer.zero_grad()
        logits = network(x.to(trial.device, memory_format=layout, non_blocking=True))
        loss = torch.nn.functional.cross_entropy(logits, y.to(trial.device, non_blocking=True))
        loss.backward()
        optimizer.step()
        detached: SupportsFloat = loss.detach()
        return detached

    return step
