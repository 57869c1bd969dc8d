"""Ties a weight again that the exporter wrote twice, once transposed.

A language model's output layer shares the embedding, and a tied autoencoder's decoder the encoder's weight. Exporters
fold the Transpose between them into a second tensor. For training, that copy is computed from the original again. The
returned model holds both, as the upload did.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.adapter import Adaptation, Adapter, Scaffold
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Remedy, listing
from onnxfit.model.edit import Editor, is_fill, remove_unused, stored, values_by_name
from onnxfit.model.evidence import follows_a_formula
from onnxfit.model.names import is_anonymous
from onnxfit.model.network import Network

_CORNER = 4  # rows and columns, by which the candidates are grouped
_ROWS_AT_ONCE = 256


class TiedWeights(Adapter):
    kind: Literal["tied_weights"] = "tied_weights"
    originals: dict[str, str]
    """The name of each transposed copy's original."""

    def apply(self, network: Network) -> Adaptation:
        model = network.model.clone()
        editor = Editor(model)
        values = values_by_name(model)
        for copy, original in self.originals.items():
            flip = ir.node("Transpose", [values[original]], {"perm": [1, 0]}, name=editor.fresh(f"{copy}/Transpose"))
            flip.outputs[0].name = editor.fresh(f"{copy}/Transpose_output_0")
            model.graph.append(flip)
            values[copy].replace_all_uses_with(flip.outputs[0])
            remove_unused(model, [values[copy]])
        model.graph.sort()
        scaffold = Scaffold(
            merged_model=network.returned_model,
            merge=partial(_copies, self.originals),
            own_tensors=[],
            remedy=Remedy.setting("Freeze the transposed copies", "freeze", list(self.originals)),
        )
        return Adaptation(network.with_model(model), [], scaffold)


def _copies(originals: Mapping[str, str], tensors: Arrays) -> Arrays:
    return {copy: np.ascontiguousarray(tensors[original].T) for copy, original in originals.items()}


def find_ties(network: Network, trained: Collection[str]) -> tuple[TiedWeights | None, list[Notice]]:
    """Tie the pairs of which both are trained. Where the user trains only one, it moves away from the other."""
    pairs = transposed_copies(network)
    tied = {copy: original for copy, original in pairs.items() if copy in trained and original in trained}
    parted = {copy: original for copy, original in pairs.items() if (copy in trained) != (original in trained)}
    notices = []
    if tied:
        detail = f"{_describe(tied)} They train as one weight, and model.onnx holds it in both forms."
        notices.append(Notice("weights_tied", detail))
    if parted:
        detail = (
            f"{_describe(parted)} They are one weight that the exporter wrote twice, but `freeze` or `train_only` "
            "trains only one side, so they will differ in model.onnx. Train both, or neither, to keep them tied."
        )
        notices.append(Notice("weights_untied", detail))
    return TiedWeights(originals=tied) if tied else None, notices


def _describe(originals: Mapping[str, str]) -> str:
    if len(originals) == 1:
        return f"{listing(originals)} is the transpose of {listing(originals.values())}."
    return f"{listing(originals, 3)} are the transposes of {listing(originals.values(), 3)}."


def transposed_copies(network: Network) -> dict[str, str]:
    """Return the original of each parameter that is exactly another one's transpose, and not by chance."""
    matrices = _matrices(network)
    by_corner = defaultdict(list)
    for name, array in matrices.items():
        by_corner[_corner(array)].append(name)

    originals: dict[str, str] = {}
    # The original is the one that kept its name from the source.
    for name in sorted(matrices, key=is_anonymous):
        array = matrices[name]
        others = [other for other in by_corner[_corner(array.T)] if other != name]
        if name in originals or not others or _could_be_chance(array):
            continue
        # Layers that start as clones of each other are equal too, and nothing tells whose copy a transpose is.
        if any(other != name and _are_equal(array, matrices[other]) for other in by_corner[_corner(array)]):
            continue
        originals |= {other: name for other in others if _are_equal(array.T, matrices[other])}
    return originals


def _matrices(network: Network) -> Arrays:
    values = values_by_name(network.model)
    graph = network.model.graph
    names = [name for name, parameter in network.parameters.items() if len(parameter.shape) == 2]
    usable = [name for name in names if values[name].graph is graph and not values[name].is_graph_output()]
    return {name: np.asarray(stored(values[name])) for name in usable}


def _corner(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, array[:_CORNER, :_CORNER].tobytes()


def _could_be_chance(array: Array) -> bool:
    """Fills, identities, masks and the like are equal wherever they occur, and a symmetric matrix shows no turn."""
    return array.size < 4 or is_fill(array) or follows_a_formula(array) or _are_equal(array, array.T)


def _are_equal(a: Array, b: Array) -> bool:
    bands = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(a), _ROWS_AT_ONCE))
    return a.shape == b.shape and all(np.array_equal(a[band], b[band]) for band in bands)
