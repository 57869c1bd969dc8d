"""The tables and lists that lie beside the images in an archive, each as a file of its own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from onnxfit.core.errors import Refusal, listing
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.archive import Archive
from onnxfit.data.cache import converted, unpack
from onnxfit.data.damage import damage_refused


def side_files(archive: Archive, names: Sequence[str]) -> dict[str, DatasetFile]:
    """Unpack these members in one pass. Messages call each by its path in the archive."""
    if not names:
        return {}
    positions = {name: position for position, name in enumerate(names)}

    def convert(folder: Path) -> None:
        for member in archive.members():
            if member.name in positions:
                with damage_refused(archive.file), archive.stream(member) as stream:
                    unpack(archive.file, stream, folder / str(positions[member.name]))

    folder, _ = converted(archive.file, ["side files", list(names)], convert)
    return {
        name: replace(archive.file, path=folder / str(position), filename=name, cache=folder / f"cache{position}")
        for name, position in positions.items()
    }


def files_called(wanted: str, names: Sequence[str]) -> list[str]:
    """Return the files that `data.table` means. It may leave out the folders in front."""
    ending = "/" + wanted.replace("\\", "/").removeprefix("./").casefold()
    return [name for name in names if f"/{name}".casefold().endswith(ending)]


def no_such_file(wanted: str, names: Sequence[str]) -> Refusal:
    held = f"Beside its images, it holds {listing(names)}." if names else "It holds only images."
    return Refusal("invalid_dataset", f"The archive has no {wanted!r}. {held}", setting="data.table")


def folder_of(path: str) -> str:
    """Return the folder with its closing slash, or nothing at the top."""
    return path[: path.rfind("/") + 1]


def filename_of(path: str) -> str:
    return PurePosixPath(path).name.lower()
