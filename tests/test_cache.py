"""Backbones, and the cache of their features."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from helpers import config, wsod, wsod_error
from safetensors.torch import save_file
from torch.testing import assert_close

from wccn_sgwsod.data.analyzer import ImageAnalyzer
from wccn_sgwsod.data.cache import ImageCache
from wccn_sgwsod.data.images import make_records, network_input
from wccn_sgwsod.data.mapper import WeakMapper
from wccn_sgwsod.errors import InputError
from wccn_sgwsod.fileio.images import read_image
from wccn_sgwsod.modeling import build_detector


@pytest.fixture
def records(voc_tree, tmp_path, monkeypatch):
    monkeypatch.setenv("WSOD_CACHE", str(tmp_path / "cache"))
    return make_records(voc_tree / "JPEGImages", ["000000.jpg", "000001.jpg"])


def cache_and_model(seed=0, **settings):
    torch.manual_seed(seed)
    cfg = config(**settings)
    model = build_detector(cfg).eval()
    return ImageCache(ImageAnalyzer(cfg, model.extractor)), model


@pytest.mark.parametrize(
    ("name", "stride"),
    [
        ("test_vit", 16),
        ("test_resnet", 16),
        ("test_convnext", 16),
        ("vit_small_patch14_reg4_dinov2", 16),
        ("swin_tiny_patch4_window7_224", 16),
    ],
)
def test_any_timm_model_is_a_backbone(name, stride):
    extractor = cache_and_model(MODEL__TIMM__NAME=name)[1].extractor
    assert extractor(torch.zeros(3, 224, 288)).shape == (extractor.channels, 224 // stride, 288 // stride)


def test_weights_from_a_folder_give_timms_own_features(tmp_path):
    reference = timm.create_model("test_vit").eval()
    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    settings = {"MODEL__BACKBONE__PRETRAINED": True, "WSOD__PRECISION": "fp32", "WSOD__FROZEN_BACKBONE": False}
    settings["WSOD__STAGED"] = False
    extractor = cache_and_model(MODEL__BACKBONE__WEIGHTS=tmp_path, **settings)[1].extractor
    image = torch.randint(0, 255, (3, 160, 160))
    mean, std = (torch.tensor(reference.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = reference.forward_features(((image / 255 - mean) / std)[None])[0, 1:]
    assert_close(extractor(image).flatten(1).T.cpu(), expected, atol=1e-3, rtol=0)
    with pytest.raises(InputError, match=r"model\.safetensors"):
        cache_and_model(MODEL__BACKBONE__WEIGHTS=tmp_path / "elsewhere", **settings)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_cached_and_live_features_give_the_same_boxes(records, precision):
    cache, model = cache_and_model(WSOD__PRECISION=precision)
    cache.fill(records)
    cached = WeakMapper(config(), cache, is_train=False)(records[0])
    live = {key: value for key, value in cached.items() if key != "features"}
    live["image"] = network_input(read_image(Path(records[0]["file_name"])), cached["proposals"].image_size, "RGB")
    one, other = (output["scored_boxes"] for output in model([cached, live]))
    assert_close(one, other)


def test_features_are_computed_once_for_each_content(records, tmp_path):
    cache, model = cache_and_model()
    calls = []
    model.backbone.register_forward_hook(lambda _, images, __: calls.extend(images[0]))
    shutil.copy(records[0]["file_name"], tmp_path / "renamed.jpg")
    for _ in range(2):
        cache.fill(records + make_records(tmp_path, ["renamed.jpg"]))
    assert len(calls) == 2
    shutil.copy(records[0]["file_name"].replace("000000", "000003"), tmp_path / "renamed.jpg")
    cache.fill(make_records(tmp_path, ["renamed.jpg"]))
    assert len(calls) == 3


def test_every_setting_that_changes_a_result_changes_its_key(records):
    def folders(**settings):
        cache = cache_and_model(**{"WSOD__PRECISION": "fp32"} | settings)[0]
        return cache.feature_shelf.folder, cache.region_shelf.folder

    plain = folders()
    assert folders(SOLVER__BASE_LR=0.5) == plain
    for change in [{"seed": 1}, {"WSOD__LONG_SIDE": 96}, {"WSOD__PRECISION": "bf16"}, {"INPUT__FORMAT": "BGR"}]:
        assert not set(folders(**change)) & set(plain)
    for change in [{"WSOD__REGIONS__CELL": 9}, {"WSOD__REGIONS__COUNT": 9}, {"WSOD__REGIONS__LONG_SIDE": 99}]:
        features, regions = folders(**change)
        assert features == plain[0] and regions != plain[1]


DAMAGE = {
    "empty": lambda content: b"",
    "cut in the header": lambda content: content[:50],
    "cut at the end": lambda content: content[:-1],
    "one bit": lambda content: content[:-99] + bytes([content[-99] ^ 1]) + content[-98:],
    "zeros": lambda content: content[:-2000] + bytes(2000),
    "another type": lambda content: content.replace(b'"BF16"', b'"F16" ').replace(b'"F32"', b'"I32"'),
}


@pytest.mark.parametrize("filled_first", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(records, tmp_path, damage, filled_first):
    cache_and_model()[0].fill(records[:1])
    entries = {path: path.read_bytes() for path in (tmp_path / "cache").rglob("*.safetensors")}
    for path, content in entries.items():
        path.write_bytes(DAMAGE[damage](content))
    cache = cache_and_model()[0]
    cache.fill(records[:1]) if filled_first else list(cache.analyze(records[:1]))
    assert len(entries) == 2 and all(path.read_bytes() == content for path, content in entries.items())


def test_an_image_that_changes_during_a_command_is_not_stored_as_the_old_one(records, tmp_path):
    shutil.copy(records[0]["file_name"], tmp_path / "photo.jpg")
    checked = make_records(tmp_path, ["photo.jpg"])
    shutil.copy(records[1]["file_name"], tmp_path / "photo.jpg")
    with pytest.raises(InputError, match="was changed"):
        cache_and_model()[0].fill(checked)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_the_cache_is_listed_and_cleared_and_other_files_stay(records, tmp_path, capsys):
    def listed(*options):
        wsod("cache", "--json", *options)
        return json.loads(capsys.readouterr().out)["entries"]

    assert listed() == []
    cache_and_model()[0].fill(records)
    features, regions = listed()
    sizes = [path.stat().st_size for path in (tmp_path / "cache/features").rglob("*.safetensors")]
    assert (features["images"], features["bytes"], features["description"]) == (2, sum(sizes), "test_vit at 128 px")
    assert "no key ../x" in wsod_error("cache", "--clear", "../x")
    assert listed("--clear", features["key"]) == [features] and listed() == [regions]
    (own := tmp_path / "cache/features/mine").mkdir()
    wsod("cache", "--clear")
    assert "Freed" in capsys.readouterr().out and listed() == [] and own.exists()


def test_a_full_disk_is_reported_before_the_work(records, monkeypatch, tmp_path):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with pytest.raises(InputError, match="set WSOD_CACHE"):
        cache_and_model()[0].fill(records)
    assert not list(tmp_path.rglob("*.safetensors"))
