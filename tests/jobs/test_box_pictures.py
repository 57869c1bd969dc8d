"""A detector's first batch and its gallery."""

import json

import numpy as np

from onnxfit.config.job import NmsConfig
from onnxfit.jobs.kinds import plan_job
from onnxfit.objectives.detection import columns
from onnxfit.objectives.detection.pictures import BoxIllustrator
from onnxfit.training.batches import batch_maker
from tests.objectives.detection.models import AS_EXPORTED, NAMES, SIDE, detector, scenes, yolo_zip
from tests.sheets import Sheet, batch_sheet
from tests.support import fit, spec_of

RED, GREEN, FAR = [0, 0, 20, 20, 0], [30, 30, 50, 50, 1], [0, 40, 20, 60, 2]


def test_the_batch_has_the_first_steps_boxes(tmp_path):
    config = {"batch_size": 4, "data": {"augment": ["flip", "scale"]}, "optimizer": {"lr": 0.1}} | AS_EXPORTED
    spec = spec_of(tmp_path, detector(), yolo_zip(scenes()), config)
    sheet = batch_sheet(spec, tmp_path)
    first = batch_maker(plan_job(spec).open(spec))(0)
    for picture, slots in zip(sheet.pictures, first[columns.TRUTH], strict=True):
        (panel,) = picture["panels"]
        shown = [[*np.multiply(box["corners"], SIDE), NAMES.index(box["text"])] for box in panel["boxes"]]
        np.testing.assert_allclose(np.reshape(shown, (-1, 5)), columns.without_empty_slots(slots), atol=0.01)
        assert picture["name"].endswith(".png")


def judged(true, predicted, crowds=()):
    """A predicted box has its score behind its class."""
    scores = np.zeros((1, 3, len(predicted)), np.float32)
    for anchor, (*_, kind, score) in enumerate(predicted):
        scores[0, kind, anchor] = score
    observed = {columns.CORNERS: np.array(predicted, np.float32)[:, :4].T[None], columns.SCORES: scores}
    batch = {
        columns.TRUTH: np.reshape(true, (1, -1, 5)),
        columns.CROWDS: np.reshape(crowds, (1, -1, 5)),
        columns.FRAME: np.array([[0, 0, SIDE, SIDE]]),
    }
    illustrator = BoxIllustrator(None, NAMES, NmsConfig())
    return illustrator.errors(observed, batch, 1).item(), illustrator.comparison(observed, batch, 0)


def test_boxes_are_found_missed_or_false():
    _, shown = judged([RED, GREEN], [[*RED, 0.9], [*GREEN, 0.2], [*GREEN[:4], 0, 0.5], [*FAR, 0.8]], crowds=[FAR])
    true, predicted = ([(box.kind, box.label.name) for box in panel.boxes] for panel in shown.panels)
    assert true == [("missed", "green"), ("found", "red")]
    assert predicted == [("false", "red"), ("found", "red")]
    assert shown.is_wrong


def test_mistakes_are_worse_than_loose_boxes():
    exact, loose, one, two = (
        judged([RED], predicted)
        for predicted in ([[*RED, 0.9]], [[0, 0, 20, 11, 0, 0.9]], [[*RED, 0.1]], [[*FAR, 0.9]])
    )
    assert exact[0] < loose[0] < one[0] < two[0]
    assert [shown.is_wrong for _, shown in (exact, loose, one, two)] == [False, False, True, True]


def test_an_evaluation_shows_every_true_box():
    part = scenes()
    sheet = Sheet.among(fit(detector(), yolo_zip(part), task="evaluate").files, "gallery")
    shown = {picture["row"]: len(picture["panels"][0]["boxes"]) for picture in sheet.pictures}
    assert shown == {row: len(picture.boxes) for row, picture in enumerate(part)}


def test_a_prediction_shows_its_confident_boxes(monkeypatch):
    monkeypatch.setattr("onnxfit.objectives.detection.nms.CONFIDENT", 0)
    nms = {"max_boxes": 3, "min_score": 0}
    files = fit(detector(), yolo_zip(scenes(sizes=[(SIDE, SIDE)])), task="predict", nms=nms).files
    sheet = Sheet.among(files, "gallery")
    results = json.loads(files["predictions.json"])
    shown = [(picture["name"], box) for picture in sheet.pictures for box in picture["panels"][0]["boxes"]]
    assert len(shown) == 18
    for (name, box), result in zip(shown, results, strict=True):
        assert (name, box["text"].split()[0]) == (result["file"], result["class"])
        np.testing.assert_allclose(np.multiply(box["corners"][:2], SIDE), result["bbox"][:2], atol=0.01)
    assert set(sheet.colours) == {result["class"] for result in results}
