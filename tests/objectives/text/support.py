import csv
import io
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers

from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import ModelFiles
from onnxfit.model.load import load
from onnxfit.model.outline import to_proto
from tests.support import fit

FOLDER = Path(__file__).parents[2] / "exports/text"


@cache
def _loaded(name):
    with tempfile.TemporaryDirectory() as scratch:
        archive = shutil.make_archive(f"{scratch}/model", "zip", FOLDER / name)
        return to_proto(load(ModelFiles(Path(archive))).model()).SerializeToString()


def text_model(name):
    """The export, with its folder's files in its metadata."""
    return onnx.load_model_from_string(_loaded(name))


def expected(name):
    return json.loads((FOLDER / name / "expected.json").read_text())


def dataset(name, file):
    return (FOLDER / name / file).read_bytes()


def records(name, file):
    text = dataset(name, file).decode()
    return list(map(json.loads, text.splitlines()) if file.endswith(".jsonl") else csv.DictReader(io.StringIO(text)))


def as_jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue().encode()


def predictions(outcome):
    return list(csv.DictReader(io.StringIO(outcome.files["predictions.csv"].decode("utf-8-sig"), newline="")))


def refusal_of(name, data, /, **config):
    with pytest.raises(Refusal) as caught:
        fit(text_model(name) if isinstance(name, str) else name, data, **config)
    return caught.value


def alone(name, *texts, model=None, output=0):
    """Run one row without any padding, in plain ONNX Runtime."""
    tokenizer = tokenizers.Tokenizer.from_file(FOLDER / name / "tokenizer.json").compile()
    encoding = tokenizer.encode(texts[0] if len(texts) == 1 else texts)
    session = onnxruntime.InferenceSession((model or text_model(name)).SerializeToString())
    feeds = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask, "token_type_ids": encoding.type_ids}
    return session.run(None, {x.name: np.array([feeds[x.name]]) for x in session.get_inputs()})[output][0]
