"""Files in an S3 bucket, by their SHA-256. The AWS_* variables give the endpoint and the credentials."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from onnxfit.core.errors import Fault, Problem, Unavailable, one_line
from onnxfit.store.staging import Staging

_BLOCK_BYTES = 1 << 23
_PARALLEL_BLOCKS = 4
_MOST_PARTS = 10_000
_PART_SECONDS = 120


def part_bytes(file_bytes: int) -> int:
    """Return the size of an upload's parts. S3 takes 10,000 of them at most."""
    return _BLOCK_BYTES * max(1, math.ceil(file_bytes / (_MOST_PARTS * _BLOCK_BYTES)))


class Bucket:
    def __init__(self, url: str) -> None:
        if not url.startswith("s3://"):
            raise Problem("invalid_setting", "`--files-url` must look like s3://BUCKET/PREFIX.")
        self._url = url
        self._patient = self._open(retries=3, seconds=_PART_SECONDS)
        self._quick = self._open(retries=0, seconds=4)

    def _open(self, retries: int, seconds: int) -> S3Store:
        with self._outages_named():
            return S3Store.from_url(
                self._url,
                client_options={"allow_http": True, "timeout": timedelta(seconds=seconds)},
                retry_config={"max_retries": retries},
            )

    @contextmanager
    def _outages_named(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, PermissionError) as error:
            detail = f"The files at {self._url} cannot be reached: {one_line(error, 300)}"
            raise Unavailable("storage_unavailable", detail) from error

    def put(self, sha256: str, path: Path) -> None:
        part = part_bytes(path.stat().st_size)
        blocks = part // _BLOCK_BYTES
        bucket = self._patient if blocks == 1 else self._open(retries=3, seconds=blocks * _PART_SECONDS)
        with self._outages_named():
            bucket.put(sha256, path, chunk_size=part, max_concurrency=_PARALLEL_BLOCKS)

    def get(self, sha256: str, path: Path) -> None:
        """Download the file in blocks, so that no request outlasts its timeout, and verify its checksum."""
        staging = Staging(path)
        try:
            with self._outages_named():
                size = self._patient.head(sha256)["size"]
                for start in range(0, size, 4 * _BLOCK_BYTES):
                    block = self._patient.get_range(sha256, start=start, end=min(size, start + 4 * _BLOCK_BYTES))
                    staging.write(memoryview(block))
            if staging.finish().sha256 != sha256:
                raise Fault("file_damaged", f"The file {sha256} in the service's bucket does not match its checksum.")
        finally:
            staging.close()

    def remove(self, sha256: str) -> None:
        with self._outages_named(), suppress(FileNotFoundError):
            self._quick.delete(sha256)

    def check(self) -> None:
        with self._outages_named():
            try:
                self._quick.list_with_delimiter("none")
            except FileNotFoundError:
                raise Unavailable("storage_unavailable", f"The bucket of {self._url} does not exist.") from None
