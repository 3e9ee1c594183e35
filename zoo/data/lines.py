"""The one place where bytes become lines of text."""

import codecs
import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from zoo.errors import InputError
from zoo.files import PathLike

MAX_LINE_LENGTH = 10_000_000
MAX_FILE_SIZE = 2_000_000_000

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
UNDECODED = re.compile("[\x00\udc80-\udcff]")


def read_lines(source: PathLike | BinaryIO, encoding: str | None = None) -> Iterator[str]:
    """Streams the lines of a file or binary stream, plain or gzip, without their line ends.

    Only a line feed ends a line (or a carriage return, in a file that has no line feeds), so a
    form feed or U+2028 inside a sentence never shifts an alignment.

    Args:
        source: A path, or a stream such as `sys.stdin.buffer`.
        encoding: UTF-8 by default. A byte order mark, as in UTF-16, takes precedence.

    >>> list(zoo.read_lines(io.BytesIO(b"one\\r\\n\\r\\ntwo")))
    ['one', '', 'two']
    """
    return lines_of(source, encoding, MAX_LINE_LENGTH)


def read_all_lines(path: PathLike, encoding: str | None) -> list[str]:
    """For what is held in memory. A line may be as long as the file, as SQuAD's is."""
    refusal = InputError(
        f"{path} has over {MAX_FILE_SIZE / 1e9:g} GB of text, the most that is read into memory. "
        "Use a part of it."
    )
    if os.path.isfile(path) and os.path.getsize(path) > MAX_FILE_SIZE:
        raise refusal
    lines, size = [], 0
    for line in lines_of(path, encoding, MAX_FILE_SIZE):
        if (size := size + len(line) + 1) > MAX_FILE_SIZE:
            raise refusal
        lines.append(line)
    return lines


@contextlib.contextmanager
def opened(source: PathLike | BinaryIO) -> Iterator[Any]:
    """The bytes of a file or stream, unpacked if it is gzip. Any failure to read names it."""
    try:
        with contextlib.ExitStack() as stack:
            raw: Any = source
            if isinstance(source, str | os.PathLike):
                raw = stack.enter_context(open(source, "rb"))
            elif not hasattr(raw, "peek"):
                raw = io.BufferedReader(raw)
                stack.callback(raw.detach)  # Detaching leaves a caller's stream open.
            is_packed = raw.peek(2).startswith(b"\x1f\x8b")
            yield stack.enter_context(gzip.GzipFile(fileobj=raw)) if is_packed else raw
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{_name(source)} is a damaged or cut-off gzip file ({error}).") from None
    except UnicodeError as error:
        raise InputError(
            f"{_name(source)} cannot be decoded ({error}). Save it as UTF-8."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {_name(source)}: {error.strerror or error}.") from None


def require_rereadable(*paths: PathLike) -> None:
    for path in paths:
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"{path} must be a file, not a folder or a pipe: it is read twice.")


def lines_of(
    source: PathLike | BinaryIO,
    encoding: str | None,
    longest: int = MAX_LINE_LENGTH,
    strict: bool = True,
) -> Iterator[str]:
    """Unless `strict`, a byte that cannot be decoded stays in its line, for `UNDECODED` to find."""
    name = _name(source)
    with opened(source) as raw:
        text = _decoded(raw, encoding)
        try:
            for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
                if strict or len(line) > longest or "\0" in line:
                    _check_line(line, name, number, text.encoding, longest)
                yield line.rstrip("\r\n")
        finally:
            if not text.closed:
                text.detach()


def _name(source: PathLike | BinaryIO) -> str:
    is_path = isinstance(source, str | os.PathLike)
    return str(source) if is_path else str(getattr(source, "name", "the input")).strip("<>")


def _decoded(raw: Any, encoding: str | None) -> io.TextIOWrapper:
    head = raw.peek(4096)
    marked = (name for mark, name in _BYTE_ORDER_MARKS if head.startswith(mark))
    encoding = next(marked, encoding or "utf-8")
    try:
        start = codecs.lookup(encoding).decode(head, "ignore")[0]
    except LookupError:
        raise InputError(f"There is no encoding called {encoding!r}.") from None
    only_returns = "\n" not in start and "\r" in start[:-1]
    return io.TextIOWrapper(raw, encoding, "surrogateescape", "" if only_returns else "\n")


def _check_line(line: str, name: str, number: int, encoding: str, longest: int) -> None:
    if len(line) > longest:
        raise InputError(
            f"{name}, line {number}: longer than {longest:,} characters. Put one text on each line."
        )
    if found := UNDECODED.search(line):
        likely = "utf-16-le" if found.group() == "\x00" else "cp1252"
        raise InputError(
            f"{name}, line {number}: not {encoding} text. Save it as UTF-8, or name its "
            f"encoding, as in --encoding {likely}."
        )
