"""The papers' scores and losses for one image. Scores are logarithms, which cannot underflow to a zero gradient.

`tags` holds the indices of the classes that are present. With one class, a softmax over classes is always 1 and
teaches nothing; there it runs against a background logit of zero.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou

_BELOW_ONE = 1 - 1e-6
_REGULARISED_BOXES, _REGULARISED_IOU = 10, 0.6


def _log_normalizer(logits: Tensor) -> Tensor:
    """The logarithm of the denominator of a softmax over the last axis."""
    return F.softplus(logits) if logits.shape[-1] == 1 else logits.logsumexp(dim=-1, keepdim=True)


def multi_hot(tags: Tensor, num_classes: int) -> Tensor:
    return torch.zeros(num_classes, device=tags.device).index_fill(0, tags, 1)


def location_loss(image_logits: Tensor, tags: Tensor) -> Tensor:
    """WCCN's L_GAP: the sum of C binary logistic losses."""
    return F.binary_cross_entropy_with_logits(image_logits, multi_hot(tags, len(image_logits)), reduction="sum")


def mil_log_scores(logits: Tensor) -> Tensor:
    """R x C: log(exp(f_cj) / sum_k exp(max_j f_kj)). Its maximum over the boxes is log P_c of WCCN's Eq. 1."""
    return logits - _log_normalizer(logits.amax(dim=0))


def mil_loss(log_scores: Tensor, tags: Tensor) -> Tensor:
    """WCCN's Eq. 1: -sum_c y_c log P_c. With one class, a negative image takes the background's term."""
    log_probability = log_scores.amax(dim=0)
    if len(log_probability) == 1:
        return _binary_log_loss(log_probability, tags)
    return -log_probability[tags].sum()


def point_segmentation_loss(log_scores: Tensor, heat_maps: Tensor) -> Tensor:
    """WCCN's Eq. 3: -sum_c (log S_{t_c c} + sum_{i in I_c} alpha_c log S_ic), for h x w x K maps of present classes.

    t_c is the best cell of S, and I_c the 3x3 cells around the peak of H. H holds logits, so alpha is the
    sigmoid of that peak.
    """
    peak, place = heat_maps.flatten(0, 1).max(dim=0)
    points = F.one_hot(place, heat_maps[..., 0].numel()).unflatten(1, heat_maps.shape[:2]).float()
    around = F.max_pool2d(points, 3, stride=1, padding=1).permute(1, 2, 0)
    return -log_scores.amax(dim=(0, 1)).sum() - (peak.sigmoid() * around * log_scores).sum()


def two_stream_log_scores(classification: Tensor, detection: Tensor) -> Tensor:
    """R x C: log Phi of WSDDN, a softmax over classes times a softmax over boxes."""
    return classification - _log_normalizer(classification) + detection.log_softmax(dim=0)


def image_classification_loss(log_scores: Tensor, tags: Tensor) -> Tensor:
    """SGWSOD's Eq. 6 and 7: the binary log loss of tau_c = sum_i Phi(c, i)."""
    return _binary_log_loss(log_scores.logsumexp(dim=0), tags)


def _binary_log_loss(log_probability: Tensor, tags: Tensor) -> Tensor:
    log_complement = torch.log1p(-log_probability.exp().clamp(max=_BELOW_ONE))
    return -torch.where(multi_hot(tags, len(log_probability)).bool(), log_probability, log_complement).sum()


def seed_classification_loss(log_scores: Tensor, seed_rows: Tensor, seed_classes: Tensor) -> Tensor:
    """SGWSOD's Eq. 4: -sum_c log Phi(c, Lambda_c)."""
    return -log_scores[seed_rows, seed_classes].sum()


def seed_saliency_loss(of_seeds: Tensor, of_backgrounds: Tensor) -> Tensor:
    """SGWSOD's Eq. 5: |P - Q|^2, where Q is 1 for the seeds and 0 for the least salient proposals."""
    return (of_seeds - 1).square().sum() + of_backgrounds.square().sum()


def spatial_regulariser(log_scores: Tensor, embeddings: Tensor, boxes: Tensor, tags: Tensor) -> Tensor:
    """WSDDN's 1/2 sum_r Phi_r |y_best - y_r|^2, over a tagged class's next best boxes that overlap its best."""
    total = embeddings.new_zeros(())
    for column in log_scores.detach().T[tags]:
        rows = column.topk(min(_REGULARISED_BOXES, len(column))).indices
        weights = column[rows].exp() * (box_iou(boxes[rows[:1]], boxes[rows])[0] > _REGULARISED_IOU)
        total = total + weights @ (embeddings[rows] - embeddings[rows[0]]).square().sum(dim=1) / 2
    return total
