"""Filling in a masked word."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import overload

import numpy as np

from zoo.configs.bert import BertConfig
from zoo.errors import InputError, positive_int, report
from zoo.processors.grouping import chunks
from zoo.processors.subwords import Framed, Subwords
from zoo.processors.texts import as_texts, preview
from zoo.tasks.engines import TextEngine
from zoo.tasks.steps import softmax


@dataclasses.dataclass(frozen=True)
class Filler:
    """A token that could stand at the mask: its `text`, its probability `score`, and `token_id`.

    >>> zoo.load("google-bert/bert-base-uncased").fill("Paris is the [MASK] of France.")[0].token_id
    3007
    """

    text: str
    score: float
    token_id: int


class MaskFiller(TextEngine):
    @overload
    def fill(self, texts: str, *, top_k: int = 5, batch_size: int = 32) -> list[Filler]: ...
    @overload
    def fill(
        self, texts: Iterable[str], *, top_k: int = 5, batch_size: int = 32
    ) -> list[list[Filler]]: ...
    def fill(
        self, texts: str | Iterable[str], *, top_k: int = 5, batch_size: int = 32
    ) -> list[Filler] | list[list[Filler]]:
        """For each text with one [MASK], its `top_k` likeliest `Filler`s, best first.

        Args:
            texts: A list gives a list of results.
            top_k: How many tokens to give.
            batch_size: How many to compute at once.

        >>> zoo.load("google-bert/bert-base-uncased").fill("Paris is the [MASK] of France.")[0].text
        'capital'
        """
        self._require("fill")
        top_k = positive_int("top_k", top_k)
        rows = prepare(self.config, self.tokenizer, as_texts("texts", texts))
        # Each row of logits is as large as the vocabulary, so only so many are held at once.
        results = [
            finish(self.tokenizer, logits, top_k)
            for some in chunks(rows, 16 * positive_int("batch_size", batch_size))
            for logits in self._run("logits", some, batch_size)
        ]
        return results[0] if isinstance(texts, str) else results


def prepare(config: BertConfig, tokenizer: Subwords, texts: Sequence[str]) -> list[Framed]:
    mask, room = mask_id(tokenizer), config.max_length - tokenizer.frame_size(1)
    spelled = [text.replace("[MASK]", str(tokenizer.mask_token)) for text in texts]
    rows, cut = [], []
    for tokens in tokenizer.tokenize(spelled):
        if (count := tokens.ids.count(mask)) != 1:
            raise InputError(f"{preview(tokens.text)} needs one [MASK], but has {count}.")
        start = max(0, min(tokens.ids.index(mask) - room // 2, len(tokens.ids) - room))
        rows.append(tokenizer.frame(tokens.ids[start : start + room]))
        if len(tokens.ids) > room:
            cut.append(tokens.text)
    if cut:
        report(
            f"{len(cut):,} text(s) were cut to the {room} tokens around the mask, first "
            f"{preview(cut[0])}."
        )
    return rows


def finish(tokenizer: Subwords, logits: np.ndarray, top_k: int) -> list[Filler]:
    probabilities = softmax(logits)
    best = np.argsort(-probabilities[: len(tokenizer)], kind="stable")[:top_k].tolist()
    return [Filler(tokenizer.piece(index), float(probabilities[index]), index) for index in best]


def mask_id(tokenizer: Subwords) -> int:
    if tokenizer.mask_id is None:
        raise InputError("This model's tokenizer has no mask token.")
    return tokenizer.mask_id
