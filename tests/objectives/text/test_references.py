"""Real exports against what transformers computes."""

import pytest

from tests.objectives.text.support import FOLDER, dataset, expected, predictions, text_model
from tests.support import fit

CASES = [(folder.name, file) for folder in sorted(FOLDER.iterdir()) for file in expected(folder.name)["losses"]]
pytestmark = pytest.mark.slow


def one_step(name, file, engine="portable", **config):
    optimizer = {"name": "sgd", "lr": expected(name)["lr"]}
    return fit(text_model(name), dataset(name, file), engine, optimizer=optimizer, dropout=False, **config)


@pytest.mark.parametrize(("name", "file"), CASES)
def test_a_step_gives_the_losses_of_transformers(name, file):
    """The result alone, with no folder, is then evaluated as it would be deployed."""
    losses = expected(name)["losses"][file]
    trained = one_step(name, file)
    assert trained.metrics["loss"] == pytest.approx(losses["before"], rel=1e-4)
    assert not trained.verdicts[-1].keys() & {"result_differs", "unchecked"}
    evaluated = fit(trained.model, dataset(name, file), task="evaluate")
    assert evaluated.metrics["loss"] == pytest.approx(losses["after"], rel=5e-4)


@pytest.mark.parametrize(("name", "file"), [("bert_tagger", "words.jsonl"), ("llama_chat", "messages.jsonl")])
def test_passes_weigh_every_token_alike(name, file, engine):
    report = one_step(name, file, engine, micro_batch_size=2).report
    assert report["metrics"]["after"]["loss"] == pytest.approx(expected(name)["losses"][file]["after"], rel=5e-4)


@pytest.mark.parametrize("name", ["gpt2_cache", "llama_chat", "gpt2_merged"])
def test_prompts_are_continued_as_transformers_does(name):
    outcome = fit(text_model(name), dataset(name, "prompts.jsonl"), task="predict", max_new_tokens=8)
    found = [row["prediction"].strip() for row in predictions(outcome)]
    assert found == [entry["text"].strip() for entry in expected(name)["continuations"]]
