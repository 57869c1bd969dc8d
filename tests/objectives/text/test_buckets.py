"""Rows of different lengths run in a few shapes, and no result depends on that."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxfit.data.sequences import MOST_BUCKETS, Buckets, Ragged, Sequences, choose_lengths
from tests.objectives.text.support import as_csv, text_model
from tests.support import fit, spec_of, stored_plan

LENGTHS = st.lists(st.integers(1, 40), min_size=4, max_size=60)


def sequences(lengths, tokens_a_pass=None):
    """Each row repeats its own number, from 1."""
    tokens = Ragged(np.repeat(np.arange(1, len(lengths) + 1), lengths), np.cumsum([0, *lengths]))
    buckets = Buckets(lengths=[5, 20, 40], tokens_a_pass=tokens_a_pass)
    return Sequences({"ids": tokens.column("ids", 40, 0)}, np.arange(len(lengths)), np.array(lengths), {"ids"}, buckets)


@settings(max_examples=25)
@given(LENGTHS, st.sampled_from([None, 30, 90]))
def test_a_measurement_sees_every_token_once(lengths, tokens_a_pass):
    examples = sequences(lengths, tokens_a_pass).in_quickest_order()
    batches = list(examples.filled_batches(4))
    seen = np.concatenate([batch["ids"][:rows].ravel() for batch, rows in batches])
    assert np.bincount(seen)[1:].tolist() == lengths
    assert len({batch["ids"].shape for batch, _ in batches}) <= 3
    assert examples.batch_count(4) == len(batches)


@settings(max_examples=25)
@given(LENGTHS)
def test_an_epoch_has_whole_rows_in_known_shapes(lengths):
    examples = sequences(lengths)
    order = examples.epoch_order(np.random.default_rng(0), 4)
    assert len(set(order)) == len(order) == len(lengths) // 4 * 4
    widths = {row["ids"].shape[1] for row in examples.one_of_each_shape()}
    for indices in order.reshape(-1, 4):
        ids = examples.batch(indices)["ids"]
        assert ids.shape[1] in widths
        assert np.count_nonzero(ids, axis=1).tolist() == [lengths[index] for index in indices]


def test_buckets_are_few_and_waste_little():
    needed = np.sort(np.random.default_rng(0).lognormal(3, 0.6, 32_000).astype(int) + 2)[31::32]
    lengths = choose_lengths(needed, 32, int(needed.max()))
    assert len(lengths) <= MOST_BUCKETS
    assert np.take(lengths, np.searchsorted(lengths, needed)).sum() < 1.4 * needed.sum()
    assert choose_lengths(np.array([5, 9]), 4, 9) == [9]


ROWS = [{"text": "Cold rain. " * (9 if row % 8 == 0 else 1), "label": ["land", "water"][row % 2]} for row in range(256)]
MANY_STEPS = {"batch_size": 16, "shuffle": True, "epochs": 2, "dropout": False}


@pytest.mark.slow
def test_auto_takes_the_engine_that_has_several_shapes(tmp_path):
    plan = stored_plan(spec_of(tmp_path, text_model("bert_classifier"), as_csv(ROWS), MANY_STEPS))
    assert len(plan.data["text"]["buckets"]) == 2
    assert plan.config.engine == "portable"


@pytest.mark.slow
@pytest.mark.ondevice
def test_padding_to_the_longest_row_trains_the_same():
    bucketed, padded = (
        fit(text_model("bert_classifier"), as_csv(ROWS), x, **MANY_STEPS) for x in ("portable", "ondevice")
    )
    assert [point["loss"] for point in bucketed.points] == pytest.approx([x["loss"] for x in padded.points], rel=1e-3)
    for name, tensor in bucketed.tensors.items():
        np.testing.assert_allclose(tensor, padded.tensors[name], atol=1e-4, err_msg=name)
