"""The golden jobs' datasets. Each function writes one into a folder, and returns its path.

They use `RandomState`, whose numbers NumPy promises never to change.
"""

import io
import zipfile

import numpy as np
from PIL import Image

SIDE = 12


def _pictures(random, labels):
    """Return noisy 8-bit pictures. Each class has a bright band of its own height and colour."""
    pixels = random.randint(0, 140, (len(labels), SIDE, SIDE, 3))
    for picture, label in zip(pixels, labels, strict=True):
        picture[2 * label : 2 * label + 4, :8, label % 3] += 110
    return pixels.astype(np.uint8)


def _save_arrays(folder, **arrays):
    np.savez(folder / "arrays.npz", **arrays)
    return folder / "arrays.npz"


def _save_pictures(folder, pictures):
    with zipfile.ZipFile(folder / "pictures.zip", "w") as archive:
        for name, pixels in pictures.items():
            png = io.BytesIO()
            Image.fromarray(pixels).save(png, "PNG")
            archive.writestr(name, png.getvalue())
    return folder / "pictures.zip"


def _save_table(folder, header, rows):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (folder / "table.csv").write_text("\n".join(lines) + "\n")
    return folder / "table.csv"


def float_images(folder):
    random = np.random.RandomState(0)
    labels = random.randint(0, 4, 70)
    images = _pictures(random, labels).transpose(0, 3, 1, 2) / 255
    return _save_arrays(folder, x=images.astype(np.float32), y=labels)


def byte_images(folder):
    """The channels come last, and the file sets its own test part aside."""
    random = np.random.RandomState(1)
    labels = random.randint(0, 4, 62)
    images = _pictures(random, labels)
    return _save_arrays(folder, x_train=images[:48], y_train=labels[:48], x_test=images[48:], y_test=labels[48:])


def _class_folders(folder, classes):
    random = np.random.RandomState(2)
    labels = random.randint(0, len(classes), 60)
    pictures = _pictures(random, labels)
    return _save_pictures(folder, {f"{classes[label]}/{row:02}.png": pictures[row] for row, label in enumerate(labels)})


def four_folders(folder):
    return _class_folders(folder, ["owl", "cat", "fox", "dog"])


def three_folders(folder):
    return _class_folders(folder, ["tulip", "rose", "daisy"])


def images_with_masks(folder):
    """Each mask has two rectangles, and a top row of 255, which means unlabelled."""
    random = np.random.RandomState(3)
    pictures = {}
    for row in range(30):
        mask = np.zeros((SIDE, SIDE), np.uint8)
        for label in (1, 2):
            top, left = random.randint(0, 8, 2)
            mask[top : top + 5, left : left + 4] = label
        image = random.randint(0, 140, (SIDE, SIDE, 3)) + 110 * np.eye(3)[mask]
        mask[0] = 255
        pictures[f"images/{row:02}.png"] = image.astype(np.uint8)
        pictures[f"masks/{row:02}.png"] = mask
    return _save_pictures(folder, pictures)


def tokens(folder):
    rows = np.random.RandomState(4).randint(0, 20, (60, 6))
    return _save_arrays(folder, x=rows, y=rows[:, 0] % 3)


def moves_and_values(folder):
    x = np.random.RandomState(5).normal(size=(70, 5)).astype(np.float32)
    return _save_arrays(folder, x=x, policy=x[:, :3].argmax(axis=1), outcome=x[:, 3:4] * x[:, 4:])


def table_with_text_labels(folder):
    """The classes are of unequal size, and the first column only numbers the rows."""
    features = np.random.RandomState(6).normal(size=(80, 5)).round(3)
    labels = np.array(["cedar", "ash", "birch"])[(features[:, :3] + np.array([1.0, 0, -0.5])).argmax(axis=1)]
    rows = [(row, *features[row], labels[row]) for row in range(len(features))]
    return _save_table(folder, "id,height,girth,age,leaf,bark,species", rows)


def noisy_amounts(folder):
    """The target is the first column. It is so noisy that a network soon overfits."""
    random = np.random.RandomState(7)
    features = random.normal(size=(40, 5))
    amounts = features[:, 0] - features[:, 1] + random.normal(size=40)
    rows = np.column_stack([amounts, 10 + 4 * features]).round(3)
    return _save_table(folder, "price,a,b,c,d,e", rows)
