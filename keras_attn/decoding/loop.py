"""The loop that every search runs in."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_attn.backend.guards import guard_whole
from keras_attn.backend.kernels import take_rows
from keras_attn.checks import Tensor, positive_int, token_id

# step(tokens (rows,), index (), state) -> (logits (rows, vocab), state)
Step = Callable[[Tensor, Tensor, Any], tuple[Tensor, Any]]
Ends = int | Sequence[int] | None


class SearchResult(NamedTuple):
    """What a search found, as tensors. Beam search adds an `n_best` axis after the batch.

    Attributes:
        ids: (batch, max_length) new tokens, the end token included, then zeros.
        lengths: (batch,) how many of them count.
        scores: (batch,) the sum of their log-probabilities, length-penalised in beam search.
        ended: (batch,) False where the length limit came before the end token.

    >>> def count(tokens, index, state):
    ...     return ops.one_hot(tokens + 1, 5), state
    >>> found = ka.greedy_search(count, (), np.array([1]), max_length=4, end_id=4)
    >>> int(found.lengths[0]), bool(found.ended[0])
    (3, True)
    """

    ids: Tensor
    lengths: Tensor
    scores: Tensor
    ended: Tensor


class Task(NamedTuple):
    """What a search is asked to do. Its `step` also gets `shared`, which beams do not repeat."""

    step: Callable[[Tensor, Tensor, Any, Any], tuple[Tensor, Any]]
    state: Any
    shared: Any
    start_ids: Tensor
    max_length: Tensor
    end_ids: tuple[int, ...]
    limits: Tensor
    drops_finished: bool = False  # The batch shrinks as inputs finish: not for XLA.
    adjust: Callable[[Tensor, Any], Tensor] | None = None  # Of the logits, given the new state.


class Progress(NamedTuple):
    """Nests whose first axes are the batch."""

    done: Tensor
    limits: Tensor
    shared: Any
    state: Any  # The step's, with a row for each beam.
    live: Any  # The search's own, such as the last tokens.
    found: SearchResult


def task_for(
    step: Step,
    state: Any,
    start_ids: Tensor,
    max_length: Tensor,
    end_id: Ends,
    limits: Tensor | None,
) -> Task:
    """Checks the arguments of a public search."""
    if not ops.is_tensor(max_length):
        max_length = positive_int("max_length", max_length)
    # Outside the loop, which JAX always compiles, the guard can still raise.
    zero = ops.zeros((), "float32")
    zero_or_nan = guard_whole(zero, "start_ids", start_ids)
    start_ids = ops.cast(ops.convert_to_tensor(start_ids), "int32")
    if len(start_ids.shape) != 1:
        raise ValueError(f"`start_ids` must have shape (batch,), not {tuple(start_ids.shape)}.")
    longest = ops.zeros_like(start_ids) + max_length
    limits = longest if limits is None else ops.minimum(ops.cast(limits, "int32"), longest)

    def checked_step(tokens: Tensor, index: Tensor, state: Any, _: Any) -> tuple[Tensor, Any]:
        logits, state = step(tokens, index, state)
        if zero_or_nan is not zero:  # Only traced floats are still in doubt.
            logits = ops.cast(logits, "float32") + zero_or_nan
        return logits, state

    return Task(checked_step, state, (), start_ids, max_length, read_ends(end_id), limits)


def read_ends(end_id: Ends) -> tuple[int, ...]:
    given: Any = () if end_id is None else end_id if np.ndim(end_id) else [end_id]
    return tuple(token_id("end_id", token) for token in given)


def run(
    task: Task, advance: Callable[[Tensor, Progress], Progress], live: Any, found: SearchResult
) -> tuple[SearchResult, Any]:
    """Calls `advance(index, progress)` until every input is done. Also returns the last state."""

    def until(are_done: Callable[[Tensor], Tensor], index: Tensor, progress: Progress) -> Any:
        return ops.while_loop(
            lambda index, progress: ops.logical_not(are_done(progress.done)),
            lambda index, progress: (index + 1, advance(index, progress)),
            (index, progress),
        )

    def until_one_leaves(index: Tensor, progress: Progress, present: Tensor, found: Any) -> Any:
        """`progress` has rows for the inputs that are still `present`, and `found` for all."""
        index, progress = until(ops.any, index, progress)
        rows = ops.maximum(ops.cumsum(ops.cast(present, "int32")) - 1, 0)
        found = _where(present, rows_of(progress.found, rows), found)
        unfinished = ops.logical_not(progress.done)
        present = ops.logical_and(present, take_rows(unfinished, rows))
        return index, _only(unfinished, progress), present, found

    index = ops.zeros((), "int32")
    progress = Progress(task.limits < 1, task.limits, task.shared, task.state, live, found)
    if not task.drops_finished:
        _, progress = until(ops.all, index, progress)
        return SearchResult(*progress.found), progress.state
    _, progress, _, found = ops.while_loop(
        lambda index, progress, present, found: ops.any(present),
        until_one_leaves,
        (index, progress, ops.ones_like(task.limits, "bool"), found),
    )
    return SearchResult(*found), progress.state


def no_result(shape: tuple[Tensor, ...], max_length: Tensor, score: float) -> SearchResult:
    return SearchResult(
        ids=ops.zeros((*shape, max_length), "int32"),
        lengths=ops.zeros(shape, "int32"),
        scores=ops.zeros(shape, "float32") + score,
        ended=ops.zeros(shape, "bool"),
    )


def checked_logits(logits: Tensor, end_ids: tuple[int, ...]) -> Tensor:
    if len(logits.shape) != 2:
        raise ValueError(f"`step` must return (rows, vocab) logits, not {tuple(logits.shape)}.")
    for end_id in end_ids:
        if not 0 <= end_id < logits.shape[1]:
            raise ValueError(f"`end_id={end_id}` is not among the {logits.shape[1]} tokens.")
    return ops.cast(logits, "float32")


def is_end(tokens: Tensor, end_ids: tuple[int, ...]) -> Tensor:
    return functools.reduce(ops.logical_or, [ops.equal(tokens, end) for end in end_ids or (-1,)])


def rows_of(nest: Any, rows: Tensor) -> Any:
    return keras.tree.map_structure(lambda x: take_rows(x, rows), nest)


def _where(rows: Tensor, new: SearchResult, old: SearchResult) -> SearchResult:
    """The fields of `new` in the rows of the (batch,) mask, and those of `old` in the others."""

    def choose(new: Tensor, old: Tensor) -> Tensor:
        return ops.where(ops.reshape(rows, (-1, *[1] * (len(old.shape) - 1))), new, old)

    return SearchResult(*map(choose, new, old))


def _only(wanted: Tensor, progress: Progress) -> Progress:
    """The rows of the inputs that the (batch,) mask wants."""
    kept = ops.cast(ops.nonzero(wanted)[0], "int32")
    beams = ops.shape(keras.tree.flatten(progress.state)[0])[0] // ops.shape(wanted)[0]
    state = rows_of(progress.state, ops.reshape(kept[:, None] * beams + ops.arange(beams), (-1,)))
    return Progress(*rows_of(progress._replace(state=()), kept))._replace(state=state)
