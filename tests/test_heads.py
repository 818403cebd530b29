"""Each head's scores and losses against values that were worked out by hand."""

from math import log

import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Boxes, Instances
from helpers import config
from numpy.random import default_rng
from pytest import approx
from torch import nn

from wccn_sgwsod.modeling.roi_heads.base import WeakTarget
from wccn_sgwsod.modeling.roi_heads.box_encoders import build_box_encoder
from wccn_sgwsod.modeling.roi_heads.refinement import RefinementBranch
from wccn_sgwsod.modeling.seeds import Seeds

# A map of two cells with a box on each, so that the boxes' pooled features are (1, 0) and (0, 1). With an
# identity for the box head, column j of a score layer's weight is then the logits of box j.
FEATURES = torch.eye(2).view(2, 1, 2)
BOXES = torch.tensor([[0.0, 0, 15, 15], [16, 0, 31, 15]])


def build(name, classes="ab", **settings):
    plain = {
        "MODEL__ROI_BOX_HEAD__NAME": "FastRCNNConvFCHead",
        "MODEL__ROI_BOX_HEAD__POOLER_TYPE": "ROIAlignV2",
        "MODEL__ROI_BOX_HEAD__POOLER_RESOLUTION": 1,
        "MODEL__ROI_BOX_HEAD__NUM_FC": 1,
        "MODEL__ROI_BOX_HEAD__FC_DIM": 2,
        "WSOD__PRECISION": "fp32",
        "WSOD__REFINEMENT__ENABLED": False,
        "WSOD__REFINEMENT__CLONE_PROBABILITY": 0,
        "WSOD__REFINEMENT__PASTE_PROBABILITY": 0,
        "WSOD__HEAD__MIRROR_FEATURES": False,
        "WSOD__HEAD__LOSS_WEIGHT": 1,
        "WSOD__HEAD__SAMPLES": 0,
        "WSOD__SALIENCY__SUBNETWORK": False,
        "WSOD__SALIENCY__SEED_LOSS_WEIGHT": 0.1,
    }
    cfg = config(classes=classes, **plain | settings)
    head = ROI_HEADS_REGISTRY.get(name)(cfg, {"res4": ShapeSpec(channels=2, stride=16)})
    assign(head.encoder.box_head.fc1, torch.eye(2))
    return head


def assign(layer, weight, bias=0.0):
    layer.weight.data, layer.bias.data = torch.as_tensor(weight).float(), torch.full((len(weight),), bias)


def call(head, targets=None):
    boxes = Boxes(torch.tensor([[0.0, 0, 16, 16], [16, 0, 32, 16]]))
    return head(None, {"res4": [FEATURES]}, [Instances((16, 32), proposal_boxes=boxes)], targets)


def scores(head):
    return call(head.eval())[0][0].scores.detach()


def losses(head, tags, seeds=None):
    return {
        name: loss.item()
        for name, loss in call(head.train(), [WeakTarget(torch.tensor(tags).long(), seeds, default_rng(0))])[1].items()
    }


def seed(row, label, bag=None):
    rows = torch.tensor([bag or [row]]), torch.tensor([1 - row])
    return Seeds(BOXES[[row]], torch.tensor([label]), torch.ones(1), *rows, torch.ones(1, 2, 2, dtype=torch.bool))


def two_stream(name, **settings):
    """Over classes: box 0 (3/4, 1/4), box 1 (1/2, 1/2). Over boxes: class a (4/5, 1/5), class b (1/4, 3/4)."""
    head = build(name, **settings)
    assign(head.classification, torch.tensor([[3.0, 1], [1, 1]]).log())
    assign(head.detection, torch.tensor([[4.0, 1], [1, 3]]).log())
    return head


def test_mil_judges_each_class_by_its_best_box():
    head = build("MILROIHeads")
    assign(head.classifier, torch.tensor([[6.0, 2], [1, 4]]).log())  # the best exponentials are 6 and 4
    assert scores(head) == approx(torch.tensor([[0.6, 0.1], [0.2, 0.4]]))
    assert losses(head, [0]) == approx({"loss_mil": -log(0.6)})
    assert losses(head, [0, 1]) == approx({"loss_mil": -log(0.6) - log(0.4)})
    assert losses(head, []) == {"loss_mil": 0}


def test_mil_sees_only_the_bag_of_its_seeds():
    head = build("MILROIHeads")
    assign(head.classifier, torch.tensor([[6.0, 2], [1, 4]]).log())
    assert losses(head, [0], seed(1, 0)) == approx({"loss_mil": -log(2 / 6)})
    assert losses(head, [0], seed(1, 0, bag=[1, 0])) == approx({"loss_mil": -log(0.6)})


def test_wsddn_multiplies_its_streams_and_sums_them_to_tags():
    head = two_stream("WSDDNROIHeads")
    assert scores(head) == approx(torch.tensor([[0.6, 0.0625], [0.1, 0.375]]))
    assert losses(head, [0]) == approx({"loss_image": -log(0.7) - log(1 - 0.4375)})
    assert losses(head, []) == approx({"loss_image": -log(0.3) - log(1 - 0.4375)})


def test_saliency_head_adds_the_seeds_classification_loss():
    head = two_stream("SaliencyROIHeads")
    assert scores(head) == approx(torch.tensor([[0.6, 0.0625], [0.1, 0.375]]))
    expected = {"loss_image": -log(0.7) - log(0.5625), "loss_seed_cls": -0.1 * log(0.1)}
    assert losses(head, [0], seed(1, 0)) == approx(expected)


def test_saliency_subnetwork_weights_features_and_learns_from_seeds():
    head = build("SaliencyROIHeads", WSOD__SALIENCY__SUBNETWORK=True, WSOD__SALIENCY__HIDDEN=2)
    assign(head.saliency[0], torch.eye(2))
    assign(head.saliency[2], [[0, -log(3)]])  # P = 1/2 and 1/4
    # Twice and four times the logits of `two_stream`, so the weighted features give its scores.
    assign(head.classification, torch.tensor([[3.0, 1], [1, 1]]).log() * torch.tensor([2, 4]))
    assign(head.detection, torch.tensor([[4.0, 1], [1, 3]]).log() * torch.tensor([2, 4]))
    assert scores(head) == approx(torch.tensor([[0.6, 0.0625], [0.1, 0.375]]))
    assert losses(head, [0], seed(0, 0)) == approx(
        {
            "loss_image": -log(0.7) - log(0.5625),
            "loss_seed_cls": -0.1 * log(0.6),
            "loss_seed_saliency": ((0.5 - 1) ** 2 + 0.25**2) / 2,
        }
    )


@pytest.mark.parametrize("name", ["MILROIHeads", "WSDDNROIHeads"])
def test_a_single_class_is_scored_against_a_background(name):
    head = build(name, classes="a")
    for layer in head.children():
        if isinstance(layer, nn.Linear):
            assign(layer, [[log(3), log(3)]])
    assert list(losses(head, [0]).values()) == approx([-log(3 / 4)])
    assert list(losses(head, []).values()) == approx([-log(1 / 4)])


def test_refinement_ramps_its_targets_and_regresses_to_the_seed():
    branch = RefinementBranch(config(classes="ab", WSOD__REFINEMENT__SAMPLES=3), embedding_size=1)
    assign(branch.classifier, [[0], [0]], bias=log(3))  # every score is 3/4
    assign(branch.regressor, [[0]] * 4)
    seeds = seed(0, 0)._replace(boxes=torch.tensor([[0.0, 0, 100, 100]]))
    boxes = torch.tensor([[0.0, 0, 100, 100], [0, 0, 55, 100], [200, 0, 300, 100]])  # IoU 1, 0.55 and 0
    found = branch.losses(torch.ones(3, 1), [boxes], [seeds])

    yes, no = -log(3 / 4), -log(1 / 4)
    tagged, untagged = yes + (yes + no) / 2 + 0.3 * no, 3 * no
    assert found["loss_refine_cls"].item() == approx((tagged + untagged) / 3)
    shift, stretch = 10 * 22.5 / 55, 5 * log(100 / 55)
    assert found["loss_refine_box"].item() == approx(0.4 * (shift - 0.05 + stretch - 0.05) / 3)

    branch.regressor.bias.data = torch.tensor([1.0, 0, 0, 5 * log(0.5)])
    moved = branch(torch.ones(1, 1), boxes[:1], (200, 200))
    assert moved.boxes.detach() == approx(torch.tensor([[10.0, 25, 110, 75]]))
    assert moved.scores.detach() == approx(torch.full((1, 2), 0.75))


def test_box_scores_multiply_the_pooled_features():
    head = two_stream("WSDDNROIHeads", WSOD__HEAD__BOX_SCORE_SCALE=10).eval()
    boxes = torch.tensor([[0.0, 0, 16, 16], [16, 0, 32, 16]])
    found = head.look(FEATURES, boxes, torch.tensor([0.1, 0])).scores.detach()  # box 0's logits are doubled
    assert found == approx(torch.tensor([[9 / 10 * 16 / 17, 1 / 10 / 4], [1 / 2 / 17, 1 / 2 * 3 / 4]]))


def test_the_context_encoder_pools_alike_in_training_and_at_test():
    encoder = build_box_encoder(config(), ShapeSpec(channels=5, stride=16))
    features, boxes = torch.randn(5, 7, 11), torch.tensor([[0.0, 0, 176, 112], [90, 60, 170, 110]])
    trained, tested = (encoder.pool(encoder.train(mode).prepare(features), boxes) for mode in (True, False))
    torch.testing.assert_close(trained, tested)
