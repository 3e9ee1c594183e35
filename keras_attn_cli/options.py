"""Options that several commands share, and the checks that need no backend."""

import ast
import contextlib
import itertools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from keras_attn_cli.console import import_zoo

DEFAULT_BUDGET = {"minutes": 20.0}
# Enough lines to sort by length, and few enough that memory does not grow with the input.
_LINES_READ_AHEAD = 1024

Model = Annotated[
    str, Argument(help="A .keras file, a checkpoint folder or a hub name.", show_default=False)
]
Revision = Annotated[str | None, Option(help="Of a hub model: a branch, tag or commit.")]
Input = Annotated[
    Path | None, Argument(help="One text a line. [default: standard input]", show_default=False)
]
Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]
Encoding = Annotated[str | None, Option(help="Of the input text, if it is not UTF-8.")]
BatchSize = Annotated[int, Option(min=1, help="Texts to work on at once.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="For weights, batches and dropout.")]

LearningRate = Annotated[float | None, Option(help="The peak rate.")]
Dropout = Annotated[float | None, Option(help="The dropout rate.")]

Source = Annotated[Path | None, Option(help="Source sentences, one a line; plain or gzip.")]
Target = Annotated[Path | None, Option(help="Their translations, line by line.")]
Tsv = Annotated[Path | None, Option(help="Instead: a file of source, tab, target; or a .csv.")]
Columns = Annotated[str | None, Option(help="Of the TSV: source,target as names or numbers.")]
Dataset = Annotated[
    str | None, Option(help="Instead: multi30k, or the name of a tensorflow-datasets set.")
]
Languages = Annotated[str | None, Option(help="Of the data set: source,target. [default: en,de]")]


def read_pairs(
    source: Path | None,
    target: Path | None,
    tsv: Path | None,
    dataset: str | None,
    *,
    split: str,
    columns: str | None,
    languages: str | None,
    encoding: str | None,
    flags: str = "--source with --target, --tsv, or --dataset",
) -> Any:
    """The `zoo.ParallelText` that the flags name."""
    files = source is not None or target is not None
    if files + (tsv is not None) + (dataset is not None) != 1 or (source is None) != (
        target is None
    ):
        raise ValueError(f"Give one of: {flags}.")
    if tsv is None:
        refuse("without a TSV", columns=columns)
    if dataset is None:
        refuse("without --dataset", languages=languages)
    else:
        refuse("to --dataset", encoding=encoding)
    require_files(source, target, tsv)

    corpus = import_zoo().ParallelText
    if tsv is not None:
        names = columns and [column(part) for part in _two("--columns", columns)]
        return corpus.from_tsv(tsv, names, encoding)
    if dataset is None:
        return corpus.from_files(source, target, encoding)
    codes = _two("--languages", languages or "en,de")
    if dataset == "multi30k":
        return corpus.multi30k(split, *codes)
    return corpus.from_tfds(dataset, *codes, split=split)


@contextlib.contextmanager
def if_split_exists() -> Iterator[None]:
    """Skips the block if its data set has no such split."""
    try:
        yield
    except ValueError as error:
        if "Unknown split" not in str(error):
            raise


def line_groups(file: Path | None, encoding: str | None) -> Iterator[list[str]]:
    """The input in groups of lines. Someone who is typing gets an answer to each line."""
    lines = import_zoo().read_lines(file or sys.stdin.buffer, encoding)
    size = 1 if file is None and sys.stdin.isatty() else _LINES_READ_AHEAD
    while group := list(itertools.islice(lines, size)):
        yield group


def given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def with_assignments(settings: dict[str, Any], assignments: list[str] | None) -> dict[str, Any]:
    """Adds each `name=value` of --set. A value that is no Python literal is a string."""
    settings = dict(settings)
    for assignment in assignments or ():
        name, _, text = (part.strip() for part in assignment.partition("="))
        name = name.replace("-", "_")
        if not name or not text:
            raise ValueError(f"--set takes name=value, such as dim=256, not {assignment!r}.")
        if name in settings:
            raise ValueError(f"`{name}` is given twice. Leave one out.")
        try:
            settings[name] = ast.literal_eval(text.capitalize() if text.isalpha() else text)
        except (ValueError, SyntaxError, TypeError):
            settings[name] = text
    return settings


def refuse(where: str, **settings: Any) -> None:
    """No option is ignored."""
    for name in given(**settings):
        raise ValueError(f"`{name}` does not apply {where}.")


def column(value: str) -> int | str:
    return int(value) if value.strip().isdigit() else value


def columns(value: str) -> list[int | str]:
    return [column(part) for part in value.split(",")]


def require_files(*paths: Path | None) -> None:
    for path in paths:
        if path is not None and not path.exists():
            raise ValueError(f"There is no file {path}.")


def require_writable(path: Path, *suffixes: str, flag: str = "--output") -> None:
    if path.is_dir() or path.suffix not in suffixes:
        raise ValueError(f"{flag} must be a file that ends in {' or '.join(suffixes)}, not {path}.")
    try:
        with tempfile.TemporaryFile(dir=path.resolve().parent) as probe:
            probe.write(b"\0")
            probe.flush()
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(0, "the file is read-only")
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}. Choose another {flag}.") from None


def _two(flag: str, value: str) -> list[str]:
    parts = [part.strip() for part in value.split(",")]
    if len(parts) != 2:
        raise ValueError(f"{flag} takes a source and a target with a comma between, not {value!r}.")
    return parts
