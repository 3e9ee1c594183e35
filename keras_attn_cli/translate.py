"""`keras-attn translate`."""

import sys
from typing import Annotated

from typer import Option

from keras_attn_cli import options
from keras_attn_cli.console import import_zoo, print_json

Prefix = Annotated[str, Option(help="Put before each text, for models that are told their task.")]
BeamSize = Annotated[int, Option(min=1, help="1 is greedy search.")]
LengthPenalty = Annotated[float, Option(help="Higher favours longer translations.")]
MaxLength = Annotated[
    int | None,
    Option(min=1, help="The most tokens in a translation. [default: twice the source's, and 16]"),
]


def translate(
    model: options.Model,
    file: options.Input = None,
    prefix: Prefix = "",
    beam_size: BeamSize = 4,
    length_penalty: LengthPenalty = 1.0,
    max_length: MaxLength = None,
    n_best: Annotated[int, Option(min=1, help="Candidates for each line, with --json.")] = 1,
    batch_size: options.BatchSize = 32,
    encoding: options.Encoding = None,
    revision: options.Revision = None,
    json: options.Json = False,
) -> None:
    """Translate text: exactly one line out for each line in."""
    if n_best > 1 and not json:
        raise ValueError("--n-best needs --json, so that each input still has one line of output.")
    options.require_files(file)
    translator = import_zoo().load(model, revision=revision)
    translator.translate([])  # Another kind of model says what it can do instead.
    for texts in options.line_groups(file, encoding):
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
