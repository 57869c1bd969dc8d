"""Predicts with a detector: its boxes in COCO's result format, and a table with a row for each image."""

import csv
import json
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from onnxfit.core.decided import Decided
from onnxfit.data.boxes.reading import read_boxes
from onnxfit.data.boxes.scenes import Scenes
from onnxfit.jobs.deployed import open_rows_first, progress_over, reported_batches
from onnxfit.jobs.loss_graph import DeployedLoss
from onnxfit.jobs.pictures import Gallery
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.planning import plan_of
from onnxfit.jobs.predictions import as_text
from onnxfit.jobs.results import write_report
from onnxfit.jobs.run import Run
from onnxfit.objectives.detection import columns
from onnxfit.objectives.detection.examples import SceneExamples
from onnxfit.objectives.detection.nms import Detections, Suppression
from onnxfit.objectives.detection.objective import Detection
from onnxfit.objectives.detection.pictures import prediction
from onnxfit.objectives.request import Request
from onnxfit.training.setup import Setup


class Details(Decided):
    category_ids: list[int | str]
    """Of each of the model's classes."""


def plan(request: Request) -> Plan:
    decision = Detection.decide(request)
    objective = decision.objective
    assert isinstance(objective, Detection)
    dataset = read_boxes(request.spec.dataset, objective.training.reading)
    ids = dict(zip(dataset.class_names, dataset.category_ids or (), strict=False))
    details = Details(category_ids=_category_ids(objective.class_names, ids))

    rows = decision.probe.rows
    config = request.spec.config.model_copy(update={"batch_size": rows, "micro_batch_size": None})
    progress = progress_over(decision.split.training, rows)
    return plan_of(request, decision, config, progress, [], details=details.model_dump(mode="json"))


def run(run: Run, setup: Setup, objective: Detection) -> None:
    assert isinstance(setup.training, SceneExamples)
    scenes = setup.training.scenes
    names = objective.class_names
    details = Details.model_validate(run.plan.details)
    files = {name: run.folder / name for name in ("predictions.csv", "predictions.json")}
    # Excel reads UTF-8 only behind a byte order mark, which other readers trip over.
    encoding = "utf-8" if all(name.isascii() for name in (*names, *scenes.names)) else "utf-8-sig"

    run.listener.log(f"Predicting {len(scenes):,} images in batches of {setup.config.batch_size}.")
    gallery = Gallery(run, setup.training, "images")
    with ExitStack() as stack:
        table = csv.writer(stack.enter_context(files["predictions.csv"].open("w", encoding=encoding, newline="")))
        results = stack.enter_context(files["predictions.json"].open("w"))
        table.writerow(["file", "prediction", "score", "boxes"])
        results.write("[")
        separator = "\n"
        for row, found in enumerate(_detections(run, setup, objective)):
            table.writerow([as_text(scenes.names[row]), *_summary(found.confident(), names)])
            gallery.add_unlabelled(partial(prediction, [found], names), rows=1)
            for entry in _coco_results(scenes, row, found, names, details):
                results.write(separator + json.dumps(entry))
                separator = ",\n"
        results.write("\n]\n")
    run.listener.save(files | write_report(run, {}) | gallery.write(), 0)


def _category_ids(names: list[str], ids: dict[str, int]) -> list[int | str]:
    """A class takes its id from the dataset's COCO file. One that the file lacks must not take another's."""
    first_free = max((id_ for id_ in ids.values() if isinstance(id_, int)), default=-1) + 1
    return [ids.get(name, first_free + index) for index, name in enumerate(names)]


def _detections(run: Run, setup: Setup, objective: Detection) -> Iterator[Detections]:
    model = open_rows_first(setup.network.inference_model, setup.outputs, setup.batching, run.device, run.folder)
    decoding = DeployedLoss(objective, model, dict.fromkeys(setup.outputs), only=objective.checked_behind_loss())
    suppress = Suppression(objective.nms)
    for batch, rows in reported_batches(setup.training, setup.config.batch_size, run.listener):
        observed, _ = decoding.observe(batch)
        for row in range(rows):
            yield suppress(observed[columns.CORNERS][row], observed[columns.SCORES][row], batch[columns.FRAME][row])


def _summary(found: Detections, names: list[str]) -> list[object]:
    """Return the best box's class and score, and the number of boxes."""
    if not len(found.scores):
        return ["", "", 0]
    return [as_text(names[found.classes[0]]), f"{found.scores[0]:.6g}", len(found.scores)]


def _coco_results(
    scenes: Scenes, row: int, found: Detections, names: list[str], details: Details
) -> Iterator[dict[str, Any]]:
    corners = scenes.in_original_pixels(row, found.corners).tolist()
    for (left, top, right, bottom), index, score in zip(corners, found.classes, found.scores.tolist(), strict=True):
        yield {
            "image_id": scenes.image_ids[row] if scenes.image_ids else _id_from_name(scenes.names[row]),
            "category_id": details.category_ids[index],
            "bbox": [round(value, 3) for value in (left, top, right - left, bottom - top)],
            "score": float(f"{score:.7g}"),
            "file": scenes.names[row],
            "class": names[index],
        }


def _id_from_name(path: str) -> int | str:
    """COCO's own images are named after their ids."""
    stem = PurePosixPath(path).stem
    return int(stem) if stem.isascii() and stem.isdigit() else stem
