"""Train an ONNX model as it was exported.

The HTTP API and the `onnxfit` command are the public surface. These modules are their internals.
"""

import os

__version__ = "0.1.0"

# Current ONNX Runtime reports on the models that it loads unless this is set before its import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
