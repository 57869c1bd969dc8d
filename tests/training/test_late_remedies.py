"""The remedies that only a running job offers."""

from types import SimpleNamespace

import pytest

from onnxfit.core.errors import Problem
from onnxfit.data.text.tokenizer import Tokenizer
from onnxfit.training import scaffolds
from onnxfit.training.loop import Diverged
from tests.jobs.test_quantised import X, Y, stored_codes
from tests.model import test_tied_weights as tied
from tests.model.batchnorm import test_restore as folded
from tests.objectives.test_advice import merged
from tests.objectives.text.test_guesses import TEXTS, TOKENIZER, as_csv, rows_of
from tests.support import changed, fit, linear, make_model, refused
from workers.worker import _with_remedies

ENCODER = make_model(
    """m (int64[n, t] input_ids) => (float[n, t, 8] hidden) {
        e = Gather(table, input_ids) m = MatMul(e, w) hidden = Add(e, m) }""",
    {"table": (Tokenizer(TOKENIZER).size, 8), "w": (8, 8)},
)
ENCODER.metadata_props.add(key="onnxfit.tokenizer", value=TOKENIZER)
PAIRS = as_csv(rows_of(question=TEXTS, answer=TEXTS[::-1]))
SCORED_PAIRS = as_csv(rows_of(question=TEXTS, answer=TEXTS[::-1], score=[0.1, 0.9]))
SCAFFOLDED = {
    "tied": (tied.language_model(), tied.DATA, {"freeze": ["body"]}, {"table"}),
    "quantised": (
        stored_codes(),
        {"x": X, "y": Y},
        {"train_only": ["*", "steps"], "freeze": ["b_quantized"]},
        {"steps"},
    ),
    "restored": (
        folded.network(),
        folded.DATA,
        {"batchnorm": {"restore_folded": True, "recalibrate_after": True}},
        {"conv.weight", "conv.weight_bias", "last", "last_bias"},
    ),
}


@pytest.fixture
def failing_probe(monkeypatch):
    monkeypatch.setattr(scaffolds, "relative_error", lambda *_: 1.0)


@pytest.mark.usefixtures("failing_probe")
@pytest.mark.parametrize(("model", "data", "config", "trained"), SCAFFOLDED.values(), ids=SCAFFOLDED)
def test_a_scaffold_that_fails_its_probe_can_be_left_out(model, data, config, trained):
    with refused("probe_mismatch") as caught:
        fit(model, data, **config)
    (remedy,) = caught.value.remedies
    assert changed(model, fit(model, data, **merged(config, remedy.config))) == trained


@pytest.mark.usefixtures("failing_probe")
def test_freezing_all_that_is_trained_is_not_offered():
    with refused("probe_mismatch") as caught:
        fit(stored_codes(), {"x": X, "y": Y})
    assert caught.value.remedies == []
    assert "Freeze" not in caught.value.detail


@pytest.mark.parametrize(("config", "count"), [({"batch_size": 8}, 2), ({"batch_size": 16, "micro_batch_size": 8}, 1)])
def test_each_remedy_for_a_lack_of_memory_halves_the_pass(config, count):
    remedies = _with_remedies(Problem("out_of_memory", ""), SimpleNamespace(config=config, data={})).remedies
    assert len(remedies) == count
    for remedy in remedies:
        resolved = fit(linear(), {"x": X, "y": Y}, **config | remedy.config).report["config"]
        assert (resolved["micro_batch_size"] or resolved["batch_size"]) == 4


def sizes_of(outcome):
    """What the memory of a text job grows with."""
    plan = outcome.plan
    weights = sum(array.size for array in outcome.state.trained.values())
    return {"weights": weights, "tokens": plan.data["text"]["buckets"][-1], "rows": plan.config.rows_a_pass}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "config", "shrunk"),
    [
        (PAIRS, {"batch_size": 4}, ["weights", "tokens", "rows"]),
        (PAIRS, {"batch_size": 2, "lora": True}, ["tokens"]),
        (SCORED_PAIRS, {"batch_size": 6, "micro_batch_size": 2, "lora": True}, ["tokens", "rows"]),
        (SCORED_PAIRS, {"batch_size": 1, "lora": True}, ["tokens"]),
    ],
    ids=["whole batches", "the fewest pairs", "passes", "single rows"],
)
def test_each_remedy_for_a_text_job_that_lacks_memory_shrinks_it(data, config, shrunk):
    first = fit(ENCODER, data, **config)
    remedies = _with_remedies(Problem("out_of_memory", ""), SimpleNamespace(**first.plan.record())).remedies
    for remedy, size in zip(remedies, shrunk, strict=True):
        assert sizes_of(fit(ENCODER, data, **merged(config, remedy.config)))[size] <= sizes_of(first)[size] / 2


def test_a_lower_rate_keeps_an_optimizer_that_was_given_by_name():
    with pytest.raises(Diverged) as caught:
        fit(linear(), {"x": X, "y": Y}, epochs=50, optimizer={"name": "sgd", "lr": 1e9})
    (remedy,) = caught.value.remedies
    assert merged({"optimizer": "sgd"}, remedy.config) == {"optimizer": {"name": "sgd", "lr": 1e8}}
