"""What the fork server imports once, so that no child has to."""

import onnx.reference.ops  # noqa: F401

import workers.checks
import workers.training  # noqa: F401
