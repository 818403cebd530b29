"""Any interruption resumes, and nothing stale is used."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from detectron2.engine import HookBase
from helpers import INSTANT, INSTANT_FAST_RCNN, config, fit, same_weights, wsod_error
from kills import fit_with_kills
from safetensors.torch import save_file

from wccn_sgwsod.config import load_config
from wccn_sgwsod.data.images import make_records
from wccn_sgwsod.data.sources import FolderSource
from wccn_sgwsod.engine.runs import train_run
from wccn_sgwsod.engine.testing import ScoringSet
from wccn_sgwsod.engine.trainer import Trainer
from wccn_sgwsod.errors import InputError

pytestmark = pytest.mark.usefixtures("on_cpu")


def same_boxes(one, other):
    return (one / "pseudo_labels.json").read_bytes() == (other / "pseudo_labels.json").read_bytes()


def fit_config(data, out, **settings):
    cfg = config(OUTPUT_DIR=out, WSOD__DATA__ROOT=data, SOLVER__CHECKPOINT_PERIOD=2, **settings)
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = ()  # as `wsod fit` sets them
    return cfg


def starts(run):
    return [json.loads(line)["from_iteration"] for line in (run / "environment.jsonl").read_text().splitlines()]


class StopAfter(HookBase):
    def __init__(self, iteration):
        self.iteration = iteration

    def after_step(self):
        if self.trainer.iter == self.iteration:
            raise KeyboardInterrupt


@pytest.mark.parametrize("iteration", [0, 2, 3, 6, 7, 10, 13])
def test_an_interrupted_fit_ends_like_an_unbroken_one(run, voc_tree, tmp_path, iteration):
    with pytest.raises(KeyboardInterrupt):
        train_run(fit_config(voc_tree, tmp_path), hooks=[StopAfter(iteration)])
    assert same_weights(fit(voc_tree, tmp_path), run)
    assert same_boxes(tmp_path, run) and starts(tmp_path)[-1] == (
        0 if iteration in (0, 13) else (iteration + 1) // 2 * 2
    )
    assert [path.name for path in tmp_path.glob("*.pth")] == ["model_final.pth"]


def test_a_finished_run_is_kept_and_only_replaced_on_request(run, voc_tree, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    tree = shutil.copytree(voc_tree, tmp_path / "VOC2007")
    written = (copy / "model_final.pth").stat().st_mtime_ns
    (copy / "last_checkpoint").unlink()
    fit(tree, copy)
    arguments = "fit", tree, "--out", copy, "--config-file", INSTANT
    assert "SEED was 0, and is now 1" in wsod_error(*arguments, "SEED", 1)
    tags = (tree / "Annotations/000000.xml").read_text()
    assert "ZOOM_LIMIT was 1, and is now 2" in wsod_error(*arguments, "WSOD.MAX_ZOOM", 2)
    shutil.copy(tree / "Annotations/000005.xml", tree / "Annotations/000000.xml")
    assert "images or their labels differ" in wsod_error(*arguments)
    (tree / "Annotations/000000.xml").write_text(tags)
    shutil.copy(tree / "JPEGImages/000015.jpg", tree / "JPEGImages/000000.jpg")
    assert "images or their labels differ" in wsod_error(*arguments)
    assert (copy / "model_final.pth").stat().st_mtime_ns == written
    assert not same_weights(fit(tree, copy, "--overwrite"), run)


def test_someone_elses_config_is_not_overwritten(voc_tree, tmp_path):
    (tmp_path / "config.yaml").write_text("theme: dark")
    assert "no run of ours" in wsod_error("fit", voc_tree, "--out", tmp_path, "--config-file", INSTANT)
    assert (tmp_path / "config.yaml").read_text() == "theme: dark"


def test_a_busy_run_folder_is_refused(voc_tree, tmp_path):
    messages = []

    class SecondFit(HookBase):
        def before_train(self):
            messages.append(wsod_error("fit", voc_tree, "--out", tmp_path, "--config-file", INSTANT))

    train_run(config(OUTPUT_DIR=tmp_path, WSOD__DATA__ROOT=voc_tree), hooks=[SecondFit()])
    assert "in use by another training" in messages[0]


def test_kills_at_random_moments_end_with_the_unbroken_runs_boxes(run, voc_tree, tmp_path):
    arguments = [voc_tree, "--config-file", INSTANT, "SOLVER.CHECKPOINT_PERIOD", 2, "MODEL.DEVICE", "cpu"]
    assert fit_with_kills(arguments, tmp_path, delays=[0.0, 0.3, 0.6]) >= 1
    assert same_boxes(tmp_path / "run", run) and not list((tmp_path / "run").rglob(".unfinished*"))


@pytest.mark.parametrize(
    "name", ["safetensors", "config.yaml", "model_0000005", "model_final", "labels", "3.jpg", "html"]
)
def test_a_full_disk_is_one_message_and_the_fit_goes_on_later(run, voc_tree, tmp_path, monkeypatch, name):
    def fill_disk(source, target, replace=os.replace):
        if name in Path(target).name:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    monkeypatch.setenv("WSOD_CACHE", str(tmp_path / "cache"))
    arguments = "fit", voc_tree, "--out", tmp_path / "run", "--config-file", INSTANT, "SOLVER.CHECKPOINT_PERIOD", 2
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", fill_disk)
        assert "No space left" in wsod_error(*arguments)
    assert not [path for path in tmp_path.rglob("*") if name in path.name or ".unfinished" in path.name]
    assert same_boxes(fit(voc_tree, tmp_path / "run"), run) and (tmp_path / "run/report.html").exists()


def test_a_checkpoint_that_the_disk_cuts_off_is_one_message(run, voc_tree, tmp_path):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((run / "model_final.pth").stat().st_size // 2, before[1]))
    try:
        message = wsod_error("fit", voc_tree, "--out", tmp_path, "--config-file", INSTANT)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert "model_final.pth" in message and not list(tmp_path.glob("*.pth"))


def test_too_little_room_stops_a_fit_before_it_replaces_anything(run, voc_tree, tmp_path, monkeypatch):
    copy, nearly_full = shutil.copytree(run, tmp_path / "run"), shutil.disk_usage(tmp_path)._replace(free=500_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    assert "GB are free" in wsod_error("fit", voc_tree, "--out", copy, "--config-file", INSTANT, "--overwrite")
    assert same_weights(copy, run)


def test_an_interrupted_overwrite_goes_on_and_a_drawn_seed_is_kept(run, voc_tree, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    with pytest.raises(KeyboardInterrupt):
        train_run(fit_config(voc_tree, copy, SEED=-1), overwrite=True, hooks=[StopAfter(9)])
    fit(voc_tree, copy, "--overwrite", SEED=-1)
    seed = load_config(copy / "config.yaml").SEED
    assert starts(copy) == [0, 10] and same_weights(copy, fit(voc_tree, tmp_path / "again", SEED=seed))


def test_a_schedule_may_grow_but_not_shrink_behind_its_checkpoint(run, voc_tree, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    with pytest.raises(InputError, match="has had 14 iterations"):
        train_run(fit_config(voc_tree, copy, SOLVER__MAX_ITER=2), may_change=["SOLVER.MAX_ITER"])
    assert (copy / "config.yaml").read_text() == (run / "config.yaml").read_text()
    train_run(fit_config(voc_tree, copy, SOLVER__MAX_ITER=9), may_change=["SOLVER.MAX_ITER"])
    assert starts(copy) == [0, 14] and not same_boxes(copy, run)


def test_changed_weights_under_the_same_name_are_a_different_run(voc_tree, tmp_path):
    settings = "MODEL.BACKBONE.PRETRAINED", True, "MODEL.BACKBONE.WEIGHTS", tmp_path
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "model.safetensors")
    fit(voc_tree, tmp_path / "run", *settings)
    torch.manual_seed(99)
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "model.safetensors")
    message = wsod_error("fit", voc_tree, "--out", tmp_path / "run", "--config-file", INSTANT, *settings)
    assert "weights that it started from differ" in message


def test_the_same_weights_under_another_name_are_the_same_run(run, voc_tree, tmp_path):
    start = shutil.copy(run / "model_final.pth", tmp_path / "start.pth")
    fit(voc_tree, tmp_path / "run", MODEL__WEIGHTS=start)
    fit(voc_tree, tmp_path / "run", MODEL__WEIGHTS=start.rename(tmp_path / "moved.pth"))
    assert starts(tmp_path / "run") == [0]


def test_a_run_records_its_versions_and_data(run):
    noted = json.loads((run / "environment.jsonl").read_text())
    assert noted["torch"].startswith(torch.__version__[:4]) and noted["threads"] == torch.get_num_threads()
    assert len(load_config(run / "config.yaml").WSOD.DATA.FINGERPRINT) == 64


def test_two_fits_share_a_cold_cache(run, voc_tree, tmp_path):
    command = [sys.executable, "-m", "wsod", "fit", voc_tree, "--config-file", INSTANT, "MODEL.DEVICE", "cpu", "--out"]
    environment = os.environ | {"WSOD_CACHE": str(tmp_path / "cache"), "OMP_WAIT_POLICY": "passive"}
    fits = [subprocess.Popen([*command, tmp_path / name], env=environment) for name in "ab"]
    assert [each.wait() for each in fits] == [0, 0]
    assert same_boxes(tmp_path / "a", run) and same_boxes(tmp_path / "b", run)


def test_labels_are_deleted_neither_for_a_lost_model_nor_as_a_new_runs_input(run, voc_tree, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    retraining = "--config-file", INSTANT_FAST_RCNN, "--overwrite", "WSOD.PSEUDO_LABELS", copy / "pseudo_labels.json"
    assert "its own input" in wsod_error("fit", voc_tree, "--out", copy, *retraining)
    (copy / "model_final.pth").unlink()
    assert "has lost its" in wsod_error("fit", voc_tree, "--out", copy, "--config-file", INSTANT)
    assert same_boxes(copy, run)


def test_a_run_with_no_step_left_is_still_scored(run, voc_tree, tmp_path):
    trainer = Trainer(fit_config(voc_tree, shutil.copytree(run, tmp_path / "run")))
    source = FolderSource(voc_tree, split="test")
    trainer.scoring_sets = [ScoringSet("voc_2007_test", source, make_records(*source.images()), source.truth())]
    trainer.resume_or_load()
    assert trainer.train()["bbox"]["AP50"] >= 0 and trainer.start_iter == trainer.max_iter


def test_a_resumed_run_files_features_under_its_checkpoints_backbone(run, voc_tree, tmp_path):
    own, other = (Trainer(fit_config(voc_tree, tmp_path, SEED=seed)) for seed in (0, 1))
    other.resume_from(run / "model_final.pth")
    assert other.cache.feature_shelf.folder == own.cache.feature_shelf.folder
