"""Rectangles are painted, each in a colour of its own, and must be found again where the boxes say."""

import itertools

import numpy as np
import pytest

from onnxfit.config.data import AugmentConfig
from onnxfit.data.boxes.augment import augmented_scene, box_slots
from onnxfit.data.boxes.scenes import FILL, Boxes, Scenes

HEIGHT, WIDTH = 96, 128
FRAMES = np.array([[0, 0, 128, 96], [0, 11, 128, 84], [30, 0, 97, 96], [0, 0, 128, 96], [0, 20, 128, 76]])
COUNTS = np.array([4, 2, 3, 0, 1])
COLOURS = np.array([colour for colour in itertools.product((0, 120, 240), repeat=3) if 240 in colour], np.uint8)
MOVES = [["flip"], ["crop"], ["scale"], ["mosaic"], ["flip", "crop", "scale", "mosaic"]]


def painted():
    """On black, with at most one rectangle in each quarter of a picture. Each is a class of its own."""
    rng = np.random.default_rng(0)
    pixels = np.full((len(FRAMES), HEIGHT, WIDTH, 3), FILL, np.uint8)
    corners = []
    for image, (left, top, right, bottom), count in zip(pixels, FRAMES, COUNTS, strict=True):
        image[top:bottom, left:right] = 0
        half = np.array([right - left, bottom - top]) // 2
        for quarter in [(0, 0), (1, 1), (1, 0), (0, 1)][:count]:
            x0, y0 = [left, top] + half * quarter + rng.integers(2, 7, 2)
            x1, y1 = rng.integers(12, half - 8) + np.array([x0, y0])
            image[y0:y1, x0:x1] = COLOURS[len(corners)]
            corners.append([x0, y0, x1, y1])
    boxes = Boxes(np.float32(corners), np.arange(len(corners)), np.cumsum([0, *COUNTS]))
    names = [f"{row}.png" for row in range(len(FRAMES))]
    return Scenes(names, pixels, FRAMES, FRAMES[:, :1:-1] - FRAMES[:, 1::-1], boxes, Boxes.none(len(FRAMES)))


SCENES = painted()
ROWS = np.arange(len(SCENES))


def augmented(names, seed, slots=16, others=ROWS, scenes=SCENES):
    config = AugmentConfig(**dict.fromkeys(names, True))
    return augmented_scene(scenes, seed % len(scenes), others, config, slots, np.random.default_rng(seed))


def inside(corners, margin):
    x, y = np.arange(WIDTH) + 0.5, np.arange(HEIGHT)[:, None] + 0.5
    x0, y0, x1, y1 = corners + np.array([-margin, -margin, margin, margin])
    return (x > x0) & (x < x1) & (y > y0) & (y < y1)


def assert_boxes_match_the_pixels(scene):
    for index, colour in enumerate(COLOURS[: COUNTS.sum()]):
        unboxed = (scene.pixels == colour).all(axis=2)
        for corners in scene.corners[scene.classes == index]:
            assert (scene.pixels[inside(corners, -1.5)] == colour).all()
            unboxed = unboxed & ~inside(corners, 0)
        squares = np.lib.stride_tricks.sliding_window_view(unboxed, (6, 6)) if unboxed.any() else np.zeros((1,) * 4)
        assert not squares.all(axis=(2, 3)).any(), "an object has no box"


@pytest.mark.parametrize("names", MOVES, ids="+".join)
def test_the_boxes_move_with_the_pixels(names):
    scenes = [augmented(names, seed) for seed in range(40)]
    for scene in scenes:
        assert_boxes_match_the_pixels(scene)
        assert (scene.pixels[~inside(scene.frame, 0)] == FILL).all()
        assert (scene.corners[:, :2] >= scene.frame[:2]).all()
        assert (scene.corners[:, 2:] <= scene.frame[2:]).all()
        assert (scene.corners[:, 2:] - scene.corners[:, :2] >= 2).all()
    assert len({scene.pixels.tobytes() for scene in scenes}) > len(SCENES)


def test_a_flip_or_a_shift_keeps_every_box_exact():
    for seed in range(20):
        scene = augmented(["flip", "crop"], seed)
        for corners, index in zip(scene.corners, scene.classes, strict=True):
            np.testing.assert_array_equal((scene.pixels == COLOURS[index]).all(axis=2), inside(corners, 0))


def test_a_mosaic_takes_fewer_tiles_rather_than_lose_a_box():
    roomy, tight = ([augmented(["mosaic", "scale"], seed, slots) for seed in range(40)] for slots in (16, 4))
    assert max(len(scene.classes) for scene in roomy) > 4
    assert max(len(scene.classes) for scene in tight) == 4
    for scene in tight:
        assert_boxes_match_the_pixels(scene)


def test_a_mosaic_draws_only_from_the_given_rows():
    scenes = [augmented(["mosaic"], 3 + 5 * seed, others=np.array([1, 3])) for seed in range(20)]
    assert set(np.concatenate([scene.classes for scene in scenes])) == {4, 5}


@pytest.mark.parametrize("channels", [1, 3])
def test_colours_change_in_place_and_leave_the_border(channels):
    scenes = Scenes(**vars(SCENES) | {"pixels": SCENES.pixels[..., 3 - channels :]})
    before, after = scenes.scene(1), augmented(["colour"], 1, scenes=scenes)
    np.testing.assert_allclose(after.corners, before.corners, atol=1e-4)
    assert (after.pixels[~inside(before.frame, 0)] == FILL).all()
    for corners in before.corners:
        (old,), (new,) = (np.unique(x.pixels[inside(corners, 0)], axis=0).astype(int) for x in (before, after))
        assert abs(new - old).max() < 128
    assert (after.pixels != before.pixels).any()


def test_it_is_seeded_and_off_by_default():
    first, second = (augmented([*MOVES[-1], "colour"], 7) for _ in range(2))
    np.testing.assert_array_equal(first.pixels, second.pixels)
    for field, value in vars(augmented([], 1)).items():
        np.testing.assert_array_equal(value, getattr(SCENES.scene(1), field))


def test_the_slots_hold_every_image_and_most_mosaics():
    mosaic = AugmentConfig(mosaic=True)
    rng = np.random.default_rng(0)
    counts = rng.poisson(3, 500)
    assert box_slots(counts, AugmentConfig(flip=True)) == counts.max()
    assert box_slots(counts, mosaic) == pytest.approx(np.quantile(rng.choice(counts, (9999, 4)).sum(1), 0.9), abs=1)
    assert box_slots(np.array([1] * 99 + [70]), mosaic) == 70
    assert box_slots(np.zeros(3, int), mosaic) == 1
