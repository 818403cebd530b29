"""Pictures with boxes on them."""

import colorsys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from ..data.boxes import BoxSet, LabelledBox
from ..errors import InputError
from ..fileio.folders import image_names, is_output, mark_as_output
from ..fileio.images import read_image
from ..fileio.writing import check_writable, write_picture
from ..parallel import parallel_map

_GOLDEN_RATIO = 0.618034  # steps of this around the colour wheel keep any number of hues apart


def class_colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.65, 1))


def draw_boxes(picture: Image.Image, boxes: list[LabelledBox], class_names: list[str]) -> None:
    """Draw on a picture in place, the best box last."""
    canvas, unit = ImageDraw.Draw(picture), max(1.0, max(picture.size) / 500)
    font = ImageFont.load_default(13 * unit)
    for box in sorted(boxes, key=lambda box: box.score):
        colour, text = class_colour(class_names.index(box.label)), f"{box.label} {box.score:.2f}"
        canvas.rectangle(box.corners, outline=colour, width=round(2 * unit))
        corner = box.corners[0] + 2 * unit, box.corners[1]
        left, _, right, bottom = canvas.textbbox(corner, text, font)
        canvas.rectangle((left - 2 * unit, corner[1], right + 2 * unit, bottom + 2 * unit), fill=colour)
        canvas.text(corner, text, "black", font)


def picture_paths(names: list[str], image_folder: Path, out: Path) -> dict[str, Path]:
    """Where each image's picture goes. Other formats gain `.jpg`, so a.png and a.jpg stay apart."""
    check_writable(out / "picture.jpg")
    if image_folder.resolve().is_relative_to(out.resolve()) or (not is_output(out) and image_names(out)):
        raise InputError(f"{out} holds images that pictures could replace; choose another folder")
    return {name: out / (name if name.lower().endswith((".jpg", ".jpeg")) else f"{name}.jpg") for name in names}


def draw_all(boxes: BoxSet, image_folder: Path, out: Path) -> None:
    paths = picture_paths(list(boxes.images), image_folder, out)
    mark_as_output(out)

    def draw(name: str) -> None:
        picture = Image.fromarray(read_image(image_folder / name))
        draw_boxes(picture, boxes.images[name].boxes, boxes.class_names)
        write_picture(paths[name], picture, quality=90)

    list(parallel_map(draw, list(paths), "Drawing"))
