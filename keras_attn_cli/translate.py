"""`keras-attn translate` and `keras-attn evaluate`."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from keras_attn_cli import options
from keras_attn_cli.console import import_zoo, print_json

Input = Annotated[
    Path | None, Argument(help="One text a line. [default: standard input]", show_default=False)
]
Prefix = Annotated[str, Option(help="Put before each text, for models that are told their task.")]
BeamSize = Annotated[int, Option(min=1, help="1 is greedy search.")]
LengthPenalty = Annotated[float, Option(help="Higher favours longer translations.")]
MaxLength = Annotated[
    int | None,
    Option(min=1, help="The most tokens in a translation. [default: twice the source's, and 16]"),
]

# Enough batches to sort by length, and few enough that memory does not grow with the input.
_BATCHES_READ_AHEAD = 32


def translate(
    model: options.Model,
    file: Input = None,
    prefix: Prefix = "",
    beam_size: BeamSize = 4,
    length_penalty: LengthPenalty = 1.0,
    max_length: MaxLength = None,
    n_best: Annotated[int, Option(min=1, help="Candidates for each line, with --json.")] = 1,
    batch_size: options.BatchSize = 32,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Translate text: exactly one line out for each line in."""
    if n_best > 1 and not json:
        raise ValueError("--n-best needs --json, so that each input still has one line of output.")
    options.require_files(file)
    translator = import_zoo().load(model)
    for texts in line_groups(file, encoding, batch_size):
        ranked = translator.candidates(
            texts,
            prefix,
            n_best=n_best,
            beam_size=beam_size,
            batch_size=batch_size,
            length_penalty=length_penalty,
            max_length=max_length,
        )
        for candidates in ranked:
            best = candidates[0]
            if json:
                others = {"candidates": candidates} if n_best > 1 else {}
                print_json({"text": best.text, "score": best.score, **others})
            else:
                print(best.text)
        sys.stdout.flush()


def evaluate(
    model: options.Model,
    source: options.Source = None,
    target: options.Target = None,
    tsv: options.Tsv = None,
    dataset: options.Dataset = None,
    split: Annotated[str | None, Option(help="Of the data set. [default: test]")] = None,
    columns: options.Columns = None,
    languages: options.Languages = None,
    encoding: options.Encoding = None,
    prefix: Prefix = "",
    beam_size: BeamSize = 4,
    length_penalty: LengthPenalty = 1.0,
    max_length: MaxLength = None,
    batch_size: options.BatchSize = 32,
    json: options.Json = False,
) -> None:
    """Score a translator with sacreBLEU's default BLEU and chrF."""
    if split is not None and dataset is None:
        raise ValueError("--split applies only to --dataset.")
    corpus = options.read_pairs(
        source,
        target,
        tsv,
        dataset,
        split=split or "test",
        columns=columns,
        languages=languages,
        encoding=encoding,
    )
    scores = (
        import_zoo()
        .load(model)
        .score(
            corpus,
            prefix=prefix,
            beam_size=beam_size,
            batch_size=batch_size,
            length_penalty=length_penalty,
            max_length=max_length,
        )
    )
    if json:
        print_json({**scores, "sentences": len(corpus)})
    else:
        print(f"BLEU {scores['bleu']:.2f}  chrF {scores['chrf']:.2f}  ({len(corpus):,} sentences)")


def line_groups(file: Path | None, encoding: str | None, batch_size: int) -> Iterator[list[str]]:
    """The input in groups of lines. Someone who is typing gets an answer to each line."""
    lines = import_zoo().read_lines(file or sys.stdin.buffer, encoding)
    size = 1 if file is None and sys.stdin.isatty() else batch_size * _BATCHES_READ_AHEAD
    while group := list(itertools.islice(lines, size)):
        yield group
