"""Asks the runtime where it runs the nodes of a graph. Only its profile says."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxfit.runtime.sessions import Device, open_session, session_options


def nodes_on_cpu(model: onnx.ModelProto, device: Device, folder: Path) -> list[str]:
    """Run the graph once on zeros, and return the nodes that the runtime placed on the CPU."""
    options = session_options(device.threads)
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "profile")
    session = open_session(model, device, options=options)
    session.run(None, {item.name: _zeros(item.type) for item in model.graph.input})
    events = json.loads(Path(session.end_profiling()).read_text())
    return [
        f"{event['name'].removesuffix('_kernel_time')} ({event['args']['op_name']})"
        for event in events
        if event.get("args", {}).get("provider") == "CPUExecutionProvider"
    ]


def _zeros(kind: onnx.TypeProto) -> Any:
    if kind.HasField("sequence_type"):
        return [_zeros(kind.sequence_type.elem_type)]
    shape = [dim.dim_value for dim in kind.tensor_type.shape.dim]
    return np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type))
