"""The words on a sheet. Its font has only ASCII, so another name gives way to its number there."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace

from onnxfit.pictures.annotation import MOST_PARTS, UNLABELLED, Caption, Label, Picture
from onnxfit.pictures.panels import OUTCOME_COLOURS, Colour, box_colour, mask_colour

_MOST_IN_LEGEND = 60


@dataclass(frozen=True)
class Wording:
    spell: Callable[[str], str | None]
    """Gives None for a name that cannot be written."""

    def name(self, picture: Picture) -> str:
        path = picture.name or ""
        return self.spell(path) or self.spell(path.rpartition("/")[2]) or f"Row {picture.row}"

    def label(self, label: Label) -> str:
        name = self.spell(label.name) or f"#{label.index}"
        return name if label.confidence is None else f"{name} ({label.confidence:.0%})"

    def caption(self, caption: Caption) -> tuple[str, str]:
        parts = [part if isinstance(part, str) else self.label(part) for part in caption.parts[:MOST_PARTS]]
        rest = len(caption.parts) - MOST_PARTS
        text = ", ".join(parts) + (f" and {rest:,} more" if rest > 0 else "")
        return self.spell(caption.title) or "Output", text or "none"

    def legend(self, pictures: list[Picture]) -> list[tuple[str, Colour]]:
        """Return what each colour on these pictures means."""
        entries: set[tuple[int, str, Colour]] = set()
        for panel in (panel for picture in pictures for panel in picture.annotation.panels):
            if panel.mask:
                entries |= {(x.index, self.label(x), mask_colour(x.index)) for x in panel.mask.labels}
                if (panel.mask.indices == UNLABELLED).any():
                    entries.add((UNLABELLED, "unlabelled", mask_colour(UNLABELLED)))
            for box in panel.boxes:
                name = self.label(replace(box.label, confidence=None))
                meaning = (0, box.kind) if box.kind in OUTCOME_COLOURS else (box.label.index, name)
                entries.add((*meaning, box_colour(box)))
        return [(text, colour) for _, text, colour in sorted(entries)[:_MOST_IN_LEGEND]]


def _in_ascii(name: str) -> str | None:
    letters = "".join(x for x in unicodedata.normalize("NFKD", name) if not unicodedata.combining(x))
    return letters if letters.isascii() and letters.isprintable() else None


AS_GIVEN = Wording(lambda name: name)
IN_ASCII = Wording(_in_ascii)
