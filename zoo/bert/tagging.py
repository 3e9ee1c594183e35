"""Tagging: a word has the label of its first token. Long texts are read in windows."""

import bisect
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo import metrics
from zoo.bert import rows
from zoo.bert.results import Span, span
from zoo.bert.words import word_starts
from zoo.data.batching import EMPTY, Example
from zoo.data.splitting import windows
from zoo.data.subwords import Framed, Tokens
from zoo.data.tagged import TaggedSentences
from zoo.data.tags import entities, inside
from zoo.errors import InputError, report
from zoo.labels import label_indices, softmax

if TYPE_CHECKING:
    from zoo.bert.model import Bert

_OVERLAP = 128


def tag(model: "Bert", texts: Sequence[str], batch_size: int) -> list[list[Span]]:
    tokenized, results = model.tokenizer.tokenize(texts), []
    for tokens, chances in zip(tokenized, _chances(model, tokenized, batch_size), strict=True):
        starts = word_starts(tokens)
        words, borders = chances[starts], [*starts, len(tokens.ids)]
        spans = (
            span(
                tokens.text,
                tokens.offsets[borders[first]][0],
                tokens.offsets[borders[last] - 1][1],
                label,
                words[first:last].max(axis=1).mean(),
            )
            for label, first, last in entities([model.config.labels[i] for i in words.argmax(1)])
        )
        results.append([found for found in spans if found.text])
    return results


def tag_words(
    model: "Bert", sentences: Sequence[Sequence[str]], batch_size: int
) -> list[list[str]]:
    tokenized, results = model.tokenizer.tokenize([" ".join(words) for words in sentences]), []
    chances = _chances(model, tokenized, batch_size)
    for words, tokens, found in zip(sentences, tokenized, chances, strict=True):
        tags = ["O"] * len(words)  # A word of control characters has no token.
        for index, word in reversed(list(enumerate(_owners(tokens, words)))):
            tags[word] = model.config.labels[found[index].argmax()]
        results.append(tags)
    return results


def score(model: "Bert", data: TaggedSentences, batch_size: int) -> metrics.Scores:
    known, names = model.config.labels, {}
    used = list(dict.fromkeys(tag for _, tags in data for tag in tags))
    for tag in used:
        with contextlib.suppress(InputError):
            names[tag] = known[_indices(model, [tag], data.name)[tag]]
    unknown = [tag for tag in used if tag not in names and tag != "O"]
    if unknown and not names.keys() - {"O"}:
        raise InputError(f"{data.name} has the tags {unknown[:4]}, but the model {known!r:.200}.")
    if unknown:
        report(
            f"The model cannot give the tags {unknown[:4]} of {data.name}; they count as missed."
        )
    expected = [[names.get(tag, tag) for tag in tags] for _, tags in data]
    return metrics.tagging(expected, tag_words(model, [words for words, _ in data], batch_size))


def _indices(model: "Bert", tags: Iterable[str], name: str) -> dict[str, int]:
    """A head that was trained on IOB1 may have no B- tag for a type."""
    known = {label.casefold() for label in model.config.labels}
    spelled = {
        tag: inside(tag) if tag.casefold() not in known and inside(tag).casefold() in known else tag
        for tag in dict.fromkeys(tags)
    }
    indices = label_indices(model.config, spelled.values(), name)
    return {tag: indices[spelling] for tag, spelling in spelled.items()}


def batches(model: "Bert", data: TaggedSentences, layout: dict[str, Any]) -> Any:
    indices = _indices(model, (tag for _, tags in data for tag in tags), data.name)
    outputs = {label: index for index, label in enumerate(model.config.labels)}

    def examples() -> Iterator[Example]:
        tokenized = model.tokenizer.tokenize([" ".join(words) for words, _ in data])
        for (words, tags), tokens in zip(data, tokenized, strict=True):
            owners, starts, labels = _owners(tokens, words), set(word_starts(tokens)), []
            for index, word in enumerate(owners):
                own = indices[tags[word]]
                if index == 0 or owners[index - 1] != word:
                    labels.append(own)
                elif index in starts:  # In raw text, the "paul" of "@paul" is a word of its own.
                    labels.append(outputs.get(inside(model.config.labels[own]), own))
                else:
                    labels.append(EMPTY)
            for part, row in _windows(model, tokens):
                aligned = [EMPTY] * len(row.ids)
                aligned[row.starts[0] : row.starts[0] + len(part)] = labels[part.start : part.stop]
                yield aligned, row.segments, row.ids

    def assemble(_: Any, labels: np.ndarray, segments: np.ndarray, ids: np.ndarray) -> Any:
        return rows.inputs(model, ids, segments), labels

    return rows.training_batches(model, examples(), 3, assemble, layout)


def _windows(model: "Bert", tokens: Tokens) -> list[tuple[range, Framed]]:
    room = model.config.max_length - model.tokenizer.frame_size(1)
    parts = windows(len(tokens.ids), room, _OVERLAP)
    return [(part, model.tokenizer.frame(tokens.ids[part.start : part.stop])) for part in parts]


def _chances(model: "Bert", tokenized: Sequence[Tokens], batch_size: int) -> Iterator[np.ndarray]:
    """(tokens, labels) for each text. A token's come from the window that it is deepest in."""
    split = [_windows(model, tokens) for tokens in tokenized]
    framed = [row for parts in split for _, row in parts]
    found = iter(rows.run(model, model._predict, framed, batch_size))
    for tokens, parts in zip(tokenized, split, strict=True):
        logits, covered = np.zeros((len(tokens.ids), len(model.config.labels))), 0
        for part, row in parts:
            own = next(found)[row.starts[0] :][: len(part)]
            middle = (part.start + covered) // 2
            logits[middle : part.stop], covered = own[middle - part.start :], part.stop
        yield softmax(logits)


def _owners(tokens: Tokens, words: Sequence[str]) -> list[int]:
    """The word that each token belongs to, when the words are joined by spaces."""
    ends = [end - 1 for end in itertools.accumulate(len(word) + 1 for word in words)]
    return [min(bisect.bisect_right(ends, start), len(words) - 1) for start, _ in tokens.offsets]
