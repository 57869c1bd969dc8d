"""Decides whether an unexpected exception is the upload's fault or ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import onnx

from onnxfit.core.errors import Problem, Refusal, one_line

# A ValueError is what the checker raises when its complaint quotes a name that is not UTF-8.
_COMPLAINTS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)


def complaint_about(outline: onnx.ModelProto, with_shapes: bool = False) -> str | None:
    """Return why onnx.checker rejects the model, or None if it does not."""
    try:
        onnx.checker.check_model(outline, full_check=with_shapes)
    except _COMPLAINTS as error:
        return one_line(error)
    return None


@contextmanager
def refused_if_invalid(outline: Callable[[], onnx.ModelProto], subject: str = "The upload") -> Iterator[None]:
    """Turn an exception into `invalid_model` if the model breaks the format's rules, and otherwise let it through.

    The checker is asked only then, because it rejects many models that run and train well.
    """
    try:
        yield
    except (Problem, MemoryError, OSError):
        raise
    except Exception as error:
        complaint = complaint_about(outline(), with_shapes=True)
        if complaint is None:
            raise
        raise Refusal("invalid_model", f"{subject} is not a valid ONNX model: {complaint}", upload="model") from error
