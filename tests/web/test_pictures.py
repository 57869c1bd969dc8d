"""The first batch and the gallery, as a browser shows them."""

import io
import json
import re

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from scripts.local_service import artifact
from tests.objectives.detection.models import FOLDER, scenes, yolo_zip
from tests.sheets import classifier, folders_zip, noise, segmenter
from tests.support import save
from tests.web.steps import assert_usable, card, choose, expect_status, field, named, open_new_job, press, shown_job

COLOURS = {"red": (220, 30, 30), "猫 <img src=x>": (30, 220, 30), "שלום": (30, 30, 220)}


def plain_pictures(folder):
    """Each class has one colour."""
    images = np.tile(np.array(list(COLOURS.values()), np.uint8)[:, None, None], (20, 8, 10, 1))
    files = save(folder, classifier(), {}) | {"dataset": folder / "pictures.zip"}
    files["dataset"].write_bytes(folders_zip(images, list(COLOURS)))
    return files


def assert_pictures_fit_their_captions(region):
    """The pixels on the screen are those of the class that the file's name has."""
    for figure in region.locator("figure:visible").all()[:6]:
        picture = figure.get_by_role("img")
        name = picture.get_attribute("aria-label").removeprefix("Image of ")
        expect(figure.locator("figcaption")).to_contain_text(name)
        shot = np.asarray(Image.open(io.BytesIO(picture.screenshot())).convert("RGB"))
        assert (shot[4:-4, 4:-4] == COLOURS[name.partition("/")[0]]).all()


def test_a_queued_job_shows_its_batch(page, client, tmp_path):
    with page.expect_response("**/batch.png*") as image:
        open_new_job(page, client, {"device": "cuda"}, plain_pictures(tmp_path))
    image.value.finished()
    expect_status(page, "Queued")
    batch = card(page, "What the model sees")
    expect(batch.get_by_role("img")).to_have_count(12)
    assert_pictures_fit_their_captions(batch)
    batch.get_by_text("12 more rows").click()
    expect(batch.get_by_role("img")).to_have_count(24)
    assert_usable(page)
    press(page, "Cancel")
    expect_status(page, "Cancelled")
    expect(batch).to_be_visible()


def test_the_gallery_follows_the_model_when_it_trains_longer(page, client, tmp_path):
    def shown_predictions():
        described = json.loads(artifact(client, shown_job(page, client), "gallery.json"))
        texts = [picture["captions"][1]["text"] for picture in described["pictures"]]
        expect(gallery.locator("figcaption p:nth-of-type(2)")).to_have_text([f"Predicted {text}" for text in texts])
        return texts, gallery.locator("image").first.get_attribute("href")

    gallery = card(page, "Gallery")
    with page.expect_response("**/gallery.png*") as image:
        open_new_job(page, client, {"epochs": 1, "optimizer": {"lr": 0.003}}, plain_pictures(tmp_path))
    image.value.finished()
    assert_pictures_fit_their_captions(gallery)
    first = shown_predictions()
    assert_usable(page)

    press(page, "Train longer")
    press(page, "Continue")
    expect(page.get_by_text("attempt 2")).to_be_visible()
    expect_status(page, "Succeeded")
    assert all(new != old for new, old in zip(shown_predictions(), first, strict=True))


def test_a_segmenter_shows_its_masks_and_counts_pixels(page, client, tmp_path):
    files = save(tmp_path, segmenter(), {"x": noise(20, 8, 10, 3), "y": noise(20, 8, 10) % 3})
    open_new_job(page, client, {"task": "evaluate", "loss": ["cross_entropy", "dice"]}, files)
    gallery = card(page, "Gallery")
    expect(gallery.get_by_role("img", name="Predicted mask of Row")).to_have_count(6)
    expect(gallery.get_by_role("listitem")).to_have_text(["0", "1", "2"])
    expect(card(page, "Settings")).to_contain_text("cross_entropy + dice")
    expect(card(page, "Confusion matrix")).to_contain_text("on the pixels of 20 rows")
    expect(card(page, "By class")).to_contain_text("number of pixels")
    expect(card(page, "By class").get_by_role("row").nth(1)).to_have_text(re.compile(r"0(\d+\.\d%){4}\d+"))
    expect(card(page, "By class").get_by_role("row").first).to_contain_text("IoU")
    assert_usable(page)


def test_several_labels_are_counted_as_yes_and_no(page, client, tmp_path):
    files = save(tmp_path, classifier(outputs=2), {"x": noise(20, 8, 10, 3), "y": noise(20, 2) % 2})
    open_new_job(page, client, {"task": "evaluate", "data": {"classes": ["haze", "water"]}}, files)
    expect(card(page, "By class")).to_contain_text("haze")
    expect(card(page, "Confusion matrix")).to_contain_text("All labels together")
    expect(card(page, "Confusion matrix")).not_to_contain_text("haze")


def test_a_detector_shows_its_classes_and_its_boxes(page):
    page.goto("/")
    choose(page, "model", FOLDER / "fixed.onnx")
    choose(page, "dataset", named("scenes.zip", yolo_zip(scenes())))
    expect(page.get_by_text("Finds boxes, with a head of the YOLOv8 kind")).to_be_visible()
    expect(page.get_by_text("red, green, blue")).to_have_count(2)
    field(page, "Task").select_option("Evaluate")
    press(page, "Start the job")
    expect(card(page, "By class").get_by_role("row").first).to_contain_text("AP50-95")
    expect(card(page, "Gallery").get_by_role("img", name="True boxes of")).to_have_count(6)
    expect(card(page, "What the model sees").get_by_role("img", name="true box")).to_have_count(6)
