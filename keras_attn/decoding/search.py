"""Greedy search and sampling: one hypothesis for each row."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_attn.checks import Tensor, optional_positive_int
from keras_attn.decoding import loop
from keras_attn.decoding.loop import Ends, Progress, SearchResult, Step, Task
from keras_attn.functional.ranking import largest, likeliest, pick
from keras_attn.functional.scores import softmax

# choose(logits (rows, vocab), draws (rows,)) -> (log-probabilities, tokens), both (rows, 1)
Choose = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

_ALL = 2**30
_FEW = 64  # Up to this `top_k`, the vocabulary is not sorted.


def greedy_search(
    step: Step,
    state: Any,
    start_ids: Tensor,
    *,
    max_length: Tensor,
    end_id: Ends,
    limits: Tensor | None = None,
) -> SearchResult:
    """Takes the likeliest token at every step. Runs eagerly or inside a compiled function.

    Args:
        step: `step(tokens, index, state)` gets each row's last token, (batch,), and the number of
            the step from 0. It returns (batch, vocab) logits and the new state.
        state: Any nest of tensors whose first axis is the batch, such as a cache, or `()`.
        start_ids: (batch,) the tokens for the first step.
        max_length: The most tokens to generate.
        end_id: The token that ends a row, a list of them, or None to always generate `max_length`.
        limits: (batch,) a lower `max_length` for each row.

    >>> def count(tokens, index, state):
    ...     return ops.one_hot(tokens + 1, 5), state
    >>> found = ka.greedy_search(count, (), np.array([1]), max_length=4, end_id=4)
    >>> ops.convert_to_numpy(found.ids).tolist()
    [[2, 3, 4, 0]]
    """
    return extend(loop.task_for(step, state, start_ids, max_length, end_id, limits))[0]


def sample(
    step: Step,
    state: Any,
    start_ids: Tensor,
    *,
    max_length: Tensor,
    end_id: Ends,
    limits: Tensor | None = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | keras.random.SeedGenerator | None = None,
) -> SearchResult:
    """Draws each token at random.

    Args:
        step, state, start_ids, max_length, end_id, limits: As in `greedy_search`.
        temperature: Divides the logits.
        top_k: Then keep only this many of the likeliest tokens.
        top_p: Then keep only the fewest likeliest tokens whose probabilities add up to this.
        seed: Makes the draw repeatable. Scores are the model's own, before these three.

    >>> def coin(tokens, index, state):
    ...     return ops.zeros((1, 2)), state
    >>> tuple(ka.sample(coin, (), np.array([0]), max_length=6, end_id=None, seed=1).ids.shape)
    (1, 6)
    """
    choose = sampler(*read_sampling(temperature, top_k, top_p))
    task = loop.task_for(step, state, start_ids, max_length, end_id, limits)
    shape = (ops.shape(task.start_ids)[0], task.max_length)
    draws = keras.random.uniform(shape, dtype="float32", seed=seed)
    return extend(task, choose, draws)[0]


def read_sampling(
    temperature: float, top_k: int | None, top_p: float | None
) -> tuple[float, int, float]:
    """The arguments of `sampler`."""
    if not 0 < temperature < math.inf:
        raise ValueError(f"`temperature` must be above 0, not {temperature}; 0 is greedy search.")
    if top_p is not None and not 0 < top_p <= 1:
        raise ValueError(f"`top_p` must be above 0 and at most 1, not {top_p}.")
    return temperature, optional_positive_int("top_k", top_k) or _ALL, top_p or 1.0


def sampler(temperature: Tensor, top_k: Tensor, top_p: Tensor) -> Choose:
    """The numbers may be tensors. A `top_k` of 1 is greedy search."""

    def choose(logits: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, vocab_size = ops.log_softmax(logits), logits.shape[-1]

        def among(count: int) -> Tensor:
            best, tokens = largest(log_probs, min(count, vocab_size))
            ranks = ops.arange(min(count, vocab_size), dtype="float32")
            probs = softmax(ops.where(ranks < top_k, best / temperature, float("-inf")))
            is_needed = ops.logical_or(ops.cumsum(probs, axis=-1) - probs < top_p, top_p >= 1)
            return pick(tokens, _drawn(ops.where(is_needed, probs, 0.0), draws))

        def among_many() -> Tensor:
            return ops.cond(
                ops.logical_or(top_k < vocab_size, top_p < 1),
                lambda: among(vocab_size),
                lambda: _drawn(softmax(log_probs / temperature), draws),
            )

        tokens = ops.cond(ops.less_equal(top_k, _FEW), lambda: among(_FEW), among_many)
        tokens = ops.reshape(tokens, (-1, 1))
        return pick(log_probs, tokens), tokens

    return choose


def _drawn(probs: Tensor, draws: Tensor) -> Tensor:
    """The (rows, 1) columns that uniform `draws` fall into."""
    running = ops.cumsum(probs, axis=-1)
    # Rounding must neither pass the last token nor land on one of probability 0.
    target = ops.minimum(draws, 1 - 1e-6) * running[:, -1]
    reached = ops.logical_and(running > target[:, None], probs > 0)
    return ops.cast(ops.argmax(ops.cast(reached, "int32"), axis=-1), "int32")[:, None]


def extend(task: Task, choose: Choose | None = None, draws: Any = ()) -> tuple[SearchResult, Any]:
    """Greedy search, or `choose` with a column of the (batch, max_length) uniform `draws`."""
    slots = ops.arange(task.max_length)

    def advance(index: Tensor, now: Progress) -> Progress:
        (last, draws), found, active = now.live, now.found, ops.logical_not(now.done)
        logits, state = task.step(last, index, now.state, now.shared)
        logits = loop.checked_logits(logits, task.end_ids)
        logits = logits if task.adjust is None else task.adjust(logits, state)
        if choose is None:
            log_probs, tokens = likeliest(logits, 1)
        else:
            log_probs, tokens = choose(logits, ops.take(draws, index, axis=1))
        last = ops.reshape(tokens, ops.shape(last))
        written = ops.logical_and(active[:, None], ops.equal(slots, index))
        found = SearchResult(
            ids=ops.where(written, last[:, None], found.ids),
            lengths=found.lengths + ops.cast(active, "int32"),
            scores=found.scores + ops.where(active, log_probs[:, 0], 0.0),
            ended=ops.where(active, loop.is_end(last, task.end_ids), found.ended),
        )
        done = ops.logical_or(found.ended, index + 1 >= now.limits)
        return now._replace(done=done, state=state, live=(last, draws), found=found)

    found = loop.no_result(ops.shape(task.start_ids), task.max_length, 0.0)
    return loop.run(task, advance, (task.start_ids, draws), found)
