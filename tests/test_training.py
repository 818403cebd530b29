import shutil

import pytest
import torch
from helpers import (
    INSTANT,
    INSTANT_FAST_RCNN,
    config,
    fit,
    load_json,
    logged_losses,
    make_voc_tree,
    same_weights,
    weights,
    wsod_error,
)
from torch.testing import assert_close

from wccn_sgwsod.data.boxes import BoxSet, ImageBoxes, LabelledBox
from wccn_sgwsod.data.coco import write_coco
from wccn_sgwsod.data.training_set import load_pseudo_labelled
from wccn_sgwsod.engine.trainer import Trainer

HEADS = ["MILROIHeads", "WSDDNROIHeads", "SaliencyROIHeads"]


@pytest.mark.parametrize("change", [lambda box: None, lambda box: (1, 1, 3, 3)], ids=["deleted", "moved"])
def test_true_boxes_have_no_effect(run, tmp_path, change, on_cpu):
    other = fit(make_voc_tree(tmp_path / "VOC2007", change), tmp_path / "run")
    assert logged_losses(other) == logged_losses(run) and "loss_refine_box" in logged_losses(run)
    assert same_weights(other, run)
    assert (other / "pseudo_labels.json").read_bytes() == (run / "pseudo_labels.json").read_bytes()


def test_tags_do_have_an_effect(run, voc_tree, tmp_path):
    tree = shutil.copytree(voc_tree, tmp_path / "VOC2007")
    shutil.copy(tree / "Annotations/000005.xml", tree / "Annotations/000000.xml")
    assert not same_weights(fit(tree, tmp_path / "run"), run)


@pytest.mark.parametrize("refinement", [False, True])
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("architecture", ["WeakRCNN", "WCCN"])
def test_any_head_trains_under_either_architecture(voc_tree, tmp_path, architecture, head, refinement):
    settings = {"MODEL__META_ARCHITECTURE": architecture, "MODEL__ROI_HEADS__NAME": head}
    fit(voc_tree, tmp_path, WSOD__REFINEMENT__ENABLED=refinement, WSOD__SALIENCY__SUBNETWORK=True, **settings)
    losses = logged_losses(tmp_path)
    assert ("loss_mil" in losses, "loss_seed_saliency" in losses) == (head == HEADS[0], head == HEADS[2])
    assert ("loss_location" in losses, "loss_refine_cls" in losses) == (architecture == "WCCN", refinement)
    assert len({each["image_id"] for each in load_json(tmp_path / "pseudo_labels.json")["annotations"]}) == 11


def test_the_default_head_has_only_the_refinement_losses_even_without_class_maps(voc_tree, tmp_path):
    fit(voc_tree, tmp_path, MODEL__META_ARCHITECTURE="WeakRCNN")
    assert set(logged_losses(tmp_path)) == {"loss_refine_cls", "loss_refine_box"}
    arguments = "fit", voc_tree, "--out", tmp_path, "--config-file", INSTANT
    assert "choose another" in wsod_error(*arguments, "WSOD.REFINEMENT.ENABLED", False)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_joint_training_with_flips_and_scales_changes_the_backbone(run, voc_tree, tmp_path, precision):
    settings = {"WSOD__STAGED": False, "WSOD__FROZEN_BACKBONE": False, "INPUT__RANDOM_FLIP": "horizontal"}
    fit(voc_tree, tmp_path, WSOD__TRAIN_LONG_SIDES=(96, 160), WSOD__PRECISION=precision, **settings)
    key = "backbone.model.transformer.patch_embed.proj.weight"
    assert 0 < (weights(tmp_path)[key] - weights(run)[key]).abs().max() < 0.01


def test_a_cold_cache_and_loader_workers_change_nothing(run, voc_tree, tmp_path, monkeypatch, on_cpu):
    monkeypatch.setenv("WSOD_CACHE", str(tmp_path / "cache"))
    assert same_weights(fit(voc_tree, tmp_path / "run", DATALOADER__NUM_WORKERS=1), run)


def test_a_batch_in_parts_gives_the_gradient_of_the_whole(voc_tree, tmp_path):
    def trained(ims_per_pass):
        plain = {"WSOD__REFINEMENT__ENABLED": False, "WSOD__HEAD__MIRROR_FEATURES": False, "WSOD__PRECISION": "fp32"}
        plain["MODEL__ROI_HEADS__NAME"] = "SaliencyROIHeads"
        settings = {"MODEL__META_ARCHITECTURE": "WeakRCNN", "SOLVER__OPTIMIZER": "SGD", "SOLVER__BASE_LR": 0.1}
        return weights(
            fit(voc_tree, tmp_path / str(ims_per_pass), SOLVER__IMS_PER_PASS=ims_per_pass, **plain, **settings)
        )

    assert_close(trained(3), trained(0))


def test_epochs_have_a_floor_and_stages_follow_each_other(voc_tree):
    settings = {"SOLVER__MAX_ITER": 0, "SOLVER__MIN_ITER": 7, "WSOD__DATA__ROOT": voc_tree}
    stages = Trainer(config(SOLVER__EPOCHS=10, **settings)).stages
    assert [(name, steps) for name, _, steps in stages] == [
        ("location", range(4)),
        ("segmentation", range(4, 8)),
        ("detection", range(8, 48)),  # 12 images and 4 collages
    ]
    assert len(Trainer(config(SOLVER__EPOCHS=1, **settings)).stages[-1].iterations) == 7


def test_a_loss_that_is_not_finite_stops_the_run(voc_tree, tmp_path):
    message = wsod_error("fit", voc_tree, "--out", tmp_path, "--config-file", INSTANT, "SOLVER.BASE_LR", "1e30")
    assert "diverged" in message and "loss_" in message
    assert not (tmp_path / "model_final.pth").exists()


def test_a_checkpoint_holds_only_tensors_and_plain_values(run):
    content = torch.load(run / "model_final.pth", "cpu", weights_only=True)
    assert (content["format_version"], content["class_names"]) == (1, ["bird", "cat", "dog"])


def test_retraining_leaves_out_weak_labels_but_never_a_classs_best(voc_tree, tmp_path):
    scored = [("cat", 0.3), ("dog", 0.9), ("dog", 0.59), ("cat", 0.2), ("dog", 0.6)]
    boxes = [LabelledBox(label, (left, 0, 50, 50), score) for left, (label, score) in enumerate(scored)]
    write_coco(BoxSet(["cat", "dog"], {"000000.jpg": ImageBoxes((120, 160), boxes)}), tmp_path / "labels.json")
    settings = {"WSOD__PSEUDO_LABELS": tmp_path / "labels.json", "WSOD__PSEUDO_LABEL_THRESHOLD": 0.6}
    (record,) = load_pseudo_labelled(config(INSTANT_FAST_RCNN, WSOD__DATA__ROOT=voc_tree, **settings)).records
    assert [each["bbox"][0] for each in record["annotations"]] == [0, 1, 4]
