"""Superpixels, merge trees and seeds against naive versions."""

from collections import defaultdict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import config, mask_of, random_regions
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import ndimage
from torchvision.ops import box_iou

from wccn_sgwsod.modeling.seeds import SeedFinder, snap_to_edges, soft_iou
from wccn_sgwsod.proposals import superpixels, trees
from wccn_sgwsod.proposals.forest import find_regions
from wccn_sgwsod.proposals.store import pack_regions, unpack_regions

seeds = st.integers(0, 10_000)


@settings(max_examples=15)
@given(seeds, st.integers(1, 90), st.integers(1, 90))
def test_each_proposal_is_the_box_of_a_connected_region(seed, height, width):
    regions = random_regions(seed, height, width)
    assert len(regions.boxes) >= 1
    assert np.array_equal(np.bincount(regions.labels.ravel()), regions.areas)
    for proposal, box in enumerate(regions.boxes):
        mask = mask_of(regions, proposal)
        ys, xs = np.nonzero(mask)
        assert ndimage.label(mask)[1] == 1
        assert box.tolist() == [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
        assert regions.sums(regions.areas[:, None])[proposal] == mask.sum()
    boxes = torch.from_numpy(regions.boxes)
    assert box_iou(boxes, boxes).triu(1).max() <= 0.85 + 1e-6


@given(seeds)
def test_merging_follows_a_naive_greedy_search(seed):
    rng = np.random.default_rng(seed)
    pairs, _ = superpixels.borders(np.arange(12, dtype=np.int32).reshape(3, 4))
    lengths, strengths = rng.uniform(1, 9, (2, len(pairs))).astype(np.float32)
    areas, features = rng.uniform(1, 9, 12).astype(np.float32), rng.normal(size=(12, 3)).astype(np.float32)

    members, expected = {leaf: [leaf] for leaf in range(12)}, []
    for node in range(12, 23):
        owner = {leaf: region for region, leaves in members.items() for leaf in leaves}
        borders = defaultdict(list)
        for border, (one, other) in enumerate(pairs):
            if owner[one] != owner[other]:
                borders[frozenset((owner[one], owner[other]))].append(border)
        costs = {}
        for pair, shared in borders.items():
            (a, mean_a), (b, mean_b) = (
                (areas[members[r]].sum(), np.average(features[members[r]], 0, areas[members[r]])) for r in pair
            )
            strength = np.average(strengths[shared], weights=lengths[shared])
            costs[pair] = strength * np.square(mean_a - mean_b).sum() ** 0.5 * (a * b / (a + b)) ** 0.4
        expected.append(min(costs, key=costs.get))
        members[node] = [leaf for region in expected[-1] for leaf in members.pop(region)]

    found = trees.merge_regions(pairs, lengths, strengths, areas, features, 0.5, 0.4)
    assert list(map(frozenset, found.tolist())) == expected


def test_superpixel_means_agree_with_torchs_interpolation():
    regions, grid = random_regions(0), torch.rand(4, 7, 2)
    stretched = F.interpolate(grid.permute(2, 0, 1)[None], regions.size, mode="bilinear")[0].numpy()
    expected = np.stack([ndimage.mean(plane, regions.labels, range(len(regions.areas))) for plane in stretched], 1)
    assert regions.superpixel_means(grid.numpy()) == approx(expected, abs=1e-5)


def test_regions_survive_storage_and_mirroring():
    regions = random_regions(1)
    loaded = unpack_regions(pack_regions(regions))
    assert all(np.array_equal(value, getattr(loaded, name)) for name, value in vars(regions).items())
    xs = np.nonzero(mask_of(regions.mirrored(), 3))[1]
    assert regions.mirrored().boxes[3, [0, 2]].tolist() == [xs.min(), xs.max() + 1]


def test_soft_iou_agrees_with_pixel_masks():
    regions = random_regions(2)
    values = np.random.default_rng(0).random(len(regions.areas))
    pixels, masks = values[regions.labels], [mask_of(regions, each) for each in range(len(regions.boxes))]
    expected = [np.minimum(mask, pixels).sum() / np.maximum(mask, pixels).sum() for mask in masks]
    assert soft_iou(values[:, None], regions)[:, 0] == approx(expected, rel=1e-4)


def test_snapping_agrees_with_a_dense_solve():
    regions = random_regions(3)
    values = np.random.default_rng(0).random((len(regions.areas), 1))
    system = np.diag(regions.areas / 144).astype(float)
    for (one, other), contrast, length in zip(
        regions.pairs, regions.colour_contrasts, regions.border_lengths, strict=True
    ):
        system[np.ix_([one, other], [one, other])] += (
            30 * np.exp(-((contrast / 7) ** 2)) * length / 12 * np.array([[1, -1], [-1, 1]])
        )
    labels = regions.labels
    for label in {*labels[0], *labels[-1], *labels[:, 0], *labels[:, -1]}:
        system[label, label] += 0.3
    smooth = np.linalg.solve(system, regions.areas[:, None] / 144 * values)
    assert snap_to_edges(values, regions, 12) == approx(((smooth / smooth.max() - 0.25) / 0.65).clip(0, 1), abs=1e-4)


@pytest.mark.parametrize("objects", [[(32, 48, 112, 144)], [(16, 32, 96, 128), (176, 64, 272, 160)]])
def test_seeds_find_each_object_of_a_class_map(objects):
    mask = np.zeros((192, 304), np.float32)
    for x0, y0, x1, y1 in objects:
        mask[y0:y1, x0:x1] = 1
    image = np.where(mask[..., None] > 0, [200, 30, 30], [90, 140, 220]).astype(np.uint8)
    cells = torch.from_numpy(mask[::16, ::16])
    regions = find_regions(image, torch.stack([cells, 1 - cells]), cell=12, count=300)
    found = SeedFinder.from_config(config())(cells[..., None], torch.tensor([2]), regions, (192, 304))
    assert found.classes.tolist() == [2] * len(objects)
    assert box_iou(found.boxes, torch.tensor(objects)).amax(dim=0).min() > 0.9
    assert not (mask_of(regions, found.backgrounds[0]) * mask).any()


@pytest.mark.parametrize(("between", "count"), [(0.5, 2), (1.0, 1)])
def test_touching_objects_are_split_where_their_map_dips(between, count):
    heat = np.zeros((192, 304), np.float32)
    heat[80:96, 128:176] = between
    heat[48:144, 48:128] = heat[48:144, 176:256] = 1
    image = np.where(heat[..., None] == 1, [200, 30, 30], [90, 140, 220]).astype(np.uint8)
    cells = torch.from_numpy(heat[::16, ::16])
    regions = find_regions(image, torch.stack([cells, 1 - cells]), cell=12, count=300)
    finder = SeedFinder.from_config(config(WSOD__SEEDS__SNAP=False))
    found = finder(torch.from_numpy(heat)[..., None], torch.tensor([0]), regions, (192, 304))
    assert len(found.boxes) == count and (found.mask(0).mean() > 0.9) == (count == 2)


@given(st.integers(0, 99), st.floats(0.05, 0.95))
def test_components_and_extents_agree_with_scipy_on_pixels(seed, share):
    regions = random_regions(seed % 4)
    chosen = np.random.default_rng(seed).random(len(regions.areas)) < share
    chosen[seed % len(chosen)] = True
    pixels = chosen[regions.labels]
    expected, count = ndimage.label(pixels)
    found = superpixels.components(regions.pairs, chosen)[regions.labels]
    assert len({*zip(found[pixels], expected[pixels], strict=True)}) == len(set(found[pixels])) == count
    ((rows, columns),) = ndimage.find_objects(pixels.astype(int))
    assert superpixels.extent(regions.labels, chosen) == (columns.start, rows.start, columns.stop, rows.stop)


@given(st.integers(0, 999))
def test_the_first_proposals_differ_widely_and_none_repeats(seed):
    boxes = torch.from_numpy(random_regions(seed).boxes)
    overlaps = box_iou(boxes, boxes).triu(1)
    assert overlaps.max() <= 0.85 + 1e-6 and overlaps[:4, :4].max() <= 0.6 + 1e-6
