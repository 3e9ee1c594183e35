"""How a translator is trained: its data, optimizer and loss."""

import random
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

import keras_attn as ka
from zoo.data.batching import Example, TokenBatches, TokenStore, chunks
from zoo.data.parallel import ParallelText
from zoo.data.sentencepiece import PAD_ID, START_ID, SentencePieces
from zoo.errors import InputError, report
from zoo.model import RECIPE
from zoo.translator.config import TranslatorConfig


def compile_arguments(config: TranslatorConfig) -> dict[str, Any]:
    if config.optimizer == "muon":
        optimizer = keras.optimizers.Muon(
            config.learning_rate,
            adam_beta_2=0.98,
            epsilon=1e-9,
            weight_decay=None,
            adam_weight_decay=None,
            exclude_layers=["table"],
            name=RECIPE,
        )
    else:
        optimizer = keras.optimizers.Adam(
            config.learning_rate, beta_2=0.98, epsilon=1e-9, name=RECIPE
        )
    return {
        "optimizer": optimizer,
        "loss": ka.TokenCrossentropy(config.label_smoothing),
        "metrics": [ka.TokenAccuracy(), ka.Perplexity()],
    }


def parse_percentile(max_length: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)%", max_length.strip())
    if not found or not 0 < float(found[1]) <= 100:
        raise InputError(
            f"`max_length` must be a number of tokens, or a percentile like 99%: {max_length!r}."
        )
    return float(found[1])


def length_at(percentile: float, corpus: ParallelText, tokenizer: SentencePieces) -> int:
    """The lowest limit that keeps this share of the pairs."""
    pairs = (pair for pair in _encoded(corpus, tokenizer) if not _is_blank(pair))
    lengths = np.fromiter((max(map(len, pair)) for pair in pairs), np.int32)
    return int(np.percentile(lengths, percentile, method="inverted_cdf"))


def batches(
    corpus: ParallelText,
    tokenizer: SentencePieces,
    config: TranslatorConfig,
    shuffle: bool,
    fixed_shapes: bool,
) -> Any:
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
    return TokenBatches(
        store,
        _teacher_forcing,
        batch_tokens=config.batch_tokens,
        pad_id=PAD_ID,
        seed=random.getrandbits(32) if shuffle else None,
        fixed_shapes=fixed_shapes,
    ).for_fit()


def _teacher_forcing(source: np.ndarray, labels: np.ndarray) -> Any:
    """The decoder reads the labels one step late, after a start token."""
    shifted = np.pad(labels[:, :-1], ((0, 0), (1, 0)), constant_values=START_ID)
    return {"source_ids": source, "target_ids": shifted * (labels != PAD_ID)}, labels


def _encoded(corpus: ParallelText, tokenizer: SentencePieces) -> Iterator[Example]:
    for chunk in chunks(corpus, 4096):
        sources, targets = zip(*chunk, strict=True)
        yield from zip(tokenizer.encode(sources), tokenizer.encode(targets), strict=True)


def _is_blank(pair: Example) -> bool:
    return min(map(len, pair)) == 1
