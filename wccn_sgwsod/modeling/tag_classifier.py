"""The classifier from which SGWSOD takes its class saliency maps."""

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling import build_backbone
from torch import Tensor, nn

from ..ops.boxes import fit_long_side
from ..ops.pooling import GLOBAL_POOLINGS
from ..ops.saliency import GuidedBackpropagation, distinct_saliency, finish_saliency
from ..ops.weak_losses import location_loss
from .backbone.extractor import FeatureExtractor
from .map_heads import FullyConvolutional

_CANDIDATES = 4  # the best other classes fill the tags up to this number, and serve only to be subtracted
_FINEST_STRIDE = 4  # of the layers whose gradients are read: in VGG16, conv3_1 to conv5_3


class TagClassifier(nn.Module):
    """A second, fully convolutional copy of the pretrained network, fine-tuned on the tags by maximum pooling."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.backbone = build_backbone(cfg)
        self.extractor = FeatureExtractor(cfg, self.backbone, frozen=False)
        self.head = FullyConvolutional(cfg, self.extractor.channels, cfg.MODEL.ROI_HEADS.NUM_CLASSES)
        self.long_sides: tuple[int, ...] = cfg.WSOD.CLASSIFIER.LONG_SIDES

    def _image_logits(self, cell_logits: Tensor) -> Tensor:
        return GLOBAL_POOLINGS["max"](cell_logits.flatten(0, 1))

    def loss(self, images: list[Tensor], tags: list[Tensor]) -> Tensor:
        logits = [self._image_logits(self.head(self.extractor(image))) for image in images]
        return torch.stack([location_loss(*image) for image in zip(logits, tags, strict=True)]).mean()

    def maps(self, image: Tensor, tags: Tensor) -> Tensor:
        """Saliency from 0 to 1 for 3 x H x W pixels, as H/4 x W/4 x T: no layer that it is read from is finer."""
        grid = image.shape[1] // _FINEST_STRIDE, image.shape[2] // _FINEST_STRIDE
        total = torch.zeros(len(tags), *grid, device=tags.device)
        for long_side in self.long_sides if len(tags) else ():
            size = fit_long_side((image.shape[1], image.shape[2]), long_side, self.extractor.stride)
            scaled = F.interpolate(image[None].float(), size, mode="bilinear", antialias=True)[0]
            for magnitudes in self._gradient_magnitudes(scaled, tags):
                total += distinct_saliency(F.interpolate(magnitudes[None], grid, mode="bilinear")[0], len(tags))
        return finish_saliency(total).permute(1, 2, 0)

    @torch.enable_grad()
    def _gradient_magnitudes(self, image: Tensor, tags: Tensor) -> list[Tensor]:
        """For each tapped layer, K x h x w: the largest guided gradient of each candidate class's whole score map."""
        with GuidedBackpropagation(max_width=image.shape[2] // _FINEST_STRIDE) as guide:
            features = self.extractor(image)
            # A transformer has no such convolutions, so its last map is read.
            logits = self.head(features if guide.taps else guide.tap(features[None])[0])
        ranking = self._image_logits(logits).index_fill(0, tags, -torch.inf).argsort(descending=True)
        candidates = torch.cat([tags, ranking[: max(0, min(_CANDIDATES, len(ranking)) - len(tags))]])
        by_class = []
        for candidate in candidates:
            gradients = torch.autograd.grad(logits[..., candidate].sum(), guide.taps, retain_graph=True)
            by_class.append([gradient[0].abs().amax(dim=0).float() for gradient in gradients])
        return [torch.stack(layer) for layer in zip(*by_class, strict=True)]
