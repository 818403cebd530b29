"""The papers' equations that test_heads.py does not reach, by hand or against naive versions."""

from math import exp, log, tanh

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, config, mask_of, random_regions
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import ndimage
from torch import nn
from torch.testing import assert_close

from wccn_sgwsod.data.mapper import proposal_inputs
from wccn_sgwsod.modeling import build_detector
from wccn_sgwsod.modeling.map_heads import LocationHead
from wccn_sgwsod.modeling.seeds import SeedFinder
from wccn_sgwsod.ops import saliency
from wccn_sgwsod.ops.weak_losses import point_segmentation_loss, spatial_regulariser


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 6))
def test_wccns_segmentation_loss_agrees_with_loops(seed, height, width):
    torch.manual_seed(seed)
    scores, heat = torch.randn(height, width, 3).softmax(dim=2), torch.randn(height, width, 3)
    expected = 0
    for label in range(3):
        y, x = divmod(int(heat[..., label].argmax()), width)
        alpha = 1 / (1 + exp(-heat[y, x, label]))
        around = scores[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2, label].flatten()
        expected -= log(scores[..., label].max()) + alpha * sum(map(log, around))
    assert point_segmentation_loss(scores.log(), heat).item() == approx(expected, rel=1e-4)


@pytest.mark.parametrize(("pooling", "pooled"), [("average", 1.0), ("max", 3.0)])
def test_the_location_net_pools_each_image_alone(pooling, pooled):
    settings = {"WSOD__LOCATION__POOLING": pooling, "WSOD__LOCATION__TOKEN_SHARE": 1}
    head = LocationHead(config(classes="ab", **settings), channels=1)
    head.classifier.weight.data, head.classifier.bias.data = torch.tensor([[1.0], [2]]), torch.zeros(2)
    small, large = torch.tensor([[[3.0, -1]]]), torch.zeros(1, 5, 9)
    loss = head.loss([head(small), head(large)], [torch.tensor([0]), torch.tensor([1])], [np.random.default_rng(0)] * 2)
    assert loss.item() == approx((log(1 + exp(-pooled)) + log(1 + exp(2 * pooled)) + 2 * log(2)) / 2)


def test_wccns_total_is_the_weighted_sum_of_three_losses_that_all_reach_the_backbone():
    def model_and_losses(**weights):
        torch.manual_seed(0)
        small = {"MODEL__BACKBONE__PRETRAINED": False, "MODEL__ROI_BOX_HEAD__FC_DIM": 8, "MODEL__DEVICE": "cpu"}
        model = build_detector(config(ROOT / "configs/voc07/wccn_3stage_alexnet.yaml", **small, **weights)).train()
        inputs = {"image": torch.randint(255, (3, 96, 128)), "tags": torch.tensor([1])}
        return model, model([inputs | proposal_inputs(random_regions(0), (96, 128), 50)])

    model, plain = model_and_losses()
    _, weighted = model_and_losses(WSOD__HEAD__LOSS_WEIGHT=2, WSOD__SEGMENTATION__LOSS_WEIGHT=3)
    ratios = {name: (weighted[name] / loss).item() for name, loss in plain.items()}
    assert ratios == approx({"loss_location": 1, "loss_mil": 2, "loss_segmentation": 3})
    for loss in plain.values():
        assert torch.autograd.grad(loss, model.backbone.features[0].weight, retain_graph=True)[0].any()


@pytest.mark.parametrize("seed", range(3))
def test_sgwsods_seeds_agree_with_pixel_masks(seed):
    regions = random_regions(seed)
    values = np.random.default_rng(seed).random(len(regions.areas)).astype(np.float32)
    pixels, rows = values[regions.labels], []
    for proposal in range(len(regions.boxes)):
        mask = mask_of(regions, proposal)
        around = np.isin(regions.labels, regions.labels[ndimage.binary_dilation(mask) & ~mask])
        inside, outside = pixels[mask].mean(), pixels[around].mean() if around.any() else 0
        rows.append((inside, outside, exp(mask.sum() / 50**2) * (inside - outside)))
    members, pairs, areas, column = map(
        torch.from_numpy, (regions.members(), regions.pairs.astype(int), regions.areas, values[:, None])
    )
    found = [
        saliency.region_saliency(members, areas, column),
        saliency.neighbourhood_saliency(members, pairs, areas, column),
        saliency.saliency_contrast(members, pairs, areas, column, sigma=50),
    ]
    assert torch.cat(found, dim=1).numpy() == approx(np.array(rows), abs=1e-4)

    rule = {"WSOD__SEEDS__RULE": "contrast", "WSOD__SEEDS__SNAP": False, "WSOD__SEEDS__AVERAGE_BOXES": False}
    finder = SeedFinder.from_config(config(WSOD__SEEDS__SIGMA=50, **rule))
    seeds = finder(torch.from_numpy(pixels[..., None]), torch.tensor([0]), regions, regions.size)
    best, least = np.argmax(rows, axis=0)[2], np.argmin(rows, axis=0)[0]
    assert (seeds.boxes.tolist(), seeds.backgrounds.tolist()) == ([regions.boxes[best].tolist()], [least])


def test_wccns_bag_is_the_ten_proposals_that_overlap_each_instance_most():
    regions = random_regions(4, 120, 160)
    corners = [regions.labels[10:50, 10:50], regions.labels[90:110, 120:150]]
    instances = [np.isin(regions.labels, each) for each in corners]
    heat = torch.from_numpy(0.1 + 0.9 * (instances[0] | instances[1])).float()[..., None]
    rule = {"WSOD__SEEDS__RULE": "mask", "WSOD__SEEDS__SNAP": False, "WSOD__SEEDS__AVERAGE_BOXES": False}
    seeds = SeedFinder.from_config(config(**rule))(heat, torch.tensor([1]), regions, regions.size)
    masks = [mask_of(regions, each) for each in range(len(regions.boxes))]
    for instance, bag in zip(instances, seeds.bags, strict=True):
        overlaps = np.array([(mask & instance).sum() / (mask | instance).sum() for mask in masks])
        assert overlaps[bag] == approx(np.sort(overlaps)[::-1][:10])


def test_guided_backpropagation_agrees_with_a_pass_by_hand():
    torch.manual_seed(0)
    first, second, image = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(4, 3, 3, padding=1), torch.randn(1, 2, 6, 6)
    upstream = torch.randn(1, 3, 6, 6)
    with saliency.GuidedBackpropagation(max_width=6) as guide:
        output = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))(image)
    found = torch.autograd.grad(output, guide.taps, upstream)

    def back(layer, gradient, activation):
        return F.conv_transpose2d(gradient.clamp(min=0) * (activation > 0), layer.weight, padding=1)

    at_second = back(second, upstream, output)
    assert_close(found, (back(first, at_second, first(image)), at_second))


def test_class_saliency_by_hand():
    maps = torch.tensor([[[4.0, 2, 1]], [[0.0, 1, 3]], [[2.0, 2, 2]]])
    assert saliency.distinct_saliency(maps, 1).flatten().tolist() == approx([2 * tanh(3), tanh(3 / 4), 0])
    assert saliency.distinct_saliency(maps[:1], 1).flatten().tolist() == approx([tanh(3), tanh(1.5), tanh(0.75)])
    assert not saliency.distinct_saliency(torch.ones(2, 1, 3), 2).any()
    assert saliency.finish_saliency(maps[:1]).flatten().tolist() == approx(
        [1, tanh(1.5) / tanh(3), tanh(0.75) / tanh(3)]
    )


def test_the_spatial_regulariser_by_hand():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 5]])  # IoU 0.8 and 0.5 with the first
    scores, embeddings = torch.tensor([[0.5, 0.1], [0.2, 0.2], [0.1, 0.3]]), torch.tensor([[0.0, 0], [3, 4], [9, 9]])
    assert spatial_regulariser(scores.log(), embeddings, boxes, torch.tensor([0])).item() == approx(0.2 * 25 / 2)


@torch.no_grad()
def test_at_test_mil_picks_among_the_bags_of_the_class_maps():
    plain = {"WSOD__REFINEMENT__ENABLED": False, "WSOD__SEEDS__BAG_SIZE": 3, "MODEL__DEVICE": "cpu"}
    model = build_detector(config(MODEL__ROI_HEADS__NAME="MILROIHeads", **plain)).eval()
    inputs = {"features": torch.randn(model.extractor.channels, 6, 8), "height": 96, "width": 128}
    inputs |= proposal_inputs(random_regions(0), (96, 128), 50)
    scores = model([inputs])[0]["scored_boxes"].scores
    inputs["tags"] = torch.arange(3)
    seeds = model.seeds_on(model.class_maps(inputs), inputs)
    for label in range(3):
        bag = seeds.bags[seeds.classes == label].unique()
        assert scores[:, label].topk(len(bag)).indices.sort().values.equal(bag)
