"""Beam search, with finished hypotheses kept apart from live ones."""

import numbers
from typing import Any, NamedTuple

from keras import ops

from keras_attn.checks import Tensor, positive_int
from keras_attn.decoding import loop
from keras_attn.decoding.loop import Ends, Progress, SearchResult, Step, Task
from keras_attn.functional.ranking import largest, likeliest, pick

_NEVER = float("-inf")


class Shape(NamedTuple):
    """The settings of a beam search that decide its program."""

    size: int
    n_best: int
    length_offset: int
    early_stopping: bool


class _Beams(NamedTuple):
    last: Tensor  # (batch, beams)
    ids: Tensor  # (batch, beams, max_length)
    log_probs: Tensor  # (batch, beams), best first


def beam_search(
    step: Step,
    state: Any,
    start_ids: Tensor,
    *,
    max_length: Tensor,
    end_id: Ends,
    limits: Tensor | None = None,
    beam_size: int = 4,
    length_penalty: Tensor = 1.0,
    length_offset: int = 0,
    n_best: int = 1,
    early_stopping: bool = False,
) -> SearchResult:
    """Follows the `beam_size` likeliest prefixes.

    `step` gets batch * beam_size rows, each input's beams side by side. `state` is repeated and
    reordered to match; what a sentence's beams share is better kept outside it.

    A hypothesis finishes when its end token ranks within the beam. A row stops when no live
    prefix can enter the n best, or when `beam_size` have finished and the n best of them beat the
    best prefix as it stands. A beam of 1 is therefore greedy search.

    Args:
        step, state, start_ids, max_length, end_id, limits: As in `greedy_search`.
        beam_size: How many prefixes stay alive.
        length_penalty: A score is the log-probability over length ** length_penalty, the end
            token counted. Higher favours longer output.
        length_offset: The length counts as (length_offset + length) / (length_offset + 1). Wu et
            al. 2016, and the Transformer after them, have 5.
        n_best: How many hypotheses to return, best first. If fewer exist, the rest score -inf.
        early_stopping: Stop as soon as `beam_size` have finished.

    >>> def count(tokens, index, state):
    ...     return 9 * ops.one_hot(tokens + 1, 6), state
    >>> found = ka.beam_search(count, (), np.array([1]), max_length=3, end_id=3, n_best=2)
    >>> tuple(found.ids.shape), ops.convert_to_numpy(found.ids)[0, 0].tolist()
    ((1, 2, 3), [2, 3, 0])
    """
    task = loop.task_for(step, state, start_ids, max_length, end_id, limits)
    shape = read_beams(beam_size, n_best, length_offset, early_stopping)
    return follow_beams(task, length_penalty, shape)


def follow_beams(task: Task, length_penalty: Tensor, shape: Shape) -> SearchResult:
    size, n_best, offset, early_stopping = shape
    slots = ops.arange(task.max_length)
    # All beams start alike. Where the rows may change, the first step computes only one of them.
    first_beams = 1 if task.drops_finished else size

    def penalised(log_probs: Tensor, length: Tensor) -> Tensor:
        counted = (ops.cast(length, "float32") + offset) / (offset + 1)
        return log_probs / ops.power(counted, length_penalty)

    def advance(index: Tensor, now: Progress) -> Progress:
        done, limits, shared, state, live, found = now
        beams = ops.where(index > 0, size, first_beams) if first_beams < size else size
        last = ops.reshape(live.last[:, :beams], (-1,))
        logits, state = task.step(last, index, state, shared)
        logits = loop.checked_logits(logits, task.end_ids)
        log_probs, parents, tokens = _candidates(task, logits, state, live.log_probs)
        ids = ops.where(ops.equal(slots, index), tokens[:, :, None], pick(live.ids, parents))
        ended, length = loop.is_end(tokens, task.end_ids), index + 1

        finishes = ops.logical_or(ended[:, :size], (length >= limits)[:, None])
        finishes = ops.logical_and(finishes, ops.logical_not(done)[:, None])
        new = SearchResult(
            ids=ids[:, :size],
            lengths=ops.zeros_like(found.lengths) + length,
            scores=ops.where(finishes, penalised(log_probs[:, :size], length), _NEVER),
            ended=ended[:, :size],
        )
        found = _best_of(found, new)

        log_probs, kept = ops.top_k(ops.where(ended, _NEVER, log_probs), size)
        first_row = ops.arange(ops.shape(done)[0])[:, None] * beams
        rows = ops.reshape(first_row + pick(parents, kept) % beams, (-1,))
        live = _Beams(pick(tokens, kept), pick(ids, kept), log_probs)

        as_it_stands = penalised(log_probs[:, 0], length)
        at_best = ops.maximum(as_it_stands, penalised(log_probs[:, 0], limits))
        last_wanted, is_full = found.scores[:, n_best - 1], found.scores[:, -1] > _NEVER
        settled = last_wanted >= ops.where(is_full, as_it_stands, at_best)
        settled = ops.logical_or(settled, is_full) if early_stopping else settled
        done = ops.logical_or(done, ops.logical_or(settled, length >= limits))
        return Progress(done, limits, shared, loop.rows_of(state, rows), live, found)

    batch = ops.shape(task.start_ids)[0]
    found = loop.no_result((batch, size), task.max_length, _NEVER)
    live = _Beams(
        last=found.lengths + task.start_ids[:, None],
        ids=found.ids,
        log_probs=ops.where(ops.arange(size) == 0, 0.0, found.scores),  # Only one may grow.
    )
    first_rows = ops.arange(batch * first_beams) // first_beams
    start = task._replace(state=loop.rows_of(task.state, first_rows))
    found, _ = loop.run(start, advance, live, found)
    return SearchResult(*(field[:, :n_best] for field in found))


def read_beams(beam_size: int, n_best: int, length_offset: int, early_stopping: bool) -> Shape:
    beam_size, n_best = positive_int("beam_size", beam_size), positive_int("n_best", n_best)
    if n_best > beam_size:
        raise ValueError(f"`n_best={n_best}` needs a `beam_size` as large, not {beam_size}.")
    if not isinstance(length_offset, numbers.Integral) or length_offset < 0:
        raise ValueError(f"`length_offset` must be an integer from 0 up, not {length_offset!r}.")
    return Shape(beam_size, n_best, int(length_offset), bool(early_stopping))


def _candidates(
    task: Task, logits: Tensor, state: Any, log_probs: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The best extensions with their beam and token: a beam of them, and one for each end token.

    `logits` has a row for each beam, or one for all the beams of an input.
    """
    batch, size = ops.shape(log_probs)
    ends = len(task.end_ids) or 1
    each = min(size + ends, logits.shape[-1])
    if task.adjust is None:
        best, tokens = likeliest(logits, each)
    else:  # As in `transformers`, what a rule takes from one token does not go to the others.
        best, tokens = largest(task.adjust(ops.log_softmax(logits), state), each)
    totals = ops.reshape(best, (batch, -1, each)) + log_probs[:, :, None]
    totals, chosen = ops.top_k(
        ops.reshape(totals, (batch, size * each)), size * min(1 + ends, each)
    )
    tokens = ops.broadcast_to(ops.reshape(tokens, (batch, -1, each)), (batch, size, each))
    tokens = pick(ops.reshape(tokens, (batch, size * each)), chosen)
    return totals, ops.cast(chosen, "int32") // each, tokens


def _best_of(old: SearchResult, new: SearchResult) -> SearchResult:
    both = SearchResult(*(ops.concatenate(pair, axis=1) for pair in zip(old, new, strict=True)))
    _, best = ops.top_k(both.scores, old.scores.shape[1])
    return SearchResult(*(pick(field, best) for field in both))
