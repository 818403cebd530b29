import os
from pathlib import Path

import pytest
import torch
from helpers import INSTANT, make_voc_tree, wsod
from hypothesis import HealthCheck, settings

from wccn_sgwsod.config import keys

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("torch sees no GPU")


@pytest.fixture
def on_cpu(monkeypatch):
    """For tests that compare bits, which a GPU does not repeat."""
    monkeypatch.setattr(keys, "best_device", lambda: "cpu")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WSOD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def voc_tree(tmp_path_factory):
    """A drawn VOC2007 with 12 trainval and 4 test images. Copy it before changing it."""
    return make_voc_tree(tmp_path_factory.mktemp("datasets") / "VOC2007")


@pytest.fixture(scope="session")
def run(voc_tree, tmp_path_factory):
    """A finished run on `voc_tree`, from the CPU. Copy it before changing it."""
    out = tmp_path_factory.mktemp("runs") / "run"
    wsod("fit", voc_tree, "--out", out, "--config-file", INSTANT, "MODEL.DEVICE", "cpu")
    return out


@pytest.fixture(scope="session")
def real_datasets():
    folder = os.environ.get("WSOD_TEST_DATASETS")
    if not folder:
        pytest.skip("set WSOD_TEST_DATASETS to a folder that holds a VOC2007 of a few hundred photos")
    return Path(folder)
