"""Continues prompts greedily, with the model's own cache where a probe shows that it gives the same."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.forward import Batching
from onnxfit.compiler.independence import rounding_of
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal
from onnxfit.data.text.tokenizer import Tokens
from onnxfit.model.edit import name_of
from onnxfit.model.flow import data_inputs
from onnxfit.model.inference import open_model
from onnxfit.model.reference import TOLERANCE, relative_error
from onnxfit.model.states import CACHE_SWITCH, is_cache, returned_states
from onnxfit.objectives.text.model import TextModel
from onnxfit.objectives.text.objective import TextObjective
from onnxfit.objectives.text.ports import CACHE_POSITION
from onnxfit.runtime.sessions import CPU, Device

_PROBE_TOKENS = 4


class Generation(Decided):
    most_tokens: int
    """Of a prompt with its continuation, as far as the model reads them."""
    stop_ids: list[int]
    only_length: int | None
    caches: dict[str, str] = {}
    """The output that each cache input takes in the next call."""

    @classmethod
    def decide(cls, model: TextModel, objective: TextObjective, batching: Batching) -> "Generation":
        wanted = objective.buckets.lengths[-1] + model.config.max_new_tokens
        most = model.only_length or model.settings.max_length
        if most is None:
            most = wanted if model.runs_at(wanted) else model.longest_below(wanted)
        model.close()
        ends = [*model.settings.eos_token_ids, model.end_of_text]
        stop_ids = sorted({end for end in ends if end is not None})
        plain = cls(most_tokens=most, stop_ids=stop_ids, only_length=model.only_length)

        network = model.network.inference_model
        inputs = [name_of(value) for value in data_inputs(network.graph) if is_cache(value)]
        outputs = returned_states(network.graph)
        if not inputs or len(inputs) != len(outputs) or model.only_length:
            return plain
        cached = plain.model_copy(update={"caches": dict(zip(inputs, outputs, strict=True))})
        with suppress(Refusal):
            generator = Generator.open(network, objective, cached, batching, CPU)
            if generator.cache_works(model.made_up(_PROBE_TOKENS), max(TOLERANCE, 10 * rounding_of(network))):
                return cached
        return plain


@dataclass(frozen=True)
class Generator:
    run: Callable[[Arrays], Arrays]
    objective: TextObjective
    settings: Generation
    batching: Batching

    @classmethod
    def open(
        cls,
        model: ir.Model,
        objective: TextObjective,
        settings: Generation,
        batching: Batching,
        device: Device,
        scratch: Path | None = None,
    ) -> "Generator":
        run = open_model(model, [objective.output, *settings.caches.values()], device, scratch)
        return cls(run, objective, settings, batching)

    def steps(self, prompts: Array) -> Iterator[Array]:
        """Yield each row's next token, while the model has room. The prompts have one length, so none is padded."""
        tokens = self._filled(prompts)
        results = None
        while tokens.shape[1] <= self.settings.most_tokens:
            logits, results = self._last_logits(tokens, results)
            tokens = np.column_stack([tokens, logits.argmax(axis=-1)])
            yield tokens[: len(prompts), -1]

    def cache_works(self, sample: Tokens, tolerance: float) -> bool:
        tokens = self._filled(np.array([sample]))
        _, earlier = self._last_logits(tokens[:, :-1], None)
        return relative_error(self._last_logits(tokens, earlier)[0], self._last_logits(tokens, None)[0]) <= tolerance

    def _filled(self, prompts: Array) -> Array:
        return np.asarray(prompts[np.arange(self.batching.only_rows or len(prompts)) % len(prompts)])

    def _last_logits(self, tokens: Array, earlier: Arrays | None) -> tuple[Array, Arrays]:
        """`earlier` are the results for all but the last token."""
        ports, length = self.objective.ports, tokens.shape[1]
        width = self.settings.only_length or length
        feeds = self.batching.layout.feeds(ports.feeds(tokens.tolist(), width)) | {CACHE_POSITION: np.arange(width)}
        position = length - 1
        if earlier and self.settings.caches:
            by_token = [name for name in (*ports.dtypes, CACHE_POSITION) if name != ports.mask]
            feeds |= {name: feeds[name][..., -1:] for name in by_token}
            feeds |= {name: earlier[output] for name, output in self.settings.caches.items()}
            if CACHE_SWITCH in feeds:
                feeds[CACHE_SWITCH] = np.ones_like(feeds[CACHE_SWITCH])
            position = 0
        results = self.run(feeds)
        return results.pop(self.objective.output)[:, position], results
