"""One of COCO's JSON files: its images, its categories and its annotations."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnxfit.core.errors import Refusal, one_line
from onnxfit.core.unicode import valid_text
from onnxfit.data.boxes.labels import Corners, Label, around, as_name, as_number, at, flaw, numbers, shown

Entry = dict[str, Any]
_SECTIONS = ("images", "annotations", "categories")
_BULKY = ("segmentation", "keypoints")


def key_of(given: object) -> str | None:
    """Return what an id is compared by, since a file may have `7` in one place and `"7"` or `7.0` in another."""
    if isinstance(given, float) and given.is_integer():
        return str(int(given))
    return valid_text(str(given)) if isinstance(given, str | int) else None


def path_of(image: Entry) -> str | None:
    path = image.get("file_name") or image.get("coco_url")  # LVIS has only the address.
    return path if isinstance(path, str) else None


@dataclass
class CocoFile:
    name: str
    values: Entry

    @classmethod
    def parse(cls, name: str, text: str) -> "CocoFile | None":
        """Return None for JSON of another kind."""
        try:
            values = json.loads(text, object_hook=_without_bulk)
        except json.JSONDecodeError as error:
            raise flaw(name, f"line {error.lineno}", f"this is not valid JSON ({error.msg}).") from error
        except (ValueError, RecursionError) as error:
            raise Refusal("invalid_dataset", f"{name!r} is not valid JSON ({one_line(error)}).") from error
        if not isinstance(values, dict) or sum(isinstance(values.get(key), list) for key in _SECTIONS) < 2:
            return None
        return cls(name, values)

    @cached_property
    def has_boxes(self) -> bool:
        """Files of captions, of panoptic segments and of test images have the same form."""
        annotations = self._entries("annotations")
        return any("bbox" in entry or "segmentation" in entry for entry in annotations)

    @cached_property
    def is_only_backgrounds(self) -> bool:
        return self.values.get("annotations") == []

    @cached_property
    def images(self) -> dict[str, Entry]:
        images = self._by_id("images", "image")
        for key, image in images.items():
            if path_of(image) is None:
                raise flaw(self.name, f"image {key}", "it has no `file_name`.")
        return images

    @property
    def paths(self) -> list[str]:
        return [str(path_of(image)) for image in self.images.values()]

    @cached_property
    def categories(self) -> dict[str, str]:
        """The names by their ids, in the order of those."""
        entries = self._by_id("categories", "category")
        names = {key: _name(entry, "name") or key for key, entry in entries.items()}
        used = {key_of(entry.get("category_id")) for entry in self._entries("annotations")}
        # Roboflow puts the project itself in front, as the parent of the classes.
        parents = {_name(entry, "supercategory") for key, entry in entries.items() if key != "0"}
        if "0" not in used and names.get("0", "") in parents and entries.get("0", {}).get("supercategory") == "none":
            del names["0"]
        first_keys: dict[str, str] = {}
        for key in sorted(names, key=lambda key: key not in used):
            first = first_keys.setdefault(names[key], key)
            if first != key and key in used:
                raise flaw(self.name, f"category {key}", f"category {first} is called {shown(names[key])} too.")
        return {key: names[key] for key in sorted(first_keys.values(), key=lambda key: (as_number(key) or 0, key))}

    def labels(self) -> dict[str, list[Label]]:
        """Return those of each image, by its id."""
        labels: dict[str, list[Label]] = {key: [] for key in self.images}
        for position, entry in enumerate(self._entries("annotations"), start=1):
            key = key_of(entry.get("id"))
            spot = f"annotation {key}" if key is not None else f"entry {position} of `annotations`"
            image, category = key_of(entry.get("image_id")), key_of(entry.get("category_id"))
            if image not in labels:
                raise flaw(self.name, spot, f"its `image_id`, {shown(entry.get('image_id'))}, is not in `images`.")
            if category not in self.categories:
                detail = f"its `category_id`, {shown(entry.get('category_id'))}, is not in `categories`."
                raise Refusal("label_out_of_range", f"{at(self.name, spot)}: {detail}")
            is_crowd = entry.get("iscrowd") in (1, "1", "true", "True")
            corners = self._box(entry["bbox"], spot) if entry.get("bbox") else self._around_polygons(entry, spot)
            label = Label(corners, self.categories[category], spot, is_crowd, not entry.get("bbox"))
            labels[image].append(label.rotated(_rotation(entry)))
        return labels

    def _box(self, box: object, spot: str) -> Corners:
        if not isinstance(box, list) or len(box) != 4:
            raise flaw(self.name, spot, "`bbox` must be four numbers: left, top, width and height, in pixels.")
        left, top, width, height = numbers(box, self.name, spot)
        return left, top, left + width, top + height

    def _around_polygons(self, entry: Entry, spot: str) -> Corners:
        polygons = entry.get("segmentation")
        if not isinstance(polygons, list) or not polygons:
            raise flaw(self.name, spot, "it has neither a `bbox` nor a polygon.")
        points = []
        for polygon in polygons if isinstance(polygons[0], list) else [polygons]:
            if not isinstance(polygon, list) or not polygon or len(polygon) % 2:
                raise flaw(self.name, spot, "it has no `bbox`, and its polygon is not a list of x and y.")
            points += numbers(polygon, self.name, spot)
        return around(points)

    def _entries(self, section: str) -> list[Entry]:
        entries = self.values.get(section) or []
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise Refusal("invalid_dataset", f"In {self.name!r}, `{section}` must be a list of objects.")
        return entries

    def _by_id(self, section: str, noun: str) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for position, entry in enumerate(self._entries(section), start=1):
            if (key := key_of(entry.get("id"))) is None:
                raise flaw(self.name, f"entry {position} of `{section}`", "it has no `id`.")
            if found.setdefault(key, entry) != entry:
                raise flaw(self.name, f"{noun} {key}", f"another {noun} has the same id.")
        return found


def _name(category: Entry, key: str) -> str:
    return as_name(key_of(category.get(key)) or "")


def _rotation(annotation: Entry) -> float:
    attributes = annotation.get("attributes")
    if not (annotation.get("bbox") and isinstance(attributes, dict)):
        return 0
    return as_number(attributes.get("rotation")) or 0


def _without_bulk(entry: Entry) -> Entry:
    """Outlines are most of a large file, and a box makes them needless."""
    if entry.get("bbox"):
        for key in _BULKY:
            entry.pop(key, None)
    return entry
