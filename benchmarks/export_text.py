"""Fetches or exports the Hub folders of `benchmarks.text`, and copies its rated words."""

from importlib import resources

from huggingface_hub import snapshot_download
from optimum.exporters.onnx import main_export

from benchmarks.text import FOLDER, LEXICON, SOURCES

TASKS = {"distilbert": "text-classification", "ner": "token-classification", "distilgpt2": "text-generation-with-past"}

if __name__ == "__main__":
    snapshot_download(SOURCES["minilm"], local_dir=FOLDER / "minilm", allow_patterns=["onnx/model.onnx", "*.json"])
    for name, task in TASKS.items():
        main_export(SOURCES[name], FOLDER / name, task)
    LEXICON.write_bytes(resources.files("vaderSentiment").joinpath(LEXICON.name).read_bytes())
