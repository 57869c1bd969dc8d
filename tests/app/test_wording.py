"""The page shows a refusal of the config at the field of its `setting`, so it must be a plain sentence."""

import pytest

from onnxfit.config.job import parse_config
from tests.support import refused


@pytest.mark.parametrize(
    ("given", "setting", "detail"),
    [
        ({"epochs": 0}, "epochs", "`epochs` must be at least 1, not 0."),
        ({"epochs": 1.5}, "epochs", "`epochs` must be a whole number, not 1.5."),
        ({"epochs": 10**7}, "epochs", "`epochs` must be at most 1,000,000, not 10000000."),
        ({"shuffle": None}, "shuffle", "`shuffle` must be true or false, not null."),
        ({"validation_split": 1}, "validation_split", "`validation_split` must be less than 1, not 1."),
        ({"device": "gpu"}, "device", "`device` must be 'auto', 'cpu' or 'cuda', not 'gpu'."),
        ({"epocs": 1}, "epocs", "There is no key 'epocs'. Did you mean 'epochs'?"),
        (
            {"data": {"target": 1.5}},
            "data.target",
            "`data.target` must be a text or a whole number or a list, not 1.5.",
        ),
        ({"data": {"target": []}}, "data.target", "`data.target` must have at least 1 entry, not []."),
        ({"data": {"size": [8, 0]}}, "data.size", "`data.size[1]` must be at least 1, not 0."),
        ({"data": {"delimiter": "ab"}}, "data.delimiter", "`data.delimiter` cannot be 'ab'."),
        ({"data": {"classes": ["a", "a"]}}, "data.classes", "In `data.classes`, a class is listed twice."),
        (
            {"loss": {"class_weights": [1, -1]}},
            "loss.class_weights",
            "`loss.class_weights[1]` must be at least 0, not -1.",
        ),
        (
            {"optimizer": {"momentum": 0.9}},
            "optimizer.momentum",
            "In `optimizer`, adamw has no 'momentum'. Remove it, or choose another optimizer.",
        ),
    ],
)
def test_a_wrong_setting_gets_one_plain_sentence(given, setting, detail):
    with refused("invalid_config") as caught:
        parse_config(given)
    assert (caught.value.setting, caught.value.detail) == (setting, detail)
