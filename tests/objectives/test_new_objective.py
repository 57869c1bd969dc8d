"""An objective that the library does not have, in one file: it pulls the outputs of two views of a row together."""

from typing import Literal

import numpy as np
import pytest

from onnxfit.data.dataset import Reading
from onnxfit.data.examples import Column, Examples
from onnxfit.data.formats import read_dataset, reread_dataset
from onnxfit.objectives import registry
from onnxfit.objectives.metrics import LOSS, Evaluation, Metric
from onnxfit.objectives.objective import ROW_MASK, Decision, Loss, Objective, Split
from tests.support import LR, fit, linear, normal, tensors_of

WORST = Metric("worst_distance", "Worst distance", "lower")


class Distances:
    def __init__(self):
        self.found = []

    def add(self, observed, batch, rows):
        self.found += observed["distances"][:rows].tolist()

    def result(self):
        return Evaluation(len(self.found), float(np.mean(self.found)), {"y": {WORST.name: max(self.found)}})


class Pairs(Objective):
    kind: Literal["pairs"] = "pairs"
    reading: Reading

    @classmethod
    def suits(cls, request):
        return True

    @classmethod
    def decide(cls, request):
        objective = cls(reading=read_dataset(request.spec.dataset, request.needs).reading)
        split = objective.examples(request.spec, request.network)
        inputs = Examples({"x": split.training.columns["x"]}, split.training.rows)
        probe = request.probe(request.network, ["y"], inputs)
        return Decision(objective, request.adapted, ["y"], probe, split, request.spec.config.loss, {}, {}, [])

    def examples(self, spec, network):
        arrays = reread_dataset(spec.dataset, self.reading).arrays
        columns = {name: Column(name, array, array.dtype, array.shape[1:]) for name, array in arrays.items()}
        return Split(Examples(columns, np.arange(len(arrays["x"]))))

    def loss(self, forward, batch):
        gap = forward({"x": batch["x"]})["y"] - forward({"x": batch["view"]})["y"]
        distances = (gap * gap).sum([1]).reshape([-1])
        mask = batch.get(ROW_MASK, distances.like(np.ones(distances.shape)))
        return Loss((distances * mask).sum().reshape([]), mask.sum().reshape([]), {"distances": distances})

    def metrics(self):
        return [LOSS, WORST]

    def meter(self):
        return Distances()


@pytest.fixture(autouse=True)
def registered():
    registry.OBJECTIVES.insert(0, Pairs)
    yield
    registry.OBJECTIVES.remove(Pairs)


DATA = {"x": normal(10, 4), "view": normal(10, 4, seed=1)}
GAPS = DATA["x"] - DATA["view"]
WEIGHT = tensors_of(linear())["w"]
DISTANCES = ((GAPS @ WEIGHT) ** 2).sum(axis=1)


@pytest.mark.parametrize("micro_batch_size", [None, 4])
def test_it_trains(micro_batch_size, engine):
    outcome = fit(linear(), DATA, engine, micro_batch_size=micro_batch_size)
    assert outcome.metrics["loss"] == pytest.approx(DISTANCES.mean())
    np.testing.assert_allclose(outcome.tensors["w"], WEIGHT - LR * 2 * GAPS.T @ GAPS @ WEIGHT / 10, atol=1e-6)


def test_it_evaluates_and_describes_its_metric():
    outcome = fit(linear(), DATA, task="evaluate", batch_size=4)
    assert outcome.metrics == pytest.approx({"loss": DISTANCES.mean(), WORST.name: DISTANCES.max()})
    assert outcome.report["metric_definitions"][1]["label"] == "Worst distance"
