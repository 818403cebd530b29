"""report.html in a real browser, opened from the disk as a user would."""

import random
import shutil

import pytest
from helpers import INSTANT, load_json, make_images, wsod

from wccn_sgwsod.data.boxes import BoxSet, ImageBoxes, LabelledBox
from wccn_sgwsod.data.images import make_records
from wccn_sgwsod.report.page import write_report

playwright_api = pytest.importorskip("playwright.sync_api")
expect, sync_playwright = playwright_api.expect, playwright_api.sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("requestfailed", lambda request: "ABORTED" in request.failure or faults.append(request.url))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))

    def open_report(folder):
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert not faults


def shown_scores(page):
    return [float(text.split()[1]) for text in page.locator(".card .caption").all_inner_texts()]


def test_a_copied_run_shows_its_counts_curves_boxes_and_maps(run, visit, tmp_path):
    page = visit(shutil.copytree(run, tmp_path / "copy"))
    labels = load_json(run / "pseudo_labels.json")["annotations"]
    expect(page.locator("#totals")).to_contain_text(
        f"Images: 12, of which 1 have no tag. Classes: 3. Boxes: {len(labels)}"
    )
    expect(page.locator("#curves")).to_contain_text("refine cls")
    expect(page.locator(".card .box")).to_have_count(len(labels))

    best = {(each["image_id"], each["category_id"]): each for each in reversed(labels)}
    least = min(reversed(best.values()), key=lambda each: round(each["score"], 4))
    card = page.locator(".card").first
    card.scroll_into_view_if_needed()
    frame, box = card.locator("img").first.bounding_box(), card.locator(".box").first.bounding_box()
    drawn = [box["x"] - frame["x"], box["y"] - frame["y"], box["width"], box["height"]]
    assert [value * 160 / frame["width"] for value in drawn] == pytest.approx(least["bbox"], abs=1)
    expect(card.locator(".map")).to_be_hidden()
    page.keyboard.press("m")
    expect(card.locator(".map")).to_be_visible()
    for picture in card.locator("img").all():
        expect(picture).not_to_have_js_property("naturalWidth", 0)


def test_5000_images_are_paged_filtered_and_reached_by_keyboard(visit, tmp_path):
    draw, classes = random.Random(0), ["cat", "dog"]
    images = {
        f"{number}.jpg": ImageBoxes(
            (30, 40), [LabelledBox(classes[number % 2], (1, 1, 9, 9), draw.randint(0, 99) / 100)]
        )
        for number in range(5000)
    }
    records = make_records(make_images(tmp_path, ["a.jpg"]), ["a.jpg"]) * 5000
    write_report(tmp_path / "report.html", BoxSet(classes, images), records, None, tmp_path / "none", [])
    page, press = visit(tmp_path), lambda *keys: [page.keyboard.press(key) for key in keys]
    scores = [image.boxes[0].score for image in images.values()]
    assert shown_scores(page) == sorted(scores)[:60] and page.locator("img").count() == 60

    press("Tab", "Tab", "Tab", "Enter", "Tab")  # the class dog in the table, then the lowest score
    page.keyboard.type("0.9")
    dogs = sorted(each for each in scores[1::2] if each >= 0.9)
    expect(page.locator("#shown")).to_have_text(f"1 to 60 of {len(dogs)}")
    press(*["Tab"] * 5, "n", "ArrowRight")
    assert shown_scores(page) == dogs[60:120]
    expect(page.locator(".card").nth(1)).to_be_focused()
    press("Enter")
    expect(page.locator("#large")).to_contain_text(f"dog {dogs[61]:.2f}")
    press("Escape")
    expect(page.locator(".card").nth(1)).to_be_focused()


def test_markup_in_tags_and_names_is_text(visit, tmp_path):
    name, tag = "<img src=x onerror=document.title=1>#?%.jpg", "</script><h3>{{7*7}}&amp"
    make_images(tmp_path / "photos", [name, "b.jpg"])
    (tmp_path / "tags.csv").write_text(f"image,label\n{name},{tag}\nb.jpg,\n")
    out = tmp_path / "<h3>run"
    wsod("fit", tmp_path / "photos", "--tags", tmp_path / "tags.csv", "--out", out, "--config-file", INSTANT)
    page = visit(out)
    for place in (".caption", "#counts", "#class", ".warning"):
        expect(page.locator(place).first).to_contain_text(tag)
    expect(page.locator(".caption")).to_contain_text(name)
    assert page.title().startswith("<h3>run") and not page.locator("h3").count()
