"""Real text models through the API: accuracy, and speed and memory against PyTorch. `make bench-text` runs it."""

from benchmarks import MODELS

FOLDER = MODELS / "text"
LEXICON = FOLDER / "vader_lexicon.txt"
SOURCES = {
    "minilm": "Xenova/all-MiniLM-L6-v2",
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "ner": "dslim/bert-base-NER",
    "distilgpt2": "distilbert/distilgpt2",
}
"""Each folder's model on the Hub."""

BATCH_SIZE = 32
"""A job's default, which the PyTorch loops follow."""
