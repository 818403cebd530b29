"""No input runs code, and nothing goes wrong in silence."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from helpers import (
    INSTANT_FAST_RCNN,
    config,
    fit,
    load_json,
    logged_losses,
    make_images,
    weights,
    wsod,
    wsod_error,
)
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import EpsImagePlugin, Image

from wccn_sgwsod.config import load_config
from wccn_sgwsod.data.coco import read_coco
from wccn_sgwsod.engine.trainer import Trainer
from wccn_sgwsod.errors import InputError
from wccn_sgwsod.fileio.folders import image_names
from wccn_sgwsod.fileio.images import read_image
from wccn_sgwsod.fileio.reading import read_pickle
from wccn_sgwsod.proposals.importers import read_proposal_file
from wccn_sgwsod.proposals.store import write_proposal_file


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize(
    "content",
    [
        Call(os.getpid, ()),
        Call(np.ndarray, ((1,), np.dtype(object), b"pointer!")),
        np.zeros(1, [("field", object)]),
        Call(*np.array([1], object).__reduce__()[:2], (1, (99,), np.dtype(object), False, [1])),
    ],
    ids=["function", "bytes as objects", "fields", "short list"],
)
def test_a_pickle_can_neither_call_nor_forge_objects(tmp_path, content):
    (tmp_path / "boxes.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match="cannot be read"):
        read_pickle(tmp_path / "boxes.pkl")


@given(
    arrays.arrays(
        arrays.integer_dtypes() | arrays.floating_dtypes() | arrays.unicode_string_dtypes() | arrays.boolean_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    ),
    st.integers(0, 5),
    st.booleans(),
)
def test_arrays_are_unpickled_as_numpy_does_it(tmp_path_factory, array, protocol, transposed):
    path, array = tmp_path_factory.getbasetemp() / "array.pkl", array.T if transposed else array
    path.write_bytes(pickle.dumps([array, np.array([array, None], object), np.float32(2.5)], protocol))
    found, nested, number = pickle.loads(pickle.dumps(read_pickle(path)))
    np.testing.assert_array_equal(found, array)
    np.testing.assert_array_equal(nested[0], array)
    assert number == 2.5 and found.shape == array.shape


def test_postscript_under_a_photos_name_is_not_interpreted(tmp_path, monkeypatch):
    Image.new("RGB", (9, 9)).save(tmp_path / "photo.jpg", "EPS")
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_, **__: pytest.fail("Ghostscript was called"))
    with pytest.raises(InputError, match="not an image in a known format"):
        read_image(tmp_path / "photo.jpg")


def test_a_configs_base_is_a_local_file_and_not_itself(tmp_path):
    for base, cause in {"detectron2://base.yaml": "there is no config file", "own.yaml": "among its own"}.items():
        (tmp_path / "own.yaml").write_text(f"_BASE_: {base}")
        with pytest.raises(InputError, match=cause):
            load_config(tmp_path / "own.yaml")


def test_a_newer_run_is_refused_for_its_version_and_not_for_its_keys(tmp_path):
    (tmp_path / "config.yaml").write_text("WSOD: {A_LATER_KEY: 1, FORMAT_VERSION: 99}")
    with pytest.raises(InputError, match="newer version"):
        load_config(tmp_path / "config.yaml")


def test_labels_and_proposals_carry_a_version_and_newer_ones_are_refused(run, tmp_path):
    write_proposal_file(["a"], ["a.jpg"], [np.ones((1, 4))], tmp_path / "boxes.pkl")
    labels, proposals = load_json(run / "pseudo_labels.json"), pickle.loads((tmp_path / "boxes.pkl").read_bytes())
    assert labels["wsod_format_version"] == proposals["wsod_format_version"] == 1
    (tmp_path / "boxes.json").write_text(json.dumps(labels | {"wsod_format_version": 2}))
    (tmp_path / "boxes.pkl").write_bytes(pickle.dumps(proposals | {"wsod_format_version": 2}))
    for read, name in [(read_coco, "boxes.json"), (read_proposal_file, "boxes.pkl")]:
        with pytest.raises(InputError, match="newer version"):
            read(tmp_path / name)


def test_a_folder_that_links_to_itself_is_listed_once(tmp_path):
    (make_images(tmp_path, ["cats/a.jpg"]) / "cats/again").symlink_to(tmp_path)
    assert image_names(tmp_path) == ["cats/a.jpg"]


@pytest.mark.parametrize("layout", ["coco", "voc", "yolo"])
def test_names_and_tags_cannot_lead_outside_the_output_folders(tmp_path, layout):
    work = tmp_path / "a/b/c"
    photos = make_images(work / "photos", ["one.jpg", "two.jpg"])
    make_images(tmp_path / "a/b", ["one.jpg"])  # where the first row leads, if its name is taken for a path
    (work / "tags.csv").write_text(f"image,label\n../../one.jpg,../../up\n/x/two.jpg,{tmp_path}/absolute\n")
    before = set(tmp_path.rglob("*"))
    run = fit(photos, work / "run", "--tags", work / "tags.csv")
    wsod("export", run, "--format", layout, "--out", work / "export")
    new = {path.relative_to(work).parts[0] for path in set(tmp_path.rglob("*")) - before}
    assert new == {"run", "export"}


def test_a_gradient_that_is_not_finite_stops_the_run_before_its_step(voc_tree, tmp_path):
    trainer = Trainer(config(OUTPUT_DIR=tmp_path, WSOD__DATA__ROOT=voc_tree))
    trainer.model.location.classifier.bias.register_hook(lambda gradient: gradient / 0)
    with pytest.raises(InputError, match="iteration 0: gradient_norm is"):
        trainer.train()


def test_weights_that_are_not_finite_are_neither_saved_nor_loaded(run, voc_tree, tmp_path):
    trainer = Trainer(config(OUTPUT_DIR=tmp_path, WSOD__DATA__ROOT=voc_tree))
    trainer.model.location.classifier.bias.data[0] = torch.inf
    with pytest.raises(InputError, match=r"location\.classifier\.bias is not finite"):
        trainer.checkpointer.save("model_final")
    copy = shutil.copytree(run, tmp_path / "run")
    for content, cause in [(trainer.model.state_dict(), "bias is not finite"), ([1], "no set of named weights")]:
        torch.save({"model": content}, copy / "model_final.pth")
        assert cause in wsod_error("predict", copy, voc_tree, "--out", tmp_path / "found.json")


def test_one_pixel_images_and_images_without_proposals_get_a_box(tmp_path):
    photos = make_images(make_images(tmp_path / "photos", ["dot.png"], size=(1, 1)), ["bare.png", "none.png"])
    (tmp_path / "tags.csv").write_text("image,label\ndot,x\nbare,x\nnone,\n")
    empty = {"ids": ["dot", "bare", "none"], "boxes": [np.zeros((0, 4))] * 3}
    (tmp_path / "empty.pkl").write_bytes(pickle.dumps(empty))
    for name, files in {"own": [], "imported": [str(tmp_path / "empty.pkl")]}.items():
        run = fit(photos, tmp_path / name, "--tags", tmp_path / "tags.csv", DATASETS__PROPOSAL_FILES_TRAIN=files)
        labels = load_json(run / "pseudo_labels.json")
        assert {each["image_id"] for each in labels["annotations"]} == {1, 2}  # bare and dot
        for each in labels["annotations"]:
            (x, y, width, height), image = each["bbox"], labels["images"][each["image_id"] - 1]
            assert 0 <= x < x + width <= image["width"] and 0 <= y < y + height <= image["height"]


@pytest.mark.parametrize("head", ["SeedROIHeads", "MILROIHeads", "SaliencyROIHeads"])
def test_batches_of_negatives_and_a_class_without_positives_train(voc_tree, tmp_path, head):
    cfg = config(OUTPUT_DIR=tmp_path, WSOD__DATA__ROOT=voc_tree, MODEL__ROI_HEADS__NAME=head)
    data = Trainer(cfg).data
    trainer = Trainer(cfg, data._replace(records=[record | {"tags": []} for record in data.records]))
    trainer.train()
    assert logged_losses(tmp_path)["loss_refine_box"] == 0
    assert (weights(tmp_path)["roi_heads.refinement.classifier.bias"] < -4.5).all()  # where it starts


def test_fast_rcnn_trains_through_batches_without_a_box(run, voc_tree, tmp_path):
    labels = load_json(run / "pseudo_labels.json")
    (tmp_path / "one.json").write_text(json.dumps(labels | {"annotations": labels["annotations"][:1]}))
    options = "--config-file", INSTANT_FAST_RCNN, "WSOD.PSEUDO_LABELS", tmp_path / "one.json"
    assert all(each.isfinite().all() for each in weights(fit(voc_tree, tmp_path / "run", *options)).values())
