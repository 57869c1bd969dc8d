import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from app.cli.failures import ExitCode
from app.cli.job_config import build_config
from app.cli.remedies import as_arguments
from tests.support import labels, normal


@pytest.mark.parametrize(
    ("config", "arguments"),
    [
        ({"replace_head": True, "optimizer": {"lr": 0.5}}, "--replace-head --lr 0.5"),
        ({"freeze": ["a*", "b"]}, "--freeze 'a*' --freeze b"),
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


def test_the_printed_remedy_cures_the_refusal(onnxfit):
    np.savez(Path("more.npz"), x=normal(40, 6), y=labels(40, 9))
    command = ("train", "model.onnx", "more.npz", "--epochs", 1, "--json")
    refused = onnxfit(*command, code=ExitCode.REFUSED)
    remedy = json.loads(refused.stdout)["error"]["remedies"][0]
    assert remedy["config"] == {"replace_head": True}
    assert f"  {remedy['label']}: --replace-head\n" in refused.stderr
    assert json.loads(onnxfit(*command, "--replace-head").stdout)["status"] == "succeeded"
