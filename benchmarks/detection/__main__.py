"""Fine-tunes detectors through the API, and prints a table of the goals. It fails if one is missed."""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import httpx
import numpy as np
import onnxruntime
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.detection import BATCH, EPOCHS, FOLDER
from benchmarks.detection.scenes import NEW, Scenes, scenes
from benchmarks.large_model import peaks_of_children
from benchmarks.speed.options import ROOT, positive
from benchmarks.speed.tables import Goal, target_table
from onnxfit.config.job import NmsConfig
from onnxfit.objectives.detection.nms import Suppression
from scripts.local_service import artifact, local_service, train

ROWS = 800
PYTORCH_RATES = (1e-3, 3e-3)
NEW_CLASSES = {"batch_size": BATCH, "replace_head": True}


def outputs_of(model: bytes, data: Scenes) -> Iterator[np.ndarray]:
    """Run a file as it is deployed, one image at a time."""
    session = onnxruntime.InferenceSession(model)
    for pixels in data.pixels:
        yield session.run(["output0"], {"images": pixels.transpose(2, 0, 1)[None] / np.float32(255)})[0][0]


def map50(model: bytes, data: Scenes) -> float:
    """As pycocotools counts it."""
    suppress = Suppression(NmsConfig(max_boxes=100))
    frame = np.array([0, 0, *data.pixels.shape[1:3]])
    rows = []
    for image, output in enumerate(outputs_of(model, data)):
        centres, sides, scores = np.split(output, [2, 4])
        found = suppress(np.concatenate([centres - sides / 2, centres + sides / 2]), scores, frame)
        starts, ends = np.split(found.corners, 2, axis=1)
        rows.append(np.column_stack([np.full(len(starts), image), starts, ends - starts, found.scores, found.classes]))
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = data.as_coco()
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(np.concatenate(rows)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[1])


def small(client: httpx.Client, scratch: Path, seeds: int, python: str) -> Goal:
    dataset = scenes(ROWS, NEW).zipped(scratch / "small.zip")
    test = scenes(300, NEW, "t10k")
    ours = []
    theirs: dict[float, list[float]] = {rate: [] for rate in PYTORCH_RATES}
    for seed in range(seeds):
        config = NEW_CLASSES | {"epochs": EPOCHS, "seed": seed, "validation_split": 0}
        job = train(client, config, model=FOLDER / "small.onnx", dataset=dataset)
        ours.append(map50(artifact(client, job, "model.onnx"), test))
        rates = job["config"]["optimizer"]
        speed = job["progress"]["samples_per_second"]
        print(f"onnxfit at {rates['lr']:g}, head {rates['head_lr']:g}: mAP50 {ours[-1]:.3f}, {speed:.0f} images/s")
        for rate, figures in theirs.items():
            arguments = map(str, (ROWS, rate, seed, scratch / "pytorch.onnx"))
            command = [python, "-W", "ignore", "-m", "benchmarks.detection.pytorch_side", *arguments]
            seconds = float(subprocess.check_output(command, cwd=ROOT))
            figures.append(map50((scratch / "pytorch.onnx").read_bytes(), test))
            print(f"PyTorch at {rate:g}: mAP50 {figures[-1]:.3f}, {ROWS * EPOCHS / seconds:.0f} images/s", flush=True)
    best = max(map(mean, theirs.values()))
    return Goal(
        f"mAP50 on new classes ({mean(ours):.3f}), below PyTorch's ({best:.3f})", best - mean(ours), 0.02, "at most"
    )


def full_size(client: httpx.Client, scratch: Path) -> Goal:
    data = scenes(6 * BATCH, NEW, side=640)
    with peaks_of_children() as peaks:
        job = train(client, NEW_CLASSES, model=FOLDER / "full.onnx", dataset=data.zipped(scratch / "full.zip"))
    output = next(outputs_of(artifact(client, job, "model.onnx"), data))
    assert output.shape == (4 + len(NEW), 8400) and np.isfinite(output).all()
    cost = f"{job['progress']['samples_per_second']:.1f} images/s, {peaks['job'] / 1e9:.1f} GB"
    title = f"YOLOv8n's size at 640 px ({cost}): validation loss, against that before"
    return Goal(title, job["metrics"]["val_loss"], job["baseline"]["val_loss"], "under")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=positive, default=3)
parser.add_argument("--pytorch-python", default=str(ROOT / ".venv-detection/bin/python"))
args = parser.parse_args()

with local_service() as client, tempfile.TemporaryDirectory() as folder:
    goals = [small(client, Path(folder), args.seeds, args.pytorch_python), full_size(client, Path(folder))]
print(target_table(goals))
sys.exit(not all(goal.met for goal in goals))
