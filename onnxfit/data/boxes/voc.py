"""Pascal VOC's layout: an XML file for each image, and perhaps lists of the splits in `ImageSets/Main`."""

import re
from contextlib import suppress
from functools import cached_property
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from onnxfit.core.errors import Refusal
from onnxfit.data.boxes.class_lists import is_class_list, read_class_list
from onnxfit.data.boxes.files import by_folder, parts_of, stem_of
from onnxfit.data.boxes.label_files import LabelFiles
from onnxfit.data.boxes.labels import Label, LabelledImage, around, as_name, as_number, flaw, numbers, size_from
from onnxfit.data.boxes.pairing import Stems
from onnxfit.data.boxes.sources import BoxPart, Sources

_ROOT = re.compile(r"<annotation[\s>/]", re.IGNORECASE)
_LIST_FOLDERS = ("imagesets/main/", "imagesets/")
_LIST_NAMES = {"train": ("train", "trainval"), "val": ("val", "valid", "validation"), "test": ("test",)}
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_SPOT = " spot"
"""An attribute that no file can have."""


class Voc(LabelFiles):
    name = "voc"
    title = "Pascal VOC"

    @cached_property
    def stems(self) -> Stems:
        return {file: self._stem(file) for file in self.files.ending_in(".xml")}

    def is_surely_label(self, file: str) -> bool:
        return _ROOT.search(self.files.text(file)) is not None

    def count_images(self) -> int | None:
        if not any(map(self.is_surely_label, self.files.ending_in(".xml"))):
            return None
        return sum(stem in self.files.image_stems for stem in self.stems.values())

    def guess_splits(self, by_folders: dict[str, BoxPart], may_lack_training: bool) -> dict[str, BoxPart]:
        lists: dict[str, list[str]] = {}
        for folder, group in by_folder(self.files.ending_in(".txt")).items():
            if folder.lower().endswith(_LIST_FOLDERS):
                named = {stem_of(file): file for file in group if any(self.files.lines(file))}
                for split, stems in _LIST_NAMES.items():
                    if file := next((named[stem] for stem in stems if stem in named), None):
                        lists.setdefault(split, []).append(file)
        listed = {split: BoxPart(lists=list(map(self.guess_list, group))) for split, group in lists.items()}
        return listed if listed and may_lack_training else by_folders | listed

    def guess_classes(self) -> list[str]:
        """The labels have names, so a list only gives their order."""
        lists = filter(is_class_list, self.files.ending_in(".txt", ".names"))
        return list(dict.fromkeys(name for file in lists for name in read_class_list(self.files, file)))

    def read_files(self, label_files: dict[str, str], sources: Sources) -> list[LabelledImage]:
        images = []
        for image, file in label_files.items():
            root = _parse(file, self.files.text(file))
            labels = [_label(file, element) for element in root.findall("object") + root.findall("objects/object")]
            size = size_from(root.findtext("size/height"), root.findtext("size/width"))
            images.append(LabelledImage(image, file, labels, stated_size=size))
        return images

    def _stem(self, file: str) -> str:
        """A renamed file keeps its old `<filename>`, so that counts only if its own name has no image."""
        if stem_of(file) not in self.files.image_stems:
            with suppress(Refusal):
                stated = stem_of("/".join(parts_of(_parse(file, self.files.text(file)).findtext("filename", ""))))
                if stated in self.files.image_stems and stated not in self._own_stems:
                    return stated
        return stem_of(file)

    @cached_property
    def _own_stems(self) -> set[str]:
        return set(map(stem_of, self.files.ending_in(".xml")))


def _parse(file: str, text: str) -> Element:
    """Return the tree with its tags in small letters, and with each element's line."""
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    body = text.lstrip()
    blank_lines = text.count("\n", 0, len(text) - len(body))

    def spot(line: int) -> str:
        return f"line {line + blank_lines}"

    def refuse_entity(*_: object) -> None:
        raise flaw(file, spot(parser.CurrentLineNumber), "XML entities are not read. Write their text in their place.")

    parser.StartElementHandler = lambda tag, _: builder.start(tag.lower(), {_SPOT: spot(parser.CurrentLineNumber)})
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        raise flaw(file, spot(error.lineno), f"this is not valid XML ({expat.ErrorString(error.code)}).") from error
    root = builder.close()
    if root.tag != "annotation":
        raise flaw(file, root.attrib[_SPOT], "Pascal VOC's files start with `<annotation>`.")
    return root


def _label(file: str, element: Element) -> Label:
    """Only the object's own children count: a `<part>` has a name and a box too."""
    spot = element.attrib[_SPOT]
    name = as_name(element.findtext("name", ""))
    if not name:
        raise flaw(file, spot, "the object has no `<name>`.")
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    boxes = element.findall("bndbox")
    if len(boxes) > 1:
        raise flaw(file, spot, "the object has several boxes. Give each its own `<object>`.")
    if boxes:
        if missing := [side for side in _SIDES if boxes[0].find(side) is None]:
            raise flaw(file, spot, f"the object's box has no `<{missing[0]}>`.")
        left, top, right, bottom = numbers([boxes[0].findtext(side, "").strip() for side in _SIDES], file, spot)
        rotation = as_number(element.findtext("attributes/attribute[name='rotation']/value")) or 0
        return Label((left, top, right, bottom), name, spot, is_difficult).rotated(rotation)
    points = [child.text or "" for child in element.iterfind("polygon//*") if re.fullmatch(r"[xy]\d*", child.tag)]
    if not points or len(points) % 2:
        raise flaw(file, spot, "the object has no `<bndbox>`.")
    return Label(around(numbers(points, file, spot)), name, spot, is_difficult, is_polygon=True)
