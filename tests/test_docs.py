"""The docs' `sh` and `python` blocks run as written, page by page, with the tiny configs in place of the real ones."""

import pkgutil
import re
import shlex
import shutil

import pytest
from detectron2.config import get_cfg
from helpers import INSTANT, INSTANT_FAST_RCNN, ROOT, train_net, wsod

from wccn_sgwsod.cli import commands
from wccn_sgwsod.config import flatten, load_config

PAGES = {path.name: path for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
TINY = {"configs/voc07/default.yaml": INSTANT, "configs/voc07/fast_rcnn.yaml": INSTANT_FAST_RCNN}


def blocks(page):
    return re.findall(r"^```(sh|python|csv)\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def workplace(voc_tree, tmp_path, monkeypatch):
    """What the docs take for granted: photos, the example table, new photos with true boxes, and VOC 2007."""
    shutil.copytree(voc_tree, tmp_path / "datasets/VOC2007")
    for folder in ("JPEGImages", "Annotations"):
        shutil.copytree(voc_tree / folder, tmp_path / "new_photos", dirs_exist_ok=True)
    (tmp_path / "photos").mkdir()
    for number, name in enumerate(["beach.jpg", "garden.jpg", "street.jpg"]):
        shutil.copy(voc_tree / f"JPEGImages/{number:06}.jpg", tmp_path / "photos" / name)
    (tmp_path / "tags.csv").write_text(dict(blocks("own-photos.md"))["csv"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands, "DEFAULT_CONFIG", INSTANT)
    return tmp_path


@pytest.mark.parametrize(
    ("page", "results"),
    [
        ("README.md", ["run/report.html", "strong/model_final.pth"]),
        ("own-photos.md", ["pictures/000000.jpg", "coco_boxes/proposals.pkl", "new_boxes/data.yaml"]),
        ("detectron2.md", ["strong/model_final.pth", "mil/report.html", "scripted/model_final.pth"]),
        ("adding-a-head.md", ["soft_pool/pseudo_labels.json"]),
    ],
)
def test_a_pages_commands_run(workplace, page, results):
    for kind, text in blocks(page):
        if kind == "python":
            exec(text, {})
        for line in text.splitlines() if kind == "sh" else ():
            program, *arguments = (TINY.get(word, word) for word in shlex.split(line, comments=True))
            if program == "wsod":
                wsod(*arguments)
            else:
                assert (program, arguments[0]) == ("python", "train_net.py")
                train_net(*arguments[1:], datasets=workplace / "datasets", cwd=workplace)
    assert all((workplace / name).is_file() for name in results)


def test_the_config_page_has_each_of_our_keys_and_no_other():
    listed, parent = set(), ""
    for cell in re.findall(r"^\| (`.*?) \|", PAGES["config.md"].read_text(), re.MULTILINE):
        for name in re.findall(r"`(.*?)`", cell):
            listed.add(key := parent + name if name.startswith(".") else name)
            parent = key.rpartition(".")[0]
    every = {re.sub(r"(\.SOLVER)\..*", r"\1", key) for key, _ in flatten(load_config(INSTANT))}
    assert every - set(dict(flatten(get_cfg()))) <= listed <= every


@pytest.mark.parametrize("page", ["papers.md", "architecture.md"])
def test_named_functions_exist(page):
    names = re.findall(r"`(\w+(?:\.\w+){2,})`", PAGES[page].read_text())
    assert len(names) > 9 and all(pkgutil.resolve_name(f"wccn_sgwsod.{name}") for name in names if name[0].islower())


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
