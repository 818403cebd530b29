"""Collages against their own pixels: each source object has a colour of its own."""

import numpy as np
import pytest
import torch
from helpers import fit
from PIL import Image

from wccn_sgwsod.data.collages import plan_collages
from wccn_sgwsod.data.guidance import guidance_of, with_guidance
from wccn_sgwsod.data.images import make_records
from wccn_sgwsod.modeling.seeds import Seeds, pack_masks


def tagged(folder, quality=0.9):
    """Black pictures of twice the network's size, each with a red or a green object and its seed."""
    records = []
    for number, (x0, y0, x1, y1) in enumerate(
        [(20, 30, 90, 80), (0, 0, 160, 112), (100, 10, 150, 100), (5, 60, 60, 110)]
    ):
        pixels, mask = np.zeros((224, 320, 3), np.uint8), np.ones((1, 64, 64), bool)
        pixels[2 * y0 : 2 * y1, 2 * x0 : 2 * x1, number % 2] = 200
        Image.fromarray(pixels).save(folder / f"{number}.png")
        box, row = torch.tensor([[x0, y0, x1, y1]]).float(), torch.zeros(1).long()
        seeds = Seeds(box, row + number % 2, torch.tensor([quality]), row[None], row, pack_masks(mask))
        records.append(with_guidance(make_records(folder, [f"{number}.png"])[0], seeds._asdict()))
    return records


def plan(records, count, seed=0):
    return plan_collages(records, lambda size: (size[0] // 2, size[1] // 2), count, 128, 16, seed)


@pytest.mark.parametrize("seed", range(3))
def test_a_collages_boxes_cover_its_objects(tmp_path, seed):
    collages = plan(tagged(tmp_path), 15, seed)
    assert np.mean([len(guidance_of(each)["seeds"].boxes) for each in collages]) > 2
    for collage in collages:
        pixels, found, (label,) = collage["render"](), guidance_of(collage), collage["tags"]
        assert pixels.shape == (collage["height"], collage["width"], 3)
        assert max(pixels.shape) <= 128 and not pixels.shape[0] % 16 and not pixels.shape[1] % 16
        assert not pixels[..., 1 - label].any()  # only objects of one class meet
        for x0, y0, x1, y1 in found["seeds"].boxes.int().tolist():
            assert (pixels[y0:y1, x0:x1, label] > 100).mean() > 0.93
        x0, y0, x1, y1 = found["groups"][0].tolist()
        assert 0 <= x0 < x1 <= collage["width"] and 0 <= y0 < y1 <= collage["height"]


def test_the_digest_follows_the_pixels_and_poor_seeds_are_not_cut_out(tmp_path):
    records = tagged(tmp_path)
    digests = [[each["digest"] for each in plan(records, 5, seed)] for seed in (0, 0, 1)]
    assert digests[0] == digests[1] and len({*digests[0], *digests[2]}) == 10
    assert plan(records[:1], 1)[0]["digest"] != plan([records[0] | {"digest": "other"}], 1)[0]["digest"]
    assert plan(tagged(tmp_path, quality=0.3), 5) == []


def test_collages_leave_the_cache_with_their_training(voc_tree, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WSOD_CACHE", str(tmp_path / "cache"))
    fit(voc_tree, tmp_path / "run")
    assert "Collages" in capsys.readouterr().err
    assert len(list((tmp_path / "cache").rglob("*.safetensors"))) == 2 * 12
