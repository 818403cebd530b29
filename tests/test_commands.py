import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetMapper, load_proposals_into_dataset
from detectron2.data.datasets import load_coco_json
from helpers import INSTANT, load_json, make_images, wsod, wsod_error
from PIL import Image
from pytest import approx

from wccn_sgwsod import Detector
from wccn_sgwsod.config import load_config
from wccn_sgwsod.data.sources import FolderSource
from wccn_sgwsod.errors import InputError


def test_stock_detectron2_takes_the_pseudo_labels_and_every_tag_has_a_box(run, voc_tree):
    records = load_coco_json(str(run / "pseudo_labels.json"), str(voc_tree / "JPEGImages"), "pseudo_labels")
    tags = FolderSource(voc_tree).tags()
    assert len(records) == len(tags.tags)
    for record, expected in zip(records, tags.tags.values(), strict=True):
        instances = DatasetMapper(get_cfg(), is_train=True)(record)["instances"]
        assert {tags.class_names[index] for index in instances.gt_classes} == expected
        assert len(instances) == len(record["annotations"])


def test_a_copied_run_predicts_and_detector_agrees_with_the_command(run, voc_tree, tmp_path, monkeypatch):
    monkeypatch.setenv("WSOD_CACHE", str(tmp_path / "cache"))
    for name in ("config.yaml", "model_final.pth"):
        shutil.copy(run / name, tmp_path)
    path = voc_tree / "JPEGImages/000013.jpg"
    wsod(
        "predict",
        tmp_path,
        path,
        "--out",
        tmp_path / "found.json",
        "--score-threshold",
        0,
        "--draw",
        tmp_path / "pictures",
    )
    found = load_json(tmp_path / "found.json")
    assert found["images"] == [{"id": 1, "file_name": "000013.jpg", "width": 160, "height": 120}]
    assert Image.open(tmp_path / "pictures/000013.jpg").size == (160, 120)

    detector, picture = Detector.load(tmp_path, score_threshold=0), Image.open(path)
    for instances in [detector(path), *detector([str(path), picture, np.array(picture)])]:
        assert instances.image_size == (120, 160)
        assert instances.scores.tolist() == approx([each["score"] for each in found["annotations"]], rel=0.02)
        assert instances.pred_boxes.tensor[0, :2].tolist() == approx(found["annotations"][0]["bbox"][:2], abs=0.1)
    with pytest.raises(InputError, match="must be uint8"):
        detector(np.zeros((9, 9, 3)))


@pytest.mark.parametrize("size", [(1, 1), (2000, 1), (3, 900)])
def test_odd_shapes_give_boxes_inside_the_image(run, size):
    boxes = Detector.load(run, score_threshold=0)(Image.new("RGB", size)).pred_boxes
    assert len(boxes) and (boxes.tensor >= 0).all() and (boxes.tensor[:, 2:] <= torch.tensor(size)).all()


def test_predict_then_evaluate_on_a_split(run, voc_tree, tmp_path, capsys):
    wsod("predict", run, voc_tree, "--split", "test", "--out", tmp_path / "found.json")
    for truth in ([voc_tree], [voc_tree, "--split", "test"]):
        capsys.readouterr()
        wsod("evaluate", tmp_path / "found.json", "--json", "--truth", *truth)
        assert json.loads(capsys.readouterr().out)["images"] == 4
    wsod("evaluate", run / "pseudo_labels.json", "--truth", run / "pseudo_labels.json")
    assert "mAP 100.00  CorLoc 100.00" in capsys.readouterr().out


def test_pictures_never_replace_the_photos(run, tmp_path):
    photos = make_images(tmp_path / "photos", ["a.jpg"])
    assert "another folder" in wsod_error("predict", run, photos, "--out", tmp_path / "found.json", "--draw", photos)


def test_detectron2_reads_the_proposal_file_best_first(voc_tree, tmp_path):
    shutil.copytree(voc_tree / "JPEGImages", tmp_path / "photos/2007")
    wsod("proposals", tmp_path / "photos", "--out", tmp_path / "boxes.pkl", "--config-file", INSTANT)
    (record,) = load_proposals_into_dataset([{"image_id": "2007/000003"}], str(tmp_path / "boxes.pkl"))
    assert np.array_equal(record["proposal_boxes"], pickle.loads((tmp_path / "boxes.pkl").read_bytes())["boxes"][3])
    assert record["proposal_boxes"][0].tolist() == [0, 0, 160, 120]


def test_bad_input_is_one_message_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setenv("WSOD_CACHE", str(tmp_path / "cache"))
    photos, tags = make_images(tmp_path / "photos", ["a.jpg", "b.jpg"]), tmp_path / "tags.csv"
    fit = "fit", photos, "--out", tmp_path / "run", "--config-file", INSTANT
    assert "there is no folder" in wsod_error("fit", tmp_path / "nowhere", *fit[2:])
    assert "give a table with --tags" in wsod_error(*fit)
    assert "there is no tags file" in wsod_error(*fit, "--tags", tags)
    tags.write_text("image,label\n")
    assert "no usable row" in wsod_error(*fit, "--tags", tags)
    tags.write_text("image,label\na.jpg,\n")
    assert "has a tag" in wsod_error(*fit, "--tags", tags)
    tags.write_text("image,label\na.jpg,cat\nb.jpg,\n")
    fit += "--tags", tags
    assert "did you mean SOLVER.MAX_ITER?" in wsod_error(*fit, "SOLVER.MAXITER", 5)
    assert "takes a value like" in wsod_error(*fit, "SOLVER.MAX_ITER", "many")
    assert "KEY VALUE pairs" in wsod_error(*fit, "SOLVER.MAX_ITER")
    assert "must be one of" in wsod_error(*fit, "MODEL.ROI_HEADS.NAME", "OICR")
    assert "no model named" in wsod_error(*fit, "MODEL.TIMM.NAME", "dino")
    assert "not a run folder" in wsod_error("predict", photos, photos, "--out", tmp_path / "found.json")
    (photos / "b.jpg").write_text("not a photo")
    assert "b.jpg is not an image" in wsod_error(*fit)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["photos", "tags.csv"]


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_configs_and_checkpoints_run_no_code(run, tmp_path):
    marker, copy = tmp_path / "marker", shutil.copytree(run, tmp_path / "run")
    (tmp_path / "bad.yaml").write_text(f"SEED: !!python/object/apply:open ['{marker}', 'w']")
    with pytest.raises(InputError, match=r"bad\.yaml"):
        load_config(tmp_path / "bad.yaml")
    torch.save({"model": Payload(marker)}, copy / "model_final.pth")
    with pytest.raises(InputError, match="more than tensors"):
        Detector.load(copy)
    (tmp_path / "bad.pkl").write_bytes(pickle.dumps({"model": Payload(marker)}))
    with pytest.raises(InputError, match="only arrays and plain values"):
        Detector(load_config(INSTANT, ["MODEL.WEIGHTS", str(tmp_path / "bad.pkl")]))
    assert not marker.exists()


def test_a_checkpoint_that_does_not_fit_or_is_newer_is_refused(run, tmp_path):
    weights = ["MODEL.WEIGHTS", str(run / "model_final.pth")]
    with pytest.raises(InputError, match="does not fit"):
        Detector(load_config(INSTANT, [*weights, "MODEL.ROI_HEADS.NAME", "MILROIHeads"]))
    torch.save({"format_version": 99, "model": {}}, tmp_path / "newer.pth")
    with pytest.raises(InputError, match="newer version"):
        Detector(load_config(INSTANT, ["MODEL.WEIGHTS", str(tmp_path / "newer.pth")]))


def test_names_that_look_like_numbers_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(make_images(tmp_path, ["2020/1/a.jpg", "2020/None/b.jpg"]))
    for _ in range(2):
        wsod("fit", "2020", "--out", "2007", "--config-file", INSTANT)
    assert Detector.load("2007").class_names == ["1", "None"]


def test_help_does_not_load_torch():
    code = "import sys, wsod\ntry: wsod.main(['fit', '--help'])\nfinally: print('torch' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--tags" in output and output.endswith("False\n")


@pytest.mark.parametrize(("text", "cause"), [("WSOD:\n  STAGED:\n", "STAGED has no value"), ("\n", "is empty")])
def test_a_config_with_a_gap_is_refused(tmp_path, text, cause):
    (tmp_path / "gap.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_config(tmp_path / "gap.yaml")
