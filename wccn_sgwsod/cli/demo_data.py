"""Drawn scenes for the demo: houses, trees and fish on cluttered ground, with their tags and, for scoring, boxes."""

import colorsys
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFilter

from ..data.boxes import BoxSet, ImageBoxes, LabelledBox
from ..data.coco import write_coco
from ..fileio.writing import atomic_path, write_bytes

_WIDTH, _HEIGHT, _SPRITE = 480, 320, 200
_TRAIN_IMAGES, _TEST_IMAGES = 90, 24

Colour = tuple[int, ...]


class DemoData(NamedTuple):
    train: Path
    tags: Path
    test: Path
    truth: Path


def _colour(draw: random.Random, hues: tuple[float, float], saturation: float = 0.8) -> Colour:
    channels = colorsys.hsv_to_rgb(draw.uniform(*hues) % 1, saturation, draw.uniform(0.6, 0.95))
    return tuple(round(255 * channel) for channel in channels)


def _house(canvas: ImageDraw.ImageDraw, draw: random.Random) -> None:
    canvas.rectangle((20, 85, 180, 198), _colour(draw, (0, 1), 0.5), "black", 3)
    canvas.polygon([(2, 88), (100, draw.randint(2, 35)), (198, 88)], _colour(draw, (-0.05, 0.08)), "black", 3)
    canvas.rectangle((85, 135, 115, 198), _colour(draw, (0.05, 0.12)), "black", 3)
    for left in (33, 132):
        canvas.rectangle((left, 105, left + 35, 140), "lightcyan", "black", 3)


def _tree(canvas: ImageDraw.ImageDraw, draw: random.Random) -> None:
    canvas.rectangle((85, 110, 115, 198), "saddlebrown", "black", 3)
    for _ in range(28):
        x, y = draw.uniform(25, 125), draw.uniform(2, 95)
        canvas.ellipse((x, y, x + 50, y + 50), _colour(draw, (0.25, 0.38)), "darkgreen", 2)


def _fish(canvas: ImageDraw.ImageDraw, draw: random.Random) -> None:
    fins = _colour(draw, (0, 1))
    canvas.polygon([(135, 100), (198, 55), (198, 145)], fins, "black", 3)
    canvas.polygon([(55, 62), (105, 30), (120, 70)], fins, "black", 3)
    canvas.ellipse((2, 55, 155, 150), _colour(draw, (0, 1)), "black", 3)
    for left in (35, 60, 85):
        canvas.arc((left, 70, left + 40, 135), -70, 70, "black", 3)
    canvas.ellipse((22, 82, 42, 102), "black", "white", 5)


_CLASSES: dict[str, Callable[[ImageDraw.ImageDraw, random.Random], None]] = {
    "fish": _fish,
    "house": _house,
    "tree": _tree,
}


def _scene(draw: random.Random) -> tuple[Image.Image, list[LabelledBox]]:
    picture = Image.new("RGB", (_WIDTH, _HEIGHT), _colour(draw, (0, 1), 0.2))
    canvas = ImageDraw.Draw(picture)
    for _ in range(30):
        x, y = draw.uniform(-40, _WIDTH), draw.uniform(-40, _HEIGHT)
        shape = draw.choice([canvas.ellipse, canvas.rectangle])
        shape((x, y, x + draw.uniform(20, 140), y + draw.uniform(20, 90)), _colour(draw, (0, 1), 0.2))
    picture, boxes = picture.filter(ImageFilter.GaussianBlur(2)), []
    for half in draw.sample([0, 1], draw.choice([0, 1, 1, 1, 1, 2, 2, 2, 2, 2])):
        label, sprite = draw.choice(list(_CLASSES)), Image.new("RGBA", (_SPRITE, _SPRITE))
        _CLASSES[label](ImageDraw.Draw(sprite), draw)
        side = draw.randint(110, 210)
        sprite = sprite.resize((side, round(side * draw.uniform(0.85, 1.2))), Image.Resampling.LANCZOS)
        sprite = sprite.crop(sprite.getbbox())
        x = half * _WIDTH // 2 + draw.randint(8, _WIDTH // 2 - sprite.width - 8)
        y = draw.randint(4, _HEIGHT - sprite.height - 4)
        picture.paste(sprite, (x, y), sprite)
        boxes.append(LabelledBox(label, (x, y, x + sprite.width, y + sprite.height)))
    return picture, boxes


def _draw_scenes(folder: Path, count: int, draw: random.Random) -> dict[str, ImageBoxes]:
    scenes = {}
    for number in range(count):
        picture, boxes = _scene(draw)
        with atomic_path(folder / f"{number:03}.jpg") as temporary:
            picture.save(temporary, quality=92)
        scenes[f"{number:03}.jpg"] = ImageBoxes((_HEIGHT, _WIDTH), boxes)
    return scenes


def draw_demo_data(folder: Path) -> DemoData:
    """The same files every time. The training images' boxes are not kept."""
    data = DemoData(folder / "train", folder / "tags.csv", folder / "test", folder / "test_truth.json")
    draw = random.Random(0)
    rows = [
        f"{name},{label}\n"
        for name, image in _draw_scenes(data.train, _TRAIN_IMAGES, draw).items()
        for label in sorted({box.label for box in image.boxes}) or [""]
    ]
    write_bytes(data.tags, "".join(["image,label\n", *rows]).encode())
    write_coco(BoxSet(list(_CLASSES), _draw_scenes(data.test, _TEST_IMAGES, draw)), data.truth)
    return data
