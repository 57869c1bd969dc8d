"""A detector's examples: where they come from as it was decided, and their batches."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from onnxfit.config.data import AugmentConfig
from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.decided import Decided
from onnxfit.data.binding import InputBinding
from onnxfit.data.boxes.augment import augmented_scene
from onnxfit.data.boxes.reading import BoxReading, read_boxes
from onnxfit.data.boxes.scenes import Boxes, Scenes
from onnxfit.data.dataset import Dataset, Reading
from onnxfit.data.examples import Column, Examples
from onnxfit.objectives.detection import columns

_FLOAT = np.dtype(np.float32)


class ScenePart(Decided):
    """An upload, or the images that it sets aside."""

    upload: Literal["dataset", "validation"]
    reading: BoxReading
    held_out: bool
    classes: list[int]
    """The model's class for each of the file's. One that has no box and no place in the model is -1."""

    def read(self, spec: JobSpec) -> Scenes:
        """Return the images with the model's classes."""
        file = spec.validation if self.upload == "validation" else spec.dataset
        assert file is not None
        dataset = read_boxes(file, self.reading)
        scenes = dataset.held_out if self.held_out and dataset.held_out else dataset.training
        return replace(scenes, boxes=self._renumbered(scenes.boxes), crowds=self._renumbered(scenes.crowds))

    def _renumbered(self, boxes: Boxes) -> Boxes:
        return replace(boxes, classes=np.array(self.classes, np.int64)[boxes.classes])


@dataclass(frozen=True)
class SceneExamples(Examples):
    scenes: Scenes
    input: str
    binding: InputBinding

    @classmethod
    def of(cls, scenes: Scenes, input_name: str, binding: InputBinding, least_slots: int = 1) -> "SceneExamples":
        found = {
            input_name: binding.column(as_dataset(scenes.pixels)),
            columns.TRUTH: _box_column("boxes", scenes.boxes, least_slots),
            columns.CROWDS: _box_column("crowds", scenes.crowds, 1),
            columns.FRAME: Column("frames", scenes.frames, _FLOAT, (4,)),
        }
        return cls(found, np.arange(len(scenes)), scenes, input_name, binding, names=scenes.names)

    def inputs_only(self) -> Examples:
        return Examples({self.input: self.columns[self.input]}, self.rows)

    def augmented_batch(self, indices: Array, config: AugmentConfig, rng: np.random.Generator) -> Arrays:
        """The pictures are changed while they are still bytes. Training reads no crowds, so those stay."""
        slots, _ = self.columns[columns.TRUTH].row_shape
        scenes = [augmented_scene(self.scenes, row, self.rows, config, slots, rng) for row in self.rows[indices]]
        pixels = self.binding.column(as_dataset(np.stack([scene.pixels for scene in scenes])))
        return {
            self.input: pixels.take(np.arange(len(scenes))),
            columns.TRUTH: np.stack([columns.in_slots(scene.corners, scene.classes, slots) for scene in scenes]),
            **self.batch(indices, [columns.CROWDS, columns.FRAME]),
        }


def as_dataset(pixels: Array) -> Dataset:
    """Return decoded pictures in the form in which they are matched to an input."""
    return Dataset(Reading(format="images", decided={}), {"images": pixels})


def _box_column(source: str, boxes: Boxes, least_slots: int) -> Column:
    slots = max(least_slots, int(boxes.counts.max(initial=0)))
    return Column(source, np.arange(len(boxes.counts)), _FLOAT, (slots, 5), partial(_padded, boxes, slots))


def _padded(boxes: Boxes, slots: int, rows: Array) -> Array:
    return np.stack([columns.in_slots(*boxes.of_image(row), slots) for row in rows])
