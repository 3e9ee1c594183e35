"""Options that several commands share, and the checks that need no backend."""

import os
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from keras_attn_cli.console import import_zoo

Model = Annotated[str, Argument(help="A .keras file.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]
Encoding = Annotated[str | None, Option(help="Of the input text, if it is not UTF-8.")]
BatchSize = Annotated[int, Option(min=1, help="Texts to work on at once.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="For weights, batches and dropout.")]

Source = Annotated[Path | None, Option(help="Source sentences, one a line; plain or gzip.")]
Target = Annotated[Path | None, Option(help="Their translations, line by line.")]
Tsv = Annotated[Path | None, Option(help="Instead: a file of source, tab, target.")]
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
    for flag, value, applies, needs in (
        ("--columns", columns, tsv, "a TSV"),
        ("--languages", languages, dataset, "--dataset"),
        ("--encoding", encoding, not dataset, "files"),
    ):
        if value is not None and not applies:
            raise ValueError(f"{flag} applies only to {needs}.")
    require_files(source, target, tsv)

    corpus = import_zoo().ParallelText
    if tsv is not None:
        names = columns and [int(c) if c.isdigit() else c for c in _two("--columns", columns)]
        return corpus.from_tsv(tsv, names, encoding)
    if dataset is None:
        return corpus.from_files(source, target, encoding)
    codes = _two("--languages", languages or "en,de")
    if dataset == "multi30k":
        return corpus.multi30k(split, *codes)
    return corpus.from_tfds(dataset, *codes, split=split)


def require_files(*paths: Path | None) -> None:
    for path in paths:
        if path is not None and not path.exists():
            raise ValueError(f"There is no file {path}.")


def require_writable(path: Path, suffix: str) -> None:
    if path.is_dir() or path.suffix != suffix:
        raise ValueError(f"--output must be a file whose name ends in {suffix}, not {path}.")
    try:
        with tempfile.TemporaryFile(dir=path.resolve().parent) as probe:
            probe.write(b"\0")
            probe.flush()
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(0, "the file is read-only")
    except OSError as error:
        raise ValueError(
            f"Cannot write {path}: {error.strerror}. Choose another --output."
        ) from None


def _two(flag: str, value: str) -> list[str]:
    parts = [part.strip() for part in value.split(",")]
    if len(parts) != 2:
        raise ValueError(f"{flag} takes a source and a target with a comma between, not {value!r}.")
    return parts
