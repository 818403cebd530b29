"""The two-stream head of WSDDN (Bilen and Vedaldi, 2016)."""

from collections.abc import Mapping

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from torch import Tensor

from ...ops.weak_losses import image_classification_loss, spatial_regulariser, two_stream_log_scores
from .base import Bag, WeakROIHeads


@ROI_HEADS_REGISTRY.register()
class WSDDNROIHeads(WeakROIHeads):
    """One stream says what each box shows, the other which box shows it best. Their product sums to the tags."""

    def __init__(self, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> None:
        super().__init__(cfg, input_shape)
        self.classification = self.score_layer()
        self.detection = self.score_layer()
        self.regulariser_weight: float = cfg.WSOD.HEAD.SPATIAL_REGULARISER

    @property
    def uses_seeds(self) -> bool:
        return self.refinement is not None

    def class_scores(self, scores: Tensor) -> Tensor:
        """SGWSOD's Eq. 6. The refinement branch's scores are no shares of a whole, so they are not summed."""
        return scores.sum(dim=0) if self.refinement is None else super().class_scores(scores)

    def log_scores(self, embeddings: Tensor) -> Tensor:
        return two_stream_log_scores(self.classification(embeddings), self.detection(embeddings))

    def weak_losses(self, bag: Bag) -> dict[str, Tensor]:
        losses = {"loss_image": image_classification_loss(bag.log_scores, bag.tags)}
        if self.regulariser_weight:
            penalty = spatial_regulariser(bag.log_scores, bag.embeddings, bag.boxes, bag.tags)
            losses["loss_spatial"] = self.regulariser_weight * penalty
        return losses
