import pytest

from onnxfit.config.job import parse_config
from tests.support import refused


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"epocs": 1}, ["'epocs'", "'epochs'"]),
        ({"lr": 0.1}, ["'optimizer.lr'"]),
        ({"optimizer": {"learning_rate": 0.1}}, ["`optimizer`", "'lr'"]),
        ({"batchnorm": {"restore": True}}, ["'restore_folded'"]),
        ({"loss": {"y": {"wieght": 2}}}, ["`loss.y`", "'weight'"]),
        ({"loss": {"name": "mse", "smoothing": 0.1}}, ["'label_smoothing'"]),
        ({"loss": {"label_smothing": 0.1}}, ["'label_smoothing'"]),
        ({"loss": "crossentropy"}, ["`loss`", "'cross_entropy'"]),
        ({"optimizer": {"momentum": 0.9}}, ["adamw has no 'momentum'"]),
        ({"patience": 2}, ["'early_stopping.patience'"]),
        ({"early_stopping": True}, ["`early_stopping`", "'patience'"]),
        ({"loss": {"class_weight": "balanced"}}, ["'class_weights'"]),
        ({"epochs": 0}, ["`epochs`", "1"]),
        ({"optimizer": {"lr": float("nan")}}, ["`optimizer.lr`"]),
        ({"freeze": "backbone.*"}, ["`freeze`", "list"]),
        ([], ["config"]),
    ],
)
def test_a_wrong_config_names_the_key(given, words):
    with refused("invalid_config", *words):
        parse_config(given)


@pytest.mark.parametrize(
    "loss", ["auto", {"label_smoothing": 0.1}, {"y": "mse"}, {"name": {"name": "l1"}}, {"target": "mse"}]
)
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_shown_config_can_be_sent_again(loss, optimizer):
    config = parse_config({"loss": loss, "optimizer": optimizer})
    assert parse_config(config.model_dump(mode="json")) == config
