"""Sessions on the installed ONNX Runtime."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import _pybind_state as native
from onnxruntime.capi._pybind_state import OrtDevice

from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Problem, one_line
from onnxfit.runtime import cuda
from onnxfit.runtime.errors import RUNTIME_ERRORS
from onnxfit.runtime.memory import is_out_of_memory
from onnxfit.runtime.native import register_operators

IR_VERSION = 10
"""The newest IR version that all four runtime packages load."""

Session: TypeAlias = onnxruntime.InferenceSession
_NODE_FAILURE = re.compile(
    r"while running (?P<op>\w+) node\. Name:'(?P<node>.*?)/(?P<part>\w+)~\d+' Status Message: (?P<message>.*)",
    re.DOTALL,
)
ID_CHECK = "IdCheck"
"""In a node's name, this stands in place of its operator if it fails on an id outside of a Gather's table."""


@dataclass(frozen=True)
class Device:
    kind: str = "cpu"
    index: int = 0
    tf32: bool = False
    threads: int = 0
    """The number of threads for one operator. 0 leaves it to the runtime."""

    @classmethod
    def parse(cls, name: str, tf32: bool = False, threads: int = 0) -> "Device":
        kind, _, index = name.partition(":")
        return cls(kind, int(index or 0), tf32, threads)

    @property
    def name(self) -> str:
        return "cpu" if self.kind == "cpu" else f"cuda:{self.index}"

    @property
    def native(self) -> Any:
        kind = OrtDevice.cuda() if self.kind == "cuda" else OrtDevice.cpu()
        return OrtDevice(kind, OrtDevice.default_memory(), self.index)


CPU = Device()


def session_options(threads: int = 0, shares_memory: bool = False) -> Any:
    """Return the options for a graph that the compiler made.

    A session keeps the working memory of its largest run. Sessions that take turns can share theirs on the CPU.
    """
    options = onnxruntime.SessionOptions()
    # The tracer has folded the constants. The runtime's fusions differ by version, and need the weights as constants.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Run in the order of the graph, which frees each tensor early and finds it still in the cache.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Its errors come as exceptions.
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    # An idle session's threads would otherwise spin, and take the cores from the one that runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # The runtime's plans of memory keep a dead tensor for its next use, or take a second block. Its arena needs less.
    options.enable_mem_pattern = False
    options.enable_mem_reuse = False
    if shares_memory:
        _register_shared_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
    return options


@cache
def _register_shared_arena() -> None:
    kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory, None)


def deployment_options(threads: int = 0) -> Any:
    """Return options with the runtime's default optimisations, for a model that holds its own weights."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def open_session(
    model: onnx.ModelProto | Path,
    device: Device = CPU,
    fold_constants: bool = False,
    options: Any = None,
    captures: bool = False,
) -> Session:
    """A session that `captures` records its first run on a GPU as a CUDA graph, and from then on replays that."""
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.kind == "cuda":
        cuda.prepare(device.index, device.tf32)
        settings = {"device_id": device.index, "use_tf32": int(device.tf32), "enable_cuda_graph": int(captures)}
        providers.insert(0, (cuda.PROVIDER, settings))
    options = options or session_options(device.threads)
    if not isinstance(model, Path):
        register_operators(options, model)
    if fold_constants:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    source = model if isinstance(model, Path) else model.SerializeToString()
    _forget_providers()
    session = Session(source, options, providers, enable_fallback=False)
    if (
        device.kind == "cuda" and cuda.PROVIDER not in session.get_providers()
    ):  # The runtime falls back without raising.
        raise cuda.unusable(device.index, "Its CUDA provider does not load, for the reason that it logged.")
    return session


def _forget_providers() -> None:
    """The training packages would give a new session the provider of an earlier one.

    On the CPU, the first session would so decide whether all have an arena. On a GPU, two would share a CUDA graph.
    """
    if hasattr(native, "clear_training_ep_instances"):
        native.clear_training_ep_instances()


@contextmanager
def node_failures_explained() -> Iterator[None]:
    """Name the node that a batch stopped. A bad value, such as an id beyond its table, shows only in its batch."""
    try:
        yield
    except RUNTIME_ERRORS as error:
        found = _NODE_FAILURE.search(str(error))
        if not found or is_out_of_memory(error) or "alloc" in found["message"]:
            raise
        message = " ".join(found["message"].split())[:300]
        op = found["op"]
        if found["part"] == ID_CHECK:
            op, message = "Gather", "an id lies outside of its table."
        detail = f"Node {found['node']!r} ({op}) failed on a batch of the data: {message}"
        raise Problem("model_does_not_run", detail) from error


def run_session(session: Session, feeds: Arrays) -> Arrays:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def run_once(model: onnx.ModelProto, feeds: Arrays) -> Arrays:
    return run_session(open_session(model), feeds)


def identity_model(opset: int) -> onnx.ModelProto:
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> identity (float[1] x) => (float[1] y) {{ y = Identity(x) }}'
    )


def check_device(name: str) -> None:
    """Run a kernel of cuDNN's and one of the runtime's own, since a GPU can be too old or too new for either."""
    device = Device.parse(name)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        check (float[1, 1, 2, 2] x) => (float[1, 1, 1, 1] y) { c = Conv(x, x) y = Neg(c) }""")
    try:
        run_session(open_session(model, device), {"x": np.ones((1, 1, 2, 2), np.float32)})
    except RUNTIME_ERRORS as error:
        if device.kind != "cuda":
            raise
        raise cuda.unusable(device.index, f"A first convolution failed: {one_line(error, 1000)}") from error


@cache
def newest_opset() -> int:
    """Return the newest standard opset that the runtime loads. Every supported runtime loads 21."""
    for opset in range(onnx.defs.onnx_opset_version(), 21, -1):
        try:
            open_session(identity_model(opset), Device(threads=1))
        except RUNTIME_ERRORS:
            continue
        return opset
    return 21
