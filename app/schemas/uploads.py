"""The reports on models and datasets."""

from datetime import datetime
from typing import Literal

from app.schemas.base import Body
from app.schemas.messages import Notice


class Upload(Body):
    id: str
    """For jobs, and for its own URL."""
    filename: str
    """As it was uploaded."""
    size: int
    """In bytes, without the files beside it."""
    sha256: str
    """Of the file, in hexadecimal."""
    created_at: datetime
    """When it was uploaded."""


class Tensor(Body):
    name: str
    """As it is in the file."""
    dtype: str | None
    """As NumPy names it; null for a sequence or a map."""
    shape: list[int | str | None] | None
    """A free axis is its name, or null."""


class Parameter(Body):
    name: str
    """The tensor's, which `freeze` and `train_only` match."""
    shape: list[int]
    """The size of each axis."""
    node: str
    """The first node that uses it."""
    op: str
    """That node's operator."""


class Unsupported(Body):
    name: str
    """The node's."""
    op: str
    """Its operator."""
    reason: str
    """Why no gradient passes it."""


class BatchNormLayer(Body):
    name: str
    """The node's."""
    role: Literal["running", "stateless"]
    """Whether the layer keeps running statistics."""
    channels: int | None
    """Null if the file does not say."""
    momentum: float
    """The share of the old value that an update keeps."""
    epsilon: float
    """What is added to the variance."""
    repairs: list[str]
    """What was changed in the node, in words."""


class Tokenizer(Body):
    max_length: int | None
    """The most tokens in a row; null if the model's files do not say."""
    has_chat_template: bool
    """Whether it can be trained on chat messages."""


class Detector(Body):
    head: str
    """Its kind, in words."""
    trainable: bool
    """Whether it can learn from boxes."""
    classes: list[str] | None
    """Null unless it can."""


class ModelFile(Body):
    role: Literal["model", "model_data", "tokenizer"]
    """What it was uploaded as."""
    filename: str | None
    """Null if an earlier release did not keep it."""
    size: int | None
    """In bytes; null if an earlier release did not keep it."""
    sha256: str
    """Of the file, in hexadecimal."""


class ModelReport(Upload):
    files: list[ModelFile]
    """The model's own, and those that came beside it."""
    job_id: str | None = None
    """The job whose result it is; null for an upload. That job may have been deleted or trained on since."""
    inputs: list[Tensor]
    """As the model declares them."""
    outputs: list[Tensor]
    """As the model declares them."""
    opset: int
    """The version of ONNX's operators that it uses."""
    parameters: list[Parameter]
    """The tensors that are trained unless they are frozen."""
    constants: list[Tensor]
    """Float tensors that are not trained unless `train_only` names them. Scalars are left out."""
    parameter_count: int
    """The numbers in all of them."""
    trainable: bool
    """Whether it has parameters and no unsupported node. If not, a job with `freeze` may still work."""
    unsupported: list[Unsupported]
    """Every node that passes no gradient."""
    batchnorm: list[BatchNormLayer]
    """One entry for each BatchNormalization node."""
    tokenizer: Tokenizer | None = None
    """Null unless the model has one, and so takes plain text."""
    detector: Detector | None = None
    """Null unless the model finds boxes."""
    warnings: list[Notice]
    """What was changed, or could not be checked."""


class Column(Body):
    name: str
    """Its position from 0, if the table has no header."""
    type: Literal["number", "text", "list"]
    """By most of its first cells. Only a file of texts has `list`, as for words and their tags."""
    labels: list[str] | None
    """The different values of a text column, if there are at most 100."""
    first_bad_row: int | None
    """The first row of a number column that holds no number."""


class BoxesReport(Body):
    layout: Literal["yolo", "coco", "voc"]
    """The format that the boxes are in."""
    count: int | None
    """The boxes of the training images, without crowds. Null if they cannot be read."""
    problem: str | None
    """Why they cannot, which is what a detector's job would be told."""


class DatasetReport(Upload):
    format: str
    """By content: `npz`, `npy`, `safetensors`, `images`, `parquet`, `jsonl`, `csv` (any text table) or `text`."""
    rows: int
    """The examples to train on."""
    validation_rows: int = 0
    """Those that the file sets aside itself. They are not among `rows`."""
    arrays: list[Tensor] | None = None
    """Only for a file of arrays."""
    columns: list[Column] | None = None
    """Only for a table."""
    classes: list[str] | None = None
    """Those of an image archive, or the list in a file of arrays."""
    class_counts: dict[str, int] | None = None
    """The images, or the boxes, of each class."""
    masks: bool = False
    """Whether each image has a mask."""
    boxes: BoxesReport | None = None
    """Only for images with boxes."""
