"""Downloads a model from the Hugging Face Hub into the user's own cache: one .onnx file, and what belongs to it."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from onnxfit.client.errors import ClientError, as_client_error
from onnxfit.client.sidecars import sidecar_names
from onnxfit.core.errors import listing, one_line
from onnxfit.core.model_folder import choose_model, find_companions, onnx_files

SCHEME = "hf://"
_ADDRESS = re.compile(r"(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<file>.+)?)?")


@dataclass(frozen=True)
class Address:
    repository: str
    revision: str | None
    file: str | None

    @classmethod
    def parse(cls, text: str) -> "Address":
        if not (found := _ADDRESS.fullmatch(text.removeprefix(SCHEME))):
            detail = f"{text!r} is not of the form hf://OWNER/NAME, or hf://OWNER/NAME/path/to/file.onnx."
            raise ClientError("invalid_file", detail, upload="model")
        return cls(**found.groupdict())

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2]

    def choose(self, names: list[str]) -> str:
        """Return the model's file among those of the repository."""
        models = onnx_files(names)
        if self.file in models:
            return self.file
        if self.file and models:
            detail = f"{self.repository!r} has no .onnx file {self.file!r}, only {listing(models)}."
            raise ClientError("invalid_file", detail, upload="model")
        with as_client_error("invalid_file"):
            return choose_model(models, self.repository)


def download_model(address: Address) -> Path:
    """Return the .onnx file, with the others where the repository has them."""
    import huggingface_hub  # slow to import

    def fetch(name: str) -> Path:
        with _explained(address):
            return Path(huggingface_hub.hf_hub_download(address.repository, name, revision=repository.sha))

    with _explained(address):
        repository = huggingface_hub.model_info(address.repository, revision=address.revision)
    names = [file.rfilename for file in repository.siblings or []]
    chosen = address.choose(names)
    model = fetch(chosen)
    sidecars = [posixpath.join(posixpath.dirname(chosen), name) for name in sidecar_names(model)]
    for name in [*sidecars, *find_companions(chosen, names).values()]:
        if name in names:
            fetch(name)
    return model


@contextmanager
def _explained(address: Address) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The library passes on those of its HTTP client, which changes between its versions.
        detail = f"{address.repository!r} could not be fetched from the Hugging Face Hub: {one_line(error)}"
        raise ClientError("download_failed", detail, upload="model") from error
