"""The modules that run only in a child process, as a parent names them: `run_isolated(checks.inspect_model, files)`.

They import onnx and ONNX Runtime, which the API's and the worker's own processes must not. So mypy sees the real
modules, while the running parent has stand-ins that turn into the real functions when the child unpickles them.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

__all__ = ["checks", "training"]


@dataclass(frozen=True)
class _Function:
    """It cannot be called, so it cannot run in the parent by mistake."""

    name: str

    def __reduce__(self) -> tuple[Callable[[str], object], tuple[str]]:
        return pkgutil.resolve_name, (self.name,)


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, function: str) -> _Function:
        if function.startswith("_"):
            raise AttributeError(function)
        return _Function(f"{self._name}:{function}")


if TYPE_CHECKING:
    from workers import checks, training
else:
    checks = _Module("workers.checks")
    training = _Module("workers.training")
