"""Examples without targets, for the jobs that only run the model."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal

from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Refusal
from onnxfit.data.dataset import Dataset
from onnxfit.data.formats import read_dataset
from onnxfit.data.matching import Feed, count_rows, match_inputs
from onnxfit.model.network import Network
from onnxfit.objectives.illustrator import Illustrator, ImageInput, ImagesOnly
from onnxfit.objectives.metrics import Metric
from onnxfit.objectives.objective import Decision, Meter, Objective, Split
from onnxfit.objectives.parts import Part
from onnxfit.objectives.provenance import describe_data, model_metadata
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.pairing import pair_targets


class Unlabelled(Objective):
    kind: Literal["unlabelled"] = "unlabelled"
    rows: Part

    @classmethod
    def suits(cls, request: Request) -> bool:
        return request.every_row

    @classmethod
    def decide(cls, request: Request) -> Decision:
        dataset = read_dataset(request.spec.dataset, request.needs)
        outputs = request.outputs_with([])
        feeds = _match(request, outputs, dataset)
        objective = cls(rows=Part.of("dataset", dataset, feeds))

        split = objective.examples(request.spec, request.network)
        probe = request.probe(request.network, outputs, split.training)
        notices = [*dataset.notices, *(notice for feed in feeds.values() for notice in feed.notices), *probe.notices]
        notices += request.confirm_repairs(split.training, probe)
        data = describe_data(dataset, feeds, {}, request.needs.class_names if request.every_row else None)
        metadata = model_metadata(dataset, feeds, data)
        adapted = request.adapted
        return Decision(objective, adapted, outputs, probe, split, request.spec.config.loss, data, metadata, notices)

    def examples(self, spec: JobSpec, network: Network) -> Split:
        dataset = self.rows.read(spec)
        return Split(self.rows.examples(dataset), None, dataset.row_names)

    def metrics(self) -> list[Metric]:
        return []

    def meter(self) -> Meter:
        raise TypeError("examples without targets have no metrics")

    def illustrator(self) -> Illustrator | None:
        image = ImageInput.among(self.rows.inputs)
        return ImagesOnly(image) if image else None


def _match(request: Request, outputs: list[str], dataset: Dataset) -> dict[str, Feed]:
    """An array that would be a target is not taken for an input, unless there is no other."""
    targets: list[str | None] = []
    with suppress(Refusal):
        targets = [item.target for item in pair_targets(request.spec.config, request.needs, dataset).values()]
    others = {name: array for name, array in dataset.arrays.items() if name not in targets}
    dataset = replace(dataset, arrays=others or dataset.arrays)
    feeds = match_inputs(request.inputs_for(outputs), dataset, [], request.needs.config, {})
    count_rows({feed.column.source: dataset.arrays[feed.column.source] for feed in feeds.values()})
    return feeds
