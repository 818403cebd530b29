"""Weakly supervised object detection for Detectron2. Importing the package registers its models."""

from . import compat, modeling
from .config import add_wsod_config
from .inference.detector import Detector

compat.silence_telemetry_traceback()

__all__ = ["Detector", "add_wsod_config", "modeling"]
