"""A download streams into a hidden file, goes on where it broke off, and gets its name once it is whole."""

import errno
import hashlib
import os
import re
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from onnxfit.client.connection import Connection
from onnxfit.client.errors import ClientError
from onnxfit.client.form import OnBytes
from onnxfit.client.results import Artifact


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def refuse_to_replace(path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))


def download_artifacts(
    connection: Connection,
    route: str,
    artifacts: Sequence[Artifact],
    folder: Path,
    overwrite: bool,
    on_download: OnBytes | None,
) -> dict[str, Path]:
    """Files that are there already, with the same content, are kept. So a download can simply be repeated."""
    paths = {artifact.name: folder / _plain_name(artifact) for artifact in artifacts}
    needed = [artifact for artifact in artifacts if not _holds(paths[artifact.name], artifact)]
    if not overwrite:
        for artifact in needed:
            refuse_to_replace(paths[artifact.name])
    done = 0
    total = sum(artifact.size for artifact in needed)

    def report(received: int) -> None:
        if on_download:
            on_download(done + received, total)

    for artifact in needed:
        name = artifact.name
        download_file(
            connection, f"{route}/{name}", paths[name], sha256=artifact.sha256, overwrite=overwrite, on_bytes=report
        )
        done += artifact.size
    return paths


def _plain_name(artifact: Artifact) -> str:
    if not re.fullmatch(r"\w[\w.-]*", artifact.name):
        raise ClientError("unexpected_response", f"The service offers {artifact.name!r}, which is no file name.")
    return artifact.name


def _holds(path: Path, artifact: Artifact) -> bool:
    return path.is_file() and path.stat().st_size == artifact.size and sha256_of(path) == artifact.sha256


def download_file(
    connection: Connection,
    route: str,
    destination: Path,
    *,
    sha256: str | None,
    overwrite: bool,
    on_bytes: Callable[[int], object] | None = None,
) -> None:
    def fetch(file: IO[bytes]) -> None:
        # Only a checksum can show that two pieces belong to one file.
        rest = {"Range": f"bytes={file.tell()}-"} if sha256 and file.tell() else {}
        timeout = connection.http.timeout if sha256 else connection.patient  # what has none is made on request
        with connection.http.stream("GET", route, headers=rest, timeout=timeout, follow_redirects=True) as response:
            if connection.checked(response).status_code != 206:
                file.seek(0)
                file.truncate()
            for chunk in response.iter_bytes():
                file.write(chunk)
                if on_bytes:
                    on_bytes(file.tell())

    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".onnxfit-{secrets.token_hex(6)}.part")
    try:
        with partial.open("xb") as file:
            connection.retrying(lambda: fetch(file), repeatable=True)
            file.flush()
            os.fsync(file.fileno())
        if sha256 and sha256_of(partial) != sha256:
            detail = f"{destination.name!r} arrived with a wrong SHA-256, and was not saved. Download it again."
            raise ClientError("checksum_mismatch", detail)
        give_name(partial, destination, overwrite)
    finally:
        partial.unlink(missing_ok=True)


def give_name(partial: Path, destination: Path, overwrite: bool) -> None:
    if not overwrite:
        try:
            os.link(partial, destination)  # unlike a rename, this fails if the name has been taken meanwhile
            return
        except OSError:  # or the file system has no links
            refuse_to_replace(destination)
    partial.replace(destination)
