"""How a translator is trained: its data, optimizer and loss."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

import keras_attn as ka
from zoo.config import recipe_optimizer
from zoo.data.batching import EMPTY, Example, TokenBatches, TokenStore, chunks
from zoo.data.parallel import ParallelText
from zoo.data.sentencepiece import END_ID, PAD_ID
from zoo.errors import InputError, report
from zoo.translator.config import TranslatorConfig


def compile_arguments(config: TranslatorConfig, compute_dtype: str) -> dict[str, Any]:
    return {
        "optimizer": recipe_optimizer(config, compute_dtype, beta_2=0.98, epsilon=1e-9),
        "loss": ka.TokenCrossentropy(config.label_smoothing, config.pad_id),
        "metrics": [ka.TokenAccuracy(config.pad_id), ka.Perplexity(config.pad_id)],
    }


def check_token_ids(config: TranslatorConfig, pieces: int) -> None:
    """Against a learned vocabulary, which has its own padding and end tokens."""
    if (config.pad_id, config.end_id) != (PAD_ID, END_ID):
        raise InputError(
            f"A learned vocabulary has `pad_id` {PAD_ID} and `end_id` {END_ID}. Leave them out."
        )
    if max(config.start_id, *config.banned_ids, 0) >= pieces:
        raise InputError(f"`start_id` and `banned_ids` must be below the {pieces} learned pieces.")


def parse_percentile(max_length: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)%", max_length.strip())
    if not found or not 0 < float(found[1]) <= 100:
        raise InputError(
            f"`max_length` must be a number of tokens, or a percentile like 99%: {max_length!r}."
        )
    return float(found[1])


def length_at(percentile: float, corpus: ParallelText, tokenizer: Any) -> int:
    """The lowest limit that keeps this share of the pairs."""
    pairs = (pair for pair in _encoded(corpus, tokenizer) if not _is_blank(pair))
    lengths = np.fromiter((max(map(len, pair)) for pair in pairs), np.int32)
    return int(np.percentile(lengths, percentile, method="inverted_cdf"))


def batches(
    corpus: ParallelText,
    tokenizer: Any,
    config: TranslatorConfig,
    word_dropout: float,
    **layout: Any,
) -> TokenBatches:
    too_long = f"over the length limit of {config.max_length} tokens"
    skipped: Counter[str] = Counter()

    def usable() -> Iterator[Example]:
        for pair in _encoded(corpus, tokenizer):
            if _is_blank(pair):
                skipped["with a blank side"] += 1
            elif max(map(len, pair)) > config.max_length:
                skipped[too_long] += 1
            else:
                yield pair

    store = TokenStore(usable(), fields=2)
    if not len(store):
        raise InputError(f"Every pair of {corpus.name} is blank or {too_long}. Raise `max_length`.")
    if skipped:
        reasons = " and ".join(f"{count:,} {reason}" for reason, count in skipped.items())
        report(f"Of the {len(corpus):,} pairs of {corpus.name}, left out {reasons}.")
    assemble = functools.partial(_teacher_forcing, config, word_dropout)
    return TokenBatches(store, assemble, batch_tokens=config.batch_tokens, **layout)


def _teacher_forcing(
    config: TranslatorConfig,
    word_dropout: float,
    chance: np.random.Generator,
    source: np.ndarray,
    target: np.ndarray,
) -> Any:
    """The decoder reads the labels one step late, after a start token."""
    shifted = np.pad(target[:, :-1], ((0, 0), (1, 0)), constant_values=config.start_id)
    for read in (source, shifted) if word_dropout else ():
        is_word = (read != EMPTY) & (read != config.end_id) & (target[:, :1] != EMPTY)
        is_hidden = chance.random(is_word.sum()) < word_dropout
        read[is_word] = np.where(is_hidden, config.start_id, read[is_word])
    source, shifted, labels = (
        np.where(x == EMPTY, config.pad_id, x) for x in (source, shifted, target)
    )
    return {"source_ids": source, "target_ids": shifted}, labels


def _encoded(corpus: ParallelText, tokenizer: Any) -> Iterator[Example]:
    for chunk in chunks(corpus, 4096):
        sources, targets = zip(*chunk, strict=True)
        yield from zip(tokenizer.encode(sources), tokenizer.encode_targets(targets), strict=True)


def _is_blank(pair: Example) -> bool:
    return min(map(len, pair)) == 1
