"""The two-stream head of WSDDN (Bilen and Vedaldi, 2016)."""

from collections.abc import Mapping

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from torch import Tensor

from ...ops.weak_losses import image_classification_loss, two_stream_log_scores
from .base import Bag, WeakROIHeads


@ROI_HEADS_REGISTRY.register()
class WSDDNROIHeads(WeakROIHeads):
    """One stream says what each box shows, the other which box shows it best. Their product sums to the tags."""

    def __init__(self, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> None:
        super().__init__(cfg, input_shape)
        self.classification = self.score_layer()
        self.detection = self.score_layer()

    def log_scores(self, embeddings: Tensor) -> Tensor:
        return two_stream_log_scores(self.classification(embeddings), self.detection(embeddings))

    def weak_losses(self, bag: Bag) -> dict[str, Tensor]:
        return {"loss_image": image_classification_loss(bag.log_scores, bag.tags)}
