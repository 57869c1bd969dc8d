"""A refusal about targets offers the remedies that work, and speaks of no others."""

import numpy as np
import pytest

from onnxfit.core.errors import Refusal
from tests.objectives.test_losses import two_heads
from tests.support import fit, labels, linear, make_model, normal, refused

X, Y = normal(12, 4), labels(12, 3)
HEAD = "Replace the head"
IGNORE = "-1 means unlabelled"


def with_loss(outputs="float loss, float[n, 3] z"):
    nodes = "z = MatMul(x, w) e = Sub(z, boxes) a = Abs(e) loss = ReduceMean<keepdims = 0>(a)"
    return make_model(f"m (float[n, 4] x, float[n, 3] boxes) => ({outputs}) {{ {nodes} }}", {"w": (4, 3)})


BOXES = {"x": X, "boxes": normal(12, 3)}
UNLABELLED = np.where(np.arange(12) == 5, -1, Y)
CASES = {
    "a loss beside an output": (with_loss(), BOXES, {}, ["Take loss as the loss"]),
    "only a loss": (with_loss("float loss"), BOXES, {}, ["Take loss as the loss"]),
    "two outputs that fit": (two_heads(), {"y": Y}, {}, ["Use policy", "Use value"]),
    "one output that fits": (two_heads(), {"y": normal(12, 3)}, {}, ["Use policy"]),
    "more classes": (linear(), {"y": labels(12, 5)}, {}, [HEAD]),
    "classes from 1": (linear(), {"y": Y + 1}, {}, ["The labels name the outputs, in their order", HEAD]),
    "more classes, and no head": (linear(then="Sin"), {"y": labels(12, 5)}, {}, []),
    "more classes in evaluation": (linear(), {"y": labels(12, 5)}, {"task": "evaluate"}, []),
    "more classes beside another loss": (two_heads(), {"policy": labels(12, 5), "value": X[:, 0]}, {}, []),
    "one class for a new head": (linear(), {"y": np.full(12, "cat")}, {"replace_head": True}, []),
    "unlabelled rows": (linear(), {"y": UNLABELLED}, {}, [IGNORE]),
    "unlabelled rows, with settings": (linear(), {"y": UNLABELLED}, {"loss": {"label_smoothing": 0.1}}, [IGNORE]),
    "unlabelled rows of one output": (two_heads(), {"policy": UNLABELLED, "value": X[:, 0]}, {}, [IGNORE]),
    "unlabelled rows, with terms": (linear(), {"y": UNLABELLED}, {"loss": ["auto", "focal"]}, [IGNORE]),
    "dice without pixels": (linear(), {"y": Y}, {"loss": "dice"}, ["Use focal"]),
    "detection for a classifier": (linear(), {"y": Y}, {"loss": "detection"}, ["Choose the loss by the targets"]),
    "several labels for a Softmax": (linear(then="Softmax"), {"y": X[:, :3] > 0}, {}, [HEAD, "Keep the Softmax"]),
    "amounts for classes": (linear(), {"y": X[:, 0]}, {}, [HEAD]),
    "classes for amounts": (linear(), {"y": Y}, {"loss": "mse"}, ["They are classes", HEAD]),
    "classes for one value": (linear(4, 1), {"y": Y}, {"loss": "cross_entropy"}, [HEAD, "The value is an amount"]),
    "gaps": (
        linear(),
        {"y": Y * 20},
        {"replace_head": True, "loss": {"y": "auto"}},
        ["They are amounts", "They are classes all the same"],
    ),
    "names for two outputs": (
        two_heads(),
        {"policy": Y, "value": X[:, 0]},
        {"data": {"classes": [*"abc"]}},
        ["Leave the classes numbered"],
    ),
}


def merged(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return new


@pytest.mark.parametrize(("model", "data", "config", "expected"), CASES.values(), ids=CASES)
def test_each_remedy_gives_a_job(model, data, config, expected):
    data = {"x": X} | data
    with pytest.raises(Refusal) as caught:
        fit(model, data, **config)
    remedies = caught.value.remedies
    assert [remedy.label for remedy in remedies] == expected
    assert ("replace_head" in caught.value.detail) == (HEAD in expected)
    for remedy in remedies:
        outcome = fit(model, data, **merged(config, remedy.config))
        assert np.isfinite(outcome.metrics["loss"])
        assert "value" not in data or "value" in outcome.report["data"]["targets"]


def test_a_models_own_loss_is_advised_in_words():
    with refused("ambiguous_target", 'add {"loss": {"loss": "output"}} to the config'):
        fit(with_loss(), BOXES)
