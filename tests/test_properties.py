"""Seeded properties of the importers, exporters, tag readers and metrics."""

import json
import pickle
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import scipy.io
from helpers import config, make_images
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from wccn_sgwsod.data.boxes import BoxSet, ImageBoxes, LabelledBox
from wccn_sgwsod.data.coco import read_coco
from wccn_sgwsod.data.images import make_records
from wccn_sgwsod.data.proposal_files import attach_proposals
from wccn_sgwsod.data.sources import FolderSource, read_truth
from wccn_sgwsod.evaluation.scoring import score
from wccn_sgwsod.inference.export import Export, write_export

WIDTH, HEIGHT, NAMES, CLASSES = 40, 30, ["a.jpg", "b.jpg", "c.jpg"], ["cat", "dog & <co>", "été"]


def spans(side):
    return st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted)


corners = st.builds(lambda xs, ys: (xs[0], ys[0], xs[1], ys[1]), spans(WIDTH), spans(HEIGHT))


def box_sets(min_size=0):
    boxes = st.builds(LabelledBox, st.sampled_from(CLASSES), corners, st.floats(0, 1), st.just(False))
    images = st.lists(boxes, min_size=min_size, max_size=4).map(lambda each: ImageBoxes((HEIGHT, WIDTH), each))
    return st.tuples(*[images] * 3).map(lambda each: BoxSet(CLASSES, dict(zip(NAMES, each, strict=True))))


def plain(boxes):
    return [[(box.label, box.corners) for box in image.boxes] for image in boxes.images.values()]


def read_yolo(path):
    rows = [line.split() for line in path.read_text().splitlines()]
    shapes = [(int(row[0]), np.array(row[1:], float) * ([WIDTH, HEIGHT] * 2)) for row in rows]
    return [(CLASSES[index], tuple(np.r_[b[:2] - b[2:] / 2, b[:2] + b[2:] / 2].round())) for index, b in shapes]


@given(box_sets())
def test_every_export_holds_the_same_boxes(boxes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        records = make_records(make_images(folder / "photos", NAMES), NAMES)
        for layout in ("coco", "voc", "yolo"):
            write_export(Export(boxes, records, [np.zeros((1, 4))] * 3), layout, folder / layout)
        assert read_coco(folder / "coco/annotations/instances_train.json") == boxes
        assert plain(read_truth(folder / "voc/VOCdevkit")) == plain(boxes)
        assert [read_yolo(folder / f"yolo/labels/train/{stem}.txt") for stem in "abc"] == plain(boxes)


@given(st.lists(corners, min_size=1, max_size=5), st.sampled_from(["matlab", "detectron", "xywh"]))
def test_any_layout_of_proposals_gives_the_same_corners(listed, layout):
    boxes = np.array([(0, 0, WIDTH, HEIGHT), *listed], float)
    x0, y0, x1, y1 = boxes.T
    scores = -np.arange(len(boxes), dtype=float)
    with tempfile.TemporaryDirectory() as name:
        folder, path = Path(name), Path(name, "boxes.pkl")
        (record,) = make_records(make_images(folder, ["a.jpg"]), ["a.jpg"])
        if layout == "matlab":
            scipy.io.savemat(folder / "a.mat", {"boxes": np.c_[y0 + 1, x0 + 1, y1, x1][::-1], "scores": scores[::-1]})
        elif layout == "detectron":
            content = {"indexes": ["a"], "boxes": [np.c_[x0, y0, x1 - 1, y1 - 1]], "scores": [scores]}
        else:
            content = {"ids": ["a"], "boxes": [np.c_[x0, y0, x1 - x0, y1 - y0]], "objectness_logits": [scores]}
            content["bbox_mode"] = 1
        if layout != "matlab":
            path.write_bytes(pickle.dumps(content))
        attach_proposals(config(), folder if layout == "matlab" else path, {"a.jpg": record})
    assert record["imported"].source[0].tolist() == boxes.tolist()


@given(st.fixed_dictionaries(dict.fromkeys(NAMES, st.sets(st.sampled_from(CLASSES)))))
def test_a_workbook_of_columns_and_a_coco_file_give_the_same_tags(tags):
    workbook = openpyxl.Workbook()
    for row in [("file", *CLASSES), *((name, *(each in tags[name] for each in CLASSES)) for name in NAMES)]:
        workbook.active.append(row)
    coco = {
        "images": [{"id": name, "file_name": name} for name in NAMES],
        "categories": [{"id": name, "name": name} for name in CLASSES],
        "annotations": [{"image_id": name, "category_id": tag} for name in NAMES for tag in tags[name]],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = make_images(Path(name), NAMES)
        workbook.save(folder / "tags.xlsx")
        (folder / "tags.json").write_text(json.dumps(coco))
        assert all(FolderSource(folder, folder / file).tags().tags == tags for file in ("tags.xlsx", "tags.json"))


def iou(one, other):
    cells = [{(x, y) for x in range(box[0], box[2]) for y in range(box[1], box[3])} for box in (one, other)]
    return len(cells[0] & cells[1]) / len(cells[0] | cells[1])


def naive_average_precision(found, truth, label):
    """The area under the precision's upper envelope, one detection at a time."""
    ranked = [(box, name) for name, image in found.images.items() for box in image.boxes if box.label == label]
    objects = {name: [box.corners for box in image.boxes if box.label == label] for name, image in truth.images.items()}
    taken, hits = set(), []
    for box, name in sorted(ranked, key=lambda each: -each[0].score):
        overlaps = [iou(box.corners, each) for each in objects[name]]
        hits.append(max(overlaps, default=0) > 0.5 and (name, np.argmax(overlaps)) not in taken)
        taken |= {(name, np.argmax(overlaps))} if hits[-1] else set()
    precisions = [sum(hits[: rank + 1]) / (rank + 1) for rank in range(len(hits))]
    return 100 * sum(max(precisions[rank:]) for rank, hit in enumerate(hits) if hit) / sum(map(len, objects.values()))


@given(box_sets(min_size=1), box_sets(), st.randoms(use_true_random=False))
def test_average_precision_agrees_with_a_naive_count(truth, noise, draw):
    scores = iter(draw.sample(range(1, 100), 24))
    images = {}
    for name, image in truth.images.items():
        boxes = draw.sample(image.boxes, draw.randint(0, len(image.boxes))) + noise.images[name].boxes
        images[name] = image._replace(boxes=[box._replace(score=next(scores) / 100) for box in boxes])
    found = BoxSet(CLASSES, images)
    results = score(found, truth, "area").classes
    for label in {box.label for image in truth.images.values() for box in image.boxes}:
        assert results[label].average_precision == approx(naive_average_precision(found, truth, label))
