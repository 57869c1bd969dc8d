"""The job that writes a model's outputs for every row of a dataset. It needs no labels."""

import math
import re
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.scores import behind_zipmap
from onnxfit.config.job import Config
from onnxfit.config.loss import EITHER_ACTIVATION, plain_loss, terms_of
from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.jobs import predict_boxes, predict_text
from onnxfit.jobs.choice import find_choice
from onnxfit.jobs.deployed import open_rows_first, probe_deployed, progress_over, reported_batches, with_row_axis
from onnxfit.jobs.pictures import Gallery
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.planning import plan_of, refuse_new_head
from onnxfit.jobs.predict_pictures import annotator
from onnxfit.jobs.predictions import Layout, Meaning, Prediction, open_writers
from onnxfit.jobs.results import write_report
from onnxfit.jobs.run import Run
from onnxfit.model.network import Network
from onnxfit.objectives.chances import Scale, scale_of
from onnxfit.objectives.detection.objective import Detection
from onnxfit.objectives.objective import Decision
from onnxfit.objectives.probing import OutputForm
from onnxfit.objectives.provenance import trained_losses
from onnxfit.objectives.registry import decide
from onnxfit.objectives.request import Request
from onnxfit.objectives.text.unlabelled import UnlabelledText

MAX_COLUMNS = 16_000
"""A spreadsheet opens few more. Outputs beyond them go into predictions.npz."""
_SCORES_NAME = re.compile("logit|prob|score", re.IGNORECASE)


def plan(spec: JobSpec, network: Network) -> Plan:
    refuse_new_head(spec.config)
    if spec.validation:
        detail = "`predict` takes one dataset. Leave the validation data out, or predict it in a job of its own."
        raise Refusal("invalid_config", detail, upload="validation")
    adapted = Adapted(network)
    if scores := behind_zipmap(network.model):
        adapted = adapted.then(scores)
        spec = replace(spec, config=scores.renamed_in(spec.config, adapted.network.model))
    request = Request(spec, adapted, probe_deployed, needs_labels=False, as_deployed=True, every_row=True)
    if request.text:
        return predict_text.plan(request, request.text)
    if request.detector:
        return predict_boxes.plan(request)
    decision = decide(request)

    probe = decision.probe
    layout, notices = _layout(request, decision)
    config = spec.config.model_copy(update={"batch_size": probe.rows, "micro_batch_size": None})
    progress = progress_over(decision.split.training, probe.rows)
    return plan_of(request, decision, config, progress, notices, details=layout.model_dump(mode="json"))


def run(run: Run) -> None:
    setup = run.plan.open(run.spec)
    if isinstance(setup.objective, UnlabelledText):
        predict_text.run(run, setup, setup.objective)
        return
    if isinstance(setup.objective, Detection):
        predict_boxes.run(run, setup, setup.objective)
        return
    layout = Layout.model_validate(run.plan.details)
    total = len(setup.training)
    size = setup.config.batch_size
    model = open_rows_first(setup.network.inference_model, layout.outputs, setup.batching, run.device, run.folder)

    run.listener.log(f"Predicting {total:,} rows in batches of {size}.")
    done = undefined = 0
    gallery = Gallery(run, setup.training, "rows")
    annotate = annotator(layout, run.plan.data.get("class_names"))
    with ExitStack() as stack:
        writers = [stack.enter_context(closing(x)) for x in open_writers(layout, run.folder, total, setup.row_names)]
        for batch, rows in reported_batches(setup.training, size, run.listener):
            results = model(batch)
            results |= {name: with_row_axis(results[name], size)[:rows] for name in layout.shapes}
            layout.check(results)
            undefined += int(layout.undefined_rows(results).sum())
            for writer in writers:
                writer.write(range(done, done + rows), results)
            if annotate:
                gallery.add_unlabelled(partial(annotate, results), rows)
            done += rows

    notices = []
    if undefined:
        detail = f"The model's outputs are not numbers for {undefined:,} of {total:,} rows. Check the inputs' scale."
        notices.append(Notice("outputs_not_finite", detail))
        run.listener.warn("outputs_not_finite", detail)
    files = {writer.path.name: writer.path for writer in writers}
    run.listener.save(files | write_report(run, {}, notices) | gallery.write(), 0)


def _layout(request: Request, decision: Decision) -> tuple[Layout, list[Notice]]:
    """Put each output where it fits: in the table, among the arrays, or in JSON if its shape varies."""
    probe = decision.probe
    shapes = {name: form.shape[1:] for name, form in probe.forms.items() if form.shape and form.shape[0] == probe.rows}
    others = [name for name in probe.forms if name not in shapes]
    notices = []
    if others and probe.rows > 1:
        detail = f"The outputs {listing(others)} do not have one part for each of the model's {probe.rows} rows"
        if not shapes:
            raise Refusal("shape_mismatch", f"{detail}. Export it for one row, or for any number.", upload="model")
        notices.append(Notice("outputs_unused", f"{detail}, so they are left out."))
        others = []

    vectors = [name for name, shape in shapes.items() if math.prod(shape) == max(shape, default=1) > 0]
    columns = []
    room = MAX_COLUMNS
    for name in vectors:
        if math.prod(shapes[name]) <= room:
            columns.append(name)
            room -= math.prod(shapes[name])
    texts = [name for name in shapes if name not in columns and probe.results[name].dtype.kind == "O"]
    prediction, remarks = _prediction(request, decision, vectors)
    layout = Layout(
        shapes=shapes,
        prediction=prediction,
        columns=columns,
        arrays=[name for name in shapes if name not in (*columns, *texts)],
        lists=[*texts, *others],
    )
    return layout, notices + remarks


def _prediction(request: Request, decision: Decision, vectors: list[str]) -> tuple[Prediction | None, list[Notice]]:
    """Choose the output that `prediction` comes from, and what its values mean."""
    config = request.spec.config
    probe = decision.probe
    names = request.needs.class_names
    if isinstance(config.loss, dict) and (unknown := [name for name in config.loss if name not in probe.forms]):
        detail = f"`loss` names {listing(unknown)}, but the model's outputs are {listing(probe.forms)}."
        raise Refusal("unknown_output", detail, setting="loss")
    named = list(config.loss) if isinstance(config.loss, dict) else list(trained_losses(request.network.model))

    choice = find_choice(decision)
    if choice and (not named or choice.scores in named or choice.label in named):
        own = choice.table or [str(index) for index in range(len(names or ()))]
        renamed = dict(zip(own, names, strict=True)) if names and len(names) == len(own) else {}
        class_names = list(renamed.values()) or own
        prediction = Prediction(
            output=choice.label, meaning="label", scores=choice.scores, class_names=class_names, renamed=renamed
        )
        return prediction, []

    scores = [name for name in vectors if probe.results[name].dtype.kind == "f" or _is_quantised(probe.results[name])]
    if not scores:
        return None, []
    likely = [name for name in scores if _SCORES_NAME.search(name)]
    output = next((name for name in scores if name in named), [*likely, *scores][0])
    form = probe.forms[output]
    units = probe.results[output][:1].size
    classes = max(2, units)
    if names and len(names) != classes:
        if config.data.classes:
            detail = f"`data.classes` lists {len(names)} classes, but output {output!r} tells {classes} apart."
            raise Refusal("invalid_config", detail, setting="data.classes")
        names = None

    loss = _loss_of(output, config, request.network.model, may_be_binary=units == 1 or form.ending == "Sigmoid")
    is_float = probe.results[output].dtype.kind == "f"
    scale = scale_of(request.network, output, probe, decision.split.training) if is_float else Scale.LOGIT
    meaning = _meaning(loss, form, scale, units, has_names=bool(names))
    notices = []
    if meaning == "class" and not (loss or names or "Softmax" in form.ending):
        detail = f"`prediction` is the index of the highest of {output!r}. If it holds amounts, set `loss` to `mse`."
        notices.append(Notice("prediction_guessed", detail))
    elif len(scores) > 1 and output not in named:
        detail = f"`prediction` comes from {output!r}, one of {listing(scores)}. For another, name it in `loss`."
        notices.append(Notice("prediction_guessed", detail))
    prediction = Prediction(
        output=output,
        meaning=meaning,
        scores=None if meaning == "amounts" else output,
        class_names=names or [str(index) for index in range(classes)],
        threshold=scale.threshold,
    )
    return prediction, notices


def _meaning(loss: str | None, form: OutputForm, scale: Scale, units: int, has_names: bool) -> Meaning:
    if loss == "binary_cross_entropy" or (loss is None and form.ending == "Sigmoid"):
        return "binary" if units == 1 else "labels"
    if loss not in (None, "cross_entropy") or (loss is None and form.ending == "Regressor"):
        return "amounts"
    if units > 1:
        return "class"
    is_a_chance = loss is None and scale is Scale.CHANCE and form.ending != "Clip"  # amounts are clipped too
    return "binary" if has_names or is_a_chance else "amounts"


def _loss_of(output: str, config: Config, model: ir.Model, may_be_binary: bool) -> str | None:
    """Return the plain loss that the config means for the output, or else the one that the model was trained with."""
    terms = terms_of(config.loss, output)
    name = plain_loss(terms).name
    loss = trained_losses(model).get(output) if name == "auto" else name
    if loss is None and any(term.name in EITHER_ACTIVATION for term in terms):
        return "binary_cross_entropy" if may_be_binary else "cross_entropy"
    return loss


def _is_quantised(result: Array) -> bool:
    return result.dtype in (np.int8, np.uint8) and result[:1].size > 1
