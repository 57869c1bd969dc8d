"""Requests that provoke the remedies of jobs on text, and of LoRA."""

import json

import numpy as np

from tests.app.remedy_case import Case
from tests.jobs.test_lora import CONTRIB, deep_model, layer_model
from tests.objectives.test_advice import HEAD
from tests.objectives.text.support import as_csv, text_model
from tests.objectives.text.test_guesses import TEXTS, TOKENIZER, labelled, rows_of, small_model
from tests.support import linear, mlp, mlp_data

CLASSIFIER = small_model()
REGRESSOR = small_model(units=1)
ENCODER = small_model("hidden")
NEW_HEAD = {"replace_head": True}
KINDS = ["wet", "dry", "cold"]
MATCH, AMOUNTS, CLASSES = "Every pair is a match", "They are amounts", "They are classes"

PAIRS = as_csv(rows_of(question=TEXTS, answer=TEXTS[::-1]))
THREE_TEXTS = as_csv(rows_of(title=TEXTS, lead=TEXTS[::-1], quote=TEXTS[1:] + TEXTS[:1], label=[0, 1, 2]))
TOO_LONG = as_csv(rows_of(text=[*TEXTS[1:], "rain " * 200], label=["weather", "land"]))
ONE_BAD_BYTE = labelled([0, 1, 2]).replace(b"Snow", "Café".encode()).replace(b"Wet", b"\xff")

PACKED = deep_model("packed", depth=1, width=32)
PACKED_BODY = layer_model(
    "h = com.microsoft.MatMulNBits<K=32, N=4, bits=4, block_size=32>(x, w, scales) y = MatMul(h, head)",
    (32,),
    {"w": np.arange(64, dtype=np.uint8).reshape(4, 1, 16), "scales": np.full(4, 0.02, np.float32), "head": (4, 2)},
    imports=CONTRIB,
)
UPSAMPLER = layer_model(
    "h = Conv(x, w) u = ConvTranspose(h, up) y = Conv(u, last)",
    (2, 5),
    {"w": (3, 2, 2), "up": (3, 3, 2), "last": (2, 3, 1)},
)


def scored(column, scores):
    return as_csv(rows_of(question=TEXTS, answer=TEXTS[::-1], **{column: scores}))


def in_two_columns(values):
    """Only the loss's `target` tells which column is meant."""
    return as_csv(rows_of(text=TEXTS, wanted=values, other=KINDS))


# By the file or folder in `onnxfit` that words the remedies.
BY_SOURCE = {
    "data/records": {
        "a stray byte in UTF-8": Case(CLASSIFIER, ONE_BAD_BYTE, {}, ["It is UTF-8"], "encoding_guessed"),
    },
    "data/text": {
        "three columns of prose": Case(CLASSIFIER, THREE_TEXTS, {}, ["Read title", "Read lead", "Read quote"]),
    },
    "objectives/text/binding.py": {
        "more tokens than positions": Case(
            text_model("bert_classifier"), TOO_LONG, {"data": {"max_length": 300}}, ["Cut texts at 128"]
        ),
    },
    "objectives/text/classification.py": {
        "prices for a new head": Case(CLASSIFIER, labelled([120, 95, 410]), NEW_HEAD, [AMOUNTS], "loss_guessed"),
        "prices that the loss names": Case(
            CLASSIFIER,
            in_two_columns([120, 95, 410]),
            NEW_HEAD | {"loss": {"target": "wanted"}},
            [AMOUNTS],
            "loss_guessed",
        ),
    },
    "objectives/text/embedding.py": {
        "one score for all pairs": Case(ENCODER, scored("label", [1]), {}, [MATCH]),
        "numbers beside pairs": Case(ENCODER, scored("share", [0.1, 0.9]), {}, [MATCH], "loss_guessed"),
        "scores beyond a cosine": Case(ENCODER, scored("score", [10, 90]), {"loss": {"target": "score"}}, [MATCH]),
        "one pair a batch": Case(ENCODER, PAIRS, {"batch_size": 1}, ["Use one pass of 16 rows"]),
        "pairs in passes": Case(ENCODER, PAIRS, {"micro_batch_size": 2}, ["Use one pass of 16 rows"]),
    },
    "objectives/text/labels.py": {
        "labels of texts from 1": Case(
            CLASSIFIER, labelled([1, 2, 3]), {}, ["The labels name the outputs, in their order", HEAD]
        ),
    },
    "objectives/text/next_token.py": {
        "a new head for a language model": Case(
            small_model("scores", units=len(json.loads(TOKENIZER)["model"]["vocab"])),
            as_csv(rows_of(text=TEXTS)),
            NEW_HEAD,
            ["Keep the head"],
        ),
    },
    "objectives/text/targets.py": {
        "words as amounts": Case(CLASSIFIER, labelled(KINDS), {"loss": "mse"}, [CLASSES]),
        "words that the loss names": Case(
            CLASSIFIER, in_two_columns(KINDS), {"loss": {"name": "mse", "target": "wanted"}}, [CLASSES]
        ),
        "two words for one output": Case(REGRESSOR, labelled(KINDS[:2]), {"loss": {"logits": "mse"}}, [CLASSES]),
        "three words for one output": Case(REGRESSOR, labelled(KINDS), {"loss": "mse"}, [f"{CLASSES}, for a new head"]),
        "a comma between numbers": Case(
            CLASSIFIER,
            in_two_columns(["0", "1", "2", "0,2"]),
            NEW_HEAD | {"loss": {"target": "wanted"}},
            ["They are several labels", AMOUNTS],
        ),
    },
    "adapters/lora": {
        "only a head": Case(linear(6), mlp_data(), {"lora": {"rank": 2}}, ["Train without LoRA"]),
        "a slip among the layers": Case(mlp(), mlp_data(), {"lora": {"targets": ["body", "fc"]}}, ["Remove 'fc'"]),
        "no layer is matched": Case(mlp(), mlp_data(), {"lora": {"targets": ["fc"]}}, ["Remove 'fc'"]),
    },
    "jobs/lora.py": {
        "restored layers beside LoRA": Case(
            mlp(), mlp_data(), {"lora": True, "batchnorm": {"restore_folded": True}}, ["Restore no layer"]
        ),
        "a layer that takes no update": Case(
            *UPSAMPLER, {"lora": True, "loss": "mse"}, ["Train them in full"], "weights_not_trained"
        ),
    },
}
