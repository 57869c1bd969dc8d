"""Follows the classes through a detector's decoding, and changes each constant that spells out their number."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxfit.model.edit import Editor, attribute, input_of, remove_unused, root, set_attribute, stored, stored_input

_KEEP_THE_AXIS = ("Cast", "Clip", "Compress", "GatherElements", "Identity", "Mul", "Pad", "Sigmoid", "Where")
_OPEN_END = 2**31 - 1


@dataclass(frozen=True)
class _Axis:
    """The axis of a value that ends with the classes."""

    position: int
    rank: int

    def is_at(self, axis: int) -> bool:
        return axis % self.rank == self.position

    def without(self, axes: list[int]) -> "_Axis | None":
        gone = [axis % self.rank for axis in axes]
        if self.position in gone:
            return None
        return _Axis(self.position - sum(axis < self.position for axis in gone), self.rank - len(gone))


def resize_classes(model: ir.Model, layers: list[ir.Node], old: int, new: int) -> None:
    """`layers` now give `new` classes. The caller must try the result, as a graph may hold their number anywhere."""
    resizer = _Resizer(Editor(model), old, new - old)
    axes = {layer.outputs[0]: _Axis(1, 4) for layer in layers}
    for node in list(model.graph):
        axis = next((axes[value] for value in node.inputs if value in axes), None)
        if axis is not None:
            axes |= resizer.follow(node, axis)
    for value, axis in axes.items():
        dims = list(value.shape or ())
        if value.is_graph_output() and len(dims) == axis.rank and isinstance(size := dims[axis.position], int):
            dims[axis.position] = size + resizer.growth
            value.shape = ir.Shape(dims)
        elif not value.is_graph_output():
            value.shape = None


@dataclass(frozen=True)
class _Resizer:
    editor: Editor
    classes: int
    growth: int

    def follow(self, node: ir.Node, axis: _Axis) -> dict[ir.Value, _Axis]:
        """Change the node's constants, and return those of its outputs that still have the classes."""
        if node.op_type == "Split" and axis.is_at(attribute(node, "axis", 0)):
            part = self._split(node)
            return {} if part is None else {node.outputs[part]: axis}
        found = self._axis_behind(node, axis)
        return dict.fromkeys(node.outputs, found) if found else {}

    def _axis_behind(self, node: ir.Node, axis: _Axis) -> _Axis | None:
        match node.op_type:
            case "Reshape":
                return self._reshape(node, axis)
            case "Slice":
                return axis if self._slice(node, axis) else None
            case "Transpose":
                return replace(axis, position=list(attribute(node, "perm")).index(axis.position))
            case "Squeeze":
                return axis.without(_ints(node, 1, "axes") or [0])
            case "Unsqueeze":
                added = [new % (axis.rank + 1) for new in _ints(node, 1, "axes")]
                return _Axis(axis.position + sum(new <= axis.position for new in added), axis.rank + len(added))
            case "Gather":
                index = stored_input(node, 1)
                is_one = index is not None and index.ndim == 0
                return axis.without([attribute(node, "axis", 0)]) if is_one else axis
            case "Concat":
                if not axis.is_at(attribute(node, "axis")):
                    self._padding(node, axis)
                return axis
            case op:
                return axis if op in ("Split", *_KEEP_THE_AXIS) else None

    def _split(self, node: ir.Node) -> int | None:
        """Return which part has the classes. Only the boxes come in front of them."""
        sizes = _ints(node, 1, "split")
        parts = [part for part, size in enumerate(sizes) if size == self.classes]
        if not parts:
            return None
        self._grow(node, 1, parts[-1], "split")
        return parts[-1]

    def _slice(self, node: ir.Node, axis: _Axis) -> bool:
        """Tell whether the slice holds the classes."""
        starts, ends = _ints(node, 1, "starts"), _ints(node, 2, "ends")
        axes = _ints(node, 3, "axes") or range(len(starts))
        place = next((place for place, sliced in enumerate(axes) if axis.is_at(sliced)), None)
        if place is None or place >= len(ends) or ends[place] >= _OPEN_END:
            return True
        if starts[place] == 0 or ends[place] - starts[place] != self.classes:
            return False
        self._grow(node, 2, place, "ends")
        return True

    def _reshape(self, node: ir.Node, axis: _Axis) -> _Axis | None:
        """A decoding only merges or parts the other axes, so the classes stay second, or last."""
        rank = len(_pieces(node, 1)) or len(_ints(node, 1, "shape"))
        if rank < 2:
            return None
        position = rank - 1 if axis.position == axis.rank - 1 else 1
        self._grow_shape(node, 1, position)
        return _Axis(position, rank)

    def _padding(self, concat: ir.Node, axis: _Axis) -> None:
        """In front of NMS, a free batch is filled up with rows of zeros, which are as wide as the others."""
        for source in {root(value).producer() for value in concat.inputs if value}:
            if source and source.op_type == "ConstantOfShape":
                self._grow_shape(source, 0, axis.position)

    def _grow_shape(self, node: ir.Node, index: int, place: int) -> None:
        """Change one size of a shape that is a constant, or is joined from its sizes."""
        pieces = _pieces(node, index)
        if not pieces:
            self._grow(node, index, place, "shape")
        elif place < len(pieces):
            former = node.inputs[index]  # a slimmed model has one for all levels, so it gets a copy
            own = self.editor.before(node, "Concat", pieces, axis=0)
            node.replace_input_with(index, own)
            remove_unused(self.editor.model, [former])
            concat = own.producer()
            assert concat is not None
            self._grow(concat, place, 0)

    def _grow(self, node: ir.Node, index: int, place: int, attribute_name: str = "") -> None:
        """Change one size in a constant input, or in the attribute that an old opset has for it."""
        sizes = _ints(node, index, attribute_name)
        if place >= len(sizes) or sizes[place] <= 0:  # it is computed, or left to the operator
            return
        sizes[place] += self.growth
        if attribute_name in node.attributes:
            set_attribute(node, attribute_name, sizes)
            return
        former = node.inputs[index]  # exporters share equal constants, so it gets a copy
        node.replace_input_with(index, self.editor.tensor(f"{node.name}/sizes", np.array(sizes, np.int64)))
        remove_unused(self.editor.model, [former])


def _pieces(node: ir.Node, index: int) -> list[ir.Value]:
    """Return what a shape is joined from, if it is."""
    shape = input_of(node, index)
    source = root(shape).producer() if shape else None
    return [piece for piece in source.inputs if piece] if source and source.op_type == "Concat" else []


def _ints(node: ir.Node, index: int, attribute_name: str) -> list[int]:
    """Return a setting that is an input or an attribute. It is empty unless it is constant."""
    if attribute_name in node.attributes:
        return list(attribute(node, attribute_name))
    value = input_of(node, index)
    source = root(value).producer() if value else None
    is_wrapped = source is not None and source.op_type == "Unsqueeze"  # as exporters that fold nothing write it
    array = stored_input(source, 0) if source and is_wrapped else stored(value and root(value))
    return [] if array is None else [int(item) for item in array.flat]
