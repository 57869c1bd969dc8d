"""ondevice.zip: all that ONNX Runtime's on-device API needs to go on training, whichever engine ran the job."""

import json
import zipfile
from pathlib import Path

import onnx

from onnxfit.engines.ondevice_graphs import ondevice_graphs
from onnxfit.engines.program import Program
from onnxfit.engines.state import State

FORMAT_VERSION = 1


def write_bundle(program: Program, state: State, checkpoint: Path, path: Path) -> None:
    inputs = [
        {"name": x.name, "dtype": onnx.helper.tensor_dtype_to_np_dtype(x.dtype).name, "shape": list(x.shape)}
        for x in program.batch
    ]
    manifest = {
        "format": FORMAT_VERSION,
        "batch_size": program.batch[0].shape[0],
        "inputs": inputs,
        "eval_outputs": [output.name for output in program.evaluation.graph.output],
        "optimizer": program.optimizer.model_dump(mode="json", exclude_none=True),
        "learning_rate": program.optimizer.lr,
        "last_learning_rate": state.learning_rate,
        "step": state.step,
    }
    with zipfile.ZipFile(path, "w") as archive:  # not compressed: weights hardly shrink
        for name, model in ondevice_graphs(program).items():
            archive.writestr(name, model.SerializeToString())
        archive.write(checkpoint, "checkpoint")
        archive.writestr("manifest.json", json.dumps(manifest, indent=2))
