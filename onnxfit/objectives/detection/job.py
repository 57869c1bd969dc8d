"""Tells a job on a detector and its images from any other."""

from onnxfit.config.loss import LossConfig, terms_of
from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.archive import Archive, is_zip
from onnxfit.data.boxes.report import box_layout
from onnxfit.data.formats import open_reader
from onnxfit.data.images.album import Album
from onnxfit.data.images.reader import ImageReader
from onnxfit.model.detector.head import DetectionHead, find_head
from onnxfit.model.detector.kinds import other_kind
from onnxfit.model.network import Network
from onnxfit.objectives.detection.confirming import unsupported

_PLAIN = (LossConfig(), LossConfig(name="detection"))


def detector_of(spec: JobSpec, network: Network, needs_labels: bool) -> DetectionHead | None:
    """Return the model's head, if the job is one of detection. Refuse boxes for a head of another kind."""
    losses = terms_of(spec.config.loss)
    is_asked_for = any(loss.name == "detection" for loss in losses)
    if is_asked_for and not all(loss in _PLAIN for loss in losses):
        detail = "The loss `detection` has no settings, and cannot be combined with another."
        raise Refusal("invalid_config", detail, setting="loss")
    if not is_asked_for and any(loss.name != "auto" for loss in losses):
        return None

    model = network.inference_model
    head = find_head(model)
    other = other_kind(model, head)
    if not (head or other or is_asked_for):
        return None
    has_images = isinstance(open_reader(spec.dataset), ImageReader)
    if head and not other:
        return head if has_images or is_asked_for else None
    if (other and is_asked_for) or (needs_labels and has_images and _has_boxes(spec.dataset)):
        raise unsupported(other or "no head with bins for the sides of boxes and a score for each class")
    return None


def _has_boxes(file: DatasetFile) -> bool:
    return box_layout(Album(Archive(file, "zip" if is_zip(file) else "tar"))) is not None
