"""Tagging: a word has the label of its first token. Long texts are read in windows."""

import bisect
import contextlib
import itertools
from collections.abc import Iterable, Sequence
from typing import overload

import numpy as np

from zoo.configs.bert import BertConfig
from zoo.data.tagged import TaggedSentences
from zoo.errors import InputError, report
from zoo.labels import label_indices
from zoo.processors.rows import Windowed, in_windows
from zoo.processors.subwords import Subwords, Tokens
from zoo.processors.tags import as_iob2, entities, inside
from zoo.processors.texts import as_lists, as_texts
from zoo.processors.words import word_starts
from zoo.tasks import metrics
from zoo.tasks.engines import TextEngine
from zoo.tasks.reports import Mistake, Report, by_class, confusion_of
from zoo.tasks.steps import Span, softmax, span, window_logits


class Tagger(TextEngine):
    @overload
    def tag(self, texts: str, *, batch_size: int = 32) -> list[Span]: ...
    @overload
    def tag(self, texts: Iterable[str], *, batch_size: int = 32) -> list[list[Span]]: ...
    def tag(
        self, texts: str | Iterable[str], *, batch_size: int = 32
    ) -> list[Span] | list[list[Span]]:
        """The entities of each text, as a list of `Span`. A text may have any length.

        A word has the label of its first token. In a script without spaces, each token is a word.

        Args:
            texts: A list gives a list of results.
            batch_size: How many windows to read at once.

        >>> [(x.text, x.label) for x in zoo.load("dslim/bert-base-NER").tag("Ada is in London.")]
        [('Ada', 'PER'), ('London', 'LOC')]
        """
        self._require("tag")
        prepared = prepare(self.config, self.tokenizer, as_texts("texts", texts))
        results = [finish(self.config, *each) for each in window_logits(self, prepared, batch_size)]
        return results[0] if isinstance(texts, str) else results

    def tag_words(
        self, sentences: Iterable[Sequence[str]], *, batch_size: int = 32
    ) -> list[list[str]]:
        """For sentences that are lists of words, a list with the label of each word.

        The words are joined with spaces, as in running text. With ModernBERT's tokenizer,
        `is_split_into_words=True` in `transformers` leaves those out.

        Args:
            sentences: Lists of words.
            batch_size: How many windows to read at once.

        >>> zoo.load("dslim/bert-base-NER").tag_words([["We", "love", "Rome"]])
        [['O', 'O', 'B-LOC']]
        """
        self._require("tag")
        lists = as_lists("sentences", sentences)
        prepared = prepare(self.config, self.tokenizer, [" ".join(words) for words in lists])
        found = zip(lists, window_logits(self, prepared, batch_size), strict=True)
        return [finish_words(self.config, words, *each) for words, each in found]


def prepare(config: BertConfig, tokenizer: Subwords, texts: Sequence[str]) -> list[Windowed]:
    return [in_windows(tokenizer, each, config.max_length) for each in tokenizer.tokenize(texts)]


def finish(config: BertConfig, text: Windowed, logits: Sequence[np.ndarray]) -> list[Span]:
    tokens, starts = text.tokens, word_starts(text.tokens)
    words, borders = _probabilities(text, logits)[starts], [*starts, len(tokens.ids)]
    spans = []
    for label, first, last in entities([config.labels[index] for index in words.argmax(1)]):
        start, end = tokens.offsets[borders[first]][0], tokens.offsets[borders[last] - 1][1]
        spans.append(span(tokens.text, start, end, label, words[first:last].max(axis=1).mean()))
    return [found for found in spans if found.text]


def finish_words(
    config: BertConfig, words: Sequence[str], text: Windowed, logits: Sequence[np.ndarray]
) -> list[str]:
    best = _probabilities(text, logits).argmax(axis=1)
    tags = ["O"] * len(words)  # A word of control characters has no token.
    for index, word in reversed(list(enumerate(owners(text.tokens, words)))):
        tags[word] = config.labels[best[index]]
    return tags


def score(model: Tagger, data: TaggedSentences, batch_size: int) -> Report:
    known, names = model.config.labels, {}
    used = list(dict.fromkeys(tag for _, tags in data for tag in tags))
    for tag in used:
        with contextlib.suppress(InputError):
            names[tag] = known[tag_indices(model.config, [tag], data.name)[tag]]
    unknown = [tag for tag in used if tag not in names and tag != "O"]
    if unknown and not names.keys() - {"O"}:
        raise InputError(f"{data.name} has the tags {unknown[:4]}, but the model {known!r:.200}.")
    if unknown:
        report(
            f"The model cannot give the tags {unknown[:4]} of {data.name}; they count as missed."
        )
    expected = [[names.get(tag, tag) for tag in tags] for _, tags in data]
    sentences = [words for words, _ in data]
    return _report(sentences, expected, model.tag_words(sentences, batch_size=batch_size), known)


def _report(
    sentences: Sequence[Sequence[str]],
    expected: list[list[str]],
    found: list[list[str]],
    order: Sequence[str],
) -> Report:
    """A class is a type of entity, and a sentence is as wrong as it has wrong entities."""
    true, said = ([set(entities(tags)) for tags in side] for side in (expected, found))
    mistakes = []
    for index, (words, *pair) in enumerate(zip(sentences, true, said, strict=True)):
        if wrong := pair[0] ^ pair[1]:
            a, b = ([f"{x}: {' '.join(words[i:j])}" for x, i, j in sorted(side)] for side in pair)
            mistakes.append(Mistake(index, " ".join(words), a, b, len(wrong)))
    placed = ([((n, *x), x[0]) for n, row in enumerate(side) for x in row] for side in (true, said))
    by_word = ([tag for tags in side for tag in as_iob2(tags)] for side in (expected, found))
    classes = by_class(next(placed), next(placed), ())
    confusion = confusion_of(next(by_word), next(by_word), order)
    return Report(metrics.tagging(expected, found), mistakes, classes, confusion)


def tag_indices(config: BertConfig, tags: Iterable[str], name: str) -> dict[str, int]:
    """A head that was trained on IOB1 may have no B- tag for a type."""
    known = {label.casefold() for label in config.labels}
    spelled = {
        tag: inside(tag) if tag.casefold() not in known and inside(tag).casefold() in known else tag
        for tag in dict.fromkeys(tags)
    }
    indices = label_indices(config, spelled.values(), name)
    return {tag: indices[spelling] for tag, spelling in spelled.items()}


def owners(tokens: Tokens, words: Sequence[str]) -> list[int]:
    """The word that each token belongs to, when the words are joined by spaces."""
    ends = [end - 1 for end in itertools.accumulate(len(word) + 1 for word in words)]
    return [min(bisect.bisect_right(ends, start), len(words) - 1) for start, _ in tokens.offsets]


def _probabilities(text: Windowed, logits: Sequence[np.ndarray]) -> np.ndarray:
    """(tokens, labels). A token's come from the window that it is deepest in."""
    merged, covered = np.zeros((len(text.tokens.ids), logits[0].shape[1])), 0
    for (part, row), found in zip(text.windows, logits, strict=True):
        own, middle = found[row.starts[0] :][: len(part)], (part.start + covered) // 2
        merged[middle : part.stop], covered = own[middle - part.start :], part.stop
    return softmax(merged)
