import io
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from app.cli.failures import ExitCode
from app.cli.job_config import build_config
from app.cli.remedies import as_arguments, show_changes
from onnxfit.client import Remedy
from tests.objectives.test_advice import merged
from tests.support import labels, normal


@pytest.mark.parametrize(
    ("config", "arguments"),
    [
        ({"replace_head": True, "optimizer": {"lr": 0.5}}, "--replace-head --lr 0.5"),
        ({"freeze": ["a*", "b"]}, "--freeze 'a*' --freeze b"),
        ({"lora": {}, "loss": "contrastive"}, "--lora --loss contrastive"),
        ({"task": "recalibrate"}, "onnxfit recalibrate MODEL DATA"),
    ],
)
def test_a_setting_with_a_flag_is_given_as_that_flag(config, arguments):
    assert as_arguments(config) == arguments


@pytest.mark.parametrize(
    "config", [{"data": {"decimal": ",", "header": False}}, {"loss": {"logits.0": {"target": "1"}}}, {"freeze": []}]
)
def test_any_other_setting_comes_back_through_set(config):
    assert build_config(None, shlex.split(as_arguments(config))[1::2], {}) == config


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ({"data": {"constants": {"past.0": 1}}}, {"data": {"constants": {"past.1": 0, "a=b": 2}}}),
        ({"batchnorm": {"layers": {"a.*": "train", "b": "stateless"}}}, {"batchnorm": {"layers": {"a.*": "frozen"}}}),
        ({"batchnorm": {"layers": {"b": "stateless"}}}, {"batchnorm": {"mode": "frozen", "layers": {}}}),
        ({"loss": "mse"}, {"loss": {"policy": "cross_entropy", "value": "mse"}}),
    ],
)
def test_the_arguments_change_a_config_as_merging_does(before, change, tmp_path):
    file = tmp_path / "config.json"
    file.write_text(json.dumps(before))
    assert build_config(file, shlex.split(as_arguments(change))[1::2], {}) == merged(before, change)


@pytest.mark.parametrize(
    ("change", "line"),
    [
        ({"replace_head": False}, "--set replace_head=false (in place of any --replace-head)"),
        ({"freeze": ["a"]}, "--freeze a (in place of any --freeze)"),
        ({"loss": {"y": "l1"}}, """--set 'loss={"y": "l1"}' (in place of any --loss)"""),
        ({"batch_size": 4}, "--batch-size 4"),
    ],
)
def test_a_flag_that_would_undo_the_change_is_named(change, line):
    console = Console(file=io.StringIO())
    show_changes([Remedy(label="Do so", config=change)], console)
    assert console.file.getvalue() == f"  Do so: {line}\n"


def test_the_printed_remedy_cures_the_refusal(onnxfit):
    np.savez(Path("more.npz"), x=normal(40, 6), y=labels(40, 9))
    command = ("train", "model.onnx", "more.npz", "--epochs", 1, "--json")
    refused = onnxfit(*command, code=ExitCode.REFUSED)
    remedy = json.loads(refused.stdout)["error"]["remedies"][0]
    assert remedy["config"] == {"replace_head": True}
    assert f"  {remedy['label']}: --replace-head\n" in refused.stderr
    assert json.loads(onnxfit(*command, "--replace-head").stdout)["status"] == "succeeded"
