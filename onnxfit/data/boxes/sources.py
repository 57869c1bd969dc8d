"""What is decided about an archive's boxes: which files hold them, and which images make up each split.

A folder is its whole path in the archive with a closing slash, and does not include its subfolders.
"""

from typing import Literal

from onnxfit.core.decided import Decided

Layout = Literal["yolo", "coco", "voc", "images"]


class ImageList(Decided):
    """A file that names images: COCO's JSON, or a text with one on each line."""

    file: str
    roots: list[str]
    """The folders in which its paths start, in the order in which they are tried."""
    only_in: list[str] | None = None
    """The folders of the split, where one file names the images of several."""


class BoxPart(Decided):
    folders: list[str] = []
    lists: list[ImageList] = []


class Sources(Decided):
    layout: Layout
    training: BoxPart
    held_out: BoxPart | None = None
    label_folders: dict[str, list[str]] = {}
    """For a folder of images, those of their label files."""
    listed_classes: list[str] = []
    """Empty if no file lists them."""
    has_names: bool = True
    """Otherwise the classes only have numbers. A detector of digits has names that look the same."""
    category_ids: list[int] | None = None
    encoding: str | None = None
    """That of the files which are not Unicode."""
