"""Writing report.html, and beside it the pictures that it shows."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment
from PIL import Image

from ..data.boxes import BoxSet
from ..data.images import Record
from ..fileio.folders import mark_as_output
from ..fileio.images import read_image
from ..fileio.writing import write_bytes, write_picture
from ..parallel import parallel_map

PICTURES = "report_files"
_THUMBNAIL_SIDE, _MAP_SIDE = 400, 96
_CURVE_POINTS = 200

ClassMaps = Callable[[Record], np.ndarray]  # h x w x T values from 0 to 1, for a record's tags


def read_metrics(path: Path) -> list[dict[str, float]]:
    """The rows of Detectron2's log. A killed run may have left half a line."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            rows.append(json.loads(line))
    return rows


def read_curves(metrics: Path) -> dict[str, list[tuple[float, float]]]:
    """Each loss over the iterations."""
    losses: defaultdict[str, dict[float, float]] = defaultdict(dict)
    for row in read_metrics(metrics):
        for name in filter(lambda name: name.startswith("loss_"), row):
            losses[name.removeprefix("loss_").replace("_", " ")][row["iteration"]] = row[name]
    curves = {name: sorted(points.items()) for name, points in losses.items()}
    ordered = sorted(curves.items(), key=lambda curve: curve[1][0][0])
    return {name: points[:: 1 + len(points) // _CURVE_POINTS] for name, points in ordered}


def _write_pictures(record: Record, number: int, class_maps: ClassMaps | None, folder: Path) -> None:
    """Files are named by numbers alone, so no name or tag of the user's reaches a path or an address."""
    thumbnail = Image.fromarray(read_image(Path(record["file_name"]), _THUMBNAIL_SIDE, record["digest"]))
    thumbnail.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
    write_picture(folder / f"{number}.jpg", thumbnail)
    if class_maps:
        for tag, values in zip(record["tags"], np.moveaxis(class_maps(record), 2, 0), strict=True):
            picture = Image.fromarray((255 * values).round().astype(np.uint8))
            picture.thumbnail((_MAP_SIDE, _MAP_SIDE))
            write_picture(folder / f"{number}-{tag}.png", picture)


def _images(labels: BoxSet) -> list[Any]:
    """For each image its name and shape, and its boxes as [class, score, x0, y0, x1, y1] in percent of its sides."""
    index = {name: number for number, name in enumerate(labels.class_names)}
    images = []
    for name, ((height, width), boxes, _) in labels.images.items():
        percent = np.array([100 / width, 100 / height] * 2)
        rows = [[index[box.label], round(box.score, 4), *(percent * box.corners).round(1).tolist()] for box in boxes]
        images.append({"name": name, "width": width, "height": height, "boxes": rows})
    return images


def write_report(
    path: Path,
    labels: BoxSet,
    records: list[Record],
    class_maps: ClassMaps | None,
    metrics: Path,
    warnings: Sequence[str],
) -> None:
    """The page comes last, so where it exists its pictures do."""
    folder = path.with_name(PICTURES)
    mark_as_output(folder)
    numbered = list(enumerate(records))
    list(parallel_map(lambda each: _write_pictures(each[1], each[0], class_maps, folder), numbered, "Report"))
    data = {
        "classes": labels.class_names,
        "images": _images(labels),
        "curves": list(read_curves(metrics).items()),
        "pictures": PICTURES,
        "hasMaps": class_maps is not None,
    }
    sources = {kind: (files(__package__) / f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js")}
    page = Environment(autoescape=True).from_string(sources["html"])
    title = path.absolute().parent.name
    content = page.render(title=title, data=data, warnings=warnings, style=sources["css"], script=sources["js"])
    write_bytes(path, content.encode(errors="replace"))
