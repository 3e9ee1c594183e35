"""Greedy search and sampling: one hypothesis for each row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_attn.backend import argmax
from keras_attn.checks import Tensor, optional_positive_int, positive_int
from keras_attn.functional.attention import softmax

# step(tokens (rows,), index (), state) -> (logits (rows, vocab), state)
Step = Callable[[Tensor, Tensor, Any], tuple[Tensor, Any]]


class SearchResult(NamedTuple):
    """What a search found, as tensors. Beam search adds an `n_best` axis after the batch.

    Attributes:
        ids: (batch, max_length) new tokens, the end token included, then zeros.
        lengths: (batch,) how many of them count.
        scores: (batch,) the sum of their log-probabilities, length-penalised in beam search.
        ended: (batch,) False where the length limit came before the end token.
    """

    ids: Tensor
    lengths: Tensor
    scores: Tensor
    ended: Tensor


def greedy_search(
    step: Step,
    state: Any,
    start_ids: Tensor,
    *,
    max_length: Tensor,
    end_id: int | None,
    limits: Tensor | None = None,
) -> SearchResult:
    """Takes the likeliest token at every step. Runs eagerly or inside a compiled function.

    Args:
        step: `step(tokens, index, state)` gets each row's last token, (batch,), and the number of
            the step from 0. It returns (batch, vocab) logits and the new state.
        state: Any nest of tensors whose first axis is the batch, such as a cache, or `()`.
        start_ids: (batch,) the tokens for the first step.
        max_length: The most tokens to generate.
        end_id: The token that ends a row, or None to always generate `max_length`.
        limits: (batch,) a lower `max_length` for each row.

    >>> def count(tokens, index, state):
    ...     return ops.one_hot(tokens + 1, 5), state
    >>> found = ka.greedy_search(count, (), np.array([1]), max_length=4, end_id=4)
    >>> ops.convert_to_numpy(found.ids).tolist()
    [[2, 3, 4, 0]]
    """

    def choose(logits: Tensor, index: Tensor) -> Tensor:
        return argmax(logits)

    return extend(step, state, start_ids, max_length, end_id, limits, choose)


def sample(
    step: Step,
    state: Any,
    start_ids: Tensor,
    *,
    max_length: Tensor,
    end_id: int | None,
    limits: Tensor | None = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | keras.random.SeedGenerator | None = None,
) -> SearchResult:
    """Draws each token at random. The first six arguments are those of `greedy_search`.

    Args:
        temperature: Divides the logits.
        top_k: Then keep only this many of the likeliest tokens.
        top_p: Then keep only the fewest likeliest tokens whose probabilities add up to this.
        seed: Makes the draw repeatable. Scores are the model's own, before these three.

    >>> def coin(tokens, index, state):
    ...     return ops.zeros((1, 2)), state
    >>> tuple(ka.sample(coin, (), np.array([0]), max_length=6, end_id=None, seed=1).ids.shape)
    (1, 6)
    """
    check_sampling(temperature, top_k, top_p)
    draws = keras.random.uniform((ops.shape(start_ids)[0], max_length), dtype="float32", seed=seed)
    choose = sampler(draws, temperature, top_k, top_p)
    return extend(step, state, start_ids, max_length, end_id, limits, choose)


def check_sampling(temperature: float, top_k: int | None, top_p: float | None) -> None:
    optional_positive_int("top_k", top_k)
    if not temperature > 0:
        raise ValueError(f"`temperature` must be above 0, not {temperature}; 0 is greedy search.")
    if top_p is not None and not 0 < top_p <= 1:
        raise ValueError(f"`top_p` must be above 0 and at most 1, not {top_p}.")


def sampler(
    draws: Tensor, temperature: Tensor, top_k: int | None, top_p: Tensor | None
) -> Callable[[Tensor, Tensor], Tensor]:
    """Chooses tokens by (batch, max_length) uniform `draws`, one column for each step."""

    def choose(logits: Tensor, index: Tensor) -> Tensor:
        vocab_size, tokens = logits.shape[-1], None
        if top_k is not None or top_p is not None:
            logits, tokens = ops.top_k(logits, min(top_k or vocab_size, vocab_size))
        chances = softmax(logits / temperature)
        if top_p is not None:
            chances = ops.where(ops.cumsum(chances, axis=-1) - chances < top_p, chances, 0.0)
        running = ops.cumsum(chances, axis=-1)
        # Rounding must neither pass the last token nor land on one that has no chance.
        target = ops.minimum(ops.take(draws, index, axis=1), 1 - 1e-6) * running[:, -1]
        reached = ops.logical_and(running > target[:, None], chances > 0)
        choice = ops.argmax(ops.cast(reached, "int32"), axis=-1)
        return choice if tokens is None else pick(tokens, choice[:, None])[:, 0]

    return choose


def extend(
    step: Step,
    state: Any,
    start_ids: Tensor,
    max_length: Tensor,
    end_id: int | None,
    limits: Tensor | None,
    choose: Callable[[Tensor, Tensor], Tensor],
) -> SearchResult:
    start_ids, limits = start_and_limits(start_ids, max_length, limits)
    batch, slots = ops.shape(start_ids)[0], ops.arange(max_length)

    def is_open(index: Tensor, found: SearchResult) -> Tensor:
        return ops.logical_and(ops.logical_not(found.ended), index < limits)

    def body(index: Tensor, last: Tensor, state: Any, found: SearchResult) -> tuple[Any, ...]:
        logits, state = step(last, index, state)
        log_probs = log_probabilities(logits, end_id)
        tokens = ops.cast(choose(log_probs, index), "int32")
        active = is_open(index, found)
        written = ops.logical_and(active[:, None], ops.equal(slots, index))
        found = SearchResult(
            ids=ops.where(written, tokens[:, None], found.ids),
            lengths=found.lengths + ops.cast(active, "int32"),
            scores=found.scores + ops.where(active, pick(log_probs, tokens[:, None])[:, 0], 0.0),
            ended=ops.where(active, is_end(tokens, end_id), found.ended),
        )
        return index + 1, ops.reshape(tokens, ops.shape(last)), state, found

    def keep_going(index: Tensor, last: Tensor, state: Any, found: SearchResult) -> Tensor:
        return ops.any(is_open(index, found))

    start = (ops.zeros((), "int32"), start_ids, state, no_result((batch,), max_length, 0.0))
    return SearchResult(*ops.while_loop(keep_going, body, start)[-1])


def no_result(shape: tuple[Tensor, ...], max_length: Tensor, score: float) -> SearchResult:
    return SearchResult(
        ids=ops.zeros((*shape, max_length), "int32"),
        lengths=ops.zeros(shape, "int32"),
        scores=ops.zeros(shape, "float32") + score,
        ended=ops.zeros(shape, "bool"),
    )


def start_and_limits(
    start_ids: Tensor, max_length: Tensor, limits: Tensor | None
) -> tuple[Tensor, Tensor]:
    if not ops.is_tensor(max_length):
        max_length = positive_int("max_length", max_length)
    start_ids = ops.cast(ops.convert_to_tensor(start_ids), "int32")
    if len(start_ids.shape) != 1:
        raise ValueError(f"`start_ids` must have shape (batch,), not {tuple(start_ids.shape)}.")
    longest = ops.zeros_like(start_ids) + max_length
    return start_ids, longest if limits is None else ops.minimum(ops.cast(limits, "int32"), longest)


def log_probabilities(logits: Tensor, end_id: int | None) -> Tensor:
    if len(logits.shape) != 2:
        raise ValueError(f"`step` must return (rows, vocab) logits, not {tuple(logits.shape)}.")
    if end_id is not None and not 0 <= end_id < logits.shape[1]:
        raise ValueError(f"`end_id={end_id}` is not among the {logits.shape[1]} tokens.")
    return ops.log_softmax(ops.cast(logits, "float32"))


def is_end(tokens: Tensor, end_id: int | None) -> Tensor:
    return ops.equal(tokens, -1 if end_id is None else end_id)


def pick(x: Tensor, indices: Tensor) -> Tensor:
    """Takes the (batch, k) `indices` from each row of (batch, n, ...), giving (batch, k, ...)."""
    batch, count, *rest = ops.shape(x)
    flat = ops.reshape(x, (batch * count, *rest))
    return ops.take(flat, ops.cast(indices, "int32") + ops.arange(batch)[:, None] * count, axis=0)
