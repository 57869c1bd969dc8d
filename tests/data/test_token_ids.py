"""Token ids in a small unsigned type are not pixels."""

import numpy as np
import pytest

from tests.support import fit, labels, make_model, predict


@pytest.mark.parametrize(("takes", "saved_as"), [("int64", np.uint16), ("int64", np.uint8), ("float", np.uint16)])
def test_ids_as_long_as_a_square_image_are_neither_scaled_nor_recorded_as_pixels(takes, saved_as):
    text = f"""g ({takes}[batch, 64] ids) => (float[batch, 3] y) {{
        whole = Cast<to = 7>(ids)
        vectors = Gather(table, whole)
        y = ReduceMean<axes = [1], keepdims = 0>(vectors)
    }}"""
    model = make_model(text, {"table": (200, 3)})
    ids, y = np.random.default_rng(0).integers(200, size=(6, 64)), labels(6, 3)
    outcome = fit(model, {"ids": ids.astype(saved_as), "y": y})

    logits = predict(model, ids=ids.astype(np.float32 if takes == "float" else np.int64))
    expected = np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(6), y])
    assert outcome.baseline["loss"] == pytest.approx(expected, rel=1e-5)
    assert outcome.report["data"]["inputs"]["ids"]["pixels"] is False
    assert not outcome.model.metadata_props
