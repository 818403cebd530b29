"""How a fit's time and memory grow with the number of images, on drawn pictures and a tiny backbone:

python benchmarks/scale.py --out folder [--sizes 5000 50000]
"""

import argparse
import random
from pathlib import Path

from PIL import Image, ImageDraw
from probe import measure

ROOT = Path(__file__).parents[1]
_COLOURS = ("red", "green", "blue", "yellow", "purple")
_SETTINGS = ["WSOD.LONG_SIDE", 64, "WSOD.REGIONS.LONG_SIDE", 64]
for _stage in ("", "WSOD.LOCATION.", "WSOD.SEGMENTATION."):  # one epoch each, so that its length follows the data
    _SETTINGS += [f"{_stage}SOLVER.MAX_ITER", 0, f"{_stage}SOLVER.EPOCHS", 1]


def draw_pictures(folder: Path, count: int) -> None:
    """One folder for each class. No two pictures are alike, or the cache would hold only one of them."""
    draw = random.Random(0)
    for number in range(count):
        picture, colour = Image.new("RGB", (64, 48), tuple(number.to_bytes(3))), _COLOURS[number % len(_COLOURS)]
        x, y = draw.randrange(30), draw.randrange(16)
        ImageDraw.Draw(picture).ellipse((x, y, x + 32, y + 30), colour)
        (folder / colour).mkdir(parents=True, exist_ok=True)
        picture.save(folder / colour / f"{number}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the pictures, runs and caches")
    parser.add_argument("--sizes", type=int, nargs="+", default=[5000, 50000])
    args = parser.parse_args()
    args.out.mkdir(parents=True)
    for count in args.sizes:
        folder, config = args.out / str(count), ROOT / "configs" / "quick_schedules" / "instant.yaml"
        draw_pictures(folder / "images", count)
        command = [ROOT / "wsod.py", "fit", folder / "images", "--out", folder / "run", "--config-file", config]
        result = measure([*command, *_SETTINGS], folder / "cache")
        print(f"{count} images: {result.seconds:.0f} s, {result.gigabytes:.2f} GB")
        for stage in result.stages:
            print(f"  {stage.label:<22}{stage.seconds:9.1f} s{stage.gigabytes:6.2f} GB", flush=True)


if __name__ == "__main__":
    main()
