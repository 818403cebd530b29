"""Input past a limit is refused, quickly and in little memory."""

import json
import os
import pickle
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
from helpers import INSTANT, ROOT, make_images, wsod_error

from wccn_sgwsod import limits

# Runs commands with one more gigabyte of address space than the imports took.
CAPPED = """
import json, resource, sys, time
import wsod, wccn_sgwsod.cli.commands
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 10**9
resource.setrlimit(resource.RLIMIT_AS, (size, size))
results = {}
for name, arguments in json.loads(sys.argv[1]).items():
    start = time.process_time()
    try:
        wsod.main(arguments)
        message = "no error"
    except BaseException as stop:
        message = repr(stop)
    results[name] = message, time.process_time() - start
print(json.dumps(results))
"""


def sparse_file(path, limit):
    path.touch()
    os.truncate(path, limit.most + 1)
    return path


def png_header(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b"")


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def commands(folder, run):
    photos = make_images(folder / "photos", ["a.jpg", "b.jpg"])
    tags = write(folder / "tags.csv", "image,label\na,x\nb,\n")
    fit = ["fit", photos, "--out", folder / "out", "--config-file", INSTANT, "--tags"]
    predict = ["predict", run, "--out", folder / "out.json"]
    with zipfile.ZipFile(folder / "bomb.xlsx", "w") as workbook:
        workbook.writestr("sheet.xml", "")
        workbook.filelist[0].file_size = limits.WORKBOOK.most + 1
    sparse_file(make_images(folder / "beside", ["a.jpg"]) / "a.xml", limits.XML_FILE)
    many = "image,label\n" + "".join(f"a,tag{number}\n" for number in range(limits.CLASSES.most + 1))
    categories = [{"id": number, "name": str(number)} for number in range(limits.CLASSES.most + 1)]
    coco = write(folder / "many.json", json.dumps({"images": [], "annotations": [], "categories": categories}))
    boxes = {"ids": ["a", "b"], "boxes": [np.zeros((limits.PROPOSALS.most + 1, 4), np.float32)] * 2}
    proposals = [str(write(folder / "many.pkl", pickle.dumps(boxes)))]
    aliases = "k0: &k0 {a: 1}\n" + "".join(f"k{n + 1}: &k{n + 1} {{a: *k{n}, b: *k{n}}}\n" for n in range(40))
    return {
        "pixels": [*predict, write(folder / "wide.png", png_header(20_000, 15_001))],
        "far more pixels": [*predict, write(folder / "wider.png", png_header(10**6, 10**6))],
        "image file": [*predict, sparse_file(folder / "long.jpg", limits.IMAGE_FILE)],
        "table": [*fit, sparse_file(folder / "long.csv", limits.TABLE_FILE)],
        "workbook": [*fit, folder / "bomb.xlsx"],
        "json": [*fit, sparse_file(folder / "long.json", limits.JSON_FILE)],
        "xml": ["fit", folder / "beside", "--out", folder / "out"],
        "tags": [*fit, write(folder / "many.csv", many)],
        "categories": ["evaluate", coco, "--truth", coco],
        "proposals": [*fit, tags, "DATASETS.PROPOSAL_FILES_TRAIN", proposals],
        "checkpoint": [*fit, tags, "MODEL.WEIGHTS", sparse_file(folder / "long.pth", limits.ARRAY_FILE)],
        "config": [*fit, tags, "--config-file", sparse_file(folder / "long.yaml", limits.CONFIG_FILE)],
        "aliases": [*fit, tags, "--config-file", write(folder / "aliases.yaml", aliases)],
    }


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is set through /proc")
def test_each_limit_under_a_cap_on_memory_and_time(run, tmp_path):
    cases = {name: list(map(str, arguments)) for name, arguments in commands(tmp_path, run).items()}
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    command = [sys.executable, "-c", CAPPED, json.dumps(cases)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    results = json.loads(done.stdout.splitlines()[-1])
    assert results.keys() == cases.keys()
    assert {name: each for name, each in results.items() if "the limit is" not in each[0] or each[1] > 5} == {}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("WSOD.LONG_SIDE", 10**6),
        ("WSOD.REGIONS.COUNT", 10**7),
        ("WSOD.REGIONS.CELL", 0),
        ("WSOD.TEST_LONG_SIDES", "(-1,)"),
        ("WSOD.LOCATION.TOKEN_SHARE", 0),
        ("SOLVER.BASE_LR", -0.1),
        ("SOLVER.CHECKPOINT_PERIOD", 0),
        ("DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST", 0),
    ],
)
def test_a_setting_out_of_range_is_named(voc_tree, tmp_path, key, value):
    assert f"{key} must be from" in wsod_error("fit", voc_tree, "--out", tmp_path, "--config-file", INSTANT, key, value)


def test_the_docs_state_every_limit():
    text = (ROOT / "docs/reliability.md").read_text()
    for limit in vars(limits).values():
        if isinstance(limit, limits.Limit):
            sizes = f"{limit.most:,}", f"{limit.most / 1e9:g} GB", f"{limit.most / 1e6:g} MB"
            assert any(f"| {size} " in text for size in sizes), limit
