"""Boxes on named images: the one form that truth, detections and pseudo labels take between reading and writing."""

from typing import NamedTuple

from detectron2.structures import Instances

from ..ops.boxes import Size


class LabelledBox(NamedTuple):
    label: str
    corners: tuple[float, float, float, float]  # XYXY, from 0, in the pixels of the upright image
    score: float = 1.0
    difficult: bool = False  # a true box that counts neither for nor against a detector


class ImageBoxes(NamedTuple):
    size: Size
    boxes: list[LabelledBox]

    @classmethod
    def from_instances(cls, instances: Instances, class_names: list[str]) -> "ImageBoxes":
        fields = instances.pred_classes.tolist(), instances.pred_boxes.tensor.tolist(), instances.scores.tolist()
        boxes = [LabelledBox(class_names[index], tuple(box), score) for index, box, score in zip(*fields, strict=True)]
        return cls(instances.image_size, boxes)


class BoxSet(NamedTuple):
    class_names: list[str]
    images: dict[str, ImageBoxes]  # by path below the image folder

    @property
    def num_boxes(self) -> int:
        return sum(len(image.boxes) for image in self.images.values())
