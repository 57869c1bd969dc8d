"""Predicts from plain text: a class, a tag for each word, an embedding, or a prompt's continuation."""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import groupby, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from onnxfit.core.arrays import Array, Arrays, Shape
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice
from onnxfit.core.progress import Progress
from onnxfit.data.records.reader import open_records
from onnxfit.data.text.cells import list_in
from onnxfit.jobs.deployed import open_rows_first
from onnxfit.jobs.generation import Generation, Generator
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.planning import plan_of
from onnxfit.jobs.predictions import Layout, Meaning, Prediction, open_writers, write_texts
from onnxfit.jobs.results import write_report
from onnxfit.jobs.run import Run
from onnxfit.model.classes import positions
from onnxfit.objectives.chances import Scale
from onnxfit.objectives.objective import Decision
from onnxfit.objectives.registry import decide
from onnxfit.objectives.request import Request
from onnxfit.objectives.text.embedding import Pooling, pooling_of, pooling_weights
from onnxfit.objectives.text.job import TextJob
from onnxfit.objectives.text.objective import column_name, tokenizer_of
from onnxfit.objectives.text.targets import meant_loss
from onnxfit.objectives.text.unlabelled import UnlabelledText
from onnxfit.training.setup import Setup

_WINDOW = 1024
"""Rows of like length share a batch, within runs of this many rows."""
_EMBEDDING, _COSINE = "embedding", "cosine"

Files = dict[str, Path]


class Details(Decided):
    layout: Layout | None = None
    pooling: Pooling = "mean"
    generation: Generation | None = None


def plan(request: Request, job: TextJob) -> Plan:
    decision = decide(request)
    objective, probe = decision.objective, decision.probe
    assert isinstance(objective, UnlabelledText)
    details = Details()
    if objective.task == "classes":
        details = Details(layout=_layout_of_scores(job, objective, decision))
    elif objective.task == "embedding":
        details = Details(layout=_layout_of_embeddings(job, objective), pooling=pooling_of(job))
    elif objective.task == "next_token":
        details = Details(generation=Generation.decide(job.model, objective, probe.batching))
    config = request.spec.config.model_copy(update={"batch_size": probe.rows, "micro_batch_size": None})
    progress = Progress(epoch=0, epochs=0, step=0, steps=math.ceil(len(decision.split.training) / probe.rows))
    return plan_of(request, decision, config, progress, [], details=details.model_dump(mode="json"))


def run(run: Run, setup: Setup, objective: UnlabelledText) -> None:
    details = Details.model_validate(run.plan.details)
    run.listener.log(f"Predicting {len(setup.training):,} rows in batches of up to {setup.config.batch_size}.")
    prediction = _Prediction(run, setup, objective)
    if details.generation:
        files = prediction.write_continuations(details.generation)
    elif details.layout:
        files = prediction.write_table(details.layout, details.pooling)
    else:
        files = prediction.write_tags()
    for notice in prediction.notices:
        run.listener.warn(notice.code, notice.detail)
    run.listener.save(files | write_report(run, {}, prediction.notices), 0)


class _Prediction:
    def __init__(self, run: Run, setup: Setup, objective: UnlabelledText) -> None:
        self._run = run
        self._setup = setup
        self._objective = objective
        self._tokenizer = tokenizer_of(setup.network)
        self._encoded = objective.encoded(objective.training, run.spec, self._tokenizer)
        self._done = 0
        self._started = time.monotonic()
        self.notices: list[Notice] = []

    def write_table(self, layout: Layout, pooling: Pooling) -> Files:
        model = self._open()

        def results_of(batch: Arrays) -> Array:
            if self._objective.task == "classes":
                return model(batch, 0)
            texts = range(len(self._objective.encoder.text_columns))
            masks = [batch[column_name(self._objective.ports.mask, text)] for text in texts]
            first, *second = (_embedding(model(batch, text), masks[text], pooling) for text in texts)
            return (first * second[0]).sum(axis=1, keepdims=True) if second else first

        ((name, shape),) = layout.shapes.items()
        total, undefined = len(self._setup.training), 0
        with ExitStack() as stack:
            writers = [stack.enter_context(closing(x)) for x in open_writers(layout, self._run.folder, total, None)]
            for rows, values in self._windows(results_of):
                results = {name: np.stack(values).reshape(-1, *shape)}
                undefined += int(layout.undefined_rows(results).sum())
                for writer in writers:
                    writer.write(rows, results)
        if undefined:
            detail = f"The model's outputs are not numbers for {undefined:,} of {total:,} rows."
            self.notices.append(Notice("outputs_not_finite", detail))
        return {writer.path.name: writer.path for writer in writers}

    def write_tags(self) -> Files:
        """A word beyond the length limit gets no tag."""
        model, objective = self._open(), self._objective
        (column,) = objective.encoder.text_columns
        records = open_records(self._run.spec.dataset, objective.training.reading).rows([column])
        path = self._run.folder / "predictions.json"

        def tagged(file: TextIO) -> Iterator[str]:
            for rows, classes in self._windows(lambda batch: model(batch, 0).argmax(axis=-1)):
                for row, by_token, record in zip(rows, classes, records, strict=False):
                    indices = by_token[self._encoded.positions.row(row)]
                    tags = [objective.class_names[i] if objective.class_names else str(i) for i in indices]
                    entry = {"row": row, "words": list_in(record, column), "tags": tags}
                    file.write(("\n" if row == 0 else ",\n") + json.dumps(entry, default=str))
                    yield " ".join(tags)

        with path.open("w") as file:
            file.write("[")
            table = write_texts(self._run.folder, tagged(file))
            file.write("\n]\n")
        return {table.name: table, path.name: path}

    def write_continuations(self, settings: Generation) -> Files:
        setup, run = self._setup, self._run
        model = setup.network.inference_model
        generator = Generator.open(model, self._objective, settings, setup.batching, run.device, run.folder)
        prompts = self._encoded.texts[0]
        lengths = prompts.lengths

        def continuations() -> Iterator[str]:
            for rows in self._window_rows():
                texts: dict[int, str] = {}
                for length, alike in groupby(sorted(rows, key=lengths.__getitem__), key=lengths.__getitem__):
                    size = self._objective.buckets.rows_a_pass(length, setup.config.batch_size)
                    while batch := list(islice(alike, size)):
                        continued = self._continued(generator, np.stack([prompts.row(row) for row in batch]))
                        texts |= zip(batch, continued, strict=True)
                        self._advance(len(batch))
                yield from map(texts.__getitem__, rows)

        path = write_texts(run.folder, continuations())
        return {path.name: path}

    def _continued(self, generator: Generator, prompts: Array) -> list[str]:
        continuations: list[list[int]] = [[] for _ in prompts]
        is_open = np.ones(len(prompts), bool)
        for tokens in islice(generator.steps(prompts), self._setup.config.max_new_tokens):
            self._run.listener.check_cancelled()
            is_open &= ~np.isin(tokens, generator.settings.stop_ids)
            for row in np.flatnonzero(is_open):
                continuations[row].append(int(tokens[row]))
            if not is_open.any():
                break
        pairs = zip(prompts.tolist(), continuations, strict=True)
        return [self._tokenizer.decode_behind(prompt, continuation) for prompt, continuation in pairs]

    def _open(self) -> Callable[[Arrays, int], Array]:
        """Return a function from a batch to the model's output for one of its texts."""
        run, setup, output = self._run, self._setup, self._objective.output
        model = open_rows_first(setup.network.inference_model, [output], setup.batching, run.device, run.folder)
        inputs = self._objective.ports.dtypes
        return lambda batch, text: model({name: batch[column_name(name, text)] for name in inputs})[output]

    def _window_rows(self) -> Iterator[range]:
        total = len(self._setup.training)
        return (range(start, min(start + _WINDOW, total)) for start in range(0, total, _WINDOW))

    def _windows(self, results_of: Callable[[Arrays], Array]) -> Iterator[tuple[range, list[Array]]]:
        """Yield runs of rows with the result of each, in the dataset's order."""
        for rows in self._window_rows():
            examples = self._setup.training.subset(np.array(rows)).in_quickest_order()
            results: list[Array] = []
            for batch, count in examples.filled_batches(self._setup.config.batch_size):
                self._run.listener.check_cancelled()
                results += list(results_of(batch)[:count])
                self._advance(count)
            yield rows, [results[position] for position in np.argsort(examples.rows)]

    def _advance(self, rows: int) -> None:
        self._done += rows
        total = len(self._setup.training)
        speed = self._done / max(time.monotonic() - self._started, 1e-9)
        seconds_left = (total - self._done) / speed
        step, steps = (math.ceil(count / self._setup.config.batch_size) for count in (self._done, total))
        self._run.listener.advanced(Progress(0, 0, step, steps, round(speed, 1), round(seconds_left, 1)))


def _embedding(output: Array, mask: Array, pooling: Pooling) -> Array:
    x = output.astype(np.float32)
    if x.ndim == 3:
        x = np.einsum("nt,nth->nh", pooling_weights(mask, pooling), x)
    return np.asarray(x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12), np.float32)


def _layout_of_scores(job: TextJob, objective: UnlabelledText, decision: Decision) -> Layout:
    output, units = objective.output, job.model.units
    ending = decision.probe.forms[output].ending
    loss = meant_loss(job)
    meaning: Meaning = "class" if units > 1 else "amounts"
    if loss == "binary_cross_entropy" or (loss == "auto" and ending == "Sigmoid"):
        meaning = "labels" if units > 1 else "binary"
    elif loss not in ("auto", "cross_entropy"):
        meaning = "amounts"
    prediction = Prediction(
        output=output,
        meaning=meaning,
        scores=None if meaning == "amounts" else output,
        class_names=objective.class_names or positions(max(2, units)),
        threshold=(Scale.SIGMOID if ending == "Sigmoid" else Scale.LOGIT).threshold,
    )
    return Layout(shapes={output: (units,)}, prediction=prediction, columns=[output], arrays=[], lists=[])


def _layout_of_embeddings(job: TextJob, objective: UnlabelledText) -> Layout:
    """Two texts a row give their cosine."""
    if len(objective.encoder.text_columns) == 1:
        shapes: dict[str, Shape] = {_EMBEDDING: (job.model.units,)}
        return Layout(shapes=shapes, prediction=None, columns=[], arrays=[_EMBEDDING], lists=[])
    prediction = Prediction(output=_COSINE, meaning="amounts", scores=None, class_names=[])
    return Layout(shapes={_COSINE: (1,)}, prediction=prediction, columns=[_COSINE], arrays=[], lists=[])
