"""One command for each task method of an encoder: one line out for each line in."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from keras_attn_cli import options
from keras_attn_cli.console import import_zoo, print_json
from keras_attn_cli.options import BatchSize, Encoding, Input, Json, Model, Revision

Pairs = Annotated[bool, Option("--pairs", help="Each line is two texts with a tab between.")]
Inputs = Annotated[
    list[Path] | None,
    Argument(
        help="Files with one text a line, or images. [default: standard input, or its paths]",
        show_default=False,
    ),
]


def _command(method: str, summary: str, show: Callable[[Any], str], key: str | None) -> Any:
    """A command for a method that takes nothing but texts or images."""

    def command(
        model: Model,
        files: Inputs = None,
        pairs: Pairs = False,
        batch_size: BatchSize = 32,
        encoding: Encoding = None,
        revision: Revision = None,
        json: Json = False,
    ) -> None:
        run = _method(model, revision, method, *files or ())

        def work(lines: list[str]) -> Any:
            texts = [tuple(_cells(line, "two texts", 2)) for line in lines] if pairs else lines
            return run(texts, batch_size=batch_size)

        if isinstance(run.__self__, import_zoo().ViT):
            options.refuse("to images", pairs=pairs or None, encoding=encoding if files else None)
            groups: Any = [list(map(str, files))] if files else options.line_groups(None, encoding)
        else:
            sources: Any = files or [None]
            groups = (g for file in sources for g in options.line_groups(file, encoding))
        _stream(work, show, key, groups, json)

    if method not in ("classify", "regress"):
        offered = [p for p in inspect.signature(command).parameters.values() if p.name != "pairs"]
        command.__signature__ = inspect.Signature(offered)  # type: ignore[attr-defined]
    command.__name__, command.__doc__ = method, summary
    return command


classify = _command(
    "classify",
    "Print the label of each text or image, and its probability.",
    "{0.label}\t{0.score:.4f}".format,
    None,
)
regress = _command("regress", "Print a score for each text.", "{:.4f}".format, "score")
tag = _command(
    "tag",
    "Print each text's entities, separated by tabs.",
    lambda spans: "\t".join(f"{span.label}: {_flat(span.text)}" for span in spans),
    "spans",
)
embed = _command(
    "embed",
    "Print a vector for each text or image.",
    lambda vector: " ".join(map(str, vector)),
    "embedding",
)


def fill(
    model: Model,
    file: Input = None,
    top_k: Annotated[int, Option(min=1, help="Candidates for each line.")] = 5,
    batch_size: BatchSize = 32,
    encoding: Encoding = None,
    revision: Revision = None,
    json: Json = False,
) -> None:
    """Print the likeliest tokens for the [MASK] in each text."""
    run = _method(model, revision, "fill", file)

    def show(fillers: Sequence[Any]) -> str:
        return "\t".join(f"{_flat(filler.text)} {filler.score:.4f}" for filler in fillers)

    work = functools.partial(run, top_k=top_k, batch_size=batch_size)
    _stream(work, show, "candidates", options.line_groups(file, encoding), json)


def choose(
    model: Model,
    file: Input = None,
    batch_size: BatchSize = 32,
    encoding: Encoding = None,
    revision: Revision = None,
    json: Json = False,
) -> None:
    """Print the best choice for each line of context, tab, choice, tab, choice, ..."""
    run = _method(model, revision, "choose", file)

    def work(lines: list[str]) -> Any:
        rows = [_cells(line, "a context and its choices") for line in lines]
        return run([row[0] for row in rows], [row[1:] for row in rows], batch_size=batch_size)

    _stream(
        work,
        "{0.index}\t{0.text}\t{0.score:.4f}".format,
        None,
        options.line_groups(file, encoding),
        json,
    )


def answer(
    model: Model,
    file: Input = None,
    context: Annotated[
        Path | None, Option(help="A text file that all questions are about.")
    ] = None,
    allow_empty: Annotated[bool, Option("--allow-empty", help="For SQuAD 2.0 models.")] = False,
    batch_size: BatchSize = 32,
    encoding: Encoding = None,
    revision: Revision = None,
    json: Json = False,
) -> None:
    """Answer each line: a question, then a tab and its context unless --context is given."""
    options.require_files(context)
    run = _method(model, revision, "answer", file)
    shared = None if context is None else "\n".join(import_zoo().read_lines(context, encoding))

    def work(lines: list[str]) -> Any:
        if shared is not None:
            return run(lines, shared, batch_size=batch_size, allow_empty=allow_empty)
        rows = [_cells(line, "a question and its context", 2) for line in lines]
        questions, contexts = ([row[i] for row in rows] for i in (0, 1))
        return run(questions, contexts, batch_size=batch_size, allow_empty=allow_empty)

    _stream(work, lambda span: _flat(span.text), None, options.line_groups(file, encoding), json)


def _method(model: str, revision: str | None, name: str, *files: Path | None) -> Any:
    options.require_files(*files)
    return getattr(import_zoo().load(model, revision=revision), name)


def _stream(
    work: Callable[[list[str]], Any],
    show: Callable[[Any], str],
    key: str | None,
    groups: Iterable[list[str]],
    json: bool,
) -> None:
    """A blank line gives a blank line, or null. In JSON, `key` names a result without fields."""
    work([])  # A model that cannot do this says so before any input is read.
    for lines in groups:
        results = iter(work([line for line in lines if line.strip()]))
        for line in lines:
            result = next(results) if line.strip() else None
            if json:
                print_json(result if key is None or result is None else {key: result})
            else:
                print("" if result is None else show(result))
        sys.stdout.flush()


def _cells(line: str, what: str, count: int | None = None) -> list[str]:
    cells = line.split("\t")
    if len(cells) != (count or max(3, len(cells))):
        raise ValueError(f"Expected {what}, separated by tabs, in the line {line!r:.60}.")
    return cells


def _flat(text: str) -> str:
    return " ".join(text.split())
