"""One function for each of `wsod`'s commands."""

import json
import shlex
import time
from argparse import Namespace

from ..checkpoint import FINAL_CHECKPOINT
from ..config import DEFAULT_CONFIG, load_config
from ..data.coco import read_coco, write_coco
from ..data.images import make_records
from ..data.names import without_suffix
from ..data.sources import gather_images, read_truth
from ..data.voc import find_tree
from ..engine.progress import StageProgress
from ..engine.run_folder import PSEUDO_LABELS
from ..engine.runs import train_run
from ..errors import InputError
from ..evaluation.scoring import score
from ..fileio import check_writable
from ..inference.detector import DEFAULT_SCORE_THRESHOLD, Detector
from ..inference.drawing import draw_all, picture_paths
from ..inference.predictor import detect_all, propose_all
from ..proposals.store import write_proposal_file
from .demo_data import draw_demo_data

_DRAWN_SCORE = 0.3


def fit(args: Namespace) -> None:
    start = time.perf_counter()
    cfg = load_config(args.config_file or DEFAULT_CONFIG, args.settings)
    cfg.OUTPUT_DIR = str(args.out)
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = ()
    cfg.WSOD.DATA.update(
        ROOT=str(args.data.absolute()), TAGS=str(args.tags.absolute()) if args.tags else "", SPLIT=args.split
    )
    labels = train_run(cfg, resume=True, overwrite=args.overwrite, hooks=[StageProgress()])
    minutes, seconds = divmod(round(time.perf_counter() - start), 60)
    print(f"Done in {minutes} min {seconds} s.\n  detector  {args.out / FINAL_CHECKPOINT}")
    if labels:
        counts = f"{labels.num_boxes} boxes of {len(labels.class_names)} classes in {len(labels.images)} images"
        print(f"  boxes     {args.out / PSEUDO_LABELS} ({counts})")
    print(f"For new images: wsod predict {shlex.quote(str(args.out))} IMAGES --out detections.json --draw pictures")


def predict(args: Namespace) -> None:
    check_writable(args.out)
    folder, names = gather_images(args.images, args.split)
    pictures = picture_paths(names, folder, args.draw) if args.draw else {}
    chosen = args.score_threshold is not None
    detector = Detector.load(args.run, args.score_threshold if chosen else DEFAULT_SCORE_THRESHOLD)
    detections = detect_all(detector.cfg, detector.model, make_records(folder, names))
    write_coco(detections, args.out)
    print(f"Wrote {detections.num_boxes} boxes in {len(names)} images to {args.out}")
    if pictures:
        threshold = args.score_threshold if chosen else _DRAWN_SCORE
        draw_all(detections, folder, pictures, threshold)
        print(f"Drew those that score at least {threshold} in {args.draw}")


def evaluate(args: Namespace) -> None:
    if not args.detections.is_file():
        raise InputError(f"there is no file {args.detections}")
    detections, truth = read_coco(args.detections), read_truth(args.truth, args.split)
    if not truth.num_boxes:
        raise InputError(f"{args.truth} holds no true boxes: give a VOC tree, a folder with XML files or a COCO file")
    # A whole VOC tree mixes training and test images, so without a split the detections say which are meant.
    whole_truth = bool(args.split) or not find_tree(args.truth)
    scores = score(detections, truth, args.ap_rule, whole_truth)
    classes = {name: each._asdict() for name, each in scores.classes.items()}
    summary = {
        "mAP": scores.mean_average_precision,
        "CorLoc": scores.corloc,
        "images": scores.images,
        "classes": classes,
    }
    print(json.dumps(summary, indent=1) if args.json else scores.table())


def proposals(args: Namespace) -> None:
    check_writable(args.out)
    cfg = load_config(args.config_file or DEFAULT_CONFIG)
    folder, names = gather_images(args.images, args.split)
    ids = {without_suffix(name): name for name in names}
    if twin := next((name for name in names if ids[without_suffix(name)] != name), None):
        raise InputError(f"{twin} and {ids[without_suffix(twin)]} would share an id; rename one")
    records = make_records(folder, names)
    boxes = propose_all(cfg, records)
    write_proposal_file(dict(zip(ids, boxes, strict=True)), args.out)
    print(f"Wrote {sum(map(len, boxes))} proposals for {len(names)} images to {args.out}")


def demo(args: Namespace) -> None:
    data = draw_demo_data(args.out / "data")
    print(f"Drew pictures in {data.train.parent}. Training sees only the tags in {data.tags}.", flush=True)
    fit(Namespace(data=data.train, tags=data.tags, split="", config_file=None, overwrite=False, **vars(args)))
    detections, pictures = args.out / "detections.json", args.out / "pictures"
    print("Now pictures that it has not seen:", flush=True)
    predict(Namespace(run=args.out, images=[data.test], split="", out=detections, score_threshold=None, draw=pictures))
    evaluate(Namespace(detections=detections, truth=data.truth, split="", ap_rule="11-point", json=False))
    print(f"Look at the pictures in {pictures}")
