"""A GPT-2 in Optimum's older form, which many Hub folders hold: two graphs behind an `If`, and no `position_ids`."""

import tempfile
from pathlib import Path
from typing import Any

from optimum.exporters.onnx import export
from optimum.exporters.onnx.model_configs import GPT2OnnxConfig
from optimum.onnx import merge_decoders

OPSET = 14


class WithoutPositions(GPT2OnnxConfig):
    @property
    def inputs(self) -> dict[str, dict[int, str]]:
        return {name: axes for name, axes in super().inputs.items() if name != "position_ids"}


def export_merged(model: Any, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        halves = {False: Path(folder, "decoder_model.onnx"), True: Path(folder, "decoder_with_past_model.onnx")}
        for takes_cache, half in halves.items():
            config = WithoutPositions(model.config, "text-generation", use_past=True, use_past_in_inputs=takes_cache)
            export(model, config, half, OPSET)
        merge_decoders(*halves.values(), save_path=path)
