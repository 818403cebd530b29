import random

import numpy as np
import pytest
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from helpers import box_set, make_images, voc_xml
from pytest import approx

from wccn_sgwsod.data.coco import read_coco, write_coco
from wccn_sgwsod.data.sources import read_truth
from wccn_sgwsod.errors import InputError
from wccn_sgwsod.evaluation.metrics import average_precision
from wccn_sgwsod.evaluation.scoring import score

HERE, THERE = (0, 0, 10, 10), (50, 50, 60, 60)


@pytest.mark.parametrize("rule", ["11-point", "area"])
@pytest.mark.parametrize("seed", range(5))
def test_average_precision_agrees_with_detectron2(tmp_path, seed, rule):
    draw, names = random.Random(seed), [f"image{number}" for number in range(23)]
    make_images(tmp_path, [f"{name}.jpg" for name in names])
    detections, lines = {}, []
    for name in names:
        corners = [(draw.randint(1, 60), draw.randint(1, 60)) for _ in range(draw.randint(1, 4))]
        # One cat that counts in each image: with 23, no recall falls on a threshold that voc_eval rounds upward.
        objects = [
            ("cat" if not place or draw.random() < 0.5 else "dog", (x, y, x + draw.randint(9, 40), y + 30), place > 0)
            for place, (x, y) in enumerate(corners)
        ]
        (tmp_path / f"{name}.xml").write_text(voc_xml(objects))
        detections[name] = []
        for _, box, _ in draw.choices(objects, k=draw.randint(0, 6)):
            x0, y0, x1, y1 = (value + draw.uniform(-4, 4) for value in box)
            detections[name].append(("cat", (x0, y0, x1, y1), confidence := draw.random()))
            lines.append(f"{name} {confidence} {x0 + 1} {y0 + 1} {x1} {y1}\n")
    (tmp_path / "cat.txt").write_text("".join(lines))
    (tmp_path / "split.txt").write_text("\n".join(names))

    files = [str(tmp_path / name) for name in ("{}.txt", "{}.xml", "split.txt")]
    expected = voc_eval(*files, "cat", use_07_metric=rule == "11-point")[2]
    scores = score(box_set(**detections), read_truth(tmp_path), rule)
    assert 0.05 < expected < 0.95
    assert scores.mean("average_precision") == approx(100 * expected)
    assert list(scores.classes) == ["cat"]  # every dog is difficult


def test_average_precision_by_hand():
    scores, correct = np.array([0.9, 0.8, 0.7]), np.array([True, False, True])
    assert average_precision(scores, correct, 4, "area") == approx((1 + 2 / 3) / 4)
    assert average_precision(scores, correct, 4, "11-point") == approx((3 + 3 * 2 / 3) / 11)
    assert average_precision(scores, np.ones(3, bool), 10, "11-point") == approx(4 / 11)  # a recall of exactly 0.3
    assert average_precision(scores[:0], correct[:0], 4, "11-point") == 0


def test_tiny_scores_keep_their_order_through_a_file(tmp_path):
    write_coco(box_set(a=[("cat", THERE, 1e-9), ("cat", HERE, 1.0000001e-9)]), tmp_path / "found.json")
    assert score(read_coco(tmp_path / "found.json"), box_set(a=[("cat", HERE)])).mean("average_precision") == 100


def test_corloc_takes_the_best_box_in_each_image_that_has_the_class():
    truth = box_set(
        hit=[("cat", HERE)],
        second_best=[("cat", HERE)],
        no_box=[("cat", HERE)],
        on_difficult=[("cat", HERE), ("cat", THERE, 1, True)],
        only_difficult=[("cat", HERE, 1, True)],
        other_class=[("dog", HERE)],
    )
    found = box_set(
        hit=[("cat", HERE, 0.01)],
        second_best=[("cat", HERE, 0.5), ("cat", THERE, 0.6)],
        no_box=[],
        on_difficult=[("cat", THERE, 0.5)],
        only_difficult=[("cat", THERE, 0.5)],
        other_class=[("cat", HERE, 0.9), ("Dog", HERE, 0.1)],
    )
    assert {name: each.corloc for name, each in score(found, truth).classes.items()} == {"cat": 50, "dog": 100}


def test_images_without_an_entry_count_as_missed_and_strangers_are_refused(caplog):
    truth = box_set(a=[("cat", HERE)], b=[("cat", HERE)])
    assert score(box_set(a=[("cat", HERE)]), truth, "area").mean("average_precision") == 50
    assert "b.jpg" in caplog.text
    with pytest.raises(InputError, match="none of the detections' images"):
        score(box_set(c=[("cat", HERE)]), truth)
