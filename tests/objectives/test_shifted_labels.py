"""Token labels in the Hugging Face convention, which equal the ids."""

import numpy as np
import pytest

from onnxfit.objectives.supervised.targets import TargetBinding
from tests.support import fit, make_model, predict

VOCABULARY, LENGTH, MASK_TOKEN = 11, 8, 10
LENGTHS = np.array([3, 4, 8, 6, 2, 5])
REAL = np.arange(LENGTH) < LENGTHS[:, None]
IDS = np.where(REAL, np.random.default_rng(0).integers(1, MASK_TOKEN, REAL.shape), 0)
IGNORED = np.where(REAL, IDS, -100)
NEXT = np.hstack([IGNORED[:, 1:], np.full((len(IDS), 1), -100)])
INPUTS = {"input_ids": IDS, "attention_mask": REAL.astype(np.int64)}


QUANTISING = """
    codes, scale, zero = DynamicQuantizeLinear(context)
    hidden = DequantizeLinear(codes, scale, zero)"""


def language_model(is_causal=True, activation="hidden = Tanh(context)"):
    text = f"""g (int64[batch, {LENGTH}] input_ids, int64[batch, {LENGTH}] attention_mask)
        => (float[batch, {LENGTH}, {VOCABULARY}] logits) {{
        vectors = Gather(table, input_ids)
        weights = Cast<to = 1>(attention_mask)
        column = Unsqueeze(weights, last)
        real = Mul(vectors, column)
        context = MatMul(sees, real)
        {activation}
        logits = MatMul(hidden, head)
    }}"""
    sees = np.tril(np.ones((LENGTH, LENGTH))) if is_causal else np.eye(LENGTH) + 0.05
    tensors = {"table": (VOCABULARY, 4), "head": (4, VOCABULARY), "sees": sees.astype(np.float32), "last": [-1]}
    return make_model(text, tensors)


def loss_of(model, inputs, labels):
    logits = predict(model, **inputs)[labels != -100]
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), labels[labels != -100]])


def test_it_trains_as_with_labels_that_were_shifted_by_hand():
    model = language_model()
    by_hand = fit(model, INPUTS | {"labels": NEXT})
    outcome = fit(model, INPUTS | {"labels": IGNORED}, micro_batch_size=4)
    assert outcome.baseline["loss"] == pytest.approx(loss_of(model, INPUTS, NEXT), rel=1e-5)
    np.testing.assert_allclose(outcome.tensors["head"], by_hand.tensors["head"], atol=1e-6)
    assert "labels_shifted" in outcome.warnings
    assert not {"labels_shifted", "labels_equal_inputs"} & set(by_hand.warnings)


@pytest.mark.parametrize("side", [1, -1], ids=["padded on the right", "padded on the left"])
def test_labelled_padding_does_not_count_in_an_evaluation(side):
    model, inputs = language_model(), {name: array[:, ::side] for name, array in INPUTS.items()}
    ids, is_real = inputs["input_ids"], REAL[:, ::side]
    expected = np.where(is_real & np.roll(is_real, -1, axis=1), np.roll(ids, -1, axis=1), -100)
    expected[:, -1] = -100
    outcome = fit(model, inputs | {"labels": ids.astype(np.uint16)}, task="evaluate")
    assert outcome.metrics["loss"] == pytest.approx(loss_of(model, inputs, expected), rel=1e-5)


@pytest.mark.parametrize(("training", "validation"), [(NEXT, IGNORED), (IGNORED, NEXT)])
def test_validation_labels_are_judged_by_themselves(training, validation):
    model = language_model()
    outcome = fit(model, INPUTS | {"labels": training}, validation=INPUTS | {"labels": validation})
    assert outcome.baseline["val_loss"] == pytest.approx(loss_of(model, INPUTS, NEXT), rel=1e-5)


def test_a_model_that_sees_later_tokens_gets_a_warning():
    model = language_model(is_causal=False)
    outcome = fit(model, INPUTS | {"labels": IGNORED}, task="evaluate")
    assert outcome.metrics["loss"] == pytest.approx(loss_of(model, INPUTS, IGNORED), rel=1e-5)
    assert "labels_equal_inputs" in outcome.warnings


@pytest.mark.parametrize("is_causal", [False, True])
def test_masked_tokens_keep_their_labels(is_causal):
    model = language_model(is_causal)
    labels = np.where(np.arange(LENGTH) < 2, IDS, -100)  # As BERT is trained, some labelled tokens stay unmasked.
    inputs = INPUTS | {"input_ids": np.where(np.arange(LENGTH) == 1, MASK_TOKEN, IDS)}
    outcome = fit(model, inputs | {"labels": labels}, task="evaluate")
    assert outcome.metrics["loss"] == pytest.approx(loss_of(model, inputs, labels), rel=1e-5)
    assert not {"labels_shifted", "labels_equal_inputs"} & set(outcome.warnings)


@pytest.mark.parametrize(("is_causal", "code"), [(True, "labels_shifted"), (False, "labels_equal_inputs")])
def test_a_scale_that_is_taken_from_all_tokens_does_not_hide_causality(is_causal, code):
    assert code in fit(language_model(is_causal, QUANTISING), INPUTS | {"labels": IGNORED}, task="evaluate").warnings


def test_an_older_plan_has_no_shift():
    stored = {"labels": {"source": "labels"}, "moved_axis": None, "dtype": "int64", "row_shape": [LENGTH]}
    assert TargetBinding.model_validate(stored).shift is None
