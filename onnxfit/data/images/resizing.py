"""How an image gets to the model's size: stretched whole, or resized and then cut to its centre."""

from typing import Any, Literal

from PIL import Image
from pydantic import PositiveInt, ValidationError

from onnxfit.config.data import MAX_SIDE
from onnxfit.core.decided import Decided

Size = tuple[int, int]
"""A height and a width."""

_KEYS = ("resample", "resize", "crop_rounding")
_MOST_ZOOM = 10


class ShortSide(Decided):
    """The image keeps its proportions."""

    short_side: PositiveInt


class BothSides(Decided):
    size: tuple[PositiveInt, PositiveInt]


class Resizing(Decided):
    """Its fields are also keys of `onnxfit.preprocessing`."""

    resample: Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"] = "bilinear"
    resize: ShortSide | BothSides | None = None
    """What the image is resized to before its centre is cut out. Without it, the whole image is stretched."""
    crop_rounding: Literal["down", "even"] = "down"
    """Where the crop starts if its margin is odd. Transformers rounds down, and torchvision to the even number."""

    @classmethod
    def recorded_in(cls, entry: dict[str, Any], size: Size) -> "Resizing":
        """Read an input's metadata, which may hold anything. At another size, the crop keeps its share."""
        try:
            found = cls.model_validate({key: entry[key] for key in _KEYS if entry.get(key)})
            if found.resize is None:
                return found.stretching()
            recorded = BothSides.model_validate({"size": entry.get("size")}).size
        except ValidationError:
            return cls()
        before = found.resize.size if isinstance(found.resize, BothSides) else (found.resize.short_side,) * 2
        height, width = (side * new // old for side, new, old in zip(before, size, recorded, strict=True))
        if isinstance(found.resize, ShortSide):
            height = width = max(height, width)
        if not all(new <= side <= _MOST_ZOOM * new for side, new in zip((height, width), size, strict=True)):
            return found.stretching()
        resize = BothSides(size=(height, width)) if isinstance(found.resize, BothSides) else ShortSide(short_side=width)
        return found.model_copy(update={"resize": resize})

    def stretching(self) -> "Resizing":
        return Resizing(resample=self.resample)

    def cropping(self, size: Size) -> "Resizing":
        return self if self.resize else self.model_copy(update={"resize": ShortSide(short_side=max(size))})

    def describe(self) -> dict[str, Any]:
        """Return the keys for the model's metadata. A bilinear stretch needs none."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def explain(self, size: Size) -> str:
        final = f"a height of {size[0]} and a width of {size[1]}"
        if self.resize is None:
            return f"The images are stretched to {final} ({self.resample})."
        if isinstance(self.resize, ShortSide):
            first = f"a short side of {self.resize.short_side}"
        else:
            first = f"{self.resize.size[0]} by {self.resize.size[1]}"
        return (
            f"The images are resized to {first} ({self.resample}), and their centre is cut to {final}. "
            "To keep their edges, set `data.resize` to `stretch`."
        )

    def apply(self, image: Image.Image, size: Size) -> Image.Image:
        resample = Image.Resampling[self.resample.upper()]
        if self.resize is None:
            return image.resize(size[::-1], resample)
        if isinstance(self.resize, BothSides):
            height, width = self.resize.size
        else:
            width, height = (self.resize.short_side * side // min(image.size) for side in image.size)
        top, left = self._start(height - size[0]), self._start(width - size[1])
        right, bottom = left + size[1], top + size[0]
        if max(height, width) <= MAX_SIDE:
            return image.resize((width, height), resample).crop((left, top, right, bottom))
        # A thin strip would fill the memory. Resampling only its centre differs by rounding.
        across, down = image.width / width, image.height / height
        box = (left * across, top * down, min(right * across, image.width), min(bottom * down, image.height))
        return image.resize(size[::-1], resample, box)

    def _start(self, margin: int) -> int:
        return margin // 2 if self.crop_rounding == "down" else round(margin / 2)


STRETCH = Resizing()
