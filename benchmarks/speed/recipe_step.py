"""onnxruntime-training's own recipe: its gradient builder, and its `Module` and `Optimizer`."""

import subprocess
import sys
from pathlib import Path

import onnxruntime
from onnxruntime.training import api

from benchmarks.speed.cases import LEARNING_RATE, Batch
from benchmarks.speed.trial import TrainStep, Trial


def make_step(trial: Trial, folder: Path) -> TrainStep:
    # The recipe builds its graphs offline, so that does not count towards its peak memory.
    subprocess.run([sys.executable, "-m", "benchmarks.speed.recipe_artifacts", trial.case.path, folder], check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = trial.threads
    # Our engines have these two, and the comparison is of graphs, not of settings.
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / "training_model.onnx", state, None, trial.device, options)
    optimizer = api.Optimizer(folder / "optimizer_model.onnx", module)
    optimizer.set_learning_rate(LEARNING_RATE)

    def step(batch: Batch) -> float:
        loss = module(*batch)
        optimizer.step()
        module.lazy_reset_grad()
        return float(loss)

    return step
