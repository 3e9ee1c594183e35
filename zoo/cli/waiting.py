"""A sign of life on standard error, whenever a command has shown nothing for a while."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

PATIENCE = 2.0  # Seconds.
_activities: list[str | None] = ["Working"]


@contextlib.contextmanager
def doing(activity: str | None) -> Iterator[None]:
    """Names a wait. None is for one that is not ours, as for someone who is typing."""
    _activities.append(activity)
    try:
        yield
    finally:
        _activities.pop()


@contextlib.contextmanager
def showing_waits() -> Iterator[None]:
    # A copy of the descriptor stays open while `quietly` hides what libraries print.
    with open(os.dup(2), "w", encoding="utf-8", errors="replace") as screen:
        dots, ended = _Dots(screen), threading.Event()

        def watch() -> None:
            while not ended.wait(PATIENCE / 8):
                dots.tick()

        watcher = threading.Thread(target=watch, daemon=True)
        output: Any = _Watched(sys.stdout, dots)
        errors: Any = _Watched(sys.stderr, dots)
        watcher.start()
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
                yield
        finally:
            ended.set()
            watcher.join()
            dots.make_way("\n")


class _Dots:
    """The activity, and then a growing row of dots. On a terminal, other output replaces it."""

    def __init__(self, screen: Any) -> None:
        self._screen, self._lock = screen, threading.RLock()
        self._last_sign, self._is_mid_line = time.monotonic(), False
        self._shown, self._count = "", 0

    def tick(self) -> None:
        with self._lock:
            activity, now = _activities[-1], time.monotonic()
            if activity != self._shown or self._count == 30:  # A wrapped line cannot be erased.
                self._end_line()
            if activity is None:
                self._last_sign = now
            elif not self._is_mid_line and now - self._last_sign >= PATIENCE:
                print(
                    "." if self._shown else f"{activity}...", end="", file=self._screen, flush=True
                )
                self._shown, self._count, self._last_sign = activity, self._count + 1, now

    def make_way(self, text: str) -> None:
        with self._lock:
            self._end_line()
            self._last_sign = time.monotonic()
            # A progress bar leaves the cursor at the start of its line, behind escape codes.
            self._is_mid_line = not text.endswith(("\n", "\r")) and "\x1b" not in text

    def _end_line(self) -> None:
        if self._shown:
            print(end="\r\x1b[K" if self._screen.isatty() else "\n", file=self._screen, flush=True)
        self._shown, self._count = "", 0


class _Watched:
    def __init__(self, stream: Any, dots: _Dots) -> None:
        self._stream, self._dots = stream, dots

    def write(self, text: str) -> Any:
        if text:
            self._dots.make_way(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
