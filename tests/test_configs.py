"""Every config builds, trains each of its stages and detects. Only sizes and the weights' source are changed."""

import math

import pytest
from helpers import INSTANT, ROOT, logged_losses, settings_list, wsod, wsod_error

from wccn_sgwsod import Detector
from wccn_sgwsod.config import flatten, load_config
from wccn_sgwsod.data.catalog import benchmark_rule
from wccn_sgwsod.modeling.build import is_weak

CONFIGS = ROOT / "configs"
NAMES = sorted(str(path.relative_to(CONFIGS)) for path in CONFIGS.glob("*/*.yaml"))
SMALL = {
    "MODEL__BACKBONE__PRETRAINED": False,
    "MODEL__TIMM__NAME": "test_vit",
    "MODEL__ROI_BOX_HEAD__FC_DIM": 16,
    "DATALOADER__NUM_WORKERS": 0,
    "WSOD__LONG_SIDE": 64,
    "WSOD__REGIONS__LONG_SIDE": 96,
    "WSOD__REGIONS__COUNT": 20,
    "WSOD__LOCATION__HIDDEN": 8,
    "WSOD__SALIENCY__HIDDEN": 8,
    "WSOD__CLASSIFIER__LONG_SIDES": (64,),
}
for stage in ("", "WSOD__LOCATION__", "WSOD__SEGMENTATION__", "WSOD__CLASSIFIER__"):
    SMALL |= {f"{stage}SOLVER__MAX_ITER": 1, f"{stage}SOLVER__IMS_PER_BATCH": 2}


@pytest.fixture(scope="module")
def few(voc_tree):
    """Arguments for a fit on four images."""
    return voc_tree, "--split", "test"


def fit_small(name, data, out, **settings):
    cfg = load_config(CONFIGS / name)
    scales = {f"WSOD__{key}": (48, 64) for key in ("TRAIN_LONG_SIDES", "TEST_LONG_SIDES") if cfg.WSOD[key]}
    wsod("fit", *data, "--out", out, "--config-file", CONFIGS / name, *settings_list(SMALL | scales | settings))
    return out


@pytest.fixture(scope="module")
def weak_vgg16(few, tmp_path_factory):
    return fit_small("voc07/wccn_2stage_vgg16.yaml", few, tmp_path_factory.mktemp("weak"))


@pytest.mark.parametrize("name", NAMES)
def test_config_trains_and_detects(name, few, weak_vgg16, tmp_path):
    cfg, settings = load_config(CONFIGS / name), {}
    if not is_weak(cfg):
        settings["WSOD__PSEUDO_LABELS"] = weak_vgg16 / "pseudo_labels.json"
    if cfg.MODEL.WEIGHTS:
        settings["MODEL__WEIGHTS"] = weak_vgg16 / "model_final.pth"
    fit_small(name, few, tmp_path, **settings)
    assert 0 < sum(logged_losses(tmp_path).values()) < math.inf
    found = Detector.load(tmp_path, score_threshold=0)(few[0] / "JPEGImages/000000.jpg")
    assert len(found) and found.pred_boxes.inside_box((120, 160), 1e-3).all()
    assert all(benchmark_rule(each) for each in cfg.DATASETS.TEST)
    (tmp_path / "model_final.pth").unlink()  # some 100 MB for VGG16


def test_fast_rcnn_takes_over_the_weak_models_convolutions_and_fc_layers(few, weak_vgg16, tmp_path):
    settings = {"MODEL__WEIGHTS": weak_vgg16 / "model_final.pth", "SOLVER__BASE_LR": 0}
    name = "voc07/fast_rcnn_transfer_vgg16.yaml"
    fit_small(name, few, tmp_path, WSOD__PSEUDO_LABELS=weak_vgg16 / "pseudo_labels.json", **settings)
    weak, strong = Detector.load(weak_vgg16).model, Detector.load(tmp_path).model
    assert weak.backbone.features[-2].weight.equal(strong.backbone.features[-2].weight)
    assert weak.roi_heads.encoder.box_head.fc6.weight.equal(strong.roi_heads.box_head.fc6.weight)


def test_detectron2s_own_resnet_is_a_backbone(few, tmp_path):
    resnet = {"MODEL__BACKBONE__NAME": "build_resnet_backbone", "MODEL__RESNETS__DEPTH": 18}
    fit_small("voc07/default.yaml", few, tmp_path, MODEL__RESNETS__RES2_OUT_CHANNELS=64, **resnet)
    assert type(Detector.load(tmp_path).model.backbone).__name__ == "ResNet"


def test_the_papers_settings():
    sgwsod, wccn = (
        dict(flatten(load_config(CONFIGS / f"voc07/{name}_vgg16.yaml"))) for name in ("sgwsod", "wccn_3stage")
    )
    shared = {"WSOD.TRAIN_LONG_SIDES": (480, 576, 688, 864, 1200), "WSOD.TEST_FLIP": True, "WSOD.STAGED": False}
    schedule = {"SOLVER.BASE_LR": 1e-5, "SOLVER.EPOCHS": 20, "SOLVER.STEP_SHARES": (0.5,), "SOLVER.WEIGHT_DECAY": 5e-4}
    weights = {"WSOD.SALIENCY.SEED_LOSS_WEIGHT": 0.1, "WSOD.SALIENCY.LOSS_WEIGHT": 1, "WSOD.SEEDS.SIGMA": 1000}
    assert (shared | schedule | weights).items() <= sgwsod.items()
    assert (shared | {"SOLVER.IMS_PER_BATCH": 100, "WSOD.SEEDS.BAG_SIZE": 10}).items() <= wccn.items()
    assert not sgwsod["WSOD.REFINEMENT.ENABLED"] and not wccn["WSOD.REFINEMENT.ENABLED"]


def test_matconvnets_networks_ask_for_their_file(few, tmp_path):
    fit = "fit", *few, "--out", tmp_path, "--config-file"
    assert ".mat file" in wsod_error(*fit, CONFIGS / "voc07/wsddn_vggf.yaml")
    assert "must be a timm model or one of" in wsod_error(*fit, INSTANT, "MODEL.BACKBONE.NAME", "VGG17")
