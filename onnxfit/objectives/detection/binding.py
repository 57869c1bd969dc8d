"""Binds images with boxes to a detector: every guess of such a job."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.class_layers import NewClassLayers
from onnxfit.config.data import MAX_SIDE
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import InputSpec
from onnxfit.core.uploads import DatasetFile
from onnxfit.data import remedies
from onnxfit.data.binding import InputBinding
from onnxfit.data.boxes.augment import box_slots
from onnxfit.data.boxes.reading import BoxReading, decide_boxes, read_boxes
from onnxfit.data.boxes.scenes import FILL, BoxDataset, Scenes
from onnxfit.data.matching import Feed, match_inputs
from onnxfit.model.classes import CLASS_NAMES_KEY, ULTRALYTICS_KEY, are_positions, as_ultralytics_names
from onnxfit.model.detector.head import DetectionHead, is_layer
from onnxfit.model.edit import name_of, values_by_name
from onnxfit.model.flow import nodes_needed_for
from onnxfit.model.inputs import PREPROCESSING_KEY
from onnxfit.objectives.detection.anchors import Level
from onnxfit.objectives.detection.classes import FileClasses, choose_names, own_names, places_of
from onnxfit.objectives.detection.confirming import confirm_decoding, confirm_new_classes, find_levels
from onnxfit.objectives.detection.examples import SceneExamples, ScenePart, as_dataset
from onnxfit.objectives.probing import Probe
from onnxfit.objectives.provenance import FORMAT_VERSION
from onnxfit.objectives.request import Request

MOST_BOXES = 2000
"""In one image. The loss compares each with every anchor."""
_USUAL_SIDE = 640
_USUAL_STRIDE = 32


@dataclass(frozen=True)
class Bound:
    input: str
    binding: InputBinding
    adapted: Adapted
    outputs: list[str]
    probe: Probe
    levels: list[Level]
    class_names: list[str]
    is_labelled: bool
    training: ScenePart
    validation: ScenePart | None
    slots: int
    data: dict[str, Any]
    metadata: dict[str, str]
    notices: list[Notice]
    constants: list[str]
    folded: list[str]


@dataclass(frozen=True)
class _File:
    reading: BoxReading
    dataset: BoxDataset
    classes: FileClasses | None
    """None if its labels are not read."""


@dataclass
class Binder:
    request: Request
    head: DetectionHead
    notices: list[Notice] = field(default_factory=list)

    def bind(self) -> Bound:
        request = self.request
        config = request.spec.config
        file = self._read_dataset()
        scenes = file.dataset.training
        own = own_names(request.network.model, self.head.classes)
        names, remarks = choose_names(config, own, file.classes)
        training = self._part(file, names, "dataset", held_out=False)
        validation = self._validation(file, names)

        feed = self._feed(scenes)
        examples = SceneExamples.of(scenes, self._entry.port.name, feed.binding)
        outputs = request.outputs_with(self.head.outputs)
        probe, levels = self._probe(outputs, examples)
        adapted = request.adapted
        if config.replace_head:
            adapted = self._with_new_classes(levels, own, names, probe, examples)
            probe = request.probe(adapted.network, outputs, examples.inputs_only())

        data = self._describe(file, feed, names)
        return Bound(
            input=examples.input,
            binding=feed.binding,
            adapted=adapted,
            outputs=outputs,
            probe=probe,
            levels=levels,
            class_names=names,
            is_labelled=file.classes is not None,
            training=training,
            validation=validation,
            slots=box_slots(scenes.boxes.counts, config.data.augment) if request.trains else 1,
            data=data,
            metadata=self._metadata(data, names),
            notices=[*self.notices, *remarks, *probe.notices],
            constants=self._decoding_constants(),
            folded=self._hidden_layers(),
        )

    @cached_property
    def _entry(self) -> InputSpec:
        first, *others = inputs = self.request.inputs_for(self.head.outputs)
        if others or first.channel_axis is None or first.channels not in (1, 3, 4):
            found = listing(f"{entry.port.name} {entry.port.describe()}" for entry in inputs)
            raise Refusal("missing_input", f"Images fill one input, but the detector takes {found}.", upload="model")
        return first

    @cached_property
    def _size(self) -> tuple[int, int]:
        match self._entry.image_size(self.request.spec.config.data.size) or self._entry.earlier.get("size"):
            case [int(height), int(width)] if 0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE:
                return height, width
        detail = f"The model does not say which size it wants. Set `data.size`; {_USUAL_SIDE} is usual for a detector."
        remedy = remedies.resize(_USUAL_SIDE, _USUAL_SIDE)
        raise Refusal("ambiguous_size", detail, remedies=[remedy], setting="data.size")

    def _read_dataset(self) -> _File:
        request = self.request
        if request.needs_labels:
            return self._read_labelled(request.spec.dataset, may_lack_training=not request.trains)
        if not request.every_row:
            with suppress(Refusal):  # boxes only give such a job its figures
                return self._read_labelled(request.spec.dataset, may_lack_training=True)
        return _File(*self._read(request.spec.dataset, every_row=True), classes=None)

    def _read_labelled(self, upload: DatasetFile, may_lack_training: bool) -> _File:
        reading, dataset = self._read(upload, may_lack_training=may_lack_training)
        parts = [scenes for scenes in (dataset.training, dataset.held_out) if scenes]
        if not any(len(scenes.boxes.classes) for scenes in (parts if may_lack_training else parts[:1])):
            raise Refusal("missing_target", f"None of the {len(parts[0]):,} images of {upload.filename!r} has a box.")
        for scenes in parts:
            _check_crowding(scenes)
        return _File(reading, dataset, FileClasses.of(dataset, reading.sources.has_names))

    def _read(self, upload: DatasetFile, **wanted: bool) -> tuple[BoxReading, BoxDataset]:
        channels = self._entry.channels or 3
        reading, notices = decide_boxes(upload, self._size, channels, self.request.spec.config.data, **wanted)
        self.notices += [notice for notice in notices if notice not in self.notices]
        return reading, read_boxes(upload, reading)

    def _validation(self, file: _File, names: list[str]) -> ScenePart | None:
        upload = self.request.spec.validation
        if file.classes is None:
            return None
        if upload is None:
            return self._part(file, names, "dataset", held_out=True) if file.dataset.held_out else None
        try:
            other = self._read_labelled(upload, may_lack_training=True)
        except Refusal as refusal:
            raise refusal.reworded(f"In the validation data: {refusal.detail}", "validation") from refusal
        if other.classes and other.classes.are_positions_among(
            file.classes.names
        ):  # its numbers mean what they do for training
            places = places_of(file.classes, names, "dataset")
            numbers = places_of(other.classes, file.classes.names, "validation")
            classes = [places[number] for number in numbers]
            return ScenePart(upload="validation", reading=other.reading, held_out=True, classes=classes)
        return self._part(other, names, "validation", held_out=True)

    def _part(self, file: _File, names: list[str], upload: Any, held_out: bool) -> ScenePart:
        unread = [-1] * len(file.dataset.class_names)
        classes = places_of(file.classes, names, upload) if file.classes else unread
        return ScenePart(upload=upload, reading=file.reading, held_out=held_out, classes=classes)

    def _feed(self, scenes: Scenes) -> Feed:
        dataset = as_dataset(scenes.pixels)
        dataset.as_deployed = self.request.as_deployed
        (feed,) = match_inputs([self._entry], dataset, [], self.request.spec.config.data, {}).values()
        self.notices += feed.notices
        return feed

    def _probe(self, outputs: list[str], examples: SceneExamples) -> tuple[Probe, list[Level]]:
        request = self.request
        try:
            probe = request.probe(request.network, outputs, examples.inputs_only())
        except Refusal as refusal:
            raise self._odd_size() or refusal from None
        self.notices += request.confirm_repairs(examples.inputs_only(), probe)
        levels = find_levels(self.head, {name: probe.results[name].shape for name in self.head.outputs}, self._size)
        confirm_decoding(request.network.inference_model, self.head, levels, _feeds(probe, examples), self._size)
        return probe, levels

    def _odd_size(self) -> Refusal | None:
        """A detector joins its levels, which works only where each is exactly half of the one before."""
        stride = _USUAL_STRIDE * 2 ** max(0, len(self.head.box_layers) - 3)
        height, width = (-(-side // stride) * stride for side in self._size)
        if (height, width) == self._size or self.request.spec.config.data.size is None:
            return None
        detail = f"The model does not run at {list(self._size)}. Its sides must be multiples of {stride}."
        return Refusal("shape_mismatch", detail, remedies=[remedies.resize(height, width)], setting="data.size")

    def _with_new_classes(
        self, levels: list[Level], own: list[str], names: list[str], probe: Probe, examples: SceneExamples
    ) -> Adapted:
        known = {} if are_positions(own) else {name: index for index, name in enumerate(own)}
        strides = {level.classes: level.stride for level in levels}
        kept = [known.get(name) for name in names]
        adapted = self.request.adapted.then(
            NewClassLayers(strides=strides, kept=kept, seed=self.request.spec.config.seed)
        )
        confirm_new_classes(adapted.network.inference_model, levels, _feeds(probe, examples))
        if same := [name for name in names if name in known]:
            detail = f"The model already knows {listing(same)}, which keep their weights in the new class layers."
            self.notices.append(Notice("classes_kept", detail))
        return adapted

    def _describe(self, file: _File, feed: Feed, names: list[str]) -> dict[str, Any]:
        described = {"source": feed.column.source, **feed.describe(), "letterbox": FILL}
        return {
            "format": "images",
            "boxes": file.reading.layout,
            "inputs": {self._entry.port.name: described},
            "targets": {self.request.needs.outputs[0].name: "boxes"} if file.classes else {},
            "class_names": names,
            "table": None,
        }

    def _metadata(self, data: dict[str, Any], names: list[str]) -> dict[str, str]:
        """Ultralytics's pipelines read the classes, and the size of a model that takes any, from their own keys."""
        preprocessing = {"format": FORMAT_VERSION, "inputs": data["inputs"], "targets": data["targets"]}
        metadata = {PREPROCESSING_KEY: json.dumps(preprocessing, ensure_ascii=False)}
        old = self.request.network.model.metadata_props
        if not are_positions(names):
            metadata[CLASS_NAMES_KEY] = json.dumps(names, ensure_ascii=False)
        if ULTRALYTICS_KEY in old or not are_positions(names):
            metadata[ULTRALYTICS_KEY] = as_ultralytics_names(names)
        if "imgsz" in old and self.request.spec.config.data.size:
            metadata["imgsz"] = str(list(self._size))
        return metadata

    def _decoding_constants(self) -> list[str]:
        network = self.request.network
        decoding = {name_of(node) for node in self.head.decoding(network.inference_model.graph)}
        return [name for name, parameter in network.parameters.items() if parameter.node in decoding]

    def _hidden_layers(self) -> list[str]:
        """Return the convolutions in front of the head's last layers. Such a network normalises each of them."""
        model = self.request.network.inference_model
        values = values_by_name(model)
        needed = nodes_needed_for(model.graph, [values[name] for name in self.head.outputs])
        last = {*self.head.box_layers, *self.head.class_layers}
        return [name_of(node) for node in needed if is_layer(node) and node not in last]


def _feeds(probe: Probe, examples: SceneExamples) -> dict[str, Any]:
    return probe.batching.layout.feeds(examples.inputs_only().first(probe.batching.own_rows or 1))


def _check_crowding(scenes: Scenes) -> None:
    row = int(scenes.boxes.counts.argmax())
    if (count := scenes.boxes.counts[row]) > MOST_BOXES:
        detail = f"Image {scenes.names[row]!r} has {count:,} boxes, and the limit is {MOST_BOXES:,}. Cut it into tiles."
        raise Refusal("invalid_dataset", detail)
