"""Tells a dataset's format by its content, and reads it.

To add a format, write a `Reader` and list it in `READERS`.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Fault, Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.arrays import npz, safetensors
from onnxfit.data.damage import dataset_blamed
from onnxfit.data.dataset import Dataset, Needs, Packing, Reading
from onnxfit.data.foreign import foreign_format
from onnxfit.data.images import reader as images
from onnxfit.data.packing import find_contents, unpacked
from onnxfit.data.reader import Reader
from onnxfit.data.records.report import Texts, may_hold_prose
from onnxfit.data.tables import delimited, json_table, parquet

READERS: dict[str, type[Reader]] = {
    "npz": npz.NpzReader,
    "images": images.ImageReader,
    "npy": npz.NpyReader,
    "parquet": parquet.ParquetReader,
    "safetensors": safetensors.SafetensorsReader,
    "jsonl": json_table.JsonReader,
    "csv": delimited.DelimitedReader,
}
"""The first reader that recognises a file reads it. The names are stored with jobs."""


def describe_dataset(file: DatasetFile, config: DataConfig | None = None) -> dict[str, Any]:
    """Return an upload's report.

    A config says that a job is about to read the file, so that its images need not be decoded twice.
    """
    with dataset_blamed():
        name, packing = _recognise(file)
        reader = READERS[name](unpacked(file, packing))
        settings = config or DataConfig()
        texts = Texts.find(file, settings) if may_hold_prose(reader, settings) else None

        def as_usual() -> dict[str, Any]:
            return {"format": name} | reader.describe(settings, thorough=config is None)

        if texts is None:
            return as_usual()
        # Only the model will show whether the texts or the numbers beside them are wanted.
        if not texts.is_mostly_prose:
            return _first_that_works(as_usual, texts.describe)
        return _first_that_works(texts.describe, as_usual) if texts.number_columns > 1 else texts.describe()


def _first_that_works(likely: Callable[[], dict[str, Any]], other: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    try:
        return likely()
    except Refusal:
        with suppress(Refusal):
            return other()
        raise


def open_reader(file: DatasetFile) -> Reader:
    with dataset_blamed():
        name, packing = _recognise(file)
        return READERS[name](unpacked(file, packing))


def read_dataset(file: DatasetFile, needs: Needs) -> Dataset:
    """Decide how to read a file for a job, and read it. The dataset's `reading` holds what was decided."""
    with dataset_blamed():
        name, packing = _recognise(file)
        reader = READERS[name](unpacked(file, packing))
        decision, notices = reader.decide(needs)
        dataset = reader.read(Reading(format=name, packing=packing, decided=decision.model_dump(mode="json")))
    dataset.notices += notices
    dataset.as_deployed = needs.as_deployed
    if dataset.held_out:
        dataset.held_out.as_deployed = needs.as_deployed
    return dataset


def reread_dataset(file: DatasetFile, reading: Reading) -> Dataset:
    """Read a file as `read_dataset` once did, without detecting or guessing anything."""
    try:
        return READERS[reading.format](unpacked(file, reading.packing)).read(reading)
    except Refusal as refusal:  # The upload was read this way before, so it is not to blame.
        detail = f"The stored copy of {file.filename!r} can no longer be read. {refusal.detail}"
        raise Fault("file_damaged", detail) from refusal


def _recognise(file: DatasetFile) -> tuple[str, Packing | None]:
    packing, glimpse = find_contents(file)
    for name, reader in READERS.items():
        if reader.recognises(glimpse):
            return name, packing
    if what := foreign_format(glimpse):
        raise Refusal("invalid_dataset", f"{file.filename!r} is {what}.")
    known = "CSV, JSON Lines, Parquet, plain text, a zip or tar of images, or arrays in .npz or safetensors"
    raise Refusal("invalid_dataset", f"{file.filename!r} is not in a known format. A dataset is {known}.")
