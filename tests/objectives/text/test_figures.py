import numpy as np
import pytest
from scipy.stats import spearmanr

from onnxfit.objectives.text.entities import EntityCounts, marks_entities
from onnxfit.objectives.text.retrieval import COSINES, SCORES, RetrievalMeter, SimilarityMeter

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "S-LOC", "E-PER"]


@pytest.mark.parametrize(
    ("true", "predicted", "counts"),
    [
        ("B-PER I-PER O B-LOC", "B-PER I-PER O B-LOC", (2, 2, 2)),
        ("B-PER I-PER O B-LOC", "B-PER O O I-LOC", (1, 2, 2)),
        ("B-PER B-PER", "B-PER I-PER", (0, 2, 1)),
        ("B-PER I-PER I-PER", "B-PER I-LOC I-PER", (0, 1, 3)),
        ("B-PER E-PER S-LOC S-LOC", "B-PER E-PER S-LOC I-LOC", (3, 3, 3)),
    ],
)
def test_an_entity_counts_only_whole(true, predicted, counts):
    entities = EntityCounts(TAGS)
    entities.add(*(np.array([TAGS.index(tag) for tag in tags.split()]) for tags in (true, predicted)))
    assert (entities.hits, entities.true, entities.predicted) == counts


def test_parts_of_speech_are_no_entities():
    assert marks_entities(TAGS)
    assert not marks_entities(["NOUN", "VERB", "B", "."])


def test_spearman_with_ties():
    rng = np.random.default_rng(0)
    cosines, scores = rng.random(50).round(1), rng.integers(5, size=50) / 5
    meter = SimilarityMeter("y")
    meter.add({COSINES: cosines}, {SCORES: scores}, 40)
    assert meter.result().outputs["y"]["spearman"] == pytest.approx(spearmanr(cosines[:40], scores[:40]).statistic)


def recall(queries, matches, texts):
    meter = RetrievalMeter("y", [("a", "mask"), ("b", "mask")], batch_size=4)
    batch = {"a": np.arange(len(texts))[:, None], "b": np.array(texts)[:, None], "mask": np.ones((len(texts), 1))}
    meter.add({"embedding0": np.eye(4)[queries], "embedding1": np.eye(4)[matches]}, batch, len(texts))
    return meter.result().outputs["y"]["recall_at_1"]


def test_recall_counts_a_shared_match_once_and_a_tie_as_a_miss():
    assert recall([0, 1, 2, 3], [0, 1, 3, 2], texts=[0, 1, 2, 3]) == 0.5
    assert recall([0, 0, 1, 1], [0, 0, 1, 1], texts=[7, 7, 8, 8]) == 1
    assert recall([0, 0, 0, 0], [0, 0, 0, 0], texts=[0, 1, 2, 3]) == 0
