"""Seeded changes of a detector's training images, which take the boxes along.

A new scene is a grey canvas with one tile, or up to four. A tile is a picture without its border, which is mirrored,
scaled and placed, and then cut to its window.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageStat

from onnxfit.config.data import AugmentConfig
from onnxfit.core.arrays import Array
from onnxfit.data.augment import SHIFT_SHARE
from onnxfit.data.boxes.scenes import FILL, Scene, Scenes
from onnxfit.data.colours import ColourChange

_MOSAIC_SHARE = 0.5
"""The other images stay whole, as the model will get them."""
_MOSAICS_THAT_FIT = 0.9
"""Even if all of their boxes were in view."""
_MOST_ZOOM = 0.5
_THINNEST = 2
"""What a cut leaves of a box is a sliver if it has fewer pixels across, or if it is below both of the next two."""
_SLIVER_OF_THE_BOX = 0.2
_SLIVER_OF_THE_CANVAS = 1 / 32


def box_slots(counts: Array, config: AugmentConfig) -> int:
    """Return the most boxes that an augmented scene may have, from each training image's number."""
    most = int(counts.max(initial=1))
    if not config.mosaic or len(counts) == 0:
        return most
    of_one = np.bincount(counts) / len(counts)
    of_two = np.convolve(of_one, of_one)
    of_four = np.convolve(of_two, of_two)
    return max(most, int(np.searchsorted(of_four.cumsum(), _MOSAICS_THAT_FIT)))


def augmented_scene(
    scenes: Scenes, row: int, others: Array, config: AugmentConfig, slots: int, rng: np.random.Generator
) -> Scene:
    """`others` are the rows that a mosaic may draw from. It leaves out a tile whose boxes find no slots."""
    scene = scenes.scene(row)
    if not config.is_on:
        return scene
    if config.mosaic and len(others) and rng.random() < _MOSAIC_SHARE:
        tiles = _mosaic([scene, *map(scenes.scene, rng.choice(others, 3))], config, rng)
    else:
        tiles = [_alone(scene, config, rng)]

    height, width, channels = scene.pixels.shape
    canvas = np.full((height, width, channels), FILL, np.uint8)
    frames, corners, classes = [], [], []
    count = 0
    for tile in tiles:
        own_corners, own_classes = tile.boxes()
        if tile is not tiles[0] and count + len(own_classes) > slots:
            continue
        count += len(own_classes)
        left, top, right, bottom = tile.visible
        if right > left and bottom > top:
            canvas[top:bottom, left:right] = tile.pixels(ColourChange.draw(rng) if config.colour else None)
        frames.append(tile.visible)
        corners.append(own_corners)
        classes.append(own_classes)
    frame = np.concatenate([np.min(frames, axis=0)[:2], np.max(frames, axis=0)[2:]]).astype(scene.frame.dtype)
    return Scene(canvas, frame, np.concatenate(corners), np.concatenate(classes))


@dataclass(frozen=True)
class _Tile:
    scene: Scene
    is_mirrored: bool
    origin: Array
    """The whole picture's left and top on the canvas."""
    size: Array
    """Its width and height there."""
    window: Array
    """The corners of the part of the canvas that it may cover."""

    @property
    def visible(self) -> Array:
        return _clipped(np.concatenate([self.origin, self.origin + self.size]), self.window)

    def boxes(self) -> tuple[Array, Array]:
        frame = _frame(self.scene)
        shares = (self.scene.corners - np.tile(frame[:2], 2)) / np.tile(_sides(frame), 2)
        if self.is_mirrored:
            shares[:, [0, 2]] = 1 - shares[:, [2, 0]]
        whole = shares * np.tile(self.size, 2) + np.tile(self.origin, 2)
        cut = _clipped(whole, self.visible)
        thin = np.minimum(_sides(whole) * _SLIVER_OF_THE_BOX, _canvas_size(self.scene) * _SLIVER_OF_THE_CANVAS)
        is_sliver = (_sides(cut) < np.maximum(thin, _THINNEST)) & (_sides(cut) < 0.99 * _sides(whole))
        kept = ~is_sliver.any(axis=1) & (_sides(cut) > 0).all(axis=1)
        return cut[kept].astype(np.float32), self.scene.classes[kept]

    def pixels(self, change: ColourChange | None) -> Array:
        """Return what is visible of it."""
        left, top, right, bottom = _frame(self.scene)
        pixels = self.scene.pixels[top:bottom, left:right]
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        if self.is_mirrored:
            picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        x0, y0, x1, y1 = (self.visible - np.tile(self.origin, 2)) * np.tile(picture.size, 2) / np.tile(self.size, 2)
        width, height = _sides(self.visible)
        picture = picture.resize((width, height), Image.Resampling.BILINEAR, (x0, y0, x1, y1))
        return np.asarray(_recoloured(picture, change) if change else picture).reshape(height, width, -1)


def _alone(scene: Scene, config: AugmentConfig, rng: np.random.Generator) -> _Tile:
    canvas = _canvas_size(scene)
    frame = _frame(scene)
    is_mirrored, size = _mirrored_and_size(scene, config, rng)
    origin = (frame[:2] + frame[2:] - size) // 2
    if config.crop:
        reach = canvas // SHIFT_SHARE
        origin += rng.integers(-reach, reach + 1)
    return _Tile(scene, is_mirrored, origin, size, np.array([0, 0, *canvas]))


def _mosaic(four: list[Scene], config: AugmentConfig, rng: np.random.Generator) -> list[_Tile]:
    """A picture that is larger than its quarter shows a random part, and a smaller one lies against the middle."""
    canvas = _canvas_size(four[0])
    middle = rng.integers(canvas // 4, canvas - canvas // 4 + 1)
    quarters = rng.permutation([[False, False], [True, False], [False, True], [True, True]])
    tiles = []
    for scene, is_behind in zip(four, quarters, strict=True):
        window = np.concatenate([np.where(is_behind, middle, 0), np.where(is_behind, canvas, middle)])
        is_mirrored, size = _mirrored_and_size(scene, config, rng)
        hidden = rng.integers(0, np.maximum(size - _sides(window), 0) + 1)
        origin = np.where(is_behind, middle - hidden, middle - size + hidden)
        tiles.append(_Tile(scene, is_mirrored, origin, size, window))
    return tiles


def _mirrored_and_size(scene: Scene, config: AugmentConfig, rng: np.random.Generator) -> tuple[bool, Array]:
    is_mirrored = config.flip and rng.random() < 0.5
    zoom = rng.uniform(1 - _MOST_ZOOM, 1 + _MOST_ZOOM) if config.scale else 1
    return is_mirrored, np.maximum(np.rint(_sides(_frame(scene)) * zoom), 1).astype(int)


def _recoloured(picture: Image.Image, change: ColourChange) -> Image.Image:
    sample = picture.resize((32, 32), Image.Resampling.NEAREST)
    matrix, offset = change.affine(np.array(ImageStat.Stat(sample).mean))
    if picture.mode == "RGB":
        return picture.convert("RGB", tuple(np.column_stack([matrix, [offset] * 3]).ravel()))
    return picture.point(lambda value: round(min(255, max(0, matrix[0, 0] * value + offset))))


def _frame(scene: Scene) -> Array:
    return np.asarray(np.rint(scene.frame).astype(int))


def _canvas_size(scene: Scene) -> Array:
    return np.array(scene.pixels.shape[1::-1])


def _sides(corners: Array) -> Array:
    return np.asarray(corners[..., 2:] - corners[..., :2])


def _clipped(corners: Array, window: Array) -> Array:
    return np.asarray(np.clip(corners, np.tile(window[:2], 2), np.tile(window[2:], 2)))
