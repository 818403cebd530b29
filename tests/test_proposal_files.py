"""Other programs' proposals are converted or refused with the cause, and never misread."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch
from detectron2.structures import BoxMode
from helpers import INSTANT, config, load_json, make_images, wsod
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from torchvision.ops import box_iou

from wccn_sgwsod.data.images import make_records
from wccn_sgwsod.data.proposal_files import attach_proposals
from wccn_sgwsod.errors import InputError
from wccn_sgwsod.inference.predictor import build_analyzer, propose_all
from wccn_sgwsod.proposals import opencv
from wccn_sgwsod.proposals.store import write_proposal_file

IDS = ["000005", "000012"]
BOXES = [np.array([[0.0, 0, 60, 40], [9, 4, 30, 20]]), np.array([[0.0, 0, 60, 40], [19, 9, 50, 35], [2, 3, 8, 9]])]
ZERO_BASED = [each - [0, 0, 1, 1] for each in BOXES]
MATLAB = [(each + np.array([1, 1, 0, 0]))[:, [1, 0, 3, 2]] for each in BOXES]
SCORES = [np.array([0.9, 0.5]), np.array([0.7, 0.6, 0.1])]


def cells(items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def worst_first(arrays):
    return [each[::-1] for each in arrays]


def per_image(suffix=".mat", **fields):
    return {f"{name}{suffix}": {key: each[index] for key, each in fields.items()} for index, name in enumerate(IDS)}


LAYOUTS = {
    "Fast R-CNN": {"a.mat": {"boxes": cells(MATLAB)}},
    "Fast R-CNN's demo": per_image("_boxes.mat", boxes=ZERO_BASED),
    "WSDDN": {
        "a.mat": {
            "images": cells(IDS[::-1]),
            "boxes": cells(worst_first(MATLAB)[::-1]),
            "boxScores": cells([each[::-1, None] for each in SCORES[::-1]]),
        }
    },
    "MCG": per_image(boxes=MATLAB, scores=SCORES),
    "COB's boxes": per_image(bboxes=worst_first(MATLAB), bboxes_scores=worst_first(SCORES)),
    "Detectron": {"a.pkl": {"indexes": [5, 12], "boxes": ZERO_BASED, "scores": [np.zeros(2), np.zeros(3)]}},
    "wetectron": {"a.pkl": {"ids": [12, 99, 5], "boxes": [ZERO_BASED[1], BOXES[0], ZERO_BASED[0]]}},
    "DRN": {"a.pkl": {"indexes": IDS, "boxes": [each.astype(np.int16) for each in ZERO_BASED], "scores": SCORES}},
    "Detectron2": {"a.pkl": {"ids": IDS, "boxes": worst_first(BOXES), "objectness_logits": worst_first(SCORES)}},
    "Detectron2 with sizes": {
        "a.pkl": {
            "ids": IDS,
            "boxes": [np.c_[each[:, :2], each[:, 2:] - each[:, :2]] for each in BOXES],
            "objectness_logits": SCORES,
            "bbox_mode": BoxMode.XYWH_ABS,
        }
    },
}
REFUSED = {
    "FILE_AXES xy": {"a.mat": {"boxes": cells([each + np.array([1, 1, 0, 0]) for each in BOXES])}},
    "FILE_ORIGIN 0": {"a.mat": {"boxes": cells([each - 1 for each in MATLAB])}},
    "FILE_ORIGIN 1": {"a.pkl": {"ids": IDS, "boxes": [each + 1 for each in ZERO_BASED]}},
    "FILE_ORIGIN edge": {"a.pkl": {"ids": IDS, "boxes": BOXES}},
    "width, height": {"a.pkl": {"ids": IDS, "boxes": [np.array([[30, 20, 5, 5]])] * 2}},
    "the image is 60x40": {"a.pkl": {"ids": IDS, "boxes": [3 * each for each in BOXES]}},
    "000012.jpg has 0 entries": {"a.pkl": {"ids": [5, 13], "boxes": ZERO_BASED}},
    "000005.jpg has 2 entries": {"a.pkl": {"ids": [5, "000005"], "boxes": ZERO_BASED}},
    "boxes for 3 images, not for 2": {"a.mat": {"boxes": cells([*MATLAB, MATLAB[0]])}},
    "all finite": {"a.pkl": {"ids": IDS, "boxes": [each * np.nan for each in BOXES]}},
    "known layout": {"a.pkl": [1, 2]},
    "only arrays and plain values": {"a.pkl": {"boxes": Path()}},
}


def imported(folder, files, **settings):
    (folder / "files").mkdir(exist_ok=True)
    for name, content in files.items():
        path = folder / "files" / name
        path.write_bytes(pickle.dumps(content, 2)) if name.endswith("pkl") else scipy.io.savemat(path, content)
    names = [f"{each}.jpg" for each in IDS]
    records = make_records(make_images(folder, names, (60, 40)), names)
    attach_proposals(
        config(**settings), path if len(files) == 1 else path.parent, dict(zip(names, records, strict=True))
    )
    return records


def boxes_of(records):
    return [record["imported"].source[0].tolist() for record in records]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_boxes(tmp_path, layout):
    assert boxes_of(imported(tmp_path, LAYOUTS[layout])) == [each.tolist() for each in BOXES]


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_departs_from_its_layout_is_named_and_the_advice_works(tmp_path, cause):
    with pytest.raises(InputError, match=cause):
        imported(tmp_path, REFUSED[cause])
    if cause.startswith("FILE_"):
        key, value = cause.split()
        records = imported(tmp_path, REFUSED[cause], **{f"WSOD__REGIONS__{key}": value})
        assert boxes_of(records) == [each.tolist() for each in BOXES]


@pytest.mark.parametrize("nested", [False, True])
def test_cobs_regions_give_their_own_boxes(tmp_path, nested):
    superpixels = np.kron([[1, 2, 3], [4, 5, 6]], np.ones((20, 20), int))
    content = {"superpixels": superpixels, "labels": cells([[1, 2, 5], [6]]), "scores": [0.2, 0.8], "bboxes": MATLAB[0]}
    records = imported(tmp_path, {f"{name}.mat": {"proposals": content} if nested else content for name in IDS})
    analyzer = build_analyzer(config(WSOD__REGIONS__LONG_SIDE=60))
    regions = analyzer.regions(analyzer.open(records[0]), None, records[0]["imported"])
    assert regions.boxes.tolist() == [[40, 20, 60, 40], [0, 0, 40, 40]]
    assert regions.sums(regions.areas[:, None]).ravel().tolist() == [400, 1200]


def test_a_bare_boxs_region_is_the_superpixels_inside_it(tmp_path):
    records, analyzer = imported(tmp_path, LAYOUTS["MCG"]), build_analyzer(config(WSOD__REGIONS__LONG_SIDE=480))
    regions = analyzer.regions(analyzer.open(records[1]), None, records[1]["imported"])
    inside = np.zeros(regions.size, bool)
    inside[8 * 9 : 8 * 35, 8 * 19 : 8 * 50] = True
    region = regions.members()[1][regions.labels]
    assert (region & inside).sum() / (region | inside).sum() > 0.85
    assert np.allclose(propose_all(analyzer, records)[1], BOXES[1], atol=1e-3)


@given(st.lists(st.tuples(*[st.integers(2, 19)] * 4), min_size=1, max_size=5))
def test_our_own_file_is_read_back_by_name_whatever_its_ids(corners):
    boxes = np.array(corners, np.float32) + np.array([0, 0, 20, 20])
    with tempfile.TemporaryDirectory() as folder:
        records = {name: {"name": name, "height": 40, "width": 60} for name in ("1.jpg", "2.jpg")}
        write_proposal_file([1, 2], ["2.jpg", "1.jpg"], [boxes, boxes[:0]], Path(folder, "boxes.pkl"))
        attach_proposals(config(), Path(folder, "boxes.pkl"), records)
    assert boxes_of(records.values()) == [[], boxes.tolist()]


def test_a_fit_trains_on_a_files_proposals(voc_tree, tmp_path):
    only = np.array([[10, 20, 90, 100]], np.float32)
    write_proposal_file(range(12), [f"{number:06}.jpg" for number in range(12)], [only] * 12, tmp_path / "boxes.pkl")
    plain = "MODEL.ROI_HEADS.NAME", "WSDDNROIHeads", "WSOD.REFINEMENT.ENABLED", False
    files = "DATASETS.PROPOSAL_FILES_TRAIN", (str(tmp_path / "boxes.pkl"),)
    wsod("fit", voc_tree, "--out", tmp_path, "--config-file", INSTANT, *files, *plain)
    assert {tuple(each["bbox"]) for each in load_json(tmp_path / "pseudo_labels.json")["annotations"]} == {
        (10, 20, 80, 80)
    }


@pytest.mark.parametrize("method", ["regions", "selective-search", "edgeboxes"])
def test_each_method_finds_a_plain_object_and_repeats_itself(tmp_path, monkeypatch, method):
    if method != "regions" and not hasattr(opencv.cv2, "ximgproc"):
        pytest.skip("this OpenCV is not the contrib build")
    picture = Image.new("RGB", (128, 96), "white")
    ImageDraw.Draw(picture).ellipse((50, 10, 109, 59), "red")
    picture.save(tmp_path / "ball.png")
    found = []
    for cache in "ab":
        monkeypatch.setenv("WSOD_CACHE", str(tmp_path / cache))
        torch.manual_seed(0)
        wsod("proposals", tmp_path, "--out", tmp_path / "boxes.pkl", "--method", method, "--config-file", INSTANT)
        found.append(pickle.loads((tmp_path / "boxes.pkl").read_bytes())["boxes"][0])
    assert np.array_equal(*found)
    assert box_iou(torch.from_numpy(found[0]), torch.tensor([[50, 10, 110, 60]])).max() > 0.75


def test_without_contrib_the_message_says_how_to_switch(monkeypatch):
    monkeypatch.delattr(opencv.cv2, "ximgproc", raising=False)
    assert build_analyzer(config()).method == "regions"
    with pytest.raises(InputError, match="pip install opencv-contrib-python"):
        build_analyzer(config(WSOD__REGIONS__METHOD="edgeboxes"))
