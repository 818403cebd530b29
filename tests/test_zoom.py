"""The working size follows the objects' size, as far as the images hold the detail."""

import pytest
from helpers import INSTANT, INSTANT_FAST_RCNN, load_json, same_weights, wsod, wsod_error

from wccn_sgwsod import Detector
from wccn_sgwsod.data.boxes import BoxSet, ImageBoxes, LabelledBox
from wccn_sgwsod.data.coco import write_coco
from wccn_sgwsod.engine.trainer import Trainer

ZOOMING = "WSOD.MAX_ZOOM", 3, "WSOD.TILE_SIDE", 96


@pytest.mark.parametrize(
    ("side", "detail", "zoom"), [(110, 50, 1), (60, 50, 2), (10, 50, 3), (10, 80, 2), (10, 128, 1)]
)
def test_fast_rcnn_goes_by_its_labels(voc_tree, tmp_path, side, detail, zoom):
    image = ImageBoxes((120, 160), [LabelledBox("cat", (0, 0, side, side))])  # 10 px make a cell
    write_coco(BoxSet(["cat"], {"000000.jpg": image}), tmp_path / "labels.json")
    sizes = "WSOD.LONG_SIDE", 256, "WSOD.REGIONS.LONG_SIDE", detail, "WSOD.PSEUDO_LABELS", tmp_path / "labels.json"
    wsod("fit", voc_tree, "--out", tmp_path, "--config-file", INSTANT_FAST_RCNN, *ZOOMING, *sizes)
    stored = Detector.load(tmp_path).cfg.WSOD
    assert (
        256 * zoom,
        detail * zoom,
        600 * zoom**2,
    ) == (stored.LONG_SIDE, stored.REGIONS.LONG_SIDE, stored.REGIONS.COUNT)


def test_a_zoomed_run_equals_one_set_to_that_size_and_continues_without_a_second_trial(voc_tree, tmp_path, monkeypatch):
    sizes = "WSOD.LONG_SIDE", 64, "WSOD.REGIONS.LONG_SIDE", 80
    fit = "fit", voc_tree, "--out", tmp_path / "run", "--config-file", INSTANT, *ZOOMING, *sizes
    wsod(*fit)
    assert Detector.load(tmp_path / "run").cfg.WSOD.LONG_SIDE == 128
    monkeypatch.delattr(Trainer, "find_seeds")
    wsod("fit", voc_tree, "--out", tmp_path / "again", "--config-file", tmp_path / "run/config.yaml")
    assert same_weights(tmp_path / "run", tmp_path / "again")
    (tmp_path / "run/pseudo_labels.json").unlink()
    wsod(*fit)
    assert load_json(tmp_path / "run/pseudo_labels.json") == load_json(tmp_path / "again/pseudo_labels.json")
    assert "WSOD.LONG_SIDE was 128" in wsod_error(*fit, "WSOD.MAX_ZOOM", 1)
