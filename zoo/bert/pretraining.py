"""Masked words and next sentences: pretraining, and filling in a mask."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import keras_attn as ka
from zoo import metrics
from zoo.bert import rows
from zoo.bert.results import Filler
from zoo.data.batching import EMPTY, Example, chunks
from zoo.data.documents import Documents
from zoo.data.splitting import sentences
from zoo.errors import InputError, report
from zoo.labels import softmax
from zoo.texts import preview

if TYPE_CHECKING:
    from zoo.bert.model import Bert

_MASKED_SHARE = 0.15
_IS_NEXT, _IS_RANDOM = 0, 1  # As in BERT's checkpoints.


def fill(model: "Bert", texts: Sequence[str], top_k: int, batch_size: int) -> list[list[Filler]]:
    tokenizer, mask_id = model.tokenizer, _mask_id(model)
    room, framed, cut = model.config.max_length - tokenizer.frame_size(1), [], []
    for tokens in tokenizer.tokenize(
        [text.replace("[MASK]", tokenizer.mask_token) for text in texts]
    ):
        if (count := tokens.ids.count(mask_id)) != 1:
            raise InputError(f"{preview(tokens.text)} needs one [MASK], but has {count}.")
        start = max(0, min(tokens.ids.index(mask_id) - room // 2, len(tokens.ids) - room))
        framed.append(tokenizer.frame(tokens.ids[start : start + room]))
        if len(tokens.ids) > room:
            cut.append(tokens.text)
    if cut:
        report(
            f"{len(cut):,} text(s) were cut to the {room} tokens around the mask, first "
            f"{preview(cut[0])}."
        )
    results = []
    # Each row of logits is as large as the vocabulary, so only so many are held at once.
    for some in chunks(framed, 16 * batch_size):
        for chances in map(softmax, rows.run(model, model._predict, some, batch_size)):
            best = np.argsort(-chances[: len(tokenizer)], kind="stable")[:top_k].tolist()
            results.append([Filler(tokenizer.piece(i), float(chances[i]), i) for i in best])
    return results


def score(model: "Bert", data: Documents, batch_size: int) -> metrics.Scores:
    """The masked-word loss in nats, and accuracies. The masks are the same on every call."""
    names: list[str] = []

    def outputs(*arrays: Any) -> Any:
        return model(dict(zip(names, arrays, strict=True)))

    predict = ka.InferenceFunction(outputs, [model])
    perplexity = ka.Perplexity(EMPTY)
    accuracies = {name: ka.TokenAccuracy(EMPTY) for name in ("word", "next")}
    for x, y in model.batches(data, shuffle=False, batch_size=batch_size):
        names[:] = x
        found = predict(*x.values())
        perplexity.update_state(y["word"], found["word"])
        for name in y:
            accuracies[name].update_state(y[name], found[name])
    return {
        "word_loss": math.log(float(perplexity.result())),
        **{f"{name}_accuracy": 100 * float(accuracies[name].result()) for name in y},
    }


def batches(model: "Bert", data: Documents, layout: dict[str, Any]) -> Any:
    tokenizer, config, mask_id = model.tokenizer, model.config, _mask_id(model)
    room = config.max_length - tokenizer.frame_size(2 if config.next_sentence else 1)
    ordinary = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.special_ids)

    def assemble(chance: np.random.Generator, notes: np.ndarray, passages: np.ndarray) -> Any:
        texts = [passage[passage != EMPTY].tolist() for passage in passages if passage[0] != EMPTY]
        follows = np.full(len(passages), EMPTY, "int32")
        parts: list[Sequence[list[int]]] = [[text] for text in texts]
        if config.next_sentence:
            parts, follows[: len(texts)] = _pairs(chance, texts, notes, room)
        framed = [tokenizer.frame(*row) for row in parts]
        width = config.max_length if layout["fixed_shapes"] else max(len(r.ids) for r in framed)
        ids, segments = np.full((2, len(passages), width), EMPTY, "int32")
        for index, row in enumerate(framed):
            ids[index, : len(row.ids)], segments[index, : len(row.ids)] = row.ids, row.segments
        positions, words = _mask(chance, ids, ordinary, mask_id)
        x = {**rows.inputs(model, ids, segments), "masked_positions": positions}
        return x, {"word": words, "next": follows} if config.next_sentence else {"word": words}

    return rows.training_batches(model, _passages(model, data, room), 2, assemble, layout)


def _passages(model: "Bert", data: Documents, room: int) -> Iterator[Example]:
    """((document, where to split), ids): a document's sentences in order, as many as fit."""
    chance = random.Random(0)

    def passage(document: int, parts: list[list[int]]) -> Example:
        borders = list(itertools.accumulate(map(len, parts)))
        split = chance.choice(borders[:-1]) if len(parts) > 1 else (borders[0] + 1) // 2
        return (document, split), [token for part in parts for token in part]

    runs = itertools.groupby(data, key=lambda line: bool(line.strip()))
    for document, lines in enumerate(lines for has_text, lines in runs if has_text):
        parts: list[list[int]] = []
        for some in chunks((sentence for line in lines for sentence in sentences(line)), 1024):
            for part in (p for t in model.tokenizer.tokenize(some) for p in chunks(t.ids, room)):
                if sum(map(len, parts)) + len(part) > room:
                    yield passage(document, parts)
                    parts = []
                parts.append(part)
        if parts:
            yield passage(document, parts)


def _pairs(
    chance: np.random.Generator, texts: list[list[int]], notes: np.ndarray, room: int
) -> tuple[list[Sequence[list[int]]], list[int]]:
    """Splits each text in two. Half get the second part of another, from another document."""
    documents, splits = notes[: len(texts), 0], notes[: len(texts), 1]
    pairs: list[Sequence[list[int]]] = []
    labels = []
    for index, text in enumerate(texts):
        others = np.flatnonzero(documents != documents[index])
        others = others if others.size else np.delete(np.arange(len(texts)), index)
        donor = chance.choice(others) if others.size and chance.random() < 0.5 else index
        first = text[: splits[index]]
        pairs.append((first, texts[donor][splits[donor] :][: room - len(first)]))
        labels.append(_IS_NEXT if donor == index else _IS_RANDOM)
    return pairs, labels


def _mask(
    chance: np.random.Generator, ids: np.ndarray, ordinary: np.ndarray, mask_id: int
) -> tuple[np.ndarray, np.ndarray]:
    """Chooses 15% of each row, and changes `ids`: 80% to the mask, 10% to a random token."""
    slots = math.ceil(_MASKED_SHARE * ids.shape[1])
    places, kinds, others = chance.spawn(3)  # Rows of padding then change no other row's draws.
    eligible = np.isin(ids, ordinary)
    positions = np.argsort(np.where(eligible, places.random(ids.shape), 2), axis=1)[:, :slots]
    counts = eligible.sum(axis=1, keepdims=True)
    used = np.arange(slots) < np.minimum(counts, np.maximum(1, np.round(_MASKED_SHARE * counts)))
    words, draw = np.take_along_axis(ids, positions, axis=1), kinds.random(positions.shape)
    shown = np.select(
        [draw < 0.8, draw < 0.9], [mask_id, others.choice(ordinary, draw.shape)], words
    )
    np.put_along_axis(ids, positions, np.where(used, shown, words), axis=1)
    return positions.astype("int32"), np.where(used, words, EMPTY).astype("int32")


def _mask_id(model: "Bert") -> int:
    if model.tokenizer.mask_id is None:
        raise InputError("This model's tokenizer has no mask token.")
    return int(model.tokenizer.mask_id)
