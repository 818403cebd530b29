"""Boxes on named images: the one form that truth, detections and pseudo labels take between reading and writing."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from detectron2.structures import Instances
from torch import Tensor

from ..ops.boxes import Size


class LabelledBox(NamedTuple):
    label: str
    corners: tuple[float, float, float, float]  # XYXY, from 0, in the pixels of the upright image
    score: float = 1.0
    difficult: bool = False  # a true box that counts neither for nor against a detector


class ImageBoxes(NamedTuple):
    size: Size
    boxes: list[LabelledBox]
    class_scores: Sequence[float] = ()  # of the whole image, where a weak model gave them

    @classmethod
    def from_instances(
        cls, instances: Instances, class_names: list[str], class_scores: Tensor | None = None
    ) -> "ImageBoxes":
        fields = instances.pred_classes.tolist(), instances.pred_boxes.tensor.tolist(), instances.scores.tolist()
        boxes = [LabelledBox(class_names[index], tuple(box), score) for index, box, score in zip(*fields, strict=True)]
        return cls(instances.image_size, boxes, () if class_scores is None else array("f", class_scores.tolist()))


class BoxSet(NamedTuple):
    class_names: list[str]
    images: dict[str, ImageBoxes]  # by path below the image folder

    @property
    def num_boxes(self) -> int:
        return sum(len(image.boxes) for image in self.images.values())

    def above(self, threshold: float) -> "BoxSet":
        """The same images, with the boxes that score at least this much."""
        kept = {name: [box for box in image.boxes if box.score >= threshold] for name, image in self.images.items()}
        return self._replace(images={name: image._replace(boxes=kept[name]) for name, image in self.images.items()})
