import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from wccn_sgwsod.config import load_config, with_classes
from wccn_sgwsod.data.boxes import BoxSet, ImageBoxes, LabelledBox
from wccn_sgwsod.proposals.forest import find_regions
from wccn_sgwsod.proposals.regions import working_image
from wsod import main

ROOT = Path(__file__).parents[1]
INSTANT = ROOT / "configs/quick_schedules/instant.yaml"
INSTANT_FAST_RCNN = ROOT / "configs/quick_schedules/instant_fast_rcnn.yaml"
COLOURS = {"bird": "blue", "cat": "red", "dog": "green"}


def wsod(*arguments):
    main([str(each) for each in arguments])


def wsod_error(*arguments):
    """The message of a command that must fail."""
    with pytest.raises(SystemExit) as stop:
        wsod(*arguments)
    assert str(stop.value.code).startswith("error: ")
    return stop.value.code


def train_net(*arguments, datasets, cwd, check=True):
    command = [sys.executable, ROOT / "train_net.py", *map(str, arguments)]
    environment = os.environ | {"DETECTRON2_DATASETS": str(datasets)}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not check or (done.returncode == 0 and "Traceback" not in done.stderr + done.stdout), (
        done.stdout + done.stderr
    )
    return done


def fit(data, out, *options, **settings):
    wsod("fit", data, "--out", out, "--config-file", INSTANT, *options, *settings_list(settings))
    return out


def settings_list(settings):
    """MODEL__DEVICE="cpu" as ["MODEL.DEVICE", "cpu"]."""
    return [text for key, value in settings.items() for text in (key.replace("__", "."), str(value))]


def config(file=INSTANT, classes=("a", "b", "c"), **settings):
    return with_classes(load_config(file, settings_list(settings)), classes)


def load_json(path):
    return json.loads(Path(path).read_text())


def weights(run):
    return torch.load(run / "model_final.pth", "cpu", weights_only=True)["model"]


def same_weights(one, other):
    one, other = weights(one), weights(other)
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def voc_xml(objects, size=(120, 160)):
    """Objects are (name, box or None, difficult)."""

    def element(name, box, difficult):
        corners = "".join(
            f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box or (), strict=False)
        )
        return (
            f"<object><name>{name}</name><pose>Left</pose><truncated>0</truncated><difficult>{int(difficult)}</difficult>"
            + (f"<bndbox>{corners}</bndbox>" if box else "")
            + "</object>"
        )

    body = "".join(element(*each) for each in objects)
    return f"<annotation><size><width>{size[1]}</width><height>{size[0]}</height></size>{body}</annotation>"


def make_voc_tree(tree, change_box=lambda box: box):
    draw = random.Random(0)
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (tree / folder).mkdir(parents=True)
    for number in range(16):
        picture = Image.new("RGB", (160, 120), (200 + number, 200, 180))
        objects = []
        for place, name in enumerate(draw.sample(list(COLOURS), 0 if number == 5 else draw.randint(1, 2))):
            x, y = 80 * place + draw.randint(2, 20), draw.randint(2, 50)
            box = x, y, x + draw.randint(35, 55), y + draw.randint(35, 60)
            ImageDraw.Draw(picture).ellipse(box, COLOURS[name])
            objects.append((name, change_box(box), False))
        picture.save(tree / f"JPEGImages/{number:06}.jpg")
        (tree / f"Annotations/{number:06}.xml").write_text(voc_xml(objects))
    for split, numbers in {"trainval": range(12), "test": range(12, 16)}.items():
        (tree / f"ImageSets/Main/{split}.txt").write_text("".join(f"{number:06}\n" for number in numbers))
    return tree


def make_images(folder, names, size=(40, 30)):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (number * 9 % 256, 90, 160)).save(folder / name)
    return folder


def random_regions(seed, height=60, width=80):
    rng = np.random.default_rng(seed)
    image = np.array(Image.fromarray(rng.integers(0, 255, (5, 6, 3), np.uint8)).resize((width, height)))
    features = torch.from_numpy(rng.normal(size=(8, 4, 5))).float()
    return find_regions(working_image(image, max(height, width)), features, cell=12, count=50)


def mask_of(regions, proposal):
    tree, node = regions.nodes[proposal]
    leaves, pending, members = len(regions.areas), [node], []
    while pending:
        node = pending.pop()
        members.append(node) if node < leaves else pending.extend(regions.trees[tree][node - leaves])
    return np.isin(regions.labels, members)


def box_set(**images):
    names = sorted({box[0] for boxes in images.values() for box in boxes})
    return BoxSet(
        names,
        {f"{name}.jpg": ImageBoxes((99, 99), [LabelledBox(*box) for box in boxes]) for name, boxes in images.items()},
    )


def logged_losses(run):
    rows = map(json.loads, (run / "metrics.json").read_text().splitlines())
    return {key: value for row in rows for key, value in row.items() if "loss_" in key}
