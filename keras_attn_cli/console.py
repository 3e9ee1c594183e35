"""The screen: results on standard output, everything else on standard error."""

import dataclasses
import importlib
import json
import os
import platform
import re
import sys
from types import ModuleType
from typing import Any

_ARGUMENT = re.compile(r"`([a-z]+(?:_[a-z]+)*)`")


def say(message: str) -> None:
    """One line on standard error. The zoo's `argument_names` become the flags that set them."""
    line = _ARGUMENT.sub(lambda found: "--" + found[1].replace("_", "-"), message)
    print(" ".join(line.split()), file=sys.stderr, flush=True)


def show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    say(f"warning: {message}")


def print_json(record: Any) -> None:
    print(json.dumps(record, ensure_ascii=False, default=dataclasses.asdict))


def import_zoo() -> ModuleType:
    """Imports the zoo, and with it the backend, without TensorFlow's start-up messages."""
    if platform.machine() in ("x86_64", "AMD64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "zoo" in sys.modules or os.environ.get("KERAS_ATTN_DEBUG"):
        return importlib.import_module("zoo")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Some are written by C++ before that setting is read.
    screen = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            return importlib.import_module("zoo")
    finally:
        os.dup2(screen, 2)
        os.close(screen)
