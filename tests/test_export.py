"""Independent readers take each export and return the run's boxes, on photos as people really keep them."""

import shutil

import numpy as np
import pytest
import yaml
from detectron2.config import get_cfg
from detectron2.data import DatasetMapper, load_proposals_into_dataset
from detectron2.data.datasets import load_coco_json
from helpers import INSTANT, load_json, wsod, wsod_error
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from pytest import approx
from torchvision.datasets import VOCDetection

TAGS = {
    "a/1.jpg": "cat",
    "b/1.jpg": "<b>&dog",
    "猫 2.PNG": "cat",
    "turned.jpg": "cat",
    "png.jpg": "猫",
    "none.webp": "",
}


@pytest.fixture(scope="module")
def messy(voc_tree, tmp_path_factory):
    """A folder with `photos` and a `run` on them. Each photo is 160 x 120 when upright."""
    folder = tmp_path_factory.mktemp("messy")
    for number, name in enumerate(TAGS):
        picture, path = Image.open(voc_tree / f"JPEGImages/{number:06}.jpg"), folder / "photos" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name == "turned.jpg":
            (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
            picture.rotate(90, expand=True).save(path, exif=exif)
        else:
            picture.save(path, "PNG" if name == "png.jpg" else None)
    (folder / "tags.csv").write_text("image,label\n" + "".join(f"{name},{tag}\n" for name, tag in TAGS.items()))
    wsod("fit", folder / "photos", "--tags", folder / "tags.csv", "--out", folder / "run", "--config-file", INSTANT)
    return folder


def by_image(path):
    """For each image in order, its labels and XYXY boxes."""
    content = load_json(path)
    names = {each["id"]: each["name"] for each in content["categories"]}
    rows = [[each for each in content["annotations"] if each["image_id"] == image["id"]] for image in content["images"]]
    return [([names[each["category_id"]] for each in own], corners(each["bbox"] for each in own)) for own in rows]


def corners(rectangles):
    return [value for x, y, width, height in rectangles for value in (x, y, x + width, y + height)]


def read_coco_export(folder):
    coco = COCO(folder / "annotations/instances_train.json")
    for number, image in coco.imgs.items():
        rows = coco.loadAnns(coco.getAnnIds(number))
        labels = [coco.cats[each["category_id"]]["name"] for each in rows]
        yield Image.open(folder / "images" / image["file_name"]), labels, corners(each["bbox"] for each in rows)


def read_voc_export(folder):
    for picture, target in VOCDetection(folder, "2007", "trainval"):
        objects = target["annotation"]["object"]
        shifts = {"xmin": -1, "ymin": -1, "xmax": 0, "ymax": 0}
        boxes = [int(each["bndbox"][key]) + shift for each in objects for key, shift in shifts.items()]
        yield picture, [each["name"] for each in objects], boxes


def read_yolo_export(folder):
    images = folder / yaml.safe_load((folder / "data.yaml").read_bytes())["train"]
    data = pytest.importorskip("supervision").DetectionDataset.from_yolo(
        str(images), str(folder / "labels/train"), str(folder / "data.yaml")
    )
    by_stem = {path.rpartition("/")[2].removesuffix(".jpg"): found for path, found in data.annotations.items()}
    for stem in ("a_1", "b_1", "none", "png", "turned", "猫_2"):
        labels = [data.classes[index] for index in by_stem[stem].class_id]
        yield Image.open(images / f"{stem}.jpg"), labels, by_stem[stem].xyxy.ravel().tolist()


@pytest.mark.parametrize(
    ("layout", "read", "slack"),
    [("coco", read_coco_export, 0), ("voc", read_voc_export, 0.5), ("yolo", read_yolo_export, 0.01)],
)
def test_an_independent_reader_returns_the_same_boxes(messy, voc_tree, tmp_path, layout, read, slack):
    wsod("export", messy / "run", "--format", layout, "--out", tmp_path / "out")
    expected = by_image(messy / "run/pseudo_labels.json")
    for name, (labels, boxes), found in zip(sorted(TAGS), expected, read(tmp_path / "out"), strict=True):
        original = np.array(Image.open(voc_tree / f"JPEGImages/{list(TAGS).index(name):06}.jpg"), int)
        assert np.abs(np.array(found[0]) - original).mean() < 3  # upright for a tool that ignores EXIF
        assert set(labels) == {TAGS[name]} - {""} and found[1:] == (labels, approx(boxes, abs=slack))


def test_a_stock_fast_rcnn_takes_the_coco_export_with_its_proposals(messy, tmp_path):
    wsod("export", messy / "run", "--format", "coco", "--out", tmp_path)
    records = load_coco_json(str(tmp_path / "annotations/instances_train.json"), str(tmp_path / "images"), "exported")
    cfg = get_cfg()
    cfg.MODEL.LOAD_PROPOSALS = True
    for record in load_proposals_into_dataset(records, str(tmp_path / "proposals.pkl")):
        inputs = DatasetMapper(cfg, is_train=True)(record)
        assert len(inputs["proposals"]) > 5 and len(inputs["instances"]) == len(record["annotations"])


def test_detections_on_other_images_and_a_threshold(run, voc_tree, tmp_path):
    wsod("predict", run, voc_tree, "--split", "test", "--out", tmp_path / "found.json", "--score-threshold", 0)
    limit = sorted(each["score"] for each in load_json(tmp_path / "found.json")["annotations"])[-7]
    options = "--detections", tmp_path / "found.json", "--images", voc_tree, "--score-threshold", limit
    wsod("export", run, "--format", "yolo", "--out", tmp_path / "out", *options)
    lines = [len(path.read_text().splitlines()) for path in (tmp_path / "out/labels/train").iterdir()]
    assert (len(lines), sum(lines)) == (4, 7)


def test_nothing_is_replaced_and_changed_images_are_refused(messy, tmp_path):
    export = "export", messy / "run", "--format", "voc", "--out"
    assert "is not empty" in wsod_error(*export, messy)
    photos = shutil.copytree(messy / "photos", tmp_path / "photos")
    Image.new("RGB", (80, 60)).save(photos / "a/1.jpg")
    assert "a/1.jpg is 80x60, not 160x120" in wsod_error(*export, tmp_path / "out", "--images", photos)
    assert not (tmp_path / "out").exists()
