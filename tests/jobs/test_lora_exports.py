"""LoRA on text models as Optimum exports them."""

import numpy as np
import onnxruntime
import pytest

from tests.jobs.test_lora import adapter_of
from tests.objectives.text.support import dataset, text_model
from tests.support import changed, fit, tensors_of

pytestmark = pytest.mark.slow


def trained(name, file):
    return fit(text_model(name), dataset(name, file), lora={"rank": 2}, epochs=3, optimizer={"lr": 0.01})


def test_both_branches_of_a_merged_decoder_get_the_updates():
    outcome = trained("gpt2_merged", "texts.jsonl")
    session = onnxruntime.InferenceSession(outcome.files["model.onnx"])
    tokens = np.arange(5, 11)[None]

    def run(start, stop, key, value):
        cache = {"past_key_values.0.key": key, "past_key_values.0.value": value, "use_cache_branch": [start > 0]}
        feeds = {"input_ids": tokens[:, start:stop], "attention_mask": np.ones((1, stop), np.int64)}
        return session.run(["logits", "present.0.key", "present.0.value"], feeds | cache)

    empty = np.zeros((1, 2, 0, 8), np.float32)
    _, key, value = run(0, 5, empty, empty)
    np.testing.assert_allclose(run(5, 6, key, value)[0][0, -1], run(0, 6, empty, empty)[0][0, -1], atol=1e-4)
    assert outcome.metrics["loss"] < outcome.baseline["loss"]
    assert not outcome.verdicts[-1].keys() & {"result_differs", "unchecked", "lora_not_merged"}
    modules = [f"transformer.h.0.{name}" for name in ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")]
    assert set(adapter_of(outcome)[0]) == {f"{module}.lora_{side}.weight" for module in modules for side in "AB"}


def test_each_dense_layer_of_a_chat_model_changes_by_the_rank_and_nothing_else_does():
    model = text_model("llama_chat")
    outcome = trained("llama_chat", "messages.jsonl")
    before, after = tensors_of(model), outcome.tensors
    assert [np.linalg.matrix_rank(after[name] - before[name], tol=1e-5) for name in changed(model, outcome)] == [2] * 7
    assert "model.layers.0.self_attn.q_proj.lora_A.weight" in adapter_of(outcome)[0]
