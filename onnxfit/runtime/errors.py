"""What ONNX Runtime raises, and what the user is told about it."""

from collections.abc import Iterator
from contextlib import contextmanager

from onnxruntime.capi import onnxruntime_pybind11_state

from onnxfit.core.errors import Refusal, one_line
from onnxfit.runtime.memory import is_out_of_memory

# The runtime has a class for each status code, with no common base. Any other C++ exception arrives as a RuntimeError.
RUNTIME_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    *(
        member
        for member in vars(onnxruntime_pybind11_state).values()
        if isinstance(member, type) and issubclass(member, Exception)
    ),
)


@contextmanager
def runtime_errors_refused(lead: str = "The model does not run on this data") -> Iterator[None]:
    """Turn the runtime's own errors into `model_does_not_run`. Running out of memory is not the model's fault."""
    try:
        yield
    except RUNTIME_ERRORS as error:
        if is_out_of_memory(error):
            raise
        raise Refusal("model_does_not_run", f"{lead}: {one_line(error)}", upload="model") from error
