"""Reading and writing config files."""

import difflib
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

from detectron2.config import CfgNode, get_cfg

from ..compat import MAIN_ONLY_KEYS
from ..errors import InputError
from ..fileio.reading import read_yaml
from ..version import check_format
from .keys import add_wsod_config, flatten

CONFIGS = Path(__file__).parents[1] / "configs"
DEFAULT_CONFIG = CONFIGS / "voc07" / "default.yaml"
RUN_CONFIG = "config.yaml"


def load_config(file: Path, overrides: Sequence[str] = ()) -> CfgNode:
    """Detectron2's and our defaults, then a file, then KEY VALUE pairs. No tag in the file can run code."""
    cfg = get_cfg()
    add_wsod_config(cfg)
    _merge_file(cfg, file, [])
    if len(overrides) % 2:
        raise InputError(f"settings come in KEY VALUE pairs, but got: {' '.join(overrides)}")
    for key, text in zip(overrides[::2], overrides[1::2], strict=True):
        _override(cfg, key, text)
    return cfg


def _merge_file(cfg: CfgNode, file: Path, merged: list[Path]) -> None:
    """A file after its `_BASE_` files. Detectron2's own reader would fetch a base from any address."""
    if not file.is_file():
        raise InputError(f"there is no config file {file}")
    if file.resolve() in merged:
        raise InputError(f"the config file {file} is among its own _BASE_ files")
    if not (stored := read_yaml(file)):
        raise InputError(f"the config file {file} is empty")
    try:
        check_format((stored.get("WSOD") or {}).get("FORMAT_VERSION", 0), file)  # first: it may have later keys
        bases = stored.pop("_BASE_", [])
        for base in [bases] if isinstance(bases, str) else bases:
            _merge_file(cfg, file.parent / Path(base).expanduser(), [*merged, file.resolve()])
        cfg.merge_from_other_cfg(_quote_texts(CfgNode(stored), cfg))
    except (KeyError, ValueError, TypeError, AttributeError, AssertionError, RuntimeError, MemoryError) as error:
        raise InputError(f"{file}: {error.args[0] if isinstance(error, KeyError) else error}") from error


def _quote_texts(stored: CfgNode, known: CfgNode) -> CfgNode:
    """yacs reads each string as Python where it can, and would then refuse a folder that is called 2007."""
    for name, value in stored.items():
        if value is None and known.get(name) is not None:  # yacs would take it, and it would act as False
            raise ValueError(f"{name} has no value")
        if isinstance(value, CfgNode) and isinstance(known.get(name), CfgNode):
            _quote_texts(value, known[name])
        elif isinstance(known.get(name), str) and isinstance(value, str | int):
            stored[name] = repr(str(value))
        elif isinstance(known.get(name), float) and type(value) is int:
            stored[name] = float(value)
    return stored


def _override(cfg: CfgNode, key: str, text: str) -> None:
    known = dict(flatten(cfg))
    if key not in known:
        close = difflib.get_close_matches(key.upper(), known, n=1)
        raise InputError(f"unknown config key {key}" + (f"; did you mean {close[0]}?" if close else ""))
    # yacs reads each value as Python and then insists on the type: a folder 2007 or a rate of 1 would fail.
    literal = text
    if isinstance(known[key], str):
        literal = repr(text)
    elif isinstance(known[key], bool):
        literal = text.capitalize()
    elif isinstance(known[key], float) and text.isdecimal():
        literal = f"{text}.0"
    try:
        cfg.merge_from_list([key, literal])
    except (ValueError, AssertionError) as error:
        raise InputError(f"{key} takes a value like {known[key]!r}, not {text!r}") from error


def dump_config(cfg: CfgNode) -> str:
    """YAML with every key, so that later defaults cannot change it, but for those that tie it to this machine."""
    cfg, defaults = cfg.clone(), dict(flatten(get_cfg()))
    current = dict(flatten(cfg))
    for key in ["MODEL.DEVICE", *(key for key in MAIN_ONLY_KEYS if key in current and current[key] == defaults[key])]:
        parent, _, name = key.rpartition(".")
        del (attrgetter(parent)(cfg) if parent else cfg)[name]
    return cfg.dump()
