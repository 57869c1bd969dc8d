"""What an upload's report says of an archive's boxes. No flaw in them stops the upload: a job may not need them."""

from typing import Any

import numpy as np

from onnxfit.core.errors import Refusal, TooLarge
from onnxfit.data.boxes.annotations import BoxArchive
from onnxfit.data.boxes.files import Files
from onnxfit.data.images.album import Album


def box_layout(album: Album) -> str | None:
    """Return the name of the layout in which the archive has boxes, if it has any."""
    archive = BoxArchive(Files(album))
    try:
        return archive.title(archive.layouts[0]) if archive.layouts else None
    except (Refusal, TooLarge):
        return None


def with_boxes(report: dict[str, Any], album: Album, encoding: str | None) -> dict[str, Any]:
    """Add the boxes to a report. Where the images have classes or masks too, its other keys stay theirs."""
    if box_layout(album) is None:
        return report
    described = _describe(album, encoding)
    if not (report["classes"] or report["masks"]):
        return report | described
    return report | {"boxes": described["boxes"]} if described["boxes"]["count"] else report


def _describe(album: Album, encoding: str | None) -> dict[str, Any]:
    archive = BoxArchive(Files(album, encoding))
    try:
        sources, _ = archive.guess(may_lack_training=True)
        found = archive.read(sources)
    except (Refusal, TooLarge) as problem:
        return {"boxes": {"layout": archive.layouts[0], "count": None, "problem": problem.detail}}
    counts = np.bincount(found.training.boxes.classes, minlength=len(found.class_names))
    return {
        "rows": len(found.training.names),
        "validation_rows": len(found.held_out.names) if found.held_out else 0,
        "classes": found.class_names,
        "class_counts": dict(zip(found.class_names, counts.tolist(), strict=True)),
        "boxes": {"layout": sources.layout, "count": int(counts.sum()), "problem": None},
    }
