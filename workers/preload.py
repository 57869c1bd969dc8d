"""What the fork server imports once, so that no child has to."""

import gc
import logging

import onnx.reference.ops  # noqa: F401

import workers.checks
import workers.training  # noqa: F401
from workers.logs import configure_logging

configure_logging()
# It warns once for each oddity of each node, every time a model is copied. What matters is in the report.
logging.getLogger("onnx_ir").setLevel(logging.ERROR)
# A full collection in a child would walk, and so copy, every object of these imports: a tenth of a second.
gc.freeze()
