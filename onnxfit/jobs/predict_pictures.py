"""What a prediction's gallery says of a row: the same as predictions.csv, or else its mask."""

from collections.abc import Callable
from functools import partial

import numpy as np

from onnxfit.jobs.predictions import Layout, Prediction, Results
from onnxfit.pictures.annotation import Annotation, Caption, Label, Mask, Panel


def annotator(layout: Layout, class_names: list[str] | None) -> Callable[[Results, int], Annotation] | None:
    """Return None where nothing says what the outputs mean. A mask needs one plane for each named class."""
    if layout.prediction:
        return partial(_captioned, layout.prediction)
    for output in layout.arrays:
        shape = layout.shapes[output]
        if class_names and len(shape) == 3 and len(class_names) == min(shape[::2]) > 1 and shape[1] > 1:
            return partial(_masked, output, 0 if shape[0] == len(class_names) else 2, class_names)
    return None


def _captioned(prediction: Prediction, results: Results, row: int) -> Annotation:
    values = results[prediction.output][row : row + 1].reshape(1, -1)
    if prediction.meaning == "amounts":
        return Annotation([Caption.of_amounts("Predicted", values)])
    names = prediction.class_names
    if values.dtype.kind == "f" and np.isnan(values).any():
        return Annotation([Caption("Predicted", [])])
    if prediction.meaning == "labels":
        indices = np.flatnonzero(values > prediction.threshold).tolist()
        return Annotation([Caption("Predicted", [Label(index, names[index]) for index in indices])])
    (text,) = prediction.texts(values)
    return Annotation([Caption("Predicted", [Label(names.index(text), text) if text in names else text])])


def _masked(output: str, class_axis: int, names: list[str], results: Results, row: int) -> Annotation:
    mask = Mask.of(results[output][row].argmax(class_axis), lambda index: Label(index, names[index]))
    return Annotation([Caption("Classes", mask.labels)], [Panel(), Panel("Predicted mask", mask)])
