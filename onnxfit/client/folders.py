"""Sends a folder as a tar that is made while it is sent, so it needs no room on this machine's disk."""

import tarfile
from collections.abc import Iterator
from pathlib import Path

from onnxfit.client.errors import ClientError
from onnxfit.client.form import Part, file_part, read_exactly, readable_size

_END = bytes(2 * tarfile.BLOCKSIZE)


def dataset_part(path: Path) -> Part:
    return _folder_part(path) if path.is_dir() else file_part(path)


def _folder_part(folder: Path) -> Part:
    sizes = {path.relative_to(folder).as_posix(): readable_size(path) for path in _files(folder, above=())}
    if not sizes:
        raise ClientError("invalid_file", f"The folder {str(folder)!r} holds no files.")

    def chunks() -> Iterator[bytes]:
        for name, size in sizes.items():
            yield _header(name, size)
            yield from read_exactly(folder / name, size)
            yield bytes(_padding(size))
        yield _END

    total = sum(len(_header(name, size)) + size + _padding(size) for name, size in sizes.items()) + len(_END)
    return Part(f"{folder.resolve().name}.tar", total, chunks)


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files that are not hidden. Links are followed, as splits of a dataset are often made of them."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            if path.is_dir():
                yield from _files(path, (*above, real))
            else:
                yield path


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")


def _padding(size: int) -> int:
    return -size % tarfile.BLOCKSIZE
