"""The `wsod` command line. It stands outside the package, whose import loads torch, so that help comes at once."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

_DATA = "a VOC tree, a folder of images with --tags, a folder with VOC XML beside the images, or one folder per class"


def _score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"scores run from 0 to 1, so {text} cannot be a threshold")
    return float(text)


def _add_split(parser: argparse.ArgumentParser, default: str = "all images") -> None:
    parser.add_argument("--split", default="", metavar="NAME", help=f"a VOC split or a subfolder (default: {default})")


def _add_tagged_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help=_DATA)
    parser.add_argument("--tags", type=Path, metavar="FILE", help="a table like `image,label`, or a COCO JSON")
    _add_split(parser, "a VOC tree's trainval, else all images")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("settings", nargs="*", default=[], metavar="KEY VALUE", help="config keys to change")


def _add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config-file", type=Path, metavar="F", help="a config in place of the default recipe")


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    top = argparse.ArgumentParser(prog="wsod", description="Teach a detector to draw boxes from image-level tags.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    check = add("check", "list classes and faults, and estimate a fit's time and disk")
    _add_tagged_data(check)
    check.add_argument("--json", action="store_true", help="print JSON")

    fit = add("fit", "train on tagged images, and find a box for each tag")
    _add_tagged_data(fit)
    fit.add_argument(
        "--out", type=Path, required=True, metavar="RUN", help="the run folder; an unfinished run continues"
    )
    fit.add_argument("--overwrite", action="store_true", help="replace whatever run is in the folder")
    _add_config(fit)
    _add_settings(fit)

    predict = add("predict", "find boxes in new images")
    predict.add_argument("run", type=Path, metavar="RUN")
    predict.add_argument("images", type=Path, nargs="+", metavar="IMAGES", help="files, folders or a VOC tree")
    predict.add_argument("--out", type=Path, required=True, metavar="FILE", help="a COCO JSON")
    predict.add_argument("--score-threshold", type=_score, metavar="T", help="default: write from 0.01, draw from 0.3")
    predict.add_argument("--draw", type=Path, metavar="DIR", help="also write pictures with boxes")
    predict.add_argument("--ensemble", action="append", default=[], metavar="RUN", help="average with this run too")
    _add_split(predict)

    export = add("export", "write a run's boxes with their images, for other tools")
    export.add_argument("run", type=Path, metavar="RUN")
    export.add_argument("--format", choices=["coco", "voc", "yolo"], required=True)
    export.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    export.add_argument("--detections", type=Path, metavar="FILE", help="from `predict`, in place of the run's boxes")
    export.add_argument(
        "--images", type=Path, metavar="DIR", help="where the images are, if not where the fit saw them"
    )
    export.add_argument("--score-threshold", type=_score, metavar="T", help="default: 0, or 0.3 with --detections")

    evaluate = add("evaluate", "score detections or pseudo labels against true boxes")
    evaluate.add_argument("detections", type=Path, metavar="FILE")
    evaluate.add_argument(
        "--truth", type=Path, required=True, metavar="DATA", help="a VOC tree, XML files or a COCO JSON"
    )
    evaluate.add_argument(
        "--ap-rule", choices=["11-point", "area", "ilsvrc", "coco"], default="11-point", help="default: VOC 2007's"
    )
    evaluate.add_argument("--json", action="store_true", help="print JSON")
    _add_split(evaluate, "of a VOC tree, the images in FILE")

    proposals = add("proposals", "write Detectron2's proposal file")
    proposals.add_argument("images", type=Path, nargs="+", metavar="IMAGES", help="files, folders or a VOC tree")
    proposals.add_argument("--out", type=Path, required=True, metavar="FILE.pkl")
    proposals.add_argument("--method", choices=["regions", "selective-search", "edgeboxes"], help="default: regions")
    proposals.add_argument(
        "--edge-model", type=Path, metavar="FILE", help="OpenCV's structured-edge model, for edgeboxes"
    )
    _add_split(proposals)
    _add_config(proposals)

    cache = add("cache", "show or clear the stored features and proposals")
    cache.add_argument("--clear", nargs="*", metavar="KEY", help="remove the lines with these keys, or all")
    cache.add_argument("--json", action="store_true", help="print JSON")

    demo = add("demo", "draw some pictures, train on their tags and score the result")
    demo.add_argument("--out", type=Path, default=Path("demo_run"), metavar="RUN", help="default: demo_run")
    _add_settings(demo)
    return top, commands.choices


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    top, parsers = _parsers()
    name = top.parse_args(argv[:1]).command if not argv or argv[0] not in parsers else argv[0]
    args = parsers[name].parse_intermixed_args(argv[1:])  # KEY VALUE pairs may follow the options

    from wccn_sgwsod.cli import commands, console

    with console.command(shared=name in commands.SHARED_AMONG_PROCESSES):
        console.show_warnings()
        getattr(commands, name)(args)


if __name__ == "__main__":
    main()
