"""A model that is judged by the class that it chooses itself, because it has no scores that agree with that choice.

Such are a kernel machine's votes, a clustering's distances, or a label beside its confidence. It cannot be trained.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data import labels
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import first_offender
from onnxfit.data.formats import read_dataset
from onnxfit.data.matching import check_numbers, count_rows, match_inputs
from onnxfit.data.names import TARGET_NAMES, find_array
from onnxfit.model.classes import class_table
from onnxfit.model.network import Network
from onnxfit.objectives import scores
from onnxfit.objectives.illustrator import Illustrator, ImageInput
from onnxfit.objectives.metrics import Evaluation, Metric
from onnxfit.objectives.objective import Decision, Meter, Objective, Split
from onnxfit.objectives.parts import Part
from onnxfit.objectives.probing import Probe
from onnxfit.objectives.provenance import describe_data
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.binding import LabelledPart
from onnxfit.objectives.supervised.targets import Labels, TargetBinding
from onnxfit.pictures.annotation import Annotation, Caption, Label

_TARGET = "onnxfit/class"
_IGNORED = -100


class OwnLabel(Objective):
    kind: Literal["own_label"] = "own_label"
    output: str
    class_names: list[str]
    index_by_label: dict[str, int]
    """Of the model's labels. Any other becomes one more class, which is never true."""
    rows: LabelledPart

    @classmethod
    def suits(cls, request: Request) -> bool:
        return False  # only a run of the model shows it, so `evaluate` asks for this objective by name

    @classmethod
    def decide(cls, request: Request) -> Decision:
        file = read_dataset(request.spec.validation or request.spec.dataset, request.needs)
        dataset = file.held_out or file
        outputs = request.outputs_with([])
        source = dataset.target or find_array(dataset.arrays, TARGET_NAMES)
        if source is None:
            raise Refusal("missing_target", f"The dataset has no labels; it has {listing(dataset.arrays)}.")
        feeds = match_inputs(request.inputs_for(outputs), dataset, [source], request.needs.config, {})
        count_rows({name: dataset.arrays[name] for name in (source, *(feed.column.source for feed in feeds.values()))})
        part = Part.of("validation" if request.spec.validation else "dataset", file, feeds, dataset is not file)
        probe = request.probe(request.network, outputs, part.examples(dataset))
        output = next(iter(label_outputs(probe)), None)
        if output is None:
            raise Refusal("unknown_output", "The model has no output with one label for each row.", upload="model")

        names, index_by_label, target = _classes(request, dataset, source)
        binding = TargetBinding(labels=target, moved_axis=None, dtype="int64", row_shape=())
        rows = LabelledPart(part=part, targets={_TARGET: binding})
        objective = cls(output=output, class_names=names, index_by_label=index_by_label, rows=rows)
        detail = f"The model is judged by its output {output!r} alone, as it has no scores that agree with that label."
        notices = [*file.notices, *(notice for feed in feeds.values() for notice in feed.notices), *probe.notices]
        notices.append(Notice("labels_only", f"{detail} To measure another output, name it in `loss`."))
        data = describe_data(dataset, feeds, {output: source}, names)
        split = objective.examples(request.spec, request.network)
        return Decision(objective, request.adapted, outputs, probe, split, request.spec.config.loss, data, {}, notices)

    def examples(self, spec: JobSpec, network: Network) -> Split:
        dataset = self.rows.part.read(spec)
        return Split(self.rows.examples(dataset), None, dataset.row_names)

    def metrics(self) -> list[Metric]:
        return [scores.ACCURACY, scores.F1, scores.PRECISION, scores.RECALL]

    def meter(self) -> Meter:
        return _LabelMeter(self)

    def illustrator(self) -> Illustrator | None:
        image = ImageInput.among(self.rows.part.inputs)
        return _LabelIllustrator(image, self) if image else None


def label_outputs(probe: Probe) -> list[str]:
    """Return the outputs that give each row one whole number or text, or the best few of them."""
    return [
        name
        for name, result in probe.results.items()
        if result.dtype.kind != "f" and (result.size == len(result) or probe.forms[name].ending == "TopK")
    ]


def label_texts(result: Array) -> list[str]:
    """Return each row's first label."""
    firsts = result.reshape(len(result), -1)[:, 0]
    return [str(label) for label in (firsts.astype(int) if firsts.dtype == bool else firsts).tolist()]


def _classes(request: Request, dataset: Dataset, source: str) -> tuple[list[str], dict[str, int], Labels]:
    """Return the class names, the index of each of the model's labels, and the way to the true indices."""
    array = dataset.arrays[source]
    texts = dataset.categories.get(source)
    if texts is None:
        check_numbers(f"Array {source!r}", array)
    if array.size != len(array) or first_offender(array, lambda chunk: chunk != np.floor(chunk)):
        raise Refusal("invalid_value", f"Array {source!r} does not hold one class for each row.", upload="dataset")
    numbers = [int(number) for number in np.unique(array).tolist() if number != _IGNORED]
    found = texts or [str(number) for number in numbers]

    known = request.needs.class_names
    own = class_table(request.network.upload) or [str(index) for index in range(len(known or ()))]
    if not own:  # nothing lists the model's labels, so they are the dataset's
        if texts and not all(labels.has_numerals([text]) for text in texts):
            detail = f"The model gives numbers, and {source!r} has the labels {listing(texts)}."
            raise Refusal("label_out_of_range", f"{detail} List them in `data.classes`.", setting="data.classes")
        own = found
    names = known or own
    spelling = own if set(found) <= set(own) and not set(found) <= set(names) else names
    if texts is None and not labels.has_numerals(spelling):
        spelling = [str(index) for index in range(len(names))]
    indices = labels.as_indices(source, np.arange(len(found)), found, spelling).tolist()

    index_by_label = {label: index for index, label in enumerate(own[: len(names)])}
    if texts:
        return names, index_by_label, Labels(source=source, index_by_text=dict(zip(texts, indices, strict=True)))
    pairs = sorted([(_IGNORED, _IGNORED), *zip(numbers, indices, strict=True)])
    return names, index_by_label, Labels(source=source, index_by_number=[(float(n), index) for n, index in pairs])


@dataclass(frozen=True)
class _LabelIllustrator:
    image: ImageInput
    objective: OwnLabel

    def truth(self, batch: Arrays, row: int) -> Annotation:
        true = int(batch[_TARGET][row])
        return Annotation([Caption("Label", [] if true == _IGNORED else [self._label(true)])])

    def errors(self, observed: Arrays, batch: Arrays, rows: int) -> Array:
        true = batch[_TARGET][:rows]
        return np.where(true == _IGNORED, np.nan, true != self._predicted(observed)[:rows])

    def comparison(self, observed: Arrays, batch: Arrays, row: int) -> Annotation:
        true, predicted = int(batch[_TARGET][row]), int(self._predicted(observed)[row])
        said: list[Label | str] = [self._label(predicted)] if predicted >= 0 else ["another class"]
        return Annotation(
            [Caption("True", [self._label(true)]), Caption("Predicted", said)], is_wrong=true != predicted
        )

    def _predicted(self, observed: Arrays) -> Array:
        texts = label_texts(observed[self.objective.output])
        return np.array([self.objective.index_by_label.get(text, -1) for text in texts])

    def _label(self, index: int) -> Label:
        return Label(index, self.objective.class_names[index])


class _LabelMeter:
    def __init__(self, objective: OwnLabel) -> None:
        self._output = objective.output
        self._names = list(objective.class_names)
        self._index_by_label = dict(objective.index_by_label)
        self._true: list[Array] = []
        self._predicted: list[Array] = []

    def add(self, observed: Arrays, batch: Arrays, rows: int) -> None:
        texts = label_texts(observed[self._output])[:rows]
        for text in texts:
            if text not in self._index_by_label:
                self._index_by_label[text] = len(self._names)
                self._names.append(text)
        self._true.append(batch[_TARGET][:rows])
        self._predicted.append(np.array([self._index_by_label[text] for text in texts]))

    def result(self) -> Evaluation:
        true = np.concatenate(self._true)
        counted = true != _IGNORED
        counts = scores.ClassCounts(len(self._names))
        counts.add(true[counted], np.concatenate(self._predicted)[counted])
        figures = counts.by_class(self._names)
        if counted.any():
            figures[scores.ACCURACY.name] = counts.accuracy()
        if counts.confusion is not None:
            figures["confusion_matrix"] = counts.confusion.tolist()
        return Evaluation(len(true), 0, {self._output: figures})
