#!/usr/bin/env python
"""Train, score or export pseudo labels from a config, as Detectron2's own train_net.py does."""

import argparse
from pathlib import Path

import torch
from detectron2.engine import default_argument_parser, launch
from detectron2.evaluation import verify_results
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from wccn_sgwsod import Detector
from wccn_sgwsod.cli.console import command
from wccn_sgwsod.config import load_config
from wccn_sgwsod.engine.progress import StageProgress
from wccn_sgwsod.engine.runs import export_pseudo_labels, train_run
from wccn_sgwsod.engine.testing import load_scoring_sets, score_model
from wccn_sgwsod.errors import InputError
from wccn_sgwsod.parallel import PATIENCE, torchrun_processes


def main(args: argparse.Namespace) -> None:
    with command():
        cfg = load_config(Path(args.config_file), args.opts)
        trains = not (args.eval_only or args.export_pseudo_labels)
        for name in ("fvcore", "detectron2", "wccn_sgwsod"):
            logger = setup_logger(cfg.OUTPUT_DIR if trains else None, comm.get_rank(), name=name)
        if trains:
            schedule = ("SOLVER.MAX_ITER", "SOLVER.EPOCHS") if args.resume else ()
            train_run(cfg, args.overwrite, schedule, [StageProgress(shown=False)])
            logger.info("The run is in %s", cfg.OUTPUT_DIR)
        if args.export_pseudo_labels:
            labels = export_pseudo_labels(cfg, args.export_pseudo_labels)
            logger.info(
                "Wrote %d boxes in %d images to %s", labels.num_boxes, len(labels.images), args.export_pseudo_labels
            )
        if args.eval_only:
            if not (sets := load_scoring_sets(cfg)):
                raise InputError("there is nothing to score: set DATASETS.TEST, or use `wsod evaluate`")
            results = score_model(Detector(cfg).predictor, sets)
            if comm.is_main_process():
                verify_results(cfg, results)


def parse_arguments() -> argparse.Namespace:
    parser = default_argument_parser(epilog=__doc__)
    parser.add_argument(
        "--export-pseudo-labels", type=Path, metavar="FILE", help="label the training set with MODEL.WEIGHTS"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a different run in OUTPUT_DIR")
    args = parser.parse_args()
    if not args.config_file:
        parser.error("--config-file is required")
    if args.num_gpus > max(1, torch.cuda.device_count()):
        parser.error(f"--num-gpus is {args.num_gpus}, but torch sees {torch.cuda.device_count()}")
    if torchrun_processes() > 1 and args.num_gpus * args.num_machines > 1:
        parser.error("torchrun starts the processes; leave out --num-gpus and --num-machines")
    if args.num_machines > 1 and not torch.cuda.is_available():
        parser.error("--num-machines needs GPUs; on CPUs, start train_net.py with torchrun")
    return args


if __name__ == "__main__":
    args = parse_arguments()
    launch(main, max(1, args.num_gpus), args.num_machines, args.machine_rank, args.dist_url, (args,), PATIENCE)
