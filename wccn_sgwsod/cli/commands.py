"""One function for each of `wsod`'s commands."""

import json
import shlex
import time
from argparse import Namespace

from detectron2.utils import comm

from ..checkpoint import FINAL_CHECKPOINT
from ..config import DEFAULT_CONFIG, load_config
from ..data.coco import read_coco, write_coco
from ..data.images import make_records
from ..data.inspection import inspect
from ..data.names import without_suffix
from ..data.shelves import cache_folder, cache_usage, clear_cache
from ..data.sources import FolderSource, gather_images, read_truth
from ..data.training_set import records_of_boxes, training_images
from ..data.voc import find_tree
from ..engine.estimate import estimate_fit
from ..engine.progress import StageProgress
from ..engine.run_folder import PSEUDO_LABELS, REPORT
from ..engine.runs import train_run
from ..errors import InputError
from ..evaluation.scoring import score
from ..fileio.writing import check_writable
from ..inference.detector import DEFAULT_SCORE_THRESHOLD, Detector, run_config
from ..inference.drawing import draw_all, picture_paths
from ..inference.export import Export, check_export_folder, write_export
from ..inference.predictor import build_analyzer, propose_all
from ..proposals.store import write_proposal_file
from .check import check_summary, check_text, size_text
from .demo_data import draw_demo_data

SHARED_AMONG_PROCESSES = ("fit", "predict", "export", "proposals")
_CONFIDENT_SCORE = 0.3
_OPENCV_PROPOSALS = 2000


def check(args: Namespace) -> None:
    inspection = inspect(FolderSource(args.data, args.tags, args.split).tags())
    class_names, records = inspection.tag_set.class_names, inspection.records
    estimate = None if inspection.faults else estimate_fit(load_config(DEFAULT_CONFIG), class_names, records)
    summary = check_summary(inspection, estimate)
    print(json.dumps(summary, indent=1) if args.json else check_text(summary), flush=True)
    if inspection.faults:
        raise InputError(f"a fit needs the faults above mended; the first is: {inspection.faults[0]}")


def fit(args: Namespace) -> None:
    start = time.perf_counter()
    cfg = load_config(args.config_file or DEFAULT_CONFIG, args.settings)
    cfg.OUTPUT_DIR = str(args.out)
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = ()
    cfg.WSOD.DATA.update(
        ROOT=str(args.data.absolute()), TAGS=str(args.tags.absolute()) if args.tags else "", SPLIT=args.split
    )
    labels = train_run(cfg, args.overwrite, hooks=[StageProgress()])
    if not comm.is_main_process():
        return
    minutes, seconds = divmod(round(time.perf_counter() - start), 60)
    print(f"Done in {minutes} min {seconds} s.\n  detector  {args.out / FINAL_CHECKPOINT}")
    if labels:
        counts = f"{labels.num_boxes} boxes of {len(labels.class_names)} classes in {len(labels.images)} images"
        print(f"  boxes     {args.out / PSEUDO_LABELS} ({counts})")
        print(f"  report    {args.out / REPORT}")
    print(f"For new images: wsod predict {shlex.quote(str(args.out))} IMAGES --out detections.json --draw pictures")


def predict(args: Namespace) -> None:
    check_writable(args.out)
    folder, names = gather_images(args.images, args.split)
    if args.draw:
        picture_paths(names, folder, args.draw)
    chosen = args.score_threshold is not None
    threshold = args.score_threshold if chosen else DEFAULT_SCORE_THRESHOLD
    detections = Detector.load(args.run, threshold, ensemble=args.ensemble).predictor.detect_all(
        make_records(folder, names)
    )
    if not comm.is_main_process():
        return
    write_coco(detections, args.out)
    print(f"Wrote {detections.num_boxes} boxes in {len(names)} images to {args.out}")
    if args.draw:
        threshold = threshold if chosen else _CONFIDENT_SCORE
        draw_all(detections.above(threshold), folder, args.draw)
        print(f"Drew those that score at least {threshold} in {args.draw}")


def export(args: Namespace) -> None:
    check_export_folder(args.out)
    cfg, path = run_config(args.run), args.detections or args.run / PSEUDO_LABELS
    if not path.is_file():
        raise InputError(f"there is no file {path}; --detections exports what `wsod predict` wrote")
    threshold = _CONFIDENT_SCORE if args.detections else 0
    boxes = read_coco(path).above(threshold if args.score_threshold is None else args.score_threshold)
    advice = "pass the folder that holds the images as --images"
    try:
        images = gather_images([args.images]) if args.images else training_images(cfg)
    except InputError as error:
        raise InputError(f"{error}; {advice}") from error
    records = records_of_boxes(boxes, images, advice)
    proposals = propose_all(build_analyzer(cfg), records) if args.format == "coco" else []
    if not comm.is_main_process():
        return
    write_export(Export(boxes, records, proposals), args.format, args.out)
    print(f"Wrote {boxes.num_boxes} boxes and {len(records)} images to {args.out}")


def evaluate(args: Namespace) -> None:
    if not args.detections.is_file():
        raise InputError(f"there is no file {args.detections}")
    detections, truth = read_coco(args.detections), read_truth(args.truth, args.split)
    if not truth.num_boxes:
        raise InputError(f"{args.truth} holds no true boxes: give a VOC tree, a folder with XML files or a COCO file")
    # A whole VOC tree mixes training and test images, so without a split the detections say which are meant.
    whole_truth = bool(args.split) or not find_tree(args.truth)
    scores = score(detections, truth, args.ap_rule, whole_truth)
    print(json.dumps(scores.summary(), indent=1) if args.json else scores.table())


def proposals(args: Namespace) -> None:
    check_writable(args.out)
    cfg = load_config(args.config_file or DEFAULT_CONFIG)
    if args.method and args.method != cfg.WSOD.REGIONS.METHOD:
        cfg.WSOD.REGIONS.update(METHOD=args.method, COUNT=_OPENCV_PROPOSALS)
    if args.edge_model:
        cfg.WSOD.REGIONS.EDGE_MODEL = str(args.edge_model)
    if cfg.WSOD.REGIONS.METHOD != "regions":  # the backbone plays no part
        cfg.MODEL.BACKBONE.PRETRAINED = False
    folder, names = gather_images(args.images, args.split)
    ids = {without_suffix(name): name for name in names}
    if twin := next((name for name in names if ids[without_suffix(name)] != name), None):
        raise InputError(f"{twin} and {ids[without_suffix(twin)]} would share an id; rename one")
    records = make_records(folder, names)
    boxes = propose_all(build_analyzer(cfg), records)
    if not comm.is_main_process():
        return
    write_proposal_file(list(ids), names, boxes, args.out)
    print(f"Wrote {sum(map(len, boxes))} proposals for {len(names)} images to {args.out}")


def cache(args: Namespace) -> None:
    shelves = cache_usage() if args.clear is None else clear_cache(args.clear)
    if args.json:
        print(json.dumps({"folder": str(cache_folder()), "entries": [each._asdict() for each in shelves]}, indent=1))
        return
    for each in shelves:
        print(f"{each.key}  {each.kind:<8}  {each.images:>7} images  {size_text(each.bytes):>8}  {each.description}")
    total = size_text(sum(each.bytes for each in shelves))
    print(f"{cache_folder()} holds {total}" if args.clear is None else f"Freed {total} in {cache_folder()}")


def demo(args: Namespace) -> None:
    data = draw_demo_data(args.out / "data")
    print(f"Drew pictures in {data.train.parent}. Training sees only the tags in {data.tags}.", flush=True)
    fit(Namespace(data=data.train, tags=data.tags, split="", config_file=None, overwrite=False, **vars(args)))
    detections, pictures = args.out / "detections.json", args.out / "pictures"
    print("Now pictures that it has not seen:", flush=True)
    defaults = {"split": "", "score_threshold": None, "ensemble": ()}
    predict(Namespace(run=args.out, images=[data.test], out=detections, draw=pictures, **defaults))
    evaluate(Namespace(detections=detections, truth=data.truth, split="", ap_rule="11-point", json=False))
    print(f"Look at the pictures in {pictures}")
