"""Whether a sweep's jobs can be compared, and by which figure. It is decided once, from what was planned for them."""

from collections.abc import Callable, Sequence
from typing import Literal

from pydantic import BaseModel

from app.schemas import MetricDefinition
from onnxfit.config.job import Config, parse_config
from onnxfit.config.loss import AMOUNT_LOSSES, terms_of
from onnxfit.store.records import Job, Json

_DEFINE_TARGETS = (
    *("target", "table", "file_column", "label_separator", "colours", "other_colours"),
    *("delimiter", "decimal", "header", "encoding"),
)
"""The keys of `data` that decide what a prediction is compared with."""
_ALSO_DEFINE_TARGETS = {
    "next_token": ("text", "max_length"),
    "word_tagging": ("text", "max_length"),
    "contrastive": ("text",),
}
"""By the kind of objective."""
_MADE_FROM_LOSS = ("loss", "perplexity")
_LOSS_SPANS_BATCH = ("contrastive", "detection", "output")


class Ranking(BaseModel):
    """It is stored with the sweep, so a new field needs a default."""

    metric: MetricDefinition | None = None
    """Its name is the key in a job's figures."""
    tie_breaker: Literal["loss", "val_loss"] | None = None
    why_not: str | None = None

    def best(self, jobs: Sequence[Job]) -> Job | None:
        return next(iter(self.ranked(jobs)), None)

    def ranked(self, jobs: Sequence[Job]) -> list[Job]:
        """Return those that have the figure, the best first. Equals keep their order."""
        metric = self.metric
        if metric is None:
            return []
        sign = -1 if metric.better == "higher" else 1

        def order(job: Job) -> tuple[float, float]:
            figures = _figures(job)
            loss = figures.get(self.tie_breaker) if self.tie_breaker else None
            return sign * figures[metric.name], float("inf") if loss is None else loss

        return sorted((job for job in jobs if _figures(job).get(metric.name) is not None), key=order)


def _figures(job: Job) -> Json:
    """Return those of the model that can be downloaded, or those of a finished evaluation."""
    if job.result:
        figures: Json = job.result["metrics"]
        return figures
    return job.metrics if job.status == "succeeded" else {}


def decide_ranking(planned: Sequence[Json]) -> Ranking:
    """`planned` has each job's record as its check gave it."""
    configs = [parse_config(record["config"]) for record in planned]
    if reason := _why_not_comparable(planned, configs):
        return Ranking(why_not=reason)
    prefix = "" if configs[0].task == "evaluate" else "val_"
    share_loss = _share_loss(configs)
    shared = [
        MetricDefinition(**definition)
        for definition in planned[0]["metric_definitions"]
        if all(definition in record["metric_definitions"] for record in planned)
    ]
    usable = [metric for metric in shared if share_loss or metric.name not in _MADE_FROM_LOSS]
    if not usable:
        return Ranking(why_not="The jobs have no figure that means the same in all of them.")
    leading = next((metric for metric in usable if metric.name != "loss"), usable[0])
    leading.name = prefix + leading.name
    return Ranking.model_validate({"metric": leading, "tie_breaker": f"{prefix}loss" if share_loss else None})


def _why_not_comparable(planned: Sequence[Json], configs: Sequence[Config]) -> str | None:
    plans = [record["plan"] for record in planned]
    task = configs[0].task
    if any(config.task != task for config in configs):
        return "The jobs have different tasks."
    if task == "predict":
        return "Predictions have no figures."
    if task != "evaluate" and not all(record["data"]["validation_rows"] for record in planned):
        return "A job has no validation rows, and figures on the training rows would favour the one that overfits."
    if len({plan["fingerprint"] for plan in plans}) > 1:
        return (
            "The jobs are measured on different rows, as they are with another `seed` or `validation_split`. "
            "With a file of validation data, those two change no row."
        )
    kinds = {plan["objective"]["kind"] for plan in plans}
    if len(kinds) > 1 or any(plan["outputs"] != plans[0]["outputs"] for plan in plans):
        return "The jobs learn different things."
    for key in (*_DEFINE_TARGETS, *_ALSO_DEFINE_TARGETS.get(kinds.pop(), ())):
        if any(getattr(config.data, key) != getattr(configs[0].data, key) for config in configs):
            return f"`data.{key}` changes the targets that the jobs are measured against."
    if _differ(configs, _named_targets) or _differ(configs, _kinds_of_target):
        return "The jobs' losses read different targets."
    return None


def _differ(configs: Sequence[Config], describe: Callable[[Config], frozenset[object]]) -> bool:
    """An empty description fits any other."""
    return len(set(filter(None, map(describe, configs)))) > 1


def _named_targets(config: Config) -> frozenset[object]:
    return frozenset((term.target, term.ignore_index, term.class_axis) for term in terms_of(config.loss))


def _kinds_of_target(config: Config) -> frozenset[object]:
    names = {term.reads_targets_like for term in terms_of(config.loss)} - {"auto"}
    return frozenset("amounts" if name in AMOUNT_LOSSES else name for name in names)


def _share_loss(configs: Sequence[Config]) -> bool:
    first = configs[0]
    if any(config.loss != first.loss for config in configs):
        return False
    spans_batch = any(term.name in _LOSS_SPANS_BATCH for term in terms_of(first.loss))
    return not spans_batch or all(config.rows_a_pass == first.rows_a_pass for config in configs)
