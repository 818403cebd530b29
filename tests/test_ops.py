from math import exp, log

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from helpers import INSTANT_FAST_RCNN, config
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch.testing import assert_close
from torchvision.ops import batched_nms, roi_align, roi_pool

from wccn_sgwsod.modeling.roi_heads.pooler import QuickPooler
from wccn_sgwsod.modeling.roi_heads.scene import Scene, clone_seed, mirror_scene, paste_seed, plain_cells
from wccn_sgwsod.modeling.seeds import Seeds, pack_masks
from wccn_sgwsod.ops import class_maps
from wccn_sgwsod.ops.boxes import clip_boxes, fit_long_side, mirror_boxes, rescale_boxes, share_inside
from wccn_sgwsod.ops.cpu_kernels import QuickCpuKernels, attend_head_by_head
from wccn_sgwsod.ops.pooling import GLOBAL_POOLINGS, area_pool, box_means, sample_pool
from wccn_sgwsod.ops.postprocess import DetectionRules, ScoredBoxes, detect, select_pseudo_labels
from wccn_sgwsod.ops.roi_pool import max_pool_boxes
from wccn_sgwsod.ops.tiles import map_by_tiles
from wccn_sgwsod.ops.weak_losses import image_classification_loss, location_loss, two_stream_log_scores

seeds = st.integers(0, 10_000)
sizes = st.tuples(st.integers(1, 3000), st.integers(1, 3000))


def random_boxes(seed, count, size):
    corners = torch.rand(count, 2, 2, generator=torch.Generator().manual_seed(seed)).sort(dim=1).values
    return corners.flatten(1) * torch.tensor([size[1], size[0]] * 2)


@given(seeds, sizes, sizes)
def test_rescaling_and_mirroring_undo_themselves(seed, size, other):
    boxes = random_boxes(seed, 5, size)
    assert_close(rescale_boxes(rescale_boxes(boxes, size, other), other, size), boxes, atol=1e-2, rtol=0)
    assert_close(mirror_boxes(mirror_boxes(boxes, size[1]), size[1]), boxes, atol=1e-2, rtol=0)


@given(seeds, sizes)
def test_clipped_boxes_are_inside_and_not_empty(seed, size):
    boxes = clip_boxes(random_boxes(seed, 20, (9000, 9000)) - 3000, size)
    assert (boxes >= 0).all() and (boxes[:, 2] <= size[1]).all() and (boxes[:, 3] <= size[0]).all()
    assert (boxes[:, 2:] - boxes[:, :2] > 0.99).all()


def test_box_geometry_by_hand():
    assert fit_long_side((375, 500), 592, 16) == (448, 592)
    assert fit_long_side((1, 5000), 592, 16) == (16, 592)
    assert rescale_boxes(torch.tensor([[10.0, 10, 30, 20]]), (20, 40), (40, 20)).tolist() == [[5, 20, 15, 40]]
    assert share_inside(torch.tensor([[0.0, 0, 4, 2]]), torch.tensor([[3.0, 0, 9, 9]])).item() == 0.25


@given(seeds, st.integers(1, 3), st.lists(st.integers(0, 15), min_size=2, max_size=2), st.integers(4, 8))
def test_area_pooling_is_the_mean_of_an_enlarged_map(seed, bins, corner, step):
    features = torch.rand(3, 10, 10, generator=torch.Generator().manual_seed(seed))
    enlarged = features.repeat_interleave(4, 1).repeat_interleave(4, 2)
    (x, y), side = corner, bins * step
    box, crop = torch.tensor([[x, y, x + side, y + side]]) / 4, enlarged[:, y : y + side, x : x + side]
    assert_close(area_pool(features, box, bins)[0], F.avg_pool2d(crop, step))
    assert_close(box_means(features, box)[0], crop.mean(dim=(1, 2)))


def test_global_poolings_and_the_location_loss_by_hand():
    logits = torch.tensor([[0.0], [log(5)]])
    pooled = {name: pool(logits).item() for name, pool in GLOBAL_POOLINGS.items()}
    assert pooled == approx({"average": log(5) / 2, "max": log(5), "log_mean_exp": log(3)})
    assert location_loss(torch.tensor([log(3), log(4)]), torch.tensor([0])).item() == approx(-log(3 / 4) - log(1 / 5))


def test_class_maps_by_hand():
    assert class_maps.activation_maps(torch.tensor([[4.0, -9], [1, -3], [-2, -3.5]])).tolist() == [
        [1, 0],
        [0.25, 1],
        [0, 0.5],
    ]
    maps = torch.tensor([[0.9, 0.5], [0.1, 0.5], [0.3, 0.1], [0.2, 0.1]])
    assert class_maps.segmentation_targets(maps, torch.tensor([2, 6]), (0.25, 0.4), 9).tolist() == [2, 6, -1, 9]
    # Two kinds of cell, which centring makes opposite.
    tokens = torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, 1]])
    spread = class_maps.spread_maps(torch.tensor([[1.0], [0], [0], [0]]), tokens, sharpness=1)
    assert spread.flatten().tolist() == approx([1, 1, exp(-2), exp(-2)])


def test_extreme_logits_keep_a_finite_loss_and_a_gradient():
    logits = torch.tensor([[300.0, -300], [300, -300]], requires_grad=True)
    loss = image_classification_loss(two_stream_log_scores(logits, torch.zeros(2, 2)), torch.tensor([1]))
    loss.backward()
    assert loss.isfinite() and logits.grad.isfinite().all() and (logits.grad[:, 1] < 0).all()


@pytest.mark.parametrize("spread", [0.01, 1, 8])
@pytest.mark.parametrize("offset", [-30, 0])
def test_quick_attention_agrees_with_float64(spread, offset):
    query, key, value = torch.randn(3, 2, 4, 51, 16, generator=torch.Generator().manual_seed(0))
    query[..., 0], key[..., 0] = offset, 1  # makes every logit negative
    low = [each.bfloat16() for each in (query * spread, key, value)]
    logits = (low[0] @ low[1].mT).double() / 4  # rounded as the product rounds them
    assert_close(attend_head_by_head(*low).double(), logits.softmax(dim=3) @ low[2].double(), atol=0.03, rtol=0)
    causal = F.scaled_dot_product_attention(*low, is_causal=True)
    with QuickCpuKernels():
        assert torch.equal(F.scaled_dot_product_attention(*low, dropout_p=0.0), attend_head_by_head(*low))
        assert torch.equal(F.scaled_dot_product_attention(*low, is_causal=True), causal)


def test_packed_linear_layers_follow_their_weights_and_keep_gradients():
    layer, other, inputs = torch.nn.Linear(7, 5), torch.nn.Linear(7, 5), torch.randn(2, 3, 7)
    kernels = QuickCpuKernels()
    with kernels:
        assert layer(inputs).requires_grad
    layer.requires_grad_(False)
    for weights in (layer.state_dict(), other.state_dict()):
        layer.load_state_dict(weights)
        with kernels:
            found = layer(inputs)
        assert_close(found, inputs @ weights["weight"].T + weights["bias"])


@given(seeds)
def test_detect_agrees_with_torchvisions_batched_nms(seed):
    boxes, scores = random_boxes(seed, 30, (99, 99)), torch.rand(30, 3, generator=torch.Generator().manual_seed(seed))
    rows, classes = (scores >= 0.2).nonzero().T
    kept = batched_nms(boxes[rows], scores[rows, classes], classes, 0.3)
    found = detect(ScoredBoxes(boxes, scores), (99, 99), DetectionRules(0.2, 0.3, limit=1000))
    assert torch.equal(found.pred_boxes.tensor, boxes[rows[kept]]) and torch.equal(found.pred_classes, classes[kept])


def test_the_limit_on_detections_spares_each_classs_best_box():
    boxes = torch.tensor([[10.0 * place, 0, 10 * place + 9, 9] for place in range(6)])
    scores = torch.tensor([[0.9, 1e-9], [0.8, 1e-8], [0.7, 0], [0.6, 0], [0.5, 0], [0.4, 0]])
    found = detect(ScoredBoxes(boxes, scores), (9, 60), DetectionRules(0, 0.3, limit=4))
    assert found.scores.tolist() == approx([0.9, 0.8, 0.7, 1e-8]) and found.pred_classes.tolist() == [0, 0, 0, 1]


def test_voting_and_nested_boxes_by_hand():
    whole, near, part, half_in, group = (
        [0.0, 0, 100, 100],
        [10, 0, 110, 100],
        [20, 20, 50, 50],
        [92, 0, 112, 9],
        [0, 0, 300, 100],
    )
    scores = torch.tensor([[0.8, 0], [0.4, 0], [0.7, 0.5], [0.6, 0], [0.2, 0]])
    scored = ScoredBoxes(torch.tensor([whole, near, part, half_in, group]), scores)
    found = detect(scored, (100, 300), DetectionRules(0.15, 0.5, 100, voting=True, nested_penalty=0.5))
    # The near box votes with a quarter of the weight. The part keeps its score for the other class. The group
    # loses half of its score, and with that falls under the threshold.
    assert found.pred_boxes.tensor == approx(torch.tensor([[2, 0, 102, 100], half_in, part, part]))
    assert found.scores.tolist() == approx([0.8, 0.6 * (1 - 0.5 * 0.5**2), 0.5, 0.35])
    assert found.pred_classes.tolist() == [0, 0, 1, 0]


@given(st.integers(0, 999))
def test_voted_boxes_stay_inside_the_image(seed):
    scores = torch.rand(30, 2, generator=torch.Generator().manual_seed(seed))
    scored = ScoredBoxes(torch.tensor([[0.0, 0, 500, 375]] * 30), scores)
    found = detect(scored, (375, 500), DetectionRules(0, 0.5, 100, voting=True))
    assert (found.pred_boxes.tensor <= scored.boxes[0]).all()


@pytest.mark.parametrize("kind", ["ROIAlignV2", "ROIPool"])
def test_the_quick_pooler_agrees_with_detectron2s_on_a_batch(kind):
    cfg = config(INSTANT_FAST_RCNN, MODEL__ROI_BOX_HEAD__POOLER_TYPE=kind)
    maps = torch.rand(3, 4, 7, 9, generator=torch.Generator().manual_seed(0))
    boxes = [Boxes(random_boxes(seed, 5, (112, 144))[:count]) for seed, count in enumerate((5, 0, 2))]
    assert_close(QuickPooler(cfg, 16)([maps], boxes), ROIPooler(5, [1 / 16], 1, kind)([maps], boxes))


@given(st.integers(0, 999), st.integers(1, 5))
def test_sample_pooling_agrees_with_torchvisions_roi_align(seed, bins):
    features = torch.rand(3, 7, 9, generator=torch.Generator().manual_seed(seed), requires_grad=True)
    boxes = random_boxes(seed, 12, (13, 15)) - 3  # some reach outside
    found = sample_pool(features, boxes, bins, torch.float32)
    expected = roi_align(features[None], [boxes], bins, sampling_ratio=1, aligned=True).flatten(2)
    gradients = [torch.autograd.grad(each.square().sum(), features)[0] for each in (found, expected)]
    assert_close((found, gradients[0]), (expected, gradients[1]), atol=1e-4, rtol=1e-4)


def test_pseudo_labels_by_hand():
    boxes = torch.tensor(
        [[0.0, 0, 100, 100], [10, 0, 110, 100], [20, 20, 50, 50], [200, 0, 300, 100], [400, 0, 500, 90]]
    )
    scores = torch.tensor([[0.8, 0.9, 0], [0.4, 0.9, 0], [0.7, 0.9, 0], [0.5, 0.9, 0], [0.3, 0.9, 0]])
    labels = select_pseudo_labels(ScoredBoxes(boxes, scores), (100, 500), tags=[0, 2], selection="voting")
    # The second box votes with a quarter of the first's weight; the third lies inside; the last is too weak.
    assert labels.pred_boxes.tensor[:2] == approx(torch.tensor([[2.0, 0, 102, 100], [200, 0, 300, 100]]))
    assert labels.pred_classes.tolist() == [0, 0, 2]
    assert labels.pred_boxes.tensor.isfinite().all()


def two_objects(masked=True):
    """A map and its scene, in which class 0 has a good seed, and class 1 a poor one."""
    features = torch.zeros(2, 12, 20)
    features[0, 3:9, 6:11] = features[1, 2:5, 14:18] = 1
    boxes, rows = torch.tensor([[6.0, 3, 11, 9], [14, 2, 18, 5]]) * 16, torch.tensor([0, 1])
    seeds = Seeds(boxes, rows, torch.tensor([0.9, 0.1]), rows[:, None], rows, pack_masks(np.full((2, 8, 8), masked)))
    return features, Scene(plain_cells(features), 16, boxes, seeds, boxes[:0])


@pytest.mark.parametrize("seed", range(30))
def test_a_pasted_copy_overlaps_its_seed_and_fills_only_its_mask(seed):
    (features, original), draw = two_objects(), np.random.default_rng(seed)
    scene = paste_seed(original, draw)
    own, _, copy = cells = scene.seeds.boxes / 16
    assert scene.seeds.classes.tolist() == [0, 1, 0] and torch.equal(scene.proposals, scene.seeds.boxes[:2])
    assert_close(box_means(scene.arrange(features), cells)[[0, 2], 0], torch.ones(2))
    assert (copy[:2] <= own[2:]).all() and (own[:2] <= copy[2:]).all() and share_inside(copy[None], own[None]) < 0.7
    assert paste_seed(two_objects(masked=False)[1], draw).arrange(features)[0].sum() == 30


@given(st.integers(1, 30), st.integers(1, 30), st.integers(2, 15))
def test_tiles_give_a_local_networks_whole_map(height, width, tile):
    image, seen = torch.rand(2, 3, 4 * height, 4 * width), []

    def network(part):
        seen.append(max(part.shape[2:]))
        return F.avg_pool2d(part, 4)

    assert_close(map_by_tiles(network, image, 4, tile), F.avg_pool2d(image, 4))
    assert max(seen) <= 4 * tile


def test_maps_start_above_what_reaches_the_border():
    sky = torch.full((3, 4, 1), 5.0)
    sky[1, 1:3, 0], sky[2, :, 0] = torch.tensor([15.0, 12]), 9  # an object that also covers one edge
    expected = torch.zeros(12)
    expected[5:7] = torch.tensor([1, 0.5])
    assert_close(class_maps.maps_above_border(sky, 0.4)[:, 0], expected)


@pytest.mark.parametrize("seed", range(20))
def test_boxes_follow_their_features_through_cloning_and_mirroring(seed):
    features, scene = two_objects()
    scene = mirror_scene(clone_seed(scene, np.random.default_rng(seed)))
    assert len(scene.seeds.boxes) in (3, 4) and torch.equal(scene.proposals, scene.seeds.boxes[:2])
    assert_close(box_means(scene.arrange(features), scene.seeds.boxes / 16), F.one_hot(scene.seeds.classes).float())
    ys, xs = np.nonzero(scene.arrange(features)[0].numpy())
    assert (scene.groups / 16).tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]


@given(seeds, st.integers(0, 40), st.integers(1, 7))
def test_max_pooling_and_its_gradient_agree_with_torchvision(seed, count, bins):
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(5, 9, 13, generator=generator, requires_grad=True)
    boxes = (torch.rand(count, 2, 2, generator=generator) * 32).round().sort(dim=1).values.flatten(1) / 2
    found, expected = max_pool_boxes(features, boxes, bins, torch.float32), roi_pool(features[None], [boxes], bins)
    assert torch.equal(found, expected.flatten(2))
    weights = torch.rand(found.shape, generator=generator)
    assert_close(*(torch.autograd.grad((each.flatten(2) * weights).sum(), features) for each in (found, expected)))
