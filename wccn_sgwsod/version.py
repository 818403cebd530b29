"""The versions of the package and of the files that it stores."""

from .errors import InputError

__version__ = "0.1.0"
FORMAT_VERSION = 1  # of configs, checkpoints, COCO files and proposal files
FORMAT_KEY = "wsod_format_version"  # in the formats that other programs write too


def check_format(version: object, source: object) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(f"{source} was written by a newer version of wccn_sgwsod; upgrade to read it")
