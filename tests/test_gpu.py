"""What differs on a GPU. Where there is one, most other tests run on it too."""

import warnings

import pytest
import torch
from detectron2.utils.events import EventStorage
from helpers import config, fit
from torch.testing import assert_close

from wccn_sgwsod import Detector
from wccn_sgwsod.data.images import make_records
from wccn_sgwsod.engine.trainer import Trainer

pytestmark = pytest.mark.gpu


def scored(run, voc_tree, device):
    predictor = Detector.load(run, device=device).predictor
    photo = predictor.analyzer.open(make_records(voc_tree / "JPEGImages", ["000013.jpg"])[0])
    return predictor, photo, predictor.analyzer.features([photo])[0]


@torch.no_grad()
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_run_from_the_gpu_scores_alike_on_the_cpu_with_boxes_in_float32(voc_tree, tmp_path, precision):
    fit(voc_tree, tmp_path, WSOD__PRECISION=precision, WSOD__REFINEMENT__SECOND_LOOK=0)
    (on_gpu, photo, features), (on_cpu, _, expected) = (scored(tmp_path, voc_tree, each) for each in ("cuda", "cpu"))
    assert_close(features.float(), expected.float(), atol=0.15, rtol=0)
    regions = on_cpu.analyzer.regions(photo, expected)
    one, other = (each.model.score_boxes(each.inputs(photo, expected, regions)) for each in (on_gpu, on_cpu))
    assert one.boxes.dtype == one.scores.dtype == torch.float32
    assert_close(one.boxes, other.boxes, atol=0.2, rtol=0)
    assert_close(one.scores, other.scores, atol=0, rtol=0.05)


def test_features_are_extracted_in_batches_that_agree_with_single_images(voc_tree, tmp_path, monkeypatch):
    monkeypatch.setenv("WSOD_CACHE", str(tmp_path))
    trainer, sizes = Trainer(config(WSOD__DATA__ROOT=voc_tree)), []
    trainer.model.backbone.register_forward_hook(lambda _, images, __: sizes.append(len(images[0])))
    trainer.cache.fill(trainer.data.records)
    assert sorted(sizes) == [4, 8]
    analyzer = trainer.cache.analyzer
    for record in trainer.data.records:
        assert_close(trainer.cache.features(record), analyzer.features([analyzer.open(record)])[0], atol=0.1, rtol=0)


def test_input_is_pinned_and_a_step_waits_for_the_gpu_once(voc_tree):
    trainer = Trainer(config(WSOD__DATA__ROOT=voc_tree))
    trainer.cache.fill(trainer.data.records)
    with EventStorage() as trainer.storage:
        for stage in trainer.stages:
            trainer.iter = stage.iterations.start
            trainer.before_step()
            trainer.run_step()
            assert all(inputs["features"].is_pinned() for inputs in next(trainer.data_loader))
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                torch.cuda.set_sync_debug_mode("warn")
                try:
                    trainer.run_step()
                finally:
                    torch.cuda.set_sync_debug_mode("default")
            waits = [
                f"{each.filename}:{each.lineno}" for each in caught if "called a synchronizing" in str(each.message)
            ]
            assert len(waits) == 1, (stage.name, waits)
