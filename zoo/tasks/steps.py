"""The steps that several tasks share."""

import dataclasses
import os
import random
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from zoo.configs.generation import Search
from zoo.errors import positive_int, report
from zoo.processors import pixels
from zoo.processors.grouping import chunks
from zoo.processors.rows import Windowed, cut_to_fit
from zoo.processors.texts import Text, preview
from zoo.tasks.engines import ImageEngine, Output, TextEngine

ImageFile = str | bytes | os.PathLike[str] | Image.Image


@dataclasses.dataclass(frozen=True)
class Span:
    """A part of a text: `text` is `original[start:end]`. An answer's `label` is "answer".

    `score` is its probability.

    >>> (span,) = zoo.load("dslim/bert-base-NER").tag("We love Rome.")
    >>> span.text, span.label, span.start, span.end
    ('Rome', 'LOC', 8, 12)
    """

    text: str
    label: str
    start: int
    end: int
    score: float


def span(text: str, start: int, end: int, label: str, score: float) -> Span:
    """Leaves out the spaces that a token brings, and takes in the accents that it has dropped."""
    while start < end and text[start].isspace():
        start += 1
    while start < end and text[end - 1].isspace():
        end -= 1
    while start < end < len(text) and unicodedata.category(text[end]).startswith("M"):
        end += 1
    return Span(text[start:end], label, start, end, float(score))


def text_logits(model: TextEngine, texts: Sequence[Text], batch_size: int) -> list[np.ndarray]:
    return model._run("logits", cut_to_fit(model.config, model.tokenizer, texts), batch_size)


def window_logits(
    model: TextEngine, texts: Sequence[Windowed], batch_size: int
) -> Iterator[tuple[Windowed, list[np.ndarray]]]:
    """Each text, with the logits of its windows."""
    rows = [row for text in texts for _, row in text.windows]
    found = iter(model._run("logits", rows, batch_size))
    return ((text, [next(found) for _ in text.windows]) for text in texts)


def image_outputs(
    model: ImageEngine, output: Output, images: Iterable[object], batch_size: int
) -> Iterator[np.ndarray]:
    """One for each image. Only one batch of pixels is in memory at a time."""
    for some in chunks(enumerate(images), positive_int("batch_size", batch_size)):
        prepared = pixels.normalised(model.config, pixels.fitted_batch(model.config, some))
        yield from model._run(output, prepared)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits.astype("float64") - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def seeds_for(prompts: Sequence[Sequence[int]], search: Search) -> list[int]:
    """A prompt's draws follow from the seed, from itself, and from how often it has come before."""
    if not search.temperature:
        return [0] * len(prompts)
    seed = random.getrandbits(64) if search.seed is None else search.seed
    seen, seeds = Counter[tuple[int, ...]](), []
    for ids in map(tuple, prompts):
        seeds.append(int(np.random.SeedSequence([seed, seen[ids], *ids]).generate_state(1)[0]))
        seen[ids] += 1
    return seeds


def report_cut(prompts: Sequence[str], search: Search) -> None:
    """Of the texts that reached a limit, unless the call itself has set it."""
    if prompts and search.max_length is None:
        report(
            f"{len(prompts):,} text(s) reached the most tokens allowed and were cut there, the "
            f"first after {preview(prompts[0])}. To choose the limit, give `max_new_tokens`."
        )
