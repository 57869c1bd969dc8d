"""What a text model is, as its ports and a few runs on made-up tokens show."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.forward import Batching
from onnxfit.compiler.independence import rounding_of
from onnxfit.compiler.probe import Compiled
from onnxfit.config.job import Config
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Refusal, listing
from onnxfit.core.ports import Port
from onnxfit.core.rows import RowLayout
from onnxfit.data.text.tokenizer import Tokenizer, Tokens
from onnxfit.model.classes import model_class_names
from onnxfit.model.edit import name_of, values_by_name
from onnxfit.model.export import frozen_tensors
from onnxfit.model.flow import inputs_needed_for
from onnxfit.model.hub import TextSettings, text_settings
from onnxfit.model.inference import open_model
from onnxfit.model.network import Network
from onnxfit.model.reference import relative_error
from onnxfit.model.states import returned_states
from onnxfit.objectives.feeding.constants import Unfed
from onnxfit.objectives.text.ports import CACHE_POSITION, TokenPorts, find_constants, layout_of
from onnxfit.runtime.sessions import CPU

Gives = Literal["scores", "tags", "next_tokens", "embedding", "hidden_states"]
"""For a row, scores or an embedding. For each token, the other three."""

_SHORT, _PADDED = 7, 11
_LEAST_DIFFERENCE = 1e-3
_WIDE = 64
"""An output without a telling name is taken for features from this size on."""
_FEATURES = re.compile("hidden|embed|pool|feature|encod", re.IGNORECASE)
_SCORES = re.compile("logit|score|prob", re.IGNORECASE)
_SIDELINES = re.compile(r"present|past|attentions|hidden_states\W", re.IGNORECASE)
_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>")
_USUAL_PADS = ("[PAD]", "<pad>")


@dataclass(frozen=True)
class TextModel:
    network: Network
    ids: ir.Value
    tokenizer: Tokenizer
    config: Config
    output: str

    @cached_property
    def settings(self) -> TextSettings:
        return text_settings(self.network.model)

    @cached_property
    def ports(self) -> TokenPorts:
        """A classifier on a decoder finds each row's end by the padding's id, so that must be the model's own."""
        constants = [item.value for item in self._constants]
        needed = [value for value in self._needed if value not in constants]
        by_name = map(self.tokenizer.id_of, (self.settings.pad_token, *_USUAL_PADS))
        pads = (self.settings.pad_token_id, *by_name, self.end_of_text)
        pad_id = next((pad for pad in pads if pad is not None and pad >= 0), 0)
        return TokenPorts.find(self.network.inference_model, self.ids, needed, pad_id)

    @cached_property
    def end_of_text(self) -> int | None:
        named = self.tokenizer.id_of(self.settings.eos_token)
        ends = (named, *self.settings.eos_token_ids, *map(self.tokenizer.id_of, _USUAL_ENDS))
        return next((end for end in ends if end is not None), None)

    def layout(self, length: int) -> RowLayout:
        return layout_of(self._constants, Port.of(self.ids), length)

    @cached_property
    def only_length(self) -> int | None:
        """The one length that the model takes. An exporter may bake one in, although it declares the axis free."""
        if declared := Port.of(self.ids).fixed_size(1):
            return declared
        try:
            self._run([self.made_up(_SHORT)], _SHORT)
        except Refusal as refusal:
            given = self.config.data.max_length
            if given and self.runs_at(given):
                return given
            cure = "If it takes only one length, give that as `data.max_length`."
            raise refusal.reworded(f"The model does not run on {_SHORT} tokens. {refusal.detail} {cure}") from refusal
        return None

    @property
    def has_constant_positions(self) -> bool:
        """Its positions have no batch axis, so they serve one length."""
        return any(item.port.name == CACHE_POSITION for item in self._constants)

    @property
    def units(self) -> int:
        return int(self._sample.shape[-1]) if self._sample.ndim > 1 else 1

    @cached_property
    def gives(self) -> Gives:
        shape = self._sample.shape
        is_by_token = len(shape) == 3 and shape[1] == self._length
        longer = self._padded_sample
        is_by_row = len(shape) <= 2 and (longer is None or longer.shape == shape)
        if shape[:1] != (self._rows,) or not (is_by_token or is_by_row):
            detail = (
                f"For {self._rows} text of {self._length} tokens, output {self.output!r} has the shape {list(shape)}. "
                "Text can be learned with an output [N, classes], [N, T, classes], [N, T, vocabulary] or an embedding."
            )
            raise Refusal("shape_mismatch", detail, upload="model")
        names = model_class_names(self.network.model) or []
        is_named_features = bool(_FEATURES.search(self.output)) and not _SCORES.search(self.output)
        if is_by_token and not is_named_features and self.units >= 0.9 * self.tokenizer.size:
            return "next_tokens"
        is_named_scores = bool(_SCORES.search(self.output)) or len(names) == self.units
        if is_named_features or (self.units >= _WIDE and not is_named_scores):
            return "hidden_states" if is_by_token else "embedding"
        return "tags" if is_by_token else "scores"

    @property
    def is_by_token(self) -> bool:
        return self._sample.ndim == 3

    def ignores_padding(self) -> bool:
        padded = self._padded_sample
        return padded is None or self._are_alike(padded[:, :_SHORT] if self.is_by_token else padded, self._sample)

    def is_causal(self) -> bool:
        """Tell whether the outputs in front of a token stay as they are when that token changes."""
        count = min(_SHORT, self._length)
        *front, _, other = self.made_up(count + 1)
        changed = self._run([[*front, other]], self._length)[:, : count - 1]
        # An untrained model's outputs hardly depend on the context, so the bar is the rounding itself.
        return relative_error(changed, self._sample[:, : count - 1]) <= rounding_of(self.network.inference_model)

    def runs_at(self, length: int) -> bool:
        try:
            self._run([self.made_up(length)], length)
        except Refusal:
            return False
        return True

    def longest_below(self, failing: int) -> int:
        """Return the most tokens that the model takes, which is the size of its table of positions."""
        working = _SHORT
        while failing - working > 1:
            middle = (working + failing) // 2
            working, failing = (middle, failing) if self.runs_at(middle) else (working, middle)
        return working

    def made_up(self, count: int) -> Tokens:
        """Return ordinary tokens, each unlike the one before."""
        candidates = range(min(self.tokenizer.size, 2000))
        ordinary = [
            token for token in candidates if token != self.ports.pad_id and not self.tokenizer.is_special(token)
        ]
        tokens: Tokens = np.resize(np.random.default_rng(0).permutation(ordinary), count).tolist()
        return tokens

    def close(self) -> None:
        """Free the session. Its memory is needed for compiling."""
        vars(self).pop("_opened", None)

    @cached_property
    def _needed(self) -> list[ir.Value]:
        model = self.network.inference_model
        return inputs_needed_for(model.graph, [values_by_name(model)[self.output]])

    @cached_property
    def _constants(self) -> list[Unfed]:
        return find_constants(self.network.inference_model, self._needed, self.config.data.constants)

    @property
    def _rows(self) -> int:
        return Port.of(self.ids).fixed_size(0) or 1

    @property
    def _length(self) -> int:
        return self.only_length or _SHORT

    @cached_property
    def _sample(self) -> Array:
        return self._run([self.made_up(min(_SHORT, self._length))], self._length)

    @cached_property
    def _padded_sample(self) -> Array | None:
        return None if self.only_length else self._run([self.made_up(_SHORT)], _PADDED)

    def _are_alike(self, first: Array, second: Array) -> bool:
        """Dynamic quantisation takes its ranges over the padding too."""
        allowed = max(_LEAST_DIFFERENCE, 10 * rounding_of(self.network.inference_model))
        return relative_error(first, second) <= allowed

    def _run(self, rows: list[Tokens], width: int) -> Array:
        return self._opened(self.ports.feeds(rows * self._rows, width), self.layout(width))

    @cached_property
    def _opened(self) -> Callable[[Arrays, RowLayout], Array]:
        network, output = self.network, self.output
        model = network.inference_model
        try:
            run = open_model(model, [output], CPU)
        except Refusal:  # an old runtime may not load what the compiler takes
            if self.config.task != "train":
                raise
            tensors = frozen_tensors(model, [*network.parameters, *network.statistics])
            return lambda x, layout: Compiled(model, [output], tensors, Batching(layout=layout)).predict(x)[output]
        return lambda feeds, layout: run(layout.feeds(feeds))[output]


def main_output(model: ir.Model, named: Sequence[str], wants_embedding: bool) -> str:
    """Return the output that the job is about. `named` are those that the config's `loss` names."""
    ports = {port.name: port for port in map(Port.of, model.graph.outputs)}
    if len(named) > 1:
        raise Refusal("invalid_loss", f"A text job has one loss, and `loss` names {listing(named)}.", setting="loss")
    if named and named[0] not in ports:
        detail = f"`loss` names {named[0]!r}, but the model's outputs are {listing(ports)}."
        raise Refusal("unknown_output", detail, setting="loss")
    floats = [name for name, port in ports.items() if port.dtype and port.dtype.is_floating_point()]
    states = returned_states(model.graph)
    usable = list(named) or [name for name in floats if name not in states and not _SIDELINES.match(name)]
    if not usable:
        detail = f"None of the outputs {listing(map(name_of, model.graph.outputs))} holds scores or an embedding."
        raise Refusal("unknown_output", detail, upload="model")

    def rank(name: str) -> tuple[bool, ...]:
        """BERT's own `pooler_output` is no sentence embedding."""
        is_features = bool(_FEATURES.search(name))
        return is_features != wants_embedding, name not in ("logits", "sentence_embedding"), name == "pooler_output"

    return min(usable, key=rank)
