"""Train an ONNX model as it was exported.

The HTTP API, the `onnxfit` command and `onnxfit.client` are the public surface. The other modules are their internals.
"""

import os
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Client", "ClientError", "JobError", "SweepError"]

# Current ONNX Runtime reports on the models that it loads unless this is set before its import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from onnxfit.client import Client, ClientError, JobError, SweepError
else:

    def __getattr__(name: str) -> object:
        """Workers and `onnxfit --help` should not pay for the client's imports."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from onnxfit import client

        return getattr(client, name)
