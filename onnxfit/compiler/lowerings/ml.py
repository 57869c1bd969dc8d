"""The preprocessing operators of ai.onnx.ml. Where ONNX leaves a case open, they do what ONNX Runtime does.

Their settings are attributes, and so are never trained. Text arrives as numbers, by `numbers_of`.
"""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxfit.compiler.lowerings.registry import KeepAsIs, lowers, lowers_custom
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import FLOAT, INT64, Mismatch, Tensor, concat
from onnxfit.compiler.versions import ModelNode
from onnxfit.core.arrays import Array
from onnxfit.core.text import numbers_of
from onnxfit.model.ml import DOMAIN
from onnxfit.model.ml.text import gives_text, text_readers

_TYPES = {"strings": object, "int64s": np.int64, "floats": np.float32}
_DEFAULTS: dict[str, tuple[str, Any]] = {
    "O": ("default_string", "_Unused"),
    "i": ("default_int64", -1),
    "f": ("default_float", -0.0),
}


@lowers_custom(DOMAIN, "Scaler")
def scaler(n: ModelNode) -> Tensor:
    x = n[0].cast(FLOAT)
    return (x - _per_column(x, n.attrs.get("offset", [0]))) * _per_column(x, n.attrs.get("scale", [1]))


@lowers_custom(DOMAIN, "Imputer")
def imputer(n: ModelNode) -> Tensor:
    x = n[0]
    if x.dtype == FLOAT:
        fills = n.attrs.get("imputed_value_floats", [])
        marker = n.attrs.get("replaced_value_float", 0.0)
    else:
        fills = n.attrs.get("imputed_value_int64s", [])
        marker = n.attrs.get("replaced_value_int64", 0)
    if len(fills) != x.shape[-1]:
        fills = fills[:1]
    is_gap = x.apply("IsNaN") if np.isnan(marker) else x.equals(marker)
    return is_gap.where(_per_column(x, fills), x)


@lowers_custom(DOMAIN, "Binarizer")
def binarizer(n: ModelNode) -> Tensor:
    threshold: float = n.attrs.get("threshold", 0.0)
    return (n[0].cast(FLOAT) > threshold).cast(n[0].dtype)


@lowers_custom(DOMAIN, "Normalizer")
def normalizer(n: ModelNode) -> Tensor:
    """A row whose norm is 0 stays as it is. MAX is the highest value, whatever its sign."""
    x = n[0].cast(FLOAT)
    norm = n.attrs.get("norm", "MAX")
    if norm == "MAX":
        size = n.g.op("ReduceMax", x, [x.rank - 1])
    elif norm == "L1":
        size = x.apply("Abs").sum([-1])
    elif norm == "L2":
        size = (x * x).sum([-1])
    else:
        raise Mismatch(f"there is no norm {norm!r}")
    size = size + size.equals(0).cast(FLOAT)
    return x / (size.apply("Sqrt") if norm == "L2" else size)


@lowers_custom(DOMAIN, "ArrayFeatureExtractor")
def array_feature_extractor(n: ModelNode) -> Tensor:
    x = n[0]
    picked = x.take(n[1].reshape([-1]), axis=x.axis(-1))
    return picked.unsqueeze(0) if x.rank == 1 else picked


@lowers_custom(DOMAIN, "FeatureVectorizer")
def feature_vectorizer(n: ModelNode) -> Tensor:
    """Each input is cut, or filled up with zeros, to its declared width."""
    widths = n.attrs.get("inputdimensions", [])
    if len(widths) != len(n.inputs):
        raise Mismatch(f"it has {len(n.inputs)} inputs, but {len(widths)} `inputdimensions`")
    parts = []
    for index, width in enumerate(widths):
        x = n[index].cast(FLOAT)
        rows = x.reshape([1 if x.rank == 1 else x.shape[0], -1])
        kept = min(width, rows.shape[1])
        parts.append(rows.narrow(1, 0, kept).pad([0, 0], [0, width - kept]))
    return concat(parts, axis=1)


@lowers_custom(DOMAIN, "OneHotEncoder")
def one_hot_encoder(n: ModelNode) -> Tensor:
    """An unknown category gives zeros. Where the model would fail on one, the dataset has been refused before."""
    x = _numbered(n[0]).cast(INT64)
    return x.unsqueeze(-1).equals(_as_numbers(_table(n, "cats"))).cast(FLOAT)


def _label_encoder_limit(node: ir.Node) -> str | None:
    if not any(name.startswith("keys_") for name in node.attributes):
        return "it is the first version of LabelEncoder"
    if gives_text(node) and any(reader is None or reader.op_type == "Cast" for reader in text_readers(node.outputs[0])):
        return "it gives text"
    return None


@lowers_custom(DOMAIN, "LabelEncoder", limit=_label_encoder_limit)
def label_encoder(n: ModelNode) -> Tensor:
    x = _numbered(n[0]).unsqueeze(-1)
    keys = _as_numbers(_table(n, "keys"))
    values = _table(n, "values")
    if len(keys) != len(values):
        raise Mismatch(f"it has {len(keys)} keys, but {len(values)} values")
    matches = x.equals(keys).cast(FLOAT)
    if np.isnan(keys).any():
        matches = matches + x.apply("IsNaN").cast(FLOAT) * np.isnan(keys)
    with_default = matches.pad([0] * x.rank, [0] * (x.rank - 1) + [1], fill=0.5)
    position = with_default.apply("ArgMax", axis=x.rank - 1, keepdims=0)
    table = np.concatenate([values, np.array([_default(n, values)], values.dtype)])
    return n.g.constant(_as_numbers(table)).take(position, axis=0)


@lowers("Reciprocal")
def reciprocal(n: ModelNode) -> Tensor | list[Tensor]:
    """skl2onnx writes an SGDClassifier's sigmoid as 1 / (eᵘ + 1), whose gradient is NaN once eᵘ overflows."""
    addition = _step_that_made(n.x, "Add")
    if addition and addition[1].value is not None and (addition[1].known == 1).all():
        power = _step_that_made(addition.x, "Exp")
        if power and power.y.static_shape == n.x.static_shape:
            return (-power.x.apply("Softplus")).apply("Exp")
    return n.emit()


def _step_that_made(x: Tensor, op: str) -> TapeEntry | None:
    return next((step for step in reversed(x.g.tape) if step.op == op and step.y is x), None)


def _per_column(x: Tensor, values: list[float]) -> Tensor:
    if x.rank == 0 or len(values) not in (1, x.shape[-1]):
        raise Mismatch(f"it has settings for {len(values)} columns, but gets a tensor of shape {list(x.shape)}")
    return x.like(np.array(values))


def _numbered(x: Tensor) -> Tensor:
    if x.dtype == onnx.TensorProto.STRING:
        raise KeepAsIs  # This text is stored in the graph, or made by it.
    return x


def _table(n: ModelNode, prefix: str) -> Array:
    if f"{prefix}_tensor" in n.attrs:
        return onnx.numpy_helper.to_array(n.attrs[f"{prefix}_tensor"]).ravel()
    for suffix, dtype in _TYPES.items():
        if values := n.attrs.get(f"{prefix}_{suffix}"):
            return np.array(values, dtype)
    raise Mismatch(f"it has no {prefix}")


def _default(n: ModelNode, values: Array) -> Any:
    if "default_tensor" in n.attrs:
        return onnx.numpy_helper.to_array(n.attrs["default_tensor"]).item()
    return n.attrs.get(*_DEFAULTS[values.dtype.kind])


def _as_numbers(table: Array) -> Array:
    return numbers_of(table) if table.dtype == object else table
