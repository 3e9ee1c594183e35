"""The commands that write new text: `generate`, `chat` and `summarize`."""

import dataclasses
import itertools
import os
import sys
from collections.abc import Iterable
from typing import Annotated, Any

from typer import Option

import zoo
from zoo.cli.console import input_lines, print_json, say
from zoo.cli.options import Encoding, Json, Model, Prefix, given, refuse
from zoo.cli.tasks import Job

_Truncate = Annotated[
    bool | None, Option("--truncate", help="Read only the start of a text that is too long.")
]


@dataclasses.dataclass
class Writing:
    """The defaults are the model's."""

    max_new_tokens: Annotated[int | None, Option(help="The most tokens to write.")] = None
    min_new_tokens: Annotated[int | None, Option(help="The fewest.")] = None
    temperature: Annotated[float | None, Option(help="0 is greedy; higher is more random.")] = None
    top_k: Annotated[int | None, Option(help="Draw among the k likeliest tokens.")] = None
    top_p: Annotated[float | None, Option(help="Draw among those that add up to this.")] = None
    repetition_penalty: Annotated[float | None, Option(help="Above 1, repeats less.")] = None
    no_repeat_ngram_size: Annotated[
        int | None, Option(help="Never repeat a sequence this long.")
    ] = None
    stop: Annotated[
        list[str] | None, Option(help=r"End before this; \n is a line break. Repeatable.")
    ] = None
    beam_size: Annotated[int | None, Option(help="Above 1, beam search.")] = None
    length_penalty: Annotated[
        float | None, Option(help="Higher favours longer texts in beam search.")
    ] = None
    seed: Annotated[int | None, Option(min=0, help="Makes the draws repeatable.")] = None

    @property
    def options(self) -> dict[str, Any]:
        stops = [stop.replace(r"\n", "\n") for stop in self.stop or ()]
        return given(dataclasses.replace(self, stop=stops or None))


def generate(
    job: Job,
    writing: Writing,
    prompt: Annotated[
        str | None, Option(help="Instead: one prompt. Its text shows as it is written.")
    ] = None,
    truncate: _Truncate = None,
) -> None:
    """Continue each line, or answer it with T5. Line breaks become spaces, except in --json."""
    if prompt is not None:
        refuse("with --prompt", files=job.files or None, encoding=job.encoding)
    for file in job.files or ():
        if not os.path.exists(file):
            raise ValueError(f"There is no file {str(file)!r:.80}. Give a text itself as --prompt.")
    model, options = job.load(), writing.options
    job.has_images, groups = False, itertools.count()

    def run(lines: list[str]) -> Any:
        """A seed of its own for each group of lines, or a repeated line would repeat its draws."""
        seed = {"seed": options["seed"] + next(groups)} if "seed" in options and lines else {}
        return model.generate(lines, batch_size=job.batch_size, **options | seed)

    if isinstance(model.config, zoo.LanguageModelConfig):
        refuse("to a language model", truncate=truncate)
    options |= given(truncate=truncate)
    if prompt is None:
        job.stream(run, _one_line, "text")
    elif isinstance(model.config, zoo.LanguageModelConfig):
        _show(model.stream(prompt, **options), job.json)
    else:
        _show([model.generate(prompt, **options)], job.json)


def chat(
    stored: Model,
    writing: Writing,
    system: Annotated[str | None, Option(help="Instructions for the whole chat.")] = None,
    encoding: Encoding = None,
    json: Json = False,
) -> None:
    """Chat with a model. Each line of standard input is your next turn; Ctrl-D ends the chat."""
    talk = stored.load().conversation(system, **writing.options)
    if sys.stdin.isatty():
        say("Type a message, and press Enter. Ctrl-D ends the chat.")
    for line in input_lines(sys.stdin.buffer, encoding):
        if line.strip():
            _show(talk.stream(line), json)


def summarize(
    job: Job,
    writing: Writing,
    whole: Annotated[bool, Option("--whole", help="Each file is one text, not each line.")] = False,
    prefix: Prefix = None,
    truncate: _Truncate = None,
) -> None:
    """Print a summary of each line, or with --whole of each file."""
    run = job.method("summarize", **writing.options, **given(prefix=prefix, truncate=truncate))
    if not whole:
        job.stream(run, _one_line, "text")
        return
    sources: list[Any] = job.files or [sys.stdin.buffer]
    for summary in run(["\n".join(input_lines(source, job.encoding)) for source in sources]):
        _show([summary if job.json else _one_line(summary)], job.json)


VERBS: list[Any] = [generate, chat, summarize]


def _show(pieces: Iterable[str], json: bool) -> None:
    if json:
        print_json({"text": "".join(pieces)})
    else:
        for piece in pieces:
            print(piece, end="", flush=True)
        print()
    sys.stdout.flush()


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
