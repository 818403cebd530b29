"""A trained run as a function from images to boxes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import overload

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from PIL import Image

from ..checkpoint import FINAL_CHECKPOINT, StrictCheckpointer, read_checkpoint
from ..config import RUN_CONFIG, load_config, with_classes
from ..data.images import Photo, open_photo
from ..errors import InputError
from ..fileio.images import image_pixels, probe_image
from ..modeling.build import build_detector, is_weak
from ..parallel import parallel_map
from .predictor import Predictor

DEFAULT_SCORE_THRESHOLD = 0.01

Picture = str | os.PathLike | Image.Image | np.ndarray


def _photo(image: Picture, long_side: int) -> Photo:
    if isinstance(image, str | os.PathLike):
        return open_photo(Path(image), probe_image(Path(image))[1:], long_side)
    if isinstance(image, np.ndarray):
        shaped = image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (3, 4))
        if not shaped or image.dtype != np.uint8 or not image.size:
            raise InputError(
                f"an array must be uint8 and H x W, H x W x 3 (RGB) or H x W x 4, not {image.dtype} {image.shape}"
            )
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise InputError(f"an image must be a path, a PIL image or a NumPy array, not {type(image).__name__}")
    size, pixels = image_pixels(image, long_side)
    return Photo(size, lambda: pixels)


def run_config(folder: Path) -> CfgNode:
    """A finished run's config, with its final checkpoint as MODEL.WEIGHTS."""
    if not (folder / RUN_CONFIG).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {RUN_CONFIG}")
    if not (folder / FINAL_CHECKPOINT).is_file():
        raise InputError(f"{folder} has no {FINAL_CHECKPOINT}; run the same training command again to finish it")
    return load_config(folder / RUN_CONFIG, ["MODEL.WEIGHTS", str(folder / FINAL_CHECKPOINT)])


class Detector:
    """Boxes for images, from a weak model or a retrained Fast R-CNN.

    >>> detector = Detector.load("run")
    >>> instances = detector("photo.jpg")
    >>> [detector.class_names[index] for index in instances.pred_classes]
    """

    def __init__(self, cfg: CfgNode) -> None:
        """The model that a config describes, with all the weights of MODEL.WEIGHTS."""
        if not cfg.MODEL.WEIGHTS:
            raise InputError(f"set MODEL.WEIGHTS to a trained checkpoint, such as a run's {FINAL_CHECKPOINT}")
        checkpoint = read_checkpoint(cfg.MODEL.WEIGHTS)
        self.class_names: list[str] = checkpoint.get("class_names") or cfg.WSOD.CLASS_NAMES
        if not self.class_names:
            raise InputError(f"{cfg.MODEL.WEIGHTS} does not name its classes; set WSOD.CLASS_NAMES")
        self.cfg = with_classes(cfg, self.class_names)
        self.model = build_detector(self.cfg).eval()
        StrictCheckpointer(self.model).load_weights(checkpoint, cfg.MODEL.WEIGHTS)
        others = [self._member(run).predictor for run in cfg.WSOD.ENSEMBLE]
        self.predictor: Predictor = Predictor(self.cfg, self.model, others)

    def _member(self, run: str) -> "Detector":
        member = Detector.load(run, device=self.cfg.MODEL.DEVICE)
        if not is_weak(member.cfg) or member.class_names != self.class_names:
            raise InputError(f"{run} cannot join the ensemble: it must be a weak model of the same classes")
        return member

    @classmethod
    def load(
        cls,
        run: str | os.PathLike,
        score_threshold: float = DEFAULT_SCORE_THRESHOLD,
        device: str | None = None,
        ensemble: Sequence[str | os.PathLike] = (),
    ) -> "Detector":
        """Open a run folder. Only its config and final checkpoint are needed; the device is a GPU if there is one.

        The scores of the runs in `ensemble` are averaged with this one's.
        """
        cfg = run_config(Path(run))
        cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
        cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = float(score_threshold)
        cfg.WSOD.ENSEMBLE = list(map(str, ensemble))
        return cls(cfg)

    @overload
    def __call__(self, images: Picture) -> Instances: ...

    @overload
    def __call__(self, images: list[Picture] | tuple[Picture, ...]) -> list[Instances]: ...

    def __call__(self, images: Picture | Sequence[Picture]) -> Instances | list[Instances]:
        """`pred_boxes` in the pixels of the upright image, `scores` and `pred_classes`, best first, on the CPU.

        An image is a path, a PIL image or a uint8 RGB array. A list of them is spread over the cores.
        """
        if isinstance(images, list | tuple):
            return list(parallel_map(self._detect, images))
        return self._detect(images)  # type: ignore[arg-type]

    @torch.no_grad()
    def _detect(self, image: Picture) -> Instances:
        analyzer, photo = self.predictor.analyzer, _photo(image, self.predictor.longest_side)
        (features,) = analyzer.features([photo])
        inputs = self.predictor.inputs(photo, features, analyzer.regions(photo, features))
        return self.model([inputs])[0]["instances"].to("cpu")
