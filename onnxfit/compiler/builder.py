"""Builds an ONNX graph node by node: infers each shape, folds constants, and keeps a tape for the reverse walk."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxfit.compiler.backend import PLAIN, Backend, ForwardKernel, GradientKernel, Rewrite
from onnxfit.compiler.recipes import Recipes
from onnxfit.compiler.schemas import OPSET, default_attributes, evaluate, infer_types
from onnxfit.compiler.tape import Call, Origin, Rule, TapeEntry
from onnxfit.compiler.tensor import FLOAT, INT64, Tensor, as_list
from onnxfit.core.arrays import Array
from onnxfit.runtime.sessions import IR_VERSION

_SMALL = 64  # elements
_NEVER_FOLDED = ("Random", "Multinomial", "Bernoulli", "Sequence", "SplitToSequence", "Optional")
_HARMLESS_OPERAND = {"Gather": 0, "GatherElements": 0, "ScatterElements": 0, "ReverseSequence": 1, "Div": 1, "Mod": 1}

Input = Tensor | Array | list[int] | None
_T = TypeVar("_T")


class Unsupported(Exception):
    """An operator is used in a way that cannot be traced or differentiated. The message says why."""


class Builder:
    """A graph under construction. Rules, lowerings and kernels reach it as `g`."""

    def __init__(self, backend: Backend = PLAIN) -> None:
        self.backend = backend
        self.tape: list[TapeEntry] = []
        self.origin = Origin("", "")
        self.domains = {"": OPSET}
        self.recipes = Recipes()
        self._nodes: list[tuple[onnx.NodeProto, list[Tensor]]] = []
        self._small_constants: dict[object, Tensor] = {}
        self._reshaped: dict[Tensor, Tensor] = {}
        self._notes: dict[type, Any] = {}
        self._taping = True
        self._using_kernels = True
        self._taken: Tensor | None = None
        self._count = 0

    def input(self, name: str, dtype: int, shape: Iterable[int]) -> Tensor:
        return Tensor(self, name, helper.make_tensor_type_proto(dtype, list(shape)))

    def constant(self, value: Array | np.generic) -> Tensor:
        """Return the value as a tensor. Equal small values share one."""
        array = np.asarray(value)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= _SMALL else None
        if key in self._small_constants:
            return self._small_constants[key]
        kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        tensor = Tensor(self, self.fresh_name(), kind, array)
        if key:
            self._small_constants[key] = tensor
        return tensor

    def zeros(self, shape: Iterable[int]) -> Tensor:
        """Return float zeros that are made at run time, so that a large block does not swell the file."""
        dims = list(shape)
        node = helper.make_node("ConstantOfShape", [], [])
        kind = helper.make_tensor_type_proto(FLOAT, dims)
        inputs = [self.constant(np.array(dims, np.int64))]
        outputs = self.append(node, inputs, [kind])
        self.record(node.op_type, inputs, outputs)
        return outputs[0]

    def unfolded(self, x: Tensor) -> Tensor:
        """Return a constant such that what is computed from it is computed at run time, and not stored."""
        if x.value is None:
            return x
        outputs = self.append(helper.make_node("Identity", [], []), [x], [x.type])
        self.record("Identity", [x], outputs)
        self.recipes.weights.add(outputs[0].name)
        return outputs[0]

    def op(self, op: str, *inputs: Input, **attrs: Any) -> Tensor:
        return self.ops(op, inputs, attrs)[0]

    def ops(self, op: str, inputs: Sequence[Input], attrs: Mapping[str, Any], outputs: int = 1) -> list[Tensor]:
        """Add a standard operator. A list among the inputs is an int64 constant."""
        tensors = [self._as_tensor(item) for item in inputs]
        while tensors and tensors[-1] is None:
            tensors.pop()
        if self._taken is not None:
            tensors = _harmless_unless(self._taken, op, tensors)
        given = [tensor for tensor in tensors if tensor is not None]
        node = helper.make_node(op, [t.name if t else "" for t in tensors], [str(i) for i in range(outputs)], **attrs)
        if all(tensor.value is not None for tensor in given) and not op.startswith(_NEVER_FOLDED):
            folded = evaluate(node, given)
            if folded is not None:
                return [self.constant(value) for value in folded]
        call = Call(self, op, tensors, dict(attrs))
        if rewritten := self.rewrite(call):
            return rewritten
        plain = self._reshape(node, given) if op == "Reshape" else self.append(node, tensors, infer_types(node, given))
        if _is_empty_product(op, given, plain[0]):
            return [self.zeros(plain[0].shape)]
        results = self._through_kernel(TapeEntry(self, op, tensors, call.attrs, plain, self.origin))
        self.record(op, tensors, results, {**default_attributes(op), **attrs})
        return results

    def rewrite(self, call: Call) -> list[Tensor] | None:
        """Add the backend's rewrite of the call and return its outputs, or return None if it has none."""
        kernel = self.backend.find(Rewrite, call) if self._using_kernels else None
        return None if kernel is None else as_list(kernel.build(call))

    def _through_kernel(self, plain: TapeEntry) -> list[Tensor]:
        """Return the outputs of the backend's kernel, or else the plain ones. Unread nodes are never written out."""
        kernel = self.backend.find(ForwardKernel, plain) if self._using_kernels else None
        if kernel is None:
            return plain.outputs
        with self.off_tape(), self.without_kernels():
            return as_list(kernel.build(plain))

    def gradient_kernel(self, entry: TapeEntry) -> Rule | None:
        """Return the backend's replacement for the entry's gradient rule, if it has one."""
        kernel = self.backend.find(GradientKernel, entry) if self._using_kernels else None
        return None if kernel is None else kernel.build

    def notes(self, kind: type[_T]) -> _T:
        """Return this graph's one instance of a class, in which a kernel remembers what it has built."""
        if kind not in self._notes:
            self._notes[kind] = kind()
        return cast(_T, self._notes[kind])

    def _reshape(self, node: onnx.NodeProto, inputs: list[Tensor]) -> list[Tensor]:
        """Add a Reshape. A chain of them becomes one node, or none."""
        x, shape = inputs
        if shape.value is None or x.static_shape is None or not (shape.value > 0).all() or shape.value.prod() != x.size:
            return self.append(node, inputs, infer_types(node, inputs))
        source = self._reshaped.get(x, x)
        kind = helper.make_tensor_type_proto(x.dtype, shape.ints())
        if list(source.shape) == shape.ints():
            y = Tensor(self, source.name, kind)
        else:
            (y,) = self.append(node, [source, shape], [kind])
        self._reshaped[y] = source
        return [y]

    def special(
        self, op: str, domain: str, inputs: Sequence[Tensor | None], shapes: Sequence[Iterable[int]], **attrs: Any
    ) -> list[Tensor]:
        """Add one of the runtime's own operators, with float outputs of these shapes, off the tape."""
        self.domains.setdefault(domain, 1)
        types = [helper.make_tensor_type_proto(FLOAT, list(shape)) for shape in shapes]
        return self.append(helper.make_node(op, [], [], domain=domain, **attrs), inputs, types)

    def append(
        self,
        node: onnx.NodeProto,
        inputs: Sequence[Tensor | None],
        types: Sequence[onnx.TypeProto],
        captured: Sequence[Tensor] = (),
    ) -> list[Tensor]:
        """Add a node whose output types are known, off the tape. Its subgraphs read `captured`."""
        outputs = [Tensor(self, self.fresh_name(), kind) for kind in types]
        node.input[:] = [tensor.name if tensor else "" for tensor in inputs]
        node.output[:] = [tensor.name for tensor in outputs]
        node.name = f"{self.origin.name}/{node.op_type}{outputs[0].name}"
        self._nodes.append((node, [tensor for tensor in (*inputs, *captured) if tensor is not None]))
        if not captured and not node.op_type.startswith(_NEVER_FOLDED):
            self.recipes.note(node, inputs, outputs)
        return outputs

    def record(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        outputs: list[Tensor],
        attrs: dict[str, Any] | None = None,
        rule: Rule | None = None,
    ) -> None:
        """Put an entry on the tape, unless this is inside `off_tape`."""
        if self._taping:
            self.tape.append(TapeEntry(self, op, list(inputs), attrs or {}, outputs, self.origin, rule))

    @contextmanager
    def without_kernels(self) -> Iterator[None]:
        """Build only plain forms here."""
        was_using = self._using_kernels
        self._using_kernels = False
        try:
            yield
        finally:
            self._using_kernels = was_using

    @contextmanager
    def off_tape(self) -> Iterator[None]:
        """No gradient flows through what is built here."""
        was_taping = self._taping
        self._taping = False
        try:
            yield
        finally:
            self._taping = was_taping

    @contextmanager
    def only_if(self, taken: Tensor) -> Iterator[None]:
        """What is built here is read only where this scalar holds, and must not fail elsewhere."""
        outer = self._taken
        self._taken = taken if outer is None else outer & taken
        try:
            yield
        finally:
            self._taken = outer

    def fresh_name(self) -> str:
        self._count += 1
        return f"~{self._count}"

    def is_input(self, x: Tensor) -> bool:
        """Only `fresh_name` gives a name with a tilde in front."""
        return not x.name.startswith("~")

    def needed_for(self, outputs: Iterable[Tensor]) -> tuple[list[onnx.NodeProto], dict[str, Tensor]]:
        """Return the nodes that compute the outputs, in order, and every tensor on the way."""
        tensors = {tensor.name: tensor for tensor in outputs}
        nodes = []
        for node, inputs in reversed(self._nodes):
            if any(name in tensors for name in node.output):
                nodes.append(node)
                tensors.update((tensor.name, tensor) for tensor in inputs)
        return nodes[::-1], tensors

    def model(self, inputs: Sequence[Tensor], outputs: Mapping[str, Tensor], shapes: bool = False) -> onnx.ModelProto:
        """Write out the nodes that the outputs need. With `shapes`, the graph states the type of every value."""
        nodes, tensors = self.needed_for(outputs.values())
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.domains.items()]
        model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=opsets, producer_name="onnxfit")
        graph = model.graph
        graph.name = "onnxfit"
        graph.node.extend(nodes)
        graph.input.extend(helper.make_value_info(tensor.name, tensor.type) for tensor in inputs)
        graph.output.extend(helper.make_value_info(name, tensor.type) for name, tensor in outputs.items())
        graph.initializer.extend(
            numpy_helper.from_array(tensor.value, name) for name, tensor in tensors.items() if tensor.value is not None
        )
        _name_outputs(graph, outputs)
        if shapes:
            inner = {name for node in graph.node for name in node.input} - {x.name for x in inputs} - outputs.keys()
            graph.value_info.extend(
                helper.make_value_info(name, x.type) for name, x in tensors.items() if name in inner
            )
        return model

    def _as_tensor(self, item: Input) -> Tensor | None:
        if item is None or isinstance(item, Tensor):
            return item
        return self.constant(np.array(item, np.int64) if isinstance(item, list) else item)


def _is_empty_product(op: str, factors: list[Tensor], product: Tensor) -> bool:
    """ONNX Runtime 1.19 leaves a sum of no terms unwritten."""
    if op not in ("MatMul", "Gemm") or len(factors) != 2 or product.dtype != FLOAT or product.static_shape is None:
        return False
    return any(0 in (factor.static_shape or ()) for factor in factors)


def _harmless_unless(taken: Tensor, op: str, inputs: list[Tensor | None]) -> list[Tensor | None]:
    """An index out of range or an integer divisor of 0 stops a whole run, so they are replaced where nobody asks."""
    operand = inputs[1] if op in _HARMLESS_OPERAND and len(inputs) > 1 else None
    if operand is None or operand.value is not None or operand.dtype == FLOAT:
        return inputs
    wide = operand.cast(INT64)
    return [inputs[0], taken.where(wide, wide.like(_HARMLESS_OPERAND[op])).cast(operand.dtype), *inputs[2:]]


def _name_outputs(graph: onnx.GraphProto, outputs: Mapping[str, Tensor]) -> None:
    """Rename where possible, since an Identity in front of an output copies the tensor."""
    has_subgraphs = any(attribute.HasField("g") for node in graph.node for attribute in node.attribute)
    produced = set() if has_subgraphs else {name for node in graph.node for name in node.output}
    renamed: dict[str, str] = {}
    for name, tensor in outputs.items():
        if tensor.name in produced and tensor.name not in renamed:
            renamed[tensor.name] = name
        elif tensor.name != name:
            graph.node.append(helper.make_node("Identity", [tensor.name], [name]))
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
