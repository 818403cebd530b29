"""ILSVRC's 2013 detection set and its classification and localisation set, as the challenge's archives unpack."""

from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..fileio.folders import image_names
from . import voc
from .boxes import BoxSet, ImageBoxes
from .sources import ImageFiles, TagSet


@dataclass(frozen=True)
class IlsvrcSource:
    """Images lie in Data/TASK/SPLIT and XML files in Annotations/TASK/SPLIT. Classes are WordNet ids."""

    root: Path
    task: str  # "DET" or "CLS-LOC"
    split: str

    def images(self) -> ImageFiles:
        folder = self.root / "Data" / self.task / self.split
        names = [name for name in image_names(folder) if not name.startswith("ILSVRC2014")]  # added to DET after 2013
        if not names:
            raise InputError(f"there are no images in {folder}")
        return ImageFiles(folder, names)

    def _annotation_files(self, names: list[str]) -> dict[str, Path]:
        return voc.annotation_files(self.root / "Annotations" / self.task / self.split, names)

    def _class_names(self) -> list[str]:
        """Those of the validation set, since the training files name further objects."""
        files = (self.root / "Annotations" / self.task / "val").glob("*.xml")
        if not (class_names := sorted({tag for file in files for tag in voc.read_xml_tags(file)})):
            raise InputError(f"there are no annotations in {self.root / 'Annotations' / self.task / 'val'}")
        return class_names

    def tags(self) -> TagSet:
        folder, names = self.images()
        if (self.task, self.split) == ("CLS-LOC", "train"):  # most have no XML file; their folder is their class
            tags = {name: {name.partition("/")[0]} for name in names}
            return TagSet(folder, tags, sorted(set().union(*tags.values())))
        class_names, files = self._class_names(), self._annotation_files(names)
        tags = {name: voc.read_xml_tags(files[name]) if name in files else set() for name in names}
        return TagSet(folder, {name: each.intersection(class_names) for name, each in tags.items()}, class_names)

    def truth(self) -> BoxSet:
        """A detection image with no XML file holds no object."""
        names = self.images().names
        empty = dict.fromkeys(names if self.task == "DET" else (), ImageBoxes((0, 0), []))
        boxes = {name: voc.read_xml_boxes(file, origin=0) for name, file in self._annotation_files(names).items()}
        return BoxSet(self._class_names(), empty | boxes)
