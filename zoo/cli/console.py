"""The screen: results on standard output, everything else on standard error."""

import contextlib
import dataclasses
import importlib
import json
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

import zoo
from zoo.cli.tuning import tune_tensorflow
from zoo.cli.waiting import doing
from zoo.errors import importing_keras

# The names of all options. A message from the zoo that quotes one of them then shows its flag.
OPTIONS: set[str] = set()


def say(message: str) -> None:
    """One line on standard error."""

    def as_flag(found: re.Match[str]) -> str:
        return "--" + found[1].replace("_", "-") if found[1] in OPTIONS else found[0]

    # Advice on `zoo.load` is about its arguments.
    line = message if "to `zoo.load`" in message else re.sub(r"`(\w+)`", as_flag, message)
    print(" ".join(line.split()), file=sys.stderr, flush=True)


def print_json(record: Any) -> None:
    print(json.dumps(record, ensure_ascii=False, default=_plain))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else dataclasses.asdict(value)


def input_lines(source: Any, encoding: str | None) -> Iterator[str]:
    """As `read_lines`. While standard input is awaited, we do not seem to be at work."""
    lines = zoo.read_lines(source, encoding)
    while True:
        with doing(None):
            line = next(lines, None)
        if line is None:
            return
        yield line


def start_keras() -> None:
    """Imports Keras, and with it the backend, without TensorFlow's start-up messages."""
    if "keras" not in sys.modules:
        tune_tensorflow()
        if not os.environ.get("KERAS_ATTN_DEBUG"):
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        # C++ writes some before it reads that setting.
        with importing_keras(), doing("Starting Keras"), quietly():
            importlib.import_module("keras")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Discards what libraries print, in Python or not, unless KERAS_ATTN_DEBUG is set."""
    screens = {} if os.environ.get("KERAS_ATTN_DEBUG") else {fd: os.dup(fd) for fd in (1, 2)}
    try:
        with open(os.devnull, "w") as nowhere:
            for fd in screens:
                os.dup2(nowhere.fileno(), fd)
            yield
    finally:
        sys.stdout.flush()
        for fd, screen in screens.items():
            os.dup2(screen, fd)
            os.close(screen)
