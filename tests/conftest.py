import os
from pathlib import Path

import pytest
from helpers import INSTANT, make_voc_tree, wsod
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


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
    """A finished run on `voc_tree`. Copy it before changing it."""
    out = tmp_path_factory.mktemp("runs") / "run"
    wsod("fit", voc_tree, "--out", out, "--config-file", INSTANT)
    return out


@pytest.fixture(scope="session")
def real_datasets():
    folder = os.environ.get("WSOD_TEST_DATASETS")
    if not folder:
        pytest.skip("set WSOD_TEST_DATASETS to a folder that holds a VOC2007 of a few hundred photos")
    return Path(folder)
