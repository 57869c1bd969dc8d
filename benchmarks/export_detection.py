"""Pretrains the small detector of `benchmarks.detection`, and exports it beside an untrained one of YOLOv8n's size."""

import torch

from benchmarks.detection import FOLDER
from benchmarks.detection.pytorch_side import SMALL_WIDTH, WEIGHTS, export, fit
from benchmarks.detection.scenes import OLD, SIDE, scenes
from scripts.exports.detector_networks import Body, Detector

if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    data = scenes(6000, OLD)
    small = Detector(Body(SMALL_WIDTH), len(OLD))
    fit(small, data, epochs=4, rate=3e-3)
    torch.save(small.state_dict(), WEIGHTS)
    export(small, data.names, SIDE, FOLDER / "small.onnx")

    full = Detector(Body(16), 80)
    with torch.no_grad():  # without statistics of real images, its signal would fade
        for pixels in torch.from_numpy(data.pixels[:1600]).split(16):
            full(pixels.permute(0, 3, 1, 2) / 255)
    export(full, [f"class {index}" for index in range(80)], 640, FOLDER / "full.onnx")
