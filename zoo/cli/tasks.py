"""One command for each task method: one line out for each line in."""

import dataclasses
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import zoo
from zoo.cli.console import input_lines, print_json
from zoo.cli.options import BatchSize, Encoding, Json, Model, Search, given, refuse

# Enough lines to sort by length, and few enough that memory does not grow with the input.
_LINES_READ_AHEAD = 1024

_Paired = Annotated[bool, Option("--pairs", help="Each line is two texts with a tab between.")]
_Method = Callable[[list[Any]], Any]


@dataclasses.dataclass
class Job(Model):
    files: Annotated[
        list[Path] | None,
        Argument(help="Files with one text a line, or images. [default: standard input]"),
    ] = None
    batch_size: BatchSize = 32
    encoding: Encoding = None
    json: Json = False

    def method(self, name: str, *inputs: Path | None, **options: Any) -> Any:
        model = self.load(*inputs, *self.files or ())
        self.has_images = isinstance(model.config, zoo.ViTConfig)
        if self.has_images and self.files:
            refuse("to images", encoding=self.encoding)
        return functools.partial(getattr(model, name), batch_size=self.batch_size, **options)

    def stream(self, work: _Method, show: Callable[[Any], str], key: str | None = None) -> None:
        """A blank line gives a blank line, or null. In JSON, `key` names a bare result."""
        work([])  # A model that cannot do this says so before any input is read.
        for lines in self.groups():
            results = iter(work([line for line in lines if line.strip()]))
            for line in lines:
                result = next(results) if line.strip() else None
                if self.json:
                    print_json(result if key is None or result is None else {key: result})
                else:
                    print("" if result is None else show(result))

    def groups(self) -> Iterator[list[str]]:
        """The input in groups of lines. Someone who is typing gets an answer to each line."""
        for file in self.files or ():
            if os.path.samestat(file.stat(), os.fstat(1)):
                raise ValueError(f"The output goes to the input {file}. Send it to another file.")
        if self.has_images and self.files:
            yield list(map(str, self.files))
            return
        size = 1 if not self.files and sys.stdin.isatty() else _LINES_READ_AHEAD
        sources: list[Any] = self.files or [sys.stdin.buffer]
        for source in sources:
            lines = input_lines(source, self.encoding)
            while group := list(itertools.islice(lines, size)):
                yield group
                sys.stdout.flush()


def translate(
    job: Job,
    search: Search,
    n_best: Annotated[int, Option(min=1, help="Candidates for each line, with --json.")] = 1,
) -> None:
    """Translate text: exactly one line out for each line in."""
    if n_best > 1 and not job.json:
        raise ValueError("--n-best needs --json, so that each input still has one line of output.")
    candidates = job.method("candidates", n_best=n_best, **given(search))
    for ranked in itertools.chain.from_iterable(map(candidates, job.groups())):
        if job.json:
            others = {"candidates": ranked} if n_best > 1 else {}
            print_json({"text": ranked[0].text, "score": ranked[0].score, **others})
        else:
            print(ranked[0].text)


def classify(
    job: Job,
    pairs: _Paired = False,
    labels: Annotated[
        str | None,
        Option(help="Your own, for an NLI model: sport,law; or a file with a name on each line."),
    ] = None,
    template: Annotated[
        str | None, Option(help="What --labels claim of a text. [default: This example is {}.]")
    ] = None,
    multi_label: Annotated[
        bool | None, Option("--multi-label", help="Any number of --labels may hold.")
    ] = None,
) -> None:
    """Print the label or labels of each text or image, each with its probability."""
    options = given(template=template, multi_label=multi_label)
    if labels is not None:
        refuse("with `labels`", pairs=pairs or None)
        names = zoo.read_lines(labels) if os.path.isfile(labels) else labels.split(",")
        options["labels"] = [name.strip() for name in names if name.strip()]

    def show(found: Any) -> str:
        return "\t".join(f"{label}\t{found.scores[label]:.4f}" for label in found.labels)

    job.stream(_on_texts_or_pairs(job, "classify", pairs, **options), show)


def regress(job: Job, pairs: _Paired = False) -> None:
    """Print a score for each text."""
    job.stream(_on_texts_or_pairs(job, "regress", pairs), "{:.4f}".format, "score")


def choose(job: Job) -> None:
    """Print the best choice for each line of context, tab, choice, tab, choice, ..."""
    run = job.method("choose")

    def work(lines: list[str]) -> Any:
        rows = [_cells(line, "a context and its choices") for line in lines]
        return run([row[0] for row in rows], [row[1:] for row in rows])

    job.stream(work, "{0.index}\t{0.text}\t{0.score:.4f}".format)


def tag(job: Job) -> None:
    """Print each text's entities, separated by tabs."""
    job.stream(job.method("tag"), functools.partial(_each, "{0.label}: {0.text}"), "spans")


def answer(
    job: Job,
    context: Annotated[Path | None, Option(help="A text file for all questions.")] = None,
    allow_empty: Annotated[bool, Option("--allow-empty", help="For SQuAD 2.0 models.")] = False,
) -> None:
    """Answer each line: a question, then a tab and its context unless --context is given."""
    run = job.method("answer", context, allow_empty=allow_empty)
    shared = None if context is None else "\n".join(zoo.read_lines(context, job.encoding))

    def work(lines: list[str]) -> Any:
        if shared is not None:
            return run(lines, shared)
        rows = [_cells(line, "a question and its context", 2) for line in lines]
        return run([row[0] for row in rows], [row[1] for row in rows])

    job.stream(work, lambda span: _each("{0.text}", [span]))


def fill(job: Job, top_k: Annotated[int, Option(min=1, help="Candidates to print.")] = 5) -> None:
    """Print the likeliest tokens for the [MASK] in each text."""
    show = functools.partial(_each, "{0.text} {0.score:.4f}")
    job.stream(job.method("fill", top_k=top_k), show, "candidates")


def embed(
    job: Job,
    prompt_name: Annotated[
        str | None, Option(help="Of the model's prompts, such as query.")
    ] = None,
) -> None:
    """Print a vector for each text or image."""
    run = job.method("embed", **given(prompt_name=prompt_name))
    if job.has_images:
        refuse("to images", prompt_name=prompt_name)
    job.stream(run, lambda vector: " ".join(map(str, vector)), "embedding")


def rank(
    job: Job,
    query: Annotated[str, Option(help="What to look for.")],
    top_k: Annotated[int | None, Option(min=1, help="Print only so many.")] = None,
) -> None:
    """Print the lines, best first for --query: each one's number from 1, its score and its text."""
    run, best = job.method("rank", top_k=top_k), []
    run(query, [])  # A model that cannot do this says so before any input is read.
    numbered = enumerate(itertools.chain.from_iterable(job.groups()), 1)
    while group := list(itertools.islice(numbered, _LINES_READ_AHEAD)):
        lines = [(number, line) for number, line in group if line.strip()]
        found = run(query, [line for _, line in lines])
        best += [{"line": lines[x.index][0], "score": x.score, "text": x.text} for x in found]
        best = sorted(best, key=lambda each: -each["score"])[:top_k]
    for each in best:
        if job.json:
            print_json(each)
        else:
            print("{line}\t{score:.4f}\t{text}".format(**each))


VERBS: list[Any] = [translate, classify, regress, choose, tag, answer, fill, embed, rank]


def _on_texts_or_pairs(job: Job, method: str, pairs: bool, **options: Any) -> _Method:
    run: _Method = job.method(method, **options)
    if job.has_images:
        refuse("to images", pairs=pairs or None, **options)
    if not pairs:
        return run
    return lambda lines: run([tuple(_cells(line, "two texts", 2)) for line in lines])


def _cells(line: str, what: str, count: int | None = None) -> list[str]:
    cells = line.split("\t")
    if len(cells) != (count or max(3, len(cells))):
        raise ValueError(f"Expected {what}, separated by tabs, in the line {line!r:.60}.")
    return cells


def _each(template: str, results: list[Any]) -> str:
    """Tabs go between the results, and neither tabs nor line breaks inside them."""
    return "\t".join(" ".join(template.format(result).split()) for result in results)
