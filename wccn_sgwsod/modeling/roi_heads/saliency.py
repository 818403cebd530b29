"""The saliency-guided head of SGWSOD (Lai and Gong, 2017)."""

from collections.abc import Mapping

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from torch import Tensor, nn

from ...ops.weak_losses import seed_classification_loss, seed_saliency_loss
from .base import Bag
from .wsddn import WSDDNROIHeads


@ROI_HEADS_REGISTRY.register()
class SaliencyROIHeads(WSDDNROIHeads):
    """WSDDN, with a loss on the seeds' classes and a sub-network that weights each box by its saliency."""

    def __init__(self, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> None:
        super().__init__(cfg, input_shape)
        settings = cfg.WSOD.SALIENCY
        self.seed_loss_weight: float = settings.SEED_LOSS_WEIGHT
        self.saliency_loss_weight: float = settings.LOSS_WEIGHT
        self.saliency: nn.Module | None = None
        if settings.SUBNETWORK:
            self.saliency = nn.Sequential(
                nn.Linear(self.encoder.pooled_size, settings.HIDDEN),
                nn.ReLU(),
                nn.Linear(settings.HIDDEN, 1),
                nn.Sigmoid(),
            )

    @property
    def uses_seeds(self) -> bool:
        return True

    def embed(self, pooled: Tensor) -> Tensor:
        return super().embed(pooled if self.saliency is None else pooled * self.saliency(pooled))

    def weak_losses(self, bag: Bag) -> dict[str, Tensor]:
        """The terms of Eq. 8; its last one is the optimiser's weight decay."""
        rows = bag.seeds.bags[:, 0]
        losses = super().weak_losses(bag)
        losses["loss_seed_cls"] = self.seed_loss_weight * seed_classification_loss(
            bag.log_scores, rows, bag.seeds.classes
        )
        if self.saliency is not None:
            of_seeds, of_backgrounds = (
                self.saliency(bag.pooled[each].float()) for each in (rows, bag.seeds.backgrounds)
            )
            losses["loss_seed_saliency"] = self.saliency_loss_weight / 2 * seed_saliency_loss(of_seeds, of_backgrounds)
        return losses
