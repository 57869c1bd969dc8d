"""Judges a job's result: whether it is worse than the model that came in, and whether its statistics are to blame."""

import math
from dataclasses import replace

from onnxfit.compiler.optimizers import optimizer_for
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Notice, Remedy, listing
from onnxfit.objectives.detection.objective import Detection
from onnxfit.objectives.detection.verdict import finds_little
from onnxfit.objectives.metrics import LOSS, Evaluation, Metric, leading_metric
from onnxfit.training.evaluation import Evaluator
from onnxfit.training.recalibration import Recalibration
from onnxfit.training.resume import History
from onnxfit.training.schedule import slower_rate
from onnxfit.training.setup import Setup

Figures = dict[str, float]

_AMOUNT_NOISE = 0.01
_LOSS_NOISE = 0.05
"""The shares of itself by which a figure may move without a word."""
_OUTWEIGHING_LOSS = 0.5
"""The share by which the loss must rise to outweigh one more row that is right."""
_MOST_COUNTED_LABELS = 150
"""The labels of one row go together, so a move by under 1% of them may still be chance."""
_PROBE_ROWS = 256
_SUSPICIOUS_GAP = 0.25
"""The share by which the model's loss must exceed the training loss before its statistics are probed."""
_STALE_SHARE = 0.2
"""The share of the loss that fresh statistics must take away."""
_NEGLIGIBLE_LOSS = 0.02
_STRONG_PULL = 0.3
"""A weight times its decay. At 1, the decay takes away as much as a step can add."""
_NOTICEABLE_DECAY = 0.1
"""The share of a weight that the whole job's decay must take away, roughly."""


def judge_training(
    recalibration: Recalibration, evaluator: Evaluator, tensors: Arrays, history: History, result: Evaluation
) -> list[Notice]:
    setup = recalibration.setup
    worse = worse_than_baseline(setup, Evaluation(**history.baseline or {}), result)
    if history.returned_epoch == 0:
        return [*worse, _not_improved(setup)]
    training_loss = history.epochs[(history.returned_epoch or len(history.epochs)) - 1]["loss"]
    stale = _stale_statistics(recalibration, evaluator, tensors, training_loss, result)
    if stale:  # the rate is then not to blame
        worse = [replace(notice, remedies=()) for notice in worse]
    blind = finds_little(result, setup.steps) if isinstance(setup.objective, Detection) and not worse else []
    return [*worse, *stale, *blind, *_held_back_by_decay(setup, tensors)]


def worse_than_baseline(setup: Setup, before: Evaluation, after: Evaluation) -> list[Notice]:
    metrics = setup.objective.metrics()
    old, new = before.headline(metrics), after.headline(metrics)
    leading = leading_metric(metrics, old.keys() & new.keys())
    if not _is_worse(leading, old, new, _cases(after)):
        return []

    changes = _change(LOSS, old, new)
    if leading and _gain(leading, old, new, noise=0) < 0:
        changes = f"{_change(leading, old, new)}, and {changes}"
    elif leading:
        changes = f"{changes}, although {_change(leading, old, new)}"
    rows = f"{after.rows:,} {'validation' if setup.validation else 'training'} {'row' if after.rows == 1 else 'rows'}"
    detail = f"The result is worse than the model that the job started from. On {rows}, {changes}."
    return [Notice("worse_than_baseline", detail, _gentler(setup), about="result")]


def _cases(evaluation: Evaluation) -> int:
    """Return the rows, or more if a row has many labels. A few percent of one image's pixels are no chance."""
    first = next(iter(evaluation.outputs.values()), {})
    labels = sum(figures["support"] for figures in first.get("classes", ()))
    return max(evaluation.rows, min(labels, _MOST_COUNTED_LABELS))


def _change(metric: Metric, old: Figures, new: Figures) -> str:
    return f"{metric.label.lower()} went from {metric.show(old[metric.name])} to {metric.show(new[metric.name])}"


def _held_back_by_decay(setup: Setup, tensors: Arrays) -> list[Notice]:
    """Adaptive steps do not grow with the gradient, so the decay keeps every weight below 1 / weight_decay."""
    optimizer = setup.config.optimizer
    decay = optimizer.weight_decay or 0
    is_noticeable = max(optimizer.rates) * decay * setup.steps >= _NOTICEABLE_DECAY
    if not (is_noticeable and optimizer_for(optimizer).is_adaptive):
        return []
    sizes = {name: max(tensors[name].max(initial=0), -tensors[name].min(initial=0)) for name in setup.trained}
    held = [name for name, size in sizes.items() if size * decay > _STRONG_PULL]
    if not held:
        return []
    detail = (
        f"Weight decay held {listing(held)} back. They reach {max(sizes.values()):.3g}, and with an "
        f"`optimizer.weight_decay` of {decay:g}, the optimizer pulls every weight below {1 / decay:g}."
    )
    remedy = Remedy.setting("Train without weight decay", "optimizer.weight_decay", 0)
    return [Notice("held_back_by_decay", detail, (remedy,), about="result")]


def _not_improved(setup: Setup) -> Notice:
    detail = "No epoch had a lower validation loss than the starting model, so model.onnx has the starting weights."
    return Notice("not_improved", detail, _gentler(setup), about="result")


def _stale_statistics(
    recalibration: Recalibration, evaluator: Evaluator, tensors: Arrays, training_loss: float, result: Evaluation
) -> list[Notice]:
    """Overfitting opens the same gap to the training loss, so fresh statistics are tried on a sample."""
    setup = recalibration.setup
    has_gap = result.loss - training_loss > _SUSPICIOUS_GAP * abs(training_loss)
    if not (has_gap and setup.updating) or setup.config.batchnorm.recalibrate_after:
        return []

    seed = setup.config.seed
    fresh = recalibration.measure(tensors, setup.updating, setup.training.sample(_PROBE_ROWS, seed), from_batch=True)
    sample = evaluator.examples.sample(_PROBE_ROWS, seed)
    stale_loss = evaluator.of_tensors(tensors, sample).loss if len(sample) < result.rows else result.loss
    fresh_loss = evaluator.of_tensors(tensors | fresh, sample).loss
    has_classes = any(metric.format == "percent" for metric in setup.objective.metrics())
    floor = _NEGLIGIBLE_LOSS if has_classes else 0  # other losses have the data's own unit
    if not stale_loss - fresh_loss > max(_STALE_SHARE * abs(stale_loss), floor):
        return []

    detail = (
        f"The model's loss is {result.loss:.3g}, against {training_loss:.3g} in training, because its "
        f"BatchNormalization statistics lag behind its weights. Fresh ones take it from {stale_loss:.3g} to "
        f"{fresh_loss:.3g} on {len(sample):,} rows. Run `task: recalibrate` on model.onnx, or train again with "
        "`batchnorm.recalibrate_after`."
    )
    remedy = Remedy.setting("Recalibrate after training", "batchnorm.recalibrate_after", True)
    return [Notice("statistics_stale", detail, (remedy,), about="result")]


def _is_worse(leading: Metric | None, old: Figures, new: Figures, cases: int) -> bool:
    """The first clear change decides: of the leading metric, of the loss, or of one case's class."""
    loss_noise = (_LOSS_NOISE if leading else _AMOUNT_NOISE) * abs(old[LOSS.name])
    loss_gain = _gain(LOSS, old, new, loss_noise)
    if leading is None:
        gains = [loss_gain]
    elif leading.format == "percent":
        one_case = _gain(leading, old, new, noise=0.5 / cases)
        if one_case > 0:
            loss_noise = _OUTWEIGHING_LOSS * abs(old[LOSS.name])
        loss_gain = _gain(LOSS, old, new, max(loss_noise, _NEGLIGIBLE_LOSS))
        gains = [_gain(leading, old, new, noise=1.5 / cases), loss_gain, one_case]
    else:
        gains = [_gain(leading, old, new, noise=_AMOUNT_NOISE * abs(old[leading.name])), loss_gain]
    return next(filter(None, gains), 0) < 0


def _gain(metric: Metric, old: Figures, new: Figures, noise: float) -> float:
    """Return by how much the figure got better, or 0 if that is within the noise."""
    before, after = old[metric.name], new[metric.name]
    if not math.isfinite(before) or abs(after - before) <= noise:
        return 0
    if math.isnan(after):
        return -math.inf
    return after - before if metric.better == "higher" else before - after


def _gentler(setup: Setup) -> tuple[Remedy, ...]:
    config = setup.config
    if config.task != "train":
        return ()
    remedies = [slower_rate(config)]
    if setup.validation and not config.early_stopping:
        remedies.append(Remedy.setting("Keep the best epoch", "early_stopping.patience", 3))
    return tuple(remedies)
