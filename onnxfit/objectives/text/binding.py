"""The steps of deciding that all text objectives take: tokenising, the length limit, the probe and the buckets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxfit.adapters.adapter import Adapted
from onnxfit.compiler.independence import RowCheck, rounding_of
from onnxfit.config.loss import AnyLoss, LossName
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data.examples import Examples, chunks
from onnxfit.data.records.reader import decide_records, open_records
from onnxfit.data.sequences import Buckets, choose_lengths
from onnxfit.data.text.encoded import Encoded, encode_dataset
from onnxfit.data.text.encoders import Encoder, Texts
from onnxfit.model.hub import TEXT_KEY
from onnxfit.objectives.lookups import table_sizes
from onnxfit.objectives.objective import Decision, Split
from onnxfit.objectives.probing import Probe, unprovable
from onnxfit.objectives.request import Request
from onnxfit.objectives.text.job import TextJob
from onnxfit.objectives.text.objective import Source, TextObjective

_USUAL_LIMIT = 512
"""For a model whose files name none."""
_PROBE_LENGTH = 16
_VALUES_A_PASS = 2**28
"""Of a pass's forward half. Its peak is near that many floats."""
_FEWEST_TOKENS_A_PASS, _MOST_TOKENS_A_PASS = 512, 8192
_MOST_UNKNOWN = 0.1


@dataclass(frozen=True)
class Part:
    source: Source
    encoded: Encoded
    class_names: dict[str, list[str]]
    """What the file itself calls the numbers in its columns."""


@dataclass(frozen=True)
class Tokenised:
    request: Request
    job: TextJob
    encoder: Encoder
    limit: int
    only_length: int | None
    parts: list[Part]
    """The dataset, and then any validation data."""
    notices: list[Notice]
    metadata: dict[str, str]
    """What the result must remember, to be fed alike in a later job."""

    @classmethod
    def of(cls, request: Request, job: TextJob, encoder: Encoder) -> "Tokenised":
        model = job.model
        given = request.spec.config.data.max_length
        known = model.only_length or model.settings.max_length
        reads_padding = not model.ignores_padding()
        padded_length = (given or model.settings.padded_length) if reads_padding else None
        limit = padded_length or given or known or _USUAL_LIMIT
        parts = _parts(request, job, encoder, limit)
        longest = padded_length or _longest(parts)
        if longest > (known or 0) and not model.runs_at(longest):
            limit = model.only_length or model.longest_below(longest)
            if given:
                detail = f"`data.max_length` is {given:,}, but the model takes at most {limit:,} tokens."
                remedy = Remedy.setting(f"Cut texts at {limit:,}", "data.max_length", limit)
                raise Refusal("invalid_config", detail, remedies=[remedy], setting="data.max_length")
            parts = _parts(request, job, encoder, limit)
        _check_ids(job, parts)

        notices = [*job.notices, *job.columns.notices]
        notices += job.columns.unused([*encoder.text_columns, *encoder.target_columns])
        if isinstance(encoder, Texts):  # a prompt's context or completion may well be empty
            notices += job.columns.empty(encoder.text_columns)
        notices += [notice for part in parts for notice in _remarks(job, part, limit)]
        only_length = model.only_length or (_longest(parts) if model.has_constant_positions else None)
        metadata = {}
        if reads_padding:
            only_length = limit if padded_length else _longest(parts)
            metadata[TEXT_KEY] = model.settings.model_copy(update={"padded_length": only_length}).model_dump_json()
            detail = (
                f"The model's outputs depend on the padding, so every row is padded to {only_length} tokens with the "
                f"id {model.ports.pad_id}. Pad them so wherever you run it. `data.max_length` sets another length."
            )
            notices.append(Notice("padding_matters", detail))
        model.close()
        return cls(request, job, encoder, limit, only_length, parts, notices, metadata)

    @property
    def probed_rows(self) -> Examples:
        """The starts of the dataset's first texts, as the model's inputs."""
        encoded, ports = self.parts[0].encoded, self.job.model.ports
        width = self.only_length or min(_PROBE_LENGTH, int(encoded.texts[0].lengths.max()))
        columns = ports.columns(encoded.texts[0], encoded.types, width)
        return Examples({name: columns[name] for name in ports.dtypes}, np.arange(encoded.facts.rows))

    def probe(self, adapted: Adapted, output: str) -> Probe:
        network, inputs = adapted.network, self.probed_rows
        outputs = self.request.outputs_with([output])
        check = RowCheck(
            layout=self.job.model.layout(inputs.columns[self.job.model.ports.ids].row_shape[0]),
            by_design=unprovable(network, outputs),
            rounding=rounding_of(network.inference_model),
        )
        rows = min(self.request.spec.config.rows_a_pass, len(inputs))
        probe = self.request.prober(network, outputs, inputs, rows, check)
        return replace(probe, notices=[*probe.notices, *self.request.confirm_repairs(inputs, probe)])

    def decision(
        self,
        kind: type[TextObjective],
        adapted: Adapted,
        probe: Probe,
        loss: LossName,
        *,
        class_indices: Sequence[Sequence[int]] = ((), ()),
        notices: Sequence[Notice] = (),
        metadata: dict[str, str] | None = None,
        **fields: Any,
    ) -> Decision:
        """`class_indices` has a list for each part, and `fields` are the objective's own."""
        request, model = self.request, self.job.model
        config = request.spec.config
        pairs = zip(self.parts, class_indices, strict=False)
        sources = [part.source.model_copy(update={"class_indices": list(indices)}) for part, indices in pairs]
        output = next(iter(probe.forms))
        draft = kind(
            output=output,
            ports=model.ports,
            encoder=self.encoder,
            max_length=self.limit,
            only_length=self.only_length,
            buckets=Buckets(lengths=[self.only_length or _longest(self.parts)]),
            training=sources[0],
            validation=sources[1] if len(sources) > 1 else None,
            validation_split=config.validation_split if request.trains else 0,
            split_seed=config.seed,
            **fields,
        )
        buckets = self._buckets(draft, draft.split(request.spec, model.tokenizer), probe)
        objective = draft.model_copy(update={"buckets": buckets})
        split = objective.split(request.spec, model.tokenizer)
        data = self._describe(objective, fields.get("class_names"))
        remarks = [*self.notices, *probe.notices, *notices]
        resolved = _resolved(config.loss, output, loss, self.job)
        metadata = self.metadata | (metadata or {})
        return Decision(objective, adapted, list(probe.forms), probe, split, resolved, data, metadata, remarks)

    def _buckets(self, draft: TextObjective, split: Split, probe: Probe) -> Buckets:
        config = self.request.spec.config
        may_split = draft.has_own_rows() and not (config.micro_batch_size or probe.batching.only_rows)
        tokens_a_pass = self._tokens_a_pass(probe) if may_split else None
        if self.only_length:
            return Buckets(lengths=[self.only_length], tokens_a_pass=tokens_a_pass)

        lengths = self.parts[0].encoded.lengths[split.training.rows]
        is_grouped = config.shuffle or not self.request.trains
        size = min(config.batch_size, len(lengths))
        needed = np.maximum.reduceat(np.sort(lengths) if is_grouped else lengths, np.arange(0, len(lengths), size))
        chosen = choose_lengths(needed, size * config.epochs * len(self.parts[0].encoded.texts), int(lengths.max()))
        return Buckets(lengths=sorted({*chosen, _longest(self.parts)}), tokens_a_pass=tokens_a_pass)

    def _tokens_a_pass(self, probe: Probe) -> int:
        """Keep a pass's memory bounded, however long a batch's rows are. A loss holds a few copies of the output."""
        tokens = probe.rows * self.probed_rows.columns[self.job.model.ports.ids].row_shape[0]
        inner = sum(math.prod(shape) for shape in probe.shapes.values() if shape[:1] in ((probe.rows,), (tokens,)))
        outputs = sum(math.prod(form.shape or ()) for form in probe.forms.values())
        return int(
            np.clip(_VALUES_A_PASS * tokens // (inner + 4 * outputs), _FEWEST_TOKENS_A_PASS, _MOST_TOKENS_A_PASS)
        )

    def _describe(self, objective: TextObjective, class_names: list[str] | None) -> dict[str, Any]:
        encoder, encoded = self.encoder, self.parts[0].encoded
        source = ", ".join(encoder.text_columns)
        return {
            "format": self.job.reading.format,
            "inputs": {objective.ports.ids: {"source": source, "shape": [objective.buckets.lengths[-1]]}},
            "targets": {objective.output: ", ".join(encoder.target_columns)} if encoder.target_columns else {},
            "class_names": class_names,
            "table": None,
            "text": {
                "columns": encoder.text_columns,
                "max_length": self.limit,
                "truncated_rows": sum(part.encoded.facts.cut for part in self.parts),
                "mean_tokens": round(float(encoded.lengths.mean()), 1),
                "buckets": objective.buckets.lengths,
            },
        }


def _resolved(given: AnyLoss, output: str, name: LossName, job: TextJob) -> AnyLoss:
    return name if isinstance(given, str) else {output: job.loss.model_copy(update={"name": name})}


def _parts(request: Request, job: TextJob, encoder: Encoder, limit: int) -> list[Part]:
    spec, tokenizer = request.spec, job.model.tokenizer
    encoded = encode_dataset(spec.dataset, job.reading, encoder, tokenizer, limit)
    class_names = open_records(spec.dataset, job.reading).class_names
    parts = [Part(Source(upload="dataset", reading=job.reading), encoded, class_names)]
    if spec.validation is None:
        return parts
    try:
        reading, _ = decide_records(spec.validation, spec.config.data)
        records = open_records(spec.validation, reading)
        wanted = [*encoder.text_columns, *encoder.target_columns]
        if missing := [column for column in wanted if column not in records.columns]:
            raise Refusal(
                "missing_input", f"It has the columns {listing(records.columns)}, and not {listing(missing)}."
            )
        encoded = encode_dataset(spec.validation, reading, encoder, tokenizer, limit)
    except Refusal as refusal:
        raise refusal.reworded(f"In the validation data: {refusal.detail}", "validation") from refusal
    return [*parts, Part(Source(upload="validation", reading=reading), encoded, records.class_names)]


def _longest(parts: list[Part]) -> int:
    return max(int(part.encoded.lengths.max()) for part in parts)


def _check_ids(job: TextJob, parts: list[Part]) -> None:
    """An id beyond a table would stop the job halfway."""
    ports = job.model.ports
    sizes = table_sizes(job.model.network.inference_model)
    for encoded in (part.encoded for part in parts):
        fed = [(ports.ids, tokens) for tokens in (*encoded.texts, encoded.next_tokens)] + [(ports.types, encoded.types)]
        for name, tokens in fed:
            highest = int(tokens.values.max(initial=0))
            if name in sizes and highest >= sizes[name]:
                detail = f"The tokenizer gives {name!r} the id {highest}, but the model's table has {sizes[name]} rows."
                raise Refusal("invalid_tokenizer", f"{detail} Upload the model's own tokenizer.", upload="model")


def _remarks(job: TextJob, part: Part, limit: int) -> list[Notice]:
    facts = part.encoded.facts
    rows = "validation rows" if part.source.upload == "validation" else "rows"
    notices = []
    if facts.cut:
        detail = f"{facts.cut:,} of {facts.rows:,} {rows} are cut at {limit:,} tokens, the first in {facts.first_cut}."
        notices.append(Notice("texts_truncated", detail))
    unknown_id = job.model.tokenizer.unknown_id
    tokens = part.encoded.texts[0].values
    unknown = sum(int((chunk == unknown_id).sum()) for _, chunk in chunks(tokens)) / len(tokens)
    if unknown > _MOST_UNKNOWN:
        detail = f"The tokenizer does not know {unknown:.0%} of the tokens in the {rows}."
        notices.append(Notice("unknown_tokens", f"{detail} The model may be made for another language or script."))
    return notices
