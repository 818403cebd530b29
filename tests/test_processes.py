"""Several processes give what one gives."""

import os
import subprocess
import sys
from collections import Counter

import pytest
import torch
from helpers import INSTANT, ROOT, load_json, settings_list, weights, wsod
from torch.testing import assert_close

# Runs a script, and notes each image that goes through the backbone or is scored, and each file that is written.
WATCHER = """
import os, runpy, sys
from wccn_sgwsod.data.analyzer import ImageAnalyzer
from wccn_sgwsod.modeling.meta_arch.weak_rcnn import WeakRCNN

def watch(owner, name, notes):
    original = getattr(owner, name)
    def watched(*arguments):
        with open(f"notes{os.environ['RANK']}", "a") as file:
            file.writelines(f"{name} {note}\\n" for note in notes(*arguments))
        return original(*arguments)
    setattr(owner, name, watched)

watch(ImageAnalyzer, "features", lambda _, photos: [photo.pixels().sum() for photo in photos])
watch(WeakRCNN, "score_boxes", lambda _, inputs: [inputs["features"].double().sum().item()])
watch(os, "replace", lambda _, target: [] if "cache" in str(target) else [os.path.basename(target)])
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
# Plain SGD, so that the weights move by the gradients, and nothing else can hide a difference between them.
PLAIN = {"WSOD__PRECISION": "fp32", "SOLVER__OPTIMIZER": "SGD", "SOLVER__BASE_LR": 0.02, "SOLVER__MAX_GRADIENT_NORM": 0}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def torchrun(folder, *arguments, datasets="", processes=2):
    (folder / "watcher.py").write_text(WATCHER)
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=localhost:0", "--local-addr=localhost"]
    environment = os.environ | {"WSOD_CACHE": str(folder / "cache"), "DETECTRON2_DATASETS": str(datasets)}
    command = [*launcher, *local, "watcher.py", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


def notes(folder, kind):
    """For each process."""
    files = [folder / f"notes{rank}" for rank in range(2)]
    return [[line for line in file.read_text().splitlines() if line.startswith(kind)] for file in files]


def boxes(path):
    return torch.tensor(
        [[each["image_id"], each["category_id"], *each["bbox"]] for each in load_json(path)["annotations"]]
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("architecture", "head"), [("WCCN", "SeedROIHeads"), ("WeakRCNN", "SaliencyROIHeads")])
def test_two_processes_train_score_and_export_as_one(voc_tree, tmp_path, architecture, head, device):
    settings = settings_list(
        PLAIN | {"MODEL__META_ARCHITECTURE": architecture, "MODEL__ROI_HEADS__NAME": head, "MODEL__DEVICE": device}
    )
    arguments = ROOT / "train_net.py", "--config-file", INSTANT, *settings, "OUTPUT_DIR", "two"
    done = torchrun(tmp_path, *arguments, datasets=voc_tree.parent)
    assert done.returncode == 0, done.stderr
    for name, rate in {"one": 0.02, "unmoved": 0}.items():
        wsod("fit", voc_tree, "--out", tmp_path / name, "--config-file", INSTANT, *settings, "SOLVER.BASE_LR", rate)

    one, two, unmoved = (weights(tmp_path / name) for name in ("one", "two", "unmoved"))
    assert_close(two, one, atol=2e-5 if device == "cpu" else 2e-3, rtol=0)
    assert (one[key := "roi_heads.refinement.classifier.bias"] - unmoved[key]).abs().max() > 5e-3
    if device == "cpu":
        assert_close(*(boxes(tmp_path / name / "pseudo_labels.json") for name in ("one", "two")), atol=0.13, rtol=0)

    collages = 4 * (architecture == "WCCN")
    for kind, images in {"features": 12 + 4 + collages, "score_boxes": 12 + 4}.items():
        first, second = notes(tmp_path, kind)
        assert len(first) == len(second) and list(Counter(first + second).values()) == [1] * images
    written = notes(tmp_path, "replace")
    assert {"replace model_final.pth", "replace pseudo_labels.json"} <= set(written[0]) and not written[1]
    assert done.stdout.count("Results on voc_2007_test") == 1


def test_wsod_predicts_an_odd_number_of_images_once_each(run, voc_tree, tmp_path):
    images = sorted((voc_tree / "JPEGImages").iterdir())[:3]
    done = torchrun(tmp_path, ROOT / "wsod.py", "predict", run, *images, "--out", "two.json")
    assert done.returncode == 0 and done.stdout.count("Wrote") == 1, done.stderr
    assert list(map(len, notes(tmp_path, "score_boxes"))) == [2, 1]
    wsod("predict", run, *images, "--out", tmp_path / "one.json")
    assert_close(boxes(tmp_path / "two.json"), boxes(tmp_path / "one.json"), atol=0.13, rtol=0)
