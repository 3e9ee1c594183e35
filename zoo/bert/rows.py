"""From texts to a model's input rows, for inference and for training."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import keras_attn as ka
from zoo.data.batching import EMPTY, Example, TokenBatches, TokenStore, map_by_length
from zoo.data.labelled import Text
from zoo.data.subwords import Framed
from zoo.errors import positive_int, report
from zoo.texts import preview

if TYPE_CHECKING:
    from zoo.bert.model import Bert


def cut_to_fit(model: "Bert", texts: Sequence[Text]) -> list[Framed]:
    """One row for each text or pair. What is too long is cut, and reported."""
    tokenizer, limit = model.tokenizer, model.config.max_length
    groups = [(text,) if isinstance(text, str) else text for text in texts]
    tokens = iter(tokenizer.tokenize([part for group in groups for part in group]))
    rows, cut = [], []
    for group in groups:
        parts = [next(tokens).ids for _ in group]
        room = limit - tokenizer.frame_size(len(group))
        if sum(map(len, parts)) > room:
            cut.append(group[0])
            way = -1 if tokenizer.settings.get("truncation_side") == "left" else 1
            parts = [part[::way] for part in _shortened([part[::way] for part in parts], room)]
        rows.append(tokenizer.frame(*parts))
    if cut:
        report(
            f"{len(cut):,} of {len(rows):,} text(s) were cut to the model's limit of {limit} "
            f"tokens, first {preview(cut[0])}."
        )
    return rows


def run(
    model: "Bert", function: ka.InferenceFunction, rows: Sequence[Framed], batch_size: int
) -> list[np.ndarray]:
    """The function's result for each row. Any axis of length may have padding at its end."""
    config = model.config

    def run_batch(batch: list[Framed]) -> list[np.ndarray]:
        ids = function.pad([row.ids for row in batch], EMPTY, config.max_length)
        segments = function.pad([row.segments for row in batch], EMPTY, config.max_length)
        found = function(*inputs(model, ids, segments).values())[: len(batch)]
        if np.isnan(found).any():
            raise FloatingPointError("The model's output is not finite. Did its training diverge?")
        return list(found)

    size = positive_int("batch_size", batch_size)
    return map_by_length(run_batch, rows, size, lambda row: len(row.ids))


def inputs(model: "Bert", ids: np.ndarray, segments: np.ndarray) -> dict[str, np.ndarray]:
    """A model's input, from arrays that are padded with `EMPTY`."""
    config = model.config
    return {
        "token_ids": np.where(ids == EMPTY, config.pad_id, ids).astype("int32"),
        "padding_mask": ids != EMPTY,
        "segment_ids": segments.clip(0, max(0, config.num_segments - 1)).astype("int32"),
    }


def training_batches(
    model: "Bert",
    examples: Iterable[Example],
    fields: int,
    assemble: Callable[..., Any],
    layout: dict[str, Any],
    rows_each: int = 1,
) -> Any:
    config = model.config
    layout = {**layout, "batch_size": layout["batch_size"] or config.batch_size}
    return TokenBatches(
        TokenStore(examples, fields),
        assemble,
        batch_tokens=config.batch_tokens // rows_each,
        max_width=config.max_length,
        **layout,
    )


def _shortened(parts: list[list[int]], room: int) -> list[list[int]]:
    """The longer text of a pair gives way first."""
    if len(parts) == 1:
        return [parts[0][:room]]
    shorter = min(*map(len, parts), room // 2)
    first = room - shorter if len(parts[0]) > len(parts[1]) else shorter
    return [parts[0][:first], parts[1][: room - first]]
