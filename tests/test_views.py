"""Test-time scales, flips and ensembles against models that are run one view at a time."""

import pytest
import torch
from helpers import INSTANT, fit, load_json, wsod, wsod_error
from torch.testing import assert_close

from wccn_sgwsod import Detector
from wccn_sgwsod.data.images import make_records
from wccn_sgwsod.data.mapper import proposal_inputs
from wccn_sgwsod.inference.detector import run_config


@pytest.fixture(scope="module")
def runs(voc_tree, tmp_path_factory):
    """Two WSDDN runs on different backbones."""
    folders = [tmp_path_factory.mktemp("run") for _ in range(2)]
    plain = "MODEL.ROI_HEADS.NAME WSDDNROIHeads WSOD.REFINEMENT.ENABLED False WSOD.PRECISION fp32".split()  # noqa: SIM905
    for folder, backbone in zip(folders, ("test_vit", "test_resnet"), strict=True):
        wsod("fit", voc_tree, "--out", folder, "--config-file", INSTANT, *plain, "MODEL.TIMM.NAME", backbone)
    return folders


@torch.no_grad()
def test_scores_are_the_mean_over_scales_flips_and_models(runs, voc_tree):
    cfg = run_config(runs[0])
    cfg.WSOD.update(TEST_LONG_SIDES=(64, 128), TEST_FLIP=True, ENSEMBLE=[str(runs[1])])
    predictor = Detector(cfg).predictor
    photo = predictor.analyzer.open(make_records(voc_tree / "JPEGImages", ["000013.jpg"])[0])
    (features,) = predictor.analyzer.features([photo])
    regions, size = predictor.analyzer.regions(photo, features), {"height": 120, "width": 160}

    def one_view(run, long_side, mirrored):
        detector = Detector.load(run)
        image = detector.predictor.analyzer.pixels(photo, long_side)
        inputs = proposal_inputs(regions.mirrored() if mirrored else regions, tuple(image.shape[1:]), 300)
        return detector.model([inputs | size | {"image": image.flip(2) if mirrored else image}])[0]["scored_boxes"]

    first = [one_view(runs[0], side, mirrored) for side in (64, 128) for mirrored in (False, True)]
    expected = sum(each.scores for each in first) / 8 + one_view(runs[1], 128, False).scores / 2
    found = predictor.model.score_boxes(predictor.inputs(photo, features, regions))
    assert_close(found.scores, expected)
    assert_close(found.boxes, first[0].boxes, atol=1e-3, rtol=0)


def test_several_heads_all_train_and_are_averaged(voc_tree, tmp_path):
    predictor = Detector.load(fit(voc_tree, tmp_path, WSOD__HEAD__COUNT=2, WSOD__REFINEMENT__SECOND_LOOK=0)).predictor
    photo = predictor.analyzer.open(make_records(voc_tree / "JPEGImages", ["000013.jpg"])[0])
    (features,), model = predictor.analyzer.features([photo]), predictor.model
    inputs = predictor.inputs(photo, features, predictor.analyzer.regions(photo, features))
    boxes = inputs["proposals"].proposal_boxes.tensor
    one, other = (head.look(features.to(model.device), boxes, boxes[:, 0]).scores for head in model.heads)
    assert all(head.refinement.regressor.bias.any() for head in model.heads) and not torch.equal(one, other)
    assert_close(model.score_boxes(inputs).scores, (one + other) / 2)


def test_an_ensemble_from_the_command_line(runs, voc_tree, tmp_path):
    def scores(*others):
        image, out = voc_tree / "JPEGImages/000013.jpg", tmp_path / "found.json"
        wsod("predict", runs[0], image, "--out", out, "--score-threshold", 0, *others)
        return [each["score"] for each in load_json(out)["annotations"]]

    assert scores("--ensemble", runs[0]) == pytest.approx(scores(), rel=1e-4)
    assert scores("--ensemble", runs[1]) != pytest.approx(scores(), rel=1e-4)
    wsod(
        "fit",
        voc_tree / "JPEGImages",
        "--tags",
        tags_file(tmp_path),
        "--out",
        tmp_path / "run",
        "--config-file",
        INSTANT,
    )
    arguments = "predict", runs[0], voc_tree, "--out", tmp_path / "found.json", "--ensemble", tmp_path / "run"
    assert "of the same classes" in wsod_error(*arguments)


def tags_file(folder):
    (folder / "tags.csv").write_text("image,label\n000000,ball\n000005,\n")
    return folder / "tags.csv"
