"""A grid's points, and which of their jobs can be compared."""

import pytest

from app.ranking import decide_ranking
from onnxfit.config.grid import grid_points
from onnxfit.config.job import parse_config
from onnxfit.core.errors import Refusal, Remedy
from onnxfit.jobs.kinds import plan_job
from onnxfit.store.records import Job
from tests.support import linear, mlp, mlp_data, normal, refused, spec_of


@pytest.mark.parametrize(
    ("base", "grid", "config"),
    [
        ({"optimizer": "sgd"}, {"optimizer.lr": [1]}, {"optimizer": {"name": "sgd", "lr": 1}}),
        ({"optimizer": {"lr": 1}}, {"optimizer": ["sgd"]}, {"optimizer": {"name": "sgd", "lr": 1}}),
        ({}, {"optimizer.lr": [1], "optimizer": [{"lr": 2, "eps": 1}]}, {"optimizer": {"lr": 1, "eps": 1}}),
        ({"loss": "huber"}, {"loss.delta": [2]}, {"loss": {"name": "huber", "delta": 2}}),
        ({"lora": True}, {"lora.rank": [2]}, {"lora": {"rank": 2}}),
        ({"lora": {"rank": 2}}, {"lora": [True]}, {"lora": {"rank": 2}}),
        ({"lora": {"rank": 2}}, {"lora": [False]}, {}),
        ({"early_stopping": {}}, {"early_stopping": [None]}, {}),
        ({"data": {"augment": ["flip"]}}, {"data.augment.colour": [True]}, {"data": {"augment": ["flip", "colour"]}}),
        ({"freeze": ["a"]}, {"freeze": [["b"]]}, {"freeze": ["b"]}),
    ],
)
def test_a_value_joins_the_config_however_that_is_written(base, grid, config):
    assert [point.config for point in grid_points(base, grid)] == [parse_config(config)]


def test_the_last_key_changes_fastest():
    labels = [point.label for point in grid_points({}, {"seed": [1, 2], "schedule": ["linear", "cosine"]})]
    assert labels[:3] == ["seed=1, schedule=linear", "seed=1, schedule=cosine", "seed=2, schedule=linear"]


@pytest.mark.parametrize(
    ("grid", "code", "words"),
    [
        ({}, "invalid_grid", "empty"),
        ({"seed": []}, "invalid_grid", "no value"),
        ({"optimizer.": [1]}, "invalid_grid", "names no setting"),
        ({"seed": [1, 1]}, "invalid_grid", "seed=1 twice"),
        ({"lora": [False, None]}, "invalid_grid", "the same job"),
        ({"epochs.more": [1]}, "invalid_grid", "`epochs` has no keys"),
        (dict.fromkeys(map(str, range(9999)), (1, 2, 3)), "invalid_grid", "may have 64"),
        ({"optimizer": [{"lr": float("nan")}], "optimizer.lr": [1]}, "invalid_grid", "finite"),
        ({"lr": [1]}, "invalid_config", "optimizer.lr"),
    ],
)
def test_a_grid_that_cannot_be_meant_is_refused(grid, code, words):
    with refused(code, words):
        grid_points({"epochs": 1}, grid)


def test_a_remedy_that_the_grid_would_overrule_is_left_out():
    remedies = [Remedy.setting("Slower", "optimizer.lr", 0.1), Remedy.setting("SGD", "optimizer.name", "sgd")]
    (point,) = grid_points({}, {"optimizer.lr": [1]})
    assert point.blamed(Refusal("code", "detail", remedies=remedies)).remedies == remedies[1:]


def ranking_of(folder, grid, validation=None, model=None, data=None, **config):
    model, data = model or mlp(), data or mlp_data(40)
    configs = [point.config.model_dump() for point in grid_points({"optimizer": {"lr": 0.1}} | config, grid)]
    return decide_ranking([plan_job(spec_of(folder, model, data, each, validation)).record() for each in configs])


@pytest.mark.parametrize(
    ("grid", "options", "metric", "tie_breaker"),
    [
        ({"batch_size": [4, 8]}, {}, "val_accuracy", "val_loss"),
        ({"seed": [1, 2]}, {"validation": mlp_data(9)}, "val_accuracy", "val_loss"),
        ({"loss.label_smoothing": [0, 0.1]}, {}, "val_accuracy", None),
        ({"loss": ["cross_entropy", "focal"]}, {}, "val_accuracy", None),
        ({"data.divide_by": [1, 2]}, {"task": "evaluate"}, "accuracy", "loss"),
        (
            {"loss": ["mse", "l1"]},
            {"model": linear(), "data": {"x": normal(40, 4), "y": normal(40, 3)}},
            "val_mean_absolute_error",
            None,
        ),
    ],
)
def test_jobs_are_ranked_by_what_they_share(tmp_path, grid, options, metric, tie_breaker):
    ranking = ranking_of(tmp_path, grid, **options)
    assert (ranking.metric.name, ranking.tie_breaker, ranking.why_not) == (metric, tie_breaker, None)


@pytest.mark.parametrize(
    ("grid", "options", "words"),
    [
        ({"validation_split": [0.1, 0.2]}, {}, "different rows"),
        ({"epochs": [1, 2]}, {"validation_split": 0}, "no validation rows"),
        ({"task": ["train", "evaluate"]}, {}, "different tasks"),
        ({"batch_size": [4, 8]}, {"task": "predict"}, "no figures"),
        ({"loss.ignore_index": [-100, 0]}, {"validation": mlp_data(9)}, "different targets"),
        ({"data.target": ["y", "z"]}, {"task": "evaluate", "data": mlp_data(40) | {"z": [0, 1] * 20}}, "data.target"),
    ],
)
def test_jobs_that_cannot_be_compared_say_why(tmp_path, grid, options, words):
    ranking = ranking_of(tmp_path, grid, **options)
    assert ranking.metric is None and words in ranking.why_not


def test_the_best_job_is_judged_by_the_model_that_it_returns(tmp_path):
    def job(status, latest, returned=None):
        result = returned and {"metrics": dict(zip(("val_accuracy", "val_loss"), returned, strict=True))}
        return Job(status=status, metrics={"val_accuracy": latest}, result=result)

    running, trained_on = job("running", 1.0), job("cancelled", 0.98, (0.7, 0.1))
    good, surer = job("succeeded", 0.8, (0.8, 0.5)), job("succeeded", 0.8, (0.8, 0.4))
    ranking = ranking_of(tmp_path, {"epochs": [1]})
    assert ranking.best([running]) is None
    assert ranking.best([running, trained_on, good, surer]) is surer
