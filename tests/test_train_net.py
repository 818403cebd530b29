"""The Detectron2 user's three steps, and the demo. The tests on real photos and the demo download DINOv2's weights."""

import re

import pytest
from detectron2.modeling import GeneralizedRCNN
from helpers import INSTANT, INSTANT_FAST_RCNN, ROOT, load_json, settings_list, train_net, weights, wsod

from wccn_sgwsod import Detector
from wccn_sgwsod.report.page import read_curves


def printed_map(output):
    return float(re.findall(r"^mAP (\S+)", output, re.MULTILINE)[-1])


def three_steps(weak_config, strong_config, datasets, folder, *settings):
    place = {"datasets": datasets, "cwd": folder}
    weak = train_net("--config-file", weak_config, "OUTPUT_DIR", "weak", *settings, **place)
    export = "--export-pseudo-labels", "labels.json", "MODEL.WEIGHTS", "weak/model_final.pth"
    train_net("--config-file", "weak/config.yaml", *export, **place)
    labels = "WSOD.PSEUDO_LABELS", "labels.json"
    strong = train_net("--config-file", strong_config, *labels, "OUTPUT_DIR", "strong", *settings, **place)
    return printed_map(weak.stdout), printed_map(strong.stdout)


def test_three_steps_then_scoring_and_resuming(voc_tree, tmp_path):
    weak_map, _ = three_steps(INSTANT, INSTANT_FAST_RCNN, voc_tree.parent, tmp_path)
    assert load_json(tmp_path / "labels.json") == load_json(tmp_path / "weak/pseudo_labels.json")
    strong = Detector.load(tmp_path / "strong", score_threshold=0)
    assert len(strong(voc_tree / "JPEGImages/000013.jpg"))
    GeneralizedRCNN(strong.cfg).load_state_dict(weights(tmp_path / "strong"))  # strictly: these are stock weights

    place = {"datasets": voc_tree.parent, "cwd": tmp_path}
    scored = train_net("--config-file", INSTANT, "--eval-only", "MODEL.WEIGHTS", "weak/model_final.pth", **place)
    assert printed_map(scored.stdout) == weak_map
    longer = train_net("--config-file", INSTANT, "--resume", "OUTPUT_DIR", "weak", "SOLVER.MAX_ITER", 9, **place)
    assert "Starting training from iteration 14" in longer.stdout


def test_a_missing_data_set_is_one_message(tmp_path):
    done = train_net("--config-file", INSTANT, datasets=tmp_path, cwd=tmp_path, check=False)
    assert done.returncode == 1 and done.stderr.startswith("error: ") and "DETECTRON2_DATASETS" in done.stderr
    assert done.stderr.count("\n") == 1


def test_the_retrained_detector_learns_from_real_photos(real_datasets, tmp_path):
    configs = ROOT / "configs/voc07"
    scores = three_steps(
        configs / "default.yaml",
        configs / "fast_rcnn.yaml",
        real_datasets,
        tmp_path,
        "SOLVER.MAX_ITER",
        400,
        "WSOD.COLLAGES.COUNT",
        40,
    )
    assert min(scores) >= 35


@pytest.mark.parametrize("head", ["MILROIHeads", "WSDDNROIHeads", "SaliencyROIHeads"])
@pytest.mark.parametrize("architecture", ["WeakRCNN", "WCCN"])
def test_any_head_learns_from_real_photos(real_datasets, tmp_path, architecture, head):
    names = {"MODEL__META_ARCHITECTURE": architecture, "MODEL__ROI_HEADS__NAME": head, "SOLVER__MAX_ITER": 80}
    short = {
        "WSOD__LOCATION__SOLVER__MAX_ITER": 60,
        "WSOD__SEGMENTATION__SOLVER__MAX_ITER": 40,
        "WSOD__COLLAGES__COUNT": 8,
    }
    wsod("fit", real_datasets, "--split", "test", "--out", tmp_path, *settings_list(names | short))
    curve = read_curves(tmp_path / "metrics.json")["mil" if head == "MILROIHeads" else "image"]
    assert curve[-1][1] < curve[0][1] / 2


def test_the_demo_finds_its_objects(tmp_path, capsys):
    wsod("demo", "--out", tmp_path, "WSOD.COLLAGES.COUNT", 100)
    assert printed_map(capsys.readouterr().out) > 80
    assert len(list((tmp_path / "pictures").glob("*.jpg"))) == 24
