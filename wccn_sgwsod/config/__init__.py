"""The extension's config keys, their files, and checks of their values."""

from .files import CONFIGS, DEFAULT_CONFIG, RUN_CONFIG, dump_config, load_config
from .keys import add_wsod_config, editable, flatten, trains_from_cache, with_classes
from .values import check_ranges, choose

__all__ = [
    "CONFIGS",
    "DEFAULT_CONFIG",
    "RUN_CONFIG",
    "add_wsod_config",
    "check_ranges",
    "choose",
    "dump_config",
    "editable",
    "flatten",
    "load_config",
    "trains_from_cache",
    "with_classes",
]
