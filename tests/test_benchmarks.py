"""The papers' other data sets, on small trees in their layouts, and the metrics that they are published in."""

import json
import shutil

import numpy as np
import pytest
from detectron2.data.datasets import register_coco_instances
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from helpers import box_set, config, load_json, make_images, voc_xml
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pytest import approx

from wccn_sgwsod import Detector
from wccn_sgwsod.data.catalog import benchmark_rule, named_source
from wccn_sgwsod.data.coco import read_coco, write_coco
from wccn_sgwsod.data.sources import read_truth
from wccn_sgwsod.engine.trainer import Trainer
from wccn_sgwsod.evaluation.benchmarks import write_voc_submission
from wccn_sgwsod.evaluation.scoring import score

HERE, THERE = (0, 0, 10, 10), (50, 50, 60, 60)


def results_on(name, run, out):
    detector = Detector.load(run, score_threshold=0)
    detector.cfg.merge_from_list(["DATASETS.TEST", (name,), "OUTPUT_DIR", str(out)])
    return Trainer.test(detector.cfg, detector.model)


def test_each_data_set_has_its_own_rule():
    names = "voc_2007_test", "voc_2010_test", "voc_2012_val", "ilsvrc_2013_det_val", "coco_2017_val"
    assert list(map(benchmark_rule, names)) == ["11-point", "area", "area", "ilsvrc", "coco"]


def test_a_test_set_without_annotations_gives_submission_files(run, voc_tree, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    shutil.copytree(voc_tree, tmp_path / "VOC2012", ignore=shutil.ignore_patterns("00001[345].xml"))
    assert results_on("voc_2012_test", run, tmp_path) == {}
    folder = tmp_path / "inference/voc_2012_test/results/VOC2012/Main"
    assert len(list(folder.iterdir())) == 6
    ids = [line.split()[0] for line in (folder / "comp2_cls_test_cat.txt").read_text().splitlines()]
    assert ids == ["000012", "000013", "000014", "000015"]


def test_vocs_own_scorer_reads_a_submission(voc_tree, tmp_path):
    write_voc_submission(read_truth(voc_tree, "trainval"), tmp_path, "trainval")
    files = (
        tmp_path / "comp4_det_trainval_{}.txt",
        voc_tree / "Annotations/{}.xml",
        voc_tree / "ImageSets/Main/trainval.txt",
    )
    assert voc_eval(*map(str, files), "cat", ovthresh=0.999)[2] == 1


def test_ilsvrc_trees(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    objects = {
        "DET/train/ILSVRC2013_train/n01/a": [("n01", (0, 0, 9, 9), False), ("n99", (0, 0, 5, 5), False)],
        "DET/train/ILSVRC2013_train_extra0/b": None,
        "DET/train/ILSVRC2014_train_0000/c": [("n02", (0, 0, 9, 9), False)],
        "DET/val/d": [("n01", (0, 0, 9, 9), False), ("n02", (4, 4, 19, 19), False)],
        "DET/val/e": None,
        "CLS-LOC/train/n05/f": None,
        "CLS-LOC/train/n04/g": None,
    }
    for name, each in objects.items():
        make_images(tmp_path / "ILSVRC/Data", [f"{name}.JPEG"])
        if each:
            (path := tmp_path / f"ILSVRC/Annotations/{name}.xml").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(voc_xml(each))
    tags = named_source("ilsvrc_2013_det_train").tags()
    assert (list(tags.tags.values()), tags.class_names) == ([{"n01"}, set()], ["n01", "n02"])
    truth = named_source("ilsvrc_2013_det_val").truth().images
    assert [box.corners for box in truth["d.JPEG"].boxes] == [HERE, (4, 4, 20, 20)] and not truth["e.JPEG"].boxes
    assert named_source("ilsvrc_2014_loc_train").tags().tags == {"n04/g.JPEG": {"n04"}, "n05/f.JPEG": {"n05"}}
    trainer = Trainer(config(DATASETS__TRAIN=("ilsvrc_2013_det_train",), DATASETS__TEST=("ilsvrc_2013_det_val",)))
    assert "AP50-n02" in Trainer.test(trainer.cfg, trainer.model)["bbox"]


def test_ilsvrc_allows_small_objects_more_slack_and_takes_a_free_box():
    small, loose = box_set(a=[("cat", HERE)]), box_set(a=[("cat", (0, 0, 10, 30), 0.5)])  # IoU 1/3, above 100/400
    assert [score(loose, small, rule).mean("average_precision") for rule in ("area", "ilsvrc")] == [0, 100]
    twins = box_set(a=[("cat", (0, 0, 90, 90)), ("cat", (0, 0, 90, 80))])
    twice = box_set(a=[("cat", (0, 0, 90, 90), 0.9), ("cat", (0, 0, 90, 89), 0.8)])
    assert [score(twice, twins, rule).mean("average_precision") for rule in ("area", "ilsvrc")] == [50, 100]


def test_coco_ap_agrees_with_pycocotools_on_the_files(run, voc_tree, tmp_path):
    truth, rng = read_truth(voc_tree), np.random.default_rng(0)
    moved = {
        name: image._replace(
            boxes=[box._replace(corners=box.corners + rng.normal(0, 5, 4), score=rng.random()) for box in image.boxes]
        )
        for name, image in truth.images.items()
    }
    write_coco(truth, tmp_path / "truth.json")
    write_coco(truth._replace(images=moved), tmp_path / "found.json")
    reference = COCO(tmp_path / "truth.json")
    evaluation = COCOeval(reference, reference.loadRes(load_json(tmp_path / "found.json")["annotations"]), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    found = score(read_coco(tmp_path / "found.json"), truth, "coco").coco
    assert list(found.values()) == approx(100 * evaluation.stats[:3]) and 5 < found["AP"] < 95

    register_coco_instances("drawn_coco", {}, str(tmp_path / "truth.json"), str(voc_tree / "JPEGImages"))
    assert "AP75" in results_on("drawn_coco", run, tmp_path)["bbox"]


def test_classification_ap_and_top1_errors_by_hand():
    truth = box_set(a=[("cat", HERE)], b=[("cat", HERE)], c=[("dog", HERE)], d=[("dog", HERE)])
    found = box_set(
        a=[("cat", HERE, 0.9)],
        b=[("cat", THERE, 0.5)],
        c=[("cat", HERE, 0.7), ("dog", HERE, 0.6)],
        d=[("dog", HERE, 0.8)],
    )
    scores = score(found, truth, "area")
    assert [each.classification for each in scores.classes.values()] == approx([100 * (1 + 2 / 3) / 2, 100])
    assert scores.top1_errors == (25, 50)
    json.dumps(scores.summary(), allow_nan=False)


@pytest.mark.parametrize(
    ("box", "kind"),
    [
        ((0, 0, 20, 19), "duplicate"),
        ((0, 0, 45, 20), "group"),
        ((25, 0, 33, 8), "part"),
        ((25, 0, 60, 40), "too large"),
        ((35, 5, 55, 25), "shifted"),
        ((60, 60, 99, 99), "other class"),
        ((0, 70, 20, 90), "background"),
    ],
)
def test_kinds_of_mistake(box, kind):
    truth = box_set(a=[("cat", (0, 0, 20, 20)), ("cat", (25, 0, 45, 20)), ("dog", (60, 60, 99, 99))])
    cat = score(box_set(a=[("cat", (0, 0, 20, 20), 0.9), ("cat", box, 0.8), ("cat", box, 0.1)]), truth).classes["cat"]
    assert {name: share for name, share in cat.kinds.items() if share} == {"right": 50, kind: 50} and cat.missed == 50


def test_ap_by_size_sets_other_sizes_aside():
    tiny, huge = (0, 0, 5, 5), (20, 20, 90, 90)
    found = box_set(a=[("cat", (10, 0, 15, 5), 0.9), ("cat", huge, 0.8), ("cat", tiny, 0.7)])
    assert score(found, box_set(a=[("cat", tiny), ("cat", huge)])).classes["cat"].by_size == {"small": 50, "large": 100}
