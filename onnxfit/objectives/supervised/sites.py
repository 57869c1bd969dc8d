"""Where a loss can be attached: to a float output, or to the scores in front of a chosen class or a ZipMap."""

from dataclasses import dataclass, field

import onnx_ir as ir

from onnxfit.core.ports import Port
from onnxfit.core.rows import RowLayout
from onnxfit.model.class_outputs import KEEP_LABELS, ClassOutput, class_outputs, source_of
from onnxfit.model.edit import name_of, root, stored_input
from onnxfit.model.flow import downstream, nodes_needed_for
from onnxfit.model.quantised_outputs import dequantised_outputs

_KEEP_ORDER = (
    *KEEP_LABELS,
    *"Softmax LogSoftmax Sigmoid Exp Log Normalizer LpNormalization QuantizeLinear DequantizeLinear".split(),
)
_LAYERS = ("Gemm", "MatMul", "Conv", "ConvTranspose", "Classifier")


@dataclass(frozen=True)
class Site:
    output: str
    value: str
    """What the loss reads: the output itself, or the scores that it is made from."""
    class_axis: int | None = None
    """The axis of the model's ArgMax, if that reads this very value."""
    label: ClassOutput | None = None
    """The output that names the class of the highest score."""
    followers: list[ClassOutput] = field(default_factory=list)
    """All chosen classes and ZipMaps that are made from the value without another layer."""

    @property
    def table(self) -> list[str] | None:
        return next(filter(None, (found.table for found in self.followers)), None)

    def chosen_along(self, rank: int, layout: RowLayout) -> int | None:
        """Return the axis along which the model chooses, once the value has its rows first and this rank."""
        if self.class_axis is None:
            return None
        place = layout.place(self.value)
        has_new_axis = place.axis is None or place.merged_behind is not None
        return place.axis_with_rows_first(self.class_axis % max(1, rank - has_new_axis))

    @property
    def names(self) -> list[str]:
        """What the dataset may call its targets."""
        return [self.output, name_of(self.label.output)] if self.label else [self.output]


@dataclass(frozen=True)
class Sites:
    by_output: dict[str, Site]
    scores: list[str]
    """The float outputs, and the ZipMaps whose scores no float output has."""
    labels: list[str] = field(default_factory=list)
    """The chosen classes whose scores no other output has."""
    sidelines: list[str] = field(default_factory=list)
    """Those among `scores` that are only on the way to such a class or beside it: an embedding, or a confidence."""

    @classmethod
    def of_ports(cls, ports: list[Port]) -> "Sites":
        floats = [port.name for port in ports if _is_float(port)]
        return cls({name: Site(name, name) for name in floats}, floats)

    def usual(self, are_classes: bool) -> list[str]:
        """Return the outputs that a target is meant for, if its name does not say."""
        if not self.scores or (are_classes and self.sidelines):
            return [*self.labels, *(name for name in self.scores if name not in self.sidelines)]
        return self.scores


def find_sites(model: ir.Model) -> Sites:
    graph = model.graph
    made = class_outputs(model)
    values = {found.output: found.scores for found in made}
    floats = [output for output in graph.outputs if output not in values and _is_float(Port.of(output))]
    values |= {output: output for output in floats}
    quantised = {} if floats else dequantised_outputs(model)
    values |= quantised
    sites = {
        name_of(output): _site(graph, output, values[output], made) for output in graph.outputs if output in values
    }

    scores = [name_of(output) for output in (*floats, *quantised)]
    labels: list[str] = []
    sidelines = []
    for found in sorted(made, key=lambda item: not item.is_dictionaries):
        if any(found in sites[name].followers for name in (*scores, *labels)):
            continue
        (scores if found.is_dictionaries else labels).append(name_of(found.output))
        if not found.is_dictionaries:
            sidelines += [name_of(output) for output in floats if _is_sideline(graph, output, found)]
    return Sites(sites, scores, labels, sidelines)


def _site(graph: ir.Graph, output: ir.Value, value: ir.Value, made: list[ClassOutput]) -> Site:
    labels = [found for found in made if not found.is_dictionaries and _ranked(found.scores) is _ranked(value)]
    label = next((found for found in labels if found.output is output), labels[0] if labels else None)
    class_axis = label.class_axis if label and root(label.scores) is root(value) else None
    followers = [found for found in made if _names_classes_of(graph, found, value)]
    return Site(name_of(output), name_of(value), class_axis, label, followers)


def _names_classes_of(graph: ir.Graph, found: ClassOutput, value: ir.Value) -> bool:
    """A kernel machine gives its label itself, and the scores of its classes are worked out behind it."""
    is_classifier = found.holder is not None and found.holder.op_type.endswith("Classifier")
    return _follows(graph, found.scores, _ranked(value)) or (is_classifier and _follows(graph, value, found.scores))


def _ranked(scores: ir.Value) -> ir.Value:
    """Return the first value that has the classes in the same order of rank, such as a Softmax's logits."""
    scores = source_of(scores, _KEEP_ORDER)
    node = scores.producer()
    if node is None or node.op_type not in ("Mul", "Div", "Sub", "ArrayFeatureExtractor") or node.inputs[0] is None:
        return scores
    if _divides_by_its_sum(node) or _subtracts_its_total(node) or _picks_the_second_of_two(node):
        return _ranked(node.inputs[0])
    factor = stored_input(node, 1) if node.op_type in ("Mul", "Div") else None
    return _ranked(node.inputs[0]) if factor is not None and factor.size == 1 and factor.item() > 0 else scores


def _divides_by_its_sum(node: ir.Node) -> bool:
    """skl2onnx spells a Normalizer out like this for doubles."""
    total = node.inputs[1].producer() if node.op_type == "Div" and node.inputs[1] else None
    summed = total.inputs[0] if total and total.op_type == "ReduceSum" else None
    return summed is not None and source_of(summed, ["Abs"]) is node.inputs[0]


def _subtracts_its_total(node: ir.Node) -> bool:
    """A softmax that is spelled out starts like this, and so do the chances of naive Bayes."""
    total = source_of(node.inputs[1]).producer() if node.op_type == "Sub" and node.inputs[1] else None
    return total is not None and total.op_type in ("ReduceLogSumExp", "ReduceMax") and total.inputs[0] is node.inputs[0]


def _picks_the_second_of_two(node: ir.Node) -> bool:
    """A binary LinearSVC gives only z of its scores [-z, z]."""
    picked = stored_input(node, 1) if node.op_type == "ArrayFeatureExtractor" else None
    both = source_of(node.inputs[0]).producer() if node.inputs[0] else None
    if picked is None or picked.ravel().tolist() != [1] or both is None or len(both.inputs) != 2:
        return False
    negation = both.inputs[0].producer() if both.op_type == "Concat" and both.inputs[0] else None
    return negation is not None and negation.op_type == "Neg" and negation.inputs[0] is both.inputs[1]


def _follows(graph: ir.Graph, later: ir.Value, earlier: ir.Value) -> bool:
    """Tell whether one value is made from the other, with no layer between them."""
    reached = downstream(graph, [earlier])
    between = [node for node in nodes_needed_for(graph, [later], [earlier]) if node.outputs[0] in reached]
    return later in reached and not any(node.op_type.endswith(_LAYERS) for node in between)


def _is_sideline(graph: ir.Graph, output: ir.Value, label: ClassOutput) -> bool:
    return label.scores in downstream(graph, [_ranked(output)]) or _follows(graph, output, _ranked(label.scores))


def _is_float(port: Port) -> bool:
    return port.dtype is not None and port.dtype.is_floating_point()
