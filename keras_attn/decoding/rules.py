"""Rules on the logits, which depend on what a row holds so far."""

import math
import numbers
from collections.abc import Callable
from typing import NamedTuple, TypedDict

from keras import ops

from keras_attn.backend.kernels import sum_rows
from keras_attn.checks import Tensor

NEVER = float("-inf")


class History(NamedTuple):
    """What a `Generator`'s rule knows of each row, or of each beam.

    Attributes:
        tokens: (rows, length) the prompt and then the new tokens, so that `tokens[:, -1]` is the
            latest. At least one -1 fills up the left.
        count: (rows,) how many of them are new.
        remaining: (rows,) how many may still follow, the one being chosen included.

    >>> def never_twice(logits, history):
    ...     is_latest = ops.arange(logits.shape[1]) == history.tokens[:, -1:]
    ...     return ops.where(is_latest, float("-inf"), logits)
    >>> generator = ka.Generator(embed, decoder, end_id=2, rule=never_twice)  # doctest: +SKIP
    """

    tokens: Tensor
    count: Tensor
    remaining: Tensor


Rule = Callable[[Tensor, History], Tensor]


class Rules(TypedDict, total=False):
    """The keyword arguments that every search of a `Generator` takes."""

    min_length: int
    repetition_penalty: float
    no_repeat_ngram_size: int


NO_RULES = (0, 1.0, 0)


def read_rules(
    *,
    min_length: int = 0,
    repetition_penalty: float = 1.0,
    no_repeat_ngram_size: int = 0,
    **unknown: object,
) -> tuple[int, float, int]:
    for name in unknown:
        raise TypeError(
            f"This search takes no `{name}`. Its rules are {', '.join(Rules.__annotations__)}."
        )
    for name, value in {
        "min_length": min_length,
        "no_repeat_ngram_size": no_repeat_ngram_size,
    }.items():
        if not isinstance(value, numbers.Integral) or value < 0:
            raise ValueError(f"`{name}` must be an integer from 0 up, not {value!r}.")
    if not 0 < repetition_penalty < math.inf:
        raise ValueError(f"`repetition_penalty` must be above 0, not {repetition_penalty}.")
    return min_length, repetition_penalty, no_repeat_ngram_size


def extended(history: History, latest: Tensor) -> History:
    tokens = ops.concatenate([history.tokens[:, 1:], latest[:, None]], axis=1)
    return History(
        ops.reshape(tokens, ops.shape(history.tokens)), history.count + 1, history.remaining - 1
    )


def apply_rules(
    logits: Tensor, history: History, rules: Tensor, end_ids: tuple[int, ...]
) -> Tensor:
    """`rules` holds the numbers of `read_rules`, as a tensor, so that they may change freely."""
    min_length, penalty, size = ops.cast(rules[0], "int32"), rules[1], ops.cast(rules[2], "int32")
    tokens, vocab_size = history.tokens, logits.shape[1]

    def penalised(x: Tensor) -> Tensor:
        lowered = ops.where(x < 0, x * penalty, x / penalty)
        return ops.where(_among(tokens, tokens >= 0, vocab_size), lowered, x)

    def without_repeats(x: Tensor) -> Tensor:
        return ops.where(_among(tokens, _would_repeat(tokens, size), vocab_size), NEVER, x)

    def without_end(x: Tensor) -> Tensor:
        is_end = ops.any(ops.equal(ops.arange(vocab_size)[:, None], end_ids or (-1,)), axis=1)
        return ops.where(ops.logical_and(is_end, (history.count < min_length)[:, None]), NEVER, x)

    logits = _if(ops.not_equal(penalty, 1), penalised, logits)
    logits = _if(size > 0, without_repeats, logits)
    return _if(ops.any(history.count < min_length), without_end, logits)


def _if(wanted: Tensor, change: Callable[[Tensor], Tensor], logits: Tensor) -> Tensor:
    return ops.reshape(ops.cond(wanted, lambda: change(logits), lambda: logits), ops.shape(logits))


def _would_repeat(tokens: Tensor, size: Tensor) -> Tensor:
    """Which of the tokens came after the `size - 1` that the row now ends in."""
    length = ops.shape(tokens)[1]

    def also_matches(back: Tensor, matches: Tensor) -> Tensor:
        before = ops.take(tokens, ops.maximum(ops.arange(length) - back, 0), axis=1)
        end = ops.take(tokens, ops.reshape(ops.maximum(length - back, 0), (1,)), axis=1)
        return ops.reshape(ops.logical_and(matches, ops.equal(before, end)), ops.shape(matches))

    return ops.fori_loop(1, size, also_matches, tokens >= 0)


def _among(tokens: Tensor, chosen: Tensor, vocab_size: int) -> Tensor:
    """(rows, vocab_size), True for the `chosen` ones of each row's tokens."""
    rows = ops.shape(tokens)[0]
    places = ops.maximum(tokens, 0) + ops.arange(rows)[:, None] * vocab_size
    ones = ops.reshape(ops.cast(chosen, "float32"), (-1,))
    counts = sum_rows(ones, ops.reshape(places, (-1,)), rows * vocab_size)
    return ops.reshape(counts, (rows, vocab_size)) > 0
